//! Parses XML within limits on its size, and reports errors with their spans. Nothing that a
//! document refers to is ever fetched.

use std::collections::HashMap;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source, Span};
use roxmltree::{Document, Error, Node, ParsingOptions};

const MAX_DEPTH: usize = 64;
const MAX_NODES: u32 = 2_000_000;
const MAX_ENTITIES: usize = 1000;
const MAX_EXPANSION: usize = 1 << 20;

/// Returns the offset of the end of the tag, comment or instruction that `text` starts with.
fn markup_end(text: &str) -> Option<usize> {
    for (opening, closing) in [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<?", "?>")] {
        if text.starts_with(opening) {
            return text.find(closing);
        }
    }
    let mut quote = None;
    for (at, c) in text.char_indices() {
        match (quote, c) {
            (None, '>') => return Some(at),
            (None, '"' | '\'') => quote = Some(c),
            (Some(opening), _) if opening == c => quote = None,
            _ => {}
        }
    }
    None
}

/// Returns the offset of the first element that is nested too deep. The parser recurses, so the
/// depth is measured before it starts.
fn too_deep(text: &str) -> Option<usize> {
    let mut depth = 0usize;
    let mut at = 0;
    while let Some(next) = text[at..].find('<') {
        at += next;
        let rest = &text[at..];
        let length = markup_end(rest)?;
        match rest.as_bytes()[1] {
            b'/' => depth = depth.saturating_sub(1),
            b'!' | b'?' => {}
            _ => {
                if !rest[..length].ends_with('/') {
                    depth += 1;
                }
            }
        }
        if depth > MAX_DEPTH {
            return Some(at);
        }
        at += length.max(1);
    }
    None
}

/// Lists the offset and the name of each entity reference.
fn references(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('&')
        .filter_map(|(at, _)| Some((at, text[at + 1..].split([';', '&']).next()?)))
}

/// Reads the name and the value that follow `<!ENTITY`, if the value is plain text.
fn plain_entity(declaration: &str) -> Option<(&str, &str)> {
    let (name, rest) = declaration.trim_start().split_once(char::is_whitespace)?;
    let quote = rest.trim_start().chars().next()?;
    if !matches!(quote, '"' | '\'') {
        return None;
    }
    let value = rest.split(quote).nth(1)?;
    if value.contains('<') || value.contains("&#") {
        return None;
    }
    Some((name, value))
}

fn expansion_too_large() -> String {
    format!(
        "entities expand to more than the limit of {} KiB",
        MAX_EXPANSION >> 10
    )
}

/// Measures what the entities would grow to, before any is expanded. An error is an offset and a
/// cause.
fn check_entities(text: &str) -> Result<(), (usize, String)> {
    let Some(start) = text.find("<!DOCTYPE") else {
        return Ok(());
    };
    let mut sizes = HashMap::new();
    let mut last_declaration = start;
    for (at, keyword) in text.match_indices("<!ENTITY") {
        if at <= start {
            continue;
        }
        let Some((name, value)) = plain_entity(&text[at + keyword.len()..]) else {
            let cause = "only entities of plain text are read, and none is ever fetched";
            return Err((at, cause.into()));
        };
        let mut size = value.len();
        for (_, inner) in references(value) {
            if ["lt", "gt", "amp", "quot", "apos"].contains(&inner) {
                continue;
            }
            let Some(inner_size) = sizes.get(inner) else {
                return Err((
                    at,
                    format!("the entity {inner} is used before it is declared"),
                ));
            };
            size += inner_size;
        }
        if size > MAX_EXPANSION {
            return Err((at, expansion_too_large()));
        }
        if sizes.len() > MAX_ENTITIES {
            return Err((
                at,
                format!("more than {MAX_ENTITIES} entities are declared"),
            ));
        }
        sizes.entry(name).or_insert(size);
        last_declaration = at;
    }
    let mut total = 0;
    for (at, name) in references(&text[last_declaration..]) {
        total += sizes.get(name).unwrap_or(&0);
        if total > MAX_EXPANSION {
            return Err((last_declaration + at, expansion_too_large()));
        }
    }
    Ok(())
}

/// Parses a source as XML. White space before the declaration is allowed.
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

/// Returns the span of an element, or of its first line if it has several.
pub fn span(source: &Arc<Source>, node: Node<'_, '_>) -> Span {
    let start = source.text.len() - node.document().input_text().len() + node.range().start;
    let text = &node.document().input_text()[node.range()];
    source.span(start..start + text.find('\n').unwrap_or(text.len()))
}

/// Lists the children of a node that are elements.
pub fn elements<'a, 'i>(node: Node<'a, 'i>) -> impl Iterator<Item = Node<'a, 'i>> + Clone {
    node.children().filter(Node::is_element)
}

/// Returns all the text directly inside an element, even where comments interrupt it.
pub fn text(node: Node<'_, '_>) -> String {
    node.children()
        .filter(Node::is_text)
        .filter_map(|child| child.text())
        .collect()
}
