//! The lines that start ranks, whichever launcher they are for.

use jobtile_core::diagnostic::Span;
use jobtile_core::job::Launcher;
use jobtile_core::topology::MAX_HWTHREADS;

use super::header::At;
use super::launch_options;
use super::phrase::{Fact, Phrase};
use super::shell::{Body, Command, THREADS, Word};

/// Commands that only wrap the one that follows their own options.
const WRAPPERS: [&str; 8] = [
    "time", "exec", "env", "command", "nohup", "nice", "stdbuf", "timeout",
];
const STARTS_OTHERS: [&str; 5] = ["parallel", "xargs", "srun", "mpirun", "mpiexec"];
/// Commands that prepare or tidy up, and are not what the job is for.
const CHORES: &str = "cd echo printf date hostname pwd ls mkdir rm rmdir cp mv ln cat touch chmod tar rsync module ml source . set setenv \
    unsetenv limit ulimit umask exit wait trap true false test [ conda spack sleep env printenv which sort uniq wc awk sed grep cut tee head tail";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starter {
    Srun,
    Flux,
    OpenMpi4,
    OpenMpi5,
    Hydra,
    Intel,
    Pals,
    /// One of which only the counts are read, such as `aprun`.
    Other,
    /// The scheduler starts the program in every slot.
    Slots,
    /// The program is started once, with no launcher.
    Nothing,
}

/// Whether a module's name, in lower case, has a version of Open MPI before 5. EasyBuild's toolchains are named for
/// their year, and have Open MPI 5 from 2024 on.
fn names_old_open_mpi(name: &str) -> bool {
    let number_after = |start: &str| {
        let (_, rest) = name.split_once(start)?;
        rest.split(|c: char| !c.is_ascii_digit())
            .find(|digits| !digits.is_empty())?
            .parse::<u32>()
            .ok()
    };
    // As in `openmpi4`, `openmpi@4.1` or `openmpi/gcc/64/4.1.2`.
    let (_, rest) = name.split_once("openmpi").unwrap_or_default();
    let major = |part: &str| {
        part.split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse::<u32>()
            .ok()
    };
    let is_before_5 = rest
        .split(['/', '@'])
        .filter_map(major)
        .find(|major| *major < 10)
        .is_some_and(|major| major < 5);
    is_before_5
        || ["foss/", "gompi/"]
            .into_iter()
            .filter_map(number_after)
            .any(|year| year < 2024)
}

impl Starter {
    pub fn of(launcher: Launcher) -> Option<Self> {
        [Self::OpenMpi5, Self::Hydra, Self::Intel, Self::Pals]
            .into_iter()
            .find(|own| own.launcher() == Some(launcher))
    }

    /// Only those that belong to an MPI.
    pub fn launcher(self) -> Option<Launcher> {
        match self {
            Self::OpenMpi4 | Self::OpenMpi5 => Some(Launcher::Openmpi),
            Self::Hydra => Some(Launcher::Hydra),
            Self::Intel => Some(Launcher::Intel),
            Self::Pals => Some(Launcher::Pals),
            _ => None,
        }
    }

    pub fn is_open_mpi(self) -> bool {
        matches!(self, Self::OpenMpi4 | Self::OpenMpi5)
    }

    pub fn title(self) -> &'static str {
        [
            "srun",
            "flux run",
            "Open MPI 4",
            "Open MPI 5",
            "MPICH's Hydra",
            "Intel MPI",
            "PALS",
            "this launcher",
            "the scheduler",
            "the shell",
        ][self as usize]
    }

    /// From the name of a module, or the path of a launcher.
    pub fn named_in(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase().replace(['-', '_'], "");
        let has = |names: &[&str]| names.iter().any(|name| text.contains(name));
        match () {
            _ if has(&["orterun", "hpcx"]) || names_old_open_mpi(&text) => Some(Self::OpenMpi4),
            _ if has(&["openmpi", "prterun", "foss/", "gompi/"]) => Some(Self::OpenMpi5),
            _ if has(&["impi", "intelmpi", "oneapimpi"]) => Some(Self::Intel),
            _ if has(&["craypals", "craympich"]) => Some(Self::Pals),
            _ => has(&["mpich", "mvapich", "hydra"]).then_some(Self::Hydra),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Amount {
    #[default]
    Unstated,
    Known(u64),
    /// As many as the job gets slots.
    EverySlot,
    Unknown,
}

impl Amount {
    pub fn of(value: &Phrase) -> Self {
        match value.number::<u32>() {
            Some(number @ 1..=jobtile_core::job::MAX_PROCESSES) => Self::Known(number.into()),
            _ if value.is(Fact::Slots) => Self::EverySlot,
            _ => Self::Unknown,
        }
    }

    pub fn known(self) -> Option<u64> {
        if let Self::Known(number) = self {
            Some(number)
        } else {
            None
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Hwthread,
    Core,
    L3,
    Numa,
    Socket,
    /// As a binding, none at all.
    Node,
}

/// The ranks of one program.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub ranks: Amount,
    /// For each rank.
    pub cpus: Amount,
    pub ranks_a_node: Amount,
    pub nodes: Amount,
    /// Which part of the request it runs in.
    pub part: Option<usize>,
    pub threads: Option<At<Amount>>,
    pub program: Vec<Word>,
}

impl Block {
    pub fn threads(&self) -> Option<u64> {
        self.threads
            .as_ref()?
            .value
            .known()
            .filter(|threads| *threads <= MAX_HWTHREADS.into())
    }

    /// Of its program and the arguments.
    pub fn span(&self) -> Span {
        self.program[0]
            .span
            .to(&self.program[self.program.len() - 1].span)
    }
}

/// A component's name for each block, after its program where that is telling.
pub fn names<'a>(blocks: impl Iterator<Item = Option<&'a Block>>) -> Vec<String> {
    let is_legal = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let own: Vec<Option<&str>> = blocks
        .map(|block| block?.program[0].name().split('.').next().filter(is_legal))
        .collect();
    let is_telling = own
        .iter()
        .enumerate()
        .all(|(position, name)| name.is_some() && !own[..position].contains(name));
    match own.len() {
        1 => vec!["main".into()],
        _ if is_telling => own.into_iter().flatten().map(String::from).collect(),
        count => (1..=count).map(|number| format!("part{number}")).collect(),
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub starter: Starter,
    /// Nothing says which MPI's launcher it is.
    pub is_assumed: bool,
    /// The MPI that the script has loaded by then, or else the site's.
    pub mpi: Option<Starter>,
    pub command: Command,
    /// From the launcher's name to the end of the last program's arguments.
    pub span: Span,
    /// There is at least one.
    pub blocks: Vec<Block>,
    pub map: Option<Level>,
    /// So many ranks in each place of `map`.
    pub ranks_a_place: Option<u64>,
    pub bind: Option<Level>,
    /// `map` is by slot, which says nothing of where on a host the ranks go.
    pub maps_slots: bool,
    /// Its ranks are listed in a table that jobtile wrote.
    pub is_own_table: bool,
    pub is_cyclic: bool,
    pub fills_sockets: bool,
    pub counts_hwthreads: Option<bool>,
    pub oversubscribes: bool,
    /// An option that places the ranks in a way that is not followed.
    pub opaque: Option<Span>,
    /// The variables that its options set for the ranks.
    pub exports: Vec<(String, Option<Word>)>,
    /// The options that have no bearing on placement.
    pub others: Vec<Span>,
}

/// Further numbers in the variable's value are for nested regions.
pub fn outer_threads(value: &Phrase) -> Amount {
    Amount::of(
        &value
            .text()
            .and_then(|text| text.split(',').next())
            .map_or(value.clone(), Phrase::from),
    )
}

fn threads_of(command: &Command) -> Option<At<Amount>> {
    let value = command
        .setting(THREADS)
        .filter(|value| !value.0.is_empty())?;
    Some(At::new(
        outer_threads(value),
        &command.variable(THREADS)?.span,
    ))
}

/// Those that an `env` among the wrappers at the start of `words` sets.
fn threads_by_env(words: &[Word]) -> Option<At<Amount>> {
    let wrappers = &words[..words.len() - without_wrappers(words).len()];
    let word = wrappers.iter().rfind(|word| {
        word.value
            .start()
            .split_once('=')
            .is_some_and(|(name, _)| name == THREADS)
    })?;
    Some(At::new(
        outer_threads(&word.value.after(THREADS.len() + 1)),
        &word.span,
    ))
}

/// As `$MPIEXEC` does, which a site's modules set.
fn names_a_launcher(word: &Word) -> bool {
    let text = word.span.text().to_ascii_lowercase();
    text.contains(['$', '`'])
        && ["mpiexec", "mpirun", "srun", "launcher"]
            .iter()
            .any(|name| text.contains(name))
}

fn without_wrappers(mut words: &[Word]) -> &[Word] {
    while let [first, rest @ ..] = words
        && WRAPPERS.contains(&first.name())
    {
        let is_own = |word: &&Word| {
            word.value
                .start()
                .starts_with(|c: char| c == '-' || c.is_ascii_digit())
                || word.value.start().contains('=')
        };
        words = &rest[rest.iter().take_while(is_own).count()..];
    }
    words
}

impl Launch {
    pub fn plain(starter: Starter, command: &Command, program: &[Word]) -> Self {
        let span = program[0].span.to(&program[program.len() - 1].span);
        let threads = threads_by_env(&command.words).or_else(|| threads_of(command));
        let blocks = vec![Block {
            threads,
            program: program.to_vec(),
            ..Block::default()
        }];
        let (map, ranks_a_place, bind, counts_hwthreads, opaque, exports, others) =
            Default::default();
        let [
            is_assumed,
            is_cyclic,
            fills_sockets,
            oversubscribes,
            maps_slots,
            is_own_table,
        ] = [false; 6];
        Self {
            starter,
            is_assumed,
            mpi: None,
            command: command.clone(),
            span,
            blocks,
            map,
            ranks_a_place,
            bind,
            maps_slots,
            is_own_table,
            is_cyclic,
            fills_sockets,
            counts_hwthreads,
            oversubscribes,
            opaque,
            exports,
            others,
        }
    }

    pub fn block(&mut self) -> &mut Block {
        let last = self.blocks.len() - 1;
        &mut self.blocks[last]
    }

    fn read(command: &Command, usual: Option<Starter>) -> Option<Self> {
        let words = without_wrappers(&command.words);
        let name = words.first()?.name();
        let (starter, first) = match name.split('.').next()? {
            "srun" => (Some(Starter::Srun), 1),
            "flux" if matches!(words.get(1)?.value.text()?, "run" | "submit") => {
                (Some(Starter::Flux), 2)
            }
            "mpirun" | "mpiexec" | "orterun" | "prterun" if !name.ends_with(".sh") => {
                let told = launch_options::mpi_of(&words[1..]).filter(|told| {
                    usual.is_none_or(|usual| !launch_options::are_kin(*told, usual))
                });
                let is_intel = command
                    .variable("I_MPI_PIN_DOMAIN")
                    .or(command.variable("I_MPI_PIN"))
                    .is_some();
                let named = Starter::named_in(words[0].span.text()).filter(|named| {
                    usual.is_none_or(|usual| !launch_options::are_kin(*named, usual))
                });
                (
                    is_intel
                        .then_some(Starter::Intel)
                        .or(named)
                        .or(told)
                        .or(usual),
                    1,
                )
            }
            "aprun" | "jsrun" | "ibrun" | "blaunch" | "pbsdsh" | "mpiexec_mpt" | "mpirun_rsh"
            | "mpprun" | "gerun" | "mympirun" | "ccc_mprun" | "jobtile" => {
                (Some(Starter::Other), 1)
            }
            "" if names_a_launcher(&words[0]) => (Some(Starter::Other), 1),
            _ => return None,
        };
        let mut launch = Self {
            is_assumed: starter.is_none(),
            mpi: usual,
            ..Self::plain(starter.unwrap_or(Starter::OpenMpi5), command, words)
        };
        launch_options::read(&mut launch, name, &words[first..]);
        for block in &mut launch.blocks {
            block.threads = threads_by_env(&block.program).or(block.threads.take());
        }
        launch
            .blocks
            .iter()
            .all(|block| !block.program.is_empty())
            .then_some(launch)
    }

    /// Every launch in order, or else the last program that the script starts by itself. `usual` is the site's MPI.
    pub fn all(body: &Body, mut usual: Option<Starter>, in_every_slot: bool) -> Vec<Self> {
        let mut all = Vec::new();
        let commands = body.commands.iter().filter(|command| command.captured == 0);
        for command in commands.clone() {
            let loads = ["module", "ml", "spack"].contains(&command.name())
                && !command
                    .words
                    .iter()
                    .any(|word| matches!(word.name(), "unload" | "rm"));
            usual = command
                .words
                .iter()
                .rev()
                .filter(|_| loads)
                .find_map(|word| Starter::named_in(word.span.text()))
                .or(usual);
            all.extend(Self::read(command, usual));
        }

        let programs = commands
            .rev()
            .map(|command| (command, without_wrappers(&command.words)));
        let mut programs = programs.filter(|(_, words)| !words.is_empty());
        let work = programs.clone().find(|(_, words)| {
            !CHORES
                .split_whitespace()
                .any(|chore| chore == words[0].name())
        });
        let starter = if in_every_slot {
            Starter::Slots
        } else {
            Starter::Nothing
        };
        let alone = work
            .or(programs.next().filter(|_| in_every_slot))
            .filter(|_| all.is_empty());
        all.extend(alone.map(|(command, words)| Self::plain(starter, command, words)));
        all
    }

    /// The hosts that it needs, if it says how many ranks go on each.
    pub fn nodes_needed(&self) -> Option<u64> {
        let each = self.blocks[0]
            .ranks_a_node
            .known()
            .or(self.ranks_a_place.filter(|_| self.map == Some(Level::Node)))?;
        Some(
            self.blocks
                .iter()
                .map(|block| block.ranks.known())
                .sum::<Option<u64>>()?
                .div_ceil(each),
        )
    }

    /// Whether one variable holds both the launcher's words and the program's.
    pub fn hides_program(&self, block: &Block) -> bool {
        let start = block.program[0].span.range.start;
        let before = self
            .command
            .words
            .iter()
            .filter(|word| word.span.range.start == start)
            .count();
        before
            > block
                .program
                .iter()
                .filter(|word| word.span.range.start == start)
                .count()
    }

    /// Its options that a new launch line does not say in its own way.
    pub fn lost_options(&self) -> impl Iterator<Item = &Span> {
        let said = [
            "--kill-on-bad-exit",
            "-K",
            "--mpi",
            "-o exit-",
            "-o gpu-affinity",
            "--gpus-per-",
            "--gres=gpu",
            "--no-transfer",
        ];
        let is_said = move |text: &str| {
            said.iter().any(|start| text.starts_with(start))
                || self.starter == Starter::Flux && text.starts_with("-g")
        };
        self.others.iter().filter(move |span| !is_said(span.text()))
    }

    /// The threads of all its blocks, which have so many `ranks` each.
    pub fn all_threads(&self, ranks: &[u64]) -> u64 {
        self.blocks
            .iter()
            .zip(ranks)
            .map(|(block, ranks)| ranks * block.threads().unwrap_or(1))
            .sum()
    }

    /// Whether its program starts others side by side, as in `parallel srun ./a ::: 1 2`.
    pub fn fans_out(&self) -> bool {
        let words = self.blocks.iter().flat_map(|block| &block.program);
        words
            .flat_map(|word| word.value.start().split_whitespace())
            .any(|word| STARTS_OTHERS.contains(&word))
    }

    /// Whether all that it starts is a chore, as in `srun hostname`.
    pub fn is_chore(&self) -> bool {
        self.blocks.iter().all(|block| {
            CHORES
                .split_whitespace()
                .any(|chore| chore == block.program[0].name() && chore != "env")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_mpi_is_current_unless_its_name_says_otherwise() {
        for name in [
            "openmpi/4.1.5",
            "OpenMPI/3.1.4-GCC-8.3.0",
            "openmpi4",
            "openmpi/gcc/64/4.1.2",
            "foss/2023a",
        ] {
            assert!(Starter::named_in(name) == Some(Starter::OpenMpi4), "{name}");
        }
        for name in [
            "openmpi",
            "mpi/openmpi-x86_64",
            "openmpi/5.0.3-gcc/4",
            "foss/2024a",
            "mpirun.openmpi",
        ] {
            assert!(Starter::named_in(name) == Some(Starter::OpenMpi5), "{name}");
        }
    }
}
