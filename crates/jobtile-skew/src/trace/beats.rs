//! Measures how fast a run advances, in a way that holds across layouts.
//!
//! [Steps](super::steps) are found in the ranks' messages, so another number of ranks can show other steps, and a single
//! rank shows none. But a collective that the program calls from one place recurs as often in every layout.

use std::collections::BTreeMap;

use super::Trace;
use crate::statistics::weighted_median;

/// A site must recur so many times.
const FEWEST_STEPS: usize = 3;
/// A site that has been silent for so many of its steps belongs to a phase that is over, such as the start-up.
const STEPS_OF_SILENCE: f64 = 3.0;
/// The steps at the start that take this many times as long as the later ones belong to the start-up.
const SLUGGISH: f64 = 2.0;

/// The steady steps of one site, each of which is a burst of calls and the pause after it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Beat {
    /// The number of steps.
    pub steps: u32,
    /// The calls in them.
    pub calls: u64,
    /// Their time together, in nanoseconds.
    pub length: i64,
}

/// The beat of each site from which the first rank still calls collectives at the end, by a name that the site has in
/// every run of the program.
pub fn beats(trace: &Trace) -> BTreeMap<String, Beat> {
    let mut found = BTreeMap::new();
    let Some(rank) = trace.ranks.first() else {
        return found;
    };
    let mut times = vec![Vec::new(); trace.sites.len()];
    for operation in rank.operations() {
        if operation.kind.is_collective() {
            let call = rank.call(operation.posted_in as usize);
            times[call.site as usize].push(call.start);
        }
    }
    for (site, times) in trace.sites.iter().zip(times) {
        if let Some(beat) = beat(&times, rank.end) {
            let module = site.module.rsplit('/').next().unwrap_or_default();
            let name = format!("{} {module}+{:#x}", site.function, site.address);
            found.insert(name, beat);
        }
    }
    found
}

/// Finds the beat in the times of a site's calls, in a run that was seen until `end`.
fn beat(times: &[i64], end: i64) -> Option<Beat> {
    if times.len() <= FEWEST_STEPS {
        return None;
    }
    let pauses: Vec<f32> = times.windows(2).map(|it| (it[1] - it[0]) as f32).collect();
    let usual = f64::from(weighted_median(&pauses[pauses.len() / 2..]));
    if usual <= 0.0 || (end - times[times.len() - 1]) as f64 > STEPS_OF_SILENCE * usual {
        return None;
    }
    // To count from the start of one burst to that of another is exact, however few lie between.
    let mut starts: Vec<usize> = (1..times.len()).collect();
    starts.retain(|call| f64::from(pauses[call - 1]) >= usual / 2.0);
    if starts.len() <= FEWEST_STEPS {
        return None;
    }

    let mut first = starts.len() / 4;
    while first < starts.len() / 2
        && (times[starts[first + 1]] - times[starts[first]]) as f64 > SLUGGISH * usual
    {
        first += 1;
    }
    let (from, to) = (starts[first], starts[starts.len() - 1]);
    Some(Beat {
        steps: (starts.len() - 1 - first) as u32,
        calls: (to - from) as u64,
        length: times[to] - times[from],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time_per_call(times: &[i64], end: i64) -> Option<i64> {
        beat(times, end).map(|beat| beat.length / beat.calls as i64)
    }

    #[test]
    fn bursts_are_counted_whole_and_the_start_up_is_left_out() {
        let mut times = vec![0, 1, 2, 3, 4];
        for step in 0..6 {
            times.extend([9000, 9001].map(|time| time + 100 * step));
        }
        // The run was stopped within a burst.
        times.pop();
        assert_eq!(time_per_call(&times, 9501), Some(50));

        let warming_up = [0, 900, 1800, 2700, 3600, 3700, 3800, 3900, 4000, 4100];
        assert_eq!(time_per_call(&warming_up, 4150), Some(100));
    }

    #[test]
    fn calls_that_have_ceased_or_are_few_have_no_beat() {
        assert_eq!(time_per_call(&[0, 10, 20, 30, 40, 50], 1000), None);
        assert_eq!(time_per_call(&[0, 1, 2, 3, 500, 501, 1000], 1000), None);
    }
}
