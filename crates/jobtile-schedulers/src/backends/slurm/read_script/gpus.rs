//! Reads the GPUs that a user's `sbatch` script asks for, and the tasks, CPUs and memory per
//! GPU.

use jobtile_core::hostlist::MAX_HOSTS;
use jobtile_core::job::{MAX_PROCESSES, MAX_PROCESSES_PER_NODE};
use jobtile_core::topology::MAX_HWTHREADS;

use super::size;
use crate::directives::header::{Part, Per, ScopedAmount, Spanned, value};
use crate::directives::parsed_option::ParsedOption;
use crate::directives::reader::Reader;
use crate::directives::values;

fn is_gpu_type(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Parses `[TYPE:]COUNT`. A type alone means one GPU.
fn gpus(text: &str) -> Option<(Option<String>, u64)> {
    let (gpu_type, count) = match text.rsplit_once(':') {
        Some((gpu_type, count)) => (Some(gpu_type), count),
        None if values::whole(text).is_some() => (None, text),
        None => (Some(text), "1"),
    };
    let count = values::whole(count)?;
    if count > MAX_HOSTS || !gpu_type.is_none_or(is_gpu_type) {
        return None;
    }
    Some((gpu_type.map(String::from), count))
}

/// Reads an option that asks for GPUs. A list of several types is kept as it is written.
pub fn set_gpus(reader: &mut Reader<'_>, option: &ParsedOption, per: Per) {
    if option.text().contains(',') {
        reader.keep(option);
        return;
    }
    let Some(Spanned { value, span }) = reader.value(option, gpus, "a count, or TYPE:COUNT") else {
        return;
    };
    let (gpu_type, count) = value;
    if count > 0 {
        let part = reader.header.part();
        part.gpus = Some(Spanned::new(ScopedAmount::new(count, per), &span));
        part.gpu_type = gpu_type.map(|name| Spanned::new(name, &span));
    }
}

/// Turns tasks per GPU into tasks per job or per node. Returns whether that was possible.
fn set_tasks(part: &mut Part, per_gpu: Spanned<u64>) -> bool {
    let Some(ScopedAmount {
        quantity: gpus,
        per,
    }) = value(&part.gpus)
    else {
        return false;
    };
    if part.states_slots() {
        return false;
    }
    let tasks = per_gpu.map(|tasks| tasks * gpus);
    match per {
        Per::Job if tasks.value <= MAX_PROCESSES.into() => part.slots = Some(tasks),
        Per::Node if tasks.value <= MAX_PROCESSES_PER_NODE.into() => {
            part.slots_per_node = Some(tasks)
        }
        _ => return false,
    }
    true
}

/// Turns CPUs per GPU into CPUs per task. Returns whether that was possible.
fn set_cpus(part: &mut Part, per_gpu: Spanned<u64>) -> bool {
    let Some(ScopedAmount {
        quantity: gpus,
        per,
    }) = value(&part.gpus)
    else {
        return false;
    };
    if part.cpus_per_piece.is_some() {
        return false;
    }
    let tasks = match per {
        Per::Node if !part.states_slots() => 1,
        Per::Node => match part.exact_slots_per_node() {
            Some(tasks) => tasks,
            None => return false,
        },
        Per::Job => part.slots(),
        Per::Piece | Per::Cpu => 1,
    };
    let total_cpus = per_gpu.value * gpus;
    let cpus_per_task = total_cpus / tasks;
    if !total_cpus.is_multiple_of(tasks) || cpus_per_task > MAX_HWTHREADS.into() {
        return false;
    }
    part.cpus_per_piece = Some(Spanned::new(cpus_per_task, &per_gpu.span));
    part.cpus_follow_gpus = true;
    true
}

/// Turns memory per GPU into memory per task, node or job. Returns whether that was possible.
fn set_memory(part: &mut Part, per_gpu: Spanned<u64>) -> bool {
    let Some(ScopedAmount {
        quantity: gpus,
        per,
    }) = value(&part.gpus)
    else {
        return false;
    };
    if part.memory.is_some() || per_gpu.value == 0 {
        return false;
    }
    let Some(bytes) = per_gpu.value.checked_mul(gpus) else {
        return false;
    };
    part.memory = Some(Spanned::new(ScopedAmount::new(bytes, per), &per_gpu.span));
    true
}

/// Reads the options that count per GPU, once the GPUs are known. An option that does not come to
/// the same for every task is kept as it is written.
pub fn read_per_gpu_options(reader: &mut Reader<'_>) {
    if let Some(option) = reader.earlier("ntasks-per-gpu").cloned()
        && let Some(tasks) = reader.count(&option, MAX_HWTHREADS)
        && !set_tasks(reader.header.part(), tasks)
    {
        reader.keep(&option);
    }
    if let Some(option) = reader.earlier("cpus-per-gpu").cloned()
        && let Some(cpus) = reader.count(&option, MAX_HWTHREADS)
        && !set_cpus(reader.header.part(), cpus)
    {
        reader.keep(&option);
    }
    if let Some(option) = reader.earlier("mem-per-gpu").cloned()
        && let Some(bytes) = size(reader, &option)
        && !set_memory(reader.header.part(), bytes)
    {
        reader.keep(&option);
    }
}
