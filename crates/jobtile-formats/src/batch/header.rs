//! What a script's directives ask for, in terms that all schedulers share.

use jobtile_core::diagnostic::Span;
use jobtile_core::hostlist::HostList;

use super::phrase::{Fact, Phrase};

/// A value, and where it was written.
#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    pub span: Span,
}

impl<T> At<T> {
    pub fn new(value: T, span: &Span) -> Self {
        Self {
            value,
            span: span.clone(),
        }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> At<U> {
        At {
            value: change(self.value),
            span: self.span,
        }
    }
}

pub fn value<T: Copy>(stated: &Option<At<T>>) -> Option<T> {
    stated.as_ref().map(|stated| stated.value)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    Cpu,
    Piece,
    Node,
    Job,
}

/// How slots are spread when no number of nodes is stated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spread {
    #[default]
    Fill,
    Even,
    /// By a rule of the site's that the cluster does not state.
    Unknown,
}

/// Equal slots. A slot is what a launcher starts one rank in; a piece is the slots that always share a host.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub slots: Option<At<u64>>,
    /// The upper end, where the slots are a range.
    pub most_slots: Option<u64>,
    pub slots_a_piece: Option<u64>,
    pub cpus_a_piece: Option<At<u64>>,
    /// They were asked for each GPU, and not for each task.
    pub cpus_follow_gpus: bool,
    /// The least and the most.
    pub nodes: Option<At<(u64, u64)>>,
    pub slots_a_node: Option<At<u64>>,
    pub slots_a_socket: Option<At<u64>>,
    pub spread: Spread,
    /// The thread count that the scheduler is told to export.
    pub threads: Option<At<u64>>,
    pub memory: Option<At<(u64, Per)>>,
    pub gpus: Option<At<(u64, Per)>>,
    pub gpu_type: Option<At<String>>,
    pub features: Vec<At<String>>,
    /// PBS's further resources of each chunk.
    pub chunk: Vec<At<String>>,
}

impl Part {
    pub fn states_slots(&self) -> bool {
        self.slots.is_some() || self.slots_a_node.is_some()
    }

    pub fn slots(&self) -> u64 {
        let nodes = value(&self.nodes).map_or(1, |(least, _)| least);
        value(&self.slots).unwrap_or(nodes * value(&self.slots_a_node).unwrap_or(1))
    }

    pub fn slots_a_piece(&self) -> u64 {
        self.slots_a_piece.unwrap_or(1)
    }

    pub fn pieces(&self) -> u64 {
        self.slots().div_ceil(self.slots_a_piece())
    }

    pub fn cpus_a_piece(&self) -> u64 {
        value(&self.cpus_a_piece).unwrap_or(self.slots_a_piece())
    }

    pub fn cpus_a_slot(&self) -> u64 {
        (self.cpus_a_piece() / self.slots_a_piece()).max(1)
    }

    pub fn cpus(&self) -> u64 {
        self.pieces().saturating_mul(self.cpus_a_piece())
    }

    /// The number of nodes, if the request leaves no choice.
    pub fn exact_nodes(&self) -> Option<u64> {
        match (value(&self.nodes), value(&self.slots_a_node)) {
            (Some((least, most)), _) if least == most => Some(least),
            (range, Some(each)) if self.slots.is_some() || range.is_none() => Some(
                self.slots()
                    .div_ceil(each)
                    .max(range.map_or(1, |(least, _)| least)),
            ),
            _ => (self.pieces() == 1).then_some(1),
        }
    }

    /// The slots on every node, if the request makes them the same on all.
    pub fn exact_slots_a_node(&self) -> Option<u64> {
        let nodes = self.exact_nodes()?;
        let is_even = nodes == 1
            || nodes == self.pieces()
            || value(&self.slots_a_node).is_some_and(|each| each * nodes == self.slots());
        is_even.then(|| self.slots() / nodes)
    }

    /// How much of an amount falls on a node with so many pieces.
    pub fn on_a_node(&self, amount: &Option<At<(u64, Per)>>, pieces: u64) -> u64 {
        match value(amount) {
            None => 0,
            Some((each, Per::Cpu)) => {
                each.saturating_mul(pieces.saturating_mul(self.cpus_a_piece()))
            }
            Some((each, Per::Piece)) => each.saturating_mul(pieces),
            Some((each, Per::Node)) => each,
            Some((all, Per::Job)) => all.div_ceil(self.exact_nodes().unwrap_or(self.pieces())),
        }
    }

    /// Where its size is stated.
    pub fn spans(&self) -> Vec<Span> {
        let counts = [&self.slots, &self.slots_a_node, &self.cpus_a_piece]
            .into_iter()
            .flatten()
            .map(|count| &count.span);
        let mut spans: Vec<Span> = counts
            .chain(self.nodes.iter().map(|nodes| &nodes.span))
            .cloned()
            .collect();
        spans.sort_by_key(|span| span.range.start);
        spans.dedup();
        spans
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Array {
    /// Each is the first index, the last and the step.
    pub ranges: Vec<(u64, u64, u64)>,
    pub max_running: Option<u64>,
}

impl Array {
    pub fn count(&self) -> u64 {
        self.ranges
            .iter()
            .map(|(first, last, step)| (last - first) / step + 1)
            .sum()
    }

    pub fn indices(&self) -> impl Iterator<Item = u64> {
        self.ranges
            .iter()
            .flat_map(|(first, last, step)| (*first..=*last).step_by(*step as usize))
    }

    /// As in `1,5-9:2`.
    pub fn list(&self) -> String {
        let each = self.ranges.iter().map(|range| match range {
            (first, last, _) if first == last => first.to_string(),
            (first, last, 1) => format!("{first}-{last}"),
            (first, last, step) => format!("{first}-{last}:{step}"),
        });
        each.collect::<Vec<_>>().join(",")
    }

    pub fn throttle(&self) -> String {
        self.max_running
            .map_or(String::new(), |most| format!("%{most}"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Mail {
    pub address: Option<String>,
    pub at_start: bool,
    pub at_end: bool,
    pub on_failure: bool,
}

impl Mail {
    /// From `qsub`'s letters.
    pub fn set_events(&mut self, letters: &str) {
        [self.at_start, self.at_end, self.on_failure] =
            ['b', 'e', 'a'].map(|letter| letters.contains(letter));
    }

    /// The words for the start, the end and a failure, as far as mail is wanted for them.
    pub fn events<'a>(&self, words: [&'a str; 3]) -> Vec<&'a str> {
        words
            .into_iter()
            .zip([self.at_start, self.at_end, self.on_failure])
            .filter(|(_, is_wanted)| *is_wanted)
            .map(|(word, _)| word)
            .collect()
    }

    pub fn qsub_directives(&self) -> Vec<String> {
        let events =
            Some(self.events(["b", "e", "a"]).concat()).filter(|letters| !letters.is_empty());
        events
            .map(|letters| format!("-m {letters}"))
            .into_iter()
            .chain(self.address.iter().map(|address| format!("-M {address}")))
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Mail,
    /// It is also the job's `warn`.
    Warn,
    Dependency,
    /// It refines what a key of ours asks for, and would clash with the directives for that.
    Refinement,
    Other,
}

/// An option that no key of ours stands for, as its scheduler spells it.
#[derive(Clone, Debug)]
pub struct Kept {
    pub text: String,
    pub span: Span,
    pub topic: Topic,
}

#[derive(Clone, Debug, Default)]
pub struct Header {
    /// There is at least one.
    pub parts: Vec<Part>,
    /// A slot is a core, and the request knows nothing of ranks and threads.
    pub counts_cores: bool,
    /// Its CPUs are whole cores, even where the scheduler would count hwthreads.
    pub one_thread_a_core: bool,
    pub exclusive: Option<Span>,
    pub name: Option<At<String>>,
    pub queue: Option<At<String>>,
    pub account: Option<At<String>>,
    pub qos: Option<At<String>>,
    pub walltime: Option<At<u64>>,
    /// The hosts that it may get. With `needs_all_hosts` it gets each of them, and may get others too.
    pub hosts: Option<At<HostList>>,
    pub needs_all_hosts: bool,
    pub excluded_hosts: HostList,
    pub cyclic: Option<Span>,
    /// Slurm fills a socket before it uses the next.
    pub fills_sockets: bool,
    pub directory: Option<At<Phrase>>,
    pub starts_at_home: bool,
    /// It asks in so many words for its submitter's whole environment.
    pub passes_environment: bool,
    pub stdin: Option<At<Phrase>>,
    pub stdout: Option<At<Phrase>>,
    pub stderr: Option<At<Phrase>>,
    /// Errors go where the output goes.
    pub joins_output: bool,
    pub environment: Vec<(String, At<Phrase>)>,
    pub shell: Option<String>,
    pub array: Option<At<Array>>,
    /// The values of [`Fact::Item`], one for each index of the array.
    pub items: Vec<String>,
    pub requeue: Option<At<bool>>,
    /// A signal's name, and the seconds before the time limit.
    pub warn: Option<At<(String, u64)>>,
    pub mail: Mail,
    pub kept: Vec<Kept>,
    /// Slurm's options as they were given, which variables in the user's shell may override.
    pub stated: Vec<super::reader::Given>,
    /// It names another cluster than the one that it is read for.
    pub is_for_another_cluster: bool,
    /// Grid Engine's.
    pub parallel_environment: Option<At<String>>,
    pub memory_resource: Option<String>,
    /// What HTCondor starts in every slot, as shell code.
    pub command: Option<At<String>>,
}

impl Header {
    pub fn part(&mut self) -> &mut Part {
        if self.parts.is_empty() {
            self.parts.push(Part::default());
        }
        let last = self.parts.len() - 1;
        &mut self.parts[last]
    }

    pub fn slots(&self) -> u64 {
        self.parts.iter().map(Part::slots).sum()
    }

    pub fn cpus(&self) -> u64 {
        self.parts
            .iter()
            .map(Part::cpus)
            .fold(0, u64::saturating_add)
    }

    pub fn exact_nodes(&self) -> Option<u64> {
        let is_apart = |part: &Part| {
            self.parts.len() == 1 || part.nodes.is_some() || part.slots_a_node.is_some()
        };
        self.parts
            .iter()
            .map(|part| part.exact_nodes().filter(|_| is_apart(part)))
            .sum()
    }

    /// The value of a count, if the request settles it. Those of one node are the first node's.
    pub fn count(&self, fact: Fact) -> Option<u64> {
        let (first, array) = (
            self.parts.first()?,
            self.array.as_ref().map(|array| &array.value),
        );
        match fact {
            Fact::FirstIndex => array?.ranges.iter().map(|(first, ..)| *first).min(),
            Fact::LastIndex => array?
                .ranges
                .iter()
                .map(|(first, last, step)| last - (last - first) % step)
                .max(),
            Fact::IndexStep => array
                .filter(|array| array.ranges.len() == 1)
                .map(|array| array.ranges[0].2),
            Fact::Indices => Some(array?.count()),
            Fact::Slots => self
                .parts
                .iter()
                .all(|part| part.most_slots.is_none())
                .then(|| self.slots()),
            Fact::Nodes => self.exact_nodes(),
            Fact::SlotsANode => value(&first.slots_a_node).or(first.exact_slots_a_node()),
            Fact::CpusASlot => Some(value(&first.threads).unwrap_or(first.cpus_a_slot())),
            Fact::CpusANode => first
                .exact_slots_a_node()
                .filter(|_| self.exclusive.is_none())
                .map(|slots| slots * first.cpus_a_slot()),
            _ => None,
        }
    }
}
