//! Saves all that a check of a site has seen in one file, which a user can send to others.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::FORMAT;
use jobtile_core::value::Value as KeyValue;
use jobtile_formats::secrets::{Secrets, without_name};
use jobtile_runtime::error::{Error, Result, cause};
use jobtile_runtime::os::transcript;
use jobtile_runtime::os::world::System;
use jobtile_schedulers::command::World;
use serde_json::{Value, json};

use super::jobs::JobEvidence;
use crate::api::cluster::Cluster;

/// A file for the evidence. From its creation on, every command is collected.
pub struct Bundle {
    path: PathBuf,
    file: File,
}

impl Bundle {
    /// Creates the file, so that a bad path is found before any job is sent. It never replaces another file.
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create_new(path).map_err(|error| {
            let message = format!("cannot create {}: {}", path.display(), cause(&error));
            Error::bad_input(
                Diagnostic::error(message).hint("give --bundle the name of a new file"),
            )
        })?;
        transcript::collect();
        Ok(Self {
            path: path.into(),
            file,
        })
    }

    /// Writes the commands so far with the `result` of the check, which has `jobs`, and masks names and secrets.
    pub(super) fn write(
        mut self,
        cluster: Option<&Cluster>,
        result: Value,
        jobs: &[JobEvidence],
    ) -> Result<()> {
        let commands = transcript::take_collected();
        let mut bundle = json!({
            "format": FORMAT,
            "jobtile": env!("CARGO_PKG_VERSION"),
            "result": result,
            "commands": commands,
            "jobs": jobs,
        });
        let variables = System.variable_names().into_iter();
        let secrets = Secrets::among(
            variables.filter_map(|name| Some(name.clone()).zip(System.variable(&name))),
        );
        mask(&mut bundle, &secrets, &private_names(cluster));
        writeln!(self.file, "{bundle:#}").map_err(|error| {
            let message = format!("cannot write {}: {}", self.path.display(), cause(&error));
            Error::system(Diagnostic::error(message))
        })
    }

    /// Writes the commands that have led to an error before any check could begin.
    pub fn write_failure(self, error: &Error) -> Result<()> {
        self.write(None, json!({"error": error.summary()}), &[])
    }
}

/// The names that tell who the user is, each with its replacement. A longer name comes before one that it may hold.
fn private_names(cluster: Option<&Cluster>) -> Vec<(String, &'static str)> {
    let mut names = Vec::new();
    if let Some(home) = System.variable("HOME").filter(|home| home != "/") {
        names.push((home, "/home/USER"));
    }
    for variable in ["USER", "LOGNAME"] {
        names.extend(System.variable(variable).map(|user| (user, "USER")));
    }
    for (option, replacement) in [("-un", "USER"), ("-Gn", "GROUP")] {
        if let Ok(reply) = System.ask(&["id", option]) {
            names.extend(
                reply
                    .stdout
                    .split_whitespace()
                    .map(|name| (name.into(), replacement)),
            );
        }
    }
    let account = cluster.and_then(|cluster| cluster.0.defaults.get("account"));
    if let Some(KeyValue::Text(account)) = account.map(|item| &item.value) {
        names.push((account.clone(), "ACCOUNT"));
    }
    names.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
    names
}

fn mask(value: &mut Value, secrets: &Secrets, names: &[(String, &str)]) {
    match value {
        Value::String(text) => {
            let line_end = if text.ends_with('\n') { "\n" } else { "" };
            *text = secrets.masked(text) + line_end;
            for (name, replacement) in names {
                *text = without_name(text, name, replacement);
            }
        }
        Value::Array(items) => {
            for item in items {
                mask(item, secrets, names);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                mask(field, secrets, names);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
