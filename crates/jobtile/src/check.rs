//! `check`: every requirement of a job with its answer, and everything that is wrong with it.

use std::cell::RefCell;
use std::fmt;
use std::path::Path;

use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::fields::FORMAT;
use jobtile_core::job::{Requirement, Status};
use jobtile_core::place::{self, Site};
use jobtile_core::words::{count, one_line};
use jobtile_formats::{scheduler, view};
use serde_json::json;

use crate::cluster::Cluster;
use crate::error::{Messages, Result};
use crate::job::{Job, JobOptions};
use crate::plan::{crowding, solve};

/// What a cluster would do with each requirement of a job. It displays as a table.
#[derive(Clone, Debug)]
pub struct Check {
    heading: String,
    requirements: Vec<Requirement>,
    findings: Vec<Diagnostic>,
    refused: usize,
    jobs: u32,
}

impl Check {
    /// Fails only if the job cannot be read. `scheduler` is the cluster's own unless it is named.
    pub fn of(path: &Path, cluster: &Cluster, options: &JobOptions, scheduler: Option<&str>) -> Result<Self> {
        let heard = RefCell::new(Vec::new());
        let job = Job::read(path, cluster, options, &|messages| heard.borrow_mut().extend(messages.0.clone()))?;
        let mut findings = heard.into_inner();
        let scheduler = job.scheduler(scheduler)?;
        let site = Site::idle(&job.cluster);
        let solved = solve(&job.model, site).map_err(|error| findings.extend(error.messages().0.clone())).ok();
        findings.extend(job.unknown_hosts());
        findings
            .extend(job.model.require_program().err().map(|error| Diagnostic { severity: Severity::Advice, ..error }));

        let mut request = None;
        if let Some(plan) = &solved {
            findings.extend(place::waste(&job.model.draft, site, plan).into_iter().chain(crowding(&job.model, plan)));
            match scheduler.map(|scheduler| (scheduler, job.request(scheduler, plan))) {
                Some((scheduler, Err(error))) => {
                    // What the cluster file does not state is unknown, and no ground for an error.
                    let severity =
                        if scheduler.lacks_facts(&job.cluster) { Severity::Warning } else { Severity::Error };
                    findings.extend(error.messages().0.iter().map(|one| Diagnostic { severity, ..one.clone() }));
                }
                other => request = other.and_then(|(_, request)| request.ok()),
            }
        }
        let nothing = place::Plan {
            optimal: false,
            distribution: job.model.geometry.distribution,
            components: Vec::new(),
            runs: Vec::new(),
        };
        let mut requirements =
            scheduler::requirements(job.subject(solved.as_ref().unwrap_or(&nothing)), scheduler, request.as_ref());
        if solved.is_none() && job.model.draft.impossible.is_empty() {
            let because = place::conflict(&job.model.draft, site);
            for one in requirements.iter_mut().filter(|one| because.iter().any(|path| path.to_string() == one.key)) {
                (one.status, one.note) = (Status::Refused, "the job cannot be placed with it".into());
            }
        }
        let is_refused = |one: &&mut Requirement| one.status == Status::Refused;
        requirements
            .iter_mut()
            .filter(is_refused)
            .filter(|one| job.is_waived(one))
            .for_each(|one| one.note += " (waived)");
        let refused = requirements.iter().filter(|one| one.status == Status::Refused && !job.is_waived(one)).count();
        let sweep =
            job.model.sweep.as_ref().map_or(String::new(), |sweep| format!(" ({})", count(sweep.members(), "job")));
        let through = scheduler.map_or(String::new(), |scheduler| format!(", through {}", scheduler.name().title()));
        Ok(Self {
            heading: one_line(&format!("{}{sweep} on {}{through}", job.name(), job.cluster.name)),
            requirements,
            findings,
            refused,
            jobs: job.model.members(),
        })
    }

    fn errors(&self) -> usize {
        self.findings.iter().filter(|finding| finding.severity == Severity::Error).count()
    }

    /// Whether there is no error, and no refused requirement that is not waived.
    pub fn passed(&self) -> bool {
        self.errors() + self.refused == 0
    }

    pub fn findings(&self) -> Messages {
        Messages(self.findings.clone())
    }

    pub fn json(&self) -> String {
        let findings = self.findings.iter().map(|finding| {
            let message = std::iter::once(&finding.message).chain(&finding.hints).cloned().collect::<Vec<_>>().join("; ");
            json!({"severity": finding.severity, "line": finding.spans.first().map(|span| span.line()), "message": message})
        });
        format!(
            "{:#}\n",
            json!({"format": FORMAT, "jobs": self.jobs, "requirements": self.requirements, "findings": findings.collect::<Vec<_>>()})
        )
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self
            .requirements
            .iter()
            .map(|one| vec![one_line(&one.key), format!("{:?}", one.status).to_lowercase(), one_line(&one.note)]);
        let rows: Vec<_> =
            std::iter::once(["requirement", "status", "how"].map(String::from).to_vec()).chain(rows).collect();
        writeln!(f, "{}\n\n{}", self.heading, view::table("", &rows))?;
        match (self.errors(), self.refused) {
            (0, 0) => writeln!(f, "No error, and nothing is refused."),
            (errors, refused) => {
                writeln!(f, "{}, {} refused.", count(errors as u64, "error"), count(refused as u64, "requirement"))
            }
        }
    }
}
