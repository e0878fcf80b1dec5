//! An end is an end, and leaves time to save.

use crate::support::{Sandbox, signal, until};

/// Counts its TERMs, and takes its time over saving.
const SAVER: &str = "#!/bin/bash\ntrap 'echo term >>log' TERM; echo $$ >pid\n\
                     until [ -s log ]; do sleep 0.05; done; sleep 1; echo saved >>log";

fn supervisor(sandbox: &Sandbox) -> u32 {
    until("it starts", || !sandbox.read_or_empty("pid").is_empty());
    sandbox.status("j1")["native_id"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn a_program_gets_one_term_and_its_time_however_it_was_started() {
    for keys in [
        "command = './saver'",
        "command = './saver'\nsetup = 'true'",
        "command = ['sh', '-c', './saver; true']",
        "script = './saver'",
        "script = 'sh -c \"./saver; true\"'",
        "script = 'jobtile run -- ./saver & wait'",
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("saver", SAVER);
        sandbox.submit(&format!(
            "{keys}\nstage_out = [{{ from = 'log', to = 'out' }}]"
        ));
        supervisor(&sandbox);
        sandbox.jobtile(&["cancel", "j1"]).exits(0);
        sandbox.jobtile(&["cancel", "j1"]).exits(0);
        sandbox
            .jobtile(&["wait", "j1"])
            .exits(125)
            .says("was cancelled");
        assert_eq!(sandbox.read("out"), "term\nsaved\n", "{keys}");
    }
}

#[test]
fn a_script_ends_with_a_supervisor_that_is_killed() {
    let sandbox = Sandbox::new();
    sandbox.write("saver", SAVER);
    sandbox.submit("script = './saver; touch next'");
    signal(supervisor(&sandbox), "KILL");
    sandbox.jobtile(&["wait", "j1"]).exits(125);
    assert!(
        sandbox.is_gone("pid")
            && sandbox.read("log") == "term\nsaved\n"
            && !sandbox.path("next").exists()
    );
}

#[test]
fn cancel_ends_what_is_left_when_all_of_jobtile_has_been_killed() {
    let sandbox = Sandbox::new();
    sandbox
        .submit("script = 'echo $PPID >keeper; sh -c \"echo \\$\\$ >pid; exec sleep 600\"; true'");
    let ids = [
        supervisor(&sandbox),
        sandbox.read("keeper").trim().parse().unwrap(),
    ];
    sandbox.sh(&format!(
        "kill -STOP {0} {1}; kill -KILL {1} {0}",
        ids[0], ids[1]
    ));
    until("they have gone", || sandbox.is_gone("keeper"));
    assert!(!sandbox.is_gone("pid"));
    until("it is ended", || {
        sandbox.jobtile(&["cancel", "j1"]).code == 0 && sandbox.is_gone("pid")
    });
}

#[test]
fn the_limit_leaves_time_to_end_without_passing_a_queues_own() {
    let sandbox = Sandbox::new();
    let request = |scheduler: &str, walltime: &str| {
        let nodes = "[[nodes]]\nnames = 'a'\nsockets = 1\ncores_per_socket = 1\nqueues = ['q']";
        sandbox.write(
            "site",
            &format!("scheduler = '{scheduler}'\nwalltime_limits = {{ q = '2h' }}\n{nodes}"),
        );
        sandbox.write(
            "job",
            &format!("command = 'true'\nwalltime = '{walltime}'\nstage_out = [{{ from = 'a', to = 'b' }}]"),
        );
        let [script, check] = [&["submit", "--dry-run"][..], &["check"]].map(|words| {
            sandbox
                .jobtile(&[words, &["job", "--cluster", "site"]].concat())
                .exits(0)
                .stdout
        });
        (script, check.contains("told to end 60 s before"))
    };
    for (scheduler, walltime, directive, ends_early) in [
        ("sge", "1h", "h_rt=01:01:00", false),
        ("sge", "2h", "h_rt=02:00:00", true),
        ("slurm", "1h", "--time=01:00:00", true),
        ("slurm", "5m", "--time=00:05:00", false),
    ] {
        let (script, is_early) = request(scheduler, walltime);
        assert!(
            script.contains(directive) && is_early == ends_early,
            "{script}"
        );
    }
}
