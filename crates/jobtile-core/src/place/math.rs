//! Integer helpers that the searches share: rounding, Euclid's algorithm and binary search.

/// Rounds a number that is not negative up to a multiple of `step`.
pub fn round_up(number: i64, step: i64) -> i64 {
    (number + step - 1) / step * step
}

/// Rounds a number that is not negative down to a multiple of `step`.
pub fn round_down(number: i64, step: i64) -> i64 {
    number / step * step
}

/// Returns the greatest common divisor.
pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Returns the tighter of two limits, where `None` is no limit.
pub fn min_limit<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        (limit, None) | (None, limit) => limit,
    }
}

/// Finds the greatest number up to `high` for which `holds` is true, by binary search.
///
/// `holds` is taken to be true for `low`, and to stay false once it is false. `high` is tried
/// first.
pub fn last_true(mut low: i64, mut high: i64, mut holds: impl FnMut(i64) -> bool) -> i64 {
    let mut guess = high;
    while low < high {
        if holds(guess) {
            low = guess;
        } else {
            high = guess - 1;
        }
        guess = (low + high + 1) / 2;
    }
    low
}
