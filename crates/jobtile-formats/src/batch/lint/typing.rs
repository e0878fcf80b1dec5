//! Commands that do not say what they seem to.

use std::collections::BTreeSet;

use jobtile_core::diagnostic::Diagnostic;

use crate::batch::directive::DASHES;
use crate::batch::rule::{Findings, Rule};
use crate::batch::{Batch, lines};

pub fn check(batch: &Batch, findings: &mut Findings) {
    let commands = || batch.body.commands.iter();
    let arguments = commands()
        .filter(|command| !["echo", "printf"].contains(&command.name()))
        .flat_map(|one| &one.words);
    for span in arguments.map(|word| &word.span) {
        let rest = span.text().trim_start_matches('-').strip_prefix(DASHES);
        if rest.is_some_and(|rest| {
            rest.trim_start_matches('-')
                .starts_with(|c: char| c.is_ascii_alphabetic())
        }) {
            let warning = Diagnostic::warning(format!(
                "`{}` begins with a typographic dash, so it is no option",
                span.text()
            ));
            findings.add(
                Rule::TypographicCharacter,
                span,
                warning.hint("type a plain - or -- in its place"),
            );
        }
    }
    let words = commands()
        .flat_map(|command| &command.words)
        .filter(|word| !word.span.text().contains('\n'));
    let ends: BTreeSet<usize> = words.map(|word| word.span.range.end).collect();
    for line in lines(&batch.body.source) {
        let Some(code) = line.text().trim_end_matches([' ', '\t']).strip_suffix('\\') else {
            continue;
        };
        let (word_end, backslash) = (
            line.range.start + code.trim_end().len(),
            line.range.start + code.len(),
        );
        // In quotes, a comment or a here-document, no word ends before it.
        if backslash + 1 < line.range.end && code.ends_with(' ') && ends.contains(&word_end) {
            let warning =
                Diagnostic::warning("a space follows this backslash, so the command ends here");
            let span = line.source.span(backslash..line.range.end);
            findings.add(
                Rule::BrokenContinuation,
                &span,
                warning.hint("remove the space"),
            );
        }
    }
}
