//! Finds the cluster: a file, the scheduler that is set up here, or this machine.

use std::path::Path;

use jobtile_core::cluster::{self as model, Version};
use jobtile_core::diagnostic::Diagnostics;
use jobtile_core::value::{Table, Value};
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
    /// `choice` is a cluster file, a configured cluster's name, a scheduler's name or `local`. Without it:
    /// `$JOBTILE_CLUSTER`, the configuration of the user or the site, the scheduler here, and last this machine.
    pub fn find(choice: Option<&Path>, tell: Tell<'_>) -> Result<Self> {
        match choose(choice)? {
            None => Self::here(tell),
            Some(Choice::Scheduler(name)) => backends::named(name)
                .map_or_else(Self::local, |scheduler| Self::discover(scheduler, tell)),
            Some(Choice::File(path)) => Self::read(&path)?.completed(tell),
        }
    }

    /// As [`find`](Self::find), but no scheduler is asked and the site's defaults are left out, so that a job which is
    /// read for it [converts](crate::Job::convert) to the same anywhere.
    pub fn for_conversion(choice: Option<&Path>) -> Result<Self> {
        let Some(Choice::File(path)) = choose(choice)? else {
            return Ok(Self(model::Cluster::default()));
        };
        let mut cluster = Self::read(&path)?;
        cluster.0.defaults = Table::default();
        Ok(cluster)
    }

    /// The scheduler that is set up here, or else this machine.
    pub(crate) fn here(tell: Tell<'_>) -> Result<Self> {
        let has_command =
            |name: &str| files::find_program(Path::new(name), Path::new("")).is_some();
        let inside = backends::ALL
            .into_iter()
            .find(|scheduler| scheduler.allocation(&System).is_some());
        let found = inside.or_else(|| {
            backends::ALL
                .into_iter()
                .find(|scheduler| scheduler.is_set_up(&System, &has_command))
        });
        found.map_or_else(Self::local, |scheduler| Self::discover(scheduler, tell))
    }

    /// A file that lists no nodes leaves them to be found, here or on its login node.
    fn completed(self, tell: Tell<'_>) -> Result<Self> {
        let found = match (&self.0.ssh, self.0.scheduler.map(backends::named)) {
            _ if !self.0.nodes().is_empty() => return Ok(self),
            (Some(host), _) => {
                let Discovered { cluster, load } = Store::open()?
                    .directory
                    .connect(host)?
                    .call(&Rpc::Discover(self.0.scheduler), tell)
                    .result()?;
                let Self(mut whole) = self.over(manifest::table(host, &cluster)?)?;
                (whole.down, whole.busy) = (load.down, load.busy);
                return Ok(Self(whole));
            }
            (None, None) => Self::here(tell)?,
            (None, Some(None)) => Self::local()?,
            (None, Some(Some(scheduler))) => Self::discover(scheduler, tell)?,
        };
        self.adding_to(found)
    }

    pub(crate) fn adding_to(&self, Self(found): Self) -> Result<Self> {
        let Self(mut whole) = self.over(found.to_table())?;
        (whole.down, whole.busy, whole.free_cores) = (found.down, found.busy, found.free_cores);
        whole.is_discovered = true;
        whole.site_chooses_queue = found.site_chooses_queue && self.0.default_queue.is_none();
        Ok(Self(whole))
    }

    /// What this file states wins over what was found.
    fn over(&self, mut table: Table) -> Result<Self> {
        let stated = self.0.to_table();
        let is_stated =
            |key: &str| key != "nodes" && (key != "name" || self.0.name != model::UNNAMED);
        for entry in stated.into_iter().filter(|entry| is_stated(&entry.key)) {
            match (
                table.get_mut(&entry.key).map(|item| &mut item.value),
                entry.item.value,
            ) {
                (Some(Value::Table(found)), Value::Table(own)) => own
                    .into_iter()
                    .for_each(|own| found.set(&own.key, own.item)),
                (_, own) => table.set(&entry.key, own),
            }
        }
        jobtile_runtime::cluster::from_table(&table, Path::new(""), Diagnostics::default())
            .map(Self)
    }

    pub(crate) fn discover(scheduler: &dyn Scheduler, tell: Tell<'_>) -> Result<Self> {
        let mut diagnostics = Diagnostics::default();
        let mut cluster = scheduler
            .discover(&System, &mut diagnostics)
            .map_err(|error| {
                Error::system(error.note(format!(
                "{} was asked for its nodes; --cluster FILE or --cluster local needs no scheduler",
                scheduler.name().title()
            )))
            })?;
        emit(tell, diagnostics.0);
        if let Ok(reply) = System.ask(scheduler.version_command()) {
            cluster.scheduler_version = Version::find(&(reply.stdout + &reply.stderr));
        }
        cluster.is_discovered = true;
        Ok(Self(cluster))
    }
}
