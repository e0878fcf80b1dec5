//! Catches a rank that starts MPI without the launcher of that MPI.
//!
//! MPICH and its relatives then take themselves for a world of one, and every rank does the whole work and succeeds. A
//! wrapper, a container or a static program hides its MPI until then. So the rank is given the channel that such a
//! launcher would give it, with nobody to answer: `MPI_Init` writes to it and fails, and other programs never use it.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

/// One of these is set where the launcher serves MPICH.
const LAUNCHER_VARIABLES: [&str; 4] = ["PMI_FD", "PMI_PORT", "PMI_RANK", "PALS_RANKID"];
/// The channel's descriptor is far above those that scripts name.
const LOWEST_DESCRIPTOR: i32 = 100;

/// A PMI channel that nobody answers. A rank that writes to it has called `MPI_Init` without its launcher.
pub struct Trap {
    ours: UnixStream,
    _theirs: OwnedFd,
}

impl Trap {
    /// Gives the command the channel. Returns `None` if the launcher has given the rank a real one.
    pub fn set(command: &mut Command) -> io::Result<Option<Self>> {
        if LAUNCHER_VARIABLES
            .iter()
            .any(|name| std::env::var_os(name).is_some())
        {
            return Ok(None);
        }
        let (ours, theirs) = UnixStream::pair()?;
        ours.shutdown(Shutdown::Write)?;
        ours.set_nonblocking(true)?;
        let theirs = rustix::io::fcntl_dupfd_cloexec(theirs, LOWEST_DESCRIPTOR)?;
        rustix::io::fcntl_setfd(&theirs, rustix::io::FdFlags::empty())?;
        command.env("PMI_FD", theirs.as_raw_fd().to_string());
        Ok(Some(Self {
            ours,
            _theirs: theirs,
        }))
    }

    /// Whether the rank has written to the channel.
    pub fn was_sprung(&self) -> bool {
        (&self.ours).read(&mut [0]).is_ok_and(|bytes| bytes > 0)
    }
}

/// The message for a rank that has sprung the trap. `subject` names the rank.
pub fn explanation(subject: &str) -> String {
    let is_under_srun = std::env::var_os("SLURM_STEP_ID").is_some()
        && std::env::var_os("OMPI_COMM_WORLD_RANK").is_none();
    let hint = if is_under_srun {
        "set `launcher_args = [\"--mpi=pmi2\"]`, or load its mpiexec in `setup`"
    } else {
        "put its mpiexec on PATH, and set `launcher = \"hydra\"`"
    };
    format!(
        "{subject} uses MPICH or a relative, and without its launcher each rank would run alone; {hint}"
    )
}
