//! The Flux back end. A batch job is a Flux instance of its own, in which `flux run` starts the
//! ranks.

mod queues;
mod read_script;
mod request;
mod resources;
mod status;
mod time;
mod write_script;

use std::collections::HashSet;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::job::{Launcher, SchedulerKey};
use jobtile_core::request::RequestOption;
use jobtile_core::units::Seconds;

use crate::account::Account;
use crate::answer::Answer;
use crate::capabilities::{Capabilities, RequestForm};
use crate::command::{CommandLine, Reply, World};
use crate::request::{Request, RequestContext, legal_name};
use crate::submission::{
    Array, ClusterIdentity, Control, Interactive, NativeAllocation, Observation, Phase,
    SCHEDULER_LOG, Submission, SubmitFailure,
};
use crate::traits::{Scheduler, ScriptReader};

/// The scheduler Flux, and the reader and writer of its batch scripts.
pub struct Flux;

/// Returns the id of the batch job whose instance this process is in.
fn enclosing_job(world: &dyn World) -> Option<String> {
    world.variable("FLUX_URI")?;
    let reply = world.ask(&["flux", "getattr", "jobid"]).ok()?;
    status::decimal(reply.stdout.trim())
}

/// Begins a `flux` command for the instance that queues jobs. A job that is submitted to another
/// job's instance would end with that job.
fn flux(world: &dyn World) -> CommandLine {
    match enclosing_job(world) {
        Some(_) => CommandLine::new(["flux", "--parent"]),
        None => CommandLine::new(["flux"]),
    }
}

/// Returns the host of each broker of the instance that queues jobs, in the order of their ranks.
fn brokers(world: &dyn World) -> Result<HostList, Diagnostic> {
    let reply = world
        .run(&flux(world).args(["getattr", "hostlist"]))?
        .success()?;
    let hosts = reply.stdout.trim().parse();
    hosts.map_err(|_| reply.unreadable("it is no list of hosts"))
}

/// Returns the option that keeps a job to the first broker of each host, if any host has several.
///
/// Under `flux start --test-size`, each of them would hand out all the host's cores.
fn one_broker_per_host(world: &dyn World) -> Result<Option<String>, Diagnostic> {
    let brokers = brokers(world)?;
    let mut hosts = HashSet::new();
    let mut first_ranks = Vec::new();
    for (rank, host) in brokers.iter().enumerate() {
        if hosts.insert(host) {
            first_ranks.push(rank as u32);
        }
    }
    if first_ranks.len() as u64 == brokers.len() {
        return Ok(None);
    }
    Ok(Some(format!(
        "--requires=rank:{}",
        IdSet::from_iter(first_ranks)
    )))
}

/// Makes the command that submits an array as copies of one job, and prints `array NAME` as its id.
fn submit_copies(
    submission: &Submission<'_>,
    array: Array,
    name: &str,
    options: Vec<String>,
    world: &dyn World,
) -> CommandLine {
    // `flux batch` makes no copies, so this tells `flux submit` what it would: one broker on each node.
    let mut task_options = Vec::new();
    for directive in &submission.request.directives {
        for option in shlex::split(&directive.to_string()).unwrap_or_default() {
            let option = option.replace("--nslots=", "--ntasks=");
            task_options.push(option.replace("-per-slot=", "-per-task="));
        }
    }
    // `1-1` is no set of ids to Flux.
    let copies = match array.tasks {
        1 => "--cc=1".into(),
        tasks => format!("--cc=1-{tasks}"),
    };
    let submit = flux(world)
        .args(["submit", "--quiet", &copies])
        .args(task_options)
        .args(options)
        .args([format!("--job-name={name}[{{cc}}]")])
        .args(["-o", "per-resource.type=node"])
        .args(["-o", "mpi=none"])
        .args(["-o", "output.mode=append"])
        .args(["flux", "start", "bash", submission.script])
        .args([array.offset.to_string()]);
    CommandLine::new(["sh", "-c", "\"$@\" && echo \"array $0\"", name]).args(submit.words)
}

/// Fails unless a command succeeded, or failed only on jobs that have moved on since they were listed.
fn success_but_for(reply: Reply, excuses: &[&str]) -> Result<(), Diagnostic> {
    let mut errors = reply.stderr.lines();
    let is_excused = !reply.stderr.is_empty()
        && errors.all(|line| excuses.iter().any(|excuse| line.contains(excuse)));
    if !is_excused {
        reply.success()?;
    }
    Ok(())
}

/// Puts the token into a job's name, since the name is what a listing shows of a job in every
/// version.
fn marked_name(name: &str, token: &str) -> String {
    format!("{}-{token}", legal_name(name))
}

const CAPABILITIES: Capabilities = Capabilities {
    confines: true,
    counts_hwthreads: false,
    alternates_sockets: false,
    reports_shapes: false,
    request_form: RequestForm::Slots,
    takes_queue_lists: false,
    takes_feature_choices: true,
    defers_start: true,
    throttles_arrays: false,
    task_of_index_zero: 0,
    gives_tasks_job_ids: false,
    controls_single_tasks: true,
    has_bare_remote_shell: false,
    job_watches_for_cancel: true,
    abrupt_end: Some("`flux cancel` kills the job a few seconds after its TERM"),
    shows_environment: false,
    creates_tmpdir: false,
    counts_suspended_time: false,
    reserved_exit_codes: &[],
    takes_submit_file: false,
    ignores_stray_words: false,
    own_launcher: Some(Launcher::Flux),
    intel_bootstrap: None,
};

impl Scheduler for Flux {
    fn name(&self) -> SchedulerName {
        SchedulerName::Flux
    }

    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    /// InfluxDB also has a command named `flux`, so an instance must answer.
    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool {
        has_command("flux") && world.ask(&["flux", "getattr", "size"]).is_ok()
    }

    fn discover(
        &self,
        world: &dyn World,
        diagnostics: &mut Diagnostics,
    ) -> Result<Cluster, Diagnostic> {
        resources::cluster(world, diagnostics)
    }

    fn version_command(&self) -> &'static [&'static str] {
        &["flux", "version"]
    }

    fn request(
        &self,
        context: RequestContext<'_>,
        needs: &[RequestOption],
    ) -> Result<Request, Diagnostic> {
        request::request(context, needs)
    }

    fn answer(&self, key: SchedulerKey, context: RequestContext<'_>) -> Answer {
        let job = context.job;
        let nodes = context.cluster.nodes();
        let is_throttled = job
            .sweep
            .as_ref()
            .is_some_and(|sweep| sweep.max_running.is_some());
        match key {
            SchedulerKey::Memory
                if job.geometry.exclusive
                    && nodes.iter().all(|nodes| nodes.node_type.memory.is_some()) =>
            {
                Answer::enforced("by taking whole nodes that have that much")
            }
            SchedulerKey::Memory => Answer::refused(
                "Flux sets no memory aside; whole nodes do, with `exclusive` and their `memory` in the cluster file",
            ),
            SchedulerKey::Gpus
                if job.geometry.gpu_type.is_some() && !context.states_gpu_types() =>
            {
                Answer::refused("Flux knows no types of GPU; state `gpu_type` in the cluster file")
            }
            SchedulerKey::Gpus => Answer::enforced("--gpus-per-slot"),
            SchedulerKey::Queue => Answer::enforced("--queue"),
            SchedulerKey::Features => Answer::enforced("--requires"),
            SchedulerKey::Exclusive => Answer::enforced("--exclusive"),
            SchedulerKey::Walltime => Answer::enforced("--time-limit, and jobtile's own clock"),
            SchedulerKey::Account => Answer::enforced("as the bank"),
            SchedulerKey::Qos => Answer::refused("Flux has no quality of service; use `queue`"),
            SchedulerKey::Requeue if job.requeue => {
                Answer::refused("Flux never starts a job again; use `after_any`")
            }
            SchedulerKey::Requeue => Answer::enforced("Flux never starts a job again"),
            SchedulerKey::Sweep if is_throttled => Answer::approximated(
                "Flux has no throttle, so the members go in waves of `max_running`",
            ),
            SchedulerKey::Sweep => Answer::enforced("copies of one job, sent together"),
        }
    }

    fn directive_prefix(&self) -> &'static str {
        "# flux:"
    }

    fn script_reader(&self) -> &'static dyn ScriptReader {
        &Self
    }

    fn leave_time_to_end(&self, context: RequestContext<'_>, request: &mut Request) {
        let cluster = context.cluster;
        let are_limits_known = cluster.is_discovered || !cluster.walltime_limits.is_empty();
        request.add_time_to_end(context, are_limits_known, |time| format!("{}s", time.0));
    }

    fn awaitable(&self, ids: &[String], world: &dyn World) -> Result<Vec<String>, Diagnostic> {
        let active = status::active(ids, world)?;
        Ok(active.into_iter().map(|job| job.id).collect())
    }

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        let name = marked_name(&submission.context.job.name, submission.token);
        let mut options = vec![
            format!("--cwd={}", submission.directory),
            format!("--output={SCHEDULER_LOG}"),
        ];
        if let Some(start) = &submission.start {
            options.push(format!("--begin-time=+{}s", start.seconds_from_now));
        }
        options.extend(one_broker_per_host(world)?);
        for id in submission.after {
            options.push(format!("--dependency=afterany:{id}"));
        }
        if let Some(array) = submission.array {
            return Ok(submit_copies(submission, array, &name, options, world));
        }
        Ok(flux(world)
            .args(["batch"])
            .args(options)
            .args([&format!("--job-name={name}"), submission.script]))
    }

    fn interactive_command(
        &self,
        interactive: &Interactive<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        Ok(flux(world)
            .args(["alloc"])
            .args(interactive.request.arguments(&[]))
            .args(one_broker_per_host(world)?)
            .args(interactive.program))
    }

    /// A job is an instance of its own, whose owner may start a process beside any of its brokers.
    fn worker_shell(&self, host: &str, world: &dyn World) -> Option<CommandLine> {
        let reply = world.ask(&["flux", "getattr", "hostlist"]).ok()?;
        let hosts: HostList = reply.stdout.trim().parse().ok()?;
        let rank = hosts.iter().position(|name| name == host)?;
        let rank = format!("--rank={rank}");
        Some(CommandLine::new(["flux", "exec", "--noinput", &rank]))
    }

    fn passes_interactive_code(&self) -> bool {
        false
    }

    fn identity(&self, world: &dyn World) -> Result<Option<ClusterIdentity>, Diagnostic> {
        // An instance has no name, but the first of its hosts leads it.
        let first = brokers(world)?.iter().next();
        Ok(first.map(|server| ClusterIdentity {
            name: String::new(),
            server,
        }))
    }

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure> {
        status::submitted_id(reply)
    }

    fn max_array_size(&self, _: &Request, _: &dyn World) -> Result<Option<u32>, Diagnostic> {
        Ok(Some(2500))
    }

    fn task_id(&self, array: &str, task: u32) -> String {
        format!("{array}[{task}]")
    }

    fn task_variable(&self) -> &'static str {
        "FLUX_JOB_CC"
    }

    fn find(
        &self,
        name: &str,
        token: &str,
        world: &dyn World,
    ) -> Result<Option<String>, Diagnostic> {
        status::find(&marked_name(name, token), world)
    }

    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        status::states(ids, world)
    }

    /// Flux needs no query of accounts, since its listing has ended jobs too until they are purged.
    fn accounted(&self, _: &[String], _: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        Ok(Vec::new())
    }

    fn is_same_id(&self, given: &str, typed: &str) -> bool {
        status::decimal(typed).is_some_and(|number| number == given)
    }

    fn account(&self, id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
        status::account(id, world)
    }

    fn script_of(&self, id: &str, world: &dyn World) -> Option<String> {
        status::script(id, world)
    }

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        let urgency = match control {
            Control::Cancel => return self.cancel_each(&[id.into()], world),
            Control::Hold => "hold",
            Control::Release => "default",
        };
        let flux = flux(world);
        for job in status::active(&[id.into()], world)? {
            if job.phase == Phase::Running {
                continue;
            }
            let reply = world.run(&flux.clone().args(["job", "urgency", &job.id, urgency]))?;
            success_but_for(reply, &["once resources are allocated", "is inactive"])?;
        }
        Ok(())
    }

    fn cancel_each(&self, ids: &[String], world: &dyn World) -> Result<(), Diagnostic> {
        let active = self.awaitable(ids, world)?;
        if active.is_empty() {
            return Ok(());
        }
        let reply = world.run(&flux(world).args(["cancel"]).args(active))?;
        success_but_for(reply, &["is inactive"])
    }

    fn time_limit(&self, id: &str, world: &dyn World) -> Option<Seconds> {
        let reply = world
            .run(&flux(world).args(["jobs", "--no-header", "--format={duration}", id]))
            .ok()?;
        Some(Seconds(reply.stdout.trim().parse::<f64>().ok()? as u64))
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<NativeAllocation, Diagnostic>> {
        let native_id = enclosing_job(world)?;
        Some(
            resources::allocated_hosts(world).map(|hosts| NativeAllocation {
                native_id,
                queue: None,
                slots_per_core: Some(1),
                hosts,
            }),
        )
    }
}
