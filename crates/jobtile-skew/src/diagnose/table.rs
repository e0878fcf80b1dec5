//! The table of work while causes are taken out of it, one after another.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::statistics::{sampled_median, sum};
use crate::trace::work::Work;

/// The nanoseconds of work that a cure saves, by row and column.
#[derive(Default)]
pub struct Cure(BTreeMap<usize, Vec<f32>>);

impl Cure {
    /// The rows that it changes, with what it saves in each column.
    pub fn rows(&self) -> impl Iterator<Item = (usize, &[f32])> {
        self.0
            .iter()
            .map(|(row, savings)| (*row, savings.as_slice()))
    }

    /// What it saves in a row.
    pub fn saved_in(&self, row: usize) -> f64 {
        self.0.get(&row).map_or(0.0, |savings| sum(savings))
    }
}

/// What is left of the work once the causes that were found so far are cured.
pub struct Table<'a> {
    pub work: &'a Work,
    rows: Vec<Cow<'a, [f32]>>,
    /// The median rank's work in each column.
    pub usual: Vec<f32>,
    /// The median of that.
    pub usual_step: f32,
}

impl<'a> Table<'a> {
    pub fn of(work: &'a Work) -> Self {
        let usual = work.medians(&Vec::from_iter(0..work.rows.len()));
        Self {
            work,
            rows: work
                .rows
                .iter()
                .map(|row| Cow::Borrowed(row.as_slice()))
                .collect(),
            usual_step: sampled_median(usual.len(), |column| usual[column]),
            usual,
        }
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn columns(&self) -> usize {
        self.usual.len()
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.rows[row]
    }

    /// By how much a row's work passes the usual, in each column.
    pub fn excess(&self, row: usize) -> impl Iterator<Item = f32> {
        self.rows[row]
            .iter()
            .zip(&self.usual)
            .map(|(work, usual)| work - usual)
    }

    /// Each row's work in all columns.
    pub fn totals(&self) -> Vec<f64> {
        self.rows.iter().map(|row| sum(row)).collect()
    }

    /// The cure that cuts the work in some rows to what `limit` gives for a row, a column and its work.
    pub fn cut(
        &self,
        rows: impl IntoIterator<Item = usize>,
        limit: impl Fn(usize, usize, f32) -> f32,
    ) -> Cure {
        let mut cure = Cure::default();
        for row in rows {
            let cells = self.rows[row].iter().enumerate();
            let savings =
                cells.map(|(column, work)| (work - limit(row, column, *work).max(0.0)).max(0.0));
            cure.0.insert(row, savings.collect());
        }
        cure
    }

    /// Takes what a cure saves out of the table.
    pub fn apply(&mut self, cure: &Cure) {
        for (row, savings) in cure.rows() {
            for (work, saved) in self.rows[row].to_mut().iter_mut().zip(savings) {
                *work -= saved;
            }
        }
    }
}
