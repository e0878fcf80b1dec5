//! `convert`, on seeded random jobs.

use std::process::Command;

use crate::support::{Done, Sandbox};

/// A job takes at most one line of each group.
#[rustfmt::skip]
const GROUPS: [&[&str]; 24] = [
    &["name = 'ocean'", "name = 'a <b> & \"c\"'", "name = ' padded '"],
    &["description = \"two\\nlines ]]>\"", "annotations = ['a', 'b']"],
    &["command = './a --b'", r#"command = ["a b", "", " c ", "\t\n", "<&>", "{{{{x}}", "é\u0001"]"#, "script = \"a\\nb\"",
      "application = 'blast@2.2'\narguments = ['-p']", "command = ['a', '{{job_id}}', '{{nodes}}']"],
    &["setup = ['module load a', 'x=1']", "launcher = 'direct'", "launcher = 'openmpi'", "launcher = 'srun'", "launcher = 'mpi'"],
    &["processes = 6", "processes = '32 + nodes'", "processes = 1", "processes = 8\nprocesses_per_node = { exactly = 4 }",
      "processes = 'fill'\ntotal_cores = 12", "total_cores = { min = 4, max = 8 }", "total_hwthreads = 8", "total_sockets = 2",
      "total_cores = [4, { min = 8 }]", "processes = 4\nprocesses_per_node = 'hwthreads_per_node + 1'"],
    &["threads_per_process = 4", "threads_per_process = 'cores_per_socket'", "processes_per_socket = 1", "distribution = 'cyclic'"],
    &["tile_size = 4", "tile_size = { multiple_of = 8 }", "total_nodes = 3", "total_nodes = { min = 2, max = 4 }"],
    &["memory_per_process = '1536M'", "memory_per_node = '4GB'", "memory_per_core = '1G'", "total_memory = '20G'"],
    &["gpus_per_process = 1", "gpus_per_node = 2\ngpu_type = 'a100'", "exclusive = true", "exclusive = false"],
    &["walltime = '90s'", "walltime = '2h'\nwarn = { signal = 'USR1', before = '10m' }", "total_cpu_time = '10h'", "cpu_time_per_node = '1h'"],
    &["queue = 'short'", "account = 'p42'", "hosts = 'c[01-03],big'", "features = ['ib']", "mixed_nodes = 'forbid'"],
    &["architecture = 'x86_64'", "architecture = 'aarch64'", "architecture = ['x86', 'arm']", "operating_system = 'linux'"],
    &["kernel = '5.15'", "kernel = { min = '5.10' }", "cpu_speed = '2.5GHz'", "cpu_speed = { min = '1GHz', max = '3GHz' }"],
    &["disk_per_node = '10G'", "total_disk = '1T'", "virtual_memory_per_node = '8G'", "network_bandwidth = '10Gbit/s'"],
    &["directory = 'run 1'", "stdin = 'in'", "stdout = 'logs/{{job_id}}.out'", "stderr = ' e '",
      "directory = '{{filesystem.SCRATCH}}/a'\nfilesystems.SCRATCH = { space = '1G', type = 'temporary' }"],
    &["environment = { A = '1', _b = ' x ' }", "environment.EMPTY = ''", "environment.N = 4"],
    &["limits = { stack_size = 'unlimited', core_dump = 0 }", "limits = { open_descriptors = 100, cpu_time = '1h', memory = '1G' }"],
    &["user = 'me'", "group = 'us'", "not_before = '2031-01-01T00:00:00Z'", "requeue = true", "after = ['j1']"],
    &["stage_in = [{ from = 'https://example.org/a%20b?x=1&y', to = 'a', if_exists = 'overwrite', delete_after = true }]",
      "stage_in = [{ from = 'data/a #1' }, { from = 'me@example.org:b', to = 'in/' }]", "stage_in = [{ from = 'a', to = 'b', replace = { X = 'y' } }]"],
    &["stage_out = [{ from = 'out', to = '/all/%x', if_exists = 'append' }]", "stage_out = [{ from = 'tmp', delete_after = true }]",
      "stage_out = [{ from = 'r', to = 'sftp://example.org/~/r.{{index}}' }]"],
    &["sweep.seed = { from = 1, to = 9, step = 2, except = [3] }", "sweep = { a = ['x', 'y'], b = [1, 2], max_running = 1 }",
      "sweep.x = { from = 0.5, to = 1.5, step = 0.5 }\nlauncher_args = ['{{x}}']"],
    &["native.slurm.options = ['--mail-type=END']"],
    &["pin_threads = true", "memory_policy = 'strict'"],
    &["[[component]]\nname = 'a'\ncommand = 'a'\nprocesses = 2\n[[component]]\nname = 'b'\ncommand = 'b'\nthreads_per_process = 2"],
];

/// Each job that is sound, with its JSON.
fn jobs(sandbox: &Sandbox) -> impl Iterator<Item = (String, serde_json::Value)> {
    let mut dice = fastrand::Rng::with_seed(5);
    let each = std::iter::repeat_with(move || {
        let share = dice.usize(1..6);
        let lines = GROUPS
            .iter()
            .filter_map(|group| dice.choice(*group).filter(|_| dice.usize(..10) < share));
        lines.map(|line| format!("{line}\n")).collect::<String>()
    });
    let sound = each.filter_map(|job| {
        sandbox.write("job", &job);
        let done = sandbox.jobtile(&["convert", "job", "--to", "json"]);
        assert!([0, 2].contains(&done.code), "{job}{}", done.stderr);
        (done.code == 0).then(|| (job, done.json()))
    });
    sound.take(std::env::var("CONVERSION_CASES").map_or(150, |count| count.parse().unwrap()))
}

/// Writes the file `there`.
fn convert(sandbox: &Sandbox, format: &str) -> Done {
    let done = sandbox
        .jobtile(&["convert", "job", "--to", format])
        .exits(0);
    sandbox.write("there", &done.stdout);
    done
}

#[test]
fn a_round_trip_loses_nothing_that_is_not_named() {
    let sandbox = Sandbox::new();
    for (job, json) in jobs(&sandbox) {
        for format in ["toml", "jsdl", "saga"] {
            let there = convert(&sandbox, format);
            let back = sandbox.jobtile(&["convert", "there", "--to", "json", "--strict"]);
            assert_eq!(back.code, 0, "{job}\n{}\n{}", there.stdout, back.stderr);
            for (key, value) in json.as_object().unwrap() {
                let is_named = format == "saga" && there.stderr.contains(&format!("`{key}`"));
                assert!(
                    back.json()[key] == *value || is_named,
                    "{key}\n{job}\n{}\n{}",
                    there.stdout,
                    back.stdout
                );
            }
            assert!(
                format == "saga" || back.json() == json,
                "{job}\n{}\n{}",
                there.stdout,
                back.stdout
            );
        }
    }
}

#[test]
fn what_the_standard_can_say_needs_none_of_our_elements() {
    let sandbox = Sandbox::new();
    let job = "name = 'a'\ncommand = ['a', '{{seed}}']\nprocesses = 6\nthreads_per_process = 2\ntile_size = 4\nmemory_per_node = '4G'\n\
               hosts = 'c[1-3]'\nenvironment.A = 'b'\nsweep.seed = { from = 1, to = 9 }\n\
               stage_in = [{ from = 'https://example.org/a', to = 'a' }]";
    sandbox.write("job", job);
    let there = convert(&sandbox, "jsdl");
    assert!(
        !there.stdout.contains("Key") && there.stderr.is_empty(),
        "{}{}",
        there.stdout,
        there.stderr
    );
    sandbox.write(
        "job",
        "command = 'a'\nprocesses = 4\nprocesses_per_node = 2\nqueue = 'q'",
    );
    assert!(
        convert(&sandbox, "jsdl")
            .says("`queue`")
            .stdout
            .contains(">4</spmd:NumberOfProcesses>")
    );
}

/// `JSDL_SCHEMA` is a schema that imports all of the standard's.
#[test]
#[ignore = "needs xmllint and the public schemas"]
fn the_jsdl_is_valid() {
    let (sandbox, schema) = (Sandbox::new(), std::env::var("JSDL_SCHEMA").unwrap());
    for (job, _) in jobs(&sandbox) {
        let there = convert(&sandbox, "jsdl");
        let done = Done::of(
            Command::new("xmllint")
                .args(["--nonet", "--noout", "--schema", &schema])
                .arg(sandbox.path("there")),
        );
        assert_eq!(done.code, 0, "{job}\n{}\n{}", there.stdout, done.stderr);
    }
}
