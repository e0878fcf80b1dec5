//! Batch scripts that need no jobtile where they run.

use std::ffi::OsString;
use std::path::PathBuf;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{HostConstraint, Key, Launcher};
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::launch::launcher::missing_plugin;
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::mpi::{hidden, linked};
use jobtile_runtime::os::world::System;
use jobtile_schedulers::launchers::srun_plugins::{MpiPlugins, Plugin};
use jobtile_schedulers::launchers::{self, Mpi};
use jobtile_schedulers::script::{Program, Script};
use jobtile_schedulers::support::site::unknown_for;
use jobtile_schedulers::traits::Scheduler;

use super::job::Job;
use super::request::Prepared;
use super::script_directory::ScriptDirectory;

fn unnamed() -> Error {
    Error::bad_input(
        Diagnostic::error("the cluster has no scheduler to write for").hint("name one with --for"),
    )
}

/// What a standalone script does not get of its submitter's environment.
pub(crate) fn withheld_environment(scheduler: &dyn Scheduler) -> Option<Diagnostic> {
    let note = Diagnostic::advice(format!(
        "{} shows a job's variables to other users, so the script takes only your PATH along",
        scheduler.name().title()
    ));
    scheduler
        .capabilities()
        .shows_environment
        .then(|| note.hint("load modules and set other variables in the job itself"))
}

impl Job {
    /// A batch script that needs no jobtile where it runs, for the named scheduler or else the cluster's.
    ///
    /// A job that is a batch script is translated: its body stays, and what needs a person's eye is told.
    pub fn script(&self, scheduler: Option<&str>, tell: Tell<'_>) -> Result<String> {
        if let Some(batch) = self.own_script() {
            return super::batch_script::translate(
                batch,
                self.scheduler(scheduler)?.ok_or_else(unnamed)?,
                self.cluster(),
                tell,
            );
        }
        if self.model().members() > 1 {
            let error = Diagnostic::error(format!(
                "the sweep has {} jobs, and each has a script of its own",
                self.model().members()
            ));
            return Err(Error::bad_input(
                error
                    .at(self.model().draft.span(Key::Sweep))
                    .hint("name a folder for them with --out-dir"),
            ));
        }
        self.with_script(scheduler, tell, |script| {
            script.text(1).map_err(Error::refused)
        })
    }

    /// Writes a file for each member.
    pub(crate) fn add_scripts(
        &self,
        scheduler: Option<&str>,
        folder: &mut ScriptDirectory,
        tell: Tell<'_>,
    ) -> Result<()> {
        if self.own_script().is_some() {
            return folder.add(&self.script(scheduler, tell)?);
        }
        self.with_script(scheduler, tell, |script| {
            (1..=self.model().members())
                .try_for_each(|index| folder.add(&script.text(index).map_err(Error::refused)?))
        })
    }

    fn with_script<T>(
        &self,
        scheduler: Option<&str>,
        tell: Tell<'_>,
        write: impl FnOnce(&Script<'_>) -> Result<T>,
    ) -> Result<T> {
        let Prepared { preview, batch } = self.prepare(self.scheduler(scheduler)?, false, tell)?;
        let (scheduler, _) = batch.ok_or_else(unnamed)?;
        let is_parallel = preview.processes() > 1
            && self.model().script.is_none()
            && self.model().launcher != Some(Launcher::Direct);
        let chooser = self.chooser(scheduler, &preview, false);
        let can_ask_srun =
            chooser.live.is_some() && scheduler.capabilities().own_launcher == Some(Launcher::Srun);
        let program = if is_parallel {
            self.likely_program(can_ask_srun)
        } else {
            Program::new(Launcher::Direct, None)
        };
        let script = Script::new(
            chooser,
            scheduler.dialect(),
            &self.ways(&preview),
            program,
            jobtile_batch::errexit::user_code(self.model()),
        )
        .map_err(Error::refused)?;
        if is_parallel
            && program.mpi.is_none()
            && scheduler.capabilities().own_launcher != Some(Launcher::Flux)
        {
            let assumed = match program.plugin.name() {
                Some(plugin) => format!("uses srun's plugin {plugin}"),
                None if scheduler.capabilities().own_launcher.is_some() => {
                    "relies on the site's default".into()
                }
                None => "is written for Open MPI".into(),
            };
            let note = Diagnostic::advice(format!(
                "the program's MPI cannot be told from here, so the script {assumed}"
            ));
            emit(
                tell,
                [note.hint(
                    "set `launcher` to \"openmpi\", \"hydra\", \"intel\" or \"pals\" to name it",
                )],
            );
        }
        emit(
            tell,
            (!script.request.is_sure).then(|| {
                Diagnostic::warning(format!("the script asks for {}", script.request.summary))
            }),
        );
        if script.may_run_unbound() && !scheduler.capabilities().takes_submit_file {
            let note = Diagnostic::advice(
                "on a host that the job shares with others and is not confined on, the script leaves its ranks unbound",
            );
            emit(
                tell,
                [note.hint("`exclusive = true` or `jobtile submit` binds every rank")],
            );
        }
        emit(tell, withheld_environment(scheduler));
        let is_throttled = self
            .model()
            .sweep
            .as_ref()
            .is_some_and(|sweep| sweep.max_running.is_some());
        emit(
            tell,
            is_throttled.then(|| {
                Diagnostic::warning("`max_running` has no effect on separate scripts")
                    .at(self.model().draft.span(Key::Sweep))
            }),
        );
        let is_open = |demand: &&HostConstraint| {
            !unknown_for(demand, self.cluster(), &script.request.need.hosts).is_empty()
        };
        let unchecked = self
            .model()
            .geometry
            .demands
            .iter()
            .filter(is_open)
            .map(HostConstraint::key);
        let unchecked = unchecked
            .chain([Key::Filesystems, Key::User, Key::Group])
            .filter_map(|key| Some((key, self.model().draft.span(key)?)));
        emit(
            tell,
            unchecked.map(|(key, span)| {
                Diagnostic::warning(format!(
                    "the script does not check `{}` where it starts",
                    key.name()
                ))
                .at([span])
            }),
        );
        write(&script)
    }

    /// The first program and its folder, as far as they are known before the job runs.
    fn first_command(&self) -> (Vec<OsString>, PathBuf) {
        let command = self.model().commands[0]
            .iter()
            .flatten()
            .map(|word| word.shown().into())
            .collect();
        (
            command,
            self.model()
                .directory
                .as_ref()
                .map_or(".".into(), |folder| folder.shown().into()),
        )
    }

    /// Refuses a job that only `srun` may start, if this Slurm cannot join the ranks of its MPI.
    pub(crate) fn require_srun_plugin(&self, processes: u64) -> Result<()> {
        let model = self.model();
        let asked = model
            .launcher
            .filter(|asked| *asked != Launcher::Mpi)
            .or(self.cluster().launcher);
        let may_choose_later =
            !model.setup.is_empty() || !model.launcher_args.is_empty() || model.script.is_some();
        if asked != Some(Launcher::Srun) || processes == 1 || may_choose_later {
            return Ok(());
        }
        let (command, folder) = self.first_command();
        let Some(linked) = linked::linked(&command, &folder) else {
            return Ok(());
        };
        let plugins = MpiPlugins::ask(&System);
        match plugins.for_program(Some(linked.mpi), linked.links_pmix) {
            Plugin::Missing(name) => Err(missing_plugin(model, name, &plugins)),
            Plugin::Default | Plugin::Named(_) => Ok(()),
        }
    }

    /// A script cannot detect the MPI when it runs, so it is settled now from what is here.
    fn likely_program(&self, can_ask_srun: bool) -> Program {
        let (command, folder) = self.first_command();
        let linked = linked::linked(&command, &folder).or_else(|| hidden::find(&command, &folder));
        let (family, asked) = (
            linked.as_ref().map(|linked| linked.mpi),
            self.model()
                .launcher
                .filter(|asked| *asked != Launcher::Mpi),
        );
        let suits = |named: &Launcher| {
            launchers::family(*named)
                .is_some_and(|own| family.is_none_or(|family| own.starts(family)))
        };
        let installed = || {
            Some(
                linked::launcher_of(family?, None, linked.as_ref())
                    .ok()??
                    .version
                    .launcher,
            )
        };
        let usual = family.map(Mpi::usual_launcher);
        let launcher = asked
            .or(self.cluster().launcher.filter(suits))
            .or_else(installed)
            .or(usual)
            .unwrap_or(Launcher::Mpi);
        let mut program = Program::new(launcher, launchers::family(launcher).or(family));
        if self
            .model()
            .launcher_args
            .iter()
            .any(|word| word.starts_with("--mpi"))
        {
            program.plugin = Plugin::Default;
        } else if can_ask_srun {
            let links_pmix = linked.is_some_and(|linked| linked.links_pmix);
            program.plugin = MpiPlugins::ask(&System).for_program(program.mpi, links_pmix);
        }
        program
    }
}
