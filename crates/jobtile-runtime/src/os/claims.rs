//! Claims, which keep runs off each other's cores, GPUs and memory, and the queue in which runs wait for them.
//!
//! A claim is a shared lock on some bytes of a node-local directory. Any user who can open the directory can take and
//! see such locks, there is no file to create or clean up, and the kernel drops them with the process. A CPU or a GPU
//! is the byte at its id, an amount is that many bytes, and a place in the queue is the byte at the time of arrival.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use jobtile_core::idset::{IdSet, MAX_ID};

use super::digest::short_hash;
use super::{kernel, tree};

/// This variable is set for every rank, and counts the runs around it. A run inside a rank divides that rank's
/// CPUs, so its claims are kept apart from the outer ones.
pub const DEPTH_VARIABLE: &str = "JOBTILE_DEPTH";
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(20);

const ID_BYTES: i64 = MAX_ID as i64 + 1;
/// The named regions lie above the CPUs of every depth.
const FIRST_NAMED_BYTE: i64 = 1 << 61;
const REGION_BYTES: i64 = 1 << 41;
/// No counter can count more.
const COUNTER_BYTES: i64 = 1 << 23;

/// How many runs this process is nested in.
pub fn depth() -> u16 {
    std::env::var(DEPTH_VARIABLE)
        .ok()
        .and_then(|depth| depth.parse().ok())
        .unwrap_or(0)
}

/// The bytes that stand for one set of ids, one row of counters, or one queue. It holds the position of the first.
#[derive(Clone, Copy)]
pub struct Region(i64);

impl Region {
    /// The CPUs that the ranks of runs at this depth are bound to.
    pub fn of_cpus(depth: u16) -> Self {
        Self(i64::from(depth) * ID_BYTES)
    }

    /// The region that all processes which give this name agree on.
    pub fn named(name: &str) -> Self {
        let number = i64::from_str_radix(&short_hash(name.as_bytes())[..5], 16).unwrap_or(0);
        Self(FIRST_NAMED_BYTE + number * REGION_BYTES)
    }

    fn counter(self, number: usize) -> Range<i64> {
        let start = self.0 + number as i64 * COUNTER_BYTES;
        start..start + COUNTER_BYTES
    }
}

fn open_directory() -> io::Result<File> {
    match std::env::var_os("JOBTILE_LOCK_DIRECTORY") {
        Some(chosen) => File::open(chosen),
        None => File::open("/dev/shm").or_else(|_| File::open("/tmp")),
    }
}

/// The parts of `bytes` that others have locked, in rising order. The kernel names one lock at a time, in no order.
fn locked_parts(directory: &File, bytes: Range<i64>) -> io::Result<Vec<kernel::ByteLock>> {
    let mut parts = Vec::new();
    let mut unsearched = vec![bytes];
    while let Some(bytes) = unsearched.pop() {
        if !bytes.is_empty()
            && let Some(lock) = kernel::lock_of_another(directory, &bytes)?
        {
            unsearched.push(bytes.start..lock.bytes.start);
            unsearched.push(lock.bytes.end..bytes.end);
            parts.push(lock);
        }
    }
    parts.sort_by_key(|lock| lock.bytes.start);
    Ok(parts)
}

/// One holder's access to this host's claims. It sees those of all other holders, and not its own.
pub struct Claims {
    directory: File,
}

impl Claims {
    /// Opens the claims of this host.
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            directory: open_directory()?,
        })
    }

    /// Runs `choose` while no other run on this host is choosing what to claim.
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

    /// The ids that others have claimed.
    pub fn taken(&self, region: Region) -> io::Result<IdSet> {
        let parts = locked_parts(&self.directory, region.0..region.0 + ID_BYTES)?;
        let bytes = parts.into_iter().flat_map(|lock| lock.bytes);
        Ok(bytes.map(|byte| (byte - region.0) as u32).collect())
    }

    /// Claims these ids.
    pub fn hold(&self, region: Region, ids: &IdSet) -> io::Result<()> {
        for id in ids.iter() {
            let byte = region.0 + i64::from(id);
            kernel::share_bytes(&self.directory, &(byte..byte + 1))?;
        }
        Ok(())
    }

    /// How much others have claimed of each counter, by the counter's number.
    pub fn amounts(&self, region: Region) -> io::Result<HashMap<usize, u64>> {
        let mut amounts = HashMap::new();
        for lock in locked_parts(&self.directory, region.0..region.0 + REGION_BYTES)? {
            let number = (lock.bytes.start - region.0) / COUNTER_BYTES;
            *amounts.entry(number as usize).or_default() +=
                (lock.bytes.end - lock.bytes.start) as u64;
        }
        Ok(amounts)
    }

    /// Claims an amount of one counter. It may be called once for each counter, and only within [`Self::in_turn`].
    pub fn hold_amount(&self, region: Region, number: usize, amount: u64) -> io::Result<()> {
        if amount == 0 {
            return Ok(());
        }
        let counter = region.counter(number);
        // The last byte stays free, since the kernel would join a lock on it to one on the next counter.
        let mut taken: Vec<Range<i64>> = Vec::new();
        for lock in locked_parts(&self.directory, counter.clone())? {
            taken.push(lock.bytes);
        }
        taken.push(counter.end - 1..counter.end);
        let mut missing = amount as i64;
        let mut start = counter.start;
        for bytes in taken {
            let length = missing.min(bytes.start - start);
            if length > 0 {
                kernel::share_bytes(&self.directory, &(start..start + length))?;
                missing -= length;
            }
            start = bytes.end;
        }
        Ok(())
    }
}

impl Drop for Claims {
    /// A child that was forked since has the directory open too, so closing it would release nothing.
    fn drop(&mut self) {
        let _ = kernel::unlock_all_bytes(&self.directory);
    }
}

/// The runs that wait for the same things, in the order of their arrival.
pub struct Queue {
    directory: File,
    region: Region,
    /// This process's byte, while it waits.
    ticket: Option<i64>,
}

impl Queue {
    /// Opens a queue, without joining it.
    pub fn open(region: Region) -> io::Result<Self> {
        Ok(Self {
            directory: open_directory()?,
            region,
            ticket: None,
        })
    }

    /// Takes the last place, unless this process has one.
    pub fn join(&mut self) -> io::Result<()> {
        let arrival = || self.region.0 + kernel::milliseconds_since_boot() % REGION_BYTES;
        let ticket = self.ticket.unwrap_or_else(arrival);
        self.ticket = Some(ticket);
        // The lock is taken anew each time, since a process loses it whenever it closes the directory anywhere.
        kernel::share_byte_as_process(&self.directory, ticket)
    }

    /// Gives this process's place up.
    pub fn leave(&mut self) {
        if self.ticket.take().is_some() {
            let _ = kernel::unlock_bytes_of_process(&self.directory);
        }
    }

    /// Whether another run has waited for longer. One that has been suspended holds nobody up.
    pub fn has_someone_ahead(&self) -> io::Result<bool> {
        let end = self.ticket.unwrap_or(self.region.0 + REGION_BYTES);
        let earlier = self.region.0..end;
        let is_active = |lock: &kernel::ByteLock| !tree::is_stopped(lock.process);
        match kernel::lock_of_another(&self.directory, &earlier)? {
            None => Ok(false),
            Some(lock) if is_active(&lock) => Ok(true),
            Some(_) => Ok(locked_parts(&self.directory, earlier)?
                .iter()
                .any(is_active)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_add_up_and_are_given_back_in_any_order() {
        let directory = tempfile::tempdir().unwrap();
        let open = || Claims {
            directory: File::open(directory.path()).unwrap(),
        };
        let region = Region::named("test");
        let holding = |amount| {
            let claims = open();
            claims.hold_amount(region, 0, amount).unwrap();
            claims.hold_amount(region, 1, 1).unwrap();
            claims
        };
        let (first, _second, third) = (holding(3), holding(5), holding(2));
        drop(first);
        // This one fills the gap, and goes on behind the others.
        let _fourth = holding(7);
        drop(third);
        assert_eq!(open().amounts(region).unwrap(), [(0, 12), (1, 2)].into());
    }
}
