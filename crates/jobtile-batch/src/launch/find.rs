//! Finds the launches among a script's commands, and works out which launcher each one uses.

use jobtile_schedulers::directives::header::Spanned;

use super::{Amount, Block, Launch, LaunchKind, is_chore_command, options, outer_threads, span_of};
use crate::shell::{Body, Command, THREADS, Word};

/// Commands that only wrap the one that follows their own options.
const WRAPPERS: [&str; 8] = [
    "time", "exec", "env", "command", "nohup", "nice", "stdbuf", "timeout",
];

impl Launch {
    /// Returns every launch in order, or else the last program that the script starts with no launcher.
    ///
    /// `in_every_slot` says that the scheduler itself runs the body once in each slot, as HTCondor does.
    pub fn all(body: &Body, site_mpi: Option<LaunchKind>, in_every_slot: bool) -> Vec<Self> {
        let mut launches = Vec::new();
        let mut mpi = site_mpi;
        for command in &body.commands {
            if command.captured > 0 {
                continue;
            }
            if let Some(loaded) = mpi_loaded_by(command) {
                mpi = Some(loaded);
            }
            if let Some(launch) = Self::read(command, mpi) {
                launches.push(launch);
            }
        }
        if launches.is_empty()
            && let Some(launch) = Self::last_program(body, in_every_slot)
        {
            launches.push(launch);
        }
        launches
    }

    /// Makes a launch of `program`, which is a part of `command`, with no options.
    pub fn plain(launch_kind: LaunchKind, command: &Command, program: &[Word]) -> Self {
        let block = Block {
            threads: threads_set_by_env(&command.words).or_else(|| exported_threads(command)),
            program: program.to_vec(),
            ..Block::default()
        };
        Self {
            launch_kind,
            is_assumed: false,
            mpi: None,
            command: command.clone(),
            span: span_of(program),
            blocks: vec![block],
            map: None,
            ranks_per_place: None,
            bind: None,
            maps_slots: false,
            is_own_table: false,
            is_cyclic: false,
            fills_sockets: false,
            counts_hwthreads: None,
            oversubscribes: false,
            unfollowed_option: None,
            exports: Vec::new(),
            other_options: Vec::new(),
        }
    }

    /// Returns `None` unless the command is a launcher with a program in every block.
    fn read(command: &Command, mpi: Option<LaunchKind>) -> Option<Self> {
        let words = without_wrappers(&command.words);
        let name = words.first()?.name();
        let mut arguments = &words[1..];
        let launch_kind = match name.split('.').next()? {
            "srun" => Some(LaunchKind::Srun),
            "flux" if matches!(words.get(1)?.value.text()?, "run" | "submit") => {
                arguments = &words[2..];
                Some(LaunchKind::Flux)
            }
            "mpirun" | "mpiexec" | "orterun" | "prterun" if !name.ends_with(".sh") => {
                mpi_of_launcher(command, words, mpi)
            }
            "aprun" | "jsrun" | "ibrun" | "blaunch" | "pbsdsh" | "mpiexec_mpt" | "mpirun_rsh"
            | "mpprun" | "gerun" | "mympirun" | "ccc_mprun" | "jobtile" => Some(LaunchKind::Other),
            "" if is_launcher_variable(&words[0]) => Some(LaunchKind::Other),
            _ => return None,
        };
        let mut launch = Self::plain(launch_kind.unwrap_or(LaunchKind::OpenMpi5), command, words);
        launch.is_assumed = launch_kind.is_none();
        launch.mpi = mpi;
        options::read(&mut launch, name, arguments);
        for block in &mut launch.blocks {
            if block.program.is_empty() {
                return None;
            }
            if let Some(threads) = threads_set_by_env(&block.program) {
                block.threads = Some(threads);
            }
        }
        Some(launch)
    }

    /// Takes the last command that is no chore for the job's program. In every slot, a chore will do if there is no
    /// other.
    fn last_program(body: &Body, in_every_slot: bool) -> Option<Self> {
        let launch_kind = if in_every_slot {
            LaunchKind::Slots
        } else {
            LaunchKind::Nothing
        };
        let mut last_chore = None;
        for command in body.commands.iter().rev() {
            let words = without_wrappers(&command.words);
            if command.captured > 0 || words.is_empty() {
                continue;
            }
            if !is_chore_command(words[0].name()) {
                return Some(Self::plain(launch_kind, command, words));
            }
            if in_every_slot && last_chore.is_none() {
                last_chore = Some((command, words));
            }
        }
        let (command, words) = last_chore?;
        Some(Self::plain(launch_kind, command, words))
    }
}

/// Returns the last MPI that a command such as `module load` names.
fn mpi_loaded_by(command: &Command) -> Option<LaunchKind> {
    if !matches!(command.name(), "module" | "ml" | "spack") {
        return None;
    }
    let words = &command.words;
    if words
        .iter()
        .any(|word| matches!(word.name(), "unload" | "rm"))
    {
        return None;
    }
    words
        .iter()
        .rev()
        .find_map(|word| LaunchKind::named_in(word.span.text()))
}

/// Works out which MPI an `mpirun` belongs to: from Intel's variables, its path, its options, or else the `loaded` MPI.
fn mpi_of_launcher(
    command: &Command,
    words: &[Word],
    loaded: Option<LaunchKind>,
) -> Option<LaunchKind> {
    if command.variable("I_MPI_PIN_DOMAIN").is_some() || command.variable("I_MPI_PIN").is_some() {
        return Some(LaunchKind::Intel);
    }
    let by_path = LaunchKind::named_in(words[0].span.text());
    let by_options = options::mpi_of(&words[1..]);
    for hinted in [by_path, by_options].into_iter().flatten() {
        // Within a family, the loaded module says more exactly which MPI it is.
        if !loaded.is_some_and(|loaded| options::share_options(hinted, loaded)) {
            return Some(hinted);
        }
    }
    loaded
}

/// Whether the word looks like `$MPIEXEC`, which a site's modules set.
fn is_launcher_variable(word: &Word) -> bool {
    let text = word.span.text().to_ascii_lowercase();
    text.contains(['$', '`'])
        && ["mpiexec", "mpirun", "srun", "launcher"]
            .iter()
            .any(|name| text.contains(name))
}

fn exported_threads(command: &Command) -> Option<Spanned<Amount>> {
    let value = command.setting(THREADS)?;
    if value.0.is_empty() {
        return None;
    }
    let variable = command.variable(THREADS)?;
    Some(Spanned::new(outer_threads(value), &variable.span))
}

/// Returns the threads that an `env` among the wrappers at the start of `words` sets.
fn threads_set_by_env(words: &[Word]) -> Option<Spanned<Amount>> {
    let wrappers = &words[..words.len() - without_wrappers(words).len()];
    for word in wrappers.iter().rev() {
        if let Some((THREADS, _)) = word.value.start().split_once('=') {
            let value = word.value.after(THREADS.len() + 1);
            return Some(Spanned::new(outer_threads(&value), &word.span));
        }
    }
    None
}

fn without_wrappers(mut words: &[Word]) -> &[Word] {
    while let [first, rest @ ..] = words
        && WRAPPERS.contains(&first.name())
    {
        let arguments = rest.iter().take_while(|word| is_wrapper_argument(word));
        words = &rest[arguments.count()..];
    }
    words
}

/// Whether the word is an option, a number or an assignment, and so not yet the wrapped command.
fn is_wrapper_argument(word: &Word) -> bool {
    let text = word.value.start();
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || text.contains('=')
}
