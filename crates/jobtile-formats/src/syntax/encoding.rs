//! Decodes the bytes of a file into text, whatever byte order mark and line ends an editor saved it
//! with.

use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use jobtile_core::diagnostic::{Diagnostic, Source};

/// No job, cluster or topology file may be larger.
pub const MAX_FILE_BYTES: u64 = 32 << 20;

/// Returns the encoding that an XML declaration names, if the declaration itself can be written in
/// it.
fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(200)]);
    let (declaration, _) = head.trim_start().strip_prefix("<?xml")?.split_once("?>")?;
    let label = declaration
        .split_once("encoding")?
        .1
        .split(['"', '\''])
        .nth(1)?;
    Encoding::for_label(label.as_bytes()).filter(|encoding| encoding.is_ascii_compatible())
}

/// Returns the offset of the first character that could not be decoded. A script's comments may hold any bytes, as no
/// shell or scheduler minds those.
fn first_fault(text: &str) -> Option<usize> {
    let is_script = text.starts_with("#!");
    let mut offset = 0;
    for line in text.split_inclusive('\n') {
        let is_comment = line.trim_start().strip_prefix('#').is_some_and(|rest| {
            // A directive has a tag in capitals straight after the `#`, or else a colon before its option.
            let capitals = rest.chars().take_while(char::is_ascii_uppercase).count();
            let is_tag = rest.starts_with('$') || capitals >= 3;
            !is_tag && !rest.starts_with('!') && !rest.contains(": -")
        });
        if !(is_script && is_comment)
            && let Some(at) = line.find(char::REPLACEMENT_CHARACTER)
        {
            return Some(offset + at);
        }
        offset += line.len();
    }
    None
}

/// Decodes the file called `name`, drops its byte order mark, and turns its line ends into line
/// feeds. The encoding is that of the mark, or else of an XML declaration, or else UTF-8.
pub fn decode(name: &str, bytes: &[u8]) -> Result<Arc<Source>, Diagnostic> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let error = Diagnostic::error(format!(
            "{name} is larger than the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        ));
        return Err(error.hint("check that this is the file you meant"));
    }
    let (encoding, mark_length) = match Encoding::for_bom(bytes) {
        Some(marked) => marked,
        None => (declared_encoding(bytes).unwrap_or(UTF_8), 0),
    };
    let (text, has_faults) = encoding.decode_without_bom_handling(&bytes[mark_length..]);
    let text = if text.contains('\n') {
        text.replace("\r\n", "\n")
    } else {
        text.replace('\r', "\n")
    };
    let source = Source::new(name, text);
    if source.text.contains('\0') {
        let hint = if bytes.starts_with(b"\x7fELF") {
            "it is a program; start one with `jobtile run -- PROGRAM`"
        } else {
            "check that this is the file you meant"
        };
        return Err(Diagnostic::error(format!("{name} is not a text file")).hint(hint));
    }
    if has_faults && let Some(at) = first_fault(&source.text) {
        let error = Diagnostic::error(format!("{name} is not valid {}", encoding.name()));
        return Err(error.at([source.span(at..at + 1)]).hint("save it as UTF-8"));
    }
    if source.text.trim().is_empty() {
        return Err(Diagnostic::error(format!("{name} is empty"))
            .hint("check that it was saved, and that it is the file you meant"));
    }
    Ok(source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_comments_of_a_script_may_be_in_another_encoding() {
        assert!(decode("job", b"#!/bin/sh\n# Andr\xe9\n#-b \x96\n#Caf\xe9\n./a\n").is_ok());
        for line in [
            &b"./\xe9"[..],
            b"#SBATCH -J \xe9",
            b"#SBATCH\xa0-n 4",
            b"# flux: --job-name=\xe9",
        ] {
            let error = decode("job", &[b"#!/bin/sh\n", line].concat()).unwrap_err();
            assert_eq!(error.spans[0].line(), 2);
        }
    }

    #[test]
    fn marks_line_ends_and_encodings_give_the_same_text() {
        let utf16: Vec<u8> = "a = 'é'\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in [
            "\u{feff}a = 'é'\r\n".as_bytes(),
            "a = 'é'\r".as_bytes(),
            &[&[0xff, 0xfe], &utf16[..]].concat(),
        ] {
            assert_eq!(decode("job", bytes).unwrap().text, "a = 'é'\n");
        }
        assert!(
            decode(
                "job",
                b"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>"
            )
            .unwrap()
            .text
            .contains('é')
        );
    }

    #[test]
    fn bytes_of_an_unknown_encoding_are_not_guessed_at() {
        assert_eq!(
            decode("job", b"a = 1\nb = '\xe9'").unwrap_err().spans[0].line(),
            2
        );
    }
}
