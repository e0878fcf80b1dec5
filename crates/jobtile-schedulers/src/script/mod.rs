//! Batch scripts: the short one that hands a job to jobtile, and one that needs no jobtile where it runs.

mod limits;
mod standalone;
mod table;

use jobtile_core::words::{count, one_line};

use crate::command::CommandLine;
use crate::request::{Request, RequestContext};
use crate::traits::Scheduler;

pub use self::standalone::{Program, Script, UserCode};
pub use self::table::needs as table_needs;

/// The thread counts of OpenMP and of the numerical libraries that do not follow it.
pub const THREAD_VARIABLES: [&str; 5] = [
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
];

/// Returns the comments and directives at the top of a script.
fn header(
    context: RequestContext<'_>,
    prefix: &str,
    request: &Request,
    extra_directives: &[String],
) -> Vec<String> {
    let name = one_line(&context.job.name);
    let plan = context.preview;
    let mut lines = vec![format!(
        "# The job {name} has {} on {}.",
        count(plan.processes(), "rank"),
        count(plan.cores(), "core")
    )];
    for directive in &request.directives {
        lines.extend(directive.lines(prefix));
    }
    for directive in extra_directives {
        lines.push(format!("{prefix} {directive}"));
    }
    lines
}

/// The script that `submit` sends. It holds none of the user's text, so nothing in a job can pass for a directive.
pub fn submission_script(
    context: RequestContext<'_>,
    scheduler: &dyn Scheduler,
    request: &Request,
    command: &CommandLine,
) -> String {
    let header = header(context, scheduler.directive_prefix(), request, &[]);
    format!(
        "#!/bin/bash\n{}\n\nexec {command} \"$@\"\n",
        header.join("\n")
    )
}
