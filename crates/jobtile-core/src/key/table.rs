//! The one table of a job's keys. The schema, the manual's tables, `check`, `script` and nested runs all follow from
//! it, and no column has a default, so a new key cannot be dropped in silence.
//!
//! A row is the key's help, and then `Variant = "name", example, type, role, scope, carrier, in a script, in a nested
//! run`. The types of the columns say what each value means.

use super::Carrier::{Launch, Nobody, Placement, Scheduler, Site};
use super::InNestedRun::{Inherited, Outer};
use super::InScript::{ByValue, Kept, Refused};
use super::Scope::{JobOnly, PerComponent};
use super::ValueType::{Count, Flag, Like, OneOf, Size, Text, Time, Words};
use super::{Carrier, Definition, Role, SchedulerKey, ValueType};

macro_rules! keys {
    ($(
        #[doc = $help:literal]
        $variant:ident = $name:literal, $example:literal, $value_type:expr,
        $role:expr, $scope:expr, $carrier:expr, $in_script:expr, $in_nested_run:expr;
    )*) => {
        /// A key of the job file.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Key {
            $(#[doc = $help] $variant),*
        }

        impl Key {
            /// Every key, in the order in which a job file is written.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
            /// The names of [`Self::ALL`].
            pub const NAMES: &[&str] = &[$($name),*];

            /// The key's row of the table.
            pub fn definition(self) -> &'static Definition {
                match self {
                    $(Self::$variant => &Definition {
                        name: $name,
                        example: $example,
                        help: $help,
                        value_type: $value_type,
                        role: $role,
                        scope: $scope,
                        carrier: $carrier,
                        in_script: $in_script,
                        in_nested_run: $in_nested_run,
                    }),*
                }
            }
        }
    };
}

const AS_A_NOTE: Carrier = Launch("kept with the job; it asks for nothing");
const AT_THE_LAUNCH: Carrier = Launch("carried out at the launch");
const FOR_EACH_RANK: Carrier = Launch("set for each rank");
const BY_WAITING: Carrier = Launch("the job waits for those jobs, and checks how they ended");
const BY_CHECKING_THE_USER: Carrier =
    Launch("the job starts only if it runs as that one; jobtile changes no identity");

keys! {
    /// The version of this format.
    Format = "format", "1", ValueType::Version,
        Role::Other, JobOnly, Nobody, Kept, Outer;
    /// Shown by `status`.
    Name = "name", "'ocean'", Text,
        Role::Other, PerComponent, Launch("shown by `status`"), Kept, Outer;
    /// Kept with the job.
    Description = "description", "'A year of tides'", Text,
        Role::Other, JobOnly, AS_A_NOTE, Kept, Outer;
    /// Kept with the job.
    Annotations = "annotations", "['draft']", Words,
        Role::Other, JobOnly, AS_A_NOTE, Kept, Outer;
    /// The program and its arguments. No shell runs it.
    Command = "command", "'./ocean input.nml'", Words,
        Role::Other, PerComponent, AT_THE_LAUNCH, Kept, Outer;
    /// Added to the command.
    Arguments = "arguments", "['--fast']", Words,
        Role::Other, JobOnly, AT_THE_LAUNCH, Kept, Outer;
    /// A program from the cluster's catalogue.
    Application = "application", "'blast@2.2'", Like("blast@2.2"),
        Role::Other, JobOnly, Site, Kept, Outer;
    /// In place of `command`: bash text that runs once, on the first host.
    Script = "script", "'make && jobtile run -- ./ocean'", Text,
        Role::Other, JobOnly, AT_THE_LAUNCH, Kept, Outer;
    /// How the ranks are started.
    Launcher = "launcher", "'direct'", ValueType::Launcher,
        Role::Other, JobOnly, AT_THE_LAUNCH, Kept, Inherited;
    /// Added to the launcher's command line.
    LauncherArgs = "launcher_args", "['--verbose']", Words,
        Role::Other, JobOnly, AT_THE_LAUNCH, Kept, Inherited;
    /// Several programs in one MPI world.
    Component = "component", "[{ name = 'ice', processes = 2 }]", ValueType::Components,
        Role::Components, JobOnly, Nobody, Kept, Inherited;
    /// A number, `a + b * nodes`, or "fill".
    Processes = "processes", "4", Count,
        Role::Size, PerComponent, Placement, Kept, Inherited;
    /// Sets OMP_NUM_THREADS, and by default the cores of a rank.
    ThreadsPerProcess = "threads_per_process", "2", Count,
        Role::Size, PerComponent, Placement, Kept, Inherited;
    /// Whole cores that a rank is bound to. With 0 it floats.
    CoresPerProcess = "cores_per_process", "2", Count,
        Role::Size, PerComponent, Placement, Kept, Inherited;
    /// Binds to hwthreads in place of cores.
    HwthreadsPerProcess = "hwthreads_per_process", "1", Count,
        Role::Size, PerComponent, Placement, Kept, Inherited;
    /// At most so many ranks on a node.
    ProcessesPerNode = "processes_per_node", "2", ValueType::CountOrExactly,
        Role::Size, PerComponent, Placement, Kept, Inherited;
    /// At most so many ranks in one such place.
    ProcessesPerSocket = "processes_per_socket", "1", Count,
        Role::Size, PerComponent, Placement, Kept, Inherited;
    /// At most so many ranks in one such place.
    ProcessesPerNuma = "processes_per_numa", "1", Count,
        Role::Size, PerComponent, Placement, Kept, Inherited;
    /// At most so many ranks in one such place.
    ProcessesPerCore = "processes_per_core", "1", Count,
        Role::Size, PerComponent, Placement, Kept, Inherited;
    /// At most so many ranks in one such place.
    ProcessesPerHwthread = "processes_per_hwthread", "1", Count,
        Role::Size, PerComponent, Placement, Kept, Inherited;
    /// Each rank gets its own, the nearest.
    GpusPerProcess = "gpus_per_process", "1", Count,
        Role::Size, PerComponent, Scheduler(SchedulerKey::Gpus), Kept, Inherited;
    /// With a unit: G and GiB are 2^30 bytes, GB is 10^9.
    MemoryPerProcess = "memory_per_process", "'1GiB'", Size,
        Role::Constraint, PerComponent, Scheduler(SchedulerKey::Memory), Kept, Inherited;
    /// The allocation holds exactly so many, or a range.
    TotalNodes = "total_nodes", "1", ValueType::Ranges(&["min", "max"]),
        Role::Size, JobOnly, Placement, Kept, Inherited;
    /// The allocation holds exactly so many, or a range.
    TotalSockets = "total_sockets", "1", ValueType::Ranges(&["min", "max"]),
        Role::Size, JobOnly, Placement, Kept, Inherited;
    /// The allocation holds exactly so many, or a range.
    TotalCores = "total_cores", "4", ValueType::Ranges(&["min", "max"]),
        Role::Size, JobOnly, Placement, Kept, Inherited;
    /// The allocation holds exactly so many, or a range.
    TotalHwthreads = "total_hwthreads", "4", ValueType::Ranges(&["min", "max"]),
        Role::Size, JobOnly, Placement, Kept, Inherited;
    /// The cores that every node gives.
    TileSize = "tile_size", "{ multiple_of = 4 }",
        ValueType::Ranges(&["min", "max", "multiple_of"]),
        Role::Size, JobOnly, Placement, Kept, Inherited;
    /// The job's GPUs on each node.
    GpusPerNode = "gpus_per_node", "2", Count,
        Role::Size, JobOnly, Scheduler(SchedulerKey::Gpus), Kept, Inherited;
    /// How many ranks may share a GPU.
    ProcessesPerGpu = "processes_per_gpu", "2", Count,
        Role::Size, JobOnly, Placement, Kept, Inherited;
    /// The model of GPU.
    GpuType = "gpu_type", "'a100'", Text,
        Role::Constraint, JobOnly, Scheduler(SchedulerKey::Gpus), Kept, Inherited;
    /// With a unit: G and GiB are 2^30 bytes, GB is 10^9.
    MemoryPerCore = "memory_per_core", "'1GiB'", Size,
        Role::Constraint, JobOnly, Scheduler(SchedulerKey::Memory), Kept, Inherited;
    /// With a unit: G and GiB are 2^30 bytes, GB is 10^9.
    MemoryPerNode = "memory_per_node", "'4GiB'", Size,
        Role::Constraint, JobOnly, Scheduler(SchedulerKey::Memory), Kept, Inherited;
    /// Whether nodes of several kinds may be used.
    MixedNodes = "mixed_nodes", "'forbid'", OneOf(&["avoid", "allow", "forbid"]),
        Role::Constraint, JobOnly, Placement, Kept, Inherited;
    /// The order of the ranks over the nodes.
    Distribution = "distribution", "'cyclic'", OneOf(&["block", "cyclic"]),
        Role::Constraint, JobOnly, Placement, Kept, Inherited;
    /// The queue, or several of which the first with room is taken.
    Queue = "queue", "'short'", Words,
        Role::Constraint, JobOnly, Scheduler(SchedulerKey::Queue), Kept, Inherited;
    /// What each host must have.
    Features = "features", "['avx512']", Words,
        Role::Constraint, JobOnly, Scheduler(SchedulerKey::Features), Kept, Inherited;
    /// The hosts that are allowed, as in "c[01-16]".
    Hosts = "hosts", "'n[1-2]'", Words,
        Role::Constraint, JobOnly, Placement, Kept, Inherited;
    /// With a unit: G and GiB are 2^30 bytes, GB is 10^9.
    TotalMemory = "total_memory", "'4GiB'", Size,
        Role::Constraint, JobOnly, Scheduler(SchedulerKey::Memory), Kept, Inherited;
    /// What each host must have.
    Architecture = "architecture", "'x86_64'", Words,
        Role::Constraint, JobOnly, Site, Kept, Inherited;
    /// What each host must have.
    OperatingSystem = "operating_system", "'linux'", Words,
        Role::Constraint, JobOnly, Site, Kept, Inherited;
    /// The release of each host's kernel.
    Kernel = "kernel", "{ min = '5.14' }", ValueType::Release,
        Role::Constraint, JobOnly, Site, Kept, Inherited;
    /// The least clock rate, or a range.
    CpuSpeed = "cpu_speed", "'2.5GHz'", ValueType::ClockRates,
        Role::Constraint, JobOnly, Site, Kept, Inherited;
    /// Memory and swap together.
    VirtualMemoryPerNode = "virtual_memory_per_node", "'4GiB'", Size,
        Role::Constraint, JobOnly, Site, Kept, Inherited;
    /// The hosts' own disks for temporary files.
    DiskPerNode = "disk_per_node", "'100GiB'", Size,
        Role::Constraint, JobOnly, Site, Kept, Inherited;
    /// The least speed of each host's fastest link.
    NetworkBandwidth = "network_bandwidth", "'10Gbit/s'", Like("10Gbit/s"),
        Role::Constraint, JobOnly, Site, Kept, Inherited;
    /// No other job on the nodes.
    Exclusive = "exclusive", "true", Flag,
        Role::Constraint, JobOnly, Scheduler(SchedulerKey::Exclusive), Kept, Inherited;
    /// Memory and swap together.
    TotalVirtualMemory = "total_virtual_memory", "'4GiB'", Size,
        Role::Other, JobOnly, Site, Kept, Outer;
    /// The hosts' own disks for temporary files.
    TotalDisk = "total_disk", "'1TiB'", Size,
        Role::Other, JobOnly, Site, Kept, Outer;
    /// CPU time that the job's cores must have the time to use.
    CpuTimePerNode = "cpu_time_per_node", "'1h'", Time,
        Role::Other, JobOnly, Site, Kept, Outer;
    /// CPU time that the job's cores must have the time to use.
    TotalCpuTime = "total_cpu_time", "'1h'", Time,
        Role::Other, JobOnly, Site, Kept, Outer;
    /// File systems that must exist.
    Filesystems = "filesystems", "{ HOME = {} }", ValueType::FileSystems,
        Role::Other, JobOnly, Nobody, Kept, Outer;
    /// Limits on each rank.
    Limits = "limits", "{ stack_size = '8MiB' }", ValueType::Limits,
        Role::Other, JobOnly, Nobody, Refused, Inherited;
    /// The job is refused unless it would run as this.
    User = "user", "'me'", Text,
        Role::Other, JobOnly, BY_CHECKING_THE_USER, Kept, Outer;
    /// The job is refused unless it would run as this.
    Group = "group", "'physics'", Text,
        Role::Other, JobOnly, BY_CHECKING_THE_USER, Kept, Outer;
    /// The job starts no earlier.
    NotBefore = "not_before", "'2031-01-01T00:00:00Z'", Like("2031-01-01T06:00:00Z"),
        Role::Other, JobOnly, Site, Refused, Outer;
    /// Whether a rank sees its own GPUs, or all the job's on its node.
    GpuVisibility = "gpu_visibility", "'node'", OneOf(&["process", "node"]),
        Role::Other, JobOnly, FOR_EACH_RANK, ByValue, Inherited;
    /// Also set OMP_PLACES and OMP_PROC_BIND.
    PinThreads = "pin_threads", "true", Flag,
        Role::Other, JobOnly, FOR_EACH_RANK, Kept, Inherited;
    /// The NUMA domains that a rank's memory comes from.
    MemoryPolicy = "memory_policy", "'strict'",
        OneOf(&["local", "strict", "interleave", "inherit"]),
        Role::Other, JobOnly, FOR_EACH_RANK, ByValue, Inherited;
    /// The time limit, with a unit or as HH:MM:SS.
    Walltime = "walltime", "'2h'", Time,
        Role::Other, JobOnly, Scheduler(SchedulerKey::Walltime), Kept, Outer;
    /// End the job once no rank has made progress for so long.
    Stall = "stall", "'10m'", Time,
        Role::Other, JobOnly, Launch("the ranks are watched, and their MPI calls recorded"), Refused, Inherited;
    /// Passed to the scheduler.
    Account = "account", "'climate'", Text,
        Role::Other, JobOnly, Scheduler(SchedulerKey::Account), Kept, Outer;
    /// Passed to the scheduler.
    Qos = "qos", "'high'", Text,
        Role::Other, JobOnly, Scheduler(SchedulerKey::Qos), Kept, Outer;
    /// The folder that the job runs in.
    Directory = "directory", "'run'", Text,
        Role::Other, JobOnly, AT_THE_LAUNCH, Kept, Outer;
    /// A path, in which placeholders such as {{job_id}} are filled in.
    Stdin = "stdin", "'input.txt'", Text,
        Role::Other, JobOnly, AT_THE_LAUNCH, Kept, Outer;
    /// A path, in which placeholders such as {{job_id}} are filled in.
    Stdout = "stdout", "'out-{{job_id}}.txt'", Text,
        Role::Other, JobOnly, AT_THE_LAUNCH, Kept, Outer;
    /// A path, in which placeholders such as {{job_id}} are filled in.
    Stderr = "stderr", "'errors.txt'", Text,
        Role::Other, JobOnly, AT_THE_LAUNCH, Kept, Outer;
    /// A folder in which to record the MPI calls.
    Record = "record", "'recording'", Text,
        Role::Other, JobOnly,
        Launch("the ranks that jobtile starts have their MPI calls recorded"), Refused, Outer;
    /// The most that each rank writes to the recording, or "all".
    RecordSize = "record_size", "'64MiB'", Text,
        Role::Other, JobOnly,
        Launch("the ranks that jobtile starts have their MPI calls recorded"), Refused, Outer;
    /// Bash lines that run once before the launch.
    Setup = "setup", "['module load netcdf']", Words,
        Role::Other, JobOnly, AT_THE_LAUNCH, Kept, Outer;
    /// Variables for every rank.
    Environment = "environment", "{ LEVEL = 'debug' }", ValueType::Variables,
        Role::Other, JobOnly, FOR_EACH_RANK, Kept, Outer;
    /// Ids of jobs that must first succeed.
    After = "after", "['j12']", Words,
        Role::Other, JobOnly, BY_WAITING, Refused, Outer;
    /// Ids of jobs that must first end.
    AfterAny = "after_any", "['j12']", Words,
        Role::Other, JobOnly, BY_WAITING, Refused, Outer;
    /// Signal the ranks before the time limit.
    Warn = "warn", "{ signal = 'USR1', before = '10m' }", ValueType::Signal,
        Role::Other, JobOnly, Launch("the signal is sent by jobtile's own clock"), Refused, Outer;
    /// Let the scheduler restart the job.
    Requeue = "requeue", "true", Flag,
        Role::Other, JobOnly, Scheduler(SchedulerKey::Requeue), Kept, Outer;
    /// Files to copy before the job.
    StageIn = "stage_in", "[{ from = '/data/mesh', to = 'mesh' }]", ValueType::Inputs,
        Role::Other, JobOnly, Nobody, ByValue, Outer;
    /// Files to copy after the job.
    StageOut = "stage_out", "[{ from = 'result', to = '/data/result' }]", ValueType::Outputs,
        Role::Other, JobOnly, Nobody, ByValue, Outer;
    /// A job for each combination of these values.
    Sweep = "sweep", "{ seed = [1, 2], max_running = 1 }", ValueType::Sweep,
        Role::Other, JobOnly, Scheduler(SchedulerKey::Sweep), Kept, Outer;
    /// Options for one scheduler.
    Native = "native", "{ slurm.options = ['--nice'] }", ValueType::Native,
        Role::Other, JobOnly, Carrier::Native, Kept, Outer;
}
