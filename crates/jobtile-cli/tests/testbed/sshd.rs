//! A real sshd on a host of the testbed, which lets in one key that is made for it.

use std::process::{Child, Stdio};

use crate::support::{Done, Sandbox, repository, until};

pub struct Sshd(Child);

impl Sshd {
    /// `settings` are further lines of its configuration. The sandbox gets an `ssh` that knows the key and the port.
    pub fn start(sandbox: &Sandbox, cluster: &str, host: &str, settings: &str) -> Self {
        let path = |name: &str| sandbox.path(name).display().to_string();
        if !sandbox.path(".key").exists() {
            Done::of(std::process::Command::new("ssh-keygen").args([
                "-qt",
                "ed25519",
                "-N",
                "",
                "-f",
                &path(".key"),
            ]))
            .exits(0);
            let client = "Host login\nHostName 127.0.0.1\nHost *\nPort 2222\nBatchMode yes\nStrictHostKeyChecking no\n\
                          UserKnownHostsFile /dev/null\nLogLevel ERROR";
            sandbox.write(
                ".config",
                &format!("{client}\nIdentityFile {}\n", path(".key")),
            );
            sandbox.write(
                "ssh",
                &format!(
                    "#!/bin/sh\nexec /usr/bin/ssh -F {} \"$@\"\n",
                    path(".config")
                ),
            );
        }
        let (key, name) = (path(".key"), format!(".sshd-{host}"));
        let server = format!(
            "Port 2222\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n{settings}\n"
        );
        sandbox.write(&name, &server);
        let script = "mkdir -p /run/sshd && exec /usr/sbin/sshd -D -f \"$0\" -E \"$0.log\"";
        let mut command = std::process::Command::new(repository().join("testbed/testbed"));
        command.args([
            "exec",
            cluster,
            "--host",
            host,
            "--",
            "sh",
            "-c",
            script,
            &path(&name),
        ]);
        let _ = std::fs::remove_file(sandbox.path(&format!("{name}.log")));
        let child = Self(
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        until("sshd listens", || {
            sandbox
                .read_or_empty(&format!("{name}.log"))
                .contains("listening")
        });
        child
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
        // The testbed passes the end on to sshd, which the next test's must not meet.
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
}
