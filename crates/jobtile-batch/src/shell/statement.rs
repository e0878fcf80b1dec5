//! Follows statements and control flow. A variable that is set by code which may not run has an unknown value after it.

use tree_sitter::Node;

use super::walk::{Walk, children, named_children};
use super::{Body, Language, Statement, StatementKind, Variable};

/// The kinds of node that hold statements one after another, so that another may be put between them.
const SEQUENCES: [&str; 7] = [
    "do_group",
    "compound_statement",
    "subshell",
    "if_statement",
    "elif_clause",
    "else_clause",
    "case_item",
];

impl Walk<'_> {
    /// Visits the whole script.
    pub fn program(mut self, root: Node<'_>) -> Body {
        for node in named_children(root) {
            let journal_start = self.journal.len();
            let first_command = self.body.commands.len();
            self.statement(node);
            let kind = self.classify(node, journal_start, first_command);
            let end = self.ampersand_after(node).unwrap_or(node.end_byte());
            self.body.statements.push(Statement {
                span: self.body.source.span(node.start_byte()..end),
                kind,
            });
        }
        self.body
    }

    /// Classifies the statement that has just been visited, from what it added to the journal and the commands.
    fn classify(
        &self,
        node: Node<'_>,
        journal_start: usize,
        first_command: usize,
    ) -> StatementKind {
        let is_csh_assignment =
            self.body.language == Language::Csh && self.journal.len() > journal_start;
        let is_one_command =
            matches!(&self.body.commands[first_command..], [only] if !only.is_background);
        match node.kind() {
            "comment" => StatementKind::Comment,
            "variable_assignment" | "variable_assignments" | "declaration_command" => {
                StatementKind::Assignments(self.assigned_since(journal_start))
            }
            "command" if is_csh_assignment => {
                StatementKind::Assignments(self.assigned_since(journal_start))
            }
            "command" if is_one_command && node.child_by_field_name("redirect").is_none() => {
                StatementKind::Command(first_command)
            }
            _ => StatementKind::Other,
        }
    }

    fn assigned_since(&self, journal_start: usize) -> Vec<(String, Variable)> {
        let mut assigned = Vec::new();
        for (name, _) in &self.journal[journal_start..] {
            if let Some(variable) = self.variables.get(name) {
                assigned.push((name.clone(), variable.clone()));
            }
        }
        assigned
    }

    /// Returns the end of the `&` that puts a statement in the background, if there is one.
    fn ampersand_after(&self, node: Node<'_>) -> Option<usize> {
        let text = &self.body.source.text;
        let after_node = text.get(node.end_byte()..)?;
        let rest = after_node
            .trim_start_matches([' ', '\t'])
            .strip_prefix('&')?;
        if rest.starts_with(['&', '>']) {
            return None;
        }
        Some(text.len() - rest.len())
    }

    /// Visits a node of any kind.
    pub fn statement(&mut self, node: Node<'_>) {
        let first_command = self.body.commands.len();
        let outer_is_sequence = self.is_sequence;
        let outer_start = self.statement_start;
        if self.is_sequence && self.captured == 0 {
            self.statement_start = node.start_byte();
        }
        self.is_sequence =
            self.body.language == Language::Bourne && SEQUENCES.contains(&node.kind());
        self.deeper(node, |walk| walk.statement_by_kind(node));
        self.is_sequence = outer_is_sequence;
        self.statement_start = outer_start;

        if self.ampersand_after(node).is_some() {
            for command in &mut self.body.commands[first_command..] {
                command.is_background = true;
            }
        }
    }

    /// Visits nodes that run one after another.
    pub fn statements(&mut self, nodes: &[Node<'_>]) {
        for node in nodes {
            self.statement(*node);
        }
    }

    /// Visits nodes that may or may not run.
    fn optional_statements(&mut self, nodes: &[Node<'_>]) {
        let changes = self.tentatively(|walk| walk.statements(nodes));
        self.forget_changed(changes);
    }

    fn statement_by_kind(&mut self, node: Node<'_>) {
        if node.kind() == "comment" {
            return;
        }
        if let Some(assignments) = self.arithmetic_assignments(node) {
            self.assign_arithmetic(node, assignments);
            return;
        }
        let inner = named_children(node);
        match node.kind() {
            "command" => self.command(node),
            "variable_assignment" => self.assign(node, false),
            "declaration_command" | "unset_command" => self.declare(node),
            "if_statement" => self.if_statement(node),
            "compound_statement" if self.span(node).text().starts_with("((") => {
                self.arithmetic(node);
            }
            "list" => self.and_or_list(node, &inner),
            "subshell" => self.subshell(&inner),
            "case_item" | "ERROR" => self.optional_statements(&inner),
            "for_statement" | "c_style_for_statement" | "while_statement" => {
                self.forget_loop_variables(node);
                self.optional_statements(&inner);
            }
            "function_definition" => self.function_definition(&inner),
            "file_redirect" => self.file_redirect(node, &inner),
            "test_command" => {
                self.guards += 1;
                self.statements(&inner);
                self.guards -= 1;
            }
            "simple_expansion" | "expansion" | "command_substitution" | "arithmetic_expansion" => {
                self.expand(node);
            }
            _ => self.statements(&inner),
        }
    }

    /// Visits `a && b` or `a || b`.
    fn and_or_list(&mut self, node: Node<'_>, operands: &[Node<'_>]) {
        let [first, rest @ ..] = operands else {
            return;
        };
        let is_test = first.kind() == "test_command";
        self.guards += u32::from(is_test);
        self.statement(*first);
        if is_test || children(node).iter().any(|child| child.kind() == "||") {
            self.optional_statements(rest);
        } else {
            // What follows `cd x &&` is meant to run.
            self.statements(rest);
        }
        self.guards -= u32::from(is_test);
    }

    fn subshell(&mut self, inner: &[Node<'_>]) {
        let first_command = self.body.commands.len();
        self.tentatively(|walk| walk.statements(inner));
        for command in &mut self.body.commands[first_command..] {
            command.is_certain = false;
        }
    }

    fn function_definition(&mut self, inner: &[Node<'_>]) {
        let [name, body @ ..] = inner else {
            return;
        };
        let was_in_function = std::mem::replace(&mut self.in_function, true);
        let changes = self.tentatively(|walk| walk.statements(body));
        self.in_function = was_in_function;
        let variables = changes.into_iter().map(|(variable, _)| variable).collect();
        self.functions.insert(self.text(*name), variables);
    }

    fn file_redirect(&mut self, node: Node<'_>, targets: &[Node<'_>]) {
        let mut paths = Vec::new();
        for target in targets {
            paths.push(self.expand(*target));
        }
        if self.span(node).text().starts_with('<')
            && let Some(command) = self.body.commands.last_mut()
        {
            command.input = paths.into_iter().next();
        }
    }

    /// A loop may have set any of its variables in an earlier round.
    fn forget_loop_variables(&mut self, node: Node<'_>) {
        let mut pending = vec![node];
        while let Some(node) = pending.pop() {
            let target = node
                .child_by_field_name("name")
                .or_else(|| node.child_by_field_name("variable"));
            if let Some(target) = target
                && target.kind() == "variable_name"
            {
                self.forget(&self.text(target), self.span(node));
            }
            if node.kind() == "postfix_expression"
                && let Some(counter) = node.named_child(0)
            {
                self.forget(&self.text(counter), self.span(node));
            }
            for name in self.arithmetic_targets(node) {
                self.forget(&name, self.span(node));
            }
            pending.extend(named_children(node));
        }
    }

    fn if_statement(&mut self, node: Node<'_>) {
        let condition: Vec<Node<'_>> = node
            .children_by_field_name("condition", &mut node.walk())
            .filter(Node::is_named)
            .collect();
        let mut then_branch = Vec::new();
        let mut clauses = Vec::new();
        for child in named_children(node).into_iter().skip(condition.len()) {
            if child.kind().ends_with("_clause") {
                clauses.push(child);
            } else {
                then_branch.push(child);
            }
        }

        // A branch that is known not to run is visited too, so that its commands and references are found.
        self.guards += 1;
        match self.condition(&condition) {
            Some(true) => {
                self.statements(&then_branch);
                self.tentatively(|walk| walk.statements(&clauses));
            }
            Some(false) if clauses.iter().all(|clause| clause.kind() == "else_clause") => {
                self.tentatively(|walk| walk.statements(&then_branch));
                self.statements(&clauses);
            }
            _ => {
                let mut changes = self.tentatively(|walk| walk.statements(&then_branch));
                for clause in clauses {
                    changes.extend(self.tentatively(|walk| walk.statement(clause)));
                }
                self.forget_changed(changes);
            }
        }
        self.guards -= 1;
    }

    /// Visits a condition, and returns its outcome if it is `[ -n "$X" ]` or `[ -z "$X" ]` of a known value.
    fn condition(&mut self, condition: &[Node<'_>]) -> Option<bool> {
        if let [test] = condition
            && test.kind() == "test_command"
            && let Some(expression) = test.named_child(0)
            && expression.kind() == "unary_expression"
            && let [operator, operand] = named_children(expression)[..]
            && operand.kind() == "string"
        {
            let operator = self.text(operator);
            if operator == "-n" || operator == "-z" {
                let is_empty = self.expand(operand).text()?.is_empty();
                return Some(is_empty == (operator == "-z"));
            }
        }
        self.statements(condition);
        None
    }
}
