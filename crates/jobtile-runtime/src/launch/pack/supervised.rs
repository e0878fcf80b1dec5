//! A member that is not plain has a supervisor of its own, like any run. That is a fork of the worker or the head.

use std::fs::File;
use std::io::PipeWriter;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use jobtile_core::job::Job;

use crate::error::{Context, Result};
use crate::job::ResolvedJob;
use crate::launch::clock::Clock;
use crate::launch::hosts::RunHosts;
use crate::launch::turn::Grant;
use crate::launch::{exit_or_report, run_granted};
use crate::os::program::{OWN_FAILURE, to_stderr};
use crate::os::signals::{self, ORPHANED};
use crate::os::{files, kernel, transcript};
use crate::records::exit::ExitRecord;
use crate::records::manifest::RunContext;
use crate::records::plan::{StoredPlan, as_run};
use crate::records::run_directory::RunDirectory;
use crate::records::usage::HostUsage;

/// Whether a stored member needs the files of its runs after its end, so that they cannot be in a scratch directory.
fn keeps_its_runs(job: &Job, context: &RunContext) -> bool {
    job.stall.is_some() || job.record.is_some() || context.recording.is_some()
}

/// A member whose supervisor has been started.
pub struct Supervised {
    /// The supervisor's process id.
    pub process: i32,
    /// A directory for the member's exit record and, if it can be, for its runs. It goes when the member has ended.
    scratch: RunDirectory,
    /// How it has ended.
    pub exit: Option<ExitRecord>,
}

impl Supervised {
    /// Forks the supervisor. `scratch` does not exist yet.
    pub fn start(
        job: &ResolvedJob,
        mut context: RunContext,
        hosts: &RunHosts,
        grant: &Grant,
        scratch: PathBuf,
        pipes: Option<[PipeWriter; 2]>,
    ) -> Result<Self> {
        files::make_directory(&scratch)?;
        let scratch = RunDirectory {
            path: scratch,
            is_temporary: true,
        };
        if context.job_directory.is_some() && !keeps_its_runs(&job.model, &context) {
            context.runs_directory = Some(scratch.path.join("runs"));
        }
        let forked = signals::fork(ORPHANED, || {
            let result =
                take_streams(pipes.as_ref()).and_then(|()| supervise(job, &context, hosts, grant));
            let exit = exit_or_report(result, &to_stderr);
            scratch.save_ending(&exit).map_or(OWN_FAILURE, |()| 0)
        });
        Ok(Self {
            process: forked.context(|| "start a member's supervisor".into())?,
            scratch,
            exit: None,
        })
    }

    /// Notes that the supervisor has ended.
    pub fn note_end(&mut self, status: ExitStatus) {
        let unrecorded = || {
            let reason = ExitRecord::of(status, "its supervisor").reason;
            ExitRecord::own_failure(reason.unwrap_or("its supervisor left no record".into()))
        };
        self.exit = Some(self.scratch.exit_record().unwrap_or_else(unrecorded));
    }

    /// Keeps the log of the member's commands in its own directory, since that may explain a failure.
    pub fn keep_commands(&self, directory: &Path) {
        let log = self.scratch.path.join("runs").join(transcript::FILE);
        if log.exists() && files::make_directory(directory).is_ok() {
            let _ = std::fs::copy(log, directory.join(transcript::FILE));
        }
    }

    /// The plan and the figures of each run that is in the scratch directory.
    pub fn runs(&self) -> Vec<(StoredPlan, Vec<HostUsage>)> {
        let parent = self.scratch.path.join("runs");
        let mut runs = Vec::new();
        for number in files::numbered(&parent, "") {
            let directory = parent.join(number.to_string());
            if let Ok((plan, _)) = as_run(&directory) {
                let usage = (0..plan.nodes())
                    .map(|node| HostUsage::load(&directory, node).unwrap_or_default());
                runs.push(((&plan).into(), usage.collect()));
            }
        }
        runs
    }
}

/// Leaves the worker's process group, so that a terminal's signals come once, and its streams.
fn take_streams(pipes: Option<&[PipeWriter; 2]>) -> Result<()> {
    let action = || "redirect a member's streams".into();
    let _ = rustix::process::setpgid(None, None);
    rustix::stdio::dup2_stdin(File::open(Path::new("/dev/null")).context(action)?)
        .context(action)?;
    if let Some([stdout, stderr]) = pipes {
        rustix::stdio::dup2_stdout(stdout).context(action)?;
        rustix::stdio::dup2_stderr(stderr).context(action)?;
    }
    Ok(())
}

fn supervise(
    job: &ResolvedJob,
    context: &RunContext,
    hosts: &RunHosts,
    grant: &Grant,
) -> Result<ExitRecord> {
    let model = &job.model;
    let mut _transcript = None;
    if let Some(directory) = &context.job_directory {
        if model.transfers().next().is_some() || model.stdout.is_some() || model.stderr.is_some() {
            files::make_directory(directory)?;
        }
        _transcript = Some(transcript::keep_in(
            context.runs_directory.as_ref().unwrap_or(directory),
        ));
    }
    // A script among others must keep to its cores, as any member does.
    if model.script.is_some()
        && let Some(record) = &grant.record
    {
        let cpus = &record.binding.cpus;
        kernel::set_affinity(cpus).context(|| format!("bind the script to CPUs {cpus}"))?;
    }
    run_granted(
        job,
        context,
        hosts,
        grant,
        Clock::start(model, 0),
        &to_stderr,
    )
}
