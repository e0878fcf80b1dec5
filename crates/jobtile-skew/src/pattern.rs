//! The named patterns of communication, and graphs from a file.

use std::collections::HashMap;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Mistake, Source, Span};
use jobtile_core::words::{list, one_line};

use crate::graph::{Edge, Graph};
use crate::words;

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
pub const MAX_RANKS: u32 = 10_000_000;
const MAX_LAG: u32 = 1_000_000;

#[derive(Clone, Debug)]
pub enum Shape {
    Ring,
    Mesh {
        sides: Vec<u32>,
        wraps: bool,
    },
    Allreduce,
    /// Rank 0 needs all others, with this lag. If it answers, they need it with a lag of 1.
    Star {
        lag: u32,
        answers: bool,
    },
    Listed(Vec<Edge>),
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub name: String,
    pub shape: Shape,
    pub ranks: u32,
    /// Empty unless a file names groups in place of ranks.
    pub groups: Vec<String>,
}

/// A rank that is stuck in a step, which counts from 1.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    pub rank: u32,
    pub step: u32,
    pub nanoseconds: Option<u64>,
}

fn checked(ranks: u64, wanted: Option<u32>, name: &str) -> Result<u32, Diagnostic> {
    match wanted {
        _ if !(1..=MAX_RANKS.into()).contains(&ranks) => {
            Err(Diagnostic::error(format!("{name} has {ranks} ranks"))
                .hint(format!("it may have from 1 to {MAX_RANKS}")))
        }
        Some(wanted) if u64::from(wanted) != ranks => Err(Diagnostic::error(format!(
            "{name} has {ranks} ranks, and {wanted} are given"
        ))
        .hint("make them agree")),
        _ => Ok(ranks as u32),
    }
}

impl Pattern {
    /// Nothing if the text names no pattern.
    pub fn named(text: &str, ranks: Option<u32>) -> Option<Result<Self, Diagnostic>> {
        let name = text.trim().to_lowercase();
        let (kind, size) = name.split_once(':').unwrap_or((&name, ""));
        let kind = NAMES.into_iter().find(|known| *known == kind)?;
        let (is_mesh, written) = (
            kind == "grid" || kind == "torus",
            size.split(['x', '×', '*']),
        );
        let sides: Option<Vec<u32>> = match ranks {
            Some(ranks) if size.is_empty() && !is_mesh => Some(vec![ranks]),
            _ => written.map(|side| side.trim().parse().ok()).collect(),
        };
        let Some(sides) = sides.filter(|sides| is_mesh || sides.len() == 1) else {
            let cure = if is_mesh {
                format!("write its sides, as in {kind}:2x4")
            } else {
                "add --ranks N".into()
            };
            return Some(Err(Diagnostic::error(format!(
                "the size of `{text}` is missing or unreadable"
            ))
            .hint(cure)));
        };
        let count = sides
            .iter()
            .map(|side| u64::from(*side))
            .fold(1, u64::saturating_mul);
        let shape = match kind {
            "ring" => Shape::Ring,
            "allreduce" => Shape::Allreduce,
            "reduce" | "flood" | "coupler" => Shape::Star {
                lag: (kind == "reduce").into(),
                answers: kind == "coupler",
            },
            _ => Shape::Mesh {
                sides,
                wraps: kind == "torus",
            },
        };
        Some(checked(count, ranks, &name).map(|ranks| Self {
            name,
            shape,
            ranks,
            groups: Vec::new(),
        }))
    }

    /// Reads lines of `FROM TO [LAG]`. It also returns where each stands.
    pub fn read(source: &Arc<Source>, ranks: Option<u32>) -> Result<(Self, Vec<Span>), Diagnostic> {
        let (mut lines, mut spans, mut start) = (Vec::new(), Vec::new(), 0);
        for line in source.text.split_inclusive('\n') {
            let (text, span) = (
                line.split('#').next().unwrap_or_default(),
                source.span(start..start + line.trim_end().len()),
            );
            start += line.len();
            let parts = text
                .split(|c: char| c.is_whitespace() || c == ',' || c == ';')
                .map(|part| part.trim_matches('"'));
            let parts: Vec<&str> = parts
                .filter(|part| !part.is_empty() && *part != "->")
                .collect();
            let fail = |cause: String| {
                Diagnostic::error(cause).at([span.clone()]).hint(
                    "write FROM TO [LAG], where TO needs FROM, as in 0 1 or ocean atmosphere 2",
                )
            };
            let (ends, lag) = match parts[..] {
                [] => continue,
                [from, to, ..]
                    if from.eq_ignore_ascii_case("from") && to.eq_ignore_ascii_case("to") =>
                {
                    continue;
                }
                [from, to] => ([from, to], "1"),
                [from, to, lag] => ([from, to], lag),
                _ => {
                    return Err(fail(format!(
                        "this line has {}",
                        jobtile_core::words::count(parts.len() as u64, "word")
                    )));
                }
            };
            let is_end = |end: &&str| {
                end.starts_with(char::is_alphabetic)
                    || end.parse::<u32>().is_ok_and(|rank| rank < MAX_RANKS)
            };
            if let Some(odd) = ends.into_iter().find(|end| !is_end(end)) {
                return Err(fail(format!(
                    "`{odd}` is neither a rank below {MAX_RANKS} nor a name"
                )));
            }
            let number = lag.parse().ok().filter(|lag| *lag <= MAX_LAG);
            lines.push((
                ends,
                number.ok_or_else(|| {
                    fail(format!(
                        "the lag `{lag}` is not a whole number from 0 to {MAX_LAG}"
                    ))
                })?,
            ));
            spans.push(span);
        }
        let are_ranks = lines
            .iter()
            .flat_map(|(ends, _)| ends)
            .all(|end| end.parse::<u32>().is_ok());
        let (mut groups, mut numbers) = (Vec::new(), HashMap::new());
        let mut edges = Vec::new();
        for (ends, lag) in lines {
            let [from, to] = ends.map(|end| match end.parse() {
                Ok(rank) if are_ranks => rank,
                _ => *numbers.entry(end).or_insert_with(|| {
                    groups.push(end.to_owned());
                    groups.len() as u32 - 1
                }),
            });
            edges.push(Edge { from, to, lag });
        }
        let named = edges
            .iter()
            .map(|edge| edge.from.max(edge.to) + 1)
            .max()
            .unwrap_or(0);
        let count = ranks
            .filter(|_| are_ranks && named > 0)
            .map_or(named, |ranks| ranks.max(named));
        let ranks = checked(count.into(), ranks, &source.name)?;
        Ok((
            Self {
                name: source.name.clone(),
                shape: Shape::Listed(edges),
                ranks,
                groups,
            },
            spans,
        ))
    }

    /// A cycle of needs without lag, in which nobody can take the first step. `spans` are those of the edges.
    pub fn deadlock(&self, spans: &[Span]) -> Option<(Vec<u32>, Diagnostic)> {
        let Shape::Listed(edges) = &self.shape else {
            return None;
        };
        let groups = Graph::new(
            self.ranks as usize,
            edges.iter().filter(|edge| edge.lag == 0).copied().collect(),
        )
        .groups();
        let is_cyclic =
            |edge: &Edge| edge.lag == 0 && groups[edge.from as usize] == groups[edge.to as usize];
        let group = groups[edges.iter().find(|edge| is_cyclic(edge))?.from as usize];
        let stuck: Vec<u32> = (0..self.ranks)
            .filter(|rank| groups[*rank as usize] == group)
            .collect();
        let within = edges
            .iter()
            .zip(spans)
            .filter(|(edge, _)| is_cyclic(edge) && groups[edge.to as usize] == group);
        let error = Diagnostic::error(format!(
            "deadlock: a cycle of needs without lag keeps {} from any step",
            self.called(&stuck)
        ));
        Some((
            stuck,
            error
                .at(within.take(8).map(|(_, span)| span.clone()))
                .hint("give one of these a lag of 1 or more"),
        ))
    }

    /// Ranks or groups, as they stand in a sentence.
    pub fn called(&self, ranks: &[u32]) -> String {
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

    /// By its number, or a group by its name.
    pub fn rank(&self, who: &str) -> Result<u32, Mistake> {
        let group = self
            .groups
            .iter()
            .position(|name| name == who.trim())
            .map(|position| position as u32);
        let rank = group.or(who
            .trim()
            .parse()
            .ok()
            .filter(|rank| *rank < self.ranks && self.groups.is_empty()));
        let all = || {
            format!(
                "it has {}",
                self.called(&(0..self.ranks).collect::<Vec<_>>())
            )
        };
        rank.ok_or_else(|| {
            Mistake::new(
                format!("names `{who}`, which the pattern does not have"),
                all(),
            )
        })
    }

    /// `RANK@STEP`, or `RANK@STEP:TIME`.
    pub fn stall(&self, text: &str) -> Result<Stall, Mistake> {
        let cure = "write RANK@STEP, as in 5@3; steps count from 1";
        let (who, rest) = text
            .rsplit_once('@')
            .ok_or_else(|| Mistake::new(format!("is {text:?}"), cure))?;
        let (step, time) = rest
            .split_once(':')
            .map_or((rest, None), |(step, time)| (step, Some(time)));
        Ok(Stall {
            rank: self.rank(who)?,
            step: step
                .trim()
                .parse()
                .ok()
                .filter(|step| *step > 0)
                .ok_or_else(|| Mistake::new(format!("has the step `{step}`"), cure))?,
            nanoseconds: time.map(words::nanoseconds).transpose()?,
        })
    }

    /// Its point-to-point needs. An allreduce has none.
    pub fn for_each_edge(&self, mut visit: impl FnMut(Edge)) {
        let mut add = |from, to, lag| {
            if from != to {
                visit(Edge { from, to, lag })
            }
        };
        match &self.shape {
            Shape::Ring => (0..self.ranks).for_each(|rank| add(rank, (rank + 1) % self.ranks, 1)),
            Shape::Mesh { sides, wraps } => {
                let mut stride = self.ranks;
                for side in sides {
                    stride /= side;
                    for rank in 0..self.ranks {
                        let is_last = rank / stride % side == side - 1;
                        let next = if is_last {
                            rank - (side - 1) * stride
                        } else {
                            rank + stride
                        };
                        if !is_last || *wraps && *side > 2 {
                            add(rank, next, 1);
                            add(next, rank, 1);
                        }
                    }
                }
            }
            Shape::Allreduce => {}
            Shape::Star { lag, answers } => {
                (1..self.ranks).for_each(|rank| add(rank, 0, *lag));
                (1..self.ranks)
                    .filter(|_| *answers)
                    .for_each(|rank| add(0, rank, 1));
            }
            Shape::Listed(edges) => edges
                .iter()
                .for_each(|edge| add(edge.from, edge.to, edge.lag)),
        }
    }
}
