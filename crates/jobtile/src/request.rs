//! A job on one scheduler: its plan, its request and the answer for each requirement.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::choice;
use jobtile_core::job::{Key, Launcher};
use jobtile_core::place::{Plan, Site};
use jobtile_core::request::{Need, Shape, needs};
use jobtile_core::value::Value;

use jobtile_formats::scheduler::{self, Request, Scheduler, Subject};

use crate::error::{Error, Result};
use crate::job::Job;
use crate::message::{Tell, say};
use crate::plan::{crowding, solve};

pub(crate) struct Prepared {
    pub preview: Plan,
    /// Absent on this machine.
    pub batch: Option<(&'static dyn Scheduler, Request)>,
}

impl Job {
    /// The scheduler that is named, or else the cluster's. Nothing stands for this machine.
    pub(crate) fn scheduler(&self, named: Option<&str>) -> Result<Option<&'static dyn Scheduler>> {
        let named = named.map(|name| choice(&SchedulerName::ALL)(&Value::Text(name.into()))).transpose();
        Ok(named
            .map_err(|mistake| Error::bad_input(mistake.about("--for")))?
            .or(self.cluster.scheduler)
            .and_then(scheduler::named))
    }

    pub(crate) fn subject<'a>(&'a self, preview: &'a Plan) -> Subject<'a> {
        Subject { job: &self.model, cluster: &self.cluster, preview }
    }

    pub(crate) fn request(&self, scheduler: &dyn Scheduler, preview: &Plan) -> Result<Request> {
        let (job, cluster) = (&self.model, &self.cluster);
        let queues = Site::idle(cluster).queue(&job.geometry).map_or_else(|| cluster.queues(), |queue| vec![queue]);
        let limits: Option<Vec<_>> =
            queues.iter().map(|queue| Some((*cluster.walltime_limits.get(*queue)?, queue))).collect();
        if let Some((limit, queue)) =
            limits.into_iter().flatten().max().filter(|(limit, _)| Some(*limit) < job.walltime)
        {
            let error = Diagnostic::error(format!("the queue {queue} allows {limit}, so the job would wait for ever"));
            return Err(Error::refused(
                error.at(job.draft.span(Key::Walltime)).hint("shorten `walltime`, or choose another `queue`"),
            ));
        }
        scheduler.request(self.subject(preview), &self.needs(preview)).map_err(Error::refused)
    }

    pub(crate) fn needs(&self, preview: &Plan) -> Vec<Need> {
        let mut needs = needs(&self.model.geometry, &self.cluster, preview);
        // PALS takes only equal blocks, which a free spread of ranks need not be.
        if self.model.launcher.or(self.cluster.launcher) == Some(Launcher::Pals) {
            needs.retain(|need| !matches!(need.shape, Shape::Ranks { .. }));
        }
        needs
    }

    pub(crate) fn prepare(&self, scheduler: Option<&'static dyn Scheduler>, tell: Tell<'_>) -> Result<Prepared> {
        self.require_runnable()?;
        say(tell, self.losses());
        let site = Site::idle(&self.cluster);
        let preview = solve(&self.model, site)?;
        let request = scheduler.map(|scheduler| self.request(scheduler, &preview)).transpose()?;
        self.insist(
            &self.requirements(scheduler::requirements(self.subject(&preview), scheduler, request.as_ref())),
            tell,
        )?;
        self.refuse_clobbers()?;
        let mut warnings = jobtile_core::place::waste(&self.model.draft, site, &preview);
        warnings.retain(|one| one.severity == jobtile_core::diagnostic::Severity::Warning);
        say(tell, warnings.into_iter().chain(crowding(&self.model, &preview)).chain(self.unknown_hosts()));
        Ok(Prepared { preview, batch: scheduler.zip(request) })
    }
}
