//! Starts a shim for every rank: by forking, through remote shells, or through the launcher of the program's MPI.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Launcher, Template};
use jobtile_core::place::RankLocation;
use jobtile_formats::secrets::suggests_secret;
use jobtile_schedulers::command::{CommandLine, World};
use jobtile_schedulers::launchers::driver;
use jobtile_schedulers::submission::HostSlots;

use super::clock::Clock;
use super::supervisor::{ChildKind, Supervisor, WaitOutcome};
use super::{Run, setup};
use crate::error::{Error, Result};
use crate::hidden_command::HiddenCommand;
use crate::message::emit;
use crate::os::files::{self, Durability};
use crate::os::machine::{self, is_this_host};
use crate::os::world::System;
use crate::os::{signals, transcript, world};
use crate::recorder;
use crate::recorder::recording::Recording;
use crate::records::environment;
use crate::records::exit::ExitRecord;
use crate::records::home::Home;
use crate::records::portion::memory_of;
use crate::records::run_directory::RunDirectory;
use crate::records::spec::{self, LaunchSpec, Named, named_file};

/// A node of the plan that holds at least one rank.
pub(super) struct BusyNode {
    /// The position in the plan of the run of equal nodes that it belongs to.
    run: usize,
    /// The node's number among all nodes of the plan.
    pub number: u64,
    /// The node's host name.
    pub host: String,
}

/// Starts the ranks of one node, at the remote end of a remote shell.
///
/// `path` is the run directory, and `location` is `RUN:NODE`.
pub fn on_host(path: &Path, location: &str) -> Result<i32> {
    let run_directory = RunDirectory::existing(path);
    let spec: LaunchSpec = files::require(&path.join(spec::FILE))?;
    let Some((run, node)) = parse_location(location, &spec) else {
        let error = Diagnostic::error(format!("no node is {location}"));
        return Err(Error::bad_input(error));
    };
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
    let mut supervisor = Supervisor::new(&run_directory, ChildKind::RemoteShims);
    supervisor.start_shims(ranks)?;
    let outcome = supervisor.wait(Clock::default());
    // The failure itself is in the run directory, and Grid Engine gives meanings of its own to some codes.
    Ok(if outcome.failure.is_some() { 1 } else { 0 })
}

/// Reads `RUN:NODE`, where the run must be one of the spec's.
fn parse_location(location: &str, spec: &LaunchSpec) -> Option<(usize, u64)> {
    let (run, node) = location.split_once(':')?;
    let run: usize = run.parse().ok()?;
    if run >= spec.runs.len() {
        return None;
    }
    Some((run, node.parse().ok()?))
}

impl Run<'_> {
    /// Starts all ranks, and waits for them to end.
    pub(super) fn launch(&self, mut clock: Clock) -> Result<ExitRecord> {
        let mut spec = self.launch_spec()?;
        let launcher = self.choose_launcher(&spec)?;
        let program = self.shim_program()?;
        if launcher.is_none() && !self.job.model.launcher_args.is_empty() {
            let warning = Diagnostic::warning(
                "`launcher_args` has no effect, since the ranks are started without a launcher",
            )
            .at(self.job.model.draft.span(Key::LauncherArgs));
            emit(self.tell, [warning]);
        }

        spec.recording = self.begin_recording(&spec, launcher.is_some())?;
        if let Some(launcher) = &launcher {
            spec.has_launcher = true;
            spec.polls_for_signals = !driver(launcher.version.launcher).behaviour().forwards_usr1;
        }
        let spec_path = self.run_directory.path.join(spec::FILE);
        files::save(&spec_path, &spec, Durability::Unsynced)?;
        let saves_gpu_variables = launcher
            .as_ref()
            .is_some_and(|launcher| self.withholds_gpu_variables(launcher.version));
        self.save_named_resources(saves_gpu_variables)?;

        let nodes = self.busy_nodes().into_iter();
        let ranks_of = |node: BusyNode| (node.number, self.plan.runs[node.run].share.processes());
        let watchdog = self.watchdog(nodes.map(ranks_of).collect());
        clock.watchdog = watchdog.clone();

        let outcome;
        let child_name;
        if let Some(launcher) = &launcher {
            outcome = self.through_launcher(launcher, &program, &clock)?;
            child_name = launcher.program.as_str();
        } else if self.hosts.is_here(self.plan) {
            outcome = self.through_forks(clock)?;
            child_name = "a shim";
        } else {
            outcome = self.through_remote_shells(&program, clock)?;
            child_name = "a remote shell";
        }

        if let Some(recording) = spec.recording {
            // A recording that only the watchdog has wanted is not spoken of.
            let is_asked_for = self.recording_directory().is_some();
            let _ = recording.end(if is_asked_for { self.tell } else { &|_| {} });
        }
        // The spec holds the job's environment, which must not stay in a stored job.
        let _ = std::fs::remove_file(&spec_path);
        let exit = match watchdog {
            Some(watchdog) if outcome.is_hung => self.hung(&watchdog),
            _ => self.exit_of_ranks(&outcome, child_name),
        };
        Ok(self.with_remarks(exit, &outcome))
    }

    fn through_forks(&self, clock: Clock) -> Result<WaitOutcome> {
        let mut supervisor = Supervisor::new(self.run_directory, ChildKind::Shims);
        supervisor.start_shims(0..self.plan.processes())?;
        Ok(supervisor.wait(clock))
    }

    fn through_remote_shells(&self, program: &Path, clock: Clock) -> Result<WaitOutcome> {
        let mut supervisor = Supervisor::new(self.run_directory, ChildKind::RemoteShells);
        let mut transcript_entries = Vec::new();
        for node in self.busy_nodes() {
            let Some(mut shell) = self.hosts.remote_shell(&node.host) else {
                let cause = format!("nothing here can start a process on {}", node.host);
                return Err(Error::system(Diagnostic::error(cause)));
            };
            let mut input = Stdio::null();
            if self.hosts.has_bare_remote_shell() && is_this_host(&node.host) {
                shell = CommandLine::default();
                input = Stdio::inherit();
            } else if self.hosts.has_bare_remote_shell() {
                let output = &mut supervisor.remote_output;
                shell = output.wrap(shell, &self.run_directory.path, node.number)?;
            }
            let mut line = shell.args([
                files::as_text(program)?,
                HiddenCommand::Host.name(),
                files::as_text(&self.run_directory.path)?,
                &format!("{}:{}", node.run, node.number),
            ]);
            line.unset.extend(self.secret_variables());
            transcript_entries.push(transcript::begin(&line));
            supervisor.start(world::command(&line).stdin(input))?;
        }
        let outcome = supervisor.wait(clock);
        if let Some(last) = transcript_entries.pop() {
            last.end(outcome.failure.unwrap_or_default(), &[]);
        }
        Ok(outcome)
    }

    /// Returns the variables that are kept from launchers, because Grid Engine would write a launcher's variables where
    /// other users can read them. The shims hand them to the ranks.
    pub(super) fn secret_variables(&self) -> impl Iterator<Item = String> {
        let names = self.context.submitted_variables.iter();
        names.filter(|name| suggests_secret(name)).cloned()
    }

    /// Returns the names of the variables that the shims must set, since they may not reach another host by themselves.
    fn variables_to_carry(&self) -> Vec<String> {
        let mut names = self.context.submitted_variables.clone();
        if let Some(batch) = &self.hosts.batch
            && self.hosts.has_bare_remote_shell()
        {
            let all = System.variable_names().into_iter();
            names.extend(all.filter(|name| !environment::belongs_to_host(name, batch.scheduler)));
        }
        names
    }

    /// Returns where the ranks' MPI calls are recorded. The steps of a script record where its job says.
    pub(super) fn recording_directory(&self) -> Option<PathBuf> {
        self.resolve_path(&self.job.model.record)
            .or(self.context.recording.clone())
    }

    fn begin_recording(&self, spec: &LaunchSpec, has_launcher: bool) -> Result<Option<Recording>> {
        if let Some(directory) = self.recording_directory() {
            return self.record_in(directory, spec).map(Some);
        }
        if !has_launcher || self.stall().is_none() {
            return Ok(None);
        }
        // Only a recording tells a rank that spins in MPI from one that computes.
        match self.record_in(self.run_directory.path.join("recording"), spec) {
            Ok(recording) => Ok(Some(recording)),
            Err(error) => {
                let warning =
                    Diagnostic::warning("`stall` will miss a hang in which ranks spin in MPI");
                emit(self.tell, [warning.note(error.summary())]);
                Ok(None)
            }
        }
    }

    fn record_in(&self, directory: PathBuf, spec: &LaunchSpec) -> Result<Recording> {
        let cache = Home::find()?.make_shared(&self.hosts.cluster)?;
        let (library, _) = recorder::library(&spec.commands, &spec.directory, &cache, self.tell)?;
        let size = self.job.model.record_size.or(self.context.record_size);
        let recording = Recording::begin(directory, library, size, self.tell)?;
        self.run_directory.note_recording(recording.directory());
        Ok(recording)
    }

    /// Returns the nodes that hold a rank, in the plan's order.
    pub(super) fn busy_nodes(&self) -> Vec<BusyNode> {
        let mut nodes = Vec::new();
        let mut number = 0;
        for (run, node_run) in self.plan.runs.iter().enumerate() {
            let is_busy = node_run.share.processes() > 0;
            for host in node_run.hosts.iter() {
                if is_busy {
                    nodes.push(BusyNode { run, number, host });
                }
                number += 1;
            }
        }
        nodes
    }

    /// Builds what the shims need to know. [`Self::launch`] adds what depends on the launcher and the recorder.
    pub(super) fn launch_spec(&self) -> Result<LaunchSpec> {
        let job = &self.job.model;
        let directory = if self.context.is_set_up {
            files::absolute(".")?
        } else {
            self.working_directory()
        };
        let mut runs = Vec::new();
        for run in &self.plan.runs {
            let mut spec = self.hosts.run_spec(run);
            // The worker of a packed sweep watches its own members, but one that a launcher spreads has none.
            if self.context.is_packed && !self.context.is_local {
                spec.max_memory_bytes = memory_of(&run.share, &job.geometry);
            }
            runs.push(spec);
        }
        let commands = job.commands.iter().map(|words| self.command(words));
        let mut environment = Vec::new();
        for (name, value) in &job.environment {
            environment.push((name.clone(), self.fill(value)));
        }
        Ok(LaunchSpec {
            numbering: self.plan.numbering(),
            runs,
            components: self.plan.components.clone(),
            commands: commands.collect(),
            stdin: self.resolve_path(&job.stdin),
            carried: setup::carried_variables(self.run_directory, &self.variables_to_carry())?,
            environment,
            job_id: self.job_id(),
            head_host: self.head_host(),
            terms: self.hosts.terms(self.job, self.context, self.plan),
            expects_one_world: self.plan.processes() > 1
                && self.asked_launcher() != Launcher::Direct,
            sees_all_gpus: job.sees_all_gpus,
            pin_threads: job.pin_threads,
            memory_policy: job.memory_policy,
            recording: None,
            is_measured: self.is_measured(),
            stall: self.stall(),
            limits: job.limits.clone(),
            constraints: self.unchecked_constraints(),
            polls_for_signals: false,
            has_launcher: false,
            gets_notices: self.context.terms.gets_notices,
            directory,
        })
    }

    /// Returns the command of one component, with its placeholders filled in.
    fn command(&self, words: &Option<Vec<Template>>) -> Vec<OsString> {
        if !self.job.exact_command.is_empty() {
            return self.job.exact_command.clone();
        }
        let Some([program, arguments @ ..]) = words.as_deref() else {
            return Vec::new();
        };
        let name = self.fill(program);
        let mut command = match self.staged_program(&name) {
            Some(path) => vec![OsString::from(path)],
            None => vec![OsString::from(name)],
        };
        for argument in arguments {
            command.push(self.fill(argument).into());
        }
        command
    }

    /// Saves for each node the cores and GPUs that the scheduler has named in the allocation.
    ///
    /// `with_gpu_variables` also saves this host's GPU variables, since the launcher starts its ranks without the
    /// scheduler.
    fn save_named_resources(&self, with_gpu_variables: bool) -> Result<()> {
        let Some(batch) = &self.hosts.batch else {
            return Ok(());
        };
        let mut slots_by_host: HashMap<&str, &HostSlots> = HashMap::new();
        for slots in &batch.allocation.hosts {
            slots_by_host.insert(&slots.host, slots);
        }
        for node in self.busy_nodes() {
            let Some(slots) = slots_by_host.get(node.host.as_str()) else {
                continue;
            };
            let gpu_variables = if with_gpu_variables && is_this_host(&node.host) {
                Some(machine::gpu_variables())
            } else {
                None
            };
            if slots.cores.is_empty() && slots.gpus.is_empty() && gpu_variables.is_none() {
                continue;
            }
            let named = Named {
                cores: slots.cores.clone(),
                gpus: slots.gpus.clone(),
                gpu_variables,
            };
            let path = self.run_directory.path.join(named_file(node.number));
            files::save(&path, &named, Durability::Unsynced)?;
        }
        Ok(())
    }
}
