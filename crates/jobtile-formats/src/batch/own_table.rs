//! Reads back the table of ranks that [`crate::script`] writes, where the launch line itself says little.

use super::header::At;
use super::launch::{Amount, Block, Launch};
use super::shell::{Body, Word};

const BINDER: &str = "work/bind\"";

/// How many words a brace such as `{0..3}` stands for.
fn places(word: &str) -> u64 {
    let ends = word
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}')?.split_once(".."));
    ends.and_then(|(first, last)| {
        last.parse::<u64>()
            .ok()?
            .checked_sub(first.parse().ok()?)?
            .checked_add(1)
    })
    .unwrap_or(1)
}

/// How many hosts the loop around a row runs over.
fn hosts(statement: &str, all: Option<u64>) -> Option<u64> {
    let Some((list, _)) = statement
        .strip_prefix("for host in ")
        .and_then(|rest| rest.split_once("; do"))
    else {
        return Some(1);
    };
    match list.strip_suffix("}\"") {
        Some(slice) if slice.ends_with(']') => all,
        Some(slice) => slice.rsplit(':').next()?.parse().ok(),
        None => Some(list.split(' ').count() as u64),
    }
}

fn blocks(body: &Body, nodes: Option<u64>) -> Option<Vec<Block>> {
    let programs = body.commands.iter().filter(|command| {
        command.name() == "printf"
            && command.words.len() > 2
            && command.words[1].span.text() == "'%q '"
    });
    let mut blocks: Vec<Block> = programs
        .map(|command| Block {
            program: command.words[2..].to_vec(),
            ..Block::default()
        })
        .collect();
    for row in body
        .commands
        .iter()
        .filter(|command| command.name() == "ranks")
    {
        let [_, _, program, threads, seats @ ..] = &row.words[..] else {
            return None;
        };
        let block = blocks.get_mut(program.value.number::<usize>()?)?;
        let here = seats
            .iter()
            .map(|word: &Word| places(word.span.text()))
            .fold(0, u64::saturating_add);
        let all = here.checked_mul(hosts(
            body.statements.get(row.statement)?.span.text(),
            nodes,
        )?)?;
        block.ranks = Amount::Known(
            all.checked_add(block.ranks.known().unwrap_or(0))
                .filter(|all| (1..=u32::MAX.into()).contains(all))?,
        );
        block.threads = Some(At::new(Amount::of(&threads.value), &threads.span));
        let width = seats
            .first()?
            .span
            .text()
            .split(':')
            .next()?
            .parse::<jobtile_core::idset::IdSet>()
            .map_or(1, |cores| cores.len().max(1));
        block.cpus = Amount::Known(width as u64);
    }
    Some(blocks).filter(|blocks| {
        !blocks.is_empty() && blocks.iter().all(|block| block.ranks != Amount::Unstated)
    })
}

pub fn read(body: &Body, nodes: Option<u64>, launches: &mut Vec<Launch>) {
    // A second launch of the table is only the fallback for an mpirun that cannot start the first.
    let mut is_first = true;
    launches.retain(|launch| !launch.span.text().contains(BINDER) || std::mem::take(&mut is_first));
    if let Some(launch) = launches
        .iter_mut()
        .find(|launch| launch.span.text().contains(BINDER))
        && let Some(blocks) = blocks(body, nodes)
    {
        (launch.blocks, launch.opaque, launch.is_own_table) =
            (blocks, Some(launch.span.clone()), true);
    }
}
