//! A simulation's outcome as text and as JSON.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::FORMAT;
use jobtile_core::words::{count, one_line};
use serde_json::{Value, json};

use super::schedule::{ANY, Kind};
use super::{Network, Outcome, Stuck};
use crate::progress::sparkline;
use crate::words::{self, percent, row, table};

const MOST_LISTED: usize = 16;

fn time(nanoseconds: u64) -> String {
    words::time(nanoseconds as f64)
}

impl Stuck {
    /// As GOAL has it.
    fn operation(&self) -> String {
        let (own, number) = (&self.operation, |number: u32| {
            if number == ANY {
                "-1".into()
            } else {
                number.to_string()
            }
        });
        match own.kind {
            Kind::Calc | Kind::Step => format!("calc {}", own.amount),
            Kind::Receive => format!(
                "recv {}b from {} tag {}",
                own.amount,
                number(own.peer),
                number(own.tag)
            ),
            Kind::Send | Kind::SyncSend => format!(
                "send {}b to {} tag {}",
                own.amount,
                own.peer,
                number(own.tag)
            ),
        }
    }

    fn in_words(&self, file: &str) -> String {
        let why = match self.operation.kind {
            _ if !self.has_started => "waits for a cycle of dependencies",
            Kind::Receive => "gets no message",
            _ => "waits for a receive of its size",
        };
        let place = if self.operation.line > 0 {
            format!("{file}:{}: ", self.operation.line)
        } else {
            String::new()
        };
        format!("{place}rank {}: `{}` {why}", self.rank, self.operation())
    }
}

impl Outcome {
    pub fn end(&self) -> u64 {
        self.finish.iter().copied().fold(0, u64::max)
    }

    pub fn max_skew(&self) -> u32 {
        self.progress.max_skew()
    }

    fn with_stuck(&self, diagnostic: Diagnostic, file: &str) -> Diagnostic {
        let more = self
            .stuck
            .len()
            .checked_sub(MOST_LISTED + 1)
            .map(|more| format!("and {} more", more + 1));
        self.stuck
            .iter()
            .take(MOST_LISTED)
            .map(|one| one.in_words(file))
            .chain(more)
            .fold(diagnostic, Diagnostic::note)
    }

    /// A send that was received, or that nothing waits for, holds nobody up.
    pub fn deadlock(&self, file: &str) -> Option<(Diagnostic, Value)> {
        if self.never_started == 0
            && self
                .stuck
                .iter()
                .all(|one| one.operation.kind != Kind::Receive)
            && (self.stuck.is_empty() || self.unreceived == 0)
        {
            return None;
        }
        let error = format!(
            "deadlock: {} cannot end, with {} waiting behind",
            count(self.stuck.len() as u64, "operation"),
            self.never_started
        );
        let each = self.stuck.iter().map(|one| {
            json!({"rank": one.rank, "operation": one.operation(), "line": Some(one.operation.line).filter(|line| *line > 0), "started": one.has_started})
        });
        Some((
            self.with_stuck(Diagnostic::error(error), file),
            json!({"format": FORMAT, "deadlock": each.collect::<Vec<_>>()}),
        ))
    }

    pub fn leftovers(&self, file: &str) -> Vec<Diagnostic> {
        let unreceived = (self.unreceived > 0).then(|| {
            Diagnostic::warning(format!(
                "no receive takes {}",
                count(self.unreceived, "message")
            ))
        });
        let unended = (!self.stuck.is_empty()).then(|| {
            self.with_stuck(
                Diagnostic::warning("a send never ends, though nothing waits for it"),
                file,
            )
        });
        unreceived.into_iter().chain(unended).collect()
    }
}

pub struct Simulation<'a> {
    pub name: &'a str,
    pub network: &'a Network,
    pub outcome: Outcome,
    /// When each trial ended, if there were several.
    pub trials: Vec<u64>,
    /// For a recording: how long it really took.
    pub measured: Option<u64>,
    /// For a recording that was changed: what the model makes of it unchanged.
    pub unchanged: Option<u64>,
}

impl Simulation<'_> {
    pub fn text(&self) -> String {
        let (outcome, network, end) = (&self.outcome, self.network, self.outcome.end());
        let ranks = outcome.finish.len();
        let mut text = format!(
            "{}, {}: done after {} ({end} ns), in {} events.\n",
            one_line(self.name),
            count(ranks as u64, "rank"),
            time(end),
            outcome.events
        );
        if let Some(unchanged) = self.unchanged {
            text += &format!(
                "That is {} of the {} that the model gives the run as it was.\n",
                percent(end as f64 / unchanged as f64),
                time(unchanged)
            );
        }
        text.extend(
            self.measured
                .map(|measured| format!("The real run took {}.\n", time(measured))),
        );
        let mut sorted = self.trials.clone();
        sorted.sort_unstable();
        if let [least, .., most] = sorted[..] {
            let median = time(sorted[sorted.len() / 2]);
            text += &format!(
                "That is the first of {} trials, which took from {} to {}, with a median of {median}.\n",
                sorted.len(),
                time(least),
                time(most)
            );
        }
        if !outcome.progress.0.is_empty() {
            let (most, line) = (
                outcome.max_skew(),
                sparkline(&outcome.progress.skew_over_time(), end),
            );
            let line = if most > 1 {
                format!(" Over time: {line}")
            } else {
                String::new()
            };
            text += &format!("The greatest skew was {}.{line}\n", count(most, "step"));
        }
        if let (messages @ 2.., rank) = outcome.backlog {
            text += &format!("The longest backlog was {messages} messages, for rank {rank}.\n");
        }
        if !network.hosts.is_empty() {
            let (within, crossing) = (network.within_a_host, outcome.between_hosts);
            text += &format!(
                "{crossing} of {} messages left their host. Within one, L is {} and G is {}.\n",
                outcome.messages, within.latency, within.gap_per_byte
            );
        }
        let mut listed: Vec<usize> = (0..ranks).collect();
        if ranks > MOST_LISTED {
            listed.sort_by_key(|rank| std::cmp::Reverse(outcome.finish[*rank]));
            text += &format!("\nThe last {MOST_LISTED} to finish:");
        }
        let rows = listed
            .iter()
            .take(MOST_LISTED)
            .map(|rank| row([rank, &outcome.finish[*rank]]));
        text + "\n"
            + &table(
                &[row([&"rank", &"finish (ns)"])]
                    .into_iter()
                    .chain(rows)
                    .collect::<Vec<_>>(),
            )
    }

    pub fn json(&self) -> String {
        let outcome = &self.outcome;
        let optional = [
            (
                "max_skew",
                (!outcome.progress.0.is_empty()).then(|| json!(outcome.max_skew())),
            ),
            (
                "trials",
                (self.trials.len() > 1).then(|| json!(self.trials)),
            ),
            (
                "messages_between_hosts",
                (!self.network.hosts.is_empty()).then(|| json!(outcome.between_hosts)),
            ),
            ("measured", self.measured.map(Value::from)),
            ("unchanged", self.unchanged.map(Value::from)),
        ];
        let mut result = json!({
            "format": FORMAT, "max": outcome.end(), "events": outcome.events, "messages": outcome.messages,
            "backlog": {"messages": outcome.backlog.0, "rank": outcome.backlog.1},
        });
        optional
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .for_each(|(key, value)| result[key] = value);
        result["finish"] = json!(outcome.finish);
        format!("{result}\n")
    }
}
