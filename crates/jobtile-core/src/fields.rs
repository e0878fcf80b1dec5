//! Takes typed values out of a table, and reports every mistake rather than the first.

use std::str::FromStr;

use crate::diagnostic::{Diagnostic, Diagnostics, Mistake, Span, nearest};
use crate::hostlist::HostList;
use crate::value::{Table, Value};

/// The version of every file and JSON result that this release writes.
pub const FORMAT: u32 = 1;

pub struct Fields<'a> {
    pub table: &'a Table,
    pub diagnostics: &'a mut Diagnostics,
}

impl<'a> Fields<'a> {
    pub fn new(table: &'a Table, diagnostics: &'a mut Diagnostics) -> Self {
        Self { table, diagnostics }
    }

    /// The key's value; nothing if it is absent or wrong.
    pub fn get<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&'a Value) -> Result<T, Mistake>,
    ) -> Option<T> {
        let item = self.table.get(key)?;
        read(&item.value)
            .map_err(|mistake| {
                self.diagnostics
                    .push(mistake.about(key).at(item.span.clone()))
            })
            .ok()
    }

    pub fn require<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&'a Value) -> Result<T, Mistake>,
    ) -> Option<T> {
        if !self.table.has(key) {
            let first = self.table.first().and_then(|entry| entry.key_span.clone());
            self.diagnostics.push(
                Diagnostic::error(format!("`{key}` is missing"))
                    .at(first)
                    .hint("add it to this table"),
            );
        }
        self.get(key, read)
    }

    pub fn span(&self, key: &str) -> Option<Span> {
        self.table.get(key)?.span.clone()
    }

    pub fn report(&mut self, keys: &[&str], diagnostic: Diagnostic) {
        let spans: Vec<Span> = keys.iter().filter_map(|key| self.span(key)).collect();
        self.diagnostics.push(diagnostic.at(spans));
    }

    /// Reads each table of `[[key]]`.
    pub fn each<T>(
        &mut self,
        key: &str,
        mut read: impl FnMut(&mut Fields<'_>) -> Option<T>,
    ) -> Vec<T> {
        let tables = self
            .get(key, |value| tables(key, value))
            .unwrap_or_default();
        tables
            .into_iter()
            .filter_map(|table| read(&mut Fields::new(table, self.diagnostics)))
            .collect()
    }

    pub fn within<T>(&mut self, key: &str, read: impl FnOnce(&mut Fields<'_>) -> T) -> Option<T> {
        let inner = self.get(key, table)?;
        Some(read(&mut Fields::new(inner, self.diagnostics)))
    }

    pub fn allow_only(&mut self, known: &[&str], place: &str) {
        for entry in self
            .table
            .iter()
            .filter(|entry| !known.contains(&entry.key.as_str()))
        {
            let error = Diagnostic::error(format!("unknown key `{}` in {place}", entry.key))
                .at(entry.key_span.clone());
            let guess = nearest(&entry.key, known.iter().copied())
                .or_else(|| by_meaning(&entry.key, known));
            self.diagnostics.push(match guess {
                Some(right) => error.hint(format!("did you mean `{right}`?")),
                None if known.len() > 24 => {
                    error.hint("the manual's page on the job file lists the keys")
                }
                None => error.hint(format!("the keys are {}", known.join(", "))),
            });
        }
    }

    pub fn check_format(&mut self) {
        self.get("format", |value| match value {
            Value::Integer(version) if *version == i64::from(FORMAT) => Ok(()),
            other => Err(Mistake::new(
                format!("is {other}, and this jobtile reads format {FORMAT}"),
                "upgrade jobtile",
            )),
        });
    }
}

/// What other tools call our keys.
fn by_meaning<'a>(wrong: &str, known: &[&'a str]) -> Option<&'a str> {
    let wrong = wrong.to_lowercase().replace('-', "_");
    let ours = match wrong.as_str() {
        "ranks" | "tasks" | "ntasks" | "np" | "procs" | "nprocs" => "processes",
        "cpus_per_task" | "cpus_per_process" | "omp_num_threads" => "threads_per_process",
        "ppn" | "ntasks_per_node" | "tasks_per_node" | "ranks_per_node" | "processes_per_host" => {
            "processes_per_node"
        }
        "nodes" => "total_nodes",
        "cores" | "cpus" | "slots" => "total_cores",
        "time" | "time_limit" | "h_rt" => "walltime",
        "partition" => "queue",
        "project" => "account",
        "executable" | "program" | "cmd" => "command",
        "args" => "arguments",
        other => other,
    };
    known.iter().copied().find(|key| *key == ours).or_else(|| {
        known
            .iter()
            .copied()
            .find(|key| ours.len() >= 3 && key.starts_with(ours))
    })
}

pub fn wrong_kind(value: &Value, wanted: &str, example: &str) -> Mistake {
    Mistake::new(
        format!("must be {wanted}, not {}", value.kind()),
        format!("write it as in {example}"),
    )
}

pub fn table(value: &Value) -> Result<&Table, Mistake> {
    if let Value::Table(table) = value {
        Ok(table)
    } else {
        Err(wrong_kind(value, "a table", "{ key = value }"))
    }
}

fn tables<'a>(key: &str, value: &'a Value) -> Result<Vec<&'a Table>, Mistake> {
    match value {
        Value::List(items) => items.iter().map(|item| table(&item.value)).collect(),
        _ => Err(wrong_kind(
            value,
            "a list of tables",
            &format!("[[{key}]], with two brackets"),
        )),
    }
}

pub fn flag(value: &Value) -> Result<bool, Mistake> {
    match value {
        Value::Bool(flag) => Ok(*flag),
        Value::Text(_) => choice(&[
            ("true", true),
            ("false", false),
            ("yes", true),
            ("no", false),
        ])(value),
        _ => Err(wrong_kind(value, "true or false", "true, unquoted")),
    }
}

/// Any text that a process can be given. A whole number stands for its digits.
pub fn text(value: &Value) -> Result<String, Mistake> {
    match value {
        Value::Text(text) if text.contains('\0') => {
            Err(Mistake::new("holds a NUL character", "remove it"))
        }
        Value::Text(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        _ => Err(wrong_kind(value, "text", "\"this\", with quotes")),
    }
}

pub fn filled_text(value: &Value) -> Result<String, Mistake> {
    let text = text(value)?;
    if text.trim().is_empty() {
        Err(Mistake::new(
            "is empty",
            "give it a value, or remove the key",
        ))
    } else {
        Ok(text)
    }
}

/// A name that a scheduler knows, and so one that is safe in a directive.
pub fn word(value: &Value) -> Result<String, Mistake> {
    let word = filled_text(value)?.trim().to_owned();
    match word
        .chars()
        .find(|c| !c.is_ascii_alphanumeric() && !"-_.+@/:".contains(*c))
    {
        Some(odd) => Err(Mistake::new(
            format!("holds {odd:?}"),
            "a name has letters, digits and - _ . + @ / :",
        )),
        None => Ok(word),
    }
}

/// Names of which any one will do, with `separator` between them.
fn any_of(value: &Value, separator: &str) -> Result<String, Mistake> {
    let text = filled_text(value)?;
    let names: Result<Vec<String>, Mistake> = text
        .split(separator)
        .map(|name| word(&Value::Text(name.into())))
        .collect();
    Ok(names?.join(separator))
}

/// One queue, or several as a list or with commas between them. They are returned with commas.
pub fn queues(value: &Value) -> Result<String, Mistake> {
    Ok(some_of(list_of(|value| any_of(value, ",")))(value)?.join(","))
}

/// One feature, or several as in `a|b`.
pub fn feature(value: &Value) -> Result<String, Mistake> {
    any_of(value, "|")
}

/// A list, or one value that stands for a list of one.
pub fn list_of<T>(
    read: fn(&Value) -> Result<T, Mistake>,
) -> impl Fn(&Value) -> Result<Vec<T>, Mistake> {
    move |value| match value {
        Value::List(items) => items.iter().map(|item| read(&item.value)).collect(),
        one => Ok(vec![read(one)?]),
    }
}

pub fn some_of<T>(
    read: impl Fn(&Value) -> Result<Vec<T>, Mistake>,
) -> impl Fn(&Value) -> Result<Vec<T>, Mistake> {
    move |value| match read(value)? {
        none if none.is_empty() => Err(Mistake::new(
            "is an empty list",
            "give it a value, or remove the key",
        )),
        some => Ok(some),
    }
}

pub fn number(least: u32, most: u32) -> impl Fn(&Value) -> Result<u32, Mistake> {
    move |value| match value {
        Value::Integer(number) => within(*number, least, most),
        Value::Float(number) if number.fract() == 0.0 => within(*number as i64, least, most),
        Value::Text(text) if let Ok(number) = text.trim().parse() => within(number, least, most),
        _ => Err(wrong_kind(value, "a whole number", "4")),
    }
}

pub fn within(number: i64, least: u32, most: u32) -> Result<u32, Mistake> {
    if number < least.into() {
        Err(Mistake::new(
            format!("is {number}, and must be at least {least}"),
            "raise it, or remove the key",
        ))
    } else if number > most.into() {
        Err(Mistake::new(
            format!("is {number}, above the limit of {most}"),
            "check the number",
        ))
    } else {
        Ok(number as u32)
    }
}

/// A value with a notation of its own, such as a size. A bare number gets that notation's own complaint.
pub fn parsed<T: FromStr<Err = Mistake>>(value: &Value) -> Result<T, Mistake> {
    if let Value::Float(number) = value {
        number.to_string().parse()
    } else {
        text(value)?.parse()
    }
}

pub fn hosts(value: &Value) -> Result<HostList, Mistake> {
    let hosts: HostList = list_of(text)(value)?.join(",").parse()?;
    if hosts.is_empty() {
        Err(Mistake::new("names no host", "name one, or remove the key"))
    } else {
        Ok(hosts)
    }
}

pub fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&Value) -> Result<T, Mistake> {
    move |value| {
        let text = text(value).unwrap_or_default();
        let found = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            Mistake::new(
                format!("cannot be {value}"),
                format!("choose from {}", names.join(", ")),
            )
        })
    }
}

/// A list of words, or one string that is split as a shell would split it.
pub fn command(value: &Value) -> Result<Vec<String>, Mistake> {
    let words = arguments(value)?;
    match words.first() {
        Some(program) if !program.is_empty() => Ok(words),
        _ => Err(Mistake::new(
            "names no program",
            "write it as in [\"./ocean\", \"in.nml\"]",
        )),
    }
}

pub fn arguments(value: &Value) -> Result<Vec<String>, Mistake> {
    match value {
        Value::List(_) => list_of(text)(value),
        _ => shlex::split(&text(value)?).ok_or_else(|| {
            Mistake::new(
                "has a quote that is never closed",
                "close it, or write a list of words",
            )
        }),
    }
}

pub fn is_variable(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && name.starts_with(|c: char| !c.is_ascii_digit())
}

pub fn environment(fields: &mut Fields<'_>) -> Vec<(String, String)> {
    let variable = |fields: &mut Fields<'_>, name: &str| {
        fields.get(name, |value| match value {
            _ if !is_variable(name) => Err(Mistake::new(
                "is not a variable's name",
                "use letters, digits and _, and no digit first",
            )),
            Value::Bool(flag) => Ok(flag.to_string()),
            other => text(other),
        })
    };
    let all = |fields: &mut Fields<'_>| {
        let entries = fields.table.iter();
        entries
            .filter_map(|entry| Some((entry.key.clone(), variable(fields, &entry.key)?)))
            .collect()
    };
    fields.within("environment", all).unwrap_or_default()
}
