//! The best split of some cores between the components of a coupled model.

mod curve;
mod layout;
mod search;
mod show;
mod timings;

use jobtile_core::diagnostic::Diagnostic;

pub use self::curve::CurveModel;
use self::curve::{Curve, Point};
pub use self::layout::Layout;
use self::search::Search;
use self::timings::Component;
pub use self::timings::Timings;

/// The limit on the cores to split, counted in the blocks that all components share.
const MAX_BLOCKS: u64 = 2_000_000;

/// What to balance: the components' timings, how they share the cores, and how many cores there are.
pub struct Question {
    /// What was measured of each component.
    pub timings: Timings,
    /// Which components take turns, and which run side by side.
    pub layout: Layout,
    /// The cores to split. Without them, the run whose steps were measured is only assessed.
    pub cores: Option<u64>,
    /// For each component, the number of which its cores must be a multiple.
    pub multiples: Vec<u64>,
    /// How a time is estimated at a size that was not measured.
    pub model: CurveModel,
}

/// The answer to a `Question`: the cores of each component, and how long a step then takes.
pub struct Balance {
    question: Question,
    /// The cores of each component; 0 if it is not in the layout or its size is unknown.
    cores: Vec<u64>,
    /// The mean seconds that each component takes for a step when it waits for no other.
    alone: Vec<f64>,
    /// The mean seconds of a step of the whole model.
    seconds: f64,
    /// The number of steps that were measured, if any were.
    steps: Option<usize>,
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

impl Question {
    /// The components that the layout names.
    fn used(&self) -> Vec<usize> {
        self.layout.components(self.layout.whole())
    }

    /// The number of which a component's cores must be a multiple: what was asked for, and whole ranks.
    fn multiple(&self, component: usize) -> u64 {
        let asked = self.multiples[component];
        let threads = self.timings.components[component].threads;
        asked / common_divisor(asked, threads) * threads
    }

    /// Checks that the question can be answered. Returns the number of steps that were measured, if any were.
    fn check(&self) -> Result<Option<usize>, Diagnostic> {
        let Timings {
            names, components, ..
        } = &self.timings;
        let used = self.used();
        let steps = used
            .iter()
            .map(|&index| components[index].steps.len())
            .max()
            .unwrap_or(0);
        if steps == 0 {
            if self.cores.is_none() {
                return Err(
                    Diagnostic::error("the cores to split are not given").hint("add --cores N")
                );
            }
            return Ok(None);
        }
        for &index in &used {
            if components[index].steps.is_empty() {
                let message = format!("the steps of `{}` were not measured", names[index]);
                return Err(
                    Diagnostic::error(message).hint("add them, or leave it out with --layout")
                );
            }
        }
        for &index in &used {
            if self.cores.is_some() && components[index].measured_cores.is_none() {
                let name = &names[index];
                let message =
                    format!("the table of steps does not say how many cores `{name}` had");
                let hint = format!(
                    "add --measured-on {name}=CORES,...; without --cores, the run is only assessed"
                );
                return Err(Diagnostic::error(message).hint(hint));
            }
        }
        Ok(Some(steps))
    }

    /// A component's scaling curve, if there are cores to split and a size at which it was measured.
    fn curve(&self, component: &Component) -> Option<Curve> {
        let total_cores = self.cores?;
        let mut points = component.points();
        if points.is_empty() {
            // With measured steps only the curve's ratios count, so any time will do.
            points.push(Point {
                cores: component.measured_cores? as f64,
                seconds: 1.0,
            });
        }
        let max_cores = total_cores.max(component.measured_cores.unwrap_or(0));
        Some(Curve::new(&points, max_cores as f64, self.model))
    }

    /// Finds the best split. The outer error is for a faulty question; the inner one is for a question that is sound, but
    /// has too few cores.
    pub fn answer(self) -> Result<Result<Balance, Diagnostic>, Diagnostic> {
        let steps = self.check()?;
        let components = &self.timings.components;
        let mut block = 0;
        for component in self.used() {
            block = common_divisor(block, self.multiple(component));
        }
        let mut search = Search::new(&self, steps, block);
        let mut cores = vec![0; components.len()];
        if let Some(total) = self.cores {
            let blocks = total / block;
            if blocks > MAX_BLOCKS {
                let message = format!("that is more than {MAX_BLOCKS} blocks of cores");
                return Err(Diagnostic::error(message).hint("raise --multiple-of"));
            }
            let Some(split) = search.split(blocks as usize) else {
                let message = format!(
                    "{total} cores are too few to give each component a size that it may have"
                );
                let hint = "add cores, lower --multiple-of, or let components take turns with --layout a+b";
                return Ok(Err(Diagnostic::error(message).hint(hint)));
            };
            cores = split;
        } else {
            for component in self.used() {
                cores[component] = components[component].measured_cores.unwrap_or(0);
            }
        }
        let alone = (0..cores.len())
            .map(|component| search.seconds_alone(component, cores[component]))
            .collect();
        Ok(Ok(Balance {
            seconds: search.seconds(&cores),
            question: self,
            cores,
            alone,
            steps,
        }))
    }
}
