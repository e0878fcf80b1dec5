//! Builds the `ssh` command line, with the options that the user's configuration leaves out.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::process::Command;

use jobtile_runtime::os::world::{System, command_timeout};
use jobtile_schedulers::command::World;

/// The command that runs `script` on `host`, in a bash that has read the user's profile.
///
/// The login shell may be csh, so the script must be one line with no `!` or `'`.
pub fn ssh(host: &str, script: &str) -> Command {
    let mut command = Command::new("ssh");
    command.arg("-T");
    for option in options(host) {
        command.arg("-o").arg(option);
    }
    command
        .arg("--")
        .arg(host)
        .arg(format!("bash -lc '{script}'"));
    command
}

/// Options on the command line beat the user's configuration, so only those that it leaves out are
/// given.
fn options(host: &str) -> Vec<String> {
    let configuration = match System.ask(&["ssh", "-G", "--", host]) {
        Ok(reply) => reply.stdout,
        Err(_) => String::new(),
    };
    let mut options = vec!["RemoteCommand=none".to_owned()];
    if let Some(directory) = socket_directory()
        && !has_line(&configuration, "controlpath ")
    {
        options.push("ControlMaster=auto".into());
        options.push("ControlPersist=300".into());
        options.push(format!("ControlPath={}/%C", directory.display()));
    }
    if has_line(&configuration, "connecttimeout none") {
        options.push(format!(
            "ConnectTimeout={}",
            command_timeout().as_secs().max(1)
        ));
    }
    if has_line(&configuration, "serveraliveinterval 0") {
        options.push("ServerAliveInterval=15".into());
    }
    options
}

fn has_line(text: &str, prefix: &str) -> bool {
    text.lines().any(|line| line.starts_with(prefix))
}

/// Makes a directory that only this user can enter, with a path short enough for a socket.
fn socket_directory() -> Option<PathBuf> {
    let user = rustix::process::getuid().as_raw();
    let base = match System.variable("XDG_RUNTIME_DIR") {
        Some(base) if base.len() < 30 && !base.contains(['%', ' ']) => base,
        _ => "/tmp".into(),
    };
    let directory = PathBuf::from(format!("{base}/jobtile-{user}"));
    let _ = DirBuilder::new().mode(0o700).create(&directory);
    let metadata = directory.symlink_metadata().ok()?;
    let is_private = metadata.is_dir() && metadata.uid() == user && metadata.mode() & 0o077 == 0;
    is_private.then_some(directory)
}
