//! Reads Grid Engine's job ids and states from the replies of `qsub`, `qstat` and `qacct`.

use std::collections::{BTreeMap, BTreeSet};

use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_formats::syntax::xml;
use roxmltree::Node;

use crate::account::Moment;
use crate::command::{CommandLine, Reply, World};
use crate::directives::values::task_numbers;
use crate::submission::{Observation, Phase, SubmitFailure};

/// Reads the new job's id from the reply of `qsub`.
pub fn submitted_id(reply: &Reply) -> Result<String, SubmitFailure> {
    if let Some(id) = reply.stdout.lines().rev().find_map(id_in_line) {
        return Ok(id.to_owned());
    }
    let unreachable = ["Connection refused", "unable to contact qmaster"];
    let cut_short = ["commlib", "gdi", "unable to send"];
    let refused = ["Unable to", "qsub:"];
    Err(SubmitFailure::of(reply, &unreachable, &cut_short, &refused))
}

fn id_in_line(line: &str) -> Option<&str> {
    let mut id = line.trim();
    if let Some(rest) = id.strip_prefix("Your job ") {
        id = rest.split(' ').next().unwrap_or_default();
    }
    // An array's id is followed by its tasks, as in 19.1-4:1.
    if let Some((number, tasks)) = id.split_once('.')
        && tasks.contains(':')
    {
        id = number;
    }
    id.parse::<u64>().is_ok().then_some(id)
}

/// Returns the job numbers of these jobs or tasks, sorted and each once.
pub fn job_numbers(ids: &[String]) -> Vec<&str> {
    let numbers: BTreeSet<&str> = ids.iter().filter_map(|id| id.split('.').next()).collect();
    numbers.into_iter().collect()
}

/// Returns the records of `qstat -j`, each of which begins with its job's number.
pub fn details(jobs: &str, world: &dyn World) -> Result<Vec<String>, Diagnostic> {
    let reply = world.run(&CommandLine::new(["qstat", "-j", jobs]))?;
    if !reply.succeeded && reply.stderr.contains("do not exist") {
        return Ok(Vec::new());
    }
    let reply = reply.success()?;
    let records = reply.stdout.split("job_number:").skip(1);
    Ok(records
        .map(|record| record.trim_start().to_owned())
        .collect())
}

fn record_number(record: &str) -> Option<&str> {
    record.split_whitespace().next()
}

/// The rest of the line that begins with `name`.
pub fn field<'a>(record: &'a str, name: &str) -> Option<&'a str> {
    record
        .lines()
        .find_map(|line| line.strip_prefix(name))
        .map(str::trim)
}

/// Finds the job of this name that has the token in its context.
pub fn find(name: &str, token: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
    let mark = format!("jobtile={token}");
    for record in details(name, world)? {
        if field(&record, "context:").is_some_and(|context| context.contains(&mark)) {
            return Ok(record_number(&record).map(String::from));
        }
    }
    Ok(None)
}

/// Returns the states of those jobs that `qstat` still lists, with one for each task of an array. Without further
/// `options` it lists only the user's own.
pub fn listed(
    ids: &[String],
    options: &[&str],
    world: &dyn World,
) -> Result<Vec<Observation>, Diagnostic> {
    let reply = world.ask(&[&["qstat", "-xml"], options].concat())?;
    let source = Source::new("qstat", reply.stdout.as_str());
    let document = xml::parse(&source).map_err(|error| reply.unreadable(&error.message))?;
    let wanted = job_numbers(ids);
    let mut observations = Vec::new();
    for job in document.descendants() {
        if !job.has_tag_name("job_list") {
            continue;
        }
        let id = child_text(job, "JB_job_number");
        let Some((id, state)) = id.zip(child_text(job, "state")) else {
            return Err(reply.unreadable("a job has no number or state"));
        };
        if wanted.binary_search(&id).is_err() {
            continue;
        }
        let (phase, reason) = phase_and_reason(state);
        let Some(tasks) = child_text(job, "tasks") else {
            observations.push(Observation::new(id, phase, reason));
            continue;
        };
        let Some(numbers) = task_numbers(tasks) else {
            return Err(reply.unreadable(&format!("`{tasks}` is no list of tasks")));
        };
        for task in numbers.iter() {
            observations.push(Observation::new(
                &format!("{id}.{task}"),
                phase,
                reason.clone(),
            ));
        }
    }
    add_error_reasons(&mut observations, world)?;
    Ok(observations)
}

/// Returns when a job or a task that `qstat` lists has started.
pub fn start_time(id: &str, world: &dyn World) -> Option<Moment> {
    let reply = world.ask(&["qstat", "-xml", "-s", "rs", "-u", "*"]).ok()?;
    let source = Source::new("qstat", reply.stdout.as_str());
    let document = xml::parse(&source).ok()?;
    let (number, task) = match id.split_once('.') {
        Some((number, task)) => (number, Some(task)),
        None => (id, None),
    };
    let mut jobs = document.descendants();
    let job = jobs.find(|job| {
        child_text(*job, "JB_job_number") == Some(number) && child_text(*job, "tasks") == task
    })?;
    Moment::local(child_text(job, "JAT_start_time")?)
}

fn child_text<'a>(parent: Node<'a, '_>, tag: &str) -> Option<&'a str> {
    xml::elements(parent)
        .find(|child| child.has_tag_name(tag))?
        .text()
}

/// Reads the letters of a state such as `hqw`.
fn phase_and_reason(state: &str) -> (Phase, Option<String>) {
    if state.contains('E') {
        (Phase::Stuck, Some(format!("state {state}")))
    } else if state.contains(['s', 'S', 'T']) {
        (Phase::Held, Some("suspended".into()))
    } else if state.contains(['r', 't']) {
        (Phase::Running, None)
    } else if state.contains('h') {
        (Phase::Held, None)
    } else if state.contains(['q', 'w']) {
        (Phase::Queued, None)
    } else {
        (Phase::Unknown, Some(format!("state {state}")))
    }
}

/// Asks why the jobs in an error state are stuck, which only `qstat -j` tells.
fn add_error_reasons(
    observations: &mut [Observation],
    world: &dyn World,
) -> Result<(), Diagnostic> {
    let stuck: Vec<String> = observations
        .iter()
        .filter(|observation| observation.phase == Phase::Stuck)
        .map(|observation| observation.id.clone())
        .collect();
    if stuck.is_empty() {
        return Ok(());
    }
    for record in details(&job_numbers(&stuck).join(","), world)? {
        let Some(line) = field(&record, "error reason") else {
            continue;
        };
        let reason = line.split_once("]: ").map_or(line, |(_, text)| text);
        for observation in observations.iter_mut() {
            let number = observation.id.split('.').next();
            if observation.phase == Phase::Stuck && number == record_number(&record) {
                observation.reason = Some(reason.into());
            }
        }
    }
    Ok(())
}

/// Returns why each job waits, by its number. A site may have turned these messages off.
pub fn reasons(ids: &[String], world: &dyn World) -> Vec<(String, String)> {
    let records = details(&job_numbers(ids).join(","), world).unwrap_or_default();
    let mut reasons = Vec::new();
    for record in &records {
        if let Some(reason) = scheduling_summary(record)
            && let Some(number) = record_number(record)
        {
            reasons.push((number.to_owned(), reason.to_owned()));
        }
    }
    reasons
}

/// Returns the last line of a record's scheduling info, which sums up the others.
pub fn scheduling_summary(record: &str) -> Option<&str> {
    let (_, info) = record.split_once("scheduling info:")?;
    let lines = info.lines().map(str::trim);
    let last = lines
        .take_while(|line| !line.is_empty() && !line.starts_with("===="))
        .last()?;
    if last.starts_with('(') {
        None
    } else {
        Some(last)
    }
}

/// Asks `qacct` for a job. It is `None` if there are no records of it.
pub fn accounting_reply(id: &str, world: &dyn World) -> Result<Option<Reply>, Diagnostic> {
    const NO_RECORDS: [&str; 3] = ["not found", "No such file", "Permission denied"];
    let reply = world.run(&CommandLine::new(["qacct", "-j", id]))?;
    if !reply.succeeded && NO_RECORDS.iter().any(|words| reply.stderr.contains(words)) {
        return Ok(None);
    }
    reply.success().map(Some)
}

/// Splits the reply of `qacct` into its records, each with the id of its job or task.
pub fn accounting_records<'a>(id: &str, reply: &'a Reply) -> Vec<(String, &'a str)> {
    let mut records = Vec::new();
    for record in reply.stdout.split("=====\n") {
        if field(record, "jobnumber ").is_none() {
            continue;
        }
        let full_id = match field(record, "taskid ") {
            None | Some("undefined") => id.to_owned(),
            Some(task) => format!("{id}.{task}"),
        };
        records.push((full_id, record));
    }
    records
}

/// Returns how a job ended, or each task of an array, from the accounting file.
pub fn accounted(id: &str, world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let Some(reply) = accounting_reply(id, world)? else {
        return Ok(Vec::new());
    };
    // A parallel job has a record for each process that it started elsewhere. The script's own comes last.
    let last_records = BTreeMap::from_iter(accounting_records(id, &reply));
    let mut observations = Vec::new();
    for (full_id, record) in last_records {
        let Some(observation) = final_observation(&full_id, record) else {
            return Err(reply.unreadable("it has no `failed` or `exit_status`"));
        };
        observations.push(observation);
    }
    Ok(observations)
}

fn number_field(record: &str, name: &str) -> Option<i32> {
    field(record, name)?.split_whitespace().next()?.parse().ok()
}

/// Reads how a job ended from its record of `qacct`.
pub fn final_observation(id: &str, record: &str) -> Option<Observation> {
    /// The `failed` code of a job that was killed at a limit.
    const LIMIT_ENFORCED: i32 = 37;
    /// The `failed` code of a job that died after it had started.
    const DIED_AFTER_START: i32 = 100;

    let failed = number_field(record, "failed ")?;
    let status = number_field(record, "exit_status ")?;
    let reason = field(record, "failed ")?
        .split_once(':')
        .map(|(_, reason)| reason.trim().to_owned());
    let phase = match failed {
        0 if status == 0 => Phase::Succeeded,
        LIMIT_ENFORCED => Phase::TimedOut,
        _ => Phase::Failed,
    };
    let mut observation = Observation::new(id, phase, reason);
    if failed == 0 {
        observation.exit_code = Some(status);
    } else if failed == DIED_AFTER_START && status > 128 {
        observation.signal = Some(status - 128);
        observation.reason = None;
    }
    Some(observation)
}
