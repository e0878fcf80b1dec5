//! Finds out, before a job runs, which MPI its program uses and which launcher can start it.

use std::ffi::OsString;
use std::path::PathBuf;

use jobtile_core::job::Launcher;
use jobtile_runtime::error::Result;
use jobtile_runtime::launch::launcher::missing_plugin;
use jobtile_runtime::mpi::hidden;
use jobtile_runtime::mpi::linked::{self, Linked};
use jobtile_runtime::os::world::System;
use jobtile_schedulers::launchers::srun_plugins::{MpiPlugins, Plugin};
use jobtile_schedulers::launchers::{self, Mpi};
use jobtile_schedulers::script::Program;

use super::Job;

/// Refuses a job that only `srun` may start, if this Slurm cannot join the ranks of its MPI.
pub(super) fn require_srun_plugin(job: &Job, processes: u64) -> Result<()> {
    let model = job.model();
    let launcher = named_launcher(job).or(job.cluster().launcher);
    let may_choose_later =
        !model.setup.is_empty() || !model.launcher_args.is_empty() || model.script.is_some();
    if launcher != Some(Launcher::Srun) || processes == 1 || may_choose_later {
        return Ok(());
    }
    let Some(linked) = linked::linked(&first_command(job), &directory(job)) else {
        return Ok(());
    };
    let plugins = MpiPlugins::ask(&System);
    match plugins.for_program(Some(linked.mpi), linked.links_pmix) {
        Plugin::Missing(name) => Err(missing_plugin(model, name, &plugins)),
        Plugin::Default | Plugin::Named(_) => Ok(()),
    }
}

/// Guesses the MPI, the launcher and `srun`'s plugin from what is installed here, since a standalone script cannot
/// detect them when it runs.
pub(super) fn guess(job: &Job, can_ask_srun: bool) -> Program {
    let command = first_command(job);
    let directory = directory(job);
    let linked =
        linked::linked(&command, &directory).or_else(|| hidden::find(&command, &directory));
    let mpi = linked.as_ref().map(|linked| linked.mpi);
    let launcher = guess_launcher(job, linked.as_ref());
    let mut program = Program::new(launcher, launchers::family(launcher).or(mpi));

    let launcher_args = &job.model().launcher_args;
    if launcher_args.iter().any(|word| word.starts_with("--mpi")) {
        program.plugin = Plugin::Default;
    } else if can_ask_srun {
        let links_pmix = linked.is_some_and(|linked| linked.links_pmix);
        program.plugin = MpiPlugins::ask(&System).for_program(program.mpi, links_pmix);
    }
    program
}

fn guess_launcher(job: &Job, linked: Option<&Linked>) -> Launcher {
    if let Some(launcher) = named_launcher(job) {
        return launcher;
    }
    if let Some(launcher) = job.cluster().launcher
        && let Some(family) = launchers::family(launcher)
        && linked.is_none_or(|linked| family.starts(linked.mpi))
    {
        return launcher;
    }
    let Some(linked) = linked else {
        return Launcher::Mpi;
    };
    match linked::launcher_of(linked.mpi, None, Some(linked)) {
        Ok(Some(installed)) => installed.version.launcher,
        Ok(None) | Err(_) => Mpi::usual_launcher(linked.mpi),
    }
}

/// The launcher that the job names. `mpi` names none, since it leaves the choice to jobtile.
fn named_launcher(job: &Job) -> Option<Launcher> {
    job.model()
        .launcher
        .filter(|launcher| *launcher != Launcher::Mpi)
}

/// The command of the first component, as far as it is known before the job runs.
fn first_command(job: &Job) -> Vec<OsString> {
    match &job.model().commands[0] {
        Some(words) => words.iter().map(|word| word.shown().into()).collect(),
        None => Vec::new(),
    }
}

/// The job's directory, as far as it is known before the job runs.
fn directory(job: &Job) -> PathBuf {
    match &job.model().directory {
        Some(directory) => directory.shown().into(),
        None => ".".into(),
    }
}
