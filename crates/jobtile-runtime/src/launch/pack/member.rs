//! One member that is running: its signals, its memory, its figures and its end.

use std::process::ExitStatus;
use std::time::{Duration, Instant};

use super::output::Output;
use super::plain::Plain;
use super::strays::Strays;
use super::supervised::Supervised;
use crate::launch::turn::Grant;
use crate::meter::OomCounter;
use crate::os::kernel::ResourceUsage;
use crate::os::processes::Process;
use crate::os::signals::{self, SIGKILL, SIGTERM};
use crate::os::tree;
use crate::rank::limits::memory_overrun;
use crate::records::exit::{Cause, ExitRecord};
use crate::records::portion::Portion;

/// A running member's figures go into the journal at this age, and whenever that has grown by half.
const FIRST_PUBLICATION: Duration = Duration::from_secs(2);

/// How a member is run.
pub enum Kind {
    /// As a child of this process.
    Plain(Box<Plain>),
    /// Under a supervisor of its own.
    Supervised(Supervised),
}

/// A member that has been started.
pub struct Member {
    /// Its number in the sweep.
    pub index: u32,
    /// How it is run.
    pub kind: Kind,
    /// Its plan and its claims.
    pub grant: Grant,
    /// What it takes of each host.
    pub need: Vec<Portion>,
    /// Its logs, if the sweep is stored.
    pub output: Option<Output>,
    /// It has been cancelled by itself.
    pub is_cancelled: bool,
    /// Why it was killed, if it has used more memory than it asked for.
    pub overrun: Option<String>,
    start: Instant,
    publish_at_age: Duration,
}

impl Member {
    /// A member whose process was started at `start`.
    pub fn new(
        index: u32,
        kind: Kind,
        grant: Grant,
        need: Vec<Portion>,
        output: Option<Output>,
        start: Instant,
    ) -> Self {
        Self {
            index,
            kind,
            grant,
            need,
            output,
            is_cancelled: false,
            overrun: None,
            start,
            publish_at_age: FIRST_PUBLICATION,
        }
    }

    /// The id of its program, or of its supervisor.
    pub fn process(&self) -> i32 {
        match &self.kind {
            Kind::Plain(plain) => plain.process,
            Kind::Supervised(supervised) => supervised.process,
        }
    }

    /// Whether that process has ended. Its id may then be another's.
    pub fn has_process_ended(&self) -> bool {
        match &self.kind {
            Kind::Plain(plain) => plain.has_program_ended(),
            Kind::Supervised(supervised) => supervised.exit.is_some(),
        }
    }

    /// Passes a signal on.
    pub fn signal(&mut self, signal: i32) {
        match &mut self.kind {
            Kind::Plain(plain) => plain.signal(signal),
            Kind::Supervised(supervised) => signals::send(supervised.process, signal),
        }
    }

    /// Keeps the member's time, and returns whether its figures are due for the journal.
    pub fn tick(&mut self, now: Instant) -> bool {
        if let Kind::Plain(plain) = &mut self.kind {
            plain.tick(now);
        }
        let age = self.start.elapsed();
        if age < self.publish_at_age {
            return false;
        }
        self.publish_at_age = age * 3 / 2;
        true
    }

    /// Kills the largest process of a member that is above its memory. A scheduler limits only the whole allocation,
    /// in which the others would pay for it.
    pub fn limit_memory(&mut self) {
        let Some(max_bytes) = self.need[0].memory_bytes else {
            return;
        };
        if self.grant.record.is_none() || self.has_process_ended() {
            return;
        }
        let mut ids = tree::descendants_of(self.process());
        ids.push(self.process());
        let processes: Vec<Process> = ids.into_iter().filter_map(Process::read).collect();
        let largest = processes.iter().max_by_key(|process| process.memory_bytes);
        if let Some((largest, overrun)) = largest.zip(memory_overrun(&processes, max_bytes)) {
            signals::send(largest.id, SIGKILL);
            self.overrun
                .get_or_insert(format!("it was killed with {overrun}"));
        }
    }

    /// Notes that its process has ended.
    pub fn note_end(&mut self, status: ExitStatus, counted: &ResourceUsage, oom: &OomCounter) {
        match &mut self.kind {
            Kind::Plain(plain) => {
                let was_killed = ExitRecord::of(status, "").code == 128 + SIGKILL;
                plain.note_end(status, counted, was_killed && oom.has_risen());
            }
            Kind::Supervised(supervised) => supervised.note_end(status),
        }
    }

    /// How it has ended, once nothing of it runs any more. `is_stopping` says that the whole sweep is being ended.
    pub fn end(
        &mut self,
        now: Instant,
        strays: &Strays,
        is_stopping: bool,
        buffer: &mut [u8],
    ) -> Option<ExitRecord> {
        if !self.has_process_ended() {
            return None;
        }
        let mut exit = match &mut self.kind {
            Kind::Plain(plain) => plain.end(now, &strays.of(self.index))?,
            Kind::Supervised(supervised) => supervised.exit.clone()?,
        };
        if exit.cause == Cause::Interrupted && !is_stopping && !self.is_cancelled {
            // Someone has signalled this member alone, and nothing will take it up again.
            exit = ExitRecord {
                cause: Cause::Program,
                ..ExitRecord::interrupted(exit.signal.unwrap_or(SIGTERM))
            };
        }
        if let Some(reason) = &self.overrun {
            exit = ExitRecord {
                code: 128 + SIGKILL,
                reason: Some(reason.clone()),
                ..ExitRecord::SUCCESS
            };
        }
        if let Some(output) = &mut self.output {
            output.copy_rest(buffer);
            // A program would have failed on that write itself, and must not seem to have succeeded.
            if let Some(loss) = output.loss.take().filter(|_| exit.has_succeeded()) {
                exit = ExitRecord::own_failure(loss);
            }
        }
        exit.elapsed_ms = Some(self.start.elapsed().as_millis() as u64);
        Some(exit)
    }
}
