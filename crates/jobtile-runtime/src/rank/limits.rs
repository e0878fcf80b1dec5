//! A job's `[limits]`: the kernel's own where it has one, and else a watch on the rank's processes.

use std::process::Command;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Limit;
use jobtile_core::units::Bytes;
use rustix::process::{Resource, Rlimit, getrlimit};

use crate::message::{Tell, emit};
use crate::os::kernel;
use crate::os::tree::descendants_of;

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

/// Only root can raise a hard limit, so where the site's is lower it stays.
pub fn impose(limits: &[(Limit, u64)], command: &mut Command, tell: Tell<'_>) {
    let each = limits.iter().filter_map(|(limit, amount)| {
        let resource = resource(*limit)?;
        let hard = getrlimit(resource).maximum.unwrap_or(Limit::UNLIMITED);
        let warning = format!(
            "`limits.{}` is {}, which is the most that this host allows",
            limit.key(),
            limit.written(hard)
        );
        emit(tell, (hard < *amount).then(|| Diagnostic::warning(warning)));
        // With a second to spare, the program gets SIGXCPU and not SIGKILL.
        let own = |amount: u64| Some(amount.min(hard)).filter(|amount| *amount != Limit::UNLIMITED);
        Some((
            resource,
            Rlimit {
                current: own(*amount),
                maximum: own(amount.saturating_add((*limit == Limit::CpuTime).into())),
            },
        ))
    });
    kernel::limit(command, each.collect());
}

pub fn need_watching(limits: &[(Limit, u64)]) -> bool {
    limits
        .iter()
        .any(|(limit, _)| matches!(limit, Limit::Memory | Limit::Threads))
}

/// What the processes below this one use beyond a limit. Pages that they share count for each.
pub fn excess(limits: &[(Limit, u64)]) -> Option<String> {
    let all = descendants_of(std::process::id() as i32);
    let states: Vec<String> = all
        .iter()
        .filter_map(|id| std::fs::read_to_string(format!("/proc/{id}/status")).ok())
        .collect();
    let sum = |label: &str| -> u64 {
        let lines = states
            .iter()
            .flat_map(|state| state.lines())
            .filter_map(|line| line.strip_prefix(label));
        lines
            .filter_map(|rest| rest.split_whitespace().next()?.parse::<u64>().ok())
            .sum()
    };
    limits.iter().find_map(|(limit, most)| {
        let (used, shown) = match limit {
            Limit::Memory => (
                sum("VmRSS:") * 1024,
                Bytes(sum("VmRSS:") * 1024).rounded() + " of memory",
            ),
            Limit::Threads => (sum("Threads:"), format!("{} threads", sum("Threads:"))),
            _ => return None,
        };
        (used > *most).then(|| format!("was killed with {shown}, above `limits.{}`", limit.key()))
    })
}
