//! Looks for the MPI of a command that links none: in Python's mpi4py, or in the programs that a wrapper names.
//!
//! What is found here is likely and not certain, so it chooses a launcher but is never a reason to refuse a job.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use jobtile_schedulers::command::{CommandLine, World};

use super::linked::{self, Linked, LoadedLibrary, WORDS_INSPECTED};
use crate::os::files;
use crate::os::world::System;

/// The search ends after this many programs.
const MAX_PROGRAMS: usize = 16;
/// Only this much of a wrapper script is read.
const MAX_SCRIPT_BYTES: u64 = 64 << 10;

/// mpi4py chooses its library when it is imported, so only the interpreter can say which.
const MPI4PY_MAPS: &str = "import mpi4py; mpi4py.rc.initialize = False; import mpi4py.MPI; print(open('/proc/self/maps').read())";

/// Returns the MPI that a command probably uses when it runs in `directory`. The caller has found that the command's
/// first program links none.
pub fn find(command: &[OsString], directory: &Path) -> Option<Linked> {
    let first_program = files::find_program(Path::new(command.first()?), directory);
    let mut programs = Vec::from_iter(first_program.clone());
    for argument in command.iter().take(WORDS_INSPECTED).skip(1) {
        if let Some(argument) = argument.to_str() {
            add_named_programs(argument, directory, directory, &mut programs);
        }
    }

    // The search is breadth first: each script adds the programs that it names to the end of the list.
    let mut position = 0;
    while let Some(program) = programs.get(position).cloned() {
        position += 1;
        let mut found = None;
        if program.to_str().is_some_and(is_python) {
            found = mpi_of_mpi4py(&program, directory);
        } else if let Some(text) = script_text(&program) {
            let script_directory = program.parent().unwrap_or(directory);
            add_named_programs(&text, directory, script_directory, &mut programs);
        } else if Some(&program) != first_program.as_ref() {
            found = linked::linked_by(&program);
        }
        if found.is_some() {
            return found;
        }
    }
    None
}

fn is_python(word: &str) -> bool {
    let name = word.rsplit('/').next().unwrap_or_default();
    let Some(version) = name.strip_prefix("python") else {
        return false;
    };
    version.chars().all(|c| c.is_ascii_digit() || c == '.')
}

fn mpi_of_mpi4py(python: &Path, directory: &Path) -> Option<Linked> {
    let command = CommandLine {
        directory: Some(directory.into()),
        ..CommandLine::new([python.to_str()?, "-c", MPI4PY_MAPS])
    };
    let reply = System.run(&command).ok()?;
    let mut libraries = Vec::new();
    for line in reply.stdout.lines() {
        if let Some(start) = line.find('/') {
            libraries.push(LoadedLibrary {
                name: line.rsplit('/').next()?,
                path: Some(&line[start..]),
            });
        }
    }
    Linked::among(&libraries)
}

/// Returns the beginning of a program's text, or `None` if it is no script.
fn script_text(program: &Path) -> Option<String> {
    let file = File::open(program).ok()?;
    let mut bytes = Vec::new();
    file.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
    if !bytes.starts_with(b"#!") {
        return None;
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Adds the Python interpreters and the paths of programs that stand in shell code.
fn add_named_programs(
    code: &str,
    working_directory: &Path,
    script_directory: &Path,
    programs: &mut Vec<PathBuf>,
) {
    for line in code.lines() {
        let is_comment = line.trim_start().starts_with('#') && !line.starts_with("#!");
        if is_comment {
            continue;
        }
        for word in line.split(separates_shell_words) {
            if programs.len() == MAX_PROGRAMS {
                return;
            }
            if let Some(program) = named_program(word, working_directory, script_directory)
                && !programs.contains(&program)
            {
                programs.push(program);
            }
        }
    }
}

fn separates_shell_words(character: char) -> bool {
    character.is_whitespace() || "\"'`;&|()<>=!".contains(character)
}

/// Returns the program that a word of shell code names, if the word is a path or a Python interpreter.
fn named_program(word: &str, working_directory: &Path, script_directory: &Path) -> Option<PathBuf> {
    if !word.contains('/') && !is_python(word) {
        return None;
    }
    if let Some(program) = files::find_program(Path::new(word), working_directory) {
        return Some(program);
    }
    // In `$(dirname "$0")/solver` only the last part is known, and it is most often beside the script.
    let beside_script = script_directory.join(word.rsplit('/').next()?);
    files::is_program(&beside_script).then_some(beside_script)
}
