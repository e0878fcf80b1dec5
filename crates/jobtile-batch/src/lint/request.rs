//! Finds requests that the cluster can never allocate.

use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::units::Seconds;
use jobtile_schedulers::directives::rule::{Findings, Rule};

use crate::BatchScript;
use crate::model::allocation::Allocator;

/// Checks the request against the cluster's nodes and against its queue's time limit.
pub fn check(batch: &BatchScript, findings: &mut Findings) {
    if let Err(refusal) = &batch.allocation {
        if is_queued_all_the_same(batch) {
            let title = batch.script_reader.name().title();
            let note = format!("{title} accepts such a job, and it then waits for ever");
            report(batch, refusal.clone().note(note), false, findings);
        } else {
            let is_certain = refusal.severity == Severity::Error;
            report(batch, refusal.clone(), is_certain, findings);
        }
    }
    if let Some(error) = walltime_over_limit(batch) {
        // A QOS may raise the queue's limit.
        let is_certain = batch.header.qos.is_none();
        report(batch, error, is_certain, findings);
    }
}

/// Whether the cluster can meet as much of the request as the scheduler looks at on submission.
fn is_queued_all_the_same(batch: &BatchScript) -> bool {
    let Some(checked) = batch.script_reader.checked_at_submission(&batch.header) else {
        return false;
    };
    let allocator = Allocator {
        header: &checked,
        ..batch.allocator(None)
    };
    allocator.allocation().is_ok()
}

fn walltime_over_limit(batch: &BatchScript) -> Option<Diagnostic> {
    let queues = match &batch.header.queue {
        Some(queue) => &queue.value,
        None => batch.cluster.default_queue.as_ref()?,
    };
    let (limit, queue) = batch.cluster.walltime_limit(queues.split(','))?;
    let walltime = batch.header.walltime.as_ref()?;
    let requested = Seconds(walltime.value);
    if requested <= limit {
        return None;
    }
    let error = Diagnostic::error(format!(
        "the queue {queue} allows {limit}, and the job asks for {requested}"
    ))
    .at([walltime.span.clone()])
    .hint("ask for less time, or choose another queue");
    Some(error)
}

/// Adds the finding as an error if it is certain and the script is for the cluster's scheduler, and else as a warning.
fn report(batch: &BatchScript, mut finding: Diagnostic, is_certain: bool, findings: &mut Findings) {
    let is_same_scheduler = batch
        .cluster
        .scheduler
        .is_none_or(|scheduler| scheduler == batch.script_reader.name());
    finding.severity = if is_certain && is_same_scheduler {
        Severity::Error
    } else {
        Severity::Warning
    };
    let span = if finding.spans.is_empty() {
        batch.size_span()
    } else {
        finding.spans.remove(0)
    };
    findings.add(Rule::NeverGranted, &span, finding);
}
