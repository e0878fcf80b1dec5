//! The rows of a sweep from a CSV file, whose first row names the columns.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_core::value::{Entry, Item, Table};

/// Spreadsheets in many countries save with semicolons, so the separator is the one that the first row has most of.
pub fn read(source: &Arc<Source>) -> Result<Vec<Table>, Diagnostic> {
    let first = source.text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let separator = [b'\t', b';', b','].into_iter().max_by_key(|byte| first.bytes().filter(|own| own == byte).count());
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(csv::Trim::All).delimiter(separator.unwrap_or(b','));
    let (mut names, mut rows) = (Vec::<String>::new(), Vec::new());
    for record in builder.from_reader(source.text.as_bytes()).records() {
        let record = record.map_err(|error| Diagnostic::error(format!("{} is not CSV: {error}", source.name)))?;
        let fail = |cause: String, cure: &str| {
            let rest = source.text[record.position().map_or(0, |at| at.byte() as usize)..].trim_start_matches('\n');
            let start = source.text.len() - rest.len();
            Diagnostic::error(cause).at([source.span(start..start + rest.find('\n').unwrap_or(rest.len()))]).hint(cure)
        };
        let filled =
            record.iter().collect::<Vec<_>>().iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        if filled == 0 {
            continue;
        }
        if names.is_empty() {
            names = record.iter().take(filled).map(String::from).collect();
            let distinct: std::collections::HashSet<&String> = names.iter().filter(|name| !name.is_empty()).collect();
            if distinct.len() < names.len() {
                return Err(fail(
                    "a column has no name, or the name of another".into(),
                    "name each column in the first row",
                ));
            }
        } else if record.len() < names.len() || filled > names.len() {
            let cause =
                format!("this row has {} values, and the first row names {} columns", record.len(), names.len());
            return Err(fail(cause, "the first row must be the column names; quote a value that holds the separator"));
        } else {
            let entry =
                |(key, cell): (&String, &str)| Entry { key: key.clone(), key_span: None, item: Item::from(cell) };
            rows.push(Table(names.iter().zip(&record).map(entry).collect()));
        }
    }
    Ok(rows)
}
