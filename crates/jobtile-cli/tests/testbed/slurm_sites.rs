//! Whatever job Slurm would take and start, jobtile takes and starts as soon. Each test runs on both versions.

use std::process::Command;

use crate::mpis::Installation;
use crate::support::{Done, Sandbox, repository, until};
use crate::{assert_apart, finished, inside, reported, shell};

fn on_both_slurms(test: fn(&Sandbox)) {
    std::thread::scope(|scope| {
        for cluster in ["slurm", "slurm-24"] {
            let thread = std::thread::Builder::new().name(cluster.into());
            thread
                .spawn_scoped(scope, move || test(&inside(&[cluster])))
                .unwrap();
        }
    });
}

/// Runs a command when the test ends, however it ends.
struct Undo<'a>(&'a Sandbox, &'a str);

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        shell(self.0, self.1);
    }
}

/// Starts a cluster anew when the test ends, for a change that its daemons cannot take back.
struct Restart(String);

impl Drop for Restart {
    fn drop(&mut self) {
        for action in ["down", "up"] {
            let mut testbed = Command::new(repository().join("testbed/testbed"));
            Done::of(testbed.args([action, &self.0])).exits(0);
        }
    }
}

fn occupy(sandbox: &Sandbox, hosts: &str) {
    let submit = format!(
        "sbatch --parsable -J busy -w {hosts} --exclusive -t 30 -o /dev/null --wrap 'sleep 900'"
    );
    let id = shell(sandbox, &submit).exits(0).stdout;
    until("the hosts are busy", || {
        shell(sandbox, &format!("squeue -h -o %T -j {id}")).stdout == "RUNNING\n"
    });
}

fn hosts_of(sandbox: &Sandbox, keys: &str) -> Vec<String> {
    let id = sandbox.submit(&format!(
        "command = './probe'\nlauncher = 'direct'\nwalltime = '5m'\n{keys}"
    ));
    finished(sandbox, &id)
        .into_iter()
        .map(|rank| rank.host)
        .collect()
}

#[test]
#[ignore = "needs the testbed"]
fn the_wish_for_one_kind_of_node_costs_no_wait() {
    on_both_slurms(|sandbox| {
        let _undo = Undo(sandbox, "scancel --name busy");
        let two_by_eight = "processes = 2\nthreads_per_process = 8";
        occupy(sandbox, "n16a,n16b,n8a");
        let small = hosts_of(sandbox, "processes = 2\nthreads_per_process = 2");
        assert_eq!(small[0], small[1]);
        assert_eq!(hosts_of(sandbox, two_by_eight), ["n12a", "n12b"]);
        occupy(sandbox, "n12a");
        assert_eq!(hosts_of(sandbox, two_by_eight), ["n8b", "n12b"]);
        shell(sandbox, "./jobtile cluster --format toml >site.toml").exits(0);
        shell(
            sandbox,
            "./jobtile submit --wait job.toml --cluster site.toml",
        )
        .exits(0);
        shell(sandbox, "./jobtile script job.toml | sbatch --wait").exits(0);
        let strict = sandbox
            .jobtile(&[
                "submit",
                "--dry-run",
                "job.toml",
                "--set",
                "mixed_nodes=forbid",
            ])
            .stdout;
        assert!(
            strict.contains("--exclude") || strict.contains("--nodelist"),
            "{strict}"
        );
    });
}

#[test]
#[ignore = "needs the testbed"]
fn features_and_native_constraints_choose_the_nodes() {
    on_both_slurms(|sandbox| {
        let _undo = Undo(
            sandbox,
            "scontrol update nodename=n8a,n8b,n12a,n12b,n16a,n16b activefeatures= availablefeatures=",
        );
        for (hosts, feature) in [
            ("n8a,n8b", "old"),
            ("n12a,n12b", "mid"),
            ("n16a,n16b", "new"),
        ] {
            shell(
                sandbox,
                &format!("scontrol update nodename={hosts} availablefeatures={feature} activefeatures={feature}"),
            )
            .exits(0);
        }
        let two_by_eight = "processes = 2\nthreads_per_process = 8";
        assert_eq!(
            hosts_of(
                sandbox,
                &format!("{two_by_eight}\nnative.slurm.options = ['-C mid']")
            ),
            ["n12a", "n12b"]
        );
        assert!(
            hosts_of(sandbox, &format!("{two_by_eight}\nfeatures = 'old|mid'"))
                .iter()
                .all(|host| !host.starts_with("n16"))
        );
        let hosts = hosts_of(sandbox, "processes = 20");
        assert!(
            hosts.iter().all(|host| host[..3] == hosts[0][..3]),
            "{hosts:?}"
        );
        let script = sandbox.jobtile(&["submit", "--dry-run", "job.toml"]).stdout;
        assert!(script.contains("--constraint=[new|mid]"), "{script}");
    });
}

#[test]
#[ignore = "needs the testbed"]
fn reserved_cores_and_memory_are_not_planned() {
    on_both_slurms(|sandbox| {
        let reconfigure = "scontrol reconfigure; sleep 5; until sinfo >/dev/null; do sleep 1; done";
        // Slurm keeps cores reserved when their line has left its configuration.
        let _restart = Restart(shell(sandbox, "printf $TESTBED_CLUSTER").exits(0).stdout);
        let reserve = "sed -i 's/^NodeName=n12[ab] .*/& CoreSpecCount=2 MemSpecLimit=4096/' /etc/slurm/slurm.conf";
        shell(sandbox, &format!("{reserve}; {reconfigure}")).exits(0);
        let id = sandbox
            .submit("command = './probe'\nhosts = 'n12a'\nthreads_per_process = 'cores_per_node'");
        assert_apart(&finished(sandbox, &id), 1, 10);
        sandbox
            .jobtile(&["plan", "job.toml", "--set", "cores_per_process=12"])
            .exits(1);
        // Without control groups, 22.05 does not reserve memory.
        let by_slurm = shell(sandbox, "sbatch --test-only -w n12a --mem=23G --wrap true").code;
        sandbox
            .jobtile(&["plan", "job.toml", "--set", "memory_per_node=23GiB"])
            .exits(by_slurm);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn the_site_and_the_shell_may_have_defaults_and_filters() {
    on_both_slurms(|sandbox| {
        // This site sends jobs with GPUs to their partition, and counts one hwthread a core unless told otherwise.
        let rule = "case \"$*\" in *--test-only*) text=$(cat) ;; *) text=$(cat \"${!#}\") ;; esac\n\
                    if [[ $text == *gpu* ]]; then set -- -p gpu \"$@\"; fi";
        sandbox.write(
            "sbatch",
            &format!("#!/bin/bash\n{rule}\nSBATCH_THREADS_PER_CORE=1 /usr/bin/sbatch \"$@\" <<<\"$text\"\n"),
        );
        assert_eq!(
            hosts_of(
                sandbox,
                "queue = 'smt'\nprocesses = 4\nthreads_per_process = 2"
            ),
            ["smt"; 4]
        );
        assert_eq!(
            hosts_of(sandbox, "queue = ['smt', 'gpu']\nthreads_per_process = 12"),
            ["gpu"]
        );
        assert_eq!(hosts_of(sandbox, "gpus_per_process = 1"), ["gpu"]);
        sandbox.write("gpu.sh", "#!/bin/sh\n#SBATCH --gres=gpu:1 --mem=2G\ntrue\n");
        shell(
            sandbox,
            "SBATCH_MEM_PER_NODE=1G ./jobtile submit --wait gpu.sh",
        )
        .exits(0)
        .says("SBATCH_MEM_PER_NODE=1G");
        sandbox.write("never.sh", "#!/bin/sh\n#SBATCH --gres=gpu:9\ntrue\n");
        sandbox
            .jobtile(&["submit", "never.sh"])
            .exits(1)
            .says("Slurm was asked, and said")
            .says("nothing was queued");

        sandbox.write(
            "parts.sh",
            "#!/bin/sh\n#SBATCH -n1 -t5\n#SBATCH hetjob\n#SBATCH -n2\nsleep 300\n",
        );
        let id = sandbox.jobtile(&["submit", "parts.sh"]).exits(0).stdout;
        let filters =
            "export SQUEUE_PARTITION=smt SCANCEL_PARTITION=smt SINFO_PARTITION=smt JOBTILE_GRACE=0";
        until("it runs", || {
            shell(sandbox, &format!("{filters}; ./jobtile status {id}"))
                .stdout
                .contains("running")
        });
        shell(
            sandbox,
            &format!("{filters}; ./jobtile cancel {id}./jobtile wait {id}"),
        )
        .exits(125)
        .says("cancelled");
    });
}

#[test]
#[ignore = "needs the testbed"]
fn suspended_time_does_not_count_and_a_raised_limit_holds() {
    on_both_slurms(|sandbox| {
        let job = |name: &str, seconds: u32| {
            let id = sandbox.submit(&format!(
                "command = ['sh', '-c', 'echo >{name}; for i in $(seq {seconds}); do sleep 1; done']\nwalltime = '25s'"
            ));
            until("it runs", || !sandbox.read_or_empty(name).is_empty());
            (
                sandbox.status(&id)["native_id"]
                    .as_str()
                    .unwrap()
                    .to_owned(),
                id,
            )
        };
        let (native, raised) = job("raised", 32);
        shell(
            sandbox,
            &format!("scontrol update jobid={native} timelimit=3"),
        )
        .exits(0);
        let (_, unchanged) = job("unchanged", 300);
        let (native, suspended) = job("suspended", 8);
        shell(
            sandbox,
            &format!("scontrol suspend {native}; sleep 30; scontrol resume {native}"),
        )
        .exits(0);
        sandbox.jobtile(&["wait", &raised, &suspended]).exits(0);
        sandbox
            .jobtile(&["wait", &unchanged])
            .exits(124)
            .says("25s");
    });
}

#[test]
#[ignore = "needs the testbed"]
fn run_takes_the_allocation_in_salloc_and_in_an_interactive_step() {
    on_both_slurms(|sandbox| {
        for mpi in ["mpich", "openmpi"] {
            Installation::of_debian(mpi).build(sandbox);
            for (command, ranks, width) in [
                ("salloc -N2 -n4 -c2 ./jobtile run -- ./hello", 4, 2),
                ("srun -N2 -n4 -c2 --pty ./jobtile run -- ./hello", 4, 2),
                (
                    "srun -N1 -n4 -c2 --pty ./jobtile run -n 2 -t 4 -- ./hello",
                    2,
                    4,
                ),
                (
                    "salloc -N2 --ntasks-per-node=4 -c2 srun -N1 -n1 --pty ./jobtile run -n 2 -t 4 -- ./hello",
                    2,
                    4,
                ),
            ] {
                // Debian's MPICH can hang at its end on several nodes.
                let command = if mpi == "mpich" {
                    command.replace("-N2", "-N1")
                } else {
                    command.into()
                };
                let done = shell(
                    sandbox,
                    &format!("script -qec '{command}' /dev/null | tr -d '\\r\\0' | sed 's/^^@//'"),
                );
                assert_eq!(
                    reported(&done.stdout).len() as u64,
                    ranks,
                    "{mpi}: {command}: {}",
                    done.stdout
                );
                assert_apart(&reported(&done.stdout), ranks, width);
            }
        }
        let spread = shell(
            sandbox,
            "salloc -N2 --ntasks-per-node=2 --exclusive ./jobtile run -- ./hello",
        )
        .exits(0);
        let ranks = reported(&spread.stdout);
        assert!(
            ranks.len() == 4 && ranks[1].host != ranks[2].host,
            "{ranks:?}"
        );
        // Where a control group keeps the shell from the job's other CPUs, a new step must start the ranks.
        sandbox.write(
            "srun",
            "#!/bin/sh\ncase $* in *__mask) echo 0-63 ;; *) exec /usr/bin/srun \"$@\" ;; esac\n",
        );
        let narrow = shell(
            sandbox,
            "script -qec 'srun -N1 -n4 -c2 --pty ./jobtile run -v -- ./hello' /dev/null | tr -d '\\r'",
        );
        assert!(
            narrow.stdout.contains("--distribution=arbitrary"),
            "{}",
            narrow.stdout
        );
        assert_apart(&reported(&narrow.stdout), 4, 2);
        // Each task of an ordinary step divides its own CPUs.
        let each = shell(sandbox, "srun -N1 -n2 -c2 ./jobtile run -t 2 -- ./probe").exits(0);
        let ranks = reported(&each.stdout);
        assert!(
            ranks.len() == 2 && ranks[0].cpus != ranks[1].cpus,
            "{ranks:?}"
        );
        let gpus = "salloc -p gpu --gpus=2 --ntasks-per-gpu=1 ./jobtile run -n 2 --set gpus_per_process=1 --set launcher=srun -- ./probe";
        let ranks = reported(&shell(sandbox, gpus).exits(0).stdout);
        assert!(
            ranks[0].gpus.len() == 1 && ranks[0].gpus != ranks[1].gpus,
            "{ranks:?}"
        );
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_slurm_without_pmix_gets_mpirun_or_a_refusal_in_its_own_words() {
    on_both_slurms(|sandbox| {
        Installation::of_debian("openmpi").build(sandbox);
        let list =
            "[ \"$1\" != --mpi=list ] || { /usr/bin/srun --mpi=list 2>&1 | grep -v pmix; exit 0; }";
        sandbox.write(
            "srun",
            &format!("#!/bin/sh\n{list}\ncase $* in *--mpi=pmix*) exit 1 ;; esac\nexec /usr/bin/srun \"$@\"\n"),
        );
        // On hosts of different shapes, Open MPI 5 now and then loses a daemon, which a script cannot mend.
        sandbox.write(
            "job.toml",
            "command = './hello'\nprocesses = 4\nthreads_per_process = 8\nstdout = 'out'\nhosts = 'n16a,n16b'",
        );
        sandbox
            .jobtile(&["submit", "job.toml", "--set", "launcher=srun"])
            .exits(1)
            .says("lacks it")
            .says("pmi2");
        shell(sandbox, "./jobtile script job.toml | sbatch --wait").exits(0);
        assert_apart(&reported(&sandbox.read("out")), 4, 8);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn doctor_fails_on_the_route_that_is_broken() {
    on_both_slurms(|sandbox| {
        let verdicts = |code| {
            let checks = sandbox
                .jobtile(&["doctor", "--format", "json"])
                .exits(code)
                .json()["checks"]
                .clone();
            ["probe", "srun", "plain copies"].map(|name| {
                checks
                    .as_array()
                    .unwrap()
                    .iter()
                    .find(|check| check["name"] == name)
                    .unwrap()["status"]
                    == "ok"
            })
        };
        assert_eq!(verdicts(0), [true, true, true]);
        sandbox.write(
            "srun",
            "#!/bin/sh\ncase $* in *arbitrary*) echo no >&2; exit 1 ;; esac\nexec /usr/bin/srun \"$@\"\n",
        );
        assert_eq!(verdicts(1), [true, false, false]);
    });
}

#[test]
#[ignore = "needs the testbed"]
fn verbose_shows_the_commands_and_the_job_keeps_its_own() {
    on_both_slurms(|sandbox| {
        let keys =
            "processes = 2\nlauncher = 'openmpi'\nlauncher_args = ['-x', 'HUB_TOKEN=hunter22']";
        sandbox.write("job.toml", &format!("command = 'true'\n{keys}"));
        sandbox
            .jobtile(&["submit", "-v", "--wait", "job.toml"])
            .exits(0)
            .says("$ sbatch --parsable")
            .says("sbatch: exit status: 0, after");
        let kept = sandbox
            .jobtile(&["logs", "-v", "j1"])
            .exits(0)
            .says("$ sbatch")
            .says("--map-by seq")
            .says("HUB_TOKEN=***");
        assert!(
            !kept.stderr.contains("hunter22")
                && !sandbox
                    .read("home/jobs/j1/commands.log")
                    .contains("hunter22")
        );
    });
}
