//! Finds out about the site that jobtile is used at: its configuration, its scheduler and its
//! nodes.

pub mod capture;
pub mod configuration;
pub mod discovery;
pub mod doctor;
