//! A user's own script, sent as it stands. It leaves no record, so the scheduler's word is all that is known of it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jobtile_core::cluster::SchedulerName;
use jobtile_formats::batch::{Batch, Unchanged};
use jobtile_formats::scheduler::{self, Observation, Phase};
use serde::{Deserialize, Serialize};

use super::events::{Accepted, Intent, Logs, Verdict};
use super::stored::Stored;
use super::submit::{run_submission, unsent};
use super::sweep::Members;
use super::{State, Store};
use crate::error::Result;
use crate::job::Job;
use crate::message::Tell;
use crate::run::order::{self, Order, Setting};
use crate::system::files::{self, Keep};
use crate::system::{transcript, world::System};

#[derive(Clone, Serialize, Deserialize)]
pub struct OwnScript {
    /// Its output and errors where their names are known, with `{{id}}`, `{{number}}`, `{{task}}` and `{{item}}`
    /// to fill in.
    logs: [Option<String>; 2],
    /// The item of each task, as in HTCondor's `queue x in (a, b)`. Every member has a copy of the record.
    #[serde(default, skip_serializing_if = "<[String]>::is_empty")]
    items: Arc<[String]>,
}

impl Store {
    pub(super) fn submit_unchanged(
        &self,
        directory: &Path,
        job: &Job,
        batch: &Batch,
        tell: Tell<'_>,
    ) -> Result<String> {
        crate::batch::insist(batch, tell)?;
        crate::message::say(tell, batch.dialect.overridden(&batch.header, &System));
        let (header, file) = (
            &batch.header,
            Path::new(&batch.source.name)
                .file_name()
                .and_then(|name| name.to_str()),
        );
        let file = file
            .filter(|name| !name.contains(' ') && !name.starts_with(|c: char| c.is_ascii_digit()))
            .unwrap_or("job.sh");
        let name = header.name.as_ref().map_or(file, |name| &name.value);
        let home = std::env::var("HOME").unwrap_or_default();
        let logs = batch.logs(
            name,
            files::as_text(directory)?,
            &home,
            &std::env::var("USER").unwrap_or_default(),
        );
        let members = header.array.as_ref().map(|array| {
            let chosen: Vec<u32> = array.value.indices().map(|index| index as u32).collect();
            Members {
                count: chosen.len() as u32,
                array_size: chosen.len() as u32,
                chosen: Some(chosen),
            }
        });
        let (id, folder) = self.new_job()?;
        let intent = Intent {
            members,
            own_script: Some(OwnScript {
                logs,
                items: header.items.clone().into(),
            }),
            ..Intent::new(name, batch.dialect.name(), folder.clone())
        };
        let stored = Stored::create(id.clone(), folder.clone(), intent)
            .inspect_err(|_| _ = std::fs::remove_dir_all(&folder))?;
        let _kept = transcript::keep_in(&folder);
        // Under its own name, from which the scheduler takes the job's and those of its logs.
        let path = folder.join("script").join(file);
        let order = Order::new(
            job,
            &job.cluster,
            Setting {
                directory: directory.into(),
                ..Setting::default()
            },
        );
        let written = files::make_folder(&folder.join("script"))
            .and_then(|()| files::write(&path, &batch.bytes, Keep::ForGood))
            .and_then(|()| files::save(&folder.join(order::FILE), &order, Keep::ForGood));
        if let Err(error) = written {
            stored.discard();
            return Err(error);
        }
        let Some((part, _)) = stored.parts().into_iter().next() else {
            return Ok(id);
        };
        let script = Unchanged {
            path: &path.to_string_lossy(),
            text: &batch.source.text,
            token: &part.intent.token,
            header,
            cluster: &job.cluster,
            world: &System,
        };
        let command = jobtile_formats::command::CommandLine {
            directory: Some(directory.into()),
            ..batch.dialect.send_unchanged(&script)
        };
        match run_submission(batch.dialect, command) {
            Ok(native_id) => crate::message::say(
                tell,
                part.put(&Accepted { native_id })
                    .err()
                    .map(|error| jobtile_core::diagnostic::Diagnostic::warning(error.summary())),
            ),
            Err(failure) => return Err(unsent(stored, failure, false)),
        }
        Ok(id)
    }
}

impl Stored {
    /// The scheduler's number for a member, which for a script's own array is its index.
    pub(super) fn task_number(&self, position: u32, index: u32) -> u32 {
        match (&self.intent.own_script, self.intent.scheduler) {
            (None, _) => position + 1,
            (_, SchedulerName::Htcondor) => index + 1,
            _ => index,
        }
    }

    /// Nothing for a job of jobtile's own, or if the scheduler does not say how it ended.
    pub(super) fn verdict_by_scheduler(&self, word: Option<&Observation>) -> Option<Verdict> {
        let word = word.filter(|_| self.intent.own_script.is_some())?;
        match word.phase {
            Phase::Succeeded => Some(Verdict {
                exit_code: Some(0),
                ..Verdict::of(State::Succeeded, None)
            }),
            Phase::Failed => Some(Verdict {
                state: State::Failed,
                reason: word.reason.clone(),
                exit_code: word.exit_code,
                signal: word.signal,
            }),
            _ => None,
        }
    }

    /// The files that the job writes its output to, once it has begun to.
    pub(super) fn logs(&self) -> Option<Logs> {
        let Some(OwnScript { logs, items }) = &self.intent.own_script else {
            return self.recorded_logs();
        };
        let (whole, task) = self.task.as_ref().map_or((self, None), |(array, _)| {
            (&**array, self.id.rsplit('.').next())
        });
        let id = whole.native_id().filter(|_| {
            self.intent.members.is_none() && scheduler::named(self.intent.scheduler).is_some()
        })?;
        let number = id
            .split(|c: char| !c.is_ascii_digit())
            .next()
            .unwrap_or_default();
        let item = task
            .and_then(|task| items.get(task.parse::<usize>().ok()?))
            .map_or("", String::as_str);
        let filled = |name: &Option<String>| {
            name.as_ref().map(|name| {
                PathBuf::from(
                    name.replace("{{id}}", &id)
                        .replace("{{number}}", number)
                        .replace("{{task}}", task.unwrap_or("0"))
                        .replace("{{item}}", item),
                )
            })
        };
        let [stdout, stderr] = [
            filled(&logs[0]).unwrap_or_default(),
            filled(&logs[1]).unwrap_or_default(),
        ];
        (stdout.is_file() || stderr.is_file()).then_some(Logs { stdout, stderr })
    }
}
