//! Finds the MPI that a program links, and that MPI's launcher.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Launcher;
use jobtile_schedulers::command::{CommandLine, World};
use jobtile_schedulers::launchers::{self, LauncherVersion, Mpi, STANDARD_ABI_LIBRARY};

use crate::os::files;
use crate::os::world::System;

/// A wrapper such as `env` or `valgrind` may come first, so this many words of a command are looked at.
pub const WORDS_INSPECTED: usize = 6;

/// A shared library that a program loads.
pub(super) struct LoadedLibrary<'a> {
    /// The library's file name.
    pub name: &'a str,
    /// Where the loader has found it, if it has.
    pub path: Option<&'a str>,
}

/// The MPI library that a program links.
pub struct Linked {
    /// The family that the library belongs to.
    pub mpi: Mpi,
    /// The library's path, if the loader has found it.
    pub library: Option<PathBuf>,
    /// The program also links PMIx. An MPICH that was built so speaks only PMIx.
    pub links_pmix: bool,
}

impl Linked {
    /// Finds the MPI among the libraries that a program loads.
    pub(super) fn among(libraries: &[LoadedLibrary<'_>]) -> Option<Self> {
        let (mpi, library) = find_mpi_library(libraries)?;
        let mut names = libraries.iter().map(|library| library.name);
        Some(Self {
            mpi,
            library: library.path.map(PathBuf::from),
            links_pmix: names.any(|name| name.starts_with("libpmix.so")),
        })
    }

    /// Returns the directories that may hold the programs which were installed with the library, the nearest first.
    pub fn program_folders(&self) -> Vec<PathBuf> {
        let Some(parent) = self.library.as_deref().and_then(Path::parent) else {
            return Vec::new();
        };
        let Ok(library_directory) = parent.canonicalize() else {
            return Vec::new();
        };
        let mut directories = Vec::new();
        for prefix in library_directory.ancestors().skip(1).take(3) {
            let is_root = prefix.parent().is_none();
            if !is_root {
                directories.push(prefix.join("bin"));
            }
        }
        directories
    }
}

fn find_mpi_library<'a>(
    libraries: &'a [LoadedLibrary<'a>],
) -> Option<(Mpi, &'a LoadedLibrary<'a>)> {
    for library in libraries {
        if let Some(mpi) = Mpi::of_library(library.name) {
            return Some((mpi, library));
        }
    }
    // Open MPI's library of the standard interface would have brought a support library, which tells the family.
    let standard = libraries
        .iter()
        .find(|library| library.name.starts_with(STANDARD_ABI_LIBRARY))?;
    Some((Mpi::Mpich, standard))
}

/// Asks `ldd` for the MPI that a program links.
pub fn linked_by(program: &Path) -> Option<Linked> {
    let command = CommandLine::new(["ldd", "--", program.to_str()?]);
    let reply = System.run(&command).ok()?;
    let mut libraries = Vec::new();
    for line in reply.stdout.lines() {
        // A line reads `NAME => PATH (ADDRESS)` or `NAME => not found`.
        if let Some((name, target)) = line.trim().split_once(" => ") {
            let path = target.rsplit_once(" (").map(|(path, _)| path);
            libraries.push(LoadedLibrary { name, path });
        }
    }
    Linked::among(&libraries)
}

/// Returns the MPI that a command's program links, or else one that a path among its first arguments links.
pub fn linked(command: &[OsString], directory: &Path) -> Option<Linked> {
    for (position, word) in command.iter().take(WORDS_INSPECTED).enumerate() {
        let word = Path::new(word);
        let may_be_program = position == 0 || word.components().count() > 1;
        if may_be_program
            && let Some(program) = files::find_program(word, directory)
            && let Some(found) = linked_by(&program)
        {
            return Some(found);
        }
    }
    None
}

/// A launcher that is installed on this machine.
pub struct Installed {
    /// The path or the name by which it is started.
    pub program: String,
    /// Which launcher it is, and which version.
    pub version: LauncherVersion,
}

/// Asks the program `name` in `directory` which launcher it is. Returns `None` if there is no such program.
fn identify(directory: &Path, name: &str) -> Result<Option<Installed>, Diagnostic> {
    // Open MPI takes the directory above its own for a prefix, and refuses that of /bin.
    let Ok(real_directory) = directory.canonicalize() else {
        return Ok(None);
    };
    let path = real_directory.join(name);
    let Some(program) = path.to_str() else {
        return Ok(None);
    };
    if !files::is_program(&path) {
        return Ok(None);
    }
    let reply = System.run(&CommandLine::new([program, "--version"]))?;
    let Some(version) = launchers::identify(&format!("{}{}", reply.stdout, reply.stderr)) else {
        return Err(reply.unreadable("it names no launcher that is known"));
    };
    Ok(Some(Installed {
        program: program.to_owned(),
        version,
    }))
}

/// Returns the launcher that was installed with the library, or else the first of the family on `PATH`. If one is
/// `named`, no other is taken.
///
/// If the library's own is broken, that is an error: another version's could start ranks that cannot find each other.
pub fn launcher_of(
    mpi: Mpi,
    named: Option<Launcher>,
    linked: Option<&Linked>,
) -> Result<Option<Installed>, Diagnostic> {
    if let Some(linked) = linked
        && linked.mpi == mpi
    {
        for directory in linked.program_folders() {
            for name in mpi.programs() {
                if let Some(found) = identify(&directory, name)?
                    && suits(found.version.launcher, mpi, named)
                {
                    return Ok(Some(found));
                }
            }
        }
    }
    for directory in files::search_path() {
        for name in mpi.programs() {
            if let Ok(Some(found)) = identify(&directory, name)
                && suits(found.version.launcher, mpi, named)
            {
                return Ok(Some(found));
            }
        }
    }
    Ok(None)
}

/// Whether a launcher can start programs of `mpi`, and is the `named` one if there is one.
fn suits(launcher: Launcher, mpi: Mpi, named: Option<Launcher>) -> bool {
    if !launchers::family(launcher).is_some_and(|family| family.starts(mpi)) {
        return false;
    }
    match named {
        // `hydra` stands for the whole family, of which Intel's is one.
        None | Some(Launcher::Hydra) => true,
        Some(named) => named == launcher,
    }
}

/// Returns the first known launcher of any MPI on `PATH`.
pub fn on_path() -> Option<Installed> {
    for directory in files::search_path() {
        for name in ["mpirun", "mpiexec"] {
            if let Ok(Some(found)) = identify(&directory, name) {
                return Some(found);
            }
        }
    }
    None
}
