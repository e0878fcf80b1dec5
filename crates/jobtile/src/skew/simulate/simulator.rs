//! Finds out whether a name stands for a recording, a pattern or a schedule in GOAL, and simulates that.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::syntax::encoding;
use jobtile_runtime::error::{Error, Result, cause};
use jobtile_runtime::message::{Tell, emit};
use jobtile_skew::pattern::Pattern;
use jobtile_skew::simulate::replay::Replay;
use jobtile_skew::simulate::show::Simulation;
use jobtile_skew::simulate::{Network, Outcome, goal, run};
use jobtile_skew::trace::Trace;

use super::options::{SimulateOptions, only_for};
use crate::api::job::source_name;
use crate::skew::recording::memory::Room;
use crate::skew::{about, pattern, recording};

/// A file's format is recognised from this many bytes at its start.
const HEAD_BYTES: u64 = 1 << 16;

/// Simulates whatever `what` names.
pub(super) fn simulate(
    what: &str,
    options: &SimulateOptions,
    tell: Tell<'_>,
) -> Result<Simulation> {
    let path = Path::new(what);
    let simulator = Simulator {
        name: source_name(path),
        options,
        tell,
    };
    let planned_ranks = options.plan.as_ref().map(|plan| plan.processes() as u32);
    let ranks = options.pattern.ranks.or(planned_ranks);
    let named = Pattern::named(what, ranks);
    let is_valid_pattern = matches!(named, Some(Ok(_)));
    if path.is_dir() && !is_valid_pattern {
        return simulator.recording(path);
    }
    if !options.not_slow.is_empty() || options.share_evenly {
        if named.is_none() && !path.exists() {
            return simulator.recording(path);
        }
        return Err(only_for("a recording", "--not-slow and --share-evenly are"));
    }
    match named {
        Some(named) => simulator.pattern(&named.map_err(Error::bad_input)?),
        None => simulator.file(what, ranks),
    }
}

fn is_goal(file_name: &str, text: &str) -> bool {
    text.contains("num_ranks") || text.trim_start().starts_with('/') || file_name.ends_with(".goal")
}

/// The host of each rank, as the number of the first rank on that host.
fn recorded_hosts(trace: &Trace) -> Vec<u32> {
    let mut first_ranks = HashMap::new();
    let mut hosts = Vec::new();
    for (number, rank) in (0..).zip(&trace.ranks) {
        hosts.push(*first_ranks.entry(&rank.host).or_insert(number));
    }
    hosts
}

struct Simulator<'a> {
    /// What messages call the thing that is simulated.
    name: String,
    options: &'a SimulateOptions,
    tell: Tell<'a>,
}

impl Simulator<'_> {
    /// Fails if a run ended in a deadlock, or if its times overflowed.
    fn check(&self, outcome: &Outcome) -> Result<()> {
        if let Some((error, json)) = outcome.deadlock(&self.name) {
            return Err(Error::refused(error).with_json(json));
        }
        if outcome.end() == u64::MAX {
            let error = Diagnostic::error("the times pass 2^64 nanoseconds");
            return Err(Error::bad_input(
                error.hint("check the sizes and the parameters"),
            ));
        }
        Ok(())
    }

    fn finish(self, network: Network, outcome: Outcome) -> Result<Simulation> {
        self.check(&outcome)?;
        emit(self.tell, outcome.leftovers(&self.name));
        Ok(Simulation::new(self.name, network, outcome))
    }

    fn pattern(self, pattern: &Pattern) -> Result<Simulation> {
        let network = self.options.network(pattern.ranks, Vec::new())?;
        let trials = self.options.trial_count()?;
        let model = self.options.model(pattern)?;
        let (first, ends) = model.run(&network, trials).map_err(Error::bad_input)?;
        let mut simulation = self.finish(network, first)?;
        simulation.trials = ends;
        Ok(simulation)
    }

    fn schedule(self, input: impl Read) -> Result<Simulation> {
        self.options.refuse_pattern_options()?;
        let (schedule, warning) = goal::read(&self.name, input).map_err(Error::bad_input)?;
        emit(self.tell, warning);
        let network = self.options.network(schedule.ranks(), Vec::new())?;
        let outcome = run(schedule, &network);
        self.finish(network, outcome)
    }

    fn recording(self, directory: &Path) -> Result<Simulation> {
        self.options.refuse_pattern_options()?;
        let trace = recording::load(directory, self.tell)?;
        let mut replay = Replay::of(&trace);
        let network = self
            .options
            .network(trace.ranks.len() as u32, recorded_hosts(&trace))?;

        Room::now().check(replay.memory(), "simulate")?;

        let mut unchanged = None;
        if !self.options.not_slow.is_empty() || self.options.share_evenly {
            let outcome = run(replay.schedule().map_err(Error::bad_input)?, &network);
            self.check(&outcome)?;
            unchanged = Some(outcome.end());
        }
        if !self.options.not_slow.is_empty() {
            replay
                .speed_up(&self.options.not_slow)
                .map_err(about("--not-slow"))?;
        }
        if self.options.share_evenly {
            replay.share_evenly();
        }

        let outcome = run(replay.schedule().map_err(Error::bad_input)?, &network);
        let mut simulation = self.finish(network, outcome)?;
        simulation.measured = Some(trace.end as u64);
        simulation.unchanged = unchanged;
        Ok(simulation)
    }

    /// Simulates the schedule or the pattern in a file, or on standard input if `path` is `-`.
    fn file(self, path: &str, ranks: Option<u32>) -> Result<Simulation> {
        let unreadable = |error: io::Error| {
            let message = format!("cannot read {path}: {}", cause(&error));
            pattern::unreadable(path, Diagnostic::error(message))
        };
        let mut input: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).map_err(unreadable)?)
        };

        // A schedule can be very large, so it is streamed unless it has to be decoded first.
        let mut bytes = Vec::new();
        let mut head = input.by_ref().take(HEAD_BYTES);
        head.read_to_end(&mut bytes).map_err(unreadable)?;
        let is_plain_text = bytes.contains(&b'\n') && !bytes.contains(&0);
        if is_plain_text && is_goal(path, &String::from_utf8_lossy(&bytes)) {
            return self.schedule(bytes.chain(input));
        }

        let mut rest = input.take(encoding::MAX_FILE_BYTES);
        rest.read_to_end(&mut bytes).map_err(unreadable)?;
        let source = encoding::decode(&self.name, &bytes).map_err(Error::bad_input)?;
        if is_goal(path, &source.text) {
            return self.schedule(source.text.as_bytes());
        }
        self.pattern(&pattern::read(&source, ranks)?)
    }
}
