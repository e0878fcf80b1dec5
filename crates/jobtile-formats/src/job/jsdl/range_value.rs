//! Reads JSDL's RangeValue, which is a union of intervals of doubles.

use jobtile_core::job::Range;

use super::schema::Liberties;
use super::tree::Element;

/// A range with this upper end has no upper limit.
pub const OPEN: i64 = i64::MAX;

#[derive(Clone, Copy)]
struct Bound {
    at: f64,
    is_exclusive: bool,
}

const BELOW_ALL: Bound = Bound {
    at: f64::NEG_INFINITY,
    is_exclusive: false,
};
const ABOVE_ALL: Bound = Bound {
    at: f64::INFINITY,
    is_exclusive: false,
};

impl Bound {
    /// Returns the smallest whole number that this allows as a lower bound.
    fn min_whole(self) -> f64 {
        if self.is_exclusive {
            self.at.floor() + 1.0
        } else {
            self.at.ceil()
        }
    }

    /// Returns the largest whole number that this allows as an upper bound.
    fn max_whole(self) -> f64 {
        if self.is_exclusive {
            self.at.ceil() - 1.0
        } else {
            self.at.floor()
        }
    }
}

/// A range value is a list of intervals, each given by its lower and its upper bound.
pub struct RangeValue(Vec<(Bound, Bound)>);

fn number(element: &Element, written: &str, liberties: &mut Liberties<'_>) -> Option<f64> {
    let name = &element.name;
    let written = written.trim();
    let number = written.parse().ok().filter(|number: &f64| !number.is_nan());
    if written.is_empty() {
        liberties.take(
            element,
            format!("<{name}> is empty, and counts as absent"),
            "give it a number",
        );
    } else if number.is_none() {
        let message = format!("<{name}> holds {written:?}, which is not a number");
        liberties.error(
            element,
            message,
            "write a plain number such as 4 or 2.5e9, with no unit",
        );
    }
    number
}

fn bound(element: &Element, liberties: &mut Liberties<'_>) -> Option<Bound> {
    Some(Bound {
        at: number(element, &element.text, liberties)?,
        is_exclusive: element.is_set("exclusiveBound"),
    })
}

fn child_bound(range: &Element, name: &str, liberties: &mut Liberties<'_>) -> Option<Bound> {
    bound(range.named(name).next()?, liberties)
}

fn exact(element: &Element, liberties: &mut Liberties<'_>) -> Option<(Bound, Bound)> {
    let middle = number(element, &element.text, liberties)?;
    let epsilon = match element.attribute("epsilon") {
        Some(written) => number(element, written, liberties).unwrap_or(0.0),
        None => 0.0,
    };
    Some((
        rounded_bound(middle - epsilon, epsilon),
        rounded_bound(middle + epsilon, epsilon),
    ))
}

/// Rounds a bound that is nearly whole, because 4.1 - 0.1 falls just short of 4 in doubles.
fn rounded_bound(at: f64, epsilon: f64) -> Bound {
    let is_nearly_whole = (at - at.round()).abs() < 1e-9 * epsilon;
    Bound {
        at: if is_nearly_whole { at.round() } else { at },
        is_exclusive: false,
    }
}

fn interval(part: &Element, liberties: &mut Liberties<'_>) -> Option<(Bound, Bound)> {
    match part.name.as_str() {
        "Range" => {
            let lower = child_bound(part, "LowerBound", liberties).unwrap_or(BELOW_ALL);
            let upper = child_bound(part, "UpperBound", liberties).unwrap_or(ABOVE_ALL);
            Some((lower, upper))
        }
        "UpperBoundedRange" => Some((BELOW_ALL, bound(part, liberties)?)),
        "LowerBoundedRange" => Some((bound(part, liberties)?, ABOVE_ALL)),
        "Exact" => exact(part, liberties),
        other => {
            liberties.error(
                part,
                format!("<{other}> is not part of a range"),
                "write it as in <Exact>4</Exact>",
            );
            None
        }
    }
}

impl RangeValue {
    /// Reads the intervals that an element holds, or returns `None` if it holds none.
    pub fn read(value: &Element, liberties: &mut Liberties<'_>) -> Option<Self> {
        let mut intervals = Vec::new();
        if !value.value().is_empty() {
            intervals.extend(exact(value, liberties));
        }
        for part in &value.children {
            if part.is_standard() {
                intervals.extend(interval(part, liberties));
            }
        }
        if intervals.is_empty() {
            None
        } else {
            Some(Self(intervals))
        }
    }

    /// Returns the allowed whole numbers from 1 up, as rising ranges with gaps between them.
    pub fn whole_numbers(&self) -> Vec<Range> {
        let mut ranges = Vec::new();
        for (lower, upper) in &self.0 {
            let min = (lower.min_whole() as i64).max(1);
            let max = upper.max_whole() as i64;
            if min <= max {
                ranges.push(Range { min, max });
            }
        }
        ranges.sort_by_key(|range| range.min);
        let mut merged: Vec<Range> = Vec::new();
        for range in ranges {
            match merged.last_mut() {
                Some(last) if range.min - 1 <= last.max => last.max = last.max.max(range.max),
                _ => merged.push(range),
            }
        }
        merged
    }

    /// Returns how much of something a job needs, which is the smallest lower bound above 0. Some
    /// writers give the need as an upper bound, so that counts if there is no lower one. The result
    /// is 0 if any amount will do, and `None` if no amount does.
    pub fn amount(&self) -> Option<u64> {
        let mut lower_bounds = Vec::new();
        let mut upper_bounds = Vec::new();
        for (lower, upper) in &self.0 {
            if lower.at <= upper.at && upper.at >= 0.0 {
                if lower.at > 0.0 {
                    lower_bounds.push(lower.min_whole() as u64);
                }
                if upper.at.is_finite() {
                    upper_bounds.push(upper.max_whole() as u64);
                } else {
                    upper_bounds.push(0);
                }
            }
        }
        lower_bounds
            .into_iter()
            .min()
            .or(upper_bounds.into_iter().min())
    }
}

impl std::fmt::Display for RangeValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for (position, (lower, upper)) in self.0.iter().enumerate() {
            if position > 0 {
                f.write_str(" or ")?;
            }
            if upper.at == lower.at && !lower.is_exclusive && !upper.is_exclusive {
                write!(f, "exactly {}", upper.at)?;
            } else if !lower.at.is_infinite() {
                write!(f, "between {} and {}", lower.at, upper.at)?;
            } else if upper.is_exclusive {
                write!(f, "below {}", upper.at)?;
            } else {
                write!(f, "at most {}", upper.at)?;
            }
        }
        Ok(())
    }
}
