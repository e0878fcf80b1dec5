//! The one model of a job that every format is read into.

mod clobber;
mod combinations;
mod constraints;
mod draft;
mod geometry;
mod limits;
mod members;
mod mounts;
mod passwords;
mod read;
mod read_geometry;
mod record_size;
mod staging;
mod sweep;
mod template_reader;
mod unfilled;

use std::ops::Deref;
use std::sync::Arc;

use crate::cluster::{Cluster, SchedulerName};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::named_enum::named_enum;
use crate::units::Seconds;

pub use crate::key::{Carrier, InNestedRun, InScript, Key, KeyPath, SchedulerKey, ValueType};
pub use crate::launcher::Launcher;
pub use crate::template::{Piece, Template};
pub use constraints::{HostConstraint, Match, architecture_family};
pub use draft::{Draft, Origin, Requirement, Support};
pub use geometry::*;
pub use limits::Limit;
pub use members::{SHARED_WITH_PACK, group_by_size};
pub use mounts::Mount;
pub use read::JobValues;
pub use record_size::RecordSize;
pub use staging::{IfExists, Transfer};
pub use sweep::{PACK_KEYS, Sweep, keep_spelling};

named_enum! {
    /// Where a rank's memory comes from.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
    #[serde(rename_all = "lowercase")]
    pub enum MemoryPolicy {
        /// Memory comes from the NUMA domains of the rank's CPUs, and from others once those are
        /// full.
        #[default]
        Local = "local",
        /// Memory comes only from the NUMA domains of the rank's CPUs.
        Strict = "strict",
        /// Pages are spread in turn over the NUMA domains of the rank's CPUs.
        Interleave = "interleave",
        /// The rank keeps the policy that it inherits.
        Inherit = "inherit",
    }
}

/// A signal that the job is sent shortly before its time limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// The signal's name, without `SIG`.
    pub signal: &'static str,
    /// How long before the time limit the signal is sent.
    pub before: Seconds,
}

/// Options that are passed through to one scheduler as they were written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Native {
    /// The directives, without their prefix.
    pub options: Vec<String>,
    /// PBS: more resources for each chunk.
    pub chunk: Vec<String>,
    /// Grid Engine: ask for one slot a rank, with nearly a whole node's worth of this consumable.
    pub slot_per_process: Option<String>,
}

/// A job whose keys have all been checked.
///
/// It cannot be changed, so its draft and its values always agree. [`Job::with`] makes another from
/// an edited draft.
#[derive(Clone, Debug)]
pub struct Job(Arc<JobValues>);

impl Deref for Job {
    type Target = JobValues;

    fn deref(&self) -> &JobValues {
        &self.0
    }
}

impl Job {
    /// The job that an edited copy of this one's draft stands for. Its warnings are not repeated.
    pub fn with(
        &self,
        cluster: &Cluster,
        edit: impl FnOnce(&mut Draft),
    ) -> Result<Self, Diagnostics> {
        let mut draft = self.draft.clone();
        edit(&mut draft);
        let mut diagnostics = Diagnostics::default();
        Self::read(draft, cluster, &mut diagnostics).ok_or(diagnostics)
    }
}

impl JobValues {
    /// The options that the job passes through to `scheduler`.
    pub fn native(&self, scheduler: SchedulerName) -> Option<&Native> {
        self.native
            .iter()
            .find(|(name, _)| *name == scheduler)
            .map(|(_, native)| native)
    }

    /// The stage-in transfers, followed by the stage-out transfers.
    pub fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.stage_in.iter().chain(&self.stage_out)
    }

    /// Whether the job asks anything of its hosts beyond their shape and memory.
    pub fn needs_facts(&self) -> bool {
        !self.geometry.constraints.is_empty()
            || self.total_disk.is_some()
            || self.total_virtual_memory.is_some()
    }

    /// Whether `directory` is created if it is missing: when files are staged into it, or when
    /// its name depends on the job. A `$VARIABLE` from a file system's path does not count.
    pub fn makes_directory(&self) -> bool {
        if !self.stage_in.is_empty() {
            return true;
        }
        let Some(directory) = &self.directory else {
            return false;
        };
        directory.placeholders().any(|name| !name.starts_with('$'))
    }

    /// How many jobs the file stands for: the size of its sweep, or 1.
    pub fn members(&self) -> u32 {
        self.sweep.as_ref().map_or(1, Sweep::members)
    }

    /// The value of `{{index}}` or of a sweep's key in the member `index`.
    pub fn member_value(&self, index: u32, name: &str) -> Option<String> {
        if name == "index" {
            Some(index.to_string())
        } else {
            self.sweep.as_ref()?.value(index, name)
        }
    }

    /// Fails if the job or one of its components has nothing to run. Such a job can still be
    /// planned.
    pub fn require_program(&self) -> Result<(), Diagnostic> {
        let Some(position) = self.commands.iter().position(Option::is_none) else {
            return Ok(());
        };
        if let Some(reason) = &self.missing_application {
            let error = Diagnostic::error(format!("the job has nothing to run: {reason}"))
                .at(self.draft.span(Key::Application))
                .hint("name one on offer, or give a `command`");
            return Err(error);
        }
        if self.script.is_some() {
            return Ok(());
        }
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
