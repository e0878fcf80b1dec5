//! Reads the directory of a recording as a trace.

pub mod command;

use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Error, ErrorKind, Result, cause};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_runtime::recorder::recording::{END_FILE, End, rank_files};
use jobtile_skew::trace::{Loader, Trace};

fn cannot_read(path: &Path, error: &std::io::Error) -> String {
    format!("cannot read {}: {}", path.display(), cause(error))
}

fn not_a_recording(message: String) -> Diagnostic {
    Diagnostic::error(message).hint(
        "a recording is a folder that `jobtile skew record` or `jobtile run --record` has filled",
    )
}

/// Reads the recording in a directory, and tells what is missing from it.
pub fn load(directory: &Path, tell: Tell<'_>) -> Result<Trace> {
    let paths = rank_files(directory)
        .map_err(|error| Error::bad_input(not_a_recording(cannot_read(directory, &error))))?;
    let mut loader = Loader::of(paths.len());
    for path in paths {
        match std::fs::read(&path) {
            Ok(bytes) => loader
                .add(&path.to_string_lossy(), &bytes)
                .map_err(Error::bad_input)?,
            Err(error) => emit(tell, [Diagnostic::warning(cannot_read(&path, &error))]),
        }
    }
    let ended = match files::load::<End>(&directory.join(END_FILE)) {
        Ok(Some(end)) => Some(end.ended_ns),
        _ => None,
    };
    match loader.finish(ended) {
        Ok(trace) => {
            emit(tell, trace.caveats.clone());
            Ok(trace)
        }
        Err(mut caveats) => {
            let message = format!("{} holds no rank that can be read", directory.display());
            caveats.push(not_a_recording(message));
            Err(Error::new(ErrorKind::BadInput, caveats))
        }
    }
}
