//! Tells whether two layouts differ by more than their runs do.

/// No layout is run more often than this.
pub const MAX_RUNS: usize = 5;
/// With fewer runs than this, their spread says too little for a test.
const RUNS_FOR_A_TEST: usize = 3;
/// A layout that is slower than another by this share, and by the noise on top of it, needs no test.
const PLAIN_MARGIN: f64 = 0.25;
/// A smaller difference is not worth a word, however steady the runs are.
const MIN_DIFFERENCE: f64 = 0.01;
/// The two-sided 95% points of Student's t, for 4 to 8 degrees of freedom.
const T_POINTS: [f64; 5] = [2.776, 2.571, 2.447, 2.365, 2.306];

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn least(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::INFINITY, f64::min)
}

fn greatest(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

/// The range of the values as a share of their mean.
pub fn spread(values: &[f64]) -> f64 {
    (greatest(values) - least(values)) / mean(values)
}

/// Whether the runs of `rival` are surely higher than those of `best`. `noise` is the share by which runs are known to
/// vary.
pub fn is_surely_worse(rival: &[f64], best: &[f64], noise: f64) -> bool {
    if least(rival) > greatest(best) * (1.0 + PLAIN_MARGIN + noise) {
        return true;
    }
    if rival.len().min(best.len()) < RUNS_FOR_A_TEST {
        return false;
    }
    // Student's t-test on the logarithms, since a run is slowed down by a share of its time.
    let mut means = Vec::new();
    let mut squares = 0.0;
    for values in [rival, best] {
        let logarithms: Vec<f64> = values.iter().map(|value| value.ln()).collect();
        let middle = mean(&logarithms);
        let deviations = logarithms.iter().map(|value| (value - middle).powi(2));
        squares += deviations.sum::<f64>();
        means.push(middle);
    }
    let freedom = rival.len() + best.len() - 2;
    let variance = squares / freedom as f64 * (1.0 / rival.len() as f64 + 1.0 / best.len() as f64);
    let point = T_POINTS[(freedom - 4).min(T_POINTS.len() - 1)];
    means[0] - means[1] > f64::max(point * variance.sqrt(), MIN_DIFFERENCE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_difference_takes_several_steady_runs() {
        let cases: [(&[f64], &[f64], f64, bool); 7] = [
            (&[20.0], &[10.0], 0.0, true),
            (&[14.0], &[10.0], 0.3, false),
            (&[11.0], &[10.0], 0.0, false),
            (&[11.0, 11.1], &[10.0, 10.1], 0.0, false),
            (&[11.0, 11.1, 10.9], &[10.0, 10.1, 9.9], 0.0, true),
            (&[11.0, 12.5, 9.8], &[10.0, 11.2, 9.1], 0.0, false),
            (&[10.05, 10.05, 10.05], &[10.0, 10.0, 10.0], 0.0, false),
        ];
        for (rival, best, noise, expected) in cases {
            assert_eq!(is_surely_worse(rival, best, noise), expected, "{rival:?}");
        }
    }
}
