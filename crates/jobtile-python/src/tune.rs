//! Tunes a job. That takes long, so its messages reach Python as they arise, and Ctrl-C ends the wait.

use std::cell::RefCell;

use jobtile::tune::{JobFile, TuneOptions};
use jobtile::{Messages, Store};
use pyo3::prelude::*;

use crate::call::{call, exception, parse_format, tell_python};
use crate::cluster::Cluster;
use crate::job::Source;

/// The options of `tune`, as the dictionary that Python passes.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    threads: Vec<u32>,
    cores: Vec<u32>,
    nodes: Vec<u32>,
    duration: Option<String>,
    goal: String,
    fresh: bool,
    in_place: Vec<std::path::PathBuf>,
}

/// What a tuning has found.
#[pyclass(frozen)]
pub struct Tuning(jobtile::tune::Tuning);

#[pymethods]
impl Tuning {
    fn text(&self) -> String {
        self.0.to_string()
    }

    fn json(&self) -> String {
        self.0.json()
    }

    fn write(&self, py: Python<'_>, path: std::path::PathBuf) -> PyResult<()> {
        call(py, |_| JobFile::open(&path)?.write(&self.0.best.set))
    }
}

/// Runs the job in several layouts, and compares them.
#[pyfunction]
pub fn tune(py: Python<'_>, job: Source, cluster: &Cluster, given: Options) -> PyResult<Tuning> {
    let mut options = TuneOptions::default();
    options.threads = given.threads;
    options.cores = given.cores;
    options.nodes = given.nodes;
    options.duration = given.duration;
    options.goal = parse_format(&given.goal)?;
    options.is_fresh = given.fresh;
    options.in_place = given.in_place;

    let (result, raised) = py.detach(|| {
        // An exception of Python's, such as a `KeyboardInterrupt`, which stops the tuning.
        let raised: RefCell<Option<PyErr>> = RefCell::default();
        let keep = |result: PyResult<()>| {
            if let Err(error) = result {
                raised.borrow_mut().get_or_insert(error);
            }
        };
        let tell = |messages: &Messages| {
            let messages: Vec<_> = messages.iter().collect();
            keep(Python::attach(|py| tell_python(py, &messages)));
        };
        let goes_on = || {
            keep(Python::attach(|py| py.check_signals()));
            raised.borrow().is_none()
        };
        let result = job
            .read(&cluster.0)
            .and_then(|jobs| jobs.only(&tell))
            .and_then(|job| Store::open()?.tune_while(&job, &options, &tell, &goes_on));
        (result, raised.take())
    });
    match (result, raised) {
        (_, Some(raised)) => Err(raised),
        (Ok(tuning), None) => Ok(Tuning(tuning)),
        (Err(error), None) => Err(PyErr::from_value(exception(py, &error)?)),
    }
}
