//! Works out how many ranks a launch starts, and how many of them go on each host.

use jobtile_core::job::MAX_PROCESSES_PER_NODE;
use jobtile_schedulers::directives::header::{Header, value};

use crate::launch::{Amount, Block, DefaultRanks, Launch, LaunchKind, Level};
use crate::model::allocation::{AllocatedHosts, fill_evenly};
use crate::model::default_binding::count_of;

/// The ranks of a launch, distributed over the hosts of an allocation.
pub struct Distributed {
    /// For each host, the number of ranks of each block.
    pub ranks_per_host: Vec<Vec<u32>>,
    /// The number of ranks that found no slot. They are counted in `ranks_per_host` too.
    pub surplus: u64,
}

/// Iterates over the hosts that the block at `position` may use, each with its index in the allocation.
fn usable_hosts<'a>(
    header: &Header,
    launch: &Launch,
    position: usize,
    allocation: &'a [AllocatedHosts],
) -> impl Iterator<Item = (usize, &'a AllocatedHosts)> + Clone + use<'a> {
    let block = &launch.blocks[position];
    let is_heterogeneous_step = launch.launch_kind == LaunchKind::Srun && header.parts.len() > 1;
    let part = block.part.unwrap_or(position);
    let max_hosts = match (launch.launch_kind, block.nodes.known()) {
        (LaunchKind::Nothing, _) => 1,
        (_, Some(nodes)) => nodes as usize,
        (_, None) => usize::MAX,
    };
    allocation
        .iter()
        .flat_map(|allocated| std::iter::repeat_n(allocated, allocated.nodes.hosts.len() as usize))
        .enumerate()
        .filter(move |(_, allocated)| !is_heterogeneous_step || allocated.part == part)
        .take(max_hosts)
}

/// Returns the number of ranks that the launch line's options put on a host, if they say.
fn stated_ranks_per_host(
    launch: &Launch,
    block: &Block,
    allocated: &AllocatedHosts,
) -> Option<u64> {
    let of_first_block = launch.blocks[0].ranks_per_node.known();
    if let Some(ranks) = block.ranks_per_node.known().or(of_first_block) {
        return Some(ranks);
    }
    let ranks_per_place = launch.ranks_per_place?;
    let places = count_of(
        &allocated.nodes.node_type.usable,
        launch.map.unwrap_or(Level::Node),
    );
    Some(ranks_per_place * places)
}

/// Returns how many ranks the block at `position` starts, or `None` if that is known only when the script runs.
pub fn count(
    header: &Header,
    launch: &Launch,
    position: usize,
    allocation: &[AllocatedHosts],
) -> Option<u64> {
    match launch.blocks[position].ranks {
        Amount::Known(ranks) => Some(ranks),
        Amount::EverySlot => Some(header.slots()),
        Amount::Unknown => None,
        Amount::Unstated => default_count(header, launch, position, allocation),
    }
}

/// Returns how many ranks the launcher starts for a block that gives no count.
fn default_count(
    header: &Header,
    launch: &Launch,
    position: usize,
    allocation: &[AllocatedHosts],
) -> Option<u64> {
    let block = &launch.blocks[position];
    let hosts = usable_hosts(header, launch, position, allocation);
    let is_per_node = block.ranks_per_node != Amount::Unstated || launch.ranks_per_place.is_some();
    if block.nodes == Amount::Unknown {
        return None;
    }
    match launch.launch_kind {
        LaunchKind::Slots => return Some(header.slots()),
        LaunchKind::Other if !is_per_node => {
            // Whole nodes have as many slots as the site says.
            if !header.parts.first()?.states_slots() && header.exclusive.is_some() {
                return None;
            }
            return match (launch.default_ranks, &block.threads) {
                (DefaultRanks::Unknown, _) => None,
                (DefaultRanks::SlotsByThreads, Some(_)) => Some(header.slots() / block.threads()?),
                _ => Some(header.slots()),
            };
        }
        LaunchKind::Nothing => return Some(1),
        LaunchKind::Srun => {
            let part = header.parts.get(block.part.unwrap_or(position))?;
            let has_own_shape = is_per_node || block.nodes != Amount::Unstated;
            if part.slots.is_some() || (part.states_slots() && !has_own_shape) {
                return Some(part.slots());
            }
            if !is_per_node {
                let min_nodes = value(&part.nodes).map_or(1, |nodes| nodes.min);
                let nodes = block.nodes.known().unwrap_or(min_nodes);
                return Some(nodes * value(&part.slots_per_node).unwrap_or(1));
            }
        }
        _ => {}
    }

    if is_per_node {
        hosts
            .map(|(_, allocated)| stated_ranks_per_host(launch, block, allocated))
            .sum()
    } else if launch.launch_kind == LaunchKind::Flux {
        Some(block.nodes.known().unwrap_or(1))
    } else if launch.unfollowed_option.is_some() {
        None
    } else if allocation.is_empty() {
        Some(header.slots())
    } else {
        Some(hosts.map(|(_, allocated)| allocated.slots).sum())
    }
}

/// Distributes the blocks over the hosts, one block after another.
pub fn distribute(
    header: &Header,
    launch: &Launch,
    ranks_per_block: &[u64],
    allocation: &[AllocatedHosts],
) -> Distributed {
    let host_count: u64 = allocation
        .iter()
        .map(|allocated| allocated.nodes.hosts.len())
        .sum();
    let mut ranks_per_host = vec![vec![0u32; ranks_per_block.len()]; host_count as usize];
    // A scheduler's launcher hands out CPUs, and an MPI's hands out slots. `used` is in the launcher's unit.
    let counts_cpus = launch.launch_kind.belongs_to_scheduler();
    let mut used = vec![0; host_count as usize];
    let mut surplus = 0;

    for (position, (block, &ranks)) in launch.blocks.iter().zip(ranks_per_block).enumerate() {
        let hosts = usable_hosts(header, launch, position, allocation);
        let units_per_rank = if counts_cpus {
            block.cpus.known().unwrap_or(1)
        } else {
            1
        };

        let mut capacities = Vec::new();
        for (host, allocated) in hosts.clone() {
            let units = if counts_cpus {
                allocated.cpus
            } else {
                allocated.slots
            };
            let free = units.saturating_sub(used[host]) / units_per_rank;
            let capacity = if let Some(stated) = stated_ranks_per_host(launch, block, allocated) {
                let placed: u32 = ranks_per_host[host].iter().sum();
                let remaining = stated.saturating_sub(placed.into());
                // The other launchers start the stated number whatever the host's slots are.
                if counts_cpus || launch.launch_kind.is_open_mpi() {
                    remaining.min(free)
                } else {
                    remaining
                }
            } else if launch.launch_kind == LaunchKind::Srun
                && ranks <= header.slots()
                && let Some(inherited) = value(&header.parts[allocated.part].slots_per_node)
            {
                inherited.min(free)
            } else {
                free
            };
            capacities.push(capacity);
        }

        let fitting = if spreads_evenly(launch, block) {
            fill_evenly(ranks, &capacities)
        } else {
            fill_in_order(ranks, &capacities)
        };
        let left_over = ranks - fitting.iter().sum::<u64>();
        let extra = fill_evenly(left_over, &vec![left_over; capacities.len()]);
        surplus += left_over;
        for (index, (host, _)) in hosts.enumerate() {
            let ranks_here = fitting[index] + extra[index];
            ranks_per_host[host][position] = ranks_here.min(MAX_PROCESSES_PER_NODE.into()) as u32;
            used[host] += ranks_here * units_per_rank;
        }
    }
    Distributed {
        ranks_per_host,
        surplus,
    }
}

fn spreads_evenly(launch: &Launch, block: &Block) -> bool {
    launch.is_cyclic
        || (launch.unfollowed_option.is_some() && block.ranks_per_node.known().is_none())
        || launch.launch_kind == LaunchKind::Srun
        || (launch.launch_kind == LaunchKind::Flux && block.nodes != Amount::Unstated)
}

/// Fills each host to its capacity before it uses the next.
fn fill_in_order(total: u64, capacities: &[u64]) -> Vec<u64> {
    let mut remaining = total;
    let mut counts = Vec::with_capacity(capacities.len());
    for &capacity in capacities {
        let count = remaining.min(capacity);
        remaining -= count;
        counts.push(count);
    }
    counts
}
