//! What the ranks of one host have used. A host has one file of fixed size, however long it runs.
//!
//! The file is a row of slots. The first is for the host's GPUs, and each rank has one of the others, which its shim
//! overwrites in place. All writers are on one host, so they need no lock even on NFS. A slot is one line: a checksum,
//! JSON, and spaces.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jobtile_core::idset::IdSet;
use rustix::process::{Resource, getrlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::os::digest::short_hash;
use crate::os::kernel;

/// A slot is one page, so that a kill cannot cut a write in two.
const SLOT_BYTES: usize = 4096;
/// A [`Series`] never has more points.
const MAX_POINTS: usize = 96;
/// A slot that is read while it is written looks damaged, so the file is read again.
const MAX_READS: u32 = 3;

/// Memory over time. Each point is the most that was in use in its span, and the spans double as a run goes on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// The length of a span is two to this power, in seconds.
    doublings: u32,
    kib: Vec<u64>,
}

impl Series {
    /// The seconds that one point stands for.
    pub fn step_seconds(&self) -> f64 {
        f64::from(self.doublings).exp2()
    }

    /// The bytes in each span.
    pub fn bytes(&self) -> impl Iterator<Item = u64> {
        self.kib.iter().map(|kib| kib * 1024)
    }

    /// The bytes at a time. It is `None` before the start and after the last point.
    pub fn at(&self, seconds: f64) -> Option<u64> {
        if seconds < 0.0 {
            return None;
        }
        let position = (seconds / self.step_seconds()) as usize;
        self.kib.get(position).map(|kib| kib * 1024)
    }

    /// Adds a sample. Spans without one keep the value before them.
    pub fn add(&mut self, seconds: f64, bytes: u64) {
        while seconds / self.step_seconds() >= MAX_POINTS as f64 {
            let pairs = self.kib.chunks(2);
            self.kib = pairs
                .map(|pair| pair[0].max(pair[pair.len() - 1]))
                .collect();
            self.doublings += 1;
        }
        let position = (seconds / self.step_seconds()) as usize;
        if position >= self.kib.len() {
            let last = self.kib.last().copied().unwrap_or(0);
            self.kib.resize(position, last);
            self.kib.push(0);
        }
        self.kib[position] = self.kib[position].max(bytes / 1024);
    }
}

/// The milliseconds for which a thread has run, and those for which it was ready but had no CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadTimes(pub u64, pub u64);

impl ThreadTimes {
    /// The seconds for which the thread ran or wanted to.
    pub fn demand_seconds(self) -> f64 {
        (self.0 + self.1) as f64 / 1000.0
    }
}

/// What one rank has used, with all its children.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RankUsage {
    /// The rank's number.
    pub rank: u64,
    /// These are the figures of a job's `script`, and not of a rank.
    pub is_script: bool,
    /// An MPI's launcher has started the rank.
    pub has_launcher: bool,
    /// A launcher was seen below the script, so work may have been done where it was not measured.
    pub has_unseen_work: bool,
    /// When the rank started, in seconds since 1970.
    pub started_at: f64,
    /// For how long it had run at the last sample.
    pub seconds: f64,
    /// Whether these figures are final. They are not if the rank runs, or if its shim was killed.
    pub has_ended: bool,
    /// User and system time.
    pub cpu_seconds: f64,
    /// The time for which its threads were ready but had no CPU, if the kernel counts that.
    pub queued_seconds: Option<f64>,
    /// The busiest threads, in that order.
    pub threads: Vec<ThreadTimes>,
    /// The most threads that were busy at one time, in two samples in a row.
    pub max_busy_threads: u32,
    /// The CPUs that its busy threads were allowed to run on.
    pub masks: IdSet,
    /// The most resident memory. Pages that its own processes share count once.
    pub peak_memory_bytes: u64,
    /// The same, with each page that it shares with others divided among all who share it.
    pub peak_share_bytes: u64,
    /// The most address space, if the host limits that.
    pub peak_virtual_bytes: Option<u64>,
    /// That limit.
    pub virtual_limit_bytes: Option<u64>,
    /// Its memory over time, with each shared page divided among all who share it.
    pub memory: Series,
    /// The bytes that it has read from files, pipes and terminals.
    pub read_bytes: Option<u64>,
    /// The bytes that it has written to them.
    pub written_bytes: Option<u64>,
    /// The time that it has spent in MPI calls, if those were recorded.
    pub mpi_seconds: Option<f64>,
    /// For how long it has shown no sign of progress.
    pub quiet_seconds: f64,
    /// It has failed by itself, and was not told to stop.
    pub has_failed: bool,
    /// It was killed for lack of memory.
    pub is_out_of_memory: bool,
    /// The functions that it was in when the job was found to hang, the innermost first. The list is empty if they
    /// could not be taken.
    pub stack: Option<Vec<String>>,
}

/// What one of the job's GPUs has done. The figures are the device's, whoever has used it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuUsage {
    /// The GPU's index on its host.
    pub index: u32,
    /// How many samples there are.
    pub samples: u64,
    /// The time from the first rank's start to the last sample.
    pub seconds: f64,
    /// The mean share of the time in which it ran a kernel, from 0 to 1.
    pub busy: f64,
    /// The most of its memory that was in use.
    pub peak_memory_bytes: u64,
    /// For how long it has run no kernel.
    pub quiet_seconds: f64,
}

/// The content of one host's file.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostUsage {
    /// The GPUs that could be measured.
    pub gpus: Vec<GpuUsage>,
    /// The ranks whose slots could be read.
    pub ranks: Vec<RankUsage>,
    /// Whether a slot was written, and cannot be read.
    pub is_damaged: bool,
}

fn path_of(run: &Path, node: u64) -> PathBuf {
    run.join(format!("usage-{node}.txt"))
}

impl HostUsage {
    /// Reads the file of a node in a run's directory. It is `None` if there is no such file.
    pub fn load(run: &Path, node: u64) -> Option<Self> {
        let mut usage = Self::default();
        for _ in 0..MAX_READS {
            usage = match std::fs::read(path_of(run, node)) {
                Ok(bytes) => Self::parse(&bytes),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
                Err(_) => Self {
                    is_damaged: true,
                    ..Self::default()
                },
            };
            if !usage.is_damaged {
                break;
            }
        }
        Some(usage)
    }

    fn parse(bytes: &[u8]) -> Self {
        let mut usage = Self::default();
        for (position, slot) in bytes.chunks(SLOT_BYTES).enumerate() {
            if slot.iter().all(|byte| *byte == 0) {
                continue;
            }
            if position == 0
                && let Some(gpus) = decode(slot)
            {
                usage.gpus = gpus;
            } else if let Some(rank) = decode(slot) {
                usage.ranks.push(rank);
            } else {
                usage.is_damaged = true;
            }
        }
        usage
    }
}

fn decode<T: DeserializeOwned>(slot: &[u8]) -> Option<T> {
    let (checksum, json) = str::from_utf8(slot).ok()?.trim_end().split_once(' ')?;
    if checksum != short_hash(json.as_bytes()) {
        return None;
    }
    serde_json::from_str(json).ok()
}

/// Returns `None` if the value is too large for a slot.
fn encode(value: &impl Serialize) -> Option<Vec<u8>> {
    let json = serde_json::to_string(value).ok()?;
    let mut slot = format!("{} {json}", short_hash(json.as_bytes())).into_bytes();
    if slot.len() >= SLOT_BYTES {
        return None;
    }
    slot.resize(SLOT_BYTES - 1, b' ');
    slot.push(b'\n');
    Some(slot)
}

/// A host's file, open for writing. A write that fails is dropped, since measuring must never harm a job.
pub struct UsageFile(File);

impl UsageFile {
    /// Opens the file of a node, and makes it if this is the first rank there.
    pub fn open(run: &Path, node: u64) -> io::Result<Self> {
        let mut options = File::options();
        options.write(true).create(true).truncate(false);
        options.open(path_of(run, node)).map(Self)
    }

    /// Writes a rank's slot. If it is too full, the least busy threads are left out.
    pub fn write_rank(&self, local_rank: u32, usage: &mut RankUsage) {
        loop {
            if let Some(slot) = encode(usage) {
                return self.write(u64::from(local_rank) + 1, &slot);
            }
            if usage.threads.is_empty() {
                return;
            }
            usage.threads.truncate(usage.threads.len() * 3 / 4);
        }
    }

    /// Writes the slot of the host's GPUs.
    pub fn write_gpus(&self, gpus: &[GpuUsage]) {
        if let Some(slot) = encode(&gpus) {
            self.write(0, &slot);
        }
    }

    fn write(&self, position: u64, slot: &[u8]) {
        let offset = position * SLOT_BYTES as u64;
        // A write past this limit would kill the writer with SIGXFSZ.
        let limit = getrlimit(Resource::Fsize).current;
        if limit.is_none_or(|limit| offset + SLOT_BYTES as u64 <= limit) {
            let _ = self.0.write_all_at(slot, offset);
        }
    }

    /// Sends all the slots on their way to the file server, where other hosts see them. It does not wait.
    pub fn publish(&self) {
        kernel::start_writeback(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_stays_short_and_keeps_a_peak_of_one_sample() {
        let mut series = Series::default();
        for second in 0..100_000 {
            let bytes = if second == 777 { 9 << 30 } else { 1 << 20 };
            series.add(f64::from(second), bytes);
        }
        assert!(series.bytes().count() <= MAX_POINTS);
        assert_eq!(series.at(777.0), Some(9 << 30));
        assert_eq!(series.at(99_999.0), Some(1 << 20));
        assert_eq!(series.at(200_000.0), None);
    }

    #[test]
    fn a_damaged_slot_costs_only_its_own_rank() {
        let run = tempfile::tempdir().unwrap();
        let file = UsageFile::open(run.path(), 3).unwrap();
        for rank in [0, 2, 3] {
            let mut usage = RankUsage {
                rank,
                threads: vec![ThreadTimes(u64::MAX / 2, 1); 1000],
                ..RankUsage::default()
            };
            file.write_rank(rank as u32, &mut usage);
        }
        assert!(!HostUsage::load(run.path(), 3).unwrap().is_damaged);
        file.0
            .write_all_at(b"7", 3 * SLOT_BYTES as u64 + 25)
            .unwrap();

        let usage = HostUsage::load(run.path(), 3).unwrap();
        let ranks: Vec<u64> = usage.ranks.iter().map(|rank| rank.rank).collect();
        assert_eq!((ranks, usage.is_damaged), (vec![0, 3], true));
        assert!(HostUsage::load(run.path(), 4).is_none());
    }
}
