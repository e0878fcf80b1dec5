//! Plans and clusters, for people and for programs.

pub mod cluster;
pub mod listing;
pub mod page;
pub mod picture;
mod seating;
pub mod terminal;

/// Rows in columns two spaces apart, without the columns that are empty below their heading.
pub fn table(indent: &str, rows: &[Vec<String>]) -> String {
    let columns = rows.first().map_or(0, Vec::len);
    let is_used = |column: &usize| rows.iter().skip(1).any(|row| !row[*column].is_empty());
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<(usize, usize)> = (0..columns)
        .filter(is_used)
        .map(|column| (column, width(column)))
        .collect();
    let line = |row: &Vec<String>| {
        let cells: String = widths
            .iter()
            .map(|&(column, width)| format!("{:width$}  ", row[column]))
            .collect();
        format!("{indent}{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
