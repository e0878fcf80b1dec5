//! Jobs on this machine, from `submit` to `clean`. Each needs one core.

use crate::support::until;
use crate::transcript::Transcript;

fn local(script: &str, keys: &str) -> Transcript {
    let job = format!("name = \"hello\"\ncommand = [\"/bin/sh\", \"-c\", \"{script}\"]\n{keys}");
    let mut transcript = Transcript::new();
    transcript
        .filter(r"(?m)^(j[\d.]+ +)\d+ +", "${1}[pid]           ")
        .filter(r#""native_id": "\d+""#, r#""native_id": "[pid]""#)
        // The widths of these columns depend on the host's name.
        .filter(r"  nodes +", "  nodes  ")
        .filter(r"(?m)^(j[\d.]+ .*  )\d+s +\S+ *", "${1}[time]   [host] ")
        .filter(r"(?m)^(j[\d.]+ .*[a-z\d]) {12,}", "$1  ...  ")
        .filter(
            r#""(submitted|elapsed_seconds|nodes)": ("[^"]*"|\d+)"#,
            r#""$1": "[$1]""#,
        )
        .filter(r"(rank \d+) on \S+", "$1 on [host]")
        .file("job.toml", &job)
        .run("submit job.toml");
    transcript
}

/// `wait` tells of each state that it sees, so it is called only on a job that has ended.
fn reach(transcript: &Transcript, id: &str, state: &str) {
    until(state, || transcript.sandbox.status(id)["state"] == state);
}

#[test]
fn a_job_that_succeeds() {
    let mut transcript = local("echo out; echo err >&2", "");
    reach(&transcript, "j1", "succeeded");
    transcript
        .run("wait j1")
        .run("status")
        .run("status j1 --format json")
        .run("logs j1")
        .run("resubmit j1")
        .run("cancel j1")
        .run("clean j1")
        .run("status")
        .check("life", "succeeded");
}

#[test]
fn a_job_that_fails_and_one_that_depends_on_it() {
    let mut transcript = local("echo out; exit 3", "");
    reach(&transcript, "j1", "failed");
    transcript
        .run("wait j1")
        .run("wait j1 --format json")
        .run("logs j1")
        .run("resubmit j1");
    reach(&transcript, "j2", "failed");
    transcript
        .run("status")
        .run("submit job.toml --set after=j1")
        .run("clean --older-than 30d")
        .check("life", "failed");
}

#[test]
fn a_job_that_is_cancelled() {
    let mut transcript = local("echo >up; exec /bin/sleep 600", "");
    until("it starts", || transcript.sandbox.path("up").exists());
    reach(&transcript, "j1", "running");
    transcript.run("status").run("clean j1").run("cancel j1");
    reach(&transcript, "j1", "cancelled");
    transcript
        .run("wait j1")
        .run("status")
        .check("life", "cancelled");
}

#[test]
fn a_sweep_of_which_one_member_fails() {
    let mut transcript = local(
        "echo code {{code}}; exit {{code}}",
        "sweep.code = [0, 4, 0]\n",
    );
    for (id, state) in [
        ("j1.1", "succeeded"),
        ("j1.2", "failed"),
        ("j1.3", "succeeded"),
        ("j1", "failed"),
    ] {
        reach(&transcript, id, state);
    }
    transcript
        .run("wait j1")
        .run("status")
        .run("status j1")
        .run("logs j1.2")
        .run("logs j1")
        .check("life", "sweep");
}
