//! Finds variables that do not hold what the script expects of them.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_schedulers::directives::rule::{Findings, Rule};

use crate::BatchScript;
use crate::launch::Launch;
use crate::shell::{Reference, THREADS};
use crate::variables::{meaning_of, owner_of_variable, variable_for};

/// Checks the schedulers' variables that the script reads, and the thread count of each launch.
pub fn check(batch: &BatchScript, findings: &mut Findings) {
    for reference in &batch.body.references {
        if !reference.is_own && !reference.is_guarded {
            check_reference(batch, reference, findings);
        }
    }
    for launch in &batch.launches {
        check_threads_exported(launch, findings);
    }
}

/// Warns of another scheduler's variable, and of one that the script's scheduler does not set for this request.
fn check_reference(batch: &BatchScript, reference: &Reference, findings: &mut Findings) {
    let script_reader = batch.script_reader;
    let title = script_reader.name().title();
    let name = reference.span.text();
    let Some(owner) = owner_of_variable(name, script_reader) else {
        return;
    };
    let variable = meaning_of(owner, name);
    if owner.name() != script_reader.name() {
        let warning = Diagnostic::warning(format!(
            "`{name}` is {}'s, so under {title} it is empty",
            owner.name().title()
        ));
        let hint = match variable.and_then(|variable| variable_for(script_reader, variable)) {
            Some(equivalent) => format!("use `{equivalent}`"),
            None => format!("do without it; {title} has none like it"),
        };
        findings.add(Rule::ForeignVariable, &reference.span, warning.hint(hint));
    } else if let Some(variable) = variable
        && let Some(cause) = script_reader.unset(variable, &batch.header)
    {
        let warning = Diagnostic::warning(format!("{title} gives `{name}` no value, as {cause}"));
        let hint = format!("add that, here or on the command line, or write ${{{name}:-1}}");
        findings.add(Rule::UnsetVariable, &reference.span, warning.hint(hint));
    }
}

fn check_threads_exported(launch: &Launch, findings: &mut Findings) {
    if launch.blocks[0].threads.is_none()
        && let Some(variable) = launch.command.variable(THREADS)
        && !variable.is_exported
        && variable.value.is_some()
    {
        let warning = Diagnostic::warning(format!(
            "{THREADS} is set but not exported, so the program does not see it"
        ))
        .hint("put `export` before it");
        findings.add(Rule::UnexportedThreads, &variable.span, warning);
    }
}
