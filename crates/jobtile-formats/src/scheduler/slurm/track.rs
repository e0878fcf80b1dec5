//! Slurm's job ids and states. An id is `123`, or `123;west` on another cluster of a federation.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::{MAX_SECONDS, Seconds};

use super::environment::unfiltered;
use crate::command::{Reply, World};
use crate::scheduler::{Observation, Phase, SubmitFailure, task_numbers};

/// So many ids fit in one argument with room to spare.
const IDS_A_QUERY: usize = 5000;

/// The number, and the option that names its cluster.
pub fn split(id: &str) -> (&str, Option<String>) {
    id.split_once(';').map_or((id, None), |(number, cluster)| {
        (number, Some(format!("--clusters={cluster}")))
    })
}

/// The job that we are in. The last task of an array has the array's own number, which would stand for all of them.
pub fn own_id(world: &dyn World) -> Option<String> {
    let task = world
        .variable("SLURM_ARRAY_JOB_ID")
        .zip(world.variable("SLURM_ARRAY_TASK_ID"));
    task.map(|(array, task)| format!("{array}_{task}"))
        .or(world.variable("SLURM_JOB_ID"))
}

/// A site's wrapper may print notices around the id, or ignore `--parsable`.
pub fn submitted_id(reply: &Reply) -> Result<String, SubmitFailure> {
    let id = |line: &str| {
        let id = line
            .trim()
            .trim_start_matches("Submitted batch job ")
            .replace(" on cluster ", ";");
        (split(&id).0.parse::<u64>().is_ok() && !id.contains(' ')).then_some(id)
    };
    let cut_short = [
        "timed out",
        "Zero Bytes",
        "Unable to contact",
        "Unexpected message",
        "Communication",
    ];
    reply
        .stdout
        .lines()
        .rev()
        .find_map(id)
        .ok_or_else(|| SubmitFailure::of(reply, &["(connect failure)"], &cut_short, &["sbatch:"]))
}

fn phase(state: &str, reason: &str) -> Phase {
    match state.split([' ', '+']).next().unwrap_or_default() {
        "PENDING" if reason.starts_with("JobHeld") || reason.contains("held") => Phase::Held,
        "PENDING"
            if [
                "DependencyNeverSatisfied",
                "PartitionTimeLimit",
                "PartitionNodeLimit",
                "BadConstraints",
            ]
            .contains(&reason) =>
        {
            Phase::Stuck
        }
        "PENDING" | "CONFIGURING" | "REQUEUED" | "REQUEUE_FED" => Phase::Queued,
        "REQUEUE_HOLD" | "RESV_DEL_HOLD" | "SPECIAL_EXIT" | "SUSPENDED" | "STOPPED" => Phase::Held,
        "RUNNING" | "COMPLETING" | "SIGNALING" | "STAGE_OUT" | "RESIZING" => Phase::Running,
        "COMPLETED" => Phase::Succeeded,
        "FAILED" | "NODE_FAIL" | "OUT_OF_MEMORY" | "BOOT_FAIL" | "DEADLINE" | "PREEMPTED" => {
            Phase::Failed
        }
        "TIMEOUT" => Phase::TimedOut,
        "CANCELLED" | "REVOKED" => Phase::Cancelled,
        _ => Phase::Unknown,
    }
}

fn observation(id: &str, state: &str, reason: &str) -> Observation {
    let phase = phase(state, reason);
    let reason = match phase {
        Phase::Queued | Phase::Held | Phase::Stuck if state == "PENDING" => {
            Some(reason).filter(|reason| !["None", ""].contains(reason))
        }
        Phase::Running | Phase::Succeeded | Phase::TimedOut => None,
        _ => Some(state).filter(|state| *state != "FAILED"),
    };
    Observation::new(id, phase, reason.map(String::from))
}

/// Tasks that have not started share a line, as in `12_[3-9%2]`.
///
/// A heterogeneous job 26 is listed as `26+0`, `26+1` and so on. Its script runs in the first part, which stands for it.
fn each_task(id: &str) -> Option<Vec<String>> {
    if let Some((job, part)) = id.split_once('+') {
        return Some(if part == "0" {
            vec![job.into()]
        } else {
            Vec::new()
        });
    }
    let Some((array, tasks)) = id.split_once("_[") else {
        return Some(vec![id.into()]);
    };
    Some(
        task_numbers(tasks.split(['%', ']']).next()?)?
            .iter()
            .map(|task| format!("{array}_{task}"))
            .collect(),
    )
}

/// Runs a query for each cluster, and gives `read` the full id and the other fields of each line.
fn query(
    ids: &[String],
    world: &dyn World,
    words: &[&str],
    silent_failure: &str,
    read: impl Fn(&str, &[&str]) -> Option<Observation>,
) -> Result<Vec<Observation>, Diagnostic> {
    let mut sorted: Vec<&String> = ids.iter().collect();
    sorted.sort_by_key(|id| (split(id).1, *id));
    sorted.dedup_by_key(|id| (split(id).1, id.split(['_', ';']).next()));
    let mut found = Vec::new();
    for ids in sorted
        .chunk_by(|a, b| split(a).1 == split(b).1)
        .flat_map(|ids| ids.chunks(IDS_A_QUERY))
    {
        // An array's number stands for all its tasks.
        let numbers: Vec<&str> = ids
            .iter()
            .filter_map(|id| split(id).0.split('_').next())
            .collect();

        let command = unfiltered(words.iter().copied(), world)
            .args(split(ids[0]).1)
            .args([format!("--jobs={}", numbers.join(","))]);
        // Without the variable, a long list of tasks is cut short.
        let reply = world.run(&command.env("SLURM_BITSTR_LEN", "0"))?;
        let reply = if reply.stderr.contains(silent_failure) {
            reply
        } else {
            reply.success()?
        };
        for line in reply
            .stdout
            .lines()
            .filter(|line| !line.trim().is_empty() && !line.starts_with("CLUSTER:"))
        {
            let fields: Vec<&str> = line.split('|').map(str::trim).collect();
            let unreadable = || reply.unreadable(&format!("`{line}` is not a job's state"));
            for id in each_task(fields[0]).ok_or_else(unreadable)? {
                found.push(
                    read(&(id + &ids[0][split(ids[0]).0.len()..]), &fields[1..])
                        .ok_or_else(unreadable)?,
                );
            }
        }
    }
    Ok(found)
}

pub fn listed(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let words = [
        "squeue",
        "--noheader",
        "--array",
        "--states=all",
        "--format=%i|%T|%r",
    ];
    query(ids, world, &words, "Invalid job id", |id, fields| {
        Some(observation(id, fields.first()?, fields.get(1)?))
    })
}

pub fn time_limit(id: &str, world: &dyn World) -> Option<Seconds> {
    let command = unfiltered(
        [
            "squeue",
            "--noheader",
            "--format=%A|%l",
            &format!("--jobs={id}"),
        ],
        world,
    );
    let reply = world.run(&command).ok()?;
    // The last task of an array has the array's own number, which lists them all.
    match reply
        .stdout
        .lines()
        .find_map(|line| line.trim().strip_prefix(id)?.strip_prefix('|'))?
    {
        "UNLIMITED" => Some(Seconds(MAX_SECONDS)),
        limit => super::discover::time_limit(limit),
    }
}

pub fn accounted(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let words = [
        "sacct",
        "--noheader",
        "--parsable2",
        "--allocations",
        "--format=JobID,State,ExitCode",
    ];
    query(
        ids,
        world,
        &words,
        "accounting storage is disabled",
        |id, fields| {
            let (code, signal) = fields.get(1)?.split_once(':')?;
            let (code, signal) = (
                code.parse().ok()?,
                Some(signal.parse().ok()?).filter(|signal| (1..=31).contains(signal)),
            );
            let seen = observation(id, fields[0], "");
            // A job that was killed has the code 0, so only the state says whether it succeeded.
            Some(Observation {
                exit_code: Some(code).filter(|code| *code != 0 || seen.phase == Phase::Succeeded),
                signal,
                ..seen
            })
        },
    )
}
