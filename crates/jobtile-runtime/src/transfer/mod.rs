//! Copies files and directories so that each copy is whole or absent. A copy is made under a hidden name beside its
//! target, and then renamed.

mod delivery;
mod http;
pub mod listing;
pub mod local;
pub mod pending;
mod remote;
mod sftp;
mod watch;

use std::{fmt, io};

pub use self::delivery::{Delivery, Unfinished};
pub use self::remote::Remote;
pub use self::watch::Watch;
use crate::error::cause;
use crate::os::signals;

/// Why a transfer failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The source does not exist.
    Missing,
    /// The target exists, and may not be replaced.
    Exists,
    /// Trying again would not help.
    Permanent(String),
    /// Trying again may help.
    Transient(String),
    /// This signal has stopped the transfer.
    Interrupted(i32),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StaleNetworkFileHandle | io::ErrorKind::TimedOut => {
                Self::Transient(cause(&error))
            }
            _ => Self::Permanent(cause(&error)),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("there is no such file"),
            Self::Exists => {
                f.write_str("the target exists; `if_exists` can be \"overwrite\" or \"append\"")
            }
            Self::Permanent(reason) | Self::Transient(reason) => f.write_str(reason),
            Self::Interrupted(signal) => write!(f, "stopped by {}", signals::name(*signal)),
        }
    }
}

/// The result of one try at a transfer, or at a step of one.
pub type Attempt<T = ()> = Result<T, Fault>;
