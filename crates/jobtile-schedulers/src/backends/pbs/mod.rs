//! The back end for OpenPBS and PBS Pro, and for Torque, which has the same commands but another way to ask for nodes.

mod discover;
mod read_script;
mod request;
mod status;
mod variant;
mod write_script;

use jobtile_core::cluster::{Cluster, SchedulerName, Setting};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::SchedulerKey;
use jobtile_core::request::RequestOption;
use jobtile_core::units::Seconds;

use crate::answer::Answer;
use crate::capabilities::{Capabilities, RequestForm};
use crate::command::{CommandLine, Reply, World};
use crate::request::{Request, RequestContext, legal_name};
use crate::submission::{
    ClusterIdentity, Control, HostSlots, NativeAllocation, OFFSET_VARIABLE, Observation,
    SCHEDULER_LOG, Submission, SubmitFailure, parse_host_file,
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

    /// Returns the value of `-W` that makes a job wait for the end of these jobs.
    fn dependencies(self, ids: &[String]) -> String {
        let mut conditions = Vec::new();
        for id in ids {
            if self == Self::Torque && id.contains("[]") {
                conditions.push(format!("afteranyarray:{id}"));
            } else {
                conditions.push(format!("afterany:{id}"));
            }
        }
        format!("depend={}", conditions.join(","))
    }

    /// Reads the running job's hosts, with their CPUs and GPUs.
    fn allocated_hosts(
        self,
        node_file: &str,
        world: &dyn World,
    ) -> Result<Vec<HostSlots>, Diagnostic> {
        // PBS writes a line for each MPI process, and Torque one for each core.
        let cpus_per_line: u32 = match self {
            Self::Pro => world
                .variable("NCPUS")
                .and_then(|count| count.parse().ok())
                .unwrap_or(1),
            Self::Torque => 1,
        };
        let gpu_file = world
            .variable("PBS_GPUFILE")
            .and_then(|path| world.read(&path).ok())
            .unwrap_or_default();
        let mut hosts = parse_host_file(&world.read(node_file)?);
        for host in &mut hosts {
            let lines = host.slots;
            host.slots = lines.saturating_mul(cpus_per_line);
            host.tasks = Some(lines);
            host.gpus = gpus_of_host(&gpu_file, &host.host);
        }
        Ok(hosts)
    }
}

/// Reads a host's GPUs from `PBS_GPUFILE`, whose lines are like `node1-gpu0`.
fn gpus_of_host(gpu_file: &str, host: &str) -> Vec<u32> {
    gpu_file
        .lines()
        .filter_map(|line| line.strip_prefix(host)?.strip_prefix("-gpu")?.parse().ok())
        .collect()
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
            SchedulerKey::Memory => {
                Answer::enforced(self.pick("mem in each chunk", "pmem for each core"))
            }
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

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        let log = format!("{}/{SCHEDULER_LOG}", submission.directory);
        let mut command = CommandLine::new(["qsub", "-j", "oe", "-o", &log]);
        let mut variables = vec![format!("{TOKEN_VARIABLE}={}", submission.token)];
        for name in world.variable_names() {
            if name.starts_with("PBS_") && !SITE_VARIABLES.contains(&name.as_str()) {
                command.unset.push(name);
            }
        }
        command.unset.push("NCPUS".into());
        if !submission.after.is_empty() {
            command = command.args(["-W", &self.dependencies(submission.after)]);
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
        let reply = world.ask(&["qstat", "-B", "-f"])?;
        let prefix = self.pick("max_array_size = ", "max_job_array_size = ");
        let stated = reply
            .stdout
            .lines()
            .find_map(|line| line.trim().strip_prefix(prefix)?.parse().ok());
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
        status::find(
            &legal_name(name),
            &format!("{TOKEN_VARIABLE}={token}"),
            world,
        )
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

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        let program = control.pick("qdel", "qhold", "qrls");
        let reply = world.run(&CommandLine::new([program, id]))?;
        if control == Control::Cancel && status::is_gone(&reply.stderr) {
            return Ok(());
        }
        reply.success()?;
        Ok(())
    }

    fn time_limit(&self, id: &str, world: &dyn World) -> Option<Seconds> {
        status::time_limit(id, world)
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<NativeAllocation, Diagnostic>> {
        let native_id = world.variable("PBS_JOBID")?;
        let node_file = world.variable("PBS_NODEFILE")?;
        let is_torque_job = world.variable("PBS_NUM_NODES").is_some();
        if is_torque_job != (*self == Self::Torque) {
            return None;
        }
        let hosts = self.allocated_hosts(&node_file, world);
        Some(hosts.map(|hosts| NativeAllocation {
            native_id,
            queue: world.variable("PBS_QUEUE"),
            slots_per_core: None,
            hosts,
        }))
    }

    fn remote_shell(&self, host: &str, _: &dyn World) -> Option<CommandLine> {
        match self {
            Self::Pro => Some(CommandLine::new(["pbs_tmrsh", host])),
            Self::Torque => Some(CommandLine::new(["pbsdsh", "-h", host])),
        }
    }
}
