//! Mistakes and refusals, with the fixes that they offer.

use crate::inputs::{EVERY_KEY, HYBRID, SWEEP};
use crate::transcript::Transcript;

fn plan_each(cases: &[(&str, &str)]) {
    for (name, keys) in cases {
        Transcript::new()
            .file("job.toml", &format!("command = \"./solver\"\n{keys}\n"))
            .run("plan job.toml --cluster slurm.toml")
            .check("errors", name);
    }
}

#[test]
fn mistakes_in_a_job_file() {
    plan_each(&[
        ("syntax", "processes = [4"),
        ("misspelt-key", "proceses = 4"),
        ("schedulers-key", "ntasks = 4\ncpus_per_task = 2"),
        ("wrong-type", "exclusive = [1]"),
        ("no-ranks", "processes = 0"),
        ("bare-walltime", "walltime = 30"),
        ("ambiguous-walltime", "walltime = \"10:00\""),
        ("memory-without-unit", "memory_per_process = 4000"),
        ("unknown-launcher", "launcher = \"mpirun\""),
        ("command-and-script", "script = \"./other\""),
        ("unknown-placeholder", "stdout = \"{{jobid}}.out\""),
        ("expression", "processes = \"2 * node\""),
        ("later-format", "format = 2"),
    ]);
}

#[test]
fn jobs_that_cannot_be_placed() {
    plan_each(&[
        ("rank-too-wide", "threads_per_process = 32"),
        ("too-many-ranks", "processes = 300"),
        ("too-much-memory", "memory_per_process = \"200GiB\""),
        ("too-many-gpus", "processes = 20\ngpus_per_process = 1"),
        (
            "unknown-gpu-type",
            "gpus_per_process = 1\ngpu_type = \"h100\"",
        ),
        ("unknown-queue", "queue = \"lnog\""),
        ("unknown-host", "hosts = \"x[1-2]\""),
        (
            "limits-clash",
            "processes = 10\nprocesses_per_node = 4\ntotal_nodes = 2",
        ),
        ("tile-and-total", "total_cores = 20\ntile_size = 8"),
    ]);
}

#[test]
fn jobs_that_cannot_be_requested_or_written() {
    let native = format!("{HYBRID}native.slurm.options = [\"--time=5\"]\n");
    let staged = format!("{HYBRID}stage_out = [{{ from = \"a\", to = \"b\" }}]\n");
    let wide = "command = \"./solver\"\nprocesses = 6\nthreads_per_process = 12\n";
    let one_log = SWEEP.replace("{{model}}-{{seed}}", "{{model}}");
    for (name, job, line) in [
        (
            "sweep-shares-a-log",
            one_log.as_str(),
            "submit --dry-run job.toml --cluster slurm.toml",
        ),
        (
            "direct-in-a-script",
            HYBRID,
            "script job.toml --cluster torque.toml --set launcher=direct",
        ),
        (
            "refused-keys",
            EVERY_KEY,
            "submit --dry-run job.toml --cluster flux.toml",
        ),
        (
            "native-clash",
            &native,
            "submit --dry-run job.toml --cluster slurm.toml",
        ),
        (
            "no-parallel-environment",
            wide,
            "submit --dry-run job.toml --cluster bare.toml",
        ),
        (
            "staging-in-a-script",
            &staged,
            "script job.toml --cluster slurm.toml",
        ),
        (
            "sweep-in-a-script",
            SWEEP,
            "script job.toml --cluster slurm.toml",
        ),
        (
            "foreign-launcher",
            HYBRID,
            "script job.toml --cluster pbs.toml --set launcher=srun",
        ),
        ("no-sbatch", HYBRID, "submit job.toml --cluster slurm.toml"),
    ] {
        let mut transcript = Transcript::new();
        let bare =
            "scheduler = 'sge'\nnodes = [{ names = 'n[1-8]', sockets = 2, cores_per_socket = 8 }]";
        transcript.sandbox.write("bare.toml", bare);
        transcript
            .file("job.toml", job)
            .run(line)
            .check("errors", name);
    }
}

#[test]
fn mistakes_on_the_command_line() {
    for (name, line) in [
        ("unknown-command", "sumbit job.toml"),
        ("unknown-option", "plan job.toml --clutser slurm.toml"),
        ("missing-job-file", "plan absent.toml --cluster slurm.toml"),
        (
            "missing-cluster-file",
            "plan job.toml --cluster absent.toml",
        ),
        (
            "unknown-scheduler",
            "script job.toml --for slrum --cluster slurm.toml",
        ),
        (
            "set-without-value",
            "plan job.toml --cluster slurm.toml --set processes",
        ),
        ("cluster-as-job", "plan gpu.toml --cluster slurm.toml"),
        ("unknown-job", "status j7"),
        ("unknown-pattern", "skew bound rnig --ranks 4"),
    ] {
        let mut transcript = Transcript::new();
        transcript.sandbox.write("job.toml", HYBRID);
        transcript.run(line).check("errors", name);
    }
}

#[test]
fn mistakes_in_other_files() {
    let cluster =
        "scheduler = \"slurm\"\n\n[[nodes]]\nnames = \"n[1-4]\"\nsockets = 2\ncores = 8\n";
    Transcript::new()
        .file("site.toml", cluster)
        .run("cluster --cluster site.toml")
        .check("errors", "cluster-key");
    Transcript::new()
        .file(
            "job.jsdl",
            "<JobDefinition>\n  <JobDescription>\n</JobDefinition>\n",
        )
        .run("plan job.jsdl --cluster slurm.toml")
        .check("errors", "malformed-xml");
    Transcript::new()
        .file(
            "job.json",
            "{\"command\": \"./solver\",\n \"processes\": 4,}\n",
        )
        .run("plan job.json --cluster slurm.toml")
        .check("errors", "malformed-json");
}
