//! Copies one result from the job, and checks before the job starts that nothing will prevent it.

use std::io;
use std::path::Path;

use jobtile_core::job::{IfExists, Transfer};
use jobtile_core::location::{self, Location};
use rustix::fs::Access;

use super::DONE_RECORD;
use crate::launch::Run;
use crate::records::client_files::StagedOutput;
use crate::transfer::pending::{Pending, is_device};
use crate::transfer::{Attempt, Delivery, Fault, Remote, Unfinished, Watch, listing, local};

/// Fails if nothing can be made at this path.
fn check_writable(target: &Path) -> Attempt {
    let Some(directory) = target.ancestors().skip(1).find(|path| path.exists()) else {
        return Ok(());
    };
    if !directory.is_dir() {
        let cause = format!("{} is no folder", directory.display());
        return Err(Fault::Permanent(cause));
    }
    if let Err(error) = rustix::fs::access(directory, Access::WRITE_OK) {
        let fault = Fault::from(io::Error::from(error));
        let cause = format!("cannot write in {}: {fault}", directory.display());
        return Err(Fault::Permanent(cause));
    }
    Ok(())
}

/// Returns the location with `suffix` added to the name of its file.
fn with_suffix(location: &Location, suffix: &str) -> Location {
    let mut location = location.clone();
    if suffix.is_empty() {
        return location;
    }
    match &mut location {
        Location::Url { url, .. } => {
            let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
            let path = path.trim_end_matches('/');
            *url = format!("{path}{}{query}", location::encoded(suffix));
        }
        Location::Path(path) | Location::OnCluster(path) | Location::Ssh { path, .. } => {
            *path = format!("{}{suffix}", path.trim_end_matches('/'));
        }
    }
    location
}

/// Whether the target's name has the job's id in it, so that no other job writes there.
fn has_target_per_job(transfer: &Transfer) -> bool {
    match &transfer.remote {
        Some(remote) => remote.placeholders().any(|name| name == "job_id"),
        None => false,
    }
}

impl Run<'_> {
    /// Fails with the fault that the transfer is sure to meet at the job's end, if there is one.
    pub(super) fn check_target(&self, transfer: &Transfer, watch: &Watch<'_>) -> Attempt {
        let Some(location) = self.remote_location(transfer)? else {
            return Ok(());
        };
        let goes_to_client =
            self.context.client_files.is_some() && matches!(location, Location::Path(_));
        if goes_to_client {
            return Ok(());
        }
        let must_be_new = transfer.if_exists == IfExists::Fail && !self.was_sent(transfer);
        let unfinished = &self.context.unfinished;

        if let Some(target) = self.remote_path(transfer) {
            if is_device(&target) || self.is_in_place(transfer) {
                return Ok(());
            }
            check_writable(&target)?;
            if must_be_new && target.exists() && !unfinished.holds(&target.to_string_lossy()) {
                return Err(Fault::Exists);
            }
        } else if must_be_new && !unfinished.holds(&location.to_string()) {
            let credentials = self.credentials(transfer);
            let server = self.server(transfer, &location, credentials.as_deref())?;
            if server.is_known_to_exist(watch) {
                return Err(Fault::Exists);
            }
        }
        Ok(())
    }

    /// Whether an earlier attempt of this job has put the target there.
    fn was_sent(&self, transfer: &Transfer) -> bool {
        self.record_path(transfer, DONE_RECORD)
            .is_some_and(|path| path.exists())
    }

    /// Copies a result to its target. Returns the suffix that was added to the target's name, which is empty unless
    /// the job has failed and the name was taken.
    pub(super) fn copy_out(
        &self,
        transfer: &Transfer,
        has_succeeded: bool,
        watch: &Watch<'_>,
    ) -> Attempt<String> {
        let source = self.local_path(transfer);
        let location = self.remote_location(transfer)?.ok_or(Fault::Missing)?;
        if !source.exists() {
            return Err(Fault::Missing);
        }
        let target_path = self.remote_path(transfer);
        let mut delivery = Delivery {
            if_exists: transfer.if_exists,
            failed_job: None,
        };
        if !has_succeeded {
            delivery.failed_job = Some(self.job_id());
        }
        let is_on_a_server = target_path.is_none();
        let is_replaceable = self.was_sent(transfer)
            || (is_on_a_server && self.context.unfinished.holds(&location.to_string()));
        if transfer.if_exists == IfExists::Fail && is_replaceable {
            delivery.if_exists = IfExists::Overwrite;
        }
        watch.total.set(Some(listing::size(&source)));

        // A result for the client waits in the job's directory until the client fetches it.
        if let Location::Path(path) = &location
            && let Some(client_files) = &self.context.client_files
            && let Some(job_directory) = self.stored_job_directory()
        {
            let staged_output = StagedOutput {
                target: client_files.path(path),
                delivery,
            };
            staged_output.pack(&source, job_directory, &transfer.name, watch)?;
            return Ok(String::new());
        }
        if self.is_in_place(transfer) {
            return Ok(String::new());
        }

        let suffix;
        let target_name;
        if let Some(target) = target_path {
            suffix = watch.with_retries(|| {
                let pending = Pending::beside(&target, watch)?;
                local::duplicate(&source, &pending.path, watch)?;
                if has_succeeded {
                    self.context.unfinished.make_way(&target)?;
                }
                pending.deliver(&delivery, watch)
            })?;
            target_name = target.to_string_lossy().into_owned();
        } else {
            suffix = self.upload(transfer, &location, delivery, watch)?;
            target_name = location.to_string();
        }
        if !has_succeeded
            && suffix.is_empty()
            && let Some(job_directory) = self.stored_job_directory()
        {
            Unfinished::note_in(job_directory, &target_name, &self.job_id());
        }
        Ok(suffix)
    }

    /// Sends a result to a server, and returns the suffix that was added to its name.
    fn upload(
        &self,
        transfer: &Transfer,
        location: &Location,
        mut delivery: Delivery,
        watch: &Watch<'_>,
    ) -> Attempt<String> {
        let source = self.local_path(transfer);
        let credentials = self.credentials(transfer);
        if matches!(location, Location::Url { scheme, .. } if scheme.starts_with("mail")) {
            delivery.failed_job = None;
        }
        let may_replace_good_result =
            delivery.failed_job.is_some() && !has_target_per_job(transfer);
        // No server appends, so the file is fetched and put back, and no other job must do that meanwhile.
        let mut _lock = None;
        if delivery.if_exists == IfExists::Append {
            let shared = self
                .shared_directory()
                .map_err(|error| Fault::Permanent(error.summary()))?;
            _lock = Some(Pending::turn(
                &shared,
                location.to_string().as_bytes(),
                watch,
            )?);
        }
        delivery.carry_out(&mut |suffix, if_exists| {
            let location = with_suffix(location, suffix);
            let server = self.server(transfer, &location, credentials.as_deref())?;
            // A site's command may replace a file without a word.
            if matches!(server, Remote::Site { .. }) {
                if if_exists == IfExists::Fail && server.is_known_to_exist(watch) {
                    return Err(Fault::Exists);
                }
                if may_replace_good_result && suffix.is_empty() {
                    return Err(Fault::Exists);
                }
            }
            server.put(&source, if_exists, watch)
        })
    }
}
