//! What a back end must provide: how jobs are sent and followed, how scripts are written, and how they are read.

use std::sync::Arc;

use jobtile_core::cluster::{Cluster, Facts, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::{SchedulerKey, Support};
use jobtile_core::request::RequestOption;
use jobtile_core::units::Seconds;
use jobtile_core::words::count;

use crate::capabilities::Capabilities;
use crate::command::{CommandLine, Reply, World};
use crate::directives::header::{Array, Header, Mail, Spanned};
use crate::directives::reader::Reader;
use crate::directives::rule::Findings;
use crate::directives::scanner::{self, DirectiveLine, Syntax};
use crate::directives::symbolic::{JobVariable, SymbolicText};
use crate::launchers::equal_ranks::Ranks;
use crate::request::{Directive, Request, RequestContext, TIME_TO_END};
use crate::submission::{
    ClusterIdentity, Control, NativeAllocation, Observation, Slot, Submission, SubmitFailure, Task,
    TaskSize, Trial,
};

pub trait Scheduler: Sync {
    /// The name by which files and messages know it.
    fn name(&self) -> SchedulerName;

    /// What it can do, and how it behaves.
    fn capabilities(&self) -> &'static Capabilities;

    /// Whether the scheduler is set up here. Several may have their commands installed.
    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool;

    fn discover(
        &self,
        world: &dyn World,
        diagnostics: &mut Diagnostics,
    ) -> Result<Cluster, Diagnostic>;

    /// A command whose output begins with the version.
    fn version_command(&self) -> &'static [&'static str];

    /// Further facts of its hosts, where they take a query that is too dear to make for every job.
    fn facts(&self, _: &dyn World) -> Vec<(String, Facts)> {
        Vec::new()
    }

    /// The best of `needs` that the site allows, or why the job cannot be requested.
    fn request(
        &self,
        subject: RequestContext<'_>,
        needs: &[RequestOption],
    ) -> Result<Request, Diagnostic>;

    /// Changes a request so that its job has [`TIME_TO_END`] before the scheduler kills it.
    fn leave_time_to_end(&self, subject: RequestContext<'_>, request: &mut Request) {
        // Most schedulers give the ranks a grace of their own, but none for a stage-out after that.
        let is_long = subject
            .job
            .walltime
            .is_some_and(|walltime| walltime.0 >= 10 * TIME_TO_END);
        if is_long && subject.job.stage_out.iter().any(|one| one.remote.is_some()) {
            request.end_early(subject.job);
        }
    }

    /// One need for all the kinds of node in `needs`, and a directive that has the scheduler keep the job to any one.
    fn of_any_one_kind(
        &self,
        _: RequestContext<'_>,
        _needs: &[RequestOption],
        _: Option<&dyn World>,
    ) -> Option<(RequestOption, Directive)> {
        None
    }

    /// Nothing if the scheduler cannot be asked, or gave no answer.
    fn try_request(&self, _: &Request, _: &dyn World) -> Option<Trial> {
        None
    }

    /// The same for a user's own script.
    fn try_script(&self, _text: &str, _: &dyn World) -> Option<Trial> {
        None
    }

    /// Why a request that the scheduler would take could never start.
    fn obstacle(&self, _: &Request, _: &dyn World) -> Option<Diagnostic> {
        None
    }

    /// Whether the cluster file leaves out something that every request needs.
    fn lacks_facts(&self, _: &Cluster) -> bool {
        false
    }

    /// How far a key that the scheduler must carry is carried.
    fn answer(&self, key: SchedulerKey, subject: RequestContext<'_>) -> (Support, String);

    fn directive_prefix(&self) -> &'static str;

    /// How its scripts are read, and written to run without jobtile.
    fn dialect(&self) -> &'static dyn ScriptReader;

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic>;

    /// Whether the value that it gives a job for this variable must win over the submitter's.
    fn owns_variable(&self, _name: &str) -> bool {
        false
    }

    /// Which cluster its commands reach from here. Nothing if that cannot be told.
    fn identity(&self, world: &dyn World) -> Result<Option<ClusterIdentity>, Diagnostic>;

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure>;

    /// The most tasks in one array, if the site sets a limit.
    fn max_array_size(
        &self,
        request: &Request,
        world: &dyn World,
    ) -> Result<Option<u32>, Diagnostic>;

    fn task_id(&self, array: &str, task: u32) -> String;

    /// The variable that tells a task its number.
    fn task_variable(&self) -> &'static str;

    /// The id of the job that carries a token, if the scheduler lists one.
    fn find(
        &self,
        name: &str,
        token: &str,
        world: &dyn World,
    ) -> Result<Option<String>, Diagnostic>;

    /// One query for all the jobs that it still lists.
    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic>;

    /// Why jobs wait, by id, where that takes a query of its own.
    fn reasons(&self, _ids: &[String], _: &dyn World) -> Vec<(String, String)> {
        Vec::new()
    }

    /// What its accounts say of jobs that it no longer lists. A site without accounts says nothing.
    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic>;

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic>;

    /// Sends TERM to a running job's script and to nothing else, and cancels an array's tasks that do not run.
    /// Nothing if the scheduler cannot do that.
    fn ask_to_end(
        &self,
        _id: &str,
        _is_array: bool,
        _: &dyn World,
    ) -> Option<Result<(), Diagnostic>> {
        None
    }

    /// Has the accounts show the job that we are in as cancelled, once it has ended as [`Self::ask_to_end`] asked.
    fn confirm_cancellation(&self, _: &dyn World) {}

    /// A running job's time limit, which may have been raised since it was submitted.
    fn time_limit(&self, _id: &str, _: &dyn World) -> Option<Seconds> {
        None
    }

    /// The batch job that this process is in, if any.
    fn allocation(&self, world: &dyn World) -> Option<Result<NativeAllocation, Diagnostic>>;

    /// Nothing if the scheduler counts only slots, which do not say how many ranks were meant.
    fn task_size(&self, _: &NativeAllocation, _: &dyn World) -> Option<TaskSize> {
        None
    }

    /// The task that this process is in, if the scheduler's own launcher has started it.
    fn task(&self, _: &dyn World) -> Option<Task> {
        None
    }

    /// Changes to a launcher's environment, so that its processes get all the job's CPUs on each host.
    fn prepare_launch(&self, command: CommandLine, _: &dyn World) -> CommandLine {
        command
    }

    /// Sends SIGURG to all that its own launcher has started, where a signal to the launcher would harm the ranks.
    fn signal_steps(&self, _: &dyn World) -> Option<CommandLine> {
        None
    }

    /// Starts one command on one host of the job, with all the job's CPUs there.
    fn remote_shell(&self, _host: &str, _: &dyn World) -> Option<CommandLine> {
        None
    }

    /// A program that stands in for ssh, where MPI launchers do not know the scheduler.
    fn rsh(&self, _: &dyn World) -> Option<String> {
        None
    }

    /// The slot that this process is in, where the scheduler starts a job in each of several and gives it no way
    /// from one to another.
    fn slot(&self, _: &dyn World) -> Option<Result<Slot, Diagnostic>> {
        None
    }
}

/// A program that needs no shell around it: its command, and the variables to set for it.
pub struct Bare {
    pub words: Vec<String>,
    pub variables: Vec<(String, String)>,
}

/// The parts of a script without jobtile that differ between schedulers. Their lines may use the directory `$work`.
pub trait ScriptWriter: Scheduler {
    /// Returns the request for a script, which may differ from the one that `submit` makes.
    fn request_for_script(
        &self,
        subject: RequestContext<'_>,
        needs: &[RequestOption],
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

/// A user's script that is submitted without any change.
pub struct Unchanged<'a> {
    /// The path of the script's file.
    pub path: &'a str,
    /// The contents of that file.
    pub text: &'a str,
    /// The token by which the submitted job can be recognised.
    pub token: &'a str,
    /// What the script's directives ask for.
    pub header: &'a Header,
    /// The cluster that the script is submitted to.
    pub cluster: &'a Cluster,
    /// The machine that it is submitted from.
    pub world: &'a dyn World,
}

/// A scheduler's language of batch scripts: its directives, variables and commands.
pub trait ScriptReader: ScriptWriter {
    /// Returns the rules by which the scheduler finds its directives.
    fn syntax(&self) -> Syntax;

    /// Returns the directives that the scheduler reads in a script.
    fn directives(&self, source: &Arc<Source>, findings: &mut Findings) -> Vec<DirectiveLine> {
        scanner::scan(
            source,
            self.name(),
            self.directive_prefix(),
            self.syntax(),
            findings,
        )
    }

    /// Reads the directives into the reader's header.
    fn read(&self, directives: &[DirectiveLine], reader: &mut Reader<'_>);

    /// Returns the variables that the scheduler sets. Of two for one fact, the first is the usual
    /// one.
    fn variables(&self) -> &'static [(&'static str, JobVariable)];

    /// Returns the prefixes of the names of all the scheduler's variables.
    fn variable_prefixes(&self) -> &'static [&'static str];

    /// Explains why the variable for a fact is not set for this request, or returns `None` if it
    /// is.
    fn unset(&self, fact: JobVariable, header: &Header) -> Option<&'static str> {
        let needs_array = matches!(fact, JobVariable::ArrayIndex | JobVariable::ArrayId);
        if needs_array && header.array.is_none() {
            return Some("the job is no array");
        }
        None
    }

    /// Returns the `OMP_NUM_THREADS` that the scheduler itself sets.
    fn exported_threads(&self, _: &Header) -> Option<Spanned<u64>> {
        None
    }

    /// Returns the names of the scheduler's commands, separated by spaces.
    fn commands(&self) -> &'static str;

    /// Returns shell code for a fact that the scheduler has no variable for.
    fn shell_for(&self, _: JobVariable) -> Option<&'static str> {
        None
    }

    /// Returns a command that prints a host for each of the job's `slots`.
    fn hosts_of_slots(&self, slots: u64) -> Option<String>;

    /// Returns the pattern that stands for a fact in the name of a log.
    fn in_log_name(&self, fact: JobVariable) -> Option<&'static str>;

    /// Returns the default paths of standard output and standard error, where those are known.
    fn default_logs(&self, header: &Header) -> [Option<SymbolicText>; 2];

    /// Returns the directives for an array, or `None` if the scheduler cannot give these indices.
    fn array_directives(&self, array: &Array, name: &str) -> Option<Vec<String>>;

    /// Returns the directives that ask for this mail.
    fn mail_directives(&self, mail: &Mail) -> Vec<String>;

    /// Returns a warning for each directive that something in the user's environment overrides.
    fn overridden(&self, _: &Header, _: &dyn World) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Returns the command that submits a script without any change.
    fn send_unchanged(&self, script: &Unchanged<'_>) -> CommandLine;

    /// Says how to ask for ranks so that the cores of each stay on one host.
    fn whole_ranks_hint(&self, ranks: u64, threads: u64) -> String {
        format!("ask for {} of {threads} cores", count(ranks, "slot"))
    }

    /// Changes a job's directives to suit those that make it an array.
    fn adapt_to_array(&self, _directives: &mut Vec<Directive>) {}

    /// Whether a text is a file for this scheduler even though it has no directives.
    fn recognises(&self, _text: &str) -> bool {
        false
    }

    /// The scheduler that a script with this one's prefix is written for, where several have that prefix. `site` is
    /// the scheduler of the cluster.
    fn meant_by(&self, _text: &str, _site: Option<SchedulerName>) -> SchedulerName {
        self.name()
    }

    /// Returns what the directives ask for on `cluster`. No back end changes this.
    fn header(
        &self,
        directives: &[DirectiveLine],
        cluster: &Cluster,
        findings: &mut Findings,
    ) -> Header {
        let mut reader = Reader::new(self.name(), self.capabilities(), cluster, findings);
        self.read(directives, &mut reader);
        // A header has at least one part, even if no directive states a size.
        reader.header.part();
        reader.header
    }
}
