//! The ends of jobs on real schedulers.

use crate::support::until;
use crate::{inside, on_both, shell};

#[test]
#[ignore = "needs the testbed"]
fn a_job_is_held_released_cancelled_or_follows_another() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler, "--user"]);
        let job =
            |keys: &str| sandbox.submit(&format!("threads_per_process = 4\nhosts = 'n4a'\n{keys}"));
        let first = job("command = 'sleep 600'");
        until("it runs", || sandbox.status(&first)["state"] == "running");
        let (held, waiting) = (job("command = 'true'"), job("command = 'touch ran'"));
        let after = job(&format!("command = 'touch ran'\nafter = ['{first}']"));
        sandbox.jobtile(&["hold", &held]).exits(0);
        sandbox.jobtile(&["cancel", &waiting, &first]).exits(0);
        sandbox
            .jobtile(&["wait", &first, &waiting, &after])
            .exits(125);
        assert_eq!(
            [&first, &waiting, &after, &held].map(|id| sandbox.status(id)["state"].clone()),
            ["cancelled", "cancelled", "cancelled", "held"]
        );
        sandbox.jobtile(&["release", &held]).exits(0);
        sandbox.jobtile(&["wait", &held]).exits(0);
        assert!(!sandbox.path("ran").exists());
    });
}

#[test]
#[ignore = "needs the testbed"]
fn codes_that_mean_something_to_a_scheduler_are_only_codes() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        let ends = [
            ("exit 99", 99),
            ("exit 100", 100),
            ("kill -9 $$", 137),
            ("sleep 600", 124),
        ];
        let ids = ends.map(|(script, code)| {
            let walltime = if code == 124 { "10s" } else { "5m" };
            sandbox.submit(&format!(
                "command = ['sh', '-c', 'echo once; {script}']\nwalltime = '{walltime}'"
            ))
        });
        for (id, (_, code)) in ids.iter().zip(ends) {
            sandbox.jobtile(&["wait", id]).exits(code);
            assert_eq!(sandbox.jobtile(&["logs", id]).stdout, "once\n");
        }
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_submission_that_was_cut_short_is_found_again() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        for (name, hold) in [("sbatch", "-H"), ("qsub", "-h")] {
            sandbox.write(
                name,
                &format!("#!/bin/sh\n/usr/bin/{name} {hold} \"$@\" >/dev/null; kill -9 $PPID"),
            );
        }
        sandbox.write("job.toml", "command = 'echo once'");
        assert_eq!(sandbox.jobtile(&["submit", "job.toml"]).stdout, "");
        assert_eq!(sandbox.status("j1")["state"], "held");
        sandbox.jobtile(&["release", "j1"]).exits(0);
        sandbox.jobtile(&["wait", "j1"]).exits(0);
        assert_eq!(sandbox.jobtile(&["logs", "j1"]).stdout, "once\n");
    });
}

#[test]
#[ignore = "needs the testbed"]
fn any_folder_can_hold_the_store_and_setup_reaches_every_host() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        let keys = "command = ['printenv', 'LD_LIBRARY_PATH']\nsetup = 'export LD_LIBRARY_PATH=/a,b'\nprocesses = 2\nprocesses_per_node = 1";
        sandbox.write("job.toml", keys);
        let script = "export JOBTILE_HOME=\"$PWD/my 100%j #1\"; ./jobtile submit --wait job.toml >&2; ./jobtile logs j1";
        let done = shell(&sandbox, script).exits(0);
        assert_eq!(done.sorted_lines(), ["/a,b", "/a,b"], "{}", done.stderr);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_sweep_is_split_into_arrays_and_each_member_runs_once() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler, "--user"]);
        sandbox.write(
            "site",
            &format!(
                "max_array_size = 3\n{}",
                sandbox
                    .jobtile(&["cluster", "--format", "toml"])
                    .exits(0)
                    .stdout
            ),
        );
        // With two at once the lock would be taken, and the member would fail with 1.
        let member = "command = ['flock', '-n', 'lock', 'sh', '-c', 'echo {{n}} {{job_id}}; [ {{n}} != 14 -o -e mended ] || exit 9']";
        sandbox.write(
            "job.toml",
            &format!("{member}\nsweep = {{ n = {{ from = 11, to = 15 }}, max_running = 1 }}"),
        );
        sandbox
            .jobtile(&["submit", "job.toml", "--cluster", "site", "--wait"])
            .exits(9)
            .says("4 succeeded, 1 failed");
        assert_eq!(
            sandbox.jobtile(&["logs", "j1"]).stdout,
            "11 j1.1\n12 j1.2\n13 j1.3\n14 j1.4\n15 j1.5\n"
        );
        sandbox.write("mended", "");
        sandbox.jobtile(&["resubmit", "j1"]).exits(0);
        sandbox
            .jobtile(&["wait", &sandbox.submit("command = 'true'\nafter = ['j2']")])
            .exits(0);
        assert_eq!(sandbox.jobtile(&["logs", "j2"]).stdout, "14 j2.4\n");

        let id =
            sandbox.submit("command = 'sleep 600'\nsweep = { n = [1, 2, 3], max_running = 1 }");
        until("one runs", || {
            sandbox.status(&id)["reason"] == "1 running, 2 queued"
        });
        sandbox.jobtile(&["cancel", &format!("{id}.3")]).exits(0);
        until("one is cancelled", || {
            sandbox.status(&id)["reason"] == "1 cancelled, 1 running, 1 queued"
        });
        sandbox.jobtile(&["cancel", &id]).exits(0);
        sandbox
            .jobtile(&["wait", &id])
            .exits(125)
            .says("3 cancelled");
    });
}
