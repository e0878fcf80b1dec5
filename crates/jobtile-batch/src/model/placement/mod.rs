//! Simulates the launcher: where a launch line puts its ranks on an allocation.
//!
//! `ranks` counts the ranks of each block and distributes them over the hosts, and `host` binds those of one host.

mod host;
mod ranks;

use jobtile_core::job::Distribution;
use jobtile_core::place::{NodeRun, Plan};
use jobtile_schedulers::directives::header::{Part, Per, value};

use super::allocation::AllocatedHosts;
use crate::BatchScript;
use crate::launch::{GpuShare, Launch, LaunchKind, Level, names};

/// The placement of a launch on an allocation.
pub struct SimulatedLaunch {
    /// The hosts and CPUs of every rank.
    pub plan: Plan,
    /// What the job holds on the hosts of each of the plan's runs.
    pub allocated: Vec<AllocatedHosts>,
    /// The number of ranks for which the launcher found no slot.
    pub surplus: u64,
}

impl SimulatedLaunch {
    /// Returns the first hosts on which Open MPI 4 is told to give its ranks more cores than there are.
    pub fn overloaded(&self, launch: &Launch) -> Option<&NodeRun> {
        let asks_for_cores =
            launch.blocks[0].cpus.known().is_some() || launch.bind == Some(Level::Core);
        let allows_overload = launch.oversubscribes || launch.span.text().contains("overload");
        let is_open_mpi_4 = launch.launch_kind == LaunchKind::OpenMpi4 && !launch.is_assumed;
        if !is_open_mpi_4 || !asks_for_cores || allows_overload {
            return None;
        }
        self.plan.runs.iter().find(|run| run.shares_cpus())
    }
}

impl BatchScript {
    /// Returns the GPUs that the ranks in a part have to themselves: those that the launch line gives them, or those
    /// that were asked per task of a scheduler whose own launcher starts the ranks.
    pub(crate) fn gpu_share(&self, launch: &Launch, part: &Part) -> Option<GpuShare> {
        if launch.gpus.is_some() {
            return launch.gpus;
        }
        let requested = value(&part.gpus)?;
        let is_by_scheduler =
            launch.launch_kind.belongs_to_scheduler() || launch.launch_kind == LaunchKind::Slots;
        (requested.per == Per::Piece && is_by_scheduler).then_some(GpuShare {
            gpus: requested.quantity,
            ranks: 1,
        })
    }

    /// Returns how many ranks each block of a launch starts on the simulated allocation, if that is known.
    pub(crate) fn ranks_of(&self, launch: &Launch) -> Option<Vec<u64>> {
        self.ranks_on(launch, self.allocation.as_deref().unwrap_or_default())
    }

    /// Returns how many ranks each block of a launch starts on `allocation`, if that is known.
    pub(crate) fn ranks_on(
        &self,
        launch: &Launch,
        allocation: &[AllocatedHosts],
    ) -> Option<Vec<u64>> {
        let mut ranks_per_block = Vec::new();
        for position in 0..launch.blocks.len() {
            let ranks = ranks::count(&self.header, launch, position, allocation)?;
            if ranks == 0 {
                return None;
            }
            ranks_per_block.push(ranks);
        }
        Some(ranks_per_block)
    }

    /// Returns the number of hosts on which a launch has ranks, if the request and the launch line settle that.
    pub(crate) fn hosts_used(&self, launch: &Launch) -> Option<u64> {
        self.header.exact_nodes()?;
        if launch.unfollowed_option.is_some() && launch.nodes_needed().is_none() {
            return None;
        }
        let simulated = self.simulate(
            launch,
            &self.ranks_of(launch)?,
            self.allocation.as_ref().ok()?,
        );
        Some(
            simulated
                .plan
                .sum(|run| u64::from(run.share.processes() > 0)),
        )
    }

    /// Places the ranks of a launch on `allocation`, as its launcher would.
    pub(crate) fn simulate(
        &self,
        launch: &Launch,
        ranks_per_block: &[u64],
        allocation: &[AllocatedHosts],
    ) -> SimulatedLaunch {
        let distributed = ranks::distribute(&self.header, launch, ranks_per_block, allocation);
        let total_ranks = ranks_per_block.iter().sum();
        let mut runs = Vec::new();
        let mut allocated_per_run = Vec::new();
        let mut first_host = 0;
        for allocated in allocation {
            let host_count = allocated.nodes.hosts.len() as usize;
            let ranks_per_host = &distributed.ranks_per_host[first_host..first_host + host_count];
            let mut skipped = 0;
            for equal_hosts in ranks_per_host.chunk_by(PartialEq::eq) {
                let mut allocated = allocated.clone();
                allocated.nodes.hosts = allocated
                    .nodes
                    .hosts
                    .slice(skipped, equal_hosts.len() as u64);
                runs.push(host::run(
                    self,
                    launch,
                    &allocated,
                    &equal_hosts[0],
                    total_ranks,
                ));
                allocated_per_run.push(allocated);
                skipped += equal_hosts.len() as u64;
            }
            first_host += host_count;
        }

        let inherits_cyclic =
            launch.launch_kind == LaunchKind::Srun && self.header.cyclic.is_some();
        let distribution = if launch.is_cyclic || inherits_cyclic {
            Distribution::Cyclic
        } else {
            Distribution::Block
        };
        SimulatedLaunch {
            plan: Plan {
                optimal: true,
                distribution,
                components: names(launch.blocks.iter().map(Some)),
                runs,
            },
            allocated: allocated_per_run,
            surplus: distributed.surplus,
        }
    }
}
