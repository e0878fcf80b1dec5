//! Chooses the plugin through which `srun` lets the ranks of an MPI program find each other.

use super::Mpi;
use crate::command::World;

/// The choice of a value for `srun --mpi`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plugin {
    /// The user's or the site's default stays.
    Default,
    /// This plugin must be named on the command line.
    Named(&'static str),
    /// This Slurm was built without the plugin that the program needs.
    Missing(&'static str),
}

impl Plugin {
    /// Returns the name to give `srun --mpi`, if the option is to be given at all.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Named(name) => Some(name),
            Self::Default | Self::Missing(_) => None,
        }
    }
}

/// The MPI plugins that a Slurm has, and its default among them. The default value stands for a
/// Slurm that cannot be asked, which is taken to have the usual plugins.
#[derive(Clone, Debug, Default)]
pub struct MpiPlugins {
    is_chosen_by_user: bool,
    site_default: Option<String>,
    /// The output of `srun --mpi=list`, if it could be read.
    pub listing: Option<String>,
}

impl MpiPlugins {
    /// Asks Slurm for its plugins, unless the user has chosen one with `SLURM_MPI_TYPE`.
    pub fn ask(world: &dyn World) -> Self {
        if world
            .variable("SLURM_MPI_TYPE")
            .is_some_and(|name| name != "none")
        {
            return Self {
                is_chosen_by_user: true,
                ..Self::default()
            };
        }
        let configuration = world
            .ask(&["scontrol", "show", "config"])
            .map(|reply| reply.stdout)
            .unwrap_or_default();
        let site_default = configuration
            .lines()
            .find_map(|line| line.strip_prefix("MpiDefault"))
            .map(|rest| rest.trim_matches([' ', '=']).to_owned())
            .filter(|name| !["none", "(null)", ""].contains(&name.as_str()));
        // Versions before 22.05 print the list as errors.
        let listing = world
            .ask(&["srun", "--mpi=list"])
            .ok()
            .map(|reply| reply.stdout + &reply.stderr);
        Self {
            is_chosen_by_user: false,
            site_default,
            listing: listing.filter(|text| text.contains("none")),
        }
    }

    /// Whether `srun` uses no plugin at all unless it is given `--mpi`.
    pub fn lacks_default(&self) -> bool {
        self.listing.is_some() && !self.is_chosen_by_user && self.site_default.is_none()
    }

    /// Whether this Slurm has a plugin, or cannot be asked.
    pub fn has(&self, name: &str) -> bool {
        self.listing
            .as_ref()
            .is_none_or(|listing| listing.split_whitespace().any(|word| word == name))
    }

    /// Chooses the plugin for a program. `mpi` is `None` if the program's MPI cannot be seen, and
    /// `links_pmix` tells the two builds of MPICH apart.
    pub fn for_program(&self, mpi: Option<Mpi>, links_pmix: bool) -> Plugin {
        if self.is_chosen_by_user {
            return Plugin::Default;
        }
        let wanted = match mpi {
            Some(Mpi::Cray) => return Plugin::Default,
            Some(Mpi::OpenMpi) => "pmix",
            Some(Mpi::Mpich) if links_pmix => "pmix",
            Some(Mpi::Mpich) if self.site_default.as_deref() == Some("cray_shasta") => {
                return Plugin::Default;
            }
            Some(Mpi::Mpich) => "pmi2",
            None if self.site_default.is_some() => return Plugin::Default,
            None if self.has("pmix") => "pmix",
            None => "pmi2",
        };
        if self
            .site_default
            .as_ref()
            .is_some_and(|name| name.starts_with(wanted))
        {
            Plugin::Default
        } else if self.has(wanted) {
            Plugin::Named(wanted)
        } else if mpi.is_none() {
            Plugin::Default
        } else {
            Plugin::Missing(wanted)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_stays_where_it_suits_the_program() {
        let all = "none pmix pmi2 cray_shasta";
        let without_pmix = "none pmi2";
        for (site_default, listing, mpi, plugin) in [
            (None, all, Some(Mpi::OpenMpi), Plugin::Named("pmix")),
            (Some("pmix_v4"), all, Some(Mpi::OpenMpi), Plugin::Default),
            (Some("pmi2"), all, Some(Mpi::OpenMpi), Plugin::Named("pmix")),
            (
                None,
                without_pmix,
                Some(Mpi::OpenMpi),
                Plugin::Missing("pmix"),
            ),
            (Some("pmix"), all, Some(Mpi::Mpich), Plugin::Named("pmi2")),
            (Some("cray_shasta"), all, Some(Mpi::Mpich), Plugin::Default),
            (Some("cray_shasta"), all, None, Plugin::Default),
            (None, all, None, Plugin::Named("pmix")),
            (None, without_pmix, None, Plugin::Named("pmi2")),
        ] {
            let plugins = MpiPlugins {
                is_chosen_by_user: false,
                site_default: site_default.map(String::from),
                listing: Some(listing.into()),
            };
            assert_eq!(
                plugins.for_program(mpi, false),
                plugin,
                "{site_default:?}, {listing}, {mpi:?}"
            );
        }
    }
}
