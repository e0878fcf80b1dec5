//! The rows of a sweep from a CSV file, whose header names the columns.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::value::{Entry, Item, Table};

use crate::sheet::Sheet;

/// Whether a cell is a number with a decimal comma, or a whole number.
fn is_decimal(cell: &str) -> bool {
    !cell.contains('.')
        && cell.starts_with(|c: char| c.is_ascii_digit() || c == '-')
        && cell.replacen(',', ".", 1).parse::<f64>().is_ok()
}

/// Spreadsheets that save with semicolons write decimal commas, which few programs read. Elsewhere `1,5` may be a list.
fn mend_commas(sheet: &mut Sheet, diagnostics: &mut Diagnostics) {
    for (column, name) in sheet.header.cells.iter().enumerate() {
        let cells = || sheet.rows.iter().map(|row| (row, &row.cells[column]));
        let is_numbers = cells().all(|(_, cell)| cell.is_empty() || is_decimal(cell));
        let Some((row, cell)) = cells()
            .find(|(_, cell)| cell.contains(','))
            .filter(|_| is_numbers)
        else {
            continue;
        };
        let is_mended = sheet.separator == ';';
        let (outcome, cure) = match is_mended {
            true => (
                format!("is read as {}", cell.replace(',', ".")),
                "if it is a list, save the table with tabs",
            ),
            false => (
                "reaches the job with its comma".into(),
                "if it is a decimal number, write a point",
            ),
        };
        diagnostics.push(
            Diagnostic::warning(format!("{cell} in the column `{name}` {outcome}"))
                .at([row.span.clone()])
                .hint(cure),
        );
        sheet
            .rows
            .iter_mut()
            .filter(|_| is_mended)
            .for_each(|row| row.cells[column] = row.cells[column].replace(',', "."));
    }
}

pub fn read(source: &Arc<Source>, diagnostics: &mut Diagnostics) -> Result<Vec<Table>, Diagnostic> {
    // One word could be the header of a single column, but a phrase is a title.
    let is_header =
        |cells: &[String]| cells.len() > 1 || jobtile_core::fields::is_variable(&cells[0]);
    let mut sheet = Sheet::read(source, is_header, diagnostics)?;
    mend_commas(&mut sheet, diagnostics);
    let Sheet { header, rows, .. } = sheet;
    if header.cells.iter().any(String::is_empty) {
        return Err(header.error("a column has no name", "name each column in the first row"));
    }
    let entry = |(key, cell): (&String, String)| Entry {
        key: key.clone(),
        key_span: None,
        item: Item::from(cell),
    };
    Ok(rows
        .into_iter()
        .map(|row| header.cells.iter().zip(row.cells).map(entry).collect())
        .collect())
}
