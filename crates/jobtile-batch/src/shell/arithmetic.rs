//! Evaluates the shell's arithmetic: `$((a * b))`, `let n=a*b`, `(( n = a * b ))` and csh's `@ n = $a * $b`.

use std::ops::Range;
use std::sync::Arc;

use jobtile_core::expr::Expr;
use jobtile_core::fields::is_variable;
use jobtile_schedulers::directives::symbolic::SymbolicText;
use tree_sitter::Node;

use super::Language;
use super::walk::{Walk, children};

/// An assignment whose right side has only variables, numbers, `+ - * /` and brackets.
pub struct Assignment {
    name: String,
    /// Where the right side is in the script.
    expression: Range<usize>,
}

/// Iterates over the runs of letters, digits and `_` in a text, each with its byte offset.
pub fn names(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|name| !name.is_empty())
        .map(move |name| (name.as_ptr().addr() - text.as_ptr().addr(), name))
}

/// Evaluates whole numbers with `+ - * /` and brackets. Anything else is unknown, and so is a negative result.
pub fn evaluate(expression: Option<&str>) -> SymbolicText {
    if let Some(text) = expression
        && !has_leading_zero(text)
        && let Ok(parsed) = text.parse::<Expr>()
        && let Some(value) = parsed.constant()
        && value >= 0
    {
        SymbolicText::of_number(Some(value))
    } else {
        SymbolicText::unknown()
    }
}

/// The shell reads a number with a leading zero as octal or hexadecimal.
fn has_leading_zero(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric())
        .any(|number| number.len() > 1 && number.starts_with('0'))
}

/// Reads `NAME = EXPRESSION`, whose text begins at `offset` in the script.
fn parse_assignment(text: &str, offset: usize) -> Option<Assignment> {
    let (name, expression) = text.split_once('=')?;
    let name = name.trim_matches([' ', '"', '\'']);
    let has_plain_characters = expression
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || " _${}+-*/()\"'".contains(c));
    let has_side_effect = ["$(", "++", "--"]
        .iter()
        .any(|sign| expression.contains(sign));
    if !is_variable(name) || !has_plain_characters || has_side_effect {
        return None;
    }
    let end = offset + text.len();
    Some(Assignment {
        name: name.to_owned(),
        expression: end - expression.len()..end,
    })
}

/// Returns the operators, brackets and spaces in the text between two names.
fn operators(text: &str) -> SymbolicText {
    text.replace(['$', '{', '}', '"', '\''], "").as_str().into()
}

impl Walk<'_> {
    /// Evaluates `$((...))` or `((...))`. If it may assign to a variable, all of its variables become unknown.
    pub fn arithmetic(&mut self, node: Node<'_>) -> SymbolicText {
        let may_assign = ["=", "++", "--"]
            .iter()
            .any(|operator| self.span(node).text().contains(operator));
        let mut pending = Vec::new();
        if let [_open, inner @ .., _close] = &children(node)[..] {
            pending.extend(inner.iter().rev().copied());
        }
        let mut expression = SymbolicText::default();
        while let Some(node) = pending.pop() {
            let text = self.text(node);
            if matches!(node.kind(), "variable_name" | "word") && is_variable(&text) {
                expression.push(self.read(self.span(node)).unwrap_or("0".into()));
                if may_assign {
                    self.forget(&text, self.span(node));
                }
            } else if node.kind().ends_with("_expression") {
                pending.extend(children(node).into_iter().rev());
            } else if node.is_named() {
                expression.push(self.expand(node));
            } else {
                expression.push(text.as_str().into());
            }
        }
        evaluate(expression.text())
    }

    /// Returns the assignments of an arithmetic statement, or `None` if the node is or holds anything else.
    pub fn arithmetic_assignments(&self, node: Node<'_>) -> Option<Vec<Assignment>> {
        let ranges = self.arithmetic_ranges(node);
        if ranges.is_empty() {
            return None;
        }
        let mut assignments = Vec::new();
        for range in ranges {
            let text = &self.body.source.text[range.clone()];
            assignments.push(parse_assignment(text, range.start)?);
        }
        Some(assignments)
    }

    /// Carries out the assignments of the statement at `node`, in order.
    pub fn assign_arithmetic(&mut self, node: Node<'_>, assignments: Vec<Assignment>) {
        for assignment in assignments {
            let value = self.evaluate_range(assignment.expression);
            self.set(&assignment.name, Some(value), false, self.span(node));
        }
    }

    /// Returns the variables that a node may set, if it is an arithmetic statement.
    pub fn arithmetic_targets(&self, node: Node<'_>) -> Vec<String> {
        let mut targets = Vec::new();
        for range in self.arithmetic_ranges(node) {
            let text = &self.body.source.text[range];
            if text.contains(['=', '+', '-'])
                && let Some((_, name)) = names(text).next()
            {
                targets.push(name.to_owned());
            }
        }
        targets
    }

    /// Returns where the expressions of `((...))`, `@ ...` or `let ...` are. Any other node has none.
    fn arithmetic_ranges(&self, node: Node<'_>) -> Vec<Range<usize>> {
        let mut ranges = Vec::new();
        if !matches!(
            node.kind(),
            "command" | "compound_statement" | "test_command"
        ) {
            return ranges;
        }
        let span = self.span(node);
        let text = span.text();
        if text.starts_with("((") && text.ends_with("))") {
            ranges.push(node.start_byte() + 2..node.end_byte() - 2);
        } else if text.starts_with("@ ") && self.body.language == Language::Csh {
            ranges.push(node.start_byte() + 2..node.end_byte());
        } else if text.starts_with("let ") {
            ranges.extend(children(node).iter().skip(1).map(Node::byte_range));
        }
        ranges
    }

    /// Evaluates an expression from its text, because the parser does not take that of `let` or `@` for arithmetic.
    pub fn evaluate_range(&mut self, range: Range<usize>) -> SymbolicText {
        let source = Arc::clone(&self.body.source);
        let text = &source.text[range.clone()];
        let mut expression = SymbolicText::default();
        let mut end = 0;
        for (start, name) in names(text) {
            expression.push(operators(&text[end..start]));
            end = start + name.len();
            let value = if is_variable(name) {
                let span = source.span(range.start + start..range.start + end);
                self.read(span).unwrap_or("0".into())
            } else if text[..start].ends_with(['$', '{']) {
                self.argument(name).unwrap_or_default()
            } else {
                name.into()
            };
            expression.push(value);
        }
        expression.push(operators(&text[end..]));
        evaluate(expression.text())
    }
}
