//! The arguments of the `skew` commands.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use jobtile::skew::Format;

use super::Reading;

const BOUND_FORMATS: &[Format] = &[Format::Text, Format::Json, Format::Svg];
const SIMULATE_FORMATS: &[Format] = &[Format::Text, Format::Json];
const REPORT_FORMATS: &[Format] = &[Format::Text, Format::Json, Format::Html, Format::Perfetto];
const BALANCE_FORMATS: &[Format] = &[Format::Text, Format::Json, Format::Toml];

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Skew {
    /// Show how many steps the ranks of a pattern can get ahead of each other
    Bound(BoundArgs),
    /// Simulate a GOAL schedule, a pattern or a recording under the LogGOPS model
    Simulate(Box<SimulateArgs>),
    /// Record the MPI calls of an unmodified program
    Record {
        /// The folder for the recording, which every host must see
        #[arg(long, value_name = "FOLDER")]
        out: PathBuf,
        /// The most that each rank writes, or `all` to keep every call [default: 16MiB]
        #[arg(long)]
        size: Option<String>,
        /// The whole command, with its launcher
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Say why a recorded run lost time or hangs, where in the code, and what to change
    Report {
        /// The folder of a recording, whose run may still go on
        folder: PathBuf,
        /// Look at the run from this time on, as in 90s; `steady` leaves out the start-up
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
        /// Look at the run up to this time; `steady` keeps only the start-up
        #[arg(long, value_name = "TIME")]
        to: Option<String>,
        #[arg(long, value_parser = format_among(REPORT_FORMATS), default_value = "text")]
        format: Format,
    },
    /// Find the best split of cores between the components of a coupled model
    Balance(BalanceArgs),
}

#[derive(Args)]
pub struct BoundArgs {
    /// ring, chain, grid:2x4, torus:8x8x8, allreduce, reduce, flood, coupler, or a file of FROM TO [LAG] lines
    pub pattern: String,
    #[command(flatten)]
    pub shape: PatternArgs,
    /// Find the cheapest ways to keep the skew within this
    #[arg(long, value_name = "STEPS")]
    pub max_skew: Option<u32>,
    #[arg(long, value_parser = format_among(BOUND_FORMATS), default_value = "text")]
    pub format: Format,
}

#[derive(Args)]
pub struct BalanceArgs {
    /// CSV files of timings, or recordings
    #[arg(required = true)]
    pub timings: Vec<PathBuf>,
    /// The cores to split
    #[arg(long, value_name = "N")]
    pub cores: Option<u64>,
    /// a+b take turns on the same cores; max(a,b) run side by side, which is the default
    #[arg(long, value_name = "EXPRESSION")]
    pub layout: Option<String>,
    /// Give each component a multiple of this: 8, or atm=4,ocn=2
    #[arg(long, value_name = "K")]
    pub multiple_of: Option<String>,
    /// The cores of the run in a table of steps, as in atm=384,ocn=229
    #[arg(long, value_name = "NAME=CORES,...")]
    pub measured_on: Option<String>,
    /// The times between and beyond the measured sizes
    #[arg(long, value_parser = ["cime", "linear", "measured"])]
    pub model: Option<String>,
    #[arg(long, value_parser = format_among(BALANCE_FORMATS), default_value = "text")]
    pub format: Format,
}

#[derive(Args)]
pub struct PatternArgs {
    /// The number of ranks, if the pattern's name does not give it
    #[arg(long, value_name = "N")]
    pub ranks: Option<u32>,
    /// A rank that is stuck in a step, counted from 1; a simulation also needs how long, as in 5@3:100ms
    #[arg(long, value_name = "RANK@STEP")]
    pub stall: Vec<String>,
    /// Every send waits for its receive
    #[arg(long, conflicts_with = "sync_every")]
    pub sync: bool,
    /// The sends of every Kth step do
    #[arg(long, value_name = "K")]
    pub sync_every: Option<u32>,
    /// A barrier follows every Kth step
    #[arg(long, value_name = "K")]
    pub barrier_every: Option<u32>,
}

#[derive(Args)]
#[command(mut_group("Reading", |group| group.args(["cluster", "set", "waive", "ignore", "cpu_means", "strict", "pick"]).requires("job")))]
pub struct SimulateArgs {
    /// A GOAL file, a pattern as for `skew bound`, or the folder of a recording
    pub what: String,
    #[arg(long, value_parser = format_among(SIMULATE_FORMATS), default_value = "text")]
    pub format: Format,
    /// For a recording: what if these ranks, hosts or components were no slower than the others?
    #[arg(long, value_name = "WHO")]
    pub not_slow: Vec<String>,
    /// For a recording: what if the work of each step were shared evenly?
    #[arg(long)]
    pub share_evenly: bool,
    /// [default: 2500]
    #[arg(short = 'L', long, value_name = "NS", help_heading = "The network")]
    pub latency: Option<u64>,
    /// The CPU's time for a message [default: 1500]
    #[arg(short = 'o', long, value_name = "NS", help_heading = "The network")]
    pub overhead: Option<u64>,
    /// The card's time for a message [default: 1000]
    #[arg(short = 'g', long, value_name = "NS", help_heading = "The network")]
    pub gap: Option<u64>,
    /// [default: 6]
    #[arg(short = 'G', long, value_name = "NS", help_heading = "The network")]
    pub gap_per_byte: Option<u64>,
    /// [default: 0]
    #[arg(short = 'O', long, value_name = "NS", help_heading = "The network")]
    pub overhead_per_byte: Option<u64>,
    /// The largest send that does not wait for its receive [default: 65535]
    #[arg(short = 'S', long, value_name = "BYTES", help_heading = "The network")]
    pub eager_limit: Option<u64>,
    /// How many messages a rank can hold that it has not received
    #[arg(long, value_name = "MESSAGES", help_heading = "The network")]
    pub buffer: Option<u32>,
    /// The time to match a message, for each one in the queue
    #[arg(long, value_name = "NS", help_heading = "The network")]
    pub match_cost: Option<u64>,
    #[command(flatten, next_help_heading = "A pattern")]
    pub shape: PatternArgs,
    /// [default: 100]
    #[arg(long, value_name = "N")]
    pub steps: Option<u32>,
    /// The work of a step, or with RANK=TIME that of one rank [default: 1ms]
    #[arg(long, value_name = "TIME")]
    pub step_time: Vec<String>,
    /// The size of a message [default: 8]
    #[arg(long, value_name = "SIZE")]
    pub bytes: Option<String>,
    /// The mean random delay of a step, as in 5%
    #[arg(long, value_name = "SHARE")]
    pub noise: Option<String>,
    /// [default: 1]
    #[arg(long)]
    pub seed: Option<u64>,
    /// How many runs, each with its own noise [default: 1]
    #[arg(long, value_name = "N")]
    pub trials: Option<u32>,
    #[command(flatten, next_help_heading = "Placement")]
    pub reading: Reading,
    /// Put the ranks on the hosts of this job's plan
    #[arg(long)]
    pub job: Option<PathBuf>,
    /// L within a host [default: L / 10]
    #[arg(long, value_name = "NS")]
    pub host_latency: Option<u64>,
    /// G within a host [default: G / 6]
    #[arg(long, value_name = "NS")]
    pub host_gap_per_byte: Option<u64>,
}

// Each command takes only the formats in which its result can be written.
fn format_among(formats: &[Format]) -> impl TypedValueParser<Value = Format> {
    let names = formats.iter().map(<&'static str>::from);
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Format>())
}
