//! Diagnoses of made-up runs whose cause is known, on seeded random patterns and sizes. `DIAGNOSIS_CASES` sets how many.

use fastrand::Rng;
use jobtile_skew::diagnose::{Diagnosis, Kind};
use jobtile_skew::report::Report;
use jobtile_skew::trace::Window;

use crate::bounded;
use crate::made_up::{
    ALLREDUCE, COLLECTIVE, Exchange, FINISHED, Log, MS, Program, RECEIVE, Record, SEND, load,
    load_files, load_part,
};

fn diagnoses(logs: &[Log], killed: Option<i64>) -> Vec<Diagnosis> {
    Report::owning(load(logs, killed)).diagnoses().to_vec()
}

fn only(logs: &[Log]) -> Diagnosis {
    let found = diagnoses(logs, None);
    assert_eq!(found.len(), 1, "{found:#?}");
    found[0].clone()
}

fn random_program(seed: u64) -> Program {
    let mut dice = Rng::with_seed(seed);
    let ranks_per_host = *dice.choice(&[2, 4, 6, 12]).unwrap();
    let ranks = ranks_per_host * dice.usize(3..7);
    let grid = Exchange::Grid(ranks_per_host);
    let stages = match seed % 8 {
        0 => vec![(1.0, Exchange::Allreduce)],
        1 => vec![(1.0, Exchange::Ring)],
        2 => vec![(1.0, grid)],
        3 => vec![(1.0, Exchange::Shift)],
        4 => vec![(0.999, grid), (0.001, Exchange::Allreduce)],
        5 => vec![(0.8, Exchange::Ring), (0.2, Exchange::Allreduce)],
        6 => vec![(0.999, Exchange::Reduce), (0.001, Exchange::Broadcast)],
        _ => vec![
            (0.998, Exchange::Allreduce),
            (0.001, Exchange::Allreduce),
            (0.001, Exchange::Allreduce),
        ],
    };
    let jitter = *dice.choice(&[0.0, 0.01, 0.04]).unwrap();
    Program {
        ranks_per_host,
        stages,
        jitter,
        seed,
        ..Program::new(ranks, dice.usize(40..160), Exchange::Ring)
    }
}

struct Truth {
    kind: Kind,
    ranks: Vec<usize>,
    work: Box<dyn Fn(usize, usize) -> f64>,
}

fn truths(program: &Program) -> Vec<Truth> {
    let mut dice = Rng::with_seed(program.seed + 1);
    let Program {
        ranks,
        ranks_per_host,
        steps,
        ..
    } = *program;
    let one = dice.usize(..ranks);
    let other = (one + ranks_per_host + dice.usize(..ranks_per_host)) % ranks;
    let factor = 1.25 + 2.0 * dice.f64();
    let (moment, period, turn) = (
        dice.usize(..steps),
        dice.usize(3..12),
        dice.usize(steps / 3..2 * steps / 3),
    );
    let host: Vec<usize> = (0..ranks)
        .filter(|rank| rank / ranks_per_host == one / ranks_per_host)
        .collect();
    let truth = |kind, ranks: &[usize], is_late: Box<dyn Fn(usize, usize) -> bool>, factor: f64| {
        let mut ranks = ranks.to_vec();
        ranks.sort_unstable();
        let late = ranks.clone();
        let work = Box::new(move |rank, step| {
            if late.contains(&rank) && is_late(rank, step) {
                factor
            } else {
                1.0
            }
        });
        Truth { kind, ranks, work }
    };
    let always = || Box::new(|_, _| true);
    let once = || Box::new(move |_, step| step == moment);
    let periodic = || Box::new(move |_, step| step % period == 1);
    vec![
        truth(Kind::Balanced, &[], always(), 1.0),
        truth(Kind::SlowRanks, &[one], always(), factor),
        truth(Kind::SlowRanks, &[one, other], always(), factor),
        truth(
            Kind::SlowRanks,
            &Vec::from_iter((1..ranks).step_by(2)),
            always(),
            factor,
        ),
        truth(
            Kind::SlowRanks,
            &[one],
            Box::new(move |_, step| step >= turn),
            factor + 0.3,
        ),
        truth(Kind::SlowHost, &host, always(), factor),
        truth(
            Kind::IdleRanks,
            &Vec::from_iter(0..ranks / 3),
            always(),
            0.3,
        ),
        truth(Kind::OneOff, &[one], once(), steps as f64 / 5.0),
        truth(Kind::OneOff, &host, once(), steps as f64 * factor),
        truth(
            Kind::OneOff,
            &[0],
            Box::new(|_, step| step == 0),
            steps as f64,
        ),
        truth(
            Kind::Periodic,
            &[one],
            periodic(),
            factor * period as f64 / 2.0,
        ),
        truth(Kind::Periodic, &host, periodic(), period as f64),
        truth(
            Kind::Phases,
            &[one, other],
            Box::new(move |rank, step| (rank == one) == (step < turn)),
            factor + 0.3,
        ),
    ]
}

fn fault(found: &[Diagnosis], truth: &Truth, gain: Option<f64>) -> Option<String> {
    let first = &found[0];
    let has_ranks = first
        .ranks
        .iter()
        .map(|rank| *rank as usize)
        .eq(truth.ranks.iter().copied());
    let has_gain = gain.is_none_or(|gain| (first.gain / gain - 1.0).abs() < 0.15);
    let texts: Vec<&str> = found
        .iter()
        .map(|diagnosis| diagnosis.text.as_str())
        .collect();
    (found.len() > 1 || first.kind != truth.kind || !has_ranks || !has_gain).then(|| {
        format!(
            "wanted {:?} of {:?} and {gain:?} ns, got {texts:#?}",
            truth.kind, truth.ranks
        )
    })
}

fn case_count() -> u64 {
    std::env::var("DIAGNOSIS_CASES").map_or(24, |count| count.parse().unwrap())
}

fn check_each(check: impl Fn(&Program, &Truth) -> Option<String>) {
    let mut faults = Vec::new();
    for seed in 0..case_count() {
        let program = random_program(seed);
        for truth in truths(&program) {
            faults.extend(check(&program, &truth).map(|fault| format!("{program:?}: {fault}")));
        }
    }
    assert!(
        faults.is_empty(),
        "{} faults:\n{}",
        faults.len(),
        faults.join("\n")
    );
}

#[test]
fn one_cause_gets_one_diagnosis_with_its_ranks_and_its_gain() {
    check_each(|program, truth| {
        let (logs, end) = program.run(&truth.work);
        let cured = match truth.kind {
            Kind::Balanced => None,
            Kind::IdleRanks => Some(
                (0..program.ranks)
                    .map(|rank| (truth.work)(rank, 0))
                    .sum::<f64>()
                    / program.ranks as f64,
            ),
            _ => Some(1.0),
        };
        fault(
            &diagnoses(&logs, None),
            truth,
            cured.map(|work| (end - program.run(|_, _| work).1) as f64),
        )
    });
}

#[test]
fn a_healthy_run_that_is_killed_or_seen_in_part_keeps_its_diagnosis() {
    check_each(|program, truth| {
        let is_steady = (0..program.steps).all(|step| {
            truth
                .ranks
                .iter()
                .all(|rank| (truth.work)(*rank, step) != 1.0)
        });
        if !is_steady {
            return None;
        }
        let (logs, end) = program.run(&truth.work);
        let window = Window {
            from: Some(end as u64 / 20),
            to: Some(end as u64 * 9 / 10),
        };
        let part = Report::owning(load_part(&logs, None, window));
        fault(&diagnoses(&logs, Some(end * 2 / 3)), truth, None).or(fault(
            part.diagnoses(),
            truth,
            None,
        )
        .map(|fault| format!("in part: {fault}")))
    });
}

fn bounded_files(logs: &[Log], kept: usize) -> Vec<Vec<u8>> {
    (0..logs.len())
        .map(|rank| {
            bounded::file(
                &logs[rank],
                rank,
                logs.len(),
                kept.min(logs[rank].records.len() / 8),
            )
        })
        .collect()
}

#[test]
fn the_diagnoses_hold_when_only_the_latest_calls_are_kept() {
    let mut faults = Vec::new();
    for seed in 0..case_count() / 3 {
        let program = Program {
            ranks: 12,
            ranks_per_host: 3,
            steps: 1500,
            ..random_program(seed)
        };
        let cured = program.run(|_, _| 1.0).1;
        for truth in truths(&program) {
            let (logs, end) = program.run(&truth.work);
            let trace = load_files(&bounded_files(&logs, 4000), None, Window::default()).unwrap();
            let gain = (!matches!(truth.kind, Kind::Balanced | Kind::IdleRanks))
                .then_some((end - cured) as f64);
            faults.extend(
                fault(Report::owning(trace).diagnoses(), &truth, gain)
                    .map(|fault| format!("{program:?}: {fault}")),
            );
        }
    }
    assert!(
        faults.is_empty(),
        "{} faults:\n{}",
        faults.len(),
        faults.join("\n")
    );
}

#[test]
fn no_damage_to_a_bounded_recording_stops_a_report() {
    let program = Program {
        stages: vec![(0.9, Exchange::Ring), (0.1, Exchange::Allreduce)],
        ..Program::new(3, 100, Exchange::Ring)
    };
    let whole = bounded_files(&program.run(|rank, _| 1.0 + rank as f64).0, 60);
    // The status, the first site, spans and channels, and the records.
    let ranges = [
        16..512,
        16..512,
        16_384..16_464,
        118_784..119_000,
        143_360..143_480,
        5 << 16..whole[0].len(),
    ];
    for seed in 0..60 * case_count() {
        let mut dice = Rng::with_seed(seed);
        let mut files = whole.clone();
        for _ in 0..dice.usize(1..8) {
            let range = ranges[dice.usize(..ranges.len())].clone();
            files[dice.usize(..3)][dice.usize(range)] = if dice.bool() {
                dice.u8(..4)
            } else {
                dice.u8(..)
            };
        }
        if dice.bool() {
            // The first rank was killed before its last call.
            let end = files[0].len();
            files[0][end - 48..].fill(0);
        }
        let window = Window {
            from: dice.bool().then(|| dice.u64(..300_000_000)),
            to: None,
        };
        if let Some(trace) = load_files(&files, dice.bool().then_some(1 << 33), window) {
            let report = Report::owning(trace);
            assert!(
                !report.text().contains("NaN") && report.json()["diagnoses"][0].is_object(),
                "seed {seed}"
            );
            assert!(seed % 20 > 0 || report.html().contains("<h1>"));
        }
    }
}

#[test]
fn noise_is_blamed_on_no_rank() {
    for seed in 0..40 {
        let program = Program {
            jitter: 0.0,
            ..random_program(seed)
        };
        let chance = |rank: usize, step: usize| {
            Rng::with_seed(seed << 32 | (rank * 1000 + step) as u64).f64()
        };
        let jittery = program.run(|rank, step| 0.5 + chance(rank, step));
        let skewed = program.run(|rank, step| 1.0 - 0.3 * chance(rank, step).ln());
        let interrupted =
            program.run(|rank, step| if chance(rank, step) < 0.03 { 2.5 } else { 1.0 });
        for (logs, _) in [jittery, skewed, interrupted] {
            let found = diagnoses(&logs, None);
            let is_about_nobody = |diagnosis: &Diagnosis| {
                matches!(diagnosis.kind, Kind::TakingTurns | Kind::Balanced)
            };
            assert!(found.iter().all(is_about_nobody), "{program:?}: {found:#?}");
        }
    }
}

#[test]
fn a_slow_rank_is_found_in_noise() {
    for seed in 0..16 {
        let program = Program {
            jitter: 0.25,
            ..random_program(seed)
        };
        let found = diagnoses(
            &program.run(|rank, _| if rank == 3 { 1.5 } else { 1.0 }).0,
            None,
        );
        assert_eq!(
            (found[0].kind, &found[0].ranks[..]),
            (Kind::SlowRanks, &[3][..]),
            "{program:?}: {found:#?}"
        );
    }
}

#[test]
fn two_causes_get_two_diagnoses_the_greater_first() {
    let work = |rank, step| match (rank, step) {
        (1, 70) => 31.0,
        (4, _) => 1.5,
        _ => 1.0,
    };
    let found = diagnoses(&Program::new(8, 100, Exchange::Allreduce).run(work).0, None);
    let found: Vec<_> = found
        .iter()
        .map(|diagnosis| {
            (
                diagnosis.kind,
                diagnosis.rank_list(),
                (diagnosis.gain / MS / 10.0).round(),
            )
        })
        .collect();
    assert_eq!(
        found,
        [
            (Kind::SlowRanks, "4".into(), 5.0),
            (Kind::OneOff, "1".into(), 3.0)
        ]
    );
}

#[test]
fn a_cause_that_is_worth_little_is_not_named() {
    let found = only(
        &Program::new(8, 100, Exchange::Allreduce)
            .run(|rank, _| if rank == 4 { 1.04 } else { 1.0 })
            .0,
    );
    assert!(
        found.kind == Kind::Balanced && found.text.starts_with("The run is balanced"),
        "{found:?}"
    );
}

#[test]
fn ranks_with_all_the_work_are_promised_only_the_gain_of_sharing_it() {
    let found = only(
        &Program::new(4, 50, Exchange::Ring)
            .run(|rank, _| if rank == 0 { 4.0 } else { 0.001 })
            .0,
    );
    assert_eq!(
        (
            found.kind,
            found.rank_list(),
            (found.gain / MS / 10.0).round()
        ),
        (Kind::SlowRanks, "0".into(), 15.0)
    );
}

#[test]
fn groups_are_described_as_a_person_would() {
    let program = Program {
        ranks_per_host: 8,
        ..Program::new(64, 20, Exchange::Allreduce)
    };
    type Case = (fn(usize) -> bool, &'static str);
    let cases: [Case; 4] = [
        (
            |rank| rank % 16 == 5,
            "Every 16th rank (ranks 5, 21, … 53) works 50% longer",
        ),
        (
            |rank| rank % 8 == 0,
            "The first rank on each host (ranks 0, 8, … 56) works",
        ),
        (
            |rank| (16..32).contains(&rank),
            "All the ranks on c[02-03] (ranks 16-31) work",
        ),
        (|rank| rank == 3 || rank == 9, "Ranks 3, 9 on c[00-01] work"),
    ];
    for (is_slow, words) in cases {
        let found = only(
            &program
                .run(|rank, _| if is_slow(rank) { 1.5 } else { 1.0 })
                .0,
        );
        assert!(found.text.starts_with(words), "{}", found.text);
    }
}

#[test]
fn a_coupled_job_is_given_the_better_split() {
    let (mut logs, end) =
        Program::new(12, 30, Exchange::Allreduce).run(|rank, _| if rank < 6 { 1.0 } else { 3.0 });
    for (rank, log) in logs.iter_mut().enumerate() {
        log.component = if rank < 6 { "air" } else { "sea" }.into();
    }
    let report = Report::owning(load(&logs, None));
    let split = report.split().unwrap();
    assert_eq!(
        Vec::from_iter(split.shares.iter().map(|share| share.ranks)),
        [3, 9]
    );
    assert!(
        (split.gain / end as f64 - 1.0 / 3.0).abs() < 0.01,
        "{split:?}"
    );
    assert!(
        report.diagnoses()[0].advice[0]
            .contains("air 3 ranks instead of 6 and sea 9 ranks instead of 6")
    );
}

#[test]
fn turns_and_the_network_and_runaways_are_told_apart() {
    let program = Program::new(6, 60, Exchange::Allreduce);
    let turns = only(
        &program
            .run(|rank, step| if step % 6 == rank { 2.2 } else { 1.0 })
            .0,
    );
    assert_eq!(
        (turns.kind, (turns.gain / MS / 10.0).round()),
        (Kind::TakingTurns, 6.0)
    );
    let one_by_one = only(
        &program
            .run(|rank, step| if step % 6 == rank { 1.0 } else { 0.001 })
            .0,
    );
    assert_eq!(one_by_one.kind, Kind::Serialised);
    for exchange in [Exchange::Allreduce, Exchange::Ring] {
        let network = only(
            &Program {
                latency: 2_000_000,
                ..Program::new(6, 60, exchange)
            }
            .run(|_, _| 1.0)
            .0,
        );
        assert_eq!(
            (network.kind, (network.gain / MS / 10.0).round()),
            (Kind::Communication, 12.0)
        );
    }
    let flood = only(
        &Program::new(6, 60, Exchange::Reduce)
            .run(|rank, _| if rank == 0 { 3.0 } else { 1.0 })
            .0,
    );
    assert_eq!(
        (flood.kind, flood.rank_list()),
        (Kind::Runaway, "1-5".into())
    );
}

#[test]
fn turns_within_a_step_are_not_taken_for_a_sweep() {
    // Half of the ranks have more work before a step's exchange, and the others after it.
    let program = Program {
        stages: vec![(1.0, Exchange::Ring), (1.0, Exchange::Allreduce)],
        ..Program::new(8, 40, Exchange::Ring)
    };
    let stretches = std::cell::Cell::new(0);
    let work = |rank: usize, _| {
        let stage = stretches.replace(stretches.get() + 1) / 8 % 2;
        if rank % 2 == stage { 3.0 } else { 1.0 }
    };
    let found = only(&program.run(work).0);
    assert_eq!(
        (found.kind, (found.gain / MS / 10.0).round()),
        (Kind::TakingTurns, 8.0)
    );
}

#[test]
fn a_sweep_is_serialised() {
    const RANKS: i64 = 5;
    let (work, step) = (MS as i64, RANKS * MS as i64);
    let mut logs = vec![Log::default(); RANKS as usize];
    for (rank, log) in (0..).zip(&mut logs) {
        for start in (0..20).map(|number| number * step) {
            let done = start + (rank + 1) * work;
            log.records.extend(
                (rank > 0).then(|| Record::new(RECEIVE, rank as i32 - 1, 0, start, done - work)),
            );
            log.records.extend(
                (rank + 1 < RANKS).then(|| Record::new(SEND, rank as i32 + 1, 0, done, done)),
            );
            log.records
                .push(Record::new(COLLECTIVE, -2, ALLREDUCE, done, start + step));
        }
        log.records
            .push(Record::new(FINISHED, -2, 0, 20 * step, 20 * step));
    }
    let found = only(&logs);
    assert_eq!(
        (found.kind, (found.gain / MS).round()),
        (Kind::Serialised, 80.0)
    );
}

#[test]
fn the_start_up_is_told_from_the_steady_steps() {
    let (logs, _) = Program::new(4, 50, Exchange::Allreduce)
        .run(|rank, step| if (rank, step) == (0, 0) { 101.0 } else { 1.0 });
    let whole = Report::owning(load(&logs, None));
    assert_eq!(whole.diagnoses()[0].kind, Kind::OneOff);
    let start_up = whole.start_up().unwrap();
    assert!(
        (start_up as f64 / MS - 100.0).abs() < 2.0
            && (whole.pace().unwrap().step / MS - 1.0).abs() < 0.02
    );
    let steady = Report::owning(load_part(
        &logs,
        None,
        Window {
            from: Some(start_up as u64),
            to: None,
        },
    ));
    assert_eq!(steady.diagnoses()[0].kind, Kind::Balanced);
}
