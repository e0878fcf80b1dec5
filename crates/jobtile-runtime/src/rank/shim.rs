//! The shim: binds one rank, reads the mask back, starts the program and stays as its parent.

use std::fs::File;
use std::io::{ErrorKind, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::idset::IdSet;
use jobtile_core::job::MemoryPolicy;
use jobtile_core::place::{RankBinding, RankLocation, Unit};
use jobtile_schedulers::script::THREAD_VARIABLES;

use super::grace::{GRACE_TO_END, POLL, note_leftovers};
use super::singleton::{self, Trap};
use super::{binding, limits};
use crate::error::{Context, Error, Result, cause};
use crate::os::claims::DEPTH_VARIABLE;
use crate::os::program::{OWN_FAILURE, exit_code, to_stderr};
use crate::os::signals::{
    self, ORPHANED, PASSED_TERM, Received, SIGKILL, SIGTERM, SIGURG, SIGUSR1, SIGUSR2, Signals,
    asks_to_end,
};
use crate::os::tree::{self, Tree};
use crate::os::{files, kernel, machine};
use crate::records::exit::ExitRecord;
use crate::records::manifest;
use crate::records::plan::HostRecord;
use crate::records::run_directory::RunDirectory;
use crate::records::spec::{self, LaunchSpec};

const FOR_EVER: Duration = Duration::MAX;
/// A scheduler that signals all of a job's processes reaches them within this time.
const BROADCAST_SPREAD: Duration = Duration::from_millis(300);

/// Whether the scheduler's daemon has sent it. That one does not know the shim, so it has signalled the rank as well.
fn is_broadcast(received: Received) -> bool {
    let own = std::process::id() as i32;
    received.signal == SIGTERM
        && rustix::process::getpgrp() == rustix::process::getpid()
        && tree::ancestors_of(own).any(|id| id == received.sender && !tree::is_jobtile(id))
}

/// What a launcher starts. Launchers signal and kill a rank's whole process group, so the shim proper runs in a group
/// of its own below this one: it then gets each signal once, and lives to clean up if this process is killed.
pub fn relay(folder: &Path, rank_variable: &str) -> Result<i32> {
    let signals = Signals::hold();
    let missing = || {
        Error::system(
            Diagnostic::error(format!("the launcher did not set {rank_variable}"))
                .hint("set `launcher` to the one that is installed"),
        )
    };
    let rank = std::env::var(rank_variable).map_err(|_| missing())?;
    // A launcher's daemon that is killed takes none of its ranks along.
    let launcher = rustix::process::getppid();
    signals::watch_parent();
    let tree = Tree::adopt();
    let in_own_group = || {
        rustix::process::setpgid(None, None).context(|| "leave the launcher's process group".into())
    };
    let shim = signals::fork(ORPHANED, || {
        exit_code(in_own_group().and_then(|()| self::rank(folder, &rank)))
    });
    let shim = shim.context(|| "start the shim".into())?;
    let code = loop {
        if let Some((_, status)) = std::iter::from_fn(|| tree.reap()).find(|(id, _)| *id == shim) {
            break ExitRecord::of(status, "the shim").code;
        }
        match signals.next(FOR_EVER).map(|received| received.signal) {
            // Only the launcher's thread has ended.
            Some(ORPHANED) if rustix::process::getppid() == launcher => {}
            Some(SIGTERM) => signals::send(shim, PASSED_TERM),
            Some(signal) => signals::send(shim, signal),
            None => {}
        }
    };
    // Hydra lets the other ranks run on after one fails, or wait for it for ever, unless it is told to abort.
    let hydra = std::env::var("PMI_FD")
        .ok()
        .and_then(|number| number.parse().ok())
        .filter(|_| rank_variable == "PMI_RANK");
    if let Some(descriptor) = hydra.filter(|_| code != 0) {
        kernel::write_to(
            descriptor,
            format!("cmd=abort exitcode={code}\n").as_bytes(),
        );
    }
    Ok(code)
}

pub fn rank(path: &Path, rank: &str) -> Result<i32> {
    let (signals, folder) = (Signals::hold(), RunDirectory::existing(path));
    let (ending, was_told_to_stop) = match supervise(&folder, rank, &signals) {
        Ok(ended) => ended,
        Err(error) => {
            // Every rank of a host may meet the same fault, and once is enough to say it.
            if folder
                .save_failure(&ExitRecord::own_failure(error.summary()))
                .unwrap_or(true)
            {
                to_stderr(error.messages());
            }
            return Ok(OWN_FAILURE);
        }
    };
    match ending.code {
        0 => {}
        _ if was_told_to_stop => _ = folder.save_stopped(&ending)?,
        _ => _ = folder.save_failure(&ending)?,
    }
    // A launcher would kill the others at once, while they may still be saving their work as they were asked to.
    let is_orderly = was_told_to_stop && folder.posted_signals().into_iter().any(asks_to_end);
    Ok(if is_orderly { 0 } else { ending.code })
}

/// The program's end, and whether it had been told to stop.
fn supervise(folder: &RunDirectory, rank: &str, signals: &Signals) -> Result<(ExitRecord, bool)> {
    let spec: LaunchSpec = files::require(&folder.path.join(spec::FILE))?;
    let location = rank
        .parse()
        .ok()
        .and_then(|rank| spec.numbering.location_of(rank));
    let location = location.ok_or_else(|| {
        Error::system(Diagnostic::error(format!(
            "the launcher started rank {rank}, which the plan does not have"
        )))
    })?;
    let (record, _claims) = binding::settle(folder, &spec, location)?;
    let own = &record.binding.ranks[location.local_rank as usize];
    let subject = format!("rank {rank} on {}", machine::hostname());
    bind(own, &record, spec.memory_policy, &subject)?;

    let posted = folder.posted_signals();
    if let Some(signal) = posted.iter().copied().find(|signal| asks_to_end(*signal)) {
        return Ok((ExitRecord::interrupted(signal), true));
    }
    let mut command = program(folder, &spec, &record, location, rank)?;
    limits::impose(&spec.limits, &mut command, &|messages| {
        if rank == "0" {
            to_stderr(messages)
        }
    });
    // At a terminal the program stays in the foreground group, where it can read and be suspended.
    let is_at_terminal = std::io::stdin().is_terminal()
        || std::io::stdout().is_terminal()
        || std::io::stderr().is_terminal();
    let leads_group = !is_at_terminal || rustix::process::getpgrp() == rustix::process::getpid();
    if leads_group {
        command.process_group(0);
        // The shim then survives a kill of the job's process group, and ends all that the rank has started.
        let _ = rustix::process::setpgid(None, None);
    }
    let mut trap = None;
    if spec.expects_one_world {
        trap = Trap::set(&mut command).context(|| format!("open a socket for {subject}"))?;
    }
    let tree = Tree::adopt();
    let child = match signals::tie(&mut command, SIGKILL).spawn() {
        Ok(child) => child.id() as i32,
        Err(error) => return Ok((not_started(&spec, own, &subject, &error), false)),
    };
    let (mut delivered, mut told_to_stop) = (posted.len(), None::<Instant>);
    let (mut has_term, mut was_killed, mut waiting) = (false, false, None);
    loop {
        while let Some((ended, status)) = tree.reap() {
            if ended == child && trap.as_ref().is_some_and(Trap::was_sprung) {
                return Err(Error::refused(Diagnostic::error(singleton::explanation(
                    &subject,
                ))));
            }
            if ended == child {
                // A scheduler signals every process at once, and ours may be waiting behind the news of this death.
                let was_told_to_stop = told_to_stop.is_some()
                    || !status.success()
                        && signals.next(Duration::ZERO).is_some_and(|next| {
                            asks_to_end(next.signal) || next.signal == PASSED_TERM
                        });
                match told_to_stop {
                    // A wrapper may have died at once, while the program below it is saving its work.
                    Some(time) if !was_killed => {
                        _ = tree.leftovers(GRACE_TO_END.saturating_sub(time.elapsed()))
                    }
                    None if status.success() => note_leftovers(&tree, &subject, folder),
                    _ => {}
                }
                return Ok((ExitRecord::of(status, &subject), was_told_to_stop));
            }
        }
        let is_watched = limits::need_watching(&spec.limits);
        let longest = match (is_watched, spec.polls_for_signals) {
            (true, _) => POLL,
            (false, true) => 2 * POLL,
            (false, false) => FOR_EVER,
        };
        let received = waiting.take().or_else(|| signals.next(longest));
        has_term |= spec.is_batch_job && received.is_some_and(is_broadcast);
        if let Some(excess) = is_watched.then(|| limits::excess(&spec.limits)).flatten() {
            return Ok((
                ExitRecord {
                    code: 128 + SIGKILL,
                    reason: Some(format!("{subject} {excess}")),
                    ..ExitRecord::SUCCESS
                },
                false,
            ));
        }
        let looks = received.map_or(spec.polls_for_signals, |received| {
            [SIGUSR1, SIGURG].contains(&received.signal)
        });
        let posted = if looks {
            folder.posted_signals()
        } else {
            Vec::new()
        };
        let rung = posted.get(delivered..).unwrap_or_default();
        delivered += rung.len();
        // Such a launcher's ranks outlive it, so nothing else would end one that takes no notice.
        let is_overdue = spec.polls_for_signals
            && told_to_stop.is_some_and(|time: Instant| time.elapsed() > GRACE_TO_END);
        let own = received
            .map(|received| received.signal)
            .or(is_overdue.then_some(SIGKILL));
        for &signal in if rung.is_empty() {
            own.as_slice()
        } else {
            rung
        } {
            let is_notice = spec.gets_notices && spec.has_launcher && rung.is_empty();
            let signal = match signal {
                SIGURG => continue,
                SIGUSR1 if is_notice => continue,
                SIGUSR2 if is_notice => SIGTERM,
                PASSED_TERM => SIGTERM,
                ORPHANED => SIGKILL,
                other => other,
            };
            let ends = asks_to_end(signal) || signal == SIGKILL;
            told_to_stop = told_to_stop.or(ends.then(Instant::now));
            was_killed |= signal == SIGKILL;
            // Many programs take a second TERM as an order to give up saving their work.
            if signal == SIGTERM && !has_term && spec.is_batch_job && waiting.is_none() {
                waiting = std::iter::from_fn(|| signals.next(BROADCAST_SPREAD))
                    .find(|next| next.signal != SIGURG);
                has_term = waiting.is_some_and(is_broadcast);
            }
            if signal == SIGTERM && std::mem::replace(&mut has_term, true) {
                continue;
            }
            if leads_group || !received.is_some_and(|received| received.is_from_terminal) {
                signals::send(if ends && leads_group { -child } else { child }, signal);
            }
        }
    }
}

fn bind(own: &RankBinding, record: &HostRecord, policy: MemoryPolicy, subject: &str) -> Result<()> {
    kernel::set_affinity(&own.cpus).context(|| format!("bind {subject} to CPUs {}", own.cpus))?;
    let got = machine::inherited_cpus()?;
    if got != own.cpus {
        let error = Diagnostic::error(format!(
            "{subject} was bound to CPUs {}, but its mask reads {got}",
            own.cpus
        ));
        return Err(Error::system(error.hint(
            "a cpuset withholds the others, or they went offline; the job was stopped",
        )));
    }
    let domains: IdSet = record
        .machine
        .cores_of(&own.cpus)
        .filter_map(|(_, core)| core.numa)
        .collect();
    // With several domains to itself, a rank's threads each get local memory from the kernel's own first-touch rule.
    if domains.is_empty()
        || policy == MemoryPolicy::Local
            && (domains.len() > 1 || record.machine.numa_domains() == 1)
    {
        return Ok(());
    }
    match kernel::set_memory_policy(policy, &domains) {
        // Containers may forbid the call. First touch then does the same for a rank that is bound.
        Err(_) if policy == MemoryPolicy::Local => Ok(()),
        result => {
            result.context(|| format!("take the memory of {subject} from NUMA domains {domains}"))
        }
    }
}

fn program(
    folder: &RunDirectory,
    spec: &LaunchSpec,
    record: &HostRecord,
    location: RankLocation,
    rank: &str,
) -> Result<Command> {
    let (own, share) = (
        &record.binding.ranks[location.local_rank as usize],
        &spec.runs[location.run].share,
    );
    let words = &spec.commands[own.component];
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .current_dir(&spec.directory)
        .env("PWD", &spec.directory)
        .envs(spec.carried.iter().cloned());
    match &spec.stdin {
        _ if rank != "0" => _ = command.stdin(Stdio::null()),
        Some(path) => {
            _ = command.stdin(File::open(path).context(|| format!("read {}", path.display()))?)
        }
        None => {}
    }
    // The first two would move threads outside the mask.
    for name in ["GOMP_CPU_AFFINITY", "KMP_AFFINITY", manifest::VARIABLE] {
        command.env_remove(name);
    }
    let variables = [
        ("JOBTILE_RANK", rank.to_owned()),
        ("JOBTILE_SIZE", spec.numbering.processes().to_string()),
        ("JOBTILE_LOCAL_RANK", location.local_rank.to_string()),
        ("JOBTILE_NODE_RANK", location.node.to_string()),
        ("JOBTILE_NODES", spec.numbering.nodes().to_string()),
        ("JOBTILE_HEAD_HOST", spec.head_host.clone()),
        ("JOBTILE_COMPONENT", spec.components[own.component].clone()),
        ("JOBTILE_FLOATING", u8::from(own.floating).to_string()),
        ("JOBTILE_JOB_ID", spec.job_id.clone()),
        (DEPTH_VARIABLE, spec.depth.saturating_add(1).to_string()),
    ];
    command
        .envs(variables)
        .env("JOBTILE_HOSTFILE", folder.hostfile());
    let chosen = spec
        .environment
        .iter()
        .find(|(name, _)| name == THREAD_VARIABLES[0])
        .and_then(|(_, value)| value.parse().ok());
    let threads = chosen.unwrap_or(own.threads);
    command.envs(THREAD_VARIABLES.map(|name| (name, threads.to_string())));
    if spec.pin_threads && !own.floating {
        let by_hwthread = share.rules.classes[own.component].unit == Unit::Hwthread;
        command
            .env("OMP_PLACES", if by_hwthread { "threads" } else { "cores" })
            .env("OMP_PROC_BIND", "close");
    }
    if spec.wants_gpus {
        let all: IdSet = record
            .binding
            .ranks
            .iter()
            .flat_map(|rank| rank.gpus.iter().copied())
            .collect();
        let others = all
            .iter()
            .filter(|gpu| spec.sees_all_gpus && !own.gpus.contains(gpu));
        for name in record.devices.to_unset() {
            command.env_remove(name);
        }
        command.envs(
            record
                .devices
                .variables(&own.gpus.iter().copied().chain(others).collect::<Vec<_>>()),
        );
    }
    command.envs(spec.environment.iter().cloned());
    spec.recording
        .iter()
        .for_each(|recording| recording.attach(&mut command));
    Ok(command)
}

/// With a shell's codes: 127 if there is no such program, 126 if it cannot be run.
fn not_started(
    spec: &LaunchSpec,
    own: &RankBinding,
    subject: &str,
    error: &std::io::Error,
) -> ExitRecord {
    let name = Path::new(&spec.commands[own.component][0]);
    let (is_missing, here) = (
        error.kind() == ErrorKind::NotFound,
        spec.directory.join(name),
    );
    let cure = match name.components().count() {
        _ if !spec.directory.is_dir() => {
            format!("; the host has no folder {}", spec.directory.display())
        }
        1 if is_missing && here.is_file() => format!(
            "; for the one in the job's folder, write ./{}",
            name.display()
        ),
        _ if is_missing && here.is_file() => "; the file is there, so check its #! line".into(),
        _ => String::new(),
    };
    let reason = format!(
        "{subject} cannot start {}: {}{cure}",
        name.display(),
        cause(error)
    );
    ExitRecord {
        code: if is_missing { 127 } else { 126 },
        reason: Some(reason),
        ..ExitRecord::SUCCESS
    }
}
