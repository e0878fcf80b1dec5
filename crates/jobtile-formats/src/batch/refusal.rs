//! Launches that their launcher refuses, as the job has no room for them.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::words::count;

use super::Batch;
use super::header::value;
use super::landing::Landing;
use super::launch::{Launch, Starter};

impl Batch {
    /// It is only a warning where the site may give more than is asked for.
    pub(super) fn refusal_of(&self, launch: &Launch, landing: &Landing) -> Option<Diagnostic> {
        if let Some(run) = landing.overloaded(launch).filter(|_| {
            !self.hides_its_size()
                && self
                    .header
                    .parts
                    .iter()
                    .all(|part| part.exact_slots_a_node().is_some())
        }) {
            let error = Diagnostic::error(format!(
                "Open MPI refuses to bind the {} that it puts on one host: there are too few cores for them",
                count(run.share.processes(), "rank")
            ));
            return Some(
                error
                    .at([launch.span.clone()])
                    .hint("it takes every slot for a rank, whatever PE is; map by `ppr:RANKS:node` or by `node`"),
            );
        }
        let is_own = matches!(launch.starter, Starter::Srun | Starter::Flux);
        if let ([block], [part], true) = (&launch.blocks[..], &self.header.parts[..], is_own)
            && let Some((wanted, (_, most))) = block.nodes.known().zip(value(&part.nodes))
            && wanted > most
        {
            let (title, wanted) = (launch.starter.title(), count(wanted, "node"));
            let error = Diagnostic::error(format!(
                "{title} refuses to use {wanted}: the job has {most}"
            ));
            return Some(
                error
                    .at([launch.span.clone(), self.size_span()])
                    .hint("use fewer, or ask for more"),
            );
        }
        let is_strict = (is_own || launch.starter.is_open_mpi() && !launch.is_assumed)
            && !launch.oversubscribes
            && launch.opaque.is_none();
        let (ranks, title) = (
            self.ranks_of(launch)?.iter().sum::<u64>(),
            launch.starter.title(),
        );
        let (all, room) = (count(ranks, "rank"), ranks.saturating_sub(landing.surplus));
        let finding = match self.site_may_give_more(launch) {
            None => Diagnostic::error(format!(
                "{title} refuses to start {all}: the job has room for {room}"
            )),
            Some(unless) => Diagnostic::warning(format!(
                "{title} refuses to start {all} unless {unless}: the job asks for room for {room}"
            )),
        };
        (is_strict && landing.surplus > 0 && !self.hides_its_size()).then(|| {
            finding
                .at([launch.span.clone(), self.size_span()])
                .hint(self.more_slots())
        })
    }

    /// How a site could give a launch more than the request states, as many large ones do.
    fn site_may_give_more(&self, launch: &Launch) -> Option<&'static str> {
        let part = self
            .header
            .parts
            .first()
            .filter(|_| self.header.exclusive.is_none())?;
        match self.dialect.name() {
            SchedulerName::Slurm
                if part.nodes.is_some()
                    && (launch.starter == Starter::Srun || !part.states_slots()) =>
            {
                Some("the site gives whole nodes")
            }
            SchedulerName::Pbs if part.slots_a_piece() == 1 && !self.header.counts_cores => {
                Some("the site sets `mpiprocs`")
            }
            _ => None,
        }
    }

    pub(super) fn more_slots(&self) -> &'static str {
        match self.dialect.name() {
            SchedulerName::Pbs => {
                "start fewer, or raise `mpiprocs` in the chunks, which is 1 unless it is given"
            }
            SchedulerName::Slurm
                if self.header.parts[0].nodes.is_some() && self.header.exclusive.is_none() =>
            {
                "start fewer, ask for the tasks and their CPUs, or ask for whole nodes with --exclusive"
            }
            _ => "start fewer, or ask for more",
        }
    }

    /// Whether the job's CPUs depend on nodes that are not known.
    pub(super) fn hides_its_size(&self) -> bool {
        self.is_made_up && self.header.exclusive.is_some()
    }
}
