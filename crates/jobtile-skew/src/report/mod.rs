//! What a recording shows: who caused the waiting, how far the ranks drifted, and what to change.

mod advice;
mod backlog;
mod page;
mod perfetto;
mod text;

use jobtile_core::fields::FORMAT;
use serde_json::json;

use self::backlog::Backlog;
use crate::graph::Diameter;
use crate::trace::Trace;
use crate::trace::blame::{Blame, blame};
use crate::trace::steps::Steps;
use crate::trace::waits::{Cause, Wait};

const POINTS_OVER_TIME: usize = 200;

pub struct Report<'a> {
    trace: &'a Trace,
    waits: Vec<Vec<Wait>>,
    blame: Blame,
    /// The ranks that caused any waiting, the worst first.
    culprits: Vec<u32>,
    steps: Steps,
    skew: Vec<(u64, u32)>,
    /// Nothing if the graph that was seen sets no limit.
    bound: Option<Diameter>,
    runaways: Vec<u32>,
    backlog: Option<Backlog>,
    load_balance: f64,
    communication: f64,
}

impl<'a> Report<'a> {
    pub fn of(trace: &'a Trace) -> Self {
        let (waits, steps) = (trace.waits(), Steps::of(trace));
        let blame = blame(&waits, &trace.blind_waits());
        let mut culprits: Vec<u32> = (0..trace.ranks.len() as u32)
            .filter(|rank| blame.caused[*rank as usize] >= 1.0)
            .collect();
        culprits.sort_by(|a, b| blame.caused[*b as usize].total_cmp(&blame.caused[*a as usize]));
        let graph = (steps.count > 0).then(|| steps.graph(trace));
        let runaways = graph
            .as_ref()
            .map(|graph| backlog::runaways(&steps, graph))
            .unwrap_or_default();
        let recorded = trace.ranks.iter().filter(|rank| rank.is_recorded);
        let work: Vec<f64> = recorded
            .map(|rank| rank.gaps().map(|gap| (gap.end - gap.start) as f64).sum())
            .collect();
        let most = work.iter().copied().fold(1.0, f64::max);
        Self {
            skew: steps.progress.skew_over_time(),
            bound: graph.and_then(|graph| graph.diameter()),
            backlog: Backlog::longest(trace, &runaways),
            load_balance: work.iter().sum::<f64>() / work.len() as f64 / most,
            communication: most / trace.end as f64,
            trace,
            waits,
            blame,
            culprits,
            steps,
            runaways,
        }
    }

    fn waited(&self, rank: u32) -> f64 {
        self.waits[rank as usize]
            .iter()
            .map(|wait| wait.length() as f64)
            .sum::<f64>()
            + 0.0
    }

    /// For one cause, or for all.
    fn all_waiting(&self, cause: Option<Cause>) -> f64 {
        self.waits
            .iter()
            .flatten()
            .filter(|wait| cause.is_none_or(|cause| cause == wait.cause))
            .fold(0.0, |sum, wait| sum + wait.length() as f64)
    }

    fn max_skew(&self) -> Option<u32> {
        self.skew
            .iter()
            .map(|(_, skew)| *skew)
            .max()
            .filter(|_| self.steps.count > 0)
    }

    /// Each with its ranks and the waiting that they caused, the worst first.
    fn components(&self) -> Vec<(&str, Vec<u32>, f64)> {
        let with_sum = |(name, ranks): (_, Vec<u32>)| {
            (
                name,
                ranks.clone(),
                ranks
                    .iter()
                    .map(|rank| self.blame.caused[*rank as usize])
                    .sum(),
            )
        };
        let mut all: Vec<(&str, Vec<u32>, f64)> =
            self.trace.components().into_iter().map(with_sum).collect();
        all.sort_by(|a, b| b.2.total_cmp(&a.2));
        all
    }

    pub fn json(&self) -> String {
        let seconds = |nanoseconds: f64| nanoseconds.round() / 1e9;
        let culprit = |number: &u32| {
            let (rank, caused) = (
                &self.trace.ranks[*number as usize],
                seconds(self.blame.caused[*number as usize]),
            );
            json!({"rank": number, "component": rank.component, "host": rank.host, "caused_wait_seconds": caused, "own_wait_seconds": seconds(self.waited(*number))})
        };
        let components = self.components().into_iter().map(
            |(name, ranks, caused)| json!({"name": name, "ranks": ranks.len(), "caused_wait_seconds": seconds(caused)}),
        );
        let result = json!({
            "format": FORMAT,
            "summary": self.headline(),
            "ranks": self.trace.ranks.len(),
            "seconds": seconds(self.trace.end as f64),
            "complete": self.trace.is_whole(),
            "wait_seconds": seconds(self.all_waiting(None)),
            "culprits": self.culprits.iter().map(culprit).collect::<Vec<_>>(),
            "components": components.collect::<Vec<_>>(),
            "steps": self.steps.count,
            "max_skew": self.max_skew(),
            "bound": self.bound.map(|bound| bound.at_most),
            "skew_over_time": crate::progress::binned(&self.skew, self.trace.end as u64, POINTS_OVER_TIME),
            "runaways": self.runaways,
            "backlog": self.backlog.map(|backlog| json!({"rank": backlog.rank, "messages": backlog.messages, "bytes": backlog.bytes})),
            "load_balance": self.load_balance,
            "communication_efficiency": self.communication,
            "advice": self.advice(),
            "missing": self.trace.caveats.iter().map(|caveat| &caveat.message).collect::<Vec<_>>(),
        });
        format!("{result}\n")
    }
}
