//! The schema of a job. The match is exhaustive, so no key can be forgotten.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::job::{Key, Limit};
use serde_json::{Value, json};

use super::*;

fn range(keys: &[&'static str]) -> Value {
    one_or_more(either([
        count(),
        table(keys.iter().map(|key| (*key, count(), ""))),
    ]))
}

fn transfers(is_in: bool) -> Value {
    let keys = [
        ("from", text(), "A path or a URL."),
        ("to", text(), "A path or a URL."),
        ("if_exists", one_of(["fail", "overwrite", "append"]), ""),
        (
            "delete_after",
            flag(),
            "Remove the job's copy when the job ends.",
        ),
        (
            "replace",
            named(text()),
            "Text in the file, and what takes its place.",
        ),
    ];
    list(table(keys.into_iter().take(if is_in { 5 } else { 4 })))
}

fn native() -> Value {
    table(SchedulerName::ALL[1..].iter().map(|(key, name)| {
        let own = match name {
            SchedulerName::Pbs => Some((
                "chunk",
                one_or_more(text()),
                "More resources for each chunk.",
            )),
            SchedulerName::Sge => Some((
                "slot_per_process",
                like("h_vmem"),
                "Ask for one slot a rank, with most of a host's worth of this.",
            )),
            _ => None,
        };
        (
            *key,
            table(
                [(
                    "options",
                    one_or_more(text()),
                    "Directives without their prefix.",
                )]
                .into_iter()
                .chain(own),
            ),
            "",
        )
    }))
}

fn entry(key: Key) -> (Value, &'static str) {
    use Key::*;
    let (size, time, words) = (like("4GiB"), like("2h"), one_or_more(text()));
    match key {
        Format => (json!({"const": 1}), "The version of this format."),
        Name => (text(), "Shown by `status`."),
        Description => (text(), "Kept with the job."),
        Annotations => (words, "Kept with the job."),
        Command => (words, "The program and its arguments. No shell runs it."),
        Arguments => (words, "Added to the command."),
        Application => (like("blast@2.2"), "A program from the cluster's catalogue."),
        Script => (
            text(),
            "In place of `command`: bash text that runs once, on the first host.",
        ),
        Launcher => (
            one_of(jobtile_core::job::Launcher::ALL.map(|(name, _)| name)),
            "How the ranks are started.",
        ),
        LauncherArgs => (words, "Added to the launcher's command line."),
        Component => (
            list(keys(Key::is_per_component)),
            "Several programs in one MPI world.",
        ),
        Processes => (count(), "A number, `a + b * nodes`, or \"fill\"."),
        ThreadsPerProcess => (
            count(),
            "Sets OMP_NUM_THREADS, and by default the cores of a rank.",
        ),
        CoresPerProcess => (
            count(),
            "Whole cores that a rank is bound to. With 0 it floats.",
        ),
        HwthreadsPerProcess => (count(), "Binds to hwthreads in place of cores."),
        ProcessesPerNode => (
            either([count(), table([("exactly", count(), "")])]),
            "At most so many ranks on a node.",
        ),
        ProcessesPerSocket | ProcessesPerNuma | ProcessesPerCore | ProcessesPerHwthread => {
            (count(), "At most so many ranks in one such place.")
        }
        GpusPerProcess => (count(), "Each rank gets its own, the nearest."),
        MemoryPerProcess | MemoryPerCore | MemoryPerNode | TotalMemory => {
            (size, "With a unit: G and GiB are 2^30 bytes, GB is 10^9.")
        }
        TotalNodes | TotalSockets | TotalCores | TotalHwthreads => (
            range(&["min", "max"]),
            "The allotment holds exactly so many, or a range.",
        ),
        TileSize => (
            range(&["min", "max", "multiple_of"]),
            "The cores that every node gives.",
        ),
        GpusPerNode => (count(), "The job's GPUs on each node."),
        ProcessesPerGpu => (count(), "How many ranks may share a GPU."),
        GpuType => (text(), "The model of GPU."),
        MixedNodes => (
            one_of(["avoid", "allow", "forbid"]),
            "Whether nodes of several kinds may be used.",
        ),
        Distribution => (
            one_of(["block", "cyclic"]),
            "The order of the ranks over the nodes.",
        ),
        Queue => (
            one_or_more(text()),
            "The queue, or several of which the first with room is taken.",
        ),
        Account | Qos => (text(), "Passed to the scheduler."),
        Features | Architecture | OperatingSystem => (words, "What each host must have."),
        Hosts => (words, "The hosts that are allowed, as in \"c[01-16]\"."),
        Kernel => (
            either([text(), table([("min", text(), "")])]),
            "The release of each host's kernel.",
        ),
        CpuSpeed => (
            one_or_more(either([
                like("2.5GHz"),
                table(["min", "max"].map(|key| (key, like("2.5GHz"), ""))),
            ])),
            "The least clock rate, or a range.",
        ),
        VirtualMemoryPerNode | TotalVirtualMemory => (size, "Memory and swap together."),
        DiskPerNode | TotalDisk => (size, "The hosts' own disks for temporary files."),
        NetworkBandwidth => (
            like("10Gbit/s"),
            "The least speed of each host's fastest link.",
        ),
        Exclusive => (flag(), "No other job on the nodes."),
        CpuTimePerNode | TotalCpuTime => (
            time,
            "CPU time that the job's cores must have the time to use.",
        ),
        Filesystems => (file_systems(), "File systems that must exist."),
        Limits => (
            table(Limit::ALL.map(|(_, key, _)| (key, text(), ""))),
            "Limits on each rank.",
        ),
        User | Group => (text(), "The job is refused unless it would run as this."),
        NotBefore => (like("2031-01-01T06:00:00Z"), "The job starts no earlier."),
        GpuVisibility => (
            one_of(["process", "node"]),
            "Whether a rank sees its own GPUs, or all the job's on its node.",
        ),
        PinThreads => (flag(), "Also set OMP_PLACES and OMP_PROC_BIND."),
        MemoryPolicy => (
            one_of(["local", "strict", "interleave", "inherit"]),
            "The NUMA domains that a rank's memory comes from.",
        ),
        Walltime => (time, "The time limit, with a unit or as HH:MM:SS."),
        Directory => (text(), "The folder that the job runs in."),
        Stdin | Stdout | Stderr => (
            text(),
            "A path, in which placeholders such as {{job_id}} are filled in.",
        ),
        Record => (text(), "A folder in which to record the MPI calls."),
        Setup => (words, "Bash lines that run once before the launch."),
        Environment => (environment(), "Variables for every rank."),
        After => (words, "Ids of jobs that must first succeed."),
        AfterAny => (words, "Ids of jobs that must first end."),
        Warn => (
            table([("signal", like("USR1"), ""), ("before", like("10m"), "")]),
            "Signal the ranks before the time limit.",
        ),
        Requeue => (flag(), "Let the scheduler restart the job."),
        StageIn => (transfers(true), "Files to copy before the job."),
        StageOut => (transfers(false), "Files to copy after the job."),
        Sweep => (
            json!({"type": "object", "properties": {"rows": {}, "series": {}, "otherwise": {}, "max_running": count()}}),
            "A job for each combination of these values.",
        ),
        Native => (native(), "Options for one scheduler."),
    }
}

pub(super) fn keys(is_wanted: fn(Key) -> bool) -> Value {
    table(Key::ALL.iter().filter(|key| is_wanted(**key)).map(|key| {
        let (shape, meaning) = entry(*key);
        (key.name(), shape, meaning)
    }))
}

pub fn job() -> Value {
    document("A jobtile job", keys(|_| true))
}
