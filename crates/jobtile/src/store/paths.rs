//! A job's paths, checked before it is sent.

use crate::error::{Error, Result};
use crate::job::Job;
use crate::system::files;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Template};
use jobtile_core::location::Location;
use std::path::Path;

/// Faults that would otherwise show only after the wait in the queue.
pub fn check_paths(job: &Job, base: &Path) -> Result<()> {
    let known = |template: &Option<Template>| {
        template.as_ref().filter(|path| path.placeholders().next().is_none()).map(Template::shown)
    };
    let model = &job.model;
    // An earlier job may make the file, and the laptop's own were checked there.
    for one in
        model.stage_in.iter().filter(|_| model.after.is_empty() && model.after_any.is_empty() && job.laptop.is_none())
    {
        if let Some(Ok(Location::Path(path))) = known(&one.far).map(|far| far.parse())
            && !base.join(files::with_home(&path)).exists()
        {
            let error =
                Diagnostic::error(format!("cannot stage in {path}: there is no such file")).at(one.span.clone());
            return Err(Error::bad_input(error.hint("for a file that only the job's hosts see, begin with cluster:")));
        }
    }
    if model.directory.is_some() && (known(&model.directory).is_none() || model.makes_directory()) {
        return Ok(());
    }
    let directory = base.join(known(&model.directory).unwrap_or_default());
    if !directory.is_dir() {
        let error = Diagnostic::error(format!("the folder {} does not exist", directory.display()));
        return Err(Error::bad_input(
            error.at(model.draft.span(Key::Directory)).hint("make it, or change `directory`"),
        ));
    }
    let logs = [known(&model.stdout), known(&model.stderr)].into_iter().flatten();
    logs.map(|log| directory.join(log)).try_for_each(|log| log.parent().map_or(Ok(()), files::make_folder))
}
