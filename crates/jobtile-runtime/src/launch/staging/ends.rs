//! The two ends of a transfer, as they are on the job's first host. The local end is the file that the job reads or
//! writes, and the remote end is where it comes from or goes to.

use std::path::{Path, PathBuf};

use jobtile_core::job::{Key, Support, Template, Transfer};
use jobtile_core::location::Location;
use jobtile_schedulers::support::site::transfer_to;

use crate::launch::Run;
use crate::os::files;
use crate::transfer::listing::below;
use crate::transfer::{Attempt, Fault, Remote, local};

impl Run<'_> {
    /// Returns the local end as the job names it.
    pub(super) fn local_name(&self, transfer: &Transfer) -> String {
        transfer.own_name(|name| self.placeholder_value(name))
    }

    /// Returns the full path of the local end.
    pub(in crate::launch) fn local_path(&self, transfer: &Transfer) -> PathBuf {
        let path = files::with_home(&self.local_name(transfer));
        below(&self.working_directory().join(path), Path::new(""))
    }

    /// Returns the remote end, or `None` for a file that is only deleted.
    pub(super) fn remote_location(&self, transfer: &Transfer) -> Attempt<Option<Location>> {
        let Some(remote) = &transfer.remote else {
            return Ok(None);
        };
        match self.fill(remote).parse() {
            Ok(location) => Ok(Some(location)),
            Err(error) => Err(Fault::Permanent(format!("it {error}"))),
        }
    }

    /// Returns the path of the remote end, if this host can open it as a file.
    pub(in crate::launch) fn remote_path(&self, transfer: &Transfer) -> Option<PathBuf> {
        let location = self.remote_location(transfer).ok()??;
        if let Location::Path(path) = &location
            && let Some(client_files) = &self.context.client_files
        {
            return Some(client_files.copy_of(path));
        }
        match location {
            Location::Path(path) | Location::OnCluster(path) => {
                Some(self.context.directory.join(files::with_home(&path)))
            }
            Location::Url { .. } | Location::Ssh { .. } => None,
        }
    }

    /// Whether the transfer is left out, because it cannot be made and the user has waived it.
    pub(super) fn is_skipped(&self, transfer: &Transfer) -> bool {
        if !self.job.waives(&transfer.name) {
            return false;
        }
        match self.remote_location(transfer) {
            Ok(Some(location)) => {
                let (support, _) =
                    transfer_to(&location, transfer, &self.job.model, &self.job.cluster);
                support == Support::Refused
            }
            Ok(None) => false,
            Err(_) => true,
        }
    }

    /// Returns the credentials that were set aside from the transfer's URL, with a sweep's values filled in.
    pub(super) fn credentials(&self, transfer: &Transfer) -> Option<String> {
        let job = &self.job.model;
        let written = job.draft.credentials.get(&transfer.name)?;
        let Ok(template) = written.parse::<Template>() else {
            return Some(written.clone());
        };
        let names_only_sweep_values = template
            .placeholders()
            .all(|name| job.member_value(1, name).is_some());
        if !names_only_sweep_values {
            return Some(written.clone());
        }
        // The credentials are a part of a URL, and a sweep's values are plain text.
        Some(template.fill(|name| self.placeholder_value(name).replace('%', "%25")))
    }

    /// Returns the means to reach a remote end that is no file on this host.
    pub(super) fn server<'a>(
        &'a self,
        transfer: &Transfer,
        location: &'a Location,
        credentials: Option<&'a str>,
    ) -> Attempt<Remote<'a>> {
        let is_input = transfer.key == Key::StageIn;
        let remote = Remote::to(location, &self.job.cluster.transfers, is_input, credentials);
        remote.ok_or(Fault::Permanent(
            "the cluster file names no command for it".into(),
        ))
    }

    /// Whether the two ends are one file, which then needs no copy and must not be deleted.
    pub(super) fn is_in_place(&self, transfer: &Transfer) -> bool {
        self.remote_path(transfer)
            .is_some_and(|remote| local::is_same_file(&remote, &self.local_path(transfer)))
    }

    /// Returns the path of a record of the transfer that outlasts an attempt, so that a job that is started again knows
    /// what is done.
    pub(super) fn record_path(&self, transfer: &Transfer, extension: &str) -> Option<PathBuf> {
        let directory = self.stored_job_directory()?;
        Some(directory.join(format!("{}.{extension}", transfer.name)))
    }

    /// Returns the path of the program `name` if it was staged in. It is then the one that runs, even if it is named
    /// without a directory.
    pub(in crate::launch) fn staged_program(&self, name: &str) -> Option<PathBuf> {
        let path = self.working_directory().join(name);
        for transfer in &self.job.model.stage_in {
            if self.local_path(transfer) == path && !self.is_skipped(transfer) {
                return Some(path);
            }
        }
        None
    }
}
