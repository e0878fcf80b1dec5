//! Batch scripts that users have, translated and planned as written.
//!
//! Without a cluster file, jobtile makes up nodes for a batch script and does not use this machine's.

use crate::transcript::Transcript;

fn stem(file: &str) -> &str {
    file.split('.').next().unwrap()
}

#[test]
fn translations() {
    for (file, target) in [
        ("slurm-01.sh", "pbs"),
        ("slurm-02.sh", "lsf"),
        ("slurm-03.sh", "flux"),
        ("slurm-05.sh", "htcondor"),
        ("slurm-10.sh", "pbs"),
        ("slurm-11.sh", "sge"),
        ("slurm-14.sh", "torque"),
        ("slurm-16.sh", "sge"),
        ("pbs-01.sh", "slurm"),
        ("pbs-03.sh", "lsf"),
        ("sge-01.sh", "torque"),
        ("sge-02.sh", "slurm"),
        ("torque-01.sh", "pbs"),
        ("torque-03.sh", "slurm"),
        ("lsf-01.sh", "sge"),
        ("lsf-04.sh", "slurm"),
        ("flux-02.sh", "slurm"),
        ("htcondor-01.sub", "slurm"),
    ] {
        Transcript::new()
            .sample(&format!("samples/scripts/{file}"))
            .run(&format!("script {file} --for {target}"))
            .run(&format!("script {file} --cluster {target}.toml"))
            .check("translations", &format!("{}-to-{target}", stem(file)));
    }
}

#[test]
fn plans_as_written() {
    for (file, options) in [
        ("slurm-02.sh", ""),
        ("slurm-03.sh", " --cluster slurm.toml"),
        ("slurm-10.sh", ""),
        ("slurm-14.sh", " --cluster slurm.toml"),
        ("pbs-01.sh", " --cluster pbs.toml"),
        ("sge-02.sh", " --cluster sge.toml"),
        ("torque-01.sh", " --cluster torque.toml --format json"),
        ("lsf-04.sh", " --cluster lsf.toml"),
        ("flux-01.sh", " --cluster flux.toml"),
        ("htcondor-01.sub", " --cluster htcondor.toml"),
    ] {
        Transcript::new()
            .sample(&format!("samples/scripts/{file}"))
            .run(&format!("plan {file}{options}"))
            .check("as-written", stem(file));
    }
}
