//! Finds the cluster: a file, the scheduler that is set up here, or this machine.

use std::path::Path;

use jobtile_core::cluster::{self as model, SchedulerName, Version};
use jobtile_core::diagnostic::Diagnostics;
use jobtile_core::value::{Table, Value};
use jobtile_runtime::cluster::from_table;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_runtime::os::world::System;
use jobtile_runtime::records::manifest;
use jobtile_schedulers::backends;
use jobtile_schedulers::command::World;
use jobtile_schedulers::traits::Scheduler;

use super::configuration::{Choice, choose};
use crate::api::cluster::Cluster;
use crate::remote::{Discovered, Rpc};
use crate::store::Store;

impl Cluster {
    /// Finds the cluster that `choice` names: a cluster file, a configured cluster's name, a
    /// scheduler's name or `local`.
    ///
    /// Without a choice it tries `$JOBTILE_CLUSTER`, the configuration of the user or the site, the
    /// scheduler here, and last this machine.
    pub fn find(choice: Option<&Path>, tell: Tell<'_>) -> Result<Self> {
        match choose(choice)? {
            None => Self::here(tell),
            Some(Choice::Scheduler(name)) => Self::of_scheduler(name, tell),
            Some(Choice::File(path)) => Self::read(&path)?.with_discovered_nodes(tell),
        }
    }

    /// As [`find`](Self::find), but no scheduler is asked and the site's defaults are left out, so
    /// that a job which is read for it [converts](crate::Job::convert) to the same anywhere.
    pub fn for_conversion(choice: Option<&Path>) -> Result<Self> {
        let Some(Choice::File(path)) = choose(choice)? else {
            return Ok(Self(model::Cluster::default()));
        };
        let mut cluster = Self::read(&path)?;
        cluster.0.defaults = Table::default();
        Ok(cluster)
    }

    /// The cluster of the scheduler that is set up here, or else this machine. The scheduler whose
    /// allocation this process runs in comes first.
    pub(crate) fn here(tell: Tell<'_>) -> Result<Self> {
        for scheduler in backends::ALL {
            if scheduler.allocation(&System).is_some() {
                return Self::discover(scheduler, tell);
            }
        }
        for scheduler in backends::ALL {
            if scheduler.is_set_up(&System, &is_on_path) {
                return Self::discover(scheduler, tell);
            }
        }
        Self::local()
    }

    /// The cluster as the scheduler of this name describes it. For `local`, that is this machine.
    pub(crate) fn of_scheduler(name: SchedulerName, tell: Tell<'_>) -> Result<Self> {
        match backends::named(name) {
            Some(scheduler) => Self::discover(scheduler, tell),
            None => Self::local(),
        }
    }

    /// Asks a scheduler for its nodes, its queues and its version.
    pub(crate) fn discover(scheduler: &dyn Scheduler, tell: Tell<'_>) -> Result<Self> {
        let mut diagnostics = Diagnostics::default();
        let mut cluster = match scheduler.discover(&System, &mut diagnostics) {
            Ok(cluster) => cluster,
            Err(error) => {
                let note = format!(
                    "{} was asked for its nodes; --cluster FILE or --cluster local needs no scheduler",
                    scheduler.name().title()
                );
                return Err(Error::system(error.note(note)));
            }
        };
        emit(tell, diagnostics.0);
        if let Ok(reply) = System.ask(scheduler.version_command()) {
            cluster.scheduler_version = Version::find(&(reply.stdout + &reply.stderr));
        }
        cluster.is_discovered = true;
        Ok(Self(cluster))
    }

    /// Completes a cluster file that lists no nodes with those that are found here, or on its login
    /// node.
    fn with_discovered_nodes(self, tell: Tell<'_>) -> Result<Self> {
        if !self.0.nodes().is_empty() {
            return Ok(self);
        }
        if let Some(host) = &self.0.ssh {
            let connection = Store::open()?.directory.connect(host)?;
            let rpc = Rpc::Discover(self.0.scheduler);
            let Discovered { cluster, load } = connection.call(&rpc, tell).result()?;
            let mut merged = self.merge_into(manifest::table(host, &cluster)?)?;
            merged.down = load.down;
            merged.busy = load.busy;
            return Ok(Self(merged));
        }
        let found = match self.0.scheduler {
            Some(name) => Self::of_scheduler(name, tell)?,
            None => Self::here(tell)?,
        };
        self.merged_with(found)
    }

    /// The cluster that was found, with the settings of this cluster file in place of its own.
    pub(crate) fn merged_with(&self, Self(found): Self) -> Result<Self> {
        let mut merged = self.merge_into(found.to_table())?;
        merged.down = found.down;
        merged.busy = found.busy;
        merged.free_cores = found.free_cores;
        merged.is_discovered = true;
        merged.site_chooses_queue = found.site_chooses_queue && self.0.default_queue.is_none();
        Ok(Self(merged))
    }

    /// Reads the table of a cluster that was found, where what this file states wins. A table
    /// within it is merged key by key.
    fn merge_into(&self, mut found: Table) -> Result<model::Cluster> {
        for entry in self.0.to_table() {
            if entry.key == "nodes" || (entry.key == "name" && self.0.name == model::UNNAMED) {
                continue;
            }
            let found_value = found.get_mut(&entry.key).map(|item| &mut item.value);
            match (found_value, entry.item.value) {
                (Some(Value::Table(found_table)), Value::Table(stated_table)) => {
                    for stated in stated_table {
                        found_table.set(&stated.key, stated.item);
                    }
                }
                (_, stated) => found.set(&entry.key, stated),
            }
        }
        from_table(&found, Path::new(""), Diagnostics::default())
    }
}

fn is_on_path(program: &str) -> bool {
    files::find_program(Path::new(program), Path::new("")).is_some()
}
