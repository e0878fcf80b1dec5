//! The report's answer in one sentence, and its advice on what to change.

use std::fmt::Display;

use jobtile_core::hostlist::HostList;
use jobtile_core::words::{count, one_line};

use super::{ComponentBlame, Report};
use crate::trace::Rank;
use crate::trace::steps::{median, usual};
use crate::words::{percent, ranks, time};

/// Waiting below this share of the ranks' time is not worth a change.
const NEGLIGIBLE: f64 = 0.02;
/// Below this, the POP centre calls an efficiency poor.
const ACCEPTABLE: f64 = 0.8;

/// Who caused the most waiting.
enum Culprit<'a> {
    Nobody,
    Rank(u32),
    Component(ComponentBlame<'a>),
}

/// The advice to simulate the run with a rank or a component sped up.
fn what_if(who: impl Display) -> String {
    format!(
        "`jobtile skew simulate` on this recording with `--not-slow {who}` shows what there is to gain."
    )
}

impl Report<'_> {
    /// Some nanoseconds of waiting, as a share of all recorded ranks' time.
    pub(super) fn share_of_time(&self, waiting: f64) -> f64 {
        waiting
            / self.trace.end as f64
            / self.trace.ranks_where(|rank| rank.is_recorded).len() as f64
    }

    /// Of several components, the worst is named unless one of its ranks stands out.
    fn culprit(&self) -> Culprit<'_> {
        let Some(rank) = self.culprits.first().copied() else {
            return Culprit::Nobody;
        };
        let mut components = self.components();
        if components.len() > 1 {
            let worst = components.swap_remove(0);
            if worst.ranks.len() > 1 && !self.stands_out(rank, &worst.ranks) {
                return Culprit::Component(worst);
            }
        }
        Culprit::Rank(rank)
    }

    fn busy_per_step(&self, rank: u32) -> Vec<f64> {
        self.steps
            .busy(&self.trace, rank, &self.waits[rank as usize])
    }

    /// The busy time in each step of the ranks other than `rank` for which a condition holds.
    fn others_busy_per_step(&self, rank: u32, holds: impl Fn(&Rank) -> bool) -> Vec<Vec<f64>> {
        let others = self
            .trace
            .ranks_where(holds)
            .into_iter()
            .filter(|other| *other != rank);
        others.map(|other| self.busy_per_step(other)).collect()
    }

    fn total_busy(&self, rank: u32) -> f64 {
        self.trace.ranks[rank as usize].end as f64 - self.waited(rank)
    }

    fn median_busy(&self, ranks: impl Iterator<Item = u32>) -> f64 {
        median(ranks.map(|rank| self.total_busy(rank)).collect()).unwrap_or(0.0)
    }

    /// Whether a rank is further above its component than that is above the other ranks. Of equally slow ranks the last by
    /// a hair gets all the blame, so what counts is how long they were busy.
    fn stands_out(&self, rank: u32, component: &[u32]) -> bool {
        let peers = component.iter().copied().filter(|other| *other != rank);
        let recorded = self.trace.ranks_where(|rank| rank.is_recorded);
        let outsiders = recorded
            .into_iter()
            .filter(|other| component.binary_search(other).is_err());
        let peers_busy = self.median_busy(peers);
        self.total_busy(rank) - peers_busy > peers_busy - self.median_busy(outsiders)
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

    /// A rank's number and host, and its component if there are several.
    fn describe_rank(&self, number: u32) -> String {
        let rank = &self.trace.ranks[number as usize];
        if self.trace.components().len() > 1 {
            format!("{number} of {} on {}", rank.component, rank.host)
        } else {
            format!("{number} on {}", rank.host)
        }
    }

    /// The main finding, in one sentence on one line.
    pub fn headline(&self) -> String {
        one_line(&self.main_finding())
    }

    fn main_finding(&self) -> String {
        let mut deadlocked = Vec::new();
        for &(rank, root_cause) in &self.blame.at_the_end {
            if root_cause.is_none() {
                deadlocked.push(rank);
            }
        }
        if !deadlocked.is_empty() {
            return format!("The run ended in a deadlock of {}.", ranks(&deadlocked));
        }

        let all_waiting = self.all_waiting(None);
        if let Some(backlog) = self.backlog
            && self.share_of_time(all_waiting) < NEGLIGIBLE
        {
            return format!(
                "Rank {} fell behind while {} ran away, and had up to {} waiting for it.",
                self.describe_rank(backlog.rank),
                ranks(&self.runaways),
                count(backlog.messages as u64, "message")
            );
        }

        let (who, caused) = match self.culprit() {
            Culprit::Nobody => return "No rank kept another waiting.".into(),
            Culprit::Rank(rank) => (
                format!("Rank {}", self.describe_rank(rank)),
                self.caused(rank),
            ),
            Culprit::Component(component) => {
                let who = format!(
                    "The component {} ({} on {})",
                    component.name,
                    ranks(&component.ranks),
                    self.hosts_of(&component.ranks)
                );
                (who, component.caused)
            }
        };
        let runaways = match self.backlog {
            Some(_) => format!(", and {} ran away", ranks(&self.runaways)),
            None => String::new(),
        };
        format!(
            "{who} caused {} of waiting, {} of all the waiting in this run of {}{runaways}.",
            time(caused),
            percent(caused / all_waiting),
            time(self.trace.end as f64)
        )
    }

    /// Says why the worst rank was late, from its busy time in each step against the others'. A rank without steps gives
    /// `None`.
    fn diagnose_rank(&self, number: u32) -> Option<String> {
        let rank = &self.trace.ranks[number as usize];
        let mut others =
            self.others_busy_per_step(number, |other| other.component == rank.component);
        if others.is_empty() {
            others = self.others_busy_per_step(number, |other| other.is_recorded);
        }
        let usual = usual(&others, self.steps.count as usize);
        let mut excess = Vec::new();
        for (busy, usual) in self.busy_per_step(number).into_iter().zip(&usual) {
            excess.push((busy - usual.unwrap_or(busy)).max(0.0));
        }
        let (step, &worst_excess) = (1..).zip(&excess).max_by(|a, b| a.1.total_cmp(b.1))?;
        let total_excess: f64 = excess.iter().sum();
        let total_usual: f64 = usual.iter().flatten().sum();

        let is_in_one_step = worst_excess > total_excess / 2.0;
        let is_slight = total_excess < 0.05 * total_usual && !is_in_one_step;
        let is_one_of_many =
            self.caused(number) < 0.3 * self.all_waiting(None) && self.culprits.len() > 4;
        if is_slight || total_usual == 0.0 || is_one_of_many {
            return Some("No one rank is to blame: they take turns at being late. Check that each has cores of its own, and exchange less often.".into());
        }
        if is_in_one_step {
            let lost = time(worst_excess);
            return Some(format!(
                "Rank {number} lost {lost} in step {step} alone. Look at what it does there, such as input or output."
            ));
        }

        let longer = percent(total_excess / total_usual);
        let neighbours = self.others_busy_per_step(number, |other| other.host == rank.host);
        let neighbours_busy = median(neighbours.iter().map(|busy| busy.iter().sum()).collect());
        if neighbours_busy.is_some_and(|busy| busy > total_usual + total_excess / 2.0) {
            let host = &rank.host;
            return Some(format!(
                "The ranks on {host} work {longer} longer than the others. Check that host for other work, or for ranks that share cores."
            ));
        }
        Some(format!(
            "Rank {number} works {longer} longer than the others, step after step. Give it less to do, or check that it has its cores to itself."
        ))
    }

    fn advice_on_culprit(&self) -> Vec<String> {
        let mut lines = Vec::new();
        match self.culprit() {
            Culprit::Nobody => {}
            Culprit::Rank(rank) => {
                lines.extend(self.diagnose_rank(rank));
                lines.push(what_if(rank));
            }
            Culprit::Component(ComponentBlame { name, .. }) => {
                lines.push(format!("Give {name} more of the cores; `jobtile skew balance` finds the split from recordings at a few sizes."));
                lines.push(what_if(name));
            }
        }
        lines
    }

    /// What to change, as one line for each suggestion.
    pub(super) fn advice(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let at_the_end = &self.blame.at_the_end;
        let mut root_causes: Vec<u32> = at_the_end.iter().filter_map(|(_, cause)| *cause).collect();
        root_causes.sort_unstable();
        root_causes.dedup();
        if !root_causes.is_empty() {
            lines.push(format!(
                "When the recording stopped, the others were waiting for {}. Look at what held it up.",
                ranks(&root_causes)
            ));
        }
        if self.backlog.is_some() {
            lines.push("Hold the runaways back: a barrier every k steps keeps their lead to k, and synchronous sends (MPI_Ssend) to 2.".into());
        }
        let waiting = self.share_of_time(self.all_waiting(None));
        if waiting >= NEGLIGIBLE && at_the_end.is_empty() {
            lines.extend(self.advice_on_culprit());
        }
        let efficiency = self.load_balance * self.communication;
        if self.communication < ACCEPTABLE && efficiency + 2.0 * waiting < 1.0 {
            lines.push("Most of the time inside MPI goes on moving messages, not on waiting. Send fewer, or keep neighbours on one host.".into());
        }
        if lines.is_empty() {
            lines.push(format!(
                "Nothing: the ranks wait for {} of their time.",
                percent(waiting)
            ));
        }
        lines.iter().map(|line| one_line(line)).collect()
    }
}
