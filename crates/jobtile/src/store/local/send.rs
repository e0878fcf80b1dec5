//! The call of a scheduler's submit command, and what becomes of the stored job when it fails.

use jobtile_core::diagnostic::{Cause, Diagnostic};
use jobtile_runtime::error::{Error, ErrorKind};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::claims;
use jobtile_runtime::os::world::System;
use jobtile_runtime::rank::offer::RESERVATION_VARIABLE;
use jobtile_runtime::records::manifest;
use jobtile_schedulers::command::{CommandLine, NoReply, World};
use jobtile_schedulers::submission::SubmitFailure;
use jobtile_schedulers::traits::Scheduler;

use crate::store::records::Accepted;
use crate::store::stored::StoredJob;

/// These variables describe a job that the submitter is in, and must not reach the new one.
pub const OUTER_VARIABLES: [&str; 3] = [
    manifest::VARIABLE,
    claims::DEPTH_VARIABLE,
    RESERVATION_VARIABLE,
];

/// Runs a submit command, and returns the scheduler's id for the job.
pub fn run(
    scheduler: &dyn Scheduler,
    mut command: CommandLine,
) -> std::result::Result<String, SubmitFailure> {
    command.unset.extend(OUTER_VARIABLES.map(String::from));
    match System.run(&command) {
        Ok(reply) => scheduler.submitted_id(&reply),
        Err(NoReply::NotStarted(error)) => Err(SubmitFailure::Unreachable(error)),
        Err(NoReply::TimedOut(error)) => Err(SubmitFailure::Uncertain(error)),
    }
}

/// Notes the scheduler's id. The job exists now, so a failure is only a warning: its token finds it again.
pub fn note_accepted(part: &StoredJob, native_id: String, tell: Tell<'_>) {
    if let Err(error) = part.put(&Accepted { native_id }) {
        emit(tell, [Diagnostic::warning(error.summary())]);
    }
}

/// The error of a submission that failed. The job is forgotten only if it is sure that the scheduler has none of it.
pub fn give_up(stored: StoredJob, failure: SubmitFailure, is_partly_sent: bool) -> Error {
    let id = stored.id;
    let (kind, error) = match failure {
        SubmitFailure::Rejected(error) => (ErrorKind::Refused, error),
        SubmitFailure::Unreachable(error) => (ErrorKind::System, error),
        SubmitFailure::Uncertain(error) => {
            let error = error
                .note(format!("the scheduler may have taken the job, which is stored as {id}"))
                .hint(format!("`jobtile status {id}` finds out once it answers; do not submit again before that"));
            return Error::system(error.caused_by(Cause::MayBeQueued));
        }
    };
    if is_partly_sent {
        let error = error
            .note(format!("the first part of the sweep is queued as {id}"))
            .hint(format!("the other members will be `lost`, and `jobtile resubmit {id}` sends them once it has ended"));
        return Error::system(error.caused_by(Cause::MayBeQueued));
    }
    stored.discard();
    Error::new(kind, vec![error.note("nothing was queued")])
}
