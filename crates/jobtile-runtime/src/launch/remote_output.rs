//! Brings back the output and the exit code of ranks that a bare remote shell has started.
//!
//! Such a shell would send it to the scheduler's own log. So each host writes to files of its own in the run directory,
//! as several hosts cannot append to one file over NFS, and the supervisor copies those to its own streams.
//! The code comes through a file too, since Torque's `pbsdsh` exits with 0 whatever became of its command.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jobtile_schedulers::command::CommandLine;

use crate::error::{Context, Result};
use crate::os::files::{self, Durability};

const MIN_PAUSE: Duration = Duration::from_millis(200);
/// With many hosts the pauses grow, so that the copying takes about one part in this many of the time.
const PAUSE_PER_WORK: u32 = 10;
/// A file is read in pieces of this size. A longer line may be mixed with another host's.
const PIECE_BYTES: u64 = 1 << 20;
/// While ranks run, one turn copies no more pieces of a file than this, so that signals are still taken.
const PIECES_PER_TURN: usize = 16;

/// Runs the remote shell, and exits with the code that the other side has left. What the shell says counts only if there
/// is none.
const LOCAL_SIDE: &str = r#"said=$("$@" 2>&1); read -r code <"$0.code" || { echo "$said" >&2; code=125; }; exit "$code""#;
const REMOTE_SIDE: &str = r#""$@" >>"$0.out" 2>>"$0.err"; echo $? >"$0.code""#;

/// One stream of one host.
struct Source {
    path: PathBuf,
    is_stderr: bool,
    copied: u64,
}

/// The files that other hosts write their output to.
#[derive(Default)]
pub struct RemoteOutput {
    sources: Vec<Source>,
}

impl Source {
    /// Copies the next piece, and returns whether there may be more. `whole_lines` holds an unfinished line back.
    fn copy_piece(&mut self, whole_lines: bool) -> io::Result<bool> {
        // Opening the file anew makes NFS look for new data.
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.copied))?;
        let mut piece = Vec::new();
        let is_full = file.take(PIECE_BYTES).read_to_end(&mut piece)? as u64 == PIECE_BYTES;
        if whole_lines {
            match piece.iter().rposition(|byte| *byte == b'\n') {
                Some(last) => piece.truncate(last + 1),
                None if is_full => {}
                None => return Ok(false),
            }
        }
        if self.is_stderr {
            io::stderr().write_all(&piece)?;
        } else {
            let mut stdout = io::stdout();
            stdout.write_all(&piece)?;
            stdout.flush()?;
        }
        self.copied += piece.len() as u64;
        Ok(is_full)
    }

    fn copy_rest(&mut self) -> io::Result<()> {
        while self.copy_piece(false)? {}
        Ok(())
    }
}

impl RemoteOutput {
    /// Makes the files for one node, and returns its remote `shell` with the words round it that use them.
    pub fn wrap(
        &mut self,
        shell: CommandLine,
        run_directory: &Path,
        node: u64,
    ) -> Result<CommandLine> {
        let base = run_directory.join(format!("output-{node}"));
        files::write(&base.with_extension("code"), b"", Durability::Unsynced)?;
        for (extension, is_stderr) in [("out", false), ("err", true)] {
            let path = base.with_extension(extension);
            File::create(&path).context(|| format!("write {}", path.display()))?;
            self.sources.push(Source {
                path,
                is_stderr,
                copied: 0,
            });
        }
        let base = files::as_text(&base)?;
        Ok(CommandLine::new(["/bin/sh", "-c", LOCAL_SIDE, base])
            .args(shell.words)
            .args(["/bin/sh", "-c", REMOTE_SIDE, base]))
    }

    /// Copies the lines that are new, and returns how long to wait before the next call.
    pub fn copy_lines(&mut self) -> Duration {
        if self.sources.is_empty() {
            return Duration::MAX;
        }
        let start = Instant::now();
        let mut is_behind = false;
        for source in &mut self.sources {
            let mut pieces = 0;
            while pieces < PIECES_PER_TURN && source.copy_piece(true).unwrap_or(false) {
                pieces += 1;
            }
            is_behind |= pieces == PIECES_PER_TURN;
        }
        if is_behind {
            return Duration::ZERO;
        }
        MIN_PAUSE.max(start.elapsed() * PAUSE_PER_WORK)
    }

    /// Copies all that is left. A file that could not be copied is kept, and named.
    pub fn copy_rest(&mut self) {
        for mut source in self.sources.drain(..) {
            match source.copy_rest() {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                    let path = source.path.display();
                    let _ = writeln!(
                        io::stderr(),
                        "error: cannot copy the output in {path}: {error}"
                    );
                }
                _ => {
                    let _ = fs::remove_file(&source.path);
                }
            }
        }
    }
}
