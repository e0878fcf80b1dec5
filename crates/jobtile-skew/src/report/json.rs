//! The report as JSON.

use jobtile_core::fields::FORMAT;
use jobtile_core::idset::IdSet;
use serde_json::{Value, json};

use super::Report;
use super::profile::CallTime;
use crate::diagnose::Diagnosis;
use crate::diagnose::hang::Hang;
use crate::progress::binned;
use crate::words::seconds;

/// The length of `skew_over_time`.
const POINTS_OVER_TIME: usize = 200;

fn ids(ranks: &[u32]) -> String {
    IdSet::from_iter(ranks.iter().copied()).to_string()
}

fn call_json(time: &CallTime<'_>) -> Value {
    json!({
        "call": time.site.function,
        "calls": time.total.calls,
        "mpi_seconds": seconds(time.total.inside),
        "wait_seconds": seconds(time.waited),
        "longest_seconds": seconds(time.total.longest as f64),
        "bytes": time.total.bytes as u64,
    })
}

fn site_json(time: &CallTime<'_>) -> Value {
    let place = &time.site.place;
    let mut site = call_json(time);
    site["location"] = json!(time.site.location());
    site["function"] = json!(place.caller);
    site["file"] = json!(place.line.as_ref().map(|(file, _)| file));
    site["line"] = json!(place.line.as_ref().map(|(_, line)| line));
    site
}

impl Report<'_> {
    fn culprits_json(&self) -> Vec<Value> {
        let mut culprits = Vec::new();
        for &number in &self.culprits {
            let rank = &self.trace.ranks[number as usize];
            culprits.push(json!({
                "rank": number,
                "component": rank.component,
                "host": rank.host,
                "caused_wait_seconds": seconds(self.caused(number)),
                "own_wait_seconds": seconds(self.waited(number)),
            }));
        }
        culprits
    }

    fn components_json(&self) -> Vec<Value> {
        let mut components = Vec::new();
        for component in self.components() {
            components.push(json!({
                "name": component.name,
                "ranks": component.ranks.len(),
                "caused_wait_seconds": seconds(component.caused),
            }));
        }
        components
    }

    fn hang_json(&self, hang: &Hang) -> Value {
        let mut groups = Vec::new();
        for place in &hang.places {
            let site = place.site.map(|site| &self.trace.sites[site as usize]);
            groups.push(json!({
                "ranks": ids(&place.ranks),
                "state": <&str>::from(place.state),
                "call": site.map(|site| &site.function),
                "location": site.and_then(|site| site.location()),
                "peers": ids(&place.peers),
                "tag": place.tag,
                "seconds": seconds(place.ages.0 as f64),
            }));
        }
        json!({"groups": groups, "cycle": hang.cycle})
    }

    fn split_json(&self) -> Option<Value> {
        let split = self.split()?;
        let shares = split.shares.iter().map(
            |share| json!({"name": share.name, "processes": share.ranks, "cores": share.cores}),
        );
        Some(json!({"components": Vec::from_iter(shares), "gain_seconds": seconds(split.gain)}))
    }

    fn ranks_json(&self) -> Vec<Value> {
        let mut ranks = Vec::new();
        for time in &self.times {
            ranks.push(json!({
                "rank": time.rank,
                "host": self.trace.ranks[time.rank as usize].host,
                "work_seconds": seconds(time.work),
                "mpi_seconds": seconds(time.inside),
                "wait_seconds": seconds(time.waited),
            }));
        }
        ranks
    }

    fn hosts_json(&self) -> Vec<Value> {
        let mut hosts = Vec::new();
        for host in self.host_times() {
            hosts.push(json!({
                "host": host.name,
                "ranks": host.ranks,
                "work_seconds": seconds(host.work),
                "mpi_seconds": seconds(host.inside),
                "wait_seconds": seconds(host.waited),
            }));
        }
        hosts
    }

    fn sizes_json(&self) -> Vec<Value> {
        let mut sizes = Vec::new();
        for (bytes, total) in self.size_times() {
            sizes.push(json!({
                "min_bytes": bytes,
                "max_bytes": 2 * bytes - 1,
                "calls": total.calls,
                "mpi_seconds": seconds(total.inside),
            }));
        }
        sizes
    }

    /// The report as JSON.
    pub fn json(&self) -> Value {
        let backlog = self.backlog.map(|backlog| json!({"rank": backlog.rank, "messages": backlog.messages, "bytes": backlog.bytes}));
        let missing: Vec<_> = self
            .trace
            .caveats
            .iter()
            .map(|caveat| &caveat.message)
            .collect();
        json!({
            "format": FORMAT,
            "summary": self.headline(),
            "diagnoses": Vec::from_iter(self.diagnoses().iter().map(Diagnosis::json)),
            "hang": self.verdict.hang.as_ref().map(|hang| self.hang_json(hang)),
            "split": self.split_json(),
            "ranks": self.trace.ranks.len(),
            "seconds": self.run_seconds(),
            "kept_seconds": seconds(self.trace.end as f64),
            "complete": self.trace.is_complete(),
            "wait_seconds": self.wait_seconds(),
            "culprits": self.culprits_json(),
            "components": self.components_json(),
            "steps": self.steps,
            "start_up_seconds": self.start_up().map(|time| seconds(time as f64)),
            "seconds_per_step": self.pace.map(|pace| seconds(pace.step)),
            "max_skew": self.max_skew(),
            "bound": self.bound.map(|bound| bound.at_most),
            "skew_over_time": binned(&self.skew, self.trace.end as u64, POINTS_OVER_TIME),
            "runaways": self.runaways,
            "backlog": backlog,
            "load_balance": self.load_balance(),
            "communication_efficiency": self.communication(),
            "by_rank": self.ranks_json(),
            "by_host": self.hosts_json(),
            "by_call": Vec::from_iter(self.function_times().iter().map(call_json)),
            "by_site": Vec::from_iter(self.site_times().iter().map(site_json)),
            "by_size": self.sizes_json(),
            "advice": Vec::from_iter(self.advice()),
            "missing": missing,
        })
    }
}
