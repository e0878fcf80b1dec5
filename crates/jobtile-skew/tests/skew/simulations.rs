//! The simulator against LogGOPSim's recorded times, and against its rules where no time was recorded.

use fastrand::Rng;
use jobtile_skew::simulate::{Link, Network, Outcome, goal, run};

use crate::reference::{Kind, Op, Reference};

fn simulate(
    text: &str,
    [
        latency,
        overhead,
        gap,
        gap_per_byte,
        overhead_per_byte,
        eager_limit,
    ]: [u64; 6],
) -> Outcome {
    let link = Link {
        latency,
        overhead,
        gap,
        gap_per_byte,
        overhead_per_byte,
    };
    run(
        goal::read("goal", text.as_bytes()).unwrap().0,
        &Network {
            link,
            eager_limit,
            ..Network::default()
        },
    )
}

#[test]
fn the_times_are_those_of_loggopsim() {
    let read = |name: &str| {
        std::fs::read_to_string(format!("{}/tests/goal/{name}", env!("CARGO_MANIFEST_DIR")))
            .unwrap()
    };
    for row in read("expected.tsv")
        .lines()
        .skip(1)
        .map(|line| line.split('\t').collect::<Vec<_>>())
    {
        let outcome = simulate(
            &read(row[0]),
            std::array::from_fn(|at| row[at + 1].parse().unwrap()),
        );
        let finish: Vec<String> = outcome.finish.iter().map(u64::to_string).collect();
        assert_eq!(
            [finish.join(","), outcome.events.to_string()],
            [row[7], row[9]],
            "{row:?}"
        );
    }
}

/// With large batches, busy ranks, long lists, wildcards, several CPUs and cards, and sizes of 0.
fn random_schedule(dice: &mut Rng) -> (Reference, String) {
    let (mut reference, ranks, units) = (Reference::default(), dice.i64(1..=8), dice.usize(1..=2));
    for _ in 0..dice.usize(1..150) {
        let (from, to, tag) = (
            dice.i64(..ranks).rem_euclid(ranks),
            dice.i64(0..ranks) * dice.i64(0..2),
            dice.i64(0..9),
        );
        let mut or_any = |own: i64| if dice.u8(..8) == 0 { -1 } else { own };
        let ends = [
            (Kind::Send, from, to, or_any(tag)),
            (Kind::Recv, to, or_any(from), or_any(tag)),
            (Kind::Calc, from, 0, 0),
        ];
        let size = dice.choice([0, 1, 8, 100, 3000]).unwrap();
        for (kind, rank, peer, tag) in ends {
            let nic = if kind == Kind::Calc {
                0
            } else {
                dice.usize(..units)
            };
            reference.ops.push(Op {
                rank: rank as usize,
                kind,
                size,
                peer,
                tag,
                cpu: dice.usize(..units),
                nic,
            });
        }
    }
    dice.shuffle(&mut reference.ops);
    let (mut text, density) = (String::from("num_ranks 8\n"), dice.usize(0..4));
    for rank in 0..8 {
        text += &format!("rank {rank} {{\n");
        let own: Vec<usize> = (0..reference.ops.len())
            .filter(|id| reference.ops[*id].rank == rank)
            .collect();
        for (position, id) in own.iter().enumerate() {
            let Op {
                kind,
                size,
                peer,
                tag,
                cpu,
                nic,
                ..
            } = reference.ops[*id];
            text += &match kind {
                Kind::Calc => format!("a_long_label{id}: calc {size} cpu {cpu}\n"),
                Kind::Send => format!(
                    "a_long_label{id}: send {size}b to {peer} tag {tag} cpu {cpu} nic {nic}\n"
                ),
                Kind::Recv => format!(
                    "a_long_label{id}: recv {size}b from {peer} tag {tag} cpu {cpu} nic {nic}\n"
                ),
            };
            for _ in 0..dice.usize(..=density).min(position) {
                let (earlier, is_start) = (
                    own[dice.usize(..position.min(1 + 20 * density))],
                    dice.bool(),
                );
                text += &format!(
                    "a_long_label{id} {}requires a_long_label{earlier}\n",
                    if is_start { "i" } else { "" }
                );
                reference.needs.push((*id, earlier, is_start));
            }
        }
        text += "}\n";
    }
    (reference, text)
}

#[test]
fn the_shortcuts_change_no_time() {
    for seed in 0..std::env::var("SIMULATION_CASES").map_or(300, |count| count.parse().unwrap()) {
        let mut dice = Rng::with_seed(seed);
        let (reference, text) = random_schedule(&mut dice);
        let network = [
            dice.u64(0..3) * 500,
            dice.u64(1..4) * 100,
            dice.u64(1..4) * 100,
            dice.u64(0..4),
            dice.u64(0..3),
            dice.u64(0..3) * 2000,
        ];
        let outcome = simulate(&text, network);
        assert_eq!(
            (outcome.finish, outcome.events),
            reference.run(network),
            "seed {seed}"
        );
    }
}

#[test]
fn damaged_text_is_refused_at_a_line_or_runs() {
    let whole = random_schedule(&mut Rng::with_seed(1)).1;
    for seed in 0..500 {
        let (mut dice, mut bytes) = (Rng::with_seed(seed), whole.clone().into_bytes());
        let at = dice.usize(..bytes.len());
        if dice.bool() {
            bytes.truncate(at)
        } else {
            bytes[at] = dice.choice(*b"9-/*{}:\n \xff").unwrap()
        }
        match goal::read("goal", &bytes[..]) {
            Ok((schedule, _)) => assert_eq!(run(schedule, &Network::default()).finish.len(), 8),
            Err(error) => {
                assert!(
                    error.spans[0].line() <= whole.lines().count() + 1 && !error.hints.is_empty(),
                    "{error:?}"
                )
            }
        }
    }
}
