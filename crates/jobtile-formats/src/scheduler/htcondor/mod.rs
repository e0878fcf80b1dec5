//! HTCondor. It has no directives: a job is a description of its own, which `submit` gives it on standard input.

mod ads;
mod import;
mod macros;
mod request;
mod standalone;

use std::collections::BTreeSet;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::Status;
use jobtile_core::request::Need;
use jobtile_core::units::Seconds;

use self::standalone::{escaped, quoted_list};
use super::answer::Carried;
use super::{
    Allocation, ClusterIdentity, Control, HostGrant, Observation, Request, SCHEDULER_LOG,
    Scheduler, Subject, Submission, SubmitFailure,
};
use crate::batch::Dialect;
use crate::command::{CommandLine, Reply, World};

/// Names the folder in which the slots of a parallel job have met. It holds `hosts`, and `rsh` to reach them.
pub const SLOTS_VARIABLE: &str = "JOBTILE_SLOTS";

/// Sends the job on standard input, then one that lets it start once the jobs in `$1` have left the queue. HTCondor's
/// own dependencies need the whole graph at once.
const SUBMIT_BEHIND_GATE: &str = r#"sent=$(condor_submit -terse -) || exit
id=$(echo "$sent" | sed -n 's/^\([0-9]*\)\.0 - .*/\1/p')
echo "$0" | sed "s/@/$id/g" | condor_submit -terse - >&2 || { condor_rm "$id" >&2; exit 1; }
echo "$sent""#;

/// One slot of a job that has several.
pub struct Slot {
    pub number: u32,
    pub count: u32,
    /// Tells this start of the job from earlier ones.
    pub attempt: String,
    pub grant: HostGrant,
}

/// The slot that this process is in, if it is one of several.
pub fn slot(world: &dyn World) -> Option<Result<Slot, Diagnostic>> {
    let number = |name: &str| world.variable(name)?.parse::<u32>().ok();
    let (number, count) =
        number("_CONDOR_PROCNO").zip(number("_CONDOR_NPROCS").filter(|count| *count > 1))?;
    let job = world
        .read(&world.variable("_CONDOR_JOB_AD")?)
        .unwrap_or_default();
    let attempt = ads::attribute(&job, "NumShadowStarts")
        .unwrap_or("0")
        .into();
    Some(own_host(world).map(|grant| Slot {
        number,
        count,
        attempt,
        grant,
    }))
}

fn own_host(world: &dyn World) -> Result<HostGrant, Diagnostic> {
    let path = world.variable("_CONDOR_MACHINE_AD").unwrap_or_default();
    let ad = world.read(&path)?;
    let found = ads::attribute(&ad, "Machine")
        .zip(ads::attribute(&ad, "Cpus").and_then(|cpus| cpus.parse().ok()));
    let (host, slots) =
        found.ok_or_else(|| Diagnostic::error(format!("{path} gives no Machine and Cpus")))?;
    Ok(HostGrant {
        host: host.into(),
        slots,
        ..HostGrant::default()
    })
}

pub struct HtCondor;

impl Scheduler for HtCondor {
    fn name(&self) -> SchedulerName {
        SchedulerName::Htcondor
    }

    /// Its clients come with Python packages, so only a queue's address shows that there is a pool.
    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool {
        let setting = |name: &str| {
            Some(
                world
                    .ask(&["condor_config_val", name])
                    .ok()?
                    .stdout
                    .trim()
                    .to_owned(),
            )
        };
        has_command("condor_submit")
            && (setting("SCHEDD_ADDRESS_FILE").is_some_and(|path| world.read(&path).is_ok())
                || setting("SCHEDD_HOST").is_some())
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

    fn request(&self, subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
        request::slot_a_host(subject, needs)
    }

    fn answer(&self, key: Carried, subject: Subject<'_>) -> (Status, String) {
        let (status, note) = match key {
            Carried::Memory => (Status::Enforced, "request_memory"),
            Carried::Gpus
                if subject.job.geometry.gpu_type.is_some() && !subject.states_gpu_types() =>
            {
                (
                    Status::Refused,
                    "state `gpu_type` in the cluster file, or give require_gpus as a native option",
                )
            }
            Carried::Gpus => (Status::Enforced, "request_gpus"),
            Carried::Queue => (
                Status::Refused,
                "HTCondor has no queues; use `hosts` or `features`",
            ),
            Carried::Features if subject.states_features() => {
                (Status::Enforced, "by naming hosts that have them")
            }
            Carried::Features => (
                Status::Refused,
                "state `features` in the cluster file, or give native requirements",
            ),
            Carried::Exclusive => (Status::Enforced, "by asking for all of a host's CPUs"),
            Carried::Walltime => (
                Status::Enforced,
                "allowed_execute_duration, and jobtile's own clock",
            ),
            Carried::Account => (Status::Enforced, "accounting_group"),
            Carried::Qos => (Status::Refused, "HTCondor has no quality of service"),
            Carried::Requeue if subject.job.requeue => {
                (Status::Enforced, "HTCondor starts an evicted job again")
            }
            Carried::Requeue => (Status::Enforced, "periodic_remove ends an evicted job"),
            Carried::Sweep => (
                Status::Enforced,
                "one cluster of jobs; on several hosts, a cluster for each member",
            ),
        };
        (status, note.into())
    }

    fn counts_hwthreads(&self) -> bool {
        true
    }

    fn directive_prefix(&self) -> &'static str {
        "#condor"
    }

    fn dialect(&self) -> &'static dyn Dialect {
        &Self
    }

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        let mut lines: Vec<String> = submission
            .request
            .directives
            .iter()
            .map(|(line, _)| line.clone())
            .collect();
        let offset = submission.array.map(|array| array.offset.to_string());
        lines.extend([
            "executable = /bin/bash".into(),
            format!(
                "arguments = {}",
                quoted_list([submission.script].into_iter().chain(offset.as_deref()))
            ),
            format!("initialdir = {}", escaped(submission.folder)),
            format!("error = {SCHEDULER_LOG}"),
            format!("MY.JobtileToken = \"{}\"", submission.token),
        ]);
        if let Some(array) = submission.array {
            lines.extend([
                "task = $(Process) + 1".into(),
                format!("environment = {}=$INT(task)", self.task_variable()),
            ]);
            lines.extend(
                array
                    .max_running
                    .filter(|most| *most < array.tasks)
                    .map(|most| format!("max_materialize = {most}")),
            );
        }
        let mut command = CommandLine::new(["condor_submit", "-terse", "-"]);
        if !submission.after.is_empty() {
            let wait = format!(
                "until [ -z \"$(condor_q @ -af ProcId 2>&1)\" ] || [ -z \"$(condor_q {} -af ProcId 2>&1)\" ]; do sleep 30; done; \
                 condor_qedit @ JobtileWaits false",
                submission.after.join(" ")
            );
            let gate = format!(
                "universe = local\nexecutable = /bin/sh\narguments = {}\ngetenv = PATH, HOME, CONDOR_CONFIG, _CONDOR_*\nbatch_name = gate-of-@\nqueue",
                quoted_list(["-c", &wait])
            );
            lines.extend([
                "MY.JobtileWaits = true".into(),
                "requirements = ($(requirements:true)) && !MY.JobtileWaits".into(),
            ]);
            command = CommandLine::new(["sh", "-c", SUBMIT_BEHIND_GATE, &gate]);
        }
        lines.push(format!(
            "queue {}\n",
            submission.array.map_or(1, |array| array.tasks)
        ));
        let is_of_a_job = |name: &String| {
            name == SLOTS_VARIABLE
                || name.strip_prefix("_CONDOR_").is_some_and(|rest| {
                    [
                        "JOB_",
                        "MACHINE_AD",
                        "SCRATCH",
                        "SLOT",
                        "PROCNO",
                        "NPROCS",
                        "ANCESTOR",
                        "CHIRP",
                    ]
                    .iter()
                    .any(|start| rest.starts_with(start))
                })
        };
        Ok(CommandLine {
            input: lines.join("\n"),
            unset: world
                .variable_names()
                .into_iter()
                .filter(is_of_a_job)
                .collect(),
            ..command
        })
    }

    /// `-terse` prints the first and the last job, as in `12.0 - 12.9`.
    fn shows_environment(&self) -> bool {
        true
    }

    fn owns_variable(&self, name: &str) -> bool {
        name.starts_with("_CONDOR_")
            || ["CONDOR_CONFIG", "BATCH_SYSTEM", self.task_variable()].contains(&name)
    }

    fn identity(&self, world: &dyn World) -> Result<Option<ClusterIdentity>, Diagnostic> {
        // Each access point of a pool numbers its own jobs.
        let setting = |name: &str| {
            world
                .ask(&["condor_config_val", name])
                .map(|reply| reply.stdout.trim().to_owned())
        };
        let server = setting("SCHEDD_HOST").or_else(|_| setting("FULL_HOSTNAME"))?;
        Ok(Some(ClusterIdentity {
            name: String::new(),
            server,
        }))
    }

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure> {
        let id = reply
            .stdout
            .lines()
            .rev()
            .filter_map(|line| line.trim().split_once(".0 - "))
            .map(|(cluster, _)| cluster)
            .find(|id| id.parse::<u64>().is_ok());
        id.map(String::from).ok_or_else(|| {
            SubmitFailure::of(
                reply,
                &["Can't find address", "Failed to connect"],
                &["Failed to commit", "timed out"],
                &["ERROR"],
            )
        })
    }

    /// In the parallel universe, `queue 10` makes one job of ten parts.
    fn max_array_size(&self, request: &Request, _: &dyn World) -> Result<Option<u32>, Diagnostic> {
        Ok(Some(
            if request.nodes().is_some_and(|(nodes, _)| nodes > 1) {
                1
            } else {
                20_000
            },
        ))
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

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        let (cluster, job) = id
            .split_once('.')
            .map_or((id, None), |(cluster, job)| (cluster, Some(job)));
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
            world.ask(&[
                "condor_qedit",
                cluster,
                "JobMaterializePaused",
                control.pick("", "1", "0"),
            ])?;
        }
        let reply = world.run(&command)?;
        let said = reply.stdout.clone() + &reply.stderr;
        let found_none = ["not found", "Couldn't find", "not held to be released"]
            .iter()
            .any(|words| said.contains(words));
        if found_none {
            Ok(())
        } else {
            reply.success().map(drop)
        }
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
        let error = error.note(format!(
            "`{}` listed {}",
            reply.command,
            if dedicated.is_empty() {
                "nothing"
            } else {
                reply.stdout.trim()
            }
        ));
        Some(
            error.hint(
                "make the job fit one host, or ask the administrators for the parallel universe",
            ),
        )
    }

    fn time_limit(&self, id: &str, world: &dyn World) -> Option<Seconds> {
        // The job's queue is on another host, whose name begins its global id.
        let job = world.read(&world.variable("_CONDOR_JOB_AD")?).ok()?;
        let schedd = ads::attribute(&job, "GlobalJobId")?.split('#').next()?;
        // `-name` would need that name to be in the DNS, and the collector knows it anyway.
        let only_that = format!("Name == \"{schedd}\"");
        let reply = world
            .ask(&[
                "condor_q",
                "-global",
                "-schedd-constraint",
                &only_that,
                id,
                "-af",
                "AllowedExecuteDuration",
            ])
            .ok()?;
        reply.stdout.trim().parse().ok().map(Seconds)
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<Allocation, Diagnostic>> {
        let job = world.read(&world.variable("_CONDOR_JOB_AD")?).ok()?;
        let native_id = format!(
            "{}.{}",
            ads::attribute(&job, "ClusterId")?,
            ads::attribute(&job, "ProcId")?
        );
        let hosts = match world.variable(SLOTS_VARIABLE) {
            Some(folder) => world
                .read(&format!("{folder}/hosts"))
                .map(|text| super::by_host::counted_lines(&text)),
            None => own_host(world).map(|host| vec![host]),
        };
        Some(hosts.map(|hosts| Allocation {
            native_id,
            queue: None,
            slots_a_core: None,
            hosts,
        }))
    }

    fn remote_shell(&self, host: &str, world: &dyn World) -> Option<CommandLine> {
        Some(CommandLine::new([&self.rsh(world)?, "--exact", host]))
    }

    fn rsh(&self, world: &dyn World) -> Option<String> {
        world.variable(SLOTS_VARIABLE).map(|folder| folder + "/rsh")
    }
}
