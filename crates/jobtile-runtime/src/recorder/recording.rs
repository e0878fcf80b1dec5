//! The folder of a recording: beginning one, and ending it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::words::count;
use jobtile_formats::syntax::shell::quote;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::message::{Tell, emit};
use crate::os::files::{self, Durability};

pub const END_FILE: &str = "recording.json";
pub const DIRECTORY_VARIABLE: &str = "JOBTILE_RECORDING";
pub const PRELOAD: &str = "LD_PRELOAD";

#[derive(Serialize, Deserialize)]
pub struct End {
    pub ended_ns: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Recording {
    folder: PathBuf,
    library: PathBuf,
}

pub fn rank_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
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
        files::make_directory(&folder)?;
        let earlier = rank_files(&folder).context(|| format!("read {}", folder.display()))?;
        if let Some(aside) = (1..)
            .map(|number| folder.join(format!("earlier-{number}")))
            .find(|path| !path.exists())
            .filter(|_| !earlier.is_empty())
        {
            files::make_directory(&aside)?;
            for path in earlier
                .into_iter()
                .chain([folder.join(END_FILE)])
                .filter(|path| path.exists())
            {
                std::fs::rename(&path, aside.join(path.file_name().unwrap_or_default()))
                    .context(|| format!("move {}", path.display()))?;
            }
            emit(
                tell,
                [Diagnostic::advice(format!(
                    "the recording that was there is now in {}",
                    aside.display()
                ))],
            );
        }
        Ok(Self {
            library: super::loadable(library, &folder)?,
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
            .env(DIRECTORY_VARIABLE, &self.folder);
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
            Durability::Synced,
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
        emit(tell, [word]);
        ranks > 0
    }
}
