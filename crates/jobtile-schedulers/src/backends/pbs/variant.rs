//! Tells a script for PBS from one for Torque.

use jobtile_core::cluster::SchedulerName;

/// Tells PBS from Torque. Both have the same prefix, and PBS takes Torque's way of asking for nodes
/// too.
pub fn pbs_or_torque(text: &str, site_scheduler: Option<SchedulerName>) -> SchedulerName {
    let mut words = Vec::new();
    for line in text.lines() {
        if line.trim_start().starts_with("#PBS") {
            for word in line.split([' ', '\t', ',']) {
                words.push(word.trim_start_matches("-l"));
            }
        }
    }
    if any_starts_with(&words, &["select=", "place=", "-J"]) {
        return SchedulerName::Pbs;
    }
    if any_starts_with(&words, &["procs=", "-t", "-d", "-n", "-w", "-L"]) {
        return SchedulerName::Torque;
    }
    if let Some(name @ (SchedulerName::Pbs | SchedulerName::Torque)) = site_scheduler {
        return name;
    }
    let torque_variables = ["PBS_ARRAYID", "PBS_NP", "PBS_NUM_"];
    if any_starts_with(&words, &["nodes=", "pmem="])
        || torque_variables.iter().any(|name| text.contains(name))
    {
        return SchedulerName::Torque;
    }
    SchedulerName::Pbs
}

fn any_starts_with(texts: &[&str], prefixes: &[&str]) -> bool {
    texts
        .iter()
        .any(|text| prefixes.iter().any(|prefix| text.starts_with(prefix)))
}
