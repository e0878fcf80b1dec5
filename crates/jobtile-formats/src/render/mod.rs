//! Shows plans and clusters, as text and pictures for people and as JSON for programs.

mod card;
pub mod cluster;
pub mod diagnostics;
mod drawing;
pub mod listing;
pub mod page;
pub mod picture;
mod run_view;
pub mod terminal;

/// Lays out rows in columns that are two spaces apart. The first row holds the headings, and a
/// column with nothing below its heading is left out.
pub fn table(indent: &str, rows: &[Vec<String>]) -> String {
    let mut widths = Vec::new();
    for column in 0..rows.first().map_or(0, Vec::len) {
        if rows[1..].iter().any(|row| !row[column].is_empty()) {
            let width = rows.iter().map(|row| row[column].chars().count()).max();
            widths.push((column, width.unwrap_or(0)));
        }
    }
    let mut text = String::new();
    for row in rows {
        let mut cells = String::new();
        for &(column, width) in &widths {
            cells += &format!("{:width$}  ", row[column]);
        }
        text += &format!("{indent}{}\n", cells.trim_end());
    }
    text
}
