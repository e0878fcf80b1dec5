//! Measures the facts of this machine beyond its topology: its kernel, clock speed, memory, disk and network.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use jobtile_core::cluster::Facts;
use jobtile_core::units::{BitRate, Bytes, Hertz, MIB};

/// Reads only the start of a file, since the kernel does work for every CPU that `cpuinfo` lists.
fn start_of(path: impl AsRef<Path>) -> Option<String> {
    let file = fs::File::open(path).ok()?;
    let mut text = String::new();
    file.take(2048).read_to_string(&mut text).ok()?;
    Some(text)
}

/// The number that a file starts with.
fn number_in(path: impl AsRef<Path>) -> Option<f64> {
    number_after(&start_of(path)?, "")
}

fn number_after(text: &str, label: &str) -> Option<f64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.trim_start_matches([' ', '\t', ':'])
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .filter_map(|entry| Some(entry.ok()?.path()))
}

/// The CPU's base clock where the kernel knows it, and else its clock at this moment.
fn cpu_speed() -> Option<Hertz> {
    let cpufreq = Path::new("/sys/devices/system/cpu/cpu0/cpufreq");
    let kilohertz = number_in(cpufreq.join("base_frequency"))
        .or_else(|| number_in(cpufreq.join("cpuinfo_max_freq")));
    let megahertz = match kilohertz {
        Some(kilohertz) => kilohertz / 1e3,
        None => number_after(&start_of("/proc/cpuinfo")?, "cpu MHz")?,
    };
    Some(Hertz(megahertz.round() as u64 * 1_000_000))
}

/// The rate of the fastest network card or InfiniBand port.
fn network_bandwidth() -> Option<BitRate> {
    let mut rates = Vec::new();
    for card in entries("/sys/class/net") {
        if card.join("device").exists()
            && let Some(megabits) = number_in(card.join("speed"))
        {
            rates.push(megabits * 1e6);
        }
    }
    for card in entries("/sys/class/infiniband") {
        for port in entries(card.join("ports")) {
            if let Some(gigabits) = number_in(port.join("rate")) {
                rates.push(gigabits * 1e9);
            }
        }
    }
    rates.retain(|rate| *rate > 0.0);
    rates.into_iter().map(|rate| BitRate(rate as u64)).max()
}

/// The bytes that a user can still write in a directory's file system. Returns `None` if there is no such directory.
pub fn free_space(path: &Path) -> Option<u64> {
    let file_system = rustix::fs::statvfs(path).ok()?;
    Some(file_system.f_bavail.saturating_mul(file_system.f_frsize))
}

fn whole_mebibytes(bytes: u64) -> Bytes {
    Bytes(bytes / MIB * MIB)
}

/// The machine's memory and its swap space together.
fn virtual_memory() -> Option<Bytes> {
    let meminfo = start_of("/proc/meminfo")?;
    let memory = number_after(&meminfo, "MemTotal")?;
    let swap = number_after(&meminfo, "SwapTotal").unwrap_or(0.0);
    Some(whole_mebibytes((memory + swap) as u64 * 1024))
}

/// The size of the file system that holds temporary files.
fn disk() -> Option<Bytes> {
    let file_system = rustix::fs::statvfs(std::env::temp_dir()).ok()?;
    Some(whole_mebibytes(
        file_system.f_blocks.saturating_mul(file_system.f_frsize),
    ))
}

/// Measures this machine. A fact that cannot be found out is `None`.
pub fn measured() -> Facts {
    let names = rustix::system::uname();
    Facts {
        architecture: Some(names.machine().to_string_lossy().into()),
        kernel: Some(names.release().to_string_lossy().into()),
        cpu_speed: cpu_speed(),
        virtual_memory: virtual_memory(),
        disk: disk(),
        network_bandwidth: network_bandwidth(),
    }
}
