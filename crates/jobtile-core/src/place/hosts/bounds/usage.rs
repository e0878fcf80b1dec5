//! A continuous relaxation of what ranks use: a rank that shares CPUs counts as a fraction of them.

use crate::job::UNBOUNDED;
use crate::place::cost::SOCKET;
use crate::place::hosts::capacity::NodeCapacity;
use crate::place::hosts::totals::Total;
use crate::place::math::{min_limit, round_up};
use crate::place::rules::Unit;

/// Fractions of a core are counted in these parts, which every usual share and thread count
/// divides.
pub const PARTS: i64 = 720_720;

/// Returns the minimum that a rank of a class uses of a total, in [`PARTS`].
pub fn min_usage(node: &NodeCapacity<'_>, class: usize, total: Total) -> i64 {
    if node.rules.classes[class].overflows {
        0
    } else {
        min_usage_if_bound(node, class, total)
    }
}

fn min_usage_if_bound(node: &NodeCapacity<'_>, class: usize, total: Total) -> i64 {
    let class = &node.rules.classes[class];
    let layout = node.layout();
    let units = PARTS * i64::from(class.width) / i64::from(class.share);
    let cores = match class.unit {
        Unit::Floating if node.gives_core_per_rank() => PARTS,
        Unit::Floating => 0,
        Unit::Core => units,
        Unit::Hwthread => {
            let threads = layout.max_threads();
            let mut cores = units / i64::from(threads);
            if units > 0
                && let Some(per_core) = min_limit(class.limits.core, node.rules.limits.core)
            {
                let cores_touched = i64::from(class.width.div_ceil(threads));
                cores = cores.max(PARTS * cores_touched / i64::from(per_core.max(1)));
            }
            cores
        }
    };
    match total {
        Total::Cores => cores,
        Total::Sockets => cores / i64::from(layout.cores_in_sockets(1)),
        Total::Hwthreads => units.max(cores),
    }
}

/// Returns the minimum that a node gives of a total when it holds `ranks` ranks of the first class.
pub fn min_given(node: &NodeCapacity<'_>, total: Total, ranks: i64) -> i64 {
    let bound_ranks = if node.rules.classes[0].overflows {
        ranks.min(node.bound_in_full_node(0).into())
    } else {
        ranks
    };
    let used_cores = whole_units_used(node, Total::Cores, bound_ranks);
    let cores = round_up(used_cores.max(node.cores.min), node.step);
    match total {
        Total::Cores => cores,
        Total::Sockets => min_sockets(node, cores, bound_ranks),
        Total::Hwthreads => cores.max(whole_units_used(node, Total::Hwthreads, bound_ranks)),
    }
}

fn whole_units_used(node: &NodeCapacity<'_>, total: Total, ranks: i64) -> i64 {
    round_up(min_usage_if_bound(node, 0, total) * ranks, PARTS) / PARTS
}

/// Returns the fewest sockets that have `cores` cores and admit `ranks` ranks of the first class,
/// or all sockets if no fewer do.
fn min_sockets(node: &NodeCapacity<'_>, cores: i64, ranks: i64) -> i64 {
    let class = &node.rules.classes[0];
    let per_socket = match min_limit(
        class.limits.domain[SOCKET],
        node.rules.limits.domain[SOCKET],
    ) {
        Some(limit) if class.is_bound() => i64::from(limit),
        _ => UNBOUNDED,
    };
    let socket_count = i64::from(node.usable().sockets());
    for sockets in 1..socket_count {
        let available = i64::from(node.layout().cores_in_sockets(sockets as u32));
        if available >= cores && sockets * per_socket >= ranks {
            return sockets;
        }
    }
    socket_count
}
