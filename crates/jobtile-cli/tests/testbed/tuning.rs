//! `tune` and `shell`. The programs sleep, by amounts that differ far more than a busy machine can blur.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Done, Sandbox, repository, until};
use crate::{SCHEDULERS, compile, inside};

fn tune(sandbox: &Sandbox, more: &[&str]) -> Done {
    sandbox.jobtile(&[&["tune", "job.toml", "--format", "json"], more].concat())
}

/// A node of 16 cores without a scheduler.
fn one_machine() -> Sandbox {
    let mut sandbox = inside(&["slurm", "--host", "n16a"]);
    sandbox
        .prefix
        .extend(["env".into(), "JOBTILE_CLUSTER=local".into()]);
    sandbox
}

fn states(tuning: &Value) -> Vec<&str> {
    let trials = tuning["trials"].as_array().unwrap().iter();
    trials
        .map(|trial| trial["state"].as_str().unwrap())
        .collect()
}

#[test]
#[ignore = "needs the testbed"]
fn a_trial_reaches_none_of_the_users_files_and_the_best_is_written() {
    let mut sandbox = inside(&["slurm"]);
    let elsewhere = Sandbox::new();
    let (here, there) = (sandbox.path(""), elsewhere.path(""));
    let name = here.file_name().unwrap().display();
    sandbox.prefix.extend([
        "env".into(),
        format!("OUT={}result", here.display()),
        format!("ABOVE={}", here.parent().unwrap().display()),
    ]);
    let (here, there) = (here.display(), there.display());
    sandbox.sh(&format!("echo mine | tee result {there}linked >{there}staged; ln -s {there}linked link; ln -s {here}result inner"));
    sandbox.write(
        "app",
        &format!(
            "#!/bin/sh\nset -e\n[ $JOBTILE_RANK = 0 ] || exit 0\ngrep -q mine link\n\
             for file in result link inner {here}result \"$1\" $SLURM_SUBMIT_DIR/result $OUT $ABOVE/{name}/result ../escaped; do echo trial >$file; done\n\
             case $OMP_NUM_THREADS in 1) sleep 12;; 2) ;; *) exit 9;; esac"
        ),
    );
    let job = format!(
        "command = ['./app', '{here}result']\nlauncher = 'direct'\nstdout = 'log'\n# The size.\nprocesses = 4 # ranks\n\
         [[stage_out]]\nfrom = 'result'\nto = '{there}staged'\nif_exists = 'overwrite'\n"
    );
    sandbox.write("job.toml", &job);

    let tuning = tune(&sandbox, &["--write"]).exits(0).json();
    assert_eq!(states(&tuning), ["succeeded", "succeeded", "failed"]);
    assert_eq!(
        tuning["best"]["set"],
        json!({"processes": 2, "threads_per_process": 2})
    );
    let written = job.replace("4 # ranks\n", "2 # ranks\nthreads_per_process = 2\n");
    assert_eq!(sandbox.read("job.toml"), written);
    assert_eq!(
        sandbox.sh(&format!("cat result {there}linked {there}staged")),
        "mine\nmine\nmine\n"
    );
    assert!(!sandbox.path("log").exists() && !sandbox.path("../escaped").exists());
    assert_eq!(sandbox.sh("find home/tune -name 'run-*'"), "");
}

#[test]
#[ignore = "needs the testbed"]
fn a_trial_has_its_own_of_the_files_that_the_job_names_elsewhere() {
    let mut sandbox = one_machine();
    let scratch = Sandbox::new();
    scratch.sh(
        "chmod 755 .; mkdir results case tools; echo mine | tee results/a case/b md.log 'two words' >frame.1",
    );
    // A program finds its other parts beside itself.
    scratch.write("tools/check", "#!/bin/sh\ntest -e ${0%/*}/part");
    scratch.write("tools/part", "");
    let before = scratch.sh("grep -r . . | sort; ls -R");
    let there = scratch.path("").display().to_string();
    sandbox.prefix.push(format!("SCRATCH={there}"));
    sandbox.write("input", &format!("{there}frame.1\n"));
    sandbox.write(
        "app",
        "#!/bin/sh -e\n[ $JOBTILE_RANK = 0 ] || exit 0\n$SCRATCH/tools/check\n\
         for file in $1/a $2.log \"$3\" $(cat input); do grep -q mine \"$file\"; echo trial >\"$file\"; done\n\
         echo trial >$2.new; mkdir -p ${SCRATCH}/new/deep; cd $SCRATCH/case; rm b\n\
         [ $OMP_NUM_THREADS = 1 ] || exit 9",
    );
    sandbox.write(
        "job.toml",
        &format!(
            "command = ['./app', '{there}results/', '{there}md', '{there}two words']\nlauncher = 'direct'\nprocesses = 2"
        ),
    );
    let tuning = tune(&sandbox, &[]).exits(0).json();
    assert_eq!(states(&tuning), ["succeeded", "failed"]);
    assert_eq!(scratch.sh("grep -r . . | sort; ls -R"), before);
}

#[test]
#[ignore = "needs the testbed"]
fn an_interrupted_tuning_goes_on_until_a_file_changes() {
    let sandbox = one_machine();
    let signs = Sandbox::new();
    let folder = signs.path("");
    let in_place = ["--in-place", folder.to_str().unwrap()];
    sandbox.write(
        "app",
        &format!(
            "#!/bin/sh\ncd {}\n[ $JOBTILE_RANK = 0 ] || exit 0\necho $OMP_NUM_THREADS >>started\n\
             until [ -e go ]; do sleep 0.1; done\n[ $OMP_NUM_THREADS = 2 ] || exit 0\nexit 3",
            folder.display()
        ),
    );
    sandbox.write(
        "job.toml",
        "command = './app'\nlauncher = 'direct'\nprocesses = 2",
    );
    let line = format!(
        "./jobtile tune job.toml --in-place {0} & until [ -e {0}stop ]; do sleep 0.1; done; kill $!; wait",
        folder.display()
    );
    let mut first = sandbox.other("sh");
    let mut first = first
        .args(["-c", &line])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    until("the first run is in the journal", || {
        signs.path("started").exists() && sandbox.sh("cat home/tune/*/runs.json").contains("j1")
    });
    tune(&sandbox, &in_place)
        .exits(1)
        .says("another `jobtile tune` is at work");
    signs.write("stop", "");
    first.wait().unwrap();

    signs.write("go", "");
    let tuning = tune(&sandbox, &in_place)
        .exits(0)
        .says("taking up 1 earlier run")
        .json();
    assert_eq!(tuning["best"]["jobs"], json!(["j1"]));
    assert_eq!(signs.read("started"), "1\n2\n");

    sandbox.write("app", "#!/bin/sh\nexit 4");
    tune(&sandbox, &in_place)
        .exits(1)
        .says("app has changed")
        .says("fails as it is written");
}

fn build_coupled(sandbox: &Sandbox) {
    let mut command = Command::new("mpicc.openmpi");
    command.arg("-o").arg(sandbox.path("coupled"));
    Done::of(command.arg(repository().join("examples/coupled.c"))).exits(0);
}

#[test]
#[ignore = "needs the testbed"]
fn the_split_of_a_coupled_job_is_balanced() {
    let sandbox = inside(&["sge"]);
    build_coupled(&sandbox);
    sandbox.write(
        "job.toml",
        "[[component]]\nname = 'ice'\ncommand = './coupled 5 600'\nprocesses = 3\n\
         [[component]]\nname = 'ocean'\ncommand = './coupled 5 1800'\nprocesses = 1",
    );
    let tuning = tune(&sandbox, &[]).exits(0).json();
    let best = json!({"component.ice.processes": 1, "component.ocean.processes": 3});
    assert_eq!(tuning["best"]["set"], best);
}

#[test]
#[ignore = "needs the testbed"]
fn runs_that_are_stopped_are_compared_by_their_steps_for_time_or_for_cost() {
    let sandbox = inside(&["slurm"]);
    build_coupled(&sandbox);
    // A step takes 1200 ms on one node, and 450 ms on four.
    sandbox.write("job.toml", "command = './coupled 100000 1000 200'");
    let options = ["--nodes", "1,4", "--for", "20s"];
    let tuning = tune(&sandbox, &options).exits(0).json();
    assert_eq!(states(&tuning), ["stopped", "stopped"]);
    assert_eq!(tuning["best"]["set"]["total_nodes"], 4);
    assert!(tuning["best"]["seconds_per_step"].as_f64() >= Some(0.4));

    let tuning = tune(&sandbox, &[&options[..], &["--goal", "cost"]].concat());
    assert_eq!(tuning.exits(0).says("taking up").json()["best"]["nodes"], 1);
}

#[test]
#[ignore = "needs the testbed"]
fn a_program_without_mpi_keeps_its_one_rank_and_what_does_not_end_in_time_loses() {
    let sandbox = one_machine();
    sandbox.write("app", "#!/bin/sh\n[ $OMP_NUM_THREADS = 2 ] || sleep 600");
    sandbox.write("job.toml", "command = './app'\nthreads_per_process = 2");
    let tuning = tune(&sandbox, &["--for", "10s"])
        .exits(0)
        .says("only its threads are varied")
        .json();
    assert_eq!(states(&tuning), ["succeeded", "stopped"]);
    assert_eq!(
        tuning["trials"][1]["set"],
        json!({"processes": 1, "threads_per_process": 1})
    );
    assert_eq!(tuning["edit"], json!({}));
}

/// Types a run into a shell of two ranks, and then has a shell run one command.
pub fn runs_in_a_shell(scheduler: &str) {
    let sandbox = inside(&[scheduler, "--user"]);
    compile(&sandbox, "openmpi");
    sandbox.write(
        "job.toml",
        "processes = 2\nthreads_per_process = 3\nprocesses_per_node = 1\nwalltime = '5m'",
    );
    sandbox.write(
        "typed",
        "echo on-$(hostname) $MINE-${BASH:+42}; jobtile run -- ./hello; exit 5\n",
    );
    // `script` gives the shell a terminal. The user is impatient at first, and types once the shell has begun.
    let line = "{ echo; until grep -qs 'in this shell' seen; do sleep 0.2; done; sleep 1; cat typed; \
                      until [ -e ended ]; do sleep 0.2; done; } | \
                    MINE=kept SHELL=/bin/bash script -qfec './jobtile shell job.toml; code=$?; touch ended; exit $code' seen";
    let output = Done::of(sandbox.other("sh").args(["-c", line]))
        .exits(5)
        .stdout;
    assert!(
        output.contains("on-n") && output.contains("kept-42"),
        "{output}"
    );
    let ranks: Vec<&str> = output
        .lines()
        .filter(|line| line.contains("of 2 host"))
        .collect();
    assert_eq!(ranks.len(), 2, "{output}");
    assert!(
        ranks.iter().all(|line| line.contains("threads 3")),
        "{output}"
    );

    let once = sandbox.jobtile(&["shell", "-n", "2", "--", "jobtile", "run", "--", "./hello"]);
    if matches!(scheduler, "pbs" | "torque") {
        once.exits(125).says("only at a terminal");
    } else {
        assert_eq!(once.exits(0).stdout.matches("of 2 host").count(), 2);
    }
}

#[test]
#[ignore = "needs the testbed"]
fn a_run_in_a_shell_inherits_the_geometry_and_the_environment() {
    for scheduler in SCHEDULERS {
        runs_in_a_shell(scheduler);
    }
}
