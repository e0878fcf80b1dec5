//! The states of the jobs that have ended, in one file, so that a listing opens only the folders of the others.
//!
//! It holds nothing that the folders do not. If it is missing or damaged, it is made again.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use jobtile_runtime::os::files::{self, Durability};
use jobtile_runtime::records::events::State;
use serde::{Deserialize, Serialize};

use crate::api::id::JobId;
use crate::api::status::Status;

const FILE: &str = "ended.jsonl";
/// So few folders are read faster than the file is written.
const WORTH_ADDING: usize = 64;

/// The first line. Each of the others is a status.
#[derive(Serialize, Deserialize)]
struct Heading {
    format: u32,
    last: u64,
}

fn open(jobs: &Path) -> Option<(Heading, impl Iterator<Item = String>)> {
    let mut lines = BufReader::new(File::open(jobs.join(FILE)).ok()?)
        .lines()
        .map_while(Result::ok);
    let heading: Heading = serde_json::from_str(&lines.next()?).ok()?;
    (heading.format == jobtile_core::fields::FORMAT).then_some((heading, lines))
}

pub fn load(jobs: &Path) -> HashMap<String, Status> {
    let statuses = open(jobs)
        .into_iter()
        .flat_map(|(_, lines)| lines)
        .filter_map(|line| serde_json::from_str::<Status>(&line).ok());
    statuses.map(|status| (status.id.clone(), status)).collect()
}

/// `known` of these statuses came from the index. A store that cannot be written is only slower to list.
pub fn update(jobs: &Path, statuses: &[Status], known: usize) {
    // The record of a lost job may yet turn up.
    let ended = || {
        statuses.iter().filter(|status| {
            status.state.has_ended() && status.state != State::Lost && !status.stale
        })
    };
    if ended().count() >= known + WORTH_ADDING {
        let last = ended()
            .filter_map(|status| Some(JobId::parse(&status.id)?.number))
            .max()
            .unwrap_or(0);
        let heading = serde_json::to_string(&Heading {
            format: jobtile_core::fields::FORMAT,
            last,
        });
        let lines: Result<Vec<String>, _> = std::iter::once(heading)
            .chain(ended().map(serde_json::to_string))
            .collect();
        let _ = lines.map(|lines| {
            files::write(
                &jobs.join(FILE),
                lines.join("\n").as_bytes(),
                Durability::Unsynced,
            )
        });
    }
}

/// A number comes up again if a user has removed files by hand, and the new job must not inherit the old one's end.
pub fn forget_from(jobs: &Path, number: u64) {
    if open(jobs).is_some_and(|(heading, _)| heading.last >= number) {
        let _ = fs::remove_file(jobs.join(FILE));
    }
}
