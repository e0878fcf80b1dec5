//! `setup` and `script`, the only places where a job's text is code.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::{Command, ExitStatus};

use jobtile_batch::errexit::{Text, guarded};
use jobtile_formats::secrets::Secrets;
use jobtile_formats::syntax::shell::quote;
use jobtile_schedulers::script::THREAD_VARIABLES;
use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::supervisor::{Children, Supervisor};
use super::{Running, keeper};
use crate::error::{Context, Result};
use crate::os::files::{self, Durability};
use crate::os::transcript;
use crate::records::credentials::Credentials;
use crate::records::exit::{Cause, ExitRecord};
use crate::records::manifest::{self, JobManifest};
use crate::records::run_directory::RunDirectory;

const BEFORE_FILE: &str = "before-setup.json";
const FAILED_LINE_FILE: &str = "failed-line";
/// Ends bash with the status of the command before it, and notes the line.
const STOP: &str = "{ jobtile_failed $LINENO || exit; }";
/// Grid Engine resets or strips these on the way to another host.
const ALWAYS_CARRIED: [&str; 2] = ["PATH", "LD_LIBRARY_PATH"];

/// Digests of the variables before `setup`, which tell what it changed without storing any secret.
#[derive(Serialize, Deserialize)]
struct Before {
    digests: Vec<u64>,
}

fn digest(name: &OsStr, value: &OsStr) -> u64 {
    let mut hasher = DefaultHasher::new();
    (name, value).hash(&mut hasher);
    hasher.finish()
}

/// The variables that must reach every rank, whatever the launcher carries.
pub fn changed_variables(
    folder: &RunDirectory,
    submitted: &[String],
) -> Result<Vec<(OsString, OsString)>> {
    let before: Option<Before> = files::load(&folder.path.join(BEFORE_FILE))?;
    let is_carried = |(name, value): &(OsString, OsString)| {
        let is_new = before
            .as_ref()
            .is_some_and(|before| !before.digests.contains(&digest(name, value)));
        ALWAYS_CARRIED.iter().any(|own| name == own)
            || submitted.iter().any(|own| name == own.as_str())
            || is_new
                && !["_", "SHLVL", "PWD", "OLDPWD"]
                    .iter()
                    .any(|own| name == own)
    };
    Ok(std::env::vars_os().filter(is_carried).collect())
}

impl Running<'_> {
    pub(super) fn through_bash(&self, clock: Clock) -> Result<ExitRecord> {
        let (job, folder) = (&self.job.model, self.folder);
        let program = crate::os::program::own_program()?;
        let note = quote(files::as_text(&folder.path.join(FAILED_LINE_FILE))?).into_owned();
        let mut text = format!(
            "jobtile_failed() {{ local status=$?; [[ $- != *e* ]] || echo \"$1\" >|{note}; return $status; }}\n\
             trap 'jobtile_failed $LINENO || :' ERR\nset -e\n"
        );
        let mut first_lines = vec![(text.lines().count() + 1, job.setup.join("\n"))];
        text += &guarded(&first_lines[0].1, Text::Setup, STOP);
        text.push('\n');
        let mut command = Command::new("bash");
        command
            .arg(folder.path.join("job.sh"))
            .current_dir(self.directory());
        command.envs([
            ("JOBTILE_JOB_ID", self.job_id()),
            ("JOBTILE_NODES", self.plan.nodes().to_string()),
            ("JOBTILE_HEAD_HOST", self.head_host()),
        ]);
        command.env("JOBTILE_HOSTFILE", folder.hostfile());
        if let Some(script) = &job.script {
            // With traps, bash lets the running step act on a signal before it acts itself.
            text += "trap : USR1 USR2; trap 'exit 129' HUP; trap 'exit 130' INT; trap 'exit 143' TERM\n";
            text += &format!(
                "jobtile() {{ {} \"$@\"; }}\nPATH=$PATH:{}\nset -e\n",
                quote(files::as_text(&program)?),
                quote(files::as_text(program.parent().unwrap_or(&program))?)
            );
            first_lines.push((text.lines().count() + 1, script.clone()));
            text += &guarded(script, Text::Script, STOP);
            text.push('\n');
            let threads = self.plan.runs[0]
                .binding
                .ranks
                .first()
                .map_or(1, |rank| rank.threads);
            command
                .env(manifest::VARIABLE, &folder.path)
                .envs(THREAD_VARIABLES.map(|name| (name, threads.to_string())));
            crate::rank::limits::impose(&job.limits, &mut command, self.tell);
            command.env("JOBTILE_SIZE", self.plan.processes().to_string());
            if let Some(path) = self.path(&job.stdin) {
                command.stdin(File::open(&path).context(|| format!("read {}", path.display()))?);
            }
        } else {
            text += &format!(
                "exec {} __launch {}\n",
                quote(files::as_text(&program)?),
                quote(files::as_text(&folder.path)?)
            );
            folder.save_plan(self.plan)?;
            Credentials::leave_in(&folder.path, &job.draft)?;
            let digests = std::env::vars_os()
                .map(|(name, value)| digest(&name, &value))
                .collect();
            files::save(
                &folder.path.join(BEFORE_FILE),
                &Before { digests },
                Durability::Unsynced,
            )?;
        }
        command.envs(
            job.environment
                .iter()
                .map(|(name, value)| (name, self.fill(value))),
        );
        files::write(
            &folder.path.join("job.sh"),
            text.as_bytes(),
            Durability::Unsynced,
        )?;
        files::save(
            &folder.path.join(manifest::FILE),
            &JobManifest::new(
                self.job,
                &self.hosts.cluster,
                manifest::RunContext {
                    recording: self.recording_folder(),
                    is_verbose: transcript::is_shown(),
                    ..self.context.clone()
                },
            ),
            Durability::Unsynced,
        )?;

        let mut supervisor = Supervisor::new(folder, Children::Keeper);
        let entry = transcript::begin_command(&command);
        supervisor.start_bash(&mut command, job.script.is_some())?;
        let watched = supervisor.wait(clock);
        entry.end(watched.failure.unwrap_or_default(), &[]);
        let _ = Credentials::take_from(&folder.path);
        let own = watched
            .failure
            .map(|status| self.failure_of_bash(status, &first_lines));
        let ending = match (folder.ending().or(own), watched.interrupted) {
            _ if watched.is_out_of_time => self.out_of_time(),
            (Some(ending), Some(signal)) if ending.code != 128 + signal => ExitRecord {
                cause: Cause::Interrupted,
                ..ending
            },
            (None, Some(_)) if watched.has_ended && job.script.is_some() => ExitRecord {
                cause: Cause::Interrupted,
                ..ExitRecord::SUCCESS
            },
            (_, Some(signal)) => ExitRecord::interrupted(signal),
            (Some(ending), None) => ending,
            (None, None) if job.script.is_some() => ExitRecord::SUCCESS,
            (None, None) => ExitRecord {
                code: crate::os::program::OWN_FAILURE,
                reason: Some("`setup` exited before the launch".into()),
                ..ExitRecord::SUCCESS
            },
        };
        Ok(self.with_remarks(ending, &watched))
    }

    /// How bash has ended, with the line at which it stopped. Each of `texts` has the number of its first line.
    fn failure_of_bash(&self, status: ExitStatus, texts: &[(usize, String)]) -> ExitRecord {
        let saved = files::load(&self.folder.path.join(keeper::ENDING_FILE))
            .ok()
            .flatten();
        let mut ending = saved.unwrap_or_else(|| ExitRecord::of(status, "bash"));
        let noted =
            std::fs::read_to_string(self.folder.path.join(FAILED_LINE_FILE)).unwrap_or_default();
        let Ok(line) = noted.trim().parse::<usize>() else {
            return ending;
        };
        if let Some(position) = texts.iter().rposition(|(first, _)| *first <= line) {
            let (first, code) = &texts[position];
            let failed = code.lines().nth(line - first).unwrap_or_default().trim();
            let name = if position == 0 { "setup" } else { "the script" };
            let failed = Secrets::among(std::iter::empty()).masked(failed);
            ending.reason = Some(format!(
                "{name} failed at: {failed} (line {}, code {})",
                line - first + 1,
                ending.code
            ));
        }
        ending
    }
}
