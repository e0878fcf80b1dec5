//! One slot for each rank, with so much of a per-slot consumable that a host can take only one.
//!
//! It needs nothing from the site, but guarantees nothing, so it is used only on request.

use jobtile_core::cluster::{AllocationRule, Nodes};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;
use jobtile_core::place::Site;
use jobtile_core::request::{Memory, Need, Shape};
use jobtile_core::units::{Bytes, MIB};
use jobtile_core::words::count;

use super::request::name_hosts;
use crate::scheduler::{Request, Subject};

/// The part of a host's consumable that is asked for, which leaves a little for the host itself.
const PERCENT: u64 = 95;

pub fn request(subject: Subject<'_>, need: &Need, resource: &str) -> Result<Request, Diagnostic> {
    let (job, cluster) = (subject.job, subject.cluster);
    let fail = |cause: String, cure: &str| {
        Diagnostic::error(format!("`slot_per_process` {cause}"))
            .at(job.draft.span(Key::Native))
            .hint(cure)
    };
    let Shape::Ranks { processes, cores } = need.shape else {
        return Err(fail(
            "needs equal ranks, with no limits, totals or tile".into(),
            "remove it, and a sure request is chosen",
        ));
    };
    let queue = Site::idle(cluster).queue(&job.geometry);
    let named = job
        .geometry
        .hosts
        .clone()
        .unwrap_or_else(|| cluster.hosts());
    let in_reach = cluster
        .nodes()
        .iter()
        .filter(|nodes| queue.is_none_or(|queue| nodes.serves(queue)));
    let hosts: Vec<(&Nodes, _, Bytes)> = in_reach
        .filter_map(|nodes| {
            Some((
                nodes,
                nodes.hosts.intersection(&named),
                *nodes.consumables.get(resource)?,
            ))
        })
        .filter(|(_, hosts, _)| !hosts.is_empty())
        .collect();
    let is_wide = |nodes: &Nodes| nodes.kind.usable.core_count() >= cores;
    let Some(least) = hosts
        .iter()
        .filter(|(nodes, ..)| is_wide(nodes))
        .map(|(.., own)| *own)
        .min()
    else {
        let cause = format!(
            "names {resource}, but no host with {} has that as a consumable",
            count(cores, "core")
        );
        return Err(fail(
            cause,
            "name a memory consumable that `jobtile cluster --format toml` lists",
        ));
    };
    let wanted = if let Some(Memory::PerCore(each)) = need.memory {
        each.0 * u64::from(cores)
    } else {
        0
    };
    let figure = Bytes(
        (least.0 / 100 * PERCENT / MIB)
            .max(wanted.div_ceil(MIB))
            .max(1)
            * MIB,
    );
    let room: u64 = hosts
        .iter()
        .map(|(_, hosts, own)| hosts.len() * (own.0 / figure.0))
        .sum();
    if room < processes {
        let cause = format!(
            "cannot be met: the hosts have {} of {resource}={figure}, not {processes}",
            count(room, "slot")
        );
        return Err(fail(cause, "remove it, and a sure request is chosen"));
    }
    let spreads = cluster.parallel_environments.iter().filter(|environment| {
        environment.control_slaves
            && matches!(
                environment.rule,
                AllocationRule::Fixed(1) | AllocationRule::RoundRobin | AllocationRule::FillUp
            )
    });
    let environment = spreads.min_by_key(|environment| environment.rule == AllocationRule::FillUp);
    let environment = environment.ok_or_else(|| {
        fail(
            "needs a parallel environment that spans hosts".into(),
            "ask an administrator for one",
        )
    })?;

    let defeats =
        hosts
            .iter()
            .filter(|(.., own)| *own >= figure)
            .filter_map(|(nodes, hosts, own)| {
                let (slots, own_cores) = (own.0 / figure.0, nodes.kind.usable.core_count());
                let outcome = if slots * u64::from(cores) <= own_cores.into() {
                    "they have cores for those"
                } else {
                    "the job would then fail"
                };
                match slots {
                    _ if !is_wide(nodes) => Some(format!(
                        "{hosts}, with too few cores ({own_cores}) and enough {resource}"
                    )),
                    2.. => Some(format!(
                        "{hosts}, with {resource} for {slots} ranks ({outcome})"
                    )),
                    _ => None,
                }
            });
    let defeats: Vec<String> = defeats.collect();
    let verdict = if defeats.is_empty() {
        "no host defeats it today".into()
    } else {
        format!("it is defeated by {}", defeats.join("; and by "))
    };
    let summary = format!(
        "one slot a rank with {resource}={}M, which reserves no cores; {verdict}",
        figure.0 / MIB
    );
    let mut request = Request::new(need, summary.clone(), processes * u64::from(cores));
    request.explain(
        format!("-pe {} {processes}", environment.name),
        format!("Asks for {summary}."),
    );
    request.add(format!("-l {resource}={}M", figure.0 / MIB));
    name_hosts(&mut request, cluster, &named, queue);
    request.terms.cores_a_slot = Some(cores);
    request.is_sure = false;
    request.approximations.push((Key::Native, summary));
    Ok(request)
}
