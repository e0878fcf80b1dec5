//! A plan, as Python holds it.

use pyo3::prelude::*;

use crate::call::{call, parse_format};

/// Where every rank of a job lands.
#[pyclass(frozen)]
pub struct Plan(pub jobtile::Plan);

/// One rank, which reaches Python as a dictionary.
#[derive(IntoPyObject)]
struct RankFields {
    rank: u64,
    component: String,
    host: String,
    cpus: Vec<u32>,
    gpus: Vec<u32>,
    floating: bool,
    threads: u32,
}

impl From<jobtile::Rank> for RankFields {
    fn from(rank: jobtile::Rank) -> Self {
        Self {
            rank: rank.rank,
            component: rank.component,
            host: rank.host,
            cpus: rank.cpus,
            gpus: rank.gpus,
            floating: rank.floating,
            threads: rank.threads,
        }
    }
}

#[pymethods]
impl Plan {
    fn render(&self, py: Python<'_>, format: &str) -> PyResult<String> {
        let format = parse_format(format)?;
        call(py, |tell| Ok(self.0.render(format, tell)))
    }

    fn processes(&self) -> u64 {
        self.0.processes()
    }

    fn nodes(&self) -> u64 {
        self.0.nodes()
    }

    fn ranks(&self, py: Python<'_>) -> Vec<RankFields> {
        py.detach(|| self.0.ranks().map(RankFields::from).collect())
    }
}
