//! `check`: every requirement of a job with its answer, and everything that is wrong with it.

mod examine;
mod fix;
mod requirement;
mod sarif;

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::fields::FORMAT;
use jobtile_core::words::{count, one_line};
use jobtile_formats::render;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::Messages;
use serde_json::json;

pub use self::fix::Fix;
use self::requirement::Answer;
pub use self::requirement::{Requirement, Support};
use super::findings;
use super::job::jobs::{Jobs, Written};
use super::job::source_name;

/// What a cluster would do with each requirement of a job. It displays as a table.
#[derive(Clone, Debug, Default)]
pub struct Check {
    /// The name of the job, or that of the file if it is a script or holds several jobs.
    name: String,
    /// The cluster and the scheduler, in words.
    site: String,
    answers: Vec<Answer>,
    findings: Vec<Diagnostic>,
    /// The number of jobs, with each member of a sweep.
    jobs: u32,
    file: String,
    /// Whether it is a batch script, which has findings and no requirements.
    is_script: bool,
    is_unreadable: bool,
}

/// How [`Check::render`] writes for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum CheckFormat {
    /// The JSON that the manual describes.
    Json,
    /// `FILE:LINE:COLUMN: LEVEL: MESSAGE [RULE]`, for editors.
    Gnu,
    /// Annotations for GitHub Actions.
    Github,
    /// SARIF 2.1.0, for code-scanning services.
    Sarif,
}

impl Check {
    /// Checks the jobs of a file, and fails only if one cannot be read. `scheduler` is the cluster's own unless it is
    /// named.
    pub fn of(jobs: &Jobs, scheduler: Option<&str>) -> Result<Self> {
        if let Some(origin) = &jobs.origin
            && origin.is_unchanged
        {
            return examine::script(jobs, &origin.batch, scheduler);
        }
        let mut merged: Option<Self> = None;
        let mut written = Written::default();
        for index in jobs.indices() {
            let findings = RefCell::new(Vec::new());
            let job = jobs.job(index, &|messages| {
                findings.borrow_mut().extend(messages.0.clone())
            })?;
            let mut check = examine::job(&job, findings.into_inner(), scheduler)?;
            if jobs.are_several() {
                check.findings.extend(written.add(&job, index));
                check.name = jobs.name.clone();
                for finding in &mut check.findings {
                    if finding.severity == Severity::Error {
                        finding.notes.push(format!("in job {index} of the file"));
                    }
                }
            }
            match &mut merged {
                Some(merged) => merged.merge(check),
                None => merged = Some(check),
            }
        }
        Ok(Self {
            file: jobs.name.clone(),
            ..merged.unwrap_or_default()
        })
    }

    /// Whether a file has a scheduler's directives, as against a job file or a plain shell script.
    pub fn is_batch_script(path: &Path) -> bool {
        fix::is_batch_script(path)
    }

    /// A check that has failed with this error, for a list in which other files could be read.
    pub fn unreadable(path: &Path, error: &Error) -> Self {
        Self {
            name: source_name(path),
            file: source_name(path),
            findings: error.messages().0.clone(),
            is_unreadable: true,
            ..Self::default()
        }
    }

    /// Adds the check of another job of the file. For each place in the file, the first finding of each severity and
    /// the worst answer are kept.
    fn merge(&mut self, other: Self) {
        self.jobs = self.jobs.saturating_add(other.jobs);
        let earlier = self.findings.len();
        for finding in other.findings {
            let is_known = self.findings[..earlier]
                .iter()
                .any(|known| known.severity == finding.severity && known.spans == finding.spans);
            if !is_known {
                self.findings.push(finding);
            }
        }
        for answer in other.answers {
            let Some(known) = self
                .answers
                .iter_mut()
                .find(|known| known.has_same_subject(&answer))
            else {
                self.answers.push(answer);
                continue;
            };
            if known.requirement.status < answer.requirement.status {
                *known = answer;
            }
        }
    }

    fn count_findings(&self, severity: Severity) -> u64 {
        let findings = self.findings.iter();
        findings
            .filter(|finding| finding.severity == severity)
            .count() as u64
    }

    /// The refused requirements that keep the job from running.
    fn refusals(&self) -> impl Iterator<Item = &Answer> {
        self.answers.iter().filter(|answer| answer.is_blocking())
    }

    /// Whether there is no error, and no refused requirement that is not waived.
    pub fn passed(&self) -> bool {
        self.count_findings(Severity::Error) == 0 && self.refusals().next().is_none()
    }

    /// What is wrong with the job, or worth knowing.
    pub fn findings(&self) -> Messages {
        Messages(self.findings.clone())
    }

    /// Each requirement of the job with its answer, as the JSON lists them. A batch script has none.
    ///
    /// ```
    /// # use jobtile::{Check, Cluster, JobOptions, Jobs, Support};
    /// let cluster = Cluster::parse("lab.toml", b"[[nodes]]\nnames = 'n1'\nsockets = 1\ncores_per_socket = 8")?;
    /// let jobs = Jobs::parse("job.toml", b"command = 'a'\nprocesses = 9", &cluster, &JobOptions::default())?;
    /// let check = Check::of(&jobs, None)?;
    /// let processes = check.requirements().find(|requirement| requirement.key == "processes").unwrap();
    /// assert_eq!((processes.support, processes.is_waived), (Support::Refused, false));
    /// # Ok::<(), jobtile::Error>(())
    /// ```
    pub fn requirements(&self) -> impl Iterator<Item = Requirement> {
        self.answers.iter().map(Answer::to_public)
    }

    fn to_json(&self) -> serde_json::Value {
        let requirements: Vec<_> = self
            .answers
            .iter()
            .map(|answer| &answer.requirement)
            .collect();
        let findings: Vec<_> = self.findings.iter().map(findings::json).collect();
        json!({
            "format": FORMAT,
            "file": self.file,
            "jobs": self.jobs,
            "requirements": requirements,
            "findings": findings,
        })
    }

    /// The findings, and the refused requirements as errors, in the order of the file.
    fn findings_with_refusals(&self) -> Vec<Diagnostic> {
        let mut findings = self.findings.clone();
        for Answer { requirement, .. } in self.refusals() {
            let message = format!("`{}` is refused: {}", requirement.key, requirement.note);
            findings.push(Diagnostic::error(message).at(requirement.span.clone()));
        }
        findings.sort_by_key(|finding| finding.spans.first().map(|span| span.range.start));
        findings
    }

    /// Writes checks for a program to read. In JSON one check stands alone, and several are listed under `files`.
    pub fn render(checks: &[Self], format: CheckFormat) -> String {
        match format {
            CheckFormat::Json => format!("{:#}\n", json_document(checks)),
            CheckFormat::Gnu => lines(checks, findings::gnu),
            CheckFormat::Github => lines(checks, findings::github),
            CheckFormat::Sarif => {
                let mut all = Vec::new();
                for check in checks {
                    let findings = check.findings_with_refusals().into_iter();
                    all.extend(findings.map(|finding| (check.file.as_str(), finding)));
                }
                format!("{:#}\n", sarif::log(&all))
            }
        }
    }

    /// The table of requirements, in which those that would read the same stand once.
    fn table(&self) -> String {
        let mut rows = vec![["requirement", "status", "how"].map(String::from).to_vec()];
        let mut seen = HashSet::new();
        for answer in &self.answers {
            let requirement = &answer.requirement;
            if requirement.is_detail {
                continue;
            }
            let is_new = seen.insert((&requirement.key, requirement.status, &requirement.note));
            if is_new {
                rows.push(vec![
                    one_line(&requirement.key),
                    answer.support().to_string(),
                    one_line(&requirement.note),
                ]);
            }
        }
        render::table("", &rows)
    }
}

fn json_document(checks: &[Check]) -> serde_json::Value {
    if let [only] = checks {
        return only.to_json();
    }
    let files: Vec<_> = checks.iter().map(Check::to_json).collect();
    json!({"format": FORMAT, "files": files})
}

/// Writes a line for each finding and each refusal.
fn lines(checks: &[Check], write_line: fn(&str, &Diagnostic) -> String) -> String {
    let mut text = String::new();
    for check in checks {
        for finding in check.findings_with_refusals() {
            text += &write_line(&check.file, &finding);
        }
    }
    text
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut title = one_line(&self.name);
        if self.is_unreadable {
            return writeln!(f, "{title}: not read.");
        }
        if self.jobs > 1 {
            title += &format!(" ({})", count(self.jobs, "job"));
        }
        let site = one_line(&self.site);
        let errors = count(self.count_findings(Severity::Error), "error");
        if self.is_script {
            let warnings = count(self.count_findings(Severity::Warning), "warning");
            return writeln!(f, "{title}, for {site}: {errors}, {warnings}.");
        }
        writeln!(f, "{title} on {site}\n\n{}", self.table())?;
        if self.passed() {
            return writeln!(f, "No error, and nothing is refused.");
        }
        let refused = count(self.refusals().count() as u64, "requirement");
        writeln!(f, "{errors}, {refused} refused.")
    }
}
