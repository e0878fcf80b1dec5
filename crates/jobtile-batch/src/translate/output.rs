//! Puts the new directives, the warnings and the edited body together into the new script.

use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_core::words::one_line;
use jobtile_schedulers::directives::header::Header;

use super::{Translation, Translator};
use crate::shell::{Body, Language, StatementKind};

/// Returns the offset of a body's first code, or `None` if it has only comments.
fn first_code(body: &Body) -> Option<usize> {
    for statement in &body.statements {
        if !matches!(statement.kind, StatementKind::Comment) {
            return Some(statement.span.range.start);
        }
    }
    // Text that could not be followed may have code anywhere.
    body.unread.is_some().then_some(0)
}

impl Translator<'_> {
    /// Returns the new script.
    pub(super) fn finish(mut self) -> Translation {
        let batch = self.batch;
        self.rewrite.remove_directives();
        self.disable_target_directives();
        let (opening, code) = self.rewrite.split_body(first_code(&batch.body));
        let opening = opening.trim_matches('\n');
        let body = self.join_prelude(code.trim_matches('\n'));
        let notes = std::mem::take(&mut self.rewrite.notes);
        let notes: Vec<Diagnostic> = notes.into_iter().map(|note| batch.located(note)).collect();
        let mut header = self.header_lines(&notes);

        if self.target.capabilities().takes_submit_file {
            if !opening.is_empty() {
                header.insert(0, opening.into());
            }
            let text = self.submit_file(header, &body.code);
            return Translation { text, notes };
        }
        let mut sections = vec![header.join("\n")];
        if !opening.is_empty() {
            sections.push(opening.into());
        }
        sections.push(body.code);
        let text = format!("#!{}\n{}\n", body.interpreter, sections.join("\n\n"));
        Translation { text, notes }
    }

    /// Puts a second `#` before the body's comments that the target would read as directives.
    fn disable_target_directives(&mut self) {
        let batch = self.batch;
        let prefix = self.target.syntax().prefix;
        for statement in &batch.body.statements {
            if !matches!(statement.kind, StatementKind::Comment)
                || prefix(statement.span.text()).is_none()
            {
                continue;
            }
            let start = statement.span.range.start;
            let is_removed = batch
                .directives
                .iter()
                .any(|directive| directive.span.range.contains(&start));
            if !is_removed {
                self.rewrite.replace(start..start, "#".into());
            }
        }
    }

    /// Returns the lines of the new directives, followed by a comment for each warning.
    fn header_lines(&self, notes: &[Diagnostic]) -> Vec<String> {
        let prefix = self.target.directive_prefix();
        let mut lines = Vec::new();
        for directive in &self.directives {
            lines.extend(directive.lines(prefix));
        }
        for note in notes {
            lines.push(format!("# CHECK: {}.", one_line(&note.message)));
        }
        lines
    }

    /// Writes HTCondor's submit file. HTCondor takes no script, so the body becomes the argument of
    /// a shell.
    fn submit_file(&self, header: Vec<String>, code: &str) -> String {
        let (queues, settings): (Vec<_>, Vec<_>) = header.into_iter().partition(|line| {
            line.strip_prefix(self.target.directive_prefix())
                .is_some_and(|rest| rest.starts_with(" queue "))
        });
        let source = Source::new("", code);
        let body = Body::read(&source, Language::Bourne, self.target, &Header::default());
        let mut statements = Vec::new();
        if body.unread.is_some() || code.contains("<<") {
            statements.push(code.to_owned());
        } else {
            for statement in &body.statements {
                statements.push(statement.span.text().to_owned());
            }
        }
        let text = self.target.file(settings, statements, None);
        // The file ends in a bare `queue`, which takes the size of an array.
        match queues.first().and_then(|line| line.rsplit(' ').next()) {
            Some(count) => format!("{} {count}\n", text.trim_end()),
            None => text,
        }
    }
}
