//! Tells whether a file is a batch script, which scheduler it is for, and what else it may be.

use std::sync::Arc;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::Key;
use jobtile_schedulers::backends;
use jobtile_schedulers::directives::scanner::resembles_directive;
use jobtile_schedulers::traits::ScriptReader;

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

fn any_starts_with(texts: &[&str], prefixes: &[&str]) -> bool {
    texts
        .iter()
        .any(|text| prefixes.iter().any(|prefix| text.starts_with(prefix)))
}

/// Counts the lines that are a scheduler's directives, and the lines that nearly are.
pub fn directive_lines(text: &str, script_reader: &dyn ScriptReader) -> (usize, usize) {
    let syntax = script_reader.syntax();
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
        if resembles_directive(line, syntax) {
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
    let recognised = backends::ALL
        .into_iter()
        .find(|scheduler| scheduler.script_reader().recognises(text));
    let name = match recognised {
        Some(scheduler) => scheduler.name(),
        None => {
            let owner_of_prefix = backends::named(scheduler_by_directives(text, site_scheduler)?)?;
            owner_of_prefix
                .script_reader()
                .meant_by(text, site_scheduler)
        }
    };
    backends::named(name).map(|scheduler| scheduler.script_reader())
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
        let (directives, near_misses) = directive_lines(text, scheduler.script_reader());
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
    let guess = guess_unsupported_scheduler(&lines).or_else(|| guess_program(&lines))?;
    let message = format!("{} is not a job: it looks like {}", source.name, guess.kind);
    let first_line = jobtile_schedulers::directives::lines::lines(source).next();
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

/// Whether a script is for a scheduler that jobtile does not read, so that its request would be lost.
pub(crate) fn has_unread_directives(text: &str) -> bool {
    let lines: Vec<&str> = text.lines().collect();
    guess_unsupported_scheduler(&lines).is_some()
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
    if any_starts_with(lines, &["import ", "def ", "from "]) {
        return Some(Guess::new(
            "a Python program",
            "begin it with `#!/usr/bin/env python3`, or name it in a job's `command`",
        ));
    }
    if any_starts_with(lines, &SHELL_COMMANDS) {
        return Some(Guess::new(
            "a shell script with no directives and no `#!` line",
            "begin it with `#!/bin/bash`",
        ));
    }
    None
}

/// The scheduler whose batch script this is. A job file may quote directives in its `script`.
pub fn script_reader_for(
    source: &Arc<Source>,
    at_home: Option<SchedulerName>,
) -> Option<&'static dyn ScriptReader> {
    if source.text.trim_start().starts_with(['<', '{']) {
        return None;
    }
    let script_reader = scheduler_of(source, at_home)?;
    // A submit file may well be TOML, and have settings that are a job's keys too.
    if source.text.starts_with("#!") || script_reader.capabilities().takes_submit_file {
        return Some(script_reader);
    }
    let mut faults = Diagnostics::default();
    let table = jobtile_formats::syntax::toml::read(source, &mut faults);
    let is_job_file =
        !faults.has_errors() && table.iter().any(|entry| Key::named(&entry.key).is_some());
    if is_job_file {
        None
    } else {
        Some(script_reader)
    }
}
