//! Draws a line chart as SVG, with axes that start at zero and have round ticks.

use svg::node::element::{Circle, Line as Rule, Polyline, Style};
use svg::{Document, Node};

use super::drawing::{rectangle, shortened, text, width_of};

const WIDTH: f64 = 760.0;
const HEIGHT: f64 = 220.0;
const LEFT: f64 = 64.0;
const TOP: f64 = 56.0;
/// A line with more points than this has no mark on each.
const MAX_MARKS: usize = 24;
/// These can be told apart with the common kinds of colour blindness.
const COLOURS: [&str; 8] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b7380", "#1c2430",
];
const STYLE: &str = "text { font: 12px system-ui, sans-serif; fill: #1c2430 } .head { font-size: 16px; font-weight: 600 } \
    .dim { fill: #566070 } .end { text-anchor: end } .middle { text-anchor: middle }";

/// One axis.
pub struct Axis {
    /// What it shows, with its unit.
    label: String,
    /// Its ticks are whole numbers.
    is_count: bool,
}

impl Axis {
    /// An axis of plain numbers.
    pub fn of_numbers(label: &str) -> Self {
        Self {
            label: label.into(),
            is_count: false,
        }
    }

    /// An axis of whole numbers.
    pub fn of_counts(label: &str) -> Self {
        Self {
            label: label.into(),
            is_count: true,
        }
    }

    /// An axis for times up to `max`, and the seconds in its unit.
    pub fn of_seconds(label: &str, max: f64) -> (Self, f64) {
        let (unit, seconds) = match max {
            ..300.0 => ("seconds", 1.0),
            ..18_000.0 => ("minutes", 60.0),
            _ => ("hours", 3600.0),
        };
        (Self::of_numbers(&format!("{label} in {unit}")), seconds)
    }

    /// An axis for sizes up to `max`, and the bytes in its unit.
    pub fn of_bytes(max: u64) -> (Self, f64) {
        let (unit, bytes) = if max < 2 << 30 {
            ("MiB", 1 << 20)
        } else {
            ("GiB", 1 << 30)
        };
        (Self::of_numbers(unit), f64::from(bytes))
    }

    /// The ticks from zero to at least `max`, in steps of 1, 2 or 5 times a power of ten, each with its label.
    fn ticks(&self, max: f64) -> Vec<(f64, String)> {
        let mut least_step = max.max(1e-3) / 6.0;
        if self.is_count {
            least_step = least_step.max(1.0);
        }
        let exponent = least_step.log10().floor();
        let mut steps = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|digit| digit * 10f64.powf(exponent));
        let step = steps
            .find(|step| *step >= least_step)
            .unwrap_or(10f64.powf(exponent + 1.0));
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let last = ((max / step).ceil() as u32).max(1);
        let values = (0..=last).map(|number| f64::from(number) * step);
        values
            .map(|value| (value, format!("{value:.decimals$}")))
            .collect()
    }
}

/// One line of a chart.
pub struct Line {
    /// Its name in the legend. A line without one is not listed there.
    pub name: String,
    /// Its points, in the axes' units.
    pub points: Vec<(f64, f64)>,
}

/// Some lines over two axes.
pub struct Chart {
    /// The heading.
    pub title: String,
    /// The axis that runs to the right.
    pub x: Axis,
    /// The axis that runs up.
    pub y: Axis,
    /// At most eight have colours of their own.
    pub lines: Vec<Line>,
}

impl Chart {
    /// Writes the SVG document.
    pub fn draw(&self) -> String {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let x_ticks = self
            .x
            .ticks(points().map(|point| point.0).fold(0.0, f64::max));
        let y_ticks = self
            .y
            .ticks(points().map(|point| point.1).fold(0.0, f64::max));
        let at_x = |x: f64| (LEFT + WIDTH * x / x_ticks[x_ticks.len() - 1].0).round() as u32;
        let at_y =
            |y: f64| (TOP + HEIGHT * (1.0 - y / y_ticks[y_ticks.len() - 1].0)).round() as u32;
        let right = (LEFT + WIDTH) as u32;
        let bottom = (TOP + HEIGHT) as u32;
        let names = self
            .lines
            .iter()
            .map(|line| width_of(&shortened(&line.name)));
        let (width, height) = (right + 48 + names.max().unwrap_or(0), bottom + 52);

        let mut chart = Document::new()
            .set("viewBox", (0, 0, width, height))
            .set("width", width)
            .set("height", height)
            .set("role", "img")
            .set("aria-label", self.title.as_str())
            .add(Style::new(STYLE))
            .add(text(12, 22, "head", &self.title))
            .add(text(12, TOP as u32 - 14, "dim", &self.y.label))
            .add(text(right, bottom + 38, "dim end", &self.x.label));
        for (value, label) in &y_ticks {
            let y = at_y(*value);
            let rule = Rule::new()
                .set("x1", LEFT)
                .set("x2", right)
                .set("y1", y)
                .set("y2", y);
            chart.append(rule.set("stroke", "#e2e6ec"));
            chart.append(text(LEFT as u32 - 8, y + 4, "dim end", label));
        }
        for (value, label) in &x_ticks {
            chart.append(text(at_x(*value), bottom + 18, "dim middle", label));
        }

        for ((line, colour), row) in self.lines.iter().zip(COLOURS.iter().cycle()).zip(0..) {
            let places: Vec<(u32, u32)> = line
                .points
                .iter()
                .map(|(x, y)| (at_x(*x), at_y(*y)))
                .collect();
            let path: Vec<String> = places.iter().map(|(x, y)| format!("{x},{y}")).collect();
            let polyline = Polyline::new()
                .set("points", path.join(" "))
                .set("fill", "none");
            chart.append(polyline.set("stroke", *colour).set("stroke-width", 2));
            if places.len() <= MAX_MARKS {
                for (x, y) in places {
                    chart.append(
                        Circle::new()
                            .set("cx", x)
                            .set("cy", y)
                            .set("r", 3)
                            .set("fill", *colour),
                    );
                }
            }
            if !line.name.is_empty() {
                let y = TOP as u32 + 20 * row;
                chart.append(rectangle(right + 16, y, 12, 12, colour));
                chart.append(text(right + 34, y + 10, "dim", &shortened(&line.name)));
            }
        }
        format!("{chart}\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_reach_the_greatest_value() {
        let labels = |axis: Axis, max| -> Vec<String> {
            axis.ticks(max).into_iter().map(|tick| tick.1).collect()
        };
        assert_eq!(
            labels(Axis::of_numbers(""), 317.0),
            ["0", "100", "200", "300", "400"]
        );
        assert_eq!(
            labels(Axis::of_numbers(""), 0.27),
            ["0.00", "0.05", "0.10", "0.15", "0.20", "0.25", "0.30"]
        );
        assert_eq!(labels(Axis::of_counts(""), 2.0), ["0", "1", "2"]);
    }
}
