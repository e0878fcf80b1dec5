//! The two ends of a transfer, as they are on the job's first host.

use std::path::{Path, PathBuf};

use jobtile_core::job::{Key, Support, Template, Transfer};
use jobtile_core::location::Location;
use jobtile_schedulers::support::site::transfer_to;

use crate::launch::Running;
use crate::os::files;
use crate::transfer::listing::below;
use crate::transfer::{Attempt, Fault, Remote, local};

impl Running<'_> {
    pub(super) fn own_name(&self, one: &Transfer) -> String {
        one.own_name(|name| self.value_of(name))
    }

    pub(in crate::launch) fn own_end(&self, one: &Transfer) -> PathBuf {
        below(
            &self.directory().join(files::with_home(&self.own_name(one))),
            Path::new(""),
        )
    }

    /// Nothing for a file that is only deleted.
    pub(super) fn remote_end(&self, one: &Transfer) -> Attempt<Option<Location>> {
        let parsed = one
            .remote
            .as_ref()
            .map(|remote| self.fill(remote).parse())
            .transpose();
        parsed.map_err(|error| Fault::Permanent(format!("it {error}")))
    }

    pub(super) fn is_skipped(&self, one: &Transfer) -> bool {
        let is_refused = |place| {
            transfer_to(&place, one, &self.job.model, &self.job.cluster).0 == Support::Refused
        };
        self.job.waives(&one.name)
            && self
                .remote_end(one)
                .map_or(true, |place| place.is_some_and(is_refused))
    }

    /// The far end, if this host can open it.
    pub(in crate::launch) fn remote_path(&self, one: &Transfer) -> Option<PathBuf> {
        match (self.remote_end(one).ok()??, &self.context.client_files) {
            (Location::Path(path), Some(client_files)) => Some(client_files.copy_of(&path)),
            (Location::Path(path) | Location::OnCluster(path), _) => {
                Some(self.context.directory.join(files::with_home(&path)))
            }
            _ => None,
        }
    }

    /// The credentials that were set aside from its URL.
    pub(super) fn credentials(&self, one: &Transfer) -> Option<String> {
        let written = self.job.model.draft.credentials.get(&one.name)?;
        let template = written.parse::<Template>().ok().filter(|template| {
            template
                .placeholders()
                .all(|name| self.job.model.member_value(1, name).is_some())
        });
        // They are a part of a URL, and a sweep's values are plain text.
        let value = |name: &str| self.value_of(name).replace('%', "%25");
        Some(template.map_or(written.clone(), |template| template.fill(value)))
    }

    pub(super) fn remote<'a>(
        &'a self,
        one: &Transfer,
        place: &'a Location,
        credentials: Option<&'a str>,
    ) -> Attempt<Remote<'a>> {
        let remote = Remote::to(
            place,
            &self.job.cluster.transfers,
            one.key == Key::StageIn,
            credentials,
        );
        remote.ok_or(Fault::Permanent(
            "the cluster file names no command for it".into(),
        ))
    }

    /// Whether the two ends are one file, which then needs no copy and must not be deleted.
    pub(super) fn is_in_place(&self, one: &Transfer) -> bool {
        self.remote_path(one)
            .is_some_and(|remote| local::is_same_file(&remote, &self.own_end(one)))
    }

    /// A file about the transfer that outlasts an attempt, so that a job that is started again knows what is done.
    pub(super) fn record_of(&self, one: &Transfer, ending: &str) -> Option<PathBuf> {
        self.stored_folder()
            .map(|folder| folder.join(format!("{}.{ending}", one.name)))
    }

    /// A program that was staged in is the one that runs, even if it is named without a folder.
    pub(in crate::launch) fn staged_program(&self, name: &str) -> Option<PathBuf> {
        let path = self.directory().join(name);
        self.job
            .model
            .stage_in
            .iter()
            .any(|one| self.own_end(one) == path && !self.is_skipped(one))
            .then_some(path)
    }
}
