//! The worker of one host takes members that fit what the sweep has there, and claims their cores like any run.

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::place::Plan;
use serde::{Deserialize, Serialize};

use super::allotment::Allotment;
use super::pool::{Feed, Pool, Setting};
use crate::error::{Result, cause};
use crate::launch::hosts::RunHosts;
use crate::launch::turn::{self, Attempt, OnThisHost, Request};
use crate::message::emit;
use crate::os::claims::Queue;
use crate::os::program::to_stderr;
use crate::rank::offer::Offer;
use crate::records::exit::ExitRecord;
use crate::records::member_table::MemberTable;
use crate::records::plan::StoredPlan;
use crate::records::portion::Portion;
use crate::records::spec::Named;

/// Members of one size.
#[derive(Serialize, Deserialize)]
pub struct Shape {
    members: Vec<u32>,
    /// Their plan on the idle allocation. No host runs them with less.
    plan: StoredPlan,
}

impl Shape {
    /// The members that all have this plan.
    pub fn new(members: Vec<u32>, plan: &Plan) -> Self {
        Self {
            members,
            plan: plan.into(),
        }
    }
}

/// What one worker may use, and what it cannot find out on its host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    /// What the sweep has of the host.
    pub portion: Portion,
    /// The host's part of the sweep's `max_running`.
    pub max_running: usize,
    /// How many workers the sweep has.
    pub workers: usize,
    /// Whether the host is one of an allocation.
    pub is_batch_job: bool,
    /// Whether the scheduler itself keeps the job off the host's reserved CPUs.
    pub mask_excludes_reserved: bool,
    /// The cores and GPUs that the scheduler has named there.
    pub named: Named,
}

/// Members of one size that this host can run.
struct Source {
    members: Vec<u32>,
    allotment: Allotment,
    /// The error is why a lone worker cannot run them after all.
    request: std::result::Result<OnThisHost, String>,
}

/// Starts members on this host.
pub struct Worker<'a> {
    table: &'a MemberTable,
    hosts: RunHosts,
    assignment: Assignment,
    sources: Vec<Source>,
    /// The queue of this host's runs. It is `None` where nothing can be claimed.
    queue: Option<Queue>,
    /// What the next member waits for, if other runs hold it.
    shortage: Option<String>,
}

impl<'a> Worker<'a> {
    /// Plans each shape on this host, and leaves those that do not fit to other workers.
    pub fn new(
        table: &'a MemberTable,
        cluster: &Cluster,
        setting: &Setting,
        shapes: Vec<Shape>,
        assignment: Assignment,
    ) -> Result<Self> {
        let part = std::slice::from_ref(&assignment.portion);
        let hosts = RunHosts::of_worker(cluster, &assignment.portion);
        let mut sources = Vec::new();
        for (number, shape) in shapes.into_iter().enumerate() {
            let Ok(job) = hosts.adapted(&table.member(shape.members[0])?) else {
                continue;
            };
            let Some(plan) = hosts.plan_within(&job, part, &shape.plan.into()) else {
                continue;
            };
            let mut terms = hosts.terms(&job, &setting.context, &plan);
            terms.is_batch_job = assignment.is_batch_job;
            let mut run = hosts.run_spec(&plan.runs[0]);
            run.mask_excludes_reserved = assignment.mask_excludes_reserved;
            let request = Offer::find(&run, &assignment.named, &terms)
                .and_then(|offer| OnThisHost::of_offer(offer, &job, &plan, terms.may_share));
            if let Err(error) = &request {
                to_stderr(error.messages());
                if assignment.workers > 1 {
                    continue;
                }
            }
            let at_once = (assignment.portion.cores / plan.runs[0].share.cores.max(1)) as usize;
            sources.push(Source {
                allotment: Allotment::new(
                    &setting.directory,
                    number,
                    shape.members.len(),
                    assignment.workers,
                    at_once,
                ),
                members: shape.members,
                request: request.map_err(|error| error.summary()),
            });
        }
        let first = sources
            .iter()
            .find_map(|source| source.request.as_ref().ok());
        let queue = match first.map(|request| Queue::open(request.queue())) {
            Some(Err(error)) => {
                warn_unclaimed(&error);
                None
            }
            opened => opened.and_then(std::io::Result::ok),
        };
        Ok(Self {
            table,
            hosts,
            assignment,
            sources,
            queue,
            shortage: None,
        })
    }
}

fn warn_unclaimed(error: &std::io::Error) {
    let message = format!(
        "cores cannot be claimed, so members run one at a time: {}",
        cause(error)
    );
    let hint = "set JOBTILE_LOCK_DIRECTORY to a node-local folder";
    emit(&to_stderr, [Diagnostic::warning(message).hint(hint)]);
}

/// Asks for a member's cores once. Without claims, only a member that runs alone is sure of its own.
fn claim(request: &mut OnThisHost, queue: &mut Option<Queue>, is_alone: bool) -> Attempt {
    match queue.as_mut().map(|queue| turn::ask(request, queue)) {
        Some(Ok(attempt)) => return attempt,
        Some(Err(error)) => {
            warn_unclaimed(&error);
            *queue = None;
        }
        None => {}
    }
    if is_alone {
        Ok(request.regardless_of_others())
    } else {
        Err(request.need())
    }
}

impl Feed for Worker<'_> {
    fn start_one(&mut self, pool: &mut Pool<'_>) -> Result<bool> {
        self.shortage = None;
        self.sources
            .retain(|source| !source.allotment.is_exhausted());
        let free = pool.left_of(vec![self.assignment.portion.clone()]);
        let has_room = pool.running() < self.assignment.max_running;
        for source in self.sources.iter_mut().filter(|_| has_room) {
            let request = match &mut source.request {
                Ok(request) => request,
                Err(reason) => {
                    while let Some(position) = source.allotment.take()? {
                        pool.record_end(
                            source.members[position],
                            ExitRecord::own_failure(reason.clone()),
                        )?;
                    }
                    continue;
                }
            };
            if pool.running() > 0 && !free[0].holds(request.portion()) {
                continue;
            }
            // Smaller members do not overtake one that waits for other runs, since they would starve it.
            let grant = match claim(request, &mut self.queue, pool.running() == 0) {
                Ok(grant) => grant,
                Err(shortage) => {
                    self.shortage = Some(shortage);
                    return Ok(false);
                }
            };
            let Some(position) = source.allotment.take()? else {
                continue;
            };
            let mut context = pool.context_of(source.members[position]);
            context.is_local = true;
            context.part.clear();
            context.terms = Default::default();
            pool.start(
                self.table,
                context,
                &self.hosts,
                grant,
                vec![request.portion().clone()],
            )?;
            return Ok(true);
        }
        if let Some(queue) = &mut self.queue {
            queue.leave();
        }
        Ok(false)
    }

    fn is_exhausted(&self) -> bool {
        self.sources
            .iter()
            .all(|source| source.allotment.is_exhausted())
    }

    fn shortage(&self) -> Option<&str> {
        self.shortage.as_deref()
    }
}
