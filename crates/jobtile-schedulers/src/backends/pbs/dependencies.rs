//! Makes jobs wait for the end of others.
//!
//! PBS tells a job's dependants of its end only if it has run, or is an array. If any other job is deleted while it
//! waits, they are held for ever or deleted with it. So they are detached from it first.

use std::collections::BTreeSet;

use jobtile_core::diagnostic::Diagnostic;

use super::Pbs;
use super::records::{self, Record, array_id, without_server};
use crate::command::{CommandLine, World};

/// A start time, as `qalter -a` takes it.
const FAR_FUTURE: &str = "209912310000";

/// Returns the value of `-W` that makes a job wait for the end of these jobs.
pub fn option(dialect: Pbs, ids: &[String]) -> String {
    let mut arrays = Vec::new();
    let mut jobs = Vec::new();
    for id in ids {
        if dialect == Pbs::Torque && id.contains("[]") {
            arrays.push(id.as_str());
        } else {
            jobs.push(id.as_str());
        }
    }
    // A second list of one type would replace the first.
    let mut lists = Vec::new();
    if !jobs.is_empty() {
        lists.push(format!("afterany:{}", jobs.join(":")));
    }
    if !arrays.is_empty() {
        lists.push(format!("afteranyarray:{}", arrays.join(":")));
    }
    format!("depend={}", lists.join(","))
}

/// Returns those of the jobs that have not ended. PBS cannot wait for one task, so its whole array stands for it.
pub fn awaitable(
    dialect: Pbs,
    ids: &[String],
    world: &dyn World,
) -> Result<Vec<String>, Diagnostic> {
    let mut active = BTreeSet::new();
    for record in records::jobs(&["-t"], ids, world)? {
        if !matches!(record.get("job_state"), Some("C" | "F" | "X")) {
            // Torque lists only the tasks of an array.
            active.insert(array_id(without_server(&record.id)));
            active.insert(without_server(&record.id).to_owned());
        }
    }
    let mut awaited = BTreeSet::new();
    for id in ids {
        if active.contains(without_server(id)) {
            awaited.insert(dialect.pick(array_id(id), id.clone()));
        }
    }
    Ok(Vec::from_iter(awaited))
}

/// Returns the ids in one list of a job's `depend`, which is like `afterany:1.head@head:2.head@head,beforeany:5.head`.
fn listed_as(record: &Record, relation: &str) -> Vec<String> {
    let mut ids = Vec::new();
    for list in record.get("depend").unwrap_or_default().split(',') {
        let mut words = list.split(':');
        if words.next() == Some(relation) {
            ids.extend(
                words
                    .filter_map(|word| word.split('@').next())
                    .map(String::from),
            );
        }
    }
    ids
}

/// Returns the jobs whose end this one still waits for, however they end.
pub fn awaited_by(record: &Record) -> Vec<String> {
    let is_held = record
        .get("hold_types")
        .is_some_and(|holds| holds.contains('s'));
    if is_held {
        listed_as(record, "afterany")
    } else {
        Vec::new()
    }
}

/// Returns the jobs that any of `waiting` waits for, but which the server no longer has.
pub fn deleted(waiting: &[Record], world: &dyn World) -> Result<BTreeSet<String>, Diagnostic> {
    let mut unseen: BTreeSet<String> = waiting.iter().flat_map(awaited_by).collect();
    remove_listed(&mut unseen, waiting);
    let others = records::jobs(&[], &Vec::from_iter(unseen.clone()), world)?;
    remove_listed(&mut unseen, &others);
    Ok(unseen)
}

fn remove_listed(ids: &mut BTreeSet<String>, records: &[Record]) {
    let listed: BTreeSet<&str> = records.iter().map(|job| without_server(&job.id)).collect();
    ids.retain(|id| !listed.contains(without_server(id)));
}

/// Detaches the dependants of a job that is about to be deleted, if it would not let them go by itself.
pub fn detach_dependants(id: &str, world: &dyn World) -> Result<(), Diagnostic> {
    if id.contains('[') {
        return Ok(());
    }
    let Some(job) = records::job(id, world)? else {
        return Ok(());
    };
    if !matches!(job.get("job_state"), Some("Q" | "H" | "W" | "T")) {
        return Ok(());
    }
    let dependants = records::jobs(&[], &listed_as(&job, "beforeany"), world)?;
    if dependants.is_empty() {
        return Ok(());
    }
    // The job would take them along if it were deleted while it waits for others itself, or while it is held after
    // that. So it is made to wait for a time that never comes. This is done first, since a change to its list renews
    // its ties to them, and one that had started meanwhile would be killed for that.
    let awaited = BTreeSet::from_iter(awaited_by(&job));
    if !awaited.is_empty() && world.ask(&["qalter", "-a", FAR_FUTURE, id]).is_ok() {
        let _ = stop_waiting_for(&job, &awaited, world);
        if job
            .get("hold_types")
            .is_some_and(|holds| holds.contains('u'))
        {
            let _ = world.ask(&["qrls", id]);
        }
    }
    // Another user's job cannot be changed, and a site may refuse the array. Neither is a reason to keep this job.
    for dependant in &dependants {
        let _ = stop_waiting_for(dependant, &BTreeSet::from([job.id.clone()]), world);
    }
    Ok(())
}

/// Lets a job stop waiting for those that have been deleted. Returns whether there were any.
pub fn free(id: &str, world: &dyn World) -> Result<bool, Diagnostic> {
    let Some(job) = records::job(&array_id(id), world)? else {
        return Ok(false);
    };
    let gone = deleted(std::slice::from_ref(&job), world)?;
    if gone.is_empty() {
        return Ok(false);
    }
    stop_waiting_for(&job, &gone, world)?;
    Ok(true)
}

fn stop_waiting_for(
    job: &Record,
    ids: &BTreeSet<String>,
    world: &dyn World,
) -> Result<(), Diagnostic> {
    let ids: BTreeSet<&str> = ids.iter().map(|id| without_server(id)).collect();
    let mut others = awaited_by(job);
    let before = others.len();
    others.retain(|other| !ids.contains(without_server(other)));
    if others.len() == before {
        return Ok(());
    }
    if !others.is_empty() {
        return wait_only_for(job, &others, world);
    }
    // The list cannot be emptied. So the job is made to wait for a held array, which is then deleted.
    let array = submit_held_array(job, world)?;
    let altered = wait_only_for(job, std::slice::from_ref(&array), world);
    world.ask(&["qdel", &array])?;
    altered
}

fn wait_only_for(job: &Record, ids: &[String], world: &dyn World) -> Result<(), Diagnostic> {
    world.ask(&["qalter", "-W", &option(Pbs::Pro, ids), &job.id])?;
    Ok(())
}

/// Submits an array that never runs. It asks for the same as `model`, which the site's rules have accepted.
fn submit_held_array(model: &Record, world: &dyn World) -> Result<String, Diagnostic> {
    let mut command = CommandLine::new(["qsub", "-h", "-J", "1-2", "-r", "y", "-m", "n"])
        .args(["-N", "jobtile-release"]);
    for (attribute, option, prefix) in [
        ("queue", "-q", ""),
        ("account_name", "-A", ""),
        ("resource_list.select", "-l", "select="),
        ("resource_list.walltime", "-l", "walltime="),
    ] {
        if let Some(value) = model.get(attribute) {
            command = command.args([option, &format!("{prefix}{value}")]);
        }
    }
    let reply = world.run(&command.args(["--", "/bin/true"]))?.success()?;
    match reply.stdout.split_whitespace().last() {
        Some(id) if id.contains("[]") => Ok(id.to_owned()),
        _ => Err(reply.unreadable("it holds no id of an array")),
    }
}
