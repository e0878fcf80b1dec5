//! Copies one input to the job.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jobtile_core::job::{IfExists, Transfer};
use jobtile_core::location::Location;

use crate::launch::Running;
use crate::transfer::listing::{self, Snapshot, below};
use crate::transfer::pending::Pending;
use crate::transfer::{Attempt, Fault, Watch, local};

/// The longest token that fits wins, and what has been put in is not searched again.
fn replace_tokens(path: &Path, mut tokens: Vec<(&str, String)>) -> std::io::Result<()> {
    tokens.sort_by_key(|(token, _)| std::cmp::Reverse(token.len()));
    let (old, permissions, mut new) = (
        std::fs::read(path)?,
        path.metadata()?.permissions(),
        Vec::new(),
    );
    let mut rest = &old[..];
    while let [first, after @ ..] = rest {
        let found = tokens
            .iter()
            .find(|(token, _)| rest.starts_with(token.as_bytes()));
        new.extend(found.map_or(std::slice::from_ref(first), |(_, value)| value.as_bytes()));
        rest = found.map_or(after, |(token, _)| &rest[token.len()..]);
    }
    std::fs::remove_file(path)
        .and_then(|()| std::fs::write(path, new))
        .and_then(|()| std::fs::set_permissions(path, permissions))
}

impl Running<'_> {
    /// Whether the two ends are one file on the laptop, so that what is here is only a copy of it.
    fn is_in_place_on_laptop(&self, one: &Transfer, place: &Location) -> bool {
        let (Location::Path(path), Some(client_files)) = (place, &self.context.client_files) else {
            return false;
        };
        let target = self.own_end(one);
        target
            .strip_prefix(&self.context.directory)
            .is_ok_and(|own| client_files.path(path) == client_files.path(&own.to_string_lossy()))
    }

    /// Returns the files and folders that it has made.
    pub(super) fn copy_in(&self, one: &Transfer, watch: &Watch<'_>) -> Attempt<Snapshot> {
        let (target, place) = (
            self.own_end(one),
            self.remote_end(one)?.ok_or(Fault::Missing)?,
        );
        let source = self.remote_path(one);
        let is_a_copy = self.is_in_place_on_laptop(one, &place);
        // Such a file has come with the job's folder.
        if is_a_copy && target.exists() && source.as_ref().is_some_and(|source| !source.exists()) {
            return Ok(Snapshot::default());
        }
        if self.is_in_place(one) {
            if one.replace.is_empty() && one.if_exists != IfExists::Append {
                return Ok(Snapshot::default());
            }
            let harm =
                "it would change its own source; give `to` another name, or the job a `directory`";
            return Err(Fault::Permanent(harm.into()));
        }
        let (pending, credentials) = (Pending::beside(&target, watch)?, self.credentials(one));
        watch.with_retries(|| {
            local::remove(&pending.path)?;
            match &source {
                Some(source) => local::duplicate(source, &pending.path, watch),
                None => self
                    .remote(one, &place, credentials.as_deref())?
                    .get(&pending.path, watch),
            }
        })?;
        if !one.replace.is_empty() {
            let tokens = one
                .replace
                .iter()
                .map(|(token, new)| (token.as_str(), self.fill(new)));
            replace_tokens(&pending.path, tokens.collect())?;
        }
        let mut programs = self
            .job
            .model
            .commands
            .iter()
            .flatten()
            .map(|words| self.fill(&words[0]));
        if programs.any(|program| self.directory().join(program) == target)
            && pending.path.is_file()
        {
            let mode = pending.path.metadata()?.permissions().mode();
            std::fs::set_permissions(&pending.path, std::fs::Permissions::from_mode(mode | 0o100))?;
        }

        // A folder that is merged into and a file that is appended to stay the user's.
        let mut made = listing::walk_without_following(&pending.path)?;
        made.retain(|(part, about)| {
            let is_replaced = !about.is_dir() && one.if_exists != IfExists::Append;
            is_replaced || below(&target, part).symlink_metadata().is_err()
        });
        let may_be_shared = self.context.index.is_some() || self.context.is_sent_again;
        match pending.put_in_place(if is_a_copy {
            IfExists::Overwrite
        } else {
            one.if_exists
        }) {
            Err(Fault::Exists) if may_be_shared && local::holds(&target, &pending.path) => {}
            other => other?,
        }
        Ok(Snapshot::of(&made))
    }
}
