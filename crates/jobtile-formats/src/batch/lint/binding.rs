//! Ranks and threads that the launcher puts on top of each other.

use super::placement::{Case, Found};
use crate::batch::grant::Held;
use crate::batch::launch::{Amount, Starter};
use crate::batch::rule::Rule;
use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::idset::IdSet;
use jobtile_core::place::Run;
use jobtile_core::words::count;
use std::collections::BTreeMap;

impl Case<'_> {
    fn binding_cure(&self) -> String {
        let threads = self.threads;
        match self.launch.starter {
            Starter::Srun => format!("give srun --cpus-per-task={threads}"),
            Starter::Flux => format!("give it --cores-per-task={threads} -o cpu-affinity=per-task"),
            Starter::OpenMpi4 | Starter::OpenMpi5 => {
                match self
                    .part
                    .exact_nodes()
                    .filter(|nodes| self.ranks.is_multiple_of(*nodes))
                {
                    Some(nodes) => {
                        format!(
                            "give it --map-by ppr:{}:node:PE={threads} --bind-to core",
                            self.ranks / nodes
                        )
                    }
                    None => format!("give it --map-by node:PE={threads} --bind-to core"),
                }
            }
            Starter::Intel => "set I_MPI_PIN_DOMAIN=omp".into(),
            _ => format!("give it -bind-to core:{threads}, and -ppn for the ranks on each host"),
        }
    }

    /// The threads that a mask is meant for.
    fn room(run: &Run, held: &Held, mask: &IdSet) -> u64 {
        let cores = run.topology.cores_of(mask).count() as u64;
        let uses_hwthreads = held.cpus_a_core > 1
            || run
                .binding
                .ranks
                .iter()
                .map(|rank| u64::from(rank.threads))
                .sum::<u64>()
                > held.cores();
        if uses_hwthreads {
            mask.len() as u64
        } else {
            cores
        }
    }

    pub(super) fn stacked_threads(&self) -> Found {
        let ranks = self
            .runs()
            .flat_map(|(run, held)| run.binding.ranks.iter().map(move |rank| (run, held, rank)));
        let (run, _, rank) = ranks.into_iter().find(|(run, held, rank)| {
            !rank.floating && u64::from(rank.threads) > Self::room(run, held, &rank.cpus)
        })?;
        let cores = count(run.topology.cores_of(&rank.cpus).count() as u64, "core");
        let warning = self.warning(format!(
            "{} binds each rank to {cores}, so its {} threads take turns there",
            self.launch.starter.title(),
            rank.threads
        ));
        Some((
            Rule::StackedThreads,
            warning.at(self.threads_span()).hint(self.binding_cure()),
        ))
    }

    pub(super) fn stacked_ranks(&self) -> Found {
        let (title, command) = (self.launch.starter.title(), &self.launch.command);
        let pinning = ["OMP_PROC_BIND", "OMP_PLACES"]
            .into_iter()
            .find(|name| command.setting(name).is_some());
        let pinning = pinning.filter(|name| {
            command
                .setting(name)
                .and_then(|value| value.text())
                .is_some_and(|value| !value.eq_ignore_ascii_case("false"))
        });
        for (run, held) in self.runs() {
            let mut sharing: BTreeMap<&IdSet, (u64, u64)> = BTreeMap::new();
            for rank in &run.binding.ranks {
                let (ranks, threads) = sharing.entry(&rank.cpus).or_default();
                (*ranks, *threads) = (*ranks + 1, *threads + u64::from(rank.threads));
            }
            let (ranks, threads) = sharing
                .values()
                .fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1));
            let crowded = sharing.iter().find(|(mask, (ranks, threads))| {
                *ranks > 1 && *threads > Self::room(run, held, mask)
            });
            let warning = if threads > held.cpus
                && self.batch.header.exclusive.is_none()
                && self.landing.plan.nodes() > 1
                && !self.leaves_cpus_open()
            {
                self.warning(format!(
                    "{title} puts {} with {threads} threads on a host where the job has {}",
                    count(ranks, "rank"),
                    count(held.cpus, "CPU")
                ))
            } else if let Some((mask, (ranks, threads))) =
                crowded.filter(|_| !self.batch.hides_its_size() && !self.leaves_cpus_open())
            {
                self.warning(format!(
                    "{title} puts {ranks} ranks with {threads} threads on the same {}",
                    count(run.topology.cores_of(mask).count() as u64, "core")
                ))
            } else if let Some(name) =
                pinning.filter(|_| sharing.values().any(|(ranks, _)| *ranks > 1))
            {
                let warning = self.warning(format!("{title} gives several ranks the same CPUs, and {name} pins the threads of each from the first of them"));
                warning.at(command.variable(name).map(|variable| variable.span.clone()))
            } else {
                continue;
            };
            return Some((Rule::StackedRanks, warning.hint(self.binding_cure())));
        }
        let is_bound = self
            .runs()
            .any(|(run, _)| run.binding.ranks.iter().any(|rank| !rank.floating));
        let beside = self
            .batch
            .launches
            .iter()
            .filter(|other| other.command.is_background)
            .count()
            > 1
            || !command.is_certain;
        (is_bound && command.is_background && beside && self.launch.starter.launcher().is_some())
            .then(|| {
                let warning = self.warning(format!(
                    "launches run side by side, and {title} binds each from the first core"
                ));
                (
                    Rule::StackedRanks,
                    warning.hint("turn its binding off, as with --bind-to none"),
                )
            })
    }

    pub(super) fn dropped_cpus(&self) -> Found {
        let is_concerned = self.launch.starter == Starter::Srun
            && self.batch.dialect.name() == SchedulerName::Slurm
            && self.batch.srun_drops_cpus
            && self.ranks > 1
            && self.is_work()
            && self.launch.opaque.is_none();
        let mut blocks = self
            .launch
            .blocks
            .iter()
            .enumerate()
            .filter(|(_, block)| is_concerned && block.cpus == Amount::Unstated);
        let cpus = blocks.find_map(|(position, block)| {
            let part = self
                .batch
                .header
                .parts
                .get(block.part.unwrap_or(position))?;
            let is_dropped = !part.cpus_follow_gpus && self.each_block[position] <= part.slots();
            part.cpus_a_piece
                .as_ref()
                .filter(|cpus| cpus.value > 1 && is_dropped)
        })?;
        let warning = Diagnostic::warning(
            "the srun of Slurm 22.05 and 23.02 does not inherit --cpus-per-task, so the ranks get no cores of their own",
        );
        Some((
            Rule::SrunDropsCpus,
            warning
                .at([self.launch.span.clone(), cpus.span.clone()])
                .hint(format!("give srun --cpus-per-task={} too", cpus.value)),
        ))
    }
}
