//! The command as users meet it. These tests need no scheduler, no MPI and only one CPU.

mod batch_scripts;
mod conversions;
mod doctor;
mod documents;
mod endings;
mod first_steps;
mod format_1;
mod headers;
mod identity;
mod input_as_it_comes;
mod laptop;
mod messages;
mod outages;
mod own_files;
mod planning;
mod privacy;
mod reports;
mod running;
mod sharing;
mod skew;
mod staging;
mod store;
#[path = "../support/mod.rs"]
mod support;
mod sweeps;
mod swept_documents;
mod tables;
mod true_success;
mod ways_in;

use support::{Sandbox, repository};

/// A sandbox with the example clusters as `mixed.toml` and `gpu.toml`.
fn with_clusters() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["mixed", "gpu"] {
        std::fs::copy(
            repository().join(format!("examples/{name}-cluster.toml")),
            sandbox.path(&format!("{name}.toml")),
        )
        .unwrap();
    }
    sandbox
}
