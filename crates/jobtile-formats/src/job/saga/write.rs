//! Writes a job as SAGA's attributes, one on each line.

use jobtile_core::cluster::CpuMeans;
use jobtile_core::diagnostic::{Diagnostics, Source};
use jobtile_core::fields;
use jobtile_core::job::{IfExists, Job, Key, Launcher, Template};
use jobtile_core::units::{Bytes, MIB, Seconds};
use jobtile_core::value::{Item, Table, Value};

use super::{KEYS, PATHS};
use crate::job::{canonical, differing_keys};

fn shown(value: &Value) -> Option<String> {
    Some(fields::text(value).ok()?.parse::<Template>().ok()?.shown())
}

/// Returns the words of the list under `key`, as they are shown to a user.
fn words(table: &Table, key: &str) -> Vec<String> {
    match table.get(key).map(|item| &item.value) {
        Some(Value::List(words)) => words.iter().filter_map(|word| shown(&word.value)).collect(),
        _ => Vec::new(),
    }
}

/// Returns the job's environment as `NAME=value` pairs.
fn variables(table: &Table) -> Vec<String> {
    let mut pairs = Vec::new();
    if let Some(item) = table.get("environment")
        && let Ok(environment) = fields::table(&item.value)
    {
        for entry in environment.iter() {
            if let Some(value) = shown(&entry.item.value) {
                pairs.push(format!("{}={value}", entry.key));
            }
        }
    }
    pairs
}

fn spmd_variation(launcher: Launcher) -> &'static str {
    match launcher {
        Launcher::Direct => "None",
        Launcher::Openmpi => "OpenMPI",
        Launcher::Hydra => "MPICH2",
        Launcher::Intel => "IntelMPI",
        _ => "MPI",
    }
}

/// A bare number has SAGA's unit, so an amount that is no multiple of that unit stays as `item`,
/// which names its unit.
fn in_units(item: &Item, amount: u64, unit: u64) -> Item {
    if amount.is_multiple_of(unit) {
        Item::from((amount / unit) as i64)
    } else {
        item.clone()
    }
}

fn duration(table: &Table, key: &str, unit_seconds: u64) -> Option<Item> {
    let item = table.get(key)?;
    let Seconds(seconds) = fields::parsed(&item.value).ok()?;
    Some(in_units(item, seconds, unit_seconds))
}

fn total_memory(table: &Table) -> Option<Item> {
    let item = table.get("total_memory")?;
    let Bytes(bytes) = fields::parsed(&item.value).ok()?;
    Some(in_units(item, bytes, MIB))
}

fn total_gpus(job: &Job, table: &Table) -> Option<i64> {
    let mut gpus = 0;
    for component in &job.geometry.components {
        gpus += component.processes.fixed()? * i64::from(component.gpus);
    }
    if gpus > 0 && !table.has("component") {
        Some(gpus)
    } else {
        None
    }
}

fn transfer_directives(job: &Job) -> Vec<String> {
    let mut directives = Vec::new();
    for transfer in job.transfers() {
        let Some(remote) = &transfer.remote else {
            continue;
        };
        let operator = match (transfer.key, transfer.if_exists) {
            (Key::StageIn, IfExists::Append) => ">>",
            (Key::StageIn, _) => ">",
            (_, IfExists::Append) => "<<",
            _ => "<",
        };
        directives.push(format!(
            "{} {operator} {}",
            remote.shown(),
            transfer.file.shown()
        ));
    }
    directives
}

fn non_empty(list: Vec<String>) -> Option<Vec<String>> {
    if list.is_empty() { None } else { Some(list) }
}

fn attributes(job: &Job, table: &Table) -> Table {
    let mut command = words(table, "command").into_iter();
    let executable = command.next();
    let arguments = command.chain(words(table, "arguments")).collect();
    let mut attributes = Table::default()
        .with_some("Executable", executable)
        .with_some("Arguments", non_empty(arguments));
    for (attribute, key) in KEYS {
        // These are second names for `TotalNodeCount` and `JobProject`.
        if matches!(attribute, "ResourceCount" | "Project") {
            continue;
        }
        let Some(item) = table.get(key) else {
            continue;
        };
        match &item.value {
            Value::Table(limit) if key == "processes_per_node" => {
                if let Some(exactly) = limit.get("exactly") {
                    attributes.set("ProcessesPerHost", exactly.clone());
                }
            }
            value => attributes.set(attribute, value.clone()),
        }
    }
    for (attribute, key) in PATHS {
        if let Some(item) = table.get(key)
            && let Some(path) = shown(&item.value)
        {
            attributes.set(attribute, path);
        }
    }
    attributes = attributes
        .with_some("Environment", non_empty(variables(table)))
        .with_some("SPMDVariation", job.launcher.map(spmd_variation))
        .with_some("WallTimeLimit", duration(table, "walltime", 60))
        .with_some("TotalCPUTime", duration(table, "total_cpu_time", 1))
        .with_some("TotalPhysicalMemory", total_memory(table))
        .with_some("TotalGPUCount", total_gpus(job, table))
        .with_some("JobStartTime", job.not_before)
        .with_some("FileTransfer", non_empty(transfer_directives(job)));
    if job.transfers().count() > 0 && job.transfers().all(|transfer| transfer.delete_after) {
        attributes.set("Cleanup", "True");
    }
    attributes
}

/// Returns the job's SAGA description, and the keys whose values it does not preserve.
pub fn write(job: &Job) -> (String, Vec<String>) {
    let table = canonical(&job.draft.table);
    let mut attributes = attributes(job, &table);
    if attributes.is_empty() {
        attributes.set("Interactive", "False");
    }
    let width = attributes
        .iter()
        .map(|entry| entry.key.len())
        .max()
        .unwrap_or(0);
    let text: String = attributes
        .iter()
        .map(|entry| format!("{:width$} = {}\n", entry.key, entry.item.value))
        .collect();
    let diagnostics = &mut Diagnostics::default();
    let read_back = super::read(
        &super::lines(&Source::new("", text.as_str()), diagnostics),
        CpuMeans::Core,
        diagnostics,
    );
    let mut lost = differing_keys(&table, &canonical(&read_back.table));
    lost.retain(|key| table.has(key));
    (text, lost)
}
