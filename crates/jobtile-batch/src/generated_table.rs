//! Reads back the table of ranks that [`jobtile_schedulers::script`] writes, where the launch line itself says little.
//!
//! Such a script has a `printf '%q '` for each program, and rows of the form `ranks HOST PROGRAM THREADS PLACE...`
//! with one place for each rank. A row may stand in a loop over hosts.

use jobtile_core::idset::IdSet;
use jobtile_schedulers::directives::header::Spanned;

use crate::launch::{Amount, Block, Launch};
use crate::shell::{Body, Command};

/// How the path of the script that binds each rank ends in the launch line.
const BINDER: &str = "work/bind\"";

/// Gives the launch of a table the blocks that the table describes. `nodes` is the job's number of nodes, if known.
pub fn read(body: &Body, nodes: Option<u64>, launches: &mut Vec<Launch>) {
    let Some(first) = launches.iter().position(uses_table) else {
        return;
    };
    // A second launch of the table is only the fallback for an mpirun that cannot start the first.
    let later = launches.split_off(first + 1);
    launches.extend(later.into_iter().filter(|launch| !uses_table(launch)));

    if let Some(blocks) = read_blocks(body, nodes) {
        let launch = &mut launches[first];
        launch.blocks = blocks;
        launch.unfollowed_option = Some(launch.span.clone());
        launch.is_own_table = true;
    }
}

fn uses_table(launch: &Launch) -> bool {
    launch.span.text().contains(BINDER)
}

/// Returns `None` if the table cannot be read, or if one of its programs has no row.
fn read_blocks(body: &Body, nodes: Option<u64>) -> Option<Vec<Block>> {
    let mut blocks = Vec::new();
    for command in &body.commands {
        if let [_, format, program @ ..] = &command.words[..]
            && command.name() == "printf"
            && format.span.text() == "'%q '"
            && !program.is_empty()
        {
            blocks.push(Block {
                program: program.to_vec(),
                ..Block::default()
            });
        }
    }
    for command in &body.commands {
        if command.name() == "ranks" {
            let statement = body.statements.get(command.statement)?;
            let hosts = hosts_of_loop(statement.span.text(), nodes)?;
            add_row(&mut blocks, command, hosts)?;
        }
    }
    if blocks.is_empty() || blocks.iter().any(|block| block.ranks == Amount::Unstated) {
        return None;
    }
    Some(blocks)
}

/// Adds a row that runs on so many `hosts` to the block of its program. Returns `None` if the row is malformed.
fn add_row(blocks: &mut [Block], row: &Command, hosts: u64) -> Option<()> {
    let [_, _, program, threads, places @ ..] = &row.words[..] else {
        return None;
    };
    let block = blocks.get_mut(program.value.number::<usize>()?)?;

    let mut ranks_per_host: u64 = 0;
    for place in places {
        let ranks = range_length(place.span.text()).unwrap_or(1);
        ranks_per_host = ranks_per_host.saturating_add(ranks);
    }
    let earlier_ranks = block.ranks.known().unwrap_or(0);
    let ranks = ranks_per_host
        .checked_mul(hosts)?
        .checked_add(earlier_ranks)?;
    if ranks == 0 || ranks > u64::from(u32::MAX) {
        return None;
    }
    block.ranks = Amount::Known(ranks);

    // A block has one number of threads, and that of any one row would miscount the others.
    let mut amount = Amount::of(&threads.value);
    if block
        .threads
        .as_ref()
        .is_some_and(|earlier| earlier.value != amount)
    {
        amount = Amount::Unknown;
    }
    block.threads = Some(Spanned::new(amount, &threads.span));

    let first_cores = places.first()?.span.text().split(':').next()?;
    let width = match first_cores.parse::<IdSet>() {
        Ok(cores) => cores.len().max(1),
        Err(_) => 1,
    };
    block.cpus = Amount::Known(width as u64);
    Some(())
}

/// Returns how many words a range such as `{0..3}` expands to, or `None` if the word is no such range.
fn range_length(word: &str) -> Option<u64> {
    let (first, last) = word
        .strip_prefix('{')?
        .strip_suffix('}')?
        .split_once("..")?;
    let first: u64 = first.parse().ok()?;
    let last: u64 = last.parse().ok()?;
    last.checked_sub(first)?.checked_add(1)
}

/// Returns how many hosts the loop around a row runs over, which is one if `statement` is no loop.
fn hosts_of_loop(statement: &str, nodes: Option<u64>) -> Option<u64> {
    let Some((list, _)) = statement
        .strip_prefix("for host in ")
        .and_then(|rest| rest.split_once("; do"))
    else {
        return Some(1);
    };
    // The list is a whole array, a slice that ends in `:LENGTH}"`, or the hosts one by one.
    match list.strip_suffix("}\"") {
        Some(array) if array.ends_with(']') => nodes,
        Some(slice) => slice.rsplit(':').next()?.parse().ok(),
        None => Some(list.split(' ').count() as u64),
    }
}
