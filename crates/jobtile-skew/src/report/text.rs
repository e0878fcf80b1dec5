//! The report as text. The page shows the same facts.

use jobtile_core::units::Bytes;
use jobtile_core::words::{count, list};

use super::Report;
use crate::progress::sparkline;
use crate::trace::waits::Cause;
use crate::words::{percent, ranks, row, table, time};

const MOST_CULPRITS: usize = 8;
/// Ranks that caused less than this share are not listed.
const LEAST_SHARE: f64 = 0.005;

impl Report<'_> {
    /// The worst ranks, and the components if there are several. Each has its heading first.
    pub(super) fn tables(&self) -> Vec<Vec<Vec<String>>> {
        let (all, components) = (self.all_waiting(None).max(1.0), self.components());
        let culprits = self.culprits.iter().take(MOST_CULPRITS).map(|rank| {
            (
                rank,
                &self.trace.ranks[*rank as usize],
                self.blame.caused[*rank as usize],
            )
        });
        let culprits = culprits
            .filter(|(_, _, caused)| caused / all >= LEAST_SHARE)
            .map(|(number, rank, caused)| {
                row([
                    number,
                    &rank.component,
                    &rank.host,
                    &time(caused),
                    &percent(caused / all),
                    &time(self.waited(*number)),
                ])
            });
        let each =
            components
                .iter()
                .filter(|_| components.len() > 1)
                .map(|(name, ranks, caused)| {
                    row([
                        name,
                        &ranks.len(),
                        &time(*caused),
                        &percent(caused / all),
                        &time(ranks.iter().map(|rank| self.waited(*rank)).sum()),
                    ])
                });
        let tables: [Vec<_>; 2] = [
            [row([
                &"component",
                &"ranks",
                &"caused",
                &"share",
                &"waited",
            ])]
            .into_iter()
            .chain(each)
            .collect(),
            [row([
                &"rank",
                &"component",
                &"host",
                &"caused",
                &"share",
                &"waited",
            ])]
            .into_iter()
            .chain(culprits)
            .collect(),
        ];
        tables.into_iter().filter(|rows| rows.len() > 1).collect()
    }

    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let all = self.all_waiting(None);
        let causes = Cause::ALL
            .map(|cause| (cause, self.all_waiting(Some(cause))))
            .into_iter()
            .filter(|(_, own)| *own > all * LEAST_SHARE);
        let causes =
            list(causes.map(|(cause, own)| format!("{} {}", cause.name(), percent(own / all))));
        let allowed = self.bound.map_or("set no limit".into(), |bound| {
            format!("allow {}", bound.at_most)
        });
        let skew = self.max_skew().map_or(
            "unknown, since the program does not repeat its messages in steps".into(),
            |most| {
                format!(
                    "up to {most} of {}; the exchanges that were seen {allowed}",
                    count(self.steps.count, "step")
                )
            },
        );
        let kind = match self.backlog {
            Some(backlog) => format!(
                "runaway: {} got ahead with nothing to stop them, until rank {} had {} ({}) waiting after {}",
                ranks(&self.runaways),
                backlog.rank,
                count(backlog.messages as u64, "message"),
                Bytes(backlog.bytes as u64).rounded(),
                time(backlog.time as f64)
            ),
            None if self.bound.is_some() => {
                "sit and wait: the exchanges hold the ranks together, so the quick wait for the slow".into()
            }
            None => "no rank ran away".into(),
        };
        let efficiency = [
            self.load_balance,
            self.communication,
            self.load_balance * self.communication,
        ]
        .map(percent);
        vec![
            (
                "Waiting",
                format!(
                    "{}, or {} of the ranks' time{}{causes}",
                    time(all),
                    percent(self.share_of_time(all)),
                    if all > 0.0 { ": " } else { "" }
                ),
            ),
            ("Skew", skew),
            ("Kind", kind),
            (
                "Efficiency",
                format!(
                    "load balance {}, communication {}, together {}",
                    efficiency[0], efficiency[1], efficiency[2]
                ),
            ),
        ]
    }

    pub fn text(&self) -> String {
        let mut facts: Vec<Vec<String>> = self
            .facts()
            .iter()
            .map(|(name, fact)| row([name, fact]))
            .collect();
        if self.max_skew() > Some(1) {
            facts.insert(
                2,
                row([&"Over time", &sparkline(&self.skew, self.trace.end as u64)]),
            );
        }
        let tables: String = self
            .tables()
            .iter()
            .chain([&facts])
            .map(|rows| table(rows) + "\n")
            .collect();
        let advice: String = self
            .advice()
            .iter()
            .map(|line| format!("- {line}\n"))
            .collect();
        format!("{}\n\n{tables}What to change:\n{advice}", self.headline())
    }
}
