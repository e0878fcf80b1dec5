//! Translates a JobSpec into the keys of a job.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, ValueError};
use jobtile_core::fields::{self, Fields, filled_text, flag, list_of, number, text};
use jobtile_core::job::{Draft, Key, MAX_PROCESSES, Requirement, Support, Template};
use jobtile_core::units::{Bytes, Seconds};
use jobtile_core::value::{Item, Table, Value};

use super::executors::{EXECUTORS, Executor};
use super::{FIELDS, PATHS};
use crate::syntax::shell::quote;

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

/// Sets `key` to `item`, if there is one, and gives it the span of `field`.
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

fn remark(draft: &mut Draft, fields: &Fields<'_>, field: &str, support: Support, note: &str) {
    draft
        .remarks
        .push(Requirement::new(field, support, note, fields.span(field)));
}

/// Quotes a text for the shell, except that an empty text gets no quotes.
fn literal(text: &str) -> String {
    if text.is_empty() {
        String::new()
    } else {
        quote(text).into_owned()
    }
}

/// Writes a text as a shell word in which, as in PSI/J, only `${NAME}` is expanded. Returns `None`
/// if the text has no such variable.
fn expanding(text: &str) -> Option<String> {
    let mut word = String::new();
    let mut rest = text;
    let mut has_variable = false;
    while let Some((before, after_opening)) = rest.split_once("${") {
        if let Some((name, after_closing)) = after_opening.split_once('}')
            && fields::is_variable(name)
        {
            word += &literal(before);
            word += &format!("\"${{{name}}}\"");
            rest = after_closing;
            has_variable = true;
        } else {
            word += &literal(&format!("{before}${{"));
            rest = after_opening;
        }
    }
    if has_variable {
        Some(word + &literal(rest))
    } else {
        None
    }
}

/// Reads PSI/J's `"9000.0 s"`, a number of seconds, or any time that a job file may hold.
fn duration(value: &Value) -> Result<Seconds, ValueError> {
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

/// Reads a size that is given as a number of bytes.
fn byte_count(value: &Value) -> Result<Bytes, ValueError> {
    format!("{}B", text(value)?)
        .parse()
        .map_err(|_| ValueError::new("is no size", "write a number of bytes"))
}

/// Reads the `resources` table, and returns the number of processes.
fn read_resources(draft: &mut Draft, fields: &mut Fields<'_>) -> u32 {
    fields.allow_only(&RESOURCES, "`resources`");
    let nodes = fields.get("node_count", number(1, MAX_PROCESSES));
    let process_count = fields.get("process_count", number(1, MAX_PROCESSES));
    let per_node = fields.get("processes_per_node", number(1, MAX_PROCESSES));
    let cores = fields.get("cpu_cores_per_process", number(1, MAX_PROCESSES));
    let product = nodes.unwrap_or(1).saturating_mul(per_node.unwrap_or(1));
    let processes = process_count.unwrap_or(product);
    if nodes.is_some() && per_node.is_some() && product != processes {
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
    let exclusive = fields
        .get("exclusive_node_use", flag)
        .filter(|is_exclusive| *is_exclusive);
    let memory = fields
        .get("memory", byte_count)
        .filter(|bytes| bytes.0 > 0)
        .map(|bytes| bytes.to_string());
    let per_node = per_node.or(nodes.map(|nodes| processes.div_ceil(nodes)));
    let count_field = if process_count.is_some() {
        "process_count"
    } else {
        "node_count"
    };
    for (key, count, field) in [
        (Key::Processes, Some(processes), count_field),
        (Key::ThreadsPerProcess, cores, "cpu_cores_per_process"),
        (Key::ProcessesPerNode, per_node, "processes_per_node"),
        (Key::TotalNodes, nodes, "node_count"),
        (Key::GpusPerProcess, gpus, "gpu_cores_per_process"),
    ] {
        put(draft, key, count, fields, field);
    }
    put(draft, Key::MemoryPerNode, memory, fields, "memory");
    put(
        draft,
        Key::Exclusive,
        exclusive,
        fields,
        "exclusive_node_use",
    );
    processes
}

/// Adds the custom attributes to `options`. Each is named `SCHEDULER.OPTION`, and PSI/J writes it
/// as a directive for that scheduler alone.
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
        let (prefix, name) = entry.key.split_once('.').unwrap_or_default();
        let Some(executor) = Executor::with_prefix(prefix) else {
            let note = "it is for a scheduler that jobtile does not have";
            remark(draft, fields, &entry.key, Support::Unknown, note);
            continue;
        };
        options.push((executor.scheduler, executor.option(name, &value)));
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
        for executor in EXECUTORS {
            if let Some(option) = executor.reservation_option {
                options.push((executor.scheduler, executor.option(option, &name)));
            }
        }
        remark(
            draft,
            fields,
            "reservation_id",
            Support::Approximated,
            "it reaches Slurm, LSF and Grid Engine; under PBS a reservation is a `queue`",
        );
    }
    fields.within("custom_attributes", |fields| {
        read_custom(draft, fields, &mut options)
    });
    let mut native = Table::default();
    for (key, scheduler) in SchedulerName::ALL {
        let lines: Vec<&str> = options
            .iter()
            .filter(|(target, _)| *target == scheduler)
            .map(|(_, option)| option.trim())
            .collect();
        if !lines.is_empty() {
            native.set(key, Table::default().with("options", lines));
        }
    }
    if !native.is_empty() {
        put(
            draft,
            Key::Native,
            Some(native),
            fields,
            "custom_attributes",
        );
    }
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
            Support::Approximated,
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
    setup.extend(source_line(fields, "pre_launch"));
    let post_launch = source_line(fields, "post_launch");
    let program = fields.get("executable", filled_text);
    let arguments = fields.get("arguments", list_of(text)).unwrap_or_default();
    if let Some(program) = program {
        let mut words = vec![program];
        words.extend(arguments);
        // The default launcher starts one process, whatever is asked for.
        let starts_once = launcher.is_none() && processes > 1;
        let has_variable = words.iter().any(|word| expanding(word).is_some());
        if starts_once || post_launch.is_some() || has_variable {
            let script = script(&words, starts_once, post_launch);
            put(draft, Key::Script, Some(script), fields, "executable");
        } else {
            let command: Vec<String> = words.iter().map(|word| Template::escape(word)).collect();
            put(draft, Key::Command, Some(command), fields, "executable");
        }
    }
    put(draft, Key::Launcher, launcher, fields, "launcher");
    if !setup.is_empty() {
        put(draft, Key::Setup, Some(setup), fields, "pre_launch");
    }
    if !environment.is_empty() {
        put(
            draft,
            Key::Environment,
            Some(environment),
            fields,
            "environment",
        );
    }
}

/// Returns the shell line that sources the file named in `field`.
fn source_line(fields: &mut Fields<'_>, field: &str) -> Option<String> {
    let path = fields.get(field, filled_text)?;
    Some(format!("source {}", quote(&path)))
}

/// Writes a script that runs `words`, then the `post_launch` line, and keeps the program's status.
fn script(words: &[String], starts_once: bool, post_launch: Option<String>) -> String {
    let words: Vec<String> = words
        .iter()
        .map(|word| expanding(word).unwrap_or(quote(word).into()))
        .collect();
    let launch = if starts_once { "" } else { "jobtile run -- " };
    let line = format!("{launch}{}\n", words.join(" "));
    match post_launch {
        Some(post_launch) => format!("set +e\n{line}code=$?\n{post_launch}\nexit \"$code\"\n"),
        None => line,
    }
}

/// Turns a JobSpec into the draft of a job.
pub fn read(table: &Table, diagnostics: &mut Diagnostics) -> Draft {
    let mut draft = Draft::default();
    let fields = &mut Fields::new(table, diagnostics);
    fields.allow_only(&FIELDS, "a PSI/J JobSpec");
    let name = fields.get("name", filled_text);
    put(&mut draft, Key::Name, name, fields, "name");
    let mut resources = Draft::default();
    let processes = fields
        .within("resources", |fields| read_resources(&mut resources, fields))
        .unwrap_or(1);
    read_program(&mut draft, fields, processes);
    draft.table.extend(resources.table);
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
            Support::Approximated,
            "none is given, so the site's limit holds in place of PSI/J's 10 minutes",
        );
    }
    if fields.get("inherit_environment", flag) == Some(false) {
        remark(
            &mut draft,
            fields,
            "inherit_environment",
            Support::Refused,
            "a job always gets the submitter's environment",
        );
    }
    draft
}
