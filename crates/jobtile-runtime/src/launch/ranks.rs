//! Starts a shim for every rank: by itself, through a remote shell, or through the launcher of the program's MPI.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Launcher};
use jobtile_core::place::{NodeRun, RankLocation};
use jobtile_schedulers::launchers::driver;
use jobtile_schedulers::submission::HostSlots;

use super::clock::Clock;
use super::supervisor::{Children, Supervisor, Watched};
use super::{Running, setup};
use crate::error::{Error, Result};
use crate::hidden_command::HiddenCommand;
use crate::message::emit;
use crate::os::files::{self, Durability};
use crate::os::machine::{self, is_this_host};
use crate::os::{claims, signals, transcript, world};
use crate::recorder;
use crate::recorder::recording::Recording;
use crate::records::exit::{Cause, ExitRecord, TIME_LIMIT};
use crate::records::home::Home;
use crate::records::plan::host_file;
use crate::records::run_directory::RunDirectory;
use crate::records::spec::{self, LaunchSpec, Named, RunSpec, named_file};

/// Starts the ranks of one node, at the far end of a remote shell. `location` is `RUN:NODE`.
pub fn on_host(path: &Path, location: &str) -> Result<i32> {
    let (folder, spec) = (
        RunDirectory::existing(path),
        files::require::<LaunchSpec>(&path.join(spec::FILE))?,
    );
    let numbers = location
        .split_once(':')
        .and_then(|(run, node)| run.parse::<usize>().ok().zip(node.parse().ok()));
    let (run, node) = numbers
        .filter(|(run, _)| *run < spec.runs.len())
        .ok_or_else(|| Error::bad_input(Diagnostic::error(format!("no node is {location}"))))?;
    let ranks = (0..spec.runs[run].share.processes()).map(|local_rank| {
        spec.numbering.rank_of(RankLocation {
            run,
            node,
            local_rank,
        })
    });
    if spec.gets_notices {
        signals::take_notices();
    }
    let mut supervisor = Supervisor::new(&folder, Children::RemoteShims);
    supervisor.start_shims(ranks)?;
    // The failure itself is in the run's folder, and Grid Engine gives meanings of its own to some codes.
    Ok(supervisor.wait(Clock::default()).failure.is_some().into())
}

impl Running<'_> {
    pub(super) fn launch(&self, clock: Clock) -> Result<ExitRecord> {
        let mut spec = self.spec()?;
        let (launcher, program) = (
            self.launcher(&spec)?,
            self.folder.program(self.context, self.hosts, self.plan)?,
        );
        if launcher.is_none() && !self.job.model.launcher_args.is_empty() {
            let warning = Diagnostic::warning(
                "`launcher_args` has no effect, since the ranks are started without a launcher",
            );
            emit(
                self.tell,
                [warning.at(self.job.model.draft.span(Key::LauncherArgs))],
            );
        }
        spec.recording = self.begin_recording(&spec)?;
        spec.has_launcher = launcher.is_some();
        spec.polls_for_signals = launcher
            .as_ref()
            .is_some_and(|launcher| !driver(launcher.version.launcher).behaviour().forwards_usr1);
        files::save(
            &self.folder.path.join(spec::FILE),
            &spec,
            Durability::Unsynced,
        )?;
        let saves_gpu_variables = launcher
            .as_ref()
            .is_some_and(|one| self.withholds_gpu_variables(one.version));
        self.save_named(saves_gpu_variables)?;
        let (watched, name) = match &launcher {
            Some(launcher) => (
                self.through_launcher(launcher, &program, &clock)?,
                launcher.program.as_str(),
            ),
            None if self.hosts.is_here(self.plan) => {
                let mut supervisor = Supervisor::new(self.folder, Children::Shims);
                supervisor.start_shims(0..self.plan.processes())?;
                (supervisor.wait(clock), "a shim")
            }
            None => (
                self.through_remote_shells(&program, clock)?,
                "a remote shell",
            ),
        };
        spec.recording
            .inspect(|recording| _ = recording.end(self.tell));
        // It holds the job's environment, which has no business in a stored job.
        let _ = std::fs::remove_file(self.folder.path.join(spec::FILE));
        Ok(self.with_remarks(self.verdict(&watched, name), &watched))
    }

    fn through_remote_shells(&self, program: &Path, clock: Clock) -> Result<Watched> {
        let (mut supervisor, mut entries) = (
            Supervisor::new(self.folder, Children::RemoteShells),
            Vec::new(),
        );
        for (run, node, host) in self.busy_nodes() {
            let Some(shell) = self.hosts.remote_shell(&host) else {
                return Err(Error::system(Diagnostic::error(format!(
                    "nothing here can start a process on {host}"
                ))));
            };
            let (program, folder) = (files::as_text(program)?, files::as_text(&self.folder.path)?);
            let mut line = shell.args([
                program,
                HiddenCommand::Host.name(),
                folder,
                &format!("{run}:{node}"),
            ]);
            line.unset.extend(self.secret_variables());
            entries.push(transcript::begin(&line));
            supervisor.start(world::command(&line).stdin(Stdio::null()))?;
        }
        let watched = supervisor.wait(clock);
        if let Some(last) = entries.pop() {
            last.end(watched.failure.unwrap_or_default(), &[]);
        }
        Ok(watched)
    }

    /// The shims hand these to the ranks. Grid Engine would write a launcher's variables where other users can read them.
    pub(super) fn secret_variables(&self) -> impl Iterator<Item = String> {
        self.context
            .submitted_variables
            .iter()
            .filter(|name| jobtile_formats::secrets::suggests_secret(name))
            .cloned()
    }

    /// The steps of a script record where its job says.
    pub(super) fn recording_folder(&self) -> Option<PathBuf> {
        self.path(&self.job.model.record)
            .or(self.context.recording.clone())
    }

    fn begin_recording(&self, spec: &LaunchSpec) -> Result<Option<Recording>> {
        let Some(folder) = self.recording_folder() else {
            return Ok(None);
        };
        let cache = Home::find()?.make_shared(&self.hosts.cluster)?;
        let (library, _) = recorder::library(&spec.commands, &spec.directory, &cache, self.tell)?;
        Recording::begin(folder, library, self.tell).map(Some)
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

    pub(super) fn out_of_time(&self) -> ExitRecord {
        let limit = self
            .job
            .model
            .walltime
            .map(|walltime| format!("the time limit of {walltime} was reached"));
        ExitRecord {
            cause: Cause::TimeLimit,
            code: TIME_LIMIT,
            reason: limit,
            ..ExitRecord::SUCCESS
        }
    }

    /// Adds what makes a success doubtful.
    pub(super) fn with_remarks(&self, mut ending: ExitRecord, watched: &Watched) -> ExitRecord {
        if let Some(remark) = self
            .folder
            .leftovers()
            .filter(|remark| !ending.remarks.contains(remark))
        {
            ending.remark(remark, self.tell);
        }
        if let Some(signal) = watched.warned_by.filter(|_| ending.has_succeeded()) {
            let signal = signals::name(signal);
            ending.was_warned = true;
            ending.remark(
                format!(
                    "it ended after its warning signal {signal}, so its work may not be finished"
                ),
                self.tell,
            );
        }
        ending
    }

    fn verdict(&self, watched: &Watched, launch_kind: &str) -> ExitRecord {
        let own_failure = |reason: String| {
            emit(self.tell, [Diagnostic::error(&reason)]);
            ExitRecord::own_failure(reason)
        };
        let silent = self
            .busy_nodes()
            .find(|(_, node, _)| !self.folder.path.join(host_file(*node)).exists());
        match (self.folder.failure(), watched.interrupted, watched.failure) {
            _ if watched.is_out_of_time => self.out_of_time(),
            (Some(failure), None, _) => failure,
            (None, None, _) if watched.has_stalled => own_failure(format!(
                "{launch_kind} seemed to hang, and began only as it was being ended"
            )),
            (failure, Some(signal), status) => {
                let by_choice = (status.is_none() && silent.is_none() && watched.has_ended)
                    .then_some(ExitRecord::SUCCESS);
                let ending = failure
                    .or(self.folder.stopped())
                    .or(by_choice)
                    .filter(|ending| ending.signal.is_none());
                ending.map_or(ExitRecord::interrupted(signal), |ending| ExitRecord {
                    cause: Cause::Interrupted,
                    ..ending
                })
            }
            (None, None, status) if let Some((_, _, host)) = silent => {
                let how = status
                    .and_then(|status| ExitRecord::of(status, launch_kind).reason)
                    .unwrap_or(format!("{launch_kind} ended"));
                own_failure(format!("{how} before any rank had started on {host}"))
            }
            // MPI_Abort ends the job through the launcher, which then has the code.
            (None, None, Some(status)) => ExitRecord::of(status, launch_kind),
            (None, None, None) => self.folder.stopped().unwrap_or(ExitRecord::SUCCESS),
        }
    }

    fn spec(&self) -> Result<LaunchSpec> {
        let job = &self.job.model;
        let command = |words: &Option<Vec<_>>| match &self.job.exact_command[..] {
            [] => {
                let mut words = words.iter().flatten().map(|word| self.fill(word));
                let program = words.next().map(|name| {
                    self.staged_program(&name)
                        .map_or(name.into(), OsString::from)
                });
                program
                    .into_iter()
                    .chain(words.map(OsString::from))
                    .collect()
            }
            exact => exact.to_vec(),
        };
        let run = |run: &NodeRun| RunSpec {
            share: run.share.clone(),
            reserved_cpus: run.machine.cpus().difference(&run.topology.cpus()),
            mask_excludes_reserved: self.hosts.mask_excludes_reserved(&run.hosts),
            cores: run.machine.core_count(),
            gpus: run.machine.gpu_count(),
        };
        let directory: PathBuf = if self.context.is_set_up {
            files::absolute(".")?
        } else {
            self.directory()
        };
        Ok(LaunchSpec {
            numbering: self.plan.numbering(),
            runs: self.plan.runs.iter().map(run).collect(),
            components: self.plan.components.clone(),
            commands: job.commands.iter().map(command).collect(),
            stdin: self.path(&job.stdin),
            carried: setup::changed_variables(self.folder, &self.context.submitted_variables)?,
            environment: job
                .environment
                .iter()
                .map(|(name, value)| (name.clone(), self.fill(value)))
                .collect(),
            job_id: self.job_id(),
            head_host: self.head_host(),
            depth: claims::depth(),
            is_batch_job: self.hosts.batch.is_some(),
            expects_one_world: self.plan.processes() > 1
                && self.asked_launcher() != Launcher::Direct,
            wants_gpus: job.geometry.wants_gpus(),
            sees_all_gpus: job.sees_all_gpus,
            pin_threads: job.pin_threads,
            memory_policy: job.memory_policy,
            recording: None,
            limits: job.limits.clone(),
            demands: self.open_demands(),
            polls_for_signals: false,
            has_launcher: false,
            gets_notices: self.context.terms.gets_notices,
            directory,
        })
    }

    /// `with_gpu_variables` keeps those of this host, whose ranks the launcher starts without the scheduler.
    fn save_named(&self, with_gpu_variables: bool) -> Result<()> {
        let Some((_, allocation)) = &self.hosts.batch else {
            return Ok(());
        };
        let grants: HashMap<&str, &HostSlots> = allocation
            .hosts
            .iter()
            .map(|grant| (&*grant.host, grant))
            .collect();
        for (_, node, host) in self.busy_nodes() {
            let Some(grant) = grants.get(host.as_str()) else {
                continue;
            };
            let gpu_variables =
                (with_gpu_variables && is_this_host(&host)).then(machine::gpu_variables);
            if !grant.cores.is_empty() || !grant.gpus.is_empty() || gpu_variables.is_some() {
                let named = Named {
                    cores: grant.cores.clone(),
                    gpus: grant.gpus.clone(),
                    gpu_variables,
                };
                files::save(
                    &self.folder.path.join(named_file(node)),
                    &named,
                    Durability::Unsynced,
                )?;
            }
        }
        Ok(())
    }
}
