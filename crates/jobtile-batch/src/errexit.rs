//! Makes `setup` and `script` stop at the first line that fails. `set -e` does most of that, and this mends the rest:
//!
//! - It goes on after `a && b` where `a` fails, and after `a | tee log`.
//! - It reaches into sourced files and into functions such as `module`, where failures are often meant.
//! - It takes a false test at the end, or a sum of 0, for a failure.
//!
//! No line is added, so bash's line numbers stay those of the user's text.

use std::ops::Range;

use jobtile_core::job::Job;
use jobtile_schedulers::script::UserCode;
use tree_sitter::{Node, Tree};

use crate::shell;

/// These run code that was not written for `set -e`.
const FOREIGN: [&str; 12] = [
    "source",
    ".",
    "eval",
    "module",
    "ml",
    "conda",
    "mamba",
    "micromamba",
    "spack",
    "pyenv",
    "workon",
    "deactivate",
];
const TESTS: [&str; 6] = ["test", "[", "type", "which", "hash", "cmp"];
const COMPOUNDS: [&str; 11] = [
    "compound_statement",
    "subshell",
    "do_group",
    "for_statement",
    "c_style_for_statement",
    "while_statement",
    "if_statement",
    "elif_clause",
    "else_clause",
    "case_statement",
    "case_item",
];
const KEYWORDS: [&str; 14] = [
    "if", "then", "elif", "else", "fi", "for", "while", "until", "do", "done", "case", "esac", "{",
    "}",
];
/// Deeper blocks are left to `set -e` alone.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Text {
    /// Any of its commands may be a function from elsewhere.
    Setup,
    Script,
}

struct Rewriter<'a> {
    code: &'a str,
    kind: Text,
    /// What ends the shell with the status of the last command.
    exit: &'a str,
    /// False from a `set +e` of the user's until the next `set -e`.
    is_on: bool,
    is_in_function: bool,
    edits: Vec<(Range<usize>, String)>,
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk())
        .filter(|child| child.kind() != "comment")
        .collect()
}

/// The grammar hangs the redirections of a list's last command on the whole list.
fn without_redirections(node: Node<'_>) -> Node<'_> {
    node.child_by_field_name("body")
        .filter(|_| node.kind() == "redirected_statement")
        .unwrap_or(node)
}

/// The commands of `a && b || c`, and the operators between them.
fn flattened(list: Node<'_>) -> (Vec<Node<'_>>, Vec<Node<'_>>) {
    let (mut commands, mut operators, mut pending) = (Vec::new(), Vec::new(), vec![list]);
    while let Some(node) = pending.pop() {
        let inner = without_redirections(node);
        match inner.kind() {
            "list" => pending.extend(children(inner).into_iter().rev()),
            "&&" | "||" => operators.push(node),
            _ => commands.push(inner),
        }
    }
    (commands, operators)
}

impl Rewriter<'_> {
    fn text(&self, node: Node<'_>) -> &str {
        &self.code[node.byte_range()]
    }

    /// The words of a simple command, or of the last one in a pipeline.
    fn words(&self, node: Node<'_>) -> Vec<&str> {
        let last = if node.kind() == "pipeline" {
            children(node).pop().unwrap_or(node)
        } else {
            node
        };
        let command = without_redirections(last);
        let mut words = Vec::new();
        if command.kind() == "command" {
            for word in children(command)
                .into_iter()
                .skip_while(|word| word.kind() != "command_name")
            {
                words.push(self.text(word));
            }
        }
        words
    }

    fn is_arithmetic(&self, node: Node<'_>) -> bool {
        self.text(node).starts_with("((") || self.words(node).first() == Some(&"let")
    }

    fn is_test(&self, node: Node<'_>) -> bool {
        if matches!(node.kind(), "test_command" | "negated_command") || self.is_arithmetic(node) {
            return true;
        }
        match self.words(node)[..] {
            ["command", "-v" | "-V", ..] | ["grep" | "pgrep", ..] => true,
            [name, ..] => TESTS.contains(&name),
            [] => false,
        }
    }

    fn append(&mut self, statement: Node<'_>, text: String) {
        self.edits
            .push((statement.end_byte()..statement.end_byte(), text));
    }

    fn stop_if_failed(&mut self, statement: Node<'_>) {
        let stop = if self.is_in_function {
            "return"
        } else {
            self.exit
        };
        self.append(statement, format!(" || {stop}"));
    }

    fn follow_set(&mut self, words: &[&str]) {
        for pair in words.windows(2) {
            let names_errexit = match pair {
                [flag, "errexit"] => Some(flag),
                [_, flag]
                    if flag.starts_with(['-', '+'])
                        && !flag.starts_with("--")
                        && flag.contains('e') =>
                {
                    Some(flag)
                }
                _ => None,
            };
            if let Some(flag) = names_errexit {
                self.is_on = flag.starts_with('-');
            }
        }
    }

    /// The statements of a block, but for its conditions, whose failures are answers.
    fn block(&mut self, node: Node<'_>, depth: usize) {
        let all = children(node);
        let opening = match node.kind() {
            "if_statement" | "elif_clause" => all.iter().position(|child| child.kind() == "then"),
            "case_item" => all.iter().position(|child| child.kind() == ")"),
            "for_statement" | "c_style_for_statement" | "while_statement" => {
                all.len().checked_sub(1)
            }
            _ => None,
        };
        for (position, child) in all.iter().enumerate().skip(opening.unwrap_or(0)) {
            let next = all.get(position + 1).map(Node::kind);
            let is_result = self.is_in_function && next == Some("}");
            if child.is_named() && next != Some("&") && depth < MAX_DEPTH {
                self.statement(*child, is_result, depth + 1);
            }
        }
    }

    /// `is_result` says that its status is what a function returns.
    fn statement(&mut self, statement: Node<'_>, is_result: bool, depth: usize) {
        let inner = without_redirections(statement);
        if inner.kind() == "function_definition" {
            let outer = std::mem::replace(&mut self.is_in_function, true);
            if let Some(body) = inner.child_by_field_name("body") {
                self.block(body, depth);
            }
            self.is_in_function = outer;
            return;
        }
        if COMPOUNDS.contains(&inner.kind()) && !self.is_arithmetic(inner) {
            return self.block(inner, depth);
        }
        let words: Vec<String> = self.words(inner).into_iter().map(String::from).collect();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        if words.first() == Some(&"set") {
            return self.follow_set(&words);
        }
        // Nothing can follow a here-document on its last line.
        if !self.is_on || is_result || self.has_here_document(statement) {
            return;
        }
        match (inner.kind(), &words[..]) {
            ("list", _) => self.list(statement, depth),
            ("pipeline", ["tee", ..])
                if !self.code.contains("PIPESTATUS") && !self.code.contains("pipefail") =>
            {
                let feeder = children(inner)
                    .iter()
                    .filter(|child| child.is_named())
                    .count()
                    - 2;
                self.append(statement, format!("; (exit \"${{PIPESTATUS[{feeder}]}}\")"));
            }
            // A signal that a trap takes makes a bare `wait` fail.
            ("command", ["wait"]) => self.append(statement, " || true".into()),
            _ if self.is_arithmetic(inner) => self.append(statement, " || true".into()),
            ("command", [name, ..]) if FOREIGN.contains(name) => self.stop_if_failed(statement),
            ("command", [name, ..])
                if self.kind == Text::Setup && !["exit", "return", "exec"].contains(name) =>
            {
                self.stop_if_failed(statement)
            }
            _ => {}
        }
    }

    fn has_here_document(&self, statement: Node<'_>) -> bool {
        self.text(statement).replace("<<<", "").contains("<<") && !self.is_arithmetic(statement)
    }

    fn list(&mut self, statement: Node<'_>, depth: usize) {
        let (commands, operators) = flattened(statement);
        let tests = commands
            .iter()
            .take_while(|command| self.is_test(**command))
            .count();
        let has_only_and = operators.iter().all(|operator| operator.kind() == "&&");
        let ends_in_and = operators
            .last()
            .is_some_and(|operator| operator.kind() == "&&");
        if !ends_in_and || tests > 0 && (!has_only_and || tests == commands.len()) {
            return;
        }
        if tests > 0 {
            let between = commands[tests - 1]
                .parent()
                .filter(|parent| parent.kind() == "redirected_statement");
            let test_end = between
                .unwrap_or(commands[tests - 1])
                .end_byte()
                .min(operators[tests - 1].start_byte());
            let gap = &self.code[test_end..operators[tests - 1].start_byte()];
            let start = if gap.contains('\n') {
                operators[tests - 1].start_byte()
            } else {
                test_end
            };
            self.edits
                .push((statement.start_byte()..statement.start_byte(), "if ".into()));
            self.edits
                .push((start..operators[tests - 1].end_byte(), "; then ".into()));
        }
        let last = commands[commands.len() - 1];
        let is_alone = commands.len() == tests + 1;
        if COMPOUNDS.contains(&last.kind()) && !self.is_arithmetic(last) {
            // An `||` after a block would turn `set -e` off inside it.
            self.block(last, depth);
            if !is_alone {
                self.append(statement, "; (exit $?)".into());
            }
        } else if self.is_arithmetic(last) && is_alone {
            self.append(statement, " || true".into());
        } else if !is_alone
            || self.kind == Text::Setup
            || self
                .words(last)
                .iter()
                .take(1)
                .any(|name| FOREIGN.contains(name))
        {
            self.stop_if_failed(statement);
        }
        if tests > 0 {
            self.append(statement, "; fi".into());
        }
    }
}

/// The line breaks that the grammar has passed over: it takes a line of several assignments for the prefix of the next.
fn missed_breaks(root: Node<'_>, code: &str) -> Vec<usize> {
    let (mut breaks, mut pending) = (Vec::new(), vec![root]);
    while let Some(node) = pending.pop() {
        let all: Vec<Node<'_>> = node.children(&mut node.walk()).collect();
        for pair in all
            .windows(2)
            .filter(|pair| node.kind() == "command" && pair[0].kind() == "variable_assignment")
        {
            let gap = &code[pair[0].end_byte()..pair[1].start_byte()];
            if pair[1].kind() == "comment" || gap.contains('\n') && !gap.contains('\\') {
                breaks.push(pair[0].end_byte());
            }
        }
        pending.extend(all);
    }
    breaks
}

/// A tree whose places are those of `code`.
fn parse(code: &str) -> Option<Tree> {
    let tree = shell::parse(code)?;
    let breaks = missed_breaks(tree.root_node(), code);
    if breaks.is_empty() {
        return Some(tree);
    }
    let mut mended = code.to_owned();
    for place in breaks
        .into_iter()
        .filter(|place| code[*place..].starts_with([' ', '\t', '\n']))
    {
        mended.replace_range(place..=place, ";");
    }
    shell::parse(&mended)
}

/// Whether the grammar has taken a part of a block for a command.
fn is_misread(statement: Node<'_>, code: &str) -> bool {
    let mut pending = vec![statement];
    while let Some(node) = pending.pop() {
        if node.kind() == "command_name" && KEYWORDS.contains(&&code[node.byte_range()]) {
            return true;
        }
        pending.extend(children(node));
    }
    statement.has_error()
}

/// The same code, for a shell under `set -e`. `exit` is the command that ends the shell after a failure.
pub fn guarded(code: &str, kind: Text, exit: &str) -> String {
    let Some(tree) = parse(code) else {
        return code.into();
    };
    let mut rewriter = Rewriter {
        code,
        kind,
        exit,
        is_on: true,
        is_in_function: false,
        edits: Vec::new(),
    };
    let all = children(tree.root_node());
    for (position, node) in all
        .iter()
        .enumerate()
        .filter(|(_, node)| ![";", "&"].contains(&node.kind()))
    {
        // Past this point it is not known where statements end, so only `set -e` holds there.
        if !node.is_named() || is_misread(*node, code) {
            break;
        }
        if all.get(position + 1).is_none_or(|next| next.kind() != "&") {
            rewriter.statement(*node, false, 0);
        }
    }
    rewriter.edits.sort_by_key(|(range, _)| range.start);
    let (mut text, mut done) = (String::new(), 0);
    for (range, new) in rewriter.edits {
        text += &code[done..range.start];
        text += if code[range.end..].starts_with(' ') && new == "; then " {
            "; then"
        } else {
            &new
        };
        done = range.end;
    }
    text + &code[done..]
}

/// The `setup` and the `script` of a job, as a script without jobtile runs them.
pub fn user_code(job: &Job) -> UserCode {
    let mut code = UserCode::default();
    if !job.setup.is_empty() {
        code.setup = Some(guarded(&job.setup.join("\n"), Text::Setup, "exit"));
    }
    if let Some(script) = &job.script {
        code.script = Some(guarded(script.trim_end(), Text::Script, "exit"));
    }
    code
}
