//! The cluster files of the user and of the site.

use std::path::{Path, PathBuf};

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::os::files::user_directory;
use jobtile_runtime::os::world::System;
use jobtile_schedulers::command::World;

pub enum Choice {
    Scheduler(SchedulerName),
    File(PathBuf),
}

/// The user's first, so that a file of theirs hides the site's.
pub fn folders() -> Vec<PathBuf> {
    let listed = System
        .variable("XDG_CONFIG_DIRS")
        .filter(|list| !list.is_empty())
        .unwrap_or("/etc/xdg".into());
    let site = std::env::split_paths(&listed)
        .filter(|path| path.is_absolute())
        .chain(["/etc".into()]);
    user_directory("XDG_CONFIG_HOME", ".config")
        .into_iter()
        .chain(site.map(|folder| folder.join("jobtile")))
        .collect()
}

/// Each name once, with its file.
pub fn named_clusters() -> Vec<(String, PathBuf)> {
    let files = folders().into_iter().flat_map(|folder| {
        std::fs::read_dir(folder.join("clusters"))
            .into_iter()
            .flatten()
            .flatten()
    });
    let mut all: Vec<(String, PathBuf)> = files
        .filter_map(|file| {
            Some((
                file.file_name().to_str()?.strip_suffix(".toml")?.into(),
                file.path(),
            ))
        })
        .collect();
    all.sort_by(|a, b| a.0.cmp(&b.0));
    all.dedup_by(|a, b| a.0 == b.0);
    all
}

/// What was chosen, or else what the environment or a configuration gives.
pub fn choose(choice: Option<&Path>) -> Result<Option<Choice>> {
    let Some(choice) = choice
        .map(PathBuf::from)
        .or_else(|| System.variable("JOBTILE_CLUSTER").map(PathBuf::from))
    else {
        return Ok(folders()
            .into_iter()
            .map(|folder| folder.join("cluster.toml"))
            .find(|path| path.exists())
            .map(Choice::File));
    };
    let scheduler = SchedulerName::ALL
        .iter()
        .find(|(key, _)| choice == Path::new(key))
        .map(|(_, name)| *name);
    let name = choice.to_str().filter(|name| {
        !name.contains('/') && !name.ends_with(".toml") && *name != "-" && !choice.is_file()
    });
    let Some(name) = name.or((scheduler == Some(SchedulerName::Local)).then_some("local")) else {
        return Ok(Some(Choice::File(choice)));
    };
    let named = if scheduler.is_some() {
        Vec::new()
    } else {
        named_clusters()
    };
    let found = scheduler.map(Choice::Scheduler).or(named
        .iter()
        .find(|(own, _)| own == name)
        .map(|(_, path)| Choice::File(path.clone())));
    found.map(Some).ok_or_else(|| {
        let known = named
            .iter()
            .map(|(name, _)| name.as_str())
            .chain(SchedulerName::ALL.map(|(key, _)| key));
        Error::bad_input(
            Diagnostic::error(format!(
                "there is no file `{name}`, and no cluster of that name"
            ))
            .suggest(name, known),
        )
    })
}
