//! What a job asks its scheduler for: one allocation, one for each size of a sweep's members, or one that they are
//! packed into. Every size is planned here, so that a member which can never run is refused before anything is queued.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;
use jobtile_core::place::{Plan, Site};
use jobtile_core::units::{MAX_SECONDS, Seconds};
use jobtile_core::value::Table;
use jobtile_core::words::count;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::job::solve::solve;
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::records::portion::{Portion, as_allocation, describe};
use jobtile_schedulers::support;

use super::Job;
use super::request::Prepared;

/// Of more sizes than this, the requests are not told one by one.
const MAX_TOLD: usize = 8;
/// The time that a worked-out limit allows for the start of the allocation, and for that of each member.
const START_OF_PACK: u64 = 60;
const START_OF_MEMBER: u64 = 2;

/// One request, with the job that it is made for.
pub(crate) struct PreparedPart {
    /// The job itself, the sweep with the sizes of these members, or the allocation of a packed sweep.
    pub job: Job,
    /// Its plan and its request.
    pub prepared: Prepared,
    /// The members that it is for.
    pub members: Vec<u32>,
}

/// Members of one size.
struct Size {
    members: Vec<u32>,
    /// The first of them.
    job: Job,
}

impl Job {
    /// The member `index` of the job's sweep, as a sweep of one.
    pub(crate) fn member(&self, index: u32) -> Result<Self> {
        Ok(Self {
            resolved: self.resolved.member(index)?,
            origin: None,
        })
    }

    /// Whether the job is a sweep whose members may differ in a count or a size.
    pub(crate) fn is_sized_sweep(&self) -> bool {
        self.model()
            .sweep
            .as_ref()
            .is_some_and(|sweep| sweep.is_sized())
    }

    /// The whole sweep, with the counts and sizes of the member `index`.
    pub(crate) fn sized_as(&self, index: u32) -> Result<Self> {
        if !self.is_sized_sweep() {
            return Ok(self.clone());
        }
        self.with(|draft| draft.sized_as = Some(index))
            .map_err(|error| error.in_member(index))
    }

    /// Prepares each request for the cluster's own scheduler. `chosen` are the members that are sent, if not all.
    pub(crate) fn prepare_parts(
        &self,
        chosen: Option<&[u32]>,
        is_submitting: bool,
        tell: Tell<'_>,
    ) -> Result<Vec<PreparedPart>> {
        let groups = self
            .model()
            .members_by_size(chosen)
            .map_err(Error::bad_input)?;
        if let Some(pack) = self.allocation_for(&groups, chosen.is_some(), tell)? {
            self.resolved.require_runnable()?;
            self.resolved.refuse_clobbers()?;
            return Ok(vec![PreparedPart {
                prepared: pack.prepare_submission(is_submitting, tell)?,
                job: pack,
                members: groups.concat(),
            }]);
        }
        let mut parts = Vec::new();
        for members in groups {
            let first = members.first().copied().unwrap_or(1);
            let job = self.sized_as(first)?;
            let tell: Tell<'_> = if parts.len() < MAX_TOLD {
                tell
            } else {
                &|_| {}
            };
            let prepared = match job.prepare_submission(is_submitting, tell) {
                Err(error) if self.is_sized_sweep() => return Err(error.in_member(first)),
                result => result?,
            };
            parts.push(PreparedPart {
                job,
                prepared,
                members,
            });
        }
        Ok(parts)
    }

    /// Fails if some member of a sweep can never be placed, and returns the allocation of a sweep that has `pack`.
    /// Unlike [`Self::prepare_parts`], it asks no scheduler.
    pub(crate) fn require_that_members_fit(&self, tell: Tell<'_>) -> Result<Option<Self>> {
        let is_packed = self
            .model()
            .sweep
            .as_ref()
            .is_some_and(|sweep| sweep.is_packed);
        if !is_packed && !self.is_sized_sweep() {
            return Ok(None);
        }
        let groups = self
            .model()
            .members_by_size(None)
            .map_err(Error::bad_input)?;
        if is_packed {
            return self.allocation_for(&groups, false, tell);
        }
        // The first member is the job as everything else sees it.
        for members in &groups[1..] {
            let member = self.member(members[0])?;
            solve(member.model(), Site::idle(self.cluster()))
                .map_err(|error| error.in_member(members[0]))?;
        }
        Ok(None)
    }

    /// The allocation of a sweep that has `pack`, with the GPUs, the memory and the time that its members need unless it
    /// states its own. It is an error if one of them does not fit. `is_the_rest` says that only some members are left.
    fn allocation_for(
        &self,
        groups: &[Vec<u32>],
        is_the_rest: bool,
        tell: Tell<'_>,
    ) -> Result<Option<Self>> {
        let Some(resolved) = self.resolved.pack()? else {
            return Ok(None);
        };
        let mut pack = Self {
            resolved,
            origin: None,
        };
        let mut sizes = Vec::new();
        for members in groups {
            let job = self.member(members[0])?;
            sizes.push(Size {
                members: members.clone(),
                job,
            });
        }

        // Without a scheduler, each member claims its own GPUs and memory when it starts.
        if self.scheduler(None)?.is_some() {
            pack = with_gpus_and_memory(pack, &sizes)?;
        }

        if is_the_rest {
            pack = without_spare_nodes(pack, &sizes)?;
        }

        let portions = portions_of(&pack)?;
        let mut seconds = Some(START_OF_PACK);
        let mut max_at_once = 1;
        for (position, size) in sizes.iter().enumerate() {
            let plan = plan_within(size, &portions)?;
            let job = &size.job;
            let mut rows =
                job.resolved
                    .requirements(support::requirements(job.context(&plan), None, None));
            // The allocation answers for its own keys.
            rows.retain(|row| {
                !pack
                    .model()
                    .draft
                    .table
                    .has(row.key.split('.').next().unwrap_or_default())
            });
            job.resolved
                .require_no_errors(&rows, if position == 0 { tell } else { &|_| {} })?;

            let at_once = at_once(job, &plan, &portions);
            max_at_once = max_at_once.max(at_once);
            let waves = (size.members.len() as u64).div_ceil(at_once);
            let time = job
                .model()
                .walltime
                .map(|limit| waves.saturating_mul(limit.0 + START_OF_MEMBER));
            seconds = seconds
                .zip(time)
                .map(|(sum, time)| sum.saturating_add(time));
        }
        if let Some(seconds) = seconds
            && pack.model().walltime.is_none()
            && self.scheduler(None)?.is_some()
        {
            let limit = longest_walltime(&pack).map_or(MAX_SECONDS, |limit| limit.0);
            let walltime = format!("{}s", seconds.min(limit));
            pack = pack.with(|draft| draft.table.set(Key::Walltime.name(), walltime))?;
        }
        for size in &sizes {
            require_time_for(size, &pack)?;
        }
        let members: usize = groups.iter().map(Vec::len).sum();
        let note = format!(
            "{} will run inside one allocation of {}, up to {} at a time",
            count(members as u64, "member"),
            describe(&portions, &portions),
            max_at_once.min(members as u64)
        );
        emit(tell, [Diagnostic::advice(note)]);
        Ok(Some(pack))
    }
}

/// What the allocation will have of each host, as far as that is known on the idle cluster.
fn portions_of(pack: &Job) -> Result<Vec<Portion>> {
    let plan = solve(pack.model(), Site::idle(pack.cluster()))?;
    let mut portions = Portion::of_plan(&plan, &pack.model().geometry);
    if pack.scheduler(None)?.is_none() {
        for portion in portions.iter_mut().filter(|portion| portion.gpus == 0) {
            portion.gpus = plan.runs[0].topology.gpu_count();
        }
    }
    Ok(portions)
}

/// The plan of a member that has the allocation to itself.
fn plan_within(size: &Size, portions: &[Portion]) -> Result<Plan> {
    let allocation = as_allocation(portions);
    let site = Site {
        cluster: size.job.cluster(),
        allocation: Some(&allocation),
    };
    solve(size.job.model(), site).map_err(|error| {
        let mut messages = error.messages().0.clone();
        if let Some(first) = messages.first_mut() {
            let has = describe(portions, portions);
            let nodes = count(portions.len() as u64, "node");
            first.notes.push(format!(
                "`pack` gives {has} on {nodes}, and member {} must fit there",
                size.members[0]
            ));
        }
        Error::new(error.kind(), messages)
    })
}

/// Leaves out the nodes that would be idle even if all these members ran at once.
fn without_spare_nodes(pack: Job, sizes: &[Size]) -> Result<Job> {
    let table = &pack.model().draft.table;
    let other_totals = [
        Key::TotalSockets,
        Key::TotalCores,
        Key::TotalHwthreads,
        Key::TotalMemory,
    ];
    if other_totals.iter().any(|key| table.has(key.name())) {
        return Ok(pack);
    }
    let portions = portions_of(&pack)?;
    let mut nodes = 0;
    for size in sizes {
        let plan = plan_within(size, &portions)?;
        let members = size.members.len() as u64;
        nodes += match plan.nodes() {
            1 => members.div_ceil(at_once(&size.job, &plan, &portions[..1])),
            each => members * each,
        };
    }
    if nodes >= portions.len() as u64 {
        return Ok(pack);
    }
    pack.with(|draft| draft.table.set(Key::TotalNodes.name(), nodes as u32))
}

/// Fails if members have a longer limit than their allocation.
fn require_time_for(size: &Size, pack: &Job) -> Result<()> {
    let member = size.job.model();
    match (member.walltime, pack.model().walltime) {
        (Some(own), Some(limit)) if own > limit => {
            let message = format!(
                "member {} may take {own}, but its allocation has only {limit}",
                size.members[0]
            );
            let error = Diagnostic::error(message)
                .at(member.draft.span(Key::Walltime))
                .hint(
                    "`walltime` is the limit of one member, and that in `pack` is the allocation's",
                );
            Err(Error::refused(error))
        }
        _ => Ok(()),
    }
}

/// Asks for the GPUs and the memory with which the members can fill the allocation's cores. Where no node has that
/// much it asks for less, and fewer members run at a time.
fn with_gpus_and_memory(mut pack: Job, sizes: &[Size]) -> Result<Job> {
    // The members are placed on the allocation's cores alone, as if those came with all else that their nodes have.
    let mut bare = portions_of(&pack)?;
    for portion in &mut bare {
        portion.gpus = u32::MAX;
    }
    let states = |keys: &[Key]| {
        keys.iter()
            .any(|key| pack.model().draft.table.has(key.name()))
    };
    let states_gpus = states(&[Key::GpusPerNode]);
    let states_memory = states(&[Key::MemoryPerCore, Key::MemoryPerNode, Key::TotalMemory]);
    let mut needs = Vec::new();
    for size in sizes {
        let plan = match plan_within(size, &bare) {
            Ok(plan) => plan,
            // These very nodes may lack what it needs, while others that the allocation could have do not.
            Err(error) => {
                solve(size.job.model(), Site::idle(size.job.cluster())).map_err(|_| error)?
            }
        };
        for need in Portion::of_plan(&plan, &size.job.model().geometry) {
            needs.push((need, size.members.len() as u64));
        }
    }

    if !states_gpus {
        pack = with_enough(
            pack,
            &needs,
            |need| need.gpus.into(),
            |table, gpus| table.set(Key::GpusPerNode.name(), gpus as u32),
        )?;
    }
    if !states_memory {
        let mebibytes = |need: &Portion| need.memory_bytes.unwrap_or(0).div_ceil(1 << 20);
        pack = with_enough(pack, &needs, mebibytes, |table, amount| {
            table.set(Key::MemoryPerNode.name(), format!("{amount}MiB"))
        })?;
    }
    Ok(pack)
}

/// Sets how much of one thing each node must have. `needs` has what members take of a host, and how many do.
fn with_enough(
    pack: Job,
    needs: &[(Portion, u64)],
    amount_of: impl Fn(&Portion) -> u64,
    set: impl Fn(&mut Table, u64),
) -> Result<Job> {
    let portions = portions_of(&pack)?;
    let cores = |portions: &[Portion]| {
        portions
            .iter()
            .map(|portion| u64::from(portion.cores))
            .sum::<u64>()
    };
    let widest = portions
        .iter()
        .map(|portion| u64::from(portion.cores))
        .max()
        .unwrap_or(1);
    let mut largest = 0;
    let mut filling = 0;
    let mut of_all = 0;
    for (need, members) in needs {
        let amount = amount_of(need);
        largest = largest.max(amount);
        filling = filling.max(amount * (widest / u64::from(need.cores.max(1))));
        of_all += amount * members;
    }
    if largest == 0 {
        return Ok(pack);
    }
    let mut amount = filling.min(of_all);
    while amount > largest {
        let asking = pack.with(|draft| set(&mut draft.table, amount))?;
        if portions_of(&asking).is_ok_and(|portions_then| cores(&portions_then) >= cores(&portions))
        {
            return Ok(asking);
        }
        // One member fewer.
        amount = (amount - 1) / largest * largest;
    }
    pack.with(|draft| set(&mut draft.table, largest))
}

/// How many members with this plan run side by side.
fn at_once(job: &Job, plan: &Plan, portions: &[Portion]) -> u64 {
    let needs = Portion::of_plan(plan, &job.model().geometry);
    let mut fitting_by_host = Vec::new();
    for portion in portions {
        let mut left = portion.clone();
        let mut fitting = 0;
        while needs.iter().all(|need| left.holds(need)) && left.cores > 0 {
            left.subtract(&needs[0]);
            fitting += 1;
        }
        fitting_by_host.push(fitting);
    }
    // The parts of a member are on different hosts, so no host holds more parts than there are members.
    let parts = needs.len() as u64;
    let mut fitting = fitting_by_host.iter().sum::<u64>() / parts;
    while fitting_by_host
        .iter()
        .map(|each| fitting.min(*each))
        .sum::<u64>()
        < fitting * parts
    {
        fitting -= 1;
    }
    let max_running = job
        .model()
        .sweep
        .as_ref()
        .and_then(|sweep| sweep.max_running);
    fitting.min(max_running.map_or(u64::MAX, u64::from)).max(1)
}

fn longest_walltime(job: &Job) -> Option<Seconds> {
    let cluster = job.cluster();
    let queues = match Site::idle(cluster).queue(&job.model().geometry) {
        Some(named) => named.split(',').collect(),
        None => cluster.queues(),
    };
    cluster.walltime_limit(queues).map(|(limit, _)| limit)
}
