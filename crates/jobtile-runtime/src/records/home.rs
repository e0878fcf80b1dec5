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

/// Whether no other user can put anything in the folder.
fn is_ours_alone(about: &fs::Metadata) -> bool {
    about.is_dir() && about.uid() == user() && about.mode() & 0o022 == 0
}

/// A site's cluster file names one folder for all its users, and each then gets a part of it.
fn own_part(named: PathBuf) -> PathBuf {
    let Ok(about) = named.metadata() else {
        return named;
    };
    if is_ours_alone(&about) {
        return named;
    }
    let (inside, mut beside) = (
        named.join(format!("user-{}", user())),
        named.components().collect::<PathBuf>().into_os_string(),
    );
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
    /// `$JOBTILE_HOME`, or else the one in the XDG state directory.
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

    /// This user's folder that all the cluster's nodes see. It may not exist yet.
    pub fn shared(&self, cluster: &Cluster) -> Result<PathBuf> {
        self.shared_as(cluster.shared_directory.as_deref())
    }

    fn shared_as(&self, named: Option<&str>) -> Result<PathBuf> {
        match named {
            Some(named) => files::absolute(files::with_home(named)).map(own_part),
            None => Ok(self.0.clone()),
        }
    }

    pub fn make_shared(&self, cluster: &Cluster) -> Result<PathBuf> {
        self.make_shared_as(cluster.shared_directory.as_deref())
    }

    pub fn make_shared_as(&self, named: Option<&str>) -> Result<PathBuf> {
        let folder = self.shared_as(named)?;
        files::make_private_directory(&folder)?;
        // Jobs run the programs in it, so another user must not have made it for us.
        if named.is_some() && folder.metadata().is_ok_and(|about| about.uid() != user()) {
            let error = Diagnostic::error(format!("{} belongs to another user", folder.display()));
            return Err(Error::system(error.hint(
                "name a folder of your own as `shared_directory` in the cluster file",
            )));
        }
        Ok(folder)
    }
}
