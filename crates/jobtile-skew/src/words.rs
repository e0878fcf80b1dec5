//! Reads and writes times, lists of ranks and the rows of tables in the form that people use.

use jobtile_core::diagnostic::ValueError;
use jobtile_core::units::{
    MAX_SECONDS, NANOSECONDS_PER_SECOND, nanoseconds_per_unit, parse_nanoseconds,
};

/// The longest time that is read, which is that of a walltime.
const MAX_NANOSECONDS: u64 = MAX_SECONDS * NANOSECONDS_PER_SECOND;
/// A list of ranks shows this many ranges, and counts the rest.
const MAX_RANGES: usize = 8;

/// Reads a time such as `5ms`, `1.5 s` or any walltime, in nanoseconds. Only zero needs no unit.
pub fn nanoseconds(text: &str) -> Result<u64, ValueError> {
    let text = text.trim().to_lowercase();
    parse_time(&text).ok_or_else(|| {
        ValueError::new(
            format!("has {text:?}, which is not a time"),
            "write it with a unit, as in 200us, 5ms or 1.5s",
        )
    })
}

fn parse_time(text: &str) -> Option<u64> {
    let time = parse_float_with_unit(text).or_else(|| parse_nanoseconds(text))?;
    (time <= MAX_NANOSECONDS).then_some(time)
}

/// Reads one number and its unit. Unlike a walltime's, the number may have an exponent, as in `1e-4s`.
fn parse_float_with_unit(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let number: f64 = number.trim().parse().ok()?;
    if number == 0.0 {
        return Some(0);
    }
    let amount = number * nanoseconds_per_unit(unit)? as f64;
    (amount >= 0.0).then_some(amount.round() as u64)
}

/// Writes a time in the largest unit that fits, with three digits or more.
pub fn time(nanoseconds: f64) -> String {
    let units = [("s", 1e9), ("ms", 1e6), ("µs", 1e3)];
    let Some((unit, scale)) = units.into_iter().find(|(_, scale)| nanoseconds >= *scale) else {
        return format!("{nanoseconds:.0} ns");
    };
    let amount = nanoseconds / scale;
    let decimals = if amount < 10.0 {
        2
    } else if amount < 100.0 {
        1
    } else {
        0
    };
    format!("{amount:.decimals$} {unit}")
}

/// Whole nanoseconds as seconds, for JSON.
pub fn seconds(nanoseconds: f64) -> f64 {
    nanoseconds.round() / 1e9
}

/// Writes a share of 1 as a whole percentage.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Writes `rank 5`, or `ranks 1-4, 6`. The numbers must rise.
pub fn ranks(numbers: &[u32]) -> String {
    let mut shown = Vec::new();
    let mut hidden = 0;
    for range in numbers.chunk_by(|a, b| a + 1 == *b) {
        if shown.len() == MAX_RANGES {
            hidden += range.len();
        } else if let [first, .., last] = range {
            shown.push(format!("{first}-{last}"));
        } else {
            shown.push(range[0].to_string());
        }
    }
    let noun = if numbers.len() == 1 { "rank" } else { "ranks" };
    let mut text = format!("{noun} {}", shown.join(", "));
    if hidden > 0 {
        text += &format!(" and {hidden} more");
    }
    text
}

/// Begins a sentence with a capital.
pub fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    let first = characters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(characters).collect()
}

/// Writes `2nd`, `11th` or `16th`.
pub fn ordinal(number: u32) -> String {
    let suffix = match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}

/// Makes a row of a table, with each cell on one line.
pub fn row<const N: usize>(cells: [&dyn std::fmt::Display; N]) -> Vec<String> {
    cells
        .iter()
        .map(|cell| jobtile_core::words::one_line(&cell.to_string()))
        .collect()
}

#[cfg(test)]
mod tests {
    use jobtile_core::units::Seconds;

    use super::*;

    #[test]
    fn every_walltime_is_a_time() {
        for text in [
            "1m30s",
            "5sec",
            "1.5 Hours",
            "1d 12h",
            "36:00:00",
            "1-06:00:00",
            "3650d",
        ] {
            let Seconds(seconds) = text.parse().unwrap();
            assert_eq!(
                nanoseconds(text),
                Ok(seconds * NANOSECONDS_PER_SECOND),
                "{text}"
            );
        }
    }

    #[test]
    fn a_time_may_be_finer_than_a_second() {
        for (text, expected) in [
            ("0", 0),
            ("7ns", 7),
            ("2.5 µs", 2_500),
            ("1e-4s", 100_000),
            ("1ms200us", 1_200_000),
            ("1m0.5s", 60_500_000_000),
        ] {
            assert_eq!(nanoseconds(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_time_has_one_reading_and_a_limit() {
        for text in [
            "", "5", "ms", "-1ms", "1m30", "01:00", "3651d", "1e999s", "nan s",
        ] {
            assert!(nanoseconds(text).is_err(), "{text}");
        }
    }
}
