//! The five-by-eight job and the ends of jobs, under every launcher.

use crate::support::{signal, until};
use crate::{FIVE_BY_EIGHT, SCHEDULERS, assert_apart, compile, finished, inside, reported, shell};

#[test]
#[ignore = "needs the testbed"]
fn five_by_eight_is_right_for_an_ordinary_user_with_each_mpi() {
    for (scheduler, mpi) in SCHEDULERS
        .into_iter()
        .flat_map(|scheduler| ["openmpi", "openmpi5", "mpich"].map(|mpi| (scheduler, mpi)))
    {
        let sandbox = inside(&[scheduler, "--user"]);
        compile(&sandbox, mpi);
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
fn srun_gets_the_plugin_of_each_mpi() {
    for mpi in ["openmpi", "mpich"] {
        let sandbox = inside(&["slurm"]);
        compile(&sandbox, mpi);
        assert_apart(
            &finished(
                &sandbox,
                &sandbox.submit(&format!(
                    "command = './hello'\nlauncher = 'srun'\n{FIVE_BY_EIGHT}"
                )),
            ),
            5,
            8,
        );
    }
}

/// `MPI_Finalize` has the same barrier as `MPI_Init`, and one rank can be made late for it.
const LATE_FOR_THE_BARRIER: &str = r#"
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>
int main(void) {
    int rank, size;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == size - 1) { sleep(2); fclose(fopen("arrived", "w")); }
    MPI_Finalize();
    if (rank == 0) puts(access("arrived", F_OK) ? "left early" : "waited");
}"#;

#[test]
#[ignore = "needs the testbed"]
fn ranks_under_srun_wait_for_those_of_other_hosts() {
    let sandbox = inside(&["slurm"]);
    sandbox.write("late.c", LATE_FOR_THE_BARRIER);
    shell(&sandbox, "mpicc.openmpi -o late late.c").exits(0);
    let (submit, script) = (
        "./jobtile submit --wait job.toml",
        "./jobtile script job.toml | sbatch --wait",
    );
    let (equal, by_table) = (
        "processes = 4\nprocesses_per_node = 2",
        "processes = 5\nprocesses_per_node = 3\ndistribution = 'cyclic'",
    );
    for (keys, start) in [(equal, submit), (equal, script), (by_table, script)] {
        sandbox.write(
            "job.toml",
            &format!("command = './late'\nlauncher = 'srun'\nstdout = 'out'\n{keys}"),
        );
        // The testbed sets the variable for everyone, which a real site does not.
        shell(
            &sandbox,
            &format!("unset SLURM_PMIX_FENCE; rm -f arrived out; {start}"),
        )
        .exits(0);
        assert_eq!(sandbox.read("out"), "waited\n", "{start}: {keys}");
    }
}

#[test]
#[ignore = "needs the testbed"]
fn one_node_runs_each_mpi_and_refuses_the_wrong_launcher() {
    for (mpi, wrong) in [
        ("openmpi", "hydra"),
        ("openmpi5", "hydra"),
        ("mpich", "openmpi"),
    ] {
        let sandbox = inside(&["slurm", "--host", "n16a"]);
        compile(&sandbox, mpi);
        assert_apart(
            &reported(
                &sandbox
                    .jobtile(&["run", "-n", "4", "-t", "4", "--", "./hello"])
                    .exits(0)
                    .stdout,
            ),
            4,
            4,
        );
        sandbox
            .jobtile(&[
                "run",
                "-n",
                "2",
                "--set",
                &format!("launcher={wrong}"),
                "--",
                "./hello",
            ])
            .exits(125)
            .says("would run alone");
    }
}

#[test]
#[ignore = "needs the testbed"]
fn run_uses_the_grant_of_a_batch_job_that_jobtile_did_not_submit() {
    for (scheduler, submit) in [
        ("slurm", "sbatch --wait -o out -n5 -c8"),
        ("sge", "qsub -sync y -cwd -V -j y -o out -pe mpi 56"),
    ] {
        let sandbox = inside(&[scheduler, "--user"]);
        compile(&sandbox, "openmpi");
        sandbox.write("own.sh", "#!/bin/sh\n./jobtile run -n 5 -t 8 -- ./hello\n");
        let code = shell(&sandbox, &format!("{submit} own.sh")).code;
        assert_eq!(code, 0, "{}", sandbox.read_or_empty("out"));
        assert_apart(&reported(&sandbox.read("out")), 5, 8);
    }
}

#[test]
#[ignore = "needs the testbed"]
fn a_failing_rank_gives_its_code_and_nothing_is_left_on_any_host() {
    for (scheduler, launcher) in SCHEDULERS
        .into_iter()
        .flat_map(|scheduler| ["openmpi", "hydra", "direct"].map(|launcher| (scheduler, launcher)))
    {
        let sandbox = inside(&[scheduler]);
        // Whatever is left of rank 0 holds the lock.
        let script = "#!/bin/bash\nif [ $JOBTILE_RANK = 0 ]; then setsid flock held sh -c 'echo >up; sleep 600' & wait; fi\n\
                      until [ -s up ]; do sleep 0.1; done; [ $JOBTILE_RANK = 3 ] && exit 6; sleep 600";
        sandbox.write("rank", script);
        let id = sandbox.submit(&format!(
            "command = './rank'\nlauncher = '{launcher}'\n{FIVE_BY_EIGHT}"
        ));
        sandbox.jobtile(&["wait", &id]).exits(6).says("rank 3 on");
        shell(&sandbox, "flock -w 20 held true").exits(0);
    }
}

#[test]
#[ignore = "needs the testbed"]
fn signals_pass_through_launchers_as_they_are() {
    let five = format!("{}/bin:/usr/bin:/bin", std::env::var("OPEN_MPI_5").unwrap());
    for (launcher, path) in [
        ("openmpi", "/usr/bin:/bin"),
        ("openmpi", &five),
        ("hydra", "/usr/bin:/bin"),
    ] {
        // Outside the testbed, where a process can be signalled by its id.
        let sandbox = crate::support::Sandbox::new();
        let script = "#!/bin/bash\ntrap 'echo usr2 >>log' USR2; trap 'sleep 2; echo saved >>log; exit 5' TERM\n\
                      echo up >>log; while :; do sleep 0.05; done";
        sandbox.write("rank", script);
        let mut command = sandbox.command(&[
            "run",
            "-n",
            "2",
            "--set",
            "total_cores=1",
            "--set",
            &format!("launcher={launcher}"),
            "--",
            "./rank",
        ]);
        let mut run = command
            .env("PATH", path)
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        for (word, name) in [("up", "USR2"), ("usr2", "TERM")] {
            until(word, || {
                sandbox.read_or_empty("log").matches(word).count() == 2
            });
            signal(run.id(), name);
        }
        assert_eq!(
            (run.wait().unwrap().code(), sandbox.read("log").as_str()),
            (Some(5), "up\nup\nusr2\nusr2\nsaved\nsaved\n"),
            "{launcher} in {path}"
        );
    }
}

#[test]
#[ignore = "needs the testbed"]
fn intel_mpi_binds_as_planned_with_and_without_jobtile() {
    let intel = std::env::var("INTEL_MPI").unwrap();
    let setup =
        format!("setup = 'export PATH={intel}/bin:$PATH I_MPI_ROOT={intel}'\nlauncher = 'intel'");
    let probe = "command = ['sh', '-c', 'JOBTILE_RANK=$PMI_RANK JOBTILE_SIZE=$PMI_SIZE ./probe']";
    for scheduler in crate::SCHEDULERS {
        let sandbox = inside(&[scheduler]);
        assert_apart(
            &finished(
                &sandbox,
                &sandbox.submit(&format!("{probe}\n{setup}\n{FIVE_BY_EIGHT}")),
            ),
            5,
            8,
        );
        let id = sandbox.submit(&format!(
            "command = ['sh', '-c', '[ $PMI_RANK != 3 ] || exit 6; sleep 600']\n{setup}\n{FIVE_BY_EIGHT}"
        ));
        sandbox.jobtile(&["wait", &id]).exits(6);
    }
    let sandbox = inside(&["sge"]);
    sandbox.write(
        "job.toml",
        &format!("{probe}\n{setup}\nstdout = 'out'\n{FIVE_BY_EIGHT}"),
    );
    let run = |setting: &str| {
        shell(
            &sandbox,
            &format!("rm -f out; ./jobtile script job.toml --set {setting} >job.sh && qsub -sync y job.sh"),
        )
        .exits(0);
        reported(&sandbox.read("out"))
    };
    assert_apart(&run("exclusive=true"), 5, 8);
    let is_within_its_grant =
        |rank: &crate::Rank| rank.cpus.len() == if rank.host.starts_with("n12") { 12 } else { 8 };
    let shared = run("hosts=n8a,n8b,n12a,n12b,n16a");
    assert!(
        shared.len() == 5
            && shared
                .iter()
                .all(|rank| is_within_its_grant(rank) || rank.host == "n16a"),
        "{shared:?}"
    );
}
