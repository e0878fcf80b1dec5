//! What can be done with jobs that were submitted.

use jobtile::{Messages, Store};
use pyo3::prelude::*;
use pythonize::pythonize;

use crate::call::{call, exception, parse_format};
use crate::plan::Plan;

/// A scheduler that does not answer shows in a status's `stale`, so it draws no warning at each query.
fn ignore(_: &Messages) {}

/// The states of these jobs, or of all if none is named, as a list of dictionaries.
#[pyfunction]
pub fn status(py: Python<'_>, ids: Vec<String>) -> PyResult<Bound<'_, PyAny>> {
    let statuses = call(py, |_| Store::open()?.status(&ids, &ignore))?;
    Ok(pythonize(py, &*statuses)?)
}

/// For each job, its state as a dictionary, or the exception that concerns it alone.
#[pyfunction]
pub fn status_of_each(py: Python<'_>, ids: Vec<String>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    let results = call(py, |_| Ok(Store::open()?.status_of_each(&ids, &ignore)))?;
    let mut objects = Vec::new();
    for result in results {
        match result {
            Ok(status) => objects.push(pythonize(py, &status)?),
            Err(error) => objects.push(exception(py, &error)?),
        }
    }
    Ok(objects)
}

/// Ends a job.
#[pyfunction]
pub fn cancel(py: Python<'_>, id: &str) -> PyResult<()> {
    call(py, |tell| Store::open()?.cancel(id, tell))
}

/// Keeps a queued job from starting.
#[pyfunction]
pub fn hold(py: Python<'_>, id: &str) -> PyResult<()> {
    call(py, |tell| Store::open()?.hold(id, tell))
}

/// Lets a held job start.
#[pyfunction]
pub fn release(py: Python<'_>, id: &str) -> PyResult<()> {
    call(py, |tell| Store::open()?.release(id, tell))
}

/// Submits a job that has ended once more, and returns the new id.
#[pyfunction]
pub fn resubmit(py: Python<'_>, id: &str, set: Vec<String>) -> PyResult<String> {
    call(py, |tell| Store::open()?.resubmit_with(id, &set, tell))
}

/// What a job has used and wasted.
#[pyclass(frozen)]
pub struct JobReport(jobtile::Report);

#[pymethods]
impl JobReport {
    fn render(&self, format: &str) -> PyResult<String> {
        Ok(self.0.render(parse_format(format)?))
    }
}

/// The report of any job.
#[pyfunction]
pub fn job_report(py: Python<'_>, id: &str) -> PyResult<JobReport> {
    call(py, |_| Store::open()?.report(id, &ignore)).map(JobReport)
}

/// The job's standard output and standard error so far.
#[pyfunction]
pub fn logs(py: Python<'_>, id: &str) -> PyResult<(String, String)> {
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    call(py, |_| {
        Store::open()?.logs(id, false, &mut stdout, &mut stderr)
    })?;
    Ok((
        String::from_utf8_lossy(&stdout).into(),
        String::from_utf8_lossy(&stderr).into(),
    ))
}

/// The plan that a job really ran with.
#[pyfunction]
pub fn stored_plan(py: Python<'_>, id: &str) -> PyResult<Plan> {
    call(py, |_| Store::open()?.plan(id)).map(Plan)
}
