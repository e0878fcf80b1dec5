//! Turns what was measured into findings, each with a change to the job that has been planned again.
//!
//! A sweep's members are judged together, so that a change suits the most demanding of them.

mod cores;
mod crowding;
mod gpus;
mod memory;
mod time;

use jobtile_core::idset::IdSet;
use jobtile_core::job::{Key, KeyPath};
use jobtile_core::place::Plan;
use jobtile_runtime::records::events::State;
use serde_json::Value;

pub use self::crowding::crowded;
use super::figures::settings;
use super::measured::{Measured, Rank, Run};
use super::model::{Change, Finding};
use crate::api::job::Job;
use crate::api::job::request::prepare;

/// A shorter run is mostly its start, and says nothing of how it uses its cores.
const MIN_SECONDS: f64 = 1.0;
/// A job that still runs may not have got past reading its input before this.
const MIN_SECONDS_WHILE_RUNNING: f64 = 10.0;

/// A job or a member of a sweep that has started.
pub struct Attempt {
    pub id: String,
    pub state: State,
    /// For how long it has run.
    pub seconds: Option<f64>,
    pub is_out_of_memory: bool,
    /// It is a packed member whose allocation has ended, which says nothing of its own limits.
    pub is_cut_short: bool,
    /// The watchdog has ended it.
    pub has_stalled: bool,
    /// Its recording shows calls that could never have completed.
    pub is_deadlocked: bool,
    /// It has ended after its `warn` signal, perhaps before its work was done.
    pub was_warned: bool,
    pub measured: Option<Measured>,
}

impl Attempt {
    /// The seconds of CPU time that its allocation has offered, if all of its use was measured.
    pub fn capacity_seconds(&self) -> Option<f64> {
        let measured = self
            .measured
            .as_ref()
            .filter(|measured| measured.is_complete())?;
        let seconds = self.seconds?.max(measured.main.seconds()).max(0.001);
        Some(measured.main.capacity() as f64 * seconds)
    }

    /// The share of its allocation in which its processes ran.
    pub fn busy(&self) -> Option<f64> {
        let (cpu_seconds, _) = self.measured.as_ref()?.cpu_and_work_seconds();
        Some((cpu_seconds / self.capacity_seconds()?).min(1.0))
    }

    /// The share in which they ran outside MPI.
    pub fn useful(&self) -> Option<f64> {
        let measured = self
            .measured
            .as_ref()
            .filter(|measured| !measured.may_hide_spinning())?;
        let (_, work_seconds) = measured.cpu_and_work_seconds();
        Some((work_seconds / self.capacity_seconds()?).min(1.0))
    }

    /// Its runs, if they show what the job's own keys have led to: all was measured, and the steps of a script have
    /// the job's geometry and fill its time.
    fn typical_runs(&self) -> Option<Vec<&Run>> {
        let measured = self
            .measured
            .as_ref()
            .filter(|measured| measured.is_complete())?;
        let main = &measured.main;
        let is_like_the_job = |run: &&Run| {
            run.plan.processes() == main.plan.processes() && run.capacity() == main.capacity()
        };
        let runs: Vec<&Run> = measured.runs().iter().filter(is_like_the_job).collect();
        let seconds: f64 = runs.iter().map(|run| run.seconds()).sum();
        (seconds >= 0.8 * main.seconds()).then_some(runs)
    }

    /// Whether it has run for long enough to show how it uses its cores.
    fn is_telling(&self) -> bool {
        let seconds = self
            .measured
            .as_ref()
            .map_or(0.0, |measured| measured.main.seconds());
        match self.state {
            State::Succeeded => seconds >= MIN_SECONDS,
            _ => seconds >= MIN_SECONDS_WHILE_RUNNING && !self.has_stalled && !self.is_deadlocked,
        }
    }
}

/// A finding, with the share of the allocation that is at stake. One that has cost the whole job has more than 1.
struct Weighed {
    weight: f64,
    finding: Finding,
}

fn weighed(weight: f64, kind: &str, ranks: &IdSet, text: String, set: Option<Change>) -> Weighed {
    let finding = Finding {
        kind: kind.into(),
        ranks: ranks.to_string(),
        text,
        set: set.unwrap_or_default(),
    };
    Weighed { weight, finding }
}

/// Makes a change of pairs of keys and values.
pub fn change<K: ToString, V: Into<Value>>(pairs: impl IntoIterator<Item = (K, V)>) -> Change {
    let pairs = pairs.into_iter();
    pairs
        .map(|(key, value)| (key.to_string(), value.into()))
        .collect()
}

/// The change that removes those of these keys that the job or a component states.
pub fn removal(job: &Job, keys: &[Key]) -> Change {
    let stated = job.model().draft.keys().into_iter();
    change(
        stated
            .filter(|path| keys.contains(&path.key))
            .map(|path| (path, "")),
    )
}

/// Where a key for one component is set: in that component, or in the job if it has none.
fn path_for(job: &Job, component: usize, key: Key) -> KeyPath {
    let model = job.model();
    let has_components = model.draft.table.has(Key::Component.name());
    KeyPath {
        component: has_components.then(|| model.geometry.components[component].name.clone()),
        key,
    }
}

/// The plan of the job with a change, if that job could be submitted.
fn replanned(job: &Job, change: &Change) -> Option<Plan> {
    let changed = job.changed(&settings(change)).ok()?;
    let prepared = prepare(&changed, changed.scheduler(None).ok()?, false, &|_| {}).ok()?;
    Some(prepared.preview)
}

/// The first of the changes with which the job could be submitted, and has a plan that `is_better`.
fn first_that_plans(
    job: &Job,
    changes: impl IntoIterator<Item = Change>,
    is_better: impl Fn(&Plan) -> bool,
) -> Option<Change> {
    let mut changes = changes.into_iter().filter(|change| !change.is_empty());
    changes.find(|change| replanned(job, change).is_some_and(|plan| is_better(&plan)))
}

/// The changes of all the findings, as far as they can be planned together. The worse finding has the say on a key.
pub fn together(job: &Job, findings: &[Finding]) -> Option<Change> {
    let mut all = Change::new();
    for finding in findings.iter().filter(|finding| !finding.set.is_empty()) {
        let mut more = all.clone();
        for (key, value) in &finding.set {
            more.entry(key).or_insert(value.clone());
        }
        if all.is_empty() || replanned(job, &more).is_some() {
            all = more;
        }
    }
    (!all.is_empty()).then_some(all)
}

fn all_ranks<'a>(runs: &'a [&'a Run]) -> impl Iterator<Item = &'a Rank> {
    runs.iter().flat_map(|run| run.ranks())
}

fn worst_first(mut found: Vec<Weighed>) -> Vec<Finding> {
    found.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    found.into_iter().map(|weighed| weighed.finding).collect()
}

/// The findings on what has ended the job: a lack of memory or of time.
pub fn cures(job: &Job, attempts: &[Attempt]) -> Vec<Finding> {
    let found = [memory::lacking(job, attempts), time::lacking(job, attempts)];
    worst_first(found.into_iter().flatten().collect())
}

/// All findings, the worst first. `is_whole` says that no member of the sweep is still to start.
pub fn findings(job: &Job, attempts: &[Attempt], is_whole: bool) -> Vec<Finding> {
    let mut findings = cures(job, attempts);
    let mut found = Vec::new();

    let telling = attempts.iter().filter(|attempt| attempt.is_telling());
    let runs: Option<Vec<Vec<&Run>>> = telling.map(Attempt::typical_runs).collect();
    let runs: Vec<&Run> = runs.into_iter().flatten().flatten().collect();
    if !runs.is_empty() {
        found.extend(crowding::shared(job, &runs));
        found.extend(crowding::escaped(job, &runs));
        // Ranks that fight over some CPUs leave others idle, and fewer cores are no cure for that.
        if found.is_empty() {
            found.extend(cores::idle(job, &runs));
        }
        found.extend(gpus::idle(job, &runs));
    }

    // Only a job that has done all its work shows how little would have done.
    let has_finished = |attempt: &Attempt| attempt.state == State::Succeeded && !attempt.was_warned;
    let is_finished = is_whole && attempts.iter().all(has_finished);
    if !attempts.iter().any(|attempt| attempt.is_out_of_memory) {
        found.extend(memory::against_the_request(job, attempts, is_finished));
    }
    if is_finished {
        found.extend(time::against_the_request(job, attempts));
    }
    findings.extend(worst_first(found));
    findings
}
