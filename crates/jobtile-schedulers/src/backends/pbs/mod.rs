//! The back end for OpenPBS and PBS Pro, and for Torque, which has the same commands but another way to ask for nodes.

mod account;
mod allocation;
mod dependencies;
mod discover;
mod queues;
mod read_script;
mod records;
mod request;
mod status;
mod unchanged;
mod variant;
mod write_script;

use jobtile_core::cluster::{Cluster, SchedulerName, Setting};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::SchedulerKey;
use jobtile_core::request::RequestOption;
use jobtile_core::units::Seconds;

use crate::account::Account;
use crate::answer::Answer;
use crate::capabilities::{Capabilities, RequestForm};
use crate::command::{CommandLine, Reply, World};
use crate::request::{Request, RequestContext};
use crate::submission::{
    ClusterIdentity, Control, Interactive, NativeAllocation, OFFSET_VARIABLE, Observation, Phase,
    SCHEDULER_LOG, Submission, SubmitFailure, scheduler_log_of_task,
};
use crate::traits::{Scheduler, ScriptReader};

/// The variable that marks a job, so that it can be found if the reply of `qsub` is lost.
const TOKEN_VARIABLE: &str = "JOBTILE_TOKEN";

/// The `PBS_` variables that configure the commands. All others describe a job, and must not reach a job that it submits.
const SITE_VARIABLES: [&str; 5] = [
    "PBS_CONF_FILE",
    "PBS_DEFAULT",
    "PBS_SERVER",
    "PBS_EXEC",
    "PBS_HOME",
];

/// `qdel` deletes one job after another, and must answer within the time that a command has.
const MAX_IDS_PER_COMMAND: usize = 200;

/// The two schedulers of the PBS family.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pbs {
    /// OpenPBS or PBS Pro.
    Pro,
    Torque,
}

impl Pbs {
    /// Returns the value that is meant for this scheduler.
    fn pick<T>(self, pro: T, torque: T) -> T {
        if self == Self::Pro { pro } else { torque }
    }

    /// Returns the text of the file that names the server.
    fn configuration(self, world: &dyn World) -> Option<String> {
        let path = match self {
            Self::Pro => world
                .variable("PBS_CONF_FILE")
                .unwrap_or("/etc/pbs.conf".into()),
            Self::Torque => {
                let home = world
                    .variable("TORQUE_HOME")
                    .unwrap_or("/var/spool/torque".into());
                format!("{home}/server_name")
            }
        };
        world.read(&path).ok()
    }

    /// Whether the cluster file says how to ask for a type of GPU.
    fn knows_gpu_types(self, context: RequestContext<'_>) -> bool {
        let resource = context.cluster.settings.get(Setting::PbsGpuTypeResource);
        context.states_gpu_types() || self == Self::Pro && resource.is_some()
    }

    /// Returns the name of the scheduler's log. Each task's is copied there whole, so each needs a name of its own.
    fn log_name(self, submission: &Submission<'_>) -> String {
        let Some(array) = submission.array else {
            return SCHEDULER_LOG.into();
        };
        if array.tasks == 1 {
            return scheduler_log_of_task(array.offset, 1);
        }
        match self {
            Self::Pro => scheduler_log_of_task(array.offset, "^array_index^"),
            // Torque adds a dash and the task's number by itself.
            Self::Torque => format!("{SCHEDULER_LOG}-{}", array.offset),
        }
    }

    /// Returns the path of one of the scheduler's programs, which a job need not have on its `PATH`.
    fn program(self, name: &str, world: &dyn World) -> String {
        let configuration = self.configuration(world).unwrap_or_default();
        match configuration
            .lines()
            .find_map(|line| line.strip_prefix("PBS_EXEC="))
        {
            Some(directory) => format!("{}/bin/{name}", directory.trim()),
            None => name.into(),
        }
    }
}

/// Returns the variables that describe a job which the submitter is in.
fn outer_job_variables(world: &dyn World) -> Vec<String> {
    let mut names = world.variable_names();
    names.retain(|name| name.starts_with("PBS_") && !SITE_VARIABLES.contains(&name.as_str()));
    names.push("NCPUS".into());
    names
}

/// Returns the value of a directive's `-v` option.
fn passed_variables(directive: &str) -> Option<String> {
    let words = shlex::split(directive)?;
    words.into_iter().skip_while(|word| word != "-v").nth(1)
}

const PRO: Capabilities = Capabilities {
    confines: false,
    counts_hwthreads: false,
    alternates_sockets: false,
    reports_shapes: false,
    request_form: RequestForm::Chunks,
    takes_queue_lists: false,
    takes_feature_choices: true,
    defers_start: true,
    throttles_arrays: true,
    task_of_index_zero: 0,
    gives_tasks_job_ids: false,
    controls_single_tasks: false,
    has_bare_remote_shell: true,
    job_watches_for_cancel: true,
    abrupt_end: Some(
        "`qdel` sends TERM to every process on the first host, and kills the job after the queue's `kill_delay`",
    ),
    shows_environment: true,
    creates_tmpdir: true,
    counts_suspended_time: false,
    reserved_exit_codes: &[],
    takes_submit_file: false,
    ignores_stray_words: false,
    own_launcher: None,
    intel_bootstrap: Some("pbs"),
};

const TORQUE: Capabilities = Capabilities {
    request_form: RequestForm::Slots,
    takes_feature_choices: false,
    controls_single_tasks: true,
    abrupt_end: Some(
        "`qdel` sends TERM to every process on the first host, and kills those on the others at once",
    ),
    ignores_stray_words: true,
    intel_bootstrap: None,
    ..PRO
};

impl Scheduler for Pbs {
    fn name(&self) -> SchedulerName {
        self.pick(SchedulerName::Pbs, SchedulerName::Torque)
    }

    fn capabilities(&self) -> &'static Capabilities {
        match self {
            Self::Pro => &PRO,
            Self::Torque => &TORQUE,
        }
    }

    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool {
        has_command("pbsnodes") && self.configuration(world).is_some()
    }

    fn discover(
        &self,
        world: &dyn World,
        diagnostics: &mut Diagnostics,
    ) -> Result<Cluster, Diagnostic> {
        discover::cluster(*self, world, diagnostics)
    }

    fn version_command(&self) -> &'static [&'static str] {
        &["qstat", "--version"]
    }

    fn request(
        &self,
        context: RequestContext<'_>,
        needs: &[RequestOption],
    ) -> Result<Request, Diagnostic> {
        request::request(*self, context, needs)
    }

    fn answer(&self, key: SchedulerKey, context: RequestContext<'_>) -> Answer {
        let knows_types = self.knows_gpu_types(context);
        match key {
            SchedulerKey::Memory => Answer::enforced(self.pick(
                "mem in each chunk",
                "pmem for ranks of one core, and else mem",
            )),
            SchedulerKey::Gpus if context.job.geometry.gpu_type.is_some() && !knows_types => {
                Answer::refused(
                    "a GPU's type is a site's own resource; state it in the cluster file",
                )
            }
            SchedulerKey::Gpus if *self == Self::Torque => {
                Answer::enforced("gpus on each node; ranks get those in PBS_GPUFILE")
            }
            SchedulerKey::Gpus => Answer::approximated(
                "they are reserved, but a rank gets the right ones only if the site sets CUDA_VISIBLE_DEVICES",
            ),
            SchedulerKey::Features if *self == Self::Torque => {
                Answer::enforced("as node properties")
            }
            SchedulerKey::Features if context.states_features() => {
                Answer::enforced("by naming hosts that have them")
            }
            SchedulerKey::Features => {
                Answer::refused("features are a site's own resources; use [native.pbs] chunk")
            }
            SchedulerKey::Queue => Answer::enforced("-q"),
            SchedulerKey::Exclusive => Answer::enforced(self.pick("place=exclhost", "-n")),
            SchedulerKey::Walltime => Answer::enforced("-l walltime, and jobtile's own clock"),
            SchedulerKey::Account => Answer::enforced("-A"),
            SchedulerKey::Qos => {
                Answer::refused("a quality of service is a site's own resource; use native options")
            }
            SchedulerKey::Requeue
                if *self == Self::Pro && !context.job.requeue && context.job.members() > 1 =>
            {
                Answer::approximated("PBS takes an array only if it may be run again")
            }
            SchedulerKey::Requeue => Answer::enforced("-r"),
            SchedulerKey::Sweep => {
                Answer::enforced(self.pick("-J, whose throttle needs PBS 2021 or later", "-t"))
            }
        }
    }

    fn directive_prefix(&self) -> &'static str {
        "#PBS"
    }

    fn script_reader(&self) -> &'static dyn ScriptReader {
        self.pick(&Self::Pro, &Self::Torque)
    }

    fn leave_time_to_end(&self, context: RequestContext<'_>, request: &mut Request) {
        // A queue that states no limit may have one in a hook, or may route by the time.
        let cluster = context.cluster;
        let queue = context.named_queue().or(cluster.default_queue.as_deref());
        let is_limit_known = cluster.walltime_limit(queue).is_some();
        request.add_time_to_end(context, is_limit_known, |time| time.clock().to_string());
    }

    fn awaitable(&self, ids: &[String], world: &dyn World) -> Result<Vec<String>, Diagnostic> {
        dependencies::awaitable(*self, ids, world)
    }

    /// Torque refuses such a job. PBS gives it an id, and deletes it.
    fn was_dropped(&self, id: &str, world: &dyn World) -> bool {
        *self == Self::Pro && records::job(id, world).is_ok_and(|job| job.is_none())
    }

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        let log = format!("{}/{}", submission.directory, self.log_name(submission));
        let mut command = CommandLine::new(["qsub", "-j", "oe", "-o", &log]);
        let mut variables = vec![format!("{TOKEN_VARIABLE}={}", submission.token)];
        command.unset = outer_job_variables(world);
        if !submission.after.is_empty() {
            command = command.args(["-W", &dependencies::option(*self, submission.after)]);
        }
        if let Some(array) = submission.array {
            variables.push(format!("{OFFSET_VARIABLE}={}", array.offset));
            if array.tasks > 1 {
                let range = format!("1-{}{}", array.tasks, array.throttle());
                command = command.args([self.pick("-J", "-t"), &range]);
            } else if array.tasks == 1 {
                // PBS refuses an array of one, so that goes as a plain job that is told its number.
                variables.push(format!("{}=1", self.task_variable()));
            }
        }
        // The option on the command line replaces that in the script.
        for directive in &submission.request.directives {
            if let Some(list) = passed_variables(&directive.option) {
                variables.push(list);
            }
        }
        command = command.args(["-v", &variables.join(",")]);
        if let Some(start) = &submission.start {
            command = command.args(start.qsub_option());
        }
        Ok(command.args([submission.script]))
    }

    fn interactive_command(
        &self,
        interactive: &Interactive<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        let mut command =
            CommandLine::new(["qsub", "-I"]).args(interactive.request.arguments(&["-r"]));
        command.unset = outer_job_variables(world);
        // Without a terminal, PBS refuses the job, and Torque's `qsub` returns before it has run.
        if !interactive.has_terminal {
            let title = self.name().title();
            let error = Diagnostic::error(format!(
                "{title} runs an interactive job only at a terminal"
            ));
            return Err(error.hint("use `jobtile submit --wait`, which needs none"));
        }
        if *self == Self::Pro {
            return Ok(command.args(["--"]).args(interactive.program));
        }
        // Torque's `qsub` opens this word as a file, and its node then runs the same word as shell code.
        if CommandLine::new([interactive.script]).to_string() != interactive.script {
            let message = format!("Torque cannot start a shell from {}", interactive.script);
            return Err(Diagnostic::error(message)
                .hint("set `shared_directory` to a path without spaces or special characters"));
        }
        Ok(command.args(["-x", interactive.script]))
    }

    fn passes_interactive_code(&self) -> bool {
        false
    }

    fn owns_variable(&self, name: &str) -> bool {
        name.starts_with("PBS_") || ["ENVIRONMENT", TOKEN_VARIABLE].contains(&name)
    }

    fn identity(&self, world: &dyn World) -> Result<Option<ClusterIdentity>, Diagnostic> {
        let text = self.configuration(world).unwrap_or_default();
        let configured = text
            .lines()
            .find_map(|line| line.strip_prefix(self.pick("PBS_SERVER=", "")));
        let server = world
            .variable("PBS_DEFAULT")
            .or(world.variable("PBS_SERVER"))
            .or(configured.map(String::from));
        // One server may be spelt in several ways, so its name alone does not rule a job out.
        Ok(server.map(|server| ClusterIdentity {
            name: String::new(),
            server: server.trim().into(),
        }))
    }

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure> {
        status::submitted_id(reply)
    }

    fn max_array_size(&self, _: &Request, world: &dyn World) -> Result<Option<u32>, Diagnostic> {
        let server = records::server(world)?;
        let stated = server
            .get(self.pick("max_array_size", "max_job_array_size"))
            .and_then(|size| size.parse().ok());
        let default = self.pick(Some(10_000), None);
        Ok(stated.or(default))
    }

    fn task_id(&self, array: &str, task: u32) -> String {
        array.replacen("[]", &format!("[{task}]"), 1)
    }

    fn task_variable(&self) -> &'static str {
        self.pick("PBS_ARRAY_INDEX", "PBS_ARRAYID")
    }

    fn find(
        &self,
        name: &str,
        token: &str,
        world: &dyn World,
    ) -> Result<Option<String>, Diagnostic> {
        status::find(*self, name, &format!("{TOKEN_VARIABLE}={token}"), world)
    }

    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        status::states(*self, &[], ids, world)
    }

    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        if *self == Self::Pro {
            status::states(*self, &["-x"], ids, world)
        } else {
            status::traced(ids, world)
        }
    }

    fn is_same_id(&self, given: &str, typed: &str) -> bool {
        records::without_server(given) == records::without_server(typed)
    }

    fn account(&self, id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
        account::read(*self, id, world)
    }

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        if *self == Self::Pro && control == Control::Cancel {
            dependencies::detach_dependants(id, world)?;
        }
        let command = CommandLine::new([control.pick("qdel", "qhold", "qrls"), id]);
        let Err(error) = records::success_but_for_gone_jobs(world.run(&command)?) else {
            return Ok(());
        };
        // Torque's `qhold` and `qrls` fail without a word on a job that it has forgotten, and OpenPBS's on one that has
        // just started. Neither job waits any more.
        if control != Control::Cancel {
            let ids = [id.to_owned()];
            // An array is listed as running while some of its tasks still wait.
            let is_running = |job: &Observation| job.phase == Phase::Running && !id.contains("[]");
            if self.awaitable(&ids, world)?.is_empty()
                || self.listed(&ids, world)?.iter().any(is_running)
            {
                return Ok(());
            }
        }
        Err(error)
    }

    fn cancel_each(&self, ids: &[String], world: &dyn World) -> Result<(), Diagnostic> {
        for some in ids.chunks(MAX_IDS_PER_COMMAND) {
            let command = CommandLine::new(["qdel"]).args(some);
            records::success_but_for_gone_jobs(world.run(&command)?)?;
        }
        Ok(())
    }

    fn free_from_deleted_jobs(&self, id: &str, world: &dyn World) -> bool {
        *self == Self::Pro && dependencies::free(id, world).unwrap_or(false)
    }

    fn time_limit(&self, id: &str, world: &dyn World) -> Option<Seconds> {
        status::time_limit(id, world)
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<NativeAllocation, Diagnostic>> {
        allocation::read(*self, world)
    }

    fn count_cpus(
        &self,
        allocation: &mut NativeAllocation,
        world: &dyn World,
    ) -> Result<(), Diagnostic> {
        match self {
            Self::Pro => allocation::count_cpus(allocation, world),
            Self::Torque => Ok(()),
        }
    }

    fn remote_shell(&self, host: &str, world: &dyn World) -> Option<CommandLine> {
        match self {
            Self::Pro => Some(CommandLine::new([&self.program("pbs_tmrsh", world), host])),
            Self::Torque => Some(CommandLine::new(["pbsdsh", "-h", host])),
        }
    }
}
