//! The facts in which schedulers differ. Code outside a back end asks these, and never tests a scheduler's name.

use jobtile_core::job::Launcher;

/// What a scheduler can do, and how it behaves. There is no default, so every back end answers for every field.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// It keeps a job's processes on the CPUs that it allocated.
    pub confines: bool,
    /// Its CPUs are hwthreads, where the cluster does not say.
    pub counts_hwthreads: bool,
    /// It takes single CPUs from each socket in turn.
    pub alternates_sockets: bool,
    /// It tells hosts of different sockets and hwthreads apart.
    pub reports_shapes: bool,
    /// How a job says what it needs on each host.
    pub request_form: RequestForm,
    /// A job may name several queues, to run in the first that has room.
    pub takes_queue_lists: bool,
    /// A job may ask for any one of several features.
    pub takes_feature_choices: bool,
    /// It keeps a job in the queue until a time that the job names.
    pub defers_start: bool,
    /// It can limit how many tasks of an array run at once.
    pub throttles_arrays: bool,
    /// The number that `task_id` takes for the task with index 0 of a user's own array.
    pub task_of_index_zero: u32,
    /// Each task of an array has a job id of its own, which the name of a log can hold.
    pub gives_tasks_job_ids: bool,
    /// A single task of an array can be held, and waited for.
    pub controls_single_tasks: bool,
    /// Its remote shell hands on no environment, and sends a command's output to the job's own log.
    pub has_bare_remote_shell: bool,
    /// It cannot be made to give a cancelled job its full time to save, so the job watches for `jobtile cancel`, and
    /// ends by itself.
    pub job_watches_for_cancel: bool,
    /// How its own command cancels a running job, if that by default leaves the ranks no time to save their work.
    pub abrupt_end: Option<&'static str>,
    /// Other users can read the variables that a job is submitted with, so its submit command passes none on.
    pub shows_environment: bool,
    /// It gives each job a `TMPDIR` of its own.
    pub creates_tmpdir: bool,
    /// The time for which a job is suspended counts against its limit.
    pub counts_suspended_time: bool,
    /// The exit codes that it takes for orders, so that a job must not end with them.
    pub reserved_exit_codes: &'static [i32],
    /// It takes a file of settings that names a command, and no script.
    pub takes_submit_file: bool,
    /// It passes over a word in a directive that is no option, where others refuse the script.
    pub ignores_stray_words: bool,
    /// The launcher that is a part of it.
    pub own_launcher: Option<Launcher>,
    /// Its name among the ways in which Intel MPI's launcher reaches other hosts.
    pub intel_bootstrap: Option<&'static str>,
}

/// The terms in which a scheduler is asked for CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestForm {
    /// Tasks with their CPUs, and nodes. A job that names only nodes may get all of each, or one CPU.
    Tasks,
    /// Chunks, each on one host. Whatever a chunk leaves out is the site's to choose.
    Chunks,
    /// Slots through a parallel environment that the site defines, with consumables that count for each slot.
    ParallelEnvironment,
    /// Slots that are matched to machines one by one, so that a script cannot say how many share a host.
    MatchedSlots,
    /// Slots, with a rule for how they are spread.
    Slots,
}
