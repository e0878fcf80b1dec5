//! Tells whether the kernel has just killed a process for lack of memory, from the counter of this process's cgroup or
//! else from that of the host.

use std::fs;
use std::path::{Path, PathBuf};

use crate::os::processes::labelled;

const CGROUPS: &str = "/sys/fs/cgroup";
const HOST_COUNTERS: &str = "/proc/vmstat";

/// Follows the number of such kills.
pub struct OomCounter {
    path: PathBuf,
    /// The count at the last sample but one, since a kill may come just before a sample and be reaped after it.
    earlier: Option<u64>,
    latest: Option<u64>,
}

/// The nearest file that counts the kills in this process's cgroup. `membership` is the text of `/proc/self/cgroup`.
fn file_of_cgroup(membership: &str, mounted_at: &Path) -> Option<PathBuf> {
    for line in membership.lines() {
        let (_, rest) = line.split_once(':')?;
        let (controllers, group) = rest.split_once(':')?;
        let (root, name) = match controllers {
            "memory" => (mounted_at.join("memory"), "memory.oom_control"),
            "" => (mounted_at.to_owned(), "memory.events"),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let path = root.join(group).join(name);
            if path.exists() {
                return Some(path);
            }
        }
    }
    None
}

impl OomCounter {
    /// Finds the counter, and reads it.
    pub fn new() -> Self {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let path = file_of_cgroup(&membership, Path::new(CGROUPS));
        let mut counter = Self {
            path: path.unwrap_or(HOST_COUNTERS.into()),
            earlier: None,
            latest: None,
        };
        counter.latest = counter.read();
        counter.earlier = counter.latest;
        counter
    }

    fn read(&self) -> Option<u64> {
        labelled(&fs::read_to_string(&self.path).ok()?, "oom_kill ")
    }

    /// Moves on, so that an old kill is not taken for the cause of a later end.
    pub fn sample(&mut self) {
        self.earlier = self.latest;
        self.latest = self.read();
    }

    /// Whether there has been a kill within the last two samples.
    pub fn has_risen(&self) -> bool {
        self.earlier.is_some() && self.read() > self.earlier
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_counter_is_found_in_both_versions_of_cgroups() {
        let root = tempfile::tempdir().unwrap();
        let cases = [
            (
                "0::/slurm/job_7/step_0/task_1\n",
                "slurm/job_7/memory.events",
            ),
            (
                "5:cpu:/x\n4:memory:/pbs/7\n0::/\n",
                "memory/pbs/7/memory.oom_control",
            ),
        ];
        for (membership, file) in cases {
            assert_eq!(file_of_cgroup(membership, root.path()), None);
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, "").unwrap();
            assert_eq!(file_of_cgroup(membership, root.path()), Some(path));
        }
    }
}
