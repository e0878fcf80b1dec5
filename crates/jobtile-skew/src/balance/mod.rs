//! The best split of some cores between the components of a coupled model.

mod curve;
mod layout;
mod show;
mod timings;

use jobtile_core::diagnostic::Diagnostic;

use self::curve::Curve;
pub use self::curve::Model;
pub use self::layout::Layout;
use self::layout::Node;
pub use self::timings::Timings;

/// The cores, counted in the blocks that all components share.
const MAX_BLOCKS: u64 = 2_000_000;
/// With steps, so many splits of each pair are tried before the search narrows.
const SPLITS_TRIED: usize = 2048;

pub struct Question {
    pub timings: Timings,
    pub layout: Layout,
    /// Without it, the run whose steps were measured is only assessed.
    pub cores: Option<u64>,
    /// For each component.
    pub multiples: Vec<u64>,
    pub model: Model,
}

pub struct Balance {
    question: Question,
    /// For each component; 0 if it is not in the layout or its size is unknown.
    cores: Vec<u64>,
    /// Each component's own mean, for a step.
    alone: Vec<f64>,
    seconds: f64,
    /// With steps: their number.
    steps: Option<usize>,
}

struct Search<'a> {
    question: &'a Question,
    curves: Vec<Option<Curve>>,
    steps: Option<usize>,
    block: u64,
    /// For each node and number of blocks: its least mean time, and the blocks that it uses, or gives to its first part.
    best: Vec<Vec<(f64, u32)>>,
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

impl Search<'_> {
    /// What turns the measured steps, or else a time of 1, into those on so many cores.
    fn factor(&self, component: usize, cores: u64) -> f64 {
        let Some(curve) = &self.curves[component] else {
            return 1.0;
        };
        let base = self.question.timings.components[component]
            .steps_on
            .filter(|_| self.steps.is_some());
        curve.seconds(cores as f64) / base.map_or(1.0, |base| curve.seconds(base as f64))
    }

    fn mean_step(&self, component: usize) -> (f64, f64) {
        let (Some(count), steps) = (
            self.steps,
            &self.question.timings.components[component].steps,
        ) else {
            return (1.0, 0.0);
        };
        steps.iter().fold((0.0, 0.0), |mean, step| {
            (
                mean.0 + step.0 / count as f64,
                mean.1 + step.1 / count as f64,
            )
        })
    }

    /// More blocks never cost more, since a component may leave some idle.
    fn tabulate(&mut self, node: Node, blocks: usize) {
        let table = match node {
            Node::Component(own) => {
                let (mut best, (scaling, fixed)) = ((f64::INFINITY, 0), self.mean_step(own));
                let multiple = self.question.multiple(own);
                let each = (0..=blocks as u32).map(|count| {
                    let cores = u64::from(count) * self.block;
                    let time = if cores.is_multiple_of(multiple) {
                        scaling * self.factor(own, cores) + fixed
                    } else {
                        f64::INFINITY
                    };
                    best = if time < best.0 { (time, count) } else { best };
                    best
                });
                each.collect()
            }
            Node::InTurn(a, b) => self.best[a]
                .iter()
                .zip(&self.best[b])
                .map(|(a, b)| (a.0 + b.0, 0))
                .collect(),
            // Only a block for the slower can help.
            Node::SideBySide(a, b) => {
                let mut first = 0;
                let each = (0..=blocks).map(|count| {
                    let (own, share) = (
                        [self.best[a][first].0, self.best[b][count - first].0],
                        first as u32,
                    );
                    first += usize::from(own[0] >= own[1]);
                    (own[0].max(own[1]), share)
                });
                each.collect()
            }
        };
        self.best.push(table);
    }

    fn assign(&self, node: usize, blocks: usize, cores: &mut [u64]) {
        let own = self.best[node][blocks].1 as usize;
        match self.question.layout.0[node] {
            Node::Component(component) => cores[component] = own as u64 * self.block,
            Node::InTurn(a, b) => [a, b]
                .into_iter()
                .for_each(|part| self.assign(part, blocks, cores)),
            Node::SideBySide(a, b) => [(a, own), (b, blocks - own)]
                .into_iter()
                .for_each(|(part, blocks)| self.assign(part, blocks, cores)),
        }
    }

    /// The mean step. Components that exchange in every step wait for the slowest of each, not for the slowest mean.
    fn seconds(&self, cores: &[u64]) -> f64 {
        let (layout, components) = (&self.question.layout, &self.question.timings.components);
        let factors: Vec<f64> = cores
            .iter()
            .enumerate()
            .map(|(own, cores)| self.factor(own, *cores))
            .collect();
        let Some(count) = self.steps else {
            return layout.time(layout.whole(), &|own| factors[own]);
        };
        let step = |step: usize| {
            layout.time(layout.whole(), &|own| {
                components[own].steps[step].0 * factors[own] + components[own].steps[step].1
            })
        };
        (0..count).map(step).sum::<f64>() / count as f64
    }

    /// Moves each split, from the outermost in, to where the steps cost least.
    fn refine(&self, node: usize, blocks: usize, cores: &mut [u64]) {
        let (a, b) = match self.question.layout.0[node] {
            Node::Component(_) => return,
            Node::InTurn(a, b) => {
                return [a, b]
                    .into_iter()
                    .for_each(|part| self.refine(part, blocks, cores));
            }
            Node::SideBySide(a, b) => (a, b),
        };
        let mut cost = |first: usize| {
            self.assign(a, first, cores);
            self.assign(b, blocks - first, cores);
            if (self.best[a][first].0 + self.best[b][blocks - first].0).is_finite() {
                self.seconds(cores)
            } else {
                f64::INFINITY
            }
        };
        let (mut best, mut reach) = (self.best[node][blocks].1 as usize, blocks);
        while reach > 0 {
            let stride = (2 * reach / SPLITS_TRIED).max(1);
            let tried = [best]
                .into_iter()
                .chain((best.saturating_sub(reach)..=blocks.min(best + reach)).step_by(stride));
            (best, reach) = (
                tried
                    .map(|first| (cost(first), first))
                    .min_by(|a, b| a.0.total_cmp(&b.0))
                    .map_or(best, |least| least.1),
                stride - 1,
            );
        }
        cost(best);
        self.refine(a, best, cores);
        self.refine(b, blocks - best, cores);
    }
}

impl Question {
    fn used(&self) -> Vec<usize> {
        self.layout.components(self.layout.whole())
    }

    /// A component gets whole ranks.
    fn multiple(&self, component: usize) -> u64 {
        let (asked, threads) = (
            self.multiples[component],
            self.timings.components[component].threads,
        );
        asked / common_divisor(asked, threads) * threads
    }

    /// The number of steps that were measured, if any were.
    fn check(&self) -> Result<Option<usize>, Diagnostic> {
        let each = || {
            self.used()
                .into_iter()
                .map(|own| (&self.timings.names[own], &self.timings.components[own]))
        };
        let steps = each()
            .map(|(_, one)| one.steps.len())
            .max()
            .filter(|count| *count > 0);
        if let Some((name, _)) = each().find(|(_, one)| steps.is_some() && one.steps.is_empty()) {
            return Err(
                Diagnostic::error(format!("the steps of `{name}` were not measured"))
                    .hint("add them, or leave it out with --layout"),
            );
        }
        match (
            self.cores,
            each().find(|(_, one)| steps.is_some() && one.steps_on.is_none()),
        ) {
            (None, _) if steps.is_none() => {
                Err(Diagnostic::error("the cores to split are not given").hint("add --cores N"))
            }
            (Some(_), Some((name, _))) => Err(Diagnostic::error(format!(
                "the table of steps does not say how many cores `{name}` had"
            ))
            .hint(format!(
                "add --measured-on {name}=CORES,...; without --cores, the run is only assessed"
            ))),
            _ => Ok(steps),
        }
    }

    /// The inner error is for a question that is sound, but has too few cores.
    pub fn answer(self) -> Result<Result<Balance, Diagnostic>, Diagnostic> {
        let (steps, components) = (self.check()?, &self.timings.components);
        let curve = |one: &timings::Component| {
            let (all, mut points) = (self.cores?, one.points());
            points.extend(
                one.steps_on
                    .filter(|_| points.is_empty())
                    .map(|cores| (cores as f64, 1.0)),
            );
            (!points.is_empty()).then(|| {
                Curve::new(
                    &points,
                    all.max(one.steps_on.unwrap_or(0)) as f64,
                    self.model,
                )
            })
        };
        let block = self
            .used()
            .into_iter()
            .map(|own| self.multiple(own))
            .fold(0, common_divisor);
        let mut search = Search {
            question: &self,
            curves: components.iter().map(curve).collect(),
            steps,
            block,
            best: Vec::new(),
        };
        let mut cores = vec![0; components.len()];
        if let Some(all) = self.cores {
            let (blocks, whole) = ((all / block) as usize, self.layout.whole());
            if all / block > MAX_BLOCKS {
                return Err(Diagnostic::error(format!(
                    "that is more than {MAX_BLOCKS} blocks of cores"
                ))
                .hint("raise --multiple-of"));
            }
            self.layout
                .0
                .iter()
                .for_each(|node| search.tabulate(*node, blocks));
            if search.best[whole][blocks].0.is_infinite() {
                let error = Diagnostic::error(format!(
                    "{all} cores are too few to give each component a size that it may have"
                ));
                return Ok(Err(
                    error.hint("add cores, lower --multiple-of, or let components take turns with --layout a+b")
                ));
            }
            search.assign(whole, blocks, &mut cores);
            steps.inspect(|_| search.refine(whole, blocks, &mut cores));
        } else {
            self.used()
                .into_iter()
                .for_each(|own| cores[own] = components[own].steps_on.unwrap_or(0));
        }
        let alone = (0..cores.len())
            .map(|own| {
                search.mean_step(own).0 * search.factor(own, cores[own]) + search.mean_step(own).1
            })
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
