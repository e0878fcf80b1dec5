//! Why a job cannot be placed: the fewest keys in conflict, the arithmetic for each kind of node, and what would work.

use super::effort::Effort;
use super::fixes::{Fix, Fixer};
use super::menu::{Limiter, Menu};
use super::offer::{Offer, Site};
use super::rules::{Class, Unit};
use super::solve::exists;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::job::{Count, Draft, Geometry, Key, KeyPath, MixedNodes};
use crate::units::Bytes;
use crate::words::{count, list};

/// With more keys than this, the conflict is minimal but not proved the smallest.
const MOST_KEYS_COMBINED: usize = 8;
const MOST_KINDS_SHOWN: usize = 24;

#[derive(Clone, Debug)]
pub struct Explanation {
    pub because: Vec<KeyPath>,
    pub fixes: Vec<Fix>,
    pub diagnostic: Diagnostic,
}

/// A job's geometry keys on one site, ready to be solved again with changes.
pub(super) struct Trial<'a> {
    pub draft: Draft,
    pub geometry: Geometry,
    pub site: Site<'a>,
    pub offer: Offer,
}

impl<'a> Trial<'a> {
    pub fn new(draft: &Draft, site: Site<'a>) -> Self {
        let draft = draft.geometry_only();
        let geometry = Geometry::read(&draft.table, &mut Diagnostics::default());
        Self {
            offer: site.offer(&geometry),
            draft,
            geometry,
            site,
        }
    }

    pub fn with_offer<T>(&self, other: &Geometry, then: impl FnOnce(&Offer) -> T) -> T {
        let filters = |g: &'_ Geometry| {
            let gpu_type = g.gpu_type.clone().filter(|_| g.wants_gpus());
            (
                g.queue.clone(),
                g.features.clone(),
                g.hosts.clone(),
                gpu_type,
                g.demands.clone(),
            )
        };
        if filters(other) == filters(&self.geometry) {
            then(&self.offer)
        } else {
            then(&self.site.offer(other))
        }
    }

    pub fn exists(&self, geometry: &Geometry) -> Option<bool> {
        self.with_offer(geometry, |offer| exists(geometry, offer))
    }

    /// Whether the job is still impossible without these keys. Without `processes`, any number of them will do.
    fn is_impossible_without(&self, dropped: &[&KeyPath]) -> bool {
        let mut draft = self.draft.clone();
        dropped.iter().for_each(|path| draft.put(path, None));
        let mut geometry = Geometry::read(&draft.table, &mut Diagnostics::default());
        let mut free = Vec::new();
        for (position, (component, own)) in geometry
            .components
            .iter_mut()
            .zip(&self.geometry.components)
            .enumerate()
        {
            let is_own = |path: &&KeyPath| {
                path.key == Key::Processes
                    && path.component.as_ref().is_none_or(|name| *name == own.name)
            };
            component.processes = own.processes;
            component.cores = component.cores.take().filter(|_| own.cores.is_some());
            free.extend(dropped.iter().any(is_own).then_some(position));
        }
        geometry.may_crowd = self.geometry.may_crowd;
        let tries: &[Count] = if free.is_empty() {
            &[Count::FILL]
        } else {
            &[Count::exactly(1), Count::FILL]
        };
        tries.iter().all(|count| {
            free.iter()
                .for_each(|position| geometry.components[*position].processes = *count);
            self.exists(&geometry) == Some(false)
        })
    }

    /// Keys that can also make room are dropped last, or their loss would be blamed on the others.
    pub fn conflict(&self) -> Vec<KeyPath> {
        if let Some(keys) = &self.geometry.contradiction {
            return keys.to_vec();
        }
        let keys: Vec<KeyPath> = self
            .draft
            .keys()
            .into_iter()
            .filter(|path| path.key.is_geometry())
            .collect();
        let (enabling, restricting): (Vec<&KeyPath>, Vec<&KeyPath>) =
            keys.iter().partition(|path| may_enable(path.key));
        let mut dropped = Vec::new();
        if restricting.len() <= MOST_KEYS_COMBINED {
            let mut subsets: Vec<usize> = (1..1 << restricting.len()).collect();
            subsets.sort_by_key(|subset| std::cmp::Reverse(subset.count_ones()));
            let members = |subset: usize| {
                (0..)
                    .zip(&restricting)
                    .filter(move |(bit, _)| subset >> bit & 1 == 1)
                    .map(|(_, key)| *key)
            };
            let mut sets = subsets
                .into_iter()
                .map(|subset| members(subset).collect::<Vec<_>>());
            dropped = sets
                .find(|set| self.is_impossible_without(set))
                .unwrap_or_default();
        }
        let unproved = restricting
            .iter()
            .filter(|_| restricting.len() > MOST_KEYS_COMBINED);
        for path in unproved.chain(&enabling) {
            dropped.push(path);
            if !self.is_impossible_without(&dropped) {
                dropped.pop();
            }
        }
        keys.iter()
            .filter(|path| !dropped.contains(path))
            .cloned()
            .collect()
    }

    /// The job with only the keys of a conflict, and those that may make room.
    pub fn narrowed(&self, conflict: &[KeyPath]) -> Self {
        let mut draft = self.draft.clone();
        let is_idle = |path: &KeyPath| {
            path.key.is_geometry() && !may_enable(path.key) && !conflict.contains(path)
        };
        self.draft
            .keys()
            .iter()
            .filter(|path| is_idle(path))
            .for_each(|path| draft.put(path, None));
        Self::new(&draft, self.site)
    }
}

fn may_enable(key: Key) -> bool {
    use Key::{
        CoresPerProcess, HwthreadsPerProcess, ProcessesPerCore, ProcessesPerGpu,
        ProcessesPerHwthread,
    };
    matches!(
        key,
        CoresPerProcess
            | HwthreadsPerProcess
            | ProcessesPerCore
            | ProcessesPerHwthread
            | ProcessesPerGpu
    ) || matches!(key, Key::TotalCores | Key::TotalHwthreads | Key::Queue)
}

/// The keys that [`explain`] blames.
pub fn conflict(draft: &Draft, site: Site<'_>) -> Vec<KeyPath> {
    Trial::new(draft, site).conflict()
}

/// Explains a job for which [`super::place`] found that no plan exists.
pub fn explain(draft: &Draft, site: Site<'_>) -> Explanation {
    let trial = Trial::new(draft, site);
    let because = trial.conflict();
    let fixes = Fixer(&trial).fixes(&because);
    let effort = Effort::new(0);
    let menus: Vec<Menu<'_>> = trial
        .offer
        .groups
        .iter()
        .map(|group| Menu::new(&trial.geometry, group, 1, &effort))
        .collect();
    let mut diagnostic = Diagnostic::error(headline(&trial, &because, &menus))
        .at(because.iter().filter_map(|path| draft.span(path.clone())));
    if trial.geometry.contradiction.is_none() {
        diagnostic.notes.extend(
            menus
                .iter()
                .take(MOST_KINDS_SHOWN)
                .map(|menu| arithmetic(&trial.geometry, menu)),
        );
        if menus.len() > MOST_KINDS_SHOWN {
            diagnostic.notes.push(format!(
                "and {} more kinds of node",
                menus.len() - MOST_KINDS_SHOWN
            ));
        }
        diagnostic.notes.extend(
            trial
                .offer
                .ruled_out
                .iter()
                .map(|(hosts, reason)| format!("{hosts}: {reason}")),
        );
    }
    diagnostic
        .hints
        .extend(fixes.iter().map(|fix| format!("it fits {fix}")));
    Explanation {
        because,
        fixes,
        diagnostic,
    }
}

fn width(class: &Class) -> String {
    match class.unit {
        Unit::Core => format!(" of {}", count(class.width, "core")),
        Unit::Hwthread => format!(" of {}", count(class.width, "hwthread")),
        Unit::Floating => String::new(),
    }
}

fn headline(trial: &Trial<'_>, because: &[KeyPath], menus: &[Menu<'_>]) -> String {
    let geometry = &trial.geometry;
    let shown = |path: &KeyPath| {
        trial
            .draft
            .get(path)
            .map(|item| format!("`{path} = {}`", item.value))
    };
    let keys = list(because.iter().filter_map(shown));
    if geometry.contradiction.is_some() {
        return format!("{keys} contradict each other: a rank is bound to cores or to hwthreads");
    }
    if menus.is_empty() {
        return if keys.is_empty() {
            "no host is on offer".into()
        } else {
            format!("no host has {keys}")
        };
    }
    let blames = |wanted: &[Key]| because.iter().all(|path| wanted.contains(&path.key));
    let processes = geometry.components[0]
        .processes
        .fixed()
        .filter(|_| geometry.components.len() == 1);
    let exactly = geometry
        .limits
        .node
        .as_ref()
        .and_then(|limit| limit.constant())
        .filter(|_| geometry.limits.exact);
    if let Some((all, each)) = processes.zip(exactly).filter(|(all, each)| all % each != 0) {
        return format!(
            "{} cannot be divided into exactly {each} a node",
            count(all as u64, "rank")
        );
    }
    let tile = geometry.tile.map(|tile| {
        if tile.range.min == tile.range.max {
            tile.range.min
        } else {
            tile.step.into()
        }
    });
    let cores = geometry
        .totals
        .cores
        .filter(|range| range.min == range.max)
        .map(|range| range.min);
    if let Some((all, each)) = cores
        .zip(tile)
        .filter(|(all, each)| all % each != 0 && blames(&[Key::TotalCores, Key::TileSize]))
    {
        return format!(
            "{} cannot be divided into tiles of {each}",
            count(all as u64, "core")
        );
    }
    let rooms = menus
        .iter()
        .map(|menu| i64::from(menu.most[0].0) * menu.group.count);
    let forbids = geometry.mixed_nodes == MixedNodes::Forbid
        && because.iter().any(|path| path.key == Key::MixedNodes);
    let room = if forbids && trial.site.grant.is_none() {
        rooms.max().unwrap_or(0)
    } else {
        rooms.sum()
    };
    if let Some(wanted) = processes.filter(|wanted| *wanted > room && !geometry.totals.any()) {
        let widths: Vec<String> = menus
            .iter()
            .map(|menu| width(&menu.rules.classes[0]))
            .collect();
        let width = if widths.iter().all(|width| *width == widths[0]) {
            widths[0].as_str()
        } else {
            ""
        };
        return match room {
            0 if because.len() == 1 => format!("none of these hosts holds a rank with {keys}"),
            0 => format!("none of these hosts holds a rank{width}"),
            _ if forbids => {
                format!(
                    "one kind of node holds at most {}{width}, not {wanted}",
                    count(room as u64, "rank")
                )
            }
            _ => format!(
                "these hosts hold {}{width}, not {wanted}",
                count(room as u64, "rank")
            ),
        };
    }
    match because {
        [] => "these hosts cannot hold the job".into(),
        [_] => format!("these hosts cannot give {keys}"),
        _ => format!("{keys} cannot hold together on these hosts"),
    }
}

/// One line on what a node of this group holds, and what keeps it from holding more.
fn arithmetic(geometry: &Geometry, menu: &Menu<'_>) -> String {
    let (group, topology) = (menu.group, menu.usable());
    let own = if group.cores < topology.core_count() {
        format!("{} of {} cores", group.cores, topology.core_count())
    } else {
        format!(
            "{} in {}",
            count(group.cores, "core"),
            count(topology.sockets(), "socket")
        )
    };
    let memory = group.memory.unwrap_or_default().rounded();
    let holds = if group.gpus < geometry.gpus_per_node {
        format!(
            "{}, not {}",
            count(group.gpus, "GPU"),
            geometry.gpus_per_node
        )
    } else if let Some(wanted) = geometry
        .memory_per_node
        .filter(|wanted| group.memory.is_some_and(|own| own < *wanted))
    {
        format!("{memory} of memory, not {wanted}")
    } else if menu.cores.min > menu.cores.max {
        format!(
            "can give {}, and must give at least {}",
            count(menu.cores.max as u64, "core"),
            menu.cores.min
        )
    } else {
        let classes = menu
            .rules
            .classes
            .iter()
            .zip(&menu.most)
            .zip(&geometry.components)
            .enumerate();
        let each = classes.map(|(position, ((class, (most, limiter)), component))| {
            let reason = match limiter {
                Limiter::Cpus if class.unit == Unit::Hwthread => {
                    format!(
                        "{} / {}",
                        count(menu.hwthreads() as u64, "hwthread"),
                        class.width
                    )
                }
                Limiter::Cpus => format!(
                    "{} / {}",
                    count(menu.cores.max as u64, "core"),
                    class.width.max((!class.is_bound()).into())
                ),
                Limiter::Memory => format!("{memory} / {}", Bytes(class.memory)),
                Limiter::Gpus => format!(
                    "{} / {}",
                    count(menu.gpus(), "GPU"),
                    menu.gpus_a_rank(position)
                ),
                Limiter::NodeLimit => "the limit a node".into(),
                Limiter::PlaceLimit => "the limit a socket, NUMA domain or core".into(),
                Limiter::Grant => "the tasks granted".into(),
                Limiter::Ceiling => "jobtile's own limit".into(),
            };
            let sharers = match limiter {
                Limiter::Cpus => class.share,
                Limiter::Gpus => menu.rules.processes_per_gpu,
                _ => 1,
            };
            let shared = if sharers > 1 {
                format!(", each shared by {sharers},")
            } else {
                String::new()
            };
            let name = if geometry.components.len() > 1 {
                format!(" of {} alone", component.name)
            } else {
                String::new()
            };
            let in_all = if group.count > 1 && *most > 0 {
                format!(" a node, {} in all", i64::from(*most) * group.count)
            } else {
                String::new()
            };
            format!(
                "{reason}{shared} gives {}{name}{in_all}",
                count(*most, "rank")
            )
        });
        each.collect::<Vec<_>>().join("; ")
    };
    format!("{} ({own}): {holds}", group.hosts)
}
