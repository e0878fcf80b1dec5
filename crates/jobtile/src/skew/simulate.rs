//! A simulation of whatever is named: a schedule, a pattern or a recording.

use std::io::Read;
use std::path::Path;

use jobtile_core::diagnostic::{Diagnostic, ValueError};
use jobtile_core::units::Bytes;
use jobtile_formats::syntax::encoding;
use jobtile_runtime::error::{Error, Result, cause};
use jobtile_runtime::message::{Tell, emit};
use jobtile_skew::pattern::Pattern;
use jobtile_skew::simulate::model::Model;
use jobtile_skew::simulate::replay::Replay;
use jobtile_skew::simulate::show::Simulation;
use jobtile_skew::simulate::{Link, Network, Outcome, goal, run};
use jobtile_skew::words::nanoseconds;

use super::pattern::{PatternOptions, no_such, positive};
use super::{Format, about, recording};
use crate::api::job::name_of;
use crate::api::plan::Plan;

const MAX_TRIALS: u32 = 1_000_000;
/// The format is told from so many bytes.
const HEAD: u64 = 1 << 16;

/// The options of [`simulate`].
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SimulateOptions {
    /// L, in nanoseconds, as are the four that follow. The defaults are LogGOPSim's.
    pub latency: Option<u64>,
    /// o.
    pub overhead: Option<u64>,
    /// g.
    pub gap: Option<u64>,
    /// G.
    pub gap_per_byte: Option<u64>,
    /// O.
    pub overhead_per_byte: Option<u64>,
    /// S, in bytes.
    pub eager_limit: Option<u64>,
    /// How many messages a rank can hold that it has not received.
    pub buffer: Option<u32>,
    /// Nanoseconds for each entry of the list in which a match is looked for.
    pub match_cost: Option<u64>,
    /// It gives the number of ranks and their hosts.
    #[serde(skip)]
    pub plan: Option<Plan>,
    /// L between two ranks of one host. By default a tenth of L.
    pub host_latency: Option<u64>,
    /// G between two ranks of one host. By default a sixth of G.
    pub host_gap_per_byte: Option<u64>,
    /// This and the six that follow are for a pattern.
    pub pattern: PatternOptions,
    /// By default 100.
    pub steps: Option<u32>,
    /// Each is a `TIME` for all ranks, or `RANK=TIME`.
    pub step_times: Vec<String>,
    /// The mean random delay of a step, as in `5%`.
    pub noise: Option<String>,
    /// Of the noise; by default 1.
    pub seed: Option<u64>,
    /// How many runs, each with its own noise.
    pub trials: Option<u32>,
    /// The size of a message, as in `1024` or `4KiB`.
    pub bytes: Option<String>,
    /// For a recording: the ranks or components that are to be no slower than the others.
    pub not_slow: Vec<String>,
}

fn only_for(what: &str, is_given: bool, options: &str) -> Result<()> {
    if is_given {
        Err(Error::bad_input(
            Diagnostic::error(format!("{options} only for {what}")).hint("leave that out"),
        ))
    } else {
        Ok(())
    }
}

impl SimulateOptions {
    /// `hosts` count if there is no plan.
    fn network(&self, ranks: u32, hosts: Vec<u32>) -> Result<Network> {
        let Network {
            link: usual,
            eager_limit,
            ..
        } = Network::default();
        let link = Link {
            latency: self.latency.unwrap_or(usual.latency),
            overhead: self.overhead.unwrap_or(usual.overhead),
            gap: self.gap.unwrap_or(usual.gap),
            gap_per_byte: self.gap_per_byte.unwrap_or(usual.gap_per_byte),
            overhead_per_byte: self.overhead_per_byte.unwrap_or(usual.overhead_per_byte),
        };
        let latency = self.host_latency.unwrap_or(link.latency / 10);
        let intra_host = Link {
            latency,
            gap_per_byte: self.host_gap_per_byte.unwrap_or(link.gap_per_byte / 6),
            ..link
        };
        let hosts = match &self.plan {
            Some(plan) if plan.processes() != u64::from(ranks) => {
                let error = Diagnostic::error(format!(
                    "the job has {} ranks, and what is simulated has {ranks}",
                    plan.processes()
                ));
                return Err(Error::bad_input(error.hint("make them agree")));
            }
            Some(plan) => plan
                .model
                .numbering()
                .rank_ranges()
                .flat_map(|own| std::iter::repeat_n(own.location.node as u32, own.count as usize))
                .collect(),
            None => hosts,
        };
        let has_own_link = self.host_latency.or(self.host_gap_per_byte).is_some();
        only_for(
            "a job or a recording",
            has_own_link && hosts.is_empty(),
            "--host-latency and --host-gap-per-byte are",
        )?;
        let (eager_limit, match_cost) = (
            self.eager_limit.unwrap_or(eager_limit),
            self.match_cost.unwrap_or(0),
        );
        Ok(Network {
            link,
            eager_limit,
            hosts,
            intra_host,
            buffer: self.buffer,
            match_cost,
        })
    }

    fn refuse_a_model(&self) -> Result<()> {
        let has_numbers = self.steps.or(self.trials).is_some() || self.seed.is_some();
        let has_texts = self.noise.is_some() || self.bytes.is_some() || !self.step_times.is_empty();
        let options = "--ranks, --steps, --step-time, --bytes, --noise, --seed, --trials, --stall, --sync and --barrier-every are";
        only_for(
            "a pattern",
            has_numbers || has_texts || self.pattern != PatternOptions::default(),
            options,
        )
    }

    fn model<'a>(&self, pattern: &'a Pattern) -> Result<Model<'a>> {
        let (steps, stalls) = (
            positive("--steps", self.steps)?.unwrap_or(100),
            self.pattern.stalls_in(pattern)?,
        );
        if stalls
            .iter()
            .any(|stall| stall.nanoseconds.is_none() || stall.step > steps)
        {
            return Err(about("--stall")(ValueError::new(
                format!("needs one of the {steps} steps, and a length"),
                "write RANK@STEP:TIME, as in 5@3:100ms",
            )));
        }
        let mut step_times = vec![1_000_000; pattern.ranks as usize];
        let (own, common): (Vec<&String>, Vec<_>) =
            self.step_times.iter().partition(|text| text.contains('='));
        for text in common.into_iter().chain(own) {
            match text.split_once('=') {
                Some((who, time)) => {
                    step_times[pattern.rank(who).map_err(about("--step-time"))? as usize] =
                        nanoseconds(time).map_err(about("--step-time"))?
                }
                None => step_times.fill(nanoseconds(text).map_err(about("--step-time"))?),
            }
        }
        let share = |text: &str| {
            text.trim()
                .strip_suffix('%')
                .or((text == "0").then_some("0"))?
                .trim()
                .parse::<f64>()
                .ok()
                .filter(|percent| (0.0..1e6).contains(percent))
        };
        let noise = share(self.noise.as_deref().unwrap_or("0")).ok_or_else(|| {
            about("--noise")(ValueError::new(
                "is no share of a step",
                "write it as in 5%",
            ))
        })?;
        let bytes = self
            .bytes
            .as_ref()
            .map_or(Ok(8), |text| {
                text.parse()
                    .or_else(|_| text.parse().map(|Bytes(bytes)| bytes))
            })
            .map_err(about("--bytes"))?;
        Ok(Model {
            pattern,
            restraint: self.pattern.restraint()?,
            steps,
            step_times,
            noise: noise / 100.0,
            seed: self.seed.unwrap_or(1),
            stalls,
            bytes: bytes.max(1),
        })
    }
}

struct Simulator<'a> {
    name: String,
    options: &'a SimulateOptions,
    format: Format,
    tell: Tell<'a>,
}

impl Simulator<'_> {
    fn checked(&self, outcome: Outcome) -> Result<Outcome> {
        if let Some((error, json)) = outcome.deadlock(&self.name) {
            return Err(Error::refused(error).with_json(json));
        } else if outcome.end() == u64::MAX {
            return Err(Error::bad_input(
                Diagnostic::error("the times pass 2^64 nanoseconds")
                    .hint("check the sizes and the parameters"),
            ));
        }
        Ok(outcome)
    }

    fn show(
        &self,
        network: &Network,
        outcome: Outcome,
        trials: Vec<u64>,
        [measured, unchanged]: [Option<u64>; 2],
    ) -> Result<String> {
        let simulation = Simulation {
            name: &self.name,
            network,
            outcome: self.checked(outcome)?,
            trials,
            measured,
            unchanged,
        };
        emit(self.tell, simulation.outcome.leftovers(&self.name));
        match self.format {
            Format::Text => Ok(simulation.text()),
            Format::Json => Ok(simulation.json()),
            other => other.refused(),
        }
    }

    fn pattern(&self, pattern: &Pattern) -> Result<String> {
        let (network, trials) = (
            self.options.network(pattern.ranks, Vec::new())?,
            positive("--trials", self.options.trials)?.unwrap_or(1),
        );
        if trials > MAX_TRIALS {
            return Err(about("--trials")(ValueError::new(
                format!("is above the limit of {MAX_TRIALS}"),
                "give fewer",
            )));
        }
        let (first, ends) = self
            .options
            .model(pattern)?
            .run(&network, trials)
            .map_err(Error::bad_input)?;
        self.show(&network, first, ends, [None; 2])
    }

    fn schedule(&self, input: impl Read) -> Result<String> {
        self.options.refuse_a_model()?;
        let (schedule, warning) = goal::read(&self.name, input).map_err(Error::bad_input)?;
        emit(self.tell, warning);
        let network = self.options.network(schedule.ranks(), Vec::new())?;
        self.show(&network, run(schedule, &network), Vec::new(), [None; 2])
    }

    fn recording(&self, folder: &Path) -> Result<String> {
        self.options.refuse_a_model()?;
        let trace = recording::load(folder, self.tell)?;
        let (mut replay, mut numbers) = (Replay::of(&trace), std::collections::HashMap::new());
        let hosts = (0..)
            .zip(&trace.ranks)
            .map(|(first, rank)| *numbers.entry(&rank.host).or_insert(first))
            .collect();
        let network = self.options.network(trace.ranks.len() as u32, hosts)?;
        let outcome = |replay: &Replay<'_>| {
            self.checked(run(replay.schedule().map_err(Error::bad_input)?, &network))
        };
        let unchanged = (!self.options.not_slow.is_empty())
            .then(|| outcome(&replay))
            .transpose()?
            .map(|outcome| outcome.end());
        self.options
            .not_slow
            .iter()
            .try_for_each(|who| replay.speed_up(who))
            .map_err(about("--not-slow"))?;
        self.show(
            &network,
            outcome(&replay)?,
            Vec::new(),
            [Some(trace.end as u64), unchanged],
        )
    }
}

/// When each rank finishes under the LogGOPS model. `what` is a file in GOAL, a pattern as for [`bound`](super::bound),
/// or the folder of a recording. A deadlock is a refusal, with the operations that are stuck.
pub fn simulate(
    what: &str,
    options: &SimulateOptions,
    format: Format,
    tell: Tell<'_>,
) -> Result<String> {
    let (path, simulator) = (
        Path::new(what),
        Simulator {
            name: name_of(what.as_ref()),
            options,
            format,
            tell,
        },
    );
    let ranks = options
        .pattern
        .ranks
        .or(options.plan.as_ref().map(|plan| plan.processes() as u32));
    let named = Pattern::named(what, ranks);
    if path.is_dir() && named.as_ref().is_none_or(|named| named.is_err()) {
        return simulator.recording(path);
    }
    only_for("a recording", !options.not_slow.is_empty(), "--not-slow is")?;
    if let Some(named) = named {
        return simulator.pattern(&named.map_err(Error::bad_input)?);
    }
    let unreadable = |error: std::io::Error| {
        no_such(
            what,
            Diagnostic::error(format!("cannot read {what}: {}", cause(&error))),
        )
    };
    let mut input: Box<dyn Read> = if what == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).map_err(unreadable)?)
    };
    let mut head = Vec::new();
    input
        .by_ref()
        .take(HEAD)
        .read_to_end(&mut head)
        .map_err(unreadable)?;
    let is_goal = |text: &str| {
        text.contains("num_ranks") || text.trim_start().starts_with('/') || what.ends_with(".goal")
    };
    if is_goal(&String::from_utf8_lossy(&head)) && head.contains(&b'\n') && !head.contains(&0) {
        return simulator.schedule(head.chain(input));
    }
    input
        .take(encoding::MAX_FILE_BYTES)
        .read_to_end(&mut head)
        .map_err(unreadable)?;
    let source = encoding::decode(&simulator.name, &head).map_err(Error::bad_input)?;
    if is_goal(&source.text) {
        return simulator.schedule(source.text.as_bytes());
    }
    simulator.pattern(
        &PatternOptions {
            ranks,
            ..options.pattern.clone()
        }
        .graph(&source)?,
    )
}
