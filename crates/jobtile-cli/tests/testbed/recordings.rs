//! Real MPI programs, recorded on one host and on several.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Done, Sandbox, repository, signal, until, with_enough_time};
use crate::{inside, on_both};

const PROGRAMS: &str = "crates/jobtile-cli/tests/testbed/programs";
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
    command
        .args(words)
        .arg("-g")
        .env("OMPI_CC", "gcc")
        .arg(repository().join(PROGRAMS).join(source));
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

/// Whether the rank caused most of the waiting.
fn blames(report: &Value, rank: u32) -> bool {
    let culprit = &report["culprits"][0];
    let seconds = |value: &Value| value.as_f64().unwrap();
    culprit["rank"] == rank
        && seconds(&culprit["caused_wait_seconds"]) > seconds(&report["wait_seconds"]) / 2.0
}

/// Whether the report has a diagnosis of this kind about these ranks.
fn is_diagnosed(report: &Value, kind: &str, ranks: &str) -> bool {
    let mut diagnoses = report["diagnoses"].as_array().unwrap().iter();
    diagnoses.any(|diagnosis| diagnosis["kind"] == kind && diagnosis["ranks"] == ranks)
}

/// The place of the first line of a test program that has some words, as a report writes it.
fn location(source: &str, words: &str) -> String {
    let text = std::fs::read_to_string(repository().join(PROGRAMS).join(source)).unwrap();
    format!(
        "{source}:{}",
        1 + text.lines().position(|line| line.contains(words)).unwrap()
    )
}

/// A busy machine makes other ranks late too, so `record` is given longer delays until this rank stands out.
#[track_caller]
fn blamed(rank: u32, mut record: impl FnMut(u64) -> Value) -> Value {
    with_enough_time(&format!("rank {rank} is blamed"), |factor| {
        let report = record(factor);
        if blames(&report, rank) {
            return Some(report);
        }
        eprintln!("{report:#}");
        None
    })
}

/// The call that a rank is in, by the header of its trace.
#[derive(Clone, Copy, PartialEq)]
enum Call {
    None,
    Send,
    Receive,
    CollectiveOfWorld,
    CollectiveOfPart,
}

fn current_call(sandbox: &Sandbox, rank: usize) -> Option<Call> {
    let trace = std::fs::read(sandbox.path(&format!("trace/rank-{rank}.trace"))).ok()?;
    let (event, communicator) = (trace.get(240)?, trace.get(244..248)?);
    match event {
        0 => Some(Call::None),
        1 => Some(Call::Send),
        2 => Some(Call::Receive),
        3 if communicator == [0; 4] => Some(Call::CollectiveOfWorld),
        3 => Some(Call::CollectiveOfPart),
        _ => None,
    }
}

#[test]
#[ignore = "needs MPI"]
fn every_way_to_pass_a_message_is_paired_and_blamed() {
    for (mpi, launcher) in LIBRARIES {
        let sandbox = Sandbox::new();
        compile(&sandbox, &format!("mpicxx.{mpi} -x c++"), "late.c");
        for way in ["wildcards", "probes", "persistent", "halves", "threads"] {
            let found = with_enough_time(&format!("{mpi} {way}: rank 2 stands out"), |factor| {
                let delay_ms = 150 * factor;
                let line = format!("{launcher} -np 4 ./late {way} 2 {delay_ms}");
                let found = record(&sandbox, &line);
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
                let nanoseconds = |key: &str| replay[key].as_u64().unwrap();
                let half_of_six_delays = 3 * delay_ms * 1_000_000;
                if blames(&found, 2)
                    && nanoseconds("max") + half_of_six_delays < nanoseconds("unchanged")
                {
                    return Some(found);
                }
                eprintln!("{found:#}\n{replay}");
                None
            });
            let missing = found["missing"].as_array().unwrap();
            assert!(
                missing
                    .iter()
                    .all(|line| line.as_str().unwrap().contains("several threads")),
                "{mpi} {way}: {found:#}"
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
            let found = blamed(2, |seconds| {
                record(&sandbox, &format!("{launcher} -np 4 ./late {seconds}"))
            });
            assert_eq!(
                (&found["steps"], &found["missing"]),
                (&json!(6), &json!([])),
                "{mpi} {binding}"
            );
            let place = format!("MPI_Waitall at {}", location("late.F90", "MPI_Waitall"));
            assert!(
                found["summary"].as_str().unwrap().contains(&place),
                "{mpi} {binding}: {found:#}"
            );
        }
    }
}

#[test]
#[ignore = "needs MPI"]
fn a_job_that_is_killed_shows_what_it_was_waiting_for() {
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc.openmpi", "late.c");
    let killed = |arguments: &str, calls: [Call; 4]| {
        sandbox.write(
            "job",
            &format!("command = './late {arguments}'\nprocesses = 4\ncores_per_process = 0\ntotal_cores = 1"),
        );
        let _ = std::fs::remove_dir_all(sandbox.path("trace"));
        let mut run = sandbox
            .command(&["run", "job", "--record", "trace"])
            .spawn()
            .unwrap();
        let mut before_the_first = Instant::now();
        until("a rank has started", || {
            let now = Instant::now();
            let has_started = (0..4).any(|rank| current_call(&sandbox, rank).is_some());
            if !has_started {
                before_the_first = now;
            }
            has_started
        });
        until("every rank is stuck", || {
            (0..4).all(|rank| current_call(&sandbox, rank) == Some(calls[rank]))
        });
        // The last wait then outweighs all those of the start, however slow that was.
        std::thread::sleep(3 * before_the_first.elapsed() + Duration::from_secs(3));
        signal(run.id(), "TERM");
        assert_eq!(run.wait().unwrap().code(), Some(143));
        report(&sandbox)
    };
    let stuck = killed(
        "halves 1 1000000",
        [
            Call::Receive,
            Call::None,
            Call::Receive,
            Call::CollectiveOfPart,
        ],
    );
    assert!(blames(&stuck, 1), "{stuck:#}");
    assert!(
        stuck["missing"][0]
            .as_str()
            .unwrap()
            .contains("ranks 0-3: killed"),
        "{stuck:#}"
    );
    assert!(is_diagnosed(&stuck, "stuck", "1"), "{stuck:#}");
    let deadlock = killed("deadlock 9 0", [Call::Send; 4]);
    assert!(is_diagnosed(&deadlock, "deadlock", "0-3"), "{deadlock:#}");
}

#[test]
#[ignore = "needs MPI"]
fn waiting_in_windows_files_and_the_calls_of_mpi_4_is_seen() {
    for (mpi, launcher) in LIBRARIES {
        let sandbox = Sandbox::new();
        compile(&sandbox, &format!("mpicc.{mpi}"), "unseen.c");
        let ways = [
            "fence",
            "epochs",
            "file",
            "large",
            "isendrecv",
            "persistent",
            "partitioned",
        ];
        for way in &ways[..if mpi == "mpich" { 7 } else { 3 }] {
            let found = blamed(1, |factor| {
                record(
                    &sandbox,
                    &format!("{launcher} -np 2 ./late {way} {}", 100 * factor),
                )
            });
            assert!(
                is_diagnosed(&found, "slow-ranks", "1") && found["missing"] == json!([]),
                "{mpi} {way}: {found:#}"
            );
        }
    }
}

/// Runs `./late` as two ranks with a recording of 1 MiB.
fn write_small_job(sandbox: &Sandbox, arguments: &str) {
    let keys = "processes = 2\ncores_per_process = 0\ntotal_cores = 1\nrecord = 'trace'\nrecord_size = '1MiB'";
    sandbox.write("job", &format!("command = './late {arguments}'\n{keys}\n[environment]\nOMPI_MCA_mpi_yield_when_idle = '1'"));
}

fn file_size(sandbox: &Sandbox) -> u64 {
    sandbox.path("trace/rank-0.trace").metadata().unwrap().len()
}

#[test]
#[ignore = "needs MPI"]
fn a_bounded_recording_keeps_its_totals_and_a_stall_whose_calls_it_dropped() {
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc.openmpi", "long.c");
    let found = with_enough_time("the stall stands out", |factor| {
        write_small_job(&sandbox, &format!("5000 0 {}", 2000 * factor));
        sandbox.jobtile(&["run", "job"]).exits(0);
        Some(report(&sandbox)).filter(|found| is_diagnosed(found, "one-off", "1"))
    });
    assert!(
        file_size(&sandbox) <= 1 << 20 && found["steps"].as_u64() < Some(4000),
        "{found:#}"
    );
    let mut sites = found["by_site"].as_array().unwrap().iter();
    let ring = sites
        .find(|site| site["location"] == location("long.c", "the ring"))
        .unwrap();
    assert_eq!(
        json!([ring["call"], ring["function"], ring["calls"]]),
        json!(["MPI_Waitall", "main", 10_000])
    );

    write_small_job(&sandbox, "5000 0 0");
    sandbox
        .jobtile(&["run", "job", "--set", "record_size=all"])
        .exits(0);
    assert_eq!(
        report(&sandbox)["kept_seconds"],
        report(&sandbox)["seconds"]
    );
    assert!(file_size(&sandbox) > 1 << 20);
}

#[test]
#[ignore = "needs MPI"]
fn a_live_run_shows_its_deadlock_and_a_crash_its_rank() {
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc.openmpi", "long.c");
    write_small_job(&sandbox, "5000 0 0 tag");
    let mut run = sandbox.command(&["run", "job"]).spawn().unwrap();
    until("the ranks wait for the last time", || {
        current_call(&sandbox, 1) == Some(Call::Receive)
    });
    until("the deadlock is seen", || {
        is_diagnosed(&report(&sandbox), "deadlock", "0-1")
    });
    let summary = report(&sandbox)["summary"].to_string();
    signal(run.id(), "TERM");
    run.wait().unwrap();
    let waiting = format!(
        "MPI_Recv at {} for a message from rank 0 (tag 8)",
        location("long.c", "the wrong tag */")
    );
    assert!(
        summary.contains(&waiting) && summary.contains("a message with tag 7"),
        "{summary}"
    );

    write_small_job(&sandbox, "10 0 0 crash");
    sandbox.jobtile(&["run", "job"]).exits(139);
    let found = report(&sandbox);
    assert!(
        is_diagnosed(&found, "died", "1") && found["summary"].to_string().contains("SIGSEGV"),
        "{found:#}"
    );
}

#[test]
#[ignore = "needs MPI"]
fn recording_does_not_change_how_a_program_ends() {
    let sandbox = Sandbox::new();
    compile(&sandbox, "mpicc.mpich", "long.c");
    sandbox.write("job", "command = './late 50000 0 0'\nlauncher = 'direct'\nrecord = 'trace'\n[limits]\nfile_size = '5MiB'");
    sandbox.jobtile(&["run", "job"]).exits(0);
    assert!(file_size(&sandbox) <= 5 << 20 && report(&sandbox)["complete"] == true);

    // The script hides which MPI the program has, so the recorder is built for the other.
    sandbox.write("wrapper", "./late 10 0 0 && echo ended well");
    let mut command = sandbox.command(&["skew", "record", "--out", "trace", "--", "sh", "wrapper"]);
    let done =
        Done::of(command.env("JOBTILE_MPICC", "mpicc.openmpi")).says("its MPI is not the one");
    assert_eq!(done.stdout, "ended well\n");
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
        assert_eq!(found["split"]["components"][1]["processes"], 3, "{found:#}");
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
    let found = blamed(1, |factor| {
        let script = format!(
            "./jobtile skew record --out trace -- mpirun.openmpi --allow-run-as-root --bind-to none -N 1 ./late wildcards 1 {}",
            200 * factor
        );
        let id = sandbox.submit(&format!("total_nodes = 2\nscript = '{script}'"));
        sandbox.jobtile(&["wait", &id]).exits(0);
        report(&sandbox)
    });
    assert_eq!(found["complete"], true);
}
