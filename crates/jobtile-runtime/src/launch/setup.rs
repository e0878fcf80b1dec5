//! Runs a job's `setup` and `script` in bash. They are the only places where a job's text is code.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::{Command, ExitStatus};

use jobtile_batch::errexit::{Text, guarded};
use jobtile_formats::secrets::Secrets;
use jobtile_formats::syntax::shell::quote;
use jobtile_schedulers::script::THREAD_VARIABLES;
use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::supervisor::{ChildKind, Supervisor, WaitOutcome};
use super::{Run, keeper};
use crate::error::{Context, Result};
use crate::hidden_command::HiddenCommand;
use crate::meter::Subject;
use crate::os::files::{self, Durability};
use crate::os::program::{OWN_FAILURE, own_program};
use crate::os::transcript;
use crate::rank::limits;
use crate::rank::offer::{RESERVATION_VARIABLE, Reservation, Resources};
use crate::records::credentials::Credentials;
use crate::records::exit::{Cause, ExitRecord, TIME_LIMIT};
use crate::records::manifest::{self, JobManifest, RunContext};
use crate::records::plan::{CHOICE_FILE, Choice};
use crate::records::run_directory::RunDirectory;

// These files are in the run directory.
const BASH_FILE: &str = "job.sh";
const BEFORE_SETUP_FILE: &str = "before-setup.json";
const FAILED_LINE_FILE: &str = "failed-line";

/// Shell code that ends bash with the status of the command before it, and notes the line.
const STOP: &str = "{ jobtile_failed $LINENO || exit; }";
/// Grid Engine resets or strips these variables on the way to another host.
const ALWAYS_CARRIED: [&str; 2] = ["PATH", "LD_LIBRARY_PATH"];
/// Bash changes these variables by itself.
const SET_BY_BASH: [&str; 4] = ["_", "SHLVL", "PWD", "OLDPWD"];

/// Digests of the variables before `setup`, which tell what it changed without storing any secret.
#[derive(Serialize, Deserialize)]
struct BeforeSetup {
    digests: Vec<u64>,
}

fn digest(name: &OsStr, value: &OsStr) -> u64 {
    let mut hasher = DefaultHasher::new();
    (name, value).hash(&mut hasher);
    hasher.finish()
}

/// Returns the variables that must reach every rank, whatever the launcher carries: the search paths, those that were
/// `submitted` with the job, and those that `setup` has changed.
pub fn carried_variables(
    run_directory: &RunDirectory,
    submitted: &[String],
) -> Result<Vec<(OsString, OsString)>> {
    let before: Option<BeforeSetup> = files::load(&run_directory.path.join(BEFORE_SETUP_FILE))?;
    let mut carried = Vec::new();
    for (name, value) in std::env::vars_os() {
        let has_changed = match &before {
            Some(before) => !before.digests.contains(&digest(&name, &value)),
            None => false,
        };
        if is_among(&name, &ALWAYS_CARRIED)
            || is_among(&name, submitted)
            || (has_changed && !is_among(&name, &SET_BY_BASH))
        {
            carried.push((name, value));
        }
    }
    Ok(carried)
}

fn is_among(name: &OsStr, names: &[impl AsRef<str>]) -> bool {
    names.iter().any(|listed| name == listed.as_ref())
}

/// Quotes a path as one word of shell code.
fn quote_path(path: &Path) -> Result<String> {
    Ok(quote(files::as_text(path)?).into_owned())
}

/// The file that bash runs, and where the user's code stands in it.
struct BashFile {
    text: String,
    sections: Vec<UserSection>,
}

/// The job's `setup` or its `script`, as a part of a [`BashFile`].
struct UserSection {
    /// What messages call the section.
    name: &'static str,
    /// The number of its first line in the file, counted from 1.
    first_line: usize,
    /// The code as the user wrote it.
    code: String,
}

impl BashFile {
    /// Begins a file that stops at the first command that fails, and notes that line's number at `failed_line_path`.
    fn new(failed_line_path: &Path) -> Result<Self> {
        let note = quote_path(failed_line_path)?;
        let text = format!(
            "jobtile_failed() {{ local status=$?; [[ $- != *e* ]] || echo \"$1\" >|{note}; return $status; }}\n\
             trap 'jobtile_failed $LINENO || :' ERR\nset -e\n"
        );
        Ok(Self {
            text,
            sections: Vec::new(),
        })
    }

    fn add_user_code(&mut self, name: &'static str, code: String, kind: Text) {
        let first_line = self.text.lines().count() + 1;
        self.text += &guarded(&code, kind, STOP);
        self.text.push('\n');
        self.sections.push(UserSection {
            name,
            first_line,
            code,
        });
    }

    /// Adds the job's `script`, in which `jobtile` means `program`.
    fn add_script(&mut self, script: &str, program: &Path) -> Result<()> {
        // With traps, bash lets the running step act on a signal before it acts itself.
        self.text += "trap : USR1 USR2; trap 'exit 129' HUP; trap 'exit 130' INT; trap 'exit 143' TERM ALRM\n";
        self.text += &format!(
            "jobtile() {{ {} \"$@\"; }}\nPATH=$PATH:{}\nset -e\n",
            quote_path(program)?,
            quote_path(program.parent().unwrap_or(program))?
        );
        self.add_user_code("the script", script.to_owned(), Text::Script);
        Ok(())
    }

    /// Adds the line that replaces bash with the jobtile that launches the ranks.
    fn add_launch(&mut self, program: &Path, run_directory: &Path) -> Result<()> {
        self.text += &format!(
            "exec {} {} {}\n",
            quote_path(program)?,
            HiddenCommand::Launch.name(),
            quote_path(run_directory)?
        );
        Ok(())
    }

    /// Describes a failure at a line of the file by the user's own line, if it is in the user's code.
    fn describe_failure(&self, line: usize, exit_code: i32) -> Option<String> {
        let mut sections = self.sections.iter();
        let section = sections.rfind(|section| section.first_line <= line)?;
        let offset = line - section.first_line;
        let code = section.code.lines().nth(offset).unwrap_or_default().trim();
        let code = Secrets::among(std::iter::empty()).masked(code);
        Some(format!(
            "{} failed at: {code} (line {}, code {exit_code})",
            section.name,
            offset + 1
        ))
    }
}

impl Run<'_> {
    /// Runs `setup` in bash, and after it the job's `script` or else the launch of its ranks.
    pub(super) fn through_bash(&self, mut clock: Clock) -> Result<ExitRecord> {
        let job = &self.job.model;
        let directory = &self.run_directory.path;
        let program = own_program()?;

        let mut bash_file = BashFile::new(&directory.join(FAILED_LINE_FILE))?;
        bash_file.add_user_code("setup", job.setup.join("\n"), Text::Setup);
        let mut command = self.bash_command();
        if let Some(script) = &job.script {
            bash_file.add_script(script, &program)?;
            self.prepare_for_script(&mut command)?;
        } else {
            bash_file.add_launch(&program, directory)?;
            self.save_for_launch()?;
        }
        for (name, value) in &job.environment {
            command.env(name, self.fill(value));
        }
        let text = bash_file.text.as_bytes();
        files::write(&directory.join(BASH_FILE), text, Durability::Unsynced)?;
        self.save_manifest()?;

        let mut subject = None;
        if job.script.is_some() && self.is_measured() {
            subject = Some(Subject {
                is_script: true,
                stall: self.stall(),
                ..Subject::default()
            });
            clock.watchdog = self.watchdog(vec![(0, 1)]);
        }
        let watchdog = clock.watchdog.clone();
        let mut supervisor = Supervisor::new(self.run_directory, ChildKind::Keeper);
        let transcript_entry = transcript::begin_command(&command);
        supervisor.start_bash(&mut command, job.script.is_some(), subject)?;
        let outcome = supervisor.wait(clock);
        transcript_entry.end(outcome.failure.unwrap_or_default(), &[]);
        // The credentials are still there if bash has ended before the launch took them.
        let _ = Credentials::take_from(directory);
        let exit = match watchdog {
            Some(watchdog) if outcome.is_hung => self.hung(&watchdog),
            _ => self.exit_of_bash(&outcome, &bash_file),
        };
        Ok(self.with_remarks(exit, &outcome))
    }

    fn bash_command(&self) -> Command {
        let mut command = Command::new("bash");
        command
            .arg(self.run_directory.path.join(BASH_FILE))
            .current_dir(self.working_directory())
            .env("JOBTILE_JOB_ID", self.job_id())
            .env("JOBTILE_NODES", self.plan.nodes().to_string())
            .env("JOBTILE_HEAD_HOST", self.head_host())
            .env("JOBTILE_HOSTFILE", self.run_directory.hostfile());
        command
    }

    /// Gives bash the variables, the limits and the input of a `script`.
    fn prepare_for_script(&self, command: &mut Command) -> Result<()> {
        let job = &self.job.model;
        let first_rank = self.plan.runs[0].binding.ranks.first();
        let threads = first_rank.map_or(1, |rank| rank.threads);
        command.env(manifest::VARIABLE, &self.run_directory.path);
        for name in THREAD_VARIABLES {
            command.env(name, threads.to_string());
        }
        if let Some(Choice { record, .. }) =
            files::load(&self.run_directory.path.join(CHOICE_FILE))?
        {
            let reserved = Resources::of(&record);
            command.env(RESERVATION_VARIABLE, Reservation::describe(&reserved));
            if !reserved.gpus.is_empty() {
                for name in record.devices.to_unset() {
                    command.env_remove(name);
                }
                let gpus: Vec<u32> = reserved.gpus.iter().collect();
                command.envs(record.devices.variables(&gpus));
            }
        }
        limits::impose(&job.limits, command, self.tell);
        command.env("JOBTILE_SIZE", self.plan.processes().to_string());
        if let Some(path) = self.resolve_path(&job.stdin) {
            command.stdin(File::open(&path).context(|| format!("read {}", path.display()))?);
        }
        Ok(())
    }

    /// Saves what the jobtile that launches the ranks after `setup` needs, beyond the manifest.
    fn save_for_launch(&self) -> Result<()> {
        self.run_directory.save_plan(self.plan)?;
        Credentials::leave_in(&self.run_directory.path, &self.job.model.draft)?;
        let digests = std::env::vars_os()
            .map(|(name, value)| digest(&name, &value))
            .collect();
        let path = self.run_directory.path.join(BEFORE_SETUP_FILE);
        files::save(&path, &BeforeSetup { digests }, Durability::Unsynced)
    }

    /// Saves the job for the jobtile processes that bash starts.
    fn save_manifest(&self) -> Result<()> {
        let context = RunContext {
            recording: self.recording_directory(),
            record_size: self.job.model.record_size.or(self.context.record_size),
            is_verbose: transcript::is_shown(),
            ..self.context.clone()
        };
        let manifest = JobManifest::new(self.job, &self.hosts.cluster, context);
        let path = self.run_directory.path.join(manifest::FILE);
        files::save(&path, &manifest, Durability::Unsynced)
    }

    /// Returns how the job has ended. The record of a launch after `setup` counts before bash's own status.
    fn exit_of_bash(&self, outcome: &WaitOutcome, bash_file: &BashFile) -> ExitRecord {
        let is_script = self.job.model.script.is_some();
        let bash_failure = outcome
            .failure
            .map(|status| self.failure_of_bash(status, bash_file));
        let recorded = self.run_directory.exit_record().or(bash_failure);
        if outcome.is_out_of_time {
            return self.out_of_time();
        }
        if let Some(signal) = outcome.interrupted {
            // A job that answered the signal by exiting keeps its own code.
            let exit = match recorded {
                Some(exit) if exit.code != 128 + signal => exit,
                None if outcome.has_ended && is_script => ExitRecord::SUCCESS,
                _ => return ExitRecord::interrupted(signal),
            };
            return ExitRecord {
                cause: Cause::Interrupted,
                ..exit
            };
        }
        match recorded {
            Some(exit) if exit.code == TIME_LIMIT => {
                self.run_directory.hang_of_step().unwrap_or(exit)
            }
            Some(exit) => exit,
            None if is_script => ExitRecord::SUCCESS,
            None => ExitRecord {
                code: OWN_FAILURE,
                reason: Some("`setup` exited before the launch".into()),
                ..ExitRecord::SUCCESS
            },
        }
    }

    /// Returns how bash has failed, with the line at which it stopped. `status` is the keeper's.
    fn failure_of_bash(&self, status: ExitStatus, bash_file: &BashFile) -> ExitRecord {
        let directory = &self.run_directory.path;
        let mut exit = match files::load(&directory.join(keeper::EXIT_FILE)) {
            Ok(Some(exit)) => exit,
            _ => ExitRecord::of(status, "bash"),
        };
        let noted = std::fs::read_to_string(directory.join(FAILED_LINE_FILE)).unwrap_or_default();
        if let Ok(line) = noted.trim().parse()
            && let Some(reason) = bash_file.describe_failure(line, exit.code)
        {
            exit.reason = Some(reason);
        }
        exit
    }
}
