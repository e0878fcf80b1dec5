//! The named patterns of communication, and graphs from a file.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source, Span, ValueError};
use jobtile_core::words::{count, list, one_line};

use crate::graph::{Edge, Graph};
use crate::words;

/// The names of the built-in patterns.
pub const NAMES: [&str; 8] = [
    "ring",
    "chain",
    "grid",
    "torus",
    "allreduce",
    "reduce",
    "flood",
    "coupler",
];
/// The most ranks that a pattern, a schedule or a recording may have.
pub const MAX_RANKS: u32 = 10_000_000;
const MAX_LAG: u32 = 1_000_000;
/// The error for a deadlock points to this many of its edges.
const MAX_EDGES_SHOWN: usize = 8;

/// Which rank needs which in each step.
#[derive(Clone, Debug)]
pub enum Shape {
    /// Each rank needs the one before it, and the first needs the last.
    Ring,
    /// Each rank needs its neighbours in a grid, or in a torus if it wraps.
    Mesh {
        /// The number of ranks along each dimension.
        sides: Vec<u32>,
        /// Whether the last rank of each dimension neighbours the first.
        wraps: bool,
    },
    /// All ranks meet in a collective.
    Allreduce,
    /// Rank 0 needs all others, with this lag. If it answers, they need it with a lag of 1.
    Star {
        /// How many steps rank 0 may be ahead of the others.
        lag: u32,
        /// Whether rank 0 sends to the others in turn.
        answers: bool,
    },
    /// The edges of a graph from a file.
    Listed(Vec<Edge>),
}

/// A pattern of communication that repeats in every step.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// The pattern's name, or that of its file.
    pub name: String,
    /// Which rank needs which.
    pub shape: Shape,
    /// The number of ranks.
    pub ranks: u32,
    /// The names of the groups, if a file names groups in place of ranks. Otherwise it is empty.
    pub groups: Vec<String>,
}

/// A rank that is stuck in a step, which counts from 1.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    /// The rank that is stuck.
    pub rank: u32,
    /// The step that it cannot finish.
    pub step: u32,
    /// How long the stall lasts, if that is given.
    pub nanoseconds: Option<u64>,
}

/// Checks that a pattern's number of ranks is in range, and agrees with the number that is `wanted`.
fn check_ranks(ranks: u64, wanted: Option<u32>, name: &str) -> Result<u32, Diagnostic> {
    if !(1..=MAX_RANKS.into()).contains(&ranks) {
        let error = Diagnostic::error(format!("{name} has {ranks} ranks"));
        return Err(error.hint(format!("it may have from 1 to {MAX_RANKS}")));
    }
    if let Some(wanted) = wanted
        && u64::from(wanted) != ranks
    {
        let error = Diagnostic::error(format!("{name} has {ranks} ranks, and {wanted} are given"));
        return Err(error.hint("make them agree"));
    }
    Ok(ranks as u32)
}

/// Reads a size such as `8` or `2x4`. Only a mesh has several sides, and only another pattern can take its size from
/// `ranks`.
fn parse_sides(size: &str, ranks: Option<u32>, is_mesh: bool) -> Option<Vec<u32>> {
    if size.is_empty() && !is_mesh {
        return Some(vec![ranks?]);
    }
    let mut sides = Vec::new();
    for side in size.split(['x', '×', '*']) {
        sides.push(side.trim().parse().ok()?);
    }
    (is_mesh || sides.len() == 1).then_some(sides)
}

/// An edge as a line of a file gives it.
struct WrittenEdge<'a> {
    from: &'a str,
    to: &'a str,
    lag: u32,
}

/// Reads `FROM TO [LAG]`. A blank line or a heading gives `None`, and the error is the cause of the fault.
fn parse_line(line: &str) -> Result<Option<WrittenEdge<'_>>, String> {
    let uncommented = line.split('#').next().unwrap_or_default();
    let words: Vec<&str> = uncommented
        .split(|c: char| c.is_whitespace() || c == ',' || c == ';')
        .map(|word| word.trim_matches('"'))
        .filter(|word| !word.is_empty() && *word != "->")
        .collect();
    let (from, to, lag) = match words[..] {
        [] => return Ok(None),
        [from, to, ..] if from.eq_ignore_ascii_case("from") && to.eq_ignore_ascii_case("to") => {
            return Ok(None);
        }
        [from, to] => (from, to, "1"),
        [from, to, lag] => (from, to, lag),
        _ => {
            return Err(format!(
                "this line has {}",
                count(words.len() as u64, "word")
            ));
        }
    };
    for end in [from, to] {
        let is_rank = end.parse::<u32>().is_ok_and(|rank| rank < MAX_RANKS);
        if !is_rank && !end.starts_with(char::is_alphabetic) {
            return Err(format!(
                "`{end}` is neither a rank below {MAX_RANKS} nor a name"
            ));
        }
    }
    match lag.parse() {
        Ok(lag) if lag <= MAX_LAG => Ok(Some(WrittenEdge { from, to, lag })),
        _ => Err(format!(
            "the lag `{lag}` is not a whole number from 0 to {MAX_LAG}"
        )),
    }
}

/// The edges, if all their ends are ranks.
fn edges_between_ranks(written: &[WrittenEdge<'_>]) -> Option<Vec<Edge>> {
    let mut edges = Vec::with_capacity(written.len());
    for edge in written {
        edges.push(Edge {
            from: edge.from.parse().ok()?,
            to: edge.to.parse().ok()?,
            lag: edge.lag,
        });
    }
    Some(edges)
}

/// The edges and the names of their groups, which are numbered in the order in which they first appear.
fn edges_between_groups(written: &[WrittenEdge<'_>]) -> (Vec<Edge>, Vec<String>) {
    let mut edges = Vec::with_capacity(written.len());
    let mut groups = Vec::new();
    let mut numbers = HashMap::new();
    for edge in written {
        for name in [edge.from, edge.to] {
            if let Entry::Vacant(entry) = numbers.entry(name) {
                entry.insert(groups.len() as u32);
                groups.push(name.to_owned());
            }
        }
        edges.push(Edge {
            from: numbers[edge.from],
            to: numbers[edge.to],
            lag: edge.lag,
        });
    }
    (edges, groups)
}

impl Pattern {
    /// Reads a built-in pattern such as `ring` or `grid:2x4`. Returns `None` if the text names none.
    pub fn named(text: &str, ranks: Option<u32>) -> Option<Result<Self, Diagnostic>> {
        let name = text.trim().to_lowercase();
        let (kind, size) = name.split_once(':').unwrap_or((&name, ""));
        if !NAMES.contains(&kind) {
            return None;
        }
        let is_mesh = kind == "grid" || kind == "torus";
        let Some(sides) = parse_sides(size, ranks, is_mesh) else {
            let hint = if is_mesh {
                format!("write its sides, as in {kind}:2x4")
            } else {
                "add --ranks N".into()
            };
            let error = Diagnostic::error(format!("the size of `{text}` is missing or unreadable"));
            return Some(Err(error.hint(hint)));
        };
        let total = sides
            .iter()
            .map(|side| u64::from(*side))
            .fold(1, u64::saturating_mul);
        let shape = match kind {
            "ring" => Shape::Ring,
            "allreduce" => Shape::Allreduce,
            "reduce" => Shape::Star {
                lag: 1,
                answers: false,
            },
            "flood" => Shape::Star {
                lag: 0,
                answers: false,
            },
            "coupler" => Shape::Star {
                lag: 0,
                answers: true,
            },
            _ => Shape::Mesh {
                sides,
                wraps: kind == "torus",
            },
        };
        Some(check_ranks(total, ranks, &name).map(|ranks| Self {
            name,
            shape,
            ranks,
            groups: Vec::new(),
        }))
    }

    /// Reads lines of `FROM TO [LAG]`. It also returns where each edge stands.
    pub fn read(source: &Arc<Source>, ranks: Option<u32>) -> Result<(Self, Vec<Span>), Diagnostic> {
        let mut written = Vec::new();
        let mut spans = Vec::new();
        let mut start = 0;
        for line in source.text.split_inclusive('\n') {
            let span = source.span(start..start + line.trim_end().len());
            start += line.len();
            match parse_line(line) {
                Ok(None) => {}
                Ok(Some(edge)) => {
                    written.push(edge);
                    spans.push(span);
                }
                Err(cause) => {
                    let hint =
                        "write FROM TO [LAG], where TO needs FROM, as in 0 1 or ocean atmosphere 2";
                    return Err(Diagnostic::error(cause).at([span]).hint(hint));
                }
            }
        }
        let (edges, groups) = match edges_between_ranks(&written) {
            Some(edges) => (edges, Vec::new()),
            None => edges_between_groups(&written),
        };
        let mut total = edges
            .iter()
            .map(|edge| edge.from.max(edge.to) + 1)
            .max()
            .unwrap_or(0);
        // The highest ranks may have no edges.
        if groups.is_empty()
            && total > 0
            && let Some(ranks) = ranks
        {
            total = total.max(ranks);
        }
        let pattern = Self {
            name: source.name.clone(),
            shape: Shape::Listed(edges),
            ranks: check_ranks(total.into(), ranks, &source.name)?,
            groups,
        };
        Ok((pattern, spans))
    }

    /// Finds a cycle of needs without lag, in which nobody can take the first step, and returns its ranks with an error.
    /// `spans` are those of the edges.
    pub fn deadlock(&self, spans: &[Span]) -> Option<(Vec<u32>, Diagnostic)> {
        let Shape::Listed(edges) = &self.shape else {
            return None;
        };
        let without_lag = edges.iter().filter(|edge| edge.lag == 0).copied().collect();
        let groups = Graph::new(self.ranks as usize, without_lag).strong_components();
        let first = edges
            .iter()
            .find(|edge| edge.lag == 0 && groups[edge.from as usize] == groups[edge.to as usize])?;
        let group = groups[first.from as usize];
        let stuck: Vec<u32> = (0..self.ranks)
            .filter(|rank| groups[*rank as usize] == group)
            .collect();
        let mut shown = Vec::new();
        for (edge, span) in edges.iter().zip(spans) {
            let is_within =
                groups[edge.from as usize] == group && groups[edge.to as usize] == group;
            if edge.lag == 0 && is_within && shown.len() < MAX_EDGES_SHOWN {
                shown.push(span.clone());
            }
        }
        let error = Diagnostic::error(format!(
            "deadlock: a cycle of needs without lag keeps {} from any step",
            self.describe_ranks(&stuck)
        ));
        Some((
            stuck,
            error.at(shown).hint("give one of these a lag of 1 or more"),
        ))
    }

    /// Ranks or groups, as they stand in a sentence.
    pub fn describe_ranks(&self, ranks: &[u32]) -> String {
        if self.groups.is_empty() {
            words::ranks(ranks)
        } else {
            list(
                ranks
                    .iter()
                    .map(|rank| one_line(&self.groups[*rank as usize])),
            )
        }
    }

    /// Ranks as a JSON array of numbers, or groups as one of names.
    pub fn as_json(&self, ranks: &[u32]) -> serde_json::Value {
        if self.groups.is_empty() {
            ranks.into()
        } else {
            ranks
                .iter()
                .map(|rank| &*self.groups[*rank as usize])
                .collect()
        }
    }

    /// Finds a rank by its number, or a group by its name.
    pub fn rank(&self, who: &str) -> Result<u32, ValueError> {
        if let Some(position) = self.groups.iter().position(|name| name == who.trim()) {
            return Ok(position as u32);
        }
        if self.groups.is_empty()
            && let Ok(rank) = who.trim().parse::<u32>()
            && rank < self.ranks
        {
            return Ok(rank);
        }
        let ranks: Vec<u32> = (0..self.ranks).collect();
        Err(ValueError::new(
            format!("names `{who}`, which the pattern does not have"),
            format!("it has {}", self.describe_ranks(&ranks)),
        ))
    }

    /// Reads `RANK@STEP`, or `RANK@STEP:TIME`.
    pub fn stall(&self, text: &str) -> Result<Stall, ValueError> {
        let hint = "write RANK@STEP, as in 5@3; steps count from 1";
        let Some((who, rest)) = text.rsplit_once('@') else {
            return Err(ValueError::new(format!("is {text:?}"), hint));
        };
        let (step, time) = match rest.split_once(':') {
            Some((step, time)) => (step, Some(time)),
            None => (rest, None),
        };
        let rank = self.rank(who)?;
        let Ok(step @ 1..) = step.trim().parse::<u32>() else {
            return Err(ValueError::new(format!("has the step `{step}`"), hint));
        };
        let nanoseconds = time.map(words::nanoseconds).transpose()?;
        Ok(Stall {
            rank,
            step,
            nanoseconds,
        })
    }

    /// Visits the pattern's point-to-point needs. An allreduce has none.
    pub fn for_each_edge(&self, mut visit: impl FnMut(Edge)) {
        let mut add = |from, to, lag| {
            if from != to {
                visit(Edge { from, to, lag });
            }
        };
        match &self.shape {
            Shape::Ring => {
                for rank in 0..self.ranks {
                    add(rank, (rank + 1) % self.ranks, 1);
                }
            }
            Shape::Mesh { sides, wraps } => {
                let mut stride = self.ranks;
                for side in sides {
                    stride /= side;
                    // The two ends of a side of 2 are neighbours already.
                    let joins_ends = *wraps && *side > 2;
                    for rank in 0..self.ranks {
                        let is_last = rank / stride % side == side - 1;
                        let next = if is_last {
                            rank - (side - 1) * stride
                        } else {
                            rank + stride
                        };
                        if !is_last || joins_ends {
                            add(rank, next, 1);
                            add(next, rank, 1);
                        }
                    }
                }
            }
            Shape::Allreduce => {}
            Shape::Star { lag, answers } => {
                for rank in 1..self.ranks {
                    add(rank, 0, *lag);
                }
                if *answers {
                    for rank in 1..self.ranks {
                        add(0, rank, 1);
                    }
                }
            }
            Shape::Listed(edges) => {
                for edge in edges {
                    add(edge.from, edge.to, edge.lag);
                }
            }
        }
    }
}
