//! A JobSpec as the keys of a job.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Mistake};
use jobtile_core::fields::{self, Fields, filled_text, flag, list_of, number, text};
use jobtile_core::job::{Draft, Key, MAX_PROCESSES, Requirement, Status, Template};
use jobtile_core::units::{Bytes, Seconds};
use jobtile_core::value::{Item, Table, Value};

use super::{FIELDS, PATHS};
use crate::command::quote;

const RESOURCES: [&str; 8] = [
    "node_count",
    "process_count",
    "processes_per_node",
    "cpu_cores_per_process",
    "gpu_cores_per_process",
    "exclusive_node_use",
    "memory",
    "__version",
];
const ATTRIBUTES: [&str; 6] = [
    "duration",
    "queue_name",
    "account",
    "project_name",
    "reservation_id",
    "custom_attributes",
];

fn put(
    draft: &mut Draft,
    key: Key,
    item: Option<impl Into<Item>>,
    fields: &Fields<'_>,
    field: &str,
) {
    if let Some(item) = item {
        draft.table.set(
            key.name(),
            Item {
                span: fields.span(field),
                ..item.into()
            },
        );
    }
}

fn remark(draft: &mut Draft, fields: &Fields<'_>, field: &str, status: Status, note: &str) {
    draft
        .remarks
        .push(Requirement::new(field, status, note, fields.span(field)));
}

/// As a word of the shell in which, as in PSI/J, only `${NAME}` is expanded. Nothing if there is none of those.
fn expanding(text: &str) -> Option<String> {
    let (mut word, mut rest, mut has_variable) = (String::new(), text, false);
    let literal = |text: &str| {
        if text.is_empty() {
            String::new()
        } else {
            quote(text).into_owned()
        }
    };
    while let Some((before, after)) = rest.split_once("${") {
        match after
            .split_once('}')
            .filter(|(name, _)| fields::is_variable(name))
        {
            Some((name, after)) => {
                (word, rest, has_variable) = (
                    format!("{word}{}\"${{{name}}}\"", literal(before)),
                    after,
                    true,
                )
            }
            None => (word, rest) = (word + &literal(&format!("{before}${{")), after),
        }
    }
    has_variable.then(|| word + &literal(rest))
}

/// `"9000.0 s"`, a number of seconds, or any time of ours.
fn duration(value: &Value) -> Result<Seconds, Mistake> {
    let written = if let Value::Text(text) = value {
        text.clone()
    } else {
        format!("{value}s")
    };
    written
        .replace(" days, ", "-")
        .replace(" day, ", "-")
        .parse()
}

/// Returns the number of processes.
fn read_resources(draft: &mut Draft, fields: &mut Fields<'_>) -> u32 {
    fields.allow_only(&RESOURCES, "`resources`");
    let [nodes, stated, each, cores] = [
        "node_count",
        "process_count",
        "processes_per_node",
        "cpu_cores_per_process",
    ]
    .map(|field| fields.get(field, number(1, MAX_PROCESSES)));
    let processes = stated.unwrap_or(nodes.unwrap_or(1).saturating_mul(each.unwrap_or(1)));
    if nodes
        .zip(each)
        .is_some_and(|(nodes, each)| nodes.saturating_mul(each) != processes)
    {
        let error =
            Diagnostic::error("`process_count` is not `node_count` times `processes_per_node`");
        fields.report(
            &["process_count", "node_count", "processes_per_node"],
            error.hint("give only two of them"),
        );
    }
    let gpus = fields
        .get("gpu_cores_per_process", number(0, MAX_PROCESSES))
        .filter(|gpus| *gpus > 0);
    let is_alone = fields
        .get("exclusive_node_use", flag)
        .filter(|is_alone| *is_alone);
    let bytes = |value: &Value| {
        format!("{}B", text(value)?)
            .parse::<Bytes>()
            .map_err(|_| Mistake::new("is no size", "write a number of bytes"))
    };
    let memory = fields
        .get("memory", bytes)
        .filter(|bytes| bytes.0 > 0)
        .map(|bytes| bytes.to_string());
    put(
        draft,
        Key::Processes,
        Some(processes),
        fields,
        if stated.is_some() {
            "process_count"
        } else {
            "node_count"
        },
    );
    put(
        draft,
        Key::ThreadsPerProcess,
        cores,
        fields,
        "cpu_cores_per_process",
    );
    put(
        draft,
        Key::ProcessesPerNode,
        each.or(nodes.map(|nodes| processes.div_ceil(nodes))),
        fields,
        "processes_per_node",
    );
    put(draft, Key::TotalNodes, nodes, fields, "node_count");
    put(
        draft,
        Key::GpusPerProcess,
        gpus,
        fields,
        "gpu_cores_per_process",
    );
    put(draft, Key::MemoryPerNode, memory, fields, "memory");
    put(
        draft,
        Key::Exclusive,
        is_alone,
        fields,
        "exclusive_node_use",
    );
    processes
}

/// Each is `SCHEDULER.OPTION`, which PSI/J writes as a directive for that scheduler alone.
fn read_custom(
    draft: &mut Draft,
    fields: &mut Fields<'_>,
    options: &mut Vec<(SchedulerName, String)>,
) {
    for entry in fields.table.iter() {
        let Some(value) = fields.get(&entry.key, text) else {
            continue;
        };
        let value = if value.contains([' ', '[', '#', '&', '|']) {
            format!("\"{value}\"")
        } else {
            value
        };
        match entry.key.split_once('.').unwrap_or_default() {
            ("slurm", name) => options.push((
                SchedulerName::Slurm,
                if value.is_empty() {
                    format!("--{name}")
                } else {
                    format!("--{name}={value}")
                },
            )),
            ("pbs" | "pbspro", name) => {
                options.push((SchedulerName::Pbs, format!("-{name} {value}")))
            }
            ("pbs_classic", name) => {
                options.push((SchedulerName::Torque, format!("-{name} {value}")))
            }
            ("lsf", name) => options.push((SchedulerName::Lsf, format!("-{name} {value}"))),
            ("sge", name) => options.push((SchedulerName::Sge, format!("-{name} {value}"))),
            _ => remark(
                draft,
                fields,
                &entry.key,
                Status::Unknown,
                "it is for a scheduler that jobtile does not have",
            ),
        }
    }
}

fn read_attributes(draft: &mut Draft, fields: &mut Fields<'_>) {
    fields.allow_only(&ATTRIBUTES, "`attributes`");
    let walltime = fields
        .get("duration", duration)
        .map(|time| time.to_string());
    put(draft, Key::Walltime, walltime, fields, "duration");
    for (field, key) in [
        ("queue_name", Key::Queue),
        ("project_name", Key::Account),
        ("account", Key::Account),
    ] {
        let value = fields.get(field, filled_text);
        put(draft, key, value, fields, field);
    }
    let mut options = Vec::new();
    if let Some(name) = fields.get("reservation_id", fields::word) {
        let each = [
            (SchedulerName::Slurm, "--reservation="),
            (SchedulerName::Lsf, "-U "),
            (SchedulerName::Sge, "-ar "),
        ];
        options.extend(each.map(|(scheduler, option)| (scheduler, format!("{option}{name}"))));
        remark(
            draft,
            fields,
            "reservation_id",
            Status::Approximated,
            "it reaches Slurm, LSF and Grid Engine; under PBS a reservation is a `queue`",
        );
    }
    fields.within("custom_attributes", |fields| {
        read_custom(draft, fields, &mut options)
    });
    let mut native = Table::default();
    for (key, scheduler) in SchedulerName::ALL {
        let own: Vec<&str> = options
            .iter()
            .filter(|(own, _)| *own == scheduler)
            .map(|(_, option)| option.trim())
            .collect();
        native = native.with_some(
            key,
            (!own.is_empty()).then(|| Table::default().with("options", own)),
        );
    }
    put(
        draft,
        Key::Native,
        Some(native).filter(|native| !native.is_empty()),
        fields,
        "custom_attributes",
    );
}

fn read_program(draft: &mut Draft, fields: &mut Fields<'_>, processes: u32) {
    let launchers = [
        ("single", None),
        ("multiple", Some("direct")),
        ("mpirun", Some("mpi")),
        ("srun", Some("srun")),
        ("aprun", Some("mpi")),
        ("jsrun", Some("mpi")),
    ];
    let launcher = fields.get("launcher", fields::choice(&launchers)).flatten();
    if fields
        .get("launcher", text)
        .is_some_and(|name| ["aprun", "jsrun"].contains(&name.as_str()))
    {
        remark(
            draft,
            fields,
            "launcher",
            Status::Approximated,
            "the launcher of the program's MPI takes its place",
        );
    }
    let mut setup = Vec::new();
    let mut environment = Table::default();
    for (name, value) in fields::environment(fields) {
        match expanding(&value) {
            Some(word) => setup.push(format!("export {name}={word}")),
            None => environment.set(&name, Template::escape(&value)),
        }
    }
    let [before, after] = ["pre_launch", "post_launch"].map(|field| {
        fields
            .get(field, filled_text)
            .map(|path| format!("source {}", quote(&path)))
    });
    setup.extend(before);
    let program = fields.get("executable", filled_text);
    let words: Vec<String> = program
        .iter()
        .cloned()
        .chain(fields.get("arguments", list_of(text)).unwrap_or_default())
        .collect();
    // The default launcher starts one process, whatever is asked for.
    let is_once = launcher.is_none() && processes > 1;
    if program.is_some()
        && (is_once || after.is_some() || words.iter().any(|word| expanding(word).is_some()))
    {
        let line: Vec<String> = words
            .iter()
            .map(|word| expanding(word).unwrap_or(quote(word).into()))
            .collect();
        let before = if after.is_some() { "set +e\n" } else { "" };
        let after = after.map_or(String::new(), |line| {
            format!("code=$?\n{line}\nexit \"$code\"\n")
        });
        let script = format!(
            "{before}{}{}\n{after}",
            if is_once { "" } else { "jobtile run -- " },
            line.join(" ")
        );
        put(draft, Key::Script, Some(script), fields, "executable");
    } else {
        put(
            draft,
            Key::Command,
            program.map(|_| {
                words
                    .iter()
                    .map(|word| Template::escape(word))
                    .collect::<Vec<_>>()
            }),
            fields,
            "executable",
        );
    }
    put(draft, Key::Launcher, launcher, fields, "launcher");
    put(
        draft,
        Key::Setup,
        Some(setup).filter(|lines| !lines.is_empty()),
        fields,
        "pre_launch",
    );
    put(
        draft,
        Key::Environment,
        Some(environment).filter(|all| !all.is_empty()),
        fields,
        "environment",
    );
}

pub fn read(table: &Table, diagnostics: &mut Diagnostics) -> Draft {
    let (mut draft, fields) = (Draft::default(), &mut Fields::new(table, diagnostics));
    fields.allow_only(&FIELDS, "a PSI/J JobSpec");
    let name = fields.get("name", filled_text);
    put(&mut draft, Key::Name, name, fields, "name");
    let mut size = Draft::default();
    let processes = fields
        .within("resources", |fields| read_resources(&mut size, fields))
        .unwrap_or(1);
    read_program(&mut draft, fields, processes);
    draft.table.extend(size.table);
    for (field, key) in PATHS {
        let path = fields
            .get(field, filled_text)
            .map(|path| Template::escape(&path));
        put(&mut draft, key, path, fields, field);
    }
    fields.within("attributes", |fields| read_attributes(&mut draft, fields));
    if !draft.table.has(Key::Walltime.name()) {
        remark(
            &mut draft,
            fields,
            "duration",
            Status::Approximated,
            "none is given, so the site's limit holds in place of PSI/J's 10 minutes",
        );
    }
    if fields.get("inherit_environment", flag) == Some(false) {
        remark(
            &mut draft,
            fields,
            "inherit_environment",
            Status::Refused,
            "a job always gets the submitter's environment",
        );
    }
    draft
}
