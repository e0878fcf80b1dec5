//! Chooses the directory of a run, and the copy of jobtile that its hosts start.

use std::path::PathBuf;

use jobtile_core::place::Plan;

use super::hosts::RunHosts;
use crate::error::{Context, Result};
use crate::os::files;
use crate::os::program::own_program;
use crate::records::home::Home;
use crate::records::manifest::RunContext;
use crate::records::run_directory::RunDirectory;

/// In memory if the user has named no other place, since files on a disk are a good part of a small run's cost.
fn scratch() -> PathBuf {
    let is_usable = std::env::var_os("TMPDIR").is_none()
        && rustix::fs::access("/dev/shm", rustix::fs::Access::WRITE_OK).is_ok();
    if is_usable {
        "/dev/shm".into()
    } else {
        std::env::temp_dir()
    }
}

impl RunDirectory {
    pub fn create(context: &RunContext, hosts: &RunHosts, plan: &Plan) -> Result<Self> {
        let folder = match &context.job_directory {
            Some(job) => Self {
                path: files::next_directory(&job.join("runs"), "", 1)?.1,
                is_temporary: false,
            },
            None => {
                let place = if hosts.is_here(plan) {
                    files::absolute(scratch())?
                } else {
                    Home::find()?.make_shared(&hosts.cluster)?.join("runs")
                };
                files::make_directory(&place)?;
                let made = tempfile::Builder::new()
                    .prefix("jobtile-")
                    .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
                    .tempdir_in(&place);
                Self {
                    path: made
                        .context(|| format!("make a folder in {}", place.display()))?
                        .keep(),
                    is_temporary: true,
                }
            }
        };
        let hosts: String = plan.hosts().iter().map(|host| host + "\n").collect();
        std::fs::write(folder.hostfile(), hosts)
            .context(|| format!("write {}", folder.hostfile().display()))?;
        if !folder.is_temporary {
            folder.save_plan(plan)?;
        }
        Ok(folder)
    }

    /// The jobtile that every host of the run can start.
    pub fn program(&self, context: &RunContext, hosts: &RunHosts, plan: &Plan) -> Result<PathBuf> {
        let is_shared_already = context.job_directory.is_some() && !context.is_nested;
        if is_shared_already || hosts.is_here(plan) {
            own_program()
        } else {
            crate::os::program::pinned_program(&Home::find()?.make_shared(&hosts.cluster)?)
        }
    }
}
