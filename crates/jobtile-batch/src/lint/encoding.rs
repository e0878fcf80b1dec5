//! Finds what an editor may do to a script as a whole: a wrong encoding, DOS line ends, or a displaced `#!` line.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_formats::syntax::shell::quote;
use jobtile_schedulers::directives::lines::lines;
use jobtile_schedulers::directives::rule::{Cure, Findings, Rule};
use jobtile_schedulers::traits::ScriptReader;

/// Checks the script, of which `source` is the decoded text and `bytes` are the file as it is stored.
pub fn find(
    source: &Arc<Source>,
    bytes: &[u8],
    script_reader: &dyn ScriptReader,
    findings: &mut Findings,
) {
    let Some(first_line) = lines(source).next() else {
        return;
    };
    let title = script_reader.name().title();
    let syntax = script_reader.syntax();
    let file = quote(&source.name);

    let is_utf16 = bytes.contains(&0);
    if is_utf16 {
        let error = Diagnostic::error(format!(
            "the file is saved as UTF-16, which {title} cannot read"
        ))
        .hint("save it as UTF-8 with no byte order mark");
        findings.add(Rule::ByteOrderMark, &first_line, error);
    } else if bytes.starts_with("\u{feff}".as_bytes()) {
        let finding = if syntax.needs_interpreter {
            Diagnostic::error(format!(
                "a byte order mark hides the #! line, so {title} refuses the script"
            ))
        } else {
            Diagnostic::warning(
                "the file begins with a byte order mark, which spoils its first line",
            )
        };
        let hint = format!("remove it: sed -i '1s/^\\xEF\\xBB\\xBF//' {file}");
        findings.add(Rule::ByteOrderMark, &first_line, finding.hint(hint));
    }

    // HTCondor's file has no tag for directives, because it is no shell script.
    let is_script = !syntax.tag.is_empty();
    if is_script
        && !is_utf16
        && let Some(offset) = first_dos_line_end(bytes)
    {
        let lines_before = bytes[..offset]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count();
        let line = lines(source)
            .nth(lines_before)
            .unwrap_or(first_line.clone());
        let outcome = if syntax.refuses_crlf {
            format!("{title} refuses")
        } else {
            "the shell takes for a part of each command".into()
        };
        let error = Diagnostic::error(format!("the file has DOS line ends, which {outcome}"))
            .hint(format!("remove them: sed -i 's/\\r$//' {file}"));
        findings.add(Rule::Crlf, &line, error);
    }

    if syntax.needs_interpreter && !source.text.starts_with("#!") {
        let error = Diagnostic::error(format!(
            "{title} refuses a script that does not begin with #!"
        ))
        .hint("make `#!/bin/bash` the very first line");
        let cure = interpreter_cure(source);
        findings.add_with_cure(Rule::MissingInterpreter, &first_line, error, cure);
    }
}

/// Removes the blanks before a `#!` line. A script that has none may be in any language, so there is no cure for it.
fn interpreter_cure(source: &Arc<Source>) -> Option<Cure> {
    let code = source.text.trim_start();
    let blanks = source.span(0..source.text.len() - code.len());
    code.starts_with("#!").then(|| Cure::replacing(&blanks, ""))
}

/// Returns the offset of the first CR LF, or of the first CR in a file that has no LF at all.
fn first_dos_line_end(bytes: &[u8]) -> Option<usize> {
    let has_line_feeds = bytes.contains(&b'\n');
    bytes
        .windows(2)
        .position(|pair| pair[0] == b'\r' && (pair[1] == b'\n' || !has_line_feeds))
}
