//! Keeps the end of a run's output, which may be far larger than memory.

use std::io::{self, Write};

use jobtile_core::words::one_line;

const KEPT_BYTES: usize = 1000;
const SHOWN_LINES: usize = 3;

/// The last bytes that were written to it.
#[derive(Default)]
pub struct Tail(Vec<u8>);

impl Tail {
    /// The last few lines that have words.
    pub fn lines(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.0);
        let mut lines: Vec<&str> = text.lines().collect();
        lines.retain(|line| line.contains(char::is_alphanumeric));
        let shown = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
        shown.iter().map(|line| one_line(line)).collect()
    }
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(KEPT_BYTES));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
