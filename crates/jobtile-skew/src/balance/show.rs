//! A split as text, as JSON and as a job, and what is uncertain about it.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::FORMAT;
use jobtile_core::value::Table;
use jobtile_core::words::{count, list, one_line};
use jobtile_formats::render::table;
use serde_json::{Map, Value, json};

use super::curve::{Curve, CurveModel};
use super::{Balance, common_divisor};
use crate::words::{percent, row, time};

/// The model may stray this far from the measured curve without a warning.
const TOLERANCE: f64 = 0.02;

fn seconds(amount: f64) -> String {
    time(amount * 1e9)
}

/// A program with cores of its own. Components that take turns must be one program.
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
        let mut executables = Vec::new();
        for node in layout.executables(layout.whole()) {
            let mut firsts = vec![0; self.cores.len()];
            let cores = layout.place(node, 0, &self.cores, &mut firsts);
            let mut names = Vec::new();
            let mut parts = Vec::new();
            for component in layout.components(node) {
                let name = self.name(component);
                names.push(name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
                parts.push((component, firsts[component]));
            }
            executables.push(Executable {
                name: names.join("_"),
                cores,
                parts,
            });
        }
        executables
    }

    /// A line for each executable of several components, which says on which of its cores each runs.
    fn sharing(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for program in self.executables() {
            if program.parts.len() < 2 || program.cores == 0 {
                continue;
            }
            let mut parts = Vec::new();
            for &(component, first) in &program.parts {
                let last = first + self.cores[component] - 1;
                parts.push(format!("{} on {first}-{last}", self.name(component)));
            }
            lines.push(one_line(&format!(
                "{} is one executable, since its components take turns. Of its {} cores it runs {}.",
                program.name,
                program.cores,
                list(parts)
            )));
        }
        lines
    }

    /// A warning if a component's time at its chosen size is not well backed by what was measured.
    fn doubt(&self, component: usize) -> Option<Diagnostic> {
        let total_cores = self.question.cores? as f64;
        let model = self.question.model;
        let name = self.name(component);
        let cores = self.cores[component] as f64;
        let points = self.question.timings.components[component].points();
        let [smallest, .., largest] = points[..] else {
            if model == CurveModel::Measured {
                return None;
            }
            let warning = Diagnostic::warning(format!(
                "{name} was measured at one size only, so it is extrapolated with perfect scaling"
            ));
            return Some(warning.hint("add timings at other sizes"));
        };
        if !(smallest.cores..=largest.cores).contains(&cores) {
            let warning = Diagnostic::warning(format!(
                "{name} on {cores} cores is extrapolated: it was measured from {} to {}",
                smallest.cores, largest.cores
            ));
            return Some(warning.hint("measure it at that size before you rely on the split"));
        }
        let modelled = Curve::new(&points, total_cores, model).seconds(cores);
        let interpolated = Curve::new(&points, total_cores, CurveModel::Linear).seconds(cores);
        if modelled > interpolated * (1.0 + TOLERANCE) {
            let warning = Diagnostic::warning(format!(
                "the timings of {name} are not convex, so on {cores} cores CIME's model is {} above them",
                percent(modelled / interpolated - 1.0)
            ));
            let hint = "--model linear follows them, and --model measured takes only their sizes";
            return Some(warning.hint(hint));
        }
        None
    }

    /// What is uncertain about the split, and which of the timings were left out or merged.
    pub fn remarks(&self) -> Vec<Diagnostic> {
        let used = self.question.used();
        let mut remarks: Vec<Diagnostic> = used
            .iter()
            .filter_map(|component| self.doubt(*component))
            .collect();
        let mut left_out = Vec::new();
        let mut averaged = Vec::new();
        for (index, component) in self.question.timings.components.iter().enumerate() {
            if !used.contains(&index) {
                left_out.push(self.name(index));
            }
            if component.points().len() < component.measured.len() {
                averaged.push(self.name(index));
            }
        }
        if !left_out.is_empty() {
            remarks.push(Diagnostic::advice(format!(
                "the layout leaves out {}",
                list(left_out)
            )));
        }
        if !averaged.is_empty() {
            remarks.push(Diagnostic::advice(format!(
                "times at the same size count as their mean for {}",
                list(averaged)
            )));
        }
        remarks
    }

    /// The number of cores that no executable gets.
    pub fn idle(&self) -> u64 {
        let Some(total) = self.question.cores else {
            return 0;
        };
        let used: u64 = self.executables().iter().map(|program| program.cores).sum();
        total - used
    }

    /// The seconds of a step if every component always took its mean.
    fn by_averages(&self) -> f64 {
        let layout = &self.question.layout;
        layout.time(layout.whole(), &|component| self.alone[component])
    }

    fn known_cores(&self, component: usize) -> Option<u64> {
        let cores = self.cores[component];
        (cores > 0).then_some(cores)
    }

    /// The name and the cores of each component in the layout. The cores are `None` if they are not known.
    pub fn split(&self) -> impl Iterator<Item = (&str, Option<u64>)> {
        let used = self.question.used().into_iter();
        used.map(|component| (self.name(component), self.known_cores(component)))
    }

    /// The mean seconds of a step of the whole model.
    pub fn seconds_per_step(&self) -> f64 {
        self.seconds
    }

    /// The split as text for a terminal.
    pub fn text(&self) -> String {
        let per_step = seconds(self.seconds);
        let mut text = match self.question.cores {
            Some(total) => format!(
                "The best split of {} takes {per_step} a step.\n",
                count(total, "core")
            ),
            None => format!("As it was measured, the run takes {per_step} a step.\n"),
        };
        if let Some(steps) = self.steps {
            let by_steps = seconds(self.seconds * steps as f64);
            let by_averages = seconds(self.by_averages() * steps as f64);
            text += &format!(
                "Its {steps} steps take {by_steps} when each waits for its slowest component; the averages would say {by_averages}.\n"
            );
            if let Some(measured) = self.question.timings.run_seconds {
                text += &format!("The measured run took {}.\n", seconds(measured));
            }
        }

        let mut rows = vec![row([&"component", &"cores", &"a step alone"])];
        for component in self.question.used() {
            let cores = match self.known_cores(component) {
                Some(cores) => cores.to_string(),
                None => "?".into(),
            };
            rows.push(row([
                &self.name(component),
                &cores,
                &seconds(self.alone[component]),
            ]));
        }
        text += &format!("\n{}", table("", &rows));

        for line in self.sharing() {
            text += &format!("\n{line}\n");
        }
        if self.idle() > 0 {
            let idle = count(self.idle(), "more core");
            text += &format!("\n{idle} would not help, or cannot be dealt out.\n");
        }
        text
    }

    /// The split as JSON.
    pub fn json(&self) -> Value {
        let mut cores = Map::new();
        let mut seconds_alone = Map::new();
        for component in self.question.used() {
            let name = self.name(component);
            cores.insert(name.into(), json!(self.known_cores(component)));
            seconds_alone.insert(name.into(), json!(self.alone[component]));
        }
        let mut executables = Vec::new();
        for program in self.executables() {
            let mut firsts = Map::new();
            for (component, first) in program.parts {
                firsts.insert(self.name(component).into(), json!(first));
            }
            executables
                .push(json!({"name": program.name, "cores": program.cores, "first_cores": firsts}));
        }
        let warnings: Vec<_> = self
            .remarks()
            .into_iter()
            .map(|remark| remark.message)
            .collect();
        json!({
            "format": FORMAT,
            "cores": cores,
            "seconds": self.seconds,
            "seconds_by_averages": self.by_averages(),
            "seconds_alone": seconds_alone,
            "steps": self.steps,
            "idle_cores": self.idle(),
            "executables": executables,
            "warnings": warnings,
        })
    }

    /// The split as a job file, or `None` if the sizes are unknown.
    pub fn job(&self) -> Option<String> {
        let mut tables = Vec::new();
        for program in self.executables() {
            if program.cores == 0 {
                return None;
            }
            let mut threads = 0;
            for (component, _) in program.parts {
                threads =
                    common_divisor(threads, self.question.timings.components[component].threads);
            }
            let mut table = Table::default()
                .with("name", program.name)
                .with("processes", (program.cores / threads) as i64);
            if threads > 1 {
                table = table.with("threads_per_process", threads as i64);
            }
            tables.push(table);
        }
        let job = Table::default()
            .with("format", FORMAT)
            .with("component", tables);
        let mut text = format!(
            "# About {} a step. Give each component its `command`.\n",
            seconds(self.seconds)
        );
        for line in self.sharing() {
            text += &format!("# {line}\n");
        }
        Some(text + &jobtile_formats::syntax::toml::write(&job))
    }
}
