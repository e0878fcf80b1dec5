//! The simplex method on a dense tableau, for the small linear programs of column generation.

use crate::place::budget::StepBudget;

/// A number below this is taken for zero. The callers scale their rows to about 1.
const EPSILON: f64 = 1e-9;
/// So many updates of a cell cost as much as one step of the other searches.
const CELLS_PER_STEP: usize = 2_000;

/// The constraint that a weighted sum of the variables is at most `limit`, which is not negative.
pub struct Row {
    pub weights: Vec<f64>,
    pub limit: f64,
}

/// A solution with its dual.
pub struct Optimum {
    /// The value of each variable.
    pub values: Vec<f64>,
    /// The price of each row, which is never negative.
    pub prices: Vec<f64>,
}

/// Maximizes `objective` over variables that are not negative. The rows must bound it.
///
/// A degenerate program could cycle, so the pivots are limited. The result is then feasible, but may not be optimal.
pub fn maximize(objective: &[f64], rows: &[Row], budget: &StepBudget) -> Optimum {
    let variables = objective.len();
    // The variables are followed by a slack for each row, and then by the limit.
    let last = variables + rows.len();
    let mut tableau = Vec::with_capacity(rows.len());
    for (index, row) in rows.iter().enumerate() {
        let mut cells = row.weights.clone();
        cells.resize(last + 1, 0.0);
        cells[variables + index] = 1.0;
        // Limits that all differ a little keep the pivots from tying.
        cells[last] = row.limit + EPSILON * (index + 1) as f64;
        tableau.push(cells);
    }
    let mut gains = objective.to_vec();
    gains.resize(last + 1, 0.0);
    let mut basis: Vec<usize> = (variables..last).collect();

    for _ in 0..10 * last {
        let entering = (0..last).max_by(|a, b| gains[*a].total_cmp(&gains[*b]));
        let Some(entering) = entering.filter(|column| gains[*column] > EPSILON) else {
            break;
        };
        let ratio = |row: &usize| tableau[*row][last] / tableau[*row][entering];
        let limiting = (0..rows.len()).filter(|row| tableau[*row][entering] > EPSILON);
        let Some(leaving) = limiting.min_by(|a, b| ratio(a).total_cmp(&ratio(b))) else {
            break;
        };
        let pivot = tableau[leaving][entering];
        let scaled: Vec<f64> = tableau[leaving].iter().map(|cell| cell / pivot).collect();
        for cells in tableau.iter_mut().chain([&mut gains]) {
            let factor = cells[entering];
            for (cell, part) in cells.iter_mut().zip(&scaled) {
                *cell -= factor * part;
            }
        }
        tableau[leaving] = scaled;
        basis[leaving] = entering;
        budget.spend((rows.len() * last).div_ceil(CELLS_PER_STEP) as u64);
    }

    let mut values = vec![0.0; variables];
    for (cells, &variable) in tableau.iter().zip(&basis) {
        if variable < variables {
            values[variable] = cells[last].max(0.0);
        }
    }
    let slack_gains = gains[variables..last].iter();
    Optimum {
        values,
        prices: slack_gains.map(|gain| (-gain).max(0.0)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_textbook_program_gets_its_solution_and_its_prices() {
        let rows = [([1.0, 0.0], 4.0), ([0.0, 2.0], 12.0), ([3.0, 2.0], 18.0)];
        let rows = rows.map(|(weights, limit)| Row {
            weights: weights.to_vec(),
            limit,
        });
        let found = maximize(&[3.0, 5.0], &rows, &StepBudget::new(100));
        let figures = found.values.iter().chain(&found.prices);
        for (figure, right) in figures.zip([2.0, 6.0, 0.0, 1.5, 1.0]) {
            assert!((figure - right).abs() < 1e-6, "{figure} is not {right}");
        }
    }
}
