//! Reads the rows of a sweep from a CSV file, whose header names the columns.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::value::{Entry, Item, Table};

use crate::syntax::csv::CsvTable;

/// Tells whether a cell is a number with a decimal comma, or a whole number.
fn is_decimal(cell: &str) -> bool {
    !cell.contains('.')
        && cell.starts_with(|c: char| c.is_ascii_digit() || c == '-')
        && cell.replacen(',', ".", 1).parse::<f64>().is_ok()
}

/// Warns of columns of numbers with commas. A spreadsheet that saves with semicolons writes decimal
/// commas, which few programs read, so those become points. Elsewhere `1,5` may be a list.
fn mend_commas(csv: &mut CsvTable, diagnostics: &mut Diagnostics) {
    for (column, name) in csv.header.cells.iter().enumerate() {
        let holds_numbers = csv
            .rows
            .iter()
            .map(|row| &row.cells[column])
            .all(|cell| cell.is_empty() || is_decimal(cell));
        if !holds_numbers {
            continue;
        }
        let Some(row) = csv.rows.iter().find(|row| row.cells[column].contains(',')) else {
            continue;
        };
        let cell = &row.cells[column];
        let subject = format!("{cell} in the column `{name}`");
        let span = row.span.clone();
        let warning = if csv.separator == ';' {
            Diagnostic::warning(format!("{subject} is read as {}", cell.replace(',', ".")))
                .hint("if it is a list, save the table with tabs")
        } else {
            Diagnostic::warning(format!("{subject} reaches the job with its comma"))
                .hint("if it is a decimal number, write a point")
        };
        diagnostics.push(warning.at([span]));
        if csv.separator == ';' {
            for row in &mut csv.rows {
                row.cells[column] = row.cells[column].replace(',', ".");
            }
        }
    }
}

/// One word could be the header of a single column, but a phrase is a title.
fn is_header(cells: &[String]) -> bool {
    cells.len() > 1 || jobtile_core::fields::is_variable(&cells[0])
}

/// Reads each row as a table from the column's name to the cell's text.
pub fn read(source: &Arc<Source>, diagnostics: &mut Diagnostics) -> Result<Vec<Table>, Diagnostic> {
    let mut csv = CsvTable::read(source, is_header, diagnostics)?;
    mend_commas(&mut csv, diagnostics);
    let CsvTable { header, rows, .. } = csv;
    if header.cells.iter().any(String::is_empty) {
        return Err(header.error("a column has no name", "name each column in the first row"));
    }
    let mut tables = Vec::with_capacity(rows.len());
    for row in rows {
        let cells = header.cells.iter().zip(row.cells);
        let entries = cells.map(|(name, cell)| Entry {
            key: name.clone(),
            key_span: None,
            item: Item::from(cell),
        });
        tables.push(entries.collect());
    }
    Ok(tables)
}
