//! Prepares a job for one scheduler: plans it, chooses the request, and fails if a requirement is refused.

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::fields::choice;
use jobtile_core::job::Key;
use jobtile_core::place::{self, Plan, Site};
use jobtile_core::request::{RequestOption, Shape};
use jobtile_core::value::Value;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::job::solve::{crowding, solve};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::world::System;
use jobtile_schedulers::backends;
use jobtile_schedulers::choice::{Chooser, Ways};
use jobtile_schedulers::command::World;
use jobtile_schedulers::launchers::driver;
use jobtile_schedulers::request::Request;
use jobtile_schedulers::support;
use jobtile_schedulers::traits::Scheduler;

use super::{Job, program};

/// What is known of a job once it has been found fit to run.
pub(crate) struct Prepared {
    /// The job's plan on the idle cluster.
    pub preview: Plan,
    /// The scheduler and what it is asked for. A job that runs on this machine has neither.
    pub batch: Option<(&'static dyn Scheduler, Request)>,
}

/// The scheduler that is named, or else the cluster's. `None` stands for this machine.
pub(super) fn find_scheduler(
    named: Option<&str>,
    cluster: &Cluster,
) -> Result<Option<&'static dyn Scheduler>> {
    let Some(name) = named else {
        return Ok(cluster.scheduler.and_then(backends::named));
    };
    let name = choice(&SchedulerName::ALL)(&Value::Text(name.into()))
        .map_err(|error| Error::bad_input(error.about("--for")))?;
    Ok(backends::named(name))
}

/// Prepares the job for the cluster's own scheduler, and tells what that will be asked for.
pub(super) fn prepare_submission(
    job: &Job,
    is_submitting: bool,
    tell: Tell<'_>,
) -> Result<Prepared> {
    let cluster = job.cluster();
    if cluster.scheduler.is_none() {
        let message = format!(
            "the cluster file of {} names no scheduler to submit to",
            cluster.name
        );
        let error =
            Diagnostic::error(message).hint("name one in it, as in `scheduler = \"slurm\"`");
        return Err(Error::bad_input(error));
    }
    let prepared = prepare(job, job.scheduler(None)?, is_submitting, tell)?;
    let Some((scheduler, request)) = &prepared.batch else {
        return Ok(prepared);
    };
    if is_submitting && cluster.ssh.is_none() {
        program::require_srun_plugin(job, prepared.preview.processes())?;
        if let Some(obstacle) = scheduler.obstacle(request, &System) {
            return Err(Error::refused(obstacle.note("nothing was queued")));
        }
    }
    let message = format!(
        "asking {} for {}",
        scheduler.name().title(),
        request.summary
    );
    if request.is_sure {
        emit(tell, [Diagnostic::advice(message)]);
    } else {
        emit(tell, [Diagnostic::warning(message)]);
    }
    Ok(prepared)
}

/// Plans the job, chooses its request, and tells its warnings. Fails if the job cannot run as it is described.
pub(crate) fn prepare(
    job: &Job,
    scheduler: Option<&'static dyn Scheduler>,
    is_submitting: bool,
    tell: Tell<'_>,
) -> Result<Prepared> {
    job.resolved.require_runnable()?;
    emit(tell, job.losses());
    let site = Site::idle(job.cluster());
    let preview = solve(job.model(), site)?;
    let request = match scheduler {
        Some(scheduler) => Some(choose(job, scheduler, &preview, is_submitting)?),
        None => None,
    };

    let requirements = support::requirements(job.context(&preview), scheduler, request.as_ref());
    let requirements = job.resolved.requirements(requirements);
    job.resolved.require_no_errors(&requirements, tell)?;
    job.resolved.refuse_clobbers()?;

    let mut warnings = place::waste(&job.model().draft, site, &preview);
    warnings.retain(|waste| waste.severity == Severity::Warning);
    warnings.extend(crowding(job.model(), &preview));
    warnings.extend(job.unknown_hosts());
    emit(tell, warnings);
    Ok(Prepared {
        preview,
        batch: scheduler.zip(request),
    })
}

/// Chooses one of the requests that would hold the job.
pub(super) fn choose(
    job: &Job,
    scheduler: &dyn Scheduler,
    preview: &Plan,
    is_submitting: bool,
) -> Result<Request> {
    require_walltime_within_limit(job)?;
    let context = job.context(preview);
    let mut request = chooser(job, scheduler, preview, is_submitting)
        .choose(&ways(job, preview), &|needs: &[RequestOption]| {
            scheduler.request(context, needs)
        })
        .map_err(Error::refused)?;
    scheduler.leave_time_to_end(context, &mut request);
    Ok(request)
}

fn require_walltime_within_limit(job: &Job) -> Result<()> {
    let model = job.model();
    let cluster = job.cluster();
    // A quality of service may lift the queue's limit.
    if model.qos.is_some() {
        return Ok(());
    }
    let queues = match Site::idle(cluster).queue(&model.geometry) {
        Some(named) => named.split(',').collect(),
        None => cluster.queues(),
    };
    if let Some((limit, queue)) = cluster.walltime_limit(queues)
        && model.walltime.is_some_and(|walltime| walltime > limit)
    {
        let message = format!("the queue {queue} allows {limit}, so the job would wait for ever");
        let error = Diagnostic::error(message)
            .at(model.draft.span(Key::Walltime))
            .hint("shorten `walltime`, or choose another `queue`");
        return Err(Error::refused(error));
    }
    Ok(())
}

/// A chooser that may ask the scheduler, if that is here. `is_submitting` says that it is here even if the cluster is
/// known from a file.
pub(super) fn chooser<'a>(
    job: &'a Job,
    scheduler: &'a dyn Scheduler,
    preview: &'a Plan,
    is_submitting: bool,
) -> Chooser<'a> {
    let cluster = job.cluster();
    let is_here = cluster.scheduler == Some(scheduler.name())
        && cluster.ssh.is_none()
        && (is_submitting || cluster.is_discovered);
    let live = if is_here {
        Some((&System as &dyn World, jiff::Timestamp::now().as_second()))
    } else {
        None
    };
    Chooser {
        context: job.context(preview),
        scheduler,
        live,
    }
}

/// The ways to ask for the job's resources that its launcher can work with.
pub(super) fn ways(job: &Job, preview: &Plan) -> Ways {
    let ways = Ways::of(job.context(preview));
    let launcher = job.model().launcher.or(job.cluster().launcher);
    if !launcher.is_some_and(|launcher| driver(launcher).behaviour().needs_equal_blocks) {
        return ways;
    }
    // A scheduler that is free to spread the ranks need not put them in equal blocks.
    ways.map(|needs| {
        needs
            .iter()
            .filter(|need| !matches!(need.shape, Shape::Ranks { .. }))
            .cloned()
            .collect()
    })
}
