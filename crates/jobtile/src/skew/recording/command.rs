//! `jobtile skew record`: runs the user's own launcher line with the recorder.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::message::Tell;
use jobtile_runtime::os::files;
use jobtile_runtime::os::signals::{self, Signals};
use jobtile_runtime::recorder;
use jobtile_runtime::recorder::recording::{DIRECTORY_VARIABLE, PRELOAD, Recording};
use jobtile_runtime::records::exit::ExitRecord;
use jobtile_runtime::records::home::Home;
use jobtile_schedulers::launchers::Mpi;

/// Open MPI passes to other hosts only the variables that it is told to.
fn with_exports(words: &[OsString]) -> Command {
    const LIST: &str = "OMPI_MCA_mca_base_env_list";
    let is_launcher = |word: &OsString| {
        let name = Path::new(word)
            .file_name()
            .and_then(OsStr::to_str)
            .unwrap_or_default();
        ["mpirun", "mpiexec", "orterun"].contains(&name.strip_suffix(".openmpi").unwrap_or(name))
    };
    let (mut command, mut is_launching) = (Command::new(&words[0]), false);
    if let Ok(list) = std::env::var(LIST) {
        command
            .args(&words[1..])
            .env(LIST, format!("{list};{PRELOAD};{DIRECTORY_VARIABLE}"));
        return command;
    }
    for (position, word) in words.iter().enumerate() {
        command.args((position > 0).then_some(word));
        if if is_launching {
            word == ":"
        } else {
            is_launcher(word)
        } {
            is_launching = true;
            command.args(["-x", PRELOAD, "-x", DIRECTORY_VARIABLE]);
        }
    }
    command
}

/// `jobtile skew record`. It takes over this process's signals, and returns the command's exit code.
pub fn record(folder: &Path, words: &[OsString], tell: Tell<'_>) -> Result<i32> {
    let (here, program) = (
        files::absolute(".")?,
        words.first().cloned().unwrap_or_default(),
    );
    if files::find_program(program.as_ref(), &here).is_none() {
        return Err(Error::bad_input(
            Diagnostic::error(format!("there is no program {}", program.display()))
                .hint("give the whole command after --"),
        ));
    }
    // Any word may be the program, and the launcher's own libraries count last.
    let each: Vec<Vec<OsString>> = words[1..]
        .iter()
        .chain([&program])
        .map(|word| {
            vec![
                Some(here.join(word))
                    .filter(|path| files::is_program(path))
                    .map_or(word.clone(), Into::into),
            ]
        })
        .collect();
    let (library, mpi) = recorder::library(&each, &here, &Home::find()?.0, tell)?;
    let recording = Recording::begin(files::absolute(folder)?, library, tell)?;
    let mut command = Command::new(&program);
    command.args(&words[1..]);
    let (mut command, signals) = (
        if mpi.is_none_or(|mpi| mpi != Mpi::OpenMpi) {
            command
        } else {
            with_exports(words)
        },
        Signals::hold(),
    );
    recording.attach(&mut command);
    let mut child = signals::tie(&mut command, signals::SIGTERM)
        .spawn()
        .context(|| format!("start {}", program.display()))?;
    let status = loop {
        if let Some(status) = child.try_wait().context(|| "wait for the command".into())? {
            break status;
        }
        // The terminal's own reach the command directly.
        signals
            .next(Duration::MAX)
            .filter(|next| !next.is_from_terminal)
            .into_iter()
            .for_each(|next| signals::send(child.id() as i32, next.signal));
    };
    let code = ExitRecord::of(status, "the command").code;
    Ok(if recording.end(tell) || code != 0 {
        code
    } else {
        jobtile_runtime::os::program::OWN_FAILURE
    })
}
