//! Faults that are brought about on purpose. No job may be lost, sent twice, or taken for a success.

use crate::support::{Done, Sandbox, until};
use crate::{SCHEDULERS, inside, on_both, shell};

const MARKING: &str = "command = ['sh', '-c', 'echo {{job_id}} >>ran']";

/// Every job in the store ends, and those that succeeded are those that ran, once each.
#[track_caller]
fn assert_accounted_for(sandbox: &Sandbox, home: &str) -> usize {
    let jobs = || {
        shell(
            sandbox,
            &format!("JOBTILE_HOME={home} JOBTILE_GRACE=5 ./jobtile status --format json"),
        )
        .exits(0)
        .json()["jobs"]
            .as_array()
            .unwrap()
            .clone()
    };
    until("all have ended", || {
        jobs()
            .iter()
            .all(|job| job["state"] == "succeeded" || job["state"] == "lost")
    });
    let mut succeeded: Vec<_> = jobs()
        .iter()
        .filter(|job| job["state"] == "succeeded")
        .map(|job| job["id"].as_str().unwrap().to_owned())
        .collect();
    succeeded.sort();
    assert_eq!(
        shell(sandbox, "touch ran; cat ran").sorted_lines(),
        succeeded
    );
    succeeded.len()
}

#[test]
#[ignore = "needs the testbed"]
fn a_submission_may_be_killed_at_any_step() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        sandbox.write(
            "site",
            &sandbox
                .jobtile(&["cluster", "--format", "toml"])
                .exits(0)
                .stdout,
        );
        sandbox.write("job.toml", MARKING);
        // Kills at the first such call, then at the second, until one submission gets through.
        let script = "for call in mkdir fsync renameat wait4; do for n in $(seq 8); do \
                      strace -qqo /dev/null -e inject=$call:signal=KILL:when=$n ./jobtile submit job.toml --cluster site && break; \
                      echo killed; done; done";
        let kills = shell(&sandbox, script).stdout.matches("killed").count();
        assert!(
            kills >= 12 && assert_accounted_for(&sandbox, "home") >= 4,
            "{kills}"
        );
    });
}

#[test]
#[ignore = "needs the testbed"]
fn twenty_submissions_at_once_each_run_once() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        sandbox.write("job.toml", MARKING);
        shell(
            &sandbox,
            "seq 20 | xargs -P 20 -I {} ./jobtile submit job.toml",
        )
        .exits(0);
        assert_eq!(assert_accounted_for(&sandbox, "home"), 20);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_full_disk_stops_a_submission_before_the_scheduler_has_it_or_not_at_all() {
    let sandbox = inside(&["slurm"]);
    let site = sandbox
        .jobtile(&["cluster", "--format", "toml"])
        .exits(0)
        .stdout;
    sandbox.write(
        "site",
        &format!(
            "shared_directory = '{}'\n{site}",
            sandbox.path("shared").display()
        ),
    );
    sandbox.write("job.toml", MARKING);
    let home = "/run/scratch/small";
    let script = format!(
        "mkdir {home}; mount -t tmpfs -o size=4k tmpfs {home}; for pages in 1 2 3 4 5 6 7; do mount -o remount,size=$((4 * pages))k {home}; \
         JOBTILE_HOME={home} ./jobtile submit job.toml --cluster site >/dev/null; echo $?; done"
    );
    let done = shell(&sandbox, &script).says("o space left on device");
    let sent = done.stdout.lines().filter(|code| *code == "0").count();
    assert!(
        sent > 0 && done.stdout.lines().all(|code| code == "0" || code == "3"),
        "{}",
        done.stdout
    );
    assert_eq!(assert_accounted_for(&sandbox, home), sent);
    shell(&sandbox, &format!("umount {home}; rmdir {home}")).exits(0);
}

/// The testbed's controller, stopped for as long as this lives.
struct Stopped<'a>(&'a Sandbox);

impl<'a> Stopped<'a> {
    fn signal(sandbox: &Sandbox, name: &str) {
        shell(
            sandbox,
            &format!("kill -{name} $(pidof slurmctld sge_qmaster)"),
        )
        .exits(0);
    }

    fn new(sandbox: &'a Sandbox) -> Self {
        Self::signal(sandbox, "STOP");
        Self(sandbox)
    }
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        Self::signal(self.0, "CONT");
    }
}

#[test]
#[ignore = "needs the testbed"]
fn a_controller_that_stops_during_submit_or_wait_costs_no_job() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        sandbox.write(
            "site",
            &sandbox
                .jobtile(&["cluster", "--format", "toml"])
                .exits(0)
                .stdout,
        );
        let running = sandbox
            .submit("script = 'until [ -e go ]; do sleep 0.1; done; echo $JOBTILE_JOB_ID >>ran'");
        until("it runs", || sandbox.status(&running)["state"] == "running");
        sandbox.write("job.toml", MARKING);
        let (stopped, impatient) = (Stopped::new(&sandbox), |arguments: &[&str]| {
            Done::of(sandbox.command(arguments).env("JOBTILE_TIMEOUT", "2"))
        });
        impatient(&["submit", "job.toml", "--cluster", "site"])
            .exits(3)
            .says("stored as j2");
        assert_eq!(
            impatient(&["status", &running, "--format", "json"])
                .exits(0)
                .json()["jobs"][0]["stale"],
            true
        );
        sandbox.write("go", "");
        impatient(&["wait", &running]).exits(0);
        drop(stopped);
        assert!(assert_accounted_for(&sandbox, "home") >= 1);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_checkpoint_chain_is_warned_requeued_and_carried_on() {
    for scheduler in SCHEDULERS {
        let sandbox = inside(&[scheduler]);
        sandbox.write(
            "model",
            "#!/bin/bash\ntrap 'echo saved; exit 0' USR1; trap 'exit 0' TERM; echo started; sleep 600 & wait",
        );
        let keys = "command = './model'\nstdout = 'log'\nrequeue = true\nwalltime = '10m'";
        let first = sandbox.submit(&format!(
            "{keys}\nwarn = {{ signal = 'USR1', before = '590s' }}"
        ));
        let second = sandbox.submit(&format!(
            "command = 'grep -c saved log'\nafter_any = ['{first}']"
        ));
        until("it runs", || sandbox.read_or_empty("log") == "started\n");
        let id = sandbox.status(&first)["native_id"]
            .as_str()
            .unwrap()
            .to_owned();
        // Slurm would keep a requeued job back for two minutes.
        let slurm = format!(
            "scontrol requeue {id}; until scontrol update job={id} starttime=now; do sleep 0.5; done"
        );
        shell(
            &sandbox,
            &if scheduler == "slurm" {
                slurm
            } else {
                format!("qmod -rj {id}")
            },
        )
        .exits(0);
        sandbox.jobtile(&["wait", &first, &second]).exits(0);
        assert_eq!(
            (
                &*sandbox.read("log"),
                &*sandbox.jobtile(&["logs", &second]).stdout
            ),
            ("started\nstarted\nsaved\n", "1\n")
        );
    }
}
