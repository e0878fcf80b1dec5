//! Makes a job of a shell script that has no directives. It runs once and as it stands, as a scheduler would run it.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::{Draft, Key};
use jobtile_core::value::Item;
use jobtile_formats::syntax::toml;

use crate::detect::has_unread_directives;
use crate::interpreter::fed_to;
use crate::shell::Language;

/// Returns the job of a file in which no scheduler's directives were found, if its `#!` line names a shell.
pub fn draft(source: &Arc<Source>) -> Result<Option<Draft>, Diagnostic> {
    let text = &source.text;
    let (first_line, body) = text.split_once('\n').unwrap_or((text, ""));
    let Some(interpreter) = first_line.strip_prefix("#!") else {
        return Ok(None);
    };
    if Language::of(interpreter) == Language::Other
        || has_unread_directives(text)
        || is_job_file(source)
    {
        return Ok(None);
    }
    if first_line.ends_with('\r') {
        let error =
            Diagnostic::error("the script's lines end as on Windows, which no shell can run")
                .at([source.span(0..first_line.len() - 1)])
                .hint("convert it with dos2unix");
        return Err(error);
    }

    let words: Vec<&str> = interpreter.split_whitespace().collect();
    let is_bash = match words[..] {
        [] => true,
        [path] => path.ends_with("/bash") || path.ends_with("/sh"),
        [_, name] => name == "bash" || name == "sh",
        _ => false,
    };
    let script = if is_bash {
        // A job's `script` stops at a line that fails, and a shell does not. The lines keep their numbers.
        format!("set +e\n{body}")
    } else {
        fed_to(interpreter.trim(), text)
    };
    let mut draft = Draft::default();
    let name = source.name.rsplit('/').next().unwrap_or_default();
    draft.table.set(Key::Name.name(), name);
    let script = Item::at(script, source.span(0..first_line.len()));
    draft.table.set(Key::Script.name(), script);
    Ok(Some(draft))
}

/// To TOML, a `#!` line is a comment.
fn is_job_file(source: &Arc<Source>) -> bool {
    let mut faults = Diagnostics::default();
    let table = toml::read(source, &mut faults);
    !faults.has_errors() && table.iter().any(|entry| Key::named(&entry.key).is_some())
}
