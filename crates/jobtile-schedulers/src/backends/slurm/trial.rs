//! Runs `sbatch --test-only`, which says whether, where and when a job would start, and queues
//! nothing.

use crate::command::{CommandLine, World};
use crate::submission::Trial;

/// Tries a submission. `command` is `sbatch` with its options, and has a script as its input.
/// Returns `None` if Slurm gives no answer.
pub fn run(command: CommandLine, world: &dyn World) -> Option<Trial> {
    let command = command.args(["--test-only"]).env("SLURM_TIME_FORMAT", "%s");
    let reply = world.run(&command).ok()?;
    if !reply.succeeded {
        if reply.stderr.contains("Unable to contact") {
            return None;
        }
        return Some(Trial::Refused(reply.stderr.trim().into()));
    }
    // The reply reads `sbatch: Job 4 to start at 1798776933 using 2 processors on nodes n4a in partition main`.
    let moment = word_after(&reply.stderr, " to start at ")?.parse().ok()?;
    let queue = word_after(&reply.stderr, " in partition ").map(String::from);
    Some(Trial::Starts { moment, queue })
}

fn word_after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(marker)?;
    rest.split_whitespace().next()
}
