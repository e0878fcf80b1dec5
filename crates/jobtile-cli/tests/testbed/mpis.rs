//! Every way of launching, under each version of each MPI.

use crate::support::{Sandbox, repository};
use crate::{FIVE_BY_EIGHT, Rank, assert_apart, finished, inside, reported, shell};

/// Wraps `hello`'s own `MPI_Finalize`, so that each rank also tells its `MPI_APPNUM`.
const APPNUM: &str = r#"
#include <mpi.h>
#include <stdio.h>
int MPI_Finalize(void) {
    int rank, *number, is_set;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &number, &is_set);
    printf("appnum %d %d\n", rank, is_set ? *number : 0);
    fflush(stdout);
    return PMPI_Finalize();
}"#;

pub struct Installation {
    /// A line of shell that puts it first on `PATH`.
    pub setup: String,
    compile: String,
}

impl Installation {
    pub fn of_debian(name: &str) -> Self {
        Self {
            setup: "true".into(),
            compile: format!("mpicc.{name}"),
        }
    }

    pub fn named_by(variable: &str) -> Self {
        let folder = std::env::var(variable).unwrap();
        let compile =
            format!("OMPI_CC=gcc MPICH_CC=gcc {folder}/bin/mpicc -Wl,-rpath,{folder}/lib");
        Self {
            setup: format!("export PATH={folder}/bin:$PATH"),
            compile,
        }
    }

    /// Builds `./hello` on the cluster, whose libraries may not be this machine's.
    pub fn build(&self, sandbox: &Sandbox) {
        sandbox.write("appnum.c", APPNUM);
        std::fs::copy(
            repository().join("testbed/hello.c"),
            sandbox.path("hello.c"),
        )
        .unwrap();
        shell(
            sandbox,
            &format!("{} -fopenmp -o hello hello.c appnum.c", self.compile),
        )
        .exits(0);
    }
}

/// Two ranks of `wide` threads, and then three of half as many.
fn components(wide: u32) -> String {
    let one = |name, ranks, threads| {
        format!(
            "[[component]]\nname = '{name}'\ncommand = './hello'\nprocesses = {ranks}\nthreads_per_process = {threads}\n"
        )
    };
    one("sea", 2, wide) + &one("air", 3, wide / 2)
}

#[track_caller]
fn assert_components(output: &str, wide: usize) -> Vec<Rank> {
    let ranks = reported(output);
    let widths: Vec<_> = ranks
        .iter()
        .map(|rank| (rank.size, rank.cpus.len()))
        .collect();
    assert_eq!(
        widths,
        [wide, wide, wide / 2, wide / 2, wide / 2].map(|width| (5, width)),
        "{output}"
    );
    let mut cpus: Vec<_> = ranks
        .iter()
        .flat_map(|rank| rank.cpus.iter().map(|cpu| (&rank.host, cpu)))
        .collect();
    cpus.sort();
    assert!(cpus.windows(2).all(|pair| pair[0] != pair[1]), "{output}");
    ranks
}

/// Each component has its own number, or else the user is told.
#[track_caller]
fn assert_appnums(output: &str, errors: &str, takes_several_programs: bool) {
    let mut numbers: Vec<&str> = output
        .lines()
        .filter_map(|line| line.strip_prefix("appnum "))
        .collect();
    numbers.sort_unstable();
    let is_right = numbers == ["0 0", "1 0", "2 1", "3 1", "4 1"];
    assert!(
        is_right || !takes_several_programs && errors.contains("MPI_APPNUM 0"),
        "{output}{errors}"
    );
}

fn launches(cluster: &str, mpi: &Installation, takes_several_programs: bool) {
    let node = inside(&[cluster, "--host", "n16a"]);
    mpi.build(&node);
    assert_apart(
        &reported(
            &node
                .jobtile(&["run", "-n", "4", "-t", "4", "--", "./hello"])
                .exits(0)
                .stdout,
        ),
        4,
        4,
    );
    node.write(
        "half",
        "#!/bin/sh\n\"$1\" >/dev/null; printf unfinished; sleep 0.5; echo error >&2",
    );
    let done = node
        .jobtile(&["run", "-n", "2", "--", "./half", "./hello"])
        .exits(0);
    assert_eq!(done.stdout, "unfinishedunfinished");
    node.write("job.toml", &components(4));
    let done = node.jobtile(&["run", "job.toml"]).exits(0);
    assert_components(&done.stdout, 4);
    assert_appnums(&done.stdout, &done.stderr, takes_several_programs);

    let head = inside(&[cluster]);
    std::fs::copy(node.path("hello"), head.path("hello")).unwrap();
    let equal = format!("command = './hello'\n{FIVE_BY_EIGHT}");
    for keys in ["", "distribution = 'cyclic'", "launcher = 'srun'"] {
        assert_apart(
            &finished(&head, &head.submit(&format!("{keys}\n{equal}"))),
            5,
            8,
        );
    }
    let id = head.submit(&components(8));
    finished(&head, &id);
    let logs = head.jobtile(&["logs", &id]);
    assert_appnums(&logs.stdout, &logs.stderr, takes_several_programs);

    // A script for Slurm starts its ranks with srun. One for PBS takes the MPI's own launcher, which reaches the hosts
    // of a Slurm job just as well.
    let as_pbs = "scontrol show hostnames | awk '{ for (i = 0; i < 16; i++) print }' >nodes; \
                  PBS_NODEFILE=$PWD/nodes PBS_O_WORKDIR=$PWD HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXTRA_ARGS= HYDRA_LAUNCHER_EXEC=$PWD/rsh bash job.sh";
    head.write(
        "rsh",
        "#!/bin/sh\nhost=$1; shift; exec srun --overlap -N1 -n1 --whole --cpu-bind=none -w $host sh -c \"$*\"\n",
    );
    head.write("as-pbs.sh", &format!("#!/bin/bash\n{as_pbs}\n"));
    let four_by_eight = "command = './hello'\nprocesses = 4\nthreads_per_process = 8";
    for (scheduler, submit) in [
        ("slurm", "job.sh"),
        ("pbs", "-N2 -w n16a,n16b --exclusive as-pbs.sh"),
    ] {
        for job in [four_by_eight, &components(8)] {
            head.write(
                "job.toml",
                &format!("hosts = 'n16a,n16b'\nsetup = '{}'\n{job}", mpi.setup),
            );
            let script = format!("./jobtile script job.toml --for {scheduler} >job.sh");
            let done = shell(
                &head,
                &format!("{script} && sbatch --wait -o out -e err {submit}"),
            );
            let (output, errors) = (head.read_or_empty("out"), head.read_or_empty("err"));
            assert_eq!(
                done.code,
                0,
                "{}{}{errors}",
                done.stderr,
                head.read("job.sh")
            );
            if job == four_by_eight {
                assert_apart(&reported(&output), 4, 8);
                continue;
            }
            assert_components(&output, 8);
            if scheduler == "pbs" {
                assert_appnums(&output, &errors, takes_several_programs);
            }
        }
    }
}

#[test]
#[ignore = "needs the testbed"]
fn open_mpi_4_1() {
    launches("slurm", &Installation::of_debian("openmpi"), true);
}

#[test]
#[ignore = "needs the testbed"]
fn open_mpi_5_0_3() {
    launches("slurm-24", &Installation::named_by("OPEN_MPI_5_0_3"), true);
}

#[test]
#[ignore = "needs the testbed"]
fn open_mpi_5_0_7() {
    launches("slurm-24", &Installation::of_debian("openmpi"), false);
}

#[test]
#[ignore = "needs the testbed"]
fn newest_open_mpi() {
    launches("slurm-24", &Installation::named_by("OPEN_MPI_5"), true);
}

#[test]
#[ignore = "needs the testbed"]
fn mpich_4() {
    launches("slurm-24", &Installation::of_debian("mpich"), true);
}

#[test]
#[ignore = "needs the testbed"]
fn mpich_5() {
    launches("slurm-24", &Installation::named_by("MPICH_5"), true);
}

#[test]
#[ignore = "needs the testbed"]
fn an_open_mpi_5_that_hangs_before_any_rank_starts_is_run_again() {
    let sandbox = inside(&["slurm-24"]);
    let hangs_once = "[ \"$1\" = --version ] || [ -e hung ] || { touch hung; exec sleep 600; }";
    sandbox.write(
        "mpirun",
        &format!("#!/bin/sh\n{hangs_once}\nexec /usr/bin/mpirun \"$@\"\n"),
    );
    let id = sandbox.submit(&format!(
        "command = './probe'\nenvironment.JOBTILE_TIMEOUT = 5\nsetup = 'true'\n{FIVE_BY_EIGHT}"
    ));
    assert_apart(&finished(&sandbox, &id), 5, 8);
    sandbox.jobtile(&["logs", &id]).says("seems to hang");
}
