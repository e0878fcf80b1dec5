//! Makes a job of a script that has no directives.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostics, Source};
use jobtile_core::job::{Draft, Key, Template};
use jobtile_core::value::Item;
use jobtile_formats::syntax::toml;

use crate::detect::has_unread_directives;
use crate::interpreter::fed_to;
use crate::shell::Language;

/// Returns the job of a file in which no scheduler's directives were found, if it has a `#!` line.
///
/// A shell script runs once and as it stands, as a scheduler would run it. A program in another language is the job's
/// command if it `is_on_disk`, since it must find the modules beside it.
pub fn draft(source: &Arc<Source>, is_on_disk: bool) -> Option<Draft> {
    let text = &source.text;
    let (first_line, body) = text.split_once('\n').unwrap_or((text, ""));
    let interpreter = first_line.strip_prefix("#!")?;
    if has_unread_directives(text) || is_job_file(source) {
        return None;
    }
    let mut draft = Draft::default();
    let name = source.name.rsplit('/').next().unwrap_or_default();
    draft.table.set(Key::Name.name(), name);
    let place = source.span(0..first_line.len());

    let words: Vec<&str> = interpreter.split_whitespace().collect();
    if is_on_disk && Language::of(interpreter) == Language::Other {
        let mut command: Vec<String> = words.into_iter().map(Template::escape).collect();
        command.push(Template::escape(&source.name));
        draft
            .table
            .set(Key::Command.name(), Item::at(command, place));
        return Some(draft);
    }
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
    draft.table.set(Key::Script.name(), Item::at(script, place));
    Some(draft)
}

/// To TOML, a `#!` line is a comment.
fn is_job_file(source: &Arc<Source>) -> bool {
    let mut faults = Diagnostics::default();
    let table = toml::read(source, &mut faults);
    !faults.has_errors() && table.iter().any(|entry| Key::named(&entry.key).is_some())
}
