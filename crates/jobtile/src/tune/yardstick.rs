//! Chooses what the runs of a tuning are compared by.

use std::collections::BTreeMap;

use super::journal::{Beat, Measurement};

/// What runs are compared by.
pub enum Yardstick<'a> {
    /// The time of the whole run.
    Whole,
    /// The time of a step, by the collectives that recur. It holds the beats of one run, which the others are set
    /// against.
    Collectives(&'a BTreeMap<String, Beat>),
    /// The time of a step, by the rounds of messages between single ranks.
    Messages,
}

impl<'a> Yardstick<'a> {
    /// The yardstick that fits most of these runs, none of which has failed.
    pub fn for_runs(runs: &[&'a Measurement]) -> Self {
        if !runs.iter().any(|run| run.is_stopped) {
            return Self::Whole;
        }
        let mut yardsticks: Vec<Self> = runs
            .iter()
            .map(|run| Self::Collectives(&run.beats))
            .collect();
        yardsticks.extend([Self::Messages, Self::Whole]);
        let misfits = |yardstick: &Self| {
            let times = runs.iter().map(|run| yardstick.seconds_of(run));
            times.filter(Option::is_none).count()
        };
        yardsticks
            .into_iter()
            .min_by_key(misfits)
            .unwrap_or(Self::Whole)
    }

    /// Whether runs are compared by the time of a step.
    pub fn is_by_step(&self) -> bool {
        !matches!(self, Self::Whole)
    }

    /// A run's time by this yardstick, if it has one.
    pub fn seconds_of(&self, run: &Measurement) -> Option<f64> {
        match self {
            Self::Whole if run.is_stopped => None,
            // A clock that counts milliseconds can show none.
            Self::Whole => Some(run.seconds?.max(0.001)),
            Self::Messages => run.seconds_per_round,
            Self::Collectives(reference) => {
                let mut ratios = Vec::new();
                for (site, known) in *reference {
                    if let Some(beat) = run.beats.get(site) {
                        ratios.push(beat.seconds_per_call() / known.seconds_per_call());
                    }
                }
                // The median, since a site may be in a loop over the ranks, and so be called more often in some layouts.
                ratios.sort_by(f64::total_cmp);
                let upper = ratios.get(ratios.len() / 2)?;
                let lower = ratios[(ratios.len() - 1) / 2];
                Some(shortest_step(reference)? * (upper * lower).sqrt())
            }
        }
    }
}

/// The time of a step of the site that recurs most often.
pub fn shortest_step(beats: &BTreeMap<String, Beat>) -> Option<f64> {
    let beat = beats.values().max_by_key(|beat| beat.steps)?;
    Some(beat.seconds / f64::from(beat.steps))
}

#[cfg(test)]
mod tests {
    use jobtile_runtime::records::events::State;

    use super::*;

    /// A run that was stopped after 10 s, with the calls of each site in that time.
    fn stopped(calls: &[(&str, u64)], seconds_per_round: Option<f64>) -> Measurement {
        let beat = |calls| Beat {
            steps: 10,
            calls,
            seconds: 10.0,
        };
        Measurement {
            state: State::Timeout,
            is_stopped: true,
            reason: None,
            seconds: Some(10.0),
            hosts: None,
            starved: None,
            is_recorded: true,
            beats: calls
                .iter()
                .map(|(site, calls)| (site.to_string(), beat(*calls)))
                .collect(),
            seconds_per_round,
            better_split: None,
        }
    }

    fn times(runs: &[Measurement]) -> Vec<Option<f64>> {
        let yardstick = Yardstick::for_runs(&runs.iter().collect::<Vec<_>>());
        runs.iter().map(|run| yardstick.seconds_of(run)).collect()
    }

    #[test]
    fn one_rank_is_compared_with_several_by_the_sites_that_both_have() {
        let alone = stopped(&[("a", 10), ("b", 20), ("loop", 10)], None);
        let several = stopped(&[("a", 20), ("b", 40), ("loop", 80), ("c", 7)], Some(0.01));
        assert_eq!(times(&[alone, several]), [Some(1.0), Some(0.5)]);
    }

    #[test]
    fn without_collectives_messages_count_and_without_those_the_runs_that_have_ended() {
        let runs = [stopped(&[("a", 10)], Some(0.2)), stopped(&[], Some(0.3))];
        assert_eq!(times(&runs), [Some(0.2), Some(0.3)]);

        let ended = Measurement {
            is_stopped: false,
            seconds: Some(7.0),
            ..stopped(&[], None)
        };
        assert_eq!(times(&[stopped(&[], None), ended]), [None, Some(7.0)]);
    }
}
