//! What differs between schedulers in reading a user's script, and in writing it for another.

use std::sync::Arc;

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::{Diagnostic, Source};

use super::directive::{self, Directive, Syntax};
use super::header::{Array, At, Header, Mail};
use super::phrase::{Fact, Phrase};
use super::reader::Reader;
use super::rule::Findings;
use crate::command::{CommandLine, World};
use crate::script::Standalone;

/// A user's script that is submitted without any change.
pub struct Unchanged<'a> {
    /// The path of the script's file.
    pub path: &'a str,
    /// The contents of that file.
    pub text: &'a str,
    /// The token by which the submitted job can be recognised.
    pub token: &'a str,
    /// What the script's directives ask for.
    pub header: &'a Header,
    /// The cluster that the script is submitted to.
    pub cluster: &'a Cluster,
    /// The machine that it is submitted from.
    pub world: &'a dyn World,
}

/// A scheduler's language of batch scripts: its directives, variables and commands.
pub trait Dialect: Standalone {
    /// Returns the rules by which the scheduler finds its directives.
    fn syntax(&self) -> Syntax;

    /// Returns the directives that the scheduler reads in a script.
    fn directives(&self, source: &Arc<Source>, findings: &mut Findings) -> Vec<Directive> {
        directive::scan(source, self.name(), self.syntax(), findings)
    }

    /// Reads the directives into the reader's header.
    fn read(&self, directives: &[Directive], reader: &mut Reader<'_>);

    /// Returns the variables that the scheduler sets. Of two for one fact, the first is the usual
    /// one.
    fn variables(&self) -> &'static [(&'static str, Fact)];

    /// Returns the prefixes of the names of all the scheduler's variables.
    fn variable_prefixes(&self) -> &'static [&'static str];

    /// Explains why the variable for a fact is not set for this request, or returns `None` if it
    /// is.
    fn unset(&self, fact: Fact, header: &Header) -> Option<&'static str> {
        let needs_array = matches!(fact, Fact::ArrayIndex | Fact::ArrayId);
        if needs_array && header.array.is_none() {
            return Some("the job is no array");
        }
        None
    }

    /// Returns the `OMP_NUM_THREADS` that the scheduler itself sets.
    fn exported_threads(&self, _: &Header) -> Option<At<u64>> {
        None
    }

    /// Whether the scheduler takes single CPUs from each socket in turn.
    fn alternates_sockets(&self) -> bool {
        false
    }

    /// Returns the names of the scheduler's commands, separated by spaces.
    fn commands(&self) -> &'static str;

    /// Returns shell code for a fact that the scheduler has no variable for.
    fn shell_for(&self, _: Fact) -> Option<&'static str> {
        None
    }

    /// Returns a command that prints a host for each of the job's `slots`.
    fn hosts_of_slots(&self, slots: u64) -> Option<String>;

    /// Returns the pattern that stands for a fact in the name of a log.
    fn in_log_name(&self, fact: Fact) -> Option<&'static str>;

    /// Returns the default paths of standard output and standard error, where those are known.
    fn usual_logs(&self, header: &Header) -> [Option<Phrase>; 2];

    /// Returns the directives for an array, or `None` if the scheduler cannot give these indices.
    fn array_directives(&self, array: &Array, name: &str) -> Option<Vec<String>>;

    /// Returns the directives that ask for this mail.
    fn mail_directives(&self, mail: &Mail) -> Vec<String>;

    /// Returns a warning for each directive that something in the user's environment overrides.
    fn overridden(&self, _: &Header, _: &dyn World) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Returns the command that submits a script without any change.
    fn send_unchanged(&self, script: &Unchanged<'_>) -> CommandLine;
}

/// Returns `qsub`'s default logs, `NAME.o12` and `NAME.e12`. In an array, `separator` and the index
/// follow.
pub fn qsub_logs(header: &Header, separator: &str) -> [Option<Phrase>; 2] {
    [".o", ".e"].map(|kind| {
        let mut name = Phrase::from(Fact::JobName);
        name.push(kind.into());
        name.push(Fact::ArrayId.into());
        if header.array.is_some() {
            name.push(separator.into());
            name.push(Fact::ArrayIndex.into());
        }
        Some(name)
    })
}

/// Returns the scheduler that sets a variable. `preferred` counts first, where several set it.
pub fn owner_of_variable<'a>(name: &str, preferred: &'a dyn Dialect) -> Option<&'a dyn Dialect> {
    // A name with no prefix, such as `QUEUE`, is anybody's, unless the script's own scheduler sets
    // it.
    if fact_of(preferred, name).is_some() {
        return Some(preferred);
    }
    let mut first_with_prefix = None;
    if has_variable_prefix(preferred, name) {
        first_with_prefix = Some(preferred);
    }
    for scheduler in crate::scheduler::ALL {
        let dialect = scheduler.dialect();
        if !has_variable_prefix(dialect, name) {
            continue;
        }
        if fact_of(dialect, name).is_some() {
            return Some(dialect);
        }
        if first_with_prefix.is_none() {
            first_with_prefix = Some(dialect);
        }
    }
    first_with_prefix
}

/// Whether a name begins as the names of a scheduler's variables do.
pub fn has_variable_prefix(dialect: &dyn Dialect, name: &str) -> bool {
    dialect
        .variable_prefixes()
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// Returns the fact that one of a scheduler's variables holds.
pub fn fact_of(dialect: &dyn Dialect, variable: &str) -> Option<Fact> {
    dialect
        .variables()
        .iter()
        .find(|(name, _)| *name == variable)
        .map(|(_, fact)| *fact)
}

/// Returns the scheduler's usual variable for a fact.
pub fn variable_for(dialect: &dyn Dialect, fact: Fact) -> Option<&'static str> {
    dialect
        .variables()
        .iter()
        .find(|(_, listed)| *listed == fact)
        .map(|(name, _)| *name)
}
