//! Describes some ranks as a person would: as a component, a host, a socket, or every so many.

use std::collections::BTreeSet;

use jobtile_core::hostlist::HostList;
use jobtile_core::words::{count, list};

use crate::trace::{Rank, Trace};
use crate::words::{self, ordinal};

/// A list of hosts that is longer than this is counted instead.
const MAX_HOSTS_TEXT: usize = 60;

/// What some ranks have in common.
#[derive(Clone, PartialEq, Eq)]
pub enum Trait {
    /// They are all the ranks of these components, but not of all.
    Components(Vec<String>),
    /// They are all the ranks of some hosts, but not of all.
    Hosts,
    /// They are all the ranks on this socket of their hosts.
    Socket(u32),
    /// They have this position, from 0, among the ranks of every host.
    OnEachHost(u32),
    /// They are evenly spaced over all the ranks.
    Stride(u32),
    None,
}

/// Some ranks, and how to speak of them.
pub struct Group<'a> {
    trace: &'a Trace,
    ranks: &'a [u32],
    pub common: Trait,
}

/// The hosts of some ranks.
pub fn hosts_of(trace: &Trace, ranks: &[u32]) -> HostList {
    let ranks = ranks.iter().map(|rank| &trace.ranks[*rank as usize]);
    let names: BTreeSet<(usize, &str)> = ranks
        .filter(|rank| rank.is_recorded)
        .map(|rank| (rank.host.len(), &*rank.host))
        .collect();
    names.into_iter().map(|(_, name)| name).collect()
}

/// Whether no other rank has the same key as any of these, and there are other ranks.
fn is_closed<'a, K: Ord>(trace: &'a Trace, ranks: &[u32], key: impl Fn(&'a Rank) -> K) -> bool {
    let keys: BTreeSet<K> = ranks
        .iter()
        .map(|rank| key(&trace.ranks[*rank as usize]))
        .collect();
    let recorded = trace.ranks.iter().filter(|rank| rank.is_recorded);
    recorded.clone().count() > ranks.len()
        && recorded.filter(|rank| keys.contains(&key(rank))).count() == ranks.len()
}

fn position_on_each_host(trace: &Trace, ranks: &[u32]) -> Option<u32> {
    let hosts = trace.hosts();
    let position = hosts
        .first()?
        .1
        .iter()
        .position(|rank| ranks.binary_search(rank).is_ok())?;
    let is_member = |own: &[u32]| {
        own.get(position)
            .is_some_and(|rank| ranks.binary_search(rank).is_ok())
    };
    (hosts.len() > 2 && hosts.len() == ranks.len() && hosts.iter().all(|(_, own)| is_member(own)))
        .then_some(position as u32)
}

fn stride(trace: &Trace, ranks: &[u32]) -> Option<u32> {
    let [first, second, _, .., last] = *ranks else {
        return None;
    };
    let stride = second - first;
    let covers_all = first < stride && (last + stride) as usize >= trace.ranks.len();
    (stride > 1 && covers_all && ranks.windows(2).all(|pair| pair[1] - pair[0] == stride))
        .then_some(stride)
}

fn common_trait(trace: &Trace, ranks: &[u32]) -> Trait {
    let Some(first) = ranks.first().map(|rank| &trace.ranks[*rank as usize]) else {
        return Trait::None;
    };
    if is_closed(trace, ranks, |rank| &rank.component) {
        let components = trace
            .components()
            .into_iter()
            .filter(|(_, own)| ranks.binary_search(&own[0]).is_ok());
        return Trait::Components(components.map(|(name, _)| name.to_owned()).collect());
    }
    if is_closed(trace, ranks, |rank| &rank.host) {
        return Trait::Hosts;
    }
    if let Some(socket) = first.socket
        && ranks.len() > 1
        && ranks
            .iter()
            .all(|rank| trace.ranks[*rank as usize].socket == first.socket)
        && is_closed(trace, ranks, |rank| (&rank.host, rank.socket))
    {
        return Trait::Socket(socket);
    }
    if let Some(position) = position_on_each_host(trace, ranks) {
        return Trait::OnEachHost(position);
    }
    stride(trace, ranks).map_or(Trait::None, Trait::Stride)
}

impl<'a> Group<'a> {
    /// The group of these ranks, which must rise.
    pub fn of(trace: &'a Trace, ranks: &'a [u32]) -> Self {
        Self {
            trace,
            ranks,
            common: common_trait(trace, ranks),
        }
    }

    /// Their hosts, or the number of those if the list is long.
    pub fn hosts(&self) -> String {
        let hosts = hosts_of(self.trace, self.ranks);
        let text = hosts.to_string();
        if text.len() > MAX_HOSTS_TEXT && hosts.len() > 1 {
            count(hosts.len(), "host")
        } else {
            text
        }
    }

    /// The group within a sentence.
    pub fn name(&self) -> String {
        let (ranks, hosts) = (words::ranks(self.ranks), self.hosts());
        let evenly_spaced = match (self.ranks, stride(self.trace, self.ranks)) {
            ([first, second, .., last], Some(_)) => format!("ranks {first}, {second}, … {last}"),
            _ => ranks.clone(),
        };
        match (&self.common, self.ranks) {
            (Trait::Components(names), _) if names.len() == 1 => {
                format!("the component {} ({ranks} on {hosts})", names[0])
            }
            (Trait::Components(names), _) => format!("the components {} ({ranks})", list(names)),
            (_, [rank]) if self.trace.components().len() > 1 => {
                format!(
                    "{ranks} of {} on {hosts}",
                    self.trace.ranks[*rank as usize].component
                )
            }
            (Trait::Hosts, [_, _, ..]) => format!("all the ranks on {hosts} ({evenly_spaced})"),
            (Trait::Socket(socket), _) => {
                format!("the ranks on socket {socket} of {hosts} ({ranks})")
            }
            (Trait::OnEachHost(0), _) => format!("the first rank on each host ({evenly_spaced})"),
            (Trait::OnEachHost(position), _) => format!(
                "the {} rank on each host ({evenly_spaced})",
                ordinal(position + 1)
            ),
            (Trait::Stride(stride), _) => {
                format!("every {} rank ({evenly_spaced})", ordinal(*stride))
            }
            _ => format!("{ranks} on {hosts}"),
        }
    }

    /// The form of a verb that goes with [`Self::name`].
    pub fn verb<'w>(&self, singular: &'w str, plural: &'w str) -> &'w str {
        let is_singular = match &self.common {
            Trait::Components(names) => names.len() == 1,
            Trait::OnEachHost(_) | Trait::Stride(_) => true,
            _ => self.ranks.len() == 1,
        };
        if is_singular { singular } else { plural }
    }
}
