//! Every geometry runs: the masks, threads and GPUs that the ranks report are those of the plan stored with the job.

use crate::{Rank, SCHEDULERS, finished, inside, reported, shell};

fn hosts(ranks: &[Rank]) -> usize {
    ranks
        .iter()
        .map(|rank| &rank.host)
        .collect::<std::collections::HashSet<_>>()
        .len()
}

/// Each job with the number of its hosts, and of the CPUs in each rank's mask.
type Case = (&'static str, usize, &'static [usize]);

fn run_all(scheduler: &str, cases: &[Case]) {
    let sandbox = inside(&[scheduler]);
    let ids: Vec<String> = cases
        .iter()
        .map(|(keys, ..)| sandbox.submit(&format!("command = './probe'\n{keys}")))
        .collect();
    for (id, (keys, nodes, widths)) in ids.iter().zip(cases) {
        let ranks = finished(&sandbox, id);
        assert_eq!(
            (
                hosts(&ranks),
                ranks.iter().map(|rank| rank.cpus.len()).collect::<Vec<_>>()
            ),
            (*nodes, widths.to_vec()),
            "{keys} on {scheduler}"
        );
    }
}

#[test]
#[ignore = "needs the testbed"]
fn limits_totals_tiles_and_components_on_both_schedulers() {
    // They queue together, so those that other kinds of node would hold in another shape name their hosts.
    let cases: &[Case] = &[
        (
            "hosts = 'n16a,n16b'\nprocesses = 4\nprocesses_per_socket = 1\ndistribution = 'cyclic'",
            2,
            &[1; 4],
        ),
        (
            "hosts = 'n16a,n16b'\nprocesses = 3\nprocesses_per_numa = 2\nthreads_per_process = 3",
            1,
            &[3; 3],
        ),
        (
            "processes = 6\nprocesses_per_node = { exactly = 2 }\nlauncher = 'direct'",
            3,
            &[1; 6],
        ),
        ("processes = 5\ntotal_cores = 2", 1, &[1; 5]),
        ("processes = 4\nprocesses_per_core = 2", 1, &[1; 4]),
        (
            "processes = 'fill'\nthreads_per_process = 5\ntotal_nodes = 2",
            2,
            &[5; 6],
        ),
        (
            "hosts = 'n16a,n16b'\nprocesses = 2\ncores_per_process = 'cores_per_socket'\ntotal_sockets = 2",
            1,
            &[8; 2],
        ),
        (
            "processes = 3\nthreads_per_process = 2\ntile_size = 4\nmemory_per_process = '3G'",
            2,
            &[2; 3],
        ),
        ("tile_size = 4\ntotal_cores = 8", 1, &[4]),
        (
            "processes = '8 + nodes'\nprocesses_per_node = 'cores_per_node + 1'\nhosts = 'n4a,n4b'",
            2,
            &[1, 1, 1, 1, 4, 1, 1, 1, 1, 4],
        ),
        (
            "hosts = 'n16a,n16b'\n[[component]]\nprocesses = 2\nthreads_per_process = 10\n[[component]]\nprocesses = 2\nthreads_per_process = 5\n\
             [[component]]\nprocesses = 'nodes'\nprocesses_per_node = 1\ncores_per_process = 0",
            2,
            &[10, 10, 5, 5, 15, 15],
        ),
    ];
    std::thread::scope(|scope| {
        _ = SCHEDULERS.map(|scheduler| scope.spawn(move || run_all(scheduler, cases)))
    });
}

#[test]
#[ignore = "needs the testbed"]
fn hwthreads_and_gpus_on_slurm() {
    run_all(
        "slurm",
        &[
            (
                "queue = 'smt'\nprocesses = 3\nthreads_per_process = 2",
                1,
                &[4; 3],
            ),
            (
                "queue = 'smt'\nprocesses = 5\nprocesses_per_hwthread = 1",
                1,
                &[1; 5],
            ),
            (
                "queue = 'smt'\nprocesses = 3\nthreads_per_process = 2\ntotal_hwthreads = 6",
                1,
                &[2; 3],
            ),
            (
                "queue = 'smt'\nprocesses = '16 + nodes'\nprocesses_per_node = 'hwthreads_per_node + 1'\nlauncher = 'direct'",
                1,
                &[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 16],
            ),
            (
                "queue = 'gpu'\nprocesses = 1\ngpus_per_process = 1\ngpu_type = 'fake'",
                1,
                &[1],
            ),
            (
                "queue = 'gpu'\nprocesses = 3\nthreads_per_process = 2\ngpus_per_process = 1\nlauncher = 'srun'",
                1,
                &[2; 3],
            ),
            (
                "queue = 'gpu'\nprocesses = 4\ngpus_per_node = 2\nprocesses_per_gpu = 2\nlauncher = 'hydra'",
                1,
                &[1; 4],
            ),
        ],
    );
}

#[test]
#[ignore = "needs the testbed"]
fn a_job_stays_inside_what_slurm_has_left_it() {
    let sandbox = inside(&["slurm"]);
    sandbox.write("hog", "#!/bin/sh\nJOBTILE_RANK=0 JOBTILE_SIZE=1 OMP_NUM_THREADS=1 ./probe >hog.out; until [ -e done ] || [ ! -e probe ]; do sleep 0.2; done");
    shell(&sandbox, "sbatch -p gpu -c 3 --gpus=1 -o /dev/null hog").exits(0);
    crate::support::until("the other job runs", || {
        sandbox.read_or_empty("hog.out").ends_with('\n')
    });
    let keys = "command = './probe'\nqueue = 'gpu'\nprocesses = 3\nthreads_per_process = 2\ngpus_per_process = 1";
    let (hog, own) = (
        reported(&sandbox.read("hog.out")).remove(0),
        finished(&sandbox, &sandbox.submit(keys)),
    );
    let id = sandbox.submit(&format!("{keys}\ngpu_visibility = 'node'"));
    sandbox.jobtile(&["wait", &id]).exits(0);
    sandbox.write("done", "");
    assert!(
        own.iter().all(
            |rank| rank.cpus.iter().all(|cpu| !hog.cpus.contains(cpu)) && rank.gpus != hog.gpus
        ),
        "{own:?} beside {hog:?}"
    );
    let mut visible: Vec<_> = reported(&sandbox.jobtile(&["logs", &id]).stdout)
        .into_iter()
        .map(|rank| rank.gpus)
        .collect();
    visible.sort();
    assert_eq!(visible, [[1, 2, 3], [2, 1, 3], [3, 1, 2]]);
}

#[test]
#[ignore = "needs the testbed"]
fn a_local_run_keeps_to_its_inherited_mask_and_to_reserved_cpus() {
    let sandbox = inside(&["slurm", "--host", "smt"]);
    let ranks = reported(
        &shell(
            &sandbox,
            "taskset -c 2-5,10,11 ./jobtile run -n 2 -t 2 --set launcher=direct -- ./probe",
        )
        .exits(0)
        .stdout,
    );
    assert_eq!(
        ranks
            .iter()
            .map(|rank| rank.cpus.clone())
            .collect::<Vec<_>>(),
        [vec![2, 3, 10, 11], vec![4, 5]]
    );

    let sandbox = inside(&["slurm"]);
    sandbox.write("site", "scheduler = 'slurm'\n[[nodes]]\nnames = 'smt'\nsockets = 2\ncores_per_socket = 4\nthreads_per_core = 2\nreserved_cpus = '0,8'");
    sandbox.write(
        "job.toml",
        "command = './probe'\nqueue = 'smt'\nprocesses = 2",
    );
    let id = sandbox
        .jobtile(&["submit", "job.toml", "--cluster", "site"])
        .exits(0)
        .stdout;
    assert!(
        finished(&sandbox, id.trim())
            .iter()
            .all(|rank| rank.cpus.len() == 2 && !rank.cpus.contains(&0))
    );
}

#[test]
#[ignore = "needs the testbed"]
fn capture_finds_the_shape_that_a_cluster_file_got_wrong() {
    let sandbox = inside(&["slurm"]);
    sandbox.write(
        "site",
        "scheduler = 'slurm'\n[[nodes]]\nnames = 'smt'\nsockets = 1\ncores_per_socket = 16\nqueues = 'smt'",
    );
    let node = sandbox
        .jobtile(&[
            "cluster",
            "--cluster",
            "site",
            "--capture",
            "--format",
            "json",
        ])
        .exits(0)
        .json()["nodes"][0]
        .clone();
    assert_eq!(
        [
            &node["sockets"],
            &node["numa_domains"],
            &node["cores"],
            &node["hwthreads"]
        ],
        [2, 2, 8, 16]
    );
}

#[test]
#[ignore = "needs the testbed"]
fn one_job_spans_nodes_with_and_without_hwthreads() {
    let sandbox = inside(&["slurm"]);
    shell(&sandbox, "scontrol create partitionname=both nodes=smt,n8a").exits(0);
    let ranks = finished(
        &sandbox,
        &sandbox
            .submit("command = './probe'\nqueue = 'both'\nprocesses = 4\nthreads_per_process = 4"),
    );
    shell(
        &sandbox,
        "until scontrol delete partitionname=both; do sleep 0.2; done",
    )
    .exits(0);
    let mut widths: Vec<_> = ranks
        .iter()
        .map(|rank| (rank.host.as_str(), rank.cpus.len()))
        .collect();
    widths.sort_unstable();
    assert_eq!(widths, [("n8a", 4), ("n8a", 4), ("smt", 8), ("smt", 8)]);
}
