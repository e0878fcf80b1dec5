//! A Slurm of stand-in commands that fails in chosen ways. No job may be lost, sent twice, or taken for a success.

use std::process::Command;

use crate::support::{Done, Sandbox, with_enough_time};
use crate::with_clusters;

const DOWN: &str = "echo 'error: Unable to contact slurm controller (connect failure)' >&2; exit 1";

struct Site(Sandbox);

impl Site {
    fn new(sbatch: &str) -> Self {
        let site = Self(with_clusters());
        site.0.write("job", "command = 'touch ran'");
        site.stand_in(
            "sbatch",
            &format!("echo \"$@\" >>sent; env >environment; {sbatch}"),
        );
        site.stand_in("sacct", "");
        site.stand_in("scontrol", "echo ClusterName = east");
        site
    }

    fn stand_in(&self, name: &str, script: &str) {
        self.0.write(name, &format!("#!/bin/sh\n{script}\n"));
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.0.command(arguments);
        command
            .env("JOBTILE_CLUSTER", "gpu.toml")
            .env("JOBTILE_TIMEOUT", "120")
            .env("JOBTILE_OUTAGE", "0");
        command
    }

    fn jobtile(&self, arguments: &[&str]) -> Done {
        Done::of(&mut self.command(arguments))
    }

    /// For a stand-in that hangs.
    fn jobtile_within(&self, seconds: u64, arguments: &[&str]) -> Done {
        Done::of(
            self.command(arguments)
                .env("JOBTILE_TIMEOUT", seconds.to_string()),
        )
    }

    /// As if the grace for late records had run out.
    fn state_later(&self) -> serde_json::Value {
        Done::of(
            self.command(&["status", "j1", "--format", "json"])
                .env("JOBTILE_GRACE", "0"),
        )
        .exits(0)
        .json()["jobs"][0]["state"]
            .clone()
    }
}

#[test]
fn a_scheduler_that_is_down_or_says_no_leaves_nothing_stored() {
    for (sbatch, code) in [
        (DOWN, 3),
        ("echo 'sbatch: error: Invalid account' >&2; exit 1", 1),
    ] {
        let site = Site::new(sbatch);
        site.jobtile(&["submit", "job"])
            .exits(code)
            .says("nothing was queued");
        site.jobtile(&["submit", "job", "--wait"]).exits(125);
        site.jobtile(&["status"]).exits(0).says("No job");
    }
}

#[test]
fn discovery_gives_up_after_a_bounded_wait() {
    let site = Site::new("");
    site.stand_in("sinfo", "sleep 600");
    site.jobtile_within(1, &["submit", "job", "--cluster", "slurm"])
        .exits(3)
        .says("gave no answer in 1 s");
    site.stand_in("sinfo", "echo nonsense");
    site.jobtile(&["cluster", "--cluster", "slurm"])
        .exits(3)
        .says("`sinfo")
        .says("nonsense");
}

#[test]
fn a_submission_whose_reply_is_lost_is_found_by_its_token() {
    let (site, done) = with_enough_time("sbatch takes the job", |seconds| {
        let site = Site::new("touch taken; sleep 600");
        let done = site.jobtile_within(seconds, &["submit", "job"]);
        site.0.path("taken").exists().then_some((site, done))
    });
    done.exits(3).says("stored as j1");
    site.stand_in("squeue", DOWN);
    assert_eq!(
        (site.state_later(), site.0.status("j1")["stale"].clone()),
        ("submitting".into(), true.into())
    );
    site.stand_in("squeue", "case \"$*\" in *%k*) echo \"41|other\"; echo \"42|$(grep -o 'jobtile:[0-9a-f]*' sent)\";; *) echo '42|PENDING|Priority';; esac");
    let status = site.0.status("j1");
    assert_eq!(
        [&status["native_id"], &status["state"], &status["reason"]],
        ["42", "queued", "Priority"]
    );
    assert_eq!(site.0.read("sent").lines().count(), 1);
}

#[test]
fn a_job_that_was_given_up_does_not_run_if_it_arrives_after_all() {
    let site = Site::new("echo thanks");
    site.jobtile(&["submit", "job"])
        .exits(3)
        .says("holds no job id");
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
    ["squeue", "scancel"]
        .iter()
        .for_each(|name| site.stand_in(name, DOWN));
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
    site.stand_in(
        "squeue",
        "echo \"$@\" >>asked; for id in 1 2 3; do echo \"$id|RUNNING|None\"; done",
    );
    site.jobtile(&["status"]).exits(0);
    assert!(
        site.0.read("asked").lines().count() == 1 && site.0.read("asked").contains("--jobs=1,2,3")
    );
}

#[test]
fn a_sweep_of_ten_thousand_is_a_handful_of_calls() {
    let site = Site::new("wc -l <sent");
    site.0.write(
        "job",
        "command = 'true'\nsweep = { n = { from = 1, to = 10_000 }, max_running = 50 }",
    );
    site.stand_in("scontrol", "echo 'MaxArraySize            = 4001'");
    site.jobtile(&["submit", "job"]).exits(0);
    let is_about_arrays = |word: &&str| {
        word.starts_with("--array")
            || word.starts_with("--dependency")
            || word.parse::<u32>().is_ok()
    };
    let sent: Vec<String> = site
        .0
        .read("sent")
        .lines()
        .map(|line| {
            line.split(' ')
                .filter(is_about_arrays)
                .collect::<Vec<_>>()
                .join(" ")
        })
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
    assert!(
        site.0.read("asked").lines().count() == 1
            && site.0.read("asked").ends_with("--jobs=1,2,3\n")
    );
}

#[test]
fn a_query_that_times_out_with_an_empty_list_is_no_empty_queue_and_nonsense_is_an_error() {
    let site = Site::new("echo 7");
    site.jobtile(&["submit", "job"]).exits(0);
    site.stand_in("squeue", "echo '7|RUNNING|None'");
    assert_eq!(site.state_later(), "running");
    site.stand_in(
        "squeue",
        "echo 'slurm_load_jobs error: Socket timed out on send/recv operation' >&2",
    );
    assert_eq!(
        (site.state_later(), site.0.status("j1")["stale"].clone()),
        ("running".into(), true.into())
    );
    site.stand_in("squeue", "echo '<html>'");
    site.jobtile(&["status"])
        .exits(3)
        .says("`squeue --noheader")
        .says("<html>");
}

#[test]
fn another_cluster_is_kept_with_the_id_and_the_user_keeps_the_name() {
    let site = Site::new("echo 'Your quota is 95'; echo 'Submitted batch job 123 on cluster west'");
    site.0.write(
        "job",
        "command = 'true'\nname = 'relax 1/12'\nstdout = 'logs/out.txt'",
    );
    site.jobtile(&["submit", "job"]).exits(0);
    assert!(site.0.path("logs").is_dir());
    ["squeue", "scancel"]
        .iter()
        .for_each(|name| site.stand_in(name, "echo \"$@\" >>asked; echo '123|NEW_WORD|None'"));
    let status = site.0.status("j1");
    assert_eq!(
        [&status["name"], &status["state"], &status["reason"]],
        ["relax 1/12", "queued", "NEW_WORD"]
    );
    site.jobtile(&["cancel", "j1"]).exits(0);
    assert!(
        site.0.read("asked").ends_with("--clusters=west 123\n")
            && site.0.read("asked").contains("west --jobs=123")
    );
}

#[test]
fn a_job_that_cannot_start_says_so_while_it_is_waited_for() {
    let site = Site::new("echo 7");
    site.jobtile(&["submit", "job"]).exits(0);
    site.stand_in(
        "squeue",
        "[ -e asked ] && echo '7|CANCELLED by 1000|None' || echo '7|PENDING|BadConstraints'; touch asked",
    );
    site.jobtile(&["wait", "j1"])
        .exits(125)
        .says("will not start without help: BadConstraints")
        .says("CANCELLED by 1000");
}

#[test]
fn a_preempted_job_has_ended_only_if_it_does_not_return() {
    let site = Site::new("echo 7");
    site.jobtile(&["submit", "job", "--set", "requeue=true"])
        .exits(0);
    site.0.write(
        "home/jobs/j1/started.json",
        r#"{"format": 1, "native_id": "7", "at": 0}"#,
    );
    site.0.write(
        "home/jobs/j1/end.json",
        r#"{"format": 1, "cause": "interrupted", "code": 0}"#,
    );
    for (word, state) in [
        ("PREEMPTED", "running"),
        ("PENDING", "queued"),
        ("NODE_FAIL", "queued"),
    ] {
        site.stand_in("squeue", &format!("echo '7|{word}|None'"));
        assert_eq!(site.0.status("j1")["state"], state);
    }
    assert_eq!(site.state_later(), "cancelled");
}

#[test]
fn a_record_that_is_late_or_half_written_is_waited_for() {
    for word in ["COMPLETED|0:0", "FAILED|3:0"] {
        let site = Site::new("echo 7");
        site.jobtile(&["submit", "job"]).exits(0);
        site.stand_in("squeue", "");
        site.stand_in("sacct", &format!("echo '7|{word}'"));
        for part in ["", r#"{"format": 1, "cause": "program", "code": 0"#] {
            site.0.write("home/jobs/j1/end.json", part);
            assert_eq!(site.0.status("j1")["state"], "queued");
        }
        site.0.write(
            "home/jobs/j1/end.json",
            r#"{"format": 1, "cause": "program", "code": 3}"#,
        );
        site.jobtile(&["wait", "j1"]).exits(3);
    }
}

#[test]
fn a_listing_opens_only_the_folders_of_jobs_that_have_not_ended() {
    let site = Site::new("echo 7");
    site.jobtile(&["submit", "job"]).exits(0);
    let each = |script: &str| {
        Done::of(site.0.other("sh").args([
            "-c",
            &format!("cd home/jobs; for n in $(seq 2 100); do {script}; done"),
        ]))
        .exits(0)
    };
    each(
        r#"cp -r j1 j$n; sed -i "s|/j1|/j$n|" j$n/job.json; echo '{"format": 1, "cause": "program", "code": 0}' >j$n/end.json"#,
    );
    site.stand_in("squeue", "echo '7|RUNNING|None'");
    let listing = site.jobtile(&["status"]).exits(0).stdout;
    assert_eq!(
        (
            listing.matches("succeeded").count(),
            listing.matches("running").count()
        ),
        (99, 1)
    );
    site.0.write(
        "home/jobs/ended.jsonl",
        &site.0.read("home/jobs/ended.jsonl")[..300],
    );
    assert_eq!(site.jobtile(&["status"]).stdout, listing);
    each("rm j$n/*");
    assert_eq!(site.jobtile(&["status"]).stdout, listing);
    each("rmdir j$n");
    assert_eq!(site.jobtile(&["submit", "job"]).stdout, "j2\n");
    assert_eq!(
        site.jobtile(&["status"]).stdout.matches("running").count(),
        2
    );
}

/// The arguments and input of each call of the submit command, for a sweep of 5 and a job that comes after it.
fn calls(scheduler: &str, settings: &str, stand_ins: &[(&str, &str)]) -> String {
    let site = Site::new("");
    site.0.write(
        "gpu.toml",
        &format!("scheduler = '{scheduler}'\n{settings}\n[[nodes]]\nnames = 'a'\nsockets = 1\ncores_per_socket = 1"),
    );
    stand_ins.iter().for_each(|(name, script)| {
        site.stand_in(
            name,
            &format!("echo {name} \"$@\" >>sent; cat >>sent; {script}"),
        )
    });
    site.jobtile(&[
        "submit",
        "job",
        "--set",
        "sweep={ n = [1, 2, 3, 4, 5], max_running = 3 }",
    ])
    .exits(0);
    site.jobtile(&["submit", "job", "--set", "after=j1"])
        .exits(0);
    site.jobtile(&["hold", "j1.2"]).exits(0);
    site.0.read("sent")
}

#[test]
fn lsf_and_htcondor_get_their_own_arrays_dependencies_and_holds() {
    let has = |sent: String, parts: &[&str]| {
        parts
            .iter()
            .for_each(|part| assert!(sent.contains(part), "{part}\n{sent}"))
    };
    let lsf = [
        ("bsub", "echo 'Job <4> is submitted'"),
        ("bparams", "echo MAX_JOB_ARRAY_SIZE = 4"),
        (
            "bjobs",
            r#"echo '{"COMMAND":"bjobs","RECORDS":[{"JOBID":"4","JOBINDEX":"2","STAT":"PEND"}]}'"#,
        ),
        ("bstop", ""),
        (
            "lsid",
            "echo My cluster name is c; echo My master name is m",
        ),
    ];
    has(
        calls("lsf", "", &lsf),
        &[
            "-J touch[1-4]%3 -env JOBTILE_OFFSET\n#!/bin/bash",
            "-w ended(4) -J touch[1-1]%3",
            "bstop 4[2]",
        ],
    );
    has(
        calls("lsf", "lsf.script = 'argument'", &lsf),
        &["j1/batch.sh\nbjobs"],
    );
    let htcondor = [
        ("condor_config_val", "echo ap"),
        ("condor_submit", "echo '4.0 - 4.4'"),
        ("condor_q", ""),
        ("condor_hold", ""),
    ];
    has(
        calls("htcondor", "", &htcondor),
        &[
            "max_materialize = 3\nqueue 5",
            "!MY.JobtileWaits",
            "condor_qedit 4 JobtileWaits false",
            "condor_hold -constraint ClusterId == 4 && ProcId == 1 && JobStatus == 1",
        ],
    );
}
