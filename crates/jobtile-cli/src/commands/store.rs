//! The commands that submit jobs and follow them.

use std::io;

use jobtile::{Jobs, State, Status, Statuses, Store, Tell};

use crate::args::{ReportFormat, StatusArgs, SubmitArgs};
use crate::exit::ExitCode;
use crate::output::{note, page, print, tell};

/// `Store::cancel`, `Store::hold` or `Store::release`.
type Action = fn(&Store, &str, Tell<'_>) -> Result<(), jobtile::Error>;

/// `jobtile submit`.
pub fn submit(args: SubmitArgs) -> ExitCode {
    let reading = args.reading.recording_in(args.record);
    if args.dry_run {
        let store = Store::open()?;
        print(&store.dry_run(&reading.job(&args.job)?, &tell)?)?;
        return Ok(0);
    }
    submit_each(&reading.jobs(&args.job)?, args.wait, args.format)
}

/// Each id is printed as soon as there is one, so that a later failure hides none.
fn submit_each(jobs: &Jobs, wait: bool, format: ReportFormat) -> ExitCode {
    let store = Store::open()?;
    let mut ids = Vec::new();
    let mut printed = Ok(());
    let sent = jobs.try_each(&tell, &mut |job, tell| {
        let id = store.submit(job, tell)?;
        if format == ReportFormat::Text && printed.is_ok() {
            printed = print(&format!("{id}\n"));
        }
        ids.push(id);
        Ok(())
    });
    let will_wait = wait && sent.is_ok();
    if format == ReportFormat::Json && !ids.is_empty() && !will_wait {
        print(&store.status(&ids, &tell)?.json())?;
    }
    sent?;
    printed?;
    if !wait {
        return Ok(0);
    }
    report_ended(&store.wait(&ids, &tell)?, format)
}

/// `jobtile status`.
pub fn status(args: &StatusArgs) -> ExitCode {
    let mut statuses = Store::open()?.status(&args.ids, &tell)?;
    let is_empty_store = statuses.is_empty();
    statuses.retain(|job| {
        let has_state = args.state.is_empty() || args.state.contains(&job.state.to_string());
        has_state
            && args
                .name
                .as_ref()
                .is_none_or(|text| job.name.contains(text))
    });
    if args.format == ReportFormat::Json {
        print(&statuses.json())?;
        return Ok(0);
    }
    let hidden = if args.all || !args.ids.is_empty() {
        0
    } else {
        statuses.retain_recent()
    };
    if is_empty_store {
        note("No job has been submitted.\n");
    } else if statuses.is_empty() {
        note("No job matches.\n");
    }
    page(&statuses.to_string())?;
    if hidden > 0 {
        note(&format!(
            "With --all, the older jobs are listed too: {hidden} more.\n"
        ));
    }
    Ok(0)
}

/// `jobtile wait`.
pub fn wait(ids: &[String], format: ReportFormat) -> ExitCode {
    report_ended(&Store::open()?.wait(ids, &tell)?, format)
}

/// Says how the jobs ended, and returns the first of their codes that is not 0.
fn report_ended(statuses: &Statuses, format: ReportFormat) -> ExitCode {
    match format {
        ReportFormat::Json => print(&statuses.json())?,
        ReportFormat::Text => {
            for job in statuses.iter() {
                note(&describe_end(job));
                if let Some(command) = cure(job) {
                    note(&format!("To send it again with more: {command}\n"));
                }
            }
        }
    }
    let mut codes = statuses.iter().map(Status::code);
    Ok(codes.find(|code| *code != 0).unwrap_or(0))
}

/// The command for a job that has run out of time or memory.
fn cure(job: &Status) -> Option<String> {
    let has_failed = |job: &Status| matches!(job.state, State::Timeout | State::Failed);
    if !has_failed(job) && !job.members.iter().any(has_failed) {
        return None;
    }
    Store::open().ok()?.cure(&job.id).ok()?
}

fn describe_end(job: &Status) -> String {
    let mut how = match job.state {
        State::Timeout => "timed out".into(),
        State::Cancelled | State::Lost => format!("was {}", job.state),
        other => other.to_string(),
    };
    if let Some(reason) = &job.reason {
        how += ": ";
        how += &reason.replace(char::is_control, " ");
    }
    format!("{0} {how}; its output: jobtile logs {0}\n", job.id)
}

/// `jobtile logs`.
pub fn logs(id: &str, follow: bool) -> ExitCode {
    let has_started =
        Store::open()?.logs(id, follow, &mut io::stdout().lock(), &mut io::stderr())?;
    if !has_started {
        note(&format!(
            "{id} has no output, as it has not run; `jobtile status {id}` says why.\n"
        ));
    }
    Ok(0)
}

/// `jobtile resubmit`.
pub fn resubmit(id: &str, set: &[String]) -> ExitCode {
    let new_id = Store::open()?.resubmit_with(id, set, &tell)?;
    print(&format!("{new_id}\n"))?;
    Ok(0)
}

/// `jobtile clean`.
pub fn clean(ids: &[String], older_than: Option<&str>) -> ExitCode {
    let removed = Store::open()?.clean(ids, older_than, &tell)?;
    let lines: String = removed.iter().map(|id| format!("{id}\n")).collect();
    print(&lines)?;
    Ok(0)
}

/// `jobtile cancel`, `hold` and `release`. A job that cannot be reached does not keep the others from being tried.
pub fn control(ids: &[String], action: Action) -> ExitCode {
    let store = Store::open()?;
    let mut errors = Vec::new();
    for id in ids {
        if let Err(error) = action(&store, id, &tell) {
            errors.push(error);
        }
    }
    // The last error decides the exit code, and is reported as the command's failure.
    let Some(last) = errors.pop() else {
        return Ok(0);
    };
    for error in &errors {
        tell(error.messages());
    }
    Err(last.into())
}
