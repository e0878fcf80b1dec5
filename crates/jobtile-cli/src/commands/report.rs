//! `jobtile report`.

use std::time::{Duration, Instant};

use jobtile::{ReportFormat, State, Store};

use crate::args::ReportArgs;
use crate::exit::ExitCode;
use crate::output::{page, print, redraw, tell};

/// Each report asks the scheduler, so a job that waits, or that has been watched for long, is looked at less often.
const MIN_PAUSE: Duration = Duration::from_secs(3);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// Prints a report once, or again and again until the job ends.
pub fn report(args: &ReportArgs) -> ExitCode {
    let store = Store::open()?;
    let start = Instant::now();
    loop {
        let report = store.report_on(&args.id, args.site.cluster.as_deref(), &tell)?;
        let text = report.render(args.format);
        if !args.watch {
            match args.format {
                ReportFormat::Text => page(&text)?,
                _ => print(&text)?,
            }
            return Ok(0);
        }
        let has_ended = report.state.has_ended();
        if !redraw(&text, has_ended)? || has_ended {
            return Ok(0);
        }
        // A look at a job from elsewhere starts a step in it.
        let pause = match report.state {
            _ if report.id.is_none() => MAX_PAUSE,
            State::Running => start.elapsed() / 20,
            _ => start.elapsed() / 2,
        };
        std::thread::sleep(pause.clamp(MIN_PAUSE, MAX_PAUSE));
    }
}
