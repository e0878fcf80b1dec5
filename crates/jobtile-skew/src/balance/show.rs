//! A split as text, as JSON and as a job, and what is uncertain about it.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::FORMAT;
use jobtile_core::value::Table;
use jobtile_core::words::{count, list, one_line};
use serde_json::json;

use super::curve::{Curve, Model};
use super::{Balance, Question};
use crate::words::{percent, row, table, time};

/// The model may stray this far from the measured curve without a warning.
const TOLERANCE: f64 = 0.02;

fn seconds(amount: f64) -> String {
    time(amount * 1e9)
}

/// Components that take turns must be one program.
struct Executable {
    name: String,
    cores: u64,
    /// Each component with its first core in the program.
    parts: Vec<(usize, u64)>,
}

impl Balance {
    fn name(&self, component: usize) -> &str {
        &self.question.timings.names[component]
    }

    fn executables(&self) -> Vec<Executable> {
        let layout = &self.question.layout;
        let each = layout.executables(layout.whole()).into_iter().map(|node| {
            let (mut firsts, own) = (vec![0; self.cores.len()], layout.components(node));
            let name = own
                .iter()
                .map(|one| {
                    self.name(*one)
                        .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
                })
                .collect::<Vec<_>>()
                .join("_");
            Executable {
                name,
                cores: layout.place(node, 0, &self.cores, &mut firsts),
                parts: own.into_iter().map(|one| (one, firsts[one])).collect(),
            }
        });
        each.collect()
    }

    fn sharing(&self) -> Vec<String> {
        let shared = self
            .executables()
            .into_iter()
            .filter(|program| program.parts.len() > 1 && program.cores > 0);
        let each = shared.map(|program| {
            let parts = program
                .parts
                .iter()
                .map(|(own, first)| format!("{} on {first}-{}", self.name(*own), first + self.cores[*own] - 1));
            one_line(&format!(
                "{} is one executable, since its components take turns. Of its {} cores it runs {}.",
                program.name,
                program.cores,
                list(parts)
            ))
        });
        each.collect()
    }

    fn doubt(&self, component: usize) -> Option<Diagnostic> {
        let (
            Question {
                cores: all,
                model,
                timings,
                ..
            },
            name,
            cores,
        ) = (
            &self.question,
            self.name(component),
            self.cores[component] as f64,
        );
        let (all, own) = ((*all)? as f64, &timings.components[component]);
        let points = own.points();
        let [(least, _), .., (most, _)] = points[..] else {
            let warning = Diagnostic::warning(format!(
                "{name} was measured at one size only, so it is extrapolated with perfect scaling"
            ));
            return (*model != Model::Measured).then(|| warning.hint("add timings at other sizes"));
        };
        let [modelled, between] =
            [*model, Model::Linear].map(|model| Curve::new(&points, all, model).seconds(cores));
        if !(least..=most).contains(&cores) {
            let warning = Diagnostic::warning(format!(
                "{name} on {cores} cores is extrapolated: it was measured from {least} to {most}"
            ));
            return Some(warning.hint("measure it at that size before you rely on the split"));
        }
        let warning = format!(
            "the timings of {name} are not convex, so on {cores} cores CIME's model is {} above them",
            percent(modelled / between - 1.0)
        );
        (modelled > between * (1.0 + TOLERANCE)).then(|| {
            Diagnostic::warning(warning)
                .hint("--model linear follows them, and --model measured takes only their sizes")
        })
    }

    pub fn remarks(&self) -> Vec<Diagnostic> {
        let (used, components) = (self.question.used(), &self.question.timings.components);
        let named = |holds: &dyn Fn(usize) -> bool, what: &str| {
            let names: Vec<&str> = (0..components.len())
                .filter(|own| holds(*own))
                .map(|own| self.name(own))
                .collect();
            (!names.is_empty()).then(|| Diagnostic::advice(format!("{what} {}", list(names))))
        };
        let notes = [
            named(&|own| !used.contains(&own), "the layout leaves out"),
            named(
                &|own| components[own].points().len() < components[own].measured.len(),
                "times at the same size count as their mean for",
            ),
        ];
        used.iter()
            .filter_map(|own| self.doubt(*own))
            .chain(notes.into_iter().flatten())
            .collect()
    }

    fn idle(&self) -> u64 {
        self.question.cores.map_or(0, |all| {
            all - self
                .executables()
                .iter()
                .map(|program| program.cores)
                .sum::<u64>()
        })
    }

    fn by_averages(&self) -> f64 {
        self.question
            .layout
            .time(self.question.layout.whole(), &|own| self.alone[own])
    }

    pub fn text(&self) -> String {
        let mut text = match self.question.cores {
            Some(all) => format!(
                "The best split of {} takes {} a step.\n",
                count(all, "core"),
                seconds(self.seconds)
            ),
            None => format!(
                "As it was measured, the run takes {} a step.\n",
                seconds(self.seconds)
            ),
        };
        if let Some(steps) = self.steps {
            let [by_steps, by_averages] =
                [self.seconds, self.by_averages()].map(|each| seconds(each * steps as f64));
            text += &format!(
                "Its {steps} steps take {by_steps} when each waits for its slowest component; the averages would say {by_averages}.\n"
            );
            text.extend(
                self.question
                    .timings
                    .run_seconds
                    .map(|real| format!("The measured run took {}.\n", seconds(real))),
            );
        }
        let rows = self.question.used().into_iter().map(|own| {
            let cores = if self.cores[own] > 0 {
                self.cores[own].to_string()
            } else {
                "?".into()
            };
            row([&self.name(own), &cores, &seconds(self.alone[own])])
        });
        text += &format!(
            "\n{}",
            table(
                &[row([&"component", &"cores", &"a step alone"])]
                    .into_iter()
                    .chain(rows)
                    .collect::<Vec<_>>()
            )
        );
        let idle = (self.idle() > 0).then(|| {
            format!(
                "{} would not help, or cannot be dealt out.",
                count(self.idle(), "more core")
            )
        });
        text + &self
            .sharing()
            .into_iter()
            .chain(idle)
            .map(|line| format!("\n{line}\n"))
            .collect::<String>()
    }

    pub fn json(&self) -> String {
        let by_name = |of: &dyn Fn(usize) -> serde_json::Value| {
            self.question
                .used()
                .into_iter()
                .map(|own| (self.name(own).to_owned(), of(own)))
                .collect::<serde_json::Map<_, _>>()
        };
        let executables = self.executables().into_iter().map(|program| {
            let firsts: serde_json::Map<_, _> = program
                .parts
                .iter()
                .map(|(own, first)| (self.name(*own).into(), json!(first)))
                .collect();
            json!({"name": program.name, "cores": program.cores, "first_cores": firsts})
        });
        let result = json!({
            "format": FORMAT,
            "cores": by_name(&|own| json!(Some(self.cores[own]).filter(|cores| *cores > 0))),
            "seconds": self.seconds,
            "seconds_by_averages": self.by_averages(),
            "seconds_alone": by_name(&|own| json!(self.alone[own])),
            "steps": self.steps,
            "idle_cores": self.idle(),
            "executables": executables.collect::<Vec<_>>(),
            "warnings": self.remarks().iter().map(|remark| &remark.message).collect::<Vec<_>>(),
        });
        format!("{result:#}\n")
    }

    /// Nothing if the sizes are unknown.
    pub fn job(&self) -> Option<String> {
        let each = self.executables().into_iter().map(|program| {
            let threads = program
                .parts
                .iter()
                .map(|(own, _)| self.question.timings.components[*own].threads)
                .fold(0, super::common_divisor);
            let table = Table::default()
                .with("name", program.name)
                .with("processes", (program.cores / threads) as i64);
            (program.cores > 0).then(|| {
                table.with_some(
                    "threads_per_process",
                    (threads > 1).then_some(threads as i64),
                )
            })
        });
        let job = Table::default()
            .with("format", FORMAT)
            .with("component", each.collect::<Option<Vec<Table>>>()?);
        let comments: String = self
            .sharing()
            .iter()
            .map(|line| format!("# {line}\n"))
            .collect();
        Some(format!(
            "# About {} a step. Give each component its `command`.\n{comments}{}",
            seconds(self.seconds),
            jobtile_formats::toml::write(&job)
        ))
    }
}
