//! Jobs of several components that are made by filling nodes to the brim, and so are known to fit. They are far too
//! large for the exhaustive search.

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::Diagnostics;
use jobtile_core::job::Draft;
use jobtile_core::place::{Outcome, Site};
use jobtile_core::value::Table;

use crate::dice::Dice;
use crate::solve;

const CORES: u32 = 128;
const GIBIBYTES: u32 = 256;

#[derive(Clone, Copy, Debug)]
struct Part {
    processes: u32,
    threads: u32,
    gibibytes: u32,
}

fn place_on(nodes: u32, parts: &[Part]) -> Outcome {
    let kind = Table::default()
        .with("names", "c[1-2000]")
        .with("sockets", 2u32)
        .with("cores_per_socket", CORES / 2)
        .with("numa_domains", 8u32)
        .with("memory", format!("{GIBIBYTES}GiB"));
    let file = Table::default().with("nodes", vec![kind]);
    let cluster =
        Cluster::read(&file, &mut |_| unreachable!(), &mut Diagnostics::default()).unwrap();
    let component = |part: &Part| {
        Table::default()
            .with("processes", part.processes)
            .with("threads_per_process", part.threads)
            .with("memory_per_process", format!("{}GiB", part.gibibytes))
    };
    let job = Table::default()
        .with("total_nodes", nodes)
        .with("component", parts.iter().map(component).collect::<Vec<_>>());
    solve(&Draft::from(job), Site::idle(&cluster))
}

#[track_caller]
fn assert_fits(nodes: u32, parts: &[Part]) {
    let plan = match place_on(nodes, parts) {
        Outcome::Placed(plan) => plan,
        other => panic!("{other:?} on {nodes} nodes: {parts:?}"),
    };
    assert_eq!(plan.nodes(), u64::from(nodes));
    for (index, part) in parts.iter().enumerate() {
        let placed = plan.sum(|run| run.share.ranks[index].into());
        assert_eq!(placed, u64::from(part.processes));
    }
    for run in &plan.runs {
        let ranks = run.binding.ranks.iter();
        let memory: u32 = ranks.map(|rank| parts[rank.component].gibibytes).sum();
        assert!(memory <= GIBIBYTES && !run.shares_cpus());
    }
}

/// Fills runs of nodes with random ranks until no more fit, and returns how many nodes that took.
fn fill_nodes(parts: &mut [Part], dice: &mut Dice) -> u32 {
    let mut all_nodes = 0;
    for _ in 0..dice.roll(2, 4) {
        let nodes = dice.roll(1, 30);
        let (mut cores, mut gibibytes) = (CORES, GIBIBYTES);
        for _ in 0..400 {
            let part = &mut parts[dice.roll(1, parts.len() as u32) as usize - 1];
            if part.threads <= cores && part.gibibytes <= gibibytes {
                cores -= part.threads;
                gibibytes -= part.gibibytes;
                part.processes += nodes;
            }
        }
        all_nodes += nodes;
    }
    all_nodes
}

#[test]
fn six_components_that_need_99_percent_of_the_memory_fit() {
    let sizes = [
        (156, 2, 8),
        (79, 16, 2),
        (134, 1, 24),
        (214, 6, 24),
        (191, 1, 1),
        (174, 5, 1),
    ];
    let parts = sizes.map(|(processes, threads, gibibytes)| Part {
        processes,
        threads,
        gibibytes,
    });
    assert_fits(40, &parts);
}

#[test]
fn seven_components_that_leave_4_gibibytes_on_18_nodes_fit() {
    let sizes = [
        (6, 16, 2),
        (18, 8, 24),
        (40, 8, 24),
        (8, 1, 5),
        (118, 8, 14),
        (50, 6, 24),
        (22, 2, 14),
    ];
    let parts = sizes.map(|(processes, threads, gibibytes)| Part {
        processes,
        threads,
        gibibytes,
    });
    assert_fits(18, &parts);
}

#[test]
fn three_components_whose_last_nodes_need_rare_patterns_fit() {
    let parts =
        [(400, 5, 5), (538, 6, 5), (298, 2, 24)].map(|(processes, threads, gibibytes)| Part {
            processes,
            threads,
            gibibytes,
        });
    assert_fits(48, &parts);
}

#[test]
fn jobs_that_were_cut_from_full_nodes_fit_them() {
    let cases = std::env::var("TIGHT_CASES").map_or(8, |count| count.parse().unwrap());
    for seed in 0..cases {
        let dice = &mut Dice(seed);
        let mut parts = Vec::new();
        for _ in 0..dice.roll(3, 8) {
            parts.push(Part {
                processes: 0,
                threads: dice.pick(&[1, 2, 3, 5, 6, 8, 12, 16]),
                gibibytes: dice.pick(&[1, 2, 5, 8, 14, 24]),
            });
        }
        let nodes = fill_nodes(&mut parts, dice);
        parts.retain(|part| part.processes > 0);
        assert_fits(nodes, &parts);
    }
}
