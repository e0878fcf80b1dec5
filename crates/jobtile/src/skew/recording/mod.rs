//! Reads a recording.

pub mod command;

use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Error, ErrorKind, Result, cause};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_runtime::recorder::recording::{END_FILE, End, rank_files};
use jobtile_skew::trace::{Loader, Trace};

pub fn load(folder: &Path, tell: Tell<'_>) -> Result<Trace> {
    let unreadable = |path: &Path, error: std::io::Error| {
        format!("cannot read {}: {}", path.display(), cause(&error))
    };
    let none = |cause: String| {
        Diagnostic::error(cause)
            .hint("a recording is a folder that `jobtile skew record` or `jobtile run --record` has filled")
    };
    let paths =
        rank_files(folder).map_err(|error| Error::bad_input(none(unreadable(folder, error))))?;
    let mut loader = Loader::of(paths.len());
    for path in paths {
        match std::fs::read(&path) {
            Ok(bytes) => loader
                .add(&path.to_string_lossy(), &bytes)
                .map_err(Error::bad_input)?,
            Err(error) => emit(tell, [Diagnostic::warning(unreadable(&path, error))]),
        }
    }
    let ended = files::load::<End>(&folder.join(END_FILE))
        .ok()
        .flatten()
        .map(|end| end.ended_ns);
    let empty = |caveats: Vec<Diagnostic>| {
        Error::new(
            ErrorKind::BadInput,
            [
                caveats,
                vec![none(format!(
                    "{} holds no rank that can be read",
                    folder.display()
                ))],
            ]
            .concat(),
        )
    };
    loader
        .finish(ended)
        .map_err(empty)
        .inspect(|trace| emit(tell, trace.caveats.clone()))
}
