//! What differs between schedulers in reading a user's script, and in writing it for another.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source};

use super::directive::{self, Directive, Syntax};
use super::header::{Array, At, Header, Mail};
use super::phrase::{Fact, Phrase};
use super::reader::Reader;
use super::rule::Findings;
use crate::command::CommandLine;
use crate::script::Standalone;

/// A script that is sent as it stands.
pub struct Unchanged<'a> {
    pub path: &'a str,
    pub text: &'a str,
    pub token: &'a str,
    pub header: &'a Header,
    pub cluster: &'a jobtile_core::cluster::Cluster,
    pub world: &'a dyn crate::command::World,
}

pub trait Dialect: Standalone {
    fn syntax(&self) -> Syntax;

    fn directives(&self, source: &Arc<Source>, findings: &mut Findings) -> Vec<Directive> {
        directive::scan(source, self.name(), self.syntax(), findings)
    }

    fn read(&self, directives: &[Directive], reader: &mut Reader<'_>);

    /// The variables that it sets. Of two for one fact, the first is the usual one.
    fn variables(&self) -> &'static [(&'static str, Fact)];

    /// How the names of all its own variables begin.
    fn variable_prefixes(&self) -> &'static [&'static str];

    /// Why one of its variables is not set for this request, and the cure.
    fn unset(&self, fact: Fact, header: &Header) -> Option<&'static str> {
        (matches!(fact, Fact::ArrayIndex | Fact::ArrayId) && header.array.is_none())
            .then_some("the job is no array")
    }

    /// The `OMP_NUM_THREADS` that the scheduler itself sets.
    fn exported_threads(&self, _: &Header) -> Option<At<u64>> {
        None
    }

    /// Whether it takes single CPUs from each socket in turn.
    fn alternates_sockets(&self) -> bool {
        false
    }

    /// The names of its commands, apart by spaces.
    fn commands(&self) -> &'static str;

    /// Shell code for a fact that it has no variable for.
    fn shell_for(&self, _: Fact) -> Option<&'static str> {
        None
    }

    /// A command that prints a host for each of the job's `slots`.
    fn hosts_of_slots(&self, slots: u64) -> Option<String>;

    /// A fact's spelling in the name of a log.
    fn in_log_name(&self, fact: Fact) -> Option<&'static str>;

    /// The output and the errors of a script that names no file for them, where those are known.
    fn usual_logs(&self, header: &Header) -> [Option<Phrase>; 2];

    /// Nothing if it cannot give these indices.
    fn array_directives(&self, array: &Array, name: &str) -> Option<Vec<String>>;

    fn mail_directives(&self, mail: &Mail) -> Vec<String>;

    /// A warning for each directive over which something in the user's environment wins.
    fn overridden(&self, _: &Header, _: &dyn crate::command::World) -> Vec<Diagnostic> {
        Vec::new()
    }

    fn send_unchanged(&self, script: &Unchanged<'_>) -> CommandLine;
}

/// `NAME.o12` and `NAME.e12`, with the index after `separator` in an array.
pub fn qsub_logs(header: &Header, separator: &str) -> [Option<Phrase>; 2] {
    [".o", ".e"].map(|kind| {
        let mut name = Phrase::from(Fact::JobName);
        let index = header
            .array
            .iter()
            .flat_map(|_| [separator.into(), Fact::ArrayIndex.into()]);
        [kind.into(), Fact::ArrayId.into()]
            .into_iter()
            .chain(index)
            .for_each(|piece| name.push(piece));
        Some(name)
    })
}

/// The scheduler that sets a variable. `own` counts first, where several set it.
pub fn owner_of_variable<'a>(name: &str, own: &'a dyn Dialect) -> Option<&'a dyn Dialect> {
    let all = || {
        std::iter::once(own).chain(
            crate::scheduler::ALL
                .into_iter()
                .map(|scheduler| -> &'a dyn Dialect { scheduler.dialect() }),
        )
    };
    let has_prefix = |dialect: &&dyn Dialect| {
        dialect
            .variable_prefixes()
            .iter()
            .any(|prefix| name.starts_with(prefix))
    };
    let lists = |dialect: &&dyn Dialect| {
        dialect
            .variables()
            .iter()
            .any(|(listed, _)| *listed == name)
    };
    // A name such as `QUEUE` is anybody's, unless the script's own scheduler sets it.
    Some(own)
        .filter(lists)
        .or(all().filter(has_prefix).find(lists))
        .or(all().find(has_prefix))
}

pub fn fact_of(dialect: &dyn Dialect, variable: &str) -> Option<Fact> {
    dialect
        .variables()
        .iter()
        .find(|(name, _)| *name == variable)
        .map(|(_, fact)| *fact)
}

pub fn variable_for(dialect: &dyn Dialect, fact: Fact) -> Option<&'static str> {
    dialect
        .variables()
        .iter()
        .find(|(_, own)| *own == fact)
        .map(|(name, _)| *name)
}
