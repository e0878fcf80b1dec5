//! How much memory this process can still get. Rust aborts if an allocation fails, so large work is checked beforehand.

use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Bytes;
use jobtile_runtime::error::{Error, Result};
use rustix::process::{Resource, getrlimit};

/// The bytes on the line of a file in `/proc` that begins with `name`.
fn bytes_in(path: &str, name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    let kibibytes = text.lines().find_map(|line| line.strip_prefix(name))?;
    kibibytes
        .split_whitespace()
        .next()?
        .parse::<u64>()
        .ok()?
        .checked_mul(1024)
}

/// The lowest limit of this process's control groups, in either version.
fn group_limit() -> Option<u64> {
    let mut limits = Vec::new();
    for line in std::fs::read_to_string("/proc/self/cgroup").ok()?.lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let text = std::fs::read_to_string(Path::new(root).join(group).join(file));
            limits.extend(text.ok().and_then(|text| text.trim().parse::<u64>().ok()));
        }
    }
    limits.into_iter().min()
}

/// The bytes that were free for this process at some moment.
pub struct Room(u64);

impl Room {
    /// The least that the machine, the control groups and the process's own limits leave now.
    pub fn now() -> Self {
        let left = |limit: Option<u64>, used: &str| {
            Some(limit?.saturating_sub(bytes_in("/proc/self/status", used)?))
        };
        let all = [
            bytes_in("/proc/meminfo", "MemAvailable:"),
            left(group_limit(), "VmRSS:"),
            left(getrlimit(Resource::As).current, "VmSize:"),
            left(getrlimit(Resource::Data).current, "VmData:"),
        ];
        Self(all.into_iter().flatten().min().unwrap_or(u64::MAX))
    }

    /// Fails if what is to be done with a recording needs more than there is.
    pub fn check(&self, needed: u64, action: &str) -> Result<()> {
        if needed <= self.0 {
            return Ok(());
        }
        let message = format!(
            "the recording is too large to {action} in the {} of memory that is free",
            Bytes(self.0).rounded()
        );
        let hint = "use a machine with more memory, record with a smaller size, or report on a part with --from and --to";
        Err(Error::system(Diagnostic::error(message).hint(hint)))
    }
}
