//! Finds requests whose slots the scheduler may spread over hosts in a way that the launch cannot use.

use jobtile_core::cluster::NodeGroup;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::words::count;
use jobtile_schedulers::directives::header::{Spread, value};
use jobtile_schedulers::directives::rule::Rule;

use super::placement::{Case, Violation};

fn slots_per_host(nodes: &NodeGroup) -> u64 {
    u64::from(nodes.slots.unwrap_or(nodes.node_type.usable.core_count()))
}

impl Case<'_> {
    /// Finds a launch that counts on a number of hosts, or on a rank's slots sharing a host, when the request does
    /// not promise that.
    pub(super) fn split_across_hosts(&self) -> Option<Violation> {
        let allocator = self.batch.allocator(None);
        let eligible = allocator.eligible(self.part).unwrap_or_default();
        let eligible_slots: u64 = eligible
            .iter()
            .map(|nodes| nodes.hosts.len() * slots_per_host(nodes))
            .sum();
        let takes_every_slot = eligible_slots == self.part.cpus();

        if let Some(hosts) = self.launch.nodes_needed()
            && !takes_every_slot
            && self.may_get_other_host_count(hosts)
        {
            return self.unpromised_host_count(hosts);
        }
        if self.may_split_a_rank(&eligible, takes_every_slot) {
            return Some(self.split_rank());
        }
        None
    }

    fn may_get_other_host_count(&self, hosts: u64) -> bool {
        let has_host_per_piece = self.part.slots_per_piece() > 1 && hosts == self.part.pieces();
        !has_host_per_piece && self.batch.header.exact_nodes().is_none() && !self.leaves_cpus_open()
    }

    fn unpromised_host_count(&self, hosts: u64) -> Option<Violation> {
        // An allocation rule that is not known here may well be the one that the script's author knows.
        if self.part.spread == Spread::Unknown || self.batch.header.parts.len() != 1 {
            return None;
        }
        let warning = Diagnostic::warning(format!(
            "this counts on {}, and the request may be granted on another number",
            count(hosts, "host")
        ))
        .at([self.launch.span.clone(), self.batch.size_span()])
        .hint("ask for the slots on each host");
        Some((Rule::SlotsMaySplitRank, warning))
    }

    /// Whether the slots for the threads of one rank may fall on several hosts.
    fn may_split_a_rank(&self, eligible: &[NodeGroup], takes_every_slot: bool) -> bool {
        let header = &self.batch.header;
        let part = self.part;
        let is_exclusive = header.exclusive.is_some();

        let rank_fits_one_slot = self.threads <= part.cpus_per_slot();
        let counts_whole_nodes = is_exclusive && !part.states_slots();
        if rank_fits_one_slot
            || counts_whole_nodes
            || header.exact_nodes() == Some(1)
            || header.parts.len() > 1
        {
            return false;
        }
        if part.cpus_per_piece() >= self.threads && self.holds_whole_ranks(part.slots_per_piece()) {
            return false;
        }
        if value(&part.slots_per_node).is_some_and(|slots| self.holds_whole_ranks(slots)) {
            return false;
        }
        let takes_whole_hosts = is_exclusive || takes_every_slot;
        let hosts_hold_whole_ranks = eligible
            .iter()
            .all(|nodes| slots_per_host(nodes).is_multiple_of(self.threads));
        if takes_whole_hosts && self.ranks > 1 && hosts_hold_whole_ranks {
            return false;
        }
        let is_placed_by_hand = is_exclusive && self.launch.unfollowed_option.is_some();
        !self.launch_sizes_nodes() && !is_placed_by_hand
    }

    /// Whether the CPUs of so many slots divide into ranks with none left over.
    fn holds_whole_ranks(&self, slots: u64) -> bool {
        (slots * self.part.cpus_per_slot()).is_multiple_of(self.threads)
    }

    fn split_rank(&self) -> Violation {
        let threads = self.threads;
        let slots = count(self.part.slots(), "slot");
        let (rule, message) = if self.ranks == 1 {
            let message = format!(
                "the {slots} may fall on several hosts, and {threads} threads can use only one"
            );
            (Rule::ThreadsMaySpanHosts, message)
        } else {
            let message = format!(
                "a host may give a number of the {slots} that is no multiple of a rank's {threads} threads"
            );
            (Rule::SlotsMaySplitRank, message)
        };
        let warning = Diagnostic::warning(message)
            .at([self.batch.size_span()])
            .at(self.threads_span())
            .hint(
                self.batch
                    .script_reader
                    .whole_ranks_hint(self.ranks, self.threads),
            );
        (rule, warning)
    }
}
