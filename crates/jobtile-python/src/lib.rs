//! `jobtile._native`: the library's functions, with results as JSON or text. The package in `python/` gives them types.

mod call;
mod skew;

use std::path::PathBuf;

use jobtile::{Check, CheckFormat, ClusterFormat, JobFormat, JobOptions, Jobs, PlanFormat, Store};
use pyo3::prelude::*;

use crate::call::{call, chosen};

#[pyclass(frozen)]
struct Cluster(jobtile::Cluster);

#[pymethods]
impl Cluster {
    #[new]
    fn find(py: Python<'_>, choice: Option<PathBuf>) -> PyResult<Self> {
        call(py, |tell| jobtile::Cluster::find(choice.as_deref(), tell)).map(Self)
    }

    fn render(&self, py: Python<'_>, format: &str) -> PyResult<String> {
        use ClusterFormat::*;
        let format = chosen(
            format,
            &[("text", Text), ("toml", Toml), ("json", Json), ("svg", Svg)],
        )?;
        call(py, |_| Ok(self.0.render(format)))
    }
}

#[pyclass(frozen)]
pub(crate) struct Plan(jobtile::Plan);

#[pymethods]
impl Plan {
    fn render(&self, py: Python<'_>, format: &str) -> PyResult<String> {
        use PlanFormat::*;
        let format = chosen(
            format,
            &[
                ("text", Text),
                ("json", Json),
                ("svg", Svg),
                ("html", Html),
                ("hostfile", Hostfile),
                ("rankfile", Rankfile),
            ],
        )?;
        call(py, |tell| Ok(self.0.render(format, tell)))
    }

    fn size(&self) -> (u64, u64) {
        (self.0.processes(), self.0.nodes())
    }
}

/// A job's text, which is read anew for each cluster.
#[derive(FromPyObject)]
struct Source {
    name: String,
    data: Vec<u8>,
    settings: Vec<String>,
    waived: Vec<String>,
    ignored: Vec<String>,
    cpu_means: Option<String>,
    pick: Option<u32>,
}

impl Source {
    fn jobs(&self, cluster: &jobtile::Cluster) -> Result<Jobs, jobtile::Error> {
        let mut options = JobOptions::default();
        (options.set, options.waive, options.ignore) = (
            self.settings.clone(),
            self.waived.clone(),
            self.ignored.clone(),
        );
        (options.cpu_means, options.pick) = (self.cpu_means.clone(), self.pick);
        Jobs::parse(&self.name, &self.data, cluster, &options)
    }
}

#[pymodule(name = "_native")]
mod native {
    use super::*;
    #[pymodule_export]
    use super::{Cluster, Plan};
    #[pymodule_export]
    use crate::skew::{balance, bound, report, simulate};

    #[pyfunction]
    fn use_program(path: PathBuf) {
        jobtile::internal::use_program(path);
    }

    #[pyfunction]
    fn convert(py: Python<'_>, job: Source, format: &str) -> PyResult<String> {
        use JobFormat::*;
        let format = chosen(
            format,
            &[
                ("toml", Toml),
                ("json", Json),
                ("jsdl", Jsdl),
                ("saga", Saga),
                ("psij", Psij),
            ],
        )?;
        call(py, |tell| {
            Ok(job
                .jobs(&jobtile::Cluster::for_conversion(None)?)?
                .only(tell)?
                .convert(format, tell))
        })
    }

    #[pyfunction]
    fn plan(
        py: Python<'_>,
        job: Source,
        cluster: &Cluster,
        allocation: Option<&str>,
    ) -> PyResult<Plan> {
        call(py, |tell| {
            job.jobs(&cluster.0)?
                .only(tell)?
                .plan(allocation)
                .inspect(|plan| tell(&plan.remarks()))
        })
        .map(Plan)
    }

    #[pyfunction]
    fn check(
        py: Python<'_>,
        job: Source,
        cluster: &Cluster,
        scheduler: Option<&str>,
    ) -> PyResult<(bool, String, String, String)> {
        let check = call(py, |_| Check::of(&job.jobs(&cluster.0)?, scheduler))?;
        let text = format!("{}{check}", check.findings());
        Ok((
            check.passed(),
            text,
            crate::call::json(&check.findings()),
            Check::render(&[check], CheckFormat::Json),
        ))
    }

    #[pyfunction]
    fn script(
        py: Python<'_>,
        job: Source,
        cluster: &Cluster,
        scheduler: Option<&str>,
    ) -> PyResult<String> {
        call(py, |tell| {
            job.jobs(&cluster.0)?.only(tell)?.script(scheduler, tell)
        })
    }

    #[pyfunction]
    fn submit(py: Python<'_>, job: Source, cluster: &Cluster) -> PyResult<String> {
        call(py, |tell| {
            Store::open()?.submit(&job.jobs(&cluster.0)?.only(tell)?, tell)
        })
    }

    #[pyfunction]
    fn status(py: Python<'_>, ids: Vec<String>) -> PyResult<String> {
        call(py, |_| Ok(Store::open()?.status(&ids, &|_| {})?.json()))
    }

    #[pyfunction]
    fn control(py: Python<'_>, action: &str, id: &str) -> PyResult<()> {
        type Action = fn(&Store, &str, jobtile::Tell<'_>) -> Result<(), jobtile::Error>;
        let act = chosen::<Action>(
            action,
            &[
                ("cancel", Store::cancel),
                ("hold", Store::hold),
                ("release", Store::release),
            ],
        )?;
        call(py, |tell| act(&Store::open()?, id, tell))
    }

    #[pyfunction]
    fn resubmit(py: Python<'_>, id: &str) -> PyResult<String> {
        call(py, |tell| Store::open()?.resubmit(id, tell))
    }

    #[pyfunction]
    fn logs(py: Python<'_>, id: &str) -> PyResult<(String, String)> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        call(py, |_| {
            Store::open()?.logs(id, false, &mut stdout, &mut stderr)
        })?;
        Ok((
            String::from_utf8_lossy(&stdout).into(),
            String::from_utf8_lossy(&stderr).into(),
        ))
    }

    #[pyfunction]
    fn stored_plan(py: Python<'_>, id: &str) -> PyResult<Plan> {
        call(py, |_| Store::open()?.plan(id)).map(Plan)
    }
}
