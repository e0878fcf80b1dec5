//! Tables as spreadsheets save them: with any usual separator, a title, empty rows and decimal commas.

mod extras;
mod records;

use std::collections::HashSet;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source, Span};
use jobtile_core::fields::is_variable;

use self::records::Records;

/// The separator is told from so many rows, and the header is among them.
const ROWS_SAMPLED: usize = 20;
const SEPARATORS: [char; 4] = ['\t', ';', ',', '|'];

pub struct Row {
    pub cells: Vec<String>,
    pub span: Span,
    is_comment: bool,
    has_quotes: bool,
}

pub struct Sheet {
    pub header: Row,
    /// Each is as long as the header.
    pub rows: Vec<Row>,
    pub separator: char,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !cell.is_empty())
            .map_or(0, |last| last + 1)
    }

    pub fn error(&self, cause: impl Into<String>, cure: impl Into<String>) -> Diagnostic {
        Diagnostic::error(cause).at([self.span.clone()]).hint(cure)
    }
}

fn sample(source: &Arc<Source>, separator: char) -> Vec<Row> {
    Records::new(source, separator)
        .flatten()
        .filter(|row| !row.is_comment)
        .take(ROWS_SAMPLED)
        .collect()
}

/// The separator that gives a clean header, rows as wide as that, and the least of a title. Cells may hold the others.
fn separator_of(source: &Arc<Source>) -> char {
    let mut candidates = Vec::new();
    for separator in SEPARATORS {
        let rows = sample(source, separator);
        let Some(start) = rows.iter().position(|row| row.filled() > 1) else {
            continue;
        };
        let split = rows.iter().filter(|row| row.cells.len() > 1).count();
        if 2 * split <= rows.len() {
            continue;
        }
        let header = &rows[start];
        let is_mixed =
            header.cells.iter().any(|name| name.contains(SEPARATORS)) && !header.has_quotes;
        let misfits = rows[start..]
            .iter()
            .filter(|row| row.cells.len() != header.cells.len())
            .count();
        candidates.push(((is_mixed, misfits, start), separator));
    }
    candidates
        .into_iter()
        .min_by_key(|(faults, _)| *faults)
        .map_or(',', |(_, separator)| separator)
}

/// NumPy and gnuplot write the names in a comment, right above the first row of numbers.
fn header_in(comment: &Row, next: &Row) -> Option<Row> {
    let mut cells = comment.cells.clone();
    cells[0] = cells[0].trim_start_matches(['#', ' ']).into();
    let are_names = cells.len() == next.cells.len() && cells.iter().all(|name| is_variable(name));
    let is_data = next.cells.iter().any(|cell| cell.parse::<f64>().is_ok());
    (are_names && is_data).then(|| Row {
        cells,
        span: comment.span.clone(),
        is_comment: false,
        has_quotes: false,
    })
}

/// The mark that a number shows to be the decimal one. `1,234` shows none.
fn telling_mark(cell: &str) -> Option<char> {
    let at = cell.rfind([',', '.']).filter(|_| {
        cell.chars()
            .all(|c| c.is_ascii_digit() || ",.-+eE".contains(c))
    })?;
    let (whole, mark, fraction) = (&cell[..at], cell[at..].chars().next()?, &cell[at + 1..]);
    (!whole.contains(mark)
        && (fraction.len() != 3 || !(1..=3).contains(&whole.len()) || whole.starts_with('0')))
    .then_some(mark)
}

/// The digits of a whole number whose thousands may be marked off.
fn ungrouped(text: &str) -> Option<String> {
    let groups: Vec<&str> = text
        .split([',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '_'])
        .collect();
    groups
        .iter()
        .skip(1)
        .all(|group| group.len() == 3)
        .then(|| groups.concat())
}

pub fn whole_number(cell: &str) -> Option<u64> {
    let plain = cell
        .strip_suffix(".0")
        .or(cell.strip_suffix(",0"))
        .unwrap_or(cell);
    let scientific = || {
        cell.replace(',', ".").parse::<f64>().ok().filter(|number| {
            cell.contains(['e', 'E']) && number.fract() == 0.0 && (0.0..1e15).contains(number)
        })
    };
    ungrouped(plain)
        .and_then(|digits| digits.parse().ok())
        .or_else(|| Some(scientific()? as u64))
}

impl Sheet {
    /// Rows above the first that `is_header` accepts are a title. If it accepts none, the first is the header.
    pub fn read(
        source: &Arc<Source>,
        is_header: impl Fn(&[String]) -> bool,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Diagnostic> {
        let separator = separator_of(source);
        let mut title = sample(source, separator)
            .iter()
            .position(|row| is_header(&row.cells[..row.filled()]));
        let mut all = Records::new(source, separator).peekable();
        let mut header = loop {
            let row = all.next().ok_or_else(|| {
                Diagnostic::error(format!("{} has only empty rows", source.name))
            })??;
            if row.is_comment {
                if let Some(Ok(next)) = all.peek()
                    && let Some(header) = header_in(&row, next)
                {
                    break header;
                }
            } else if let Some(rows @ 1..) = title {
                title = Some(rows - 1);
            } else {
                break row;
            }
        };
        header.cells.truncate(header.filled());
        let distinct: HashSet<_> = header
            .cells
            .iter()
            .filter(|name| !name.is_empty())
            .collect();
        if distinct.len() < header.cells.iter().filter(|name| !name.is_empty()).count() {
            return Err(header.error("a column has the name of another", "give each its own name"));
        }
        Ok(Self {
            rows: extras::data_rows(&header, all, diagnostics)?,
            header,
            separator,
        })
    }

    /// The numbers of some columns, which must be finite and not negative. One decimal mark holds for all.
    pub fn numbers(&self, columns: &[usize]) -> Result<Vec<Vec<f64>>, Diagnostic> {
        let mut cells = self
            .rows
            .iter()
            .flat_map(|row| columns.iter().map(|column| &row.cells[*column]));
        let mark = cells.find_map(|cell| telling_mark(cell));
        let number = |row: &Row, column: usize| {
            let (cell, name) = (&row.cells[column], &self.header.cells[column]);
            if mark.is_none() && self.separator != ';' && cell.contains(',') && !cell.contains('.')
            {
                return Err(row.error(
                    format!("the comma of {cell} may mark decimals or thousands"),
                    "write decimals with a point, and no mark for thousands",
                ));
            }
            let (whole, fraction) = cell
                .split_once(
                    mark.unwrap_or(if self.separator == ';' && cell.contains(',') {
                        ','
                    } else {
                        '.'
                    }),
                )
                .unwrap_or((cell, ""));
            let digits = ungrouped(whole).map(|whole| {
                if fraction.is_empty() {
                    whole
                } else {
                    format!("{whole}.{fraction}")
                }
            });
            let parsed = digits
                .and_then(|digits| digits.parse::<f64>().ok())
                .filter(|number| (0.0..1e15).contains(number));
            parsed.ok_or_else(|| {
                row.error(
                    format!("`{name}` is {cell:?}, which is not a number of 0 or more"),
                    "write a plain number, with no unit",
                )
            })
        };
        self.rows
            .iter()
            .map(|row| columns.iter().map(|column| number(row, *column)).collect())
            .collect()
    }
}
