//! The nearest changes that make an impossible job fit. Each is solved again before it is offered.

use std::fmt;

use super::explain::Trial;
use super::solve::{Outcome, capacity, greatest, place};
use crate::diagnostic::Diagnostics;
use crate::expr::Expr;
use crate::fields::parsed;
use crate::job::{
    Count, Draft, Geometry, Key, KeyPath, MAX_PROCESSES, MAX_PROCESSES_PER_NODE, MAX_TOTAL, Range,
};
use crate::topology::MAX_HWTHREADS;
use crate::units::{Bytes, MIB};
use crate::value::{Item, Table, Value};
use crate::words::list;

/// How far values are tried one by one, where a working one need not have working neighbours.
const MOST_SCANNED: i64 = 256;
const MOST_KEYS_CHANGED: usize = 4;

/// New values for some keys; none removes the key.
#[derive(Clone, Debug, PartialEq)]
pub struct Fix(pub Vec<(KeyPath, Option<Value>)>);

impl Fix {
    pub(super) fn one(path: &KeyPath, item: impl Into<Item>) -> Self {
        Self(vec![(path.clone(), Some(item.into().value))])
    }

    fn applied(&self, draft: &Draft) -> Draft {
        let mut draft = draft.clone();
        self.0
            .iter()
            .for_each(|(path, value)| draft.put(path, value.clone().map(Item::from)));
        draft
    }

    /// The changed job, if it is well formed.
    pub(super) fn geometry(&self, draft: &Draft) -> Option<Geometry> {
        let mut diagnostics = Diagnostics::default();
        let geometry = Geometry::read(&self.applied(draft).table, &mut diagnostics);
        (!diagnostics.has_errors()).then_some(geometry)
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&list(self.0.iter().map(|(path, value)| match value {
            Some(value) => format!("with `{path} = {value}`"),
            None => format!("without `{path}`"),
        })))
    }
}

pub(super) struct Fixer<'a>(pub &'a Trial<'a>);

impl Fixer<'_> {
    pub fn fixes(&self, conflict: &[KeyPath]) -> Vec<Fix> {
        let fixes = self.single(conflict);
        if fixes.is_empty() {
            self.scaled()
                .or_else(|| self.several(conflict, MOST_KEYS_CHANGED))
                .into_iter()
                .collect()
        } else {
            fixes
        }
    }

    fn works(&self, fix: &Fix) -> bool {
        fix.geometry(&self.0.draft)
            .is_some_and(|geometry| self.0.exists(&geometry) == Some(true))
    }

    fn single(&self, conflict: &[KeyPath]) -> Vec<Fix> {
        let mut fixes: Vec<Fix> = conflict
            .iter()
            .flat_map(|path| self.changes(path))
            .collect();
        if conflict
            .iter()
            .any(|path| matches!(path.key, Key::GpusPerProcess | Key::GpusPerNode))
        {
            let own = self.0.geometry.processes_per_gpu.into();
            fixes.extend(self.nearest(own, own + MOST_SCANNED, |count| {
                Fix::one(&Key::ProcessesPerGpu.into(), count)
            }));
        }
        let queues = self
            .0
            .site
            .cluster
            .queues()
            .into_iter()
            .filter(|_| !self.0.offer.ruled_out.is_empty());
        fixes.extend(
            queues
                .map(|queue| Fix::one(&Key::Queue.into(), queue))
                .filter(|fix| self.works(fix))
                .take(3),
        );
        if fixes.is_empty() {
            fixes.extend(
                conflict
                    .iter()
                    .map(|path| Fix(vec![(path.clone(), None)]))
                    .filter(|fix| self.works(fix)),
            );
        }
        fixes.dedup();
        fixes
    }

    /// All components made smaller by the same factor, which keeps their balance.
    fn scaled(&self) -> Option<Fix> {
        let counts = self.0.geometry.components.iter().filter_map(|part| {
            Some((
                &part.name,
                part.processes.fixed().filter(|count| *count > 1)?,
            ))
        });
        let largest = counts
            .clone()
            .map(|(_, count)| count)
            .max()
            .filter(|_| counts.clone().count() > 1)?;
        let fix = |kept: i64| {
            let path = |name: &String| KeyPath {
                component: Some(name.clone()),
                key: Key::Processes,
            };
            Fix(counts
                .clone()
                .map(|(name, count)| {
                    (
                        path(name),
                        Some(Value::Integer((count * kept / largest).max(1))),
                    )
                })
                .collect())
        };
        Some(greatest(0, largest - 1, |kept| self.works(&fix(kept))))
            .filter(|kept| *kept > 0)
            .map(fix)
    }

    /// Where no one change is enough: mends this conflict by itself, and then whichever is left.
    fn several(&self, conflict: &[KeyPath], most: usize) -> Option<Fix> {
        let narrowed = self.0.narrowed(conflict);
        let drastic = conflict
            .iter()
            .filter(|path| path.key != Key::Processes)
            .map(|path| Fix(vec![(path.clone(), None)]));
        Fixer(&narrowed)
            .single(conflict)
            .into_iter()
            .chain(drastic)
            .take(3)
            .filter(|_| most > 1)
            .find_map(|first| {
                let trial = Trial::new(&first.applied(&self.0.draft), self.0.site);
                let (fixer, left) = (Fixer(&trial), trial.conflict());
                let Fix(rest) = fixer
                    .single(&left)
                    .into_iter()
                    .next()
                    .or_else(|| fixer.several(&left, most - 1))?;
                let kept = first
                    .0
                    .into_iter()
                    .filter(|(path, _)| rest.iter().all(|(later, _)| later != path));
                Some(Fix(kept.chain(rest.iter().cloned()).collect())).filter(|fix| self.works(fix))
            })
    }

    /// The working value nearest to `from`, on the way to `to`.
    fn nearest(&self, from: i64, to: i64, fix: impl Fn(i64) -> Fix) -> Option<Fix> {
        let (sign, room) = ((to - from).signum(), (to - from).abs());
        let works = |distance: i64| self.works(&fix(from + sign * distance));
        let strides = std::iter::successors(Some(1), |distance| {
            (*distance < room).then(|| room.min(distance * 2))
        });
        let far = strides
            .filter(|_| room > 0)
            .find(|distance| works(*distance))?;
        Some(fix(from
            + sign
                * (greatest(far / 2, far - 1, |distance| {
                    !works(distance)
                }) + 1)))
    }

    fn scanned(&self, from: i64, to: i64, fix: impl Fn(i64) -> Fix) -> Option<Fix> {
        let values = (1..=(to - from).abs().min(MOST_SCANNED))
            .map(|distance| from + (to - from).signum() * distance);
        values.map(fix).find(|fix| self.works(fix))
    }

    fn changes(&self, path: &KeyPath) -> Vec<Fix> {
        let Some(Item { value, .. }) = self.0.draft.get(path) else {
            return Vec::new();
        };
        let plain = |count: i64| Fix::one(path, count);
        let working = |fix: Fix| self.works(&fix).then_some(fix);
        let inner = |key: &str| {
            if let Value::Table(table) = value {
                table.get(key).map(|item| &item.value)
            } else {
                None
            }
        };
        let number = self.number(inner("exactly").or(inner("multiple_of")).unwrap_or(value));
        let both_ways = |most: u32, fix: &dyn Fn(i64) -> Fix| {
            [1, most.into()].map(|to| self.scanned(number, to, fix))
        };
        let wrapped =
            |key: &'static str| move |count: i64| Fix::one(path, Table::default().with(key, count));
        let found = match path.key {
            Key::Processes => self.process_counts(path),
            Key::ThreadsPerProcess
            | Key::CoresPerProcess
            | Key::HwthreadsPerProcess
            | Key::GpusPerProcess => [self.nearest(number.max(1), 1, plain), None],
            Key::GpusPerNode => {
                [1, crate::topology::MAX_GPUS.into()].map(|to| self.nearest(number, to, plain))
            }
            Key::ProcessesPerNode if inner("exactly").is_some() => {
                let [fewer, more] = both_ways(MAX_PROCESSES_PER_NODE, &wrapped("exactly"));
                return [working(plain(number)), fewer, more]
                    .into_iter()
                    .flatten()
                    .collect();
            }
            Key::ProcessesPerNode
            | Key::ProcessesPerSocket
            | Key::ProcessesPerNuma
            | Key::ProcessesPerCore
            | Key::ProcessesPerHwthread
            | Key::ProcessesPerGpu => [
                self.nearest(number, MAX_PROCESSES_PER_NODE.into(), plain),
                None,
            ],
            Key::TotalNodes | Key::TotalSockets | Key::TotalCores | Key::TotalHwthreads => {
                let end = |key: &str, otherwise: i64| {
                    inner(key).map_or(otherwise, |end| self.number(end))
                };
                let is_range = matches!(value, Value::Table(_));
                self.totals(
                    path,
                    if is_range {
                        Range {
                            min: end("min", 1),
                            max: end("max", MAX_TOTAL.into()),
                        }
                    } else {
                        Range::exactly(number)
                    },
                )
            }
            Key::TileSize if inner("multiple_of").is_some() => {
                [self.scanned(number, 1, wrapped("multiple_of")), None]
            }
            Key::TileSize => {
                let [fewer, more] = both_ways(MAX_HWTHREADS, &plain);
                [
                    fewer.or_else(|| self.nearest(number.max(1), 1, plain)),
                    more,
                ]
            }
            Key::MemoryPerProcess | Key::MemoryPerCore | Key::MemoryPerNode | Key::TotalMemory => {
                let mebibytes = parsed::<Bytes>(value).unwrap_or_default().0.div_ceil(MIB) as i64;
                let fix =
                    |mebibytes: i64| Fix::one(path, Bytes(mebibytes as u64 * MIB).to_string());
                let most = greatest(0, mebibytes - 1, |mebibytes| self.works(&fix(mebibytes)));
                [(most > 0).then(|| fix(most)), None]
            }
            Key::MixedNodes => [working(Fix::one(path, "avoid")), None],
            Key::Features => [working(Fix::one(path, Vec::<String>::new())), None],
            Key::Hosts => [self.other_hosts(path).and_then(working), None],
            Key::GpuType => {
                let types = self
                    .0
                    .site
                    .cluster
                    .nodes()
                    .iter()
                    .flat_map(|nodes| nodes.kind.gpu_type_names().map(String::from));
                [
                    types.map(|name| Fix::one(path, name)).find_map(working),
                    None,
                ]
            }
            _ => [None, None],
        };
        found.into_iter().flatten().collect()
    }

    /// A number, or what an expression comes to on the largest node.
    fn number(&self, value: &Value) -> i64 {
        let on = |topology: &crate::topology::Topology| {
            parsed::<Expr>(value)
                .ok()?
                .evaluate(&|name| topology.size(name).into())
                .ok()
        };
        let values = self
            .0
            .site
            .cluster
            .nodes()
            .iter()
            .filter_map(|nodes| on(&nodes.kind.usable));
        if let Value::Integer(number) = value {
            *number
        } else {
            values.max().unwrap_or(1).clamp(0, MAX_TOTAL.into())
        }
    }

    fn process_counts(&self, path: &KeyPath) -> [Option<Fix>; 2] {
        let (geometry, offer) = (&self.0.geometry, &self.0.offer);
        let is_own = |component: &crate::job::Component| {
            path.component
                .as_ref()
                .is_none_or(|name| *name == component.name)
        };
        let Some(position) = geometry.components.iter().position(is_own) else {
            return [None, None];
        };
        match geometry.components[position].processes {
            Count::Linear { base, per_node: 0 } => {
                let plain = |count: i64| Fix::one(path, count);
                let most = |min, max| {
                    (min <= max)
                        .then(|| capacity(geometry, offer, position, Range { min, max }))
                        .flatten()
                };
                // Ranks that a total crowds together fit in greater numbers than `fill` would start.
                let crowded =
                    geometry.totals.cores.is_some() || geometry.totals.hwthreads.is_some();
                let fewer = crowded.then(|| self.nearest(base, 1, plain)).flatten();
                let fewer =
                    fewer.or_else(|| most(1, base - 1).map(plain).filter(|fix| self.works(fix)));
                let above = most(base + 1, MAX_PROCESSES.into());
                let least = above.map(|above| {
                    greatest(base, above - 1, |max| most(base + 1, max).is_none()) + 1
                });
                [fewer, least.map(plain).filter(|fix| self.works(fix))]
            }
            Count::Linear { base, per_node } => {
                let term = if per_node == 1 {
                    "nodes".into()
                } else {
                    format!("{per_node} * nodes")
                };
                let fix = |base: i64| Fix::one(path, format!("{base} + {term}"));
                [
                    self.nearest(base.max(0), 0, fix).or_else(|| {
                        self.nearest(base.max(0) + per_node + 1, 1, |n| Fix::one(path, n))
                    }),
                    None,
                ]
            }
            Count::Fill(_) => [
                Some(Fix::one(path, 1u32)).filter(|fix| self.works(fix)),
                None,
            ],
        }
    }

    /// A wider range can only help, so its end is searched for; the total is then set to that end.
    fn totals(&self, path: &KeyPath, range: Range) -> [Option<Fix>; 2] {
        let between =
            |min: i64, max: i64| Fix::one(path, Table::default().with("min", min).with("max", max));
        let lower = greatest(0, range.min - 1, |min| {
            self.works(&between(min, range.min - 1))
        });
        let can_rise =
            range.max < MAX_TOTAL.into() && self.works(&between(range.max + 1, MAX_TOTAL.into()));
        let higher = can_rise.then(|| {
            greatest(range.max, MAX_TOTAL.into(), |max| {
                !self.works(&between(range.max + 1, max))
            }) + 1
        });
        [Some(lower).filter(|count| *count > 0), higher]
            .map(|count| Some(Fix::one(path, count?)).filter(|fix| self.works(fix)))
    }

    fn other_hosts(&self, path: &KeyPath) -> Option<Fix> {
        let geometry = Geometry {
            hosts: None,
            ..self.0.geometry.clone()
        };
        let Outcome::Placed(plan) = place(&geometry, &self.0.site.offer(&geometry)) else {
            return None;
        };
        let hosts = plan.hosts();
        Some(Fix::one(
            path,
            if hosts.len() <= 8 {
                hosts.iter().collect()
            } else {
                vec![hosts.to_string()]
            },
        ))
    }
}
