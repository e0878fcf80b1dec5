//! The clusters and jobs that several modules use.

pub const SCHEDULERS: [&str; 7] = ["slurm", "sge", "pbs", "torque", "lsf", "flux", "htcondor"];

const CPU_NODES: &str = r#"
[[nodes]]
names = "c[01-08]"
sockets = 2
cores_per_socket = 8
threads_per_core = 2
memory = "64GiB"
features = ["ib"]
queues = ["short", "long"]
"#;

const GPU_NODES: &str = r#"
[[nodes]]
names = "g[1-4]"
sockets = 2
cores_per_socket = 12
memory = "128GiB"
gpus = 4
gpu_type = "a100"
features = ["ib", "nvlink"]
queues = ["long"]
"#;

const GRID_ENGINE: &str = r#"
[sge]
exclusive_resource = "exclusive"
gpu_resource = "gpu"

[[parallel_environment]]
name = "smp"
allocation_rule = "$pe_slots"

[[parallel_environment]]
name = "mpi"
allocation_rule = "$fill_up"

[[parallel_environment]]
name = "mpi8"
allocation_rule = "8"
"#;

/// Two kinds of node, of which only one has hwthreads and only the other GPUs.
pub fn cluster(scheduler: &str) -> String {
    uniform_cluster(scheduler) + GPU_NODES
}

pub fn uniform_cluster(scheduler: &str) -> String {
    let settings = if scheduler == "sge" { GRID_ENGINE } else { "" };
    format!("name = \"lab\"\nscheduler = \"{scheduler}\"\n{settings}{CPU_NODES}")
}

pub const SERIAL: &str = r#"name = "filter"
command = ["./filter", "--label", "first pass"]
walltime = "20m"
"#;

pub const HYBRID: &str = r#"name = "ocean"
command = ["./ocean", "in.nml"]
processes = 8
threads_per_process = 4
walltime = "90m"
"#;

pub const COMPONENTS: &str = r#"name = "climate"
walltime = "12h"

[[component]]
name = "air"
command = ["./air"]
processes = 4
threads_per_process = 6

[[component]]
name = "sea"
command = ["./sea", "--fine"]
processes = 3
threads_per_process = 2
"#;

pub const SWEEP: &str = r#"name = "scan"
command = ["./simulate", "{{model}}", "{{seed}}"]
threads_per_process = 2
stdout = "logs/{{model}}-{{seed}}.out"

[sweep]
model = ["coarse", "fine"]
seed = { from = 1, to = 2 }
max_running = 3
"#;

/// Each scheduler gets its own native options.
pub const EVERY_KEY: &str = r#"name = "train"
command = ["./train", "--epochs", "3"]
processes = 4
threads_per_process = 4
processes_per_node = 2
gpus_per_process = 1
gpu_type = "a100"
memory_per_process = "8GiB"
features = ["nvlink"]
hosts = "g[1-3]"
exclusive = true
pin_threads = true
walltime = "1d12h"
account = "proj01"
qos = "high"
queue = "long"
requeue = true
directory = "/work/train"
stdin = "in.txt"
stdout = "logs/{{job_id}}.out"
stderr = "logs/{{job_id}}.err"
setup = ["module load cuda"]

[environment]
DATA = "/data/set 1"

[native]
slurm.options = ["--mail-type=END"]
sge.options = ["-m e"]
pbs.options = ["-m e"]
pbs.chunk = ["model=a"]
torque.options = ["-m e"]
lsf.options = ["-N"]
flux.options = ["--urgency=20"]
htcondor.options = ["notification = Complete"]
"#;

/// Makes [`EVERY_KEY`] one rank on a host that it shares.
pub const ONE_RANK: &str =
    " --set processes=1 --set processes_per_node= --set exclusive= --set pin_threads=";

/// The options without which the scheduler refuses [`EVERY_KEY`].
pub fn waivers(scheduler: &str) -> &'static str {
    match scheduler {
        "sge" | "pbs" | "torque" => " --waive qos",
        "flux" => " --waive qos --waive requeue",
        "htcondor" => " --waive qos --waive queue",
        _ => "",
    }
}
