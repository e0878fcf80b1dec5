//! A sweep: one job for each combination of some values. It is counted, never expanded.

mod counting;
mod series;

use std::collections::BTreeSet;

use self::series::{Column, Series, cell};
use crate::diagnostic::{Diagnostic, ValueError};
use crate::fields::{Fields, number};
use crate::key::Key;
use crate::template::{PLACEHOLDERS, Piece, Template, in_braces};
use crate::value::{Item, Value};

/// The maximum number of members that a sweep may have.
pub const MAX_MEMBERS: u32 = 1_000_000;

/// The keys that `pack` may have. They describe the allocation that the members run in.
pub const PACK_KEYS: [&str; 12] = [
    "total_nodes",
    "total_sockets",
    "total_cores",
    "total_hwthreads",
    "tile_size",
    "gpus_per_node",
    "memory_per_core",
    "memory_per_node",
    "total_memory",
    "exclusive",
    "mixed_nodes",
    "walltime",
];

/// Whether the value under `pack` describes an allocation, and is not the values of a placeholder of that name.
fn is_allocation(value: Option<&Value>) -> bool {
    matches!(value, Some(Value::Table(table)) if !table.has("from"))
}

/// Turns into text each of a sweep's numbers that would not be printed as it was typed, such as
/// the version 3.10.
pub fn keep_spelling(item: &mut Item) {
    match &mut item.value {
        Value::List(items) => {
            for item in items {
                keep_spelling(item);
            }
        }
        Value::Table(table) => {
            let is_range = matches!(
                table.value("from"),
                Some(Value::Integer(_) | Value::Float(_))
            );
            if !is_range {
                for (_, item) in table.parts_mut() {
                    keep_spelling(item);
                }
            }
        }
        _ => {
            if let Some(typed) = unusual_spelling(item) {
                item.value = Value::Text(typed);
            }
        }
    }
}

/// A number as it was typed, if it would be printed otherwise.
fn unusual_spelling(item: &Item) -> Option<String> {
    let typed = item.span.as_ref()?.text().replace('_', "");
    let is_unusual = match item.value {
        Value::Float(number) => typed.parse() == Ok(number) && typed != format!("{number:?}"),
        Value::Integer(_) => ["+", "0x", "0o", "0b"]
            .iter()
            .any(|prefix| typed.starts_with(prefix)),
        _ => false,
    };
    is_unusual.then_some(typed)
}

/// The `[sweep]` table of a job. Each combination of its values is a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sweep {
    /// The members are the Cartesian product of these.
    axes: Vec<Series>,
    /// The values in the members whose series does not set a key.
    otherwise: Vec<(String, String)>,
    /// How many members may run at once.
    pub max_running: Option<u32>,
    /// Whether `pack` asks for one allocation that all members run in.
    pub is_packed: bool,
}

impl Sweep {
    /// Reads the `[sweep]` table, reporting its errors to `fields`.
    pub fn read(fields: &mut Fields<'_>) -> Self {
        let mut sweep = Self {
            axes: Vec::new(),
            otherwise: fields.entries("otherwise", |values, key| values.get(key, cell)),
            max_running: fields.get("max_running", number(1, MAX_MEMBERS)),
            is_packed: is_allocation(fields.table.value("pack")),
        };
        if sweep.is_packed {
            fields.within("pack", |pack| pack.allow_only(&PACK_KEYS, "`pack`"));
        }
        let keys: Vec<&str> = fields
            .table
            .iter()
            .map(|entry| entry.key.as_str())
            .collect();
        let mut taken: BTreeSet<String> = PLACEHOLDERS.map(String::from).into();
        taken.retain(|name| Self::size_key(name).is_none());
        for &key in &keys {
            let axis = match key {
                "max_running" | "otherwise" => continue,
                "pack" if sweep.is_packed => continue,
                "series" => Series::new(Vec::new(), fields.each(key, Series::read)),
                "rows" => fields
                    .get(key, Series::from_rows)
                    .unwrap_or(Series::new(Vec::new(), Vec::new())),
                _ => Series::new(vec![(key.into(), Column::read(fields, key))], Vec::new()),
            };
            if let Some(error) = sweep.check_names(key, &axis, &taken) {
                fields.report(&[key], error);
            }
            taken.extend(axis.names().into_iter().map(String::from));
            sweep.axes.push(axis);
        }
        if sweep.axes.is_empty() || sweep.product() > MAX_MEMBERS.into() {
            let message =
                format!("a sweep has at least one key, and at most {MAX_MEMBERS} members");
            let error = Diagnostic::error(message)
                .hint("it has a member for each combination of its keys' values");
            fields.report(&keys, error);
        }
        sweep
    }

    /// An error if the axis under `key` sets a name that is `taken`, or leaves some members
    /// without a value.
    fn check_names(
        &self,
        key: &str,
        axis: &Series,
        taken: &BTreeSet<String>,
    ) -> Option<Diagnostic> {
        let names = axis.names();
        if let Some(name) = names.iter().find(|name| taken.contains(**name)) {
            let message = format!("sets {}, which has a value already", in_braces(name));
            return Some(ValueError::new(message, "rename it").about(key));
        }
        for name in names {
            if !axis.always_sets(name) && self.fallback(name).is_none() {
                let error = Diagnostic::error(format!("only some of the series set `{name}`"))
                    .hint("give its value for the others in [sweep.otherwise]");
                return Some(error);
            }
        }
        None
    }

    fn fallback(&self, name: &str) -> Option<&String> {
        let (_, value) = self.otherwise.iter().find(|(key, _)| key == name)?;
        Some(value)
    }

    fn product(&self) -> u64 {
        self.axes
            .iter()
            .map(Series::members)
            .fold(1, u64::saturating_mul)
    }

    /// How many jobs the sweep stands for.
    pub fn members(&self) -> u32 {
        self.product().min(MAX_MEMBERS.into()) as u32
    }

    /// The names of the placeholders that the sweep sets.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.axes.iter().flat_map(Series::names)
    }

    /// The value of a key in the member `index`, which counts from 1. The last key changes fastest.
    pub fn value(&self, index: u32, name: &str) -> Option<String> {
        let mut rest = u64::from(index - 1);
        for axis in self.axes.iter().rev() {
            let position = rest % axis.members();
            rest /= axis.members();
            if let Some(value) = axis.value(position, name) {
                return Some(value);
            }
        }
        self.fallback(name).cloned()
    }

    /// All values of the member `index`, by their names.
    pub fn values(&self, index: u32) -> Vec<(String, String)> {
        let positions = Self::positions(&self.axis_sizes(), index)
            .into_iter()
            .enumerate();
        positions
            .flat_map(|(axis, position)| self.values_at(axis, position))
            .collect()
    }

    /// How many positions each axis has. A member has one position on each.
    pub fn axis_sizes(&self) -> Vec<u64> {
        self.axes.iter().map(Series::members).collect()
    }

    /// The position of the member `index` on each of the axes that have these sizes.
    pub fn positions(axis_sizes: &[u64], index: u32) -> Vec<u64> {
        let mut rest = u64::from(index - 1);
        let mut positions = vec![0; axis_sizes.len()];
        for (position, size) in positions.iter_mut().zip(axis_sizes).rev() {
            *position = rest % size.max(&1);
            rest /= size.max(&1);
        }
        positions
    }

    /// The values that an axis sets at one of its positions.
    pub fn values_at(&self, axis: usize, position: u64) -> Vec<(String, String)> {
        let axis = &self.axes[axis];
        let mut values: Vec<(String, String)> = Vec::new();
        for name in axis.names() {
            if values.iter().all(|(known, _)| known != name) {
                let value = axis
                    .value(position, name)
                    .or_else(|| self.fallback(name).cloned());
                values.push((name.into(), value.unwrap_or_default()));
            }
        }
        values
    }

    /// How many values are written out, as those of a range are not.
    pub fn listed_values(&self) -> u64 {
        let all_series = self.series_breadth_first();
        let columns = all_series.iter().flat_map(|series| &series.columns);
        columns.map(|(_, column)| column.listed_values()).sum()
    }

    /// The key of the job that a sweep's key of this name sets, which is any count or size.
    pub fn size_key(name: &str) -> Option<Key> {
        let is_size = matches!(name, "processes" | "tile_size" | "walltime")
            || name.contains("_per_")
            || name.starts_with("total_");
        if is_size { Key::named(name) } else { None }
    }

    /// The keys of the job that the sweep sets for each member.
    pub fn size_keys(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        for key in self.names().filter_map(Self::size_key) {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        keys
    }

    /// Whether the members may differ in a count or a size.
    pub fn is_sized(&self) -> bool {
        !self.size_keys().is_empty()
    }

    /// Whether `text` surely differs between any two members. `false` may only mean that this
    /// cannot be seen without filling it in.
    pub(super) fn tells_members_apart(&self, text: &Template) -> bool {
        if text
            .placeholders()
            .any(|name| name == "index" || name == "job_id")
        {
            return true;
        }
        let all_series = self.series_breadth_first();
        if !values_are_delimited(text, &all_series) {
            return false;
        }
        for series in all_series {
            // Two series that run one after another might give the same values.
            if series.nested.len() > 1 {
                return false;
            }
            let is_named = text
                .placeholders()
                .any(|name| series.column(name).is_some());
            if series.steps() != 1 && !is_named {
                return false;
            }
        }
        true
    }

    fn series_breadth_first(&self) -> Vec<&Series> {
        let mut found: Vec<&Series> = self.axes.iter().collect();
        let mut position = 0;
        while let Some(series) = found.get(position).copied() {
            found.extend(&series.nested);
            position += 1;
        }
        found
    }
}

/// Whether the value of each placeholder could be read back from the filled-in text.
fn values_are_delimited(text: &Template, all_series: &[&Series]) -> bool {
    for (position, piece) in text.0.iter().enumerate() {
        let Piece::Placeholder(name) = piece else {
            continue;
        };
        let rest = Template(text.0[position + 1..].to_vec());
        if rest.shown().starts_with("{{") {
            return false;
        }
        // Constant text after the last placeholder cannot make two values look alike.
        let next = if rest.is_constant() {
            None
        } else {
            rest.fill(|_| "0".into()).chars().next()
        };
        if let Some(column) = all_series.iter().find_map(|series| series.column(name))
            && !column.is_unambiguous_before(next)
        {
            return false;
        }
    }
    true
}
