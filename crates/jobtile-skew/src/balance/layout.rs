//! How components share the cores: `a+b` take turns on the same ones, and `max(a,b)` run side by side.

use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_core::words::list;

const DEEPEST: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    Component(usize),
    InTurn(usize, usize),
    SideBySide(usize, usize),
}

/// Each node comes after its parts, so the last is the whole.
#[derive(Debug, Default)]
pub struct Layout(pub Vec<Node>);

struct Parser<'a> {
    source: std::sync::Arc<Source>,
    at: usize,
    names: &'a [String],
    layout: Layout,
}

impl Parser<'_> {
    fn rest(&mut self) -> &str {
        self.at = self.source.text.len() - self.source.text[self.at..].trim_start().len();
        &self.source.text[self.at..]
    }

    fn eat(&mut self, sign: char) -> bool {
        let is_next = self.rest().starts_with(sign);
        self.at += usize::from(is_next);
        is_next
    }

    fn fail<T>(&self, cause: &str) -> Result<T, Diagnostic> {
        let error = Diagnostic::error(cause).at([self.source.span(self.at..self.at + 1)]);
        Err(error.hint("write it as in max(max(ice,lnd)+atm,ocn)"))
    }

    fn sum(&mut self, depth: usize) -> Result<usize, Diagnostic> {
        let mut whole = self.term(depth)?;
        while self.eat('+') {
            let next = self.term(depth)?;
            whole = self.layout.add(Node::InTurn(whole, next));
        }
        Ok(whole)
    }

    fn term(&mut self, depth: usize) -> Result<usize, Diagnostic> {
        let name = self
            .rest()
            .split(['(', ')', '+', ','])
            .next()
            .unwrap_or_default()
            .trim_end()
            .to_owned();
        let span = self.source.span(self.at..self.at + name.len());
        self.at += name.len();
        let is_max = name.eq_ignore_ascii_case("max");
        if (is_max || name.is_empty()) && self.eat('(') {
            let mut whole = if depth < DEEPEST {
                self.sum(depth + 1)?
            } else {
                self.fail("the brackets are nested too deep")?
            };
            while is_max && self.eat(',') {
                let next = self.sum(depth + 1)?;
                whole = self.layout.add(Node::SideBySide(whole, next));
            }
            return if self.eat(')') {
                Ok(whole)
            } else {
                self.fail("a `)` is missing")
            };
        }
        let error = |cause: String, cure: String| {
            Err(Diagnostic::error(cause).at([span.clone()]).hint(cure))
        };
        match self
            .names
            .iter()
            .position(|known| known.eq_ignore_ascii_case(&name))
            .map(Node::Component)
        {
            None if name.is_empty() => self.fail("a component is missing"),
            None => error(
                format!("there are no timings of `{name}`"),
                format!("there are those of {}", list(self.names)),
            ),
            Some(node) if self.layout.0.contains(&node) => {
                error(format!("`{name}` stands twice"), "name each once".into())
            }
            Some(node) => Ok(self.layout.add(node)),
        }
    }
}

impl Layout {
    /// Without a text, all run side by side.
    pub fn read(text: Option<&str>, names: &[String]) -> Result<Self, Diagnostic> {
        let mut parser = Parser {
            source: Source::new("--layout", text.unwrap_or_default()),
            at: 0,
            names,
            layout: Self::default(),
        };
        if text.is_some() {
            parser.sum(0)?;
            return if parser.rest().is_empty() {
                Ok(parser.layout)
            } else {
                parser.fail("this cannot follow")
            };
        }
        let mut layout = Self(vec![Node::Component(0)]);
        for component in 1..names.len() {
            let next = layout.add(Node::Component(component));
            layout.add(Node::SideBySide(next - 1, next));
        }
        Ok(layout)
    }

    fn add(&mut self, node: Node) -> usize {
        self.0.push(node);
        self.whole()
    }

    pub fn whole(&self) -> usize {
        self.0.len() - 1
    }

    pub fn components(&self, node: usize) -> Vec<usize> {
        match self.0[node] {
            Node::Component(own) => vec![own],
            Node::InTurn(a, b) | Node::SideBySide(a, b) => {
                [self.components(a), self.components(b)].concat()
            }
        }
    }

    pub fn time(&self, node: usize, of: &impl Fn(usize) -> f64) -> f64 {
        match self.0[node] {
            Node::Component(own) => of(own),
            Node::InTurn(a, b) => self.time(a, of) + self.time(b, of),
            Node::SideBySide(a, b) => self.time(a, of).max(self.time(b, of)),
        }
    }

    /// The parts that have cores of their own.
    pub fn executables(&self, node: usize) -> Vec<usize> {
        if let Node::SideBySide(a, b) = self.0[node] {
            [self.executables(a), self.executables(b)].concat()
        } else {
            vec![node]
        }
    }

    /// Each component's first core, counted from `first`, and the first after them all.
    pub fn place(&self, node: usize, first: u64, cores: &[u64], firsts: &mut [u64]) -> u64 {
        match self.0[node] {
            Node::Component(own) => {
                firsts[own] = first;
                first + cores[own]
            }
            Node::InTurn(a, b) => self
                .place(a, first, cores, firsts)
                .max(self.place(b, first, cores, firsts)),
            Node::SideBySide(a, b) => {
                self.place(b, self.place(a, first, cores, firsts), cores, firsts)
            }
        }
    }
}
