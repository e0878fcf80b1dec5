//! The meaning of a cluster file.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::facts::{Facts, FileSystem, TransferCommands};
use super::settings::Settings;
use super::{
    AllocationRule, Application, Cluster, CpuMeans, Kind, MemoryScope, Nodes, ParallelEnvironment,
    SchedulerName, SgeSite, Version,
};
use crate::diagnostic::{Diagnostic, Diagnostics, Mistake};
use crate::fields::{self, Fields, choice, filled_text, flag, list_of, number, parsed, word};
use crate::hostlist::MAX_HOSTS;
use crate::idset::{IdSet, MAX_ID};
use crate::job::{Key, Launcher};
use crate::topology::{Core, Counts, Gpu, GpuVendor, MAX_GPUS, MAX_HWTHREADS, Topology};
use crate::units::Bytes;
use crate::value::{Table, Value};

const COUNT_KEYS: [&str; 4] = [
    "sockets",
    "cores_per_socket",
    "threads_per_core",
    "numa_domains",
];
pub(super) const GPU_VENDORS: [(&str, GpuVendor); 4] = [
    ("unknown", GpuVendor::Unknown),
    ("nvidia", GpuVendor::Nvidia),
    ("amd", GpuVendor::Amd),
    ("intel", GpuVendor::Intel),
];

/// What a description of one machine holds.
#[derive(Clone, Debug)]
pub struct Hardware {
    pub topology: Topology,
    pub memory: Option<Bytes>,
}

type Load<'a> = &'a mut dyn FnMut(&str) -> Result<Hardware, Diagnostic>;

impl Cluster {
    /// `load` reads the hwloc file that a `topology` key names.
    pub fn read(table: &Table, load: Load<'_>, diagnostics: &mut Diagnostics) -> Option<Self> {
        let fields = &mut Fields::new(table, diagnostics);
        #[rustfmt::skip]
        let keys = [
            "format", "name", "ssh", "scheduler", "nodes", "defaults", "default_queue", "walltime_limits", "launcher",
            "shared_directory", "cpu_means", "parallel_environment", "sge", "application", "max_array_size",
            "filesystems", "transfer", "scheduler_version",
        ];
        fields.allow_only(&[&keys[..], &Settings::TABLES].concat(), "a cluster file");
        fields.check_format();
        let mut cluster = Self {
            name: fields
                .get("name", filled_text)
                .unwrap_or_else(|| super::UNNAMED.into()),
            scheduler: fields.get("scheduler", choice(&SchedulerName::ALL)),
            scheduler_version: fields.get("scheduler_version", version),
            default_queue: fields.get("default_queue", fields::queues),
            max_array_size: fields.get("max_array_size", number(1, u32::MAX)),
            walltime_limits: map(fields, "walltime_limits", parsed),
            defaults: fields.within("defaults", defaults).unwrap_or_default(),
            launcher: fields.get("launcher", choice(&Launcher::ALL)),
            shared_directory: fields.get("shared_directory", filled_text),
            cpu_means: fields.get("cpu_means", choice(&CpuMeans::ALL)),
            parallel_environments: fields.each("parallel_environment", parallel_environment),
            sge: fields.within("sge", sge_site).unwrap_or_default(),
            settings: Settings::read(fields),
            ssh: fields.get("ssh", destination),
            applications: fields.each("application", application),
            filesystems: FileSystem::read_all(fields, true),
            transfers: TransferCommands::read_all(fields),
            ..Self::default()
        };
        let entries = fields.each("nodes", |fields| {
            Some((nodes(fields, load)?, fields.span("names")))
        });
        entries
            .iter()
            .for_each(|(nodes, _)| cluster.add(nodes.clone()));
        let hosts = cluster.hosts();
        // A file that only adds to what is discovered needs no nodes.
        let says_too_little = table
            .iter()
            .all(|entry| ["format", "name", "scheduler", "nodes"].contains(&entry.key.as_str()));
        if let Some(host) = hosts.repeated() {
            let spans = entries
                .iter()
                .filter(|(nodes, _)| nodes.hosts.contains(&host))
                .filter_map(|(_, at)| at.clone());
            let error = Diagnostic::error(format!("the host `{host}` is listed twice"));
            diagnostics.push(error.at(spans).hint("name each host once"));
        } else if hosts.len() > MAX_HOSTS {
            diagnostics.push(Diagnostic::error(format!(
                "the cluster has more hosts than the limit of {MAX_HOSTS}"
            )));
        } else if hosts.is_empty() && says_too_little && !diagnostics.has_errors() {
            let hint = "add a [[nodes]] table with names, sockets and cores_per_socket";
            diagnostics.push(Diagnostic::error("the cluster file has no nodes").hint(hint));
        }
        (!diagnostics.has_errors()).then_some(cluster)
    }
}

/// A bare `24.10` would be read as the number 24.1, so only text will do.
fn version(value: &Value) -> Result<Version, Mistake> {
    match value {
        Value::Text(text) => text.parse(),
        _ => Err(Mistake::new(
            "is not text",
            "put it in quotes, as in \"24.11\"",
        )),
    }
}

fn destination(value: &Value) -> Result<String, Mistake> {
    let cure = "write HOST or USER@HOST, and put options in ~/.ssh/config";
    match word(value) {
        Ok(name) if name.starts_with('-') => Err(Mistake::new("begins with a dash", cure)),
        other => other.map_err(|mistake| Mistake::new(mistake.cause, cure)),
    }
}

fn map<T>(
    fields: &mut Fields<'_>,
    key: &str,
    read: impl Fn(&Value) -> Result<T, Mistake>,
) -> BTreeMap<String, T> {
    let all = |fields: &mut Fields<'_>| {
        fields
            .table
            .iter()
            .filter_map(|entry| Some((entry.key.clone(), fields.get(&entry.key, &read)?)))
            .collect()
    };
    fields.within(key, all).unwrap_or_default()
}

fn defaults(fields: &mut Fields<'_>) -> Table {
    fields.allow_only(Key::NAMES, "[defaults]");
    fields.table.clone()
}

fn nodes(fields: &mut Fields<'_>, load: Load<'_>) -> Option<Nodes> {
    #[rustfmt::skip]
    let other_keys = [
        "names", "memory", "gpus", "topology", "reserved_cpus", "gpu_type", "features", "queues", "slots",
        "queue_slots", "consumables",
    ];
    fields.allow_only(
        &[&COUNT_KEYS[..], &other_keys, &Facts::KEYS].concat(),
        "[[nodes]]",
    );
    let hosts = fields.require("names", fields::hosts);
    let hardware = if fields.table.has("topology") {
        described(fields, load)
    } else {
        counted(fields)
    };
    let memory = fields.get("memory", parsed);
    let gpus = fields.get("gpus", number(0, MAX_GPUS));
    let reserved: Option<IdSet> = fields.get("reserved_cpus", |value| {
        list_of(fields::text)(value)?.join(",").parse()
    });
    let has_several_types = matches!(
        fields.table.get("gpu_type").map(|item| &item.value),
        Some(Value::Table(_))
    );
    let (gpu_type, counted_types) = if has_several_types {
        (None, map(fields, "gpu_type", number(1, MAX_GPUS)))
    } else {
        (fields.get("gpu_type", word), BTreeMap::new())
    };
    let of_all_types = has_several_types.then(|| {
        counted_types
            .values()
            .fold(0, |sum, count| count.saturating_add(sum))
    });
    if of_all_types.is_some_and(|sum| sum > MAX_GPUS || gpus.is_some_and(|gpus| gpus != sum)) {
        let error = Diagnostic::error(format!(
            "the counts of `gpu_type` must add up to `gpus`, and to at most {MAX_GPUS}"
        ));
        fields.report(
            &["gpu_type", "gpus"],
            error.hint("give the number of each type on one node"),
        );
        return None;
    }
    let gpus = gpus.or(of_all_types);
    let mut features = fields.get("features", list_of(word)).unwrap_or_default();
    features.sort();
    let queues = fields.get("queues", list_of(word)).unwrap_or_default();
    let slots = fields.get("slots", number(1, u32::MAX));
    let queue_slots = map(fields, "queue_slots", number(1, u32::MAX));
    let facts = Facts::read(fields);
    let consumables = map(fields, "consumables", parsed);

    let Hardware {
        mut topology,
        memory: own_memory,
    } = hardware?;
    match gpus {
        Some(gpus) if topology.gpu_count() == 0 => topology = topology.with_even_gpus(gpus),
        Some(gpus) if topology.gpu_count() != gpus => {
            let error = Diagnostic::error(format!(
                "`gpus` is {gpus}, but the topology has {}",
                topology.gpu_count()
            ));
            fields.report(&["gpus", "topology"], error.hint("remove `gpus`"));
        }
        _ => {}
    }
    let gpu_types = gpu_type
        .map(|name| (name, topology.gpu_count()))
        .into_iter()
        .chain(counted_types)
        .collect();
    let mut kind = Kind {
        gpu_types,
        features,
        ..Kind::new(topology, memory.or(own_memory))
    };
    if let Some(reserved) = reserved {
        let (cpus, missing) = (
            kind.topology.cpus(),
            reserved.difference(&kind.topology.cpus()),
        );
        if !missing.is_empty() || reserved == cpus {
            let error = Diagnostic::error(format!(
                "`reserved_cpus` must be some, not all, of the node's CPUs {cpus}"
            ));
            fields.report(
                &["reserved_cpus"],
                error.hint("give the kernel's ids of the CPUs that jobs may not use"),
            );
            return None;
        }
        kind = kind.reserving(reserved);
    }
    Some(Nodes {
        facts,
        queues,
        slots,
        queue_slots,
        consumables,
        ..Nodes::new(hosts?, kind)
    })
}

fn counted(fields: &mut Fields<'_>) -> Option<Hardware> {
    let sockets = fields.require("sockets", number(1, 64));
    let cores = fields.require("cores_per_socket", number(1, MAX_HWTHREADS));
    let threads = fields.get("threads_per_core", number(1, 64)).unwrap_or(1);
    let numa_domains = fields.get("numa_domains", number(1, 1024));
    let mut counts = Counts::new(sockets?, cores?, threads);
    counts.numa_domains = numa_domains.unwrap_or(counts.sockets);
    let (numa, sockets) = (counts.numa_domains, counts.sockets);
    if counts.hwthreads() > MAX_HWTHREADS.into() {
        let error = format!(
            "a node of {} hwthreads is above the limit of {MAX_HWTHREADS}",
            counts.hwthreads()
        );
        fields.report(
            &COUNT_KEYS[..3],
            Diagnostic::error(error).hint("give the counts of one node"),
        );
        return None;
    }
    if numa % sockets != 0 && sockets % numa != 0
        || !(sockets * counts.cores_per_socket).is_multiple_of(numa)
    {
        let error = Diagnostic::error(format!(
            "the sockets and cores do not divide evenly into {numa} NUMA domains"
        ));
        fields.report(
            &["numa_domains"],
            error.hint("describe an irregular node with `topology`"),
        );
        return None;
    }
    Some(Hardware {
        topology: counts.topology(),
        memory: None,
    })
}

fn described(fields: &mut Fields<'_>, load: Load<'_>) -> Option<Hardware> {
    for key in COUNT_KEYS
        .into_iter()
        .filter(|key| fields.table.has(key))
        .collect::<Vec<_>>()
    {
        let error = Diagnostic::error(format!(
            "`{key}` stands beside `topology`, which gives the same fact"
        ));
        fields.report(&[key, "topology"], error.hint(format!("remove `{key}`")));
    }
    if let Value::Table(_) = fields.table.get("topology")?.value {
        return Some(Hardware {
            topology: fields.within("topology", read_topology)??,
            memory: None,
        });
    }
    let path = fields.get("topology", filled_text)?;
    load(&path)
        .map_err(|error| fields.report(&["topology"], error))
        .ok()
}

/// Reads what [`super::topology_table`] writes.
pub fn read_topology(fields: &mut Fields<'_>) -> Option<Topology> {
    fields.allow_only(&["numa_domains", "groups", "gpus"], "a topology");
    let groups = fields.each("groups", |fields| {
        fields.allow_only(&["socket", "numa", "l3", "cores"], "a group of cores");
        let socket = fields.require("socket", number(0, 63));
        let (numa, l3) = (
            fields.get("numa", number(0, MAX_ID)),
            fields.require("l3", number(0, MAX_ID)),
        );
        let (cores, socket, l3) = (
            fields.require("cores", list_of(parsed::<IdSet>))?,
            socket?,
            l3?,
        );
        Some(cores.into_iter().map(move |cpus| Core {
            cpus,
            socket,
            l3,
            numa,
        }))
    });
    let gpus = fields.each("gpus", |fields| {
        fields.allow_only(&["near", "vendor"], "a GPU");
        let vendor = fields
            .get("vendor", choice(&GPU_VENDORS))
            .unwrap_or_default();
        Some((fields.require("near", parsed)?, vendor))
    });
    let cores: Vec<Core> = groups.into_iter().flatten().collect();
    let domains = cores
        .iter()
        .filter_map(|core| core.numa)
        .collect::<IdSet>()
        .len() as u32;
    let domains = fields
        .get("numa_domains", number(domains.max(1), MAX_ID))
        .unwrap_or(domains);
    let listed: usize = cores.iter().map(|core| core.cpus.len()).sum();
    let distinct = || {
        cores
            .iter()
            .flat_map(|core| core.cpus.iter())
            .collect::<IdSet>()
            .len()
    };
    if listed == 0
        || listed > MAX_HWTHREADS as usize
        || distinct() != listed
        || gpus.len() > MAX_GPUS as usize
    {
        let error = format!(
            "a topology lists 1 to {MAX_HWTHREADS} CPUs, each once, and at most {MAX_GPUS} GPUs"
        );
        fields.report(
            &["groups"],
            Diagnostic::error(error).hint("`jobtile cluster --format toml` writes one"),
        );
        return None;
    }
    let gpus = (0..)
        .zip(gpus)
        .map(|(index, (near, vendor))| Gpu {
            index,
            near,
            vendor,
        })
        .collect();
    Some(Topology::new(cores, gpus, domains))
}

impl FromStr for AllocationRule {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        match (text.trim(), text.trim().parse()) {
            ("$pe_slots", _) => Ok(Self::OneHost),
            ("$fill_up", _) => Ok(Self::FillUp),
            ("$round_robin", _) => Ok(Self::RoundRobin),
            (_, Ok(slots @ 1..)) => Ok(Self::Fixed(slots)),
            _ => Err(Mistake::new(
                format!("cannot be {text:?}"),
                "write a number, $pe_slots, $fill_up or $round_robin",
            )),
        }
    }
}

fn parallel_environment(fields: &mut Fields<'_>) -> Option<ParallelEnvironment> {
    fields.allow_only(
        &[
            "name",
            "allocation_rule",
            "queues",
            "slots",
            "control_slaves",
        ],
        "[[parallel_environment]]",
    );
    let (name, rule) = (
        fields.require("name", word),
        fields.require("allocation_rule", parsed),
    );
    Some(ParallelEnvironment {
        queues: fields.get("queues", list_of(word)).unwrap_or_default(),
        slots: fields.get("slots", number(0, u32::MAX)),
        control_slaves: fields.get("control_slaves", flag).unwrap_or(true),
        name: name?,
        rule: rule?,
    })
}

fn sge_site(fields: &mut Fields<'_>) -> SgeSite {
    fields.allow_only(
        &[
            "exclusive_resource",
            "memory_resource",
            "memory_scope",
            "default_memory",
            "gpu_resource",
        ],
        "[sge]",
    );
    SgeSite {
        exclusive_resource: fields.get("exclusive_resource", word),
        memory_resource: fields.get("memory_resource", word),
        memory_scope: fields
            .get("memory_scope", choice(&MemoryScope::ALL))
            .unwrap_or_default(),
        gpu_resource: fields.get("gpu_resource", word),
        default_memory: fields.get("default_memory", parsed),
    }
}

fn application(fields: &mut Fields<'_>) -> Option<Application> {
    fields.allow_only(
        &["name", "version", "command", "setup", "environment"],
        "[[application]]",
    );
    let (name, command) = (
        fields.require("name", filled_text),
        fields.require("command", fields::command),
    );
    Some(Application {
        version: fields.get("version", filled_text),
        setup: fields
            .get("setup", list_of(fields::text))
            .unwrap_or_default(),
        environment: fields::environment(fields),
        name: name?,
        command: command?,
    })
}
