//! `jobtile tune`.

use jobtile::Store;
use jobtile::tune::{JobFile, TuneOptions};

use crate::args::{ReportFormat, TuneArgs};
use crate::exit::ExitCode;
use crate::output::{note, print, tell};

/// Tunes a job, and prints the result before it is written, so that a file which cannot be changed loses nothing.
pub fn tune(args: TuneArgs) -> ExitCode {
    let mut reading = args.reading;
    if let Some(count) = args.processes {
        reading.set.push(format!("processes={count}"));
    }
    reading.program = args.command;
    let job = reading.job(args.job.as_deref())?;
    let file = match &args.job {
        Some(path) if args.write => Some((path, JobFile::open(path)?)),
        _ => None,
    };
    let mut options = TuneOptions::default();
    options.threads = args.threads;
    options.cores = args.cores;
    options.nodes = args.nodes;
    options.duration = args.duration;
    options.goal = args.goal;
    options.is_fresh = args.fresh;
    options.in_place = args.in_place;
    let store = Store::open()?;
    if args.dry_run {
        print(&store.tune_dry_run(&job, &options, &tell)?)?;
        return Ok(0);
    }

    let tuning = store.tune(&job, &options, &tell)?;
    match args.format {
        ReportFormat::Text => print(&tuning.to_string())?,
        ReportFormat::Json => print(&tuning.json())?,
    }
    // With `--set` or `-n`, the job that is "as written" is not the file's.
    if let Some((path, file)) = file
        && (!tuning.edit.is_empty() || !reading.set.is_empty())
    {
        file.write(&tuning.best.set)?;
        note(&format!("{} now has that layout.\n", path.display()));
    }
    Ok(0)
}
