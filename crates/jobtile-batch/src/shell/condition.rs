//! Follows `if`, and decides the tests whose operands are known.

use tree_sitter::Node;

use super::walk::{Walk, children, named_children};

impl Walk<'_> {
    /// Visits an `if` with all its clauses.
    pub fn if_statement(&mut self, node: Node<'_>) {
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

        self.guards += 1;
        match self.condition(&condition) {
            Some(true) => {
                self.statements(&then_branch);
                self.dead_statements(&clauses);
            }
            Some(false) if clauses.iter().all(|clause| clause.kind() == "else_clause") => {
                self.dead_statements(&then_branch);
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

    /// Visits a branch that is known not to run, so that its commands and references are found all the same.
    fn dead_statements(&mut self, nodes: &[Node<'_>]) {
        let was_dead = std::mem::replace(&mut self.is_dead, true);
        self.tentatively(|walk| walk.statements(nodes));
        self.is_dead = was_dead;
    }

    /// Visits a condition, and returns its outcome if it is `true`, `false` or one test of known values.
    fn condition(&mut self, condition: &[Node<'_>]) -> Option<bool> {
        if let [test] = condition
            && test.kind() == "test_command"
            && let Some(expression) = test.named_child(0)
        {
            match (expression.kind(), &children(expression)[..]) {
                ("unary_expression", &[operator, operand])
                    if operand.kind() == "string"
                        && ["-n", "-z"].contains(&self.text(operator).as_str()) =>
                {
                    let is_empty = self.expand(operand).text()?.is_empty();
                    return Some(is_empty == (self.text(operator) == "-z"));
                }
                ("binary_expression", &[left, operator, right])
                    if is_word(left) && is_word(right) =>
                {
                    let (left, right) = (self.expand(left), self.expand(right));
                    return compare(left.text()?, &self.text(operator), right.text()?);
                }
                _ => {}
            }
        }
        self.statements(condition);
        match condition {
            [only] => self.text(*only).parse().ok(),
            _ => None,
        }
    }
}

fn is_word(node: Node<'_>) -> bool {
    !node.kind().ends_with("_expression")
}

fn compare(left: &str, operator: &str, right: &str) -> Option<bool> {
    // The right side may be a pattern.
    if right.contains(['*', '?', '[', '(']) {
        return None;
    }
    match operator {
        "=" | "==" => return Some(left == right),
        "!=" => return Some(left != right),
        _ => {}
    }
    let (left, right): (i64, i64) = (left.parse().ok()?, right.parse().ok()?);
    match operator {
        "-eq" => Some(left == right),
        "-ne" => Some(left != right),
        "-lt" => Some(left < right),
        "-le" => Some(left <= right),
        "-gt" => Some(left > right),
        "-ge" => Some(left >= right),
        _ => None,
    }
}
