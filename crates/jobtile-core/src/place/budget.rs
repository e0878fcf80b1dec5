//! A step budget for the searches. They are limited by steps, never by time, so that the same
//! input gives the same plan on every machine.

use std::cell::Cell;

/// The steps that the searches may still take, and a record of whether any ran out.
#[derive(Debug)]
pub struct StepBudget {
    left: Cell<u64>,
    cutoffs: Cell<u64>,
}

impl StepBudget {
    /// Creates a budget of `steps` steps.
    pub fn new(steps: u64) -> Self {
        Self {
            left: Cell::new(steps),
            cutoffs: Cell::new(0),
        }
    }

    /// Takes one step. If none is left, records a cutoff and returns false.
    pub fn step(&self) -> bool {
        let left = self.left.get();
        if left == 0 {
            self.record_cutoff();
            return false;
        }
        self.left.set(left - 1);
        true
    }

    /// Charges for work that is worth many steps.
    pub fn spend(&self, steps: u64) {
        self.left.set(self.left.get().saturating_sub(steps));
    }

    /// Records that a search was cut short, so that its result is not proved the best.
    pub fn record_cutoff(&self) {
        self.cutoffs.set(self.cutoffs.get() + 1);
    }

    /// Returns how often a search has been cut short.
    pub fn cutoffs(&self) -> u64 {
        self.cutoffs.get()
    }

    /// Goes back to an earlier count of cutoffs, once a bound has proved that the later ones hid
    /// nothing.
    pub fn reset_cutoffs(&self, earlier: u64) {
        self.cutoffs.set(earlier);
    }

    /// Runs `search` with at most `steps` of the steps that are left.
    pub fn with_limit<T>(&self, steps: u64, search: impl FnOnce() -> T) -> T {
        let reserved = self.left.get().saturating_sub(steps);
        self.left.set(self.left.get() - reserved);
        let result = search();
        self.left.set(self.left.get() + reserved);
        result
    }

    /// Runs `search` with exactly `steps` steps, however few are left, and charges for those used.
    ///
    /// This is for work whose result is cached, and so must not depend on when it is done.
    pub fn with_fresh_steps<T>(&self, steps: u64, search: impl FnOnce() -> T) -> T {
        let before = self.left.replace(steps);
        let result = search();
        let used = steps - self.left.get();
        self.left.set(before.saturating_sub(used));
        result
    }
}
