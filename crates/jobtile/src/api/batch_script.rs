//! Reads, vets and translates a batch script that the user has written.

use std::path::Path;
use std::sync::Arc;

use jobtile_batch::{BatchScript, Context, LaunchKind, Machine, script_reader_for};
use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Severity, Source};
use jobtile_runtime::error::{Error, ErrorKind, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::mpi::linked;
use jobtile_runtime::os::files;
use jobtile_runtime::os::world::System;
use jobtile_schedulers::command::{CommandLine, World};
use jobtile_schedulers::directives::rule::Rule;
use jobtile_schedulers::launchers::Mpi;
use jobtile_schedulers::launchers::srun_plugins::MpiPlugins;
use jobtile_schedulers::submission::Trial;
use jobtile_schedulers::traits::Scheduler;

/// Programs that are installed beside `mpirun`, and the MPI that each gives away. The first that is found counts,
/// since Intel MPI has `mpiexec.hydra` too.
const MPI_PROGRAMS: [(&str, LaunchKind); 5] = [
    ("prterun", LaunchKind::OpenMpi5),
    ("orterun", LaunchKind::OpenMpi4),
    ("mpiicx", LaunchKind::Intel),
    ("mpiicc", LaunchKind::Intel),
    ("mpiexec.hydra", LaunchKind::Hydra),
];

/// The batch script that a job was read from.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    /// The script itself.
    pub batch: Arc<BatchScript>,
    /// Warnings about what the job could not take over from the script.
    pub losses: Vec<Diagnostic>,
    /// Whether the caller has left every key of the job as the script gives it.
    pub is_unchanged: bool,
}

/// Reads a batch script, with the lint rules named in `ignore` silenced. Returns `None` if the file is no batch script.
pub(crate) fn read(
    source: &Arc<Source>,
    bytes: &[u8],
    cluster: &Cluster,
    ignore: &[String],
) -> Result<Option<Arc<BatchScript>>> {
    let mut ignored = Vec::new();
    for name in ignore {
        ignored.push(Rule::named(name.trim()).map_err(Error::bad_input)?);
    }
    let Some(script_reader) = script_reader_for(source, cluster.scheduler) else {
        return Ok(None);
    };
    let mut batch = BatchScript::read(source, bytes, script_reader, context(cluster, &ignored))
        .map_err(Error::bad_input)?;

    // If the scheduler is here, a trial submission settles whether it would take the script.
    let can_ask = cluster.is_discovered && cluster.scheduler == Some(script_reader.name());
    if can_ask && has_doubts(&batch) {
        match script_reader.try_script(&source.text, &System) {
            Some(Trial::Starts { queue, .. }) => {
                // The site's own rules may have chosen another queue than the default.
                if batch.header.queue.is_none() && queue.is_some() {
                    let mut routed = cluster.clone();
                    routed.default_queue = queue;
                    batch =
                        BatchScript::read(source, bytes, script_reader, context(&routed, &ignored))
                            .map_err(Error::bad_input)?;
                }
                batch.weigh_doubts(Severity::Warning, "would start the script all the same");
            }
            Some(Trial::Refused(reason)) => {
                batch.weigh_doubts(Severity::Error, &format!("said: {reason}"));
            }
            None => {}
        }
    }
    batch.check_on(&ThisMachine, cluster);
    Ok(Some(Arc::new(batch)))
}

/// The machine that jobtile runs on, with the working directory as the one that a script would be submitted from.
struct ThisMachine;

impl Machine for ThisMachine {
    fn parse_errors(&self, code: &str) -> Option<String> {
        // A script can turn extended patterns on only by running, so they are allowed from the start.
        let mut command =
            CommandLine::new(["bash", "--norc", "-O", "extglob", "-n"]).env("LC_ALL", "C");
        command.unset = vec!["BASH_ENV".into(), "SHELLOPTS".into()];
        command.input = code.into();
        System.run(&command).ok().map(|reply| reply.stderr)
    }

    fn lacks_folder(&self, path: &str) -> bool {
        files::with_home(path)
            .try_exists()
            .is_ok_and(|exists| !exists)
            && path != "~"
    }

    fn linked_mpi(&self, program: &str) -> Option<(Mpi, bool)> {
        let linked = linked::linked(&[program.into()], Path::new("."))?;
        Some((linked.mpi, linked.links_pmix))
    }

    fn srun_plugins(&self) -> MpiPlugins {
        MpiPlugins::ask(&System)
    }
}

fn context<'a>(cluster: &'a Cluster, ignored: &'a [Rule]) -> Context<'a> {
    Context {
        cluster,
        mpi: site_mpi(cluster),
        ignored,
    }
}

/// Whether the script has an error that only predicts the scheduler's refusal.
fn has_doubts(batch: &BatchScript) -> bool {
    batch.has_error(Rule::NeverGranted) || batch.has_error(Rule::UnknownOption)
}

/// The cluster's MPI. This machine's MPI counts only if this machine belongs to the cluster.
fn site_mpi(cluster: &Cluster) -> Option<LaunchKind> {
    if cluster.is_discovered && cluster.scheduler != Some(SchedulerName::Local) {
        installed_mpi()
    } else {
        None
    }
}

/// Tells which MPI's `mpirun` is on `PATH` from the names of its files, without running any.
fn installed_mpi() -> Option<LaunchKind> {
    let mpirun = files::find_program(Path::new("mpirun"), Path::new(""))?;
    let mpirun = mpirun.canonicalize().ok()?;
    if let Some(name) = mpirun.file_name().and_then(|name| name.to_str())
        && let Some(kind) = LaunchKind::named_in(name)
    {
        return Some(kind);
    }
    for (name, kind) in MPI_PROGRAMS {
        if mpirun.with_file_name(name).exists() {
            return Some(kind);
        }
    }
    None
}

/// Rewrites the script for the `target` scheduler, and tells what a person should look over.
pub(crate) fn translate(
    batch: &BatchScript,
    target: &dyn Scheduler,
    cluster: &Cluster,
    tell: Tell<'_>,
) -> Result<String> {
    let translation = batch
        .translate(target.script_reader(), cluster, site_mpi(cluster))
        .map_err(|errors| Error::new(ErrorKind::Refused, errors))?;
    emit(tell, translation.notes);
    if batch.script_reader.name() != target.name() && !batch.header.passes_environment {
        emit(tell, withheld_environment(target));
    }
    Ok(translation.text)
}

/// A note that a script for this scheduler does not get its submitter's environment, if that is so.
pub(crate) fn withheld_environment(scheduler: &dyn Scheduler) -> Option<Diagnostic> {
    if !scheduler.capabilities().shows_environment {
        return None;
    }
    let note = Diagnostic::advice(format!(
        "{} shows a job's variables to other users, so the script takes only your PATH along",
        scheduler.name().title()
    ));
    Some(note.hint("load modules and set other variables in the job itself"))
}

/// Tells the script's findings, or fails with them if one is an error.
pub(crate) fn require_no_errors(batch: &BatchScript, tell: Tell<'_>) -> Result<()> {
    let mut findings = batch.findings();
    let first_error = findings
        .iter()
        .find(|finding| finding.severity == Severity::Error);
    let Some(error) = first_error else {
        emit(tell, findings);
        return Ok(());
    };
    let hint = format!(
        "to send it all the same, add --ignore {}",
        error.rule.unwrap_or_default()
    );
    findings.push(Diagnostic::advice("nothing was queued").hint(hint));
    Err(Error::new(ErrorKind::Refused, findings))
}
