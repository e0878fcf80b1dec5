//! IBM Spectrum LSF.

mod import;
mod replies;
mod request;
mod standalone;

use jobtile_core::cluster::{Cluster, SchedulerName, Setting};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::Status;
use jobtile_core::request::Need;
use jobtile_core::units::Seconds;

use super::answer::Carried;
use super::{
    Allocation, ClusterIdentity, Control, OFFSET_VARIABLE, Observation, Request, SCHEDULER_LOG,
    Scheduler, Subject, Submission, SubmitFailure, by_host, legal_name,
};
use crate::batch::Dialect;
use crate::command::{CommandLine, Reply, World};

pub struct Lsf;

impl Scheduler for Lsf {
    fn name(&self) -> SchedulerName {
        SchedulerName::Lsf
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
        replies::cluster(world, diagnostics)
    }

    fn version_command(&self) -> &'static [&'static str] {
        &["bsub", "-V"]
    }

    fn request(&self, subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
        request::request(subject, needs)
    }

    fn answer(&self, key: Carried, subject: Subject<'_>) -> (Status, String) {
        let (status, note) = match key {
            Carried::Memory
                if subject
                    .cluster
                    .settings
                    .get(Setting::LsfMemoryScope)
                    .is_some() =>
            {
                (Status::Enforced, "rusage and -M")
            }
            Carried::Memory => (
                Status::Enforced,
                "rusage and -M; before LSF 10.1.0.9, state `[lsf] memory_scope`",
            ),
            Carried::Sweep => (Status::Enforced, "-J"),
            Carried::Gpus => (Status::Enforced, "-gpu, for this job alone"),
            Carried::Queue => (Status::Enforced, "-q"),
            Carried::Features => (
                Status::Enforced,
                "by the hosts' features in the cluster file, or else as resources in select[]",
            ),
            Carried::Exclusive => (Status::Enforced, "-x, if the queue allows it"),
            Carried::Walltime => (Status::Enforced, "-W, and jobtile's own clock"),
            Carried::Account => (Status::Enforced, "-P"),
            Carried::Qos => (Status::Enforced, "-sla"),
            Carried::Requeue => (Status::Enforced, "-r or -rn"),
        };
        (status, note.into())
    }

    fn takes_queue_lists(&self) -> bool {
        true
    }

    fn directive_prefix(&self) -> &'static str {
        "#BSUB"
    }

    fn dialect(&self) -> &'static dyn Dialect {
        &Self
    }

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        // Most sites read the directives only of a script on standard input.
        let is_argument =
            submission.subject.cluster.settings.get(Setting::LsfScript) == Some("argument");
        let input = if is_argument {
            String::new()
        } else {
            world.read(submission.script)?
        };
        let mut command = CommandLine {
            input,
            ..CommandLine::new(["bsub"])
        }
        .args([
            "-cwd",
            submission.folder,
            "-o",
            SCHEDULER_LOG,
            "-Jd",
            &format!("jobtile:{}", submission.token),
        ]);
        let is_of_a_job = |name: &String| {
            [
                "LSB_JOB",
                "LSB_DJOB",
                "LSB_HOSTS",
                "LSB_MCPU",
                "LSB_AFFINITY",
            ]
            .iter()
            .any(|start| name.starts_with(start))
        };
        command.unset = world
            .variable_names()
            .into_iter()
            .filter(is_of_a_job)
            .collect();
        command = command.args(
            submission
                .start
                .iter()
                .flat_map(|start| ["-b", &start.local]),
        );
        if !submission.after.is_empty() {
            command = command.args([
                "-w".into(),
                submission
                    .after
                    .iter()
                    .map(|id| format!("ended({id})"))
                    .collect::<Vec<_>>()
                    .join(" && "),
            ]);
        }
        if let Some(array) = submission.array {
            command = command
                .args([
                    "-J".into(),
                    format!(
                        "{}[1-{}]{}",
                        legal_name(&submission.subject.job.name),
                        array.tasks,
                        array.throttle()
                    ),
                ])
                .env(OFFSET_VARIABLE, array.offset.to_string());
        }
        if !submission
            .request
            .directives
            .iter()
            .any(|(directive, _)| directive.starts_with("-env"))
        {
            command = command.args([
                "-env",
                if submission.array.is_some() {
                    OFFSET_VARIABLE
                } else {
                    "none"
                },
            ]);
        }
        Ok(command.args(is_argument.then_some(submission.script)))
    }

    fn shows_environment(&self) -> bool {
        true
    }

    fn owns_variable(&self, name: &str) -> bool {
        ["LSB_", "LSF_", "LS_"]
            .iter()
            .any(|start| name.starts_with(start))
    }

    fn identity(&self, world: &dyn World) -> Result<Option<ClusterIdentity>, Diagnostic> {
        let reply = world.ask(&["lsid"])?;
        let after = |words: &str| {
            reply
                .stdout
                .lines()
                .find_map(|line| line.strip_prefix(words))
                .map(String::from)
        };
        let named = after("My cluster name is ").zip(after("My master name is "));
        Ok(named.map(|(name, server)| ClusterIdentity { name, server }))
    }

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure> {
        let id = reply.stdout.lines().rev().find_map(|line| {
            line.trim()
                .strip_prefix("Job <")?
                .split_once("> is submitted")
        });
        id.map(|(id, _)| id.to_owned()).ok_or_else(|| {
            SubmitFailure::of(
                reply,
                &["LSF is down"],
                &["timed out", "not responding"],
                &["not submitted"],
            )
        })
    }

    fn max_array_size(&self, _: &Request, world: &dyn World) -> Result<Option<u32>, Diagnostic> {
        let reply = world.ask(&["bparams", "-a"])?;
        let stated = reply.stdout.lines().find_map(|line| {
            line.trim()
                .strip_prefix("MAX_JOB_ARRAY_SIZE")?
                .trim_matches([' ', '='])
                .parse()
                .ok()
        });
        Ok(stated.or(Some(1000)))
    }

    fn task_id(&self, array: &str, task: u32) -> String {
        format!("{array}[{task}]")
    }

    fn task_variable(&self) -> &'static str {
        "LSB_JOBINDEX"
    }

    fn find(&self, _: &str, token: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
        let reply = replies::bjobs("jobid job_description", &[], world)?;
        Ok(reply
            .stdout
            .lines()
            .find_map(|line| line.trim().strip_suffix(&format!("|jobtile:{token}")))
            .map(String::from))
    }

    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        replies::states(ids, world)
    }

    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        replies::history(ids, world)
    }

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        let reply = world.run(&CommandLine::new([
            control.pick("bkill", "bstop", "bresume"),
            id,
        ]))?;
        let is_gone = ["already finished", "No matching job"]
            .iter()
            .any(|words| reply.stderr.contains(words));
        if control == Control::Cancel && is_gone {
            Ok(())
        } else {
            reply.success().map(drop)
        }
    }

    fn time_limit(&self, id: &str, world: &dyn World) -> Option<Seconds> {
        // In minutes, as in `90.0` or `90.0/host`.
        let reply = replies::bjobs("runtimelimit", &[id], world).ok()?;
        let minutes: f64 = reply
            .stdout
            .lines()
            .next()?
            .split('/')
            .next()?
            .trim()
            .parse()
            .ok()?;
        Some(Seconds((minutes * 60.0) as u64))
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<Allocation, Diagnostic>> {
        let (native_id, path) = (
            world.variable("LSB_JOBID")?,
            world.variable("LSB_DJOB_HOSTFILE")?,
        );
        let mut hosts = world.read(&path).map(|text| by_host::counted_lines(&text));
        // Where whole nodes are asked for by number, the script runs on a launch host that is not one of them.
        if let Ok(hosts) = &mut hosts
            && hosts.len() > 1
            && hosts[0].slots == 1
            && world.variable("CSM_ALLOCATION_ID").is_some()
        {
            hosts.remove(0);
        }
        Some(hosts.map(|hosts| Allocation {
            native_id,
            queue: world.variable("LSB_QUEUE"),
            slots_a_core: None,
            hosts,
        }))
    }

    fn remote_shell(&self, host: &str, _: &dyn World) -> Option<CommandLine> {
        Some(CommandLine::new(["blaunch", "-no-shell", "-n", host]))
    }
}
