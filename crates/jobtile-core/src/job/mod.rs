//! The one model of a job that every format is read into.

mod clobber;
mod demands;
mod draft;
mod geometry;
mod key;
mod limits;
mod mounts;
mod passwords;
mod read;
mod read_geometry;
mod staging;
mod sweep;
mod template;
mod unfilled;

pub use demands::{Demand, Match, architecture_family};
pub use draft::{Draft, Origin, Requirement, Status};
pub use geometry::*;
pub use key::{Key, KeyPath};
pub use limits::Limit;
pub use mounts::Mount;
pub use staging::{IfExists, Transfer};
pub use sweep::{Sweep, keep_spelling};
pub use template::{Piece, Template};

use crate::cluster::SchedulerName;
use crate::diagnostic::Diagnostic;
use crate::units::{Bytes, Seconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Launcher {
    /// Whichever belongs to the program's MPI.
    Mpi,
    /// Plain copies, with no MPI.
    Direct,
    Openmpi,
    Hydra,
    Intel,
    Pals,
    Srun,
    Flux,
}

impl Launcher {
    pub const ALL: [(&str, Self); 8] = [
        ("mpi", Self::Mpi),
        ("direct", Self::Direct),
        ("openmpi", Self::Openmpi),
        ("hydra", Self::Hydra),
        ("intel", Self::Intel),
        ("pals", Self::Pals),
        ("srun", Self::Srun),
        ("flux", Self::Flux),
    ];

    pub fn key(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}

/// Where a rank's memory comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemoryPolicy {
    /// Its CPUs' NUMA domains, and others once those are full.
    #[default]
    Local,
    /// Its CPUs' NUMA domains only.
    Strict,
    /// Its CPUs' NUMA domains, page by page in turn.
    Interleave,
    /// Whatever policy the rank inherits.
    Inherit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// Without `SIG`.
    pub signal: &'static str,
    pub before: Seconds,
}

/// What is passed through to one scheduler.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Native {
    pub options: Vec<String>,
    /// PBS: more resources for each chunk.
    pub chunk: Vec<String>,
    /// Grid Engine: ask for one slot a rank, with nearly a whole node's worth of this consumable.
    pub slot_per_process: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Job {
    /// As written, with the site's defaults.
    pub draft: Draft,
    pub name: String,
    pub geometry: Geometry,
    /// One for each component.
    pub commands: Vec<Option<Vec<Template>>>,
    /// Why the job's `application` cannot be had here.
    pub missing_application: Option<String>,
    pub script: Option<String>,
    pub setup: Vec<String>,
    pub launcher: Option<Launcher>,
    pub launcher_args: Vec<String>,
    pub environment: Vec<(String, Template)>,
    pub directory: Option<Template>,
    pub stdin: Option<Template>,
    /// The folder in which its MPI calls are recorded.
    pub record: Option<Template>,
    pub stdout: Option<Template>,
    pub stderr: Option<Template>,
    pub pin_threads: bool,
    pub memory_policy: MemoryPolicy,
    /// Whether a rank sees all the job's GPUs on its node.
    pub sees_all_gpus: bool,
    pub walltime: Option<Seconds>,
    /// The least time in which the job's cores can use the CPU time that it asks for.
    pub time_for_cpu_time: Option<Seconds>,
    /// In seconds since 1970.
    pub not_before: Option<i64>,
    pub total_virtual_memory: Option<Bytes>,
    pub total_disk: Option<Bytes>,
    pub mounts: Vec<Mount>,
    pub limits: Vec<(Limit, u64)>,
    pub user: Option<String>,
    pub group: Option<String>,
    pub stage_in: Vec<Transfer>,
    pub stage_out: Vec<Transfer>,
    pub warn: Option<Warning>,
    pub requeue: bool,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub after: Vec<String>,
    pub after_any: Vec<String>,
    pub sweep: Option<Sweep>,
    native: Vec<(SchedulerName, Native)>,
}

impl Job {
    /// The job that an edited copy of this one's draft stands for. Its warnings are not repeated.
    pub fn with(
        &self,
        cluster: &crate::cluster::Cluster,
        edit: impl FnOnce(&mut Draft),
    ) -> Result<Self, crate::diagnostic::Diagnostics> {
        let mut draft = self.draft.clone();
        edit(&mut draft);
        let mut diagnostics = crate::diagnostic::Diagnostics::default();
        Self::read(draft, cluster, &mut diagnostics).ok_or(diagnostics)
    }

    pub fn native(&self, scheduler: SchedulerName) -> Option<&Native> {
        self.native
            .iter()
            .find(|(name, _)| *name == scheduler)
            .map(|(_, native)| native)
    }

    pub fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.stage_in.iter().chain(&self.stage_out)
    }

    /// Whether it asks anything of its hosts beyond their shape and memory.
    pub fn needs_facts(&self) -> bool {
        !self.geometry.demands.is_empty() || self.total_disk.or(self.total_virtual_memory).is_some()
    }

    /// Whether `directory` is made if it is missing.
    pub fn makes_directory(&self) -> bool {
        !self.stage_in.is_empty()
            || self
                .directory
                .iter()
                .flat_map(Template::placeholders)
                .any(|name| !name.starts_with('$'))
    }

    /// How many jobs the file stands for.
    pub fn members(&self) -> u32 {
        self.sweep.as_ref().map_or(1, Sweep::members)
    }

    /// `{{index}}` or a sweep's key, in the member `index`.
    pub fn member_value(&self, index: u32, name: &str) -> Option<String> {
        if name == "index" {
            Some(index.to_string())
        } else {
            self.sweep.as_ref()?.value(index, name)
        }
    }

    /// A job can be planned without a program, but not run.
    pub fn require_program(&self) -> Result<(), Diagnostic> {
        if let Some(why) = self
            .missing_application
            .as_ref()
            .filter(|_| self.commands.contains(&None))
        {
            let error = Diagnostic::error(format!("the job has nothing to run: {why}"));
            return Err(error
                .at(self.draft.span(Key::Application))
                .hint("name one on offer, or give a `command`"));
        }
        let Some(position) = self
            .commands
            .iter()
            .position(Option::is_none)
            .filter(|_| self.script.is_none())
        else {
            return Ok(());
        };
        if self.draft.table.has("component") {
            let name = &self.geometry.components[position].name;
            let error = Diagnostic::error(format!("the component `{name}` has nothing to run"));
            let span = self.draft.span(KeyPath {
                component: Some(name.clone()),
                key: Key::Name,
            });
            return Err(error.at(span).hint("give it a `command`"));
        }
        Err(Diagnostic::error("the job has nothing to run")
            .hint("give it a `command`, an `application` or a `script`"))
    }
}
