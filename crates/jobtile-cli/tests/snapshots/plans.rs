//! Where the ranks of a job file land.

use crate::inputs::{COMPONENTS, HYBRID};
use crate::transcript::Transcript;

#[test]
fn formats() {
    for format in ["text", "json", "hostfile", "rankfile", "svg"] {
        Transcript::new()
            .file("job.toml", COMPONENTS)
            .run(&format!(
                "plan job.toml --cluster slurm.toml --format {format}"
            ))
            .check("plans", &format!("format-{format}"));
    }
}

#[test]
fn examples() {
    for (file, cluster) in [
        ("five-by-eight.toml", "mixed"),
        ("five-by-eight.jsdl", "mixed"),
        ("coupled.toml", "gpu"),
        ("io-rank.toml", "gpu"),
        ("steps.toml", "mixed"),
        ("sweep.toml", "mixed"),
    ] {
        Transcript::new()
            .sample(&format!("examples/{file}"))
            .run(&format!("plan {file} --cluster {cluster}.toml"))
            .check("plans", &format!("example-{}", file.replace('.', "-")));
    }
}

#[test]
fn options() {
    for (name, options) in [
        (
            "allocation",
            "--cluster mixed.toml --allocation n8a:8,n12a:10,n16b:16",
        ),
        ("cyclic", "--cluster slurm.toml --set distribution=cyclic"),
        (
            "socket-limit",
            "--cluster slurm.toml --set processes_per_socket=1",
        ),
        (
            "hwthreads",
            "--cluster gpu.toml --set hwthreads_per_process=4",
        ),
        (
            "floating",
            "--cluster gpu.toml --set cores_per_process=0 --set total_cores=20",
        ),
        (
            "shared-gpus",
            "--cluster gpu.toml --set gpus_per_process=1 --set processes_per_gpu=2",
        ),
        (
            "fill",
            "--cluster mixed.toml --set processes=fill --set total_nodes=3",
        ),
    ] {
        Transcript::new()
            .file("job.toml", HYBRID)
            .run(&format!("plan job.toml {options}"))
            .check("plans", name);
    }
}
