//! Tries a new site with a few tiny jobs, and says what its cluster file needs.

mod bundle;
mod jobs;
mod probe;
mod suite;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Diagnostic, ValueError};
use jobtile_core::fields::FORMAT;
use jobtile_core::units::Seconds;
use jobtile_core::value::Table;
use jobtile_core::words::{count, one_line};
use jobtile_formats::render;
use jobtile_formats::syntax::toml;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::mpi::linked;
use jobtile_runtime::os::files;
use jobtile_runtime::os::world::System;
use jobtile_schedulers::backends;
use jobtile_schedulers::command::World;
use serde::Serialize;
use serde_json::json;

use self::jobs::Jobs;
use self::probe::{LaunchMethod, Outcome, Probe, Report};
use self::suite::{Shortfall, Suite};
use super::configuration;
use crate::api::cluster::Cluster;

pub use self::bundle::Bundle;
pub use self::probe::report_mask;
pub use self::suite::SUBMITTED_VARIABLE;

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

/// How a site is tried.
pub struct DoctorOptions<'a> {
    /// How long no job may move before all are given up, as a time such as `5m`.
    pub wait: &'a str,
    /// Whether the conformance suite is run too. It needs [`SUBMITTED_VARIABLE`] in this process's environment.
    pub is_full: bool,
}

impl Doctor {
    /// Submits a probe of two ranks by each way of starting them, and then perhaps the suite. A `bundle` is written
    /// however that ends.
    pub fn examine(
        cluster: &Cluster,
        options: &DoctorOptions<'_>,
        bundle: Option<Bundle>,
        tell: Tell<'_>,
    ) -> Result<Self> {
        let mut doctor = Self::default();
        let jobs = match begin(cluster, options, tell) {
            Ok(jobs) => jobs,
            Err(error) => {
                if let Some(bundle) = bundle {
                    bundle.write_failure(&error)?;
                }
                return Err(error);
            }
        };
        let result = doctor.check_all(cluster, &jobs, options.is_full);
        jobs.end_all();
        let mut written = Ok(());
        if let Some(bundle) = bundle {
            written = bundle.write(Some(cluster), json!(doctor.findings), &jobs.evidence());
        }
        jobs.finish()?;
        result.and(written)?;
        Ok(doctor)
    }

    fn check_all(&mut self, cluster: &Cluster, jobs: &Jobs<'_>, is_full: bool) -> Result<()> {
        if !self.check_scheduler(cluster) {
            return Ok(());
        }
        let has_mpi = self.check_mpi(cluster);

        // A probe that never starts is taken to mean that the nodes do not see its directory.
        let mut unseen = Vec::new();
        for directory in shared_directory_candidates(cluster) {
            let mut site = cluster.clone();
            site.0.shared_directory = directory.clone();
            let place = if site.0.ssh.is_some() {
                "the store on the login node".into()
            } else {
                jobs.store
                    .directory
                    .home
                    .shared(&site.0)?
                    .display()
                    .to_string()
            };
            let probe = Probe {
                cluster: &site,
                jobs,
                method: LaunchMethod::Default,
                is_hybrid: false,
            };
            match probe.run() {
                Outcome::NeverStarted => unseen.push(place),
                Outcome::Failed(reason) => {
                    self.add("probe", CheckStatus::Failed, reason);
                    return Ok(());
                }
                Outcome::Ran(report) => {
                    self.add_shared_directory(directory, &place, &unseen);
                    self.add_report(report);
                    self.check_other_methods(&probe, has_mpi);
                    if is_full {
                        self.run_suite(&probe, has_mpi)?;
                    }
                    return Ok(());
                }
            }
        }
        let note = format!(
            "no probe started from {}; set `shared_directory` to a folder that every node sees",
            unseen.join(" or ")
        );
        self.add("shared folder", CheckStatus::Failed, note);
        Ok(())
    }

    /// Runs the conformance suite where the first probe has run.
    fn run_suite(&mut self, first: &Probe<'_>, has_mpi: bool) -> Result<()> {
        let hybrid = Probe {
            is_hybrid: true,
            ..*first
        };
        self.add_outcome("hybrid ranks", hybrid.run());
        let directory = probe::make_directory(first.cluster, &first.jobs.store)?;
        let suite = Suite {
            cluster: first.cluster,
            jobs: first.jobs,
            directory: directory.path(),
            has_mpi,
        };
        let verdicts = suite.run();
        // No job may be left to run in the directory, which is about to be removed.
        first.jobs.end_all();
        for (name, verdict) in verdicts? {
            match verdict {
                Ok(note) => self.add(name, CheckStatus::Ok, note),
                Err(Shortfall(note)) => self.add(name, CheckStatus::Failed, note),
            }
        }
        Ok(())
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
    fn check_other_methods(&mut self, first: &Probe<'_>, has_mpi: bool) {
        let Some(scheduler) = first.cluster.0.scheduler.and_then(backends::named) else {
            return;
        };
        if let Some(launcher) = scheduler.capabilities().own_launcher {
            let probe = Probe {
                method: LaunchMethod::Scheduler(launcher),
                ..*first
            };
            self.add_outcome(launcher.key(), probe.run());
        }
        // Without an MPI, the first probe was of plain copies.
        if has_mpi {
            let probe = Probe {
                method: LaunchMethod::PlainCopies,
                ..*first
            };
            self.add_outcome("plain copies", probe.run());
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

/// Checks the options, and says what the suite will take.
fn begin<'a>(cluster: &Cluster, options: &DoctorOptions<'_>, tell: Tell<'a>) -> Result<Jobs<'a>> {
    let Seconds(seconds) = options
        .wait
        .parse()
        .map_err(|error: ValueError| Error::bad_input(error.about("--wait")))?;
    if let Some(host) = &cluster.0.ssh
        && options.is_full
    {
        let error = Diagnostic::error("the suite is not run through ssh")
            .hint(format!("run `jobtile doctor --full` on {host}"));
        return Err(Error::refused(error));
    }
    let jobs = Jobs::new(Duration::from_secs(seconds), tell)?;
    if options.is_full {
        let note = format!(
            "the suite sends about 25 short jobs of at most 8 cores, and takes 2 to 5 minutes if none has to queue; \
             it gives up once no job has moved for {}",
            jobs.timeout()
        );
        emit(tell, [Diagnostic::advice(note)]);
    }
    Ok(jobs)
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
