//! What an editor has done to a script as a whole.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source};

use super::dialect::Dialect;
use super::rule::{Findings, Rule};

/// `bytes` are the file as it is stored.
pub fn find(source: &Arc<Source>, bytes: &[u8], dialect: &dyn Dialect, findings: &mut Findings) {
    let Some(first) = super::lines(source).next() else {
        return;
    };
    let (title, syntax, name) = (
        dialect.name().title(),
        dialect.syntax(),
        crate::command::quote(&source.name),
    );
    let is_script = !syntax.tag.is_empty();
    let is_wide = bytes.contains(&0);
    if is_wide {
        let error = Diagnostic::error(format!(
            "the file is saved as UTF-16, which {title} cannot read"
        ));
        findings.add(
            Rule::ByteOrderMark,
            &first,
            error.hint("save it as UTF-8 with no byte order mark"),
        );
    } else if bytes.starts_with("\u{feff}".as_bytes()) {
        let finding = match syntax.needs_interpreter {
            true => Diagnostic::error(format!(
                "a byte order mark hides the #! line, so {title} refuses the script"
            )),
            false => Diagnostic::warning(
                "the file begins with a byte order mark, which spoils its first line",
            ),
        };
        findings.add(
            Rule::ByteOrderMark,
            &first,
            finding.hint(format!("remove it: sed -i '1s/^\\xEF\\xBB\\xBF//' {name}")),
        );
    }
    if let Some(at) = bytes
        .windows(2)
        .position(|pair| pair == b"\r\n" || pair[0] == b'\r' && !bytes.contains(&b'\n'))
        .filter(|_| is_script && !is_wide)
    {
        let line = super::lines(source)
            .nth(bytes[..at].iter().filter(|byte| **byte == b'\n').count())
            .unwrap_or(first.clone());
        let outcome = if syntax.refuses_crlf {
            format!("{title} refuses")
        } else {
            "the shell takes for a part of each command".into()
        };
        let error = Diagnostic::error(format!("the file has DOS line ends, which {outcome}"));
        findings.add(
            Rule::Crlf,
            &line,
            error.hint(format!("remove them: sed -i 's/\\r$//' {name}")),
        );
    }
    if syntax.needs_interpreter && !source.text.starts_with("#!") {
        let error = Diagnostic::error(format!(
            "{title} refuses a script that does not begin with #!"
        ));
        findings.add(
            Rule::MissingInterpreter,
            &first,
            error.hint("make `#!/bin/bash` the very first line"),
        );
    }
}
