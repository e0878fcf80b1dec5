//! Checks Grid Engine's memory trick: a script asks for one slot per threaded rank, with so much memory per slot that
//! a host takes few of them and has cores left for the threads. A host with more memory per core defeats the trick.

use jobtile_core::diagnostic::{Diagnostic, Span};
use jobtile_core::hostlist::HostList;
use jobtile_core::units::Bytes;
use jobtile_core::words::count;
use jobtile_schedulers::capabilities::RequestForm;
use jobtile_schedulers::directives::header::Per;
use jobtile_schedulers::directives::rule::Rule;

use super::placement::{Case, Violation};

const MAX_NOTES: usize = 6;

/// A use of the trick that works on at least one kind of host.
pub(super) struct MemoryTrick {
    memory_per_slot: Bytes,
    /// Where the memory is requested.
    span: Span,
    /// The hosts on which the trick fails.
    overfilled: Vec<OverfilledHosts>,
}

/// Equal hosts that have memory for more ranks than they have cores for.
struct OverfilledHosts {
    hosts: HostList,
    ranks: u64,
    cores: u64,
}

impl Case<'_> {
    /// Returns `None` if the script does not try the trick.
    pub(super) fn memory_trick(&self) -> Option<MemoryTrick> {
        let memory = self.part.memory.as_ref()?;
        let bytes_per_slot = memory.value.quantity;
        if memory.value.per != Per::Cpu || bytes_per_slot == 0 {
            return None;
        }
        let has_slot_per_threaded_rank = self.threads > 1 && self.ranks == self.part.slots();
        if self.batch.script_reader.capabilities().request_form != RequestForm::ParallelEnvironment
            || !has_slot_per_threaded_rank
        {
            return None;
        }

        let allocator = self.batch.allocator(None);
        let mut works_somewhere = false;
        let mut overfilled = Vec::new();
        for nodes in allocator.eligible(self.part).ok()? {
            let Some(host_memory) = allocator.memory_of(&nodes) else {
                continue;
            };
            let slots = host_memory.0 / bytes_per_slot;
            let ranks = slots.min(self.ranks);
            if ranks == 0 {
                continue;
            }
            let cores = u64::from(nodes.node_type.usable.core_count());
            if ranks * self.threads > cores {
                overfilled.push(OverfilledHosts {
                    hosts: nodes.hosts,
                    ranks,
                    cores,
                });
            } else if slots < self.ranks.max(2) {
                works_somewhere = true;
            }
        }
        if !works_somewhere {
            return None;
        }
        Some(MemoryTrick {
            memory_per_slot: Bytes(bytes_per_slot),
            span: memory.span.clone(),
            overfilled,
        })
    }

    /// Warns if the job may get a host on which the trick fails.
    pub(super) fn memory_trick_defeated(&self, trick: &MemoryTrick) -> Option<Violation> {
        if trick.overfilled.is_empty() {
            return None;
        }
        let mut warning = Diagnostic::warning(format!(
            "{} a slot does not keep {} cores free for each rank",
            trick.memory_per_slot.rounded(),
            self.threads
        ))
        .at([trick.span.clone()])
        .at(self.threads_span());
        for overfilled in trick.overfilled.iter().take(MAX_NOTES) {
            warning = warning.note(format!(
                "{}: memory for {}, and {}",
                overfilled.hosts,
                count(overfilled.ranks, "rank"),
                count(overfilled.cores, "core")
            ));
        }
        let hint = format!(
            "ask for {} slots of a parallel environment whose rule is {}",
            self.total_threads(),
            self.threads
        );
        Some((Rule::MemoryTrickDefeated, warning.hint(hint)))
    }
}
