//! Binds the shim to its rank's CPUs and NUMA domains. The rank's program inherits both.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::idset::IdSet;
use jobtile_core::job::MemoryPolicy;
use jobtile_core::place::RankBinding;

use crate::error::{Context, Error, Result};
use crate::os::{kernel, machine};
use crate::records::plan::HostRecord;

/// Sets this process's CPU mask, reads it back, and sets its memory policy. `subject` names the rank in messages.
pub(crate) fn bind(
    binding: &RankBinding,
    host: &HostRecord,
    policy: MemoryPolicy,
    subject: &str,
) -> Result<()> {
    let cpus = &binding.cpus;
    kernel::set_affinity(cpus).context(|| format!("bind {subject} to CPUs {cpus}"))?;
    let mask = machine::inherited_cpus()?;
    if mask != *cpus {
        let message = format!("{subject} was bound to CPUs {cpus}, but its mask reads {mask}");
        let hint = "a cpuset withholds the others, or they went offline; the job was stopped";
        return Err(Error::system(Diagnostic::error(message).hint(hint)));
    }

    let domains: IdSet = host
        .machine
        .cores_of(cpus)
        .filter_map(|(_, core)| core.numa)
        .collect();
    if domains.is_empty() {
        return Ok(());
    }
    let is_local = policy == MemoryPolicy::Local;
    // With several domains to itself, a rank's threads each get local memory from the kernel's own first-touch rule.
    if is_local && (domains.len() > 1 || host.machine.numa_domains() == 1) {
        return Ok(());
    }
    let result = kernel::set_memory_policy(policy, &domains);
    if is_local {
        // Containers may forbid the call. First touch then does the same for a rank that is bound.
        return Ok(());
    }
    result.context(|| format!("take the memory of {subject} from NUMA domains {domains}"))
}
