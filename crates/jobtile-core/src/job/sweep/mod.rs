//! A sweep: one job for each combination of some values. It is counted, never expanded.

mod counting;
mod series;

use std::collections::BTreeSet;

use self::series::{Column, Series, cell};
use crate::diagnostic::{Diagnostic, ValueError};
use crate::fields::{Fields, number};
use crate::template::{PLACEHOLDERS, Piece, Template, in_braces};
use crate::value::{Item, Value};

/// The maximum number of members that a sweep may have.
pub const MAX_MEMBERS: u32 = 1_000_000;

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
}

impl Sweep {
    /// Reads the `[sweep]` table, reporting its errors to `fields`.
    pub fn read(fields: &mut Fields<'_>) -> Self {
        let mut sweep = Self {
            axes: Vec::new(),
            otherwise: fields.entries("otherwise", |values, key| values.get(key, cell)),
            max_running: fields.get("max_running", number(1, MAX_MEMBERS)),
        };
        let keys: Vec<&str> = fields
            .table
            .iter()
            .map(|entry| entry.key.as_str())
            .collect();
        let mut taken: BTreeSet<String> = PLACEHOLDERS.map(String::from).into();
        for &key in &keys {
            let axis = match key {
                "max_running" | "otherwise" => continue,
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
