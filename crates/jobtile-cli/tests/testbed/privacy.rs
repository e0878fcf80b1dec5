//! The submitter's environment reaches every rank, and no other user.

use crate::support::{Done, until};
use crate::{inside, shell};

const SECRET: &str = "made up,\nsecret";

fn only_the_job_sees_it(scheduler: &str, show: &str) {
    for launcher in ["direct", "openmpi"] {
        let sandbox = inside(&[scheduler]);
        let rank = "printf '%s %s' \"$MY_TOKEN\" \"$PLAIN\" >seen.$JOBTILE_RANK; until [ -e go ]; do sleep 0.1; done";
        sandbox.write("rank", &format!("#!/bin/sh\n{rank}"));
        sandbox.write(
            "job",
            &format!(
                "command = './rank'\nlauncher = '{launcher}'\nprocesses = 2\nprocesses_per_node = 1"
            ),
        );
        Done::of(
            sandbox
                .command(&["submit", "job"])
                .env("MY_TOKEN", SECRET)
                .env("PLAIN", "made up too"),
        )
        .exits(0);
        until("the ranks start", || {
            !sandbox.read_or_empty("seen.0").is_empty()
                && !sandbox.read_or_empty("seen.1").is_empty()
        });
        assert_eq!(
            [sandbox.read("seen.0"), sandbox.read("seen.1")],
            [0, 1].map(|_| format!("{SECRET} made up too"))
        );
        let shown = shell(&sandbox, show).exits(0).stdout;
        assert!(
            shown.contains("batch.sh") && !shown.contains("made up"),
            "{shown}"
        );
        // Grid Engine writes each task's variables to a file that everyone can read.
        assert_eq!(
            shell(&sandbox, "grep -rls MY_TOKEN /var/spool/gridengine").stdout,
            ""
        );
        sandbox.write("go", "");
        sandbox.jobtile(&["wait", "j1"]).exits(0);
        shell(&sandbox, "find home/jobs -name environment.json | grep .").exits(1);
    }
}

#[test]
#[ignore = "needs the testbed"]
fn grid_engine_does_not_get_the_environment() {
    only_the_job_sees_it("sge", "qstat -j rank");
}

#[test]
#[ignore = "needs the testbed"]
fn htcondor_does_not_get_the_environment() {
    only_the_job_sees_it("htcondor", "condor_q -long");
}
