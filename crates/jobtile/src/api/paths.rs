//! A job's paths, checked before it is sent.

use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{IfExists, Key, Template};
use jobtile_core::location::Location;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::os::files;
use jobtile_runtime::records::manifest::RunContext;
use jobtile_runtime::transfer::local::is_same_file;
use jobtile_runtime::transfer::pending::is_device;

use super::job::Job;

impl Job {
    /// An error if the job would write where a file is in the way. `chosen` are the members that will run.
    pub(crate) fn file_in_the_way(
        &self,
        context: &RunContext,
        chosen: Option<&[u32]>,
    ) -> Option<Diagnostic> {
        self.log_over_own_file(&context.directory)
            .or_else(|| self.taken_target(context, chosen))
    }

    /// Only the process that has read the job knows which files it came from.
    fn log_over_own_file(&self, base: &Path) -> Option<Diagnostic> {
        let model = self.model();
        let directory = base.join(
            model
                .directory
                .as_ref()
                .map(Template::shown)
                .unwrap_or_default(),
        );
        for (key, log) in [(Key::Stdout, &model.stdout), (Key::Stderr, &model.stderr)] {
            let Some((log, span)) = log.as_ref().zip(model.draft.span(key)) else {
                continue;
            };
            if is_same_file(&directory.join(log.shown()), Path::new(&span.source.name)) {
                return Some(model.log_is_an_input(key));
            }
        }
        None
    }

    fn taken_target(&self, context: &RunContext, chosen: Option<&[u32]>) -> Option<Diagnostic> {
        let base = &context.directory;
        let (model, is_on_laptop) = (self.model(), self.cluster().ssh.is_some());
        // An earlier job may take the file away.
        if !is_on_laptop && (!model.after.is_empty() || !model.after_any.is_empty()) {
            return None;
        }
        for one in model
            .stage_out
            .iter()
            .filter(|one| one.if_exists == IfExists::Fail)
        {
            let Some(remote) = &one.remote else { continue };
            if remote
                .placeholders()
                .any(|name| model.member_value(1, name).is_none())
            {
                continue;
            }
            let last = if remote.placeholders().next().is_some() {
                model.members()
            } else {
                1
            };
            for index in chosen.map_or_else(|| (1..=last).collect(), <[u32]>::to_vec) {
                let path = match model.fill_for_member(remote, index).parse() {
                    Ok(Location::Path(path)) if context.client_files.is_none() => path,
                    Ok(Location::OnCluster(path)) if !is_on_laptop => path,
                    _ => continue,
                };
                let target = base.join(files::with_home(&path));
                let directory = model
                    .directory
                    .as_ref()
                    .map(|directory| model.fill_for_member(directory, index));
                let own = base
                    .join(directory.unwrap_or_default())
                    .join(files::with_home(&model.fill_for_member(&one.file, index)));
                let is_in_place = || !is_on_laptop && is_same_file(&own, &target);
                if target.exists()
                    && !is_device(&target)
                    && !is_in_place()
                    && !context.unfinished.holds(&target.to_string_lossy())
                {
                    let error = Diagnostic::error(format!(
                        "the target exists, so the job could not stage out to {path}"
                    ));
                    let cure = "move it away, put {{job_id}} in its name, or set `if_exists` to \"overwrite\" or \"append\"";
                    return Some(error.at(one.span.clone()).hint(cure));
                }
            }
        }
        None
    }
}

/// Faults that would otherwise show only after the wait in the queue.
pub fn check_paths(job: &Job, context: &RunContext, chosen: Option<&[u32]>) -> Result<()> {
    let base = &context.directory;
    if let Some(error) = job.file_in_the_way(context, chosen) {
        return Err(Error::refused(error));
    }
    let known = |template: &Option<Template>| {
        template
            .as_ref()
            .filter(|path| path.placeholders().next().is_none())
            .map(Template::shown)
    };
    let model = job.model();
    // An earlier job may make the file, and the laptop's own were checked there.
    for one in model.stage_in.iter().filter(|_| {
        model.after.is_empty() && model.after_any.is_empty() && context.client_files.is_none()
    }) {
        if let Some(Ok(Location::Path(path))) = known(&one.remote).map(|remote| remote.parse())
            && !base.join(files::with_home(&path)).exists()
        {
            let error = Diagnostic::error(format!("cannot stage in {path}: there is no such file"))
                .at(one.span.clone());
            return Err(Error::bad_input(error.hint(
                "for a file that only the job's hosts see, begin with cluster:",
            )));
        }
    }
    if model.directory.is_some() && (known(&model.directory).is_none() || model.makes_directory()) {
        return Ok(());
    }
    let directory = base.join(known(&model.directory).unwrap_or_default());
    if !directory.is_dir() {
        let error = Diagnostic::error(format!("the folder {} does not exist", directory.display()));
        return Err(Error::bad_input(
            error
                .at(model.draft.span(Key::Directory))
                .hint("make it, or change `directory`"),
        ));
    }
    let logs = [known(&model.stdout), known(&model.stderr)]
        .into_iter()
        .flatten();
    logs.map(|log| directory.join(log))
        .try_for_each(|log| log.parent().map_or(Ok(()), files::make_directory))
}
