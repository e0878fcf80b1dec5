//! Finds what a scheduler would refuse in a script for another that has the same prefix, as PBS and Torque have.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_schedulers::backends;
use jobtile_schedulers::directives::rule::{Findings, Rule};

use crate::BatchScript;

/// Reads the directives again as `scheduler` would, and warns of each fault that only it finds.
///
/// These are no errors, since the script is sound for its own scheduler and can be translated.
pub fn check(batch: &BatchScript, scheduler: SchedulerName, findings: &mut Findings) {
    let own = batch.script_reader;
    let Some(sibling) = backends::named(scheduler).map(|found| found.script_reader()) else {
        return;
    };
    if scheduler == own.name() || sibling.directive_prefix() != own.directive_prefix() {
        return;
    }
    let mut cluster = batch.cluster.clone();
    cluster.scheduler = Some(scheduler);
    let mut faults = Findings::default();
    let directives = sibling.directives(&batch.source, &mut faults);
    sibling.header(&directives, &cluster, &mut faults);

    for fault in faults.list {
        let is_refusal =
            fault.severity == Severity::Error || fault.rule == Some(Rule::UnknownOption.name());
        let Some(span) = fault.spans.first() else {
            continue;
        };
        let is_known = findings
            .list
            .iter()
            .any(|known| known.severity <= Severity::Warning && known.spans.first() == Some(span));
        if !is_refusal || is_known {
            continue;
        }
        let warning = Diagnostic::warning(format!(
            "this is read as a script for {}, and does not suit {}: {}",
            own.name().title(),
            scheduler.title(),
            fault.message
        ))
        .hint(format!(
            "translate it with `jobtile script --for {}`",
            scheduler.key()
        ));
        findings.add(Rule::ForeignDirective, span, warning);
    }
}
