//! The recorder is a library that is preloaded into MPI programs. MPIs have no common ABI, so it is compiled where it
//! is first needed, and cached.

mod claim;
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
use crate::os::{files, transcript};

const SOURCE: &str = concat!(
    include_str!("library.c"),
    include_str!("log.c"),
    include_str!("sites.c"),
    include_str!("handles.c"),
    include_str!("life.c"),
    include_str!("calls.c"),
    include_str!("functions.c")
);
/// The recorder links no MPI, so this text is compiled to see which one a compiler is for.
const PROBE: &str = "#include <mpi.h>\nint probe(void) { return MPI_Finalize(); }\n";
const COMPILER_VARIABLE: &str = "JOBTILE_MPICC";

/// The MPI compilers to try, beginning with those that came with the program's MPI library.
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
    let mut directories = Vec::new();
    if let Some(linked) = linked {
        directories.extend(linked.program_folders());
    }
    directories.extend(files::search_path());

    let mut compilers = Vec::new();
    for directory in directories {
        for name in names {
            let path = directory.join(name);
            if files::is_program(&path) {
                compilers.push(path);
            }
        }
    }
    compilers
}

/// Compiles the source in `directory`, and returns the library. The error says why this compiler will not do.
fn compile(
    compiler: &Path,
    directory: &Path,
    linked: Option<&Linked>,
) -> std::result::Result<PathBuf, String> {
    let mut variables: &[&str] = &[];
    if let Err(reason) = run_compiler(compiler, directory, "probe", variables) {
        // A wrapper may name a compiler that was there only when it was built.
        variables = &["OMPI_CC", "MPICH_CC", "I_MPI_CC"];
        if run_compiler(compiler, directory, "probe", variables).is_err() {
            return Err(reason);
        }
    }
    if let Some(wanted) = linked
        && let Some(actual) = linked::linked_by(&directory.join("probe.so"))
        && !actual.mpi.starts(wanted.mpi)
        && !wanted.mpi.starts(actual.mpi)
    {
        return Err("it is for another MPI than the program's".into());
    }
    run_compiler(compiler, directory, "recorder", variables)?;
    Ok(directory.join("recorder.so"))
}

/// Makes `NAME.so` of `NAME.c` with an MPI's compiler wrapper, with `cc_variables` set to `cc`. The error is the most
/// telling line that it printed.
fn run_compiler(
    compiler: &Path,
    directory: &Path,
    name: &str,
    cc_variables: &[&str],
) -> std::result::Result<(), String> {
    let mut command = Command::new(compiler);
    command
        .args(["-O2", "-std=gnu11", "-fPIC", "-shared"])
        .args(["-o", &format!("{name}.so"), &format!("{name}.c")])
        .args(["-ldl", "-lpthread", "-Wl,--as-needed"])
        .current_dir(directory);
    for variable in cc_variables {
        command.env(variable, "cc");
    }
    let entry = transcript::begin_command(&command);
    let output = command.output().map_err(|error| cause(&error))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    entry.end(output.status, &[&stderr]);
    if output.status.success() {
        return Ok(());
    }
    let error_line = stderr.lines().find(|line| line.contains("error"));
    let first_line = stderr
        .lines()
        .find(|line| line.contains(char::is_alphabetic));
    Err(error_line.or(first_line).unwrap_or("it failed").to_owned())
}

/// The recorder's name in the cache. It changes with the source, and with the file that stands for the MPI.
fn cached_name(mpi_file: Option<&PathBuf>) -> String {
    let identity = mpi_file.map(|path| {
        let modified = path.metadata().and_then(|metadata| metadata.modified());
        (path.canonicalize().ok(), modified.ok())
    });
    let digest = Sha256::digest(format!("{identity:?}{SOURCE}"));
    let digits: String = digest[..12]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    digits + ".so"
}

/// Returns the recorder for the MPI that one of these commands links, and that MPI. The recorder is built into `cache`
/// unless it is there.
pub fn library(
    commands: &[Vec<OsString>],
    directory: &Path,
    cache: &Path,
    tell: Tell<'_>,
) -> Result<(PathBuf, Option<Mpi>)> {
    let linked = commands
        .iter()
        .find_map(|command| linked::linked(command, directory));
    let linked = linked.as_ref();
    let compilers = compilers(linked);
    if linked.is_none()
        && let Some(compiler) = compilers.first()
    {
        let message = format!(
            "the command names no program that links MPI, so the recorder is for that of {}",
            compiler.display()
        );
        let hint = format!(
            "a program of another MPI would not be recorded; {COMPILER_VARIABLE} names its compiler"
        );
        emit(tell, [Diagnostic::warning(message).hint(hint)]);
    }

    let mpi_library = linked.and_then(|linked| linked.library.as_ref());
    let recorders = cache.join("recorders");
    let cached = recorders.join(cached_name(mpi_library.or(compilers.first())));
    if !cached.exists() {
        let bytes = build(&compilers, linked)?;
        files::make_directory(&recorders)?;
        files::write_program(&cached, &bytes)?;
    }
    Ok((cached, linked.map(|linked| linked.mpi)))
}

/// Builds the recorder with the first of the compilers that works, and returns the library's content.
fn build(compilers: &[PathBuf], linked: Option<&Linked>) -> Result<Vec<u8>> {
    let scratch =
        tempfile::tempdir().context(|| "make a folder to compile the recorder in".into())?;
    for (name, text) in [("recorder.c", SOURCE), ("probe.c", PROBE)] {
        std::fs::write(scratch.path().join(name), text)
            .context(|| "write the recorder's source".into())?;
    }
    let mut error = Diagnostic::error(
        "recording needs the C compiler of the program's MPI, and none that works was found",
    );
    for compiler in compilers {
        match compile(compiler, scratch.path(), linked) {
            Ok(compiled) => {
                return std::fs::read(compiled).context(|| "read the compiled recorder".into());
            }
            Err(reason) => error = error.note(format!("{}: {reason}", compiler.display())),
        }
    }
    let hint = format!(
        "load the module that has `mpicc`, or name it in {COMPILER_VARIABLE}; it is needed once for each MPI"
    );
    Err(Error::system(error.hint(hint)))
}

/// Builds a job's recorder when the job is submitted, if its MPI is known by then. Compute nodes often have no compiler.
pub fn build_ahead(job: &Job, base: &Path, cache: &Path, tell: Tell<'_>) -> Result<()> {
    if (job.record.is_none() && job.stall.is_none()) || !job.setup.is_empty() {
        return Ok(());
    }
    let written_directory = job
        .directory
        .as_ref()
        .map(|path| job.fill_for_member(path, 1));
    let directory = base.join(written_directory.unwrap_or_default());
    let mut mpi_commands = Vec::new();
    for words in job.commands.iter().flatten() {
        let command: Vec<OsString> = words
            .iter()
            .map(|word| job.fill_for_member(word, 1).into())
            .collect();
        if linked::linked(&command, &directory).is_some() {
            mpi_commands.push(command);
        }
    }
    if !mpi_commands.is_empty() {
        library(&mpi_commands, &directory, cache, tell)?;
    }
    Ok(())
}

/// Returns a path from which the library can be preloaded. The loader splits its list at spaces and colons, so a
/// library with one in its path is copied to the recording's directory.
pub fn loadable(library: PathBuf, recording: &Path) -> Result<PathBuf> {
    if can_be_preloaded(&library) {
        return Ok(library);
    }
    if !can_be_preloaded(recording) {
        let message = format!(
            "a library cannot be preloaded from {} or from {}",
            library.display(),
            recording.display()
        );
        let hint = "record into a folder with no space, colon or dollar sign in its path";
        return Err(Error::bad_input(Diagnostic::error(message).hint(hint)));
    }
    let bytes = std::fs::read(&library).context(|| format!("read {}", library.display()))?;
    let copy = recording.join("recorder.so");
    files::write_program(&copy, &bytes)?;
    Ok(copy)
}

fn can_be_preloaded(path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    !bytes.iter().any(|byte| b" :$".contains(byte))
}
