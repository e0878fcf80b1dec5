//! What a job needs of each host beyond cores and memory.

use serde::{Deserialize, Serialize};

use super::Key;
use crate::cluster::Facts;
use crate::diagnostic::Mistake;
use crate::fields::{self, Fields, filled_text, list_of, parsed, word};
use crate::units::{BitRate, Bytes, Hertz};
use crate::value::Value;

/// JSDL's names, each with the beginnings of what kernels and schedulers call it.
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
    let found = ARCHITECTURES
        .iter()
        .find(|(_, starts)| starts.iter().any(|start| name.starts_with(start)));
    found.map_or("other", |(family, _)| family)
}

fn is_architecture(own: &str, wanted: &str) -> bool {
    let plain = |name: &str| {
        name.to_ascii_lowercase()
            .replace("amd64", "x86_64")
            .replace("arm64", "aarch64")
    };
    let (family, wanted) = (architecture_family(own), plain(wanted));
    plain(own) == wanted || family == wanted || wanted == "x86" && family.starts_with("x86")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kernel {
    /// `5.15` stands for 5.15.0-91 too, and not for 5.150.
    Like(String),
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
    fn read(value: &Value) -> Result<Self, Mistake> {
        let Value::Table(table) = value else {
            return Ok(Self::Like(filled_text(value)?.trim().into()));
        };
        let least = table
            .get("min")
            .filter(|_| table.len() == 1)
            .map(|least| filled_text(&least.value))
            .transpose()?;
        let numbers = least
            .map(|least| version_numbers(&least))
            .filter(|numbers| !numbers.is_empty());
        numbers
            .map(Self::AtLeast)
            .ok_or_else(|| Mistake::new("is no version", "write \"5.15\" or { min = \"5.10\" }"))
    }

    fn admits(&self, own: &str) -> bool {
        match self {
            Self::Like(wanted) => own
                .strip_prefix(wanted)
                .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit())),
            Self::AtLeast(least) => version_numbers(own) >= *least,
        }
    }
}

fn speeds(value: &Value) -> Result<(u64, u64), Mistake> {
    let Value::Table(table) = value else {
        return Ok((parsed::<Hertz>(value)?.0, u64::MAX));
    };
    table
        .iter()
        .try_fold((0, u64::MAX), |(least, most), entry| {
            match entry.key.as_str() {
                "min" => Ok((parsed::<Hertz>(&entry.item.value)?.0, most)),
                "max" => Ok((least, parsed::<Hertz>(&entry.item.value)?.0)),
                other => Err(Mistake::new(
                    format!("has the unknown key `{other}`"),
                    "write \"2GHz\" or a table of min and max",
                )),
            }
        })
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Demand {
    /// Any of these.
    Architecture(Vec<String>),
    OperatingSystem(Vec<String>),
    Kernel(Kernel),
    /// Within any of these ranges of hertz.
    CpuSpeed(Vec<(u64, u64)>),
    VirtualMemory(Bytes),
    Disk(Bytes),
    NetworkBandwidth(BitRate),
}

/// How a host stands to a demand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Match {
    Met,
    /// With what the host has in its place.
    Unmet(String),
    Unknown,
}

impl Demand {
    pub(super) fn read_all(fields: &mut Fields<'_>) -> Vec<Self> {
        let demands = [
            fields
                .get("architecture", fields::some_of(list_of(word)))
                .map(Self::Architecture),
            fields
                .get("operating_system", fields::some_of(list_of(word)))
                .map(Self::OperatingSystem),
            fields.get("kernel", Kernel::read).map(Self::Kernel),
            fields
                .get("cpu_speed", fields::some_of(list_of(speeds)))
                .map(Self::CpuSpeed),
            fields
                .get("virtual_memory_per_node", parsed)
                .map(Self::VirtualMemory),
            fields.get("disk_per_node", parsed).map(Self::Disk),
            fields
                .get("network_bandwidth", parsed)
                .map(Self::NetworkBandwidth),
        ];
        demands.into_iter().flatten().collect()
    }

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

    /// The one reading that is taken of it.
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

    /// `memory` is the host's physical memory.
    pub fn against(&self, facts: &Facts, memory: Option<Bytes>) -> Match {
        let judged = match self {
            Self::Architecture(names) => facts.architecture.as_ref().map(|own| {
                (
                    names.iter().any(|name| is_architecture(own, name)),
                    format!("the architecture {own}"),
                )
            }),
            Self::OperatingSystem(names) => Some((
                names.iter().any(|name| name.eq_ignore_ascii_case("linux")),
                "Linux".into(),
            )),
            Self::Kernel(wanted) => facts
                .kernel
                .as_ref()
                .map(|own| (wanted.admits(own), format!("the kernel {own}"))),
            Self::CpuSpeed(ranges) => facts.cpu_speed.map(|own| {
                (
                    ranges
                        .iter()
                        .any(|(least, most)| (*least..=*most).contains(&own.0)),
                    format!("CPUs of {own}"),
                )
            }),
            Self::VirtualMemory(least) => {
                (facts.virtual_memory.or(memory.filter(|own| own >= least))).map(|own| {
                    (
                        own >= *least,
                        format!("{} of virtual memory", own.rounded()),
                    )
                })
            }
            Self::Disk(least) => facts
                .disk
                .map(|own| (own >= *least, format!("{} of disk", own.rounded()))),
            Self::NetworkBandwidth(least) => facts
                .network_bandwidth
                .map(|own| (own >= *least, format!("a link of {own}"))),
        };
        judged.map_or(Match::Unknown, |(is_met, own)| {
            if is_met {
                Match::Met
            } else {
                Match::Unmet(own)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_covers_its_members_and_no_others() {
        for (own, wanted) in [
            ("x86_64", "x86"),
            ("i686", "x86"),
            ("amd64", "x86_64"),
            ("aarch64", "arm"),
            ("riscv64", "other"),
        ] {
            assert!(is_architecture(own, wanted), "{own} {wanted}");
        }
        for (own, wanted) in [
            ("x86_64", "x86_32"),
            ("armv7l", "aarch64"),
            ("ppc64le", "other"),
            ("ia64", "x86"),
        ] {
            assert!(!is_architecture(own, wanted), "{own} {wanted}");
        }
    }

    #[test]
    fn kernels_are_compared_by_their_numbers() {
        let like = Kernel::Like("5.1".into());
        assert!(like.admits("5.1.3-x") && like.admits("5.1") && !like.admits("5.15.0"));
        let least = Kernel::AtLeast(vec![5, 9]);
        assert!(
            least.admits("5.15.0-91-generic") && least.admits("6.1") && !least.admits("4.18.0")
        );
    }
}
