//! Every reader, on its samples with seeded damage. `fuzz/run` searches further with the same readers.

#[path = "../../../fuzz/readers.rs"]
mod readers;

use std::path::Path;

const CASES: u64 = 600;
#[rustfmt::skip]
const WORDS: [&str; 22] = [
    "\n", " ", "\"", "'", "$(", "{{", "0", "-1", "4294967295", "99999999999999999999", ":", "+", "=", "é", "\\\n", "&", ",",
    "[", "<", "\u{feff}", "#SBATCH hetjob\n", "1e308",
];

fn samples(pattern: &str) -> Vec<Vec<u8>> {
    let (folder, name) = pattern.rsplit_once('/').unwrap();
    let all = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(folder)
        .read_dir()
        .unwrap();
    let mut paths: Vec<_> = all.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| {
        path.to_str()
            .unwrap()
            .ends_with(name.trim_start_matches('*'))
    });
    paths.sort();
    paths
        .into_iter()
        .map(|path| std::fs::read(path).unwrap())
        .collect()
}

fn damaged(mut bytes: Vec<u8>, random: &mut fastrand::Rng) -> Vec<u8> {
    for _ in 0..random.usize(1..4) {
        let (at, from) = (random.usize(..=bytes.len()), random.usize(..=bytes.len()));
        let new: Vec<u8> = match random.u8(..4) {
            0 => bytes[from..]
                .iter()
                .take(random.usize(..40))
                .copied()
                .collect(),
            1 => vec![random.u8(..)],
            _ => WORDS[random.usize(..WORDS.len())].into(),
        };
        let length = if random.bool() {
            new.len()
        } else {
            random.usize(..4)
        };
        bytes.splice(at..(at + length).min(bytes.len()), new);
    }
    bytes
}

/// About half of the cases that the reader takes.
fn least_taken(reader: &str) -> usize {
    match reader {
        "cluster" | "schedule" => 10,
        "job" => 20,
        "topology" | "notation" => 35,
        "reply" | "graph" => 65,
        "table" => 90,
        "batch_script" => 125,
        "recording" => 300,
        _ => panic!("state how many cases {reader} must take"),
    }
}

#[test]
fn damaged_input_is_read_or_refused_without_a_panic() {
    for line in include_str!("../../../fuzz/seeds.txt").lines() {
        let (name, patterns) = line.split_once(' ').unwrap();
        let (read, samples) = (
            readers::named(name),
            patterns.split(' ').flat_map(samples).collect::<Vec<_>>(),
        );
        let is_taken = |seed: &u64| {
            let random = &mut fastrand::Rng::with_seed(*seed);
            let bytes = damaged(samples[random.usize(..samples.len())].clone(), random);
            std::panic::catch_unwind(|| read(&bytes))
                .unwrap_or_else(|_| panic!("{name}, seed {seed}: {}", bytes.escape_ascii()))
        };
        let (taken, least) = ((0..CASES).filter(is_taken).count(), least_taken(name));
        assert!(
            taken >= least,
            "{name} took {taken} of {CASES} and not {least}, so too few cases get past its first checks"
        );
    }
}
