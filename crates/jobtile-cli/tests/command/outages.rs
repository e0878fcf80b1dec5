//! A Slurm of stand-in commands that fails in chosen ways. No job may be lost, sent twice, or taken for a success.

use std::process::Command;

use crate::support::{Done, Sandbox};
use crate::with_clusters;

const DOWN: &str = "echo 'error: Unable to contact slurm controller (connect failure)' >&2; exit 1";

struct Site(Sandbox);

impl Site {
    fn new(sbatch: &str) -> Self {
        let site = Self(with_clusters());
        site.0.write("job", "command = 'touch ran'");
        site.stand_in("sbatch", &format!("echo \"$@\" >>sent; env >environment; {sbatch}"));
        site.stand_in("sacct", "");
        site
    }

    fn stand_in(&self, name: &str, script: &str) {
        self.0.write(name, &format!("#!/bin/sh\n{script}\n"));
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.0.command(arguments);
        command.env("JOBTILE_CLUSTER", "gpu.toml").env("JOBTILE_TIMEOUT", "3").env("JOBTILE_OUTAGE", "0");
        command
    }

    fn jobtile(&self, arguments: &[&str]) -> Done {
        Done::of(&mut self.command(arguments))
    }

    /// As if the grace for late records had run out.
    fn state_later(&self) -> serde_json::Value {
        Done::of(self.command(&["status", "j1", "--format", "json"]).env("JOBTILE_GRACE", "0")).exits(0).json()["jobs"]
            [0]["state"]
            .clone()
    }
}

#[test]
fn a_scheduler_that_is_down_or_says_no_leaves_nothing_stored() {
    for (sbatch, code) in [(DOWN, 3), ("echo 'sbatch: error: Invalid account' >&2; exit 1", 1)] {
        let site = Site::new(sbatch);
        site.jobtile(&["submit", "job"]).exits(code).says("nothing was queued");
        site.jobtile(&["submit", "job", "--wait"]).exits(125);
        site.jobtile(&["status"]).exits(0).says("No job");
    }
}

#[test]
fn discovery_gives_up_after_a_bounded_wait() {
    let site = Site::new("");
    site.stand_in("sinfo", "sleep 600");
    site.jobtile(&["submit", "job", "--cluster", "slurm"]).exits(3).says("gave no answer in 3 s");
    site.stand_in("sinfo", "echo nonsense");
    site.jobtile(&["cluster", "--cluster", "slurm"]).exits(3).says("`sinfo").says("nonsense");
}

#[test]
fn a_submission_whose_reply_is_lost_is_found_by_its_token() {
    let site = Site::new("sleep 600");
    site.jobtile(&["submit", "job"]).exits(3).says("stored as j1");
    site.stand_in("squeue", DOWN);
    assert_eq!((site.state_later(), site.0.status("j1")["stale"].clone()), ("submitting".into(), true.into()));
    site.stand_in("squeue", "case \"$*\" in *%k*) echo \"41|other\"; echo \"42|$(grep -o 'jobtile:[0-9a-f]*' sent)\";; *) echo '42|PENDING|Priority';; esac");
    let status = site.0.status("j1");
    assert_eq!([&status["native_id"], &status["state"], &status["reason"]], ["42", "queued", "Priority"]);
    assert_eq!(site.0.read("sent").lines().count(), 1);
}

#[test]
fn a_job_that_was_given_up_does_not_run_if_it_arrives_after_all() {
    let site = Site::new("echo thanks");
    site.jobtile(&["submit", "job"]).exits(3).says("holds no job id");
    site.stand_in("squeue", "");
    assert_eq!(site.state_later(), "lost");
    Done::of(site.0.other("bash").arg("home/jobs/j1/batch.sh")).exits(125);
    assert!(!site.0.path("ran").exists());
}

#[test]
fn only_a_record_proves_a_success() {
    for squeue in ["", "echo '7|COMPLETED|None'"] {
        let site = Site::new("echo 7");
        site.jobtile(&["submit", "job"]).exits(0);
        site.stand_in("squeue", squeue);
        assert_eq!(site.0.status("j1")["state"], "queued");
        assert_eq!(site.state_later(), "lost");
    }
}

#[test]
fn an_outage_keeps_the_last_state_and_wait_gives_up_without_losing_the_job() {
    let site = Site::new("echo 7");
    site.jobtile(&["submit", "job"]).exits(0);
    site.stand_in("squeue", "echo '7|RUNNING|None'");
    assert_eq!(site.0.status("j1")["stale"], false);
    ["squeue", "scancel"].iter().for_each(|name| site.stand_in(name, DOWN));
    site.jobtile(&["wait", "j1"]).exits(125).says("not lost");
    site.jobtile(&["cancel", "j1"]).exits(3);
    assert_eq!(site.state_later(), "running");
    site.stand_in("squeue", "echo '7|TIMEOUT|TimeLimit'");
    site.jobtile(&["wait", "j1"]).exits(124);
}

#[test]
fn one_query_covers_all_jobs_and_an_outer_job_does_not_leak_into_them() {
    let site = Site::new("wc -l <sent");
    for _ in 0..3 {
        Done::of(site.command(&["submit", "job"]).envs([
            ("SLURM_CPU_BIND", "cores"),
            ("SBATCH_NTASKS", "9"),
            ("SBATCH_ACCOUNT", "mine"),
        ]))
        .exits(0);
    }
    assert_eq!(
        site.0
            .read("environment")
            .lines()
            .filter(|line| line.starts_with("SLURM_") || line.starts_with("SBATCH_"))
            .collect::<Vec<_>>(),
        ["SBATCH_ACCOUNT=mine"]
    );
    site.stand_in("squeue", "echo \"$@\" >>asked; for id in 1 2 3; do echo \"$id|RUNNING|None\"; done");
    site.jobtile(&["status"]).exits(0);
    assert!(site.0.read("asked").lines().count() == 1 && site.0.read("asked").contains("--jobs=1,2,3"));
}

#[test]
fn a_sweep_of_ten_thousand_is_a_handful_of_calls() {
    let site = Site::new("wc -l <sent");
    site.0.write("job", "command = 'true'\nsweep = { n = { from = 1, to = 10_000 }, max_running = 50 }");
    site.stand_in("scontrol", "echo 'MaxArraySize            = 4001'");
    site.jobtile(&["submit", "job"]).exits(0);
    let is_about_arrays =
        |word: &&str| word.starts_with("--array") || word.starts_with("--dependency") || word.parse::<u32>().is_ok();
    let sent: Vec<String> = site
        .0
        .read("sent")
        .lines()
        .map(|line| line.split(' ').filter(is_about_arrays).collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(
        sent,
        [
            "--array=1-4000%50 0",
            "--dependency=afterany:1 --array=1-4000%50 4000",
            "--dependency=afterany:2 --array=1-2000%50 8000"
        ]
    );
    site.stand_in("squeue", "echo \"$@\" >>asked; echo '1_[1-2,9]|RUNNING|None'; for id in '1_[3-8,10-4000%50]' '2_[1-4000]' '3_[1-2000]'; do echo \"$id|PENDING|None\"; done");
    assert_eq!(site.0.status("j1")["reason"], "3 running, 9997 queued");
    assert!(site.0.read("asked").lines().count() == 1 && site.0.read("asked").ends_with("--jobs=1,2,3\n"));
}
