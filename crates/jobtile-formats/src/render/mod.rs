//! Shows plans and clusters, as text and pictures for people and as JSON for programs.

mod card;
pub mod chart;
pub mod cluster;
pub mod diagnostics;
mod drawing;
pub mod listing;
pub mod page;
pub mod picture;
mod run_view;
pub mod terminal;

use unicode_width::UnicodeWidthStr;

/// Lays out rows in columns that are two spaces apart. The first row holds the headings, and a
/// column with nothing below its heading is left out.
pub fn table(indent: &str, rows: &[Vec<String>]) -> String {
    let mut columns = Vec::new();
    for column in 0..rows.first().map_or(0, Vec::len) {
        if rows[1..].iter().any(|row| !row[column].is_empty()) {
            columns.push(column);
        }
    }
    lay_out(indent, rows, &columns)
}

/// Lays out rows as [`table`] does, but without headings: every column is kept, and the rows may
/// differ in length.
pub fn grid(rows: &[Vec<String>]) -> String {
    let longest = rows.iter().map(Vec::len).max().unwrap_or(0);
    let columns: Vec<usize> = (0..longest).collect();
    lay_out("", rows, &columns)
}

/// Writes these columns of each row. Widths are counted in a terminal's cells, of which a CJK
/// character takes two and a combining accent none.
fn lay_out(indent: &str, rows: &[Vec<String>], columns: &[usize]) -> String {
    let mut widths = Vec::new();
    for &column in columns {
        let cells = rows.iter().filter_map(|row| row.get(column));
        widths.push(cells.map(|cell| cell.width()).max().unwrap_or(0));
    }
    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for (&column, width) in columns.iter().zip(&widths) {
            let cell = row.get(column).map_or("", String::as_str);
            line += cell;
            line.extend(std::iter::repeat_n(' ', width - cell.width() + 2));
        }
        text += indent;
        text += line.trim_end();
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(cells: &[&[&str]]) -> Vec<Vec<String>> {
        cells
            .iter()
            .map(|row| row.iter().map(|cell| cell.to_string()).collect())
            .collect()
    }

    #[test]
    fn wide_and_combining_characters_keep_the_columns_aligned() {
        let rows = rows(&[
            &["name", "code", "state"],
            &["海洋模型", "", "queued"],
            &["e\u{301}te\u{301}", "", "held"],
        ]);
        assert_eq!(
            table("", &rows),
            "name      state\n海洋模型  queued\ne\u{301}te\u{301}       held\n"
        );
    }

    #[test]
    fn a_grid_keeps_empty_columns_and_takes_short_rows() {
        let rows = rows(&[&["", "a", "b"], &["", "ccc"]]);
        assert_eq!(grid(&rows), "  a    b\n  ccc\n");
    }
}
