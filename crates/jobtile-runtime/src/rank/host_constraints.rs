//! Checks a job's constraints on its hosts where it starts, for the hosts that the cluster could not answer for.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{HostConstraint, Match};

use crate::error::{Error, Result};
use crate::message::{Tell, emit};
use crate::os::{facts, machine};

/// Fails if this host does not meet one of them.
pub fn check_host(demands: &[HostConstraint], tell: Tell<'_>) -> Result<()> {
    let Some(own) = (!demands.is_empty()).then(facts::measured) else {
        return Ok(());
    };
    for demand in demands {
        let (host, key) = (machine::hostname(), demand.key().name());
        match demand.against(&own, None) {
            Match::Met => {}
            Match::Unknown => emit(
                tell,
                [Diagnostic::warning(format!(
                    "whether {host} meets `{key}` cannot be measured"
                ))],
            ),
            Match::Unmet(own) => {
                let error =
                    Diagnostic::error(format!("{host} has {own}, which does not meet `{key}`"));
                return Err(Error::refused(error.hint(
                    "`jobtile cluster --capture --format toml` records each host's facts",
                )));
            }
        }
    }
    Ok(())
}
