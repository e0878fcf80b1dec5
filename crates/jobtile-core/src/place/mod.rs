//! Placement, in two stages: ranks to hosts ([`place`]), then ranks to CPUs and GPUs on each host ([`Share::bind`]).
//!
//! The first stage works on groups of equal hosts and on runs of equally loaded nodes, so its cost follows the kinds
//! of node. It tries node counts in rising order (`solve`), picks how many nodes each group gives (`choose`), and
//! deals the ranks out to them (`deal`). `ledger` and `price` hold the bounds that make those searches short, `menu` what one
//! node of a group can take, and `pack` the search inside a node.

mod bind;
mod choose;
mod cost;
mod deal;
mod effort;
mod explain;
mod fixes;
mod gpus;
mod layout;
mod ledger;
mod menu;
mod node;
mod numbering;
mod offer;
mod pack;
mod plan;
mod price;
mod rules;
mod seat;
mod settle;
mod solve;
mod waste;

pub use bind::{Binding, RankBinding, Share};
pub use explain::{Explanation, conflict, explain};
pub use fixes::Fix;
pub(crate) use layout::Layout;
pub use numbering::{Numbering, Seat, Stretch};
pub use offer::{Grant, Granted, Group, Offer, Site};
pub use plan::{Plan, Run};
pub use rules::{Class, Rules, Unit};
pub use solve::{Outcome, best_variant, capacity, place};
pub use waste::waste;
