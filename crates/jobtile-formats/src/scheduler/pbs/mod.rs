//! OpenPBS and PBS Pro, and Torque, which has the same commands but another way to ask for nodes.

mod discover;
mod import;
mod import_resources;
mod request;
mod standalone;
mod track;

use jobtile_core::cluster::{Cluster, SchedulerName, Setting};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::Status;
use jobtile_core::request::Need;
use jobtile_core::units::Seconds;

use super::answer::Carried;
use super::{
    Allocation, ClusterIdentity, Control, HostGrant, OFFSET_VARIABLE, Observation, Request,
    SCHEDULER_LOG, Scheduler, Subject, Submission, SubmitFailure, by_host, legal_name,
};
use crate::batch::Dialect;
use crate::command::{CommandLine, Reply, World};

const TOKEN_VARIABLE: &str = "JOBTILE_TOKEN";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pbs {
    Pro,
    Torque,
}

impl Pbs {
    fn pick<T>(self, pro: T, torque: T) -> T {
        if self == Self::Pro { pro } else { torque }
    }

    /// The text of the file that names the server.
    fn configuration(self, world: &dyn World) -> Option<String> {
        let pro = world
            .variable("PBS_CONF_FILE")
            .unwrap_or("/etc/pbs.conf".into());
        let torque = world
            .variable("TORQUE_HOME")
            .unwrap_or("/var/spool/torque".into())
            + "/server_name";
        world.read(&self.pick(pro, torque)).ok()
    }
}

impl Scheduler for Pbs {
    fn name(&self) -> SchedulerName {
        self.pick(SchedulerName::Pbs, SchedulerName::Torque)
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

    fn request(&self, subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
        request::request(*self, subject, needs)
    }

    fn answer(&self, key: Carried, subject: Subject<'_>) -> (Status, String) {
        let knows_types = subject.states_gpu_types()
            || *self == Self::Pro
                && subject
                    .cluster
                    .settings
                    .get(Setting::PbsGpuTypeResource)
                    .is_some();
        let (status, note) = match key {
            Carried::Memory => (
                Status::Enforced,
                self.pick("mem in each chunk", "pmem for each core"),
            ),
            Carried::Gpus if subject.job.geometry.gpu_type.is_some() && !knows_types => (
                Status::Refused,
                "a GPU's type is a site's own resource; state it in the cluster file",
            ),
            Carried::Gpus if *self == Self::Torque => (
                Status::Enforced,
                "gpus on each node; ranks get those in PBS_GPUFILE",
            ),
            Carried::Gpus => (
                Status::Approximated,
                "they are reserved, but a rank gets the right ones only if the site sets CUDA_VISIBLE_DEVICES",
            ),
            Carried::Features if *self == Self::Torque => (Status::Enforced, "as node properties"),
            Carried::Features if subject.states_features() => {
                (Status::Enforced, "by naming hosts that have them")
            }
            Carried::Features => (
                Status::Refused,
                "features are a site's own resources; use [native.pbs] chunk",
            ),
            Carried::Queue => (Status::Enforced, "-q"),
            Carried::Exclusive => (Status::Enforced, self.pick("place=exclhost", "-n")),
            Carried::Walltime => (Status::Enforced, "-l walltime, and jobtile's own clock"),
            Carried::Account => (Status::Enforced, "-A"),
            Carried::Qos => (
                Status::Refused,
                "a quality of service is a site's own resource; use native options",
            ),
            Carried::Requeue
                if *self == Self::Pro && !subject.job.requeue && subject.job.members() > 1 =>
            {
                (
                    Status::Approximated,
                    "PBS takes an array only if it may be run again",
                )
            }
            Carried::Requeue => (Status::Enforced, "-r"),
            Carried::Sweep => (
                Status::Enforced,
                self.pick("-J, whose throttle needs PBS 2021 or later", "-t"),
            ),
        };
        (status, note.into())
    }

    fn directive_prefix(&self) -> &'static str {
        "#PBS"
    }

    fn dialect(&self) -> &'static dyn Dialect {
        self.pick(&Self::Pro, &Self::Torque)
    }

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        let log = format!("{}/{SCHEDULER_LOG}", submission.folder);
        let mut command = CommandLine::new(["qsub", "-j", "oe", "-o", &log]);
        let mut variables = vec![format!("{TOKEN_VARIABLE}={}", submission.token)];
        let is_of_a_job = |name: &String| {
            name.starts_with("PBS_")
                && ![
                    "PBS_CONF_FILE",
                    "PBS_DEFAULT",
                    "PBS_SERVER",
                    "PBS_EXEC",
                    "PBS_HOME",
                ]
                .contains(&name.as_str())
        };
        command.unset = world
            .variable_names()
            .into_iter()
            .filter(is_of_a_job)
            .chain(["NCPUS".into()])
            .collect();
        if !submission.after.is_empty() {
            let each = submission.after.iter().map(|id| {
                format!(
                    "afterany{}:{id}",
                    if *self == Self::Torque && id.contains("[]") {
                        "array"
                    } else {
                        ""
                    }
                )
            });
            command = command.args([
                "-W".into(),
                format!("depend={}", each.collect::<Vec<_>>().join(",")),
            ]);
        }
        if let Some(array) = submission.array {
            // PBS refuses an array of one, so that goes as a plain job that is told its number.
            let range = (array.tasks > 1).then(|| {
                [
                    self.pick("-J", "-t").into(),
                    format!("1-{}{}", array.tasks, array.throttle()),
                ]
            });
            command = command.args(range.into_iter().flatten());
            variables.push(format!("{OFFSET_VARIABLE}={}", array.offset));
            variables.extend((array.tasks == 1).then(|| format!("{}=1", self.task_variable())));
        }
        // The option on the command line replaces that in the script.
        for (directive, _) in &submission.request.directives {
            let words = shlex::split(directive).unwrap_or_default();
            variables.extend(words.into_iter().skip_while(|word| word != "-v").nth(1));
        }
        command = command.args(["-v".into(), variables.join(",")]);
        Ok(command
            .args(submission.start.iter().flat_map(super::Start::qsub_option))
            .args([submission.script]))
    }

    fn shows_environment(&self) -> bool {
        true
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
        track::submitted_id(reply)
    }

    fn max_array_size(&self, _: &Request, world: &dyn World) -> Result<Option<u32>, Diagnostic> {
        let (reply, name) = (
            world.ask(&["qstat", "-B", "-f"])?,
            self.pick("max_array_size = ", "max_job_array_size = "),
        );
        Ok(reply
            .stdout
            .lines()
            .find_map(|line| line.trim().strip_prefix(name)?.parse().ok())
            .or(self.pick(Some(10_000), None)))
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
        track::find(
            &legal_name(name),
            &format!("{TOKEN_VARIABLE}={token}"),
            world,
        )
    }

    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        track::states(*self, &[], ids, world)
    }

    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        if *self == Self::Pro {
            track::states(*self, &["-x"], ids, world)
        } else {
            track::traced(ids, world)
        }
    }

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        let reply = world.run(&CommandLine::new([
            control.pick("qdel", "qhold", "qrls"),
            id,
        ]))?;
        if control == Control::Cancel && track::is_gone(&reply.stderr) {
            Ok(())
        } else {
            reply.success().map(drop)
        }
    }

    fn time_limit(&self, id: &str, world: &dyn World) -> Option<Seconds> {
        track::time_limit(id, world)
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<Allocation, Diagnostic>> {
        let (native_id, path) = (
            world.variable("PBS_JOBID")?,
            world.variable("PBS_NODEFILE")?,
        );
        if world.variable("PBS_NUM_NODES").is_some() != (*self == Self::Torque) {
            return None;
        }
        // PBS writes a line for each MPI process, and Torque one for each core.
        let each = world
            .variable("NCPUS")
            .and_then(|count| count.parse().ok())
            .filter(|_| *self == Self::Pro)
            .unwrap_or(1u32);
        let gpu_file = world
            .variable("PBS_GPUFILE")
            .and_then(|path| world.read(&path).ok())
            .unwrap_or_default();
        let gpus = |host: &str| {
            gpu_file
                .lines()
                .filter_map(|line| line.strip_prefix(host)?.strip_prefix("-gpu")?.parse().ok())
                .collect()
        };
        let grant = |host: HostGrant| HostGrant {
            slots: host.slots.saturating_mul(each),
            tasks: Some(host.slots),
            gpus: gpus(&host.host),
            ..host
        };
        let hosts = world.read(&path).map(|text| {
            by_host::counted_lines(&text)
                .into_iter()
                .map(grant)
                .collect()
        });
        Some(hosts.map(|hosts| Allocation {
            native_id,
            queue: world.variable("PBS_QUEUE"),
            slots_a_core: None,
            hosts,
        }))
    }

    fn remote_shell(&self, host: &str, _: &dyn World) -> Option<CommandLine> {
        Some(self.pick(
            CommandLine::new(["pbs_tmrsh", host]),
            CommandLine::new(["pbsdsh", "-h", host]),
        ))
    }
}
