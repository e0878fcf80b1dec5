//! What is asked of each scheduler, and that any allotment which the request permits holds the job.

use jobtile_core::cluster::{AllocationRule, Cluster, Nodes, SchedulerName};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Job, MixedNodes};
use jobtile_core::place::{Grant, Granted, Site};
use jobtile_core::request::needs;
use jobtile_formats::scheduler::{Request, Subject, named};

const RULES: [(&str, &str); 4] =
    [("mpi", "$fill_up"), ("mpirr", "$round_robin"), ("mpi8ppn", "8"), ("smp", "$pe_slots")];

/// The testbed's Grid Engine, with only some of its environments.
fn site(environments: &[&str], has_exclusive: bool) -> Cluster {
    let mut text =
        format!("[sge]\ndefault_memory = '2G'\n{}\n", if has_exclusive { "exclusive_resource = 'excl'" } else { "" });
    for (cores, sockets) in [(4, 1), (8, 1), (12, 1), (16, 2)] {
        let (each, memory) = (cores / sockets, cores * 2);
        text += &format!("[[nodes]]\nnames = 'n{cores}a,n{cores}b'\nsockets = {sockets}\ncores_per_socket = {each}\n");
        text += &format!("memory = '{memory}G'\nconsumables.h_vmem = '{memory}G'\n");
    }
    for (name, rule) in RULES.iter().filter(|(name, _)| environments.contains(name)) {
        text += &format!("[[parallel_environment]]\nname = '{name}'\nallocation_rule = '{rule}'\n");
    }
    crate::cluster(&text)
}

fn request(scheduler: SchedulerName, job: &Job, cluster: &Cluster) -> Option<Result<Request, Diagnostic>> {
    let preview = crate::plan(job, Site::idle(cluster))?;
    Some(
        named(scheduler)
            .unwrap()
            .request(Subject { job, cluster, preview: &preview }, &needs(&job.geometry, cluster, &preview)),
    )
}

fn directives(scheduler: SchedulerName, job: &str, cluster: &Cluster) -> String {
    let request = request(scheduler, &crate::job(job), cluster).unwrap().unwrap();
    let is_routine =
        |line: &&str| ["-N ", "-S ", "-r ", "--job-name", "--no-requeue"].iter().any(|start| line.starts_with(start));
    request
        .directives
        .iter()
        .map(|(line, _)| line.as_str())
        .filter(|line| !is_routine(line))
        .collect::<Vec<_>>()
        .join(" ")
}

const FIVE_BY_EIGHT: &str = "processes = 5\nthreads_per_process = 8";

#[test]
fn grid_engine_gets_the_freest_request_that_is_sure() {
    let all = ["mpi", "mpirr", "mpi8ppn", "smp"];
    for (job, environments, has_exclusive, wanted) in [
        (FIVE_BY_EIGHT, &all[..], true, "-pe mpi8ppn 40 -l hostname=n8a|n8b|n12a|n12b|n16a|n16b"),
        (FIVE_BY_EIGHT, &["mpi", "mpirr"], true, "-pe mpi 40 -l hostname=n8a|n8b|n16a|n16b -l excl=true"),
        (FIVE_BY_EIGHT, &["mpi"], false, "-pe mpi 40 -l hostname=n8a|n16a|n16b"),
        ("processes = 10\nprocesses_per_node = 5", &all, true, "-pe mpirr 10 -l hostname=n8a|n8b -l excl=true"),
        ("processes = 10\nprocesses_per_node = 5", &["mpi8ppn"], true, "-pe mpi8ppn 16 -l hostname=n8a|n8b"),
        (
            "threads_per_process = 6\nmemory_per_process = '24G'",
            &all,
            true,
            "-pe smp 6 -l hostname=n12a|n12b|n16a|n16b -l h_vmem=4096M",
        ),
        ("processes = 20\nmixed_nodes = 'allow'", &all, true, "-pe mpi 20"),
        ("processes = 1", &[], false, ""),
    ] {
        assert_eq!(directives(SchedulerName::Sge, job, &site(environments, has_exclusive)), wanted, "{job}");
    }
}

#[test]
fn without_a_sure_request_the_missing_environment_is_printed() {
    let refusal = request(SchedulerName::Sge, &crate::job(FIVE_BY_EIGHT), &site(&["smp"], true)).unwrap().unwrap_err();
    assert!(
        refusal.message.contains("cannot be requested") && refusal.hints[0].contains("\nallocation_rule 8\n"),
        "{refusal:?}"
    );
}

#[test]
fn the_memory_trick_takes_its_figure_from_the_hosts_and_names_those_that_defeat_it() {
    let job = crate::job(&format!("{FIVE_BY_EIGHT}\nnative.sge.slot_per_process = 'h_vmem'"));
    let fat = "[[nodes]]\nnames = 'fat'\nsockets = 1\ncores_per_socket = 4\nconsumables.h_vmem = '64G'";
    let mut cluster = site(&["mpi"], false);
    cluster.add(crate::cluster(fat).nodes()[0].clone());
    let request = request(SchedulerName::Sge, &job, &cluster).unwrap().unwrap();
    assert!(!request.is_sure && request.directives.iter().any(|(line, _)| line == "-pe mpi 5"));
    for part in ["h_vmem=15564M", "n16a,n16b, with h_vmem for 2 ranks", "fat, with too few cores (4)"] {
        assert!(request.summary.contains(part), "{}", request.summary);
    }
}

#[test]
fn slurm_gets_ranks_shares_or_whole_nodes() {
    let smt = crate::cluster(
        "[[nodes]]\nnames = 's[1-9]'\nsockets = 2\ncores_per_socket = 20\nthreads_per_core = 2\ngpus = 4",
    );
    for (job, wanted) in [
        (
            "processes = 5\nthreads_per_process = 8\nmemory_per_process = '24GB'\nwalltime = '30h1s'",
            "--ntasks=5 --cpus-per-task=16 --mem-per-cpu=1431M --time=30:01:00",
        ),
        ("processes = 90\nprocesses_per_node = 40", "--nodes=3 --ntasks-per-node=30 --cpus-per-task=2"),
        ("processes = 6\nprocesses_per_socket = 1", "--nodes=3 --exclusive"),
        (
            "processes = 8\ngpus_per_process = 1\nprocesses_per_gpu = 4",
            "--nodes=1 --ntasks-per-node=8 --cpus-per-task=2 --gres=gpu:2",
        ),
    ] {
        assert_eq!(directives(SchedulerName::Slurm, job, &smt), wanted);
    }
}

#[test]
fn a_native_option_may_not_undo_a_key() {
    let job = crate::job("memory_per_node = '1G'\nnative.slurm.options = ['--mem-per-cpu=2G']");
    assert!(
        request(SchedulerName::Slurm, &job, &site(&[], false)).unwrap().unwrap_err().message.contains("--mem=1024M")
    );
}

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u32) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as u32 % bound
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
            format!("threads_per_process = {}", [1, 1, 2, 3, 4, 8][self.below(6) as usize]),
        ];
        for extra in [0; 2].map(|_| self.below(14) as usize).into_iter().filter_map(|position| extras.get(position)) {
            if lines.iter().all(|line| line.split(' ').next() != extra.split(' ').next()) {
                lines.push((*extra).into());
            }
        }
        lines.join("\n")
    }

    /// The hosts in any order, each with its nodes and the cores that other jobs have left it.
    fn load<'a>(&mut self, cluster: &'a Cluster) -> Vec<(String, &'a Nodes, u32)> {
        let mut hosts = Vec::new();
        for (host, nodes) in cluster.nodes().iter().flat_map(|nodes| nodes.hosts.iter().map(move |host| (host, nodes)))
        {
            let cores = nodes.kind.topology.core_count();
            let free = if self.below(3) == 0 { self.below(cores) } else { cores };
            hosts.insert(self.below(hosts.len() as u32 + 1) as usize, (host, nodes, free));
        }
        hosts
    }
}

fn option<'a>(request: &'a Request, start: &str) -> Option<&'a str> {
    request.directives.iter().find_map(|(line, _)| line.strip_prefix(start))
}

fn number(request: &Request, start: &str) -> Option<u32> {
    option(request, start).map(|text| text.trim_end_matches('M').parse().unwrap())
}

fn mebibytes(nodes: &Nodes) -> u32 {
    (nodes.kind.memory.unwrap().0 >> 20) as u32
}

/// What Grid Engine makes of the directives, by its manual and by what it was seen to do.
fn sge_grant(request: &Request, cluster: &Cluster, hosts: &[(String, &Nodes, u32)]) -> Option<Vec<u32>> {
    let environment = option(request, "-pe ").and_then(|text| text.split_once(' '));
    let rule =
        environment.map(|(name, _)| cluster.parallel_environments.iter().find(|one| one.name == name).unwrap().rule);
    let offer = |(host, nodes, free): &(String, &Nodes, u32)| {
        let is_named = option(request, "-l hostname=").is_none_or(|names| names.split('|').any(|name| name == host));
        let is_open = option(request, "-l excl=").is_none() || *free == nodes.kind.topology.core_count();
        if is_named && is_open {
            (mebibytes(nodes) / number(request, "-l h_vmem=").unwrap_or(2048)).min(*free)
        } else {
            0
        }
    };
    let mut left: u32 = environment.map_or(1, |(_, slots)| slots.parse().unwrap());
    let (all, mut granted) = (left, vec![0; hosts.len()]);
    for _ in 0..if rule == Some(AllocationRule::RoundRobin) { all } else { 1 } {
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

fn slurm_grant(request: &Request, _: &Cluster, hosts: &[(String, &Nodes, u32)]) -> Option<Vec<u32>> {
    let listed =
        |start: &str, host: &str| option(request, start).map(|list| list.parse::<HostList>().unwrap().contains(host));
    let (is_exclusive, each) =
        (option(request, "--exclusive").is_some(), number(request, "--cpus-per-task=").unwrap_or(1));
    let share = number(request, "--nodes=").map(|_| number(request, "--ntasks-per-node=").unwrap_or(1));
    let mut left =
        number(request, "--ntasks=").unwrap_or_else(|| number(request, "--nodes=").unwrap() * share.unwrap());
    let granted = hosts.iter().map(|(host, nodes, free)| {
        let cores = nodes.kind.topology.core_count();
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
        if is_exclusive && tasks > 0 { cores } else { tasks * each }
    });
    let granted = granted.collect();
    (left == 0).then_some(granted)
}

/// Deals `count` pieces of `each` slots to the hosts that `is_open`, at most `most` to a host.
fn dealt(
    hosts: &[(String, &Nodes, u32)],
    is_exclusive: bool,
    [mut count, each, most]: [u32; 3],
    is_open: impl Fn(&str, &Nodes) -> u32,
) -> Option<Vec<u32>> {
    let granted = hosts.iter().map(|(host, nodes, free)| {
        let cores = nodes.kind.topology.core_count();
        let taken =
            (free / each).min(is_open(host, nodes)).min(most).min(count) * u32::from(!is_exclusive || *free == cores);
        count -= taken;
        if is_exclusive && taken > 0 { cores } else { taken * each }
    });
    let granted = granted.collect();
    (count == 0).then_some(granted)
}

/// The number that follows `start` anywhere in the directives.
fn inner(request: &Request, start: &str) -> Option<u32> {
    request
        .directives
        .iter()
        .find_map(|(line, _)| line.split_once(start)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}

fn pbs_grant(request: &Request, _: &Cluster, hosts: &[(String, &Nodes, u32)]) -> Option<Vec<u32>> {
    let (select, place) = (option(request, "-l select=")?, option(request, "-l place=")?);
    let count = select.split('+').map(|chunk| chunk.split(':').next().unwrap().parse::<u32>().unwrap()).sum();
    let most = if place.starts_with("scatter") { 1 } else { count };
    dealt(hosts, place.contains("excl"), [count, inner(request, "ncpus=")?, most], |host, nodes| {
        let is_named = !select.contains("host=") || select.contains(&format!("host={host}:"));
        u32::from(is_named) * (mebibytes(nodes) / inner(request, ":mem=").unwrap_or(1))
    })
}

/// At a site that keeps the nodes of a request apart wherever the request says that it relies on that.
fn torque_grant(request: &Request, _: &Cluster, hosts: &[(String, &Nodes, u32)]) -> Option<Vec<u32>> {
    let (parts, each) = (option(request, "-l nodes=")?, inner(request, "ppn=")?);
    let count = inner(request, "nodes=").unwrap_or(parts.split('+').count() as u32);
    let most = if request.is_sure && inner(request, "nodes=").is_some() { count } else { 1 };
    dealt(hosts, request.directives.iter().any(|(line, _)| line == "-n"), [count, each, most], |host, nodes| {
        let is_named = inner(request, "nodes=").is_some() || parts.contains(&format!("{host}:"));
        u32::from(is_named) * (mebibytes(nodes) / inner(request, "pmem=").unwrap_or(1) / each)
    })
}

fn lsf_grant(request: &Request, _: &Cluster, hosts: &[(String, &Nodes, u32)]) -> Option<Vec<u32>> {
    let slots = number(request, "-n ")?;
    let each =
        inner(request, "ptile=").or(inner(request, "block=")).or(inner(request, "hosts=").map(|_| slots)).unwrap_or(1);
    let is_per_task = request.directives.iter().any(|(line, _)| line.contains("/task"));
    dealt(
        hosts,
        option(request, "-x").is_some(),
        [slots / each, each, inner(request, "ptile=").map_or(slots, |_| 1)],
        |host, nodes| {
            let is_named = option(request, "-m ").is_none_or(|names| names.split([' ', '"']).any(|name| name == host));
            let fit = mebibytes(nodes) / inner(request, "mem=").unwrap_or(1);
            u32::from(is_named) * if is_per_task { fit / each } else { fit.min(1) * slots }
        },
    )
}

type Model = fn(&Request, &Cluster, &[(String, &Nodes, u32)]) -> Option<Vec<u32>>;

fn every_grant_holds_the_job(scheduler: SchedulerName, model: Model) {
    let (mut dice, mut grants) = (Dice(1), 0);
    for _ in 0..1500 {
        let environments: Vec<&str> = RULES.iter().filter(|_| dice.below(2) == 0).map(|(name, _)| *name).collect();
        let (cluster, text) = (site(&environments, dice.below(3) > 0), dice.job());
        let mut job = crate::job(&text);
        let Some(Ok(request)) = request(scheduler, &job, &cluster) else { continue };
        let idle: Vec<_> = dice
            .load(&cluster)
            .into_iter()
            .map(|(host, nodes, _)| (host, nodes, nodes.kind.topology.core_count()))
            .collect();
        assert!(model(&request, &cluster, &idle).is_some(), "{text}\ncan never start: {:?}", request.directives);
        job.geometry.mixed_nodes = MixedNodes::Allow;
        for hosts in [0; 12].map(|_| dice.load(&cluster)) {
            let Some(cores) = model(&request, &cluster, &hosts) else { continue };
            let each = hosts.iter().zip(cores).filter(|(_, cores)| *cores > 0).map(|((host, ..), cores)| Granted {
                memory: request.terms.memory_bytes.map(jobtile_core::units::Bytes),
                ..Granted::cores(host.parse().unwrap(), cores)
            });
            let grant = Grant(each.collect());
            let shown: Vec<String> = grant.0.iter().map(|one| format!("{}:{}", one.hosts, one.cores)).collect();
            assert!(
                crate::plan(&job, Site { cluster: &cluster, grant: Some(&grant) }).is_some(),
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
    every_grant_holds_the_job(SchedulerName::Sge, sge_grant);
}

#[test]
fn every_grant_of_slurm_holds_the_job() {
    every_grant_holds_the_job(SchedulerName::Slurm, slurm_grant);
}

#[test]
fn every_grant_of_pbs_holds_the_job() {
    every_grant_holds_the_job(SchedulerName::Pbs, pbs_grant);
}

#[test]
fn every_grant_of_torque_holds_the_job() {
    every_grant_holds_the_job(SchedulerName::Torque, torque_grant);
}

#[test]
fn every_grant_of_lsf_holds_the_job() {
    every_grant_holds_the_job(SchedulerName::Lsf, lsf_grant);
}

#[test]
fn six_jobs_that_other_tools_get_wrong() {
    let (mixed, smt) = (
        site(&[], false),
        crate::cluster("[[nodes]]\nnames = 's[01-12]'\nsockets = 2\ncores_per_socket = 2\nthreads_per_core = 2"),
    );
    let cases = [
        (
            "processes = 10\nprocesses_per_node = 5",
            &mixed,
            "2:ncpus=5:mpiprocs=5:ompthreads=1 -l place=scatter",
            "2:ppn=5",
            "10 -R \"span[ptile=5]",
        ),
        ("processes = 10\ntotal_cores = 2", &mixed, "1:ncpus=2:", "1:ppn=2", "2 -R \"span[ptile=2]"),
        ("processes = 32\nprocesses_per_hwthread = 1", &smt, "4:ncpus=4:", "4:ppn=4", "16 -R \"span[ptile=4]"),
        (
            "processes = '32 + nodes'\nprocesses_per_node = 'hwthreads_per_node + 1'",
            &smt,
            "4:ncpus=4:mpiprocs=1:ompthreads=4 -l place=scatter:exclhost",
            "4:ppn=4 -n",
            "16 -R \"span[ptile=4]\" -x",
        ),
        (
            "processes = 3\nthreads_per_process = 4\ntile_size = 4",
            &mixed,
            "3:ncpus=4:mpiprocs=1:ompthreads=4 -l place=scatter",
            "3:ppn=4",
            "12 -R \"span[ptile=4]",
        ),
        (FIVE_BY_EIGHT, &mixed, "5:ncpus=8:mpiprocs=1:ompthreads=8 -l place=free", "5:ppn=8", "40 -R \"span[block=8]"),
    ];
    for (job, cluster, pbs, torque, lsf) in cases {
        for (scheduler, start, wanted) in [
            (SchedulerName::Pbs, "-l select=", pbs),
            (SchedulerName::Torque, "-l nodes=", torque),
            (SchedulerName::Lsf, "-n ", lsf),
        ] {
            let written = directives(scheduler, job, cluster);
            assert!(written.contains(&format!("{start}{wanted}")), "{job}\n{written}");
        }
    }
}
