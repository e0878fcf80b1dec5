//! Keeps the statuses of the jobs that have ended in one file, so that a listing opens only the
//! directories of the others.
//!
//! The index holds nothing that the directories do not. If it is missing or damaged, it is made
//! again.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use jobtile_core::fields::FORMAT;
use jobtile_runtime::os::files::{self, Durability};
use jobtile_runtime::records::events::State;
use serde::{Deserialize, Serialize};

use crate::api::id::JobId;
use crate::api::status::Status;

const FILE: &str = "ended.jsonl";
/// Fewer directories than this are read faster than the file is written.
const MIN_NEW_JOBS: usize = 64;

/// The first line of the file. Each of the others is a status.
#[derive(Serialize, Deserialize)]
struct Heading {
    format: u32,
    /// The greatest job number in the file.
    last: u64,
}

/// Returns the heading and the other lines, unless the file is missing or of another format.
fn open(jobs: &Path) -> Option<(Heading, impl Iterator<Item = String>)> {
    let file = File::open(jobs.join(FILE)).ok()?;
    let mut lines = BufReader::new(file).lines().map_while(Result::ok);
    let heading: Heading = serde_json::from_str(&lines.next()?).ok()?;
    if heading.format != FORMAT {
        return None;
    }
    Some((heading, lines))
}

/// Reads the index of the directory `jobs`, and returns its statuses by their ids.
pub fn load(jobs: &Path) -> HashMap<String, Status> {
    let mut statuses = HashMap::new();
    let Some((_, lines)) = open(jobs) else {
        return statuses;
    };
    for line in lines {
        if let Ok(status) = serde_json::from_str::<Status>(&line) {
            statuses.insert(status.id.clone(), status);
        }
    }
    statuses
}

/// Writes the index anew if enough jobs have ended since. `known` is how many of the statuses came
/// from it.
pub fn update(jobs: &Path, statuses: &[Status], known: usize) {
    let ended: Vec<&Status> = statuses.iter().filter(|status| is_final(status)).collect();
    if ended.len() < known + MIN_NEW_JOBS {
        return;
    }
    if let Ok(text) = encode(&ended) {
        // A store that cannot be written is only slower to list.
        let _ = files::write(&jobs.join(FILE), text.as_bytes(), Durability::Unsynced);
    }
}

/// Whether a status can no longer change. That of a lost job can, since its record may yet turn up.
fn is_final(status: &Status) -> bool {
    status.state.has_ended() && status.state != State::Lost && !status.stale
}

fn encode(statuses: &[&Status]) -> serde_json::Result<String> {
    let mut last = 0;
    for status in statuses {
        if let Some(id) = JobId::parse(&status.id) {
            last = last.max(id.number);
        }
    }
    let mut text = serde_json::to_string(&Heading {
        format: FORMAT,
        last,
    })?;
    for status in statuses {
        text.push('\n');
        text.push_str(&serde_json::to_string(status)?);
    }
    Ok(text)
}

/// Removes the index if it may hold a job with this number.
///
/// A number comes up again if a user has removed files by hand, and the new job must not inherit
/// the old one's end.
pub fn forget_from(jobs: &Path, number: u64) {
    if open(jobs).is_some_and(|(heading, _)| heading.last >= number) {
        let _ = fs::remove_file(jobs.join(FILE));
    }
}
