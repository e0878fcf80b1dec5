//! A job has one identity, wherever its store is and whoever looks at it.

use crate::support::{Done, Sandbox};
use crate::with_clusters;

#[test]
fn another_cluster_says_where_a_job_is_and_touches_nothing() {
    let sandbox = with_clusters();
    let stand_in =
        |name: &str, script: &str| sandbox.write(name, &format!("#!/bin/sh\n{script}\n"));
    let on = |name: &str, host: &str| {
        stand_in(
            "scontrol",
            &format!("echo ClusterName = {name}; echo 'SlurmctldHost[0] = {host}'"),
        )
    };
    let variables = [
        ("JOBTILE_CLUSTER", "gpu.toml"),
        ("JOBTILE_GRACE", "0"),
        ("JOBTILE_OUTAGE", "0"),
    ];
    let jobtile = |words: &[&str]| Done::of(sandbox.command(words).envs(variables));
    stand_in("sbatch", "echo \"$@\" >sent; echo 7");
    stand_in("scancel", "touch cancelled");
    stand_in("sacct", "");
    stand_in("squeue", "");
    sandbox.write("job", "command = 'true'");
    on("east", "e1");
    jobtile(&["submit", "job"]).exits(0);

    for (name, host) in [("west", "w1"), ("east", "another")] {
        on(name, host);
        let status = jobtile(&["status"])
            .exits(0)
            .says("j1 is on another cluster, east at e1")
            .stdout;
        assert!(status.contains("queued (stale)"), "{status}");
        jobtile(&["cancel", "j1"]).exits(1).says("another cluster");
        jobtile(&["hold", "j1"]).exits(1);
        jobtile(&["submit", "job", "--set", "after=j1"])
            .exits(1)
            .says("another cluster");
        jobtile(&["wait", "j1"]).exits(125).says("another cluster");
        assert_eq!(jobtile(&["clean", "j1"]).exits(0).stdout, "");
        assert_eq!(
            sandbox.sh("find . -name 'cancelled*' -o -name verdict.json"),
            ""
        );
    }
    // The same cluster with a new controller still lists the job's token.
    stand_in(
        "squeue",
        "case \"$*\" in *%k*) echo \"7|$(grep -o 'jobtile:[0-9a-f]*' sent)\";; *) echo '7|PENDING|None';; esac",
    );
    jobtile(&["cancel", "j1"]).exits(0);
    assert!(sandbox.path("cancelled").exists());
}

#[test]
fn no_id_is_given_twice_whatever_has_been_removed() {
    let sandbox = Sandbox::new();
    let next = || sandbox.complete("command = 'true'").exits(0).stdout;
    assert_eq!(next() + &next(), "j1\nj2\n");
    // The first release's note could be behind its jobs.
    sandbox.sh("rm -r home/counter; echo 1 >home/last-id");
    sandbox.jobtile(&["clean", "j1", "j2"]).exits(0);
    assert_eq!(next(), "j3\n");
    sandbox.sh("rm -r home/jobs");
    assert_eq!(next(), "j4\n");
}

#[test]
fn a_store_can_be_moved() {
    let sandbox = Sandbox::new();
    sandbox
        .complete("command = ['sh', '-c', 'echo {{n}}; exit {{n}}']\nsweep.n = [0, 3]")
        .exits(3);
    sandbox.sh("mv home moved");
    let jobtile = |words: &[&str]| Done::of(sandbox.command(words).env("JOBTILE_HOME", "moved"));
    assert_eq!(jobtile(&["logs", "j1"]).exits(0).stdout, "0\n3\n");
    jobtile(&["wait", "j1.1"]).exits(0);
    jobtile(&["plan", "--job", "j1.2"]).exits(0);
    jobtile(&["resubmit", "j1"]).exits(0);
    jobtile(&["wait", "j2"]).exits(3);
    assert_eq!(jobtile(&["clean", "j1", "j2"]).exits(0).stdout, "j1\nj2\n");
    assert!(!sandbox.path("home").exists());
}

#[test]
fn a_damaged_copy_of_jobtile_is_made_again_and_a_damaged_record_is_named() {
    let sandbox = Sandbox::new();
    sandbox.complete("command = 'echo result'").exits(0);
    sandbox
        .sh("cd home/bin/*; truncate -r jobtile zeros; chmod +x zeros; mv zeros jobtile; : >../../jobs/j1/logs.json");
    sandbox.complete("command = 'true'").exits(0);
    assert_eq!(
        sandbox
            .jobtile(&["logs", "j1"])
            .exits(3)
            .says("logs.json is damaged")
            .stdout,
        "result\n"
    );
}
