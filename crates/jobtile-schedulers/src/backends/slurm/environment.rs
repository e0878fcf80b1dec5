//! Handles the variables in a user's shell that change what Slurm's commands do.

use jobtile_core::diagnostic::Diagnostic;

use super::request::topics;
use crate::command::{CommandLine, World};
use crate::directives::parsed_option::ParsedOption;
use crate::request::Request;

/// These say which Slurm to talk to. All other `SLURM_*` describe a job that the submitter is in.
pub const SITE_VARIABLES: [&str; 4] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_JWT",
    "SLURM_CLUSTERS",
];

/// Variables with these prefixes set filters and formats, which apply even beside a job's id.
const QUERY_PREFIXES: [&str; 5] = ["SQUEUE_", "SCANCEL_", "SINFO_", "SACCT_", "SCONTROL_"];

/// `SBATCH_*` variables override directives. These, each with its option, are a user's or a
/// site's defaults, and stay set unless the request has a directive on the same topic.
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

/// These further variables override an option that does not follow from their name.
const RENAMED: [(&str, &str); 3] = [
    ("SBATCH_ARRAY_INX", "array"),
    ("SBATCH_NO_REQUEUE", "requeue"),
    ("SBATCH_REQUEUE", "no-requeue"),
];

/// Makes a command that sees every job and node, whatever the user has set for their own
/// listings.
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

/// Returns the user's defaults for `sbatch` under the names that `salloc` reads, so that a shell gets what its job
/// would. Those in `unset` give way to the request.
pub fn defaults_for_salloc(unset: &[String], world: &dyn World) -> Vec<(String, String)> {
    let mut defaults = Vec::new();
    for (name, _) in DEFAULTS {
        let own_name = name.replace("SBATCH_", "SALLOC_");
        if let Some(value) = world.variable(name)
            && !unset.iter().any(|it| it == name)
            && world.variable(&own_name).is_none()
        {
            defaults.push((own_name, value));
        }
    }
    defaults
}

/// Returns the long option of `sbatch` that an `SBATCH_*` variable sets.
fn option_of(variable: &str) -> Option<String> {
    for (name, option) in DEFAULTS.iter().chain(&RENAMED) {
        if *name == variable {
            return Some((*option).into());
        }
    }
    let name = variable.strip_prefix("SBATCH_")?;
    Some(name.to_ascii_lowercase().replace('_', "-"))
}

fn is_memory(option: &str) -> bool {
    option == "mem" || option.starts_with("mem-per-")
}

/// Warns of each variable that wins over a directive of a script that is submitted unchanged.
pub fn overridden(stated: &[ParsedOption], world: &dyn World) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for name in world.variable_names() {
        let Some(option_name) = option_of(&name) else {
            continue;
        };
        let Some(value) = world.variable(&name) else {
            continue;
        };
        let rival = stated.iter().rfind(|option| {
            option.name == option_name || is_memory(&option.name) && is_memory(&option_name)
        });
        let Some(option) = rival else { continue };
        if option.name == option_name && option.text() == value {
            continue;
        }
        let message = format!("{name}={value} is set in your shell, and wins over this directive");
        let warning = Diagnostic::warning(message)
            .at([option.span.clone()])
            .hint(format!("for the script's own value, `unset {name}`"));
        warnings.push(warning);
    }
    warnings
}

/// Lists the variables that would override a request, or that describe a job the submitter is in.
pub fn to_unset(request: &Request, world: &dyn World) -> Vec<String> {
    let mut requested_topics = Vec::new();
    for directive in &request.directives {
        requested_topics.extend(topics(&directive.to_string()));
    }
    let mut names = world.variable_names();
    names.retain(|name| must_unset(name, &requested_topics));
    names
}

fn must_unset(name: &str, requested_topics: &[String]) -> bool {
    if let Some((_, option)) = DEFAULTS.iter().find(|(variable, _)| *variable == name) {
        let option_topics = topics(&format!("--{option}"));
        return option_topics
            .iter()
            .any(|topic| requested_topics.contains(topic));
    }
    let prefixes = ["SLURM_", "SLURMD_", "SBATCH_", "SRUN_"];
    prefixes.iter().any(|prefix| name.starts_with(prefix)) && !SITE_VARIABLES.contains(&name)
}
