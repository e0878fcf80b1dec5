//! The GPUs of a user's script, and what it asks for each of them.

use jobtile_core::hostlist::MAX_HOSTS;
use jobtile_core::job::{MAX_PROCESSES, MAX_PROCESSES_PER_NODE};
use jobtile_core::topology::MAX_HWTHREADS;

use super::import::size;
use crate::batch::prelude::*;

/// `[TYPE:]COUNT`, or a type alone for one.
fn gpus(text: &str) -> Option<(Option<String>, u64)> {
    let is_model = |text: &str| {
        !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let (model, count) = match text.rsplit_once(':') {
        Some((model, count)) => (Some(model), count),
        None if values::whole(text).is_some() => (None, text),
        None => (Some(text), "1"),
    };
    Some((
        model.map(String::from),
        values::whole(count).filter(|count| *count <= MAX_HOSTS)?,
    ))
    .filter(|_| model.is_none_or(is_model))
}

pub fn set_gpus(reader: &mut Reader<'_>, given: &Given, per: Per) {
    if given.text().contains(',') {
        return reader.keep(given);
    }
    if let Some(At {
        value: (model, count @ 1..),
        span,
    }) = reader.value(given, gpus, "a count, or TYPE:COUNT")
    {
        let part = reader.header.part();
        (part.gpus, part.gpu_type) = (
            Some(At::new((count, per), &span)),
            model.map(|model| At::new(model, &span)),
        );
    }
}

fn set_tasks(part: &mut Part, each: At<u64>) -> Option<()> {
    let (gpus, per) = value(&part.gpus).filter(|_| !part.states_slots())?;
    let tasks = each.map(|each| each * gpus);
    match per {
        Per::Job if tasks.value <= MAX_PROCESSES.into() => part.slots = Some(tasks),
        Per::Node if tasks.value <= MAX_PROCESSES_PER_NODE.into() => {
            part.slots_a_node = Some(tasks)
        }
        _ => return None,
    }
    Some(())
}

fn set_cpus(part: &mut Part, each: At<u64>) -> Option<()> {
    let (gpus, per) = value(&part.gpus).filter(|_| part.cpus_a_piece.is_none())?;
    let tasks = match per {
        Per::Node if !part.states_slots() => 1,
        Per::Node => part.exact_slots_a_node()?,
        Per::Job => part.slots(),
        Per::Piece | Per::Cpu => 1,
    };
    let all = each.value * gpus;
    let cpus = Some(all / tasks)
        .filter(|cpus| all.is_multiple_of(tasks) && *cpus <= MAX_HWTHREADS.into())?;
    (part.cpus_a_piece, part.cpus_follow_gpus) = (Some(each.map(|_| cpus)), true);
    Some(())
}

fn set_memory(part: &mut Part, each: At<u64>) -> Option<()> {
    let (gpus, per) = value(&part.gpus).filter(|_| part.memory.is_none() && each.value > 0)?;
    let bytes = each.value.checked_mul(gpus)?;
    part.memory = Some(each.map(|_| (bytes, per)));
    Some(())
}

/// An option that does not come to the same for every task is kept as it is.
pub fn read_shares(reader: &mut Reader<'_>) {
    type Set = fn(&mut Part, At<u64>) -> Option<()>;
    for (name, set) in [
        ("ntasks-per-gpu", set_tasks as Set),
        ("cpus-per-gpu", set_cpus),
        ("mem-per-gpu", set_memory),
    ] {
        let Some(given) = reader.earlier(name).cloned() else {
            continue;
        };
        let each = match name {
            "mem-per-gpu" => size(reader, &given),
            _ => reader.count(&given, MAX_HWTHREADS),
        };
        if each.is_some_and(|each| set(reader.header.part(), each).is_none()) {
            reader.keep(&given);
        }
    }
}
