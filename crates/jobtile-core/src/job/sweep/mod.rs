//! A sweep: one job for each combination of some values. It is counted, never expanded.

mod counting;

use std::collections::BTreeSet;

use std::collections::HashSet;

use self::counting::Counting;
use super::template::{PLACEHOLDERS, Piece, Template};
use crate::diagnostic::{Diagnostic, Mistake};
use crate::fields::{self, Fields, number};
use crate::value::{Item, Value};

pub const MAX_MEMBERS: u32 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Column {
    Counting(Counting),
    Listed(Vec<String>),
}

impl Column {
    fn read(value: &Value) -> Result<Self, Mistake> {
        let column = match value {
            Value::Table(table) => Self::Counting(Counting::read(table)?),
            list => Self::Listed(fields::list_of(cell)(list)?),
        };
        if column.len() == 0 {
            Err(Mistake::new("has no value", "give it at least one"))
        } else {
            Ok(column)
        }
    }

    fn len(&self) -> u64 {
        match self {
            Self::Counting(counting) => counting.count,
            Self::Listed(values) => values.len() as u64,
        }
    }

    fn value(&self, position: u64) -> String {
        match self {
            Self::Counting(counting) => counting.value(position),
            Self::Listed(values) => values[position as usize].clone(),
        }
    }

    /// Whether its values all differ, and none can run into text that begins with `next`.
    fn is_telling(&self, next: Option<char>) -> bool {
        match self {
            Self::Counting(counting) => next.is_none_or(|next| {
                !next.is_ascii_digit() && (next != '.' || !counting.value(0).contains('.'))
            }),
            Self::Listed(values) => {
                let is_plain = |value: &&String| {
                    !value.contains('/') && next.is_none_or(|next| !value.contains(next))
                };
                values.iter().filter(is_plain).collect::<HashSet<_>>().len() == values.len()
            }
        }
    }
}

/// Columns that advance together. At each of their steps, the nested series run one after another.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Series {
    columns: Vec<(String, Column)>,
    nested: Vec<Series>,
    /// The members at each step.
    each: u64,
}

fn members_of(all: &[Series]) -> u64 {
    all.iter()
        .map(|series| series.steps().saturating_mul(series.each))
        .fold(0, u64::saturating_add)
}

fn value_in(all: &[Series], mut position: u64, name: &str) -> Option<String> {
    let series = all.iter().find(|series| {
        let after = position.checked_sub(series.steps() * series.each);
        position = after.unwrap_or(position);
        after.is_none()
    })?;
    let own = || {
        series
            .columns
            .iter()
            .find(|(own, _)| own == name)
            .map(|(_, column)| column.value(position / series.each))
    };
    value_in(&series.nested, position % series.each, name).or_else(own)
}

impl Series {
    fn new(columns: Vec<(String, Column)>, nested: Vec<Series>) -> Self {
        Self {
            columns,
            each: members_of(&nested).max(1),
            nested,
        }
    }

    fn steps(&self) -> u64 {
        self.columns.first().map_or(1, |(_, column)| column.len())
    }

    fn names(&self) -> Vec<&str> {
        self.columns
            .iter()
            .map(|(name, _)| name.as_str())
            .chain(self.nested.iter().flat_map(Self::names))
            .collect()
    }

    /// Whether every one of its members has a value for the name.
    fn always_sets(&self, name: &str) -> bool {
        self.columns.iter().any(|(own, _)| own == name)
            || !self.nested.is_empty() && self.nested.iter().all(|series| series.always_sets(name))
    }

    fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let names = fields
            .table
            .iter()
            .map(|entry| &entry.key)
            .filter(|name| *name != "series");
        let columns: Vec<_> = names
            .map(|name| (name.clone(), column(fields, name)))
            .collect();
        if let Some((odd, _)) = columns
            .iter()
            .find(|(_, column)| column.len() != columns[0].1.len())
        {
            let error = format!(
                "`{odd}` and `{}` advance together, but differ in length",
                columns[0].0
            );
            fields.report(
                &[odd, &columns[0].0],
                Diagnostic::error(error).hint("give them equally many values"),
            );
            return None;
        }
        Some(Self::new(columns, fields.each("series", Self::read)))
    }
}

/// Makes text of each of a sweep's numbers that would not be printed as it was typed, such as the version 3.10.
pub fn keep_spelling(item: &mut Item) {
    let typed = item.span.as_ref().map(|span| span.text().replace('_', ""));
    match (&mut item.value, typed) {
        (Value::List(items), _) => items.iter_mut().for_each(keep_spelling),
        (Value::Table(table), _) => {
            let is_range = matches!(
                table.get("from").map(|item| &item.value),
                Some(Value::Integer(_) | Value::Float(_))
            );
            if !is_range {
                table.parts_mut().for_each(|(_, item)| keep_spelling(item));
            }
        }
        (Value::Float(number), Some(typed))
            if typed.parse() == Ok(*number) && typed != format!("{number:?}") =>
        {
            item.value = Value::Text(typed);
        }
        (Value::Integer(_), Some(typed))
            if ["+", "0x", "0o", "0b"]
                .iter()
                .any(|start| typed.starts_with(start)) =>
        {
            item.value = Value::Text(typed);
        }
        _ => {}
    }
}

fn cell(value: &Value) -> Result<String, Mistake> {
    match value {
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Float(number) if number.is_finite() => Ok(format!("{number:?}")),
        other => fields::text(other),
    }
}

/// One that is wrong is kept with one empty value, so that its name still counts as a placeholder.
fn column(fields: &mut Fields<'_>, name: &str) -> Column {
    fields
        .get(name, Column::read)
        .unwrap_or(Column::Listed(vec![String::new()]))
}

fn rows(value: &Value) -> Result<Series, Mistake> {
    let Value::List(items) = value else {
        return Err(fields::wrong_kind(
            value,
            "a CSV file's name",
            "\"samples.csv\"",
        ));
    };
    let first = items
        .first()
        .ok_or_else(|| Mistake::new("has no row", "add one below the column names"))?;
    let names = fields::table(&first.value)?;
    let cell_of = |name: &str, (position, row): (usize, &Item)| {
        let uneven = || {
            Mistake::new(
                format!("has other keys in row {}", position + 1),
                "give every row the same",
            )
        };
        let row = Some(fields::table(&row.value)?)
            .filter(|row| row.len() == names.len())
            .ok_or_else(uneven)?;
        cell(&row.get(name).ok_or_else(uneven)?.value)
    };
    let columns = names.iter().map(|entry| {
        let cells = items.iter().enumerate().map(|row| cell_of(&entry.key, row));
        Ok((
            entry.key.clone(),
            Column::Listed(cells.collect::<Result<_, _>>()?),
        ))
    });
    Ok(Series::new(columns.collect::<Result<_, _>>()?, Vec::new()))
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sweep {
    /// Their product is taken.
    axes: Vec<Series>,
    /// The values in the members whose series does not set a key.
    otherwise: Vec<(String, String)>,
    pub max_running: Option<u32>,
}

impl Sweep {
    pub fn read(fields: &mut Fields<'_>) -> Self {
        let otherwise = fields.within("otherwise", |own| {
            own.table
                .iter()
                .filter_map(|entry| Some((entry.key.clone(), own.get(&entry.key, cell)?)))
                .collect()
        });
        let max_running = fields.get("max_running", number(1, MAX_MEMBERS));
        let mut sweep = Self {
            axes: Vec::new(),
            otherwise: otherwise.unwrap_or_default(),
            max_running,
        };
        let keys: Vec<&str> = fields
            .table
            .iter()
            .map(|entry| entry.key.as_str())
            .collect();
        let mut names: BTreeSet<String> =
            PLACEHOLDERS.iter().map(|name| name.to_string()).collect();
        for key in keys
            .iter()
            .copied()
            .filter(|key| !["max_running", "otherwise"].contains(key))
        {
            let axis = match key {
                "series" => Series::new(Vec::new(), fields.each(key, Series::read)),
                "rows" => fields
                    .get(key, rows)
                    .unwrap_or(Series::new(Vec::new(), Vec::new())),
                _ => Series::new(vec![(key.into(), column(fields, key))], Vec::new()),
            };
            let is_taken = |name: &&str| names.contains(*name);
            let is_patchy = |name: &&str| {
                !axis.always_sets(name) && sweep.otherwise.iter().all(|(own, _)| own != name)
            };
            if let Some(taken) = axis.names().into_iter().find(is_taken) {
                let mistake = Mistake::new(
                    format!("sets {{{{{taken}}}}}, which has a value already"),
                    "rename it",
                );
                fields.report(&[key], mistake.about(key));
            } else if let Some(patchy) = axis.names().into_iter().find(is_patchy) {
                let error = Diagnostic::error(format!("only some of the series set `{patchy}`"));
                fields.report(
                    &[key],
                    error.hint("give its value for the others in [sweep.otherwise]"),
                );
            }
            names.extend(axis.names().into_iter().map(String::from));
            sweep.axes.push(axis);
        }
        if sweep.axes.is_empty() || sweep.product() > MAX_MEMBERS.into() {
            let error = Diagnostic::error(format!(
                "a sweep has at least one key, and at most {MAX_MEMBERS} members"
            ));
            fields.report(
                &keys,
                error.hint("it has a member for each combination of its keys' values"),
            );
        }
        sweep
    }

    fn product(&self) -> u64 {
        self.axes
            .iter()
            .map(|axis| members_of(std::slice::from_ref(axis)))
            .fold(1, u64::saturating_mul)
    }

    pub fn members(&self) -> u32 {
        self.product().min(MAX_MEMBERS.into()) as u32
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.axes.iter().flat_map(Series::names)
    }

    /// The value of a key in the member `index`, which counts from 1. The last key changes fastest.
    pub fn value(&self, index: u32, name: &str) -> Option<String> {
        let mut rest = u64::from(index - 1);
        let found = self
            .axes
            .iter()
            .rev()
            .map(std::slice::from_ref)
            .find_map(|axis| {
                let position = rest % members_of(axis);
                rest /= members_of(axis);
                value_in(axis, position, name)
            });
        found.or_else(|| {
            self.otherwise
                .iter()
                .find(|(own, _)| own == name)
                .map(|(_, value)| value.clone())
        })
    }

    /// Whether the text surely differs between any two members. False may only mean that it is not plain to see.
    pub(super) fn tells_members_apart(&self, text: &Template) -> bool {
        if text
            .placeholders()
            .any(|name| name == "index" || name == "job_id")
        {
            return true;
        }
        let mut chain: Vec<&Series> = self.axes.iter().collect();
        let mut position = 0;
        while let Some(series) = chain.get(position).copied() {
            chain.extend(&series.nested);
            position += 1;
        }
        let column = |name: &str| {
            chain
                .iter()
                .flat_map(|series| &series.columns)
                .find(|(own, _)| own == name)
        };
        let is_delimited = text.0.iter().enumerate().all(|(position, piece)| {
            let Piece::Placeholder(name) = piece else {
                return true;
            };
            let rest = Template(text.0[position + 1..].to_vec());
            let next = rest
                .placeholders()
                .next()
                .and(rest.fill(|_| "0".into()).chars().next());
            !rest.shown().starts_with("{{")
                && column(name).is_none_or(|(_, column)| column.is_telling(next))
        });
        let is_named = |series: &Series| {
            series
                .columns
                .iter()
                .any(|(own, _)| text.placeholders().any(|name| name == own))
        };
        is_delimited
            && chain
                .iter()
                .all(|series| series.nested.len() < 2 && (series.steps() == 1 || is_named(series)))
    }
}
