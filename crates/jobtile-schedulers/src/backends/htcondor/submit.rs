//! Writes the command that submits a job to HTCondor, with the submit description as its input.

use super::HtCondor;
use super::write_script::{escaped, quoted_list};
use crate::command::{CommandLine, World};
use crate::submission::{SCHEDULER_LOG, SLOTS_VARIABLE, Submission};
use crate::traits::Scheduler;

/// This script submits the job on its standard input, and then the gate job in `$0`, which lets the
/// first start once the jobs it waits for have left the queue. HTCondor's own dependencies need the
/// whole graph at once.
const SUBMIT_BEHIND_GATE: &str = r#"sent=$(condor_submit -terse -) || exit
id=$(echo "$sent" | sed -n 's/^\([0-9]*\)\.0 - .*/\1/p')
echo "$0" | sed "s/@/$id/g" | condor_submit -terse - >&2 || { condor_rm "$id" >&2; exit 1; }
echo "$sent""#;

/// Variables that begin with `_CONDOR_` and one of these describe a job, and are not configuration.
const JOB_VARIABLE_PREFIXES: [&str; 8] = [
    "JOB_",
    "MACHINE_AD",
    "SCRATCH",
    "SLOT",
    "PROCNO",
    "NPROCS",
    "ANCESTOR",
    "CHIRP",
];

/// Makes the command for a submission.
pub fn command(submission: &Submission<'_>, world: &dyn World) -> CommandLine {
    let mut command = if submission.after.is_empty() {
        CommandLine::new(["condor_submit", "-terse", "-"])
    } else {
        let gate = gate_description(submission.after);
        CommandLine::new(["sh", "-c", SUBMIT_BEHIND_GATE, &gate])
    };
    command.input = description(submission);
    command.unset = world.variable_names();
    command.unset.retain(|name| describes_a_job(name));
    command
}

fn description(submission: &Submission<'_>) -> String {
    let mut lines = Vec::new();
    for line in &submission.request.directives {
        lines.push(line.to_string());
    }
    let arguments = match submission.array {
        Some(array) => quoted_list([submission.script, &array.offset.to_string()]),
        None => quoted_list([submission.script]),
    };
    lines.push("executable = /bin/bash".into());
    lines.push(format!("arguments = {arguments}"));
    lines.push(format!("initialdir = {}", escaped(submission.directory)));
    lines.push(format!("error = {SCHEDULER_LOG}"));
    lines.push(format!("MY.JobtileToken = \"{}\"", submission.token));
    if let Some(array) = submission.array {
        lines.push("task = $(Process) + 1".into());
        lines.push(format!(
            "environment = {}=$INT(task)",
            HtCondor.task_variable()
        ));
        if let Some(max) = array.max_running
            && max < array.tasks
        {
            lines.push(format!("max_materialize = {max}"));
        }
    }
    if !submission.after.is_empty() {
        lines.push("MY.JobtileWaits = true".into());
        lines.push("requirements = ($(requirements:true)) && !MY.JobtileWaits".into());
    }
    let jobs = submission.array.map_or(1, |array| array.tasks);
    lines.push(format!("queue {jobs}\n"));
    lines.join("\n")
}

/// Describes the gate job that waits for the jobs in `after`. `@` stands for the id of the job
/// behind the gate.
fn gate_description(after: &[String]) -> String {
    let wait = format!(
        "until [ -z \"$(condor_q @ -af ProcId 2>&1)\" ] || [ -z \"$(condor_q {} -af ProcId 2>&1)\" ]; do sleep 30; done; \
         condor_qedit @ JobtileWaits false",
        after.join(" ")
    );
    let lines = [
        "universe = local",
        "executable = /bin/sh",
        &format!("arguments = {}", quoted_list(["-c", &wait])),
        "getenv = PATH, HOME, CONDOR_CONFIG, _CONDOR_*",
        "batch_name = gate-of-@",
        "queue",
    ];
    lines.join("\n")
}

/// Whether a variable describes a job that the submitter is in.
fn describes_a_job(name: &str) -> bool {
    match name.strip_prefix("_CONDOR_") {
        Some(rest) => JOB_VARIABLE_PREFIXES
            .iter()
            .any(|prefix| rest.starts_with(prefix)),
        None => name == SLOTS_VARIABLE,
    }
}
