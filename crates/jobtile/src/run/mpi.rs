//! Finds the MPI that a program links, and that MPI's launcher.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use jobtile_formats::command::{CommandLine, World};
use jobtile_formats::launcher::{Dialect, Mpi};

use crate::system::{files, world::System};

/// A wrapper such as `env` or `valgrind` comes first, so this many words of a command are looked at.
const WORDS_INSPECTED: usize = 6;

pub struct Linked {
    pub mpi: Mpi,
    library: Option<PathBuf>,
}

pub fn linked(command: &[OsString], folder: &Path) -> Option<Linked> {
    let programs = command
        .iter()
        .take(WORDS_INSPECTED)
        .enumerate()
        .filter(|(position, word)| *position == 0 || Path::new(word).components().count() > 1);
    programs.filter_map(|(_, word)| files::find_program(Path::new(word), folder)).find_map(|program| {
        let reply = System.run(&CommandLine::new(["ldd", "--", program.to_str()?])).ok()?;
        reply.stdout.lines().find_map(|line| {
            let (name, place) = line.trim().split_once(" => ")?;
            Some(Linked { mpi: Mpi::of_library(name)?, library: place.rsplit_once(" (").map(|(path, _)| path.into()) })
        })
    })
}

pub struct Installed {
    pub program: String,
    pub dialect: Dialect,
}

fn identify(path: PathBuf) -> Option<Installed> {
    let program = path.to_str().filter(|_| files::is_program(&path))?.to_owned();
    let reply = System.run(&CommandLine::new([&program, "--version"])).ok()?;
    Some(Installed { dialect: Dialect::of_version(&(reply.stdout + &reply.stderr))?, program })
}

/// The launcher that was installed with the library if there is one, since it must be of the same version; else the
/// first of the family on `PATH`.
pub fn launcher_of(mpi: Mpi, linked: Option<&Linked>) -> Option<Installed> {
    let library = linked
        .filter(|linked| linked.mpi == mpi)
        .and_then(|linked| linked.library.as_ref()?.parent()?.canonicalize().ok());
    let beside = library.iter().flat_map(|folder| folder.ancestors().skip(1).take(3)).map(|prefix| prefix.join("bin"));
    let paths = beside.chain(files::search_path()).flat_map(|folder| mpi.programs().map(|name| folder.join(name)));
    paths.filter_map(identify).find(|found| found.dialect.mpi() == Some(mpi))
}

pub fn on_path() -> Option<Installed> {
    files::search_path()
        .into_iter()
        .flat_map(|folder| ["mpirun", "mpiexec"].map(|name| folder.join(name)))
        .find_map(identify)
}
