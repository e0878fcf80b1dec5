//! Removes jobs that have ended.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;

use super::events::{Event, Heard, Prelude, Verdict, now};
use super::named_logs::NamedLogs;
use super::stored::Stored;
use super::{Store, counter};
use crate::error::{Context, Error, Result};
use crate::far::Call;
use crate::message::{Tell, say};
use crate::run::ending::{Cause, Ending};
use crate::run::staging::JOURNAL_FILE;
use crate::transfer::pending;

impl Stored {
    /// When the job's end was recorded, in seconds since 1970. That is never before the end itself.
    fn ended_at(&self) -> u64 {
        let written = |path: PathBuf| {
            let moment = path.metadata().ok()?.modified().ok()?;
            Some(moment.duration_since(UNIX_EPOCH).ok()?.as_secs())
        };
        let of = |job: &Stored| {
            let work = &job.intent.work;
            let own = written(work.join(Ending::FILE)).filter(|_| {
                job.get::<Ending>()
                    .is_some_and(|ending| ending.cause != Cause::Interrupted)
            });
            own.or_else(|| written(work.join(Verdict::FILE)))
                .or_else(|| written(job.folder().join(Heard::FILE)))
        };
        self.members()
            .iter()
            .filter_map(of)
            .max()
            .or_else(|| of(self))
            .unwrap_or_else(now)
    }

    /// Removes what the job has outside its folder in the store, unless that is another store's too.
    fn remove_belongings(&self) -> Result<()> {
        let work = &self.intent.work;
        let is_shared = work
            .file_name()
            .is_some_and(|name| *name == *format!("{}-{}", self.id, self.intent.token));
        let is_ours = work == self.folder() || is_shared && !self.is_a_copy();
        for one in self.members().iter().chain([self]).filter(|_| is_ours) {
            pending::remove_leftovers(&one.intent.work.join(JOURNAL_FILE));
            if let Some((logs, named)) = one.recorded_logs().zip(NamedLogs::around(work)) {
                for log in [logs.stdout, logs.stderr]
                    .iter()
                    .filter(|log| !log.starts_with(work))
                {
                    named.forget(log, &one.intent.work);
                }
            }
        }
        if is_shared && is_ours && work.is_dir() {
            remove_folder(work)
        } else {
            Ok(())
        }
    }
}

fn remove_folder(folder: &Path) -> Result<()> {
    std::fs::remove_dir_all(folder).doing(|| format!("remove {}", folder.display()))
}

impl Store {
    /// Removes these jobs, or all, with the logs that they keep in the store. With `older_than`, a time such as `30d`,
    /// only those that ended longer ago. Returns the ids of those removed.
    pub fn clean(
        &self,
        ids: &[String],
        older_than: Option<&str>,
        tell: Tell<'_>,
    ) -> Result<Vec<String>> {
        let age = older_than
            .map(str::parse::<Seconds>)
            .transpose()
            .map_err(|mistake| Error::bad_input(mistake.about("--older-than")))?;
        ids.iter().try_for_each(|id| self.folder_of(id).map(drop))?;
        let all = self.status(&[], tell)?;
        // A job that still waits will read the records of those that it comes after.
        let waiting = all
            .iter()
            .filter(|status| !status.state.has_ended())
            .filter_map(|status| self.job(&status.id).ok()?.get::<Prelude>());
        let needed: HashSet<String> = waiting
            .flat_map(|prelude| prelude.dependencies)
            .map(|one| one.id.split('.').next().unwrap_or_default().into())
            .collect();
        let (mut due, mut afar) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for status in all
            .iter()
            .filter(|status| ids.is_empty() || ids.contains(&status.id))
        {
            let (id, job) = (&status.id, self.job(&status.id).ok());
            if !status.state.has_ended() || status.stale || needed.contains(id) {
                let note = Diagnostic::advice(format!(
                    "{id} is kept, since it has not ended, its results are not fetched or another job waits for it"
                ));
                say(tell, (!ids.is_empty()).then_some(note));
                continue;
            }
            // A record that cannot be read has no age, and may be one that is being written just now.
            let is_due = job.as_ref().map_or(!ids.is_empty(), |job| {
                age.is_none_or(|age| job.ended_at() + age.0 <= now())
            });
            match job.as_ref().and_then(|job| job.intent.far.as_ref()) {
                _ if !is_due => {}
                Some(far) if !job.as_ref().is_some_and(Stored::is_a_copy) => {
                    afar.entry(far.host.clone()).or_default().push(id.clone())
                }
                _ => due.push(id.clone()),
            }
        }
        for (host, ids) in afar {
            due.extend(
                self.link(&host)?
                    .call::<Vec<String>>(&Call::Clean(ids), tell)
                    .result()?,
            );
        }
        if !due.is_empty() {
            counter::keep(&self.home, self.last_number())?;
        }
        for id in &due {
            if let Ok(job) = self.job(id) {
                job.remove_belongings()?;
            }
            remove_folder(&self.folder_of(id)?)?;
        }
        Ok(due)
    }
}
