//! A bound as text and as JSON.

use jobtile_core::fields::FORMAT;
use jobtile_core::words::{count, list, one_line};
use serde_json::json;

use super::wave::Wave;
use super::{Bound, Cure};
use crate::graph::{Diameter, UNREACHED};
use crate::pattern::Stall;

impl Bound<'_> {
    /// Nothing unless the skew is above what is wanted.
    fn needed_cures(&self, skew: Option<Diameter>, wanted: Option<u32>) -> Vec<Cure> {
        let wanted =
            wanted.filter(|wanted| skew.is_none_or(|skew| skew.at_most > (*wanted).into()));
        wanted.map(|wanted| self.cures(wanted)).unwrap_or_default()
    }

    fn headline(&self, skew: Option<Diameter>) -> String {
        let (pattern, noun) = (
            self.pattern,
            if self.pattern.groups.is_empty() {
                "rank"
            } else {
                "group"
            },
        );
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

    fn wave(&self, stalls: &[Stall]) -> (String, Wave<'_>) {
        let each = stalls.iter().map(|stall| {
            format!(
                "{} is stuck in step {}",
                self.pattern.called(&[stall.rank]),
                stall.step
            )
        });
        (
            format!("Steps done while {}", list(each)),
            Wave::new(self.pattern, &self.steps_done(stalls), stalls),
        )
    }

    fn in_words(&self, cure: &Cure) -> String {
        let change = match (cure.restraint.barrier_every, cure.restraint.sync_every) {
            (Some(1), _) if self.restraint.barrier_every != Some(1) => {
                "a barrier after every step".into()
            }
            (Some(period), _) if self.restraint.barrier_every != Some(period) => {
                format!("a barrier every {period} steps")
            }
            (_, Some(every @ 2..)) => format!("synchronous sends (MPI_Ssend) every {every} steps"),
            _ => "synchronous sends (MPI_Ssend)".into(),
        };
        format!(
            "{change}: a skew of at most {}, for {:.1} more messages a step",
            cure.max_skew, cure.messages
        )
    }

    pub fn text(&self, stalls: &[Stall], wanted: Option<u32>) -> String {
        let skew = self.max_skew();
        let mut text = self.headline(skew) + "\n";
        if let Some(Diameter { at_least, .. }) = skew.filter(|skew| skew.at_least < skew.at_most) {
            text += &format!(
                "The graph is too large to search in full; the true figure may be as low as {at_least}.\n"
            );
        }
        if !stalls.is_empty() {
            let (title, wave) = self.wave(stalls);
            text += &format!("\n{title}:\n{}", wave.text());
        }
        match (wanted, &self.needed_cures(skew, wanted)[..]) {
            (None, _) if skew.is_none() => text += "\n--max-skew STEPS finds the cheapest cure.\n",
            (None, _) => {}
            (Some(wanted), []) => text += &format!("\nThat is within {wanted} already.\n"),
            (Some(wanted), cures) => {
                text += &format!("\nTo keep it within {wanted}, the cheapest first:\n");
                text.extend(
                    cures
                        .iter()
                        .map(|cure| format!("- {}\n", self.in_words(cure))),
                );
            }
        }
        text
    }

    pub fn json(&self, stalls: &[Stall], wanted: Option<u32>) -> String {
        let (skew, pattern) = (self.max_skew(), self.pattern);
        let cure = |cure: &Cure| {
            json!({"sync_every": cure.restraint.sync_every, "barrier_every": cure.restraint.barrier_every,
                   "max_skew": cure.max_skew, "messages_per_step": cure.messages})
        };
        let mut result = json!({
            "format": FORMAT,
            "ranks": pattern.ranks,
            "max_skew": skew.map(|skew| skew.at_most),
            "exact": skew.is_none_or(|skew| skew.at_least == skew.at_most),
            "runaways": pattern.as_json(&if skew.is_none() { self.runaways() } else { Vec::new() }),
            "cures": self.needed_cures(skew, wanted).iter().map(cure).collect::<Vec<_>>(),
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

    /// Without a stall, it shows the worst.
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
