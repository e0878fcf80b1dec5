//! The search for the best split. Dynamic programming over the layout's tree finds the best one for the mean times. If
//! single steps were measured, a local search then moves each split to where those steps cost least.

use super::Question;
use super::curve::Curve;
use super::layout::Node;
use super::timings::Step;

/// With steps, so many splits of each pair are tried before the search narrows.
const SPLITS_TRIED: usize = 2048;

/// The best that a node of the layout can do with some number of blocks.
#[derive(Clone, Copy)]
struct Best {
    /// The least mean time of a step.
    seconds: f64,
    /// The blocks that a component uses, or that a side-by-side pair gives to its first part.
    blocks: u32,
}

/// The state of the search for one question.
pub struct Search<'a> {
    question: &'a Question,
    curves: Vec<Option<Curve>>,
    /// The number of steps that were measured, if any were.
    steps: Option<usize>,
    /// The number of cores in a block, the unit in which cores are dealt out.
    block: u64,
    /// The table of results, by node and number of blocks.
    best: Vec<Vec<Best>>,
}

impl<'a> Search<'a> {
    /// Prepares a search that deals out cores in blocks of `block`.
    pub fn new(question: &'a Question, steps: Option<usize>, block: u64) -> Self {
        let components = question.timings.components.iter();
        let curves = components
            .map(|component| question.curve(component))
            .collect();
        Self {
            question,
            curves,
            steps,
            block,
            best: Vec::new(),
        }
    }

    /// The cores of each component in the best split of so many blocks, or `None` if they are too few.
    pub fn split(&mut self, blocks: usize) -> Option<Vec<u64>> {
        let layout = &self.question.layout;
        for node in &layout.0 {
            let table = match *node {
                Node::Component(component) => self.component_table(component, blocks),
                Node::InTurn(a, b) => self.in_turn_table(a, b),
                Node::SideBySide(a, b) => self.side_by_side_table(a, b, blocks),
            };
            self.best.push(table);
        }
        let whole = layout.whole();
        if self.best[whole][blocks].seconds.is_infinite() {
            return None;
        }
        let mut cores = vec![0; self.curves.len()];
        self.assign(whole, blocks, &mut cores);
        if self.steps.is_some() {
            self.refine(whole, blocks, &mut cores);
        }
        Some(cores)
    }

    /// The factor that turns the measured steps, or else a time of 1, into those on so many cores.
    fn factor(&self, component: usize, cores: u64) -> f64 {
        let Some(curve) = &self.curves[component] else {
            return 1.0;
        };
        let seconds = curve.seconds(cores as f64);
        match self.question.timings.components[component].measured_cores {
            Some(base) if self.steps.is_some() => seconds / curve.seconds(base as f64),
            _ => seconds,
        }
    }

    fn mean_step(&self, component: usize) -> Step {
        let Some(count) = self.steps else {
            return Step {
                scaling: 1.0,
                fixed: 0.0,
            };
        };
        let mut mean = Step {
            scaling: 0.0,
            fixed: 0.0,
        };
        for step in &self.question.timings.components[component].steps {
            mean.scaling += step.scaling / count as f64;
            mean.fixed += step.fixed / count as f64;
        }
        mean
    }

    /// The mean seconds of a component's step on so many cores, when it waits for no other.
    pub fn seconds_alone(&self, component: usize, cores: u64) -> f64 {
        self.mean_step(component)
            .seconds(self.factor(component, cores))
    }

    /// More blocks never cost more, since a component may leave some idle.
    fn component_table(&self, component: usize, blocks: usize) -> Vec<Best> {
        let mean_step = self.mean_step(component);
        let multiple = self.question.multiple(component);
        let mut best = Best {
            seconds: f64::INFINITY,
            blocks: 0,
        };
        let mut table = Vec::with_capacity(blocks + 1);
        for count in 0..=blocks as u32 {
            let cores = u64::from(count) * self.block;
            if cores.is_multiple_of(multiple) {
                let seconds = mean_step.seconds(self.factor(component, cores));
                if seconds < best.seconds {
                    best = Best {
                        seconds,
                        blocks: count,
                    };
                }
            }
            table.push(best);
        }
        table
    }

    fn in_turn_table(&self, a: usize, b: usize) -> Vec<Best> {
        let pairs = self.best[a].iter().zip(&self.best[b]);
        pairs
            .map(|(a, b)| Best {
                seconds: a.seconds + b.seconds,
                blocks: 0,
            })
            .collect()
    }

    /// Each further block goes to the slower part, since only that can help.
    fn side_by_side_table(&self, a: usize, b: usize, blocks: usize) -> Vec<Best> {
        let mut table = Vec::with_capacity(blocks + 1);
        let mut a_blocks = 0;
        for count in 0..=blocks {
            let a_seconds = self.best[a][a_blocks].seconds;
            let b_seconds = self.best[b][count - a_blocks].seconds;
            table.push(Best {
                seconds: a_seconds.max(b_seconds),
                blocks: a_blocks as u32,
            });
            if a_seconds >= b_seconds {
                a_blocks += 1;
            }
        }
        table
    }

    /// Sets the cores of a node's components from the table.
    fn assign(&self, node: usize, blocks: usize, cores: &mut [u64]) {
        let chosen = self.best[node][blocks].blocks as usize;
        match self.question.layout.0[node] {
            Node::Component(component) => cores[component] = chosen as u64 * self.block,
            Node::InTurn(a, b) => {
                self.assign(a, blocks, cores);
                self.assign(b, blocks, cores);
            }
            Node::SideBySide(a, b) => {
                self.assign(a, chosen, cores);
                self.assign(b, blocks - chosen, cores);
            }
        }
    }

    /// The mean seconds of a step of the whole model. Components that exchange in every step wait for the slowest of each
    /// step, not for the slowest mean.
    pub fn seconds(&self, cores: &[u64]) -> f64 {
        let layout = &self.question.layout;
        let components = &self.question.timings.components;
        let factors: Vec<f64> = (0..cores.len())
            .map(|index| self.factor(index, cores[index]))
            .collect();
        let Some(count) = self.steps else {
            return layout.time(layout.whole(), &|index| factors[index]);
        };
        let step_seconds = (0..count).map(|step| {
            layout.time(layout.whole(), &|index| {
                components[index].steps[step].seconds(factors[index])
            })
        });
        step_seconds.sum::<f64>() / count as f64
    }

    /// Gives two nodes so many blocks each, and returns the mean seconds of a step of the whole model.
    fn try_split(
        &self,
        a: usize,
        a_blocks: usize,
        b: usize,
        b_blocks: usize,
        cores: &mut [u64],
    ) -> f64 {
        self.assign(a, a_blocks, cores);
        self.assign(b, b_blocks, cores);
        let is_feasible =
            (self.best[a][a_blocks].seconds + self.best[b][b_blocks].seconds).is_finite();
        if is_feasible {
            self.seconds(cores)
        } else {
            f64::INFINITY
        }
    }

    /// Moves each split, from the outermost in, to where the steps cost least.
    fn refine(&self, node: usize, blocks: usize, cores: &mut [u64]) {
        let (a, b) = match self.question.layout.0[node] {
            Node::Component(_) => return,
            Node::InTurn(a, b) => {
                self.refine(a, blocks, cores);
                self.refine(b, blocks, cores);
                return;
            }
            Node::SideBySide(a, b) => (a, b),
        };
        // Each round searches around the best split so far, with a finer stride.
        let mut best = self.best[node][blocks].blocks as usize;
        let mut reach = blocks;
        while reach > 0 {
            let stride = (2 * reach / SPLITS_TRIED).max(1);
            let window = best.saturating_sub(reach)..=blocks.min(best + reach);
            let mut best_seconds = self.try_split(a, best, b, blocks - best, cores);
            for a_blocks in window.step_by(stride) {
                let seconds = self.try_split(a, a_blocks, b, blocks - a_blocks, cores);
                if seconds.total_cmp(&best_seconds).is_lt() {
                    best = a_blocks;
                    best_seconds = seconds;
                }
            }
            reach = stride - 1;
        }
        self.assign(a, best, cores);
        self.assign(b, blocks - best, cores);
        self.refine(a, best, cores);
        self.refine(b, blocks - best, cores);
    }
}
