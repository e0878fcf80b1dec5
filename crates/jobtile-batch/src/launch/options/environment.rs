//! The environment variables that a launcher reads in place of options.

use super::apply::{self, parse_level};
use crate::launch::{Amount, Launch, LaunchKind, Level};
use crate::shell::Word;

/// Applies the variables that the script exports for its launcher. Options are applied later, and so win over them.
pub fn apply(launch: &mut Launch) {
    match launch.launch_kind {
        LaunchKind::Srun => {
            // These hold the job's counts, until the script changes them.
            apply_as_option(launch, "SLURM_NTASKS", "ntasks");
            apply_as_option(launch, "SLURM_NTASKS_PER_NODE", "ntasks-per-node");
            let tasks = launch.command.variable("SLURM_NTASKS");
            if tasks.is_some_and(|variable| variable.value.is_none()) {
                launch.block().ranks = Amount::Unknown;
            }
            apply_as_option(launch, "SLURM_CPU_BIND", "cpu-bind");
            apply_as_option(launch, "SLURM_HOSTFILE", "hosts");
        }
        LaunchKind::OpenMpi4 => {
            apply_as_option(launch, "OMPI_MCA_hwloc_base_binding_policy", "bind-to");
            apply_as_option(launch, "OMPI_MCA_rmaps_base_mapping_policy", "map-by");
        }
        LaunchKind::Intel => apply_intel_pinning(launch),
        _ => {}
    }
}

fn apply_as_option(launch: &mut Launch, name: &str, option: &str) {
    if let Some(value) = launch.command.setting(name)
        && let Some(variable) = launch.command.variable(name)
    {
        let span = variable.span.clone();
        let word = Word {
            value: value.clone(),
            span: span.clone(),
        };
        apply::option(launch, option, &[word], span);
    }
}

fn apply_intel_pinning(launch: &mut Launch) {
    let pin = lowercase_setting(launch, "I_MPI_PIN");
    if matches!(pin.as_deref(), Some("0" | "off" | "no" | "disable")) {
        launch.bind = Some(Level::Node);
        return;
    }
    match lowercase_setting(launch, "I_MPI_PIN_DOMAIN").as_deref() {
        None | Some("auto") => {}
        Some("omp") => {
            launch.block().cpus = match &launch.blocks[0].threads {
                Some(threads) => threads.value,
                None => Amount::Unstated,
            };
        }
        Some(domain) if let Some(level) = parse_level(domain) => launch.bind = Some(level),
        Some(_) => {
            let variable = launch.command.variable("I_MPI_PIN_DOMAIN");
            launch.unfollowed_option = variable.map(|variable| variable.span.clone());
        }
    }
}

/// Returns an exported variable's value in lower case, or `?` if the value is not known.
fn lowercase_setting(launch: &Launch, name: &str) -> Option<String> {
    let value = launch.command.setting(name)?;
    Some(value.text().unwrap_or("?").to_ascii_lowercase())
}
