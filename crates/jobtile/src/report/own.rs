//! Puts together the report of a job in the store.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use jobtile_core::units::utc;
use jobtile_core::words::count;
use jobtile_formats::syntax::shell::quote;
use jobtile_runtime::error::Result;
use jobtile_runtime::launch::watchdog::group_stacks;
use jobtile_runtime::message::Tell;
use jobtile_runtime::os::files;
use jobtile_runtime::os::world::System;
use jobtile_runtime::recorder::recording::activity;
use jobtile_runtime::records::events::{State, now};
use jobtile_runtime::records::journal::{self, MemberRun};
use jobtile_runtime::records::manifest::{self, JobManifest};
use jobtile_schedulers::account::Account;
use jobtile_schedulers::backends;

use super::advice::{self, Attempt};
use super::figures::{resubmit_command, summary};
use super::measured::{Host, Measured, Run, host_report};
use super::model::{Report, ReportedDiagnosis, Stack};
use super::{foreign, sweep, waiting};
use crate::api::job::Job;
use crate::api::status::Status;
use crate::skew;
use crate::store::Store;
use crate::store::local::logs::recorded_logs;
use crate::store::stored::StoredJob;

/// The cure for a sweep is worked out from so many of its failed members.
const MAX_MEMBERS_FOR_A_CURE: usize = 200;
/// What the C library and the runtimes of C++, Fortran, Python, R and Rust print when an allocation fails.
const ALLOCATION_FAILURES: [&str; 8] = [
    "Cannot allocate memory",
    "memory exhausted",
    "std::bad_alloc",
    "Allocation would exceed memory limit",
    "insufficient virtual memory",
    "MemoryError",
    "cannot allocate vector",
    "memory allocation of",
];
/// So much of the end of a log is searched for those, since a launcher adds its own account.
const LAST_WORDS_BYTES: u64 = 16_384;

fn stored_job(stored: &StoredJob) -> Result<Job> {
    let manifest: JobManifest = files::require(&stored.root().join(manifest::FILE))?;
    let job = Job::from_manifest(&manifest)?;
    match stored.id.member {
        Some(index) if stored.record.user_script.is_none() => job.sized_as(index),
        _ => Ok(job),
    }
}

/// The figures that a packed sweep's journal has of the sweep's members, or of the one member that this is.
type JournalUsage = HashMap<u32, Vec<MemberRun>>;

fn journal_usage(stored: &StoredJob) -> JournalUsage {
    if !stored.is_packed() {
        return HashMap::new();
    }
    journal::read_usage(stored.root(), stored.packed_index())
}

/// What the job's scheduler knows of it, if that answers.
fn account_of(stored: &StoredJob) -> Option<Account> {
    let scheduler = backends::named(stored.record.scheduler)?;
    scheduler.account(&stored.native_id()?, &System).ok()?
}

/// Where address space is limited nothing is killed. An allocation fails, and only the program's last words tell of it.
fn has_failed_to_allocate(stored: &StoredJob, measured: &Measured) -> bool {
    let mut ranks = measured.ranks();
    if !ranks.any(|rank| rank.usage.has_failed && rank.usage.peak_virtual_bytes.is_some()) {
        return false;
    }
    let Some(logs) = recorded_logs(stored) else {
        return false;
    };
    let length = logs.stderr.metadata().map_or(0, |metadata| metadata.len());
    let mut last_words = Vec::new();
    let _ = files::copy_from(
        &logs.stderr,
        &mut length.saturating_sub(LAST_WORDS_BYTES),
        &mut last_words,
    );
    let last_words = String::from_utf8_lossy(&last_words);
    ALLOCATION_FAILURES
        .iter()
        .any(|words| last_words.contains(words))
}

/// Reads all that a job or a member has left. `asks_scheduler` allows a query for why it was killed.
fn attempt(
    stored: &StoredJob,
    status: &Status,
    job: Option<&Job>,
    usage: &mut JournalUsage,
    asks_scheduler: bool,
) -> Attempt {
    let has_script = job.is_some_and(|job| job.model().script.is_some());
    let measured = match stored.packed_index().and_then(|index| usage.remove(&index)) {
        Some(runs) => Measured::of_journal(runs, has_script),
        None => Measured::load(&stored.record.work, has_script),
    };
    let exit = stored.exit();
    let started = stored.started().map(|started| started.at);

    let mut seconds = exit
        .as_ref()
        .and_then(|exit| exit.elapsed_ms)
        .map(|ms| ms as f64 / 1000.0);
    if seconds.is_none()
        && let Some(started) = started
    {
        let last_sample = measured.as_ref().and_then(Measured::last_sample);
        if let Some(last_sample) = last_sample {
            // The figures are those of the last sample, and so must the time be that they are divided by.
            seconds = Some((last_sample - started as f64).max(0.0));
        } else if status.state == State::Running {
            seconds = Some(now().saturating_sub(started) as f64);
        }
    }

    let mut is_out_of_memory = measured.as_ref().is_some_and(|measured| {
        let mut ranks = measured.ranks().chain(measured.script());
        ranks.any(|rank| rank.usage.is_out_of_memory)
    });
    if status.state == State::Failed
        && let Some(measured) = &measured
    {
        is_out_of_memory |= has_failed_to_allocate(stored, measured);
    }
    let was_killed = status.state == State::Failed
        && (status.exit_code.is_none() || status.exit_code > Some(128));
    if !is_out_of_memory && was_killed && asks_scheduler && !stored.is_packed() {
        is_out_of_memory = account_of(stored).is_some_and(|account| account.is_out_of_memory);
    }
    Attempt {
        id: status.id.clone(),
        state: status.state,
        seconds,
        is_out_of_memory: is_out_of_memory && status.state != State::Succeeded,
        is_cut_short: matches!(status.state, State::Timeout | State::Lost)
            && stored
                .packed_index()
                .is_some_and(|index| !stored.journal().is_finished(index)),
        has_stalled: exit.as_ref().is_some_and(|exit| exit.has_stalled),
        was_warned: exit.as_ref().is_some_and(|exit| exit.was_warned),
        is_deadlocked: false,
        measured,
    }
}

/// The attempts of those of a sweep's members that `is_wanted` chooses. The scheduler is asked about the first failure only.
fn member_attempts<'a>(
    stored: &StoredJob,
    status: &'a Status,
    job: Option<&'a Job>,
    is_wanted: fn(State) -> bool,
) -> impl Iterator<Item = Attempt> + use<'a> {
    let first_failure = status
        .members
        .iter()
        .position(|member| member.state == State::Failed);
    let mut usage = journal_usage(stored);
    let members = stored
        .members()
        .into_iter()
        .zip(&status.members)
        .enumerate();
    members
        .filter(move |(_, (_, status))| is_wanted(status.state))
        .map(move |(position, (member, status))| {
            attempt(
                &member,
                status,
                job,
                &mut usage,
                Some(position) == first_failure,
            )
        })
}

/// The command that gives more time or memory to a job that has run out of it.
pub fn cure(store: &Store, stored: &StoredJob) -> Result<Option<String>> {
    if stored.record.user_script.is_some() {
        return Ok(None);
    }
    let status = &store.status(&[stored.id.to_string()], &|_| {})?[0];
    let job = stored_job(stored)?;
    // No one change suits members of different sizes, and the sweep would overrule it.
    if job.is_sized_sweep() {
        return Ok(None);
    }
    let attempts: Vec<Attempt> = if status.members.is_empty() {
        vec![attempt(
            stored,
            status,
            Some(&job),
            &mut journal_usage(stored),
            true,
        )]
    } else {
        let has_failed = |state| matches!(state, State::Failed | State::Timeout);
        let failed = member_attempts(stored, status, Some(&job), has_failed);
        failed.take(MAX_MEMBERS_FOR_A_CURE).collect()
    };
    let change = advice::together(&job, &advice::cures(&job, &attempts));
    Ok(change.map(|change| resubmit_command(&status.id, &change)))
}

/// The report of a job, a sweep or a member.
pub fn report(store: &Store, stored: &StoredJob, tell: Tell<'_>) -> Result<Report> {
    let status = &store.status(&[stored.id.to_string()], tell)?[0];
    let mut report = Report::new(status.name.clone(), status.state);
    report.id = Some(status.id.clone());
    report.native_id = status.native_id.clone();
    report.reason = status.reason.clone();
    let created = stored.record.created;
    report.submitted = Some(utc(created as i64));
    report.queued_seconds = stored
        .started()
        .map(|started| started.at.saturating_sub(created));
    if status.stale {
        report
            .notes
            .push("The scheduler has not answered, so the state is the last one known.".into());
    }
    let job = match stored_job(stored) {
        Ok(job) => Some(job),
        Err(error) => {
            report
                .notes
                .push(format!("No change can be advised: {}.", error.summary()));
            None
        }
    };
    let job = job.as_ref();

    let has_started = report.queued_seconds.is_some()
        || status
            .members
            .iter()
            .any(|member| !is_waiting(member.state));
    if is_waiting(status.state) && !has_started {
        report.queued_seconds = Some(now().saturating_sub(created));
        let waiting_as = stored.members().into_iter().next();
        waiting::explain(
            &mut report,
            account_of(waiting_as.as_ref().unwrap_or(stored)).as_ref(),
        );
        waiting::add_sooner_start(&mut report, job);
        return Ok(report);
    }
    if stored.record.user_script.is_some() {
        report.elapsed_seconds = status.elapsed_seconds.map(|seconds| seconds as f64);
        foreign::add_for_stored_script(&mut report, store, stored, account_of(stored), job);
        return Ok(report);
    }

    let attempts: Vec<Attempt>;
    if status.members.is_empty() {
        let mut only = attempt(stored, status, job, &mut journal_usage(stored), true);
        add_usage(&mut report, &mut only);
        report.summary = summary(&report);
        attempts = vec![only];
    } else {
        attempts = member_attempts(stored, status, job, |state| !is_waiting(state)).collect();
        sweep::add(&mut report, &attempts, &status.members);
    }
    let cut_short = attempts
        .iter()
        .filter(|attempt| attempt.is_cut_short)
        .count();
    if cut_short > 0 {
        let members = count(cut_short as u64, "member");
        report.notes.push(format!("The allocation ended with {members} unfinished. `jobtile resubmit {}` takes up the rest.", status.id));
    }
    if let Some(job) = job.filter(|job| !job.is_sized_sweep()) {
        let is_whole = status.members.len() <= attempts.len();
        report.findings = advice::findings(job, &attempts, is_whole);
        if status.state.has_ended() {
            let change = advice::together(job, &report.findings);
            report.resubmit = change.map(|change| resubmit_command(&status.id, &change));
        }
    }
    Ok(report)
}

fn is_waiting(state: State) -> bool {
    !state.has_ended() && state != State::Running
}

fn add_usage(report: &mut Report, attempt: &mut Attempt) {
    report.elapsed_seconds = attempt.seconds;
    report.busy = attempt.busy();
    report.useful = attempt.useful();
    let Some(measured) = &attempt.measured else {
        return;
    };
    report.cores = Some(measured.main.plan.cores());
    let mut parts_by_host: BTreeMap<usize, Vec<&Host>> = BTreeMap::new();
    let positions: BTreeMap<&str, usize> = measured
        .main
        .hosts
        .iter()
        .map(|host| host.name.as_str())
        .zip(0..)
        .collect();
    for (number, run) in (1..).zip(measured.runs()) {
        let step = (!measured.steps.is_empty()).then_some(number);
        for host in run.hosts.iter().filter(|host| !host.ranks.is_empty()) {
            report
                .ranks
                .extend(host.ranks.iter().map(|rank| rank.report(&host.name, step)));
            if let Some(position) = positions.get(host.name.as_str()) {
                parts_by_host.entry(*position).or_default().push(host);
            }
        }
    }
    report.ranks.sort_by_key(|rank| (rank.step, rank.rank));
    let start = measured.start();
    report.hosts = parts_by_host
        .values()
        .map(|parts| host_report(parts, start))
        .collect();

    let longest = measured
        .runs()
        .iter()
        .max_by(|a, b| a.seconds().total_cmp(&b.seconds()));
    if let Some(run) = longest
        && !report.ranks.is_empty()
        && (measured.script().is_none() || !measured.steps.is_empty())
    {
        report.layout = Some((&run.plan).into());
    }
    // A hang is in the last step.
    let diagnosed = if attempt.has_stalled {
        measured.runs().last()
    } else {
        longest
    };
    if let Some(run) = diagnosed {
        for (ranks, functions) in group_stacks(run.ranks().map(|rank| &rank.usage)) {
            let ranks = ranks.to_string();
            report.stacks.push(Stack { ranks, functions });
        }
        if let Some(recording) = &run.recording {
            add_diagnoses(report, run, recording);
        }
    }
    if attempt.has_stalled && report.stacks.is_empty() {
        report.notes.push("No stack could be taken: that needs `eu-stack` or `gdb` on the nodes, and leave to trace one's own processes.".into());
    }
    add_gaps(report, measured);
    let kinds = report
        .diagnoses
        .iter()
        .map(|diagnosis| diagnosis.kind.as_str());
    attempt.is_deadlocked = kinds.into_iter().any(|kind| kind == "deadlock");
}

/// The directory that holds this run's recording. A later job that records in the same place moves it aside.
fn find_recording(run: &Run, recorded_in: &Path) -> Option<PathBuf> {
    let usage = &run.ranks().next()?.usage;
    let is_of_this_run = |directory: &PathBuf| {
        let began = activity(directory, usage.rank as u32).map(|activity| activity.began);
        let since_1970 = began.and_then(|began| began.duration_since(UNIX_EPOCH).ok());
        let after_the_start = since_1970.map(|time| time.as_secs_f64() - usage.started_at);
        after_the_start.is_some_and(|seconds| (-0.01..=usage.seconds + 0.01).contains(&seconds))
    };
    let earlier = files::numbered(recorded_in, "earlier-").into_iter();
    let moved = earlier.map(|number| recorded_in.join(format!("earlier-{number}")));
    [recorded_in.to_owned()]
        .into_iter()
        .chain(moved)
        .find(is_of_this_run)
}

fn add_diagnoses(report: &mut Report, run: &Run, recorded_in: &Path) {
    let Some(directory) = find_recording(run, recorded_in) else {
        if report.state.has_ended() {
            report.notes.push(format!(
                "{} holds no MPI calls of this job.",
                recorded_in.display()
            ));
        }
        return;
    };
    let skew = match skew::Report::of(&directory, &|_| {}) {
        Ok(skew) => skew,
        Err(error) => {
            report.notes.push(format!(
                "Its recording cannot be read: {}.",
                error.summary()
            ));
            return;
        }
    };
    for diagnosis in skew.diagnoses() {
        report.diagnoses.push(ReportedDiagnosis {
            kind: diagnosis.kind.into(),
            ranks: diagnosis.ranks,
            hosts: diagnosis.hosts,
            gain_seconds: diagnosis.gain_seconds,
            text: diagnosis.text,
            advice: diagnosis.advice,
        });
    }
    report.open_calls = skew.hang_text();
    let folder = directory.to_string_lossy();
    report.notes.push(format!(
        "For more on its MPI calls: `jobtile skew report {}`",
        quote(&folder)
    ));
}

/// Says what was not measured, and why.
fn add_gaps(report: &mut Report, measured: &Measured) {
    let notes = &mut report.notes;
    let runs = measured.runs();
    if runs.iter().any(|run| run.is_damaged) {
        notes.push(
            "A file of usage is damaged, and the ranks that cannot be read from it are left out."
                .into(),
        );
    } else if report.ranks.is_empty() && report.state == State::Running {
        notes.push("No rank has been measured yet.".into());
    } else if report.ranks.is_empty() {
        notes.push("Its usage was not measured: no rank started, or an older jobtile ran it, or JOBTILE_MEASURE was `no`.".into());
    } else if measured.script().is_none()
        && let Some(run) = runs.iter().find(|run| !run.silent_hosts.is_empty())
    {
        notes.push(format!(
            "Ranks on {} have left no figures.",
            run.silent_hosts
        ));
    }
    if measured.script().is_some() {
        notes.push(if !measured.is_complete() {
            "Only the script's own processes and its `jobtile run`s are measured, not what another launcher starts."
        } else if measured.steps.is_empty() {
            "Rank 0 stands for the whole script."
        } else {
            "The ranks are those of the script's `jobtile run`s."
        }.into());
    }
    let is_cut_short = measured.ranks().any(|rank| !rank.usage.has_ended);
    if is_cut_short && report.state.has_ended() {
        notes.push("The job was killed, so the figures are those of its last sample.".into());
    }
    if report
        .hosts
        .iter()
        .flat_map(|host| &host.gpus)
        .any(|gpu| gpu.busy.is_none())
    {
        notes.push(
            "GPUs were not measured: that needs `nvidia-smi` on the nodes, or AMD's driver.".into(),
        );
    }
    if report.busy.is_some() && report.useful.is_none() {
        notes.push("A rank that waits in MPI spins, and looks busy. With `record`, the report tells that from work.".into());
    }
}
