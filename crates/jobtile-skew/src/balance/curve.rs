//! A component's time on any number of cores, from a few that were measured.

/// How a time is estimated for a number of cores that was not measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CurveModel {
    /// The highest of the lines through neighbouring points, up to the first that does not fall.
    Cime,
    /// The line between the two neighbouring points.
    Linear,
    /// Only the sizes that were measured.
    Measured,
}

impl CurveModel {
    /// Each model with its name on the command line.
    pub const ALL: [(&str, Self); 3] = [
        ("cime", Self::Cime),
        ("linear", Self::Linear),
        ("measured", Self::Measured),
    ];
}

/// A component's time on some number of cores.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub cores: f64,
    pub seconds: f64,
}

/// A component's time as a function of its cores.
pub struct Curve {
    model: CurveModel,
    points: Vec<Point>,
}

/// The seconds at `cores` on the line through two points.
fn on_line(from: Point, to: Point, cores: f64) -> f64 {
    from.seconds + (to.seconds - from.seconds) * (cores - from.cores) / (to.cores - from.cores)
}

/// The seconds on more cores than `base` has, by Amdahl's law, if the share `scaling` of its time scales.
fn amdahl(base: Point, scaling: f64, cores: f64) -> f64 {
    base.seconds * (1.0 - scaling + scaling * base.cores / cores)
}

impl Curve {
    /// Makes a curve of `measured` points, which rise in cores. Below them the component scales perfectly; above them, up
    /// to `max_cores`, the share that scaled between the last two goes on doing so.
    pub fn new(measured: &[Point], max_cores: f64, model: CurveModel) -> Self {
        let mut points = measured.to_vec();
        if model == CurveModel::Measured {
            return Self { model, points };
        }
        let first = measured[0];
        let last = measured[measured.len() - 1];
        if first.cores > 1.0 {
            points.insert(
                0,
                Point {
                    cores: 1.0,
                    seconds: first.cores * first.seconds,
                },
            );
        }
        if last.cores < max_cores {
            let scaling = match points[..] {
                [.., before, _] => {
                    (1.0 - last.seconds / before.seconds) / (1.0 - before.cores / last.cores)
                }
                _ => 1.0,
            };
            let estimate = amdahl(last, scaling, max_cores);
            let seconds = if estimate > 0.0 {
                estimate
            } else {
                amdahl(last, 1.0, max_cores)
            };
            points.push(Point {
                cores: max_cores,
                seconds,
            });
        }
        Self { model, points }
    }

    fn at_point(&self, cores: f64) -> f64 {
        let point = self.points.iter().find(|point| point.cores == cores);
        point.map_or(f64::INFINITY, |point| point.seconds)
    }

    /// The time on so many cores, which is infinite where the model has no figure.
    pub fn seconds(&self, cores: f64) -> f64 {
        if cores < 1.0 || self.points.len() < 2 {
            return self.at_point(cores);
        }
        match self.model {
            CurveModel::Measured => self.at_point(cores),
            CurveModel::Linear => {
                let next = self.points.partition_point(|point| point.cores < cores);
                let next = next.clamp(1, self.points.len() - 1);
                on_line(self.points[next - 1], self.points[next], cores)
            }
            CurveModel::Cime => {
                let mut highest = 0.0f64;
                for pair in self.points.windows(2) {
                    highest = highest.max(on_line(pair[0], pair[1], cores));
                    let is_falling = pair[1].seconds < pair[0].seconds;
                    if !is_falling {
                        break;
                    }
                }
                highest
            }
        }
    }
}
