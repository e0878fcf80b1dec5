//! Finds ranks that had to share CPUs, and ranks that left the CPUs they were given.

use std::collections::BTreeSet;

use jobtile_core::idset::IdSet;
use jobtile_core::job::Key;
use jobtile_core::words::count;

use super::{Weighed, all_ranks, change, first_that_plans, path_for, removal, weighed};
use crate::api::job::Job;
use crate::report::figures::{capitalised, percent, ranks};
use crate::report::measured::{Rank, Run, numbers};
use crate::report::model::Change;

/// CPUs are fought over if their ranks want this many times what they can give.
const MIN_OVERLOAD: f64 = 1.3;
/// A rank with CPUs of its own that waits for them for this share of its time has company there.
const MIN_QUEUED_SHARE: f64 = 0.3;
/// In a shorter run, that may be no more than the start of another job.
const MIN_SECONDS_FOR_COMPANY: f64 = 20.0;

/// Ranks of one host that want more than the CPUs which they are confined to can give.
pub struct Crowd<'a> {
    pub ranks: Vec<&'a Rank>,
    pub cpus: &'a IdSet,
    /// How many CPUs they would keep busy.
    pub demand: f64,
}

impl Crowd<'_> {
    /// A sentence on the crowd.
    pub fn describe(&self, host: &str) -> String {
        let own = numbers(self.ranks.iter().copied());
        let noun = if self.cpus.len() == 1 { "CPU" } else { "CPUs" };
        format!(
            "{} had work for {:.1} CPUs, but only {noun} {} of {host} to do it on.",
            capitalised(&ranks(&own)),
            self.demand,
            self.cpus
        )
    }

    /// The share of their speed that the ranks lose.
    pub fn loss(&self) -> f64 {
        1.0 - self.cpus.len() as f64 / self.demand
    }
}

/// The crowds among the ranks of one host.
pub fn crowded(on_host: &[Rank]) -> Vec<Crowd<'_>> {
    let masks: BTreeSet<&IdSet> = on_host.iter().map(Rank::cpus).collect();
    let seconds = on_host
        .iter()
        .map(|rank| rank.usage.seconds)
        .fold(0.001, f64::max);
    let mut crowds = Vec::new();
    for cpus in masks {
        let within = |rank: &&Rank| rank.cpus().iter().all(|cpu| cpus.contains(cpu));
        let ranks: Vec<&Rank> = on_host.iter().filter(within).collect();
        let demand = ranks
            .iter()
            .map(|rank| rank.demand() * rank.usage.seconds)
            .sum::<f64>()
            / seconds;
        if demand >= MIN_OVERLOAD * cpus.len() as f64 {
            crowds.push(Crowd {
                ranks,
                cpus,
                demand,
            });
        }
    }
    crowds
}

/// The finding on ranks that fought over CPUs, with each other or with processes of no rank.
pub(super) fn shared(job: &Job, runs: &[&Run]) -> Option<Weighed> {
    let mut crowds = Vec::new();
    for host in runs.iter().flat_map(|run| &run.hosts) {
        crowds.extend(
            crowded(&host.ranks)
                .into_iter()
                .map(|crowd| (&host.name, crowd)),
        );
    }
    let Some((host, worst)) = crowds
        .iter()
        .max_by(|a, b| a.1.loss().total_cmp(&b.1.loss()))
    else {
        return with_company(job, runs);
    };
    let concerned = numbers(
        crowds
            .iter()
            .flat_map(|(_, crowd)| crowd.ranks.iter().copied()),
    );
    let mut text = worst.describe(host);
    let others = concerned.difference(&numbers(worst.ranks.iter().copied()));
    if !others.is_empty() {
        text += &format!(" So it was with {}.", ranks(&others));
    }

    let planned: IdSet = worst
        .ranks
        .iter()
        .flat_map(|rank| rank.binding.cpus.iter())
        .collect();
    let plan = &runs[0].plan;
    let set;
    if planned != *worst.cpus && worst.demand < MIN_OVERLOAD * planned.len() as f64 {
        text += &format!(
            " The plan gave CPUs {planned}, so the program or a wrapper has set another mask; turn its own pinning off."
        );
        set = None;
    } else {
        let changes = [apart(job), wider(job, runs)];
        set = first_that_plans(job, changes, |new| {
            new.processes() == plan.processes() && new.cores() > plan.cores()
        });
        if set.is_none() {
            text += " No allocation here has a core for each, so run fewer ranks or threads.";
        }
    }
    Some(weighed(worst.loss(), "shared-cores", &concerned, text, set))
}

/// The change that gives each rank as many cores of its own as it has threads.
fn apart(job: &Job) -> Change {
    let keys = [
        Key::ProcessesPerCore,
        Key::ProcessesPerHwthread,
        Key::CoresPerProcess,
        Key::HwthreadsPerProcess,
        Key::TotalCores,
        Key::TotalHwthreads,
    ];
    removal(job, &keys)
}

/// The change for a program that starts more threads than it is told to.
fn wider(job: &Job, runs: &[&Run]) -> Change {
    let mut set = apart(job);
    for component in 0..runs[0].plan.components.len() {
        let own = all_ranks(runs).filter(|rank| rank.binding.component == component);
        let overloaded = own.filter(|rank| rank.demand() >= MIN_OVERLOAD * f64::from(rank.width));
        let wanted = overloaded.map(|rank| {
            rank.usage
                .max_busy_threads
                .max(rank.demand().round() as u32)
        });
        if let Some(threads) = wanted.max() {
            set.insert(
                path_for(job, component, Key::ThreadsPerProcess).to_string(),
                threads.into(),
            );
        }
    }
    set
}

/// The change that keeps other jobs off the hosts, unless the job has it, or runs without a scheduler.
fn exclusive(job: &Job) -> Option<Change> {
    if job.model().geometry.exclusive || job.scheduler(None).ok()?.is_none() {
        return None;
    }
    first_that_plans(job, [change([(Key::Exclusive.name(), true)])], |_| true)
}

fn with_company(job: &Job, runs: &[&Run]) -> Option<Weighed> {
    let queued_share = |rank: &Rank| {
        let queued = rank.usage.queued_seconds.unwrap_or(0.0);
        queued / (queued + rank.usage.cpu_seconds).max(rank.usage.seconds)
    };
    let disturbed: Vec<&Rank> = all_ranks(runs)
        .filter(|rank| rank.usage.seconds >= MIN_SECONDS_FOR_COMPANY)
        .filter(|rank| rank.demand() <= 1.05 * rank.cpus().len() as f64)
        .filter(|rank| queued_share(rank) >= MIN_QUEUED_SHARE)
        .collect();
    let worst = disturbed
        .iter()
        .map(|rank| queued_share(rank))
        .reduce(f64::max)?;
    let concerned = numbers(disturbed);
    let text = format!(
        "{} waited for a CPU for up to {} of the time, though no other rank was there: something else ran on those cores.",
        capitalised(&ranks(&concerned)),
        percent(worst)
    );
    Some(weighed(
        worst,
        "shared-cores",
        &concerned,
        text,
        exclusive(job),
    ))
}

/// The finding on ranks whose busy threads were allowed on CPUs that the plan had not given them.
pub(super) fn escaped(job: &Job, runs: &[&Run]) -> Option<Weighed> {
    let has_escaped = |rank: &&Rank| {
        !rank.usage.is_script && !rank.cpus().difference(&rank.binding.cpus).is_empty()
    };
    let escaped: Vec<&Rank> = all_ranks(runs).filter(has_escaped).collect();
    let first = escaped.first()?;
    let concerned = numbers(escaped.iter().copied());
    let mut text = format!(
        "Rank {} was bound to CPUs {}, but set its own mask to {}",
        first.usage.rank,
        first.binding.cpus,
        first.cpus()
    );
    if concerned.len() > 1 {
        text += &format!(
            ", and {} did likewise",
            count(concerned.len() as u64 - 1, "other rank")
        );
    }
    text +=
        ". Those CPUs may be another rank's or another job's; turn the program's own pinning off.";
    let share = concerned.len() as f64 / runs[0].plan.processes() as f64;
    Some(weighed(
        share / 2.0,
        "escaped-mask",
        &concerned,
        text,
        exclusive(job),
    ))
}
