//! The check of a new site.

use serde_json::json;

use crate::inside;
use crate::support::Done;

/// Runs the conformance suite as an ordinary user, and checks what it leaves behind.
pub fn passes_the_suite(cluster: &str) {
    let mut sandbox = inside(&[cluster, "--user"]);
    *sandbox.prefix.last_mut().unwrap() = "1200".into();
    let arguments = [
        "doctor",
        "--full",
        "--format",
        "json",
        "--bundle",
        "bundle.json",
    ];
    let done = Done::of(sandbox.command(&arguments).env("API_TOKEN", "open-sesame"));
    let report = done.exits(0).says("minutes").json();
    let checks = report["checks"].as_array().unwrap();
    for name in [
        "hybrid ranks",
        "sweep",
        "dependencies",
        "hold",
        "time limit",
        "batch script",
    ] {
        let check = checks.iter().find(|check| check["name"] == name);
        assert_eq!(check.unwrap()["status"], "ok", "{report:#}");
    }
    let jobs = sandbox.jobtile(&["status", "--format", "json"]).json();
    assert_eq!(jobs["jobs"], json!([]));
    let bundle = sandbox.read("bundle.json");
    assert!(bundle.contains("\"commands\""));
    assert!(!bundle.contains("tester") && !bundle.contains("open-sesame"));
}

#[test]
#[ignore = "needs the testbed"]
fn slurm_passes_the_suite() {
    passes_the_suite("slurm");
}

#[test]
#[ignore = "needs the testbed"]
fn slurm_24_passes_the_suite() {
    passes_the_suite("slurm-24");
}

#[test]
#[ignore = "needs the testbed"]
fn grid_engine_passes_the_suite() {
    passes_the_suite("sge");
}

#[test]
#[ignore = "needs the testbed"]
fn htcondor_passes_the_suite() {
    passes_the_suite("htcondor");
}

#[test]
#[ignore = "needs the testbed"]
fn a_store_that_the_nodes_do_not_see_is_found_out_and_replaced() {
    crate::on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        let mut doctor = sandbox.command(&["doctor", "--format", "json"]);
        let report = Done::of(doctor.env("JOBTILE_HOME", "/run/scratch/store"))
            .exits(0)
            .json();
        let checks: Vec<_> = report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|check| check["status"].as_str().unwrap())
            .collect();
        let other_routes = if scheduler == "slurm" { 2 } else { 1 };
        assert_eq!(checks[..3], ["ok", "ok", "warning"], "{report:#}");
        assert_eq!(checks[3..], vec!["ok"; 3 + other_routes], "{report:#}");
        assert!(
            report["checks"][3]["note"]
                .as_str()
                .unwrap()
                .contains("in one MPI world")
        );
        assert_eq!(
            report["cluster_file"],
            json!({"shared_directory": sandbox.path(".jobtile")})
        );
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_cluster_file_that_is_wrong_about_its_nodes_is_found_out() {
    let sandbox = inside(&["slurm"]);
    sandbox.write("site.toml", "scheduler = 'slurm'\n[[nodes]]\nnames = 'n4a,n4b,n8a,n8b,n12a,n12b,n16a,n16b'\nsockets = 2\ncores_per_socket = 2");
    assert!(
        sandbox
            .jobtile(&["doctor", "--cluster", "site.toml"])
            .exits(0)
            .stdout
            .contains("jobtile cluster --capture")
    );
}
