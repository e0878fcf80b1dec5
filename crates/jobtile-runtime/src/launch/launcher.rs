//! Chooses the launcher that starts a run's shims.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Job, Key, Launcher};
use jobtile_schedulers::launchers::srun_plugins::{MpiPlugins, Plugin};
use jobtile_schedulers::launchers::{self, LauncherVersion, Mpi};
use jobtile_schedulers::traits::Scheduler;

use super::{Run, surroundings};
use crate::error::{Error, Result};
use crate::message::emit;
use crate::mpi::hidden;
use crate::mpi::linked::{self, Installed, Linked};
use crate::os::world::System;
use crate::records::spec::LaunchSpec;

/// Returns the refusal of a job whose MPI needs the srun plugin `name`, which is not among `plugins`.
pub fn missing_plugin(job: &Job, name: &str, plugins: &MpiPlugins) -> Error {
    let listing = plugins.listing.as_deref().unwrap_or_default().trim();
    let error = Diagnostic::error(format!(
        "srun needs the plugin {name} for this program's MPI, and this Slurm lacks it"
    ))
    .at(job.draft.span(Key::Launcher))
    .note(format!("`srun --mpi=list` said: {listing}"))
    .hint("load the MPI's own mpirun in `setup`, and leave `launcher` out");
    Error::refused(error)
}

fn mismatch_warning(program_mpi: Mpi, launcher_mpi: Mpi) -> Diagnostic {
    let warning = Diagnostic::warning(format!(
        "the program seems to use {}, and under the launcher of {} each rank would then run alone",
        program_mpi.title(),
        launcher_mpi.title()
    ));
    warning.hint("remove `launcher`")
}

/// What the job's commands show of their MPI.
enum ProgramMpi {
    /// A program links this MPI.
    Linked(Linked),
    /// No program links an MPI, but mpi4py or a program behind a wrapper probably uses this one.
    Hidden(Linked),
    Unknown,
}

impl ProgramMpi {
    fn of(spec: &LaunchSpec) -> Self {
        for command in &spec.commands {
            if let Some(library) = linked::linked(command, &spec.directory) {
                return Self::Linked(library);
            }
        }
        for command in &spec.commands {
            if let Some(library) = hidden::find(command, &spec.directory) {
                return Self::Hidden(library);
            }
        }
        Self::Unknown
    }

    fn likely(&self) -> Option<&Linked> {
        match self {
            Self::Linked(library) | Self::Hidden(library) => Some(library),
            Self::Unknown => None,
        }
    }
}

impl Run<'_> {
    /// Returns the launcher for this run, or `None` if jobtile starts the shims itself.
    pub(super) fn choose_launcher(&self, spec: &LaunchSpec) -> Result<Option<Installed>> {
        let asked = self.asked_launcher();
        if asked == Launcher::Direct {
            return Ok(self.launcher_for_copies());
        }
        // The cluster's `launcher` counts only for a job that names none in particular.
        let named = match asked {
            Launcher::Mpi => self.job.cluster.launcher.unwrap_or(asked),
            _ => asked,
        };
        let program_mpi = ProgramMpi::of(spec);
        let likely = program_mpi.likely();

        if named == Launcher::Direct && likely.is_none() {
            let note = Diagnostic::advice(
                "the program shows no MPI, so the cluster's `launcher` starts separate copies",
            )
            .hint("if it uses MPI, name that one with `launcher`");
            emit(self.tell, [note]);
            return Ok(self.launcher_for_copies());
        }

        // No MPI's launcher knows how to reach the hosts of a Flux job, or how to leave the step that it starts in.
        let native = self.native_launcher();
        let needs_native = (native == Some(Launcher::Flux) && named == Launcher::Mpi)
            || self.hosts.is_in_narrow_step;
        if native == Some(named) || needs_native {
            let mpi = likely.map(|library| library.mpi);
            return self.native_launcher_for_mpi(mpi.or(launchers::family(named)), likely);
        }
        // Of the launchers that a job can name, only a scheduler's own belongs to no family of MPIs.
        if asked != Launcher::Mpi && launchers::family(asked).is_none() {
            let cause = format!(
                "`{}` can start ranks only inside a job of its own scheduler",
                asked.key()
            );
            return Err(self.launcher_refusal(cause, "use `jobtile submit`, or remove `launcher`"));
        }

        match &program_mpi {
            ProgramMpi::Linked(library) => {
                return self.launcher_of_known_mpi(named, Some(library)).map(Some);
            }
            ProgramMpi::Hidden(library) => {
                if let Some(found) = self.launcher_of_hidden_mpi(named, library) {
                    return Ok(Some(found));
                }
            }
            ProgramMpi::Unknown => {}
        }
        if launchers::family(named).is_some() {
            return self.launcher_of_known_mpi(named, None).map(Some);
        }
        self.launcher_of_unknown_mpi()
    }

    /// Returns the launcher that the job names, or the default for its size.
    pub(super) fn asked_launcher(&self) -> Launcher {
        match self.job.model.launcher {
            Some(launcher) => launcher,
            None if self.plan.processes() > 1 => Launcher::Mpi,
            None => Launcher::Direct,
        }
    }

    /// Returns the scheduler's own launcher, `srun` or `flux run`, if the run is in a job of such a scheduler.
    pub(super) fn native_launcher(&self) -> Option<Launcher> {
        self.enclosing_scheduler()?.capabilities().own_launcher
    }

    /// Returns the scheduler whose job the run is in. A packed member that keeps to its host knows nothing else of that
    /// job, but its MPI may have no other launcher than the scheduler's.
    pub(super) fn enclosing_scheduler(&self) -> Option<&'static dyn Scheduler> {
        if let Some(batch) = &self.hosts.batch {
            return Some(batch.scheduler);
        }
        if self.context.allocation_id.is_empty() {
            return None;
        }
        let (scheduler, _) = surroundings::allocation(self.job.cluster.scheduler).ok()??;
        Some(scheduler)
    }

    /// Returns a refusal that points at the job's `launcher`.
    pub(super) fn launcher_refusal(&self, cause: String, hint: &str) -> Error {
        let span = self.job.model.draft.span(Key::Launcher);
        Error::refused(Diagnostic::error(cause).at(span).hint(hint))
    }

    /// Whether children of this process can reach all the CPUs that the plan uses.
    fn can_fork_all_ranks(&self) -> bool {
        self.hosts.is_here(self.plan) && !self.hosts.is_in_narrow_step
    }

    /// Returns the launcher for separate copies of a program, if they need one and the scheduler has one.
    fn launcher_for_copies(&self) -> Option<Installed> {
        if self.can_fork_all_ranks() {
            return None;
        }
        self.plain_native_launcher()
    }

    fn plain_native_launcher(&self) -> Option<Installed> {
        let launcher = self.native_launcher()?;
        Some(Installed {
            program: launcher.key().into(),
            version: LauncherVersion::of(launcher),
        })
    }

    /// Returns the scheduler's own launcher, with the plugin that an MPI program needs. `mpi` is `None` if the
    /// program's MPI cannot be seen.
    fn native_launcher_for_mpi(
        &self,
        mpi: Option<Mpi>,
        library: Option<&Linked>,
    ) -> Result<Option<Installed>> {
        let job = &self.job.model;
        let names_plugin = job
            .launcher_args
            .iter()
            .any(|word| word.starts_with("--mpi"));
        if self.native_launcher() != Some(Launcher::Srun) || names_plugin {
            return Ok(self.plain_native_launcher());
        }
        let plugins = MpiPlugins::ask(&System);
        let links_pmix = library.is_some_and(|library| library.links_pmix);
        let plugin = plugins.for_program(mpi, links_pmix);
        if let Plugin::Missing(name) = plugin {
            return Err(missing_plugin(job, name, &plugins));
        }
        Ok(Some(Installed {
            program: "srun".into(),
            version: LauncherVersion {
                plugin: plugin.name(),
                ..LauncherVersion::of(Launcher::Srun)
            },
        }))
    }

    /// Returns a launcher for an MPI that the program only seems to use, unless the `named` launcher is to be kept.
    /// Such a guess never refuses a job.
    fn launcher_of_hidden_mpi(&self, named: Launcher, library: &Linked) -> Option<Installed> {
        if let Some(named_mpi) = launchers::family(named) {
            if named_mpi.starts(library.mpi) {
                return None;
            }
            if self.asked_launcher() == named {
                emit(self.tell, [mismatch_warning(library.mpi, named_mpi)]);
                return None;
            }
        }
        if let Ok(Some(found)) = linked::launcher_of(library.mpi, None, Some(library)) {
            return Some(found);
        }
        let native = self.native_launcher_for_mpi(Some(library.mpi), Some(library));
        native.ok().flatten()
    }

    /// Finds the launcher where the program links an MPI, or the job or the cluster has `named` the launcher of one.
    fn launcher_of_known_mpi(
        &self,
        named: Launcher,
        library: Option<&Linked>,
    ) -> Result<Installed> {
        let asked = self.asked_launcher();
        let asked_mpi = launchers::family(asked);
        let named_mpi = launchers::family(named);
        let linked_mpi = library.map(|library| library.mpi);
        if let Some(asked_mpi) = asked_mpi
            && let Some(linked_mpi) = linked_mpi
            && !asked_mpi.starts(linked_mpi)
        {
            let cause = format!(
                "the program links {}, and under the launcher of {} each rank would run alone",
                linked_mpi.title(),
                asked_mpi.title()
            );
            return Err(self.launcher_refusal(cause, "remove `launcher`"));
        }

        let mpi = asked_mpi
            .or(linked_mpi)
            .or(named_mpi)
            .unwrap_or(Mpi::OpenMpi);
        let named_suits = named_mpi.is_some_and(|named_mpi| named_mpi.starts(mpi));
        let required = named_suits.then_some(named);
        if let Some(found) = linked::launcher_of(mpi, required, library).map_err(Error::system)? {
            return Ok(found);
        }
        if asked == Launcher::Mpi
            && let Some(found) = self.native_launcher_for_mpi(Some(mpi), library)?
        {
            return Ok(found);
        }
        let name = match required {
            Some(launcher) => format!("the launcher `{}`", launcher.key()),
            None => format!("the launcher of {}", mpi.title()),
        };
        let cause = format!("the job needs {name}, which is not on PATH");
        Err(self.launcher_refusal(cause, "load it in `setup`"))
    }

    /// A container, a wrapper or a static program may still use MPI, so it gets whatever launcher there is.
    fn launcher_of_unknown_mpi(&self) -> Result<Option<Installed>> {
        let found = match linked::on_path() {
            Some(found) => Some(found),
            None => self.native_launcher_for_mpi(None, None)?,
        };
        if let Some(found) = found {
            let note = Diagnostic::advice(format!(
                "the program shows no MPI, so it is started by {}",
                found.program
            ))
            .hint("if it uses another MPI, name that one with `launcher`");
            emit(self.tell, [note]);
            return Ok(Some(found));
        }
        if !self.can_fork_all_ranks() {
            return Err(self.launcher_refusal(
                "no MPI is on PATH to start ranks on several hosts".into(),
                "load one in `setup`; a program without MPI needs `launcher = \"direct\"`",
            ));
        }
        if self.plan.processes() > 1 {
            let warning = Diagnostic::warning(format!(
                "no MPI launcher is on PATH, so the {} ranks are separate copies of the program",
                self.plan.processes()
            ))
            .hint("if it uses MPI, put that MPI's mpirun on PATH, or load it in `setup`");
            emit(self.tell, [warning]);
        }
        Ok(None)
    }
}
