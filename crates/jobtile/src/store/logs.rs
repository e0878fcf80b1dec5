//! A job's output.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;

use jobtile_formats::scheduler::SCHEDULER_LOG;

use super::Store;
use super::stored::Stored;
use crate::error::{Context, Result};
use crate::far::Call;
use crate::system::{files, transcript};

fn copy_news(
    job: &Stored,
    done: &mut HashMap<PathBuf, u64>,
    stdout: &mut dyn Write,
    stderr: &mut dyn Write,
) -> io::Result<()> {
    let members = job.members();
    let own = members
        .iter()
        .chain([job])
        .filter_map(Stored::logs)
        .flat_map(|logs| [(logs.stdout, true), (logs.stderr, false)]);
    for (path, is_stdout) in
        own.chain([(job.intent.work.join(SCHEDULER_LOG), false)]).filter(|(path, _)| path.is_file())
    {
        let out: &mut dyn Write = if is_stdout { stdout } else { stderr };
        files::copy_from(&path, done.entry(path.clone()).or_default(), out)?;
    }
    Ok(())
}

impl Store {
    /// Writes the job's output so far, and with `follow` goes on until the job ends. Returns whether it has started.
    pub fn logs(&self, id: &str, follow: bool, stdout: &mut dyn Write, stderr: &mut dyn Write) -> Result<bool> {
        let (job, mut done, mut is_closed) = (self.job(id)?, HashMap::new(), false);
        if let Some(far) = &job.intent.far {
            return self.link(&far.host)?.logs(&Call::Logs { id: id.into(), follow }, [stdout, stderr]);
        }
        transcript::show_stored(job.folder());
        if job.intent.work != job.folder() {
            transcript::show_stored(&job.intent.work);
        }
        let mut copy = || {
            let copied = copy_news(&job, &mut done, stdout, stderr);
            is_closed = copied.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
            copied.doing(|| format!("copy the output of {id}"))
        };
        let followed = if follow { self.wait_while(&[id.into()], &|_| {}, &mut copy).map(drop) } else { Ok(()) };
        let copied = followed.and_then(|()| copy());
        if is_closed {
            Ok(true)
        } else {
            copied.map(|()| job.members().iter().chain([&job]).any(|job| job.logs().is_some()))
        }
    }
}
