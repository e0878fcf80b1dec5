//! What a recording shows: who caused the waiting, how far the ranks drifted, and what to change.

mod advice;
mod backlog;
mod page;
mod perfetto;
mod text;

use std::borrow::Cow;

use jobtile_core::fields::FORMAT;
use serde_json::{Value, json};

use self::backlog::Backlog;
use crate::graph::Diameter;
use crate::progress::binned;
use crate::trace::Trace;
use crate::trace::blame::{Blame, blame};
use crate::trace::steps::Steps;
use crate::trace::waits::{Cause, Wait};

/// The length of `skew_over_time` in the JSON report.
const POINTS_OVER_TIME: usize = 200;

/// A component with the waiting that its ranks caused.
struct ComponentBlame<'a> {
    name: &'a str,
    ranks: Vec<u32>,
    caused: f64,
}

fn seconds(nanoseconds: f64) -> f64 {
    nanoseconds.round() / 1e9
}

/// The analysis of a trace, which can be written as text, JSON, HTML or a Perfetto trace.
pub struct Report<'a> {
    trace: Cow<'a, Trace>,
    waits: Vec<Vec<Wait>>,
    blame: Blame,
    /// The ranks that caused any waiting, the worst first.
    culprits: Vec<u32>,
    steps: Steps,
    /// Each time at which the skew changed, with the new skew.
    skew: Vec<(u64, u32)>,
    /// The greatest skew that the exchanges which were seen allow, or `None` if they set no limit.
    bound: Option<Diameter>,
    runaways: Vec<u32>,
    backlog: Option<Backlog>,
    /// The mean of the ranks' work over the maximum.
    load_balance: f64,
    /// The maximum of the ranks' work over the length of the run.
    communication: f64,
}

impl<'a> Report<'a> {
    /// Analyses a trace.
    pub fn of(trace: &'a Trace) -> Self {
        Self::analyse(Cow::Borrowed(trace))
    }

    /// Analyses a trace and keeps it, so that the report borrows nothing.
    pub fn owning(trace: Trace) -> Self {
        Self::analyse(Cow::Owned(trace))
    }

    fn analyse(trace: Cow<'a, Trace>) -> Self {
        let waits = trace.waits();
        let steps = Steps::of(&trace);
        let blame = blame(&waits, &trace.blind_waits());
        let mut culprits: Vec<u32> = (0..trace.ranks.len() as u32)
            .filter(|rank| blame.caused[*rank as usize] >= 1.0)
            .collect();
        culprits.sort_by(|a, b| blame.caused[*b as usize].total_cmp(&blame.caused[*a as usize]));

        let mut runaways = Vec::new();
        let mut bound = None;
        if steps.count > 0 {
            let graph = steps.graph(&trace);
            runaways = backlog::runaways(&steps, &graph);
            bound = graph.diameter();
        }

        let mut work: Vec<f64> = Vec::new();
        for rank in trace.ranks.iter().filter(|rank| rank.is_recorded) {
            work.push(rank.gaps().map(|gap| (gap.end - gap.start) as f64).sum());
        }
        let max_work = work.iter().copied().fold(1.0, f64::max);
        Self {
            skew: steps.progress.skew_over_time(),
            bound,
            backlog: Backlog::longest(&trace, &runaways),
            load_balance: work.iter().sum::<f64>() / work.len() as f64 / max_work,
            communication: max_work / trace.end as f64,
            trace,
            waits,
            blame,
            culprits,
            steps,
            runaways,
        }
    }

    /// The trace that was analysed.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// The ranks that caused any waiting, the worst first.
    pub fn culprits(&self) -> &[u32] {
        &self.culprits
    }

    /// The length of the run in seconds.
    pub fn run_seconds(&self) -> f64 {
        seconds(self.trace.end as f64)
    }

    /// The seconds that all ranks together spent waiting.
    pub fn wait_seconds(&self) -> f64 {
        seconds(self.all_waiting(None))
    }

    /// The mean of the ranks' work over the maximum.
    pub fn load_balance(&self) -> f64 {
        self.load_balance
    }

    /// The nanoseconds that a rank spent waiting.
    fn waited(&self, rank: u32) -> f64 {
        // `sum` would give -0.0 for a rank without waits, which prints with its sign.
        let mut total = 0.0;
        for wait in &self.waits[rank as usize] {
            total += wait.length() as f64;
        }
        total
    }

    /// The nanoseconds of others' waiting that a rank caused.
    fn caused(&self, rank: u32) -> f64 {
        self.blame.caused[rank as usize]
    }

    /// The nanoseconds that all ranks waited, for one cause or for any.
    fn all_waiting(&self, cause: Option<Cause>) -> f64 {
        let mut total = 0.0;
        for wait in self.waits.iter().flatten() {
            if cause.is_none_or(|cause| cause == wait.cause) {
                total += wait.length() as f64;
            }
        }
        total
    }

    /// The most steps that ever lay between the first and the last rank, or `None` if there are no steps.
    pub fn max_skew(&self) -> Option<u32> {
        if self.steps.count == 0 {
            return None;
        }
        self.skew.iter().map(|(_, skew)| *skew).max()
    }

    /// The components, with the one that caused the most waiting first.
    fn components(&self) -> Vec<ComponentBlame<'_>> {
        let mut components = Vec::new();
        for (name, ranks) in self.trace.components() {
            let caused = ranks.iter().map(|rank| self.caused(*rank)).sum();
            components.push(ComponentBlame {
                name,
                ranks,
                caused,
            });
        }
        components.sort_by(|a, b| b.caused.total_cmp(&a.caused));
        components
    }

    fn culprit_json(&self, number: u32) -> Value {
        let rank = &self.trace.ranks[number as usize];
        json!({
            "rank": number,
            "component": rank.component,
            "host": rank.host,
            "caused_wait_seconds": seconds(self.caused(number)),
            "own_wait_seconds": seconds(self.waited(number)),
        })
    }

    /// The report as JSON.
    pub fn json(&self) -> Value {
        let culprits: Vec<Value> = self
            .culprits
            .iter()
            .map(|rank| self.culprit_json(*rank))
            .collect();
        let mut components = Vec::new();
        for component in self.components() {
            components.push(json!({
                "name": component.name,
                "ranks": component.ranks.len(),
                "caused_wait_seconds": seconds(component.caused),
            }));
        }
        let backlog = self.backlog.map(|backlog| {
            json!({"rank": backlog.rank, "messages": backlog.messages, "bytes": backlog.bytes})
        });
        let missing: Vec<_> = self
            .trace
            .caveats
            .iter()
            .map(|caveat| &caveat.message)
            .collect();
        json!({
            "format": FORMAT,
            "summary": self.headline(),
            "ranks": self.trace.ranks.len(),
            "seconds": self.run_seconds(),
            "complete": self.trace.is_complete(),
            "wait_seconds": self.wait_seconds(),
            "culprits": culprits,
            "components": components,
            "steps": self.steps.count,
            "max_skew": self.max_skew(),
            "bound": self.bound.map(|bound| bound.at_most),
            "skew_over_time": binned(&self.skew, self.trace.end as u64, POINTS_OVER_TIME),
            "runaways": self.runaways,
            "backlog": backlog,
            "load_balance": self.load_balance,
            "communication_efficiency": self.communication,
            "advice": self.advice(),
            "missing": missing,
        })
    }
}
