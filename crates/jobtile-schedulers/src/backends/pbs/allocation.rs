//! Reads what a running job has been given.

use jobtile_core::diagnostic::Diagnostic;

use super::{Pbs, records};
use crate::command::World;
use crate::submission::{HostSlots, NativeAllocation, parse_host_file};

/// Returns the allocation of the job that this process is in, with a slot for each line of its node file.
///
/// Torque writes a line for each CPU. PBS writes one for each MPI process, which may have more: see [`count_cpus`].
pub fn read(dialect: Pbs, world: &dyn World) -> Option<Result<NativeAllocation, Diagnostic>> {
    let native_id = world.variable("PBS_JOBID")?;
    let node_file = world.variable("PBS_NODEFILE")?;
    let is_torque_job = world.variable("PBS_NUM_NODES").is_some();
    if is_torque_job != (dialect == Pbs::Torque) {
        return None;
    }
    let mut hosts = match world.read(&node_file) {
        Ok(text) => parse_host_file(&text),
        Err(error) => return Some(Err(error)),
    };
    let gpu_file = world
        .variable("PBS_GPUFILE")
        .and_then(|path| world.read(&path).ok())
        .unwrap_or_default();
    for host in &mut hosts {
        host.tasks = Some(host.slots);
        host.gpus = gpus_of_host(&gpu_file, &host.host);
    }
    Some(Ok(NativeAllocation {
        native_id,
        queue: world.variable("PBS_QUEUE"),
        slots_per_core: None,
        hosts,
    }))
}

/// Reads a host's GPUs from `PBS_GPUFILE`, whose lines are like `node1-gpu0`.
fn gpus_of_host(gpu_file: &str, host: &str) -> Vec<u32> {
    gpu_file
        .lines()
        .filter_map(|line| line.strip_prefix(host)?.strip_prefix("-gpu")?.parse().ok())
        .collect()
}

fn short_name(host: &str) -> &str {
    host.split('.').next().unwrap_or_default()
}

/// Gives each host of a PBS job the CPUs that the server has assigned there.
///
/// `NCPUS` does not tell them: it is the `ompthreads` of the first chunk.
pub fn count_cpus(allocation: &mut NativeAllocation, world: &dyn World) -> Result<(), Diagnostic> {
    let id = &allocation.native_id;
    let job = records::job(id, world)?;
    let Some(chunks) = job.as_ref().and_then(|job| job.get("exec_host")) else {
        return Err(Diagnostic::error(format!(
            "`qstat -f` shows no hosts of {id}"
        )));
    };
    let mut hosts = allocation.hosts.clone();
    for host in &mut hosts {
        host.slots = 0;
    }
    for chunk in chunks.split('+') {
        let Some((name, cpus)) = parse_chunk(chunk) else {
            return Err(Diagnostic::error(format!(
                "`qstat -f` shows `{chunk}` among the hosts of {id}, which cannot be read"
            )));
        };
        // A chunk with no MPI process is not in the node file, and no remote shell reaches it.
        if let Some(host) = find_host(&mut hosts, name) {
            host.slots = host.slots.saturating_add(cpus);
        }
    }
    hosts.retain(|host| host.slots > 0);
    if hosts.is_empty() {
        return Err(Diagnostic::error(format!(
            "`qstat -f` shows no CPU of {id} on any host of its node file"
        )));
    }
    allocation.hosts = hosts;
    Ok(())
}

/// Parses `host/2*8` as the host and its CPUs. Without the star there is one.
fn parse_chunk(chunk: &str) -> Option<(&str, u32)> {
    let (host, place) = chunk.split_once('/')?;
    match place.split_once('*') {
        Some((_, cpus)) => Some((host, cpus.parse().ok()?)),
        None => Some((host, 1)),
    }
}

/// The node file may have a host's long name where the server has its short one.
fn find_host<'a>(hosts: &'a mut [HostSlots], name: &str) -> Option<&'a mut HostSlots> {
    hosts
        .iter_mut()
        .find(|host| short_name(&host.host) == short_name(name))
}
