//! The state of the walk over a script's syntax tree, and above all what is known of the variables.

use std::collections::HashMap;
use std::ops::Range;

use jobtile_core::diagnostic::Span;
use jobtile_schedulers::directives::header::Header;
use jobtile_schedulers::directives::symbolic::{JobVariable, SymbolicText};
use jobtile_schedulers::traits::ScriptReader;
use tree_sitter::Node;

use super::{Body, Reference, THREADS, Variable};
use crate::variables::{meaning_of, owner_of_variable};

/// The walk recurses, so it does not enter nodes below this depth.
const MAX_DEPTH: u32 = 100;

/// How the current node is visited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// As it is written.
    Survey,
    /// As one run of a loop or a function around it.
    Replay,
    /// As it is written, after all its runs have been replayed.
    Replayed,
}

/// A function that the script has defined.
pub struct Function {
    /// Where its body is in the script.
    pub body: Range<usize>,
    /// The positions of its commands in [`Body::commands`].
    pub commands: Range<usize>,
    /// The names of its caller's variables that it sets.
    pub sets: Vec<String>,
}

/// An abstract interpreter that visits statements in order and fills a [`Body`].
pub struct Walk<'a> {
    /// What has been found so far.
    pub body: Body,
    /// The whole script's tree.
    pub root: Node<'a>,
    header: &'a Header,
    script_reader: &'a dyn ScriptReader,
    /// The variables that the script or its directives have set so far.
    pub variables: HashMap<String, Variable>,
    /// Each changed variable with its state before the change, so that a branch can be taken back.
    pub journal: Vec<(String, Option<Variable>)>,
    /// The functions, by name.
    pub functions: HashMap<String, Function>,
    /// The arguments of the call that is being replayed.
    pub arguments: Option<Vec<SymbolicText>>,
    /// The variables that the current function has declared its own.
    pub locals: Vec<String>,
    /// How many calls are being replayed, one within another.
    pub call_depth: u32,
    /// How the current node is visited.
    pub mode: Mode,
    /// How many statements all replays together have visited.
    pub replayed_statements: u32,
    /// Whether the current node surely never runs.
    pub is_dead: bool,
    depth: u32,
    /// How many constructs around the current node may not run, or run apart from the script's variables.
    pub uncertainty: u32,
    /// How many `$(...)` the current node is in.
    pub captured: u32,
    /// How many tests and defaults around the current node allow for a variable's being unset.
    pub guards: u32,
    /// Whether the current node is in the body of a function.
    pub in_function: bool,
    /// Whether the current node holds statements, one after another.
    pub is_sequence: bool,
    /// The byte offset of the innermost statement that stands in such a sequence.
    pub statement_start: usize,
}

/// Returns all children of a node, with its punctuation and keywords.
pub fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk()).collect()
}

/// Returns the children of a node without its punctuation and keywords.
pub fn named_children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}

impl<'a> Walk<'a> {
    /// Starts with the variables that the scheduler exports on behalf of the directives.
    pub fn new(
        body: Body,
        root: Node<'a>,
        script_reader: &'a dyn ScriptReader,
        header: &'a Header,
    ) -> Self {
        let mut variables = HashMap::new();
        if let Some(threads) = script_reader.exported_threads(header) {
            let value = SymbolicText::of_number(Some(threads.value));
            variables.insert(THREADS.into(), Variable::exported(value, threads.span));
        }
        for (name, value) in &header.environment {
            let variable = Variable::exported(value.value.clone(), value.span.clone());
            variables.insert(name.clone(), variable);
        }
        Self {
            body,
            root,
            header,
            script_reader,
            variables,
            journal: Vec::new(),
            functions: HashMap::new(),
            arguments: None,
            locals: Vec::new(),
            call_depth: 0,
            mode: Mode::Survey,
            replayed_statements: 0,
            is_dead: false,
            depth: 0,
            uncertainty: 0,
            captured: 0,
            guards: 0,
            in_function: false,
            is_sequence: true,
            statement_start: 0,
        }
    }

    /// Returns where a node is in the script.
    pub fn span(&self, node: Node<'_>) -> Span {
        self.body.source.span(node.byte_range())
    }

    /// Returns a copy of a node's text.
    pub fn text(&self, node: Node<'_>) -> String {
        self.span(node).text().into()
    }

    /// Calls `visit` one level deeper, or returns `None` if the node lies too deep. The first node that is too deep or
    /// a syntax error is noted as unread.
    pub fn deeper<T>(&mut self, node: Node<'_>, visit: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let is_too_deep = self.depth >= MAX_DEPTH;
        if (is_too_deep || node.is_error()) && self.body.unread.is_none() {
            self.body.unread = Some(self.span(node));
        }
        if is_too_deep {
            return None;
        }
        self.depth += 1;
        let result = visit(self);
        self.depth -= 1;
        Some(result)
    }

    /// Notes a reference to the variable that `span` names. Returns its value, or `None` if it is surely not set.
    pub fn read(&mut self, span: Span) -> Option<SymbolicText> {
        let name = span.text();
        let variable = self.variables.get(name);
        let value = match variable {
            // It may have changed by the time that the function is called.
            Some(_) if self.in_function => Some(SymbolicText::unknown()),
            Some(variable) => variable.value.clone(),
            None => self.inherited(name),
        };
        self.body.references.push(Reference {
            span,
            statement: self.body.statements.len(),
            is_guarded: self.guards > 0,
            is_own: variable.is_some(),
        });
        value
    }

    /// Returns the value that a variable has when the job starts, or `None` if it is surely not set.
    fn inherited(&self, name: &str) -> Option<SymbolicText> {
        if let Some(variable) = meaning_of(self.script_reader, name) {
            if self.script_reader.unset(variable, self.header).is_some() {
                return None;
            }
            return Some(self.variable(variable));
        }
        if let Some(owner) = owner_of_variable(name, self.script_reader)
            && owner.name() != self.script_reader.name()
        {
            return None;
        }
        match name {
            "HOME" => Some(JobVariable::Home.into()),
            "USER" => Some(JobVariable::User.into()),
            _ => Some(SymbolicText::unknown()),
        }
    }

    /// Returns a job variable as a number if the request settles it, and else as a placeholder.
    pub fn variable(&self, variable: JobVariable) -> SymbolicText {
        match self.header.count(variable) {
            Some(count) => SymbolicText::of_number(Some(count)),
            None => variable.into(),
        }
    }

    /// Sets a variable, or unsets it if `value` is `None`. A variable that was exported stays so.
    pub fn set(&mut self, name: &str, value: Option<SymbolicText>, exports: bool, span: Span) {
        let is_exported = exports
            || self.variables.get(name).is_some_and(|old| old.is_exported)
            || matches!(name, "PATH" | "LD_LIBRARY_PATH")
            || meaning_of(self.script_reader, name)
                .is_some_and(|variable| self.script_reader.unset(variable, self.header).is_none());
        if exports && !self.is_dead {
            let statement = self.body.statements.len();
            self.body.exports.entry(name.into()).or_insert(statement);
        }
        let variable = Variable {
            value,
            elements: None,
            is_exported,
            span,
        };
        let old = self.variables.insert(name.into(), variable);
        self.journal.push((name.into(), old));
    }

    /// Gives a variable an unknown value.
    pub fn forget(&mut self, name: &str, span: Span) {
        self.set(name, Some(SymbolicText::unknown()), false, span);
    }

    /// Visits code that may not run, and takes back what it sets. Returns those changes, the last one first.
    pub fn tentatively(&mut self, visit: impl FnOnce(&mut Self)) -> Vec<(String, Variable)> {
        self.uncertainty += 1;
        let changes = self.taking_back(visit);
        self.uncertainty -= 1;
        changes
    }

    /// Visits code, and takes back what it sets. Returns those changes, the last one first.
    pub fn taking_back(&mut self, visit: impl FnOnce(&mut Self)) -> Vec<(String, Variable)> {
        let journal_start = self.journal.len();
        visit(self);

        let mut changes = Vec::new();
        for (name, old) in self.journal.split_off(journal_start).into_iter().rev() {
            let undone = match old {
                Some(old) => self.variables.insert(name.clone(), old),
                None => self.variables.remove(&name),
            };
            if let Some(undone) = undone {
                changes.push((name, undone));
            }
        }
        changes
    }

    /// Gives an unknown value to each variable that [`Self::tentatively`] found to be changed.
    pub fn forget_changed(&mut self, changes: Vec<(String, Variable)>) {
        for (name, variable) in changes {
            let value = Some(SymbolicText::unknown());
            self.set(&name, value, variable.is_exported, variable.span);
        }
    }
}
