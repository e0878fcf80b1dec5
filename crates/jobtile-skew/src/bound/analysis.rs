//! A bound that is worked out once, and then written as text, as JSON or as a picture.

use std::sync::OnceLock;

use jobtile_core::fields::FORMAT;
use jobtile_core::words::{count, list, one_line};
use serde_json::{Value, json};

use super::wave::Wave;
use super::{Bound, Remedy, Restraint};
use crate::graph::{Diameter, UNREACHED};
use crate::pattern::{Pattern, Stall};

/// All that is found out about the skew of one pattern.
pub struct Analysis {
    pattern: Pattern,
    restraint: Restraint,
    stalls: Vec<Stall>,
    /// The limit within which the user wants to keep the skew.
    wanted: Option<u32>,
    skew: Option<Diameter>,
    runaways: Vec<u32>,
    /// The steps that each rank can do while the stalls last. It is empty if there are no stalls.
    steps_done: Vec<u64>,
    /// The remedies take many searches of the graph, and a picture does not show them.
    remedies: OnceLock<Vec<Remedy>>,
}

impl Analysis {
    /// Bounds the skew of a pattern, with the effect of any `stalls`.
    pub fn new(
        pattern: Pattern,
        restraint: Restraint,
        stalls: Vec<Stall>,
        wanted: Option<u32>,
    ) -> Self {
        let bound = Bound {
            pattern: &pattern,
            restraint,
        };
        let skew = bound.max_skew();
        let runaways = match skew {
            Some(_) => Vec::new(),
            None => bound.runaways(),
        };
        let steps_done = if stalls.is_empty() {
            Vec::new()
        } else {
            bound.steps_done(&stalls)
        };
        Self {
            pattern,
            restraint,
            stalls,
            wanted,
            skew,
            runaways,
            steps_done,
            remedies: OnceLock::new(),
        }
    }

    fn bound(&self) -> Bound<'_> {
        Bound {
            pattern: &self.pattern,
            restraint: self.restraint,
        }
    }

    /// The number of ranks in the pattern.
    pub fn ranks(&self) -> u32 {
        self.pattern.ranks
    }

    /// The most steps by which a rank can get ahead of another, or `None` if there is no limit.
    pub fn max_skew(&self) -> Option<u64> {
        self.skew.map(|skew| skew.at_most)
    }

    /// Whether the search was complete, so that the greatest skew can really be reached.
    pub fn is_exact(&self) -> bool {
        self.skew.is_none_or(|skew| skew.at_least == skew.at_most)
    }

    /// The ranks that can run away, if the skew has no limit.
    pub fn runaways(&self) -> &[u32] {
        &self.runaways
    }

    /// The remedies, if the skew is above what is wanted.
    fn remedies(&self) -> &[Remedy] {
        let Some(wanted) = self.wanted else {
            return &[];
        };
        if self.skew.is_some_and(|skew| skew.at_most <= wanted.into()) {
            return &[];
        }
        self.remedies.get_or_init(|| self.bound().remedies(wanted))
    }

    fn headline(&self) -> String {
        let pattern = &self.pattern;
        let noun = if pattern.groups.is_empty() {
            "rank"
        } else {
            "group"
        };
        let verdict = match self.skew {
            None => format!(
                "no limit holds the skew; {} can run away",
                pattern.describe_ranks(&self.runaways)
            ),
            Some(skew) => format!(
                "no {noun} gets more than {} ahead of another",
                count(skew.at_most, "step")
            ),
        };
        format!(
            "{}, {}: {verdict}.",
            one_line(&pattern.name),
            count(pattern.ranks, noun)
        )
    }

    /// The title of the drawing of the steps done under some stalls.
    fn wave_title(&self, stalls: &[Stall]) -> String {
        let mut clauses = Vec::new();
        for stall in stalls {
            let rank = self.pattern.describe_ranks(&[stall.rank]);
            clauses.push(format!("{rank} is stuck in step {}", stall.step));
        }
        format!("Steps done while {}", list(clauses))
    }

    fn in_words(&self, remedy: &Remedy) -> String {
        let adds_barrier = remedy.restraint.barrier_every != self.restraint.barrier_every;
        let change = match remedy.restraint.barrier_every {
            Some(1) if adds_barrier => "a barrier after every step".into(),
            Some(period) if adds_barrier => format!("a barrier every {period} steps"),
            _ => match remedy.restraint.sync_every {
                Some(every @ 2..) => format!("synchronous sends (MPI_Ssend) every {every} steps"),
                _ => "synchronous sends (MPI_Ssend)".into(),
            },
        };
        format!(
            "{change}: a skew of at most {}, for {:.1} more messages a step",
            remedy.max_skew, remedy.messages
        )
    }

    /// The bound as text, with the effect of any stalls, and with remedies if the skew is above what is wanted.
    pub fn text(&self) -> String {
        let mut text = self.headline() + "\n";
        if let Some(Diameter {
            at_least, at_most, ..
        }) = self.skew
            && at_least < at_most
        {
            text += &format!(
                "The graph is too large to search in full; the true figure may be as low as {at_least}.\n"
            );
        }
        if !self.stalls.is_empty() {
            let wave = Wave::new(&self.pattern, &self.steps_done, &self.stalls);
            text += &format!("\n{}:\n{}", self.wave_title(&self.stalls), wave.text());
        }
        if let Some(limit) = self.wanted {
            if self.remedies().is_empty() {
                text += &format!("\nThat is within {limit} already.\n");
            } else {
                text += &format!("\nTo keep it within {limit}, the cheapest first:\n");
                for remedy in self.remedies() {
                    text += &format!("- {}\n", self.in_words(remedy));
                }
            }
        } else if self.skew.is_none() {
            text += "\n--max-skew STEPS finds the cheapest cure.\n";
        }
        text
    }

    /// The facts of `text`, as JSON.
    pub fn json(&self) -> Value {
        let pattern = &self.pattern;
        let mut remedies = Vec::new();
        for remedy in self.remedies() {
            remedies.push(json!({
                "sync_every": remedy.restraint.sync_every,
                "barrier_every": remedy.restraint.barrier_every,
                "max_skew": remedy.max_skew,
                "messages_per_step": remedy.messages,
            }));
        }
        let mut result = json!({
            "format": FORMAT,
            "ranks": pattern.ranks,
            "max_skew": self.max_skew(),
            "exact": self.is_exact(),
            "runaways": pattern.as_json(&self.runaways),
            "cures": remedies,
        });
        if !pattern.groups.is_empty() {
            result["groups"] = json!(pattern.groups);
        }
        if !self.stalls.is_empty() {
            result["steps_done"] = self
                .steps_done
                .iter()
                .map(|&done| (done != UNREACHED).then_some(done))
                .collect();
        }
        result
    }

    /// Draws the steps done under the stalls. Without a stall, it shows the worst that there can be.
    pub fn svg(&self) -> String {
        if !self.stalls.is_empty() {
            return self.draw(&self.stalls, &self.steps_done);
        }
        let rank = match self.skew {
            Some(skew) => skew.from,
            None => self.runaways[0],
        };
        let worst = [Stall {
            rank,
            step: 1,
            nanoseconds: None,
        }];
        self.draw(&worst, &self.bound().steps_done(&worst))
    }

    fn draw(&self, stalls: &[Stall], steps_done: &[u64]) -> String {
        let wave = Wave::new(&self.pattern, steps_done, stalls);
        wave.svg(&self.headline(), &self.wave_title(stalls))
    }
}
