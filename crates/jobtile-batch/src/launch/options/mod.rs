//! Reads a launcher's command line into a [`Launch`].
//!
//! This module splits the words into options and programs, with the help of `tables`. `apply` holds the meaning of
//! each option, and `environment` that of the variables which stand for options.

mod apply;
mod environment;
mod tables;

use jobtile_schedulers::directives::options::Match;

use super::{Amount, Block, Launch, LaunchKind};
use crate::shell::Word;

/// What `jsrun` is told of its resource sets. A count that cannot be read is 0.
struct ResourceSets {
    count: u64,
    ranks_per_set: u64,
    cpus_per_set: u64,
}

impl ResourceSets {
    fn apply_to(&self, block: &mut Block) {
        if self.count == 0 || self.ranks_per_set == 0 {
            return;
        }
        if block.ranks.known().is_none() {
            block.ranks = Amount::Known(self.count * self.ranks_per_set);
        }
        block.cpus = Amount::Known((self.cpus_per_set / self.ranks_per_set).max(1));
    }
}

/// Returns the MPI whose launcher alone has one of these options. The search ends at the first path.
pub fn mpi_of(words: &[Word]) -> Option<LaunchKind> {
    for word in words {
        let text = word.value.start();
        if text.starts_with(['.', '/']) {
            break;
        }
        let option = text.split_once('=').map_or(text, |(option, _)| option);
        match option {
            "--cpu-bind" | "--depth" | "--ppn" => return Some(LaunchKind::Pals),
            "-perhost" | "-print-rank-map" | "-rr" => return Some(LaunchKind::Intel),
            "-ppn" | "-genv" | "-env" | "-genvall" | "-f" => return Some(LaunchKind::Hydra),
            "--mca" | "-mca" | "-x" | "--map-by" | "--rankfile" | "--oversubscribe"
            | "--report-bindings" | "-npernode" | "--npernode" => {
                return Some(LaunchKind::OpenMpi5);
            }
            _ => {}
        }
    }
    None
}

/// Whether both launchers are Open MPI's, or both are built on Hydra, so that they take the same options.
pub fn share_options(a: LaunchKind, b: LaunchKind) -> bool {
    (a.is_open_mpi() && b.is_open_mpi()) || (is_hydra(a) && is_hydra(b))
}

fn is_hydra(launch_kind: LaunchKind) -> bool {
    matches!(launch_kind, LaunchKind::Hydra | LaunchKind::Intel)
}

/// Reads the options and programs in `words`, which follow the launcher's `name`.
pub fn read(launch: &mut Launch, name: &str, mut words: &[Word]) {
    let table = tables::table_for(launch.launch_kind, name);
    launch.block().program.clear();
    environment::apply(launch);
    let mut resource_sets = ResourceSets {
        count: 1,
        ranks_per_set: 1,
        cpus_per_set: 0,
    };
    while let [word, rest @ ..] = words {
        words = rest;
        if word.value.text() == Some(":") {
            start_block(launch);
            continue;
        }
        let text = word.value.start();
        let is_option =
            launch.block().program.is_empty() && (text.starts_with('-') || hides_options(word));
        if !is_option {
            launch.block().program.push(word.clone());
            continue;
        }
        if text == "--" {
            continue;
        }
        let found = if text.len() > 1 {
            table.find(text)
        } else {
            Match::Unknown
        };
        let Match::Options(entries, attached_at) = found else {
            note_unknown_option(launch, word);
            continue;
        };
        let Some(entry) = entries.last() else {
            continue;
        };

        let mut values = Vec::new();
        if let Some(attached) = attached_value(word, attached_at) {
            values.push(attached);
        }
        let missing = entry.values.saturating_sub(values.len());
        let (following, rest) = words.split_at(missing.min(words.len()));
        words = rest;
        values.extend_from_slice(following);
        let span = match following.last() {
            Some(last) => word.span.to(&last.span),
            None => word.span.clone(),
        };
        match entry.name() {
            "nrs" => resource_sets.count = number_or_zero(&values),
            "tasks_per_rs" => resource_sets.ranks_per_set = number_or_zero(&values),
            "cpu_per_rs" => resource_sets.cpus_per_set = number_or_zero(&values),
            option => apply::option(launch, option, &values, span),
        }
    }
    if name == "jsrun" {
        resource_sets.apply_to(launch.block());
    }
    if launch.launch_kind == LaunchKind::Other {
        launch.unfollowed_option = Some(launch.span.clone());
    }
}

/// Begins the block after a `:`. It has the first block's threads, and its CPUs too except under `srun`.
fn start_block(launch: &mut Launch) {
    let first = &launch.blocks[0];
    let cpus = if launch.launch_kind == LaunchKind::Srun {
        Amount::Unstated
    } else {
        first.cpus
    };
    launch.blocks.push(Block {
        threads: first.threads.clone(),
        cpus,
        ..Block::default()
    });
}

/// Whether the word is a variable whose value is not known, and whose name says that it holds options.
fn hides_options(word: &Word) -> bool {
    let name = word.span.text().to_ascii_uppercase();
    word.value.text().is_none()
        && name.trim_start_matches('"').starts_with('$')
        && !name.contains('/')
        && ["OPT", "ARG", "FLAG", "BIND"]
            .iter()
            .any(|part| name.contains(part))
}

/// Returns the value in the option's own word, as in `-n4`. `offset` is where the option table has found one.
fn attached_value(option: &Word, offset: Option<usize>) -> Option<Word> {
    let offset = match offset {
        Some(offset) => offset,
        // What is attached may be wholly unknown, as in `-n$COUNT`.
        None if option.value.text().is_none() => option.value.start().len(),
        None => return None,
    };
    Some(Word {
        value: option.value.after(offset),
        span: option.span.clone(),
    })
}

fn note_unknown_option(launch: &mut Launch, option: &Word) {
    if option.value.start().contains('=') {
        launch.other_options.push(option.span.clone());
        return;
    }
    // The option may take the next word for its value, so the rest of the line is in doubt.
    launch.unfollowed_option = Some(option.span.clone());
    let block = launch.block();
    if block.ranks.known().is_none() {
        block.ranks = Amount::Unknown;
    }
}

fn number_or_zero(values: &[Word]) -> u64 {
    let number = values.first().and_then(|word| word.value.number::<u32>());
    number.unwrap_or(0).into()
}
