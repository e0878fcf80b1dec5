//! The members that the head runs itself, through a launcher: those of several hosts, and those that name the
//! scheduler's own launcher.

use std::collections::VecDeque;

use jobtile_core::place::Plan;

use super::pool::{Feed, Pool};
use crate::error::Result;
use crate::job::ResolvedJob;
use crate::launch::hosts::RunHosts;
use crate::launch::turn::Grant;
use crate::records::member_table::MemberTable;
use crate::records::portion::Portion;

/// Members of one size that have not started.
struct Waiting {
    members: VecDeque<u32>,
    job: ResolvedJob,
    /// Their plan when nothing else runs.
    plan: Plan,
    /// What was free when they last did not fit.
    too_little: Vec<Portion>,
}

/// Starts such members wherever the allocation has room.
pub struct SpanningMembers<'a> {
    hosts: &'a RunHosts,
    table: &'a MemberTable,
    max_running: usize,
    sizes: Vec<Waiting>,
}

impl<'a> SpanningMembers<'a> {
    /// There are none yet.
    pub fn new(hosts: &'a RunHosts, table: &'a MemberTable, max_running: usize) -> Self {
        Self {
            hosts,
            table,
            max_running,
            sizes: Vec::new(),
        }
    }

    /// Adds members of the size that `job` has. Those that were added earlier have the first choice of room.
    pub fn add(&mut self, members: Vec<u32>, job: ResolvedJob, plan: Plan) {
        self.sizes.push(Waiting {
            members: members.into(),
            job,
            plan,
            too_little: Vec::new(),
        });
    }
}

impl Feed for SpanningMembers<'_> {
    fn start_one(&mut self, pool: &mut Pool<'_>) -> Result<bool> {
        if pool.running() >= self.max_running {
            return Ok(false);
        }
        let free = pool.left_of(self.hosts.portions());
        for size in &mut self.sizes {
            let Some(&index) = size.members.front() else {
                continue;
            };
            let plan = if pool.running() == 0 {
                size.plan.clone()
            } else if size.too_little != free
                && let Some(plan) = self.hosts.plan_within(&size.job, &free, &size.plan)
            {
                plan
            } else {
                size.too_little = free.clone();
                continue;
            };
            size.members.pop_front();
            let need = Portion::of_plan(&plan, &size.job.model.geometry);
            let mut context = pool.context_of(index);
            context.part = Portion::narrowed(&self.hosts.portions(), &need);
            pool.start(
                self.table,
                context,
                self.hosts,
                Grant::unclaimed(plan),
                need,
            )?;
            return Ok(true);
        }
        Ok(false)
    }

    fn is_exhausted(&self) -> bool {
        self.sizes.iter().all(|size| size.members.is_empty())
    }
}
