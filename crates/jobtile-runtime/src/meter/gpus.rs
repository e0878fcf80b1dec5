//! Measures the job's GPUs on one host: NVIDIA's through one `nvidia-smi` that keeps running, and AMD's through sysfs.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use jobtile_core::idset::IdSet;
use jobtile_core::topology::GpuVendor;
use rustix::fs::{OFlags, fcntl_setfl};

use crate::os::signals::{self, SIGKILL};
use crate::records::plan::HostRecord;
use crate::records::usage::GpuUsage;

const AMD_DEVICES: &str = "/sys/bus/pci/drivers/amdgpu";

/// One reading of one GPU.
#[derive(Debug, PartialEq)]
struct Reading {
    /// The GPU's index on its host.
    index: u32,
    percent_busy: u64,
    memory_bytes: u64,
}

enum Source {
    NvidiaSmi {
        child: Child,
        /// What it has printed since its last whole line.
        unread: Vec<u8>,
        /// The index of each of the job's GPUs, with its number or its UUID as the job sees it.
        names: Vec<(u32, String)>,
    },
    /// The index of each of the job's GPUs, with its device's directory.
    Sysfs(Vec<(u32, PathBuf)>),
}

/// Follows the GPUs that the ranks of one host have.
pub struct GpuMeter {
    source: Source,
    gpus: Vec<GpuUsage>,
}

impl GpuMeter {
    /// It is `None` if the ranks have no GPU, or if nothing here can measure theirs.
    pub fn start(host: &HostRecord) -> Option<Self> {
        let ranks = host.binding.ranks.iter();
        let used: IdSet = ranks.flat_map(|rank| rank.gpus.iter().copied()).collect();
        if used.is_empty() {
            return None;
        }
        let source = match host.devices.vendor {
            GpuVendor::Amd => Source::Sysfs(amd_devices(Path::new(AMD_DEVICES), &used)),
            GpuVendor::Nvidia | GpuVendor::Unknown => {
                let mut names = host.devices.names.clone();
                names.retain(|(index, _)| used.contains(*index));
                Source::NvidiaSmi {
                    child: start_nvidia_smi()?,
                    unread: Vec::new(),
                    names,
                }
            }
            GpuVendor::Intel => return None,
        };
        Some(Self {
            source,
            gpus: Vec::new(),
        })
    }

    /// The process that measures, which is no part of any rank.
    pub(super) fn process_id(&self) -> Option<i32> {
        match &self.source {
            Source::NvidiaSmi { child, .. } => Some(child.id() as i32),
            Source::Sysfs(_) => None,
        }
    }

    /// Adds the readings that have come since the last call, and returns the figures so far.
    pub(super) fn sample(&mut self, seconds: f64) -> &[GpuUsage] {
        for reading in self.source.readings() {
            let known = self.gpus.iter().position(|gpu| gpu.index == reading.index);
            let position = known.unwrap_or(self.gpus.len());
            if known.is_none() {
                self.gpus.push(GpuUsage::default());
            }
            let gpu = &mut self.gpus[position];
            gpu.index = reading.index;
            gpu.samples += 1;
            gpu.busy += (reading.percent_busy as f64 / 100.0 - gpu.busy) / gpu.samples as f64;
            gpu.peak_memory_bytes = gpu.peak_memory_bytes.max(reading.memory_bytes);
            if reading.percent_busy == 0 {
                gpu.quiet_seconds += seconds - gpu.seconds;
            } else {
                gpu.quiet_seconds = 0.0;
            }
            gpu.seconds = seconds;
        }
        &self.gpus
    }
}

impl Source {
    fn readings(&mut self) -> Vec<Reading> {
        match self {
            Self::Sysfs(devices) => devices
                .iter()
                .filter_map(|(index, directory)| read_amd(*index, directory))
                .collect(),
            Self::NvidiaSmi {
                child,
                unread,
                names,
            } => {
                if let Some(pipe) = &mut child.stdout {
                    // The pipe does not block, so this ends with an error when it is empty.
                    let _ = pipe.read_to_end(unread);
                }
                let end = unread.iter().rposition(|byte| *byte == b'\n');
                let whole: Vec<u8> = unread.drain(..end.map_or(0, |end| end + 1)).collect();
                String::from_utf8_lossy(&whole)
                    .lines()
                    .filter_map(|line| parse_nvidia(line, names))
                    .collect()
            }
        }
    }
}

/// The child is killed when this process ends.
fn start_nvidia_smi() -> Option<Child> {
    let mut command = Command::new("nvidia-smi");
    command
        .arg("--query-gpu=index,uuid,utilization.gpu,memory.used")
        .args(["--format=csv,noheader,nounits", "--loop=2"])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = signals::tie(&mut command, SIGKILL).spawn().ok()?;
    if fcntl_setfl(child.stdout.as_ref()?, OFlags::NONBLOCK).is_err() {
        child.stdout = None;
    }
    Some(child)
}

/// Reads a line such as `0, GPU-5f3c, 87, 1024`. A GPU that is split into instances has `[N/A]`, and gives nothing.
fn parse_nvidia(line: &str, names: &[(u32, String)]) -> Option<Reading> {
    let fields: Vec<&str> = line.split(',').map(str::trim).collect();
    let [number, uuid, percent, mib] = fields[..] else {
        return None;
    };
    let (index, _) = names
        .iter()
        .find(|(_, name)| name == number || uuid.starts_with(name.as_str()))?;
    Some(Reading {
        index: *index,
        percent_busy: percent.parse().ok()?,
        memory_bytes: mib.parse::<u64>().ok()? << 20,
    })
}

/// The directories of the GPUs with these indices, which count the driver's devices in the order of the bus.
fn amd_devices(driver: &Path, used: &IdSet) -> Vec<(u32, PathBuf)> {
    let entries = fs::read_dir(driver).into_iter().flatten().flatten();
    let mut directories: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    directories.retain(|directory| directory.join("gpu_busy_percent").exists());
    directories.sort();
    (0..)
        .zip(directories)
        .filter(|(index, _)| used.contains(*index))
        .collect()
}

fn read_amd(index: u32, directory: &Path) -> Option<Reading> {
    let number = |name| {
        fs::read_to_string(directory.join(name))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    Some(Reading {
        index,
        percent_busy: number("gpu_busy_percent")?,
        memory_bytes: number("mem_info_vram_used")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_nvidia_smi_is_matched_by_number_or_by_uuid() {
        let names = [(2, "0".to_owned()), (3, "GPU-bb".to_owned())];
        let index_of = |line| parse_nvidia(line, &names).map(|reading| reading.index);
        assert_eq!(index_of("0, GPU-aa11, 87, 1024"), Some(2));
        assert_eq!(index_of("5, GPU-bb22, 0, 3"), Some(3));
        assert_eq!(index_of("1, GPU-cc33, 87, 1024"), None);
        assert_eq!(index_of("0, GPU-aa11, [N/A], 1024"), None);
    }

    #[test]
    fn only_the_jobs_own_amd_gpus_are_averaged() {
        let driver = tempfile::tempdir().unwrap();
        let set = |address: &str, percent: &str| {
            let directory = driver.path().join(address);
            fs::create_dir_all(&directory).unwrap();
            fs::write(directory.join("gpu_busy_percent"), percent).unwrap();
            fs::write(directory.join("mem_info_vram_used"), "4096\n").unwrap();
        };
        set("0000:c1:00.0", "100\n");
        set("0000:03:00.0", "7\n");
        let mut meter = GpuMeter {
            source: Source::Sysfs(amd_devices(driver.path(), &"1".parse().unwrap())),
            gpus: Vec::new(),
        };
        meter.sample(1.0);
        set("0000:c1:00.0", "0\n");
        let [gpu] = meter.sample(3.0) else {
            panic!("one GPU is the job's");
        };
        assert_eq!((gpu.index, gpu.busy, gpu.quiet_seconds), (1, 0.5, 2.0));
    }
}
