//! Grid Engine.

mod discover;
mod import;
mod request;
mod slot_trick;
mod standalone;
mod strategy;
mod track;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::Status;
use jobtile_core::request::Need;

use super::answer::Carried;
use super::{
    Allocation, ClusterIdentity, Control, HostGrant, Observation, Request, SCHEDULER_LOG,
    Scheduler, Subject, Submission, SubmitFailure, legal_name,
};
use crate::batch::Dialect;
use crate::command::{CommandLine, Reply, World};

/// What a job finds in its environment. These must not reach a job that it submits.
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

pub struct GridEngine;

impl Scheduler for GridEngine {
    fn name(&self) -> SchedulerName {
        SchedulerName::Sge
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

    fn request(&self, subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
        request::request(subject, needs)
    }

    fn leave_time_to_end(&self, subject: Subject<'_>, request: &mut Request) {
        request::leave_time_to_end(subject, request);
    }

    fn answer(&self, key: Carried, subject: Subject<'_>) -> (Status, String) {
        let resource = request::memory_resource(subject.cluster);
        let is_consumed = subject
            .cluster
            .nodes()
            .iter()
            .any(|nodes| nodes.consumables.contains_key(resource));
        match key {
            Carried::Memory if is_consumed => {
                (Status::Enforced, format!("set aside as {resource}"))
            }
            Carried::Memory => (
                Status::Approximated,
                format!("asked for as {resource}, which the cluster is not known to set aside"),
            ),
            Carried::Gpus => match &subject.cluster.sge.gpu_resource {
                Some(resource) if is_of_gpus(resource) => {
                    (Status::Enforced, format!("by the resource map {resource}"))
                }
                _ => (
                    Status::Refused,
                    "the site has no resource map of GPUs; ask with [native.sge] options".into(),
                ),
            },
            Carried::Queue => (Status::Enforced, "-q".into()),
            Carried::Features => (
                Status::Enforced,
                "by the hosts' features in the cluster file, or else as -l resources".into(),
            ),
            Carried::Exclusive => (
                Status::Enforced,
                "by the site's exclusive resource, or by taking all of each host's slots".into(),
            ),
            Carried::Walltime => (Status::Enforced, "-l h_rt, and jobtile's own clock".into()),
            Carried::Account => (Status::Enforced, "-A".into()),
            Carried::Qos => (
                Status::Refused,
                "Grid Engine has no quality of service; use `queue`".into(),
            ),
            Carried::Sweep => (Status::Enforced, "-t and -tc".into()),
            Carried::Requeue => (Status::Enforced, "-r".into()),
        }
    }

    fn lacks_facts(&self, cluster: &Cluster) -> bool {
        cluster.parallel_environments.is_empty()
    }

    fn reports_shapes(&self) -> bool {
        true
    }

    fn takes_queue_lists(&self) -> bool {
        true
    }

    fn directive_prefix(&self) -> &'static str {
        "#$"
    }

    fn dialect(&self) -> &'static dyn Dialect {
        &Self
    }

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        _: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        // No -w e: it refuses a sound request for as long as another job has one of its hosts exclusively.
        let command = CommandLine::new([
            "qsub",
            "-terse",
            "-j",
            "y",
            "-o",
            SCHEDULER_LOG,
            "-wd",
            submission.folder,
        ])
        .args(["-ac", &format!("jobtile={}", submission.token)])
        .args(
            (!submission.after.is_empty())
                .then(|| {
                    [
                        "-hold_jid".into(),
                        track::arrays_of(submission.after).join(","),
                    ]
                })
                .into_iter()
                .flatten(),
        )
        .args(submission.start.iter().flat_map(super::Start::qsub_option))
        .args(
            submission
                .array
                .iter()
                .flat_map(|array| ["-t".into(), format!("1-{}", array.tasks)]),
        )
        .args(
            submission
                .array
                .and_then(|array| array.max_running)
                .iter()
                .flat_map(|most| ["-tc".into(), most.to_string()]),
        )
        .args([submission.script])
        .args(submission.array.map(|array| array.offset.to_string()));
        Ok(CommandLine {
            unset: JOB_VARIABLES.map(String::from).into(),
            ..command
        })
    }

    fn shows_environment(&self) -> bool {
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
        track::submitted_id(reply)
    }

    fn max_array_size(&self, _: &Request, world: &dyn World) -> Result<Option<u32>, Diagnostic> {
        let reply = world.ask(&["qconf", "-sconf"])?;
        Ok(reply
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("max_aj_tasks")?.trim().parse().ok())
            .filter(|most| *most > 0))
    }

    fn task_id(&self, array: &str, task: u32) -> String {
        format!("{array}.{task}")
    }

    fn task_variable(&self) -> &'static str {
        "SGE_TASK_ID"
    }

    fn find(
        &self,
        name: &str,
        token: &str,
        world: &dyn World,
    ) -> Result<Option<String>, Diagnostic> {
        track::find(&legal_name(name), token, world)
    }

    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        track::listed(ids, world)
    }

    fn reasons(&self, ids: &[String], world: &dyn World) -> Vec<(String, String)> {
        track::reasons(ids, world)
    }

    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        let each: Result<Vec<_>, _> = track::arrays_of(ids)
            .into_iter()
            .map(|id| track::accounted(id, world))
            .collect();
        Ok(each?.concat())
    }

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        let reply = world.run(&CommandLine::new([
            control.pick("qdel", "qhold", "qrls"),
            id,
        ]))?;
        let is_gone = control == Control::Cancel
            && (reply.stdout.clone() + &reply.stderr).contains("does not exist");
        if is_gone {
            Ok(())
        } else {
            reply.success().map(drop)
        }
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<Allocation, Diagnostic>> {
        let (native_id, _) = (
            world.variable("JOB_ID")?,
            world.variable("SGE_JOB_SPOOL_DIR")?,
        );
        let mut hosts = match world.variable("PE_HOSTFILE") {
            Some(path) => world.read(&path).and_then(|text| {
                host_grants(&text).ok_or_else(|| {
                    Diagnostic::error(format!("{path} is not a list of hosts and slots")).note(text)
                })
            }),
            None => {
                let slots = world
                    .variable("NSLOTS")
                    .and_then(|slots| slots.parse().ok())
                    .unwrap_or(1);
                Ok(vec![HostGrant {
                    host: world.variable("HOSTNAME")?,
                    slots,
                    ..HostGrant::default()
                }])
            }
        };
        if let Ok([only]) = hosts.as_deref_mut() {
            only.gpus = granted_gpus(world).unwrap_or_default();
        }
        Some(hosts.map(|hosts| Allocation {
            native_id,
            queue: world.variable("QUEUE"),
            slots_a_core: None,
            hosts,
        }))
    }

    fn counts_suspended_time(&self) -> bool {
        true
    }

    fn prepare_launch(&self, command: CommandLine, _: &dyn World) -> CommandLine {
        // They list the first host's CPUs, and would travel to the others with the rest of the environment.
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
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A running job knows its resource maps only by their names.
fn is_of_gpus(resource: &str) -> bool {
    resource.to_ascii_lowercase().contains("gpu")
}

/// From an id such as `1` or `gpu1`.
fn gpu_number(id: &str) -> Option<u32> {
    id.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '_')
        .parse()
        .ok()
}

/// Cluster Scheduler sets one variable for all the job's hosts, so it is right only in a job that has one.
fn granted_gpus(world: &dyn World) -> Option<Vec<u32>> {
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

/// Lines of `HOST SLOTS QUEUE BINDING`. A host has one for each of its queues.
fn host_grants(text: &str) -> Option<Vec<HostGrant>> {
    let mut grants: Vec<HostGrant> = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let core = |pair: &str| {
            pair.split_once(',')
                .and_then(|(socket, core)| socket.parse().ok().zip(core.parse().ok()))
        };
        let cores = fields
            .get(3)
            .and_then(|pairs| pairs.split(':').map(core).collect())
            .unwrap_or_default();
        let grant = HostGrant {
            host: fields[0].into(),
            slots: fields.get(1)?.parse().ok()?,
            cores,
            ..HostGrant::default()
        };
        match grants.iter_mut().find(|old| old.host == grant.host) {
            Some(old) => old.slots += grant.slots,
            None => grants.push(grant),
        }
    }
    (!grants.is_empty()).then_some(grants)
}
