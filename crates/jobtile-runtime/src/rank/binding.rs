//! The second stage of placement, which runs on each host. The host's first shim binds the host's share of the job to
//! free cores and records that, and the other shims follow the record.

use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::place::RankLocation;

use super::host_constraints::check_host;
use super::offer::{self, Offer, Resources};
use crate::error::{Error, Result, cause};
use crate::message::emit;
use crate::os::claims::Claims;
use crate::os::files::{self, Durability};
use crate::os::machine;
use crate::os::program::to_stderr;
use crate::os::signals::{ORPHANED, PASSED_TERM, SIGTERM, Signals, asks_to_end};
use crate::records::plan::{CHOICE_FILE, Choice, HostRecord, host_file};
use crate::records::run_directory::RunDirectory;
use crate::records::spec::{LaunchSpec, Named, named_file};

const POLL: Duration = Duration::from_millis(100);
/// Two jobs of several hosts may each hold one that the other waits for, so such a job does not wait for ever.
const MAX_WAIT_WITH_OTHER_HOSTS: Duration = Duration::from_secs(600);

/// What has become of a shim's search for cores.
pub enum Settled {
    /// The host's binding, and this process's claims on it if claims work on this host.
    Bound(HostRecord, Option<Claims>),
    /// This signal has asked the run to end while it waited.
    Interrupted(i32),
}

/// Finds the host's binding. The run has been given its share of the allocation, so this waits only where another job
/// is on the same CPUs, or where the free ones do not lie as the job needs them.
pub fn settle(
    directory: &RunDirectory,
    spec: &LaunchSpec,
    location: RankLocation,
    signals: &Signals,
) -> Result<Settled> {
    let mut search = Search {
        directory,
        spec,
        location,
        offer: None,
    };
    let claims = match Claims::open() {
        Ok(claims) => claims,
        Err(error) => return search.without_claims(&error),
    };
    let mut waits_since = None;
    loop {
        let is_chosen = directory.path.join(host_file(location.node)).exists();
        let result = if is_chosen {
            Ok(search.load_or_choose(Some(&claims)))
        } else {
            claims.in_turn(|| search.load_or_choose(Some(&claims)))
        };
        let shortage = match result {
            Ok(Ok(Ok(record))) => return Ok(Settled::Bound(record, Some(claims))),
            Ok(Ok(Err(shortage))) => shortage,
            Ok(Err(error)) => return Err(error),
            Err(error) => return search.without_claims(&error),
        };
        if waits_since.is_none() && location.local_rank == 0 {
            emit(
                &to_stderr,
                [Diagnostic::advice(format!("waiting for {shortage}"))],
            );
        }
        let waited = waits_since.get_or_insert_with(Instant::now).elapsed();
        if spec.numbering.nodes() > 1 && waited > MAX_WAIT_WITH_OTHER_HOSTS {
            let error = Diagnostic::error(format!("the job has waited in vain for {shortage}"))
                .hint("the scheduler has given those to another job too; `exclusive = true` prevents that");
            return Err(Error::system(error));
        }
        if let Some(signal) = request_to_end(directory, signals) {
            return Ok(Settled::Interrupted(signal));
        }
    }
}

/// Sleeps for a moment, and returns the signal if one has asked the run to end.
fn request_to_end(directory: &RunDirectory, signals: &Signals) -> Option<i32> {
    match signals.next(POLL).map(|received| received.signal) {
        Some(ORPHANED | PASSED_TERM) => Some(SIGTERM),
        Some(signal) if asks_to_end(signal) => Some(signal),
        _ => directory
            .posted_signals()
            .into_iter()
            .find(|signal| asks_to_end(*signal)),
    }
}

/// A host's binding, or what it waits for.
type Found = std::result::Result<HostRecord, String>;

struct Search<'a> {
    directory: &'a RunDirectory,
    spec: &'a LaunchSpec,
    location: RankLocation,
    /// Only a shim that has to choose looks at the hardware.
    offer: Option<Offer>,
}

impl Search<'_> {
    fn without_claims(&mut self, error: &std::io::Error) -> Result<Settled> {
        self.warn_unclaimed(error);
        match self.load_or_choose(None)? {
            Ok(record) => Ok(Settled::Bound(record, None)),
            Err(shortage) => Err(Error::system(Diagnostic::error(shortage))),
        }
    }

    /// Reads the host's record, or makes it if this shim is the first, and claims what is in it.
    fn load_or_choose(&mut self, claims: Option<&Claims>) -> Result<Found> {
        let path = self.directory.path.join(host_file(self.location.node));
        let record = match files::load(&path)? {
            Some(record) => record,
            None => match self.choose(claims)? {
                Ok(record) if files::save_first(&path, &record, Durability::Unsynced)? => record,
                Ok(_) => files::require(&path)?,
                Err(shortage) => return Ok(Err(shortage)),
            },
        };
        let host = machine::hostname();
        if record.host != host {
            let message = format!(
                "the launcher has put ranks of one node on both {} and {host}",
                record.host
            );
            let hint = "remove any `launcher_args` that place ranks, or set another `launcher`";
            return Err(Error::system(Diagnostic::error(message).hint(hint)));
        }
        if let Some(claims) = claims
            && let Err(error) = offer::hold(claims, &self.spec.terms, &record)
        {
            self.warn_unclaimed(&error);
        }
        Ok(Ok(record))
    }

    fn choose(&mut self, claims: Option<&Claims>) -> Result<Found> {
        let spec = self.spec;
        if self.offer.is_none() {
            check_host(&spec.constraints, &to_stderr)?;
        }
        let mut own = Resources::default();
        if let Some(choice) = files::load::<Choice>(&self.directory.path.join(CHOICE_FILE))? {
            // `setup` may have changed which GPUs are visible since the supervisor chose.
            if !spec.terms.wants_gpus || choice.gpu_variables == machine::gpu_variables() {
                return Ok(Ok(choice.record));
            }
            own = Resources::of(&choice.record);
        }
        let offer = match &mut self.offer {
            Some(offer) => offer,
            unknown => {
                let named_path = self.directory.path.join(named_file(self.location.node));
                let named: Named = files::load(&named_path)?.unwrap_or_default();
                let run = &spec.runs[self.location.run];
                unknown.insert(Offer::find(run, &named, &spec.terms)?)
            }
        };
        match claims.map(|claims| offer.choose(claims, &own)) {
            Some(Ok(Ok(record))) => Ok(Ok(record)),
            Some(Ok(Err(busy))) => Ok(Err(format!(
                "{} of {}, where other runs hold {busy}",
                offer.need(),
                machine::hostname()
            ))),
            Some(Err(_)) | None => Ok(Ok(offer.regardless_of_others())),
        }
    }

    /// Warns, once for each host, that its cores cannot be claimed.
    fn warn_unclaimed(&self, error: &std::io::Error) {
        if self.location.local_rank != 0 {
            return;
        }
        let message = format!(
            "cores cannot be claimed on {}, so other runs may choose the same: {}",
            machine::hostname(),
            cause(error)
        );
        let hint = "set JOBTILE_LOCK_DIRECTORY to a node-local folder";
        emit(&to_stderr, [Diagnostic::warning(message).hint(hint)]);
    }
}
