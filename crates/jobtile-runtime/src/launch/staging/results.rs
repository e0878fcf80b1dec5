//! Copies one result from the job, and finds beforehand what would keep it from that.

use std::path::Path;

use jobtile_core::job::{IfExists, Transfer};
use jobtile_core::location::{self, Location};

use crate::launch::Running;
use crate::records::client_files::StagedOutput;
use crate::transfer::pending::{Pending, is_device};
use crate::transfer::{Attempt, Delivery, Fault, Remote, Unfinished, Watch, listing, local};

/// Why nothing could be made at this path.
fn unwritable(target: &Path) -> Option<String> {
    let folder = target.ancestors().skip(1).find(|folder| folder.exists())?;
    if !folder.is_dir() {
        return Some(format!("{} is no folder", folder.display()));
    }
    let refusal = rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).err()?;
    Some(format!(
        "cannot write in {}: {}",
        folder.display(),
        Fault::from(std::io::Error::from(refusal))
    ))
}

fn with_suffix(place: &Location, suffix: &str) -> Location {
    let mut place = place.clone();
    match &mut place {
        _ if suffix.is_empty() => {}
        Location::Url { url, .. } => {
            let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
            *url = format!(
                "{}{}{query}",
                path.trim_end_matches('/'),
                location::encoded(suffix)
            );
        }
        Location::Path(path) | Location::OnCluster(path) | Location::Ssh { path, .. } => {
            *path = format!("{}{suffix}", path.trim_end_matches('/'));
        }
    }
    place
}

impl Running<'_> {
    /// An earlier attempt of this job has put the target there.
    fn was_sent(&self, one: &Transfer) -> bool {
        self.record_of(one, "done")
            .is_some_and(|mark| mark.exists())
    }

    fn goes_to_laptop(&self, place: &Location) -> bool {
        self.context.client_files.is_some() && matches!(place, Location::Path(_))
    }

    /// The fault that the transfer is sure to meet at the job's end.
    pub(super) fn foresee_out(&self, one: &Transfer, watch: &Watch<'_>) -> Attempt {
        let Some(place) = self
            .remote_end(one)?
            .filter(|place| !self.goes_to_laptop(place))
        else {
            return Ok(());
        };
        let must_be_new = one.if_exists == IfExists::Fail && !self.was_sent(one);
        let is_taken = match self.remote_path(one) {
            Some(target) if is_device(&target) || self.is_in_place(one) => false,
            Some(target) if let Some(cause) = unwritable(&target) => {
                return Err(Fault::Permanent(cause));
            }
            Some(target) => {
                must_be_new
                    && target.exists()
                    && !self.context.unfinished.holds(&target.to_string_lossy())
            }
            None => {
                let credentials = self.credentials(one);
                must_be_new
                    && !self.context.unfinished.holds(&place.to_string())
                    && self
                        .remote(one, &place, credentials.as_deref())?
                        .is_known_to_exist(watch)
            }
        };
        if is_taken { Err(Fault::Exists) } else { Ok(()) }
    }

    /// Returns the suffix that the target's name has got, if the job has failed and the name was taken.
    pub(super) fn copy_out(
        &self,
        one: &Transfer,
        has_succeeded: bool,
        watch: &Watch<'_>,
    ) -> Attempt<String> {
        let (source, place) = (
            self.own_end(one),
            self.remote_end(one)?.ok_or(Fault::Missing)?,
        );
        if !source.exists() {
            return Err(Fault::Missing);
        }
        let mut delivery = Delivery {
            if_exists: one.if_exists,
            failed_job: (!has_succeeded).then(|| self.job_id()),
        };
        let is_on_a_server = self.remote_path(one).is_none();
        let is_replaceable = self.was_sent(one)
            || is_on_a_server && self.context.unfinished.holds(&place.to_string());
        if one.if_exists == IfExists::Fail && is_replaceable {
            delivery.if_exists = IfExists::Overwrite;
        }
        watch.total.set(Some(listing::size(&source)));
        if let (Location::Path(path), Some(client_files), Some(folder)) =
            (&place, &self.context.client_files, self.stored_folder())
        {
            let parcel = StagedOutput {
                target: client_files.path(path),
                delivery,
            };
            return parcel
                .pack(&source, folder, &one.name, watch)
                .map(|()| String::new());
        }
        if self.is_in_place(one) {
            return Ok(String::new());
        }
        let (suffix, name) = match self.remote_path(one) {
            Some(target) => {
                let copy = || {
                    let pending = Pending::beside(&target, watch)?;
                    local::duplicate(&source, &pending.path, watch)?;
                    if has_succeeded {
                        self.context.unfinished.make_way(&target)?;
                    }
                    pending.deliver(&delivery, watch)
                };
                (
                    watch.with_retries(copy)?,
                    target.to_string_lossy().into_owned(),
                )
            }
            None => (
                self.upload(one, &place, delivery, watch)?,
                place.to_string(),
            ),
        };
        if let Some(folder) = self
            .stored_folder()
            .filter(|_| !has_succeeded && suffix.is_empty())
        {
            Unfinished::note_in(folder, &name, &self.job_id());
        }
        Ok(suffix)
    }

    fn upload(
        &self,
        one: &Transfer,
        place: &Location,
        mut delivery: Delivery,
        watch: &Watch<'_>,
    ) -> Attempt<String> {
        let (source, credentials) = (self.own_end(one), self.credentials(one));
        let is_each_jobs_own = one
            .remote
            .iter()
            .any(|remote| remote.placeholders().any(|name| name == "job_id"));
        if matches!(place, Location::Url { scheme, .. } if scheme.starts_with("mail")) {
            delivery.failed_job = None;
        }
        let is_blind = delivery.failed_job.is_some() && !is_each_jobs_own;
        // No server appends, so the file is fetched and put back, and no other job must do that meanwhile.
        let mut _turn = None;
        if delivery.if_exists == IfExists::Append {
            let shared = self
                .shared_folder()
                .map_err(|error| Fault::Permanent(error.summary()))?;
            _turn = Some(Pending::turn(&shared, place.to_string().as_bytes(), watch)?);
        }
        delivery.carry_out(&mut |suffix, if_exists| {
            let place = with_suffix(place, suffix);
            match self.remote(one, &place, credentials.as_deref())? {
                // A site's command may replace a file without a word.
                remote @ Remote::Site { .. }
                    if if_exists == IfExists::Fail && remote.is_known_to_exist(watch) =>
                {
                    Err(Fault::Exists)
                }
                Remote::Site { .. } if is_blind && suffix.is_empty() => Err(Fault::Exists),
                remote => remote.put(&source, if_exists, watch),
            }
        })
    }
}
