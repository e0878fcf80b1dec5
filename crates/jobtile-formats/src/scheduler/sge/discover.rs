//! Grid Engine's hosts, queues, parallel environments and resources, from `qhost` and `qconf`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jobtile_core::cluster::{
    Cluster, Facts, Kind, MemoryScope, Nodes, ParallelEnvironment, SchedulerName,
};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::hostlist::HostList;
use jobtile_core::topology::{Counts, MAX_GPUS, MAX_HWTHREADS};
use jobtile_core::units::{Bytes, MIB, Seconds};
use roxmltree::Node;

use crate::command::{CommandLine, World};
use crate::xml;

type Object = HashMap<String, String>;

/// The objects that `qconf` prints one after another, each beginning with the key `first`.
fn objects(text: &str, first: &str) -> Vec<Object> {
    let mut objects: Vec<Object> = Vec::new();
    for (key, value) in text
        .replace("\\\n", " ")
        .lines()
        .filter_map(|line| line.split_once(char::is_whitespace))
    {
        if key == first {
            objects.push(Object::new());
        }
        objects
            .last_mut()
            .map(|object| object.insert(key.into(), value.trim().into()));
    }
    objects
}

/// An upper-case suffix counts in 1024s and a lower-case one in 1000s.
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

/// The names that `qconf` lists. It fails if there are none.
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
    let mut settings: HashMap<String, HashMap<String, String>> = HashMap::new();
    for names in host_names.chunks(1000) {
        let words: Vec<&str> = std::iter::once("qconf")
            .chain(names.iter().flat_map(|name| ["-se", name]))
            .collect();
        for mut host in objects(&world.ask(&words)?.stdout, "hostname") {
            let values = host.remove("complex_values").unwrap_or_default();
            let pairs = values
                .split([',', ' '])
                .filter_map(|pair| pair.split_once('='))
                .map(|(name, value)| (name.into(), value.into()));
            settings.insert(host.remove("hostname").unwrap_or_default(), pairs.collect());
        }
    }

    let (mut kinds, mut silent, none) = (HashMap::new(), HostList::default(), HashMap::new());
    for (host, name) in hosts.iter().zip(&host_names) {
        let Some(mut shape) = shape(*host) else {
            silent.push(name);
            continue;
        };
        let own = settings.get(*name).unwrap_or(&none);
        shape.0.gpus = resources
            .gpus
            .as_ref()
            .and_then(|resource| numbered_gpus(own.get(resource)?))
            .unwrap_or(0);
        let kind: &Arc<Kind> = kinds
            .entry(shape)
            .or_insert_with(|| Arc::new(Kind::new(shape.0.topology(), shape.1)));
        let ceiling = own
            .get("slots")
            .and_then(|slots| slots.parse().ok())
            .unwrap_or(u32::MAX);
        let number = |queue: Node<'_, '_>, key: &str| value(queue, key).parse::<u32>().unwrap_or(0);
        let slots = queues_of(*host).filter_map(|queue| {
            Some((
                queue.attribute("name")?.to_owned(),
                number(queue, "slots").min(ceiling),
            ))
        });
        let mut queue_slots: BTreeMap<String, u32> =
            slots.filter(|(_, slots)| *slots > 0).collect();
        let (queues, most) = (
            queue_slots.keys().cloned().collect(),
            queue_slots.values().copied().max(),
        );
        queue_slots.retain(|_, slots| Some(*slots) != most);
        if queues_of(*host)
            .all(|queue| value(queue, "state_string").contains(['u', 'd', 'E', 'c', 'o']))
        {
            cluster.down.push(name);
        } else if queues_of(*host).any(|queue| number(queue, "slots_used") > 0) {
            cluster.busy.push(name);
            let used: u32 = queues_of(*host)
                .map(|queue| number(queue, "slots_used"))
                .sum();
            let slots_a_core = (most.unwrap_or(0) / kind.topology.core_count()).max(1);
            cluster.free_cores.insert(
                (*name).into(),
                most.unwrap_or(0).saturating_sub(used) / slots_a_core,
            );
        }
        let consumed = resources.consumable_memory.iter().filter_map(|resource| {
            Some((resource.name.clone(), memory(own.get(&resource.name)?)?))
        });
        if most.is_some() {
            let hosts = [name].into_iter().collect();
            cluster.add(Nodes {
                hosts,
                kind: Arc::clone(kind),
                facts: facts(*host, kind.memory),
                queues,
                slots: most,
                queue_slots,
                consumables: consumed.collect(),
            });
        }
    }
    if !silent.is_empty() {
        diagnostics.push(Diagnostic::warning(format!(
            "Grid Engine reports no hardware for {silent}, which cannot be planned on"
        )));
    }
    if cluster.nodes().is_empty() {
        return Err(reply.unreadable("it lists no host that has slots"));
    }

    let is_everywhere = |name: &&String| {
        host_names.iter().all(|host| {
            settings
                .get(*host)
                .is_some_and(|own| own.contains_key(*name))
        })
    };
    cluster.sge.exclusive_resource = resources.exclusive.iter().find(is_everywhere).cloned();
    let is_used = |resource: &&Consumable| {
        cluster
            .nodes()
            .iter()
            .any(|nodes| nodes.consumables.contains_key(&resource.name))
    };
    let used: Vec<&Consumable> = resources.consumable_memory.iter().filter(is_used).collect();
    let usual = [
        "h_vmem",
        "m_mem_free",
        "h_data",
        "h_rss",
        "mem_free",
        "virtual_free",
        "mem",
        "memory",
    ];
    if let Some(resource) = usual
        .iter()
        .find_map(|name| used.iter().find(|resource| resource.name == *name))
    {
        cluster.sge.memory_resource = Some(resource.name.clone());
        cluster.sge.memory_scope = resource.scope;
        cluster.sge.default_memory = resource.default;
    }
    cluster.sge.gpu_resource = resources.gpus.clone();
    add_queues_and_environments(&mut cluster, world)?;
    Ok(cluster)
}

/// The size of a resource map such as `2(gpu0 gpu1)` or `4(0-3)`, of which this has the part up to the first space.
/// Nothing unless its ids say which device each is.
fn numbered_gpus(map: &str) -> Option<u32> {
    let (count, ids) = map.split_once('(')?;
    super::gpu_number(ids.split(['-', '[', ')']).next()?)?;
    count.parse().ok().filter(|count| *count <= MAX_GPUS)
}

fn queues_of<'a, 'i>(host: Node<'a, 'i>) -> impl Iterator<Item = Node<'a, 'i>> {
    xml::elements(host).filter(|child| child.has_tag_name("queue"))
}

fn value<'a>(parent: Node<'a, '_>, name: &str) -> &'a str {
    xml::elements(parent)
        .find(|child| child.attribute("name") == Some(name))
        .and_then(|child| child.text())
        .unwrap_or_default()
        .trim()
}

fn facts(host: Node<'_, '_>, physical: Option<Bytes>) -> Facts {
    let architecture = value(host, "arch_string")
        .split_once('-')
        .map(|(_, own)| own)
        .filter(|own| !own.is_empty());
    let swap = memory(value(host, "swap_total")).map(|swap| swap.0 / MIB * MIB);
    Facts {
        architecture: architecture
            .map(|own| own.replace("amd64", "x86_64").replace("arm64", "aarch64")),
        virtual_memory: physical.map(|physical| Bytes(physical.0 + swap.unwrap_or(0))),
        ..Facts::default()
    }
}

fn shape(host: Node<'_, '_>) -> Option<(Counts, Option<Bytes>)> {
    let number = |name: &str| {
        value(host, name)
            .parse::<u32>()
            .ok()
            .filter(|number| (1..=MAX_HWTHREADS).contains(number))
    };
    let cpus = number("num_proc")?;
    let cores = number("m_core")
        .filter(|cores| cpus.is_multiple_of(*cores))
        .unwrap_or(cpus);
    let sockets = number("m_socket")
        .filter(|sockets| cores.is_multiple_of(*sockets) && *sockets <= 64)
        .unwrap_or(1);
    // qhost rounds to a tenth of a unit, and equal machines differ by less, so whole MiB lose nothing.
    let memory = memory(value(host, "mem_total")).map(|bytes| Bytes(bytes.0 / MIB * MIB));
    Some((Counts::new(sockets, cores / sockets, cpus / cores), memory))
}

struct Consumable {
    name: String,
    scope: MemoryScope,
    default: Option<Bytes>,
}

struct Resources {
    exclusive: Vec<String>,
    consumable_memory: Vec<Consumable>,
    gpus: Option<String>,
}

impl Resources {
    fn read(table: &str) -> Self {
        let (mut exclusive, mut consumable_memory, mut gpus) = (Vec::new(), Vec::new(), None);
        for line in table.lines().filter(|line| !line.starts_with('#')) {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [name, _, "BOOL", "EXCL", "YES" | "FORCED", ..] => exclusive.push(name.into()),
                [name, _, "RSMAP", _, "YES" | "FORCED", "JOB" | "HOST", ..]
                    if super::is_of_gpus(name) =>
                {
                    gpus.get_or_insert(name.into());
                }
                [
                    name,
                    _,
                    "MEMORY",
                    _,
                    "YES" | "FORCED",
                    scope @ ("YES" | "JOB" | "HOST"),
                    default,
                    ..,
                ] => {
                    consumable_memory.push(Consumable {
                        name: name.into(),
                        scope: match scope {
                            "JOB" => MemoryScope::Job,
                            "HOST" => MemoryScope::Host,
                            _ => MemoryScope::Slot,
                        },
                        default: memory(default),
                    });
                }
                _ => {}
            }
        }
        Self {
            exclusive,
            consumable_memory,
            gpus,
        }
    }
}

fn add_queues_and_environments(cluster: &mut Cluster, world: &dyn World) -> Result<(), Diagnostic> {
    let queues = objects(
        &world
            .ask(&["qconf", "-sq", &cluster.queues().join(",")])?
            .stdout,
        "qname",
    );
    for queue in &queues {
        let limit = queue.get("h_rt").and_then(|limit| {
            limit
                .parse::<Seconds>()
                .ok()
                .or_else(|| limit.parse().ok().map(Seconds))
        });
        cluster
            .walltime_limits
            .extend(limit.map(|limit| (queue["qname"].clone(), limit)));
    }
    let names = names(world, "-spl")?;
    for name in &names {
        let reply = world.ask(&["qconf", "-sp", name])?;
        let object = objects(&reply.stdout, "pe_name").pop().unwrap_or_default();
        let setting = |key: &str| object.get(key).map_or("", String::as_str);
        // Only a queue's general list counts: one for certain hosts, in brackets, may leave others out.
        let offers = |queue: &&Object| {
            queue.get("pe_list").is_some_and(|lists| {
                lists
                    .split('[')
                    .next()
                    .unwrap_or_default()
                    .split([' ', ','])
                    .any(|own| own == name)
            })
        };
        let own: Vec<String> = queues
            .iter()
            .filter(offers)
            .map(|queue| queue["qname"].clone())
            .collect();
        let rule = setting("allocation_rule")
            .parse()
            .map_err(|_| reply.unreadable("it has no allocation rule that is known"))?;
        if !own.is_empty() {
            let (slots, control_slaves) = (
                setting("slots").parse().ok(),
                setting("control_slaves").eq_ignore_ascii_case("true"),
            );
            cluster.parallel_environments.push(ParallelEnvironment {
                name: name.clone(),
                rule,
                queues: own,
                slots,
                control_slaves,
            });
        }
    }
    Ok(())
}
