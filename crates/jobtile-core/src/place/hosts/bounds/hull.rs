//! A lower convex hull, built with Andrew's monotone chain algorithm.
//!
//! The hull lies under what any node gives of a total for its number of ranks. By Jensen's
//! inequality, nodes that share some ranks give at least the hull's value at their mean, each.

use crate::place::math::round_up;

/// A number of ranks on a node, and the minimum that the node then gives of a total.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point {
    /// The ranks on the node.
    pub ranks: i64,
    /// The minimum that the node then gives.
    pub given: i64,
}

/// The corners of a lower convex hull, by rising number of ranks.
#[derive(Default)]
pub struct LowerHull(Vec<Point>);

impl LowerHull {
    /// Builds the hull of the points.
    pub fn of(mut points: Vec<Point>) -> Self {
        points.sort_unstable();
        points.dedup_by_key(|point| point.ranks);
        let mut corners: Vec<Point> = Vec::new();
        for point in points {
            while let [.., before, last] = corners[..]
                && !is_below_line(last, before, point)
            {
                corners.pop();
            }
            corners.push(point);
        }
        Self(corners)
    }

    /// Returns the minimum that `nodes` nodes give together when they hold at least `ranks` ranks.
    pub fn min_sum(&self, ranks: i64, nodes: i64) -> i64 {
        let segment = self
            .0
            .windows(2)
            .find(|ends| ends[0].ranks * nodes < ranks && ranks <= ends[1].ranks * nodes);
        if let Some(&[left, right]) = segment
            && right.given > left.given
        {
            let run = right.ranks - left.ranks;
            let rise = right.given - left.given;
            let extra_ranks = ranks - left.ranks * nodes;
            return left.given * nodes + round_up(extra_ranks * rise, run) / run;
        }
        self.0.iter().map(|point| point.given).min().unwrap_or(0) * nodes
    }
}

/// Returns whether `point` lies strictly below the line from `left` to `right`.
fn is_below_line(point: Point, left: Point, right: Point) -> bool {
    (point.given - left.given) * (right.ranks - left.ranks)
        < (right.given - left.given) * (point.ranks - left.ranks)
}
