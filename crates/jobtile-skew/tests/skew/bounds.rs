//! The closed forms, the search of a graph and a simulated stall must all agree.

use fastrand::Rng;
use jobtile_skew::bound::{Analysis, Bound, Restraint};
use jobtile_skew::graph::{Edge, Graph, UNREACHED};
use jobtile_skew::pattern::{Pattern, Shape, Stall};
use jobtile_skew::simulate::Network;
use jobtile_skew::simulate::model::Model;

fn patterns() -> impl Iterator<Item = Pattern> {
    let sized = ["ring", "chain", "reduce", "flood", "coupler", "allreduce"]
        .into_iter()
        .flat_map(|name| (2..8).map(move |ranks| (name, Some(ranks))));
    let meshes = ["grid:2x4", "grid:3x1x2", "torus:2x5", "torus:3x4x2"].map(|name| (name, None));
    sized
        .chain(meshes)
        .map(|(name, ranks)| Pattern::named(name, ranks).unwrap().unwrap())
}

#[test]
fn a_named_pattern_has_the_bounds_of_its_graph() {
    for named in patterns().filter(|pattern| !matches!(pattern.shape, Shape::Allreduce)) {
        let mut edges = Vec::new();
        named.for_each_edge(|edge| edges.push(edge));
        let listed = Pattern {
            shape: Shape::Listed(edges),
            ..named.clone()
        };
        for (sync_every, rank) in [None, Some(1), Some(3)]
            .into_iter()
            .flat_map(|sync| (0..named.ranks).map(move |rank| (sync, rank)))
        {
            let [named, listed] = [&named, &listed].map(|pattern| {
                let restraint = Restraint {
                    sync_every,
                    barrier_every: None,
                };
                let stalls = [(rank, 2), (1, 4)].map(|(rank, step)| Stall {
                    rank,
                    step,
                    nanoseconds: None,
                });
                Analysis::new(pattern.clone(), restraint, stalls.into(), Some(2)).json()
            });
            assert_eq!(named, listed);
        }
    }
}

#[test]
fn a_long_stall_reaches_the_bound_and_no_more() {
    for pattern in patterns() {
        for (sync_every, barrier_every) in [(None, None), (Some(1), None), (None, Some(3))] {
            let (restraint, step_times) = (
                Restraint {
                    sync_every,
                    barrier_every,
                },
                vec![100_000; pattern.ranks as usize],
            );
            let under = |rank| {
                let stalls = vec![Stall {
                    rank,
                    step: 4,
                    nanoseconds: Some(1 << 40),
                }];
                let model = Model {
                    pattern: &pattern,
                    restraint,
                    steps: 30,
                    step_times: step_times.clone(),
                    noise: 0.5,
                    seed: 7,
                    stalls,
                    bytes: 8,
                };
                model.run(&Network::default(), 1).unwrap().0.max_skew()
            };
            let bound = Bound {
                pattern: &pattern,
                restraint,
            }
            .max_skew()
            .map_or(27, |skew| skew.at_most as u32);
            assert_eq!(
                (0..pattern.ranks).map(under).max(),
                Some(bound),
                "{pattern:?} {restraint:?}"
            );
        }
    }
}

#[test]
fn the_search_finds_what_all_pairs_show() {
    for seed in 0..2000 {
        let mut dice = Rng::with_seed(seed);
        let ranks = dice.usize(1..10);
        let edge = |dice: &mut Rng| Edge {
            from: dice.u32(..ranks as u32),
            to: dice.u32(..ranks as u32),
            lag: dice.u32(..4),
        };
        let edges: Vec<Edge> = (0..dice.usize(..4 * ranks))
            .map(|_| edge(&mut dice))
            .collect();
        let mut remote: Vec<Vec<u64>> = (0..ranks)
            .map(|from| {
                (0..ranks)
                    .map(|to| if from == to { 0 } else { UNREACHED })
                    .collect()
            })
            .collect();
        for edge in edges.iter().cycle().take(ranks * edges.len()) {
            remote.iter_mut().for_each(|row| {
                row[edge.to as usize] = row[edge.to as usize]
                    .min(row[edge.from as usize].saturating_add(edge.lag.into()))
            });
        }
        let (graph, most) = (
            Graph::new(ranks, edges),
            remote
                .iter()
                .flatten()
                .max()
                .copied()
                .filter(|most| *most != UNREACHED),
        );
        assert_eq!(
            graph
                .diameter()
                .map(|found| (found.at_least, found.at_most)),
            most.zip(most),
            "seed {seed}"
        );
        let free: Vec<u32> = (0..ranks as u32)
            .filter(|to| remote.iter().any(|row| row[*to as usize] == UNREACHED))
            .collect();
        assert_eq!(graph.runaways(), free, "seed {seed}");
    }
}
