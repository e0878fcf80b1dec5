//! Checks a job's paths before it is submitted, since a fault would otherwise show only after the wait in the queue.

use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{self as model, IfExists, Key, Template, Transfer};
use jobtile_core::location::Location;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::os::files;
use jobtile_runtime::records::manifest::RunContext;
use jobtile_runtime::transfer::local::is_same_file;
use jobtile_runtime::transfer::pending::is_device;

use super::Job;

/// Fails if a file is in the job's way, or an input or the job's directory is missing. Makes the directories of the
/// logs. `chosen` are the members that will run.
pub fn check_paths(job: &Job, context: &RunContext, chosen: Option<&[u32]>) -> Result<()> {
    if let Some(error) = file_in_the_way(job, context, chosen) {
        return Err(Error::refused(error));
    }
    let model = job.model();
    // An earlier job may make an input, and the client has checked its own files.
    if !has_dependencies(model) && context.client_files.is_none() {
        require_inputs(model, &context.directory)?;
    }
    prepare_directories(model, &context.directory)
}

/// An error if a log would replace the job's own file, or a target of `stage_out` exists.
pub(super) fn file_in_the_way(
    job: &Job,
    context: &RunContext,
    chosen: Option<&[u32]>,
) -> Option<Diagnostic> {
    log_over_job_file(job.model(), &context.directory)
        .or_else(|| existing_target(job, context, chosen))
}

/// An error if a log would replace the file that names it. Only the process that has read the job can check this,
/// since no other knows which files it came from.
fn log_over_job_file(model: &model::Job, base: &Path) -> Option<Diagnostic> {
    let directory = model.directory.as_ref().map(Template::shown);
    let directory = base.join(directory.unwrap_or_default());
    for (key, log) in [(Key::Stdout, &model.stdout), (Key::Stderr, &model.stderr)] {
        if let Some(log) = log
            && let Some(span) = model.draft.span(key)
            && is_same_file(&directory.join(log.shown()), Path::new(&span.source.name))
        {
            return Some(model.log_is_an_input(key));
        }
    }
    None
}

/// An error if a transfer of `stage_out` may not replace its target, and the target exists.
fn existing_target(job: &Job, context: &RunContext, chosen: Option<&[u32]>) -> Option<Diagnostic> {
    let model = job.model();
    // An earlier job may take the file away.
    if !is_on_client(job) && has_dependencies(model) {
        return None;
    }
    for transfer in &model.stage_out {
        if transfer.if_exists != IfExists::Fail {
            continue;
        }
        let Some(target) = &transfer.remote else {
            continue;
        };
        let is_known_now = target
            .placeholders()
            .all(|name| model.member_value(1, name).is_some());
        if !is_known_now {
            continue;
        }
        let members = match chosen {
            Some(chosen) => chosen.to_vec(),
            None if has_placeholders(target) => (1..=model.members()).collect(),
            None => vec![1],
        };
        for member in members {
            if let Some(error) = existing_target_of_member(job, context, transfer, target, member) {
                return Some(error);
            }
        }
    }
    None
}

fn existing_target_of_member(
    job: &Job,
    context: &RunContext,
    transfer: &Transfer,
    target: &Template,
    member: u32,
) -> Option<Diagnostic> {
    let model = job.model();
    let base = &context.directory;
    // Only a path on this machine can be checked.
    let path = match model.fill_for_member(target, member).parse() {
        Ok(Location::Path(path)) if context.client_files.is_none() => path,
        Ok(Location::OnCluster(path)) if !is_on_client(job) => path,
        _ => return None,
    };
    let target = base.join(files::with_home(&path));
    if !target.exists() || is_device(&target) {
        return None;
    }
    let directory = match &model.directory {
        Some(directory) => model.fill_for_member(directory, member),
        None => String::new(),
    };
    let file = model.fill_for_member(&transfer.file, member);
    let source = base.join(directory).join(files::with_home(&file));
    let is_in_place = !is_on_client(job) && is_same_file(&source, &target);
    if is_in_place || context.unfinished.holds(&target.to_string_lossy()) {
        return None;
    }
    let message = format!("the target exists, so the job could not stage out to {path}");
    let hint = "move it away, put {{job_id}} in its name, or set `if_exists` to \"overwrite\" or \"append\"";
    Some(
        Diagnostic::error(message)
            .at(transfer.span.clone())
            .hint(hint),
    )
}

/// Fails if `stage_in` names a file on this machine that does not exist.
fn require_inputs(model: &model::Job, base: &Path) -> Result<()> {
    for transfer in &model.stage_in {
        if let Some(source) = fixed_path(&transfer.remote)
            && let Ok(Location::Path(path)) = source.parse()
            && !base.join(files::with_home(&path)).exists()
        {
            let error = Diagnostic::error(format!("cannot stage in {path}: there is no such file"))
                .at(transfer.span.clone())
                .hint("for a file that only the job's hosts see, begin with cluster:");
            return Err(Error::bad_input(error));
        }
    }
    Ok(())
}

/// Requires the job's directory, and makes those of its logs. A directory that is named or made only when the job
/// runs is left alone.
fn prepare_directories(model: &model::Job, base: &Path) -> Result<()> {
    let directory = fixed_path(&model.directory);
    if model.directory.is_some() && (directory.is_none() || model.makes_directory()) {
        return Ok(());
    }
    let directory = base.join(directory.unwrap_or_default());
    if !directory.is_dir() {
        let error = Diagnostic::error(format!("the folder {} does not exist", directory.display()))
            .at(model.draft.span(Key::Directory))
            .hint("make it, or change `directory`");
        return Err(Error::bad_input(error));
    }
    for log in [&model.stdout, &model.stderr] {
        if let Some(log) = fixed_path(log)
            && let Some(parent) = directory.join(log).parent()
        {
            files::make_directory(parent)?;
        }
    }
    Ok(())
}

/// The text of a path, if it is given and has no placeholders.
fn fixed_path(path: &Option<Template>) -> Option<String> {
    match path {
        Some(path) if !has_placeholders(path) => Some(path.shown()),
        _ => None,
    }
}

fn has_placeholders(template: &Template) -> bool {
    template.placeholders().next().is_some()
}

fn has_dependencies(model: &model::Job) -> bool {
    !model.after.is_empty() || !model.after_any.is_empty()
}

/// Whether this machine reaches the job's cluster through ssh.
fn is_on_client(job: &Job) -> bool {
    job.cluster().ssh.is_some()
}
