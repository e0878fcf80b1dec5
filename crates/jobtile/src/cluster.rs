//! Finds the cluster: a file, the scheduler that is set up here, or this machine.

use std::collections::HashMap;
use std::path::Path;

use jobtile_core::cluster::{self as model, Facts, Kind, Nodes, SchedulerName, Version};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::value::{Table, Value};
use jobtile_formats::command::World;
use jobtile_formats::gpu::Devices;
use jobtile_formats::scheduler::{self, Scheduler};
use jobtile_formats::{hwloc, json, text, toml, view};

use crate::configuration::{Choice, choose};
use crate::error::{Error, Result};
use crate::far::{Call, Discovered};
use crate::message::{Tell, say};
use crate::run::order;
use crate::store::Store;
use crate::system::{facts, files, machine, world::System};

/// The nodes that a job may run on, and what their scheduler offers.
#[derive(Clone, Debug)]
pub struct Cluster(pub(crate) model::Cluster);

/// How [`Cluster::render`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClusterFormat {
    /// For a terminal.
    Text,
    /// A cluster file.
    Toml,
    /// The JSON that the manual describes.
    Json,
    /// A picture.
    Svg,
}

/// The part of this machine that this process may use.
pub(crate) fn this_machine(with_gpus: bool) -> Result<Nodes> {
    let (hardware, allowed) = (machine::hardware(false)?, machine::inherited_cpus()?);
    let mut gpus = Vec::new();
    if with_gpus {
        let (cpus, inherited) = (hardware.topology.cpus(), machine::gpu_variables());
        (gpus, _) = Devices::visible(
            &machine::gpus(&cpus, &inherited),
            &cpus,
            &inherited,
            &[],
            false,
        );
    }
    let (withheld, topology) = (
        hardware.topology.cpus().difference(&allowed),
        hardware.topology.with_gpus(gpus),
    );
    let kind = Kind::new(topology, hardware.memory);
    Ok(Nodes::new(
        [machine::hostname()].into_iter().collect(),
        if withheld.is_empty() {
            kind
        } else {
            kind.reserving(withheld)
        },
    ))
}

impl Cluster {
    /// `choice` is a cluster file, a configured cluster's name, a scheduler's name or `local`. Without it:
    /// `$JOBTILE_CLUSTER`, the configuration of the user or the site, the scheduler here, and last this machine.
    pub fn find(choice: Option<&Path>, tell: Tell<'_>) -> Result<Self> {
        match choose(choice)? {
            None => Self::here(tell),
            Some(Choice::Scheduler(name)) => scheduler::named(name)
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
        let inside = scheduler::ALL
            .into_iter()
            .find(|scheduler| scheduler.allocation(&System).is_some());
        let found = inside.or_else(|| {
            scheduler::ALL
                .into_iter()
                .find(|scheduler| scheduler.is_set_up(&System, &has_command))
        });
        found.map_or_else(Self::local, |scheduler| Self::discover(scheduler, tell))
    }

    /// A file that lists no nodes leaves them to be found, here or on its login node.
    fn completed(self, tell: Tell<'_>) -> Result<Self> {
        let found = match (&self.0.ssh, self.0.scheduler.map(scheduler::named)) {
            _ if !self.0.nodes().is_empty() => return Ok(self),
            (Some(host), _) => {
                let Discovered { cluster, load } = Store::open()?
                    .link(host)?
                    .call(&Call::Discover(self.0.scheduler), tell)
                    .result()?;
                let Self(mut whole) = self.over(order::table(host, &cluster)?)?;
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
        Self::from_table(&table, Path::new(""), Diagnostics::default())
    }

    /// This machine, as far as this process's CPU mask reaches.
    pub fn local() -> Result<Self> {
        let mut cluster = model::Cluster::new("local", Some(SchedulerName::Local))
            .with_nodes([this_machine(true)?]);
        cluster.is_discovered = true;
        Ok(Self(cluster))
    }

    /// With the facts that discovery leaves out, since few jobs need them.
    pub(crate) fn with_facts(self) -> Self {
        let Some(name) = self.0.scheduler.filter(|_| self.0.is_discovered) else {
            return self;
        };
        let here = || vec![(machine::hostname(), facts::measured())];
        let found: HashMap<String, Facts> = scheduler::named(name)
            .map_or_else(here, |scheduler| scheduler.facts(&System))
            .into_iter()
            .collect();
        let each = self.0.nodes().iter().flat_map(|nodes| {
            let mut groups: Vec<Nodes> = Vec::new();
            for host in nodes.hosts.iter() {
                let facts = nodes
                    .facts
                    .clone()
                    .or(found.get(&host).cloned().unwrap_or_default());
                match groups.iter_mut().find(|group| group.facts == facts) {
                    Some(group) => group.hosts.push(&host),
                    None => groups.push(Nodes {
                        hosts: [host].into_iter().collect(),
                        facts,
                        ..nodes.clone()
                    }),
                }
            }
            groups
        });
        Self(self.0.with_nodes(each))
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
        say(tell, diagnostics.0);
        if let Ok(reply) = System.ask(scheduler.version_command()) {
            cluster.scheduler_version = Version::find(&(reply.stdout + &reply.stderr));
        }
        cluster.is_discovered = true;
        Ok(Self(cluster))
    }

    /// A cluster file as it stands, with no nodes found for it.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(
            &path.to_string_lossy(),
            &files::read_input(path).map_err(Error::bad_input)?,
        )
    }

    /// `name` stands in messages, and the topology files that the text names are looked for beside it.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let source = text::decode(name, bytes).map_err(Error::bad_input)?;
        let mut diagnostics = Diagnostics::default();
        let table = match source.text.trim_start().chars().next() {
            Some('{') => json::read(&source).map_err(Error::bad_input)?,
            Some('<') => {
                let error = Diagnostic::error(format!("{name} is XML, and a cluster file is TOML"));
                return Err(Error::bad_input(error.hint(format!(
                    "name an hwloc file in one: [[nodes]] names = \"n1\", topology = {name:?}"
                ))));
            }
            _ => toml::read(&source, &mut diagnostics),
        };
        Self::from_table(
            &table,
            Path::new(name).parent().unwrap_or(Path::new("")),
            diagnostics,
        )
    }

    pub(crate) fn from_table(
        table: &Table,
        folder: &Path,
        mut diagnostics: Diagnostics,
    ) -> Result<Self> {
        let mut load = |path: &str| hwloc::read(&files::read_source(&folder.join(path))?);
        model::Cluster::read(table, &mut load, &mut diagnostics)
            .map(Self)
            .ok_or_else(|| diagnostics.into())
    }

    /// As `jobtile cluster` prints it.
    pub fn render(&self, format: ClusterFormat) -> String {
        match format {
            ClusterFormat::Text => view::cluster::text(&self.0),
            ClusterFormat::Toml => toml::write(&self.clone().with_facts().0.to_table()),
            ClusterFormat::Json => format!("{:#}\n", view::cluster::json(&self.0)),
            ClusterFormat::Svg => view::picture::cluster(&self.0),
        }
    }
}
