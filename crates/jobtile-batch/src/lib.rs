//! Reads a user's batch script as its scheduler would, in order to lint it, plan it or translate
//! it.
//!
//! A scheduler's [`ScriptReader`] turns the directives into a [`Header`]. `shell` follows the body, and
//! `launch` finds the lines that start ranks. `allocation` and `landing` then simulate the scheduler and
//! the launcher, for the plan and for `lint`. `layout` finds the geometry that the author meant,
//! for `draft` and `translate`.

mod as_written;
mod detect;
pub mod errexit;
mod generated_table;
mod import;
mod launch;
mod layout;
mod lint;
mod logs;
mod model;
mod rewrite;
pub(crate) mod shell;
mod translate;
mod variables;

use std::sync::Arc;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Severity, Source, Span};
use jobtile_core::job::Launcher;
use jobtile_core::place::Allocation;
use jobtile_schedulers::directives::header::{self, Header};
use jobtile_schedulers::directives::rule::{Findings, Rule, Silence};
use jobtile_schedulers::directives::scanner::DirectiveLine;
use jobtile_schedulers::traits::ScriptReader;

use self::launch::Launch;
use self::model::allocation::{AllocatedHosts, Allocator};
use self::model::srun_cpus;
use self::shell::{Body, Language};

pub use self::as_written::AsWritten;
pub use self::detect::{batch_dialect, not_a_job};
pub use self::launch::LaunchKind;
pub use self::translate::Translation;

/// The largest script that is read. This is Slurm's own limit, unless a site raises it.
pub const MAX_SCRIPT_BYTES: usize = 4 << 20;

/// The rules that report lines which the scheduler ignores.
const IGNORED_LINE_RULES: [Rule; 6] = [
    Rule::DirectiveAfterCommand,
    Rule::DisabledDirective,
    Rule::MalformedDirective,
    Rule::MemoryWithoutUnit,
    Rule::UnknownOption,
    Rule::NotKnown,
];

/// Returns the number of nodes that the launches count on, where the request allows that number but
/// does not fix it.
fn nodes_assumed_by_launches(header: &Header, launches: &[Launch]) -> Option<u64> {
    let [part] = &header.parts[..] else {
        return None;
    };
    let (min, max) = header::value(&part.nodes).unwrap_or((1, part.pieces()));
    let nodes = launches.iter().filter_map(Launch::nodes_needed).max()?;
    let is_allowed = part.exact_nodes().is_none() && (min..=max).contains(&nodes);
    is_allowed.then_some(nodes)
}

/// Returns the `#!` line that gives the body's language.
fn interpreter_line<'a>(source: &'a Source, dialect: &dyn ScriptReader) -> Option<&'a str> {
    // The `#!` line of HTCondor's submit file says nothing of the command's language.
    if dialect.capabilities().takes_submit_file {
        return None;
    }
    source
        .text
        .lines()
        .next()
        .filter(|first| first.starts_with("#!"))
}

/// Cuts a span down to its first line.
fn first_line(span: &Span) -> Span {
    let start = span.range.start;
    let length = span.text().lines().next().map_or(0, str::len);
    span.source.span(start..start + length)
}

/// Reads the code that the job runs. For HTCondor, that is the command in the submit file.
fn read_body(source: &Arc<Source>, dialect: &dyn ScriptReader, header: &Header) -> Body {
    let interpreter = header
        .shell
        .as_deref()
        .or(interpreter_line(source, dialect));
    let language = interpreter.map_or(Language::Bourne, Language::of);
    if !dialect.capabilities().takes_submit_file {
        return Body::read(source, language, dialect, header);
    }
    let command = header.command.as_ref().map_or("", |command| &command.value);
    let code = Source::new(format!("the command of {}", source.name), command);
    Body::read(&code, language, dialect, header)
}

fn read_launches(
    body: &Body,
    dialect: &dyn ScriptReader,
    header: &Header,
    context: Context<'_>,
) -> Vec<Launch> {
    let mpi = context
        .cluster
        .launcher
        .and_then(LaunchKind::of)
        .or(context.mpi);
    let is_submit_file = dialect.capabilities().takes_submit_file;
    let mut launches = Launch::all(body, mpi, is_submit_file);
    generated_table::read(body, header.exact_nodes(), &mut launches);
    if dialect.capabilities().own_launcher == Some(Launcher::Srun) {
        srun_cpus::inherit(&mut launches, header, context.cluster);
    }
    launches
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
    pub dialect: &'static dyn ScriptReader,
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
    /// The position of the launch that the job is sized for: the first of the largest.
    main: Option<usize>,
    findings: Findings,
    silence: Silence,
}

impl std::fmt::Debug for BatchScript {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} for {}",
            self.source.name,
            self.dialect.name().title()
        )
    }
}

impl BatchScript {
    /// Reads and lints a script. `bytes` are the file as it is stored, and `source` is its text.
    pub fn read(
        source: &Arc<Source>,
        bytes: &[u8],
        dialect: &'static dyn ScriptReader,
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
        let cluster = context.cluster;
        let mut findings = Findings::default();
        let silence = Silence::read(source, context.ignored, &mut findings);
        lint::encoding::find(source, bytes, dialect, &mut findings);
        let directives = dialect.directives(source, &mut findings);
        let header = dialect.header(&directives, cluster, &mut findings);
        let body = read_body(source, dialect, &header);
        let launches = read_launches(&body, dialect, &header, context);
        let is_made_up = cluster.scheduler == Some(SchedulerName::Local)
            || cluster.nodes().is_empty()
            || header.is_for_another_cluster;
        let cluster = if is_made_up {
            model::synthetic_cluster::cluster(cluster, &header, 0)
        } else {
            cluster.clone()
        };
        let allocation = Allocator {
            header: &header,
            dialect,
            cluster: &cluster,
            allocation: None,
            expected_nodes: nodes_assumed_by_launches(&header, &launches),
        }
        .allocation();
        let mut batch = Self {
            source: Arc::clone(source),
            bytes: bytes.into(),
            dialect,
            header,
            cluster,
            is_made_up,
            srun_drops_cpus: srun_cpus::drops_cpus(context.cluster),
            allocation,
            directives,
            body,
            launches,
            main: None,
            findings: Findings::default(),
            silence,
        };
        batch.main = batch.find_main_launch();
        lint::all(&batch, &mut findings);
        batch.findings = findings;
        Ok(batch)
    }

    /// Returns the position of the first of the largest launches. Housekeeping commands rank last.
    fn find_main_launch(&self) -> Option<usize> {
        // Of equal elements `max_by_key` returns the last, so the search runs backwards.
        (0..self.launches.len()).rev().max_by_key(|position| {
            let launch = &self.launches[*position];
            let ranks = self.ranks_of(launch).map(|ranks| ranks.iter().sum::<u64>());
            (!launch.is_chore(), ranks)
        })
    }

    /// Returns the linter's findings, without those that are silenced.
    pub fn findings(&self) -> Vec<Diagnostic> {
        self.findings
            .0
            .iter()
            .filter(|finding| !self.silence.covers(finding))
            .map(|finding| self.located(finding.clone()))
            .collect()
    }

    /// Whether the script breaks a rule with an error that is not silenced.
    pub fn has_error(&self, rule: Rule) -> bool {
        self.findings()
            .iter()
            .any(|finding| finding.severity == Severity::Error && finding.rule == Some(rule.name()))
    }

    /// Whether a finding is an error that rests on jobtile's picture of the site or of the
    /// scheduler's options, which may be incomplete.
    fn is_doubtful(&self, finding: &Diagnostic) -> bool {
        let is_refusal = self
            .allocation
            .as_ref()
            .is_err_and(|refusal| refusal.message == finding.message);
        finding.severity == Severity::Error
            && (is_refusal || finding.rule == Some(Rule::UnknownOption.name()))
    }

    /// Gives the doubtful errors the scheduler's own verdict on the script.
    pub fn weigh_doubts(&mut self, severity: Severity, verdict: &str) {
        let mut findings = std::mem::take(&mut self.findings);
        let title = self.dialect.name().title();
        for finding in &mut findings.0 {
            if self.is_doubtful(finding) {
                finding.severity = severity;
                finding
                    .notes
                    .push(format!("{title} was asked, and {verdict}"));
            }
        }
        self.findings = findings;
    }

    /// Returns the errors that leave in doubt what the script asks for.
    pub fn obscuring(&self) -> Vec<Diagnostic> {
        self.findings
            .obscuring()
            .filter(|finding| !self.silence.covers(finding))
            .cloned()
            .collect()
    }

    /// Returns a warning for each line that the scheduler ignores, and which a converted job
    /// therefore lacks too.
    pub fn ignored_lines(&self) -> impl Iterator<Item = Diagnostic> {
        let mut warnings = Vec::new();
        for mut finding in self.findings() {
            let is_ignored_line = IGNORED_LINE_RULES
                .iter()
                .any(|rule| finding.rule == Some(rule.name()));
            if is_ignored_line && finding.severity < Severity::Advice {
                finding.severity = Severity::Warning;
                warnings.push(finding);
            }
        }
        warnings.into_iter()
    }

    /// Returns the cluster that the script is checked against, which may be made up.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Moves a finding in HTCondor's command to the line of the submit file that the command came
    /// from.
    fn located(&self, mut finding: Diagnostic) -> Diagnostic {
        if let Some(command) = &self.header.command {
            for span in &mut finding.spans {
                if Arc::ptr_eq(&span.source, &self.body.source) {
                    *span = command.span.clone();
                }
            }
            finding.spans.dedup();
        }
        finding
    }

    fn main_launch(&self) -> Option<&Launch> {
        self.launches.get(self.main?)
    }

    fn allocator<'a>(&'a self, allocation: Option<&'a Allocation>) -> Allocator<'a> {
        let expected_nodes = match allocation {
            Some(_) => None,
            None => nodes_assumed_by_launches(&self.header, &self.launches),
        };
        Allocator {
            header: &self.header,
            dialect: self.dialect,
            cluster: &self.cluster,
            allocation,
            expected_nodes,
        }
    }

    /// Returns the body's interpreter as it follows `#!`. A script for `sh` gets bash, which added
    /// lines may need.
    fn interpreter(&self) -> String {
        let line = interpreter_line(&self.source, self.dialect).map(|line| line[2..].trim());
        // A directive's shell wins, unless the `#!` line names the same language.
        let named = match (self.header.shell.as_deref(), line) {
            (Some(shell), Some(line)) if Language::of(line) == Language::of(shell) => line,
            (Some(shell), _) => shell,
            (None, line) => line.unwrap_or_default(),
        };
        if named.is_empty() || named.ends_with("/sh") || named.ends_with("/dash") {
            return "/bin/bash".into();
        }
        named.into()
    }

    /// Returns bash code that runs a body which is in another language. The body goes through a
    /// file, because csh closes a descriptor that it is handed, and Python's workers open the
    /// program again.
    fn fed_to_interpreter(&self, body: &str) -> String {
        let mut end = "END_OF_SCRIPT".to_owned();
        while body.contains(&end) {
            end = end.repeat(2);
        }
        format!(
            "job_body=$(mktemp) || exit\ntrap 'rm -f \"$job_body\"' EXIT\n\
             cat >\"$job_body\" <<'{end}'\n{body}\n{end}\n{} \"$job_body\" \"$@\"",
            self.interpreter()
        )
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
