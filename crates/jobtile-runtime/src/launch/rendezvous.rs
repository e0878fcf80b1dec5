//! HTCondor starts a parallel job in every slot, and gives it no way from one to another. So the slots meet in the job's
//! folder, and all but the first run there what it leaves for them.

use std::ffi::OsString;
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
use crate::os::files::{self, Durability, next_directory};
use crate::os::program::own_program;
use crate::os::signals::{self, Signals, asks_to_end};
use crate::records::exit::ExitRecord;

const POLL: Duration = Duration::from_millis(200);
const LONGEST_GATHERING: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct Arrival {
    host: String,
    cpus: u32,
}

#[derive(Serialize, Deserialize)]
struct Errand {
    words: Vec<OsString>,
}

/// Returns the meeting place. The first slot returns once all have come.
pub fn meet(work: &Path, slot: &Slot) -> Result<PathBuf> {
    let folder = work.join(format!("slots-{}", slot.attempt));
    let path = |number: u32| folder.join(format!("slot-{number}.json"));
    files::make_directory(&if slot.number > 0 {
        folder.join(&slot.allocation.host)
    } else {
        folder.clone()
    })?;
    files::save(
        &path(slot.number),
        &Arrival {
            host: slot.allocation.host.clone(),
            cpus: slot.allocation.slots,
        },
        Durability::Synced,
    )?;
    if slot.number > 0 {
        return Ok(folder);
    }
    let (start, mut hosts) = (Instant::now(), String::new());
    for number in 0..slot.count {
        while !path(number).exists() && start.elapsed() < LONGEST_GATHERING {
            std::thread::sleep(POLL);
        }
        let Arrival { host, cpus } = files::require(&path(number))?;
        hosts += &format!("{host}\n").repeat(cpus as usize);
    }
    files::write(
        &folder.join("hosts"),
        hosts.as_bytes(),
        Durability::Unsynced,
    )?;
    let rsh = format!(
        "#!/bin/sh\nexec {} __rsh {} \"$@\"\n",
        quote(files::as_text(&own_program()?)?),
        quote(files::as_text(&folder)?)
    );
    files::write_program(&folder.join("rsh"), rsh.as_bytes()).map(|()| folder)
}

/// Runs what is left for this slot's host, until the job is over.
pub fn serve(folder: &Path, slot: &Slot, is_over: impl Fn() -> bool) -> Result<i32> {
    let (signals, own) = (Signals::hold(), folder.join(&slot.allocation.host));
    let (mut running, mut next): (Vec<(PathBuf, Child)>, _) = (Vec::new(), 1);
    while !is_over() {
        let place = own.join(next.to_string());
        if let Some(Errand { words }) = files::load(&place.join("errand.json"))? {
            next += 1;
            // A second slot on the same host leaves it to the first that sees it.
            if files::save_first(
                &place.join("taken.json"),
                &Errand { words: Vec::new() },
                Durability::Unsynced,
            )? {
                let started = File::create(place.join("stdout")).and_then(|stdout| {
                    let mut command = Command::new(&words[0]);
                    command
                        .args(&words[1..])
                        .stdin(Stdio::null())
                        .stdout(stdout)
                        .stderr(File::create(place.join("stderr"))?);
                    signals::tie(&mut command, signals::SIGTERM).spawn()
                });
                running.push((
                    place,
                    started.context(|| format!("start {}", words[0].display()))?,
                ));
            }
        }
        for (place, mut child) in std::mem::take(&mut running) {
            match child.try_wait().context(|| "wait for a process".into())? {
                Some(status) => files::save(
                    &place.join("end.json"),
                    &ExitRecord::of(status, "it"),
                    Durability::Synced,
                )?,
                None => running.push((place, child)),
            }
        }
        // The first slot passes such a signal on to the ranks, and gives them time.
        if signals
            .next(POLL)
            .is_some_and(|received| asks_to_end(received.signal))
            && running.is_empty()
        {
            break;
        }
    }
    Ok(0)
}

/// Stands in for `ssh [OPTION...] HOST WORD...`. With `--exact`, no shell reads the words.
pub fn rsh(folder: &Path, arguments: &[OsString]) -> Result<i32> {
    let (options, rest) = arguments.split_at(
        arguments
            .iter()
            .take_while(|word| word.as_bytes().starts_with(b"-"))
            .count(),
    );
    let hosts = fs::read_to_string(folder.join("hosts")).unwrap_or_default();
    let known = rest
        .split_first()
        .filter(|(host, words)| hosts.lines().any(|own| own == *host) && !words.is_empty());
    let (host, words) = known.ok_or_else(|| {
        Error::system(Diagnostic::error(format!(
            "the job has no slot for {rest:?}"
        )))
    })?;
    let is_exact = options.iter().any(|option| option == "--exact");
    let words = if is_exact {
        words.to_vec()
    } else {
        vec!["sh".into(), "-c".into(), words.join(" ".as_ref())]
    };
    if hosts.lines().next().is_some_and(|first| first == host) {
        return Err(Command::new(&words[0]).args(&words[1..]).exec())
            .context(|| format!("start {}", words[0].display()));
    }
    let (_, place) = next_directory(&folder.join(host), "", 1)?;
    files::save(
        &place.join("errand.json"),
        &Errand { words },
        Durability::Synced,
    )?;
    let mut copied = [0, 0];
    loop {
        let ending = files::load::<ExitRecord>(&place.join("end.json"))?;
        let streams: [(&str, &mut dyn Write); 2] =
            [("stdout", &mut io::stdout()), ("stderr", &mut io::stderr())];
        for ((name, out), position) in streams
            .into_iter()
            .zip(&mut copied)
            .filter(|((name, _), _)| place.join(name).exists())
        {
            files::copy_from(&place.join(name), position, out)
                .context(|| "copy a slot's output".into())?;
        }
        if let Some(ending) = ending {
            ["stdout", "stderr"]
                .iter()
                .for_each(|name| _ = fs::remove_file(place.join(name)));
            return Ok(ending.code);
        }
        std::thread::sleep(POLL);
    }
}
