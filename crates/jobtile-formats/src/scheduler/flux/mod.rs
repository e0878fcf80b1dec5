//! Flux. A batch job is an instance of its own, in which `flux run` starts the ranks.

mod import;
mod request;
mod resources;
mod standalone;
mod track;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Launcher, Status};
use jobtile_core::request::Need;
use jobtile_core::units::Seconds;

use super::answer::Carried;
use super::{
    Allocation, ClusterIdentity, Control, Observation, Request, SCHEDULER_LOG, Scheduler, Subject,
    Submission, SubmitFailure, legal_name,
};
use crate::batch::Dialect;
use crate::command::{CommandLine, Reply, World};

pub struct Flux;

/// The id of the batch job whose instance this process is in.
fn enclosing_job(world: &dyn World) -> Option<String> {
    world.variable("FLUX_URI")?;
    track::decimal(world.ask(&["flux", "getattr", "jobid"]).ok()?.stdout.trim())
}

/// `flux`, for the instance that queues jobs. One that is submitted to a job's own instance would end with that job.
fn flux(world: &dyn World) -> CommandLine {
    CommandLine::new(["flux"]).args(enclosing_job(world).map(|_| "--parent"))
}

/// The token is in the name, since that is what a listing shows of a job in every version.
fn marked(name: &str, token: &str) -> String {
    format!("{}-{token}", legal_name(name))
}

impl Scheduler for Flux {
    fn name(&self) -> SchedulerName {
        SchedulerName::Flux
    }

    /// InfluxDB has a command of the same name.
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

    fn request(&self, subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
        request::request(subject, needs)
    }

    fn answer(&self, key: Carried, subject: Subject<'_>) -> (Status, String) {
        let (job, nodes) = (subject.job, subject.cluster.nodes());
        let (status, note) = match key {
            Carried::Memory
                if job.geometry.exclusive
                    && nodes.iter().all(|nodes| nodes.kind.memory.is_some()) =>
            {
                (
                    Status::Enforced,
                    "by taking whole nodes that have that much",
                )
            }
            Carried::Memory => (
                Status::Refused,
                "Flux sets no memory aside; whole nodes do, with `exclusive` and their `memory` in the cluster file",
            ),
            Carried::Gpus if job.geometry.gpu_type.is_some() && !subject.states_gpu_types() => (
                Status::Refused,
                "Flux knows no types of GPU; state `gpu_type` in the cluster file",
            ),
            Carried::Gpus => (Status::Enforced, "--gpus-per-slot"),
            Carried::Queue => (Status::Enforced, "--queue"),
            Carried::Features => (Status::Enforced, "--requires"),
            Carried::Exclusive => (Status::Enforced, "--exclusive"),
            Carried::Walltime => (Status::Enforced, "--time-limit, and jobtile's own clock"),
            Carried::Account => (Status::Enforced, "as the bank"),
            Carried::Qos => (
                Status::Refused,
                "Flux has no quality of service; use `queue`",
            ),
            Carried::Requeue if job.requeue => (
                Status::Refused,
                "Flux never starts a job again; use `after_any`",
            ),
            Carried::Requeue => (Status::Enforced, "Flux never starts a job again"),
            Carried::Sweep
                if job
                    .sweep
                    .as_ref()
                    .is_some_and(|sweep| sweep.max_running.is_some()) =>
            {
                (
                    Status::Approximated,
                    "Flux has no throttle, so the members go in waves of `max_running`",
                )
            }
            Carried::Sweep => (Status::Enforced, "copies of one job, sent together"),
        };
        (status, note.into())
    }

    fn confines(&self) -> bool {
        true
    }

    fn directive_prefix(&self) -> &'static str {
        "# flux:"
    }

    fn dialect(&self) -> &'static dyn Dialect {
        &Self
    }

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        let name = marked(&submission.subject.job.name, submission.token);
        let awaited = track::active(submission.after, world)?;
        let common = [
            format!("--cwd={}", submission.folder),
            format!("--output={SCHEDULER_LOG}"),
        ]
        .into_iter()
        .chain(
            submission
                .start
                .iter()
                .map(|start| format!("--begin-time=+{}s", start.seconds_from_now)),
        )
        .chain(
            awaited
                .iter()
                .map(|id| format!("--dependency=afterany:{id}")),
        );
        let Some(array) = submission.array else {
            return Ok(flux(world)
                .args(["batch"])
                .args(common)
                .args([&format!("--job-name={name}"), submission.script]));
        };
        // `flux batch` makes no copies, so this says what it would: one broker on each node.
        let options = submission
            .request
            .directives
            .iter()
            .flat_map(|(line, _)| shlex::split(line).unwrap_or_default());
        let as_tasks = options.map(|option| {
            option
                .replace("--nslots=", "--ntasks=")
                .replace("-per-slot=", "-per-task=")
        });
        let copies = flux(world)
            .args(["submit", "--quiet", &format!("--cc=1-{}", array.tasks)])
            .args(as_tasks.chain(common))
            .args([
                &format!("--job-name={name}[{{cc}}]"),
                "-o",
                "per-resource.type=node",
                "-o",
                "mpi=none",
            ])
            .args([
                "-o",
                "output.mode=append",
                "flux",
                "start",
                "bash",
                submission.script,
                &array.offset.to_string(),
            ]);
        Ok(CommandLine::new(["sh", "-c", "\"$@\" && echo \"array $0\"", &name]).args(copies.words))
    }

    fn identity(&self, world: &dyn World) -> Result<Option<ClusterIdentity>, Diagnostic> {
        // An instance has no name, but the first of its hosts leads it.
        let reply = world
            .run(&flux(world).args(["getattr", "hostlist"]))?
            .success()?;
        let first = reply
            .stdout
            .trim()
            .parse::<HostList>()
            .ok()
            .and_then(|hosts| hosts.iter().next());
        Ok(first.map(|server| ClusterIdentity {
            name: String::new(),
            server,
        }))
    }

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure> {
        track::submitted_id(reply)
    }

    fn max_array_size(&self, _: &Request, _: &dyn World) -> Result<Option<u32>, Diagnostic> {
        Ok(Some(2500))
    }

    fn throttles(&self) -> bool {
        false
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
        track::find(&marked(name, token), world)
    }

    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        track::states(ids, world)
    }

    /// The listing has ended jobs too, until they are purged.
    fn accounted(&self, _: &[String], _: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        Ok(Vec::new())
    }

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        let (ids, flux) = (track::active(&[id.into()], world)?, flux(world));
        let commands = match control.pick(None, Some("hold"), Some("default")) {
            None => Vec::from_iter((!ids.is_empty()).then(|| flux.args(["cancel"]).args(&ids))),
            Some(urgency) => ids
                .iter()
                .map(|id| flux.clone().args(["job", "urgency", id, urgency]))
                .collect(),
        };
        commands
            .iter()
            .try_for_each(|command| world.run(command)?.success().map(drop))
    }

    fn time_limit(&self, id: &str, world: &dyn World) -> Option<Seconds> {
        let reply = world
            .run(&flux(world).args(["jobs", "--no-header", "--format={duration}", id]))
            .ok()?;
        Some(Seconds(reply.stdout.trim().parse::<f64>().ok()? as u64))
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<Allocation, Diagnostic>> {
        let native_id = enclosing_job(world)?;
        Some(resources::granted(world).map(|hosts| Allocation {
            native_id,
            queue: None,
            slots_a_core: Some(1),
            hosts,
        }))
    }

    fn own_launcher(&self) -> Option<Launcher> {
        Some(Launcher::Flux)
    }
}
