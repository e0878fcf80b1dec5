//! Where the time went: the totals by rank, by host, by call, by site and by the size of the message.

use std::collections::BTreeMap;

use super::Report;
use crate::trace::totals::{Site, Total, Totals};
use crate::trace::waits::Waits;
use crate::trace::{Rank, Trace};

/// How a rank spent its time, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct RankTime {
    /// The rank.
    pub rank: u32,
    /// Its time outside MPI.
    pub work: f64,
    /// Its time inside MPI.
    pub inside: f64,
    /// The part of that in which it waited for another rank, in the calls that were kept.
    pub waited: f64,
}

/// The means over a host's ranks, in nanoseconds.
pub struct HostTime<'a> {
    pub name: &'a str,
    pub ranks: usize,
    pub work: f64,
    pub inside: f64,
    pub waited: f64,
}

/// The calls of one function from one line, or from all.
pub struct CallTime<'a> {
    pub site: &'a Site,
    pub total: Total,
    /// The nanoseconds of waiting in the calls that were kept.
    pub waited: f64,
}

fn work_and_inside(trace: &Trace, rank: &Rank) -> (f64, f64) {
    let kept_inside: f64 = rank
        .totals
        .sites
        .iter()
        .fold(0.0, |sum, (_, total)| sum + total.inside);
    let mut length = (rank.end - rank.begin) as f64;
    let mut inside = kept_inside;
    if let (Some(asked), Some(history)) = (&trace.summarised, &rank.history) {
        let at = |time: i64| history.where_is(|span| span.end as f64, time as f64);
        let from = at(asked.start);
        // The history lacks the call that a rank is still in.
        let to = at(rank.end);
        let open = if rank.stop.is_some_and(|stop| stop.is_inside) {
            rank.end - to.end
        } else {
            0
        };
        length = (rank.end - from.end) as f64;
        inside = (to.inside - from.inside + open) as f64;
    }
    ((length - inside).max(0.0), inside.max(0.0))
}

/// The time of each recorded rank.
pub fn rank_times(trace: &Trace, waits: &[Waits]) -> Vec<RankTime> {
    let mut times = Vec::new();
    for rank in trace.ranks_where(|rank| rank.is_recorded) {
        let (work, inside) = work_and_inside(trace, &trace.ranks[rank as usize]);
        times.push(RankTime {
            rank,
            work,
            inside,
            waited: waits[rank as usize].total() as f64,
        });
    }
    times
}

impl Report<'_> {
    /// Each rank's totals: those of its whole run if that was asked about, and else those of its calls that were kept.
    fn totals(&self) -> impl Iterator<Item = &Totals> {
        let is_whole_run = self.trace.summarised.is_some() && !self.trace.is_part;
        self.trace
            .ranks
            .iter()
            .map(move |rank| match &rank.history {
                Some(history) if is_whole_run => &history.totals,
                _ => &rank.totals,
            })
    }

    /// The hosts, in the order of their first ranks.
    pub(super) fn host_times(&self) -> Vec<HostTime<'_>> {
        let mut hosts = Vec::new();
        for (name, ranks) in self.trace.hosts() {
            let mut host = HostTime {
                name,
                ranks: ranks.len(),
                work: 0.0,
                inside: 0.0,
                waited: 0.0,
            };
            for rank in ranks {
                let time = self.times[self.times.partition_point(|time| time.rank < rank)];
                host.work += time.work / host.ranks as f64;
                host.inside += time.inside / host.ranks as f64;
                host.waited += time.waited / host.ranks as f64;
            }
            hosts.push(host);
        }
        hosts
    }

    /// The totals of the sites that have the same key, the longest first.
    fn call_times<'a, K: Ord>(&'a self, key: impl Fn(&'a Site) -> K) -> Vec<CallTime<'a>> {
        let mut by_site: Vec<CallTime<'_>> = self
            .trace
            .sites
            .iter()
            .map(|site| CallTime {
                site,
                total: Total::default(),
                waited: 0.0,
            })
            .collect();
        for (site, total) in self.totals().flat_map(|totals| &totals.sites) {
            by_site[*site as usize].total.add(total);
        }
        for (site, waited) in self.blame.sites.iter().flatten() {
            by_site[*site as usize].waited += waited;
        }
        let mut by_key: BTreeMap<K, CallTime<'_>> = BTreeMap::new();
        for time in by_site
            .into_iter()
            .filter(|time| time.total.calls > 0 || time.total.inside > 0.0)
        {
            let sum = by_key.entry(key(time.site)).or_insert(CallTime {
                site: time.site,
                total: Total::default(),
                waited: 0.0,
            });
            sum.total.add(&time.total);
            sum.waited += time.waited;
        }
        let mut times: Vec<CallTime<'_>> = by_key.into_values().collect();
        times.sort_by(|a, b| b.total.inside.total_cmp(&a.total.inside));
        times
    }

    /// The totals of each MPI function.
    pub(super) fn function_times(&self) -> Vec<CallTime<'_>> {
        self.call_times(|site| &site.function)
    }

    /// The totals of each line that calls MPI. A recording of format 1 has none.
    pub(super) fn site_times(&self) -> Vec<CallTime<'_>> {
        let mut times =
            self.call_times(|site| (&site.function, site.location(), &site.place.caller));
        times.retain(|time| time.site.location().is_some());
        times
    }

    /// The totals of the calls that send data, each with the least size of its class. A class ends below twice that.
    pub(super) fn size_times(&self) -> Vec<(u64, Total)> {
        let mut classes = [Total::default(); 63];
        for totals in self.totals() {
            for (sum, total) in classes.iter_mut().zip(&totals.sizes) {
                sum.add(total);
            }
        }
        let used = classes
            .into_iter()
            .enumerate()
            .filter(|(_, total)| total.calls > 0);
        used.map(|(class, total)| (1 << class, total)).collect()
    }
}
