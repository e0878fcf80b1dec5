//! The table of the launchers that a job or a cluster file can name.

use serde::{Deserialize, Serialize};

use crate::named_enum::named_enum;

named_enum! {
    /// The program that starts a job's ranks.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    pub enum Launcher {
        /// The launcher that belongs to the program's MPI library.
        Mpi = "mpi",
        /// Plain copies, with no MPI.
        Direct = "direct",
        /// Open MPI's `mpirun`.
        Openmpi = "openmpi",
        /// Hydra, the `mpiexec` of MPICH.
        Hydra = "hydra",
        /// Intel MPI's variant of Hydra.
        Intel = "intel",
        /// The `mpiexec` of HPE Cray's Parallel Application Launch Service.
        Pals = "pals",
        /// Slurm's `srun`.
        Srun = "srun",
        /// Flux's `flux run`.
        Flux = "flux",
    }
}
