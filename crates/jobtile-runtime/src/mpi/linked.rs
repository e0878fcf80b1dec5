//! Finds the MPI that a program links, and that MPI's launcher.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Launcher;
use jobtile_schedulers::command::{CommandLine, World};
use jobtile_schedulers::launchers::{self, LauncherVersion, Mpi, STANDARD_ABI_LIBRARY};

use crate::os::files;
use crate::os::world::System;

/// A wrapper such as `env` or `valgrind` comes first, so this many words of a command are looked at.
pub const WORDS_INSPECTED: usize = 6;

pub struct Linked {
    pub mpi: Mpi,
    pub library: Option<PathBuf>,
    /// An MPICH that was built so speaks only PMIx.
    pub links_pmix: bool,
}

impl Linked {
    /// From the name and the path of each library that a program loads.
    pub fn among(libraries: &[(&str, Option<&str>)]) -> Option<Self> {
        let family = libraries
            .iter()
            .find_map(|(name, path)| Some((Mpi::of_library(name)?, *path)));
        // Open MPI's would have brought its own support library, which tells the family.
        let standard = libraries
            .iter()
            .find(|(name, _)| name.starts_with(STANDARD_ABI_LIBRARY));
        let (mpi, path) = family.or(standard.map(|(_, path)| (Mpi::Mpich, *path)))?;
        let links_pmix = libraries
            .iter()
            .any(|(name, _)| name.starts_with("libpmix.so"));
        Some(Self {
            mpi,
            library: path.map(PathBuf::from),
            links_pmix,
        })
    }

    /// Where the programs that were installed with the library may be.
    pub fn program_folders(&self) -> Vec<PathBuf> {
        let library = self
            .library
            .as_ref()
            .and_then(|library| library.parent()?.canonicalize().ok());
        let prefixes = library
            .iter()
            .flat_map(|folder| folder.ancestors().skip(1).take(3));
        prefixes
            .filter(|prefix| prefix.parent().is_some())
            .map(|prefix| prefix.join("bin"))
            .collect()
    }
}

pub fn linked_by(program: &Path) -> Option<Linked> {
    let reply = System
        .run(&CommandLine::new(["ldd", "--", program.to_str()?]))
        .ok()?;
    let mut libraries = Vec::new();
    for (name, place) in reply
        .stdout
        .lines()
        .filter_map(|line| line.trim().split_once(" => "))
    {
        libraries.push((name, place.rsplit_once(" (").map(|(path, _)| path)));
    }
    Linked::among(&libraries)
}

pub fn linked(command: &[OsString], folder: &Path) -> Option<Linked> {
    let programs = command
        .iter()
        .take(WORDS_INSPECTED)
        .enumerate()
        .filter(|(position, word)| *position == 0 || Path::new(word).components().count() > 1);
    programs
        .filter_map(|(_, word)| files::find_program(Path::new(word), folder))
        .find_map(|program| linked_by(&program))
}

pub struct Installed {
    pub program: String,
    pub version: LauncherVersion,
}

/// Nothing if there is no such program.
fn identify(folder: &Path, name: &str) -> Option<Result<Installed, Diagnostic>> {
    // Open MPI takes the folder above its own for a prefix, and refuses that of /bin.
    let program = folder
        .canonicalize()
        .ok()?
        .join(name)
        .to_str()
        .filter(|path| files::is_program(Path::new(path)))?
        .to_owned();
    Some(
        System
            .run(&CommandLine::new([&program, "--version"]))
            .map_err(Diagnostic::from)
            .and_then(|reply| {
                let version = launchers::identify(&format!("{}{}", reply.stdout, reply.stderr));
                Ok(Installed {
                    version: version
                        .ok_or_else(|| reply.unreadable("it names no launcher that is known"))?,
                    program,
                })
            }),
    )
}

/// The launcher that was installed with the library, or else the first of the family on `PATH`.
///
/// If the library's own is broken, that is an error: another version's could start ranks that cannot find each other.
pub fn launcher_of(
    mpi: Mpi,
    named: Option<Launcher>,
    linked: Option<&Linked>,
) -> Result<Option<Installed>, Diagnostic> {
    let within = |folder: PathBuf| {
        mpi.programs()
            .iter()
            .filter_map(move |name| identify(&folder, name))
    };
    let beside = linked
        .filter(|linked| linked.mpi == mpi)
        .into_iter()
        .flat_map(Linked::program_folders)
        .flat_map(within);
    let mut all = beside.chain(
        files::search_path()
            .into_iter()
            .flat_map(within)
            .filter(Result::is_ok),
    );
    // `hydra` stands for the whole family, of which Intel's is one.
    let suits = |own: Launcher| {
        launchers::family(own).is_some_and(|own| own.starts(mpi))
            && named.is_none_or(|named| named == own || named == Launcher::Hydra)
    };
    all.find(|found| {
        found
            .as_ref()
            .map_or(true, |found| suits(found.version.launcher))
    })
    .transpose()
}

pub fn on_path() -> Option<Installed> {
    files::search_path().iter().find_map(|folder| {
        ["mpirun", "mpiexec"]
            .into_iter()
            .find_map(|name| identify(folder, name)?.ok())
    })
}
