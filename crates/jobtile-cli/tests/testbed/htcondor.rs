//! What only a real HTCondor pool shows.

use crate::mpis::Installation;
use crate::support::{Sandbox, until};
use crate::{FIVE_BY_EIGHT, assert_apart, finished, inside, reported, shell};

const ON_TWO_HOSTS: &str = "processes = 2\nprocesses_per_node = 1\nlauncher = 'direct'";

fn native_id(sandbox: &Sandbox, id: &str) -> String {
    sandbox.status(id)["native_id"].as_str().unwrap().into()
}

#[test]
#[ignore = "needs the testbed"]
fn five_by_eight_is_right_with_each_mpi() {
    for mpi in ["openmpi", "mpich"] {
        let sandbox = inside(&["htcondor"]);
        Installation::of_debian(mpi).build(&sandbox);
        assert_apart(
            &finished(
                &sandbox,
                &sandbox.submit(&format!("command = './hello'\n{FIVE_BY_EIGHT}")),
            ),
            5,
            8,
        );
    }
}

#[test]
#[ignore = "needs the testbed"]
fn a_job_on_several_hosts_runs_on_and_once_evicted_does_not_start_again() {
    let sandbox = inside(&["htcondor"]);
    let id = sandbox.submit(&format!(
        "command = ['sh', '-c', 'echo >>starts; sleep 20; echo >>late; sleep 300']\n{ON_TWO_HOSTS}"
    ));
    until("both ranks have run for a while", || {
        sandbox.read_or_empty("late").len() == 2
    });
    shell(
        &sandbox,
        &format!("condor_vacate_job {}", native_id(&sandbox, &id)),
    )
    .exits(0);
    assert_ne!(sandbox.jobtile(&["wait", &id]).code, 0);
    assert_eq!(
        (
            sandbox.status(&id)["state"].as_str(),
            sandbox.read("starts").len()
        ),
        (Some("cancelled"), 2)
    );
}

#[test]
#[ignore = "needs the testbed"]
fn hold_keeps_waiting_members_back_and_leaves_running_ones_alone() {
    let sandbox = inside(&["htcondor"]);
    let command =
        "command = ['sh', '-c', 'echo {{i}} >>starts; until [ -e go ]; do sleep 0.2; done']";
    let id = sandbox.submit(&format!(
        "{command}\n[sweep]\ni = [1, 2, 3]\nmax_running = 1"
    ));
    until("the first member runs", || {
        sandbox.read_or_empty("starts") == "1\n"
    });
    sandbox.jobtile(&["hold", &id]).exits(0);
    sandbox.write("go", "");
    sandbox.jobtile(&["wait", &format!("{id}.1")]).exits(0);
    // The pool matches jobs every few seconds, so the next member would have started by now.
    std::thread::sleep(std::time::Duration::from_secs(15));
    assert_eq!(sandbox.read("starts"), "1\n");
    sandbox.jobtile(&["release", &id]).exits(0);
    sandbox.jobtile(&["wait", &id]).exits(0);
    assert_eq!(sandbox.read("starts"), "1\n2\n3\n");
}

#[test]
#[ignore = "needs the testbed"]
fn a_description_with_items_has_its_logs() {
    let sandbox = inside(&["htcondor"]);
    sandbox.write(
        "list.sub",
        "executable=/bin/echo\narguments=$(x)\noutput=l-$(x).out\nqueue x in (a,b,c)\n",
    );
    sandbox.jobtile(&["submit", "--wait", "list.sub"]).exits(0);
    assert_eq!(
        sandbox.jobtile(&["logs", "j1"]).exits(0).stdout,
        "a\nb\nc\n"
    );
}

#[test]
#[ignore = "needs the testbed"]
fn a_standalone_description_runs_each_open_mpi_on_several_slots() {
    let all = [
        Installation::of_debian("openmpi"),
        Installation::named_by("OPEN_MPI_4"),
        Installation::named_by("OPEN_MPI_5"),
    ];
    // On hosts of different shapes, older versions of Open MPI 5 sometimes hang by themselves.
    let on_equal_hosts = "processes = 4\nthreads_per_process = 8\nhosts = 'n16a,n16b'";
    for mpi in all {
        let sandbox = inside(&["htcondor"]);
        mpi.build(&sandbox);
        sandbox.write(
            "job.toml",
            &format!(
                "command = './hello'\nsetup = '{}'\n{on_equal_hosts}",
                mpi.setup
            ),
        );
        let submit =
            "./jobtile script job.toml >job.sub && condor_submit job.sub -append log=log >&2";
        let done = shell(
            &sandbox,
            &format!("{submit} && condor_wait log >&2; cat condor-*.out; cat condor-*.err >&2"),
        );
        let ranks: Vec<_> = reported(&done.stdout)
            .iter()
            .map(|rank| (rank.rank, rank.size))
            .collect();
        assert_eq!(
            ranks,
            [0, 1, 2, 3].map(|rank| (rank, 4)),
            "{}{}",
            mpi.setup,
            done.stderr
        );
    }
}

#[test]
#[ignore = "needs the testbed"]
fn capture_asks_every_host() {
    let sandbox = inside(&["htcondor"]);
    sandbox
        .jobtile(&["cluster", "--capture", "--format", "toml"])
        .exits(0);
    let jobs = sandbox
        .jobtile(&["status", "--format", "json"])
        .exits(0)
        .json();
    assert_eq!(jobs["jobs"].as_array().unwrap().len(), 8);
}

#[test]
#[ignore = "needs the testbed"]
fn a_pool_without_a_dedicated_scheduler_refuses_several_hosts_at_once() {
    let sandbox = inside(&["htcondor"]);
    sandbox.write(
        "condor_status",
        "#!/bin/bash\nexec /usr/bin/condor_status \"${@/DedicatedScheduler/NoSuchAttribute}\"\n",
    );
    sandbox.write("job.toml", &format!("command = 'true'\n{ON_TWO_HOSTS}"));
    sandbox
        .jobtile(&["submit", "job.toml"])
        .exits(1)
        .says("dedicated scheduler")
        .says("nothing was queued");
}

#[test]
#[ignore = "needs the testbed"]
fn a_raised_limit_holds() {
    let sandbox = inside(&["htcondor"]);
    let id = sandbox.submit("command = ['sh', '-c', 'echo >up; sleep 30']\nwalltime = '20s'");
    until("it runs", || !sandbox.read_or_empty("up").is_empty());
    shell(
        &sandbox,
        &format!(
            "condor_qedit {} AllowedExecuteDuration 200",
            native_id(&sandbox, &id)
        ),
    )
    .exits(0);
    sandbox.jobtile(&["wait", &id]).exits(0);
}
