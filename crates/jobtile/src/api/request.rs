//! A job on one scheduler: its plan, its request and the answer for each requirement.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::choice;
use jobtile_core::job::{Geometry, Key, MixedNodes};
use jobtile_core::place::{Outcome, Plan, Site, place};
use jobtile_core::request::{RequestOption, Shape, needs};
use jobtile_core::value::Value;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::job::solve::{crowding, solve};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::world::System;
use jobtile_schedulers::backends;
use jobtile_schedulers::choice::{Chooser, Ways};
use jobtile_schedulers::command::World;
use jobtile_schedulers::launchers::driver;
use jobtile_schedulers::request::{Request, RequestContext};
use jobtile_schedulers::submission::Trial;
use jobtile_schedulers::traits::Scheduler;

use super::job::Job;

pub(crate) struct Prepared {
    pub preview: Plan,
    /// Absent on this machine.
    pub batch: Option<(&'static dyn Scheduler, Request)>,
}

impl Job {
    /// The scheduler that is named, or else the cluster's. Nothing stands for this machine.
    pub(crate) fn scheduler(&self, named: Option<&str>) -> Result<Option<&'static dyn Scheduler>> {
        let named = named
            .map(|name| choice(&SchedulerName::ALL)(&Value::Text(name.into())))
            .transpose();
        Ok(named
            .map_err(|error| Error::bad_input(error.about("--for")))?
            .or(self.cluster().scheduler)
            .and_then(backends::named))
    }

    pub(crate) fn subject<'a>(&'a self, preview: &'a Plan) -> RequestContext<'a> {
        RequestContext {
            job: self.model(),
            cluster: self.cluster(),
            preview,
        }
    }

    /// `is_submitting` says that the scheduler is here even if the cluster is known from a file.
    pub(crate) fn chooser<'a>(
        &'a self,
        scheduler: &'a dyn Scheduler,
        preview: &'a Plan,
        is_submitting: bool,
    ) -> Chooser<'a> {
        let is_here = self.cluster().scheduler == Some(scheduler.name())
            && self.cluster().ssh.is_none()
            && (is_submitting || self.cluster().is_discovered);
        let live = is_here.then(|| (&System as &dyn World, jiff::Timestamp::now().as_second()));
        Chooser {
            subject: self.subject(preview),
            scheduler,
            live,
        }
    }

    pub(crate) fn request(
        &self,
        scheduler: &dyn Scheduler,
        preview: &Plan,
        is_submitting: bool,
    ) -> Result<Request> {
        let (job, cluster) = (self.model(), self.cluster());
        let queues = match Site::idle(cluster).queue(&job.geometry) {
            Some(named) => named.split(',').collect(),
            None => cluster.queues(),
        };
        // A quality of service may lift the queue's limit.
        let limit = cluster.walltime_limit(queues).filter(|_| job.qos.is_none());
        if let Some((limit, queue)) = limit.filter(|(limit, _)| Some(*limit) < job.walltime) {
            let error = Diagnostic::error(format!(
                "the queue {queue} allows {limit}, so the job would wait for ever"
            ));
            return Err(Error::refused(
                error
                    .at(job.draft.span(Key::Walltime))
                    .hint("shorten `walltime`, or choose another `queue`"),
            ));
        }
        let write = |needs: &[RequestOption]| scheduler.request(self.subject(preview), needs);
        let chooser = self.chooser(scheduler, preview, is_submitting);
        let mut request = chooser
            .choose(&self.ways(preview), &write)
            .map_err(Error::refused)?;
        scheduler.leave_time_to_end(self.subject(preview), &mut request);
        Ok(request)
    }

    pub(crate) fn ways(&self, preview: &Plan) -> Ways {
        let ways = Ways::of(self.subject(preview));
        // A free spread of ranks need not be in equal blocks.
        let launcher = self.model().launcher.or(self.cluster().launcher);
        if launcher.is_some_and(|launcher| driver(launcher).behaviour().needs_equal_blocks) {
            return ways.map(|needs| {
                needs
                    .iter()
                    .filter(|need| !matches!(need.shape, Shape::Ranks { .. }))
                    .cloned()
                    .collect()
            });
        }
        ways
    }

    /// A job that names no queue and does not suit the default one may be sent elsewhere by the site's own rules, or
    /// by a native option. The scheduler is asked, and its answer becomes the default.
    pub(crate) fn follow_site_to_queue(&mut self) {
        let (geometry, cluster) = (&self.model().geometry, self.cluster());
        let Some(scheduler) = cluster.scheduler.and_then(backends::named) else {
            return;
        };
        let Some(usual) = cluster.default_queue.as_deref() else {
            return;
        };
        if !cluster.site_chooses_queue || geometry.queue.is_some() || cluster.queues().len() < 2 {
            return;
        }
        let is_in_time = cluster
            .walltime_limit(usual.split(','))
            .is_none_or(|(limit, _)| self.model().walltime <= Some(limit));
        let has_natives = self.model().native(scheduler.name()).is_some();
        if is_in_time
            && !has_natives
            && matches!(
                place(geometry, &Site::idle(cluster).offer(geometry)),
                Outcome::Placed(_)
            )
        {
            return;
        }
        let mut anywhere = cluster.clone();
        anywhere.default_queue = None;
        let Outcome::Placed(preview) = place(geometry, &Site::idle(&anywhere).offer(geometry))
        else {
            return;
        };
        let needs = needs(
            &Geometry {
                mixed_nodes: MixedNodes::Allow,
                ..geometry.clone()
            },
            &anywhere,
            &preview,
        );
        let Ok(request) = scheduler.request(
            RequestContext {
                job: self.model(),
                cluster: &anywhere,
                preview: &preview,
            },
            &needs,
        ) else {
            return;
        };
        if let Some(Trial::Starts {
            queue: Some(queue), ..
        }) = scheduler.try_request(&request, &System)
        {
            self.resolved.cluster.default_queue = Some(queue);
        }
    }

    /// As [`prepare`](Self::prepare) for the cluster's own scheduler, and tells what that is asked for.
    pub(crate) fn prepare_submission(
        &self,
        is_submitting: bool,
        tell: Tell<'_>,
    ) -> Result<Prepared> {
        let cluster = self.cluster();
        if cluster.scheduler.is_none() {
            let error = Diagnostic::error(format!(
                "the cluster file of {} names no scheduler to submit to",
                cluster.name
            ));
            return Err(Error::bad_input(
                error.hint("name one in it, as in `scheduler = \"slurm\"`"),
            ));
        }
        let prepared = self.prepare(self.scheduler(None)?, is_submitting, tell)?;
        let Some((scheduler, request)) = &prepared.batch else {
            return Ok(prepared);
        };
        if is_submitting && cluster.ssh.is_none() {
            self.require_srun_plugin(prepared.preview.processes())?;
            if let Some(obstacle) = scheduler.obstacle(request, &System) {
                return Err(Error::refused(obstacle.note("nothing was queued")));
            }
        }
        let asking = format!(
            "asking {} for {}",
            scheduler.name().title(),
            request.summary
        );
        emit(
            tell,
            [if request.is_sure {
                Diagnostic::advice(asking)
            } else {
                Diagnostic::warning(asking)
            }],
        );
        Ok(prepared)
    }

    pub(crate) fn prepare(
        &self,
        scheduler: Option<&'static dyn Scheduler>,
        is_submitting: bool,
        tell: Tell<'_>,
    ) -> Result<Prepared> {
        self.resolved.require_runnable()?;
        emit(tell, self.losses());
        let site = Site::idle(self.cluster());
        let preview = solve(self.model(), site)?;
        let request = scheduler
            .map(|scheduler| self.request(scheduler, &preview, is_submitting))
            .transpose()?;
        self.resolved.insist(
            &self
                .resolved
                .requirements(jobtile_schedulers::support::requirements(
                    self.subject(&preview),
                    scheduler,
                    request.as_ref(),
                )),
            tell,
        )?;
        self.resolved.refuse_clobbers()?;
        let mut warnings = jobtile_core::place::waste(&self.model().draft, site, &preview);
        warnings.retain(|one| one.severity == jobtile_core::diagnostic::Severity::Warning);
        emit(
            tell,
            warnings
                .into_iter()
                .chain(crowding(self.model(), &preview))
                .chain(self.unknown_hosts()),
        );
        Ok(Prepared {
            preview,
            batch: scheduler.zip(request),
        })
    }
}
