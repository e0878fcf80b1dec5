//! Flux's notation for durations.

use jobtile_core::units::MAX_SECONDS;

use crate::directives::values;

/// Parses a number with one unit into seconds. A bare number counts in units of `bare_unit` seconds. The result 0 is no
/// limit.
pub fn seconds(text: &str, bare_unit: f64) -> Option<u64> {
    if text.starts_with("inf") {
        return Some(0);
    }
    let (number, unit) = values::amount(text)?;
    let seconds_per_unit = match unit {
        "ms" => 0.001,
        "s" => 1.0,
        "" => bare_unit,
        "m" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => return None,
    };
    let seconds = (number * seconds_per_unit).ceil() as u64;
    (seconds <= MAX_SECONDS).then_some(seconds)
}
