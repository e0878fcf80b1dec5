//! Batch scripts that stand alone.

use crate::inputs::{COMPONENTS, EVERY_KEY, HYBRID, ONE_RANK, SCHEDULERS, SERIAL, SWEEP, waivers};
use crate::transcript::Transcript;

fn script(scheduler: &str) -> String {
    format!("script job.toml --for {scheduler} --cluster {scheduler}.toml")
}

fn for_each_scheduler(name: &str, job: &str) {
    for scheduler in SCHEDULERS {
        Transcript::new()
            .file("job.toml", job)
            .run(&script(scheduler))
            .run(&format!(
                "script job.toml --cluster {scheduler}-uniform.toml"
            ))
            .check("scripts", &format!("{scheduler}-{name}"));
    }
}

#[test]
fn serial() {
    for_each_scheduler("serial", SERIAL);
}

#[test]
fn hybrid() {
    for_each_scheduler("hybrid", HYBRID);
}

#[test]
fn components() {
    for_each_scheduler("components", COMPONENTS);
}

#[test]
fn every_key() {
    for scheduler in SCHEDULERS {
        Transcript::new()
            .file("job.toml", EVERY_KEY)
            .run(&(script(scheduler) + waivers(scheduler)))
            .run(&(script(scheduler) + waivers(scheduler) + ONE_RANK))
            .check("scripts", &format!("{scheduler}-every-key"));
    }
}

#[test]
fn launchers() {
    for (launcher, scheduler) in [
        ("openmpi", "slurm"),
        ("hydra", "sge"),
        ("intel", "lsf"),
        ("pals", "pbs"),
        ("srun", "slurm"),
        ("flux", "flux"),
        ("direct", "slurm"),
    ] {
        let job = format!("{HYBRID}launcher = \"{launcher}\"\n");
        let line = script(scheduler);
        Transcript::new()
            .file("job.toml", &job)
            .run(&line)
            .run(&format!(
                "{line} --set exclusive=true --set processes_per_node=4"
            ))
            .check("scripts", &format!("launcher-{launcher}"));
    }
}

#[test]
fn a_sweep_has_a_file_for_each_member() {
    let mut transcript = Transcript::new();
    transcript
        .file("job.toml", SWEEP)
        .run("script job.toml --cluster slurm.toml --out-dir out");
    let mut names = Vec::new();
    for entry in transcript.sandbox.path("out").read_dir().unwrap() {
        names.push(entry.unwrap().file_name().into_string().unwrap());
    }
    names.sort();
    for name in names {
        transcript.show(&format!("out/{name}"));
    }
    transcript.check("scripts", "sweep");
}
