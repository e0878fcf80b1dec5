//! Lists and sends the staged outputs that wait in jobs' directories. This runs on the remote side.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use jobtile_runtime::error::{Context, Result};
use jobtile_runtime::os::files;
use jobtile_runtime::records::client_files::{CONTENT, LABEL, OUTBOX, StagedOutput};
use serde::{Deserialize, Serialize};

use crate::api::id::JobId;
use crate::remote::archive::{self, Entry};

/// A staged output that waits on the cluster, with the list of what it holds.
#[derive(Clone, Serialize, Deserialize)]
pub struct ListedOutput {
    /// The name under which the client notes that it has fetched this output.
    pub(super) name: String,
    /// Where it waits on the cluster.
    pub(super) directory: PathBuf,
    /// Where it goes on the client, and how it is put there.
    pub(super) label: StagedOutput,
    pub(super) entries: Vec<Entry>,
}

/// Lists the staged outputs of the job or member `id`, whose working directory is `work`.
pub fn list_outputs(id: JobId, work: &Path) -> Result<Vec<ListedOutput>> {
    let Ok(outbox) = fs::read_dir(work.join(OUTBOX)) else {
        return Ok(Vec::new());
    };
    let mut directories: Vec<PathBuf> = outbox.flatten().map(|entry| entry.path()).collect();
    // Shorter names come first, so that numbers are in their order.
    directories.sort_by_key(|directory| (directory.as_os_str().len(), directory.clone()));

    let mut outputs = Vec::new();
    for directory in directories {
        let Some(label) = files::load(&directory.join(LABEL))? else {
            continue;
        };
        let entries = archive::entries(&directory.join(CONTENT), Path::new(""))
            .context(|| format!("read {}", directory.display()))?;
        let name = format!(
            "{id} {}",
            directory.file_name().unwrap_or_default().display()
        );
        outputs.push(ListedOutput {
            name,
            directory,
            label,
            entries,
        });
    }
    Ok(outputs)
}

/// Writes the bytes of these outputs' files, one after another.
pub fn write_outputs(outputs: &[ListedOutput], out: &mut dyn Write) -> Result<()> {
    for output in outputs {
        let root = output.directory.join(CONTENT);
        archive::write_contents(&root, &output.entries, out, &|_| {})
            .context(|| "send the results".into())?;
    }
    Ok(())
}
