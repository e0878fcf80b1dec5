//! Users' batch scripts: read as their scheduler would, linted, planned as written, and carried over to another.
//!
//! A scheduler's [`Dialect`] turns directives into a [`Header`]. `shell` follows the body, and `launch` finds the lines
//! that start ranks. `grant` and `landing` then play the scheduler and the launcher, for the plan and for `lint`;
//! `layout` finds the geometry that was meant, for `draft` and `translate`.

mod as_written;
mod damage;
mod detect;
pub(crate) mod dialect;
pub(crate) mod directive;
mod draft;
mod grant;
mod header;
mod landing;
mod launch;
mod launch_options;
mod layout;
mod leftovers;
mod lint;
mod logs;
mod masks;
mod options;
mod own_table;
mod phrase;
mod program;
mod reader;
mod refusal;
mod rewrite;
pub(crate) mod rule;
pub(crate) mod shell;
mod srun_cpus;
mod stand_in;
mod translate;
pub(crate) mod values;

use std::sync::Arc;

pub use as_written::AsWritten;
pub use detect::{no_job, scheduler_of};
pub use dialect::{Dialect, Unchanged};
pub use header::Header;
use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Severity, Source, Span};
pub use launch::Starter;
pub use rule::Rule;
pub use translate::Translation;

use self::directive::Directive;
use self::grant::{Granter, Held};
use self::launch::Launch;
use self::reader::Reader;
use self::rule::{Findings, Silence};
use self::shell::{Body, Language};

/// What a scheduler's reader needs.
pub(crate) mod prelude {
    pub use super::dialect::{Dialect, Unchanged};
    pub use super::directive::{Comment, Directive, Late, Syntax};
    pub use super::header::{Array, At, Header, Kept, Mail, Part, Per, Spread, Topic, value};
    pub use super::options::{Style, Table};
    pub use super::phrase::{Fact, Phrase, Piece};
    pub use super::reader::{Given, Reader};
    pub use super::rule::Rule;
    pub(crate) use super::values;
    pub use crate::command::CommandLine;
}

/// Slurm's own limit, unless a site raises it.
pub const MAX_SCRIPT_BYTES: usize = 4 << 20;

pub(crate) fn lines(source: &Arc<Source>) -> impl Iterator<Item = Span> {
    source.text.split_inclusive('\n').scan(0, |start, line| {
        let span = source.span(*start..*start + line.strip_suffix('\n').unwrap_or(line).len());
        *start += line.len();
        Some(span)
    })
}

fn hoped_nodes(header: &Header, launches: &[Launch]) -> Option<u64> {
    let [part] = &header.parts[..] else {
        return None;
    };
    let (least, most) = header::value(&part.nodes).unwrap_or((1, part.pieces()));
    launches
        .iter()
        .filter_map(Launch::nodes_needed)
        .max()
        .filter(|nodes| part.exact_nodes().is_none() && (least..=most).contains(nodes))
}

/// The `#!` line. That of HTCondor's file says nothing of the command's language.
fn interpreter_line<'a>(source: &'a Source, dialect: &dyn Dialect) -> Option<&'a str> {
    source
        .text
        .lines()
        .next()
        .filter(|first| first.starts_with("#!") && dialect.name() != SchedulerName::Htcondor)
}

fn first_line(span: &Span) -> Span {
    span.source
        .span(span.range.start..span.range.start + span.text().lines().next().map_or(0, str::len))
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub cluster: &'a Cluster,
    /// The MPI that `mpirun` belongs to here, if that is known.
    pub mpi: Option<Starter>,
    pub ignored: &'a [Rule],
}

pub struct Batch {
    pub source: Arc<Source>,
    /// The file as it is stored.
    pub bytes: Vec<u8>,
    pub dialect: &'static dyn Dialect,
    pub header: Header,
    /// The nodes that it is checked against.
    cluster: Cluster,
    /// The site has no nodes that a scheduler gives out, so others stand in for them.
    pub is_made_up: bool,
    srun_drops_cpus: bool,
    grant: Result<Vec<Held>, Diagnostic>,
    directives: Vec<Directive>,
    body: Body,
    launches: Vec<Launch>,
    /// The launch that the job is sized for: the first of the largest.
    main: Option<usize>,
    findings: Findings,
    silence: Silence,
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} for {}",
            self.source.name,
            self.dialect.name().title()
        )
    }
}

impl Batch {
    /// `bytes` are the file as it is stored.
    pub fn read(
        source: &Arc<Source>,
        bytes: &[u8],
        dialect: &'static dyn Dialect,
        context: Context<'_>,
    ) -> Result<Self, Diagnostic> {
        if bytes.len() > MAX_SCRIPT_BYTES {
            let error = Diagnostic::error(format!(
                "{} is larger than the limit of {} MiB for a batch script",
                source.name,
                MAX_SCRIPT_BYTES >> 20
            ));
            return Err(error.hint("move its data into a file of their own"));
        }
        let (cluster, mut findings) = (context.cluster, Findings::default());
        let silence = Silence::read(source, context.ignored, &mut findings);
        damage::find(source, bytes, dialect, &mut findings);
        let directives = dialect.directives(source, &mut findings);
        let header = Reader::header(dialect, &directives, cluster, &mut findings);
        let interpreter = header
            .shell
            .as_deref()
            .or(interpreter_line(source, dialect));
        let is_description = dialect.name() == SchedulerName::Htcondor;
        let code = if is_description {
            Source::new(
                format!("the command of {}", source.name),
                header.command.as_ref().map_or("", |command| &command.value),
            )
        } else {
            Arc::clone(source)
        };
        let body = Body::read(
            &code,
            interpreter.map_or(Language::Bourne, Language::of),
            dialect,
            &header,
        );
        let mut launches = Launch::all(
            &body,
            cluster.launcher.and_then(Starter::of).or(context.mpi),
            is_description,
        );
        own_table::read(&body, header.exact_nodes(), &mut launches);
        if dialect.name() == SchedulerName::Slurm {
            srun_cpus::inherit(&mut launches, &header, cluster);
        }
        let is_made_up = cluster.scheduler == Some(SchedulerName::Local)
            || cluster.nodes().is_empty()
            || header.is_for_another_cluster;
        let cluster = if is_made_up {
            stand_in::cluster(cluster, &header, 0)
        } else {
            cluster.clone()
        };
        let grant = Granter {
            header: &header,
            dialect,
            cluster: &cluster,
            allocation: None,
            hoped_nodes: hoped_nodes(&header, &launches),
        }
        .grant();
        let mut batch = Self {
            source: Arc::clone(source),
            bytes: bytes.into(),
            dialect,
            header,
            cluster,
            is_made_up,
            srun_drops_cpus: srun_cpus::drops_cpus(context.cluster),
            grant,
            directives,
            body,
            launches,
            main: None,
            findings: Findings::default(),
            silence,
        };
        let size = |launch: &Launch| {
            (
                !launch.is_chore(),
                batch
                    .ranks_of(launch)
                    .map(|ranks| ranks.iter().sum::<u64>()),
            )
        };
        batch.main = (0..batch.launches.len())
            .rev()
            .max_by_key(|position| size(&batch.launches[*position]));
        lint::all(&batch, &mut findings);
        batch.findings = findings;
        Ok(batch)
    }

    /// Those that are not silenced.
    pub fn findings(&self) -> Vec<Diagnostic> {
        self.findings
            .0
            .iter()
            .filter(|finding| !self.silence.covers(finding))
            .map(|finding| self.located(finding.clone()))
            .collect()
    }

    pub fn has_error(&self, rule: Rule) -> bool {
        self.findings()
            .iter()
            .any(|finding| finding.severity == Severity::Error && finding.rule == Some(rule.name()))
    }

    /// Whether it is an error that rests on our picture of the site or of its options, which may be incomplete.
    fn is_doubtful(&self, finding: &Diagnostic) -> bool {
        let is_of_the_grant = self
            .grant
            .as_ref()
            .is_err_and(|refusal| refusal.message == finding.message);
        finding.severity == Severity::Error
            && (is_of_the_grant || finding.rule == Some(Rule::UnknownOption.name()))
    }

    /// Gives the doubtful errors the scheduler's own verdict on the script.
    pub fn weigh_doubts(&mut self, severity: Severity, verdict: &str) {
        let mut findings = std::mem::take(&mut self.findings);
        for finding in findings
            .0
            .iter_mut()
            .filter(|finding| self.is_doubtful(finding))
        {
            finding.severity = severity;
            finding.notes.push(format!(
                "{} was asked, and {verdict}",
                self.dialect.name().title()
            ));
        }
        self.findings = findings;
    }

    /// The errors that leave in doubt what the script asks for.
    pub fn obscuring(&self) -> Vec<Diagnostic> {
        self.findings
            .obscuring()
            .filter(|finding| !self.silence.covers(finding))
            .cloned()
            .collect()
    }

    /// The findings that tell of lines which the scheduler passes over, and which the job therefore lacks too.
    pub fn ignored_lines(&self) -> impl Iterator<Item = Diagnostic> {
        let rules = [
            Rule::DirectiveAfterCommand,
            Rule::DisabledDirective,
            Rule::MalformedDirective,
            Rule::MemoryWithoutUnit,
            Rule::UnknownOption,
            Rule::NotKnown,
        ];
        let is_told = move |one: &Diagnostic| {
            one.severity < Severity::Advice
                && rules.iter().any(|rule| one.rule == Some(rule.name()))
        };
        self.findings()
            .into_iter()
            .filter(is_told)
            .map(|one| Diagnostic {
                severity: Severity::Warning,
                ..one
            })
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// What is found in HTCondor's command is shown at the line that the command came from.
    fn located(&self, mut finding: Diagnostic) -> Diagnostic {
        if let Some(command) = &self.header.command {
            finding
                .spans
                .iter_mut()
                .filter(|span| Arc::ptr_eq(&span.source, &self.body.source))
                .for_each(|span| *span = command.span.clone());
            finding.spans.dedup();
        }
        finding
    }

    fn main_launch(&self) -> Option<&Launch> {
        self.launches.get(self.main?)
    }

    fn granter<'a>(&'a self, allocation: Option<&'a jobtile_core::place::Grant>) -> Granter<'a> {
        Granter {
            header: &self.header,
            dialect: self.dialect,
            cluster: &self.cluster,
            allocation,
            hoped_nodes: hoped_nodes(&self.header, &self.launches).filter(|_| allocation.is_none()),
        }
    }

    /// As it follows `#!`. What is written for `sh` gets bash, which new lines may need.
    fn interpreter(&self) -> String {
        let line = interpreter_line(&self.source, self.dialect).map(|line| line[2..].trim());
        let named = self
            .header
            .shell
            .as_deref()
            .filter(|shell| line.is_none_or(|line| Language::of(line) != Language::of(shell)))
            .or(line);
        named
            .filter(|named| {
                !named.is_empty() && !named.ends_with("/sh") && !named.ends_with("/dash")
            })
            .unwrap_or("/bin/bash")
            .into()
    }

    /// Bash code that runs a body which is in another language. csh closes a descriptor that it is handed, and
    /// Python's workers open the program again, so it goes through a file.
    fn fed_to_interpreter(&self, body: &str) -> String {
        let mut end = "END_OF_SCRIPT".to_owned();
        while body.contains(&end) {
            end += &end.clone();
        }
        format!(
            "job_body=$(mktemp) || exit\ntrap 'rm -f \"$job_body\"' EXIT\n\
             cat >\"$job_body\" <<'{end}'\n{body}\n{end}\n{} \"$job_body\" \"$@\"",
            self.interpreter()
        )
    }

    /// Where the job's size is stated, or else its first directive.
    fn size_span(&self) -> Span {
        let stated = self
            .header
            .parts
            .iter()
            .flat_map(header::Part::spans)
            .next();
        stated
            .or(self.directives.first().map(|first| first.span.clone()))
            .unwrap_or(self.source.span(0..1))
    }
}
