//! The Slurm back end. It submits with `sbatch`, tracks with `squeue` and `sacct`, and launches
//! with `srun`.

mod account;
mod allocation;
mod discover;
mod environment;
mod native;
mod read_script;
mod request;
mod request_geometry;
mod status;
mod trial;
mod write_script;

use jobtile_core::cluster::{Cluster, Facts, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{Launcher, SchedulerKey};
use jobtile_core::request::RequestOption;
use jobtile_core::units::Seconds;

use self::environment::{SITE_VARIABLES, unfiltered};
use crate::account::Account;
use crate::answer::Answer;
use crate::capabilities::{Capabilities, RequestForm};
use crate::command::{CommandLine, NoReply, Reply, World};
use crate::request::{Directive, Request, RequestContext};
use crate::submission::{
    ClusterIdentity, Control, Interactive, NativeAllocation, Observation, SCHEDULER_LOG,
    Submission, SubmitFailure, Task, TaskSize, Trial,
};
use crate::traits::{Scheduler, ScriptReader};

/// The scheduler Slurm, and the reader and writer of its batch scripts.
pub struct Slurm;

/// The options of `sbatch` that `salloc` refuses.
const BATCH_OPTIONS: [&str; 7] = [
    "--requeue",
    "--no-requeue",
    "--export",
    "--export-file",
    "--open-mode",
    "--propagate",
    "--batch",
];

/// Begins the `sbatch` command for a request.
fn sbatch(request: &Request, world: &dyn World) -> CommandLine {
    let mut command = CommandLine::new(["sbatch"]);
    command.unset = environment::to_unset(request, world);
    // A site's wrapper may set a default for the hwthreads of a core, which would override the
    // directive but not the same option on the command line.
    for directive in &request.directives {
        if directive.option == "--threads-per-core" {
            command = command.args([directive.to_string()]);
        }
    }
    command
}

/// Whether `scontrol` finds a configuration that names a controller, be it up or down.
fn finds_configuration(world: &dyn World) -> bool {
    match world.run(&CommandLine::new(["scontrol", "ping"])) {
        Ok(reply) => reply.stdout.contains("Slurmctld"),
        Err(failure) => matches!(failure, NoReply::TimedOut(_)),
    }
}

/// Finds a setting in the output of `scontrol show config`.
fn setting(config: &str, wanted: &str) -> Option<String> {
    for line in config.lines() {
        if let Some((name, value)) = line.split_once('=')
            && name.trim() == wanted
        {
            return Some(value.trim().to_owned());
        }
    }
    None
}

/// Finds a number in the output of `scontrol show config`, even within a list of parameters.
fn numeric_setting(config: &str, name: &str) -> Option<u32> {
    let (_, rest) = config.split_once(name)?;
    let rest = rest.trim_start_matches([' ', '=']);
    let value = rest.split([',', '\n']).next()?;
    value.trim().parse().ok()
}

/// Runs `scancel` with options on one job.
fn scancel(id: &str, options: &[&str], world: &dyn World) -> Result<(), Diagnostic> {
    let (number, cluster) = status::split(id);
    let command = unfiltered(["scancel"], world)
        .args(cluster)
        .args(options.iter().copied())
        .args([number]);
    let reply = world.run(&command)?;
    // With options, scancel fails without a word if the job has just ended.
    if !reply.stderr.trim().is_empty() {
        reply.success()?;
    }
    Ok(())
}

/// Cancels the tasks of an array that do not run, and sends TERM to the scripts of those that do.
fn end_array(id: &str, world: &dyn World) -> Result<(), Diagnostic> {
    // The waiting tasks go first, or they would start in the place of those that end.
    scancel(id, &["--state=PENDING"], world)?;
    scancel(id, &["--state=SUSPENDED"], world)?;
    scancel(id, &["--state=RUNNING", "--batch", "--signal=TERM"], world)
}

const CAPABILITIES: Capabilities = Capabilities {
    confines: true,
    counts_hwthreads: true,
    alternates_sockets: true,
    reports_shapes: true,
    request_form: RequestForm::Tasks,
    takes_queue_lists: true,
    takes_feature_choices: true,
    defers_start: true,
    throttles_arrays: true,
    task_of_index_zero: 0,
    gives_tasks_job_ids: true,
    controls_single_tasks: true,
    has_bare_remote_shell: false,
    job_watches_for_cancel: false,
    abrupt_end: None,
    shows_environment: false,
    creates_tmpdir: false,
    counts_suspended_time: false,
    reserved_exit_codes: &[],
    takes_submit_file: false,
    ignores_stray_words: false,
    own_launcher: Some(Launcher::Srun),
    intel_bootstrap: Some("slurm"),
};

impl Scheduler for Slurm {
    fn name(&self) -> SchedulerName {
        SchedulerName::Slurm
    }

    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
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
        if !has_command("sbatch") {
            return false;
        }
        if is_configured {
            return true;
        }
        // A build may keep its configuration anywhere, so Slurm itself is asked last.
        world.variable("SGE_ROOT").is_none() && finds_configuration(world)
    }
    fn discover(&self, world: &dyn World, _: &mut Diagnostics) -> Result<Cluster, Diagnostic> {
        discover::cluster(world)
    }

    fn version_command(&self) -> &'static [&'static str] {
        &["sinfo", "--version"]
    }

    fn request(
        &self,
        context: RequestContext<'_>,
        needs: &[RequestOption],
    ) -> Result<Request, Diagnostic> {
        request::request(context, needs)
    }

    fn answer(&self, key: SchedulerKey, _: RequestContext<'_>) -> Answer {
        let note = match key {
            SchedulerKey::Memory => "set aside by Slurm",
            SchedulerKey::Gpus => "granted by Slurm; each rank gets the nearest of those",
            SchedulerKey::Queue => "--partition",
            SchedulerKey::Features => "--constraint",
            SchedulerKey::Exclusive => "--exclusive",
            SchedulerKey::Walltime => "--time, and jobtile's own clock",
            SchedulerKey::Account => "--account",
            SchedulerKey::Qos => "--qos",
            SchedulerKey::Sweep => "--array",
            SchedulerKey::Requeue => "--requeue or --no-requeue",
        };
        Answer::enforced(note)
    }

    fn directive_prefix(&self) -> &'static str {
        "#SBATCH"
    }

    fn script_reader(&self) -> &'static dyn ScriptReader {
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
            .map(|id| status::split(id).0)
            .collect();
        let log_directory = write_script::file_pattern(submission.directory);
        let mut comment = format!("--comment=jobtile:{}", submission.token);
        let mut directory = submission.directory;
        let mut logs = vec![format!("--output={log_directory}/{SCHEDULER_LOG}")];
        if let Some(view) = &submission.view {
            comment += &format!(" {}", view.line());
            // The nodes need not see where a job with a `directory` of its own was submitted from.
            if submission.context.job.directory.is_none() {
                directory = &view.directory;
            }
            if view.has_default_logs {
                logs = vec![
                    format!("--output={log_directory}/stdout"),
                    format!("--error={log_directory}/stderr"),
                ];
            }
        }
        let mut command = sbatch(submission.request, world)
            .args(["--parsable", "--open-mode=append"])
            .args([comment, format!("--chdir={directory}")])
            .args(logs);
        if let Some(start) = &submission.start {
            command = command.args([format!("--begin=now+{}", start.seconds_from_now)]);
        }
        if !after.is_empty() {
            command = command.args([format!("--dependency=afterany:{}", after.join(":"))]);
        }
        if let Some(array) = submission.array {
            command = command.args([format!("--array=1-{}{}", array.tasks, array.throttle())]);
        }
        command = command.args([submission.script]);
        if let Some(array) = submission.array {
            command = command.args([array.offset.to_string()]);
        }
        Ok(command)
    }

    fn interactive_command(
        &self,
        interactive: &Interactive<'_>,
        world: &dyn World,
    ) -> Result<CommandLine, Diagnostic> {
        let request = interactive.request;
        // An interactive step takes none of the job's CPUs, so the steps that the shell starts can have them all.
        let mut command = CommandLine::new(["salloc"])
            .args(request.arguments(&BATCH_OPTIONS))
            .args(["srun", "--interactive", "--preserve-env", "--mpi=none"]);
        command.unset = environment::to_unset(request, world);
        for (name, value) in environment::defaults_for_salloc(&command.unset, world) {
            command = command.env(&name, value);
        }
        if interactive.has_terminal {
            command = command.args(["--pty"]);
        }
        Ok(command.args(interactive.program))
    }

    fn of_any_one_kind(
        &self,
        context: RequestContext<'_>,
        needs: &[RequestOption],
        world: Option<&dyn World>,
    ) -> Option<(RequestOption, Directive)> {
        // A job has only one constraint, and the user's own must stay.
        if world.is_some_and(|world| world.variable("SBATCH_CONSTRAINT").is_some()) {
            return None;
        }
        request::of_any_one_kind(context, needs)
    }

    fn try_request(&self, request: &Request, world: &dyn World) -> Option<Trial> {
        let mut script = String::from("#!/bin/bash\n");
        for directive in &request.directives {
            script += &format!("#SBATCH {directive}\n");
        }
        script += "true\n";
        let mut command = sbatch(request, world);
        command.input = script;
        trial::run(command, world)
    }

    fn try_script(&self, text: &str, world: &dyn World) -> Option<Trial> {
        let mut command = CommandLine::new(["sbatch"]);
        command.input = text.into();
        trial::run(command, world)
    }

    fn identity(&self, world: &dyn World) -> Result<Option<ClusterIdentity>, Diagnostic> {
        let command = unfiltered(["scontrol", "show", "config"], world);
        let config = world.run(&command)?.success()?.stdout;
        let Some(name) = setting(&config, "ClusterName") else {
            return Ok(None);
        };
        let server = setting(&config, "SlurmctldHost[0]").unwrap_or_default();
        Ok(Some(ClusterIdentity { name, server }))
    }

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure> {
        status::submitted_id(reply)
    }

    fn max_array_size(&self, _: &Request, world: &dyn World) -> Result<Option<u32>, Diagnostic> {
        let config = world.ask(&["scontrol", "show", "config"])?.stdout;
        // MaxArraySize is one more than the greatest index, whatever the count.
        let max_index = numeric_setting(&config, "MaxArraySize").map(|size| size.saturating_sub(1));
        let max_tasks = numeric_setting(&config, "max_array_tasks");
        Ok(match (max_index, max_tasks) {
            (Some(index), Some(tasks)) => Some(index.min(tasks)),
            _ => max_index.or(max_tasks),
        })
    }

    fn task_id(&self, array: &str, task: u32) -> String {
        let (number, cluster) = array.split_at(array.find(';').unwrap_or(array.len()));
        format!("{number}_{task}{cluster}")
    }

    fn task_variable(&self) -> &'static str {
        "SLURM_ARRAY_TASK_ID"
    }

    fn listed_id(&self, allocation: &NativeAllocation, world: &dyn World) -> String {
        let task = self.own_task(world);
        match world.variable("SLURM_ARRAY_JOB_ID").zip(task) {
            Some((array, task)) => self.task_id(&array, task),
            None => allocation.native_id.clone(),
        }
    }

    fn find(&self, _: &str, token: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
        let words = [
            "squeue",
            "--noheader",
            "--me",
            "--all",
            "--states=all",
            "--format=%F|%k",
        ];
        let reply = world.run(&unfiltered(words, world))?.success()?;
        let mark = format!("jobtile:{token}");
        // Each part of a heterogeneous job has a number of its own, and the lowest stands for them all.
        let numbers = reply.stdout.lines().filter_map(|line| {
            let (number, comment) = line.split_once('|')?;
            (comment.split(' ').next() == Some(&mark)).then_some(number)
        });
        Ok(numbers
            .min_by_key(|number| (number.len(), *number))
            .map(String::from))
    }

    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        status::listed(ids, world)
    }

    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
        status::accounted(ids, world)
    }

    fn is_same_id(&self, given: &str, typed: &str) -> bool {
        status::split(given).0 == typed
    }

    fn account(&self, id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
        account::read(id, world)
    }

    fn script_of(&self, id: &str, world: &dyn World) -> Option<String> {
        account::script(id, world)
    }

    fn inspection(&self, id: &str, world: &dyn World) -> Option<(CommandLine, String)> {
        account::inspection(id, world)
    }

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic> {
        let (number, cluster) = status::split(id);
        let (program, verb) = match control {
            Control::Cancel => ("scancel", None),
            Control::Hold => ("scontrol", Some("uhold")),
            Control::Release => ("scontrol", Some("release")),
        };
        let command = unfiltered([program], world)
            .args(cluster)
            .args(verb)
            .args([number]);
        world.run(&command)?.success()?;
        Ok(())
    }

    fn ask_to_end(
        &self,
        id: &str,
        is_array: bool,
        world: &dyn World,
    ) -> Option<Result<(), Diagnostic>> {
        if is_array {
            Some(end_array(id, world))
        } else {
            Some(scancel(id, &["--batch", "--signal=TERM"], world))
        }
    }

    fn confirm_cancellation(&self, world: &dyn World) {
        if let Some(id) = status::current_job_id(world) {
            let _ = self.control(Control::Cancel, &id, world);
        }
    }

    fn signal_steps(&self, world: &dyn World) -> Option<CommandLine> {
        Some(unfiltered(["scancel", "--signal=URG"], world).args([status::current_job_id(world)?]))
    }

    fn time_limit(&self, id: &str, world: &dyn World) -> Option<Seconds> {
        status::time_limit(id, world)
    }

    fn allocation(&self, world: &dyn World) -> Option<Result<NativeAllocation, Diagnostic>> {
        allocation::read(world)
    }

    fn task_size(&self, allocation: &NativeAllocation, world: &dyn World) -> Option<TaskSize> {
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
}
