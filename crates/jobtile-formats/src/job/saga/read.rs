//! Gives SAGA's attributes their meaning.

use jobtile_core::cluster::CpuMeans;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Mistake};
use jobtile_core::fields::{self, Fields, list_of};
use jobtile_core::job::{Draft, Origin, Requirement, Status, Template};
use jobtile_core::value::{Entry, Item, Table, Value};

use super::{KEYS, PATHS, attribute, attributes};
use crate::job::spmd_launcher;

/// A list, or words that are split as a shell would split them.
fn words(value: &Value) -> Result<Vec<String>, Mistake> {
    Ok(fields::arguments(value)?
        .iter()
        .map(|word| Template::escape(word))
        .collect())
}

fn environment(value: &Value) -> Result<Table, Mistake> {
    let pairs: Vec<String> = match value {
        Value::Table(table) => {
            let pair = |entry: &Entry| {
                Ok(format!(
                    "{}={}",
                    entry.key,
                    Template::escape(&fields::text(&entry.item.value)?)
                ))
            };
            table.iter().map(pair).collect::<Result<_, _>>()?
        }
        other => words(other)?,
    };
    pairs.iter().try_fold(Table::default(), |table, pair| {
        let (name, value) = pair
            .split_once('=')
            .ok_or_else(|| Mistake::new(format!("has `{pair}`"), "write NAME=value"))?;
        Ok(table.with(name, value))
    })
}

/// A list, or one text with commas.
fn listed(value: &Value) -> Result<Vec<String>, Mistake> {
    match value {
        Value::Text(text) => Ok(text
            .split(',')
            .map(|part| part.trim().to_owned())
            .filter(|part| !part.is_empty())
            .collect()),
        list => list_of(fields::text)(list),
    }
}

/// `LOCAL > REMOTE` as its key and its table. The remote end is the job's.
fn transfer(directive: &str, cleans_up: bool) -> Result<(&'static str, Table), Mistake> {
    let (local, rest) = directive.split_at(directive.find(['<', '>']).unwrap_or(directive.len()));
    let remote = rest.trim_start_matches(['<', '>']);
    let (operator, [local, remote]) = (
        &rest[..rest.len() - remote.len()],
        [local, remote].map(|end| Template::escape(end.trim())),
    );
    let (key, from, to) = match operator {
        ">" | ">>" if !local.is_empty() && !remote.is_empty() => ("stage_in", local, remote),
        "<" | "<<" if !local.is_empty() && !remote.is_empty() => ("stage_out", remote, local),
        _ => {
            let cause = format!("has `{}`", jobtile_core::location::masked(directive));
            return Err(Mistake::new(
                cause,
                "write LOCAL > REMOTE to copy in and LOCAL < REMOTE to copy out; >> and << append",
            ));
        }
    };
    let table = Table::default().with("from", from).with("to", to).with(
        "if_exists",
        if operator.len() == 1 {
            "overwrite"
        } else {
            "append"
        },
    );
    Ok((
        key,
        table.with_some("delete_after", cleans_up.then_some(true)),
    ))
}

fn moment(value: &Value) -> Result<String, Mistake> {
    let moment =
        fields::number(0, u32::MAX)(value).map(|seconds| jobtile_core::units::utc(seconds.into()));
    moment.map_err(|mistake| Mistake::new(mistake.cause, "give it in seconds since 1970"))
}

/// The attributes by their right names, without those that are empty.
fn named(written: &Table, diagnostics: &mut Diagnostics) -> Table {
    let mut table = Table::default();
    for entry in written.iter() {
        match attribute(&entry.key).map(|name| (name, table.get_mut(name))) {
            Some(("FileTransfer", Some(earlier))) => {
                let both = [&earlier.value, &entry.item.value]
                    .map(|value| listed(value).unwrap_or(vec![value.to_string()]));
                earlier.value = Item::from(both.concat()).value;
            }
            Some((name, Some(_))) => {
                let error = Diagnostic::error(format!("`{name}` is given twice"));
                diagnostics.push(error.at(entry.key_span.clone()).hint("give it once"));
            }
            Some((name, None)) => table.push(Entry {
                key: name.into(),
                ..entry.clone()
            }),
            None if entry.key == "format" => {}
            None => {
                let error = Diagnostic::error(format!("unknown SAGA attribute `{}`", entry.key));
                diagnostics.push(
                    error
                        .at(entry.key_span.clone())
                        .suggest(&entry.key, attributes()),
                );
            }
        }
    }
    table
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Text(text) => text.trim().is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Table(table) => table.is_empty(),
        _ => false,
    }
}

struct Reader<'a> {
    fields: Fields<'a>,
    cpu_means: CpuMeans,
    draft: Draft,
}

impl Reader<'_> {
    fn remark(&mut self, name: &str, status: Status, note: impl Into<String>) {
        self.draft
            .remarks
            .push(Requirement::new(name, status, note, self.fields.span(name)));
    }

    fn became(&mut self, name: &str, key: &str) {
        self.draft
            .origins
            .push(Origin::new(name, key, self.fields.span(name)));
    }

    /// Without a value, the attribute's error has been reported.
    fn set(&mut self, name: &str, key: &str, value: Option<impl Into<Item>>) {
        let Some(item) = value.map(|value| Item {
            span: self.fields.span(name),
            ..value.into()
        }) else {
            return;
        };
        if self
            .draft
            .table
            .get(key)
            .is_some_and(|earlier| *earlier != item)
        {
            let note = format!("an earlier attribute has set `{key}` to another value");
            return self.draft.impossible.push(Requirement::new(
                name,
                Status::Refused,
                note,
                item.span,
            ));
        }
        self.draft.table.set(key, item);
        self.became(name, key);
    }

    fn count(&self, name: &str) -> Option<u32> {
        fields::number(0, u32::MAX)(&self.fields.table.get(name)?.value).ok()
    }

    fn said(&self, name: &str) -> String {
        let value = self.fields.table.get(name).map(|item| &item.value);
        value
            .map(|value| {
                fields::text(value)
                    .unwrap_or(value.to_string())
                    .trim()
                    .to_ascii_lowercase()
            })
            .unwrap_or_default()
    }

    /// A bare number gets the unit that SAGA gives it, and `check` says which.
    fn with_unit(&mut self, name: &str, key: &str, unit: &str, words: &str) {
        let said = self.said(name);
        match said.parse::<f64>() {
            Ok(0.0) => self.remark(name, Status::Enforced, "it asks for nothing"),
            Ok(_) => {
                self.set(name, key, Some(format!("{said}{unit}")));
                self.draft
                    .origins
                    .last_mut()
                    .into_iter()
                    .for_each(|origin| origin.reading = Some(format!("read as {words}")));
            }
            Err(_) => self.set(name, key, self.fields.table.get(name).cloned()),
        }
    }

    fn attribute(&mut self, name: &str, item: &Item) {
        let key_of = |pairs: &[(&str, &'static str)]| {
            pairs
                .iter()
                .find(|(own, _)| *own == name)
                .map(|(_, key)| *key)
        };
        let (said, table, own) = (self.said(name), self.fields.table, Some(item.clone()));
        self.draft.cpu_means = self
            .draft
            .cpu_means
            .or(name.ends_with("CPUCount").then_some(self.cpu_means));
        if name == "Arguments"
            && matches!(&item.value, Value::Text(text) if text.contains(", ") && !text.contains(['"', '\'']))
        {
            let warning = Diagnostic::warning(
                "the arguments are split at spaces, so the commas stay in them",
            );
            self.fields.report(
                &[name],
                warning.hint("remove the commas, or write a list as in [\"a\", \"b\"]"),
            );
        }
        match name {
            _ if is_empty(&item.value) && name != "SPMDVariation" && name != "Executable" => {
                self.remark(name, Status::Enforced, "it asks for nothing")
            }
            "CPUArchitecture" | "OperatingSystemType" if let Some(key) = key_of(&KEYS) => {
                let names = self.fields.get(name, listed).map(|names| {
                    if let [one] = &names[..] {
                        Item::from(one.as_str())
                    } else {
                        names.into()
                    }
                });
                self.set(name, key, names);
            }
            _ if let Some(key) = key_of(&KEYS) => self.set(name, key, own),
            _ if let Some(key) = key_of(&PATHS) => {
                let path = self.fields.get(name, fields::text);
                self.set(name, key, path.map(|path| Template::escape(&path)));
            }
            "Executable" => {
                let program = self
                    .fields
                    .get(name, fields::filled_text)
                    .map(|program| vec![Template::escape(&program)]);
                let arguments = self.fields.get("Arguments", words).unwrap_or_default();
                self.set(
                    name,
                    "command",
                    program.map(|program| [program, arguments].concat()),
                );
            }
            "Arguments" if table.has("Executable") => self.became(name, "command"),
            "Arguments" => {
                let arguments = self.fields.get(name, words);
                self.set(name, "arguments", arguments);
            }
            "Environment" => {
                let variables = self.fields.get(name, environment);
                self.set(name, "environment", variables);
            }
            "ProcessesPerHost" => match self.count("NumberOfProcesses").zip(self.count(name)) {
                Some((all, each)) if !all.is_multiple_of(each) => {
                    self.draft.table.set("processes_per_node", item.clone());
                    self.remark(
                        name,
                        Status::Approximated,
                        format!("{all} processes do not divide by {each}, so it is read as an upper limit"),
                    );
                }
                _ => self.set(
                    name,
                    "processes_per_node",
                    Some(Table::default().with("exactly", item.clone())),
                ),
            },
            "CPUCount" if table.has("ResourceCount") && self.cpu_means == CpuMeans::Core => {
                self.set(name, "tile_size", own)
            }
            "CPUCount" if table.has("ResourceCount") => {
                match self.count(name).zip(self.count("ResourceCount")) {
                    Some((each, hosts)) => {
                        let total = Item {
                            span: item.span.clone(),
                            ..(i64::from(each).saturating_mul(hosts.into())).into()
                        };
                        self.draft
                            .table
                            .set(&format!("total_{}s", self.cpu_means.key()), total);
                        self.remark(
                            name,
                            Status::Approximated,
                            "the total holds, but the hosts need not give equal shares",
                        );
                    }
                    None => self.remark(
                        name,
                        Status::Refused,
                        "a range for each host can be of cores only",
                    ),
                }
            }
            "CPUCount" | "TotalCPUCount" => {
                self.set(name, &format!("total_{}s", self.cpu_means.key()), own)
            }
            "SPMDVariation" => match spmd_launcher(if said.is_empty() { "none" } else { &said }) {
                Some(launcher) => self.set(name, "launcher", Some(launcher)),
                None => self.remark(
                    name,
                    Status::Refused,
                    format!("jobtile has no launcher for {said}"),
                ),
            },
            "WallTimeLimit" => self.with_unit(name, "walltime", "m", "minutes"),
            "TotalCPUTime" => self.with_unit(name, "total_cpu_time", "s", "seconds"),
            "TotalPhysicalMemory" => self.with_unit(name, "total_memory", "MiB", "MiB"),
            "JobStartTime" => {
                let moment = self.fields.get(name, moment);
                self.set(name, "not_before", moment);
            }
            "FileTransfer" => self.transfers(name),
            "TotalGPUCount" => self.gpus(name),
            "SystemArchitecture" => self.system(name, item),
            "Interactive" | "Cleanup" if !["true", "false", "default"].contains(&said.as_str()) => {
                self.fields.report(
                    &[name],
                    Mistake::new(format!("cannot be {}", item.value), "write True or False")
                        .about(name),
                )
            }
            "Cleanup" if said == "true" => self.remark(
                name,
                Status::Enforced,
                "the job's copies of staged files are deleted",
            ),
            "Interactive" | "Cleanup" if said != "true" => {
                self.remark(name, Status::Enforced, "it asks for nothing")
            }
            "Interactive" => self.remark(
                name,
                Status::Refused,
                "a batch job has no terminal; `jobtile run` in an interactive job has",
            ),
            "JobContact" => self.remark(
                name,
                Status::Refused,
                "jobtile sends no notices; the scheduler's mail options can go in [native]",
            ),
            _ => self.remark(
                name,
                Status::Refused,
                "only a `script` has steps after the launch",
            ),
        }
    }

    fn transfers(&mut self, name: &str) {
        let (cleans_up, span) = (self.said("Cleanup") == "true", self.fields.span(name));
        let all = self.fields.get(name, |value| {
            listed(value)?
                .iter()
                .map(|one| transfer(one, cleans_up))
                .collect::<Result<Vec<_>, _>>()
        });
        for key in ["stage_in", "stage_out"] {
            let mut own: Vec<Table> = all
                .iter()
                .flatten()
                .filter(|(own, _)| *own == key)
                .map(|(_, table)| table.clone())
                .collect();
            own.iter_mut()
                .flat_map(Table::parts_mut)
                .for_each(|(_, item)| item.span = span.clone());
            (1..=own.len()).for_each(|number| self.became(name, &format!("{key}.{number}")));
            if !own.is_empty() {
                self.draft.table.set(
                    key,
                    Item {
                        span: span.clone(),
                        ..own.into()
                    },
                );
            }
        }
    }

    fn gpus(&mut self, name: &str) {
        let Some(gpus) = self.fields.get(name, fields::number(0, u32::MAX)) else {
            return;
        };
        let nodes = self.count("TotalNodeCount").or(self.count("ResourceCount"));
        let ranks =
            self.count("NumberOfProcesses")
                .or((!self.fields.table.has("NumberOfProcesses") && nodes.is_none()).then_some(1));
        let shares = [("gpus_per_process", ranks), ("gpus_per_node", nodes)].into_iter();
        match shares
            .filter_map(|(key, parts)| Some((key, parts?)))
            .find(|(_, parts)| *parts > 0 && gpus.is_multiple_of(*parts))
        {
            Some((key, parts)) => self.set(name, key, Some(gpus / parts)),
            None => self.remark(
                name,
                Status::Refused,
                "it does not divide evenly among a fixed number of processes or nodes",
            ),
        }
    }

    fn system(&mut self, name: &str, item: &Item) {
        let entries = self
            .fields
            .get(name, fields::table)
            .into_iter()
            .flat_map(|table| table.iter());
        for entry in entries {
            match entry.key.as_str() {
                "cpu" => self.set(name, "architecture", Some(entry.item.clone())),
                "gpu" => self.set(name, "gpu_type", Some(entry.item.clone())),
                other => {
                    let note = format!("jobtile knows `cpu` and `gpu` in it, but not `{other}`");
                    self.draft.remarks.push(Requirement::new(
                        name,
                        Status::Refused,
                        note,
                        item.span.clone(),
                    ));
                }
            }
        }
    }
}

pub fn read(written: &Table, cpu_means: CpuMeans, diagnostics: &mut Diagnostics) -> Draft {
    let table = named(written, diagnostics);
    let mut reader = Reader {
        fields: Fields::new(&table, diagnostics),
        cpu_means,
        draft: Draft::default(),
    };
    table
        .iter()
        .for_each(|entry| reader.attribute(&entry.key, &entry.item));
    reader.draft
}
