//! `jobtile skew record`: runs the user's own launcher line with the recorder.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::message::Tell;
use jobtile_runtime::os::files;
use jobtile_runtime::os::program::OWN_FAILURE;
use jobtile_runtime::os::signals::{self, Signals};
use jobtile_runtime::recorder;
use jobtile_runtime::recorder::recording::{DIRECTORY_VARIABLE, PRELOAD, Recording, SIZE_VARIABLE};
use jobtile_runtime::records::exit::ExitRecord;
use jobtile_runtime::records::home::Home;
use jobtile_schedulers::launchers::Mpi;

use crate::skew::about;

/// The variable that lists what Open MPI exports. Open MPI refuses `-x` while it is set.
const EXPORT_LIST: &str = "OMPI_MCA_mca_base_env_list";

fn is_open_mpi_launcher(word: &OsStr) -> bool {
    let name = Path::new(word)
        .file_name()
        .and_then(OsStr::to_str)
        .unwrap_or_default();
    let name = name.strip_suffix(".openmpi").unwrap_or(name);
    matches!(name, "mpirun" | "mpiexec" | "orterun")
}

/// Adds the arguments, and has the recorder's variables exported. Open MPI passes to other hosts only the variables
/// that it is told to.
fn add_arguments_with_exports(command: &mut Command, program: &OsStr, arguments: &[OsString]) {
    const EXPORTS: [&str; 6] = ["-x", PRELOAD, "-x", DIRECTORY_VARIABLE, "-x", SIZE_VARIABLE];
    if let Ok(list) = std::env::var(EXPORT_LIST) {
        command.args(arguments);
        command.env(
            EXPORT_LIST,
            format!("{list};{PRELOAD};{DIRECTORY_VARIABLE};{SIZE_VARIABLE}"),
        );
        return;
    }
    let mut has_seen_launcher = is_open_mpi_launcher(program);
    if has_seen_launcher {
        command.args(EXPORTS);
    }
    for word in arguments {
        command.arg(word);
        // Each program of a line with several, which `:` separates, has its own exports.
        let starts_a_program = if has_seen_launcher {
            word == ":"
        } else {
            is_open_mpi_launcher(word)
        };
        if starts_a_program {
            has_seen_launcher = true;
            command.args(EXPORTS);
        }
    }
}

/// The commands among which the MPI program is looked for. Any word may be the program, and the launcher's own
/// libraries count last.
fn candidate_programs(
    program: &OsString,
    arguments: &[OsString],
    directory: &Path,
) -> Vec<Vec<OsString>> {
    let mut candidates = Vec::new();
    for word in arguments.iter().chain([program]) {
        let path = directory.join(word);
        if files::is_program(&path) {
            candidates.push(vec![path.into()]);
        } else {
            candidates.push(vec![word.clone()]);
        }
    }
    candidates
}

/// Waits for the command, and passes signals on to it.
fn wait_and_relay(child: &mut Child, signals: &Signals) -> Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait().context(|| "wait for the command".into())? {
            return Ok(status);
        }
        // A signal from the terminal reaches the command directly.
        if let Some(received) = signals.next(Duration::MAX)
            && !received.is_from_terminal
        {
            signals::send(child.id() as i32, received.signal);
        }
    }
}

/// `jobtile skew record`. It takes over this process's signals, and returns the command's exit code.
pub fn record(
    directory: &Path,
    size: Option<&str>,
    words: &[OsString],
    tell: Tell<'_>,
) -> Result<i32> {
    let size = size.map(str::parse).transpose().map_err(about("--size"))?;
    let current_directory = files::absolute(".")?;
    let program = words.first().cloned().unwrap_or_default();
    if files::find_program(program.as_ref(), &current_directory).is_none() {
        let error = Diagnostic::error(format!("there is no program {}", program.display()));
        return Err(Error::bad_input(
            error.hint("give the whole command after --"),
        ));
    }
    let arguments = &words[1..];
    let candidates = candidate_programs(&program, arguments, &current_directory);
    let (library, mpi) =
        recorder::library(&candidates, &current_directory, &Home::find()?.0, tell)?;
    let recording = Recording::begin(files::absolute(directory)?, library, size, tell)?;

    let mut command = Command::new(&program);
    if mpi == Some(Mpi::OpenMpi) {
        add_arguments_with_exports(&mut command, &program, arguments);
    } else {
        command.args(arguments);
    }
    let signals = Signals::hold();
    recording.attach(&mut command);
    let mut child = signals::tie(&mut command, signals::SIGTERM)
        .spawn()
        .context(|| format!("start {}", program.display()))?;
    let status = wait_and_relay(&mut child, &signals)?;

    let code = ExitRecord::of(status, "the command").code;
    let has_recorded = recording.end(tell);
    if code == 0 && !has_recorded {
        return Ok(OWN_FAILURE);
    }
    Ok(code)
}
