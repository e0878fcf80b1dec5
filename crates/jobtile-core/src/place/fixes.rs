//! Feasibility repair: finds the nearest changes that make an impossible job fit.
//!
//! For each key of the conflict, the nearest working value is found by exponential and binary
//! search, or by a linear scan where a working value need not have working neighbours. If no single
//! change is enough, a shallow depth-first search combines several. Each fix is solved again before
//! it is offered.

use std::fmt;

use super::math::last_true;
use super::solve::{Outcome, capacity, place};
use super::trial::{Trial, applies_to};
use crate::diagnostic::Diagnostics;
use crate::expr::Expr;
use crate::fields::parsed;
use crate::job::{
    Count, Draft, Geometry, Key, KeyPath, MAX_PROCESSES, MAX_PROCESSES_PER_NODE, MAX_TOTAL, Range,
};
use crate::topology::{MAX_GPUS, MAX_HWTHREADS};
use crate::units::{Bytes, MIB};
use crate::value::{Item, Table, Value};
use crate::words::list;

/// How many values a linear scan tries.
const MAX_SCANNED: i64 = 256;
const MAX_KEYS_CHANGED: usize = 4;
const MAX_QUEUES_SUGGESTED: usize = 3;
/// How many changes are tried at each level of the search for a fix of several keys.
const MAX_BRANCHES: usize = 3;
/// More hosts than this are suggested as one compressed host list.
const MAX_HOSTS_LISTED: u64 = 8;

/// New values for some keys, where `None` removes the key.
#[derive(Clone, Debug, PartialEq)]
pub struct Fix(pub Vec<(KeyPath, Option<Value>)>);

impl Fix {
    /// Returns the fix that sets one key.
    pub(super) fn set(path: &KeyPath, item: impl Into<Item>) -> Self {
        Self(vec![(path.clone(), Some(item.into().value))])
    }

    /// Returns the fix that removes one key.
    pub(super) fn remove(path: &KeyPath) -> Self {
        Self(vec![(path.clone(), None)])
    }

    /// Returns the fix that sets one key to a table of one entry, such as `{ exactly = 4 }`.
    fn set_entry(path: &KeyPath, entry: &'static str, count: i64) -> Self {
        Self::set(path, Table::default().with(entry, count))
    }

    /// Adds the changes of a later fix, which replace those to the same keys.
    fn followed_by(mut self, later: Self) -> Self {
        self.0
            .retain(|(path, _)| later.0.iter().all(|(other, _)| other != path));
        self.0.extend(later.0);
        self
    }

    fn apply(&self, draft: &Draft) -> Draft {
        let mut draft = draft.clone();
        for (path, value) in &self.0 {
            draft.put(path, value.clone().map(Item::from));
        }
        draft
    }

    /// Returns the changed job, if it is well formed.
    pub(super) fn geometry(&self, draft: &Draft) -> Option<Geometry> {
        let mut diagnostics = Diagnostics::default();
        let geometry = Geometry::read(&self.apply(draft).table, &mut diagnostics);
        if diagnostics.has_errors() {
            None
        } else {
            Some(geometry)
        }
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let changes = self.0.iter().map(|(path, value)| match value {
            Some(value) => format!("with `{path} = {value}`"),
            None => format!("without `{path}`"),
        });
        f.write_str(&list(changes))
    }
}

/// The search for fixes to one job.
pub(super) struct Fixer<'a> {
    trial: &'a Trial<'a>,
}

impl<'a> Fixer<'a> {
    /// Prepares to search for fixes to the job of a trial.
    pub fn new(trial: &'a Trial<'a>) -> Self {
        Self { trial }
    }

    /// Returns the fixes of one key each or, if there are none, at most one fix of several keys.
    pub fn fixes(&self, conflict: &[KeyPath]) -> Vec<Fix> {
        let fixes = self.single_key_fixes(conflict);
        if !fixes.is_empty() {
            return fixes;
        }
        let fix = self
            .scale_down()
            .or_else(|| self.multi_key_fix(conflict, MAX_KEYS_CHANGED));
        Vec::from_iter(fix)
    }

    fn works(&self, fix: &Fix) -> bool {
        fix.geometry(&self.trial.draft)
            .is_some_and(|geometry| self.trial.plan_exists(&geometry) == Some(true))
    }

    fn if_works(&self, fix: Fix) -> Option<Fix> {
        self.works(&fix).then_some(fix)
    }

    fn single_key_fixes(&self, conflict: &[KeyPath]) -> Vec<Fix> {
        let mut fixes = Vec::new();
        for path in conflict {
            fixes.extend(self.new_values(path));
        }
        if conflict
            .iter()
            .any(|path| matches!(path.key, Key::GpusPerProcess | Key::GpusPerNode))
        {
            let path = Key::ProcessesPerGpu.into();
            let current = self.trial.geometry.processes_per_gpu.into();
            fixes.extend(self.bisect(current, current + MAX_SCANNED, |count| {
                Fix::set(&path, count)
            }));
        }
        if !self.trial.eligible.ruled_out.is_empty() {
            let path = Key::Queue.into();
            let queues = self.trial.site.cluster.queues().into_iter();
            let working = queues.filter_map(|queue| self.if_works(Fix::set(&path, queue)));
            fixes.extend(working.take(MAX_QUEUES_SUGGESTED));
        }
        if fixes.is_empty() {
            for path in conflict {
                fixes.extend(self.if_works(Fix::remove(path)));
            }
        }
        fixes.dedup();
        fixes
    }

    /// Makes all components smaller by the same factor, which keeps their balance.
    fn scale_down(&self) -> Option<Fix> {
        let mut counts = Vec::new();
        for component in &self.trial.geometry.components {
            if let Some(count) = component.processes.fixed()
                && count > 1
            {
                let path = KeyPath {
                    component: Some(component.name.clone()),
                    key: Key::Processes,
                };
                counts.push((path, count));
            }
        }
        if counts.len() < 2 {
            return None;
        }
        let largest = counts.iter().map(|(_, count)| *count).max()?;
        let scaled_to = |new_largest: i64| {
            let mut changes = Vec::new();
            for (path, count) in &counts {
                let scaled = (count * new_largest / largest).max(1);
                changes.push((path.clone(), Some(Value::Integer(scaled))));
            }
            Fix(changes)
        };
        let new_largest = last_true(0, largest - 1, |count| self.works(&scaled_to(count)));
        (new_largest > 0).then(|| scaled_to(new_largest))
    }

    /// Resolves this conflict by itself, and then whichever conflict is left.
    fn multi_key_fix(&self, conflict: &[KeyPath], max_keys: usize) -> Option<Fix> {
        if max_keys <= 1 {
            return None;
        }
        let narrowed = self.trial.narrowed(conflict);
        let mut first_changes = Fixer::new(&narrowed).single_key_fixes(conflict);
        for path in conflict {
            if path.key != Key::Processes {
                first_changes.push(Fix::remove(path));
            }
        }
        for first in first_changes.into_iter().take(MAX_BRANCHES) {
            let changed = Trial::new(&first.apply(&self.trial.draft), self.trial.site);
            let next_conflict = changed.conflict();
            let fixer = Fixer::new(&changed);
            let single = fixer.single_key_fixes(&next_conflict).into_iter().next();
            let Some(rest) = single.or_else(|| fixer.multi_key_fix(&next_conflict, max_keys - 1))
            else {
                continue;
            };
            let fix = first.followed_by(rest);
            if self.works(&fix) {
                return Some(fix);
            }
        }
        None
    }

    /// Finds the working value nearest to `from` on the way to `to`, by exponential and then binary
    /// search. Values beyond a working one are taken to work too.
    fn bisect(&self, from: i64, to: i64, fix: impl Fn(i64) -> Fix) -> Option<Fix> {
        let direction = (to - from).signum();
        let max_distance = (to - from).abs();
        if max_distance == 0 {
            return None;
        }
        let fix_at = |distance: i64| fix(from + direction * distance);
        let mut distance = 1;
        while !self.works(&fix_at(distance)) {
            if distance == max_distance {
                return None;
            }
            distance = max_distance.min(distance * 2);
        }
        let last_failing = last_true(distance / 2, distance - 1, |distance| {
            !self.works(&fix_at(distance))
        });
        Some(fix_at(last_failing + 1))
    }

    /// Finds the working value nearest to `from` on the way to `to`, by trying each in turn.
    fn scan(&self, from: i64, to: i64, fix: impl Fn(i64) -> Fix) -> Option<Fix> {
        let direction = (to - from).signum();
        let max_distance = (to - from).abs().min(MAX_SCANNED);
        (1..=max_distance).find_map(|distance| self.if_works(fix(from + direction * distance)))
    }

    /// Returns the nearest values of one key with which the job fits, the lower first.
    fn new_values(&self, path: &KeyPath) -> Vec<Fix> {
        let Some(Item { value, .. }) = self.trial.draft.get(path) else {
            return Vec::new();
        };
        let exactly = entry_of(value, "exactly");
        let multiple_of = entry_of(value, "multiple_of");
        let current = self.number(exactly.or(multiple_of).unwrap_or(value));
        let set = |count: i64| Fix::set(path, count);

        let mut fixes = Vec::new();
        match path.key {
            Key::Processes => fixes = self.new_process_counts(path),
            Key::ThreadsPerProcess
            | Key::CoresPerProcess
            | Key::HwthreadsPerProcess
            | Key::GpusPerProcess => {
                fixes.extend(self.bisect(current.max(1), 1, set));
            }
            Key::GpusPerNode => {
                fixes.extend(self.bisect(current, 1, set));
                fixes.extend(self.bisect(current, MAX_GPUS.into(), set));
            }
            Key::ProcessesPerNode if exactly.is_some() => {
                // The same number may work as an upper limit.
                fixes.extend(self.if_works(set(current)));
                for end in [1, MAX_PROCESSES_PER_NODE.into()] {
                    fixes.extend(
                        self.scan(current, end, |count| Fix::set_entry(path, "exactly", count)),
                    );
                }
            }
            Key::ProcessesPerNode
            | Key::ProcessesPerSocket
            | Key::ProcessesPerNuma
            | Key::ProcessesPerCore
            | Key::ProcessesPerHwthread
            | Key::ProcessesPerGpu => {
                fixes.extend(self.bisect(current, MAX_PROCESSES_PER_NODE.into(), set));
            }
            Key::TotalNodes | Key::TotalSockets | Key::TotalCores | Key::TotalHwthreads => {
                let range = match value {
                    Value::Table(_) => Range {
                        min: entry_of(value, "min").map_or(1, |min| self.number(min)),
                        max: entry_of(value, "max")
                            .map_or(MAX_TOTAL.into(), |max| self.number(max)),
                    },
                    _ => Range::exactly(current),
                };
                fixes = self.new_totals(path, range);
            }
            Key::TileSize if multiple_of.is_some() => {
                fixes.extend(self.scan(current, 1, |count| {
                    Fix::set_entry(path, "multiple_of", count)
                }));
            }
            Key::TileSize => {
                let smaller = self.scan(current, 1, set);
                fixes.extend(smaller.or_else(|| self.bisect(current.max(1), 1, set)));
                fixes.extend(self.scan(current, MAX_HWTHREADS.into(), set));
            }
            Key::MemoryPerProcess | Key::MemoryPerCore | Key::MemoryPerNode | Key::TotalMemory => {
                fixes.extend(self.less_memory(path, value));
            }
            Key::MixedNodes => fixes.extend(self.if_works(Fix::set(path, "avoid"))),
            Key::Features => fixes.extend(self.if_works(Fix::set(path, Vec::<String>::new()))),
            Key::Hosts => fixes.extend(self.other_hosts(path)),
            Key::GpuType => fixes.extend(self.other_gpu_type(path)),
            _ => {}
        }
        fixes
    }

    /// Returns a number, or the maximum that an expression comes to on any node.
    fn number(&self, value: &Value) -> i64 {
        if let Value::Integer(number) = value {
            return *number;
        }
        let Ok(expr) = parsed::<Expr>(value) else {
            return 1;
        };
        let topologies = self
            .trial
            .site
            .cluster
            .nodes()
            .iter()
            .map(|nodes| &nodes.node_type.usable);
        let values = topologies
            .filter_map(|topology| expr.evaluate(&|name| topology.size(name).into()).ok());
        values.max().unwrap_or(1).clamp(0, MAX_TOTAL.into())
    }

    fn new_process_counts(&self, path: &KeyPath) -> Vec<Fix> {
        let components = &self.trial.geometry.components;
        let mut fixes = Vec::new();
        let Some(index) = components
            .iter()
            .position(|component| applies_to(path, &component.name))
        else {
            return fixes;
        };
        match components[index].processes {
            Count::Linear { base, per_node: 0 } => {
                fixes.extend(self.fewer_processes(path, index, base));
                fixes.extend(self.more_processes(path, index, base));
            }
            Count::Linear { base, per_node } => {
                let term = if per_node == 1 {
                    "nodes".into()
                } else {
                    format!("{per_node} * nodes")
                };
                let base = base.max(0);
                let mut fix =
                    self.bisect(base, 0, |base| Fix::set(path, format!("{base} + {term}")));
                if fix.is_none() {
                    fix = self.bisect(base + per_node + 1, 1, |count| Fix::set(path, count));
                }
                fixes.extend(fix);
            }
            Count::Fill(_) => fixes.extend(self.if_works(Fix::set(path, 1u32))),
        }
        fixes
    }

    /// Returns the maximum number of processes from `min` to `max` that a component can have.
    fn max_processes(&self, component: usize, min: i64, max: i64) -> Option<i64> {
        if min > max {
            return None;
        }
        capacity(
            &self.trial.geometry,
            &self.trial.eligible,
            component,
            Range { min, max },
        )
    }

    fn fewer_processes(&self, path: &KeyPath, component: usize, current: i64) -> Option<Fix> {
        // Ranks that a total crowds together fit in greater numbers than `fill` would start.
        let totals = &self.trial.geometry.totals;
        let may_be_crowded = totals.cores.is_some() || totals.hwthreads.is_some();
        if may_be_crowded && let Some(fix) = self.bisect(current, 1, |count| Fix::set(path, count))
        {
            return Some(fix);
        }
        let count = self.max_processes(component, 1, current - 1)?;
        self.if_works(Fix::set(path, count))
    }

    fn more_processes(&self, path: &KeyPath, component: usize, current: i64) -> Option<Fix> {
        let max = self.max_processes(component, current + 1, MAX_PROCESSES.into())?;
        let last_failing = last_true(current, max - 1, |count| {
            self.max_processes(component, current + 1, count).is_none()
        });
        self.if_works(Fix::set(path, last_failing + 1))
    }

    /// A wider range can only help, so the search is for the nearest end of a range that works. The
    /// total is then set to that end.
    fn new_totals(&self, path: &KeyPath, current: Range) -> Vec<Fix> {
        let mut fixes = Vec::new();
        let below = current.min - 1;
        let lower = last_true(0, below, |min| self.range_works(path, min, below));
        if lower > 0 {
            fixes.extend(self.if_works(Fix::set(path, lower)));
        }
        let above = current.max + 1;
        let limit = i64::from(MAX_TOTAL);
        if above <= limit && self.range_works(path, above, limit) {
            let last_failing = last_true(current.max, limit, |max| {
                !self.range_works(path, above, max)
            });
            fixes.extend(self.if_works(Fix::set(path, last_failing + 1)));
        }
        fixes
    }

    fn range_works(&self, path: &KeyPath, min: i64, max: i64) -> bool {
        let range = Table::default().with("min", min).with("max", max);
        self.works(&Fix::set(path, range))
    }

    fn less_memory(&self, path: &KeyPath, value: &Value) -> Option<Fix> {
        let current = parsed::<Bytes>(value).unwrap_or_default().0.div_ceil(MIB) as i64;
        let set = |mebibytes: i64| Fix::set(path, Bytes(mebibytes as u64 * MIB).to_string());
        let max = last_true(0, current - 1, |mebibytes| self.works(&set(mebibytes)));
        (max > 0).then(|| set(max))
    }

    /// Suggests the hosts that the job would get if it named none.
    fn other_hosts(&self, path: &KeyPath) -> Option<Fix> {
        let geometry = Geometry {
            hosts: None,
            ..self.trial.geometry.clone()
        };
        let Outcome::Placed(plan) = place(&geometry, &self.trial.site.eligible_nodes(&geometry))
        else {
            return None;
        };
        let hosts = plan.hosts();
        let names: Vec<String> = if hosts.len() <= MAX_HOSTS_LISTED {
            hosts.iter().collect()
        } else {
            vec![hosts.to_string()]
        };
        self.if_works(Fix::set(path, names))
    }

    fn other_gpu_type(&self, path: &KeyPath) -> Option<Fix> {
        let nodes = self.trial.site.cluster.nodes().iter();
        let mut names = nodes.flat_map(|nodes| nodes.node_type.gpu_type_names());
        names.find_map(|name| self.if_works(Fix::set(path, name.to_string())))
    }
}

/// Returns an entry of a value that is a table.
fn entry_of<'v>(value: &'v Value, key: &str) -> Option<&'v Value> {
    match value {
        Value::Table(table) => table.get(key).map(|item| &item.value),
        _ => None,
    }
}
