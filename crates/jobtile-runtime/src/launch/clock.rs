//! The job's own clock, which lets it end in good order before the scheduler kills it. It keeps the scheduler's time.

use std::time::{Duration, Instant};

use jobtile_core::job::Job;
use jobtile_core::units::MAX_SECONDS;
use jobtile_schedulers::traits::Scheduler;

use crate::os::signals;
use crate::os::world::System;

/// A process cannot tell that it was stopped, but for a sleep that lasts too long. So the clock sleeps in short steps.
const STEP: Duration = Duration::from_secs(1);
const LONGEST_OVERSLEEP: Duration = Duration::from_secs(2);
/// Slurm and LSF round a limit up to whole minutes, which is not to raise it.
const ROUNDING: Duration = Duration::from_secs(60);

pub enum Alarm {
    Warning(i32),
    Limit,
}

#[derive(Clone)]
pub struct Clock {
    start: Instant,
    suspended: Duration,
    counts_suspended_time: bool,
    limit: Option<Duration>,
    /// How long before the limit the ranks are told to end.
    early_by: Duration,
    /// How long before the limit a signal is sent, and which.
    warning: Option<(Duration, i32)>,
    has_warned: bool,
    /// The batch job whose limit this is.
    batch_job: Option<(&'static dyn Scheduler, String)>,
}

impl Default for Clock {
    /// One that never rings.
    fn default() -> Self {
        Self {
            start: Instant::now(),
            suspended: Duration::ZERO,
            counts_suspended_time: false,
            limit: None,
            early_by: Duration::ZERO,
            warning: None,
            has_warned: false,
            batch_job: None,
        }
    }
}

impl Clock {
    /// `early_by` is the seconds that the scheduler does not leave the job after its limit.
    pub fn start(job: &Job, early_by: u64) -> Self {
        let warning = job.warn.as_ref().and_then(|warn| {
            Some((
                Duration::from_secs(warn.before.0),
                signals::number(warn.signal)?,
            ))
        });
        let limit = job.walltime.map(|walltime| Duration::from_secs(walltime.0));
        Self {
            limit,
            early_by: Duration::from_secs(early_by),
            warning,
            ..Self::default()
        }
    }

    pub fn follow(&mut self, scheduler: &'static dyn Scheduler, native_id: &str) {
        self.counts_suspended_time = scheduler.capabilities().counts_suspended_time;
        self.batch_job = Some((scheduler, native_id.into()));
    }

    fn used(&self) -> Duration {
        self.start.elapsed().saturating_sub(self.suspended)
    }

    /// The next alarm, and the time used at which it rings.
    fn next(&self) -> Option<(Alarm, Duration)> {
        let limit = self.limit?.saturating_sub(self.early_by);
        match self.warning {
            Some((before, signal)) if !self.has_warned => {
                Some((Alarm::Warning(signal), limit.saturating_sub(before)))
            }
            _ => Some((Alarm::Limit, limit)),
        }
    }

    fn take_raised_limit(&mut self) {
        let (Some(limit), Some((scheduler, id))) = (self.limit, &self.batch_job) else {
            return;
        };
        let Some(current) = scheduler
            .time_limit(id, &System)
            .map(|seconds| Duration::from_secs(seconds.0.min(MAX_SECONDS)))
        else {
            return;
        };
        if current >= limit + ROUNDING {
            self.limit = Some(current);
            if self
                .warning
                .is_some_and(|(before, _)| self.used() + before < current)
            {
                self.has_warned = false;
            }
        }
    }

    /// An alarm that is due. Each rings once, and only after the scheduler has been asked for the limit.
    pub fn ring(&mut self) -> Option<Alarm> {
        self.next().filter(|(_, time)| *time <= self.used())?;
        self.take_raised_limit();
        let (alarm, _) = self.next().filter(|(_, time)| *time <= self.used())?;
        match alarm {
            Alarm::Warning(_) => self.has_warned = true,
            Alarm::Limit => self.limit = None,
        }
        Some(alarm)
    }

    /// Calls `sleep` with the longest that it may take, which is at most `longest`.
    pub fn during<T>(&mut self, longest: Duration, sleep: impl FnOnce(Duration) -> T) -> T {
        let Some((_, time)) = self.next() else {
            return sleep(longest);
        };
        let (asked, began) = (
            longest.min(STEP).min(time.saturating_sub(self.used())),
            Instant::now(),
        );
        let woken_by = sleep(asked);
        let overslept = began.elapsed().saturating_sub(asked);
        if overslept > LONGEST_OVERSLEEP && !self.counts_suspended_time {
            self.suspended += overslept;
        }
        woken_by
    }
}
