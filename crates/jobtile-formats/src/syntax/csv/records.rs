//! Splits a table's text into rows and cells.
//!
//! The `csv` crate does not say which cells were quoted, and silently reads an open quote to the
//! end of the file.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source};

use super::Row;

/// This iterator yields the rows that hold anything, and ends after the first error.
pub struct Records<'a> {
    source: &'a Arc<Source>,
    separator: char,
    rest: &'a str,
}

impl<'a> Records<'a> {
    /// Starts at the first row of a source.
    pub fn new(source: &'a Arc<Source>, separator: char) -> Self {
        Self {
            source,
            separator,
            rest: &source.text,
        }
    }

    fn offset(&self) -> usize {
        self.source.text.len() - self.rest.len()
    }

    fn skip_spaces(&mut self) {
        let separator = self.separator;
        self.rest = self
            .rest
            .trim_start_matches(|c: char| c.is_whitespace() && c != '\n' && c != separator);
    }

    fn plain_cell(&mut self) -> String {
        let end = self
            .rest
            .find([self.separator, '\n'])
            .unwrap_or(self.rest.len());
        let (cell, rest) = self.rest.split_at(end);
        self.rest = rest;
        cell.trim_end().into()
    }

    fn quoted_cell(&mut self) -> Result<String, Diagnostic> {
        let opening = self.offset();
        let mut cell = String::new();
        while let Some((part, rest)) = self.rest[1..].split_once('"') {
            cell += part;
            self.rest = rest;
            if rest.starts_with('"') {
                cell.push('"');
                continue;
            }
            self.skip_spaces();
            if self.rest.is_empty() || self.rest.starts_with([self.separator, '\n']) {
                return Ok(cell);
            }
            break;
        }
        self.rest = "";
        Err(Diagnostic::error("this quote is not closed where its value ends")
            .at([self.source.span(opening..opening + 1)])
            .hint("close it; a quote within a quoted value is written twice, as in \"5\"\" disk\""))
    }

    fn row(&mut self) -> Result<Row, Diagnostic> {
        let start = self.offset();
        let line = self.rest.split('\n').next().unwrap_or_default();
        let span = self.source.span(start..start + line.len());
        // A `#` by itself heads a column of row numbers.
        let is_comment = line
            .trim_start()
            .strip_prefix('#')
            .is_some_and(|rest| !rest.starts_with(self.separator));
        let mut row = Row {
            cells: Vec::new(),
            span,
            is_comment,
            has_quotes: false,
        };
        loop {
            self.skip_spaces();
            if self.rest.starts_with('"') && !is_comment {
                row.has_quotes = true;
                row.cells.push(self.quoted_cell()?);
            } else {
                row.cells.push(self.plain_cell());
            }
            let has_more = self.rest.starts_with(self.separator);
            self.rest = self.rest.get(1..).unwrap_or_default();
            if !has_more {
                return Ok(row);
            }
        }
    }
}

impl Iterator for Records<'_> {
    type Item = Result<Row, Diagnostic>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            match self.row() {
                Ok(row) if row.filled() == 0 => {}
                other => return Some(other),
            }
        }
        None
    }
}
