//! What a script's directives ask for, in terms that all schedulers share.

use jobtile_core::diagnostic::Span;
use jobtile_core::hostlist::HostList;

use super::symbolic::{JobVariable, SymbolicText};
use crate::directives::parsed_option::ParsedOption;

/// A value, and where it was written.
#[derive(Clone, Debug)]
pub struct Spanned<T> {
    /// The parsed value.
    pub value: T,
    /// The place in the script.
    pub span: Span,
}

impl<T> Spanned<T> {
    /// Pairs a value with the place where it was written.
    pub fn new(value: T, span: &Span) -> Self {
        Self {
            value,
            span: span.clone(),
        }
    }

    /// Changes the value and keeps the place.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Spanned<U> {
        Spanned {
            value: change(self.value),
            span: self.span,
        }
    }
}

/// Returns a stated value without its place.
pub fn value<T: Copy>(stated: &Option<Spanned<T>>) -> Option<T> {
    stated.as_ref().map(|stated| stated.value)
}

/// What an amount of memory or a number of GPUs is counted per.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    /// The amount is for each CPU.
    Cpu,
    /// The amount is for each piece of a [`Part`].
    Piece,
    /// The amount is for each node.
    Node,
    /// The amount is for the whole job.
    Job,
}

/// An amount of memory in bytes, or a number of GPUs, with what it is counted per.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScopedAmount {
    /// The bytes or the GPUs.
    pub quantity: u64,
    /// What gets that quantity.
    pub per: Per,
}

impl ScopedAmount {
    /// Makes the amount of `quantity` for each `per`.
    pub(crate) fn new(quantity: u64, per: Per) -> Self {
        Self { quantity, per }
    }
}

/// A number of nodes or slots that the scheduler may choose within limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CountRange {
    /// The smallest number that the job accepts.
    pub min: u64,
    /// The largest number that the job accepts.
    pub max: u64,
}

impl CountRange {
    /// Makes the range that holds only `count`.
    pub fn exactly(count: u64) -> Self {
        Self {
            min: count,
            max: count,
        }
    }
}

/// How slots are spread when no number of nodes is stated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spread {
    /// Each host is filled before the next is used.
    #[default]
    Fill,
    /// The slots are dealt evenly to the hosts.
    Even,
    /// The site has a rule that the cluster's description does not state.
    Unknown,
}

/// A request for equal slots. A slot is what a launcher starts one rank in. A piece is a group of
/// slots that always share a host, such as a chunk of PBS.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// The number of slots, or the minimum where they are a range.
    pub slots: Option<Spanned<u64>>,
    /// The maximum, where the slots are a range.
    pub max_slots: Option<u64>,
    /// The slots per piece.
    pub slots_per_piece: Option<u64>,
    /// The CPUs per piece.
    pub cpus_per_piece: Option<Spanned<u64>>,
    /// Whether the CPUs were requested per GPU, and not per task.
    pub cpus_follow_gpus: bool,
    /// The minimum and the maximum number of nodes.
    pub nodes: Option<Spanned<CountRange>>,
    /// The slots per node.
    pub slots_per_node: Option<Spanned<u64>>,
    /// The slots per socket.
    pub slots_per_socket: Option<Spanned<u64>>,
    /// How the slots are spread if no number of nodes is stated.
    pub spread: Spread,
    /// The thread count that the scheduler is told to export.
    pub threads: Option<Spanned<u64>>,
    /// The memory in bytes, and what it is counted per.
    pub memory: Option<Spanned<ScopedAmount>>,
    /// The number of GPUs, and what it is counted per.
    pub gpus: Option<Spanned<ScopedAmount>>,
    /// The model of GPU.
    pub gpu_type: Option<Spanned<String>>,
    /// The features that the nodes must have.
    pub features: Vec<Spanned<String>>,
    /// PBS's further resources of each chunk.
    pub chunk: Vec<Spanned<String>>,
}

impl Part {
    /// Whether the request states a number of slots, in all or per node.
    pub fn states_slots(&self) -> bool {
        self.slots.is_some() || self.slots_per_node.is_some()
    }

    /// Returns the number of slots, whether it is stated or follows from the nodes.
    pub fn slots(&self) -> u64 {
        let nodes = value(&self.nodes).map_or(1, |nodes| nodes.min);
        value(&self.slots).unwrap_or(nodes * value(&self.slots_per_node).unwrap_or(1))
    }

    /// Returns the slots per piece, which is one by default.
    pub fn slots_per_piece(&self) -> u64 {
        self.slots_per_piece.unwrap_or(1)
    }

    /// Returns the number of pieces.
    pub fn pieces(&self) -> u64 {
        self.slots().div_ceil(self.slots_per_piece())
    }

    /// Returns the CPUs per piece, which is one per slot by default.
    pub fn cpus_per_piece(&self) -> u64 {
        value(&self.cpus_per_piece).unwrap_or(self.slots_per_piece())
    }

    /// Returns the CPUs per slot, which is at least one.
    pub fn cpus_per_slot(&self) -> u64 {
        (self.cpus_per_piece() / self.slots_per_piece()).max(1)
    }

    /// Returns the CPUs of the whole part.
    pub fn cpus(&self) -> u64 {
        self.pieces().saturating_mul(self.cpus_per_piece())
    }

    /// Returns the number of nodes, if the request leaves no choice.
    pub fn exact_nodes(&self) -> Option<u64> {
        let range = value(&self.nodes);
        if let Some(CountRange { min, max }) = range
            && min == max
        {
            return Some(min);
        }
        if let Some(slots_per_node) = value(&self.slots_per_node)
            && (self.slots.is_some() || range.is_none())
        {
            let min_nodes = range.map_or(1, |nodes| nodes.min);
            return Some(self.slots().div_ceil(slots_per_node).max(min_nodes));
        }
        (self.pieces() == 1).then_some(1)
    }

    /// Returns the slots per node, if the request makes them the same on all nodes.
    pub fn exact_slots_per_node(&self) -> Option<u64> {
        let nodes = self.exact_nodes()?;
        let is_even = nodes == 1
            || nodes == self.pieces()
            || value(&self.slots_per_node).is_some_and(|per_node| per_node * nodes == self.slots());
        if is_even {
            Some(self.slots() / nodes)
        } else {
            None
        }
    }

    /// Returns how much of an amount falls on a node that holds `pieces` pieces.
    pub fn amount_per_node(&self, amount: &Option<Spanned<ScopedAmount>>, pieces: u64) -> u64 {
        let Some(ScopedAmount { quantity, per }) = value(amount) else {
            return 0;
        };
        match per {
            Per::Cpu => quantity.saturating_mul(pieces.saturating_mul(self.cpus_per_piece())),
            Per::Piece => quantity.saturating_mul(pieces),
            Per::Node => quantity,
            Per::Job => quantity.div_ceil(self.exact_nodes().unwrap_or(self.pieces())),
        }
    }

    /// Returns the places where the part's size is stated, in the order of the file.
    pub fn spans(&self) -> Vec<Span> {
        let counts = [&self.slots, &self.slots_per_node, &self.cpus_per_piece];
        let mut spans = Vec::new();
        for count in counts.into_iter().flatten() {
            spans.push(count.span.clone());
        }
        if let Some(nodes) = &self.nodes {
            spans.push(nodes.span.clone());
        }
        spans.sort_by_key(|span| span.range.start);
        spans.dedup();
        spans
    }
}

/// Evenly spaced indices of a job array, as in `5-9:2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexRange {
    /// The first index.
    pub first: u64,
    /// The upper limit, which is an index only if the steps reach it.
    pub last: u64,
    /// The distance from one index to the next, which is at least 1.
    pub step: u64,
}

impl IndexRange {
    /// Returns every index of the range.
    pub(crate) fn indices(self) -> impl Iterator<Item = u64> {
        (self.first..=self.last).step_by(self.step as usize)
    }

    fn count(self) -> u64 {
        (self.last - self.first) / self.step + 1
    }

    fn highest_index(self) -> u64 {
        self.last - (self.last - self.first) % self.step
    }
}

/// The indices of a job array.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Array {
    /// The ranges, in the order in which they were written.
    pub ranges: Vec<IndexRange>,
    /// The number of tasks that may run at once.
    pub max_running: Option<u64>,
}

impl Array {
    /// Returns the number of indices.
    pub fn count(&self) -> u64 {
        self.ranges.iter().map(|range| range.count()).sum()
    }

    /// Returns every index, in the order of the ranges.
    pub fn indices(&self) -> impl Iterator<Item = u64> {
        self.ranges.iter().flat_map(|range| range.indices())
    }

    /// Writes the indices as in `1,5-9:2`.
    pub fn list(&self) -> String {
        let mut items = Vec::new();
        for IndexRange { first, last, step } in &self.ranges {
            if first == last {
                items.push(first.to_string());
            } else if *step == 1 {
                items.push(format!("{first}-{last}"));
            } else {
                items.push(format!("{first}-{last}:{step}"));
            }
        }
        items.join(",")
    }

    /// Writes the limit on running tasks as in `%4`. The text is empty if there is no limit.
    pub(crate) fn throttle(&self) -> String {
        match self.max_running {
            Some(max) => format!("%{max}"),
            None => String::new(),
        }
    }
}

/// Where the scheduler is to send mail, and for which events.
#[derive(Clone, Debug, Default)]
pub struct Mail {
    /// The recipient, if it is not the scheduler's default.
    pub address: Option<String>,
    /// Whether mail is wanted when the job starts.
    pub at_start: bool,
    /// Whether mail is wanted when the job ends.
    pub at_end: bool,
    /// Whether mail is wanted when the job fails.
    pub on_failure: bool,
}

impl Mail {
    /// Sets the events from the letters of `qsub -m`.
    pub(crate) fn set_events(&mut self, letters: &str) {
        self.at_start = letters.contains('b');
        self.at_end = letters.contains('e');
        self.on_failure = letters.contains('a');
    }

    /// Given a scheduler's words for the start, the end and a failure, returns those for which mail
    /// is wanted.
    pub fn events<'a>(&self, words: [&'a str; 3]) -> Vec<&'a str> {
        let [start, end, failure] = words;
        let mut events = Vec::new();
        if self.at_start {
            events.push(start);
        }
        if self.at_end {
            events.push(end);
        }
        if self.on_failure {
            events.push(failure);
        }
        events
    }

    /// Returns the `-m` and `-M` directives that ask `qsub` for this mail.
    pub(crate) fn qsub_directives(&self) -> Vec<String> {
        let mut directives = Vec::new();
        let letters = self.events(["b", "e", "a"]).concat();
        if !letters.is_empty() {
            directives.push(format!("-m {letters}"));
        }
        if let Some(address) = &self.address {
            directives.push(format!("-M {address}"));
        }
        directives
    }
}

/// A signal that the scheduler sends some time before a job's time limit.
#[derive(Clone, Debug)]
pub struct WarningSignal {
    /// The signal's name.
    pub signal: String,
    /// The seconds from the signal to the time limit.
    pub seconds_before: u64,
}

/// What a [`NativeOption`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// The option is also read into the header's [`Mail`].
    Mail,
    /// The option is also read as the job's `warn`.
    Warn,
    /// The option makes the job wait for other jobs.
    Dependency,
    /// The option refines what a job's key asks for, and would clash with the directives for that
    /// key.
    Refinement,
    /// The option is about anything else.
    Other,
}

/// An option that no key of a job stands for.
#[derive(Clone, Debug)]
pub struct NativeOption {
    /// The option as its scheduler spells it.
    pub text: String,
    /// Where the option was written.
    pub span: Span,
    /// What the option is about.
    pub topic: Topic,
}

/// Everything that a script's directives ask for.
#[derive(Clone, Debug, Default)]
pub struct Header {
    /// The parts of the request. There is at least one.
    pub parts: Vec<Part>,
    /// Whether a slot is a core, so that the request knows nothing of ranks and threads.
    pub counts_cores: bool,
    /// Whether the CPUs are whole cores, even where the scheduler would count hwthreads.
    pub one_thread_per_core: bool,
    /// The directive that asks for whole nodes.
    pub exclusive: Option<Span>,
    /// The job's name.
    pub name: Option<Spanned<String>>,
    /// The queue or partition.
    pub queue: Option<Spanned<String>>,
    /// The account or project that is charged.
    pub account: Option<Spanned<String>>,
    /// The quality of service.
    pub qos: Option<Spanned<String>>,
    /// The time limit in seconds.
    pub walltime: Option<Spanned<u64>>,
    /// The hosts that the job may get.
    pub hosts: Option<Spanned<HostList>>,
    /// Whether the job gets every one of `hosts`, and perhaps others too.
    pub needs_all_hosts: bool,
    /// The hosts that the job must not get.
    pub excluded_hosts: HostList,
    /// The directive that deals the ranks to the nodes in turn.
    pub cyclic: Option<Span>,
    /// Whether Slurm fills a socket before it uses the next.
    pub fills_sockets: bool,
    /// The working directory.
    pub directory: Option<Spanned<SymbolicText>>,
    /// Whether the job starts in the home directory, and not where it was submitted.
    pub starts_at_home: bool,
    /// Whether the script explicitly asks for its submitter's whole environment.
    pub passes_environment: bool,
    /// The list of variables that the script passes with `qsub -v`, as it is written.
    pub variable_list: Option<String>,
    /// The path of standard input.
    pub stdin: Option<Spanned<SymbolicText>>,
    /// The path of standard output.
    pub stdout: Option<Spanned<SymbolicText>>,
    /// The path of standard error.
    pub stderr: Option<Spanned<SymbolicText>>,
    /// Whether standard error goes where standard output goes.
    pub joins_output: bool,
    /// The variables that the directives set.
    pub environment: Vec<(String, Spanned<SymbolicText>)>,
    /// The interpreter that a directive names for the body.
    pub shell: Option<String>,
    /// The indices, if the job is an array.
    pub array: Option<Spanned<Array>>,
    /// The values of [`JobVariable::Item`], one for each index of the array.
    pub items: Vec<String>,
    /// Whether the scheduler may start the job again.
    pub requeue: Option<Spanned<bool>>,
    /// The signal that warns the job of its time limit.
    pub warn: Option<Spanned<WarningSignal>>,
    /// The mail that the scheduler is to send.
    pub mail: Mail,
    /// The options that no key of a job stands for.
    pub native_options: Vec<NativeOption>,
    /// Slurm's options as they were given, which variables in the user's shell may override.
    pub stated: Vec<ParsedOption>,
    /// Whether the script names a cluster other than the one that it is read for.
    pub is_for_another_cluster: bool,
    /// Grid Engine's parallel environment.
    pub parallel_environment: Option<Spanned<String>>,
    /// The name of the resource by which memory was requested.
    pub memory_resource: Option<String>,
    /// What HTCondor starts in every slot, as shell code.
    pub command: Option<Spanned<String>>,
    /// The variables in `command` that stand for macros which get their values only at submission.
    pub unset_macros: Vec<String>,
}

impl Header {
    /// Returns the last part, which is created if there is none yet.
    pub fn part(&mut self) -> &mut Part {
        if self.parts.is_empty() {
            self.parts.push(Part::default());
        }
        let last = self.parts.len() - 1;
        &mut self.parts[last]
    }

    /// Returns the slots of all parts together.
    pub fn slots(&self) -> u64 {
        self.parts.iter().map(Part::slots).sum()
    }

    /// Returns the CPUs of all parts together.
    pub fn cpus(&self) -> u64 {
        self.parts
            .iter()
            .map(Part::cpus)
            .fold(0, u64::saturating_add)
    }

    /// Returns the nodes of all parts together, if the request leaves no choice.
    pub fn exact_nodes(&self) -> Option<u64> {
        let mut total = 0;
        for part in &self.parts {
            let nodes = part.exact_nodes()?;
            // A part that says nothing of nodes may share one with another part.
            let may_share =
                self.parts.len() > 1 && part.nodes.is_none() && part.slots_per_node.is_none();
            if may_share {
                return None;
            }
            total += nodes;
        }
        Some(total)
    }

    /// Returns the value of a count, if the request settles it. Counts per node are those of the
    /// first node.
    pub fn count(&self, variable: JobVariable) -> Option<u64> {
        let first_part = self.parts.first()?;
        let array = self.array.as_ref().map(|array| &array.value);
        match variable {
            JobVariable::FirstIndex => array?.ranges.iter().map(|range| range.first).min(),
            JobVariable::LastIndex => array?
                .ranges
                .iter()
                .map(|range| range.highest_index())
                .max(),
            JobVariable::IndexStep => match array?.ranges[..] {
                [range] => Some(range.step),
                _ => None,
            },
            JobVariable::Indices => Some(array?.count()),
            JobVariable::Slots => {
                let is_range = self.parts.iter().any(|part| part.max_slots.is_some());
                if is_range { None } else { Some(self.slots()) }
            }
            JobVariable::Nodes => self.exact_nodes(),
            JobVariable::SlotsPerNode => {
                value(&first_part.slots_per_node).or(first_part.exact_slots_per_node())
            }
            JobVariable::CpusPerSlot => {
                Some(value(&first_part.threads).unwrap_or(first_part.cpus_per_slot()))
            }
            JobVariable::CpusPerNode => {
                // An exclusive job gets all of a node's CPUs, however many those are.
                if self.exclusive.is_some() {
                    return None;
                }
                Some(first_part.exact_slots_per_node()? * first_part.cpus_per_slot())
            }
            _ => None,
        }
    }
}

/// Where a scheduler writes a job's output if no directive says. A path is `None` if it is not
/// known, or if there is no such file.
#[derive(Clone, Debug, Default)]
pub struct DefaultLogs {
    /// The path of standard output.
    pub stdout: Option<SymbolicText>,
    /// The path of standard error.
    pub stderr: Option<SymbolicText>,
}

/// Returns `qsub`'s default logs, `NAME.o12` and `NAME.e12`. In an array, `separator` and the index
/// follow.
pub(crate) fn qsub_logs(header: &Header, separator: &str) -> DefaultLogs {
    DefaultLogs {
        stdout: Some(qsub_log(header, ".o", separator)),
        stderr: Some(qsub_log(header, ".e", separator)),
    }
}

fn qsub_log(header: &Header, extension: &str, separator: &str) -> SymbolicText {
    let mut name = SymbolicText::from(JobVariable::JobName);
    name.push(extension.into());
    name.push(JobVariable::ArrayId.into());
    if header.array.is_some() {
        name.push(separator.into());
        name.push(JobVariable::ArrayIndex.into());
    }
    name
}
