//! Claims on CPUs, which keep runs on one host off each other's cores.
//!
//! A claim is a shared lock on one byte of a node-local folder, at the CPU's id. Any user who can open the folder can
//! take and see such locks, there is no file to create or clean up, and the kernel drops them with the process.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use jobtile_core::idset::{IdSet, MAX_ID};

use super::kernel;

/// Set for every rank. A run inside a rank divides that rank's CPUs, so its claims are kept apart from the outer ones.
pub const DEPTH_VARIABLE: &str = "JOBTILE_DEPTH";
const LONGEST_TURN: Duration = Duration::from_secs(20);

pub struct Claims {
    folder: File,
    offset: i64,
}

pub fn depth() -> u16 {
    std::env::var(DEPTH_VARIABLE)
        .ok()
        .and_then(|depth| depth.parse().ok())
        .unwrap_or(0)
}

impl Claims {
    pub fn open(depth: u16) -> io::Result<Self> {
        let folder = match std::env::var_os("JOBTILE_LOCK_DIRECTORY") {
            Some(chosen) => File::open(chosen)?,
            None => File::open("/dev/shm").or_else(|_| File::open("/tmp"))?,
        };
        Ok(Self {
            folder,
            offset: i64::from(depth) * (i64::from(MAX_ID) + 1),
        })
    }

    /// Runs `choose` while no other run on this host is choosing its cores.
    pub fn in_turn<T>(&self, choose: impl FnOnce() -> T) -> io::Result<T> {
        let start = Instant::now();
        while let Err(error) = self.folder.try_lock() {
            if start.elapsed() > LONGEST_TURN || !matches!(error, std::fs::TryLockError::WouldBlock)
            {
                return Err(error.into());
            }
            std::thread::sleep(
                (start.elapsed() / 4).clamp(Duration::from_micros(200), Duration::from_millis(50)),
            );
        }
        let chosen = choose();
        self.folder.unlock().map(|()| chosen)
    }

    /// Those of `cpus` that another process has claimed.
    pub fn taken(&self, cpus: &IdSet) -> io::Result<IdSet> {
        if !kernel::is_locked_elsewhere(&self.folder, self.offset, i64::from(MAX_ID) + 1)? {
            return Ok(IdSet::default());
        }
        let is_taken = |cpu: u32| {
            kernel::is_locked_elsewhere(&self.folder, self.offset + i64::from(cpu), 1)
                .map(|taken| taken.then_some(cpu))
        };
        cpus.iter()
            .filter_map(|cpu| is_taken(cpu).transpose())
            .collect()
    }

    pub fn hold(&self, cpus: &IdSet) -> io::Result<()> {
        cpus.iter()
            .try_for_each(|cpu| kernel::share_byte(&self.folder, self.offset + i64::from(cpu)))
    }
}
