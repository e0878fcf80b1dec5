//! Integer expressions over the number of nodes and a node's own sizes.

use std::str::FromStr;

use crate::diagnostic::{Mistake, nearest};

const MAX_LENGTH: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    Nodes,
    SocketsPerNode,
    CoresPerNode,
    HwthreadsPerNode,
    GpusPerNode,
    CoresPerSocket,
    HwthreadsPerSocket,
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
    type Err = Mistake;

    /// SAGA's spellings differ from ours only in case and underscores, but for `TotalNodeCount`.
    fn from_str(word: &str) -> Result<Self, Mistake> {
        let plain = word
            .replace('_', "")
            .to_ascii_lowercase()
            .replace("totalnodecount", "nodes");
        NAMES
            .iter()
            .find(|(known, _)| known.replace('_', "") == plain)
            .map(|(_, name)| *name)
            .ok_or_else(|| {
                let known = NAMES.map(|(known, _)| known);
                let cure = nearest(word, known).map_or_else(
                    || format!("the names are {}", known.join(", ")),
                    |near| format!("did you mean `{near}`?"),
                );
                Mistake::new(format!("has the unknown name `{word}`"), cure)
            })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expr {
    Number(i64),
    Name(Name),
    Binary(Box<Expr>, char, Box<Expr>),
}

fn apply(left: i64, operator: char, right: i64) -> Result<i64, Mistake> {
    let result = match operator {
        '+' => left.checked_add(right),
        '-' => left.checked_sub(right),
        '*' => left.checked_mul(right),
        _ if right == 0 => return Err(Mistake::new("divides by zero", "change the divisor")),
        _ => left
            .checked_div(right)
            .map(|rounded| rounded - i64::from(left % right != 0 && (left < 0) != (right < 0))),
    };
    result.ok_or_else(|| Mistake::new("is too large to work out", "use smaller numbers"))
}

impl Expr {
    pub fn evaluate(&self, value_of: &impl Fn(Name) -> i64) -> Result<i64, Mistake> {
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

    pub fn mentions(&self, wanted: &impl Fn(Name) -> bool) -> bool {
        match self {
            Self::Number(_) => false,
            Self::Name(name) => wanted(*name),
            Self::Binary(left, _, right) => left.mentions(wanted) || right.mentions(wanted),
        }
    }

    pub fn constant(&self) -> Option<i64> {
        if let Self::Number(number) = self {
            Some(*number)
        } else {
            None
        }
    }

    /// `(a, b)` if this is `a + b * nodes`.
    pub fn linear(&self) -> Option<(i64, i64)> {
        let (left, operator, right) = match self {
            Self::Number(number) => return Some((*number, 0)),
            Self::Name(name) => return (*name == Name::Nodes).then_some((0, 1)),
            Self::Binary(left, operator, right) => (left.linear()?, *operator, right.linear()?),
        };
        let both =
            |(a, b), (c, d)| Some((apply(a, operator, c).ok()?, apply(b, operator, d).ok()?));
        match (operator, left, right) {
            ('+' | '-', ..) => both(left, right),
            ('*', line, (factor, 0)) | ('*', (factor, 0), line) => both(line, (factor, factor)),
            ('/', (_, slope), (divisor, 0)) if slope.checked_rem(divisor) == Some(0) => {
                both(left, (divisor, divisor))
            }
            _ => None,
        }
    }
}

struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn take(&mut self, symbols: &str) -> Option<char> {
        self.0 = self.0.trim_start();
        let symbol = self
            .0
            .chars()
            .next()
            .filter(|symbol| symbols.contains(*symbol))?;
        self.0 = &self.0[1..];
        Some(symbol)
    }

    fn unexpected(&self, wanted: &str) -> Mistake {
        let cause = match self.0 {
            "" => format!("ends where {wanted} should follow"),
            rest => format!("has `{rest}` where {wanted} should be"),
        };
        Mistake::new(
            cause,
            "an expression has whole numbers, names, + - * / and brackets, as in \"32 + nodes\"",
        )
    }

    fn chain(
        &mut self,
        operators: &str,
        operand: fn(&mut Self) -> Result<Expr, Mistake>,
    ) -> Result<Expr, Mistake> {
        let mut left = operand(self)?;
        while let Some(operator) = self.take(operators) {
            left = match (left, operand(self)?) {
                (Expr::Number(left), Expr::Number(right)) => {
                    Expr::Number(apply(left, operator, right)?)
                }
                (_, Expr::Number(0)) if operator == '/' => Expr::Number(apply(1, '/', 0)?),
                (left, right) => Expr::Binary(Box::new(left), operator, Box::new(right)),
            };
        }
        Ok(left)
    }

    fn sum(&mut self) -> Result<Expr, Mistake> {
        self.chain("+-", |parser| parser.chain("*/", Self::atom))
    }

    fn atom(&mut self) -> Result<Expr, Mistake> {
        if self.take("(").is_some() {
            let inner = self.sum()?;
            return self
                .take(")")
                .map(|_| inner)
                .ok_or_else(|| self.unexpected("`)`"));
        }
        let end = self
            .0
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(self.0.len());
        let (word, rest) = self.0.split_at(end);
        let atom = if word.starts_with(|c: char| c.is_ascii_alphabetic()) {
            Expr::Name(word.parse()?)
        } else {
            Expr::Number(
                word.replace('_', "")
                    .parse()
                    .map_err(|_| self.unexpected("a whole number or a name"))?,
            )
        };
        self.0 = rest;
        Ok(atom)
    }
}

impl FromStr for Expr {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        if text.len() > MAX_LENGTH {
            return Err(Mistake::new(
                format!("is longer than the limit of {MAX_LENGTH} characters"),
                "simplify it",
            ));
        }
        let mut parser = Parser(text);
        let expr = parser.sum()?;
        if parser.0.trim().is_empty() {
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
    fn mistakes_name_their_cause() {
        for (text, cause) in [
            ("nodes / 0", "zero"),
            ("2.5", "operator"),
            ("(1", "`)`"),
            ("noodles", "`nodes`"),
        ] {
            assert!(
                text.parse::<Expr>()
                    .unwrap_err()
                    .to_string()
                    .contains(cause),
                "{text}"
            );
        }
    }
}
