//! The check of a site, on this machine and with a scheduler that refuses.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Done, Sandbox, signal, until};

fn stored_jobs(sandbox: &Sandbox) -> Value {
    sandbox.jobtile(&["status", "--format", "json"]).json()["jobs"].clone()
}

#[test]
fn doctor_tries_this_machine_and_fails_a_site_that_refuses() {
    let sandbox = crate::with_clusters();
    sandbox.write("mpicc", "#!/bin/sh\nexit 1\n");
    let checks = sandbox
        .jobtile(&["doctor", "--format", "json"])
        .exits(0)
        .json()["checks"]
        .clone();
    assert!(
        checks
            .as_array()
            .unwrap()
            .iter()
            .any(|check| check["name"] == "binding" && check["status"] == "ok"),
        "{checks}"
    );
    sandbox.write(
        "qsub",
        "#!/bin/sh\necho 'Unable to run job: no project given.' >&2; exit 1\n",
    );
    let refused = sandbox
        .jobtile(&["doctor", "--cluster", "mixed.toml"])
        .exits(1)
        .stdout;
    assert!(
        refused.contains("no project given") && refused.contains("[defaults]"),
        "{refused}"
    );
}

#[test]
fn the_whole_suite_passes_without_a_scheduler_and_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    sandbox.write("mpicc", "#!/bin/sh\nexit 1\n");
    let done = sandbox.jobtile(&["doctor", "--full", "--format", "json"]);
    let report = done.exits(0).says("minutes").json();
    for name in [
        "output",
        "exit codes",
        "sweep",
        "dependencies",
        "cancel",
        "time limit",
    ] {
        let checks = report["checks"].as_array().unwrap();
        let check = checks.iter().find(|check| check["name"] == name);
        assert_eq!(check.unwrap()["status"], "ok", "{report:#}");
    }
    assert_eq!(stored_jobs(&sandbox), json!([]));
}

#[test]
fn an_interrupted_suite_cancels_its_jobs() {
    let sandbox = Sandbox::new();
    sandbox.write("mpicc", "#!/bin/sh\nexit 1\n");
    let mut command = sandbox.command(&["doctor", "--full"]);
    let doctor = command
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    until("a job of the suite runs", || {
        let jobs = stored_jobs(&sandbox);
        let mut jobs = jobs.as_array().into_iter().flatten();
        jobs.any(|job| job["name"] == "jobtile-save" && job["state"] == "running")
    });
    // The tests may run as a shell's background job, which ignores INT.
    signal(doctor.id(), "TERM");
    let output = doctor.wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("interrupted"));
    assert_eq!(stored_jobs(&sandbox), json!([]));
}

#[test]
fn a_bundle_has_the_replies_without_names_or_secrets_and_replaces_no_file() {
    let sandbox = crate::with_clusters();
    sandbox.write("mpicc", "#!/bin/sh\nexit 1\n");
    sandbox.write(
        "qsub",
        "#!/bin/sh\necho \"Unable to run job: $USER in $HOME may not use $API_TOKEN.\" >&2; exit 1\n",
    );
    let arguments = [
        "doctor",
        "--cluster",
        "mixed.toml",
        "--bundle",
        "bundle.json",
    ];
    let mut doctor = sandbox.command(&arguments);
    doctor
        .env("USER", "somebody")
        .env("API_TOKEN", "open-sesame");
    Done::of(&mut doctor).exits(1);
    let bundle = sandbox.read("bundle.json");
    assert!(
        bundle.contains("USER in /home/USER may not use"),
        "{bundle}"
    );
    assert!(!bundle.contains("somebody") && !bundle.contains("open-sesame"));

    sandbox.jobtile(&arguments).exits(2).says("a new file");
    assert_eq!(sandbox.read("bundle.json"), bundle);
}
