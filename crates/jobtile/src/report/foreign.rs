//! Reports on a job whose ranks jobtile has not started: from the scheduler's accounts, from its script, and from a
//! look at its processes while it runs.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::place::RankBinding;
use jobtile_core::units::utc;
use jobtile_core::words::count;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::hidden_command::HiddenCommand;
use jobtile_runtime::message::{Message, Tell};
use jobtile_runtime::meter::inspect::Inspected;
use jobtile_runtime::os::files;
use jobtile_runtime::os::program::pinned_program;
use jobtile_runtime::os::world::System;
use jobtile_runtime::records::events::{State, now};
use jobtile_schedulers::account::Account;
use jobtile_schedulers::backends;
use jobtile_schedulers::command::World;
use jobtile_schedulers::submission::Phase;
use jobtile_schedulers::traits::Scheduler;

use super::advice::crowded;
use super::figures::{capitalised, percent, ranks, size, summary, time};
use super::measured::{Rank, numbers};
use super::model::{Change, Finding, Report};
use super::waiting::{self, since_1970};
use crate::api::batch_script;
use crate::api::cluster::Cluster;
use crate::api::job::Job;
use crate::remote::Rpc;
use crate::store::Store;
use crate::store::stored::StoredJob;

/// The accounts count whole seconds, so a shorter job's share of busy time would mean little.
const MIN_SECONDS: u64 = 10;

/// The report of a job that is not in the store.
pub fn report(store: &Store, id: &str, choice: Option<&Path>, tell: Tell<'_>) -> Result<Report> {
    let cluster = Cluster::find(choice, &|_| {})?;
    if let Some(host) = &cluster.0.ssh {
        return store.ask(host, &Rpc::Report(id.into()), tell);
    }
    let scheduler = cluster.0.scheduler.and_then(backends::named);
    let account = match scheduler {
        Some(scheduler) => scheduler.account(id, &System).map_err(Error::system)?,
        None => None,
    };
    let (Some(scheduler), Some(account)) = (scheduler, account) else {
        let store_path = store.directory.home.0.display();
        let elsewhere = match scheduler {
            Some(scheduler) => format!("{} knows none", scheduler.name().title()),
            None => "there is no scheduler here to ask".into(),
        };
        let error = Diagnostic::error(format!("there is no job `{id}` in {store_path}, and {elsewhere}"))
            .hint("`jobtile status --all` lists your jobs; a site that keeps no accounts forgets a job soon after its end");
        return Err(Error::bad_input(error));
    };

    let observation = &account.observation;
    let mut report = Report::new(
        account.name.clone().unwrap_or_default(),
        state_of(observation.phase),
    );
    report.native_id = Some(observation.id.clone());
    report.reason = observation.reason.clone();
    if let Some(code @ 1..) = observation.exit_code {
        report
            .reason
            .get_or_insert(format!("its script exited with code {code}"));
    }
    let submitted = account.submitted.and_then(since_1970);
    report.submitted = submitted.map(utc);
    let is_waiting =
        matches!(report.state, State::Queued | State::Held) && account.started.is_none();
    let waited_until = if is_waiting {
        Some(now() as i64)
    } else {
        account.started.and_then(since_1970)
    };
    report.queued_seconds = waited_until
        .zip(submitted)
        .map(|(end, start)| (end - start).max(0) as u64);
    if is_waiting {
        waiting::explain(&mut report, Some(&account));
    } else {
        add_account(&mut report, &account);
        add_inspection(&mut report, store, scheduler, &account, &cluster);
        report.summary = summary(&report);
    }

    let kept = scheduler.script_of(&observation.id, &System);
    match kept.map_or_else(|| script_as_submitted(&account), Ok) {
        Ok(text) => add_lint(&mut report, &text, &cluster),
        Err(reason) => report
            .notes
            .push(format!("{reason}, so that was not checked.")),
    }
    Ok(report)
}

/// Reads the file that a job was submitted from, if it is still the same. The error is the start of a sentence.
fn script_as_submitted(account: &Account) -> std::result::Result<String, String> {
    let not_shown = || "The scheduler does not show its script".to_owned();
    let path = account.script_file.as_ref().ok_or_else(not_shown)?;
    let submitted = account.submitted.and_then(since_1970);
    let (Ok(metadata), Some(submitted)) = (path.metadata(), submitted) else {
        return Err(not_shown());
    };
    if !metadata.is_file() {
        return Err(not_shown());
    }
    // The time of its last change of status also tells of another file that has been moved here.
    if metadata.ctime() > submitted {
        return Err(format!("Its script {} has changed since", path.display()));
    }
    let source = files::read_source(path).map_err(|_| not_shown())?;
    Ok(source.text.clone())
}

/// Completes the report of a user's script that jobtile has sent as it stands.
pub fn add_for_stored_script(
    report: &mut Report,
    store: &Store,
    stored: &StoredJob,
    account: Option<Account>,
    job: Option<&Job>,
) {
    if let Some(account) = account.filter(|_| stored.record.members.is_none()) {
        add_account(report, &account);
        if let Some(job) = job
            && let Some(scheduler) = backends::named(stored.record.scheduler)
        {
            add_inspection(
                report,
                store,
                scheduler,
                &account,
                &Cluster(job.cluster().clone()),
            );
        }
    } else {
        report.notes.push("Its script was sent as it stands, so nothing was measured, and the scheduler has no figures of it.".into());
    }
    report.summary = summary(report);
    if let Some(job) = job
        && let Some(script) = job.unchanged_script()
    {
        add_lint(report, &script.source.text, &Cluster(job.cluster().clone()));
    }
}

fn state_of(phase: Phase) -> State {
    match phase {
        Phase::Queued => State::Queued,
        Phase::Held | Phase::Stuck | Phase::Unknown => State::Held,
        Phase::Running => State::Running,
        Phase::Succeeded => State::Succeeded,
        Phase::Failed | Phase::Unsatisfiable => State::Failed,
        Phase::TimedOut => State::Timeout,
        Phase::Cancelled => State::Cancelled,
    }
}

/// Such a job has no keys, so its findings say in words what to change.
fn add_finding(report: &mut Report, kind: &str, ranks: String, text: String) {
    report.findings.push(Finding {
        kind: kind.into(),
        ranks,
        text,
        set: Change::new(),
    });
}

fn add_account(report: &mut Report, account: &Account) {
    let started = account.started.and_then(since_1970);
    let so_far = started
        .filter(|_| report.state == State::Running)
        .map(|start| (now() as i64 - start).max(0) as u64);
    let elapsed = so_far.or(account.elapsed.map(|elapsed| elapsed.0));
    report.elapsed_seconds = elapsed
        .map(|seconds| seconds as f64)
        .or(report.elapsed_seconds);
    report.cores = account.cpus;
    if let (Some(cpu_seconds), Some(cpus @ 1..), Some(seconds @ MIN_SECONDS..)) =
        (account.cpu_seconds, account.cpus, elapsed)
    {
        report.busy = Some((cpu_seconds / (cpus * seconds) as f64).min(1.0));
    }

    let mut facts = Vec::new();
    facts.extend(account.user.as_ref().map(|user| format!("the user {user}")));
    facts.extend(
        account
            .hosts
            .as_ref()
            .map(|hosts| format!("the hosts {hosts}")),
    );
    facts.extend(
        account
            .time_limit
            .map(|limit| format!("a time limit of {limit}")),
    );
    facts.extend(
        account
            .cpu_seconds
            .map(|seconds| format!("{} of CPU time", time(seconds))),
    );
    facts.extend(
        account
            .peak_memory
            .map(|(peak, of)| format!("a peak of {} {of}", size(peak.0))),
    );
    facts.extend(
        account
            .memory
            .map(|memory| format!("{} of memory allocated", size(memory.0))),
    );
    if !facts.is_empty() {
        report
            .notes
            .push(format!("The scheduler has for it: {}.", facts.join("; ")));
    }
    report.notes.push("jobtile has not started its ranks. The scheduler misses short peaks of memory, and processes that come by ssh.".into());

    if account.is_out_of_memory {
        add_finding(
            report,
            "out-of-memory",
            String::new(),
            "The job was killed for lack of memory. Ask for more.".into(),
        );
    } else if report.state == State::Timeout {
        add_finding(
            report,
            "out-of-time",
            String::new(),
            "The job ran out of time. Ask for more.".into(),
        );
    }
    if let (Some(busy @ ..0.5), Some(cpus @ 2..)) = (report.busy, account.cpus) {
        let text = format!(
            "On average the scheduler saw {:.1} of its {} busy: {}. Check that the script starts as many ranks and threads as it asks for.",
            busy * cpus as f64,
            count(cpus, "CPU"),
            percent(busy)
        );
        add_finding(report, "idle-cores", String::new(), text);
    }
}

/// Looks at the processes of the user's own running job, where the scheduler can start a command beside them.
fn add_inspection(
    report: &mut Report,
    store: &Store,
    scheduler: &dyn Scheduler,
    account: &Account,
    cluster: &Cluster,
) {
    if report.state != State::Running {
        return;
    }
    let Some((command, mark)) = scheduler.inspection(&account.observation.id, &System) else {
        return;
    };
    let whoami = System
        .ask(&["id", "-un"])
        .map(|reply| reply.stdout.trim().to_owned());
    if whoami.ok() != account.user {
        report
            .notes
            .push("Only its own user can have its masks and threads read.".into());
        return;
    }
    let inspect = || -> Result<Vec<Inspected>> {
        let program = pinned_program(&store.directory.home.make_shared(&cluster.0)?)?;
        let command = command.args([
            files::as_text(&program)?,
            HiddenCommand::Inspect.name(),
            &mark,
        ]);
        let reply = System
            .run(&command)
            .map_err(|failure| Error::system(failure.into()))?;
        let reply = reply.success().map_err(Error::system)?;
        Ok(reply
            .stdout
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect())
    };
    match inspect() {
        Ok(seen) => add_inspected(report, seen, account),
        Err(error) => report.notes.push(format!(
            "Its processes could not be read: {}.",
            error.summary()
        )),
    }
}

fn add_inspected(report: &mut Report, mut seen: Vec<Inspected>, account: &Account) {
    // The script itself stands for a rank only if it has started none.
    if seen.iter().any(|inspected| !inspected.usage.is_script) {
        seen.retain(|inspected| !inspected.usage.is_script);
    }
    seen.sort_by(|a, b| (&a.host, a.usage.rank).cmp(&(&b.host, b.usage.rank)));
    let mut demand = 0.0;
    let mut stacked = Vec::new();
    let mut worst: Option<(f64, String)> = None;
    for on_host in seen.chunk_by(|a, b| a.host == b.host) {
        let host = &on_host[0].host;
        let ranks: Vec<Rank> = on_host.iter().map(as_rank).collect();
        demand += ranks.iter().map(Rank::demand).sum::<f64>();
        for crowd in crowded(&ranks) {
            stacked.extend(numbers(crowd.ranks.iter().copied()).iter());
            if worst.as_ref().is_none_or(|(loss, _)| crowd.loss() > *loss) {
                worst = Some((crowd.loss(), crowd.describe(host)));
            }
        }
        report
            .ranks
            .extend(ranks.iter().map(|rank| rank.report(host, None)));
    }
    report.ranks.sort_by_key(|rank| rank.rank);
    let Some(seconds) = report
        .ranks
        .iter()
        .map(|rank| rank.seconds)
        .reduce(f64::max)
    else {
        return;
    };
    report
        .notes
        .push("The ranks are those that run now, with their figures since they started.".into());
    let cpus = account.cpus.unwrap_or(0) as f64;
    if cpus > 0.0
        && report
            .elapsed_seconds
            .is_some_and(|elapsed| seconds >= 0.8 * elapsed)
    {
        let cpu_seconds: f64 = report.ranks.iter().map(|rank| rank.cpu_seconds).sum();
        report.busy = Some((cpu_seconds / (cpus * seconds.max(0.001))).min(1.0));
    }

    if let Some((_, text)) = worst {
        let stacked = stacked.into_iter().collect();
        let text = format!(
            "{text} {} should each have cores of their own; `jobtile check` on the script shows what its launch line does.",
            capitalised(&ranks(&stacked))
        );
        add_finding(report, "shared-cores", stacked.to_string(), text);
    } else if cpus >= 2.0 && demand < cpus / 2.0 && seconds >= MIN_SECONDS as f64 {
        let text = format!(
            "Its ranks have work for {demand:.1} of its {cpus} CPUs. Check that the script starts as many ranks and threads as it asks for."
        );
        add_finding(report, "idle-cores", String::new(), text);
    }
}

fn as_rank(inspected: &Inspected) -> Rank {
    let width = inspected.cpus.len() as u32;
    Rank {
        usage: inspected.usage.clone(),
        binding: RankBinding {
            component: 0,
            cpus: inspected.cpus.clone(),
            gpus: Vec::new(),
            floating: false,
            threads: width,
        },
        width,
    }
}

fn add_lint(report: &mut Report, text: &str, cluster: &Cluster) {
    let source = jobtile_core::diagnostic::Source::new("script", text);
    let Ok(Some(script)) = batch_script::read(&source, text.as_bytes(), &cluster.0, &[]) else {
        return;
    };
    for message in script.findings().iter().map(Message::of) {
        let mut line = message
            .line
            .map_or(String::new(), |line| format!("line {line}: "));
        line += &message.text;
        for hint in message.hints {
            line += &format!("; {hint}");
        }
        if let Some(rule) = message.rule {
            line += &format!(" [{rule}]");
        }
        report.lint.push(line);
    }
}
