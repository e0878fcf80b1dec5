//! Parses shell code for the rewriter, and works around the quirks of tree-sitter's grammar of bash.

use tree_sitter::{Node, Tree};

use crate::shell;

/// The shell's words that open, divide or close a block.
const KEYWORDS: [&str; 14] = [
    "if", "then", "elif", "else", "fi", "for", "while", "until", "do", "done", "case", "esac", "{",
    "}",
];

/// Returns a node's children, without the comments.
pub(super) fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk())
        .filter(|child| child.kind() != "comment")
        .collect()
}

/// Returns a statement without its redirections. The grammar hangs those of a list's last command
/// on the whole list.
pub(super) fn without_redirections(node: Node<'_>) -> Node<'_> {
    if node.kind() == "redirected_statement" {
        node.child_by_field_name("body").unwrap_or(node)
    } else {
        node
    }
}

/// A list such as `a && b || c`, which the grammar nests, laid out from left to right.
pub(super) struct List<'tree> {
    /// The commands, without their redirections.
    pub commands: Vec<Node<'tree>>,
    /// The operator after each command but the last.
    pub operators: Vec<Node<'tree>>,
}

impl<'tree> List<'tree> {
    /// Flattens a statement that is a list.
    pub(super) fn of(statement: Node<'tree>) -> Self {
        let mut commands = Vec::new();
        let mut operators = Vec::new();
        let mut pending = vec![statement];
        while let Some(node) = pending.pop() {
            let inner = without_redirections(node);
            match inner.kind() {
                "list" => pending.extend(children(inner).into_iter().rev()),
                "&&" | "||" => operators.push(node),
                _ => commands.push(inner),
            }
        }
        Self {
            commands,
            operators,
        }
    }
}

/// Returns the offsets at which the grammar has missed the end of a statement. It takes a line of
/// several assignments for the prefix of the command on the next line.
fn missed_breaks(root: Node<'_>, code: &str) -> Vec<usize> {
    let mut breaks = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        let parts: Vec<Node<'_>> = node.children(&mut node.walk()).collect();
        if node.kind() == "command" {
            for pair in parts.windows(2) {
                if pair[0].kind() == "variable_assignment" && ends_line(pair[0], pair[1], code) {
                    breaks.push(pair[0].end_byte());
                }
            }
        }
        pending.extend(parts);
    }
    breaks
}

/// Whether `node` is the last code of its line, given the node that comes `next`.
fn ends_line(node: Node<'_>, next: Node<'_>, code: &str) -> bool {
    let gap = &code[node.end_byte()..next.start_byte()];
    next.kind() == "comment" || (gap.contains('\n') && !gap.contains('\\'))
}

/// Parses `code`. Where the grammar misses the end of a statement, a copy with a `;` in place of
/// the next blank is parsed instead, so that the tree's offsets are still those of `code`.
pub(super) fn parse(code: &str) -> Option<Tree> {
    let tree = shell::parse(code)?;
    let breaks = missed_breaks(tree.root_node(), code);
    if breaks.is_empty() {
        return Some(tree);
    }
    let mut mended = code.to_owned();
    for offset in breaks {
        if code[offset..].starts_with([' ', '\t', '\n']) {
            mended.replace_range(offset..=offset, ";");
        }
    }
    shell::parse(&mended)
}

/// Whether the grammar has found an error in a statement, or taken a part of a block for a command.
pub(super) fn is_misread(statement: Node<'_>, code: &str) -> bool {
    let mut pending = vec![statement];
    while let Some(node) = pending.pop() {
        if node.kind() == "command_name" && KEYWORDS.contains(&&code[node.byte_range()]) {
            return true;
        }
        pending.extend(children(node));
    }
    statement.has_error()
}
