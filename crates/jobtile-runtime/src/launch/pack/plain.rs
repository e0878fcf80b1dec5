//! A plain member is one program that needs no launcher, shell or staging. The worker is its shim, so it costs one
//! process and no file.

use std::io::PipeWriter;
use std::os::unix::process::CommandExt;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use jobtile_core::job::{Job, Launcher, MemoryPolicy};
use jobtile_core::place::{Plan, RankLocation};
use jobtile_core::units::Seconds;

use crate::error::{Context, Result};
use crate::launch::Run;
use crate::meter::{self, ChildMeter};
use crate::os::kernel::{self, ResourceUsage};
use crate::os::signals::{self, SIGKILL, SIGTERM};
use crate::os::{machine, tree};
use crate::rank::grace::{GRACE_FOR_LEFTOVERS, GRACE_TO_END};
use crate::rank::limits;
use crate::rank::shim::{affinity, program};
use crate::records::exit::{Cause, ExitRecord};
use crate::records::plan::HostRecord;

/// Whether a member is plain.
pub fn is_plain(job: &Job, plan: &Plan) -> bool {
    let is_one_program = plan.processes() == 1
        && job
            .launcher
            .is_none_or(|launcher| launcher == Launcher::Direct)
        && job.launcher_args.is_empty()
        && job.script.is_none()
        && job.setup.is_empty();
    let has_files = job.transfers().next().is_some()
        || job.stdout.is_some()
        || job.stderr.is_some()
        || job.record.is_some();
    let is_watched = job.stall.is_some()
        || job.warn.is_some()
        || job.geometry.wants_gpus()
        || limits::need_watching(&job.limits);
    is_one_program && !has_files && !is_watched && job.geometry.constraints.is_empty()
}

/// A plain member that has been started. Its program leads a process group.
pub struct Plain {
    /// The program's process id.
    pub process: i32,
    /// It is `None` if the member is not measured.
    pub meter: Option<ChildMeter>,
    subject: String,
    walltime: Option<Seconds>,
    limit_at: Option<Instant>,
    kill_at: Option<Instant>,
    is_out_of_time: bool,
    stopped_by: Option<i32>,
    /// The program could have caught that signal. If not, and it has exited, its work was done by then.
    may_have_reacted: bool,
    /// What it has started outside its process group has had that signal too.
    has_told_strays: bool,
    /// How the program has ended, while others of its group may still run.
    exit: Option<ExitRecord>,
}

impl Plain {
    /// Binds and starts the program. The inner error is the end of one that could not be started.
    pub fn start(
        run: &Run<'_>,
        record: &HostRecord,
        pipes: Option<[PipeWriter; 2]>,
    ) -> Result<std::result::Result<Self, ExitRecord>> {
        run.check_conditions()?;
        run.prepare_working_directory()?;
        let spec = run.launch_spec()?;
        let location = RankLocation {
            run: 0,
            node: 0,
            local_rank: 0,
        };
        let mut command = program::command(run.run_directory, &spec, record, location, "0")?;
        if spec.stdin.is_none() {
            command.stdin(Stdio::null());
        }
        if let Some([stdout, stderr]) = pipes {
            command.stdout(stdout).stderr(stderr);
        }
        limits::impose(&spec.limits, &mut command, run.tell);
        signals::tie(command.process_group(0), SIGKILL);

        // The program inherits the binding, which this process has for a moment. It thus works on a core that is idle.
        let binding = &record.binding.ranks[0];
        let subject = format!("rank 0 on {}", record.host);
        let own_cpus = machine::inherited_cpus()?;
        let meter = (spec.is_measured && !meter::is_turned_off()).then(ChildMeter::start);
        let spawned =
            affinity::bind(binding, record, spec.memory_policy, &subject).map(|()| command.spawn());
        kernel::set_affinity(&own_cpus).context(|| "restore the worker's CPUs".into())?;
        if spec.memory_policy != MemoryPolicy::Inherit && record.machine.numa_domains() > 1 {
            kernel::reset_memory_policy();
        }
        let child = match spawned? {
            Ok(child) => child,
            Err(error) => return Ok(Err(program::not_started(&spec, binding, &subject, &error))),
        };
        let walltime = run.job.model.walltime;
        Ok(Ok(Self {
            process: child.id() as i32,
            meter,
            subject,
            walltime,
            limit_at: walltime.map(|limit| Instant::now() + Duration::from_secs(limit.0)),
            kill_at: None,
            is_out_of_time: false,
            stopped_by: None,
            may_have_reacted: false,
            has_told_strays: false,
            exit: None,
        }))
    }

    /// Passes a signal on. After one that asks it to end, the member has a while to do so.
    pub fn signal(&mut self, signal: i32) {
        if signal == SIGKILL {
            self.kill_at = Some(Instant::now());
            return signals::send(-self.process, signal);
        }
        if self.exit.is_some() {
            return;
        }
        if !signals::asks_to_end(signal) {
            return signals::send(self.process, signal);
        }
        self.may_have_reacted |= tree::may_survive(self.process, signal);
        self.stopped_by.get_or_insert(signal);
        self.kill_at
            .get_or_insert_with(|| Instant::now() + GRACE_TO_END);
        signals::send(-self.process, signal);
    }

    /// Keeps the member's time, and measures it.
    pub fn tick(&mut self, now: Instant) {
        if self.exit.is_some() {
            return;
        }
        if self.stopped_by.is_none() && self.limit_at.is_some_and(|time| time <= now) {
            self.is_out_of_time = true;
            self.signal(SIGTERM);
        }
        if self.kill_at.is_some_and(|time| time <= now) {
            self.signal(SIGKILL);
        }
        if let Some(meter) = &mut self.meter {
            meter.tick(self.process);
        }
    }

    /// Notes how the program has ended. `is_out_of_memory` says that the kernel has just killed for lack of it.
    pub fn note_end(
        &mut self,
        status: ExitStatus,
        counted: &ResourceUsage,
        is_out_of_memory: bool,
    ) {
        let mut exit = ExitRecord::of(status, &self.subject);
        let is_out_of_memory = is_out_of_memory && self.stopped_by.is_none();
        if is_out_of_memory {
            exit.reason = Some(format!("{} was killed for lack of memory", self.subject));
        }
        if let Some(meter) = &mut self.meter {
            meter.finish(counted, is_out_of_memory);
        }
        self.exit = Some(match self.stopped_by {
            Some(_) if exit.signal.is_none() && !self.may_have_reacted => exit,
            _ if self.is_out_of_time => ExitRecord::out_of_time(self.walltime),
            Some(signal) if exit.signal.is_some() => ExitRecord::interrupted(signal),
            Some(_) => ExitRecord {
                cause: Cause::Interrupted,
                ..exit
            },
            None => exit,
        });
        self.kill_at
            .get_or_insert_with(|| Instant::now() + GRACE_FOR_LEFTOVERS);
    }

    /// Whether the program has ended.
    pub fn has_program_ended(&self) -> bool {
        self.exit.is_some()
    }

    /// The member's end, once all that the program has left running has ended too, or has been killed. `strays` are
    /// its orphans, which may be in other process groups.
    pub fn end(&mut self, now: Instant, strays: &[i32]) -> Option<ExitRecord> {
        if strays.is_empty() && !tree::has_group(self.process) {
            return self.exit.clone();
        }
        if let Some(signal) = self.stopped_by.filter(|_| !self.has_told_strays) {
            self.has_told_strays = true;
            for stray in strays
                .iter()
                .filter(|id| tree::group_of(**id) != Some(self.process))
            {
                signals::send(*stray, signal);
            }
        }
        if self.kill_at.is_some_and(|time| now < time) {
            return None;
        }
        let below: Vec<i32> = strays
            .iter()
            .flat_map(|id| tree::descendants_of(*id))
            .collect();
        for target in [-self.process].iter().chain(strays).chain(&below) {
            signals::send(*target, SIGKILL);
        }
        let mut exit = self.exit.clone()?;
        if exit.has_succeeded() {
            exit.remarks.push(format!(
                "{} ended with background jobs still running, and that work was killed; `wait` lets it finish",
                self.subject
            ));
        }
        Some(exit)
    }
}
