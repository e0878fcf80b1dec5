//! Looks at the time that calls take once all the ranks that they need have come.

use super::evidence::Evidence;
use super::finding::{CROWDED, Shape};
use crate::statistics::{quantile, sum};

/// No network takes longer than this many nanoseconds for a call, and this many more for each byte.
const SLOWEST_CALL: f64 = 500_000.0;
const SLOWEST_BYTE: f64 = 20.0;
/// Where ranks are known to have lacked a CPU, a network that is this many times quicker is assumed.
const CROWDED_FACTOR: f64 = 5.0;
/// Calls are erratic if a tenth of them are this many times quicker than the mean.
const ERRATIC: f64 = 5.0;
/// The calls of so many ranks are looked at.
const SAMPLED_RANKS: usize = 32;

/// Says whether such time goes on moving messages. If it is far too long for that and comes and goes, it does not.
pub fn shape(evidence: &Evidence<'_>) -> Option<Shape> {
    let trace = evidence.trace;
    let mut times = vec![0.0; trace.sites.len()];
    let mut plausible = 0.0;
    for (site, total) in trace.ranks.iter().flat_map(|rank| &rank.totals.sites) {
        times[*site as usize] += total.inside;
        plausible += SLOWEST_CALL * total.calls as f64 + SLOWEST_BYTE * total.bytes;
    }
    if trace.queued(&trace.ranks_where(|rank| rank.is_recorded)) >= CROWDED {
        plausible /= CROWDED_FACTOR;
    }
    for (site, waited) in evidence.blame.sites.iter().flatten() {
        times[*site as usize] -= waited;
    }
    let sites = (0..times.len()).filter(|site| trace.sites[*site].function != "MPI_Finalize");
    let site = sites
        .clone()
        .max_by(|a, b| times[*a].total_cmp(&times[*b]))? as u32;
    if sites.map(|site| times[site]).sum::<f64>() < plausible
        || trace.sites[site as usize].is_file_access()
    {
        return Some(Shape::Communication { site });
    }

    let mut lengths = Vec::new();
    for (rank, waits) in trace
        .ranks
        .iter()
        .zip(evidence.waits)
        .step_by(trace.ranks.len().div_ceil(SAMPLED_RANKS))
    {
        for (position, call) in rank
            .calls()
            .enumerate()
            .filter(|(_, call)| call.site == site)
        {
            lengths.push(
                (call.end - call.start - waits.at(position).map_or(0, |wait| wait.length)) as f32,
            );
        }
    }
    let usual = sum(&lengths) / lengths.len().max(1) as f64;
    let quick = f64::from(quantile(&mut lengths, 0.1));
    Some(if usual > ERRATIC * quick {
        Shape::Erratic { site, usual, quick }
    } else {
        Shape::Communication { site }
    })
}
