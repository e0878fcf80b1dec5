//! Decides which signals a rank's program gets, and sends them.
//!
//! A signal reaches a shim in one of two ways. It may be sent to the shim itself, by a scheduler, a launcher or a
//! terminal. Or the supervisor posts it in the run's directory, since launchers turn most signals into a quick kill.
//! The supervisor then wakes the shims with USR1 or URG, or they poll where the launcher cannot pass that on.

use std::time::{Duration, Instant};

use super::leads_process_group;
use crate::os::signals::{
    self, ORPHANED, PASSED_TERM, Received, SIGKILL, SIGTERM, SIGURG, SIGUSR1, SIGUSR2, Signals,
    asks_to_end,
};
use crate::os::tree;
use crate::rank::grace::GRACE_TO_END;
use crate::records::run_directory::RunDirectory;
use crate::records::spec::LaunchSpec;

/// A scheduler that signals all of a job's processes reaches them within this time.
const BROADCAST_SPREAD: Duration = Duration::from_millis(300);

/// Passes signals on to a rank's program, and remembers what the program has been told.
pub(super) struct Forwarder<'a> {
    spec: &'a LaunchSpec,
    directory: &'a RunDirectory,
    signals: &'a Signals,
    /// The process id of the program.
    child: i32,
    /// Whether the program leads a process group of its own.
    child_leads_group: bool,
    /// How many of the posted signals have been dealt with.
    posted_count: usize,
    /// When the program was first asked to end, or killed.
    told_to_stop_at: Option<Instant>,
    /// Whether the program has had a TERM, from the shim or straight from the scheduler.
    child_has_term: bool,
    has_killed: bool,
    /// A signal that came while the shim waited for a broadcast. It is the next to be received.
    deferred: Option<Received>,
}

impl<'a> Forwarder<'a> {
    /// The first `posted_count` posted signals came before the program started, and are not passed on.
    pub(super) fn new(
        spec: &'a LaunchSpec,
        directory: &'a RunDirectory,
        signals: &'a Signals,
        child: i32,
        child_leads_group: bool,
        posted_count: usize,
    ) -> Self {
        Self {
            spec,
            directory,
            signals,
            child,
            child_leads_group,
            posted_count,
            told_to_stop_at: None,
            child_has_term: false,
            has_killed: false,
            deferred: None,
        }
    }

    /// When the program was first asked to end, or killed.
    pub(super) fn told_to_stop_at(&self) -> Option<Instant> {
        self.told_to_stop_at
    }

    /// Whether the program has been sent KILL.
    pub(super) fn has_killed(&self) -> bool {
        self.has_killed
    }

    /// Takes a signal that is already queued, if there is one, and says whether it is a request to end.
    pub(super) fn next_signal_asks_to_end(&self) -> bool {
        match self.signals.next(Duration::ZERO) {
            Some(next) => asks_to_end(next.signal) || next.signal == PASSED_TERM,
            None => false,
        }
    }

    /// Waits for the shim's next signal. Returns `None` if the time ran out or a child changed state.
    pub(super) fn receive(&mut self, max_wait: Duration) -> Option<Received> {
        let received = match self.deferred.take() {
            Some(deferred) => deferred,
            None => self.signals.next(max_wait)?,
        };
        if self.spec.terms.is_batch_job && is_broadcast(received) {
            self.child_has_term = true;
        }
        Some(received)
    }

    /// Passes on the signals that were newly posted or, if there are none, the one that the shim has received.
    pub(super) fn forward(&mut self, received: Option<Received>) {
        let is_from_terminal = received.is_some_and(|received| received.is_from_terminal);
        let checks_posted = match received {
            Some(received) => matches!(received.signal, SIGUSR1 | SIGURG),
            None => self.spec.polls_for_signals,
        };
        if checks_posted {
            let posted = self.directory.posted_signals();
            let newly_posted = posted.get(self.posted_count..).unwrap_or_default();
            if !newly_posted.is_empty() {
                self.posted_count = posted.len();
                for &signal in newly_posted {
                    self.deliver(signal, is_from_terminal);
                }
                return;
            }
        }

        let Some(received) = received else {
            if self.is_overdue() {
                self.deliver(SIGKILL, is_from_terminal);
            }
            return;
        };
        // A launcher passes on the scheduler's notices: USR1 before a suspension, and USR2 before a kill.
        let gets_notices = self.spec.gets_notices && self.spec.has_launcher;
        match received.signal {
            SIGUSR1 if gets_notices => {}
            SIGUSR2 if gets_notices => self.deliver(SIGTERM, is_from_terminal),
            signal => self.deliver(signal, is_from_terminal),
        }
    }

    /// Whether the shim must kill a program that has taken no notice of a request to end. Where shims poll, the ranks
    /// outlive their launcher, so nothing else would.
    fn is_overdue(&self) -> bool {
        self.spec.polls_for_signals
            && self
                .told_to_stop_at
                .is_some_and(|time| time.elapsed() > GRACE_TO_END)
    }

    /// Sends the program what `signal` stands for, unless the program has had that already.
    fn deliver(&mut self, signal: i32, is_from_terminal: bool) {
        let signal = match signal {
            // URG only wakes the shim.
            SIGURG => return,
            PASSED_TERM => SIGTERM,
            ORPHANED => SIGKILL,
            other => other,
        };
        let ends_program = asks_to_end(signal) || signal == SIGKILL;
        if ends_program && self.told_to_stop_at.is_none() {
            self.told_to_stop_at = Some(Instant::now());
        }
        if signal == SIGKILL {
            self.has_killed = true;
        }

        // Many programs take a second TERM as an order to give up saving their work.
        if signal == SIGTERM {
            if !self.child_has_term && self.spec.terms.is_batch_job && self.deferred.is_none() {
                self.wait_for_broadcast();
            }
            if self.child_has_term {
                return;
            }
            self.child_has_term = true;
        }

        // The terminal has signalled its whole foreground group, and so a program that has stayed in it.
        if is_from_terminal && !self.child_leads_group {
            return;
        }
        if ends_program && self.child_leads_group {
            signals::send(-self.child, signal);
        } else {
            signals::send(self.child, signal);
        }
    }

    /// Waits a moment to see whether the scheduler is sending TERM to every process, the program included.
    fn wait_for_broadcast(&mut self) {
        while let Some(next) = self.signals.next(BROADCAST_SPREAD) {
            if next.signal != SIGURG {
                self.deferred = Some(next);
                self.child_has_term = is_broadcast(next);
                return;
            }
        }
    }
}

/// Whether this is a TERM from the scheduler's daemon. The daemon does not know the shim, so it has signalled the
/// rank's program as well.
fn is_broadcast(received: Received) -> bool {
    if received.signal != SIGTERM || !leads_process_group() {
        return false;
    }
    let shim = std::process::id() as i32;
    tree::ancestors_of(shim).any(|id| id == received.sender && !tree::is_jobtile(id))
}
