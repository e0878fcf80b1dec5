//! The far end: answers one call on standard input.

use std::io::{self, BufRead, Write};
use std::path::Path;

use jobtile_formats::scheduler;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Call, Discovered, Frame, GREETING, Load, Planned, Submitted, Surveyed, archive, staging,
};
use crate::cluster::Cluster;
use crate::error::{Context, Result};
use crate::job::Job;
use crate::message::{Messages, Tell};
use crate::store::{Credentials, Store};
use crate::system::files;

fn send(frame: &impl Serialize, bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    serde_json::to_writer(&mut out, frame)?;
    out.write_all(b"\n")
        .and_then(|()| out.write_all(bytes))
        .and_then(|()| out.flush())
}

struct Log {
    is_stdout: bool,
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        send(
            &Frame::Output {
                is_stdout: self.is_stdout,
                bytes: bytes.len() as u64,
            },
            bytes,
        )
        .map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `name` is that of the store on the other side.
pub fn serve(name: &Path) -> Result<i32> {
    writeln!(io::stdout(), "\n{GREETING}").doing(|| "answer".into())?;
    let mut line = String::new();
    io::stdin()
        .lock()
        .read_line(&mut line)
        .doing(|| "read the call".into())?;
    let call: Call = serde_json::from_str(&line).doing(|| "read the call".into())?;
    let store = Store::open()?.on_behalf_of(name);
    let new_id = if let Call::Submit { id, .. } | Call::Resubmit { id, .. } = &call {
        Some(id.clone())
    } else {
        None
    };
    if new_id.as_ref().is_some_and(|id| store.has(id)) {
        return send(
            &Frame::Done(json!(Submitted::IdInUse(store.last_number()))),
            &[],
        )
        .doing(|| "answer".into())
        .map(|()| 0);
    }
    let inbox = if let Call::Submit { laptop, .. } | Call::Resubmit { laptop, .. } = &call {
        laptop.clone()
    } else {
        None
    };
    let tell = |messages: &Messages| _ = send(&Frame::Said(messages.0.clone()), &[]);
    let frame = answer(&store.giving(new_id.clone()), call, &tell)
        .map(Frame::Done)
        .unwrap_or_else(|error| Frame::Failed {
            kind: error.kind(),
            messages: error.messages().0.clone(),
            is_stored: new_id.is_some_and(|id| store.has(&id)),
        });
    // A job that was stored has taken it along.
    inbox
        .into_iter()
        .for_each(|laptop| _ = std::fs::remove_dir_all(laptop.inbox));
    send(&frame, &[]).doing(|| "answer".into()).map(|()| 0)
}

fn answer(store: &Store, call: Call, tell: Tell<'_>) -> Result<Value> {
    Ok(match call {
        Call::Discover(name) => {
            let found = match name {
                Some(name) => scheduler::named(name).map_or_else(Cluster::local, |scheduler| {
                    Cluster::discover(scheduler, tell)
                })?,
                None => Cluster::here(tell)?,
            };
            let Cluster(cluster) = found.with_facts();
            json!(Discovered {
                cluster: json!(cluster.to_table()),
                load: Load {
                    down: cluster.down,
                    busy: cluster.busy
                }
            })
        }
        Call::Prepare(mirror, unlimited) => json!(mirror.prepare(&unlimited, store, tell)?),
        Call::MakeInbox(shared) => {
            let inbox = store
                .make_shared_as(shared.as_deref())?
                .join(format!("staged-{}", crate::store::token()));
            files::make_private_folder(&inbox)?;
            json!(inbox)
        }
        Call::Receive(folder, entries) => {
            let unpacked = archive::unpack(&folder, &entries, &mut io::stdin().lock());
            json!(unpacked.doing(|| format!("write in {}", folder.display()))?)
        }
        Call::Submit {
            order,
            load,
            directory,
            laptop,
            credentials,
            ..
        } => {
            let mut job = Job {
                laptop,
                ..Credentials::restore(credentials, &order)?
            };
            (job.cluster.down, job.cluster.busy) = (load.down, load.busy);
            store.submit_from(
                &directory.map_or_else(|| files::absolute("."), Ok)?,
                &job,
                None,
                tell,
            )?;
            json!(Submitted::Taken)
        }
        Call::Resubmit {
            old,
            directory,
            laptop,
            ..
        } => {
            store.resubmit_for(&old, laptop, directory, tell)?;
            json!(Submitted::Taken)
        }
        Call::Parcels(id) => json!(store.parcels(&id)?),
        Call::Fetch(parcels) => {
            let mut out = io::BufWriter::with_capacity(1 << 18, Log { is_stdout: true });
            json!(staging::write_out(&parcels, &mut out)? && out.flush().is_ok())
        }
        Call::Fetched(folders) => json!(
            folders
                .iter()
                .for_each(|folder| _ = std::fs::remove_dir_all(folder))
        ),
        Call::Status {
            ids,
            detail,
            overdue,
        } => {
            overdue.iter().try_for_each(|id| store.give_up(id))?;
            let (statuses, failures) = store.survey_those_here(&ids, detail);
            json!(Surveyed { statuses, failures })
        }
        Call::Control(id, control) => json!(store.control(&id, control, tell)?),
        Call::Logs { id, follow } => {
            // Nothing else would end a `logs -f` whose reader has gone while the job is silent.
            std::thread::spawn(|| {
                std::process::exit(io::copy(&mut io::stdin(), &mut io::sink()).is_err().into())
            });
            json!(store.logs(
                &id,
                follow,
                &mut Log { is_stdout: true },
                &mut Log { is_stdout: false }
            )?)
        }
        Call::Plan(id) => {
            let plan = store.plan(&id)?;
            json!(Planned {
                plan: (&plan.model).into(),
                remarks: plan.remarks
            })
        }
        Call::Clean(ids) => {
            let (here, gone): (Vec<String>, Vec<String>) =
                ids.into_iter().partition(|id| store.has(id));
            json!(
                [
                    if here.is_empty() {
                        here
                    } else {
                        store.clean(&here, None, tell)?
                    },
                    gone
                ]
                .concat()
            )
        }
    })
}
