//! Fetches a job's staged outputs, and puts each at its target. This runs on the client.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::thread;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Bytes;
use jobtile_runtime::error::{Context, Error, ErrorKind, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::records::client_files::StagedOutput;
use jobtile_runtime::transfer::pending::Pending;
use jobtile_runtime::transfer::{Attempt, Fault, Unfinished, Watch};

use super::{ListedOutput, StagedFiles};
use crate::api::id::JobId;
use crate::remote::archive::{self, Entry};
use crate::remote::{Rpc, SshConnection};

/// What has become of a job's staged outputs so far.
struct Deliveries<'a> {
    /// The job's working directory in the client's store.
    work: &'a Path,
    /// Holds the name of each output that has been delivered, so that none is delivered twice.
    log: File,
    /// The remote directories of the outputs that have been delivered.
    delivered: Vec<PathBuf>,
    /// Why the first output that could not be delivered stays on the cluster.
    failure: Option<String>,
}

impl StagedFiles {
    /// Brings back the job's staged outputs, and returns why one stays on the cluster, if one does.
    /// `work` is the job's working directory in the client's store.
    pub fn fetch(
        &self,
        id: JobId,
        work: &Path,
        connection: &SshConnection,
        tell: Tell<'_>,
    ) -> Result<Option<String>> {
        let log_path = work.join("fetched");
        let (log, logged) = open_log(&log_path)
            .context(|| format!("note what has been fetched in {}", log_path.display()))?;
        let logged: BTreeSet<&str> = logged.lines().collect();
        let mut deliveries = Deliveries {
            work,
            log,
            delivered: Vec::new(),
            failure: None,
        };

        let outputs: Vec<ListedOutput> = connection.call(&Rpc::ListOutputs(id), tell).result()?;
        let mut due = Vec::new();
        for output in outputs {
            if logged.contains(output.name.as_str()) {
                deliveries.delivered.push(output.directory);
            } else {
                due.push(output);
            }
        }
        if !due.is_empty() {
            self.download(id, &due, &mut deliveries, connection, tell)?;
        }
        connection
            .call::<()>(&Rpc::Fetched(deliveries.delivered), tell)
            .result()?;
        Ok(deliveries.failure)
    }

    /// Receives the outputs' bytes on a thread of its own, while this one delivers them.
    fn download(
        &self,
        id: JobId,
        outputs: &[ListedOutput],
        deliveries: &mut Deliveries<'_>,
        connection: &SshConnection,
        tell: Tell<'_>,
    ) -> Result<()> {
        let (mut reader, mut writer) = io::pipe().context(|| "make a pipe".into())?;
        let rpc = Rpc::Fetch(outputs.to_vec());
        thread::scope(|scope| {
            let receiving = scope.spawn(move || {
                connection
                    .receive(&rpc, &mut writer, &mut io::sink())
                    .map_err(|error| error.messages().0.clone())
            });
            let delivered = self.deliver_all(outputs, &mut reader, deliveries, tell);
            // Closing the pipe ends the other thread if it still has bytes to write.
            drop(reader);
            if let Ok(Err(messages)) = receiving.join() {
                return Err(Error::new(ErrorKind::System, messages));
            }
            delivered.context(|| format!("fetch the results of {id}"))
        })
    }

    /// An output that cannot be put in place does not stop the others. An error in the stream does.
    fn deliver_all(
        &self,
        outputs: &[ListedOutput],
        input: &mut dyn Read,
        deliveries: &mut Deliveries<'_>,
        tell: Tell<'_>,
    ) -> io::Result<()> {
        for output in outputs {
            let target = &output.label.target;
            let total = output.entries.iter().map(Entry::bytes).sum();
            let watch = Watch::new(format!("fetching {}", target.display()), None, tell);
            watch.total.set(Some(total));

            let mut bytes = (&mut *input).take(total);
            let unpacked = self.unpack(output, &mut bytes, &watch);
            // The next output's bytes follow, so those of one that has failed must be skipped.
            io::copy(&mut bytes, &mut io::sink())?;
            if bytes.limit() > 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }

            let placed = unpacked.and_then(|pending| {
                self.place(pending, &output.label, total, deliveries.work, &watch)
            });
            match placed {
                Ok(message) => {
                    emit(tell, [message]);
                    writeln!(deliveries.log, "{}", output.name)?;
                    deliveries.delivered.push(output.directory.clone());
                }
                Err(fault) => {
                    let failure = format!("cannot fetch {}: {fault}", target.display());
                    deliveries.failure.get_or_insert(failure);
                }
            }
        }
        Ok(())
    }

    /// Unpacks an output under a temporary name beside its target.
    fn unpack(
        &self,
        output: &ListedOutput,
        input: &mut io::Take<impl Read>,
        watch: &Watch<'_>,
    ) -> Attempt<Pending> {
        if !self.expects(output) {
            return Err(Fault::Permanent("the job does not name it".into()));
        }
        let pending = Pending::beside(&output.label.target, watch)?;
        let mut reader = ProgressReader {
            total: input.limit(),
            input,
            watch,
        };
        archive::unpack(&pending.path, &output.entries, &mut reader)?;
        Ok(pending)
    }

    /// Whether all of the output lies at a target that the job has named.
    fn expects(&self, output: &ListedOutput) -> bool {
        let target = &output.label.target;
        let written = target.to_string_lossy();
        self.targets
            .iter()
            .any(|prefix| written.starts_with(prefix))
            && target.strip_prefix("/").is_ok_and(has_only_names)
            && output
                .entries
                .iter()
                .all(|entry| has_only_names(entry.path()))
    }

    /// Moves an unpacked output of `bytes` bytes into place, and returns the message that says so.
    fn place(
        &self,
        pending: Pending,
        label: &StagedOutput,
        bytes: u64,
        work: &Path,
        watch: &Watch<'_>,
    ) -> Attempt<Diagnostic> {
        let target = &label.target;
        if label.delivery.failed_job.is_none() {
            self.unfinished.make_way(target)?;
        }
        let suffix = pending.deliver(&label.delivery, watch)?;
        let fetched = format!(
            "fetched {}{suffix} ({})",
            target.display(),
            Bytes(bytes).rounded()
        );
        if let Some(id) = &label.delivery.failed_job {
            if !suffix.is_empty() {
                let note = format!("it is beside its target, since {id} did not succeed");
                return Ok(Diagnostic::warning(fetched).note(note));
            }
            Unfinished::note_in(work, &target.to_string_lossy(), id);
        }
        Ok(Diagnostic::advice(fetched))
    }
}

/// Opens and locks the log of delivered outputs, and returns it with its text.
fn open_log(path: &Path) -> io::Result<(File, String)> {
    let log = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(path)?;
    let _ = log.lock();
    let text = io::read_to_string(&log)?;
    Ok((log, text))
}

/// Whether the path has no root and no `..`, and so cannot lead out of a directory.
fn has_only_names(path: &Path) -> bool {
    path.components()
        .all(|component| matches!(component, Component::Normal(_)))
}

/// Reports how many of `total` bytes have been read.
struct ProgressReader<'a, 'w, R> {
    input: &'a mut io::Take<R>,
    total: u64,
    watch: &'a Watch<'w>,
}

impl<R: Read> Read for ProgressReader<'_, '_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let _ = self.watch.tick(|| Some(self.total - self.input.limit()));
        self.input.read(buffer)
    }
}
