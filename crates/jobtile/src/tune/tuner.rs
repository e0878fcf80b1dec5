//! Carries a tuning out: decides what runs next, submits it, and waits for it.
//!
//! Every decision follows from the journal, so a tuning that is begun again takes the same steps, and finds those that
//! are done.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;
use jobtile_core::words::count;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Messages, Severity, Tell, emit};
use jobtile_runtime::records::events::State;

use super::journal::{Journal, Measurement, Run, files_in, recording_in};
use super::layouts::Layout;
use super::measure::measure;
use super::model::Tuning;
use super::outline::{MAX_SPLITS, Outline};
use super::standings::Standings;
use super::tail::Tail;
use super::text::precise_time;
use super::yardstick::shortest_step;
use crate::api::job::jobs::without_repeats;
use crate::report::Change;
use crate::store::Store;

pub struct Tuner<'a> {
    store: &'a Store,
    outline: Outline<'a>,
    journal: Journal,
    notes: Vec<String>,
    tell: Tell<'a>,
    /// Takes the warnings of the submissions, which are much the same for every run.
    warn_once: Box<dyn Fn(&Messages) + 'a>,
    goes_on: &'a dyn Fn() -> bool,
}

impl<'a> Tuner<'a> {
    /// Opens the journal, and says what is about to be spent.
    pub fn begin(
        store: &'a Store,
        outline: Outline<'a>,
        tell: Tell<'a>,
        goes_on: &'a dyn Fn() -> bool,
    ) -> Result<Self> {
        store.directory.home.make_shared(outline.job.cluster())?;
        let mut tuner = Self {
            store,
            journal: Journal::open(outline.directory.clone())?,
            outline,
            notes: Vec::new(),
            tell,
            warn_once: Box::new(without_repeats(tell)),
            goes_on,
        };
        let announcement = Diagnostic::advice(tuner.outline.budget())
            .note(tuner.outline.place())
            .note("if this is interrupted, what has been submitted runs on, and the same command takes it up again");
        emit(tell, [announcement]);
        tuner.take_up_earlier_runs()?;
        Ok(tuner)
    }

    /// Keeps the runs of an earlier tuning that still say something about the job.
    fn take_up_earlier_runs(&mut self) -> Result<()> {
        let stamps = self.outline.workplace.stamps(self.outline.job);
        // What has failed is tried again, since its cause may have been mended. So is what has been cleaned away.
        self.journal.runs.retain(|run| match &run.measurement {
            Some(measurement) => measurement.is_sound() || measurement.state == State::Timeout,
            None => self.store.directory.job(&run.id).is_ok(),
        });
        let changed = self.journal.changed_file(&stamps);
        let earlier = count(self.journal.runs.len() as u64, "earlier run");
        if !self.outline.options.is_fresh && !self.journal.runs.is_empty() {
            let Some(path) = changed else {
                let note = Diagnostic::advice(format!("taking up {earlier} of this job"));
                emit(self.tell, [note.hint("--fresh measures everything anew")]);
                return Ok(());
            };
            let note = format!("{path} has changed, so {earlier} of this job cannot be used");
            emit(self.tell, [Diagnostic::advice(note)]);
        }
        for run in &self.journal.runs {
            if run.measurement.is_none() {
                self.store.cancel(&run.id, &|_| {})?;
                self.store.wait(std::slice::from_ref(&run.id), &|_| {})?;
            }
        }
        self.journal.restart(stamps)?;
        self.journal.remove_spent_trials();
        Ok(())
    }

    fn standings(&self) -> Standings<'_> {
        Standings::of(
            &self.outline.layouts,
            &self.journal,
            self.outline.options.goal,
        )
    }

    /// Runs every layout once, and the close ones until they are told apart or have run often enough.
    pub fn run(mut self) -> Result<Tuning> {
        self.await_submitted()?;
        // The first runs alone, so that a job which cannot run at all fails only once.
        self.run_unless_measured(&[0])?;
        self.require_sound_start()?;
        if self.outline.is_coupled() {
            self.follow_splits()?;
        } else {
            let others: Vec<usize> = (1..self.outline.layouts.len()).collect();
            self.run_unless_measured(&others)?;
        }
        loop {
            let close = self.standings().to_repeat();
            if close.is_empty() {
                return self.conclude();
            }
            self.run_each(&close)?;
        }
    }

    fn first_measurement(&self, position: usize) -> Option<(&Run, &Measurement)> {
        let run = self
            .journal
            .runs_of(&self.outline.layouts[position].set)
            .next()?;
        Some((run, run.measurement.as_ref()?))
    }

    /// The last lines that a run has printed, of each of its two streams.
    fn last_output(&self, id: &str) -> Vec<String> {
        let (mut stdout, mut stderr) = (Tail::default(), Tail::default());
        let _ = self.store.logs(id, false, &mut stdout, &mut stderr);
        [stdout.lines(), stderr.lines()].concat()
    }

    fn require_sound_start(&self) -> Result<()> {
        let Some((run, first)) = self.first_measurement(0) else {
            return Ok(());
        };
        let id = &run.id;
        let has_failed = !first.is_sound() && first.state != State::Timeout;
        let error = if has_failed && self.outline.layouts[0].is_as_written {
            let reason = first.reason.as_deref().unwrap_or_default();
            let mut error = Diagnostic::error(format!("the job fails as it is written: {reason}"));
            for line in self.last_output(id) {
                error = error.note(line);
            }
            error.hint(format!(
                "`jobtile logs {id}` has all its output; it ran in a copy of its folder, so give an input from outside that by its absolute path"
            ))
        } else if first.is_stopped && !first.is_recorded {
            Diagnostic::error(format!("--for compares the pace of MPI calls, and {id} made none in that time"))
                .hint("allow more time for the start-up; or for a program without MPI, leave out --for and give it a short input")
        } else if self.outline.is_coupled() && first.is_sound() && !first.is_recorded {
            Diagnostic::error(format!(
                "the split of cores is found from MPI calls, and {id} made none"
            ))
            .hint("the components must call MPI_Init, and link MPI dynamically")
        } else {
            return Ok(());
        };
        Err(Error::refused(error))
    }

    /// Runs the split that each recording calls for, until that is one which has run.
    fn follow_splits(&mut self) -> Result<()> {
        while let Some(ranks) = self.next_split() {
            if self.outline.layouts.len() == MAX_SPLITS {
                let note = format!(
                    "The split was still moving after {MAX_SPLITS} tries. To go on, make the change and tune again."
                );
                self.notes.push(note);
                return Ok(());
            }
            match Layout::of_split(self.outline.job, &ranks) {
                Ok(layout) => self.outline.layouts.push(layout),
                Err(error) => {
                    let note = format!(
                        "The last run calls for {ranks:?} ranks, which cannot be planned: {}.",
                        error.summary()
                    );
                    self.notes.push(note);
                    return Ok(());
                }
            }
            self.run_unless_measured(&[self.outline.layouts.len() - 1])?;
        }
        let last = self.first_measurement(self.outline.layouts.len() - 1);
        if last.is_some_and(|(_, run)| run.is_sound() && run.better_split.is_none()) {
            self.notes
                .push("The recording of the last split shows no better one.".into());
        }
        Ok(())
    }

    /// The split to try after the last one.
    fn next_split(&self) -> Option<Vec<u64>> {
        let layouts = &self.outline.layouts;
        let last = layouts.last()?;
        let (_, measurement) = self.first_measurement(layouts.len() - 1)?;
        let is_new = |ranks: &Vec<u64>| layouts.iter().all(|layout| layout.ranks != *ranks);
        // A split that a component cannot run with is backed away from.
        let proposed = match &measurement.better_split {
            _ if !measurement.is_sound() => &layouts.iter().nth_back(1)?.ranks,
            proposed => proposed.as_ref()?,
        };
        if proposed.len() != last.ranks.len() {
            return None;
        }
        if is_new(proposed) {
            return Some(proposed.clone());
        }
        // A proposal takes work to scale with cores, so it can swing to and fro across the best split.
        Some(halfway(&last.ranks, proposed)?).filter(is_new)
    }

    fn run_unless_measured(&mut self, positions: &[usize]) -> Result<()> {
        let mut missing = positions.to_vec();
        missing.retain(|position| self.first_measurement(*position).is_none());
        self.run_each(&missing)
    }

    /// Runs each of these layouts once. Runs that could land on one node would slow each other down, so they take turns.
    fn run_each(&mut self, positions: &[usize]) -> Result<()> {
        let job = self.outline.job;
        let are_apart = job.model().geometry.exclusive && job.scheduler(None)?.is_some();
        for &position in positions {
            self.submit(position)?;
            if !are_apart {
                self.await_submitted()?;
            }
        }
        self.await_submitted()
    }

    fn require_to_go_on(&self) -> Result<()> {
        if (self.goes_on)() {
            return Ok(());
        }
        Err(Error::system(Diagnostic::error(
            "the tuning was interrupted",
        )))
    }

    fn submit(&mut self, position: usize) -> Result<()> {
        self.require_to_go_on()?;
        let layout = &self.outline.layouts[position];
        if self.outline.has_large_folder() {
            self.show_progress(&layout.set, "copying the folder");
        }
        let mut limit = self.outline.limit();
        if self.outline.duration.is_none()
            && let Some(seconds) = self.standings().hopeless_after(layout.cores)
        {
            let hopeless = Seconds(seconds as u64);
            limit = Some(limit.map_or(hopeless, |limit| limit.min(hopeless)));
        }

        let number = self.journal.new_trial()?;
        let trial = self.journal.trial_directory(number);
        let is_recorded = self.outline.duration.is_some() || self.outline.is_coupled();
        let recording = is_recorded.then(|| recording_in(&trial));
        let workplace = &self.outline.workplace;
        let pass_warnings = |messages: &Messages| {
            if messages.iter().any(|it| it.severity == Severity::Warning) {
                (self.warn_once)(messages);
            }
        };
        let submitted = workplace
            .copy_into(&files_in(&trial))
            .and_then(|()| {
                workplace.confine(&layout.job, &files_in(&trial), limit, recording.as_deref())
            })
            .and_then(|job| self.store.submit(&job, &pass_warnings));
        let id = submitted.inspect_err(|_| self.journal.remove_spent_trials())?;
        self.journal.runs.push(Run {
            set: layout.set.clone(),
            id,
            number,
            measurement: None,
        });
        self.journal.save()
    }

    /// Waits for each run that has no measurement, and gives it one.
    fn await_submitted(&mut self) -> Result<()> {
        while let Some(index) = self
            .journal
            .runs
            .iter()
            .position(|run| run.measurement.is_none())
        {
            let Run {
                set, id, number, ..
            } = self.journal.runs[index].clone();
            let relay = |messages: &Messages| match messages.iter().next() {
                Some(first) if first.severity == Severity::Progress => {
                    self.show_progress(&set, &first.text)
                }
                _ => (self.tell)(messages),
            };
            let ids = [id.clone()];
            let status = &self
                .store
                .wait_while(&ids, &relay, &mut || self.require_to_go_on())?[0];
            if status.state == State::Cancelled {
                self.journal.runs.remove(index);
                self.journal.save()?;
                self.journal.remove_spent_trials();
                let error = Diagnostic::error(format!("{id} was cancelled, so the tuning stops"));
                return Err(Error::refused(
                    error.hint("the same command goes on from here"),
                ));
            }
            let recording = recording_in(&self.journal.trial_directory(number));
            let measurement = measure(
                self.store,
                status,
                &recording,
                self.outline.duration.is_some(),
            );
            let outcome = outcome(&measurement);
            emit(
                self.tell,
                [Diagnostic::advice(format!(
                    "{id}, {}: {outcome}",
                    self.name_of(&set)
                ))],
            );
            self.journal.runs[index].measurement = Some(measurement);
            self.journal.save()?;
            self.journal.remove_spent_trials();
        }
        Ok(())
    }

    fn name_of(&self, set: &Change) -> String {
        let mut layouts = self.outline.layouts.iter();
        match layouts.find(|layout| layout.set == *set) {
            Some(layout) if self.outline.options.nodes.is_empty() => layout.name.clone(),
            Some(layout) => format!("{} on {}", layout.name, count(layout.nodes, "node")),
            None => "left from before".into(),
        }
    }

    fn show_progress(&self, set: &Change, news: &str) {
        let layouts = &self.outline.layouts;
        let positions = 0..layouts.len();
        let done = positions
            .filter(|position| self.first_measurement(*position).is_some())
            .count();
        let is_end_known = !self.outline.is_coupled() && done < layouts.len();
        let part = is_end_known.then_some((done as u64, layouts.len() as u64));
        emit(
            self.tell,
            [Diagnostic::progress(
                format!("{}: {news}", self.name_of(set)),
                part,
            )],
        );
    }

    fn conclude(self) -> Result<Tuning> {
        let standings = self.standings();
        let trials = standings.trials();
        let Some(best) = standings.best() else {
            let mut error = Diagnostic::error("no layout could be measured");
            for trial in &trials {
                let reason = trial.reason.as_deref().unwrap_or_default();
                error = error.note(format!(
                    "{} ({}): {reason}",
                    trial.layout,
                    trial.jobs.join(", ")
                ));
            }
            let hint = match self.outline.duration {
                Some(_) => "allow more time with --for, or leave it out to compare whole runs",
                None => "`jobtile logs ID` shows the output of a run",
            };
            return Err(Error::refused(error.hint(hint)));
        };
        let best = trials[best].clone();
        let mut spent = 0.0;
        for trial in &trials {
            spent += trial.core_seconds.unwrap_or(0.0) * trial.jobs.len() as f64;
        }
        Ok(Tuning {
            goal: self.outline.options.goal,
            edit: if best.as_written {
                Change::new()
            } else {
                best.set.clone()
            },
            best,
            trials,
            spent_core_seconds: spent,
            notes: [self.notes.clone(), standings.caveats()].concat(),
        })
    }
}

/// What a run has shown, in a few words.
fn outcome(run: &Measurement) -> String {
    if !run.is_sound() {
        return run.reason.clone().unwrap_or_default();
    }
    if !run.is_stopped {
        return run.seconds.map(precise_time).unwrap_or_default();
    }
    match shortest_step(&run.beats).or(run.seconds_per_round) {
        Some(seconds) => format!("{} a step", precise_time(seconds)),
        None => "stopped before enough steps were seen".into(),
    }
}

/// The split that lies midway between two, if there is one. All components move by the same share of their way, which
/// keeps the total of cores whatever their widths.
fn halfway(from: &[u64], to: &[u64]) -> Option<Vec<u64>> {
    let distances: Vec<u64> = from.iter().zip(to).map(|(a, b)| a.abs_diff(*b)).collect();
    let longest = distances.iter().copied().max()?;
    let parts =
        (2..=longest).rfind(|parts| distances.iter().all(|it| it.is_multiple_of(*parts)))?;
    let taken = parts / 2;
    let between = |(a, b): (&u64, &u64)| (a * (parts - taken) + b * taken) / parts;
    Some(from.iter().zip(to).map(between).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_split_between_two_keeps_their_cores() {
        assert_eq!(halfway(&[2, 6], &[4, 4]), Some(vec![3, 5]));
        assert_eq!(halfway(&[1, 14], &[4, 8]), Some(vec![2, 12]));
        assert_eq!(halfway(&[2, 6], &[3, 5]), None);
    }
}
