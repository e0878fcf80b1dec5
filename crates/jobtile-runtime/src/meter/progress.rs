//! Tells for how long a rank has made no progress: it has completed no MPI call, has neither read nor written, and has
//! used no CPU outside MPI.

use crate::records::usage::RankUsage;

/// Less CPU time than this is the noise of the kernel's clock ticks.
const MIN_CPU_SECONDS: f64 = 0.05;
/// The threads of libraries that wake now and then use less than this share of a core.
const MIN_CPU_SHARE: f64 = 0.005;
/// A sample that is later than planned by more than this means that the whole job was suspended.
const MAX_LATENESS: f64 = 5.0;

/// The totals by which progress shows.
#[derive(Clone, Copy, Default)]
pub struct Signs {
    /// The time of the sample, from the rank's start.
    pub seconds: f64,
    /// The rank's CPU time.
    pub cpu_seconds: f64,
    /// The bytes that it has read and written.
    pub bytes: u64,
    /// The MPI calls that it has completed.
    pub mpi_calls: u64,
    /// Its time in MPI, with the call that it is in.
    pub mpi_seconds: f64,
    /// It has a reason to be quiet, such as being suspended.
    pub is_excused: bool,
}

impl Signs {
    /// The signs that need no recording.
    pub fn of(usage: &RankUsage) -> Self {
        Self {
            seconds: usage.seconds,
            cpu_seconds: usage.cpu_seconds,
            bytes: usage.read_bytes.unwrap_or(0) + usage.written_bytes.unwrap_or(0),
            ..Self::default()
        }
    }
}

/// The state between two samples.
#[derive(Default)]
pub struct Progress {
    last: Signs,
    progressed_at: f64,
    /// The CPU time outside MPI since then, less what idle threads may use.
    excess_cpu_seconds: f64,
}

impl Progress {
    /// Adds a sample that was planned for the time `planned`, and returns the time since the last progress.
    pub fn quiet_seconds(&mut self, now: Signs, planned: f64) -> f64 {
        let last = std::mem::replace(&mut self.last, now);
        // One thread can have spun for as long as the rank was in MPI. Any more CPU time is work.
        let outside_mpi =
            (now.cpu_seconds - last.cpu_seconds) - (now.mpi_seconds - last.mpi_seconds);
        let allowance = MIN_CPU_SHARE * (now.seconds - last.seconds);
        self.excess_cpu_seconds = (self.excess_cpu_seconds + outside_mpi - allowance).max(0.0);

        if now.is_excused
            || now.seconds > planned + MAX_LATENESS
            || now.mpi_calls != last.mpi_calls
            || now.bytes != last.bytes
            || self.excess_cpu_seconds > MIN_CPU_SECONDS
        {
            self.progressed_at = now.seconds;
            self.excess_cpu_seconds = 0.0;
        }
        (now.seconds - self.progressed_at).floor()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The longest quiet time of a rank that is sampled each second for ten minutes.
    fn longest_quiet(change: fn(&mut Signs)) -> f64 {
        let mut progress = Progress::default();
        let mut signs = Signs::default();
        let mut longest: f64 = 0.0;
        for _ in 0..600 {
            signs.seconds += 1.0;
            let planned = signs.seconds;
            change(&mut signs);
            longest = longest.max(progress.quiet_seconds(signs, planned));
        }
        longest
    }

    #[test]
    fn sleeping_and_spinning_in_mpi_are_no_progress() {
        assert_eq!(longest_quiet(|signs| signs.cpu_seconds += 0.001), 600.0);
        let spin = |signs: &mut Signs| {
            signs.cpu_seconds += 1.0;
            signs.mpi_seconds += 1.0;
        };
        assert_eq!(longest_quiet(spin), 600.0);
    }

    #[test]
    fn any_work_is_progress_and_a_suspension_is_no_stall() {
        assert_eq!(longest_quiet(|signs| signs.bytes += 1), 0.0);
        assert_eq!(longest_quiet(|signs| signs.mpi_calls += 1), 0.0);
        assert!(longest_quiet(|signs| signs.cpu_seconds += 0.03) <= 2.0);
        let beside_a_call = |signs: &mut Signs| {
            signs.cpu_seconds += 2.0;
            signs.mpi_seconds += 1.0;
        };
        assert_eq!(longest_quiet(beside_a_call), 0.0);
        assert_eq!(longest_quiet(|signs| signs.is_excused = true), 0.0);
        assert_eq!(longest_quiet(|signs| signs.seconds += 3600.0), 0.0);
    }
}
