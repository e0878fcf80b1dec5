//! A large collective among all, worked out at once when its last member has come.
//!
//! As single messages, the rounds of many ranks do not fit the processor's cache, and each takes many times as long. The
//! times here are those of the same dissemination, but its messages do not hold up any others.

use super::{Network, after};

/// A member that has come.
#[derive(Clone, Copy)]
pub struct Member {
    pub rank: u32,
    pub operation: u32,
    /// When it came, and in the end when it leaves.
    pub time: u64,
}

/// Moves each member's time to the end of the collective. Returns the number of messages, and of those between hosts.
pub fn disseminate(members: &mut [Member], bytes: u64, network: &Network) -> (u64, u64) {
    members.sort_unstable_by_key(|member| member.rank);
    let size = members.len();
    let mut times: Vec<u64> = members.iter().map(|member| member.time).collect();
    let mut counts = (0, 0);
    for distance in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
        let starts = times.clone();
        for (position, time) in times.iter_mut().enumerate() {
            let rank = members[position].rank;
            let source = (position + size - distance) % size;
            let target = members[(position + distance) % size].rank;
            let out = network.link_between(rank, target);
            let sent = after(*time, out.overhead, bytes, [out.overhead_per_byte; 2]);
            let card_free = after(*time, out.gap, bytes, [out.gap_per_byte; 2]);

            let link = network.link_between(members[source].rank, rank);
            let arrival = starts[source]
                .saturating_add(link.overhead)
                .saturating_add(link.latency);
            let received = after(
                arrival.max(sent),
                link.overhead,
                bytes,
                [link.overhead_per_byte, link.gap_per_byte],
            );
            *time = received.max(card_free);
            counts.0 += 1;
            counts.1 += u64::from(!network.is_within_a_host(rank, target));
        }
    }
    for (member, time) in members.iter_mut().zip(times) {
        member.time = time;
    }
    counts
}
