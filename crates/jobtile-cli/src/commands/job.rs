//! The commands that work on a job file without submitting it.

use std::path::{Path, PathBuf};

use jobtile::{
    Check, CheckFormat, Cluster, Error, Fix, Job, JobOptions, Jobs, PlanFormat, Store, internal,
};

use super::print_refusal;
use crate::args::{CheckArgs, CheckOutput, ConvertArgs, PlanArgs, RunArgs, ScriptArgs, ShellArgs};
use crate::exit::{ExitCode, REFUSED, code_of};
use crate::output::{note, page, print, stdout_has_colour, stream, tell};

/// `jobtile plan`.
pub fn plan(args: PlanArgs) -> ExitCode {
    let result = match args.stored {
        Some(id) => Store::open()?.plan(&id),
        None => {
            let job = args.reading.with(args.inline).job(args.job.as_deref())?;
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
pub fn check(args: CheckArgs) -> ExitCode {
    let reading = args.reading.with(args.inline);
    let cluster = reading.site.find()?;
    let options = reading.options();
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
    let mut paths: Vec<_> = paths.iter().map(|path| Some(path.as_path())).collect();
    if args.jobs.is_empty() {
        paths.push(None);
    }
    for path in paths {
        let jobs = match path {
            Some(path) if args.fix => read_cured(path, &cluster, &options),
            _ => reading.jobs_on(path, &cluster),
        };
        let check = match jobs.and_then(|jobs| Check::of(&jobs, args.scheduler.as_deref())) {
            Ok(check) => check,
            Err(error) if lists_unreadable => {
                code = code.max(code_of(&error));
                Check::unreadable(path.unwrap_or("the command line".as_ref()), &error)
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
    let reading = args.reading.with(args.inline).recording_in(args.record);
    let options = reading.options();
    let cluster = reading.site.cluster.as_deref();
    Ok(internal::run(
        args.job.as_deref(),
        cluster,
        &options,
        &tell,
    )?)
}

/// `jobtile shell`, which exits with the shell's code.
pub fn shell(mut args: ShellArgs) -> ExitCode {
    let program = std::mem::take(&mut args.inline.command);
    let job = args.reading.with(args.inline).job(args.job.as_deref())?;
    Ok(internal::shell(&job, &program, &tell)?)
}

/// `jobtile script`.
pub fn script(args: ScriptArgs) -> ExitCode {
    let reading = args.reading.with(args.inline);
    let scheduler = args.scheduler.as_deref();
    let Some(directory) = &args.out_dir else {
        let job = reading.job(args.job.as_deref())?;
        print(&job.script(scheduler, &tell)?)?;
        return Ok(0);
    };
    let jobs = reading.jobs(args.job.as_deref())?;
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
