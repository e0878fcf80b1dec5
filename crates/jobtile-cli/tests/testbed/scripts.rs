//! Scripts that run where there is no jobtile.

use crate::support::{Done, Sandbox};
use crate::{FIVE_BY_EIGHT, Rank, SCHEDULERS, assert_apart, compile, inside, reported, shell};

#[track_caller]
fn ranks_of(scheduler: &str, mpi: &str, keys: &str) -> Vec<Rank> {
    let sandbox: Sandbox = inside(&[scheduler]);
    compile(&sandbox, mpi);
    sandbox.write(
        "job.toml",
        &format!("command = './hello'\nstdout = 'out'\n{keys}"),
    );
    sandbox.write(
        "job.sh",
        &sandbox.jobtile(&["script", "job.toml"]).exits(0).stdout,
    );
    std::fs::remove_file(sandbox.path("jobtile")).unwrap();
    Done::of(std::process::Command::new("shellcheck").arg(sandbox.path("job.sh"))).exits(0);
    let code = shell(
        &sandbox,
        if scheduler == "slurm" {
            "sbatch --wait job.sh"
        } else {
            "qsub -sync y job.sh"
        },
    )
    .code;
    assert_eq!(
        code,
        0,
        "{}\n{}",
        sandbox.read("job.sh"),
        sandbox.read_or_empty("out")
    );
    reported(&sandbox.read("out"))
}

/// Only then does a script know which cores are its own.
fn alone_unless_confined(scheduler: &str, keys: &str) -> String {
    format!("exclusive = {}\n{keys}", scheduler == "sge")
}

fn masks(ranks: &[Rank]) -> Vec<Vec<u32>> {
    ranks.iter().map(|rank| rank.cpus.clone()).collect()
}

#[test]
#[ignore = "needs the testbed"]
fn equal_ranks_are_bound_by_the_launcher() {
    for scheduler in SCHEDULERS {
        let ranks_of = |scheduler, mpi, keys: &str| {
            ranks_of(scheduler, mpi, &alone_unless_confined(scheduler, keys))
        };
        for mpi in ["openmpi", "mpich"] {
            assert_apart(&ranks_of(scheduler, mpi, FIVE_BY_EIGHT), 5, 8);
        }
        assert_apart(
            &ranks_of(
                scheduler,
                "openmpi",
                "processes = 5\nthreads_per_process = 2\nprocesses_per_node = 3",
            ),
            5,
            2,
        );
    }
}

#[test]
#[ignore = "needs the testbed"]
fn other_layouts_are_bound_from_a_table() {
    crate::on_both(|scheduler| {
        let ranks_of = |scheduler, mpi, keys: &str| {
            ranks_of(scheduler, mpi, &alone_unless_confined(scheduler, keys))
        };
        let crowded = masks(&ranks_of(
            scheduler,
            "openmpi",
            "processes = 6\ntotal_cores = 2",
        ));
        assert!(
            crowded.len() == 6
                && crowded.iter().all(|own| own.len() == 1
                    && crowded.iter().filter(|other| own == *other).count() == 3)
        );

        let extra = ranks_of(
            scheduler,
            "openmpi",
            "processes = '8 + nodes'\nprocesses_per_node = 'hwthreads_per_node + 1'\nhosts = 'n4a,n4b'",
        );
        assert_eq!(
            masks(&extra),
            [0; 2]
                .map(|_| [vec![0], vec![1], vec![2], vec![3], vec![0, 1, 2, 3]])
                .concat()
        );

        let component = |name: &str, count: u32, threads: u32| {
            format!(
                "[[component]]\nname = '{name}'\nprocesses = {count}\nthreads_per_process = {threads}\nprocesses_per_node = {}\n",
                count / 2
            )
        };
        let coupled = ranks_of(
            scheduler,
            "mpich",
            &(component("a", 2, 4) + &component("b", 2, 2)),
        );
        assert_eq!(
            coupled
                .iter()
                .map(|rank| (rank.size, rank.threads, rank.cpus.len()))
                .collect::<Vec<_>>(),
            [(4, 4, 4), (4, 4, 4), (4, 2, 2), (4, 2, 2)]
        );
        assert!(
            coupled[0].host == coupled[2].host
                && coupled[2]
                    .cpus
                    .iter()
                    .all(|cpu| !coupled[0].cpus.contains(cpu))
        );

        let dealt = ranks_of(
            scheduler,
            "openmpi",
            "processes = 5\nprocesses_per_node = 3\ndistribution = 'cyclic'",
        );
        assert_apart(&dealt, 5, 1);
        assert!(
            dealt.windows(2).all(|pair| pair[0].host != pair[1].host),
            "{dealt:?}"
        );
    });
    let threads = ranks_of(
        "slurm",
        "openmpi",
        "processes = 4\nprocesses_per_hwthread = 1\nqueue = 'smt'",
    );
    assert_apart(&threads, 4, 1);
    assert_eq!(threads[1].cpus[0], threads[0].cpus[0] + 8);
}

#[test]
#[ignore = "needs the testbed"]
fn on_a_shared_host_ranks_are_bound_within_the_grant_or_not_at_all() {
    let whole_host: Vec<u32> = (0..16).collect();
    let equal = "processes = 2\nthreads_per_process = 2\nhosts = 'n16a'\npin_threads = true";
    let crowded = "processes = 4\ntotal_cores = 2\nhosts = 'n16a'";
    for (mpi, keys, ranks) in [
        ("openmpi", equal, 2),
        ("mpich", equal, 2),
        ("openmpi", crowded, 4),
    ] {
        assert_eq!(
            masks(&ranks_of("sge", mpi, keys)),
            vec![whole_host.clone(); ranks],
            "{keys}"
        );
    }
    let filling = "processes = 2\nthreads_per_process = 8\nhosts = 'n16a,n16b'\nprocesses_per_node = { exactly = 2 }";
    assert_apart(&ranks_of("sge", "openmpi", filling), 2, 8);
    assert_apart(
        &ranks_of(
            "sge",
            "mpich",
            &format!("{equal}\nnative.sge.options = ['-binding linear:4']"),
        ),
        2,
        2,
    );
    let confined = format!("{crowded}\nnative.sge.options = ['-binding linear:2:1,2']");
    let mut bound = masks(&ranks_of("sge", "mpich", &confined));
    bound.sort();
    let first = bound[0][0];
    assert!(
        first >= 8 && bound == [[first], [first], [first + 1], [first + 1]],
        "{bound:?}"
    );
}
