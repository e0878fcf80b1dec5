//! Follows the memory of a rank's processes, with short peaks kept and shared pages counted once.

use std::collections::HashMap;

use rustix::process::{Resource, getrlimit};

use crate::os::kernel;
use crate::os::processes::Process;
use crate::records::usage::RankUsage;

/// Finding the shared pages is dear. It may take this many seconds of CPU time, and then this share of a core.
const FIRST_BUDGET: f64 = 0.04;
const BUDGET_RATE: f64 = 0.00015;
/// The shared pages are found again after this many seconds, even if nothing seems to have changed.
const MAX_AGE: f64 = 300.0;

/// The state between two samples.
pub struct MemoryMeter {
    /// For each process, the part of its resident memory that is others' share.
    shares_of_others: HashMap<i32, u64>,
    /// When those were found, and how much was resident then.
    divided_at: f64,
    divided_bytes: u64,
    spent_seconds: f64,
    /// The greatest peak of any one process so far.
    largest_peak: u64,
    /// The limit on address space or on data that the rank inherits.
    virtual_limit: Option<u64>,
}

fn resident_bytes(processes: &[Process]) -> u64 {
    processes.iter().map(|process| process.memory_bytes).sum()
}

impl MemoryMeter {
    /// A meter that has seen nothing.
    pub fn new() -> Self {
        let limits = [Resource::As, Resource::Data].map(getrlimit);
        Self {
            shares_of_others: HashMap::new(),
            divided_at: 0.0,
            divided_bytes: 0,
            spent_seconds: 0.0,
            largest_peak: 0,
            virtual_limit: limits.iter().filter_map(|limit| limit.current).min(),
        }
    }

    /// Finds out how much of each process's memory is shared, if that may have changed and the budget allows.
    pub fn divide_shared_pages(&mut self, processes: &[Process], seconds: f64) {
        let known = processes
            .iter()
            .filter(|process| self.shares_of_others.contains_key(&process.id))
            .count();
        let resident = resident_bytes(processes);
        // A process that has ended, or has freed memory, may have left its share to the others.
        if known < self.shares_of_others.len() || resident < self.divided_bytes / 10 * 9 {
            self.shares_of_others.clear();
        }
        let is_current = self.shares_of_others.len() == processes.len()
            && resident <= self.divided_bytes / 10 * 11
            && seconds < (2.0 * self.divided_at).min(self.divided_at + MAX_AGE);
        if is_current || self.spent_seconds > FIRST_BUDGET + BUDGET_RATE * seconds {
            return;
        }

        let before = kernel::own_cpu_time();
        for process in processes {
            let own = process.proportional_bytes().unwrap_or(u64::MAX);
            let others = process.memory_bytes.saturating_sub(own);
            self.shares_of_others.insert(process.id, others);
        }
        self.spent_seconds += kernel::own_cpu_time().saturating_sub(before).as_secs_f64();
        self.divided_at = seconds;
        self.divided_bytes = resident;
    }

    fn own_bytes(&self, process: &Process) -> u64 {
        let others = self.shares_of_others.get(&process.id).copied();
        process.memory_bytes.saturating_sub(others.unwrap_or(0))
    }

    /// Adds a sample. The kernel keeps each process's own peak, so one that has passed since the last sample counts.
    /// `of_ended` is the greatest peak of the processes that have ended.
    pub fn add_to(&mut self, usage: &mut RankUsage, processes: &[Process], of_ended: u64) {
        let now: u64 = processes
            .iter()
            .map(|process| self.own_bytes(process))
            .sum();
        let mut highest = now;
        let mut largest_peak = self.largest_peak;
        for process in processes {
            if process.peak_memory_bytes > self.largest_peak {
                let passed = process
                    .peak_memory_bytes
                    .saturating_sub(process.memory_bytes);
                highest = highest.max(now + passed);
                largest_peak = largest_peak.max(process.peak_memory_bytes);
            }
        }
        // When an ended child had its peak is not known, so that is left out of the series. The kernel's counters are kept
        // for each CPU and are read inexactly, so a slightly greater peak is no news.
        usage.peak_share_bytes = usage.peak_share_bytes.max(highest);
        if of_ended > largest_peak / 20 * 21 {
            usage.peak_share_bytes = usage.peak_share_bytes.max(of_ended);
        }
        self.largest_peak = largest_peak.max(of_ended);

        usage.peak_memory_bytes = usage.peak_share_bytes.max(self.largest_peak);
        if highest > 0 {
            usage.memory.add(usage.seconds, highest);
        }
        if self.virtual_limit.is_some() {
            usage.virtual_limit_bytes = self.virtual_limit;
            let peaks = processes.iter().map(|process| process.peak_virtual_bytes);
            let virtual_bytes = peaks.sum::<u64>().max(usage.peak_memory_bytes);
            usage.peak_virtual_bytes = usage.peak_virtual_bytes.max(Some(virtual_bytes));
        }
    }
}
