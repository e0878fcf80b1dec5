//! What a job has used, what it is advised, and the watchdog, on this machine.

use serde_json::{Value, json};

use crate::support::{Done, Sandbox, until};

/// Holds 200 MiB for a moment, in a child that no sample need see.
const PEAK: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1 2>/dev/null";

fn report(sandbox: &Sandbox, id: &str) -> Value {
    sandbox
        .jobtile(&["report", id, "--format", "json"])
        .exits(0)
        .json()
}

fn kinds(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap();
    findings
        .iter()
        .map(|finding| finding["kind"].as_str().unwrap())
        .collect()
}

fn mebibytes(value: &Value) -> u64 {
    value.as_u64().unwrap() >> 20
}

/// Runs the command that a message has printed after `To send it again`, and returns the new id.
#[track_caller]
fn follow_advice(sandbox: &Sandbox, message: &str) -> String {
    let (_, command) = message.split_once("jobtile resubmit ").expect(message);
    let words: Vec<&str> = command.lines().next().unwrap().split(' ').collect();
    let done = sandbox.jobtile(&[&["resubmit"], &words[..]].concat());
    done.exits(0).stdout.trim().into()
}

#[test]
fn a_childs_short_peak_its_time_and_its_bytes_are_the_ranks() {
    let sandbox = Sandbox::new();
    // The shell's own account of its children is the reference.
    sandbox.write(
        "rank",
        &format!("#!/bin/bash\n{PEAK}\nhead -c 3000000 /dev/zero >out\ntimes >times"),
    );
    sandbox.complete("command = './rank'").exits(0);
    let report = report(&sandbox, "j1");
    let rank = &report["ranks"][0];
    assert!(
        (200..230).contains(&mebibytes(&rank["peak_memory_bytes"])),
        "{rank}"
    );
    assert_eq!(mebibytes(&rank["written_bytes"]), 202);

    let times = sandbox.read("times");
    let seconds = times
        .split_whitespace()
        .map(|time| time[2..time.len() - 1].parse::<f64>().unwrap());
    let difference = rank["cpu_seconds"].as_f64().unwrap() - seconds.sum::<f64>();
    assert!((-0.01..0.2).contains(&difference), "{times} {rank}");
    assert_eq!(report["findings"], json!([]));
    assert_eq!(sandbox.sh("ls home/jobs/j1/runs/1 | grep -c usage"), "1\n");
}

#[test]
fn less_memory_is_advised_once_and_the_job_is_then_sound() {
    let sandbox = Sandbox::new();
    sandbox
        .complete(&format!(
            "command = ['sh', '-c', '{PEAK}']\nmemory_per_process = '1536MiB'"
        ))
        .exits(0);
    assert_eq!(
        report(&sandbox, "j1")["findings"][0]["set"],
        json!({"memory_per_process": "320MiB"})
    );
    let text = sandbox.jobtile(&["report", "j1"]).exits(0).stdout;
    let id = follow_advice(&sandbox, &text);
    sandbox.jobtile(&["wait", &id]).exits(0);
    assert_eq!(report(&sandbox, &id)["findings"], json!([]));
    sandbox
        .jobtile(&["resubmit", &id, "--set", "memory_per_process=210MiB"])
        .exits(0);
    sandbox.jobtile(&["wait", "j3"]).exits(0);
    assert_eq!(kinds(&report(&sandbox, "j3")), ["tight-memory"]);
}

#[test]
fn the_end_of_a_job_that_lacked_memory_prints_its_cure() {
    let sandbox = Sandbox::new();
    sandbox.write("rank", "#!/bin/sh\n[ -e second ] && exit; touch second; dd if=/dev/zero bs=200M count=1 | sleep 600");
    let ended = sandbox
        .complete("command = './rank'\nlimits.memory = '150MiB'")
        .exits(137);
    let finding = &report(&sandbox, "j1")["findings"][0];
    assert_eq!(
        (&finding["kind"], &finding["ranks"]),
        (&json!("out-of-memory"), &json!("0"))
    );
    assert!(finding["set"]["limits.memory"].is_string(), "{finding}");
    let id = follow_advice(&sandbox, &ended.stderr);
    sandbox.jobtile(&["wait", &id]).exits(0);
}

#[test]
fn only_the_members_that_timed_out_are_sent_again_with_more_time() {
    let sandbox = Sandbox::new();
    sandbox.write("member", "#!/bin/sh\n[ -e second ] || sleep 600");
    let job = "command = ['./member', '{{n}}']\nwalltime = '1s'\nsweep.n = ['a', 'b']";
    sandbox
        .complete(job)
        .exits(124)
        .says("jobtile resubmit j1 --set walltime=1m");
    sandbox.write("second", "");
    let other_values = sandbox.jobtile(&["resubmit", "j1", "--set", "sweep.n=['c']"]);
    other_values.exits(1).says("cannot change");
    sandbox
        .jobtile(&["resubmit", "j1", "--set", "waltime=1m"])
        .exits(2)
        .says("walltime");
    sandbox
        .jobtile(&["resubmit", "j1.2", "--set", "walltime=1h"])
        .exits(0);
    sandbox.jobtile(&["wait", "j2"]).exits(0);
    let members = sandbox.status("j2")["members"].clone();
    assert_eq!(members.as_array().unwrap().len(), 1);
    assert_eq!(members[0]["values"], json!({"n": "b"}));
}

#[test]
fn a_member_that_is_far_from_the_others_is_named() {
    let sandbox = Sandbox::new();
    let job = "command = ['dd', 'if=/dev/zero', 'of=/dev/null', 'count=1', 'bs={{size}}']";
    sandbox
        .complete(&format!(
            "{job}\nsweep.size = ['1M', '2M', '200M', '3M', '4M']"
        ))
        .exits(0);
    let sweep = &report(&sandbox, "j1")["sweep"];
    assert_eq!(sweep["members"].as_array().unwrap().len(), 5);
    let outliers = sweep["outliers"].as_array().unwrap().iter();
    let of_memory: Vec<&str> = outliers
        .filter_map(|outlier| {
            outlier["text"]
                .as_str()?
                .split_once(" peaked at")
                .map(|parts| parts.0)
        })
        .collect();
    assert_eq!(of_memory, ["j1.3 (size=200M)"]);
}

#[test]
fn the_figures_survive_a_kill_and_a_damaged_file_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "rank",
        "#!/bin/sh\necho $PPID >shim; dd if=/dev/zero bs=200M count=1 | sleep 600",
    );
    let id = sandbox.submit("command = './rank'\nname = '<b>&'");
    let peak = || {
        report(&sandbox, &id)["ranks"][0]["peak_memory_bytes"]
            .as_u64()
            .unwrap_or(0)
    };
    until("the memory shows", || peak() > 200 << 20);
    let native_id = sandbox.status(&id)["native_id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(report(&sandbox, &native_id)["id"], id);
    sandbox.sh("kill -KILL $(cat shim)");
    sandbox.jobtile(&["wait", &id]).exits(137);
    assert!(peak() > 200 << 20);
    let page = sandbox
        .jobtile(&["report", &id, "--format", "html"])
        .exits(0)
        .stdout;
    assert!(page.contains("&lt;b&gt;&amp;") && !page.contains("<b>&") && page.contains("<svg"));

    sandbox.sh("sed -i 's/cpu_seconds/cpu_secondz/' home/jobs/j1/runs/1/usage-0.txt");
    let damaged = report(&sandbox, &id);
    assert_eq!(
        (&damaged["ranks"], &damaged["busy"]),
        (&json!([]), &Value::Null)
    );
    assert!(damaged["notes"].to_string().contains("is damaged"));
}

#[test]
fn a_limit_on_the_size_of_files_stops_the_measuring_and_not_the_job() {
    let sandbox = Sandbox::new();
    sandbox
        .complete("command = 'true'\nsetup = 'ulimit -f 6'")
        .exits(0);
    assert!(
        report(&sandbox, "j1")["notes"]
            .to_string()
            .contains("not measured")
    );
}

#[test]
fn a_job_that_sleeps_is_ended_in_any_of_its_forms() {
    let forms = [
        "command = 'sleep 600'",
        "command = 'sleep 600'\nsetup = 'true'",
        "script = 'sleep 600'",
        "script = 'jobtile run -- sleep 600; echo went on'",
    ];
    std::thread::scope(|scope| {
        for form in forms {
            scope.spawn(move || {
                let sandbox = Sandbox::new();
                sandbox
                    .complete(&format!("{form}\nstall = '2s'"))
                    .exits(124)
                    .says("it stalled");
                let report = report(&sandbox, "j1");
                assert_eq!(report["state"], "timeout", "{form}");
                assert_eq!(report["findings"], json!([]), "{form}");
            });
        }
    });
}

#[test]
fn a_job_that_only_computes_or_only_writes_is_not_ended() {
    std::thread::scope(|scope| {
        for step in [":", "echo >>out; sleep 0.2"] {
            scope.spawn(move || {
                let sandbox = Sandbox::new();
                sandbox.write(
                    "rank",
                    &format!("#!/bin/bash\nwhile ((SECONDS < 8)); do {step}; done"),
                );
                sandbox.run("command = './rank'\nstall = '3s'").exits(0);
            });
        }
    });
}

#[test]
fn status_filters_by_state_and_name_and_leaves_old_jobs_to_all() {
    let sandbox = Sandbox::new();
    sandbox
        .complete("command = 'false'\nname = 'ocean'")
        .exits(1);
    for _ in 0..10 {
        sandbox.complete("command = 'true'").exits(0);
    }
    let listed =
        |options: &[&str]| -> Done { sandbox.jobtile(&[&["status"], options].concat()).exits(0) };
    for filter in [["--state", "failed,lost"], ["--name", "cea"]] {
        let rows = listed(&filter).stdout;
        assert!(
            rows.lines().count() == 2 && rows.contains("ocean"),
            "{rows}"
        );
    }
    assert!(listed(&[]).stdout.contains("ocean"));
    sandbox.sh(r#"sed -i 's/"created":[0-9]*/"created":1000000000/' home/jobs/*/job.json"#);
    let recent = listed(&[]).says("1 more").stdout;
    assert!(
        recent.lines().count() == 11 && !recent.contains("ocean"),
        "{recent}"
    );
    assert!(listed(&["--all"]).stdout.contains("ocean"));
    assert!(listed(&["--format", "json"]).stdout.contains("ocean"));
}
