//! Compares the layouts by the runs that they have had so far.

use std::sync::Arc;

use jobtile_core::hostlist::HostList;
use jobtile_runtime::records::events::State;

use super::journal::{Journal, Measurement, Pace};
use super::layouts::Layout;
use super::model::{Goal, Trial, TrialState};
use super::statistics::{MAX_RUNS, is_surely_worse, mean, spread};
use crate::report::figures::percent;

/// A pace is taken from at least so many steps, or collective calls.
const MIN_STEPS: u64 = 3;
/// Steps whose numbers of collective calls differ by a smaller factor are the same steps.
const SAME_STEPS: f64 = 1.15;
/// Runs that lost a greater share of their time to other processes are spoken of.
const NOTABLE_STARVATION: f64 = 0.1;

/// What runs are compared by.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Yardstick {
    /// The time of the whole run.
    Whole,
    /// The time of a step.
    Step,
    /// The time from one collective call to the next. Steps are found in a rank's messages, so a layout with other
    /// neighbours, or with none, can show other steps. The collective calls stay the same.
    Collective,
}

impl Yardstick {
    fn for_runs(runs: &[&Measurement]) -> Self {
        if !runs.iter().any(|run| run.is_stopped) {
            return Self::Whole;
        }
        let paces: Vec<Pace> = runs.iter().filter_map(|run| run.pace).collect();
        if paces.iter().any(|pace| pace.collectives < MIN_STEPS) {
            return Self::Step;
        }
        let per_step = |pace: &Pace| pace.collectives as f64 / f64::from(pace.steps);
        let least = paces.iter().map(per_step).fold(f64::INFINITY, f64::min);
        if paces
            .iter()
            .all(|pace| per_step(pace) <= least * SAME_STEPS)
        {
            Self::Step
        } else {
            Self::Collective
        }
    }

    fn seconds_of(self, run: &Measurement) -> Option<f64> {
        let pace = run.pace.filter(|pace| u64::from(pace.steps) >= MIN_STEPS);
        match self {
            // A clock that counts milliseconds can show none.
            Self::Whole => Some(run.seconds?.max(0.001)),
            Self::Step => Some(pace?.seconds_per_step),
            Self::Collective => {
                let pace = pace?;
                Some(pace.seconds_per_step * f64::from(pace.steps) / pace.collectives as f64)
            }
        }
    }
}

/// One layout with its runs.
struct Contender<'a> {
    layout: &'a Layout,
    jobs: Vec<String>,
    runs: Vec<&'a Measurement>,
    /// The time of each run by the yardstick. It is empty unless all have one.
    times: Vec<f64>,
    /// The same as the goal counts them.
    scores: Vec<f64>,
}

/// The layouts that have run, and which of them leads.
pub struct Standings<'a> {
    contenders: Vec<Contender<'a>>,
    yardstick: Yardstick,
    goal: Goal,
    /// The position of the layout with the lowest mean, if any can be compared.
    leader: Option<usize>,
}

impl<'a> Standings<'a> {
    pub fn of(layouts: &'a [Layout], journal: &'a Journal, goal: Goal) -> Self {
        let mut contenders = Vec::new();
        let mut sound_runs = Vec::new();
        for layout in layouts {
            let runs = journal.measurements_of(&layout.set);
            sound_runs.extend(runs.iter().filter(|run| run.is_sound()));
            let jobs = journal.runs_of(&layout.set).map(|run| run.id.clone());
            contenders.push(Contender {
                layout,
                jobs: jobs.collect(),
                runs,
                times: Vec::new(),
                scores: Vec::new(),
            });
        }
        let yardstick = Yardstick::for_runs(&sound_runs);
        for contender in &mut contenders {
            let time = |run: &&Measurement| yardstick.seconds_of(run).filter(|_| run.is_sound());
            let times: Option<Vec<f64>> = contender.runs.iter().map(time).collect();
            contender.times = times.unwrap_or_default();
            let weight = match goal {
                Goal::Time => 1.0,
                Goal::Cost => contender.layout.cores as f64,
            };
            contender.scores = contender.times.iter().map(|time| time * weight).collect();
        }
        let score = |position: &usize| mean(&contenders[*position].scores);
        let leader = (0..contenders.len())
            .filter(|position| !contenders[*position].scores.is_empty())
            .min_by(|a, b| score(a).total_cmp(&score(b)));
        Self {
            contenders,
            yardstick,
            goal,
            leader,
        }
    }

    /// The greatest share by which the runs of any layout have varied, or by which one may have been held up.
    fn noise(&self) -> f64 {
        let mut noise: f64 = 0.0;
        for contender in self.contenders.iter().filter(|it| !it.times.is_empty()) {
            noise = noise.max(spread(&contender.times));
        }
        noise.max(self.greatest_starvation())
    }

    fn greatest_starvation(&self) -> f64 {
        let runs = self.contenders.iter().flat_map(|contender| &contender.runs);
        runs.filter_map(|run| run.starved).fold(0.0, f64::max)
    }

    /// The leader, and the layouts that cannot be told apart from it.
    fn close(&self) -> Vec<usize> {
        let Some(leader) = self.leader else {
            return Vec::new();
        };
        let noise = self.noise();
        let mut close: Vec<usize> = (0..self.contenders.len()).collect();
        close.retain(|position| {
            let scores = &self.contenders[*position].scores;
            !scores.is_empty() && !is_surely_worse(scores, &self.contenders[leader].scores, noise)
        });
        close
    }

    /// The layout to advise. A lead that may be chance is no reason to take more cores, to wait longer, or to edit a job.
    pub fn best(&self) -> Option<usize> {
        let mut close = self.close();
        let score = |position: &usize| mean(&self.contenders[*position].scores);
        close.sort_by(|a, b| score(a).total_cmp(&score(b)));
        close.into_iter().min_by_key(|position| {
            let layout = self.contenders[*position].layout;
            let by_other_goal = match self.goal {
                Goal::Time => layout.cores,
                Goal::Cost => u64::MAX - layout.cores,
            };
            (by_other_goal, !layout.is_as_written)
        })
    }

    /// The layouts that should run once more: of those that are close, the ones with the fewest runs.
    pub fn to_repeat(&self) -> Vec<usize> {
        let mut close = self.close();
        if close.len() < 2 {
            return Vec::new();
        }
        let runs = |position: &usize| self.contenders[*position].runs.len();
        let fewest = close.iter().map(runs).min();
        close.retain(|position| Some(runs(position)) == fewest && runs(position) < MAX_RUNS);
        close
    }

    /// The seconds after which a whole run on so many cores is hopeless by either goal, once another has ended.
    pub fn hopeless_after(&self, cores: u64) -> Option<f64> {
        let best = &self.contenders[self.leader?];
        let on_these_cores = (best.layout.cores as f64 / cores as f64).max(1.0);
        let is_whole = self.yardstick == Yardstick::Whole;
        is_whole.then(|| 4.0 * mean(&best.times) * on_these_cores + 60.0)
    }

    /// A row for each layout.
    pub fn trials(&self) -> Vec<Trial> {
        let positions = 0..self.contenders.len();
        positions.map(|position| self.trial(position)).collect()
    }

    fn trial(&self, position: usize) -> Trial {
        let contender = &self.contenders[position];
        let Contender { layout, runs, .. } = contender;
        let unsound = runs.iter().find(|run| !run.is_sound());
        let state = match unsound {
            Some(run) if run.state == State::Timeout => TrialState::Timeout,
            Some(_) => TrialState::Failed,
            None if runs.iter().any(|run| run.is_stopped) => TrialState::Stopped,
            None => TrialState::Succeeded,
        };
        let is_ranked = !contender.scores.is_empty();
        let reason = match unsound {
            Some(run) => run.reason.clone(),
            None if is_ranked => None,
            None if self.yardstick == Yardstick::Whole => Some("its time is not known".into()),
            None => Some("too few steps were seen in its MPI calls".into()),
        };
        let all_seconds: Vec<f64> = runs.iter().filter_map(|run| run.seconds).collect();
        let seconds = (!all_seconds.is_empty()).then(|| mean(&all_seconds));
        let lowest = self
            .leader
            .map(|leader| mean(&self.contenders[leader].scores));
        let is_by_step = is_ranked && self.yardstick != Yardstick::Whole;
        Trial {
            layout: layout.name.clone(),
            set: layout.set.clone(),
            as_written: layout.is_as_written,
            state,
            reason,
            nodes: layout.nodes,
            cores: layout.cores,
            jobs: contender.jobs.clone(),
            seconds,
            core_seconds: seconds.map(|seconds| seconds * layout.cores as f64),
            seconds_per_step: is_by_step.then(|| mean(&contender.times)),
            relative: lowest
                .filter(|_| is_ranked)
                .map(|lowest| mean(&contender.scores) / lowest),
            spread: (contender.times.len() > 1).then(|| spread(&contender.times)),
            is_tied: self.best() != Some(position) && self.close().contains(&position),
        }
    }

    /// What the reader must know to trust the comparison.
    pub fn caveats(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.yardstick == Yardstick::Collective {
            notes.push("The layouts' messages show different steps, so a step here is the time from one collective call to the next.".into());
        }
        let starved = self.greatest_starvation();
        if starved > NOTABLE_STARVATION {
            notes.push(format!(
                "Threads waited for a CPU for up to {} of a run: other processes had the job's cores, or a rank starts more threads than it has cores. The order may differ on quiet nodes.",
                percent(starved.min(1.0))
            ));
        }
        if self.have_met_unlike_nodes() {
            notes.push("The runs were given different kinds of node. To compare them on one, set `queue`, `features` or `hosts`.".into());
        }
        notes
    }

    fn have_met_unlike_nodes(&self) -> bool {
        let mut first_kind = None;
        for contender in &self.contenders {
            let cluster = contender.layout.job.cluster();
            for text in contender.runs.iter().filter_map(|run| run.hosts.as_ref()) {
                let hosts: HostList = text.parse().unwrap_or_default();
                for nodes in hosts.iter().filter_map(|host| cluster.nodes_of(&host)) {
                    let kind = &nodes.node_type;
                    let first: &Arc<_> = first_kind.get_or_insert(kind);
                    if first.topology != kind.topology || first.features != kind.features {
                        return true;
                    }
                }
            }
        }
        false
    }
}
