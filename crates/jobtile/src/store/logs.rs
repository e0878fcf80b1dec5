//! A job's output.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::scheduler::SCHEDULER_LOG;

use super::Store;
use super::events::Logs;
use super::named_logs::NamedLogs;
use super::stored::Stored;
use crate::error::{Context, Error, Result};
use crate::far::Call;
use crate::system::{files, transcript};

impl Stored {
    /// If their record is damaged, those that are in the job's own folder.
    pub(super) fn recorded_logs(&self) -> Option<Logs> {
        let work = &self.intent.work;
        let usual = || {
            self.damage::<Logs>().map(|_| Logs {
                stdout: work.join("stdout"),
                stderr: work.join("stderr"),
            })
        };
        let mut logs: Logs = self.get().or_else(usual)?;
        for path in [&mut logs.stdout, &mut logs.stderr] {
            if let Some(within) = self
                .intent
                .moved_from
                .as_ref()
                .and_then(|old| path.strip_prefix(old).ok())
            {
                *path = self.root().join(within);
            }
        }
        Some(logs)
    }

    /// Why the file at a log's path is not the job's output.
    fn fault_of_log(&self, path: &Path) -> Option<Diagnostic> {
        if path.starts_with(&self.intent.work) || self.intent.own_script.is_some() {
            return None;
        }
        let other = NamedLogs::around(&self.intent.work)?.other_owner(path, &self.intent.work)?;
        Some(Diagnostic::error(format!(
            "{} now holds the output of {other}, not that of {}",
            path.display(),
            self.id
        )))
    }

    /// The first reason for which the output that is shown is not all that the job wrote.
    fn missing_output(&self) -> Option<Error> {
        if let Some(damage) = self.damage::<Logs>() {
            return Some(damage);
        }
        let logs = self.recorded_logs()?;
        [logs.stdout, logs.stderr]
            .iter()
            .find_map(|path| self.fault_of_log(path))
            .map(Error::system)
    }
}

fn copy_news(
    job: &Stored,
    done: &mut HashMap<(u64, u64), u64>,
    stdout: &mut dyn Write,
    stderr: &mut dyn Write,
) -> io::Result<()> {
    let members = job.members();
    let mut paths = Vec::new();
    for one in members.iter().chain([job]) {
        let Some(logs) = one.logs() else { continue };
        let both = [(logs.stdout, true), (logs.stderr, false)];
        paths.extend(
            both.into_iter()
                .filter(|(path, _)| one.fault_of_log(path).is_none()),
        );
    }
    paths.push((job.intent.work.join(SCHEDULER_LOG), false));
    for (path, is_stdout) in paths {
        let Some(about) = path.metadata().ok().filter(|about| about.is_file()) else {
            continue;
        };
        let out: &mut dyn Write = if is_stdout { stdout } else { stderr };
        // A log may be moved aside while it is followed.
        files::copy_from(
            &path,
            done.entry((about.dev(), about.ino())).or_default(),
            out,
        )?;
    }
    Ok(())
}

impl Store {
    /// Writes the job's output so far, and with `follow` goes on until the job ends. Returns whether it has started.
    pub fn logs(
        &self,
        id: &str,
        follow: bool,
        stdout: &mut dyn Write,
        stderr: &mut dyn Write,
    ) -> Result<bool> {
        let (job, mut done, mut is_closed) = (self.job(id)?, HashMap::new(), false);
        if let Some(far) = &job.intent.far {
            return self.link(&far.host)?.logs(
                &Call::Logs {
                    id: id.into(),
                    follow,
                },
                [stdout, stderr],
            );
        }
        transcript::show_stored(job.folder());
        if job.intent.work != job.folder() {
            transcript::show_stored(&job.intent.work);
        }
        let mut copy = || {
            let copied = copy_news(&job, &mut done, stdout, stderr);
            is_closed = copied
                .as_ref()
                .is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
            copied.doing(|| format!("copy the output of {id}"))
        };
        let followed = if follow {
            self.wait_while(&[id.into()], &|_| {}, &mut copy).map(drop)
        } else {
            Ok(())
        };
        let copied = followed.and_then(|()| copy());
        if is_closed {
            return Ok(true);
        }
        copied?;
        let members = job.members();
        match members
            .iter()
            .chain([&job])
            .find_map(Stored::missing_output)
        {
            Some(error) => Err(error),
            None => Ok(members.iter().chain([&job]).any(|job| job.logs().is_some())),
        }
    }
}
