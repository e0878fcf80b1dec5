//! What a document needs of its hosts, and the counts that tile them.

use jobtile_core::cluster::CpuMeans;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{MAX_TOTAL, Range, Status};
use jobtile_core::topology::MAX_HWTHREADS;
use jobtile_core::units::{BitRate, Bytes, Hertz, MAX_BYTES, MAX_SECONDS, Seconds};
use jobtile_core::value::{Item, Table, Value};
use jobtile_core::words::list;

use super::range_value::{OPEN, RangeValue};
use super::read::Reader;
use super::tree::Element;

#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Seconds,
    BitRate,
}

/// The elements that ask for an amount, in the schema's order.
pub const AMOUNTS: [(&str, &str, Unit); 9] = [
    ("IndividualCPUTime", "cpu_time_per_node", Unit::Seconds),
    (
        "IndividualNetworkBandwidth",
        "network_bandwidth",
        Unit::BitRate,
    ),
    ("IndividualPhysicalMemory", "memory_per_node", Unit::Bytes),
    (
        "IndividualVirtualMemory",
        "virtual_memory_per_node",
        Unit::Bytes,
    ),
    ("IndividualDiskSpace", "disk_per_node", Unit::Bytes),
    ("TotalCPUTime", "total_cpu_time", Unit::Seconds),
    ("TotalPhysicalMemory", "total_memory", Unit::Bytes),
    ("TotalVirtualMemory", "total_virtual_memory", Unit::Bytes),
    ("TotalDiskSpace", "total_disk", Unit::Bytes),
];

fn one_or_list(mut items: Vec<Item>) -> Item {
    if items.len() == 1 {
        items.remove(0)
    } else {
        items.into()
    }
}

impl Reader<'_> {
    fn amount(&mut self, element: &Element, value: &RangeValue, unit: Unit) -> Option<String> {
        match (value.amount(), unit) {
            (Some(0), _) => self.asks_nothing(element),
            (Some(bytes @ ..=MAX_BYTES), Unit::Bytes) => return Some(Bytes(bytes).to_string()),
            (Some(seconds @ ..=MAX_SECONDS), Unit::Seconds) => {
                return Some(Seconds(seconds).to_string());
            }
            (Some(rate), Unit::BitRate) => return Some(BitRate(rate).to_string()),
            _ => self.impossible(element, format!("no amount that can be had is {value}")),
        }
        None
    }

    pub fn range(&mut self, element: &Element) {
        let Some(value) = RangeValue::read(element, &mut self.liberties) else {
            return self.asks_nothing(element);
        };
        let name = element.name.as_str();
        if element.child("LowerBoundedRange").is_some()
            && element.child("UpperBoundedRange").is_some()
        {
            let cause =
                format!("<{name}> allows what either of its bounds allows, not what both do");
            self.warn(
                element,
                cause,
                "for the numbers between them, write a <Range>",
            );
        }
        if let Some((_, key, unit)) = AMOUNTS.iter().find(|(own, _, _)| *own == name) {
            return self
                .amount(element, &value, *unit)
                .into_iter()
                .for_each(|amount| self.set(element, key, amount));
        }
        let has = |name| !self.all(name).is_empty();
        let is_for_each_host = match name {
            "CPUCount" => {
                !has("TileSize")
                    || has("ResourceCount")
                    || has("TotalResourceCount")
                    || has("ProcessCount")
            }
            other => other == "IndividualCPUCount" || other == "TileSize",
        };
        let most = if name == "IndividualCPUSpeed" {
            OPEN
        } else if is_for_each_host {
            MAX_HWTHREADS.into()
        } else {
            MAX_TOTAL.into()
        };
        let ranges: Vec<Range> = value
            .whole_numbers()
            .into_iter()
            .filter(|range| range.min <= most)
            .collect();
        if ranges.is_empty() {
            let why = if value.whole_numbers().is_empty() {
                "no whole number above 0"
            } else {
                "no count that can be had"
            };
            return self.impossible(element, format!("{why} is {value}"));
        }
        if name == "IndividualCPUSpeed" {
            let each = ranges.iter().map(|range| {
                let [least, most] = [range.min, range.max].map(|end| Hertz(end as u64).to_string());
                let table = Table::default()
                    .with_some("min", (range.min > 1).then_some(least.as_str()))
                    .with("max", most);
                if range.max == OPEN {
                    Item::from(least)
                } else {
                    table.into()
                }
            });
            return self.set(element, "cpu_speed", one_or_list(each.collect()));
        }
        let each = ranges.iter().map(|Range { min, max }| {
            let table = Table::default()
                .with("min", *min)
                .with_some("max", (*max <= most).then_some(*max));
            if min == max {
                Item::from(*min)
            } else {
                table.into()
            }
        });
        let counts = one_or_list(each.collect());
        if name.ends_with("ResourceCount") {
            return self.set(element, "total_nodes", counts);
        }
        self.draft.cpu_means = Some(self.cpu_means);
        match (is_for_each_host, self.cpu_means) {
            (false, means) => self.set(element, &format!("total_{}s", means.key()), counts),
            (true, CpuMeans::Core) => self.set(element, "tile_size", counts),
            (true, _) => self.each_host = Some((element.clone(), ranges[0].min)),
        }
    }

    fn exact(&self, key: &str) -> Option<i64> {
        self.draft.table.get(key).and_then(|item| {
            if let Value::Integer(count) = item.value {
                Some(count)
            } else {
                None
            }
        })
    }

    /// A tile counts cores, so a number of sockets or hwthreads for each host becomes two totals.
    fn tile_by_totals(&mut self, element: &Element, each: i64) {
        let (unit, total) = (
            self.cpu_means.key(),
            format!("total_{}s", self.cpu_means.key()),
        );
        let nodes = self
            .exact("total_nodes")
            .or(self.exact(&total).map(|all| all / each))
            .unwrap_or(1);
        if nodes > 0
            && self.put(element, "total_nodes", nodes)
            && self.put(element, &total, nodes * each)
        {
            let note = format!(
                "the job gets {} {unit}s on {nodes} hosts, which need not give equal shares",
                nodes * each
            );
            self.remark(
                element,
                if nodes == 1 {
                    Status::Enforced
                } else {
                    Status::Approximated
                },
                note,
            );
        } else {
            self.remark(
                element,
                Status::Refused,
                format!("{each} {unit}s on each host need exact totals that agree with that"),
            );
        }
    }

    /// The counts that follow from what is allocated.
    pub fn finish_counts(&mut self) {
        let each_host = self.each_host.take();
        each_host
            .iter()
            .for_each(|(element, each)| self.tile_by_totals(element, *each));
        let (unit, total) = (
            self.cpu_means.key(),
            format!("total_{}s", self.cpu_means.key()),
        );
        let each_host = self.exact("tile_size").or(each_host.map(|(_, each)| each));
        for element in self
            .all("ThreadsPerProcess")
            .into_iter()
            .filter(|one| one.is_set("actualindividualcpucount"))
        {
            self.draft.cpu_means = Some(self.cpu_means);
            self.set(
                element,
                "threads_per_process",
                each_host.map_or(Item::from(format!("{unit}s_per_node")), Item::from),
            );
        }
        let has_total = self.draft.table.has(&total) || self.draft.table.has("total_nodes");
        for element in self
            .all("NumberOfProcesses")
            .into_iter()
            .filter(|one| one.is_set("actualtotalcpucount"))
        {
            self.draft.cpu_means = Some(self.cpu_means);
            let all = self.exact(&total).or(each_host.and_then(|each| {
                Some(each * self.exact("total_nodes").or((!has_total).then_some(1))?)
            }));
            self.set(
                element,
                "processes",
                all.map_or(
                    if has_total {
                        Item::from("fill")
                    } else {
                        1i64.into()
                    },
                    Item::from,
                ),
            );
        }
        if let Some(variation) = self
            .all("SPMDVariation")
            .first()
            .filter(|_| has_total && !self.draft.table.has("processes"))
        {
            self.put(variation, "processes", "fill");
        }
        // It is the default there, and leaving it out keeps a job that is converted back as it was.
        let is_mpi = self
            .draft
            .table
            .get("launcher")
            .is_some_and(|launcher| *launcher == "mpi".into());
        if is_mpi && self.exact("processes") > Some(1) {
            self.draft.table.remove("launcher");
            self.draft
                .origins
                .iter_mut()
                .filter(|one| one.key == "launcher")
                .for_each(|one| one.key = "processes".into());
        }
    }

    fn name_in(&mut self, parent: Option<&Element>, name: &str, key: &str) -> bool {
        let Some((parent, element)) = parent.and_then(|parent| Some((parent, parent.child(name)?)))
        else {
            return false;
        };
        match jobtile_core::fields::word(&Value::Text(element.value().to_ascii_lowercase())) {
            Ok(name) => self.set(parent, key, name),
            Err(_) => self.remark(
                parent,
                Status::Refused,
                format!("no host has {:?}", element.value()),
            ),
        }
        true
    }

    pub fn host_property(&mut self, element: &Element) {
        match element.name.as_str() {
            _ if element.is_empty() => self.asks_nothing(element),
            "CandidateHosts" => self.candidate_hosts(element),
            "ExclusiveExecution" => self
                .liberties
                .flag(element)
                .into_iter()
                .for_each(|is| self.set(element, "exclusive", is)),
            "CPUArchitecture"
                if self.name_in(Some(element), "CPUArchitectureName", "architecture") => {}
            "OperatingSystem" if element.value().is_empty() => {
                self.name_in(
                    element.child("OperatingSystemType"),
                    "OperatingSystemName",
                    "operating_system",
                );
                for child in &element.children {
                    match child.name.as_str() {
                        _ if !child.is_standard() => self.foreign(child),
                        "OperatingSystemVersion" if !child.is_empty() => {
                            self.set(child, "kernel", child.value())
                        }
                        "OperatingSystemType" if child.child("OperatingSystemName").is_some() => {}
                        _ if child.name == "Description" || child.is_empty() => {
                            self.asks_nothing(child)
                        }
                        _ => self.remark(
                            child,
                            Status::Refused,
                            "it names no system as the standard does",
                        ),
                    }
                }
                let key = ["kernel", "operating_system"]
                    .into_iter()
                    .find(|key| self.draft.table.has(key));
                self.trace(element, key.unwrap_or_default(), true);
            }
            _ => self.remark(
                element,
                Status::Refused,
                "it does not hold a name as the standard has it",
            ),
        }
    }

    fn candidate_hosts(&mut self, element: &Element) {
        let names = element
            .named("HostName")
            .map(Element::value)
            .filter(|name| !name.is_empty());
        let (hosts, odd): (Vec<&str>, Vec<&str>) =
            names.partition(|name| name.parse::<HostList>().is_ok());
        match (hosts.is_empty(), list(&odd)) {
            (true, _) if odd.is_empty() => self.asks_nothing(element),
            (true, odd) => self.impossible(element, format!("no host can be named {odd}")),
            (false, odd) => {
                if !odd.is_empty() {
                    self.warn(
                        element,
                        format!("no host can be named {odd}"),
                        "the other hosts are still candidates",
                    );
                }
                self.set(element, "hosts", hosts);
            }
        }
    }

    pub fn file_system(&mut self, element: &Element) {
        let Some(name) = element
            .attribute("name")
            .map(|name| name.trim().replace(['{', '}'], "_"))
            .filter(|name| !name.is_empty())
        else {
            return self.liberties.error(
                element,
                "<FileSystem> has no name",
                "add name=\"SCRATCH\", or another",
            );
        };
        let kind = element.child("FileSystemType");
        let kind = kind.and_then(|kind| {
            self.liberties
                .choice(kind, &["normal", "temporary", "spool", "swap"])
        });
        let space = element.child("DiskSpace").and_then(|space| {
            let value = RangeValue::read(space, &mut self.liberties)?;
            self.amount(space, &value, Unit::Bytes)
        });
        let path = element.child("MountPoint").map(Element::value);
        let table = Table::default()
            .with_some("path", path)
            .with_some("type", kind)
            .with_some("space", space);
        self.set(element, &format!("filesystems.{name}"), table);
        self.file_systems.insert(name);
    }
}
