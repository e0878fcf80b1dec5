//! Tells text, programs and data apart by what a file holds.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

/// A larger file is taken for data, and is not searched for paths.
pub const MAX_REWRITTEN_BYTES: u64 = 1 << 20;

/// The content of a file that is small, and text.
pub fn small_text(path: &Path) -> std::io::Result<Option<String>> {
    if path.metadata()?.len() > MAX_REWRITTEN_BYTES {
        return Ok(None);
    }
    let text = String::from_utf8(fs::read(path)?).ok();
    Ok(text.filter(|text| !text.contains('\0')))
}

/// Whether a regular file begins with these bytes.
pub fn starts_with(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    let read = |mut file: File| file.read_exact(&mut start);
    path.is_file() && File::open(path).and_then(read).is_ok() && start == magic
}

/// Whether a file is a program or a library in machine code.
pub fn is_compiled_program(path: &Path) -> bool {
    starts_with(path, b"\x7fELF")
}
