//! What a recording shows: why the run lost time, who caused the waiting, and where the time inside MPI went.

mod json;
mod page;
mod perfetto;
mod profile;
mod tables;
mod text;

use std::borrow::Cow;

pub use self::profile::RankTime;
use crate::diagnose::backlog::{self, Backlog};
use crate::diagnose::{Diagnosis, Evidence, Kind, Split, Verdict, diagnose};
use crate::graph::Diameter;
use crate::trace::Trace;
use crate::trace::blame::{Blame, blame};
use crate::trace::steps::{Pace, Steps};
use crate::trace::waits::Waits;
use crate::words::seconds;

/// A component with the waiting that its ranks caused.
struct ComponentBlame<'a> {
    name: &'a str,
    ranks: Vec<u32>,
    caused: f64,
}

/// The analysis of a trace, which can be written as text, JSON, HTML or a Perfetto trace.
pub struct Report<'a> {
    trace: Cow<'a, Trace>,
    waits: Vec<Waits>,
    blame: Blame,
    /// The ranks that caused any waiting, the worst first.
    culprits: Vec<u32>,
    steps: u32,
    pace: Option<Pace>,
    /// Each time at which the skew changed, with the new skew.
    skew: Vec<(u64, u32)>,
    /// The greatest skew that the exchanges which were seen allow, or `None` if they set no limit.
    bound: Option<Diameter>,
    runaways: Vec<u32>,
    backlog: Option<Backlog>,
    verdict: Verdict,
    /// The time of each rank that was recorded.
    times: Vec<RankTime>,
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
        let blame = blame(&trace, &waits);
        let mut culprits: Vec<u32> = (0..trace.ranks.len() as u32)
            .filter(|rank| blame.caused[*rank as usize] >= 1.0)
            .collect();
        culprits.sort_by(|a, b| blame.caused[*b as usize].total_cmp(&blame.caused[*a as usize]));

        let steps = Steps::of(&trace);
        let mut runaways = Vec::new();
        let mut bound = None;
        if steps.count > 0 {
            let graph = trace.exchanges(&steps);
            runaways = backlog::runaways(&trace, &steps, &graph);
            bound = graph.diameter();
        }
        let backlog = Backlog::longest(&trace, &runaways);
        let (skew, pace) = steps.progress(&trace);
        let evidence = Evidence {
            trace: &trace,
            waits: &waits,
            blame: &blame,
            steps: &steps,
            runaways: &runaways,
            backlog,
        };
        Self {
            verdict: diagnose(&evidence),
            times: profile::rank_times(&trace, &waits),
            steps: steps.count,
            trace,
            waits,
            blame,
            culprits,
            pace,
            skew,
            bound,
            runaways,
            backlog,
        }
    }

    /// The trace that was analysed.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Why the run lost time, the greatest gain first. There is always one.
    pub fn diagnoses(&self) -> &[Diagnosis] {
        &self.verdict.diagnoses
    }

    /// A better split of the cores, for a coupled job that has one.
    pub fn split(&self) -> Option<&Split> {
        self.verdict.split.as_ref()
    }

    /// The pace of the steady steps, if the program repeats itself.
    pub fn pace(&self) -> Option<Pace> {
        self.pace
    }

    /// How long the run took to reach its steady steps, in nanoseconds, if the trace has its start.
    pub fn start_up(&self) -> Option<i64> {
        Some(self.pace.filter(|_| self.trace.start == 0)?.start_up)
    }

    /// How each recorded rank spent its time.
    pub fn rank_times(&self) -> &[RankTime] {
        &self.times
    }

    /// The answer, on one line. What the recorder cannot see comes first.
    pub fn headline(&self) -> String {
        let first = &self.diagnoses()[0];
        match &self.trace.unseen {
            Some(unseen) if first.kind != Kind::Unknown => jobtile_core::words::one_line(&format!(
                "The program uses {unseen}, so some of what counts as work here may be waiting. {}",
                first.text
            )),
            _ => first.text.clone(),
        }
    }

    /// What to change, as one line for each suggestion.
    fn advice(&self) -> impl Iterator<Item = &String> {
        self.diagnoses()
            .iter()
            .flat_map(|diagnosis| &diagnosis.advice)
    }

    /// The ranks that caused any waiting, the worst first.
    pub fn culprits(&self) -> &[u32] {
        &self.culprits
    }

    /// The length of the run, or of the part that was asked about, in seconds.
    pub fn run_seconds(&self) -> f64 {
        seconds(self.trace.length() as f64)
    }

    /// The seconds that all ranks together spent waiting, in the calls that were kept.
    pub fn wait_seconds(&self) -> f64 {
        seconds(self.all_waiting())
    }

    fn max_work(&self) -> f64 {
        self.times.iter().map(|time| time.work).fold(1.0, f64::max)
    }

    /// The mean of the ranks' work over the maximum.
    pub fn load_balance(&self) -> f64 {
        self.times.iter().map(|time| time.work).sum::<f64>()
            / self.times.len() as f64
            / self.max_work()
    }

    /// The maximum of the ranks' work over the length of the run.
    fn communication(&self) -> f64 {
        self.max_work() / self.trace.length() as f64
    }

    /// The nanoseconds that a rank spent waiting.
    fn waited(&self, rank: u32) -> f64 {
        self.waits[rank as usize].total() as f64
    }

    /// The nanoseconds of others' waiting that a rank caused.
    fn caused(&self, rank: u32) -> f64 {
        self.blame.caused[rank as usize]
    }

    /// The nanoseconds that all ranks waited.
    fn all_waiting(&self) -> f64 {
        self.waits.iter().map(|waits| waits.total() as f64).sum()
    }

    /// The most steps that ever lay between the first and the last rank, or `None` if there are no steps.
    pub fn max_skew(&self) -> Option<u32> {
        if self.steps == 0 {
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
}
