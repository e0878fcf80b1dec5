//! Compares the layouts by the runs that they have had so far.

use std::sync::Arc;

use jobtile_core::hostlist::HostList;
use jobtile_runtime::records::events::State;

use super::journal::{Journal, Measurement};
use super::layouts::Layout;
use super::model::{Goal, Trial, TrialState};
use super::statistics::{MAX_RUNS, is_surely_worse, mean, spread};
use super::yardstick::Yardstick;
use crate::report::figures::percent;

/// Runs that lost a greater share of their time to other processes, or that vary by more, are spoken of.
const NOTABLE_NOISE: f64 = 0.15;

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
    yardstick: Yardstick<'a>,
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
        // Between runs that vary much, a tie does not show that the layouts are equal.
        let is_noisy = self.noise() > NOTABLE_NOISE;
        close.into_iter().min_by_key(|position| {
            let layout = self.contenders[*position].layout;
            let by_other_goal = match self.goal {
                _ if is_noisy => 0,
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
        let is_whole = !self.yardstick.is_by_step();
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
            None if state != TrialState::Stopped && !self.yardstick.is_by_step() => {
                Some("its time is not known".into())
            }
            None if runs.iter().any(|run| run.is_recorded) => {
                Some("too few steps were seen in its MPI calls".into())
            }
            None => Some("it had not ended in time, and made no MPI calls".into()),
        };
        let all_seconds: Vec<f64> = runs.iter().filter_map(|run| run.seconds).collect();
        let seconds = (!all_seconds.is_empty()).then(|| mean(&all_seconds));
        let lowest = self
            .leader
            .map(|leader| mean(&self.contenders[leader].scores));
        let is_by_step = is_ranked && self.yardstick.is_by_step();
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
        let starved = self.greatest_starvation();
        if starved > NOTABLE_NOISE {
            notes.push(format!(
                "Threads waited for a CPU for up to {} of a run: other processes had the job's cores, or a rank starts more threads than it has cores. On quiet cores the order may differ; --fresh measures again.",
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
