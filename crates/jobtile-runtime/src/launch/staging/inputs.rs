//! Copies one input to the job.

use std::cmp::Reverse;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jobtile_core::job::{IfExists, Transfer};
use jobtile_core::location::Location;

use crate::launch::Run;
use crate::transfer::listing::{self, Snapshot, below};
use crate::transfer::pending::Pending;
use crate::transfer::{Attempt, Fault, Watch, local};

/// Replaces each token in a file with its value. The longest token that fits wins, and what has been put in is not
/// searched again.
fn replace_tokens(path: &Path, mut tokens: Vec<(&str, String)>) -> io::Result<()> {
    tokens.sort_by_key(|(token, _)| Reverse(token.len()));
    let old_bytes = fs::read(path)?;
    let permissions = path.metadata()?.permissions();
    let mut new_bytes = Vec::new();
    let mut rest = &old_bytes[..];
    while !rest.is_empty() {
        let found = tokens
            .iter()
            .find(|(token, _)| rest.starts_with(token.as_bytes()));
        if let Some((token, value)) = found {
            new_bytes.extend_from_slice(value.as_bytes());
            rest = &rest[token.len()..];
        } else {
            new_bytes.push(rest[0]);
            rest = &rest[1..];
        }
    }
    fs::remove_file(path)?;
    fs::write(path, new_bytes)?;
    fs::set_permissions(path, permissions)
}

fn make_executable(path: &Path) -> io::Result<()> {
    let mode = path.metadata()?.permissions().mode();
    fs::set_permissions(path, Permissions::from_mode(mode | 0o100))
}

impl Run<'_> {
    /// Copies an input into place, and returns the files and directories that it has made.
    pub(super) fn copy_in(&self, transfer: &Transfer, watch: &Watch<'_>) -> Attempt<Snapshot> {
        let target = self.local_path(transfer);
        let location = self.remote_location(transfer)?.ok_or(Fault::Missing)?;
        let source = self.remote_path(transfer);
        let is_client_copy = self.is_in_place_on_client(transfer, &location);
        // Such a file has come along with the job's directory.
        if is_client_copy
            && target.exists()
            && source.as_ref().is_some_and(|source| !source.exists())
        {
            return Ok(Snapshot::default());
        }
        if self.is_in_place(transfer) {
            if transfer.replace.is_empty() && transfer.if_exists != IfExists::Append {
                return Ok(Snapshot::default());
            }
            let cause =
                "it would change its own source; give `to` another name, or the job a `directory`";
            return Err(Fault::Permanent(cause.into()));
        }

        let pending = Pending::beside(&target, watch)?;
        let credentials = self.credentials(transfer);
        watch.with_retries(|| {
            local::remove(&pending.path)?;
            match &source {
                Some(source) => local::duplicate(source, &pending.path, watch),
                None => {
                    let server = self.server(transfer, &location, credentials.as_deref())?;
                    server.get(&pending.path, watch)
                }
            }
        })?;
        if !transfer.replace.is_empty() {
            let mut tokens = Vec::new();
            for (token, value) in &transfer.replace {
                tokens.push((token.as_str(), self.fill(value)));
            }
            replace_tokens(&pending.path, tokens)?;
        }
        if self.is_program_of_job(&target) && pending.path.is_file() {
            make_executable(&pending.path)?;
        }

        // A directory that is merged into and a file that is appended to stay the user's.
        let mut made = listing::walk_without_following(&pending.path)?;
        made.retain(|(part, metadata)| {
            let is_replaced = !metadata.is_dir() && transfer.if_exists != IfExists::Append;
            is_replaced || below(&target, part).symlink_metadata().is_err()
        });
        let if_exists = if is_client_copy {
            IfExists::Overwrite
        } else {
            transfer.if_exists
        };
        // Another member of a sweep, or the job that this one repeats, may have put the same content there.
        let may_be_shared = self.context.index.is_some() || self.context.is_sent_again;
        match pending.put_in_place(if_exists) {
            Ok(()) => {}
            Err(Fault::Exists) if may_be_shared && local::holds(&target, &pending.path) => {}
            Err(fault) => return Err(fault),
        }
        Ok(Snapshot::of(&made))
    }

    /// Whether the two ends are one file on the client, so that what is here is only a copy of it.
    fn is_in_place_on_client(&self, transfer: &Transfer, location: &Location) -> bool {
        let Location::Path(source) = location else {
            return false;
        };
        let Some(client_files) = &self.context.client_files else {
            return false;
        };
        let target = self.local_path(transfer);
        let Ok(relative_target) = target.strip_prefix(&self.context.directory) else {
            return false;
        };
        client_files.path(source) == client_files.path(&relative_target.to_string_lossy())
    }

    /// Whether one of the job's commands starts the file at `path`.
    fn is_program_of_job(&self, path: &Path) -> bool {
        let mut commands = self.job.model.commands.iter().flatten();
        commands.any(|words| self.working_directory().join(self.fill(&words[0])) == path)
    }
}
