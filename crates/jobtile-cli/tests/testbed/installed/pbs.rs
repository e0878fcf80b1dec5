//! What is particular to OpenPBS and Torque.

use super::{Setting, has_two_queues, on, send, wait_for};
use crate::support::{Sandbox, until};
use crate::{assert_apart, reported, shell};

const BOTH: [&str; 2] = ["pbs", "torque"];

/// OpenPBS has no history to begin with.
fn without_history(cluster: &str) -> Option<Setting> {
    if cluster != "torque" {
        return None;
    }
    Some(Setting::new(
        cluster,
        "qmgr -c 'set server keep_completed = 0'",
        "qmgr -c 'set server keep_completed = 300'",
    ))
}

fn native_id(sandbox: &Sandbox, id: &str) -> String {
    sandbox.status(id)["native_id"].as_str().unwrap().into()
}

#[test]
#[ignore = "needs the installed schedulers"]
fn a_sweep_whose_first_array_is_forgotten_is_still_controlled_and_awaited() {
    on(&BOTH, |cluster, sandbox| {
        let _setting = without_history(cluster);
        let found = sandbox.jobtile(&["cluster", "--format", "toml"]).exits(0);
        sandbox.write("site", &format!("max_array_size = 3\n{}", found.stdout));
        sandbox.write(
            "job.toml",
            "command = ['sh', '-c', '[ {{n}} -lt 4 ] || sleep 600']\nsweep.n = [1, 2, 3, 4, 5]",
        );
        sandbox
            .jobtile(&["submit", "job.toml", "--cluster", "site"])
            .exits(0);
        wait_for(sandbox, "j1", "reason", "3 succeeded, 2 running");
        let first = native_id(sandbox, "j1.1");
        until("the server forgets it", || {
            shell(sandbox, &format!("qstat -t '{first}'")).code != 0
        });
        let follower = sandbox.submit("command = 'true'\nafter_any = ['j1']");
        let of_member = sandbox.submit("command = 'true'\nafter = ['j1.1']");
        sandbox.jobtile(&["wait", &of_member]).exits(0);
        assert_eq!(sandbox.status(&follower)["state"], "queued");
        for control in ["hold", "release", "cancel"] {
            sandbox.jobtile(&[control, "j1"]).exits(0);
        }
        sandbox.jobtile(&["wait", "j1"]).exits(125);
        sandbox.jobtile(&["wait", &follower]).exits(0);
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn a_script_that_is_sent_unchanged_has_its_end_and_its_logs_without_a_history() {
    on(&BOTH, |cluster, sandbox| {
        let _setting = without_history(cluster);
        shell(sandbox, "mkdir logs").exits(0);
        let array = if cluster == "pbs" { "-J 1-2" } else { "-t 1-2" };
        let cases = [
            ("-o logs/", "echo one; exit 3", 3, "one\n"),
            ("-j oe", "echo two", 0, "two\n"),
            (
                array,
                "echo task $PBS_ARRAY_INDEX$PBS_ARRAYID",
                0,
                "task 1\ntask 2\n",
            ),
            ("-l walltime=5", "echo four; sleep 600", 124, "four\n"),
        ];
        let ids = cases.map(|(directive, code, ..)| {
            send(
                sandbox,
                "own.sh",
                &format!("#!/bin/sh\n#PBS {directive}\n{code}\n"),
            )
        });
        for (id, (directive, _, code, output)) in ids.iter().zip(cases) {
            sandbox.jobtile(&["wait", id]).exits(code);
            let logs = sandbox.jobtile(&["logs", id]);
            assert!(
                logs.stdout.contains(output),
                "{cluster} {directive}: {}{}",
                logs.stdout,
                logs.stderr
            );
        }
        let follower = sandbox.submit(&format!("command = 'true'\nafter_any = ['{}']", ids[0]));
        sandbox.jobtile(&["wait", &follower]).exits(0);
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn a_script_whose_submission_was_cut_short_is_found_again() {
    on(&BOTH, |_, sandbox| {
        let qsub = shell(sandbox, "command -v qsub").exits(0).stdout;
        sandbox.write(
            "lossy",
            &format!(
                "#!/bin/sh\n{} -h \"$@\" >/dev/null; kill -9 $PPID",
                qsub.trim()
            ),
        );
        sandbox.write("own.sh", "#!/bin/sh\n#PBS -j oe\necho once\n");
        let submit = "mkdir bin; cp lossy bin/qsub; PATH=$PWD/bin:$PATH ./jobtile submit own.sh";
        assert_eq!(shell(sandbox, submit).stdout, "");
        assert_eq!(sandbox.status("j1")["state"], "held");
        sandbox.jobtile(&["release", "j1"]).exits(0);
        sandbox.jobtile(&["wait", "j1"]).exits(0);
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn after_any_goes_on_when_a_waiting_job_is_deleted_without_jobtile() {
    on(&BOTH, |_, sandbox| {
        let first = sandbox.submit("command = 'true'\nnot_before = '2099-01-01T00:00:00Z'");
        let second = sandbox.submit(&format!("command = 'true'\nafter_any = ['{first}']"));
        shell(sandbox, &format!("qdel {}", native_id(sandbox, &first))).exits(0);
        sandbox.jobtile(&["wait", &second]).exits(0);
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn a_job_in_the_middle_of_a_chain_is_cancelled_without_harm_to_the_next() {
    on(&BOTH, |_, sandbox| {
        let first = sandbox.submit("command = 'sleep 600'");
        for is_held in [false, true] {
            let second = sandbox.submit(&format!("command = 'true'\nafter = ['{first}']"));
            // It still runs when the job before it is deleted.
            let third = sandbox.submit(&format!("command = 'sleep 8'\nafter_any = ['{second}']"));
            if is_held {
                sandbox.jobtile(&["hold", &second]).exits(0);
            }
            sandbox.jobtile(&["cancel", &second]).exits(0);
            sandbox.jobtile(&["wait", &third]).exits(0);
        }
        sandbox.jobtile(&["cancel", &first]).exits(0);
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn a_run_in_the_users_own_job_keeps_to_the_cpus_of_its_chunks() {
    on(&["pbs"], |_, sandbox| {
        let scattered = "select=1:ncpus=8:mpiprocs=1+1:ncpus=1:mpiprocs=1,place=scatter";
        let cases = [
            ("select=1:ncpus=8:mpiprocs=2:ompthreads=1", 2, 4, true),
            ("select=1:ncpus=4:mpiprocs=4:host=n16a", 4, 4, false),
            ("nodes=2:ppn=4", 4, 2, true),
            (scattered, 3, 4, false),
            (scattered, 2, 4, true),
        ];
        for (request, ranks, threads, fits) in cases {
            let run =
                format!("./jobtile run -n {ranks} -t {threads} --set launcher=direct -- ./probe");
            sandbox.write(
                "own.sh",
                &format!("#!/bin/sh\n#PBS -j oe -o out -l {request}\ncd $PBS_O_WORKDIR\n{run}\n"),
            );
            let done = shell(sandbox, "rm -f out; qsub -W block=true own.sh");
            until("the log has been copied", || sandbox.path("out").exists());
            let output = sandbox.read("out");
            assert_eq!(done.code, if fits { 0 } else { 125 }, "{request}: {output}");
            if fits {
                assert_apart(&reported(&output), ranks, threads);
            }
        }
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn a_rank_with_threads_may_use_all_its_memory_under_torque() {
    on(&["torque"], |_, sandbox| {
        let job = "command = ['python3', '-c', 'bytearray(700 << 20)']\nthreads_per_process = 4\nmemory_per_process = '1G'";
        sandbox.complete(job).exits(0);
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn nodes_that_are_bound_to_a_queue_serve_only_that() {
    on(&["pbs"], |cluster, sandbox| {
        let _setting = Setting::new(
            cluster,
            "qmgr -c 'create queue big queue_type = e, enabled = true, started = true'
             qmgr -c 'set node n16a,n16b queue = big'",
            "qmgr -c 'unset node n16a,n16b queue'; qmgr -c 'delete queue big'",
        );
        has_two_queues(sandbox);
    });
}
