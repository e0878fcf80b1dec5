//! Any allotment that a request permits holds the job. Each scheduler is a model that reads the directives.

use jobtile_core::cluster::{AllocationRule, Cluster, NodeGroup, SchedulerName};
use jobtile_core::hostlist::HostList;
use jobtile_core::place::{Allocation, HostAllocation, Site};
use jobtile_schedulers::request::Request;

use crate::requests::{RULES, request, site};

struct Dice(fastrand::Rng);

impl Dice {
    fn below(&mut self, bound: u32) -> u32 {
        self.0.u32(..bound)
    }

    fn job(&mut self) -> String {
        let extras = [
            "processes_per_node = 3",
            "processes_per_socket = 1",
            "tile_size = { multiple_of = 4 }",
            "tile_size = 8",
            "total_nodes = 3",
            "memory_per_process = '5G'",
            "memory_per_node = '9G'",
            "exclusive = true",
            "mixed_nodes = 'allow'",
            "total_cores = 12",
        ];
        let mut lines = vec![
            format!("processes = {}", 1 + self.below(9)),
            format!(
                "threads_per_process = {}",
                [1, 1, 2, 3, 4, 8][self.below(6) as usize]
            ),
        ];
        for extra in [0; 2]
            .map(|_| self.below(14) as usize)
            .into_iter()
            .filter_map(|position| extras.get(position))
        {
            if lines
                .iter()
                .all(|line| line.split(' ').next() != extra.split(' ').next())
            {
                lines.push((*extra).into());
            }
        }
        lines.join("\n")
    }

    /// The hosts in any order, each with its nodes and the cores that other jobs have left it.
    fn load<'a>(&mut self, cluster: &'a Cluster) -> Vec<(String, &'a NodeGroup, u32)> {
        let mut hosts = Vec::new();
        for (host, nodes) in cluster
            .nodes()
            .iter()
            .flat_map(|nodes| nodes.hosts.iter().map(move |host| (host, nodes)))
        {
            let cores = nodes.node_type.topology.core_count();
            let free = if self.below(3) == 0 {
                self.below(cores)
            } else {
                cores
            };
            hosts.insert(
                self.below(hosts.len() as u32 + 1) as usize,
                (host, nodes, free),
            );
        }
        hosts
    }
}

/// What follows `start` in the first directive that begins so.
fn option(request: &Request, start: &str) -> Option<String> {
    let lines = crate::lines(request);
    lines
        .iter()
        .find_map(|line| line.strip_prefix(start))
        .map(String::from)
}

fn number(request: &Request, start: &str) -> Option<u32> {
    option(request, start).map(|text| text.trim_end_matches('M').parse().unwrap())
}

fn mebibytes(nodes: &NodeGroup) -> u32 {
    (nodes.node_type.memory.unwrap().0 >> 20) as u32
}

/// What Grid Engine makes of the directives, by its manual and by what it was seen to do.
fn sge_allocation(
    request: &Request,
    cluster: &Cluster,
    hosts: &[(String, &NodeGroup, u32)],
) -> Option<Vec<u32>> {
    let environment = option(request, "-pe ");
    let environment = environment.as_ref().and_then(|text| text.split_once(' '));
    let rule = environment.map(|(name, _)| {
        cluster
            .parallel_environments
            .iter()
            .find(|one| one.name == name)
            .unwrap()
            .rule
    });
    let offer = |(host, nodes, free): &(String, &NodeGroup, u32)| {
        let is_named = option(request, "-l hostname=")
            .is_none_or(|names| names.split('|').any(|name| name == host));
        let is_open =
            option(request, "-l excl=").is_none() || *free == nodes.node_type.topology.core_count();
        if is_named && is_open {
            (mebibytes(nodes) / number(request, "-l h_vmem=").unwrap_or(2048)).min(*free)
        } else {
            0
        }
    };
    let mut left: u32 = environment.map_or(1, |(_, slots)| slots.parse().unwrap());
    let (all, mut granted) = (left, vec![0; hosts.len()]);
    for _ in 0..if rule == Some(AllocationRule::RoundRobin) {
        all
    } else {
        1
    } {
        for (own, host) in granted.iter_mut().zip(hosts) {
            let room = (offer(host) - *own).min(left);
            let taken = match rule.unwrap_or(AllocationRule::OneHost) {
                AllocationRule::FillUp => room,
                AllocationRule::RoundRobin => room.min(1),
                AllocationRule::Fixed(slots) => slots * u32::from(room >= slots),
                AllocationRule::OneHost => all * u32::from(room >= all),
            };
            (*own, left) = (*own + taken, left - taken);
        }
    }
    (left == 0).then_some(granted)
}

fn slurm_allocation(
    request: &Request,
    _: &Cluster,
    hosts: &[(String, &NodeGroup, u32)],
) -> Option<Vec<u32>> {
    let listed = |start: &str, host: &str| {
        option(request, start).map(|list| list.parse::<HostList>().unwrap().contains(host))
    };
    let (is_exclusive, each) = (
        option(request, "--exclusive").is_some(),
        number(request, "--cpus-per-task=").unwrap_or(1),
    );
    let share =
        number(request, "--nodes=").map(|_| number(request, "--ntasks-per-node=").unwrap_or(1));
    let mut left = number(request, "--ntasks=")
        .unwrap_or_else(|| number(request, "--nodes=").unwrap() * share.unwrap());
    let granted = hosts.iter().map(|(host, nodes, free)| {
        let cores = nodes.node_type.topology.core_count();
        let is_open = listed("--exclude=", host) != Some(true)
            && listed("--nodelist=", host) != Some(false)
            && (!is_exclusive || *free == cores)
            && number(request, "--mem=").is_none_or(|wanted| wanted <= mebibytes(nodes));
        let room = if is_open {
            (mebibytes(nodes) / number(request, "--mem-per-cpu=").unwrap_or(1)).min(*free) / each
        } else {
            0
        }
        .min(left);
        let tasks = share.map_or(room, |share| share * u32::from(room >= share));
        left -= tasks;
        if is_exclusive && tasks > 0 {
            cores
        } else {
            tasks * each
        }
    });
    let granted = granted.collect();
    (left == 0).then_some(granted)
}

/// Deals `count` pieces of `each` slots to the hosts that `is_open`, at most `most` to a host.
fn dealt(
    hosts: &[(String, &NodeGroup, u32)],
    is_exclusive: bool,
    [mut count, each, most]: [u32; 3],
    is_open: impl Fn(&str, &NodeGroup) -> u32,
) -> Option<Vec<u32>> {
    let granted = hosts.iter().map(|(host, nodes, free)| {
        let cores = nodes.node_type.topology.core_count();
        let taken = (free / each).min(is_open(host, nodes)).min(most).min(count)
            * u32::from(!is_exclusive || *free == cores);
        count -= taken;
        if is_exclusive && taken > 0 {
            cores
        } else {
            taken * each
        }
    });
    let granted = granted.collect();
    (count == 0).then_some(granted)
}

/// The number that follows `start` anywhere in the directives.
fn inner(request: &Request, start: &str) -> Option<u32> {
    crate::lines(request).iter().find_map(|line| {
        line.split_once(start)?
            .1
            .split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    })
}

fn pbs_allocation(
    request: &Request,
    _: &Cluster,
    hosts: &[(String, &NodeGroup, u32)],
) -> Option<Vec<u32>> {
    let (select, place) = (
        option(request, "-l select=")?,
        option(request, "-l place=")?,
    );
    let count = select
        .split('+')
        .map(|chunk| chunk.split(':').next().unwrap().parse::<u32>().unwrap())
        .sum();
    let most = if place.starts_with("scatter") {
        1
    } else {
        count
    };
    dealt(
        hosts,
        place.contains("excl"),
        [count, inner(request, "ncpus=")?, most],
        |host, nodes| {
            let is_named = !select.contains("host=") || select.contains(&format!("host={host}:"));
            u32::from(is_named) * (mebibytes(nodes) / inner(request, ":mem=").unwrap_or(1))
        },
    )
}

/// At a site that keeps the nodes of a request apart wherever the request says that it relies on that.
fn torque_allocation(
    request: &Request,
    _: &Cluster,
    hosts: &[(String, &NodeGroup, u32)],
) -> Option<Vec<u32>> {
    let nodes = option(request, "-l nodes=")?;
    // Each group is a count or a host, with its `ppn`.
    let mut groups = Vec::new();
    for group in nodes.split('+') {
        let (first, properties) = group.split_once(":ppn=")?;
        let each: u32 = properties.split(':').next()?.parse().ok()?;
        groups.push((first, first.parse().unwrap_or(1), each));
    }
    let slots: u32 = groups.iter().map(|(_, count, each)| count * each).sum();
    // The whole job's memory is divided evenly among its slots.
    let per_slot = inner(request, "-l pmem=").or(inner(request, "-l mem=").map(|all| all / slots));
    let is_exclusive = crate::lines(request).iter().any(|line| line == "-n");
    let mut granted = vec![0; hosts.len()];
    for (first, count, each) in groups {
        let is_named = first.parse::<u32>().is_err();
        let most = if request.is_sure && !is_named {
            count
        } else {
            1
        };
        let mut unused = hosts.to_vec();
        for ((.., free), taken) in unused.iter_mut().zip(&granted) {
            if *taken > 0 {
                *free = 0;
            }
        }
        let more = dealt(&unused, is_exclusive, [count, each, most], |host, nodes| {
            if is_named && host != first {
                return 0;
            }
            mebibytes(nodes) / per_slot.unwrap_or(1) / each
        })?;
        for (taken, more) in granted.iter_mut().zip(more) {
            *taken += more;
        }
    }
    Some(granted)
}

fn lsf_allocation(
    request: &Request,
    _: &Cluster,
    hosts: &[(String, &NodeGroup, u32)],
) -> Option<Vec<u32>> {
    let slots = number(request, "-n ")?;
    let each = inner(request, "ptile=")
        .or(inner(request, "block="))
        .or(inner(request, "hosts=").map(|_| slots))
        .unwrap_or(1);
    let is_per_task = crate::lines(request)
        .iter()
        .any(|line| line.contains("/task"));
    dealt(
        hosts,
        option(request, "-x").is_some(),
        [
            slots / each,
            each,
            inner(request, "ptile=").map_or(slots, |_| 1),
        ],
        |host, nodes| {
            let is_named = option(request, "-m ")
                .is_none_or(|names| names.split([' ', '"']).any(|name| name == host));
            let fit = mebibytes(nodes) / inner(request, "mem=").unwrap_or(1);
            u32::from(is_named)
                * if is_per_task {
                    fit / each
                } else {
                    fit.min(1) * slots
                }
        },
    )
}

fn flux_allocation(
    request: &Request,
    _: &Cluster,
    hosts: &[(String, &NodeGroup, u32)],
) -> Option<Vec<u32>> {
    let (nodes, slots) = (number(request, "--nodes="), number(request, "--nslots="));
    let named = option(request, "--requires='host:")
        .map(|list| list.trim_end_matches('\'').parse::<HostList>().unwrap());
    let pieces = [
        nodes.or(slots)?,
        number(request, "--cores-per-slot=").unwrap_or(1),
        nodes.map_or(u32::MAX, |_| 1),
    ];
    dealt(
        hosts,
        option(request, "--exclusive").is_some(),
        pieces,
        |host, _| {
            if named.as_ref().is_none_or(|named| named.contains(host)) {
                u32::MAX
            } else {
                0
            }
        },
    )
}

/// A host gives as many slots as fit on it.
fn htcondor_allocation(
    request: &Request,
    _: &Cluster,
    hosts: &[(String, &NodeGroup, u32)],
) -> Option<Vec<u32>> {
    let (count, each) = (
        number(request, "machine_count = ").unwrap_or(1),
        inner(request, "request_cpus = "),
    );
    dealt(
        hosts,
        each.is_none(),
        [count, each.unwrap_or(1), each.map_or(1, |_| count)],
        |host, nodes| {
            let is_named = option(request, "requirements = stringListIMember")
                .is_none_or(|names| names.split([',', '"']).any(|name| name == host));
            u32::from(is_named)
                * (mebibytes(nodes) / number(request, "request_memory = ").unwrap_or(1))
        },
    )
}

type Model = fn(&Request, &Cluster, &[(String, &NodeGroup, u32)]) -> Option<Vec<u32>>;

fn every_allocation_holds_the_job(scheduler: SchedulerName, model: Model) {
    let (mut dice, mut grants) = (Dice(fastrand::Rng::with_seed(1)), 0);
    for _ in 0..1500 {
        let environments: Vec<&str> = RULES
            .iter()
            .filter(|_| dice.below(2) == 0)
            .map(|(name, _)| *name)
            .collect();
        let (cluster, text) = (site(&environments, dice.below(3) > 0), dice.job());
        let mut job = crate::job(&text);
        if scheduler == SchedulerName::Flux
            && text.contains("memory")
            && !text.contains("exclusive")
        {
            continue;
        }
        let Some(Ok(request)) = request(scheduler, &job, &cluster) else {
            continue;
        };
        let idle: Vec<_> = dice
            .load(&cluster)
            .into_iter()
            .map(|(host, nodes, _)| (host, nodes, nodes.node_type.topology.core_count()))
            .collect();
        assert!(
            model(&request, &cluster, &idle).is_some(),
            "{text}\ncan never start: {:?}",
            request.directives
        );
        job = job
            .with(&cluster, |draft| draft.table.set("mixed_nodes", "allow"))
            .unwrap();
        for hosts in [0; 12].map(|_| dice.load(&cluster)) {
            let Some(cores) = model(&request, &cluster, &hosts) else {
                continue;
            };
            let each = hosts.iter().zip(cores).filter(|(_, cores)| *cores > 0).map(
                |((host, ..), cores)| HostAllocation {
                    memory: request.terms.memory_bytes.map(jobtile_core::units::Bytes),
                    ..HostAllocation::cores(host.parse().unwrap(), cores)
                },
            );
            let grant = Allocation(each.collect());
            let shown: Vec<String> = grant
                .0
                .iter()
                .map(|one| format!("{}:{}", one.hosts, one.cores))
                .collect();
            assert!(
                crate::plan(
                    &job,
                    Site {
                        cluster: &cluster,
                        allocation: Some(&grant)
                    }
                )
                .is_some(),
                "{text}\ndoes not fit in {shown:?}: {:?}",
                request.directives
            );
            grants += 1;
        }
    }
    assert!(grants > 3000, "only {grants} grants were tried");
}

#[test]
fn every_grant_of_grid_engine_holds_the_job() {
    every_allocation_holds_the_job(SchedulerName::Sge, sge_allocation);
}

#[test]
fn every_grant_of_slurm_holds_the_job() {
    every_allocation_holds_the_job(SchedulerName::Slurm, slurm_allocation);
}

#[test]
fn every_grant_of_pbs_holds_the_job() {
    every_allocation_holds_the_job(SchedulerName::Pbs, pbs_allocation);
}

#[test]
fn every_grant_of_torque_holds_the_job() {
    every_allocation_holds_the_job(SchedulerName::Torque, torque_allocation);
}

#[test]
fn every_grant_of_lsf_holds_the_job() {
    every_allocation_holds_the_job(SchedulerName::Lsf, lsf_allocation);
}

#[test]
fn every_grant_of_flux_holds_the_job() {
    every_allocation_holds_the_job(SchedulerName::Flux, flux_allocation);
}

#[test]
fn every_grant_of_htcondor_holds_the_job() {
    every_allocation_holds_the_job(SchedulerName::Htcondor, htcondor_allocation);
}
