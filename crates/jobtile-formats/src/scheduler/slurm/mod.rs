//! Slurm.

mod allocation;
mod discover;
mod environment;
mod import;
mod import_gpus;
pub(super) mod mpi_plugins;
mod request;
mod standalone;
mod track;
mod trial;

use jobtile_core::cluster::{Cluster, Facts, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{Launcher, Status};
use jobtile_core::request::Need;
use jobtile_core::units::Seconds;

use self::environment::{SITE_VARIABLES, unfiltered};
use super::answer::Carried;
use super::{
    Allocation, ClusterIdentity, Control, Observation, Request, SCHEDULER_LOG, Scheduler, Subject,
    Submission, SubmitFailure, Task, TaskSize, Trial,
};
use crate::batch::Dialect;
use crate::command::{CommandLine, Reply, World};

pub struct Slurm;

/// A site's wrapper may set a default for the hwthreads of a core, which would override the directive but not this.
fn sbatch(request: &Request, world: &dyn World) -> CommandLine {
    let directives = request.directives.iter().map(|(directive, _)| directive);
    let threads = directives.filter(|directive| directive.starts_with("--threads-per-core="));
    CommandLine {
        unset: environment::to_unset(request, world),
        ..CommandLine::new(["sbatch"]).args(threads)
    }
}

impl Scheduler for Slurm {
    fn name(&self) -> SchedulerName {
        SchedulerName::Slurm
    }

    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool {
        let files = [
            "/etc/slurm/slurm.conf",
            "/etc/slurm-llnl/slurm.conf",
            "/run/slurm/conf/slurm.conf",
        ];
        let is_configured = SITE_VARIABLES
            .iter()
            .any(|name| world.variable(name).is_some())
            || files.iter().any(|path| world.read(path).is_ok());
        // A build may keep its configuration anywhere, so failing those, Slurm itself is asked.
        let finds_configuration = || match world.run(&CommandLine::new(["scontrol", "ping"])) {
            Ok(reply) => reply.stdout.contains("Slurmctld"),
            Err(failure) => matches!(failure, crate::command::NoReply::TimedOut(_)),
        };
        has_command("sbatch")
            && (is_configured || world.variable("SGE_ROOT").is_none() && finds_configuration())
    }

    fn discover(&self, world: &dyn World, _: &mut Diagnostics) -> Result<Cluster, Diagnostic> {
        discover::cluster(world)
    }

    fn version_command(&self) -> &'static [&'static str] {
        &["sinfo", "--version"]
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

    fn reports_shapes(&self) -> bool {
        true
    }

    fn takes_queue_lists(&self) -> bool {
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

    fn submit_command(
        &self,
        submission: &Submission<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        let after: Vec<&str> = submission
            .after
            .iter()
            .map(|id| track::split(id).0)
            .collect();
        let command = sbatch(submission.request, world)
            .args(["--parsable", "--open-mode=append"])
            .args([
                format!("--comment=jobtile:{}", submission.token),
                format!("--chdir={}", submission.folder),
            ])
            .args([format!(
                "--output={}/{SCHEDULER_LOG}",
                standalone::file_pattern(submission.folder)
            )])
            .args(
                submission
                    .start
                    .iter()
                    .map(|start| format!("--begin=now+{}", start.seconds_from_now)),
            )
            .args((!after.is_empty()).then(|| format!("--dependency=afterany:{}", after.join(":"))))
            .args(
                submission
                    .array
                    .map(|array| format!("--array=1-{}{}", array.tasks, array.throttle())),
            )
            .args([submission.script])
            .args(submission.array.map(|array| array.offset.to_string()));
        Ok(command)
    }

    fn of_any_one_kind(
        &self,
        subject: Subject<'_>,
        needs: &[Need],
        world: Option<&dyn World>,
    ) -> Option<(Need, String)> {
        // A job has only one constraint, and the user's own must stay.
        if world.is_some_and(|world| world.variable("SBATCH_CONSTRAINT").is_some()) {
            return None;
        }
        request::of_any_one_kind(subject, needs)
    }

    fn try_request(&self, request: &Request, world: &dyn World) -> Option<Trial> {
        let directives: String = request
            .directives
            .iter()
            .map(|(directive, _)| format!("#SBATCH {directive}\n"))
            .collect();
        trial::run(
            CommandLine {
                input: format!("#!/bin/bash\n{directives}true\n"),
                ..sbatch(request, world)
            },
            world,
        )
    }

    fn try_script(&self, text: &str, world: &dyn World) -> Option<Trial> {
        trial::run(
            CommandLine {
                input: text.into(),
                ..CommandLine::new(["sbatch"])
            },
            world,
        )
    }

    fn identity(&self, world: &dyn World) -> Result<Option<ClusterIdentity>, Diagnostic> {
        let reply = world
            .run(&unfiltered(["scontrol", "show", "config"], world))?
            .success()?;
        let setting = |wanted: &str| {
            let mut settings = reply.stdout.lines().filter_map(|line| line.split_once('='));
            settings
                .find(|(name, _)| name.trim() == wanted)
                .map(|(_, value)| value.trim().to_owned())
        };
        let server = setting("SlurmctldHost[0]").unwrap_or_default();
        Ok(setting("ClusterName").map(|name| ClusterIdentity { name, server }))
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
        Ok(after("MaxArraySize")
            .map(|size| size.saturating_sub(1))
            .into_iter()
            .chain(after("max_array_tasks"))
            .min())
    }

    fn task_id(&self, array: &str, task: u32) -> String {
        let (number, cluster) = array.split_at(array.find(';').unwrap_or(array.len()));
        format!("{number}_{task}{cluster}")
    }

    fn task_variable(&self) -> &'static str {
        "SLURM_ARRAY_TASK_ID"
    }

    fn find(&self, _: &str, token: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
        let reply = world
            .run(&unfiltered(
                [
                    "squeue",
                    "--noheader",
                    "--me",
                    "--all",
                    "--states=all",
                    "--format=%F|%k",
                ],
                world,
            ))?
            .success()?;
        let mark = format!("|jobtile:{token}");
        // Each part of a heterogeneous job has a number of its own, and the lowest stands for them all.
        let numbers = reply
            .stdout
            .lines()
            .filter_map(|line| line.strip_suffix(&mark));
        Ok(numbers
            .min_by_key(|number| (number.len(), *number))
            .map(String::from))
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
        world
            .run(
                &unfiltered([program], world)
                    .args(cluster)
                    .args(verb)
                    .args([number]),
            )?
            .success()
            .map(drop)
    }

    fn ask_to_end(
        &self,
        id: &str,
        is_array: bool,
        world: &dyn World,
    ) -> Option<Result<(), Diagnostic>> {
        let (number, cluster) = track::split(id);
        let cancel = |options: &[&str]| {
            let command = unfiltered(["scancel"], world)
                .args(cluster.clone())
                .args(options.iter().copied());
            let reply = world.run(&command.args([number]))?;
            // With options, scancel fails without a word if the job has just ended.
            if reply.stderr.trim().is_empty() {
                Ok(())
            } else {
                reply.success().map(drop)
            }
        };
        if !is_array {
            return Some(cancel(&["--batch", "--signal=TERM"]));
        }
        // The waiting tasks go first, or they would start in the place of those that end.
        let each: [&[&str]; 3] = [
            &["--state=PENDING"],
            &["--state=SUSPENDED"],
            &["--state=RUNNING", "--batch", "--signal=TERM"],
        ];
        Some(each.into_iter().try_for_each(cancel))
    }

    fn confirm_cancellation(&self, world: &dyn World) {
        if let Some(id) = track::own_id(world) {
            let _ = self.control(Control::Cancel, &id, world);
        }
    }

    fn ring_steps(&self, world: &dyn World) -> Option<CommandLine> {
        Some(unfiltered(["scancel", "--signal=URG"], world).args([track::own_id(world)?]))
    }

    fn time_limit(&self, id: &str, world: &dyn World) -> Option<Seconds> {
        track::time_limit(id, world)
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<Allocation, Diagnostic>> {
        allocation::read(world)
    }

    fn task_size(&self, allocation: &Allocation, world: &dyn World) -> Option<TaskSize> {
        Some(allocation::task_size(allocation, world))
    }

    fn task(&self, world: &dyn World) -> Option<Task> {
        allocation::task(world)
    }

    fn prepare_launch(&self, command: CommandLine, world: &dyn World) -> CommandLine {
        allocation::prepare_launch(command, world)
    }

    fn remote_shell(&self, host: &str, _: &dyn World) -> Option<CommandLine> {
        let nodelist = format!("--nodelist={host}");
        Some(CommandLine::new([
            "srun",
            "--nodes=1",
            "--ntasks=1",
            &nodelist,
            "--whole",
            "--mpi=none",
        ]))
    }

    fn own_launcher(&self) -> Option<Launcher> {
        Some(Launcher::Srun)
    }
}
