//! A simulation's outcome as text and as JSON.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::FORMAT;
use jobtile_core::words::{count, one_line};
use jobtile_formats::render::table;
use serde_json::{Value, json};

use super::schedule::{ANY, Kind, Operation};
use super::{Network, Outcome, Stuck};
use crate::progress::sparkline;
use crate::words::{self, percent, row};

const MAX_LISTED: usize = 16;

fn time(nanoseconds: u64) -> String {
    words::time(nanoseconds as f64)
}

/// A source or a tag as GOAL writes it.
fn number_or_any(number: u32) -> String {
    if number == ANY {
        "-1".into()
    } else {
        number.to_string()
    }
}

impl Stuck {
    /// The operation as GOAL writes it.
    fn operation(&self) -> String {
        let Operation {
            kind,
            amount,
            peer,
            tag,
            ..
        } = self.operation;
        let tag = number_or_any(tag);
        match kind {
            Kind::Calc | Kind::Step | Kind::Meet => format!("calc {amount}"),
            Kind::Receive => format!("recv {amount}b from {} tag {tag}", number_or_any(peer)),
            Kind::Send | Kind::SyncSend => format!("send {amount}b to {peer} tag {tag}"),
        }
    }

    fn line(&self) -> Option<u32> {
        let line = self.operation.line;
        (line > 0).then_some(line)
    }

    fn in_words(&self, file: &str) -> String {
        let why = if !self.has_started {
            "waits for a cycle of dependencies"
        } else if self.operation.kind == Kind::Receive {
            "gets no message"
        } else {
            "waits for a receive of its size"
        };
        let place = match self.line() {
            Some(line) => format!("{file}:{line}: "),
            None => String::new(),
        };
        format!("{place}rank {}: `{}` {why}", self.rank, self.operation())
    }
}

impl Outcome {
    /// When the last rank finished, in nanoseconds.
    pub fn end(&self) -> u64 {
        self.finish.iter().copied().fold(0, u64::max)
    }

    /// The most steps that ever lay between the first and the last rank.
    pub fn max_skew(&self) -> u32 {
        self.progress.max_skew()
    }

    /// Adds a note for each of the first stuck operations.
    fn with_stuck(&self, mut diagnostic: Diagnostic, file: &str) -> Diagnostic {
        for stuck in self.stuck.iter().take(MAX_LISTED) {
            diagnostic = diagnostic.note(stuck.in_words(file));
        }
        if self.stuck.len() > MAX_LISTED {
            diagnostic = diagnostic.note(format!("and {} more", self.stuck.len() - MAX_LISTED));
        }
        diagnostic
    }

    /// A send that was received, or that nothing waits for, holds nobody up.
    fn is_deadlocked(&self) -> bool {
        let has_stuck_receive = self
            .stuck
            .iter()
            .any(|stuck| stuck.operation.kind == Kind::Receive);
        let has_unreceived_send = !self.stuck.is_empty() && self.unreceived > 0;
        self.never_started > 0 || has_stuck_receive || has_unreceived_send
    }

    /// The error and its JSON form, if the simulation ended in a deadlock.
    pub fn deadlock(&self, file: &str) -> Option<(Diagnostic, Value)> {
        if !self.is_deadlocked() {
            return None;
        }
        let error = Diagnostic::error(format!(
            "deadlock: {} cannot end, with {} waiting behind",
            count(self.stuck.len() as u64, "operation"),
            self.never_started
        ));
        let mut operations = Vec::new();
        for stuck in &self.stuck {
            operations.push(json!({
                "rank": stuck.rank,
                "operation": stuck.operation(),
                "line": stuck.line(),
                "started": stuck.has_started,
            }));
        }
        let result = json!({"format": FORMAT, "deadlock": operations});
        Some((self.with_stuck(error, file), result))
    }

    /// Warnings of the messages and sends that were left over in a simulation without a deadlock.
    pub fn leftovers(&self, file: &str) -> Vec<Diagnostic> {
        let mut warnings = Vec::new();
        if self.unreceived > 0 {
            let messages = count(self.unreceived, "message");
            warnings.push(Diagnostic::warning(format!("no receive takes {messages}")));
        }
        if !self.stuck.is_empty() {
            let warning = Diagnostic::warning("a send never ends, though nothing waits for it");
            warnings.push(self.with_stuck(warning, file));
        }
        warnings
    }
}

/// An outcome with what is needed to report it.
pub struct Simulation {
    name: String,
    network: Network,
    outcome: Outcome,
    /// Each time at which the skew changed, with the new skew. It is empty for a schedule without steps.
    skew: Vec<(u64, u32)>,
    /// When each trial ended, if there were several.
    pub trials: Vec<u64>,
    /// For a recording: how long it really took.
    pub measured: Option<u64>,
    /// For a recording that was changed: what the model makes of it unchanged.
    pub unchanged: Option<u64>,
}

impl Simulation {
    /// The report on one run of the schedule called `name`.
    pub fn new(name: String, network: Network, outcome: Outcome) -> Self {
        let skew = if outcome.progress.0.is_empty() {
            Vec::new()
        } else {
            outcome.progress.skew_over_time()
        };
        Self {
            name,
            network,
            outcome,
            skew,
            trials: Vec::new(),
            measured: None,
            unchanged: None,
        }
    }

    /// The outcome of the run, or of the first trial.
    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// The most steps that ever lay between the first and the last rank, or `None` if there are no steps.
    pub fn max_skew(&self) -> Option<u32> {
        self.skew.iter().map(|(_, skew)| *skew).max()
    }

    /// The outcome as text for a terminal.
    pub fn text(&self) -> String {
        let outcome = &self.outcome;
        let end = outcome.end();
        let mut text = format!(
            "{}, {}: done after {} ({end} ns), in {} events.\n",
            one_line(&self.name),
            count(outcome.finish.len() as u64, "rank"),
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
        if let Some(measured) = self.measured {
            text += &format!("The real run took {}.\n", time(measured));
        }
        let mut trials = self.trials.clone();
        trials.sort_unstable();
        if let [min, .., max] = trials[..] {
            let median = time(trials[trials.len() / 2]);
            text += &format!(
                "That is the first of {} trials, which took from {} to {}, with a median of {median}.\n",
                trials.len(),
                time(min),
                time(max)
            );
        }
        if let Some(max_skew) = self.max_skew() {
            text += &format!("The greatest skew was {}.", count(max_skew, "step"));
            if max_skew > 1 {
                text += " Over time: ";
                text += &sparkline(&self.skew, end);
            }
            text.push('\n');
        }
        if let (messages @ 2.., rank) = outcome.backlog {
            text += &format!("The longest backlog was {messages} messages, for rank {rank}.\n");
        }
        if !self.network.hosts.is_empty() {
            let within = self.network.intra_host;
            text += &format!(
                "{} of {} messages left their host. Within one, L is {} and G is {}.\n",
                outcome.between_hosts, outcome.messages, within.latency, within.gap_per_byte
            );
        }
        text + "\n" + &self.finish_table()
    }

    /// The time at which each rank finished, or the last ones if there are many.
    fn finish_table(&self) -> String {
        let finish = &self.outcome.finish;
        let mut text = String::new();
        let mut ranks: Vec<usize> = (0..finish.len()).collect();
        if ranks.len() > MAX_LISTED {
            ranks.sort_by_key(|rank| std::cmp::Reverse(finish[*rank]));
            ranks.truncate(MAX_LISTED);
            text += &format!("The last {MAX_LISTED} to finish:\n");
        }
        let mut rows = vec![row([&"rank", &"finish (ns)"])];
        for rank in ranks {
            rows.push(row([&rank, &finish[rank]]));
        }
        text + &table("", &rows)
    }

    /// The outcome as JSON.
    pub fn json(&self) -> Value {
        let outcome = &self.outcome;
        let (backlog, backlog_rank) = outcome.backlog;
        let mut result = json!({
            "format": FORMAT,
            "max": outcome.end(),
            "events": outcome.events,
            "messages": outcome.messages,
            "backlog": {"messages": backlog, "rank": backlog_rank},
        });
        if let Some(max_skew) = self.max_skew() {
            result["max_skew"] = json!(max_skew);
        }
        if self.trials.len() > 1 {
            result["trials"] = json!(self.trials);
        }
        if !self.network.hosts.is_empty() {
            result["messages_between_hosts"] = json!(outcome.between_hosts);
        }
        if let Some(measured) = self.measured {
            result["measured"] = json!(measured);
        }
        if let Some(unchanged) = self.unchanged {
            result["unchanged"] = json!(unchanged);
        }
        result["finish"] = json!(outcome.finish);
        result
    }
}
