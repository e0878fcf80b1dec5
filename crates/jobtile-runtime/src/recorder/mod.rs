//! The library that is preloaded into MPI programs. MPIs have no common ABI, so it is compiled where it is first needed.

pub mod recording;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Job;
use jobtile_schedulers::launchers::Mpi;
use sha2::{Digest, Sha256};

use crate::error::{Context, Error, Result, cause};
use crate::message::{Tell, emit};
use crate::mpi::linked::{self, Linked};
use crate::os::files;

const SOURCE: &str = concat!(
    include_str!("log.c"),
    include_str!("communicators.c"),
    include_str!("calls.c")
);
const COMPILER_VARIABLE: &str = "JOBTILE_MPICC";

/// Those that came with the program's library first.
fn compilers(linked: Option<&Linked>) -> Vec<PathBuf> {
    if let Some(chosen) = std::env::var_os(COMPILER_VARIABLE).filter(|name| !name.is_empty()) {
        return vec![chosen.into()];
    }
    let names: &[&str] = match linked.map(|linked| linked.mpi) {
        None => &["mpicc"],
        Some(Mpi::OpenMpi) => &["mpicc.openmpi", "mpicc"],
        Some(Mpi::Cray) => &["cc", "mpicc"],
        Some(_) => &["mpicc.mpich", "mpicc", "mpiicx", "mpiicc"],
    };
    let folders = linked
        .into_iter()
        .flat_map(Linked::program_folders)
        .chain(files::search_path());
    folders
        .flat_map(|folder| names.iter().map(move |name| folder.join(name)))
        .filter(|path| files::is_program(path))
        .collect()
}

/// The error says why this compiler will not do.
fn compile(
    compiler: &Path,
    folder: &Path,
    linked: Option<&Linked>,
) -> std::result::Result<PathBuf, String> {
    let attempt = |variables: &[&str]| {
        let mut command = Command::new(compiler);
        command.args([
            "-O2",
            "-std=gnu11",
            "-fPIC",
            "-shared",
            "-o",
            "recorder.so",
            "recorder.c",
            "-ldl",
            "-lpthread",
        ]);
        let entry = crate::os::transcript::begin_command(&command);
        let output = command
            .envs(variables.iter().map(|name| (name, "cc")))
            .current_dir(folder)
            .output()
            .map_err(|error| cause(&error))?;
        let said = String::from_utf8_lossy(&output.stderr);
        entry.end(output.status, &[&said]);
        let line = said
            .lines()
            .find(|line| line.contains("error"))
            .or(said.lines().find(|line| line.contains(char::is_alphabetic)));
        output
            .status
            .success()
            .then_some(())
            .ok_or_else(|| line.unwrap_or("it failed").to_owned())
    };
    // A wrapper may name a compiler that was there only when it was built.
    attempt(&[])
        .or_else(|first| attempt(&["OMPI_CC", "MPICH_CC", "I_MPI_CC"]).map_err(|_| first))?;
    let made = folder.join("recorder.so");
    let is_other = linked.is_some_and(|wanted| {
        linked::linked_by(&made)
            .is_some_and(|own| !own.mpi.starts(wanted.mpi) && !wanted.mpi.starts(own.mpi))
    });
    if is_other {
        Err("it is for another MPI than the program's".into())
    } else {
        Ok(made)
    }
}

/// The recorder for the MPI that one of these commands links, from `cache` or built into it.
pub fn library(
    commands: &[Vec<OsString>],
    directory: &Path,
    cache: &Path,
    tell: Tell<'_>,
) -> Result<(PathBuf, Option<Mpi>)> {
    let linked = commands
        .iter()
        .find_map(|command| linked::linked(command, directory));
    let (compilers, family) = (
        compilers(linked.as_ref()),
        linked.as_ref().map(|linked| linked.mpi),
    );
    if let Some(compiler) = compilers.first().filter(|_| linked.is_none()) {
        let warning = Diagnostic::warning(format!(
            "the command names no program that links MPI, so the recorder is for that of {}",
            compiler.display()
        ));
        emit(
            tell,
            [warning.hint(format!(
                "a program of another MPI would crash; {COMPILER_VARIABLE} names its compiler"
            ))],
        );
    }
    let own = linked
        .as_ref()
        .and_then(|linked| linked.library.as_ref())
        .or(compilers.first());
    let identity = own.map(|path| {
        (
            path.canonicalize().ok(),
            path.metadata().and_then(|about| about.modified()).ok(),
        )
    });
    let digest = Sha256::digest(format!("{identity:?}{SOURCE}"));
    let cached = cache.join("recorders").join(
        digest[..12]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
            + ".so",
    );
    if cached.exists() {
        return Ok((cached, family));
    }
    let folder =
        tempfile::tempdir().context(|| "make a folder to compile the recorder in".into())?;
    std::fs::write(folder.path().join("recorder.c"), SOURCE)
        .context(|| "write the recorder's source".into())?;
    let mut error = Diagnostic::error(
        "recording needs the C compiler of the program's MPI, and none that works was found",
    );
    for compiler in compilers {
        match compile(&compiler, folder.path(), linked.as_ref()) {
            Ok(made) => {
                files::make_directory(&cache.join("recorders"))?;
                files::write_program(
                    &cached,
                    &std::fs::read(made).context(|| "read the compiled recorder".into())?,
                )?;
                return Ok((cached, family));
            }
            Err(why) => error = error.note(format!("{}: {why}", compiler.display())),
        }
    }
    Err(Error::system(error.hint(format!(
        "load the module that has `mpicc`, or name it in {COMPILER_VARIABLE}; it is needed once for each MPI"
    ))))
}

/// Compute nodes often have no compiler, so a job's recorder is built when it is submitted, if its MPI is known by then.
pub fn build_ahead(job: &Job, base: &Path, cache: &Path, tell: Tell<'_>) -> Result<()> {
    if job.record.is_none() || !job.setup.is_empty() {
        return Ok(());
    }
    let directory = base.join(
        job.directory
            .as_ref()
            .map(|path| job.fill_for_member(path, 1))
            .unwrap_or_default(),
    );
    let each = job.commands.iter().flatten().map(|words| {
        words
            .iter()
            .map(|word| job.fill_for_member(word, 1).into())
            .collect()
    });
    let known: Vec<Vec<OsString>> = each
        .filter(|words: &Vec<OsString>| linked::linked(words, &directory).is_some())
        .collect();
    if known.is_empty() {
        Ok(())
    } else {
        library(&known, &directory, cache, tell).map(drop)
    }
}

/// The loader splits its list at spaces and colons, so a library with one in its path is copied to a folder without.
pub fn loadable(library: PathBuf, recording: &Path) -> Result<PathBuf> {
    let is_plain = |path: &Path| {
        !path
            .as_os_str()
            .as_bytes()
            .iter()
            .any(|byte| b" :$".contains(byte))
    };
    if is_plain(&library) {
        return Ok(library);
    } else if !is_plain(recording) {
        let error = Diagnostic::error(format!(
            "a library cannot be preloaded from {} or from {}",
            library.display(),
            recording.display()
        ));
        return Err(Error::bad_input(error.hint(
            "record into a folder with no space, colon or dollar sign in its path",
        )));
    }
    let copy = recording.join("recorder.so");
    files::write_program(
        &copy,
        &std::fs::read(&library).context(|| format!("read {}", library.display()))?,
    )
    .map(|()| copy)
}
