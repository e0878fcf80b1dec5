//! Real jobs on the testbed. Each test needs its clusters to itself.
//!
//! `OPEN_MPI_4`, `OPEN_MPI_5_0_3`, `OPEN_MPI_5` (the newest), `MPICH_5` (with mpi4py) and `INTEL_MPI` name the folders
//! of those, beside the MPIs that the testbed has itself.

mod batch_scripts;
mod doctor;
mod endings;
mod faults;
mod geometry;
mod grid_engine;
mod hidden_mpi;
mod htcondor;
mod installed;
mod laptop;
mod launchers;
mod life;
mod mpis;
mod other_schedulers;
mod privacy;
mod recordings;
mod reports;
mod scripts;
mod sharing;
mod slurm_sites;
mod sshd;
mod staging;
#[path = "../support/mod.rs"]
#[allow(dead_code, reason = "the tests of the command use the rest")]
mod support;
mod tuning;

use serde_json::Value;
use support::{Done, Sandbox, repository};

const SCHEDULERS: [&str; 2] = ["slurm", "sge"];
const FIVE_BY_EIGHT: &str = "processes = 5\nthreads_per_process = 8";
/// Prints what `hello` prints, and the visible GPUs, with no MPI.
const PROBE: &str = "#!/bin/sh\necho rank $JOBTILE_RANK of $JOBTILE_SIZE host $(hostname) \
    cpus $(taskset -pc $$ | cut -d: -f2) threads $OMP_NUM_THREADS gpus $CUDA_VISIBLE_DEVICES\n";

/// A sandbox whose commands run inside the testbed, as `testbed exec` with these arguments does.
fn inside(arguments: &[&str]) -> Sandbox {
    let mut sandbox = Sandbox::new();
    // The ordinary user may not be able to reach the build folder.
    std::fs::copy(&sandbox.program, sandbox.path("jobtile")).unwrap();
    sandbox.program = sandbox.path("jobtile");
    sandbox.write("probe", PROBE);
    let testbed = repository().join("testbed/testbed").display().to_string();
    sandbox.prefix = [
        &[testbed.as_str(), "exec"],
        arguments,
        &["--", "timeout", "200"],
    ]
    .concat()
    .into_iter()
    .map(String::from)
    .collect();
    sandbox
}

/// Builds `./hello` with `openmpi`, `mpich` or `openmpi5`.
fn compile(sandbox: &Sandbox, mpi: &str) {
    let compiler = if mpi == "openmpi5" {
        format!("{}/bin/mpicc", std::env::var("OPEN_MPI_5").unwrap())
    } else {
        format!("mpicc.{mpi}")
    };
    let mut command = std::process::Command::new(compiler);
    Done::of(
        command
            .env("OMPI_CC", "gcc")
            .args(["-fopenmp", "-o"])
            .arg(sandbox.path("hello"))
            .arg(repository().join("testbed/hello.c")),
    )
    .exits(0);
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    rank: u64,
    size: u64,
    host: String,
    cpus: Vec<u32>,
    threads: u64,
    gpus: Vec<u32>,
}

fn ids(list: &str) -> Vec<u32> {
    let ranges = list
        .split(',')
        .filter(|part| !part.is_empty())
        .map(|part| part.split_once('-').unwrap_or((part, part)));
    ranges
        .flat_map(|(first, last)| first.parse::<u32>().unwrap()..=last.parse().unwrap())
        .collect()
}

fn reported(output: &str) -> Vec<Rank> {
    let lines = output
        .lines()
        .filter(|line| line.starts_with("rank "))
        .map(|line| line.split(' ').collect::<Vec<_>>());
    let rank = |words: Vec<&str>| {
        let number = |position: usize| words[position].parse().unwrap();
        Rank {
            rank: number(1),
            size: number(3),
            host: words[5].into(),
            cpus: ids(words[7]),
            threads: number(9),
            gpus: ids(words.get(11).unwrap_or(&"")),
        }
    };
    let mut ranks: Vec<Rank> = lines.map(rank).collect();
    ranks.sort();
    ranks
}

fn planned(plan: &Value) -> Vec<Rank> {
    let ranks = plan["ranks"].as_array().unwrap();
    let rank = |rank: &Value| Rank {
        rank: rank["rank"].as_u64().unwrap(),
        size: ranks.len() as u64,
        host: rank["host"].as_str().unwrap().into(),
        cpus: ids(rank["cpus"].as_str().unwrap()),
        threads: rank["threads"].as_u64().unwrap(),
        gpus: serde_json::from_value(rank["gpus"].clone()).unwrap(),
    };
    ranks.iter().map(rank).collect()
}

/// Waits for a job, and returns its ranks once they are seen to be those of its stored plan.
#[track_caller]
fn finished(sandbox: &Sandbox, id: &str) -> Vec<Rank> {
    let (waited, logs) = (
        sandbox.jobtile(&["wait", id]),
        sandbox.jobtile(&["logs", id]),
    );
    assert_eq!(
        waited.code,
        0,
        "{}\n{}{}",
        sandbox.read("job.toml"),
        waited.stderr,
        logs.stderr
    );
    let ranks = reported(&logs.stdout);
    assert_eq!(
        ranks,
        planned(
            &sandbox
                .jobtile(&["plan", "--job", id, "--format", "json"])
                .exits(0)
                .json()
        ),
        "{}",
        sandbox.read("job.toml")
    );
    ranks
}

/// So many ranks in one world, each with `width` threads and as many CPUs that no other has.
#[track_caller]
fn assert_apart(ranks: &[Rank], count: u64, width: usize) {
    let mut cpus: Vec<_> = ranks
        .iter()
        .flat_map(|rank| rank.cpus.iter().map(|cpu| (&rank.host, cpu)))
        .collect();
    cpus.sort();
    cpus.dedup();
    let is_right = |(number, rank): (u64, &Rank)| {
        (rank.rank, rank.size, rank.cpus.len(), rank.threads)
            == (number, count, width, width as u64)
    };
    assert!(
        (0..).zip(ranks).all(is_right) && cpus.len() == count as usize * width,
        "{ranks:?}"
    );
}

fn shell(sandbox: &Sandbox, script: &str) -> Done {
    Done::of(sandbox.other("bash").args(["-c", script]))
}

fn on_both(test: fn(&str)) {
    std::thread::scope(|scope| {
        _ = SCHEDULERS.map(|scheduler| scope.spawn(move || test(scheduler)))
    });
}
