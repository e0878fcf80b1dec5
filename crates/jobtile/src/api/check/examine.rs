//! Makes the check of one job, or of one batch script.

use std::cell::RefCell;

use jobtile_batch::BatchScript;
use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::job::{Requirement, Support};
use jobtile_core::place::{self, Site};
use jobtile_runtime::error::{ErrorKind, Result};
use jobtile_runtime::job::solve::{crowding, solve};
use jobtile_runtime::message::Messages;
use jobtile_runtime::records::manifest::RunContext;
use jobtile_schedulers::{backends, support};

use super::Check;
use super::requirement::Answer;
use crate::api::job::Job;
use crate::api::job::jobs::Jobs;

/// Lints a batch script. For another `scheduler` than its own, it also finds what a translation leaves to a person.
pub(super) fn script(jobs: &Jobs, batch: &BatchScript, scheduler: Option<&str>) -> Result<Check> {
    let written_for = batch.script_reader.name();
    let target = backends::ALL
        .into_iter()
        .find(|known| Some(known.name().key()) == scheduler);
    let mut findings = match target {
        Some(target) => batch.findings_for(target.name()),
        None => batch.findings(),
    };
    if scheduler.is_some_and(|name| name != written_for.key()) && batch.obscuring().is_empty() {
        findings.extend(translation_findings(jobs, scheduler)?);
    }
    let members = match &batch.header.array {
        Some(array) => array.value.count() as u32,
        None => 1,
    };
    Ok(Check {
        file: batch.source.name.clone(),
        name: batch.source.name.clone(),
        site: format!("{} on {}", written_for.title(), batch.cluster().name),
        findings,
        jobs: members,
        is_script: true,
        ..Check::default()
    })
}

/// What translating a script says, apart from the lint findings, which the check has already.
fn translation_findings(jobs: &Jobs, scheduler: Option<&str>) -> Result<Vec<Diagnostic>> {
    let findings = RefCell::new(Vec::new());
    let collect = |messages: &Messages| {
        let without_rule = messages.0.iter().filter(|message| message.rule.is_none());
        findings.borrow_mut().extend(without_rule.cloned());
    };
    if let Err(error) = jobs.only(&collect)?.script(scheduler, &collect) {
        if error.kind() != ErrorKind::Refused {
            return Err(error);
        }
        collect(error.messages());
    }
    Ok(findings.into_inner())
}

/// Checks one job. `findings` are the messages from reading it.
pub(super) fn job(
    job: &Job,
    mut findings: Vec<Diagnostic>,
    scheduler: Option<&str>,
) -> Result<Check> {
    let scheduler = job.scheduler(scheduler)?;
    let model = job.model();
    let site = Site::idle(job.cluster());
    let plan = match solve(model, site) {
        Ok(plan) => Some(plan),
        Err(error) => {
            findings.extend(error.messages().0.clone());
            None
        }
    };
    findings.extend(findings_without_plan(job)?);

    let mut pack = None;
    if plan.is_some() {
        let told = RefCell::new(Vec::new());
        let collect = |messages: &Messages| told.borrow_mut().extend(messages.0.clone());
        match job.require_that_members_fit(&collect) {
            Ok(allocation) => pack = allocation,
            Err(error) => collect(error.messages()),
        }
        findings.extend(told.into_inner());
    }

    // The scheduler is asked only for the allocation of a packed sweep.
    let pack = match pack {
        Some(pack) => Some((solve(pack.model(), site)?, pack)),
        None => None,
    };

    let mut request = None;
    if let Some(plan) = &plan {
        findings.extend(place::waste(&model.draft, site, plan));
        findings.extend(crowding(model, plan));
        if let Some(scheduler) = scheduler {
            let made = match &pack {
                Some((plan, pack)) => pack.request(scheduler, plan, false),
                None => job.request(scheduler, plan, false),
            };
            match made {
                Ok(made) => request = Some(made),
                Err(error) => {
                    // What the cluster file does not state is unknown, and no ground for an error.
                    let severity = if scheduler.lacks_facts(job.cluster()) {
                        Severity::Warning
                    } else {
                        Severity::Error
                    };
                    for message in error.messages().0.clone() {
                        findings.push(Diagnostic {
                            severity,
                            ..message
                        });
                    }
                }
            }
        }
    }

    let empty_plan = place::Plan {
        optimal: false,
        distribution: model.geometry.distribution,
        components: Vec::new(),
        runs: Vec::new(),
    };
    let subject = job.context(plan.as_ref().unwrap_or(&empty_plan));
    let mut requirements = match &pack {
        Some((plan, pack)) => {
            support::packed_requirements(subject, pack.context(plan), scheduler, request.as_ref())
        }
        None => support::requirements(subject, scheduler, request.as_ref()),
    };
    if plan.is_none() && model.draft.impossible.is_empty() {
        refuse_conflicting(job, site, &mut requirements);
    }
    let mut answers = Vec::new();
    for requirement in job.resolved.requirements(requirements) {
        let is_waived =
            requirement.status == Support::Refused && job.resolved.is_waived(&requirement);
        answers.push(Answer::new(requirement, is_waived));
    }

    let mut site_name = job.cluster().name.clone();
    if let Some(scheduler) = scheduler {
        site_name += &format!(", through {}", scheduler.name().title());
    }
    Ok(Check {
        name: job.name().into(),
        site: site_name,
        answers,
        findings,
        jobs: model.members(),
        ..Check::default()
    })
}

/// What is wrong with a job wherever it is placed.
fn findings_without_plan(job: &Job) -> Result<Vec<Diagnostic>> {
    let model = job.model();
    let mut findings = Vec::new();
    findings.extend(job.unknown_hosts());
    findings.extend(job.losses());
    if let Err(error) = model.require_program()
        && model.missing_application.is_none()
    {
        findings.push(Diagnostic {
            severity: Severity::Advice,
            ..error
        });
    }
    findings.extend(model.clobbers());
    findings.extend(job.file_in_the_way(&RunContext::new(false)?, None));
    Ok(findings)
}

/// Refuses the requirements that together keep the job from being placed. One that is refused already keeps its reason.
fn refuse_conflicting(job: &Job, site: Site<'_>, requirements: &mut [Requirement]) {
    let conflict = place::conflict(&job.model().draft, site);
    for requirement in requirements {
        let is_in_conflict = conflict
            .iter()
            .any(|path| path.to_string() == requirement.key);
        if is_in_conflict && requirement.status != Support::Refused {
            requirement.status = Support::Refused;
            requirement.note = "the job cannot be placed with it".into();
        }
    }
}
