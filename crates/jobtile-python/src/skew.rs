//! The skew functions. Their options arrive as the JSON of the library's own.

use std::path::PathBuf;

use jobtile::skew::{self, Format, SimulateOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::Plan;
use crate::call::{call, chosen};

fn format_named(name: &str) -> PyResult<Format> {
    use Format::*;
    chosen(
        name,
        &[
            ("text", Text),
            ("json", Json),
            ("svg", Svg),
            ("html", Html),
            ("perfetto", Perfetto),
            ("toml", Toml),
        ],
    )
}

fn bad_option(error: serde_json::Error) -> PyErr {
    PyValueError::new_err(format!("an option is wrong: {error}"))
}

#[pyfunction]
pub fn bound(
    py: Python<'_>,
    pattern: &str,
    options: &str,
    max_skew: Option<u32>,
    format: &str,
) -> PyResult<String> {
    let (options, format) = (
        serde_json::from_str(options).map_err(bad_option)?,
        format_named(format)?,
    );
    call(py, |_| skew::bound(pattern, &options, max_skew, format))
}

#[pyfunction]
pub fn simulate(
    py: Python<'_>,
    what: &str,
    options: &str,
    plan: Option<&Plan>,
    format: &str,
) -> PyResult<String> {
    let (mut options, format): (SimulateOptions, _) = (
        serde_json::from_str(options).map_err(bad_option)?,
        format_named(format)?,
    );
    options.plan = plan.map(|plan| plan.0.clone());
    call(py, |tell| skew::simulate(what, &options, format, tell))
}

#[pyfunction]
pub fn report(py: Python<'_>, folder: PathBuf, format: &str) -> PyResult<String> {
    let format = format_named(format)?;
    call(py, |tell| skew::report(&folder, format, tell))
}

#[pyfunction]
pub fn balance(
    py: Python<'_>,
    inputs: Vec<PathBuf>,
    options: &str,
    format: &str,
) -> PyResult<String> {
    let (options, format) = (
        serde_json::from_str(options).map_err(bad_option)?,
        format_named(format)?,
    );
    call(py, |tell| skew::balance(&inputs, &options, format, tell))
}
