//! Numbers from one to another in equal steps. The arithmetic is decimal, so 0 to 0.3 by 0.1 ends at 0.3.

use crate::diagnostic::Mistake;
use crate::fields;
use crate::value::{Table, Value};

const CURE: &str = "write a list, or { from = 1, to = 100, step = 1 }";
const MOST_DIGITS: u32 = 36;

/// All three numbers are in units of the last of `decimals` places.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counting {
    from: i128,
    step: i128,
    decimals: u32,
    /// The steps that are left out, in rising order.
    skipped: Vec<u64>,
    pub count: u64,
}

/// The digits, and how many of them are decimals. Whatever is written with a point or an exponent has at least one.
fn decimal(value: &Value) -> Option<(i128, u32)> {
    let text = if let Value::Float(number) = value {
        format!("{number:?}")
    } else {
        fields::text(value).ok()?
    };
    let text = text.trim().to_ascii_lowercase();
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let places = i64::try_from(fraction.len()).ok()? - i64::from(exponent.parse::<i16>().ok()?);
    let kept = u32::try_from(places.max(text.contains(['.', 'e']).into())).ok()?;
    let number: i128 = format!("{whole}{fraction}").parse().ok()?;
    Some((
        number.checked_mul(10i128.checked_pow(u32::try_from(i64::from(kept) - places).ok()?)?)?,
        kept,
    ))
}

impl Counting {
    pub fn read(table: &Table) -> Result<Self, Mistake> {
        if let Some(odd) = table
            .iter()
            .find(|entry| !["from", "to", "step", "except"].contains(&entry.key.as_str()))
        {
            return Err(Mistake::new(
                format!("has the unknown key `{}`", odd.key),
                CURE,
            ));
        }
        let number = |key: &str, value: Option<&Value>| {
            value
                .and_then(decimal)
                .ok_or_else(|| Mistake::new(format!("has no number for `{key}`"), CURE))
        };
        let given = |key: &str| table.get(key).map(|item| &item.value);
        let mut numbers = vec![
            number("from", given("from"))?,
            number("to", given("to"))?,
            number("step", given("step").or(Some(&Value::Integer(1))))?,
        ];
        let is_whole = numbers[0].1 + numbers[2].1 == 0;
        for value in
            given("except").map_or(Ok(Vec::new()), fields::list_of(|value| Ok(value.clone())))?
        {
            numbers.push(number("except", Some(&value))?);
        }
        let decimals = numbers
            .iter()
            .map(|(_, decimals)| *decimals)
            .max()
            .unwrap_or(0);
        let scaled = numbers.iter().map(|(number, own)| {
            let scaled = number.checked_mul(10i128.checked_pow(decimals - own)?)?;
            (scaled.unsigned_abs() < 10u128.pow(MOST_DIGITS) && decimals <= MOST_DIGITS)
                .then_some(scaled)
        });
        let scaled: Vec<i128> = scaled.collect::<Option<_>>().ok_or_else(|| {
            Mistake::new(
                format!("needs more than {MOST_DIGITS} digits"),
                "list the values",
            )
        })?;
        let (from, to, step) = (scaled[0], scaled[1], scaled[2]);
        if step == 0 || (to - from).signum() == -step.signum() {
            let shown = |key: &str| {
                given(key).map_or("1".into(), |value| value.to_string().replace('"', ""))
            };
            let cause = format!(
                "never gets from {} to {} in steps of {}",
                shown("from"),
                shown("to"),
                shown("step")
            );
            return Err(Mistake::new(cause, CURE));
        }
        let steps = u64::try_from((to - from) / step + 1).unwrap_or(u64::MAX);
        let on_a_step = scaled[3..]
            .iter()
            .filter(|number| (*number - from) % step == 0);
        let mut skipped: Vec<u64> = on_a_step
            .filter_map(|number| u64::try_from((number - from) / step).ok())
            .filter(|at| *at < steps)
            .collect();
        skipped.sort_unstable();
        skipped.dedup();
        let (unit, decimals) = if is_whole {
            (10i128.pow(decimals), 0)
        } else {
            (1, decimals)
        };
        Ok(Self {
            from: from / unit,
            step: step / unit,
            decimals,
            count: steps - skipped.len() as u64,
            skipped,
        })
    }

    pub fn value(&self, position: u64) -> String {
        let steps = self.skipped.iter().fold(position, |steps, skipped| {
            steps + u64::from(*skipped <= steps)
        });
        let (number, unit) = (
            self.from + self.step * i128::from(steps),
            10i128.pow(self.decimals),
        );
        if self.decimals == 0 {
            return number.to_string();
        }
        let fraction = format!("{:01$}", number.abs() % unit, self.decimals as usize);
        let fraction = Some(fraction.trim_end_matches('0'))
            .filter(|digits| !digits.is_empty())
            .unwrap_or("0");
        format!(
            "{}{}.{fraction}",
            if number < 0 { "-" } else { "" },
            number.abs() / unit
        )
    }
}
