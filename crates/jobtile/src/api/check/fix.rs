//! `check --fix`: a batch script with the cures that are certain.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use jobtile_batch::script_reader_for;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::syntax::encoding;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::os::files;
use similar::TextDiff;
use tempfile::NamedTempFile;

use crate::api::batch_script;
use crate::api::cluster::Cluster;
use crate::api::job::{JobOptions, source_name};

/// One cure can bring the next fault to light, so a script is read again, at most this often.
const MAX_ROUNDS: usize = 8;

/// A file before and after the cures that are certain. Only a batch script has any.
#[derive(Clone, Debug)]
pub struct Fix {
    path: PathBuf,
    before: Vec<u8>,
    after: Vec<u8>,
}

impl Fix {
    /// Reads a file, or standard input for `-`, and works out its cures. Nothing is written.
    pub fn of(path: &Path, cluster: &Cluster, options: &JobOptions) -> Result<Self> {
        let name = source_name(path);
        let before = files::read_input(path).map_err(Error::bad_input)?;
        let mut after = before.clone();
        for _ in 0..MAX_ROUNDS {
            let source = encoding::decode(&name, &after).map_err(Error::bad_input)?;
            let batch = batch_script::read(&source, &after, &cluster.0, &options.ignore)?;
            let Some(cured) = batch.and_then(|batch| batch.cured()) else {
                break;
            };
            after = cured;
        }
        Ok(Self {
            path: path.into(),
            before,
            after,
        })
    }

    /// Whether there is anything to cure.
    pub fn has_changes(&self) -> bool {
        self.before != self.after
    }

    /// The file as it is with the cures.
    pub fn bytes(&self) -> &[u8] {
        &self.after
    }

    /// The changes as a unified diff, which is empty if there are none.
    pub fn diff(&self) -> String {
        let name = source_name(&self.path);
        let before = String::from_utf8_lossy(&self.before);
        let after = String::from_utf8_lossy(&self.after);
        let diff = TextDiff::from_lines(&before, &after);
        diff.unified_diff().header(&name, &name).to_string()
    }

    /// Replaces the file, which keeps its permissions. A link stays a link to it.
    pub fn write(&self) -> Result<()> {
        if !self.has_changes() {
            return Ok(());
        }
        if self.path == Path::new("-") || !self.path.is_file() {
            let error = Diagnostic::error(format!(
                "{} cannot be changed in place",
                source_name(&self.path)
            ));
            return Err(Error::bad_input(
                error.hint("name a file, or see the cures with --diff"),
            ));
        }
        let action = || format!("write {}", self.path.display());
        let target = self.path.canonicalize().context(action)?;
        // A rename would replace even a file that its owner has made read-only.
        let old = fs::OpenOptions::new()
            .write(true)
            .open(&target)
            .context(action)?;
        let permissions = old.metadata().context(action)?.permissions();
        let mut new = NamedTempFile::new_in(target.parent().unwrap_or(&target)).context(action)?;
        new.write_all(&self.after).context(action)?;
        new.as_file().set_permissions(permissions).context(action)?;
        new.as_file().sync_all().context(action)?;
        new.persist(&target).context(action)?;
        Ok(())
    }
}

/// Whether a file is text with a scheduler's directives.
pub(super) fn is_batch_script(path: &Path) -> bool {
    let source = files::read_source(path);
    source.is_ok_and(|source| script_reader_for(&source, None).is_some())
}
