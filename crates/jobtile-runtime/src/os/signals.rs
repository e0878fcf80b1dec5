//! Signals are blocked and then taken one at a time, in the ordinary flow of a process that has a single thread.
//!
//! There are no signal handlers. This module also ties children to their parent's life, and forks.
#![allow(unsafe_code)]

use std::cell::{Cell, OnceCell};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub use libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGURG, SIGUSR1, SIGUSR2};

use super::program::OWN_FAILURE;

/// Tells a process that its parent has died. No launcher forwards it, and no scheduler sends it.
pub const ORPHANED: i32 = libc::SIGPWR;

/// This stands for TERM when that is passed on to a shim. The shim can thus tell it from a TERM that a scheduler
/// has sent to every process.
pub const PASSED_TERM: i32 = libc::SIGSTKFLT;

static TAKES_NOTICES: AtomicBool = AtomicBool::new(false);

/// The signals that messages show by name.
const NAMES: [(&str, i32); 15] = [
    ("HUP", SIGHUP),
    ("INT", SIGINT),
    ("QUIT", SIGQUIT),
    ("ILL", libc::SIGILL),
    ("ABRT", libc::SIGABRT),
    ("BUS", libc::SIGBUS),
    ("FPE", libc::SIGFPE),
    ("KILL", SIGKILL),
    ("USR1", SIGUSR1),
    ("SEGV", libc::SIGSEGV),
    ("USR2", SIGUSR2),
    ("PIPE", libc::SIGPIPE),
    ("TERM", SIGTERM),
    ("XCPU", libc::SIGXCPU),
    ("XFSZ", libc::SIGXFSZ),
];

/// The name of a signal in messages, such as `SIGTERM`, or `signal 14` for one that is not in the table.
pub fn name(signal: i32) -> String {
    match NAMES.iter().find(|(_, number)| *number == signal) {
        Some((name, _)) => format!("SIG{name}"),
        None => format!("signal {signal}"),
    }
}

/// The number of the signal with this name, which is written without `SIG`.
pub fn number(name: &str) -> Option<i32> {
    let (_, number) = NAMES.iter().find(|(known, _)| *known == name)?;
    Some(*number)
}

/// Whether the signal is a request to end, which a program may catch.
pub fn asks_to_end(signal: i32) -> bool {
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&signal)
}

/// Sends a signal to a process, or to a process group if `target` is negative. A target that has gone is no error.
pub fn send(target: i32, signal: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(target, signal) };
}

/// A signal that this process has taken from its queue.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// The signal's number.
    pub signal: i32,
    /// Whether the terminal sent it to the whole foreground group, so that the children there have it too.
    pub is_from_terminal: bool,
    /// The id of the process that sent it.
    pub sender: i32,
}

/// The set of signals that this process has blocked, in order to take them with [`Signals::next`].
pub struct Signals {
    set: libc::sigset_t,
    /// Whether Flux has said that the job's time is up.
    has_had_alarm: Cell<bool>,
    /// It is readable while one of the signals is pending. Only [`Self::wait_with`] needs it.
    descriptor: OnceCell<OwnedFd>,
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` fills the whole set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: a zeroed `sigaction` is valid, and with no new action the call only reads the current one.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr()) == 0
            && action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

fn is_pending(signal: i32) -> bool {
    let mut set = set_of([]);
    // SAFETY: the set is initialised, and outlives both calls.
    unsafe { libc::sigpending(&raw mut set) == 0 && libc::sigismember(&raw const set, signal) == 1 }
}

impl Signals {
    /// From now on these signals wait for [`Self::next`]. Those that the caller ignores, as under `nohup`, stay ignored.
    pub fn hold() -> Self {
        let forwarded = [
            SIGHUP,
            SIGINT,
            SIGQUIT,
            SIGTERM,
            SIGUSR1,
            SIGUSR2,
            libc::SIGALRM,
        ]
        .into_iter()
        .filter(|signal| !is_ignored(*signal));
        let set = set_of(forwarded.chain([libc::SIGCHLD, ORPHANED, PASSED_TERM, SIGURG]));
        // CONT has its effect even while it is blocked. It is never taken, so that `has_been_continued` finds it.
        let noted = set_of([libc::SIGCONT]);
        // SAFETY: the sets are initialised. Children could not be waited for if SIGCHLD stayed ignored.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
            libc::sigprocmask(libc::SIG_BLOCK, &raw const noted, std::ptr::null_mut());
        }
        Self {
            set,
            has_had_alarm: Cell::new(false),
            descriptor: OnceCell::new(),
        }
    }

    /// Whether this process has been sent CONT since it first held its signals.
    pub fn has_been_continued(&self) -> bool {
        is_pending(libc::SIGCONT)
    }

    /// Whether a request to end arrives within this time. Other signals are dropped.
    pub fn is_asked_to_end_within(&self, time: Duration) -> bool {
        let deadline = Instant::now() + time;
        while let Some(rest) = deadline.checked_duration_since(Instant::now()) {
            if let Some(received) = self.next(rest)
                && asks_to_end(received.signal)
            {
                return true;
            }
        }
        false
    }

    /// Sleeps until a held signal is pending or one of `pipes` can be read, and returns the positions of those.
    pub fn wait_with(
        &self,
        pipes: &[BorrowedFd<'_>],
        max_wait: Duration,
    ) -> std::io::Result<Vec<usize>> {
        if self.descriptor.get().is_none() {
            // SAFETY: the set is initialised.
            let opened = unsafe { libc::signalfd(-1, &raw const self.set, libc::SFD_CLOEXEC) };
            if opened < 0 {
                return Err(std::io::Error::last_os_error());
            }
            // SAFETY: the descriptor is new, so nothing else owns it.
            let _ = self.descriptor.set(unsafe { OwnedFd::from_raw_fd(opened) });
        }
        let descriptors = pipes.iter().map(AsRawFd::as_raw_fd);
        let mut polled: Vec<libc::pollfd> = descriptors
            .chain(self.descriptor.get().map(AsRawFd::as_raw_fd))
            .map(|fd| libc::pollfd {
                fd,
                events: libc::POLLIN,
                revents: 0,
            })
            .collect();
        let milliseconds = max_wait.as_millis().min(86_400_000) as libc::c_int;
        // SAFETY: the kernel writes only within the given number of entries. If the call fails, none is ready.
        unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as _, milliseconds) };
        Ok((0..pipes.len())
            .filter(|position| polled[*position].revents != 0)
            .collect())
    }

    /// Waits for one of the held signals. Returns `None` if the time ran out, a child changed state, or the signal
    /// was a notice that is dropped.
    pub fn next(&self, max_wait: Duration) -> Option<Received> {
        let timeout = libc::timespec {
            tv_sec: max_wait.as_secs().min(86_400) as _,
            tv_nsec: max_wait.subsec_nanos().into(),
        };
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: all three pointers are valid for the call.
        let signal = unsafe {
            libc::sigtimedwait(&raw const self.set, info.as_mut_ptr(), &raw const timeout)
        };
        // SAFETY: a zeroed `siginfo_t` is valid, and so is one that the kernel has filled.
        let info = unsafe { info.assume_init() };
        let signal = match signal {
            ..=0 | libc::SIGCHLD => return None,
            SIGUSR1 if takes_notices() => return None,
            SIGUSR2 if takes_notices() => SIGTERM,
            // Flux sends ALRM at a job's time limit, and HUP right after it, which would kill ranks that are saving.
            libc::SIGALRM => {
                self.has_had_alarm.set(true);
                SIGTERM
            }
            SIGHUP if self.has_had_alarm.get() || is_pending(libc::SIGALRM) => SIGTERM,
            other => other,
        };
        // SAFETY: the field is an integer, which the zeroed structure holds whatever the signal.
        let sender = unsafe { info.si_pid() };
        Some(Received {
            signal,
            is_from_terminal: info.si_code == libc::SI_KERNEL,
            sender,
        })
    }
}

/// From now on USR1 and USR2 are Grid Engine's notices of a suspension and of a kill. The first is dropped, and the
/// second counts as TERM. They go to the whole process group, so children must get groups of their own.
pub fn take_notices() {
    TAKES_NOTICES.store(true, Ordering::Relaxed);
    let set = set_of([SIGUSR1, SIGUSR2]);
    // SAFETY: the set is initialised.
    unsafe { libc::sigprocmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut()) };
}

/// Whether [`take_notices`] is in effect in this process.
pub fn takes_notices() -> bool {
    TAKES_NOTICES.load(Ordering::Relaxed)
}

/// This process gets [`ORPHANED`] when the thread that started it ends.
pub fn watch_parent() {
    // SAFETY: the call touches no memory.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, ORPHANED) };
}

/// The child starts with no signal blocked, and gets `signal` if this process dies before it.
pub fn tie(command: &mut Command, signal: i32) -> &mut Command {
    let none = set_of([]);
    let parent = std::process::id();
    let prepare = move || {
        // SAFETY: the call is safe between fork and exec, and the set is initialised.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut()) };
        die_with(parent, signal);
        Ok(())
    };
    // SAFETY: the closure allocates nothing and takes no lock.
    unsafe { command.pre_exec(prepare) }
}

/// The child never sees this signal, even if it sets a handler. It must be called after [`tie`].
pub fn shield(command: &mut Command, signal: i32) -> &mut Command {
    let set = set_of([signal]);
    let block = move || {
        // SAFETY: the call is safe between fork and exec, and the set is initialised.
        unsafe { libc::sigprocmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut()) };
        Ok(())
    };
    // SAFETY: the closure allocates nothing and takes no lock.
    unsafe { command.pre_exec(block) }
}

/// Runs `work` in a copy of this process, which gets `signal` if this one dies first. That spares starting the
/// program again. Only the `jobtile` command may call it, since it is sound only where there is a single thread.
pub fn fork(signal: i32, work: impl FnOnce() -> i32) -> std::io::Result<i32> {
    let parent = std::process::id();
    // SAFETY: with one thread no lock is held, and the child leaves by `exit`, so it drops nothing of the parent's.
    match unsafe { libc::fork() } {
        ..0 => Err(std::io::Error::last_os_error()),
        0 => {
            die_with(parent, signal);
            // The notices go to the parent's whole process group, so the child leaves that.
            if TAKES_NOTICES.swap(false, Ordering::Relaxed) {
                let _ = rustix::process::setpgid(None, None);
            }
            let code = catch_unwind(AssertUnwindSafe(work)).unwrap_or(OWN_FAILURE);
            std::process::exit(code)
        }
        child => Ok(child),
    }
}

/// Makes a new child get `signal` when `parent` dies, or exit at once if that has happened already.
fn die_with(parent: u32, signal: i32) {
    // SAFETY: these calls touch no memory, and are safe between fork and exec.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, signal);
        if libc::getppid() as u32 != parent {
            libc::_exit(OWN_FAILURE);
        }
    }
}

/// Makes the child outlive this process and its terminal.
pub fn detach(command: &mut Command) -> &mut Command {
    let start_session = || {
        rustix::process::setsid()?;
        Ok(())
    };
    // SAFETY: `setsid` is safe between fork and exec.
    unsafe { command.pre_exec(start_session) }
}
