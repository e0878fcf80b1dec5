//! The best split against all splits, and tables as people save them.

use fastrand::Rng;
use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_skew::balance::{CurveModel, Layout, Question, Timings};
use serde_json::{Value, json};

fn balance(table: &str, layout: Option<&str>, cores: u64) -> Result<Value, Diagnostic> {
    let mut timings = Timings::default();
    timings.add_table(&Source::new("table", table), &mut Default::default())?;

    let (layout, multiples) = (
        Layout::read(layout, &timings.names)?,
        vec![1; timings.names.len()],
    );
    let question = Question {
        timings,
        layout,
        cores: Some(cores),
        multiples,
        model: CurveModel::Linear,
    };
    Ok(question.answer()??.json())
}

#[test]
fn no_split_is_better_even_where_the_curves_turn_upwards() {
    for seed in 0..200 {
        let (mut dice, all) = (Rng::with_seed(seed), 9);
        let times: Vec<Vec<u32>> = (0..4)
            .map(|_| {
                (0..=all)
                    .map(|cores| 100 / (cores as u32 + 1) + dice.u32(1..12))
                    .collect()
            })
            .collect();
        let rows = ["a", "b", "c", "d"]
            .iter()
            .zip(&times)
            .flat_map(|(name, own)| {
                (1..=all).map(move |cores| format!("{name},{cores},{}\n", own[cores]))
            });
        let found = balance(
            &format!("component,cores,seconds\n{}", rows.collect::<String>()),
            Some("max(max(a,b)+c,d)"),
            all as u64,
        )
        .unwrap();
        let splits = (0..all.pow(4))
            .map(|number| [0, 1, 2, 3].map(|place| number / all.pow(place) % all + 1));
        let time = |[a, b, c, d]: [usize; 4]| {
            ((a + b).max(c) + d <= all)
                .then(|| (times[0][a].max(times[1][b]) + times[2][c]).max(times[3][d]))
        };
        let chosen =
            ["a", "b", "c", "d"].map(|name| found["cores"][name].as_u64().unwrap() as usize);
        assert_eq!(
            [
                time(chosen),
                found["seconds"].as_f64().map(|own| own.round() as u32)
            ],
            [splits.filter_map(time).min(); 2],
            "seed {seed}"
        );
    }
}

#[test]
fn with_steps_the_split_is_the_best_for_the_sum_of_their_maxima() {
    let mut timings = Timings::default();
    let sizes: String = (1..=100)
        .flat_map(|cores| {
            ["a", "b"].map(|name| format!("{name},{cores},{}\n", 1.0 / f64::from(cores)))
        })
        .collect();
    for table in [
        "a_compute,b_compute\n1,4\n1,4\n1,4\n25,4".into(),
        format!("name,cores,seconds\n{sizes}"),
    ] {
        timings
            .add_table(&Source::new("table", table), &mut Default::default())
            .unwrap();
    }
    timings
        .components
        .iter_mut()
        .for_each(|one| one.measured_cores = Some(50));
    let question = Question {
        layout: Layout::read(None, &timings.names).unwrap(),
        timings,
        cores: Some(100),
        multiples: vec![1, 1],
        model: CurveModel::Cime,
    };
    let found: Value = question.answer().unwrap().unwrap().json();
    let cost = |a: f64| {
        [1.0, 1.0, 1.0, 25.0]
            .map(|own| f64::max(own * 50.0 / a, 200.0 / (100.0 - a)))
            .iter()
            .sum::<f64>()
            / 4.0
    };
    let best = (1..100)
        .min_by(|a, b| cost((*a).into()).total_cmp(&cost((*b).into())))
        .unwrap();
    assert_eq!(
        (best, &found["cores"]["a"]),
        (59, &json!(59)),
        "the averages would give it 64"
    );
    assert!((found["seconds"].as_f64().unwrap() - cost(59.0)).abs() < 1e-9);
}

#[test]
fn a_table_reads_alike_however_it_is_saved() {
    let clean = balance(
        "component,cores,seconds\natm,1000,1427.5\natm,2000,800.25\nocn,500,900.125",
        None,
        2500,
    )
    .unwrap();
    assert_eq!(clean["cores"], json!({"atm": 1899, "ocn": 601}));
    for table in [
        "Timings, third run\n\nComponent;Cores;Time (s)\natm;1.000;1.427,5\n;;\natm;2000;800,25\nocn;500;900,125",
        "sep=;\n;seconds;ranks;name\n;1427.5;1000;atm\n; 800.25 ;2000;ATM\n;900.125;500;ocn",
        "component\tcores\tseconds\tnote\natm\t1,000\t1,427.5\t\natm\t2000\t800.25\ta,b;c\nocn\t500.0\t900.125\t",
        "component,cores,seconds\natm,1000,\"1427,5\"\natm,2000,\"800,25\"\nocn,500,\"900,125\"",
    ] {
        assert_eq!(balance(table, None, 2500).unwrap(), clean, "{table}");
    }
}

#[test]
fn a_wrong_table_or_layout_is_shown_at_its_place() {
    for (rows, layout, line, words) in [
        ("a,1,\"1,234\"", "a", 2, "decimals or thousands"),
        ("a,1,2\na,0,2", "a", 3, "no number of cores"),
        ("a,1.5,2", "a", 2, "no number of cores"),
        ("a,1,NaN", "a", 2, "not a number"),
        ("a,1,-2", "a", 2, "not a number"),
        ("a,1", "a", 2, "has 2 values"),
        ("", "a", 1, "no rows"),
        ("a,1,2", "max(a,b)", 1, "no timings of `b`"),
        ("a,1,2", "a+a", 1, "twice"),
        ("a,1,2", "max(a", 1, "`)` is missing"),
    ] {
        let error =
            balance(&format!("component,cores,seconds\n{rows}"), Some(layout), 8).unwrap_err();
        assert!(
            error.message.contains(words) && error.spans[0].line() == line,
            "{rows}: {error:?}"
        );
    }
}
