//! Tries a new site with a few tiny jobs, and says what its cluster file needs.

mod probe;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::ValueError;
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
use serde_json::json;

pub use self::probe::report_mask;
use self::probe::{LaunchMethod, Outcome, Probe, Report};
use super::configuration;
use crate::api::cluster::Cluster;
use crate::store::Store;

/// How one check has turned out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum CheckStatus {
    Ok,
    Warning,
    Failed,
}

impl CheckStatus {
    fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Failed => "failed",
        }
    }
}

/// One check, which is one row of the table.
#[derive(Debug, Serialize)]
struct Finding {
    name: &'static str,
    status: CheckStatus,
    note: String,
}

/// What was found at a site. It displays as a table.
#[derive(Debug, Default)]
pub struct Doctor {
    findings: Vec<Finding>,
    /// The settings that the cluster file lacks.
    settings: Table,
}

impl Doctor {
    /// Submits a probe of two ranks by each way of starting them, and gives each up after
    /// `timeout`, a time such as `5m`.
    pub fn examine(cluster: &Cluster, timeout: &str, tell: Tell<'_>) -> Result<Self> {
        let Seconds(seconds) = timeout
            .parse()
            .map_err(|error: ValueError| Error::bad_input(error.about("--wait")))?;
        let timeout = Duration::from_secs(seconds);
        let store = Store::open()?;
        let mut doctor = Self::default();
        if !doctor.check_scheduler(cluster) {
            return Ok(doctor);
        }
        let has_mpi = doctor.check_mpi(cluster);

        // A probe that never starts is taken to mean that the nodes do not see its directory.
        let mut unseen = Vec::new();
        for directory in shared_directory_candidates(cluster) {
            let mut site = cluster.clone();
            site.0.shared_directory = directory.clone();
            let place = if site.0.ssh.is_some() {
                "the store on the login node".into()
            } else {
                store.directory.home.shared(&site.0)?.display().to_string()
            };
            let probe = Probe {
                cluster: &site,
                store: &store,
                method: LaunchMethod::Default,
                timeout,
            };
            match probe.run(tell) {
                Outcome::NeverStarted => unseen.push(place),
                Outcome::Failed(reason) => {
                    doctor.add("probe", CheckStatus::Failed, reason);
                    return Ok(doctor);
                }
                Outcome::Ran(report) => {
                    doctor.add_shared_directory(directory, &place, &unseen);
                    doctor.add_report(report);
                    doctor.check_other_methods(&probe, has_mpi, tell);
                    return Ok(doctor);
                }
            }
        }
        let note = format!(
            "no probe started from {}; set `shared_directory` to a folder that every node sees",
            unseen.join(" or ")
        );
        doctor.add("shared folder", CheckStatus::Failed, note);
        Ok(doctor)
    }

    /// Whether no check failed.
    pub fn passed(&self) -> bool {
        self.findings
            .iter()
            .all(|finding| finding.status != CheckStatus::Failed)
    }

    /// The findings as `--format json` prints them.
    pub fn json(&self) -> String {
        let json =
            json!({"format": FORMAT, "checks": self.findings, "cluster_file": self.settings});
        format!("{json:#}\n")
    }

    fn add(&mut self, name: &'static str, status: CheckStatus, note: impl Into<String>) {
        self.findings.push(Finding {
            name,
            status,
            note: note.into(),
        });
    }

    /// Returns whether there is a scheduler to submit to.
    fn check_scheduler(&mut self, Cluster(cluster): &Cluster) -> bool {
        let Some(scheduler) = cluster.scheduler else {
            let note = "the cluster file names none; add `scheduler`";
            self.add("scheduler", CheckStatus::Failed, note);
            return false;
        };
        if scheduler == SchedulerName::Local {
            let note = "none is used, so jobs run on this machine";
            self.add("scheduler", CheckStatus::Ok, note);
            return true;
        }
        let version = match &cluster.scheduler_version {
            Some(version) => format!(" {version}"),
            None => String::new(),
        };
        let summary = format!(
            "{}{version}, with {} of {}",
            scheduler.title(),
            count(cluster.hosts().len(), "node"),
            count(cluster.node_types().len() as u64, "kind")
        );
        if cluster.down.is_empty() {
            self.add("scheduler", CheckStatus::Ok, summary);
        } else {
            let note = format!("{summary}; {} cannot be used now", cluster.down);
            self.add("scheduler", CheckStatus::Warning, note);
        }
        true
    }

    /// Returns whether there is an MPI here to build the probe with.
    fn check_mpi(&mut self, Cluster(cluster): &Cluster) -> bool {
        if cluster.ssh.is_some() {
            let note = "it is not tried through ssh; run `jobtile doctor` on the login node";
            self.add("MPI", CheckStatus::Warning, note);
            return false;
        }
        let Some(mpi) = linked::on_path() else {
            let note = "none is on PATH; load one and try again, \
                        and put that line in `setup` under [defaults]";
            self.add("MPI", CheckStatus::Warning, note);
            return false;
        };
        let launcher = mpi.version.launcher.key();
        let note = format!("{}, for `launcher = \"{launcher}\"`", mpi.program);
        self.add("MPI", CheckStatus::Ok, note);
        true
    }

    /// Notes that the nodes see `directory`, which the user knows as `place`. The cluster file must
    /// name it if other places were tried first.
    fn add_shared_directory(&mut self, directory: Option<String>, place: &str, unseen: &[String]) {
        if unseen.is_empty() {
            self.add(
                "shared folder",
                CheckStatus::Ok,
                format!("the nodes see {place}"),
            );
            return;
        }
        let note = format!("the nodes see {place}, but not {}", unseen.join(" or "));
        self.add("shared folder", CheckStatus::Warning, note);
        if let Some(directory) = directory {
            self.settings.set("shared_directory", directory);
        }
    }

    /// Notes what the first probe has shown of the binding and of the nodes.
    fn add_report(&mut self, report: Report) {
        self.add("probe", CheckStatus::Ok, report.to_string());
        match report.deviation {
            None => self.add(
                "binding",
                CheckStatus::Ok,
                "each rank had the CPUs of its plan",
            ),
            Some(deviation) => self.add("binding", CheckStatus::Failed, deviation),
        }
        if report.misdescribed.is_empty() {
            let note = "those of the probe are as `jobtile plan` shows them";
            self.add("nodes", CheckStatus::Ok, note);
        } else {
            let note = format!(
                "the CPUs of {} are not as `jobtile plan` shows them; \
                 `jobtile cluster --capture --format toml` writes the true ones",
                report.misdescribed
            );
            self.add("nodes", CheckStatus::Warning, note);
        }
    }

    /// Repeats the first probe with the other ways of starting ranks. A site's jobs use those too:
    /// by naming them, in standalone scripts, or where no MPI's launcher is found.
    fn check_other_methods(&mut self, first: &Probe<'_>, has_mpi: bool, tell: Tell<'_>) {
        let Some(scheduler) = first.cluster.0.scheduler.and_then(backends::named) else {
            return;
        };
        if let Some(launcher) = scheduler.capabilities().own_launcher {
            let probe = Probe {
                method: LaunchMethod::Scheduler(launcher),
                ..*first
            };
            self.add_outcome(launcher.key(), probe.run(tell));
        }
        // Without an MPI, the first probe was of plain copies.
        if has_mpi {
            let probe = Probe {
                method: LaunchMethod::PlainCopies,
                ..*first
            };
            self.add_outcome("plain copies", probe.run(tell));
        }
    }

    fn add_outcome(&mut self, name: &'static str, outcome: Outcome) {
        match outcome {
            Outcome::Ran(report) => match report.deviation {
                Some(deviation) => self.add(name, CheckStatus::Failed, deviation),
                None => self.add(name, CheckStatus::Ok, report.to_string()),
            },
            Outcome::Failed(reason) => self.add(name, CheckStatus::Failed, reason),
            Outcome::NeverStarted => {
                let note = "its probe was given hosts, but never started";
                self.add(name, CheckStatus::Failed, note);
            }
        }
    }
}

/// The values of `shared_directory` under which all of a site's nodes may see the same files. The
/// configured one comes first, and is `None` if the cluster file has none.
fn shared_directory_candidates(Cluster(cluster): &Cluster) -> Vec<Option<String>> {
    let mut candidates = vec![cluster.shared_directory.clone()];
    if cluster.ssh.is_some() {
        return candidates;
    }
    let mut parents = Vec::new();
    for name in ["SCRATCH", "WORK", "HOME"] {
        if let Some(value) = System.variable(name) {
            parents.push(PathBuf::from(value));
        }
    }
    if let Ok(current) = files::absolute(".") {
        parents.push(current);
    }
    for parent in parents {
        if parent.is_dir()
            && let Some(directory) = parent.join(".jobtile").to_str()
        {
            let candidate = Some(directory.to_owned());
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
    }
    candidates
}

impl fmt::Display for Doctor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = Vec::new();
        for finding in &self.findings {
            rows.push(vec![
                finding.name.into(),
                finding.status.name().into(),
                one_line(&finding.note),
            ]);
        }
        writeln!(f, "{}", render::table("", &rows))?;

        let file = match configuration::directories().first() {
            Some(directory) => directory.join("cluster.toml").display().to_string(),
            None => "the cluster file".into(),
        };
        if !self.settings.is_empty() {
            write!(f, "Put this in {file}:\n\n{}", toml::write(&self.settings))
        } else if self.passed() {
            writeln!(f, "Jobs run here with nothing added to {file}.")
        } else {
            writeln!(
                f,
                "What the site needs for every job, such as an `account` or a `queue`, \
                 goes under [defaults] in {file}."
            )
        }
    }
}
