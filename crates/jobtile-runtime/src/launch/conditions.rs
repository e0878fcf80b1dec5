//! Checks, where a job starts, what could not be known when it was submitted.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{HostConstraint, Key, Mount, Support};
use jobtile_core::units::Bytes;
use jobtile_schedulers::support::site::unknown_for;

use super::{Run, path_variable};
use crate::error::{Error, Result};
use crate::os::{facts, machine};
use crate::rank::host_constraints::check_host;

fn waivable_refusal(key: &str, cause: String) -> Error {
    let hint = format!("to run without it, add --waive {key}");
    Error::refused(Diagnostic::error(cause).hint(hint))
}

impl Run<'_> {
    /// Returns the host constraints that the cluster's description cannot answer, so that each host must check them.
    pub(super) fn unchecked_constraints(&self) -> Vec<HostConstraint> {
        let mut constraints = Vec::new();
        for constraint in &self.job.model.geometry.constraints {
            if self.job.waives(constraint.key().name()) {
                continue;
            }
            if !unknown_for(constraint, &self.hosts.cluster, &self.plan.hosts()).is_empty() {
                constraints.push(constraint.clone());
            }
        }
        constraints
    }

    /// Refuses a job whose identity, file systems or host are not what it asks for.
    pub(super) fn check_conditions(&self) -> Result<()> {
        for (key, cause) in self.job.foreign_identities() {
            if !self.job.waives(key.name()) {
                return Err(waivable_refusal(key.name(), cause));
            }
        }
        for mount in &self.job.model.mounts {
            if mount.status != Support::Refused {
                self.check_mount(mount)?;
            }
        }
        if self.job.model.script.is_some() {
            check_host(&self.unchecked_constraints(), self.tell)?;
        }
        Ok(())
    }

    fn check_mount(&self, mount: &Mount) -> Result<()> {
        let name = &mount.needed.name;
        let key = format!("{}.{name}", Key::Filesystems.name());
        let Some(template) = &mount.path else {
            return Ok(());
        };
        if self.job.waives(&key) {
            return Ok(());
        }
        let unset_variable = template
            .placeholders()
            .find(|variable| path_variable(variable).is_none());
        let host = machine::hostname();
        if let Some(variable) = unset_variable {
            let cause =
                format!("the file system {name} is at {variable}, which is not set on {host}");
            return Err(waivable_refusal(&key, cause));
        }
        let path = self.fill(template);
        let Some(free) = facts::free_space(path.as_ref()).map(Bytes) else {
            let cause = format!("{host} has no {path}, which is the file system {name}");
            return Err(waivable_refusal(&key, cause));
        };
        if mount.needed.space.is_some_and(|needed| free < needed) {
            let free = free.rounded();
            let cause = format!("the file system {name} has only {free} free on {host}");
            return Err(waivable_refusal(&key, cause));
        }
        Ok(())
    }
}
