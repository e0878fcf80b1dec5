//! What a back end must provide. To add a scheduler, implement these three traits and list the new
//! type in [`crate::backends::ALL`]:
//!
//! - [`Scheduler`] describes the cluster, requests and submits jobs, follows them, and tells a
//!   running job what it was allocated.
//! - [`ScriptWriter`] gives the parts of a script that runs without jobtile.
//! - [`ScriptReader`] reads a user's own batch script, and helps to translate one.
//!
//! No method does I/O by itself. It returns a [`CommandLine`], or runs one through the [`World`]
//! that it is given. A method with a default is for something that only some schedulers can do or
//! need, so a new back end can begin with the required ones.

use std::sync::Arc;

use jobtile_core::cluster::{Cluster, Facts, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::SchedulerKey;
use jobtile_core::request::RequestOption;
use jobtile_core::units::Seconds;
use jobtile_core::words::count;

use crate::account::Account;
use crate::answer::Answer;
use crate::capabilities::Capabilities;
use crate::command::{CommandLine, Reply, World};
use crate::directives::header::{Array, DefaultLogs, Header, Mail, Spanned};
use crate::directives::reader::Reader;
use crate::directives::rule::Findings;
use crate::directives::scanner::{self, DirectiveLine, Syntax};
use crate::directives::symbolic::{JobVariable, SymbolicText};
use crate::launchers::equal_ranks::Ranks;
use crate::request::{Directive, Request, RequestContext, TIME_TO_END};
use crate::submission::{
    ClusterIdentity, Control, Interactive, NativeAllocation, Observation, Slot, Submission,
    SubmitFailure, Task, TaskSize, Trial,
};

/// A scheduler, as jobtile uses it to run jobs. The methods stand in the order of a job's life.
pub trait Scheduler: Sync {
    // The scheduler itself.

    /// Returns the name by which files and messages know the scheduler.
    fn name(&self) -> SchedulerName;

    /// Returns what the scheduler can do, and how it behaves.
    fn capabilities(&self) -> &'static Capabilities;

    /// Returns the text that begins a directive in a script, such as `#SBATCH`.
    fn directive_prefix(&self) -> &'static str;

    /// Returns the same back end as a reader and writer of scripts.
    fn script_reader(&self) -> &'static dyn ScriptReader;

    // Discovering the cluster.

    /// Whether the scheduler is set up on this machine. Its commands alone do not show that, since
    /// those of several schedulers may be installed.
    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool;

    /// Returns a command whose output begins with the scheduler's version.
    fn version_command(&self) -> &'static [&'static str];

    /// Asks the scheduler for its nodes, queues and settings. Problems that do not prevent a
    /// description of the cluster go to `diagnostics`.
    fn discover(
        &self,
        world: &dyn World,
        diagnostics: &mut Diagnostics,
    ) -> Result<Cluster, Diagnostic>;

    /// Returns further facts about the hosts, where those take a query that is too expensive to
    /// make for every job.
    fn facts(&self, _world: &dyn World) -> Vec<(String, Facts)> {
        Vec::new()
    }

    /// Whether the cluster file leaves out something that every request needs.
    fn lacks_facts(&self, _cluster: &Cluster) -> bool {
        false
    }

    /// Tells which cluster the scheduler's commands reach from here. Returns `None` if that cannot
    /// be told.
    fn identity(&self, world: &dyn World) -> Result<Option<ClusterIdentity>, Diagnostic>;

    // Writing a request.

    /// Says how well the scheduler carries out one of the keys that a job leaves to it.
    fn answer(&self, key: SchedulerKey, context: RequestContext<'_>) -> Answer;

    /// Writes the request for the best of `needs` that the site allows. They come with the best
    /// first. The error says why the job cannot be requested.
    fn request(
        &self,
        context: RequestContext<'_>,
        needs: &[RequestOption],
    ) -> Result<Request, Diagnostic>;

    /// Merges `needs`, which are for different types of node, into one. Returns it with the
    /// directive that has the scheduler keep the job to any one of those types, or `None` if that
    /// choice cannot be left to the scheduler.
    fn of_any_one_kind(
        &self,
        _context: RequestContext<'_>,
        _needs: &[RequestOption],
        _world: Option<&dyn World>,
    ) -> Option<(RequestOption, Directive)> {
        None
    }

    /// Changes a request so that its job has time to save its work and to stage out before the
    /// scheduler kills it.
    fn leave_time_to_end(&self, context: RequestContext<'_>, request: &mut Request) {
        // Most schedulers give the ranks a grace of their own, but none for a stage-out after that.
        let job = context.job;
        let is_long = job
            .walltime
            .is_some_and(|walltime| walltime.0 >= 10 * TIME_TO_END);
        let copies_out = job
            .stage_out
            .iter()
            .any(|transfer| transfer.remote.is_some());
        if is_long && copies_out {
            request.end_early(job);
        }
    }

    // Checking a request without submitting it.

    /// Asks the scheduler what it would do with a request. Returns `None` if it cannot be asked, or
    /// gave no answer.
    fn try_request(&self, _request: &Request, _world: &dyn World) -> Option<Trial> {
        None
    }

    /// Asks the scheduler what it would do with a user's own script. Returns `None` if it cannot be
    /// asked, or gave no answer.
    fn try_script(&self, _text: &str, _world: &dyn World) -> Option<Trial> {
        None
    }

    /// Explains why a request that the scheduler would accept could never start, if that is so.
    fn obstacle(&self, _request: &Request, _world: &dyn World) -> Option<Diagnostic> {
        None
    }

    // Submitting.

    /// Returns the ids that make a new job wait for these jobs and tasks. Those that the scheduler would refuse,
    /// because they have ended, are left out.
    fn awaitable(&self, ids: &[String], _world: &dyn World) -> Result<Vec<String>, Diagnostic> {
        Ok(ids.to_vec())
    }

    /// Whether a job that has just been given an id is gone already, as where a job that it was to wait for had ended.
    fn was_dropped(&self, _id: &str, _world: &dyn World) -> bool {
        false
    }

    /// Returns the command that submits a job. The caller runs it, and passes the reply to
    /// [`Self::submitted_id`].
    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic>;

    /// Returns the command that waits for an allocation, and then runs a program in it with this process's streams.
    fn interactive_command(
        &self,
        _interactive: &Interactive<'_>,
        _world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        let title = self.name().title();
        let error = Diagnostic::error(format!("jobtile cannot ask {title} for an interactive job"));
        Err(error.hint(
            "start one with the scheduler's own command; `jobtile run JOB` in it uses its hosts",
        ))
    }

    /// Whether that command exits with the program's code.
    fn passes_interactive_code(&self) -> bool {
        true
    }

    /// Whether that command loses its job if a key is pressed at its terminal while it waits.
    fn fails_on_early_keys(&self) -> bool {
        false
    }

    /// Reads the new job's id from the reply to the submit command. The error says whether the job
    /// may have been submitted all the same.
    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure>;

    /// Returns the id of the job with this name that carries `token`, if the scheduler lists one.
    /// This recovers a submission whose reply was lost.
    fn find(
        &self,
        name: &str,
        token: &str,
        world: &dyn World,
    ) -> Result<Option<String>, Diagnostic>;

    /// Whether the value that the scheduler gives a job for this variable must win over the
    /// submitter's value.
    fn owns_variable(&self, _name: &str) -> bool {
        false
    }

    // Job arrays.

    /// Returns the maximum number of tasks in one array, if the site sets a limit.
    fn max_array_size(
        &self,
        request: &Request,
        world: &dyn World,
    ) -> Result<Option<u32>, Diagnostic>;

    /// Returns the id by which the scheduler knows one task of the array whose id is `array`.
    fn task_id(&self, array: &str, task: u32) -> String;

    /// Returns the name of the variable that tells a task of an array its number.
    fn task_variable(&self) -> &'static str;

    /// Returns which task of an array this process is in. Outside an array it is `None`, or on LSF 0.
    fn own_task(&self, world: &dyn World) -> Option<u32> {
        world.variable(self.task_variable())?.parse().ok()
    }

    /// Returns the id under which [`Self::listed`] has the job that this process is in. That of an array's task may
    /// differ from its allocation's.
    fn listed_id(&self, allocation: &NativeAllocation, _world: &dyn World) -> String {
        allocation.native_id.clone()
    }

    // Following and controlling submitted jobs.

    /// Returns the states of those of the jobs that the scheduler still lists, from one query.
    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic>;

    /// Returns pairs of a job's id and the reason why it waits, where the reasons take a query of
    /// their own.
    fn reasons(&self, _ids: &[String], _world: &dyn World) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Returns what the scheduler's accounting says of jobs that it no longer lists. The list is
    /// empty at a site without accounting.
    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic>;

    /// Whether `typed` is another spelling of an id that the scheduler has given.
    fn is_same_id(&self, _given: &str, _typed: &str) -> bool {
        false
    }

    /// Returns all that the scheduler knows of one job, which may be anybody's. It is `None` if there is no such job.
    fn account(&self, id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
        Ok(self.observe(id, world)?.map(Account::from))
    }

    /// Returns the state of one job, from the queue or else from the accounts. No back end changes this.
    fn observe(&self, id: &str, world: &dyn World) -> Result<Option<Observation>, Diagnostic> {
        let ids = [id.to_owned()];
        let is_wanted = |observation: &Observation| observation.id == id;
        if let Some(listed) = self.listed(&ids, world)?.into_iter().find(is_wanted) {
            return Ok(Some(listed));
        }
        Ok(self.accounted(&ids, world)?.into_iter().find(is_wanted))
    }

    /// Returns the text of a job's script, if the scheduler keeps that and shows it to this user.
    fn script_of(&self, _id: &str, _world: &dyn World) -> Option<String> {
        None
    }

    /// Returns the words that start a command once on each host of the user's own running job, from outside it, and the
    /// variable, as `NAME=VALUE`, that marks the job's processes there.
    fn inspection(&self, _id: &str, _world: &dyn World) -> Option<(CommandLine, String)> {
        None
    }

    /// Returns a running job's time limit, which may have been raised since it was submitted.
    fn time_limit(&self, _id: &str, _world: &dyn World) -> Option<Seconds> {
        None
    }

    /// Has the scheduler carry out a [`Control`], such as a cancellation, on a job.
    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic>;

    /// Cancels several jobs or tasks.
    fn cancel_each(&self, ids: &[String], world: &dyn World) -> Result<(), Diagnostic> {
        for id in ids {
            self.control(Control::Cancel, id, world)?;
        }
        Ok(())
    }

    /// Lets a job go on that is [stuck](crate::submission::Phase::Stuck) only because one that it waited for was
    /// deleted. Returns whether it did.
    fn free_from_deleted_jobs(&self, _id: &str, _world: &dyn World) -> bool {
        false
    }

    /// Sends SIGTERM to a running job's script and to nothing else, and cancels those tasks of an
    /// array that do not run. Returns `None` if the scheduler cannot do that.
    fn ask_to_end(
        &self,
        _id: &str,
        _is_array: bool,
        _world: &dyn World,
    ) -> Option<Result<(), Diagnostic>> {
        None
    }

    // Inside a running job.

    /// Returns the allocation of the batch job that this process is in, or `None` if it is in no
    /// job of this scheduler.
    fn allocation(&self, world: &dyn World) -> Option<Result<NativeAllocation, Diagnostic>>;

    /// Asks the scheduler for the CPUs of an allocation that jobtile has not requested, where the job's own variables
    /// and files give only a lower bound.
    fn count_cpus(
        &self,
        _allocation: &mut NativeAllocation,
        _world: &dyn World,
    ) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Returns the size of the tasks that the allocation was requested for. Returns `None` if the
    /// scheduler counts only slots, which do not say how many ranks were meant.
    fn task_size(&self, _allocation: &NativeAllocation, _world: &dyn World) -> Option<TaskSize> {
        None
    }

    /// Returns the task that this process is in, if the scheduler's own launcher has started it.
    fn task(&self, _world: &dyn World) -> Option<Task> {
        None
    }

    /// Returns the slot that this process is in, where the scheduler starts a job once in each of
    /// several slots and gives it no way from one to another.
    fn slot(&self, _world: &dyn World) -> Option<Result<Slot, Diagnostic>> {
        None
    }

    /// Changes a launcher's environment so that its processes get all the job's CPUs on each host.
    fn prepare_launch(&self, command: CommandLine, _world: &dyn World) -> CommandLine {
        command
    }

    /// Returns the words that start one command on one host of the job, with all the job's CPUs
    /// there.
    fn remote_shell(&self, _host: &str, _world: &dyn World) -> Option<CommandLine> {
        None
    }

    /// Returns the words that start a packed sweep's worker on one host of the job.
    fn worker_shell(&self, host: &str, world: &dyn World) -> Option<CommandLine> {
        self.remote_shell(host, world)
    }

    /// Returns a program that stands in for ssh, where MPI launchers do not know the scheduler.
    fn rsh(&self, _world: &dyn World) -> Option<String> {
        None
    }

    /// Returns a command that sends SIGURG to all that the scheduler's own launcher has started,
    /// where a signal to the launcher would harm the ranks.
    fn signal_steps(&self, _world: &dyn World) -> Option<CommandLine> {
        None
    }

    /// Has the accounting show the job that this process is in as cancelled, once it has ended as
    /// [`Self::ask_to_end`] asked.
    fn confirm_cancellation(&self, _world: &dyn World) {}
}

/// A program that needs no shell around it.
pub struct Bare {
    /// The program and its arguments.
    pub words: Vec<String>,
    /// The names and values of the variables to set for it.
    pub variables: Vec<(String, String)>,
}

/// A placeholder of a job file whose value is known only when the job runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholder {
    /// `{{job_id}}`, the scheduler's id of the job.
    JobId,
    /// `{{nodes}}`, the number of the job's nodes.
    Nodes,
    /// `{{head_host}}`, the name of the host that runs the job's script.
    HeadHost,
}

impl Placeholder {
    /// Returns the placeholder that a job file writes as `{{name}}`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        match name {
            "job_id" => Some(Self::JobId),
            "nodes" => Some(Self::Nodes),
            "head_host" => Some(Self::HeadHost),
            _ => None,
        }
    }
}

/// The parts of a script without jobtile that differ between schedulers. The lines that they give
/// may use the directory `$work`.
pub trait ScriptWriter: Scheduler {
    /// Returns the request for a script, which may differ from the one that `submit` makes.
    fn request_for_script(
        &self,
        context: RequestContext<'_>,
        needs: &[RequestOption],
    ) -> Result<Request, Diagnostic> {
        self.request(context, needs)
    }

    /// Returns the directives that make the script behave alike everywhere.
    fn preamble(&self) -> &'static [&'static str] {
        &[]
    }

    /// Returns the directive that passes on the submitter's whole environment, or else as little of
    /// it as is needed to find programs.
    fn environment_directive(&self, _passes_all: bool) -> Option<&'static str> {
        None
    }

    /// Returns the commands that make the script behave alike everywhere, such as going to the
    /// directory of submission.
    fn first_lines(&self) -> &'static [&'static str] {
        &[]
    }

    /// Returns the directives that send the job's output and errors to these files.
    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String>;

    /// Returns shell code that expands to a placeholder's value inside double quotes.
    fn placeholder(&self, placeholder: Placeholder) -> &'static str;

    /// Returns a command that prints the job's hosts, one per line, if the scheduler has one.
    fn list_hosts(&self) -> Option<&'static str>;

    /// Returns the lines that start equal ranks. The error names what the script cannot do.
    fn launch(&self, ranks: &Ranks<'_>) -> Result<Vec<String>, &'static str>;

    /// Puts the whole file together. `header` holds comments and directives. `bare` is a program
    /// that does the same as `body`, if there is one.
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
    /// A program to be started in place of the job's shell, if [`ScriptReader::forgets_ends`].
    pub shell_wrapper: Option<&'a str>,
    /// The machine that it is submitted from.
    pub world: &'a dyn World,
}

/// What becomes of a job whose log is to go into a folder that does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingLogFolder {
    /// The scheduler makes the folder.
    IsMade,
    /// The job fails before its script starts.
    FailsJob,
    /// The job runs, and its output is not delivered unless the folder is there at its end.
    LosesOutput,
}

/// A scheduler's language of batch scripts: its directives, variables and commands.
pub trait ScriptReader: ScriptWriter {
    // Recognising a script.

    /// Returns the rules by which the scheduler finds its directives.
    fn syntax(&self) -> Syntax;

    /// Whether a text is a file for this scheduler even though it has no directives.
    fn recognises(&self, _text: &str) -> bool {
        false
    }

    /// Tells which scheduler a script with this one's prefix is written for, where several have
    /// that prefix. `site` is the scheduler of the cluster.
    fn meant_by(&self, _text: &str, _site: Option<SchedulerName>) -> SchedulerName {
        self.name()
    }

    // Reading the directives.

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

    /// Returns as much of a request as the scheduler compares with its nodes on submission, if that is not all of
    /// it. Where only the rest does not fit, the job is accepted and waits for ever.
    fn checked_at_submission(&self, _header: &Header) -> Option<Header> {
        None
    }

    /// Returns a warning for each directive that something in the user's environment overrides.
    fn overridden(&self, _header: &Header, _world: &dyn World) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Says what becomes of a job on `cluster` if the folder of its log does not exist.
    fn missing_log_folder(&self, _cluster: &Cluster) -> MissingLogFolder {
        MissingLogFolder::FailsJob
    }

    // Reading the body.

    /// Returns the names of the variables that the scheduler sets, each with its meaning. Of two
    /// names with one meaning, the first is the usual one.
    fn variables(&self) -> &'static [(&'static str, JobVariable)];

    /// Returns the prefixes of the names of all the scheduler's variables.
    fn variable_prefixes(&self) -> &'static [&'static str];

    /// Explains why the scheduler does not set a variable for this request, or returns `None` if it
    /// does.
    fn unset(&self, variable: JobVariable, header: &Header) -> Option<&'static str> {
        let needs_array = matches!(variable, JobVariable::ArrayIndex | JobVariable::ArrayId);
        if needs_array && header.array.is_none() {
            return Some("the job is no array");
        }
        None
    }

    /// Returns the `OMP_NUM_THREADS` that the scheduler itself sets.
    fn exported_threads(&self, _header: &Header) -> Option<Spanned<u64>> {
        None
    }

    /// Returns the names of the scheduler's commands, separated by spaces.
    fn commands(&self) -> &'static str;

    /// Says how to ask for ranks so that the cores of each stay on one host.
    fn whole_ranks_hint(&self, ranks: u64, threads: u64) -> String {
        format!("ask for {} of {threads} cores", count(ranks, "slot"))
    }

    // Submitting a script as it is.

    /// Whether this site may forget how a script has ended, so that its shell is to be wrapped in a program that
    /// records it.
    fn forgets_ends(&self, _header: &Header, _world: &dyn World) -> bool {
        false
    }

    /// Returns the command that submits a script without any change.
    fn send_unchanged(&self, script: &Unchanged<'_>) -> CommandLine;

    /// Returns the default paths of standard output and standard error, where those are known.
    fn default_logs(&self, header: &Header) -> DefaultLogs;

    /// Returns the names of the logs where a directive names only a directory for them.
    fn logs_in_directory(&self, header: &Header) -> DefaultLogs {
        self.default_logs(header)
    }

    /// Returns what the scheduler appends to the path of a log that a directive names.
    fn log_suffix(&self, _header: &Header) -> SymbolicText {
        SymbolicText::from("")
    }

    /// Spells a job's id as it stands in the name of a log.
    fn id_in_log_name(&self, id: &str) -> String {
        id.to_owned()
    }

    // Translating another scheduler's script for this one.

    /// Returns the directives for an array, or `None` if the scheduler cannot give these indices.
    fn array_directives(&self, array: &Array, name: &str) -> Option<Vec<String>>;

    /// Changes a job's directives to suit those that make it an array.
    fn adapt_to_array(&self, _directives: &mut Vec<Directive>) {}

    /// Returns the directives that ask for this mail.
    fn mail_directives(&self, mail: &Mail) -> Vec<String>;

    /// Returns the pattern that stands for a variable in the name of a log.
    fn in_log_name(&self, variable: JobVariable) -> Option<&'static str>;

    /// Returns shell code for a value that the scheduler puts in no variable.
    fn shell_for(&self, _variable: JobVariable) -> Option<&'static str> {
        None
    }

    /// Returns a command that prints a host for each of the job's `slots`.
    fn hosts_of_slots(&self, slots: u64) -> Option<String>;
}
