//! Chooses the launcher that starts a run's shims, and writes its command.

use std::path::Path;
use std::process::Command;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Launcher};
use jobtile_formats::launcher::{
    Dialect, INTEL_BOOTSTRAP, Launch, Mpi, RING_FENCE, UNEQUAL_BLOCKS, intel_bootstrap, rank_variable,
};

use super::Running;
use super::mpi::{self, Installed};
use super::spec::Spec;
use crate::error::{Error, Result};
use crate::message::say;
use crate::system::files::{self, Keep};
use crate::system::machine::VISIBILITY_VARIABLES;
use crate::system::world::{self, System};

impl Running<'_> {
    fn refusal(&self, cause: String, cure: &str) -> Error {
        Error::refused(Diagnostic::error(cause).at(self.job.model.draft.span(Key::Launcher)).hint(cure))
    }

    /// Nothing if jobtile starts the shims itself.
    pub(super) fn launcher(&self, spec: &Spec) -> Result<Option<Installed>> {
        let is_here = self.venue.is_here(self.plan);
        let own = self.venue.batch.as_ref().and_then(|(scheduler, _)| scheduler.own_launcher());
        let schedulers = |mpi| {
            let dialect = if own? == Launcher::Flux { Dialect::Flux } else { Dialect::Srun { mpi } };
            Some(Installed { program: own?.key().into(), dialect })
        };
        let asked =
            self.job.model.launcher.unwrap_or(if self.plan.processes() > 1 { Launcher::Mpi } else { Launcher::Direct });
        let from_site =
            self.job.cluster.launcher.filter(|launcher| asked == Launcher::Mpi && *launcher != Launcher::Mpi);
        let linked = (asked != Launcher::Direct)
            .then(|| spec.commands.iter().find_map(|command| mpi::linked(command, &spec.directory)))
            .flatten();
        let family = linked.as_ref().map(|linked| linked.mpi);
        if asked == Launcher::Direct || from_site == Some(Launcher::Direct) && family.is_none() {
            return Ok(schedulers(None).filter(|_| !is_here));
        }
        // No MPI's launcher knows how to reach the hosts of a Flux job.
        if own == Some(from_site.unwrap_or(asked))
            || (own, asked, from_site) == (Some(Launcher::Flux), Launcher::Mpi, None)
        {
            return Ok(schedulers(family));
        }
        if matches!(asked, Launcher::Srun | Launcher::Flux) {
            let cause = format!("`{}` can start ranks only inside a job of its own scheduler", asked.key());
            return Err(self.refusal(cause, "use `jobtile submit`, or remove `launcher`"));
        }
        if let Some((named, own)) = Mpi::of_launcher(asked).zip(family).filter(|(named, own)| !named.starts(*own)) {
            let cause = format!(
                "the program links {}, and under the launcher of {} each rank would run alone",
                own.title(),
                named.title()
            );
            return Err(self.refusal(cause, "remove `launcher`"));
        }
        if let Some(wanted) = Mpi::of_launcher(asked).or(family).or(from_site.and_then(Mpi::of_launcher)) {
            let named = Some(from_site.unwrap_or(asked))
                .filter(|named| Mpi::of_launcher(*named).is_some_and(|mpi| mpi.starts(wanted)));
            let found = mpi::launcher_of(wanted, named, linked.as_ref()).map_err(Error::system)?;
            let missing = || {
                let name = named.map_or(format!("the launcher of {}", wanted.title()), |named| {
                    format!("the launcher `{}`", named.key())
                });
                self.refusal(format!("the job needs {name}, which is not on PATH"), "load it in `setup`")
            };
            return found
                .or_else(|| schedulers(Some(wanted)).filter(|_| asked == Launcher::Mpi))
                .map(Some)
                .ok_or_else(missing);
        }
        let found = mpi::on_path().or_else(|| schedulers(None).filter(|_| !is_here));
        if let Some(found) = &found {
            let note = Diagnostic::advice(format!("the program links no MPI, so it is started by {}", found.program));
            say(self.tell, [note.hint("`launcher = \"direct\"` starts plain copies, and faster")]);
        } else if !is_here {
            let cause = "no MPI is on PATH to start ranks on several hosts".into();
            return Err(self.refusal(cause, "load one in `setup`, or set `launcher = \"direct\"`"));
        }
        Ok(found)
    }

    pub(super) fn launcher_command(&self, launcher: &Installed, program: &Path) -> Result<Command> {
        let (host_file, variable) = (self.folder.path.join("ranks"), rank_variable(launcher.dialect.launcher()));
        let shim = [files::as_text(program)?, "__relay", files::as_text(&self.folder.path)?, variable];
        let remote_shell = self.venue.batch.as_ref().and_then(|(scheduler, _)| scheduler.rsh(&System));
        let launch = Launch {
            dialect: launcher.dialect,
            program: &launcher.program,
            plan: self.plan,
            host_file: files::as_text(&host_file)?,
            is_local: self.venue.batch.is_none(),
            remote_shell: remote_shell.as_deref(),
            extra: &self.job.model.launcher_args,
            shim: &shim.map(String::from),
        };
        files::write(&host_file, launch.host_lines().as_bytes(), Keep::ForNow)?;
        if launch.splits_hosts() {
            let warning = Diagnostic::warning(
                "this Hydra takes ranks of one host that are not consecutive for ranks of different hosts",
            );
            let note = "placement is right, but they will not use shared memory; MPICH 5 has no such fault";
            say(self.tell, [warning.note(note)]);
        }
        let cure = "give every node the same ranks, as with `processes_per_node = { exactly = 4 }`";
        let mut line = launch.command().ok_or_else(|| self.refusal(UNEQUAL_BLOCKS.into(), cure))?;
        if let Some((scheduler, _)) = &self.venue.batch {
            line = scheduler.prepare_launch(line);
            let default = match launcher.dialect {
                Dialect::Intel => intel_bootstrap(scheduler.name()).map(|way| (INTEL_BOOTSTRAP, way)),
                Dialect::Srun { .. } => Some(RING_FENCE),
                _ => None,
            };
            if let Some((name, value)) = default.filter(|(name, _)| std::env::var_os(name).is_none()) {
                line = line.env(name, value);
            }
            // Each host has its own grant of GPUs, which this host's must not overwrite.
            let carries_all = !matches!(launcher.dialect, Dialect::OpenMpi { .. } | Dialect::Srun { .. });
            if carries_all && !self.venue.is_here(self.plan) {
                line.unset.extend(VISIBILITY_VARIABLES.map(String::from));
            }
        }
        Ok(world::command(&line))
    }
}
