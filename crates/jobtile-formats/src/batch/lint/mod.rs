//! The rules that need more than one directive: those of the body, of the request and of placement.

mod binding;
mod placement;
mod typing;
mod variables;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::units::Seconds;

use super::Batch;
use super::launch::Starter;
use super::rule::{Findings, Rule};

/// Each launch is placed, so a generated script with thousands of them is only sampled.
const MOST_LAUNCHES: usize = 64;

pub fn all(batch: &Batch, findings: &mut Findings) {
    let is_obscure = findings.obscuring().next().is_some();
    if let Some(unread) = &batch.body.unread {
        let advice = Diagnostic::advice(
            "the script is not followed from here, so its launches may be missed",
        );
        findings.add(Rule::NotKnown, &super::first_line(unread), advice);
    }
    typing::check(batch, findings);
    variables::check(batch, findings);
    for launch in &batch.launches {
        let owner = [
            (Starter::Srun, SchedulerName::Slurm),
            (Starter::Flux, SchedulerName::Flux),
        ]
        .into_iter()
        .find(|(own, _)| *own == launch.starter);
        if let Some((starter, owner)) = owner.filter(|(_, owner)| *owner != batch.dialect.name()) {
            let warning = Diagnostic::warning(format!(
                "{} is {}'s, and this is a script for {}",
                starter.title(),
                owner.title(),
                batch.dialect.name().title()
            ));
            findings.add(
                Rule::ForeignLauncher,
                &launch.span,
                warning.hint("start the ranks with the MPI's own mpirun"),
            );
        }
    }
    if is_obscure {
        return;
    }
    request(batch, findings);
    batch
        .launches
        .iter()
        .take(MOST_LAUNCHES)
        .for_each(|launch| placement::check(batch, launch, findings));
    if let Some(next) = batch.launches.get(MOST_LAUNCHES) {
        findings.add(
            Rule::NotKnown,
            &next.span,
            Diagnostic::advice(format!(
                "only the first {MOST_LAUNCHES} launches are placed"
            )),
        );
    }
}

fn request(batch: &Batch, findings: &mut Findings) {
    let (header, cluster) = (&batch.header, &batch.cluster);
    let is_home = cluster
        .scheduler
        .is_none_or(|own| own == batch.dialect.name());
    let mut add = |mut finding: Diagnostic, is_firm: bool| {
        let span = if finding.spans.is_empty() {
            batch.size_span()
        } else {
            finding.spans.remove(0)
        };
        let severity = if is_firm && is_home {
            Severity::Error
        } else {
            Severity::Warning
        };
        findings.add(
            Rule::NeverGranted,
            &span,
            Diagnostic {
                severity,
                ..finding
            },
        );
    };
    if let Err(refusal) = &batch.grant {
        add(refusal.clone(), refusal.severity == Severity::Error);
    }
    let queue = header
        .queue
        .as_ref()
        .map(|queue| &queue.value)
        .or(cluster.default_queue.as_ref());
    if let Some(((limit, queue), time)) = queue
        .and_then(|queues| cluster.walltime_limit(queues.split(',')))
        .zip(header.walltime.as_ref())
        && Seconds(time.value) > limit
    {
        let error = Diagnostic::error(format!(
            "the queue {queue} allows {limit}, and the job asks for {}",
            Seconds(time.value)
        ));
        add(
            error
                .at([time.span.clone()])
                .hint("ask for less time, or choose another queue"),
            header.qos.is_none(),
        );
    }
}
