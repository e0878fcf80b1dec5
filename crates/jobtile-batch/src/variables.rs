//! Which scheduler sets a variable, and what it holds.

use jobtile_schedulers::directives::symbolic::JobVariable;
use jobtile_schedulers::traits::ScriptReader;

/// Returns the scheduler that sets a variable. `preferred` counts first, where several set it.
pub fn owner_of_variable<'a>(
    name: &str,
    preferred: &'a dyn ScriptReader,
) -> Option<&'a dyn ScriptReader> {
    // A name with no prefix, such as `QUEUE`, is anybody's, unless the script's own scheduler sets
    // it.
    if meaning_of(preferred, name).is_some() {
        return Some(preferred);
    }
    let mut first_with_prefix = None;
    if has_variable_prefix(preferred, name) {
        first_with_prefix = Some(preferred);
    }
    for scheduler in jobtile_schedulers::backends::ALL {
        let dialect = scheduler.dialect();
        if !has_variable_prefix(dialect, name) {
            continue;
        }
        if meaning_of(dialect, name).is_some() {
            return Some(dialect);
        }
        if first_with_prefix.is_none() {
            first_with_prefix = Some(dialect);
        }
    }
    first_with_prefix
}

/// Whether a name begins as the names of a scheduler's variables do.
pub fn has_variable_prefix(dialect: &dyn ScriptReader, name: &str) -> bool {
    dialect
        .variable_prefixes()
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// Returns what the scheduler's variable of this name means.
pub fn meaning_of(dialect: &dyn ScriptReader, name: &str) -> Option<JobVariable> {
    dialect
        .variables()
        .iter()
        .find(|(listed, _)| *listed == name)
        .map(|(_, variable)| *variable)
}

/// Returns the scheduler's usual name for a job variable.
pub fn variable_for(dialect: &dyn ScriptReader, variable: JobVariable) -> Option<&'static str> {
    dialect
        .variables()
        .iter()
        .find(|(_, listed)| *listed == variable)
        .map(|(name, _)| *name)
}
