//! A sweep that `jobtile run` packs. In an allocation it is put into the job store, so that its members can be followed
//! one by one, and the rest can be sent again when the allocation has ended.

use std::path::{Path, PathBuf};
use std::time::Instant;

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::place::Plan;
use jobtile_schedulers::submission::NativeAllocation;
use jobtile_schedulers::traits::Scheduler;

use super::Head;
use crate::error::{Error, Result};
use crate::job::ResolvedJob;
use crate::launch::directory::make_temporary_directory;
use crate::launch::turn::{self, InAllocation, Turn};
use crate::launch::{check_requirements, surroundings};
use crate::message::{Tell, emit};
use crate::os::files::{self, Durability};
use crate::rank::offer::Reservation;
use crate::records::credentials::Credentials;
use crate::records::events::{Record, Started};
use crate::records::exit::ExitRecord;
use crate::records::journal::Journal;
use crate::records::manifest::{self, JobManifest, RunContext};
use crate::records::member_table::MemberTable;
use crate::records::portion::Portion;
use crate::records::run_directory::RunDirectory;

/// The allocation that a sweep finds itself in.
pub struct Enclosing<'a> {
    /// The scheduler that has granted it.
    pub scheduler: &'static dyn Scheduler,
    /// What that says of it.
    pub allocation: &'a NativeAllocation,
    /// Its hosts.
    pub cluster: &'a Cluster,
    /// What the sweep has of each host.
    pub portions: &'a [Portion],
}

/// Puts the sweep into the job store, and returns its id and the directory that the nodes see.
pub type Keep<'a> = &'a dyn Fn(&Enclosing<'_>) -> Result<(String, PathBuf)>;

/// Members of one size, with their plan when no other runs.
type Shapes = Vec<(Vec<u32>, Plan)>;

/// Whether `jobtile run` packs this job: a sweep that has `pack`, or that finds itself in an allocation. Without a
/// scheduler, what a `script` has reserved is one.
pub fn is_wanted(job: &ResolvedJob, context: &RunContext) -> Result<bool> {
    let Some(sweep) = &job.model.sweep else {
        return Ok(false);
    };
    if sweep.is_packed || Reservation::around().is_some() {
        return Ok(true);
    }
    Ok(!context.is_local && surroundings::allocation(job.cluster.scheduler)?.is_some())
}

/// Runs a sweep now. Its end is that of the first member which did not succeed.
pub fn run(
    job: &ResolvedJob,
    context: &RunContext,
    keep: Keep<'_>,
    tell: Tell<'_>,
) -> Result<ExitRecord> {
    job.require_runnable()?;
    let table = MemberTable::of(job)?;
    let head = Head::new(&table, context, tell)?;
    let mut shapes = Vec::new();
    for members in job.model.members_by_size(None).map_err(Error::bad_input)? {
        let (member, plan) = head.plan(members[0])?;
        check_requirements(&member, &head.hosts, &plan, tell)?;
        shapes.push((members, plan));
    }
    let Some(batch) = &head.hosts.batch else {
        return run_unstored(&head, job, shapes);
    };

    let mut request = InAllocation::new(&table.first, context, &head.hosts, &shapes[0].1)?
        .for_exactly(head.portions.clone());
    let _grant = match turn::wait_for(&mut request, context, tell) {
        Ok(Turn::Interrupted(signal)) => return Ok(ExitRecord::interrupted(signal)),
        Ok(Turn::Granted(grant)) => Some(grant),
        // Each host meets the same fault, and warns of it.
        Err(_) => None,
    };
    let enclosing = Enclosing {
        scheduler: batch.scheduler,
        allocation: &batch.allocation,
        cluster: &head.hosts.cluster,
        portions: &head.portions,
    };
    match keep(&enclosing) {
        Ok((id, root)) => {
            Started::now(Some(batch.allocation.clone())).save(&root)?;
            let note = format!("the sweep is {id}, and `jobtile status {id}` lists its members");
            emit(tell, [Diagnostic::advice(note)]);
            run_stored(head, id, &root, shapes)
        }
        Err(error) => {
            let warning = Diagnostic::warning(
                "the sweep cannot be stored, so no command can follow it or take it up again",
            );
            emit(tell, [warning.note(error.summary())]);
            run_unstored(&head, job, shapes)
        }
    }
}

fn run_stored(mut head: Head<'_>, id: String, root: &Path, shapes: Shapes) -> Result<ExitRecord> {
    let start = Instant::now();
    head.clock.watch_for_cancellation(root);
    let result = head.setting(root, true).and_then(|mut setting| {
        setting.context.is_in_foreground = true;
        setting.context.job_id = Some(id);
        setting.context.job_directory = Some(root.into());
        setting.context.runs_directory = None;
        head.run(&setting, shapes, Vec::new())
    });
    let _ = std::fs::remove_file(root.join(Credentials::FILE));
    let mut exit = match &result {
        Ok(exit) => exit.clone(),
        Err(error) => ExitRecord::own_failure(error.summary()),
    };
    exit.elapsed_ms = Some(start.elapsed().as_millis() as u64);
    exit.save(root)?;
    first_failure(root, result?)
}

fn run_unstored(head: &Head<'_>, job: &ResolvedJob, shapes: Shapes) -> Result<ExitRecord> {
    let root = RunDirectory {
        path: make_temporary_directory(&head.hosts, head.is_here())?,
        is_temporary: true,
    };
    if !head.is_here() || head.table.is_large_in_memory() {
        let manifest = JobManifest::new(job, &head.hosts.cluster, head.context.clone());
        files::save(
            &root.path.join(manifest::FILE),
            &manifest,
            Durability::Unsynced,
        )?;
        MemberTable::save(&root.path, job, &head.hosts.cluster, head.context)?;
        if let Some(credentials) = Credentials::of_job(&job.model.draft) {
            credentials.save(&root.path)?;
        }
    }
    let mut setting = head.setting(&root.path, false)?;
    let context = &mut setting.context;
    context.is_in_foreground = true;
    context.job_directory = None;
    context.runs_directory = None;
    context
        .job_id
        .get_or_insert_with(|| match &head.hosts.batch {
            Some(batch) => batch.allocation.native_id.clone(),
            None => root.name(),
        });
    let exit = head.run(&setting, shapes, Vec::new())?;
    first_failure(&root.path, exit)
}

/// How the run ends, given the end of its head.
fn first_failure(root: &Path, exit: ExitRecord) -> Result<ExitRecord> {
    if !exit.has_succeeded() {
        return Ok(exit);
    }
    let journal = Journal::read(root)?;
    let has_failed = |index: &u32| !journal.exit(*index).is_some_and(ExitRecord::has_succeeded);
    let Some(first) = journal.known_members().filter(has_failed).min() else {
        return Ok(exit);
    };
    match journal.exit(first).filter(|_| journal.is_finished(first)) {
        // Each failure has been reported as it happened.
        Some(failure) => Ok(ExitRecord {
            reason: None,
            ..failure.clone()
        }),
        None => Ok(ExitRecord::own_failure(format!(
            "member {first} was cancelled"
        ))),
    }
}
