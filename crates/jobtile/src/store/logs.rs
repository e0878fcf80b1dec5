//! A job's output.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;

use jobtile_formats::scheduler::SCHEDULER_LOG;

use super::Store;
use super::events::Logs;
use super::stored::Stored;
use crate::error::{Context, Result};

/// Copies what is new in each log. Files are opened afresh each time, which is what makes NFS look again.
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
        .filter_map(Stored::get::<Logs>)
        .flat_map(|logs| [(logs.stdout, true), (logs.stderr, false)]);
    for (path, is_stdout) in
        own.chain([(job.intent.work.join(SCHEDULER_LOG), false)]).filter(|(path, _)| path.is_file())
    {
        let out: &mut dyn Write = if is_stdout { stdout } else { stderr };
        let (mut file, position) = (File::open(&path)?, done.entry(path).or_default());
        file.seek(SeekFrom::Start(*position))?;
        *position += io::copy(&mut file, out)?;
        out.flush()?;
    }
    Ok(())
}

impl Store {
    /// Writes the job's output so far, and with `follow` goes on until the job ends. Returns whether it has started.
    pub fn logs(&self, id: &str, follow: bool, stdout: &mut dyn Write, stderr: &mut dyn Write) -> Result<bool> {
        let (job, mut done, mut is_closed) = (self.job(id)?, HashMap::new(), false);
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
            copied.map(|()| job.members().iter().chain([&job]).any(|job| job.get::<Logs>().is_some()))
        }
    }
}
