//! Expands words.

use jobtile_core::expr::Expr;
use jobtile_core::fields::is_variable;
use tree_sitter::Node;

use super::output::printed_by;
use super::walk::{Walk, children};
use crate::batch::phrase::{Fact, Phrase, Piece};

/// A part of a word, and whether the shell splits it at spaces.
type Part = (Phrase, bool);

/// The value of whole numbers with `+ - * /` and brackets.
pub fn calculated(text: Option<&str>) -> Phrase {
    let is_decimal = |text: &&str| {
        !text
            .split(|c: char| !c.is_ascii_alphanumeric())
            .any(|number| number.len() > 1 && number.starts_with('0'))
    };
    Phrase::of_number(
        text.filter(is_decimal)
            .and_then(|text| text.parse::<Expr>().ok()?.constant())
            .filter(|value| *value >= 0),
    )
}

/// A backslash makes the next character plain, if `escapes` says so.
fn unescaped(text: &str, escapes: fn(char) -> bool) -> Phrase {
    let (mut plain, mut characters) = (String::new(), text.chars().peekable());
    while let Some(c) = characters.next() {
        plain.extend(
            Some(
                characters
                    .next_if(|next| c == '\\' && escapes(*next))
                    .map_or(Some(c), |next| (next != '\n').then_some(next)),
            )
            .flatten(),
        );
    }
    plain.as_str().into()
}

impl Walk<'_> {
    /// As in an assignment, where nothing is split.
    pub fn joined(&mut self, node: Node<'_>) -> Phrase {
        self.parts(node).into_iter().map(|(part, _)| part).collect()
    }

    pub fn split(&mut self, node: Node<'_>) -> Vec<Phrase> {
        let (mut words, mut word) = (Vec::new(), None::<Phrase>);
        for (part, splits) in self.parts(node) {
            if !splits {
                word.get_or_insert_default().push(part);
                continue;
            }
            for piece in part.0 {
                let Piece::Text(text) = &piece else {
                    word.get_or_insert_default().push(Phrase(vec![piece]));
                    continue;
                };
                for (position, field) in text.split([' ', '\t', '\n']).enumerate() {
                    words.extend(word.take_if(|_| position > 0));
                    if !field.is_empty() {
                        word.get_or_insert_default()
                            .push(if field.contains(['*', '?']) {
                                Phrase::unknown()
                            } else {
                                field.into()
                            });
                    }
                }
            }
        }
        words.into_iter().chain(word).collect()
    }

    fn parts(&mut self, node: Node<'_>) -> Vec<Part> {
        self.deeper(node, |walk| walk.parts_by_kind(node))
            .unwrap_or(vec![(Phrase::unknown(), false)])
    }

    fn parts_by_kind(&mut self, node: Node<'_>) -> Vec<Part> {
        let (text, inner) = (self.text(node), children(node));
        let whole = match node.kind() {
            "concatenation" | "command_name" => {
                return inner
                    .into_iter()
                    .flat_map(|child| self.parts(child))
                    .collect();
            }
            "simple_expansion" | "expansion" => return vec![(self.expansion(&inner), true)],
            "command_substitution" => return vec![(self.substitution(node), true)],
            "arithmetic_expansion" => self.arithmetic(node),
            "raw_string" => text.trim_matches('\'').into(),
            "string" => self.quoted(node),
            _ if node.named_child_count() > 0 || node.kind() == "ansi_c_string" => {
                inner
                    .into_iter()
                    .filter(Node::is_named)
                    .for_each(|child| self.statement(child));
                Phrase::unknown()
            }
            _ if text == "~" || text.starts_with("~/") => {
                [Fact::Home.into(), unescaped(&text[1..], |_| true)]
                    .into_iter()
                    .collect()
            }
            _ if let Some(at) = text
                .find(['*', '?', '[', '{'])
                .filter(|at| text != "[" && !text[..*at].ends_with('\\')) =>
            {
                [text[..at].into(), Phrase::unknown()].into_iter().collect()
            }
            _ => unescaped(&text, |_| true),
        };
        vec![(whole, false)]
    }

    fn quoted(&mut self, node: Node<'_>) -> Phrase {
        let (source, mut phrase, mut done) = (
            self.body.source.clone(),
            Phrase::default(),
            node.start_byte() + 1,
        );
        let plain = |from: usize, to: usize| {
            unescaped(source.span(from..to).text(), |c| "$`\"\\\n".contains(c))
        };
        for child in children(node)
            .into_iter()
            .filter(|child| child.is_named() && child.kind() != "string_content")
        {
            // The parser counts the spaces before an expansion as a part of it.
            let start = child.end_byte() - self.span(child).text().trim_start().len();
            phrase.push(plain(done, start));
            phrase.push(self.joined(child));
            done = child.end_byte();
        }
        phrase.push(plain(done, node.end_byte().saturating_sub(1)));
        phrase
    }

    /// `$NAME`, `${NAME}` and `${NAME:-DEFAULT}`. Of other forms only the variables that they read are noted.
    fn expansion(&mut self, inner: &[Node<'_>]) -> Phrase {
        let inner = inner.get(1..).unwrap_or_default();
        let inner = inner
            .split_last()
            .filter(|(last, _)| last.kind() == "}")
            .map_or(inner, |(_, rest)| rest);
        let operator = inner.get(1).map(|operator| operator.kind());
        let has_default = matches!(operator, Some(":-" | "-" | ":=" | "=" | ":+" | "+"));
        self.guards += u32::from(has_default);
        let each = inner
            .iter()
            .filter(|child| child.is_named())
            .map(|child| match child.kind() {
                "variable_name" if is_variable(self.span(*child).text()) => {
                    self.read(self.span(*child))
                }
                "variable_name" | "special_variable_name" => Some(Phrase::unknown()),
                _ => Some(self.joined(*child)),
            });
        let mut values: Vec<Option<Phrase>> = each.collect();
        self.guards -= u32::from(has_default);
        if inner
            .first()
            .is_none_or(|first| first.kind() != "variable_name")
        {
            return Phrase::unknown();
        }
        let value = values
            .remove(0)
            .filter(|value| !value.0.is_empty() || matches!(operator, Some("-" | "=")));
        match operator {
            None | Some(":?" | "?") => value.unwrap_or_default(),
            Some(":-" | "-") => value.unwrap_or_else(|| values.into_iter().flatten().collect()),
            Some(":=" | "=") => {
                let value = value.unwrap_or_else(|| values.into_iter().flatten().collect());
                self.set(
                    &self.text(inner[0]),
                    Some(value.clone()),
                    false,
                    self.span(inner[0]),
                );
                value
            }
            _ => Phrase::unknown(),
        }
    }

    fn substitution(&mut self, node: Node<'_>) -> Phrase {
        let (first, inner): (usize, Vec<_>) = (
            self.body.commands.len(),
            node.named_children(&mut node.walk()).collect(),
        );
        self.captured += 1;
        self.aside(|walk| inner.iter().for_each(|child| walk.statement(*child)));
        self.captured -= 1;
        let is_pipeline = matches!(inner[..], [only] if ["command", "pipeline", "redirected_statement"].contains(&only.kind()))
            && !self.span(node).text().contains(['&', ';', '>']);
        let stages = self.body.commands[first..]
            .iter()
            .filter(|command| command.captured == self.captured + 1);
        is_pipeline
            .then(|| printed_by(stages, |fact| self.fact(fact)))
            .flatten()
            .unwrap_or_else(Phrase::unknown)
    }

    pub fn arithmetic(&mut self, node: Node<'_>) -> Phrase {
        let assigns = ["=", "++", "--"]
            .iter()
            .any(|operator| self.span(node).text().contains(operator));
        let inner = children(node);
        let mut open: Vec<_> = inner
            .get(1..inner.len().saturating_sub(1))
            .unwrap_or_default()
            .iter()
            .rev()
            .copied()
            .collect();
        let mut sum = Phrase::default();
        while let Some(node) = open.pop() {
            let text = self.text(node);
            match node.kind() {
                "variable_name" | "word" if is_variable(&text) => {
                    sum.push(self.read(self.span(node)).unwrap_or("0".into()));
                    assigns.then(|| self.forget(&text, self.span(node)));
                }
                kind if kind.ends_with("_expression") => {
                    open.extend(children(node).into_iter().rev())
                }
                _ if node.is_named() => sum.push(self.joined(node)),
                _ => sum.push(text.as_str().into()),
            }
        }
        calculated(sum.text())
    }
}
