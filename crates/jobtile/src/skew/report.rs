//! Why a recorded run lost time.

use std::fmt;
use std::path::Path;

use jobtile_runtime::error::Result;
use jobtile_runtime::message::{Tell, emit};
use jobtile_skew::report as model;
use jobtile_skew::trace::steps::Steps;
use jobtile_skew::trace::{Trace, Window};
use jobtile_skew::words::{nanoseconds, seconds, time};
use serde::{Serialize, Serializer};

use super::findings::{Diagnosis, Pace, RankTime, Split};
use super::recording::memory::Room;
use super::recording::{self, places};
use super::{Format, about, bad_option, unsupported};

/// What a call takes in a trace for Perfetto, in bytes of memory.
const PERFETTO_BYTES_PER_CALL: u64 = 700;

/// The options of a [`Report`].
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ReportOptions {
    /// The start of the part to look at: a time from the start of the run such as `90s`, or `steady` for the end of the
    /// start-up.
    pub from: Option<String>,
    /// Its end, in the same form.
    pub to: Option<String>,
}

/// Reads the value of `--from` or `--to` as nanoseconds from the start of the run.
fn moment(option: &str, text: Option<&str>, directory: &Path) -> Result<Option<u64>> {
    let Some(text) = text else {
        return Ok(None);
    };
    if text != "steady" {
        return nanoseconds(text).map(Some).map_err(about(option));
    }
    let trace = recording::read(directory, Window::default())?;
    let hint = "give a time instead, as in 30s";
    if trace.summarised.is_some() {
        return Err(bad_option(
            option,
            "is `steady`, but the recording no longer has the calls of the start-up",
            hint,
        ));
    }
    match Steps::of(&trace).progress(&trace) {
        (_, Some(pace)) => Ok(Some(pace.start_up as u64)),
        _ => Err(bad_option(
            option,
            "is `steady`, but the program does not repeat its messages in steps",
            hint,
        )),
    }
}

impl ReportOptions {
    fn read(&self, directory: &Path) -> Result<Trace> {
        let from = moment("--from", self.from.as_deref(), directory)?;
        let to = moment("--to", self.to.as_deref(), directory)?;
        if let Some(to) = to.filter(|to| *to <= from.unwrap_or(0)) {
            let fault = format!("is {}, which leaves nothing to look at", time(to as f64));
            return Err(bad_option(
                "--to",
                fault,
                "give a time after that of --from",
            ));
        }
        let trace = recording::read(directory, Window { from, to })?;
        if from.is_some() && trace.length() <= 1 {
            return Err(bad_option(
                "--from",
                "is after the end of the run",
                "give an earlier time",
            ));
        }
        Ok(trace)
    }
}

/// What a recording shows: why the run lost time, who caused the waiting, and where the time inside MPI went.
///
/// It holds the whole recording in memory, and does not read its directory again.
pub struct Report(model::Report<'static>);

impl Report {
    /// Analyses the recording in a directory, whether its run has ended or not. What is missing from it is told.
    pub fn of(directory: &Path, tell: Tell<'_>) -> Result<Self> {
        Self::of_part(directory, &ReportOptions::default(), tell)
    }

    /// The same for a part of the run.
    pub fn of_part(directory: &Path, options: &ReportOptions, tell: Tell<'_>) -> Result<Self> {
        let mut trace = options.read(directory)?;
        emit(tell, trace.caveats.clone());
        emit(tell, places::resolve(&mut trace.sites));
        Ok(Self(model::Report::owning(trace)))
    }

    /// Why the run lost time or does not go on, the greatest gain first. There is always one.
    pub fn diagnoses(&self) -> Vec<Diagnosis> {
        self.0.diagnoses().iter().map(Diagnosis::of).collect()
    }

    /// The table of the calls that the ranks are in, if the run does not go on.
    pub fn hang_text(&self) -> Option<String> {
        self.0.hang_text()
    }

    /// How each recorded rank spent its time.
    pub fn rank_times(&self) -> Vec<RankTime> {
        let mut times = Vec::new();
        for time in self.0.rank_times() {
            times.push(RankTime {
                rank: time.rank,
                host: self.0.trace().ranks[time.rank as usize].host.to_string(),
                work_seconds: seconds(time.work),
                mpi_seconds: seconds(time.inside),
                wait_seconds: seconds(time.waited),
            });
        }
        times
    }

    /// The pace of the steps after the start-up, if the program has done a few.
    pub fn pace(&self) -> Option<Pace> {
        let pace = self.0.pace()?;
        Some(Pace {
            start_up_seconds: self.0.start_up().map(|time| seconds(time as f64)),
            steps: pace.steps,
            seconds_per_step: seconds(pace.step),
        })
    }

    /// The recording that the report is about.
    pub(crate) fn trace(&self) -> &Trace {
        self.0.trace()
    }

    /// A better split of the same cores, if the job has several components and there is one.
    pub fn split(&self) -> Option<Split> {
        self.0.split().map(Split::of)
    }

    /// The answer in words, with which the text begins.
    pub fn summary(&self) -> String {
        self.0.headline()
    }

    /// Whether every rank was recorded to its end.
    pub fn is_complete(&self) -> bool {
        self.0.trace().is_complete()
    }

    /// The ranks that caused any waiting, the worst first.
    pub fn culprits(&self) -> &[u32] {
        self.0.culprits()
    }

    /// The length of the run in seconds.
    pub fn seconds(&self) -> f64 {
        self.0.run_seconds()
    }

    /// The seconds that all ranks together spent waiting.
    pub fn wait_seconds(&self) -> f64 {
        self.0.wait_seconds()
    }

    /// The most steps that ever lay between the first and the last rank, or `None` if no steps were found.
    pub fn max_skew(&self) -> Option<u32> {
        self.0.max_skew()
    }

    /// The ranks' mean time outside MPI over the greatest, from 0 to 1.
    pub fn load_balance(&self) -> f64 {
        self.0.load_balance()
    }

    /// Writes the report as text, JSON, HTML or a trace for Perfetto. Any other format is an error.
    pub fn render(&self, format: Format) -> Result<String> {
        match format {
            Format::Text => Ok(self.0.text()),
            Format::Json => Ok(format!("{}\n", self.0.json())),
            Format::Html => Ok(self.0.html()),
            Format::Perfetto => {
                let calls: usize = self
                    .0
                    .trace()
                    .ranks
                    .iter()
                    .map(|rank| rank.call_count())
                    .sum();
                Room::now().check(calls as u64 * PERFETTO_BYTES_PER_CALL, "write for Perfetto")?;
                Ok(self.0.perfetto())
            }
            other => Err(unsupported(other)),
        }
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.0.json().serialize(serializer)
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("seconds", &self.seconds())
            .field("wait_seconds", &self.wait_seconds())
            .finish_non_exhaustive()
    }
}

/// What a recording shows; also as HTML and for Perfetto. It renders [`Report::of`].
pub fn report(folder: &Path, format: Format, tell: Tell<'_>) -> Result<String> {
    Report::of(folder, tell)?.render(format)
}
