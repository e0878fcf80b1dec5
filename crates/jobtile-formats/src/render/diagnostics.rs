//! Renders diagnostics as a compiler does, quoting the lines that they point at.

use std::cmp::Reverse;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use jobtile_core::diagnostic::{Diagnostic, Severity, Source};
use jobtile_core::location::masked;
use jobtile_core::words::one_line;

const MAX_SHOWN: usize = 50;

/// This holds the text of each file that is quoted, with whatever may be a credential masked.
type Masked<'a> = Vec<(&'a Arc<Source>, String)>;

fn masked_lines(text: &str) -> String {
    let lines: Vec<_> = masked(text).lines().map(one_line).collect();
    lines.join("\n")
}

fn group<'a>(diagnostic: &'a Diagnostic, texts: &'a Masked<'_>) -> Group<'a> {
    let level = match diagnostic.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Advice | Severity::Progress => Level::NOTE,
    };
    let mut title = level.primary_title(one_line(&masked(&diagnostic.message)));
    if let Some(rule) = diagnostic.rule {
        title = title.id(rule);
    }
    let mut group = Group::with_title(title);
    for spans in diagnostic
        .spans
        .chunk_by(|a, b| Arc::ptr_eq(&a.source, &b.source))
    {
        let Some((_, text)) = texts
            .iter()
            .find(|(source, _)| Arc::ptr_eq(source, &spans[0].source))
        else {
            continue;
        };
        let snippet = Snippet::source(text).path(&spans[0].source.name);
        let annotations = spans
            .iter()
            .map(|span| AnnotationKind::Primary.span(span.range.clone()));
        group = group.element(snippet.annotations(annotations));
    }
    for note in &diagnostic.notes {
        group = group.element(Level::NOTE.message(masked_lines(note)));
    }
    for hint in &diagnostic.hints {
        group = group.element(Level::HELP.message(masked_lines(hint)));
    }
    group
}

/// Renders diagnostics by severity and then in the order of their files. Each ends in a line feed.
pub fn render(diagnostics: &[Diagnostic], colour: bool) -> String {
    let renderer = if colour {
        Renderer::styled()
    } else {
        Renderer::plain()
    };
    let mut sorted: Vec<&Diagnostic> = diagnostics
        .iter()
        .filter(|diagnostic| !diagnostic.message.is_empty())
        .collect();
    sorted.sort_by_key(|diagnostic| {
        let position = diagnostic
            .spans
            .first()
            .map(|span| (&span.source.name, span.range.start));
        (Reverse(diagnostic.severity), position)
    });
    sorted.dedup();
    let hidden = sorted.len().saturating_sub(MAX_SHOWN);
    if hidden > 0 {
        sorted.sort_by_key(|diagnostic| diagnostic.severity);
    }
    sorted.truncate(MAX_SHOWN);
    let mut texts = Masked::new();
    for diagnostic in &sorted {
        for span in &diagnostic.spans {
            let source = &span.source;
            if !texts.iter().any(|(known, _)| Arc::ptr_eq(known, source)) {
                texts.push((source, masked(&source.text)));
            }
        }
    }
    let mut text = String::new();
    for diagnostic in &sorted {
        text += &renderer.render(&[group(diagnostic, &texts)]);
        text.push('\n');
    }
    if hidden > 0 {
        text += &format!("and {hidden} more\n");
    }
    text
}
