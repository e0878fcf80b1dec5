//! Medians and quantiles, which a few wild values do not move.

/// The value that this share of the others lie below, rounded down. It reorders the values, and gives 0 if there are none.
pub fn quantile(values: &mut [f32], share: f64) -> f32 {
    let Some(last) = values.len().checked_sub(1) else {
        return 0.0;
    };
    *values
        .select_nth_unstable_by((last as f64 * share) as usize, f32::total_cmp)
        .1
}

/// The median, or the lower of the two middle values. It gives 0 if there are none.
pub fn median(values: impl IntoIterator<Item = f32>) -> f32 {
    quantile(&mut Vec::from_iter(values), 0.5)
}

/// The median of a function of the numbers below `count`, from a few hundred that no period lines up with.
pub fn sampled_median(count: usize, value: impl Fn(usize) -> f32) -> f32 {
    const SAMPLES: usize = 255;
    if count <= SAMPLES {
        return median((0..count).map(value));
    }
    let mut dice = fastrand::Rng::with_seed(1);
    median((0..SAMPLES).map(|_| value(dice.usize(..count))))
}

/// The value at which half of the sum is reached, counting from the smallest.
pub fn weighted_median(values: &[f32]) -> f32 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f32::total_cmp);
    let mut left = sum(values) / 2.0;
    for value in sorted {
        left -= f64::from(value);
        if left <= 0.0 {
            return value;
        }
    }
    0.0
}

/// The sum, in a type that does not lose the small among many.
pub fn sum(values: &[f32]) -> f64 {
    let mut total = 0.0;
    for value in values {
        total += f64::from(*value);
    }
    total
}
