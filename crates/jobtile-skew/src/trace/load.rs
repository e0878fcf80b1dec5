//! Takes in the ranks' files one by one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::words::count;

use super::communicators::Communicators;
use super::{Rank, Trace, file, rank};
use crate::words;

/// A header that counts more is taken for damaged, as every rank costs memory whether it has a file or not.
const MOST_RANKS_A_FILE: u64 = 1000;

/// The files that agree on the number of ranks.
#[derive(Default)]
struct Run {
    ranks: BTreeMap<u32, (String, Rank)>,
    communicators: Communicators,
    caveats: Vec<Diagnostic>,
}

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

impl Loader {
    pub fn of(files: usize) -> Self {
        Self {
            files: files as u64,
            runs: BTreeMap::new(),
            caveats: Vec::new(),
        }
    }

    /// Damage is no error; a newer format is.
    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<(), Diagnostic> {
        let is_new = |header: &file::Header| {
            self.runs
                .get(&header.size)
                .is_none_or(|run| !run.ranks.contains_key(&header.rank))
        };
        match file::Header::read(name, bytes)?.filter(is_new) {
            None => self.caveats.push(left_out(name)),
            Some(header) if u64::from(header.size) > self.files * MOST_RANKS_A_FILE => {
                let counts = format!(
                    "it counts {} ranks, and the recording has {}",
                    header.size,
                    count(self.files, "file")
                );
                self.caveats.push(left_out(name).note(counts));
            }
            Some(header) => {
                let run = self.runs.entry(header.size).or_default();
                let (rank, damage) = rank::read(&header, bytes, &mut run.communicators);
                run.caveats.extend(damage.map(|at| {
                    Diagnostic::warning(format!(
                        "{name} is damaged or cut short at byte {at}; what comes before that is used"
                    ))
                }));
                run.ranks.insert(header.rank, (name.into(), rank));
            }
        }
        Ok(())
    }

    /// `ended` is the time of day at which the program was seen to end. Nothing if no rank could be read.
    pub fn finish(mut self, ended: Option<i64>) -> Result<Trace, Vec<Diagnostic>> {
        let size = self
            .runs
            .iter()
            .max_by_key(|(size, run)| (run.ranks.len(), Reverse(**size)))
            .map(|(size, _)| *size);
        let Some((size, mut run)) = size.and_then(|size| self.runs.remove_entry(&size)) else {
            return Err(self.caveats);
        };
        self.caveats.extend(
            self.runs
                .values()
                .flat_map(|other| other.ranks.values())
                .map(|(name, _)| left_out(name)),
        );
        self.caveats.append(&mut run.caveats);
        let ranks = (0..size).map(|number| {
            run.ranks
                .remove(&number)
                .map(|(_, rank)| rank)
                .unwrap_or_default()
        });
        let mut trace = Trace {
            ranks: ranks.collect(),
            meetings: Vec::new(),
            end: 0,
            caveats: self.caveats,
        };
        let unpaired = trace.pair_messages();
        trace.gather_meetings(&run.communicators);
        trace.set_clocks(ended);
        let warning = |holds: &dyn Fn(&Rank) -> bool, what: &str| {
            let all = trace.those(holds);
            (!all.is_empty())
                .then(|| Diagnostic::warning(format!("{}: {what}", words::ranks(&all))))
        };
        let warnings = [
            warning(
                &|rank| !rank.is_recorded,
                "not recorded, so waiting for them is not counted",
            ),
            warning(
                &|rank| rank.is_recorded && !rank.has_finished && !rank.is_cut,
                "killed, or still running; the recording stops before MPI_Finalize",
            ),
            warning(
                &|rank| rank.has_overlaps,
                "several threads were inside MPI at once, and are taken as one",
            ),
            (unpaired > 0 && trace.is_whole()).then(|| {
                Diagnostic::warning(format!(
                    "the other end of {} is not in the recording",
                    count(unpaired, "message")
                ))
            }),
        ];
        trace.caveats.extend(warnings.into_iter().flatten());
        Ok(trace)
    }
}
