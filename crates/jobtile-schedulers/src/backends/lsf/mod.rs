//! The back end for IBM Spectrum LSF.

mod control;
mod discover;
mod history;
mod queues;
mod read_script;
mod request;
mod status;
mod write_script;

use jobtile_core::cluster::{Cluster, SchedulerName, Setting};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::SchedulerKey;
use jobtile_core::place::Site;
use jobtile_core::request::RequestOption;
use jobtile_core::units::Seconds;

use crate::answer::Answer;
use crate::capabilities::{Capabilities, RequestForm};
use crate::command::{CommandLine, Reply, World};
use crate::request::{Request, RequestContext, legal_name};
use crate::submission::{
    ClusterIdentity, Control, Interactive, NativeAllocation, OFFSET_VARIABLE, Observation,
    SCHEDULER_LOG, Submission, SubmitFailure, parse_host_file,
};
use crate::traits::{Scheduler, ScriptReader};

/// The beginnings of the variables that LSF sets in a job. They must not reach a job that it submits.
const JOB_VARIABLE_PREFIXES: [&str; 5] = [
    "LSB_JOB",
    "LSB_DJOB",
    "LSB_HOSTS",
    "LSB_MCPU",
    "LSB_AFFINITY",
];

/// The LSF scheduler.
pub struct Lsf;

/// Returns the rest of the first line that begins with `prefix`.
fn line_after(text: &str, prefix: &str) -> Option<String> {
    text.lines()
        .find_map(|line| line.strip_prefix(prefix))
        .map(String::from)
}

/// Returns the variables that describe a job which the submitter is in.
fn outer_job_variables(world: &dyn World) -> Vec<String> {
    let mut names = world.variable_names();
    names.retain(|name| {
        JOB_VARIABLE_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
    });
    names
}

/// Returns the value of `-env` for the command line, where it replaces any in the script. The submitter's variables
/// reach the job through a file, so only an array's offset has to go this way.
fn passed_variables(submission: &Submission<'_>) -> Option<String> {
    let mut native = None;
    for directive in &submission.request.directives {
        let words = shlex::split(&directive.option).unwrap_or_default();
        native = words
            .into_iter()
            .skip_while(|word| word != "-env")
            .nth(1)
            .or(native);
    }
    let is_array = submission.array.is_some();
    match native.as_deref().map(str::trim) {
        None | Some("none") if is_array => Some(OFFSET_VARIABLE.into()),
        None => Some("none".into()),
        Some(list) if is_array && list.split([',', ' ']).next() != Some("all") => {
            Some(format!("{list}, {OFFSET_VARIABLE}"))
        }
        Some(_) => None,
    }
}

const CAPABILITIES: Capabilities = Capabilities {
    confines: false,
    counts_hwthreads: false,
    alternates_sockets: false,
    reports_shapes: false,
    request_form: RequestForm::Slots,
    takes_queue_lists: true,
    takes_feature_choices: true,
    defers_start: true,
    throttles_arrays: true,
    task_of_index_zero: 0,
    gives_tasks_job_ids: false,
    controls_single_tasks: true,
    has_bare_remote_shell: false,
    job_watches_for_cancel: true,
    abrupt_end: Some("`bkill` sends INT, TERM and KILL to every process, by default 10 s apart"),
    shows_environment: true,
    creates_tmpdir: false,
    counts_suspended_time: false,
    reserved_exit_codes: &[],
    takes_submit_file: false,
    ignores_stray_words: false,
    own_launcher: None,
    intel_bootstrap: Some("lsf"),
};

impl Scheduler for Lsf {
    fn name(&self) -> SchedulerName {
        SchedulerName::Lsf
    }

    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool {
        has_command("bsub")
            && (world.variable("LSF_ENVDIR").is_some() || world.read("/etc/lsf.conf").is_ok())
    }

    fn discover(
        &self,
        world: &dyn World,
        diagnostics: &mut Diagnostics,
    ) -> Result<Cluster, Diagnostic> {
        discover::cluster(world, diagnostics)
    }

    fn version_command(&self) -> &'static [&'static str] {
        &["bsub", "-V"]
    }

    fn request(
        &self,
        context: RequestContext<'_>,
        needs: &[RequestOption],
    ) -> Result<Request, Diagnostic> {
        request::request(context, needs)
    }

    fn answer(&self, key: SchedulerKey, context: RequestContext<'_>) -> Answer {
        let memory_scope = context.cluster.settings.get(Setting::LsfMemoryScope);
        match key {
            SchedulerKey::Memory if memory_scope.is_some() => Answer::enforced("rusage and -M"),
            SchedulerKey::Memory => {
                Answer::enforced("rusage and -M; before LSF 10.1.0.9, state `[lsf] memory_scope`")
            }
            SchedulerKey::Sweep => Answer::enforced("-J"),
            SchedulerKey::Gpus => Answer::enforced("-gpu, for this job alone"),
            SchedulerKey::Queue => Answer::enforced("-q"),
            SchedulerKey::Features => Answer::enforced(
                "by the hosts' features in the cluster file, or else as resources in select[]",
            ),
            SchedulerKey::Exclusive => Answer::enforced("-x, if the queue allows it"),
            SchedulerKey::Walltime => Answer::enforced("-W, and jobtile's own clock"),
            SchedulerKey::Account => Answer::enforced("-P"),
            SchedulerKey::Qos => Answer::enforced("-sla"),
            SchedulerKey::Requeue => Answer::enforced("-r or -rn"),
        }
    }

    fn directive_prefix(&self) -> &'static str {
        "#BSUB"
    }

    fn script_reader(&self) -> &'static dyn ScriptReader {
        &Self
    }

    fn leave_time_to_end(&self, context: RequestContext<'_>, request: &mut Request) {
        // A queue that states no limit may have one in an application profile or in the site's `esub`.
        let cluster = context.cluster;
        let queues = Site::idle(cluster).queue(&context.job.geometry);
        let is_limit_known =
            queues.is_some_and(|queues| cluster.walltime_limit(queues.split(',')).is_some());
        request.add_time_to_end(context, is_limit_known, request::run_limit);
    }

    fn awaitable(&self, ids: &[String], world: &dyn World) -> Result<Vec<String>, Diagnostic> {
        status::unfinished(ids, world)
    }

    fn interactive_command(
        &self,
        interactive: &Interactive<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        let mode = if interactive.has_terminal {
            "-Is"
        } else {
            "-I"
        };
        let mut command = CommandLine::new(["bsub", mode])
            .args(interactive.request.arguments(&["-r", "-rn", "-env"]))
            .args(["-env", "none"]);
        command.unset = outer_job_variables(world);
        Ok(command.args([interactive.shell_code()]))
    }

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        let RequestContext { job, cluster, .. } = submission.context;
        let mut command = CommandLine::new(["bsub"])
            .args(["-cwd", submission.directory, "-o", SCHEDULER_LOG])
            .args(["-Jd", &format!("jobtile:{}", submission.token)]);
        // Most sites read the directives only of a script on standard input.
        let script_is_argument = cluster.settings.get(Setting::LsfScript) == Some("argument");
        if !script_is_argument {
            command.input = world.read(submission.script)?;
        }
        command.unset = outer_job_variables(world);
        if let Some(start) = &submission.start {
            command = command.args(["-b", &start.local]);
        }
        if !submission.after.is_empty() {
            let conditions: Vec<String> = submission
                .after
                .iter()
                .map(|id| format!("ended({id})"))
                .collect();
            command = command.args(["-w", &conditions.join(" && ")]);
        }
        if let Some(array) = submission.array {
            let name = legal_name(&job.name);
            let indexed_name = format!("{name}[1-{}]{}", array.tasks, array.throttle());
            command = command
                .args(["-J", &indexed_name])
                .env(OFFSET_VARIABLE, array.offset.to_string());
        }
        if let Some(passed) = passed_variables(submission) {
            command = command.args(["-env", &passed]);
        }
        if script_is_argument {
            command = command.args([submission.script]);
        }
        Ok(command)
    }

    fn owns_variable(&self, name: &str) -> bool {
        ["LSB_", "LSF_", "LS_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    }

    fn identity(&self, world: &dyn World) -> Result<Option<ClusterIdentity>, Diagnostic> {
        let reply = world.ask(&["lsid"])?;
        let name = line_after(&reply.stdout, "My cluster name is ");
        let server = line_after(&reply.stdout, "My master name is ");
        Ok(name
            .zip(server)
            .map(|(name, server)| ClusterIdentity { name, server }))
    }

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure> {
        for line in reply.stdout.lines().rev() {
            if let Some(rest) = line.trim().strip_prefix("Job <")
                && let Some((id, _)) = rest.split_once("> is submitted")
                // To `bkill`, the id 0 means all of the user's jobs.
                && id.parse::<u64>().is_ok_and(|number| number > 0)
            {
                return Ok(id.to_owned());
            }
        }
        let unreachable = ["LSF is down"];
        let cut_short = ["timed out", "not responding"];
        let refused = ["not submitted"];
        Err(SubmitFailure::of(reply, &unreachable, &cut_short, &refused))
    }

    fn max_array_size(&self, _: &Request, world: &dyn World) -> Result<Option<u32>, Diagnostic> {
        const DEFAULT_SIZE: u32 = 1000;
        let reply = world.ask(&["bparams", "-a"])?;
        for line in reply.stdout.lines() {
            if let Some(rest) = line.trim().strip_prefix("MAX_JOB_ARRAY_SIZE")
                && let Ok(size) = rest.trim_matches([' ', '=']).parse()
            {
                return Ok(Some(size));
            }
        }
        Ok(Some(DEFAULT_SIZE))
    }

    fn task_id(&self, array: &str, task: u32) -> String {
        format!("{array}[{task}]")
    }

    fn task_variable(&self) -> &'static str {
        "LSB_JOBINDEX"
    }

    fn listed_id(&self, allocation: &NativeAllocation, world: &dyn World) -> String {
        match self.own_task(world) {
            Some(0) | None => allocation.native_id.clone(),
            Some(task) => self.task_id(&allocation.native_id, task),
        }
    }

    fn find(&self, _: &str, token: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
        status::find(&format!("jobtile:{token}"), world)
    }

    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        status::states(ids, world)
    }

    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        history::ends(ids, world)
    }

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        match control {
            Control::Cancel => control::cancel(&[id.into()], world),
            Control::Hold => control::hold(id, world),
            Control::Release => control::release(id, world),
        }
    }

    fn cancel_each(&self, ids: &[String], world: &dyn World) -> Result<(), Diagnostic> {
        control::cancel(ids, world)
    }

    fn time_limit(&self, id: &str, world: &dyn World) -> Option<Seconds> {
        status::time_limit(id, world)
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<NativeAllocation, Diagnostic>> {
        let native_id = world.variable("LSB_JOBID")?;
        let path = world.variable("LSB_DJOB_HOSTFILE")?;
        let mut hosts = world.read(&path).map(|text| parse_host_file(&text));
        // Where whole nodes are asked for by number, the script runs on a launch host that is not one of them.
        if let Ok(hosts) = &mut hosts
            && hosts.len() > 1
            && hosts[0].slots == 1
            && world.variable("CSM_ALLOCATION_ID").is_some()
        {
            hosts.remove(0);
        }
        Some(hosts.map(|hosts| NativeAllocation {
            native_id,
            queue: world.variable("LSB_QUEUE"),
            slots_per_core: None,
            hosts,
        }))
    }

    fn remote_shell(&self, host: &str, _: &dyn World) -> Option<CommandLine> {
        Some(CommandLine::new(["blaunch", "-no-shell", "-n", host]))
    }
}
