//! The resource lists of users' PBS and Torque scripts.

use jobtile_core::cluster::Setting;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::MAX_HOSTS;
use jobtile_core::job::MAX_PROCESSES;
use jobtile_core::topology::{MAX_GPUS, MAX_HWTHREADS};

use super::Pbs;
use crate::batch::prelude::*;

/// Those that a slip of the finger most often hits. Sites add their own, so others are no fault.
const RESOURCES: [&str; 9] = [
    "walltime",
    "select",
    "place",
    "nodes",
    "ncpus",
    "mpiprocs",
    "ompthreads",
    "ngpus",
    "procs",
];
const SIZE: &str = "a whole number with kb, mb, gb or tb";

fn size(reader: &mut Reader<'_>, given: &Given, per: Per) -> Option<At<(u64, Per)>> {
    let read = |text: &str| match text.strip_suffix(['w', 'W']) {
        _ if text.contains(['.', ' ']) => None,
        Some(words) => values::binary_size(words, 1).map(|words| words * 8),
        None => values::binary_size(text, 1),
    };
    let size = reader.value(given, read, SIZE)?;
    if values::whole(given.text()).is_some_and(|bytes| (1..1 << 20).contains(&bytes)) {
        reader.unitless_memory(given, "counts bytes", "gb");
    }
    (size.value > 0).then(|| size.map(|bytes| (bytes, per)))
}

fn misspelt(reader: &mut Reader<'_>, given: &Given) {
    if let Some(right) = jobtile_core::diagnostic::nearest(&given.name, RESOURCES)
        .filter(|right| *right != given.name && !["gpus", "pcpus"].contains(&given.name.as_str()))
    {
        let warning = Diagnostic::warning(format!(
            "`{}` is no resource, unless the site has added it",
            given.name
        ));
        reader.findings.add(
            Rule::UnknownOption,
            &given.span,
            warning.hint(format!("did you mean `{right}`?")),
        );
    }
}

fn name_host(reader: &mut Reader<'_>, given: &Given, host: &str) {
    if let Some(host) = reader.value(
        &given.with_value(host),
        |text| text.parse().ok(),
        "a host's name",
    ) {
        reader
            .header
            .hosts
            .get_or_insert_with(|| At::new(Default::default(), &given.span))
            .value
            .extend(&host.value);
    }
}

/// `count` pieces, each of `slots`. Those that differ only in the host that they name are one part.
fn add_part(reader: &mut Reader<'_>, given: &Given, mut part: Part, count: u64, slots: u64) {
    let shape = |part: &Part| {
        (
            part.slots_a_piece,
            value(&part.cpus_a_piece),
            value(&part.memory),
            value(&part.gpus),
        )
    };
    part.slots_a_piece = Some(slots);
    let is_named = reader.header.hosts.is_some();
    let alike = reader
        .header
        .parts
        .pop_if(|last| is_named && shape(last) == shape(&part));
    let all = (count + alike.map_or(0, |alike| alike.pieces())) * slots;
    part.slots = reader.value(
        &given.with_value(&all.to_string()),
        |text| values::count(text, MAX_PROCESSES.into()),
        "fewer",
    );
    reader.header.parts.push(part);
}

fn read_select(reader: &mut Reader<'_>, select: &Given) {
    let setting = |setting, usual| reader.cluster.settings.get(setting).unwrap_or(usual);
    let (memory, gpus, model) = (
        setting(Setting::PbsMemoryResource, "mem"),
        setting(Setting::PbsGpuResource, "ngpus"),
        setting(Setting::PbsGpuTypeResource, ""),
    );
    for chunk in select.text().split('+') {
        let (mut part, mut count, mut ranks) = (Part::default(), 1, 1);
        for (position, text) in chunk.split(':').enumerate() {
            let given = select.item(text);
            match given.name.as_str() {
                _ if given.values.is_empty() && position == 0 => {
                    count = value(&reader.count(&select.with_value(text), MAX_HOSTS)).unwrap_or(1)
                }
                _ if given.values.is_empty() => {
                    _ = reader.value(
                        &select.with_value(text),
                        |_| None::<()>,
                        "NAME=VALUE after each colon, as in ncpus=8",
                    )
                }
                "ncpus" if given.text() == "0" => {}
                "ncpus" => part.cpus_a_piece = reader.count(&given, MAX_HWTHREADS),
                "mpiprocs" if given.text() == "0" => {}
                "mpiprocs" => ranks = value(&reader.count(&given, MAX_HWTHREADS)).unwrap_or(1),
                "ompthreads" => part.threads = reader.count(&given, MAX_HWTHREADS),
                "host" | "vnode" => name_host(reader, &given, given.text()),
                "walltime" | "place" => {
                    let error = Diagnostic::error(format!(
                        "`{}` is for the whole job, and cannot stand in a chunk",
                        given.name
                    ));
                    reader.findings.add(
                        Rule::MalformedValue,
                        &given.span,
                        error.hint("put a comma before it in place of the colon"),
                    );
                }
                name if name == memory => part.memory = size(reader, &given, Per::Piece),
                name if name == gpus && given.text() == "0" => {}
                name if name == gpus => {
                    part.gpus = reader
                        .count(&given, MAX_GPUS)
                        .map(|count| count.map(|count| (count, Per::Piece)))
                }
                name if name == model => part.gpu_type = reader.word(&given),
                _ => {
                    misspelt(reader, &given);
                    part.chunk.push(At::new(text.into(), &given.span));
                }
            }
        }
        add_part(reader, select, part, count, ranks);
    }
}

fn read_nodes(reader: &mut Reader<'_>, nodes: &Given) {
    for text in nodes
        .text()
        .split('#')
        .next()
        .unwrap_or_default()
        .split('+')
    {
        let (mut part, mut each, mut fields) = (Part::default(), 1, text.split(':'));
        let first = fields.next().unwrap_or_default();
        let is_host = first.starts_with(|c: char| c.is_ascii_alphabetic());
        if is_host {
            name_host(reader, nodes, first);
        }
        let count = if is_host {
            1
        } else {
            value(&reader.count(&nodes.with_value(first), MAX_HOSTS)).unwrap_or(1)
        };
        for given in fields.map(|text| nodes.item(text)) {
            let lacks_sign = given
                .name
                .strip_prefix("ppn")
                .or(given.name.strip_prefix("gpus"))
                .is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit()));
            match given.name.as_str() {
                "ppn" => each = value(&reader.count(&given, MAX_HWTHREADS)).unwrap_or(1),
                "gpus" => part.gpus = reader.count(&given, MAX_GPUS).map(|count| count.map(|count| (count, Per::Node))),
                "default" | "shared" | "exclusive_process" | "exclusive_thread" | "reseterr" if part.gpus.is_some() => {
                    reader.keep_as(&Given { written: given.name.clone(), ..given }, Topic::Refinement)
                }
                _ if lacks_sign => {
                    _ = reader.value(
                        &Given { span: given.span.clone(), ..nodes.with_value(text) },
                        |_| None::<()>,
                        "an = before the number, as in ppn=12",
                    )
                }
                _ if given.values.is_empty() => part.features.extend(reader.word(&given.with_value(&given.name))),
                _ => {
                    _ = reader.value(
                        &Given { span: given.span.clone(), ..nodes.with_value(text) },
                        |_| None::<()>,
                        "only ppn=N, gpus=N and properties after the colons, and a comma before other resources",
                    )
                }
            }
        }
        add_part(reader, nodes, part, count, each);
    }
}

/// Torque's `-L tasks=4:lprocs=2`.
pub fn read_tasks(reader: &mut Reader<'_>, option: &Given) {
    let mut part = Part::default();
    for given in option.text().split(':').map(|text| option.item(text)) {
        match given.name.as_str() {
            "tasks" => part.slots = reader.count(&given, MAX_PROCESSES),
            "lprocs" if given.text() != "all" => {
                part.cpus_a_piece = reader.count(&given, MAX_HWTHREADS)
            }
            "memory" => part.memory = size(reader, &given, Per::Piece),
            "gpus" => {
                part.gpus = reader
                    .count(&given, MAX_GPUS)
                    .map(|count| count.map(|count| (count, Per::Piece)))
            }
            _ => reader.keep_as(&given, Topic::Refinement),
        }
    }
    reader.header.parts.push(part);
}

/// The pieces of each part, one to a host.
fn scatter(header: &mut Header) {
    for part in &mut header.parts {
        let Some(span) = part.slots.as_ref().map(|slots| slots.span.clone()) else {
            continue;
        };
        part.nodes = Some(At::new((part.pieces(), part.pieces()), &span));
        part.slots_a_node = Some(At::new(part.slots_a_piece(), &span));
    }
}

fn read_place(reader: &mut Reader<'_>, place: &Given) {
    for word in place.text().split(':') {
        let header = &mut reader.header;
        match word {
            "free" | "shared" => {}
            "scatter" | "vscatter" => scatter(header),
            "pack" if header.parts.len() <= 1 => {
                header.part().nodes = Some(At::new((1, 1), &place.span))
            }
            "excl" | "exclhost" => header.exclusive = Some(place.span.clone()),
            _ if word == "pack" || word.starts_with("group=") => reader.keep(place),
            _ => {
                _ = reader.value(
                    place,
                    |_| None::<()>,
                    "free, pack, scatter or vscatter, and perhaps :excl",
                )
            }
        }
    }
}

impl Pbs {
    /// The resources bear on each other, so they are read when all are known.
    pub(super) fn read_resources(self, reader: &mut Reader<'_>, mut all: Vec<Given>) {
        let mut take = |name: &str| all.extract_if(.., |given| given.name == name).last();
        let select = take("select");
        for old in ["nodes", "ncpus", "mem", "ngpus"]
            .into_iter()
            .filter(|_| self == Self::Pro)
        {
            let cure = format!(
                "ask for it in the chunks, as in select=2:{}",
                if old == "mem" { "mem=16gb" } else { "ncpus=8" }
            );
            _ = reader.conflict(["select", old], &cure)
                || old == "nodes" && reader.conflict(["place", old], &cure);
        }
        reader.conflict(["nodes", "ncpus"], "use nodes=N:ppn=P alone");
        let (nodes, cpus, anywhere) = (take("nodes"), take("ncpus"), take("procs"));
        let cray = take("mppwidth").map(|width| [Some(width), take("mppnppn"), take("mppdepth")]);
        if let Some(select) = &select {
            read_select(reader, select);
        } else if let Some(nodes) = &nodes {
            read_nodes(reader, nodes);
            scatter(&mut reader.header);
            reader.header.counts_cores = true;
            anywhere.iter().for_each(|given| reader.keep(given));
        } else if let Some(anywhere) = &anywhere {
            reader.header.part().slots = reader.count(anywhere, MAX_PROCESSES);
            reader.header.counts_cores = true;
        } else if let Some(cpus) = &cpus {
            reader.header.part().cpus_a_piece = reader.count(cpus, MAX_HWTHREADS);
        }
        match cray {
            Some(all) if reader.header.parts.is_empty() => {
                let mut limits = [MAX_PROCESSES, MAX_HWTHREADS, MAX_HWTHREADS].into_iter();
                let counts = all.map(|given| {
                    limits
                        .next()
                        .zip(given)
                        .and_then(|(most, own)| reader.count(&own, most))
                });
                let part = reader.header.part();
                [part.slots, part.slots_a_node, part.cpus_a_piece] = counts;
            }
            other => other
                .iter()
                .flatten()
                .flatten()
                .for_each(|given| reader.keep(given)),
        }
        for given in all {
            match given.name.as_str() {
                "walltime" => {
                    let units: &[u64] = self.pick(&[3600, 60, 1], &[86_400, 3600, 60, 1]);
                    let read = |text: &str| {
                        values::clock(text.split_once('.').map_or(text, |(whole, _)| whole), units)
                            .filter(|seconds| *seconds > 0)
                    };
                    reader.header.walltime =
                        reader.value(&given, read, "seconds, MM:SS or HH:MM:SS");
                }
                "place" => read_place(reader, &given),
                "mem" | "pmem" if select.is_none() && reader.header.part().memory.is_none() => {
                    let size = size(
                        reader,
                        &given,
                        if given.name == "mem" {
                            Per::Job
                        } else {
                            Per::Cpu
                        },
                    );
                    if given.name == "mem" && reader.header.parts.len() > 1 {
                        reader.keep(&given);
                    } else {
                        reader
                            .header
                            .parts
                            .iter_mut()
                            .for_each(|part| part.memory = size.clone());
                    }
                }
                "mem" | "pmem" | "vmem" | "pvmem" => {
                    size(reader, &given, Per::Job);
                    reader.keep(&given);
                }
                "ngpus" if select.is_none() => {
                    reader.header.part().gpus = reader
                        .count(&given, MAX_GPUS)
                        .map(|count| count.map(|count| (count, Per::Job)))
                }
                "naccesspolicy" if given.text().eq_ignore_ascii_case("singlejob") => {
                    reader.header.exclusive = Some(given.span)
                }
                "ppn" | "mpiprocs" | "ompthreads" => {
                    let owner = if given.name == "ppn" {
                        "nodes"
                    } else {
                        "select"
                    };
                    let warning = Diagnostic::warning(format!(
                        "`{}` counts only as a part of `{owner}`",
                        given.name
                    ));
                    let cure = format!(
                        "join it with a colon, as in {owner}=2:{}={}",
                        given.name,
                        given.text()
                    );
                    reader
                        .findings
                        .add(Rule::UnknownOption, &given.span, warning.hint(cure));
                    reader.keep(&given);
                }
                "qos" => reader.header.qos = reader.word(&given),
                _ => {
                    misspelt(reader, &given);
                    reader.keep(&given);
                }
            }
        }
    }
}
