//! Turns a draft into a job: looks in the site's catalogue, and checks every key.

use super::mounts::{self, Mount};
use super::{
    Draft, Geometry, Job, Key, Launcher, Limit, MemoryPolicy, Native, Sweep, Template, Transfer,
    Warning, keep_spelling,
};
use crate::cluster::{Application, Cluster, FileSystem, SchedulerName};
use crate::diagnostic::{Diagnostic, Diagnostics, Mistake};
use crate::fields::{self, Fields, choice, filled_text, flag, list_of, parsed, text, word};
use crate::units::Seconds;
use crate::value::{Table, Value};
use crate::words::list;

const MEMORY_POLICIES: [(&str, MemoryPolicy); 4] = [
    ("local", MemoryPolicy::Local),
    ("strict", MemoryPolicy::Strict),
    ("interleave", MemoryPolicy::Interleave),
    ("inherit", MemoryPolicy::Inherit),
];

impl Job {
    pub fn read(
        mut draft: Draft,
        cluster: &Cluster,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        if let Some(sweep) = draft.table.get_mut("sweep") {
            keep_spelling(sweep);
        }
        draft.set_credentials_aside();
        let geometry = Geometry::read(&draft.table, diagnostics);
        let fields = &mut Fields::new(&draft.table, diagnostics);
        fields.allow_only(Key::NAMES, "the job");
        fields.check_format();

        let sweep = match draft.sweep_with_passwords.clone() {
            Some(whole) => Fields::new(&Table::default().with("sweep", whole), fields.diagnostics)
                .within("sweep", Sweep::read),
            None => fields.within("sweep", Sweep::read),
        };
        let mounts = mounts_of(fields, cluster);
        let mut names: Vec<String> = sweep
            .iter()
            .flat_map(Sweep::names)
            .map(String::from)
            .collect();
        names.extend(
            mounts
                .iter()
                .map(|mount| format!("{}{}", mounts::PLACEHOLDER, mount.needed.name)),
        );
        let template = |text: &str| {
            Ok(mounts::resolve(
                text.parse::<Template>()?.check(&names)?,
                &mounts,
            ))
        };
        let path = |value: &Value| template(&filled_text(value)?).map(mounts::from_home);
        let command = |value: &Value| {
            fields::command(value)?
                .iter()
                .map(|word| template(word))
                .collect()
        };

        let looked_up = fields
            .get("application", filled_text)
            .map(|wanted| look_up(wanted.trim(), cluster));
        let application = looked_up.clone().and_then(Result::ok);
        let listed = application.map(|found| {
            found
                .command
                .iter()
                .map(|word| Template::literal(word))
                .collect()
        });
        let main: Option<Vec<Template>> = fields.get("command", command).or(listed);
        // A job that only moves files has nothing to do between its transfers.
        let has = |keys: &[&str]| keys.iter().any(|key| fields.table.has(key));
        let only_stages = has(&["stage_in", "stage_out"])
            && !has(&["command", "application", "script", "component", "arguments"]);
        let main = main.or(only_stages.then(|| vec![Template::literal("true")]));
        let mut commands = Vec::new();
        if matches!(fields.table.get("component"), Some(item) if matches!(item.value, Value::List(_)))
        {
            commands = fields.each("component", |fields| {
                Some(fields.get("command", command).or_else(|| main.clone()))
            });
        }
        commands.resize(geometry.components.len(), main);
        let added = |value: &Value| {
            fields::arguments(value)?
                .iter()
                .map(|word| template(word))
                .collect()
        };
        let added: Vec<Template> = fields.get("arguments", added).unwrap_or_default();
        commands
            .iter_mut()
            .flatten()
            .for_each(|words| words.extend(added.clone()));
        fields.get("description", text);
        fields.get("annotations", list_of(text));
        let time_for_cpu_time = time_for_cpu_time(fields, &geometry);

        let mut setup = application
            .map(|found| found.setup.clone())
            .unwrap_or_default();
        setup.extend(fields.get("setup", list_of(text)).unwrap_or_default());
        let listed = application.into_iter().flat_map(|found| &found.environment);
        let mut environment: Vec<_> = listed
            .map(|(name, value)| (name.clone(), Template::literal(value)))
            .collect();
        let own = fields::environment(fields);
        environment.retain(|(earlier, _)| own.iter().all(|(name, _)| name != earlier));
        for (name, value) in own {
            let checked = fields.within("environment", |variables| {
                variables.get(&name, |_| template(&value))
            });
            environment.extend(checked.flatten().map(|value| (name, value)));
        }

        let job = Self {
            name: fields
                .get("name", filled_text)
                .unwrap_or_else(|| default_name(&commands)),
            script: fields.get("script", filled_text),
            launcher: fields.get("launcher", choice(&Launcher::ALL)),
            launcher_args: fields
                .get("launcher_args", fields::arguments)
                .unwrap_or_default(),
            directory: fields.get("directory", path),
            stdin: fields.get("stdin", path),
            record: fields.get("record", path),
            stdout: fields.get("stdout", path),
            stderr: fields.get("stderr", path),
            pin_threads: fields.get("pin_threads", flag).unwrap_or(false),
            memory_policy: fields
                .get("memory_policy", choice(&MEMORY_POLICIES))
                .unwrap_or_default(),
            sees_all_gpus: fields
                .get(
                    "gpu_visibility",
                    choice(&[("process", false), ("node", true)]),
                )
                .unwrap_or(false),
            walltime: fields.get("walltime", parsed).or(time_for_cpu_time),
            not_before: fields.get("not_before", moment),
            total_virtual_memory: fields.get("total_virtual_memory", parsed),
            total_disk: fields.get("total_disk", parsed),
            limits: fields.within("limits", Limit::read_all).unwrap_or_default(),
            user: fields.get("user", filled_text),
            group: fields.get("group", filled_text),
            stage_in: Transfer::read_all(fields, Key::StageIn, &template),
            stage_out: Transfer::read_all(fields, Key::StageOut, &template),
            missing_application: looked_up.and_then(Result::err),
            time_for_cpu_time,
            mounts,
            warn: fields.within("warn", warning).flatten(),
            requeue: fields.get("requeue", flag).unwrap_or(false),
            account: fields.get("account", word),
            qos: fields.get("qos", word),
            after: fields.get("after", list_of(word)).unwrap_or_default(),
            after_any: fields.get("after_any", list_of(word)).unwrap_or_default(),
            native: fields.within("native", native).unwrap_or_default(),
            draft: Draft::default(),
            sweep,
            geometry,
            commands,
            setup,
            environment,
        };
        job.check_combinations(fields);
        job.warn_of_unfilled_text(&draft, fields.diagnostics);
        (!diagnostics.has_errors()).then_some(Self { draft, ..job })
    }

    fn check_combinations(&self, fields: &mut Fields<'_>) {
        if self.script.is_some() && self.commands.iter().any(Option::is_some) {
            let error = Diagnostic::error("the job has both a `script` and a program to start");
            let hint = "keep one; a script starts its programs with `jobtile run -- PROGRAM`";
            fields.report(&["script", "command", "application"], error.hint(hint));
        }
        if self.script.is_some() && fields.table.has("arguments") {
            let error = Diagnostic::error(
                "`arguments` are for a `command` or an `application`, not for a `script`",
            );
            fields.report(
                &["arguments"],
                error.hint("pass values to a script through [environment]"),
            );
        }
        if let Some(warn) = &self.warn
            && self
                .walltime
                .map_or(!fields.table.has("walltime"), |walltime| {
                    walltime <= warn.before
                })
        {
            let error = Diagnostic::error(format!(
                "`warn` needs a `walltime` of more than {}",
                warn.before
            ));
            fields.report(
                &["warn", "walltime"],
                error.hint("the signal is sent that long before the time limit"),
            );
        }
        if let Some(Value::Text(line)) = fields.table.get("command").map(|item| &item.value) {
            let is_operator = |word: &&str| {
                ["|", "||", "&&", ";", "&", "<", ">", ">>", "2>", "2>&1"].contains(word)
            };
            let words = shlex::split(line).unwrap_or_default();
            if let Some(operator) = words.iter().map(String::as_str).find(is_operator) {
                let warning = format!(
                    "`command` is not run by a shell, so `{operator}` reaches the program as text"
                );
                fields.report(
                    &["command"],
                    Diagnostic::warning(warning).hint("use stdin, stdout, stderr or `script`"),
                );
            }
        }
        let program = default_name(&self.commands);
        if ["mpirun", "mpiexec", "srun", "aprun", "jsrun"]
            .iter()
            .any(|name| program.split('.').next() == Some(name))
        {
            let warning = Diagnostic::warning(format!(
                "`command` is started once for each rank, and it is `{program}`"
            ));
            fields.report(
                &["command"],
                warning.hint("name the program itself, or move the line into `script`"),
            );
        }
    }
}

fn default_name(commands: &[Option<Vec<Template>>]) -> String {
    let program = commands
        .iter()
        .flatten()
        .next()
        .map(|words| words[0].shown());
    let name = program
        .as_deref()
        .and_then(|path| path.rsplit('/').next())
        .filter(|name| !name.is_empty());
    name.unwrap_or("job").into()
}

/// `name` alone takes the last version that the catalogue lists.
fn look_up<'a>(wanted: &str, cluster: &'a Cluster) -> Result<&'a Application, String> {
    let label = |entry: &Application| match &entry.version {
        Some(version) => format!("{}@{version}", entry.name),
        None => entry.name.clone(),
    };
    cluster
        .applications
        .iter()
        .rfind(|entry| entry.name == wanted || label(entry) == wanted)
        .ok_or_else(|| match list(cluster.applications.iter().map(label)) {
            none if none.is_empty() => {
                format!("{wanted} is not on offer, as the cluster file has no [[application]]")
            }
            offered => {
                format!("{wanted} is not in the cluster's catalogue, which offers {offered}")
            }
        })
}

/// A name that only a placeholder mentions needs no table.
fn mounts_of(fields: &mut Fields<'_>, cluster: &Cluster) -> Vec<Mount> {
    let mut needed = FileSystem::read_all(fields, false);
    let mut values: Vec<&Value> = fields
        .table
        .iter()
        .filter(|entry| {
            ![
                "script",
                "setup",
                "sweep",
                "description",
                "annotations",
                "name",
            ]
            .contains(&entry.key.as_str())
        })
        .map(|entry| &entry.item.value)
        .collect();
    while let Some(value) = values.pop() {
        match value {
            Value::List(items) => values.extend(items.iter().map(|item| &item.value)),
            Value::Table(table) => values.extend(table.iter().map(|entry| &entry.item.value)),
            Value::Text(text) if text.contains(mounts::PLACEHOLDER) => {
                let template: Template = text.parse().unwrap_or_default();
                for name in template
                    .placeholders()
                    .filter_map(|name| name.strip_prefix(mounts::PLACEHOLDER))
                {
                    let is_new = needed.iter().all(|known| known.name != name);
                    needed.extend(is_new.then(|| FileSystem {
                        name: name.into(),
                        ..FileSystem::default()
                    }));
                }
            }
            _ => {}
        }
    }
    needed
        .into_iter()
        .map(|needed| Mount::on(cluster, needed))
        .collect()
}

fn time_for_cpu_time(fields: &mut Fields<'_>, geometry: &Geometry) -> Option<Seconds> {
    let is_one_node = geometry
        .variants()
        .all(|one| one.totals.nodes.is_some_and(|nodes| nodes.max == 1));
    let on_a_node = if is_one_node {
        geometry.least_cores()
    } else {
        geometry.least_tile()
    };
    let each = [
        ("total_cpu_time", geometry.least_cores()),
        ("cpu_time_per_node", on_a_node),
    ]
    .into_iter();
    each.filter_map(|(key, cores)| {
        fields
            .get(key, parsed)
            .map(|Seconds(time)| Seconds(time.div_ceil(cores)))
    })
    .max()
}

fn moment(value: &Value) -> Result<i64, Mistake> {
    let (written, cure) = (
        text(value)?,
        "write it as in \"2030-01-31T18:00:00+01:00\", or with Z for UTC",
    );
    let moment = written.trim().parse::<jiff::Timestamp>();
    moment
        .map(|moment| moment.as_second())
        .map_err(|_| Mistake::new("is no date and time with an offset", cure))
}

fn warning(fields: &mut Fields<'_>) -> Option<Warning> {
    fields.allow_only(&["signal", "before"], "`warn`");
    let signals = ["USR1", "USR2", "TERM", "INT", "HUP"].map(|name| (name, name));
    let signal = fields.require("signal", |value| {
        choice(&signals)(&Value::Text(
            text(value)?
                .to_ascii_uppercase()
                .trim_start_matches("SIG")
                .into(),
        ))
    });
    let before = fields.require("before", parsed);
    Some(Warning {
        signal: signal?,
        before: before?,
    })
}

/// Each becomes a line of a script, so a line break would start a command.
fn directive(value: &Value) -> Result<String, Mistake> {
    let option = filled_text(value)?;
    if option.contains(char::is_control) {
        return Err(Mistake::new(
            "holds a line break or another control character",
            "write one option an entry",
        ));
    }
    Ok(option.trim().into())
}

fn native(fields: &mut Fields<'_>) -> Vec<(SchedulerName, Native)> {
    let schedulers = &SchedulerName::ALL[1..];
    fields.allow_only(
        &schedulers.iter().map(|(key, _)| *key).collect::<Vec<_>>(),
        "[native]",
    );
    let one = |fields: &mut Fields<'_>, scheduler: SchedulerName| {
        let keys: &[&str] = match scheduler {
            SchedulerName::Pbs => &["options", "chunk"],
            SchedulerName::Sge => &["options", "slot_per_process"],
            _ => &["options"],
        };
        fields.allow_only(keys, &format!("[native.{}]", scheduler.key()));
        let native = Native {
            options: fields
                .get("options", list_of(directive))
                .unwrap_or_default(),
            chunk: fields.get("chunk", list_of(directive)).unwrap_or_default(),
            slot_per_process: fields.get("slot_per_process", word),
        };
        (scheduler, native)
    };
    schedulers
        .iter()
        .filter_map(|(key, scheduler)| fields.within(key, |fields| one(fields, *scheduler)))
        .collect()
}
