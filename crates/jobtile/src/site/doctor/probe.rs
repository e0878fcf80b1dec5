//! Runs the probe, a tiny job whose ranks print their CPUs, and compares its output with its plan.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::job::{Launcher, Template};
use jobtile_core::value::Table;
use jobtile_core::words::count;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::mpi::linked;
use jobtile_runtime::os::world::System;
use jobtile_runtime::os::{files, machine};
use jobtile_runtime::records::events::State;
use jobtile_schedulers::command::{CommandLine, World};
use tempfile::TempDir;

use crate::api::cluster::Cluster;
use crate::api::job::{Job, JobOptions};
use crate::api::plan::{Plan, Rank};
use crate::api::status::Status;
use crate::store::Store;

/// The shortest time between two queries for the probe's state.
const MIN_PAUSE: Duration = Duration::from_secs(1);

/// One trial of a site.
pub struct Probe<'a> {
    /// The cluster, with the shared directory that is being tried.
    pub cluster: &'a Cluster,
    /// The store that the job is submitted to.
    pub store: &'a Store,
    /// How the ranks are started.
    pub method: LaunchMethod,
    /// How long the job has to end before it is cancelled.
    pub timeout: Duration,
}

/// A way in which a site's jobs have their ranks started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LaunchMethod {
    /// The way that a job of several ranks gets if it names no launcher.
    Default,
    /// The scheduler's own launcher: `srun` or `flux run`.
    Scheduler(Launcher),
    /// Copies of a program that does not use MPI, started by jobtile itself.
    PlainCopies,
}

/// How a probe has ended.
pub enum Outcome {
    /// The job has succeeded.
    Ran(Report),
    /// The job was given hosts, but did not get as far as jobtile there.
    NeverStarted,
    /// The job was refused, has failed or has taken too long, for this reason.
    Failed(String),
}

/// What a probe that has succeeded shows.
pub struct Report {
    ranks: usize,
    hosts: HostList,
    is_mpi: bool,
    /// How the first rank that differs from the plan does so.
    pub deviation: Option<String>,
    /// The hosts whose CPUs the cluster describes wrongly.
    pub misdescribed: HostList,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranks = count(self.ranks as u64, "rank");
        let world = if self.is_mpi {
            " in one MPI world"
        } else {
            ", with no MPI program"
        };
        write!(f, "{ranks} ran on {}{world}", self.hosts)
    }
}

/// Prints the line that `probe.c` would, for a site with no MPI.
pub fn report_mask() -> Result<i32> {
    let rank = System.variable("JOBTILE_RANK").unwrap_or_default();
    let size = System.variable("JOBTILE_SIZE").unwrap_or_default();
    let cpus = machine::inherited_cpus()?;
    writeln!(io::stdout(), "probe {rank} {size} {cpus}").context(|| "write".into())?;
    Ok(0)
}

impl Probe<'_> {
    /// Submits the probe, and waits for it. An error on the way counts as its failure.
    pub fn run(&self, tell: Tell<'_>) -> Outcome {
        match self.try_run(tell) {
            Ok(outcome) => outcome,
            Err(error) => Outcome::Failed(in_one_line(&error)),
        }
    }

    fn try_run(&self, tell: Tell<'_>) -> Result<Outcome> {
        let temporary = self.make_directory()?;
        let directory = temporary.as_ref().map(TempDir::path);
        let program = directory.and_then(|directory| self.build(directory));
        let job = self.largest_job(self.job_table(directory, program.as_deref()))?;
        let id = self.store.submit(&job, &|_| {})?;

        let status = self.wait(&id, tell)?;
        let has_started = self
            .store
            .logs(&id, false, &mut io::sink(), &mut io::sink())?;
        if !status.state.has_ended() {
            self.store.cancel(&id, &|_| {})?;
        }

        let state = status.state;
        if state == State::Succeeded {
            let report = self.report(&id, program.is_some())?;
            if report.deviation.is_none() {
                self.store.clean(&[id], None, &|_| {})?;
            }
            return Ok(Outcome::Ran(report));
        }
        if !has_started && matches!(state, State::Failed | State::Lost | State::Held) {
            return Ok(Outcome::NeverStarted);
        }
        let reason = status.reason.unwrap_or_default();
        let failure = if state.has_ended() {
            format!("{id} is {state}: {reason}; see `jobtile logs {id}`")
        } else {
            format!("it was still {state} ({reason}), and is cancelled; --wait gives it longer")
        };
        Ok(Outcome::Failed(failure))
    }

    /// Makes the job's directory within the shared one. A probe through ssh has none.
    fn make_directory(&self) -> Result<Option<TempDir>> {
        if self.cluster.0.ssh.is_some() {
            return Ok(None);
        }
        let shared = self.store.directory.home.make_shared(&self.cluster.0)?;
        files::make_directory(&shared)?;
        let directory = tempfile::Builder::new()
            .prefix("probe-")
            .tempdir_in(&shared)
            .context(|| format!("write in {}", shared.display()))?;
        Ok(Some(directory))
    }

    /// Compiles the MPI program, and returns its path as a job file would write it. Returns `None`
    /// if the probe needs none, or no compiler here can build it.
    fn build(&self, directory: &Path) -> Option<String> {
        fs::write(directory.join("probe.c"), include_str!("probe.c")).ok()?;
        if self.method == LaunchMethod::PlainCopies {
            return None;
        }
        let command = CommandLine {
            directory: Some(directory.into()),
            ..CommandLine::new(["mpicc", "-std=gnu99", "-o", "probe", "probe.c"])
        };
        if !System.run(&command).ok()?.succeeded {
            return None;
        }
        directory.join("probe").to_str().map(Template::escape)
    }

    /// The probe's job file, but for its size.
    fn job_table(&self, directory: Option<&Path>, program: Option<&str>) -> Table {
        let directory = match directory {
            Some(directory) => Template::escape(&directory.to_string_lossy()),
            None => "/".into(),
        };
        let mut table = Table::default()
            .with("name", "jobtile-probe")
            .with("walltime", "2m")
            .with("directory", directory);
        match program {
            Some(program) => table.set("command", vec![program]),
            None => table.set("script", "jobtile run -- jobtile __probe"),
        }
        match self.method {
            LaunchMethod::Default => {
                let has_mpi = self.cluster.0.ssh.is_none()
                    && (program.is_some() || linked::on_path().is_some());
                if !has_mpi {
                    table.set("launcher", "direct");
                }
            }
            LaunchMethod::Scheduler(launcher) => table.set("launcher", launcher.key()),
            LaunchMethod::PlainCopies => table.set("launcher", "direct"),
        }
        table
    }

    /// The job with ranks on two hosts if the site can be asked for that, or else with two ranks
    /// anywhere, or else with one.
    fn largest_job(&self, table: Table) -> Result<Job> {
        let two_ranks = table.clone().with("processes", 2u32);
        let two_hosts = two_ranks.clone().with("processes_per_node", 1u32);
        for candidate in [two_hosts, two_ranks] {
            if let Ok(job) = self.read_job(candidate)
                && self.store.dry_run(&job, &|_| {}).is_ok()
            {
                return Ok(job);
            }
        }
        self.read_job(table)
    }

    fn read_job(&self, table: Table) -> Result<Job> {
        Job::from_draft(
            table.into(),
            Diagnostics::default(),
            self.cluster.0.clone(),
            &JobOptions::default(),
            &|_| {},
        )
    }

    /// Returns the job's last status, which is not an end if the time has run out or the job is
    /// held.
    fn wait(&self, id: &str, tell: Tell<'_>) -> Result<Status> {
        let start = Instant::now();
        let mut reported = None;
        loop {
            let status = self.store.status(&[id.into()], &|_| {})?[0].clone();
            let state = status.state;
            if state.has_ended() || state == State::Held || start.elapsed() > self.timeout {
                emit(tell, [Diagnostic::progress("", None)]);
                return Ok(status);
            }
            if reported != Some(state) {
                reported = Some(state);
                let progress = format!("the probe {id} is {state}");
                emit(tell, [Diagnostic::progress(progress, None)]);
            }
            thread::sleep(MIN_PAUSE.max(start.elapsed() / 10));
        }
    }

    /// Compares what the job has printed with the plan that it ran with.
    fn report(&self, id: &str, is_mpi: bool) -> Result<Report> {
        let plan = self.store.plan(id)?;
        let mut output = Vec::new();
        self.store.logs(id, false, &mut output, &mut io::sink())?;
        let ranks: Vec<Rank> = plan.ranks().collect();
        Ok(Report {
            ranks: ranks.len(),
            hosts: plan.model.hosts(),
            is_mpi,
            deviation: first_deviation(id, &ranks, &String::from_utf8_lossy(&output)),
            misdescribed: self.misdescribed_hosts(&plan),
        })
    }

    /// The hosts on which the job has found other cores than the cluster describes.
    fn misdescribed_hosts(&self, plan: &Plan) -> HostList {
        let mut hosts = HostList::default();
        for run in &plan.model.runs {
            for host in run.hosts.iter() {
                if let Some(nodes) = self.cluster.0.nodes_of(&host)
                    && nodes.node_type.topology.cores() != run.machine.cores()
                {
                    hosts.push(&host);
                }
            }
        }
        hosts
    }
}

/// Describes the first rank of job `id` whose line in `output` is missing or differs from the plan.
fn first_deviation(id: &str, ranks: &[Rank], output: &str) -> Option<String> {
    let size = ranks.len();
    for Rank { rank, cpus, .. } in ranks {
        let prefix = format!("probe {rank} {size} ");
        let printed = output
            .lines()
            .find_map(|line| line.strip_prefix(&prefix)?.parse::<IdSet>().ok());
        let Some(printed) = printed else {
            return Some(format!(
                "rank {rank} did not find itself in a world of {size}; \
                 see `jobtile logs {id}`, and try another `launcher`"
            ));
        };
        let planned: IdSet = cpus.iter().copied().collect();
        if printed != planned {
            return Some(format!(
                "rank {rank} had the CPUs {printed}, not {planned}; the MPI or the site binds it anew"
            ));
        }
    }
    None
}

/// Joins an error's messages with their notes and hints, for a cell of the table.
fn in_one_line(error: &Error) -> String {
    let mut parts = Vec::new();
    for message in error.messages().iter() {
        parts.push(message.text);
        parts.extend(message.notes);
        parts.extend(message.hints);
    }
    parts.join("; ")
}
