//! Real MPI programs, recorded on one host and on several.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Done, Sandbox, repository, signal, until};
use crate::{inside, on_both};

const LIBRARIES: [(&str, &str); 2] = [
    (
        "openmpi",
        "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1",
    ),
    ("mpich", "mpiexec.hydra"),
];

/// Builds `./late`.
fn compile(sandbox: &Sandbox, compiler: &str, source: &str) {
    let mut words = compiler.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env("OMPI_CC", "gcc").arg(
        repository()
            .join("crates/jobtile-cli/tests/testbed/programs")
            .join(source),
    );
    Done::of(command.arg("-o").arg(sandbox.path("late"))).exits(0);
}

fn report(sandbox: &Sandbox) -> Value {
    sandbox
        .jobtile(&["skew", "report", "trace", "--format", "json"])
        .exits(0)
        .json()
}

fn record(sandbox: &Sandbox, line: &str) -> Value {
    sandbox
        .jobtile(
            &[
                &["skew", "record", "--out", "trace", "--"],
                &line.split(' ').collect::<Vec<_>>()[..],
            ]
            .concat(),
        )
        .says("recorded");
    report(sandbox)
}

#[track_caller]
fn assert_blames(report: &Value, rank: u32) {
    let seconds = |value: &Value| value.as_f64().unwrap();
    let share =
        seconds(&report["culprits"][0]["caused_wait_seconds"]) / seconds(&report["wait_seconds"]);
    assert!(
        report["culprits"][0]["rank"] == rank && share > 0.5,
        "{report:#}"
    );
}

#[test]
#[ignore = "needs MPI"]
fn every_way_to_pass_a_message_is_paired_and_blamed() {
    for (mpi, launcher) in LIBRARIES {
        let sandbox = Sandbox::new();
        compile(&sandbox, &format!("mpicxx.{mpi} -x c++"), "late.c");
        for way in ["wildcards", "probes", "persistent", "halves", "threads"] {
            let found = record(&sandbox, &format!("{launcher} -np 4 ./late {way} 2 150"));
            assert_blames(&found, 2);
            let missing = found["missing"].as_array().unwrap();
            assert!(
                missing
                    .iter()
                    .all(|line| line.as_str().unwrap().contains("several threads")),
                "{mpi} {way}: {found:#}"
            );
            let replay = sandbox
                .jobtile(&[
                    "skew",
                    "simulate",
                    "trace",
                    "--not-slow",
                    "2",
                    "--format",
                    "json",
                ])
                .exits(0)
                .json();
            assert!(
                replay["max"].as_u64().unwrap() + 500_000_000
                    < replay["unchanged"].as_u64().unwrap(),
                "{mpi} {way}: {replay}"
            );
        }
        let flood = record(&sandbox, &format!("{launcher} -np 4 ./late flood 0 300"));
        assert_eq!(
            (
                &flood["runaways"],
                &flood["backlog"]["rank"],
                &flood["bound"]
            ),
            (&json!([1, 2, 3]), &json!(0), &json!(null)),
            "{flood:#}"
        );
        assert!(sandbox.path("trace/earlier-5/rank-3.trace").exists());
    }
}

#[test]
#[ignore = "needs MPI"]
fn fortran_is_recorded_once_through_each_binding() {
    for (mpi, launcher) in LIBRARIES {
        let sandbox = Sandbox::new();
        for binding in [77, 90, 2008] {
            compile(
                &sandbox,
                &format!("mpif90.{mpi} -DBINDING={binding}"),
                "late.F90",
            );
            let found = record(&sandbox, &format!("{launcher} -np 4 ./late"));
            assert_blames(&found, 2);
            assert_eq!(
                (&found["steps"], &found["missing"]),
                (&json!(6), &json!([])),
                "{mpi} {binding}"
            );
        }
    }
}

#[test]
#[ignore = "needs MPI"]
fn a_job_that_is_killed_shows_what_it_was_waiting_for() {
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc.openmpi", "late.c");
    let killed = |arguments: &str| {
        sandbox.write(
            "job",
            &format!("command = './late {arguments}'\nprocesses = 4\ncores_per_process = 0\ntotal_cores = 1"),
        );
        let _ = std::fs::remove_dir_all(sandbox.path("trace"));
        let mut run = sandbox
            .command(&["run", "job", "--record", "trace"])
            .spawn()
            .unwrap();
        let traces = || -> Option<Vec<Vec<u8>>> {
            (0..4)
                .map(|rank| std::fs::read(sandbox.path(&format!("trace/rank-{rank}.trace"))).ok())
                .collect()
        };
        until("every rank has started and is stuck", || {
            traces().is_some_and(|before| {
                std::thread::sleep(Duration::from_secs(3));
                traces() == Some(before)
            })
        });
        signal(run.id(), "TERM");
        assert_eq!(run.wait().unwrap().code(), Some(143));
        report(&sandbox)
    };
    let stuck = killed("halves 1 1000000");
    assert_blames(&stuck, 1);
    assert!(
        stuck["missing"][0]
            .as_str()
            .unwrap()
            .contains("ranks 0-3: killed"),
        "{stuck:#}"
    );
    assert_eq!(
        killed("deadlock 9 0")["summary"],
        "The run ended in a deadlock of ranks 0-3."
    );
}

#[test]
#[ignore = "needs the testbed"]
fn two_components_on_several_nodes_blame_the_slow_one_and_get_a_better_split() {
    on_both(|scheduler| {
        let sandbox = inside(&[scheduler, "--user"]);
        let open_mpi_5 = format!("{}/bin/mpicc", std::env::var("OPEN_MPI_5").unwrap());
        compile(
            &sandbox,
            if scheduler == "slurm" {
                &open_mpi_5
            } else {
                "mpicc.openmpi"
            },
            "late.c",
        );
        let component = |name: &str, delay: u32| {
            format!(
                "[[component]]\nname = '{name}'\nprocesses = 2\ncommand = './late halves -1 {delay}'\n"
            )
        };
        sandbox.write(
            "job",
            &format!(
                "processes_per_node = 2\n{}{}",
                component("air", 100),
                component("sea", 400)
            ),
        );
        let done = sandbox.jobtile(&["submit", "job", "--record", "trace", "--wait"]);
        assert_eq!(
            done.code,
            0,
            "{}{}",
            done.stderr,
            sandbox.jobtile(&["logs", "j1"]).stderr
        );
        let found = report(&sandbox);
        assert!(
            found["summary"]
                .as_str()
                .unwrap()
                .starts_with("The component sea (ranks 2-3 on n"),
            "{found:#}"
        );
        let split = sandbox
            .jobtile(&[
                "skew", "balance", "trace", "--cores", "20", "--format", "json",
            ])
            .exits(0)
            .json();
        assert!(split["cores"]["sea"].as_u64() > Some(12), "{split}");
    });
}

#[test]
#[ignore = "needs the testbed"]
fn a_launcher_of_the_users_own_is_recorded_on_every_host() {
    let sandbox = inside(&["sge"]);
    compile(&sandbox, "mpicc.openmpi", "late.c");
    let script = "./jobtile skew record --out trace -- mpirun.openmpi --allow-run-as-root --bind-to none -N 1 ./late wildcards 1 200";
    sandbox
        .jobtile(&[
            "wait",
            &sandbox.submit(&format!("total_nodes = 2\nscript = '{script}'")),
        ])
        .exits(0);
    let found = report(&sandbox);
    assert_blames(&found, 1);
    assert_eq!(found["complete"], true);
}
