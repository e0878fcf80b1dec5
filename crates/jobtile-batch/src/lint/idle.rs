//! Finds nodes and cores that the job asks for and does not use.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_schedulers::directives::header::Part;
use jobtile_schedulers::directives::rule::Rule;

use super::placement::{Case, Violation};
use crate::launch::LaunchKind;

const UNUSED_CORES_HINT: &str =
    "start more ranks or threads, or ask for less, unless the cores are there for their memory";

impl Case<'_> {
    /// Finds nodes that get no rank, or else cores that get no thread.
    pub(super) fn idle_cores(&self) -> Option<Violation> {
        if !self.shows_all_usage() {
            return None;
        }
        let finding = self.empty_nodes().or_else(|| self.unused_cores())?;
        Some((Rule::IdleCores, finding.at([self.batch.size_span()])))
    }

    /// Whether this launch is the job's main one, runs alone, and uses a known number of cores.
    fn shows_all_usage(&self) -> bool {
        let is_main = self
            .batch
            .main_launch()
            .is_some_and(|main| std::ptr::eq(main, self.launch));
        let launches = &self.batch.launches;
        let has_background = launches.iter().any(|launch| launch.command.is_background);
        let has_unknown_threads = self
            .launch
            .blocks
            .iter()
            .any(|block| block.threads.is_some() && block.threads().is_none());
        is_main
            && !has_background
            && !has_unknown_threads
            && self.launch.unfollowed_option.is_none()
            && !self.launch.fans_out()
    }

    fn empty_nodes(&self) -> Option<Diagnostic> {
        let plan = &self.simulated.plan;
        let empty = plan.sum(|run| u64::from(run.share.processes() == 0));
        if empty == 0 || self.batch.header.exact_nodes().is_none() {
            return None;
        }
        let cause = if self.launch.launch_kind == LaunchKind::Nothing {
            "no launcher starts the program on"
        } else {
            "no rank lands on"
        };
        let message = format!("{cause} {empty} of the job's {} nodes", plan.nodes());
        let warning = self.warning(message);
        Some(warning.hint("spread the ranks over them, or ask for fewer"))
    }

    fn unused_cores(&self) -> Option<Diagnostic> {
        let header = &self.batch.header;
        let used = self.used_cores();
        let requested = header.cpus() / self.simulated.allocated[0].cpus_per_core;
        if used < requested {
            let warning = Diagnostic::warning(format!(
                "the job asks for {requested} cores, and this uses {used}"
            ))
            .at([self.launch.span.clone()]);
            return Some(warning.hint(UNUSED_CORES_HINT));
        }

        let exclusive = header.exclusive.as_ref()?;
        let allocated_cores = self.simulated.plan.cores();
        if self.batch.is_made_up || 2 * used > allocated_cores {
            return None;
        }
        let advice = Diagnostic::advice(format!(
            "the job takes whole nodes of {allocated_cores} cores in all, and uses {used}"
        ))
        .at([exclusive.clone()]);
        Some(advice.hint(UNUSED_CORES_HINT))
    }

    fn used_cores(&self) -> u64 {
        let header = &self.batch.header;
        // A program that is told no thread count may take all that it is given.
        let is_given_whole_job = self.launch.launch_kind == LaunchKind::Nothing
            && (header.counts_cores || self.part.exact_nodes() == Some(1));
        let default_width = if is_given_whole_job {
            header.cpus()
        } else {
            let widest_slot = header.parts.iter().map(Part::cpus_per_slot).max();
            widest_slot.unwrap_or(1)
        };
        let mut used = 0;
        for (block, ranks) in self.launch.blocks.iter().zip(&self.ranks_per_block) {
            let stated_width = block.threads().or(block.cpus.known());
            used += ranks * stated_width.unwrap_or(default_width);
        }
        used
    }
}
