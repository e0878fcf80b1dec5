//! The rows of a sweep from a CSV file, whose header names the columns.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_core::value::{Entry, Item, Table};

use crate::sheet::Sheet;

pub fn read(source: &Arc<Source>) -> Result<Vec<Table>, Diagnostic> {
    // One word could be the header of a single column, but a phrase is a title.
    let sheet = Sheet::read(source, |cells| cells.len() > 1 || jobtile_core::fields::is_variable(&cells[0]));
    let Sheet { header, rows, .. } = sheet?;
    if header.cells.iter().any(String::is_empty) {
        return Err(header.error("a column has no name", "name each column in the first row"));
    }
    let entry = |(key, cell): (&String, String)| Entry { key: key.clone(), key_span: None, item: Item::from(cell) };
    Ok(rows.into_iter().map(|row| Table(header.cells.iter().zip(row.cells).map(entry).collect())).collect())
}
