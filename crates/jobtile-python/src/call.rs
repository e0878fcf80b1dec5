//! Calls the library without the interpreter's lock, and hands its messages and errors to Python.

use std::cell::RefCell;
use std::str::FromStr;

use jobtile::{Error, ErrorKind, Message, Messages, Tell};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pythonize::pythonize;
use strum::VariantNames;

/// The Python module that turns messages into exceptions, warnings and log records.
const ERRORS: &str = "jobtile._errors";

/// Runs `work` while other Python threads go on. Its messages reach Python when it has returned, and its error is
/// raised.
pub fn call<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(Tell<'_>) -> Result<T, Error> + Send,
) -> PyResult<T> {
    let (result, told) = py.detach(|| {
        let told: RefCell<Vec<Message>> = RefCell::default();
        let result = work(&|messages| told.borrow_mut().extend(messages.iter()));
        (result, told.into_inner())
    });
    tell_python(py, &told)?;
    match result {
        Ok(value) => Ok(value),
        Err(error) => Err(PyErr::from_value(exception(py, &error)?)),
    }
}

/// Raises the warnings among these messages, and logs the others.
pub fn tell_python(py: Python<'_>, messages: &[Message]) -> PyResult<()> {
    if !messages.is_empty() {
        py.import(ERRORS)?
            .call_method1("tell", (pythonize(py, messages)?,))?;
    }
    Ok(())
}

/// The messages as a list of dictionaries.
pub fn message_list<'py>(py: Python<'py>, messages: &Messages) -> PyResult<Bound<'py, PyAny>> {
    let messages: Vec<Message> = messages.iter().collect();
    Ok(pythonize(py, &messages)?)
}

/// The `JobtileError` for an error of the library. It is made, but not raised.
pub fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let errors = py.import(ERRORS)?;
    let class = errors.getattr(match error.kind() {
        ErrorKind::Refused => "Refused",
        ErrorKind::BadInput => "BadInput",
        _ => "SystemFailure",
    })?;
    let details: Option<serde_json::Value> = error.json().and_then(|json| json.parse().ok());
    let messages = message_list(py, error.messages())?;
    errors.call_method1(
        "error",
        (class, error.to_string(), messages, pythonize(py, &details)?),
    )
}

/// The format of this name, or a `ValueError` that lists the names.
pub fn parse_format<F: FromStr + VariantNames>(name: &str) -> PyResult<F> {
    name.parse().map_err(|_| {
        PyValueError::new_err(format!("{name:?} is none of {}", F::VARIANTS.join(", ")))
    })
}
