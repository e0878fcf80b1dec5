//! The back end for Grid Engine and its descendants, such as Open Cluster Scheduler.

mod account;
mod choose;
mod discover;
mod knapsack;
mod read_script;
mod request;
mod resources;
mod slot_trick;
mod status;
mod strategy;
mod write_script;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::SchedulerKey;
use jobtile_core::request::RequestOption;

use self::resources::memory_resource;
use crate::account::Account;
use crate::answer::Answer;
use crate::capabilities::{Capabilities, RequestForm};
use crate::command::{CommandLine, Reply, World};
use crate::request::{Request, RequestContext, legal_name};
use crate::submission::{
    ClusterIdentity, Control, HostSlots, Interactive, NativeAllocation, Observation, SCHEDULER_LOG,
    Submission, SubmitFailure,
};
use crate::traits::{Scheduler, ScriptReader};

/// The variables that Grid Engine sets in a job. They must not reach a job that it submits.
const JOB_VARIABLES: [&str; 10] = [
    "JOB_ID",
    "PE",
    "PE_HOSTFILE",
    "NSLOTS",
    "NHOSTS",
    "NQUEUES",
    "QUEUE",
    "SGE_BINDING",
    "SGE_BINDING_CPUSET",
    "SGE_TASK_ID",
];

/// The Grid Engine scheduler.
pub struct GridEngine;

const CAPABILITIES: Capabilities = Capabilities {
    confines: false,
    counts_hwthreads: false,
    alternates_sockets: false,
    reports_shapes: true,
    request_form: RequestForm::ParallelEnvironment,
    takes_queue_lists: true,
    takes_feature_choices: false,
    defers_start: true,
    throttles_arrays: true,
    task_of_index_zero: 0,
    gives_tasks_job_ids: false,
    controls_single_tasks: true,
    has_bare_remote_shell: false,
    job_watches_for_cancel: true,
    abrupt_end: None,
    shows_environment: true,
    creates_tmpdir: true,
    counts_suspended_time: true,
    // 99 means "run me again", and 100 "keep me in an error state".
    reserved_exit_codes: &[99, 100],
    takes_submit_file: false,
    ignores_stray_words: false,
    own_launcher: None,
    intel_bootstrap: Some("sge"),
};

impl Scheduler for GridEngine {
    fn name(&self) -> SchedulerName {
        SchedulerName::Sge
    }

    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool {
        has_command("qconf") && cell_setting("act_qmaster", world).is_some()
    }

    fn discover(
        &self,
        world: &dyn World,
        diagnostics: &mut Diagnostics,
    ) -> Result<Cluster, Diagnostic> {
        discover::cluster(world, diagnostics)
    }

    fn version_command(&self) -> &'static [&'static str] {
        &["qconf", "-help"]
    }

    fn request(
        &self,
        context: RequestContext<'_>,
        needs: &[RequestOption],
    ) -> Result<Request, Diagnostic> {
        request::request(context, needs)
    }

    fn leave_time_to_end(&self, context: RequestContext<'_>, request: &mut Request) {
        request::leave_time_to_end(context, request);
    }

    fn answer(&self, key: SchedulerKey, context: RequestContext<'_>) -> Answer {
        let resource = memory_resource(context.cluster);
        let is_consumed = context
            .cluster
            .nodes()
            .iter()
            .any(|nodes| nodes.consumables.contains_key(resource));
        match key {
            SchedulerKey::Memory if is_consumed => {
                Answer::enforced(format!("set aside as {resource}"))
            }
            SchedulerKey::Memory => Answer::approximated(format!(
                "asked for as {resource}, which the cluster is not known to set aside"
            )),
            SchedulerKey::Gpus => match &context.cluster.sge.gpu_resource {
                Some(resource) if is_of_gpus(resource) && context.preview.nodes() > 1 => {
                    Answer::refused("Grid Engine tells a job its GPUs only if it has one host")
                }
                Some(resource) if is_of_gpus(resource) => {
                    Answer::enforced(format!("by the resource map {resource}"))
                }
                _ => Answer::refused(
                    "the site has no resource map of GPUs; ask with [native.sge] options",
                ),
            },
            SchedulerKey::Queue => Answer::enforced("-q"),
            SchedulerKey::Features => Answer::enforced(
                "by the hosts' features in the cluster file, or else as -l resources",
            ),
            SchedulerKey::Exclusive => Answer::enforced(
                "by the site's exclusive resource, or by taking all of each host's slots",
            ),
            SchedulerKey::Walltime => Answer::enforced("-l h_rt, and jobtile's own clock"),
            SchedulerKey::Account => Answer::enforced("-A"),
            SchedulerKey::Qos => {
                Answer::refused("Grid Engine has no quality of service; use `queue`")
            }
            SchedulerKey::Sweep => Answer::enforced("-t and -tc"),
            SchedulerKey::Requeue => Answer::enforced("-r"),
        }
    }

    fn lacks_facts(&self, cluster: &Cluster) -> bool {
        cluster.parallel_environments.is_empty()
    }

    fn directive_prefix(&self) -> &'static str {
        "#$"
    }

    fn script_reader(&self) -> &'static dyn ScriptReader {
        &Self
    }

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        _: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        // No -w e: it refuses a sound request for as long as another job has one of its hosts exclusively.
        let mut command = CommandLine::new(["qsub", "-terse", "-j", "y"])
            .args(["-o", SCHEDULER_LOG, "-wd", submission.directory])
            .args(["-ac", &format!("jobtile={}", submission.token)]);
        if let Some(view) = &submission.view {
            command = command.args(["-ac", &format!("about={}", view.line())]);
        }
        command.unset = JOB_VARIABLES.map(String::from).into();
        if !submission.after.is_empty() {
            let jobs = status::job_numbers(submission.after).join(",");
            command = command.args(["-hold_jid", &jobs]);
        }
        if let Some(start) = &submission.start {
            command = command.args(start.qsub_option());
        }
        let Some(array) = submission.array else {
            return Ok(command.args([submission.script]));
        };
        command = command.args(["-t", &format!("1-{}", array.tasks)]);
        if let Some(max_running) = array.max_running {
            command = command.args(["-tc", &max_running.to_string()]);
        }
        Ok(command.args([submission.script, &array.offset.to_string()]))
    }

    fn interactive_command(
        &self,
        interactive: &Interactive<'_>,
        _: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        // Without `-now n`, a job that cannot start at once is refused. The notice of a kill would end a shell early.
        let mut command = CommandLine::new(["qrsh", "-now", "n"])
            .args(interactive.request.arguments(&["-S", "-r", "-notify"]))
            .args(["-pty", if interactive.has_terminal { "y" } else { "n" }]);
        command.unset = JOB_VARIABLES.map(String::from).into();
        Ok(command.args([interactive.shell_code()]))
    }

    fn passes_interactive_code(&self) -> bool {
        // `qrsh` exits with 0 if the job dies before the program has started.
        false
    }

    fn fails_on_early_keys(&self) -> bool {
        true
    }

    fn owns_variable(&self, name: &str) -> bool {
        name.starts_with("SGE_")
            || [
                "JOB_NAME",
                "JOB_SCRIPT",
                "REQUEST",
                "RESTARTED",
                "ARC",
                "ENVIRONMENT",
            ]
            .contains(&name)
    }

    fn identity(&self, world: &dyn World) -> Result<Option<ClusterIdentity>, Diagnostic> {
        let name = cell_setting("cluster_name", world)
            .or(world.variable("SGE_CELL"))
            .unwrap_or("default".into());
        Ok(cell_setting("act_qmaster", world).map(|server| ClusterIdentity { name, server }))
    }

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure> {
        status::submitted_id(reply)
    }

    fn max_array_size(&self, _: &Request, world: &dyn World) -> Result<Option<u32>, Diagnostic> {
        let reply = world.ask(&["qconf", "-sconf"])?;
        let max_tasks = reply
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("max_aj_tasks")?.trim().parse().ok());
        Ok(max_tasks.filter(|max_tasks| *max_tasks > 0))
    }

    fn task_id(&self, array: &str, task: u32) -> String {
        format!("{array}.{task}")
    }

    fn task_variable(&self) -> &'static str {
        "SGE_TASK_ID"
    }

    fn listed_id(&self, allocation: &NativeAllocation, world: &dyn World) -> String {
        match self.own_task(world) {
            Some(task) => self.task_id(&allocation.native_id, task),
            None => allocation.native_id.clone(),
        }
    }

    fn find(
        &self,
        name: &str,
        token: &str,
        world: &dyn World,
    ) -> Result<Option<String>, Diagnostic> {
        status::find(&legal_name(name), token, world)
    }

    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        status::listed(ids, &[], world)
    }

    fn reasons(&self, ids: &[String], world: &dyn World) -> Vec<(String, String)> {
        status::reasons(ids, world)
    }

    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        let mut observations = Vec::new();
        for number in status::job_numbers(ids) {
            observations.extend(status::accounted(number, world)?);
        }
        Ok(observations)
    }

    fn account(&self, id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
        account::read(id, world)
    }

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        let program = control.pick("qdel", "qhold", "qrls");
        let reply = world.run(&CommandLine::new([program, id]))?;
        let output = format!("{}{}", reply.stdout, reply.stderr);
        if control == Control::Cancel && output.contains("does not exist") {
            return Ok(());
        }
        reply.success()?;
        Ok(())
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<NativeAllocation, Diagnostic>> {
        let native_id = world.variable("JOB_ID")?;
        // `JOB_ID` is too common a name to show by itself that this is a Grid Engine job.
        world.variable("SGE_JOB_SPOOL_DIR")?;
        let mut hosts = match world.variable("PE_HOSTFILE") {
            Some(path) => match read_host_file(&path, world) {
                Ok(hosts) => hosts,
                Err(error) => return Some(Err(error)),
            },
            None => vec![serial_host(world)?],
        };
        if let [only_host] = &mut hosts[..] {
            only_host.gpus = allocated_gpus(world).unwrap_or_default();
        }
        Some(Ok(NativeAllocation {
            native_id,
            queue: world.variable("QUEUE"),
            slots_per_core: None,
            hosts,
        }))
    }

    fn prepare_launch(&self, command: CommandLine, _: &dyn World) -> CommandLine {
        // These variables list the first host's CPUs, and would travel to the others with the rest of the environment.
        CommandLine {
            unset: vec!["SGE_BINDING".into(), "SGE_BINDING_CPUSET".into()],
            ..command
        }
    }

    fn remote_shell(&self, host: &str, _: &dyn World) -> Option<CommandLine> {
        Some(CommandLine::new([
            "qrsh", "-inherit", "-noshell", "-nostdin", "-V", host,
        ]))
    }
}

/// The content of one of the cell's small files.
fn cell_setting(file: &str, world: &dyn World) -> Option<String> {
    // Debian's commands are wrappers that set the root themselves.
    let root = world
        .variable("SGE_ROOT")
        .unwrap_or("/var/lib/gridengine".into());
    let cell = world.variable("SGE_CELL").unwrap_or("default".into());
    let text = world.read(&format!("{root}/{cell}/common/{file}")).ok()?;
    let text = text.trim();
    if text.is_empty() {
        None
    } else {
        Some(text.to_owned())
    }
}

/// Whether a resource map holds GPUs. A running job knows its resource maps only by their names.
fn is_of_gpus(resource: &str) -> bool {
    resource.to_ascii_lowercase().contains("gpu")
}

/// Reads a GPU's number from an id such as `1` or `gpu1`.
fn gpu_number(id: &str) -> Option<u32> {
    id.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '_')
        .parse()
        .ok()
}

/// Returns the GPUs that the running job was given.
///
/// Cluster Scheduler sets one variable for all the job's hosts, so it is right only in a job that has one.
fn allocated_gpus(world: &dyn World) -> Option<Vec<u32>> {
    let name = world
        .variable_names()
        .into_iter()
        .find(|name| name.starts_with("SGE_HGR_") && is_of_gpus(name))?;
    world
        .variable(&name)?
        .split_whitespace()
        .map(gpu_number)
        .collect()
}

/// Returns the one host of a job that has no parallel environment.
fn serial_host(world: &dyn World) -> Option<HostSlots> {
    let slots = world
        .variable("NSLOTS")
        .and_then(|slots| slots.parse().ok())
        .unwrap_or(1);
    Some(HostSlots {
        host: world.variable("HOSTNAME")?,
        slots,
        ..HostSlots::default()
    })
}

fn read_host_file(path: &str, world: &dyn World) -> Result<Vec<HostSlots>, Diagnostic> {
    let text = world.read(path)?;
    parse_host_file(&text).ok_or_else(|| {
        Diagnostic::error(format!("{path} is not a list of hosts and slots")).note(text)
    })
}

/// Parses lines of `HOST SLOTS QUEUE BINDING`. A host has one line for each of its queues.
fn parse_host_file(text: &str) -> Option<Vec<HostSlots>> {
    let mut hosts: Vec<HostSlots> = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let name = fields[0];
        let slots: u32 = fields.get(1)?.parse().ok()?;
        if let Some(earlier) = hosts.iter_mut().find(|earlier| earlier.host == name) {
            earlier.slots += slots;
            continue;
        }
        let cores = fields.get(3).and_then(|binding| parse_binding(binding));
        hosts.push(HostSlots {
            host: name.into(),
            slots,
            cores: cores.unwrap_or_default(),
            ..HostSlots::default()
        });
    }
    if hosts.is_empty() { None } else { Some(hosts) }
}

/// Parses pairs of socket and core, as in `0,0:0,1`.
fn parse_binding(binding: &str) -> Option<Vec<(u32, u32)>> {
    let mut cores = Vec::new();
    for pair in binding.split(':') {
        let (socket, core) = pair.split_once(',')?;
        cores.push((socket.parse().ok()?, core.parse().ok()?));
    }
    Some(cores)
}
