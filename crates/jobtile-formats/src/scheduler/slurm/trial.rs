//! `sbatch --test-only`, which says whether, where and when a job would start, and queues nothing.

use crate::command::{CommandLine, World};
use crate::scheduler::Trial;

/// `command` is `sbatch` with its options, and has a script as its input.
pub fn run(command: CommandLine, world: &dyn World) -> Option<Trial> {
    let reply = world
        .run(&command.args(["--test-only"]).env("SLURM_TIME_FORMAT", "%s"))
        .ok()?;
    // As in `sbatch: Job 4 to start at 1798776933 using 2 processors on nodes n4a in partition main`.
    let word_after = |start: &str| reply.stderr.split_once(start)?.1.split_whitespace().next();
    match word_after(" to start at ").and_then(|moment| moment.parse().ok()) {
        Some(moment) if reply.succeeded => Some(Trial::Starts {
            moment,
            queue: word_after(" in partition ").map(String::from),
        }),
        _ if reply.succeeded || reply.stderr.contains("Unable to contact") => None,
        _ => Some(Trial::Refused(reply.stderr.trim().into())),
    }
}
