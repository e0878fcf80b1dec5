//! The CPUs that `srun` gives each task when its own options do not say, which differs between versions of Slurm.

use jobtile_core::cluster::{Cluster, SchedulerName};

use super::header::Header;
use super::launch::{Amount, Launch, Starter};

/// Only 22.05 and 23.02 do not hand a job's `--cpus-per-task` on to its steps.
pub fn drops_cpus(cluster: &Cluster) -> bool {
    let version = cluster.version_of(SchedulerName::Slurm);
    version.is_some_and(|version| version.is_at_least(&[22, 5]) && !version.is_at_least(&[23, 11]))
}

pub fn inherit(launches: &mut [Launch], header: &Header, cluster: &Cluster) {
    let is_dropped = drops_cpus(cluster);
    let variable = if is_dropped {
        "SRUN_CPUS_PER_TASK"
    } else {
        "SLURM_CPUS_PER_TASK"
    };
    for launch in launches
        .iter_mut()
        .filter(|launch| launch.starter == Starter::Srun)
    {
        let exported = launch.command.setting(variable).map(Amount::of);
        for (position, block) in launch
            .blocks
            .iter_mut()
            .enumerate()
            .filter(|(_, block)| block.cpus == Amount::Unstated)
        {
            let part = header
                .parts
                .get(block.part.unwrap_or(position))
                .filter(|part| !part.cpus_follow_gpus);
            let of_the_job = part
                .and_then(|part| part.cpus_a_piece.as_ref())
                .filter(|_| !is_dropped);
            block.cpus = exported
                .or(of_the_job.map(|cpus| Amount::Known(cpus.value)))
                .unwrap_or(Amount::Unstated);
        }
    }
}
