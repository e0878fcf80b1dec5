//! The report's tables and facts, which the text and the page both show.

use jobtile_core::units::Bytes;
use jobtile_core::words::{count, list};

use super::Report;
use super::profile::CallTime;
use crate::diagnose::hang::State;
use crate::trace::waits::Cause;
use crate::words::{self, percent, row, time};

/// A cause of less than this share of the waiting is not listed.
const MIN_SHARE: f64 = 0.005;

/// A table with a title. Its first row is its heading.
pub struct Table {
    pub title: String,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// A table of at most `limit` rows, of which the first are kept.
    fn of(
        title: &str,
        heading: &[&str],
        rows: impl ExactSizeIterator<Item = Vec<String>>,
        limit: usize,
    ) -> Self {
        let mut title = title.to_owned();
        if rows.len() > limit {
            title += &format!(", the top {limit} of {}", rows.len());
        }
        let heading = heading.iter().map(|name| (*name).to_owned()).collect();
        Self {
            title,
            rows: std::iter::once(heading).chain(rows.take(limit)).collect(),
        }
    }

    /// A table of at most `limit` rows, of which the first and the last are kept.
    fn of_extremes(
        title: &str,
        heading: &[&str],
        mut rows: Vec<Vec<String>>,
        limit: usize,
    ) -> Self {
        if rows.len() > limit {
            let left_out = limit / 2..rows.len() - (limit - 1) / 2;
            let note = vec![format!("({} more)", left_out.len())];
            rows.splice(left_out, [note]);
        }
        Self::of(title, heading, rows.into_iter(), limit)
    }

    fn without_column(mut self, name: &str) -> Self {
        if let Some(column) = self.rows[0].iter().position(|heading| heading == name) {
            for row in self.rows.iter_mut().filter(|row| row.len() > column) {
                row.remove(column);
            }
        }
        self
    }
}

fn bytes(amount: f64) -> String {
    let units =
        [("GiB", 30), ("MiB", 20), ("KiB", 10)].map(|(unit, bits)| (unit, (1u64 << bits) as f64));
    match units.into_iter().find(|(_, scale)| amount >= *scale) {
        Some((unit, scale)) => format!("{:.1} {unit}", amount / scale),
        None if amount > 0.0 => format!("{amount} B"),
        None => "-".into(),
    }
}

fn without_noun(ranks: &[u32]) -> String {
    let text = words::ranks(ranks);
    text.split_once(' ')
        .map(|(_, numbers)| numbers.to_owned())
        .unwrap_or_default()
}

impl Report<'_> {
    /// Where the ranks are, if the run does not go on.
    pub(super) fn hang_table(&self, limit: usize) -> Option<Table> {
        let rows = self.verdict.hang.as_ref()?.places.iter().map(|place| {
            let site = place
                .site
                .map(|site| self.trace.sites[site as usize].describe());
            let where_ = match (place.state, site) {
                (State::Finished, _) => "finished".into(),
                (State::Inside, Some(site)) => format!("in {site}"),
                (State::Gone, Some(site)) => format!("gone; last call {site}"),
                (State::Gone, None) => "gone".into(),
                (_, Some(site)) => format!("after {site}"),
                (_, None) => "before its first call".into(),
            };
            let [shortest, longest] = [place.ages.0, place.ages.1].map(|age| time(age as f64));
            let age = match place.state {
                State::Finished | State::Gone => String::new(),
                _ if shortest == longest => shortest,
                _ => format!("{shortest} to {longest}"),
            };
            let tag = place.tag.map(|tag| tag.to_string()).unwrap_or_default();
            row([
                &without_noun(&place.ranks),
                &where_,
                &age,
                &without_noun(&place.peers),
                &tag,
            ])
        });
        Some(Table::of(
            "Where the ranks are",
            &["ranks", "where", "for", "waiting for", "tag"],
            rows,
            limit,
        ))
    }

    fn component_table(&self, limit: usize) -> Table {
        let all_waiting = self.all_waiting().max(1.0);
        let rows = self.components().into_iter().map(|component| {
            let waited = component.ranks.iter().map(|rank| self.waited(*rank)).sum();
            row([
                &component.name,
                &component.ranks.len(),
                &time(waited),
                &time(component.caused),
                &percent(component.caused / all_waiting),
            ])
        });
        Table::of(
            "Waiting by component",
            &["component", "ranks", "waiting", "caused", "share"],
            rows,
            limit,
        )
    }

    fn host_table(&self, limit: usize) -> Table {
        let mut hosts = self.host_times();
        hosts.sort_by(|a, b| b.work.total_cmp(&a.work));
        let rows = hosts.iter().map(|host| {
            row([
                &host.name,
                &host.ranks,
                &time(host.work),
                &time(host.inside),
                &time(host.waited),
            ])
        });
        Table::of_extremes(
            "Time by host, for its mean rank",
            &["host", "ranks", "work", "in MPI", "waiting"],
            rows.collect(),
            limit,
        )
    }

    fn rank_table(&self, limit: usize) -> Table {
        let mut times = self.times.clone();
        times.sort_by(|a, b| b.work.total_cmp(&a.work));
        let rows = times.iter().map(|own| {
            let rank = &self.trace.ranks[own.rank as usize];
            row([
                &own.rank,
                &rank.component,
                &rank.host,
                &time(own.work),
                &time(own.inside),
                &time(own.waited),
                &time(self.caused(own.rank)),
            ])
        });
        let heading = [
            "rank",
            "component",
            "host",
            "work",
            "in MPI",
            "waiting",
            "caused",
        ];
        let table = Table::of_extremes("Time by rank", &heading, rows.collect(), limit);
        if self.trace.components().len() > 1 {
            table
        } else {
            table.without_column("component")
        }
    }

    fn call_table(&self, title: &str, times: &[CallTime<'_>], limit: usize) -> Table {
        let all: f64 = times.iter().map(|call| call.total.inside).sum();
        let rows = times.iter().map(|call| {
            let (site, total) = (call.site, call.total);
            let mut place = site.location().unwrap_or_default();
            if let Some(caller) = &site.place.caller {
                place += &format!(" in {caller}");
            }
            let share = percent(total.inside / all.max(1.0));
            row([
                &site.function,
                &total.calls,
                &time(total.inside),
                &share,
                &time(call.waited),
                &bytes(total.bytes),
                &place,
            ])
        });
        Table::of(
            title,
            &["call", "calls", "in MPI", "share", "waiting", "data", "at"],
            rows,
            limit,
        )
    }

    fn size_table(&self, limit: usize) -> Table {
        let mut sizes = self.size_times();
        if sizes.len() > limit {
            sizes.sort_by(|a, b| b.1.inside.total_cmp(&a.1.inside));
            sizes[..limit].sort_by_key(|(least, _)| *least);
        }
        let rows = sizes.iter().map(|(least, total)| {
            row([
                &Bytes(*least),
                &Bytes(2 * least),
                &total.calls,
                &time(total.inside),
            ])
        });
        Table::of(
            "Time by size of message",
            &["from", "below", "calls", "in MPI"],
            rows,
            limit,
        )
    }

    /// The tables of where the time went, with at most `limit` rows each.
    pub(super) fn tables(&self, limit: usize) -> Vec<Table> {
        let mut tables = vec![self.component_table(limit), self.host_table(limit)];
        tables.retain(|table| table.rows.len() > 2);
        tables.push(self.rank_table(limit));
        tables.push(
            self.call_table("Time by call, of all ranks", &self.function_times(), limit)
                .without_column("at"),
        );
        tables.push(self.call_table("Time by site, of all ranks", &self.site_times(), limit));
        tables.push(self.size_table(limit));
        tables.retain(|table| table.rows.len() > 1);
        if self.trace.summarised.is_some() {
            // Waiting is known only in the calls that were kept, so it does not compare with the other columns.
            return tables
                .into_iter()
                .map(|table| table.without_column("waiting").without_column("caused"))
                .collect();
        }
        tables
    }

    fn run_fact(&self) -> String {
        let trace = &self.trace;
        let mut fact = time(trace.length() as f64);
        if trace.is_part {
            let from = trace.start + trace.summarised.as_ref().map_or(0, |asked| asked.start);
            fact += &format!(" of the run, from {}", time(from as f64));
        } else if trace.is_live {
            fact += " so far";
        }
        fact + &format!(
            ", {} on {}",
            count(trace.ranks.len() as u64, "rank"),
            count(trace.hosts().len() as u64, "host")
        )
    }

    fn steps_fact(&self) -> Option<String> {
        let pace = self.pace?;
        let steady = format!("{} of {}", count(pace.steps, "step"), time(pace.step));
        Some(match self.start_up() {
            Some(start_up) if start_up as f64 > pace.step => {
                format!("{} of start-up, and then {steady}", time(start_up as f64))
            }
            _ => steady,
        })
    }

    fn waiting_fact(&self) -> String {
        let total = self.all_waiting();
        let mut causes = Vec::new();
        for cause in Cause::ALL {
            let waited = self.blame.waited_for(cause);
            if waited > total * MIN_SHARE {
                causes.push(format!("{} {}", cause.name(), percent(waited / total)));
            }
        }
        let separator = if total > 0.0 { ": " } else { "" };
        let share = total / self.trace.end as f64 / self.times.len() as f64;
        format!(
            "{}, or {} of the ranks' time{separator}{}",
            time(total),
            percent(share),
            list(causes)
        )
    }

    fn skew_fact(&self) -> String {
        let Some(max_skew) = self.max_skew() else {
            return "unknown, since the program does not repeat its messages in steps".into();
        };
        let allowed = match self.bound {
            Some(bound) => format!("allow {}", bound.at_most),
            None => "set no limit".into(),
        };
        format!(
            "up to {max_skew} of {}; the exchanges that were seen {allowed}",
            count(self.steps, "step")
        )
    }

    fn backlog_fact(&self) -> Option<String> {
        let backlog = self.backlog?;
        Some(format!(
            "{} ran away, until rank {} had {} ({}) waiting after {}",
            words::ranks(&self.runaways),
            backlog.rank,
            count(backlog.messages as u64, "message"),
            Bytes(backlog.bytes as u64).rounded(),
            time((self.trace.start + backlog.time) as f64)
        ))
    }

    fn efficiency_fact(&self) -> String {
        let (balance, communication) = (self.load_balance(), self.communication());
        format!(
            "load balance {}, communication {}, together {}",
            percent(balance),
            percent(communication),
            percent(balance * communication)
        )
    }

    /// The facts about the whole run, each with its label. Those that need single calls come last.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let kept = self.trace.summarised.as_ref().map(|_| {
            format!(
                "single calls for {}, which the lines below are about",
                time(self.trace.end as f64)
            )
        });
        let facts = [
            ("Run", Some(self.run_fact())),
            ("Efficiency", Some(self.efficiency_fact())),
            ("Kept", kept),
            ("Steps", self.steps_fact()),
            ("Waiting", Some(self.waiting_fact())),
            ("Backlog", self.backlog_fact()),
            ("Skew", Some(self.skew_fact())),
        ];
        facts
            .into_iter()
            .take(if self.trace.has_calls() {
                usize::MAX
            } else {
                2
            })
            .filter_map(|(name, fact)| Some((name, fact?)))
            .collect()
    }
}
