//! Checks a job's constraints on its hosts where it starts, for the hosts that the cluster could not answer for.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{HostConstraint, Match};

use crate::error::{Error, Result};
use crate::message::{Tell, emit};
use crate::os::{facts, machine};

/// Fails if this host does not meet one of the constraints, and warns of those that cannot be measured.
pub fn check_host(constraints: &[HostConstraint], tell: Tell<'_>) -> Result<()> {
    if constraints.is_empty() {
        return Ok(());
    }
    let measured = facts::measured();
    let host = machine::hostname();
    for constraint in constraints {
        let key = constraint.key().name();
        match constraint.against(&measured, None) {
            Match::Met => {}
            Match::Unknown => {
                let message = format!("whether {host} meets `{key}` cannot be measured");
                emit(tell, [Diagnostic::warning(message)]);
            }
            Match::Unmet(actual) => {
                let message = format!("{host} has {actual}, which does not meet `{key}`");
                let hint = "`jobtile cluster --capture --format toml` records each host's facts";
                return Err(Error::refused(Diagnostic::error(message).hint(hint)));
            }
        }
    }
    Ok(())
}
