//! Transfers to and from another machine: through curl, through sftp, or through a command that the site has named.

use std::path::Path;
use std::process::Command;

use jobtile_core::cluster::TransferCommands;
use jobtile_core::job::{IfExists, Template};
use jobtile_core::location::{self, Location};

use super::http::Http;
use super::pending::{self, Pending};
use super::sftp::Sftp;
use super::watch::{Watch, failure_reason};
use super::{Attempt, Fault, listing, local};

/// A place on another machine, and the way to it.
pub enum Remote<'a> {
    /// An `http://` or `https://` URL.
    Http(Http),
    /// A path on a host that is reached through ssh.
    Sftp(Sftp<'a>),
    /// A URL for whose scheme the cluster file gives commands.
    Site {
        /// The site's commands for the scheme.
        commands: &'a TransferCommands,
        /// The URL, without its credentials.
        url: &'a str,
        /// The user and the password, as they stood in the URL.
        credentials: Option<&'a str>,
    },
}

impl<'a> Remote<'a> {
    /// Finds the way to a place. Returns `None` for a path, and for a scheme that nothing serves.
    ///
    /// `stored_credentials` are those that were taken out of the URL when the job was stored.
    pub fn to(
        place: &'a Location,
        site: &'a [TransferCommands],
        is_input: bool,
        stored_credentials: Option<&'a str>,
    ) -> Option<Self> {
        match place {
            Location::Path(_) | Location::OnCluster(_) => None,
            Location::Ssh {
                destination,
                port,
                path,
            } => Some(Self::Sftp(Sftp {
                destination,
                port: *port,
                path,
            })),
            Location::Url {
                scheme,
                url,
                credentials,
            } => {
                let credentials = credentials.as_deref().or(stored_credentials);
                for commands in site {
                    let command = if is_input {
                        &commands.get
                    } else {
                        &commands.put
                    };
                    if commands.scheme == *scheme && command.is_some() {
                        return Some(Self::Site {
                            commands,
                            url,
                            credentials,
                        });
                    }
                }
                match scheme.as_str() {
                    "http" | "https" => Some(Self::Http(Http::new(url, credentials))),
                    _ => None,
                }
            }
        }
    }

    /// Tries once to fetch the place to `into`, which must not exist yet.
    pub fn get(&self, into: &Path, watch: &Watch<'_>) -> Attempt {
        match self {
            Self::Http(http) => http.get(into, watch),
            Self::Sftp(sftp) => sftp.get(into, watch),
            Self::Site {
                commands,
                url,
                credentials,
            } => {
                let command = site_command(commands.get.as_deref(), url, &into.to_string_lossy());
                run_site_command(command, *credentials, Some(into), watch)?;
                if !into.exists() {
                    return Err(Fault::Permanent("the site's command made no file".into()));
                }
                Ok(())
            }
        }
    }

    /// Whether something is at the place. It is false also where that cannot be found out.
    pub fn is_known_to_exist(&self, watch: &Watch<'_>) -> bool {
        match self {
            Self::Http(http) => http.exists(watch),
            Self::Sftp(sftp) => sftp.exists(watch) == Ok(true),
            Self::Site { commands, .. } => {
                // The only way to find out is to fetch it.
                if commands.get.is_none() {
                    return false;
                }
                let Ok(directory) = tempfile::tempdir() else {
                    return false;
                };
                let copy = directory.path().join("copy");
                self.get(&copy, watch).is_ok() && listing::size(&copy) > 0
            }
        }
    }

    /// Sends `from` to the place, and tries again after transient faults.
    pub fn put(&self, from: &Path, if_exists: IfExists, watch: &Watch<'_>) -> Attempt {
        let may_replace = if_exists != IfExists::Fail;
        if if_exists != IfExists::Append {
            return watch.with_retries(|| self.put_once(from, may_replace, watch));
        }
        // No server appends, so the whole file is fetched and put back. The two parts are joined only once, or a retry
        // could append twice.
        let joined = Pending::beside(from, watch)?;
        let fetched = watch.with_retries(|| {
            local::remove(&joined.path)?;
            self.get(&joined.path, watch)
        });
        match fetched {
            Ok(()) | Err(Fault::Missing) => {}
            Err(fault) => return Err(fault),
        }
        pending::copy(from, &joined.path, IfExists::Append, watch)?;
        watch.with_retries(|| self.put_once(&joined.path, may_replace, watch))
    }

    fn put_once(&self, from: &Path, may_replace: bool, watch: &Watch<'_>) -> Attempt {
        match self {
            Self::Http(http) => http.put(from, may_replace, watch),
            Self::Sftp(sftp) => sftp.put(from, may_replace, watch),
            Self::Site {
                commands,
                url,
                credentials,
            } => {
                let command = site_command(commands.put.as_deref(), &from.to_string_lossy(), url);
                run_site_command(command, *credentials, None, watch)
            }
        }
    }
}

/// Fills the source and the target into the words of a site's command.
fn site_command(templates: Option<&[String]>, from: &str, to: &str) -> Command {
    let mut words = templates.unwrap_or_default().iter().map(|text| {
        let template: Template = text.parse().unwrap_or_default();
        template.fill(|name| {
            if name == "from" {
                from.into()
            } else {
                to.into()
            }
        })
    });
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

/// The password goes in the environment, since every user of a host can read a command line.
fn run_site_command(
    mut command: Command,
    credentials: Option<&str>,
    download: Option<&Path>,
    watch: &Watch<'_>,
) -> Attempt {
    let credentials = credentials.unwrap_or_default();
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let password = location::decoded(password);
    command.env("JOBTILE_USER", location::decoded(user));
    command.env("JOBTILE_PASSWORD", &password);
    let output = watch.run(&mut command, "", download)?;
    if output.status.success() {
        return Ok(());
    }
    let mut reason = failure_reason(&output);
    if !password.is_empty() {
        reason = reason.replace(&password, "***");
    }
    let program = command.get_program().display();
    Err(Fault::Transient(format!("{program} failed: {reason}")))
}
