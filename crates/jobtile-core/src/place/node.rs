//! Questions about one node that both stages of placement must answer alike.

use super::layout::Layout;
use super::rules::{Class, Rules, Unit};
use crate::topology::Topology;

/// Beyond this many sockets, only the largest are tried.
const MOST_SOCKETS_COMBINED: usize = 8;

/// Splits the ranks of each class into those that are bound and those that float.
pub fn bound_and_floating(
    rules: &Rules,
    topology: &Topology,
    ranks: &[u32],
) -> (Vec<u32>, Vec<u32>) {
    let fixed = |(class, count): (&Class, &u32)| {
        if class.is_bound() && !class.overflows {
            *count
        } else {
            0
        }
    };
    let mut bound: Vec<u32> = rules.classes.iter().zip(ranks).map(fixed).collect();
    if rules.classes.iter().any(|class| class.overflows) {
        let by_hwthread = rules
            .classes
            .iter()
            .any(|class| class.unit == Unit::Hwthread);
        let threads = if by_hwthread {
            topology.layout().most_threads()
        } else {
            1
        };
        let width = |class: &Class| u64::from(class.width * threads / class.units_in_core(threads));
        let taken = |class: &Class, count: u32| {
            (u64::from(count) * width(class)).div_ceil(class.share.into())
        };
        let all = u64::from(if by_hwthread {
            topology.hwthreads()
        } else {
            topology.core_count()
        });
        let mut free = all.saturating_sub(
            rules
                .classes
                .iter()
                .zip(&bound)
                .map(|(class, count)| taken(class, *count))
                .sum(),
        );
        for (position, class) in rules
            .classes
            .iter()
            .enumerate()
            .filter(|(_, class)| class.overflows)
        {
            // A rank that is wider than the node stays bound, so that it is refused rather than let float.
            let fit = (free * u64::from(class.share))
                .checked_div(width(class))
                .filter(|_| width(class) <= all);
            bound[position] = fit.map_or(ranks[position], |fit| {
                fit.min(ranks[position].into()) as u32
            });
            free = free.saturating_sub(taken(class, bound[position]));
        }
    }
    let floating = ranks
        .iter()
        .zip(&bound)
        .map(|(all, bound)| all - bound)
        .collect();
    (bound, floating)
}

/// The different ways to use exactly `sockets` of the node's sockets, each as the cores that it opens in each cell.
pub fn socket_choices(layout: &Layout, sockets: Option<u32>) -> Vec<Vec<u32>> {
    let all = layout.sockets();
    let opened = |chosen: &[usize]| -> Vec<u32> {
        let size = |cell: &super::layout::Cell| {
            if chosen.contains(&cell.domain[0]) {
                cell.size()
            } else {
                0
            }
        };
        layout.cells.iter().map(size).collect()
    };
    let count = sockets.map_or(all.len(), |count| count as usize);
    let shape = |socket: usize| {
        all[socket]
            .iter()
            .map(|cell| (layout.cells[*cell].size(), layout.cells[*cell].threads))
    };
    let alike = || {
        layout.gpu_distances.is_empty() && (1..all.len()).all(|socket| shape(socket).eq(shape(0)))
    };
    if count > all.len() {
        return Vec::new();
    }
    if count == all.len() || all.len() > MOST_SOCKETS_COMBINED || alike() {
        let mut largest: Vec<usize> = (0..all.len()).collect();
        largest.sort_by_key(|socket| {
            std::cmp::Reverse(shape(*socket).map(|(size, _)| size).sum::<u32>())
        });
        return vec![opened(&largest[..count])];
    }
    let subsets = (0..1usize << all.len()).filter(|subset| subset.count_ones() as usize == count);
    subsets
        .map(|subset| {
            opened(
                &(0..all.len())
                    .filter(|socket| subset >> socket & 1 == 1)
                    .collect::<Vec<_>>(),
            )
        })
        .collect()
}
