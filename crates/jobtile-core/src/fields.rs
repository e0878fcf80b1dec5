//! Takes typed values out of a table, and reports every error rather than the first.

use std::str::FromStr;

use crate::diagnostic::{Diagnostic, Diagnostics, Span, ValueError, nearest};
use crate::hostlist::HostList;
use crate::value::{Table, Value};

/// The version of every file and JSON result that this release writes.
pub const FORMAT: u32 = 1;

/// A table that is being read, and the list to which its errors are added.
pub struct Fields<'a> {
    /// The table that values are taken from.
    pub table: &'a Table,
    /// Where errors and warnings about the values go.
    pub diagnostics: &'a mut Diagnostics,
}

impl<'a> Fields<'a> {
    /// Starts to read `table`.
    pub fn new(table: &'a Table, diagnostics: &'a mut Diagnostics) -> Self {
        Self { table, diagnostics }
    }

    /// Reads the value of `key`. Returns `None` if it is absent, or if it is wrong, which is
    /// reported.
    pub fn get<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&'a Value) -> Result<T, ValueError>,
    ) -> Option<T> {
        let item = self.table.get(key)?;
        match read(&item.value) {
            Ok(value) => Some(value),
            Err(error) => {
                let error = error.about(key).at(item.span.clone());
                self.diagnostics.push(error);
                None
            }
        }
    }

    /// Like [`Self::get`], but also reports a missing key.
    pub fn require<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&'a Value) -> Result<T, ValueError>,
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

    /// Where the value of `key` was written.
    pub fn span(&self, key: &str) -> Option<Span> {
        self.table.get(key)?.span.clone()
    }

    /// Adds a diagnostic that points at the values of those `keys` that are present.
    pub fn report(&mut self, keys: &[&str], diagnostic: Diagnostic) {
        let spans: Vec<Span> = keys.iter().filter_map(|key| self.span(key)).collect();
        self.diagnostics.push(diagnostic.at(spans));
    }

    /// Reads each table of `[[key]]`, leaving out those for which `read` returns `None`.
    pub fn each<T>(
        &mut self,
        key: &str,
        mut read: impl FnMut(&mut Fields<'_>) -> Option<T>,
    ) -> Vec<T> {
        let tables = self.get(key, |value| tables(key, value));
        let mut results = Vec::new();
        for table in tables.unwrap_or_default() {
            if let Some(result) = read(&mut Fields::new(table, self.diagnostics)) {
                results.push(result);
            }
        }
        results
    }

    /// Reads the table `[key]`, whose keys the user chooses. `read` is called with that table and
    /// each of its keys, and the keys for which it returns `None` are left out.
    pub(crate) fn entries<T>(
        &mut self,
        key: &str,
        mut read: impl FnMut(&mut Fields<'_>, &str) -> Option<T>,
    ) -> Vec<(String, T)> {
        let Some(inner) = self.get(key, table) else {
            return Vec::new();
        };
        let mut fields = Fields::new(inner, self.diagnostics);
        let mut entries = Vec::new();
        for entry in inner.iter() {
            if let Some(value) = read(&mut fields, &entry.key) {
                entries.push((entry.key.clone(), value));
            }
        }
        entries
    }

    /// Reads the nested table `[key]`, if there is one.
    pub fn within<T>(&mut self, key: &str, read: impl FnOnce(&mut Fields<'_>) -> T) -> Option<T> {
        let inner = self.get(key, table)?;
        Some(read(&mut Fields::new(inner, self.diagnostics)))
    }

    /// Reports every key that is not in `known`. `place` names the table in the message.
    pub fn allow_only(&mut self, known: &[&str], place: &str) {
        for entry in self.table.iter() {
            if known.contains(&entry.key.as_str()) {
                continue;
            }
            let error = Diagnostic::error(format!("unknown key `{}` in {place}", entry.key))
                .at(entry.key_span.clone())
                .hint(unknown_key_hint(&entry.key, known));
            self.diagnostics.push(error);
        }
    }

    /// Reports a `format` key whose value is not [`FORMAT`].
    pub fn check_format(&mut self) {
        self.get("format", |value| match value {
            Value::Integer(version) if *version == i64::from(FORMAT) => Ok(()),
            other => Err(ValueError::new(
                format!("is {other}, and this jobtile reads format {FORMAT}"),
                "upgrade jobtile",
            )),
        });
    }
}

/// Suggests the key that was probably meant, or says which keys there are.
fn unknown_key_hint(wrong: &str, known: &[&str]) -> String {
    let guess = nearest(wrong, known.iter().copied()).or_else(|| by_meaning(wrong, known));
    if let Some(right) = guess {
        format!("did you mean `{right}`?")
    } else if known.len() > 24 {
        "the manual's page on the job file lists the keys".into()
    } else {
        format!("the keys are {}", known.join(", "))
    }
}

/// The known key that other tools call `wrong`, or else one that begins with it.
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
    if let Some(key) = known.iter().copied().find(|key| *key == ours) {
        return Some(key);
    }
    if ours.len() < 3 {
        return None;
    }
    known.iter().copied().find(|key| key.starts_with(ours))
}

/// The error of giving one kind of value where `wanted` is expected.
pub fn wrong_kind(value: &Value, wanted: &str, example: &str) -> ValueError {
    ValueError::new(
        format!("must be {wanted}, not {}", value.kind()),
        format!("write it as in {example}"),
    )
}

/// Reads a table.
pub fn table(value: &Value) -> Result<&Table, ValueError> {
    if let Value::Table(table) = value {
        Ok(table)
    } else {
        Err(wrong_kind(value, "a table", "{ key = value }"))
    }
}

fn tables<'a>(key: &str, value: &'a Value) -> Result<Vec<&'a Table>, ValueError> {
    match value {
        Value::List(items) => items.iter().map(|item| table(&item.value)).collect(),
        _ => Err(wrong_kind(
            value,
            "a list of tables",
            &format!("[[{key}]], with two brackets"),
        )),
    }
}

/// Reads a boolean, or one of the texts `true`, `false`, `yes` and `no`.
pub fn flag(value: &Value) -> Result<bool, ValueError> {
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

/// Reads any text that can be passed to a process. A whole number stands for its digits.
pub fn text(value: &Value) -> Result<String, ValueError> {
    match value {
        Value::Text(text) if text.contains('\0') => {
            Err(ValueError::new("holds a NUL character", "remove it"))
        }
        Value::Text(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        _ => Err(wrong_kind(value, "text", "\"this\", with quotes")),
    }
}

/// Reads text that is not empty or all white space.
pub fn filled_text(value: &Value) -> Result<String, ValueError> {
    let text = text(value)?;
    if text.trim().is_empty() {
        Err(ValueError::new(
            "is empty",
            "give it a value, or remove the key",
        ))
    } else {
        Ok(text)
    }
}

/// Reads a name for a scheduler, with only characters that are safe in a directive.
pub fn word(value: &Value) -> Result<String, ValueError> {
    let word = filled_text(value)?.trim().to_owned();
    match word
        .chars()
        .find(|c| !c.is_ascii_alphanumeric() && !"-_.+@/:".contains(*c))
    {
        Some(invalid) => Err(ValueError::new(
            format!("holds {invalid:?}"),
            "a name has letters, digits and - _ . + @ / :",
        )),
        None => Ok(word),
    }
}

/// Reads alternative names with `separator` between them.
fn any_of(value: &Value, separator: &str) -> Result<String, ValueError> {
    let text = filled_text(value)?;
    let names: Result<Vec<String>, ValueError> = text
        .split(separator)
        .map(|name| word(&Value::Text(name.into())))
        .collect();
    Ok(names?.join(separator))
}

/// Reads one queue, or several as a list or with commas, and joins them with commas.
pub fn queues(value: &Value) -> Result<String, ValueError> {
    let read = some_of(list_of(|value| any_of(value, ",")));
    Ok(read(value)?.join(","))
}

/// Reads one feature, or alternatives as in `a|b`.
pub fn feature(value: &Value) -> Result<String, ValueError> {
    any_of(value, "|")
}

/// A reader of a list. A single value stands for a list of one.
pub fn list_of<T>(
    read: fn(&Value) -> Result<T, ValueError>,
) -> impl Fn(&Value) -> Result<Vec<T>, ValueError> {
    move |value| match value {
        Value::List(items) => items.iter().map(|item| read(&item.value)).collect(),
        single => Ok(vec![read(single)?]),
    }
}

/// Wraps a reader of lists so that it rejects an empty list.
pub fn some_of<T>(
    read: impl Fn(&Value) -> Result<Vec<T>, ValueError>,
) -> impl Fn(&Value) -> Result<Vec<T>, ValueError> {
    move |value| {
        let items = read(value)?;
        if items.is_empty() {
            return Err(ValueError::new(
                "is an empty list",
                "give it a value, or remove the key",
            ));
        }
        Ok(items)
    }
}

/// A reader of a whole number from `min` to `max`.
pub fn number(min: u32, max: u32) -> impl Fn(&Value) -> Result<u32, ValueError> {
    move |value| match value {
        Value::Integer(number) => within(*number, min, max),
        Value::Float(number) if number.fract() == 0.0 => within(*number as i64, min, max),
        Value::Text(text) if let Ok(number) = text.trim().parse() => within(number, min, max),
        _ => Err(wrong_kind(value, "a whole number", "4")),
    }
}

/// Checks that `number` lies between `min` and `max`, inclusive.
pub fn within(number: i64, min: u32, max: u32) -> Result<u32, ValueError> {
    if number < min.into() {
        Err(ValueError::new(
            format!("is {number}, and must be at least {min}"),
            "raise it, or remove the key",
        ))
    } else if number > max.into() {
        Err(ValueError::new(
            format!("is {number}, above the limit of {max}"),
            "check the number",
        ))
    } else {
        Ok(number as u32)
    }
}

/// Reads a value with a notation of its own, such as a size. A bare number is given to the
/// notation's parser too, so that the error is the parser's.
pub fn parsed<T: FromStr<Err = ValueError>>(value: &Value) -> Result<T, ValueError> {
    if let Value::Float(number) = value {
        number.to_string().parse()
    } else {
        text(value)?.parse()
    }
}

/// Reads a host list that is not empty, from one pattern or a list of patterns.
pub fn hosts(value: &Value) -> Result<HostList, ValueError> {
    let hosts: HostList = list_of(text)(value)?.join(",").parse()?;
    if hosts.is_empty() {
        Err(ValueError::new(
            "names no host",
            "name one, or remove the key",
        ))
    } else {
        Ok(hosts)
    }
}

/// A reader of one of the names in `choices`, in any case.
pub fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&Value) -> Result<T, ValueError> {
    move |value| {
        let text = text(value).unwrap_or_default();
        for (name, choice) in choices {
            if name.eq_ignore_ascii_case(text.trim()) {
                return Ok(*choice);
            }
        }
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        Err(ValueError::new(
            format!("cannot be {value}"),
            format!("choose from {}", names.join(", ")),
        ))
    }
}

/// Reads a program and its arguments, written as for [`arguments`].
pub fn command(value: &Value) -> Result<Vec<String>, ValueError> {
    let words = arguments(value)?;
    match words.first() {
        Some(program) if !program.is_empty() => Ok(words),
        _ => Err(ValueError::new(
            "names no program",
            "write it as in [\"./ocean\", \"in.nml\"]",
        )),
    }
}

/// Reads a list of words, or one string that is split as a shell would split it.
pub fn arguments(value: &Value) -> Result<Vec<String>, ValueError> {
    match value {
        Value::List(_) => list_of(text)(value),
        _ => shlex::split(&text(value)?).ok_or_else(|| {
            ValueError::new(
                "has a quote that is never closed",
                "close it, or write a list of words",
            )
        }),
    }
}

/// Whether `name` is a valid name for an environment variable.
pub fn is_variable(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && name.starts_with(|c: char| !c.is_ascii_digit())
}

/// Reads the names and values in the table `[environment]`.
pub fn environment(fields: &mut Fields<'_>) -> Vec<(String, String)> {
    fields.entries("environment", |variables, name| {
        variables.get(name, |value| variable_value(name, value))
    })
}

fn variable_value(name: &str, value: &Value) -> Result<String, ValueError> {
    if !is_variable(name) {
        return Err(ValueError::new(
            "is not a variable's name",
            "use letters, digits and _, and no digit first",
        ));
    }
    match value {
        Value::Bool(flag) => Ok(flag.to_string()),
        other => text(other),
    }
}
