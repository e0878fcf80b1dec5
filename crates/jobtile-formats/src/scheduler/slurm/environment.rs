//! The variables in a user's shell that change what Slurm's commands do.

use jobtile_core::diagnostic::Diagnostic;

use crate::batch::prelude::Given;
use crate::command::{CommandLine, World};
use crate::scheduler::Request;

use super::request::topics;

/// These say which Slurm to talk to. All other `SLURM_*` describe a job that the submitter is in.
pub const SITE_VARIABLES: [&str; 4] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_JWT",
    "SLURM_CLUSTERS",
];

/// Filters and formats, which apply even beside a job's id.
const QUERY_PREFIXES: [&str; 5] = ["SQUEUE_", "SCANCEL_", "SINFO_", "SACCT_", "SCONTROL_"];

/// `SBATCH_*` variables override directives. These are a user's or a site's defaults, and stay unless the job speaks.
const DEFAULTS: [(&str, &str); 23] = [
    ("SBATCH_ACCOUNT", "account"),
    ("SBATCH_QOS", "qos"),
    ("SBATCH_PARTITION", "partition"),
    ("SBATCH_CONSTRAINT", "constraint"),
    ("SBATCH_TIMELIMIT", "time"),
    ("SBATCH_RESERVATION", "reservation"),
    ("SBATCH_WCKEY", "wckey"),
    ("SBATCH_EXPORT", "export"),
    ("SBATCH_MEM_PER_NODE", "mem"),
    ("SBATCH_MEM_PER_CPU", "mem-per-cpu"),
    ("SBATCH_MEM_PER_GPU", "mem-per-gpu"),
    ("SBATCH_EXCLUSIVE", "exclusive"),
    ("SBATCH_NETWORK", "network"),
    ("SBATCH_CPU_FREQ_REQ", "cpu-freq"),
    ("SBATCH_GPU_FREQ", "gpu-freq"),
    ("SBATCH_ACCTG_FREQ", "acctg-freq"),
    ("SBATCH_PROFILE", "profile"),
    ("SBATCH_BURST_BUFFER", "bb"),
    ("SBATCH_REQ_SWITCH", "switches"),
    ("SBATCH_SEGMENT_SIZE", "segment"),
    ("SBATCH_CLUSTER_CONSTRAINT", "cluster-constraint"),
    ("SBATCH_DELAY_BOOT", "delay-boot"),
    ("SBATCH_WAIT_ALL_NODES", "wait-all-nodes"),
];

/// The others whose rival among the options does not follow from their name.
const RENAMED: [(&str, &str); 3] = [
    ("SBATCH_ARRAY_INX", "array"),
    ("SBATCH_NO_REQUEUE", "requeue"),
    ("SBATCH_REQUEUE", "no-requeue"),
];

/// A command that sees every job and node, whatever the user has set for their own listings.
pub fn unfiltered<S: Into<String>>(
    words: impl IntoIterator<Item = S>,
    world: &dyn World,
) -> CommandLine {
    let mut unset = world.variable_names();
    unset.retain(|name| QUERY_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
    CommandLine {
        unset,
        ..CommandLine::new(words)
    }
}

/// The long option of `sbatch` that an `SBATCH_*` variable sets.
fn option_of(variable: &str) -> Option<String> {
    match DEFAULTS
        .iter()
        .chain(&RENAMED)
        .find(|(name, _)| *name == variable)
    {
        Some((_, option)) => Some((*option).into()),
        None => Some(
            variable
                .strip_prefix("SBATCH_")?
                .to_ascii_lowercase()
                .replace('_', "-"),
        ),
    }
}

/// A warning for each variable that wins over a directive of a script that is sent as it stands.
pub fn overridden(stated: &[Given], world: &dyn World) -> Vec<Diagnostic> {
    let is_memory = |option: &str| option == "mem" || option.starts_with("mem-per-");
    let mut warnings = Vec::new();
    for name in world.variable_names() {
        let Some((option, value)) = option_of(&name).zip(world.variable(&name)) else {
            continue;
        };
        let rival = stated
            .iter()
            .rfind(|given| given.name == option || is_memory(&given.name) && is_memory(&option));
        if let Some(given) = rival.filter(|given| given.name != option || given.text() != value) {
            let warning = Diagnostic::warning(format!(
                "{name}={value} is set in your shell, and wins over this directive"
            ));
            warnings.push(
                warning
                    .at([given.span.clone()])
                    .hint(format!("for the script's own value, `unset {name}`")),
            );
        }
    }
    warnings
}

/// The variables that would override a request, or that describe the job around the submitter.
pub fn to_unset(request: &Request, world: &dyn World) -> Vec<String> {
    let written: Vec<String> = request
        .directives
        .iter()
        .flat_map(|(directive, _)| topics(directive))
        .collect();
    let is_stale = |name: &String| match DEFAULTS.iter().find(|(variable, _)| variable == name) {
        Some((_, option)) => topics(&format!("--{option}"))
            .iter()
            .any(|topic| written.contains(topic)),
        None => {
            ["SLURM_", "SLURMD_", "SBATCH_", "SRUN_"]
                .iter()
                .any(|start| name.starts_with(start))
                && !SITE_VARIABLES.contains(&name.as_str())
        }
    };
    world
        .variable_names()
        .into_iter()
        .filter(is_stale)
        .collect()
}
