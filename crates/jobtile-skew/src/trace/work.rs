//! Each rank's work over time, as a table with a row for each rank and a column for each step or span.

use super::Trace;
use super::rank::Rank;
use super::steps::Grid;
use super::totals::{History, Span};

/// The table of a run's history has at most this many columns.
const MAX_SPANS: usize = 256;
/// Medians are taken of this many columns at once, which is a line of the processor's cache.
const COLUMNS_AT_ONCE: usize = 16;

/// The nanoseconds that the ranks worked.
#[derive(Clone)]
pub struct Work {
    /// The rank of each row. Ranks whose files are missing or damaged have none.
    pub ranks: Vec<u32>,
    /// For each row, the work in each column.
    pub rows: Vec<Vec<f32>>,
    /// About when each column began, and when the last ended.
    pub edges: Vec<i64>,
    /// Whether the columns are spans of many steps, of which only the totals are known.
    pub is_coarse: bool,
}

fn work_in_steps(number: usize, rank: &Rank, grid: &Grid) -> Vec<f32> {
    let mut row = Vec::with_capacity(grid.columns());
    let mut next = 0;
    for column in 0..grid.columns() {
        let end = grid.end(number, column).min(rank.call_count()) + 1;
        let mut work = 0;
        for position in next..end {
            work += rank.work_before(position);
        }
        next = next.max(end);
        row.push(work as f32);
    }
    row
}

/// Where a rank was at each of another's `marks`: after as many calls if the two make the same, or else at that time.
fn spans_at(history: &History, marks: &[Span], has_same_calls: bool) -> Vec<Span> {
    let mut spans = Vec::with_capacity(marks.len());
    for mark in marks {
        spans.push(if has_same_calls {
            history.where_is(|span| span.calls as f64, mark.calls as f64)
        } else {
            history.where_is(|span| span.end as f64, mark.end as f64)
        });
    }
    spans
}

impl Work {
    /// The work in each step of a trace.
    pub fn of(trace: &Trace, grid: &Grid) -> Self {
        let ranks = trace.ranks_where(Rank::is_intact);
        let rows = ranks
            .iter()
            .map(|rank| work_in_steps(*rank as usize, &trace.ranks[*rank as usize], grid))
            .collect();
        let mut edges = vec![0];
        edges.extend(&grid.times);
        edges.resize(grid.columns() + 1, trace.end);
        Self {
            ranks,
            rows,
            edges,
            is_coarse: false,
        }
    }

    /// The work in each span of the time that only the ranks' histories cover, if there is any.
    pub fn of_history(trace: &Trace) -> Option<Self> {
        let asked = trace.summarised.as_ref()?;
        let ranks = trace.ranks_where(|rank| rank.is_intact() && rank.history.is_some());
        let histories: Vec<&History> = ranks
            .iter()
            .filter_map(|rank| trace.ranks[*rank as usize].history.as_ref())
            .collect();
        let mut by_calls = histories.clone();
        by_calls.sort_by_key(|history| history.calls());
        let reference = by_calls.get(by_calls.len() / 2)?;

        let at = |time: i64| reference.where_is(|span| span.end as f64, time as f64);
        let inner: Vec<&Span> = reference
            .spans
            .iter()
            .filter(|span| asked.start < span.end && span.end < asked.end)
            .collect();
        let mut marks = vec![at(asked.start)];
        marks.extend(
            inner
                .iter()
                .copied()
                .step_by(inner.len().div_ceil(MAX_SPANS).max(1)),
        );
        marks.push(at(asked.end));
        marks.dedup_by_key(|mark| mark.calls);

        // In a run that stops early, ranks that make the same calls have come more or less far.
        let tolerance = if trace.is_complete() {
            reference.calls() / 5000
        } else {
            reference.calls() / 200
        };
        let mut rows = Vec::with_capacity(ranks.len());
        for history in histories {
            let spans = spans_at(
                history,
                &marks,
                history.calls().abs_diff(reference.calls()) <= tolerance,
            );
            let work = |pair: &[Span]| {
                ((pair[1].end - pair[0].end) - (pair[1].inside - pair[0].inside)).max(0) as f32
            };
            rows.push(spans.windows(2).map(work).collect());
        }
        Some(Self {
            ranks,
            rows,
            edges: marks.iter().map(|mark| mark.end).collect(),
            is_coarse: true,
        })
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.edges.len() - 1
    }

    /// For each column, the median of some rows, or the lower of the two middle values.
    pub fn medians(&self, rows: &[usize]) -> Vec<f32> {
        let mut medians = Vec::with_capacity(self.columns());
        // Work is never negative, so its bits are ordered as it is, and are quicker to compare.
        let mut bits = vec![vec![0; rows.len().max(1)]; COLUMNS_AT_ONCE];
        for first in (0..self.columns()).step_by(COLUMNS_AT_ONCE) {
            let count = COLUMNS_AT_ONCE.min(self.columns() - first);
            for (position, row) in rows.iter().enumerate() {
                for (column, work) in bits.iter_mut().zip(&self.rows[*row][first..]) {
                    column[position] = work.to_bits();
                }
            }
            for column in &mut bits[..count] {
                let middle = (column.len() - 1) / 2;
                medians.push(f32::from_bits(*column.select_nth_unstable(middle).1));
            }
        }
        medians
    }
}
