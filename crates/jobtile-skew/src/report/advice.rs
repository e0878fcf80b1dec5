//! The answer in one sentence, and what to change.

use jobtile_core::hostlist::HostList;
use jobtile_core::words::{count, one_line};

use super::Report;
use crate::trace::steps::{median, usual};
use crate::words::{percent, ranks, time};

/// Waiting below this share of the ranks' time is not worth a change.
const NEGLIGIBLE: f64 = 0.02;
/// Below this, the POP centre calls an efficiency poor.
const ACCEPTABLE: f64 = 0.8;

enum Culprit<'a> {
    Nobody,
    Rank(u32),
    Component(&'a str, Vec<u32>, f64),
}

impl Report<'_> {
    pub(super) fn share_of_time(&self, waiting: f64) -> f64 {
        waiting / self.trace.end as f64 / self.trace.those(|rank| rank.is_recorded).len() as f64
    }

    /// A component is named unless one of its ranks stands out.
    fn culprit(&self) -> Culprit<'_> {
        let Some(rank) = self.culprits.first().copied() else {
            return Culprit::Nobody;
        };
        match &self.components()[..] {
            [(name, own, caused), _, ..] if own.len() > 1 && !self.stands_out(rank, own) => {
                Culprit::Component(name, own.clone(), *caused)
            }
            _ => Culprit::Rank(rank),
        }
    }

    fn busy(&self, rank: u32) -> Vec<f64> {
        self.steps
            .busy(self.trace, rank, &self.waits[rank as usize])
    }

    /// Of equally slow ranks the last by a hair gets all the blame, so what counts is how long they were busy.
    fn stands_out(&self, rank: u32, component: &[u32]) -> bool {
        let busy = |rank: u32| self.trace.ranks[rank as usize].end as f64 - self.waited(rank);
        let of =
            |ranks: &mut dyn Iterator<Item = u32>| median(ranks.map(busy).collect()).unwrap_or(0.0);
        let mut outside = self
            .trace
            .those(|rank| rank.is_recorded)
            .into_iter()
            .filter(|other| component.binary_search(other).is_err());
        let peers = of(&mut component.iter().copied().filter(|other| *other != rank));
        busy(rank) - peers > peers - of(&mut outside)
    }

    fn hosts_of(&self, ranks: &[u32]) -> String {
        let mut names: Vec<&str> = ranks
            .iter()
            .map(|rank| &*self.trace.ranks[*rank as usize].host)
            .collect();
        names.sort_unstable();
        names.dedup();
        names
            .into_iter()
            .map(String::from)
            .collect::<HostList>()
            .to_string()
    }

    pub(super) fn headline(&self) -> String {
        let (all, several) = (self.all_waiting(None), self.trace.components().len() > 1);
        let rank = |rank: u32| {
            let own = &self.trace.ranks[rank as usize];
            format!(
                "{rank}{} on {}",
                if several {
                    format!(" of {}", own.component)
                } else {
                    String::new()
                },
                own.host
            )
        };
        let deadlocked: Vec<u32> = self
            .blame
            .at_the_end
            .iter()
            .filter(|(_, cause)| cause.is_none())
            .map(|(rank, _)| *rank)
            .collect();
        let fled = self.backlog.map_or(String::new(), |_| {
            format!(", and {} ran away", ranks(&self.runaways))
        });
        let caused = |who: String, own: f64| {
            format!(
                "{who} caused {} of waiting, {} of all the waiting in this run of {}{fled}.",
                time(own),
                percent(own / all),
                time(self.trace.end as f64)
            )
        };
        one_line(&match (self.culprit(), self.backlog) {
            _ if !deadlocked.is_empty() => {
                format!("The run ended in a deadlock of {}.", ranks(&deadlocked))
            }
            (_, Some(backlog)) if self.share_of_time(all) < NEGLIGIBLE => {
                format!(
                    "Rank {} fell behind while {} ran away, and had up to {} waiting for it.",
                    rank(backlog.rank),
                    ranks(&self.runaways),
                    count(backlog.messages as u64, "message")
                )
            }
            (Culprit::Nobody, _) => "No rank kept another waiting.".into(),
            (Culprit::Rank(number), _) => caused(
                format!("Rank {}", rank(number)),
                self.blame.caused[number as usize],
            ),
            (Culprit::Component(name, own, sum), _) => caused(
                format!(
                    "The component {name} ({} on {})",
                    ranks(&own),
                    self.hosts_of(&own)
                ),
                sum,
            ),
        })
    }

    fn about_rank(&self, rank: u32) -> Option<String> {
        let own = &self.trace.ranks[rank as usize];
        let peers = |holds: &dyn Fn(&crate::trace::Rank) -> bool| -> Vec<Vec<f64>> {
            self.trace
                .those(holds)
                .into_iter()
                .filter(|other| *other != rank)
                .map(|other| self.busy(other))
                .collect()
        };
        let others = Some(peers(&|other| other.component == own.component))
            .filter(|all| !all.is_empty())
            .unwrap_or_else(|| peers(&|other| other.is_recorded));
        let (busy, usual) = (self.busy(rank), usual(&others, self.steps.count as usize));
        let excess: Vec<f64> = busy
            .iter()
            .zip(&usual)
            .map(|(own, usual)| (own - usual.unwrap_or(*own)).max(0.0))
            .collect();
        let (step, worst) = (1..).zip(&excess).max_by(|a, b| a.1.total_cmp(b.1))?;
        let (all, normal): (f64, f64) = (excess.iter().sum(), usual.iter().flatten().sum());
        let neighbours = median(
            peers(&|other| other.host == own.host)
                .iter()
                .map(|busy| busy.iter().sum())
                .collect(),
        );
        Some(
            if all < 0.05 * normal && *worst <= all / 2.0
                || normal == 0.0
                || self.blame.caused[rank as usize] < 0.3 * self.all_waiting(None)
                    && self.culprits.len() > 4
            {
                "No one rank is to blame: they take turns at being late. Check that each has cores of its own, and exchange less often.".into()
            } else if *worst > all / 2.0 {
                format!(
                    "Rank {rank} lost {} in step {step} alone. Look at what it does there, such as input or output.",
                    time(*worst)
                )
            } else if neighbours.is_some_and(|busy| busy > normal + all / 2.0) {
                format!(
                    "The ranks on {} work {} longer than the others. Check that host for other work, or for ranks that share cores.",
                    own.host,
                    percent(all / normal)
                )
            } else {
                format!(
                    "Rank {rank} works {} longer than the others, step after step. Give it less to do, or check that it has its cores to itself.",
                    percent(all / normal)
                )
            },
        )
    }

    pub(super) fn advice(&self) -> Vec<String> {
        let (mut lines, waiting) = (Vec::new(), self.share_of_time(self.all_waiting(None)));
        let mut last_causes: Vec<u32> = self
            .blame
            .at_the_end
            .iter()
            .filter_map(|(_, cause)| *cause)
            .collect();
        last_causes.sort_unstable();
        last_causes.dedup();
        if !last_causes.is_empty() {
            lines.push(format!(
                "When the recording stopped, the others were waiting for {}. Look at what held it up.",
                ranks(&last_causes)
            ));
        }
        if self.backlog.is_some() {
            lines.push("Hold the runaways back: a barrier every k steps keeps their lead to k, and synchronous sends (MPI_Ssend) to 2.".into());
        }
        let what_if = |who: &dyn std::fmt::Display| {
            format!(
                "`jobtile skew simulate` on this recording with `--not-slow {who}` shows what there is to gain."
            )
        };
        match self.culprit() {
            _ if waiting < NEGLIGIBLE || !self.blame.at_the_end.is_empty() => {}
            Culprit::Rank(rank) => lines.extend(self.about_rank(rank).into_iter().chain([what_if(&rank)])),
            Culprit::Component(name, _, _) => {
                lines.extend([format!("Give {name} more of the cores; `jobtile skew balance` finds the split from recordings at a few sizes."), what_if(&name)])
            }
            Culprit::Nobody => {}
        }
        if self.communication < ACCEPTABLE
            && self.load_balance * self.communication + 2.0 * waiting < 1.0
        {
            lines.push("Most of the time inside MPI goes on moving messages, not on waiting. Send fewer, or keep neighbours on one host.".into());
        }
        lines.extend(lines.is_empty().then(|| {
            format!(
                "Nothing: the ranks wait for {} of their time.",
                percent(waiting)
            )
        }));
        lines.iter().map(|line| one_line(line)).collect()
    }
}
