//! Discovers Grid Engine's hosts, queues, parallel environments and resources, from `qhost` and `qconf`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jobtile_core::cluster::{
    Cluster, Facts, MemoryScope, NodeGroup, NodeType, ParallelEnvironment, SchedulerName,
};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::hostlist::HostList;
use jobtile_core::topology::{Counts, MAX_GPUS, MAX_HWTHREADS};
use jobtile_core::units::{Bytes, MIB, Seconds};
use jobtile_formats::syntax::xml;
use roxmltree::Node;

use crate::command::{CommandLine, World};

/// The settings of a host, queue or parallel environment, by name.
type Object = HashMap<String, String>;

/// The memory consumables that sites use, in the order of preference.
const MEMORY_RESOURCES: [&str; 8] = [
    "h_vmem",
    "m_mem_free",
    "h_data",
    "h_rss",
    "mem_free",
    "virtual_free",
    "mem",
    "memory",
];

/// Parses the objects that `qconf` prints one after another, each beginning with `first_key`.
fn objects(text: &str, first_key: &str) -> Vec<Object> {
    let mut objects: Vec<Object> = Vec::new();
    for line in text.replace("\\\n", " ").lines() {
        let Some((key, value)) = line.split_once(char::is_whitespace) else {
            continue;
        };
        if key == first_key {
            objects.push(Object::new());
        }
        if let Some(object) = objects.last_mut() {
            object.insert(key.into(), value.trim().into());
        }
    }
    objects
}

/// Parses an amount of memory above zero. An upper-case suffix counts in 1024s and a lower-case one in 1000s.
fn memory(text: &str) -> Option<Bytes> {
    let suffix = if text.ends_with(|c: char| c.is_ascii_uppercase()) {
        "iB"
    } else {
        "B"
    };
    format!("{text}{suffix}")
        .parse()
        .ok()
        .filter(|bytes: &Bytes| bytes.0 > 0)
}

/// Returns the names that `qconf` lists. The command fails if there are none, which is no error here.
fn names(world: &dyn World, option: &str) -> Result<Vec<String>, Diagnostic> {
    let reply = world.run(&CommandLine::new(["qconf", option]))?;
    if !reply.succeeded && reply.stderr.contains("defined") {
        return Ok(Vec::new());
    }
    Ok(reply
        .success()?
        .stdout
        .split_whitespace()
        .map(String::from)
        .collect())
}

/// Describes the cluster as Grid Engine reports it now.
pub fn cluster(world: &dyn World, diagnostics: &mut Diagnostics) -> Result<Cluster, Diagnostic> {
    let reply = world.ask(&["qhost", "-xml", "-q"])?;
    let source = Source::new("qhost", reply.stdout.as_str());
    let document = xml::parse(&source).map_err(|error| reply.unreadable(&error.message))?;
    let mut cluster = Cluster::new(
        world.variable("SGE_CLUSTER_NAME").unwrap_or("sge".into()),
        Some(SchedulerName::Sge),
    );
    let hosts: Vec<Node<'_, '_>> = xml::elements(document.root_element())
        .filter(|host| queues_of(*host).next().is_some())
        .collect();
    let host_names: Vec<&str> = hosts
        .iter()
        .filter_map(|host| host.attribute("name"))
        .collect();
    let resources = Resources::read(&world.ask(&["qconf", "-sc"])?.stdout);
    let values_by_host = complex_values(&host_names, world)?;

    let mut kinds = HashMap::new();
    let mut without_hardware = HostList::default();
    let no_values = Object::new();
    for (&host, &name) in hosts.iter().zip(&host_names) {
        let Some((mut counts, memory)) = hardware(host) else {
            without_hardware.push(name);
            continue;
        };
        let values = values_by_host.get(name).unwrap_or(&no_values);
        counts.gpus = resources.gpu_count(values).unwrap_or(0);
        let kind: &Arc<NodeType> = kinds
            .entry((counts, memory))
            .or_insert_with(|| Arc::new(NodeType::new(counts.topology(), memory)));

        let mut queue_slots = slots_by_queue(host, values);
        let max_slots = queue_slots.values().copied().max();
        record_load(&mut cluster, host, name, kind, max_slots.unwrap_or(0));
        let Some(max_slots) = max_slots else {
            continue;
        };
        let queues = queue_slots.keys().cloned().collect();
        queue_slots.retain(|_, slots| *slots != max_slots);
        cluster.add(NodeGroup {
            hosts: [name].into_iter().collect(),
            node_type: Arc::clone(kind),
            facts: facts(host, kind.memory),
            queues,
            slots: Some(max_slots),
            queue_slots,
            consumables: resources.memory_amounts(values),
        });
    }
    if !without_hardware.is_empty() {
        diagnostics.push(Diagnostic::warning(format!(
            "Grid Engine reports no hardware for {without_hardware}, which cannot be planned on"
        )));
    }
    if cluster.nodes().is_empty() {
        return Err(reply.unreadable("it lists no host that has slots"));
    }

    let mut exclusive = resources.exclusive.iter();
    cluster.sge.exclusive_resource = exclusive
        .find(|resource| is_on_every_host(resource, &host_names, &values_by_host))
        .cloned();
    if let Some(resource) = resources.memory_in_use(&cluster) {
        cluster.sge.memory_resource = Some(resource.name.clone());
        cluster.sge.memory_scope = resource.scope;
        cluster.sge.default_memory = resource.default;
    }
    cluster.sge.gpu_resource = resources.gpus;
    add_queues_and_environments(&mut cluster, world)?;
    Ok(cluster)
}

/// Returns each host's `complex_values`, the resources that it is configured to have.
fn complex_values(
    host_names: &[&str],
    world: &dyn World,
) -> Result<HashMap<String, Object>, Diagnostic> {
    let mut values_by_host = HashMap::new();
    for names in host_names.chunks(1000) {
        let mut command = vec!["qconf"];
        for name in names {
            command.extend(["-se", name]);
        }
        for mut host in objects(&world.ask(&command)?.stdout, "hostname") {
            let list = host.remove("complex_values").unwrap_or_default();
            let mut values = Object::new();
            for item in list.split([',', ' ']) {
                if let Some((resource, value)) = item.split_once('=') {
                    values.insert(resource.into(), value.into());
                }
            }
            values_by_host.insert(host.remove("hostname").unwrap_or_default(), values);
        }
    }
    Ok(values_by_host)
}

fn is_on_every_host(
    resource: &str,
    host_names: &[&str],
    values_by_host: &HashMap<String, Object>,
) -> bool {
    host_names.iter().all(|host| {
        values_by_host
            .get(*host)
            .is_some_and(|values| values.contains_key(resource))
    })
}

/// Returns a host's slots in each queue in which it has any. The host's own `slots` resource limits them all.
fn slots_by_queue(host: Node<'_, '_>, values: &Object) -> BTreeMap<String, u32> {
    let host_limit = values
        .get("slots")
        .and_then(|slots| slots.parse().ok())
        .unwrap_or(u32::MAX);
    let mut queue_slots = BTreeMap::new();
    for queue in queues_of(host) {
        let slots = number(queue, "slots").min(host_limit);
        if slots > 0
            && let Some(name) = queue.attribute("name")
        {
            queue_slots.insert(name.to_owned(), slots);
        }
    }
    queue_slots
}

/// Notes in the cluster whether a host is down or busy, and how many cores of a busy one are free.
fn record_load(cluster: &mut Cluster, host: Node<'_, '_>, name: &str, kind: &NodeType, slots: u32) {
    // The states are unknown, disabled, error, ambiguous configuration and orphaned.
    const OUT_OF_SERVICE: [char; 5] = ['u', 'd', 'E', 'c', 'o'];
    if queues_of(host).all(|queue| value(queue, "state_string").contains(OUT_OF_SERVICE)) {
        cluster.down.push(name);
    } else if queues_of(host).any(|queue| number(queue, "slots_used") > 0) {
        cluster.busy.push(name);
        let used: u32 = queues_of(host)
            .map(|queue| number(queue, "slots_used"))
            .sum();
        let slots_per_core = (slots / kind.topology.core_count()).max(1);
        let free_cores = slots.saturating_sub(used) / slots_per_core;
        cluster.free_cores.insert(name.into(), free_cores);
    }
}

/// Returns the size of a resource map such as `2(gpu0 gpu1)` or `4(0-3)`, if its ids say which device each is.
///
/// `map` holds only the part up to the first space.
fn numbered_gpus(map: &str) -> Option<u32> {
    let (count, ids) = map.split_once('(')?;
    super::gpu_number(ids.split(['-', '[', ')']).next()?)?;
    count.parse().ok().filter(|count| *count <= MAX_GPUS)
}

fn queues_of<'a, 'i>(host: Node<'a, 'i>) -> impl Iterator<Item = Node<'a, 'i>> {
    xml::elements(host).filter(|child| child.has_tag_name("queue"))
}

/// Returns the text of the child element whose `name` attribute is `name`.
fn value<'a>(parent: Node<'a, '_>, name: &str) -> &'a str {
    xml::elements(parent)
        .find(|child| child.attribute("name") == Some(name))
        .and_then(|child| child.text())
        .unwrap_or_default()
        .trim()
}

fn number(parent: Node<'_, '_>, name: &str) -> u32 {
    value(parent, name).parse().unwrap_or(0)
}

fn facts(host: Node<'_, '_>, physical: Option<Bytes>) -> Facts {
    let architecture = match value(host, "arch_string").split_once('-') {
        None | Some((_, "")) => None,
        Some((_, machine)) => Some(
            machine
                .replace("amd64", "x86_64")
                .replace("arm64", "aarch64"),
        ),
    };
    let swap = memory(value(host, "swap_total")).map_or(0, |swap| swap.0 / MIB * MIB);
    Facts {
        architecture,
        virtual_memory: physical.map(|physical| Bytes(physical.0 + swap)),
        ..Facts::default()
    }
}

/// Returns a host's count of sockets, cores or CPUs, if it is plausible.
fn hardware_count(host: Node<'_, '_>, name: &str) -> Option<u32> {
    let count = number(host, name);
    (1..=MAX_HWTHREADS).contains(&count).then_some(count)
}

/// Returns a host's processors and memory, unless it reports no CPUs.
fn hardware(host: Node<'_, '_>) -> Option<(Counts, Option<Bytes>)> {
    let cpus = hardware_count(host, "num_proc")?;
    let cores = hardware_count(host, "m_core")
        .filter(|cores| cpus.is_multiple_of(*cores))
        .unwrap_or(cpus);
    let sockets = hardware_count(host, "m_socket")
        .filter(|sockets| cores.is_multiple_of(*sockets) && *sockets <= 64)
        .unwrap_or(1);
    // qhost rounds to a tenth of a unit, and equal machines differ by less, so whole MiB lose nothing.
    let memory = memory(value(host, "mem_total")).map(|bytes| Bytes(bytes.0 / MIB * MIB));
    Some((Counts::new(sockets, cores / sockets, cpus / cores), memory))
}

/// A memory resource that Grid Engine sets aside for jobs.
struct Consumable {
    name: String,
    scope: MemoryScope,
    default: Option<Bytes>,
}

/// The site's resources for exclusive hosts, memory and GPUs.
#[derive(Default)]
struct Resources {
    exclusive: Vec<String>,
    consumable_memory: Vec<Consumable>,
    gpus: Option<String>,
}

impl Resources {
    /// Parses the table of `qconf -sc`.
    fn read(table: &str) -> Self {
        let mut resources = Self::default();
        for line in table.lines().filter(|line| !line.starts_with('#')) {
            let columns: Vec<&str> = line.split_whitespace().collect();
            resources.add(&columns);
        }
        resources
    }

    fn add(&mut self, columns: &[&str]) {
        let [
            name,
            _shortcut,
            value_type,
            relation,
            requestable,
            rest @ ..,
        ] = columns
        else {
            return;
        };
        if !matches!(*requestable, "YES" | "FORCED") {
            return;
        }
        // The further columns say for what the resource is consumed, and give its default.
        match (*value_type, rest) {
            ("BOOL", _) if *relation == "EXCL" => self.exclusive.push(name.to_string()),
            ("RSMAP", ["JOB" | "HOST", ..]) if self.gpus.is_none() && super::is_of_gpus(name) => {
                self.gpus = Some(name.to_string());
            }
            ("MEMORY", [consumable, default, ..]) => {
                let scope = match *consumable {
                    "YES" => MemoryScope::Slot,
                    "JOB" => MemoryScope::Job,
                    "HOST" => MemoryScope::Host,
                    _ => return,
                };
                self.consumable_memory.push(Consumable {
                    name: name.to_string(),
                    scope,
                    default: memory(default),
                });
            }
            _ => {}
        }
    }

    /// Counts the GPUs of a host that has these `complex_values`.
    fn gpu_count(&self, values: &Object) -> Option<u32> {
        numbered_gpus(values.get(self.gpus.as_ref()?)?)
    }

    /// Returns what a host with these `complex_values` holds of each memory consumable.
    fn memory_amounts(&self, values: &Object) -> BTreeMap<String, Bytes> {
        let mut amounts = BTreeMap::new();
        for resource in &self.consumable_memory {
            if let Some(text) = values.get(&resource.name)
                && let Some(amount) = memory(text)
            {
                amounts.insert(resource.name.clone(), amount);
            }
        }
        amounts
    }

    /// Finds the first of the usual memory consumables that any host has.
    fn memory_in_use(&self, cluster: &Cluster) -> Option<&Consumable> {
        let name = MEMORY_RESOURCES.into_iter().find(|name| {
            cluster
                .nodes()
                .iter()
                .any(|nodes| nodes.consumables.contains_key(*name))
        })?;
        self.consumable_memory
            .iter()
            .find(|resource| resource.name == name)
    }
}

fn add_queues_and_environments(cluster: &mut Cluster, world: &dyn World) -> Result<(), Diagnostic> {
    let reply = world.ask(&["qconf", "-sq", &cluster.queues().join(",")])?;
    let queues = objects(&reply.stdout, "qname");
    for queue in &queues {
        if let Some(limit) = time_limit(queue) {
            cluster
                .walltime_limits
                .insert(queue["qname"].clone(), limit);
        }
    }
    for name in names(world, "-spl")? {
        let environment = parallel_environment(name, &queues, world)?;
        if !environment.queues.is_empty() {
            cluster.parallel_environments.push(environment);
        }
    }
    Ok(())
}

fn time_limit(queue: &Object) -> Option<Seconds> {
    let text = queue.get("h_rt")?;
    text.parse::<Seconds>()
        .ok()
        .or_else(|| text.parse().ok().map(Seconds))
}

fn parallel_environment(
    name: String,
    queues: &[Object],
    world: &dyn World,
) -> Result<ParallelEnvironment, Diagnostic> {
    let reply = world.ask(&["qconf", "-sp", &name])?;
    let object = objects(&reply.stdout, "pe_name").pop().unwrap_or_default();
    let Ok(rule) = setting(&object, "allocation_rule").parse() else {
        return Err(reply.unreadable("it has no allocation rule that is known"));
    };
    let queues = queues
        .iter()
        .filter(|queue| offers_environment(queue, &name))
        .map(|queue| queue["qname"].clone())
        .collect();
    Ok(ParallelEnvironment {
        name,
        rule,
        queues,
        slots: setting(&object, "slots").parse().ok(),
        control_slaves: setting(&object, "control_slaves").eq_ignore_ascii_case("true"),
    })
}

fn setting<'a>(object: &'a Object, key: &str) -> &'a str {
    object.get(key).map_or("", String::as_str)
}

fn offers_environment(queue: &Object, name: &str) -> bool {
    // Only a queue's general list counts: one for certain hosts, in brackets, may leave others out.
    let general_list = setting(queue, "pe_list")
        .split('[')
        .next()
        .unwrap_or_default();
    general_list
        .split([' ', ','])
        .any(|offered| offered == name)
}
