//! A cluster, as Python holds it.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::call::{call, parse_format};

/// The nodes that a job may run on.
#[pyclass(frozen)]
pub struct Cluster(pub jobtile::Cluster);

#[pymethods]
impl Cluster {
    #[new]
    fn find(py: Python<'_>, choice: Option<PathBuf>) -> PyResult<Self> {
        call(py, |tell| jobtile::Cluster::find(choice.as_deref(), tell)).map(Self)
    }

    fn render(&self, py: Python<'_>, format: &str) -> PyResult<String> {
        let format = parse_format(format)?;
        call(py, |_| Ok(self.0.render(format)))
    }
}
