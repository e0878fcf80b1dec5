//! Every rank gets one TERM and time to save, its files are staged out, and nothing runs on.

use crate::support::{Sandbox, until};
use crate::{inside, on_both, shell};

/// Saves for longer than a launcher would wait, and less long than the testbed's Grid Engine gives notice.
const SAVER: &str = "#!/bin/bash\nmkdir -p logs; log=logs/$JOBTILE_RANK; trap 'echo term >>$log' TERM; touch up.$JOBTILE_RANK\n\
                     until [ -s $log ]; do sleep 0.1; done; for _ in 1 2 3 4 5; do sleep 0.4; done; echo saved >>$log";
const ON_TWO_HOSTS: &str =
    "processes = 2\nprocesses_per_node = 1\nstage_out = [{ from = 'logs', to = 'out' }]";

fn started(scheduler: &str, keys: &str) -> Sandbox {
    let sandbox = inside(&[scheduler]);
    sandbox.write("saver", SAVER);
    sandbox.submit(&format!("{keys}\n{ON_TWO_HOSTS}"));
    until("the ranks start", || {
        sandbox.path("up.0").exists() && sandbox.path("up.1").exists()
    });
    sandbox
}

#[track_caller]
fn assert_saved(sandbox: &Sandbox, what: &str) {
    let logs = sandbox.jobtile(&["logs", "j1"]).stderr;
    assert_eq!(
        [sandbox.read("out/0"), sandbox.read("out/1")],
        ["term\nsaved\n"; 2],
        "{what}\n{logs}"
    );
}

fn cancelled_jobs_save(scheduler: &str) {
    for keys in [
        "command = './saver'\nlauncher = 'direct'",
        "command = './saver'\nlauncher = 'openmpi'",
        "command = './saver'\nlauncher = 'hydra'\nsetup = 'true'",
        "script = 'jobtile run -- ./saver'\nlauncher = 'openmpi'",
    ] {
        let sandbox = started(scheduler, keys);
        sandbox.jobtile(&["cancel", "j1"]).exits(0);
        sandbox
            .jobtile(&["wait", "j1"])
            .exits(125)
            .says("was cancelled");
        assert_saved(&sandbox, &format!("{scheduler}: {keys}"));
        if scheduler != "sge" {
            let id = sandbox.status("j1")["native_id"]
                .as_str()
                .unwrap()
                .to_owned();
            until("Slurm agrees", || {
                shell(&sandbox, &format!("squeue -h -t all -o %T -j {id}")).stdout == "CANCELLED\n"
            });
        }
    }
}

#[test]
#[ignore = "needs the testbed"]
fn a_cancelled_job_saves_its_work_under_each_launcher() {
    on_both(cancelled_jobs_save);
    cancelled_jobs_save("slurm-24");
}

#[test]
#[ignore = "needs the testbed"]
fn a_job_saves_its_work_at_its_limit() {
    on_both(|scheduler| {
        let sandbox = started(
            scheduler,
            "command = './saver'\nlauncher = 'openmpi'\nwalltime = '20s'",
        );
        sandbox.jobtile(&["wait", "j1"]).exits(124);
        assert_saved(&sandbox, scheduler);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn one_member_is_cancelled_and_then_the_rest() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        sandbox.submit(
            "command = ['sh', '-c', 'touch up.{{n}}; sleep 600']\nsweep = { n = [1, 2, 3, 4], max_running = 2 }",
        );
        until("two run", || {
            sandbox.path("up.1").exists() && sandbox.path("up.2").exists()
        });
        sandbox.jobtile(&["cancel", "j1.2"]).exits(0);
        until("the third runs", || sandbox.path("up.3").exists());
        assert_eq!(sandbox.status("j1.1")["state"], "running");
        sandbox.jobtile(&["cancel", "j1"]).exits(0);
        sandbox
            .jobtile(&["wait", "j1"])
            .exits(125)
            .says("4 cancelled");
        assert!(!sandbox.path("up.4").exists());
    });
}

#[test]
#[ignore = "needs the testbed"]
fn ranks_that_take_no_notice_do_not_outlive_a_grid_engine_job() {
    for launcher in ["direct", "openmpi", "hydra"] {
        let sandbox = inside(&["sge"]);
        let stubborn = "trap '' TERM; setsid flock lock.$JOBTILE_RANK sh -c 'touch up.$JOBTILE_RANK; sleep 600' & wait";
        sandbox.write("stubborn", &format!("#!/bin/bash\n{stubborn}"));
        sandbox.submit(&format!(
            "command = './stubborn'\nlauncher = '{launcher}'\nprocesses = 2\nprocesses_per_node = 1"
        ));
        until("the ranks start", || {
            sandbox.path("up.0").exists() && sandbox.path("up.1").exists()
        });
        sandbox.jobtile(&["cancel", "j1"]).exits(0);
        sandbox.jobtile(&["wait", "j1"]).exits(125);
        until(launcher, || {
            shell(&sandbox, "flock -n lock.0 true && flock -n lock.1 true").code == 0
        });
    }
}

#[test]
#[ignore = "needs the testbed"]
fn the_notice_of_a_suspension_reaches_no_rank() {
    let sandbox = inside(&["sge"]);
    sandbox.write(
        "waiter",
        "#!/bin/sh\ntouch up.$JOBTILE_RANK; until [ -e go ]; do sleep 0.1; done",
    );
    sandbox.submit("script = 'jobtile run -- ./waiter'\nlauncher = 'openmpi'\nprocesses = 2\nprocesses_per_node = 1");
    until("the ranks start", || {
        sandbox.path("up.0").exists() && sandbox.path("up.1").exists()
    });
    let id = sandbox.status("j1")["native_id"]
        .as_str()
        .unwrap()
        .to_owned();
    shell(&sandbox, &format!("qmod -sj {id}")).exits(0);
    let script = sandbox
        .path("home/jobs/j1/runs/1/job.sh")
        .display()
        .to_string();
    let is_stopped = |line: &str| line.starts_with('T') && line.ends_with(&script);
    until("the script is stopped", || {
        sandbox.sh("ps -eo state=,args=").lines().any(is_stopped)
    });
    shell(&sandbox, &format!("qmod -usj {id}; touch go")).exits(0);
    sandbox.jobtile(&["wait", "j1"]).exits(0);
}

#[test]
#[ignore = "needs the testbed"]
fn slurms_own_term_is_not_doubled() {
    let sandbox = started("slurm", "command = './saver'\nlauncher = 'direct'");
    let id = sandbox.status("j1")["native_id"]
        .as_str()
        .unwrap()
        .to_owned();
    shell(&sandbox, &format!("scancel {id}")).exits(0);
    sandbox.jobtile(&["wait", "j1"]).exits(125);
    until("they have saved", || {
        sandbox.read_or_empty("logs/0").contains("saved")
            && sandbox.read_or_empty("logs/1").contains("saved")
    });
    assert_eq!(
        [sandbox.read("logs/0"), sandbox.read("logs/1")],
        ["term\nsaved\n"; 2]
    );
}

#[test]
#[ignore = "needs the testbed"]
fn ctrl_c_leaves_the_ranks_of_a_launcher_their_time() {
    for launcher in ["openmpi", "hydra"] {
        let sandbox = inside(&["slurm", "--host", "n4a"]);
        sandbox.write("saver", &SAVER.replace("TERM", "INT"));
        let run =
            format!("exec ./jobtile run --cluster local -n 2 --set launcher={launcher} -- ./saver");
        let keys = "until [ -e up.0 -a -e up.1 ]; do sleep 0.1; done; printf '\\3'";
        let done = shell(
            &sandbox,
            &format!(
                "script -qec '{run}' /dev/null < <({keys}; until grep -qs saved logs/1 || ((SECONDS > 60)); do sleep 0.1; done)"
            ),
        );
        assert_eq!(
            [sandbox.read("logs/0"), sandbox.read("logs/1")],
            ["term\nsaved\n"; 2],
            "{launcher}: {}",
            done.stdout
        );
    }
}

#[test]
#[ignore = "needs the testbed"]
fn a_script_that_outruns_the_schedulers_signal_has_not_succeeded() {
    let sandbox = inside(&["slurm"]);
    sandbox.write("model", "#!/bin/sh\necho $$ >child; exec sleep 600");
    let id = sandbox.submit("hosts = 'n4a'\nscript = './model || touch over'");
    until("it runs", || sandbox.read_or_empty("child").ends_with('\n'));
    // These are Slurm's signals in its order, with a pause where a busy host may have one.
    let signals = "top=$(<child); while parent=$(awk '/^PPid/ { print $2 }' /proc/$top/status) && \
                   [[ $(</proc/$parent/comm) != slurmstepd ]]; do top=$parent; done; \
                   kill -CONT $top; kill $(<child); until [ -e over ]; do sleep 0.1; done; sleep 0.5; kill $top";
    let node = inside(&["slurm", "--host", "n4a"]);
    shell(
        &node,
        &format!("cd {}; {signals}", sandbox.path("").display()),
    )
    .exits(0);
    sandbox.jobtile(&["wait", &id]).says("told to end");
    assert_eq!(sandbox.status(&id)["state"], "cancelled");
}

#[test]
#[ignore = "needs the testbed"]
fn a_job_that_cannot_be_signalled_yet_is_cancelled_all_the_same() {
    let sandbox = inside(&["slurm"]);
    // Slurm answers so between a job's start and that of its script.
    sandbox.write(
        "scancel",
        "#!/bin/sh\n[ $1 = --batch ] || exec /usr/bin/scancel \"$@\"\ntouch refused\n\
         echo \"scancel: error: Kill job error on job id $3: Invalid job id specified\" >&2; exit 1",
    );
    let id = sandbox.submit("command = ['sh', '-c', 'touch up; sleep 600']");
    until("it runs", || sandbox.path("up").exists());
    sandbox.jobtile(&["cancel", &id]).exits(0);
    sandbox.jobtile(&["wait", &id]).exits(125);
    assert!(sandbox.path("refused").exists());
    assert_eq!(sandbox.status(&id)["state"], "cancelled");
}
