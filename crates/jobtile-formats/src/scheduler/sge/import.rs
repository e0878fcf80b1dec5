//! Users' Grid Engine scripts.

use jobtile_core::cluster::AllocationRule;
use jobtile_core::cluster::MemoryScope;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::MAX_PROCESSES;
use jobtile_core::words::list;

use super::GridEngine;
use crate::batch::dialect::qsub_logs;
use crate::batch::prelude::*;

/// With those that Univa's and Altair's versions add.
const OPTIONS: Table = Table {
    style: Style::Words,
    options: "a= ac= ar= A= b= binding= c= ckpt= clear cwd C= dc= dl= e= h hard hold_jid= hold_jid_ad= i= j= js= jsv= l= m= \
        masterq= M= notify now= N= o= P= p= pe== q= R= r= sc= shell= soft sync= S= t= tc= terse v= verify V w= wd= @= \
        adds=== clearp= clears== jc= masterl= mbind= mods=== par= petask= pty= rdi= rou= si= tcon= umask= xd= xdv=",
};

const MEMORY: [&str; 8] = [
    "h_vmem",
    "mem",
    "rmem",
    "mem_free",
    "m_mem_free",
    "virtual_free",
    "vf",
    "h_data",
];
const GPUS: [&str; 5] = ["gpu", "gpus", "ngpus", "gpu_card", "num_gpus"];
/// Environments that sites keep to one host, by custom.
const ONE_HOST: [&str; 7] = [
    "smp",
    "openmp",
    "omp",
    "threaded",
    "shared",
    "sharedmem",
    "pthreads",
];

/// A lower-case letter counts in thousands.
fn size(text: &str) -> Option<u64> {
    let (number, unit) = values::amount(text)?;
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|own| own.eq_ignore_ascii_case(unit))?;
    values::bytes(
        number,
        if unit.contains(char::is_lowercase) {
            1000u64
        } else {
            1024
        }
        .pow(power as u32),
    )
}

/// Seconds, or all three fields, of which any may be empty.
fn time(text: &str) -> Option<u64> {
    let filled: Vec<&str> = text
        .split(':')
        .map(|field| if field.is_empty() { "0" } else { field })
        .collect();
    values::clock(&filled.join(":"), &[3600, 60, 1])
        .filter(|seconds| filled.len() != 2 && *seconds > 0)
}

fn slot_range(text: &str) -> Option<(u64, u64)> {
    let most = u64::from(MAX_PROCESSES);
    let first = text
        .split([',', '-'])
        .next()
        .filter(|first| !first.is_empty())
        .unwrap_or("1");
    let last = text
        .rsplit([',', '-'])
        .next()
        .filter(|last| !last.is_empty())
        .map_or(Some(most), |last| values::count(last, most));
    Some((values::count(first, most)?, last?))
        .filter(|(least, most)| least <= most && !text.is_empty())
}

/// `*` stands for any text and `|` parts choices.
fn matches(pattern: &str, name: &str) -> bool {
    pattern.split('|').any(|choice| {
        let mut parts = choice.split('*');
        let Some(mut rest) = name.strip_prefix(parts.next().unwrap_or_default()) else {
            return false;
        };
        let Some(last) = parts.next_back() else {
            return rest.is_empty();
        };
        parts.all(|part| {
            rest.split_once(part)
                .map(|(_, after)| rest = after)
                .is_some()
        }) && rest.ends_with(last)
    })
}

fn read_environment(reader: &mut Reader<'_>, given: &Given) {
    let range = reader.value(
        &given.with_value(&given.values[1]),
        slot_range,
        "a name and a number of slots, as in -pe mpi 16",
    );
    let (
        Some(At {
            value: (least, most),
            span,
        }),
        name,
    ) = (range, given.text())
    else {
        return;
    };
    let offered = &reader.cluster.parallel_environments;
    let mut rules: Vec<_> = offered
        .iter()
        .filter(|own| matches(name, &own.name))
        .map(|own| own.rule)
        .collect();
    rules.dedup();
    if rules.is_empty() && !offered.is_empty() {
        let error = Diagnostic::error(format!("the cluster has no parallel environment `{name}`"));
        reader.findings.add(
            Rule::NeverGranted,
            &span,
            error.hint(format!(
                "it has {}",
                list(offered.iter().map(|own| &own.name))
            )),
        );
    }
    let part = reader.header.part();
    (part.slots, part.most_slots) = (Some(At::new(least, &span)), (most > least).then_some(most));
    (part.nodes, part.slots_a_node, part.spread) = Default::default();
    match rules[..] {
        [AllocationRule::FillUp] => {}
        [AllocationRule::RoundRobin] => part.spread = Spread::Even,
        [AllocationRule::Fixed(each)] => {
            let (each, slots) = (u64::from(each), least.next_multiple_of(each.into()));
            part.slots_a_node = Some(At::new(each, &span));
            if slots <= most {
                part.slots = Some(At::new(slots, &span));
            } else {
                let error = Diagnostic::error(format!(
                    "{name} gives {each} slots on every host, so it never gives {least}"
                ));
                reader.findings.add(
                    Rule::NeverGranted,
                    &span,
                    error.hint(format!("ask for a multiple of {each}")),
                );
            }
        }
        [AllocationRule::OneHost] => part.nodes = Some(At::new((1, 1), &span)),
        [] if ONE_HOST.contains(&name.split(['.', '-', '_', '*']).next().unwrap_or(name)) => {
            part.nodes = Some(At::new((1, 1), &span))
        }
        _ => part.spread = Spread::Unknown,
    }
    reader.header.parallel_environment = Some(At::new(name.into(), &span));
}

fn read_hosts(reader: &mut Reader<'_>, given: &Given) {
    let (text, known) = (
        given.text().trim_matches(['(', ')']),
        reader.cluster.hosts(),
    );
    let hosts: HostList = match text {
        _ if text.contains(['!', '&', '?', '[', '@', '(']) => HostList::default(),
        _ if text.contains('*') => known.iter().filter(|host| matches(text, host)).collect(),
        _ => text.replace('|', ",").parse().unwrap_or_default(),
    };
    if hosts.is_empty() {
        reader.keep(given)
    } else {
        reader.header.hosts = Some(At::new(hosts, &given.span))
    }
}

fn read_resource(reader: &mut Reader<'_>, given: &Given) {
    let (site, name) = (&reader.cluster.sge, given.name.as_str());
    let is_exclusive =
        ["excl", "exclusive"].contains(&name) || site.exclusive_resource.as_deref() == Some(name);
    match name {
        "h_rt" if given.text().eq_ignore_ascii_case("infinity") => reader.keep(given),
        "h_rt" => reader.header.walltime = reader.value(given, time, "seconds, or all of HH:MM:SS"),
        "h" | "hostname" => read_hosts(reader, given),
        _ if is_exclusive => {
            let is_on = given.values.is_empty() || values::flag(given.text()) != Some(false);
            reader.header.exclusive = is_on.then(|| given.span.clone());
        }
        _ if given.text().eq_ignore_ascii_case("infinity") => reader.keep(given),
        _ if MEMORY.contains(&name) || site.memory_resource.as_deref() == Some(name) => {
            let Some(size) =
                reader.value(given, size, "a number with K, M, G or T and no B, as in 2G")
            else {
                return;
            };
            if values::whole(given.text()).is_some_and(|bytes| (1..1 << 20).contains(&bytes)) {
                reader.unitless_memory(given, "counts bytes", "G");
            }
            if size.value == 0
                || reader
                    .header
                    .memory_resource
                    .as_ref()
                    .is_some_and(|earlier| earlier != name)
            {
                return reader.keep(given);
            }
            let per = match site.memory_scope {
                MemoryScope::Slot => Per::Cpu,
                MemoryScope::Host => Per::Node,
                MemoryScope::Job => Per::Job,
            };
            reader.header.part().memory = Some(size.map(|bytes| (bytes, per)));
            reader.header.memory_resource = Some(name.into());
        }
        _ if GPUS.contains(&name)
            && let Some(count) = values::count(given.text(), 256) =>
        {
            reader.header.part().gpus = Some(At::new((count, Per::Node), &given.span));
            reader.not_known(
                &given.span,
                format!(
                    "`{name}` is read as GPUs on each host, but a site may count it for each slot"
                ),
            );
        }
        _ => reader.keep(given),
    }
}

fn path(reader: &mut Reader<'_>, given: &Given) -> Option<At<Phrase>> {
    let facts = [
        ("$JOB_ID", Fact::ArrayId),
        ("$JOB_NAME", Fact::JobName),
        ("$TASK_ID", Fact::ArrayIndex),
        ("$USER", Fact::User),
        ("$HOME", Fact::Home),
    ];
    let mut patterns = facts
        .map(|(pattern, fact)| (pattern, Piece::Fact(fact)))
        .to_vec();
    patterns.push(("$HOSTNAME", Piece::Unknown));
    reader.path(
        &given.with_value(given.text().trim_start_matches(':')),
        &patterns,
    )
}

fn read_option(reader: &mut Reader<'_>, given: &Given) {
    match given.name.as_str() {
        "pe" => read_environment(reader, given),
        "N" => {
            let legal = |name: &str| {
                (!name.starts_with(|c: char| c.is_ascii_digit())
                    && !name.contains([' ', '/', ':', '@', '\\', '*', '?']))
                .then_some(())
            };
            reader.header.name = reader
                .value(
                    given,
                    legal,
                    "a name that begins with no digit, and has no space and none of / : @ \\ * ?",
                )
                .and_then(|_| reader.text(given));
        }
        "q" if given.text().contains('@') => reader.keep(given),
        "q" => reader.header.queue = reader.word(given),
        "A" => reader.header.account = reader.word(given),
        "cwd" => reader.header.starts_at_home = false,
        "wd" => {
            (reader.header.directory, reader.header.starts_at_home) = (path(reader, given), false)
        }
        "i" => reader.header.stdin = path(reader, given),
        "o" => reader.header.stdout = path(reader, given),
        "e" => reader.header.stderr = path(reader, given),
        "j" => reader.header.joins_output = value(&reader.flag(given)) == Some(true),
        "r" => reader.header.requeue = reader.flag(given),
        "S" => reader.header.shell = Some(given.text().into()),
        "v" => reader.environment(given),
        "V" => reader.header.passes_environment = true,
        "t" => {
            let read = |text: &str| {
                values::array(text).filter(|array| {
                    array.ranges.iter().all(|(first, ..)| *first > 0) && array.max_running.is_none()
                })
            };
            reader.header.array =
                reader.value(given, read, "FIRST-LAST or FIRST-LAST:STEP, from 1 up");
        }
        "tc" => {}
        "m" => {
            reader.header.mail.set_events(given.text());
            reader.keep_as(given, Topic::Mail);
        }
        "M" => reader.mail_address(given),
        "hold_jid" | "hold_jid_ad" => reader.keep_as(given, Topic::Dependency),
        _ => reader.keep(given),
    }
}

impl Dialect for GridEngine {
    fn syntax(&self) -> Syntax {
        Syntax {
            prefix: |line| line.starts_with("#$").then_some(2),
            tag: "$",
            late: Late::Read,
            comment: Comment::Anywhere,
            continues: false,
            needs_interpreter: false,
            refuses_crlf: false,
        }
    }

    fn read(&self, directives: &[Directive], reader: &mut Reader<'_>) {
        (reader.header.counts_cores, reader.header.starts_at_home) = (true, true);
        let mut is_soft = false;
        for directive in directives {
            if let Some(word) = directive
                .words
                .iter()
                .rev()
                .skip(1)
                .find(|word| word.span.text().ends_with(['"', '\'']))
            {
                let warning = Diagnostic::warning(
                    "Grid Engine 8.1.9 takes the rest of the line for a part of this quoted value",
                );
                reader.findings.add(
                    Rule::MalformedDirective,
                    &word.span,
                    warning.hint("leave the quotes out, or end the line here"),
                );
            }
            // `-binding env linear:4` has one value more.
            let mut directive = directive.clone();
            if let Some(at) = directive.words.windows(3).position(|words| {
                words[0].text == "-binding"
                    && ["env", "pe", "set"].contains(&words[1].text.as_str())
            }) {
                directive.words.remove(at + 1);
            }
            for given in reader.options(&directive, OPTIONS) {
                match given.name.as_str() {
                    "soft" | "hard" => is_soft = given.name == "soft",
                    "l" | "q" if is_soft => reader.keep(&Given {
                        written: format!("-soft {} -hard", given.written),
                        ..given
                    }),
                    "l" => {
                        for resource in given
                            .text()
                            .split([',', ' '])
                            .filter(|item| !item.is_empty())
                            .map(|item| given.item(item))
                        {
                            reader.once(&resource);
                            read_resource(reader, &resource);
                        }
                    }
                    "v" | "ac" | "hold_jid" | "q" | "m" | "M" => read_option(reader, &given),
                    _ => {
                        reader.once(&given);
                        read_option(reader, &given);
                    }
                }
            }
        }
        let most = reader
            .earlier("tc")
            .cloned()
            .and_then(|given| reader.value(&given, values::whole, "a whole number"));
        reader
            .header
            .array
            .iter_mut()
            .for_each(|array| array.value.max_running = value(&most).filter(|most| *most > 0));
    }

    fn variables(&self) -> &'static [(&'static str, Fact)] {
        &[
            ("JOB_ID", Fact::JobId),
            ("JOB_ID", Fact::ArrayId),
            ("JOB_NAME", Fact::JobName),
            ("QUEUE", Fact::Queue),
            ("SGE_O_WORKDIR", Fact::SubmitFolder),
            ("SGE_O_HOST", Fact::SubmitHost),
            ("SGE_TASK_ID", Fact::ArrayIndex),
            ("SGE_TASK_FIRST", Fact::FirstIndex),
            ("SGE_TASK_LAST", Fact::LastIndex),
            ("SGE_TASK_STEPSIZE", Fact::IndexStep),
            ("NSLOTS", Fact::Slots),
            ("NHOSTS", Fact::Nodes),
            ("PE_HOSTFILE", Fact::HostCounts),
        ]
    }

    fn variable_prefixes(&self) -> &'static [&'static str] {
        &["SGE_", "NSLOTS", "NHOSTS", "PE_HOSTFILE"]
    }

    fn unset(&self, fact: Fact, header: &Header) -> Option<&'static str> {
        match fact {
            Fact::ArrayIndex if header.array.is_none() => Some("there is no -t"),
            Fact::HostCounts if header.parallel_environment.is_none() => Some("there is no -pe"),
            _ => None,
        }
    }

    fn commands(&self) -> &'static str {
        "qsub qstat qdel qrsh qalter qacct"
    }

    fn hosts_of_slots(&self, slots: u64) -> Option<String> {
        Some(
            if slots == 1 {
                "hostname"
            } else {
                "awk '{ for (i = 0; i < $2; i++) print $1 }' \"$PE_HOSTFILE\""
            }
            .into(),
        )
    }

    fn in_log_name(&self, fact: Fact) -> Option<&'static str> {
        match fact {
            Fact::JobId | Fact::ArrayId => Some("$JOB_ID"),
            Fact::ArrayIndex => Some("$TASK_ID"),
            Fact::User => Some("$USER"),
            Fact::Home => Some("$HOME"),
            _ => None,
        }
    }

    fn usual_logs(&self, header: &Header) -> [Option<Phrase>; 2] {
        qsub_logs(header, ".")
    }

    fn array_directives(&self, array: &Array, _: &str) -> Option<Vec<String>> {
        let most = array.max_running.map(|most| format!("-tc {most}"));
        matches!(array.ranges[..], [(1.., ..)]).then(|| {
            [format!("-t {}", array.list())]
                .into_iter()
                .chain(most)
                .collect()
        })
    }

    fn mail_directives(&self, mail: &Mail) -> Vec<String> {
        mail.qsub_directives()
    }

    fn send_unchanged(&self, script: &Unchanged<'_>) -> CommandLine {
        CommandLine::new([
            "qsub",
            "-terse",
            "-ac",
            &format!("jobtile={}", script.token),
            script.path,
        ])
    }
}
