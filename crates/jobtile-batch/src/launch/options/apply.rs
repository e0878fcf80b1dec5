//! What each option of a launcher means for the placement of ranks.
//!
//! The functions that return `Option<()>` give `None` for an option that places ranks in a way that is not followed.

use jobtile_core::diagnostic::Span;
use jobtile_schedulers::directives::header::Spanned;
use jobtile_schedulers::directives::symbolic::{JobVariable, SymbolicText};

use crate::launch::{Amount, GpuShare, Launch, Level, outer_threads};
use crate::shell::{THREADS, Word};

/// Fields of a binding option that do not change the masks.
const IGNORED_BINDING_FIELDS: [&str; 6] = [
    "v",
    "verbose",
    "q",
    "quiet",
    "overload-allowed",
    "if-supported",
];

/// Applies the option that the tables call `name`, and marks the launch as opaque if it is not followed.
pub fn option(launch: &mut Launch, name: &str, values: &[Word], span: Span) {
    if try_option(launch, name, values, &span).is_none() {
        launch.unfollowed_option = Some(span);
    }
}

/// Reads a level of the topology in any launcher's spelling.
pub fn parse_level(word: &str) -> Option<Level> {
    match word {
        "hwthread" | "thread" | "threads" => Some(Level::Hwthread),
        "core" | "cores" | "depth" | "slot" => Some(Level::Core),
        "l3cache" | "l3" => Some(Level::L3),
        "numa" | "ldoms" => Some(Level::Numa),
        "socket" | "sockets" | "package" => Some(Level::Socket),
        "none" | "no" | "node" | "off" => Some(Level::Node),
        _ => None,
    }
}

fn try_option(launch: &mut Launch, name: &str, values: &[Word], span: &Span) -> Option<()> {
    let value = match values.first() {
        Some(word) => word.value.clone(),
        None => SymbolicText::default(),
    };
    let amount = Amount::of(&value);
    let text = value.text();
    match name {
        "ntasks" => launch.block().ranks = amount,
        "cpus-per-task" | "cpus-per-rank" => launch.block().cpus = amount,
        "nodes" if value.is(JobVariable::Nodes) => {}
        "nodes" => launch.block().nodes = amount,
        "ntasks-per-node" => launch.block().ranks_per_node = amount,
        "pernode" => launch.block().ranks_per_node = Amount::Known(1),
        "ntasks-per-socket" => {
            launch.ranks_per_place = Some(amount.known()?);
            launch.map = Some(Level::Socket);
        }
        "gpus-per-task" if let Some(gpus) = amount.known() => {
            launch.gpus = Some(GpuShare { gpus, ranks: 1 });
        }
        // These settle the ranks or their CPUs by way of the GPUs.
        "ntasks-per-gpu" if launch.block().ranks == Amount::Unstated => {
            launch.block().ranks = Amount::Unknown;
            return None;
        }
        "ntasks-per-gpu" | "cpus-per-gpu" => return None,
        "het-group" => launch.block().part = Some(value.number()?),
        "map-by" => map_by(launch, &value)?,
        "bind-to" | "cpu-bind" => bind_to(launch, &value)?,
        "bind-to-core" => launch.bind = Some(Level::Core),
        "bind-to-socket" => launch.bind = Some(Level::Socket),
        "bind-to-none" => launch.bind = Some(Level::Node),
        "bynode" => {
            launch.map = Some(Level::Node);
            launch.is_cyclic = true;
        }
        "byslot" => {
            launch.map = Some(Level::Core);
            launch.maps_slots = true;
        }
        "rank-by" if text == Some("slot") => {}
        // The scheduler's own host file tells the launcher nothing new.
        "file" if value.is(JobVariable::HostLines) || value.is(JobVariable::HostCounts) => {}
        "rank-by" | "file" | "hosts" | "multi-prog" => return None,
        "distribution" => distribution(launch, text?)?,
        "hint" => launch.counts_hwthreads = Some(text? == "multithread"),
        "threads-per-core" | "ntasks-per-core" => {
            launch.counts_hwthreads = Some(amount.known()? > 1);
        }
        "use-hwthread-cpus" => launch.counts_hwthreads = Some(true),
        "overcommit" => launch.oversubscribes = true,
        "x" => match value.start().split_once('=') {
            Some((variable, _)) => {
                let assigned = Word {
                    value: value.after(variable.len() + 1),
                    span: span.clone(),
                };
                export(launch, variable, Some(assigned));
            }
            None => export(launch, value.start(), None),
        },
        "env" if values.len() == 2 => export(launch, value.start(), Some(values[1].clone())),
        "mca" if text == Some("hwloc_base_binding_policy") => {
            bind_to(launch, &values.get(1)?.value)?;
        }
        "mca" if text == Some("rmaps_base_mapping_policy") => {
            map_by(launch, &values.get(1)?.value)?;
        }
        "setopt" if let Some(affinity) = value.start().strip_prefix("cpu-affinity=") => {
            let level = match affinity {
                "per-task" => Level::Core,
                other => parse_level(other)?,
            };
            launch.bind = Some(level);
        }
        _ => launch.other_options.push(span.clone()),
    }
    Some(())
}

/// Reads a mapping such as `ppr:2:socket:PE=4`.
fn map_by(launch: &mut Launch, value: &SymbolicText) -> Option<()> {
    let text = value.text()?.to_ascii_lowercase();
    let mut fields = text.split([':', ',']);
    let mut level = fields.next()?;
    if level == "ppr" {
        let ranks_per_place = Amount::of(&fields.next()?.into());
        launch.ranks_per_place = Some(ranks_per_place.known()?);
        level = fields.next()?;
    }
    launch.map = if level.is_empty() {
        None
    } else {
        Some(parse_level(level)?)
    };
    launch.maps_slots = level == "slot";
    launch.is_cyclic = level == "node" && launch.ranks_per_place.is_none();
    for modifier in fields {
        if let Some(count) = modifier.strip_prefix("pe=") {
            launch.block().cpus = Amount::of(&count.into());
        } else if modifier == "oversubscribe" {
            launch.oversubscribes = true;
        } else if modifier == "hwtcpus" {
            launch.counts_hwthreads = Some(true);
        } else {
            return None;
        }
    }
    Some(())
}

/// Reads a binding such as `verbose,sockets` or `core:4`.
fn bind_to(launch: &mut Launch, value: &SymbolicText) -> Option<()> {
    let text = value.text()?.to_ascii_lowercase();
    for field in text.split([':', ',']) {
        if IGNORED_BINDING_FIELDS.contains(&field) {
            continue;
        }
        let count = Amount::of(&field.into());
        if count == Amount::Unknown {
            launch.bind = Some(parse_level(field)?);
        } else if matches!(launch.bind, Some(Level::Core | Level::Hwthread)) {
            launch.block().cpus = count;
        } else {
            return None;
        }
    }
    Some(())
}

/// Reads a distribution such as `cyclic:block`, whose first field is for nodes and whose second is for sockets.
fn distribution(launch: &mut Launch, text: &str) -> Option<()> {
    let mut fields = text.split([':', ',']);
    launch.is_cyclic = match fields.next()? {
        "block" | "*" => false,
        "cyclic" => true,
        _ => return None,
    };
    launch.fills_sockets = fields.next() == Some("block");
    Some(())
}

fn export(launch: &mut Launch, variable: &str, value: Option<Word>) {
    if variable == THREADS
        && let Some(word) = &value
    {
        launch.block().threads = Some(Spanned::new(outer_threads(&word.value), &word.span));
    }
    launch.exports.push((variable.into(), value));
}
