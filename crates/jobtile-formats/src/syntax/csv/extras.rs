//! Leaves out the rows that people add to a table and that are not data: comments, a repeated
//! header, units and totals.

use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::words::count;

use super::Row;

/// These words hardly ever name anything but a sum.
const TOTALS: [&str; 8] = [
    "total",
    "totals",
    "subtotal",
    "grand total",
    "totale",
    "summe",
    "gesamt",
    "gesamtergebnis",
];
/// These words may as well be values, as in a sweep over reductions.
const SUMMARIES: [&str; 7] = ["sum", "all", "overall", "σ", "mean", "average", "avg"];
const UNITS: &str = "- % s sec secs second seconds ms us µs ns min minutes h hours d days m km cm mm um µm nm k °c kg g mg \
                     ml l pa kpa mpa bar hz khz mhz ghz j kj ev kev v w b kb mb gb tb kib mib gib bytes bp count cores";

fn number(cell: &str) -> Option<f64> {
    cell.replace(',', ".")
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
}

/// A sum is a column's total so far.
#[derive(Clone, Copy, Default)]
struct Sum {
    /// This total reads a comma as a decimal mark.
    value: f64,
    /// This total reads a comma as a mark for thousands.
    grouped: f64,
    terms: u32,
}

impl Sum {
    fn add(&mut self, cell: &str) {
        let grouped = cell.replace(',', "").parse::<f64>().ok();
        if number(cell).or(grouped).is_some() {
            self.value += number(cell).unwrap_or_default();
            self.grouped += grouped.unwrap_or_default();
            self.terms += 1;
        }
    }

    /// Tells whether the cell shows the sum divided by `divisor`, as far as its digits go.
    fn is_shown_by(&self, cell: &str, divisor: u32) -> bool {
        if self.terms < 2 {
            return false;
        }
        let decimals = cell
            .rfind(['.', ','])
            .map_or(0, |mark| cell.len() - mark - 1);
        let tolerance = 0.51 * 0.1f64.powi(decimals as i32);
        let divisor = f64::from(divisor);
        is_near(number(cell), self.value / divisor, tolerance)
            || is_near(
                cell.replace(',', "").parse().ok(),
                self.grouped / divisor,
                tolerance,
            )
    }
}

fn is_near(shown: Option<f64>, expected: f64, tolerance: f64) -> bool {
    shown.is_some_and(|shown| shown != 0.0 && (shown - expected).abs() <= tolerance)
}

/// This says whether a row sums up those before it.
enum Summary {
    No,
    Perhaps,
    Yes,
}

/// This holds, for each column, what is known from the rows so far.
struct Columns {
    whole: Vec<Sum>,
    since_last_total: Vec<Sum>,
    has_gaps: Vec<bool>,
}

impl Columns {
    fn add(&mut self, row: &Row) {
        for (column, cell) in row.cells.iter().enumerate() {
            self.whole[column].add(cell);
            self.since_last_total[column].add(cell);
            self.has_gaps[column] |= cell.is_empty();
        }
    }

    fn summary(&self, row: &Row, is_last: bool) -> Summary {
        let label = row
            .cells
            .iter()
            .find(|cell| !cell.is_empty())
            .map(|cell| cell.to_lowercase())
            .unwrap_or_default();
        let label = label.trim_end_matches([':', ' ']);
        let mut sums = 0;
        let mut means = 0;
        for (column, cell) in row.cells.iter().enumerate() {
            let whole = self.whole[column];
            let part = self.since_last_total[column];
            if whole.is_shown_by(cell, 1) || part.is_shown_by(cell, 1) {
                sums += 1;
            }
            if whole.is_shown_by(cell, whole.terms) {
                means += 1;
            }
        }
        let is_total = TOTALS.contains(&label);
        let mentions_total = label.split(' ').any(|word| TOTALS.contains(&word));
        if (is_total || mentions_total) && sums > 0 {
            return Summary::Yes;
        }
        let lacks_its_label = row.cells[0].is_empty() && !self.has_gaps[0] && is_last && sums > 0;
        let is_all_sums = is_last && sums > 1 && sums == row.cells.len() && self.whole[0].terms > 2;
        let has_figures = row.cells.iter().any(|cell| number(cell).is_some());
        let is_labelled =
            (is_total && has_figures) || (SUMMARIES.contains(&label) && sums + means > 0);
        if (is_labelled && !row.has_quotes) || lacks_its_label || is_all_sums {
            return Summary::Perhaps;
        }
        Summary::No
    }
}

fn is_known_unit(word: &str) -> bool {
    let without_power = word.trim_end_matches(['2', '3', '^', '²', '³']);
    UNITS.split(' ').any(|unit| unit == without_power)
}

fn is_unit(cell: &str) -> bool {
    let is_bracketed = cell.starts_with(['[', '(']) && cell.ends_with([']', ')']);
    is_bracketed || cell.to_lowercase().split('/').any(is_known_unit)
}

/// Tells whether the first row has units where all the others have numbers.
fn starts_with_units(rows: &[Row]) -> bool {
    let [first, others @ ..] = rows else {
        return false;
    };
    let mut units = 0;
    let mut lacks_a_name = false;
    let mut words = 0;
    for (column, cell) in first.cells.iter().enumerate() {
        let holds_numbers = !others.is_empty()
            && others
                .iter()
                .all(|row| number(&row.cells[column]).is_some());
        if !holds_numbers {
            if cell.is_empty() && others.iter().all(|row| !row.cells[column].is_empty()) {
                lacks_a_name = true;
            }
        } else if number(cell).is_some() {
            return false;
        } else if !cell.is_empty() {
            words += 1;
            if is_unit(cell) {
                units += 1;
            }
        }
    }
    units > 0 || (words > 0 && lacks_a_name)
}

/// Tells whether a row is a sentence by itself in the first column, as spreadsheets save a
/// footnote.
fn is_remark(row: &Row, width: usize) -> bool {
    let text = &row.cells[0];
    let is_sentence = text.contains(": ") || text.split(' ').count() > 3;
    width > 1 && row.filled() == 1 && !row.has_quotes && is_sentence
}

fn repeats(row: &Row, header: &Row) -> bool {
    if row.filled() != header.cells.len() {
        return false;
    }
    // A file that was joined to another keeps its byte order mark.
    row.cells
        .iter()
        .zip(&header.cells)
        .all(|(cell, name)| cell.trim_start_matches('\u{feff}').trim_matches('"') == name)
}

fn report(left_out: &[Row], what: &str, hint: &str, diagnostics: &mut Diagnostics) {
    let Some(first) = left_out.first() else {
        return;
    };
    let mut warning = Diagnostic::warning(format!("this row is {what}, and is left out"))
        .at([first.span.clone()]);
    if left_out.len() > 1 {
        warning = warning.note(format!(
            "that holds for {} in all",
            count(left_out.len() as u64, "row")
        ));
    }
    diagnostics.push(warning.hint(hint));
}

/// Returns the rows that are data, each with as many cells as the header, and warns of the others.
pub fn data_rows(
    header: &Row,
    records: impl Iterator<Item = Result<Row, Diagnostic>>,
    diagnostics: &mut Diagnostics,
) -> Result<Vec<Row>, Diagnostic> {
    let rows = without_comments_and_headers(header, records, diagnostics)?;
    let mut data = without_totals(rows, header.cells.len(), diagnostics)?;
    if starts_with_units(&data) {
        let units = data.remove(0);
        report(
            &[units],
            "one of units",
            "if it is data, move it further down",
            diagnostics,
        );
    }
    Ok(data)
}

fn without_comments_and_headers(
    header: &Row,
    records: impl Iterator<Item = Result<Row, Diagnostic>>,
    diagnostics: &mut Diagnostics,
) -> Result<Vec<Row>, Diagnostic> {
    let width = header.cells.len();
    let mut rows = Vec::new();
    let mut comments = Vec::new();
    let mut headers = Vec::new();
    for row in records {
        let mut row = row?;
        if row.is_comment || is_remark(&row, width) {
            comments.push(row);
        } else if repeats(&row, header) {
            headers.push(row);
        } else if row.cells.len() < width || row.filled() > width {
            let message = format!(
                "this row has {} values, and the header names {width} columns",
                row.cells.len()
            );
            let hint =
                "the first row must be the column names; quote a value that holds the separator";
            return Err(row.error(message, hint));
        } else {
            row.cells.truncate(width);
            rows.push(row);
        }
    }
    report(
        &comments,
        "a comment",
        "if it is data, put its first value in quotes",
        diagnostics,
    );
    report(&headers, "the header again", "remove it", diagnostics);
    Ok(rows)
}

fn without_totals(
    rows: Vec<Row>,
    width: usize,
    diagnostics: &mut Diagnostics,
) -> Result<Vec<Row>, Diagnostic> {
    let sums = vec![Sum::default(); width];
    let mut columns = Columns {
        whole: sums.clone(),
        since_last_total: sums.clone(),
        has_gaps: vec![false; width],
    };
    let mut data = Vec::new();
    let mut totals = Vec::new();
    let last = rows.len();
    for (position, row) in (1..).zip(rows) {
        match columns.summary(&row, position == last) {
            Summary::No => {
                columns.add(&row);
                data.push(row);
            }
            Summary::Yes => {
                columns.since_last_total.clone_from(&sums);
                totals.push(row);
            }
            Summary::Perhaps => {
                let hint = "remove it; if it is data, put it first and its label in quotes";
                return Err(row.error("this row looks like a sum or a mean of the others", hint));
            }
        }
    }
    report(
        &totals,
        "the total of those above it",
        "remove it",
        diagnostics,
    );

    Ok(data)
}
