//! Bounds a search by steps, never by time, so that the same input gives the same plan on every machine.

use std::cell::Cell;

#[derive(Debug)]
pub struct Effort {
    left: Cell<u64>,
    /// How often a search has been cut short.
    cuts: Cell<u64>,
}

impl Effort {
    pub fn new(steps: u64) -> Self {
        Self {
            left: Cell::new(steps),
            cuts: Cell::new(0),
        }
    }

    /// Takes one step, or records that there is none left.
    pub fn step(&self) -> bool {
        let left = self.left.get();
        if left == 0 {
            self.cut();
        }
        self.left.set(left.saturating_sub(1));
        left > 0
    }

    /// Charges for work that is worth many steps.
    pub fn spend(&self, steps: u64) {
        self.left.set(self.left.get().saturating_sub(steps));
    }

    pub fn cut(&self) {
        self.cuts.set(self.cuts.get() + 1);
    }

    pub fn cuts(&self) -> u64 {
        self.cuts.get()
    }

    /// Forgets the cuts since `cuts`, once a bound has proved that they hid nothing.
    pub fn forgive(&self, cuts: u64) {
        self.cuts.set(cuts);
    }

    /// Runs `search` with at most `steps` of those that are left.
    pub fn at_most<T>(&self, steps: u64, search: impl FnOnce() -> T) -> T {
        let kept = self.left.get().saturating_sub(steps);
        self.left.set(self.left.get() - kept);
        let result = search();
        self.left.set(self.left.get() + kept);
        result
    }

    /// Runs `search` with steps of its own, for work whose result is remembered and must not depend on the moment.
    pub fn afresh<T>(&self, steps: u64, search: impl FnOnce() -> T) -> T {
        let before = self.left.replace(steps);
        let result = search();
        self.left
            .set(before.saturating_sub(steps - self.left.get()));
        result
    }
}
