//! The files through which the processes of a job communicate, and in which its end is kept.
//!
//! A job may be read by a later release than the one that stored it, so the names of files and fields must stay.

pub mod client_files;
pub mod credentials;
pub mod environment;
pub mod events;
pub mod exit;
pub mod home;
pub mod journal;
pub mod manifest;
pub mod member_table;
pub mod named_logs;
pub mod plan;
pub mod portion;
pub mod run_directory;
pub mod spec;
pub mod sweep;
pub mod usage;
