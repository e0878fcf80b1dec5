//! What was measured: a table of times at a few sizes, a table of one run's steps, or a recording.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_formats::sheet::{Sheet, whole_number};

use super::curve::Point;
use crate::trace::Trace;
use crate::trace::steps::Steps;

const MAX_COMPONENTS: usize = 32;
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
/// The parts of a step that take no less time on more cores. Waiting is no part of it.
const FIXED: [&str; 2] = ["_interpolate", "_send"];
const SCALING: &str = "_compute";

#[derive(Clone, Debug, Default)]
pub struct Component {
    /// As they were given. Several at one size count as their mean.
    pub(super) measured: Vec<Point>,
    /// For each step of one run, the seconds that more cores shorten, and the rest.
    pub(super) steps: Vec<(f64, f64)>,
    /// Its size in that run.
    pub steps_on: Option<u64>,
    pub(super) threads: u64,
}

#[derive(Debug, Default)]
pub struct Timings {
    pub names: Vec<String>,
    pub components: Vec<Component>,
    /// How long the run with the steps took, if its waiting is known.
    pub(super) run_seconds: Option<f64>,
}

/// `Time (s)` is `time_s`.
fn plain(name: &str) -> String {
    name.to_lowercase()
        .split(|c: char| !c.is_alphanumeric())
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("_")
}

fn column(names: &[String], spellings: &[&str]) -> Option<usize> {
    spellings
        .iter()
        .find_map(|spelling| names.iter().position(|name| plain(name) == *spelling))
}

impl Component {
    pub(super) fn points(&self) -> Vec<Point> {
        let mut all = self.measured.clone();
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mean = |same: &[Point]| {
            (
                same[0].0,
                same.iter().map(|point| point.1).sum::<f64>() / same.len() as f64,
            )
        };
        all.chunk_by(|a, b| a.0 == b.0).map(mean).collect()
    }
}

impl Timings {
    fn named(&mut self, name: &str) -> Result<&mut Component, Diagnostic> {
        let known = self
            .names
            .iter()
            .position(|known| plain(known) == plain(name));
        if known.is_none() && self.names.len() == MAX_COMPONENTS {
            return Err(Diagnostic::error(format!(
                "there are more than {MAX_COMPONENTS} components"
            ))
            .hint("check the table's columns"));
        } else if known.is_none() {
            self.names.push(name.into());
            self.components.push(Component {
                threads: 1,
                ..Component::default()
            });
        }
        Ok(&mut self.components[known.unwrap_or(self.names.len() - 1)])
    }

    pub fn add_table(
        &mut self,
        source: &Arc<Source>,
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Diagnostic> {
        let has_steps = |names: &[String]| names.iter().any(|name| plain(name).ends_with(SCALING));
        let is_header = |names: &[String]| {
            has_steps(names)
                || COLUMNS
                    .iter()
                    .filter(|one| column(names, one).is_some())
                    .count()
                    > 1
        };
        let sheet = Sheet::read(source, is_header, diagnostics)?;
        let cure = "name the columns component, cores and seconds; or, for a row a step, NAME_compute for each component";
        match COLUMNS.map(|spellings| column(&sheet.header.cells, spellings)) {
            _ if sheet.rows.is_empty() => Err(sheet
                .header
                .error("the table has no rows below its header", cure)),
            _ if has_steps(&sheet.header.cells) => self.add_steps(&sheet),
            [Some(name), Some(cores), Some(seconds)] => {
                self.add_sizes(&sheet, [name, cores, seconds])
            }
            found => {
                let missing = COLUMNS
                    .iter()
                    .zip(found)
                    .filter(|(_, at)| at.is_none())
                    .map(|(names, _)| format!("`{}`", names[0]));
                Err(sheet.header.error(
                    format!("the table lacks {}", jobtile_core::words::list(missing)),
                    cure,
                ))
            }
        }
    }

    fn add_sizes(
        &mut self,
        sheet: &Sheet,
        [name, cores, seconds]: [usize; 3],
    ) -> Result<(), Diagnostic> {
        for (row, seconds) in sheet.rows.iter().zip(sheet.numbers(&[seconds])?) {
            let count =
                whole_number(&row.cells[cores]).filter(|count| (1..1 << 32).contains(count));
            let count = count.ok_or_else(|| {
                row.error(
                    format!("{:?} is no number of cores", row.cells[cores]),
                    "write a whole number of 1 or more",
                )
            })?;
            if plain(&row.cells[name]).is_empty() || seconds[0] == 0.0 {
                return Err(row.error(
                    "this row has no component, or no time",
                    "fill it in, or remove the row",
                ));
            }
            if ["total", "totals", "sum"].contains(&plain(&row.cells[name]).as_str()) {
                return Err(row.error(
                    "this row looks like a sum, not a component",
                    "remove it, or rename the component",
                ));
            }
            self.named(&row.cells[name])
                .map_err(|error| error.at([row.span.clone()]))?
                .measured
                .push((count as f64, seconds[0]));
        }
        Ok(())
    }

    fn add_steps(&mut self, sheet: &Sheet) -> Result<(), Diagnostic> {
        if self.components.iter().any(|one| !one.steps.is_empty()) {
            return Err(sheet.header.error(
                "these are the steps of a second run",
                "give those of one, and the others as times at their sizes",
            ));
        }
        let columns: Vec<String> = sheet.header.cells.iter().map(|name| plain(name)).collect();
        let is_time = |name: &String| {
            [SCALING, "_wait"]
                .iter()
                .chain(&FIXED)
                .any(|ending| name.ends_with(ending))
        };
        let used: Vec<usize> = (0..columns.len())
            .filter(|at| is_time(&columns[*at]))
            .collect();
        let rows = sheet.numbers(&used)?;
        for name in columns.iter().filter_map(|name| name.strip_suffix(SCALING)) {
            let place = |ending: &str| {
                used.iter()
                    .position(|at| columns[*at] == format!("{name}{ending}"))
            };
            let (scaling, fixed) = ([place(SCALING)], FIXED.map(place));
            let sum = |row: &[f64], places: &[Option<usize>]| {
                places.iter().flatten().map(|at| row[*at]).sum::<f64>()
            };
            let steps: Vec<(f64, f64)> = rows
                .iter()
                .map(|row| (sum(row, &scaling), sum(row, &fixed)))
                .collect();
            let whole = place("_wait").map(|wait| {
                rows.iter()
                    .zip(&steps)
                    .map(|(row, step)| row[wait] + step.0 + step.1)
                    .sum()
            });
            self.run_seconds = whole.into_iter().chain(self.run_seconds).reduce(f64::max);
            self.named(name)?.steps = steps;
        }
        Ok(())
    }

    /// A component is busy for as long as its busiest rank. The steps are those of the last recording.
    pub fn add_recording(&mut self, name: &str, trace: &Trace) -> Result<(), Diagnostic> {
        let (steps, waits) = (Steps::of(trace), trace.waits());
        self.components.iter_mut().for_each(|one| one.steps.clear());
        for (component, ranks) in trace.components() {
            let each: Vec<Vec<f64>> = ranks
                .iter()
                .map(|rank| steps.busy(trace, *rank, &waits[*rank as usize]))
                .collect();
            if !trace.is_whole() || each.iter().all(Vec::is_empty) {
                let error =
                    Diagnostic::error(format!("{name} does not show whole steps of {component}"));
                return Err(
                    error.hint("record a run that takes at least three coupled steps, and ends")
                );
            }
            let busy = (0..steps.count as usize).map(|step| {
                each.iter()
                    .filter_map(|own| own.get(step))
                    .fold(1.0, |most, own| own.max(most))
                    / 1e9
            });
            let own = self.named(component)?;
            (own.steps, own.threads) = (
                busy.map(|seconds| (seconds, 0.0)).collect(),
                trace.ranks[ranks[0] as usize].threads.max(1).into(),
            );
            let cores = ranks.len() as u64 * own.threads;
            own.measured.push((
                cores as f64,
                own.steps.iter().map(|step| step.0).sum::<f64>() / f64::from(steps.count),
            ));
            own.steps_on = Some(cores);
        }
        self.run_seconds = Some(trace.end as f64 / 1e9);
        Ok(())
    }
}
