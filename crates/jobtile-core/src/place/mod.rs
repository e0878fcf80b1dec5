//! Placement, in two stages: ranks to hosts ([`place`]), then ranks to CPUs and GPUs on each host
//! ([`Share::bind`]).
//!
//! Both stages are exact searches by branch and bound, limited by a count of steps (`budget`).
//! The first works on groups of equal hosts and on runs of equally loaded nodes, so its running
//! time follows the number of node types rather than the number of nodes.
//!
//! - The input is the `eligible` hosts, and the job's `rules` for each node type. `unknown_gpus`
//!   fills in what the cluster leaves open.
//! - `solve` tries node counts in rising order, and `hosts` searches each count.
//! - `pack` is the search inside one node, which both stages use. It builds on the topology's
//!   `layout` and on `node`, `pool` and `gpus`, and minimizes a `cost`.
//! - `bind` is the second stage.
//! - The output is a `plan`, with a `numbering` of its ranks.
//! - `explain`, `fixes` and `waste` advise the user, by solving changed copies of the job
//!   (`trial`).

mod bind;
mod budget;
mod cost;
mod eligible;
mod explain;
mod fixes;
mod gpus;
mod hosts;
mod math;
mod node;
mod numbering;
mod pack;
mod plan;
mod pool;
mod rules;
mod solve;
mod trial;
mod unknown_gpus;
mod waste;

pub use bind::{Binding, RankBinding, Share};
pub use eligible::{Allocation, EligibleNodes, Group, HostAllocation, Site};
pub use explain::{Explanation, conflict, explain};
pub use fixes::Fix;
pub use numbering::{Numbering, RankLocation, RankRange};
pub use plan::{NodeRun, Plan};
pub use rules::{Class, Rules, Unit};
pub use solve::{Outcome, best_variant, capacity, place};
pub use unknown_gpus::gpus_to_assume;
pub use waste::waste;
