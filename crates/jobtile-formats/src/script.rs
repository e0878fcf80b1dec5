//! Batch scripts: the short one that hands a job to jobtile, and one that needs no jobtile where it runs.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Distribution, Key, Launcher, MemoryPolicy, Piece, Template};
use jobtile_core::place::Unit;
use jobtile_core::words::{count, list, one_line};

use crate::command::{CommandLine, quote};
use crate::launcher::Mpi;
use crate::scheduler::{Request, Scheduler, Subject};

/// The thread counts of OpenMP and of the numerical libraries that do not follow it.
pub const THREAD_VARIABLES: [&str; 5] =
    ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS"];

/// Equal ranks to start, for a scheduler's own launch line.
pub struct Ranks<'a> {
    pub request: &'a Request,
    pub processes: u64,
    pub cores: u32,
    pub gpus: u32,
    pub is_cyclic: bool,
    pub launcher: Launcher,
    pub mpi: Option<Mpi>,
    /// The variables that the script sets.
    pub exported: &'a [&'a str],
    /// The launcher's further arguments and the program, quoted for the shell.
    pub command: &'a str,
}

impl Ranks<'_> {
    /// As an awk expression: the ranks on the host of line `NR`, when they are dealt evenly to a fixed number of nodes.
    pub fn on_each_host(&self) -> String {
        let nodes = self.request.nodes().map_or(1, |(nodes, _)| nodes);
        match (self.processes / nodes, self.processes % nodes) {
            (each, 0) => each.to_string(),
            (each, more) => format!("{each} + (NR <= {more})"),
        }
    }
}

/// What differs between schedulers in a script that runs without jobtile. Its lines may use the folder `$work`.
pub trait Standalone: Sync {
    /// Directives that make the script behave alike everywhere.
    fn preamble(&self) -> &'static [&'static str];
    /// Commands that do the same, such as going to the folder that the job was submitted from.
    fn first_lines(&self) -> &'static [&'static str] {
        &[]
    }
    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String>;
    /// The shell's spelling of `{{job_id}}`, `{{nodes}}` or `{{head_host}}`.
    fn placeholder(&self, name: &str) -> &'static str;
    /// A command that prints the job's hosts, one a line.
    fn list_hosts(&self) -> &'static str;
    fn launch(&self, ranks: &Ranks<'_>) -> Vec<String>;
    /// What [`Self::launch`] cannot do for these ranks.
    fn obstacle(&self, ranks: &Ranks<'_>) -> Option<&'static str>;
}

fn header(subject: Subject<'_>, scheduler: &dyn Scheduler, request: &Request, more: &[String]) -> Vec<String> {
    let (prefix, plan) = (scheduler.directive_prefix(), subject.preview);
    let title = format!(
        "# {}: {} on {}.",
        one_line(&subject.job.name),
        count(plan.processes(), "rank"),
        count(plan.cores(), "core")
    );
    let mut lines = vec!["#!/bin/bash".to_owned(), title];
    for (directive, comment) in &request.directives {
        lines.extend(comment.iter().map(|comment| format!("# {comment}")));
        lines.push(format!("{prefix} {directive}"));
    }
    lines.extend(more.iter().map(|directive| format!("{prefix} {directive}")));
    lines
}

/// The script that `submit` sends. It holds none of the user's text, so nothing in a job can pass for a directive.
pub fn handing_over(
    subject: Subject<'_>,
    scheduler: &dyn Scheduler,
    request: &Request,
    command: &CommandLine,
) -> String {
    format!("{}\n\nexec {command} \"$@\"\n", header(subject, scheduler, request, &[]).join("\n"))
}

/// The keys that only jobtile's own launch can carry out.
fn needing_jobtile(subject: Subject<'_>) -> Vec<Key> {
    let (job, plan) = (subject.job, subject.preview);
    let places_ranks = job.script.is_none();
    let has_class = |test: &dyn Fn(&jobtile_core::place::Class) -> bool| {
        plan.runs.iter().any(|run| run.share.rules.classes.iter().any(test))
    };
    let (by_hwthread, crowded) =
        (has_class(&|class| class.unit == Unit::Hwthread), has_class(&|class| class.share > 1));
    let needs = |key: &Key| match key {
        Key::After | Key::AfterAny | Key::Warn => true,
        _ if !places_ranks => false,
        Key::Component => plan.components.len() > 1,
        Key::ProcessesPerSocket | Key::ProcessesPerNuma | Key::TotalSockets | Key::GpusPerNode => true,
        Key::HwthreadsPerProcess | Key::ProcessesPerHwthread | Key::TotalHwthreads => by_hwthread,
        Key::ProcessesPerCore | Key::TotalCores => crowded,
        Key::ProcessesPerNode => {
            by_hwthread || plan.runs.iter().any(|run| run.binding.ranks.iter().any(|rank| rank.floating))
        }
        Key::CoresPerProcess => has_class(&|class| !class.is_bound()) && plan.processes() > 1,
        Key::ProcessesPerGpu => job.geometry.processes_per_gpu > 1,
        Key::GpuVisibility => job.sees_all_gpus,
        Key::MemoryPolicy => matches!(job.memory_policy, MemoryPolicy::Strict | MemoryPolicy::Interleave),
        _ => false,
    };
    let mut keys: Vec<Key> = job.draft.keys().into_iter().map(|path| path.key).filter(needs).collect();
    keys.dedup();
    keys
}

fn cannot(what: &str) -> Diagnostic {
    Diagnostic::error(format!("a script without jobtile cannot carry out {what}")).hint("`jobtile submit` can")
}

/// The script of the member `index`. `mpi` is the program's MPI, as far as it could be told.
pub fn standalone(
    subject: Subject<'_>,
    scheduler: &dyn Scheduler,
    request: &Request,
    mpi: Option<Mpi>,
    index: u32,
) -> Result<String, Diagnostic> {
    let (job, plan, parts) = (subject.job, subject.preview, scheduler.standalone());
    let keys = needing_jobtile(subject);
    if !keys.is_empty() {
        let spans = keys.iter().filter_map(|key| job.draft.span(*key));
        return Err(cannot(&list(keys.iter().map(|key| format!("`{}`", key.name())))).at(spans));
    }
    let word = |template: &Template| -> String {
        let pieces = template.0.iter().map(|piece| match piece {
            Piece::Text(text) if text.is_empty() && template.0.len() > 1 => String::new(),
            Piece::Text(text) => quote(text).into(),
            Piece::Placeholder(name) if let Some(value) = job.member_value(index, name) => quote(&value).into(),
            Piece::Placeholder(name) => format!("\"{}\"", parts.placeholder(name)),
        });
        pieces.collect()
    };

    // A log's folder must exist before the job starts, so only a plain name in the job's own folder can be a directive.
    let plain = |path: &Option<Template>| {
        let name = path.as_ref().filter(|_| job.directory.is_none()).map(Template::shown);
        name.filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)))
    };
    let (stdout, stderr) = (plain(&job.stdout), plain(&job.stderr));
    let mut directives: Vec<String> = parts.preamble().iter().map(|directive| (*directive).into()).collect();
    directives.extend(parts.log_directives(stdout.as_deref(), stderr.as_deref()));
    let mut lines = header(subject, scheduler, request, &directives);
    lines.extend(["", "set -e"].iter().chain(parts.first_lines()).map(|line| (*line).into()));
    lines.extend(job.directory.iter().map(|directory| format!("cd -- {}", word(directory))));
    let append = if job.requeue { ">>" } else { ">" };
    for (stream, path, is_directive) in [("", &job.stdout, stdout.is_some()), ("2", &job.stderr, stderr.is_some())] {
        if let Some(path) = path.as_ref().filter(|_| !is_directive) {
            let target = if stream == "2" && job.stderr == job.stdout {
                ">&1".into()
            } else {
                format!("{append}{}", word(path))
            };
            lines.push(format!("mkdir -p -- \"$(dirname -- {})\"\nexec {stream}{target}", word(path)));
        }
    }
    lines.extend(job.stdin.iter().map(|path| format!("exec <{}", word(path))));
    lines.extend(job.setup.iter().cloned());

    let class = plan.runs[0].share.rules.classes[0];
    let mut variables = vec![(THREAD_VARIABLES[0], class.threads.to_string())];
    if job.pin_threads {
        variables.extend([("OMP_PLACES", "cores".into()), ("OMP_PROC_BIND", "close".into())]);
    }
    variables.retain(|(name, _)| job.environment.iter().all(|(own, _)| own != name));
    variables.extend(job.environment.iter().map(|(name, value)| (name.as_str(), word(value))));
    lines.extend(variables.iter().map(|(name, value)| format!("export {name}={value}")));

    let words = job.commands[0].iter().flatten().map(word);
    let program = words.collect::<Vec<_>>().join(" ");
    let body = match &job.script {
        Some(script) => vec![script.trim_end().to_owned()],
        None if !class.is_bound() => {
            vec![format!("{} >\"$work/hosts\"\nJOBTILE_HOSTFILE=\"$work/hosts\" {program}", parts.list_hosts())]
        }
        None => {
            let is_even = plan.runs.iter().all(|run| run.share.rules == plan.runs[0].share.rules)
                && request.nodes().is_none_or(|(nodes, _)| {
                    plan.runs.iter().all(|run| {
                        nodes != plan.nodes() || u64::from(run.share.processes()) >= plan.processes() / nodes
                    })
                });
            let extra =
                job.launcher_args.iter().filter(|_| plan.processes() > 1).map(|word| format!("{} ", quote(word)));
            let ranks = Ranks {
                request,
                processes: plan.processes(),
                cores: class.width,
                gpus: class.gpus,
                is_cyclic: job.geometry.distribution == Distribution::Cyclic,
                launcher: job.launcher.unwrap_or(Launcher::Mpi),
                mpi,
                exported: &variables.iter().map(|(name, _)| *name).collect::<Vec<_>>(),
                command: &(extra.collect::<String>() + &program),
            };
            if let Some(obstacle) = parts.obstacle(&ranks).or((!is_even).then_some("unequal shares on unequal nodes")) {
                return Err(cannot(obstacle));
            }
            parts.launch(&ranks)
        }
    };
    if job.script.is_none() && body.iter().any(|line| line.contains("\"$work/")) {
        lines.push("work=$(mktemp -d)\ntrap 'rm -rf \"$work\"' EXIT".into());
    }
    lines.push(String::new());
    lines.extend(body);
    Ok(lines.join("\n") + "\n")
}
