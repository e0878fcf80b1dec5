//! Grid Engine sites that give the job no help.

use crate::support::{Sandbox, until};
use crate::{FIVE_BY_EIGHT, assert_apart, compile, finished, inside, shell};

/// Runs a command when the test ends, however it ends.
struct Afterwards<'a>(&'a Sandbox, &'a str);

impl Drop for Afterwards<'_> {
    fn drop(&mut self) {
        shell(self.0, self.1);
    }
}

fn occupy_one_slot(sandbox: &Sandbox, host: &str) {
    shell(
        sandbox,
        &format!("qsub -b y -N hog -o /dev/null -j y -l h={host} sleep 600"),
    )
    .exits(0);
    until("the slot is taken", || {
        shell(sandbox, "qstat -s r").stdout.contains("hog")
    });
}

#[test]
#[ignore = "needs the testbed"]
fn five_by_eight_without_a_fixed_rule_and_with_a_slot_in_use() {
    let sandbox = inside(&["sge"]);
    compile(&sandbox, "openmpi");
    // An environment cannot be removed while a job of an earlier test is still leaving it.
    until("the queue is empty", || {
        shell(&sandbox, "qstat -u '*'").stdout.is_empty()
    });
    let _restore = Afterwards(
        &sandbox,
        "qdel hog; qconf -Ap saved; qconf -aattr queue pe_list mpi8ppn all.q",
    );
    shell(
        &sandbox,
        "qconf -sp mpi8ppn >saved && qconf -dattr queue pe_list mpi8ppn all.q && qconf -dp mpi8ppn",
    )
    .exits(0);
    occupy_one_slot(&sandbox, "n8a");
    let ranks = finished(
        &sandbox,
        &sandbox.submit(&format!("command = './hello'\n{FIVE_BY_EIGHT}")),
    );
    assert_apart(&ranks, 5, 8);
    assert!(ranks.iter().all(|rank| rank.host != "n8a"));
}

#[test]
#[ignore = "needs the testbed"]
fn equal_shares_wait_for_a_busy_host_rather_than_pile_up_on_the_others() {
    let sandbox = inside(&["sge"]);
    let _restore = Afterwards(&sandbox, "qdel hog");
    occupy_one_slot(&sandbox, "n16a");
    let id = sandbox.submit(
        "command = './probe'\nprocesses = 10\nprocesses_per_node = 5\nhosts = 'n16a,n16b'\nlauncher = 'direct'",
    );
    until("the scheduler has passed it over", || {
        shell(&sandbox, "qstat -j probe")
            .stdout
            .contains("cannot run")
            || sandbox.status(&id)["state"] != "queued"
    });
    shell(&sandbox, "qdel hog").exits(0);
    assert_apart(&finished(&sandbox, &id), 10, 1);
}

#[test]
#[ignore = "needs the testbed"]
fn two_jobs_on_one_host_get_cores_of_their_own_and_a_named_grant_is_followed() {
    let sandbox = inside(&["sge"]);
    sandbox
        .write("meet", "#!/bin/sh\n./probe; echo $SGE_BINDING >named-$JOBTILE_JOB_ID; touch $JOBTILE_JOB_ID; until [ -e j1 ] && [ -e j2 ]; do sleep 0.1; done");
    let job = "command = './meet'\nthreads_per_process = 4\nhosts = 'n16a'\n";
    let ids = [
        sandbox.submit(job),
        sandbox.submit(&format!(
            "{job}native.sge.options = ['-binding env linear:4:1,2']"
        )),
    ];
    let [first, second] = ids.map(|id| finished(&sandbox, &id).remove(0).cpus);
    assert_eq!(
        (first, second),
        (
            vec![0, 1, 2, 3],
            crate::ids(&sandbox.read("named-j2").trim().replace(' ', ","))
        )
    );
}

#[test]
#[ignore = "needs the testbed"]
fn one_slot_a_rank_works_where_no_host_defeats_it() {
    let sandbox = inside(&["sge"]);
    compile(&sandbox, "openmpi");
    let id = sandbox.submit(&format!(
        "command = './hello'\n{FIVE_BY_EIGHT}\nnative.sge.slot_per_process = 'h_vmem'"
    ));
    assert_apart(&finished(&sandbox, &id), 5, 8);
}

#[test]
#[ignore = "needs the testbed"]
fn a_job_does_not_wait_for_the_largest_hosts_while_others_are_idle() {
    let sandbox = inside(&["sge"]);
    let busy = sandbox.submit(
        "command = ['sleep', '600']\nprocesses = 32\nlauncher = 'direct'\nhosts = 'n16a,n16b'",
    );
    crate::support::until("the hosts are busy", || {
        sandbox.status(&busy)["state"] == "running"
    });
    for threads in [2, 8] {
        let id = sandbox.submit(&format!(
            "command = './probe'\nprocesses = 2\nthreads_per_process = {threads}"
        ));
        crate::assert_apart(&finished(&sandbox, &id), 2, threads);
    }
    sandbox.jobtile(&["cancel", &busy]).exits(0);
    sandbox.jobtile(&["wait", &busy]).exits(125);
}
