//! The job's identity, and its POSIX, HPC Profile and SPMD applications, which may stand side by side.

use jobtile_core::fields;
use jobtile_core::job::{Limit, Status, Template};
use jobtile_core::units::Seconds;
use jobtile_core::value::{Item, Table, Value};

use super::read::Reader;
use super::tree::Element;
use crate::job::spmd_launcher;

pub const PATHS: [(&str, &str); 4] = [
    ("Input", "stdin"),
    ("Output", "stdout"),
    ("Error", "stderr"),
    ("WorkingDirectory", "directory"),
];

impl Reader<'_> {
    /// The element's text as a job file has it. Only an argument keeps the white space around it.
    pub fn text(&self, element: &Element) -> String {
        let live: &[&str] = if self.filling.is_sweep {
            &["index", "job_id"]
        } else {
            &[]
        };
        let written = element.template(live).written();
        if element.name == "Argument" {
            written
        } else {
            written.trim().into()
        }
    }

    /// The same, below the file system of this name, if one is named.
    pub fn below(&mut self, file_system: Option<&str>, element: &Element) -> String {
        let text = self.text(element);
        let Some(name) = file_system.map(str::trim).filter(|name| !name.is_empty()) else {
            return text;
        };
        let name = name.replace(['{', '}'], "_");
        if self.file_systems.insert(name.clone()) {
            self.liberties.take(
                element,
                format!("no <FileSystem> is named {name}"),
                "declare it in <Resources>",
            );
            self.put(element, &format!("filesystems.{name}"), Table::default());
        }
        let slash = if text.is_empty() || text.starts_with('/') {
            ""
        } else {
            "/"
        };
        format!("{{{{filesystem.{name}}}}}{slash}{text}")
    }

    fn path(&mut self, element: &Element) -> String {
        self.below(element.attribute("filesystemName"), element)
    }

    fn whole_number(&mut self, element: &Element) -> Option<i64> {
        let (name, text) = (&element.name, element.value());
        let double = text
            .parse::<f64>()
            .ok()
            .filter(|number| number.fract() == 0.0 && *number >= 0.0);
        match (text.parse::<u64>(), double) {
            (Ok(number), _) => return Some(number.min(i64::MAX as u64) as i64),
            (_, Some(number)) => self.liberties.take(
                element,
                format!("{text} is read as {number}"),
                "write only digits",
            ),
            _ => self.liberties.error(
                element,
                format!("<{name}> holds {text:?}"),
                "write a whole number, with no unit",
            ),
        }
        double.map(|number| number as i64)
    }

    pub fn application(&mut self, element: &Element) {
        let (name, text) = (element.name.as_str(), element.value());
        let path_key = PATHS
            .iter()
            .find(|(own, _)| *own == name)
            .map(|(_, key)| *key);
        let limit = Limit::ALL
            .iter()
            .find(|(_, _, own)| *own == name)
            .map(|(limit, _, _)| *limit);
        match name {
            "Environment" => self.variable(element),
            "Argument" => {}
            "NumberOfProcesses" if element.is_set("actualtotalcpucount") => {}
            "ThreadsPerProcess" if element.is_set("actualindividualcpucount") => {}
            _ if element.is_empty()
                && (path_key.is_none() || element.attribute("filesystemName").is_none()) =>
            {
                self.asks_nothing(element)
            }
            "Executable" | "ApplicationName" | "ApplicationVersion" => {}
            _ if let Some(key) = path_key => {
                let path = self.path(element);
                self.set(element, key, path);
            }
            "JobName" => self.set(element, "name", element.template(&[]).shown().trim()),
            "Description" if !self.draft.table.has("description") => {
                self.set(element, "description", text)
            }
            "Description" | "JobAnnotation" => {
                self.push(element, "annotations", text);
                self.became(element, "annotations");
            }
            "JobProject" => match fields::word(&Value::Text(text.into())) {
                Ok(account) => self.set(element, "account", account),
                Err(mistake) => self.remark(
                    element,
                    Status::Refused,
                    format!("it cannot be an account, as it {}", mistake.cause),
                ),
            },
            "UserName" => self.set(element, "user", text),
            "GroupName" => self.set(element, "group", text),
            "SPMDVariation" => match spmd_launcher(text) {
                Some(launcher) => self.set(element, "launcher", launcher),
                None => self.remark(
                    element,
                    Status::Refused,
                    format!("jobtile has no launcher for {text}"),
                ),
            },
            "WallTimeLimit" | "NumberOfProcesses" | "ProcessesPerHost" | "ThreadsPerProcess" => {
                match (name, self.whole_number(element)) {
                    (_, None) => {}
                    ("WallTimeLimit", Some(0)) => {
                        self.impossible(element, "it allows no time at all")
                    }
                    ("WallTimeLimit", Some(seconds)) => {
                        self.set(element, "walltime", Seconds(seconds as u64).to_string())
                    }
                    ("NumberOfProcesses", Some(count)) => self.set(element, "processes", count),
                    ("ProcessesPerHost", Some(count)) => self.set(
                        element,
                        "processes_per_node",
                        Table::default().with("exactly", count),
                    ),
                    (_, Some(count)) => self.set(element, "threads_per_process", count),
                }
            }
            _ if let Some(limit) = limit => {
                if let Some(amount) = self.whole_number(element) {
                    // Writers give the greatest number that they have for "no limit".
                    let amount = Some(amount as u64)
                        .filter(|amount| limit.amount(&limit.written(*amount)).is_ok());
                    self.set(
                        element,
                        &format!("limits.{}", limit.key()),
                        limit.written(amount.unwrap_or(Limit::UNLIMITED)),
                    );
                }
            }
            _ => self.remark(
                element,
                Status::Refused,
                "it has no meaning where it stands",
            ),
        }
    }

    fn variable(&mut self, element: &Element) {
        match element.attribute("name").map(str::trim) {
            Some(name) if fields::is_variable(name) => {
                let value = self.path(element);
                self.set(element, &format!("environment.{name}"), value);
            }
            Some(name) => self.remark(
                element,
                Status::Refused,
                format!("a shell cannot pass on a variable named {name:?}"),
            ),
            None => self.liberties.error(
                element,
                "<Environment> has no name",
                "add name=\"VARIABLE\"",
            ),
        }
    }

    pub fn finish_application(&mut self) {
        let filled = |reader: &Self, name| {
            reader
                .all(name)
                .into_iter()
                .filter(|one| !one.is_empty())
                .collect::<Vec<_>>()
        };
        let versions = filled(self, "ApplicationVersion");
        let version = versions
            .first()
            .map_or(String::new(), |version| format!("@{}", version.value()));
        for element in filled(self, "ApplicationName") {
            self.set(
                element,
                "application",
                format!("{}{version}", element.value()),
            );
        }
        for element in versions {
            if self.draft.table.has("application") && version[1..] == *element.value() {
                self.became(element, "application");
            } else {
                self.remark(
                    element,
                    Status::Approximated,
                    "it has no effect, as it is the version of no <ApplicationName>",
                );
            }
        }
        let (executables, arguments) = (filled(self, "Executable"), self.all("Argument"));
        let words: Vec<Item> = arguments
            .iter()
            .map(|element| Self::item(element, self.path(element)))
            .collect();
        for element in &executables {
            let program = self.path(element);
            if element.value().contains(char::is_whitespace) {
                let cause =
                    "all of <Executable> is the program's name, spaces too, and no shell reads it"
                        .into();
                self.warn(
                    element,
                    cause,
                    "give each argument an <Argument> of its own",
                );
            }
            self.set(
                element,
                "command",
                [vec![Self::item(element, program)], words.clone()].concat(),
            );
        }
        if let Some(first) = arguments.first().filter(|_| executables.is_empty()) {
            self.put(first, "arguments", words);
        }
        for element in arguments {
            self.became(
                element,
                if executables.is_empty() {
                    "arguments"
                } else {
                    "command"
                },
            );
        }
    }
}

/// Whether the text is a path or a URL that has no placeholder.
pub fn is_fixed(written: &str) -> bool {
    written
        .parse::<Template>()
        .is_ok_and(|template| template.placeholders().next().is_none())
}
