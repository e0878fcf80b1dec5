//! A sweep: one job for each combination of some values. It is counted, never expanded.

use super::template::PLACEHOLDERS;
use crate::diagnostic::{Diagnostic, Mistake};
use crate::fields::{self, Fields, number};
use crate::value::Value;

pub const MAX_MEMBERS: u32 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Axis {
    Counting {
        name: String,
        from: i64,
        step: i64,
        count: u64,
    },
    /// A list is a table of one column.
    Rows {
        names: Vec<String>,
        rows: Vec<Vec<String>>,
    },
}

impl Axis {
    fn len(&self) -> u64 {
        match self {
            Self::Counting { count, .. } => *count,
            Self::Rows { rows, .. } => rows.len() as u64,
        }
    }

    fn names(&self) -> &[String] {
        match self {
            Self::Counting { name, .. } => std::slice::from_ref(name),
            Self::Rows { names, .. } => names,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sweep {
    axes: Vec<Axis>,
    pub max_running: Option<u32>,
}

/// A fraction is passed in its shortest form; in quotes it stays as it was written.
fn cell(value: &Value) -> Result<String, Mistake> {
    match value {
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Float(number) if number.is_finite() => Ok(format!("{number:?}")),
        other => fields::text(other),
    }
}

fn counting(name: &str, value: &Value) -> Result<Axis, Mistake> {
    let (table, cure) = (fields::table(value)?, "write a list, or { from = 1, to = 100, step = 1 } with whole numbers");
    let end = |key: &str, usual: Option<i64>| match table.get(key).map(|item| &item.value) {
        Some(Value::Integer(number)) => Ok(i128::from(*number)),
        None if let Some(usual) = usual => Ok(usual.into()),
        _ => Err(Mistake::new(format!("has no whole number for `{key}`"), cure)),
    };
    if let Some(odd) = table.0.iter().find(|entry| !["from", "to", "step"].contains(&entry.key.as_str())) {
        return Err(Mistake::new(format!("has the unknown key `{}`", odd.key), cure));
    }
    let (from, to, step) = (end("from", None)?, end("to", None)?, end("step", Some(1))?);
    if step == 0 || (to - from).signum() == -step.signum() {
        return Err(Mistake::new(format!("never gets from {from} to {to} in steps of {step}"), cure));
    }
    let count = u64::try_from((to - from) / step + 1).unwrap_or(u64::MAX);
    Ok(Axis::Counting { name: name.into(), from: from as i64, step: step as i64, count })
}

fn rows(value: &Value) -> Result<Axis, Mistake> {
    let Value::List(items) = value else {
        return Err(fields::wrong_kind(value, "a CSV file's name", "\"samples.csv\""));
    };
    let first = items.first().ok_or_else(|| Mistake::new("has no row", "add one below the column names"))?;
    let names: Vec<String> = fields::table(&first.value)?.0.iter().map(|entry| entry.key.clone()).collect();
    let row = |(position, item): (usize, &crate::value::Item)| {
        let uneven = || Mistake::new(format!("has other keys in row {}", position + 1), "give every row the same");
        let table =
            Some(fields::table(&item.value)?).filter(|table| table.0.len() == names.len()).ok_or_else(uneven)?;
        names.iter().map(|name| cell(&table.get(name).ok_or_else(uneven)?.value)).collect()
    };
    Ok(Axis::Rows { rows: items.iter().enumerate().map(row).collect::<Result<_, _>>()?, names })
}

impl Sweep {
    /// An axis that is wrong is kept with one empty value, so that its name still counts as a placeholder.
    pub(super) fn read(fields: &mut Fields<'_>) -> Self {
        let mut sweep = Self { axes: Vec::new(), max_running: fields.get("max_running", number(1, MAX_MEMBERS)) };
        for name in fields.table.0.iter().map(|entry| entry.key.as_str()).filter(|name| *name != "max_running") {
            let listed = |rows| Axis::Rows { names: vec![name.into()], rows };
            let axis = fields.get(name, |value| {
                let axis = match value {
                    _ if name == "rows" => rows(value)?,
                    Value::Table(_) => counting(name, value)?,
                    list => listed(fields::list_of(cell)(list)?.into_iter().map(|value| vec![value]).collect()),
                };
                match axis
                    .names()
                    .iter()
                    .find(|own| PLACEHOLDERS.contains(&own.as_str()) || sweep.names().any(|old| old == *own))
                {
                    Some(taken) => {
                        Err(Mistake::new(format!("sets {{{{{taken}}}}}, which has a value already"), "rename it"))
                    }
                    None if axis.len() == 0 => Err(Mistake::new("has no value", "give it at least one")),
                    None => Ok(axis),
                }
            });
            sweep.axes.push(axis.unwrap_or_else(|| listed(vec![vec![String::new()]])));
        }
        let keys: Vec<&str> = fields.table.0.iter().map(|entry| entry.key.as_str()).collect();
        if sweep.axes.is_empty() || sweep.product() > MAX_MEMBERS.into() {
            let error = Diagnostic::error(format!("a sweep has at least one key, and at most {MAX_MEMBERS} members"));
            fields.report(&keys, error.hint("it has a member for each combination of its keys' values"));
        }
        sweep
    }

    fn product(&self) -> u64 {
        self.axes.iter().map(Axis::len).fold(1, u64::saturating_mul)
    }

    pub fn members(&self) -> u32 {
        self.product().min(MAX_MEMBERS.into()) as u32
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.axes.iter().flat_map(Axis::names).map(String::as_str)
    }

    /// The value of a key in the member `index`, which counts from 1. The last key changes fastest.
    pub fn value(&self, index: u32, name: &str) -> Option<String> {
        let mut rest = u64::from(index - 1);
        self.axes.iter().rev().find_map(|axis| {
            let position = rest % axis.len();
            rest /= axis.len();
            let column = axis.names().iter().position(|own| own == name)?;
            Some(match axis {
                Axis::Counting { from, step, .. } => {
                    (i128::from(*from) + i128::from(*step) * i128::from(position)).to_string()
                }
                Axis::Rows { rows, .. } => rows[position as usize][column].clone(),
            })
        })
    }
}
