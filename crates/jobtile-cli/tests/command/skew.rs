//! The `skew` commands, as far as they need no MPI.

use serde_json::{Value, json};

use crate::support::{Done, Sandbox, repository};

fn skew(sandbox: &Sandbox, line: &str) -> Done {
    sandbox.jobtile(&[&["skew"], &line.split(' ').collect::<Vec<_>>()[..]].concat())
}

fn answer(sandbox: &Sandbox, line: &str) -> Value {
    skew(sandbox, &format!("{line} --format json"))
        .exits(0)
        .json()
}

#[test]
fn a_graph_of_groups_has_its_runaways_and_cures() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "graph",
        "\u{feff}# a model\r\nair sea 2\r\nsea -> air\r\nsea,d<isk>,1\r\n",
    );
    let found = answer(&sandbox, "bound graph --stall sea@3 --max-skew 5");
    assert_eq!(
        [&found["max_skew"], &found["runaways"], &found["steps_done"]],
        [&json!(null), &json!(["air", "sea"]), &json!([3, 2, 3])]
    );
    assert_eq!(
        [
            &found["cures"][0]["sync_every"],
            &found["cures"][1]["barrier_every"]
        ],
        [4, 5]
    );
    assert!(
        skew(&sandbox, "bound graph --format svg")
            .exits(0)
            .stdout
            .contains("d&lt;isk&gt;")
    );
    assert_eq!(
        answer(
            &sandbox,
            "bound ring --ranks 8 --stall 5@3 --barrier-every 4"
        )["steps_done"],
        json!([4, 4, 4, 4, 4, 2, 3, 4])
    );
}

#[test]
fn a_deadlock_is_a_refusal_and_a_wrong_file_is_shown_at_its_line() {
    let sandbox = Sandbox::new();
    let goal = |lines: &str| format!("num_ranks 2\nrank 0 {{\n{lines}\n}}\nrank 1 {{ }}");
    for (command, text, code, words) in [
        ("bound", "0 1\n1 2 0\n2 1 0".into(), 1, "file:2:"),
        ("bound", "0 1\n1 2 -1".into(), 2, "file:2:"),
        ("bound", "0 1\n\n1".into(), 2, "file:3:"),
        (
            "simulate",
            goal("recv 1b from 1"),
            1,
            "file:3: rank 0: `recv 1b from 1 tag 0` gets no message",
        ),
        (
            "simulate",
            goal("a: calc 1\nb: calc 1\na requires b\nb requires a"),
            1,
            "cycle",
        ),
        ("simulate", goal("send 1b to 2"), 2, "file:3:"),
        ("simulate", goal("calc 1\na requires b"), 2, "file:4:"),
        ("simulate", goal("calc 99999999999999999999"), 2, "file:3:"),
        (
            "simulate",
            goal("calc 18446744073709551615\ncalc 1"),
            2,
            "2^64",
        ),
        ("report", String::new(), 2, "a recording is a folder"),
    ] {
        sandbox.write("file", &text);
        skew(&sandbox, &format!("{command} file"))
            .exits(code)
            .says(words);
    }
}

#[test]
fn a_backlog_feeds_itself_until_the_buffer_is_bounded() {
    let sandbox = Sandbox::new();
    let flood = |more: &str| {
        answer(
            &sandbox,
            &format!(
                "simulate flood --ranks 4 --steps 2000 --step-time 100us --match-cost 50{more}"
            ),
        )
    };
    let [calm, stalled, cured] = ["", " --stall 0@3:50ms", " --stall 0@3:50ms --buffer 30"]
        .map(flood)
        .map(|found| found["max"].as_u64().unwrap() / 1_000_000);
    assert!(
        stalled > calm + 500 && cured < calm + 60,
        "{calm} {stalled} {cured}"
    );
}

#[test]
fn trials_repeat_with_their_seed() {
    let sandbox = Sandbox::new();
    let trials = |seed: u32, count: u32| {
        answer(
            &sandbox,
            &format!("simulate allreduce --ranks 6 --noise 10% --seed {seed} --trials {count}"),
        )["trials"]
            .clone()
    };
    let (five, two) = (trials(1, 5), trials(1, 2));
    assert!(five[0] == two[0] && five[1] == two[1] && five[0] != five[1] && trials(2, 2) != two);
}

#[test]
fn a_plan_shows_that_block_order_suits_a_chain() {
    let sandbox = crate::with_clusters();
    sandbox.write("job", "processes = 32");
    let [block, cyclic] = ["block", "cyclic"].map(|order| {
        answer(
            &sandbox,
            &format!(
                "simulate chain --steps 1 --job job --cluster mixed.toml --set distribution={order}"
            ),
        )
    });
    assert_eq!(
        [
            &block["messages_between_hosts"],
            &cyclic["messages_between_hosts"]
        ],
        [2, 62]
    );
    assert!(block["finish"][5].as_u64() < cyclic["finish"][5].as_u64());
    skew(&sandbox, "simulate chain --ranks 4 --cluster mixed.toml")
        .exits(2)
        .says("--job");
}

#[test]
fn a_split_is_a_job_that_can_be_planned() {
    let sandbox = crate::with_clusters();
    sandbox.write(
        "table",
        "component,cores,seconds\nair,2,60\nair,8,15\nice,2,10\nsea level,2,20\nsea level,16,2.5",
    );

    let words = [
        "skew",
        "balance",
        "table",
        "--cores",
        "24",
        "--multiple-of",
        "4",
        "--layout",
        "max(air+ice, sea level)",
        "--format",
        "toml",
    ];
    sandbox.write(
        "job",
        &sandbox
            .jobtile(&words)
            .exits(0)
            .says("air on 16 cores is extrapolated")
            .stdout,
    );
    assert!(
        sandbox
            .read("job")
            .contains("runs air on 0-15 and ice on 0-15")
    );
    let plan = sandbox
        .jobtile(&["plan", "job", "--cluster", "mixed.toml", "--format", "json"])
        .exits(0)
        .json();
    assert_eq!(
        [
            &plan["ranks"][15]["component"],
            &plan["ranks"][23]["component"]
        ],
        ["air_ice", "sea_level"]
    );
    skew(&sandbox, "balance table --cores 8 --multiple-of 4")
        .exits(1)
        .says("too few");
    sandbox.write("summed", "component,cores,seconds\nair,2,60\nTotal,2,60");
    skew(&sandbox, "balance summed --cores 8")
        .exits(2)
        .says("summed:3")
        .says("looks like a sum");
}

#[test]
fn a_wrong_part_or_what_if_of_a_recording_is_refused() {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(
        repository().join("samples/format-1/recording"),
        sandbox.path("trace"),
    )
    .unwrap();
    for (line, words) in [
        ("report trace --from 5", "write it with a unit"),
        ("report trace --from 1h", "after the end of the run"),
        (
            "report trace --from 1s --to 500ms",
            "leaves nothing to look at",
        ),
        (
            "simulate trace --not-slow 3,n99",
            "names `n99`, which is not in the recording",
        ),
        ("simulate trace --not-slow 0-4", "names all the ranks"),
        ("simulate tarce --not-slow 3", "cannot read tarce"),
        (
            "simulate ring --ranks 4 --share-evenly",
            "only for a recording",
        ),
        ("record --out new --size 4KiB -- true", "too small"),
    ] {
        let done = skew(&sandbox, line).says(words);
        assert_ne!(done.code, 0);
    }
    let end =
        |who: &str| answer(&sandbox, &format!("simulate trace --not-slow {who}"))["max"].clone();
    assert_eq!(end("2-3"), end("n12a,n12b"));
    assert_eq!(
        answer(&sandbox, "report trace --from 200ms --to 1.2s")["seconds"]
            .as_f64()
            .map(f64::round),
        Some(1.0)
    );
}

#[test]
fn a_recording_that_is_too_large_for_the_memory_is_an_error() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("trace")).unwrap();
    let file = std::fs::File::create(sandbox.path("trace/rank-0.trace")).unwrap();
    file.set_len(1 << 40).unwrap();
    skew(&sandbox, "report trace")
        .exits(3)
        .says("too large to read in the");
}

#[test]
fn recording_without_an_mpi_compiler_says_so() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["skew", "record", "--out", "trace", "--", "/bin/true"]);
    Done::of(command.env("PATH", "/absent"))
        .exits(125)
        .says("needs the C compiler of the program's MPI")
        .says("JOBTILE_MPICC");
}
