//! Finds the steps in which some ranks work far longer than they usually do: once, or every so many steps.

use std::collections::BTreeMap;

use super::finding::{Finding, MATERIAL, Shape};
use super::table::{Cure, Table};
use crate::statistics::{median, quantile, sampled_median};

/// More delays of a like size than this are noise, and not each a cause.
const MAX_ONE_OFFS: usize = 3;
/// A rank is named if its delay is this share of the longest.
const NAMED: f32 = 0.3;

/// How late the latest rank was in each column, against its own usual work.
pub struct Spikes {
    /// By how much each row usually passes the median.
    levels: Vec<f32>,
    delays: Vec<f32>,
    latest: Vec<usize>,
    /// The columns whose delays stand out, rising.
    columns: Vec<usize>,
}

/// The columns that are `period` from a neighbour, if most are and they span much of the run. Spans of a history hold
/// a whole number of periods only by chance, so there the gaps may differ by `slack`.
fn evenly_spaced(columns: &[usize], all: usize, slack: usize) -> Option<(Vec<usize>, usize)> {
    let gaps: Vec<usize> = columns.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let period = median(gaps.iter().map(|gap| *gap as f32)) as usize;
    let tolerance = slack.max(if gaps.len() >= 4 { period / 8 } else { 0 });
    let is_even = |gap: &usize| gap.abs_diff(period) <= tolerance;
    let even = gaps.iter().filter(|gap| is_even(gap)).count();
    if period < 2 + slack || even < 2 || 3 * even < 2 * gaps.len() || 2 * (even + 2) * period < all
    {
        return None;
    }
    let mut kept = Vec::new();
    for (position, column) in columns.iter().enumerate() {
        if gaps[position.saturating_sub(1)..gaps.len().min(position + 1)]
            .iter()
            .any(is_even)
        {
            kept.push(*column);
        }
    }
    Some((kept, period))
}

/// The work that a row with this level would have in a column without a delay.
fn expected(table: &Table<'_>, level: f32, column: usize) -> f32 {
    let usual = table.usual[column];
    usual + level.max(level * usual / table.usual_step.max(level).max(1.0))
}

impl Spikes {
    pub fn of(table: &Table<'_>) -> Self {
        let count = table.columns();
        let mut spikes = Self {
            levels: Vec::new(),
            delays: vec![0.0; count],
            latest: vec![0; count],
            columns: Vec::new(),
        };
        for row in 0..table.row_count() {
            let cells = table.row(row);
            let level =
                sampled_median(count, |column| cells[column] - table.usual[column]).max(0.0);
            // The ups and downs of a rank that always has more work are a part of that.
            let min_factor = if level > 0.5 * table.usual_step {
                3.0
            } else {
                1.0
            };
            for (column, work) in cells.iter().enumerate() {
                if work - table.usual[column] <= spikes.delays[column] {
                    continue;
                }
                let expected = expected(table, level, column);
                if work - expected > spikes.delays[column] && *work > min_factor * expected {
                    spikes.delays[column] = work - expected;
                    spikes.latest[column] = row;
                }
            }
            spikes.levels.push(level);
        }
        let noise = quantile(&mut spikes.delays.clone(), 0.3);
        let stands_out =
            |column: &usize| spikes.delays[*column] > 3.0 * noise + 0.1 * table.usual[*column];
        spikes.columns = (0..count).filter(stands_out).collect();
        spikes
    }

    /// The rows that are late in some columns, and the longest that any is in all of them.
    fn late_rows(&self, table: &Table<'_>, columns: &[usize]) -> (Vec<usize>, f64) {
        let mut delays = Vec::with_capacity(table.row_count());
        for (row, level) in self.levels.iter().enumerate() {
            let delay = |column: &usize| table.row(row)[*column] - expected(table, *level, *column);
            delays.push(columns.iter().map(delay).sum::<f32>());
        }
        let longest = delays.iter().copied().fold(0.0, f32::max);
        let rows = (0..delays.len()).filter(|row| delays[*row] > NAMED * longest);
        (rows.collect(), longest.into())
    }

    /// Whether the latest row of one column is late in another too.
    fn is_same_delay(&self, table: &Table<'_>, column: usize, other: usize) -> bool {
        let row = self.latest[column];
        table.row(row)[other] - expected(table, self.levels[row], other)
            > NAMED * self.delays[other]
    }

    /// Some columns, and their neighbours that the same delays reach into. A step need not end where a delay does.
    fn with_neighbours(&self, table: &Table<'_>, columns: &[usize]) -> Vec<usize> {
        let mut all = columns.to_vec();
        for &column in columns {
            let neighbours = [column.wrapping_sub(1), column + 1].into_iter();
            all.extend(neighbours.filter(|other| {
                self.columns.binary_search(other).is_ok()
                    && self.is_same_delay(table, column, *other)
            }));
        }
        all.sort_unstable();
        all.dedup();
        all
    }

    fn cure(&self, table: &Table<'_>, rows: &[usize], columns: &[usize]) -> Cure {
        table.cut(rows.iter().copied(), |row, column, work| {
            match columns.binary_search(&column) {
                Ok(_) => expected(table, self.levels[row], column),
                Err(_) => work,
            }
        })
    }

    /// Finds a delay that comes back at even intervals, and takes its columns out.
    pub fn periodic(&mut self, table: &Table<'_>) -> Option<(Finding, Cure)> {
        let mut sizes: Vec<f32> = self
            .columns
            .iter()
            .map(|column| self.delays[*column])
            .collect();
        sizes.sort_unstable_by(|a, b| b.total_cmp(a));
        let mut found = None;
        // A few other delays may be larger than those of the period.
        for size in [2, 5, sizes.len() / 4]
            .into_iter()
            .filter_map(|position| sizes.get(position))
        {
            let mut columns: Vec<usize> = self
                .columns
                .iter()
                .copied()
                .filter(|column| self.delays[*column] > 0.4 * size)
                .collect();
            columns.dedup_by(|next, column| {
                *next == *column + 1 && self.is_same_delay(table, *column, *next)
            });
            let mut by_row: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
            for column in &columns {
                by_row
                    .entry(self.latest[*column])
                    .or_default()
                    .push(*column);
            }
            let of_one_row = by_row
                .into_values()
                .find(|own| 2 * own.len() > columns.len());
            let spaced = |columns: &[usize]| {
                evenly_spaced(columns, table.columns(), usize::from(table.work.is_coarse))
            };
            found = found
                .or_else(|| spaced(&columns))
                .or_else(|| spaced(&of_one_row?));
        }
        let (columns, period) = found?;
        let reached = self.with_neighbours(table, &columns);
        self.columns
            .retain(|column| reached.binary_search(column).is_err());
        let (mut rows, _) = self.late_rows(table, &columns);
        // Another rank may be late each time.
        if columns
            .iter()
            .filter(|column| rows.contains(&self.latest[**column]))
            .count()
            * 3
            < columns.len() * 2
        {
            rows.extend(columns.iter().map(|column| self.latest[*column]));
            rows.sort_unstable();
            rows.dedup();
        }
        let cure = self.cure(table, &rows, &reached);
        let delay = reached
            .iter()
            .map(|column| f64::from(self.delays[*column]))
            .sum::<f64>()
            / columns.len() as f64;
        Some((
            Finding::about(
                table.work,
                &rows,
                Shape::Periodic {
                    columns,
                    period,
                    delay,
                },
            ),
            cure,
        ))
    }

    /// The runs of neighbouring columns with delays of the same rank, each with their sum, the largest first.
    fn bursts(&self, table: &Table<'_>) -> Vec<(&[usize], f32)> {
        let is_same = |a: &usize, b: &usize| {
            let (first, second) = (self.delays[*a], self.delays[*b]);
            // Ranks' spans do not end together, so what they did at one time may be in two.
            let is_one_delay = table.work.is_coarse || self.is_same_delay(table, *a, *b);
            a + 1 == *b && first.max(second) < 20.0 * first.min(second) && is_one_delay
        };
        let mut bursts = Vec::new();
        for columns in self.columns.chunk_by(is_same) {
            bursts.push((
                columns,
                columns
                    .iter()
                    .map(|column| self.delays[*column])
                    .sum::<f32>(),
            ));
        }
        bursts.sort_by(|a, b| b.1.total_cmp(&a.1));
        bursts
    }

    /// Finds the delays that happened once, in a run of this length. Those of the same ranks are one finding.
    pub fn one_offs(&self, table: &Table<'_>, length: f64) -> Vec<(Finding, Cure)> {
        let bursts = self.bursts(table);
        let noise = bursts.get(MAX_ONE_OFFS).map_or(0.0, |(_, delay)| *delay);
        let mut by_rows: BTreeMap<Vec<usize>, (Vec<usize>, f64)> = BTreeMap::new();
        for (columns, delay) in bursts.into_iter().take(MAX_ONE_OFFS) {
            let (rows, longest) = self.late_rows(table, columns);
            let is_short = columns.len() <= 4.max(table.columns() / 8);
            if is_short && delay > 2.5 * noise && longest > 0.5 * MATERIAL * length {
                let (all_columns, total) = by_rows.entry(rows).or_default();
                all_columns.extend(columns);
                *total += longest;
            }
        }
        let mut found = Vec::new();
        for (rows, (mut columns, delay)) in by_rows {
            columns.sort_unstable();
            let cure = self.cure(table, &rows, &columns);
            found.push((
                Finding::about(table.work, &rows, Shape::OneOff { columns, delay }),
                cure,
            ));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_survives_a_stray_delay_and_is_not_found_in_chance() {
        let columns = [3, 13, 23, 27, 33, 43, 53, 63];
        assert_eq!(
            evenly_spaced(&columns, 70, 0),
            Some((vec![3, 13, 23, 33, 43, 53, 63], 10))
        );
        assert_eq!(evenly_spaced(&[3, 20, 39], 50, 0), None);
        assert_eq!(evenly_spaced(&[3, 5, 7], 500, 0), None);
    }
}
