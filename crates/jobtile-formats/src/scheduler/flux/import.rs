//! Users' `flux batch` scripts.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::MAX_HOSTS;
use jobtile_core::job::MAX_PROCESSES;
use jobtile_core::topology::{MAX_GPUS, MAX_HWTHREADS};
use jobtile_core::units::MAX_SECONDS;

use super::Flux;
use crate::batch::prelude::*;

const OPTIONS: Table = Table {
    style: Style::Getopt,
    options: "n,nslots= c,cores-per-slot= g,gpus-per-slot= N,nodes= x,exclusive q,queue= B,bank= t,time-limit= urgency= job-name= \
        o,setopt= S,setattr= add-file= dependency= requires= begin-time= env= env-remove= env-file= rlimit= input= output= error= \
        u,unbuffered l,label-io cwd= flags= dry-run quiet debug signal= conf= broker-opts= dump? wrap v,verbose",
};

/// Minutes, or a number with one unit. 0 is no limit.
fn time(text: &str) -> Option<u64> {
    let (number, unit) = if text.starts_with("inf") {
        (0.0, "")
    } else {
        values::amount(text)?
    };
    let units = [
        ("", 60.0),
        ("ms", 0.001),
        ("s", 1.0),
        ("m", 60.0),
        ("h", 3600.0),
        ("d", 86_400.0),
    ];
    Some((number * units.iter().find(|(name, _)| *name == unit)?.1).ceil() as u64)
        .filter(|seconds| *seconds <= MAX_SECONDS)
}

fn path(reader: &mut Reader<'_>, given: &Given) -> Option<At<Phrase>> {
    let (id, name) = (Piece::Fact(Fact::JobId), Piece::Fact(Fact::JobName));
    reader.path(
        given,
        &[
            ("{{id}}", id.clone()),
            ("{{jobid}}", id),
            ("{{name}}", name),
            ("{{", Piece::Unknown),
        ],
    )
}

fn read_option(reader: &mut Reader<'_>, given: &Given) {
    match given.name.as_str() {
        "nslots" => reader.header.part().slots = reader.count(given, MAX_PROCESSES),
        "cores-per-slot" => reader.header.part().cpus_a_piece = reader.count(given, MAX_HWTHREADS),
        "gpus-per-slot" if given.text() == "0" => {}
        "gpus-per-slot" => {
            reader.header.part().gpus = reader
                .count(given, MAX_GPUS)
                .map(|count| count.map(|count| (count, Per::Piece)))
        }
        "nodes" => {
            reader.header.part().nodes = reader
                .count(given, MAX_HOSTS)
                .map(|count| count.map(|count| (count, count)))
        }
        "exclusive" => reader.header.exclusive = Some(given.span.clone()),
        "queue" => reader.header.queue = reader.word(given),
        "bank" => reader.header.account = reader.word(given),
        "setattr"
            if let Some(bank) = given
                .text()
                .trim_start_matches("system.")
                .strip_prefix("bank=") =>
        {
            reader.header.account = reader.word(&given.with_value(bank))
        }
        "job-name" => reader.header.name = reader.text(given),
        "time-limit" => {
            reader.header.walltime = reader
                .value(
                    given,
                    time,
                    "minutes, or a number with one of s, m, h and d, as in 1.5h",
                )
                .filter(|limit| limit.value > 0)
        }
        "cwd" => reader.header.directory = reader.path(given, &[]),
        "input" => reader.header.stdin = path(reader, given),
        "output" => reader.header.stdout = path(reader, given),
        "error" => {
            (reader.header.stderr, reader.header.joins_output) = (path(reader, given), false)
        }
        "env" if given.text().contains('=') && !given.text().contains([',', '$']) => {
            reader.environment(given)
        }
        "dependency" => reader.keep_as(given, Topic::Dependency),
        _ => reader.keep(given),
    }
}

impl Dialect for Flux {
    fn syntax(&self) -> Syntax {
        Syntax {
            prefix: |line| {
                let rest = line.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '_');
                let is_off = line.trim_start().starts_with("##");
                ((rest.starts_with("flux:") || rest.starts_with("FLUX:")) && !is_off)
                    .then(|| line.len() - rest.len() + 5)
            },
            tag: "flux",
            late: Late::Refused,
            comment: Comment::Word,
            continues: false,
            needs_interpreter: true,
            refuses_crlf: false,
        }
    }

    fn read(&self, directives: &[Directive], reader: &mut Reader<'_>) {
        reader.header.joins_output = true;
        let Some(first) = directives.first() else {
            return;
        };
        let prefix = |directive: &'_ Directive| {
            directive
                .span
                .text()
                .split(':')
                .next()
                .unwrap_or_default()
                .to_owned()
        };
        for directive in directives {
            if prefix(directive) != prefix(first) {
                let error =
                    Diagnostic::error("Flux refuses directives that do not all begin alike");
                reader.findings.add(
                    Rule::MalformedDirective,
                    &directive.span,
                    error.hint(format!("begin it with `{}:`", prefix(first))),
                );
            }
            for given in reader.options(directive, OPTIONS) {
                if ![
                    "setopt",
                    "setattr",
                    "add-file",
                    "dependency",
                    "requires",
                    "env",
                    "env-remove",
                    "rlimit",
                    "conf",
                    "flags",
                ]
                .contains(&given.name.as_str())
                {
                    reader.once(&given);
                }
                read_option(reader, &given);
            }
        }
        let is_sized = ["nslots", "nodes"]
            .iter()
            .any(|name| reader.earlier(name).is_some());
        let part = reader.header.part();
        match (part.slots.clone(), part.nodes.clone()) {
            (None, Some(nodes)) => reader.header.exclusive = Some(nodes.span),
            (
                Some(slots),
                Some(At {
                    value: (nodes, _),
                    span,
                }),
            ) if slots.value < nodes => {
                let error = Diagnostic::error("Flux refuses more nodes than slots").at([span]);
                reader.findings.add(
                    Rule::ConflictingOptions,
                    &slots.span,
                    error.hint("ask for a slot on each node at least"),
                );
            }
            (Some(slots), Some(nodes)) => {
                part.slots_a_node = Some(slots.map(|slots| slots.div_ceil(nodes.value.0)))
            }
            _ if !is_sized => {
                let warning =
                    Diagnostic::warning("Flux refuses a job that has neither slots nor nodes");
                reader.findings.add(
                    Rule::MissingRequest,
                    &first.span,
                    warning.hint("add -n or -N, here or on the command line"),
                );
            }
            _ => {}
        }
    }

    fn variables(&self) -> &'static [(&'static str, Fact)] {
        &[]
    }

    fn variable_prefixes(&self) -> &'static [&'static str] {
        &["FLUX_"]
    }

    fn commands(&self) -> &'static str {
        "flux"
    }

    fn hosts_of_slots(&self, slots: u64) -> Option<String> {
        Some(format!("flux run --ntasks={slots} hostname | sort"))
    }

    fn in_log_name(&self, fact: Fact) -> Option<&'static str> {
        matches!(fact, Fact::JobId | Fact::ArrayId).then_some("{{id}}")
    }

    /// The usual name holds the id in another spelling than ours.
    fn usual_logs(&self, _: &Header) -> [Option<Phrase>; 2] {
        [None, None]
    }

    fn array_directives(&self, _: &Array, _: &str) -> Option<Vec<String>> {
        None
    }

    fn mail_directives(&self, _: &Mail) -> Vec<String> {
        Vec::new()
    }

    fn send_unchanged(&self, script: &Unchanged<'_>) -> CommandLine {
        super::flux(script.world).args(["batch", script.path])
    }
}
