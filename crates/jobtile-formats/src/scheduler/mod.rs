//! Schedulers, each a module that turns values into commands and replies into values.

mod answer;
pub mod answer_site;
mod asking;
mod by_host;
mod choice;
mod flux;
pub mod htcondor;
mod life;
mod lsf;
mod pbs;
mod sge;
mod slurm;

pub use answer::{requirements, with_elements};
pub(crate) use asking::legal_name;
pub use asking::{Request, Subject, TIME_TO_END, Terms};
use asking::{add_native, option_topics};
pub use choice::{Chooser, Ways};
use jobtile_core::cluster::{Cluster, Facts, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{Launcher, Status};
use jobtile_core::request::Need;
use jobtile_core::units::Seconds;
use life::task_numbers;
pub use life::{
    Allocation, Array, ClusterIdentity, Control, HostGrant, OFFSET_VARIABLE, Observation, Phase,
    SCHEDULER_LOG, Start, Submission, SubmitFailure, Task, TaskSize, Trial,
};
pub use slurm::mpi_plugins::{MpiPlugins, Plugin};

use crate::batch::Dialect;
use crate::command::{CommandLine, Reply, World};

/// Every scheduler that has a back end.
pub const ALL: [&dyn Scheduler; 7] = [
    &slurm::Slurm,
    &sge::GridEngine,
    &pbs::Pbs::Pro,
    &pbs::Pbs::Torque,
    &lsf::Lsf,
    &flux::Flux,
    &htcondor::HtCondor,
];

/// Nothing for this machine.
pub fn named(name: SchedulerName) -> Option<&'static dyn Scheduler> {
    ALL.into_iter().find(|scheduler| scheduler.name() == name)
}

pub trait Scheduler: Sync {
    fn name(&self) -> SchedulerName;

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
    fn request(&self, subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic>;

    /// Changes a request so that its job has [`TIME_TO_END`] before the scheduler kills it.
    fn leave_time_to_end(&self, subject: Subject<'_>, request: &mut Request) {
        // Most schedulers give the ranks a grace of their own, but none for a stage-out after that.
        let is_long = subject
            .job
            .walltime
            .is_some_and(|walltime| walltime.0 >= 10 * TIME_TO_END);
        if is_long && subject.job.stage_out.iter().any(|one| one.far.is_some()) {
            request.end_early(subject.job);
        }
    }

    /// One need for all the kinds of node in `needs`, and a directive that has the scheduler keep the job to any one.
    fn of_any_one_kind(
        &self,
        _: Subject<'_>,
        _needs: &[Need],
        _: Option<&dyn World>,
    ) -> Option<(Need, String)> {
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

    /// Whether it tells hosts of different sockets and hwthreads apart.
    fn reports_shapes(&self) -> bool {
        false
    }

    /// Whether a job may name several queues, to run in the first that has room.
    fn takes_queue_lists(&self) -> bool {
        false
    }

    /// Whether the cluster file leaves out something that every request needs.
    fn lacks_facts(&self, _: &Cluster) -> bool {
        false
    }

    /// How far a key that the scheduler must carry is carried.
    fn answer(&self, key: answer::Carried, subject: Subject<'_>) -> (Status, String);

    /// Whether it keeps a job's processes on the CPUs that it granted.
    fn confines(&self) -> bool {
        false
    }

    /// Whether its CPUs are hwthreads, where the cluster does not say.
    fn counts_hwthreads(&self) -> bool {
        false
    }

    fn directive_prefix(&self) -> &'static str;

    /// How its scripts are read, and written to run without jobtile.
    fn dialect(&self) -> &'static dyn Dialect;

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic>;

    /// Whether other users can read the variables that a job is submitted with. Then `submit_command` passes none on.
    fn shows_environment(&self) -> bool {
        false
    }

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

    /// Whether it can limit how many tasks of an array run at once.
    fn throttles(&self) -> bool {
        true
    }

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

    /// Whether the time for which a job is suspended counts against its limit.
    fn counts_suspended_time(&self) -> bool {
        false
    }

    /// The batch job that this process is in, if any.
    fn allocation(&self, world: &dyn World) -> Option<Result<Allocation, Diagnostic>>;

    /// Nothing if the scheduler counts only slots, which do not say how many ranks were meant.
    fn task_size(&self, _: &Allocation, _: &dyn World) -> Option<TaskSize> {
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
    fn ring_steps(&self, _: &dyn World) -> Option<CommandLine> {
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

    fn own_launcher(&self) -> Option<Launcher> {
        None
    }
}
