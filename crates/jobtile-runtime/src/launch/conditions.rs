//! What could not be known when the job was submitted, and is checked where it starts.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{HostConstraint, Key, Support};
use jobtile_core::units::Bytes;
use jobtile_schedulers::support::site::unknown_for;

use super::Running;
use crate::error::{Error, Result};
use crate::os::{facts, machine};
use crate::rank::host_constraints::check_host;

impl Running<'_> {
    /// Those that the cluster cannot answer for.
    pub(super) fn open_demands(&self) -> Vec<HostConstraint> {
        let is_open = |demand: &&HostConstraint| {
            !self.job.waives(demand.key().name())
                && !unknown_for(demand, &self.hosts.cluster, &self.plan.hosts()).is_empty()
        };
        self.job
            .model
            .geometry
            .demands
            .iter()
            .filter(is_open)
            .cloned()
            .collect()
    }

    pub(super) fn check_conditions(&self) -> Result<()> {
        let job = &self.job.model;
        let refuse = |key: &str, cause: String| {
            Err(Error::refused(
                Diagnostic::error(cause).hint(format!("to run without it, add --waive {key}")),
            ))
        };
        for (key, cause) in self
            .job
            .foreign_identities()
            .into_iter()
            .filter(|(key, _)| !self.job.waives(key.name()))
        {
            refuse(key.name(), cause)?;
        }
        for mount in job
            .mounts
            .iter()
            .filter(|mount| mount.status != Support::Refused)
        {
            let (name, key) = (
                &mount.needed.name,
                format!("{}.{}", Key::Filesystems.name(), mount.needed.name),
            );
            let Some(path) = mount.path.as_ref().filter(|_| !self.job.waives(&key)) else {
                continue;
            };
            let unset = path
                .placeholders()
                .find(|name| self.variable(name).is_none());
            let (path, host) = (self.fill(path), machine::hostname());
            match facts::free_space(path.as_ref()) {
                _ if let Some(variable) = unset => refuse(
                    &key,
                    format!("the file system {name} is at {variable}, which is not set on {host}"),
                )?,
                None => refuse(
                    &key,
                    format!("{host} has no {path}, which is the file system {name}"),
                )?,
                Some(free) if Some(Bytes(free)) < mount.needed.space => refuse(
                    &key,
                    format!(
                        "the file system {name} has only {} free on {host}",
                        Bytes(free).rounded()
                    ),
                )?,
                Some(_) => {}
            }
        }
        if job.script.is_some() {
            check_host(&self.open_demands(), self.tell)
        } else {
            Ok(())
        }
    }
}
