//! The schema of a cluster file.

use jobtile_core::cluster::{CpuMeans, MemoryScope, SchedulerName, Settings, UNKNOWN_GPUS};
use jobtile_core::job::Launcher;
use serde_json::{Value, json};

use super::job;
use super::shapes::{
    count, document, either, environment, file_systems, flag, key, like, list, named, one_of,
    table, text, words,
};

fn nodes() -> Value {
    let mut nodes = table([
        key("names", words()).help("Hosts, with ranges in brackets."),
        key("sockets", count()),
        key("cores_per_socket", count()),
        key("threads_per_core", count()),
        key("numa_domains", count()).help("By default one a socket."),
        key("topology", json!({"type": ["string", "object"]}))
            .help("In place of the counts: an hwloc XML file."),
        key("memory", like("64GiB")),
        key("gpus", either([count(), one_of([UNKNOWN_GPUS])])),
        key("gpu_type", either([text(), named(count())])).help("Or the number of each type."),
        key("reserved_cpus", text()).help("CPU ids that no rank gets."),
        key("features", words()),
        key("queues", words()),
        key("slots", count()).help("The CPUs or slots that the scheduler counts on a host."),
        key("queue_slots", named(count())).help("The same, for queues that differ."),
        key("consumables", named(like("64GiB"))).help("Grid Engine's memory consumables."),
        key("architecture", like("x86_64")),
        key("kernel", text()),
        key("cpu_speed", like("2.5GHz")),
        key("virtual_memory", like("64GiB")).help("Memory and swap together."),
        key("disk", like("1TB")).help("The node's own disk for temporary files."),
        key("network_bandwidth", like("100Gbit/s")).help("Of its fastest link."),
    ]);
    nodes["required"] = json!(["names"]);
    list(nodes)
}

fn parallel_environment() -> Value {
    table([
        key("name", text()),
        key("allocation_rule", text())
            .help("A number of slots, $pe_slots, $fill_up or $round_robin."),
        key("queues", words()),
        key("slots", count()).help("The most that it hands out at once."),
        key("control_slaves", flag()),
    ])
}

fn sge_site() -> Value {
    table([
        key("exclusive_resource", text()),
        key("memory_resource", like("h_vmem")),
        key(
            "memory_scope",
            one_of(MemoryScope::ALL.map(|(name, _)| name)),
        ),
        key("gpu_resource", text()).help("A resource map whose ids number the GPUs."),
        key("default_memory", like("2GiB"))
            .help("What a slot consumes when the job asks for nothing."),
    ])
}

fn script_habits() -> Value {
    table([
        key("whole_nodes", flag()).help("Whether every job gets its nodes whole."),
        key("launchers", words()).help("The site's wrappers of mpirun."),
        key("self_launching", words()).help("Programs that start their own workers."),
        key("options", words()).help("Options that plugins add to the scheduler."),
    ])
}

fn application() -> Value {
    table([
        key("name", text()),
        key("version", text()),
        key("command", words()),
        key("setup", words()),
        key("environment", environment()),
    ])
}

fn transfer_commands() -> Value {
    table([key("get", words()), key("put", words())])
}

/// The schema of the table of settings that has this name.
fn scheduler_settings(table_name: &'static str) -> Value {
    let mut keys = Vec::new();
    for (name, choices) in Settings::keys_of(table_name) {
        let schema = if choices.is_empty() {
            text()
        } else {
            one_of(choices.iter().copied())
        };
        keys.push(key(name, schema));
    }
    table(keys)
}

/// The JSON Schema of a cluster file.
pub fn cluster() -> Value {
    let mut keys = vec![
        key("format", json!({"const": 1})).help("The version of this format."),
        key("name", text()),
        key(
            "scheduler",
            one_of(SchedulerName::ALL.map(|(name, _)| name)),
        ),
        key("ssh", text()).help("The login node, if the scheduler is not on this machine."),
        key("nodes", nodes()).help("Without them, the scheduler is asked."),
        key("defaults", job::all_keys()).help("Keys for every job."),
        key("scheduler_version", like("24.11.5")).help("Unknown means current."),
        key("default_queue", words()).help("The queue of a job that names none."),
        key("walltime_limits", named(like("24h"))).help("For each queue."),
        key("max_array_size", count()).help("The most members in one array."),
        key("launcher", one_of(Launcher::ALL.map(|(name, _)| name)))
            .help("For programs that link no MPI."),
        key("shared_directory", text()).help("A folder that every node sees."),
        key("cpu_means", one_of(CpuMeans::ALL.map(|(name, _)| name)))
            .help("What \"CPU\" means in JSDL and SAGA."),
        key("parallel_environment", list(parallel_environment())).help("Grid Engine's."),
        key("sge", sge_site()).help("The names that the site has given to its resources."),
        key("scripts", script_habits()).help("What users' batch scripts count on here."),
        key("application", list(application())).help("The site's catalogue of programs."),
        key("filesystems", file_systems()).help("The site's file systems."),
        key("transfer", named(transfer_commands()))
            .help("The commands that copy the URLs of a scheme."),
    ];
    for name in Settings::TABLES {
        keys.push(key(name, scheduler_settings(name)).help("How this site's scheduler differs."));
    }
    document("A jobtile cluster", table(keys))
}
