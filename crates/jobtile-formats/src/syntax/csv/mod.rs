//! Reads tables as spreadsheets save them, which may have any usual separator, a title, empty rows
//! and decimal commas.

mod extras;
mod records;

use std::collections::HashSet;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source, Span};
use jobtile_core::fields::is_variable;

use self::records::Records;

/// The separator is guessed from this many rows, and the header must be among them.
const ROWS_SAMPLED: usize = 20;
const SEPARATORS: [char; 4] = ['\t', ';', ',', '|'];

/// A row holds the cells of one record. Its span is the record's first line.
pub struct Row {
    /// The text of each cell.
    pub cells: Vec<String>,
    /// Where the record's first line is.
    pub span: Span,
    is_comment: bool,
    has_quotes: bool,
}

/// A table's header and its rows of data.
pub struct CsvTable {
    /// The row that names the columns.
    pub header: Row,
    /// Each row has as many cells as the header.
    pub rows: Vec<Row>,
    /// The character between the cells of a row.
    pub separator: char,
}

impl Row {
    /// Counts the cells up to the last one that is not empty.
    fn filled(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !cell.is_empty())
            .map_or(0, |last| last + 1)
    }

    /// Makes an error that points at this row.
    pub fn error(&self, message: impl Into<String>, hint: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message)
            .at([self.span.clone()])
            .hint(hint)
    }
}

fn sample(source: &Arc<Source>, separator: char) -> Vec<Row> {
    Records::new(source, separator)
        .flatten()
        .filter(|row| !row.is_comment)
        .take(ROWS_SAMPLED)
        .collect()
}

/// The signs that a separator is the wrong one, the gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Misfit {
    header_has_other_separator: bool,
    rows_of_other_width: usize,
    title_rows: usize,
}

/// Picks the separator that fits best. Cells may hold the other separators.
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
        let misfit = Misfit {
            header_has_other_separator: !header.has_quotes
                && header.cells.iter().any(|name| name.contains(SEPARATORS)),
            rows_of_other_width: rows[start..]
                .iter()
                .filter(|row| row.cells.len() != header.cells.len())
                .count(),
            title_rows: start,
        };
        candidates.push((misfit, separator));
    }
    candidates
        .into_iter()
        .min_by_key(|(misfit, _)| *misfit)
        .map_or(',', |(_, separator)| separator)
}

/// NumPy and gnuplot write the names in a comment, right above the first row of numbers.
fn header_in(comment: &Row, next: &Row) -> Option<Row> {
    let mut cells = comment.cells.clone();
    cells[0] = cells[0].trim_start_matches(['#', ' ']).into();
    let are_names = cells.len() == next.cells.len() && cells.iter().all(|name| is_variable(name));
    let is_data = next.cells.iter().any(|cell| cell.parse::<f64>().is_ok());
    if !are_names || !is_data {
        return None;
    }
    Some(Row {
        cells,
        span: comment.span.clone(),
        is_comment: false,
        has_quotes: false,
    })
}

/// Returns the decimal mark of a number, if the number shows which it is. `1,234` does not.
fn decimal_mark(cell: &str) -> Option<char> {
    if !cell
        .chars()
        .all(|c| c.is_ascii_digit() || ",.-+eE".contains(c))
    {
        return None;
    }
    let at = cell.rfind([',', '.'])?;
    let whole = &cell[..at];
    let mark = cell[at..].chars().next()?;
    let fraction = &cell[at + 1..];
    let may_mark_thousands =
        fraction.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0');
    if whole.contains(mark) || may_mark_thousands {
        None
    } else {
        Some(mark)
    }
}

/// Returns the digits of a whole number, without the marks between its thousands.
fn ungrouped(text: &str) -> Option<String> {
    let groups: Vec<&str> = text
        .split([',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '_'])
        .collect();
    if groups[1..].iter().all(|group| group.len() == 3) {
        Some(groups.concat())
    } else {
        None
    }
}

/// Reads a whole number, which may have marks for thousands, end in `.0`, or have an exponent.
pub fn whole_number(cell: &str) -> Option<u64> {
    let plain = cell
        .strip_suffix(".0")
        .or(cell.strip_suffix(",0"))
        .unwrap_or(cell);
    if let Some(digits) = ungrouped(plain)
        && let Ok(number) = digits.parse()
    {
        return Some(number);
    }
    if !cell.contains(['e', 'E']) {
        return None;
    }
    let number: f64 = cell.replace(',', ".").parse().ok()?;
    if number.fract() == 0.0 && (0.0..1e15).contains(&number) {
        Some(number as u64)
    } else {
        None
    }
}

fn parse_decimal(cell: &str, mark: char) -> Option<f64> {
    let (whole, fraction) = cell.split_once(mark).unwrap_or((cell, ""));
    let mut digits = ungrouped(whole)?;
    if !fraction.is_empty() {
        digits.push('.');
        digits += fraction;
    }
    digits.parse().ok()
}

impl CsvTable {
    /// Reads a table. The rows above the first one that `is_header` accepts are a title. If it
    /// accepts none, the first row is the header.
    pub fn read(
        source: &Arc<Source>,
        is_header: impl Fn(&[String]) -> bool,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Diagnostic> {
        let separator = separator_of(source);
        let mut title_rows = sample(source, separator)
            .iter()
            .position(|row| is_header(&row.cells[..row.filled()]))
            .unwrap_or(0);
        let mut records = Records::new(source, separator).peekable();
        let mut header = loop {
            let Some(row) = records.next() else {
                return Err(Diagnostic::error(format!(
                    "{} has only empty rows",
                    source.name
                )));
            };
            let row = row?;
            if row.is_comment {
                if let Some(Ok(next)) = records.peek()
                    && let Some(header) = header_in(&row, next)
                {
                    break header;
                }
            } else if title_rows > 0 {
                title_rows -= 1;
            } else {
                break row;
            }
        };
        header.cells.truncate(header.filled());
        let mut names = HashSet::new();
        for name in &header.cells {
            if !name.is_empty() && !names.insert(name) {
                return Err(
                    header.error("a column has the name of another", "give each its own name")
                );
            }
        }
        Ok(Self {
            rows: extras::data_rows(&header, records, diagnostics)?,
            header,
            separator,
        })
    }

    /// Reads the numbers in some columns of each row, which must be finite and not negative. One
    /// decimal mark holds for all of them.
    pub fn numbers(&self, columns: &[usize]) -> Result<Vec<Vec<f64>>, Diagnostic> {
        let mut cells = self
            .rows
            .iter()
            .flat_map(|row| columns.iter().map(|column| &row.cells[*column]));
        let mark = cells.find_map(|cell| decimal_mark(cell));
        let mut rows = Vec::with_capacity(self.rows.len());
        for row in &self.rows {
            let mut numbers = Vec::with_capacity(columns.len());
            for &column in columns {
                numbers.push(self.number(row, column, mark)?);
            }
            rows.push(numbers);
        }
        Ok(rows)
    }

    /// `mark` is the decimal mark, if some cell shows which it is.
    fn number(&self, row: &Row, column: usize, mark: Option<char>) -> Result<f64, Diagnostic> {
        let cell = &row.cells[column];
        let mark = match mark {
            Some(mark) => mark,
            None if cell.contains(',') && self.separator == ';' => ',',
            None if cell.contains(',') && !cell.contains('.') => {
                return Err(row.error(
                    format!("the comma of {cell} may mark decimals or thousands"),
                    "write decimals with a point, and no mark for thousands",
                ));
            }
            None => '.',
        };
        if let Some(number) = parse_decimal(cell, mark)
            && (0.0..1e15).contains(&number)
        {
            return Ok(number);
        }
        let name = &self.header.cells[column];
        Err(row.error(
            format!("`{name}` is {cell:?}, which is not a number of 0 or more"),
            "write a plain number, with no unit",
        ))
    }
}
