//! Tells a program that shares its work between ranks from one that would do all of it in each.
//!
//! More ranks of the latter are only copies, which write the same results. They could still win a comparison, as
//! against threads that get in each other's way, so they must never be tried.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use jobtile_runtime::mpi::hidden;
use jobtile_runtime::mpi::linked::linked;
use jobtile_runtime::os::files;

use crate::api::job::Job;

/// Code with one of these words asks for its rank, or starts ranks.
const SIGNS_OF_RANKS: [&str; 11] = [
    "MPI_Init",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "WORLD_SIZE",
    "JOBTILE_RANK",
    "JOBTILE_SIZE",
    "jobtile run",
    "mpi4py",
    "mpirun",
    "mpiexec",
    "srun",
];
/// Only so much of a file is searched for those.
const MAX_SEARCHED_BYTES: u64 = 4 << 20;

fn has_sign_of_ranks(code: &str) -> bool {
    for sign in SIGNS_OF_RANKS {
        // `srun` is also a part of `isrunning`.
        let mut starts = code.match_indices(sign).map(|(start, _)| start);
        if starts.any(|start| !code[..start].ends_with(char::is_alphanumeric)) {
            return true;
        }
    }
    false
}

/// The beginning of the file or program that a word of a command names.
fn named_code(word: &str, directory: &Path) -> Option<String> {
    let path = files::find_program(Path::new(word), directory).unwrap_or(directory.join(word));
    // To open a pipe would block.
    if !path.is_file() {
        return None;
    }
    let mut bytes = Vec::new();
    let mut start = File::open(path).ok()?.take(MAX_SEARCHED_BYTES);
    start.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether anything shows that a job of one rank, which starts in `directory`, could have several.
pub fn can_have_ranks(job: &Job, directory: &Path) -> bool {
    let model = job.model();
    if model.launcher.is_some() || model.script.as_deref().is_some_and(has_sign_of_ranks) {
        return true;
    }
    let commands = model.commands.iter().flatten().flatten();
    let words: Vec<String> = commands.map(|word| word.shown()).collect();
    let mut may_run_python = false;
    for word in &words {
        let code = named_code(word, directory).unwrap_or_default();
        if has_sign_of_ranks(word) || has_sign_of_ranks(&code) {
            return true;
        }
        may_run_python |= word.contains("python") || code.contains("python");
    }
    let command: Vec<OsString> = words.iter().map(OsString::from).collect();
    if linked(&command, directory).is_some() {
        return true;
    }
    // A wrapper may start an MPI program. But that a Python has mpi4py installed says nothing about this job.
    !may_run_python && hidden::find(&command, directory).is_some()
}
