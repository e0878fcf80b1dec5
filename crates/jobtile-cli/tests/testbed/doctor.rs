//! The check of a new site.

use serde_json::json;

use crate::inside;
use crate::support::Done;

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
