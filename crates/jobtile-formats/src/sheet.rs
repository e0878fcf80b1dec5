//! Tables as spreadsheets save them: with any usual separator, a title, empty rows and decimal commas.

use std::collections::HashSet;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source, Span};

/// The separator is told from so many rows, and the header is among them.
const ROWS_SAMPLED: usize = 20;

pub struct Row {
    pub cells: Vec<String>,
    pub span: Span,
}

pub struct Sheet {
    pub header: Row,
    /// Each is as long as the header.
    pub rows: Vec<Row>,
    pub separator: u8,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn error(&self, cause: impl Into<String>, cure: impl Into<String>) -> Diagnostic {
        Diagnostic::error(cause).at([self.span.clone()]).hint(cure)
    }
}

fn rows(source: &Arc<Source>, separator: u8) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(csv::Trim::All).delimiter(separator);
    // Flexible rows of valid text in memory cannot fail to be read.
    let each = builder.from_reader(source.text.as_bytes()).into_records().flatten().map(|record| {
        let rest = source.text[record.position().map_or(0, |at| at.byte() as usize)..].trim_start_matches('\n');
        let start = source.text.len() - rest.len();
        Row {
            cells: record.iter().map(String::from).collect(),
            span: source.span(start..start + rest.find('\n').unwrap_or(rest.len())),
        }
    });
    each.filter(|row| row.filled() > 0)
}

/// The mark that a number shows to be the decimal one. `1,234` shows none.
fn telling_mark(cell: &str) -> Option<char> {
    let at = cell.rfind([',', '.']).filter(|_| cell.chars().all(|c| c.is_ascii_digit() || ",.-+eE".contains(c)))?;
    let (whole, mark, fraction) = (&cell[..at], cell[at..].chars().next()?, &cell[at + 1..]);
    (!whole.contains(mark) && (fraction.len() != 3 || !(1..=3).contains(&whole.len()) || whole.starts_with('0')))
        .then_some(mark)
}

/// The digits of a whole number whose thousands may be marked off.
fn ungrouped(text: &str) -> Option<String> {
    let groups: Vec<&str> = text.split([',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '_']).collect();
    groups.iter().skip(1).all(|group| group.len() == 3).then(|| groups.concat())
}

pub fn whole_number(cell: &str) -> Option<u64> {
    let plain = cell.strip_suffix(".0").or(cell.strip_suffix(",0")).unwrap_or(cell);
    let scientific = || {
        cell.replace(',', ".")
            .parse::<f64>()
            .ok()
            .filter(|number| cell.contains(['e', 'E']) && number.fract() == 0.0 && (0.0..1e15).contains(number))
    };
    ungrouped(plain).and_then(|digits| digits.parse().ok()).or_else(|| Some(scientific()? as u64))
}

impl Sheet {
    /// Rows above the first that `is_header` accepts are a title. If it accepts none, the first is the header.
    pub fn read(source: &Arc<Source>, is_header: impl Fn(&[String]) -> bool) -> Result<Self, Diagnostic> {
        let splits_most = |separator: &u8| {
            let widths: Vec<usize> = rows(source, *separator).take(ROWS_SAMPLED).map(|row| row.cells.len()).collect();
            2 * widths.iter().filter(|width| **width > 1).count() > widths.len()
        };
        let separator = [b'\t', b';', b',', b'|'].into_iter().find(splits_most).unwrap_or(b',');
        let title = rows(source, separator).take(ROWS_SAMPLED).position(|row| is_header(&row.cells[..row.filled()]));
        let mut all = rows(source, separator).skip(title.unwrap_or(0));
        let mut header = all.next().ok_or_else(|| Diagnostic::error(format!("{} has only empty rows", source.name)))?;
        header.cells.truncate(header.filled());
        let (width, distinct) =
            (header.cells.len(), header.cells.iter().filter(|name| !name.is_empty()).collect::<HashSet<_>>());
        if distinct.len() < header.cells.iter().filter(|name| !name.is_empty()).count() {
            return Err(header.error("a column has the name of another", "give each its own name"));
        }
        let checked = |mut row: Row| {
            if row.cells.len() < width || row.filled() > width {
                let cause = format!("this row has {} values, and the header names {width} columns", row.cells.len());
                return Err(
                    row.error(cause, "the first row must be the column names; quote a value that holds the separator")
                );
            }
            row.cells.truncate(width);
            Ok(row)
        };
        Ok(Self { rows: all.map(checked).collect::<Result<_, _>>()?, header, separator })
    }

    /// The numbers of some columns, which must be finite and not negative. One decimal mark holds for all.
    pub fn numbers(&self, columns: &[usize]) -> Result<Vec<Vec<f64>>, Diagnostic> {
        let mut cells = self.rows.iter().flat_map(|row| columns.iter().map(|column| &row.cells[*column]));
        let mark = cells.find_map(|cell| telling_mark(cell));
        let number = |row: &Row, column: usize| {
            let (cell, name) = (&row.cells[column], &self.header.cells[column]);
            if mark.is_none() && self.separator != b';' && cell.contains(',') && !cell.contains('.') {
                return Err(row.error(
                    format!("the comma of {cell} may mark decimals or thousands"),
                    "write decimals with a point, and no mark for thousands",
                ));
            }
            let (whole, fraction) = cell
                .split_once(mark.unwrap_or(if self.separator == b';' && cell.contains(',') { ',' } else { '.' }))
                .unwrap_or((cell, ""));
            let digits =
                ungrouped(whole).map(|whole| if fraction.is_empty() { whole } else { format!("{whole}.{fraction}") });
            let parsed =
                digits.and_then(|digits| digits.parse::<f64>().ok()).filter(|number| (0.0..1e15).contains(number));
            parsed.ok_or_else(|| {
                row.error(
                    format!("`{name}` is {cell:?}, which is not a number of 0 or more"),
                    "write a plain number, with no unit",
                )
            })
        };
        self.rows.iter().map(|row| columns.iter().map(|column| number(row, *column)).collect()).collect()
    }
}
