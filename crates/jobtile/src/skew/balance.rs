//! The best split of cores, from tables and recordings.

use std::path::PathBuf;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, ValueError};
use jobtile_core::fields::choice;
use jobtile_core::value::Value;
use jobtile_core::words::list;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_skew::balance::{Layout, Model, Question, Timings};

use super::{Format, about, recording};

/// The options of [`balance`].
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct BalanceOptions {
    /// The cores to split. Without them, a run whose steps were measured is only assessed.
    pub cores: Option<u64>,
    /// `a+b` take turns on the same cores, and `max(a,b)` run side by side, which is the default.
    pub layout: Option<String>,
    /// `8` for all components, or `atm=4,ocn=2`.
    pub multiple_of: Option<String>,
    /// The cores of the run in a table of steps, as in `atm=384,ocn=229`.
    pub measured_on: Option<String>,
    /// `cime`, `linear` or `measured`.
    pub model: Option<String>,
}

/// A number for each component that the text has one for.
fn by_component(
    text: Option<&str>,
    names: &[String],
) -> std::result::Result<Vec<Option<u64>>, ValueError> {
    let (mut common, mut own) = (None, vec![None; names.len()]);
    for part in text.into_iter().flat_map(|text| text.split(',')) {
        let (name, number) = part
            .split_once('=')
            .map_or((None, part), |(name, number)| (Some(name.trim()), number));
        let number = number
            .trim()
            .parse::<u32>()
            .ok()
            .filter(|number| *number > 0)
            .map(u64::from);
        let number = number.ok_or_else(|| {
            ValueError::new(
                format!("has `{part}`"),
                "write a number of 1 or more, or NAME=NUMBER,...",
            )
        })?;
        match name.map(|name| {
            names
                .iter()
                .position(|known| known.eq_ignore_ascii_case(name))
        }) {
            None => common = Some(number),
            Some(Some(position)) => own[position] = Some(number),
            Some(None) => {
                return Err(ValueError::new(
                    format!("has `{part}`, which names no component"),
                    format!("there are {}", list(names)),
                ));
            }
        }
    }
    Ok(own.into_iter().map(|own| own.or(common)).collect())
}

/// The best split of cores between components; also as a job in TOML. Each input is a CSV file of timings, or the folder
/// of a recording. Where the answer rests on extrapolation, that is told.
pub fn balance(
    inputs: &[PathBuf],
    options: &BalanceOptions,
    format: Format,
    tell: Tell<'_>,
) -> Result<String> {
    let (mut timings, mut warnings) = (Timings::default(), Diagnostics::default());
    for path in inputs {
        let added = match path.is_dir() {
            true => timings.add_recording(&path.to_string_lossy(), &recording::load(path, tell)?),
            false => files::read_source(path)
                .and_then(|source| timings.add_table(&source, &mut warnings)),
        };
        added.map_err(Error::bad_input)?;
    }
    emit(tell, warnings.0);
    if timings.names.is_empty() {
        return Err(Error::bad_input(
            Diagnostic::error("there are no timings").hint("name a CSV file or a recording"),
        ));
    }
    let sizes = by_component(options.measured_on.as_deref(), &timings.names)
        .map_err(about("--measured-on"))?;
    timings
        .components
        .iter_mut()
        .zip(sizes)
        .for_each(|(component, size)| component.steps_on = size.or(component.steps_on));
    let multiples = by_component(options.multiple_of.as_deref(), &timings.names)
        .map_err(about("--multiple-of"))?;
    let question = Question {
        layout: Layout::read(options.layout.as_deref(), &timings.names)
            .map_err(Error::bad_input)?,
        multiples: multiples
            .into_iter()
            .map(|multiple| multiple.unwrap_or(1))
            .collect(),
        model: options
            .model
            .clone()
            .map_or(Ok(Model::Cime), |name| {
                choice(&Model::ALL)(&Value::Text(name))
            })
            .map_err(about("--model"))?,
        cores: options.cores,
        timings,
    };
    let balance = question
        .answer()
        .map_err(Error::bad_input)?
        .map_err(Error::refused)?;
    emit(tell, balance.remarks());
    match format {
        Format::Text => Ok(balance.text()),
        Format::Json => Ok(balance.json()),
        Format::Toml => balance.job().ok_or_else(|| {
            about("--measured-on")(ValueError::new(
                "is needed to write a job",
                "add it, and --cores",
            ))
        }),
        other => other.refused(),
    }
}
