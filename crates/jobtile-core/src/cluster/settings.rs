//! The ways in which sites of one scheduler differ. Each setting is a word in the cluster file's
//! table that is named after the scheduler.

use std::collections::BTreeMap;

use crate::fields::{Fields, choice, word};
use crate::value::Table;

/// One thing that differs between sites, named after its scheduler and its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    /// Whether the site takes only `--mem-per-cpu` or only `--mem`.
    SlurmMemoryScope,
    /// The site's name for `mem`.
    PbsMemoryResource,
    /// The site's name for `ngpus`.
    PbsGpuResource,
    /// The resource that selects a type of GPU.
    PbsGpuTypeResource,
    /// Whether memory is requested as `pmem` or as `pvmem`.
    TorqueMemoryResource,
    /// Whether the nodes of a request are sure to be different hosts.
    TorqueNodes,
    /// Whether jobs ask for slots, or for whole nodes with `-nnodes`.
    LsfRequest,
    /// Whether `bsub` takes the script on its standard input or as an argument.
    LsfScript,
    /// The unit of the bare numbers in which the site counts memory.
    LsfMemoryUnit,
    /// Whether an amount of memory counts for a slot, a host or the job.
    LsfMemoryScope,
    /// The site's own job attribute that also gets the time limit.
    HtcondorWalltimeAttribute,
}

/// Where a setting stands in a cluster file, and what its value may be.
struct Definition {
    setting: Setting,
    table: &'static str,
    key: &'static str,
    /// The allowed values. If none is listed, the value is a name of the site's choosing.
    choices: &'static [&'static str],
}

static DEFINITIONS: [Definition; 11] = [
    Definition {
        setting: Setting::SlurmMemoryScope,
        table: "slurm",
        key: "memory_scope",
        choices: &["cpu", "node"],
    },
    Definition {
        setting: Setting::PbsMemoryResource,
        table: "pbs",
        key: "memory_resource",
        choices: &[],
    },
    Definition {
        setting: Setting::PbsGpuResource,
        table: "pbs",
        key: "gpu_resource",
        choices: &[],
    },
    Definition {
        setting: Setting::PbsGpuTypeResource,
        table: "pbs",
        key: "gpu_type_resource",
        choices: &[],
    },
    Definition {
        setting: Setting::TorqueMemoryResource,
        table: "torque",
        key: "memory_resource",
        choices: &["pmem", "pvmem"],
    },
    Definition {
        setting: Setting::TorqueNodes,
        table: "torque",
        key: "nodes",
        choices: &["exact", "packed"],
    },
    Definition {
        setting: Setting::LsfRequest,
        table: "lsf",
        key: "request",
        choices: &["slots", "nodes"],
    },
    Definition {
        setting: Setting::LsfScript,
        table: "lsf",
        key: "script",
        choices: &["stdin", "argument"],
    },
    Definition {
        setting: Setting::LsfMemoryUnit,
        table: "lsf",
        key: "memory_unit",
        choices: &["KB", "MB", "GB"],
    },
    Definition {
        setting: Setting::LsfMemoryScope,
        table: "lsf",
        key: "memory_scope",
        choices: &["slot", "host", "job"],
    },
    Definition {
        setting: Setting::HtcondorWalltimeAttribute,
        table: "htcondor",
        key: "walltime_attribute",
        choices: &[],
    },
];

impl Definition {
    fn in_table(table: &str) -> impl Iterator<Item = &'static Self> {
        DEFINITIONS
            .iter()
            .filter(move |definition| definition.table == table)
    }

    fn read(&self, fields: &mut Fields<'_>) -> Option<String> {
        if self.choices.is_empty() {
            return fields.get(self.key, word);
        }
        let choices: Vec<_> = self.choices.iter().map(|name| (*name, *name)).collect();
        fields.get(self.key, choice(&choices)).map(String::from)
    }
}

/// The settings that a cluster gives.
#[derive(Clone, Debug, Default)]
pub struct Settings(BTreeMap<Setting, String>);

impl Settings {
    /// The tables of a cluster file that hold settings.
    pub const TABLES: [&str; 5] = ["slurm", "pbs", "torque", "lsf", "htcondor"];

    /// The keys of one of the [`Self::TABLES`], each with its allowed values. A key that lists
    /// none takes any name.
    pub fn keys_of(table: &str) -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
        Definition::in_table(table).map(|definition| (definition.key, definition.choices))
    }

    /// The value of `setting`, if the cluster gives one.
    pub fn get(&self, setting: Setting) -> Option<&str> {
        self.0.get(&setting).map(String::as_str)
    }

    pub(super) fn read(fields: &mut Fields<'_>) -> Self {
        let mut settings = Self::default();
        for table in Self::TABLES {
            fields.within(table, |fields| settings.read_table(fields, table));
        }
        settings
    }

    fn read_table(&mut self, fields: &mut Fields<'_>, table: &str) {
        let keys: Vec<&str> = Self::keys_of(table).map(|(key, _)| key).collect();
        fields.allow_only(&keys, &format!("[{table}]"));
        for definition in Definition::in_table(table) {
            if let Some(value) = definition.read(fields) {
                self.0.insert(definition.setting, value);
            }
        }
    }

    pub(super) fn add_to(&self, mut cluster: Table) -> Table {
        for name in Self::TABLES {
            let mut table = Table::default();
            for definition in Definition::in_table(name) {
                if let Some(value) = self.get(definition.setting) {
                    table.set(definition.key, value);
                }
            }
            if !table.is_empty() {
                cluster.set(name, table);
            }
        }
        cluster
    }
}
