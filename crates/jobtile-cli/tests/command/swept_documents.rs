//! JSDL's parameter sweeps, run to their end.

use crate::support::{Done, Sandbox, assignment, jsdl, values};

const ECHO: &str = "<Application><p:POSIXApplication><p:Executable>echo</p:Executable>\
                    <p:Argument>in.NNN.KK</p:Argument><p:Argument>b</p:Argument></p:POSIXApplication></Application>";
const FIRST: &str = "//x:Argument[1]";
const SECOND: &str = "//x:Argument[2]";

fn sweep(inner: &[String]) -> String {
    format!("<w:Sweep>{}</w:Sweep>", inner.concat())
}

/// The members' lines, which must be the same after a conversion to each format.
#[track_caller]
fn assert_prints(sweeps: &str, lines: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("job", &jsdl(ECHO, sweeps));
    for format in ["toml", "jsdl", "json"] {
        assert_eq!(
            sandbox
                .jobtile(&["run", "--strict", "job"])
                .exits(0)
                .stdout
                .replace('\n', ";"),
            lines,
            "{}",
            sandbox.read("job")
        );
        assert_eq!(
            sandbox
                .jobtile(&["check", "job", "--format", "json"])
                .json()["jobs"],
            lines.matches(';').count()
        );
        sandbox.write(
            "job",
            &sandbox
                .jobtile(&["convert", "job", "--to", format])
                .exits(0)
                .stdout,
        );
    }
}

#[test]
fn each_function_gives_its_values() {
    let integers =
        "<f:LoopInteger start='7' end='1' step='-2'><f:Exception>3</f:Exception></f:LoopInteger>";
    assert_prints(&sweep(&[assignment(FIRST, integers)]), "7 b;5 b;1 b;");
    let doubles = "<f:LoopDouble start='0' end='0.3' step='0.1'><f:Exception>0.2</f:Exception></f:LoopDouble>";
    assert_prints(&sweep(&[assignment(FIRST, doubles)]), "0.0 b;0.1 b;0.3 b;");
    assert_prints(
        &sweep(&[assignment(FIRST, &values(&["$HOME", "{{x}}", "a&amp;b"]))]),
        "$HOME b;{{x}} b;a&b b;",
    );
}

#[test]
fn assignments_go_in_step_and_sweeps_nest_and_follow_one_another() {
    let [first, second] = [
        assignment(FIRST, &values(&["1", "2"])),
        assignment(SECOND, &values(&["x", "y"])),
    ];
    assert_prints(&sweep(&[first.clone(), second.clone()]), "1 x;2 y;");
    let inner = sweep(&[second]);
    assert_prints(&sweep(&[first.clone(), inner.clone()]), "1 x;1 y;2 x;2 y;");
    let other = sweep(&[assignment(SECOND, &values(&["z"]))]);
    assert_prints(
        &sweep(&[first.clone(), inner.clone(), other]),
        "1 x;1 y;1 z;2 x;2 y;2 z;",
    );
    assert_prints(
        &(sweep(&[first]) + &inner),
        "1 b;2 b;in.NNN.KK x;in.NNN.KK y;",
    );
}

#[test]
fn a_substring_counts_in_the_original_text() {
    let parts = [
        ("substring(//x:Argument[1], 4, 3)", ["1", "12345"]),
        ("substring(//x:Argument[1], 8)", ["", "z"]),
    ];
    assert_prints(
        &sweep(&parts.map(|(path, all)| assignment(path, &values(&all)))),
        "in.1. b;in.12345.z b;",
    );
}

#[test]
fn a_sweep_that_cannot_be_expanded_says_why() {
    let sandbox = Sandbox::new();
    let two = values(&["1", "2"]);
    for (inner, code, words) in [
        (assignment("//x:Input", &two), 1, "cannot be expanded"),
        (
            assignment("substring(//x:Argument[2], 5, 1)", &two),
            1,
            "cannot be expanded",
        ),
        (
            assignment(FIRST, &two) + &assignment(FIRST, &two),
            1,
            "two values to the same text",
        ),
        (
            assignment(FIRST, &two) + &assignment(SECOND, &values(&["1"])),
            2,
            "job:5:",
        ),
        (
            assignment(FIRST, "<f:LoopInteger start='1' end='2' step='0'/>"),
            2,
            "job:5:",
        ),
        (
            assignment(FIRST, "<f:LoopInteger start='1' end='99999999999'/>"),
            2,
            "at most 1000000",
        ),
    ] {
        sandbox.write("job", &jsdl(ECHO, &sweep(&[inner])));
        sandbox.jobtile(&["submit", "job"]).exits(code).says(words);
    }
}

#[test]
fn a_sweep_of_a_count_is_separate_jobs() {
    let sandbox = crate::with_clusters();
    let counted =
        format!("{ECHO}<Resources><TotalCPUCount><Exact>1</Exact></TotalCPUCount></Resources>");
    sandbox.write(
        "job",
        &jsdl(
            &counted,
            &sweep(&[assignment("//j:Exact", &values(&["4", "16", "4000"]))]),
        ),
    );
    let on_mixed =
        |words: &[&str]| sandbox.jobtile(&[words, &["job", "--cluster", "mixed.toml"]].concat());
    on_mixed(&["plan"])
        .exits(2)
        .says("3 separate jobs")
        .says("--pick");
    assert_eq!(
        on_mixed(&["plan", "--pick", "2", "--format", "json"])
            .exits(0)
            .json()["nodes"][0]["cores"],
        16
    );
    assert_eq!(
        on_mixed(&["check", "--format", "json"]).exits(1).json()["jobs"],
        3
    );
    on_mixed(&["submit"]).exits(1).says("in job 3 of the file");
    assert_eq!(
        sandbox.jobtile(&["status", "--format", "json"]).json()["jobs"],
        serde_json::json!([])
    );
}

#[test]
fn each_job_of_a_file_sweep_gets_its_own_copy() {
    let sandbox = Sandbox::new();
    sandbox.write("in.txt", "x=VALUE y=VALUE\n");
    let cat = ECHO
        .replace("echo", "cat")
        .replace("in.NNN.KK", "in.txt")
        .replace(">b<", ">/dev/null<");
    let tokens = "<t:FileSweep><t:TemplateFile><FileName>in.txt</FileName></t:TemplateFile><t:FileToken value='VALUE'/></t:FileSweep>";
    let all = values(&["1", "VALUE2"]);
    sandbox.write(
        "job",
        &jsdl(
            &cat,
            &sweep(&[format!("<w:Assignment>{tokens}{all}</w:Assignment>")]),
        ),
    );
    assert_eq!(
        sandbox.jobtile(&["run", "job", "--strict"]).exits(0).stdout,
        "x=1 y=1\nx=VALUE2 y=VALUE2\n"
    );
    assert_eq!(sandbox.read("in.txt"), "x=VALUE y=VALUE\n");
}

#[test]
fn a_large_sweep_is_checked_without_being_expanded() {
    let sandbox = Sandbox::new();
    let staged = "<DataStaging><FileName>{{index}}</FileName><CreationFlag>overwrite</CreationFlag>\
                  <Target><URI>file:///results/N</URI></Target></DataStaging>";
    let all = assignment(
        "substring(//j:URI, 17)",
        "<f:LoopInteger start='1' end='1000000'/>",
    );
    sandbox.write("job", &jsdl(&format!("{ECHO}{staged}"), &sweep(&[all])));
    let mut within_4_mib = sandbox.other("sh");
    within_4_mib
        .args(["-c", "ulimit -d 4096; exec \"$0\" check job --format json"])
        .arg(&sandbox.program);
    assert_eq!(
        Done::of(&mut within_4_mib).exits(0).json()["jobs"],
        1_000_000
    );
}
