//! Answers one call from the standard input. This is the remote end of an ssh connection.

use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::{fs, process, thread};

use jobtile_core::cluster::SchedulerName;
use jobtile_runtime::cluster::with_facts;
use jobtile_runtime::error::{Context, Result};
use jobtile_runtime::message::{Messages, Tell};
use jobtile_runtime::os::digest::token;
use jobtile_runtime::os::files;
use jobtile_runtime::records::credentials::Credentials;
use jobtile_runtime::records::manifest::{self, JobManifest, RunContext};
use serde_json::{Value, json};

use crate::api::cluster::Cluster;
use crate::api::id::JobId;
use crate::api::job::Job;
use crate::api::poll::Detail;
use crate::remote::mirror::{ActiveJob, JobsOnCluster, SubmitDirectory};
use crate::remote::{
    Discovered, Frame, GREETING, Load, Planned, Polled, Rpc, Submitted, archive, staging,
};
use crate::store::Store;
use crate::store::local::{resubmit, submit};
use crate::store::poll::{self, Poller};

/// Writes a frame as one line, and then the raw bytes that it announces.
fn send(frame: &Frame, bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    serde_json::to_writer(&mut out, frame)?;
    out.write_all(b"\n")?;
    out.write_all(bytes)?;
    out.flush()
}

/// Sends what is written to it as frames of one of the client's two streams.
struct Output {
    is_stdout: bool,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let frame = Frame::Output {
            is_stdout: self.is_stdout,
            bytes: bytes.len() as u64,
        };
        send(&frame, bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Answers the call. `client` is the name of the client's store.
pub fn serve(client: &Path) -> Result<i32> {
    writeln!(io::stdout(), "\n{GREETING}").context(|| "answer".into())?;
    let mut line = String::new();
    io::stdin()
        .lock()
        .read_line(&mut line)
        .context(|| "read the call".into())?;
    let rpc: Rpc = serde_json::from_str(&line).context(|| "read the call".into())?;

    let store = Store {
        directory: Store::open()?.directory.on_behalf_of(client),
    };
    let frame = match &rpc {
        Rpc::Submit {
            id, client_files, ..
        }
        | Rpc::Resubmit {
            id, client_files, ..
        } => {
            let inbox = client_files.as_ref().map(|files| files.inbox.clone());
            answer_submission(store, *id, inbox, rpc)
        }
        _ => final_frame(answer(&store, rpc, &relay), false),
    };
    send(&frame, &[]).context(|| "answer".into())?;
    Ok(0)
}

/// Hands warnings and notes to the client.
fn relay(messages: &Messages) {
    let _ = send(&Frame::Messages(messages.0.clone()), &[]);
}

fn final_frame(result: Result<Value>, is_stored: bool) -> Frame {
    match result {
        Ok(value) => Frame::Done(value),
        Err(error) => Frame::Failed {
            kind: error.kind(),
            messages: error.messages().0.clone(),
            is_stored,
        },
    }
}

/// Answers a call that makes a job under the id that the client has chosen. `inbox` holds the files
/// that came with it.
fn answer_submission(mut store: Store, id: JobId, inbox: Option<PathBuf>, rpc: Rpc) -> Frame {
    if store.directory.has(id) {
        return Frame::Done(json!(Submitted::IdInUse(store.directory.last_number())));
    }
    store.directory.given_id = Some(id);
    let result = answer(&store, rpc, &relay);
    // A job that was stored has moved the files into its own directory, so this removes only
    // those of one that was not.
    if let Some(inbox) = inbox {
        let _ = fs::remove_dir_all(inbox);
    }
    final_frame(result, store.directory.has(id))
}

fn answer(store: &Store, rpc: Rpc, tell: Tell<'_>) -> Result<Value> {
    let home = &store.directory.home;
    match rpc {
        Rpc::Discover(name) => Ok(json!(discover(name, tell)?)),
        Rpc::Prepare(mirror, unlimited) => {
            Ok(json!(mirror.prepare(&unlimited, home, store, tell)?))
        }
        Rpc::MakeInbox(shared) => {
            let inbox = home
                .make_shared_as(shared.as_deref())?
                .join(format!("staged-{}", token()));
            files::make_private_directory(&inbox)?;
            Ok(json!(inbox))
        }
        Rpc::Receive(directory, entries) => {
            archive::unpack(&directory, &entries, &mut io::stdin().lock())
                .context(|| format!("write in {}", directory.display()))?;
            Ok(Value::Null)
        }
        Rpc::Submit {
            manifest,
            load,
            directory,
            client_files,
            credentials,
            ..
        } => {
            let mut job = Job::from_manifest(&manifest)?;
            job.resolved = Credentials::restore(credentials, job.resolved)?;
            job.resolved.cluster.down = load.down;
            job.resolved.cluster.busy = load.busy;
            let mut context = RunContext {
                client_files,
                ..RunContext::new(false)?
            };
            if let Some(directory) = directory {
                context.directory = directory;
            }
            submit::submit(store, &job, context, None, tell)?;
            Ok(json!(Submitted::Taken))
        }
        Rpc::Resubmit {
            old,
            set,
            directory,
            client_files,
            ..
        } => {
            let old = store.directory.job(&old.to_string())?;
            resubmit::resubmit(store, &old, &set, client_files, directory, tell)?;
            Ok(json!(Submitted::Taken))
        }
        Rpc::ListOutputs(id) => {
            let job = store.directory.job(&id.to_string())?;
            let mut outputs = Vec::new();
            for member in job.members_with_files() {
                outputs.extend(staging::list_outputs(member.id, &member.record.work)?);
            }
            outputs.extend(staging::list_outputs(job.id, &job.record.work)?);
            Ok(json!(outputs))
        }
        Rpc::Fetch(outputs) => {
            let mut out = io::BufWriter::with_capacity(1 << 18, Output { is_stdout: true });
            staging::write_outputs(&outputs, &mut out)?;
            Ok(json!(out.flush().is_ok()))
        }
        Rpc::Fetched(directories) => {
            for directory in directories {
                let _ = fs::remove_dir_all(directory);
            }
            Ok(Value::Null)
        }
        Rpc::Status {
            ids,
            detail,
            overdue,
        } => {
            for id in overdue {
                store.directory.give_up(id)?;
            }
            Ok(json!(poll_arrived(store, &ids, detail)))
        }
        Rpc::Control(id, control) => {
            store.control(&id.to_string(), control, tell)?;
            Ok(Value::Null)
        }
        Rpc::Logs { id, follow } => {
            exit_with_the_client();
            let has_started = store.logs(
                &id.to_string(),
                follow,
                &mut Output { is_stdout: true },
                &mut Output { is_stdout: false },
            )?;
            Ok(json!(has_started))
        }
        Rpc::Plan(id) => {
            let plan = store.plan(&id.to_string())?;
            Ok(json!(Planned {
                plan: (&plan.model).into(),
                remarks: plan.remarks
            }))
        }
        Rpc::Report(id) => Ok(json!(store.report(&id, tell)?)),
        Rpc::Cure(id) => Ok(json!(store.cure(&id.to_string())?)),
        Rpc::Clean(ids) => Ok(json!(clean(store, ids, tell)?)),
    }
}

fn discover(name: Option<SchedulerName>, tell: Tell<'_>) -> Result<Discovered> {
    let Cluster(found) = match name {
        Some(name) => Cluster::of_scheduler(name, tell)?,
        None => Cluster::here(tell)?,
    };
    let cluster = with_facts(found);
    Ok(Discovered {
        cluster: json!(cluster.to_table()),
        load: Load {
            down: cluster.down,
            busy: cluster.busy,
        },
    })
}

/// The states of those of the jobs that have arrived.
fn poll_arrived(store: &Store, ids: &[JobId], detail: Detail) -> Polled {
    let mut has_arrived = Vec::new();
    let mut entries = Vec::new();
    for id in ids {
        let entry = store.directory.entry(&id.to_string());
        has_arrived.push(entry.is_ok());
        if let Ok(entry) = entry {
            entries.push(entry);
        }
    }
    let poll = Poller::new(store).poll(&entries, detail, &|_| {});
    let mut found = poll.statuses.into_iter();
    let mut statuses = Vec::new();
    for has_arrived in has_arrived {
        statuses.push(if has_arrived { found.next() } else { None });
    }
    Polled {
        statuses,
        failures: poll.failures,
    }
}

/// Ends this process when the client closes its input. Nothing else would end a `logs -f` whose
/// reader has gone while the job is silent.
fn exit_with_the_client() {
    thread::spawn(|| {
        let drained = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(if drained.is_ok() { 0 } else { 1 })
    });
}

/// Returns the ids of the jobs that are gone now, whether or not they were here.
fn clean(store: &Store, ids: Vec<String>, tell: Tell<'_>) -> Result<Vec<String>> {
    let (present, absent): (Vec<String>, Vec<String>) = ids
        .into_iter()
        .partition(|id| store.directory.whole_id(id).is_ok());
    if present.is_empty() {
        return Ok(absent);
    }
    let mut removed = store.clean(&present, None, tell)?;
    removed.extend(absent);
    Ok(removed)
}

impl JobsOnCluster for Store {
    fn submitted_from(&self, id: &str) -> Option<SubmitDirectory> {
        let job = self.directory.job(id).ok()?;
        let manifest: JobManifest = files::load(&job.root().join(manifest::FILE)).ok()??;
        Some(SubmitDirectory {
            path: manifest.context.directory,
            is_in_use: job.ended().is_none(),
        })
    }

    fn active_jobs(&self) -> Vec<ActiveJob> {
        let mut active = Vec::new();
        for status in poll::all(self, &|_| {}).statuses {
            if !status.state.has_ended()
                && let Some(directory) = self.submitted_from(&status.id)
                && let Ok(job) = self.directory.job(&status.id)
            {
                active.push(ActiveJob {
                    id: status.id,
                    directory: directory.path,
                    submitted: job.record.created,
                });
            }
        }
        active
    }
}
