//! Bad input: exit 2, and a message with the place, the cause and the cure.

use crate::with_clusters;

/// Each job, the line at fault, and words of the message.
const JOBS: [(&str, usize, &str); 20] = [
    ("name = 'x'\nproceses = 4", 2, "did you mean `processes`?"),
    ("ntasks = 4", 1, "did you mean `processes`?"),
    ("processes = 0", 1, "must be at least 1"),
    ("processes = 100_000_001", 1, "above the limit of 100000000"),
    ("processes = 99999999999999999999", 1, "too large"),
    ("processes = 'nodes * nodes'", 1, "a + b * nodes"),
    ("processes = 'fill'", 1, "no total to fill"),
    ("processes_per_node = 'nodes'", 1, "only `processes` may"),
    ("processes_per_node = { at_most = 2 }", 1, "{ exactly = 5 }"),
    ("total_nodes = { min = 4, max = 2 }", 1, "swap them"),
    ("walltime = '01:00'", 1, "minutes to Slurm and hours to LSF"),
    ("\nwalltime = 2h", 2, "walltime = \"2h\""),
    ("command = \"a 'b\"", 1, "never closed"),
    ("command = 'a {{job}}'", 1, "unknown placeholder"),
    ("command = 'a'\nscript = 'b'", 1, "keep one"),
    ("queue = \"a\\n#SBATCH --mem=1\"", 1, "a name has letters"),
    ("[component]\nname = 'a'", 1, "two brackets"),
    ("limits.stack = '8M'", 1, "did you mean `stack_size`?"),
    ("{\n\"processes\": 1,\n\"processes\": 2}", 3, "given twice"),
    ("format = 2", 1, "upgrade jobtile"),
];

const CLUSTERS: [(&str, usize, &str); 6] = [
    (
        "names = 'a[2-1]'\nsockets = 1\ncores_per_socket = 1",
        2,
        "runs backwards",
    ),
    (
        "names = 'a'\nsockets = 1",
        2,
        "`cores_per_socket` is missing",
    ),
    (
        "names = 'a,a'\nsockets = 1\ncores_per_socket = 1",
        2,
        "listed twice",
    ),
    (
        "names = 'a'\nsockets = 64\ncores_per_socket = 9999",
        3,
        "above the limit of 16384",
    ),
    (
        "names = 'a'\nsockets = 1\ncores_per_socket = 2\nreserved_cpus = '7'",
        5,
        "the node's CPUs 0-1",
    ),
    (
        "names = 'a'\ntopology = 'absent.xml'",
        3,
        "cannot read absent.xml",
    ),
];

#[test]
fn a_wrong_job_is_shown_at_its_line() {
    let sandbox = with_clusters();
    for (job, line, words) in JOBS {
        sandbox.write("job", job);
        sandbox
            .jobtile(&["plan", "job", "--cluster", "mixed.toml"])
            .exits(2)
            .says(&format!("job:{line}:"))
            .says(words);
    }
}

#[test]
fn a_wrong_cluster_is_shown_at_its_line() {
    let sandbox = with_clusters();
    for (nodes, line, words) in CLUSTERS {
        sandbox.write("cluster", &format!("[[nodes]]\n{nodes}"));
        sandbox
            .jobtile(&["cluster", "--cluster", "cluster"])
            .exits(2)
            .says(&format!("cluster:{line}:"))
            .says(words);
    }
}

#[test]
fn every_mistake_is_found_in_one_pass() {
    let sandbox = with_clusters();
    sandbox.write(
        "job",
        "walltime = 2h\nproceses = 2\nmemory_per_core = 4\n[environment]\n'a b' = 1",
    );
    let done = sandbox
        .jobtile(&["plan", "job", "--set", "threads_per_process=x"])
        .exits(2);
    assert_eq!(
        done.stderr
            .lines()
            .filter(|line| line.starts_with("error"))
            .count(),
        5,
        "{}",
        done.stderr
    );
}

#[test]
fn files_and_arguments_that_are_no_job_say_what_they_are() {
    let sandbox = with_clusters();
    sandbox.write("comments", "# nothing yet\n");
    sandbox.write("job", "processes = 1");
    for (arguments, words) in [
        (&["plan", "absent"][..], "cannot read absent"),
        (&["plan", "comments"], "is empty"),
        (&["plan", "/bin/sh"], "it is a program"),
        (&["plan", "mixed.toml"], "is a cluster file"),
        (&["plan", "job", "--set", "processes"], "KEY=VALUE"),
        (
            &["plan", "job", "--set", "component.x.processes=1"],
            "no component `x`",
        ),
        (
            &[
                "plan",
                "job",
                "--cluster",
                "mixed.toml",
                "--allocation",
                "n8a:9",
            ],
            "which has 8",
        ),
        (&["submit", "job"], "nothing to run"),
        (&["status", "12"], "no job `12`"),
    ] {
        sandbox.jobtile(arguments).exits(2).says(words);
    }
}

#[test]
fn commands_that_pass_on_a_code_fail_with_125() {
    let sandbox = with_clusters();
    for arguments in [
        &["run"][..],
        &["run", "--nope"],
        &["run", "-n", "0", "--", "true"],
        &["wait", "j9"],
        &["submit", "--wait", "absent"],
    ] {
        sandbox.jobtile(arguments).exits(125);
    }
}
