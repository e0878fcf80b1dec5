//! Runs that share this machine, and sweeps that are packed into it.

use crate::support::{Done, Sandbox, signal, until};

const ALL_CORES: &str = "threads_per_process = 'cores_per_node'";

/// A job that notes its name in `order`, and then runs until there is a file `go-NAME`.
fn holding(name: &str, keys: &str) -> String {
    format!(
        "command = ['sh', '-c', 'echo {name} >>order; until [ -e go-{name} ]; do sleep 0.05; done']\n{keys}"
    )
}

fn until_waiting(sandbox: &Sandbox, id: &str, words: &str) {
    until(&format!("{id} waits with `{words}`"), || {
        let status = sandbox.status(id);
        status["state"] == "queued"
            && status["reason"]
                .as_str()
                .is_some_and(|reason| reason.contains(words))
    });
}

fn until_started(sandbox: &Sandbox, order: &str) {
    until(order, || sandbox.read_or_empty("order") == order);
}

#[test]
fn jobs_wait_for_their_cores_in_the_order_of_their_arrival() {
    let sandbox = Sandbox::new();
    sandbox.submit(&holding("small", ""));
    until_started(&sandbox, "small\n");
    sandbox.submit(&holding("large", ALL_CORES));
    until_waiting(&sandbox, "j2", "other runs hold CPU");
    // With several cores this one would fit now, and a stream of its like would starve the large one.
    sandbox.submit(&holding("late", ""));
    until_waiting(&sandbox, "j3", "1 core, behind runs that came earlier");
    sandbox.submit(&holding("cancelled", ""));
    sandbox.jobtile(&["cancel", "j4"]).exits(0);
    sandbox.jobtile(&["wait", "j4"]).says("was cancelled");

    sandbox.sh("touch go-small go-large go-late");
    sandbox.jobtile(&["wait", "j1", "j2", "j3"]).exits(0);
    assert_eq!(sandbox.read("order"), "small\nlarge\nlate\n");
}

#[test]
fn the_claims_of_a_run_that_is_killed_are_free_at_once() {
    let sandbox = Sandbox::new();
    sandbox.write("first.toml", &holding("first", ALL_CORES));
    let mut first = sandbox.command(&["run", "first.toml"]).spawn().unwrap();
    until_started(&sandbox, "first\n");
    let second = sandbox.submit("command = 'true'\nsweep.i = [1, 2]");
    until_waiting(&sandbox, &second, "2 queued; waits for 1 core");
    signal(first.id(), "KILL");
    first.wait().unwrap();
    sandbox.jobtile(&["wait", &second]).exits(0);
}

#[test]
fn runs_without_cores_of_their_own_still_wait_for_gpus_and_memory() {
    let sandbox = Sandbox::new();
    let mebibytes = sandbox.sh("awk '/MemTotal/ { print int($2 / 1024 * 0.6) }' /proc/meminfo");
    let memory = format!("memory_per_process = '{}MiB'", mebibytes.trim());
    for (key, words) in [("gpus_per_process = 1", "GPU"), (&memory, "iB")] {
        sandbox.write(
            "job.toml",
            &holding("it", &format!("cores_per_process = 0\n{key}")),
        );
        sandbox.sh("rm -f order go-it");
        let submit = || {
            let mut command = sandbox.command(&["submit", "job.toml"]);
            Done::of(command.env("CUDA_VISIBLE_DEVICES", "3"))
                .exits(0)
                .stdout
                .trim()
                .to_owned()
        };
        let first = submit();
        until_started(&sandbox, "it\n");
        let second = submit();
        until_waiting(&sandbox, &second, words);
        sandbox.sh("touch go-it");
        sandbox.jobtile(&["wait", &first, &second]).exits(0);
    }
}

#[test]
fn runs_inside_a_job_that_has_the_whole_machine_do_not_wait_for_it() {
    let sandbox = Sandbox::new();
    let jobtile = sandbox.program.display().to_string();
    sandbox.write(
        "inner.toml",
        "command = ['echo', '{{i}}']\nsweep.i = [1, 2]",
    );
    sandbox.write(
        "inner",
        &format!("#!/bin/sh -e\n{jobtile} run -n 1 -t 1 -- echo run\n{jobtile} run inner.toml\n{jobtile} submit --wait inner.toml >/dev/null"),
    );
    for outer in ["script = './inner'", "command = './inner'"] {
        let done = sandbox.run(&format!("{outer}\n{ALL_CORES}")).exits(0);
        assert_eq!(done.sorted_lines(), ["1", "2", "run"], "{outer}");
    }
}

#[test]
fn a_member_that_fails_harms_no_other() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "member",
        "#!/bin/sh\necho $1 >>ran\n[ -e mended ] || case $1 in\n\
         2) echo why >&2; exit 3;;\n3) kill -KILL 0;;\n4) sleep 600;;\n5) sleep 600 & echo $! >left;;\nesac\necho done $1",
    );
    sandbox.write(
        "rows.csv",
        "i,walltime\n1,1h\n2,1h\n3,1h\n4,3s\n5,1h\n6,1h\n",
    );
    sandbox
        .complete("command = ['./member', '{{i}}']\nsweep.rows = 'rows.csv'")
        .exits(3);
    assert_eq!(
        sandbox.member_states("j1"),
        [
            "succeeded",
            "failed",
            "failed",
            "timeout",
            "succeeded",
            "succeeded"
        ]
    );
    assert!(sandbox.is_gone("left"));
    sandbox.jobtile(&["logs", "j1.2"]).exits(0).says("why");
    assert_eq!(sandbox.jobtile(&["logs", "j1.6"]).stdout, "done 6\n");
    let report = sandbox
        .jobtile(&["report", "j1.6", "--format", "json"])
        .exits(0)
        .json();
    assert!(
        report["ranks"][0]["peak_memory_bytes"].as_u64() > Some(0),
        "{report}"
    );

    sandbox.sh("touch mended; rm ran");
    sandbox.jobtile(&["resubmit", "j1"]).exits(0);
    sandbox.jobtile(&["wait", "j2"]).exits(0);
    assert_eq!(sandbox.sh("sort ran"), "2\n3\n4\n");
}

#[test]
fn a_sweep_that_is_killed_keeps_what_has_finished() {
    let sandbox = Sandbox::new();
    sandbox.write("member", "#!/bin/sh\necho $1 >>order\n[ $1 != 3 ] || [ -e mended ] || { echo $$ >pid; exec sleep 600; }");
    sandbox.submit(
        "command = ['./member', '{{i}}']\n[sweep]\ni = { from = 1, to = 5 }\nmax_running = 1",
    );
    until("the third runs", || {
        !sandbox.read_or_empty("pid").is_empty()
    });
    signal(
        sandbox.status("j1")["native_id"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap(),
        "KILL",
    );
    sandbox.jobtile(&["wait", "j1"]).exits(125);
    assert_eq!(
        sandbox.member_states("j1"),
        ["succeeded", "succeeded", "lost", "lost", "lost"]
    );
    until("the third has died with its sweep", || {
        sandbox.is_gone("pid")
    });

    sandbox.sh("touch mended");
    sandbox.jobtile(&["resubmit", "j1"]).exits(0);
    sandbox.jobtile(&["wait", "j2"]).exits(0);
    assert_eq!(sandbox.read("order"), "1\n2\n3\n3\n4\n5\n");
}

#[test]
fn members_that_print_nothing_leave_no_files() {
    let sandbox = Sandbox::new();
    let files = |id: &str| sandbox.sh(&format!("find home/jobs/{id}")).lines().count();
    for (keys, few, many) in [("", "j1", "j2"), ("setup = 'true'", "j3", "j4")] {
        for count in [2, 40] {
            sandbox
                .complete(&format!(
                    "command = 'true'\n{keys}\nsweep.i = {{ from = 1, to = {count} }}"
                ))
                .exits(0);
        }
        // A few of a sweep's own records depend on timing, but a file for each member would add 38.
        assert!(files(many) < files(few) + 10, "{keys}");
    }
}

#[test]
fn a_member_of_a_long_table_gets_its_own_row() {
    let sandbox = Sandbox::new();
    let rows: String = (1..=400)
        .map(|row| format!("é {row},\"{{{{index}}}},$x\"\n"))
        .collect();
    sandbox.write("rows.csv", &format!("name,text\n{rows}"));
    sandbox.complete("command = ['echo', '{{index}}', '{{name}}', '{{text}}', '{{n}}']\n[sweep]\nrows = 'rows.csv'\nn = [7, 8]").exits(0);
    assert_eq!(
        sandbox.jobtile(&["logs", "j1.799"]).stdout,
        "799 é 400 {{index}},$x 7\n"
    );
}

#[test]
fn a_member_that_can_never_fit_is_refused_before_any_runs() {
    let sandbox = crate::with_clusters();
    let job = "command = ['touch', 'ran']\n[sweep]\nthreads_per_process = [1, 5000]";
    sandbox.run(job).exits(125).says("member 2");
    sandbox.complete(job).exits(125).says("member 2");
    sandbox.write("job.toml", "command = 'true'\n[sweep]\nthreads_per_process = [2, 8]\npack = { total_nodes = 2, tile_size = 4 }");
    sandbox
        .jobtile(&["check", "job.toml", "--cluster", "mixed.toml"])
        .exits(1)
        .says("`pack` gives 8 cores on 2 nodes, and member 2 must fit there");
    assert!(!sandbox.path("ran").exists() && !sandbox.path("home/jobs/j1").exists());
}

#[test]
fn an_allocation_gets_the_gpus_memory_and_time_that_its_members_need() {
    let sandbox = crate::with_clusters();
    let script = |keys: &str, members: u32, pack: &str| {
        let sweep = format!(
            "[sweep]\ni = {{ from = 1, to = {members} }}\npack = {{ total_nodes = 1, tile_size = 10{pack} }}"
        );
        sandbox.write(
            "job.toml",
            &format!("command = ['echo', '{{{{i}}}}']\n{keys}\n{sweep}"),
        );
        sandbox.jobtile(&["submit", "--dry-run", "job.toml", "--cluster", "gpu.toml"])
    };
    // A node has 128 GiB and 2 GPUs.
    for (keys, members, directive, at_once) in [
        ("memory_per_process = '1GiB'", 50, "--mem=10240M", 10),
        ("memory_per_process = '1GiB'", 3, "--mem=3072M", 3),
        ("memory_per_process = '40GiB'", 50, "--mem=122880M", 3),
        ("gpus_per_process = 1", 50, "gpu:2", 2),
        ("walltime = '58s'", 50, "--time=00:06:00", 10),
    ] {
        let done = script(keys, members, "")
            .exits(0)
            .says(&format!("up to {at_once} at a time"));
        assert!(done.stdout.contains(directive), "{keys}\n{}", done.stdout);
    }
    script(
        "memory_per_process = '2GiB'",
        50,
        ", memory_per_node = '1GiB'",
    )
    .exits(1)
    .says("member 1 must fit there");
    script("walltime = '2h'", 50, ", walltime = '1h'")
        .exits(1)
        .says("its allocation has only 1h");
}

#[test]
fn run_packs_a_long_table_too() {
    let sandbox = Sandbox::new();
    let rows: String = (1..=600).map(|row| format!("{row}\n")).collect();
    sandbox.write("rows.csv", &format!("row\n{rows}"));
    let job = "command = ['sh', '-c', 'echo {{row}}; [ {{row}} != 7 ]']\n[sweep]\nrows = 'rows.csv'\npack = { total_nodes = 1 }";
    let done = sandbox.run(job).exits(1).says("in member 7");
    let mut printed: Vec<u32> = done
        .stdout
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    printed.sort_unstable();
    assert_eq!(printed, (1..=600).collect::<Vec<_>>());
}

#[test]
fn a_member_that_is_signalled_just_before_its_sweep_has_not_failed() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "member",
        "#!/bin/sh\n[ $1 = 2 ] || kill $$\nkill $PPID; sleep 600",
    );
    sandbox.complete("command = ['./member', '{{i}}']\n[sweep]\ni = [1, 2]\nmax_running = 1");
    assert_eq!(sandbox.member_states("j1"), ["lost", "lost"]);
}
