//! `plan`, `check`, `script` and `cluster` on cluster files.

use serde_json::{Value, json};

use crate::support::{Done, Sandbox, repository};
use crate::with_clusters;

const FIVE_BY_EIGHT: &str = "command = 'app'\nprocesses = 5\nthreads_per_process = 8\n";

fn ask(sandbox: &Sandbox, command: &str, job: &str, cluster: &str, more: &[&str]) -> Done {
    sandbox.write("job", job);
    sandbox.jobtile(&[&[command, "job", "--cluster", cluster], more].concat())
}

fn plan(job: &str, cluster: &str, code: i32) -> Value {
    ask(
        &with_clusters(),
        "plan",
        job,
        cluster,
        &["--format", "json"],
    )
    .exits(code)
    .json()
}

fn column(plan: &Value, list: &str, key: &str) -> Value {
    plan[list]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry[key].clone())
        .collect()
}

#[test]
fn the_manual_shows_the_plans_of_the_examples() {
    let (sandbox, examples) = (Sandbox::new(), repository().join("examples"));
    let print = |arguments: &[&str]| {
        Done::of(sandbox.command(arguments).current_dir(&examples))
            .exits(0)
            .stdout
    };
    let read = |name: &str| std::fs::read_to_string(repository().join(name)).unwrap();
    let text = print(&[
        "plan",
        "five-by-eight.toml",
        "--cluster",
        "mixed-cluster.toml",
    ]);
    assert!(read("docs/placement.md").contains(&text), "{text}");
    assert_eq!(
        print(&[
            "plan",
            "five-by-eight.jsdl",
            "--cluster",
            "mixed-cluster.toml"
        ]),
        text
    );
    assert!(
        print(&[
            "plan",
            "coupled.toml",
            "--cluster",
            "gpu-cluster.toml",
            "--format",
            "svg"
        ]) == read("docs/plan.svg"),
        "docs/plan.svg is out of date"
    );
}

#[test]
fn every_example_passes_check() {
    let sandbox = with_clusters();
    let examples = std::fs::read_dir(repository().join("examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path().display().to_string());
    let jobs: Vec<String> = examples
        .filter(|path| {
            !["-cluster.toml", ".c", ".csv"]
                .iter()
                .any(|end| path.ends_with(end))
        })
        .collect();
    assert!(jobs.len() > 4);
    jobs.iter().for_each(|job| {
        _ = sandbox
            .jobtile(&["check", job, "--cluster", "gpu.toml"])
            .exits(0)
    });
}

#[test]
fn a_refusal_gives_the_arithmetic_the_keys_and_fixes_that_work() {
    let (sandbox, job) = (
        with_clusters(),
        format!("{FIVE_BY_EIGHT}memory_per_process = '1G'\nprocesses_per_node = 4"),
    );
    let granted = [
        "--allocation",
        "n4a:4,n8a:8,n8b:8,n16a:16",
        "--format",
        "json",
    ];
    let done = ask(&sandbox, "plan", &job, "mixed.toml", &granted).exits(1);
    let refusal = done
        .says("these hosts hold 4 ranks of 8 cores, not 5")
        .says("16 cores / 8 gives 2 ranks")
        .says("job:2:")
        .json();
    let fixes = json!([{"set": {"processes": 4}}, {"set": {"threads_per_process": 5}}]);
    assert_eq!(
        refusal,
        json!({"format": 1, "unsatisfiable": {"because": ["processes", "threads_per_process"], "fixes": fixes}})
    );
    ask(
        &sandbox,
        "plan",
        &job,
        "mixed.toml",
        &[&granted[..], &["--set", "threads_per_process=5"]].concat(),
    )
    .exits(0);
}

#[test]
fn contradictory_keys_are_both_named() {
    for (job, keys) in [
        (
            "cores_per_process = 2\nhwthreads_per_process = 2",
            json!(["cores_per_process", "hwthreads_per_process"]),
        ),
        (
            "processes = 10\nprocesses_per_node = { exactly = 4 }\nexclusive = true",
            json!(["processes", "processes_per_node"]),
        ),
        (
            "processes = 2\ntile_size = 4\ntotal_cores = 10",
            json!(["tile_size", "total_cores"]),
        ),
        (
            "processes = 2\ntotal_nodes = 5\ntotal_cores = 4",
            json!(["total_nodes", "total_cores"]),
        ),
        (
            "[[component]]\nname = 'a'\n[[component]]\nname = 'b'\nthreads_per_process = 17",
            json!(["component.b.threads_per_process"]),
        ),
    ] {
        assert_eq!(
            plan(job, "mixed.toml", 1)["unsatisfiable"]["because"],
            keys,
            "{job}"
        );
    }
}

#[test]
fn two_separate_faults_get_one_fix_for_both() {
    let refusal = plan(
        "threads_per_process = 17\nmemory_per_node = '33G'",
        "mixed.toml",
        1,
    );
    assert_eq!(
        refusal["unsatisfiable"]["fixes"],
        json!([{"set": {"threads_per_process": 16, "memory_per_node": "32GiB"}}])
    );
}

#[test]
fn fill_takes_as_many_as_the_totals_hold() {
    for (job, processes) in [
        ("processes = 'fill'\ntotal_nodes = 3", 44),
        (
            "processes = 'fill'\ntotal_cores = { max = 21 }\nthreads_per_process = 4",
            5,
        ),
        ("processes = 'fill'\ntotal_sockets = 2", 24),
        ("processes_per_socket = 3\ntotal_nodes = 2", 12),
        (
            "total_nodes = 2\n[[component]]\nprocesses = 'fill'\nthreads_per_process = 3\n[[component]]\nprocesses = 'nodes'\nprocesses_per_node = 1",
            12,
        ),
    ] {
        assert_eq!(
            plan(job, "mixed.toml", 0)["ranks"]
                .as_array()
                .unwrap()
                .len(),
            processes,
            "{job}"
        );
    }
}

#[test]
fn gpus_of_a_node_are_dealt_out_to_its_ranks() {
    assert_eq!(
        column(&plan("gpus_per_node = 2", "gpu.toml", 0), "ranks", "gpus"),
        json!([[0, 1]])
    );
    assert_eq!(
        column(
            &plan("gpus_per_node = 1\ntotal_nodes = 2", "gpu.toml", 0),
            "nodes",
            "processes"
        ),
        json!([1, 0])
    );
    let shared = plan(
        "processes = 4\ngpus_per_node = 2\nprocesses_per_gpu = 2",
        "gpu.toml",
        0,
    );
    assert_eq!(
        (
            column(&shared, "ranks", "gpus"),
            column(&shared, "ranks", "cpus")
        ),
        (
            json!([[0], [0], [1], [1]]),
            json!(["0,20", "1,21", "10,30", "11,31"])
        )
    );
}

#[test]
fn queues_features_and_hosts_narrow_the_choice_where_the_cluster_states_them() {
    let sandbox = with_clusters();
    let nodes = |name: &str, more: &str| {
        format!("[[nodes]]\nnames = '{name}'\nsockets = 1\ncores_per_socket = 2\n{more}\n")
    };
    sandbox.write(
        "site",
        &format!(
            "default_queue = 'q'\n{}{}",
            nodes("a[1-2]", "queues = 'q'"),
            nodes("b", "queues = 'r'\nfeatures = 'fast'")
        ),
    );
    let hosts =
        |job: &str, cluster: &str| ask(&sandbox, "plan", job, cluster, &["--format", "hostfile"]);
    assert_eq!(hosts("hosts = 'a2'", "site").exits(0).stdout, "a2\n");
    assert_eq!(hosts("queue = 'r'", "site").exits(0).stdout, "b\n");
    hosts("features = 'fast'", "site")
        .exits(1)
        .says("without the feature fast")
        .says("it fits with `queue = \"r\"`");
    hosts("features = 'fast'\nqueue = 'any'", "mixed.toml").exits(0);
}

#[test]
fn waste_is_named_with_a_change_that_ends_it() {
    let sandbox = with_clusters();
    for (job, cluster, waste, hint) in [
        (
            "processes = 3\nthreads_per_process = 6",
            "gpu.toml",
            "1 rank will straddle sockets",
            "`processes_per_node = 2`, on 2 nodes",
        ),
        (
            "processes = 3\nexclusive = true",
            "mixed.toml",
            "1 of the job's 4 cores will be idle",
            "`processes = 4`",
        ),
        (
            "gpus_per_process = 2",
            "gpu.toml",
            "1 GPU will be far",
            "`gpus_per_process = 1`",
        ),
        (
            "total_nodes = 3",
            "gpu.toml",
            "2 nodes of the 3 will hold no rank",
            "`processes = 3`",
        ),
    ] {
        ask(&sandbox, "plan", job, cluster, &[])
            .exits(0)
            .says(waste)
            .says(hint);
    }
}

#[test]
fn large_jobs_are_solved_to_the_proved_best() {
    let sandbox = with_clusters();
    let kind = |kind: u32| {
        format!(
            "[[nodes]]\nnames = 'k{kind}n[001-500]'\nsockets = 2\ncores_per_socket = {}\nmemory = '{}G'\n",
            8 + kind / 2 * 6,
            256 << (kind % 2)
        )
    };
    sandbox.write("kinds", &(0..20).map(kind).collect::<String>());
    sandbox.write(
        "huge",
        "[[nodes]]\nnames = 'c[0001-8000]'\nsockets = 2\ncores_per_socket = 64",
    );
    for (job, cluster, headline) in [
        (
            "processes = 1_000_000",
            "huge",
            "1000000 ranks on 7813 nodes, 1000000 cores",
        ),
        (
            "processes = 200_000\nthreads_per_process = 3",
            "huge",
            "200000 ranks on 4762 nodes",
        ),
        (
            "processes = 100_000\ntile_size = { multiple_of = 8 }\ntotal_cores = 100_000\ntotal_nodes = 1000",
            "huge",
            "on 1000 nodes, 100000 cores",
        ),
        (
            "processes = '512000 + nodes'\nprocesses_per_node = 'cores_per_node + 1'",
            "huge",
            "516000 ranks on 4000 nodes",
        ),
        (
            "[[component]]\nprocesses = 640_000\n[[component]]\nprocesses = 'nodes'\nprocesses_per_node = 1\ncores_per_process = 0",
            "huge",
            "645000 ranks on 5000 nodes",
        ),
        (
            "[[component]]\nprocesses = 992\nthreads_per_process = 4\n[[component]]\nprocesses = 872\nthreads_per_process = 2\n[[component]]\nprocesses = 152",
            "huge",
            "on 46 nodes",
        ),
        ("processes = 300_001", "kinds", "300001 ranks on 2641 nodes"),
        (
            "processes = 50_000\nthreads_per_process = 7",
            "kinds",
            "50000 ranks on 3250 nodes",
        ),
        (
            "processes = 400_003\ntotal_nodes = 6000",
            "kinds",
            "400003 ranks on 6000 nodes",
        ),
        (
            "processes = 'fill'\ntotal_sockets = 2500",
            "kinds",
            "152000 ranks on 1250 nodes",
        ),
        (
            "processes = 20_000\nprocesses_per_node = 4",
            "kinds",
            "20000 ranks on 5000 nodes",
        ),
    ] {
        let text = ask(&sandbox, "plan", job, cluster, &[]).exits(0).stdout;
        assert!(
            text.lines().next().unwrap().contains(headline) && !text.contains("step limit"),
            "{job}\n{text}"
        );
    }
}

#[test]
fn check_answers_for_each_key_and_a_waiver_lets_a_refusal_pass() {
    let (sandbox, job) = (with_clusters(), format!("{FIVE_BY_EIGHT}qos = 'high'"));
    let result = ask(&sandbox, "check", &job, "mixed.toml", &["--format", "json"])
        .exits(1)
        .json();
    assert_eq!(
        column(&result, "requirements", "key"),
        json!([
            "command",
            "processes",
            "threads_per_process",
            "qos",
            "request",
            "binding"
        ])
    );
    assert_eq!(
        column(&result, "requirements", "status"),
        json!([
            "enforced", "enforced", "enforced", "refused", "enforced", "enforced"
        ])
    );
    ask(&sandbox, "check", &job, "mixed.toml", &["--for", "slurm"]).exits(0);
    ask(&sandbox, "submit", &job, "mixed.toml", &["--dry-run"])
        .exits(1)
        .says("--waive qos");
    ask(
        &sandbox,
        "submit",
        &job,
        "mixed.toml",
        &["--dry-run", "--waive", "qos"],
    )
    .exits(0)
    .says("whole hosts");
    ask(
        &sandbox,
        "check",
        FIVE_BY_EIGHT,
        "gpu.toml",
        &["--for", "sge"],
    )
    .exits(0)
    .says("states no parallel environment");
}

#[test]
fn a_script_keeps_text_as_text_and_refuses_what_needs_jobtile() {
    let sandbox = with_clusters();
    let job = r##"name = "1 a\n#$ -x"
        command = ["printf", "[%s]", "a b", "$HOME", "it's", "\n#$ -pe x 1", "{{job_id}}"]
        stdout = "new folder/out #1""##;
    let script = ask(&sandbox, "script", job, "mixed.toml", &[])
        .exits(0)
        .stdout;
    assert!(
        script.contains("\n#$ -N j1_a____-x\n")
            && !script.contains("\n#$ -pe")
            && !script.contains("\n#$ -x"),
        "{script}"
    );
    sandbox.write("job.sh", &script);
    Done::of(sandbox.other("bash").arg("job.sh").env("JOB_ID", "7")).exits(0);
    assert_eq!(
        sandbox.read("new folder/out #1"),
        "[a b][$HOME][it's][\n#$ -pe x 1][7]"
    );
    ask(
        &sandbox,
        "script",
        "command = 'a'\nafter = ['j1']",
        "gpu.toml",
        &[],
    )
    .exits(1)
    .says("`after`");
}

#[test]
fn a_cluster_file_that_is_written_reads_back_the_same() {
    let sandbox = with_clusters();
    for cluster in ["mixed.toml", "gpu.toml", "local"] {
        let show = |cluster: &str, format: &str| {
            sandbox
                .jobtile(&["cluster", "--cluster", cluster, "--format", format])
                .exits(0)
                .stdout
        };
        sandbox.write("copy", &show(cluster, "toml"));
        assert_eq!(
            (show("copy", "toml"), show("copy", "json")),
            (show(cluster, "toml"), show(cluster, "json"))
        );
    }
}
