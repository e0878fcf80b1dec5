//! How components share the cores: `a+b` take turns on the same ones, and `max(a,b)` run side by side.

use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_core::words::list;

const MAX_DEPTH: usize = 32;

/// A part of a layout: a component by its index in the timings, or two other nodes by their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    Component(usize),
    InTurn(usize, usize),
    SideBySide(usize, usize),
}

/// The tree of a layout. Each node comes after its parts, so the last is the whole.
#[derive(Debug, Default)]
pub struct Layout(pub Vec<Node>);

struct Parser<'a> {
    source: std::sync::Arc<Source>,
    at: usize,
    names: &'a [String],
    layout: Layout,
}

impl Parser<'_> {
    /// Skips white space, and returns the text that is left.
    fn rest(&mut self) -> &str {
        self.at = self.source.text.len() - self.source.text[self.at..].trim_start().len();
        &self.source.text[self.at..]
    }

    /// Consumes a sign if it comes next.
    fn eat(&mut self, sign: char) -> bool {
        let is_next = self.rest().starts_with(sign);
        if is_next {
            self.at += 1;
        }
        is_next
    }

    fn fail<T>(&self, cause: &str) -> Result<T, Diagnostic> {
        let error = Diagnostic::error(cause).at([self.source.span(self.at..self.at + 1)]);
        Err(error.hint("write it as in max(max(ice,lnd)+atm,ocn)"))
    }

    /// Parses terms with `+` between them.
    fn sum(&mut self, depth: usize) -> Result<usize, Diagnostic> {
        let mut whole = self.term(depth)?;
        while self.eat('+') {
            let next = self.term(depth)?;
            whole = self.layout.add(Node::InTurn(whole, next));
        }
        Ok(whole)
    }

    /// Parses a component's name, `(..)` or `max(..)`.
    fn term(&mut self, depth: usize) -> Result<usize, Diagnostic> {
        let word = self.rest().split(['(', ')', '+', ',']).next();
        let name = word.unwrap_or_default().trim_end().to_owned();
        let span = self.source.span(self.at..self.at + name.len());
        self.at += name.len();
        let is_max = name.eq_ignore_ascii_case("max");
        if (is_max || name.is_empty()) && self.eat('(') {
            return self.brackets(is_max, depth);
        }
        let position = self
            .names
            .iter()
            .position(|known| known.eq_ignore_ascii_case(&name));
        let Some(component) = position else {
            if name.is_empty() {
                return self.fail("a component is missing");
            }
            let error = Diagnostic::error(format!("there are no timings of `{name}`")).at([span]);
            return Err(error.hint(format!("there are those of {}", list(self.names))));
        };
        let node = Node::Component(component);
        if self.layout.0.contains(&node) {
            let error = Diagnostic::error(format!("`{name}` stands twice")).at([span]);
            return Err(error.hint("name each once"));
        }
        Ok(self.layout.add(node))
    }

    /// Parses what follows an opening bracket, up to and including the closing one.
    fn brackets(&mut self, is_max: bool, depth: usize) -> Result<usize, Diagnostic> {
        if depth >= MAX_DEPTH {
            return self.fail("the brackets are nested too deep");
        }
        let mut whole = self.sum(depth + 1)?;
        while is_max && self.eat(',') {
            let next = self.sum(depth + 1)?;
            whole = self.layout.add(Node::SideBySide(whole, next));
        }
        if !self.eat(')') {
            return self.fail("a `)` is missing");
        }
        Ok(whole)
    }
}

impl Layout {
    /// Parses a layout of the components with these names. Without a text, all run side by side.
    pub fn read(text: Option<&str>, names: &[String]) -> Result<Self, Diagnostic> {
        let Some(text) = text else {
            return Ok(Self::side_by_side(names.len()));
        };
        let mut parser = Parser {
            source: Source::new("--layout", text),
            at: 0,
            names,
            layout: Self::default(),
        };
        parser.sum(0)?;
        if !parser.rest().is_empty() {
            return parser.fail("this cannot follow");
        }
        Ok(parser.layout)
    }

    fn side_by_side(components: usize) -> Self {
        let mut layout = Self(vec![Node::Component(0)]);
        for component in 1..components {
            let next = layout.add(Node::Component(component));
            layout.add(Node::SideBySide(next - 1, next));
        }
        layout
    }

    fn add(&mut self, node: Node) -> usize {
        self.0.push(node);
        self.whole()
    }

    /// The node that stands for the whole layout.
    pub fn whole(&self) -> usize {
        self.0.len() - 1
    }

    /// The components under a node, from left to right.
    pub fn components(&self, node: usize) -> Vec<usize> {
        match self.0[node] {
            Node::Component(component) => vec![component],
            Node::InTurn(a, b) | Node::SideBySide(a, b) => {
                [self.components(a), self.components(b)].concat()
            }
        }
    }

    /// The time that a node takes, given each component's.
    pub fn time(&self, node: usize, time_of: &impl Fn(usize) -> f64) -> f64 {
        match self.0[node] {
            Node::Component(component) => time_of(component),
            Node::InTurn(a, b) => self.time(a, time_of) + self.time(b, time_of),
            Node::SideBySide(a, b) => self.time(a, time_of).max(self.time(b, time_of)),
        }
    }

    /// The parts of a node that have cores of their own.
    pub fn executables(&self, node: usize) -> Vec<usize> {
        if let Node::SideBySide(a, b) = self.0[node] {
            [self.executables(a), self.executables(b)].concat()
        } else {
            vec![node]
        }
    }

    /// Places a node's components from core `first` on, and notes each one's first core in `firsts`. Returns the first core
    /// after them all.
    pub fn place(&self, node: usize, first: u64, cores: &[u64], firsts: &mut [u64]) -> u64 {
        match self.0[node] {
            Node::Component(component) => {
                firsts[component] = first;
                first + cores[component]
            }
            Node::InTurn(a, b) => self
                .place(a, first, cores, firsts)
                .max(self.place(b, first, cores, firsts)),
            Node::SideBySide(a, b) => {
                let after_a = self.place(a, first, cores, firsts);
                self.place(b, after_a, cores, firsts)
            }
        }
    }
}
