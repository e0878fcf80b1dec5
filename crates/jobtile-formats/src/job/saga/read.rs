//! Translates SAGA's attributes into the keys of a job.

use jobtile_core::cluster::CpuMeans;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, ValueError};
use jobtile_core::fields::{self, Fields};
use jobtile_core::job::{Draft, Origin, Requirement, Support, Template};
use jobtile_core::value::{Entry, Item, Table, Value};

use super::values::{environment, is_empty, listed, timestamp, transfer, words};
use super::{KEYS, PATHS, attribute, attributes};
use crate::job::spmd_launcher;

/// Returns the table with each attribute under its standard name. Only `FileTransfer` may be given
/// more than once, and its values are joined.
fn with_standard_names(written: &Table, diagnostics: &mut Diagnostics) -> Table {
    let mut table = Table::default();
    for entry in written.iter() {
        let Some(name) = attribute(&entry.key) else {
            if entry.key != "format" {
                let error = Diagnostic::error(format!("unknown SAGA attribute `{}`", entry.key));
                diagnostics.push(
                    error
                        .at(entry.key_span.clone())
                        .suggest(&entry.key, attributes()),
                );
            }
            continue;
        };
        match table.get_mut(name) {
            Some(earlier) if name == "FileTransfer" => {
                let mut directives = Vec::new();
                for value in [&earlier.value, &entry.item.value] {
                    directives.extend(listed(value).unwrap_or(vec![value.to_string()]));
                }
                earlier.value = Item::from(directives).value;
            }
            Some(_) => {
                let error = Diagnostic::error(format!("`{name}` is given twice"));
                diagnostics.push(error.at(entry.key_span.clone()).hint("give it once"));
            }
            None => table.push(Entry {
                key: name.into(),
                ..entry.clone()
            }),
        }
    }
    table
}

/// Looks up the job key that `pairs` gives for an attribute.
fn key_of(pairs: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    let (_, key) = pairs.iter().find(|(attribute, _)| *attribute == name)?;
    Some(key)
}

struct Reader<'a> {
    fields: Fields<'a>,
    cpu_means: CpuMeans,
    draft: Draft,
}

impl Reader<'_> {
    fn remark(&mut self, name: &str, support: Support, note: impl Into<String>) {
        self.draft.remarks.push(Requirement::new(
            name,
            support,
            note,
            self.fields.span(name),
        ));
    }

    fn asks_nothing(&mut self, name: &str) {
        self.remark(name, Support::Enforced, "it asks for nothing");
    }

    fn refuse(&mut self, name: &str, note: impl Into<String>) {
        self.remark(name, Support::Refused, note);
    }

    /// Records that the attribute `name` is the origin of `key`.
    fn became(&mut self, name: &str, key: &str) {
        self.draft
            .origins
            .push(Origin::new(name, key, self.fields.span(name)));
    }

    /// Sets `key` from the attribute `name`. A value of `None` means that the attribute is invalid,
    /// which has already been reported.
    fn set(&mut self, name: &str, key: &str, value: Option<impl Into<Item>>) {
        let Some(value) = value else {
            return;
        };
        let item = Item {
            span: self.fields.span(name),
            ..value.into()
        };
        if let Some(earlier) = self.draft.table.get(key)
            && *earlier != item
        {
            let note = format!("an earlier attribute has set `{key}` to another value");
            let conflict = Requirement::new(name, Support::Refused, note, item.span);
            self.draft.impossible.push(conflict);
            return;
        }
        self.draft.table.set(key, item);
        self.became(name, key);
    }

    fn count(&self, name: &str) -> Option<u32> {
        fields::number(0, u32::MAX)(&self.fields.table.get(name)?.value).ok()
    }

    /// Returns the attribute's value as trimmed text in lower case, which is empty if it is absent.
    fn lowercase_text(&self, name: &str) -> String {
        let Some(item) = self.fields.table.get(name) else {
            return String::new();
        };
        let text = fields::text(&item.value).unwrap_or(item.value.to_string());
        text.trim().to_ascii_lowercase()
    }

    /// Sets `key` to an amount. A bare number gets SAGA's unit, and `jobtile check` names that
    /// unit.
    fn set_with_unit(&mut self, name: &str, key: &str, unit: &str, unit_name: &str) {
        let text = self.lowercase_text(name);
        match text.parse::<f64>() {
            Ok(0.0) => self.asks_nothing(name),
            Ok(_) => {
                self.set(name, key, Some(format!("{text}{unit}")));
                if let Some(origin) = self.draft.origins.last_mut() {
                    origin.reading = Some(format!("read as {unit_name}"));
                }
            }
            Err(_) => self.set(name, key, self.fields.table.get(name).cloned()),
        }
    }

    fn attribute(&mut self, name: &str, item: &Item) {
        if name.ends_with("CPUCount") {
            self.draft.cpu_means = Some(self.cpu_means);
        }
        if name == "Arguments" {
            self.warn_of_commas(name, item);
        }
        if is_empty(&item.value) && name != "SPMDVariation" && name != "Executable" {
            self.asks_nothing(name);
        } else if let Some(key) = key_of(&KEYS, name) {
            match name {
                "CPUArchitecture" | "OperatingSystemType" => self.alternatives(name, key),
                _ => self.set(name, key, Some(item.clone())),
            }
        } else if let Some(key) = key_of(&PATHS, name) {
            let path = self.fields.get(name, fields::text);
            self.set(name, key, path.map(|path| Template::escape(&path)));
        } else {
            self.other_attribute(name, item);
        }
    }

    /// Reads an attribute that is in neither `KEYS` nor `PATHS`.
    fn other_attribute(&mut self, name: &str, item: &Item) {
        let table = self.fields.table;
        match name {
            "Executable" => self.executable(name),
            "Arguments" if table.has("Executable") => self.became(name, "command"),
            "Arguments" => {
                let arguments = self.fields.get(name, words);
                self.set(name, "arguments", arguments);
            }
            "Environment" => {
                let variables = self.fields.get(name, environment);
                self.set(name, "environment", variables);
            }
            "ProcessesPerHost" => self.processes_per_host(name, item),
            "CPUCount" if table.has("ResourceCount") => self.cpus_per_host(name, item),
            "CPUCount" | "TotalCPUCount" => {
                self.set(name, &self.total_cpus_key(), Some(item.clone()))
            }
            "SPMDVariation" => self.spmd_variation(name),
            "WallTimeLimit" => self.set_with_unit(name, "walltime", "m", "minutes"),
            "TotalCPUTime" => self.set_with_unit(name, "total_cpu_time", "s", "seconds"),
            "TotalPhysicalMemory" => self.set_with_unit(name, "total_memory", "MiB", "MiB"),
            "JobStartTime" => {
                let start = self.fields.get(name, timestamp);
                self.set(name, "not_before", start);
            }
            "FileTransfer" => self.transfers(name),
            "TotalGPUCount" => self.gpus(name),
            "SystemArchitecture" => self.system(name, item),
            "Interactive" | "Cleanup" => self.flag(name, item),
            "JobContact" => self.refuse(
                name,
                "jobtile sends no notices; the scheduler's mail options can go in [native]",
            ),
            _ => self.refuse(name, "only a `script` has steps after the launch"),
        }
    }

    fn warn_of_commas(&mut self, name: &str, item: &Item) {
        if let Value::Text(text) = &item.value
            && text.contains(", ")
            && !text.contains(['"', '\''])
        {
            let warning = Diagnostic::warning(
                "the arguments are split at spaces, so the commas stay in them",
            );
            self.fields.report(
                &[name],
                warning.hint("remove the commas, or write a list as in [\"a\", \"b\"]"),
            );
        }
    }

    /// Sets `key` to a single name, or to a list if the attribute allows several.
    fn alternatives(&mut self, name: &str, key: &str) {
        let Some(names) = self.fields.get(name, listed) else {
            return;
        };
        let item = match &names[..] {
            [only] => Item::from(only.as_str()),
            _ => names.into(),
        };
        self.set(name, key, Some(item));
    }

    fn executable(&mut self, name: &str) {
        let program = self.fields.get(name, fields::filled_text);
        let arguments = self.fields.get("Arguments", words).unwrap_or_default();
        if let Some(program) = program {
            let mut command = vec![Template::escape(&program)];
            command.extend(arguments);
            self.set(name, "command", Some(command));
        }
    }

    fn processes_per_host(&mut self, name: &str, item: &Item) {
        if let Some(processes) = self.count("NumberOfProcesses")
            && let Some(per_host) = self.count(name)
            && !processes.is_multiple_of(per_host)
        {
            self.draft.table.set("processes_per_node", item.clone());
            let note = format!(
                "{processes} processes do not divide by {per_host}, so it is read as an upper limit"
            );
            self.remark(name, Support::Approximated, note);
        } else {
            let exactly = Table::default().with("exactly", item.clone());
            self.set(name, "processes_per_node", Some(exactly));
        }
    }

    fn total_cpus_key(&self) -> String {
        format!("total_{}s", self.cpu_means.key())
    }

    /// Reads a `CPUCount` that stands beside `ResourceCount`, and so counts the CPUs of each host.
    fn cpus_per_host(&mut self, name: &str, item: &Item) {
        if self.cpu_means == CpuMeans::Core {
            self.set(name, "tile_size", Some(item.clone()));
        } else if let Some(per_host) = self.count(name)
            && let Some(hosts) = self.count("ResourceCount")
        {
            let mut total = Item::from(i64::from(per_host).saturating_mul(hosts.into()));
            total.span = item.span.clone();
            self.draft.table.set(&self.total_cpus_key(), total);
            self.remark(
                name,
                Support::Approximated,
                "the total holds, but the hosts need not give equal shares",
            );
        } else {
            self.refuse(name, "a range for each host can be of cores only");
        }
    }

    fn spmd_variation(&mut self, name: &str) {
        let text = self.lowercase_text(name);
        let variation = if text.is_empty() { "none" } else { &text };
        match spmd_launcher(variation) {
            Some(launcher) => self.set(name, "launcher", Some(launcher)),
            None => self.refuse(name, format!("jobtile has no launcher for {text}")),
        }
    }

    /// Reads `Interactive` or `Cleanup`.
    fn flag(&mut self, name: &str, item: &Item) {
        match self.lowercase_text(name).as_str() {
            "true" if name == "Cleanup" => self.remark(
                name,
                Support::Enforced,
                "the job's copies of staged files are deleted",
            ),
            "true" => self.refuse(
                name,
                "a batch job has no terminal; `jobtile run` in an interactive job has",
            ),
            "false" | "default" => self.asks_nothing(name),
            _ => {
                let message = format!("cannot be {}", item.value);
                let error = ValueError::new(message, "write True or False").about(name);
                self.fields.report(&[name], error);
            }
        }
    }

    fn transfers(&mut self, name: &str) {
        let cleans_up = self.lowercase_text("Cleanup") == "true";
        let span = self.fields.span(name);
        let transfers = self.fields.get(name, |value| {
            listed(value)?
                .iter()
                .map(|directive| transfer(directive, cleans_up))
                .collect::<Result<Vec<_>, _>>()
        });
        let Some(transfers) = transfers else {
            return;
        };
        for key in ["stage_in", "stage_out"] {
            let mut tables = Vec::new();
            for (transfer_key, table) in &transfers {
                if *transfer_key != key {
                    continue;
                }
                let mut table = table.clone();
                for (_, item) in table.parts_mut() {
                    item.span = span.clone();
                }
                tables.push(table);
                self.became(name, &format!("{key}.{}", tables.len()));
            }
            if !tables.is_empty() {
                let mut list = Item::from(tables);
                list.span = span.clone();
                self.draft.table.set(key, list);
            }
        }
    }

    fn gpus(&mut self, name: &str) {
        let Some(gpus) = self.fields.get(name, fields::number(0, u32::MAX)) else {
            return;
        };
        let nodes = self.count("TotalNodeCount").or(self.count("ResourceCount"));
        let processes = if nodes.is_none() && !self.fields.table.has("NumberOfProcesses") {
            Some(1)
        } else {
            self.count("NumberOfProcesses")
        };
        for (key, divisor) in [("gpus_per_process", processes), ("gpus_per_node", nodes)] {
            if let Some(divisor) = divisor
                && divisor > 0
                && gpus.is_multiple_of(divisor)
            {
                self.set(name, key, Some(gpus / divisor));
                return;
            }
        }
        self.refuse(
            name,
            "it does not divide evenly among a fixed number of processes or nodes",
        );
    }

    fn system(&mut self, name: &str, item: &Item) {
        let Some(table) = self.fields.get(name, fields::table) else {
            return;
        };
        for entry in table.iter() {
            match entry.key.as_str() {
                "cpu" => self.set(name, "architecture", Some(entry.item.clone())),
                "gpu" => self.set(name, "gpu_type", Some(entry.item.clone())),
                other => {
                    let note = format!("jobtile knows `cpu` and `gpu` in it, but not `{other}`");
                    self.draft.remarks.push(Requirement::new(
                        name,
                        Support::Refused,
                        note,
                        item.span.clone(),
                    ));
                }
            }
        }
    }
}

/// Turns a table of SAGA attributes into the draft of a job. `cpu_means` says what the CPU counts
/// count.
pub fn read(written: &Table, cpu_means: CpuMeans, diagnostics: &mut Diagnostics) -> Draft {
    let table = with_standard_names(written, diagnostics);
    let mut reader = Reader {
        fields: Fields::new(&table, diagnostics),
        cpu_means,
        draft: Draft::default(),
    };
    for entry in table.iter() {
        reader.attribute(&entry.key, &entry.item);
    }
    reader.draft
}
