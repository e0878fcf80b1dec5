//! Reads the resources that describe the parts of a job: `select` in PBS, and `nodes` and `-L` in Torque.

use std::collections::HashSet;

use jobtile_core::cluster::{SchedulerName, Setting};
use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::hostlist::{HostList, MAX_HOSTS};
use jobtile_core::job::MAX_PROCESSES;
use jobtile_core::topology::{MAX_GPUS, MAX_HWTHREADS};

use super::catalog::{PRO_JOB, in_lower_case};
use super::forms::is_among;
use crate::backends::pbs::Pbs;
use crate::directives::header::{Part, Per, ScopedAmount, Spanned, Topic, value};
use crate::directives::parsed_option::ParsedOption;
use crate::directives::reader::Reader;
use crate::directives::rule::Rule;
use crate::directives::values;

/// The words that may follow `gpus=N` in Torque's `nodes`.
const GPU_MODES: [&str; 5] = [
    "default",
    "shared",
    "exclusive_process",
    "exclusive_thread",
    "reseterr",
];

/// Parses a whole number of bytes, or of 8-byte words if the unit ends in `w`.
fn size(text: &str) -> Option<u64> {
    if text.contains(['.', ' ']) {
        return None;
    }
    match text.strip_suffix(['w', 'W']) {
        Some(words) => Some(values::binary_size(words, 1)? * 8),
        None => values::binary_size(text, 1),
    }
}

/// Returns the number and the unit of a size, if more follows. Torque reads no further than a unit of two letters.
fn size_before_more(text: &str) -> Option<&str> {
    let digits = text.find(|c: char| !c.is_ascii_digit())?;
    let (start, rest) = text.split_at_checked(digits + 2)?;
    (!rest.is_empty() && size(start).is_some()).then_some(start)
}

/// Reads an amount of memory. Zero asks for none.
pub fn read_memory(
    reader: &mut Reader<'_>,
    option: &ParsedOption,
    per: Per,
) -> Option<Spanned<ScopedAmount>> {
    if reader.scheduler == SchedulerName::Torque
        && let Some(start) = size_before_more(option.text())
    {
        let warning = Diagnostic::warning(format!(
            "Torque reads only `{start}`, and passes over the rest of the value"
        ))
        .hint("put a comma before another resource");
        reader
            .findings
            .add(Rule::MalformedDirective, &option.span, warning);
        return read_memory(reader, &option.with_value(start), per);
    }
    let size = reader.value(option, size, "a whole number with kb, mb, gb or tb")?;
    if values::whole(option.text()).is_some_and(|bytes| (1..1 << 20).contains(&bytes)) {
        reader.unitless_memory(option, Severity::Warning, "counts bytes", "gb");
    }
    if size.value == 0 {
        return None;
    }
    Some(size.map(|bytes| ScopedAmount::new(bytes, per)))
}

/// Reads a number of GPUs.
pub fn read_gpus(
    reader: &mut Reader<'_>,
    option: &ParsedOption,
    per: Per,
) -> Option<Spanned<ScopedAmount>> {
    let count = reader.count(option, MAX_GPUS)?;
    Some(count.map(|count| ScopedAmount::new(count, per)))
}

/// Reads a count, and takes 1 for one that is malformed.
fn count_or_one(reader: &mut Reader<'_>, option: &ParsedOption, max: impl Into<u64>) -> u64 {
    value(&reader.count(option, max)).unwrap_or(1)
}

fn add_host(reader: &mut Reader<'_>, option: &ParsedOption, name: &str) {
    let given_host = option.with_value(name);
    let Some(host) = reader.value(&given_host, |text| text.parse().ok(), "a host's name") else {
        return;
    };
    let hosts = reader
        .header
        .hosts
        .get_or_insert_with(|| Spanned::new(HostList::default(), &option.span));
    hosts.value.extend(&host.value);
}

fn have_equal_pieces(a: &Part, b: &Part) -> bool {
    a.slots_per_piece == b.slots_per_piece
        && value(&a.cpus_per_piece) == value(&b.cpus_per_piece)
        && value(&a.memory) == value(&b.memory)
        && value(&a.gpus) == value(&b.gpus)
}

/// Adds a part of so many pieces. Pieces that differ only in the host that they name become one part.
fn add_part(
    reader: &mut Reader<'_>,
    option: &ParsedOption,
    mut part: Part,
    mut pieces: u64,
    slots_per_piece: u64,
) {
    part.slots_per_piece = Some(slots_per_piece);
    let header = &mut reader.header;
    if header.hosts.is_some()
        && let Some(previous) = header.parts.pop_if(|last| have_equal_pieces(last, &part))
    {
        pieces += previous.pieces();
    }
    let slots = pieces * slots_per_piece;
    part.slots = reader.value(
        &option.with_value(&slots.to_string()),
        |text| values::count(text, MAX_PROCESSES.into()),
        "fewer",
    );
    reader.header.parts.push(part);
}

/// Reads `select=2:ncpus=8+1:ncpus=4`.
pub fn read_select(reader: &mut Reader<'_>, select: &ParsedOption) {
    // A chunk may be asked for no times, as long as some other is asked for.
    let is_wanted = |chunk: &str| chunk.split(':').next() != Some("0");
    let wants_any = select.text().split('+').any(is_wanted);
    for chunk in select.text().split('+') {
        if is_wanted(chunk) || !wants_any {
            read_chunk(reader, select, chunk);
        }
    }
}

fn read_chunk(reader: &mut Reader<'_>, select: &ParsedOption, chunk: &str) {
    let settings = &reader.cluster.settings;
    let memory_resource = settings.get(Setting::PbsMemoryResource).unwrap_or("mem");
    let gpu_resource = settings.get(Setting::PbsGpuResource).unwrap_or("ngpus");
    let gpu_type_resource = settings.get(Setting::PbsGpuTypeResource).unwrap_or("");
    let mut part = Part::default();
    let mut count = 1;
    let mut ranks = 1;
    let mut names = HashSet::new();
    for (position, text) in chunk.split(':').enumerate() {
        let option = in_lower_case(select.item(text));
        if option.values.is_empty() {
            if position == 0 {
                count = count_or_one(reader, &select.with_value(text), MAX_HOSTS);
            } else {
                let form = "NAME=VALUE after each colon, as in ncpus=8";
                reader.reject(&select.with_value(text), form);
            }
            continue;
        }
        if !names.insert(option.name.clone()) {
            reader.reject(
                &select.with_value(chunk),
                &format!("`{}` only once in a chunk", option.name),
            );
            continue;
        }
        let is_zero = option.text() == "0";
        match option.name.as_str() {
            "ncpus" | "mpiprocs" | "ompthreads" if is_zero => {}
            "ncpus" => part.cpus_per_piece = reader.count(&option, MAX_HWTHREADS),
            "mpiprocs" => ranks = count_or_one(reader, &option, MAX_HWTHREADS),
            "ompthreads" => part.threads = reader.count(&option, MAX_HWTHREADS),
            "host" | "vnode" => add_host(reader, &option, option.text()),
            name if is_among(name, PRO_JOB) => {
                let error = Diagnostic::error(format!(
                    "`{}` is for the whole job, and cannot stand in a chunk",
                    option.name
                ))
                .hint("put a comma before it in place of the colon");
                reader
                    .findings
                    .add(Rule::MalformedValue, &option.span, error);
            }
            name if name == memory_resource => {
                part.memory = read_memory(reader, &option, Per::Piece)
            }
            name if name == gpu_resource && is_zero => {}
            name if name == gpu_resource => part.gpus = read_gpus(reader, &option, Per::Piece),
            name if name == gpu_type_resource => part.gpu_type = reader.word(&option),
            _ => {
                check_kept_in_chunk(reader, &option);
                part.chunk.push(Spanned::new(text.into(), &option.span));
            }
        }
    }
    add_part(reader, select, part, count, ranks);
}

/// Checks a resource of a chunk that no key of a job stands for.
fn check_kept_in_chunk(reader: &mut Reader<'_>, option: &ParsedOption) {
    match option.name.as_str() {
        "mem" | "vmem" | "hbmem" => {
            read_memory(reader, option, Per::Piece);
        }
        "ppn" => {
            let warning = Diagnostic::warning(
                "`ppn` is no resource of a chunk, unless the site has added it",
            )
            .hint(format!("write ncpus={0}:mpiprocs={0}", option.text()));
            reader
                .findings
                .add(Rule::UnknownOption, &option.span, warning);
        }
        _ => Pbs::Pro.check_resource_name(reader, option),
    }
}

/// Reads `nodes=2:ppn=8+node7:ppn=4`, and the `#excl` that may follow.
pub fn read_nodes(pbs: Pbs, reader: &mut Reader<'_>, nodes: &ParsedOption) {
    let (groups, suffix) = nodes.text().split_once('#').unwrap_or((nodes.text(), ""));
    for group in groups.split('+') {
        read_node_group(pbs, reader, nodes, group);
    }
    if pbs == Pbs::Pro && suffix == "excl" {
        reader.header.exclusive = Some(nodes.span.clone());
    }
    if pbs == Pbs::Torque && is_among(suffix, "excl shared") && reader.is_for_own_cluster() {
        let warning = Diagnostic::warning(format!(
            "Torque 6 finds no nodes for a request that ends in `#{suffix}`"
        ))
        .hint("remove that; -n asks for whole nodes");
        reader
            .findings
            .add(Rule::MalformedValue, &nodes.span, warning);
    }
}

/// Whether a name is `ppn` or `gpus` with its number straight after it.
fn lacks_equals_sign(name: &str) -> bool {
    let rest = name.strip_prefix("ppn").or(name.strip_prefix("gpus"));
    rest.is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit()))
}

/// Reports a group of nodes as malformed, and points to the field that is at fault.
fn reject_field(reader: &mut Reader<'_>, group: ParsedOption, field: &ParsedOption, form: &str) {
    let span = field.span.clone();
    reader.reject(&ParsedOption { span, ..group }, form);
}

/// Whether a word in place of a count of nodes names a host, and not a property. A word that the cluster knows as
/// neither is taken for a host if it has a digit or a dot.
fn is_host(reader: &Reader<'_>, word: &str) -> bool {
    let cluster = reader.cluster;
    if cluster.hosts().contains(word) {
        return true;
    }
    let mut groups = cluster.nodes().iter();
    let is_property = groups.any(|nodes| nodes.node_type.has_feature(word));
    !is_property && word.contains(|c: char| c.is_ascii_digit() || c == '.')
}

fn read_node_group(pbs: Pbs, reader: &mut Reader<'_>, nodes: &ParsedOption, group: &str) {
    let mut fields = group.split(':');
    let first = fields.next().unwrap_or_default();
    let mut part = Part::default();
    let count = if !first.starts_with(|c: char| c.is_ascii_alphabetic()) {
        count_or_one(reader, &nodes.with_value(first), MAX_HOSTS)
    } else if is_host(reader, first) {
        add_host(reader, nodes, first);
        1
    } else {
        part.features.extend(reader.word(&nodes.with_value(first)));
        1
    };
    let mut slots_per_node = 1;
    let mut cpus_per_slot = None;
    for field in fields {
        let mut option = nodes.item(field);
        if pbs == Pbs::Pro && !option.values.is_empty() {
            option.name.make_ascii_lowercase();
        }
        let name = option.name.as_str();
        if name == "ppn" {
            slots_per_node = count_or_one(reader, &option, MAX_HWTHREADS);
        } else if pbs == Pbs::Pro && is_among(name, "cpp ncpus") && !option.values.is_empty() {
            if option.text() != "0" {
                cpus_per_slot = reader.count(&option, MAX_HWTHREADS);
            }
        } else if pbs == Pbs::Torque && name == "gpus" {
            part.gpus = read_gpus(reader, &option, Per::Node);
        } else if GPU_MODES.contains(&name) && part.gpus.is_some() {
            let written = name.to_owned();
            reader.keep_as(&ParsedOption { written, ..option }, Topic::Refinement);
        } else if lacks_equals_sign(name) {
            let form = "an = before the number, as in ppn=12";
            reject_field(reader, nodes.with_value(group), &option, form);
        } else if option.values.is_empty() {
            if let Some(feature) = reader.word(&option.with_value(name)) {
                part.features.push(feature);
            }
        } else {
            let form = pbs.pick(
                "only ppn=N, ncpus=N and properties after the colons, and a comma before other resources",
                "only ppn=N, gpus=N and properties after the colons, and a comma before other resources",
            );
            reject_field(reader, nodes.with_value(group), &option, form);
        }
    }
    part.cpus_per_piece = cpus_per_slot.map(|cpus| cpus.map(|cpus| cpus * slots_per_node));
    add_part(reader, nodes, part, count, slots_per_node);
}

/// Reads Torque's `-L tasks=4:lprocs=2`.
pub fn read_tasks(reader: &mut Reader<'_>, tasks: &ParsedOption) {
    let mut part = Part::default();
    for field in tasks.text().split(':') {
        let option = tasks.item(field);
        match option.name.as_str() {
            "tasks" => part.slots = reader.count(&option, MAX_PROCESSES),
            "lprocs" if option.text() != "all" => {
                part.cpus_per_piece = reader.count(&option, MAX_HWTHREADS)
            }
            "memory" => part.memory = read_memory(reader, &option, Per::Piece),
            "gpus" => part.gpus = read_gpus(reader, &option, Per::Piece),
            _ => reader.keep_as(&option, Topic::Refinement),
        }
    }
    reader.header.parts.push(part);
}
