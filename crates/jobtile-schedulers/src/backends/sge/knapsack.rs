//! Finds the hosts that hold a job with the fewest slots: a bounded knapsack problem, solved by dynamic programming.
//!
//! Each group of equal hosts is split into bundles of 1, 2, 4... hosts, so that taking or leaving each bundle gives every
//! possible count.

/// Hosts that are equal for the job.
pub struct HostGroup {
    pub hosts: u64,
    pub slots_per_host: u64,
    /// The ranks, or nodes' shares, that each host holds.
    pub units_per_host: u64,
}

/// The size of a choice of hosts. Fewer slots are better, and among equal slots fewer hosts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub slots: u64,
    pub hosts: u64,
}

/// Hosts of one group that are taken or left together.
struct Bundle {
    group: usize,
    hosts: u64,
    units: usize,
    /// For each number of units, whether the best choice among the bundles up to this one includes it.
    is_taken: Vec<bool>,
}

/// Returns the lowest cost of holding `wanted` units, and how many hosts of each group that takes.
pub fn cheapest_hosts(groups: &[HostGroup], wanted: usize) -> Option<(Cost, Vec<u64>)> {
    // For each number of units, the lowest cost of holding at least that many with the bundles so far.
    let mut best: Vec<Option<Cost>> = vec![None; wanted + 1];
    best[0] = Some(Cost { slots: 0, hosts: 0 });
    let mut bundles = Vec::new();
    for (position, group) in groups.iter().enumerate() {
        let mut hosts_left = group.hosts;
        let mut bundle_size = 1;
        while hosts_left > 0 {
            let hosts = hosts_left.min(bundle_size);
            let units = (hosts * group.units_per_host) as usize;
            let slots = hosts * group.slots_per_host;
            let is_taken = add_bundle(&mut best, units, Cost { slots, hosts });
            bundles.push(Bundle {
                group: position,
                hosts,
                units,
                is_taken,
            });
            hosts_left -= hosts;
            bundle_size *= 2;
        }
    }
    let cost = best[wanted]?;

    let mut counts = vec![0; groups.len()];
    let mut units_left = wanted;
    for bundle in bundles.iter().rev() {
        if bundle.is_taken[units_left] {
            counts[bundle.group] += bundle.hosts;
            units_left = units_left.saturating_sub(bundle.units);
        }
    }
    Some((cost, counts))
}

/// Lowers the costs in `best` where a further bundle helps, and returns for which numbers of units it does.
fn add_bundle(best: &mut [Option<Cost>], bundle_units: usize, bundle_cost: Cost) -> Vec<bool> {
    let mut is_taken = vec![false; best.len()];
    // Going downwards reads only costs that do not yet include the bundle, so it is taken at most once.
    for units in (1..best.len()).rev() {
        let Some(rest) = best[units.saturating_sub(bundle_units)] else {
            continue;
        };
        let with_bundle = Cost {
            slots: rest.slots + bundle_cost.slots,
            hosts: rest.hosts + bundle_cost.hosts,
        };
        if best[units].is_none_or(|without_bundle| with_bundle < without_bundle) {
            best[units] = Some(with_bundle);
            is_taken[units] = true;
        }
    }
    is_taken
}
