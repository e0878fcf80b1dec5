//! Writes a tuning for people and for programs.

use std::fmt;

use jobtile_core::fields::FORMAT;
use jobtile_core::words::{count, list, one_line};
use jobtile_formats::render;
use serde_json::json;

use super::model::{Goal, Trial, Tuning};
use crate::report::figures::{edits, percent, time};

/// A figure with three significant digits, or with all before its point.
fn three_digits(figure: f64) -> String {
    let decimals = match figure {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{figure:.decimals$}")
}

/// A time with enough digits to show a difference of 1%.
pub fn precise_time(seconds: f64) -> String {
    match seconds {
        ..0.000_999_5 => format!("{}µs", three_digits(seconds * 1e6)),
        ..0.9995 => format!("{}ms", three_digits(seconds * 1e3)),
        ..120.0 => format!("{}s", three_digits(seconds)),
        _ => time(seconds),
    }
}

/// An amount such as `12.5 core-hours`, in the largest unit of which it has one.
pub fn core_time(core_seconds: f64) -> String {
    let (amount, unit) = match core_seconds {
        ..1.0 => (core_seconds * 1e3, "ms"),
        ..60.0 => (core_seconds, "seconds"),
        ..3600.0 => (core_seconds / 60.0, "minutes"),
        _ => (core_seconds / 3600.0, "hours"),
    };
    format!("{} core-{unit}", three_digits(amount))
}

impl Tuning {
    /// The tuning as `jobtile tune --format json` prints it.
    pub fn json(&self) -> String {
        let mut object = json!({"format": FORMAT});
        if let (Some(object), serde_json::Value::Object(fields)) =
            (object.as_object_mut(), json!(self))
        {
            object.extend(fields);
        }
        format!("{object:#}\n")
    }

    fn is_by_step(&self) -> bool {
        self.best.seconds_per_step.is_some()
    }

    fn row(&self, trial: &Trial) -> Vec<String> {
        let seconds = if self.is_by_step() {
            trial.seconds_per_step
        } else {
            trial.seconds.filter(|_| trial.relative.is_some())
        };
        let mut remarks = Vec::new();
        if trial.set == self.best.set {
            remarks.push("best".to_owned());
        }
        if trial.is_tied {
            remarks.push("tied".into());
        }
        if trial.as_written {
            remarks.push("as written".into());
        }
        if let (Some(reason), Some(id)) = (&trial.reason, trial.jobs.last()) {
            remarks.push(format!("{id}: {}", one_line(reason)));
        }
        let cost = seconds.map(|seconds| core_time(seconds * trial.cores as f64));
        let relative = trial.relative.map(|relative| format!("{relative:.2}"));
        vec![
            one_line(&trial.layout),
            trial.nodes.to_string(),
            trial.cores.to_string(),
            trial.jobs.len().to_string(),
            seconds.map(precise_time).unwrap_or_default(),
            trial.spread.map(percent).unwrap_or_default(),
            cost.unwrap_or_default(),
            relative.unwrap_or_default(),
            remarks.join(", "),
        ]
    }

    fn table(&self) -> String {
        let (time, cost) = if self.is_by_step() {
            ("time a step", "cost a step")
        } else {
            ("time", "cost")
        };
        let headings = [
            "layout", "nodes", "cores", "runs", time, "spread", cost, "relative", "",
        ];
        let mut rows = vec![headings.map(String::from).to_vec()];
        rows.extend(self.trials.iter().map(|trial| self.row(trial)));
        render::table("", &rows)
    }

    /// Why the best layout is preferred to those that it is tied with.
    fn tie_breaker(&self, superlative: &str) -> String {
        let mut tied = self.trials.iter().filter(|trial| trial.is_tied);
        match self.goal {
            _ if self.best.as_written => "the job has it already".into(),
            _ if self.best.relative == Some(1.0) => format!("it is the {superlative} on average"),
            Goal::Time if tied.all(|it| it.cores > self.best.cores) => {
                "it takes fewer cores".into()
            }
            Goal::Time => format!("it is the {superlative} of those with the fewest cores"),
            Goal::Cost => "it ends sooner".into(),
        }
    }

    fn verdict(&self) -> String {
        let (superlative, measure) = match self.goal {
            Goal::Time => ("fastest", "takes"),
            Goal::Cost => ("cheapest", "costs"),
        };
        let best = one_line(&self.best.layout);
        let tied = self.trials.iter().filter(|trial| trial.is_tied);
        let tied: Vec<String> = tied.map(|trial| one_line(&trial.layout)).collect();
        let ranked = self.trials.iter().filter(|trial| trial.relative.is_some());
        let mut text = if ranked.count() == 1 && self.trials.len() > 1 {
            format!("Only {best} could be measured.")
        } else if self.trials.len() == 1 {
            format!("Only {best} was run.")
        } else if tied.is_empty() {
            format!("The {superlative} is {best}.")
        } else {
            format!(
                "After {}, {best} cannot be told apart from {}. It is chosen because {}.",
                count(self.best.jobs.len() as u64, "run"),
                list(tied),
                self.tie_breaker(superlative)
            )
        };
        let written = self.trials.iter().find(|trial| trial.as_written);
        if let Some(written) = written.filter(|trial| !trial.is_tied && !self.best.as_written)
            && let (Some(before), Some(after)) = (written.relative, self.best.relative)
        {
            let saved = percent(1.0 - after / before);
            text += &format!(" It {measure} {saved} less than the job as written.");
        }
        text
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.table(), self.verdict())?;
        for note in &self.notes {
            writeln!(f, "{note}")?;
        }
        writeln!(f, "The runs took {}.", core_time(self.spent_core_seconds))?;
        if self.edit.is_empty() {
            return writeln!(f, "\nThe job needs no change.");
        }
        writeln!(f, "\nFor that layout, change the job:")?;
        for edit in edits(&self.edit) {
            writeln!(f, "  {}", one_line(&edit))?;
        }
        Ok(())
    }
}
