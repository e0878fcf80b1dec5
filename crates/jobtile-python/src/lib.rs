//! `jobtile._native`: the library's functions, with results as plain Python values. The package in `python/` gives them
//! their classes, and `_native.pyi` there has their types.

mod call;
mod cluster;
mod job;
mod plan;
mod skew;
mod store;
mod tune;
mod value;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::cluster::Cluster;
    #[pymodule_export]
    use crate::job::{check, convert, plan, script, submit};
    #[pymodule_export]
    use crate::plan::Plan;
    #[pymodule_export]
    use crate::skew::{SkewResult, balance, bound, report, simulate};
    #[pymodule_export]
    use crate::store::{
        JobReport, cancel, hold, job_report, logs, release, resubmit, status, status_of_each,
        stored_plan,
    };
    #[pymodule_export]
    use crate::tune::{Tuning, tune};
    #[pymodule_export]
    use crate::value::to_toml;

    /// Names the `jobtile` command that jobs run as their shim.
    #[pyfunction]
    fn use_program(path: PathBuf) {
        jobtile::internal::use_program(path);
    }
}
