//! An MPI program never runs as separate copies in silence.

use crate::mpis::Installation;
use crate::support::{Done, Sandbox};
use crate::{assert_apart, inside, reported, shell};

/// Nothing in its text is the name of the program.
const OPAQUE: &str = "#!/bin/sh\nname=hel; exec \"./${name}lo\"\n";

/// Runs a command with all the system's programs but the MPI launchers.
fn without_launchers(sandbox: &Sandbox, command: &str) -> Done {
    let hide = "[ -d bin ] || { mkdir bin; ln -s /usr/bin/* bin/; rm bin/mpirun* bin/mpiexec*; }";
    shell(sandbox, &format!("{hide}; PATH=$PWD/bin {command}"))
}

#[test]
#[ignore = "needs the testbed"]
fn mpi4py_and_wrappers_get_the_launcher_of_their_own_mpi() {
    // The mpirun on PATH is Open MPI's, and these are all of MPICH.
    let (sandbox, folder) = (
        inside(&["slurm-24", "--host", "n16a"]),
        std::env::var("MPICH_5").unwrap(),
    );
    sandbox.write(
        "size.py",
        "from mpi4py import MPI\nprint(f'{MPI.COMM_WORLD.size}\\n', end='')",
    );
    let done = sandbox
        .jobtile(&[
            "run",
            "-n",
            "2",
            "--",
            &format!("{folder}/bin/python"),
            "size.py",
        ])
        .exits(0);
    assert_eq!((done.stdout.as_str(), done.stderr.as_str()), ("2\n2\n", ""));

    Installation::of_debian("mpich").build(&sandbox);
    sandbox.write("wrapper", "#!/bin/sh\nexec \"$(dirname \"$0\")/hello\"\n");
    assert_apart(
        &reported(
            &sandbox
                .jobtile(&["run", "-n", "2", "--", "./wrapper"])
                .exits(0)
                .stdout,
        ),
        2,
        1,
    );

    let compile = format!(
        "MPICH_CC=gcc {folder}/bin/mpicc_abi -Wl,-rpath,{folder}/lib -fopenmp -o standard hello.c"
    );
    shell(&sandbox, &compile).exits(0);
    assert_apart(
        &reported(
            &sandbox
                .jobtile(&["run", "-n", "2", "--", "./standard"])
                .exits(0)
                .stdout,
        ),
        2,
        1,
    );
}

#[test]
#[ignore = "needs the testbed"]
fn an_mpich_that_cannot_be_seen_stops_the_job_with_the_cure() {
    let sandbox = inside(&["slurm", "--host", "n16a"]);
    sandbox.write("opaque", OPAQUE);
    for mpich in [
        Installation::named_by("MPICH_5"),
        Installation::of_debian("mpich"),
    ] {
        mpich.build(&sandbox);
        without_launchers(&sandbox, "./jobtile run -n 2 -- ./opaque")
            .exits(125)
            .says("would run alone");
    }
    // Later versions than this one refuse a launcher that speaks PMIx by themselves.
    sandbox
        .jobtile(&["run", "-n", "2", "--", "./opaque"])
        .exits(125)
        .says("launcher = \"hydra\"");
    sandbox.write("job.toml", "command = './opaque'\nprocesses = 2");
    without_launchers(&sandbox, "./jobtile submit --wait job.toml")
        .exits(125)
        .says("--mpi=pmi2");
    without_launchers(
        &sandbox,
        "./jobtile submit --wait job.toml --set launcher_args=--mpi=pmi2",
    )
    .exits(0);
    assert_apart(&reported(&sandbox.jobtile(&["logs", "j2"]).stdout), 2, 1);
}

#[test]
#[ignore = "needs the testbed"]
fn srun_starts_a_hidden_open_mpi_on_one_host_too() {
    let sandbox = inside(&["slurm-24"]);
    Installation::of_debian("openmpi").build(&sandbox);
    sandbox.write("opaque", OPAQUE);
    sandbox.write(
        "job.toml",
        "command = './opaque'\nprocesses = 2\ntotal_nodes = 1",
    );
    without_launchers(&sandbox, "./jobtile submit --wait job.toml").exits(0);
    let logs = sandbox.jobtile(&["logs", "j1"]);
    assert_apart(&reported(&logs.stdout), 2, 1);
    assert!(!logs.stderr.contains("direct"), "{}", logs.stderr);
}
