//! The commands that work on a job file without submitting it.

use std::path::{Path, PathBuf};

use jobtile::{
    Check, CheckFormat, Cluster, Error, Fix, Job, JobOptions, Jobs, PlanFormat, Store, internal,
};

use super::print_refusal;
use crate::args::{CheckArgs, CheckOutput, ConvertArgs, PlanArgs, RunArgs, ScriptArgs};
use crate::exit::{ExitCode, REFUSED, code_of};
use crate::output::{note, page, print, stdout_has_colour, stream, tell};

/// `jobtile plan`.
pub fn plan(args: PlanArgs) -> ExitCode {
    let result = match args.stored {
        Some(id) => Store::open()?.plan(&id),
        None => {
            let job = args.reading.job(&args.job.unwrap_or_default())?;
            job.plan(args.allocation.as_deref())
        }
    };
    if args.format == PlanFormat::Json {
        print_refusal(&result)?;
    }
    let plan = result?;
    if args.format == PlanFormat::Text {
        let format = if stdout_has_colour() {
            PlanFormat::ColouredText
        } else {
            PlanFormat::Text
        };
        page(&plan.render(format, &tell))?;
    } else {
        stream(|out| plan.write(args.format, out, &tell))?;
    }
    tell(&plan.remarks());
    Ok(0)
}

/// `jobtile check`. A file that cannot be read does not keep the others from being checked.
pub fn check(args: &CheckArgs) -> ExitCode {
    let cluster = args.reading.site.find()?;
    let options = args.reading.options();
    let mut paths: Vec<&PathBuf> = args.jobs.iter().collect();
    if args.scripts_only {
        paths.retain(|path| !path.is_file() || Check::is_batch_script(path));
    }
    if args.diff {
        return show_cures(&paths, &cluster, &options);
    }
    let format_for_programs = match args.format {
        CheckOutput::Text => None,
        CheckOutput::Json => Some(CheckFormat::Json),
        CheckOutput::Gnu => Some(CheckFormat::Gnu),
        CheckOutput::Github => Some(CheckFormat::Github),
        CheckOutput::Sarif => Some(CheckFormat::Sarif),
    };
    // Editors and CI get even the only file's error as a line of their own format.
    let lists_unreadable = args.jobs.len() > 1
        || matches!(
            args.format,
            CheckOutput::Gnu | CheckOutput::Github | CheckOutput::Sarif
        );
    let mut checks = Vec::new();
    let mut code = 0;
    for path in paths {
        let jobs = if args.fix {
            read_cured(path, &cluster, &options)
        } else {
            Jobs::read(path, &cluster, &options)
        };
        let check = match jobs.and_then(|jobs| Check::of(&jobs, args.scheduler.as_deref())) {
            Ok(check) => check,
            Err(error) if lists_unreadable => {
                code = code.max(code_of(&error));
                Check::unreadable(path, &error)
            }
            Err(error) => return Err(error.into()),
        };
        if !check.passed() {
            code = code.max(REFUSED);
        }
        if format_for_programs.is_some() {
            checks.push(check);
        } else {
            tell(&check.findings());
            print(&check.to_string())?;
        }
    }
    if let Some(format) = format_for_programs {
        print(&Check::render(&checks, format))?;
    }
    Ok(code)
}

/// Applies the certain cures to a file, and reads the result.
fn read_cured(path: &Path, cluster: &Cluster, options: &JobOptions) -> Result<Jobs, Error> {
    let fix = Fix::of(path, cluster, options)?;
    fix.write()?;
    if fix.has_changes() {
        note(&format!("{} has been changed.\n", path.display()));
    }
    Jobs::parse(&path.to_string_lossy(), fix.bytes(), cluster, options)
}

/// `jobtile check --diff`, which fails if there is anything to cure.
fn show_cures(paths: &[&PathBuf], cluster: &Cluster, options: &JobOptions) -> ExitCode {
    let mut code = 0;
    for path in paths {
        match Fix::of(path, cluster, options) {
            Ok(fix) if fix.has_changes() => {
                code = code.max(REFUSED);
                print(&fix.diff())?;
            }
            Ok(_) => {}
            Err(error) => {
                code = code.max(code_of(&error));
                tell(error.messages());
            }
        }
    }
    Ok(code)
}

/// `jobtile run`, which exits with the job's own code.
pub fn run(args: RunArgs) -> ExitCode {
    let reading = args.reading.recording_in(args.record);
    let mut options = reading.options();
    if let Some(count) = args.processes {
        options.set.push(format!("processes={count}"));
    }
    if let Some(count) = args.threads {
        options.set.push(format!("threads_per_process={count}"));
    }
    options.command = args.command;
    let cluster = reading.site.cluster.as_deref();
    Ok(internal::run(
        args.job.as_deref(),
        cluster,
        &options,
        &tell,
    )?)
}

/// `jobtile script`.
pub fn script(args: &ScriptArgs) -> ExitCode {
    let scheduler = args.scheduler.as_deref();
    let Some(directory) = &args.out_dir else {
        let job = args.reading.job(&args.job)?;
        print(&job.script(scheduler, &tell)?)?;
        return Ok(0);
    };
    let jobs = args.reading.jobs(&args.job)?;
    let paths = jobs.write_scripts(scheduler, directory, &tell)?;
    if let Some(last) = paths.last() {
        note(&format!(
            "The last of the files written is {}.\n",
            last.display()
        ));
    }
    Ok(0)
}

/// `jobtile convert`.
pub fn convert(args: &ConvertArgs) -> ExitCode {
    let cluster = Cluster::for_conversion(args.reading.site.cluster.as_deref())?;
    let job = Job::read(&args.job, &cluster, &args.reading.options(), &tell)?;
    print(&job.convert(args.to, &tell))?;
    Ok(0)
}
