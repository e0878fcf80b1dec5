//! What each scheduler is asked for, and what `check` promises of it.

use crate::inputs::{COMPONENTS, EVERY_KEY, HYBRID, ONE_RANK, SCHEDULERS, SWEEP, waivers};
use crate::transcript::Transcript;

#[test]
fn dry_runs() {
    for scheduler in SCHEDULERS {
        for (name, job) in [
            ("hybrid", HYBRID),
            ("components", COMPONENTS),
            ("sweep", SWEEP),
        ] {
            let line = "submit --dry-run job.toml --cluster";
            Transcript::new()
                .file("job.toml", job)
                .run(&format!("{line} {scheduler}.toml"))
                .run(&format!("{line} {scheduler}-uniform.toml"))
                .check("dry-run", &format!("{scheduler}-{name}"));
        }
    }
}

#[test]
fn dry_runs_with_every_key() {
    for scheduler in SCHEDULERS {
        let line =
            format!("submit --dry-run job.toml --cluster {scheduler}.toml") + waivers(scheduler);
        Transcript::new()
            .file("job.toml", EVERY_KEY)
            .run(&line)
            .run(&(line + ONE_RANK))
            .check("dry-run", &format!("{scheduler}-every-key"));
    }
}

#[test]
fn checks() {
    for scheduler in SCHEDULERS {
        for (name, job) in [("hybrid", HYBRID), ("every-key", EVERY_KEY)] {
            Transcript::new()
                .file("job.toml", job)
                .run(&format!("check job.toml --cluster {scheduler}.toml"))
                .check("check", &format!("{scheduler}-{name}"));
        }
    }
}

#[test]
fn a_check_in_json() {
    Transcript::new()
        .file("job.toml", HYBRID)
        .run("check job.toml --cluster slurm.toml --format json")
        .check("check", "json");
}
