//! `check`: every requirement of a job with its answer, and everything that is wrong with it.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use jobtile_batch::BatchScript;
use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::fields::FORMAT;
use jobtile_core::job::{Requirement, Support};
use jobtile_core::place::{self, Site};
use jobtile_core::words::{count, one_line};
use jobtile_formats::render;
use jobtile_runtime::error::{Error, ErrorKind, Result};
use jobtile_runtime::job::solve::{crowding, solve};
use jobtile_runtime::message::Messages;
use jobtile_runtime::records::manifest::RunContext;
use serde_json::json;

use super::findings;
use super::job::{Job, name_of};
use super::jobs::{Jobs, Written};

const WAIVED: &str = " (waived)";

/// What a cluster would do with each requirement of a job. It displays as a table.
#[derive(Clone, Debug, Default)]
pub struct Check {
    name: String,
    site: String,
    requirements: Vec<Requirement>,
    findings: Vec<Diagnostic>,
    jobs: u32,
    file: String,
    /// It is a batch script, which has findings and no requirements.
    is_script: bool,
    is_unreadable: bool,
}

/// How [`Check::render`] writes for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CheckFormat {
    /// The JSON that the manual describes.
    Json,
    /// `FILE:LINE:COLUMN: LEVEL: MESSAGE [RULE]`, for editors.
    Gnu,
    /// Annotations for GitHub Actions.
    Github,
}

impl Check {
    /// Fails only if the job cannot be read. `scheduler` is the cluster's own unless it is named.
    pub fn of(jobs: &Jobs, scheduler: Option<&str>) -> Result<Self> {
        let (mut whole, mut written) = (None::<Self>, Written::default());
        let script = jobs
            .origin
            .as_ref()
            .map(|origin| (&origin.batch, origin.is_unchanged));
        if let Some((batch, true)) = script {
            return Self::of_script(jobs, batch, scheduler);
        }
        for index in jobs.indices() {
            let heard = RefCell::new(Vec::new());
            let job = jobs.job(index, &|messages| {
                heard.borrow_mut().extend(messages.0.clone())
            })?;
            let mut own = Self::of_job(&job, heard.into_inner(), scheduler)?;
            if jobs.are_several() {
                own.findings.extend(written.add(&job, index));
                own.name = jobs.name.clone();
                own.findings
                    .iter_mut()
                    .filter(|one| one.severity == Severity::Error)
                    .for_each(|one| one.notes.push(format!("in job {index} of the file")));
            }
            match &mut whole {
                Some(whole) => whole.add(own),
                None => whole = Some(own),
            }
        }
        Ok(Self {
            file: jobs.name.clone(),
            ..whole.unwrap_or_default()
        })
    }

    /// A check that has failed with this error, for a list in which other files could be read.
    pub fn unreadable(path: &Path, error: &Error) -> Self {
        Self {
            name: name_of(path),
            file: name_of(path),
            findings: error.messages().0.clone(),
            is_unreadable: true,
            ..Self::default()
        }
    }

    /// For another `scheduler` than the script's own, it is found what its translation leaves to a person.
    fn of_script(jobs: &Jobs, batch: &BatchScript, scheduler: Option<&str>) -> Result<Self> {
        let (heard, title) = (RefCell::new(batch.findings()), batch.dialect.name().title());
        if scheduler.is_some_and(|name| name != batch.dialect.name().key())
            && batch.obscuring().is_empty()
        {
            let hear = |messages: &Messages| {
                heard
                    .borrow_mut()
                    .extend(messages.0.iter().filter(|one| one.rule.is_none()).cloned())
            };
            match jobs.only(&hear)?.script(scheduler, &hear) {
                Err(error) if error.kind() == ErrorKind::Refused => hear(error.messages()),
                other => _ = other?,
            }
        }
        let nodes = &batch.cluster().name;
        let (name, jobs) = (
            batch.source.name.clone(),
            batch
                .header
                .array
                .as_ref()
                .map_or(1, |array| array.value.count() as u32),
        );
        Ok(Self {
            file: name.clone(),
            name,
            site: format!("{title} on {nodes}"),
            findings: heard.into_inner(),
            jobs,
            is_script: true,
            ..Self::default()
        })
    }

    /// For each place in the file, the first finding of each severity and the worst answer are kept.
    fn add(&mut self, other: Self) {
        self.jobs = self.jobs.saturating_add(other.jobs);
        let known = self.findings.len();
        for one in other.findings {
            if !self.findings[..known]
                .iter()
                .any(|old| (old.severity, &old.spans) == (one.severity, &one.spans))
            {
                self.findings.push(one);
            }
        }
        for one in other.requirements {
            match self
                .requirements
                .iter_mut()
                .find(|old| (&old.key, &old.sets, &old.span) == (&one.key, &one.sets, &one.span))
            {
                Some(old) if old.status < one.status => *old = one,
                Some(_) => {}
                None => self.requirements.push(one),
            }
        }
    }

    fn of_job(job: &Job, mut findings: Vec<Diagnostic>, scheduler: Option<&str>) -> Result<Self> {
        let scheduler = job.scheduler(scheduler)?;
        let site = Site::idle(job.cluster());
        let solved = solve(job.model(), site)
            .map_err(|error| findings.extend(error.messages().0.clone()))
            .ok();
        findings.extend(job.unknown_hosts().into_iter().chain(job.losses()));
        let idle = job
            .model()
            .require_program()
            .err()
            .filter(|_| job.model().missing_application.is_none());
        findings.extend(idle.map(|error| Diagnostic {
            severity: Severity::Advice,
            ..error
        }));
        findings.extend(job.model().clobbers());
        findings.extend(job.file_in_the_way(&RunContext::new(false)?, None));

        let mut request = None;
        if let Some(plan) = &solved {
            findings.extend(
                place::waste(&job.model().draft, site, plan)
                    .into_iter()
                    .chain(crowding(job.model(), plan)),
            );
            match scheduler.map(|scheduler| (scheduler, job.request(scheduler, plan, false))) {
                Some((scheduler, Err(error))) => {
                    // What the cluster file does not state is unknown, and no ground for an error.
                    let severity = if scheduler.lacks_facts(job.cluster()) {
                        Severity::Warning
                    } else {
                        Severity::Error
                    };
                    findings.extend(error.messages().0.iter().map(|one| Diagnostic {
                        severity,
                        ..one.clone()
                    }));
                }
                other => request = other.and_then(|(_, request)| request.ok()),
            }
        }
        let nothing = place::Plan {
            optimal: false,
            distribution: job.model().geometry.distribution,
            components: Vec::new(),
            runs: Vec::new(),
        };
        let mut requirements = jobtile_schedulers::support::requirements(
            job.subject(solved.as_ref().unwrap_or(&nothing)),
            scheduler,
            request.as_ref(),
        );
        if solved.is_none() && job.model().draft.impossible.is_empty() {
            let because = place::conflict(&job.model().draft, site);
            for one in requirements
                .iter_mut()
                .filter(|one| because.iter().any(|path| path.to_string() == one.key))
            {
                let is_explained = one.status == Support::Refused;
                (one.status, one.note) = (
                    Support::Refused,
                    if is_explained {
                        one.note.clone()
                    } else {
                        "the job cannot be placed with it".into()
                    },
                );
            }
        }
        let mut requirements = job.resolved.requirements(requirements);
        let is_refused = |one: &&mut Requirement| one.status == Support::Refused;
        requirements
            .iter_mut()
            .filter(is_refused)
            .filter(|one| job.resolved.is_waived(one))
            .for_each(|one| one.note += WAIVED);
        let through = scheduler.map_or(String::new(), |scheduler| {
            format!(", through {}", scheduler.name().title())
        });
        Ok(Self {
            name: job.name().into(),
            site: format!("{}{through}", job.cluster().name),
            requirements,
            findings,
            jobs: job.model().members(),
            ..Self::default()
        })
    }

    fn errors(&self) -> usize {
        self.findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error)
            .count()
    }

    fn refused(&self) -> usize {
        self.requirements
            .iter()
            .filter(|one| is_refused(one))
            .count()
    }

    /// Whether there is no error, and no refused requirement that is not waived.
    pub fn passed(&self) -> bool {
        self.errors() + self.refused() == 0
    }

    /// What is wrong with the job, or worth knowing.
    pub fn findings(&self) -> Messages {
        Messages(self.findings.clone())
    }

    fn to_json(&self) -> serde_json::Value {
        let findings: Vec<_> = self.findings.iter().map(findings::json).collect();
        json!({"format": FORMAT, "file": self.file, "jobs": self.jobs, "requirements": self.requirements, "findings": findings})
    }

    /// The findings, and the refused requirements as errors, in the order of the file.
    fn lines(&self, line: fn(&str, &Diagnostic) -> String) -> String {
        let refused = self.requirements.iter().filter(|one| is_refused(one));
        let refused = refused.map(|one| {
            Diagnostic::error(format!("`{}` is refused: {}", one.key, one.note))
                .at(one.span.clone())
        });
        let mut all: Vec<Diagnostic> = self.findings.iter().cloned().chain(refused).collect();
        all.sort_by_key(|one| one.spans.first().map(|span| span.range.start));
        all.iter().map(|one| line(&self.file, one)).collect()
    }

    /// In JSON one check stands alone, and several are listed under `files`.
    pub fn render(checks: &[Self], format: CheckFormat) -> String {
        match (format, checks) {
            (CheckFormat::Json, [only]) => format!("{:#}\n", only.to_json()),
            (CheckFormat::Json, _) => format!(
                "{:#}\n",
                json!({"format": FORMAT, "files": checks.iter().map(Self::to_json).collect::<Vec<_>>()})
            ),
            (CheckFormat::Gnu, _) => checks
                .iter()
                .map(|check| check.lines(findings::gnu))
                .collect(),
            (CheckFormat::Github, _) => checks
                .iter()
                .map(|check| check.lines(findings::github))
                .collect(),
        }
    }
}

fn is_refused(one: &Requirement) -> bool {
    one.status == Support::Refused && !one.is_detail && !one.note.ends_with(WAIVED)
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let jobs = if self.jobs > 1 {
            format!(" ({})", count(self.jobs, "job"))
        } else {
            String::new()
        };
        if self.is_unreadable {
            return writeln!(f, "{}: not read.", one_line(&self.name));
        }
        if self.is_script {
            let warnings = self
                .findings
                .iter()
                .filter(|one| one.severity == Severity::Warning)
                .count() as u64;
            let (errors, warnings) = (
                count(self.errors() as u64, "error"),
                count(warnings, "warning"),
            );
            return writeln!(
                f,
                "{}{jobs}, for {}: {errors}, {warnings}.",
                one_line(&self.name),
                one_line(&self.site)
            );
        }
        let mut seen = HashSet::new();
        let shown = self
            .requirements
            .iter()
            .filter(|one| !one.is_detail && seen.insert((&one.key, one.status, &one.note)));
        let rows = shown.map(|one| {
            vec![
                one_line(&one.key),
                format!("{:?}", one.status).to_lowercase(),
                one_line(&one.note),
            ]
        });
        let rows: Vec<_> =
            std::iter::once(["requirement", "status", "how"].map(String::from).to_vec())
                .chain(rows)
                .collect();
        writeln!(
            f,
            "{}{jobs} on {}\n\n{}",
            one_line(&self.name),
            one_line(&self.site),
            render::table("", &rows)
        )?;
        match (self.errors(), self.refused()) {
            (0, 0) => writeln!(f, "No error, and nothing is refused."),
            (errors, refused) => {
                writeln!(
                    f,
                    "{}, {} refused.",
                    count(errors as u64, "error"),
                    count(refused as u64, "requirement")
                )
            }
        }
    }
}
