//! The shim binds one rank, reads the mask back, starts the rank's program and stays as its parent.
//!
//! A shim has a single thread. It blocks its signals and takes them one at a time in its main loop, and it may have
//! been forked from another jobtile process. Nothing here may start a thread.

pub(crate) mod affinity;
mod forwarding;
pub(crate) mod program;
mod relay;

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Limit;
use jobtile_core::place::RankLocation;

use self::forwarding::Forwarder;
pub use self::relay::relay;
use super::binding::{self, Settled};
use super::grace::{GRACE_TO_END, POLL, note_leftovers};
use super::limits;
use super::singleton::{self, Trap};
use crate::error::{Context, Error, Result};
use crate::message::Messages;
use crate::meter::{GpuMeter, Meter, Subject};
use crate::os::program::{OWN_FAILURE, to_stderr};
use crate::os::signals::{self, SIGKILL, Signals, asks_to_end};
use crate::os::tree::Tree;
use crate::os::{files, kernel, machine};
use crate::records::exit::ExitRecord;
use crate::records::plan::HostRecord;
use crate::records::run_directory::RunDirectory;
use crate::records::spec::{self, LaunchSpec};

const FOR_EVER: Duration = Duration::MAX;

/// How a rank's program ended.
struct Outcome {
    exit: ExitRecord,
    /// Whether a signal had asked the program to end, so that its end is no failure of its own.
    was_told_to_stop: bool,
}

impl Outcome {
    /// The end of a rank whose program was not started, because the run had been asked to end.
    fn interrupted(signal: i32) -> Self {
        Self {
            exit: ExitRecord::interrupted(signal),
            was_told_to_stop: true,
        }
    }
}

/// Runs one rank of the run whose directory is `path`, records how it ended, and returns the shim's exit code.
pub fn rank(path: &Path, rank: &str) -> Result<i32> {
    let signals = Signals::hold();
    let directory = RunDirectory::existing(path);
    let outcome = match supervise(&directory, rank, &signals) {
        Ok(outcome) => outcome,
        Err(error) => {
            // Every rank of a host may meet the same fault, so only the first to record it prints it.
            let failure = ExitRecord::own_failure(error.summary());
            let is_first = directory.save_failure(&failure).unwrap_or(true);
            if is_first {
                to_stderr(error.messages());
            }
            return Ok(OWN_FAILURE);
        }
    };

    if outcome.exit.code != 0 {
        if outcome.was_told_to_stop {
            directory.save_stopped(&outcome.exit)?;
        } else {
            directory.save_failure(&outcome.exit)?;
        }
    }
    // On a failure a launcher would kill the other ranks at once, while they may still be saving their work as they
    // were asked to.
    if outcome.was_told_to_stop && directory.posted_signals().into_iter().any(asks_to_end) {
        return Ok(0);
    }
    Ok(outcome.exit.code)
}

/// Binds the rank, starts its program, and passes signals on to it until it has ended.
fn supervise(directory: &RunDirectory, rank: &str, signals: &Signals) -> Result<Outcome> {
    let spec: LaunchSpec = files::require(&directory.path.join(spec::FILE))?;
    let location = locate(&spec, rank)?;
    // The claims keep other runs off this rank's cores until the function returns.
    let (host, _claims) = match binding::settle(directory, &spec, location, signals)? {
        Settled::Bound(host, claims) => (host, claims),
        Settled::Interrupted(signal) => return Ok(Outcome::interrupted(signal)),
    };
    let rank_binding = &host.binding.ranks[location.local_rank as usize];
    let subject = format!("rank {rank} on {}", machine::hostname());
    affinity::bind(rank_binding, &host, spec.memory_policy, &subject)?;

    let posted = directory.posted_signals();
    if let Some(signal) = posted.iter().copied().find(|signal| asks_to_end(*signal)) {
        return Ok(Outcome::interrupted(signal));
    }

    let mut command = program::command(directory, &spec, &host, location, rank)?;
    let tell_once = |messages: &Messages| {
        if rank == "0" {
            to_stderr(messages);
        }
    };
    limits::impose(&spec.limits, &mut command, &tell_once);
    // At a terminal the program stays in the foreground group, where it can read and be suspended.
    let leads_group = !is_at_terminal() || leads_process_group();
    if leads_group {
        command.process_group(0);
        // The shim then survives a kill of the job's process group, and ends all that the rank has started.
        let _ = rustix::process::setpgid(None, None);
    }
    let mut trap = None;
    if spec.expects_one_world {
        trap = Trap::set(&mut command).context(|| format!("open a socket for {subject}"))?;
    }

    if spec.stall.is_some() {
        kernel::allow_tracing_by_siblings(&mut command);
    }
    // When the tree is dropped, it kills whatever still runs below the shim. The meter then takes its last figures.
    let mut meter = start_meter(directory, &spec, &host, location);
    let tree = Tree::adopt();
    let child = match signals::tie(&mut command, SIGKILL).spawn() {
        Ok(child) => child.id() as i32,
        Err(error) => {
            let exit = program::not_started(&spec, rank_binding, &subject, &error);
            return Ok(Outcome {
                exit,
                was_told_to_stop: false,
            });
        }
    };

    let mut forwarder = Forwarder::new(&spec, directory, signals, child, leads_group, posted.len());
    let watches_limits = limits::need_watching(&spec.limits);
    let max_memory_bytes = spec.runs[location.run].max_memory_bytes;
    let max_wait = if watches_limits || max_memory_bytes.is_some() {
        POLL
    } else if spec.polls_for_signals {
        2 * POLL
    } else {
        FOR_EVER
    };
    let status = loop {
        if let Some(status) = tree.reap_until(child) {
            break status;
        }
        let until_sample = meter.as_mut().map_or(FOR_EVER, Meter::tick);
        let received = forwarder.receive(max_wait.min(until_sample));
        let mut found = None;
        if watches_limits {
            found = limits::excess(&spec.limits);
        }
        if let (None, Some(max_bytes)) = (&found, max_memory_bytes) {
            found = limits::excess_of_host(max_bytes, host.binding.ranks.len());
        }
        if let Some((limit, excess)) = found {
            if limit == Limit::Memory
                && let Some(meter) = &mut meter
            {
                meter.note_out_of_memory();
            }
            let exit = ExitRecord {
                code: 128 + SIGKILL,
                reason: Some(format!("{subject} {excess}")),
                ..ExitRecord::SUCCESS
            };
            return Ok(Outcome {
                exit,
                was_told_to_stop: false,
            });
        }
        forwarder.forward(received);
    };

    if trap.as_ref().is_some_and(Trap::was_sprung) {
        let explanation = singleton::explanation(&subject);
        return Err(Error::refused(Diagnostic::error(explanation)));
    }
    let mut was_told_to_stop = false;
    if let Some(told_at) = forwarder.told_to_stop_at() {
        was_told_to_stop = true;
        // A wrapper may have died at once, while the program below it is saving its work.
        if !forwarder.has_killed() {
            tree.leftovers(GRACE_TO_END.saturating_sub(told_at.elapsed()));
        }
    } else if status.success() {
        note_leftovers(&tree, &subject, directory);
    } else {
        // A scheduler signals every process at once, and the shim's signal may be queued behind the news of this death.
        was_told_to_stop = forwarder.next_signal_asks_to_end();
    }
    let mut exit = ExitRecord::of(status, &subject);
    if !forwarder.has_killed()
        && let Some(meter) = &mut meter
    {
        meter.explain_kill(&mut exit, &subject);
        if exit.code != 0 && !was_told_to_stop {
            meter.note_failure();
        }
    }
    Ok(Outcome {
        exit,
        was_told_to_stop,
    })
}

/// Starts to measure the rank. The first rank of a host measures the host's GPUs too.
fn start_meter<'a>(
    directory: &'a RunDirectory,
    spec: &LaunchSpec,
    host: &HostRecord,
    location: RankLocation,
) -> Option<Meter<'a>> {
    if !spec.is_measured {
        return None;
    }
    let subject = Subject {
        node: location.node,
        local_rank: location.local_rank,
        rank: spec.numbering.rank_of(location),
        is_script: false,
        has_launcher: spec.has_launcher && spec.expects_one_world,
        stall: spec.stall,
        recording: spec
            .recording
            .as_ref()
            .map(|recording| recording.directory().into()),
    };
    let gpus = match location.local_rank {
        0 => GpuMeter::start(host),
        _ => None,
    };
    Meter::start(directory, subject, gpus)
}

/// Finds the rank in the plan. `rank` is its number as the launcher has written it.
fn locate(spec: &LaunchSpec, rank: &str) -> Result<RankLocation> {
    if let Ok(number) = rank.parse()
        && let Some(location) = spec.numbering.location_of(number)
    {
        return Ok(location);
    }
    let message = format!("the launcher started rank {rank}, which the plan does not have");
    Err(Error::system(Diagnostic::error(message)))
}

fn is_at_terminal() -> bool {
    std::io::stdin().is_terminal()
        || std::io::stdout().is_terminal()
        || std::io::stderr().is_terminal()
}

/// Whether this process is the leader of its process group.
fn leads_process_group() -> bool {
    rustix::process::getpgrp() == rustix::process::getpid()
}
