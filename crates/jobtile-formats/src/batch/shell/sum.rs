//! Assignments of sums: `let n=a*b`, `(( n = a * b ))` and csh's `@ n = $a * $b`.

use std::ops::Range;

use jobtile_core::fields::is_variable;
use tree_sitter::Node;

use super::Language;
use super::walk::{Walk, children};
use super::word::calculated;
use crate::batch::phrase::Phrase;

/// Each run of letters, digits and `_`, with its offset.
pub fn names(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let each = text
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|name| !name.is_empty());
    each.map(move |name| (name.as_ptr().addr() - text.as_ptr().addr(), name))
}

/// The variable and the offset of the sum, if the text is no more than that.
fn parts(text: &str) -> Option<(&str, usize)> {
    let (name, sum) = text.split_once('=')?;
    let name = name.trim_matches([' ', '"', '\'']);
    let is_plain = sum
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || " _${}+-*/()\"'".contains(c))
        && !["$(", "++", "--"].iter().any(|other| sum.contains(other));
    (is_variable(name) && is_plain).then_some((name, text.len() - sum.len()))
}

impl Walk<'_> {
    fn sum(&mut self, range: Range<usize>) -> Phrase {
        let source = self.body.source.clone();
        let (text, mut sum, mut done) = (&source.text[range.clone()], Phrase::default(), 0);
        let signs =
            |text: &str| Phrase::from(text.replace(['$', '{', '}', '"', '\''], "").as_str());
        for (at, name) in names(text) {
            sum.push(signs(&text[done..at]));
            done = at + name.len();
            sum.push(match name {
                _ if is_variable(name) => self
                    .read(source.span(range.start + at..range.start + done))
                    .unwrap_or("0".into()),
                _ if text[..at].ends_with(['$', '{']) => Phrase::unknown(),
                _ => name.into(),
            });
        }
        sum.push(signs(&text[done..]));
        calculated(sum.text())
    }

    /// Where the node holds assignments of sums, if it is a statement of that kind.
    fn assignments(&self, node: Node<'_>) -> Vec<Range<usize>> {
        let inner = |before: usize, after: usize| {
            Vec::from_iter(Some(node.start_byte() + before..node.end_byte() - after))
        };
        match self.span(node).text() {
            _ if !["command", "compound_statement", "test_command"].contains(&node.kind()) => {
                Vec::new()
            }
            text if text.starts_with("((") && text.ends_with("))") => inner(2, 2),
            text if text.starts_with("@ ") && self.body.language == Language::Csh => inner(2, 0),
            text if text.starts_with("let ") => children(node)
                .iter()
                .skip(1)
                .map(Node::byte_range)
                .collect(),
            _ => Vec::new(),
        }
    }

    /// The variables that such a statement may set.
    pub fn summed(&self, node: Node<'_>) -> Vec<String> {
        let first_name =
            |range: Range<usize>| Some(names(&self.body.source.text[range]).next()?.1.to_owned());
        let sets =
            |range: &Range<usize>| self.body.source.text[range.clone()].contains(['=', '+', '-']);
        self.assignments(node)
            .into_iter()
            .filter(sets)
            .filter_map(first_name)
            .collect()
    }

    /// Nothing, and no effect, if the node is anything else.
    pub fn assign_sums(&mut self, node: Node<'_>) -> Option<()> {
        let (span, ranges) = (self.span(node), self.assignments(node));
        let each = ranges
            .iter()
            .map(|range| parts(&span.source.text[range.clone()]));
        let all = each
            .collect::<Option<Vec<_>>>()
            .filter(|all| !all.is_empty())?;
        for ((name, at), range) in all.into_iter().zip(&ranges) {
            let value = self.sum(range.start + at..range.end);
            self.set(name, Some(value), false, span.clone());
        }
        Some(())
    }
}
