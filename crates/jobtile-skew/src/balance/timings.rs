//! What was measured: a table of times at a few sizes, a table of one run's steps, or a recording.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::words::list;
use jobtile_formats::syntax::csv::{CsvTable, whole_number};

use super::curve::Point;
use crate::trace::Trace;
use crate::trace::steps::Steps;

const MAX_COMPONENTS: usize = 32;
/// The spellings of the columns of a table of sizes: the component, the cores and the seconds.
const COLUMNS: [&[&str]; 3] = [
    &["component", "name", "model", "program"],
    &[
        "cores",
        "core",
        "ncores",
        "cpus",
        "ranks",
        "tasks",
        "ntasks",
        "nproc",
        "nprocs",
        "processes",
        "pes",
    ],
    &[
        "seconds",
        "s",
        "sec",
        "secs",
        "time",
        "time_s",
        "time_seconds",
        "seconds_per_step",
        "cost",
    ],
];
/// The endings of the columns for the parts of a step that take no less time on more cores. Waiting is not among them.
const FIXED: [&str; 2] = ["_interpolate", "_send"];
/// The ending of the column for the part of a step that more cores shorten.
const SCALING: &str = "_compute";
const WAITING: &str = "_wait";

/// The seconds of one step of a component.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    /// The part that more cores shorten.
    pub scaling: f64,
    pub fixed: f64,
}

impl Step {
    /// The step's seconds when its scaling part is multiplied by `factor`.
    pub fn seconds(self, factor: f64) -> f64 {
        self.scaling * factor + self.fixed
    }
}

/// What was measured of one component.
#[derive(Clone, Debug, Default)]
pub struct Component {
    /// The times as they were given. Several at one size count as their mean.
    pub(super) measured: Vec<Point>,
    /// The steps of one run.
    pub(super) steps: Vec<Step>,
    /// The component's cores in that run.
    pub measured_cores: Option<u64>,
    pub(super) threads: u64,
}

/// What was measured of all components. `names` and `components` have the same order.
#[derive(Debug, Default)]
pub struct Timings {
    /// The name of each component.
    pub names: Vec<String>,
    /// The measurements of each component, in the order of `names`.
    pub components: Vec<Component>,
    /// How long the run with the steps took, if its waiting is known.
    pub(super) run_seconds: Option<f64>,
}

/// A name in the form in which names are compared: `Time (s)` becomes `time_s`.
fn plain(name: &str) -> String {
    name.to_lowercase()
        .split(|c: char| !c.is_alphanumeric())
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("_")
}

/// The position of the column that has the earliest of these spellings.
fn column(names: &[String], spellings: &[&str]) -> Option<usize> {
    spellings
        .iter()
        .find_map(|spelling| names.iter().position(|name| plain(name) == *spelling))
}

/// Whether these column names are those of a table with a row for each step.
fn has_steps(names: &[String]) -> bool {
    names.iter().any(|name| plain(name).ends_with(SCALING))
}

fn is_header(names: &[String]) -> bool {
    let known = COLUMNS
        .iter()
        .filter_map(|spellings| column(names, spellings));
    has_steps(names) || known.count() > 1
}

fn is_time_column(name: &str) -> bool {
    name.ends_with(SCALING)
        || name.ends_with(WAITING)
        || FIXED.iter().any(|suffix| name.ends_with(suffix))
}

/// The position of the column for one part of a component's steps.
fn part_column(columns: &[String], component: &str, suffix: &str) -> Option<usize> {
    let name = format!("{component}{suffix}");
    columns.iter().position(|column| *column == name)
}

/// The sum of a row's cells in those of the columns that exist.
fn sum_of(row: &[f64], columns: &[Option<usize>]) -> f64 {
    columns.iter().flatten().map(|at| row[*at]).sum()
}

impl Component {
    /// The mean time at each size that was measured, rising in cores.
    pub(super) fn points(&self) -> Vec<Point> {
        let mut sorted = self.measured.clone();
        sorted.sort_by(|a, b| a.cores.total_cmp(&b.cores));
        let mut means = Vec::new();
        for same_size in sorted.chunk_by(|a, b| a.cores == b.cores) {
            let total: f64 = same_size.iter().map(|point| point.seconds).sum();
            means.push(Point {
                cores: same_size[0].cores,
                seconds: total / same_size.len() as f64,
            });
        }
        means
    }
}

impl Timings {
    /// The component with this name, which is added if it is new.
    fn named(&mut self, name: &str) -> Result<&mut Component, Diagnostic> {
        if let Some(index) = self
            .names
            .iter()
            .position(|known| plain(known) == plain(name))
        {
            return Ok(&mut self.components[index]);
        }
        let index = self.names.len();
        if index == MAX_COMPONENTS {
            let message = format!("there are more than {MAX_COMPONENTS} components");
            return Err(Diagnostic::error(message).hint("check the table's columns"));
        }
        self.names.push(name.into());
        self.components.push(Component {
            threads: 1,
            ..Component::default()
        });
        Ok(&mut self.components[index])
    }

    /// Reads a table of times at a few sizes, or of one run's steps. Its header tells which.
    pub fn add_table(
        &mut self,
        source: &Arc<Source>,
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Diagnostic> {
        let table = CsvTable::read(source, is_header, diagnostics)?;
        let header = &table.header;
        let hint = "name the columns component, cores and seconds; or, for a row a step, NAME_compute for each component";
        if table.rows.is_empty() {
            return Err(header.error("the table has no rows below its header", hint));
        }
        if has_steps(&header.cells) {
            return self.add_steps(&table);
        }
        let found = COLUMNS.map(|spellings| column(&header.cells, spellings));
        if let [Some(name), Some(cores), Some(seconds)] = found {
            return self.add_sizes(&table, name, cores, seconds);
        }
        let mut missing = Vec::new();
        for (spellings, position) in COLUMNS.iter().zip(found) {
            if position.is_none() {
                missing.push(format!("`{}`", spellings[0]));
            }
        }
        Err(header.error(format!("the table lacks {}", list(missing)), hint))
    }

    fn add_sizes(
        &mut self,
        table: &CsvTable,
        name_column: usize,
        cores_column: usize,
        seconds_column: usize,
    ) -> Result<(), Diagnostic> {
        for (row, numbers) in table.rows.iter().zip(table.numbers(&[seconds_column])?) {
            let name = &row.cells[name_column];
            let cores = &row.cells[cores_column];
            let seconds = numbers[0];
            let Some(cores) = whole_number(cores).filter(|count| (1..1 << 32).contains(count))
            else {
                return Err(row.error(
                    format!("{cores:?} is no number of cores"),
                    "write a whole number of 1 or more",
                ));
            };
            if plain(name).is_empty() || seconds == 0.0 {
                return Err(row.error(
                    "this row has no component, or no time",
                    "fill it in, or remove the row",
                ));
            }
            if ["total", "totals", "sum"].contains(&plain(name).as_str()) {
                return Err(row.error(
                    "this row looks like a sum, not a component",
                    "remove it, or rename the component",
                ));
            }
            let component = self
                .named(name)
                .map_err(|error| error.at([row.span.clone()]))?;
            component.measured.push(Point {
                cores: cores as f64,
                seconds,
            });
        }
        Ok(())
    }

    fn add_steps(&mut self, table: &CsvTable) -> Result<(), Diagnostic> {
        if self
            .components
            .iter()
            .any(|component| !component.steps.is_empty())
        {
            return Err(table.header.error(
                "these are the steps of a second run",
                "give those of one, and the others as times at their sizes",
            ));
        }
        let mut positions = Vec::new();
        let mut columns = Vec::new();
        for (position, cell) in table.header.cells.iter().enumerate() {
            let name = plain(cell);
            if is_time_column(&name) {
                positions.push(position);
                columns.push(name);
            }
        }
        let rows = table.numbers(&positions)?;
        for name in columns
            .iter()
            .filter_map(|column| column.strip_suffix(SCALING))
        {
            let scaling = [part_column(&columns, name, SCALING)];
            let fixed = FIXED.map(|suffix| part_column(&columns, name, suffix));
            let steps: Vec<Step> = rows
                .iter()
                .map(|row| Step {
                    scaling: sum_of(row, &scaling),
                    fixed: sum_of(row, &fixed),
                })
                .collect();
            if let Some(waiting) = part_column(&columns, name, WAITING) {
                let whole_steps = rows
                    .iter()
                    .zip(&steps)
                    .map(|(row, step)| row[waiting] + step.scaling + step.fixed);
                let total: f64 = whole_steps.sum();
                self.run_seconds =
                    Some(self.run_seconds.map_or(total, |longest| total.max(longest)));
            }
            self.named(name)?.steps = steps;
        }
        Ok(())
    }

    /// Takes in a recording. A component is busy for as long as its busiest rank. The steps that count are those of the
    /// last recording.
    pub fn add_recording(&mut self, name: &str, trace: &Trace) -> Result<(), Diagnostic> {
        let steps = Steps::of(trace);
        let waits = trace.waits();
        // In a run that stops early, only the steps that all ranks have done are whole.
        let count = steps
            .ranks()
            .into_iter()
            .map(|rank| steps.count_of(rank))
            .min()
            .unwrap_or(0);
        for component in &mut self.components {
            component.steps.clear();
        }
        for (component_name, ranks) in trace.components() {
            let busy_by_rank: Vec<Vec<f64>> = ranks
                .iter()
                .map(|rank| steps.busy(trace, *rank, &waits[*rank as usize]))
                .collect();
            if ranks
                .iter()
                .any(|rank| !trace.ranks[*rank as usize].is_intact())
                || busy_by_rank.iter().all(Vec::is_empty)
            {
                let error = Diagnostic::error(format!(
                    "{name} does not show whole steps of {component_name}"
                ));
                return Err(error.hint("record a run that takes at least three coupled steps"));
            }
            let mut component_steps = Vec::new();
            for step in 0..count {
                let busy = busy_by_rank
                    .iter()
                    .filter_map(|busy| busy.get(step).copied());
                component_steps.push(Step {
                    scaling: busy.fold(1.0, f64::max) / 1e9,
                    fixed: 0.0,
                });
            }
            let total: f64 = component_steps.iter().map(|step| step.scaling).sum();
            let threads = u64::from(trace.ranks[ranks[0] as usize].threads.max(1));
            let cores = ranks.len() as u64 * threads;

            let component = self.named(component_name)?;
            component.steps = component_steps;
            component.measured_cores = Some(cores);
            component.threads = threads;
            component.measured.push(Point {
                cores: cores as f64,
                seconds: total / count as f64,
            });
        }
        self.run_seconds = Some(trace.end as f64 / 1e9);
        Ok(())
    }
}
