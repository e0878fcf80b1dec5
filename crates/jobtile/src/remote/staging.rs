//! Staging between the laptop and the cluster. Sources go along with the submission. Results wait in the job's folder
//! as parcels, since nothing there can reach the laptop, until it asks for them.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{IfExists, Piece, Template};
use jobtile_core::location::Location;
use jobtile_core::units::Bytes;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::job::ResolvedJob;
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_runtime::records::client_files::{CONTENT, ClientFiles, LABEL, OUTBOX, StagedOutput};
use jobtile_runtime::transfer::pending::Pending;
use jobtile_runtime::transfer::{Attempt, Fault, Unfinished, Watch};
use serde::{Deserialize, Serialize};

use super::archive::{self, Entry};
use super::{Rpc, SshConnection};
use crate::api::id::JobId;

/// A job's files on the laptop.
#[derive(Clone, Serialize, Deserialize)]
pub struct Staged {
    #[serde(rename = "laptop")]
    client_files: ClientFiles,
    shared_directory: Option<String>,
    pub sources: BTreeSet<PathBuf>,
    /// The sources that are staged to their own place, and so go with the job's folder.
    #[serde(default)]
    pub in_place: BTreeSet<PathBuf>,
    /// What earlier attempts of the job have left at its targets.
    #[serde(default)]
    pub unfinished: Unfinished,
    /// How the results' paths begin. The cluster can have nothing written elsewhere.
    targets: BTreeSet<String>,
}

impl Staged {
    /// Nothing if it stages no file of the laptop's.
    pub fn of(job: &ResolvedJob) -> Result<Option<Self>> {
        let (model, home) = (
            &job.model,
            std::env::var_os("HOME").unwrap_or_default().into(),
        );
        let client_files = ClientFiles {
            folder: files::absolute(".")?,
            home,
            inbox: PathBuf::new(),
        };
        let (mut sources, mut in_place, mut targets) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for (one, remote) in model
            .transfers()
            .filter_map(|one| Some((one, one.remote.as_ref()?)))
        {
            for index in 1..=if remote.placeholders().next().is_some() {
                model.members()
            } else {
                1
            } {
                let is_known = |piece: &&Piece| !matches!(piece, Piece::Placeholder(name) if model.member_value(index, name).is_none());
                let known = Template(remote.0.iter().take_while(is_known).cloned().collect());
                let (Ok(Location::Path(_)), Ok(Location::Path(start))) = (
                    model.fill_for_member(remote, index).parse(),
                    model.fill_for_member(&known, index).parse(),
                ) else {
                    continue;
                };
                let directory = model
                    .directory
                    .as_ref()
                    .map_or(".".into(), |folder| model.fill_for_member(folder, index));
                let own = Path::new(&directory).join(model.fill_for_member(&one.file, index));
                let is_copied_as_it_is = one.replace.is_empty()
                    && one.if_exists != IfExists::Append
                    && !one.delete_after;
                let is_in_place = own.is_relative()
                    && client_files.path(&own.to_string_lossy()) == client_files.path(&start);
                match one.key {
                    jobtile_core::job::Key::StageOut => {
                        _ = targets.insert(client_files.path(&start).to_string_lossy().into())
                    }
                    _ if known == *remote
                        && is_in_place
                        && is_copied_as_it_is
                        && client_files.path(&start).starts_with(&client_files.folder)
                        && client_files.path(&start).exists() =>
                    {
                        in_place.insert(client_files.path(&start));
                    }
                    _ if known == *remote => _ = sources.insert(client_files.path(&start)),
                    _ => {
                        let error = Diagnostic::error(
                            "this file is sent with the job, so its name cannot depend on the run",
                        );
                        return Err(Error::bad_input(
                            error
                                .at(one.span.clone())
                                .hint("for a file on the cluster, begin with cluster:"),
                        ));
                    }
                }
            }
        }
        let shared_directory = job.cluster.shared_directory.clone();
        let is_needed = !sources.is_empty() || !in_place.is_empty() || !targets.is_empty();
        let unfinished = Unfinished::default();
        Ok(is_needed.then_some(Self {
            client_files,
            shared_directory,
            sources,
            in_place,
            unfinished,
            targets,
        }))
    }

    pub fn send(&self, link: &SshConnection, tell: Tell<'_>) -> Result<ClientFiles> {
        let mut entries = Vec::new();
        for source in &self.sources {
            let own = archive::entries(source, source.strip_prefix("/").unwrap_or(source));
            let missing = |error| {
                Diagnostic::error(format!(
                    "cannot stage in {}: {}",
                    source.display(),
                    Fault::from(error)
                ))
            };
            entries.extend(own.map_err(|error| {
                Error::bad_input(
                    missing(error).hint("for a file on the cluster, begin with cluster:"),
                )
            })?);
        }
        let inbox: PathBuf = link
            .call(&Rpc::MakeInbox(self.shared_directory.clone()), tell)
            .result()?;
        archive::upload(Path::new("/"), &entries, &inbox, link, tell)?;
        Ok(ClientFiles {
            inbox,
            ..self.client_files.clone()
        })
    }

    /// `folder` is the job's own in our store.
    fn deliver(
        &self,
        waiting: &Waiting,
        folder: &Path,
        input: &mut dyn Read,
        tell: Tell<'_>,
    ) -> io::Result<Attempt> {
        let (target, mut input) = (
            &waiting.parcel.target,
            input.take(waiting.entries.iter().map(Entry::bytes).sum()),
        );
        let is_plain = |path: &Path| {
            path.components()
                .all(|part| matches!(part, Component::Normal(_)))
        };
        let is_asked_for = self
            .targets
            .iter()
            .any(|start| target.to_string_lossy().starts_with(start))
            && target.strip_prefix("/").is_ok_and(is_plain)
            && waiting.entries.iter().all(|entry| is_plain(entry.path()));
        let (watch, total) = (
            Watch::new(format!("fetching {}", target.display()), None, tell),
            input.limit(),
        );
        watch.total.set(Some(total));
        let pending = if is_asked_for {
            Pending::beside(target, &watch)
        } else {
            Err(Fault::Permanent("the job does not name it".into()))
        };
        let unpacked = pending.and_then(|pending| {
            let progress = |left: u64| _ = watch.tick(|| Some(total - left));
            archive::unpack(
                &pending.path,
                &waiting.entries,
                &mut Counted {
                    input: &mut input,
                    progress: &progress,
                },
            )?;
            Ok(pending)
        });
        io::copy(&mut input, &mut io::sink())?;
        if input.limit() > 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let delivery = &waiting.parcel.delivery;
        let placed = unpacked.and_then(|pending| {
            if delivery.failed_job.is_none() {
                self.unfinished.make_way(target)?;
            }
            pending.deliver(delivery, &watch)
        });
        Ok(placed.map(|suffix| {
            let fetched = format!(
                "fetched {}{suffix} ({})",
                target.display(),
                Bytes(total).rounded()
            );
            let mut message = Diagnostic::advice(&fetched);
            match &delivery.failed_job {
                Some(id) if suffix.is_empty() => {
                    Unfinished::note_in(folder, &target.to_string_lossy(), id)
                }
                Some(id) => {
                    message = Diagnostic::warning(fetched).note(format!(
                        "it is beside its target, since {id} did not succeed"
                    ))
                }
                None => {}
            }
            emit(tell, [message]);
        }))
    }

    /// Brings back the job's parcels, and returns why one stays there, if one does. `folder` is the job's own.
    pub fn fetch(
        &self,
        id: JobId,
        folder: &Path,
        link: &SshConnection,
        tell: Tell<'_>,
    ) -> Result<Option<String>> {
        let record = &folder.join("fetched");
        let noting = || format!("note what has been fetched in {}", record.display());
        let mut log = std::fs::File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(record)
            .context(noting)?;
        let _ = log.lock();
        let delivered = io::read_to_string(&log).context(noting)?;
        let delivered: BTreeSet<&str> = delivered.lines().collect();
        let all: Vec<Waiting> = link.call(&Rpc::ListOutputs(id), tell).result()?;
        let (mut done, due): (Vec<Waiting>, Vec<Waiting>) = all
            .into_iter()
            .partition(|one| delivered.contains(one.name.as_str()));
        let (mut input, mut output) = io::pipe().context(|| "make a pipe".into())?;
        let (call, mut failure) = (Rpc::Fetch(due.clone()), None);
        std::thread::scope(|scope| {
            let fetching = (!due.is_empty()).then(|| {
                scope.spawn(move || {
                    link.logs(&call, [&mut output, &mut io::sink()])
                        .map_err(|error| error.messages().0.clone())
                })
            });
            let received = due.into_iter().try_for_each(|one| {
                match self.deliver(&one, folder, &mut input, tell)? {
                    Ok(()) => writeln!(log, "{}", one.name).map(|()| done.push(one))?,
                    Err(fault) => {
                        _ = failure.get_or_insert(format!(
                            "cannot fetch {}: {fault}",
                            one.parcel.target.display()
                        ))
                    }
                }
                io::Result::Ok(())
            });
            drop(input);
            match fetching.map(|thread| thread.join()) {
                Some(Ok(Err(messages))) => Err(Error::new(crate::ErrorKind::System, messages)),
                _ => received.context(|| format!("fetch the results of {id}")),
            }
        })?;
        let fetched = Rpc::Fetched(done.into_iter().map(|one| one.folder).collect());
        link.call::<()>(&fetched, tell).result().map(|()| failure)
    }
}

struct Counted<'a, R> {
    input: &'a mut io::Take<R>,
    /// It is told how many bytes are left.
    progress: &'a dyn Fn(u64),
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.progress)(self.input.limit());
        self.input.read(buffer)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Waiting {
    name: String,
    folder: PathBuf,
    parcel: StagedOutput,
    entries: Vec<Entry>,
}

/// The parcels of the jobs with these ids and folders.
pub fn waiting(jobs: impl Iterator<Item = (JobId, PathBuf)>) -> Result<Vec<Waiting>> {
    let mut all = Vec::new();
    for (id, work) in jobs {
        let mut folders: Vec<PathBuf> = std::fs::read_dir(work.join(OUTBOX))
            .into_iter()
            .flatten()
            .filter_map(|entry| Some(entry.ok()?.path()))
            .collect();
        folders.sort_by_key(|folder| (folder.as_os_str().len(), folder.clone()));
        for folder in folders {
            let Some(parcel) = files::load(&folder.join(LABEL))? else {
                continue;
            };
            let entries = archive::entries(&folder.join(CONTENT), Path::new(""))
                .context(|| format!("read {}", folder.display()))?;
            all.push(Waiting {
                name: format!("{id} {}", folder.file_name().unwrap_or_default().display()),
                folder,
                parcel,
                entries,
            });
        }
    }
    Ok(all)
}

pub fn write_out(parcels: &[Waiting], out: &mut dyn Write) -> Result<bool> {
    let written = parcels.iter().try_for_each(|one| {
        archive::write_contents(&one.folder.join(CONTENT), &one.entries, out, &|_| {})
    });
    written.context(|| "send the results".into()).map(|()| true)
}
