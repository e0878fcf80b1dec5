//! `init`, configured clusters, and what the command gives to shells, editors and terminals.

use serde_json::Value;

use crate::support::{Done, Sandbox};

#[test]
fn init_writes_a_job_whose_comments_are_keys_too() {
    let sandbox = crate::with_clusters();
    sandbox
        .jobtile(&[
            "init",
            "-n",
            "5",
            "-t",
            "8",
            "--",
            "./a b",
            "{{x}} \"@THREADS@\"",
        ])
        .exits(0);
    let job = sandbox
        .jobtile(&["convert", "job.toml", "--to", "psij"])
        .exits(0)
        .json();
    assert_eq!(
        (
            &job["arguments"][0],
            &job["resources"]["cpu_cores_per_process"]
        ),
        (&"{{x}} \"@THREADS@\"".into(), &8.into())
    );
    let before = sandbox.read("job.toml");
    sandbox
        .jobtile(&["init"])
        .exits(2)
        .says("job.toml is there already");
    assert_eq!(sandbox.read("job.toml"), before);
    let lines = before.lines().map(|line| {
        line.strip_prefix("# ")
            .filter(|rest| rest.contains(" = ") || rest.starts_with('['))
            .unwrap_or(line)
    });
    sandbox.write("all.toml", &lines.collect::<Vec<_>>().join("\n"));
    assert_eq!(
        sandbox
            .jobtile(&["convert", "all.toml", "--to", "json"])
            .exits(0)
            .json()["environment"]["OMP_STACKSIZE"],
        "64M"
    );
}

#[test]
fn a_users_cluster_hides_the_sites_of_the_same_name() {
    let sandbox = Sandbox::new();
    for (file, name) in [
        ("site/jobtile/cluster", "usual"),
        ("site/jobtile/clusters/big", "theirs"),
        ("site/jobtile/clusters/old", "old"),
        (".config/jobtile/clusters/big", "mine"),
    ] {
        std::fs::create_dir_all(sandbox.path(file).parent().unwrap()).unwrap();
        sandbox.write(
            &format!("{file}.toml"),
            &format!("name = '{name}'\n[[nodes]]\nnames = 'n'\nsockets = 1\ncores_per_socket = 2"),
        );
    }
    let cluster = |words: &[&str]| {
        Done::of(
            sandbox
                .command(&["cluster"])
                .args(words)
                .env("XDG_CONFIG_DIRS", sandbox.path("site"))
                .env_remove("JOBTILE_CLUSTER"),
        )
    };
    let name = |words: &[&str]| {
        cluster(&[words, &["--format", "json"]].concat())
            .exits(0)
            .json()["name"]
            .clone()
    };
    assert_eq!(
        [
            name(&[]),
            name(&["--cluster", "big"]),
            name(&["--cluster", "old"])
        ],
        ["usual", "mine", "old"]
    );
    assert_eq!(
        cluster(&["--list"])
            .stdout
            .lines()
            .map(|line| line.split('\t').next().unwrap())
            .collect::<Vec<_>>(),
        ["big", "old"]
    );
    cluster(&["--cluster", "bgi"])
        .exits(2)
        .says("did you mean `big`?");
}

#[test]
fn completions_and_man_pages_know_every_option() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "complete",
        &sandbox.jobtile(&["completions", "bash"]).exits(0).stdout,
    );
    let ask = ". ./complete; COMP_WORDS=(jobtile plan --all) COMP_CWORD=2; _jobtile jobtile --all plan; echo $COMPREPLY";
    assert_eq!(
        Done::of(sandbox.other("bash").args(["-c", ask])).stdout,
        "--allocation\n"
    );
    sandbox.jobtile(&["man", "--out-dir", "man1"]).exits(0);
    assert!(
        sandbox
            .read("man1/jobtile-skew-bound.1")
            .contains("barrier\\-every")
    );
}

/// The reader lists the keys that it takes when it meets another.
#[test]
fn the_schemas_have_the_keys_that_the_readers_take() {
    let sandbox = Sandbox::new();
    let cluster = [
        "",
        "nodes",
        "parallel_environment",
        "application",
        "sge",
        "slurm",
        "pbs",
        "torque",
        "lsf",
        "htcondor",
    ];
    for (file, tables) in [
        ("cluster", &cluster[..]),
        (
            "job",
            &[
                "component",
                "stage_in",
                "stage_out",
                "limits",
                "warn",
                "native",
            ],
        ),
    ] {
        let schema = sandbox.jobtile(&["schema", file]).exits(0).json();
        for table in tables {
            let shape: &Value = if table.is_empty() {
                &schema
            } else {
                &schema["properties"][table]
            };
            let heading = if shape["type"] == "array" {
                format!("[[{table}]]")
            } else {
                format!("[{table}]").replace("[]", "")
            };
            sandbox.write("file", &format!("{heading}\nzzzzzz = 1"));
            let words: &[&str] = if file == "job" {
                &["plan", "file"]
            } else {
                &["cluster", "--cluster", "file"]
            };
            let said = sandbox.jobtile(words).exits(2).stderr;
            let mut taken: Vec<&str> = said
                .split("the keys are ")
                .nth(1)
                .expect(&said)
                .lines()
                .next()
                .unwrap()
                .split(", ")
                .collect();
            let mut listed: Vec<&String> = shape.get("items").unwrap_or(shape)["properties"]
                .as_object()
                .unwrap()
                .keys()
                .collect();
            taken.sort_unstable();
            listed.sort_unstable();
            assert_eq!(listed, taken, "{table}");
        }
    }
}

/// Through `script`, which gives the command a terminal of five rows.
fn at_a_terminal(sandbox: &Sandbox, line: &str) -> String {
    let line = format!(
        "stty rows 5 cols 80; {}",
        line.replace("jobtile", &sandbox.program.display().to_string())
    );
    Done::of(
        sandbox
            .other("script")
            .args(["-qec", &line, "/dev/null"])
            .env("TERM", "xterm"),
    )
    .exits(0)
    .stdout
}

#[test]
fn colour_paging_and_progress_are_for_terminals() {
    let sandbox = crate::with_clusters();
    sandbox.write("job.toml", "processes = 5\nthreads_per_process = 8");
    sandbox.write("pager", "#!/bin/sh\necho paged $(head -n 1)\n");
    let plan = "jobtile plan job.toml --cluster mixed.toml";
    assert!(at_a_terminal(&sandbox, &format!("PAGER=pager {plan}")).starts_with("paged \x1b[1m"));
    for plain in [
        format!("NO_COLOR=1 PAGER=pager {plan} --no-pager"),
        format!("PAGER=absent {plan} --color never 2>&-"),
        format!("PAGER=pager {plan} | cat"),
    ] {
        let shown = at_a_terminal(&sandbox, &plain);
        assert!(
            shown.starts_with("job: 5 ranks") && !shown.contains('\x1b'),
            "{plain}: {shown}"
        );
    }
    assert!(
        sandbox
            .jobtile(&["--color", "always", "plan", "absent"])
            .stderr
            .contains('\x1b')
    );

    // The members end only once the bar has been drawn.
    sandbox.write(
        "job.toml",
        "script = 'until grep -qs \"j1 is\" seen; do sleep 0.1; done'\nsweep.n = [1, 2]",
    );
    let line = format!(
        "stty rows 5 cols 80; {} submit --wait job.toml",
        sandbox.program.display()
    );
    let shown = Done::of(
        sandbox
            .other("script")
            .args(["-qfec", &line, "seen"])
            .env("TERM", "xterm"),
    )
    .exits(0)
    .stdout;
    assert!(
        shown.contains("] j1 is ") && shown.contains("\r\x1b[Kj1 succeeded"),
        "{shown:?}"
    );
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = crate::with_clusters();
    for words in [
        &["completions", "zsh"][..],
        &["man"],
        &["schema", "job"],
        &["init", "-"],
        &["cluster"],
        &["--help"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(
            Done::of(sandbox.command(words).stdout(writer))
                .exits(0)
                .stderr,
            "",
            "{words:?}"
        );
    }
}
