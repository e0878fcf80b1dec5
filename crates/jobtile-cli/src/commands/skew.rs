//! The `skew` commands.

use jobtile::internal::record;
use jobtile::skew::{
    self, BalanceOptions, Format, PatternOptions, Report, ReportOptions, SimulateOptions,
};

use super::print_refusal;
use crate::args::skew::{BalanceArgs, BoundArgs, PatternArgs, SimulateArgs, Skew};
use crate::exit::ExitCode;
use crate::output::{page, print, tell};

/// Runs one of the `skew` commands.
pub fn execute(command: Skew) -> ExitCode {
    match command {
        Skew::Bound(args) => bound(args),
        Skew::Simulate(args) => simulate(*args),
        Skew::Record { out, size, command } => Ok(record(&out, size.as_deref(), &command, &tell)?),
        Skew::Report {
            folder,
            from,
            to,
            format,
        } => {
            let mut options = ReportOptions::default();
            options.from = from;
            options.to = to;
            let report = Report::of_part(&folder, &options, &tell);
            show(report.and_then(|report| report.render(format)), format)
        }
        Skew::Balance(args) => balance(args),
    }
}

fn pattern_options(args: PatternArgs) -> PatternOptions {
    let mut options = PatternOptions::default();
    options.ranks = args.ranks;
    options.stalls = args.stall;
    options.sync_every = if args.sync { Some(1) } else { args.sync_every };
    options.barrier_every = args.barrier_every;
    options
}

fn bound(args: BoundArgs) -> ExitCode {
    let options = pattern_options(args.shape);
    let result = skew::bound(&args.pattern, &options, args.max_skew, args.format);
    show(result, args.format)
}

fn simulate(args: SimulateArgs) -> ExitCode {
    let mut options = SimulateOptions::default();
    options.latency = args.latency;
    options.overhead = args.overhead;
    options.gap = args.gap;
    options.gap_per_byte = args.gap_per_byte;
    options.overhead_per_byte = args.overhead_per_byte;
    options.eager_limit = args.eager_limit;
    options.buffer = args.buffer;
    options.match_cost = args.match_cost;
    options.host_latency = args.host_latency;
    options.host_gap_per_byte = args.host_gap_per_byte;
    options.pattern = pattern_options(args.shape);
    options.steps = args.steps;
    options.step_times = args.step_time;
    options.noise = args.noise;
    options.seed = args.seed;
    options.trials = args.trials;
    options.bytes = args.bytes;
    options.not_slow = args.not_slow;
    options.share_evenly = args.share_evenly;
    if let Some(path) = &args.job {
        match args.reading.job(Some(path)).and_then(|job| job.plan(None)) {
            Ok(plan) => options.plan = Some(plan),
            Err(error) => return show(Err(error), args.format),
        }
    }
    let result = skew::simulate(&args.what, &options, args.format, &tell);
    show(result, args.format)
}

fn balance(args: BalanceArgs) -> ExitCode {
    let mut options = BalanceOptions::default();
    options.cores = args.cores;
    options.layout = args.layout;
    options.multiple_of = args.multiple_of;
    options.measured_on = args.measured_on;
    options.model = args.model;
    let result = skew::balance(&args.timings, &options, args.format, &tell);
    show(result, args.format)
}

/// Writes a result that was rendered in `format`.
fn show(result: Result<String, jobtile::Error>, format: Format) -> ExitCode {
    if format == Format::Json {
        print_refusal(&result)?;
    }
    let text = result?;
    if format == Format::Text {
        page(&text)?;
    } else {
        print(&text)?;
    }
    Ok(0)
}
