//! Submits a user's own script, and names its logs.

use super::{Pbs, TOKEN_VARIABLE, records};
use crate::command::{CommandLine, World};
use crate::directives::header::{DefaultLogs, Header};
use crate::directives::symbolic::{JobVariable, Piece, SymbolicText};
use crate::traits::Unchanged;

/// Returns the `qsub` command for a script. The token goes with it, so that it is found if the reply is lost.
pub fn command(script: &Unchanged<'_>) -> CommandLine {
    // An option on the command line replaces the same in the script.
    let mut variables = format!("{TOKEN_VARIABLE}={}", script.token);
    if let Some(list) = &script.header.variable_list {
        variables += &format!(",{list}");
    }
    let mut command = CommandLine::new(["qsub", "-v", &variables]);
    if let Some(wrapper) = script.shell_wrapper {
        command = command.args(["-S", wrapper]);
    }
    command.args([script.path])
}

/// By default PBS keeps no history, and Torque at most one of minutes.
pub fn forgets_ends(dialect: Pbs, header: &Header, world: &dyn World) -> bool {
    // A list of shells for different hosts cannot be wrapped.
    let names_hosts = header
        .shell
        .as_ref()
        .is_some_and(|shell| shell.contains(['@', ',']));
    if names_hosts {
        return false;
    }
    if dialect == Pbs::Torque {
        return true;
    }
    records::server(world).is_ok_and(|server| server.get("job_history_enable") != Some("True"))
}

/// In a directory, PBS names a log after the id of the job or the task.
pub fn logs_in_directory() -> DefaultLogs {
    DefaultLogs {
        stdout: Some(SymbolicText::from("{{task_id}}.OU")),
        stderr: Some(SymbolicText::from("{{task_id}}.ER")),
    }
}

/// Torque numbers the logs of an array, even those that a directive names.
pub fn log_suffix(dialect: Pbs, header: &Header) -> SymbolicText {
    if dialect == Pbs::Torque && header.array.is_some() {
        let index = Piece::JobVariable(JobVariable::ArrayIndex);
        return SymbolicText(vec![Piece::Text("-".into()), index]);
    }
    SymbolicText::from("")
}
