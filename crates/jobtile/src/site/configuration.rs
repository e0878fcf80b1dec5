//! Finds the cluster files of the user and of the site, and chooses among them.

use std::path::{Path, PathBuf};
use std::{env, fs};

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::os::files::user_directory;
use jobtile_runtime::os::world::System;
use jobtile_schedulers::command::World;

/// Where the description of the cluster comes from.
pub enum Choice {
    /// This scheduler is asked.
    Scheduler(SchedulerName),
    /// This cluster file is read.
    File(PathBuf),
}

/// The directories that hold configuration. The user's comes first, so that a file of theirs hides
/// the site's.
pub fn directories() -> Vec<PathBuf> {
    let mut directories = Vec::new();
    if let Some(directory) = user_directory("XDG_CONFIG_HOME", ".config") {
        directories.push(directory);
    }
    let site_list = match System.variable("XDG_CONFIG_DIRS") {
        Some(list) if !list.is_empty() => list,
        _ => "/etc/xdg".into(),
    };
    for directory in env::split_paths(&site_list) {
        if directory.is_absolute() {
            directories.push(directory.join("jobtile"));
        }
    }
    directories.push("/etc/jobtile".into());
    directories
}

/// The name and the file of each configured cluster, sorted by name. Each name occurs once.
pub fn named_clusters() -> Vec<(String, PathBuf)> {
    let mut clusters: Vec<(String, PathBuf)> = Vec::new();
    for directory in directories() {
        let Ok(entries) = fs::read_dir(directory.join("clusters")) else {
            continue;
        };
        for entry in entries.flatten() {
            if let Some(file_name) = entry.file_name().to_str()
                && let Some(name) = file_name.strip_suffix(".toml")
            {
                clusters.push((name.into(), entry.path()));
            }
        }
    }
    // The sort is stable, so the file that is kept for a name is that of the first directory.
    clusters.sort_by(|(a, _), (b, _)| a.cmp(b));
    clusters.dedup_by(|(a, _), (b, _)| a == b);
    clusters
}

/// Interprets the value of `--cluster`. Without one, takes `$JOBTILE_CLUSTER`, or else the first
/// `cluster.toml` of the configuration, if there is any.
pub fn choose(choice: Option<&Path>) -> Result<Option<Choice>> {
    if let Some(choice) = choice {
        return interpret(choice).map(Some);
    }
    if let Some(choice) = System.variable("JOBTILE_CLUSTER") {
        return interpret(Path::new(&choice)).map(Some);
    }
    for directory in directories() {
        let path = directory.join("cluster.toml");
        if path.exists() {
            return Ok(Some(Choice::File(path)));
        }
    }
    Ok(None)
}

/// Tells a file from a scheduler's name and from a configured cluster's name.
fn interpret(choice: &Path) -> Result<Choice> {
    let scheduler = scheduler_named(choice);
    // `local` means this machine even if there is a file of that name.
    if scheduler == Some(SchedulerName::Local) {
        return Ok(Choice::Scheduler(SchedulerName::Local));
    }
    let Some(name) = choice.to_str() else {
        return Ok(Choice::File(choice.into()));
    };
    if name.contains('/') || name.ends_with(".toml") || name == "-" || choice.is_file() {
        return Ok(Choice::File(choice.into()));
    }
    if let Some(scheduler) = scheduler {
        return Ok(Choice::Scheduler(scheduler));
    }

    let clusters = named_clusters();
    let mut known = Vec::new();
    for (cluster, path) in &clusters {
        if cluster == name {
            return Ok(Choice::File(path.clone()));
        }
        known.push(cluster.as_str());
    }
    known.extend(SchedulerName::ALL.map(|(key, _)| key));
    let error = Diagnostic::error(format!(
        "there is no file `{name}`, and no cluster of that name"
    ));
    Err(Error::bad_input(error.suggest(name, known)))
}

fn scheduler_named(choice: &Path) -> Option<SchedulerName> {
    for (key, scheduler) in SchedulerName::ALL {
        if choice == Path::new(key) {
            return Some(scheduler);
        }
    }
    None
}
