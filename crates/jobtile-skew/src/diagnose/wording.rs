//! Puts a finding into words, with the places in the code and the advice that go with it.

use std::collections::BTreeMap;

use jobtile_core::idset::IdSet;
use jobtile_core::words::{count, list};

use super::diagnosis::{Diagnosis, Kind};
use super::evidence::Evidence;
use super::finding::{CROWDED, Columns, Finding, Shape};
use super::group::{Group, Trait, hosts_of};
use super::split::Split;
use crate::statistics::sum;
use crate::trace::Trace;
use crate::trace::steps::Grid;
use crate::trace::totals::Site;
use crate::trace::work::Work;
use crate::words::{self, capitalised, percent, time};

/// A sentence names this many phases.
const MAX_PHASES: usize = 3;
const OWN_CORES: &str =
    "Give each rank a core to itself, since one that is not running cannot answer.";

/// What is needed to speak of a run's findings.
pub struct Writer<'a> {
    pub evidence: &'a Evidence<'a>,
    pub grid: &'a Grid,
    pub work: &'a Work,
    pub history: Option<&'a Work>,
    pub split: Option<&'a Split>,
}

fn longer(ratio: f64) -> String {
    if ratio < 3.0 {
        format!("{} longer than", percent(ratio - 1.0))
    } else {
        format!("{ratio:.1} times as long as")
    }
}

fn ids(ranks: &[u32]) -> String {
    IdSet::from_iter(ranks.iter().copied()).to_string()
}

impl Writer<'_> {
    fn trace(&self) -> &Trace {
        self.evidence.trace
    }

    fn table(&self, finding: &Finding) -> &Work {
        self.history
            .filter(|_| finding.is_coarse)
            .unwrap_or(self.work)
    }

    /// The time from the start of the run to the start of a column.
    fn clock(&self, finding: &Finding, column: usize) -> String {
        time((self.trace().start + self.table(finding).edges[column]).max(0) as f64)
    }

    /// Whether the columns of a finding are the run's steps, counted from its start.
    fn counts_steps(&self, finding: &Finding) -> bool {
        !finding.is_coarse && self.trace().start == 0
    }

    fn during(&self, finding: &Finding, part: &Columns) -> String {
        if self.counts_steps(finding) {
            format!(
                "in steps {}-{}",
                part.start + 1,
                part.end.min(self.grid.steps)
            )
        } else {
            format!(
                "from {} to {}",
                self.clock(finding, part.start),
                self.clock(finding, part.end)
            )
        }
    }

    fn at(&self, finding: &Finding, column: usize) -> String {
        let is_last = column + 1 == self.table(finding).columns() && self.trace().reaches_the_end();
        if column == 0
            && self.trace().start + self.table(finding).edges[0] <= self.trace().length() / 100
        {
            "at the start".into()
        } else if is_last {
            "at the end".into()
        } else if self.counts_steps(finding) {
            format!("in step {}", column + 1)
        } else {
            format!("about {} into the run", self.clock(finding, column))
        }
    }

    /// The site with the greatest sum. Ranks that are done wait in `MPI_Finalize`, which says less than any other place
    /// unless the delay is at the end.
    fn top_site(
        &self,
        finding: &Finding,
        times: impl Iterator<Item = (u32, f64)>,
    ) -> Option<&Site> {
        let sites = &self.trace().sites;
        let is_at_the_end = matches!(&finding.shape, Shape::OneOff { columns, .. } if columns.contains(&(self.table(finding).columns() - 1)));
        let mut sums: BTreeMap<u32, f64> = BTreeMap::new();
        for (site, time) in times {
            let says_little = sites[site as usize].function == "MPI_Finalize" && !is_at_the_end;
            *sums.entry(site).or_default() += if says_little {
                time / self.work.ranks.len() as f64 / 20.0
            } else {
                time
            };
        }
        let (site, _) = sums.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(&sites[site as usize])
    }

    /// Where the others waited for some ranks, or for any if there are none.
    fn waiting_site(&self, finding: &Finding, late: &[u32]) -> Option<&Site> {
        let (trace, blame) = (self.trace(), self.evidence.blame);
        if finding.is_coarse {
            let others = trace
                .ranks
                .iter()
                .zip(0..)
                .filter(|(_, rank)| late.binary_search(rank).is_err());
            let totals = others
                .filter_map(|(rank, _)| rank.history.as_ref())
                .flat_map(|history| &history.totals.sites);
            let is_once = matches!(finding.shape, Shape::OneOff { .. });
            let times = totals.map(|(site, total)| {
                (
                    *site,
                    if is_once {
                        total.longest as f64
                    } else {
                        total.inside
                    },
                )
            });
            return self.top_site(finding, times);
        }
        let chosen = blame
            .sites
            .iter()
            .zip(0..)
            .filter(|(_, rank)| late.is_empty() || late.binary_search(rank).is_ok());
        self.top_site(finding, chosen.flat_map(|(sites, _)| sites).copied())
    }

    fn waited(&self, finding: &Finding, who: &str, late: &[u32]) -> String {
        let site = self.waiting_site(finding, late);
        site.map(|site| format!(" {who} waited in {}.", site.describe()))
            .unwrap_or_default()
    }

    fn gain(&self, finding: &Finding, condition: &str) -> String {
        let length = self.trace().length() as f64;
        let what = if self.trace().is_part {
            "this part"
        } else if self.trace().is_complete() {
            "the run"
        } else {
            "the run so far"
        };
        format!(
            " {condition}, {what} would take {} instead of {}.",
            time((length - finding.gain).max(0.0)),
            time(length)
        )
    }

    /// Says that all the ranks lacked a CPU for much of their time, if they did.
    fn crowding(&self) -> Option<String> {
        let queued = self.trace().queued(&self.work.ranks);
        (queued >= CROWDED).then(|| {
            format!(
                " The ranks were queued for a CPU for {} of their time.",
                percent(queued)
            )
        })
    }

    /// The share of their time for which some ranks lacked a CPU, if that is much more than for the others.
    fn queued_more(&self, ranks: &[u32]) -> Option<f64> {
        let others: Vec<u32> = self
            .work
            .ranks
            .iter()
            .copied()
            .filter(|rank| ranks.binary_search(rank).is_err())
            .collect();
        Some(self.trace().queued(ranks))
            .filter(|queued| *queued >= CROWDED + 2.0 * self.trace().queued(&others))
    }

    /// The calls between which a rank did its longest stretch of work in a column.
    fn longest_stretch(&self, finding: &Finding, column: usize) -> Option<String> {
        let number = *finding.ranks.first().filter(|_| !finding.is_coarse)? as usize;
        let rank = &self.trace().ranks[number];
        let first = column
            .checked_sub(1)
            .map_or(0, |before| self.grid.end(number, before) + 1);
        let positions = first..=self.grid.end(number, column).min(rank.call_count());
        let position = positions
            .max_by_key(|position| rank.work_before(*position))
            .filter(|position| *position < rank.call_count())?;
        let site = |position: usize| &self.trace().sites[rank.call(position).site as usize];
        site(position).location()?;
        Some(match position.checked_sub(1) {
            Some(before) if rank.is_file_access(before) => {
                format!("in {}", site(before).describe())
            }
            Some(before) if site(before) != site(position) => format!(
                "between {} and {}",
                site(before).describe(),
                site(position).describe()
            ),
            _ => format!("before {}", site(position).describe()),
        })
    }

    fn split_advice(&self, group: &Group<'_>) -> Option<String> {
        if !matches!(group.common, Trait::Components(_)) {
            return None;
        }
        let Some(split) = self.split else {
            return Some("No other split of these cores is better. Give the slower component more, or speed it up.".into());
        };
        let shares = split.shares.iter().map(|share| {
            format!(
                "{} {} instead of {}",
                share.name,
                count(share.ranks, "rank"),
                share.ranks_now
            )
        });
        Some(format!(
            "Split the cores differently: give {}. If their work scales with the cores, that saves {}.",
            list(shares),
            time(split.gain)
        ))
    }

    fn advice_on_slow(&self, finding: &Finding, group: &Group<'_>, is_shared: bool) -> Vec<String> {
        if let Some(advice) = self.split_advice(group) {
            return vec![advice];
        }
        let (ranks, hosts) = (words::ranks(&finding.ranks), group.hosts());
        let mut advice = vec![match &group.common {
            _ if self.queued_more(&finding.ranks).is_some() && !is_shared => format!("Give {ranks} cores of their own: look for other work on {hosts}, and for ranks or threads that share cores."),
            _ if is_shared => "Share the work evenly: use the program's load balancing, or divide its domain differently.".into(),
            Trait::Hosts => format!("Check {hosts} for other work, a low clock or ranks that share cores. If the machine is sound, give {ranks} less to do."),
            Trait::Socket(socket) => format!("Check socket {socket} of {hosts} for other work, a low clock or memory that is on another socket."),
            Trait::OnEachHost(_) => "See whether those ranks have a duty for their host, or share their core with something else.".into(),
            _ => format!("Give {ranks} less to do, or check that nothing else runs on the same cores."),
        }];
        if let Some(gain) = finding.shared_gain {
            advice.push(format!(
                "If the extra time is work that must be done, sharing it evenly saves {}.",
                time(gain)
            ));
        }
        let who = if group.common == Trait::Hosts {
            hosts_of(self.trace(), &finding.ranks).to_string()
        } else {
            ids(&finding.ranks)
        };
        if is_shared {
            advice.push(
                "`jobtile skew simulate` with `--share-evenly` runs that on a network of your choice."
                    .into(),
            );
        } else if who.len() <= 40 {
            let who = jobtile_formats::syntax::shell::quote(&who);
            advice.push(format!(
                "`jobtile skew simulate` with `--not-slow {who}` runs the cure on a network of your choice."
            ));
        }
        advice
    }

    fn slow(&self, finding: &Finding, group: &Group<'_>) -> (Kind, String, Vec<String>) {
        let Shape::Slow {
            ratio,
            late_columns,
            part,
            is_shared,
            idle,
        } = &finding.shape
        else {
            return (Kind::Unknown, String::new(), Vec::new());
        };
        let name = capitalised(&group.name());
        let table = self.table(finding);
        let when = match (part, late_columns) {
            (Some(part), _) => format!(" {}", self.during(finding, part)),
            (_, Some(late)) if table.is_coarse => format!(
                ", in about {} of the run",
                percent(*late as f64 / table.columns() as f64)
            ),
            (_, Some(late)) => {
                format!(" in all, being late in {late} of {} steps", self.grid.steps)
            }
            _ if table.columns() >= 4 => ", step after step".into(),
            _ => String::new(),
        };
        let mut text = if *ratio > 20.0 {
            format!(
                "{name} {} nearly all the work{when}.",
                group.verb("has", "have")
            )
        } else {
            format!(
                "{name} {} {} the others{when}.",
                group.verb("works", "work"),
                longer(*ratio)
            )
        };
        if let Some(queued) = self.queued_more(&finding.ranks) {
            text += &format!(
                " {} queued for a CPU for {} of the time.",
                if finding.ranks.len() == 1 {
                    "It was"
                } else {
                    "They were"
                },
                percent(queued)
            );
        }
        if !idle.is_empty() {
            text += &format!(
                " {} had much less to do than most.",
                capitalised(&words::ranks(idle))
            );
        }
        text += &self.waited(finding, "The others", &finding.ranks);
        text += &self.gain(
            finding,
            if *is_shared {
                "With the work shared evenly"
            } else {
                "At the others' pace"
            },
        );
        let kind = if group.common == Trait::Hosts {
            Kind::SlowHost
        } else {
            Kind::SlowRanks
        };
        (kind, text, self.advice_on_slow(finding, group, *is_shared))
    }

    fn idle(
        &self,
        finding: &Finding,
        group: &Group<'_>,
        ratio: f64,
    ) -> (Kind, String, Vec<String>) {
        let amount = if ratio < 0.05 {
            "next to no work".into()
        } else {
            format!("only {} of the others' work", percent(ratio))
        };
        let mut text = format!(
            "{} {} {amount}.",
            capitalised(&group.name()),
            group.verb("has", "have")
        );
        text += &self.gain(finding, "With the work shared evenly");
        let advice = self.split_advice(group).unwrap_or_else(|| {
            format!(
                "Give {} more of the work, or run on fewer cores.",
                words::ranks(&finding.ranks)
            )
        });
        (Kind::IdleRanks, text, vec![advice])
    }

    fn look_at(&self, finding: &Finding, column: usize) -> String {
        let place = self
            .longest_stretch(finding, column)
            .unwrap_or_else(|| self.at(finding, column));
        format!("Look at what rank {} does {place}", finding.ranks[0])
    }

    fn one_off(
        &self,
        finding: &Finding,
        group: &Group<'_>,
        columns: &[usize],
        delay: f64,
    ) -> (Kind, String, Vec<String>) {
        let moments: Vec<String> = columns
            .chunk_by(|a, b| a + 1 == *b)
            .map(|burst| self.at(finding, burst[0]))
            .collect();
        let how_often = if moments.len() == 1 {
            " once"
        } else {
            " in all"
        };
        let mut text = format!(
            "{} {} {} late{how_often}, {}.",
            capitalised(&group.name()),
            group.verb("was", "were"),
            time(delay),
            list(moments)
        );
        text += &self.waited(finding, "The others", &finding.ranks);
        text += &self.gain(finding, "Without that");
        (
            Kind::OneOff,
            text,
            vec![format!(
                "{}, such as input or output.",
                self.look_at(finding, columns[0])
            )],
        )
    }

    fn periodic(
        &self,
        finding: &Finding,
        group: &Group<'_>,
        columns: &[usize],
        period: usize,
        delay: f64,
    ) -> (Kind, String, Vec<String>) {
        let interval = if finding.is_coarse {
            let edges = &self.table(finding).edges;
            let span = edges[columns[columns.len() - 1]] - edges[columns[0]];
            format!(
                "About every {}",
                time(span as f64 / (columns.len() - 1) as f64)
            )
        } else {
            format!("Every {period} steps")
        };
        let mut text = format!(
            "{interval}, {} {} {} late.",
            group.name(),
            group.verb("is", "are"),
            time(delay)
        );
        text += &self.waited(finding, "The others", &finding.ranks);
        text += &self.gain(finding, "Without that");
        let advice = format!(
            "{}. If it is output, write less often or from all ranks.",
            self.look_at(finding, columns[0])
        );
        (Kind::Periodic, text, vec![advice])
    }

    fn phases(
        &self,
        finding: &Finding,
        groups: &[(Vec<u32>, Columns)],
    ) -> (Kind, String, Vec<String>) {
        let shown = groups.iter().take(MAX_PHASES);
        let mut parts: Vec<String> = shown
            .map(|(ranks, part)| format!("{} {}", words::ranks(ranks), self.during(finding, part)))
            .collect();
        if groups.len() > MAX_PHASES {
            parts.push("and so on".into());
        }
        let mut text = format!(
            "Different ranks are slow in different parts of the run: {}.",
            parts.join("; ")
        );
        text += &self.waited(finding, "The others", &finding.ranks);
        text += &self.gain(finding, "At the others' pace");
        (Kind::Phases, text, vec!["The load moves, so balance it again during the run, or check for other work that comes and goes.".into()])
    }

    fn communication(&self, finding: &Finding, site: u32) -> (Kind, String, Vec<String>) {
        let site = &self.trace().sites[site as usize];
        let crowding = self.crowding();
        let (what, advice) = if site.is_set_up() {
            (
                "setting up",
                "Make communicators, windows and files once. That time does not grow with a longer run.",
            )
        } else if site.is_file_access() {
            (
                "reading and writing files together",
                "Write and read less often or in larger pieces, and check the file system.",
            )
        } else if crowding.is_some() {
            ("getting messages through", OWN_CORES)
        } else {
            (
                "moving messages",
                "Send fewer or smaller messages, keep neighbours on one host, or use fewer ranks.",
            )
        };
        let text = format!(
            "Time goes on {what}, above all in {}.{}{}",
            site.describe(),
            crowding.unwrap_or_default(),
            self.gain(finding, "If those calls took no time")
        );
        (Kind::Communication, text, vec![advice.into()])
    }

    /// No gain is promised for this, since its cause is not known.
    fn erratic(&self, finding: &Finding, site: u32, usual: f64, quick: f64) -> Diagnosis {
        let totals: Vec<f64> = self.work.rows.iter().map(|row| sum(row)).collect();
        let balance = totals.iter().sum::<f64>()
            / totals.len() as f64
            / totals.iter().copied().fold(1.0, f64::max);
        let opening = if balance >= 0.8 {
            format!("The ranks' work is {} balanced, but", percent(balance))
        } else {
            "About".into()
        };
        let text = format!(
            "{opening} {} of the run is lost inside MPI, and not to the size of the messages. Once the other ranks have come, {} takes {} on average, though it can take {}.{}",
            percent(finding.gain / self.trace().length() as f64),
            self.trace().sites[site as usize].describe(),
            time(usual),
            time(quick),
            self.crowding().unwrap_or(
                " That is usual where ranks do not have their cores to themselves.".into()
            )
        );
        let advice = match self.crowding() {
            Some(_) => OWN_CORES,
            None => {
                "Check that each rank has a core to itself, since one that is not running cannot answer. Then check the network."
            }
        };
        Diagnosis::new(
            self.trace(),
            Kind::Unknown,
            Vec::new(),
            0.0,
            text,
            vec![advice.into()],
        )
    }

    /// The diagnosis of a finding.
    pub fn diagnosis(&self, finding: &Finding) -> Diagnosis {
        let group = Group::of(self.trace(), &finding.ranks);
        let (kind, text, advice) = match &finding.shape {
            Shape::Slow { .. } => self.slow(finding, &group),
            Shape::Idle { ratio } => self.idle(finding, &group, *ratio),
            Shape::OneOff { columns, delay } => self.one_off(finding, &group, columns, *delay),
            Shape::Periodic {
                columns,
                period,
                delay,
            } => self.periodic(finding, &group, columns, *period, *delay),
            Shape::Phases(groups) => self.phases(finding, groups),
            Shape::Turns => {
                let text = format!(
                    "The ranks take turns at being late: which of them works longest keeps changing.{}{}{}",
                    self.waited(finding, "They", &[]),
                    self.crowding().unwrap_or_default(),
                    self.gain(finding, "With each step's work even")
                );
                let advice = "Check that each rank has cores of its own. If so, exchange less often, so that the differences can cancel.";
                (Kind::TakingTurns, text, vec![advice.into()])
            }
            Shape::Serialised { at_a_time } => {
                let text = format!(
                    "The ranks work one after another: on average, {at_a_time:.1} of {} at a time.{}{}",
                    self.work.ranks.len(),
                    self.waited(finding, "They", &[]),
                    self.gain(finding, "If all worked at once")
                );
                let advice = "Have each rank send before it waits, or pass the work on in smaller pieces, so that the next rank can start sooner.";
                (Kind::Serialised, text, vec![advice.into()])
            }
            Shape::Communication { site } => self.communication(finding, *site),
            Shape::Erratic { site, usual, quick } => {
                return self.erratic(finding, *site, *usual, *quick);
            }
        };
        Diagnosis::new(
            self.trace(),
            kind,
            finding.ranks.clone(),
            finding.gain,
            text,
            advice,
        )
    }
}
