//! Sweeps: their members, their scripts, and their life on this machine.

use crate::support::{Sandbox, until};
use crate::with_clusters;

fn states(sandbox: &Sandbox, id: &str) -> Vec<String> {
    let members = sandbox.status(id)["members"].clone();
    members
        .as_array()
        .unwrap()
        .iter()
        .map(|member| {
            format!(
                "{} {}",
                member["id"].as_str().unwrap(),
                member["state"].as_str().unwrap()
            )
        })
        .collect()
}

#[test]
fn members_are_the_product_of_ranges_lists_and_rows() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "rows.csv",
        "\u{feff}name; dose;\r\n\r\n\"a;b\"; 0,5;\r\n$HOME;2;\r\n;;\r\n",
    );
    sandbox.write("job", "command = ['echo', '{{index}}', '{{n}}', '{{name}}', '{{dose}}']\n[sweep]\nn = { from = 9, to = 4, step = -5 }\nrows = 'rows.csv'");
    assert_eq!(
        sandbox.jobtile(&["run", "job"]).exits(0).stdout,
        "1 9 a;b 0.5\n2 9 $HOME 2\n3 4 a;b 0.5\n4 4 $HOME 2\n"
    );
    assert_eq!(
        sandbox
            .jobtile(&[
                "check",
                "job",
                "--format",
                "json",
                "--set",
                "sweep.n={from=1,to=500000}"
            ])
            .exits(0)
            .json()["jobs"],
        1_000_000
    );
}

#[test]
fn a_wrong_sweep_is_shown_at_its_line() {
    let sandbox = Sandbox::new();
    sandbox.write("ragged.csv", "a,b\n1,2\n\n3\n");
    for (job, words) in [
        ("sweep.n = { from = 2, to = 1 }", "never gets from 2 to 1"),
        ("sweep.n = []", "has no value"),
        ("sweep.index = [1]", "has a value already"),
        (
            "sweep.n = { from = 1, to = 9223372036854775807 }",
            "at most 1000000 members",
        ),
        ("sweep.rows = 'ragged.csv'", "ragged.csv:4:"),
    ] {
        sandbox.write("job", job);
        sandbox
            .jobtile(&["plan", "job"])
            .exits(2)
            .says("job:1:")
            .says(words);
    }
}

#[test]
fn each_member_gets_a_script_and_earlier_ones_go() {
    let sandbox = with_clusters();
    sandbox.write(
        "job",
        "command = ['echo', '{{word}}']\nsweep.word = ['a', 'b c', 'd']",
    );
    let write = |more: &[&str]| {
        sandbox.jobtile(&[&["script", "job", "--cluster", "gpu.toml"], more].concat())
    };
    write(&[]).exits(2).says("--out-dir");
    write(&["--out-dir", "out"]).exits(0);
    assert!(
        sandbox.read("out/job-2.sh").ends_with(" echo 'b c'\n")
            && sandbox.path("out/job-3.sh").exists()
    );
    write(&["--out-dir", "out", "--set", "sweep.word=z"]).exits(0);
    assert_eq!(std::fs::read_dir(sandbox.path("out")).unwrap().count(), 1);
}

#[test]
fn a_sweep_fails_if_a_member_does_and_only_those_are_sent_again() {
    let sandbox = Sandbox::new();
    let id = sandbox.submit("script = 'echo $JOBTILE_JOB_ID; [ -e mended ] || exit $CODE'\nenvironment.CODE = '{{code}}'\nsweep.code = [0, 7, 0, 3]");
    let after = sandbox.submit(&format!("command = 'true'\nafter = ['{id}']"));
    sandbox
        .jobtile(&["wait", &id, &after])
        .exits(7)
        .says("2 succeeded, 2 failed")
        .says("j2 was cancelled");
    assert_eq!(
        states(&sandbox, &id),
        [
            "j1.1 succeeded",
            "j1.2 failed",
            "j1.3 succeeded",
            "j1.4 failed"
        ]
    );
    sandbox.jobtile(&["wait", "j1.4"]).exits(3);
    sandbox.write("mended", "");
    assert_eq!(sandbox.jobtile(&["resubmit", &id]).exits(0).stdout, "j3\n");
    sandbox.jobtile(&["wait", "j3"]).exits(0);
    assert_eq!(
        sandbox.jobtile(&["logs", "j3"]).exits(0).stdout,
        "j3.2\nj3.4\n"
    );
    sandbox
        .jobtile(&["resubmit", "j3"])
        .exits(1)
        .says("has succeeded");
}

#[test]
fn a_throttled_sweep_is_cancelled_in_part_or_whole_and_then_cleaned() {
    let sandbox = Sandbox::new();
    let id = sandbox.submit("command = 'sleep 600'\nsweep = { n = [1, 2, 3], max_running = 1 }");
    until("the first runs", || {
        states(&sandbox, &id) == ["j1.1 running", "j1.2 queued", "j1.3 queued"]
    });
    sandbox.jobtile(&["cancel", "j1.1"]).exits(0);
    until("the second runs", || {
        states(&sandbox, &id) == ["j1.1 cancelled", "j1.2 running", "j1.3 queued"]
    });
    assert_eq!(
        sandbox
            .jobtile(&["clean", &id])
            .exits(0)
            .says("is kept")
            .stdout,
        ""
    );
    sandbox.jobtile(&["cancel", &id]).exits(0);
    sandbox
        .jobtile(&["wait", &id])
        .exits(125)
        .says("3 cancelled");
    assert_eq!(
        sandbox
            .jobtile(&["clean", "--older-than", "1d"])
            .exits(0)
            .stdout,
        ""
    );
    assert_eq!(sandbox.jobtile(&["clean", &id]).exits(0).stdout, "j1\n");
    assert_eq!(sandbox.submit("command = 'true'"), "j2");
    sandbox.jobtile(&["wait", "j2"]).exits(0);
}
