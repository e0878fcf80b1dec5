//! Turns a draft into a job: looks in the site's catalogue, and checks every key.

use super::{Draft, Geometry, Job, Key, Launcher, MemoryPolicy, Native, Sweep, Template, Warning};
use crate::cluster::{Application, Cluster, SchedulerName};
use crate::diagnostic::{Diagnostic, Diagnostics, Mistake};
use crate::fields::{self, Fields, choice, filled_text, flag, list_of, parsed, text, word};
use crate::value::Value;

const MEMORY_POLICIES: [(&str, MemoryPolicy); 4] = [
    ("local", MemoryPolicy::Local),
    ("strict", MemoryPolicy::Strict),
    ("interleave", MemoryPolicy::Interleave),
    ("inherit", MemoryPolicy::Inherit),
];

impl Job {
    pub fn read(draft: Draft, cluster: &Cluster, diagnostics: &mut Diagnostics) -> Option<Self> {
        let geometry = Geometry::read(&draft.table, diagnostics);
        let fields = &mut Fields::new(&draft.table, diagnostics);
        fields.allow_only(Key::NAMES, "the job");
        fields.check_format();

        let sweep = fields.within("sweep", Sweep::read);
        let sweep_keys: Vec<String> = sweep.iter().flat_map(Sweep::names).map(String::from).collect();
        let template = |text: &str| text.parse::<Template>()?.check(&sweep_keys);
        let path = |value: &Value| template(&filled_text(value)?);
        let command = |value: &Value| fields::command(value)?.iter().map(|word| template(word)).collect();

        let application = fields.get("application", |value| look_up(&filled_text(value)?, cluster));
        let listed = application.map(|found| found.command.iter().map(|word| Template::literal(word)).collect());
        let main: Option<Vec<Template>> = fields.get("command", command).or(listed);
        let mut commands = Vec::new();
        if matches!(fields.table.get("component"), Some(item) if matches!(item.value, Value::List(_))) {
            commands = fields.each("component", |fields| Some(fields.get("command", command).or_else(|| main.clone())));
        }
        commands.resize(geometry.components.len(), main);

        let mut setup = application.map(|found| found.setup.clone()).unwrap_or_default();
        setup.extend(fields.get("setup", list_of(text)).unwrap_or_default());
        let listed = application.into_iter().flat_map(|found| &found.environment);
        let mut environment: Vec<_> = listed.map(|(name, value)| (name.clone(), Template::literal(value))).collect();
        for (name, value) in fields::environment(fields) {
            environment.retain(|(earlier, _)| *earlier != name);
            let checked = fields.within("environment", |variables| variables.get(&name, |_| template(&value)));
            environment.extend(checked.flatten().map(|value| (name, value)));
        }

        let job = Self {
            name: fields.get("name", filled_text).unwrap_or_else(|| default_name(&commands)),
            script: fields.get("script", filled_text),
            launcher: fields.get("launcher", choice(&Launcher::ALL)),
            launcher_args: fields.get("launcher_args", fields::arguments).unwrap_or_default(),
            directory: fields.get("directory", path),
            stdin: fields.get("stdin", path),
            stdout: fields.get("stdout", path),
            stderr: fields.get("stderr", path),
            pin_threads: fields.get("pin_threads", flag).unwrap_or(false),
            memory_policy: fields.get("memory_policy", choice(&MEMORY_POLICIES)).unwrap_or_default(),
            sees_all_gpus: fields.get("gpu_visibility", choice(&[("process", false), ("node", true)])).unwrap_or(false),
            walltime: fields.get("walltime", parsed),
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
        job.check_logs(fields);
        (!diagnostics.has_errors()).then_some(Self { draft, ..job })
    }

    /// The members of a sweep must not write over each other's logs.
    fn check_logs(&self, fields: &mut Fields<'_>) {
        for (key, log) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let Some(log) = log.as_ref().filter(|log| self.members() > 1 && !log.shown().starts_with("/dev/")) else {
                continue;
            };
            let parts: Vec<&Template> =
                self.directory.iter().filter(|_| !log.shown().starts_with('/')).chain([log]).collect();
            if parts.iter().flat_map(|part| part.placeholders()).any(|name| name == "index" || name == "job_id") {
                continue;
            }
            let path = |index| {
                parts
                    .iter()
                    .map(|part| part.fill(|name| self.member_value(index, name).unwrap_or_default()))
                    .collect::<Vec<_>>()
            };
            let mut seen = std::collections::HashSet::new();
            if let Some(clash) = (1..=self.members()).find(|index| !seen.insert(path(*index))) {
                let error = format!(
                    "member {clash} of the sweep would write over another's `{key}`, {}",
                    path(clash).join("/")
                );
                fields.report(&[key], Diagnostic::error(error).hint("put {{index}} or {{job_id}} in the name"));
            }
        }
    }

    fn check_combinations(&self, fields: &mut Fields<'_>) {
        if self.script.is_some() && self.commands.iter().any(Option::is_some) {
            let error = Diagnostic::error("the job has both a `script` and a program to start");
            let hint = "keep one; a script starts its programs with `jobtile run -- PROGRAM`";
            fields.report(&["script", "command", "application"], error.hint(hint));
        }
        if let Some(warn) = &self.warn
            && self.walltime.map_or(!fields.table.has("walltime"), |walltime| walltime <= warn.before)
        {
            let error = Diagnostic::error(format!("`warn` needs a `walltime` of more than {}", warn.before));
            fields.report(&["warn", "walltime"], error.hint("the signal is sent that long before the time limit"));
        }
        if let Some(Value::Text(line)) = fields.table.get("command").map(|item| &item.value) {
            let is_operator = |word: &&str| ["|", "||", "&&", ";", "&", "<", ">", ">>", "2>", "2>&1"].contains(word);
            let words = shlex::split(line).unwrap_or_default();
            if let Some(operator) = words.iter().map(String::as_str).find(is_operator) {
                let warning = format!("`command` is not run by a shell, so `{operator}` reaches the program as text");
                fields.report(&["command"], Diagnostic::warning(warning).hint("use stdin, stdout, stderr or `script`"));
            }
        }
        let program = default_name(&self.commands);
        if ["mpirun", "mpiexec", "srun", "aprun", "jsrun"].iter().any(|name| program.split('.').next() == Some(name)) {
            let warning =
                Diagnostic::warning(format!("`command` is started once for each rank, and it is `{program}`"));
            fields.report(&["command"], warning.hint("name the program itself, or move the line into `script`"));
        }
    }
}

fn default_name(commands: &[Option<Vec<Template>>]) -> String {
    let program = commands.iter().flatten().next().map(|words| words[0].shown());
    let name = program.as_deref().and_then(|path| path.rsplit('/').next()).filter(|name| !name.is_empty());
    name.unwrap_or("job").into()
}

/// `name` alone takes the last version that the catalogue lists.
fn look_up<'a>(wanted: &str, cluster: &'a Cluster) -> Result<&'a Application, Mistake> {
    let (name, version) = wanted.split_once('@').map_or((wanted, None), |(name, version)| (name, Some(version)));
    let fits = |entry: &&Application| entry.name == name && version.is_none_or(|v| entry.version.as_deref() == Some(v));
    cluster.applications.iter().rfind(fits).ok_or_else(|| {
        let label = |entry: &Application| match &entry.version {
            Some(version) => format!("{}@{version}", entry.name),
            None => entry.name.clone(),
        };
        let cure = match cluster.applications.iter().map(label).collect::<Vec<_>>() {
            none if none.is_empty() => "add an [[application]] to the cluster file, or give a `command`".into(),
            offered => format!("the cluster offers {}", offered.join(", ")),
        };
        Mistake::new(format!("is `{wanted}`, which is not in the cluster's catalogue"), cure)
    })
}

fn warning(fields: &mut Fields<'_>) -> Option<Warning> {
    fields.allow_only(&["signal", "before"], "`warn`");
    let signals = ["USR1", "USR2", "TERM", "INT", "HUP"].map(|name| (name, name));
    let signal = fields.require("signal", |value| {
        choice(&signals)(&Value::Text(text(value)?.to_ascii_uppercase().trim_start_matches("SIG").into()))
    });
    let before = fields.require("before", parsed);
    Some(Warning { signal: signal?, before: before? })
}

/// Each becomes a line of a script, so a line break would start a command.
fn directive(value: &Value) -> Result<String, Mistake> {
    let option = filled_text(value)?;
    if option.contains(char::is_control) {
        return Err(Mistake::new("holds a line break or another control character", "write one option an entry"));
    }
    Ok(option.trim().into())
}

fn native(fields: &mut Fields<'_>) -> Vec<(SchedulerName, Native)> {
    let schedulers = &SchedulerName::ALL[1..];
    fields.allow_only(&schedulers.iter().map(|(key, _)| *key).collect::<Vec<_>>(), "[native]");
    let one = |fields: &mut Fields<'_>, scheduler: SchedulerName| {
        let keys: &[&str] = match scheduler {
            SchedulerName::Pbs => &["options", "chunk"],
            SchedulerName::Sge => &["options", "slot_per_process"],
            _ => &["options"],
        };
        fields.allow_only(keys, &format!("[native.{}]", scheduler.key()));
        let native = Native {
            options: fields.get("options", list_of(directive)).unwrap_or_default(),
            chunk: fields.get("chunk", list_of(directive)).unwrap_or_default(),
            slot_per_process: fields.get("slot_per_process", word),
        };
        (scheduler, native)
    };
    schedulers.iter().filter_map(|(key, scheduler)| fields.within(key, |fields| one(fields, *scheduler))).collect()
}
