//! The lines of a script that start ranks, in terms that all launchers share.
//!
//! This module holds the model. `find` picks the launches out of the script's commands, and
//! [`self::options`] reads their options.

mod find;
mod launch_kind;
mod options;

use jobtile_core::diagnostic::Span;
use jobtile_core::job::MAX_PROCESSES;
use jobtile_core::topology::MAX_HWTHREADS;
use jobtile_schedulers::directives::header::Spanned;
use jobtile_schedulers::directives::symbolic::{JobVariable, SymbolicText};

pub use self::launch_kind::LaunchKind;
use crate::shell::{Command, Word};

/// Commands that start other programs side by side.
const STARTS_OTHERS: [&str; 5] = ["parallel", "xargs", "srun", "mpirun", "mpiexec"];
/// Commands that prepare or tidy up, and are not what the job is for.
const CHORES: &str = "cd echo printf date hostname pwd ls mkdir rm rmdir cp mv ln cat touch chmod tar rsync module ml \
    source . set setenv unsetenv limit ulimit umask exit wait trap true false test [ conda spack sleep env printenv \
    which sort uniq wc awk sed grep cut tee head tail";
/// How the options begin that a launch line written by jobtile says in its own way.
const REWRITTEN_OPTIONS: [&str; 8] = [
    "--kill-on-bad-exit",
    "-K",
    "--mpi",
    "-o exit-",
    "-o gpu-affinity",
    "--gpus-per-",
    "--gres=gpu",
    "--no-transfer",
];

/// A count that a launch line may give, such as its number of ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Amount {
    /// The line does not give it.
    #[default]
    Unstated,
    /// It is this number.
    Known(u64),
    /// It is the number of slots that the job gets.
    EverySlot,
    /// It is known only when the script runs.
    Unknown,
}

impl Amount {
    /// Reads a count from the value of an option or a variable. A number that is out of range counts as unknown.
    pub fn of(value: &SymbolicText) -> Self {
        if let Some(number @ 1..=MAX_PROCESSES) = value.number::<u32>() {
            Self::Known(number.into())
        } else if value.is(JobVariable::Slots) {
            Self::EverySlot
        } else {
            Self::Unknown
        }
    }

    /// Returns the number, if it is known.
    pub fn known(self) -> Option<u64> {
        match self {
            Self::Known(number) => Some(number),
            _ => None,
        }
    }
}

/// A level of a host's topology, to which ranks can be mapped or bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Hwthread,
    Core,
    L3,
    Numa,
    Socket,
    /// The whole host. To bind to it is not to bind at all.
    Node,
}

/// The ranks of one program. An MPMD launch has several blocks, with `:` between them.
#[derive(Clone, Debug, Default)]
pub struct Block {
    /// The number of ranks.
    pub ranks: Amount,
    /// The CPUs per rank.
    pub cpus: Amount,
    /// The ranks per node.
    pub ranks_per_node: Amount,
    /// The number of nodes to use.
    pub nodes: Amount,
    /// The position of the request's part that it runs in, if an option names one.
    pub part: Option<usize>,
    /// The `OMP_NUM_THREADS` that its ranks see.
    pub threads: Option<Spanned<Amount>>,
    /// The program and its arguments.
    pub program: Vec<Word>,
}

impl Block {
    /// Returns the threads per rank, if that number is set, known and plausible.
    pub fn threads(&self) -> Option<u64> {
        let threads = self.threads.as_ref()?.value.known()?;
        if threads > u64::from(MAX_HWTHREADS) {
            return None;
        }
        Some(threads)
    }

    /// Returns the span of the program and its arguments.
    pub fn span(&self) -> Span {
        span_of(&self.program)
    }

    /// Returns the program's name up to its first dot, if a component may be called that.
    fn component_name(&self) -> Option<&str> {
        let name = self.program[0].name().split('.').next()?;
        let is_legal = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        is_legal.then_some(name)
    }
}

/// Returns the span from the first word to the last. There must be at least one.
fn span_of(words: &[Word]) -> Span {
    words[0].span.to(&words[words.len() - 1].span)
}

/// Returns a component's name for each block: `main` for a single one, the programs' names if those are legal and
/// distinct, and else `part1`, `part2` and so on.
pub fn names<'a>(blocks: impl Iterator<Item = Option<&'a Block>>) -> Vec<String> {
    let programs: Vec<Option<&str>> = blocks.map(|block| block?.component_name()).collect();
    if programs.len() == 1 {
        return vec!["main".into()];
    }
    let are_usable = programs
        .iter()
        .enumerate()
        .all(|(position, name)| name.is_some() && !programs[..position].contains(name));
    if are_usable {
        programs.into_iter().flatten().map(String::from).collect()
    } else {
        let numbers = 1..=programs.len();
        numbers.map(|number| format!("part{number}")).collect()
    }
}

/// A command that starts ranks, with what its options say of their placement.
#[derive(Clone, Debug)]
pub struct Launch {
    /// What starts the ranks.
    pub launch_kind: LaunchKind,
    /// Whether `launch_kind` is a guess, because nothing says which MPI the launcher belongs to.
    pub is_assumed: bool,
    /// The MPI that the script has loaded by then, or else the site's.
    pub mpi: Option<LaunchKind>,
    /// The whole command, with its wrappers and variables.
    pub command: Command,
    /// The text from the launcher's name to the end of the last program's arguments.
    pub span: Span,
    /// The programs that it starts. There is at least one.
    pub blocks: Vec<Block>,
    /// The level that ranks are mapped by, as in `--map-by socket`.
    pub map: Option<Level>,
    /// The number of ranks in each place of `map`, as in `ppr:2:socket`.
    pub ranks_per_place: Option<u64>,
    /// The level that ranks are bound to, as in `--bind-to core`.
    pub bind: Option<Level>,
    /// Whether `map` is by slot, which says nothing of where on a host the ranks go.
    pub maps_slots: bool,
    /// Whether its ranks are listed in a table that jobtile wrote.
    pub is_own_table: bool,
    /// Whether ranks go to the hosts in turn, instead of filling one host first.
    pub is_cyclic: bool,
    /// Whether ranks fill a socket before they use the next.
    pub fills_sockets: bool,
    /// Whether the launcher's CPUs are hwthreads, if an option says.
    pub counts_hwthreads: Option<bool>,
    /// Whether an option allows more ranks than slots.
    pub oversubscribes: bool,
    /// An option that places the ranks in a way that jobtile does not follow.
    pub unfollowed_option: Option<Span>,
    /// The variables that its options set for the ranks. One with no value is only passed on.
    pub exports: Vec<(String, Option<Word>)>,
    /// The options that have no bearing on placement.
    pub other_options: Vec<Span>,
}

/// Reads the first number of `OMP_NUM_THREADS`. Further numbers in its value are for nested regions.
pub fn outer_threads(value: &SymbolicText) -> Amount {
    match value.text().and_then(|text| text.split(',').next()) {
        Some(first) => Amount::of(&SymbolicText::from(first)),
        None => Amount::of(value),
    }
}

fn is_chore_command(name: &str) -> bool {
    CHORES.split_whitespace().any(|chore| chore == name)
}

/// Counts the words that begin at a byte offset. There are several where one variable holds them all.
fn words_starting_at(words: &[Word], offset: usize) -> usize {
    words
        .iter()
        .filter(|word| word.span.range.start == offset)
        .count()
}

impl Launch {
    /// Returns the last block, which is the one that options apply to while the line is read.
    pub fn block(&mut self) -> &mut Block {
        let last = self.blocks.len() - 1;
        &mut self.blocks[last]
    }

    /// Returns the ranks per node that the options state for a block, either directly or as `ppr:N:node`.
    pub(super) fn stated_ranks_per_node(&self, block: &Block) -> Option<u64> {
        match block.ranks_per_node.known() {
            None if self.map == Some(Level::Node) => self.ranks_per_place,
            stated => stated,
        }
    }

    /// Returns the number of hosts that it needs, if it says how many ranks it starts and how many go on each.
    pub fn nodes_needed(&self) -> Option<u64> {
        let ranks_per_node = self.stated_ranks_per_node(&self.blocks[0])?;
        let mut ranks = 0;
        for block in &self.blocks {
            ranks += block.ranks.known()?;
        }
        Some(ranks.div_ceil(ranks_per_node))
    }

    /// Whether one variable holds both the launcher's words and the program's.
    pub fn hides_program(&self, block: &Block) -> bool {
        let start = block.program[0].span.range.start;
        words_starting_at(&self.command.words, start) > words_starting_at(&block.program, start)
    }

    /// Iterates over the options that would be lost if jobtile wrote the launch line anew.
    pub fn lost_options(&self) -> impl Iterator<Item = &Span> {
        self.other_options
            .iter()
            .filter(|option| !self.is_rewritten(option.text()))
    }

    fn is_rewritten(&self, option: &str) -> bool {
        let is_flux_gpus = self.launch_kind == LaunchKind::Flux && option.starts_with("-g");
        is_flux_gpus
            || REWRITTEN_OPTIONS
                .iter()
                .any(|start| option.starts_with(start))
    }

    /// Returns the threads of all its ranks together.
    pub fn total_threads(&self, ranks_per_block: &[u64]) -> u64 {
        self.blocks
            .iter()
            .zip(ranks_per_block)
            .map(|(block, ranks)| ranks * block.threads().unwrap_or(1))
            .sum()
    }

    /// Whether its program starts others side by side, as in `parallel srun ./a ::: 1 2`.
    pub fn fans_out(&self) -> bool {
        self.blocks
            .iter()
            .flat_map(|block| &block.program)
            .flat_map(|word| word.value.start().split_whitespace())
            .any(|word| STARTS_OTHERS.contains(&word))
    }

    /// Whether all that it starts is a chore, as in `srun hostname`.
    pub fn is_chore(&self) -> bool {
        self.blocks.iter().all(|block| {
            // After a launcher, `env` wraps the real program.
            let name = block.program[0].name();
            name != "env" && is_chore_command(name)
        })
    }
}
