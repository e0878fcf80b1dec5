//! Implements `jobtile shell`, an interactive allocation in which `jobtile run` inherits the job's geometry.
//!
//! The job is left in a directory that the nodes see, and the scheduler starts the hidden command there. That becomes
//! the user's shell, which finds the job as a `script` does. No supervisor stands above it, since an interactive shell
//! must have the terminal and its signals to itself.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Key, Template};
use jobtile_core::place::Site;
use jobtile_core::words::{count, list};
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::hidden_command::HiddenCommand;
use jobtile_runtime::job::solve::solve;
use jobtile_runtime::launch::surroundings::allocation;
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files::{self, Durability};
use jobtile_runtime::os::program::{own_program, pinned_program, to_stderr};
use jobtile_runtime::os::signals::{self, Signals, asks_to_end};
use jobtile_runtime::os::world::System;
use jobtile_runtime::os::{machine, transcript};
use jobtile_runtime::records::environment::Environment;
use jobtile_runtime::records::exit::ExitRecord;
use jobtile_runtime::records::home::Home;
use jobtile_runtime::records::manifest::{self, JobManifest, RunContext};
use jobtile_schedulers::command::CommandLine;
use jobtile_schedulers::script::THREAD_VARIABLES;
use jobtile_schedulers::submission::Interactive;
use rustix::termios::{LocalModes, QueueSelector, tcflush, tcgetattr};

use crate::api::job::Job;
use crate::store::local::OUTER_VARIABLES;

const ENVIRONMENT_FILE: &str = "environment.json";
const START_FILE: &str = "start";
const CODE_FILE: &str = "code";
/// The keys that are about a job which runs by itself, and so have no meaning for a shell.
const UNUSED_KEYS: [Key; 11] = [
    Key::StageIn,
    Key::StageOut,
    Key::Stdin,
    Key::Stdout,
    Key::Stderr,
    Key::Record,
    Key::After,
    Key::AfterAny,
    Key::NotBefore,
    Key::Warn,
    Key::Requeue,
];

/// The job with only what an interactive allocation has use for.
fn as_interactive(job: &Job, tell: Tell<'_>) -> Result<Job> {
    let model = job.model();
    if let Some(host) = &job.cluster().ssh {
        let error = Diagnostic::error(format!(
            "a shell needs the scheduler's own terminal, and the cluster is reached through {host}"
        ));
        return Err(Error::refused(
            error.hint(format!("run `jobtile shell` on {host}")),
        ));
    }
    if model.sweep.is_some() {
        let error = Diagnostic::error("a sweep has many members, and a shell has one allocation")
            .at(model.draft.span(Key::Sweep))
            .hint("give the size with -n and -t in place of the file");
        return Err(Error::refused(error));
    }
    let mut unused = Vec::new();
    for key in UNUSED_KEYS {
        if model.draft.table.has(key.name()) {
            unused.push(format!("`{}`", key.name()));
        }
    }
    if !unused.is_empty() {
        emit(
            tell,
            [Diagnostic::advice(format!(
                "a shell goes without {}",
                list(unused)
            ))],
        );
    }
    let mut interactive = job.with(|draft| {
        for key in UNUSED_KEYS {
            draft.table.remove(key.name());
        }
        if model.script.is_none() && model.commands.iter().all(Option::is_none) {
            draft.table.set(Key::Command.name(), "shell");
        }
    })?;
    interactive.origin = None;
    Ok(interactive)
}

/// Waits for the job's allocation, starts the user's shell in it, and returns that shell's exit code. With a `program`,
/// that is started in place of the shell.
pub fn shell(job: &Job, program: &[OsString], tell: Tell<'_>) -> Result<i32> {
    let job = as_interactive(job, tell)?;
    let prepared = job.prepare_submission(true, tell)?;
    let shared = Home::find()?.make_shared(job.cluster())?;
    let parent = shared.join("runs");
    files::make_private_directory(&parent)?;
    let directory = tempfile::Builder::new()
        .prefix("shell-")
        .tempdir_in(&parent);
    let directory = directory.context(|| format!("make a folder in {}", parent.display()))?;
    let path = directory.path();

    let mut context = RunContext::new(prepared.batch.is_none())?;
    let own_words = |program: &Path| -> Result<Vec<String>> {
        let words = [
            files::as_text(program)?,
            HiddenCommand::Interactive.name(),
            files::as_text(path)?,
        ];
        Ok(words.map(String::from).to_vec())
    };
    let mut leaves_code = false;
    let mut drops_early_keys = false;
    let line = match &prepared.batch {
        None => CommandLine::new(own_words(&own_program()?)?),
        Some((scheduler, request)) => {
            let words = own_words(&pinned_program(&shared)?)?;
            let script = path.join(START_FILE);
            let start = format!("#!/bin/sh\nexec {}\n", CommandLine::new(&words));
            files::write_program(&script, start.as_bytes())?;
            let interactive = Interactive {
                request,
                program: &words,
                script: files::as_text(&script)?,
                has_terminal: std::io::stdin().is_terminal() && std::io::stdout().is_terminal(),
            };
            let line = scheduler.interactive_command(&interactive, &System);
            let line = line.map_err(Error::refused)?;
            leaves_code = !scheduler.passes_interactive_code();
            drops_early_keys = interactive.has_terminal && scheduler.fails_on_early_keys();
            context.terms = request.terms;
            context.terms.gets_notices = false;
            if scheduler.capabilities().shows_environment {
                let mut left_out = line.unset.clone();
                left_out.extend(OUTER_VARIABLES.map(String::from));
                let environment = Environment::of_this_process(*scheduler, request, &left_out);
                context.submitted_variables = environment.names();
                files::save(
                    &path.join(ENVIRONMENT_FILE),
                    &environment,
                    Durability::Synced,
                )?;
            }
            line
        }
    };
    files::save(
        &path.join(manifest::FILE),
        &job.manifest(context),
        Durability::Synced,
    )?;
    files::save(
        &path.join(Program::FILE),
        &Program {
            words: program.to_vec(),
            shell: std::env::var_os("SHELL").unwrap_or("bash".into()),
            leaves_code,
        },
        Durability::Synced,
    )?;
    let status = run_attached(&line, drops_early_keys)?;
    if leaves_code && status.success() {
        return left_code(path);
    }
    Ok(ExitRecord::of(status, "the shell").code)
}

/// Reads the code that the shell has left in its directory.
fn left_code(directory: &Path) -> Result<i32> {
    // To list a directory makes a network file system look for what another host has written.
    let _ = directory.read_dir().map(Iterator::count);
    let text = std::fs::read_to_string(directory.join(CODE_FILE)).unwrap_or_default();
    text.trim().parse().map_err(|_| {
        let error = Diagnostic::error("the interactive job has ended without an exit code");
        Error::system(error.note("it may have been cancelled, or have reached its time limit"))
    })
}

/// What is started in the allocation.
#[derive(serde::Serialize, serde::Deserialize)]
struct Program {
    /// A program in place of the user's shell, unless it is empty.
    words: Vec<OsString>,
    /// The user's own shell. A scheduler may set `SHELL` to that of its queue.
    shell: OsString,
    /// Whether its exit code goes into a file, since the scheduler would lose it.
    leaves_code: bool,
}

impl Program {
    const FILE: &str = "program.json";
}

/// Runs a command on this process's streams. This process outlives a Ctrl-C, so that it can tidy up afterwards.
fn run_attached(line: &CommandLine, mut drops_early_keys: bool) -> Result<ExitStatus> {
    let mut command = Command::new(&line.words[0]);
    command.args(&line.words[1..]).envs(line.set.clone());
    for name in line.unset.iter().map(String::as_str).chain(OUTER_VARIABLES) {
        command.env_remove(name);
    }
    let action = || format!("run {}", line.words[0]);
    let entry = transcript::begin(line);
    let mut child = command.spawn().context(action)?;
    let held = Signals::hold();
    loop {
        if let Some(status) = child.try_wait().context(action)? {
            entry.end(status, &[]);
            return Ok(status);
        }
        drops_early_keys = drops_early_keys && drop_typed_keys();
        let pause = Duration::from_millis(if drops_early_keys { 10 } else { 1000 });
        if let Some(received) = held.next(pause)
            && asks_to_end(received.signal)
            && !received.is_from_terminal
        {
            signals::send(child.id() as i32, received.signal);
        }
    }
}

/// Discards what has been typed, unless the scheduler's command has made the terminal raw, which it does when the
/// session begins. Returns whether that is still to come.
fn drop_typed_keys() -> bool {
    let stdin = std::io::stdin();
    let is_waiting = tcgetattr(&stdin).is_ok_and(|it| it.local_modes.contains(LocalModes::ICANON));
    is_waiting && tcflush(&stdin, QueueSelector::IFlush).is_ok()
}

/// Becomes the user's shell, inside the allocation. It returns only if that fails.
pub fn enter(path: &Path) -> Result<i32> {
    let stored: JobManifest = files::require(&path.join(manifest::FILE))?;
    let program: Program = files::require(&path.join(Program::FILE))?;
    let job = stored.job()?;
    let model = &job.model;
    let plan = solve(model, Site::idle(&job.cluster))?;

    let mut job_id = "shell".to_owned();
    let mut hosts = vec![machine::hostname()];
    if !stored.context.is_local
        && let Some((_, granted)) = allocation(job.cluster.scheduler)?
    {
        job_id = granted.native_id;
        hosts = granted.hosts.into_iter().map(|slots| slots.host).collect();
    }
    let fill = |template: &Template| {
        template.fill(|name| match name {
            "job_id" => job_id.clone(),
            "nodes" => hosts.len().to_string(),
            "head_host" => hosts.first().cloned().unwrap_or_default(),
            _ => match name.strip_prefix('$') {
                Some(variable) => std::env::var(variable).unwrap_or_default(),
                None => model.member_value(1, name).unwrap_or_default(),
            },
        })
    };
    let mut directory = stored.context.directory.clone();
    if let Some(own) = &model.directory {
        directory.push(fill(own));
        if model.makes_directory() {
            files::make_directory(&directory)?;
        }
    }

    let mut command = Command::new("bash");
    if let Some(environment) = files::load::<Environment>(&path.join(ENVIRONMENT_FILE))? {
        command.envs(environment.missing());
    }
    let first_rank = plan.runs[0].binding.ranks.first();
    let threads = first_rank.map_or(1, |rank| rank.threads);
    for name in THREAD_VARIABLES {
        command.env(name, threads.to_string());
    }
    for (name, value) in &model.environment {
        command.env(name, fill(value));
    }
    let own_directory = own_program()?.parent().map(Path::to_owned);
    let start = if program.leaves_code {
        "\"${jobtile_program[@]}\"; echo $? >\"$jobtile_code\""
    } else {
        "exec \"${jobtile_program[@]}\""
    };
    // A line of `setup` that fails shows its own message, and the shell is the place to find out why.
    let code = format!(
        "PATH=$PATH:$1; jobtile_code=$2; shift 2; jobtile_program=(\"${{@:-$SHELL}}\"); set --\n{}\nset +e\n{start}",
        model.setup.join("\n")
    );
    command
        .args(["-c", &code, "setup"])
        .arg(own_directory.unwrap_or_default())
        .arg(path.join(CODE_FILE))
        .args(&program.words)
        .env("SHELL", &program.shell)
        .env(manifest::VARIABLE, path)
        .env("JOBTILE_JOB_ID", &job_id)
        .env("JOBTILE_NODES", hosts.len().to_string())
        .env("JOBTILE_SIZE", plan.processes().to_string())
        .current_dir(&directory);
    if program.words.is_empty() {
        let hosts: HostList = hosts.iter().collect();
        let note = format!(
            "in this shell, `jobtile run -- PROGRAM` starts {} on {hosts}; `exit` leaves it",
            count(plan.processes(), "rank")
        );
        emit(&to_stderr, [Diagnostic::advice(note)]);
    }
    Err(command.exec()).context(|| format!("start bash in {}", directory.display()))
}
