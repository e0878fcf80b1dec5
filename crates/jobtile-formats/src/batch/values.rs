//! The forms of values that several schedulers share. Each function gives nothing for text of another form.

use jobtile_core::units::{MAX_BYTES, MAX_SECONDS};

use super::header::Array;

const MOST_MEMBERS: u64 = 1_000_000;

pub fn whole(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

pub fn count(text: &str, most: u64) -> Option<u64> {
    whole(text).filter(|count| (1..=most).contains(count))
}

pub fn flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "y" | "yes" | "true" | "t" | "1" => Some(true),
        "n" | "no" | "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

/// A number, perhaps with a fraction, and the letters after it.
pub fn amount(text: &str) -> Option<(f64, &str)> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    Some((number.parse().ok()?, unit.trim_start()))
}

/// `K`, `M`, `G`, `T` or `P` in either case and with or without a `B`, in steps of 1024. `bare` is the unit of a number.
pub fn binary_size(text: &str, bare: u64) -> Option<u64> {
    let (number, unit) = amount(text)?;
    let unit = match unit.to_ascii_lowercase().as_str() {
        "" => bare,
        "b" => 1,
        unit => {
            1 << (10
                * (1 + ["k", "m", "g", "t", "p"]
                    .iter()
                    .position(|own| *own == unit.strip_suffix('b').unwrap_or(unit))?))
        }
    };
    bytes(number, unit)
}

pub fn bytes(number: f64, unit: u64) -> Option<u64> {
    Some((number * unit as f64).ceil() as u64).filter(|bytes| *bytes <= MAX_BYTES)
}

/// Fields apart by colons. The last is in the last of `units`, and so on to the left.
pub fn clock(text: &str, units: &[u64]) -> Option<u64> {
    let fields: Vec<&str> = text.rsplit(':').collect();
    let each = fields.iter().zip(units.iter().rev()).map(|(field, unit)| {
        whole(field)?
            .checked_mul(*unit)
            .filter(|part| *part <= MAX_SECONDS)
    });
    each.sum::<Option<u64>>()
        .filter(|seconds| fields.len() <= units.len() && *seconds <= MAX_SECONDS)
}

/// `1,5-9:2%4`.
pub fn array(text: &str) -> Option<Array> {
    let (list, most) = text
        .split_once('%')
        .map_or((text, None), |(list, most)| (list, Some(most)));
    let index = |text: &str| whole(text.trim()).filter(|index| *index < u32::MAX.into());
    let ranges = list.split(',').map(|item| {
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some((index(first)?, index(last)?, index(step)?))
            .filter(|(first, last, step)| first <= last && *step > 0)
    });
    let max_running = if let Some(most) = most {
        Some(index(most)?).filter(|most| *most > 0)
    } else {
        None
    };
    Some(Array {
        ranges: ranges.collect::<Option<_>>()?,
        max_running,
    })
    .filter(|array| array.count() <= MOST_MEMBERS)
}

/// Brackets of any kind protect a separator too.
pub fn split_outside_quotes(text: &str, separator: char) -> Vec<&str> {
    let (mut quote, mut depth) = (None, 0u32);
    let parts = text.split(|c: char| {
        match (c, quote) {
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            ('(' | '[' | '{', None) => depth += 1,
            (')' | ']' | '}', None) => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == separator && quote.is_none() && depth == 0
    });
    parts.collect()
}
