//! A need as `sbatch` options.

use std::sync::Arc;

use jobtile_core::cluster::{Nodes, SchedulerName, Setting};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Key, MixedNodes};
use jobtile_core::place::Site;
use jobtile_core::request::{Memory, Need, Shape};
use jobtile_core::units::{Bytes, MIB, Seconds};
use jobtile_core::words::count;

use crate::scheduler::{Request, Subject, add_native, legal_name};

pub fn request(subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
    let only_per_node = subject.cluster.settings.get(Setting::SlurmMemoryScope) == Some("node");
    let need = needs
        .iter()
        .find(|need| !(only_per_node && matches!(need.memory, Some(Memory::PerCore(_)))))
        .unwrap_or(&needs[0]);
    let (job, geometry) = (subject.job, &subject.job.geometry);
    let mut request = geometry_options(subject, need);
    request
        .directives
        .insert(0, (format!("--job-name={}", legal_name(&job.name)), None));
    let queue = Site::idle(subject.cluster).queue(geometry);
    let features = constraint(&geometry.features);
    for (option, value) in [
        (
            "partition",
            queue.filter(|_| names_partition(subject, need)),
        ),
        ("account", job.account.as_deref()),
        ("qos", job.qos.as_deref()),
        ("constraint", features.as_deref()),
    ] {
        if let Some(value) = value {
            request.add(format!("--{option}={value}"));
        }
    }
    choose_hosts(&mut request, subject, queue);
    if let Some(walltime) = job.walltime {
        // Slurm counts whole minutes.
        request.add(format!(
            "--time={}",
            Seconds(walltime.0.next_multiple_of(60)).clock()
        ));
    }
    // Many sites requeue by default, and a job that did not ask for it would overwrite its own results.
    request.add(if job.requeue {
        "--requeue"
    } else {
        "--no-requeue"
    });
    let is_joined = |directive: &str| list_of(directive, "--exclude=").is_some();
    let joins_all = job
        .native(SchedulerName::Slurm)
        .iter()
        .flat_map(|native| &native.options)
        .all(|own| is_joined(own) || !topics(own).contains(&"exclude".into()));
    add_native(&mut request, job, SchedulerName::Slurm, |own| {
        if joins_all && is_joined(own) || uses_one_thread(own).is_some() {
            Vec::new()
        } else {
            topics(own)
        }
    })?;
    // The request already says what a native option about hwthreads does, in a way that fits its count of CPUs.
    request
        .directives
        .retain(|(own, comment)| uses_one_thread(own).is_none() || comment.is_some());
    LISTS
        .into_iter()
        .for_each(|option| join_lists(&mut request, option));
    Ok(request)
}

fn constraint(features: &[String]) -> Option<String> {
    let mut terms = Vec::new();
    for feature in features {
        terms.push(if feature.contains('|') && features.len() > 1 {
            format!("({feature})")
        } else {
            feature.clone()
        });
    }
    (!terms.is_empty()).then(|| terms.join("&"))
}

/// A site may choose the partition by rules of its own, so it is left to the site unless the request counts on it.
fn names_partition(subject: Subject<'_>, need: &Need) -> bool {
    let geometry = &subject.job.geometry;
    let counts_on_the_nodes = matches!(need.shape, Shape::WholeNodes { .. })
        || geometry.hosts.is_some()
        || !geometry.demands.is_empty()
        || geometry.mixed_nodes == MixedNodes::Forbid;
    let has_own =
        native_options(subject).any(|option| topics(option).contains(&"partition".into()));
    geometry.queue.is_some()
        || !subject.cluster.site_chooses_queue
        || counts_on_the_nodes && !has_own
}

fn native_options(subject: Subject<'_>) -> impl Iterator<Item = &String> {
    subject
        .job
        .native(SchedulerName::Slurm)
        .into_iter()
        .flat_map(|native| &native.options)
}

/// Whether an option leaves a job one hwthread of each core. Nothing if it is about something else.
fn uses_one_thread(directive: &str) -> Option<bool> {
    match directive.trim().split_once(['=', ' '])? {
        ("--hint", "nomultithread") => Some(true),
        ("--hint", "multithread") => Some(false),
        ("--threads-per-core", count) => Some(count.parse::<u32>().ok()? == 1),
        _ => None,
    }
}

/// One need for several kinds of node, and the directive with which Slurm keeps the job to whichever is free first.
/// That takes a feature for each kind that no other node of the partition has.
pub fn of_any_one_kind(subject: Subject<'_>, needs: &[Need]) -> Option<(Need, String)> {
    let (cluster, geometry) = (subject.cluster, &subject.job.geometry);
    let has_constraint =
        native_options(subject).any(|option| topics(option).contains(&"constraint".into()));
    if has_constraint || !geometry.features.is_empty() {
        return None;
    }
    let queue = Site::idle(cluster).queue(geometry);
    let in_queue = || {
        cluster
            .nodes()
            .iter()
            .filter(|nodes| queue.is_none_or(|queue| nodes.serves(queue)))
    };
    let is_spread = |need: &&Need| {
        !matches!(
            need.shape,
            Shape::Shares { nodes: 1, .. } | Shape::WholeNodes { nodes: 1, .. }
        )
    };
    let first = needs.iter().find(is_spread)?;
    let (mut hosts, mut features) = (HostList::default(), Vec::new());
    for need in needs.iter().filter(|need| {
        (need.shape, need.memory, need.gpus) == (first.shape, first.memory, first.gpus)
    }) {
        let new_hosts = need.hosts.difference(&hosts);
        let Some(kind) = need
            .nodes(cluster)
            .first()
            .map(|(nodes, _)| &nodes.kind)
            .filter(|_| !new_hosts.is_empty())
        else {
            continue;
        };
        let is_its_own = |feature: &&String| {
            in_queue().all(|nodes| {
                Arc::ptr_eq(&nodes.kind, kind) || !nodes.kind.features.contains(feature)
            })
        };
        features.push(kind.features.iter().find(is_its_own)?.as_str());
        hosts.extend(&new_hosts);
    }
    (features.len() > 1).then(|| {
        (
            Need {
                hosts,
                ..first.clone()
            },
            format!("--constraint=[{}]", features.join("|")),
        )
    })
}

/// Options that add to each other's lists, where `sbatch` would take only the last.
const LISTS: [&str; 3] = ["--gres=", "--exclude=", "--tres-per-task="];

fn list_of<'a>(directive: &'a str, option: &str) -> Option<&'a str> {
    let is_file_of_hosts = |list: &str| option == "--exclude=" && list.contains('/');
    directive
        .strip_prefix(option)
        .filter(|list| !list.contains([' ', '"', '\'']) && !is_file_of_hosts(list))
}

fn join_lists(request: &mut Request, option: &str) {
    let all = &mut request.directives;
    let Some(first) = all
        .iter()
        .position(|(own, _)| list_of(own, option).is_some())
    else {
        return;
    };
    let later: Vec<_> = all
        .extract_if(first + 1.., |(own, _)| list_of(own, option).is_some())
        .collect();
    later
        .iter()
        .for_each(|(own, _)| all[first].0 += &format!(",{}", &own[option.len()..]));
}

fn geometry_options(subject: Subject<'_>, need: &Need) -> Request {
    let (geometry, eligible) = (&subject.job.geometry, need.nodes(subject.cluster));
    let cpus_a_core =
        |nodes: &Nodes| nodes.slots_a_core(None, nodes.kind.topology.threads_per_core());
    let is_uniform = eligible
        .iter()
        .all(|(nodes, _)| cpus_a_core(nodes) == cpus_a_core(eligible[0].0));
    let wants_one_thread =
        native_options(subject).any(|option| uses_one_thread(option) == Some(true));
    let each = if is_uniform && !wants_one_thread {
        cpus_a_core(eligible[0].0)
    } else {
        1
    };
    let gpus = |count: u32| {
        geometry
            .gpu_type
            .as_ref()
            .map_or(count.to_string(), |name| format!("{name}:{count}"))
    };
    let cpus_per_task = |request: &mut Request, cores: u32| {
        request.add(format!("--cpus-per-task={}", cores * each))
    };
    let mut request;
    match need.shape {
        Shape::Ranks { processes, cores } => {
            let summary = format!(
                "{} of {}, on any nodes that hold them",
                count(processes, "task"),
                count(cores, "core")
            );
            request = Request::new(need, summary, processes * u64::from(cores));
            request.add(format!("--ntasks={processes}"));
            cpus_per_task(&mut request, cores);
            request.terms.follows_tasks = need.gpus > 0 || need.memory.is_some();
            if need.gpus > 0 {
                request.add(format!("--gpus-per-task={}", gpus(need.gpus)));
            }
        }
        Shape::Shares {
            nodes,
            cores,
            ranks,
        } => {
            request = Request::new(
                need,
                format!(
                    "{} on each of {}",
                    count(cores, "core"),
                    count(nodes, "node")
                ),
                nodes * u64::from(cores),
            );
            let tasks = if cores.is_multiple_of(ranks) {
                ranks
            } else {
                1
            };
            request.add(format!("--nodes={nodes}"));
            // Beside --ntasks this option is no upper limit, whatever the manual says; beside --nodes it is exact.
            request.add(format!("--ntasks-per-node={tasks}"));
            cpus_per_task(&mut request, cores / tasks);
        }
        Shape::WholeNodes { nodes, .. } => {
            let summary = format!(
                "{}, since it matters which of a node's cores the job gets",
                count(nodes, "whole node")
            );
            let mut sizes: Vec<(u64, u64)> = eligible
                .iter()
                .map(|(nodes, hosts)| (nodes.kind.usable.core_count().into(), hosts.len()))
                .collect();
            sizes.sort_unstable();
            let largest = sizes
                .into_iter()
                .rev()
                .flat_map(|(cores, hosts)| std::iter::repeat_n(cores, hosts as usize));
            request = Request::new(need, summary, largest.take(nodes as usize).sum());
            request.add(format!("--nodes={nodes}"));
        }
    }
    request.slots_a_core = each;
    request.terms.alone = geometry.exclusive || matches!(need.shape, Shape::WholeNodes { .. });
    if request.terms.alone {
        request.add("--exclusive");
    }
    // A site's default may be either, and decides what a CPU is.
    if each > 1 {
        request.explain(
            format!("--threads-per-core={each}"),
            format!("The CPUs are hwthreads, of which a core has {each}."),
        );
    } else if wants_one_thread {
        request.explain("--threads-per-core=1", "The CPUs are cores.");
    } else if !is_uniform && !request.terms.alone {
        request.explain(
            "--threads-per-core=1",
            "The nodes differ in hwthreads a core, so count cores.",
        );
    }
    if need.gpus > 0 && request.nodes().is_some() {
        // Named hosts that differ must all meet one figure. Being the job's alone, they give it the rest too.
        let least = eligible
            .iter()
            .map(|(nodes, _)| nodes.kind.gpus_of_type(geometry.gpu_type.as_deref()))
            .min()
            .unwrap_or(0);
        request.terms.gpus = (least >= need.gpus).then_some(need.gpus);
        if least > 0 {
            request.add(format!("--gres=gpu:{}", gpus(need.gpus.min(least))));
        }
    }
    // A site may accept only one of the two forms.
    let share = if let Shape::Shares { cores, .. } = need.shape {
        Some(u64::from(cores))
    } else {
        None
    };
    let memory = match (
        need.memory,
        subject.cluster.settings.get(Setting::SlurmMemoryScope),
    ) {
        (Some(Memory::PerNode(all)), Some("cpu")) => {
            let least = eligible
                .iter()
                .map(|(nodes, _)| u64::from(nodes.kind.usable.core_count()))
                .min();
            let cores = if let Shape::Ranks { cores, .. } = need.shape {
                cores.into()
            } else {
                share.or(least).unwrap_or(1)
            };
            Some(Memory::PerCore(Bytes(all.0.div_ceil(cores))))
        }
        (other, _) => other,
    };
    match memory {
        Some(Memory::PerCore(memory)) => request.add(format!(
            "--mem-per-cpu={}M",
            memory.0.div_ceil(MIB * u64::from(each))
        )),
        Some(Memory::PerNode(memory)) => {
            request.add(format!("--mem={}M", memory.0.div_ceil(MIB)));
            request.terms.memory_bytes = Some(memory.0);
        }
        None if subject.job.draft.keys().iter().any(|path| {
            matches!(
                path.key,
                Key::MemoryPerProcess | Key::MemoryPerCore | Key::MemoryPerNode
            )
        }) =>
        {
            request.explain(
                "--mem=0",
                "All the memory of each node, since the nodes differ.",
            );
        }
        None => {}
    }
    request
}

/// `--nodelist` demands every host that it names, so a choice among hosts is made by excluding the others.
fn choose_hosts(request: &mut Request, subject: Subject<'_>, queue: Option<&str>) {
    let hosts = request.need.hosts.clone();
    let (mut others, mut may_return) = (HostList::default(), HostList::default());
    for nodes in subject
        .cluster
        .nodes()
        .iter()
        .filter(|nodes| queue.is_none_or(|queue| nodes.serves(queue)))
    {
        // Slurm passes over a host that is down by itself, and may use it once it is mended.
        let suits =
            subject.job.geometry.hosts.is_none() && !nodes.hosts.intersection(&hosts).is_empty();
        if suits && !matches!(request.need.shape, Shape::WholeNodes { .. }) {
            may_return.extend(&nodes.hosts.intersection(&subject.cluster.down));
        }
        others.extend(&nodes.hosts.difference(&hosts).difference(&may_return));
    }
    if others.is_empty() {
        return;
    }
    request.summary += &format!(", among {hosts}");
    if request
        .nodes()
        .is_some_and(|(nodes, _)| nodes == hosts.len())
        && names_partition(subject, &request.need)
    {
        request.add(format!("--nodelist={}", hosts.without_suffixes()));
    } else {
        request.explain(
            format!("--exclude={}", others.without_suffixes()),
            "These nodes cannot hold a share of the job, or are of another kind.",
        );
    }
}

/// What each option in a directive speaks of.
pub fn topics(directive: &str) -> Vec<String> {
    if let Some(list) = list_of(directive, "--gres=") {
        let has_gpus = list
            .split(',')
            .any(|item| item.split(':').next() == Some("gpu"));
        return Vec::from_iter(has_gpus.then(|| "gpus".into()));
    }
    let names = directive
        .split_whitespace()
        .filter(|word| word.starts_with('-'))
        .map(|word| match word.strip_prefix("--") {
            Some(long) => long.split('=').next().unwrap_or_default(),
            None => word.get(1..2).unwrap_or_default(),
        });
    let topic = |name: &str| match name {
        "n" | "N" | "c" | "ntasks" | "nodes" | "cpus-per-task" | "threads-per-core" | "hint" => {
            "geometry".into()
        }
        _ if name.starts_with("ntasks-per-") => "geometry".into(),
        "mem" | "mem-per-cpu" | "mem-per-gpu" => "memory".into(),
        "G" | "gpus" | "gpus-per-task" | "gpus-per-node" | "gres" => "gpus".into(),
        "no-requeue" => "requeue".into(),
        _ => {
            let long = [
                ("J", "job-name"),
                ("p", "partition"),
                ("A", "account"),
                ("q", "qos"),
                ("C", "constraint"),
                ("t", "time"),
                ("x", "exclude"),
                ("w", "nodelist"),
            ];
            long.iter()
                .find(|(short, _)| *short == name)
                .map_or(name, |(_, long)| long)
                .to_owned()
        }
    };
    names.map(topic).collect()
}
