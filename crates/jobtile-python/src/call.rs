//! Calls the library without the interpreter's lock, and hands its messages and errors to Python.

use std::cell::RefCell;

use jobtile::{Error, ErrorKind, Messages, Tell};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pub fn json(messages: &Messages) -> String {
    serde_json::json!(messages.iter().collect::<Vec<_>>()).to_string()
}

pub fn call<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(Tell<'_>) -> Result<T, Error> + Send,
) -> PyResult<T> {
    let (result, heard) = py.detach(|| {
        let heard = RefCell::new(Vec::new());
        (
            work(&|messages| heard.borrow_mut().push(json(messages))),
            heard.into_inner(),
        )
    });
    let errors = py.import("jobtile._errors")?;
    heard
        .into_iter()
        .try_for_each(|messages| errors.call_method1("tell", (messages,)).map(drop))?;
    result.or_else(|error| {
        let kind = match error.kind() {
            ErrorKind::Refused => "Refused",
            ErrorKind::BadInput => "BadInput",
            _ => "SystemFailure",
        };
        Err(PyErr::from_value(errors.call_method1(
            "error",
            (
                kind,
                error.to_string(),
                json(error.messages()),
                error.json(),
            ),
        )?))
    })
}

pub fn chosen<T: Copy>(name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    choices
        .iter()
        .find(|(own, _)| *own == name)
        .map(|(_, choice)| *choice)
        .ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            PyValueError::new_err(format!("{name:?} is none of {}", names.join(", ")))
        })
}
