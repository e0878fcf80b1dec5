//! Follows statements in order, and keeps what is known of the variables.

use std::collections::HashMap;

use jobtile_core::diagnostic::Span;
use jobtile_core::fields::is_variable;
use tree_sitter::Node;

use super::{
    Body, Command, Kind, Language, Reference, Statement, THREADS, Variable, WATCHED, Word,
};
use crate::batch::dialect::{Dialect, owner_of_variable};
use crate::batch::header::Header;
use crate::batch::phrase::{Fact, Phrase};

const MOST_DEPTH: u32 = 100;
const SEQUENCES: [&str; 7] = [
    "do_group",
    "compound_statement",
    "subshell",
    "if_statement",
    "elif_clause",
    "else_clause",
    "case_item",
];

pub struct Walk<'a> {
    pub body: Body,
    pub header: &'a Header,
    dialect: &'a dyn Dialect,
    variables: HashMap<String, Variable>,
    /// Each change with the value before it, so that a branch can be taken back.
    journal: Vec<(String, Option<Variable>)>,
    /// The variables that each function sets.
    functions: HashMap<String, Vec<String>>,
    depth: u32,
    doubts: u32,
    pub captured: u32,
    pub guards: u32,
    in_function: bool,
    /// The node that is being visited holds statements, one after another.
    is_sequence: bool,
    /// Where the innermost of those begins.
    line: usize,
}

pub fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk()).collect()
}

fn statements(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}

impl<'a> Walk<'a> {
    pub fn new(body: Body, dialect: &'a dyn Dialect, header: &'a Header) -> Self {
        let given = header
            .environment
            .iter()
            .map(|(name, value)| (name.clone(), value.clone()));
        let threads = dialect.exported_threads(header).map(|threads| {
            (
                THREADS.into(),
                threads.map(|count| Phrase::of_number(Some(count))),
            )
        });
        let variables = threads.into_iter().chain(given).map(|(name, value)| {
            (
                name,
                Variable {
                    value: Some(value.value),
                    is_exported: true,
                    span: value.span,
                },
            )
        });
        let (journal, functions) = Default::default();
        Self {
            body,
            header,
            dialect,
            variables: variables.collect(),
            journal,
            functions,
            depth: 0,
            doubts: 0,
            captured: 0,
            guards: 0,
            in_function: false,
            is_sequence: true,
            line: 0,
        }
    }

    pub fn program(mut self, root: Node<'_>) -> Body {
        for node in statements(root) {
            let (mark, commands) = (self.journal.len(), self.body.commands.len());
            self.statement(node);
            let set = self.journal[mark..]
                .iter()
                .filter_map(|(name, _)| Some((name.clone(), self.variables.get(name)?.clone())));
            let is_alone = self.body.commands.len() == commands + 1
                && !self.body.commands[commands].is_background;
            let kind = match node.kind() {
                "comment" => Kind::Comment,
                "variable_assignment" | "variable_assignments" | "declaration_command" => {
                    Kind::Assignments(set.collect())
                }
                "command" if self.body.language == Language::Csh && self.journal.len() > mark => {
                    Kind::Assignments(set.collect())
                }
                "command" if is_alone && node.child_by_field_name("redirect").is_none() => {
                    Kind::Command(commands)
                }
                _ => Kind::Other,
            };
            let end = self.ampersand_after(node).unwrap_or(node.end_byte());
            self.body.statements.push(Statement {
                span: self.body.source.span(node.start_byte()..end),
                kind,
            });
        }
        self.body
    }

    pub fn span(&self, node: Node<'_>) -> Span {
        self.body.source.span(node.byte_range())
    }

    pub fn text(&self, node: Node<'_>) -> String {
        self.span(node).text().into()
    }

    /// Nothing if the node lies too deep.
    pub fn deeper<T>(&mut self, node: Node<'_>, visit: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth >= MOST_DEPTH || node.is_error() {
            self.body.unread = self.body.unread.take().or(Some(self.span(node)));
        }
        (self.depth < MOST_DEPTH).then(|| {
            self.depth += 1;
            let result = visit(self);
            self.depth -= 1;
            result
        })
    }

    /// The value of the variable that `span` names, or nothing if it is surely not set.
    pub fn read(&mut self, span: Span) -> Option<Phrase> {
        let name = span.text();
        let own = self.variables.get(name).cloned();
        let value = match (
            &own,
            self.dialect
                .variables()
                .iter()
                .find(|(own, _)| *own == name),
        ) {
            // It may have changed by the time that the function is called.
            (Some(_), _) if self.in_function => Some(Phrase::unknown()),
            (Some(own), _) => own.value.clone(),
            (None, Some((_, fact))) if self.dialect.unset(*fact, self.header).is_some() => None,
            (None, Some((_, fact))) => Some(self.fact(*fact)),
            _ if owner_of_variable(name, self.dialect)
                .is_some_and(|owner| owner.name() != self.dialect.name()) =>
            {
                None
            }
            _ => Some(
                [("HOME", Fact::Home), ("USER", Fact::User)]
                    .iter()
                    .find(|(own, _)| *own == name)
                    .map_or_else(Phrase::unknown, |(_, fact)| (*fact).into()),
            ),
        };
        let statement = self.body.statements.len();
        self.body.references.push(Reference {
            span,
            statement,
            is_guarded: self.guards > 0,
            is_own: own.is_some(),
        });
        value
    }

    pub fn fact(&self, fact: Fact) -> Phrase {
        self.header
            .count(fact)
            .map_or(fact.into(), |count| Phrase::of_number(Some(count)))
    }

    pub fn set(&mut self, name: &str, value: Option<Phrase>, exports: bool, span: Span) {
        let is_exported = exports
            || self.variables.get(name).is_some_and(|old| old.is_exported)
            || ["PATH", "LD_LIBRARY_PATH"].contains(&name);
        let old = self.variables.insert(
            name.into(),
            Variable {
                value,
                is_exported,
                span,
            },
        );
        self.journal.push((name.into(), old));
    }

    pub fn forget(&mut self, name: &str, span: Span) {
        self.set(name, Some(Phrase::unknown()), false, span);
    }

    /// Visits code that may not run, and takes back what it sets. Returns those variables.
    pub fn aside(&mut self, visit: impl FnOnce(&mut Self)) -> Vec<(String, Variable)> {
        let mark = self.journal.len();
        self.doubts += 1;
        visit(self);
        self.doubts -= 1;
        let mut set = Vec::new();
        for (name, old) in self.journal.split_off(mark).into_iter().rev() {
            let new = if let Some(old) = old {
                self.variables.insert(name.clone(), old)
            } else {
                self.variables.remove(&name)
            };
            set.extend(new.map(|new| (name, new)));
        }
        set
    }

    fn doubt(&mut self, set: Vec<(String, Variable)>) {
        set.into_iter().for_each(|(name, new)| {
            self.set(&name, Some(Phrase::unknown()), new.is_exported, new.span)
        });
    }

    fn all(&mut self, nodes: &[Node<'_>]) {
        nodes.iter().for_each(|node| self.statement(*node));
    }

    fn perhaps(&mut self, nodes: &[Node<'_>]) {
        let set = self.aside(|walk| walk.all(nodes));
        self.doubt(set);
    }

    /// The end of the `&` that puts a statement in the background.
    fn ampersand_after(&self, node: Node<'_>) -> Option<usize> {
        let text = &self.body.source.text;
        let rest = text
            .get(node.end_byte()..)?
            .trim_start_matches([' ', '\t'])
            .strip_prefix('&')?;
        (!rest.starts_with(['&', '>'])).then(|| text.len() - rest.len())
    }

    pub fn statement(&mut self, node: Node<'_>) {
        let (first, outer) = (self.body.commands.len(), (self.is_sequence, self.line));
        if self.is_sequence && self.captured == 0 {
            self.line = node.start_byte();
        }
        self.is_sequence =
            self.body.language == Language::Bourne && SEQUENCES.contains(&node.kind());
        self.deeper(node, |walk| walk.by_kind(node));
        (self.is_sequence, self.line) = outer;
        if self.ampersand_after(node).is_some() {
            self.body.commands[first..]
                .iter_mut()
                .for_each(|command| command.is_background = true);
        }
    }

    fn by_kind(&mut self, node: Node<'_>) {
        let inner = statements(node);
        match node.kind() {
            "comment" => {}
            _ if self.assign_sums(node).is_some() => {}
            "command" => self.command(node),
            "variable_assignment" => self.assign(node, false),
            "declaration_command" | "unset_command" => self.declare(node),
            "if_statement" => self.branch(node),
            "compound_statement" if self.span(node).text().starts_with("((") => {
                _ = self.arithmetic(node)
            }
            "list" if let [first, rest @ ..] = &inner[..] => {
                let is_test = first.kind() == "test_command";
                self.guards += u32::from(is_test);
                self.statement(*first);
                // What follows `cd x &&` is meant to run.
                if is_test || children(node).iter().any(|child| child.kind() == "||") {
                    self.perhaps(rest)
                } else {
                    self.all(rest)
                }
                self.guards -= u32::from(is_test);
            }
            "subshell" => {
                let first = self.body.commands.len();
                self.aside(|walk| walk.all(&inner));
                self.body.commands[first..]
                    .iter_mut()
                    .for_each(|command| command.is_certain = false);
            }
            "case_item" | "ERROR" => self.perhaps(&inner),
            "for_statement" | "c_style_for_statement" | "while_statement" => {
                self.forget_assigned(node);
                self.perhaps(&inner);
            }
            "function_definition" => {
                let outer = std::mem::replace(&mut self.in_function, true);
                let set = self.aside(|walk| walk.all(inner.get(1..).unwrap_or_default()));
                self.in_function = outer;
                self.functions.extend(inner.first().map(|name| {
                    (
                        self.text(*name),
                        set.into_iter().map(|(name, _)| name).collect(),
                    )
                }));
            }
            "file_redirect" => {
                let targets: Vec<Phrase> =
                    inner.iter().map(|target| self.joined(*target)).collect();
                let is_input = self.span(node).text().starts_with('<');
                if let Some(command) = self.body.commands.last_mut().filter(|_| is_input) {
                    command.input = targets.into_iter().next();
                }
            }
            "test_command" => {
                self.guards += 1;
                self.all(&inner);
                self.guards -= 1;
            }
            "simple_expansion" | "expansion" | "command_substitution" | "arithmetic_expansion" => {
                _ = self.joined(node)
            }
            _ => self.all(&inner),
        }
    }

    /// A loop may have set any of its variables in an earlier round.
    fn forget_assigned(&mut self, node: Node<'_>) {
        let mut open = vec![node];
        while let Some(node) = open.pop() {
            let name = ["name", "variable"]
                .into_iter()
                .find_map(|field| node.child_by_field_name(field))
                .filter(|name| name.kind() == "variable_name");
            let counted = (node.kind() == "postfix_expression")
                .then(|| node.named_child(0))
                .flatten();
            name.into_iter()
                .chain(counted)
                .for_each(|name| self.forget(&self.text(name), self.span(node)));
            self.summed(node)
                .into_iter()
                .for_each(|name| self.forget(&name, self.span(node)));
            open.extend(statements(node));
        }
    }

    /// The outcome of `[ -n "$X" ]` or `[ -z "$X" ]`.
    fn decide(&mut self, condition: &[Node<'_>]) -> Option<bool> {
        let test = condition
            .first()
            .filter(|only| condition.len() == 1 && only.kind() == "test_command")
            .and_then(|test| test.named_child(0));
        match test
            .filter(|test| test.kind() == "unary_expression")
            .map(statements)
            .as_deref()
        {
            Some([operator, operand])
                if operand.kind() == "string"
                    && ["-n", "-z"].contains(&self.span(*operator).text()) =>
            {
                let is_empty = self.joined(*operand).text()?.is_empty();
                Some(is_empty == (self.text(*operator) == "-z"))
            }
            _ => {
                self.all(condition);
                None
            }
        }
    }

    fn branch(&mut self, node: Node<'_>) {
        let condition: Vec<_> = node
            .children_by_field_name("condition", &mut node.walk())
            .filter(Node::is_named)
            .collect();
        let rest = statements(node).into_iter().skip(condition.len());
        let (others, first): (Vec<_>, Vec<_>) =
            rest.partition(|child| child.kind().ends_with("_clause"));
        self.guards += 1;
        match self.decide(&condition) {
            Some(true) => {
                self.all(&first);
                self.aside(|walk| walk.all(&others));
            }
            Some(false) if others.iter().all(|clause| clause.kind() == "else_clause") => {
                self.aside(|walk| walk.all(&first));
                self.all(&others);
            }
            _ => {
                let mut set = self.aside(|walk| walk.all(&first));
                others
                    .into_iter()
                    .for_each(|clause| set.extend(self.aside(|walk| walk.statement(clause))));
                self.doubt(set);
            }
        }
        self.guards -= 1;
    }

    fn assigned(&mut self, node: Node<'_>) -> Option<(String, Phrase)> {
        let value = node
            .child_by_field_name("value")
            .map(|value| self.joined(value))
            .unwrap_or_default();
        let name = node.child_by_field_name("name")?;
        let is_whole = name.kind() == "variable_name"
            && children(node).iter().all(|child| child.kind() != "+=");
        Some((
            self.text(name.child_by_field_name("name").unwrap_or(name)),
            if is_whole { value } else { Phrase::unknown() },
        ))
    }

    fn assign(&mut self, node: Node<'_>, exports: bool) {
        if let Some((name, value)) = self.assigned(node) {
            self.set(&name, Some(value), exports, self.span(node));
        }
    }

    fn declare(&mut self, node: Node<'_>) {
        let words: Vec<String> = children(node)
            .into_iter()
            .map(|child| self.text(child))
            .collect();
        let exports = words[0] == "export"
            || words
                .iter()
                .any(|word| word.starts_with('-') && word.contains('x'));
        for child in statements(node) {
            let name = self.text(child);
            match child.kind() {
                "variable_assignment" => self.assign(child, exports),
                _ if !is_variable(&name) => _ = self.joined(child),
                _ if words[0] == "unset" => self.set(&name, None, false, self.span(node)),
                _ => {
                    let old = self
                        .variables
                        .get(&name)
                        .map(|old| (old.value.clone(), old.span.clone()));
                    let (value, span) = old.unwrap_or((Some(Phrase::unknown()), self.span(node)));
                    self.set(&name, value, exports, span);
                }
            }
        }
    }

    fn command(&mut self, node: Node<'_>) {
        let (mut words, mut assignments) = (Vec::new(), Vec::new());
        for child in statements(node) {
            let span = self.span(child);
            match child.kind() {
                "variable_assignment" => {
                    assignments.extend(self.assigned(child).map(|(name, value)| {
                        (
                            name,
                            Variable {
                                value: Some(value),
                                is_exported: true,
                                span,
                            },
                        )
                    }))
                }
                "file_redirect" | "herestring_redirect" | "subshell" | "ERROR" => {
                    self.statement(child)
                }
                _ => words.extend(self.split(child).into_iter().map(|value| Word {
                    value,
                    span: span.clone(),
                })),
            }
        }
        if words.is_empty() {
            return;
        }
        let setting = |name: &'static str| {
            let given = assignments
                .iter()
                .rfind(|(own, _)| own == name)
                .map(|(_, variable)| variable.clone());
            let outer = self.variables.get(name).cloned();
            let unknown = || Variable {
                value: Some(Phrase::unknown()),
                is_exported: true,
                span: self.span(node),
            };
            Some((
                name,
                given
                    .or(outer)
                    .or((self.in_function && name == THREADS).then(unknown))?,
            ))
        };
        let settings = WATCHED.into_iter().filter_map(setting).collect();
        self.side_effects(&words, self.span(node));
        let (statement, is_certain, captured) =
            (self.body.statements.len(), self.doubts == 0, self.captured);
        self.body.commands.push(Command {
            words,
            statement,
            line: self.line,
            assignments,
            settings,
            input: None,
            is_certain,
            captured,
            is_background: false,
        });
    }

    fn side_effects(&mut self, words: &[Word], span: Span) {
        let is_csh = self.body.language == Language::Csh;
        let names = words[1..]
            .iter()
            .filter_map(|word| word.value.start().split(['=', '+', '-']).next())
            .filter(|name| is_variable(name));
        match (words[0].value.text().unwrap_or_default(), &words[1..]) {
            ("setenv", [name, value]) if is_csh => {
                self.set(name.value.start(), Some(value.value.clone()), true, span)
            }
            ("set", [name, sign, value]) if is_csh && sign.value.text() == Some("=") => {
                self.set(name.value.start(), Some(value.value.clone()), false, span)
            }
            ("set", [pair])
                if is_csh && let Some((name, _)) = pair.value.start().split_once('=') =>
            {
                self.set(name, Some(pair.value.after(name.len() + 1)), false, span)
            }
            ("set" | "@" | "foreach", _) if is_csh => names
                .take(1)
                .for_each(|name| self.forget(name, span.clone())),
            ("read" | "let" | "eval" | "mapfile" | "readarray" | "getopts", _) => {
                names.for_each(|name| self.forget(name, span.clone()))
            }
            (name, _) => self
                .functions
                .get(name)
                .cloned()
                .into_iter()
                .flatten()
                .for_each(|name| self.forget(&name, span.clone())),
        }
    }
}
