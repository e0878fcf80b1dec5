//! Jobs that have no job file, interactive shells, and what `tune` says before it runs anything.

use crate::support::{Done, Sandbox};
use crate::with_clusters;

fn jobtile(sandbox: &Sandbox, line: &str) -> Done {
    sandbox.jobtile(&line.split(' ').collect::<Vec<_>>())
}

#[test]
fn plan_check_and_script_take_a_size_and_a_program_in_place_of_a_file() {
    let sandbox = with_clusters();
    let plan = jobtile(
        &sandbox,
        "plan -n 3 -t 4 --cluster mixed.toml --format json",
    )
    .exits(0)
    .json();
    assert_eq!(plan["ranks"].as_array().unwrap().len(), 3);
    assert_eq!(plan["ranks"][2]["threads"], 4);

    jobtile(&sandbox, "check -n 3 --cluster mixed.toml -- ./ocean").exits(0);
    jobtile(&sandbox, "check -n 3000 --cluster mixed.toml -- ./ocean").exits(1);
    let script = jobtile(
        &sandbox,
        "script -n 3 -t 4 --cluster mixed.toml --for slurm -- ./ocean {{x}}",
    )
    .exits(0)
    .stdout;
    assert!(
        script.contains("--cpus-per-task=4") && script.contains("{{x}}"),
        "{script}"
    );

    for command in ["plan", "check", "script -n 2", "submit -n 2", "tune"] {
        jobtile(&sandbox, command).exits(2).says("JOB");
    }
}

#[test]
fn a_program_is_submitted_without_a_file() {
    let sandbox = Sandbox::new();
    jobtile(&sandbox, "submit --wait -n 1 -- echo $HOME").exits(0);
    assert_eq!(jobtile(&sandbox, "logs j1").stdout, "$HOME\n");
}

#[test]
fn a_script_without_directives_runs_once_as_it_was_when_it_was_submitted() {
    let sandbox = Sandbox::new();
    let body = "name=x y=1\nfalse\njobtile run -- printenv JOBTILE_SIZE\nexit 3\n";
    for (id, first_line) in [("j1", "#!/bin/bash"), ("j2", "#!/bin/sh -u")] {
        sandbox.write("job.sh", &format!("{first_line}\n{body}"));
        jobtile(&sandbox, "submit job.sh").exits(0);
        sandbox.write("job.sh", "#!/bin/sh\necho changed");
        sandbox.jobtile(&["wait", id]).exits(3);
        assert_eq!(sandbox.jobtile(&["logs", id]).stdout, "1\n");
        assert_eq!(sandbox.status(id)["name"], "job.sh");
    }
    sandbox.write("job.sh", "#!/bin/sh -e\nfalse\necho never");
    assert_eq!(jobtile(&sandbox, "run job.sh").exits(1).stdout, "");
}

#[test]
fn a_first_line_says_what_runs_a_script_unless_it_asks_for_more() {
    let sandbox = Sandbox::new();
    sandbox.write("job.sh", "#!/bin/bash\r\necho a\r\n");
    assert_eq!(jobtile(&sandbox, "run job.sh").exits(0).stdout, "a\n");
    sandbox.write("beside.py", "WORD = 'b'");
    sandbox.write(
        "job.py",
        "#!/usr/bin/env python3\nimport beside\nprint(beside.WORD)\n",
    );
    assert_eq!(jobtile(&sandbox, "run job.py").exits(0).stdout, "b\n");
    for (text, words) in [
        ("#!/bin/bash\n#OAR -l nodes=2\necho a\n", "OAR"),
        ("echo a\n", "begin it with `#!/bin/bash`"),
    ] {
        sandbox.write("job.sh", text);
        jobtile(&sandbox, "submit job.sh").exits(2).says(words);
    }
    assert_eq!(
        sandbox.run("#!/bin/sh\ncommand = 'echo a'").exits(0).stdout,
        "a\n"
    );
}

#[test]
fn a_shell_has_the_set_up_of_its_job_and_gives_its_own_code() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "job.toml",
        "command = 'false'\ndirectory = 'in'\nsetup = 'export A=1'\nstdout = 'log'\n\
         limits.core_dump = 0\nenvironment.B = '{{nodes}}'",
    );
    sandbox.sh("mkdir in");
    sandbox.write(
        "typed",
        "echo $A $B ${PWD##*/}\njobtile run -- sh -c 'ulimit -Hc'\nexit 7\n",
    );
    let typed = std::fs::File::open(sandbox.path("typed")).unwrap();
    let done = Done::of(sandbox.command(&["shell", "job.toml"]).stdin(typed));
    assert_eq!(
        done.exits(7).says("goes without `stdout`").stdout,
        "1 1 in\n0\n"
    );
    assert_eq!(sandbox.sh("ls home/runs"), "");
    assert_eq!(
        jobtile(&sandbox, "shell -- echo $0").exits(0).stdout,
        "$0\n"
    );
}

#[test]
fn tune_says_what_it_may_spend() {
    let sandbox = with_clusters();
    sandbox.write("job.toml", "command = 'a'\nprocesses = 8\nwalltime = '30m'");
    let outline = |more: &str| {
        jobtile(
            &sandbox,
            &format!("tune job.toml --cluster mixed.toml --dry-run{more}"),
        )
    };
    let text = outline("").exits(0).stdout;
    assert!(
        text.contains("4 layouts for at most 30m each: up to 16.0 core-hours, or 80.0 core-hours"),
        "{text}"
    );
    let text = outline(" --for 1m --threads 2,3,4")
        .exits(0)
        .says("does not divide 8 cores")
        .stdout;
    assert!(
        text.contains("2 layouts for at most 1m each: up to 16.0 core-minutes"),
        "{text}"
    );
    assert!(outline(" --set walltime=").stdout.contains("has no bound"));

    outline(" --for 10").exits(2).says("--for");
    outline(" --threads 0").exits(2).says("count from 1");
    outline(" --threads 2").exits(1).says("nothing to compare");
    outline(" --set sweep.a=[1,2]")
        .exits(1)
        .says("only one job can be tuned");
    sandbox.write("job.json", r#"{"command": "a", "processes": 8}"#);
    jobtile(&sandbox, "tune job.json --cluster mixed.toml --write")
        .exits(2)
        .says("no job file in TOML");
    assert!(!sandbox.path("home/jobs").exists());
}

#[test]
fn tune_refuses_a_job_that_would_leave_its_copy() {
    let (sandbox, home) = (with_clusters(), Sandbox::new());
    home.sh("chmod 755 .; echo mine >result");
    sandbox.write(
        "job.toml",
        "processes = 2\nscript = 'cd \"$HOME\" && jobtile run -- ./a'",
    );
    let mut tune = sandbox.command(&["tune", "job.toml", "--cluster", "mixed.toml"]);
    Done::of(tune.env("HOME", home.path("")))
        .exits(1)
        .says("could overwrite your files");
    assert!(!sandbox.path("home/jobs").exists());
}

#[test]
fn tune_copies_no_large_input_that_is_to_stay_in_place() {
    let (sandbox, elsewhere) = (with_clusters(), Sandbox::new());
    elsewhere.sh("mkdir -m 755 data; truncate -s 21G data/set");
    let data = elsewhere.path("data").display().to_string();
    sandbox.write(
        "job.toml",
        &format!("command = 'a --data={data}'\nprocesses = 2"),
    );
    let line = "tune job.toml --cluster mixed.toml --dry-run";
    jobtile(&sandbox, line)
        .exits(1)
        .says(&format!("add --in-place {data}"));
    jobtile(&sandbox, &format!("{line} --in-place {data}")).exits(0);
    jobtile(&sandbox, &format!("{line} --in-place {data}s"))
        .exits(2)
        .says("does not exist");
}
