//! A job on one scheduler: its plan, its request and the answer for each requirement.

use std::path::Path;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::choice;
use jobtile_core::job::{Key, Launcher, Requirement, Status};
use jobtile_core::place::{Plan, Site};
use jobtile_core::request::needs;
use jobtile_core::value::Value;
use jobtile_formats::launcher::Mpi;
use jobtile_formats::scheduler::{self, Request, Scheduler, Subject};
use jobtile_formats::script;

use crate::error::{Context, Error, ErrorKind, Result, Tell, say};
use crate::job::Job;
use crate::plan::{crowding, solve};
use crate::run::mpi;
use crate::system::files;

pub(crate) struct Prepared {
    pub preview: Plan,
    /// Absent on this machine.
    pub batch: Option<(&'static dyn Scheduler, Request)>,
}

impl Job {
    /// The scheduler that is named, or else the cluster's. Nothing stands for this machine.
    pub(crate) fn scheduler(&self, named: Option<&str>) -> Result<Option<&'static dyn Scheduler>> {
        let named = named.map(|name| choice(&SchedulerName::ALL)(&Value::Text(name.into()))).transpose();
        match named.map_err(|mistake| Error::bad_input(mistake.about("--for")))?.or(self.cluster.scheduler) {
            None | Some(SchedulerName::Local) => Ok(None),
            Some(name) => scheduler::named(name).map(Some).map_err(Error::refused),
        }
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
        scheduler.request(self.subject(preview), &needs(&job.geometry, cluster, preview)).map_err(Error::refused)
    }

    pub(crate) fn is_waived(&self, requirement: &Requirement) -> bool {
        self.waived.iter().any(|key| key.eq_ignore_ascii_case(&requirement.key))
    }

    /// Fails if a requirement is refused and not waived; warns of those that will be ignored.
    pub(crate) fn insist(&self, requirements: &[Requirement], tell: Tell<'_>) -> Result<()> {
        let refused = requirements.iter().filter(|one| one.status == Status::Refused && !self.is_waived(one));
        let errors: Vec<Diagnostic> = refused
            .map(|one| {
                let error = Diagnostic::error(format!("`{}` is refused: {}", one.key, one.note)).at(one.span.clone());
                error.hint(format!("to run without it, add --waive {}", one.key))
            })
            .collect();
        if !errors.is_empty() {
            return Err(Error::new(ErrorKind::Refused, errors));
        }
        let ignored = requirements.iter().filter(|one| one.status == Status::Unknown && !self.is_waived(one));
        say(
            tell,
            ignored
                .map(|one| Diagnostic::warning(format!("`{}` is ignored: {}", one.key, one.note)).at(one.span.clone())),
        );
        Ok(())
    }

    pub(crate) fn prepare(&self, scheduler: Option<&'static dyn Scheduler>, tell: Tell<'_>) -> Result<Prepared> {
        self.model.require_program().map_err(Error::bad_input)?;
        let site = Site::idle(&self.cluster);
        let preview = solve(&self.model, site)?;
        let request = scheduler.map(|scheduler| self.request(scheduler, &preview)).transpose()?;
        self.insist(&scheduler::requirements(self.subject(&preview), scheduler, request.as_ref()), tell)?;
        let mut warnings = jobtile_core::place::waste(&self.model.draft, site, &preview);
        warnings.retain(|one| one.severity == jobtile_core::diagnostic::Severity::Warning);
        say(tell, warnings.into_iter().chain(crowding(&self.model, &preview)).chain(self.unknown_hosts()));
        Ok(Prepared { preview, batch: scheduler.zip(request) })
    }

    /// A batch script that needs no jobtile where it runs, for the named scheduler or else the cluster's.
    pub fn script(&self, scheduler: Option<&str>, tell: Tell<'_>) -> Result<String> {
        if self.model.members() > 1 {
            let error = Diagnostic::error(format!(
                "the sweep has {} jobs, and each has a script of its own",
                self.model.members()
            ));
            return Err(Error::bad_input(
                error.at(self.model.draft.span(Key::Sweep)).hint("name a folder for them with --out-dir"),
            ));
        }
        self.scripter(scheduler, tell)?(1)
    }

    /// Writes `job-1.sh`, `job-2.sh` and so on for the members of a sweep, in place of an earlier sweep's.
    pub fn write_scripts(&self, scheduler: Option<&str>, folder: &Path, tell: Tell<'_>) -> Result<u32> {
        let (script, members) = (self.scripter(scheduler, tell)?, self.model.members());
        script(1)?;
        files::make_folder(folder)?;
        let path = |index: u32| folder.join(format!("job-{index}.sh"));
        for index in 1..=members {
            std::fs::write(path(index), script(index)?).doing(|| format!("write {}", path(index).display()))?;
        }
        let mut earlier = (members + 1..).map(path).take_while(|path| path.is_file());
        earlier
            .try_for_each(|path| std::fs::remove_file(&path).doing(|| format!("remove {}", path.display())))
            .map(|()| members)
    }

    fn scripter(&self, scheduler: Option<&str>, tell: Tell<'_>) -> Result<impl Fn(u32) -> Result<String>> {
        let Prepared { preview, batch } = self.prepare(self.scheduler(scheduler)?, tell)?;
        let unnamed = || {
            Error::bad_input(Diagnostic::error("the cluster has no scheduler to write for").hint("name one with --for"))
        };
        let (scheduler, request) = batch.ok_or_else(unnamed)?;
        let is_parallel =
            preview.processes() > 1 && self.model.script.is_none() && self.model.launcher != Some(Launcher::Direct);
        let mpi = is_parallel.then(|| self.likely_mpi(tell)).flatten();
        Ok(move |index| {
            script::standalone(self.subject(&preview), scheduler, &request, mpi, index).map_err(Error::refused)
        })
    }

    /// A script cannot detect the MPI when it runs, so it is settled now from what is here.
    fn likely_mpi(&self, tell: Tell<'_>) -> Option<Mpi> {
        let command: Vec<_> = self.model.commands[0].iter().flatten().map(|word| word.shown().into()).collect();
        let folder = self.model.directory.as_ref().map(|folder| folder.shown()).unwrap_or_default();
        let known = (self.model.launcher.and_then(Mpi::of_launcher))
            .or_else(|| mpi::linked(&command, Path::new(&folder)).map(|linked| linked.mpi))
            .or_else(|| self.cluster.launcher.and_then(Mpi::of_launcher));
        if known.is_none() {
            let note = Diagnostic::advice(
                "the program's MPI cannot be told from here, so the script relies on the site's default",
            );
            say(tell, [note.hint("set `launcher` to \"openmpi\", \"hydra\" or \"direct\"")]);
        }
        known
    }
}
