//! Divides members among workers that share only a directory, so that each is taken exactly once.
//!
//! A worker takes a stretch of the list by making a symbolic link, which is atomic on every file system. The link is
//! named after the stretch's start and points to its end, so whoever comes too late learns where to try next.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::{Context, Result};

const DIRECTORY: &str = "taken";
/// Stretches grow while they take less time than this, so that short members cost few links, and long ones are
/// taken one at a time.
const STRETCH_TIME: Duration = Duration::from_secs(1);

/// One worker's view of a list of members.
pub struct Allotment {
    /// The beginning of the links' paths. A lone worker needs no links.
    prefix: Option<PathBuf>,
    length: usize,
    workers: usize,
    /// What is left of the last stretch. All before its end has been taken.
    own: Range<usize>,
    stretch: usize,
    taken_at: Option<Instant>,
    /// How many members this worker can run at a time.
    at_once: usize,
    quick_in_a_row: usize,
}

impl Allotment {
    /// The allotment of the list with this number, of which this worker can run `at_once` members at a time.
    pub fn new(
        directory: &Path,
        list: usize,
        length: usize,
        workers: usize,
        at_once: usize,
    ) -> Self {
        let is_shared = workers > 1;
        Self {
            prefix: is_shared.then(|| directory.join(DIRECTORY).join(list.to_string())),
            length,
            workers,
            own: if is_shared { 0..0 } else { 0..length },
            stretch: 1,
            taken_at: None,
            at_once,
            quick_in_a_row: 0,
        }
    }

    /// Whether it is known that nothing is left for this worker.
    pub fn is_exhausted(&self) -> bool {
        self.own.start >= self.length
    }

    /// The position of the next member, or `None` if all have been taken.
    pub fn take(&mut self) -> Result<Option<usize>> {
        if self.own.is_empty()
            && let Some(prefix) = self.prefix.clone()
        {
            let taken = self.take_stretch(&prefix);
            taken.context(|| format!("take a member in {}", prefix.display()))?;
        }
        Ok(self.own.next())
    }

    fn take_stretch(&mut self, prefix: &Path) -> io::Result<()> {
        if self.taken_at.is_none() {
            fs::create_dir_all(prefix)?;
        }
        let is_quick = self
            .taken_at
            .is_some_and(|time| time.elapsed() < STRETCH_TIME);
        self.quick_in_a_row = if is_quick { self.quick_in_a_row + 1 } else { 0 };
        // Long members that end together are replaced quickly too, but only as many as run at once.
        if self.quick_in_a_row > 2 * self.at_once {
            self.stretch = self.stretch.saturating_mul(2).min(self.length);
        } else if !is_quick {
            self.stretch = (self.stretch / 4).max(1);
        }
        self.taken_at = Some(Instant::now());

        let mut start = self.own.end;
        while start < self.length {
            let fair_share = (self.length - start) / (4 * self.workers);
            let end = start + self.stretch.min(fair_share).max(1);
            let link = prefix.join(start.to_string());
            match std::os::unix::fs::symlink(end.to_string(), &link) {
                Ok(()) => {
                    self.own = start..end;
                    return Ok(());
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    let next = fs::read_link(&link)?.to_string_lossy().parse().ok();
                    start = next
                        .filter(|next| *next > start)
                        .ok_or(ErrorKind::InvalidData)?;
                }
                Err(error) => return Err(error),
            }
        }
        self.own = self.length..self.length;
        Ok(())
    }
}

/// Removes the links, once all workers have ended.
pub fn clear(directory: &Path) {
    let _ = fs::remove_dir_all(directory.join(DIRECTORY));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_of_different_speeds_take_each_member_once() {
        let directory = tempfile::tempdir().unwrap();
        let mut workers = [0, 1, 2].map(|_| Allotment::new(directory.path(), 0, 1000, 3, 2));
        let mut taken = Vec::new();
        while !workers.iter().all(Allotment::is_exhausted) {
            for (speed, worker) in [1, 3, 7].into_iter().zip(&mut workers) {
                taken.extend((0..speed).filter_map(|_| worker.take().unwrap()));
            }
        }
        taken.sort_unstable();
        assert_eq!(taken, (0..1000).collect::<Vec<_>>());
    }
}
