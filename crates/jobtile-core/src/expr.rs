//! Integer expressions over the number of nodes and a node's own sizes.

use std::str::FromStr;

use crate::diagnostic::{ValueError, nearest};

const MAX_LENGTH: usize = 200;

/// A quantity that an expression may name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    /// The number of the job's nodes.
    Nodes,
    /// The sockets of one node.
    SocketsPerNode,
    /// The cores of one node.
    CoresPerNode,
    /// The hardware threads of one node.
    HwthreadsPerNode,
    /// The GPUs of one node.
    GpusPerNode,
    /// The cores of a node's smallest socket.
    CoresPerSocket,
    /// The hardware threads of a node's smallest socket.
    HwthreadsPerSocket,
    /// The hardware threads of a node's smallest core.
    HwthreadsPerCore,
}

const NAMES: [(&str, Name); 8] = [
    ("nodes", Name::Nodes),
    ("sockets_per_node", Name::SocketsPerNode),
    ("cores_per_node", Name::CoresPerNode),
    ("hwthreads_per_node", Name::HwthreadsPerNode),
    ("gpus_per_node", Name::GpusPerNode),
    ("cores_per_socket", Name::CoresPerSocket),
    ("hwthreads_per_socket", Name::HwthreadsPerSocket),
    ("hwthreads_per_core", Name::HwthreadsPerCore),
];

impl FromStr for Name {
    type Err = ValueError;

    /// SAGA's spellings differ from ours only in case and underscores, but for `TotalNodeCount`.
    fn from_str(word: &str) -> Result<Self, ValueError> {
        let plain = word
            .replace('_', "")
            .to_ascii_lowercase()
            .replace("totalnodecount", "nodes");
        for (spelling, name) in NAMES {
            if spelling.replace('_', "") == plain {
                return Ok(name);
            }
        }
        let known = NAMES.map(|(spelling, _)| spelling);
        let hint = match nearest(word, known) {
            Some(right) => format!("did you mean `{right}`?"),
            None => format!("the names are {}", known.join(", ")),
        };
        Err(ValueError::new(
            format!("has the unknown name `{word}`"),
            hint,
        ))
    }
}

/// An expression of whole numbers, names and `+ - * /`. Division rounds down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expr {
    /// A constant.
    Number(i64),
    /// A quantity whose value depends on the nodes.
    Name(Name),
    /// The left operand, one of `+ - * /`, and the right operand.
    Binary(Box<Expr>, char, Box<Expr>),
}

fn apply(left: i64, operator: char, right: i64) -> Result<i64, ValueError> {
    let result = match operator {
        '+' => left.checked_add(right),
        '-' => left.checked_sub(right),
        '*' => left.checked_mul(right),
        _ => {
            if right == 0 {
                return Err(division_by_zero());
            }
            divide_rounding_down(left, right)
        }
    };
    result.ok_or_else(|| ValueError::new("is too large to work out", "use smaller numbers"))
}

fn divide_rounding_down(left: i64, right: i64) -> Option<i64> {
    let truncated = left.checked_div(right)?;
    let is_negative = (left < 0) != (right < 0);
    if is_negative && left % right != 0 {
        Some(truncated - 1)
    } else {
        Some(truncated)
    }
}

fn division_by_zero() -> ValueError {
    ValueError::new("divides by zero", "change the divisor")
}

impl Expr {
    /// The expression's value, with `value_of` giving that of each name.
    pub fn evaluate(&self, value_of: &impl Fn(Name) -> i64) -> Result<i64, ValueError> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Name(name) => Ok(value_of(*name)),
            Self::Binary(left, operator, right) => apply(
                left.evaluate(value_of)?,
                *operator,
                right.evaluate(value_of)?,
            ),
        }
    }

    /// Whether the expression holds a name for which `wanted` is true.
    pub fn mentions(&self, wanted: &impl Fn(Name) -> bool) -> bool {
        match self {
            Self::Number(_) => false,
            Self::Name(name) => wanted(*name),
            Self::Binary(left, _, right) => left.mentions(wanted) || right.mentions(wanted),
        }
    }

    /// The expression's value, if it holds no name.
    pub fn constant(&self) -> Option<i64> {
        if let Self::Number(number) = self {
            Some(*number)
        } else {
            None
        }
    }

    /// `(a, b)` if the expression comes to `a + b * nodes` for every number of nodes.
    pub fn linear(&self) -> Option<(i64, i64)> {
        match self {
            Self::Number(number) => Some((*number, 0)),
            Self::Name(Name::Nodes) => Some((0, 1)),
            Self::Name(_) => None,
            Self::Binary(left, operator, right) => {
                combine_lines(left.linear()?, *operator, right.linear()?)
            }
        }
    }
}

/// Applies an operator to two lines, each a base and a slope, if the result is a line too.
fn combine_lines(left: (i64, i64), operator: char, right: (i64, i64)) -> Option<(i64, i64)> {
    let (left_base, left_slope) = left;
    let (right_base, right_slope) = right;
    let slope = match operator {
        '+' | '-' => apply(left_slope, operator, right_slope),
        '*' if right_slope == 0 => apply(left_slope, '*', right_base),
        '*' if left_slope == 0 => apply(left_base, '*', right_slope),
        // Rounding down keeps a line straight only if the divisor divides its slope.
        '/' if right_slope == 0 && left_slope.checked_rem(right_base) == Some(0) => {
            apply(left_slope, '/', right_base)
        }
        _ => return None,
    };
    let base = apply(left_base, operator, right_base);
    Some((base.ok()?, slope.ok()?))
}

/// A recursive descent parser, which works out operations on plain numbers as it goes.
struct Parser<'a> {
    /// The text that has not been read yet.
    rest: &'a str,
}

impl Parser<'_> {
    /// Consumes the next character after any white space, if it is one of `symbols`.
    fn take(&mut self, symbols: &str) -> Option<char> {
        self.rest = self.rest.trim_start();
        let symbol = self.rest.chars().next()?;
        if !symbols.contains(symbol) {
            return None;
        }
        self.rest = &self.rest[1..];
        Some(symbol)
    }

    fn unexpected(&self, wanted: &str) -> ValueError {
        let message = match self.rest {
            "" => format!("ends where {wanted} should follow"),
            rest => format!("has `{rest}` where {wanted} should be"),
        };
        ValueError::new(
            message,
            "an expression has whole numbers, names, + - * / and brackets, as in \"32 + nodes\"",
        )
    }

    /// Reads operands with any of `operators` between them, grouped from the left.
    fn chain(
        &mut self,
        operators: &str,
        operand: fn(&mut Self) -> Result<Expr, ValueError>,
    ) -> Result<Expr, ValueError> {
        let mut left = operand(self)?;
        while let Some(operator) = self.take(operators) {
            left = match (left, operand(self)?) {
                (Expr::Number(left), Expr::Number(right)) => {
                    Expr::Number(apply(left, operator, right)?)
                }
                (_, Expr::Number(0)) if operator == '/' => return Err(division_by_zero()),
                (left, right) => Expr::Binary(Box::new(left), operator, Box::new(right)),
            };
        }
        Ok(left)
    }

    fn sum(&mut self) -> Result<Expr, ValueError> {
        self.chain("+-", Self::product)
    }

    fn product(&mut self) -> Result<Expr, ValueError> {
        self.chain("*/", Self::atom)
    }

    /// Reads a number, a name or an expression in brackets.
    fn atom(&mut self) -> Result<Expr, ValueError> {
        if self.take("(").is_some() {
            let inner = self.sum()?;
            if self.take(")").is_none() {
                return Err(self.unexpected("`)`"));
            }
            return Ok(inner);
        }
        let end = self
            .rest
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        let atom = if word.starts_with(|c: char| c.is_ascii_alphabetic()) {
            Expr::Name(word.parse()?)
        } else if let Ok(number) = word.replace('_', "").parse() {
            Expr::Number(number)
        } else {
            return Err(self.unexpected("a whole number or a name"));
        };
        self.rest = rest;
        Ok(atom)
    }
}

impl FromStr for Expr {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if text.len() > MAX_LENGTH {
            return Err(ValueError::new(
                format!("is longer than the limit of {MAX_LENGTH} characters"),
                "simplify it",
            ));
        }
        let mut parser = Parser { rest: text };
        let expr = parser.sum()?;
        if parser.rest.trim().is_empty() {
            Ok(expr)
        } else {
            Err(parser.unexpected("an operator"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Expr {
        text.parse().unwrap()
    }

    #[test]
    fn division_rounds_down_and_products_bind_first() {
        for (text, value) in [
            ("1 + 2 * 3", 7),
            ("(1 + 2) * 3", 9),
            ("(0 - 7) / 2", -4),
            ("HWThreadsPerNode / 3", 2),
        ] {
            assert_eq!(parse(text).evaluate(&|_| 8), Ok(value), "{text}");
        }
    }

    #[test]
    fn only_lines_are_linear() {
        assert_eq!(parse("2 * (16 + TotalNodeCount)").linear(), Some((32, 2)));
        for text in ["nodes * nodes", "nodes / 2", "8 / nodes", "cores_per_node"] {
            assert_eq!(parse(text).linear(), None, "{text}");
        }
    }

    #[test]
    fn errors_name_their_cause() {
        for (text, message) in [
            ("nodes / 0", "zero"),
            ("2.5", "operator"),
            ("(1", "`)`"),
            ("noodles", "`nodes`"),
        ] {
            assert!(
                text.parse::<Expr>()
                    .unwrap_err()
                    .to_string()
                    .contains(message),
                "{text}"
            );
        }
    }
}
