//! Starts a shim for every rank: by itself, through a remote shell, or through the launcher of the program's MPI.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Launcher};
use jobtile_core::place::{Run, Seat};
use jobtile_formats::command::CommandLine;
use jobtile_formats::launcher::{Dialect, Launch, Mpi};

use super::ending::{Cause, Ending, TIME_LIMIT};
use super::folder::RunFolder;
use super::mpi::{self, Installed};
use super::record::host_file;
use super::spec::{self, NamedCores, RunSpec, Spec, named_cores_file};
use super::supervise::{Children, Clock, Supervisor, Watched};
use super::{Running, shell};
use crate::error::{Error, Result, say};

use crate::system::files::{self, Keep};
use crate::system::machine::VISIBILITY_VARIABLES;
use crate::system::{claims, world};

/// Starts the ranks of one node, at the far end of a remote shell. `seat` is `RUN:NODE`.
pub fn on_host(path: &Path, seat: &str) -> Result<i32> {
    let (folder, spec) = (RunFolder::existing(path), files::require::<Spec>(&path.join(spec::FILE))?);
    let numbers = seat.split_once(':').and_then(|(run, node)| run.parse::<usize>().ok().zip(node.parse().ok()));
    let (run, node) = numbers
        .filter(|(run, _)| *run < spec.runs.len())
        .ok_or_else(|| Error::bad_input(Diagnostic::error(format!("no node is {seat}"))))?;
    let ranks =
        (0..spec.runs[run].share.processes()).map(|local_rank| spec.numbering.rank_of(Seat { run, node, local_rank }));
    let mut supervisor = Supervisor::new(&folder, Children::RemoteShims);
    supervisor.start_shims(ranks)?;
    // The failure itself is in the run's folder, and Grid Engine gives meanings of its own to some codes.
    Ok(supervisor.wait(Clock::default()).failure.is_some().into())
}

impl Running<'_> {
    pub(super) fn launch(&self, clock: Clock) -> Result<Ending> {
        let spec = self.spec()?;
        let (launcher, program) = (self.launcher(&spec)?, self.folder.program(self.setting, self.venue, self.plan)?);
        if launcher.is_none() && !self.job.model.launcher_args.is_empty() {
            let warning =
                Diagnostic::warning("`launcher_args` has no effect, since the ranks are started without a launcher");
            say(self.tell, [warning.at(self.job.model.draft.span(Key::LauncherArgs))]);
        }
        files::save(&self.folder.path.join(spec::FILE), &spec, Keep::ForNow)?;
        self.save_named_cores()?;
        let (mut supervisor, name);
        match launcher {
            Some(launcher) => {
                let mut command = self.launcher_command(&launcher, &program)?;
                (supervisor, name) = (Supervisor::new(self.folder, Children::Launcher), launcher.program);
                supervisor.start(&mut command)?;
            }
            None if self.venue.is_here(self.plan) => {
                (supervisor, name) = (Supervisor::new(self.folder, Children::Shims), "a shim".into());
                supervisor.start_shims(0..self.plan.processes())?;
            }
            None => {
                (supervisor, name) = (Supervisor::new(self.folder, Children::RemoteShells), "a remote shell".into());
                for (run, node, host) in self.busy_nodes() {
                    let line = self
                        .venue
                        .batch
                        .as_ref()
                        .and_then(|(scheduler, _)| Some(scheduler.prepare_launch(scheduler.remote_shell(&host)?)));
                    let line = line.ok_or_else(|| {
                        Error::system(Diagnostic::error(format!("nothing here can start a process on {host}")))
                    })?;
                    let mut command = world::command(&line);
                    supervisor.start(
                        command
                            .arg(&program)
                            .arg("__host")
                            .arg(&self.folder.path)
                            .arg(format!("{run}:{node}"))
                            .stdin(Stdio::null()),
                    )?;
                }
            }
        }
        let watched = supervisor.wait(clock);
        // It holds the job's environment, which has no business in a stored job.
        let _ = std::fs::remove_file(self.folder.path.join(spec::FILE));
        Ok(self.verdict(&watched, &name))
    }

    /// The run, number and name of each node that holds a rank.
    fn busy_nodes(&self) -> impl Iterator<Item = (usize, u64, String)> {
        let nodes = self
            .plan
            .runs
            .iter()
            .enumerate()
            .flat_map(|(position, run)| run.hosts.iter().map(move |host| (position, host)));
        (0..)
            .zip(nodes)
            .filter(|(_, (run, _))| self.plan.runs[*run].share.processes() > 0)
            .map(|(node, (run, host))| (run, node, host))
    }

    pub(super) fn out_of_time(&self) -> Ending {
        let limit = self.job.model.walltime.map(|walltime| format!("the time limit of {walltime} was reached"));
        Ending { cause: Cause::TimeLimit, code: TIME_LIMIT, signal: None, reason: limit }
    }

    fn verdict(&self, watched: &Watched, starter: &str) -> Ending {
        let own_failure = |reason: String| {
            say(self.tell, [Diagnostic::error(&reason)]);
            Ending::own_failure(reason)
        };
        let silent = self.busy_nodes().find(|(_, node, _)| !self.folder.path.join(host_file(*node)).exists());
        match (self.folder.failure(), watched.interrupted, watched.failure) {
            _ if watched.is_out_of_time => self.out_of_time(),
            (Some(failure), None, _) => failure,
            (failure, Some(signal), status) => {
                let by_choice = (status.is_none() && silent.is_none() && watched.has_ended).then_some(Ending::SUCCESS);
                let ending = failure.or(self.folder.stopped()).or(by_choice).filter(|ending| ending.signal.is_none());
                ending.map_or(Ending::interrupted(signal), |ending| Ending { cause: Cause::Interrupted, ..ending })
            }
            (None, None, status) if let Some((_, _, host)) = silent => {
                let how =
                    status.and_then(|status| Ending::of(status, starter).reason).unwrap_or(format!("{starter} ended"));
                own_failure(format!("{how} before any rank had started on {host}"))
            }
            // MPI_Abort ends the job through the launcher, which then has the code.
            (None, None, Some(status)) => Ending::of(status, starter),
            (None, None, None) => self.folder.stopped().unwrap_or(Ending::SUCCESS),
        }
    }

    fn spec(&self) -> Result<Spec> {
        let job = &self.job.model;
        let command = |words: &Option<Vec<_>>| match &self.job.exact_command[..] {
            [] => words.iter().flatten().map(|word| OsString::from(self.fill(word))).collect(),
            exact => exact.to_vec(),
        };
        let run = |run: &Run| RunSpec {
            share: run.share.clone(),
            reserved_cpus: run.machine.cpus().difference(&run.topology.cpus()),
            gpus: run.machine.gpu_count(),
        };
        let directory: PathBuf = if self.setting.is_set_up { files::absolute(".")? } else { self.directory() };
        Ok(Spec {
            numbering: self.plan.numbering(),
            runs: self.plan.runs.iter().map(run).collect(),
            components: self.plan.components.clone(),
            commands: job.commands.iter().map(command).collect(),
            stdin: self.path(&job.stdin),
            carried: shell::changed_variables(self.folder)?,
            environment: job.environment.iter().map(|(name, value)| (name.clone(), self.fill(value))).collect(),
            job_id: self.job_id(),
            head_host: self.head_host(),
            depth: claims::depth(),
            wants_gpus: job.geometry.wants_gpus(),
            sees_all_gpus: job.sees_all_gpus,
            pin_threads: job.pin_threads,
            memory_policy: job.memory_policy,
            directory,
        })
    }

    fn save_named_cores(&self) -> Result<()> {
        let named: Vec<_> = self
            .venue
            .batch
            .iter()
            .flat_map(|(_, allocation)| &allocation.hosts)
            .filter(|host| !host.cores.is_empty())
            .collect();
        self.busy_nodes().take_while(|_| !named.is_empty()).try_for_each(|(_, node, host)| {
            let Some(grant) = named.iter().find(|grant| grant.host == host) else { return Ok(()) };
            files::save(
                &self.folder.path.join(named_cores_file(node)),
                &NamedCores { cores: grant.cores.clone() },
                Keep::ForNow,
            )
        })
    }

    /// Nothing if jobtile starts the shims itself.
    fn launcher(&self, spec: &Spec) -> Result<Option<Installed>> {
        let (job, is_here) = (&self.job.model, self.venue.is_here(self.plan));
        let in_slurm = self.venue.batch.as_ref().is_some_and(|(scheduler, _)| scheduler.name() == SchedulerName::Slurm);
        let srun = |mpi| Installed { program: "srun".into(), dialect: Dialect::Srun { mpi } };
        let fail = |cause: String, cure: &str| {
            Error::refused(Diagnostic::error(cause).at(job.draft.span(Key::Launcher)).hint(cure))
        };
        let asked = job.launcher.unwrap_or(if self.plan.processes() > 1 { Launcher::Mpi } else { Launcher::Direct });
        let from_site =
            self.job.cluster.launcher.filter(|launcher| asked == Launcher::Mpi && *launcher != Launcher::Mpi);
        let linked = (asked != Launcher::Direct)
            .then(|| spec.commands.iter().find_map(|command| mpi::linked(command, &spec.directory)))
            .flatten();
        let family = linked.as_ref().map(|linked| linked.mpi);
        if asked == Launcher::Direct || from_site == Some(Launcher::Direct) && family.is_none() {
            return Ok((in_slurm && !is_here).then(|| srun(None)));
        }
        if asked == Launcher::Srun || from_site == Some(Launcher::Srun) && in_slurm {
            let outside = || {
                fail(
                    "`srun` can start ranks only inside a Slurm job".into(),
                    "use `jobtile submit`, or remove `launcher`",
                )
            };
            return in_slurm.then(|| Some(srun(family))).ok_or_else(outside);
        }
        if let Some((named, own)) = Mpi::of_launcher(asked).zip(family).filter(|(named, own)| named != own) {
            let cause = format!(
                "the program links {}, and under the launcher of {} each rank would run alone",
                own.title(),
                named.title()
            );
            return Err(fail(cause, "remove `launcher`"));
        }
        if let Some(wanted) = Mpi::of_launcher(asked).or(family).or(from_site.and_then(Mpi::of_launcher)) {
            let found = mpi::launcher_of(wanted, linked.as_ref())
                .map_err(Error::system)?
                .or_else(|| (in_slurm && asked == Launcher::Mpi).then(|| srun(Some(wanted))));
            let missing = || {
                fail(
                    format!("the job needs the launcher of {}, which is not on PATH", wanted.title()),
                    "load it in `setup`",
                )
            };
            return found.map(Some).ok_or_else(missing);
        }
        let found = mpi::on_path().or_else(|| (in_slurm && !is_here).then(|| srun(None)));
        if let Some(found) = &found {
            let note = Diagnostic::advice(format!("the program links no MPI, so it is started by {}", found.program));
            say(self.tell, [note.hint("`launcher = \"direct\"` starts plain copies, and faster")]);
        } else if !is_here {
            return Err(fail(
                "no MPI is on PATH to start ranks on several hosts".into(),
                "load one in `setup`, or set `launcher = \"direct\"`",
            ));
        }
        Ok(found)
    }

    fn launcher_command(&self, launcher: &Installed, program: &Path) -> Result<Command> {
        let host_file = self.folder.path.join("ranks");
        let shim =
            [files::as_text(program)?, "__relay", files::as_text(&self.folder.path)?, launcher.dialect.rank_variable()];
        let launch = Launch {
            dialect: launcher.dialect,
            program: &launcher.program,
            plan: self.plan,
            host_file: files::as_text(&host_file)?,
            is_local: self.venue.batch.is_none(),
            extra: &self.job.model.launcher_args,
            shim: &shim.map(String::from),
        };
        files::write(&host_file, launch.host_lines().as_bytes(), Keep::ForNow)?;
        if launch.splits_hosts() {
            let warning = Diagnostic::warning(
                "this Hydra takes ranks of one host that are not consecutive for ranks of different hosts",
            );
            say(
                self.tell,
                [warning.note("placement is right, but they will not use shared memory; MPICH 5 has no such fault")],
            );
        }
        let mut line: CommandLine = launch.command();
        if let Some((scheduler, _)) = &self.venue.batch {
            line = scheduler.prepare_launch(line);
            // Each host has its own grant of GPUs, which this host's must not overwrite.
            line.unset.extend(VISIBILITY_VARIABLES.map(String::from).into_iter().filter(|_| {
                matches!(launcher.dialect, Dialect::Hydra { .. } | Dialect::Intel) && !self.venue.is_here(self.plan)
            }));
        }
        Ok(world::command(&line))
    }
}
