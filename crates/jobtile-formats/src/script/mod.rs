//! Batch scripts: the short one that hands a job to jobtile, and one that needs no jobtile where it runs.

pub mod errexit;
mod limits;
mod standalone;
mod table;
pub(crate) mod uniform;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::request::Need;
use jobtile_core::words::{count, one_line};
pub use standalone::{Program, Script};
pub(crate) use table::needs as table_needs;
pub use uniform::Ranks;

use crate::command::CommandLine;
use crate::scheduler::{Request, Scheduler, Subject};

/// The thread counts of OpenMP and of the numerical libraries that do not follow it.
pub const THREAD_VARIABLES: [&str; 5] = [
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
];

/// A program that needs no shell around it: its command, and the variables to set for it.
pub struct Bare {
    pub words: Vec<String>,
    pub variables: Vec<(String, String)>,
}

/// The parts of a script without jobtile that differ between schedulers. Their lines may use the directory `$work`.
pub trait Standalone: Scheduler {
    /// Returns the request for a script, which may differ from the one that `submit` makes.
    fn request_for_script(
        &self,
        subject: Subject<'_>,
        needs: &[Need],
    ) -> Result<Request, Diagnostic> {
        self.request(subject, needs)
    }

    /// Directives that make the script behave alike everywhere.
    fn preamble(&self) -> &'static [&'static str] {
        &[]
    }

    /// The directive for the submitter's whole environment, or for as little of it as programs need to be found.
    fn environment_directive(&self, _passes_all: bool) -> Option<&'static str> {
        None
    }

    /// Commands that make the script behave alike everywhere, such as going to the directory of submission.
    fn first_lines(&self) -> &'static [&'static str] {
        &[]
    }

    /// The directives that send the job's output and errors to these files.
    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String>;

    /// The shell's spelling of `{{job_id}}`, `{{nodes}}` or `{{head_host}}`.
    fn placeholder(&self, name: &str) -> &'static str;

    /// A command that prints the job's hosts, one a line.
    fn list_hosts(&self) -> Option<&'static str>;

    /// Returns the lines that start equal ranks. The error names what the script cannot do.
    fn launch(&self, ranks: &Ranks<'_>) -> Result<Vec<String>, &'static str>;

    /// Puts the whole file together. `header` holds comments and directives, and `bare` does the same as `body` if anything can.
    fn file(&self, header: Vec<String>, body: Vec<String>, _bare: Option<Bare>) -> String {
        format!(
            "#!/bin/bash\n{}\n\n{}\n",
            header.join("\n"),
            body.join("\n")
        )
    }
}

/// Returns the comments and directives at the top of a script.
fn header(
    subject: Subject<'_>,
    prefix: &str,
    request: &Request,
    extra_directives: &[String],
) -> Vec<String> {
    let name = one_line(&subject.job.name);
    let plan = subject.preview;
    let mut lines = vec![format!(
        "# The job {name} has {} on {}.",
        count(plan.processes(), "rank"),
        count(plan.cores(), "core")
    )];
    for (directive, comment) in &request.directives {
        if let Some(comment) = comment {
            lines.push(format!("# {comment}"));
        }
        lines.push(format!("{prefix} {directive}"));
    }
    for directive in extra_directives {
        lines.push(format!("{prefix} {directive}"));
    }
    lines
}

/// The script that `submit` sends. It holds none of the user's text, so nothing in a job can pass for a directive.
pub fn handing_over(
    subject: Subject<'_>,
    scheduler: &dyn Scheduler,
    request: &Request,
    command: &CommandLine,
) -> String {
    let header = header(subject, scheduler.directive_prefix(), request, &[]);
    format!(
        "#!/bin/bash\n{}\n\nexec {command} \"$@\"\n",
        header.join("\n")
    )
}
