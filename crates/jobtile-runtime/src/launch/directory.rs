//! Chooses the directory of a run, and the copy of jobtile that its hosts start.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use jobtile_core::place::Plan;
use rustix::fs::Access;

use super::Run;
use super::hosts::RunHosts;
use crate::error::{Context, Result};
use crate::os::files;
use crate::os::program::{own_program, pinned_program};
use crate::records::home::Home;
use crate::records::manifest::RunContext;
use crate::records::run_directory::RunDirectory;

/// Returns the place for the directories of runs on this machine. It is in memory unless the user has named another,
/// since files on a disk are a good part of a small run's cost.
fn scratch_directory() -> PathBuf {
    if std::env::var_os("TMPDIR").is_none()
        && rustix::fs::access("/dev/shm", Access::WRITE_OK).is_ok()
    {
        return "/dev/shm".into();
    }
    std::env::temp_dir()
}

/// Makes a private directory that all of `hosts` can see, or only this one if `is_here`.
pub(super) fn make_temporary_directory(hosts: &RunHosts, is_here: bool) -> Result<PathBuf> {
    if is_here {
        return make_scratch_directory();
    }
    make_private_directory_in(Home::find()?.make_shared(&hosts.cluster)?.join("runs"))
}

/// Makes a private directory on this machine.
pub(super) fn make_scratch_directory() -> Result<PathBuf> {
    make_private_directory_in(files::absolute(scratch_directory())?)
}

fn make_private_directory_in(parent: PathBuf) -> Result<PathBuf> {
    files::make_directory(&parent)?;
    let directory = tempfile::Builder::new()
        .prefix("jobtile-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(&parent)
        .context(|| format!("make a folder in {}", parent.display()))?;
    Ok(directory.keep())
}

impl RunDirectory {
    /// Makes the directory of a new run, with its host file. It is temporary unless the run belongs to a stored job.
    pub(super) fn create(context: &RunContext, hosts: &RunHosts, plan: &Plan) -> Result<Self> {
        let directory = match &context.job_directory {
            Some(job_directory) => {
                let runs = context.runs_directory.clone();
                let runs = runs.unwrap_or_else(|| job_directory.join("runs"));
                let (_, path) = files::next_directory(&runs, "", 1)?;
                Self {
                    path,
                    is_temporary: false,
                }
            }
            None => Self {
                path: make_temporary_directory(hosts, hosts.is_here(plan))?,
                is_temporary: true,
            },
        };
        let host_lines: String = plan.hosts().iter().map(|host| host + "\n").collect();
        let hostfile = directory.hostfile();
        std::fs::write(&hostfile, host_lines)
            .context(|| format!("write {}", hostfile.display()))?;
        if !directory.is_temporary {
            directory.save_plan(plan)?;
        }
        Ok(directory)
    }
}

impl Run<'_> {
    /// Returns a jobtile that every host of the run can start.
    pub(super) fn shim_program(&self) -> Result<PathBuf> {
        let is_shared_already =
            self.stored_job_directory().is_some() && !self.context.is_in_foreground;
        if is_shared_already || self.hosts.is_here(self.plan) {
            return own_program();
        }
        pinned_program(&Home::find()?.make_shared(&self.hosts.cluster)?)
    }
}
