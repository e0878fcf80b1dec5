//! Checks a plan of the solver against the rules, and works out its merits.

use jobtile_core::place::{NodeRun, Plan};

use crate::case::{Case, Level, are_mixed, meets};
use crate::rules::{Cost, Merits, OnNode, Rank, mask_of, touched};

fn ensure(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// Returns the ranks on one node of a run, or the first rule that they break.
fn checked_ranks(on: &OnNode<'_>, run: &NodeRun) -> Result<Vec<Rank>, String> {
    let job_cpus = mask_of(run.binding.cpus.iter());
    let mut ranks = Vec::new();
    for rank in &run.binding.ranks {
        let part = &on.case.parts[rank.component];
        let cpus = mask_of(rank.cpus.iter());
        ensure(
            cpus & !job_cpus == 0 && (cpus == job_cpus || !rank.floating),
            "a mask is not within the job's CPUs",
        )?;
        let width = touched(on.node, cpus, on.unit(part).level).count_ones();
        ensure(
            rank.floating || width == part.width,
            "a mask has the wrong width",
        )?;
        ranks.push(Rank {
            part: rank.component,
            cpus: if rank.floating { 0 } else { cpus },
            gpus: mask_of(rank.gpus.iter().copied()),
        });
    }
    let cores = touched(on.node, job_cpus, Level::Core).count_ones();
    ensure(
        cores == run.share.cores && on.may_give(&ranks, cores),
        "the node gives the wrong cores",
    )?;
    ensure(
        on.upper_limits_hold(&ranks) && on.is_complete(&ranks) && on.gpus_are_right(&ranks),
        "a limit is broken",
    )?;
    Ok(ranks)
}

/// Returns the merits of a plan, or the first rule that it breaks.
pub fn judge(case: &Case, plan: &Plan) -> Result<Merits, String> {
    let node_count = plan.nodes() as u32;
    let wanted = case.processes(node_count);
    let may_be_empty = node_count > wanted.iter().sum();
    ensure(plan.hosts().repeated().is_none(), "a host is repeated")?;

    let mut nodes = Vec::new();
    let mut held = vec![0; wanted.len()];
    let mut cost = Cost::default();
    // A node gives the sockets that it touches, and may be counted as giving up to one per core.
    let mut min_sockets = 0;
    let mut max_sockets = 0;
    let mut cores = 0;
    let mut hwthreads = 0;
    for run in &plan.runs {
        for host in run.hosts.iter() {
            let node = &case.nodes[host[1..].parse::<usize>().unwrap()];
            let on = OnNode::new(case, node, node_count);
            let ranks = checked_ranks(&on, run)?;
            ensure(!ranks.is_empty() || may_be_empty, "a node is empty")?;
            for rank in &ranks {
                held[rank.part] += 1;
            }
            let job_cpus = mask_of(run.binding.cpus.iter());
            min_sockets += touched(node, job_cpus, Level::Socket).count_ones();
            max_sockets += run.share.cores.min(node.counts.sockets);
            cores += run.share.cores;
            hwthreads += job_cpus.count_ones();
            cost = cost + on.cost(&ranks);
            nodes.push(node);
        }
    }

    let is_mixed = are_mixed(&nodes);
    ensure(
        held == wanted && !(is_mixed && case.mixed_nodes == "forbid"),
        "the wrong ranks or node types",
    )?;
    ensure(
        meets(case.total_nodes, node_count)
            && (min_sockets..=max_sockets).any(|sockets| meets(case.total_sockets, sockets))
            && meets(case.total_cores, cores)
            && meets(case.total_hwthreads, hwthreads),
        "a total is broken",
    )?;
    let fullest = plan.runs.iter().map(|run| run.share.processes()).max();
    Ok(Merits {
        mixes_unwillingly: is_mixed && case.mixed_nodes == "avoid",
        nodes: node_count,
        cost,
        fullest: fullest.unwrap_or(0),
    })
}
