//! The CPUs that `srun` gives each task when its own options do not say, which differs between versions of Slurm.

use jobtile_core::cluster::Cluster;
use jobtile_core::job::Launcher;
use jobtile_schedulers::backends;
use jobtile_schedulers::directives::header::Header;

use crate::launch::{Amount, Launch, LaunchKind};

/// Whether the cluster's Slurm is 22.05 or 23.02, which alone do not hand a job's `--cpus-per-task` on to its steps.
pub fn drops_cpus(cluster: &Cluster) -> bool {
    let slurm = backends::owner_of(Launcher::Srun);
    let version = slurm.and_then(|slurm| cluster.version_of(slurm.name()));
    version.is_some_and(|version| version.is_at_least(&[22, 5]) && !version.is_at_least(&[23, 11]))
}

/// Gives each block of `srun` that states no CPUs those of an exported variable, or else those of the job.
pub fn inherit(launches: &mut [Launch], header: &Header, cluster: &Cluster) {
    let is_dropped = drops_cpus(cluster);
    let variable = if is_dropped {
        "SRUN_CPUS_PER_TASK"
    } else {
        "SLURM_CPUS_PER_TASK"
    };
    for launch in launches {
        inherit(&mut launch.runs, header, cluster);
        if launch.launch_kind != LaunchKind::Srun {
            continue;
        }
        let exported = launch.command.setting(variable).map(Amount::of);
        for (position, block) in launch.blocks.iter_mut().enumerate() {
            if block.cpus != Amount::Unstated {
                continue;
            }
            if let Some(exported) = exported {
                block.cpus = exported;
            } else if !is_dropped
                && let Some(part) = header.parts.get(block.part.unwrap_or(position))
                && !part.cpus_follow_gpus
                && let Some(cpus) = &part.cpus_per_piece
            {
                block.cpus = Amount::Known(cpus.value);
            }
        }
    }
}
