//! Reads and writes times, lists of ranks and tables in the form that people use.

use jobtile_core::diagnostic::ValueError;

/// The units of time that can be read, each with its nanoseconds.
const UNITS: [(&str, f64); 8] = [
    ("ns", 1.0),
    ("us", 1e3),
    ("µs", 1e3),
    ("ms", 1e6),
    ("s", 1e9),
    ("m", 6e10),
    ("min", 6e10),
    ("h", 3.6e12),
];
/// A list of ranks shows this many ranges, and counts the rest.
const MAX_RANGES: usize = 8;

/// Reads a time such as `5ms` or `1.5 s`, in nanoseconds. Only zero needs no unit.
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
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let number: f64 = number.trim().parse().ok()?;
    if number == 0.0 {
        return Some(0);
    }
    let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
    let amount = number * scale;
    (0.0..1e17)
        .contains(&amount)
        .then_some(amount.round() as u64)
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

/// Lays out rows in columns that are as wide as their widest cell.
pub fn table(rows: &[Vec<String>]) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut widths = vec![0; columns];
    for row in rows {
        for (cell, width) in row.iter().zip(&mut widths) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line += &format!("{cell:width$}  ");
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

/// Makes a row for `table`, with each cell on one line.
pub fn row<const N: usize>(cells: [&dyn std::fmt::Display; N]) -> Vec<String> {
    cells
        .iter()
        .map(|cell| jobtile_core::words::one_line(&cell.to_string()))
        .collect()
}
