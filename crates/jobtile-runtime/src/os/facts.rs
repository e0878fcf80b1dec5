//! What this machine can tell of itself beyond its shape.

use std::fs;
use std::io::Read;
use std::path::Path;

use jobtile_core::cluster::Facts;
use jobtile_core::units::{BitRate, Bytes, Hertz, MIB};

/// The start of a file only, since the kernel works for every CPU that `cpuinfo` lists.
fn start_of(path: impl AsRef<Path>) -> Option<String> {
    let mut text = String::new();
    fs::File::open(path)
        .ok()?
        .take(2048)
        .read_to_string(&mut text)
        .ok()
        .map(|_| text)
}

fn number_after(text: &str, label: &str) -> Option<f64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.trim_start_matches([' ', '\t', ':'])
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = std::path::PathBuf> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| Some(entry.ok()?.path()))
}

/// The base clock where the kernel knows it, and not that of the moment.
fn cpu_speed() -> Option<Hertz> {
    let kilohertz = |name| {
        number_after(
            &start_of(format!("/sys/devices/system/cpu/cpu0/cpufreq/{name}"))?,
            "",
        )
    };
    let known = kilohertz("base_frequency")
        .or_else(|| kilohertz("cpuinfo_max_freq"))
        .map(|own| own / 1e3);
    let megahertz = known.or_else(|| number_after(&start_of("/proc/cpuinfo")?, "cpu MHz"))?;
    Some(Hertz(megahertz.round() as u64 * 1_000_000))
}

fn network_bandwidth() -> Option<BitRate> {
    let rate =
        |file: std::path::PathBuf, unit: f64| Some(number_after(&start_of(file)?, "")? * unit);
    let cards = entries("/sys/class/net").filter(|card| card.join("device").exists());
    let ports = entries("/sys/class/infiniband").flat_map(|card| entries(card.join("ports")));
    let rates = cards
        .filter_map(|card| rate(card.join("speed"), 1e6))
        .chain(ports.filter_map(|port| rate(port.join("rate"), 1e9)));
    rates
        .filter(|rate| *rate > 0.0)
        .map(|rate| BitRate(rate as u64))
        .max()
}

/// Nothing if there is no such folder.
pub fn free_space(path: &Path) -> Option<u64> {
    rustix::fs::statvfs(path)
        .ok()
        .map(|about| about.f_bavail.saturating_mul(about.f_frsize))
}

pub fn measured() -> Facts {
    let (names, memory) = (
        rustix::system::uname(),
        start_of("/proc/meminfo").unwrap_or_default(),
    );
    let in_mebibytes = |bytes: u64| Bytes(bytes / MIB * MIB);
    let kibibytes = number_after(&memory, "MemTotal")
        .map(|own| own + number_after(&memory, "SwapTotal").unwrap_or(0.0));
    let disk = rustix::fs::statvfs(std::env::temp_dir())
        .ok()
        .map(|about| about.f_blocks.saturating_mul(about.f_frsize));
    Facts {
        architecture: Some(names.machine().to_string_lossy().into()),
        kernel: Some(names.release().to_string_lossy().into()),
        cpu_speed: cpu_speed(),
        virtual_memory: kibibytes.map(|own| in_mebibytes(own as u64 * 1024)),
        disk: disk.map(in_mebibytes),
        network_bandwidth: network_bandwidth(),
    }
}
