//! The report as text. The page shows the same facts.

use jobtile_core::units::Bytes;
use jobtile_core::words::{count, list};
use jobtile_formats::render::grid;

use super::Report;
use crate::progress::sparkline;
use crate::trace::waits::Cause;
use crate::words::{percent, ranks, row, time};

const MAX_CULPRITS: usize = 8;
/// Ranks that caused less than this share are not listed.
const MIN_SHARE: f64 = 0.005;

impl Report<'_> {
    /// The table of the components if there are several, and that of the worst ranks if there are any. Each has its
    /// heading first.
    pub(super) fn tables(&self) -> Vec<Vec<Vec<String>>> {
        let all_waiting = self.all_waiting(None).max(1.0);
        let mut tables = Vec::new();

        let components = self.components();
        if components.len() > 1 {
            let mut rows = vec![row([
                &"component",
                &"ranks",
                &"caused",
                &"share",
                &"waited",
            ])];
            for component in components {
                let waited = component.ranks.iter().map(|rank| self.waited(*rank)).sum();
                rows.push(row([
                    &component.name,
                    &component.ranks.len(),
                    &time(component.caused),
                    &percent(component.caused / all_waiting),
                    &time(waited),
                ]));
            }
            tables.push(rows);
        }

        let mut rows = vec![row([
            &"rank",
            &"component",
            &"host",
            &"caused",
            &"share",
            &"waited",
        ])];
        for &number in self.culprits.iter().take(MAX_CULPRITS) {
            let rank = &self.trace.ranks[number as usize];
            let caused = self.caused(number);
            let share = caused / all_waiting;
            if share >= MIN_SHARE {
                rows.push(row([
                    &number,
                    &rank.component,
                    &rank.host,
                    &time(caused),
                    &percent(share),
                    &time(self.waited(number)),
                ]));
            }
        }
        if rows.len() > 1 {
            tables.push(rows);
        }
        tables
    }

    fn waiting_fact(&self) -> String {
        let total = self.all_waiting(None);
        let mut causes = Vec::new();
        for cause in Cause::ALL {
            let waited = self.all_waiting(Some(cause));
            if waited > total * MIN_SHARE {
                causes.push(format!("{} {}", cause.name(), percent(waited / total)));
            }
        }
        let separator = if total > 0.0 { ": " } else { "" };
        format!(
            "{}, or {} of the ranks' time{separator}{}",
            time(total),
            percent(self.share_of_time(total)),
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
        let steps = count(self.steps.count, "step");
        format!("up to {max_skew} of {steps}; the exchanges that were seen {allowed}")
    }

    fn kind_fact(&self) -> String {
        if let Some(backlog) = self.backlog {
            format!(
                "runaway: {} got ahead with nothing to stop them, until rank {} had {} ({}) waiting after {}",
                ranks(&self.runaways),
                backlog.rank,
                count(backlog.messages as u64, "message"),
                Bytes(backlog.bytes as u64).rounded(),
                time(backlog.time as f64)
            )
        } else if self.bound.is_some() {
            "sit and wait: the exchanges hold the ranks together, so the quick wait for the slow"
                .into()
        } else {
            "no rank ran away".into()
        }
    }

    fn efficiency_fact(&self) -> String {
        format!(
            "load balance {}, communication {}, together {}",
            percent(self.load_balance),
            percent(self.communication),
            percent(self.load_balance * self.communication)
        )
    }

    /// The facts about the whole run, each with its label.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        vec![
            ("Waiting", self.waiting_fact()),
            ("Skew", self.skew_fact()),
            ("Kind", self.kind_fact()),
            ("Efficiency", self.efficiency_fact()),
        ]
    }

    /// The report as text for a terminal.
    pub fn text(&self) -> String {
        let mut facts: Vec<Vec<String>> = self
            .facts()
            .iter()
            .map(|(name, fact)| row([name, fact]))
            .collect();
        if self.max_skew() > Some(1) {
            let over_time = sparkline(&self.skew, self.trace.end as u64);
            facts.insert(2, row([&"Over time", &over_time]));
        }
        let mut text = format!("{}\n\n", self.headline());
        for rows in self.tables().iter().chain([&facts]) {
            text += &grid(rows);
            text.push('\n');
        }
        text += "What to change:\n";
        for line in self.advice() {
            text += &format!("- {line}\n");
        }
        text
    }
}
