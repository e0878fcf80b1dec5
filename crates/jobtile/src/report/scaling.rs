//! How the time of a sweep's members falls as they get more cores: a table, and its plots.

use jobtile_core::job::{Key, Sweep};
use jobtile_formats::render::chart::{Axis, Chart, Line};
use jobtile_runtime::records::events::State;
use serde_json::{Map, Value};

use super::figures::{percent, time};
use super::model::{MemberReport, ScalingRow};
use crate::api::status::Status;

/// The bar of the greatest speed-up has so many characters.
const BAR_WIDTH: f64 = 20.0;
/// A chart has no colours for more.
const MAX_LINES: usize = 7;

/// Whether a sweep's key changes how the work is run, and not what the work is.
fn is_size(name: &str) -> bool {
    Sweep::size_key(name).is_some()
}

fn values_where(
    values: &Map<String, Value>,
    is_wanted: impl Fn(&str) -> bool,
) -> Map<String, Value> {
    let mut values = values.clone();
    values.retain(|name, _| is_wanted(name));
    values
}

/// Divides items into groups that have the same name, in the order in which the names first occur.
fn grouped<T>(
    items: impl Iterator<Item = T>,
    name_of: impl Fn(&T) -> String,
) -> Vec<(String, Vec<T>)> {
    let mut positions = std::collections::HashMap::new();
    let mut groups: Vec<(String, Vec<T>)> = Vec::new();
    for item in items {
        let name = name_of(&item);
        let position = *positions.entry(name.clone()).or_insert(groups.len());
        if position == groups.len() {
            groups.push((name, Vec::new()));
        }
        groups[position].1.push(item);
    }
    groups
}

/// A row for each member that has succeeded, if another has done the same work in another size.
pub fn rows(members: &[MemberReport]) -> Vec<ScalingRow> {
    let shapes_the_run = |name: &str| is_size(name) && name != Key::Walltime.name();
    let mut measured = Vec::new();
    for member in members
        .iter()
        .filter(|member| member.state == State::Succeeded)
    {
        if let (Some(cores), Some(seconds)) = (member.cores, member.elapsed_seconds)
            && member.values.keys().any(|name| shapes_the_run(name))
        {
            measured.push((member, cores, seconds.max(0.001)));
        }
    }
    let work = |(member, ..): &(&MemberReport, u64, f64)| {
        Value::from(values_where(&member.values, |name| !is_size(name))).to_string()
    };
    let mut rows = Vec::new();
    for (_, mut group) in grouped(measured.into_iter(), work) {
        if group.len() < 2 {
            continue;
        }
        group.sort_by_key(|(_, cores, _)| *cores);
        let (_, base_cores, base_seconds) = group[0];
        for (member, cores, seconds) in group {
            let speedup = base_seconds / seconds;
            rows.push(ScalingRow {
                id: member.id.clone(),
                values: member.values.clone(),
                cores,
                seconds,
                speedup,
                efficiency: speedup * base_cores as f64 / cores as f64,
                core_hours: cores as f64 * seconds / 3600.0,
            });
        }
    }
    rows
}

/// Writes a number with three significant digits, or more if it has more before its point.
fn three_digits(number: f64) -> String {
    let decimals = (2.0 - number.max(1e-9).log10().floor()).max(0.0) as usize;
    format!("{number:.decimals$}")
}

/// The table with its headings. `with_bars` adds a plot of the speed-up, for a terminal.
pub fn table(rows: &[ScalingRow], with_bars: bool) -> Vec<Vec<String>> {
    let headings = [
        "member",
        "values",
        "cores",
        "time",
        "core-hours",
        "efficiency",
        "speed-up",
    ];
    let mut table = vec![headings.map(String::from).to_vec()];
    let greatest = rows.iter().map(|row| row.speedup).fold(0.0, f64::max);
    let width = format!("{greatest:.2}").len();
    for row in rows {
        let mut speedup = format!("{:.2}", row.speedup);
        if with_bars {
            let bar = "#".repeat((row.speedup / greatest * BAR_WIDTH).round().max(1.0) as usize);
            speedup = format!("{speedup:width$} {bar}");
        }
        table.push(vec![
            row.id.clone(),
            Status::describe_values(&row.values),
            row.cores.to_string(),
            time(row.seconds),
            three_digits(row.core_hours),
            percent(row.efficiency),
            speedup,
        ]);
    }
    table
}

/// The plots of the speed-up and of the time over the cores.
pub fn charts(rows: &[ScalingRow]) -> Vec<String> {
    // A line follows the size that takes the most values, and all other keys tell the lines apart.
    let names = rows.iter().take(1).flat_map(|row| row.values.keys());
    let value_count =
        |name: &&String| grouped(rows.iter(), |row| row.values[*name].to_string()).len();
    let sizes = names.filter(|name| is_size(name) && *name != Key::Walltime.name());
    let Some(followed) = sizes.min_by_key(|name| std::cmp::Reverse(value_count(name))) else {
        return Vec::new();
    };
    let is_other = |name: &str| name != followed && name != Key::Walltime.name();
    let groups = grouped(rows.iter(), |row| {
        Status::describe_values(&values_where(&row.values, is_other))
    });
    let lines = |figure: &dyn Fn(&ScalingRow) -> f64| -> Vec<Line> {
        let line = |(name, rows): &(String, Vec<&ScalingRow>)| Line {
            name: if name.is_empty() {
                "measured".into()
            } else {
                name.clone()
            },
            points: rows
                .iter()
                .map(|row| (row.cores as f64, figure(row)))
                .collect(),
        };
        groups.iter().take(MAX_LINES).map(line).collect()
    };

    let mut speedups = lines(&|row| row.speedup);
    let base = rows[0].cores as f64;
    let most = rows.iter().map(|row| row.cores).max().unwrap_or(1) as f64;
    speedups.push(Line {
        name: "ideal".into(),
        points: vec![(base, 1.0), (most, most / base)],
    });
    let longest = rows.iter().map(|row| row.seconds).fold(0.0, f64::max);
    let (time_axis, seconds_per_unit) = Axis::of_seconds("time", longest);
    let charts = [
        ("Speed-up", Axis::of_numbers("times as fast"), speedups),
        (
            "Time",
            time_axis,
            lines(&|row| row.seconds / seconds_per_unit),
        ),
    ];
    let draw = |(title, y, lines): (&str, Axis, Vec<Line>)| {
        let x = Axis::of_counts("cores");
        Chart {
            title: title.into(),
            x,
            y,
            lines,
        }
        .draw()
    };
    charts.map(draw).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_member_is_compared_with_the_smallest_that_did_the_same_work() {
        let member = |mesh: &str, cores: u64, seconds, state| MemberReport {
            id: format!("{mesh}{cores}"),
            state,
            values: Map::from_iter([
                ("mesh".into(), mesh.into()),
                ("processes".into(), cores.to_string().into()),
            ]),
            elapsed_seconds: Some(seconds),
            cores: Some(cores),
            busy: None,
            peak_memory_bytes: None,
        };
        let rows = rows(&[
            member("a", 8, 900.0, State::Succeeded),
            member("a", 2, 1800.0, State::Succeeded),
            member("a", 1, 3.0, State::Failed),
            member("b", 1, 3600.0, State::Succeeded),
            member("b", 4, 900.0, State::Succeeded),
            member("c", 4, 900.0, State::Succeeded),
        ]);
        let figures: Vec<_> = rows
            .iter()
            .map(|row| (&*row.id, row.speedup, row.efficiency, row.core_hours))
            .collect();
        assert_eq!(
            figures,
            [
                ("a2", 1.0, 1.0, 1.0),
                ("a8", 2.0, 0.5, 2.0),
                ("b1", 1.0, 1.0, 1.0),
                ("b4", 4.0, 1.0, 1.0)
            ]
        );
        assert!(charts(&rows)[0].contains("mesh=b"));
    }
}
