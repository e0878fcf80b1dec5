//! Works out a script's request as the new scheduler takes it, leaving out what that cannot give.

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Severity};
use jobtile_core::job::{Draft, Job, Key, Support};
use jobtile_core::place::{self, Outcome, Plan, Site};
use jobtile_core::request::Shape;
use jobtile_core::value::Table;
use jobtile_core::words::count;
use jobtile_schedulers::capabilities::RequestForm;
use jobtile_schedulers::choice::{Chooser, Ways};
use jobtile_schedulers::request::{Request, RequestContext};
use jobtile_schedulers::script::table_needs;
use jobtile_schedulers::traits::ScriptReader;

use crate::import::request::number;
use crate::layout::Group;
use crate::model::synthetic_cluster;
use crate::{BatchScript, LaunchKind};

/// The keys that a script can do without if the new site or scheduler has no place for them, in the
/// order in which they are given up. The keys of one set go together.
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

/// The keys that name some of a site's nodes.
const NODE_SELECTORS: [Key; 4] = [Key::Hosts, Key::Queue, Key::Features, Key::GpuType];

/// The keys whose values are names that a site defines.
const SITE_NAMES: [Key; 6] = [
    Key::Queue,
    Key::Account,
    Key::Qos,
    Key::Features,
    Key::GpuType,
    Key::Hosts,
];

/// A script's request as a job, placed on the new site and written for the new scheduler.
pub struct TargetRequest {
    /// The new site, or made-up nodes in its place.
    pub cluster: Cluster,
    /// The request as a job with no program.
    pub job: Job,
    /// Where the job's ranks would land on the idle cluster.
    pub plan: Plan,
    /// The ways in which the job could be asked for.
    pub ways: Ways,
    /// The request that was chosen from those.
    pub request: Request,
}

/// The reason why a draft cannot be asked of the new scheduler.
struct Obstacle {
    /// The keys that stand in the way.
    keys: Vec<Key>,
    /// The errors to report if those keys must stay.
    errors: Vec<Diagnostic>,
}

impl Obstacle {
    fn without_keys(errors: Vec<Diagnostic>) -> Self {
        Self {
            keys: Vec::new(),
            errors,
        }
    }

    /// Removes the first dispensable keys that stand in the way, and returns a warning that says
    /// so. Returns `None` if there is nothing to remove.
    fn remove_from(&self, draft: &mut Draft) -> Option<Diagnostic> {
        let mut dropped = *DISPENSABLE
            .iter()
            .find(|set| set.iter().any(|key| self.keys.contains(key)))?;
        let mut paths = draft.keys();
        // GPUs of any type are nearer to the request than none.
        if dropped.contains(&Key::GpuType) && paths.iter().any(|path| path.key == Key::GpuType) {
            dropped = &[Key::GpuType];
        }
        paths.retain(|path| dropped.contains(&path.key));
        let span = draft.span(paths.first()?.clone());
        for path in &paths {
            draft.put(path, None);
        }
        let stated = span.as_ref().map_or(dropped[0].name(), |span| span.text());
        let message = if dropped == [Key::GpuType] {
            format!("the GPUs' type in `{stated}` is left out")
        } else {
            format!("`{stated}` is left out")
        };
        // A QOS sets the old site's priorities and limits, and changes nothing of what the job gets or does.
        let severity = if dropped == [Key::Qos] {
            Severity::Advice
        } else {
            Severity::Warning
        };
        let warning = Diagnostic::new(severity, message)
            .note(self.errors[0].message.clone())
            .at(span)
            .hint("add the new site's own, if the job needs it");
        Some(warning)
    }
}

/// Places a draft on the cluster and writes its request. `has_groups` says that its ranks are
/// unequal, so that they may have to be started from a table.
fn attempt(
    draft: &Draft,
    cluster: &Cluster,
    target: &dyn ScriptReader,
    has_groups: bool,
) -> Result<TargetRequest, Obstacle> {
    let mut diagnostics = Diagnostics::default();
    let Some(job) = Job::read(draft.clone(), cluster, &mut diagnostics) else {
        return Err(Obstacle::without_keys(diagnostics.0));
    };
    let site = Site::idle(cluster);
    let Outcome::Placed(plan) = place::place(&job.geometry, &site.eligible_nodes(&job.geometry))
    else {
        let explanation = place::explain(draft, site);
        let mut keys: Vec<Key> = explanation.because.iter().map(|path| path.key).collect();
        keys.retain(|key| NODE_SELECTORS.contains(key));
        return Err(Obstacle {
            keys,
            errors: vec![explanation.diagnostic],
        });
    };
    let context = RequestContext {
        job: &job,
        cluster,
        preview: &plan,
    };
    let ways = Ways::of(context);
    let chooser = Chooser {
        context,
        scheduler: target,
        live: None,
    };
    let table_ways = ways.map(|needs| table_needs(context, needs));
    let request = if has_groups && !table_ways.is_empty() && target.list_hosts().is_some() {
        chooser.choose(&table_ways, &|needs| target.request(context, needs))
    } else {
        chooser.choose(&ways, &|needs| target.request_for_script(context, needs))
    };
    let requirements =
        jobtile_schedulers::support::requirements(context, Some(target), request.as_ref().ok());
    if let Some(refused) = requirements
        .iter()
        .find(|requirement| requirement.status == Support::Refused)
    {
        let key = Key::named(refused.key.rsplit('.').next().unwrap_or_default());
        let error = Diagnostic::error(refused.note.clone()).at(refused.span.clone());
        return Err(Obstacle {
            keys: Vec::from_iter(key),
            errors: vec![error],
        });
    }
    let request = request.map_err(|error| Obstacle::without_keys(vec![error]))?;
    Ok(TargetRequest {
        cluster: cluster.clone(),
        job,
        plan,
        ways,
        request,
    })
}

/// Returns the cores that a group's ranks need together on one node.
fn cores_per_node(group: &Group<'_>) -> u64 {
    let ranks = if let Some(ranks) = group.ranks_per_node {
        ranks
    } else if let Some(nodes) = group.part.exact_nodes() {
        group.processes.div_ceil(nodes)
    } else {
        1
    };
    group.cores * ranks
}

/// Whether made-up nodes must stand in for the site's, because it has none under the target
/// scheduler.
fn needs_made_up_nodes(site: &Cluster, target: &dyn ScriptReader) -> bool {
    site.nodes().is_empty() || site.scheduler.is_some_and(|name| name != target.name())
}

/// Returns the cluster that the new request is written for.
fn target_cluster(batch: &BatchScript, target: &dyn ScriptReader, site: &Cluster) -> Cluster {
    let layout = batch.layout();
    let exact_nodes = batch.header.exact_nodes();
    let max_cores = layout.iter().map(cores_per_node).max().unwrap_or(1);
    let max_cores = max_cores.max(batch.header.parts[0].cpus_per_piece());
    let mut cluster = if !needs_made_up_nodes(site, target) {
        synthetic_cluster::with_assumed_gpus(site, &batch.header)
    } else if needs_tight_nodes(batch) {
        synthetic_cluster::tight_cluster(site, &batch.header, max_cores)
    } else {
        synthetic_cluster::cluster(site, &batch.header, max_cores)
    };
    if target.capabilities().request_form == RequestForm::ParallelEnvironment
        && cluster.parallel_environments.is_empty()
    {
        let slots_per_node = layout
            .iter()
            .map(cores_per_node)
            .filter(|slots| match exact_nodes {
                Some(nodes) => nodes > 1,
                None => *slots > 1,
            });
        synthetic_cluster::add_environments(&mut cluster, slots_per_node);
    }
    cluster
}

/// Whether made-up nodes are to have no more cores than the ranks take. A table of places must not count on more, and a
/// request for whole nodes need not name more.
fn needs_tight_nodes(batch: &BatchScript) -> bool {
    let layout = batch.layout();
    let is_sized_by_launch = batch.main_launch().is_some_and(|launch| {
        launch.launch_kind != LaunchKind::Nothing
            && batch.is_whole_job(launch, &layout)
            && !batch.fills_its_nodes(launch)
    });
    let takes_whole_nodes = batch.header.exclusive.is_some() && is_sized_by_launch;
    batch.header.exact_nodes().is_some() && (layout.len() > 1 || takes_whole_nodes)
}

/// Returns a name for a job from the path of its script.
fn default_name(path: &str) -> &str {
    let file = path.rsplit('/').next().unwrap_or_default();
    let stem = file.split('.').next().unwrap_or_default();
    if stem.trim().is_empty() { "job" } else { stem }
}

/// Returns the script's request as the keys of a job for the target.
fn request_keys(
    batch: &BatchScript,
    target: &dyn ScriptReader,
    site: &Cluster,
    notes: &mut Vec<Diagnostic>,
) -> Table {
    let mut table = batch.request(false, notes);
    // How many chunks a made-up node holds means nothing, so each gets a node.
    if needs_made_up_nodes(site, target) && table.has(Key::TileSize.name()) {
        table.remove(Key::TileSize.name());
        let pieces = batch.header.parts[0].pieces();
        table.set(Key::TotalNodes.name(), number(pieces));
        table.set(
            Key::ProcessesPerNode.name(),
            number(batch.layout()[0].processes / pieces),
        );
    }
    table.remove(Key::GpuVisibility.name());
    if !table.has("name") {
        table.set("name", default_name(&batch.source.name));
    }
    if batch.script_reader.name() == target.name() {
        batch.add_native(&mut table, |_| true);
    }
    if batch
        .main_launch()
        .is_some_and(|launch| launch.launch_kind == LaunchKind::Slots)
    {
        table.set(Key::Launcher.name(), "direct");
    }
    let gets_slot_per_rank = target.capabilities().request_form == RequestForm::MatchedSlots
        && batch.header.exact_nodes() != Some(1)
        && !table.has(Key::GpusPerNode.name())
        && !table.has(Key::MemoryPerNode.name());
    let counts_nodes = table.has(Key::TotalNodes.name()) || table.has(Key::ProcessesPerNode.name());
    if gets_slot_per_rank && counts_nodes {
        table.remove(Key::TotalNodes.name());
        table.remove(Key::ProcessesPerNode.name());
        notes.push(size_warning(
            batch,
            format!(
                "each rank gets a slot, and {} decides how many of those share a host",
                target.name().title()
            ),
            "`jobtile submit` can keep them apart",
        ));
    }
    table
}

/// Returns a warning that points at the place where the job's size is stated.
fn size_warning(batch: &BatchScript, message: impl Into<String>, hint: &str) -> Diagnostic {
    Diagnostic::warning(message)
        .at([batch.size_span()])
        .hint(hint)
}

impl TargetRequest {
    /// Writes a script's request for `target` at `site`, and adds warnings to `notes`. Keys that
    /// stand in the way are given up one set at a time, as far as they are dispensable.
    pub fn new(
        batch: &BatchScript,
        target: &dyn ScriptReader,
        site: &Cluster,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Self, Vec<Diagnostic>> {
        let cluster = target_cluster(batch, target, site);
        let has_groups = batch.layout().len() > 1;
        let mut draft = Draft::from(request_keys(batch, target, site, notes));
        draft.add_defaults(&cluster.defaults);
        let asked = loop {
            let obstacle = match attempt(&draft, &cluster, target, has_groups) {
                Ok(asked) => break asked,
                Err(obstacle) => obstacle,
            };
            match obstacle.remove_from(&mut draft) {
                Some(warning) => notes.push(warning),
                None => return Err(obstacle.errors),
            }
        };
        asked.note_guesses(batch, target, site, notes);
        if batch.script_reader.name() != target.name() {
            asked.note_old_names(batch, target, site, notes);
        }
        Ok(asked)
    }

    /// Returns the job, its cluster and its plan, as a scheduler takes them.
    pub fn context(&self) -> RequestContext<'_> {
        RequestContext {
            job: &self.job,
            cluster: &self.cluster,
            preview: &self.plan,
        }
    }

    /// Warns where the request rests on made-up facts, or may not get the job what it needs.
    fn note_guesses(
        &self,
        batch: &BatchScript,
        target: &dyn ScriptReader,
        site: &Cluster,
        notes: &mut Vec<Diagnostic>,
    ) {
        let request = &self.request;
        let name_a_cluster = "--cluster FILE gives the real ones";
        if request.names_site_objects
            && self.cluster.parallel_environments != site.parallel_environments
        {
            let message = "the names of the parallel environment and of the resources are made up";
            notes.push(size_warning(batch, message, name_a_cluster));
        }
        let depends_on_node_size = batch.layout().len() > 1
            || !(target.capabilities().confines || needs_tight_nodes(batch));
        let counts_made_up_cores = batch
            .launches
            .iter()
            .any(|launch| batch.fills_its_nodes(launch));
        let asks_for_whole_nodes = matches!(request.need.shape, Shape::WholeNodes { .. });
        if needs_made_up_nodes(site, target)
            && (counts_made_up_cores || (asks_for_whole_nodes && depends_on_node_size))
        {
            let cores = count(self.plan.runs[0].topology.core_count(), "core");
            let message = format!("it is written for made-up nodes of {cores}");
            notes.push(size_warning(batch, message, name_a_cluster));
        }
        if !request.is_sure {
            let message = format!("it asks for {}", request.summary);
            let hint = "`jobtile submit` checks what it is granted";
            notes.push(size_warning(batch, message, hint));
        }
    }

    /// Points out the old site's names that are passed on without having been checked at the new one.
    fn note_old_names(
        &self,
        batch: &BatchScript,
        target: &dyn ScriptReader,
        site: &Cluster,
        notes: &mut Vec<Diagnostic>,
    ) {
        let title = target.name().title();
        let has_real_nodes = !needs_made_up_nodes(site, target);
        for key in SITE_NAMES {
            // Placing the job on real nodes has checked the names that select them.
            if has_real_nodes && NODE_SELECTORS.contains(&key) {
                continue;
            }
            if let Some(span) = self.job.draft.span(key)
                && span.source == batch.source
            {
                let name = span.text();
                let message =
                    format!("`{name}` is a name of the old site's, and {title} is given the same");
                // The new scheduler refuses a name that it does not know, so this cannot go wrong in silence.
                let advice = Diagnostic::advice(message)
                    .at([span])
                    .hint("put in the new site's");
                notes.push(advice);
            }
        }
    }
}
