//! The states of a packed sweep's members, which follow from its journal and from the state of its one allocation.

use jobtile_runtime::records::events::{FinalState, State, Waiting};
use jobtile_runtime::records::exit::Cause;
use jobtile_runtime::records::journal::Journal;
use jobtile_runtime::records::sweep::Members;

use crate::api::poll::Detail;
use crate::api::status::Status;
use crate::store::records::SweepEnd;
use crate::store::state::{self, Tally};
use crate::store::stored::StoredJob;

/// What the members have in common.
struct Pack<'a> {
    /// The status of the allocation.
    status: &'a Status,
    is_cancelled: bool,
    journal: &'a Journal,
}

impl Pack<'_> {
    fn state_of(&self, index: u32) -> FinalState {
        let record = self.journal.member(index);
        let is_cancelled_alone = self.journal.is_cancelled(index);
        let is_cancelled = is_cancelled_alone || self.is_cancelled;
        let exit = record.and_then(|record| record.exit.clone());
        match exit {
            // A scheduler's cancellation may reach a member before its worker.
            Some(exit) if is_cancelled && state::from_exit(exit.clone(), false).is_none() => {
                FinalState::of(State::Cancelled, None)
            }
            Some(exit) if exit.cause != Cause::Interrupted => {
                let remarks = exit.remarks.clone();
                FinalState::from(exit).with_remarks(remarks)
            }
            None if record.is_none() && is_cancelled_alone => {
                FinalState::of(State::Cancelled, None)
            }
            _ if is_cancelled && self.status.state.has_ended() => {
                FinalState::of(State::Cancelled, None)
            }
            _ => self.state_without_an_end(record.is_some()),
        }
    }

    /// The state of a member that has not run to an end of its own.
    fn state_without_an_end(&self, has_started: bool) -> FinalState {
        let Status { state, reason, .. } = self.status;
        let state = match state {
            State::Running if has_started => return FinalState::of(State::Running, None),
            State::Running => return FinalState::of(State::Queued, None),
            state if !state.has_ended() => return FinalState::of(*state, reason.clone()),
            _ if self.is_cancelled => return FinalState::of(State::Cancelled, None),
            State::Timeout | State::Cancelled => *state,
            _ => State::Lost,
        };
        let mut text = if has_started {
            "its allocation ended while it ran".to_owned()
        } else {
            "its allocation ended before it started".to_owned()
        };
        if let Some(reason) = reason {
            text += &format!(": {reason}");
        }
        FinalState::of(state, text)
    }

    /// Counts the members. Those that have not been taken up are all alike, and cost nothing.
    fn tally(&self, members: &Members) -> Tally {
        let mut tally = Tally::default();
        let mut untouched = u64::from(members.count);
        for index in self.journal.known_members() {
            tally.add(index, &self.state_of(index), 1);
            untouched = untouched.saturating_sub(1);
        }
        let is_untouched = |index: &u32| {
            self.journal.member(*index).is_none() && !self.journal.is_cancelled(*index)
        };
        if untouched > 0
            && let Some(first) = members.indices().find(is_untouched)
        {
            tally.add(first, &self.state_of(first), untouched);
        }
        tally
    }

    fn status_of(&self, member: &StoredJob) -> Status {
        let state = self.state_of(member.id.member.unwrap_or(0));
        Status {
            stale: self.status.stale && !state.state.has_ended(),
            ..member.status_as(state, self.status.native_id.clone())
        }
    }
}

/// The status of a packed sweep or of one of its members. `allocation` must have been found before this is called,
/// so that the journal is complete if that has ended.
pub fn status(job: &StoredJob, allocation: &Status, detail: Detail) -> Status {
    let is_read = job.refresh_journal();
    let allocation = match is_read {
        Ok(()) => allocation.clone(),
        // Nothing is concluded from a journal that may have more to say.
        Err(error) => Status {
            state: State::Running,
            stale: true,
            reason: Some(error.summary()),
            ..allocation.clone()
        },
    };
    let journal = job.journal();
    let pack = Pack {
        status: &allocation,
        is_cancelled: job.allocation().is_cancelled(),
        journal: &journal,
    };
    let Some(members) = &job.record.members else {
        return pack.status_of(job);
    };

    let tally = pack.tally(members);
    let mut summary = tally.summary();
    if allocation.state.has_ended() {
        if summary.state != State::Succeeded
            && allocation.state != State::Succeeded
            && !pack.is_cancelled
        {
            summary = summary.with_remarks(allocation.reason.iter().cloned().collect());
        }
        if job.get::<SweepEnd>().is_none() {
            let _ = job.put(&SweepEnd(summary.clone()));
        }
    } else if summary.state.has_ended() {
        // The allocation still has its files open.
        summary = FinalState::of(allocation.state, summary.reason);
    } else if let Some(reason) = allocation.reason.clone() {
        summary = summary.with_remarks(vec![reason]);
    } else if summary.state == State::Queued
        && let Some(waiting) = job.get::<Waiting>()
    {
        summary = summary.with_remarks(vec![waiting.reason]);
    }
    let mut status = job.status(summary);
    status.stale = allocation.stale;
    status.progress = Some(tally.progress());
    if detail.members {
        status.members = job
            .members()
            .iter()
            .map(|member| pack.status_of(member))
            .collect();
    }
    status
}
