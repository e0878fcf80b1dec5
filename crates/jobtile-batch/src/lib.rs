//! Reads a user's batch script as its scheduler would, in order to lint it, plan it, import it as a
//! job or translate it for another scheduler.
//!
//! [`BatchScript::read`] has a scheduler's [`ScriptReader`] turn the directives into a [`Header`],
//! and then goes through these modules in turn:
//!
//! - `shell` follows the script's body, as far as that can be done without running it.
//! - `launch` finds the lines that start ranks, and reads their options.
//! - `model` simulates the scheduler and the launcher: which hosts the script is allocated, and
//!   where its ranks are then placed.
//! - `lint` reports mistakes in all of the above.
//!
//! Each of these modules then adds methods to [`BatchScript`] that make something of the result:
//!
//! - `as_written` gives the plan of the script as it stands, and `logs` the paths of its output.
//! - `cure` applies the changes that are certain to mend a finding.
//! - `import` turns the script into the draft of a job.
//! - `translate` writes the script for another scheduler.
//!
//! The last two share `layout`, which infers the geometry that the author meant, and `rewrite`,
//! which edits the body in place.
//!
//! [`errexit`] stands apart. It uses the same parser to make a job's own shell code stop at the
//! first line that fails.

#![warn(missing_docs)]
#![deny(
    clippy::disallowed_macros,
    clippy::disallowed_methods,
    clippy::disallowed_types
)]

mod as_written;
mod cure;
mod detect;
pub mod errexit;
mod findings;
mod generated_table;
mod import;
mod interpreter;
mod launch;
mod layout;
mod lint;
mod logs;
mod model;
mod read;
mod rewrite;
mod shell;
mod translate;
mod variables;

use std::sync::Arc;

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::{Diagnostic, Source, Span};
use jobtile_core::place::Allocation;
use jobtile_schedulers::directives::header::{self, CountRange, Header};
use jobtile_schedulers::directives::rule::{Findings, Rule, Silence};
use jobtile_schedulers::directives::scanner::DirectiveLine;
use jobtile_schedulers::traits::ScriptReader;

use self::launch::Launch;
use self::model::allocation::{AllocatedHosts, Allocator};
use self::model::whole_nodes::Assumption;
use self::shell::Body;

pub use self::as_written::AsWritten;
pub use self::detect::{not_a_job, script_reader_for};
pub use self::launch::LaunchKind;
pub use self::lint::machine::Machine;
pub use self::translate::Translation;

/// Returns the number of nodes that the launches count on, where the request allows that number but
/// does not fix it.
fn nodes_assumed_by_launches(header: &Header, launches: &[Launch]) -> Option<u64> {
    let [part] = &header.parts[..] else {
        return None;
    };
    let CountRange { min, max } = header::value(&part.nodes).unwrap_or(CountRange {
        min: 1,
        max: part.pieces(),
    });
    let nodes = launch::runs(launches)
        .filter_map(Launch::nodes_needed)
        .max()?;
    let is_allowed = part.exact_nodes().is_none() && (min..=max).contains(&nodes);
    is_allowed.then_some(nodes)
}

/// Cuts a span down to its first line.
fn first_line(span: &Span) -> Span {
    let start = span.range.start;
    let length = span.text().lines().next().map_or(0, str::len);
    span.source.span(start..start + length)
}

/// The site and the settings that a script is read against.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The cluster that the script is meant to run on.
    pub cluster: &'a Cluster,
    /// The MPI that `mpirun` belongs to here, if that is known.
    pub mpi: Option<LaunchKind>,
    /// The lint rules that are silenced in the whole script.
    pub ignored: &'a [Rule],
}

/// A batch script that has been read and linted.
pub struct BatchScript {
    /// The script's text.
    pub source: Arc<Source>,
    /// The file as it is stored.
    pub bytes: Vec<u8>,
    /// The scheduler whose directives were read.
    pub script_reader: &'static dyn ScriptReader,
    /// What the directives ask for.
    pub header: Header,
    /// The cluster that the script is checked against.
    cluster: Cluster,
    /// Whether made-up nodes stand in for the site's, because no scheduler here allocates any for
    /// this script.
    pub is_made_up: bool,
    srun_drops_cpus: bool,
    /// The simulated allocation, or the reason why the scheduler would never give one.
    allocation: Result<Vec<AllocatedHosts>, Diagnostic>,
    directives: Vec<DirectiveLine>,
    body: Body,
    launches: Vec<Launch>,
    /// The position among [`Self::runs`] of the launch that the job is sized for: the first of the largest.
    main: Option<usize>,
    /// The launch for whose sake the nodes are taken to be whole.
    assumes_whole_nodes: Option<Assumption>,
    findings: Findings,
    silence: Silence,
}

impl std::fmt::Debug for BatchScript {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} for {}",
            self.source.name,
            self.script_reader.name().title()
        )
    }
}

impl BatchScript {
    /// Returns the cluster that the script is checked against, which may be made up.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    fn main_launch(&self) -> Option<&Launch> {
        self.runs().nth(self.main?)
    }

    /// Iterates over the launches that may run, with a line once for each of its different runs.
    fn runs(&self) -> impl Iterator<Item = &Launch> {
        launch::runs(&self.launches)
    }

    fn allocator<'a>(&'a self, allocation: Option<&'a Allocation>) -> Allocator<'a> {
        let expected_nodes = match allocation {
            Some(_) => None,
            None => nodes_assumed_by_launches(&self.header, &self.launches),
        };
        Allocator {
            header: &self.header,
            script_reader: self.script_reader,
            cluster: &self.cluster,
            allocation,
            expected_nodes,
        }
    }

    /// Whether any directive says how large the job is. If none does, the command line usually will.
    fn states_size(&self) -> bool {
        self.header
            .parts
            .iter()
            .any(|part| !part.spans().is_empty())
    }

    /// Returns the place where the job's size is stated, or else its first directive.
    fn size_span(&self) -> Span {
        if let Some(span) = self
            .header
            .parts
            .iter()
            .flat_map(header::Part::spans)
            .next()
        {
            return span;
        }
        match self.directives.first() {
            Some(directive) => directive.span.clone(),
            None => self.source.span(0..1),
        }
    }
}
