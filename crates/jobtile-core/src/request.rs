//! What to ask a scheduler for, so that every allotment that it may grant holds the job.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cluster::{Cluster, Kind, Nodes};
use crate::expr::Name;
use crate::hostlist::HostList;
use crate::job::{Count, Geometry, Limits, MixedNodes, Range};
use crate::place::{Class, Group, Offer, Outcome, Plan, Rules, Run, Site, Unit, capacity, place};
use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Anywhere, with each rank's cores on one host.
    Ranks {
        processes: u64,
        cores: u32,
    },
    /// The same cores on each of so many nodes, for at most `ranks` ranks.
    Shares {
        nodes: u64,
        cores: u32,
        ranks: u32,
    },
    WholeNodes {
        nodes: u64,
        ranks: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    PerCore(Bytes),
    PerNode(Bytes),
}

/// One sure way to ask for a job, in terms that every scheduler has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    pub shape: Shape,
    /// Any of these will do, and no others.
    pub hosts: HostList,
    pub memory: Option<Memory>,
    /// For each rank if the shape is `Ranks`, else for each node.
    pub gpus: u32,
}

impl Need {
    /// Its hosts, grouped as the cluster groups them.
    pub fn nodes<'a>(&self, cluster: &'a Cluster) -> Vec<(&'a Nodes, HostList)> {
        let each = cluster
            .nodes()
            .iter()
            .map(|nodes| (nodes, nodes.hosts.intersection(&self.hosts)));
        each.filter(|(_, hosts)| !hosts.is_empty()).collect()
    }
}

/// The sure ways to ask for a job, the best first. `preview` is its plan on the idle cluster.
///
/// Hosts that are down are left out if the job fits without them, so that it does not wait for a repair.
pub fn needs(geometry: &Geometry, cluster: &Cluster, preview: &Plan) -> Vec<Need> {
    // Smaller nodes would meet `fill` too, with fewer ranks than the user was shown.
    let mut filled = if geometry.alternatives.is_empty() {
        geometry.clone()
    } else {
        crate::place::best_variant(geometry, &Site::idle(cluster).offer(geometry)).0
    };
    if let Some(filler) = geometry.filler() {
        filled.components[filler].processes =
            Count::exactly(preview.numbering().processes_of(filler) as i64);
    }
    let geometry = &filled;
    let mut offer = Site::idle(cluster).offer(geometry);
    let mut plan = preview.clone();
    if !cluster.down.is_empty() {
        let mut up = Offer::default();
        for group in &offer.groups {
            let hosts = group.hosts.difference(&cluster.down);
            up.add(Group {
                count: hosts.len() as i64,
                hosts,
                ..group.clone()
            });
        }
        if let Outcome::Placed(without) = place(geometry, &up) {
            (offer, plan) = (up, without);
        }
    }
    let first = plan.runs.first().map(|run| &run.topology);
    let is_one_kind = plan
        .runs
        .iter()
        .all(|run| first.is_some_and(|first| Arc::ptr_eq(first, &run.topology)));
    let one_kind = geometry.mixed_nodes != MixedNodes::Allow && is_one_kind;
    let hosts = offer.hosts();
    let may_get_reserved = cluster
        .nodes()
        .iter()
        .any(|nodes| nodes.counts_reserved_cpus() && !nodes.hosts.intersection(&hosts).is_empty());
    let asker = Asker {
        geometry,
        offer: &offer,
        plan: &plan,
        one_kind,
        may_get_reserved,
    };
    let (mut needs, by_nodes) = (asker.as_ranks(), asker.as_nodes());
    // One node is always of one kind, so a job that fits it need leave out none that holds it.
    if one_kind && plan.processes() > 1 && asker.kinds().len() > 1 && !needs.is_empty() {
        let is_one_node = |need: &&Need| matches!(need.shape, Shape::Shares { nodes: 1, .. });
        needs.splice(0..0, by_nodes.iter().filter(is_one_node).take(1).cloned());
    }
    needs.extend(by_nodes);
    needs.push(asker.need(&plan, plan.hosts(), true));
    needs.dedup();
    needs
}

struct Asker<'a> {
    geometry: &'a Geometry,
    offer: &'a Offer,
    plan: &'a Plan,
    one_kind: bool,
    /// A part of a node might be made up of CPUs that the job may not use.
    may_get_reserved: bool,
}

fn only(groups: impl Iterator<Item = Group>) -> Offer {
    Offer {
        groups: groups.collect(),
        ruled_out: Vec::new(),
    }
}

fn are_equal(rules: &Rules) -> bool {
    let plain = |class: &Class| Class {
        threads: 0,
        ..*class
    };
    let has_own_limits = rules.classes.len() > 1 && rules.classes[0].limits != Default::default();
    !has_own_limits
        && rules
            .classes
            .iter()
            .all(|class| plain(class) == plain(&rules.classes[0]))
}

impl Asker<'_> {
    fn kinds(&self) -> Vec<&Arc<Kind>> {
        let mut kinds: Vec<&Arc<Kind>> = Vec::new();
        for group in &self.offer.groups {
            if !kinds.iter().any(|kind| Arc::ptr_eq(kind, &group.kind)) {
                kinds.push(&group.kind);
            }
        }
        kinds
    }

    fn idle_gpus(&self, kind: &Kind) -> bool {
        !self.geometry.wants_gpus() && kind.topology.gpu_count() > 0
    }

    fn as_ranks(&self) -> Vec<Need> {
        let (geometry, rules) = (self.geometry, &self.plan.runs[0].share.rules);
        let (class, processes) = (rules.classes[0], self.plan.processes());
        let cores = class.width.max(1);
        let per_core = Some(Bytes(class.memory.div_ceil(cores.into())))
            .filter(|each| each.0 > 0)
            .max(geometry.memory_per_core);
        let is_free = are_equal(rules)
            && !self.may_get_reserved
            && class.unit != Unit::Hwthread
            && geometry.scopes().all(|limits| *limits == Limits::default())
            && geometry
                .components
                .iter()
                .all(|component| component.processes.fixed().is_some())
            && !(geometry.totals.any() || geometry.tile.is_some() || geometry.names_node_sizes())
            && (geometry.gpus_per_node == 0
                && (class.gpus == 0 || geometry.processes_per_gpu == 1))
            && !(per_core.is_some() && (geometry.memory_per_node.is_some() || geometry.exclusive));
        if !is_free {
            return Vec::new();
        }
        let alone = Geometry {
            components: geometry.components[..1].to_vec(),
            ..geometry.clone()
        };
        let room = |group: &Group| {
            capacity(
                &alone,
                &only([group.clone()].into_iter()),
                0,
                Range {
                    min: 1,
                    ..Range::ANY
                },
            )
        };
        let rooms: Vec<(&Group, i64)> = self
            .offer
            .groups
            .iter()
            .filter_map(|group| Some((group, room(group)?)))
            .collect();
        let pool = |kind: Option<&Arc<Kind>>| {
            let members = rooms
                .iter()
                .filter(|(group, _)| kind.is_none_or(|kind| Arc::ptr_eq(kind, &group.kind)));
            let room: i64 = members.clone().map(|(_, room)| room).sum();
            let hosts = only(members.map(|(group, _)| (*group).clone())).hosts();
            (room as u64 >= processes).then(|| {
                (
                    (kind.is_some_and(|kind| self.idle_gpus(kind)), -room),
                    hosts,
                )
            })
        };
        let kinds = if self.one_kind && processes > 1 {
            self.kinds().into_iter().map(Some).collect()
        } else {
            vec![None]
        };
        let mut pools: Vec<_> = kinds.into_iter().filter_map(pool).collect();
        pools.sort_by_key(|(merit, _)| *merit);
        let memory = per_core
            .map(Memory::PerCore)
            .or(geometry.memory_per_node.map(Memory::PerNode));
        let need = |(_, hosts)| Need {
            shape: Shape::Ranks { processes, cores },
            hosts,
            memory,
            gpus: class.gpus,
        };
        pools.into_iter().map(need).collect()
    }

    /// Plans the job as if all hosts were like each group in turn, and finds the hosts that can stand in for those.
    fn as_nodes(&self) -> Vec<Need> {
        let all = self.offer.hosts();
        let mut found = Vec::new();
        for model in &self.offer.groups {
            let pretended = only(
                [Group {
                    hosts: all.clone(),
                    count: all.len() as i64,
                    ..model.clone()
                }]
                .into_iter(),
            );
            let Outcome::Placed(plan) = place(self.geometry, &pretended) else {
                continue;
            };
            let whole = self.needs_whole_nodes(&plan);
            let may_mix = !self.one_kind || plan.nodes() == 1;
            let fits = |group: &&Group| {
                (may_mix || Arc::ptr_eq(&group.kind, &model.kind))
                    && plan.runs.iter().all(|run| self.stands_in(group, run))
            };
            let hosts = only(self.offer.groups.iter().filter(fits).cloned()).hosts();
            if hosts.len() >= plan.nodes() {
                let merit = (
                    plan.nodes(),
                    self.idle_gpus(&model.kind),
                    std::cmp::Reverse(hosts.len()),
                    model.cores,
                );
                found.push((merit, self.need(&plan, hosts, whole)));
            }
        }
        found.sort_by_key(|(merit, _)| *merit);
        found.into_iter().map(|(_, need)| need).collect()
    }

    /// Whether it matters which of a node's cores the job gets.
    fn needs_whole_nodes(&self, plan: &Plan) -> bool {
        let (geometry, run) = (self.geometry, &plan.runs[0]);
        let by_hwthread = run
            .share
            .rules
            .classes
            .iter()
            .any(|class| class.unit == Unit::Hwthread);
        geometry.exclusive
            || self.may_get_reserved
            || geometry.totals.sockets.is_some()
            || geometry
                .scopes()
                .any(|limits| limits.socket.is_some() || limits.numa.is_some())
            || geometry.names_node_sizes()
            || !are_equal(&run.share.rules)
            || by_hwthread
                && run.topology.size(Name::HwthreadsPerCore) != run.topology.threads_per_core()
    }

    fn stands_in(&self, group: &Group, run: &Run) -> bool {
        let (topology, rules) = (&group.kind.usable, &run.share.rules);
        let crowding = rules
            .classes
            .iter()
            .map(|class| class.share)
            .max()
            .unwrap_or(1);
        let is_alike = |rules: &Rules| {
            self.geometry.allotment_only
                || [1, crowding]
                    .iter()
                    .any(|crowding| Rules::of(self.geometry, topology, *crowding) == *rules)
        };
        let counts_hwthreads = rules
            .classes
            .iter()
            .any(|class| class.unit == Unit::Hwthread)
            || run.share.hwthreads.is_some();
        let threads = |topology: &crate::topology::Topology| {
            (
                topology.size(Name::HwthreadsPerCore),
                topology.threads_per_core(),
            )
        };
        // Under `exclusive` a node gives what it has, which need not be what the model has.
        let cores = if self.geometry.exclusive
            && self.geometry.tile.is_none()
            && !self.geometry.totals.any()
        {
            run.binding
                .bound_cores(&run.topology)
                .max(if self.geometry.all_float() {
                    run.share.processes()
                } else {
                    1
                })
        } else {
            run.share.cores
        };
        let gpus: BTreeSet<u32> = run
            .binding
            .ranks
            .iter()
            .flat_map(|rank| rank.gpus.iter().copied())
            .collect();
        group.cores >= cores
            && group.gpus as usize >= gpus.len()
            && is_alike(rules)
            && (!counts_hwthreads || threads(topology) == threads(&run.topology))
            && (Arc::ptr_eq(topology, &run.topology)
                || rules.classes.iter().all(|class| !class.overflows))
            && group.memory.is_none_or(|own| own >= self.memory_of(run))
            && crate::place::Share {
                cores,
                ..run.share.clone()
            }
            .bind(topology)
            .is_some()
    }

    fn memory_of(&self, run: &Run) -> Bytes {
        let ranks = run
            .share
            .rules
            .classes
            .iter()
            .zip(&run.share.ranks)
            .map(|(class, count)| class.memory.saturating_mul((*count).into()));
        let cores = self
            .geometry
            .memory_per_core
            .map_or(0, |each| each.0.saturating_mul(run.share.cores.into()));
        Bytes(ranks.fold(0, u64::saturating_add).max(cores))
            .max(self.geometry.memory_per_node.unwrap_or_default())
    }

    fn need(&self, plan: &Plan, hosts: HostList, whole: bool) -> Need {
        let most = |of: &dyn Fn(&Run) -> u32| plan.runs.iter().map(of).max().unwrap_or(0);
        let (nodes, ranks, cores) = (
            plan.nodes(),
            most(&|run| run.share.processes()),
            most(&|run| run.share.cores),
        );
        let gpus = most(&|run| {
            let held = || run.binding.ranks.iter().map(|rank| rank.gpus.len() as u32);
            held()
                .sum::<u32>()
                .div_ceil(self.geometry.processes_per_gpu)
                .max(held().max().unwrap_or(0))
        });
        // Unequal named hosts cannot all give the most that one of them does; taking each whole covers its own part.
        let is_even = plan
            .runs
            .iter()
            .all(|run| Arc::ptr_eq(&run.topology, &plan.runs[0].topology));
        let memory = plan
            .runs
            .iter()
            .map(|run| self.memory_of(run))
            .max()
            .filter(|memory| memory.0 > 0 && is_even);
        Need {
            shape: if whole {
                Shape::WholeNodes { nodes, ranks }
            } else {
                Shape::Shares {
                    nodes,
                    cores,
                    ranks,
                }
            },
            hosts,
            memory: memory.map(Memory::PerNode),
            gpus: gpus.max(self.geometry.gpus_per_node),
        }
    }
}
