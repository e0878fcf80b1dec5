//! Tries a new site, and says what its cluster file needs.

mod probe;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::fields::FORMAT;
use jobtile_core::units::Seconds;
use jobtile_core::value::Table;
use jobtile_core::words::{count, one_line};
use jobtile_formats::render;
use jobtile_formats::syntax::toml;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::Tell;
use jobtile_runtime::mpi::linked;
use jobtile_runtime::os::files;
use jobtile_runtime::os::world::System;
use jobtile_schedulers::backends;
use jobtile_schedulers::command::World;
use serde::Serialize;

pub use self::probe::report_mask;
use self::probe::{Outcome, Probe, Ran, Route};
use super::configuration;
use crate::api::cluster::Cluster;
use crate::store::Store;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum FinalState {
    Ok,
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
struct Finding {
    name: &'static str,
    status: FinalState,
    note: String,
}

/// What was found at a site. It displays as a table.
#[derive(Debug, Default)]
pub struct Doctor {
    findings: Vec<Finding>,
    /// What the cluster file lacks.
    settings: Table,
}

/// Where a site may have a folder that all its nodes see, the configured one first.
fn candidates(cluster: &Cluster) -> Vec<Option<String>> {
    let named = ["SCRATCH", "WORK", "HOME"]
        .into_iter()
        .filter_map(|name| System.variable(name))
        .map(PathBuf::from);
    let folders = named
        .chain(files::absolute("."))
        .filter(|folder| cluster.0.ssh.is_none() && folder.is_dir());
    let mut all = vec![cluster.0.shared_directory.clone()];
    for folder in folders.filter_map(|folder| Some(folder.join(".jobtile").to_str()?.to_owned())) {
        all.extend((!all.contains(&Some(folder.clone()))).then_some(Some(folder)));
    }
    all
}

impl Doctor {
    /// Submits a probe of two ranks by each way of starting them, and gives each up after `patience`, a time such as `5m`.
    pub fn examine(cluster: &Cluster, patience: &str, tell: Tell<'_>) -> Result<Self> {
        let Seconds(patience) =
            patience
                .parse()
                .map_err(|error: jobtile_core::diagnostic::ValueError| {
                    Error::bad_input(error.about("--wait"))
                })?;
        let patience = Duration::from_secs(patience);
        let (mut doctor, store) = (Self::default(), Store::open()?);
        if !doctor.scheduler(cluster) {
            return Ok(doctor);
        }
        let has_mpi = doctor.mpi(cluster);
        let mut unseen = Vec::new();
        for folder in candidates(cluster) {
            let mut site = cluster.clone();
            site.0.shared_directory = folder.clone();
            let place = if site.0.ssh.is_some() {
                "the store on the login node".into()
            } else {
                store.directory.home.shared(&site.0)?.display().to_string()
            };
            let outcome = Probe {
                cluster: &site,
                store: &store,
                route: Route::Usual,
            }
            .run(patience, tell);
            if let Outcome::NeverStarted = outcome {
                unseen.push(place);
                continue;
            }
            if let Outcome::Ran(_) = outcome {
                let others = if unseen.is_empty() {
                    String::new()
                } else {
                    format!(", but not {}", unseen.join(" or "))
                };
                doctor.add(
                    "shared folder",
                    if unseen.is_empty() {
                        FinalState::Ok
                    } else {
                        FinalState::Warning
                    },
                    format!("the nodes see {place}{others}"),
                );
                doctor.settings = doctor
                    .settings
                    .with_some("shared_directory", folder.filter(|_| !unseen.is_empty()));
            }
            let has_run = matches!(outcome, Outcome::Ran(_));
            doctor.conclude(outcome);
            if has_run {
                doctor.other_routes(&site, &store, has_mpi, patience, tell);
            }
            return Ok(doctor);
        }
        doctor.add(
            "shared folder",
            FinalState::Failed,
            format!(
                "no probe started from {}; set `shared_directory` to a folder that every node sees",
                unseen.join(" or ")
            ),
        );
        Ok(doctor)
    }

    fn add(&mut self, name: &'static str, status: FinalState, note: String) {
        self.findings.push(Finding { name, status, note });
    }

    /// Returns whether there is one to submit to.
    fn scheduler(&mut self, Cluster(cluster): &Cluster) -> bool {
        let nodes = format!(
            "{} of {}",
            count(cluster.hosts().len(), "node"),
            count(cluster.kinds().len() as u64, "kind")
        );
        let version = cluster
            .scheduler_version
            .as_ref()
            .map_or(String::new(), |version| format!(" {version}"));
        let (status, note) = match cluster.scheduler {
            None => (
                FinalState::Failed,
                "the cluster file names none; add `scheduler`".into(),
            ),
            Some(SchedulerName::Local) => (
                FinalState::Ok,
                "none is used, so jobs run on this machine".into(),
            ),
            Some(name) if cluster.down.is_empty() => (
                FinalState::Ok,
                format!("{}{version}, with {nodes}", name.title()),
            ),
            Some(name) => (
                FinalState::Warning,
                format!(
                    "{}{version}, with {nodes}; {} cannot be used now",
                    name.title(),
                    cluster.down
                ),
            ),
        };
        self.add("scheduler", status, note);
        status != FinalState::Failed
    }

    /// Returns whether there is one here to build the probe with.
    fn mpi(&mut self, Cluster(cluster): &Cluster) -> bool {
        let found = cluster.ssh.is_none().then(linked::on_path).flatten();
        let (status, note) = match &found {
            _ if cluster.ssh.is_some() => {
                (FinalState::Warning, "it is not tried through ssh; run `jobtile doctor` on the login node".into())
            }
            Some(found) => {
                (FinalState::Ok, format!("{}, for `launcher = \"{}\"`", found.program, found.version.launcher.key()))
            }
            None => (
                FinalState::Warning,
                "none is on PATH; load one and try again, and put that line in `setup` under [defaults]".into(),
            ),
        };
        self.add("MPI", status, note);
        found.is_some()
    }

    /// A site's jobs take these too: by naming them, in standalone scripts, or where no MPI's launcher is found.
    fn other_routes(
        &mut self,
        site: &Cluster,
        store: &Store,
        has_mpi: bool,
        patience: Duration,
        tell: Tell<'_>,
    ) {
        let Some(scheduler) = site.0.scheduler.and_then(backends::named) else {
            return;
        };
        let mut routes = Vec::new();
        if let Some(own) = scheduler.capabilities().own_launcher {
            routes.push((own.key(), Route::Own(own)));
        }
        // Without an MPI, the first probe was of plain copies.
        if has_mpi {
            routes.push(("plain copies", Route::Copies));
        }
        for (name, route) in routes {
            match (Probe {
                cluster: site,
                store,
                route,
            })
            .run(patience, tell)
            {
                Outcome::Ran(Ran {
                    strayed: Some(why), ..
                })
                | Outcome::Failed(why) => self.add(name, FinalState::Failed, why),
                Outcome::Ran(ran) => self.add(name, FinalState::Ok, ran.to_string()),
                Outcome::NeverStarted => self.add(
                    name,
                    FinalState::Failed,
                    "its probe was given hosts, but never started".into(),
                ),
            }
        }
    }

    fn conclude(&mut self, outcome: Outcome) {
        let ran = match outcome {
            Outcome::Ran(ran) => ran,
            Outcome::Failed(why) => return self.add("probe", FinalState::Failed, why),
            Outcome::NeverStarted => return,
        };
        self.add("probe", FinalState::Ok, ran.to_string());
        match ran.strayed {
            None => self.add(
                "binding",
                FinalState::Ok,
                "each rank had the CPUs of its plan".into(),
            ),
            Some(why) => self.add("binding", FinalState::Failed, why),
        }
        match ran.unlike.is_empty() {
            true => self.add("nodes", FinalState::Ok, "those of the probe are as `jobtile plan` shows them".into()),
            false => self.add("nodes", FinalState::Warning, format!("the CPUs of {} are not as `jobtile plan` shows them; `jobtile cluster --capture --format toml` writes the true ones", ran.unlike)),
        }
    }

    /// Whether no check failed.
    pub fn passed(&self) -> bool {
        self.findings
            .iter()
            .all(|finding| finding.status != FinalState::Failed)
    }

    /// As `--format json` prints it.
    pub fn json(&self) -> String {
        format!(
            "{:#}\n",
            serde_json::json!({"format": FORMAT, "checks": self.findings, "cluster_file": self.settings})
        )
    }
}

impl fmt::Display for Doctor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows: Vec<_> = self
            .findings
            .iter()
            .map(|one| {
                vec![
                    one.name.into(),
                    format!("{:?}", one.status).to_lowercase(),
                    one_line(&one.note),
                ]
            })
            .collect();
        writeln!(f, "{}", render::table("", &rows))?;
        let file = configuration::folders()
            .first()
            .map_or("the cluster file".into(), |folder| {
                folder.join("cluster.toml").display().to_string()
            });
        match (self.settings.is_empty(), self.passed()) {
            (false, _) => write!(f, "Put this in {file}:\n\n{}", toml::write(&self.settings)),
            (true, true) => writeln!(f, "Jobs run here with nothing added to {file}."),
            (true, false) => writeln!(
                f,
                "What the site needs for every job, such as an `account` or a `queue`, goes under [defaults] in {file}."
            ),
        }
    }
}
