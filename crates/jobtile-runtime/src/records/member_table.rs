//! The members of a stored sweep, each of which can be read without the values of the others.
//!
//! A small sweep is read from its manifest. A large one has two more files: its job with the first member's values,
//! and the values at each position of each axis. That file begins with the offsets of its lines, eight bytes each.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use jobtile_core::cluster::Cluster;
use jobtile_core::job::{Job, Sweep, group_by_size};
use serde::{Deserialize, Serialize};

use super::credentials::Credentials;
use super::events::Record;
use super::manifest::{self, JobManifest, RunContext};
use crate::error::{Context, Result};
use crate::job::ResolvedJob;
use crate::os::files::{self, Durability};

const FIRST_MEMBER_FILE: &str = "first-member.json";
const VALUES_FILE: &str = "values.bin";
/// So many listed values cost next to nothing to read.
const MAX_VALUES_IN_MANIFEST: u64 = 500;

type Values = Vec<(String, String)>;

#[derive(Serialize, Deserialize)]
struct FirstMember {
    manifest: JobManifest,
    axis_sizes: Vec<u64>,
}

enum Source {
    Job(Job),
    File { file: File, axis_sizes: Vec<u64> },
}

/// Makes the job of any member of a sweep.
pub struct MemberTable {
    /// The first member, or the job itself if that is no sweep.
    pub first: ResolvedJob,
    source: Source,
}

/// Reads the manifest from which a node starts. That of a large sweep has only the first member, and comes with the
/// sizes of the sweep's axes.
pub fn load_manifest(directory: &Path) -> Result<(JobManifest, Option<Vec<u64>>)> {
    match files::load::<FirstMember>(&directory.join(FIRST_MEMBER_FILE))? {
        Some(first) => Ok((first.manifest, Some(first.axis_sizes))),
        None => Ok((files::require(&directory.join(manifest::FILE))?, None)),
    }
}

/// Whether a job is a large sweep. One with passwords does not count, since they must not be written out.
fn needs_files(job: &Job) -> bool {
    let is_large = |sweep: &Sweep| sweep.listed_values() > MAX_VALUES_IN_MANIFEST;
    job.sweep.as_ref().is_some_and(is_large) && job.draft.sweep_with_passwords.is_none()
}

impl MemberTable {
    /// Whether this process holds a large sweep whole, which one that opens the saved table would not.
    pub fn is_large_in_memory(&self) -> bool {
        matches!(&self.source, Source::Job(job) if needs_files(job))
    }

    /// The table of a job that has been read whole.
    pub fn of(job: &ResolvedJob) -> Result<Self> {
        Ok(Self {
            first: job.member(1)?,
            source: Source::Job(job.model.clone()),
        })
    }

    /// Writes the files that spare a member the reading of a large sweep.
    pub fn save(
        directory: &Path,
        job: &ResolvedJob,
        cluster: &Cluster,
        context: &RunContext,
    ) -> Result<()> {
        let Some(sweep) = &job.model.sweep else {
            return Ok(());
        };
        if !needs_files(&job.model) {
            return Ok(());
        }
        let axis_sizes = sweep.axis_sizes();
        let start = (axis_sizes.iter().sum::<u64>() + 1) * 8;
        let mut bytes = start.to_le_bytes().to_vec();
        let mut lines = Vec::new();
        for (axis, size) in axis_sizes.iter().enumerate() {
            for position in 0..*size {
                serde_json::to_writer(&mut lines, &sweep.values_at(axis, position))
                    .context(|| "encode a member's values".into())?;
                lines.push(b'\n');
                bytes.extend((start + lines.len() as u64).to_le_bytes());
            }
        }
        bytes.extend(lines);
        files::write(&directory.join(VALUES_FILE), &bytes, Durability::Synced)?;
        let first = FirstMember {
            manifest: JobManifest::new(&job.member(1)?, cluster, context.clone()),
            axis_sizes,
        };
        files::save(
            &directory.join(FIRST_MEMBER_FILE),
            &first,
            Durability::Synced,
        )
    }

    /// Opens the table in a job's directory, given what [`load_manifest`] has found there.
    pub fn open(
        directory: &Path,
        manifest: &JobManifest,
        axis_sizes: Option<Vec<u64>>,
    ) -> Result<Self> {
        let job = Credentials::restore(Credentials::load(directory)?, manifest.job()?)?;
        let Some(axis_sizes) = axis_sizes else {
            return Self::of(&job);
        };
        let path = directory.join(VALUES_FILE);
        let file = File::open(&path).context(|| format!("read {}", path.display()))?;
        Ok(Self {
            first: job,
            source: Source::File { file, axis_sizes },
        })
    }

    /// The job of the member `index`.
    pub fn member(&self, index: u32) -> Result<ResolvedJob> {
        self.first.with_values(&self.values(index)?)
    }

    /// Divides members into groups of equal sizes.
    pub fn by_size(&self, indices: impl Iterator<Item = u32>) -> Result<Vec<Vec<u32>>> {
        if !self.first.model.sweep.as_ref().is_some_and(Sweep::is_sized) {
            return Ok(vec![indices.collect()]);
        }
        group_by_size(indices, |index| {
            let values = self.values(index)?.into_iter();
            let sizes = values.filter(|(name, _)| Sweep::size_key(name).is_some());
            Ok(sizes.map(|(_, value)| value).collect())
        })
    }

    /// The values of the sweep's keys in the member `index`.
    pub fn values(&self, index: u32) -> Result<Values> {
        let (file, axis_sizes) = match &self.source {
            Source::Job(job) => {
                return Ok(job
                    .sweep
                    .as_ref()
                    .map(|sweep| sweep.values(index))
                    .unwrap_or_default());
            }
            Source::File { file, axis_sizes } => (file, axis_sizes),
        };
        let mut values = Vec::new();
        let mut first_line = 0;
        for (position, size) in Sweep::positions(axis_sizes, index)
            .into_iter()
            .zip(axis_sizes)
        {
            let line = read_line(file, first_line + position);
            values.extend(line.context(|| format!("read the values of member {index}"))?);
            first_line += size;
        }
        Ok(values)
    }
}

fn read_line(file: &File, number: u64) -> std::io::Result<Values> {
    let mut offsets = [[0; 8]; 2];
    file.read_exact_at(offsets.as_flattened_mut(), number * 8)?;
    let [start, end] = offsets.map(u64::from_le_bytes);
    if start > end || end > file.metadata()?.len() {
        return Err(std::io::ErrorKind::InvalidData.into());
    }
    let mut line = vec![0; (end - start) as usize];
    file.read_exact_at(&mut line, start)?;
    Ok(serde_json::from_slice(&line)?)
}
