//! The Slurm job that this process is in, from its variables.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;

use crate::command::{CommandLine, World};
use crate::scheduler::{Allocation, HostGrant, Task, TaskSize};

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

/// The tasks that a bare `srun` would start on each host.
fn tasks_per_host(world: &dyn World, hosts: usize) -> Option<Vec<u32>> {
    if world.variable("SLURM_NTASKS").is_none() {
        return Some(vec![
            count(world, "SLURM_NTASKS_PER_NODE").unwrap_or(1);
            hosts
        ]);
    }
    repeated_counts(&world.variable("SLURM_TASKS_PER_NODE")?).filter(|tasks| tasks.len() == hosts)
}

pub fn read(world: &dyn World) -> Option<Result<Allocation, Diagnostic>> {
    let (native_id, nodes) = (
        world.variable("SLURM_JOB_ID")?,
        world.variable("SLURM_JOB_NODELIST")?,
    );
    let hosts = nodes.parse::<HostList>().ok();
    let cpus = world
        .variable("SLURM_JOB_CPUS_PER_NODE")
        .and_then(|text| repeated_counts(&text));
    let Some((hosts, cpus)) = hosts
        .zip(cpus)
        .filter(|(hosts, cpus)| hosts.len() == cpus.len() as u64)
    else {
        let error = Diagnostic::error(format!(
            "SLURM_JOB_NODELIST ({nodes}) and SLURM_JOB_CPUS_PER_NODE do not describe an allocation"
        ));
        return Some(Err(
            error.hint("to use only this machine, add --cluster local")
        ));
    };
    let tasks = tasks_per_host(world, cpus.len());
    let mut grants = Vec::new();
    for (position, host) in hosts.iter().enumerate() {
        let tasks = tasks.as_ref().map(|tasks| tasks[position]);
        grants.push(HostGrant {
            host,
            slots: cpus[position],
            tasks,
            ..HostGrant::default()
        });
    }
    Some(Ok(Allocation {
        native_id,
        queue: world.variable("SLURM_JOB_PARTITION"),
        slots_a_core: count(world, "SLURM_THREADS_PER_CORE"),
        hosts: grants,
    }))
}

pub fn task_size(allocation: &Allocation, world: &dyn World) -> TaskSize {
    let listed = || allocation.hosts.iter().filter_map(|host| host.tasks).sum();
    // The value may begin with a type, as in `a100:2`.
    let gpus = world
        .variable("SLURM_GPUS_PER_TASK")
        .and_then(|text| text.rsplit(':').next()?.parse().ok());
    TaskSize {
        tasks: count(world, "SLURM_NTASKS").unwrap_or_else(listed),
        slots: count(world, "SLURM_CPUS_PER_TASK").unwrap_or(1),
        gpus: gpus.unwrap_or(0),
    }
}

pub fn task(world: &dyn World) -> Option<Task> {
    let tasks = count(world, "SLURM_STEP_NUM_TASKS")?;
    // A batch job that was submitted from within a step inherits that step's variables.
    let first_process = world.read(&format!(
        "/proc/{}/cmdline",
        world.variable("SLURM_TASK_PID")?
    ));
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

pub fn prepare_launch(command: CommandLine, world: &dyn World) -> CommandLine {
    let mut command = command
        .env("SLURM_CPU_BIND", "none")
        .env("SLURM_EXPORT_ENV", "ALL")
        .env("SLURM_OVERLAP", "1");
    command.unset.extend(NARROWING_VARIABLES.map(String::from));
    // Inside a step these two describe the step, and an MPI's launcher would take them for the whole job.
    if world.variable("SLURM_STEP_NUM_TASKS").is_some() {
        for (name, of_the_job) in [
            ("SLURM_NNODES", "SLURM_JOB_NUM_NODES"),
            ("SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"),
        ] {
            command
                .set
                .extend(world.variable(of_the_job).map(|value| (name.into(), value)));
        }
    }
    command
}

/// `8,16(x2)` is 8, 16, 16.
fn repeated_counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for part in text.split(',') {
        let (count, times) = part
            .strip_suffix(')')
            .and_then(|part| part.split_once("(x"))
            .unwrap_or((part, "1"));
        counts.extend(std::iter::repeat_n(
            count.parse::<u32>().ok()?,
            times.parse().ok().filter(|times| *times <= 1 << 20)?,
        ));
    }
    Some(counts)
}
