//! A component's time on any number of cores, from a few that were measured.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    /// The highest of the lines through neighbouring points, up to the first that does not fall.
    Cime,
    Linear,
    /// Only the sizes that were measured.
    Measured,
}

impl Model {
    pub const ALL: [(&str, Self); 3] = [
        ("cime", Self::Cime),
        ("linear", Self::Linear),
        ("measured", Self::Measured),
    ];
}

/// Cores and seconds.
pub type Point = (f64, f64);

pub struct Curve {
    model: Model,
    points: Vec<Point>,
}

fn on_line(pair: &[Point], cores: f64) -> f64 {
    pair[0].1 + (pair[1].1 - pair[0].1) * (cores - pair[0].0) / (pair[1].0 - pair[0].0)
}

impl Curve {
    /// `measured` rise in cores. Below them the component scales perfectly; above them, up to `most`, the share that
    /// scaled between the last two goes on doing so.
    pub fn new(measured: &[Point], most: f64, model: Model) -> Self {
        let (mut points, (first, last)) = (
            measured.to_vec(),
            (measured[0], measured[measured.len() - 1]),
        );
        if model != Model::Measured && first.0 > 1.0 {
            points.insert(0, (1.0, first.0 * first.1));
        }
        if model != Model::Measured && last.0 < most {
            let before = points.len().checked_sub(2).map(|position| points[position]);
            let scaling = before.map_or(1.0, |before| {
                (1.0 - last.1 / before.1) / (1.0 - before.0 / last.0)
            });
            let at_most = |scaling: f64| last.1 * (1.0 - scaling + scaling * last.0 / most);
            points.push((
                most,
                at_most(if at_most(scaling) > 0.0 { scaling } else { 1.0 }),
            ));
        }
        Self { model, points }
    }

    /// Infinite where the model has no figure.
    pub fn seconds(&self, cores: f64) -> f64 {
        let exact = || {
            self.points
                .iter()
                .find(|point| point.0 == cores)
                .map_or(f64::INFINITY, |point| point.1)
        };
        match self.model {
            _ if cores < 1.0 || self.points.len() < 2 => exact(),
            Model::Measured => exact(),
            Model::Linear => {
                let next = self
                    .points
                    .partition_point(|point| point.0 < cores)
                    .clamp(1, self.points.len() - 1);
                on_line(&self.points[next - 1..], cores)
            }
            Model::Cime => {
                let falling = self
                    .points
                    .windows(2)
                    .take_while(|pair| pair[1].1 < pair[0].1)
                    .count();
                self.points
                    .windows(2)
                    .take(falling + 1)
                    .map(|pair| on_line(pair, cores))
                    .fold(0.0, f64::max)
            }
        }
    }
}
