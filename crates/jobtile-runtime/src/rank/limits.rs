//! Enforces a job's `[limits]`: through the kernel's own limit where it has one, and else by watching the rank's
//! processes.

use std::process::Command;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Limit;
use jobtile_core::units::Bytes;
use rustix::process::{Resource, Rlimit, getrlimit};

use crate::message::{Tell, emit};
use crate::os::kernel;
use crate::os::processes::{Process, labelled};
use crate::os::tree::{children_of, descendants_of, is_jobtile, parent_of};

fn resource(limit: Limit) -> Option<Resource> {
    Some(match limit {
        Limit::FileSize => Resource::Fsize,
        Limit::CoreDump => Resource::Core,
        Limit::DataSegment => Resource::Data,
        Limit::LockedMemory => Resource::Memlock,
        // Linux stores this one, but does not act on it.
        Limit::Memory => Resource::Rss,
        Limit::OpenDescriptors => Resource::Nofile,
        Limit::StackSize => Resource::Stack,
        Limit::CpuTime => Resource::Cpu,
        Limit::Processes => Resource::Nproc,
        Limit::VirtualMemory => Resource::As,
        Limit::PipeSize | Limit::Threads => return None,
    })
}

/// Makes the command start with the kernel's limits set. Only root can raise a hard limit, so where the site's is
/// lower it stays, with a warning.
pub fn impose(limits: &[(Limit, u64)], command: &mut Command, tell: Tell<'_>) {
    let mut rlimits = Vec::new();
    for &(limit, amount) in limits {
        let Some(resource) = resource(limit) else {
            continue;
        };
        let hard = getrlimit(resource).maximum.unwrap_or(Limit::UNLIMITED);
        if hard < amount {
            let message = format!(
                "`limits.{}` is {}, which is the most that this host allows",
                limit.key(),
                limit.written(hard)
            );
            emit(tell, [Diagnostic::warning(message)]);
        }
        // With a second to spare, the program gets SIGXCPU and not SIGKILL.
        let maximum = if limit == Limit::CpuTime {
            amount.saturating_add(1)
        } else {
            amount
        };
        let rlimit = Rlimit {
            current: finite(amount.min(hard)),
            maximum: finite(maximum.min(hard)),
        };
        rlimits.push((resource, rlimit));
    }
    kernel::limit(command, rlimits);
}

/// An amount as [`Rlimit`] takes it, where `None` is no limit.
fn finite(amount: u64) -> Option<u64> {
    if amount == Limit::UNLIMITED {
        None
    } else {
        Some(amount)
    }
}

/// Whether one of the limits is not enforced by the kernel, so that the shim must poll [`excess`].
pub fn need_watching(limits: &[(Limit, u64)]) -> bool {
    limits
        .iter()
        .any(|(limit, _)| matches!(limit, Limit::Memory | Limit::Threads))
}

/// Describes the first limit that the processes below this one exceed together. A page that they share counts once
/// for each of them.
pub fn excess(limits: &[(Limit, u64)]) -> Option<(Limit, String)> {
    let statuses: Vec<String> = descendants_of(std::process::id() as i32)
        .iter()
        .filter_map(|id| std::fs::read_to_string(format!("/proc/{id}/status")).ok())
        .collect();
    for &(limit, max) in limits {
        let (used, shown) = match limit {
            Limit::Memory => {
                let bytes = sum_of_field(&statuses, "VmRSS:") * 1024;
                (bytes, Bytes(bytes).rounded() + " of memory")
            }
            Limit::Threads => {
                let threads = sum_of_field(&statuses, "Threads:");
                (threads, format!("{threads} threads"))
            }
            _ => continue,
        };
        if used > max {
            let key = limit.key();
            return Some((
                limit,
                format!("was killed with {shown}, above `limits.{key}`"),
            ));
        }
    }
    None
}

/// Says that the processes use more memory than they have asked for, if they do.
pub fn memory_overrun(processes: &[Process], max_bytes: u64) -> Option<String> {
    // The resident size is cheap to read, but counts files and shared pages too.
    let resident: u64 = processes.iter().map(|process| process.memory_bytes).sum();
    if resident <= max_bytes {
        return None;
    }
    let bytes: u64 = processes
        .iter()
        .filter_map(Process::unreclaimable_bytes)
        .sum();
    if bytes <= max_bytes {
        return None;
    }
    Some(format!(
        "{} of memory, above the {} that it asked for",
        Bytes(bytes).rounded(),
        Bytes(max_bytes).rounded()
    ))
}

/// Describes how a run's `ranks` on this host exceed their memory, if this shim's own has more than an even share of it.
pub fn excess_of_host(max_bytes: u64, ranks: usize) -> Option<(Limit, String)> {
    let below = |shim| descendants_of(shim).into_iter().filter_map(Process::read);
    let own_shim = std::process::id() as i32;
    let own: Vec<Process> = below(own_shim).collect();
    memory_overrun(&own, max_bytes / ranks as u64)?;

    // Every launcher has one process on a host, which is the parent of all the shims there.
    let shims = children_of(parent_of(own_shim)?).into_iter();
    let all: Vec<Process> = shims.filter(|id| is_jobtile(*id)).flat_map(below).collect();
    let overrun = memory_overrun(&all, max_bytes)?;
    let text = format!("was killed, since the member's ranks there had {overrun}");
    Some((Limit::Memory, text))
}

/// Adds up the numbers that follow `label` in the texts of several `/proc/PID/status` files.
fn sum_of_field(statuses: &[String], label: &str) -> u64 {
    statuses
        .iter()
        .filter_map(|status| labelled(status, label))
        .sum()
}
