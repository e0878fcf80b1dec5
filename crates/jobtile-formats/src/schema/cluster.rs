//! The schema of a cluster file.

use jobtile_core::cluster::{CpuMeans, SchedulerName, Settings};
use jobtile_core::job::Launcher;
use serde_json::{Value, json};

use super::*;

fn nodes() -> Value {
    let mut nodes = table([
        (
            "names",
            one_or_more(text()),
            "Hosts, with ranges in brackets.",
        ),
        ("sockets", count(), ""),
        ("cores_per_socket", count(), ""),
        ("threads_per_core", count(), ""),
        ("numa_domains", count(), "By default one a socket."),
        (
            "topology",
            json!({"type": ["string", "object"]}),
            "In place of the counts: an hwloc XML file.",
        ),
        ("memory", like("64GiB"), ""),
        ("gpus", count(), ""),
        (
            "gpu_type",
            either([text(), named(count())]),
            "Or the number of each type.",
        ),
        ("reserved_cpus", text(), "CPU ids that no rank gets."),
        ("features", one_or_more(text()), ""),
        ("queues", one_or_more(text()), ""),
        (
            "slots",
            count(),
            "The CPUs or slots that the scheduler counts on a host.",
        ),
        (
            "queue_slots",
            named(count()),
            "The same, for queues that differ.",
        ),
        (
            "consumables",
            named(like("64GiB")),
            "Grid Engine's memory consumables.",
        ),
        ("architecture", like("x86_64"), ""),
        ("kernel", text(), ""),
        ("cpu_speed", like("2.5GHz"), ""),
        ("virtual_memory", like("64GiB"), "Memory and swap together."),
        (
            "disk",
            like("1TB"),
            "The node's own disk for temporary files.",
        ),
        (
            "network_bandwidth",
            like("100Gbit/s"),
            "Of its fastest link.",
        ),
    ]);
    nodes["required"] = json!(["names"]);
    list(nodes)
}

pub fn cluster() -> Value {
    let words = || one_or_more(text());
    let environments = table([
        ("name", text(), ""),
        (
            "allocation_rule",
            text(),
            "A number of slots, $pe_slots, $fill_up or $round_robin.",
        ),
        ("queues", words(), ""),
        ("slots", count(), "The most that it hands out at once."),
        ("control_slaves", flag(), ""),
    ]);
    let sge = table([
        ("exclusive_resource", text(), ""),
        ("memory_resource", like("h_vmem"), ""),
        ("memory_scope", one_of(["slot", "host", "job"]), ""),
        (
            "gpu_resource",
            text(),
            "A resource map whose ids number the GPUs.",
        ),
        (
            "default_memory",
            like("2GiB"),
            "What a slot consumes when the job asks for nothing.",
        ),
    ]);
    let application = table([
        ("name", text(), ""),
        ("version", text(), ""),
        ("command", words(), ""),
        ("setup", words(), ""),
        ("environment", environment(), ""),
    ]);
    let keys = [
        ("format", json!({"const": 1}), "The version of this format."),
        ("name", text(), ""),
        (
            "scheduler",
            one_of(SchedulerName::ALL.map(|(name, _)| name)),
            "",
        ),
        (
            "ssh",
            text(),
            "The login node, if the scheduler is not on this machine.",
        ),
        ("nodes", nodes(), "Without them, the scheduler is asked."),
        (
            "defaults",
            super::job::keys(|_| true),
            "Keys for every job.",
        ),
        (
            "scheduler_version",
            like("24.11.5"),
            "Unknown means current.",
        ),
        (
            "default_queue",
            one_or_more(text()),
            "The queue of a job that names none.",
        ),
        ("walltime_limits", named(like("24h")), "For each queue."),
        ("max_array_size", count(), "The most members in one array."),
        (
            "launcher",
            one_of(Launcher::ALL.map(|(name, _)| name)),
            "For programs that link no MPI.",
        ),
        ("shared_directory", text(), "A folder that every node sees."),
        (
            "cpu_means",
            one_of(CpuMeans::ALL.map(|(name, _)| name)),
            "What \"CPU\" means in JSDL and SAGA.",
        ),
        ("parallel_environment", list(environments), "Grid Engine's."),
        (
            "sge",
            sge,
            "The names that the site has given to its resources.",
        ),
        (
            "application",
            list(application),
            "The site's catalogue of programs.",
        ),
        ("filesystems", file_systems(), "The site's file systems."),
        (
            "transfer",
            named(table([("get", words(), ""), ("put", words(), "")])),
            "The commands that copy the URLs of a scheme.",
        ),
    ];
    let dialects = Settings::TABLES.map(|name| {
        let own = Settings::keys_of(name).map(|(key, choices)| {
            (
                key,
                if choices.is_empty() {
                    text()
                } else {
                    one_of(choices.iter().copied())
                },
                "",
            )
        });
        (name, table(own), "How this site's scheduler differs.")
    });
    document("A jobtile cluster", table(keys.into_iter().chain(dialects)))
}
