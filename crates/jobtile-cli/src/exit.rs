//! Exit codes, and the failures that they stand for.

use std::io;

use jobtile::ErrorKind;

/// The job is understood, but cannot be satisfied here; or a check has not passed.
pub const REFUSED: i32 = 1;
/// A file or an argument is wrong.
pub const BAD_INPUT: i32 = 2;
/// The scheduler or the system failed.
pub const SYSTEM: i32 = 3;

/// What a command returns: its exit code, or a failure that is yet to be reported.
pub type ExitCode = Result<i32, Failure>;

/// Why a command could not finish.
pub enum Failure {
    /// The library returned an error.
    Jobtile(jobtile::Error),
    /// The result could not be written.
    Output(io::Error),
}

impl From<jobtile::Error> for Failure {
    fn from(error: jobtile::Error) -> Self {
        Self::Jobtile(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

/// The exit code for an error of the library.
pub fn code_of(error: &jobtile::Error) -> i32 {
    match error.kind() {
        ErrorKind::Refused => REFUSED,
        ErrorKind::BadInput => BAD_INPUT,
        _ => SYSTEM,
    }
}
