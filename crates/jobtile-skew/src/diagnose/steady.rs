//! Finds the ranks that have more work than most, or less, over the whole run.

use super::finding::{Finding, Shape};
use super::table::{Cure, Table};
use crate::statistics::{median, sum};

/// A slow rank passes the median by this share at least, and an idle one falls short of it by the second.
const SLOW: f64 = 0.03;
const IDLE: f64 = 0.15;
/// A gap between two ranks' totals sets a group apart if it is this share of the way from the median to the extreme.
const GAP: f64 = 0.15;
/// A difference must be this many standard errors to be more than chance.
const SIGNIFICANT: f64 = 3.0;
/// No core is this many times slower than another, so such a rank has more work, which has to go somewhere.
const OVERLOADED: f64 = 5.0;

/// The rows whose values stand out above the lower median, by at least `least`.
fn outliers(values: &[f64], least: f64) -> Vec<usize> {
    let mut rows: Vec<usize> = (0..values.len()).collect();
    rows.sort_by(|a, b| values[*a].total_cmp(&values[*b]));
    let middle = (rows.len() - 1) / 2;
    let value = |position: usize| values[rows[position]];
    let wide = GAP * (value(rows.len() - 1) - value(middle));
    let mut candidates = (middle + 1..rows.len())
        .filter(|position| value(*position) - value(middle) > least.max(wide));
    let first = candidates
        .clone()
        .find(|position| value(*position) - value(position - 1) >= wide);
    let mut outliers = rows[first.or(candidates.next()).unwrap_or(rows.len())..].to_vec();
    outliers.sort_unstable();
    outliers
}

/// The median of some rows' totals, or the greater of the two middle ones.
fn median_of(totals: &[f64], rows: impl Iterator<Item = usize>) -> f64 {
    -f64::from(median(rows.map(|row| -totals[row] as f32)))
}

/// Some rows, and how their work compares with that of the others.
struct Group {
    rows: Vec<usize>,
    total: f64,
    others_total: f64,
}

impl Group {
    /// The group, unless it is empty or its difference from the others may be chance.
    fn of(table: &Table<'_>, totals: &[f64], rows: Vec<usize>) -> Option<Self> {
        if rows.is_empty() {
            return None;
        }
        let total = median_of(totals, rows.iter().copied());
        let others_total = median_of(
            totals,
            (0..totals.len()).filter(|row| rows.binary_search(row).is_err()),
        );
        let error = median(rows.iter().map(|row| standard_error(table, *row)));
        let is_sure =
            table.columns() < 4 || (total - others_total).abs() > SIGNIFICANT * f64::from(error);
        is_sure.then_some(Self {
            rows,
            total,
            others_total,
        })
    }

    fn ratio(&self) -> f64 {
        self.total / self.others_total.max(1.0)
    }
}

/// By how much a row's total would vary if its excess in each column were drawn by chance.
fn standard_error(table: &Table<'_>, row: usize) -> f32 {
    let mean = table.excess(row).map(f64::from).sum::<f64>() / table.columns() as f64;
    let squares: f64 = table
        .excess(row)
        .map(|excess| (f64::from(excess) - mean).powi(2))
        .sum();
    squares.sqrt() as f32
}

/// The number of columns in which a row passes the usual by a good part of its mean excess.
fn late_columns(table: &Table<'_>, row: usize, excess: f64) -> usize {
    let least = (0.2 * excess / table.columns() as f64) as f32;
    table.excess(row).filter(|excess| *excess > least).count()
}

/// Whether a row passes the usual in the columns that hold most of the work. What is taken for steps may be their parts.
fn is_late_when_it_counts(table: &Table<'_>, row: usize) -> bool {
    let late = table
        .excess(row)
        .zip(&table.usual)
        .filter(|(excess, usual)| *excess > SLOW as f32 * **usual);
    late.map(|(_, usual)| f64::from(*usual)).sum::<f64>() > 0.8 * sum(&table.usual)
}

/// The share of a row's lateness that its surplus over the others' total is.
fn surplus_share(table: &Table<'_>, row: usize, surplus: f64) -> f32 {
    let lateness: f64 = table
        .excess(row)
        .map(|excess| f64::from(excess.max(0.0)))
        .sum();
    (surplus / lateness.max(1.0)).min(1.0) as f32
}

fn idle_group(table: &Table<'_>, totals: &[f64]) -> Option<Group> {
    let lacks: Vec<f64> = totals.iter().map(|total| -total).collect();
    let rows = outliers(&lacks, IDLE * median_of(totals, 0..totals.len()));
    Group::of(table, totals, rows).filter(|group| 2 * group.rows.len() < totals.len())
}

/// The cure that shares the work evenly. Those with less than the mean are left alone, as they hold nobody up.
pub fn sharing(table: &Table<'_>) -> Cure {
    let totals = table.totals();
    let mean = totals.iter().sum::<f64>() / totals.len() as f64;
    let busy = (0..totals.len()).filter(|row| totals[*row] > mean);
    table.cut(busy, |row, _, work| work * (mean / totals[row]) as f32)
}

/// Finds half of the ranks or fewer that work longer than the rest. They have no cure of their own if it is to share.
pub fn slow(table: &Table<'_>) -> Option<(Finding, Option<Cure>)> {
    let totals = table.totals();
    let rows = outliers(
        &totals,
        SLOW * f64::from(median(totals.iter().map(|total| *total as f32))),
    );
    let group = Group::of(table, &totals, rows)?;
    let counts = group
        .rows
        .iter()
        .map(|row| late_columns(table, *row, totals[*row] - group.others_total) as f32);
    let late = median(counts) as usize;
    let is_constant =
        4 * (late + 1) >= 3 * table.columns() || is_late_when_it_counts(table, group.rows[0]);
    let is_shared = group.ratio() > OVERLOADED;
    let rows = group.rows.iter().copied();
    let cure = if is_constant {
        table.cut(rows, |row, _, work| {
            work * (group.others_total / totals[row]) as f32
        })
    } else {
        // The others are late at times too, so only as much of the lateness goes as makes the totals equal.
        let shares: Vec<f32> = group
            .rows
            .iter()
            .map(|row| surplus_share(table, *row, totals[*row] - group.others_total))
            .collect();
        table.cut(rows, |row, column, work| {
            let share = shares[group.rows.partition_point(|other| *other < row)];
            work - share * (work - table.usual[column])
        })
    };
    let idle = idle_group(table, &totals)
        .filter(|idle| idle.total < 0.5 * group.others_total && !is_shared);
    let shape = Shape::Slow {
        ratio: group.ratio(),
        late_columns: (!is_constant && !is_shared).then_some(late),
        part: None,
        is_shared,
        idle: idle
            .iter()
            .flat_map(|idle| &idle.rows)
            .map(|row| table.work.ranks[*row])
            .collect(),
    };
    Some((
        Finding::about(table.work, &group.rows, shape),
        (!is_shared).then_some(cure),
    ))
}

/// Finds fewer than half of the ranks that have much less work than the rest.
pub fn idle(table: &Table<'_>) -> Option<(Finding, Cure)> {
    let group = idle_group(table, &table.totals())?;
    Some((
        Finding::about(
            table.work,
            &group.rows,
            Shape::Idle {
                ratio: group.ratio(),
            },
        ),
        sharing(table),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_ends_at_its_lowest_wide_gap() {
        assert_eq!(
            outliers(&[100.0, 250.0, 101.0, 130.0, 99.0, 104.0], 3.0),
            [1, 3]
        );
        assert_eq!(outliers(&[100.0, 50.0, 98.0, 51.0], 1.5), [0, 2]);
        assert!(outliers(&[100.0, 101.0, 102.0], 3.0).is_empty());
    }
}
