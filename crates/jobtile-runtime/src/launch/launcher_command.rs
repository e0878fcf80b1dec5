//! Writes the command with which a launcher starts a run's shims, and the files that the command names.

use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Launcher;
use jobtile_formats::hardware::gpu::VISIBILITY_VARIABLES;
use jobtile_schedulers::command::{CommandLine, World};
use jobtile_schedulers::launchers::{self, LaunchCommand, LauncherVersion};
use jobtile_schedulers::traits::Scheduler;

use super::Run;
use crate::error::Result;
use crate::hidden_command::HiddenCommand;
use crate::message::emit;
use crate::mpi::linked::Installed;
use crate::os::files::{self, Durability};
use crate::os::machine;
use crate::os::world::System;

impl Run<'_> {
    /// Returns the command that starts `program` as the shim of every rank.
    ///
    /// `is_one_block` starts the ranks of all components as those of one program.
    pub(super) fn launcher_command(
        &self,
        launcher: &Installed,
        program: &Path,
        is_one_block: bool,
    ) -> Result<CommandLine> {
        let driver = launchers::driver(launcher.version.launcher);
        let is_native = self.native_launcher() == Some(launcher.version.launcher);
        let scheduler = self
            .enclosing_scheduler()
            .filter(|_| is_native || self.hosts.batch.is_some());
        let host_file = self.run_directory.path.join("ranks");
        let shim = [
            files::as_text(program)?,
            HiddenCommand::Relay.name(),
            files::as_text(&self.run_directory.path)?,
            driver.behaviour().rank_variable,
        ];
        let remote_shell = scheduler.and_then(|scheduler| scheduler.rsh(&System));
        let this_host = machine::hostname();
        let mut launch = LaunchCommand {
            version: launcher.version,
            program: &launcher.program,
            plan: self.plan,
            host_file: files::as_text(&host_file)?,
            is_local: scheduler.is_none(),
            this_host: &this_host,
            remote_shell: remote_shell.as_deref(),
            is_one_block,
            extra: &self.job.model.launcher_args,
            shim: &shim.map(String::from),
        };
        let host_lines = driver.host_lines(&launch);
        files::write(&host_file, host_lines.as_bytes(), Durability::Unsynced)?;

        // Hydra would ask one srun for each part of a host as a node of its own, which Slurm refuses.
        let confuses_srun =
            driver.splits_hosts(&launch) && self.native_launcher() == Some(Launcher::Srun);
        let needs_shield =
            driver.behaviour().has_fragile_proxies && self.context.terms.gets_notices;
        // An MPI that was built without the scheduler's library would use ssh, which the hosts may not allow.
        let would_use_ssh = self.hosts.has_bare_remote_shell() && !self.hosts.is_here(self.plan);
        let generated_shell;
        if confuses_srun || needs_shield || would_use_ssh {
            generated_shell = self.write_remote_shell()?;
            launch.remote_shell = Some(&generated_shell);
        }
        if driver.splits_hosts(&launch) {
            let warning = Diagnostic::warning(
                "this Hydra takes ranks of one host that are not consecutive for ranks of different hosts",
            );
            let note = "placement is right, but they will not use shared memory; MPICH 5 has no such fault";
            emit(self.tell, [warning.note(note)]);
        }

        let hint = "give every node the same ranks, as with `processes_per_node = { exactly = 4 }`";
        let line = driver
            .command(&launch)
            .map_err(|cause| self.launcher_refusal(cause.into(), hint))?;
        match scheduler {
            Some(scheduler) => Ok(self.adapt_to_scheduler(line, launcher.version, scheduler)),
            None => Ok(line),
        }
    }

    /// Whether the GPU variables are kept from the launcher, because it would overwrite each host's own with this
    /// host's.
    pub(super) fn withholds_gpu_variables(&self, version: LauncherVersion) -> bool {
        let behaviour = launchers::driver(version.launcher).behaviour();
        behaviour.overwrites_environment && !self.hosts.is_here(self.plan)
    }

    /// Sets and removes the variables that matter to a launcher inside a batch job.
    fn adapt_to_scheduler(
        &self,
        line: CommandLine,
        version: LauncherVersion,
        scheduler: &dyn Scheduler,
    ) -> CommandLine {
        let mut line = scheduler.prepare_launch(line, &System);
        line.unset.extend(self.secret_variables());
        let driver = launchers::driver(version.launcher);
        if let Some((name, value)) = driver.default_variable(scheduler.capabilities())
            && std::env::var_os(name).is_none()
        {
            line = line.env(name, value);
        }
        if self.withholds_gpu_variables(version) {
            line.unset.extend(VISIBILITY_VARIABLES.map(String::from));
        }
        line
    }

    /// Writes a program that stands in for `rsh HOST WORD...` through the scheduler's remote shell. Returns its path.
    fn write_remote_shell(&self) -> Result<String> {
        const HOST: &str = "@HOST@";
        // From 23.11 on, Slurm has Hydra put an option that is meant for srun before the host.
        const SKIP_OPTIONS: &str = "while [ \"${1#-}\" != \"$1\" ]; do shift; done";
        let mut line = self.hosts.remote_shell(HOST).unwrap_or_default();
        if self.hosts.has_bare_remote_shell() {
            // The launcher's daemons need these to start at all.
            line = line.args(["/usr/bin/env"]);
            for name in ["PATH", "LD_LIBRARY_PATH"] {
                if let Some(value) = System.variable(name) {
                    line = line.args([format!("{name}={value}")]);
                }
            }
        }
        let shell = line.to_string().replace(HOST, "\"$host\"");
        // Hydra's proxy would die of the scheduler's notice, and take all ranks along before they have saved anything.
        let shield = if self.context.terms.gets_notices {
            "trap : USR1 USR2; setsid "
        } else {
            ""
        };
        let path = self.run_directory.path.join("rsh");
        let text = format!(
            "#!/bin/sh\n{SKIP_OPTIONS}\nhost=$1\nshift\nexec {shell} sh -c \"{shield}$*\"\n"
        );
        files::write_program(&path, text.as_bytes())?;
        Ok(files::as_text(&path)?.into())
    }
}
