//! Writes a job as standalone batch scripts, which need no jobtile where they run.

use jobtile_batch::errexit;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Launcher};
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_schedulers::script::{Program, Script};
use jobtile_schedulers::support::site::unknown_for;
use jobtile_schedulers::traits::Scheduler;

use super::request::{self, Prepared};
use super::script_directory::ScriptDirectory;
use super::{Job, program};
use crate::api::batch_script;

/// The job's only script. A sweep with several members is an error.
pub(super) fn text(job: &Job, scheduler: Option<&str>, tell: Tell<'_>) -> Result<String> {
    if let Some(batch) = job.unchanged_script() {
        let target = job.scheduler(scheduler)?.ok_or_else(no_scheduler)?;
        return batch_script::translate(batch, target, job.cluster(), tell);
    }
    let members = job.model().members();
    if members > 1 {
        let message = format!("the sweep has {members} jobs, and each has a script of its own");
        let error = Diagnostic::error(message)
            .at(job.model().draft.span(Key::Sweep))
            .hint("name a folder for them with --out-dir");
        return Err(Error::bad_input(error));
    }
    let prepared = request::prepare(job, job.scheduler(scheduler)?, false, tell)?;
    build(job, &prepared, tell)?.text(1).map_err(Error::refused)
}

/// Adds a script to the directory for each member of the job.
pub(super) fn write_files(
    job: &Job,
    scheduler: Option<&str>,
    directory: &mut ScriptDirectory,
    tell: Tell<'_>,
) -> Result<()> {
    if job.unchanged_script().is_some() {
        return directory.add(&text(job, scheduler, tell)?);
    }
    // Members of one size share all but their values.
    let groups = job
        .model()
        .members_by_size(None)
        .map_err(Error::bad_input)?;
    let mut jobs = Vec::new();
    for members in &groups {
        let sized = job.sized_as(members[0])?;
        let tell: Tell<'_> = if jobs.is_empty() { tell } else { &|_| {} };
        let prepared = request::prepare(&sized, job.scheduler(scheduler)?, false, tell)?;
        jobs.push((sized, prepared));
    }
    let mut scripts = Vec::new();
    let mut members = Vec::new();
    for ((sized, prepared), group) in jobs.iter().zip(&groups) {
        let tell: Tell<'_> = if scripts.is_empty() { tell } else { &|_| {} };
        members.extend(group.iter().map(|member| (*member, scripts.len())));
        scripts.push(build(sized, prepared, tell)?);
    }
    members.sort_unstable();
    for (member, script) in members {
        directory.add(&scripts[script].text(member).map_err(Error::refused)?)?;
    }
    Ok(())
}

fn no_scheduler() -> Error {
    let error =
        Diagnostic::error("the cluster has no scheduler to write for").hint("name one with --for");
    Error::bad_input(error)
}

/// Settles what the scripts of all members share, and tells where they fall short of `jobtile submit`.
fn build<'a>(job: &'a Job, prepared: &'a Prepared, tell: Tell<'_>) -> Result<Script<'a>> {
    let Some((scheduler, _)) = prepared.batch else {
        return Err(no_scheduler());
    };
    let model = job.model();
    let preview = &prepared.preview;
    let is_parallel = preview.processes() > 1
        && model.script.is_none()
        && model.launcher != Some(Launcher::Direct);
    let chooser = request::chooser(job, scheduler, preview, false);
    let can_ask_srun =
        chooser.live.is_some() && scheduler.capabilities().own_launcher == Some(Launcher::Srun);
    let program = if is_parallel {
        program::guess(job, can_ask_srun)
    } else {
        Program::new(Launcher::Direct, None)
    };
    let script = Script::new(
        chooser,
        scheduler.script_reader(),
        &request::ways(job, preview),
        program,
        errexit::user_code(model),
    )
    .map_err(Error::refused)?;
    if is_parallel {
        emit(tell, unknown_mpi(program, scheduler));
    }
    tell_limits(job, &script, scheduler, tell);
    Ok(script)
}

/// A note on what the script assumes, if the program's MPI is not known and matters.
fn unknown_mpi(program: Program, scheduler: &dyn Scheduler) -> Option<Diagnostic> {
    let native_launcher = scheduler.capabilities().own_launcher;
    if program.mpi.is_some() || native_launcher == Some(Launcher::Flux) {
        return None;
    }
    let assumption = match program.plugin.name() {
        Some(plugin) => format!("uses srun's plugin {plugin}"),
        None if native_launcher.is_some() => "relies on the site's default".into(),
        None => "is written for Open MPI".into(),
    };
    let message = format!("the program's MPI cannot be told from here, so the script {assumption}");
    let hint = "set `launcher` to \"openmpi\", \"hydra\", \"intel\" or \"pals\" to name it";
    Some(Diagnostic::advice(message).hint(hint))
}

/// Tells what the job asks for and a standalone script cannot promise.
fn tell_limits(job: &Job, script: &Script<'_>, scheduler: &dyn Scheduler, tell: Tell<'_>) {
    if !script.request.is_sure {
        let message = format!("the script asks for {}", script.request.summary);
        emit(tell, [Diagnostic::warning(message)]);
    }
    if script.may_run_unbound() && !scheduler.capabilities().takes_submit_file {
        let message = "on a host that the job shares with others and is not confined on, the script leaves its ranks unbound";
        let hint = "`exclusive = true` or `jobtile submit` binds every rank";
        emit(tell, [Diagnostic::advice(message).hint(hint)]);
    }
    emit(tell, batch_script::withheld_environment(scheduler));
    if let Some(sweep) = &job.model().sweep
        && sweep.max_running.is_some()
    {
        let warning = Diagnostic::warning("`max_running` has no effect on separate scripts")
            .at(job.model().draft.span(Key::Sweep));
        emit(tell, [warning]);
    }
    if job
        .model()
        .sweep
        .as_ref()
        .is_some_and(|sweep| sweep.is_packed)
    {
        let warning = Diagnostic::warning("`pack` has no effect on separate scripts")
            .at(job.model().draft.span(Key::Sweep));
        emit(tell, [warning.hint("`jobtile submit` packs the members")]);
    }
    emit(tell, unchecked_keys(job, script));
}

/// A warning for each key of the job that only jobtile itself can check, on the hosts where the job starts.
fn unchecked_keys(job: &Job, script: &Script<'_>) -> Vec<Diagnostic> {
    let model = job.model();
    let mut keys = Vec::new();
    for constraint in &model.geometry.constraints {
        if !unknown_for(constraint, job.cluster(), &script.request.need.hosts).is_empty() {
            keys.push(constraint.key());
        }
    }
    keys.extend([Key::Filesystems, Key::User, Key::Group]);

    let mut warnings = Vec::new();
    for key in keys {
        if let Some(span) = model.draft.span(key) {
            let message = format!("the script does not check `{}` where it starts", key.name());
            warnings.push(Diagnostic::warning(message).at([span]));
        }
    }
    warnings
}
