//! The parts of a sweep: columns of values, and series of columns that advance together.

use std::collections::HashSet;

use super::counting::Counting;
use crate::diagnostic::{Diagnostic, ValueError};
use crate::fields::{self, Fields};
use crate::value::{Item, Value};

/// The values of one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Column {
    Counting(Counting),
    Listed(Vec<String>),
}

impl Column {
    /// Reads the key `name`. A column that is wrong is kept with one empty value, so that its name
    /// still counts as a placeholder.
    pub(super) fn read(fields: &mut Fields<'_>, name: &str) -> Self {
        match fields.get(name, Self::from_value) {
            Some(column) => column,
            None => Self::Listed(vec![String::new()]),
        }
    }

    fn from_value(value: &Value) -> Result<Self, ValueError> {
        let column = match value {
            Value::Table(table) => Self::Counting(Counting::read(table)?),
            list => Self::Listed(fields::list_of(cell)(list)?),
        };
        if column.len() == 0 {
            return Err(ValueError::new("has no value", "give it at least one"));
        }
        Ok(column)
    }

    fn len(&self) -> u64 {
        match self {
            Self::Counting(counting) => counting.count,
            Self::Listed(values) => values.len() as u64,
        }
    }

    pub(super) fn listed_values(&self) -> u64 {
        match self {
            Self::Counting(_) => 0,
            Self::Listed(values) => values.len() as u64,
        }
    }

    fn value(&self, position: u64) -> String {
        match self {
            Self::Counting(counting) => counting.value(position),
            Self::Listed(values) => values[position as usize].clone(),
        }
    }

    /// Whether the values all differ, and it is plain where each ends if `next` follows it.
    pub(super) fn is_unambiguous_before(&self, next: Option<char>) -> bool {
        match self {
            Self::Counting(counting) => match next {
                None => true,
                Some('.') => !counting.value(0).contains('.'),
                Some(next) => !next.is_ascii_digit(),
            },
            Self::Listed(values) => {
                let mut seen = HashSet::new();
                for value in values {
                    if value.contains('/') || next.is_some_and(|next| value.contains(next)) {
                        return false;
                    }
                    seen.insert(value);
                }
                seen.len() == values.len()
            }
        }
    }
}

/// Columns that advance together. At each of their steps, the nested series run one after another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Series {
    pub(super) columns: Vec<(String, Column)>,
    pub(super) nested: Vec<Series>,
    members_per_step: u64,
}

impl Series {
    pub(super) fn new(columns: Vec<(String, Column)>, nested: Vec<Series>) -> Self {
        let nested_members = nested
            .iter()
            .map(Self::members)
            .fold(0, u64::saturating_add);
        Self {
            columns,
            nested,
            members_per_step: nested_members.max(1),
        }
    }

    /// Reads one table of `[[series]]`.
    pub(super) fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let mut columns = Vec::new();
        for entry in fields.table.iter() {
            if entry.key != "series" {
                columns.push((entry.key.clone(), Column::read(fields, &entry.key)));
            }
        }
        if let Some((first_name, first)) = columns.first()
            && let Some((name, _)) = columns
                .iter()
                .find(|(_, column)| column.len() != first.len())
        {
            let message =
                format!("`{name}` and `{first_name}` advance together, but differ in length");
            let error = Diagnostic::error(message).hint("give them equally many values");
            fields.report(&[name, first_name], error);
            return None;
        }
        Some(Self::new(columns, fields.each("series", Self::read)))
    }

    /// Reads `rows`, a list of tables with the same keys. A CSV file has become one by now.
    pub(super) fn from_rows(value: &Value) -> Result<Self, ValueError> {
        let Value::List(rows) = value else {
            return Err(fields::wrong_kind(
                value,
                "a CSV file's name",
                "\"samples.csv\"",
            ));
        };
        let Some(first) = rows.first() else {
            return Err(ValueError::new(
                "has no row",
                "add one below the column names",
            ));
        };
        let header = fields::table(&first.value)?;
        let mut columns = Vec::new();
        for entry in header.iter() {
            let column = column_of_rows(rows, &entry.key, header.len())?;
            columns.push((entry.key.clone(), column));
        }
        Ok(Self::new(columns, Vec::new()))
    }

    pub(super) fn steps(&self) -> u64 {
        self.columns.first().map_or(1, |(_, column)| column.len())
    }

    pub(super) fn members(&self) -> u64 {
        self.steps().saturating_mul(self.members_per_step)
    }

    /// The names of the series' columns, followed by those of the nested series.
    pub(super) fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for (name, _) in &self.columns {
            names.push(name.as_str());
        }
        for series in &self.nested {
            names.extend(series.names());
        }
        names
    }

    /// The column called `name`. The nested series are not searched.
    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        let (_, column) = self.columns.iter().find(|(key, _)| key == name)?;
        Some(column)
    }

    /// Whether every member of the series has a value for `name`.
    pub(super) fn always_sets(&self, name: &str) -> bool {
        if self.column(name).is_some() {
            return true;
        }
        !self.nested.is_empty() && self.nested.iter().all(|series| series.always_sets(name))
    }

    /// The value of `name` in the member at `position`, which counts from 0 within the series.
    /// A nested series' value comes before the series' own.
    pub(super) fn value(&self, position: u64, name: &str) -> Option<String> {
        if let Some(value) = self.nested_value(position % self.members_per_step, name) {
            return Some(value);
        }
        let step = position / self.members_per_step;
        Some(self.column(name)?.value(step))
    }

    fn nested_value(&self, mut position: u64, name: &str) -> Option<String> {
        for series in &self.nested {
            if position < series.members() {
                return series.value(position, name);
            }
            position -= series.members();
        }
        None
    }
}

/// Collects the key `name` from rows that must all have `width` keys.
fn column_of_rows(rows: &[Item], name: &str, width: usize) -> Result<Column, ValueError> {
    let mut cells = Vec::with_capacity(rows.len());
    for (position, row) in rows.iter().enumerate() {
        let row = fields::table(&row.value)?;
        match row.value(name) {
            Some(value) if row.len() == width => cells.push(cell(value)?),
            _ => {
                let message = format!("has other keys in row {}", position + 1);
                return Err(ValueError::new(message, "give every row the same"));
            }
        }
    }
    Ok(Column::Listed(cells))
}

/// Reads one value of a sweep as the text that takes its placeholder's place.
pub(super) fn cell(value: &Value) -> Result<String, ValueError> {
    match value {
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Float(number) if number.is_finite() => Ok(format!("{number:?}")),
        other => fields::text(other),
    }
}
