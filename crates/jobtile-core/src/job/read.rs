//! Turns a draft into a job: looks in the site's catalogue, and checks every key.

use super::mounts::{self, Mount};
use super::record_size::RecordSize;
use super::template_reader::TemplateReader;
use super::{
    Draft, Geometry, Job, Key, Launcher, Limit, MemoryPolicy, Native, Sweep, Template, Transfer,
    Warning, keep_spelling,
};
use crate::cluster::{Application, Cluster, FileSystem, SchedulerName};
use crate::diagnostic::{Diagnostics, ValueError};
use crate::fields::{self, Fields, choice, filled_text, flag, list_of, parsed, text, word};
use crate::units::{Bytes, Seconds};
use crate::value::{Table, Value};
use crate::words::list;

/// The keys in whose values placeholders are not filled in.
const UNFILLED_KEYS: [&str; 6] = [
    "script",
    "setup",
    "sweep",
    "description",
    "annotations",
    "name",
];

/// The values of a [`Job`]. Most fields hold the job file's key of the same name.
#[derive(Debug)]
pub struct JobValues {
    /// The job as it was written, with the site's defaults added.
    pub draft: Draft,
    /// The job's name, which by default is that of its program.
    pub name: String,
    /// The keys that bear on placement.
    pub geometry: Geometry,
    /// The command of each component, if it has one.
    pub commands: Vec<Option<Vec<Template>>>,
    /// Why the job's `application` is not available on this cluster.
    pub missing_application: Option<String>,
    /// Bash text that runs once, on the first host, in place of a command.
    pub script: Option<String>,
    /// The shell lines that run before the launch: the application's, and then the job's.
    pub setup: Vec<String>,
    /// The launcher that the job names.
    pub launcher: Option<Launcher>,
    /// Arguments that are added to the launcher's command line.
    pub launcher_args: Vec<String>,
    /// The variables of every rank, including those of the application.
    pub environment: Vec<(String, Template)>,
    /// The directory that the job runs in.
    pub directory: Option<Template>,
    /// The file that rank 0 reads as its standard input.
    pub stdin: Option<Template>,
    /// The directory in which the job's MPI calls are recorded.
    pub record: Option<Template>,
    /// How much each rank may write there.
    pub record_size: Option<RecordSize>,
    /// The file for the job's standard output.
    pub stdout: Option<Template>,
    /// The file for the job's standard error.
    pub stderr: Option<Template>,
    /// Whether `OMP_PLACES` and `OMP_PROC_BIND` are set.
    pub pin_threads: bool,
    /// Which NUMA domains a rank's memory comes from.
    pub memory_policy: MemoryPolicy,
    /// Whether a rank sees all the job's GPUs on its node.
    pub sees_all_gpus: bool,
    /// The time limit. Without the key it is `time_for_cpu_time`.
    pub walltime: Option<Seconds>,
    /// The time without progress after which the job is ended.
    pub stall: Option<Seconds>,
    /// The shortest time in which the job's cores can use the CPU time that it asks for.
    pub time_for_cpu_time: Option<Seconds>,
    /// The earliest start, in seconds since 1970.
    pub not_before: Option<i64>,
    /// The memory and swap that the job's hosts must have together.
    pub total_virtual_memory: Option<Bytes>,
    /// The disk for temporary files that the job's hosts must have together.
    pub total_disk: Option<Bytes>,
    /// The file systems that the job needs.
    pub mounts: Vec<Mount>,
    /// The limits on each rank, in bytes, seconds or as a count.
    pub limits: Vec<(Limit, u64)>,
    /// The user that the job must run as.
    pub user: Option<String>,
    /// The group that the job must run as.
    pub group: Option<String>,
    /// The files that are copied before the ranks start.
    pub stage_in: Vec<Transfer>,
    /// The files that are copied after the ranks end.
    pub stage_out: Vec<Transfer>,
    /// The signal that the ranks get before the time limit.
    pub warn: Option<Warning>,
    /// Whether the scheduler may start the job again.
    pub requeue: bool,
    /// The account that is charged.
    pub account: Option<String>,
    /// The quality of service.
    pub qos: Option<String>,
    /// The ids of the jobs that must succeed first.
    pub after: Vec<String>,
    /// The ids of the jobs that must end first, in any way.
    pub after_any: Vec<String>,
    /// The values by which the members of a job array differ.
    pub sweep: Option<Sweep>,
    pub(super) native: Vec<(SchedulerName, Native)>,
}

impl Job {
    /// Checks a draft and builds the job from it. Every error is added to `diagnostics`, and
    /// `None` is returned if they then hold an error.
    pub fn read(
        mut draft: Draft,
        cluster: &Cluster,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        if let Some(sweep) = draft.table.get_mut("sweep") {
            keep_spelling(sweep);
        }
        draft.set_credentials_aside();
        let mut of_sweep = Diagnostics::default();
        let sweep = read_sweep(&mut Fields::new(&draft.table, &mut of_sweep), &draft);
        if let Some(sweep) = sweep.as_ref().filter(|_| !of_sweep.has_errors()) {
            super::members::apply_sizes(&mut draft, sweep, &mut of_sweep);
        }
        let geometry = Geometry::read(&draft.table, diagnostics);
        let fields = &mut Fields::new(&draft.table, diagnostics);
        fields.allow_only(Key::NAMES, "the job");
        fields.check_format();

        fields.diagnostics.0.extend(of_sweep.0);
        let mounts = read_mounts(fields, cluster);
        let templates = TemplateReader::new(sweep.as_ref(), &mounts);

        let mut application = None;
        let mut missing_application = None;
        if let Some(wanted) = fields.get("application", filled_text) {
            match find_application(wanted.trim(), cluster) {
                Ok(found) => application = Some(found),
                Err(reason) => missing_application = Some(reason),
            }
        }
        let commands = read_commands(fields, &templates, application, geometry.components.len());
        // These two keys are checked, and not used.
        fields.get("description", text);
        fields.get("annotations", list_of(text));
        let time_for_cpu_time = time_for_cpu_time(fields, &geometry);

        let mut setup = match application {
            Some(application) => application.setup.clone(),
            None => Vec::new(),
        };
        setup.extend(fields.get("setup", list_of(text)).unwrap_or_default());
        let environment = read_environment(fields, &templates, application);

        let mut values = JobValues {
            name: fields
                .get("name", filled_text)
                .unwrap_or_else(|| default_name(&commands)),
            script: fields.get("script", filled_text),
            launcher: fields.get("launcher", choice(&Launcher::ALL)),
            launcher_args: fields
                .get("launcher_args", fields::arguments)
                .unwrap_or_default(),
            directory: templates.path(fields, "directory"),
            stdin: templates.path(fields, "stdin"),
            record: templates.path(fields, "record"),
            record_size: fields.get("record_size", parsed),
            stdout: templates.path(fields, "stdout"),
            stderr: templates.path(fields, "stderr"),
            pin_threads: fields.get("pin_threads", flag).unwrap_or(false),
            memory_policy: fields
                .get("memory_policy", choice(&MemoryPolicy::ALL))
                .unwrap_or_default(),
            sees_all_gpus: fields
                .get(
                    "gpu_visibility",
                    choice(&[("process", false), ("node", true)]),
                )
                .unwrap_or(false),
            walltime: fields.get("walltime", parsed).or(time_for_cpu_time),
            stall: fields.get("stall", parsed),
            not_before: fields.get("not_before", timestamp),
            total_virtual_memory: fields.get("total_virtual_memory", parsed),
            total_disk: fields.get("total_disk", parsed),
            limits: fields.within("limits", Limit::read_all).unwrap_or_default(),
            user: fields.get("user", filled_text),
            group: fields.get("group", filled_text),
            stage_in: Transfer::read_all(fields, Key::StageIn, &templates),
            stage_out: Transfer::read_all(fields, Key::StageOut, &templates),
            missing_application,
            time_for_cpu_time,
            mounts,
            warn: fields.within("warn", read_warning).flatten(),
            requeue: fields.get("requeue", flag).unwrap_or(false),
            account: fields.get("account", word),
            qos: fields.get("qos", word),
            after: fields.get("after", list_of(word)).unwrap_or_default(),
            after_any: fields.get("after_any", list_of(word)).unwrap_or_default(),
            native: fields.within("native", read_native).unwrap_or_default(),
            // `fields` still borrows the draft, so it is moved in at the end.
            draft: Draft::default(),
            sweep,
            geometry,
            commands,
            setup,
            environment,
        };
        values.check_combinations(fields);
        values.warn_of_unfilled_text(&draft, fields.diagnostics);
        if diagnostics.has_errors() {
            return None;
        }
        values.draft = draft;
        Some(Self(std::sync::Arc::new(values)))
    }
}

/// Reads the sweep with its passwords, which the draft's table no longer holds.
fn read_sweep(fields: &mut Fields<'_>, draft: &Draft) -> Option<Sweep> {
    let Some(original) = &draft.sweep_with_passwords else {
        return fields.within("sweep", Sweep::read);
    };
    let table = Table::default().with("sweep", original.clone());
    Fields::new(&table, fields.diagnostics).within("sweep", Sweep::read)
}

/// The command of a component that has none of its own.
fn main_command(
    fields: &mut Fields<'_>,
    templates: &TemplateReader<'_>,
    application: Option<&Application>,
) -> Option<Vec<Template>> {
    if let Some(command) = templates.command(fields) {
        return Some(command);
    }
    if let Some(application) = application {
        let words = application.command.iter();
        return Some(words.map(|word| Template::literal(word)).collect());
    }
    // A job that only moves files has nothing to do between its transfers.
    let has_transfers = fields.table.has("stage_in") || fields.table.has("stage_out");
    let has_program = ["command", "application", "script", "component", "arguments"]
        .iter()
        .any(|key| fields.table.has(key));
    if has_transfers && !has_program {
        return Some(vec![Template::literal("true")]);
    }
    None
}

/// The command of each component, with the job's `arguments` appended.
fn read_commands(
    fields: &mut Fields<'_>,
    templates: &TemplateReader<'_>,
    application: Option<&Application>,
    component_count: usize,
) -> Vec<Option<Vec<Template>>> {
    let main = main_command(fields, templates, application);
    let mut commands = Vec::new();
    // A `component` that is no list has been reported with the geometry.
    if let Some(Value::List(_)) = fields.table.value("component") {
        commands = fields.each("component", |component| {
            let command = templates.command(component).or_else(|| main.clone());
            Some(command)
        });
    }
    commands.resize(component_count, main);

    let arguments = templates.arguments(fields).unwrap_or_default();
    for command in commands.iter_mut().flatten() {
        command.extend_from_slice(&arguments);
    }
    commands
}

/// The application's variables that the job does not set itself, followed by the job's.
fn read_environment(
    fields: &mut Fields<'_>,
    templates: &TemplateReader<'_>,
    application: Option<&Application>,
) -> Vec<(String, Template)> {
    let job_variables = fields::environment(fields);
    let mut environment = Vec::new();
    if let Some(application) = application {
        for (name, value) in &application.environment {
            let is_overridden = job_variables.iter().any(|(other, _)| other == name);
            if !is_overridden {
                environment.push((name.clone(), Template::literal(value)));
            }
        }
    }
    for (name, value) in job_variables {
        // Going through the table again gives an error the variable's place in the file.
        let template = fields.within("environment", |variables| {
            variables.get(&name, |_| templates.parse(&value))
        });
        if let Some(template) = template.flatten() {
            environment.push((name, template));
        }
    }
    environment
}

/// The file name of the first program, or `job` if there is none.
pub(super) fn default_name(commands: &[Option<Vec<Template>>]) -> String {
    let Some(command) = commands.iter().flatten().next() else {
        return "job".into();
    };
    match command[0].shown().rsplit('/').next() {
        None | Some("") => "job".into(),
        Some(name) => name.into(),
    }
}

/// Finds `name@version` in the cluster's catalogue. A bare `name` takes the last version listed.
fn find_application<'a>(wanted: &str, cluster: &'a Cluster) -> Result<&'a Application, String> {
    for application in cluster.applications.iter().rev() {
        if application.name == wanted || versioned_name(application) == wanted {
            return Ok(application);
        }
    }
    let offered = list(cluster.applications.iter().map(versioned_name));
    if offered.is_empty() {
        Err(format!(
            "{wanted} is not on offer, as the cluster file has no [[application]]"
        ))
    } else {
        Err(format!(
            "{wanted} is not in the cluster's catalogue, which offers {offered}"
        ))
    }
}

fn versioned_name(application: &Application) -> String {
    match &application.version {
        Some(version) => format!("{}@{version}", application.name),
        None => application.name.clone(),
    }
}

/// Looks up the file systems that the job needs: those under `[filesystems]`, and those that only
/// a placeholder mentions.
fn read_mounts(fields: &mut Fields<'_>, cluster: &Cluster) -> Vec<Mount> {
    let mut needed = FileSystem::read_all(fields, false);
    let mut pending: Vec<&Value> = Vec::new();
    for entry in fields.table.iter() {
        if !UNFILLED_KEYS.contains(&entry.key.as_str()) {
            pending.push(&entry.item.value);
        }
    }
    while let Some(value) = pending.pop() {
        match value {
            Value::List(items) => pending.extend(items.iter().map(|item| &item.value)),
            Value::Table(table) => pending.extend(table.iter().map(|entry| &entry.item.value)),
            Value::Text(text) => add_mentioned_file_systems(text, &mut needed),
            _ => {}
        }
    }
    needed
        .into_iter()
        .map(|needed| Mount::on(cluster, needed))
        .collect()
}

fn add_mentioned_file_systems(text: &str, needed: &mut Vec<FileSystem>) {
    if !text.contains(mounts::PLACEHOLDER) {
        return;
    }
    let template: Template = text.parse().unwrap_or_default();
    for placeholder in template.placeholders() {
        if let Some(name) = placeholder.strip_prefix(mounts::PLACEHOLDER)
            && needed.iter().all(|known| known.name != name)
        {
            needed.push(FileSystem {
                name: name.into(),
                ..FileSystem::default()
            });
        }
    }
}

/// The walltime in which the job's fewest cores use up `total_cpu_time` and `cpu_time_per_node`.
fn time_for_cpu_time(fields: &mut Fields<'_>, geometry: &Geometry) -> Option<Seconds> {
    let is_one_node = geometry
        .variants()
        .all(|variant| variant.totals.nodes.is_some_and(|nodes| nodes.max == 1));
    let cores = geometry.min_cores();
    let cores_per_node = if is_one_node {
        cores
    } else {
        geometry.min_tile()
    };
    let for_job = time_on_cores(fields, "total_cpu_time", cores);
    let for_node = time_on_cores(fields, "cpu_time_per_node", cores_per_node);
    for_job.max(for_node)
}

fn time_on_cores(fields: &mut Fields<'_>, key: &str, cores: u64) -> Option<Seconds> {
    let Seconds(cpu_time) = fields.get(key, parsed)?;
    Some(Seconds(cpu_time.div_ceil(cores)))
}

/// Reads a date and time as seconds since 1970.
fn timestamp(value: &Value) -> Result<i64, ValueError> {
    match text(value)?.trim().parse::<jiff::Timestamp>() {
        Ok(timestamp) => Ok(timestamp.as_second()),
        Err(_) => Err(ValueError::new(
            "is no date and time with an offset",
            "write it as in \"2030-01-31T18:00:00+01:00\", or with Z for UTC",
        )),
    }
}

fn read_warning(fields: &mut Fields<'_>) -> Option<Warning> {
    fields.allow_only(&["signal", "before"], "`warn`");
    let signal = fields.require("signal", signal_name);
    let before = fields.require("before", parsed);
    Some(Warning {
        signal: signal?,
        before: before?,
    })
}

/// Reads a signal's name in any case, with or without `SIG`.
fn signal_name(value: &Value) -> Result<&'static str, ValueError> {
    let signals = ["USR1", "USR2", "TERM", "INT", "HUP"].map(|name| (name, name));
    let written = text(value)?.to_ascii_uppercase();
    let name = Value::Text(written.trim_start_matches("SIG").into());
    choice(&signals)(&name)
}

/// Reads a native option. It becomes a line of a script, where a line break would start a command.
fn directive(value: &Value) -> Result<String, ValueError> {
    let option = filled_text(value)?;
    if option.contains(char::is_control) {
        return Err(ValueError::new(
            "holds a line break or another control character",
            "write one option an entry",
        ));
    }
    Ok(option.trim().into())
}

fn read_native(fields: &mut Fields<'_>) -> Vec<(SchedulerName, Native)> {
    let mut schedulers = SchedulerName::ALL.to_vec();
    schedulers.retain(|(_, scheduler)| *scheduler != SchedulerName::Local);
    let keys: Vec<&str> = schedulers.iter().map(|(key, _)| *key).collect();
    fields.allow_only(&keys, "[native]");

    let mut tables = Vec::new();
    for (key, scheduler) in schedulers {
        if let Some(native) = fields.within(key, |table| read_native_table(table, scheduler)) {
            tables.push((scheduler, native));
        }
    }
    tables
}

fn read_native_table(fields: &mut Fields<'_>, scheduler: SchedulerName) -> Native {
    let mut keys = vec!["options"];
    keys.extend(scheduler.native_keys().iter().map(|key| key.name()));
    fields.allow_only(&keys, &format!("[native.{}]", scheduler.key()));
    Native {
        options: fields
            .get("options", list_of(directive))
            .unwrap_or_default(),
        chunk: fields.get("chunk", list_of(directive)).unwrap_or_default(),
        slot_per_process: fields.get("slot_per_process", word),
    }
}
