//! Parses the forms of values that several schedulers share.
//!
//! Each function returns `None` for text of another form.

use jobtile_core::units::{MAX_BYTES, MAX_SECONDS};

use super::header::{Array, IndexRange};

const MAX_MEMBERS: u64 = 1_000_000;
const MAX_TASK_NUMBER: u64 = (1 << 24) - 1;

/// Parses a whole number with no sign.
pub fn whole(text: &str) -> Option<u64> {
    if text.starts_with('+') {
        return None;
    }
    text.parse().ok()
}

/// Parses a whole number from 1 to `max`.
pub fn count(text: &str, max: u64) -> Option<u64> {
    whole(text).filter(|count| (1..=max).contains(count))
}

/// Parses yes or no, in any of their usual spellings.
pub fn flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "y" | "yes" | "true" | "t" | "1" => Some(true),
        "n" | "no" | "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

/// Splits text into a number, perhaps with a fraction, and the unit after it.
pub fn amount(text: &str) -> Option<(f64, &str)> {
    let end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    let (number, unit) = text.split_at(end);
    Some((number.parse().ok()?, unit.trim_start()))
}

/// Parses a size into bytes. The unit is `K`, `M`, `G`, `T` or `P`, in either case and with or
/// without a `B`, in steps of 1024. A number with no unit is multiplied by `default_unit`.
pub fn binary_size(text: &str, default_unit: u64) -> Option<u64> {
    let (number, unit) = amount(text)?;
    let unit = match unit.to_ascii_lowercase().as_str() {
        "" => default_unit,
        "b" => 1,
        "k" | "kb" => 1 << 10,
        "m" | "mb" => 1 << 20,
        "g" | "gb" => 1 << 30,
        "t" | "tb" => 1 << 40,
        "p" | "pb" => 1 << 50,
        _ => return None,
    };
    bytes(number, unit)
}

/// Multiplies a number by its unit and rounds up, unless the result is above [`MAX_BYTES`].
pub fn bytes(number: f64, unit: u64) -> Option<u64> {
    let bytes = (number * unit as f64).ceil() as u64;
    (bytes <= MAX_BYTES).then_some(bytes)
}

/// Parses fields separated by colons into seconds. The last field is in the last of `units`, and so
/// on to the left.
pub fn clock(text: &str, units: &[u64]) -> Option<u64> {
    let mut units = units.iter().rev();
    let mut total = 0;
    for field in text.rsplit(':') {
        let unit = units.next()?;
        let seconds = whole(field)?.checked_mul(*unit)?;
        if seconds > MAX_SECONDS {
            return None;
        }
        total += seconds;
    }
    (total <= MAX_SECONDS).then_some(total)
}

/// Parses the indices of a job array, such as `1,5-9:2%4`.
pub fn array(text: &str) -> Option<Array> {
    let mut array = Array::default();
    let mut list = text;
    if let Some((before, throttle)) = text.split_once('%') {
        list = before;
        let max_running = array_index(throttle)?;
        if max_running > 0 {
            array.max_running = Some(max_running);
        }
    }
    for item in list.split(',') {
        let range = index_range(item, array_index)?;
        if range.first > range.last {
            return None;
        }
        array.ranges.push(range);
    }
    (array.count() <= MAX_MEMBERS).then_some(array)
}

/// Expands a list of ranges in a scheduler's reply, such as `3-9`, `1-4,7` or `1-10:3`.
pub fn task_numbers(text: &str) -> Option<Vec<u32>> {
    let mut numbers = Vec::new();
    for item in text.split(',') {
        let range = index_range(item, |number| number.parse().ok())?;
        if range.first > u32::MAX.into() || range.last > MAX_TASK_NUMBER {
            return None;
        }
        numbers.extend(range.indices().map(|number| number as u32));
    }
    Some(numbers)
}

/// Parses `7`, `5-9` or `5-9:2`, with `parse_number` for each of the numbers.
fn index_range(text: &str, parse_number: fn(&str) -> Option<u64>) -> Option<IndexRange> {
    let (limits, step) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = limits.split_once('-').unwrap_or((limits, limits));
    let range = IndexRange {
        first: parse_number(first)?,
        last: parse_number(last)?,
        step: parse_number(step)?,
    };
    (range.step > 0).then_some(range)
}

fn array_index(text: &str) -> Option<u64> {
    whole(text.trim()).filter(|index| *index < u32::MAX.into())
}

/// Splits text at each separator that is outside quotes and outside brackets of any kind.
pub fn split_outside_quotes(text: &str, separator: char) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut quote = None;
    let mut depth = 0u32;
    for (offset, c) in text.char_indices() {
        match (c, quote) {
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            ('(' | '[' | '{', None) => depth += 1,
            (')' | ']' | '}', None) => depth = depth.saturating_sub(1),
            _ => {}
        }
        if c == separator && quote.is_none() && depth == 0 {
            parts.push(&text[start..offset]);
            start = offset + c.len_utf8();
        }
    }
    parts.push(&text[start..]);
    parts
}
