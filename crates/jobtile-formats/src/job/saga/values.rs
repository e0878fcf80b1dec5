//! Parses the values of SAGA attributes.

use jobtile_core::diagnostic::ValueError;
use jobtile_core::fields::{self, list_of};
use jobtile_core::job::Template;
use jobtile_core::value::{Table, Value};

/// Reads a list, or a text that is split into words as a shell would split it.
pub fn words(value: &Value) -> Result<Vec<String>, ValueError> {
    let words = fields::arguments(value)?;
    Ok(words.iter().map(|word| Template::escape(word)).collect())
}

/// Reads environment variables from a table, or from words of the form `NAME=value`.
pub fn environment(value: &Value) -> Result<Table, ValueError> {
    let mut pairs = Vec::new();
    if let Value::Table(table) = value {
        for entry in table.iter() {
            let text = fields::text(&entry.item.value)?;
            pairs.push(format!("{}={}", entry.key, Template::escape(&text)));
        }
    } else {
        pairs = words(value)?;
    }
    let mut variables = Table::default();
    for pair in &pairs {
        let Some((name, value)) = pair.split_once('=') else {
            return Err(ValueError::new(format!("has `{pair}`"), "write NAME=value"));
        };
        variables.set(name, value);
    }
    Ok(variables)
}

/// Reads a list, or a text whose parts are separated by commas.
pub fn listed(value: &Value) -> Result<Vec<String>, ValueError> {
    match value {
        Value::Text(text) => Ok(text
            .split(',')
            .map(|part| part.trim().to_owned())
            .filter(|part| !part.is_empty())
            .collect()),
        list => list_of(fields::text)(list),
    }
}

/// Reads a directive such as `LOCAL > REMOTE`, and returns the job key that it belongs under and
/// its table. SAGA's remote end is the job's end.
pub fn transfer(directive: &str, cleans_up: bool) -> Result<(&'static str, Table), ValueError> {
    let operator_start = directive.find(['<', '>']).unwrap_or(directive.len());
    let (local, rest) = directive.split_at(operator_start);
    let remote = rest.trim_start_matches(['<', '>']);
    let operator = &rest[..rest.len() - remote.len()];
    let local = Template::escape(local.trim());
    let remote = Template::escape(remote.trim());
    if local.is_empty() || remote.is_empty() || !matches!(operator, ">" | ">>" | "<" | "<<") {
        let message = format!("has `{}`", jobtile_core::location::masked(directive));
        return Err(ValueError::new(
            message,
            "write LOCAL > REMOTE to copy in and LOCAL < REMOTE to copy out; >> and << append",
        ));
    }
    let mut table = Table::default();
    let key = if operator.starts_with('>') {
        table.set("from", local);
        table.set("to", remote);
        "stage_in"
    } else {
        table.set("from", remote);
        table.set("to", local);
        "stage_out"
    };
    let if_exists = if operator.len() == 1 {
        "overwrite"
    } else {
        "append"
    };
    table.set("if_exists", if_exists);
    if cleans_up {
        table.set("delete_after", true);
    }
    Ok((key, table))
}

/// Reads seconds since 1970, and writes them as a time in UTC.
pub fn timestamp(value: &Value) -> Result<String, ValueError> {
    match fields::number(0, u32::MAX)(value) {
        Ok(seconds) => Ok(jobtile_core::units::utc(seconds.into())),
        Err(error) => Err(ValueError::new(
            error.message,
            "give it in seconds since 1970",
        )),
    }
}

/// Tells whether the value is a blank text, or a list or a table with nothing in it.
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Text(text) => text.trim().is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Table(table) => table.is_empty(),
        _ => false,
    }
}
