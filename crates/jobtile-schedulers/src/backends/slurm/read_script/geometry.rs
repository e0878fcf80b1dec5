//! Reads the options of a user's `sbatch` script that set the job's size and choose its hosts.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields;
use jobtile_core::hostlist::{HostList, MAX_HOSTS};
use jobtile_core::job::{MAX_PROCESSES, MAX_PROCESSES_PER_NODE};
use jobtile_core::topology::MAX_HWTHREADS;
use jobtile_core::value::Value;

use super::gpus::{read_per_gpu_options, set_gpus};
use super::size;
use crate::directives::header::{CountRange, Per, ScopedAmount, Spanned, Topic};
use crate::directives::parsed_option::ParsedOption;
use crate::directives::reader::Reader;
use crate::directives::rule::Rule;
use crate::directives::values;

/// Parses a number of nodes, in which `k` stands for 1024.
fn node_count(text: &str) -> Option<u64> {
    match text.strip_suffix(['k', 'K']) {
        Some(thousands) => values::count(thousands, MAX_HOSTS >> 10).map(|count| count << 10),
        None => values::count(text, MAX_HOSTS),
    }
}

/// Parses the value of `--nodes` into a minimum and a maximum.
fn node_range(text: &str) -> Option<CountRange> {
    // With no minimum, as in `-4`, one node will do.
    if let Some(max) = text.strip_prefix('-') {
        return node_count(max).map(|max| CountRange { min: 1, max });
    }
    let without_step = text.split(':').next()?;
    let mut counts = Vec::new();
    for count in without_step.split(['-', ',']) {
        counts.push(node_count(count)?);
    }
    let min = *counts.first()?;
    let max = *counts.last()?;
    (min <= max).then_some(CountRange { min, max })
}

fn parse_hosts(text: &str) -> Option<HostList> {
    let hosts: HostList = text.parse().ok()?;
    (!hosts.is_empty()).then_some(hosts)
}

/// Reads a list of hosts. A value with a slash names a file of hosts, and is kept as it is written.
fn hosts(reader: &mut Reader<'_>, option: &ParsedOption) -> Option<Spanned<HostList>> {
    if option.text().contains('/') {
        reader.keep(option);
        return None;
    }
    reader.value(option, parse_hosts, "hosts as in c[01-04],big1")
}

/// Splits a constraint such as `a&(b|c)` into its terms. Returns `None` for counts, brackets and
/// whatever else the key `features` cannot say.
fn features(constraint: &str) -> Option<Vec<String>> {
    let mut terms = Vec::new();
    for term in constraint.split('&') {
        let inner = term
            .strip_prefix('(')
            .and_then(|rest| rest.strip_suffix(')'));
        // Slurm reads `a&b|c` from left to right, which is not as it looks.
        if inner.is_none() && term.contains('|') && constraint.contains('&') {
            return None;
        }
        let text = Value::Text(inner.unwrap_or(term).into());
        terms.push(fields::feature(&text).ok()?);
    }
    Some(terms)
}

fn read_memory(reader: &mut Reader<'_>, option: &ParsedOption, per: Per) {
    match size(reader, option) {
        Some(Spanned { value: 0, .. }) => reader.keep(option),
        Some(size) => {
            reader.header.part().memory = Some(size.map(|bytes| ScopedAmount::new(bytes, per)))
        }
        None => reader.header.part().memory = None,
    }
}

/// Keeps one item of an option's list as an option of its own.
fn keep_item(reader: &mut Reader<'_>, option: &ParsedOption, spelling: &str, item: &str) {
    let mut kept = option.with_value(item);
    kept.written = format!("{spelling}={item}");
    reader.keep(&kept);
}

fn read_tres_per_task(reader: &mut Reader<'_>, option: &ParsedOption) {
    for item in option.text().split(',') {
        match item.trim_start_matches("gres/").split_at_checked(4) {
            Some(("cpu=" | "cpu:", count)) => {
                let count = option.with_value(count);
                reader.header.part().cpus_per_piece = reader.count(&count, MAX_HWTHREADS);
            }
            Some(("gpu=" | "gpu:", gpus)) => {
                let gpus = option.with_value(&gpus.replace('=', ":"));
                set_gpus(reader, &gpus, Per::Piece);
            }
            _ => keep_item(reader, option, "--tres-per-task", item),
        }
    }
}

fn read_gres(reader: &mut Reader<'_>, option: &ParsedOption) {
    for item in option.text().split(',') {
        let resource = item.trim_start_matches("gres/");
        if resource == "gpu" {
            set_gpus(reader, &option.with_value("1"), Per::Node);
        } else if let Some(gpus) = resource.strip_prefix("gpu:") {
            set_gpus(reader, &option.with_value(gpus), Per::Node);
        } else {
            keep_item(reader, option, "--gres", item);
        }
    }
}

fn read_constraint(reader: &mut Reader<'_>, option: &ParsedOption) {
    let Some(terms) = features(option.text()) else {
        reader.keep(option);
        return;
    };
    let terms = terms
        .into_iter()
        .map(|term| Spanned::new(term, &option.span));
    reader.header.part().features = terms.collect();
}

fn read_exclude(reader: &mut Reader<'_>, option: &ParsedOption) {
    let Some(excluded) = hosts(reader, option) else {
        return;
    };
    let mut kept = option.clone();
    kept.written = format!("--exclude={}", excluded.value.without_suffixes());
    reader.keep(&kept);
    reader.header.excluded_hosts = excluded.value;
}

/// Reads `--distribution`, whose first level orders tasks over nodes and the second over sockets.
fn read_distribution(reader: &mut Reader<'_>, option: &ParsedOption) {
    let mut levels = option.text().split([':', ',']);
    match levels.next() {
        Some("cyclic") => reader.header.cyclic = Some(option.span.clone()),
        Some("block" | "*") => {}
        _ => reader.keep(option),
    }
    reader.header.fills_sockets = levels.next() == Some("block");
}

/// Reads an option if it bears on the job's size or hosts, and returns whether it does.
pub(super) fn read_geometry(reader: &mut Reader<'_>, option: &ParsedOption) -> bool {
    match option.name.as_str() {
        "ntasks" => reader.header.part().slots = reader.count(option, MAX_PROCESSES),
        "cpus-per-task" => {
            reader.header.part().cpus_per_piece = reader.count(option, MAX_HWTHREADS)
        }
        "nodes" => {
            reader.header.part().nodes =
                reader.value(option, node_range, "a count, or a range such as 2-4")
        }
        "ntasks-per-node" => {
            reader.header.part().slots_per_node = reader.count(option, MAX_PROCESSES_PER_NODE)
        }
        "ntasks-per-socket" => {
            reader.header.part().slots_per_socket = reader.count(option, MAX_PROCESSES_PER_NODE)
        }
        "hint" if option.text() == "nomultithread" => reader.header.one_thread_per_core = true,
        "threads-per-core" | "ntasks-per-core" if option.text() == "1" => {
            reader.header.one_thread_per_core = true
        }
        "hint" | "threads-per-core" | "ntasks-per-core" => {
            reader.keep_as(option, Topic::Refinement)
        }
        "exclusive" if option.values.is_empty() => {
            reader.header.exclusive = Some(option.span.clone())
        }
        "mem" => read_memory(reader, option, Per::Node),
        "mem-per-cpu" => read_memory(reader, option, Per::Cpu),
        "gpus" => set_gpus(reader, option, Per::Job),
        "gpus-per-node" => set_gpus(reader, option, Per::Node),
        "gpus-per-task" => set_gpus(reader, option, Per::Piece),
        "tres-per-task" => read_tres_per_task(reader, option),
        // `finish_part` reads these, when the GPUs are known.
        "ntasks-per-gpu" | "cpus-per-gpu" | "mem-per-gpu" => {}
        "gres" => read_gres(reader, option),
        "constraint" => read_constraint(reader, option),
        "nodelist" => {
            reader.header.hosts = hosts(reader, option);
            reader.header.needs_all_hosts = true;
        }
        "exclude" => read_exclude(reader, option),
        "distribution" => read_distribution(reader, option),
        _ => return false,
    }
    true
}

/// Works out and checks what only all the options of one part of a job together can show.
pub(super) fn finish_part(reader: &mut Reader<'_>) {
    for pair in [
        ["mem", "mem-per-cpu"],
        ["mem", "mem-per-gpu"],
        ["mem-per-cpu", "mem-per-gpu"],
    ] {
        reader.conflict(pair, "keep one way of asking for memory");
    }
    reader.conflict(
        ["cpus-per-task", "cpus-per-gpu"],
        "keep one way of asking for CPUs",
    );
    read_per_gpu_options(reader);
    count_named_hosts(reader);
    check_tasks_against_nodes(reader);
}

/// Takes the number of nodes from `--nodelist`, if there is no `--nodes`.
fn count_named_hosts(reader: &mut Reader<'_>) {
    let named = reader.header.hosts.clone();
    let part = reader.header.part();
    if part.nodes.is_none()
        && let Some(named) = named
    {
        let min = named.value.len();
        // Slurm adds other hosts if those that are named cannot hold the tasks.
        let max = if part.slots.is_some() {
            part.slots().max(min)
        } else {
            min
        };
        part.nodes = Some(Spanned::new(CountRange { min, max }, &named.span));
    }
}

/// Reports more nodes than tasks, or too few nodes for the tasks.
fn check_tasks_against_nodes(reader: &mut Reader<'_>) {
    let part = reader.header.part();
    let Some(tasks) = part.slots.clone() else {
        return;
    };
    let Some(nodes) = &mut part.nodes else { return };
    let CountRange { min, max } = nodes.value;
    let finding = if tasks.value < min {
        nodes.value = CountRange::exactly(tasks.value);
        let message = format!(
            "{min} nodes are too many for the tasks, so Slurm gives {}",
            tasks.value
        );
        Diagnostic::warning(message)
            .hint("ask for fewer nodes, or use --ntasks-per-node in place of --ntasks")
    } else if let Some(per_node) = &part.slots_per_node
        && per_node.value * max < tasks.value
    {
        let message = format!(
            "{max} x {} tasks a node is less than the {} tasks",
            per_node.value, tasks.value
        );
        Diagnostic::error(message)
            .at([per_node.span.clone()])
            .hint("give only two of --nodes, --ntasks and --ntasks-per-node")
    } else {
        return;
    };
    let finding = finding.at([nodes.span.clone()]);
    reader
        .findings
        .add(Rule::ConflictingOptions, &tasks.span, finding);
}
