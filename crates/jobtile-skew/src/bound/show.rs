//! Writes a bound as text, as JSON and as a picture.

use jobtile_core::fields::FORMAT;
use jobtile_core::words::{count, list, one_line};
use serde_json::json;

use super::wave::Wave;
use super::{Bound, Remedy};
use crate::graph::{Diameter, UNREACHED};
use crate::pattern::Stall;

impl Bound<'_> {
    /// The cures, if the skew is above what is wanted.
    fn needed_cures(&self, skew: Option<Diameter>, wanted: Option<u32>) -> Vec<Remedy> {
        let Some(wanted) = wanted else {
            return Vec::new();
        };
        if skew.is_some_and(|skew| skew.at_most <= wanted.into()) {
            return Vec::new();
        }
        self.cures(wanted)
    }

    fn headline(&self, skew: Option<Diameter>) -> String {
        let pattern = self.pattern;
        let noun = if pattern.groups.is_empty() {
            "rank"
        } else {
            "group"
        };
        let verdict = match skew {
            None => format!(
                "no limit holds the skew; {} can run away",
                pattern.called(&self.runaways())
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

    /// The title and the drawing of the steps done under some stalls.
    fn wave(&self, stalls: &[Stall]) -> (String, Wave<'_>) {
        let clauses = stalls.iter().map(|stall| {
            format!(
                "{} is stuck in step {}",
                self.pattern.called(&[stall.rank]),
                stall.step
            )
        });
        (
            format!("Steps done while {}", list(clauses)),
            Wave::new(self.pattern, &self.steps_done(stalls), stalls),
        )
    }

    fn in_words(&self, cure: &Remedy) -> String {
        let adds_barrier = cure.restraint.barrier_every != self.restraint.barrier_every;
        let change = match cure.restraint.barrier_every {
            Some(1) if adds_barrier => "a barrier after every step".into(),
            Some(period) if adds_barrier => format!("a barrier every {period} steps"),
            _ => match cure.restraint.sync_every {
                Some(every @ 2..) => format!("synchronous sends (MPI_Ssend) every {every} steps"),
                _ => "synchronous sends (MPI_Ssend)".into(),
            },
        };
        format!(
            "{change}: a skew of at most {}, for {:.1} more messages a step",
            cure.max_skew, cure.messages
        )
    }

    /// The bound as text, with the effect of any `stalls`, and with cures if the skew is above `wanted`.
    pub fn text(&self, stalls: &[Stall], wanted: Option<u32>) -> String {
        let skew = self.max_skew();
        let mut text = self.headline(skew) + "\n";
        if let Some(Diameter {
            at_least, at_most, ..
        }) = skew
            && at_least < at_most
        {
            text += &format!(
                "The graph is too large to search in full; the true figure may be as low as {at_least}.\n"
            );
        }
        if !stalls.is_empty() {
            let (title, wave) = self.wave(stalls);
            text += &format!("\n{title}:\n{}", wave.text());
        }
        if let Some(limit) = wanted {
            let cures = self.needed_cures(skew, wanted);
            if cures.is_empty() {
                text += &format!("\nThat is within {limit} already.\n");
            } else {
                text += &format!("\nTo keep it within {limit}, the cheapest first:\n");
                for cure in &cures {
                    text += &format!("- {}\n", self.in_words(cure));
                }
            }
        } else if skew.is_none() {
            text += "\n--max-skew STEPS finds the cheapest cure.\n";
        }
        text
    }

    /// The facts of `text`, as one line of JSON.
    pub fn json(&self, stalls: &[Stall], wanted: Option<u32>) -> String {
        let skew = self.max_skew();
        let pattern = self.pattern;
        let runaways = if skew.is_none() {
            self.runaways()
        } else {
            Vec::new()
        };
        let mut cures = Vec::new();
        for cure in self.needed_cures(skew, wanted) {
            cures.push(json!({
                "sync_every": cure.restraint.sync_every,
                "barrier_every": cure.restraint.barrier_every,
                "max_skew": cure.max_skew,
                "messages_per_step": cure.messages,
            }));
        }
        let mut result = json!({
            "format": FORMAT,
            "ranks": pattern.ranks,
            "max_skew": skew.map(|skew| skew.at_most),
            "exact": skew.is_none_or(|skew| skew.at_least == skew.at_most),
            "runaways": pattern.as_json(&runaways),
            "cures": cures,
        });
        if !pattern.groups.is_empty() {
            result["groups"] = json!(pattern.groups);
        }
        if !stalls.is_empty() {
            result["steps_done"] = self
                .steps_done(stalls)
                .into_iter()
                .map(|done| (done != UNREACHED).then_some(done))
                .collect();
        }
        format!("{result}\n")
    }

    /// Draws the steps done under the stalls. Without a stall, it shows the worst that there can be.
    pub fn svg(&self, stalls: &[Stall]) -> String {
        let skew = self.max_skew();
        let rank = skew.map_or_else(|| self.runaways()[0], |skew| skew.from);
        let worst = [Stall {
            rank,
            step: 1,
            nanoseconds: None,
        }];
        let (title, wave) = self.wave(if stalls.is_empty() { &worst } else { stalls });
        wave.svg(&self.headline(skew), &title)
    }
}
