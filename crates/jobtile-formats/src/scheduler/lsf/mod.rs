//! IBM Spectrum LSF.

mod replies;
mod request;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::Status;
use jobtile_core::request::Need;

use super::answer::Carried;
use super::{
    Allocation, Control, OFFSET_VARIABLE, Observation, Request, SCHEDULER_LOG, Scheduler, Subject, Submission,
    SubmitFailure, by_host,
};
use crate::command::{CommandLine, Reply, World};
use crate::script::{Ranks, Standalone};

pub struct Lsf;

impl Scheduler for Lsf {
    fn name(&self) -> SchedulerName {
        SchedulerName::Lsf
    }

    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool {
        has_command("bsub") && (world.variable("LSF_ENVDIR").is_some() || world.read("/etc/lsf.conf").is_ok())
    }

    fn discover(&self, world: &dyn World, diagnostics: &mut Diagnostics) -> Result<Cluster, Diagnostic> {
        replies::cluster(world, diagnostics)
    }

    fn request(&self, subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
        request::request(subject, needs)
    }

    fn answer(&self, key: Carried, _: Subject<'_>) -> (Status, String) {
        let (status, note) = match key {
            Carried::Memory => {
                (Status::Enforced, "set aside by rusage, with its unit and scope, which needs LSF 10.1.0.9")
            }
            Carried::Gpus => (Status::Enforced, "-gpu, for this job alone"),
            Carried::Queue => (Status::Enforced, "-q"),
            Carried::Features => {
                (Status::Enforced, "by the hosts' features in the cluster file, or else as resources in select[]")
            }
            Carried::Exclusive => (Status::Enforced, "-x, if the queue allows it"),
            Carried::Walltime => (Status::Enforced, "-W, and jobtile's own clock"),
            Carried::Account => (Status::Enforced, "-P"),
            Carried::Qos => (Status::Enforced, "-sla"),
            Carried::Requeue => (Status::Enforced, "-r or -rn"),
        };
        (status, note.into())
    }

    fn confines(&self) -> bool {
        false
    }

    fn counts_hwthreads(&self) -> bool {
        false
    }

    fn directive_prefix(&self) -> &'static str {
        "#BSUB"
    }

    fn standalone(&self) -> &'static dyn Standalone {
        &Self
    }

    fn submit_command(&self, submission: &Submission<'_>, world: &dyn World) -> CommandLine {
        // Only a script on standard input has its directives read at every site.
        let mut command = CommandLine::new(["sh", "-c", "exec bsub \"$@\" <\"$0\"", submission.script]).args([
            "-cwd",
            submission.folder,
            "-o",
            SCHEDULER_LOG,
            "-Jd",
            &format!("jobtile:{}", submission.token),
        ]);
        let is_of_a_job = |name: &String| {
            ["LSB_JOB", "LSB_DJOB", "LSB_HOSTS", "LSB_MCPU", "LSB_AFFINITY"].iter().any(|start| name.starts_with(start))
        };
        command.unset = world.variable_names().into_iter().filter(is_of_a_job).collect();
        if !submission.after.is_empty() {
            command = command.args([
                "-w".into(),
                submission.after.iter().map(|id| format!("ended({id})")).collect::<Vec<_>>().join(" && "),
            ]);
        }
        if let Some(array) = submission.array {
            let name = submission
                .request
                .directives
                .iter()
                .find_map(|(directive, _)| directive.strip_prefix("-J "))
                .unwrap_or("job");
            command = command
                .args(["-J".into(), format!("{name}[1-{}]{}", array.tasks, array.throttle())])
                .env(OFFSET_VARIABLE, array.offset.to_string());
        }
        command
    }

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure> {
        let id =
            reply.stdout.lines().rev().find_map(|line| line.trim().strip_prefix("Job <")?.split_once("> is submitted"));
        id.map(|(id, _)| id.to_owned()).ok_or_else(|| {
            SubmitFailure::of(reply, &["LSF is down"], &["timed out", "not responding"], &["not submitted"])
        })
    }

    fn max_array_size(&self, world: &dyn World) -> Result<Option<u32>, Diagnostic> {
        let reply = world.ask(&["bparams", "-a"])?;
        let stated = reply
            .stdout
            .lines()
            .find_map(|line| line.trim().strip_prefix("MAX_JOB_ARRAY_SIZE")?.trim_matches([' ', '=']).parse().ok());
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

    /// `bjobs` has an ended job for an hour. After that there is only prose, which no rule can read.
    fn accounted(&self, _: &[String], _: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        Ok(Vec::new())
    }

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        let reply = world.run(&CommandLine::new([control.pick("bkill", "bstop", "bresume"), id]))?;
        let is_gone = ["already finished", "No matching job"].iter().any(|words| reply.stderr.contains(words));
        if control == Control::Cancel && is_gone { Ok(()) } else { reply.success().map(drop) }
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<Allocation, Diagnostic>> {
        let (native_id, path) = (world.variable("LSB_JOBID")?, world.variable("LSB_DJOB_HOSTFILE")?);
        let hosts = world.read(&path).map(|text| by_host::counted_lines(&text));
        Some(hosts.map(|hosts| Allocation { native_id, queue: world.variable("LSB_QUEUE"), slots_a_core: None, hosts }))
    }

    fn remote_shell(&self, host: &str) -> Option<CommandLine> {
        Some(CommandLine::new(["blaunch", "-no-shell", "-n", host]))
    }
}

impl Standalone for Lsf {
    fn preamble(&self) -> &'static [&'static str] {
        &[]
    }

    /// With no file named, LSF mails the output.
    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String> {
        [format!("-oo {}", stdout.unwrap_or("lsf-%J.out"))]
            .into_iter()
            .chain(stderr.map(|path| format!("-eo {path}")))
            .collect()
    }

    fn placeholder(&self, name: &str) -> &'static str {
        match name {
            "job_id" => "${LSB_JOBID}",
            "nodes" => "$(sort -u \"$LSB_DJOB_HOSTFILE\" | wc -l)",
            _ => "$(hostname)",
        }
    }

    fn list_hosts(&self) -> &'static str {
        "awk '!seen[$1]++' \"$LSB_DJOB_HOSTFILE\""
    }

    fn launch(&self, ranks: &Ranks<'_>) -> Vec<String> {
        if ranks.processes == 1 {
            vec![ranks.command.into()]
        } else {
            by_host::launch_from_lines(ranks, "$LSB_DJOB_HOSTFILE")
        }
    }

    fn obstacle(&self, ranks: &Ranks<'_>) -> Option<&'static str> {
        by_host::obstacle(ranks)
    }
}
