//! The records of a packed sweep's members. They are lines in a few files, since a parallel file system is slow to
//! make many.
//!
//! Each start of the sweep has a numbered directory. In it each host appends to a file of states and to one of usage.
//! A file has one writer, which is all that appending is safe for on NFS, and a reader takes only whole lines.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jobtile_core::hostlist::HostList;
use jobtile_core::place::Plan;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::events::now;
use super::exit::{Cause, ExitRecord};
use super::plan::StoredPlan;
use super::usage::HostUsage;
use crate::error::{Context, Result};
use crate::os::files::{self, Durability};

/// The directory below a sweep's own that holds one for each of its starts.
pub const DIRECTORY: &str = "pack";
const STATES_PREFIX: &str = "states-";
const USAGE_PREFIX: &str = "usage-";
/// A member that has been cancelled by itself has an empty file in this directory.
const CANCELLED_DIRECTORY: &str = "cancelled";
/// No line waits for longer to be put on the disk.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// A member's end goes there at once, unless the last wait for the disk is less than so many times its length ago.
const PAUSE_PER_SYNC: u32 = 50;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StateLine {
    Started {
        index: u32,
        at: u64,
        hosts: HostList,
    },
    Ended {
        index: u32,
        exit: ExitRecord,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum UsageLine {
    /// A plan as it ran. The many members that ran on the same CPUs refer to it by its number.
    Layout { number: usize, plan: StoredPlan },
    /// The figures of each of a member's runs, which replace any earlier ones.
    Usage {
        index: u32,
        runs: Vec<(usize, Vec<HostUsage>)>,
    },
}

fn add_line(bytes: &mut Vec<u8>, line: &impl Serialize) {
    if serde_json::to_writer(&mut *bytes, line).is_ok() {
        bytes.push(b'\n');
    }
}

/// Appends to the files of one host.
pub struct JournalWriter {
    path: PathBuf,
    states: File,
    usage: File,
    unwritten_usage: Vec<u8>,
    layouts: usize,
    durability: Durability,
    /// When the lines that are not on the disk yet must be.
    sync_by: Option<Instant>,
    /// The earliest time for another wait for the disk.
    next_sync: Instant,
}

impl JournalWriter {
    /// Makes the files of the writer with this number.
    pub fn create(directory: &Path, writer: usize, durability: Durability) -> Result<Self> {
        let open = |path: &Path| {
            let opened = File::options().create(true).append(true).open(path);
            opened.context(|| format!("write {}", path.display()))
        };
        let path = directory.join(format!("{STATES_PREFIX}{writer}"));
        Ok(Self {
            states: open(&path)?,
            usage: open(&directory.join(format!("{USAGE_PREFIX}{writer}")))?,
            path,
            unwritten_usage: Vec::new(),
            layouts: 0,
            durability,
            sync_by: None,
            next_sync: Instant::now(),
        })
    }

    fn append(&mut self, line: &StateLine) -> Result<()> {
        let mut bytes = Vec::new();
        add_line(&mut bytes, line);
        self.sync_by
            .get_or_insert_with(|| Instant::now() + SYNC_INTERVAL);
        self.states
            .write_all(&bytes)
            .context(|| format!("write {}", self.path.display()))
    }

    /// Records that a member starts now.
    pub fn started(&mut self, index: u32, hosts: HostList) -> Result<()> {
        self.append(&StateLine::Started {
            index,
            at: now(),
            hosts,
        })
    }

    /// Records how a member has ended.
    pub fn ended(&mut self, index: u32, exit: ExitRecord) -> Result<()> {
        let elapsed = Duration::from_millis(exit.elapsed_ms.unwrap_or(0));
        // Whoever sees the end may ask for the figures next.
        self.write_usage();
        self.append(&StateLine::Ended { index, exit })?;
        let due = if elapsed >= SYNC_INTERVAL {
            Instant::now()
        } else {
            self.next_sync
        };
        self.sync_by = self.sync_by.min(Some(due));
        Ok(())
    }

    /// Records a plan as it ran, and returns the number by which [`Self::usage`] refers to it.
    pub fn layout(&mut self, plan: StoredPlan) -> usize {
        let number = self.layouts;
        self.layouts += 1;
        add_line(
            &mut self.unwritten_usage,
            &UsageLine::Layout { number, plan },
        );
        number
    }

    /// Records the figures of a member's runs, each with the number of its layout.
    pub fn usage(&mut self, index: u32, runs: Vec<(usize, Vec<HostUsage>)>) {
        add_line(&mut self.unwritten_usage, &UsageLine::Usage { index, runs });
        self.sync_by
            .get_or_insert_with(|| Instant::now() + SYNC_INTERVAL);
    }

    /// Measuring must never harm a job, so figures that cannot be written are dropped.
    fn write_usage(&mut self) {
        let _ = self.usage.write_all(&self.unwritten_usage);
        self.unwritten_usage.clear();
    }

    /// Calls [`Self::sync`] if that is due.
    pub fn sync_if_due(&mut self) -> Result<()> {
        if self.sync_by.is_some_and(|time| time <= Instant::now()) {
            return self.sync();
        }
        Ok(())
    }

    /// Puts the states on the disk, where other hosts see them and a crash of this one cannot lose them.
    pub fn sync(&mut self) -> Result<()> {
        self.write_usage();
        if self.sync_by.take().is_none() || self.durability == Durability::Unsynced {
            return Ok(());
        }
        let start = Instant::now();
        crate::os::kernel::start_writeback(&self.usage);
        let synced = self.states.sync_data();
        self.next_sync = Instant::now() + start.elapsed() * PAUSE_PER_SYNC;
        synced.context(|| format!("write {}", self.path.display()))
    }
}

/// The files with this prefix of all of a sweep's starts, the earliest start first.
fn files_of(root: &Path, prefix: &str) -> Vec<PathBuf> {
    let parent = root.join(DIRECTORY);
    let mut paths = Vec::new();
    for start in files::numbered(&parent, "") {
        let directory = parent.join(start.to_string());
        let writers = files::numbered(&directory, prefix).into_iter();
        paths.extend(writers.map(|writer| directory.join(format!("{prefix}{writer}"))));
    }
    paths
}

/// Passes on the whole lines after `position`, and moves that past them. A damaged line proves nothing, and is skipped.
fn read_lines<T: DeserializeOwned>(
    path: &Path,
    position: &mut u64,
    mut take: impl FnMut(T),
) -> io::Result<()> {
    let mut bytes = Vec::new();
    files::copy_from(path, &mut position.clone(), &mut bytes)?;
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        // NFS shows zeros for a part that is still on its way.
        if !line.ends_with(b"\n") || line.contains(&0) {
            break;
        }
        *position += line.len() as u64;
        if let Ok(line) = serde_json::from_slice(line) {
            take(line);
        }
    }
    Ok(())
}

/// What the journal has of one member.
#[derive(Default)]
pub struct MemberRecord {
    /// When it last started, in seconds since 1970, and on which hosts.
    pub started: Option<(u64, HostList)>,
    /// How that run has ended.
    pub exit: Option<ExitRecord>,
}

/// The states of a packed sweep's members, as far as they have been read.
pub struct Journal {
    root: PathBuf,
    positions: HashMap<PathBuf, u64>,
    members: HashMap<u32, MemberRecord>,
    cancelled: HashSet<u32>,
}

impl Journal {
    /// The journal of the sweep whose directory is `root`, of which nothing has been read yet.
    pub fn new(root: &Path) -> Self {
        Self {
            root: root.into(),
            positions: HashMap::new(),
            members: HashMap::new(),
            cancelled: HashSet::new(),
        }
    }

    /// Reads all that there is.
    pub fn read(root: &Path) -> Result<Self> {
        let mut journal = Self::new(root);
        journal.refresh()?;
        Ok(journal)
    }

    /// Reads what has been added since the last call.
    pub fn refresh(&mut self) -> Result<()> {
        for path in files_of(&self.root, STATES_PREFIX) {
            let position = self.positions.entry(path.clone()).or_default();
            let read = read_lines(&path, position, |line| match line {
                StateLine::Started { index, at, hosts } => {
                    let started = Some((at, hosts));
                    self.members.insert(
                        index,
                        MemberRecord {
                            started,
                            exit: None,
                        },
                    );
                }
                StateLine::Ended { index, exit } => {
                    self.members.entry(index).or_default().exit = Some(exit)
                }
            });
            read.context(|| format!("read {}", path.display()))?;
        }
        self.cancelled = cancelled_members(&self.root);
        Ok(())
    }

    /// It is `None` for a member that has not been taken up.
    pub fn member(&self, index: u32) -> Option<&MemberRecord> {
        self.members.get(&index)
    }

    /// How a member has ended.
    pub fn exit(&self, index: u32) -> Option<&ExitRecord> {
        self.member(index)?.exit.as_ref()
    }

    /// Whether a member has run to an end of its own, so that it must not run again.
    pub fn is_finished(&self, index: u32) -> bool {
        self.exit(index)
            .is_some_and(|exit| exit.cause != Cause::Interrupted)
    }

    /// Whether a member has been cancelled by itself.
    pub fn is_cancelled(&self, index: u32) -> bool {
        self.cancelled.contains(&index)
    }

    /// The members that have been taken up or cancelled, in no order.
    pub fn known_members(&self) -> impl Iterator<Item = u32> {
        let only_cancelled = self
            .cancelled
            .iter()
            .filter(|index| !self.members.contains_key(index));
        self.members.keys().chain(only_cancelled).copied()
    }
}

/// The file whose presence says that a member has been cancelled.
pub fn cancellation_file(root: &Path, index: u32) -> PathBuf {
    root.join(CANCELLED_DIRECTORY).join(index.to_string())
}

/// Records that a member is cancelled. The host that runs it looks for that.
pub fn cancel_member(root: &Path, index: u32) -> Result<()> {
    files::make_directory(&root.join(CANCELLED_DIRECTORY))?;
    let path = cancellation_file(root, index);
    fs::write(&path, "").context(|| format!("write {}", path.display()))
}

/// The members that have been cancelled one by one.
pub fn cancelled_members(root: &Path) -> HashSet<u32> {
    let indices = files::numbered(&root.join(CANCELLED_DIRECTORY), "");
    indices.into_iter().map(|index| index as u32).collect()
}

/// One run of a member: its plan as it ran, and the figures of each of its hosts.
pub type MemberRun = (Plan, Vec<HostUsage>);

/// The runs of each member. `only` keeps it to one member.
pub fn read_usage(root: &Path, only: Option<u32>) -> HashMap<u32, Vec<MemberRun>> {
    let mut members = HashMap::new();
    for path in files_of(root, USAGE_PREFIX) {
        let mut layouts = HashMap::new();
        let _ = read_lines(&path, &mut 0, |line| match line {
            UsageLine::Layout { number, plan } => {
                layouts.insert(number, Plan::from(plan));
            }
            UsageLine::Usage { index, runs } if only.is_none_or(|only| only == index) => {
                let runs = runs.into_iter();
                let runs =
                    runs.filter_map(|(number, usage)| Some((layouts.get(&number)?.clone(), usage)));
                members.insert(index, runs.collect());
            }
            UsageLine::Usage { .. } => {}
        });
    }
    members
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_counts_once_it_is_whole_and_a_later_start_replaces_an_earlier() {
        let root = tempfile::tempdir().unwrap();
        let writer = |start: &str| {
            let directory = root.path().join(DIRECTORY).join(start);
            fs::create_dir_all(&directory).unwrap();
            JournalWriter::create(&directory, 0, Durability::Unsynced).unwrap()
        };
        let mut first = writer("1");
        first.ended(1, ExitRecord::interrupted(15)).unwrap();
        first
            .states
            .write_all(b"damage\n{\"ended\":{\"index\":2,")
            .unwrap();
        let mut journal = Journal::read(root.path()).unwrap();
        assert!(
            journal.exit(1).is_some() && !journal.is_finished(1) && journal.member(2).is_none()
        );

        first
            .states
            .write_all(b"\"exit\":{\"cause\":\"program\",\"code\":0}}}\n")
            .unwrap();
        writer("2").started(1, HostList::default()).unwrap();
        journal.refresh().unwrap();
        assert!(journal.exit(1).is_none() && journal.is_finished(2));
    }
}
