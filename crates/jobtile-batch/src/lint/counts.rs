//! Finds launches with more ranks or threads than the job has slots or CPUs for.

use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::words::count;
use jobtile_schedulers::capabilities::RequestForm;
use jobtile_schedulers::directives::rule::Rule;

use super::placement::{Case, Violation};

impl Case<'_> {
    fn allocated_cpus(&self) -> u64 {
        self.runs()
            .map(|(run, allocated)| run.hosts.len() * allocated.cpus)
            .sum()
    }

    fn hwthreads_of_hosts(&self) -> u64 {
        self.runs()
            .map(|(run, _)| run.hosts.len() * u64::from(run.topology.hwthreads()))
            .sum()
    }

    /// Finds more ranks than the job has slots or CPUs.
    pub(super) fn too_many_ranks(&self) -> Option<Violation> {
        if let Some(refusal) = self.batch.refusal_of(self.launch, &self.simulated) {
            return Some((Rule::RanksExceedRequest, refusal));
        }
        let lacks_slots = self.simulated.surplus > 0
            && self.launch.unfollowed_option.is_none()
            && !self.launch.oversubscribes
            && !self.batch.hides_its_size()
            && !self.launch_sizes_nodes();
        let cpus = self.allocated_cpus();
        let available = if lacks_slots {
            count(self.ranks - self.simulated.surplus, "slot")
        } else if self.ranks > cpus && !self.leaves_cpus_open() {
            count(cpus, "CPU")
        } else {
            return None;
        };
        // Only Open MPI keeps to the slots. On one host, any other launcher runs the ranks on the job's CPUs.
        let has_cpus_for_all = self.ranks <= cpus && self.simulated.plan.nodes() == 1;
        let (severity, harm) = if has_cpus_for_all {
            (Severity::Advice, ", which Open MPI refuses")
        } else {
            (Severity::Warning, "")
        };
        let message = format!(
            "this starts {}, and the job has {available} for them{harm}",
            count(self.ranks, "rank")
        );
        let finding = Diagnostic::new(severity, message)
            .at([self.launch.span.clone(), self.batch.size_span()])
            .hint(self.batch.more_slots());
        Some((Rule::RanksExceedRequest, finding))
    }

    /// Finds more threads, over all ranks, than the job has CPUs.
    pub(super) fn too_many_threads(&self) -> Option<Violation> {
        let cpus = if self.batch.header.exclusive.is_some() {
            self.hwthreads_of_hosts()
        } else {
            self.allocated_cpus()
        };
        if self.threads == 1 || self.total_threads() <= cpus || self.leaves_cpus_open() {
            return None;
        }
        let need = if self.ranks == 1 { "needs" } else { "need" };
        let is_even = self.total_threads() == self.ranks * self.threads;
        let up_to = if is_even { "" } else { "up to " };
        let message = format!(
            "{} of {up_to}{} threads {need} {} CPUs, and the job has {cpus}",
            count(self.ranks, "rank"),
            self.threads,
            self.total_threads()
        );
        let hint = format!(
            "start {} a rank, or ask for more CPUs",
            count((cpus / self.ranks).max(1), "thread")
        );
        let warning = Diagnostic::warning(message)
            .at(self.threads_span())
            .at([self.batch.size_span()])
            .hint(hint);
        Some((Rule::ThreadsExceedCores, warning))
    }

    /// Finds a PBS chunk of several ranks, each of which gets a thread for every CPU of the whole chunk.
    pub(super) fn chunk_threads(&self) -> Option<Violation> {
        let pbs_sets_threads = self.batch.script_reader.capabilities().request_form
            == RequestForm::Chunks
            && !self.batch.header.counts_cores
            && self.part.threads.is_none()
            && self.launch.blocks[0].threads.is_none();
        if !pbs_sets_threads || self.part.slots_per_piece() <= 1 || self.launch.is_chore() {
            return None;
        }
        let cpus = self.part.cpus_per_piece.as_ref()?;
        let advice = Diagnostic::advice(format!(
            "with no `ompthreads`, PBS sets OMP_NUM_THREADS to {} for each of a chunk's ranks",
            cpus.value
        ))
        .at([cpus.span.clone()])
        .hint(format!(
            "if the program has threads, add :ompthreads={}",
            self.part.cpus_per_slot()
        ));
        Some((Rule::ThreadsExceedCores, advice))
    }
}
