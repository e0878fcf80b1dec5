//! The script's request as the new scheduler takes it.

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Severity};
use jobtile_core::job::{Draft, Job, Key, Status};
use jobtile_core::place::{self, Outcome, Plan, Site};
use jobtile_core::request::Shape;
use jobtile_core::value::Table;
use jobtile_core::words::count;

use crate::batch::dialect::Dialect;
use crate::batch::{Batch, Starter, stand_in};
use crate::scheduler::{self, Chooser, Request, Subject, Ways};

/// What a script can do without, if the new site or scheduler has no place for it. A key goes with those beside it.
const DISPENSABLE: [&[Key]; 10] = [
    &[Key::Hosts],
    &[Key::Queue],
    &[Key::Features],
    &[Key::GpuType],
    &[Key::Qos],
    &[Key::Account],
    &[Key::Requeue],
    &[Key::Exclusive],
    &[
        Key::GpusPerNode,
        Key::GpusPerProcess,
        Key::ProcessesPerGpu,
        Key::GpuType,
    ],
    &[
        Key::MemoryPerCore,
        Key::MemoryPerNode,
        Key::MemoryPerProcess,
        Key::TotalMemory,
    ],
];

pub struct Asked {
    pub cluster: Cluster,
    pub job: Job,
    pub plan: Plan,
    pub ways: Ways,
    pub request: Request,
}

/// The keys that stand in the way, and the error if they must stay.
type Obstacle = (Vec<Key>, Vec<Diagnostic>);

fn attempt(
    draft: &Draft,
    cluster: &Cluster,
    target: &dyn Dialect,
    is_by_table: bool,
) -> Result<Asked, Obstacle> {
    let mut diagnostics = Diagnostics::default();
    let job =
        Job::read(draft.clone(), cluster, &mut diagnostics).ok_or((Vec::new(), diagnostics.0))?;
    let site = Site::idle(cluster);
    let Outcome::Placed(plan) = place::place(&job.geometry, &site.offer(&job.geometry)) else {
        let explanation = place::explain(draft, site);
        let names_of_the_site = [Key::Hosts, Key::Queue, Key::Features, Key::GpuType];
        let keys = explanation
            .because
            .iter()
            .map(|path| path.key)
            .filter(|key| names_of_the_site.contains(key));
        return Err((keys.collect(), vec![explanation.diagnostic]));
    };
    let subject = Subject {
        job: &job,
        cluster,
        preview: &plan,
    };
    let (ways, chooser) = (
        Ways::of(subject),
        Chooser {
            subject,
            scheduler: target,
            live: None,
        },
    );
    let fixed = ways.map(|needs| crate::script::table_needs(subject, needs));
    let request = if is_by_table && !fixed.is_empty() && target.list_hosts().is_some() {
        chooser.choose(&fixed, &|needs| target.request(subject, needs))
    } else {
        chooser.choose(&ways, &|needs| target.request_for_script(subject, needs))
    };
    let rows = scheduler::requirements(subject, Some(target), request.as_ref().ok());
    if let Some(row) = rows.iter().find(|row| row.status == Status::Refused) {
        let key = Key::named(row.key.rsplit('.').next().unwrap_or_default());
        return Err((
            Vec::from_iter(key),
            vec![Diagnostic::error(row.note.clone()).at(row.span.clone())],
        ));
    }
    let request = request.map_err(|error| (Vec::new(), vec![error]))?;
    Ok(Asked {
        cluster: cluster.clone(),
        job,
        plan,
        ways,
        request,
    })
}

impl Asked {
    /// The site's nodes if they are the target's, and made-up ones if not.
    fn cluster(batch: &Batch, target: &dyn Dialect, site: &Cluster) -> (Cluster, bool) {
        let layout = batch.layout();
        let tiles = || {
            layout.iter().map(|group| {
                group.cores
                    * group
                        .a_node
                        .or(group
                            .part
                            .exact_nodes()
                            .map(|nodes| group.processes.div_ceil(nodes)))
                        .unwrap_or(1)
            })
        };
        let is_made_up =
            site.nodes().is_empty() || site.scheduler.is_some_and(|own| own != target.name());
        let mut cluster = match tiles().max().unwrap_or(1) {
            _ if !is_made_up => site.clone(),
            // A table of places must not count on more cores than the ranks take.
            cores if layout.len() > 1 && batch.header.exact_nodes().is_some() => {
                stand_in::tight_cluster(site, &batch.header, cores)
            }
            cores => stand_in::cluster(site, &batch.header, cores),
        };
        if target.name() == SchedulerName::Sge && cluster.parallel_environments.is_empty() {
            stand_in::add_environments(
                &mut cluster,
                tiles().filter(|slots| {
                    batch
                        .header
                        .exact_nodes()
                        .map_or(*slots > 1, |nodes| nodes > 1)
                }),
            );
        }
        (cluster, is_made_up)
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject {
            job: &self.job,
            cluster: &self.cluster,
            preview: &self.plan,
        }
    }

    pub fn new(
        batch: &Batch,
        target: &dyn Dialect,
        site: &Cluster,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Self, Vec<Diagnostic>> {
        let ((cluster, is_made_up), title) =
            (Self::cluster(batch, target, site), target.name().title());
        let mut table: Table = batch.request(false, notes);
        table.remove(Key::GpuVisibility.name());
        if !table.has("name") {
            let file = batch.source.name.rsplit('/').next().unwrap_or_default();
            table.set(
                "name",
                file.split('.')
                    .next()
                    .filter(|stem| !stem.trim().is_empty())
                    .unwrap_or("job"),
            );
        }
        if batch.dialect.name() == target.name() {
            batch.add_native(&mut table, |_| true);
        }
        if batch
            .main_launch()
            .is_some_and(|launch| launch.starter == Starter::Slots)
        {
            table.set(Key::Launcher.name(), "direct");
        }
        if target.name() == SchedulerName::Htcondor
            && batch.header.exact_nodes() != Some(1)
            && !table.has(Key::GpusPerNode.name())
            && !table.has(Key::MemoryPerNode.name())
        {
            let keys = [Key::TotalNodes, Key::ProcessesPerNode]
                .into_iter()
                .filter(|key| table.has(key.name()))
                .collect::<Vec<_>>();
            let warning = Diagnostic::warning(
                "each rank gets a slot, and HTCondor decides how many of those share a host",
            );
            notes.extend((!keys.is_empty()).then(|| {
                warning
                    .at([batch.size_span()])
                    .hint("`jobtile submit` can keep them apart")
            }));
            keys.into_iter().for_each(|key| table.remove(key.name()));
        }
        let mut draft = Draft::from(table);
        draft.add_defaults(&cluster.defaults);
        let asked = loop {
            let (keys, errors) = match attempt(&draft, &cluster, target, batch.layout().len() > 1) {
                Ok(asked) => break asked,
                Err(obstacle) => obstacle,
            };
            let mut gone = *DISPENSABLE
                .iter()
                .find(|set| set.iter().any(|key| keys.contains(key)))
                .ok_or(errors.clone())?;
            // GPUs of any type are nearer to the request than none.
            if gone.contains(&Key::GpuType)
                && draft.keys().iter().any(|path| path.key == Key::GpuType)
            {
                gone = &[Key::GpuType];
            }
            let paths: Vec<_> = draft
                .keys()
                .into_iter()
                .filter(|path| gone.contains(&path.key))
                .collect();
            let span = draft.span(paths.first().ok_or(errors.clone())?.clone());
            let stated = span.as_ref().map_or(gone[0].name(), |span| span.text());
            let part = if gone == [Key::GpuType] {
                "the GPUs' type in "
            } else {
                ""
            };
            let warning = Diagnostic::warning(format!("{part}`{stated}` is left out"))
                .note(errors[0].message.clone());
            notes.push(
                warning
                    .at(span.clone())
                    .hint("add the new site's own, if the job needs it"),
            );
            paths.iter().for_each(|path| draft.put(path, None));
        };
        let mut note = |message: String, cure: &str| {
            notes.push(
                Diagnostic::new(Severity::Warning, message)
                    .at([batch.size_span()])
                    .hint(cure),
            )
        };
        let name_a_cluster = "--cluster FILE gives the real ones";
        if cluster.parallel_environments != site.parallel_environments
            && asked
                .request
                .directives
                .iter()
                .any(|(one, _)| one.starts_with("-pe ") || one.starts_with("-l excl"))
        {
            note(
                "the names of the parallel environment and of the resources are made up".into(),
                name_a_cluster,
            );
        }
        let counts_on_nodes = !target.confines() || batch.layout().len() > 1;
        if is_made_up
            && matches!(asked.request.need.shape, Shape::WholeNodes { .. })
            && counts_on_nodes
        {
            note(
                format!(
                    "it is written for made-up nodes of {}",
                    count(asked.plan.runs[0].topology.core_count(), "core")
                ),
                name_a_cluster,
            );
        }
        if !asked.request.is_sure {
            note(
                format!("it asks for {}", asked.request.summary),
                "`jobtile submit` checks what it is granted",
            );
        }
        let is_moved = batch.dialect.name() != target.name();
        for key in [
            Key::Queue,
            Key::Account,
            Key::Qos,
            Key::Features,
            Key::GpuType,
            Key::Hosts,
        ]
        .into_iter()
        .filter(|key| is_moved && (is_made_up || matches!(key, Key::Account | Key::Qos)))
        {
            let span = asked
                .job
                .draft
                .span(key)
                .filter(|span| span.source == batch.source);
            notes.extend(span.map(|span| {
                Diagnostic::warning(format!(
                    "`{}` is a name of the old site's, and {title} is given the same",
                    span.text()
                ))
                .at([span])
                .hint("put in the new site's")
            }));
        }
        Ok(asked)
    }
}
