//! Writes a job's `Application` element.

use jobtile_core::fields;
use jobtile_core::job::{Job, Key, Launcher, Limit, Template};
use jobtile_core::value::Table;

use super::tag::Tag;
use super::{tables_of, text_of, texts_of};
use crate::job::jsdl::application::PATHS;

const VARIATIONS: &str = "http://www.ogf.org/jsdl/2007/02/jsdl-spmd/";

/// Writes the elements that POSIX and SPMD applications share.
fn program(job: &Job, table: &Table) -> Vec<Tag> {
    let command_table = tables_of(table, "component")
        .into_iter()
        .find(|component| component.has("command"))
        .unwrap_or(table);
    let mut words = texts_of(command_table, "command");
    if let Some(script) = &job.script {
        words.extend(["bash".into(), "-c".into(), Template::escape(script)]);
    }
    let mut tags = Vec::new();
    if !words.is_empty() {
        tags.push(Tag::path("posix:Executable", &words.remove(0)));
    }
    words.extend(texts_of(table, "arguments"));
    for word in &words {
        tags.push(Tag::path("posix:Argument", word));
    }
    for (name, key) in PATHS {
        if let Some(path) = text_of(table, key) {
            tags.push(Tag::path(&format!("posix:{name}"), &path));
        }
    }
    if let Some(item) = table.get("environment")
        && let Ok(environment) = fields::table(&item.value)
    {
        for entry in environment.iter() {
            if let Some(value) = text_of(environment, &entry.key) {
                tags.push(Tag::path("posix:Environment", &value).with("name", &entry.key));
            }
        }
    }
    tags
}

/// Writes the limits and the identity, which always stand in the POSIX application.
fn limits_and_identity(job: &Job, table: &Table) -> Vec<Tag> {
    let mut tags = Vec::new();
    if table.has("walltime")
        && let Some(walltime) = job.walltime
    {
        tags.push(Tag::text("posix:WallTimeLimit", walltime.0));
    }
    for (limit, amount) in &job.limits {
        if *amount != Limit::UNLIMITED
            && let Some((_, _, name)) = Limit::ALL.iter().find(|(known, _, _)| known == limit)
        {
            tags.push(Tag::text(&format!("posix:{name}"), amount));
        }
    }
    if let Some(user) = &job.user {
        tags.push(Tag::text("posix:UserName", user));
    }
    if let Some(group) = &job.group {
        tags.push(Tag::text("posix:GroupName", group));
    }
    tags
}

fn has_key(job: &Job, key: Key) -> bool {
    job.draft.keys().iter().any(|path| path.key == key)
}

/// Returns the number of processes to write: the job's if it states one, `planned` if it is not
/// fixed, and `None` if it is only the default.
fn process_count(job: &Job, planned: Option<u64>) -> Option<u64> {
    let mut total = 0;
    for component in &job.geometry.components {
        let Some(processes) = component.processes.fixed() else {
            return planned;
        };
        total += processes;
    }
    if has_key(job, Key::Processes) || has_key(job, Key::Component) {
        Some(total as u64)
    } else {
        None
    }
}

fn spmd_counts(job: &Job, processes: Option<u64>) -> Vec<Tag> {
    let limits = &job.geometry.limits;
    let mut tags = Vec::new();
    if let Some(processes) = processes {
        tags.push(Tag::text("spmd:NumberOfProcesses", processes));
    }
    if let Some(limit) = &limits.node
        && let Some(per_host) = limit.constant()
        && (limits.exact || processes.is_some_and(|processes| processes % per_host as u64 == 0))
    {
        tags.push(Tag::text("spmd:ProcessesPerHost", per_host));
    }
    if has_key(job, Key::ThreadsPerProcess)
        && let Some(threads) = job.geometry.components[0].threads.constant()
    {
        tags.push(Tag::text("spmd:ThreadsPerProcess", threads));
    }
    tags
}

fn spmd_variation(job: &Job, processes: Option<u64>) -> Tag {
    let variation = match job.launcher {
        Some(Launcher::Openmpi) => "OpenMPI",
        Some(Launcher::Hydra) => "MPICH2",
        Some(Launcher::Intel) => "IntelMPI",
        Some(Launcher::Direct) => "None",
        None if matches!(processes, None | Some(1)) && job.geometry.filler().is_none() => "None",
        _ => "MPI",
    };
    Tag::text("spmd:SPMDVariation", format!("{VARIATIONS}{variation}"))
}

/// Writes the `Application` element, unless it would be empty. `planned` is the number of processes
/// that a plan gives.
pub fn application(job: &Job, table: &Table, planned: Option<u64>) -> Option<Tag> {
    let processes = process_count(job, planned);
    let counts = spmd_counts(job, processes);
    let mut posix = Vec::new();
    let mut spmd = Vec::new();
    if counts.is_empty() && job.launcher.is_none() {
        posix.extend(program(job, table));
    } else {
        spmd.extend(program(job, table));
        spmd.extend(counts);
        spmd.push(spmd_variation(job, processes));
    }
    posix.extend(limits_and_identity(job, table));

    let application = text_of(table, "application").unwrap_or_default();
    let (name, version) = application.split_once('@').unwrap_or((&application, ""));
    let mut tags = Vec::new();
    if !name.is_empty() {
        tags.push(Tag::text("jsdl:ApplicationName", name));
    }
    if !version.is_empty() {
        tags.push(Tag::text("jsdl:ApplicationVersion", version));
    }
    tags.extend(Tag::around("posix:POSIXApplication", posix));
    tags.extend(Tag::around("spmd:SPMDApplication", spmd));
    Tag::around("jsdl:Application", tags)
}
