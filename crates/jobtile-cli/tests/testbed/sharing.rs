//! Runs that share an allocation, sweeps that are packed into one, and sweeps of sizes.

use crate::support::{Sandbox, until};
use crate::{assert_apart, compile, finished, inside, on_both, reported, shell};

const TWO_BY_FOUR: &str = "pack = { total_nodes = 2, tile_size = 4 }";
/// Fails if another process of the job is on one of its CPUs, and then runs its arguments.
const ALONE: &str = "#!/bin/sh -e\n\
    cpus=$(python3 -c 'import os; print(*(f\"busy-{os.uname()[1]}-{cpu}\" for cpu in os.sched_getaffinity(0)))')\n\
    mkdir $cpus; hostname >>hosts; \"$@\"; sleep 0.5; rmdir $cpus";
/// The first members end at once, and the others hang until there is a file `mended`.
const HANGS: &str = "#!/bin/sh\n[ $1 -le 8 ] || [ -e mended ] || { echo $PPID >worker-$(hostname); touch hangs-$1; sleep 600; exit; }\n\
    echo $1 >>finished; echo member $1";

/// A sandbox whose `sweep.toml` has 20 members of [`HANGS`].
fn with_hanging_sweep(scheduler: &str) -> Sandbox {
    let sandbox = inside(&[scheduler]);
    sandbox.write("hangs", HANGS);
    sandbox.write(
        "sweep.toml",
        "command = ['./hangs', '{{i}}']\nsweep.i = { from = 1, to = 20 }",
    );
    sandbox
}

fn until_all_cores_hang(sandbox: &Sandbox) {
    until("eight members hang", || {
        sandbox.sh("ls | grep -c ^hangs- || true") == "8\n"
    });
}

/// Sends the rest of a sweep of [`HANGS`] again, and expects every member to have finished exactly once.
#[track_caller]
fn assert_taken_up(sandbox: &Sandbox, id: &str, members: u32) {
    sandbox.write("mended", "");
    let again = sandbox
        .jobtile(&["resubmit", id])
        .exits(0)
        .says("inside one allocation");
    sandbox.jobtile(&["wait", again.stdout.trim()]).exits(0);
    assert_eq!(
        sandbox.sh("sort -n finished"),
        sandbox.sh(&format!("seq {members}"))
    );
}

#[test]
#[ignore = "needs the testbed"]
fn runs_of_different_sizes_share_an_allocation() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        sandbox.write("alone", ALONE);
        let script = "printf '%s\\n' 1 2 4 1 1 3 2 1 | xargs -P8 -I@ jobtile run -n 1 -t @ -- ./alone true &\n\
                      jobtile run --set launcher=direct -- ./alone true; wait $!";
        sandbox
            .complete(&format!(
                "processes = 8\nprocesses_per_node = 4\nscript = '''\n{script}'''"
            ))
            .exits(0);
        assert_eq!(sandbox.sh("wc -l <hosts; sort -u hosts | wc -l"), "16\n2\n");
        sandbox.jobtile(&["logs", "j1"]).says("waiting for");
    });
}

/// Fills both hosts of an allocation with members, cancels the sweep, and sends the rest again.
pub fn cancels_and_takes_up(sandbox: &Sandbox) {
    sandbox.write("hangs", HANGS);
    let sweep = format!("[sweep]\ni = {{ from = 1, to = 20 }}\n{TWO_BY_FOUR}");
    let id = sandbox.submit(&format!("command = ['./hangs', '{{{{i}}}}']\n{sweep}"));
    until_all_cores_hang(sandbox);
    sandbox.jobtile(&["cancel", &id]).exits(0);
    sandbox.jobtile(&["wait", &id]).exits(125);
    assert_taken_up(sandbox, &id, 20);
}

/// Packs MPI members of several sizes, some of which need both hosts, into one allocation.
pub fn packed_mpi_members(scheduler: &str) {
    for mpi in ["openmpi", "mpich"] {
        let sandbox = inside(&[scheduler, "--user"]);
        sandbox.write("alone", ALONE);
        if scheduler == "slurm-24" {
            crate::mpis::Installation::of_debian(mpi).build(&sandbox);
        } else {
            compile(&sandbox, mpi);
        }
        let launcher = match (scheduler, mpi) {
            ("flux", _) => "flux",
            (_, "mpich") => "hydra",
            _ => mpi,
        };
        let job = format!(
            "command = ['./alone', './hello']\nlauncher = '{launcher}'\n[sweep]\nseed = [1, 2]\nprocesses = [1, 2, 4, 5]\n{TWO_BY_FOUR}"
        );
        sandbox.complete(&job).exits(0);
        for (index, size) in (1..).zip([1, 2, 4, 5, 1, 2, 4, 5]) {
            let id = format!("j1.{index}");
            let ranks = finished(&sandbox, &id);
            assert_eq!(ranks.len(), size, "{scheduler} {mpi} {id}");
            assert_apart(&ranks, size as u64, 1);
            let report = sandbox.jobtile(&["report", &id, "--format", "json"]).json();
            assert_eq!(report["ranks"].as_array().unwrap().len(), size, "{report}");
        }
        let others = "find home/jobs/j1/members -type f ! -name stdout ! -name stderr";
        assert_eq!(sandbox.sh(others), "");
    }
}

#[test]
#[ignore = "needs the testbed"]
fn packed_mpi_members_of_different_sizes_are_bound_and_measured() {
    on_both(packed_mpi_members);
    packed_mpi_members("slurm-24");
}

#[test]
#[ignore = "needs the testbed"]
fn the_end_of_its_allocation_is_not_held_against_a_member() {
    let sandbox = inside(&["slurm"]);
    let job = "command = ['sleep', '600']\n[sweep]\ni = [1, 2, 3]\npack = { total_nodes = 4, tile_size = 2, walltime = '5s' }";
    let done = sandbox
        .complete(job)
        .exits(124)
        .says("3 timeout; the time limit of the sweep's allocation was reached");
    assert!(!done.stderr.contains("--set"), "{}", done.stderr);
    assert!(
        sandbox
            .jobtile(&["report", "j1"])
            .stdout
            .contains("3 members unfinished")
    );
    sandbox
        .jobtile(&["resubmit", "j1"])
        .exits(0)
        .says("one allocation of 4 cores");
    sandbox.jobtile(&["wait", "j2"]).exits(124);
}

#[test]
#[ignore = "needs the testbed"]
fn a_packed_sweep_is_taken_up_where_its_allocation_ended() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        sandbox.write("hangs", HANGS);
        sandbox.submit(&format!("command = ['./hangs', '{{{{i}}}}']\n[sweep]\ni = {{ from = 1, to = 20 }}\n{TWO_BY_FOUR}"));
        until_all_cores_hang(&sandbox);
        sandbox.jobtile(&["cancel", "j1.20", "j1.9"]).exits(0);
        sandbox.jobtile(&["wait", "j1.9"]).says("cancelled");
        until("another takes its core", || {
            sandbox.path("hangs-17").exists()
        });

        let native_id = sandbox.status("j1")["native_id"]
            .as_str()
            .unwrap()
            .to_owned();
        let command = if scheduler == "sge" {
            "qdel"
        } else {
            "scancel"
        };
        shell(&sandbox, &format!("{command} {native_id}")).exits(0);
        shell(&sandbox, "JOBTILE_GRACE=5 ./jobtile wait j1").exits(125);
        let states = sandbox.member_states("j1");
        assert_eq!(
            states.iter().position(|state| state != "succeeded"),
            Some(8),
            "{states:?}"
        );
        assert_taken_up(&sandbox, "j1", 20);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn the_other_hosts_go_on_when_the_worker_of_one_dies() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        sandbox.write(
            "hangs",
            &HANGS.replace("sleep 600; exit", "until [ -e mended ]; do sleep 0.2; done"),
        );
        sandbox.submit(&format!("command = ['./hangs', '{{{{i}}}}']\n[sweep]\ni = {{ from = 1, to = 24 }}\n{TWO_BY_FOUR}"));
        until_all_cores_hang(&sandbox);
        let host = sandbox.sh("tail -1 home/jobs/j1/pack/1/states-2 | grep -o 'n[0-9]*[ab]'");
        let on_host = inside(&[scheduler, "--host", host.trim()]);
        let worker = sandbox.read(&format!("worker-{}", host.trim()));
        shell(&on_host, &format!("kill -KILL {worker}")).exits(0);

        sandbox.write("mended", "");
        shell(&sandbox, "JOBTILE_GRACE=5 ./jobtile wait j1")
            .exits(125)
            .says("20 succeeded, 4 lost");
        assert_taken_up(&sandbox, "j1", 24);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_sweep_that_is_run_in_an_allocation_can_be_followed_and_taken_up() {
    on_both(|scheduler| {
        let sandbox = with_hanging_sweep(scheduler);
        sandbox.write("batch", "#!/bin/sh\n./jobtile run sweep.toml >shown; echo $? >code\nuntil [ -e mended ]; do sleep 0.2; done");
        // The task of an array is listed under another id than its allocation has.
        let submit = match scheduler {
            "sge" => "qsub -V -cwd -t 3 -pe mpi 8 batch",
            _ => "sbatch --array=3 -N 2 --ntasks-per-node=4 batch",
        };
        shell(&sandbox, submit).exits(0);
        until_all_cores_hang(&sandbox);
        assert_eq!(
            sandbox.status("j1")["reason"],
            "8 succeeded, 8 running, 4 queued"
        );
        assert_eq!(sandbox.jobtile(&["logs", "j1.5"]).stdout, "member 5\n");

        // The script goes on, since the allocation is not the sweep's.
        sandbox.jobtile(&["cancel", "j1"]).exits(0);
        sandbox
            .jobtile(&["wait", "j1"])
            .says("8 succeeded, 12 cancelled");
        until("the run ends", || sandbox.read_or_empty("code") == "143\n");
        assert_eq!(sandbox.sh("sort shown"), sandbox.sh("seq -f 'member %g' 8"));
        assert_taken_up(&sandbox, "j1", 20);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_packed_member_is_held_to_its_memory_and_has_its_own_gpu() {
    let sandbox = inside(&["slurm"]);
    let job = "command = ['python3', '-c', 'import time; held = b\"x\" * ({{size}} << 20); time.sleep(3 if {{size}} < 200 else 600)']\n\
               memory_per_process = '200MiB'\n[sweep]\nsize = [10, 400, 20]";
    sandbox
        .complete(&format!("{job}\n{TWO_BY_FOUR}"))
        .exits(137);
    assert_eq!(
        sandbox.member_states("j1"),
        ["succeeded", "failed", "succeeded"]
    );
    sandbox
        .jobtile(&["wait", "j1.2"])
        .says("above the 200MiB that it asked for");
    assert_eq!(
        sandbox
            .jobtile(&["report", "j1.2", "--format", "json"])
            .json()["findings"][0]["kind"],
        "out-of-memory"
    );

    let job = "command = ['sh', '-ec', 'mkdir gpu-$CUDA_VISIBLE_DEVICES; ./probe; sleep 1; rmdir gpu-$CUDA_VISIBLE_DEVICES']\n\
               queue = 'gpu'\ngpus_per_process = 1\n[sweep]\ni = { from = 1, to = 6 }\npack = { total_nodes = 1, tile_size = 8, gpus_per_node = 2 }";
    sandbox.complete(job).exits(0);
    let ranks = reported(&sandbox.jobtile(&["logs", "j2"]).stdout);
    let gpus: std::collections::BTreeSet<_> = ranks.iter().map(|rank| &rank.gpus).collect();
    assert_eq!((ranks.len(), gpus.len()), (6, 2), "{ranks:?}");
}

#[test]
#[ignore = "needs the testbed"]
fn a_sweep_of_sizes_has_a_scaling_table() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        sandbox
            .complete("command = './probe'\nlauncher = 'direct'\nsweep.processes = [4, 1, 2]")
            .exits(0);
        for (id, size) in [("j1.1", 4), ("j1.2", 1), ("j1.3", 2)] {
            assert_eq!(finished(&sandbox, id).len(), size);
        }
        let report = sandbox
            .jobtile(&["report", "j1", "--format", "json"])
            .exits(0)
            .json();
        let rows = report["sweep"]["scaling"].as_array().unwrap();
        let cores: Vec<_> = rows
            .iter()
            .map(|row| row["cores"].as_u64().unwrap())
            .collect();
        assert_eq!((cores, &rows[0]["speedup"]), (vec![1, 2, 4], &1.0.into()));
        assert!(
            sandbox
                .jobtile(&["report", "j1"])
                .stdout
                .contains("core-hours")
        );
        let page = sandbox
            .jobtile(&["report", "j1", "--format", "html"])
            .stdout;
        assert!(page.contains("times as fast"));
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_sweep_whose_run_is_killed_has_ended_while_its_allocation_goes_on() {
    on_both(|scheduler| {
        let sandbox = with_hanging_sweep(scheduler);
        sandbox.write(
            "batch",
            "#!/bin/sh\n./jobtile run sweep.toml &\nuntil [ -e kill ]; do sleep 0.2; done\nkill -KILL $!\n\
             until [ -e mended ]; do sleep 0.2; done",
        );
        let submit = match scheduler {
            "sge" => "qsub -V -cwd -pe mpi 8 batch",
            _ => "sbatch -N 2 --ntasks-per-node=4 batch",
        };
        shell(&sandbox, submit).exits(0);
        until_all_cores_hang(&sandbox);
        sandbox.write("kill", "");
        sandbox
            .jobtile(&["wait", "j1"])
            .says("8 succeeded")
            .says("the `jobtile run` that ran it was killed");
        assert_taken_up(&sandbox, "j1", 20);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_packed_member_of_several_hosts_is_held_to_its_memory_on_each() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler]);
        // Only the last rank is large. In member 1 it is above its own part, but not above its host's.
        sandbox.write(
            "hold",
            "#!/usr/bin/python3\nimport os, sys, time\nsize = int(sys.argv[1])\n\
             held = b'x' * (size << 20 if os.environ['JOBTILE_RANK'] == '3' else 0)\ntime.sleep(3 if size < 200 else 600)",
        );
        let job = "command = ['./hold', '{{size}}']\nlauncher = 'direct'\nprocesses = 4\nprocesses_per_node = 2\n\
                   memory_per_process = '100MiB'\n[sweep]\nsize = [130, 280]";
        // The allocation has memory to spare, so that no limit of the scheduler's comes first.
        let pack = "pack = { total_nodes = 2, tile_size = 4, memory_per_node = '4GiB' }";
        sandbox
            .complete(&format!("{job}\n{pack}"))
            .exits(137)
            .says("up to 2 at a time");
        assert_eq!(sandbox.member_states("j1"), ["succeeded", "failed"]);
        sandbox
            .jobtile(&["wait", "j1.2"])
            .says("above the 200MiB that it asked for");
    });
}
