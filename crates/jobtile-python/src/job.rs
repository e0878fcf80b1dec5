//! What can be done with a job: convert, plan, check, write as a script, and submit.

use jobtile::{Check, Error, JobOptions, Jobs, Requirement, Store};
use pyo3::prelude::*;

use crate::call::{call, message_list, parse_format};
use crate::cluster::Cluster;
use crate::plan::Plan;

/// A job's text with its options. It is read anew for each cluster.
#[derive(FromPyObject)]
pub struct Source {
    name: String,
    data: Vec<u8>,
    settings: Vec<String>,
    waived: Vec<String>,
    ignored: Vec<String>,
    cpu_means: Option<String>,
    pick: Option<u32>,
}

impl Source {
    /// The jobs that it describes on this cluster.
    pub fn read(self, cluster: &jobtile::Cluster) -> Result<Jobs, Error> {
        let mut options = JobOptions::default();
        options.set = self.settings;
        options.waive = self.waived;
        options.ignore = self.ignored;
        options.cpu_means = self.cpu_means;
        options.pick = self.pick;
        Jobs::parse(&self.name, &self.data, cluster, &options)
    }
}

/// A check, which reaches Python as a dictionary.
#[derive(IntoPyObject)]
pub struct CheckFields<'py> {
    passed: bool,
    requirements: Vec<RequirementFields>,
    findings: Bound<'py, PyAny>,
    text: String,
}

#[derive(IntoPyObject)]
struct RequirementFields {
    key: String,
    status: String,
    note: String,
}

impl From<Requirement> for RequirementFields {
    fn from(requirement: Requirement) -> Self {
        Self {
            key: requirement.key,
            status: requirement.support.to_string(),
            note: requirement.note,
        }
    }
}

/// The same job in another format.
#[pyfunction]
pub fn convert(py: Python<'_>, job: Source, format: &str) -> PyResult<String> {
    let format = parse_format(format)?;
    call(py, |tell| {
        let cluster = jobtile::Cluster::for_conversion(None)?;
        Ok(job.read(&cluster)?.only(tell)?.convert(format, tell))
    })
}

/// The job's plan on the idle cluster, or on an allocation.
#[pyfunction]
pub fn plan(
    py: Python<'_>,
    job: Source,
    cluster: &Cluster,
    allocation: Option<&str>,
) -> PyResult<Plan> {
    call(py, |tell| {
        let plan = job.read(&cluster.0)?.only(tell)?.plan(allocation)?;
        tell(&plan.remarks());
        Ok(Plan(plan))
    })
}

/// What the cluster would do with each requirement of the job.
#[pyfunction]
pub fn check<'py>(
    py: Python<'py>,
    job: Source,
    cluster: &Cluster,
    scheduler: Option<&str>,
) -> PyResult<CheckFields<'py>> {
    let check = call(py, |_| Check::of(&job.read(&cluster.0)?, scheduler))?;
    let findings = check.findings();
    Ok(CheckFields {
        passed: check.passed(),
        requirements: check.requirements().map(RequirementFields::from).collect(),
        findings: message_list(py, &findings)?,
        text: format!("{findings}{check}"),
    })
}

/// A batch script that needs no jobtile where it runs.
#[pyfunction]
pub fn script(
    py: Python<'_>,
    job: Source,
    cluster: &Cluster,
    scheduler: Option<&str>,
) -> PyResult<String> {
    call(py, |tell| {
        job.read(&cluster.0)?.only(tell)?.script(scheduler, tell)
    })
}

/// Submits the job, and returns its id.
#[pyfunction]
pub fn submit(py: Python<'_>, job: Source, cluster: &Cluster) -> PyResult<String> {
    call(py, |tell| {
        let store = Store::open()?;
        store.submit(&job.read(&cluster.0)?.only(tell)?, tell)
    })
}
