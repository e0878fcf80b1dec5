//! Solves changed copies of a job, and so finds a minimal unsatisfiable subset of its keys.
//!
//! The subset is the conflict: keys that make the job impossible even without the others. With few
//! keys, every subset is tried. With more, they are dropped one at a time (a deletion filter).

use std::cmp::Reverse;

use super::eligible::{EligibleNodes, Site, selects_same_hosts};
use super::solve::plan_exists;
use crate::diagnostic::Diagnostics;
use crate::job::{Count, Draft, Geometry, Key, KeyPath};

/// With more keys than this, the conflict is minimal but not proved the smallest.
const MAX_KEYS_COMBINED: usize = 8;

/// A job's geometry keys on one site, ready to be solved again with changes.
pub struct Trial<'a> {
    /// The keys as they stand in this trial.
    pub draft: Draft,
    /// What the draft's keys say of placement.
    pub geometry: Geometry,
    /// Where the job is to be placed.
    pub site: Site<'a>,
    /// The hosts that this geometry may use there.
    pub eligible: EligibleNodes,
}

impl<'a> Trial<'a> {
    /// Prepares the geometry keys of a draft for solving on a site.
    pub fn new(draft: &Draft, site: Site<'a>) -> Self {
        let draft = draft.geometry_only();
        let geometry = Geometry::read(&draft.table, &mut Diagnostics::default());
        let eligible = site.eligible_nodes(&geometry);
        Self {
            draft,
            geometry,
            site,
            eligible,
        }
    }

    /// Calls `then` with the eligible hosts of a changed job. They are worked out again only if
    /// they can differ.
    pub fn with_eligible<T>(
        &self,
        changed: &Geometry,
        then: impl FnOnce(&EligibleNodes) -> T,
    ) -> T {
        if selects_same_hosts(changed, &self.geometry) {
            then(&self.eligible)
        } else {
            then(&self.site.eligible_nodes(changed))
        }
    }

    /// Returns whether a changed job has a plan, or `None` if the search is cut short.
    pub fn plan_exists(&self, changed: &Geometry) -> Option<bool> {
        self.with_eligible(changed, |eligible| plan_exists(changed, eligible))
    }

    /// Returns whether the job is still impossible without these keys. Without `processes`, any
    /// number of them will do.
    fn is_impossible_without(&self, dropped: &[&KeyPath]) -> bool {
        let mut draft = self.draft.clone();
        for path in dropped {
            draft.put(path, None);
        }
        let mut geometry = Geometry::read(&draft.table, &mut Diagnostics::default());
        geometry.may_crowd = self.geometry.may_crowd;
        let mut without_count = Vec::new();
        let components = geometry
            .components
            .iter_mut()
            .zip(&self.geometry.components);
        for (index, (component, original)) in components.enumerate() {
            component.processes = original.processes;
            if original.cores.is_none() {
                component.cores = None;
            }
            if dropped
                .iter()
                .any(|path| path.key == Key::Processes && applies_to(path, &original.name))
            {
                without_count.push(index);
            }
        }
        if without_count.is_empty() {
            return self.plan_exists(&geometry) == Some(false);
        }
        for count in [Count::exactly(1), Count::FILL] {
            for &index in &without_count {
                geometry.components[index].processes = count;
            }
            if self.plan_exists(&geometry) != Some(false) {
                return false;
            }
        }
        true
    }

    /// Returns the keys that together make the job impossible.
    pub fn conflict(&self) -> Vec<KeyPath> {
        if let Some(keys) = &self.geometry.contradiction {
            return keys.to_vec();
        }
        let mut keys = self.draft.keys();
        keys.retain(|path| path.key.is_geometry());
        // Keys that can also make room are dropped last, or their loss would be blamed on the
        // others.
        let (enabling, restricting): (Vec<&KeyPath>, Vec<&KeyPath>) =
            keys.iter().partition(|path| may_make_room(path.key));
        let mut dropped = Vec::new();
        if restricting.len() <= MAX_KEYS_COMBINED {
            dropped = self.largest_droppable_subset(&restricting);
        } else {
            self.drop_one_by_one(&restricting, &mut dropped);
        }
        self.drop_one_by_one(&enabling, &mut dropped);
        keys.iter()
            .filter(|path| !dropped.contains(path))
            .cloned()
            .collect()
    }

    /// Returns the largest subset of the keys without which the job is still impossible.
    fn largest_droppable_subset<'k>(&self, keys: &[&'k KeyPath]) -> Vec<&'k KeyPath> {
        let mut masks: Vec<usize> = (1..1 << keys.len()).collect();
        masks.sort_by_key(|mask| Reverse(mask.count_ones()));
        for mask in masks {
            let bits = (0..keys.len()).filter(|bit| mask >> bit & 1 == 1);
            let subset: Vec<&KeyPath> = bits.map(|bit| keys[bit]).collect();
            if self.is_impossible_without(&subset) {
                return subset;
            }
        }
        Vec::new()
    }

    /// Adds each of the keys to `dropped`, if the job is still impossible then.
    fn drop_one_by_one<'k>(&self, keys: &[&'k KeyPath], dropped: &mut Vec<&'k KeyPath>) {
        for path in keys {
            dropped.push(path);
            if !self.is_impossible_without(dropped) {
                dropped.pop();
            }
        }
    }

    /// Returns the job with only the keys of a conflict, and those that may make room.
    pub fn narrowed(&self, conflict: &[KeyPath]) -> Self {
        let mut draft = self.draft.clone();
        for path in self.draft.keys() {
            if path.key.is_geometry() && !may_make_room(path.key) && !conflict.contains(&path) {
                draft.put(&path, None);
            }
        }
        Self::new(&draft, self.site)
    }
}

/// Returns whether a key is set for this component, or for the whole job.
pub fn applies_to(path: &KeyPath, component: &str) -> bool {
    path.component.as_ref().is_none_or(|name| name == component)
}

/// Returns whether a job can fit with this key and not fit without it.
fn may_make_room(key: Key) -> bool {
    matches!(
        key,
        Key::CoresPerProcess
            | Key::HwthreadsPerProcess
            | Key::ProcessesPerCore
            | Key::ProcessesPerHwthread
            | Key::ProcessesPerGpu
            | Key::TotalCores
            | Key::TotalHwthreads
            | Key::Queue
    )
}
