//! Times and lists of ranks, as people write and read them.

use jobtile_core::diagnostic::Mistake;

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
const MOST_RANGES: usize = 8;

/// `5ms` or `1.5 s`, in nanoseconds.
pub fn nanoseconds(text: &str) -> Result<u64, Mistake> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let scale = UNITS
        .iter()
        .find(|(name, _)| *name == unit)
        .map(|(_, scale)| *scale);
    let amount = number
        .trim()
        .parse::<f64>()
        .ok()
        .and_then(|number| Some(number * scale.or((number == 0.0).then_some(0.0))?));
    let amount = amount
        .filter(|amount| (0.0..1e17).contains(amount))
        .map(|amount| amount.round() as u64);
    amount.ok_or_else(|| {
        Mistake::new(
            format!("has {text:?}, which is not a time"),
            "write it with a unit, as in 200us, 5ms or 1.5s",
        )
    })
}

/// With three digits or more.
pub fn time(nanoseconds: f64) -> String {
    let units = [("s", 1e9), ("ms", 1e6), ("µs", 1e3)];
    let Some((unit, scale)) = units.into_iter().find(|(_, scale)| nanoseconds >= *scale) else {
        return format!("{nanoseconds:.0} ns");
    };
    let amount = nanoseconds / scale;
    format!(
        "{amount:.0$} {unit}",
        usize::from(amount < 10.0) + usize::from(amount < 100.0)
    )
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// `rank 5`, or `ranks 1-4, 6`. They must rise.
pub fn ranks(all: &[u32]) -> String {
    let ranges: Vec<&[u32]> = all.chunk_by(|a, b| a + 1 == *b).collect();
    let shown = ranges.iter().take(MOST_RANGES).map(|range| match range {
        [first, .., last] => format!("{first}-{last}"),
        one => one[0].to_string(),
    });
    let more: usize = ranges
        .iter()
        .skip(MOST_RANGES)
        .map(|range| range.len())
        .sum();
    let rest = if more > 0 {
        format!(" and {more} more")
    } else {
        String::new()
    };
    format!(
        "rank{} {}{rest}",
        if all.len() == 1 { "" } else { "s" },
        shown.collect::<Vec<_>>().join(", ")
    )
}

/// Columns that are as wide as their widest cell.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn row<const N: usize>(cells: [&dyn std::fmt::Display; N]) -> Vec<String> {
    cells
        .iter()
        .map(|cell| jobtile_core::words::one_line(&cell.to_string()))
        .collect()
}
