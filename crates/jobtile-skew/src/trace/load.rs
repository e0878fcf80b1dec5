//! Builds a trace from the ranks' files, which it takes in one by one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::words::count;

use super::communicators::Communicators;
use super::{Rank, Trace, file, rank};
use crate::words;

/// A header that counts more is taken for damaged, as every rank costs memory whether it has a file or not.
const MAX_RANKS_PER_FILE: u64 = 1000;

/// The files that agree on the number of ranks.
#[derive(Default)]
struct Run {
    ranks: BTreeMap<u32, (String, Rank)>,
    communicators: Communicators,
    caveats: Vec<Diagnostic>,
}

/// Collects the files of a recording, and leaves out those that are damaged or from another run.
pub struct Loader {
    files: u64,
    runs: BTreeMap<u32, Run>,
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

impl Loader {
    /// Starts on a recording that has this many files.
    pub fn of(files: usize) -> Self {
        Self {
            files: files as u64,
            runs: BTreeMap::new(),
            caveats: Vec::new(),
        }
    }

    /// Takes in one file. Damage is no error; a newer format is.
    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<(), Diagnostic> {
        let header = file::Header::read(name, bytes)?;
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
        let run = self.runs.entry(header.size).or_default();
        let (rank, damage) = rank::read(&header, bytes, &mut run.communicators);
        if let Some(at) = damage {
            run.caveats.push(Diagnostic::warning(format!(
                "{name} is damaged or cut short at byte {at}; what comes before that is used"
            )));
        }
        run.ranks.insert(header.rank, (name.into(), rank));
        Ok(())
    }

    fn has_rank(&self, header: &file::Header) -> bool {
        let run = self.runs.get(&header.size);
        run.is_some_and(|run| run.ranks.contains_key(&header.rank))
    }

    /// Takes out the run with the most files, with its number of ranks. The smallest run wins a tie.
    fn take_main_run(&mut self) -> Option<(u32, Run)> {
        let (&size, _) = self
            .runs
            .iter()
            .max_by_key(|(size, run)| (run.ranks.len(), Reverse(**size)))?;
        self.runs.remove_entry(&size)
    }

    /// Makes the trace, or returns the caveats if no rank could be read. `ended` is the time of day at which the program
    /// was seen to end.
    pub fn finish(mut self, ended: Option<i64>) -> Result<Trace, Vec<Diagnostic>> {
        let Some((size, mut run)) = self.take_main_run() else {
            return Err(self.caveats);
        };
        for other_run in self.runs.values() {
            for (name, _) in other_run.ranks.values() {
                self.caveats.push(left_out(name));
            }
        }
        self.caveats.append(&mut run.caveats);
        let mut ranks = vec![Rank::default(); size as usize];
        for (number, (_, rank)) in run.ranks {
            ranks[number as usize] = rank;
        }
        let mut trace = Trace {
            ranks,
            meetings: Vec::new(),
            end: 0,
            caveats: self.caveats,
        };
        let unpaired = trace.pair_messages();
        trace.gather_meetings(&run.communicators);
        trace.set_clocks(ended);

        warn_of_ranks(
            &mut trace,
            |rank| !rank.is_recorded,
            "not recorded, so waiting for them is not counted",
        );
        warn_of_ranks(
            &mut trace,
            Rank::is_killed,
            "killed, or still running; the recording stops before MPI_Finalize",
        );
        warn_of_ranks(
            &mut trace,
            |rank| rank.has_overlaps,
            "several threads were inside MPI at once, and are taken as one",
        );
        if unpaired > 0 && trace.is_complete() {
            let messages = count(unpaired, "message");
            let warning = format!("the other end of {messages} is not in the recording");
            trace.caveats.push(Diagnostic::warning(warning));
        }
        Ok(trace)
    }
}
