//! A remote shell made of files, for HTCondor.
//!
//! HTCondor starts a parallel job in every slot, and gives it no way from one slot to another. So the slots meet in the
//! job's directory. The first slot runs the job, and leaves requests there for the commands that it wants on other
//! hosts. The other slots run these commands, and leave their output and exit records beside the requests.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::syntax::shell::quote;
use jobtile_schedulers::submission::Slot;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::hidden_command::HiddenCommand;
use crate::os::files::{self, Durability, next_directory};
use crate::os::program::own_program;
use crate::os::signals::{self, Signals, asks_to_end};
use crate::records::exit::ExitRecord;

const POLL: Duration = Duration::from_millis(200);
/// How long the first slot waits for all the others.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(600);

/// The file in the meeting place that has a line with the host's name for each CPU of each slot.
const HOSTS_FILE: &str = "hosts";

// Each request has a numbered directory below that of its host, with these files.
const REQUEST_FILE: &str = "errand.json";
const CLAIM_FILE: &str = "taken.json";
const EXIT_FILE: &str = "end.json";
const STDOUT_FILE: &str = "stdout";
const STDERR_FILE: &str = "stderr";

/// The record with which a slot says that it has started.
#[derive(Serialize, Deserialize)]
struct Arrival {
    host: String,
    cpus: u32,
}

/// A command that the first slot wants run on another host.
#[derive(Serialize, Deserialize)]
struct Request {
    words: Vec<OsString>,
}

/// A request whose command this slot has started.
struct StartedRequest {
    directory: PathBuf,
    child: Child,
}

fn arrival_path(meeting_place: &Path, slot_number: u32) -> PathBuf {
    meeting_place.join(format!("slot-{slot_number}.json"))
}

/// Announces this slot, and returns the meeting place. The first slot returns only once all slots have arrived.
pub fn meet(job_directory: &Path, slot: &Slot) -> Result<PathBuf> {
    let meeting_place = job_directory.join(format!("slots-{}", slot.attempt));
    let is_first = slot.number == 0;
    if is_first {
        files::make_directory(&meeting_place)?;
    } else {
        files::make_directory(&meeting_place.join(&slot.allocation.host))?;
    }
    let arrival = Arrival {
        host: slot.allocation.host.clone(),
        cpus: slot.allocation.slots,
    };
    let path = arrival_path(&meeting_place, slot.number);
    files::save(&path, &arrival, Durability::Synced)?;
    if is_first {
        gather_hosts(&meeting_place, slot.count)?;
        write_rsh(&meeting_place)?;
    }
    Ok(meeting_place)
}

/// Waits for every slot to arrive, and writes the hosts file.
fn gather_hosts(meeting_place: &Path, slot_count: u32) -> Result<()> {
    let start = Instant::now();
    let mut hosts = String::new();
    for number in 0..slot_count {
        let path = arrival_path(meeting_place, number);
        while !path.exists() && start.elapsed() < ARRIVAL_TIMEOUT {
            std::thread::sleep(POLL);
        }
        let Arrival { host, cpus } = files::require(&path)?;
        hosts += &format!("{host}\n").repeat(cpus as usize);
    }
    let path = meeting_place.join(HOSTS_FILE);
    files::write(&path, hosts.as_bytes(), Durability::Unsynced)
}

/// Writes the program that launchers call in place of ssh, which runs [`rsh`].
fn write_rsh(meeting_place: &Path) -> Result<()> {
    let text = format!(
        "#!/bin/sh\nexec {} {} {} \"$@\"\n",
        quote(files::as_text(&own_program()?)?),
        HiddenCommand::Rsh.name(),
        quote(files::as_text(meeting_place)?)
    );
    files::write_program(&meeting_place.join("rsh"), text.as_bytes())
}

/// Runs the commands that are requested of this slot's host, until the job is over.
pub fn serve(meeting_place: &Path, slot: &Slot, is_over: impl Fn() -> bool) -> Result<i32> {
    let signals = Signals::hold();
    let host_directory = meeting_place.join(&slot.allocation.host);
    let mut running = Vec::new();
    let mut next_number = 1;
    while !is_over() {
        let directory = host_directory.join(next_number.to_string());
        if let Some(Request { words }) = files::load(&directory.join(REQUEST_FILE))? {
            next_number += 1;
            if claim(&directory)? {
                let child = spawn(&words, &directory)
                    .context(|| format!("start {}", words[0].display()))?;
                running.push(StartedRequest { directory, child });
            }
        }
        running = record_exits(running)?;
        // The first slot passes a request to end on to the ranks, and gives them time.
        if let Some(received) = signals.next(POLL)
            && asks_to_end(received.signal)
            && running.is_empty()
        {
            break;
        }
    }
    Ok(0)
}

/// Returns whether this slot is the first to claim the request, since a host may have several slots.
fn claim(request_directory: &Path) -> Result<bool> {
    let empty = Request { words: Vec::new() };
    let path = request_directory.join(CLAIM_FILE);
    files::save_first(&path, &empty, Durability::Unsynced)
}

fn spawn(words: &[OsString], request_directory: &Path) -> io::Result<Child> {
    let stdout = File::create(request_directory.join(STDOUT_FILE))?;
    let stderr = File::create(request_directory.join(STDERR_FILE))?;
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .stdin(Stdio::null())
        .stdout(stdout)
        .stderr(stderr);
    signals::tie(&mut command, signals::SIGTERM).spawn()
}

/// Saves the exit record of each command that has ended, and returns the others.
fn record_exits(requests: Vec<StartedRequest>) -> Result<Vec<StartedRequest>> {
    let mut still_running = Vec::new();
    for mut request in requests {
        let status = request.child.try_wait();
        match status.context(|| "wait for a process".into())? {
            Some(status) => {
                let path = request.directory.join(EXIT_FILE);
                files::save(&path, &ExitRecord::of(status, "it"), Durability::Synced)?;
            }
            None => still_running.push(request),
        }
    }
    Ok(still_running)
}

/// Stands in for `ssh [OPTION...] HOST WORD...`. With `--exact`, no shell reads the words.
pub fn rsh(meeting_place: &Path, arguments: &[OsString]) -> Result<i32> {
    let option_count = arguments
        .iter()
        .take_while(|word| word.as_bytes().starts_with(b"-"))
        .count();
    let (options, operands) = arguments.split_at(option_count);
    let hosts = fs::read_to_string(meeting_place.join(HOSTS_FILE)).unwrap_or_default();
    let (host, words) = match operands {
        [host, words @ ..] if !words.is_empty() && hosts.lines().any(|line| line == host) => {
            (host, words)
        }
        _ => {
            let cause = format!("the job has no slot for {operands:?}");
            return Err(Error::system(Diagnostic::error(cause)));
        }
    };
    let is_exact = options.iter().any(|option| option == "--exact");
    let words = if is_exact {
        words.to_vec()
    } else {
        vec!["sh".into(), "-c".into(), words.join(OsStr::new(" "))]
    };

    let is_first_host = hosts.lines().next().is_some_and(|first| first == host);
    if is_first_host {
        let error = Command::new(&words[0]).args(&words[1..]).exec();
        return Err(error).context(|| format!("start {}", words[0].display()));
    }
    let (_, directory) = next_directory(&meeting_place.join(host), "", 1)?;
    let path = directory.join(REQUEST_FILE);
    files::save(&path, &Request { words }, Durability::Synced)?;
    follow_request(&directory)
}

/// Copies the output of a requested command until it has ended, and returns its exit code.
fn follow_request(directory: &Path) -> Result<i32> {
    let stdout_path = directory.join(STDOUT_FILE);
    let stderr_path = directory.join(STDERR_FILE);
    let mut stdout_position = 0;
    let mut stderr_position = 0;
    loop {
        // The exit record is read before the output, so that the last copy misses nothing.
        let exit = files::load::<ExitRecord>(&directory.join(EXIT_FILE))?;
        copy_new_output(&stdout_path, &mut stdout_position, &mut io::stdout())?;
        copy_new_output(&stderr_path, &mut stderr_position, &mut io::stderr())?;
        if let Some(exit) = exit {
            let _ = fs::remove_file(&stdout_path);
            let _ = fs::remove_file(&stderr_path);
            return Ok(exit.code);
        }
        std::thread::sleep(POLL);
    }
}

fn copy_new_output(path: &Path, position: &mut u64, stream: &mut dyn Write) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    files::copy_from(path, position, stream).context(|| "copy a slot's output".into())
}
