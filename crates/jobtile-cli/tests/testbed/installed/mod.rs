//! OpenPBS, Torque and Flux, which the testbed starts from installed copies. These tests share the three clusters, so
//! they run one at a time.

mod flux;
mod pbs;

use crate::support::{Sandbox, until};
use crate::{FIVE_BY_EIGHT, assert_apart, compile, finished, inside, reported, shell};

const ALL: [&str; 3] = ["pbs", "torque", "flux"];

/// Runs a test on each of these clusters at once, as the ordinary user.
fn on(clusters: &[&str], test: fn(&str, &Sandbox)) {
    std::thread::scope(|scope| {
        for cluster in clusters {
            scope.spawn(move || {
                let sandbox = inside(&[cluster, "--user"]);
                // The jobs of a test that has failed must not fail the next.
                let clear = match *cluster {
                    "flux" => "flux cancel --all",
                    _ => "qselect | xargs -r qdel",
                };
                shell(&sandbox, clear);
                test(cluster, &sandbox);
            });
        }
    });
}

/// A change to a cluster's configuration, which is undone when this is dropped.
struct Setting {
    administrator: Sandbox,
    undo: String,
}

impl Setting {
    fn new(cluster: &str, change: &str, undo: &str) -> Self {
        let administrator = inside(&[cluster]);
        shell(&administrator, &format!("set -e; {change}")).exits(0);
        Self {
            administrator,
            undo: undo.into(),
        }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        shell(&self.administrator, &self.undo);
    }
}

/// Submits a file, and returns its id.
#[track_caller]
fn send(sandbox: &Sandbox, name: &str, text: &str) -> String {
    sandbox.write(name, text);
    let done = sandbox.jobtile(&["submit", name]).exits(0);
    done.stdout.trim().into()
}

#[track_caller]
fn wait_for(sandbox: &Sandbox, id: &str, field: &str, value: &str) {
    until(&format!("the {field} of {id} is {value}"), || {
        sandbox.status(id)[field] == value
    });
}

/// Checks a site whose queue `big` has the two largest hosts, and whose default queue has the rest.
fn has_two_queues(sandbox: &Sandbox) {
    let job = "command = './probe'\nlauncher = 'direct'\nprocesses = 2\nprocesses_per_node = 1\nmixed_nodes = 'forbid'";
    for (queue, is_big) in [("", false), ("queue = 'big'", true)] {
        let ranks = finished(sandbox, &sandbox.submit(&format!("{job}\n{queue}")));
        assert_eq!(ranks[0].host.starts_with("n16"), is_big);
    }
    let captured = sandbox
        .jobtile(&["cluster", "--capture", "--format", "toml"])
        .exits(0)
        .stdout;
    assert!(captured.contains("sockets = 2"), "{captured}");
    assert!(captured.contains("queues = [\"big\"]"), "{captured}");
}

#[test]
#[ignore = "needs the installed schedulers"]
fn each_passes_the_suite() {
    on(&ALL, |cluster, _| crate::doctor::passes_the_suite(cluster));
}

#[test]
#[ignore = "needs the installed schedulers"]
fn ranks_are_bound_as_planned_under_each_launcher_and_in_a_script_of_their_own() {
    on(&ALL, |cluster, sandbox| {
        for mpi in ["openmpi", "mpich"] {
            compile(sandbox, mpi);
            let job = format!("command = './hello'\n{FIVE_BY_EIGHT}");
            assert_apart(&finished(sandbox, &sandbox.submit(&job)), 5, 8);
        }
        let copies =
            "command = './probe'\nlauncher = 'direct'\nprocesses = 19\nthreads_per_process = 4";
        assert_apart(&finished(sandbox, &sandbox.submit(copies)), 19, 4);

        // Without jobtile, an MPI reaches other hosts only through TM or ssh, and these hosts have neither.
        let job = "command = './hello'\nprocesses = 2\nthreads_per_process = 4\ntotal_nodes = 1\nexclusive = true";
        sandbox.write("job.toml", job);
        let script = sandbox.jobtile(&["script", "job.toml"]).exits(0).stdout;
        let id = send(sandbox, "job.sh", &script);
        let waited = sandbox.jobtile(&["wait", &id]);
        let logs = sandbox.jobtile(&["logs", &id]);
        assert_eq!(waited.code, 0, "{cluster}\n{script}\n{}", logs.stderr);
        assert_apart(&reported(&logs.stdout), 2, 4);
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn a_packed_sweep_uses_every_host_and_is_taken_up_after_a_cancel() {
    on(&ALL, |_, sandbox| {
        crate::sharing::cancels_and_takes_up(sandbox)
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn mpi_members_are_packed_into_one_allocation() {
    on(&ALL, |cluster, _| {
        crate::sharing::packed_mpi_members(cluster)
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn a_run_in_a_shell_inherits_the_geometry() {
    on(&ALL, |cluster, _| crate::tuning::runs_in_a_shell(cluster));
}

#[test]
#[ignore = "needs the installed schedulers"]
fn a_job_from_elsewhere_is_reported_on() {
    on(&ALL, |cluster, sandbox| {
        let (submit, cancel) = match cluster {
            "flux" => ("flux submit --job-name=theirs sleep 600", "flux cancel"),
            _ => ("echo sleep 600 | qsub -N theirs", "qdel"),
        };
        crate::reports::describes_a_running_job(sandbox, submit, cancel);
        let (directive, submit) = match cluster {
            "flux" => ("#flux: -n1", "flux batch --urgency=hold theirs"),
            _ => ("#PBS -N theirs", "qsub -h theirs"),
        };
        let script = format!("#!/bin/bash\n{directive}\nif true; sleep 600");
        crate::reports::lints_the_script(sandbox, &script, submit, cancel);
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn a_script_can_capture_what_other_hosts_print() {
    on(&ALL, |_, sandbox| {
        let run =
            "./jobtile run -n 2 --set processes_per_node=1 --set launcher=direct -- printenv FOO";
        let id = sandbox.submit(&format!(
            "script = 'export FOO=bar; x=$({run}); echo got $x'\nprocesses = 2\nprocesses_per_node = 1"
        ));
        sandbox.jobtile(&["wait", &id]).exits(0);
        assert_eq!(sandbox.jobtile(&["logs", &id]).stdout, "got bar bar\n");
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn a_sweep_that_partly_runs_is_held_released_and_cancelled() {
    on(&ALL, |cluster, sandbox| {
        sandbox.write(
            "member",
            "#!/bin/sh\ntrap 'sleep 2; echo saved; exit 0' TERM; echo ready; while :; do sleep 1 & wait; done",
        );
        let id = sandbox
            .submit("command = './member'\nthreads_per_process = 16\nsweep.n = [1, 2, 3, 4]");
        let logs = || sandbox.jobtile(&["logs", &id]).stdout;
        until("two are ready", || logs().matches("ready").count() == 2);
        sandbox.jobtile(&["hold", &id]).exits(0);
        wait_for(sandbox, &id, "reason", "2 running, 2 held");
        sandbox.jobtile(&["release", &id]).exits(0);
        wait_for(sandbox, &id, "reason", "2 running, 2 queued");
        let one = sandbox.jobtile(&["hold", &format!("{id}.4")]);
        if cluster == "pbs" {
            one.exits(1).says("only whole arrays");
        } else {
            one.exits(0);
        }
        sandbox.jobtile(&["cancel", &id]).exits(0);
        sandbox
            .jobtile(&["wait", &id])
            .exits(125)
            .says("4 cancelled");
        assert_eq!(logs(), "ready\nsaved\nready\nsaved\n");
    });
}

#[test]
#[ignore = "needs the installed schedulers"]
fn members_run_one_at_a_time_and_one_alone_is_sent_again() {
    on(&ALL, |_, sandbox| {
        let member = "command = ['flock', '-n', 'lock', 'sh', '-c', 'echo {{n}}; [ {{n}} != 2 -o -e mended ] || exit 9']";
        let job = format!("{member}\nsweep = {{ n = [1, 2, 3], max_running = 1 }}");
        sandbox
            .complete(&job)
            .exits(9)
            .says("2 succeeded, 1 failed");
        sandbox.write("mended", "");
        sandbox.jobtile(&["resubmit", "j1"]).exits(0);
        sandbox.jobtile(&["wait", "j2"]).exits(0);
        assert_eq!(sandbox.jobtile(&["logs", "j2"]).stdout, "2\n");
    });
}
