//! Questions about one node that both stages of placement must answer alike: which ranks are bound,
//! decided greedily in class order, and which sets of sockets to try, by enumerating subsets.

use std::cmp::Reverse;

use super::cost::SOCKET;
use super::rules::{Class, Rules, Unit};
use crate::topology::Topology;
use crate::topology::layout::Layout;

/// Beyond this many sockets, only the largest are tried.
const MAX_SOCKETS_COMBINED: usize = 8;

/// Splits the ranks of each class into those that are bound and those that float.
pub fn bound_and_floating(
    rules: &Rules,
    topology: &Topology,
    ranks: &[u32],
) -> (Vec<u32>, Vec<u32>) {
    let mut bound = Vec::with_capacity(ranks.len());
    for (class, &count) in rules.classes.iter().zip(ranks) {
        let is_always_bound = class.is_bound() && !class.overflows;
        bound.push(if is_always_bound { count } else { 0 });
    }
    if rules.classes.iter().any(|class| class.overflows) {
        bind_overflowing(rules, topology, ranks, &mut bound);
    }
    let floating = ranks
        .iter()
        .zip(&bound)
        .map(|(count, bound)| count - bound)
        .collect();
    (bound, floating)
}

/// Binds as many ranks of the classes that may overflow as fit in the CPUs that the others leave.
fn bind_overflowing(rules: &Rules, topology: &Topology, ranks: &[u32], bound: &mut [u32]) {
    // CPUs are counted in hwthreads if any class is bound to those, and otherwise in cores.
    let by_hwthread = rules
        .classes
        .iter()
        .any(|class| class.unit == Unit::Hwthread);
    let threads = if by_hwthread {
        topology.layout().max_threads()
    } else {
        1
    };
    let cpus = u64::from(if by_hwthread {
        topology.hwthreads()
    } else {
        topology.core_count()
    });

    let mut free = cpus;
    for (class, &count) in rules.classes.iter().zip(&*bound) {
        free = free.saturating_sub(cpus_taken(class, count, threads));
    }
    for (index, class) in rules.classes.iter().enumerate() {
        if !class.overflows {
            continue;
        }
        let width = u64::from(class.width_in_hwthreads(threads));
        bound[index] = if width == 0 || width > cpus {
            // A rank that is wider than the node stays bound, so that it is refused rather than
            // let float.
            ranks[index]
        } else {
            let room = free * u64::from(class.share) / width;
            room.min(ranks[index].into()) as u32
        };
        free = free.saturating_sub(cpus_taken(class, bound[index], threads));
    }
}

fn cpus_taken(class: &Class, ranks: u32, threads: u32) -> u64 {
    let slots = u64::from(ranks) * u64::from(class.width_in_hwthreads(threads));
    slots.div_ceil(class.share.into())
}

/// Returns the different ways to use exactly `sockets` of the node's sockets, or all of them for
/// `None`. Each way is given as the cores that it opens in each cell.
pub fn socket_choices(layout: &Layout, sockets: Option<u32>) -> Vec<Vec<u32>> {
    let available = layout.sockets().len();
    let wanted = sockets.map_or(available, |count| count as usize);
    if wanted > available {
        return Vec::new();
    }
    if wanted == available
        || available > MAX_SOCKETS_COMBINED
        || has_interchangeable_sockets(layout)
    {
        let mut by_size: Vec<usize> = (0..available).collect();
        by_size.sort_by_key(|socket| Reverse(layout.cores_in(&layout.sockets()[*socket])));
        return vec![open_cores(layout, &by_size[..wanted])];
    }
    let mut choices = Vec::new();
    for subset in 0..1usize << available {
        if subset.count_ones() as usize == wanted {
            let chosen: Vec<usize> = (0..available)
                .filter(|socket| subset >> socket & 1 == 1)
                .collect();
            choices.push(open_cores(layout, &chosen));
        }
    }
    choices
}

/// Returns whether all sockets have the same cells, and there is no GPU to tell them apart.
fn has_interchangeable_sockets(layout: &Layout) -> bool {
    let shape = |socket: usize| {
        let cells = layout.sockets()[socket]
            .iter()
            .map(|cell| &layout.cells[*cell]);
        cells.map(|cell| (cell.size(), cell.threads))
    };
    layout.gpu_distances.is_empty()
        && (1..layout.sockets().len()).all(|socket| shape(socket).eq(shape(0)))
}

/// Returns the cores of each cell that lie in these sockets.
fn open_cores(layout: &Layout, sockets: &[usize]) -> Vec<u32> {
    let mut open = Vec::with_capacity(layout.cells.len());
    for cell in &layout.cells {
        let is_open = sockets.contains(&cell.domain[SOCKET]);
        open.push(if is_open { cell.size() } else { 0 });
    }
    open
}
