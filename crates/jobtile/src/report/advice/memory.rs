//! Holds the memory that a job has used against what it has asked for.

use jobtile_core::idset::IdSet;
use jobtile_core::job::{Key, KeyPath, Limit};
use jobtile_core::units::{Bytes, MIB};
use jobtile_core::value::Value;
use jobtile_core::words::list;
use jobtile_runtime::records::events::State;

use super::{Attempt, Weighed, all_ranks, change, first_that_plans, path_for, removal, weighed};
use crate::api::job::Job;
use crate::report::figures::{capitalised, percent, ranks, size, time};
use crate::report::measured::{Measured, Rank, Run, numbers};
use crate::report::model::Change;

const GIB: u64 = 1024 * MIB;
/// A job that has used more of its request than this is close to being killed.
const NEAR: f64 = 0.9;
/// Beside a quarter more, a rank gets this for its shim and its launcher.
const HEADROOM: u64 = 64 * MIB;
/// Address space is seen only at the samples, and libraries reserve it in large pieces.
const VIRTUAL_HEADROOM: u64 = 256 * MIB;
/// Hardly a site gives a core less, so fewer cores cannot starve a rank that needs no more.
const LEAST_DEFAULT: u64 = 512 * MIB;

/// What was used of something that one key asks for, and what would be safe to ask for.
#[derive(Clone, Copy, Default)]
struct Need {
    used: u64,
    safe: u64,
    /// The host limits address space, which is then what `used` counts.
    is_virtual: bool,
}

impl Need {
    /// `remaining_seconds` is for how long the rank's memory may go on growing.
    fn of(rank: &Rank, remaining_seconds: f64) -> Self {
        let usage = &rank.usage;
        let used = usage.peak_virtual_bytes.unwrap_or(usage.peak_memory_bytes);
        let is_virtual = usage.peak_virtual_bytes.is_some();
        let in_the_end = used + (rank.growth().unwrap_or(0.0) * remaining_seconds) as u64;
        let headroom = if is_virtual {
            VIRTUAL_HEADROOM
        } else {
            HEADROOM
        };
        Self {
            used,
            safe: in_the_end / 4 * 5 + headroom,
            is_virtual,
        }
    }

    fn max(self, other: Self) -> Self {
        Self {
            used: self.used.max(other.used),
            safe: self.safe.max(other.safe),
            is_virtual: self.is_virtual || other.is_virtual,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            used: self.used + other.used,
            safe: self.safe + other.safe,
            is_virtual: self.is_virtual || other.is_virtual,
        }
    }

    fn divided_by(self, parts: u32) -> Self {
        let parts = u64::from(parts.max(1));
        Self {
            used: self.used / parts,
            safe: self.safe / parts,
            ..self
        }
    }
}

/// A size that a person would write, and that is no less.
fn rounded_up(bytes: u64) -> Bytes {
    let unit = match bytes {
        ..GIB => 64 * MIB,
        GIB..0x1_0000_0000 => 256 * MIB,
        _ => GIB,
    };
    Bytes(bytes.next_multiple_of(unit))
}

/// The job's keys that ask for memory, with their amounts.
fn requests(job: &Job) -> Vec<(KeyPath, u64)> {
    let draft = &job.model().draft;
    let keys = [
        Key::MemoryPerProcess,
        Key::MemoryPerCore,
        Key::MemoryPerNode,
        Key::TotalMemory,
    ];
    let mut requests = Vec::new();
    for path in draft
        .keys()
        .into_iter()
        .filter(|path| keys.contains(&path.key))
    {
        if let Some(Value::Text(text)) = draft.get(&path).map(|item| &item.value)
            && let Ok(Bytes(amount)) = text.parse()
        {
            requests.push((path, amount));
        }
    }
    requests
}

/// Whether a key that is set at `path` holds for this rank.
fn covers(job: &Job, path: &KeyPath, rank: &Rank) -> bool {
    let own = path_for(job, rank.binding.component, path.key);
    *path == own || (path.component.is_none() && job.model().draft.get(&own).is_none())
}

/// The need of one run in the terms of a key.
fn need_of_run(job: &Job, path: &KeyPath, run: &Run, remaining_seconds: f64) -> Need {
    let mut whole = Need::default();
    for (host, position) in run.hosts.iter().zip(0..) {
        let mut on_host = Need::default();
        for rank in &host.ranks {
            let need = Need::of(rank, remaining_seconds);
            on_host = match path.key {
                // A script has the memory of all the ranks that the job has asked for on its host.
                Key::MemoryPerProcess if rank.usage.is_script && position == 0 => {
                    need.divided_by(run.plan.runs[0].share.processes())
                }
                Key::MemoryPerProcess if covers(job, path, rank) => on_host.max(need),
                Key::MemoryPerProcess => on_host,
                Key::MemoryPerCore => on_host.max(need.divided_by(rank.width)),
                _ => on_host.plus(need),
            };
        }
        // What the ranks of a host share, they need only once.
        if matches!(path.key, Key::MemoryPerNode | Key::TotalMemory) && !on_host.is_virtual {
            let shares = host.ranks.iter().map(|rank| rank.usage.peak_share_bytes);
            let shared = on_host.used.saturating_sub(shares.sum());
            on_host.used -= shared;
            on_host.safe -= shared;
        }
        whole = match path.key {
            Key::TotalMemory => whole.plus(on_host),
            _ => whole.max(on_host),
        };
    }
    whole
}

/// The greatest need of any attempt in the terms of a key. It is `None` if any has not been measured in full.
fn need(job: &Job, path: &KeyPath, attempts: &[Attempt]) -> Option<Need> {
    let mut most = Need::default();
    for attempt in attempts {
        attempt.typical_runs()?;
        let measured = attempt.measured.as_ref()?;
        let mut remaining_seconds = 0.0;
        if attempt.state == State::Running
            && let Some(walltime) = job.model().walltime
        {
            // Growth is carried no further than ten times the span that it was seen in.
            let seconds = attempt.seconds.unwrap_or(0.0);
            remaining_seconds = (walltime.0 as f64 - seconds).clamp(0.0, 5.0 * seconds);
        }
        for run in [&measured.main].into_iter().chain(&measured.steps) {
            most = most.max(need_of_run(job, path, run, remaining_seconds));
        }
    }
    Some(most)
}

fn describe(path: &KeyPath, need: Need, asked: u64) -> String {
    let subject = match path.key {
        Key::MemoryPerProcess => "The largest rank",
        Key::MemoryPerCore => "For each of its cores, the largest rank",
        Key::MemoryPerNode => "The ranks on the fullest node",
        _ => "All ranks together",
    };
    let what = if need.is_virtual {
        "address space"
    } else {
        "memory"
    };
    let mut text = format!(
        "{subject} used {} of {what}, of the {} asked for",
        size(need.used),
        size(asked)
    );
    if let Some(component) = &path.component {
        text += &format!(" in {component}");
    }
    text
}

/// The findings on memory that was far below the request, or near it. Less is advised only if the job `is_finished`.
pub(super) fn against_the_request(
    job: &Job,
    attempts: &[Attempt],
    is_finished: bool,
) -> Vec<Weighed> {
    let mut found = Vec::new();
    let all = || {
        attempts
            .iter()
            .filter_map(|attempt| attempt.measured.as_ref())
            .flat_map(Measured::ranks)
    };
    for (path, asked) in requests(job) {
        let Some(need) = need(job, &path, attempts).filter(|need| need.used > 0) else {
            continue;
        };
        let safe = rounded_up(need.safe);
        let set = || first_that_plans(job, [change([(&path, safe.to_string())])], |_| true);
        let share = need.used as f64 / asked as f64;
        let text = describe(&path, need, asked);
        let growing: Vec<&Rank> = all()
            .filter(|rank| !rank.usage.has_ended && rank.growth().is_some())
            .collect();
        if share >= NEAR {
            let text = format!("{text}. With so little to spare, the next run may be killed.");
            found.push(weighed(0.5, "tight-memory", &IdSet::default(), text, set()));
        } else if need.safe / 5 * 4 > asked
            && let Some(rate) = growing
                .iter()
                .filter_map(|rank| rank.growth())
                .reduce(f64::max)
        {
            let concerned = numbers(growing);
            let text = format!(
                "{text}, and the memory of {} grows by up to {} in {}. At that rate the job runs out of memory before its time limit.",
                ranks(&concerned),
                size((rate * 60.0) as u64),
                time(60.0)
            );
            found.push(weighed(0.9, "growing-memory", &concerned, text, set()));
        } else if is_finished
            && safe.0 <= asked / 2
            && asked - safe.0 >= GIB
            && let Some(set) = set()
        {
            let text = format!("{text}: {}.", percent(share));
            // Memory is seldom charged for, so it counts for less than cores do.
            found.push(weighed(
                (1.0 - share) / 4.0,
                "unused-memory",
                &IdSet::default(),
                text,
                Some(set),
            ));
        }
    }
    found
}

/// The change that keeps a rank's memory when it gets fewer cores, where memory comes with each core.
pub(super) fn kept_with_fewer_cores(job: &Job, runs: &[&Run]) -> Change {
    let has_script = all_ranks(runs).any(|rank| rank.usage.is_script);
    let mut requests = requests(job).into_iter();
    let is_kept = requests.any(|(path, _)| match path.key {
        Key::MemoryPerCore => false,
        Key::MemoryPerProcess => !has_script,
        _ => true,
    });
    let safe = all_ranks(runs)
        .map(|rank| Need::of(rank, 0.0).safe)
        .max()
        .unwrap_or(0);
    let mut set = removal(job, &[Key::MemoryPerCore, Key::MemoryPerProcess]);
    let has_scheduler = job
        .scheduler(None)
        .is_ok_and(|scheduler| scheduler.is_some());
    if is_kept || (set.is_empty() && (safe <= LEAST_DEFAULT || !has_scheduler)) {
        return Change::new();
    }
    set.insert(
        Key::MemoryPerProcess.name().into(),
        rounded_up(safe).to_string().into(),
    );
    set
}

/// The finding on a kill for lack of memory. How much more the job would have taken is not known, so it gets twice as much.
pub(super) fn lacking(job: &Job, attempts: &[Attempt]) -> Option<Weighed> {
    let killed: Vec<&Attempt> = attempts
        .iter()
        .filter(|attempt| attempt.is_out_of_memory)
        .collect();
    let first = killed.first()?;
    let measured = || {
        killed
            .iter()
            .filter_map(|attempt| attempt.measured.as_ref())
    };
    let mut victims: Vec<&Rank> = measured()
        .flat_map(Measured::ranks)
        .filter(|rank| rank.usage.is_out_of_memory)
        .collect();
    // Without a kill, the job has been refused an allocation, or the scheduler has ended all of it.
    let was_refused = victims.is_empty();
    if was_refused {
        let failed = measured().flat_map(Measured::ranks);
        victims = failed
            .filter(|rank| rank.usage.has_failed && rank.usage.peak_virtual_bytes.is_some())
            .collect();
    }
    let largest = measured()
        .flat_map(Measured::ranks)
        .max_by_key(|rank| rank.usage.peak_memory_bytes);
    let peak = largest.map_or(0, |rank| rank.usage.peak_memory_bytes);

    let concerned = numbers(victims.iter().copied());
    let mut text = if attempts.len() > 1 || first.id.contains('.') {
        let ids = killed.iter().take(5).map(|attempt| attempt.id.clone());
        let more = (killed.len() > 5).then(|| format!("{} more", killed.len() - 5));
        list(ids.chain(more)) + " ran out of memory"
    } else if concerned.is_empty() || victims[0].usage.is_script {
        "The job was killed for lack of memory".into()
    } else if was_refused {
        format!(
            "{} could not allocate memory within the host's limit on address space",
            capitalised(&ranks(&concerned))
        )
    } else {
        let was = if concerned.len() == 1 { "was" } else { "were" };
        format!(
            "{} {was} killed for lack of memory",
            capitalised(&ranks(&concerned))
        )
    };
    match largest {
        Some(_) if was_refused && !victims.is_empty() => {}
        Some(largest) if largest.usage.is_out_of_memory && victims.len() == 1 => {
            text += &format!(", at {}", size(peak))
        }
        Some(largest) => {
            text += &format!(
                ". The largest rank, {}, had reached {}",
                largest.usage.rank,
                size(peak)
            )
        }
        None => {}
    }

    let mut amounts: Vec<(String, u64)> = requests(job)
        .into_iter()
        .map(|(path, asked)| (path.to_string(), asked))
        .collect();
    let mut limits = job.model().limits.iter();
    let own_limit =
        limits.find(|(limit, amount)| *limit == Limit::Memory && peak >= amount / 10 * 9);
    if let Some((_, amount)) = own_limit {
        let amount = peak.max(*amount);
        amounts.retain(|(_, asked)| *asked < 2 * amount);
        amounts.push(("limits.memory".into(), amount));
    } else if amounts.is_empty() && peak > 0 {
        let limits = victims
            .iter()
            .filter_map(|rank| rank.usage.virtual_limit_bytes);
        amounts.push((
            Key::MemoryPerProcess.name().into(),
            limits.fold(peak, u64::max),
        ));
    }
    let changes = [8, 6, 5].map(|quarters| {
        change(
            amounts
                .iter()
                .map(|(key, amount)| (key, rounded_up(amount / 4 * quarters).to_string())),
        )
    });
    let set = first_that_plans(job, changes, |_| true);
    if set.is_none() && !amounts.is_empty() {
        text += ". No node here can give it more, so it needs more ranks or a smaller problem";
    }
    Some(weighed(10.0, "out-of-memory", &concerned, text + ".", set))
}
