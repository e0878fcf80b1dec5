//! Stages files between the client and the cluster.
//!
//! Sources go along with the submission. Nothing on the cluster can reach the client, so results
//! wait in the job's directory as staged outputs until the client asks for them.

mod fetch;
mod outbox;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, io};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{IfExists, Job, Key, Piece, Template, Transfer};
use jobtile_core::location::Location;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::job::ResolvedJob;
use jobtile_runtime::message::Tell;
use jobtile_runtime::os::files;
use jobtile_runtime::records::client_files::ClientFiles;
use jobtile_runtime::transfer::{Fault, Unfinished};
use serde::{Deserialize, Serialize};

pub use self::outbox::{ListedOutput, list_outputs, write_outputs};
use super::{Rpc, SshConnection, archive};

const CLUSTER_FILE_HINT: &str = "for a file on the cluster, begin with cluster:";

/// The client's files that a job stages in or out. This is stored with the job on the client.
#[derive(Clone, Serialize, Deserialize)]
pub struct StagedFiles {
    #[serde(rename = "laptop")]
    client_files: ClientFiles,
    shared_directory: Option<String>,
    /// The sources that are sent to the job's inbox.
    pub sources: BTreeSet<PathBuf>,
    /// The sources that are staged to their own place, and so go with the job's directory.
    #[serde(default)]
    pub in_place: BTreeSet<PathBuf>,
    /// What earlier attempts of the job have left at its targets.
    #[serde(default)]
    pub unfinished: Unfinished,
    /// How the results' paths begin. The cluster can have nothing written elsewhere on the client.
    targets: BTreeSet<String>,
}

impl StagedFiles {
    /// Finds the client's files among a job's transfers. Returns `None` if there are none.
    pub fn of(job: &ResolvedJob) -> Result<Option<Self>> {
        let mut staged = Self {
            client_files: ClientFiles {
                directory: files::absolute(".")?,
                home: env::var_os("HOME").unwrap_or_default().into(),
                inbox: PathBuf::new(),
            },
            shared_directory: job.cluster.shared_directory.clone(),
            sources: BTreeSet::new(),
            in_place: BTreeSet::new(),
            unfinished: Unfinished::default(),
            targets: BTreeSet::new(),
        };
        for transfer in job.model.transfers() {
            let Some(location) = &transfer.remote else {
                continue;
            };
            let has_placeholders = location.placeholders().next().is_some();
            let members = if has_placeholders {
                job.model.members()
            } else {
                1
            };
            for member in 1..=members {
                staged.add(&job.model, transfer, location, member)?;
            }
        }
        if staged.sources.is_empty() && staged.in_place.is_empty() && staged.targets.is_empty() {
            return Ok(None);
        }
        Ok(Some(staged))
    }

    /// Notes one member's transfer if its other end, `location`, is a path on the client.
    fn add(
        &mut self,
        job: &Job,
        transfer: &Transfer,
        location: &Template,
        member: u32,
    ) -> Result<()> {
        let Ok(Location::Path(_)) = job.fill_for_member(location, member).parse() else {
            return Ok(());
        };
        let prefix = known_prefix(job, location, member);
        let Ok(Location::Path(written)) = job.fill_for_member(&prefix, member).parse() else {
            return Ok(());
        };
        let path = self.client_files.path(&written);
        if transfer.key == Key::StageOut {
            self.targets.insert(path.to_string_lossy().into());
            return Ok(());
        }
        if prefix != *location {
            let error = Diagnostic::error(
                "this file is sent with the job, so its name cannot depend on the run",
            )
            .at(transfer.span.clone())
            .hint(CLUSTER_FILE_HINT);
            return Err(Error::bad_input(error));
        }
        if self.is_staged_in_place(job, transfer, member, &path) {
            self.in_place.insert(path);
        } else {
            self.sources.insert(path);
        }
        Ok(())
    }

    /// Whether the transfer only copies `source` to where the copy of the directory has it anyway.
    fn is_staged_in_place(
        &self,
        job: &Job,
        transfer: &Transfer,
        member: u32,
        source: &Path,
    ) -> bool {
        let directory = match &job.directory {
            Some(directory) => job.fill_for_member(directory, member),
            None => ".".into(),
        };
        let destination = Path::new(&directory).join(job.fill_for_member(&transfer.file, member));
        let is_same_path = destination.is_relative()
            && self.client_files.path(&destination.to_string_lossy()) == source;
        let is_plain_copy = transfer.replace.is_empty()
            && transfer.if_exists != IfExists::Append
            && !transfer.delete_after;
        is_same_path
            && is_plain_copy
            && source.starts_with(&self.client_files.directory)
            && source.exists()
    }

    /// Uploads the sources to a new inbox on the cluster, and returns how the job finds them.
    pub fn send(&self, connection: &SshConnection, tell: Tell<'_>) -> Result<ClientFiles> {
        let mut entries = Vec::new();
        for source in &self.sources {
            let name = source.strip_prefix("/").unwrap_or(source);
            match archive::entries(source, name) {
                Ok(found) => entries.extend(found),
                Err(error) => return Err(unreadable_source(source, error)),
            }
        }
        let rpc = Rpc::MakeInbox(self.shared_directory.clone());
        let inbox: PathBuf = connection.call(&rpc, tell).result()?;
        archive::upload(Path::new("/"), &entries, &inbox, connection, tell)?;
        Ok(ClientFiles {
            inbox,
            ..self.client_files.clone()
        })
    }
}

/// The template up to its first placeholder whose value is not known until the job runs.
fn known_prefix(job: &Job, template: &Template, member: u32) -> Template {
    let mut pieces = Vec::new();
    for piece in &template.0 {
        if let Piece::Placeholder(name) = piece
            && job.member_value(member, name).is_none()
        {
            break;
        }
        pieces.push(piece.clone());
    }
    Template(pieces)
}

fn unreadable_source(source: &Path, error: io::Error) -> Error {
    let message = format!(
        "cannot stage in {}: {}",
        source.display(),
        Fault::from(error)
    );
    Error::bad_input(Diagnostic::error(message).hint(CLUSTER_FILE_HINT))
}
