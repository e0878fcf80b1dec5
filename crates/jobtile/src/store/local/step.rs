//! Stores a sweep that `jobtile run` packs into the allocation around it.

use std::path::PathBuf;

use jobtile_core::job::Key;
use jobtile_core::units::MAX_SECONDS;
use jobtile_core::value::{Table, Value};
use jobtile_runtime::error::Result;
use jobtile_runtime::launch::pack::foreground::Enclosing;
use jobtile_runtime::os::files::{self, Durability};
use jobtile_runtime::os::world::System;
use jobtile_runtime::records::credentials::Credentials;
use jobtile_runtime::records::events::{Prelude, Record};
use jobtile_runtime::records::manifest::{self, JobManifest, RunContext};
use jobtile_runtime::records::member_table::MemberTable;
use jobtile_runtime::records::sweep::Members;

use crate::api::job::Job;
use crate::store::Store;
use crate::store::records::{Accepted, SubmitRecord};
use crate::store::stored::StoredJob;

/// Returns the sweep's id, and its directory that the nodes see. `context` is that of the run.
pub fn keep(
    job: &Job,
    context: &RunContext,
    enclosing: &Enclosing<'_>,
) -> Result<(String, PathBuf)> {
    let store = Store::open()?;
    let home = &store.directory.home;
    let shared = home.make_shared(job.cluster())?;
    let (id, directory) = store.directory.new_job(0)?;
    let count = job.model().members();
    let mut record = SubmitRecord {
        is_step: true,
        members: Some(Members::packed(count, None)),
        ..SubmitRecord::new(job.name(), enclosing.scheduler.name(), directory.clone())
    };
    record.place_work(id, &shared, home);
    let stored = StoredJob::create(id, directory, record)?;
    if let Err(error) = write_work(&stored, job, context, enclosing) {
        stored.discard();
        return Err(error);
    }
    Ok((id.to_string(), stored.record.work))
}

fn write_work(
    stored: &StoredJob,
    job: &Job,
    context: &RunContext,
    enclosing: &Enclosing<'_>,
) -> Result<()> {
    let work = &stored.record.work;
    stored.make_work_directory()?;
    let native_id = enclosing.scheduler.listed_id(enclosing.allocation, &System);
    stored.allocation().put(&Accepted { native_id })?;
    if let Some(credentials) = Credentials::of_job(&job.model().draft) {
        credentials.save(work)?;
    }

    let mut job = for_resubmit(job, context, enclosing)
        .unwrap_or_else(|_| job.clone())
        .resolved;
    // A scheduler that did not answer has left the run with no cluster but the allocation.
    if job.cluster.nodes().is_empty() {
        job.cluster = enclosing.cluster.clone();
    }
    job.cluster.scheduler = Some(enclosing.scheduler.name());
    let context = RunContext {
        directory: context.directory.clone(),
        job_id: Some(stored.id.to_string()),
        job_directory: Some(work.clone()),
        ..RunContext::default()
    };
    MemberTable::save(work, &job, &job.cluster, &context)?;
    let manifest = JobManifest::new(&job, &job.cluster, context);
    files::save(&work.join(manifest::FILE), &manifest, Durability::Synced)?;
    Prelude {
        dependencies: Vec::new(),
        variables: Vec::new(),
        members: stored.record.members.clone(),
        has_environment: false,
    }
    .save(work)
}

/// The sweep as `resubmit` will send it: packed into an allocation like this one, unless it describes its own.
fn for_resubmit(job: &Job, context: &RunContext, enclosing: &Enclosing<'_>) -> Result<Job> {
    let mut job = job.clone();
    let mut inherited = Table::default();
    if let Some(outer) = submitted_job(context) {
        // The script's steps know only its hosts, and the rest may run on any.
        job.resolved.cluster = outer.cluster()?;
        inherited = outer.draft()?.table;
    }
    let is_packed = job
        .model()
        .sweep
        .as_ref()
        .is_some_and(|sweep| sweep.is_packed);
    let pack = like(enclosing, &job);
    job.with(|draft| {
        for key in [Key::Queue, Key::Account, Key::Qos] {
            if let Some(item) = inherited
                .get(key.name())
                .filter(|_| !draft.table.has(key.name()))
            {
                draft.table.set(key.name(), item.clone());
            }
        }
        if let Some(Value::Table(sweep)) =
            draft.table.get(Key::Sweep.name()).map(|item| &item.value)
            && !is_packed
            && !sweep.has("pack")
        {
            let sweep = sweep.clone().with("pack", pack);
            draft.table.set(Key::Sweep.name(), sweep);
        }
    })
}

/// The stored job whose script the run is a step of.
fn submitted_job(context: &RunContext) -> Option<JobManifest> {
    // A member's directory is below that of its sweep.
    let mut directories = context.job_directory.as_ref()?.ancestors().take(3);
    directories.find_map(|directory| files::load(&directory.join(manifest::FILE)).ok()?)
}

/// The keys of `pack` for an allocation like this. Unequal hosts become fewer that are like the largest.
fn like(enclosing: &Enclosing<'_>, job: &Job) -> Table {
    let portions = enclosing.portions;
    let cores: u32 = portions.iter().map(|portion| portion.cores).sum();
    let tile_size = portions
        .iter()
        .map(|portion| portion.cores)
        .max()
        .unwrap_or(1)
        .max(1);
    let mut pack = Table::default();
    pack.set(Key::TotalNodes.name(), cores.div_ceil(tile_size));
    pack.set(Key::TileSize.name(), tile_size);
    let gpus = portions
        .iter()
        .map(|portion| portion.gpus)
        .max()
        .unwrap_or(0);
    if gpus > 0 && job.model().geometry.wants_gpus() {
        pack.set(Key::GpusPerNode.name(), gpus);
    }
    // Where the members have limits, the allocation's follows from those that are left.
    if job.model().walltime.is_none()
        && let Some(limit) = enclosing
            .scheduler
            .time_limit(&enclosing.allocation.native_id, &System)
        && limit.0 < MAX_SECONDS
    {
        pack.set(Key::Walltime.name(), format!("{}s", limit.0));
    }
    pack
}
