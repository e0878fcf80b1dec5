//! Users' `bsub` scripts.

use jobtile_core::cluster::Setting;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::MAX_HOSTS;
use jobtile_core::job::MAX_PROCESSES;
use jobtile_core::topology::{MAX_GPUS, MAX_HWTHREADS};

use super::Lsf;
use crate::batch::prelude::*;

const OPTIONS: Table = Table {
    style: Style::WordsOrLetters,
    options: "a= alloc_flags= app= ar B b= C= c= clusters= cn_cu= cn_mem= core_isolation= csm= cwd= D= data= datachk datagrp= E= e= \
        env= eo= Ep= eptl= ext,extsched= F= f= freq= G= g= gpu= H hl hostfile= I Ip Is IS ISp ISs IX i= is= J= Jd= jobaff= jsdl,jsdl_strict= jsm= K k= L= ln_mem= \
        ln_slots= Lp= M= m= mig= N n= Ne network= nnodes= notify= o= oo= outdir= P= p= pack= Q= q= R= r rcacct= rn rnc= S= s= sla= \
        smt= sp= stage= step_cgroup= T= t= ti tty U= u= ul v= W= w= wa= We= wt= x XF Zs",
};

/// Nothing for a number whose unit the site has not stated.
fn size(reader: &mut Reader<'_>, given: &Given) -> Option<At<u64>> {
    let unit = reader
        .cluster
        .settings
        .get(Setting::LsfMemoryUnit)
        .and_then(|unit| values::binary_size(&format!("1{unit}"), 1));
    let size = reader.value(
        given,
        |text| values::binary_size(text.trim_end_matches('!'), unit.unwrap_or(1)),
        "a number with MB, GB or TB",
    )?;
    if unit.is_none() && given.text().ends_with(|c: char| c.is_ascii_digit()) {
        reader.unitless_memory(
            given,
            "is in the site's own, which may be KB, MB or GB",
            "MB",
        );
        return None;
    }
    Some(size).filter(|size| size.value > 0)
}

/// Returns whether the whole of the section's text has a meaning here.
fn read_section(reader: &mut Reader<'_>, option: &Given, section: &str, text: &str) -> bool {
    let given = option.item(text.trim());
    let given = given.with_value(given.text().trim());
    match (section, given.name.trim()) {
        ("span", "hosts") if given.text() == "1" => {
            reader.header.part().nodes = Some(At::new((1, 1), &given.span))
        }
        ("span", "ptile") if !given.text().contains(['!', ':']) => {
            reader.header.part().slots_a_node = reader.count(&given, MAX_HWTHREADS)
        }
        ("span", "block") => {
            reader.header.part().slots_a_piece = value(&reader.count(&given, MAX_HWTHREADS))
        }
        ("rusage", "mem") if !given.text().contains([',', ':']) => {
            let (amount, scope) = given.text().split_once('/').map_or(
                (
                    given.text(),
                    reader.cluster.settings.get(Setting::LsfMemoryScope),
                ),
                |(amount, scope)| (amount, Some(scope)),
            );
            let Some(size) = size(reader, &given.with_value(amount)) else {
                return false;
            };
            let per = match scope {
                Some("task" | "slot") => Per::Cpu,
                Some("job") => Per::Job,
                Some(_) => Per::Node,
                None => {
                    reader.not_known(&given.span, "this memory is read as for each host, but a site may reserve it for each task; /host or /task settles it".into());
                    Per::Node
                }
            };
            reader.header.part().memory = Some(size.map(|bytes| (bytes, per)));
        }
        ("affinity", _)
            if let Some(rest) = text
                .trim()
                .strip_prefix("core(")
                .or(text.trim().strip_prefix("thread(")) =>
        {
            let count = rest.split([',', ')']).next().unwrap_or_default();
            reader.header.part().cpus_a_piece = reader.count(
                &Given {
                    label: "core".into(),
                    ..given.with_value(count)
                },
                MAX_HWTHREADS,
            );
            reader.header.counts_cores = false;
            if rest.len() > count.len() + 1 {
                reader.keep_as(
                    &Given {
                        written: format!("affinity[{text}]"),
                        ..given
                    },
                    Topic::Refinement,
                );
            }
        }
        _ => return false,
    }
    true
}

fn read_requirement(reader: &mut Reader<'_>, given: &Given, mut text: &str) {
    let mut kept = Vec::new();
    while let Some((before, after)) = text.split_once('[') {
        let Some((inner, rest)) = after.split_once(']') else {
            reader.value(
                given,
                |_| None::<()>,
                "a ] after each [, and quotes around the whole",
            );
            return;
        };
        let section = before.trim().rsplit([' ', '&']).next().unwrap_or_default();
        kept.extend(
            Some(
                before.trim()[..before.trim().len() - section.len()]
                    .trim_matches([' ', '&'])
                    .to_owned(),
            )
            .filter(|other| !other.is_empty()),
        );
        if ![
            "select", "order", "rusage", "span", "same", "cu", "affinity",
        ]
        .contains(&section)
        {
            reader.value(
                given,
                |_| None::<()>,
                "select, order, rusage, span, same, cu or affinity before each [",
            );
            return;
        }
        let items = if section == "rusage" && !inner.contains("||") && !inner.contains("duration") {
            inner.split([',', ':']).collect()
        } else if section == "span" && !inner.contains(['!', ':']) {
            inner.split(',').collect()
        } else {
            vec![inner]
        };
        let unread: Vec<&str> = items
            .into_iter()
            .filter(|item| !read_section(reader, given, section, item))
            .collect();
        kept.extend((!unread.is_empty()).then(|| format!("{section}[{}]", unread.join(":"))));
        text = rest;
    }
    kept.extend(Some(text.trim().to_owned()).filter(|rest| !rest.is_empty()));
    if !kept.is_empty() {
        let quote = if kept.iter().any(|text| text.contains('"')) {
            '\''
        } else {
            '"'
        };
        reader.keep(&Given {
            written: format!("-R {quote}{}{quote}", kept.join(" ")),
            ..given.clone()
        });
    }
}

/// `1*{...} + 32*{...}`.
fn read_compound(reader: &mut Reader<'_>, given: &Given) {
    let total = std::mem::take(&mut reader.header.parts)
        .pop()
        .and_then(|part| part.slots);
    for term in values::split_outside_quotes(given.text(), '+') {
        let (count, inner) = term
            .trim()
            .trim_end_matches('}')
            .split_once('{')
            .unwrap_or((term, ""));
        let rest = value(&total)
            .and_then(|total| total.checked_sub(reader.header.slots()))
            .unwrap_or(1)
            .to_string();
        let count = Some(count.trim().trim_end_matches('*').trim())
            .filter(|count| !count.is_empty())
            .unwrap_or(&rest);
        let slots = reader.count(&given.with_value(count), MAX_PROCESSES);
        reader.header.parts.push(Part {
            slots,
            ..Part::default()
        });
        read_requirement(reader, given, inner);
    }
    if let Some(total) = total.filter(|total| total.value != reader.header.slots()) {
        let error = Diagnostic::error(format!(
            "the terms add up to {} slots, but -n asks for {}",
            reader.header.slots(),
            total.value
        ));
        reader.findings.add(
            Rule::ConflictingOptions,
            &given.span,
            error.at([total.span]).hint("make them agree"),
        );
    }
}

fn read_gpus(reader: &mut Reader<'_>, option: &Given) {
    reader.header.part().gpus = Some(At::new((1, Per::Node), &option.span));
    for given in option
        .text()
        .split(':')
        .filter(|item| *item != "-")
        .map(|item| option.item(item))
    {
        match given.name.as_str() {
            "num" => {
                let (count, scope) = given
                    .text()
                    .split_once('/')
                    .unwrap_or((given.text(), "host"));
                let per = if scope == "task" {
                    Per::Piece
                } else {
                    Per::Node
                };
                reader.header.part().gpus = reader
                    .count(&given.with_value(count), MAX_GPUS)
                    .map(|count| count.map(|count| (count, per)));
            }
            "gmodel" => reader.header.part().gpu_type = reader.word(&given),
            "j_exclusive" if given.text() == "yes" => {}
            _ => reader.keep_as(&given, Topic::Refinement),
        }
    }
}

fn path(reader: &mut Reader<'_>, given: &Given) -> Option<At<Phrase>> {
    reader.path(
        given,
        &[
            ("%J", Piece::Fact(Fact::ArrayId)),
            ("%I", Piece::Fact(Fact::ArrayIndex)),
            ("%U", Piece::Fact(Fact::User)),
        ],
    )
}

fn read_option(reader: &mut Reader<'_>, given: &Given) {
    match given.name.as_str() {
        "n" => {
            let read = |text: &str| {
                let (least, most) = text.split_once(',').unwrap_or((text, text));
                values::count(least, MAX_PROCESSES.into())
                    .zip(values::count(most, MAX_PROCESSES.into()))
                    .filter(|(least, most)| least <= most)
            };
            if let Some(At {
                value: (least, most),
                span,
            }) = reader.value(given, read, "a number of slots, or MIN,MAX")
            {
                let part = reader.header.part();
                (part.slots, part.most_slots) =
                    (Some(At::new(least, &span)), (most > least).then_some(most));
            }
        }
        "nnodes" => {
            reader.header.part().nodes = reader
                .count(given, MAX_HOSTS)
                .map(|count| count.map(|count| (count, count)));
            (reader.header.exclusive, reader.header.counts_cores) =
                (Some(given.span.clone()), false);
        }
        "J" => {
            let (name, indices) = given
                .text()
                .split_once('[')
                .map_or((given.text(), None), |(name, rest)| (name, Some(rest)));
            reader.header.name = reader.text(&given.with_value(name));
            let read = |_: &str| {
                values::array(&indices?.replacen(']', "", 1))
                    .filter(|array| array.ranges.iter().all(|(first, ..)| *first > 0))
            };
            reader.header.array = indices
                .and_then(|_| reader.value(given, read, "indices from 1 up, as in name[1-100]%10"));
        }
        "W" => {
            let read = |text: &str| {
                values::clock(text.split('/').next()?, &[3600, 60]).filter(|seconds| *seconds > 0)
            };
            reader.header.walltime = reader.value(given, read, "minutes or HH:MM, with no seconds");
        }
        "q" => reader.header.queue = reader.word(given),
        "P" => reader.header.account = reader.word(given),
        "sla" => reader.header.qos = reader.word(given),
        "x" => reader.header.exclusive = Some(given.span.clone()),
        "cwd" => reader.header.directory = path(reader, given),
        "i" => reader.header.stdin = path(reader, given),
        "o" | "oo" => reader.header.stdout = path(reader, given),
        "e" | "eo" => {
            (reader.header.stderr, reader.header.joins_output) = (path(reader, given), false)
        }
        "r" | "rn" => reader.header.requeue = Some(At::new(given.name == "r", &given.span)),
        "env" if given.text().starts_with("all") && !given.text().contains('~') => {
            reader.environment(given)
        }
        "M" => {
            size(reader, given);
            reader.keep(given);
        }
        "B" | "N" | "Ne" => {
            let mail = &mut reader.header.mail;
            mail.at_start |= given.name == "B";
            mail.at_end |= given.name == "N";
            mail.on_failure |= given.name != "B";
            reader.keep_as(given, Topic::Mail);
        }
        "u" => reader.mail_address(given),
        "w" => reader.keep_as(given, Topic::Dependency),
        _ => reader.keep(given),
    }
}

impl Dialect for Lsf {
    fn syntax(&self) -> Syntax {
        Syntax {
            prefix: |line| line.starts_with("#BSUB").then_some(5),
            tag: "BSUB",
            late: Late::Read,
            comment: Comment::Word,
            continues: true,
            needs_interpreter: false,
            refuses_crlf: false,
        }
    }

    fn read(&self, directives: &[Directive], reader: &mut Reader<'_>) {
        (reader.header.counts_cores, reader.header.joins_output) = (true, true);
        let all: Vec<Given> = directives
            .iter()
            .flat_map(|directive| reader.options(directive, OPTIONS))
            .collect();
        let (later, first): (Vec<_>, Vec<_>) = all
            .iter()
            .partition(|given| ["R", "gpu"].contains(&given.name.as_str()));
        for given in first {
            if given.name != "f" {
                reader.once(given);
            }
            read_option(reader, given);
        }
        for given in later {
            match given.text().trim_start() {
                _ if given.name == "gpu" => read_gpus(reader, given),
                text if text.contains('{') && !text.contains("||") => read_compound(reader, given),
                text if text.contains('{') => reader.keep(given),
                text => read_requirement(reader, given, text),
            }
        }
        reader.conflict(["n", "nnodes"], "ask for slots or for nodes");
        if reader.header.parts.iter().any(|part| part.memory.is_some()) {
            reader
                .header
                .kept
                .iter_mut()
                .filter(|kept| kept.text.starts_with("-M"))
                .for_each(|kept| kept.topic = Topic::Refinement);
        }
        // A task's cores are known by now, and a block holds several tasks.
        for part in &mut reader.header.parts {
            let (tasks, cores) = (
                part.slots_a_piece(),
                part.cpus_a_slot()
                    .max(value(&part.cpus_a_piece).unwrap_or(1)),
            );
            part.cpus_a_piece
                .iter_mut()
                .for_each(|cpus| cpus.value = cores * tasks);
            part.memory
                .iter_mut()
                .filter(|memory| memory.value.1 == Per::Cpu)
                .for_each(|memory| memory.value.0 = memory.value.0.div_ceil(cores));
            part.gpus
                .iter_mut()
                .filter(|gpus| gpus.value.1 == Per::Piece)
                .for_each(|gpus| gpus.value.0 *= tasks);
        }
    }

    fn variables(&self) -> &'static [(&'static str, Fact)] {
        &[
            ("LSB_JOBID", Fact::JobId),
            ("LSB_JOBID", Fact::ArrayId),
            ("LSB_JOBNAME", Fact::JobName),
            ("LSB_QUEUE", Fact::Queue),
            ("LS_SUBCWD", Fact::SubmitFolder),
            ("LSB_SUB_HOST", Fact::SubmitHost),
            ("LSB_JOBINDEX", Fact::ArrayIndex),
            ("LSB_DJOB_NUMPROC", Fact::Slots),
            ("LSB_MAX_NUM_PROCESSORS", Fact::Slots),
            ("LSB_DJOB_HOSTFILE", Fact::HostLines),
            ("LSB_HOSTS", Fact::HostWords),
            ("LSB_MCPU_HOSTS", Fact::HostCountWords),
            ("LSB_JOBINDEX_END", Fact::LastIndex),
            ("LSB_JOBINDEX_STEP", Fact::IndexStep),
        ]
    }

    fn variable_prefixes(&self) -> &'static [&'static str] {
        &["LSB_", "LS_SUBCWD"]
    }

    fn unset(&self, fact: Fact, header: &Header) -> Option<&'static str> {
        (fact == Fact::ArrayIndex && header.array.is_none()).then_some("-J names no indices")
    }

    fn commands(&self) -> &'static str {
        "bsub bjobs bkill blaunch bhosts"
    }

    fn hosts_of_slots(&self, _: u64) -> Option<String> {
        Some("cat \"$LSB_DJOB_HOSTFILE\"".into())
    }

    fn in_log_name(&self, fact: Fact) -> Option<&'static str> {
        match fact {
            Fact::JobId | Fact::ArrayId => Some("%J"),
            Fact::ArrayIndex => Some("%I"),
            _ => None,
        }
    }

    /// LSF mails the output.
    fn usual_logs(&self, _: &Header) -> [Option<Phrase>; 2] {
        [None, None]
    }

    fn array_directives(&self, array: &Array, name: &str) -> Option<Vec<String>> {
        array.ranges.iter().all(|(first, ..)| *first > 0).then(|| {
            vec![format!(
                "-J \"{name}[{}]{}\"",
                array.list(),
                array.throttle()
            )]
        })
    }

    fn mail_directives(&self, mail: &Mail) -> Vec<String> {
        let events = Mail {
            on_failure: mail.on_failure && !mail.at_end,
            ..mail.clone()
        }
        .events(["-B", "-N", "-Ne"]);
        events
            .into_iter()
            .map(String::from)
            .chain(mail.address.iter().map(|address| format!("-u {address}")))
            .collect()
    }

    fn send_unchanged(&self, script: &Unchanged<'_>) -> CommandLine {
        let is_described = script
            .header
            .kept
            .iter()
            .any(|kept| kept.text.starts_with("-Jd"));
        let mark = ["-Jd".into(), format!("jobtile:{}", script.token)]
            .into_iter()
            .filter(|_| !is_described);
        let command = CommandLine::new(["bsub"]).args(mark);
        match script.cluster.settings.get(Setting::LsfScript) {
            Some("argument") => command.args([script.path]),
            _ => CommandLine {
                input: script.text.into(),
                ..command
            },
        }
    }
}
