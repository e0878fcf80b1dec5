//! Turns the values of a cluster file into a [`Cluster`], and checks every key.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::facts::{Facts, FileSystem, TransferCommands};
use super::hardware::{COUNT_KEYS, Load, read_hardware};
use super::scripts::ScriptHabits;
use super::settings::Settings;
use super::{
    AllocationRule, Application, Cluster, CpuMeans, MemoryScope, NodeGroup, NodeType,
    ParallelEnvironment, SchedulerName, SgeSite, Version,
};
use crate::diagnostic::{Diagnostic, Diagnostics, Span, ValueError};
use crate::fields::{self, Fields, choice, filled_text, flag, list_of, number, parsed, word};
use crate::hostlist::MAX_HOSTS;
use crate::idset::IdSet;
use crate::key::Key;
use crate::launcher::Launcher;
use crate::topology::MAX_GPUS;
use crate::value::{Table, Value};

/// One `[[nodes]]` table, and where its `names` were written.
struct NodesEntry {
    nodes: NodeGroup,
    names_span: Option<Span>,
}

impl Cluster {
    /// Reads a cluster file, adding its errors to `diagnostics`. `load` reads the hwloc file that
    /// a `topology` key names.
    pub fn read(table: &Table, load: Load<'_>, diagnostics: &mut Diagnostics) -> Option<Self> {
        let fields = &mut Fields::new(table, diagnostics);
        #[rustfmt::skip]
        let keys = [
            "format", "name", "ssh", "scheduler", "nodes", "defaults", "default_queue",
            "walltime_limits", "launcher", "shared_directory", "cpu_means", "parallel_environment",
            "sge", "application", "max_array_size", "filesystems", "transfer", "scheduler_version",
            "scripts",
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
            scripts: fields
                .within("scripts", ScriptHabits::read)
                .unwrap_or_default(),
            ssh: fields.get("ssh", destination),
            applications: fields.each("application", application),
            filesystems: FileSystem::read_all(fields, true),
            transfers: TransferCommands::read_all(fields),
            ..Self::default()
        };
        let entries = fields.each("nodes", |fields| {
            let nodes = nodes(fields, load)?;
            Some(NodesEntry {
                nodes,
                names_span: fields.span("names"),
            })
        });
        for entry in &entries {
            cluster.add(entry.nodes.clone());
        }
        let hosts = cluster.hosts();
        // A file that only adds to what is discovered needs no nodes.
        let says_too_little = table
            .iter()
            .all(|entry| ["format", "name", "scheduler", "nodes"].contains(&entry.key.as_str()));
        if let Some(host) = hosts.repeated() {
            let spans = entries
                .iter()
                .filter(|entry| entry.nodes.hosts.contains(&host))
                .filter_map(|entry| entry.names_span.clone());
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
        if diagnostics.has_errors() {
            return None;
        }
        Some(cluster)
    }
}

/// A bare `24.10` would be read as the number 24.1, so only text will do.
fn version(value: &Value) -> Result<Version, ValueError> {
    match value {
        Value::Text(text) => text.parse(),
        _ => Err(ValueError::new(
            "is not text",
            "put it in quotes, as in \"24.11\"",
        )),
    }
}

/// Reads an ssh destination. One that began with a dash would be an option to ssh.
fn destination(value: &Value) -> Result<String, ValueError> {
    let hint = "write HOST or USER@HOST, and put options in ~/.ssh/config";
    let name = word(value).map_err(|error| ValueError::new(error.message, hint))?;
    if name.starts_with('-') {
        return Err(ValueError::new("begins with a dash", hint));
    }
    Ok(name)
}

/// Reads the table `[key]` as a map from its keys to values of one type.
fn map<T>(
    fields: &mut Fields<'_>,
    key: &str,
    read: impl Fn(&Value) -> Result<T, ValueError>,
) -> BTreeMap<String, T> {
    let entries = fields.entries(key, |table, name| table.get(name, &read));
    entries.into_iter().collect()
}

fn defaults(fields: &mut Fields<'_>) -> Table {
    fields.allow_only(Key::NAMES, "[defaults]");
    fields.table.clone()
}

fn nodes(fields: &mut Fields<'_>, load: Load<'_>) -> Option<NodeGroup> {
    #[rustfmt::skip]
    let other_keys = [
        "names", "memory", "gpus", "topology", "reserved_cpus", "gpu_type", "features", "queues",
        "slots", "queue_slots", "consumables",
    ];
    let keys = [&COUNT_KEYS[..], &other_keys, &Facts::KEYS].concat();
    fields.allow_only(&keys, "[[nodes]]");
    let hosts = fields.require("names", fields::hosts);
    let hardware = read_hardware(fields, load);
    let memory = fields.get("memory", parsed);
    let has_unknown_gpus = matches!(
        fields.table.value("gpus"),
        Some(Value::Text(text)) if text == super::UNKNOWN_GPUS
    );
    let mut gpus = None;
    if !has_unknown_gpus {
        gpus = fields.get("gpus", number(0, MAX_GPUS));
    } else if fields.table.value("gpu_type").is_some() {
        let error = Diagnostic::error("`gpu_type` needs the number of GPUs")
            .hint("give `gpus` a number, or remove `gpu_type`");
        fields.report(&["gpus", "gpu_type"], error);
    }
    let reserved_cpus = fields.get("reserved_cpus", cpu_list);
    let mut gpu_types = Vec::new();
    let mut only_gpu_type = None;
    if let Some(Value::Table(_)) = fields.table.value("gpu_type") {
        gpu_types.extend(map(fields, "gpu_type", number(1, MAX_GPUS)));
        gpus = Some(total_of_gpu_types(fields, &gpu_types, gpus)?);
    } else {
        only_gpu_type = fields.get("gpu_type", word);
    }
    let mut features = fields.get("features", list_of(word)).unwrap_or_default();
    features.sort();
    let queues = fields.get("queues", list_of(word)).unwrap_or_default();
    let slots = fields.get("slots", number(1, u32::MAX));
    let queue_slots = map(fields, "queue_slots", number(1, u32::MAX));
    let facts = Facts::read(fields);
    let consumables = map(fields, "consumables", parsed);

    let hardware = hardware?;
    let mut topology = hardware.topology;
    if let Some(gpus) = gpus {
        let described = topology.gpu_count();
        if described == 0 {
            topology = topology.with_even_gpus(gpus);
        } else if described != gpus {
            let message = format!("`gpus` is {gpus}, but the topology has {described}");
            let error = Diagnostic::error(message).hint("remove `gpus`");
            fields.report(&["gpus", "topology"], error);
        }
    }
    if let Some(name) = only_gpu_type {
        gpu_types.push((name, topology.gpu_count()));
    }
    let mut node_type = NodeType {
        gpu_types,
        has_unknown_gpus,
        features,
        ..NodeType::new(topology, memory.or(hardware.memory))
    };
    if let Some(reserved_cpus) = reserved_cpus {
        node_type = reserve(fields, node_type, reserved_cpus)?;
    }
    Some(NodeGroup {
        facts,
        queues,
        slots,
        queue_slots,
        consumables,
        ..NodeGroup::new(hosts?, node_type)
    })
}

fn cpu_list(value: &Value) -> Result<IdSet, ValueError> {
    list_of(fields::text)(value)?.join(",").parse()
}

/// Adds up the counts of `gpu_type`, which must agree with `gpus` if that is given.
fn total_of_gpu_types(
    fields: &mut Fields<'_>,
    types: &[(String, u32)],
    gpus: Option<u32>,
) -> Option<u32> {
    let total = types
        .iter()
        .map(|(_, count)| *count)
        .fold(0, u32::saturating_add);
    if total > MAX_GPUS || gpus.is_some_and(|gpus| gpus != total) {
        let message =
            format!("the counts of `gpu_type` must add up to `gpus`, and to at most {MAX_GPUS}");
        let error = Diagnostic::error(message).hint("give the number of each type on one node");
        fields.report(&["gpu_type", "gpus"], error);
        return None;
    }
    Some(total)
}

fn reserve(fields: &mut Fields<'_>, node_type: NodeType, reserved: IdSet) -> Option<NodeType> {
    let cpus = node_type.topology.cpus();
    let unknown = reserved.difference(&cpus);
    if !unknown.is_empty() || reserved == cpus {
        let message = format!("`reserved_cpus` must be some, not all, of the node's CPUs {cpus}");
        let error = Diagnostic::error(message)
            .hint("give the kernel's ids of the CPUs that jobs may not use");
        fields.report(&["reserved_cpus"], error);
        return None;
    }
    Some(node_type.reserving(reserved))
}

impl FromStr for AllocationRule {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        match text.trim() {
            "$pe_slots" => Ok(Self::OneHost),
            "$fill_up" => Ok(Self::FillUp),
            "$round_robin" => Ok(Self::RoundRobin),
            other => match other.parse() {
                Ok(slots @ 1..) => Ok(Self::Fixed(slots)),
                _ => Err(ValueError::new(
                    format!("cannot be {text:?}"),
                    "write a number, $pe_slots, $fill_up or $round_robin",
                )),
            },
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
    let name = fields.require("name", word);
    let rule = fields.require("allocation_rule", parsed);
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
    let name = fields.require("name", filled_text);
    let command = fields.require("command", fields::command);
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
