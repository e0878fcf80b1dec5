//! Follows the threads of a rank: how long each has run and has waited for a CPU, and where the busy ones may run.

use std::cmp::Reverse;
use std::collections::HashMap;

use jobtile_core::idset::IdSet;

use crate::os::kernel;
use crate::os::processes::{Process, Thread};
use crate::records::usage::{RankUsage, ThreadTimes};

/// So many of the busiest threads are kept.
const MAX_THREADS: usize = 256;
/// A thread is busy if it runs or is ready to for this share of the time between two samples.
const BUSY_SHARE: f64 = 0.25;

/// The state between two samples.
#[derive(Default)]
pub struct ThreadMeter {
    live: HashMap<i32, Thread>,
    /// The busiest of the threads that have ended, as they were last seen.
    ended: Vec<ThreadTimes>,
    queued_ns: u64,
    /// The mask of each thread that was busy at the last sample.
    busy: HashMap<i32, IdSet>,
}

fn times(thread: &Thread) -> ThreadTimes {
    ThreadTimes(thread.running_ns / 1_000_000, thread.queued_ns / 1_000_000)
}

fn keep_busiest(threads: &mut Vec<ThreadTimes>) {
    threads.sort_unstable_by_key(|times| Reverse(times.0 + times.1));
    threads.truncate(MAX_THREADS);
}

impl ThreadMeter {
    /// Adds a sample that is `interval` seconds after the last.
    pub fn add_to(&mut self, usage: &mut RankUsage, processes: &[Process], interval: f64) {
        let mut earlier = std::mem::take(&mut self.live);
        let mut busy = HashMap::new();
        for thread in processes.iter().flat_map(Process::threads) {
            let before = earlier.remove(&thread.id).unwrap_or_default();
            let ran = thread.running_ns.saturating_sub(before.running_ns);
            let queued = thread.queued_ns.saturating_sub(before.queued_ns);
            self.queued_ns += queued;
            if (ran + queued) as f64 >= BUSY_SHARE * interval * 1e9 {
                let mask = kernel::affinity_of(thread.id).unwrap_or_default();
                busy.insert(thread.id, mask);
            }
            self.live.insert(thread.id, thread);
        }
        self.ended.extend(earlier.values().map(times));
        keep_busiest(&mut self.ended);

        // A library that probes the hardware moves a thread over all CPUs for a moment, so a mask must be seen twice.
        for (id, mask) in &busy {
            if self.busy.get(id) == Some(mask) && !mask.difference(&usage.masks).is_empty() {
                usage.masks = usage.masks.iter().chain(mask.iter()).collect();
            }
        }
        let steadily_busy = busy.len().min(self.busy.len()) as u32;
        usage.max_busy_threads = usage.max_busy_threads.max(steadily_busy);
        self.busy = busy;

        if self.live.is_empty() {
            return;
        }
        usage.queued_seconds = Some((self.queued_ns / 1_000_000) as f64 / 1000.0);
        usage.threads = self.live.values().map(times).collect();
        usage.threads.extend(&self.ended);
        keep_busiest(&mut usage.threads);
    }
}
