//! Stage-in before the ranks start, and stage-out and deletion after they end. All of it happens on the first host.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{IfExists, Key, Status, Transfer};
use jobtile_core::location::{self, Location};
use jobtile_core::units::Bytes;
use jobtile_formats::scheduler::answer_site::transfer_to;

use super::Running;
use super::ending::{Cause, Ending};
use crate::far::staging::Parcel;
use crate::message::say;
use crate::system::files::{self, Keep};
use crate::system::signals::Signals;
use crate::transfer::local::{self, Pending};
use crate::transfer::{Attempt, Fault, Remote, Watch};

/// The longest token that fits wins, and what has been put in is not searched again.
fn replace_tokens(path: &Path, mut tokens: Vec<(&str, String)>) -> std::io::Result<()> {
    tokens.sort_by_key(|(token, _)| std::cmp::Reverse(token.len()));
    let (old, permissions, mut new) = (std::fs::read(path)?, path.metadata()?.permissions(), Vec::new());
    let mut rest = &old[..];
    while let [first, after @ ..] = rest {
        let found = tokens.iter().find(|(token, _)| rest.starts_with(token.as_bytes()));
        new.extend(found.map_or(std::slice::from_ref(first), |(_, value)| value.as_bytes()));
        rest = found.map_or(after, |(token, _)| &rest[token.len()..]);
    }
    std::fs::remove_file(path)
        .and_then(|()| std::fs::write(path, new))
        .and_then(|()| std::fs::set_permissions(path, permissions))
}

impl Running<'_> {
    fn own_end(&self, one: &Transfer) -> PathBuf {
        local::below(&self.directory().join(files::with_home(&self.fill(&one.file))), Path::new(""))
    }

    /// Nothing for a file that is only deleted.
    fn far_end(&self, one: &Transfer) -> Attempt<Option<Location>> {
        one.far
            .as_ref()
            .map(|far| self.fill(far).parse())
            .transpose()
            .map_err(|mistake| Fault::Lasting(format!("it {mistake}")))
    }

    fn is_skipped(&self, one: &Transfer) -> bool {
        let is_refused = |place| transfer_to(&place, one, &self.job.model, &self.job.cluster).0 == Status::Refused;
        self.job.waives(&one.name) && self.far_end(one).map_or(true, |place| place.is_some_and(is_refused))
    }

    /// The far end, if this host can open it.
    fn far_path(&self, place: &Location) -> Option<PathBuf> {
        match (place, &self.setting.laptop) {
            (Location::Path(path), Some(laptop)) => Some(laptop.copy_of(path)),
            (Location::Path(path) | Location::OnCluster(path), _) => {
                Some(self.setting.directory.join(files::with_home(path)))
            }
            _ => None,
        }
    }

    fn remote<'a>(&'a self, one: &Transfer, place: &'a Location) -> Attempt<Remote<'a>> {
        let stored = self.job.model.draft.credentials.get(&one.name).map(String::as_str);
        let remote = Remote::to(place, &self.job.cluster.transfers, one.key == Key::StageIn, stored);
        remote.ok_or(Fault::Lasting("the cluster file names no command for it".into()))
    }

    /// It outlasts an attempt, so that a job that is started again skips what is done.
    fn done_mark(&self, one: &Transfer) -> Option<PathBuf> {
        self.setting
            .job_folder
            .as_ref()
            .filter(|_| !self.setting.is_nested)
            .map(|folder| folder.join(format!("{}.done", one.name)))
    }

    /// Whether the two ends are one file, which then needs no copy and must not be deleted.
    fn is_in_place(&self, one: &Transfer) -> bool {
        let far = self.far_end(one).ok().flatten().and_then(|place| self.far_path(&place));
        far.is_some_and(|far| local::is_same_file(&far, &self.own_end(one)))
    }

    fn copy_in(&self, one: &Transfer, watch: &Watch<'_>) -> Attempt {
        let (target, place) = (self.own_end(one), self.far_end(one)?.ok_or(Fault::Missing)?);
        if self.is_in_place(one) {
            let harm = Fault::Lasting(
                "it would change its own source; give `to` another name, or the job a `directory`".into(),
            );
            return if one.replace.is_empty() && one.if_exists != IfExists::Append { Ok(()) } else { Err(harm) };
        }
        let pending = Pending::beside(&target)?;
        watch.with_retries(|| {
            local::remove(&pending.path)?;
            self.far_path(&place).map_or_else(
                || self.remote(one, &place)?.get(&pending.path, watch),
                |source| local::duplicate(&source, &pending.path, watch),
            )
        })?;
        if !one.replace.is_empty() {
            replace_tokens(
                &pending.path,
                one.replace.iter().map(|(token, new)| (token.as_str(), self.fill(new))).collect(),
            )?;
        }
        if self.programs().any(|program| program == target) && pending.path.is_file() {
            let mode = pending.path.metadata()?.permissions().mode();
            std::fs::set_permissions(&pending.path, std::fs::Permissions::from_mode(mode | 0o100))?;
        }
        // On the laptop the two ends are one file, so what is here is only an earlier copy of it.
        let is_a_copy = matches!((&place, &self.setting.laptop), (Location::Path(path), Some(laptop))
            if target.strip_prefix(&self.setting.directory).is_ok_and(|own| laptop.path(path) == laptop.path(&own.to_string_lossy())));
        let may_be_shared = self.setting.index.is_some() || self.setting.is_sent_again;
        match pending.put_in_place(if is_a_copy { IfExists::Overwrite } else { one.if_exists }) {
            Err(Fault::Exists) if may_be_shared && local::holds(&target, &pending.path) => Ok(()),
            other => other,
        }
    }

    fn copy_out(&self, one: &Transfer, watch: &Watch<'_>) -> Attempt {
        let (source, place) = (self.own_end(one), self.far_end(one)?.ok_or(Fault::Missing)?);
        let was_sent = self.done_mark(one).is_some_and(|mark| mark.exists()) && one.if_exists == IfExists::Fail;
        let if_exists = if was_sent { IfExists::Overwrite } else { one.if_exists };
        watch.total.set(Some(local::size(&source)));
        match (&place, self.setting.laptop.as_ref().zip(self.setting.job_folder.as_ref()), self.far_path(&place)) {
            _ if !source.exists() => Err(Fault::Missing),
            (Location::Path(path), Some((laptop, folder)), _) => {
                Parcel { target: laptop.path(path), if_exists }.pack(&source, folder, &one.name, watch)
            }
            _ if self.is_in_place(one) => Ok(()),
            (_, _, Some(target)) => watch.with_retries(|| local::copy(&source, &target, if_exists, watch)),
            (_, _, None) => self.remote(one, &place)?.put(&source, if_exists, watch),
        }
    }

    fn programs(&self) -> impl Iterator<Item = PathBuf> {
        self.job.model.commands.iter().flatten().map(|words| self.directory().join(self.fill(&words[0])))
    }

    /// A program that was staged in is the one that runs, even if it is named without a folder.
    pub(super) fn staged_program(&self, name: &str) -> Option<PathBuf> {
        let path = self.directory().join(name);
        self.job.model.stage_in.iter().any(|one| self.own_end(one) == path && !self.is_skipped(one)).then_some(path)
    }

    /// Tells what was copied, or why not. The error is the job's end.
    fn transfer(&self, one: &Transfer, signals: &Signals) -> Result<(), Ending> {
        let is_in = one.key == Key::StageIn;
        let (file, far) =
            (self.fill(&one.file), one.far.as_ref().map(|far| location::shown(&self.fill(far))).unwrap_or_default());
        let what = if is_in { format!("in {file} from {far}") } else { format!("out {file} to {far}") };
        let mut watch = Watch::new(format!("staging {what}"), Some(signals), self.tell);
        watch.outlasts_signals = !is_in;
        match if is_in { self.copy_in(one, &watch) } else { self.copy_out(one, &watch) } {
            Ok(()) => {
                let size = Bytes(local::size(&self.own_end(one))).rounded();
                say(self.tell, [Diagnostic::advice(format!("staged {what} ({size})"))]);
                self.done_mark(one).into_iter().for_each(|mark| _ = files::write(&mark, b"", Keep::ForNow));
                Ok(())
            }
            Err(fault) => {
                let (reason, own) = (format!("cannot stage {what}: {fault}"), self.own_end(one));
                let kept = (!is_in && own.exists()).then(|| format!("it is kept as {}", own.display()));
                say(
                    self.tell,
                    [kept.into_iter().fold(Diagnostic::error(&reason).at(one.span.clone()), Diagnostic::note)],
                );
                Err(if let Fault::Interrupted(signal) = fault {
                    Ending::interrupted(signal)
                } else {
                    Ending::own_failure(reason)
                })
            }
        }
    }

    pub(super) fn stage_in(&self) -> Result<(), Ending> {
        let all: Vec<&Transfer> = self.job.model.stage_in.iter().filter(|one| !self.is_skipped(one)).collect();
        let Some(signals) = (!all.is_empty()).then(Signals::hold) else { return Ok(()) };
        for (position, one) in all.iter().enumerate() {
            if !(self.done_mark(one).is_some_and(|mark| mark.exists()) && self.own_end(one).exists()) {
                self.transfer(one, &signals).inspect_err(|_| self.delete(&all[..position], &[]))?;
            }
        }
        Ok(())
    }

    /// The job's end, which a failed transfer changes only if the ranks succeeded.
    pub(super) fn stage_out(&self, ending: Ending) -> Ending {
        let job = &self.job.model;
        let Some(signals) = job.transfers().next().map(|_| Signals::hold()) else { return ending };
        let is_cancelled = self.setting.job_folder.as_deref().is_none_or(crate::store::batch::is_cancelled);
        if job.requeue && ending.cause == Cause::Interrupted && !is_cancelled {
            say(
                self.tell,
                [Diagnostic::advice("the job may be started again, so nothing is staged out or deleted yet")],
            );
            return ending;
        }
        let (mut failure, mut kept) = (None::<Ending>, Vec::new());
        for one in job.stage_out.iter().filter(|one| one.far.is_some()) {
            let is_stopped = failure.as_ref().is_some_and(|failure| failure.cause == Cause::Interrupted);
            match (!is_stopped && !self.is_skipped(one)).then(|| self.transfer(one, &signals)) {
                Some(Ok(())) => kept.extend(self.far_end(one).ok().flatten().and_then(|place| self.far_path(&place))),
                other => {
                    kept.push(self.own_end(one));
                    let own = other.and_then(Result::err);
                    failure = own.clone().filter(|own| own.cause == Cause::Interrupted).or(failure).or(own);
                }
            }
        }
        self.delete(&job.transfers().filter(|one| !self.is_skipped(one)).collect::<Vec<_>>(), &kept);
        failure.filter(|_| ending.code == 0).unwrap_or(ending)
    }

    /// Nothing is deleted that holds, or lies within, one of `kept`.
    fn delete(&self, transfers: &[&Transfer], kept: &[PathBuf]) {
        let real = |path: &Path| path.canonicalize().unwrap_or(path.into());
        let sources = self.job.model.stage_in.iter().filter_map(|one| self.far_path(&self.far_end(one).ok()??));
        let kept: Vec<PathBuf> = kept.iter().cloned().chain(sources).map(|path| real(&path)).collect();
        for path in transfers.iter().filter(|one| one.delete_after).map(|one| self.own_end(one)) {
            let own = real(&path);
            if !real(&self.directory()).starts_with(&own)
                && !kept.iter().any(|kept| kept.starts_with(&own) || own.starts_with(kept))
            {
                let failed = local::remove(&path).err();
                say(
                    self.tell,
                    failed.map(|error| {
                        Diagnostic::warning(format!("cannot delete {}: {}", path.display(), Fault::from(error)))
                    }),
                );
            }
        }
    }
}
