//! The tiny job with which a site is tried.

use std::fmt;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::job::Launcher;
use jobtile_core::value::Table;
use jobtile_core::words::count;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::mpi::linked;
use jobtile_runtime::os::world::System;
use jobtile_runtime::os::{files, machine};
use jobtile_runtime::records::events::State;
use jobtile_schedulers::command::{CommandLine, World};

use crate::api::cluster::Cluster;
use crate::api::job::{Job, JobOptions};
use crate::api::status::Status;
use crate::store::Store;

const PAUSE: Duration = Duration::from_secs(1);

pub struct Probe<'a> {
    pub cluster: &'a Cluster,
    pub store: &'a Store,
    pub route: Route,
}

/// A way in which this site's jobs have their ranks started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// What a job of several ranks gets if it names no launcher.
    Usual,
    /// `srun` or `flux run`.
    Own(Launcher),
    Copies,
}

pub struct Ran {
    pub ranks: usize,
    pub hosts: HostList,
    pub is_mpi: bool,
    /// How a rank differs from the plan.
    pub strayed: Option<String>,
    /// The hosts whose CPUs the cluster describes wrongly.
    pub unlike: HostList,
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let world = if self.is_mpi {
            " in one MPI world"
        } else {
            ", with no MPI program"
        };
        write!(
            f,
            "{} ran on {}{world}",
            count(self.ranks as u64, "rank"),
            self.hosts
        )
    }
}

pub enum Outcome {
    Ran(Ran),
    /// It was given hosts, but did not get as far as jobtile there.
    NeverStarted,
    Failed(String),
}

/// What `probe.c` prints, for a site with no MPI.
pub fn report_mask() -> Result<i32> {
    let [rank, size] =
        ["JOBTILE_RANK", "JOBTILE_SIZE"].map(|name| System.variable(name).unwrap_or_default());
    writeln!(
        std::io::stdout(),
        "probe {rank} {size} {}",
        machine::inherited_cpus()?
    )
    .context(|| "write".into())
    .map(|()| 0)
}

impl Probe<'_> {
    /// Nothing if no compiler here can build it.
    fn build(&self, folder: &Path) -> Option<String> {
        std::fs::write(folder.join("probe.c"), include_str!("probe.c"))
            .ok()
            .filter(|()| self.route != Route::Copies)?;
        let line = CommandLine {
            directory: Some(folder.into()),
            ..CommandLine::new(["mpicc", "-std=gnu99", "-o", "probe", "probe.c"])
        };
        System.run(&line).ok().filter(|reply| reply.succeeded)?;
        folder
            .join("probe")
            .to_str()
            .map(jobtile_core::job::Template::escape)
    }

    /// On two hosts if the site can be asked for that, and else on one.
    fn submit(&self, folder: Option<&Path>) -> Result<(String, bool)> {
        let program = folder.and_then(|folder| self.build(folder));
        let directory = folder.map_or("/".into(), |folder| {
            jobtile_core::job::Template::escape(&folder.to_string_lossy())
        });
        let table = Table::default()
            .with("name", "jobtile-probe")
            .with("walltime", "2m")
            .with("directory", directory);
        let table = match &program {
            Some(program) => table.with("command", vec![program.as_str()]),
            None => table.with("script", "jobtile run -- jobtile __probe"),
        };
        let table = match self.route {
            Route::Own(launcher) => table.with("launcher", launcher.key()),
            Route::Usual
                if self.cluster.0.ssh.is_none()
                    && (program.is_some() || linked::on_path().is_some()) =>
            {
                table
            }
            Route::Usual | Route::Copies => table.with("launcher", "direct"),
        };
        let sizes = [
            table
                .clone()
                .with("processes", 2u32)
                .with("processes_per_node", 1u32),
            table.clone().with("processes", 2u32),
            table,
        ];
        let jobs = sizes.map(|table| {
            Job::from_draft(
                table.into(),
                Diagnostics::default(),
                self.cluster.0.clone(),
                &JobOptions::default(),
                &|_| {},
            )
        });
        let is_fit = |job: &Result<Job>| {
            job.as_ref()
                .is_ok_and(|job| self.store.dry_run(job, &|_| {}).is_ok())
        };
        let job = jobs
            .iter()
            .find(|job| is_fit(job))
            .unwrap_or(&jobs[2])
            .clone()?;
        Ok((self.store.submit(&job, &|_| {})?, program.is_some()))
    }

    /// Its last state, which is not an end if patience ran out or it is held.
    fn await_end(&self, id: &str, patience: Duration, tell: Tell<'_>) -> Result<Status> {
        let (start, mut told) = (Instant::now(), None);
        loop {
            let status = self.store.status(&[id.into()], &|_| {})?[0].clone();
            if status.state.has_ended() || status.state == State::Held || start.elapsed() > patience
            {
                emit(tell, [Diagnostic::progress("", None)]);
                return Ok(status);
            }
            emit(
                tell,
                (told.replace(status.state) != Some(status.state)).then(|| {
                    Diagnostic::progress(format!("the probe {id} is {}", status.state), None)
                }),
            );
            std::thread::sleep(PAUSE.max(start.elapsed() / 10));
        }
    }

    fn compare(&self, id: &str, is_mpi: bool) -> Result<Ran> {
        let (plan, mut output) = (self.store.plan(id)?, Vec::new());
        self.store
            .logs(id, false, &mut output, &mut std::io::sink())?;
        let (output, ranks) = (
            String::from_utf8_lossy(&output),
            plan.ranks().collect::<Vec<_>>(),
        );
        let strayed = ranks.iter().find_map(|rank| {
            let said = output.lines().find_map(|line| {
                line.strip_prefix(&format!("probe {} {} ", rank.rank, ranks.len()))?.parse::<IdSet>().ok()
            });
            let planned: IdSet = rank.cpus.iter().copied().collect();
            match said {
                None => Some(format!(
                    "rank {} did not find itself in a world of {}; see `jobtile logs {id}`, and try another `launcher`",
                    rank.rank,
                    ranks.len()
                )),
                Some(said) => (said != planned).then(|| {
                    format!("rank {} had the CPUs {said}, not {planned}; the MPI or the site binds it anew", rank.rank)
                }),
            }
        });
        let mut unlike = HostList::default();
        for run in &plan.model.runs {
            let differs = |host: &String| {
                self.cluster
                    .0
                    .nodes_of(host)
                    .is_some_and(|nodes| nodes.kind.topology.cores() != run.machine.cores())
            };
            run.hosts
                .iter()
                .filter(differs)
                .for_each(|host| unlike.push(&host));
        }
        Ok(Ran {
            ranks: ranks.len(),
            hosts: plan.model.hosts(),
            is_mpi,
            strayed,
            unlike,
        })
    }

    fn attempt(&self, patience: Duration, tell: Tell<'_>) -> Result<Outcome> {
        let shared = self
            .cluster
            .0
            .ssh
            .is_none()
            .then(|| self.store.directory.home.make_shared(&self.cluster.0))
            .transpose()?;
        let made = |shared: &Path| {
            files::make_directory(shared).and_then(|()| {
                tempfile::Builder::new()
                    .prefix("probe-")
                    .tempdir_in(shared)
                    .context(|| format!("write in {}", shared.display()))
            })
        };
        let folder = shared.as_deref().map(made).transpose()?;
        let (id, is_mpi) = self.submit(folder.as_ref().map(tempfile::TempDir::path))?;
        let status = self.await_end(&id, patience, tell)?;
        let (has_started, reason) = (
            self.store
                .logs(&id, false, &mut std::io::sink(), &mut std::io::sink())?,
            status.reason.unwrap_or_default(),
        );
        if !status.state.has_ended() {
            self.store.cancel(&id, &|_| {})?;
        }
        Ok(match status.state {
            State::Succeeded => {
                let ran = self.compare(&id, is_mpi)?;
                if ran.strayed.is_none() {
                    self.store.clean(&[id], None, &|_| {})?;
                }
                Outcome::Ran(ran)
            }
            State::Failed | State::Lost | State::Held if !has_started => Outcome::NeverStarted,
            state if state.has_ended() => Outcome::Failed(format!(
                "{id} is {state}: {reason}; see `jobtile logs {id}`"
            )),
            state => Outcome::Failed(format!(
                "it was still {state} ({reason}), and is cancelled; --wait gives it longer"
            )),
        })
    }

    pub fn run(&self, patience: Duration, tell: Tell<'_>) -> Outcome {
        let worded = |error: Error| {
            let each = error
                .messages()
                .iter()
                .flat_map(|one| std::iter::once(one.text).chain(one.notes).chain(one.hints));
            Outcome::Failed(each.collect::<Vec<_>>().join("; "))
        };
        self.attempt(patience, tell).unwrap_or_else(worded)
    }
}
