//! Whole outputs of the command, compared with the files under `expected/`.
//!
//! After an intended change, run `INSTA_UPDATE=always cargo test --test snapshots` and read the diff.

mod batch_scripts;
mod errors;
mod files;
mod help;
mod inputs;
mod life;
mod lint;
mod plans;
mod requests;
mod scripts;
mod skew;
#[allow(dead_code)]
#[path = "../support/mod.rs"]
mod support;
mod transcript;
