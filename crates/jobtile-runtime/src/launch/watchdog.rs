//! Finds that a job hangs: every rank's own meter says that it has made no progress for the job's `stall`.
//!
//! A rank of which nothing is known counts as busy, so a failure to measure never ends a job.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jobtile_core::idset::IdSet;

use crate::os::world::command_timeout;
use crate::records::run_directory::RunDirectory;
use crate::records::usage::{HostUsage, RankUsage};

const MIN_PAUSE: Duration = Duration::from_secs(1);
/// The time for the shims to see that their stacks are wanted, beyond that for taking them.
const TIME_TO_NOTICE: Duration = Duration::from_secs(15);

/// Watches the ranks of one run.
#[derive(Clone)]
pub struct Watchdog {
    run: PathBuf,
    /// The time without progress that makes a hang.
    pub stall: Duration,
    /// The number of each node that has ranks, and how many it has.
    nodes: Vec<(u64, u32)>,
    /// When the watchdog has something to do next.
    pub next_look: Instant,
    /// Once the ranks have been asked for their stacks: until when those are waited for.
    stacks_by: Option<Instant>,
}

impl Watchdog {
    /// Watches the ranks that write their usage to the directory `run`.
    pub fn new(run: PathBuf, stall: Duration, nodes: Vec<(u64, u32)>) -> Self {
        Self {
            run,
            stall,
            nodes,
            next_look: Instant::now() + stall,
            stacks_by: None,
        }
    }

    /// Whether the job is to be ended now. Before that, its ranks get the time to leave their stacks.
    pub fn has_found_a_hang(&mut self) -> bool {
        let now = Instant::now();
        if now < self.next_look {
            return false;
        }
        self.next_look = now + MIN_PAUSE;
        if let Some(deadline) = self.stacks_by {
            let has_answered = |rank: &RankUsage| rank.has_ended || rank.stack.is_some();
            return now >= deadline || self.ranks().iter().all(has_answered);
        }
        match self.time_until_a_hang() {
            Some(time) => self.next_look = now + time.max(MIN_PAUSE),
            None => {
                RunDirectory::existing(&self.run).ask_for_stacks();
                self.stacks_by = Some(now + TIME_TO_NOTICE + command_timeout());
            }
        }
        false
    }

    /// The least time before the job could count as hung, or `None` if it does. The first busy host settles it, so a
    /// sound job costs one file for each `stall`.
    fn time_until_a_hang(&self) -> Option<Duration> {
        let mut has_live_rank = false;
        for &(node, ranks) in &self.nodes {
            let host = HostUsage::load(&self.run, node).unwrap_or_default();
            if host.ranks.len() < ranks as usize {
                return Some(self.stall / 4);
            }
            let mut quiet = f64::INFINITY;
            for rank in host.ranks.iter().filter(|rank| !rank.has_ended) {
                has_live_rank = true;
                quiet = quiet.min(rank.quiet_seconds);
            }
            if quiet.is_finite() {
                for gpu in &host.gpus {
                    quiet = quiet.min(gpu.quiet_seconds);
                }
            }
            let remaining = self.stall.as_secs_f64() - quiet;
            if remaining > 0.0 {
                return Some(Duration::from_secs_f64(remaining));
            }
        }
        if has_live_rank {
            None
        } else {
            Some(self.stall)
        }
    }

    /// The latest figures of all the ranks.
    pub fn ranks(&self) -> Vec<RankUsage> {
        let mut ranks = Vec::new();
        for &(node, _) in &self.nodes {
            ranks.extend(HostUsage::load(&self.run, node).unwrap_or_default().ranks);
        }
        ranks
    }
}

/// Groups ranks by their stacks. The smallest group comes first, since the cause of a hang is mostly there.
pub fn group_stacks<'a>(ranks: impl Iterator<Item = &'a RankUsage>) -> Vec<(IdSet, Vec<String>)> {
    let mut by_stack: BTreeMap<&Vec<String>, Vec<u32>> = BTreeMap::new();
    for rank in ranks {
        if let Some(stack) = &rank.stack
            && !stack.is_empty()
        {
            by_stack.entry(stack).or_default().push(rank.rank as u32);
        }
    }
    let mut groups: Vec<(IdSet, Vec<String>)> = by_stack
        .into_iter()
        .map(|(stack, ranks)| (ranks.into_iter().collect(), stack.clone()))
        .collect();
    groups.sort_by_key(|(ranks, _)| (ranks.len(), ranks.first()));
    groups
}
