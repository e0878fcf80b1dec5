//! Claims on CPUs, which keep runs on one host off each other's cores.
//!
//! A claim is a shared lock on one byte of a node-local directory, at the CPU's id. Any user who can open the directory can
//! take and see such locks, there is no file to create or clean up, and the kernel drops them with the process.

use std::fs::{File, TryLockError};
use std::io;
use std::time::{Duration, Instant};

use jobtile_core::idset::{IdSet, MAX_ID};

use super::kernel;

/// This variable is set for every rank, and counts the runs around it. A run inside a rank divides that rank's
/// CPUs, so its claims are kept apart from the outer ones.
pub const DEPTH_VARIABLE: &str = "JOBTILE_DEPTH";
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(20);

/// One process's access to this host's claims. What it holds is released when it is dropped.
pub struct Claims {
    directory: File,
    /// The position of CPU 0's byte, which differs for each depth.
    offset: i64,
}

/// How many runs this process is nested in.
pub fn depth() -> u16 {
    std::env::var(DEPTH_VARIABLE)
        .ok()
        .and_then(|depth| depth.parse().ok())
        .unwrap_or(0)
}

impl Claims {
    /// Opens the claims of the runs at this depth of nesting.
    pub fn open(depth: u16) -> io::Result<Self> {
        let directory = match std::env::var_os("JOBTILE_LOCK_DIRECTORY") {
            Some(chosen) => File::open(chosen)?,
            None => File::open("/dev/shm").or_else(|_| File::open("/tmp"))?,
        };
        Ok(Self {
            directory,
            offset: i64::from(depth) * (i64::from(MAX_ID) + 1),
        })
    }

    /// Runs `choose` while no other run on this host is choosing its cores.
    pub fn in_turn<T>(&self, choose: impl FnOnce() -> T) -> io::Result<T> {
        let start = Instant::now();
        while let Err(error) = self.directory.try_lock() {
            let is_busy = matches!(error, TryLockError::WouldBlock);
            if !is_busy || start.elapsed() > MAX_WAIT_FOR_TURN {
                return Err(error.into());
            }
            let pause =
                (start.elapsed() / 4).clamp(Duration::from_micros(200), Duration::from_millis(50));
            std::thread::sleep(pause);
        }
        let chosen = choose();
        self.directory.unlock()?;
        Ok(chosen)
    }

    /// Those of `cpus` that another process has claimed.
    pub fn taken(&self, cpus: &IdSet) -> io::Result<IdSet> {
        if !kernel::is_locked_elsewhere(&self.directory, self.offset, i64::from(MAX_ID) + 1)? {
            return Ok(IdSet::default());
        }
        let mut taken = Vec::new();
        for cpu in cpus.iter() {
            if kernel::is_locked_elsewhere(&self.directory, self.offset + i64::from(cpu), 1)? {
                taken.push(cpu);
            }
        }
        Ok(taken.into_iter().collect())
    }

    /// Claims these CPUs.
    pub fn hold(&self, cpus: &IdSet) -> io::Result<()> {
        for cpu in cpus.iter() {
            kernel::share_byte(&self.directory, self.offset + i64::from(cpu))?;
        }
        Ok(())
    }
}
