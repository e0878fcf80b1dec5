//! Each command: arguments in, a call to the library, and its result out. Each returns its exit code.

use std::io;
use std::path::{Path, PathBuf};

use jobtile::internal::{self, Doctor};
use jobtile::{Check, Cluster, Job, JobOptions, Jobs, State, Statuses, Store};

use crate::args::{
    CheckFormat, ClusterFormat, Command, Ids, JobFormat, PlanFormat, Reading, ReportFormat,
    SchemaOf,
};
use crate::output::{note, page, print, stdout_has_colour, stream, tell};

pub enum Failure {
    Jobtile(jobtile::Error),
    Output(io::Error),
}

impl From<jobtile::Error> for Failure {
    fn from(error: jobtile::Error) -> Self {
        Self::Jobtile(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

impl Reading {
    fn options(&self) -> JobOptions {
        let mut options = JobOptions::default();
        (options.set, options.waive, options.cpu_means) =
            (self.set.clone(), self.waive.clone(), self.cpu_means.clone());
        (options.strict, options.pick, options.ignore) =
            (self.strict, self.pick, self.ignore.clone());
        options
    }

    /// In quotes, so that a folder named 2 is no number.
    fn recording_in(mut self, folder: Option<String>) -> Self {
        self.set
            .extend(folder.map(|folder| format!("record={}", internal::toml_text(&folder))));
        self
    }

    fn cluster(&self) -> Result<Cluster, jobtile::Error> {
        Cluster::find(self.site.cluster.as_deref(), &tell)
    }

    fn jobs(&self, path: &Path) -> Result<Jobs, jobtile::Error> {
        Jobs::read(path, &self.cluster()?, &self.options())
    }

    pub fn job(&self, path: &Path) -> Result<Job, jobtile::Error> {
        Job::read(path, &self.cluster()?, &self.options(), &tell)
    }
}

pub fn execute(command: Command) -> Result<i32, Failure> {
    match command {
        Command::Init(init) => match crate::init::write(&init) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                note(&format!(
                    "error: {} is there already\n  = help: name another file, as in `jobtile init other.toml`\n",
                    init.file.display()
                ));
                return Ok(crate::BAD_INPUT);
            }
            other => other?,
        },
        Command::Doctor { site, wait, format } => {
            let doctor = Doctor::examine(
                &Cluster::find(site.cluster.as_deref(), &tell)?,
                &wait,
                &tell,
            )?;
            print(&if format == ReportFormat::Json {
                doctor.json()
            } else {
                doctor.to_string()
            })?;
            return Ok((!doctor.passed()).into());
        }
        Command::Schema { of: SchemaOf::Job } => print(&internal::job_schema())?,
        Command::Schema {
            of: SchemaOf::Cluster,
        } => print(&internal::cluster_schema())?,
        Command::Completions { shell } => crate::manual::completions(shell)?,
        Command::Man { out_dir } => crate::manual::man_pages(out_dir.as_deref())?,
        Command::Cluster { list: true, .. } => print(
            &internal::named_clusters()
                .iter()
                .map(|(name, path)| format!("{name}\t{}\n", path.display()))
                .collect::<String>(),
        )?,
        Command::Plan {
            job,
            stored,
            allocation,
            format,
            reading,
        } => {
            let plan = match stored {
                Some(id) => Store::open()?.plan(&id),
                None => reading
                    .job(&job.unwrap_or_default())?
                    .plan(allocation.as_deref()),
            };
            if let Some(json) = plan
                .as_ref()
                .err()
                .and_then(jobtile::Error::json)
                .filter(|_| format == PlanFormat::Json)
            {
                print(&format!("{json}\n"))?;
            }
            let plan = plan?;
            match format {
                PlanFormat::Text => page(&plan.render(plan_format(format), &tell))?,
                _ => stream(|out| plan.write(plan_format(format), out, &tell))?,
            }
            tell(&plan.remarks());
        }
        Command::Check {
            jobs,
            scheduler,
            format,
            reading,
        } => {
            return check(&jobs, scheduler.as_deref(), format, &reading);
        }
        Command::Run {
            job,
            processes,
            threads,
            record,
            reading,
            command,
        } => {
            let cluster = reading.site.cluster.clone();
            let mut options = reading.recording_in(record).options();
            options
                .set
                .extend(processes.map(|count| format!("processes={count}")));
            options
                .set
                .extend(threads.map(|count| format!("threads_per_process={count}")));
            options.command = command;
            return Ok(internal::run(
                job.as_deref(),
                cluster.as_deref(),
                &options,
                &tell,
            )?);
        }
        Command::Submit {
            job,
            dry_run: true,
            record,
            reading,
            ..
        } => print(&Store::open()?.dry_run(&reading.recording_in(record).job(&job)?, &tell)?)?,
        Command::Submit {
            job,
            wait,
            format,
            record,
            reading,
            ..
        } => {
            return submit(&reading.recording_in(record).jobs(&job)?, wait, format);
        }
        Command::Skew(command) => return crate::skew::execute(command),
        Command::Status { ids, format } => {
            let statuses = Store::open()?.status(&ids, &tell)?;
            match format {
                ReportFormat::Json => print(&statuses.json())?,
                ReportFormat::Text if statuses.is_empty() => note("No job has been submitted.\n"),
                ReportFormat::Text => page(&statuses.to_string())?,
            }
        }
        Command::Wait { ids, format } => return ended(&Store::open()?.wait(&ids, &tell)?, format),
        Command::Logs { id, follow } => {
            if !Store::open()?.logs(&id, follow, &mut io::stdout().lock(), &mut io::stderr())? {
                note(&format!(
                    "{id} has no output, as it has not run; `jobtile status {id}` says why.\n"
                ));
            }
        }
        Command::Cancel(ids) => control(&ids, Store::cancel)?,
        Command::Hold(ids) => control(&ids, Store::hold)?,
        Command::Release(ids) => control(&ids, Store::release)?,
        Command::Resubmit { id } => print(&format!("{}\n", Store::open()?.resubmit(&id, &tell)?))?,
        Command::Clean { ids, older_than } => {
            print(
                &Store::open()?
                    .clean(&ids, older_than.as_deref(), &tell)?
                    .iter()
                    .map(|id| format!("{id}\n"))
                    .collect::<String>(),
            )?;
        }
        Command::Script {
            job,
            scheduler,
            out_dir: Some(folder),
            reading,
        } => {
            let paths = reading
                .jobs(&job)?
                .write_scripts(scheduler.as_deref(), &folder, &tell)?;
            if let Some(last) = paths.last() {
                note(&format!(
                    "The last of the files written is {}.\n",
                    last.display()
                ));
            }
        }
        Command::Script {
            job,
            scheduler,
            reading,
            ..
        } => print(&reading.job(&job)?.script(scheduler.as_deref(), &tell)?)?,
        Command::Convert { job, to, reading } => {
            let to = match to {
                JobFormat::Toml => jobtile::JobFormat::Toml,
                JobFormat::Json => jobtile::JobFormat::Json,
                JobFormat::Jsdl => jobtile::JobFormat::Jsdl,
                JobFormat::Saga => jobtile::JobFormat::Saga,
                JobFormat::Psij => jobtile::JobFormat::Psij,
            };
            let cluster = Cluster::for_conversion(reading.site.cluster.as_deref())?;
            print(&Job::read(&job, &cluster, &reading.options(), &tell)?.convert(to, &tell))?;
        }
        Command::Cluster {
            site,
            capture,
            format,
            ..
        } => {
            let cluster = Cluster::find(site.cluster.as_deref(), &tell)?;
            let cluster = if capture {
                cluster.captured(&Store::open()?, &tell)?
            } else {
                cluster
            };
            let show = if matches!(format, ClusterFormat::Text) {
                page
            } else {
                print
            };
            show(&cluster.render(match format {
                ClusterFormat::Text => jobtile::ClusterFormat::Text,
                ClusterFormat::Toml => jobtile::ClusterFormat::Toml,
                ClusterFormat::Json => jobtile::ClusterFormat::Json,
                ClusterFormat::Svg => jobtile::ClusterFormat::Svg,
            }))?;
        }
    }
    Ok(0)
}

/// A file that cannot be read does not keep the others from being checked.
fn check(
    paths: &[PathBuf],
    scheduler: Option<&str>,
    format: CheckFormat,
    reading: &Reading,
) -> Result<i32, Failure> {
    let (cluster, options) = (reading.cluster()?, reading.options());
    let format = match format {
        CheckFormat::Text => None,
        CheckFormat::Json => Some(jobtile::CheckFormat::Json),
        CheckFormat::Gnu => Some(jobtile::CheckFormat::Gnu),
        CheckFormat::Github => Some(jobtile::CheckFormat::Github),
    };
    let (mut checks, mut code) = (Vec::new(), 0);
    for path in paths {
        let check = match Jobs::read(path, &cluster, &options)
            .and_then(|jobs| Check::of(&jobs, scheduler))
        {
            Ok(check) => check,
            Err(error)
                if paths.len() == 1
                    && format.is_none_or(|format| format == jobtile::CheckFormat::Json) =>
            {
                return Err(error.into());
            }
            Err(error) => {
                code = code.max(crate::code_of(&error));
                Check::unreadable(path, &error)
            }
        };
        code = code.max((!check.passed()).into());
        if format.is_none() {
            tell(&check.findings());
            print(&check.to_string())?;
        }
        checks.extend(format.map(|_| check));
    }
    format.map_or(Ok(()), |format| print(&Check::render(&checks, format)))?;
    Ok(code)
}

fn plan_format(format: PlanFormat) -> jobtile::PlanFormat {
    match format {
        PlanFormat::Text if stdout_has_colour() => jobtile::PlanFormat::ColouredText,
        PlanFormat::Text => jobtile::PlanFormat::Text,
        PlanFormat::Json => jobtile::PlanFormat::Json,
        PlanFormat::Svg => jobtile::PlanFormat::Svg,
        PlanFormat::Html => jobtile::PlanFormat::Html,
        PlanFormat::Hostfile => jobtile::PlanFormat::Hostfile,
        PlanFormat::Rankfile => jobtile::PlanFormat::Rankfile,
    }
}

/// Each id is printed as soon as there is one, so that a later failure hides none.
fn submit(jobs: &Jobs, wait: bool, format: ReportFormat) -> Result<i32, Failure> {
    let (store, mut ids, mut printed) = (Store::open()?, Vec::new(), Ok(()));
    let sent = jobs.try_each(&tell, &mut |job, tell| {
        let id = store.submit(job, tell)?;
        if format == ReportFormat::Text && printed.is_ok() {
            printed = print(&format!("{id}\n"));
        }
        ids.push(id);
        Ok(())
    });
    if format == ReportFormat::Json && !ids.is_empty() && (!wait || sent.is_err()) {
        print(&store.status(&ids, &tell)?.json())?;
    }
    sent?;
    printed?;
    if wait {
        ended(&store.wait(&ids, &tell)?, format)
    } else {
        Ok(0)
    }
}

fn ended(statuses: &Statuses, format: ReportFormat) -> Result<i32, Failure> {
    if format == ReportFormat::Json {
        print(&statuses.json())?;
    }
    for job in statuses.iter().filter(|_| format == ReportFormat::Text) {
        let how = match job.state {
            State::Timeout => "timed out".into(),
            State::Cancelled | State::Lost => format!("was {}", job.state),
            other => other.to_string(),
        };
        let reason = job.reason.as_ref().map_or(String::new(), |reason| {
            format!(": {}", reason.replace(char::is_control, " "))
        });
        note(&format!(
            "{0} {how}{reason}; its output: jobtile logs {0}\n",
            job.id
        ));
    }
    Ok(statuses
        .iter()
        .map(jobtile::Status::code)
        .find(|code| *code != 0)
        .unwrap_or(0))
}

/// A job that cannot be reached does not keep the others from being tried.
fn control(
    ids: &Ids,
    act: fn(&Store, &str, jobtile::Tell<'_>) -> Result<(), jobtile::Error>,
) -> Result<(), jobtile::Error> {
    let store = Store::open()?;
    let mut errors: Vec<jobtile::Error> = ids
        .ids
        .iter()
        .filter_map(|id| act(&store, id, &tell).err())
        .collect();
    let last = errors.pop();
    errors.iter().for_each(|error| tell(error.messages()));
    last.map_or(Ok(()), Err)
}
