//! What-if analysis of a plan that works: what it still wastes, and a change that would not.
//!
//! For each kind of waste that the plan has, a few likely changes are solved again. The first whose
//! plan has none of that waste becomes a hint.

use super::eligible::Site;
use super::fixes::Fix;
use super::plan::{NodeRun, Plan};
use super::rules::Class;
use super::solve::{Outcome, place};
use super::trial::Trial;
use crate::diagnostic::Diagnostic;
use crate::job::{Draft, Key};
use crate::words::count;

/// How many changes are solved for one kind of waste.
const MAX_CHANGES_TRIED: usize = 12;

/// The keys with which a job can ask for more than its ranks use.
const ALLOCATION_KEYS: &[Key] = &[
    Key::Exclusive,
    Key::TileSize,
    Key::TotalCores,
    Key::TotalHwthreads,
    Key::TotalSockets,
    Key::TotalNodes,
];

#[derive(Clone, Copy)]
enum Waste {
    EmptyNodes,
    StraddlingRanks,
    DistantGpus,
    IdleCores,
    OverflowingRanks,
}

/// Returns a warning or a piece of advice for each kind of waste in the plan.
pub fn waste(draft: &Draft, site: Site<'_>, plan: &Plan) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for waste in Waste::ALL {
        let amount = waste.amount_in(plan);
        if amount == 0 {
            continue;
        }
        let spans = waste
            .keys(draft)
            .into_iter()
            .filter_map(|key| draft.span(key));
        let mut diagnostic = waste.describe(amount, plan).at(spans);
        diagnostic.hints.extend(waste.hint(draft, site, plan));
        diagnostics.push(diagnostic);
    }
    diagnostics
}

impl Waste {
    /// Every kind of waste, in the order in which they are reported.
    const ALL: [Self; 5] = [
        Self::EmptyNodes,
        Self::StraddlingRanks,
        Self::DistantGpus,
        Self::IdleCores,
        Self::OverflowingRanks,
    ];

    fn amount_in(self, plan: &Plan) -> u64 {
        plan.sum(|run| self.amount_per_node(run))
    }

    fn amount_per_node(self, run: &NodeRun) -> u64 {
        let ranks = run.binding.ranks.iter();
        let is_empty = run.share.processes() == 0;
        match self {
            Self::EmptyNodes => is_empty.into(),
            Self::StraddlingRanks => ranks.filter(|rank| run.straddles(rank)).count() as u64,
            Self::DistantGpus => ranks.map(|rank| run.distant_gpus_of(rank) as u64).sum(),
            Self::IdleCores if is_empty => 0,
            Self::IdleCores => run.idle_cores().into(),
            Self::OverflowingRanks => {
                let classes = &run.share.rules.classes;
                ranks
                    .filter(|rank| rank.floating && classes[rank.component].is_bound())
                    .count() as u64
            }
        }
    }

    /// Returns the keys that the diagnostic points at.
    fn keys(self, draft: &Draft) -> Vec<Key> {
        match self {
            Self::EmptyNodes | Self::IdleCores => ALLOCATION_KEYS.to_vec(),
            Self::StraddlingRanks => vec![width_key(draft)],
            Self::DistantGpus => vec![Key::GpusPerProcess, Key::GpusPerNode],
            Self::OverflowingRanks => vec![Key::ProcessesPerNode],
        }
    }

    fn describe(self, amount: u64, plan: &Plan) -> Diagnostic {
        match self {
            Self::EmptyNodes => {
                let nodes = count(amount, "node");
                Diagnostic::warning(format!("{nodes} of the {} will hold no rank", plan.nodes()))
                    .note("the program finds the granted hosts in the file $JOBTILE_HOSTFILE")
            }
            Self::StraddlingRanks => {
                let ranks = count(amount, "rank");
                Diagnostic::advice(format!(
                    "{ranks} will straddle sockets, so some memory is far"
                ))
            }
            Self::DistantGpus => {
                let gpus = count(amount, "GPU");
                Diagnostic::advice(format!("{gpus} will be far from the CPUs of the rank"))
            }
            Self::IdleCores => {
                let cores = count(plan.cores(), "core");
                Diagnostic::advice(format!("{amount} of the job's {cores} will be idle"))
            }
            Self::OverflowingRanks => {
                let ranks = count(amount, "rank");
                Diagnostic::advice(format!(
                    "{ranks} beyond the nodes' CPUs will float over them"
                ))
            }
        }
    }

    /// Describes the first of the likely changes that removes this waste.
    fn hint(self, draft: &Draft, site: Site<'_>, plan: &Plan) -> Option<String> {
        let trial = Trial::new(draft, site);
        for fix in self
            .likely_changes(draft, plan)
            .into_iter()
            .take(MAX_CHANGES_TRIED)
        {
            let Some(geometry) = fix.geometry(&trial.draft) else {
                continue;
            };
            let outcome = trial.with_eligible(&geometry, |eligible| place(&geometry, eligible));
            if let Outcome::Placed(changed) = outcome
                && self.amount_in(&changed) == 0
            {
                let nodes = count(changed.nodes(), "node");
                return Some(format!("there would be none {fix}, on {nodes}"));
            }
        }
        None
    }

    fn likely_changes(self, draft: &Draft, plan: &Plan) -> Vec<Fix> {
        let class = &plan.runs[0].share.rules.classes[0];
        match self {
            Self::EmptyNodes => vec![set(Key::Processes, plan.nodes())],
            Self::StraddlingRanks => fewer_or_narrower_ranks(draft, plan, class),
            Self::DistantGpus => {
                let mut changes = fewer_or_narrower_ranks(draft, plan, class);
                changes.push(set(Key::GpusPerProcess, (class.gpus / 2).max(1).into()));
                changes
            }
            Self::IdleCores => {
                let ranks_to_fill = plan.sum(|run| (run.share.cores / class.width.max(1)).into());
                let mut changes = vec![
                    set(Key::Processes, ranks_to_fill),
                    set(width_key(draft), plan.cores() / plan.processes()),
                ];
                for &key in ALLOCATION_KEYS {
                    if draft.table.has(key.name()) {
                        changes.push(Fix::remove(&key.into()));
                    }
                }
                changes
            }
            Self::OverflowingRanks => Vec::new(),
        }
    }
}

fn set(key: Key, value: u64) -> Fix {
    Fix::set(&key.into(), value as i64)
}

/// Returns the key with which the job sets the width of its ranks.
fn width_key(draft: &Draft) -> Key {
    [Key::CoresPerProcess, Key::HwthreadsPerProcess]
        .into_iter()
        .find(|key| draft.table.has(key.name()))
        .unwrap_or(Key::ThreadsPerProcess)
}

/// Returns changes to a few ranks fewer per node, to slightly narrower ranks, and to half the
/// width.
fn fewer_or_narrower_ranks(draft: &Draft, plan: &Plan, class: &Class) -> Vec<Fix> {
    let max_per_node = plan
        .runs
        .iter()
        .map(|run| run.share.processes())
        .max()
        .unwrap_or(1);
    let mut changes = Vec::new();
    for ranks in (1..max_per_node).rev().take(6) {
        changes.push(set(Key::ProcessesPerNode, ranks.into()));
    }
    let key = width_key(draft);
    for width in (1..class.width).rev().take(5) {
        changes.push(set(key, width.into()));
    }
    changes.push(set(key, (class.width / 2).into()));
    changes
}
