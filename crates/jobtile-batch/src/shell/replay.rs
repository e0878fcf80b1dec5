//! Follows loops and functions. Each is visited once as it is written, and again for each run whose values are known.

use std::ops::Range;

use jobtile_core::diagnostic::Span;
use jobtile_schedulers::directives::symbolic::SymbolicText;
use tree_sitter::Node;

use super::walk::{Function, Mode, Walk, named_children};
use super::{Word, names};

/// A loop with more rounds is not replayed.
const MAX_ROUNDS: usize = 64;
/// Replays end after this many statements, and none of them then counts.
const MAX_REPLAYED_STATEMENTS: u32 = 20_000;
/// Calls within calls are followed to this depth.
const MAX_CALL_DEPTH: u32 = 4;

/// Whether code holds one of these words.
fn mentions(code: &str, words: &[&str]) -> bool {
    names(code).any(|(_, name)| words.contains(&name))
}

/// Expands `{1..4}`.
fn brace_range(word: &str) -> Option<Range<usize>> {
    let (first, last) = word
        .strip_prefix('{')?
        .strip_suffix('}')?
        .split_once("..")?;
    if first.len() > 1 && first.starts_with('0') {
        return None;
    }
    Some(first.parse().ok()?..last.parse::<usize>().ok()?.checked_add(1)?)
}

impl Walk<'_> {
    /// Whether the replays have been given up, because they would take too long.
    pub fn has_given_up(&self) -> bool {
        self.replayed_statements > MAX_REPLAYED_STATEMENTS
    }

    fn can_replay(&self) -> bool {
        self.mode != Mode::Replayed && !self.in_function && !self.is_dead && !self.has_given_up()
    }

    /// Visits code as it runs at this point. Its commands become runs, and it leaves no references.
    fn replay(&mut self, visit: impl FnOnce(&mut Self)) {
        if self.mode == Mode::Replay {
            visit(self);
            return;
        }
        let first_command = self.body.commands.len();
        let first_reference = self.body.references.len();
        let uncertainty = std::mem::take(&mut self.uncertainty);
        self.mode = Mode::Replay;
        visit(self);
        self.mode = Mode::Survey;
        self.uncertainty = uncertainty;
        self.body.references.truncate(first_reference);
        for run in self.body.commands.split_off(first_command) {
            if !run.is_dead {
                self.body.runs.entry(run.start).or_default().push(run);
            }
        }
    }

    /// Visits `for`, `while` or `until`.
    pub fn loop_statement(&mut self, node: Node<'_>) {
        let outer_mode = self.mode;
        if let Some(values) = self.rounds(node)
            && let Some(variable) = node.child_by_field_name("variable")
            && let Some(body) = node.child_by_field_name("body")
        {
            let run_rounds = |walk: &mut Self| {
                for value in values {
                    walk.set(
                        &walk.text(variable),
                        Some(value),
                        false,
                        walk.span(variable),
                    );
                    walk.statement(body);
                }
            };
            if self.mode == Mode::Replay {
                run_rounds(self);
                return;
            }
            self.tentatively(|walk| walk.replay(run_rounds));
            self.mode = Mode::Replayed;
        }

        let first_command = self.body.commands.len();
        self.forget_loop_variables(node);
        self.optional_statements(&named_children(node));
        self.mode = outer_mode;
        for command in &mut self.body.commands[first_command..] {
            command.may_repeat = true;
        }
        if node.kind() == "while_statement" {
            self.note_shared_input(first_command);
        }
    }

    /// Returns the values of a `for` loop's variable, if they are known and no round is cut short.
    fn rounds(&mut self, node: Node<'_>) -> Option<Vec<SymbolicText>> {
        if node.kind() != "for_statement"
            || !self.can_replay()
            || mentions(self.span(node).text(), &["break", "continue", "return"])
        {
            return None;
        }
        let words: Vec<Node<'_>> = node
            .children_by_field_name("value", &mut node.walk())
            .collect();
        let first_command = self.body.commands.len();
        let first_reference = self.body.references.len();
        let mut values = Vec::new();
        for word in words {
            match brace_range(self.span(word).text()) {
                Some(range) => {
                    let numbers = range.take(MAX_ROUNDS + 1);
                    values.extend(numbers.map(|number| SymbolicText::of_number(Some(number))));
                }
                None => values.extend(self.expand_and_split(word)),
            }
        }
        self.body.commands.truncate(first_command);
        self.body.references.truncate(first_reference);
        let are_known = values.iter().all(|value| value.text().is_some());
        (are_known && (1..=MAX_ROUNDS).contains(&values.len())).then_some(values)
    }

    /// A loop may have set any of its variables in an earlier round.
    fn forget_loop_variables(&mut self, node: Node<'_>) {
        let mut pending = vec![node];
        while let Some(node) = pending.pop() {
            let target = match node.kind() {
                "variable_assignment" => node.child_by_field_name("name"),
                "for_statement" => node.child_by_field_name("variable"),
                "postfix_expression" => node.named_child(0),
                _ => None,
            };
            if let Some(target) = target {
                let name = self.text(target.child_by_field_name("name").unwrap_or(target));
                self.forget(&name, self.span(node));
            }
            if node.kind() == "command_name" {
                self.forget_set_by(&self.text(node), &self.span(node));
            }
            for name in self.arithmetic_targets(node) {
                self.forget(&name, self.span(node));
            }
            pending.extend(named_children(node));
        }
    }

    /// Marks the commands that can read the lines of a `while read` loop, whose commands begin at `first`.
    fn note_shared_input(&mut self, first: usize) {
        let [read, others @ ..] = &mut self.body.commands[first..] else {
            return;
        };
        let names_descriptor = read.words.iter().any(|word| {
            let text = word.value.start();
            text.starts_with('-') && text.contains('u')
        });
        if read.name() != "read" || read.has_own_input || names_descriptor {
            return;
        }
        for command in others {
            if !command.has_own_input && command.shares_input_with.is_none() {
                command.shares_input_with = Some(read.words[0].span.clone());
            }
        }
    }

    /// Visits the definition of a function, with all that its caller decides unknown.
    pub fn function_definition(&mut self, inner: &[Node<'_>]) {
        let [name, rest @ ..] = inner else {
            return;
        };
        let Some(body) = rest.iter().find(|node| node.kind() != "comment") else {
            return;
        };
        let first_command = self.body.commands.len();
        let was_in_function = std::mem::replace(&mut self.in_function, true);
        let outer_locals = std::mem::take(&mut self.locals);
        let changes = self.tentatively(|walk| walk.statements(rest));
        let locals = std::mem::replace(&mut self.locals, outer_locals);
        self.in_function = was_in_function;

        let name = self.text(*name);
        let is_never_called = !self.is_named_twice(&name);
        for command in &mut self.body.commands[first_command..] {
            command.may_repeat = true;
            command.is_dead |= is_never_called;
        }
        let mut sets: Vec<String> = changes.into_iter().map(|(variable, _)| variable).collect();
        sets.retain(|variable| !locals.contains(variable));
        let function = Function {
            body: body.byte_range(),
            commands: first_command..self.body.commands.len(),
            sets,
        };
        self.functions.insert(name, function);
    }

    /// Whether the script has a function's name as a whole word outside comments, apart from its definition.
    fn is_named_twice(&self, name: &str) -> bool {
        let code = &self.body.source.text;
        let is_letter = |c: char| c.is_alphanumeric() || c == '_';
        let mut places = code.match_indices(name).filter(|(start, _)| {
            let end = start + name.len();
            if code[..*start].ends_with(is_letter) || code[end..].starts_with(is_letter) {
                return false;
            }
            let node = self.root.descendant_for_byte_range(*start, end);
            node.is_none_or(|node| node.kind() != "comment")
        });
        places.nth(1).is_some()
    }

    /// Gives an unknown value to each variable that the function of this name sets.
    fn forget_set_by(&mut self, name: &str, span: &Span) {
        let Some(function) = self.functions.get(name) else {
            return;
        };
        for variable in function.sets.clone() {
            self.forget(&variable, span.clone());
        }
    }

    /// Visits a call of one of the script's functions.
    pub fn call(&mut self, name: &str, arguments: &[Word], span: &Span) {
        let range = self.functions[name].body.clone();
        let body = self.root.descendant_for_byte_range(range.start, range.end);
        let Some(body) = body.filter(|_| self.can_replay()) else {
            self.forget_set_by(name, span);
            return;
        };
        if self.call_depth >= MAX_CALL_DEPTH {
            self.replayed_statements = u32::MAX;
            self.forget_set_by(name, span);
            return;
        }

        let values = arguments.iter().map(|word| word.value.clone()).collect();
        let outer_arguments = self.arguments.replace(values);
        let outer_locals = std::mem::take(&mut self.locals);
        self.call_depth += 1;
        let mut changes = self.taking_back(|walk| walk.replay(|walk| walk.statement(body)));
        self.call_depth -= 1;
        self.arguments = outer_arguments;
        let locals = std::mem::replace(&mut self.locals, outer_locals);

        changes.retain(|(variable, _)| !locals.contains(variable));
        if mentions(self.span(body).text(), &["return"]) {
            self.forget_changed(changes);
            return;
        }
        for (name, variable) in changes.into_iter().rev() {
            let old = self.variables.insert(name.clone(), variable);
            self.journal.push((name, old));
        }
    }
}
