//! The directory of the job store, and the user's directory that all of a cluster's nodes see.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::Diagnostic;
use rustix::fs::{Access, access};

use crate::error::{Error, Result};
use crate::os::files;

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether no other user can put anything in the directory.
fn is_ours_alone(metadata: &fs::Metadata) -> bool {
    metadata.is_dir() && metadata.uid() == user() && metadata.mode() & 0o022 == 0
}

/// A site's cluster file names one directory for all its users, and each then gets a part of it.
fn part_for_this_user(named: PathBuf) -> PathBuf {
    let Ok(metadata) = named.metadata() else {
        return named;
    };
    if is_ours_alone(&metadata) {
        return named;
    }
    let inside = named.join(format!("user-{}", user()));
    let without_slash: PathBuf = named.components().collect();
    let mut beside = without_slash.into_os_string();
    beside.push(format!("-user-{}", user()));
    // If it did not exist until another user's first job made it, it is that user's.
    let is_closed = access(&named, Access::WRITE_OK).is_err() && !inside.exists();
    let may_go_beside = named
        .parent()
        .is_some_and(|parent| access(parent, Access::WRITE_OK).is_ok());
    if is_closed && may_go_beside {
        beside.into()
    } else {
        inside
    }
}

/// The directory of a job store.
#[derive(Clone, Debug)]
pub struct Home(pub PathBuf);

impl Home {
    /// Finds the store's directory: `$JOBTILE_HOME`, or else the one in the XDG state directory.
    pub fn find() -> Result<Self> {
        let chosen = std::env::var_os("JOBTILE_HOME").filter(|home| !home.is_empty());
        let usual = files::user_directory("XDG_STATE_HOME", ".local/state");
        let Some(home) = chosen.map(PathBuf::from).or(usual) else {
            let error =
                Diagnostic::error("there is no folder to keep jobs in, since HOME is not set");
            return Err(Error::system(error.hint("set JOBTILE_HOME")));
        };
        files::absolute(home).map(Self)
    }

    /// This user's directory that all the cluster's nodes see. It may not exist yet.
    pub fn shared(&self, cluster: &Cluster) -> Result<PathBuf> {
        self.shared_as(cluster.shared_directory.as_deref())
    }

    fn shared_as(&self, named: Option<&str>) -> Result<PathBuf> {
        match named {
            Some(named) => files::absolute(files::with_home(named)).map(part_for_this_user),
            None => Ok(self.0.clone()),
        }
    }

    /// Makes the directory that [`Self::shared`] names, and returns it.
    pub fn make_shared(&self, cluster: &Cluster) -> Result<PathBuf> {
        self.make_shared_as(cluster.shared_directory.as_deref())
    }

    /// Does what [`Self::make_shared`] does, for a cluster whose `shared_directory` is `named`.
    pub fn make_shared_as(&self, named: Option<&str>) -> Result<PathBuf> {
        let directory = self.shared_as(named)?;
        files::make_private_directory(&directory)?;
        // Jobs run the programs in it, so another user must not have made it for us.
        if named.is_some()
            && directory
                .metadata()
                .is_ok_and(|metadata| metadata.uid() != user())
        {
            let error =
                Diagnostic::error(format!("{} belongs to another user", directory.display()));
            return Err(Error::system(error.hint(
                "name a folder of your own as `shared_directory` in the cluster file",
            )));
        }
        Ok(directory)
    }
}
