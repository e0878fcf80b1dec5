//! Measures one of several programs that this process has started itself, as the host of a packed sweep does.
//!
//! A program that ends before the first sample costs no more than the `wait` that collects it.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::memory::MemoryMeter;
use super::threads::ThreadMeter;
use super::{MIN_INTERVAL, in_milliseconds, pause_after_sample};
use crate::os::kernel::{self, ResourceUsage};
use crate::os::processes::Process;
use crate::os::tree;
use crate::records::usage::RankUsage;

/// The figures of one program, with all its children.
pub struct ChildMeter {
    usage: RankUsage,
    start: Instant,
    next_sample: Instant,
    memory: MemoryMeter,
    threads: ThreadMeter,
}

impl ChildMeter {
    /// Starts the clock.
    pub fn start() -> Self {
        let since_1970 = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let start = Instant::now();
        Self {
            usage: RankUsage {
                started_at: in_milliseconds(since_1970.as_secs_f64()),
                ..RankUsage::default()
            },
            start,
            next_sample: start + MIN_INTERVAL,
            memory: MemoryMeter::new(),
            threads: ThreadMeter::default(),
        }
    }

    /// The figures of the last sample.
    pub fn usage(&self) -> &RankUsage {
        &self.usage
    }

    /// Takes a sample of the program with this process id, if one is due.
    pub fn tick(&mut self, child: i32) {
        if Instant::now() < self.next_sample {
            return;
        }
        let before = kernel::own_cpu_time();
        let ids = [child].into_iter().chain(tree::descendants_of(child));
        let processes: Vec<Process> = ids.filter_map(Process::read).collect();
        let interval = self.start.elapsed().as_secs_f64() - self.usage.seconds;
        let times = processes
            .iter()
            .map(|process| process.cpu_seconds + process.children_cpu_seconds);
        self.add_times(times.sum());
        self.threads.add_to(&mut self.usage, &processes, interval);
        let cost: Duration = kernel::own_cpu_time().saturating_sub(before);
        self.memory
            .divide_shared_pages(&processes, self.usage.seconds);
        self.memory.add_to(&mut self.usage, &processes, 0);
        self.next_sample = Instant::now() + pause_after_sample(cost, self.start.elapsed() / 2);
    }

    /// Adds what the kernel has counted for the program, which has ended.
    pub fn finish(&mut self, counted: &ResourceUsage, is_out_of_memory: bool) {
        self.add_times(counted.cpu_time.as_secs_f64());
        self.memory
            .add_to(&mut self.usage, &[], counted.peak_memory_bytes);
        self.usage.is_out_of_memory = is_out_of_memory;
        self.usage.has_ended = true;
    }

    fn add_times(&mut self, cpu_seconds: f64) {
        self.usage.seconds = in_milliseconds(self.start.elapsed().as_secs_f64());
        self.usage.cpu_seconds = self.usage.cpu_seconds.max(in_milliseconds(cpu_seconds));
    }
}
