//! JSDL's RangeValue: a union of intervals of doubles.

use jobtile_core::job::Range;

use super::schema::Liberties;
use super::tree::Element;

/// An upper end that stands for none.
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

pub struct RangeValue(Vec<(Bound, Bound)>);

fn number(element: &Element, written: &str, liberties: &mut Liberties<'_>) -> Option<f64> {
    let (name, written) = (&element.name, written.trim());
    let number = written.parse().ok().filter(|number: &f64| !number.is_nan());
    if written.is_empty() {
        liberties.take(
            element,
            format!("<{name}> is empty, and counts as absent"),
            "give it a number",
        );
    } else if number.is_none() {
        let cause = format!("<{name}> holds {written:?}, which is not a number");
        liberties.error(
            element,
            cause,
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

fn exact(element: &Element, liberties: &mut Liberties<'_>) -> Option<(Bound, Bound)> {
    let middle = number(element, &element.text, liberties)?;
    let epsilon = element
        .attribute("epsilon")
        .and_then(|own| number(element, own, liberties))
        .unwrap_or(0.0);
    // 4.1 - 0.1 falls just short of 4 in doubles.
    let tidy = |at: f64| {
        if (at - at.round()).abs() < 1e-9 * epsilon {
            at.round()
        } else {
            at
        }
    };
    Some(
        [middle - epsilon, middle + epsilon]
            .map(|at| Bound {
                at: tidy(at),
                is_exclusive: false,
            })
            .into(),
    )
}

impl RangeValue {
    /// Nothing if it is empty.
    pub fn read(value: &Element, liberties: &mut Liberties<'_>) -> Option<Self> {
        let mut parts = Vec::from_iter(
            (!value.value().is_empty())
                .then(|| exact(value, liberties))
                .flatten(),
        );
        for part in value.children.iter().filter(|part| part.is_standard()) {
            let mut end = |name| {
                part.named(name)
                    .next()
                    .and_then(|end| bound(end, liberties))
            };
            parts.extend(match part.name.as_str() {
                "Range" => Some((
                    end("LowerBound").unwrap_or(BELOW_ALL),
                    end("UpperBound").unwrap_or(ABOVE_ALL),
                )),
                "UpperBoundedRange" => bound(part, liberties).map(|upper| (BELOW_ALL, upper)),
                "LowerBoundedRange" => bound(part, liberties).map(|lower| (lower, ABOVE_ALL)),
                "Exact" => exact(part, liberties),
                other => {
                    liberties.error(
                        part,
                        format!("<{other}> is not part of a range"),
                        "write it as in <Exact>4</Exact>",
                    );
                    None
                }
            });
        }
        (!parts.is_empty()).then_some(Self(parts))
    }

    /// The whole numbers from 1 up, as rising ranges with gaps between them.
    pub fn whole_numbers(&self) -> Vec<Range> {
        let range = |(lower, upper): &(Bound, Bound)| Range {
            min: ((if lower.is_exclusive {
                lower.at.floor() + 1.0
            } else {
                lower.at.ceil()
            }) as i64)
                .max(1),
            max: (if upper.is_exclusive {
                upper.at.ceil() - 1.0
            } else {
                upper.at.floor()
            }) as i64,
        };
        let mut ranges: Vec<Range> = self
            .0
            .iter()
            .map(range)
            .filter(|range| range.min <= range.max)
            .collect();
        ranges.sort_by_key(|range| range.min);
        ranges.dedup_by(|later, earlier| {
            let touches = later.min - 1 <= earlier.max;
            earlier.max = if touches {
                earlier.max.max(later.max)
            } else {
                earlier.max
            };
            touches
        });
        ranges
    }

    /// How much of something a job needs: the least lower bound above 0. Some writers give the need as an upper bound,
    /// so with no lower one that counts. 0 if anything will do; nothing if no amount does.
    pub fn amount(&self) -> Option<u64> {
        let parts = self
            .0
            .iter()
            .filter(|(lower, upper)| lower.at <= upper.at && upper.at >= 0.0);
        let least = |lower: &Bound| if lower.is_exclusive { lower.at.floor() + 1.0 } else { lower.at.ceil() } as u64;
        let most = |upper: &Bound| if upper.is_exclusive { upper.at.ceil() - 1.0 } else { upper.at.floor() } as u64;
        let needs = parts
            .clone()
            .filter(|(lower, _)| lower.at > 0.0)
            .map(|(lower, _)| least(lower));
        needs.min().or(parts
            .map(|(_, upper)| if upper.at.is_finite() { most(upper) } else { 0 })
            .min())
    }
}

impl std::fmt::Display for RangeValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let each = self.0.iter().map(|(lower, upper)| match upper.at {
            at if at == lower.at && !lower.is_exclusive && !upper.is_exclusive => {
                format!("exactly {at}")
            }
            at if lower.at.is_infinite() => format!(
                "{} {at}",
                if upper.is_exclusive {
                    "below"
                } else {
                    "at most"
                }
            ),
            at => format!("between {} and {at}", lower.at),
        });
        f.write_str(&each.collect::<Vec<_>>().join(" or "))
    }
}
