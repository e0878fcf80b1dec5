//! Works out how much of a request's part fits on each host that it may get.

use jobtile_core::cluster::NodeGroup;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::place::Allocation;
use jobtile_core::words::count;
use jobtile_schedulers::directives::header::{Part, value};

use super::{AllocatedHosts, Allocator};

/// Equal hosts that a part may get.
pub(crate) struct HostCapacity {
    /// The hosts, and all that the job could hold on each.
    pub allocated: AllocatedHosts,
    /// How many of the part's pieces fit on each host.
    pub max_pieces: u64,
    /// Whether the job must get these hosts, because the script or the user names them.
    pub is_required: bool,
}

impl Allocator<'_> {
    /// Returns the offers for the part at `position`, among the hosts that are not `taken`.
    pub(crate) fn capacities(
        &self,
        position: usize,
        taken: &HostList,
        by_hwthread: bool,
    ) -> Result<Vec<HostCapacity>, Diagnostic> {
        let part = &self.header.parts[position];
        let required = match &self.header.hosts {
            Some(named) if self.header.needs_all_hosts => named.value.clone(),
            _ => HostList::default(),
        };
        let mut capacities = Vec::new();
        for mut nodes in self.eligible(part)? {
            nodes.hosts = nodes.hosts.difference(taken);
            let whole = self.whole_hosts(nodes, position, by_hwthread);
            let free = &whole.nodes.hosts;
            if let Some(Allocation(groups)) = self.allocation {
                for group in groups {
                    let hosts = group.hosts.intersection(free);
                    let cpus = u64::from(group.cores) * whole.cpus_per_core;
                    capacities.extend(self.capacity(&whole, hosts, cpus, true));
                }
            } else {
                capacities.extend(self.capacity(
                    &whole,
                    free.intersection(&required),
                    whole.cpus,
                    true,
                ));
                capacities.extend(self.capacity(
                    &whole,
                    free.difference(&required),
                    whole.cpus,
                    false,
                ));
            }
        }
        Ok(capacities)
    }

    /// Offers `cpus` on each of `hosts`, which are among those of `whole`. Returns `None` if `hosts` is empty.
    fn capacity(
        &self,
        whole: &AllocatedHosts,
        hosts: HostList,
        cpus: u64,
        is_required: bool,
    ) -> Option<HostCapacity> {
        if hosts.is_empty() {
            return None;
        }
        let allocated = AllocatedHosts {
            nodes: NodeGroup {
                hosts,
                ..whole.nodes.clone()
            },
            cpus,
            ..*whole
        };
        Some(HostCapacity {
            max_pieces: self.max_pieces(&self.header.parts[allocated.part], &allocated),
            allocated,
            is_required,
        })
    }

    /// Returns all that these hosts have. `by_hwthread` applies only where the cluster does not state their slots.
    fn whole_hosts(
        &self,
        mut nodes: NodeGroup,
        position: usize,
        by_hwthread: bool,
    ) -> AllocatedHosts {
        // The slots that another scheduler counts say nothing of what the script's scheduler would count.
        if let Some(scheduler) = self.cluster.scheduler
            && scheduler != self.script_reader.name()
        {
            nodes.slots = None;
            nodes.queue_slots.clear();
        }
        let usable = &nodes.node_type.usable;
        let default_cpus_per_core = if by_hwthread {
            usable.threads_per_core()
        } else {
            1
        };
        let mut cpus_per_core = nodes.slots_per_core(self.queue(), default_cpus_per_core);
        let mut cpus = nodes
            .slots_in(self.queue())
            .unwrap_or(usable.core_count() * cpus_per_core);
        if self.header.one_thread_per_core {
            cpus /= cpus_per_core;
            cpus_per_core = 1;
        }
        let gpu_type = self.header.parts[position].gpu_type.as_ref();
        let gpus = nodes
            .node_type
            .gpus_of_type(gpu_type.map(|gpu_type| gpu_type.value.as_str()));
        AllocatedHosts {
            part: position,
            slots: 0,
            cpus: cpus.into(),
            cpus_per_core: cpus_per_core.into(),
            gpus: gpus.into(),
            nodes,
        }
    }

    /// Returns how many of the part's pieces a host has CPUs, memory and GPUs for.
    fn max_pieces(&self, part: &Part, allocated: &AllocatedHosts) -> u64 {
        let memory = self.memory_of(&allocated.nodes);
        let by_cpus = max_pieces_by_cpus(part, allocated);
        for pieces in 1..=by_cpus {
            let lacks_memory =
                memory.is_some_and(|memory| part.amount_per_node(&part.memory, pieces) > memory.0);
            if lacks_memory || !has_gpus_for(part, allocated, pieces) {
                return pieces - 1;
            }
        }
        by_cpus
    }

    /// Names what keeps the offer's hosts from holding one more piece, as in "16 CPUs".
    pub(crate) fn limiting_resource(&self, part: &Part, capacity: &HostCapacity) -> String {
        let allocated = &capacity.allocated;
        if capacity.max_pieces == max_pieces_by_cpus(part, allocated) {
            count(allocated.cpus, "CPU")
        } else if let Some(memory) = self.memory_of(&allocated.nodes)
            && has_gpus_for(part, allocated, capacity.max_pieces + 1)
        {
            format!("{} of memory", memory.rounded())
        } else {
            count(allocated.gpus, "GPU")
        }
    }
}

/// Returns how many pieces a host has CPUs for, within the request's limits per node and per socket.
fn max_pieces_by_cpus(part: &Part, allocated: &AllocatedHosts) -> u64 {
    let mut pieces = allocated.cpus / part.cpus_per_piece();
    if let Some(slots_per_node) = value(&part.slots_per_node) {
        pieces = pieces.min(slots_per_node / part.slots_per_piece());
    }
    if let Some(slots_per_socket) = value(&part.slots_per_socket) {
        let sockets = u64::from(allocated.nodes.node_type.usable.sockets());
        pieces = pieces.min(slots_per_socket * sockets / part.slots_per_piece());
    }
    pieces
}

fn has_gpus_for(part: &Part, allocated: &AllocatedHosts, pieces: u64) -> bool {
    part.amount_per_node(&part.gpus, pieces) <= allocated.gpus
}
