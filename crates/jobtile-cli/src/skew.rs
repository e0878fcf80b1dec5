//! The `skew` commands.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use jobtile::skew::{self, BalanceOptions, Format, PatternOptions, SimulateOptions};

use crate::args::{Reading, ReportFormat};
use crate::commands::Failure;
use crate::output::{page, print, tell};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Skew {
    /// Show how many steps the ranks of a pattern can get ahead of each other
    Bound {
        /// ring, chain, grid:2x4, torus:8x8x8, allreduce, reduce, flood, coupler, or a file of FROM TO [LAG] lines
        pattern: String,
        #[command(flatten)]
        shape: Pattern,
        /// Find the cheapest ways to keep the skew within this
        #[arg(long, value_name = "STEPS")]
        max_skew: Option<u32>,
        #[arg(long, value_enum, default_value = "text")]
        format: BoundFormat,
    },
    /// Simulate a GOAL schedule, a pattern or a recording under the LogGOPS model
    Simulate(Box<Simulate>),
    /// Record the MPI calls of an unmodified program
    Record {
        /// The folder for the recording, which every host must see
        #[arg(long, value_name = "FOLDER")]
        out: PathBuf,
        /// The whole command, with its launcher
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Say which rank of a recording kept the others waiting, and what to change
    Report {
        folder: PathBuf,
        #[arg(long, value_enum, default_value = "text")]
        format: TraceFormat,
    },
    /// Find the best split of cores between the components of a coupled model
    Balance {
        /// CSV files of timings, or recordings
        #[arg(required = true)]
        timings: Vec<PathBuf>,
        /// The cores to split
        #[arg(long, value_name = "N")]
        cores: Option<u64>,
        /// a+b take turns on the same cores; max(a,b) run side by side, which is the default
        #[arg(long, value_name = "EXPRESSION")]
        layout: Option<String>,
        /// Give each component a multiple of this: 8, or atm=4,ocn=2
        #[arg(long, value_name = "K")]
        multiple_of: Option<String>,
        /// The cores of the run in a table of steps, as in atm=384,ocn=229
        #[arg(long, value_name = "NAME=CORES,...")]
        measured_on: Option<String>,
        /// The times between and beyond the measured sizes
        #[arg(long, value_parser = ["cime", "linear", "measured"])]
        model: Option<String>,
        #[arg(long, value_enum, default_value = "text")]
        format: BalanceFormat,
    },
}

#[derive(Args)]
pub struct Pattern {
    /// The number of ranks, if the pattern's name does not give it
    #[arg(long, value_name = "N")]
    ranks: Option<u32>,
    /// A rank that is stuck in a step, counted from 1; a simulation also needs how long, as in 5@3:100ms
    #[arg(long, value_name = "RANK@STEP")]
    stall: Vec<String>,
    /// Every send waits for its receive
    #[arg(long, conflicts_with = "sync_every")]
    sync: bool,
    /// The sends of every Kth step do
    #[arg(long, value_name = "K")]
    sync_every: Option<u32>,
    /// A barrier follows every Kth step
    #[arg(long, value_name = "K")]
    barrier_every: Option<u32>,
}

#[derive(Args)]
#[command(mut_group("Reading", |group| group.args(["cluster", "set", "waive", "ignore", "cpu_means", "strict", "pick"]).requires("job")))]
pub struct Simulate {
    /// A GOAL file, a pattern as for `skew bound`, or the folder of a recording
    what: String,
    #[arg(long, value_enum, default_value = "text")]
    format: ReportFormat,
    /// For a recording: what if this rank or component were no slower than the others?
    #[arg(long, value_name = "WHO")]
    not_slow: Vec<String>,
    /// [default: 2500]
    #[arg(short = 'L', long, value_name = "NS", help_heading = "The network")]
    latency: Option<u64>,
    /// The CPU's time for a message [default: 1500]
    #[arg(short = 'o', long, value_name = "NS", help_heading = "The network")]
    overhead: Option<u64>,
    /// The card's time for a message [default: 1000]
    #[arg(short = 'g', long, value_name = "NS", help_heading = "The network")]
    gap: Option<u64>,
    /// [default: 6]
    #[arg(short = 'G', long, value_name = "NS", help_heading = "The network")]
    gap_per_byte: Option<u64>,
    /// [default: 0]
    #[arg(short = 'O', long, value_name = "NS", help_heading = "The network")]
    overhead_per_byte: Option<u64>,
    /// The largest send that does not wait for its receive [default: 65535]
    #[arg(short = 'S', long, value_name = "BYTES", help_heading = "The network")]
    eager_limit: Option<u64>,
    /// How many messages a rank can hold that it has not received
    #[arg(long, value_name = "MESSAGES", help_heading = "The network")]
    buffer: Option<u32>,
    /// The time to match a message, for each one in the queue
    #[arg(long, value_name = "NS", help_heading = "The network")]
    match_cost: Option<u64>,
    #[command(flatten, next_help_heading = "A pattern")]
    shape: Pattern,
    /// [default: 100]
    #[arg(long, value_name = "N")]
    steps: Option<u32>,
    /// The work of a step, or with RANK=TIME that of one rank [default: 1ms]
    #[arg(long, value_name = "TIME")]
    step_time: Vec<String>,
    /// The size of a message [default: 8]
    #[arg(long, value_name = "SIZE")]
    bytes: Option<String>,
    /// The mean random delay of a step, as in 5%
    #[arg(long, value_name = "SHARE")]
    noise: Option<String>,
    /// [default: 1]
    #[arg(long)]
    seed: Option<u64>,
    /// How many runs, each with its own noise [default: 1]
    #[arg(long, value_name = "N")]
    trials: Option<u32>,
    #[command(flatten, next_help_heading = "Placement")]
    reading: Reading,
    /// Put the ranks on the hosts of this job's plan
    #[arg(long)]
    job: Option<PathBuf>,
    /// L within a host [default: L / 10]
    #[arg(long, value_name = "NS")]
    host_latency: Option<u64>,
    /// G within a host [default: G / 6]
    #[arg(long, value_name = "NS")]
    host_gap_per_byte: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum BoundFormat {
    Text,
    Json,
    Svg,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TraceFormat {
    Text,
    Json,
    Html,
    Perfetto,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum BalanceFormat {
    Text,
    Json,
    Toml,
}

impl Pattern {
    fn options(self) -> PatternOptions {
        let mut options = PatternOptions::default();
        (options.ranks, options.stalls) = (self.ranks, self.stall);
        (options.sync_every, options.barrier_every) = (
            self.sync_every.or(self.sync.then_some(1)),
            self.barrier_every,
        );
        options
    }
}

impl Simulate {
    fn run(self, format: Format) -> Result<String, jobtile::Error> {
        let mut options = SimulateOptions::default();
        (options.latency, options.overhead, options.gap) = (self.latency, self.overhead, self.gap);
        (options.gap_per_byte, options.overhead_per_byte) =
            (self.gap_per_byte, self.overhead_per_byte);
        (options.eager_limit, options.buffer, options.match_cost) =
            (self.eager_limit, self.buffer, self.match_cost);
        (options.host_latency, options.host_gap_per_byte) =
            (self.host_latency, self.host_gap_per_byte);
        (options.pattern, options.steps, options.step_times) =
            (self.shape.options(), self.steps, self.step_time);
        (options.noise, options.seed, options.trials) = (self.noise, self.seed, self.trials);
        (options.bytes, options.not_slow) = (self.bytes, self.not_slow);
        options.plan = self
            .job
            .map(|job| self.reading.job(&job)?.plan(None))
            .transpose()?;
        skew::simulate(&self.what, &options, format, &tell)
    }
}

pub fn execute(command: Skew) -> Result<i32, Failure> {
    let (format, result);
    match command {
        Skew::Record { out, command } => {
            return Ok(jobtile::internal::record(&out, &command, &tell)?);
        }
        Skew::Bound {
            pattern,
            shape,
            max_skew,
            format: own,
        } => {
            format = [Format::Text, Format::Json, Format::Svg][own as usize];
            result = skew::bound(&pattern, &shape.options(), max_skew, format);
        }
        Skew::Simulate(arguments) => {
            format = [Format::Text, Format::Json][arguments.format as usize];
            result = arguments.run(format);
        }
        Skew::Report {
            folder,
            format: own,
        } => {
            format = [Format::Text, Format::Json, Format::Html, Format::Perfetto][own as usize];
            result = skew::report(&folder, format, &tell);
        }
        Skew::Balance {
            timings,
            cores,
            layout,
            multiple_of,
            measured_on,
            model,
            format: own,
        } => {
            let mut options = BalanceOptions::default();
            (options.cores, options.layout, options.model) = (cores, layout, model);
            (options.multiple_of, options.measured_on) = (multiple_of, measured_on);
            format = [Format::Text, Format::Json, Format::Toml][own as usize];
            result = skew::balance(&timings, &options, format, &tell);
        }
    }
    if let Some(json) = result
        .as_ref()
        .err()
        .and_then(jobtile::Error::json)
        .filter(|_| format == Format::Json)
    {
        print(&format!("{json}\n"))?;
    }
    let show = if format == Format::Text { page } else { print };
    Ok(show(&result?).map(|()| 0)?)
}
