//! Looks for the MPI of a command that links none: in Python's mpi4py, or in the programs that a wrapper names.
//!
//! What is found here is likely and not certain, so it chooses a launcher but is never a reason to refuse a job.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use jobtile_schedulers::command::{CommandLine, World};

use super::linked::{self, Linked, WORDS_INSPECTED};
use crate::os::files;
use crate::os::world::System;

const MAX_PROGRAMS: usize = 16;
const LONGEST_WRAPPER: u64 = 64 << 10;

/// mpi4py chooses its library when it is imported, so only the interpreter can say which.
const MPI4PY_MAPS: &str = "import mpi4py; mpi4py.rc.initialize = False; import mpi4py.MPI; print(open('/proc/self/maps').read())";

fn is_python(word: &str) -> bool {
    let name = word.rsplit('/').next().unwrap_or_default();
    name.strip_prefix("python")
        .is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
}

fn of_mpi4py(python: &Path, folder: &Path) -> Option<Linked> {
    let line = CommandLine {
        directory: Some(folder.into()),
        ..CommandLine::new([python.to_str()?, "-c", MPI4PY_MAPS])
    };
    let reply = System.run(&line).ok()?;
    let mut libraries = Vec::new();
    for line in reply.stdout.lines() {
        if let Some(start) = line.find('/') {
            libraries.push((line.rsplit('/').next()?, Some(&line[start..])));
        }
    }
    Linked::among(&libraries)
}

/// Nothing unless the program is a script.
fn script_text(program: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(program)
        .ok()?
        .take(LONGEST_WRAPPER)
        .read_to_end(&mut bytes)
        .ok()?;
    bytes
        .starts_with(b"#!")
        .then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// Adds the interpreters and the paths of programs that stand in shell code. `beside` is the folder of its script.
fn add_named(code: &str, folder: &Path, beside: &Path, programs: &mut Vec<PathBuf>) {
    let lines = code
        .lines()
        .filter(|line| line.starts_with("#!") || !line.trim_start().starts_with('#'));
    for word in lines
        .flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"'`;&|()<>=!".contains(c)))
    {
        if programs.len() == MAX_PROGRAMS || !word.contains('/') && !is_python(word) {
            continue;
        }
        // In `$(dirname "$0")/solver` only the last part is known, and it is most often beside the script.
        let last_part =
            || Some(beside.join(word.rsplit('/').next()?)).filter(|path| files::is_program(path));
        let found = files::find_program(Path::new(word), folder).or_else(last_part);
        programs.extend(found.filter(|program| !programs.contains(program)));
    }
}

/// The command's first program is known to link no MPI.
pub fn find(command: &[OsString], folder: &Path) -> Option<Linked> {
    let first = files::find_program(Path::new(command.first()?), folder);
    let mut programs = Vec::from_iter(first.clone());
    for word in command
        .iter()
        .take(WORDS_INSPECTED)
        .skip(1)
        .filter_map(|word| word.to_str())
    {
        add_named(word, folder, folder, &mut programs);
    }
    let mut position = 0;
    while let Some(program) = programs.get(position).cloned() {
        position += 1;
        let found = if program.to_str().is_some_and(is_python) {
            of_mpi4py(&program, folder)
        } else if let Some(text) = script_text(&program) {
            add_named(
                &text,
                folder,
                program.parent().unwrap_or(folder),
                &mut programs,
            );
            None
        } else if Some(&program) == first.as_ref() {
            None
        } else {
            linked::linked_by(&program)
        };
        if found.is_some() {
            return found;
        }
    }
    None
}
