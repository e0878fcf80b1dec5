//! The system calls that have no safe wrapper wide enough. All the crate's `unsafe` is here and in `signals`.
#![allow(unsafe_code)]

use std::ffi::c_ulong;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use jobtile_core::idset::{IdSet, MAX_ID};
use jobtile_core::job::MemoryPolicy;
use rustix::process::{Resource, Rlimit, setrlimit};

const BITS: u32 = c_ulong::BITS;

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

fn mask_of(ids: &IdSet) -> Vec<c_ulong> {
    let mut mask = vec![0; (ids.iter().max().unwrap_or(0) / BITS) as usize + 1];
    ids.iter()
        .for_each(|id| mask[(id / BITS) as usize] |= 1 << (id % BITS));
    mask
}

/// `cpu_set_t` holds only 1,024 CPUs, so the buffer grows until the kernel's mask fits.
pub fn affinity() -> io::Result<IdSet> {
    let mut mask: Vec<c_ulong> = vec![0; 1024 / BITS as usize];
    loop {
        // SAFETY: the kernel writes at most the given size into the buffer.
        let result = unsafe {
            libc::syscall(
                libc::SYS_sched_getaffinity,
                0,
                size_of_val(&mask[..]),
                mask.as_mut_ptr(),
            )
        };
        let ids = mask.len() as u32 * BITS;
        match checked(result) {
            Ok(_) => {
                return Ok((0..ids)
                    .filter(|id| mask[(id / BITS) as usize] >> (id % BITS) & 1 == 1)
                    .collect());
            }
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) && ids <= MAX_ID => {
                mask.resize(mask.len() * 2, 0)
            }
            Err(error) => return Err(error),
        }
    }
}

/// The kernel drops, without a word, any CPU that it will not give, so the caller must read the mask back.
pub fn set_affinity(cpus: &IdSet) -> io::Result<()> {
    let mask = mask_of(cpus);
    // SAFETY: the kernel reads at most the given size from the buffer.
    checked(unsafe {
        libc::syscall(
            libc::SYS_sched_setaffinity,
            0,
            size_of_val(&mask[..]),
            mask.as_ptr(),
        )
    })
    .map(drop)
}

/// The policy passes to every process that this one starts.
pub fn set_memory_policy(policy: MemoryPolicy, domains: &IdSet) -> io::Result<()> {
    let mode = match policy {
        MemoryPolicy::Inherit => return Ok(()),
        MemoryPolicy::Local => libc::MPOL_PREFERRED,
        MemoryPolicy::Strict => libc::MPOL_BIND,
        MemoryPolicy::Interleave => libc::MPOL_INTERLEAVE,
    };
    let mask = mask_of(domains);
    // SAFETY: the kernel reads one bit fewer than it is told of, which is all of the buffer.
    checked(unsafe {
        libc::syscall(
            libc::SYS_set_mempolicy,
            mode,
            mask.as_ptr(),
            mask.len() * BITS as usize + 1,
        )
    })
    .map(drop)
}

/// Asks about, or takes, a lock on some bytes that belongs to the open file rather than to the process.
fn byte_lock(
    file: &File,
    command: libc::c_int,
    kind: libc::c_int,
    start: i64,
    length: i64,
) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start,
        l_len: length,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and `lock` outlives the call.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) }.into()).map(|_| lock)
}

pub fn share_byte(file: &File, position: i64) -> io::Result<()> {
    byte_lock(file, libc::F_OFD_SETLK, libc::F_RDLCK, position, 1).map(drop)
}

pub fn is_locked_elsewhere(file: &File, start: i64, length: i64) -> io::Result<bool> {
    byte_lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, start, length)
        .map(|lock| i32::from(lock.l_type) != libc::F_UNLCK)
}

/// The command starts with these limits, and this process keeps its own.
pub fn limit(command: &mut Command, limits: Vec<(Resource, Rlimit)>) {
    let impose = move || {
        limits
            .iter()
            .try_for_each(|(resource, limit)| Ok(setrlimit(*resource, *limit)?))
    };
    // SAFETY: the closure allocates nothing and takes no lock.
    unsafe { command.pre_exec(impose) };
}

/// Writes to a descriptor that was inherited by number.
pub fn write_to(descriptor: i32, bytes: &[u8]) {
    // SAFETY: the kernel only reads the buffer, and refuses a descriptor that is not open.
    unsafe { libc::write(descriptor, bytes.as_ptr().cast(), bytes.len()) };
}
