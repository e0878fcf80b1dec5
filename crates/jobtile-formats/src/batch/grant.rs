//! Plays the scheduler: one allotment that a request permits on the idle cluster, or why there is none.

use std::cmp::Reverse;

use jobtile_core::cluster::{Cluster, Nodes};
use jobtile_core::diagnostic::{Diagnostic, Severity, Span};
use jobtile_core::hostlist::HostList;
use jobtile_core::place::Grant;
use jobtile_core::units::Bytes;
use jobtile_core::words::{count, list};

use super::dialect::Dialect;
use super::header::{Header, Part, Spread, value};

/// Equal hosts, and what the job holds on each.
#[derive(Clone, Debug)]
pub struct Held {
    pub nodes: Nodes,
    pub part: usize,
    /// As a launcher is told them.
    pub slots: u64,
    /// In the scheduler's own count.
    pub cpus: u64,
    pub cpus_a_core: u64,
    pub gpus: u64,
}

impl Held {
    pub fn cores(&self) -> u64 {
        self.cpus.div_ceil(self.cpus_a_core)
    }
}

#[derive(Clone, Copy)]
pub struct Granter<'a> {
    pub header: &'a Header,
    pub dialect: &'a dyn Dialect,
    pub cluster: &'a Cluster,
    pub allocation: Option<&'a Grant>,
    /// The hosts that the launch line counts on, where the request leaves their number open.
    pub hoped_nodes: Option<u64>,
}

/// Equal hosts that a part may get.
#[derive(Clone)]
struct Offer {
    held: Held,
    most_pieces: u64,
    is_needed: bool,
}

/// Gives every host one, and the rest in order or evenly.
pub fn deal(all: u64, room: &[u64], is_even: bool) -> Vec<u64> {
    let up_to = |level: u64| room.iter().map(move |room| level.min(*room));
    let (mut level, mut high) = (
        0,
        if is_even {
            room.iter().copied().max().unwrap_or(0)
        } else {
            1
        },
    );
    while level < high {
        let middle = (level + high).div_ceil(2);
        if up_to(middle).sum::<u64>() <= all {
            level = middle
        } else {
            high = middle - 1
        }
    }
    let mut rest = all - up_to(level).sum::<u64>();
    let each = up_to(level).zip(room).map(|(given, room)| {
        let more = rest
            .min(room - given)
            .min(if is_even { 1 } else { u64::MAX });
        rest -= more;
        given + more
    });
    each.collect()
}

impl Granter<'_> {
    fn queue(&self) -> Option<&str> {
        self.header
            .queue
            .as_ref()
            .map(|queue| queue.value.as_str())
            .or(self.cluster.default_queue.as_deref())
    }

    pub fn memory_of(&self, nodes: &Nodes) -> Option<Bytes> {
        self.header
            .memory_resource
            .as_ref()
            .and_then(|name| nodes.consumables.get(name).copied())
            .or(nodes.kind.memory)
    }

    /// The nodes that the part's queue, features and hosts leave, or the first of those that leaves none.
    pub fn eligible(&self, part: &Part) -> Result<Vec<Nodes>, Diagnostic> {
        let (header, all) = (self.header, self.cluster.nodes());
        let mut left = all.to_vec();
        let mut narrow =
            |keep: &dyn Fn(&Nodes) -> bool, what: String, known: Vec<&str>, span: Option<&Span>| {
                left.retain(keep);
                let mut known = known;
                known.sort_unstable();
                known.dedup();
                let error = Diagnostic::error(format!("no node that the job may get has {what}"))
                    .at(span.cloned());
                if left.is_empty() {
                    Err(error.hint(format!("the cluster has {}", list(known))))
                } else {
                    Ok(())
                }
            };
        if let Some(queue) = self.queue().filter(|_| self.allocation.is_none()) {
            let span = header.queue.as_ref().map(|queue| &queue.span);
            narrow(
                &|nodes| nodes.serves(queue),
                format!("the queue {queue}"),
                self.cluster.queues(),
                span,
            )?;
        }
        let features: Vec<&str> = all
            .iter()
            .flat_map(|nodes| &nodes.kind.features)
            .map(String::as_str)
            .collect();
        for feature in part.features.iter().filter(|_| !features.is_empty()) {
            let what = format!("the feature {}", feature.value);
            narrow(
                &|nodes| nodes.kind.has_feature(&feature.value),
                what,
                features.clone(),
                Some(&feature.span),
            )?;
        }
        let models: Vec<&str> = all
            .iter()
            .flat_map(|nodes| nodes.kind.gpu_type_names())
            .collect();
        if let Some(model) = part.gpu_type.as_ref().filter(|_| !models.is_empty()) {
            let what = format!("GPUs of the type {}", model.value);
            narrow(
                &|nodes| nodes.kind.gpu_type_names().any(|own| own == model.value),
                what,
                models,
                Some(&model.span),
            )?;
        }
        left.iter_mut()
            .for_each(|nodes| nodes.hosts = nodes.hosts.difference(&header.excluded_hosts));
        if let Some(named) = &header.hosts {
            let missing = left.iter().fold(named.value.clone(), |missing, nodes| {
                missing.difference(&nodes.hosts)
            });
            if missing.len() == named.value.len() || header.needs_all_hosts && !missing.is_empty() {
                let error = Diagnostic::error(format!(
                    "{missing} is not among the nodes that the job may get"
                ));
                return Err(error
                    .at([named.span.clone()])
                    .hint(format!("the cluster has {}", self.cluster.hosts())));
            }
            left.iter_mut()
                .filter(|_| !header.needs_all_hosts)
                .for_each(|nodes| nodes.hosts = nodes.hosts.intersection(&named.value));
        }
        Ok(left)
    }

    /// All of a host. `by_hwthread` holds where the cluster does not state its slots.
    fn whole(&self, nodes: Nodes, part: usize, by_hwthread: bool) -> Held {
        let is_home = self
            .cluster
            .scheduler
            .is_none_or(|own| own == self.dialect.name());
        let nodes = if is_home {
            nodes
        } else {
            Nodes {
                slots: None,
                queue_slots: Default::default(),
                ..nodes
            }
        };
        let usable = &nodes.kind.usable;
        let each = nodes.slots_a_core(
            self.queue(),
            if by_hwthread {
                usable.threads_per_core()
            } else {
                1
            },
        );
        let cpus = nodes
            .slots_in(self.queue())
            .unwrap_or(usable.core_count() * each);
        let (cpus, each) = if self.header.one_thread_a_core {
            (cpus / each, 1)
        } else {
            (cpus, each)
        };
        let gpus = nodes.kind.gpus_of_type(
            self.header.parts[part]
                .gpu_type
                .as_ref()
                .map(|model| model.value.as_str()),
        );
        Held {
            part,
            slots: 0,
            cpus: cpus.into(),
            cpus_a_core: each.into(),
            gpus: gpus.into(),
            nodes,
        }
    }

    /// How many of the part's pieces a host has room for, and what limits them.
    fn room(&self, part: &Part, held: &Held) -> (u64, String) {
        let sockets = u64::from(held.nodes.kind.usable.sockets());
        let stated = value(&part.slots_a_node)
            .into_iter()
            .chain(value(&part.slots_a_socket).map(|each| each * sockets));
        let by_cpus = stated
            .map(|slots| slots / part.slots_a_piece())
            .fold(held.cpus / part.cpus_a_piece(), u64::min);
        let memory = self.memory_of(&held.nodes);
        let has_memory =
            |pieces| memory.is_none_or(|own| part.on_a_node(&part.memory, pieces) <= own.0);
        let has_gpus = |pieces| part.on_a_node(&part.gpus, pieces) <= held.gpus;
        let pieces = (1..=by_cpus)
            .take_while(|pieces| has_memory(*pieces) && has_gpus(*pieces))
            .last()
            .unwrap_or(0);
        let limit = match memory {
            _ if pieces == by_cpus => count(held.cpus, "CPU"),
            Some(memory) if has_gpus(pieces + 1) => format!("{} of memory", memory.rounded()),
            _ => count(held.gpus, "GPU"),
        };
        (pieces, limit)
    }

    fn offers(
        &self,
        position: usize,
        taken: &HostList,
        by_hwthread: bool,
    ) -> Result<Vec<Offer>, Diagnostic> {
        let (part, mut offers) = (&self.header.parts[position], Vec::new());
        let needed = self
            .header
            .hosts
            .iter()
            .filter(|_| self.header.needs_all_hosts)
            .map(|named| named.value.clone())
            .next()
            .unwrap_or_default();
        for nodes in self.eligible(part)? {
            let whole = self.whole(
                Nodes {
                    hosts: nodes.hosts.difference(taken),
                    ..nodes
                },
                position,
                by_hwthread,
            );
            let cut = |hosts: HostList, cpus| Held {
                nodes: Nodes {
                    hosts,
                    ..whole.nodes.clone()
                },
                cpus,
                ..whole.clone()
            };
            let all = &whole.nodes.hosts;
            let each = match self.allocation {
                Some(Grant(given)) => given
                    .iter()
                    .map(|one| {
                        (
                            cut(
                                one.hosts.intersection(all),
                                u64::from(one.cores) * whole.cpus_a_core,
                            ),
                            true,
                        )
                    })
                    .collect(),
                None => vec![
                    (cut(all.intersection(&needed), whole.cpus), true),
                    (cut(all.difference(&needed), whole.cpus), false),
                ],
            };
            let each = each
                .into_iter()
                .filter(|(held, _)| !held.nodes.hosts.is_empty());
            offers.extend(each.map(|(held, is_needed)| Offer {
                most_pieces: self.room(part, &held).0,
                held,
                is_needed,
            }));
        }
        Ok(offers)
    }

    /// Takes hosts in order until they hold the part.
    fn take(&self, part: &Part, offers: &[Offer]) -> Option<Vec<Held>> {
        let (least, most) = part
            .exact_nodes()
            .or(self.hoped_nodes)
            .map(|nodes| (nodes, nodes))
            .or(value(&part.nodes))
            .unwrap_or((1, u64::MAX));
        let (pieces, is_even) = (part.pieces(), part.spread == Spread::Even);
        let (mut chosen, mut nodes, mut room) = (Vec::new(), 0u64, 0u64);
        for offer in offers.iter().filter(|offer| offer.most_pieces > 0) {
            let is_all_wanted = is_even || offer.is_needed && self.header.parts.len() == 1;
            let wanted = if is_all_wanted {
                pieces
            } else {
                pieces
                    .saturating_sub(room)
                    .div_ceil(offer.most_pieces)
                    .max(least.saturating_sub(nodes))
            };
            let here = wanted
                .min(offer.held.nodes.hosts.len())
                .min(most.min(pieces) - nodes);
            chosen.push((offer, here));
            (nodes, room) = (nodes + here, room + here * offer.most_pieces);
        }
        if room < pieces || nodes < least.min(pieces) {
            return None;
        }
        let room: Vec<u64> = chosen
            .iter()
            .flat_map(|(offer, hosts)| std::iter::repeat_n(offer.most_pieces, *hosts as usize))
            .collect();
        let (dealt, mut first, mut all) = (
            deal(pieces, &room, is_even || self.hoped_nodes.is_some()),
            0,
            Vec::new(),
        );
        for (offer, hosts) in chosen {
            let mut skipped = 0;
            for same in dealt[first..first + hosts as usize].chunk_by(PartialEq::eq) {
                all.push(self.holding(
                    part,
                    &offer.held,
                    offer.held.nodes.hosts.slice(skipped, same.len() as u64),
                    same[0],
                ));
                skipped += same.len() as u64;
            }
            first += hosts as usize;
        }
        Some(all)
    }

    fn holding(&self, part: &Part, whole: &Held, hosts: HostList, pieces: u64) -> Held {
        let is_whole = self.header.exclusive.is_some();
        let cpus = if is_whole {
            whole.cpus
        } else {
            pieces * part.cpus_a_piece()
        };
        // Slurm gives whole cores.
        let cpus = if self.dialect.confines() {
            cpus.next_multiple_of(whole.cpus_a_core)
        } else {
            cpus
        };
        let slots = if part.states_slots() || !is_whole {
            pieces * part.slots_a_piece()
        } else {
            cpus / part.cpus_a_slot()
        };
        let nodes = Nodes {
            hosts,
            ..whole.nodes.clone()
        };
        Held {
            nodes,
            slots,
            cpus,
            gpus: part.on_a_node(&part.gpus, pieces),
            ..whole.clone()
        }
    }

    fn part(&self, position: usize, taken: &HostList) -> Result<Vec<Held>, Diagnostic> {
        let part = &self.header.parts[position];
        let attempt = |by_hwthread| -> Result<Result<Vec<Held>, Vec<Offer>>, Diagnostic> {
            let mut offers = self.offers(position, taken, by_hwthread)?;
            let may_choose =
                part.spread != Spread::Even && !offers.iter().any(|offer| offer.is_needed);
            let of_one_kind = offers
                .iter()
                .filter(|_| may_choose)
                .filter_map(|offer| self.take(part, std::slice::from_ref(offer)));
            let idle_gpus =
                |all: &Vec<Held>| part.gpus.is_none() && all[0].nodes.kind.usable.gpu_count() > 0;
            let best = of_one_kind.min_by_key(|all| {
                (
                    all.iter().map(|held| held.nodes.hosts.len()).sum::<u64>(),
                    idle_gpus(all),
                )
            });
            let in_order = best.or_else(|| {
                self.take(part, &offers)
                    .filter(|_| !may_choose && self.allocation.is_some())
            });
            offers.sort_by_key(|offer| {
                (
                    !offer.is_needed,
                    Reverse(offer.most_pieces * u64::from(!offer.is_needed)),
                )
            });
            Ok(in_order.or_else(|| self.take(part, &offers)).ok_or(offers))
        };
        // A site may count hwthreads where its scheduler usually counts cores.
        match attempt(self.dialect.counts_hwthreads())? {
            Ok(all) => Ok(all),
            Err(offers) => attempt(true)?.map_err(|_| self.too_large(part, &offers)),
        }
    }

    fn too_large(&self, part: &Part, offers: &[Offer]) -> Diagnostic {
        let nodes = part.exact_nodes().map_or(String::new(), |nodes| {
            format!(" on {}", count(nodes, "node"))
        });
        let each = if part.cpus_a_slot() > 1 {
            format!(" of {} CPUs", part.cpus_a_slot())
        } else {
            String::new()
        };
        let giver = if self.allocation.is_some() {
            "--allocation does not hold"
        } else {
            "the cluster can never grant"
        };
        let amounts = [&part.memory, &part.gpus]
            .into_iter()
            .flatten()
            .map(|amount| amount.span.clone());
        let error = Diagnostic::error(format!(
            "{giver} {}{each}{nodes}",
            count(part.slots(), "slot")
        ))
        .at(part.spans())
        .at(amounts);
        let notes = offers.iter().take(6).map(|offer| {
            let (slots, limit) = (
                offer.most_pieces * part.slots_a_piece(),
                self.room(part, &offer.held).1,
            );
            format!(
                "{}: room for {slots} on each, with {limit}",
                offer.held.nodes.hosts
            )
        });
        notes
            .fold(error, Diagnostic::note)
            .hint("ask for less on each node, or for fewer nodes")
    }

    /// A refusal is only a warning if the parts might be granted on hosts that they share.
    pub fn grant(&self) -> Result<Vec<Held>, Diagnostic> {
        self.all_parts().or_else(|refusal| {
            if self.hoped_nodes.is_some() {
                Self {
                    hoped_nodes: None,
                    ..*self
                }
                .all_parts()
            } else {
                Err(refusal)
            }
        })
    }

    fn all_parts(&self) -> Result<Vec<Held>, Diagnostic> {
        let (mut all, mut taken) = (Vec::new(), HostList::default());
        for (position, part) in self.header.parts.iter().enumerate() {
            let held = self.part(position, &taken).map_err(|diagnostic| {
                let is_firm =
                    part.nodes.is_some() || self.part(position, &HostList::default()).is_err();
                Diagnostic {
                    severity: if is_firm {
                        Severity::Error
                    } else {
                        Severity::Warning
                    },
                    ..diagnostic
                }
            })?;
            held.iter().for_each(|held| taken.extend(&held.nodes.hosts));
            all.extend(held);
        }
        Ok(all)
    }
}
