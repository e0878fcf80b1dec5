//! The families of MPI libraries, and how a program shows which one it links.

use jobtile_core::job::Launcher;

/// The library of MPI 5's standard interface. Either family may have one, so its name alone does not tell which.
pub const STANDARD_ABI_LIBRARY: &str = "libmpi_abi.so";

/// A family of MPI libraries whose programs the same launchers can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    /// Open MPI, and IBM's Spectrum MPI, which is made from it.
    OpenMpi,
    /// MPICH and those that share its interface, such as MVAPICH and Intel MPI.
    Mpich,
    /// Cray MPICH, which has no launcher but the site's.
    Cray,
}

impl Mpi {
    /// The launcher that the family usually comes with.
    pub fn usual_launcher(self) -> Launcher {
        match self {
            Self::OpenMpi => Launcher::Openmpi,
            Self::Mpich => Launcher::Hydra,
            Self::Cray => Launcher::Pals,
        }
    }

    /// Tells the family from the name of a shared library. The families have never used the same major version.
    pub fn of_library(name: &str) -> Option<Self> {
        let (stem, version) = name.split_once(".so")?;
        let major = version
            .split('.')
            .nth(1)
            .and_then(|major| major.parse::<u32>().ok());
        match stem {
            "libmpi_mpifh"
            | "libmpi_usempif08"
            | "libmpi_usempi_ignore_tkr"
            | "libmpi_ibm"
            | "libopen-pal" => Some(Self::OpenMpi),
            "libmpifort" | "libmpicxx" => Some(Self::Mpich),
            "libmpi" => match major {
                Some(20..) => Some(Self::OpenMpi),
                Some(12) => Some(Self::Mpich),
                _ => None,
            },
            stem if is_cray_library(stem) => Some(Self::Cray),
            stem if stem.starts_with("libmpich") => Some(Self::Mpich),
            _ => None,
        }
    }

    /// Returns the family's name as messages spell it.
    pub fn title(self) -> &'static str {
        match self {
            Self::OpenMpi => "Open MPI",
            Self::Mpich => "MPICH",
            Self::Cray => "Cray MPICH",
        }
    }

    /// The names under which the family's launcher is installed.
    pub fn programs(self) -> &'static [&'static str] {
        match self {
            Self::OpenMpi => &["mpirun.openmpi", "mpirun", "mpiexec"],
            Self::Mpich => &["mpiexec.hydra", "mpiexec", "mpirun"],
            Self::Cray => &["mpiexec"],
        }
    }

    /// Whether the launcher of this MPI can start a program of the other. PALS speaks to any MPICH.
    pub fn starts(self, program: Self) -> bool {
        self == program || (self == Self::Cray && program == Self::Mpich)
    }
}

/// Cray names its MPI library after the compiler, as in `libmpi_gnu_123`.
fn is_cray_library(stem: &str) -> bool {
    const COMPILERS: [&str; 6] = ["gnu", "cray", "intel", "nvidia", "amd", "aocc"];
    let Some(suffix) = stem.strip_prefix("libmpi_") else {
        return false;
    };
    COMPILERS
        .iter()
        .any(|compiler| suffix.starts_with(compiler))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_tell_their_family() {
        for (name, mpi) in [
            ("libmpi.so.40", Some(Mpi::OpenMpi)),
            ("libmpi_mpifh.so.40", Some(Mpi::OpenMpi)),
            ("libmpi.so.12", Some(Mpi::Mpich)),
            ("libmpich.so.12", Some(Mpi::Mpich)),
            ("libmpi_gnu_123.so.12", Some(Mpi::Cray)),
            ("libmpfr.so.6", None),
        ] {
            assert_eq!(Mpi::of_library(name), mpi, "{name}");
        }
    }
}
