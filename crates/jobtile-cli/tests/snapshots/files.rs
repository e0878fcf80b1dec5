//! The job files, cluster files and schemas that jobtile writes.

use crate::inputs::{COMPONENTS, EVERY_KEY, HYBRID, SWEEP};
use crate::transcript::Transcript;

#[test]
fn conversions_to_each_format() {
    for format in ["toml", "json", "jsdl", "saga", "psij"] {
        for (name, job) in [
            ("hybrid", HYBRID),
            ("components", COMPONENTS),
            ("sweep", SWEEP),
            ("every-key", EVERY_KEY),
        ] {
            Transcript::new()
                .file("job.toml", job)
                .run(&format!(
                    "convert job.toml --to {format} --cluster slurm.toml"
                ))
                .check("convert", &format!("{name}-to-{format}"));
        }
    }
}

#[test]
fn conversions_from_each_format() {
    for (name, path) in [
        ("jsdl", "examples/five-by-eight.jsdl"),
        ("jsdl-sweep", "samples/other/sweep.jsdl"),
        ("saga", "samples/other/io-rank.saga"),
        ("psij", "samples/psij/mpi_hybrid.json"),
        ("slurm", "samples/scripts/slurm-13.sh"),
        ("sge", "samples/scripts/sge-02.sh"),
        ("pbs", "samples/scripts/pbs-03.sh"),
        ("torque", "samples/scripts/torque-03.sh"),
        ("lsf", "samples/scripts/lsf-03.sh"),
        ("flux", "samples/scripts/flux-02.sh"),
        ("htcondor", "samples/scripts/htcondor-01.sub"),
    ] {
        let file = path.rsplit('/').next().unwrap();
        Transcript::new()
            .sample(path)
            .run(&format!("convert {file} --to toml --cluster slurm.toml"))
            .check("convert", &format!("from-{name}"));
    }
}

#[test]
fn clusters() {
    for format in ["text", "toml", "json"] {
        let mut transcript = Transcript::new();
        transcript.copy("samples/format-1/cluster.toml", "format-1.toml");
        for cluster in ["sge", "format-1"] {
            transcript.run(&format!(
                "cluster --cluster {cluster}.toml --format {format}"
            ));
        }
        transcript.check("cluster", format);
    }
}

#[test]
fn schemas() {
    for name in ["job", "cluster"] {
        Transcript::new()
            .run(&format!("schema {name}"))
            .check("schema", name);
    }
}

#[test]
fn first_job_files() {
    Transcript::new()
        .run("init")
        .show("job.toml")
        .run("init")
        .check("init", "default");
    Transcript::new()
        .run("init - -n 4 -t 2 -- ./solver --fast")
        .check("init", "program");
}
