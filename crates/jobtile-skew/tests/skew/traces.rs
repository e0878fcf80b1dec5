//! Reports on recordings that are written here, so that every time in them is known.

use fastrand::Rng;
use jobtile_skew::report::Report;
use jobtile_skew::simulate::replay::Replay;
use jobtile_skew::simulate::{Network, run};
use jobtile_skew::trace::{Loader, Trace};
use serde_json::{Value, json};

use crate::made_up::{self, Exchange, Program};

const MS: i64 = 1_000_000;
const LATENCY: i64 = 1000;
const FINISHED: u8 = 11;
const STEPS: usize = 12;

fn record(event: u8, peer: usize, start: i64, end: i64) -> Vec<u8> {
    [
        &[event, 0, u8::from(event == FINISHED), 0][..],
        &[0; 4],
        &(peer as u32).to_le_bytes(),
        &[0; 4],
        &start.to_le_bytes(),
        &end.to_le_bytes(),
        &[0; 8],
        &8u64.to_le_bytes(),
    ]
    .concat()
}

/// A ring in which each rank works, sends and receives. Each has a host of its own, whose clock may be `ahead`.
fn ring(
    ranks: usize,
    work: impl Fn(usize, usize) -> i64,
    ahead: impl Fn(usize) -> i64,
) -> Vec<Vec<u8>> {
    let header = |rank: usize| {
        let numbers = [1, rank as u32, ranks as u32, 1]
            .map(u32::to_le_bytes)
            .concat();
        let names = format!(
            "{:\0<64}{:\0<176}",
            format!("<h{rank}>"),
            if rank < ranks / 2 { "air" } else { "sea" }
        );
        [
            b"jobtile trace\n\0\0",
            &numbers[..],
            &ahead(rank).to_le_bytes(),
            &[0; 8],
            names.as_bytes(),
        ]
        .concat()
    };
    let (mut files, mut times): (Vec<Vec<u8>>, _) =
        ((0..ranks).map(header).collect(), vec![0; ranks]);
    for step in 1..=STEPS {
        let sent: Vec<i64> = (0..ranks)
            .map(|rank| times[rank] + work(rank, step))
            .collect();
        for (rank, before) in (0..ranks).map(|rank| (rank, (rank + ranks - 1) % ranks)) {
            times[rank] = sent[rank].max(sent[before]) + LATENCY;
            files[rank].extend(
                [
                    record(1, (rank + 1) % ranks, sent[rank], sent[rank]),
                    record(2, before, sent[rank], times[rank]),
                ]
                .concat(),
            );
        }
    }
    files
        .iter_mut()
        .zip(times)
        .for_each(|(file, time)| file.extend(record(FINISHED, usize::MAX, time, time)));
    files
}

fn load(files: &[Vec<u8>]) -> Option<Trace> {
    let mut loader = Loader::of(files.len());
    files
        .iter()
        .try_for_each(|file| loader.add("file", file))
        .ok()?;
    loader.finish(None).ok()
}

fn report(files: &[Vec<u8>]) -> Value {
    Report::owning(load(files).unwrap()).json()
}

fn stalling(length: i64) -> impl Fn(usize, usize) -> i64 {
    move |rank, step| 10 * MS + if (rank, step) == (5, 3) { length } else { 0 }
}

#[test]
fn all_the_blame_reaches_the_rank_that_stalled_even_for_less_than_a_step() {
    for (length, skew) in [(1000 * MS, 7), (4 * MS, 1)] {
        let found = report(&ring(8, stalling(length), |_| 0));
        assert_eq!(
            found["culprits"],
            json!([{"rank": 5, "component": "sea", "host": "<h5>", "caused_wait_seconds": 7.0 * length as f64 / 1e9, "own_wait_seconds": 0.0}])
        );
        assert_eq!(
            [&found["max_skew"], &found["bound"], &found["runaways"]],
            [&json!(skew), &json!(7), &json!([])]
        );
        assert!(
            length < 10 * MS
                || found["summary"]
                    .as_str()
                    .unwrap()
                    .contains("late once, in step 3"),
            "{found}"
        );
    }
}

#[test]
fn blame_does_not_leak_in_a_long_run_of_many_ranks() {
    let (logs, _) =
        Program::new(100, 1000, Exchange::Ring).run(|rank, _| if rank == 50 { 2.0 } else { 1.0 });
    let found = Report::owning(made_up::load(&logs, None)).json();
    let share = found["culprits"][0]["caused_wait_seconds"]
        .as_f64()
        .unwrap()
        / found["wait_seconds"].as_f64().unwrap();
    assert!(
        found["culprits"][0]["rank"] == 50 && share > 0.99,
        "{share}"
    );
}

#[test]
fn a_slow_rank_is_told_from_a_slow_component() {
    let summary = |slow: &[usize]| {
        report(&ring(
            8,
            |rank, _| {
                if slow.contains(&rank) {
                    20 * MS
                } else {
                    10 * MS
                }
            },
            |_| 0,
        ))["summary"]
            .to_string()
    };
    assert!(
        summary(&[6]).contains("Rank 6 of sea on <h6> works 100% longer"),
        "{}",
        summary(&[6])
    );
    assert!(
        summary(&[4, 5, 6, 7]).contains("The component sea (ranks 4-7"),
        "{}",
        summary(&[4, 5, 6, 7])
    );
    assert!(summary(&[]).contains("The run is balanced"));
}

#[test]
fn clocks_that_differ_are_set_by_the_messages() {
    let found = report(&ring(8, stalling(100 * MS), |rank| {
        [0, 5000 * MS, -70 * MS][rank % 3]
    }));
    let caused = found["culprits"][0]["caused_wait_seconds"]
        .as_f64()
        .unwrap();
    assert!(
        found["culprits"][0]["rank"] == 5 && (caused - 0.7).abs() < 0.001,
        "{found}"
    );
    assert!(
        found["missing"][0]
            .as_str()
            .unwrap()
            .contains("clocks differ by up to 5.07 s"),
        "{found}"
    );
}

#[test]
fn a_replay_without_the_stall_saves_its_length() {
    let trace = load(&ring(8, stalling(1000 * MS), |_| 0)).unwrap();
    let (mut replay, end) = (Replay::of(&trace), |replay: &Replay<'_>| {
        run(replay.schedule().unwrap(), &Network::default()).end() as i64 / MS
    });
    assert_eq!(end(&replay), 1120);
    replay.speed_up(&["6".into()]).unwrap();
    assert_eq!(end(&replay), 1120);
    replay.speed_up(&["0-1,<h5>".into()]).unwrap();
    assert_eq!(end(&replay), 120);
}

#[test]
fn a_replay_with_the_work_shared_takes_the_mean() {
    let trace = load(&ring(
        8,
        |rank, _| if rank == 2 { 90 * MS } else { 10 * MS },
        |_| 0,
    ))
    .unwrap();
    let mut replay = Replay::of(&trace);
    replay.share_evenly();
    let end = run(replay.schedule().unwrap(), &Network::default()).end() as i64;
    assert_eq!(end / MS, 20 * STEPS as i64);
}

#[test]
fn a_large_collective_takes_as_long_a_round_as_one_that_is_replayed_by_messages() {
    let replayed = |ranks: usize| {
        let program = Program {
            jitter: 0.0,
            ..Program::new(ranks, 10, Exchange::Allreduce)
        };
        let trace = made_up::load(&program.run(|_, _| 1.0).0, None);
        let outcome = run(Replay::of(&trace).schedule().unwrap(), &Network::default());
        (outcome.end() as i64 - 10 * MS - 100, outcome.messages)
    };
    let ((six_rounds, few), (eight_rounds, many)) = (replayed(64), replayed(256));
    assert_eq!(
        (6 * eight_rounds, few, many),
        (8 * six_rounds, 11 * 64 * 6, 11 * 256 * 8)
    );
}

#[test]
fn what_is_whole_is_used_and_what_is_missing_is_named() {
    let mut files = ring(8, stalling(1000 * MS), |_| 0);
    files[1].truncate(1000);
    files[2][3] = 0;
    let found = report(&files);
    assert_eq!(
        (&found["culprits"][0]["rank"], &found["complete"]),
        (&json!(5), &json!(false))
    );
    for words in [
        "cut short at byte 960",
        "its header is damaged",
        "rank 2: not recorded",
    ] {
        assert!(found["missing"].to_string().contains(words), "{found}");
    }
}

#[test]
fn a_wrong_count_of_ranks_in_the_first_file_costs_only_that_file() {
    for size in [4u32, 264, 9_000_000] {
        let mut files = ring(8, stalling(1000 * MS), |_| 0);
        files[0][24..28].copy_from_slice(&size.to_le_bytes());
        assert_eq!(
            load(&files).unwrap().ranks_where(|rank| rank.is_recorded),
            [1, 2, 3, 4, 5, 6, 7]
        );
        assert_eq!(report(&files)["culprits"][0]["rank"], 5);
        assert_eq!(load(&files[..1]).is_some(), size < 1000);
    }
}

#[test]
fn no_damage_stops_a_report_or_a_replay() {
    for seed in 0..std::env::var("DAMAGE_CASES").map_or(1500, |count| count.parse().unwrap()) {
        let (mut dice, mut files) = (Rng::with_seed(seed), ring(6, stalling(50 * MS), |_| 0));
        for _ in 0..dice.usize(1..12) {
            let file = &mut files[dice.usize(..6)];
            let (at, byte) = (
                dice.usize(..file.len()),
                if dice.bool() {
                    dice.u8(..12)
                } else {
                    dice.u8(..)
                },
            );
            match dice.u8(..6) {
                0 => file[at..].fill(0),
                1 | 2 => file[at / 48 * 48 + dice.usize(..4)] = byte % 12,
                _ => file[at] = byte,
            }
        }
        let Some(trace) = load(&files) else { continue };
        let report = Report::of(&trace);
        assert!(
            !report.text().contains("NaN")
                && serde_json::from_str::<Value>(&report.perfetto()).is_ok(),
            "seed {seed}"
        );
        assert!(seed % 50 > 0 || !report.html().contains("<h5>"));
        assert_eq!(
            run(Replay::of(&trace).schedule().unwrap(), &Network::default())
                .finish
                .len(),
            6
        );
    }
}
