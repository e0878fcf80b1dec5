//! The HTCondor back end. HTCondor has no directives: a job is a submit description of its own,
//! which `condor_submit` is given on standard input.

mod ads;
mod macros;
mod read_script;
mod request;
mod submit;
mod write_script;

use std::collections::BTreeSet;

use jobtile_core::cluster::{Cluster, SchedulerName};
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
    ClusterIdentity, Control, HostSlots, NativeAllocation, Observation, SLOTS_VARIABLE, Slot,
    Submission, SubmitFailure, parse_host_file,
};
use crate::traits::{Scheduler, ScriptReader};

/// Returns the slot that this process is in, if it is one of several.
fn slot(world: &dyn World) -> Option<Result<Slot, Diagnostic>> {
    let number: u32 = world.variable("_CONDOR_PROCNO")?.parse().ok()?;
    let count: u32 = world.variable("_CONDOR_NPROCS")?.parse().ok()?;
    if count < 2 {
        return None;
    }
    let job = world
        .read(&world.variable("_CONDOR_JOB_AD")?)
        .unwrap_or_default();
    let attempt = ads::attribute(&job, "NumShadowStarts")
        .unwrap_or("0")
        .into();
    Some(this_host(world).map(|allocation| Slot {
        number,
        count,
        attempt,
        allocation,
    }))
}

/// Reads the host and the CPUs of this process's slot from its machine ad.
fn this_host(world: &dyn World) -> Result<HostSlots, Diagnostic> {
    let path = world.variable("_CONDOR_MACHINE_AD").unwrap_or_default();
    let ad = world.read(&path)?;
    if let Some(host) = ads::attribute(&ad, "Machine")
        && let Some(cpus) = ads::attribute(&ad, "Cpus")
        && let Ok(slots) = cpus.parse()
    {
        return Ok(HostSlots {
            host: host.into(),
            slots,
            ..HostSlots::default()
        });
    }
    Err(Diagnostic::error(format!(
        "{path} gives no Machine and Cpus"
    )))
}

/// Asks for the value of a setting in HTCondor's configuration.
fn setting(name: &str, world: &dyn World) -> Result<String, Diagnostic> {
    let reply = world.ask(&["condor_config_val", name])?;
    Ok(reply.stdout.trim().to_owned())
}

/// The scheduler HTCondor, and the reader and writer of its submit descriptions.
pub struct HtCondor;

const CAPABILITIES: Capabilities = Capabilities {
    confines: false,
    counts_hwthreads: true,
    alternates_sockets: false,
    reports_shapes: false,
    request_form: RequestForm::MatchedSlots,
    takes_queue_lists: false,
    takes_feature_choices: true,
    defers_start: false,
    throttles_arrays: true,
    task_of_index_zero: 1,
    gives_tasks_job_ids: false,
    // A job's environment is in its ad, which other users can read.
    controls_single_tasks: true,
    has_bare_remote_shell: false,
    job_watches_for_cancel: true,
    abrupt_end: None,
    shows_environment: true,
    creates_tmpdir: false,
    counts_suspended_time: false,
    reserved_exit_codes: &[],
    takes_submit_file: true,
    ignores_stray_words: false,
    own_launcher: None,
    intel_bootstrap: None,
};

impl Scheduler for HtCondor {
    fn name(&self) -> SchedulerName {
        SchedulerName::Htcondor
    }

    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    /// HTCondor's clients come with Python packages, so only a queue's address shows that there is a pool.
    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool {
        if !has_command("condor_submit") {
            return false;
        }
        if let Ok(path) = setting("SCHEDD_ADDRESS_FILE", world)
            && world.read(&path).is_ok()
        {
            return true;
        }
        setting("SCHEDD_HOST", world).is_ok()
    }

    fn discover(
        &self,
        world: &dyn World,
        diagnostics: &mut Diagnostics,
    ) -> Result<Cluster, Diagnostic> {
        ads::cluster(world, diagnostics)
    }

    fn version_command(&self) -> &'static [&'static str] {
        &["condor_version"]
    }

    fn request(
        &self,
        context: RequestContext<'_>,
        needs: &[RequestOption],
    ) -> Result<Request, Diagnostic> {
        request::slot_per_host(context, needs)
    }

    fn answer(&self, key: SchedulerKey, context: RequestContext<'_>) -> Answer {
        match key {
            SchedulerKey::Memory => Answer::enforced("request_memory"),
            SchedulerKey::Gpus
                if context.job.geometry.gpu_type.is_some() && !context.states_gpu_types() =>
            {
                Answer::refused(
                    "state `gpu_type` in the cluster file, or give require_gpus as a native option",
                )
            }
            SchedulerKey::Gpus => Answer::enforced("request_gpus"),
            SchedulerKey::Queue => {
                Answer::refused("HTCondor has no queues; use `hosts` or `features`")
            }
            SchedulerKey::Features if context.states_features() => {
                Answer::enforced("by naming hosts that have them")
            }
            SchedulerKey::Features => {
                Answer::refused("state `features` in the cluster file, or give native requirements")
            }
            SchedulerKey::Exclusive => Answer::enforced("by asking for all of a host's CPUs"),
            SchedulerKey::Walltime => {
                Answer::enforced("allowed_execute_duration, and jobtile's own clock")
            }
            SchedulerKey::Account => Answer::enforced("accounting_group"),
            SchedulerKey::Qos => Answer::refused("HTCondor has no quality of service"),
            SchedulerKey::Requeue if context.job.requeue => {
                Answer::enforced("HTCondor starts an evicted job again")
            }
            SchedulerKey::Requeue => Answer::enforced("periodic_remove ends an evicted job"),
            SchedulerKey::Sweep => {
                Answer::enforced("one cluster of jobs; on several hosts, a cluster for each member")
            }
        }
    }

    fn directive_prefix(&self) -> &'static str {
        "#condor"
    }

    fn script_reader(&self) -> &'static dyn ScriptReader {
        &Self
    }

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        Ok(submit::command(submission, world))
    }

    fn owns_variable(&self, name: &str) -> bool {
        name.starts_with("_CONDOR_")
            || ["CONDOR_CONFIG", "BATCH_SYSTEM", self.task_variable()].contains(&name)
    }

    fn identity(&self, world: &dyn World) -> Result<Option<ClusterIdentity>, Diagnostic> {
        // Each access point of a pool numbers its own jobs.
        let server = setting("SCHEDD_HOST", world).or_else(|_| setting("FULL_HOSTNAME", world))?;
        Ok(Some(ClusterIdentity {
            name: String::new(),
            server,
        }))
    }

    /// `-terse` prints the first and the last job, as in `12.0 - 12.9`.
    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure> {
        for line in reply.stdout.lines().rev() {
            if let Some((cluster, _)) = line.trim().split_once(".0 - ")
                && cluster.parse::<u64>().is_ok()
            {
                return Ok(cluster.into());
            }
        }
        Err(SubmitFailure::of(
            reply,
            &["Can't find address", "Failed to connect"],
            &["Failed to commit", "timed out"],
            &["ERROR"],
        ))
    }

    /// In the parallel universe, `queue 10` makes one job of ten parts.
    fn max_array_size(&self, request: &Request, _: &dyn World) -> Result<Option<u32>, Diagnostic> {
        let is_parallel = request.nodes().is_some_and(|(nodes, _)| nodes > 1);
        Ok(Some(if is_parallel { 1 } else { 20_000 }))
    }

    fn task_id(&self, array: &str, task: u32) -> String {
        format!("{array}.{}", task - 1)
    }

    fn task_variable(&self) -> &'static str {
        "JOBTILE_TASK"
    }

    fn find(&self, _: &str, token: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
        let reply = world.ask(&[
            "condor_q",
            "-constraint",
            &format!("JobtileToken == \"{token}\""),
            "-af",
            "ClusterId",
        ])?;
        Ok(reply
            .stdout
            .split_whitespace()
            .find(|id| id.parse::<u64>().is_ok())
            .map(String::from))
    }

    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        ads::listed(ids, world)
    }

    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        ads::history(ids, world)
    }

    fn is_same_id(&self, given: &str, typed: &str) -> bool {
        typed.strip_suffix(".0") == Some(given)
    }

    fn account(&self, id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
        ads::account(id, world)
    }

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        let (cluster, job) = match id.split_once('.') {
            Some((cluster, job)) => (cluster, Some(job)),
            None => (id, None),
        };
        let command = match control {
            Control::Cancel => CommandLine::new(["condor_rm", id]),
            // To hold a running job is to kill it, and its release would start it again.
            Control::Hold => {
                let member = job.map_or(String::new(), |job| format!(" && ProcId == {job}"));
                CommandLine::new([
                    "condor_hold",
                    "-constraint",
                    &format!("ClusterId == {cluster}{member} && JobStatus == 1"),
                ])
            }
            Control::Release => CommandLine::new(["condor_release", id]),
        };
        // A throttled sweep would otherwise go on making jobs that are not held.
        if control != Control::Cancel && job.is_none() && ads::is_throttled(cluster, world)? {
            let paused = if control == Control::Hold { "1" } else { "0" };
            world.ask(&["condor_qedit", cluster, "JobMaterializePaused", paused])?;
        }
        let reply = world.run(&command)?;
        let output = reply.stdout.clone() + &reply.stderr;
        let found_none = ["not found", "Couldn't find", "not held to be released"]
            .iter()
            .any(|words| output.contains(words));
        if !found_none {
            reply.success()?;
        }
        Ok(())
    }
    fn obstacle(&self, request: &Request, world: &dyn World) -> Option<Diagnostic> {
        let (nodes, _) = request.nodes().filter(|(nodes, _)| *nodes > 1)?;
        let reply = world
            .ask(&[
                "condor_status",
                "-constraint",
                "DedicatedScheduler =!= undefined",
                "-af",
                "Machine",
            ])
            .ok()?;
        let dedicated: BTreeSet<&str> = reply.stdout.split_whitespace().collect();
        if dedicated.len() as u64 >= nodes {
            return None;
        }
        let error = Diagnostic::error(format!(
            "the job needs {nodes} hosts at once, which takes a dedicated scheduler, and {} of the pool's have one",
            dedicated.len()
        ));
        let listed = if dedicated.is_empty() {
            "nothing"
        } else {
            reply.stdout.trim()
        };
        let error = error.note(format!("`{}` listed {listed}", reply.command));
        let hint = "make the job fit one host, or ask the administrators for the parallel universe";
        Some(error.hint(hint))
    }
    fn time_limit(&self, id: &str, world: &dyn World) -> Option<Seconds> {
        // The job's queue is on another host, whose name begins its global id.
        let job = world.read(&world.variable("_CONDOR_JOB_AD")?).ok()?;
        let schedd = ads::attribute(&job, "GlobalJobId")?.split('#').next()?;
        // `-name` would need that name to be in the DNS, and the collector knows it anyway.
        let constraint = format!("Name == \"{schedd}\"");
        let reply = world
            .ask(&[
                "condor_q",
                "-global",
                "-schedd-constraint",
                &constraint,
                id,
                "-af",
                "AllowedExecuteDuration",
            ])
            .ok()?;
        reply.stdout.trim().parse().ok().map(Seconds)
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<NativeAllocation, Diagnostic>> {
        let job = world.read(&world.variable("_CONDOR_JOB_AD")?).ok()?;
        let native_id = format!(
            "{}.{}",
            ads::attribute(&job, "ClusterId")?,
            ads::attribute(&job, "ProcId")?
        );
        let hosts = match world.variable(SLOTS_VARIABLE) {
            Some(directory) => world
                .read(&format!("{directory}/hosts"))
                .map(|text| parse_host_file(&text)),
            None => this_host(world).map(|host| vec![host]),
        };
        Some(hosts.map(|hosts| NativeAllocation {
            native_id,
            queue: None,
            slots_per_core: None,
            hosts,
        }))
    }

    fn remote_shell(&self, host: &str, world: &dyn World) -> Option<CommandLine> {
        Some(CommandLine::new([&self.rsh(world)?, "--exact", host]))
    }

    fn rsh(&self, world: &dyn World) -> Option<String> {
        world
            .variable(SLOTS_VARIABLE)
            .map(|directory| directory + "/rsh")
    }

    fn slot(&self, world: &dyn World) -> Option<Result<Slot, Diagnostic>> {
        slot(world)
    }
}
