//! What a job needs of each host beyond cores and memory.

use serde::{Deserialize, Serialize};

use super::Key;
use crate::cluster::Facts;
use crate::diagnostic::ValueError;
use crate::fields::{self, Fields, filled_text, list_of, parsed, word};
use crate::units::{BitRate, Bytes, Hertz};
use crate::value::Value;

/// JSDL's names of architectures, each with the prefixes of what kernels and schedulers call it.
const ARCHITECTURES: [(&str, &[&str]); 9] = [
    ("x86_64", &["x86_64", "amd64"]),
    ("x86_32", &["x86_32", "i386", "i486", "i586", "i686"]),
    ("x86", &["x86", "amd64", "i386", "i486", "i586", "i686"]),
    ("arm", &["arm", "aarch64"]),
    ("powerpc", &["powerpc", "ppc"]),
    ("sparc", &["sparc"]),
    ("parisc", &["parisc"]),
    ("mips", &["mips"]),
    ("ia64", &["ia64"]),
];

/// The narrowest of JSDL's names that covers an architecture.
pub fn architecture_family(name: &str) -> &'static str {
    let name = name.to_ascii_lowercase();
    for (family, prefixes) in ARCHITECTURES {
        if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            return family;
        }
    }
    "other"
}

fn canonical_architecture(name: &str) -> String {
    name.to_ascii_lowercase()
        .replace("amd64", "x86_64")
        .replace("arm64", "aarch64")
}

/// Whether `wanted` names the architecture `actual` or a family that it belongs to.
fn is_architecture(actual: &str, wanted: &str) -> bool {
    let family = architecture_family(actual);
    let wanted = canonical_architecture(wanted);
    canonical_architecture(actual) == wanted
        || family == wanted
        || (wanted == "x86" && family.starts_with("x86"))
}

/// The kernel releases that a job accepts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kernel {
    /// `5.15` stands for 5.15.0-91 too, and not for 5.150.
    Like(String),
    /// Any release whose leading numbers are these or later ones.
    AtLeast(Vec<u64>),
}

fn version_numbers(version: &str) -> Vec<u64> {
    let numeric = version
        .split(|c: char| !c.is_ascii_digit() && c != '.')
        .next()
        .unwrap_or_default();
    numeric
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect()
}

impl Kernel {
    fn read(value: &Value) -> Result<Self, ValueError> {
        let Value::Table(table) = value else {
            return Ok(Self::Like(filled_text(value)?.trim().into()));
        };
        if table.len() == 1
            && let Some(min) = table.value("min")
        {
            let numbers = version_numbers(&filled_text(min)?);
            if !numbers.is_empty() {
                return Ok(Self::AtLeast(numbers));
            }
        }
        Err(ValueError::new(
            "is no version",
            "write \"5.15\" or { min = \"5.10\" }",
        ))
    }

    fn admits(&self, release: &str) -> bool {
        match self {
            Self::Like(wanted) => release
                .strip_prefix(wanted)
                .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit())),
            Self::AtLeast(min) => version_numbers(release) >= *min,
        }
    }
}

/// Reads a range of clock rates as its minimum and maximum in hertz. A single rate is a minimum.
fn speeds(value: &Value) -> Result<(u64, u64), ValueError> {
    let Value::Table(table) = value else {
        return Ok((parsed::<Hertz>(value)?.0, u64::MAX));
    };
    let mut min = 0;
    let mut max = u64::MAX;
    for entry in table.iter() {
        match entry.key.as_str() {
            "min" => min = parsed::<Hertz>(&entry.item.value)?.0,
            "max" => max = parsed::<Hertz>(&entry.item.value)?.0,
            other => {
                return Err(ValueError::new(
                    format!("has the unknown key `{other}`"),
                    "write \"2GHz\" or a table of min and max",
                ));
            }
        }
    }
    Ok((min, max))
}

/// A condition that every host of the job must meet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostConstraint {
    /// The host has any of these architectures.
    Architecture(Vec<String>),
    /// The host runs any of these operating systems.
    OperatingSystem(Vec<String>),
    /// The host's kernel has such a release.
    Kernel(Kernel),
    /// The clock rate lies in any of these ranges, each a minimum and a maximum in hertz.
    CpuSpeed(Vec<(u64, u64)>),
    /// The host has this much memory and swap together, or more.
    VirtualMemory(Bytes),
    /// The host's own disk for temporary files has this size, or more.
    Disk(Bytes),
    /// The host's fastest link has this speed, or more.
    NetworkBandwidth(BitRate),
}

/// Whether a host meets a constraint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Match {
    /// The host meets it.
    Met,
    /// The host does not meet it. The text says what the host has instead.
    Unmet(String),
    /// The cluster does not state the fact that would decide it.
    Unknown,
}

impl Match {
    fn new(is_met: bool, actual: String) -> Self {
        if is_met {
            Self::Met
        } else {
            Self::Unmet(actual)
        }
    }
}

impl HostConstraint {
    pub(super) fn read_all(fields: &mut Fields<'_>) -> Vec<Self> {
        let mut constraints = Vec::new();
        if let Some(names) = fields.get("architecture", fields::some_of(list_of(word))) {
            constraints.push(Self::Architecture(names));
        }
        if let Some(names) = fields.get("operating_system", fields::some_of(list_of(word))) {
            constraints.push(Self::OperatingSystem(names));
        }
        if let Some(kernel) = fields.get("kernel", Kernel::read) {
            constraints.push(Self::Kernel(kernel));
        }
        if let Some(ranges) = fields.get("cpu_speed", fields::some_of(list_of(speeds))) {
            constraints.push(Self::CpuSpeed(ranges));
        }
        if let Some(size) = fields.get("virtual_memory_per_node", parsed) {
            constraints.push(Self::VirtualMemory(size));
        }
        if let Some(size) = fields.get("disk_per_node", parsed) {
            constraints.push(Self::Disk(size));
        }
        if let Some(rate) = fields.get("network_bandwidth", parsed) {
            constraints.push(Self::NetworkBandwidth(rate));
        }
        constraints
    }

    /// The job file's key that makes this constraint.
    pub fn key(&self) -> Key {
        match self {
            Self::Architecture(_) => Key::Architecture,
            Self::OperatingSystem(_) => Key::OperatingSystem,
            Self::Kernel(_) => Key::Kernel,
            Self::CpuSpeed(_) => Key::CpuSpeed,
            Self::VirtualMemory(_) => Key::VirtualMemoryPerNode,
            Self::Disk(_) => Key::DiskPerNode,
            Self::NetworkBandwidth(_) => Key::NetworkBandwidth,
        }
    }

    /// How jobtile interprets the constraint, in words for the user.
    pub fn reading(&self) -> &'static str {
        match self {
            Self::Architecture(_) => "matched against each host's architecture",
            Self::OperatingSystem(_) => "jobtile runs on Linux only",
            Self::Kernel(_) => "matched against each host's kernel release",
            Self::CpuSpeed(_) => "matched against the clock rate of each host's CPUs",
            Self::VirtualMemory(_) => {
                "read as each host's memory and swap together, of which none is set aside"
            }
            Self::Disk(_) => {
                "read as each host's own disk for temporary files, of which none is set aside"
            }
            Self::NetworkBandwidth(_) => {
                "read as the speed of each host's fastest link, which other jobs may share"
            }
        }
    }

    /// Whether a host with these facts and this physical `memory` meets the constraint.
    pub fn against(&self, facts: &Facts, memory: Option<Bytes>) -> Match {
        self.against_known(facts, memory).unwrap_or(Match::Unknown)
    }

    /// Returns `None` if the fact that decides the constraint is unknown.
    fn against_known(&self, facts: &Facts, memory: Option<Bytes>) -> Option<Match> {
        let result = match self {
            Self::Architecture(names) => {
                let actual = facts.architecture.as_ref()?;
                let is_met = names.iter().any(|name| is_architecture(actual, name));
                Match::new(is_met, format!("the architecture {actual}"))
            }
            Self::OperatingSystem(names) => {
                let is_met = names.iter().any(|name| name.eq_ignore_ascii_case("linux"));
                Match::new(is_met, "Linux".into())
            }
            Self::Kernel(wanted) => {
                let release = facts.kernel.as_ref()?;
                Match::new(wanted.admits(release), format!("the kernel {release}"))
            }
            Self::CpuSpeed(ranges) => {
                let speed = facts.cpu_speed?;
                let is_met = ranges
                    .iter()
                    .any(|(min, max)| (*min..=*max).contains(&speed.0));
                Match::new(is_met, format!("CPUs of {speed}"))
            }
            Self::VirtualMemory(min) => {
                // Physical memory can show that the constraint is met, but not that it is unmet.
                let enough_memory = memory.filter(|memory| memory >= min);
                let size = facts.virtual_memory.or(enough_memory)?;
                Match::new(
                    size >= *min,
                    format!("{} of virtual memory", size.rounded()),
                )
            }
            Self::Disk(min) => {
                let size = facts.disk?;
                Match::new(size >= *min, format!("{} of disk", size.rounded()))
            }
            Self::NetworkBandwidth(min) => {
                let rate = facts.network_bandwidth?;
                Match::new(rate >= *min, format!("a link of {rate}"))
            }
        };
        Some(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_covers_its_members_and_no_others() {
        for (actual, wanted) in [
            ("x86_64", "x86"),
            ("i686", "x86"),
            ("amd64", "x86_64"),
            ("aarch64", "arm"),
            ("riscv64", "other"),
        ] {
            assert!(is_architecture(actual, wanted), "{actual} {wanted}");
        }
        for (actual, wanted) in [
            ("x86_64", "x86_32"),
            ("armv7l", "aarch64"),
            ("ppc64le", "other"),
            ("ia64", "x86"),
        ] {
            assert!(!is_architecture(actual, wanted), "{actual} {wanted}");
        }
    }

    #[test]
    fn kernels_are_compared_by_their_numbers() {
        let like = Kernel::Like("5.1".into());
        assert!(like.admits("5.1.3-x") && like.admits("5.1") && !like.admits("5.15.0"));
        let minimum = Kernel::AtLeast(vec![5, 9]);
        assert!(
            minimum.admits("5.15.0-91-generic")
                && minimum.admits("6.1")
                && !minimum.admits("4.18.0")
        );
    }
}
