//! Reads what a JSDL job needs of its hosts, and its counts of CPUs and nodes.

use jobtile_core::cluster::CpuMeans;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{MAX_TOTAL, Range, Support};
use jobtile_core::topology::MAX_HWTHREADS;
use jobtile_core::units::{BitRate, Bytes, Hertz, MAX_BYTES, MAX_SECONDS, Seconds};
use jobtile_core::value::{Item, Table, Value};
use jobtile_core::words::list;

use super::range_value::{OPEN, RangeValue};
use super::read::Reader;
use super::tree::Element;

/// This says what an amount measures.
#[derive(Clone, Copy)]
pub enum Unit {
    /// A size, in bytes.
    Bytes,
    /// A time, in seconds.
    Seconds,
    /// A speed, in bits per second.
    BitRate,
}

/// An amount is a JSDL element that asks for a quantity of something, with the job key it becomes.
#[derive(Clone, Copy)]
pub struct Amount {
    /// The name of the JSDL element.
    pub element: &'static str,
    /// The key of the job that it becomes.
    pub key: &'static str,
    /// What its number measures.
    pub unit: Unit,
}

impl Amount {
    const fn new(element: &'static str, key: &'static str, unit: Unit) -> Self {
        Self { element, key, unit }
    }
}

/// All the amounts, in the schema's order.
pub const AMOUNTS: [Amount; 9] = [
    Amount::new("IndividualCPUTime", "cpu_time_per_node", Unit::Seconds),
    Amount::new(
        "IndividualNetworkBandwidth",
        "network_bandwidth",
        Unit::BitRate,
    ),
    Amount::new("IndividualPhysicalMemory", "memory_per_node", Unit::Bytes),
    Amount::new(
        "IndividualVirtualMemory",
        "virtual_memory_per_node",
        Unit::Bytes,
    ),
    Amount::new("IndividualDiskSpace", "disk_per_node", Unit::Bytes),
    Amount::new("TotalCPUTime", "total_cpu_time", Unit::Seconds),
    Amount::new("TotalPhysicalMemory", "total_memory", Unit::Bytes),
    Amount::new("TotalVirtualMemory", "total_virtual_memory", Unit::Bytes),
    Amount::new("TotalDiskSpace", "total_disk", Unit::Bytes),
];

/// Writes a range of clock rates as a value of `cpu_speed`, where a bare rate is a minimum.
fn speed_item(range: &Range) -> Item {
    let min = Hertz(range.min as u64).to_string();
    if range.max == OPEN {
        return min.into();
    }
    let mut table = Table::default();
    if range.min > 1 {
        table.set("min", min);
    }
    table.set("max", Hertz(range.max as u64).to_string());
    table.into()
}

/// Writes a range of counts. An upper end above `max_count` is left open.
fn count_item(range: &Range, max_count: i64) -> Item {
    if range.min == range.max {
        return range.min.into();
    }
    let mut table = Table::default().with("min", range.min);
    if range.max <= max_count {
        table.set("max", range.max);
    }
    table.into()
}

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

    /// Reads an element that holds a RangeValue: an amount, a CPU speed or a count.
    pub fn range(&mut self, element: &Element) {
        let Some(value) = RangeValue::read(element, &mut self.liberties) else {
            return self.asks_nothing(element);
        };
        let name = element.name.as_str();
        if element.child("LowerBoundedRange").is_some()
            && element.child("UpperBoundedRange").is_some()
        {
            let message =
                format!("<{name}> allows what either of its bounds allows, not what both do");
            self.warn(
                element,
                message,
                "for the numbers between them, write a <Range>",
            );
        }
        if let Some(amount) = AMOUNTS.iter().find(|amount| amount.element == name) {
            if let Some(written) = self.amount(element, &value, amount.unit) {
                self.set(element, amount.key, written);
            }
        } else if name == "IndividualCPUSpeed" {
            if let Some(ranges) = self.possible_ranges(element, &value, OPEN) {
                let speeds = ranges.iter().map(speed_item).collect();
                self.set(element, "cpu_speed", one_or_list(speeds));
            }
        } else {
            self.count(element, &value);
        }
    }

    /// Returns the ranges of whole numbers that begin at or below `max`. If there are none, the
    /// element is recorded as impossible.
    fn possible_ranges(
        &mut self,
        element: &Element,
        value: &RangeValue,
        max: i64,
    ) -> Option<Vec<Range>> {
        let mut ranges = value.whole_numbers();
        if ranges.is_empty() {
            self.impossible(element, format!("no whole number above 0 is {value}"));
            return None;
        }
        ranges.retain(|range| range.min <= max);
        if ranges.is_empty() {
            self.impossible(element, format!("no count that can be had is {value}"));
            return None;
        }
        Some(ranges)
    }

    fn has(&self, name: &str) -> bool {
        self.elements.iter().any(|element| element.name == name)
    }

    /// Tells whether an element counts for each host, and not for the whole job.
    fn is_per_host(&self, name: &str) -> bool {
        match name {
            "CPUCount" => {
                !self.has("TileSize")
                    || self.has("ResourceCount")
                    || self.has("TotalResourceCount")
                    || self.has("ProcessCount")
            }
            "IndividualCPUCount" | "TileSize" => true,
            _ => false,
        }
    }

    fn total_cpus_key(&self) -> String {
        format!("total_{}s", self.cpu_means.key())
    }

    fn count(&mut self, element: &Element, value: &RangeValue) {
        let is_per_host = self.is_per_host(&element.name);
        let max_count: i64 = if is_per_host {
            MAX_HWTHREADS.into()
        } else {
            MAX_TOTAL.into()
        };
        let Some(ranges) = self.possible_ranges(element, value, max_count) else {
            return;
        };
        let counts = ranges.iter().map(|range| count_item(range, max_count));
        let counts = one_or_list(counts.collect());
        if element.name.ends_with("ResourceCount") {
            self.set(element, "total_nodes", counts);
            return;
        }
        self.draft.cpu_means = Some(self.cpu_means);
        if !is_per_host {
            self.set(element, &self.total_cpus_key(), counts);
        } else if self.cpu_means == CpuMeans::Core {
            self.set(element, "tile_size", counts);
        } else {
            self.cpus_per_host = Some((element.clone(), ranges[0].min));
        }
    }

    /// Returns the value of `key` if it is a single number.
    fn exact(&self, key: &str) -> Option<i64> {
        match self.draft.table.get(key)?.value {
            Value::Integer(count) => Some(count),
            _ => None,
        }
    }

    /// A tile counts cores, so a number of sockets or hwthreads for each host becomes two totals.
    fn tile_by_totals(&mut self, element: &Element, per_host: i64) {
        let unit = self.cpu_means.key();
        let total_key = self.total_cpus_key();
        let implied_nodes = self.exact(&total_key).map(|cpus| cpus / per_host);
        let nodes = self.exact("total_nodes").or(implied_nodes).unwrap_or(1);
        let agrees = nodes > 0
            && self.put(element, "total_nodes", nodes)
            && self.put(element, &total_key, nodes * per_host);
        if !agrees {
            let note =
                format!("{per_host} {unit}s on each host need exact totals that agree with that");
            self.remark(element, Support::Refused, note);
            return;
        }
        let note = format!(
            "the job gets {} {unit}s on {nodes} hosts, which need not give equal shares",
            nodes * per_host
        );
        let support = if nodes == 1 {
            Support::Enforced
        } else {
            Support::Approximated
        };
        self.remark(element, support, note);
    }

    /// Sets the counts of threads and processes that follow from the size of the allocation.
    pub fn finish_counts(&mut self) {
        let mut per_host = self.exact("tile_size");
        if let Some((element, cpus)) = self.cpus_per_host.take() {
            self.tile_by_totals(&element, cpus);
            per_host = per_host.or(Some(cpus));
        }
        for element in self.elements_named("ThreadsPerProcess") {
            if element.is_set("actualindividualcpucount") {
                self.draft.cpu_means = Some(self.cpu_means);
                let threads = match per_host {
                    Some(cpus) => Item::from(cpus),
                    None => Item::from(format!("{}s_per_node", self.cpu_means.key())),
                };
                self.set(element, "threads_per_process", threads);
            }
        }
        let has_total =
            self.draft.table.has(&self.total_cpus_key()) || self.draft.table.has("total_nodes");
        for element in self.elements_named("NumberOfProcesses") {
            if element.is_set("actualtotalcpucount") {
                self.draft.cpu_means = Some(self.cpu_means);
                let processes = self.process_per_cpu(per_host, has_total);
                self.set(element, "processes", processes);
            }
        }
        if has_total
            && !self.draft.table.has("processes")
            && let Some(variation) = self.elements_named("SPMDVariation").first()
        {
            self.put(variation, "processes", "fill");
        }
        self.drop_default_launcher();
    }

    /// Returns the value of `processes` that starts one process on each allocated CPU.
    fn process_per_cpu(&self, per_host: Option<i64>, has_total: bool) -> Item {
        if let Some(cpus) = self.exact(&self.total_cpus_key()) {
            cpus.into()
        } else if let Some(per_host) = per_host
            && let Some(nodes) = self.exact("total_nodes")
        {
            (per_host * nodes).into()
        } else if has_total {
            "fill".into()
        } else {
            per_host.unwrap_or(1).into()
        }
    }

    /// `mpi` is the default launcher for several processes. Leaving it out lets a job that is
    /// converted to JSDL and back stay as it was.
    fn drop_default_launcher(&mut self) {
        let is_mpi = self.draft.table.get("launcher") == Some(&"mpi".into());
        if is_mpi && self.exact("processes") > Some(1) {
            self.draft.table.remove("launcher");
            for origin in &mut self.draft.origins {
                if origin.key == "launcher" {
                    origin.key = "processes".into();
                }
            }
        }
    }

    /// Sets `key` to the name that `element`, a child of `parent`, holds.
    fn set_name(&mut self, parent: &Element, element: &Element, key: &str) {
        match jobtile_core::fields::word(&Value::Text(element.value().to_ascii_lowercase())) {
            Ok(name) => self.set(parent, key, name),
            Err(_) => self.remark(
                parent,
                Support::Refused,
                format!("no host has {:?}", element.value()),
            ),
        }
    }

    /// Reads `CandidateHosts`, `ExclusiveExecution`, `CPUArchitecture` or `OperatingSystem`.
    pub fn host_property(&mut self, element: &Element) {
        if element.is_empty() {
            self.asks_nothing(element);
            return;
        }
        match element.name.as_str() {
            "CandidateHosts" => self.candidate_hosts(element),
            "ExclusiveExecution" => {
                if let Some(is_exclusive) = self.liberties.flag(element) {
                    self.set(element, "exclusive", is_exclusive);
                }
            }
            "CPUArchitecture" if let Some(name) = element.child("CPUArchitectureName") => {
                self.set_name(element, name, "architecture");
            }
            "OperatingSystem" if element.value().is_empty() => self.operating_system(element),
            _ => self.remark(
                element,
                Support::Refused,
                "it does not hold a name as the standard has it",
            ),
        }
    }

    fn operating_system(&mut self, element: &Element) {
        if let Some(kind) = element.child("OperatingSystemType")
            && let Some(name) = kind.child("OperatingSystemName")
        {
            self.set_name(kind, name, "operating_system");
        }
        for child in &element.children {
            if !child.is_standard() {
                self.foreign(child);
            } else if child.name == "Description" || child.is_empty() {
                self.asks_nothing(child);
            } else if child.name == "OperatingSystemVersion" {
                self.set(child, "kernel", child.value());
            } else if child.name != "OperatingSystemType"
                || child.child("OperatingSystemName").is_none()
            {
                self.remark(
                    child,
                    Support::Refused,
                    "it names no system as the standard does",
                );
            }
        }
        let key = ["kernel", "operating_system"]
            .into_iter()
            .find(|key| self.draft.table.has(key));
        self.trace(element, key.unwrap_or_default(), true);
    }

    fn candidate_hosts(&mut self, element: &Element) {
        let names = element
            .named("HostName")
            .map(Element::value)
            .filter(|name| !name.is_empty());
        let (hosts, invalid): (Vec<&str>, Vec<&str>) =
            names.partition(|name| name.parse::<HostList>().is_ok());
        if !invalid.is_empty() {
            let message = format!("no host can be named {}", list(&invalid));
            if hosts.is_empty() {
                self.impossible(element, message);
                return;
            }
            self.warn(element, message, "the other hosts are still candidates");
        }
        if hosts.is_empty() {
            self.asks_nothing(element);
        } else {
            self.set(element, "hosts", hosts);
        }
    }

    /// Turns a `FileSystem` element into an entry of `filesystems`.
    pub fn file_system(&mut self, element: &Element) {
        let name = element.attribute("name").unwrap_or_default();
        let name = name.trim().replace(['{', '}'], "_");
        if name.is_empty() {
            self.liberties.error(
                element,
                "<FileSystem> has no name",
                "add name=\"SCRATCH\", or another",
            );
            return;
        }
        let mut kind = None;
        if let Some(child) = element.child("FileSystemType") {
            kind = self
                .liberties
                .choice(child, &["normal", "temporary", "spool", "swap"]);
        }
        let mut space = None;
        if let Some(child) = element.child("DiskSpace")
            && let Some(value) = RangeValue::read(child, &mut self.liberties)
        {
            space = self.amount(child, &value, Unit::Bytes);
        }
        let path = element.child("MountPoint").map(Element::value);
        let table = Table::default()
            .with_some("path", path)
            .with_some("type", kind)
            .with_some("space", space);
        self.set(element, &format!("filesystems.{name}"), table);
        self.file_systems.insert(name);
    }
}
