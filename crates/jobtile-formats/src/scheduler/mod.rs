//! Schedulers, each a module that turns values into commands and replies into values.

mod answer;
pub mod answer_site;
mod asking;
mod by_host;
mod flux;
pub mod htcondor;
mod life;
mod lsf;
mod pbs;
mod sge;
mod slurm;

pub use answer::{requirements, with_elements};
pub(crate) use asking::legal_name;
pub use asking::{Request, Subject, Terms};
use asking::{add_native, option_topics};
use jobtile_core::cluster::{Cluster, Facts, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{Launcher, Status};
use jobtile_core::request::Need;
use life::task_numbers;
pub use life::{
    Allocation, Array, Control, HostGrant, OFFSET_VARIABLE, Observation, Phase, SCHEDULER_LOG, Start, Submission,
    SubmitFailure,
};

use crate::batch::Dialect;
use crate::command::{CommandLine, Reply, World};

/// Every scheduler that has a back end.
pub const ALL: [&dyn Scheduler; 7] =
    [&slurm::Slurm, &sge::GridEngine, &pbs::Pbs::Pro, &pbs::Pbs::Torque, &lsf::Lsf, &flux::Flux, &htcondor::HtCondor];

/// Nothing for this machine.
pub fn named(name: SchedulerName) -> Option<&'static dyn Scheduler> {
    ALL.into_iter().find(|scheduler| scheduler.name() == name)
}

pub trait Scheduler: Sync {
    fn name(&self) -> SchedulerName;

    /// Whether the scheduler is set up here. Several may have their commands installed.
    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool;

    fn discover(&self, world: &dyn World, diagnostics: &mut Diagnostics) -> Result<Cluster, Diagnostic>;

    /// Further facts of its hosts, where they take a query that is too dear to make for every job.
    fn facts(&self, _: &dyn World) -> Vec<(String, Facts)> {
        Vec::new()
    }

    /// The best of `needs` that the site allows, or why the job cannot be requested.
    fn request(&self, subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic>;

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

    fn submit_command(&self, submission: &Submission<'_>, world: &dyn World) -> Result<CommandLine, Diagnostic>;

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure>;

    /// The most tasks in one array, if the site sets a limit.
    fn max_array_size(&self, request: &Request, world: &dyn World) -> Result<Option<u32>, Diagnostic>;

    /// Whether it can limit how many tasks of an array run at once.
    fn throttles(&self) -> bool {
        true
    }

    fn task_id(&self, array: &str, task: u32) -> String;

    /// The variable that tells a task its number.
    fn task_variable(&self) -> &'static str;

    /// The id of the job that carries a token, if the scheduler lists one.
    fn find(&self, name: &str, token: &str, world: &dyn World) -> Result<Option<String>, Diagnostic>;

    /// One query for all the jobs that it still lists.
    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic>;

    /// Why jobs wait, by id, where that takes a query of its own.
    fn reasons(&self, _ids: &[String], _: &dyn World) -> Vec<(String, String)> {
        Vec::new()
    }

    /// What its accounts say of jobs that it no longer lists. A site without accounts says nothing.
    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic>;

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic>;

    /// The batch job that this process is in, if any.
    fn allocation(&self, world: &dyn World) -> Option<Result<Allocation, Diagnostic>>;

    /// Changes to a launcher's environment, so that its processes get all the job's CPUs on each host.
    fn prepare_launch(&self, command: CommandLine) -> CommandLine {
        command
    }

    /// Starts one command on one host of the job, where the scheduler has no launcher of its own.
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
