//! A run waits for its turn, and then claims all that it needs at once.
//!
//! On one machine it chooses and claims the very CPUs and GPUs. In an allocation it claims amounts of each host, in a
//! ledger on the host that the runs are started from, and leaves the choice of CPUs to its shims. Runs are served in
//! the order of their arrival, so a large one is never starved by small ones.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::place::Plan;
use jobtile_core::units::Bytes;

use super::hosts::RunHosts;
use crate::error::{Result, cause};
use crate::job::ResolvedJob;
use crate::message::{Tell, emit};
use crate::os::claims::{self, Claims, Queue, Region};
use crate::os::machine;
use crate::os::signals::{ORPHANED, SIGTERM, Signals, asks_to_end};
use crate::rank::offer::{Offer, Reservation, Resources};
use crate::records::events::{Record, Waiting};
use crate::records::manifest::RunContext;
use crate::records::plan::HostRecord;
use crate::records::portion::{Portion, describe};
use crate::records::spec::Named;

/// How often the first run in the queue looks for what it needs.
pub const POLL: Duration = Duration::from_millis(20);
/// Those behind it look less often the longer they have waited.
const MAX_POLL: Duration = Duration::from_millis(250);
/// Memory is counted in this unit, and rounded down, so that runs which fit exactly still do.
const MEMORY_UNIT: u64 = 4 << 20;
/// Each host has a counter of cores, one of GPUs and one of memory.
const COUNTERS_PER_HOST: usize = 3;

/// What a run has been given. It is the run's until this is dropped.
pub struct Grant {
    /// The plan on what was free.
    pub plan: Plan,
    /// The binding, if the run is on this host alone and has chosen it already.
    pub record: Option<HostRecord>,
    /// The claims, unless the run needs none or none can be made here.
    pub _claims: Option<Claims>,
}

impl Grant {
    /// The grant of a run that competes with no other for its hosts.
    pub fn unclaimed(plan: Plan) -> Self {
        Self {
            plan,
            record: None,
            _claims: None,
        }
    }
}

/// How a wait has ended.
pub enum Turn {
    /// The run has what it needs.
    Granted(Box<Grant>),
    /// This signal has asked it to end.
    Interrupted(i32),
}

/// A grant that is not held yet, or else what the run waits for, as in "2 cores: other runs hold CPUs 0-1".
pub type Attempt = std::result::Result<Grant, String>;

/// Something that a run asks for until it gets it.
pub trait Request {
    /// The queue of the runs that compete with it.
    fn queue(&self) -> Region;

    /// What it asks for, as in "2 cores".
    fn need(&self) -> String;

    /// Claims all that it needs, or nothing. No other run is claiming meanwhile.
    fn claim(&mut self, claims: &Claims) -> io::Result<Attempt>;

    /// Whether it takes nothing from those who wait, and so need not stand behind them.
    fn may_overtake(&self) -> bool;
}

/// Asks once. If that is in vain, this process keeps or takes a place in the queue.
pub fn ask(request: &mut dyn Request, queue: &mut Queue) -> io::Result<Attempt> {
    let attempt = if !request.may_overtake() && queue.has_someone_ahead()? {
        Err(format!("{}, behind runs that came earlier", request.need()))
    } else {
        let claims = Claims::open()?;
        match claims.in_turn(|| request.claim(&claims))?? {
            Ok(grant) => Ok(Grant {
                _claims: Some(claims),
                ..grant
            }),
            Err(shortage) => Err(shortage),
        }
    };
    match &attempt {
        Ok(_) => queue.leave(),
        Err(_) => queue.join()?,
    }
    Ok(attempt)
}

/// Waits until the job can have its `plan`, or one as good on other hosts of the allocation.
pub fn wait(
    job: &ResolvedJob,
    context: &RunContext,
    hosts: &RunHosts,
    plan: Plan,
    tell: Tell<'_>,
) -> Result<Turn> {
    let result = if hosts.batch.is_none() {
        let mut request = OnThisHost::new(job, context, hosts, &plan)?;
        wait_for(&mut request, context, tell)
    } else if job.model.script.is_none() {
        let mut request = InAllocation::new(job, context, hosts, &plan)?;
        wait_for(&mut request, context, tell)
    } else {
        // A script in an allocation leaves the claims to its steps.
        return Ok(Turn::Granted(Box::new(Grant::unclaimed(plan))));
    };
    Ok(result.unwrap_or_else(|error| {
        // The shims meet the same fault, and warn of it.
        log::debug!("nothing can be claimed: {}", cause(&error));
        Turn::Granted(Box::new(Grant::unclaimed(plan)))
    }))
}

/// Asks until the request is granted, and says what it waits for: in the status of a stored job, or else at once.
pub fn wait_for(
    request: &mut dyn Request,
    context: &RunContext,
    tell: Tell<'_>,
) -> io::Result<Turn> {
    let mut queue = Queue::open(request.queue())?;
    let mut signals = None;
    let mut told = None;
    let start = Instant::now();
    loop {
        let shortage = match ask(request, &mut queue)? {
            Ok(grant) => return Ok(Turn::Granted(Box::new(grant))),
            Err(shortage) => shortage,
        };
        let signals = signals.get_or_insert_with(Signals::hold);
        let is_behind = queue.has_someone_ahead()?;
        match &context.job_directory {
            Some(directory) if !context.is_nested && told != Some(is_behind) => {
                let reason = format!("waits for {shortage}");
                let _ = Waiting { reason }.save(directory);
            }
            _ if told.is_none() => emit(
                tell,
                [Diagnostic::advice(format!("waiting for {shortage}"))],
            ),
            _ => {}
        }
        told = Some(is_behind);
        let max_pause = if is_behind { MAX_POLL } else { 5 * POLL };
        let pause = (start.elapsed() / 50).clamp(POLL, max_pause);
        match signals.next(pause).map(|received| received.signal) {
            Some(ORPHANED) => return Ok(Turn::Interrupted(SIGTERM)),
            Some(signal) if asks_to_end(signal) => return Ok(Turn::Interrupted(signal)),
            _ => {}
        }
    }
}

/// The request of a run that is on this host alone.
pub struct OnThisHost {
    plan: Plan,
    offer: Offer,
    is_script: bool,
    may_share: bool,
    need: Portion,
    /// How much memory the runs on this host may ask for together.
    total_memory: Option<Bytes>,
    queue: Region,
    memory: Region,
}

impl OnThisHost {
    /// The request for a plan on this machine.
    pub fn new(
        job: &ResolvedJob,
        context: &RunContext,
        hosts: &RunHosts,
        plan: &Plan,
    ) -> Result<Self> {
        let terms = hosts.terms(job, context, plan);
        let offer = Offer::find(&hosts.run_spec(&plan.runs[0]), &Named::default(), &terms)?;
        Self::of_offer(offer, job, plan, terms.may_share)
    }

    /// The request for a plan of which this host has made an offer.
    pub fn of_offer(offer: Offer, job: &ResolvedJob, plan: &Plan, may_share: bool) -> Result<Self> {
        // The runs in a rank or a script divide what that has, and compete only with each other.
        let holder = Reservation::around().map_or(0, |around| around.holder);
        let scope = format!("{} {holder}", claims::depth());
        Ok(Self {
            offer,
            is_script: job.model.script.is_some(),
            may_share,
            need: Portion::of_plan(plan, &job.model.geometry).swap_remove(0),
            total_memory: plan.runs[0].memory,
            queue: Region::named(&format!("queue {scope} {}", machine::inherited_cpus()?)),
            memory: Region::named(&format!("memory {scope}")),
            plan: plan.clone(),
        })
    }

    /// What it takes of the host.
    pub fn portion(&self) -> &Portion {
        &self.need
    }

    /// The grant for a host on which nothing can be claimed.
    pub fn regardless_of_others(&self) -> Grant {
        Grant {
            record: Some(self.offer.regardless_of_others()),
            ..Grant::unclaimed(self.plan.clone())
        }
    }
}

impl Request for OnThisHost {
    fn queue(&self) -> Region {
        self.queue
    }

    fn need(&self) -> String {
        let need = std::slice::from_ref(&self.need);
        describe(need, need)
    }

    fn claim(&mut self, claims: &Claims) -> io::Result<Attempt> {
        let units = self.need.memory_bytes.unwrap_or(0) / MEMORY_UNIT;
        if units > 0
            && let Some(total) = self.total_memory
            && let Some(taken) = claims.amounts(self.memory)?.get(&0)
            && (taken + units) * MEMORY_UNIT > total.0
        {
            let taken = Bytes(taken * MEMORY_UNIT).rounded();
            let shortage = format!(
                "{}: other runs hold {taken} of {}",
                self.need(),
                total.rounded()
            );
            return Ok(Err(shortage));
        }
        let record = match self.offer.choose(claims, &Resources::default())? {
            Ok(record) => record,
            Err(busy) => return Ok(Err(format!("{}: other runs hold {busy}", self.need()))),
        };
        self.offer.hold(claims, &record, self.is_script)?;
        claims.hold_amount(self.memory, 0, units)?;
        Ok(Ok(Grant {
            record: Some(record),
            ..Grant::unclaimed(self.plan.clone())
        }))
    }

    fn may_overtake(&self) -> bool {
        self.may_share && self.need.gpus == 0 && self.need.memory_bytes.is_none()
    }
}

/// The request of a run that may have any hosts of the allocation around it.
pub struct InAllocation<'a> {
    hosts: &'a RunHosts,
    job: ResolvedJob,
    /// The plan when nothing else runs, and what that takes.
    plan: &'a Plan,
    need: Vec<Portion>,
    may_share: bool,
    all: Vec<Portion>,
    ledger: Region,
    queue: Region,
    /// What was free when no plan was found, which spares the solver the same question.
    too_little: Option<Vec<Portion>>,
    /// It asks for exactly `need`, and not for a plan.
    is_fixed: bool,
}

impl<'a> InAllocation<'a> {
    /// The request of a job whose plan on the idle allocation is `plan`.
    pub fn new(
        job: &ResolvedJob,
        context: &RunContext,
        hosts: &'a RunHosts,
        plan: &'a Plan,
    ) -> Result<Self> {
        let terms = hosts.terms(job, context, plan);
        let mut scope = terms.allocation_id;
        // The steps of a packed member divide that member's part.
        if !context.part.is_empty() {
            scope += &format!(" {:?} {:?}", context.index, context.part);
        }
        Ok(Self {
            hosts,
            job: hosts.adapted(job)?,
            plan,
            need: Portion::of_plan(plan, &job.model.geometry),
            may_share: terms.may_share,
            all: hosts.portions(),
            ledger: Region::named(&format!("ledger {scope}")),
            queue: Region::named(&format!("queue {scope}")),
            too_little: None,
            is_fixed: false,
        })
    }

    /// Makes this a request for these very portions.
    pub fn for_exactly(self, need: Vec<Portion>) -> Self {
        Self {
            need,
            may_share: false,
            is_fixed: true,
            ..self
        }
    }

    fn free(&self, taken: &HashMap<usize, u64>) -> Vec<Portion> {
        let mut free = self.all.clone();
        for (position, portion) in free.iter_mut().enumerate() {
            let amount = |counter| {
                taken
                    .get(&(position * COUNTERS_PER_HOST + counter))
                    .copied()
            };
            portion.subtract(&Portion {
                host: String::new(),
                cores: amount(0).unwrap_or(0) as u32,
                gpus: amount(1).unwrap_or(0) as u32,
                memory_bytes: amount(2).map(|units| units * MEMORY_UNIT),
            });
        }
        free
    }

    /// A plan on what is free, with what it takes.
    fn fit(&self, free: &[Portion]) -> Option<(Plan, Vec<Portion>)> {
        let by_host: HashMap<&str, &Portion> = free
            .iter()
            .map(|portion| (&*portion.host, portion))
            .collect();
        let is_free = |need: &Portion| {
            by_host
                .get(&*need.host)
                .is_some_and(|free| free.holds(need))
        };
        if free == self.all || self.need.iter().all(is_free) {
            return Some((self.plan.clone(), self.need.clone()));
        }
        if self.is_fixed || self.too_little.as_deref() == Some(free) {
            return None;
        }
        let plan = self.hosts.plan_within(&self.job, free, self.plan)?;
        let need = Portion::of_plan(&plan, &self.job.model.geometry);
        Some((plan, need))
    }
}

impl Request for InAllocation<'_> {
    fn queue(&self) -> Region {
        self.queue
    }

    fn need(&self) -> String {
        describe(&self.need, &self.need)
    }

    fn claim(&mut self, claims: &Claims) -> io::Result<Attempt> {
        let free = self.free(&claims.amounts(self.ledger)?);
        let Some((plan, need)) = self.fit(&free) else {
            if self.may_overtake() {
                return Ok(Ok(Grant::unclaimed(self.plan.clone())));
            }
            let left = describe(&free, &self.need);
            self.too_little = Some(free);
            return Ok(Err(format!(
                "{}: other runs leave {left} of the allocation",
                self.need()
            )));
        };
        let by_host: HashMap<&str, &Portion> = need
            .iter()
            .map(|portion| (&*portion.host, portion))
            .collect();
        for (position, host) in self.all.iter().enumerate() {
            let Some(portion) = by_host.get(&*host.host) else {
                continue;
            };
            let memory = portion.memory_bytes.unwrap_or(0) / MEMORY_UNIT;
            let amounts = [portion.cores.into(), portion.gpus.into(), memory];
            for (counter, amount) in amounts.into_iter().enumerate() {
                claims.hold_amount(self.ledger, position * COUNTERS_PER_HOST + counter, amount)?;
            }
        }
        Ok(Ok(Grant::unclaimed(plan)))
    }

    fn may_overtake(&self) -> bool {
        let is_modest = |need: &Portion| need.gpus == 0 && need.memory_bytes.is_none();
        self.may_share && self.need.iter().all(is_modest)
    }
}
