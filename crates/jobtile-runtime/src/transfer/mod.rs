//! Copies of files and folders that are whole or absent. Each is made under a hidden name beside its target, and then
//! renamed.

mod delivery;
mod http;
pub mod listing;
pub mod local;
pub mod pending;
mod sftp;
mod watch;

use std::io;
use std::path::Path;
use std::process::Command;

use jobtile_core::cluster::TransferCommands;
use jobtile_core::job::{IfExists, Template};
use jobtile_core::location::{self, Location};

pub use self::delivery::{Delivery, Unfinished};
pub use self::watch::Watch;
use crate::error::cause;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Missing,
    Exists,
    /// Trying again would not help.
    Permanent(String),
    Transient(String),
    Interrupted(i32),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StaleNetworkFileHandle | io::ErrorKind::TimedOut => {
                Self::Transient(cause(&error))
            }
            _ => Self::Permanent(cause(&error)),
        }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Missing => f.write_str("there is no such file"),
            Self::Exists => {
                f.write_str("the target exists; `if_exists` can be \"overwrite\" or \"append\"")
            }
            Self::Permanent(why) | Self::Transient(why) => f.write_str(why),
            Self::Interrupted(signal) => {
                write!(f, "stopped by {}", crate::os::signals::name(*signal))
            }
        }
    }
}

pub type Attempt<T = ()> = Result<T, Fault>;

/// A place on another machine, and the way to it.
pub enum Remote<'a> {
    Http(http::Http),
    Sftp(sftp::Sftp<'a>),
    Site {
        commands: &'a TransferCommands,
        url: &'a str,
        credentials: Option<&'a str>,
    },
}

impl<'a> Remote<'a> {
    /// Nothing for a path, or a scheme for which there is no way. `stored` are the credentials that were set aside.
    pub fn to(
        place: &'a Location,
        site: &'a [TransferCommands],
        is_in: bool,
        stored: Option<&'a str>,
    ) -> Option<Self> {
        match place {
            Location::Path(_) | Location::OnCluster(_) => None,
            Location::Ssh {
                destination,
                port,
                path,
            } => Some(Self::Sftp(sftp::Sftp {
                destination,
                port: *port,
                path,
            })),
            Location::Url {
                scheme,
                url,
                credentials,
            } => {
                let credentials = credentials.as_deref().or(stored);
                let can = |own: &&TransferCommands| {
                    own.scheme == *scheme
                        && if is_in {
                            own.get.is_some()
                        } else {
                            own.put.is_some()
                        }
                };
                let http = || {
                    ["http", "https"]
                        .contains(&scheme.as_str())
                        .then(|| Self::Http(http::Http::new(url, credentials)))
                };
                site.iter()
                    .find(can)
                    .map(|commands| Self::Site {
                        commands,
                        url,
                        credentials,
                    })
                    .or_else(http)
            }
        }
    }

    /// `into` does not exist yet.
    pub fn get(&self, into: &Path, watch: &Watch<'_>) -> Attempt {
        match self {
            Self::Http(http) => http.get(into, watch),
            Self::Sftp(sftp) => sftp.get(into, watch),
            Self::Site {
                commands,
                url,
                credentials,
            } => {
                site_command(
                    commands.get.as_deref(),
                    url,
                    &into.to_string_lossy(),
                    *credentials,
                    Some(into),
                    watch,
                )?;
                into.exists()
                    .then_some(())
                    .ok_or(Fault::Permanent("the site's command made no file".into()))
            }
        }
    }

    /// False also where that cannot be found out.
    pub fn is_known_to_exist(&self, watch: &Watch<'_>) -> bool {
        match self {
            Self::Http(http) => http.exists(watch),
            Self::Sftp(sftp) => sftp.exists(watch) == Ok(true),
            // The only way to find out is to fetch it.
            Self::Site { commands, .. } if commands.get.is_some() => {
                tempfile::tempdir().is_ok_and(|folder| {
                    let copy = folder.path().join("copy");
                    self.get(&copy, watch).is_ok() && listing::size(&copy) > 0
                })
            }
            Self::Site { .. } => false,
        }
    }

    pub fn put(&self, from: &Path, if_exists: IfExists, watch: &Watch<'_>) -> Attempt {
        // No server appends, so the whole is fetched and put back. That is made once, or a retry could append twice.
        let earlier = (if_exists == IfExists::Append)
            .then(|| pending::Pending::beside(from, watch))
            .transpose()?;
        let joined = earlier.as_ref().map(|pending| pending.path.clone());
        if let Some(joined) = &joined {
            match watch.with_retries(|| {
                local::remove(joined)
                    .map_err(Fault::from)
                    .and_then(|()| self.get(joined, watch))
            }) {
                Ok(()) | Err(Fault::Missing) => {
                    pending::copy(from, joined, IfExists::Append, watch)?
                }
                Err(other) => return Err(other),
            }
        }
        let (from, may_replace) = (
            joined.as_deref().unwrap_or(from),
            if_exists != IfExists::Fail,
        );
        watch.with_retries(|| match self {
            Self::Http(http) => http.put(from, may_replace, watch),
            Self::Sftp(sftp) => sftp.put(from, may_replace, watch),
            Self::Site {
                commands,
                url,
                credentials,
            } => site_command(
                commands.put.as_deref(),
                &from.to_string_lossy(),
                url,
                *credentials,
                None,
                watch,
            ),
        })
    }
}

/// A password goes in the environment, since every user of a host can read a command line.
fn site_command(
    words: Option<&[String]>,
    from: &str,
    to: &str,
    credentials: Option<&str>,
    made: Option<&Path>,
    watch: &Watch<'_>,
) -> Attempt {
    let fill = |word: &String| {
        word.parse::<Template>()
            .unwrap_or_default()
            .fill(|name| if name == "from" { from } else { to }.into())
    };
    let mut words = words.into_iter().flatten().map(fill);
    let mut command = Command::new(words.next().unwrap_or_default());
    let (user, password) = credentials
        .map(|both| both.split_once(':').unwrap_or((both, "")))
        .unwrap_or_default();
    let [user, password] = [user, password].map(location::decoded);
    command
        .args(words)
        .env("JOBTILE_USER", user)
        .env("JOBTILE_PASSWORD", &password);
    let ran = watch.run(&mut command, "", made)?;
    let said = if password.is_empty() {
        ran.last_words()
    } else {
        ran.last_words().replace(&password, "***")
    };
    (ran.code == Some(0))
        .then_some(())
        .ok_or(Fault::Transient(format!(
            "{} failed: {said}",
            command.get_program().display()
        )))
}
