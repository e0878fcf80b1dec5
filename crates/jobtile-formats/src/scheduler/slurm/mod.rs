//! Slurm.

mod discover;
mod import;
mod import_gpus;
mod request;
mod standalone;
mod track;

use jobtile_core::cluster::{Cluster, Facts, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Launcher, Status};
use jobtile_core::request::Need;

use super::answer::Carried;
use super::{
    Allocation, Control, HostGrant, Observation, Request, SCHEDULER_LOG, Scheduler, Subject, Submission, SubmitFailure,
};
use crate::batch::Dialect;
use crate::command::{CommandLine, Reply, World};

/// The variables that say which Slurm to talk to. All other `SLURM_*` describe a job that the submitter is in.
const SITE_VARIABLES: [&str; 4] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS"];

/// `SBATCH_*` variables override directives. These are a user's or a site's defaults, and stay unless the job speaks.
const DEFAULTS: [(&str, &str); 8] = [
    ("SBATCH_ACCOUNT", "--account"),
    ("SBATCH_QOS", "--qos"),
    ("SBATCH_PARTITION", "--partition"),
    ("SBATCH_CONSTRAINT", "--constraint"),
    ("SBATCH_TIMELIMIT", "--time="),
    ("SBATCH_RESERVATION", "--reservation"),
    ("SBATCH_WCKEY", "--wckey"),
    ("SBATCH_EXPORT", "--export"),
];

pub struct Slurm;

impl Scheduler for Slurm {
    fn name(&self) -> SchedulerName {
        SchedulerName::Slurm
    }

    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool {
        let files = ["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf"];
        let is_configured = SITE_VARIABLES.iter().any(|name| world.variable(name).is_some())
            || files.iter().any(|path| world.read(path).is_ok());
        // A build may keep its configuration anywhere, so failing those, Slurm itself is asked.
        let finds_configuration = || match world.run(&CommandLine::new(["scontrol", "ping"])) {
            Ok(reply) => reply.stdout.contains("Slurmctld"),
            Err(failure) => matches!(failure, crate::command::NoReply::TimedOut(_)),
        };
        has_command("sbatch") && (is_configured || world.variable("SGE_ROOT").is_none() && finds_configuration())
    }

    fn discover(&self, world: &dyn World, _: &mut Diagnostics) -> Result<Cluster, Diagnostic> {
        discover::cluster(world)
    }

    fn request(&self, subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
        request::request(subject, needs)
    }

    fn answer(&self, key: Carried, _: Subject<'_>) -> (Status, String) {
        let note = match key {
            Carried::Memory => "set aside by Slurm",
            Carried::Gpus => "granted by Slurm; each rank gets the nearest of those",
            Carried::Queue => "--partition",
            Carried::Features => "--constraint",
            Carried::Exclusive => "--exclusive",
            Carried::Walltime => "--time, and jobtile's own clock",
            Carried::Account => "--account",
            Carried::Qos => "--qos",
            Carried::Sweep => "--array",
            Carried::Requeue => "--requeue or --no-requeue",
        };
        (Status::Enforced, note.into())
    }

    fn confines(&self) -> bool {
        true
    }

    fn counts_hwthreads(&self) -> bool {
        true
    }

    fn directive_prefix(&self) -> &'static str {
        "#SBATCH"
    }

    fn dialect(&self) -> &'static dyn Dialect {
        &Self
    }

    fn facts(&self, world: &dyn World) -> Vec<(String, Facts)> {
        discover::facts(world)
    }

    fn submit_command(&self, submission: &Submission<'_>, world: &dyn World) -> Result<CommandLine, Diagnostic> {
        let is_written =
            |option: &str| submission.request.directives.iter().any(|(directive, _)| directive.starts_with(option));
        let is_stale = |name: &String| match DEFAULTS.iter().find(|(variable, _)| variable == name) {
            Some((_, option)) => is_written(option),
            None => {
                ["SLURM_", "SLURMD_", "SBATCH_", "SRUN_"].iter().any(|start| name.starts_with(start))
                    && !SITE_VARIABLES.contains(&name.as_str())
            }
        };
        let after: Vec<&str> = submission.after.iter().map(|id| track::split(id).0).collect();
        let command = CommandLine::new(["sbatch", "--parsable", "--open-mode=append"])
            .args([format!("--comment=jobtile:{}", submission.token), format!("--chdir={}", submission.folder)])
            .args([format!("--output={}/{SCHEDULER_LOG}", standalone::file_pattern(submission.folder))])
            .args(submission.start.iter().map(|start| format!("--begin=now+{}", start.seconds_from_now)))
            .args((!after.is_empty()).then(|| format!("--dependency=afterany:{}", after.join(":"))))
            .args(submission.array.map(|array| format!("--array=1-{}{}", array.tasks, array.throttle())))
            .args([submission.script])
            .args(submission.array.map(|array| array.offset.to_string()));
        Ok(CommandLine { unset: world.variable_names().into_iter().filter(is_stale).collect(), ..command })
    }

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure> {
        track::submitted_id(reply)
    }

    fn max_array_size(&self, _: &Request, world: &dyn World) -> Result<Option<u32>, Diagnostic> {
        let reply = world.ask(&["scontrol", "show", "config"])?;
        let after = |name: &str| {
            reply
                .stdout
                .split_once(name)?
                .1
                .trim_start_matches([' ', '='])
                .split([',', '\n'])
                .next()?
                .trim()
                .parse::<u32>()
                .ok()
        };
        // MaxArraySize is one more than the greatest index, whatever the count.
        Ok(after("MaxArraySize").map(|size| size.saturating_sub(1)).into_iter().chain(after("max_array_tasks")).min())
    }

    fn task_id(&self, array: &str, task: u32) -> String {
        let (number, cluster) = array.split_at(array.find(';').unwrap_or(array.len()));
        format!("{number}_{task}{cluster}")
    }

    fn task_variable(&self) -> &'static str {
        "SLURM_ARRAY_TASK_ID"
    }

    fn find(&self, _: &str, token: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
        let reply = world.ask(&["squeue", "--noheader", "--me", "--states=all", "--format=%F|%k"])?;
        Ok(reply.stdout.lines().find_map(|line| line.strip_suffix(&format!("|jobtile:{token}"))).map(String::from))
    }

    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        track::listed(ids, world)
    }

    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        track::accounted(ids, world)
    }

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        let (number, cluster) = track::split(id);
        let (program, verb) = match control {
            Control::Cancel => ("scancel", None),
            Control::Hold => ("scontrol", Some("uhold")),
            Control::Release => ("scontrol", Some("release")),
        };
        world.run(&CommandLine::new([program]).args(cluster).args(verb).args([number]))?.success().map(drop)
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<Allocation, Diagnostic>> {
        let (native_id, nodes) = (world.variable("SLURM_JOB_ID")?, world.variable("SLURM_JOB_NODELIST")?);
        let counts = |name: &str| repeated_counts(&world.variable(name)?);
        let (hosts, tasks) = (nodes.parse::<HostList>().ok(), counts("SLURM_TASKS_PER_NODE").unwrap_or_default());
        let cpus = counts("SLURM_JOB_CPUS_PER_NODE");
        let Some((hosts, cpus)) = hosts.zip(cpus).filter(|(hosts, cpus)| hosts.len() == cpus.len() as u64) else {
            let error = Diagnostic::error(format!(
                "SLURM_JOB_NODELIST ({nodes}) and SLURM_JOB_CPUS_PER_NODE do not describe an allocation"
            ));
            return Some(Err(error.hint("to use only this machine, add --cluster local")));
        };
        let tasks = |position: usize| tasks.get(position).copied().filter(|_| tasks.len() == cpus.len());
        let grant = |(position, host)| HostGrant {
            host,
            slots: cpus[position],
            tasks: tasks(position),
            ..HostGrant::default()
        };
        Some(Ok(Allocation {
            native_id,
            queue: world.variable("SLURM_JOB_PARTITION"),
            slots_a_core: world
                .variable("SLURM_THREADS_PER_CORE")
                .and_then(|count| count.parse().ok())
                .filter(|count| *count > 0),
            hosts: hosts.iter().enumerate().map(grant).collect(),
        }))
    }

    fn prepare_launch(&self, command: CommandLine) -> CommandLine {
        // With any of these, a step gets only a task's CPUs or GPUs on each node, or a layout that is not the plan's.
        let narrowing = [
            "SLURM_CPUS_PER_TASK",
            "SRUN_CPUS_PER_TASK",
            "SLURM_TRES_PER_TASK",
            "SLURM_NTASKS_PER_NODE",
            "SLURM_EXACT",
            "SLURM_GPUS_PER_TASK",
            "SLURM_GPU_BIND",
            "SLURM_TRES_BIND",
            "SLURM_DISTRIBUTION",
            "SLURM_HINT",
        ];
        let command = command.env("SLURM_CPU_BIND", "none").env("SLURM_EXPORT_ENV", "ALL").env("SLURM_OVERLAP", "1");
        CommandLine { unset: narrowing.map(String::from).into(), ..command }
    }

    fn own_launcher(&self) -> Option<Launcher> {
        Some(Launcher::Srun)
    }
}

/// `8,16(x2)` is 8, 16, 16.
fn repeated_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for part in text.split(',') {
        let (count, times) = part.strip_suffix(')').and_then(|part| part.split_once("(x")).unwrap_or((part, "1"));
        counts.extend(std::iter::repeat_n(
            count.parse::<u32>().ok()?,
            times.parse().ok().filter(|times| *times <= 1 << 20)?,
        ));
    }
    Some(counts)
}
