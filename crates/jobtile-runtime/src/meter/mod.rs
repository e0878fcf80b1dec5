//! Measures what a rank uses, from the shim that is its parent.
//!
//! The totals come from the kernel's own accounts when the rank ends, so they miss no child and no short peak. Samples
//! from `/proc` give the same figures while it runs, and add the threads and the course of its memory. Nothing here
//! can fail a job: what cannot be read or written is left out.

mod child;
mod gpus;
pub mod inspect;
mod memory;
mod oom;
mod progress;
mod stack;
mod threads;

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub use self::child::ChildMeter;
pub use self::gpus::GpuMeter;
use self::memory::MemoryMeter;
pub(crate) use self::oom::OomCounter;
use self::progress::{Progress, Signs};
use self::threads::ThreadMeter;
use crate::os::processes::{self, Process};
use crate::os::signals::SIGKILL;
use crate::os::{kernel, tree};
use crate::recorder::recording;
use crate::records::exit::ExitRecord;
use crate::records::run_directory::RunDirectory;
use crate::records::usage::{RankUsage, UsageFile};

/// With the value `no`, nothing is measured unless the job has `stall`.
const VARIABLE: &str = "JOBTILE_MEASURE";
const MIN_INTERVAL: Duration = Duration::from_millis(400);
const MAX_INTERVAL: Duration = Duration::from_secs(2);
/// The pause after a sample is at least so many times its cost, which keeps that cost to 0.025% of a core.
const PAUSE_PER_COST: u32 = 4000;
/// How often the first rank of a host sends the host's file to the file server.
const PUBLISH_INTERVAL: Duration = Duration::from_secs(10);
/// The programs that start work on other hosts, or through a daemon, by the beginnings of their names.
const LAUNCHERS: [&str; 14] = [
    "srun",
    "mpirun",
    "mpiexec",
    "orterun",
    "prterun",
    "aprun",
    "jsrun",
    "flux",
    "ssh",
    "qrsh",
    "pbsdsh",
    "pbs_tmrsh",
    "blaunch",
    "pdsh",
];

/// Whether the user or the site has turned measuring off.
pub fn is_turned_off() -> bool {
    std::env::var_os(VARIABLE).is_some_and(|value| value == "no")
}

/// What is measured, and where its figures go.
#[derive(Default)]
pub struct Subject {
    /// The number of the node in the plan.
    pub node: u64,
    /// The rank's position on its node.
    pub local_rank: u32,
    /// The rank's number.
    pub rank: u64,
    /// It is a job's `script`, and no rank.
    pub is_script: bool,
    /// An MPI's launcher has started the rank.
    pub has_launcher: bool,
    /// The job's `stall`.
    pub stall: Option<Duration>,
    /// The recording that the rank writes its MPI calls to.
    pub recording: Option<PathBuf>,
}

/// Measures all the processes below this one. When it is dropped it writes the final figures, so by then they must
/// have been waited for.
pub struct Meter<'a> {
    directory: &'a RunDirectory,
    subject: Subject,
    file: UsageFile,
    usage: RankUsage,
    start: Instant,
    next_sample: Instant,
    next_publication: Instant,
    memory: MemoryMeter,
    threads: ThreadMeter,
    progress: Progress,
    oom: OomCounter,
    gpus: Option<GpuMeter>,
}

impl<'a> Meter<'a> {
    /// Starts the clock. It is `None` if the host's file cannot be written.
    pub fn start(
        directory: &'a RunDirectory,
        subject: Subject,
        gpus: Option<GpuMeter>,
    ) -> Option<Self> {
        let file = UsageFile::open(&directory.path, subject.node).ok()?;
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
        let start = Instant::now();
        Some(Self {
            usage: RankUsage {
                rank: subject.rank,
                is_script: subject.is_script,
                has_launcher: subject.has_launcher,
                started_at: in_milliseconds(since_1970.as_secs_f64()),
                ..RankUsage::default()
            },
            directory,
            subject,
            file,
            start,
            next_sample: start + MIN_INTERVAL,
            next_publication: start,
            memory: MemoryMeter::new(),
            threads: ThreadMeter::default(),
            progress: Progress::default(),
            oom: OomCounter::new(),
            gpus,
        })
    }

    /// Takes a sample if one is due, and returns the time until the next.
    pub fn tick(&mut self) -> Duration {
        // A debugger has run below this process, and would spoil all later figures.
        if self.usage.stack.is_some() {
            return Duration::MAX;
        }
        if Instant::now() >= self.next_sample {
            let before = kernel::own_cpu_time();
            let processes = self.sample();
            let cost = kernel::own_cpu_time().saturating_sub(before);
            self.memory
                .divide_shared_pages(&processes, self.usage.seconds);
            self.memory
                .add_to(&mut self.usage, &processes, peak_of_ended_children());
            self.take_stack_if_wanted(&processes);
            self.write();
            self.next_sample = Instant::now() + self.interval(cost);
        }
        self.next_sample.saturating_duration_since(Instant::now())
    }

    fn interval(&self, cost: Duration) -> Duration {
        let elapsed = self.start.elapsed();
        // A short job needs its samples early, and the watchdog needs several within its time.
        let max_interval = match self.subject.stall {
            Some(stall) => (elapsed / 2).min(stall / 4),
            None => elapsed / 2,
        };
        pause_after_sample(cost, max_interval)
    }

    /// Updates all figures but those of memory, and returns the processes that it has seen.
    fn sample(&mut self) -> Vec<Process> {
        let tool = self.gpus.as_ref().and_then(GpuMeter::process_id);
        let mut processes = Vec::new();
        for id in tree::descendants_of(std::process::id() as i32) {
            if Some(id) != tool {
                processes.extend(Process::read(id));
            }
        }
        let interval = self.start.elapsed().as_secs_f64() - self.usage.seconds;
        self.add_totals(&processes);
        self.threads.add_to(&mut self.usage, &processes, interval);
        self.oom.sample();

        let mut signs = Signs::of(&self.usage);
        signs.mpi_calls = self.add_mpi_time();
        signs.mpi_seconds = self.usage.mpi_seconds.unwrap_or(0.0);
        signs.is_excused = processes.iter().any(|process| process.is_stopped);
        if self.subject.is_script {
            signs.is_excused |= self.note_launchers(&processes);
        }
        let planned = self.next_sample.saturating_duration_since(self.start);
        self.usage.quiet_seconds = self.progress.quiet_seconds(signs, planned.as_secs_f64());
        processes
    }

    /// A process that ends between two reads is missed for a moment, so no total is allowed to fall.
    fn add_totals(&mut self, processes: &[Process]) {
        let usage = &mut self.usage;
        usage.seconds = in_milliseconds(self.start.elapsed().as_secs_f64());
        let mut cpu_seconds = kernel::usage_of_ended_children().cpu_time.as_secs_f64();
        for process in processes {
            cpu_seconds += process.cpu_seconds + process.children_cpu_seconds;
        }
        usage.cpu_seconds = usage.cpu_seconds.max(in_milliseconds(cpu_seconds));

        let Some(mut total) = processes::traffic_of_ended_children() else {
            return;
        };
        for traffic in processes.iter().filter_map(Process::traffic) {
            total.read += traffic.read;
            total.written += traffic.written;
        }
        usage.read_bytes = usage.read_bytes.max(Some(total.read));
        usage.written_bytes = usage.written_bytes.max(Some(total.written));
    }

    /// Reads the rank's time in MPI from its recording, and returns how many calls it has completed.
    fn add_mpi_time(&mut self) -> u64 {
        let Some(directory) = &self.subject.recording else {
            return 0;
        };
        match recording::activity(directory, self.subject.rank as u32) {
            Some(activity) if !activity.is_abandoned => {
                self.usage.mpi_seconds = Some(in_milliseconds(activity.inside.as_secs_f64()));
                activity.calls
            }
            // Without the figures, all CPU time counts as progress.
            _ => {
                self.usage.mpi_seconds = None;
                0
            }
        }
    }

    /// Returns whether the script is waiting for work that is done out of its sight. A step has a watchdog of its own.
    fn note_launchers(&mut self, processes: &[Process]) -> bool {
        if processes.iter().any(|process| tree::is_jobtile(process.id)) {
            return true;
        }
        let mut names = processes.iter().map(|process| &process.name);
        let has_launcher = names.any(|name| LAUNCHERS.iter().any(|known| name.starts_with(known)));
        self.usage.has_unseen_work |= has_launcher;
        has_launcher
    }

    fn take_stack_if_wanted(&mut self, processes: &[Process]) {
        if let Some(stall) = self.subject.stall
            && self.usage.quiet_seconds >= stall.as_secs_f64()
            && self.directory.are_stacks_wanted()
        {
            self.usage.stack = Some(stack::of_busiest(processes));
            self.next_publication = Instant::now();
        }
    }

    fn write(&mut self) {
        if let Some(gpus) = &mut self.gpus {
            self.file.write_gpus(gpus.sample(self.usage.seconds));
        }
        self.file
            .write_rank(self.subject.local_rank, &mut self.usage);
        let publishes = self.subject.local_rank == 0 || self.usage.stack.is_some();
        if publishes && !self.usage.has_ended && Instant::now() >= self.next_publication {
            self.file.publish();
            self.next_publication = Instant::now() + PUBLISH_INTERVAL;
        }
    }

    /// Names the cause in the end of a program that the kernel has killed for lack of memory. The code is the same if
    /// a shell stood between.
    pub fn explain_kill(&mut self, exit: &mut ExitRecord, subject: &str) {
        if exit.code == 128 + SIGKILL && self.oom.has_risen() {
            self.note_out_of_memory();
            exit.reason = Some(format!("{subject} was killed for lack of memory"));
        }
    }

    /// Records that the rank has failed by itself.
    pub fn note_failure(&mut self) {
        self.usage.has_failed = true;
    }

    /// Records that the rank was killed for lack of memory.
    pub fn note_out_of_memory(&mut self) {
        self.usage.is_out_of_memory = true;
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        if self.usage.stack.is_none() {
            self.add_totals(&[]);
            self.add_mpi_time();
            self.memory
                .add_to(&mut self.usage, &[], peak_of_ended_children());
        }
        self.usage.has_ended = true;
        self.write();
    }
}

/// The time until the next sample, after one that has taken `cost`.
fn pause_after_sample(cost: Duration, max_interval: Duration) -> Duration {
    let interval = (cost * PAUSE_PER_COST).max(MAX_INTERVAL);
    interval.min(max_interval).max(MIN_INTERVAL)
}

fn peak_of_ended_children() -> u64 {
    kernel::usage_of_ended_children().peak_memory_bytes
}

/// Rounds a number of seconds, which keeps it short in a file.
fn in_milliseconds(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}
