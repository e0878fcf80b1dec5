//! The launchers that a script may use, and how to recognise an MPI by its name.

use jobtile_core::job::Launcher;

/// What starts the ranks of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchKind {
    /// Slurm's `srun`.
    Srun,
    /// `flux run` or `flux submit`.
    Flux,
    /// The `mpirun` of Open MPI before version 5.
    OpenMpi4,
    /// The `mpirun` of Open MPI 5 or later.
    OpenMpi5,
    /// The `mpiexec` of MPICH and MVAPICH.
    Hydra,
    /// The `mpirun` of Intel MPI.
    Intel,
    /// The `mpiexec` of Cray's PALS.
    Pals,
    /// A launcher of which only the counts are read, such as `aprun`.
    Other,
    /// The scheduler starts the program in every slot.
    Slots,
    /// The program is started once, with no launcher.
    Nothing,
}

impl LaunchKind {
    /// Returns the starter for a cluster's launcher, if that belongs to an MPI. Open MPI is taken to be version 5.
    pub fn of(launcher: Launcher) -> Option<Self> {
        [Self::OpenMpi5, Self::Hydra, Self::Intel, Self::Pals]
            .into_iter()
            .find(|launch_kind| launch_kind.launcher() == Some(launcher))
    }

    /// Returns the launcher as a job would name it, if it belongs to an MPI.
    pub fn launcher(self) -> Option<Launcher> {
        match self {
            Self::OpenMpi4 | Self::OpenMpi5 => Some(Launcher::Openmpi),
            Self::Hydra => Some(Launcher::Hydra),
            Self::Intel => Some(Launcher::Intel),
            Self::Pals => Some(Launcher::Pals),
            _ => None,
        }
    }

    /// Whether this is Open MPI's launcher, of any version.
    pub(crate) fn is_open_mpi(self) -> bool {
        matches!(self, Self::OpenMpi4 | Self::OpenMpi5)
    }

    /// Whether this is a scheduler's own launcher, which knows the job's nodes and CPUs.
    pub(crate) fn belongs_to_scheduler(self) -> bool {
        matches!(self, Self::Srun | Self::Flux)
    }

    /// Returns the starter's name in messages.
    pub fn title(self) -> &'static str {
        match self {
            Self::Srun => "srun",
            Self::Flux => "flux run",
            Self::OpenMpi4 => "Open MPI 4",
            Self::OpenMpi5 => "Open MPI 5",
            Self::Hydra => "MPICH's Hydra",
            Self::Intel => "Intel MPI",
            Self::Pals => "PALS",
            Self::Other => "this launcher",
            Self::Slots => "the scheduler",
            Self::Nothing => "the shell",
        }
    }

    /// Recognises an MPI from the name of a module or the path of a launcher.
    pub fn named_in(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase().replace(['-', '_'], "");
        if contains_any(&text, &["orterun", "hpcx"]) || names_old_open_mpi(&text) {
            Some(Self::OpenMpi4)
        } else if contains_any(&text, &["openmpi", "prterun", "foss/", "gompi/"]) {
            Some(Self::OpenMpi5)
        } else if contains_any(&text, &["impi", "intelmpi", "oneapimpi"]) {
            Some(Self::Intel)
        } else if contains_any(&text, &["craypals", "craympich"]) {
            Some(Self::Pals)
        } else if contains_any(&text, &["mpich", "mvapich", "hydra"]) {
            Some(Self::Hydra)
        } else {
            None
        }
    }
}

fn contains_any(text: &str, names: &[&str]) -> bool {
    names.iter().any(|name| text.contains(name))
}

/// Whether a module's name, in lower case, has a version of Open MPI before 5. EasyBuild's toolchains are named for
/// their year, and have Open MPI 5 from 2024 on.
fn names_old_open_mpi(name: &str) -> bool {
    if open_mpi_major_version(name).is_some_and(|major| major < 5) {
        return true;
    }
    ["foss/", "gompi/"]
        .into_iter()
        .filter_map(|toolchain| number_after(name, toolchain))
        .any(|year| year < 2024)
}

/// Finds the 4 in `openmpi4`, `openmpi@4.1` or `openmpi/gcc/64/4.1.2`.
fn open_mpi_major_version(name: &str) -> Option<u32> {
    let (_, rest) = name.split_once("openmpi")?;
    rest.split(['/', '@'])
        .filter_map(leading_number)
        .find(|&major| major < 10)
}

fn leading_number(text: &str) -> Option<u32> {
    let digits = text.split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse().ok()
}

/// Returns the first number that comes anywhere after `marker`.
fn number_after(text: &str, marker: &str) -> Option<u32> {
    let (_, rest) = text.split_once(marker)?;
    leading_number(rest.trim_start_matches(|c: char| !c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_mpi_is_current_unless_its_name_says_otherwise() {
        for name in [
            "openmpi/4.1.5",
            "OpenMPI/3.1.4-GCC-8.3.0",
            "openmpi4",
            "openmpi/gcc/64/4.1.2",
            "foss/2023a",
        ] {
            assert!(
                LaunchKind::named_in(name) == Some(LaunchKind::OpenMpi4),
                "{name}"
            );
        }
        for name in [
            "openmpi",
            "mpi/openmpi-x86_64",
            "openmpi/5.0.3-gcc/4",
            "foss/2024a",
            "mpirun.openmpi",
        ] {
            assert!(
                LaunchKind::named_in(name) == Some(LaunchKind::OpenMpi5),
                "{name}"
            );
        }
    }
}
