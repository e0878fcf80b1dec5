//! `run` on this machine. Ranks share one core, so that any machine can hold them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use crate::support::{Done, Sandbox, signal, until, with_enough_time};

fn sandbox(script: &str, keys: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("rank", &format!("#!/bin/bash\n{script}\n"));
    sandbox.write(
        "job",
        &format!("command = './rank'\nlauncher = 'direct'\nprocesses = 2\ntotal_cores = 1\n{keys}"),
    );
    sandbox
}

#[test]
fn a_rank_has_the_mask_of_the_plan() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job",
        "command = ['grep', 'Cpus_allowed_list', '/proc/self/status']",
    );
    let planned = sandbox
        .jobtile(&["plan", "job", "--format", "json"])
        .exits(0)
        .json()["ranks"][0]["cpus"]
        .clone();
    assert_eq!(
        sandbox
            .jobtile(&["run", "job"])
            .exits(0)
            .stdout
            .split_whitespace()
            .nth(1),
        planned.as_str()
    );
}

#[test]
fn ranks_get_their_variables_and_the_job_has_the_last_word() {
    let script = "echo $JOBTILE_RANK/$JOBTILE_SIZE $JOBTILE_COMPONENT $OMP_NUM_THREADS $A $B ${GOMP_CPU_AFFINITY-none} $(cat)";
    let sandbox = sandbox(
        script,
        "setup = 'export A=from-setup B=lost'\nstdin = 'in'\n[environment]\nB = 'x,{{nodes}}'\nOMP_NUM_THREADS = 3",
    );
    sandbox.write("in", "input");
    let done = Done::of(
        sandbox
            .command(&["run", "job"])
            .env("GOMP_CPU_AFFINITY", "0"),
    )
    .exits(0);
    assert_eq!(
        done.sorted_lines(),
        [
            "0/2 main 3 from-setup x,1 none input",
            "1/2 main 3 from-setup x,1 none"
        ]
    );
}

#[test]
fn arguments_arrive_byte_for_byte_even_across_setup() {
    let sandbox = Sandbox::new();
    let words: [&[u8]; 6] = [b"a b", b"", b"{{x}}", b"$HOME", b"\xff\n", b"--set"];
    for setup in ["setup=", "setup=true"] {
        let output = sandbox
            .command(&["run", "--set", setup, "--", "printf", "[%s]"])
            .args(words.map(OsStr::from_bytes))
            .output()
            .unwrap();
        assert_eq!(output.stdout, b"[a b][][{{x}}][$HOME][\xff\n][--set]");
    }
}

#[test]
fn the_first_failure_ends_the_job_and_leaves_no_process() {
    let script =
        "if [ $JOBTILE_RANK = 0 ]; then trap '' TERM; setsid sleep 600 & echo $! >stray; echo $$ >stubborn; wait; fi
                  until [ -s stubborn ]; do sleep 0.05; done; exit 3";
    let sandbox = sandbox(script, "");
    sandbox.jobtile(&["run", "job"]).exits(3).says("rank 1 on");
    assert!(sandbox.is_gone("stray") && sandbox.is_gone("stubborn"));
}

#[test]
fn each_way_to_end_has_its_code() {
    let sandbox = Sandbox::new();
    sandbox.write("tool", "#!/bin/sh");
    for (arguments, code, words) in [
        (
            &["--", "sh", "-c", "kill -SEGV $$"][..],
            139,
            "died of SIGSEGV",
        ),
        (&["--", "./absent"], 127, "cannot start ./absent"),
        (
            &["--set", "walltime=1s", "--", "sleep", "600"],
            124,
            "time limit of 1s",
        ),
        (
            &["--set", "setup=exit 9", "--", "true"],
            9,
            "`setup` exited with code 9",
        ),
        (
            &["--set", "setup=[\"false\", \"true\"]", "--", "true"],
            1,
            "setup failed at: false",
        ),
        (
            &["--set", "directory=absent", "--", "true"],
            125,
            "does not exist",
        ),
        (
            &["-t", "16000", "--", "true"],
            125,
            "none of these hosts holds a rank",
        ),
    ] {
        sandbox
            .jobtile(&[&["run"], arguments].concat())
            .exits(code)
            .says(words);
    }
}

#[test]
fn signals_reach_the_ranks_once_and_leave_them_time() {
    let script = "trap 'echo usr1 >>log' USR1; trap 'sleep 0.3; echo saved >>log; exit 5' TERM; echo up >>log; while :; do sleep 0.05; done";
    for keys in ["", "setup = 'true'"] {
        let sandbox = sandbox(script, keys);
        let mut run = sandbox
            .command(&["run", "job"])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        for (word, name) in [("up", "USR1"), ("usr1", "TERM")] {
            until(word, || {
                sandbox.read_or_empty("log").matches(word).count() == 2
            });
            signal(run.id(), name);
        }
        assert_eq!(run.wait().unwrap().code(), Some(5));
        assert_eq!(sandbox.read("log"), "up\nup\nusr1\nusr1\nsaved\nsaved\n");
    }
}

#[test]
fn ranks_die_with_a_jobtile_that_is_killed() {
    let sandbox = sandbox("sleep 600 & echo $! >child$JOBTILE_RANK; wait", "");
    let mut run = sandbox
        .command(&["run", "job"])
        .env("TMPDIR", sandbox.path(""))
        .spawn()
        .unwrap();
    until("the ranks start", || {
        !sandbox.read_or_empty("child0").is_empty() && !sandbox.read_or_empty("child1").is_empty()
    });
    run.kill().and_then(|()| run.wait()).unwrap();
    until("they end", || {
        sandbox.is_gone("child0") && sandbox.is_gone("child1")
    });
}

#[test]
fn a_run_that_asks_for_no_cores_floats_on_a_machine_that_is_taken() {
    let sandbox = Sandbox::new();
    let mut first = sandbox
        .command(&[
            "run",
            "--set",
            "exclusive=true",
            "--",
            "sh",
            "-c",
            "echo >up; exec sleep 600",
        ])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    until("the first starts", || {
        !sandbox.read_or_empty("up").is_empty()
    });
    let floats = |setting| {
        sandbox
            .jobtile(&[
                "run",
                "--set",
                setting,
                "--",
                "printenv",
                "JOBTILE_FLOATING",
            ])
            .exits(0)
    };
    assert_eq!(floats("cores_per_process=0").stdout, "1\n");
    signal(first.id(), "TERM");
    assert_eq!(first.wait().unwrap().code(), Some(143));
    assert_eq!(floats("cores_per_process=1").stdout, "0\n");
}

#[test]
fn a_run_in_a_script_inherits_the_geometry() {
    let sandbox = sandbox("echo $JOBTILE_RANK/$JOBTILE_SIZE", "");
    let script = "script=echo once; jobtile run -- ./rank; jobtile run -n 1 -- ./rank; exit 4";
    assert_eq!(
        sandbox
            .jobtile(&["run", "job", "--set", "command=", "--set", script])
            .exits(4)
            .sorted_lines(),
        ["0/1", "0/2", "1/2", "once"]
    );
}

#[test]
fn a_warning_signal_comes_before_the_time_limit() {
    let script = "trap 'echo warned; exit 0' USR2; echo >>ready; while :; do sleep 0.05; done";
    let done = with_enough_time("both ranks set their traps", |seconds| {
        let before = 600 - seconds;
        let keys = format!("walltime = '10m'\nwarn = {{ signal = 'USR2', before = '{before}s' }}");
        let sandbox = sandbox(script, &keys);
        let done = sandbox.jobtile(&["run", "job"]);
        (sandbox.read_or_empty("ready").lines().count() == 2).then_some(done)
    });
    assert_eq!(done.exits(0).stdout, "warned\nwarned\n");
}
