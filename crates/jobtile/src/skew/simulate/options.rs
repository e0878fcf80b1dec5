//! The options of a simulation, and the network and the model that they describe.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Bytes;
use jobtile_runtime::error::{Error, Result};
use jobtile_skew::pattern::Pattern;
use jobtile_skew::simulate::model::Model;
use jobtile_skew::simulate::{Link, Network};
use jobtile_skew::words::nanoseconds;

use crate::api::plan::Plan;
use crate::skew::{PatternOptions, about, bad_option, positive};

const MAX_TRIALS: u32 = 1_000_000;
const DEFAULT_STEPS: u32 = 100;
const DEFAULT_STEP_NANOSECONDS: u64 = 1_000_000;
const DEFAULT_MESSAGE_BYTES: u64 = 8;

/// The options of a [`Simulation`](crate::skew::Simulation). The network's defaults are LogGOPSim's.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SimulateOptions {
    /// LogGOPS's L: the nanoseconds that a message is on the wire. The default is 2500.
    pub latency: Option<u64>,
    /// LogGOPS's o: the nanoseconds of CPU time for sending or receiving a message. The default is 1500.
    pub overhead: Option<u64>,
    /// LogGOPS's g: the least nanoseconds between two messages through one network card. The default is 1000.
    pub gap: Option<u64>,
    /// LogGOPS's G: the nanoseconds that the network card takes for each byte. The default is 6.
    pub gap_per_byte: Option<u64>,
    /// LogGOPS's O: the nanoseconds of CPU time for each byte. The default is 0.
    pub overhead_per_byte: Option<u64>,
    /// LogGOPS's S: the bytes of the largest send that does not wait for its receive. The default is 65535.
    pub eager_limit: Option<u64>,
    /// How many messages a rank can hold that it has not received. By default there is no limit.
    pub buffer: Option<u32>,
    /// The nanoseconds that matching a message takes for each entry of the list that is searched. The default is 0.
    pub match_cost: Option<u64>,
    /// A job's plan, which gives the number of ranks and their hosts.
    #[serde(skip)]
    pub plan: Option<Plan>,
    /// The latency between two ranks of one host. The default is a tenth of `latency`.
    pub host_latency: Option<u64>,
    /// The gap per byte between two ranks of one host. The default is a sixth of `gap_per_byte`.
    pub host_gap_per_byte: Option<u64>,
    /// For a pattern: its size, its stalls, and what holds its ranks together.
    pub pattern: PatternOptions,
    /// For a pattern: the number of steps. The default is 100.
    pub steps: Option<u32>,
    /// For a pattern: the work of a step. Each is a `TIME` for all ranks, or `RANK=TIME`. The default is `1ms`.
    pub step_times: Vec<String>,
    /// For a pattern: the mean random delay of a step, as in `5%`. By default there is none.
    pub noise: Option<String>,
    /// For a pattern: the seed of the noise. The default is 1.
    pub seed: Option<u64>,
    /// For a pattern: the number of runs, each with its own noise. The default is 1.
    pub trials: Option<u32>,
    /// For a pattern: the size of a message, as in `1024` or `4KiB`. The default is 8 bytes.
    pub bytes: Option<String>,
    /// For a recording: lists of the ranks, hosts or components that are to be no slower than the others.
    pub not_slow: Vec<String>,
    /// For a recording: whether the work of each step is to be shared evenly between the ranks.
    pub share_evenly: bool,
}

/// The error for `options` that were given, but are only for `what`.
pub(super) fn only_for(what: &str, options: &str) -> Error {
    Error::bad_input(Diagnostic::error(format!("{options} only for {what}")).hint("leave that out"))
}

/// The number of each rank's host in a plan, which must have so many ranks.
fn planned_hosts(plan: &Plan, ranks: u32) -> Result<Vec<u32>> {
    if plan.processes() != u64::from(ranks) {
        let error = Diagnostic::error(format!(
            "the job has {} ranks, and what is simulated has {ranks}",
            plan.processes()
        ));
        return Err(Error::bad_input(error.hint("make them agree")));
    }
    let mut hosts = Vec::new();
    for range in plan.model.numbering().rank_ranges() {
        hosts.extend(std::iter::repeat_n(
            range.location.node as u32,
            range.count as usize,
        ));
    }
    Ok(hosts)
}

/// Reads a percentage such as `5%` as a share of 1. Only `0` needs no sign.
fn parse_share(text: &str) -> Option<f64> {
    if text == "0" {
        return Some(0.0);
    }
    let percent: f64 = text.trim().strip_suffix('%')?.trim().parse().ok()?;
    (0.0..1e6).contains(&percent).then_some(percent / 100.0)
}

impl SimulateOptions {
    /// The network for so many ranks. `recorded_hosts` count only if there is no plan.
    pub(super) fn network(&self, ranks: u32, recorded_hosts: Vec<u32>) -> Result<Network> {
        let default = Network::default();
        let link = Link {
            latency: self.latency.unwrap_or(default.link.latency),
            overhead: self.overhead.unwrap_or(default.link.overhead),
            gap: self.gap.unwrap_or(default.link.gap),
            gap_per_byte: self.gap_per_byte.unwrap_or(default.link.gap_per_byte),
            overhead_per_byte: self
                .overhead_per_byte
                .unwrap_or(default.link.overhead_per_byte),
        };
        let intra_host = Link {
            latency: self.host_latency.unwrap_or(link.latency / 10),
            gap_per_byte: self.host_gap_per_byte.unwrap_or(link.gap_per_byte / 6),
            ..link
        };
        let hosts = match &self.plan {
            Some(plan) => planned_hosts(plan, ranks)?,
            None => recorded_hosts,
        };
        let has_host_link = self.host_latency.is_some() || self.host_gap_per_byte.is_some();
        if has_host_link && hosts.is_empty() {
            return Err(only_for(
                "a job or a recording",
                "--host-latency and --host-gap-per-byte are",
            ));
        }
        Ok(Network {
            link,
            eager_limit: self.eager_limit.unwrap_or(default.eager_limit),
            hosts,
            intra_host,
            buffer: self.buffer,
            match_cost: self.match_cost.unwrap_or(0),
        })
    }

    /// Fails if any option is given that only a pattern takes.
    pub(super) fn refuse_pattern_options(&self) -> Result<()> {
        let has_numbers = self.steps.is_some() || self.trials.is_some() || self.seed.is_some();
        let has_texts = self.noise.is_some() || self.bytes.is_some() || !self.step_times.is_empty();
        if has_numbers || has_texts || self.pattern != PatternOptions::default() {
            let options = "--ranks, --steps, --step-time, --bytes, --noise, --seed, --trials, --stall, --sync and --barrier-every are";
            return Err(only_for("a pattern", options));
        }
        Ok(())
    }

    pub(super) fn trial_count(&self) -> Result<u32> {
        let trials = positive("--trials", self.trials)?.unwrap_or(1);
        if trials > MAX_TRIALS {
            let fault = format!("is above the limit of {MAX_TRIALS}");
            return Err(bad_option("--trials", fault, "give fewer"));
        }
        Ok(trials)
    }

    /// The nanoseconds that each rank works in a step. A time for one rank counts before a time for all, in any order.
    fn work_per_rank(&self, pattern: &Pattern) -> Result<Vec<u64>> {
        let mut times = vec![DEFAULT_STEP_NANOSECONDS; pattern.ranks as usize];
        for text in &self.step_times {
            if !text.contains('=') {
                times.fill(nanoseconds(text).map_err(about("--step-time"))?);
            }
        }
        for text in &self.step_times {
            if let Some((rank, time)) = text.split_once('=') {
                let time = nanoseconds(time).map_err(about("--step-time"))?;
                let rank = pattern.rank(rank).map_err(about("--step-time"))?;
                times[rank as usize] = time;
            }
        }
        Ok(times)
    }

    fn noise_share(&self) -> Result<f64> {
        let Some(text) = &self.noise else {
            return Ok(0.0);
        };
        parse_share(text)
            .ok_or_else(|| bad_option("--noise", "is no share of a step", "write it as in 5%"))
    }

    fn message_bytes(&self) -> Result<u64> {
        let Some(text) = &self.bytes else {
            return Ok(DEFAULT_MESSAGE_BYTES);
        };
        if let Ok(bytes) = text.parse() {
            return Ok(bytes);
        }
        let Bytes(bytes) = text.parse().map_err(about("--bytes"))?;
        Ok(bytes)
    }

    /// The program that repeats a pattern as these options say.
    pub(super) fn model<'a>(&self, pattern: &'a Pattern) -> Result<Model<'a>> {
        let steps = positive("--steps", self.steps)?.unwrap_or(DEFAULT_STEPS);
        let stalls = self.pattern.stalls_in(pattern)?;
        if stalls
            .iter()
            .any(|stall| stall.nanoseconds.is_none() || stall.step > steps)
        {
            return Err(bad_option(
                "--stall",
                format!("needs one of the {steps} steps, and a length"),
                "write RANK@STEP:TIME, as in 5@3:100ms",
            ));
        }
        let step_times = self.work_per_rank(pattern)?;
        let noise = self.noise_share()?;
        let bytes = self.message_bytes()?.max(1);
        Ok(Model {
            pattern,
            restraint: self.pattern.restraint()?,
            steps,
            step_times,
            noise,
            seed: self.seed.unwrap_or(1),
            stalls,
            bytes,
        })
    }
}
