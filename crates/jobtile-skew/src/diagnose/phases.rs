//! Finds ranks that are slow for a long part of the run, and like the others in the rest of it.

use super::finding::{Columns, Finding, Shape};
use super::table::{Cure, Table};
use crate::statistics::{median, sampled_median};

/// A long part has at least this many columns, and this share of all.
const MIN_COLUMNS: usize = 5;
const MIN_SHARE: f64 = 0.06;
/// A rank that is slow in more than this share of the run is slow throughout.
const MAX_SHARE: f64 = 0.85;
/// A rank is late in a step if it passes the usual work by this share, and by twice the noise.
const LATE: f32 = 0.06;

/// The standard deviation of a rank's work from step to step, from the median change, which a level does not move.
fn noise(table: &Table<'_>) -> f32 {
    let changes = table.columns() - 1;
    sampled_median(table.row_count() * changes, |cell| {
        let (row, column) = (table.row(cell / changes), cell % changes);
        ((row[column + 1] - table.usual[column + 1]) - (row[column] - table.usual[column])).abs()
    })
}

/// The long stretches in which a row is nearly always late. This is Kadane's scan for segments of greatest sum.
fn episodes(is_late: impl Iterator<Item = bool>, min_columns: usize) -> Vec<Columns> {
    let mut found = Vec::new();
    let mut best = 0..0;
    let mut best_score = 0;
    let mut score = 0;
    for (column, is_late) in is_late
        .chain(std::iter::repeat_n(false, min_columns))
        .enumerate()
    {
        score += if is_late { 1 } else { -2 };
        if score > best_score {
            best_score = score;
            best.end = column + 1;
        } else if score <= 0 || best_score - score >= min_columns as i64 {
            if best.len() >= min_columns && 2 * best_score as usize >= best.len() {
                found.push(best);
            }
            best = column + 1..column + 1;
            best_score = 0;
            score = 0;
        }
    }
    found
}

/// A row that is slow in some parts of the run.
struct Laggard {
    row: usize,
    parts: Vec<Columns>,
    /// Its usual excess within them.
    excess: f32,
}

impl Laggard {
    fn of(table: &Table<'_>, row: usize, parts: Vec<Columns>) -> Option<Self> {
        if parts.is_empty() {
            return None;
        }
        let (mut inside, mut outside) = (Vec::new(), Vec::new());
        for (column, excess) in table.excess(row).enumerate() {
            let side = if parts.iter().any(|part| part.contains(&column)) {
                &mut inside
            } else {
                &mut outside
            };
            side.push(excess);
        }
        let is_part = (inside.len() as f64) < MAX_SHARE * table.columns() as f64;
        let excess = median(inside);
        (is_part && 3.0 * median(outside) < excess).then_some(Self { row, parts, excess })
    }

    fn weight(&self) -> f32 {
        self.excess * self.parts.iter().map(Columns::len).sum::<usize>() as f32
    }
}

fn is_same_part(a: &Columns, b: &Columns) -> bool {
    let shared = a.end.min(b.end).saturating_sub(a.start.max(b.start));
    2 * shared > a.len().max(b.len())
}

/// The groups of ranks that are slow together, with their parts of the run, in the order of time.
fn groups(table: &Table<'_>, laggards: &[Laggard]) -> Vec<(Vec<u32>, Columns)> {
    let mut groups: Vec<(Vec<u32>, Columns)> = Vec::new();
    for laggard in laggards {
        let rank = table.work.ranks[laggard.row];
        for part in &laggard.parts {
            match groups
                .iter_mut()
                .find(|(_, known)| is_same_part(known, part))
            {
                Some((ranks, _)) => ranks.push(rank),
                None => groups.push((vec![rank], part.clone())),
            }
        }
    }
    groups.sort_by_key(|(_, part)| part.start);
    groups
}

/// Finds the phases of a run, or the one part of it in which some ranks are slow.
pub fn find(table: &Table<'_>) -> Option<(Finding, Cure)> {
    let min_columns = MIN_COLUMNS.max((MIN_SHARE * table.columns() as f64) as usize);
    if table.columns() < 2 * MIN_COLUMNS {
        return None;
    }
    let noise = 2.0 * noise(table);
    let limits: Vec<f32> = table
        .usual
        .iter()
        .map(|usual| usual + noise.max(LATE * usual))
        .collect();
    let mut laggards = Vec::new();
    for row in 0..table.row_count() {
        let is_late = table
            .row(row)
            .iter()
            .zip(&limits)
            .map(|(work, limit)| work > limit);
        if is_late.clone().filter(|is_late| *is_late).count() >= MIN_COLUMNS {
            laggards.extend(Laggard::of(table, row, episodes(is_late, min_columns)));
        }
    }
    let heaviest = laggards.iter().map(Laggard::weight).reduce(f32::max)?;
    laggards.retain(|laggard| laggard.weight() >= heaviest / 8.0);

    let rows: Vec<usize> = laggards.iter().map(|laggard| laggard.row).collect();
    let cure = table.cut(rows.iter().copied(), |row, column, work| {
        let laggard = &laggards[rows.partition_point(|other| *other < row)];
        if laggard.parts.iter().any(|part| part.contains(&column)) {
            // A stall within the part is a cause of its own.
            table.usual[column].max(work - 3.0 * laggard.excess)
        } else {
            work
        }
    });
    let groups = groups(table, &laggards);
    let shape = if groups.iter().any(|(ranks, _)| *ranks != groups[0].0) {
        Shape::Phases(groups)
    } else {
        let excess = median(laggards.iter().map(|laggard| laggard.excess));
        let usual = median(table.usual[groups[0].1.clone()].iter().copied());
        let late_columns = groups.iter().map(|(_, part)| part.len()).sum();
        Shape::Slow {
            ratio: 1.0 + f64::from(excess / usual.max(1.0)),
            late_columns: (groups.len() > 1).then_some(late_columns),
            part: (groups.len() == 1).then(|| groups[0].1.clone()),
            is_shared: false,
            idle: Vec::new(),
        }
    };
    Some((Finding::about(table.work, &rows, shape), cure))
}
