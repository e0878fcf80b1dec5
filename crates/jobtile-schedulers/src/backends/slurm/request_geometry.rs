//! Writes the `sbatch` options that ask for a job's tasks, nodes, CPUs, GPUs and memory.

use jobtile_core::cluster::{NodeGroup, Setting};
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Geometry, Job, Key, SchedulerKey};
use jobtile_core::request::{Memory, RequestOption, Shape};
use jobtile_core::units::{Bytes, MIB};
use jobtile_core::words::count;

use super::native::{native_options, uses_one_thread};
use crate::request::{Directive, Request, RequestContext};

/// The groups of nodes that a need may use, each with those of its hosts that the need allows.
type Eligible<'a> = [(&'a NodeGroup, HostList)];

/// Begins a request with the options that give its size.
pub(super) fn geometry_options(context: RequestContext<'_>, need: &RequestOption) -> Request {
    let geometry = &context.job.geometry;
    let eligible = need.nodes(context.cluster);
    let is_uniform = eligible
        .iter()
        .all(|(nodes, _)| cpus_per_core_of(nodes) == cpus_per_core_of(eligible[0].0));
    let wants_one_thread =
        native_options(context).any(|option| uses_one_thread(option) == Some(true));
    let cpus_per_core = if is_uniform && !wants_one_thread {
        cpus_per_core_of(eligible[0].0)
    } else {
        1
    };

    let mut request = shape_options(need, geometry, &eligible, cpus_per_core);
    request.slots_per_core = cpus_per_core;
    request.terms.alone = geometry.exclusive || matches!(need.shape, Shape::WholeNodes { .. });
    if request.terms.alone {
        request.add(Directive::flag("--exclusive").carrying(SchedulerKey::Exclusive));
    }
    // A site's default may be to count cores or hwthreads, and decides what a CPU is.
    if cpus_per_core > 1 {
        request.add(
            Directive::new("--threads-per-core", cpus_per_core).because(format!(
                "The CPUs are hwthreads, of which a core has {cpus_per_core}."
            )),
        );
    } else if wants_one_thread {
        request.add(Directive::new("--threads-per-core", "1").because("The CPUs are cores."));
    } else if !is_uniform && !request.terms.alone {
        request.add(
            Directive::new("--threads-per-core", "1")
                .because("The nodes differ in hwthreads a core, so count cores."),
        );
    }
    if need.gpus > 0 && request.nodes().is_some() {
        add_gpus_per_node(&mut request, need.gpus, geometry, &eligible);
    }
    match accepted_memory(context, need, &eligible) {
        Some(Memory::PerCore(memory)) => {
            let mebibytes = memory.0.div_ceil(MIB * u64::from(cpus_per_core));
            request.add(
                Directive::new("--mem-per-cpu", format!("{mebibytes}M"))
                    .carrying(SchedulerKey::Memory),
            );
        }
        Some(Memory::PerNode(memory)) => {
            request.add(
                Directive::new("--mem", format!("{}M", memory.0.div_ceil(MIB)))
                    .carrying(SchedulerKey::Memory),
            );
            request.terms.memory_bytes = Some(memory.0);
        }
        None if states_memory(context.job) => {
            request.add(
                Directive::new("--mem", "0")
                    .carrying(SchedulerKey::Memory)
                    .because("All the memory of each node, since the nodes differ."),
            );
        }
        None => {}
    }
    request
}

fn cpus_per_core_of(nodes: &NodeGroup) -> u32 {
    nodes.slots_per_core(None, nodes.node_type.topology.threads_per_core())
}

/// Makes a request for the tasks, CPUs and nodes of a need's shape.
fn shape_options(
    need: &RequestOption,
    geometry: &Geometry,
    eligible: &Eligible<'_>,
    cpus_per_core: u32,
) -> Request {
    match need.shape {
        Shape::Ranks { processes, cores } => {
            let summary = format!(
                "{} of {}, on any nodes that hold them",
                count(processes, "task"),
                count(cores, "core")
            );
            let mut request = Request::new(need, summary, processes * u64::from(cores));
            request.add(Directive::new("--ntasks", processes));
            request.add(Directive::new("--cpus-per-task", cores * cpus_per_core));
            request.terms.follows_tasks = need.gpus > 0 || need.memory.is_some();
            if need.gpus > 0 {
                let gpus = typed_gpus(need.gpus, geometry);
                request.add(Directive::new("--gpus-per-task", gpus).carrying(SchedulerKey::Gpus));
            }
            request
        }
        Shape::Shares {
            nodes,
            cores,
            ranks,
        } => {
            let summary = format!(
                "{} on each of {}",
                count(cores, "core"),
                count(nodes, "node")
            );
            let mut request = Request::new(need, summary, nodes * u64::from(cores));
            let tasks = if cores.is_multiple_of(ranks) {
                ranks
            } else {
                1
            };
            request.add(Directive::new("--nodes", nodes));
            // Beside --ntasks this option is no upper limit, whatever the manual says; beside --nodes it is exact.
            request.add(Directive::new("--ntasks-per-node", tasks));
            request.add(Directive::new(
                "--cpus-per-task",
                cores / tasks * cpus_per_core,
            ));
            request
        }
        Shape::WholeNodes { nodes, .. } => {
            let summary = format!(
                "{}, since it matters which of a node's cores the job gets",
                count(nodes, "whole node")
            );
            let mut request = Request::new(need, summary, cores_of_largest(nodes, eligible));
            request.add(Directive::new("--nodes", nodes));
            request
        }
    }
}

/// Adds up the cores of the `node_count` largest eligible hosts.
fn cores_of_largest(node_count: u64, eligible: &Eligible<'_>) -> u64 {
    let mut sizes = Vec::new();
    for (nodes, hosts) in eligible {
        sizes.push((u64::from(nodes.node_type.usable.core_count()), hosts.len()));
    }
    sizes.sort_unstable();
    let mut remaining = node_count;
    let mut total = 0;
    for (cores, hosts) in sizes.into_iter().rev() {
        let taken = hosts.min(remaining);
        total += cores * taken;
        remaining -= taken;
    }
    total
}

/// Writes a number of GPUs as `[TYPE:]COUNT`.
fn typed_gpus(gpus: u32, geometry: &Geometry) -> String {
    match &geometry.gpu_type {
        Some(name) => format!("{name}:{gpus}"),
        None => gpus.to_string(),
    }
}

fn add_gpus_per_node(
    request: &mut Request,
    gpus: u32,
    geometry: &Geometry,
    eligible: &Eligible<'_>,
) {
    // Named hosts that differ must all meet one figure. Being the job's alone, they give it the rest too.
    let min_gpus = eligible
        .iter()
        .map(|(nodes, _)| nodes.node_type.gpus_of_type(geometry.gpu_type.as_deref()))
        .min()
        .unwrap_or(0);
    request.terms.gpus = (min_gpus >= gpus).then_some(gpus);
    if min_gpus > 0 {
        let gpus = typed_gpus(gpus.min(min_gpus), geometry);
        request.add(Directive::new("--gres", format!("gpu:{gpus}")).carrying(SchedulerKey::Gpus));
    }
}

/// Returns the need's memory, turned into memory per core if the site accepts only that form.
fn accepted_memory(
    context: RequestContext<'_>,
    need: &RequestOption,
    eligible: &Eligible<'_>,
) -> Option<Memory> {
    let Some(Memory::PerNode(per_node)) = need.memory else {
        return need.memory;
    };
    if context.cluster.settings.get(Setting::SlurmMemoryScope) != Some("cpu") {
        return need.memory;
    }
    let cores = match need.shape {
        Shape::Ranks { cores, .. } | Shape::Shares { cores, .. } => cores,
        Shape::WholeNodes { .. } => eligible
            .iter()
            .map(|(nodes, _)| nodes.node_type.usable.core_count())
            .min()
            .unwrap_or(1),
    };
    Some(Memory::PerCore(Bytes(per_node.0.div_ceil(cores.into()))))
}

fn states_memory(job: &Job) -> bool {
    job.draft.keys().iter().any(|path| {
        matches!(
            path.key,
            Key::MemoryPerProcess | Key::MemoryPerCore | Key::MemoryPerNode
        )
    })
}
