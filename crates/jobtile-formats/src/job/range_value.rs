//! JSDL's RangeValue: a union of intervals of doubles, of which a count takes the whole numbers.

use jobtile_core::job::{Range, UNBOUNDED};
use roxmltree::Node;

use crate::xml::{elements, text};

/// The element that is at fault, and why.
pub type Fault<'a, 'i> = (Node<'a, 'i>, String);

fn number<'a, 'i>(node: Node<'a, 'i>, written: &str) -> Result<f64, Fault<'a, 'i>> {
    let number = written.trim().parse().ok().filter(|number: &f64| !number.is_nan());
    number.ok_or_else(|| {
        (node, format!("<{}> holds {:?}, which is not a number", node.tag_name().name(), written.trim()))
    })
}

fn is_exclusive(node: Node<'_, '_>) -> bool {
    matches!(node.attribute("exclusiveBound").map(str::trim), Some("true" | "1"))
}

fn lower<'a, 'i>(node: Node<'a, 'i>) -> Result<f64, Fault<'a, 'i>> {
    number(node, &text(node)).map(|bound| if is_exclusive(node) { bound.floor() + 1.0 } else { bound.ceil() })
}

fn upper<'a, 'i>(node: Node<'a, 'i>) -> Result<f64, Fault<'a, 'i>> {
    number(node, &text(node)).map(|bound| if is_exclusive(node) { bound.ceil() - 1.0 } else { bound.floor() })
}

/// The whole numbers from 1 up that the value allows, as rising ranges with gaps between them. Nothing if it is empty.
pub fn whole_numbers<'a, 'i>(value: Node<'a, 'i>) -> Result<Option<Vec<Range>>, Fault<'a, 'i>> {
    let mut parts = Vec::new();
    if !text(value).trim().is_empty() {
        let bare = number(value, &text(value))?;
        parts.push((bare.ceil(), bare.floor()));
    }
    for part in elements(value) {
        let bound = |name: &str| {
            let found = elements(part).find(|bound| bound.tag_name().name().eq_ignore_ascii_case(name));
            found.ok_or_else(|| (part, format!("<Range> has no <{name}>")))
        };
        parts.push(match part.tag_name().name().to_ascii_lowercase().as_str() {
            "upperboundedrange" => (1.0, upper(part)?),
            "lowerboundedrange" => (lower(part)?, f64::INFINITY),
            "range" => (lower(bound("LowerBound")?)?, upper(bound("UpperBound")?)?),
            "exact" => {
                let (exact, epsilon) =
                    (number(part, &text(part))?, number(part, part.attribute("epsilon").unwrap_or("0"))?);
                ((exact - epsilon).ceil(), (exact + epsilon).floor())
            }
            _ => return Err((part, format!("<{}> is not part of a range", part.tag_name().name()))),
        });
    }
    let range = |(min, max): &(f64, f64)| Range {
        min: (*min as i64).max(1),
        max: if *max == f64::INFINITY { i64::MAX } else { *max as i64 },
    };
    let mut ranges: Vec<Range> = parts.iter().map(range).filter(|range| range.min <= range.max).collect();
    ranges.sort_by_key(|range| range.min);
    ranges.dedup_by(|later, earlier| {
        let touches = later.min - 1 <= earlier.max;
        earlier.max = if touches { earlier.max.max(later.max) } else { earlier.max };
        touches
    });
    ranges.iter_mut().filter(|range| range.max == i64::MAX).for_each(|range| range.max = UNBOUNDED.max(range.min));
    Ok((!parts.is_empty()).then_some(ranges))
}
