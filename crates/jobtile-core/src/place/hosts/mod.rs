//! Places ranks on a given number of nodes, by two nested branch-and-bound searches.
//!
//! `select` picks how many nodes each group of hosts gives, and for each such choice `distribute`
//! spreads the ranks over those nodes. `capacity` says what one node can hold, and `remaining` what
//! the job still needs. `bounds` and `lagrangian` prune both searches, and `patterns` takes
//! over where a packing is too tight for them. `finalize` turns the best assignment into the runs
//! of a plan.

mod bounds;
mod capacity;
mod distribute;
mod finalize;
mod lagrangian;
mod patterns;
mod remaining;
mod select;
mod totals;

pub use bounds::Bounds;
pub use capacity::{Limiter, NodeCapacity};
pub use distribute::{Assignment, CostGoal};
pub use finalize::finalize;
pub use remaining::Remaining;
pub use select::select_nodes;
