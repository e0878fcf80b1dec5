//! The folder that all of a cluster's nodes see, and the copy of jobtile in it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::Diagnostic;
use rustix::fs::{Access, access};

use super::{Store, own_bytes};
use crate::error::{Error, Result};
use crate::system::files;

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

/// A copy of this jobtile under its hash, so that an upgrade does not change a job that is queued.
pub(crate) fn pinned_program(shared: &Path) -> Result<PathBuf> {
    let (bytes, hash) = own_bytes()?;
    let copy = shared.join("bin").join(hash).join("jobtile");
    if !files::is_program(&copy) || !fs::read(&copy).is_ok_and(|there| there == bytes) {
        copy.parent().map_or(Ok(()), files::make_folder)?;
        files::write_program(&copy, &bytes)?;
    }
    Ok(copy)
}

impl Store {
    /// This user's folder that all the cluster's nodes see. It may not exist yet.
    pub(crate) fn shared(&self, cluster: &Cluster) -> Result<PathBuf> {
        self.shared_as(cluster.shared_directory.as_deref())
    }

    fn shared_as(&self, named: Option<&str>) -> Result<PathBuf> {
        match named {
            Some(named) => files::absolute(files::with_home(named)).map(own_part),
            None => Ok(self.home.clone()),
        }
    }

    pub(crate) fn make_shared(&self, cluster: &Cluster) -> Result<PathBuf> {
        self.make_shared_as(cluster.shared_directory.as_deref())
    }

    pub(crate) fn make_shared_as(&self, named: Option<&str>) -> Result<PathBuf> {
        let folder = self.shared_as(named)?;
        files::make_private_folder(&folder)?;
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
