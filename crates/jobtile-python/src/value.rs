//! Python's plain values as those of a job file.

use jobtile::internal::{Table, Value};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};

fn to_value(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    // A `bool` is an `int` too, so it comes first.
    if object.is_instance_of::<PyBool>() {
        return Ok(Value::Bool(object.extract()?));
    }
    if object.is_instance_of::<PyInt>() {
        // TOML's integers have 64 bits. A larger one goes on as its digits, for the job's reader to judge.
        return Ok(match object.extract() {
            Ok(integer) => Value::Integer(integer),
            Err(_) => Value::Text(object.to_string()),
        });
    }
    if object.is_instance_of::<PyFloat>() {
        return Ok(Value::Float(object.extract()?));
    }
    if object.is_instance_of::<PyString>() {
        return Ok(Value::Text(object.extract()?));
    }
    if let Ok(list) = object.cast::<PyList>() {
        let mut items = Vec::new();
        for item in list {
            items.push(to_value(&item)?.into());
        }
        return Ok(Value::List(items));
    }
    if let Ok(dictionary) = object.cast::<PyDict>() {
        let mut table = Table::default();
        for (key, value) in dictionary {
            table.set(&key.extract::<String>()?, to_value(&value)?);
        }
        return Ok(Value::Table(table));
    }
    let type_name = object.get_type().name()?;
    Err(PyTypeError::new_err(format!(
        "a job cannot hold a value of the type {type_name}"
    )))
}

/// Writes a plain value as TOML on one line, as `--set` takes it.
#[pyfunction]
pub fn to_toml(value: &Bound<'_, PyAny>) -> PyResult<String> {
    Ok(to_value(value)?.to_string())
}
