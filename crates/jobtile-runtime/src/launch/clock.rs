//! The job's own clock, which lets it end in good order before the scheduler kills it. It counts time as the scheduler
//! does.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jobtile_core::job::Job;
use jobtile_core::units::MAX_SECONDS;
use jobtile_schedulers::traits::Scheduler;

use super::watchdog::Watchdog;
use crate::os::signals;
use crate::os::world::System;
use crate::records::events::{Record, Stopping, is_cancelled, now};

/// A process can tell that it was stopped only from a sleep that lasts too long, so the clock sleeps in short steps.
const STEP: Duration = Duration::from_secs(1);
/// A sleep that overruns by more than this means that the process was stopped.
const MAX_OVERSLEEP: Duration = Duration::from_secs(2);
/// Slurm and LSF round a limit up to whole minutes, which must not be taken for a raised limit.
const ROUNDING: Duration = Duration::from_secs(60);
/// How often a job looks whether it has been cancelled, where no signal tells it.
const CANCELLATION_POLL: Duration = Duration::from_secs(2);

/// Something that the clock says is due.
pub enum Alarm {
    /// The job's `warn` signal, which has this number, is to be sent.
    Warning(i32),
    /// The time limit has been reached.
    Limit,
    /// The job has been cancelled.
    Cancellation,
    /// No rank has made progress for the job's `stall`.
    Hang,
}

/// The signal that a job wants some time before its limit.
#[derive(Clone, Copy)]
struct Warning {
    before: Duration,
    signal: i32,
}

/// Measures the time that a job has used, and says when its warning and its limit are due.
#[derive(Clone)]
pub struct Clock {
    start: Instant,
    /// The time for which the job was stopped, and which the scheduler does not count.
    suspended: Duration,
    counts_suspended_time: bool,
    limit: Option<Duration>,
    /// How long before the limit the ranks are told to end.
    early_by: Duration,
    warning: Option<Warning>,
    has_warned: bool,
    /// The scheduler and the native id of the batch job whose limit this is.
    batch_job: Option<(&'static dyn Scheduler, String)>,
    /// How much longer than the job's limit the scheduler's is.
    extra_time: u64,
    /// The directory of a job that watches for its cancellation, and when it looks next.
    watched: Option<(PathBuf, Instant)>,
    /// It is set for a job with `stall`.
    pub watchdog: Option<Watchdog>,
}

impl Default for Clock {
    /// Returns a clock without alarms.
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
            extra_time: 0,
            watched: None,
            watchdog: None,
        }
    }
}

impl Clock {
    /// Starts the clock of a job. Its limit is due `early_by` seconds early, for a scheduler that leaves a job no time
    /// to end after its limit.
    pub fn start(job: &Job, early_by: u64) -> Self {
        let mut warning = None;
        if let Some(warn) = &job.warn
            && let Some(signal) = signals::number(warn.signal)
        {
            let before = Duration::from_secs(warn.before.0);
            warning = Some(Warning { before, signal });
        }
        Self {
            limit: job.walltime.map(|walltime| Duration::from_secs(walltime.0)),
            early_by: Duration::from_secs(early_by),
            warning,
            ..Self::default()
        }
    }

    /// Ties the clock to a batch job, whose limit may be raised while it runs.
    pub fn follow(&mut self, scheduler: &'static dyn Scheduler, native_id: &str, extra_time: u64) {
        self.counts_suspended_time = scheduler.capabilities().counts_suspended_time;
        self.batch_job = Some((scheduler, native_id.into()));
        self.extra_time = extra_time;
    }

    /// Makes the clock look for the record that the job in `directory` has been cancelled.
    pub fn watch_for_cancellation(&mut self, directory: &Path) {
        self.watched = Some((directory.into(), Instant::now()));
    }

    /// Whether the job is found to be cancelled. If so it says that it is stopping, or `cancel` would have it killed.
    fn notices_cancellation(&mut self) -> bool {
        let Some((directory, next_look)) = &mut self.watched else {
            return false;
        };
        if Instant::now() < *next_look {
            return false;
        }
        *next_look = Instant::now() + CANCELLATION_POLL;
        if !is_cancelled(directory) {
            return false;
        }
        let _ = Stopping { at: now() }.save(directory);
        self.watched = None;
        true
    }

    /// Returns an alarm that is due. Each is returned once, and only after the scheduler has been asked for the limit.
    pub fn take_due_alarm(&mut self) -> Option<Alarm> {
        if self.notices_cancellation() {
            return Some(Alarm::Cancellation);
        }
        if self
            .watchdog
            .as_mut()
            .is_some_and(Watchdog::has_found_a_hang)
        {
            self.watchdog = None;
            return Some(Alarm::Hang);
        }
        self.due_alarm()?;
        self.adopt_raised_limit();
        let alarm = self.due_alarm()?;
        match alarm {
            Alarm::Warning(_) => self.has_warned = true,
            Alarm::Limit => self.limit = None,
            Alarm::Cancellation | Alarm::Hang => {}
        }
        Some(alarm)
    }

    /// Calls `wait` with a timeout that is at most `max_sleep`, and that ends no later than the next alarm.
    pub fn sleep<T>(&mut self, mut max_sleep: Duration, wait: impl FnOnce(Duration) -> T) -> T {
        if let Some((_, next_look)) = &self.watched {
            max_sleep = max_sleep.min(next_look.saturating_duration_since(Instant::now()));
        }
        if let Some(watchdog) = &self.watchdog {
            max_sleep = max_sleep.min(watchdog.next_look.saturating_duration_since(Instant::now()));
        }
        let Some((_, due_at)) = self.next_alarm() else {
            return wait(max_sleep);
        };
        let timeout = max_sleep.min(STEP).min(due_at.saturating_sub(self.used()));
        let began = Instant::now();
        let woken_by = wait(timeout);
        let overslept = began.elapsed().saturating_sub(timeout);
        if overslept > MAX_OVERSLEEP && !self.counts_suspended_time {
            self.suspended += overslept;
        }
        woken_by
    }

    fn used(&self) -> Duration {
        self.start.elapsed().saturating_sub(self.suspended)
    }

    /// Returns the next alarm, and how much time the job will have used when it is due.
    fn next_alarm(&self) -> Option<(Alarm, Duration)> {
        let limit = self.limit?.saturating_sub(self.early_by);
        if let Some(warning) = self.warning
            && !self.has_warned
        {
            let due_at = limit.saturating_sub(warning.before);
            return Some((Alarm::Warning(warning.signal), due_at));
        }
        Some((Alarm::Limit, limit))
    }

    fn due_alarm(&self) -> Option<Alarm> {
        let (alarm, due_at) = self.next_alarm()?;
        (due_at <= self.used()).then_some(alarm)
    }

    /// Asks the scheduler for the job's limit, and takes it over if it has been raised.
    fn adopt_raised_limit(&mut self) {
        let Some(limit) = self.limit else {
            return;
        };
        let Some((scheduler, native_id)) = &self.batch_job else {
            return;
        };
        let Some(seconds) = scheduler.time_limit(native_id, &System) else {
            return;
        };
        let new_limit =
            Duration::from_secs(seconds.0.min(MAX_SECONDS).saturating_sub(self.extra_time));
        if new_limit < limit + ROUNDING {
            return;
        }
        self.limit = Some(new_limit);
        if let Some(warning) = self.warning
            && self.used() + warning.before < new_limit
        {
            self.has_warned = false;
        }
    }
}
