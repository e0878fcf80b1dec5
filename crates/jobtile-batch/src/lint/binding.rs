//! Finds ranks and threads that the launcher binds on top of each other.

use std::collections::BTreeMap;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::idset::IdSet;
use jobtile_core::job::Launcher;
use jobtile_core::place::NodeRun;
use jobtile_core::words::count;
use jobtile_schedulers::directives::rule::{Findings, Rule};

use super::placement::{Case, Violation};
use crate::launch::{Amount, LaunchKind};
use crate::model::allocation::AllocatedHosts;

/// The ranks that share one CPU mask, and their threads together.
#[derive(Clone, Copy, Default)]
struct Load {
    ranks: u64,
    threads: u64,
}

fn load_per_mask(run: &NodeRun) -> BTreeMap<&IdSet, Load> {
    let mut loads: BTreeMap<&IdSet, Load> = BTreeMap::new();
    for rank in &run.binding.ranks {
        let load = loads.entry(&rank.cpus).or_default();
        load.ranks += 1;
        load.threads += u64::from(rank.threads);
    }
    loads
}

fn threads_per_host(run: &NodeRun) -> u64 {
    let ranks = &run.binding.ranks;
    ranks.iter().map(|rank| u64::from(rank.threads)).sum()
}

fn cores_in(run: &NodeRun, mask: &IdSet) -> u64 {
    run.topology.cores_of(mask).count() as u64
}

/// Returns how many threads a mask is meant for: one per hwthread if the job uses those, and else one per core.
fn capacity(run: &NodeRun, allocated: &AllocatedHosts, mask: &IdSet) -> u64 {
    let uses_hwthreads = allocated.cpus_per_core > 1 || threads_per_host(run) > allocated.cores();
    if uses_hwthreads {
        mask.len() as u64
    } else {
        cores_in(run, mask)
    }
}

impl Case<'_> {
    /// Finds threads or ranks that share CPUs, if the launch's binding is known.
    pub(super) fn bad_binding(&self) -> Option<Violation> {
        if self.launch.unfollowed_option.is_some() {
            return None;
        }
        self.stacked_threads()
            .or_else(|| self.stacked_ranks())
            .or_else(|| self.stacked_launches())
    }

    /// Says how to make the launcher give each rank a core for every thread.
    fn binding_hint(&self) -> String {
        let threads = self.threads;
        match self.launch.launch_kind {
            LaunchKind::Srun => format!("give srun --cpus-per-task={threads}"),
            LaunchKind::Flux => {
                format!("give it --cores-per-task={threads} -o cpu-affinity=per-task")
            }
            LaunchKind::OpenMpi4 | LaunchKind::OpenMpi5 => match self.part.exact_nodes() {
                Some(nodes) if self.ranks.is_multiple_of(nodes) => {
                    let per_node = self.ranks / nodes;
                    format!("give it --map-by ppr:{per_node}:node:PE={threads} --bind-to core")
                }
                _ => format!("give it --map-by node:PE={threads} --bind-to core"),
            },
            LaunchKind::Intel => "set I_MPI_PIN_DOMAIN=omp".into(),
            _ => format!("give it -bind-to core:{threads}, and -ppn for the ranks on each host"),
        }
    }

    /// Finds a rank that is bound to fewer CPUs than it has threads.
    fn stacked_threads(&self) -> Option<Violation> {
        for (run, allocated) in self.runs() {
            for rank in &run.binding.ranks {
                if rank.floating || u64::from(rank.threads) <= capacity(run, allocated, &rank.cpus)
                {
                    continue;
                }
                let message = format!(
                    "{} binds each rank to {}, so its {} threads take turns there",
                    self.launch.launch_kind.title(),
                    count(cores_in(run, &rank.cpus), "core"),
                    rank.threads
                );
                let warning = self.warning(message).at(self.threads_span());
                return Some((Rule::StackedThreads, warning.hint(self.binding_hint())));
            }
        }
        None
    }

    /// Finds a host on which the ranks of this launch compete for CPUs.
    fn stacked_ranks(&self) -> Option<Violation> {
        for (run, allocated) in self.runs() {
            let loads = load_per_mask(run);
            let warning = self
                .overloaded_host(run, allocated)
                .or_else(|| self.overloaded_mask(run, allocated, &loads))
                .or_else(|| self.pinned_in_shared_mask(&loads));
            if let Some(warning) = warning {
                return Some((Rule::StackedRanks, warning.hint(self.binding_hint())));
            }
        }
        None
    }

    fn overloaded_host(&self, run: &NodeRun, allocated: &AllocatedHosts) -> Option<Diagnostic> {
        let threads = threads_per_host(run);
        let is_overloaded = threads > allocated.cpus
            && self.batch.header.exclusive.is_none()
            && self.simulated.plan.nodes() > 1
            && !self.leaves_cpus_open();
        if !is_overloaded {
            return None;
        }
        Some(self.warning(format!(
            "{} puts {} with {threads} threads on a host where the job has {}",
            self.launch.launch_kind.title(),
            count(run.binding.ranks.len() as u64, "rank"),
            count(allocated.cpus, "CPU")
        )))
    }

    fn overloaded_mask(
        &self,
        run: &NodeRun,
        allocated: &AllocatedHosts,
        loads: &BTreeMap<&IdSet, Load>,
    ) -> Option<Diagnostic> {
        if self.leaves_cpus_open() {
            return None;
        }
        let (mask, load) = loads
            .iter()
            .find(|(mask, load)| load.ranks > 1 && load.threads > capacity(run, allocated, mask))?;
        Some(self.warning(format!(
            "{} puts {} ranks with {} threads on the same {}",
            self.launch.launch_kind.title(),
            load.ranks,
            load.threads,
            count(cores_in(run, mask), "core")
        )))
    }

    /// Finds ranks that share a mask while OpenMP pins their threads.
    fn pinned_in_shared_mask(&self, loads: &BTreeMap<&IdSet, Load>) -> Option<Diagnostic> {
        let command = &self.launch.command;
        let name = ["OMP_PROC_BIND", "OMP_PLACES"]
            .into_iter()
            .find(|name| command.setting(name).is_some())?;
        let is_off = command.setting(name)?.text()?.eq_ignore_ascii_case("false");
        let has_shared_mask = loads.values().any(|load| load.ranks > 1);
        if is_off || !has_shared_mask {
            return None;
        }
        let title = self.launch.launch_kind.title();
        let warning = self.warning(format!(
            "{title} gives several ranks the same CPUs, and {name} pins the threads of each from the first of them"
        ));
        Some(warning.at(command.variable(name).map(|variable| variable.span.clone())))
    }

    /// Finds an MPI launch that binds its ranks while others run beside it in the background.
    fn stacked_launches(&self) -> Option<Violation> {
        let command = &self.launch.command;
        if !command.is_background || self.launch.launch_kind.launcher().is_none() {
            return None;
        }
        let is_bound = self
            .runs()
            .any(|(run, _)| run.binding.ranks.iter().any(|rank| !rank.floating));
        let background_launches = self
            .batch
            .launches
            .iter()
            .filter(|launch| launch.command.is_background)
            .count();
        // A launch in a loop or a function may run beside itself.
        let may_overlap = background_launches > 1 || command.may_repeat;
        if !is_bound || !may_overlap {
            return None;
        }
        let title = self.launch.launch_kind.title();
        let message =
            format!("launches run side by side, and {title} binds each from the first core");
        let warning = self
            .warning(message)
            .hint("turn its binding off, as with --bind-to none");
        Some((Rule::StackedRanks, warning))
    }

    /// Finds an `srun` that does not inherit the job's `--cpus-per-task`.
    pub(super) fn check_dropped_cpus(&self, findings: &mut Findings) {
        let is_affected = self.launch.launch_kind == LaunchKind::Srun
            && self.batch.script_reader.capabilities().own_launcher == Some(Launcher::Srun)
            && self.batch.srun_drops_cpus
            && self.ranks > 1
            && !self.launch.is_chore()
            && self.launch.unfollowed_option.is_none();
        if !is_affected {
            return;
        }
        for (position, block) in self.launch.blocks.iter().enumerate() {
            if block.cpus == Amount::Unstated
                && let Some(part) = self.batch.header.parts.get(block.part.unwrap_or(position))
                && !part.cpus_follow_gpus
                && self.ranks_per_block[position] <= part.slots()
                && let Some(cpus) = &part.cpus_per_piece
                && cpus.value > 1
            {
                let warning = Diagnostic::warning(
                    "the srun of Slurm 22.05 and 23.02 does not inherit --cpus-per-task, so the ranks get no cores of their own",
                )
                .at([cpus.span.clone()])
                .hint(format!("give srun --cpus-per-task={} too", cpus.value));
                let is_plain_job = self.batch.header.parts.len() == 1 && position == 0;
                let option = "--cpus-per-task=$SLURM_CPUS_PER_TASK";
                let cure = self.launch.with_option(option).filter(|_| is_plain_job);
                findings.add_with_cure(Rule::SrunDropsCpus, &self.launch.span, warning, cure);
                return;
            }
        }
    }
}
