//! The skew functions. Their options arrive as dictionaries with the fields of the library's own.

use std::path::PathBuf;

use jobtile::skew::{self, BalanceOptions, PatternOptions, ReportOptions, SimulateOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pythonize::{depythonize, pythonize};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::call::{call, parse_format};
use crate::plan::Plan;

enum Answer {
    Bound(Box<skew::Bound>),
    Simulation(Box<skew::Simulation>),
    Report(Box<skew::Report>),
    Balance(Box<skew::Balance>),
}

/// The result of a skew function. It is worked out once, and can then be rendered any number of times.
#[pyclass(frozen)]
pub struct SkewResult(Answer);

#[pymethods]
impl SkewResult {
    /// The command's JSON, as a dictionary.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        // A bound's remedies are searched for only now, which must not hold the interpreter's lock.
        let document = py.detach(|| match &self.0 {
            Answer::Bound(bound) => json!(bound),
            Answer::Simulation(simulation) => json!(simulation),
            Answer::Report(report) => json!(report),
            Answer::Balance(balance) => json!(balance),
        });
        Ok(pythonize(py, &document)?)
    }

    fn render(&self, py: Python<'_>, format: &str) -> PyResult<String> {
        let format = parse_format(format)?;
        call(py, |_| match &self.0 {
            Answer::Bound(bound) => bound.render(format),
            Answer::Simulation(simulation) => simulation.render(format),
            Answer::Report(report) => report.render(format),
            Answer::Balance(balance) => balance.render(format),
        })
    }

    /// A result never changes, so its copies can share it.
    fn __deepcopy__(slf: Py<Self>, _memo: &Bound<'_, PyAny>) -> Py<Self> {
        slf
    }
}

fn read_options<T: DeserializeOwned>(options: &Bound<'_, PyAny>) -> PyResult<T> {
    depythonize(options)
        .map_err(|error| PyValueError::new_err(format!("an option is wrong: {error}")))
}

/// How far the ranks of a pattern can drift.
#[pyfunction]
pub fn bound(
    py: Python<'_>,
    pattern: &str,
    options: &Bound<'_, PyAny>,
    max_skew: Option<u32>,
) -> PyResult<SkewResult> {
    let options: PatternOptions = read_options(options)?;
    let bound = call(py, |_| skew::Bound::of(pattern, &options, max_skew))?;
    Ok(SkewResult(Answer::Bound(Box::new(bound))))
}

/// When each rank finishes under the LogGOPS model.
#[pyfunction]
pub fn simulate(
    py: Python<'_>,
    what: &str,
    options: &Bound<'_, PyAny>,
    plan: Option<&Plan>,
) -> PyResult<SkewResult> {
    let mut options: SimulateOptions = read_options(options)?;
    options.plan = plan.map(|plan| plan.0.clone());
    let simulation = call(py, |tell| skew::Simulation::of(what, &options, tell))?;
    Ok(SkewResult(Answer::Simulation(Box::new(simulation))))
}

/// Why a recorded run lost time.
#[pyfunction]
pub fn report(
    py: Python<'_>,
    directory: PathBuf,
    options: &Bound<'_, PyAny>,
) -> PyResult<SkewResult> {
    let options: ReportOptions = read_options(options)?;
    let report = call(py, |tell| skew::Report::of_part(&directory, &options, tell))?;
    Ok(SkewResult(Answer::Report(Box::new(report))))
}

/// The best split of cores between components.
#[pyfunction]
pub fn balance(
    py: Python<'_>,
    inputs: Vec<PathBuf>,
    options: &Bound<'_, PyAny>,
) -> PyResult<SkewResult> {
    let options: BalanceOptions = read_options(options)?;
    let balance = call(py, |tell| skew::Balance::of(&inputs, &options, tell))?;
    Ok(SkewResult(Answer::Balance(Box::new(balance))))
}
