//! Infeasibility analysis: puts into words why a job cannot be placed.
//!
//! An explanation has the fewest keys that conflict (from `trial`), the arithmetic for each type of
//! node, and the changes that would work (from `fixes`).

use super::budget::StepBudget;
use super::eligible::Site;
use super::fixes::{Fix, Fixer};
use super::hosts::{Limiter, NodeCapacity};
use super::rules::{Class, Unit};
use super::trial::Trial;
use crate::diagnostic::Diagnostic;
use crate::job::{Draft, Geometry, Key, KeyPath, MixedNodes};
use crate::units::Bytes;
use crate::words::{count, list};

const MAX_TYPES_SHOWN: usize = 24;

/// Why a job cannot be placed, and what would work.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// The keys that together make the job impossible.
    pub because: Vec<KeyPath>,
    /// Changes that each make the job fit.
    pub fixes: Vec<Fix>,
    /// The error that tells the user both.
    pub diagnostic: Diagnostic,
}

/// Returns the keys that [`explain`] blames.
pub fn conflict(draft: &Draft, site: Site<'_>) -> Vec<KeyPath> {
    Trial::new(draft, site).conflict()
}

/// Explains a job for which [`super::place`] found that no plan exists.
pub fn explain(draft: &Draft, site: Site<'_>) -> Explanation {
    let trial = Trial::new(draft, site);
    let because = trial.conflict();
    let fixes = Fixer::new(&trial).fixes(&because);
    let budget = StepBudget::new(0);
    let nodes: Vec<NodeCapacity<'_>> = trial
        .eligible
        .groups
        .iter()
        .map(|group| NodeCapacity::new(&trial.geometry, group, 1, &budget))
        .collect();

    let spans = because.iter().filter_map(|path| draft.span(path.clone()));
    let mut diagnostic = Diagnostic::error(headline(&trial, &because, &nodes)).at(spans);
    if trial.geometry.contradiction.is_none() {
        for node in nodes.iter().take(MAX_TYPES_SHOWN) {
            diagnostic.notes.push(describe_group(&trial.geometry, node));
        }
        if nodes.len() > MAX_TYPES_SHOWN {
            let hidden = nodes.len() - MAX_TYPES_SHOWN;
            diagnostic
                .notes
                .push(format!("and {hidden} more kinds of node"));
        }
        for (hosts, reason) in &trial.eligible.ruled_out {
            diagnostic.notes.push(format!("{hosts}: {reason}"));
        }
    }
    for fix in &fixes {
        diagnostic.hints.push(format!("it fits {fix}"));
    }
    Explanation {
        because,
        fixes,
        diagnostic,
    }
}

/// Returns the most specific message that applies.
fn headline(trial: &Trial<'_>, because: &[KeyPath], nodes: &[NodeCapacity<'_>]) -> String {
    let geometry = &trial.geometry;
    let keys = list_settings(&trial.draft, because);
    if geometry.contradiction.is_some() {
        return format!("{keys} contradict each other: a rank is bound to cores or to hwthreads");
    }
    if nodes.is_empty() {
        return if keys.is_empty() {
            "no host is on offer".into()
        } else {
            format!("no host has {keys}")
        };
    }
    if let Some(message) = indivisible_ranks(geometry) {
        return message;
    }
    if let Some(message) = indivisible_cores(geometry, because) {
        return message;
    }
    if let Some(message) = too_many_ranks(trial, because, nodes, &keys) {
        return message;
    }
    match because {
        [] => "these hosts cannot hold the job".into(),
        [_] => format!("these hosts cannot give {keys}"),
        _ => format!("{keys} cannot hold together on these hosts"),
    }
}

fn list_settings(draft: &Draft, paths: &[KeyPath]) -> String {
    let mut settings = Vec::new();
    for path in paths {
        if let Some(item) = draft.get(path) {
            settings.push(format!("`{path} = {}`", item.value));
        }
    }
    list(settings)
}

/// Returns the number of ranks, if the job has one component and that has a fixed number.
fn fixed_ranks(geometry: &Geometry) -> Option<i64> {
    match &geometry.components[..] {
        [component] => component.processes.fixed(),
        _ => None,
    }
}

fn indivisible_ranks(geometry: &Geometry) -> Option<String> {
    let ranks = fixed_ranks(geometry)?;
    let per_node = geometry.limits.node.as_ref()?.constant()?;
    if !geometry.limits.exact || ranks % per_node == 0 {
        return None;
    }
    Some(format!(
        "{} cannot be divided into exactly {per_node} a node",
        count(ranks as u64, "rank")
    ))
}

fn indivisible_cores(geometry: &Geometry, because: &[KeyPath]) -> Option<String> {
    let cores = geometry.totals.cores?;
    let tile = geometry.tile?;
    let tile_size = if tile.range.min == tile.range.max {
        tile.range.min
    } else {
        tile.step.into()
    };
    let is_only_cause = because
        .iter()
        .all(|path| matches!(path.key, Key::TotalCores | Key::TileSize));
    if cores.min != cores.max || cores.min % tile_size == 0 || !is_only_cause {
        return None;
    }
    Some(format!(
        "{} cannot be divided into tiles of {tile_size}",
        count(cores.min as u64, "core")
    ))
}

fn too_many_ranks(
    trial: &Trial<'_>,
    because: &[KeyPath],
    nodes: &[NodeCapacity<'_>],
    keys: &str,
) -> Option<String> {
    let geometry = &trial.geometry;
    let wanted = fixed_ranks(geometry)?;
    let needs_one_type = geometry.mixed_nodes == MixedNodes::Forbid
        && because.iter().any(|path| path.key == Key::MixedNodes);
    let by_group = nodes
        .iter()
        .map(|node| i64::from(node.max_alone[0].ranks) * node.group.count);
    let room = if needs_one_type && trial.site.allocation.is_none() {
        by_group.max().unwrap_or(0)
    } else {
        by_group.sum()
    };
    if wanted <= room || geometry.totals.any() {
        return None;
    }

    let mut width = describe_width(&nodes[0].rules.classes[0]);
    if nodes
        .iter()
        .any(|node| describe_width(&node.rules.classes[0]) != width)
    {
        width.clear();
    }
    let ranks = count(room as u64, "rank");
    let message = if room == 0 && because.len() == 1 {
        format!("none of these hosts holds a rank with {keys}")
    } else if room == 0 {
        format!("none of these hosts holds a rank{width}")
    } else if needs_one_type {
        format!("one kind of node holds at most {ranks}{width}, not {wanted}")
    } else {
        format!("these hosts hold {ranks}{width}, not {wanted}")
    };
    Some(message)
}

fn describe_width(class: &Class) -> String {
    match class.unit {
        Unit::Core => format!(" of {}", count(class.width, "core")),
        Unit::Hwthread => format!(" of {}", count(class.width, "hwthread")),
        Unit::Floating => String::new(),
    }
}

/// Returns one line on what a node of a group holds, and what keeps it from holding more.
fn describe_group(geometry: &Geometry, node: &NodeCapacity<'_>) -> String {
    let group = node.group;
    let topology = node.usable();
    let hardware = if group.cores < topology.core_count() {
        format!("{} of {} cores", group.cores, topology.core_count())
    } else {
        format!(
            "{} in {}",
            count(group.cores, "core"),
            count(topology.sockets(), "socket")
        )
    };
    format!(
        "{} ({hardware}): {}",
        group.hosts,
        describe_capacity(geometry, node)
    )
}

fn describe_capacity(geometry: &Geometry, node: &NodeCapacity<'_>) -> String {
    let group = node.group;
    if group.gpus < geometry.gpus_per_node {
        return format!(
            "{}, not {}",
            count(group.gpus, "GPU"),
            geometry.gpus_per_node
        );
    }
    if let Some(wanted) = geometry.memory_per_node
        && let Some(memory) = group.memory
        && memory < wanted
    {
        return format!("{} of memory, not {wanted}", memory.rounded());
    }
    if node.cores.min > node.cores.max {
        return format!(
            "can give {}, and must give at least {}",
            count(node.cores.max as u64, "core"),
            node.cores.min
        );
    }
    let classes: Vec<String> = (0..geometry.components.len())
        .map(|class| describe_class(geometry, node, class))
        .collect();
    classes.join("; ")
}

/// Returns the division that gives the largest number of ranks of a class, such as `8 cores / 2
/// gives 4 ranks`.
fn describe_class(geometry: &Geometry, node: &NodeCapacity<'_>, class: usize) -> String {
    let limit = node.max_alone[class];
    let mut text = describe_limiter(node, class);
    let sharers = match limit.limiter {
        Limiter::Cpus => node.rules.classes[class].share,
        Limiter::Gpus => node.rules.processes_per_gpu,
        _ => 1,
    };
    if sharers > 1 {
        text += &format!(", each shared by {sharers},");
    }
    text += &format!(" gives {}", count(limit.ranks, "rank"));
    if geometry.components.len() > 1 {
        text += &format!(" of {} alone", geometry.components[class].name);
    }
    if node.group.count > 1 && limit.ranks > 0 {
        text += &format!(
            " a node, {} in all",
            i64::from(limit.ranks) * node.group.count
        );
    }
    text
}

fn describe_limiter(node: &NodeCapacity<'_>, index: usize) -> String {
    let class = &node.rules.classes[index];
    match node.max_alone[index].limiter {
        Limiter::Cpus => {
            let cores = count(node.cores.max as u64, "core");
            match class.unit {
                Unit::Hwthread => format!(
                    "{} / {}",
                    count(node.hwthreads() as u64, "hwthread"),
                    class.width
                ),
                Unit::Core => format!("{cores} / {}", class.width),
                Unit::Floating => format!("{cores} / 1"),
            }
        }
        Limiter::Memory => {
            let memory = node.group.memory.unwrap_or_default().rounded();
            format!("{memory} / {}", Bytes(class.memory))
        }
        Limiter::Gpus => format!(
            "{} / {}",
            count(node.gpus(), "GPU"),
            node.gpus_per_rank(index)
        ),
        Limiter::NodeLimit => "the limit a node".into(),
        Limiter::PlaceLimit => "the limit a socket, NUMA domain or core".into(),
        Limiter::Allocation => "the tasks granted".into(),
        Limiter::Ceiling => "jobtile's own limit".into(),
    }
}
