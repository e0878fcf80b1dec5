//! Variables that do not hold what the script takes them to.

use jobtile_core::diagnostic::Diagnostic;

use crate::batch::Batch;
use crate::batch::dialect::{fact_of, owner_of_variable, variable_for};
use crate::batch::rule::{Findings, Rule};
use crate::batch::shell::THREADS;

pub fn check(batch: &Batch, findings: &mut Findings) {
    let (dialect, title) = (batch.dialect, batch.dialect.name().title());
    for reference in batch
        .body
        .references
        .iter()
        .filter(|one| !one.is_own && !one.is_guarded)
    {
        let name = reference.span.text();
        let Some(owner) = owner_of_variable(name, dialect) else {
            continue;
        };
        let fact = fact_of(owner, name);
        if owner.name() != dialect.name() {
            let warning = Diagnostic::warning(format!(
                "`{name}` is {}'s, so under {title} it is empty",
                owner.name().title()
            ));
            let own = fact.and_then(|fact| variable_for(dialect, fact));
            let cure = own.map_or(format!("do without it; {title} has none like it"), |own| {
                format!("use `{own}`")
            });
            findings.add(Rule::ForeignVariable, &reference.span, warning.hint(cure));
        } else if let Some(cause) = fact.and_then(|fact| dialect.unset(fact, &batch.header)) {
            let warning =
                Diagnostic::warning(format!("{title} gives `{name}` no value, as {cause}"));
            let cure = format!("add that, here or on the command line, or write ${{{name}:-1}}");
            findings.add(Rule::UnsetVariable, &reference.span, warning.hint(cure));
        }
    }
    let unexported = batch.launches.iter().filter_map(|launch| {
        launch
            .command
            .variable(THREADS)
            .filter(|_| launch.blocks[0].threads.is_none())
    });
    for variable in unexported.filter(|variable| !variable.is_exported && variable.value.is_some())
    {
        let warning = Diagnostic::warning(format!(
            "{THREADS} is set but not exported, so the program does not see it"
        ));
        findings.add(
            Rule::UnexportedThreads,
            &variable.span,
            warning.hint("put `export` before it"),
        );
    }
}
