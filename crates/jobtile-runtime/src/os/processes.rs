//! Reads from `/proc` what a process and its threads have used. A process may end at any moment, so all is optional.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

/// One process at one moment.
pub struct Process {
    /// The process's id.
    pub id: i32,
    /// The first 15 bytes of its program's name.
    pub name: String,
    /// A signal has suspended it.
    pub is_stopped: bool,
    /// The user and system time of its own threads.
    pub cpu_seconds: f64,
    /// That of the children which it has waited for.
    pub children_cpu_seconds: f64,
    /// When it started, in seconds since the host's boot.
    pub started: f64,
    /// Its resident memory.
    pub memory_bytes: u64,
    /// The most that this has been.
    pub peak_memory_bytes: u64,
    /// The most address space that it has had.
    pub peak_virtual_bytes: u64,
}

/// One thread at one moment.
#[derive(Clone, Copy, Default)]
pub struct Thread {
    /// The thread's id.
    pub id: i32,
    /// The time for which it has run.
    pub running_ns: u64,
    /// The time for which it was ready to run, but had no CPU.
    pub queued_ns: u64,
}

/// The bytes that have passed through `read`, `write` and their like.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The bytes that were read.
    pub read: u64,
    /// The bytes that were written.
    pub written: u64,
}

/// Reads a small file of the kernel's, whose size is not known beforehand, with few system calls.
fn read(path: impl AsRef<Path>) -> Option<String> {
    let mut buffer = [0; 8192];
    let length = File::open(path).ok()?.read(&mut buffer).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

/// The number after `label`, on the first line that begins with it.
pub fn labelled(text: &str, label: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().next()?.parse().ok()
}

impl Process {
    /// Reads the process's `stat` and `status`.
    pub fn read(id: i32) -> Option<Self> {
        let stat = read(format!("/proc/{id}/stat"))?;
        // The name stands in parentheses, and may itself hold some.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        let ticks_per_second = rustix::param::clock_ticks_per_second() as f64;
        // The fields have their numbers from proc(5), where the first after the name is the third.
        let seconds = |number: usize| -> Option<f64> {
            Some(fields.get(number - 3)?.parse::<f64>().ok()? / ticks_per_second)
        };
        let status = fs::read(format!("/proc/{id}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let bytes = |label| labelled(&status, label).unwrap_or(0) * 1024;
        Some(Self {
            id,
            name: name.into(),
            is_stopped: fields.first() == Some(&"T"),
            cpu_seconds: seconds(14)? + seconds(15)?,
            children_cpu_seconds: seconds(16)? + seconds(17)?,
            started: seconds(22)?,
            memory_bytes: bytes("VmRSS:"),
            peak_memory_bytes: bytes("VmHWM:"),
            peak_virtual_bytes: bytes("VmPeak:"),
        })
    }

    /// Its share of the pages that no file backs, which the kernel cannot drop when memory is short.
    pub fn unreclaimable_bytes(&self) -> Option<u64> {
        let rollup = read(format!("/proc/{}/smaps_rollup", self.id))?;
        // Linux before 5.3 does not divide these among the processes that share them.
        let anonymous =
            labelled(&rollup, "Pss_Anon:").or_else(|| labelled(&rollup, "Anonymous:"))?;
        Some((anonymous + labelled(&rollup, "Pss_Shmem:").unwrap_or(0)) * 1024)
    }

    /// Its threads. There are none if the kernel keeps no statistics of its scheduler.
    pub fn threads(&self) -> Vec<Thread> {
        let mut threads = Vec::new();
        if let Ok(entries) = fs::read_dir(format!("/proc/{}/task", self.id)) {
            for entry in entries.flatten() {
                threads.extend(read_thread(&entry.path()));
            }
        }
        threads
    }

    /// Its traffic, with that of the children which it has waited for.
    pub fn traffic(&self) -> Option<Traffic> {
        parse_traffic(&read(format!("/proc/{}/io", self.id))?)
    }

    /// Its resident memory, with each shared page divided among those who share it. The kernel walks every page for
    /// this, which takes some 20 ms for each GiB.
    pub fn proportional_bytes(&self) -> Option<u64> {
        let rollup = read(format!("/proc/{}/smaps_rollup", self.id))?;
        Some(labelled(&rollup, "Pss:")? * 1024)
    }
}

fn read_thread(directory: &Path) -> Option<Thread> {
    let schedstat = read(directory.join("schedstat"))?;
    let mut fields = schedstat.split_whitespace();
    Some(Thread {
        id: directory.file_name()?.to_str()?.parse().ok()?,
        running_ns: fields.next()?.parse().ok()?,
        queued_ns: fields.next()?.parse().ok()?,
    })
}

fn parse_traffic(text: &str) -> Option<Traffic> {
    Some(Traffic {
        read: labelled(text, "rchar:")?,
        written: labelled(text, "wchar:")?,
    })
}

/// The traffic of the children that this process has waited for. It must have a single thread.
pub fn traffic_of_ended_children() -> Option<Traffic> {
    let own_text = read("/proc/thread-self/io")?;
    let own = parse_traffic(&own_text)?;
    let all = parse_traffic(&read("/proc/self/io")?)?;
    // The second file counts the reading of the first.
    Some(Traffic {
        read: all.read.saturating_sub(own.read + own_text.len() as u64),
        written: all.written.saturating_sub(own.written),
    })
}

/// The seconds since the host's boot.
pub fn uptime() -> Option<f64> {
    read("/proc/uptime")?.split(' ').next()?.parse().ok()
}
