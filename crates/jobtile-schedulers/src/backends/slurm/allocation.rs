//! Reads the Slurm job that this process is in from its environment variables.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;

use crate::command::{CommandLine, World};
use crate::submission::{HostSlots, NativeAllocation, Task, TaskSize};

/// With any of these, a step gets only a task's CPUs or GPUs on each node, or a layout that is not the plan's.
const NARROWING_VARIABLES: [&str; 12] = [
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_TRES",
    "SLURM_EXACT",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPU_BIND",
    "SLURM_TRES_BIND",
    "SLURM_DISTRIBUTION",
    "SLURM_HINT",
];

fn count(world: &dyn World, name: &str) -> Option<u32> {
    world
        .variable(name)?
        .parse()
        .ok()
        .filter(|count| *count > 0)
}

/// Counts the tasks that a bare `srun` would start on each host.
fn tasks_per_host(world: &dyn World, hosts: usize) -> Option<Vec<u32>> {
    if world.variable("SLURM_NTASKS").is_none() {
        let per_host = count(world, "SLURM_NTASKS_PER_NODE").unwrap_or(1);
        return Some(vec![per_host; hosts]);
    }
    let text = world.variable("SLURM_TASKS_PER_NODE")?;
    repeated_counts(&text).filter(|tasks| tasks.len() == hosts)
}

/// Reads the allocation that this process is in. Returns `None` outside a Slurm job.
pub fn read(world: &dyn World) -> Option<Result<NativeAllocation, Diagnostic>> {
    let native_id = world.variable("SLURM_JOB_ID")?;
    let nodes = world.variable("SLURM_JOB_NODELIST")?;
    let Some(hosts) = allocated_hosts(&nodes, world) else {
        let error = Diagnostic::error(format!(
            "SLURM_JOB_NODELIST ({nodes}) and SLURM_JOB_CPUS_PER_NODE do not describe an allocation"
        ));
        return Some(Err(
            error.hint("to use only this machine, add --cluster local")
        ));
    };
    Some(Ok(NativeAllocation {
        native_id,
        queue: world.variable("SLURM_JOB_PARTITION"),
        slots_per_core: count(world, "SLURM_THREADS_PER_CORE"),
        hosts,
    }))
}

/// Pairs each host of a node list with its CPUs and tasks. Returns `None` if they do not pair up.
fn allocated_hosts(node_list: &str, world: &dyn World) -> Option<Vec<HostSlots>> {
    let names: HostList = node_list.parse().ok()?;
    let cpus = repeated_counts(&world.variable("SLURM_JOB_CPUS_PER_NODE")?)?;
    if names.len() != cpus.len() as u64 {
        return None;
    }
    let tasks = tasks_per_host(world, cpus.len());
    let mut hosts = Vec::new();
    for (position, host) in names.iter().enumerate() {
        hosts.push(HostSlots {
            host,
            slots: cpus[position],
            tasks: tasks.as_ref().map(|tasks| tasks[position]),
            ..HostSlots::default()
        });
    }
    Some(hosts)
}

/// Reads how many tasks the allocation was asked for, and the CPUs and GPUs of each.
pub fn task_size(allocation: &NativeAllocation, world: &dyn World) -> TaskSize {
    let tasks = match count(world, "SLURM_NTASKS") {
        Some(tasks) => tasks,
        None => allocation.hosts.iter().filter_map(|host| host.tasks).sum(),
    };
    // The value may begin with a type, as in `a100:2`.
    let gpus = world
        .variable("SLURM_GPUS_PER_TASK")
        .and_then(|text| text.rsplit(':').next()?.parse().ok());
    TaskSize {
        tasks,
        slots: count(world, "SLURM_CPUS_PER_TASK").unwrap_or(1),
        gpus: gpus.unwrap_or(0),
    }
}

/// Reads which task of a job step this process is, if `srun` has started it.
pub fn task(world: &dyn World) -> Option<Task> {
    let tasks = count(world, "SLURM_STEP_NUM_TASKS")?;
    // A batch job that was submitted from within a step inherits that step's variables.
    let pid = world.variable("SLURM_TASK_PID")?;
    let first_process = world.read(&format!("/proc/{pid}/cmdline"));
    if first_process.is_ok_and(|words| words.contains("slurm_script")) {
        return None;
    }
    let number = world.variable("SLURM_PROCID")?.parse().ok()?;
    Some(Task {
        number,
        count: tasks,
        is_under_pty: world.variable("SLURM_PTY_PORT").is_some(),
    })
}

/// Changes a launcher's environment so that its step gets all the job's CPUs and GPUs on each
/// host.
pub fn prepare_launch(command: CommandLine, world: &dyn World) -> CommandLine {
    let mut command = command
        .env("SLURM_CPU_BIND", "none")
        .env("SLURM_EXPORT_ENV", "ALL")
        .env("SLURM_OVERLAP", "1");
    command.unset.extend(NARROWING_VARIABLES.map(String::from));
    // Inside a step these two describe the step, and an MPI's launcher would take them for the whole job.
    if world.variable("SLURM_STEP_NUM_TASKS").is_some() {
        for (name, job_variable) in [
            ("SLURM_NNODES", "SLURM_JOB_NUM_NODES"),
            ("SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"),
        ] {
            if let Some(value) = world.variable(job_variable) {
                command = command.env(name, value);
            }
        }
    }
    command
}

/// Expands Slurm's run-length notation, in which `8,16(x2)` is 8, 16, 16.
fn repeated_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for part in text.split(',') {
        let repeated = part
            .strip_suffix(')')
            .and_then(|part| part.split_once("(x"));
        let (count, times) = repeated.unwrap_or((part, "1"));
        let count: u32 = count.parse().ok()?;
        let times: usize = times.parse().ok()?;
        if times > 1 << 20 {
            return None;
        }
        counts.extend(std::iter::repeat_n(count, times));
    }
    Some(counts)
}
