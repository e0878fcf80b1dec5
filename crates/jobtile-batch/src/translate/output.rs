//! Puts the new directives, the warnings and the edited body together into the new script.

use jobtile_core::diagnostic::{Diagnostic, Severity, Source};
use jobtile_core::words::{list, one_line};
use jobtile_schedulers::directives::header::Header;

use super::language::Joined;
use super::{Translation, Translator};
use crate::launch::Launch;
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

/// Returns the warnings' messages. Those that differ only in the one thing that they quote become one sentence.
fn merged(notes: &[Diagnostic]) -> Vec<String> {
    struct Group<'a> {
        first: &'a str,
        pattern: Option<(&'a str, &'a str)>,
        others: Vec<String>,
    }
    let mut groups: Vec<Group<'_>> = Vec::new();
    for note in notes
        .iter()
        .filter(|note| note.severity <= Severity::Warning)
    {
        let first = note.message.as_str();
        let mut pattern = None;
        if let [before, quoted, after] = first.split('`').collect::<Vec<_>>()[..] {
            pattern = Some((before, after));
            if let Some(group) = groups.iter_mut().find(|group| group.pattern == pattern) {
                group.others.push(format!("`{quoted}`"));
                continue;
            }
        }
        if groups.iter().all(|group| group.first != first) {
            let others = Vec::new();
            groups.push(Group {
                first,
                pattern,
                others,
            });
        }
    }
    let mut sentences = Vec::new();
    for Group { first, others, .. } in groups {
        if others.is_empty() {
            sentences.push(first.to_owned());
        } else {
            sentences.push(format!("{first}; the same goes for {}", list(others)));
        }
    }
    sentences
}

impl Translator<'_> {
    /// Returns the new script.
    pub(super) fn finish(mut self, replaced: &[&Launch]) -> Translation {
        let batch = self.batch;
        self.rewrite.remove_directives();
        self.disable_target_directives();
        let (opening, code) = self.rewrite.split_body(first_code(&batch.body));
        let opening = opening.trim_matches('\n');
        let body = self.join_prelude(code.trim_matches('\n'));
        let mut notes = std::mem::take(&mut self.rewrite.notes);
        let unchecked = self.file(opening, &body, &[]);
        notes.extend(self.differences(&unchecked, replaced, &notes));
        let notes: Vec<Diagnostic> = notes.into_iter().map(|note| batch.located(note)).collect();
        let text = self.file(opening, &body, &notes);
        Translation { text, notes }
    }

    /// Writes the whole file. `opening` is the comments with which the old one began.
    fn file(&self, opening: &str, body: &Joined, notes: &[Diagnostic]) -> String {
        let mut header = self.header_lines(notes);
        if self.target.capabilities().takes_submit_file {
            if !opening.is_empty() {
                header.insert(0, opening.into());
            }
            return self.submit_file(header, &body.code);
        }
        let mut sections = vec![header.join("\n")];
        if !opening.is_empty() {
            sections.push(opening.into());
        }
        sections.push(body.code.clone());
        format!("#!{}\n{}\n", body.interpreter, sections.join("\n\n"))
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
        for sentence in merged(notes) {
            lines.push(format!("# CHECK: {}.", one_line(&sentence)));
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
