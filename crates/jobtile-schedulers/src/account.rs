//! What a scheduler knows of one job, whoever has submitted it.

use std::path::{Path, PathBuf};

use jiff::civil::DateTime;
use jobtile_core::units::{Bytes, Seconds};

use crate::submission::Observation;

/// A time as a scheduler gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Seconds since 1970.
    Epoch(i64),
    /// A date and a time in the zone of the machine that has asked.
    Local(DateTime),
}

impl Moment {
    /// Reads seconds since 1970. Schedulers write 0 for a time that has not come.
    pub(crate) fn epoch(text: &str) -> Option<Self> {
        let seconds: f64 = text.trim().parse().ok()?;
        (seconds > 0.0).then_some(Self::Epoch(seconds as i64))
    }

    /// Reads a time such as `Fri Jan  1 11:24:44 2027`, or the ISO form that Grid Engine's successors have.
    pub(crate) fn local(text: &str) -> Option<Self> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let text = words.join(" ");
        let parsed = DateTime::strptime("%a %b %d %H:%M:%S %Y", &text).or_else(|_| text.parse());
        parsed.ok().map(Self::Local)
    }
}

/// The scheduler's record of a job. Whatever it does not say is `None`.
#[derive(Clone, Debug)]
pub struct Account {
    /// The job's id and state.
    pub observation: Observation,
    /// Its name.
    pub name: Option<String>,
    /// The user whose job it is.
    pub user: Option<String>,
    /// When it was submitted.
    pub submitted: Option<Moment>,
    /// When it started.
    pub started: Option<Moment>,
    /// When the scheduler expects a job that waits to start.
    pub expected_start: Option<Moment>,
    /// Why it waits, in plainer words than the scheduler's own.
    pub explanation: Option<&'static str>,
    /// For how long it has run.
    pub elapsed: Option<Seconds>,
    /// Its time limit.
    pub time_limit: Option<Seconds>,
    /// Its hosts, as the scheduler lists them.
    pub hosts: Option<String>,
    /// The CPUs or slots that it has.
    pub cpus: Option<u64>,
    /// The user and system time of those of its processes that the scheduler has seen.
    pub cpu_seconds: Option<f64>,
    /// The most memory that the scheduler has seen in use, with a few words on what that figure is of.
    pub peak_memory: Option<(Bytes, &'static str)>,
    /// The memory that it has been given in all.
    pub memory: Option<Bytes>,
    /// It was ended for lack of memory.
    pub is_out_of_memory: bool,
    /// The file that it was submitted from, which may have changed since.
    pub script_file: Option<PathBuf>,
}

impl From<Observation> for Account {
    fn from(observation: Observation) -> Self {
        Self {
            observation,
            name: None,
            user: None,
            submitted: None,
            started: None,
            expected_start: None,
            explanation: None,
            elapsed: None,
            time_limit: None,
            hosts: None,
            cpus: None,
            cpu_seconds: None,
            peak_memory: None,
            memory: None,
            is_out_of_memory: false,
            script_file: None,
        }
    }
}

/// The path of a file that was named like this in that directory.
pub(crate) fn file_in(directory: Option<&str>, name: Option<&str>) -> Option<PathBuf> {
    Some(Path::new(directory?).join(name?))
}

/// Reads `[DAYS-][HOURS:]MINUTES:SECONDS[.FRACTION]`.
pub(crate) fn clock_seconds(text: &str) -> Option<f64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let mut seconds = 0.0;
    for field in clock.split(':') {
        seconds = seconds * 60.0 + field.parse::<f64>().ok()?;
    }
    Some(days.parse::<f64>().ok()? * 86_400.0 + seconds)
}

/// Reads a size such as `1.5G`, `2048kb` or `17.2MB`, whose units schedulers all mean as binary. A size of 0 means that
/// nothing was measured.
pub(crate) fn binary_size(text: &str) -> Option<Bytes> {
    let size: Bytes = text.trim().trim_end_matches(['b', 'B']).parse().ok()?;
    (size.0 > 0).then_some(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_are_read_in_each_schedulers_spelling() {
        assert_eq!(clock_seconds("1-02:00:03"), Some(93_603.0));
        assert_eq!(clock_seconds("01:02.500"), Some(62.5));
        assert_eq!(clock_seconds("UNLIMITED"), None);
        assert_eq!(binary_size("2048kb"), Some(Bytes(2 << 20)));
        assert_eq!(binary_size("1.5GB"), Some(Bytes(3 << 29)));
        assert_eq!(binary_size("0kb"), None);
        let moment = Some(Moment::Local(jiff::civil::datetime(
            2027, 1, 1, 11, 24, 44, 0,
        )));
        assert_eq!(Moment::local("Fri Jan  1 11:24:44 2027"), moment);
        assert_eq!(Moment::local("2027-01-01 11:24:44"), moment);
        assert_eq!(Moment::local("-/-"), None);
    }
}
