//! The lines of a script.

use std::sync::Arc;

use jobtile_core::diagnostic::{Source, Span};

/// Returns the span of each line, without its newline.
pub fn lines(source: &Arc<Source>) -> impl Iterator<Item = Span> {
    source.text.split_inclusive('\n').scan(0, |start, line| {
        let length = line.strip_suffix('\n').unwrap_or(line).len();
        let span = source.span(*start..*start + length);
        *start += line.len();
        Some(span)
    })
}
