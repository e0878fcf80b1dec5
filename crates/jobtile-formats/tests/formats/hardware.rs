//! Machines from sysfs and from hwloc XML.

use std::collections::BTreeMap;

use jobtile_core::cluster::{Cluster, NodeGroup, NodeType};
use jobtile_core::diagnostic::Source;
use jobtile_core::idset::IdSet;
use jobtile_core::place::Site;
use jobtile_core::topology::Topology;
use jobtile_formats::hardware::hwloc;
use jobtile_formats::hardware::sysfs::{self, Files};
use jobtile_formats::syntax::toml;

#[derive(Default)]
struct Machine(BTreeMap<String, String>);

impl Files for Machine {
    fn read(&self, path: &str) -> Option<String> {
        self.0.get(path).cloned()
    }

    fn list(&self, path: &str) -> Vec<String> {
        let mut names: Vec<String> = self
            .0
            .keys()
            .filter_map(|file| Some(file.strip_prefix(path)?.split('/').nth(1)?.into()))
            .collect();
        names.dedup();
        names
    }
}

fn ids(text: &str) -> IdSet {
    text.parse().unwrap()
}

impl Machine {
    fn put(mut self, path: &str, text: &str) -> Self {
        self.0.insert(format!("/sys/{path}"), format!("{text}\n"));
        self
    }

    /// Each socket is a list of cores, and each core a list of CPUs.
    fn of(online: &str, sockets: &[Vec<String>]) -> Self {
        let mut machine = Self::default().put("devices/system/cpu/online", online);
        for cores in sockets {
            let package = ids(&cores.join(",")).to_string();
            for core in cores {
                for cpu in ids(core).iter() {
                    let directory = format!("devices/system/cpu/cpu{cpu}/topology");
                    machine = machine
                        .put(&format!("{directory}/thread_siblings_list"), core)
                        .put(&format!("{directory}/core_siblings_list"), &package);
                }
            }
        }
        machine
    }

    fn topology(&self, allowed: &str) -> Topology {
        sysfs::read(self, &ids(allowed), true).unwrap().topology
    }
}

fn socket(cores: &[&str]) -> Vec<String> {
    cores.iter().map(|core| (*core).into()).collect()
}

fn outline(topology: &Topology) -> Vec<String> {
    topology
        .cores()
        .iter()
        .map(|core| {
            format!(
                "{} s{} n{}",
                core.cpus,
                core.socket,
                core.numa.map_or("-".into(), |id| id.to_string())
            )
        })
        .collect()
}

/// The masks and GPUs of a job's ranks on one such node, after a trip through a cluster file.
fn placed(topology: Topology, job: &str) -> Vec<String> {
    let cluster = Cluster::new("one", None).with_nodes([NodeGroup::new(
        "n1".parse().unwrap(),
        NodeType::new(topology.clone(), None),
    )]);
    let cluster = crate::cluster(&toml::write(&cluster.to_table()));
    assert_eq!(*cluster.nodes()[0].node_type.topology, topology);
    let plan = crate::plan(&crate::job(job), Site::idle(&cluster)).unwrap();
    assert!(plan.optimal);
    plan.runs[0]
        .binding
        .ranks
        .iter()
        .map(|rank| format!("{} {:?}", rank.cpus, rank.gpus))
        .collect()
}

#[test]
fn interleaved_sockets_sparse_domains_offline_cpus_and_a_cpuset() {
    let machine = Machine::of("1-7", &[socket(&["0,4", "2,6"]), socket(&["1,5", "3,7"])])
        .put("devices/system/node/node8/cpulist", "0,2,4,6")
        .put("devices/system/node/node33/cpulist", "1,3,5")
        .put("devices/system/node/node255/cpulist", "");
    assert_eq!(
        outline(&machine.topology("0-7")),
        ["1,5 s0 n33", "3,7 s0 n33", "2,6 s1 n8", "4 s1 n8"]
    );
    assert_eq!(outline(&machine.topology("6-9")), ["6 s0 n8", "7 s1 n-"]);
    assert_eq!(machine.topology("0-7").numa_domains(), 3);
}

#[test]
fn ids_go_beyond_1024() {
    let cores = |socket: u32| {
        (0..384)
            .map(|core| socket * 384 + core)
            .map(|cpu| format!("{cpu},{}", cpu + 768))
            .collect()
    };
    let topology = Machine::of("0-1535", &[cores(0), cores(1)]).topology("0-1535");
    assert_eq!(
        placed(
            topology,
            "processes = 2\ncores_per_process = 'cores_per_socket'"
        ),
        ["0-383,768-1151 []", "384-767,1152-1535 []"]
    );
}

#[test]
fn hybrid_cores_are_bound_whole_or_thread_by_thread() {
    let topology = || Machine::of("0-5", &[socket(&["0-1", "2-3", "4", "5"])]).topology("0-5");
    assert_eq!(
        placed(topology(), "processes = 2\nthreads_per_process = 2"),
        ["0-3 []", "4-5 []"]
    );
    assert_eq!(
        placed(topology(), "processes = 3\nhwthreads_per_process = 2"),
        ["0-1 []", "2-3 []", "4-5 []"]
    );
}

#[test]
fn ranks_follow_gpus_whose_order_is_not_that_of_the_sockets() {
    let mut machine = Machine::of("0-3", &[socket(&["0", "1"]), socket(&["2", "3"])]);
    for (id, class, vendor, near) in [
        ("01", "0x030000", "0x1a03", "0-1"),
        ("02", "0x030200", "0x10de", "2-3"),
        ("03", "0x068000", "0x10de", "0-1"),
        ("81", "0x030200", "0x10de", "0-1"),
    ] {
        let directory = format!("bus/pci/devices/0000:{id}:00.0");
        machine = machine
            .put(&format!("{directory}/class"), class)
            .put(&format!("{directory}/vendor"), vendor)
            .put(&format!("{directory}/local_cpulist"), near);
    }
    assert_eq!(
        placed(
            machine.topology("0-3"),
            "processes = 2\ngpus_per_process = 1"
        ),
        ["0 [1]", "2 [0]"]
    );
}

#[test]
fn ranks_stay_within_caches_and_spread_over_a_node_of_their_own() {
    let core =
        |cpu: u32| format!("<object type='Core'><object type='PU' os_index='{cpu}'/></object>");
    let cache = |first: u32| {
        format!(
            "<object type='L3Cache'>{}</object>",
            (first..first + 3).map(core).collect::<String>()
        )
    };
    let group = |id: u32, mask: &str| {
        format!(
            "<object type='Group'><object type='NUMANode' os_index='{id}' cpuset='{mask}'/>{}{}</object>",
            cache(id * 6),
            cache(id * 6 + 3)
        )
    };
    let text = format!(
        "<topology version='2.0'><object type='Machine'><object type='Package'>{}{}</object></object></topology>",
        group(0, "0x3f"),
        group(1, "0xfc0")
    );
    let topology = || {
        hwloc::read(&Source::new("node.xml", &text))
            .unwrap()
            .topology
    };
    assert_eq!(
        placed(topology(), "processes = 2\nthreads_per_process = 2"),
        ["0-1 []", "3-4 []"]
    );
    assert_eq!(
        placed(
            topology(),
            "processes = 2\nthreads_per_process = 2\nexclusive = true"
        ),
        ["0-1 []", "6-7 []"]
    );
    assert_eq!(
        placed(topology(), "processes = 5\nthreads_per_process = 2"),
        ["0-1 []", "2,5 []", "3-4 []", "6-7 []", "9-10 []"]
    );
}

#[test]
fn a_version_1_file_gives_only_its_allowed_cpus() {
    let text = "<!DOCTYPE topology SYSTEM 'hwloc.dtd'><topology><object type='Machine' allowed_cpuset='0x5'>
        <object type='NUMANode' os_index='4' cpuset='0xf' local_memory='1024'><object type='Socket'><object type='Cache' depth='3'>
        <object type='Core'><object type='PU' os_index='0'/><object type='PU' os_index='1'/></object>
        <object type='Core'><object type='PU' os_index='2'/></object><object type='Core'><object type='PU' os_index='3'/></object>
        </object></object></object></object></topology>";
    let hardware = hwloc::read(&Source::new("node.xml", text)).unwrap();
    assert_eq!(outline(&hardware.topology), ["0 s0 n4", "2 s0 n4"]);
    assert_eq!(hardware.memory.map(|memory| memory.0), Some(1024));
}

#[test]
fn damaged_topologies_are_refused_at_their_line() {
    let wrapped =
        |inner: &str| format!("<topology>\n<object type='Machine'>\n{inner}</object></topology>");
    for (text, message, line) in [
        (wrapped("<object type='PU'/>"), "os_index", 3),
        (
            wrapped("<object type='PU' os_index='1'/><object type='PU' os_index='1'/>"),
            "twice",
            3,
        ),
        (wrapped(""), "no usable CPU", 2),
        (wrapped(&"<a>".repeat(100_000)), "nested", 3),
        (
            "<!DOCTYPE a [<!ENTITY b SYSTEM 'c'>]><a/>".into(),
            "none is ever fetched",
            1,
        ),
        ("<html/>".into(), "<html>", 1),
    ] {
        let error = hwloc::read(&Source::new("node.xml", text)).unwrap_err();
        assert!(
            error.message.contains(message) && error.spans[0].line() == line,
            "{error:?}"
        );
    }
}
