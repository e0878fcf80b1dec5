//! The ways in which sites of one scheduler differ. Each is a word in a table that is named after the scheduler.

use std::collections::BTreeMap;

use crate::fields::{Fields, choice, word};
use crate::value::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    SlurmMemoryScope,
    PbsMemoryResource,
    PbsGpuResource,
    PbsGpuTypeResource,
    TorqueMemoryResource,
    TorqueNodes,
    LsfRequest,
    LsfScript,
    LsfMemoryUnit,
    LsfMemoryScope,
    HtcondorWalltimeAttribute,
}

/// Each setting's table, its key, and the words that it may be. With none listed it is a name of the site's choosing.
const ALL: [(Setting, &str, &str, &[&str]); 11] = [
    (
        Setting::SlurmMemoryScope,
        "slurm",
        "memory_scope",
        &["cpu", "node"],
    ),
    (Setting::PbsMemoryResource, "pbs", "memory_resource", &[]),
    (Setting::PbsGpuResource, "pbs", "gpu_resource", &[]),
    (Setting::PbsGpuTypeResource, "pbs", "gpu_type_resource", &[]),
    (
        Setting::TorqueMemoryResource,
        "torque",
        "memory_resource",
        &["pmem", "pvmem"],
    ),
    (
        Setting::TorqueNodes,
        "torque",
        "nodes",
        &["exact", "packed"],
    ),
    (Setting::LsfRequest, "lsf", "request", &["slots", "nodes"]),
    (Setting::LsfScript, "lsf", "script", &["stdin", "argument"]),
    (
        Setting::LsfMemoryUnit,
        "lsf",
        "memory_unit",
        &["KB", "MB", "GB"],
    ),
    (
        Setting::LsfMemoryScope,
        "lsf",
        "memory_scope",
        &["slot", "host", "job"],
    ),
    (
        Setting::HtcondorWalltimeAttribute,
        "htcondor",
        "walltime_attribute",
        &[],
    ),
];

#[derive(Clone, Debug, Default)]
pub struct Settings(BTreeMap<Setting, String>);

impl Settings {
    pub const TABLES: [&str; 5] = ["slurm", "pbs", "torque", "lsf", "htcondor"];

    /// Each with the words that it may be.
    pub fn keys_of(table: &str) -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
        ALL.iter()
            .filter(move |(_, own, ..)| *own == table)
            .map(|(_, _, key, words)| (*key, *words))
    }

    pub fn get(&self, setting: Setting) -> Option<&str> {
        self.0.get(&setting).map(String::as_str)
    }

    pub(super) fn read(fields: &mut Fields<'_>) -> Self {
        let mut found = BTreeMap::new();
        for table in Self::TABLES {
            let own = || ALL.iter().filter(|(_, own, ..)| *own == table);
            fields.within(table, |fields| {
                fields.allow_only(
                    &own().map(|(_, _, key, _)| *key).collect::<Vec<_>>(),
                    &format!("[{table}]"),
                );
                for (setting, _, key, words) in own() {
                    let choices: Vec<_> = words.iter().map(|word| (*word, *word)).collect();
                    let value = if words.is_empty() {
                        fields.get(key, word)
                    } else {
                        fields.get(key, choice(&choices)).map(String::from)
                    };
                    found.extend(value.map(|value| (*setting, value)));
                }
            });
        }
        Self(found)
    }

    pub(super) fn add_to(&self, cluster: Table) -> Table {
        Self::TABLES.into_iter().fold(cluster, |cluster, table| {
            let own = ALL.iter().filter(|(_, own, ..)| *own == table);
            let inner = own.fold(Table::default(), |inner, (setting, _, key, _)| {
                inner.with_some(key, self.get(*setting))
            });
            cluster.with_some(table, (!inner.is_empty()).then_some(inner))
        })
    }
}
