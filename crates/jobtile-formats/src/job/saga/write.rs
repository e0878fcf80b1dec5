//! A job as SAGA's attributes, one a line.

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

fn attributes(job: &Job, table: &Table) -> Table {
    let value = |key: &str| table.get(key).map(|item| &item.value);
    let words = |key: &str| match value(key) {
        Some(Value::List(words)) => words.iter().filter_map(|word| shown(&word.value)).collect(),
        _ => Vec::new(),
    };
    let some = |list: Vec<String>| Some(list).filter(|list| !list.is_empty());
    let mut command = words("command").into_iter();
    let mut all = Table::default().with_some("Executable", command.next());
    all = all.with_some(
        "Arguments",
        some(command.chain(words("arguments")).collect()),
    );
    for (attribute, key) in KEYS
        .into_iter()
        .filter(|(attribute, _)| !["ResourceCount", "Project"].contains(attribute))
    {
        match value(key) {
            Some(Value::Table(exact)) if key == "processes_per_node" => {
                all = all.with_some("ProcessesPerHost", exact.get("exactly").cloned())
            }
            own => all = all.with_some(attribute, own.cloned()),
        }
    }
    all = PATHS.into_iter().fold(all, |all, (attribute, key)| {
        all.with_some(attribute, value(key).and_then(shown))
    });
    let variables = value("environment")
        .and_then(|all| fields::table(all).ok())
        .into_iter()
        .flat_map(|all| all.iter());
    let variables =
        variables.filter_map(|entry| Some(format!("{}={}", entry.key, shown(&entry.item.value)?)));
    let variation = job.launcher.map(|launcher| match launcher {
        Launcher::Direct => "None",
        Launcher::Openmpi => "OpenMPI",
        Launcher::Hydra => "MPICH2",
        Launcher::Intel => "IntelMPI",
        _ => "MPI",
    });
    // A bare number has SAGA's unit, and any other amount keeps its own.
    let in_units = |key: &str, amount: Option<u64>, unit: u64| match amount? {
        amount if amount.is_multiple_of(unit) => Some(Item::from((amount / unit) as i64)),
        _ => table.get(key).cloned(),
    };
    let seconds = |key: &str| {
        fields::parsed(value(key)?)
            .ok()
            .map(|Seconds(seconds)| seconds)
    };
    let memory = value("total_memory")
        .and_then(|memory| fields::parsed(memory).ok())
        .map(|Bytes(bytes)| bytes);
    let transfers = job.transfers().filter_map(|one| {
        let arrow = if one.key == Key::StageIn { ">" } else { "<" }
            .repeat(1 + usize::from(one.if_exists == IfExists::Append));
        Some(format!(
            "{} {arrow} {}",
            one.far.as_ref()?.shown(),
            one.file.shown()
        ))
    });
    let gpus = job.geometry.components.iter().map(|part| {
        part.processes
            .fixed()
            .map(|ranks| ranks * i64::from(part.gpus))
    });
    all.with_some("Environment", some(variables.collect()))
        .with_some("SPMDVariation", variation)
        .with_some(
            "WallTimeLimit",
            in_units("walltime", seconds("walltime"), 60),
        )
        .with_some(
            "TotalCPUTime",
            in_units("total_cpu_time", seconds("total_cpu_time"), 1),
        )
        .with_some("TotalPhysicalMemory", in_units("total_memory", memory, MIB))
        .with_some(
            "TotalGPUCount",
            gpus.sum::<Option<i64>>()
                .filter(|gpus| *gpus > 0 && !table.has("component")),
        )
        .with_some("JobStartTime", job.not_before)
        .with_some("FileTransfer", some(transfers.collect()))
        .with_some(
            "Cleanup",
            (job.transfers().count() > 0 && job.transfers().all(|one| one.delete_after))
                .then_some("True"),
        )
}

/// The description, and the keys that it does not hold as they are.
pub fn write(job: &Job) -> (String, Vec<String>) {
    let table = canonical(&job.draft.table);
    let all = Some(attributes(job, &table)).filter(|all| !all.is_empty());
    let all = all.unwrap_or(Table::default().with("Interactive", "False"));
    let width = all.iter().map(|entry| entry.key.len()).max().unwrap_or(0);
    let text: String = all
        .iter()
        .map(|entry| format!("{:width$} = {}\n", entry.key, entry.item.value))
        .collect();
    let diagnostics = &mut Diagnostics::default();
    let read_back = super::read(
        &super::lines(&Source::new("", text.as_str()), diagnostics),
        CpuMeans::Core,
        diagnostics,
    );
    let lost = differing_keys(&table, &canonical(&read_back.table));
    (
        text,
        lost.into_iter().filter(|key| table.has(key)).collect(),
    )
}
