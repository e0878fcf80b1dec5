//! Reports of real jobs: jobtile's own, and those that the schedulers' commands have submitted.

use serde_json::{Value, json};

use crate::support::{Sandbox, until};
use crate::{inside, on_both, shell};

/// Keeps a thread busy for some seconds by the clock, however loaded the machine is.
const BUSY: &str = "#!/bin/bash\nwhile ((SECONDS < 4)); do :; done\n";

fn report(sandbox: &Sandbox, id: &str) -> Value {
    sandbox
        .jobtile(&["report", id, "--format", "json"])
        .exits(0)
        .json()
}

/// The kind, the ranks and the change of each finding of a job that succeeds.
#[track_caller]
fn findings(sandbox: &Sandbox, job: &str) -> Vec<Value> {
    let id = sandbox.submit(job);
    sandbox.jobtile(&["wait", &id]).exits(0);
    let report = report(sandbox, &id);
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .map(|found| json!([found["kind"], found["ranks"], found["set"]]))
        .collect()
}

#[test]
#[ignore = "needs the testbed"]
fn each_waste_of_cores_gets_its_finding_and_a_sound_job_none() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        sandbox.write("busy", BUSY);
        sandbox.write("two", "#!/bin/sh\n./busy & ./busy; wait");
        sandbox.write("first", "#!/bin/sh\n[ $JOBTILE_RANK != 0 ] || ./busy");
        let cases = [
            (
                "command = './two'\nthreads_per_process = 2\nwalltime = '10m'",
                json!([]),
            ),
            (
                "command = './two'\nthreads_per_process = 8",
                json!([["idle-cores", "0", {"threads_per_process": 2}]]),
            ),
            (
                "command = './two'",
                json!([["shared-cores", "0", {"threads_per_process": 2}]]),
            ),
            (
                "command = './first'\nprocesses = 3\nprocesses_per_node = 1",
                json!([["idle-nodes", "1-2", {"processes": 1}]]),
            ),
            (
                "command = './busy'\nexclusive = true\nwalltime = '2h'",
                json!([["idle-cores", "", {"exclusive": ""}], ["unused-time", "", {"walltime": "6m"}]]),
            ),
            (
                "script = './busy'\nthreads_per_process = 4",
                json!([["idle-cores", "", {"threads_per_process": 1}]]),
            ),
        ];
        for (job, expected) in cases {
            let found = findings(&sandbox, &format!("{job}\nlauncher = 'direct'"));
            assert_eq!(json!(found), expected, "{scheduler}: {job}");
        }
        let stacked =
            "command = 'taskset -c 0 ./busy'\nlauncher = 'direct'\nprocesses = 2\ntotal_nodes = 1";
        let kinds: Vec<Value> = findings(&sandbox, stacked)
            .iter()
            .map(|found| found[0].clone())
            .collect();
        assert_eq!(kinds, ["shared-cores", "escaped-mask"], "{scheduler}");
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_gpu_that_nothing_measures_is_said_to_be_so_and_an_idle_one_is_found() {
    let sandbox = inside(&["slurm"]);
    let job = "command = 'sleep 5'\nqueue = 'gpu'\ngpus_per_process = 2";
    assert!(findings(&sandbox, job).is_empty());
    assert!(
        sandbox
            .jobtile(&["report", "j1"])
            .stdout
            .contains("0: not measured")
    );
    // The testbed's GPUs are only device files, so this prints what nvidia-smi's manual says that it prints.
    let lines = "0, GPU-a, 90, 2048\\n1, GPU-b, 0, 3\\n2, GPU-c, 0, 3\\n3, GPU-d, 0, 3\\n";
    sandbox.write(
        "nvidia-smi",
        &format!("#!/bin/bash\nwhile printf '{lines}'; do sleep 0.2; done"),
    );
    assert_eq!(
        findings(&sandbox, job),
        [json!(["idle-gpus", "0", {"gpus_per_process": 1}])]
    );
}

#[test]
#[ignore = "needs the testbed"]
fn a_kill_that_the_cgroup_has_counted_is_one_for_lack_of_memory() {
    let sandbox = inside(&["slurm", "--host", "n16a"]);
    // The testbed has no cgroups, so the counter is a plain file that the rank raises before it dies.
    let counter = "/sys/fs/cgroup/memory.events";
    for (raise, reason) in [("1", "killed for lack of memory"), ("0", "died of SIGKILL")] {
        sandbox.write("rank", &format!("#!/bin/sh\n[ $JOBTILE_RANK = 1 ] || sleep 600\necho oom_kill {raise} >{counter}; kill -9 $$"));
        sandbox.write(
            "job.toml",
            "command = './rank'\nlauncher = 'direct'\nprocesses = 2\nmemory_per_process = '1GiB'",
        );
        let script = format!(
            "mount -t tmpfs none /sys/fs/cgroup; echo oom_kill 0 >{counter}; ./jobtile submit --wait --cluster local job.toml"
        );
        let ended = shell(&sandbox, &format!("unshare --mount sh -c '{script}'"))
            .exits(137)
            .says(reason);
        assert_eq!(
            ended.stderr.contains("--set memory_per_process=2GiB"),
            raise == "1"
        );
    }
    assert_eq!(report(&sandbox, "j1")["findings"][0]["ranks"], "1");
}

#[test]
#[ignore = "needs the testbed"]
fn an_allocation_that_grid_engines_limit_refuses_is_a_lack_of_memory() {
    let sandbox = inside(&["sge"]);
    let job = "command = ['python3', '-c', 'bytearray(700 << 20)']\nmemory_per_process = '512MiB'";
    sandbox
        .complete(job)
        .exits(1)
        .says("resubmit j1 --set memory_per_process=1GiB");
    assert_eq!(report(&sandbox, "j1")["findings"][0]["ranks"], "0");
    sandbox
        .jobtile(&["resubmit", "j1", "--set", "memory_per_process=1GiB"])
        .exits(0);
    sandbox.jobtile(&["wait", "j2"]).exits(0);
    sandbox
        .complete("command = 'false'\nmemory_per_process = '512MiB'")
        .exits(1);
    assert_eq!(report(&sandbox, "j3")["findings"], json!([]));
}

#[test]
#[ignore = "needs the testbed"]
fn a_job_that_waits_is_told_why_and_what_would_start_it_sooner() {
    for cluster in ["slurm", "slurm-24"] {
        let sandbox = inside(&[cluster]);
        let job = "command = 'sleep 600'\nhosts = 'n16a'\nexclusive = true\nwalltime = '2h'";
        let [first, second] = [job, job].map(|job| sandbox.submit(job));
        until("the reason is known", || {
            sandbox.status(&second)["reason"] == "Resources"
        });
        let waiting = report(&sandbox, &second);
        let native_id = sandbox.status(&first)["native_id"]
            .as_str()
            .unwrap()
            .to_owned();
        let view = shell(&sandbox, &format!("scontrol show job {native_id}")).stdout;
        sandbox.jobtile(&["cancel", &second, &native_id]).exits(0);

        assert!(
            waiting["summary"]
                .as_str()
                .unwrap()
                .contains("too few nodes"),
            "{waiting}"
        );
        assert_eq!(
            waiting["findings"][0]["set"],
            json!({"hosts": ""}),
            "{waiting}"
        );
        for shown in [
            "j1 runs sleep",
            format!("WorkDir={}", sandbox.path("").display()).trim_end_matches('/'),
            "jobs/j1/stdout",
        ] {
            assert!(view.contains(shown), "{shown} is not in {view}");
        }
        sandbox.jobtile(&["wait", &first]).exits(125);
    }
}

#[test]
#[ignore = "needs the testbed"]
fn ranks_that_another_script_has_stacked_are_seen_while_they_run() {
    for cluster in ["slurm", "slurm-24"] {
        let sandbox = inside(&[cluster, "--user"]);
        let script = "#!/bin/bash\n#SBATCH -n 2 -N 1 -t 10\nexport OMP_NUM_THREADS=4\nsrun taskset -c 0 bash -c 'while :; do :; done'\n";
        sandbox.write("own.sh", script);
        let id = shell(&sandbox, "sbatch --parsable own.sh")
            .exits(0)
            .stdout
            .trim()
            .to_owned();
        until("they are found on one core", || {
            report(&sandbox, &id)["findings"][0]["kind"] == "shared-cores"
        });
        let running = report(&sandbox, &id);
        shell(&sandbox, &format!("scancel {id}")).exits(0);
        assert_eq!(
            (&running["id"], &running["ranks"][1]["cpus"]),
            (&Value::Null, &json!([0]))
        );
        assert!(
            running["lint"].to_string().contains("threads-exceed-cores"),
            "{running}"
        );
        until("the accounts have its end", || {
            report(&sandbox, &id)["notes"]
                .to_string()
                .contains("of CPU time")
        });
        sandbox
            .jobtile(&["report", "987654"])
            .exits(2)
            .says("Slurm knows none");
    }
}

/// `submit` is a shell command that starts a long job named `theirs`, and prints its id.
pub fn describes_a_running_job(sandbox: &Sandbox, submit: &str, cancel: &str) {
    let id = shell(sandbox, submit).exits(0).stdout.trim().to_owned();
    until("it runs", || {
        report(sandbox, &id)["elapsed_seconds"].as_f64() >= Some(1.0)
    });
    let running = report(sandbox, &id);
    shell(sandbox, &format!("{cancel} {id}")).exits(0);
    assert_eq!(
        (&running["name"], &running["state"]),
        (&json!("theirs"), &json!("running"))
    );
    assert!(
        running["queued_seconds"]
            .as_u64()
            .is_some_and(|seconds| seconds < 200),
        "{running}"
    );
    assert!(
        running["notes"].to_string().contains("the user tester"),
        "{running}"
    );
    sandbox
        .jobtile(&["report", "987654"])
        .exits(2)
        .says("knows none");
}

/// Submits the file `theirs`, which has a mistake that the scheduler takes, and expects that to be found.
pub fn lints_the_script(sandbox: &Sandbox, text: &str, submit: &str, cancel: &str) {
    sandbox.write("theirs", text);
    let id = shell(sandbox, submit).exits(0).stdout.trim().to_owned();
    let unchanged = report(sandbox, &id);
    sandbox.sh("sleep 1.1; echo >>theirs");
    let changed = report(sandbox, &id);
    shell(sandbox, &format!("{cancel} {id}")).exits(0);
    assert!(
        unchanged["lint"].to_string().contains("line 3"),
        "{unchanged}"
    );
    let is_kept = submit.starts_with("flux");
    let is_refused = changed["notes"].to_string().contains("has changed since");
    assert_eq!(is_refused, !is_kept, "{changed}");
}

#[test]
#[ignore = "needs the testbed"]
fn a_job_from_elsewhere_is_reported_on_under_grid_engine_and_htcondor() {
    let sandbox = inside(&["sge", "--user"]);
    describes_a_running_job(
        &sandbox,
        "qsub -terse -N theirs -cwd -b y sleep 600",
        "qdel",
    );
    let script = "#!/bin/bash\n#$ -cwd -S /bin/bash\nif true; sleep 600";
    lints_the_script(&sandbox, script, "qsub -terse -h theirs", "qdel");
    let sandbox = inside(&["htcondor"]);
    let description = "executable = /bin/sleep\nhold = true\nreqest_cpus = 2\nqueue\n";
    let submit = "condor_submit -terse theirs | cut -d. -f1";
    lints_the_script(&sandbox, description, submit, "condor_rm");
    sandbox.write(
        "own.sub",
        "executable = /bin/sleep\narguments = 600\nbatch_name = theirs\nqueue\n",
    );
    describes_a_running_job(
        &sandbox,
        "condor_submit -terse own.sub | cut -d. -f1",
        "condor_rm",
    );
}
