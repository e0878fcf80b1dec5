//! Chooses the launcher that starts a run's shims, and writes its command.

use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Job, Key, Launcher};
use jobtile_formats::hardware::gpu::VISIBILITY_VARIABLES;
use jobtile_schedulers::command::CommandLine;
use jobtile_schedulers::launchers::srun_plugins::{MpiPlugins, Plugin};
use jobtile_schedulers::launchers::{self, LaunchCommand, LauncherVersion, Mpi};

use super::Running;
use crate::error::{Error, Result};
use crate::hidden_command::HiddenCommand;
use crate::message::emit;
use crate::mpi::hidden;
use crate::mpi::linked::{self, Installed, Linked};
use crate::os::files::{self, Durability};
use crate::os::world::System;
use crate::records::spec::LaunchSpec;

pub fn missing_plugin(job: &Job, name: &str, plugins: &MpiPlugins) -> Error {
    let error = Diagnostic::error(format!(
        "srun needs the plugin {name} for this program's MPI, and this Slurm lacks it"
    ))
    .at(job.draft.span(Key::Launcher))
    .note(format!(
        "`srun --mpi=list` said: {}",
        plugins.listing.as_deref().unwrap_or_default().trim()
    ));
    Error::refused(error.hint("load the MPI's own mpirun in `setup`, and leave `launcher` out"))
}

fn other_mpi(used: Mpi, launchers: Mpi) -> Diagnostic {
    let warning = Diagnostic::warning(format!(
        "the program seems to use {}, and under the launcher of {} each rank would then run alone",
        used.title(),
        launchers.title()
    ));
    warning.hint("remove `launcher`")
}

impl Running<'_> {
    fn refusal(&self, cause: String, cure: &str) -> Error {
        Error::refused(
            Diagnostic::error(cause)
                .at(self.job.model.draft.span(Key::Launcher))
                .hint(cure),
        )
    }

    /// The launcher that the job names, or the default for its size.
    pub(super) fn asked_launcher(&self) -> Launcher {
        self.job
            .model
            .launcher
            .unwrap_or(if self.plan.processes() > 1 {
                Launcher::Mpi
            } else {
                Launcher::Direct
            })
    }

    fn schedulers_own(&self) -> Option<Launcher> {
        self.hosts
            .batch
            .as_ref()
            .and_then(|(scheduler, _)| scheduler.capabilities().own_launcher)
    }

    /// `srun` or `flux run`, for plain copies. Nothing where the scheduler has no launcher.
    fn for_copies(&self) -> Option<Installed> {
        let own = self.schedulers_own()?;
        let version = LauncherVersion::of(own);
        Some(Installed {
            program: own.key().into(),
            version,
        })
    }

    /// The same for an MPI program. `mpi` is nothing if its MPI cannot be seen.
    fn for_mpi(&self, mpi: Option<Mpi>, linked: Option<&Linked>) -> Result<Option<Installed>> {
        let has_own_plugin = self
            .job
            .model
            .launcher_args
            .iter()
            .any(|word| word.starts_with("--mpi"));
        if self.schedulers_own() != Some(Launcher::Srun) || has_own_plugin {
            return Ok(self.for_copies());
        }
        let plugins = MpiPlugins::ask(&System);
        match plugins.for_program(mpi, linked.is_some_and(|linked| linked.links_pmix)) {
            Plugin::Missing(name) => Err(missing_plugin(&self.job.model, name, &plugins)),
            plugin => Ok(Some(Installed {
                program: "srun".into(),
                version: LauncherVersion {
                    plugin: plugin.name(),
                    ..LauncherVersion::of(Launcher::Srun)
                },
            })),
        }
    }

    /// Nothing if jobtile starts the shims itself.
    pub(super) fn launcher(&self, spec: &LaunchSpec) -> Result<Option<Installed>> {
        let (asked, own) = (self.asked_launcher(), self.schedulers_own());
        let is_here = self.hosts.is_here(self.plan) && !self.hosts.is_in_narrow_step;
        let copies = || self.for_copies().filter(|_| !is_here);
        if asked == Launcher::Direct {
            return Ok(copies());
        }
        let from_site = self
            .job
            .cluster
            .launcher
            .filter(|launcher| asked == Launcher::Mpi && *launcher != Launcher::Mpi);
        let named = from_site.unwrap_or(asked);
        let linked = spec
            .commands
            .iter()
            .find_map(|command| linked::linked(command, &spec.directory));
        let mut hidden = None;
        if linked.is_none() {
            hidden = spec
                .commands
                .iter()
                .find_map(|command| hidden::find(command, &spec.directory));
        }
        let likely = linked.as_ref().or(hidden.as_ref());
        let family = likely.map(|linked| linked.mpi);

        if from_site == Some(Launcher::Direct) && family.is_none() {
            let note = Diagnostic::advice(
                "the program shows no MPI, so the cluster's `launcher` starts separate copies",
            );
            emit(
                self.tell,
                [note.hint("if it uses MPI, name that one with `launcher`")],
            );
            return Ok(copies());
        }
        // No MPI's launcher knows how to reach the hosts of a Flux job, or how to leave the step that it starts in.
        let needs_own =
            own == Some(Launcher::Flux) && named == Launcher::Mpi || self.hosts.is_in_narrow_step;
        if own == Some(named) || needs_own {
            return self.for_mpi(family.or(launchers::family(named)), likely);
        }
        if matches!(asked, Launcher::Srun | Launcher::Flux) {
            let cause = format!(
                "`{}` can start ranks only inside a job of its own scheduler",
                asked.key()
            );
            return Err(self.refusal(cause, "use `jobtile submit`, or remove `launcher`"));
        }
        if let Some(hidden) = &hidden {
            match launchers::family(named) {
                Some(own) if own.starts(hidden.mpi) => {}
                Some(own) if asked == named => emit(self.tell, [other_mpi(hidden.mpi, own)]),
                _ if let Ok(Some(found)) = linked::launcher_of(hidden.mpi, None, Some(hidden)) => {
                    return Ok(Some(found));
                }
                _ if let Ok(Some(found)) = self.for_mpi(family, likely) => return Ok(Some(found)),
                _ => {}
            }
        }
        if linked.is_some() || launchers::family(named).is_some() {
            return self.launcher_of_known_mpi(named, linked.as_ref()).map(Some);
        }
        self.launcher_of_unknown_mpi(is_here)
    }

    /// The program links an MPI, or the job or the site has `named` the launcher of one.
    fn launcher_of_known_mpi(&self, named: Launcher, linked: Option<&Linked>) -> Result<Installed> {
        let (asked, family) = (self.asked_launcher(), linked.map(|linked| linked.mpi));
        if let Some((named, own)) = launchers::family(asked)
            .zip(family)
            .filter(|(named, own)| !named.starts(*own))
        {
            let cause = format!(
                "the program links {}, and under the launcher of {} each rank would run alone",
                own.title(),
                named.title()
            );
            return Err(self.refusal(cause, "remove `launcher`"));
        }
        let wanted = launchers::family(asked)
            .or(family)
            .or(launchers::family(named))
            .unwrap_or(Mpi::OpenMpi);
        let named = Some(named)
            .filter(|named| launchers::family(*named).is_some_and(|mpi| mpi.starts(wanted)));
        if let Some(found) = linked::launcher_of(wanted, named, linked).map_err(Error::system)? {
            return Ok(found);
        }
        if asked == Launcher::Mpi
            && let Some(found) = self.for_mpi(Some(wanted), linked)?
        {
            return Ok(found);
        }
        let name = match named {
            Some(named) => format!("the launcher `{}`", named.key()),
            None => format!("the launcher of {}", wanted.title()),
        };
        Err(self.refusal(
            format!("the job needs {name}, which is not on PATH"),
            "load it in `setup`",
        ))
    }

    /// A container, a wrapper or a static program may still use MPI, so it gets whatever launcher there is.
    fn launcher_of_unknown_mpi(&self, is_here: bool) -> Result<Option<Installed>> {
        let found = match linked::on_path() {
            Some(found) => Some(found),
            None => self.for_mpi(None, None)?,
        };
        if let Some(found) = &found {
            let note = Diagnostic::advice(format!(
                "the program shows no MPI, so it is started by {}",
                found.program
            ));
            emit(
                self.tell,
                [note.hint("if it uses another MPI, name that one with `launcher`")],
            );
        } else if !is_here {
            let cause = "no MPI is on PATH to start ranks on several hosts".into();
            return Err(self.refusal(
                cause,
                "load one in `setup`; a program without MPI needs `launcher = \"direct\"`",
            ));
        } else if self.plan.processes() > 1 {
            let warning = Diagnostic::warning(format!(
                "no MPI launcher is on PATH, so the {} ranks are separate copies of the program",
                self.plan.processes()
            ));
            emit(
                self.tell,
                [warning
                    .hint("if it uses MPI, put that MPI's mpirun on PATH, or load it in `setup`")],
            );
        }
        Ok(found)
    }

    /// Whether the launcher would overwrite each host's own grant of GPUs with this host's.
    pub(super) fn withholds_gpu_variables(&self, version: LauncherVersion) -> bool {
        launchers::driver(version.launcher)
            .behaviour()
            .overwrites_environment
            && !self.hosts.is_here(self.plan)
    }

    /// A program that stands in for `rsh HOST WORD...` through the scheduler's remote shell. Returns its path.
    fn write_remote_shell(&self) -> Result<String> {
        const HOST: &str = "@HOST@";
        // From 23.11 on, Slurm has Hydra put an option that is meant for srun before the host.
        const SKIP_OPTIONS: &str = "while [ \"${1#-}\" != \"$1\" ]; do shift; done";
        let shell = self
            .hosts
            .remote_shell(HOST)
            .unwrap_or_default()
            .to_string()
            .replace(HOST, "\"$host\"");
        // Hydra's proxy would die of the scheduler's notice, and take all ranks along before they have saved anything.
        let shield = if self.context.terms.gets_notices {
            "trap : USR1 USR2; setsid "
        } else {
            ""
        };
        let path = self.folder.path.join("rsh");
        let text = format!(
            "#!/bin/sh\n{SKIP_OPTIONS}\nhost=$1\nshift\nexec {shell} sh -c \"{shield}$*\"\n"
        );
        files::write_program(&path, text.as_bytes())?;
        Ok(files::as_text(&path)?.into())
    }

    pub(super) fn launcher_command(
        &self,
        launcher: &Installed,
        program: &Path,
        is_one_block: bool,
    ) -> Result<CommandLine> {
        let driver = launchers::driver(launcher.version.launcher);
        let (host_file, variable) = (
            self.folder.path.join("ranks"),
            driver.behaviour().rank_variable,
        );
        let shim = [
            files::as_text(program)?,
            HiddenCommand::Relay.name(),
            files::as_text(&self.folder.path)?,
            variable,
        ];
        let remote_shell = self
            .hosts
            .batch
            .as_ref()
            .and_then(|(scheduler, _)| scheduler.rsh(&System));
        let mut launch = LaunchCommand {
            version: launcher.version,
            program: &launcher.program,
            plan: self.plan,
            host_file: files::as_text(&host_file)?,
            is_local: self.hosts.batch.is_none(),
            remote_shell: remote_shell.as_deref(),
            is_one_block,
            extra: &self.job.model.launcher_args,
            shim: &shim.map(String::from),
        };
        files::write(
            &host_file,
            driver.host_lines(&launch).as_bytes(),
            Durability::Unsynced,
        )?;
        // Hydra would ask one srun for each part of a host as a node of its own, which Slurm refuses.
        let confuses_srun =
            driver.splits_hosts(&launch) && self.schedulers_own() == Some(Launcher::Srun);
        let own_shell;
        if confuses_srun
            || driver.behaviour().has_fragile_proxies && self.context.terms.gets_notices
        {
            own_shell = self.write_remote_shell()?;
            launch.remote_shell = Some(&own_shell);
        }
        if driver.splits_hosts(&launch) {
            let warning = Diagnostic::warning(
                "this Hydra takes ranks of one host that are not consecutive for ranks of different hosts",
            );
            let note = "placement is right, but they will not use shared memory; MPICH 5 has no such fault";
            emit(self.tell, [warning.note(note)]);
        }
        let cure = "give every node the same ranks, as with `processes_per_node = { exactly = 4 }`";
        let mut line = driver
            .command(&launch)
            .map_err(|why| self.refusal(why.into(), cure))?;
        if let Some((scheduler, _)) = &self.hosts.batch {
            line = scheduler.prepare_launch(line, &System);
            line.unset.extend(self.secret_variables());
            let default = driver.default_variable(scheduler.capabilities());
            if let Some((name, value)) =
                default.filter(|(name, _)| std::env::var_os(name).is_none())
            {
                line = line.env(name, value);
            }
            if self.withholds_gpu_variables(launcher.version) {
                line.unset.extend(VISIBILITY_VARIABLES.map(String::from));
            }
        }
        Ok(line)
    }
}
