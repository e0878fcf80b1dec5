//! Tells whether a file is a batch script, which scheduler it is for, and what else it may be.

use std::sync::Arc;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::Key;
use jobtile_schedulers::backends;
use jobtile_schedulers::directives::scanner::nearly;
use jobtile_schedulers::traits::ScriptReader;

use crate::shell::Language;

/// Settings that mark a submit file of HTCondor, even without a `queue` statement.
const CONDOR_SETTINGS: [&str; 5] = [
    "universe",
    "request_cpus",
    "request_memory",
    "machine_count",
    "should_transfer_files",
];

/// The directive prefixes of schedulers that jobtile does not read, each with the scheduler's name.
const UNSUPPORTED_SCHEDULERS: [(&str, &str); 6] = [
    ("# @ ", "LoadLeveler"),
    ("#@ ", "LoadLeveler"),
    ("#OAR ", "OAR"),
    ("#COBALT ", "Cobalt"),
    ("#PJM ", "Fujitsu's TCS"),
    ("#MSUB ", "Moab"),
];

const SHELL_COMMANDS: [&str; 7] = [
    "export ",
    "module load",
    "srun ",
    "mpirun ",
    "mpiexec ",
    "cd ",
    "echo ",
];

const DESCRIBE_IN_TOML: &str = "describe the job in TOML";
const NAME_AS_COMMAND: &str = "name it in a job's `command`";

fn is_condor(text: &str) -> bool {
    if let Some(first) = text.lines().next()
        && first.starts_with("#!")
        && !first.contains("condor")
    {
        return false;
    }
    let mut has_executable = false;
    let mut has_queue = false;
    for line in text.lines() {
        let name = line.split('=').next().unwrap_or_default().trim();
        if CONDOR_SETTINGS
            .iter()
            .any(|setting| name.eq_ignore_ascii_case(setting))
        {
            return true;
        }
        if name.eq_ignore_ascii_case("executable") {
            has_executable = true;
        }
        let first_word = line.split_whitespace().next().unwrap_or_default();
        if first_word.eq_ignore_ascii_case("queue") && !line.contains('=') {
            has_queue = true;
        }
    }
    has_executable && has_queue
}

fn any_starts_with(texts: &[&str], prefixes: &[&str]) -> bool {
    texts
        .iter()
        .any(|text| prefixes.iter().any(|prefix| text.starts_with(prefix)))
}

/// Tells PBS from Torque. Both have the same prefix, and PBS takes Torque's way of asking for nodes
/// too.
fn pbs_or_torque(text: &str, site_scheduler: Option<SchedulerName>) -> SchedulerName {
    let mut words = Vec::new();
    for line in text.lines() {
        if line.trim_start().starts_with("#PBS") {
            for word in line.split([' ', '\t', ',']) {
                words.push(word.trim_start_matches("-l"));
            }
        }
    }
    if any_starts_with(&words, &["select=", "place=", "-J"]) {
        return SchedulerName::Pbs;
    }
    if any_starts_with(&words, &["procs=", "-t", "-d", "-n", "-w", "-L"]) {
        return SchedulerName::Torque;
    }
    if let Some(name @ (SchedulerName::Pbs | SchedulerName::Torque)) = site_scheduler {
        return name;
    }
    let torque_variables = ["PBS_ARRAYID", "PBS_NP", "PBS_NUM_"];
    if any_starts_with(&words, &["nodes=", "pmem="])
        || torque_variables.iter().any(|name| text.contains(name))
    {
        return SchedulerName::Torque;
    }
    SchedulerName::Pbs
}

/// Counts the lines that are a scheduler's directives, and the lines that nearly are.
pub fn directive_lines(text: &str, dialect: &dyn ScriptReader) -> (usize, usize) {
    let syntax = dialect.syntax();
    let mut directives = 0;
    let mut near_misses = 0;
    for line in text.lines() {
        if let Some(prefix) = (syntax.prefix)(line) {
            let options = line[prefix..].trim_start();
            // A character beyond ASCII may be a typographic dash.
            if options.starts_with(|c: char| c == '-' || !c.is_ascii()) {
                directives += 1;
            }
        }
        if nearly(line, syntax) {
            near_misses += 1;
        }
    }
    (directives, near_misses)
}

/// Returns the scheduler that a script is written for. If it has directives for several, the
/// site's own scheduler wins, and else the one with the most directives.
pub fn scheduler_of(
    source: &Arc<Source>,
    site_scheduler: Option<SchedulerName>,
) -> Option<&'static dyn ScriptReader> {
    let text = &source.text;
    let name = if is_condor(text) {
        SchedulerName::Htcondor
    } else {
        match scheduler_by_directives(text, site_scheduler)? {
            SchedulerName::Pbs | SchedulerName::Torque => pbs_or_torque(text, site_scheduler),
            name => name,
        }
    };
    backends::named(name).map(|scheduler| scheduler.dialect())
}

/// Picks the scheduler with the best claim to the text. A tie goes to the first in
/// [`backends::ALL`].
fn scheduler_by_directives(
    text: &str,
    site_scheduler: Option<SchedulerName>,
) -> Option<SchedulerName> {
    let mut best = None;
    let mut best_score = (false, 0, 0);
    for scheduler in backends::ALL {
        let (directives, near_misses) = directive_lines(text, scheduler.dialect());
        let is_for_site = directives > 0 && Some(scheduler.name()) == site_scheduler;
        let score = (is_for_site, directives, near_misses);
        if score > best_score {
            best = Some(scheduler.name());
            best_score = score;
        }
    }
    best
}

/// Returns an error if a file is plainly something other than a job.
pub fn not_a_job(source: &Arc<Source>) -> Option<Diagnostic> {
    let lines: Vec<&str> = source
        .text
        .lines()
        .take(200)
        .filter(|line| !line.trim().is_empty())
        .collect();
    let guess = guess_unsupported_scheduler(&lines)
        .or_else(|| guess_program(&lines))
        .or_else(|| guess_by_keywords(&lines))
        .or_else(|| guess_by_shape(&lines))?;
    let message = format!("{} is not a job: it looks like {}", source.name, guess.kind);
    let first_line = jobtile_schedulers::directives::scanner::lines(source).next();
    Some(Diagnostic::error(message).at(first_line).hint(guess.hint))
}

/// What a file that is not a job seems to be, and what the user can do about it.
struct Guess {
    kind: String,
    hint: &'static str,
}

impl Guess {
    fn new(kind: impl Into<String>, hint: &'static str) -> Self {
        Self {
            kind: kind.into(),
            hint,
        }
    }
}

fn guess_unsupported_scheduler(lines: &[&str]) -> Option<Guess> {
    for (prefix, name) in UNSUPPORTED_SCHEDULERS {
        if any_starts_with(lines, &[prefix]) {
            let kind = format!("a script for {name}, which jobtile does not read");
            return Some(Guess::new(kind, DESCRIBE_IN_TOML));
        }
    }
    None
}

fn guess_program(lines: &[&str]) -> Option<Guess> {
    let interpreter = lines.first().filter(|first| first.starts_with("#!"));
    if interpreter.is_some_and(|line| line.contains("python"))
        || any_starts_with(lines, &["import ", "def ", "from "])
    {
        return Some(Guess::new("a Python program", NAME_AS_COMMAND));
    }
    if interpreter.is_some_and(|line| Language::of(line) == Language::Other) {
        return Some(Guess::new("a program for an interpreter", NAME_AS_COMMAND));
    }
    if interpreter.is_some() || any_starts_with(lines, &SHELL_COMMANDS) {
        return Some(Guess::new(
            "a shell script with no directives",
            "add a scheduler's, such as `#SBATCH --ntasks=4`, or name it in a job's `command`",
        ));
    }
    None
}

/// Recognises files by the words that their lines begin with.
fn guess_by_keywords(lines: &[&str]) -> Option<Guess> {
    let guess = if any_starts_with(lines, &["JOB ", "PARENT "]) {
        Guess::new(
            "an HTCondor DAG",
            "give one of the submit files that it names",
        )
    } else if any_starts_with(lines, &["NodeName=", "ClusterName=", "PartitionName="]) {
        Guess::new(
            "Slurm's configuration",
            "`jobtile cluster` asks Slurm for its nodes",
        )
    } else if any_starts_with(lines, &["#include", "program ", "PROGRAM "]) {
        Guess::new(
            "a program's source",
            "build it, and name the program in a job's `command`",
        )
    } else if any_starts_with(lines, &["num_ranks"]) {
        Guess::new("a GOAL schedule", "give it to `jobtile skew simulate`")
    } else if any_starts_with(lines, &["FROM ", "Bootstrap:"]) {
        Guess::new("a container's recipe", DESCRIBE_IN_TOML)
    } else if any_starts_with(
        lines,
        &["slurmstepd:", "srun: ", "Traceback ", "Sender: LSF"],
    ) {
        Guess::new("a job's output", "give the script that made it")
    } else {
        return None;
    };
    Some(guess)
}

/// Recognises files by the punctuation of the lines that are not comments.
fn guess_by_shape(lines: &[&str]) -> Option<Guess> {
    let code: Vec<&str> = lines
        .iter()
        .copied()
        .filter(|line| !line.starts_with('#'))
        .collect();
    let guess = if code.windows(2).any(|pair| is_make_rule(pair[0], pair[1])) {
        Guess::new("a Makefile", DESCRIBE_IN_TOML)
    } else if holds_for_majority(&code, is_yaml_pair) {
        Guess::new("YAML", "write the job in TOML or JSON")
    } else if is_table(&code, ',') || is_table(&code, ';') || is_table(&code, '\t') {
        Guess::new("a table", "a job names one in `rows`, under [sweep]")
    } else if code.len() > 1 && holds_for_majority(&code, is_prose) {
        Guess::new("plain text", "check that this is the file you meant")
    } else {
        return None;
    };
    Some(guess)
}

fn holds_for_majority(lines: &[&str], test: fn(&str) -> bool) -> bool {
    2 * lines.iter().filter(|line| test(line)).count() > lines.len()
}

fn is_make_rule(target: &str, recipe: &str) -> bool {
    target.contains(':') && !target.contains('=') && recipe.starts_with('\t')
}

fn is_yaml_pair(line: &str) -> bool {
    let Some((key, rest)) = line.trim_start_matches([' ', '-']).split_once(':') else {
        return false;
    };
    !key.contains([' ', '=']) && (rest.is_empty() || rest.starts_with(' '))
}

fn is_table(lines: &[&str], separator: char) -> bool {
    if lines.len() < 2 {
        return false;
    }
    let separators = lines[0].matches(separator).count();
    separators > 0
        && lines
            .iter()
            .all(|line| line.matches(separator).count() == separators && !line.contains('='))
}

fn is_prose(line: &str) -> bool {
    !line.contains(['=', '[', '"', '\''])
}

/// The scheduler whose batch script this is. A job file may quote directives in its `script`.
pub fn batch_dialect(
    source: &Arc<Source>,
    at_home: Option<SchedulerName>,
) -> Option<&'static dyn ScriptReader> {
    let is_document = source.text.trim_start().starts_with(['<', '{']);
    let dialect = scheduler_of(source, at_home).filter(|_| !is_document)?;
    let mut faults = Diagnostics::default();
    let table = (!source.text.starts_with("#!"))
        .then(|| jobtile_formats::syntax::toml::read(source, &mut faults))
        .filter(|_| !faults.has_errors());
    let is_job = |key: &str| Key::named(key).is_some() && dialect.name() != SchedulerName::Htcondor;
    table
        .is_none_or(|table| !table.iter().any(|entry| is_job(&entry.key)))
        .then_some(dialect)
}
