//! A sweep's numbers from one to another in equal steps. The arithmetic is decimal, so 0 to 0.3 by
//! 0.1 ends at 0.3.

use crate::diagnostic::ValueError;
use crate::fields;
use crate::value::{Table, Value};

const HINT: &str = "write a list, or { from = 1, to = 100, step = 1 }";
const MAX_DIGITS: u32 = 36;

/// An arithmetic sequence. `from` and `step` are in units of the last of `decimals` places.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counting {
    from: i128,
    step: i128,
    decimals: u32,
    /// The steps that are left out, in rising order.
    skipped: Vec<u64>,
    /// How many values there are, without the skipped ones.
    pub count: u64,
}

/// A number as it was written: `digits / 10^places`.
#[derive(Clone, Copy)]
struct Decimal {
    digits: i128,
    places: u32,
}

impl Decimal {
    /// Reads the number that was given for `key`.
    fn read(key: &str, value: Option<&Value>) -> Result<Self, ValueError> {
        match value.and_then(Self::parse) {
            Some(number) => Ok(number),
            None => Err(ValueError::new(format!("has no number for `{key}`"), HINT)),
        }
    }

    fn parse(value: &Value) -> Option<Self> {
        let text = match value {
            Value::Float(number) => format!("{number:?}"),
            other => fields::text(other).ok()?,
        };
        let text = text.trim().to_ascii_lowercase();
        let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = i64::from(exponent.parse::<i16>().ok()?);
        let written_places = i64::try_from(fraction.len()).ok()? - exponent;
        // A number that is written with a point or an exponent has at least one decimal place.
        let min_places = if text.contains(['.', 'e']) { 1 } else { 0 };
        let places = written_places.max(min_places);
        let added_zeros = u32::try_from(places - written_places).ok()?;
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        Some(Self {
            digits: times_power_of_ten(digits, added_zeros)?,
            places: u32::try_from(places).ok()?,
        })
    }

    /// The number in units of the last of `places` decimal places.
    fn scaled_to(self, places: u32) -> Result<i128, ValueError> {
        if places <= MAX_DIGITS
            && let Some(scaled) = times_power_of_ten(self.digits, places - self.places)
            && scaled.unsigned_abs() < 10u128.pow(MAX_DIGITS)
        {
            return Ok(scaled);
        }
        Err(ValueError::new(
            format!("needs more than {MAX_DIGITS} digits"),
            "list the values",
        ))
    }
}

fn times_power_of_ten(number: i128, exponent: u32) -> Option<i128> {
    number.checked_mul(10i128.checked_pow(exponent)?)
}

/// Reads `except`, which is one number or a list of them.
fn read_exceptions(table: &Table) -> Result<Vec<Decimal>, ValueError> {
    match table.value("except") {
        Some(value) => fields::list_of(|value| Decimal::read("except", Some(value)))(value),
        None => Ok(Vec::new()),
    }
}

fn never_arrives(table: &Table) -> ValueError {
    let [from, to, step] = ["from", "to", "step"].map(|key| match table.value(key) {
        Some(value) => value.to_string().replace('"', ""),
        None => "1".into(),
    });
    ValueError::new(
        format!("never gets from {from} to {to} in steps of {step}"),
        HINT,
    )
}

impl Counting {
    /// Reads a table of `from`, `to`, `step` and `except`.
    pub fn read(table: &Table) -> Result<Self, ValueError> {
        for entry in table.iter() {
            if !["from", "to", "step", "except"].contains(&entry.key.as_str()) {
                let message = format!("has the unknown key `{}`", entry.key);
                return Err(ValueError::new(message, HINT));
            }
        }
        let from = Decimal::read("from", table.value("from"))?;
        let to = Decimal::read("to", table.value("to"))?;
        let step = Decimal::read("step", table.value("step").or(Some(&Value::Integer(1))))?;
        let exceptions = read_exceptions(table)?;
        let is_whole = from.places == 0 && step.places == 0;

        let mut decimals = from.places.max(to.places).max(step.places);
        for exception in &exceptions {
            decimals = decimals.max(exception.places);
        }
        let mut from = from.scaled_to(decimals)?;
        let to = to.scaled_to(decimals)?;
        let mut step = step.scaled_to(decimals)?;
        let mut excluded = Vec::new();
        for exception in exceptions {
            excluded.push(exception.scaled_to(decimals)?);
        }
        if step == 0 || (to - from).signum() == -step.signum() {
            return Err(never_arrives(table));
        }

        let steps = u64::try_from((to - from) / step + 1).unwrap_or(u64::MAX);
        let mut skipped = Vec::new();
        for number in excluded {
            let distance = number - from;
            if distance % step == 0
                && let Ok(position) = u64::try_from(distance / step)
                && position < steps
            {
                skipped.push(position);
            }
        }
        skipped.sort_unstable();
        skipped.dedup();

        // Whole numbers are printed without a point, even if `to` or `except` has decimals.
        if is_whole {
            let unit = 10i128.pow(decimals);
            from /= unit;
            step /= unit;
            decimals = 0;
        }
        Ok(Self {
            from,
            step,
            decimals,
            count: steps - skipped.len() as u64,
            skipped,
        })
    }

    /// The value at `position`, which counts from 0 and leaves out the skipped steps.
    pub fn value(&self, position: u64) -> String {
        let mut steps = position;
        for &skipped in &self.skipped {
            if skipped <= steps {
                steps += 1;
            }
        }
        let number = self.from + self.step * i128::from(steps);
        if self.decimals == 0 {
            return number.to_string();
        }
        let unit = 10i128.pow(self.decimals);
        let sign = if number < 0 { "-" } else { "" };
        let whole = number.abs() / unit;
        let width = self.decimals as usize;
        let padded = format!("{:0width$}", number.abs() % unit);
        let fraction = match padded.trim_end_matches('0') {
            "" => "0",
            digits => digits,
        };
        format!("{sign}{whole}.{fraction}")
    }
}
