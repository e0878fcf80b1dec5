//! The system calls that have no safe wrapper wide enough.
//!
//! All of the crate's `unsafe` is here and in `signals`.
#![allow(unsafe_code)]

use std::ffi::c_ulong;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use jobtile_core::idset::{IdSet, MAX_ID};
use jobtile_core::job::MemoryPolicy;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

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
    for id in ids.iter() {
        mask[(id / BITS) as usize] |= 1 << (id % BITS);
    }
    mask
}

fn is_set(mask: &[c_ulong], id: u32) -> bool {
    mask[(id / BITS) as usize] >> (id % BITS) & 1 == 1
}

/// The CPUs that this thread may run on.
pub fn affinity() -> io::Result<IdSet> {
    affinity_of(0)
}

/// The CPUs that a thread may run on. `cpu_set_t` holds only 1,024 CPUs, so the buffer grows until the kernel's mask
/// fits.
pub fn affinity_of(thread: i32) -> io::Result<IdSet> {
    let mut mask: Vec<c_ulong> = vec![0; 1024 / BITS as usize];
    loop {
        // SAFETY: the kernel writes at most the given size into the buffer.
        let result = unsafe {
            libc::syscall(
                libc::SYS_sched_getaffinity,
                thread,
                size_of_val(&mask[..]),
                mask.as_mut_ptr(),
            )
        };
        let capacity = mask.len() as u32 * BITS;
        let Err(error) = checked(result) else {
            return Ok((0..capacity).filter(|id| is_set(&mask, *id)).collect());
        };
        let is_too_small = error.raw_os_error() == Some(libc::EINVAL);
        if !is_too_small || capacity > MAX_ID {
            return Err(error);
        }
        mask.resize(mask.len() * 2, 0);
    }
}

/// Binds this thread to CPUs. The kernel silently drops any CPU that it will not give, so the caller must read the
/// mask back.
pub fn set_affinity(cpus: &IdSet) -> io::Result<()> {
    let mask = mask_of(cpus);
    // SAFETY: the kernel reads at most the given size from the buffer.
    let result = unsafe {
        libc::syscall(
            libc::SYS_sched_setaffinity,
            0,
            size_of_val(&mask[..]),
            mask.as_ptr(),
        )
    };
    checked(result)?;
    Ok(())
}

/// Sets which NUMA domains this process takes memory from. The policy passes to every process that it starts.
pub fn set_memory_policy(policy: MemoryPolicy, domains: &IdSet) -> io::Result<()> {
    let mode = match policy {
        MemoryPolicy::Inherit => return Ok(()),
        MemoryPolicy::Local => libc::MPOL_PREFERRED,
        MemoryPolicy::Strict => libc::MPOL_BIND,
        MemoryPolicy::Interleave => libc::MPOL_INTERLEAVE,
    };
    let mask = mask_of(domains);
    // SAFETY: the kernel reads one bit fewer than it is told of, which is all of the buffer.
    let result = unsafe {
        libc::syscall(
            libc::SYS_set_mempolicy,
            mode,
            mask.as_ptr(),
            mask.len() * BITS as usize + 1,
        )
    };
    checked(result)?;
    Ok(())
}

/// Gives this process the kernel's default policy for memory again.
pub fn reset_memory_policy() {
    // SAFETY: with the default mode the kernel reads no mask.
    unsafe {
        libc::syscall(
            libc::SYS_set_mempolicy,
            libc::MPOL_DEFAULT,
            std::ptr::null::<c_ulong>(),
            0,
        )
    };
}

/// Raises this process's limit on open files to `count`, if it is lower and the hard limit allows.
pub fn allow_descriptors(count: u64) {
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < count) {
        let current = Some(count.min(limit.maximum.unwrap_or(count)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}

/// Asks about, takes or drops a lock on some bytes.
fn byte_lock(
    file: &File,
    command: libc::c_int,
    kind: libc::c_int,
    bytes: &Range<i64>,
) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start,
        l_len: bytes.end - bytes.start,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and `lock` outlives the call.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) };
    checked(result.into())?;
    Ok(lock)
}

/// Takes a shared lock that belongs to the open file, and lasts until that is closed.
pub fn share_bytes(file: &File, bytes: &Range<i64>) -> io::Result<()> {
    byte_lock(file, libc::F_OFD_SETLK, libc::F_RDLCK, bytes).map(drop)
}

/// Drops all locks that [`share_bytes`] has taken.
pub fn unlock_all_bytes(file: &File) -> io::Result<()> {
    byte_lock(file, libc::F_OFD_SETLK, libc::F_UNLCK, &(0..i64::MAX)).map(drop)
}

/// Takes a shared lock that belongs to this process, whose id others can then see.
pub fn share_byte_as_process(file: &File, byte: i64) -> io::Result<()> {
    byte_lock(file, libc::F_SETLK, libc::F_RDLCK, &(byte..byte + 1)).map(drop)
}

/// Drops all locks that [`share_byte_as_process`] has taken.
pub fn unlock_bytes_of_process(file: &File) -> io::Result<()> {
    byte_lock(file, libc::F_SETLK, libc::F_UNLCK, &(0..i64::MAX)).map(drop)
}

/// A lock on some bytes of a file.
pub struct ByteLock {
    /// The bytes.
    pub bytes: Range<i64>,
    /// The id of the process that it belongs to. It is not positive if there is none, or if that cannot be seen.
    pub process: i32,
}

/// Finds a lock on any of these bytes that is not the open file's own, and returns the part of it that is among them.
pub fn lock_of_another(file: &File, bytes: &Range<i64>) -> io::Result<Option<ByteLock>> {
    let lock = byte_lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, bytes)?;
    if i32::from(lock.l_type) == libc::F_UNLCK {
        return Ok(None);
    }
    let end = match lock.l_len {
        0 => bytes.end,
        length => bytes.end.min(lock.l_start.saturating_add(length)),
    };
    Ok(Some(ByteLock {
        bytes: lock.l_start.max(bytes.start)..end,
        process: lock.l_pid,
    }))
}

/// The time on a clock that all processes of this host share, and that is never set back.
pub fn milliseconds_since_boot() -> i64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` outlives the call.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}

/// The command starts with these limits, and this process keeps its own.
pub fn limit(command: &mut Command, limits: Vec<(Resource, Rlimit)>) {
    let impose = move || {
        for &(resource, limit) in &limits {
            setrlimit(resource, limit)?;
        }
        Ok(())
    };
    // SAFETY: the closure allocates nothing and takes no lock.
    unsafe { command.pre_exec(impose) };
}

/// Writes to a descriptor that was inherited by number.
pub fn write_to(descriptor: i32, bytes: &[u8]) {
    // SAFETY: the kernel only reads the buffer, and refuses a descriptor that is not open.
    unsafe { libc::write(descriptor, bytes.as_ptr().cast(), bytes.len()) };
}

/// Starts to write a file's changed pages out, and does not wait for them.
pub fn start_writeback(file: &File) {
    // SAFETY: the call touches no memory, and the descriptor is open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// What the kernel has counted for some processes.
pub struct ResourceUsage {
    /// User and system time.
    pub cpu_time: Duration,
    /// The peak resident memory of the largest of them.
    pub peak_memory_bytes: u64,
}

fn resource_usage(who: libc::c_int) -> ResourceUsage {
    let mut usage = std::mem::MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: a zeroed `rusage` is valid, and so is one that the kernel has filled.
    let usage = unsafe {
        libc::getrusage(who, usage.as_mut_ptr());
        usage.assume_init()
    };
    counted(&usage)
}

fn counted(usage: &libc::rusage) -> ResourceUsage {
    let duration = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
    };
    ResourceUsage {
        cpu_time: duration(usage.ru_utime) + duration(usage.ru_stime),
        peak_memory_bytes: usage.ru_maxrss as u64 * 1024,
    }
}

/// The usage of the children that this process has waited for, with that of those which they had waited for.
pub fn usage_of_ended_children() -> ResourceUsage {
    resource_usage(libc::RUSAGE_CHILDREN)
}

/// Collects a child that has ended, if there is one, and returns its id, its status and its usage.
pub fn reap_with_usage() -> Option<(i32, ExitStatus, ResourceUsage)> {
    let mut status = 0;
    let mut usage = std::mem::MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: both pointers outlive the call. A zeroed `rusage` is valid, and so is one that the kernel has filled.
    let (id, usage) = unsafe {
        let id = libc::wait4(-1, &raw mut status, libc::WNOHANG, usage.as_mut_ptr());
        (id, usage.assume_init())
    };
    (id > 0).then(|| (id, ExitStatus::from_raw(status), counted(&usage)))
}

/// The CPU time of this process alone.
pub fn own_cpu_time() -> Duration {
    resource_usage(libc::RUSAGE_SELF).cpu_time
}

/// Lets this process's other children trace the command, which Yama otherwise allows only to its ancestors.
pub fn allow_tracing_by_siblings(command: &mut Command) {
    let parent = c_ulong::from(std::process::id());
    let allow = move || {
        // SAFETY: the call touches no memory. It fails without Yama, and is then not needed.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, parent) };
        Ok(())
    };
    // SAFETY: the closure allocates nothing and takes no lock.
    unsafe { command.pre_exec(allow) };
}
