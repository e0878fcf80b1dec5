//! Removes jobs that have ended.

use std::collections::{BTreeMap, HashSet};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;

use super::Store;
use super::events::{Prelude, now};
use crate::error::{Context, Error, Result};
use crate::far::Call;
use crate::message::{Tell, say};

impl Store {
    /// Removes these jobs, or all, with the logs that they keep in the store. With `older_than`, a time such as `30d`,
    /// only those that were submitted longer ago. Returns the ids of those removed.
    pub fn clean(&self, ids: &[String], older_than: Option<&str>, tell: Tell<'_>) -> Result<Vec<String>> {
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
        for status in all.iter().filter(|status| ids.is_empty() || ids.contains(&status.id)) {
            let (id, job) = (&status.id, self.job(&status.id).ok());
            if !status.state.has_ended() || status.stale || needed.contains(id) {
                let note = Diagnostic::advice(format!(
                    "{id} is kept, since it has not ended, its results are not fetched or another job waits for it"
                ));
                say(tell, (!ids.is_empty()).then_some(note));
                continue;
            }
            // A record that cannot be read has no age, and may be one that is being written just now.
            let is_due =
                job.as_ref().map_or(!ids.is_empty(), |job| age.is_none_or(|age| job.intent.created + age.0 <= now()));
            match job.as_ref().and_then(|job| job.intent.far.as_ref()) {
                _ if !is_due => {}
                Some(far) => afar.entry(far.host.clone()).or_default().push(id.clone()),
                None => due.push(id.clone()),
            }
        }
        for (host, ids) in afar {
            due.extend(self.link(&host)?.call::<Vec<String>>(&Call::Clean(ids), tell).result()?);
        }
        for id in &due {
            let folders = self.job(id).ok().map(|job| job.intent.work).into_iter().chain([self.folder_of(id)?]);
            for folder in folders
                .filter(|folder| folder.is_dir() && folder.parent().is_some_and(|parent| parent.ends_with("jobs")))
            {
                std::fs::remove_dir_all(&folder).doing(|| format!("remove {}", folder.display()))?;
            }
        }
        Ok(due)
    }
}
