//! What users stored with the first release must open, whole, in every later one.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Sandbox, repository};

fn sample(name: &str) -> String {
    repository()
        .join("samples/format-1")
        .join(name)
        .display()
        .to_string()
}

fn copy(from: &Path, to: &Path, sandbox: &Sandbox) {
    if from.is_dir() {
        std::fs::create_dir_all(to).unwrap();
        return from
            .read_dir()
            .unwrap()
            .flatten()
            .for_each(|entry| copy(&entry.path(), &to.join(entry.file_name()), sandbox));
    }
    let path = |name: &str| sandbox.path(name).display().to_string();
    std::fs::write(
        to,
        std::fs::read_to_string(from)
            .unwrap()
            .replace("@STORE@", &path("home"))
            .replace("@FOLDER@", &path(".")),
    )
    .unwrap();
}

#[test]
fn the_job_file_and_the_cluster_file() {
    let (sandbox, job, cluster) = (Sandbox::new(), sample("job.toml"), sample("cluster.toml"));
    let done = |words: &[&str]| {
        sandbox
            .jobtile(&[words, &["--cluster", &cluster]].concat())
            .exits(0)
    };
    let read = done(&["convert", &job, "--to", "json"]).json();
    assert_eq!(
        (
            read.as_object().unwrap().len(),
            &read["walltime"],
            &read["component"][0]["memory_per_process"]
        ),
        (45, &json!("1d12h"), &json!("2GiB"))
    );
    let check = done(&["check", &job, "--format", "json"]).json();
    assert_eq!(check["jobs"], 4);
    let ranks = done(&["plan", &job, "--format", "json"]).json()["ranks"].clone();
    let shape = |rank: &Value| {
        (
            rank["component"].clone(),
            rank["threads"].clone(),
            rank["floating"].clone(),
        )
    };
    assert_eq!(
        [0, 2].map(|rank| shape(&ranks[rank])),
        [
            (json!("air"), json!(4), json!(false)),
            (json!("io"), json!(1), json!(true))
        ]
    );

    let written = done(&["cluster", "--format", "toml"]).stdout;
    let stated = std::fs::read_to_string(&cluster).unwrap();
    let keys = stated.split([' ', '\n', '.']).collect::<Vec<_>>();
    for key in keys
        .windows(2)
        .filter(|pair| pair[1] == "=")
        .map(|pair| pair[0])
        .filter(|key| !["control_slaves", "memory_scope"].contains(key))
    {
        assert!(
            written.contains(&format!("{key} = ")) || written.contains(&format!("{key}]")),
            "{key} is lost:\n{written}"
        );
    }
}

#[test]
fn the_store() {
    let sandbox = Sandbox::new();
    copy(Path::new(&sample("store")), &sandbox.path("home"), &sandbox);
    let jobs = sandbox
        .jobtile(&["status", "--format", "json"])
        .exits(0)
        .json()["jobs"]
        .clone();
    let ends: Vec<_> = jobs
        .as_array()
        .unwrap()
        .iter()
        .map(|job| json!([job["name"], job["state"], job["exit_code"]]))
        .collect();
    assert_eq!(
        json!(ends),
        json!([
            ["ring", "succeeded", 0],
            ["sh", "failed", 3],
            ["own.sh", "succeeded", 0],
            ["ring", "cancelled", null]
        ])
    );
    assert_eq!(
        sandbox.jobtile(&["logs", "j2.2"]).exits(0).stdout,
        "member 3\n"
    );
    let plan = sandbox
        .jobtile(&["plan", "--job", "j1", "--format", "json"])
        .exits(0)
        .json();
    assert_eq!(
        (&plan["ranks"][3]["host"], &plan["ranks"][3]["cpus"]),
        (&json!("n12b"), &json!("0-7"))
    );

    // A job that is sent again is read from its stored order.
    sandbox.write("scontrol", "#!/bin/sh\necho 'MaxArraySize = 1001'\n");
    sandbox.write("sbatch", "#!/bin/sh\necho 900\n");
    let report = sandbox.jobtile(&["report", "j1"]).exits(0).stdout;
    assert!(
        report.starts_with("j1 succeeded") && report.contains("an older jobtile ran it"),
        "{report}"
    );
    assert_eq!(sandbox.jobtile(&["resubmit", "j2"]).exits(0).stdout, "j5\n");
    assert!(
        sandbox
            .read("home/jobs/j5/batch.sh")
            .contains("--cpus-per-task=8")
    );
}

#[test]
fn the_recording() {
    let report = Sandbox::new()
        .jobtile(&["skew", "report", &sample("recording"), "--format", "json"])
        .exits(0)
        .json();
    let culprit = &report["culprits"][0];
    assert_eq!(
        json!([
            report["complete"],
            report["steps"],
            culprit["rank"],
            culprit["host"]
        ]),
        json!([true, 10, 3, "n12b"])
    );
    assert!((culprit["caused_wait_seconds"].as_f64().unwrap() - 3.8).abs() < 0.03);
}
