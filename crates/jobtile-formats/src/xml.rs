//! XML with limits, and errors with their places. Nothing that a document refers to is ever fetched.

use std::collections::HashMap;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source, Span};
use roxmltree::{Document, Error, Node, ParsingOptions};

const MAX_DEPTH: usize = 64;
const MAX_NODES: u32 = 2_000_000;
const MAX_ENTITIES: usize = 1000;
const MAX_EXPANSION: usize = 1 << 20;

/// The parser recurses, so depth is measured before it starts. Returns where the limit is passed.
fn too_deep(text: &str) -> Option<usize> {
    let (mut depth, mut at) = (0usize, 0);
    while let Some(next) = text[at..].find('<') {
        at += next;
        let rest = &text[at..];
        let closer = [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<?", "?>")]
            .into_iter()
            .find(|(open, _)| rest.starts_with(open));
        let mut quote = None;
        let ends_tag = |c: char| {
            quote = if quote == Some(c) {
                None
            } else {
                quote.or(matches!(c, '"' | '\'').then_some(c))
            };
            c == '>' && quote.is_none()
        };
        let length = closer.map_or_else(|| rest.find(ends_tag), |(_, close)| rest.find(close))?;
        match rest.as_bytes()[1] {
            b'/' => depth = depth.saturating_sub(1),
            b'!' | b'?' => {}
            _ => depth += usize::from(!rest[..length].ends_with('/')),
        }
        if depth > MAX_DEPTH {
            return Some(at);
        }
        at += length.max(1);
    }
    None
}

/// Measures what the entities would grow to, before any is expanded. The error has its place and its cause.
fn check_entities(text: &str) -> Result<(), (usize, String)> {
    fn references(text: &str) -> impl Iterator<Item = (usize, &str)> {
        text.match_indices('&')
            .filter_map(|(at, _)| Some((at, text[at + 1..].split([';', '&']).next()?)))
    }
    let Some(start) = text.find("<!DOCTYPE") else {
        return Ok(());
    };
    let too_much = |at| {
        (
            at,
            format!(
                "entities expand to more than the limit of {} KiB",
                MAX_EXPANSION >> 10
            ),
        )
    };
    let (mut sizes, mut end) = (HashMap::new(), start);
    for (at, _) in text.match_indices("<!ENTITY").filter(|(at, _)| *at > start) {
        let (name, rest) = text[at + 8..]
            .trim_start()
            .split_once(char::is_whitespace)
            .unwrap_or_default();
        let quote = rest
            .trim_start()
            .chars()
            .next()
            .filter(|quote| matches!(quote, '"' | '\''));
        let value = quote
            .and_then(|quote| rest.split(quote).nth(1))
            .filter(|value| !value.contains('<') && !value.contains("&#"));
        let value = value.ok_or((
            at,
            "only entities of plain text are read, and none is ever fetched".into(),
        ))?;
        let mut size = value.len();
        for (_, inner) in references(value)
            .filter(|(_, name)| !["lt", "gt", "amp", "quot", "apos"].contains(name))
        {
            size += sizes.get(inner).ok_or_else(|| {
                (
                    at,
                    format!("the entity {inner} is used before it is declared"),
                )
            })?;
        }
        if size > MAX_EXPANSION || sizes.len() > MAX_ENTITIES {
            return Err(if size > MAX_EXPANSION {
                too_much(at)
            } else {
                (
                    at,
                    format!("more than {MAX_ENTITIES} entities are declared"),
                )
            });
        }
        sizes.entry(name).or_insert(size);
        end = at;
    }
    let mut total = 0;
    let over = references(&text[end..]).find(|(_, name)| {
        total += sizes.get(name).unwrap_or(&0);
        total > MAX_EXPANSION
    });
    over.map_or(Ok(()), |(at, _)| Err(too_much(end + at)))
}

pub fn parse(source: &Arc<Source>) -> Result<Document<'_>, Diagnostic> {
    let text = source.text.trim_start();
    let skipped = source.text.len() - text.len();
    if let Some(at) = too_deep(&source.text) {
        return Err(
            Diagnostic::error(format!("elements are nested more than {MAX_DEPTH} deep"))
                .at([source.span(at..at + 1)]),
        );
    }
    if let Err((at, cause)) = check_entities(&source.text) {
        return Err(Diagnostic::error(cause)
            .at([source.span(at..at + 1)])
            .hint("write the entity's text where it is used"));
    }
    let options = ParsingOptions {
        allow_dtd: true,
        nodes_limit: MAX_NODES,
        ..ParsingOptions::default()
    };
    Document::parse_with_options(text, options).map_err(|error| {
        let message = error.to_string();
        let position = error.pos();
        let cause = message.replace(&format!(" at {position}"), "");
        let span = match error {
            Error::UnclosedRootNode | Error::UnexpectedEndOfStream => {
                let end = source.text.trim_end().len();
                source.span(end.saturating_sub(1)..end)
            }
            _ => source.span_at(
                position.row as usize + source.text[..skipped].matches('\n').count(),
                position.col as usize,
            ),
        };
        Diagnostic::error(format!("this is not well-formed XML: {cause}"))
            .at([span])
            .hint("check that the file is whole, and every tag closed")
    })
}

/// An element if it stands on one line, else its opening line.
pub fn span(source: &Arc<Source>, node: Node<'_, '_>) -> Span {
    let start = source.text.len() - node.document().input_text().len() + node.range().start;
    let text = &node.document().input_text()[node.range()];
    source.span(start..start + text.find('\n').unwrap_or(text.len()))
}

pub fn elements<'a, 'i>(node: Node<'a, 'i>) -> impl Iterator<Item = Node<'a, 'i>> + Clone {
    node.children().filter(Node::is_element)
}

/// All of an element's own text, which comments may interrupt.
pub fn text(node: Node<'_, '_>) -> String {
    node.children()
        .filter(Node::is_text)
        .filter_map(|child| child.text())
        .collect()
}
