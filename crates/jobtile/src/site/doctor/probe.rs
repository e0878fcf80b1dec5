//! Runs the probe, a tiny job whose ranks print their CPUs, and compares its output with its plan.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::{fmt, fs};

use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::job::{Launcher, Template};
use jobtile_core::value::Table;
use jobtile_core::words::count;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::mpi::linked;
use jobtile_runtime::os::world::System;
use jobtile_runtime::os::{files, machine};
use jobtile_runtime::records::events::State;
use jobtile_schedulers::command::{CommandLine, World};
use tempfile::TempDir;

use super::jobs::Jobs;
use crate::api::cluster::Cluster;
use crate::api::plan::{Plan, Rank};
use crate::api::status::Status;
use crate::store::Store;

/// One trial of a site.
pub struct Probe<'a> {
    /// The cluster, with the shared directory that is being tried.
    pub cluster: &'a Cluster,
    /// The jobs that it becomes one of.
    pub jobs: &'a Jobs<'a>,
    /// How the ranks are started.
    pub method: LaunchMethod,
    /// Whether it has several ranks on each host, with several threads each.
    pub is_hybrid: bool,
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
    threads: u32,
    hosts: HostList,
    is_mpi: bool,
    /// How the first rank that differs from the plan does so.
    pub deviation: Option<String>,
    /// The hosts whose CPUs the cluster describes wrongly.
    pub misdescribed: HostList,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut ranks = count(self.ranks as u64, "rank");
        if self.threads > 1 {
            ranks += &format!(" of {} threads", self.threads);
        }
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
    let host = machine::hostname();
    writeln!(io::stdout(), "probe {rank} {size} {host} {cpus}").context(|| "write".into())?;
    Ok(0)
}

impl Probe<'_> {
    /// Submits the probe, and waits for it. An error on the way counts as its failure.
    pub fn run(&self) -> Outcome {
        match self.try_run() {
            Ok(outcome) => outcome,
            Err(error) => Outcome::Failed(in_one_line(&error)),
        }
    }

    fn try_run(&self) -> Result<Outcome> {
        let temporary = match self.cluster.0.ssh {
            Some(_) => None,
            None => Some(make_directory(self.cluster, &self.jobs.store)?),
        };
        let directory = temporary.as_ref().map(TempDir::path);
        let program = directory.and_then(|directory| self.build(directory));
        let table = self.job_table(directory, program.as_deref());
        let sizes = if self.is_hybrid {
            hybrid_sizes()
        } else {
            two_ranks()
        };
        let id = self
            .jobs
            .submit(&self.jobs.largest(&table, &sizes, self.cluster)?)?;

        let status = self
            .jobs
            .wait_until(&id, |status| status.state == State::Held)?;
        let output = self.jobs.output(&id)?;
        let state = status.state;
        if !state.has_ended() {
            self.jobs.store.cancel(&id, &|_| {})?;
        }
        if state == State::Succeeded {
            let report = self.report(&id, &output.stdout, program.is_some())?;
            if report.deviation.is_some() {
                self.jobs.keep(&id);
            }
            return Ok(Outcome::Ran(report));
        }
        if !output.has_started && matches!(state, State::Failed | State::Lost | State::Held) {
            return Ok(Outcome::NeverStarted);
        }
        self.jobs.keep(&id);
        Ok(Outcome::Failed(unexpected(&status)))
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

    /// Compares what the job has printed with the plan that it ran with.
    fn report(&self, id: &str, stdout: &str, is_mpi: bool) -> Result<Report> {
        let plan = self.jobs.store.plan(id)?;
        let ranks: Vec<Rank> = plan.ranks().collect();
        Ok(Report {
            ranks: ranks.len(),
            threads: ranks.first().map_or(1, |rank| rank.threads),
            hosts: plan.model.hosts(),
            is_mpi,
            deviation: first_deviation(id, &ranks, stdout),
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
    // A scheduler may know a host by another name than its own, so the names need only pair up.
    let mut planned_by_found = HashMap::new();
    let mut found_by_planned = HashMap::new();
    for Rank {
        rank, cpus, host, ..
    } in ranks
    {
        let Some((found_host, printed)) = printed_by(*rank, size, output) else {
            return Some(format!(
                "rank {rank} did not find itself in a world of {size}; \
                 see `jobtile logs {id}`, and try another `launcher`"
            ));
        };
        if *planned_by_found.entry(found_host).or_insert(host) != host
            || *found_by_planned.entry(host).or_insert(found_host) != found_host
        {
            return Some(format!("rank {rank} ran on {found_host}, not on {host}"));
        }
        let planned: IdSet = cpus.iter().copied().collect();
        if printed != planned {
            return Some(format!(
                "rank {rank} had the CPUs {printed}, not {planned}; the MPI or the site binds it anew"
            ));
        }
    }
    None
}

/// Returns the host and the CPUs that a rank has printed.
fn printed_by(rank: u64, size: usize, output: &str) -> Option<(&str, IdSet)> {
    let prefix = format!("probe {rank} {size} ");
    let line = output.lines().find_map(|line| line.strip_prefix(&prefix))?;
    let (host, cpus) = line.split_once(' ')?;
    Some((host, cpus.parse().ok()?))
}

/// Says how a job has ended, or that it has not, where it should have done otherwise.
pub fn unexpected(status: &Status) -> String {
    let Status { id, state, .. } = status;
    let reason = status.reason.as_deref().unwrap_or("no reason is given");
    if state.has_ended() {
        format!("{id} is {state}: {reason}; see `jobtile logs {id}`")
    } else {
        format!("{id} was still {state} ({reason}), and is cancelled; --wait gives it longer")
    }
}

/// Makes a directory within the shared one, which is removed when it is dropped.
pub fn make_directory(cluster: &Cluster, store: &Store) -> Result<TempDir> {
    let shared = store.directory.home.make_shared(&cluster.0)?;
    files::make_directory(&shared)?;
    tempfile::Builder::new()
        .prefix("probe-")
        .tempdir_in(&shared)
        .context(|| format!("write in {}", shared.display()))
}

/// Two ranks on two hosts, two ranks anywhere, and one rank.
pub fn two_ranks() -> Vec<Table> {
    let anywhere = Table::default().with("processes", 2u32);
    let apart = anywhere.clone().with("processes_per_node", 1u32);
    vec![apart, anywhere, Table::default()]
}

/// Two ranks of two threads on each of two hosts, and then ever smaller jobs.
fn hybrid_sizes() -> Vec<Table> {
    let four_ranks = Table::default()
        .with("processes", 4u32)
        .with("processes_per_node", 2u32);
    let mut sizes = Vec::new();
    for size in [four_ranks].into_iter().chain(two_ranks()) {
        sizes.push(size.with("threads_per_process", 2u32));
    }
    sizes.push(Table::default());
    sizes
}

/// Joins an error's messages with their notes and hints, for a cell of the table.
pub fn in_one_line(error: &Error) -> String {
    let mut parts = Vec::new();
    for message in error.messages().iter() {
        parts.push(message.text);
        parts.extend(message.notes);
        parts.extend(message.hints);
    }
    parts.join("; ")
}
