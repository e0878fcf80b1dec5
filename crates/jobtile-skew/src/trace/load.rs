//! Builds a trace from the ranks' files, which it takes in one by one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::words::count;

use super::file::{Header, LONGEST_GAP};
use super::pairing::Ends;
use super::rank::Rank;
use super::reader::{self, Shared};
use super::timeline::Timeline;
use super::{Meeting, Trace};
use crate::words::{self, time};

/// A header that counts more is taken for damaged, as every rank costs memory whether it has a file or not.
const MAX_RANKS_PER_FILE: u64 = 1000;
/// Waiting for requests that were not seen to be posted is a blind spot from this share of a rank's time on.
const UNSEEN_SHARE: f64 = 0.05;
/// The most bytes that the analysis takes for a call, an end of a message and a meeting, beside the trace itself.
const BYTES_PER_CALL: usize = 32;
const BYTES_PER_END: usize = 24;
const BYTES_PER_MEETING: usize = 3 * size_of::<Meeting>();

/// The part of a run to look at, in nanoseconds from its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// Its start, unless that is the run's.
    pub from: Option<u64>,
    /// Its end, unless that is the run's.
    pub to: Option<u64>,
}

struct File {
    name: String,
    rank: Rank,
    ends: Ends,
}

/// The files that agree on the number of ranks.
#[derive(Default)]
struct Run {
    files: BTreeMap<u32, File>,
    shared: Shared,
    unseen: Option<String>,
    caveats: Vec<Diagnostic>,
}

/// What the headers of a run's files say before any is read whole. Its times are times of day.
#[derive(Clone, Copy, Default)]
struct Survey {
    begin: Option<i64>,
    /// The time from which every rank has kept its records, if any has dropped some.
    kept_from: Option<i64>,
}

impl Survey {
    fn asked(&self, window: Window) -> Range<i64> {
        let time_of_day =
            |time: Option<u64>| Some(self.begin? + time?.min(LONGEST_GAP as u64) as i64);
        time_of_day(window.from).unwrap_or(i64::MIN)..time_of_day(window.to).unwrap_or(i64::MAX)
    }
}

/// Collects the files of a recording, and leaves out those that are damaged or from another run.
///
/// Give it the start of every file with [`Self::survey`], and then each whole file with [`Self::add`].
#[derive(Default)]
pub struct Loader {
    files: u64,
    window: Window,
    surveys: BTreeMap<u32, Survey>,
    runs: BTreeMap<u32, Run>,
    timeline: Timeline,
    memory: usize,
    max_collectives: usize,
    caveats: Vec<Diagnostic>,
}

fn left_out(name: &str) -> Diagnostic {
    Diagnostic::warning(format!(
        "{name} is left out: its header is damaged, or it is from another run"
    ))
}

/// Adds a caveat about the ranks for which a condition holds, if there are any.
fn warn_of_ranks(trace: &mut Trace, holds: impl Fn(&Rank) -> bool, what: &str) {
    let ranks = trace.ranks_where(holds);
    if !ranks.is_empty() {
        let warning = format!("{}: {what}", words::ranks(&ranks));
        trace.caveats.push(Diagnostic::warning(warning));
    }
}

/// What the records themselves show to be missing from them.
fn unseen_calls(trace: &Trace) -> Option<String> {
    let has_unseen_waits =
        |rank: &Rank| rank.unseen_wait as f64 > UNSEEN_SHARE * (trace.start + trace.end) as f64;
    if trace.ranks.iter().any(has_unseen_waits) {
        return Some("requests of a kind that is not recorded".into());
    }
    let has_only_its_end = |rank: &Rank| rank.history.is_none() && rank.call_count() == 1;
    let is_empty =
        trace.is_whole() && trace.ranks.len() > 1 && trace.ranks.iter().all(has_only_its_end);
    is_empty.then(|| "no call that its recorder knew".into())
}

fn add_caveats(trace: &mut Trace, unpaired: u64) {
    if let Some(unseen) = &trace.unseen {
        let warning = format!("the program uses {unseen}, so some of its waiting cannot be seen");
        trace.caveats.insert(0, Diagnostic::warning(warning));
    }
    warn_of_ranks(
        trace,
        |rank| !rank.is_recorded,
        "not recorded, so waiting for them is not counted",
    );
    warn_of_ranks(
        trace,
        |rank| rank.stop.is_some(),
        "killed, or still running; the recording stops before MPI_Finalize",
    );
    warn_of_ranks(
        trace,
        |rank| rank.has_overlaps,
        "several threads were inside MPI at once, and are taken as one",
    );
    warn_of_ranks(
        trace,
        |rank| rank.is_uncounted,
        "too many peers or communicators for a recording of bounded size, so not all waiting is recognised",
    );
    if unpaired > 0 && trace.is_whole() {
        let messages = count(unpaired, "message");
        let warning = format!("the other end of {messages} is not in the recording");
        trace.caveats.push(Diagnostic::warning(warning));
    }
    if trace.summarised.is_some() {
        let kept = if trace.has_calls() {
            format!("the last {}", time(trace.end as f64))
        } else {
            "none".into()
        };
        let advice = format!(
            "the recording has totals for these {}, and single calls for {kept}",
            time(trace.length() as f64)
        );
        trace.caveats.push(Diagnostic::advice(advice));
    }
}

impl Loader {
    /// Starts on a recording that has this many files.
    pub fn of(files: usize) -> Self {
        Self::within(files, Window::default())
    }

    /// Starts on a part of a recording that has this many files.
    pub fn within(files: usize, window: Window) -> Self {
        Self {
            files: files as u64,
            window,
            ..Self::default()
        }
    }

    /// Takes in the first [`STATUS_BYTES`](super::STATUS_BYTES) of a file, to find the time that all ranks have kept.
    pub fn survey(&mut self, bytes: &[u8]) {
        let Ok(Some(header)) = Header::read("", bytes) else {
            return;
        };
        let survey = self.surveys.entry(header.size).or_default();
        let begin = header.begin + header.offset;
        survey.begin = Some(survey.begin.map_or(begin, |other| other.min(begin)));
        let kept_from = header.status.and_then(|status| status.kept_from);
        survey.kept_from = survey
            .kept_from
            .max(kept_from.map(|time| time + header.offset));
    }

    /// The time whose calls are to be kept, by the clock of a file's host.
    fn own_window(&mut self, header: &Header) -> Range<i64> {
        let survey = self.surveys.entry(header.size).or_default();
        let asked = survey.asked(self.window);
        // A rank that still runs may have dropped more since the survey.
        let own_kept_from = header.status.and_then(|status| status.kept_from);
        let from = asked.start.max(survey.kept_from.unwrap_or(i64::MIN));
        let from = from
            .saturating_sub(header.offset)
            .max(own_kept_from.unwrap_or(0));
        let to = asked.end.saturating_sub(header.offset).max(header.begin);
        from.min(to).min(header.begin + LONGEST_GAP)..to
    }

    /// Takes in one file. Damage is no error; a newer format is.
    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<(), Diagnostic> {
        let header = Header::read(name, bytes)?;
        let Some(header) = header.filter(|header| !self.has_rank(header)) else {
            self.caveats.push(left_out(name));
            return Ok(());
        };
        if u64::from(header.size) > self.files * MAX_RANKS_PER_FILE {
            let counts = format!(
                "it counts {} ranks, and the recording has {}",
                header.size,
                count(self.files, "file")
            );
            self.caveats.push(left_out(name).note(counts));
            return Ok(());
        }
        let window = self.own_window(&header);
        let run = self.runs.entry(header.size).or_default();
        let (rank, damage) =
            reader::read(&header, bytes, window, &mut run.shared, &mut self.timeline);
        if let Some(at) = damage {
            run.caveats.push(Diagnostic::warning(format!(
                "{name} is damaged or cut short at byte {at}; what comes before that is used"
            )));
        }
        if !header.unseen.is_empty() {
            run.unseen = Some(header.unseen);
        }
        let ends = Ends::of(
            &self.timeline.operations,
            std::mem::take(&mut self.timeline.earlier),
        );
        self.memory += rank.columns.memory()
            + BYTES_PER_CALL * rank.call_count()
            + BYTES_PER_END * ends.messages();
        self.max_collectives = self.max_collectives.max(ends.max_collectives() as usize);
        run.files.insert(
            header.rank,
            File {
                name: name.into(),
                rank,
                ends,
            },
        );
        Ok(())
    }

    /// A generous estimate of the bytes of memory that a report on the files so far takes.
    pub fn memory(&self) -> u64 {
        (self.memory + BYTES_PER_MEETING * self.max_collectives) as u64
    }

    fn has_rank(&self, header: &Header) -> bool {
        let run = self.runs.get(&header.size);
        run.is_some_and(|run| run.files.contains_key(&header.rank))
    }

    /// Takes out the run with the most files, with its number of ranks. The smallest run wins a tie.
    fn take_main_run(&mut self) -> Option<(u32, Run)> {
        let (&size, _) = self
            .runs
            .iter()
            .max_by_key(|(size, run)| (run.files.len(), Reverse(**size)))?;
        self.runs.remove_entry(&size)
    }

    /// Says which part of the run a trace is. `origin` is the time of day at its start.
    fn place(&self, trace: &mut Trace, origin: i64) {
        let survey = self.surveys[&(trace.ranks.len() as u32)];
        let asked = survey.asked(self.window);
        let begin = survey.begin.unwrap_or(origin);
        let has_dropped = survey
            .kept_from
            .is_some_and(|kept_from| kept_from > asked.start);
        if has_dropped || self.window.from.is_some() {
            trace.start = origin.saturating_sub(begin).clamp(0, LONGEST_GAP);
        }
        if has_dropped {
            let from = asked.start.max(begin).saturating_sub(origin);
            trace.summarised = Some(from.clamp(-LONGEST_GAP, 0)..trace.end);
        }
    }

    /// Makes the trace, or returns the caveats if no rank could be read. `ended` is the time of day at which the program
    /// was seen to end.
    pub fn finish(mut self, ended: Option<i64>) -> Result<Trace, Vec<Diagnostic>> {
        self.timeline = Timeline::default();
        let Some((size, mut run)) = self.take_main_run() else {
            return Err(self.caveats);
        };
        for other_run in self.runs.values() {
            for file in other_run.files.values() {
                self.caveats.push(left_out(&file.name));
            }
        }
        self.caveats.append(&mut run.caveats);
        let mut trace = Trace {
            ranks: vec![Rank::default(); size as usize],
            communicators: run.shared.communicators.members,
            sites: run.shared.sites,
            is_part: self.window != Window::default(),
            caveats: std::mem::take(&mut self.caveats),
            ..Trace::default()
        };
        let mut ends: Vec<Ends> = (0..size).map(|_| Ends::default()).collect();
        for (number, file) in run.files {
            trace.ranks[number as usize] = file.rank;
            ends[number as usize] = file.ends;
        }
        trace.is_live = ended.is_none() && trace.ranks.iter().any(|rank| rank.stop.is_some());
        let unpaired = trace.link(ends);
        let origin = trace.set_clocks();
        let asked_end = self.surveys[&size].asked(self.window).end;
        trace.set_end(ended.map(|ended| ended.min(asked_end).saturating_sub(origin)));
        self.place(&mut trace, origin);
        trace.unseen = run.unseen.or_else(|| unseen_calls(&trace));
        add_caveats(&mut trace, unpaired);
        Ok(trace)
    }
}
