//! Finds typing mistakes that make a command mean something other than it seems to.

use std::collections::BTreeSet;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_schedulers::directives::lines::lines;
use jobtile_schedulers::directives::rule::{Cure, Findings, Rule};
use jobtile_schedulers::directives::scanner::DASHES;

use crate::BatchScript;
use crate::shell::Body;

/// Checks the body for typographic dashes and for line continuations that a space breaks.
pub fn check(batch: &BatchScript, findings: &mut Findings) {
    check_dashes(&batch.body, findings);
    check_continuations(&batch.body, findings);
}

fn check_dashes(body: &Body, findings: &mut Findings) {
    for command in body.live_commands() {
        if matches!(command.name(), "echo" | "printf") {
            continue;
        }
        for word in &command.words {
            let text = word.span.text();
            if is_option_with_typographic_dash(text) {
                let warning = Diagnostic::warning(format!(
                    "`{text}` begins with a typographic dash, so it is no option"
                ))
                .hint("type a plain - or -- in its place");
                // Only the program knows whether a longer name takes one dash or two.
                let name = text.trim_start_matches(DASHES);
                let is_short = name.chars().count() == 1 || name == "np";
                let cure = is_short.then(|| Cure::replacing(&word.span, format!("-{name}")));
                findings.add_with_cure(Rule::TypographicCharacter, &word.span, warning, cure);
            }
        }
    }
}

fn is_option_with_typographic_dash(word: &str) -> bool {
    let Some(rest) = word.trim_start_matches('-').strip_prefix(DASHES) else {
        return false;
    };
    let name = rest.trim_start_matches('-');
    name.starts_with(|c: char| c.is_ascii_alphabetic())
}

fn check_continuations(body: &Body, findings: &mut Findings) {
    let mut word_ends = BTreeSet::new();
    for word in body.commands.iter().flat_map(|command| &command.words) {
        if !word.span.text().contains('\n') {
            word_ends.insert(word.span.range.end);
        }
    }
    for line in lines(&body.source) {
        let Some(code) = line.text().trim_end_matches([' ', '\t']).strip_suffix('\\') else {
            continue;
        };
        let backslash = line.range.start + code.len();
        let has_trailing_space = backslash + 1 < line.range.end;
        // In quotes, a comment or a here-document, no word ends before the backslash.
        let code_end = line.range.start + code.trim_end().len();
        let follows_word = code.ends_with(' ') && word_ends.contains(&code_end);
        if has_trailing_space && follows_word {
            let warning =
                Diagnostic::warning("a space follows this backslash, so the command ends here")
                    .hint("remove the space");
            let span = line.source.span(backslash..line.range.end);
            // Where the next line is a command of its own, the space is all that keeps the two apart.
            let next = line.source.text[line.range.end..]
                .lines()
                .nth(1)
                .unwrap_or_default();
            let indent = |text: &str| text.len() - text.trim_start().len();
            let goes_on = next.trim_start().starts_with('-') || indent(next) > indent(code);
            let cure = goes_on.then(|| Cure::replacing(&span, "\\"));
            findings.add_with_cure(Rule::BrokenContinuation, &span, warning, cure);
        }
    }
}
