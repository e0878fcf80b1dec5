//! The best split of cores, from tables and recordings.

use std::fmt;
use std::path::PathBuf;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::fields::choice;
use jobtile_core::value::Value;
use jobtile_core::words::list;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_skew::balance::{self as model, CurveModel, Layout, Question, Timings};
use serde::{Serialize, Serializer};

use super::{Format, about, bad_option, recording, unsupported};

/// The options of a [`Balance`].
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct BalanceOptions {
    /// The cores to split. Without them, a run whose steps were measured is only assessed.
    pub cores: Option<u64>,
    /// How the components share the cores: `a+b` take turns on the same cores, and `max(a,b)` run side by side, which
    /// is the default.
    pub layout: Option<String>,
    /// The number of which each component's cores must be a multiple: `8` for all components, or `atm=4,ocn=2`.
    pub multiple_of: Option<String>,
    /// The cores of the run in a table of steps, as in `atm=384,ocn=229`.
    pub measured_on: Option<String>,
    /// How times are estimated between and beyond the measured sizes: `cime`, which is the default, `linear` or
    /// `measured`.
    pub model: Option<String>,
}

impl BalanceOptions {
    fn question(&self, mut timings: Timings) -> Result<Question> {
        let sizes = per_component("--measured-on", self.measured_on.as_deref(), &timings.names)?;
        for (component, size) in timings.components.iter_mut().zip(sizes) {
            component.measured_cores = size.or(component.measured_cores);
        }
        let multiples =
            per_component("--multiple-of", self.multiple_of.as_deref(), &timings.names)?;
        let layout =
            Layout::read(self.layout.as_deref(), &timings.names).map_err(Error::bad_input)?;
        let model = match &self.model {
            Some(name) => {
                choice(&CurveModel::ALL)(&Value::Text(name.clone())).map_err(about("--model"))?
            }
            None => CurveModel::Cime,
        };
        Ok(Question {
            timings,
            layout,
            cores: self.cores,
            multiples: multiples
                .iter()
                .map(|multiple| multiple.unwrap_or(1))
                .collect(),
            model,
        })
    }
}

/// Reads an option such as `8` or `8,atm=4`, and gives the number for each component that it has one for.
fn per_component(option: &str, text: Option<&str>, names: &[String]) -> Result<Vec<Option<u64>>> {
    let mut numbers = vec![None; names.len()];
    let Some(text) = text else {
        return Ok(numbers);
    };
    let mut default = None;
    for part in text.split(',') {
        let (name, number) = match part.split_once('=') {
            Some((name, number)) => (Some(name.trim()), number),
            None => (None, part),
        };
        let Ok(number @ 1..) = number.trim().parse::<u32>() else {
            let hint = "write a number of 1 or more, or NAME=NUMBER,...";
            return Err(bad_option(option, format!("has `{part}`"), hint));
        };
        let Some(name) = name else {
            default = Some(u64::from(number));
            continue;
        };
        let Some(position) = names
            .iter()
            .position(|known| known.eq_ignore_ascii_case(name))
        else {
            let fault = format!("has `{part}`, which names no component");
            return Err(bad_option(
                option,
                fault,
                &format!("there are {}", list(names)),
            ));
        };
        numbers[position] = Some(u64::from(number));
    }
    Ok(numbers.iter().map(|number| number.or(default)).collect())
}

fn read_timings(inputs: &[PathBuf], tell: Tell<'_>) -> Result<Timings> {
    let mut timings = Timings::default();
    let mut warnings = Diagnostics::default();
    for path in inputs {
        let added = if path.is_dir() {
            let trace = recording::load(path, tell)?;
            timings.add_recording(&path.to_string_lossy(), &trace)
        } else {
            let source = files::read_source(path).map_err(Error::bad_input)?;
            timings.add_table(&source, &mut warnings)
        };
        added.map_err(Error::bad_input)?;
    }
    emit(tell, warnings.0);
    if timings.names.is_empty() {
        let error =
            Diagnostic::error("there are no timings").hint("name a CSV file or a recording");
        return Err(Error::bad_input(error));
    }
    Ok(timings)
}

/// The best split of cores between the components of a coupled model.
pub struct Balance(model::Balance);

impl Balance {
    /// Finds the best split. Each input is a CSV file of timings, or the directory of a recording. Where the answer
    /// rests on extrapolation, that is told.
    pub fn of(inputs: &[PathBuf], options: &BalanceOptions, tell: Tell<'_>) -> Result<Self> {
        let question = options.question(read_timings(inputs, tell)?)?;
        let answer = question.answer().map_err(Error::bad_input)?;
        let balance = answer.map_err(Error::refused)?;
        emit(tell, balance.remarks());
        Ok(Self(balance))
    }

    /// The name and the cores of each component in the layout. The cores are `None` in a run that is only assessed,
    /// if its table does not give them.
    pub fn cores(&self) -> impl Iterator<Item = (&str, Option<u64>)> {
        self.0.split()
    }

    /// The mean seconds of a step of the whole model.
    pub fn seconds_per_step(&self) -> f64 {
        self.0.seconds_per_step()
    }

    /// The number of cores that no component gets.
    pub fn idle_cores(&self) -> u64 {
        self.0.idle()
    }

    /// Writes the split as text, JSON or a job in TOML. Any other format is an error, and so is a job whose sizes are
    /// not known.
    pub fn render(&self, format: Format) -> Result<String> {
        match format {
            Format::Text => Ok(self.0.text()),
            Format::Json => Ok(format!("{:#}\n", self.0.json())),
            Format::Toml => self.0.job().ok_or_else(|| {
                bad_option(
                    "--measured-on",
                    "is needed to write a job",
                    "add it, and --cores",
                )
            }),
            other => Err(unsupported(other)),
        }
    }
}

impl Serialize for Balance {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.0.json().serialize(serializer)
    }
}

impl fmt::Debug for Balance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Balance")
            .field("cores", &self.cores().collect::<Vec<_>>())
            .field("seconds_per_step", &self.seconds_per_step())
            .finish_non_exhaustive()
    }
}

/// The best split of cores between components; also as a job in TOML. It renders [`Balance::of`].
pub fn balance(
    inputs: &[PathBuf],
    options: &BalanceOptions,
    format: Format,
    tell: Tell<'_>,
) -> Result<String> {
    Balance::of(inputs, options, tell)?.render(format)
}
