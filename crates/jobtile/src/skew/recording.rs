//! The folder of a recording: making one, and reading it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::words::count;
use jobtile_formats::command::quote;
use jobtile_formats::launcher::Mpi;
use jobtile_skew::trace::{Loader, Trace};
use serde::{Deserialize, Serialize};

use super::recorder;
use crate::error::{Context, Error, ErrorKind, Result, cause};
use crate::message::{Tell, say};
use crate::run::ending::Ending;
use crate::store::Store;
use crate::system::files::{self, Keep};
use crate::system::signals::{self, Signals};

const END_FILE: &str = "recording.json";
const FOLDER_VARIABLE: &str = "JOBTILE_RECORDING";
const PRELOAD: &str = "LD_PRELOAD";

#[derive(Serialize, Deserialize)]
struct End {
    ended_ns: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Recording {
    folder: PathBuf,
    library: PathBuf,
}

fn rank_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let number = |path: &Path| {
        path.file_name()?
            .to_str()?
            .strip_prefix("rank-")?
            .strip_suffix(".trace")?
            .parse::<u64>()
            .ok()
    };
    let mut all: Vec<PathBuf> = folder
        .read_dir()?
        .filter_map(|entry| Some(entry.ok()?.path()))
        .filter(|path| number(path).is_some())
        .collect();
    all.sort_by_cached_key(|path| number(path));
    Ok(all)
}

impl Recording {
    /// An earlier recording in the folder is moved to `earlier-1` in it, and so on.
    pub fn begin(folder: PathBuf, library: PathBuf, tell: Tell<'_>) -> Result<Self> {
        files::make_folder(&folder)?;
        let earlier = rank_files(&folder).doing(|| format!("read {}", folder.display()))?;
        if let Some(aside) = (1..)
            .map(|number| folder.join(format!("earlier-{number}")))
            .find(|path| !path.exists())
            .filter(|_| !earlier.is_empty())
        {
            files::make_folder(&aside)?;
            for path in earlier
                .into_iter()
                .chain([folder.join(END_FILE)])
                .filter(|path| path.exists())
            {
                std::fs::rename(&path, aside.join(path.file_name().unwrap_or_default()))
                    .doing(|| format!("move {}", path.display()))?;
            }
            say(
                tell,
                [Diagnostic::advice(format!(
                    "the recording that was there is now in {}",
                    aside.display()
                ))],
            );
        }
        Ok(Self {
            library: recorder::loadable(library, &folder)?,
            folder,
        })
    }

    pub fn attach(&self, command: &mut Command) {
        let own = command
            .get_envs()
            .find(|(name, _)| *name == PRELOAD)
            .map(|(_, value)| value.map(OsString::from));
        let others = own
            .unwrap_or_else(|| std::env::var_os(PRELOAD))
            .filter(|list| !list.is_empty());
        let all: Vec<&OsStr> = others
            .as_deref()
            .into_iter()
            .chain([self.library.as_os_str()])
            .collect();
        command
            .env(PRELOAD, all.join(OsStr::new(":")))
            .env(FOLDER_VARIABLE, &self.folder);
    }

    /// Returns whether any rank was recorded.
    pub fn end(&self, tell: Tell<'_>) -> bool {
        let (ranks, shown) = (
            rank_files(&self.folder).map_or(0, |all| all.len()),
            self.folder.to_string_lossy(),
        );
        let _ = files::save(
            &self.folder.join(END_FILE),
            &End {
                ended_ns: jiff::Timestamp::now().as_nanosecond() as i64,
            },
            Keep::ForGood,
        );
        let word = match ranks {
            0 => Diagnostic::warning("no rank was recorded")
                .hint("the program must call MPI_Init, and link MPI dynamically"),
            _ => Diagnostic::advice(format!(
                "recorded {}; see them with: jobtile skew report {}",
                count(ranks as u64, "rank"),
                quote(&shown)
            )),
        };
        say(tell, [word]);
        ranks > 0
    }
}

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
            .env(LIST, format!("{list};{PRELOAD};{FOLDER_VARIABLE}"));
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
            command.args(["-x", PRELOAD, "-x", FOLDER_VARIABLE]);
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
    let (library, mpi) = recorder::library(&each, &here, Store::open()?.home(), tell)?;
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
        .doing(|| format!("start {}", program.display()))?;
    let status = loop {
        if let Some(status) = child.try_wait().doing(|| "wait for the command".into())? {
            break status;
        }
        // The terminal's own reach the command directly.
        signals
            .next(Duration::MAX)
            .filter(|next| !next.is_from_terminal)
            .into_iter()
            .for_each(|next| signals::send(child.id() as i32, next.signal));
    };
    let code = Ending::of(status, "the command").code;
    Ok(if recording.end(tell) || code != 0 {
        code
    } else {
        crate::internal::OWN_FAILURE
    })
}

pub fn load(folder: &Path, tell: Tell<'_>) -> Result<Trace> {
    let unreadable = |path: &Path, error: std::io::Error| {
        format!("cannot read {}: {}", path.display(), cause(&error))
    };
    let none = |cause: String| {
        Diagnostic::error(cause)
            .hint("a recording is a folder that `jobtile skew record` or `jobtile run --record` has filled")
    };
    let paths =
        rank_files(folder).map_err(|error| Error::bad_input(none(unreadable(folder, error))))?;
    let mut loader = Loader::of(paths.len());
    for path in paths {
        match std::fs::read(&path) {
            Ok(bytes) => loader
                .add(&path.to_string_lossy(), &bytes)
                .map_err(Error::bad_input)?,
            Err(error) => say(tell, [Diagnostic::warning(unreadable(&path, error))]),
        }
    }
    let ended = files::load::<End>(&folder.join(END_FILE))
        .ok()
        .flatten()
        .map(|end| end.ended_ns);
    let empty = |caveats: Vec<Diagnostic>| {
        Error::new(
            ErrorKind::BadInput,
            [
                caveats,
                vec![none(format!(
                    "{} holds no rank that can be read",
                    folder.display()
                ))],
            ]
            .concat(),
        )
    };
    loader
        .finish(ended)
        .map_err(empty)
        .inspect(|trace| say(tell, trace.caveats.clone()))
}
