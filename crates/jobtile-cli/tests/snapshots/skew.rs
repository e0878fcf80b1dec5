//! The texts of `jobtile skew`.

use crate::support::repository;
use crate::transcript::Transcript;

fn with_inputs() -> Transcript {
    let transcript = Transcript::new();
    transcript.copy("examples/timings.csv", "timings.csv");
    transcript.copy("samples/other/coupled.graph", "coupled.graph");
    transcript.copy(
        "crates/jobtile-skew/tests/goal/ring8_stall.goal",
        "ring.goal",
    );
    std::fs::create_dir(transcript.sandbox.path("recording")).unwrap();
    let recording = "samples/format-1/recording";
    for entry in repository().join(recording).read_dir().unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        transcript.copy(&format!("{recording}/{name}"), &format!("recording/{name}"));
    }
    transcript
}

fn check_each(command: &str, cases: &[(&str, &str)]) {
    for (name, arguments) in cases {
        with_inputs()
            .run(&format!("skew {command} {arguments}"))
            .check("skew", &format!("{command}-{name}"));
    }
}

#[test]
fn bounds() {
    check_each(
        "bound",
        &[
            ("ring", "ring --ranks 8"),
            ("stall", "grid:2x4 --stall 5@3"),
            ("max-skew", "chain --ranks 16 --max-skew 4"),
            ("flood", "flood --ranks 4"),
            ("graph", "coupled.graph"),
            ("json", "ring --ranks 4 --format json"),
        ],
    );
}

#[test]
fn simulations() {
    check_each(
        "simulate",
        &[
            ("stall", "ring --ranks 8 --steps 10 --stall 5@3:100ms"),
            ("noise", "torus:4x4 --steps 20 --noise 5% --trials 3"),
            ("goal", "ring.goal"),
            ("recording", "recording --not-slow 3"),
            ("json", "ring --ranks 4 --steps 5 --format json"),
        ],
    );
}

#[test]
fn balances() {
    check_each(
        "balance",
        &[
            ("text", "timings.csv --cores 48"),
            ("layout", "timings.csv --cores 32 --layout air+sea"),
            (
                "toml",
                "timings.csv --cores 48 --multiple-of 4 --format toml",
            ),
        ],
    );
}

#[test]
fn reports() {
    check_each(
        "report",
        &[("text", "recording"), ("json", "recording --format json")],
    );
}
