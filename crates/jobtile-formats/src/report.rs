//! Diagnostics as a compiler shows them.

use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use jobtile_core::diagnostic::{Diagnostic, Severity, Source};
use jobtile_core::location::masked;
use jobtile_core::words::one_line;

const MOST_SHOWN: usize = 50;

/// The text of each file that is quoted, with whatever may be a credential masked.
type Masked<'a> = Vec<(&'a Arc<Source>, String)>;

fn group<'a>(diagnostic: &'a Diagnostic, texts: &'a Masked<'_>) -> Group<'a> {
    let level = match diagnostic.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Advice | Severity::Progress => Level::NOTE,
    };
    let title = level.primary_title(one_line(&masked(&diagnostic.message)));
    let mut group = Group::with_title(if let Some(rule) = diagnostic.rule {
        title.id(rule)
    } else {
        title
    });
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
        group = group.element(
            snippet.annotations(
                spans
                    .iter()
                    .map(|span| AnnotationKind::Primary.span(span.range.clone())),
            ),
        );
    }
    let lines = |text: &str| {
        masked(text)
            .lines()
            .map(one_line)
            .collect::<Vec<_>>()
            .join("\n")
    };
    let notes = diagnostic
        .notes
        .iter()
        .map(|note| Level::NOTE.message(lines(note)));
    group.elements(
        notes.chain(
            diagnostic
                .hints
                .iter()
                .map(|hint| Level::HELP.message(lines(hint))),
        ),
    )
}

/// In the order of the file, each ending in a line feed.
pub fn render(diagnostics: &[Diagnostic], colour: bool) -> String {
    let renderer = if colour {
        Renderer::styled()
    } else {
        Renderer::plain()
    };
    let mut sorted: Vec<&Diagnostic> = diagnostics
        .iter()
        .filter(|one| !one.message.is_empty())
        .collect();
    sorted.sort_by_key(|one| {
        (
            std::cmp::Reverse(one.severity),
            one.spans
                .first()
                .map(|span| (&span.source.name, span.range.start)),
        )
    });
    sorted.dedup();
    let hidden = sorted.len().saturating_sub(MOST_SHOWN);
    if hidden > 0 {
        sorted.sort_by_key(|one| one.severity);
    }
    let mut texts = Masked::new();
    for source in sorted
        .iter()
        .take(MOST_SHOWN)
        .flat_map(|one| &one.spans)
        .map(|span| &span.source)
    {
        if !texts.iter().any(|(known, _)| Arc::ptr_eq(known, source)) {
            texts.push((source, masked(&source.text)));
        }
    }
    let mut text: String = sorted
        .iter()
        .take(MOST_SHOWN)
        .map(|one| renderer.render(&[group(one, &texts)]) + "\n")
        .collect();
    if hidden > 0 {
        text += &format!("and {hidden} more\n");
    }
    text
}
