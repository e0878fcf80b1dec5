//! Users' PBS and Torque scripts.

use jobtile_core::cluster::Setting;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::MAX_HOSTS;
use jobtile_core::job::MAX_PROCESSES;
use jobtile_core::topology::{MAX_GPUS, MAX_HWTHREADS};

use super::{Pbs, TOKEN_VARIABLE};
use crate::batch::dialect::qsub_logs;
use crate::batch::prelude::*;

const PRO: Table = Table {
    style: Style::Getopt,
    options: "a= A= c= C= e= f G h I j= J= k= l= m= M= N= o= p= P= q= r= R= S= u= v= V W= X z",
};
const TORQUE: Table = Table {
    style: Style::Getopt,
    options: "a= A= b= c= C= d= D= e= f F= h i= I j= k= K= l= L= m= M= n N= o= p= P= q= r= S= t= T= u= v= V w= W= x X z",
};
/// Those that a slip of the finger most often hits. Sites add their own, so others are no fault.
const RESOURCES: [&str; 9] =
    ["walltime", "select", "place", "nodes", "ncpus", "mpiprocs", "ompthreads", "ngpus", "procs"];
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
        let warning = Diagnostic::warning(format!("`{}` is no resource, unless the site has added it", given.name));
        reader.findings.add(Rule::UnknownOption, &given.span, warning.hint(format!("did you mean `{right}`?")));
    }
}

fn name_host(reader: &mut Reader<'_>, given: &Given, host: &str) {
    if let Some(host) = reader.value(&given.with_value(host), |text| text.parse().ok(), "a host's name") {
        reader.header.hosts.get_or_insert_with(|| At::new(Default::default(), &given.span)).value.extend(&host.value);
    }
}

/// `count` pieces, each of `slots`. Those that differ only in the host that they name are one part.
fn add_part(reader: &mut Reader<'_>, given: &Given, mut part: Part, count: u64, slots: u64) {
    let shape = |part: &Part| (part.slots_a_piece, value(&part.cpus_a_piece), value(&part.memory), value(&part.gpus));
    part.slots_a_piece = Some(slots);
    let is_named = reader.header.hosts.is_some();
    let alike = reader.header.parts.pop_if(|last| is_named && shape(last) == shape(&part));
    let all = (count + alike.map_or(0, |alike| alike.pieces())) * slots;
    part.slots =
        reader.value(&given.with_value(&all.to_string()), |text| values::count(text, MAX_PROCESSES.into()), "fewer");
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
                    part.gpus = reader.count(&given, MAX_GPUS).map(|count| count.map(|count| (count, Per::Piece)))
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
    for text in nodes.text().split('#').next().unwrap_or_default().split('+') {
        let (mut part, mut each, mut fields) = (Part::default(), 1, text.split(':'));
        let first = fields.next().unwrap_or_default();
        let is_host = first.starts_with(|c: char| c.is_ascii_alphabetic());
        if is_host {
            name_host(reader, nodes, first);
        }
        let count = if is_host { 1 } else { value(&reader.count(&nodes.with_value(first), MAX_HOSTS)).unwrap_or(1) };
        for given in fields.map(|text| nodes.item(text)) {
            let lacks_sign = given
                .name
                .strip_prefix("ppn")
                .or(given.name.strip_prefix("gpus"))
                .is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit()));
            match given.name.as_str() {
                "ppn" => each = value(&reader.count(&given, MAX_HWTHREADS)).unwrap_or(1),
                "gpus" => part.gpus = reader.count(&given, MAX_GPUS).map(|count| count.map(|count| (count, Per::Node))),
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

/// The pieces of each part, one to a host.
fn scatter(header: &mut Header) {
    for part in &mut header.parts {
        let Some(span) = part.slots.as_ref().map(|slots| slots.span.clone()) else { continue };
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
            "pack" if header.parts.len() <= 1 => header.part().nodes = Some(At::new((1, 1), &place.span)),
            "excl" | "exclhost" => header.exclusive = Some(place.span.clone()),
            _ if word == "pack" || word.starts_with("group=") => reader.keep(place),
            _ => _ = reader.value(place, |_| None::<()>, "free, pack, scatter or vscatter, and perhaps :excl"),
        }
    }
}

impl Pbs {
    /// The resources bear on each other, so they are read when all are known.
    fn read_resources(self, reader: &mut Reader<'_>, mut all: Vec<Given>) {
        let mut take = |name: &str| all.extract_if(.., |given| given.name == name).last();
        let select = take("select");
        for old in ["nodes", "ncpus", "mem", "ngpus"].into_iter().filter(|_| self == Self::Pro) {
            let cure = format!(
                "ask for it in the chunks, as in select=2:{}",
                if old == "mem" { "mem=16gb" } else { "ncpus=8" }
            );
            _ = reader.conflict(["select", old], &cure) || old == "nodes" && reader.conflict(["place", old], &cure);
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
                let counts = all.map(|given| limits.next().zip(given).and_then(|(most, own)| reader.count(&own, most)));
                let part = reader.header.part();
                [part.slots, part.slots_a_node, part.cpus_a_piece] = counts;
            }
            other => other.iter().flatten().flatten().for_each(|given| reader.keep(given)),
        }
        for given in all {
            match given.name.as_str() {
                "walltime" => {
                    let units: &[u64] = self.pick(&[3600, 60, 1], &[86_400, 3600, 60, 1]);
                    let read = |text: &str| {
                        values::clock(text.split_once('.').map_or(text, |(whole, _)| whole), units)
                            .filter(|seconds| *seconds > 0)
                    };
                    reader.header.walltime = reader.value(&given, read, "seconds, MM:SS or HH:MM:SS");
                }
                "place" => read_place(reader, &given),
                "mem" | "pmem" if select.is_none() && reader.header.part().memory.is_none() => {
                    let size = size(reader, &given, if given.name == "mem" { Per::Job } else { Per::Cpu });
                    if given.name == "mem" && reader.header.parts.len() > 1 {
                        reader.keep(&given);
                    } else {
                        reader.header.parts.iter_mut().for_each(|part| part.memory = size.clone());
                    }
                }
                "mem" | "pmem" | "vmem" | "pvmem" => {
                    size(reader, &given, Per::Job);
                    reader.keep(&given);
                }
                "ngpus" if select.is_none() => {
                    reader.header.part().gpus =
                        reader.count(&given, MAX_GPUS).map(|count| count.map(|count| (count, Per::Job)))
                }
                "naccesspolicy" if given.text().eq_ignore_ascii_case("singlejob") => {
                    reader.header.exclusive = Some(given.span)
                }
                "ppn" | "mpiprocs" | "ompthreads" => {
                    let owner = if given.name == "ppn" { "nodes" } else { "select" };
                    let warning = Diagnostic::warning(format!("`{}` counts only as a part of `{owner}`", given.name));
                    let cure = format!("join it with a colon, as in {owner}=2:{}={}", given.name, given.text());
                    reader.findings.add(Rule::UnknownOption, &given.span, warning.hint(cure));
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

    fn log_path(self, reader: &mut Reader<'_>, given: &Given) -> Option<At<Phrase>> {
        let torque = [
            ("$PBS_JOBID", Fact::JobId),
            ("${PBS_JOBID}", Fact::JobId),
            ("$PBS_JOBNAME", Fact::JobName),
            ("${PBS_JOBNAME}", Fact::JobName),
            ("$PBS_ARRAYID", Fact::ArrayIndex),
            ("${PBS_ARRAYID}", Fact::ArrayIndex),
            ("$HOME", Fact::Home),
            ("${HOME}", Fact::Home),
            ("$USER", Fact::User),
            ("${USER}", Fact::User),
        ];
        let facts: &[(&str, Fact)] = self.pick(&[("^array_index^", Fact::ArrayIndex)], &torque);
        let patterns: Vec<_> = facts.iter().map(|(pattern, fact)| (*pattern, Piece::Fact(*fact))).collect();
        reader.path(&given.with_value(given.text().trim_start_matches("localhost:")), &patterns)
    }

    fn read_option(self, reader: &mut Reader<'_>, given: &Given) {
        match given.name.as_str() {
            "N" if self == Self::Pro && !given.text().contains('$') => {
                let legal =
                    |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_+.".contains(c)).then_some(());
                reader.header.name =
                    reader.value(given, legal, "only letters, digits and - _ + .").and_then(|_| reader.text(given));
            }
            "N" => reader.header.name = reader.text(given),
            "q" => reader.header.queue = reader.word(given),
            "A" => reader.header.account = reader.word(given),
            "o" => reader.header.stdout = self.log_path(reader, given),
            "e" => reader.header.stderr = self.log_path(reader, given),
            "j" => {
                let read = |text: &str| ["oe", "eo", "n"].contains(&text).then_some(text != "n");
                reader.header.joins_output = value(&reader.value(given, read, "oe, eo or n")) == Some(true);
            }
            "d" | "w" => (reader.header.directory, reader.header.starts_at_home) = (reader.path(given, &[]), false),
            "r" => reader.header.requeue = reader.flag(given),
            "n" => reader.header.exclusive = Some(given.span.clone()),
            "S" => reader.header.shell = Some(given.text().into()),
            "v" => reader.environment(given),
            "V" => {}
            "J" => {
                let read = |text: &str| {
                    values::array(text).filter(|array| matches!(array.ranges[..], [(first, last, _)] if first < last))
                };
                reader.header.array = reader.value(given, read, "one range of several indices, as in 1-100 or 0-30:3");
            }
            "t" => {
                reader.header.array = reader.value(
                    given,
                    |text| values::array(text).filter(|_| !text.contains(':')),
                    "indices as in 1-100 or 1,5,20-40%3",
                )
            }
            "m" => {
                reader.header.mail.set_events(given.text());
                reader.keep_as(given, Topic::Mail);
            }
            "M" => reader.mail_address(given),
            "W" if given.text().starts_with("depend=") => reader.keep_as(given, Topic::Dependency),
            _ => reader.keep(given),
        }
    }
}

impl Dialect for Pbs {
    fn syntax(&self) -> Syntax {
        Syntax {
            prefix: |line| line.trim_start().starts_with("#PBS").then(|| line.len() - line.trim_start().len() + 4),
            tag: "PBS",
            late: Late::Ignored,
            comment: self.pick(Comment::Refused, Comment::Word),
            continues: true,
            needs_interpreter: false,
            refuses_crlf: true,
        }
    }

    fn read(&self, directives: &[Directive], reader: &mut Reader<'_>) {
        reader.header.starts_at_home = true;
        let mut resources = Vec::new();
        for directive in directives {
            for given in reader.options(directive, self.pick(PRO, TORQUE)) {
                match given.name.as_str() {
                    "l" => resources.extend(
                        values::split_outside_quotes(given.text(), ',')
                            .into_iter()
                            .filter(|item| !item.is_empty())
                            .map(|item| given.item(item.trim())),
                    ),
                    "v" | "W" => self.read_option(reader, &given),
                    _ => {
                        reader.once(&given);
                        self.read_option(reader, &given);
                    }
                }
            }
        }
        resources.iter().for_each(|given| reader.once(given));
        self.read_resources(reader, resources);
    }

    fn variables(&self) -> &'static [(&'static str, Fact)] {
        macro_rules! with_shared {
            ($($own:expr),*) => {&[
                ("PBS_JOBID", Fact::JobId), ("PBS_JOBNAME", Fact::JobName), ("PBS_QUEUE", Fact::Queue), ("PBS_O_QUEUE", Fact::Queue),
                ("PBS_O_WORKDIR", Fact::SubmitFolder), ("PBS_O_HOST", Fact::SubmitHost), ("PBS_O_HOME", Fact::Home),
                ("PBS_NODEFILE", Fact::HostLines), $($own),*
            ]};
        }
        match self {
            Self::Pro => with_shared![
                ("PBS_ARRAY_INDEX", Fact::ArrayIndex),
                ("PBS_ARRAY_ID", Fact::ArrayId),
                ("NCPUS", Fact::CpusASlot)
            ],
            Self::Torque => with_shared![
                ("PBS_ARRAYID", Fact::ArrayIndex),
                ("PBS_NP", Fact::Slots),
                ("PBS_NUM_NODES", Fact::Nodes),
                ("PBS_NUM_PPN", Fact::SlotsANode)
            ],
        }
    }

    fn variable_prefixes(&self) -> &'static [&'static str] {
        &["PBS_"]
    }

    fn exported_threads(&self, header: &Header) -> Option<At<u64>> {
        // Left out, `ompthreads` is the chunk's CPUs. Where ranks share those, that is rarely meant, and is linted.
        let of = |part: &Part| part.threads.clone().or(part.cpus_a_piece.clone().filter(|_| part.slots_a_piece() == 1));
        let first = of(header.parts.first().filter(|_| *self == Self::Pro && !header.counts_cores)?)?;
        header.parts.iter().all(|part| value(&of(part)) == Some(first.value)).then_some(first)
    }

    fn shell_for(&self, fact: Fact) -> Option<&'static str> {
        (fact == Fact::ArrayId).then_some("${PBS_JOBID%%[[.]*}")
    }

    fn commands(&self) -> &'static str {
        "qsub qstat qdel qalter pbsdsh pbsnodes pbs_tmrsh"
    }

    fn hosts_of_slots(&self, _: u64) -> Option<String> {
        Some("cat \"$PBS_NODEFILE\"".into())
    }

    fn in_log_name(&self, fact: Fact) -> Option<&'static str> {
        match (self, fact) {
            (Self::Pro, Fact::ArrayIndex) => Some("^array_index^"),
            (Self::Torque, Fact::JobId) => Some("${PBS_JOBID}"),
            _ => None,
        }
    }

    fn usual_logs(&self, header: &Header) -> [Option<Phrase>; 2] {
        qsub_logs(header, self.pick(".", "-"))
    }

    fn array_directives(&self, array: &Array, _: &str) -> Option<Vec<String>> {
        let fits = self.pick(
            matches!(array.ranges[..], [(first, last, _)] if first < last),
            array.ranges.iter().all(|(.., step)| *step == 1),
        );
        fits.then(|| vec![format!("{} {}{}", self.pick("-J", "-t"), array.list(), array.throttle())])
    }

    fn mail_directives(&self, mail: &Mail) -> Vec<String> {
        mail.qsub_directives()
    }

    /// The token reaches the job only with `-V`, since a `-v` here would replace the script's own.
    fn send_unchanged(&self, script: &Unchanged<'_>) -> CommandLine {
        CommandLine::new(["qsub", script.path]).env(TOKEN_VARIABLE, script.token)
    }
}
