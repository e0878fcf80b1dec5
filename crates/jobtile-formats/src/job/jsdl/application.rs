//! Reads the job's identification, and its POSIX, HPC Profile and SPMD applications, which may
//! stand side by side.

use jobtile_core::fields;
use jobtile_core::job::{Limit, Support, Template};
use jobtile_core::units::Seconds;
use jobtile_core::value::{Table, Value};

use super::read::Reader;
use super::tree::Element;
use crate::job::spmd_launcher;

/// These elements hold a path. Each is paired with its job key.
pub const PATHS: [(&str, &str); 4] = [
    ("Input", "stdin"),
    ("Output", "stdout"),
    ("Error", "stderr"),
    ("WorkingDirectory", "directory"),
];

impl<'a> Reader<'a> {
    /// Returns the element's text as a job file writes it. Only an argument keeps the white space
    /// around it.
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

    /// Returns the element's text as a path below `file_system`, if one is named.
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
        let text = element.value();
        if let Ok(number) = text.parse::<u64>() {
            return Some(number.min(i64::MAX as u64) as i64);
        }
        if let Ok(number) = text.parse::<f64>()
            && number.fract() == 0.0
            && number >= 0.0
        {
            self.liberties.take(
                element,
                format!("{text} is read as {number}"),
                "write only digits",
            );
            return Some(number as i64);
        }
        self.liberties.error(
            element,
            format!("<{}> holds {text:?}", element.name),
            "write a whole number, with no unit",
        );
        None
    }

    /// Reads one element of the identification or of an application.
    pub fn application(&mut self, element: &Element) {
        let name = element.name.as_str();
        let is_read_later = match name {
            "Argument" => true,
            "NumberOfProcesses" => element.is_set("actualtotalcpucount"),
            "ThreadsPerProcess" => element.is_set("actualindividualcpucount"),
            _ => false,
        };
        if is_read_later {
            return;
        }
        if name == "Environment" {
            self.variable(element);
        } else if let Some((_, key)) = PATHS.iter().find(|(tag, _)| *tag == name) {
            if element.is_empty() && element.attribute("filesystemName").is_none() {
                self.asks_nothing(element);
            } else {
                let path = self.path(element);
                self.set(element, key, path);
            }
        } else if element.is_empty() {
            self.asks_nothing(element);
        } else if let Some((limit, _, _)) = Limit::ALL.iter().find(|(_, _, tag)| *tag == name) {
            self.limit(element, *limit);
        } else {
            self.setting(element);
        }
    }

    /// Reads an element that is not empty, and is neither a path, a variable nor a process limit.
    fn setting(&mut self, element: &Element) {
        let text = element.value();
        match element.name.as_str() {
            // `finish_application` reads these.
            "Executable" | "ApplicationName" | "ApplicationVersion" => {}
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
                Err(error) => self.remark(
                    element,
                    Support::Refused,
                    format!("it cannot be an account, as it {}", error.message),
                ),
            },
            "UserName" => self.set(element, "user", text),
            "GroupName" => self.set(element, "group", text),
            "SPMDVariation" => match spmd_launcher(text) {
                Some(launcher) => self.set(element, "launcher", launcher),
                None => self.remark(
                    element,
                    Support::Refused,
                    format!("jobtile has no launcher for {text}"),
                ),
            },
            "WallTimeLimit" => match self.whole_number(element) {
                Some(0) => self.impossible(element, "it allows no time at all"),
                Some(seconds) => self.set(element, "walltime", Seconds(seconds as u64).to_string()),
                None => {}
            },
            "NumberOfProcesses" => {
                if let Some(count) = self.whole_number(element) {
                    self.set(element, "processes", count);
                }
            }
            "ProcessesPerHost" => {
                if let Some(count) = self.whole_number(element) {
                    let exactly = Table::default().with("exactly", count);
                    self.set(element, "processes_per_node", exactly);
                }
            }
            "ThreadsPerProcess" => {
                if let Some(count) = self.whole_number(element) {
                    self.set(element, "threads_per_process", count);
                }
            }
            _ => self.remark(
                element,
                Support::Refused,
                "it has no meaning where it stands",
            ),
        }
    }

    fn limit(&mut self, element: &Element, limit: Limit) {
        let Some(amount) = self.whole_number(element) else {
            return;
        };
        let mut amount = amount as u64;
        // Writers give the greatest number that they have for "no limit".
        if limit.amount(&limit.written(amount)).is_err() {
            amount = Limit::UNLIMITED;
        }
        let key = format!("limits.{}", limit.key());
        self.set(element, &key, limit.written(amount));
    }

    fn variable(&mut self, element: &Element) {
        match element.attribute("name").map(str::trim) {
            Some(name) if fields::is_variable(name) => {
                let value = self.path(element);
                self.set(element, &format!("environment.{name}"), value);
            }
            Some(name) => self.remark(
                element,
                Support::Refused,
                format!("a shell cannot pass on a variable named {name:?}"),
            ),
            None => self.liberties.error(
                element,
                "<Environment> has no name",
                "add name=\"VARIABLE\"",
            ),
        }
    }

    fn non_empty_elements(&self, name: &str) -> Vec<&'a Element> {
        let mut elements = self.elements_named(name);
        elements.retain(|element| !element.is_empty());
        elements
    }

    /// Sets the keys that are made from several elements: the application and the command.
    pub fn finish_application(&mut self) {
        self.finish_name_and_version();
        self.finish_command();
    }

    fn finish_name_and_version(&mut self) {
        let versions = self.non_empty_elements("ApplicationVersion");
        let version = versions
            .first()
            .map_or(String::new(), |version| format!("@{}", version.value()));
        for element in self.non_empty_elements("ApplicationName") {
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
                    Support::Approximated,
                    "it has no effect, as it is the version of no <ApplicationName>",
                );
            }
        }
    }

    fn finish_command(&mut self) {
        let executables = self.non_empty_elements("Executable");
        let arguments = self.elements_named("Argument");
        let mut words = Vec::new();
        for element in &arguments {
            words.push(element.item(self.path(element)));
        }
        for element in &executables {
            let program = self.path(element);
            if element.value().contains(char::is_whitespace) {
                let message =
                    "all of <Executable> is the program's name, spaces too, and no shell reads it"
                        .into();
                self.warn(
                    element,
                    message,
                    "give each argument an <Argument> of its own",
                );
            }
            let mut command = vec![element.item(program)];
            command.extend_from_slice(&words);
            self.set(element, "command", command);
        }
        if executables.is_empty()
            && let Some(first) = arguments.first()
        {
            self.put(first, "arguments", words);
        }
        let key = if executables.is_empty() {
            "arguments"
        } else {
            "command"
        };
        for element in arguments {
            self.became(element, key);
        }
    }
}

/// Tells whether a path or a URL has no placeholder.
pub fn is_fixed(written: &str) -> bool {
    written
        .parse::<Template>()
        .is_ok_and(|template| template.placeholders().next().is_none())
}
