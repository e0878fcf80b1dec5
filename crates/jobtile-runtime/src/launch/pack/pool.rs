//! The members that one process is running: their output, their signals, their time and their records.
//!
//! The process has a single thread, since it forks. It sleeps until a child ends, a pipe fills or a tick is due.

use std::collections::HashMap;
use std::io::PipeWriter;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::place::{Binding, Plan};

use super::member::{Kind, Member};
use super::output::Output;
use super::plain::{Plain, is_plain};
use super::strays::Strays;
use super::supervised::Supervised;
use crate::error::{Context, Result, cause};
use crate::launch::Run;
use crate::launch::clock::{Alarm, Clock};
use crate::launch::directory::make_scratch_directory;
use crate::launch::hosts::RunHosts;
use crate::launch::remote_output::RemoteOutput;
use crate::launch::turn::{self, Grant};
use crate::message::{Messages, Tell, emit};
use crate::meter::OomCounter;
use crate::os::files::{self, Durability};
use crate::os::kernel::{self, ResourceUsage};
use crate::os::signals::{self, ORPHANED, SIGINT, SIGKILL, SIGTERM, SIGURG, Signals, asks_to_end};
use crate::rank::grace::GRACE_TO_END;
use crate::records::credentials::Credentials;
use crate::records::events::{Record, Waiting};
use crate::records::exit::{Cause, ExitRecord};
use crate::records::journal::{JournalWriter, cancellation_file, cancelled_members};
use crate::records::manifest::RunContext;
use crate::records::member_table::MemberTable;
use crate::records::plan::{HostRecord, StoredPlan};
use crate::records::portion::Portion;
use crate::records::run_directory::RunDirectory;
use crate::records::sweep::member_directory;
use crate::records::usage::HostUsage;

/// How often the members' times and memory are looked at.
const TICK: Duration = Duration::from_millis(100);
/// How often the shared directory is looked at, for signals from the head and for cancellations.
const SHARED_POLL: Duration = Duration::from_millis(500);
/// A scheduler that ends a job signals its processes one by one, and may reach a member this long before its worker.
const SIGNAL_LEAD: Duration = Duration::from_secs(5);
/// Each member has two pipes, two logs and its claims open.
const DESCRIPTORS_PER_MEMBER: u64 = 5;

/// Where a sweep keeps its files, and what all its members have in common.
pub struct Setting {
    /// The sweep's directory.
    pub root: PathBuf,
    /// The directory of this start of it.
    pub directory: PathBuf,
    /// Whether the sweep is in the store. If not, its members write to this process's own streams.
    pub is_stored: bool,
    /// The context from which that of each member is made.
    pub context: RunContext,
}

impl Setting {
    /// Stops the workers of a sweep whose head has been killed, and records its end. Under `jobtile run` nothing else
    /// would, since the allocation goes on.
    fn end_without_head(&self) {
        let _ = RunDirectory::existing(&self.directory).post_signal(SIGTERM);
        let _ = std::fs::remove_file(self.directory.join(super::ORDER_FILE));
        if self.is_stored && self.context.is_in_foreground {
            // No member may finish once the sweep has ended, or `resubmit` could run it again.
            std::thread::sleep(4 * SHARED_POLL);
            let _ = std::fs::remove_file(self.root.join(Credentials::FILE));
            let exit = ExitRecord {
                reason: Some("the `jobtile run` that ran it was killed".into()),
                ..ExitRecord::interrupted(SIGKILL)
            };
            let _ = exit.save(&self.root);
        }
    }
}

/// Something that has members to start.
pub trait Feed {
    /// Starts a member if one fits now, and returns whether it did.
    fn start_one(&mut self, pool: &mut Pool<'_>) -> Result<bool>;

    /// Whether it has no more.
    fn is_exhausted(&self) -> bool;

    /// What it waits for, if other runs hold that. Nothing tells this process of their end.
    fn shortage(&self) -> Option<&str> {
        None
    }
}

/// The members that this process has started, and for the head the remote shells of the workers.
pub struct Pool<'a> {
    setting: &'a Setting,
    is_head: bool,
    tell: Tell<'a>,
    signals: Signals,
    strays: Strays,
    clock: Clock,
    journal: JournalWriter,
    /// The head posts signals here for the workers.
    shared: RunDirectory,
    signals_seen: usize,
    /// It stands in for the run directory of every plain member.
    plain_directory: RunDirectory,
    has_hostfile: bool,
    /// It is on this host, and holds the run directories of the other members, once there are any.
    scratch: Option<RunDirectory>,
    members: Vec<Member>,
    /// The hosts of the workers, by the process ids of their remote shells.
    workers: HashMap<i32, String>,
    /// The output of workers that comes through files.
    pub remote_output: RemoteOutput,
    /// Why no more members are started, and since when.
    stop: Option<(ExitRecord, Instant)>,
    /// The members that a signal from elsewhere has ended within [`SIGNAL_LEAD`], each with the time.
    just_killed: Vec<(u32, ExitRecord, Instant)>,
    /// Since when other runs have kept all members from starting, and whether that has been said.
    idle_since: Option<Instant>,
    has_said_why: bool,
    next_tick: Instant,
    next_poll: Instant,
    /// The numbers of the layouts in the journal, by what tells them apart.
    layouts: HashMap<String, usize>,
    oom: OomCounter,
    buffer: Vec<u8>,
}

impl<'a> Pool<'a> {
    /// Takes over this process's signals and children. `number` is 0 for the head, and else that of the worker.
    pub fn new(setting: &'a Setting, number: usize, clock: Clock, tell: Tell<'a>) -> Result<Self> {
        let durability = if setting.is_stored {
            Durability::Synced
        } else {
            Durability::Unsynced
        };
        let plain_directory =
            RunDirectory::existing(&setting.directory.join(format!("host-{number}")));
        let signals = Signals::hold();
        let strays = Strays::adopt(&plain_directory.path, || {
            if number == 0 {
                setting.end_without_head();
            }
        })?;
        Ok(Self {
            setting,
            is_head: number == 0,
            tell,
            signals,
            strays,
            clock,
            journal: JournalWriter::create(&setting.directory, number, durability)?,
            shared: RunDirectory::existing(&setting.directory),
            signals_seen: 0,
            plain_directory,
            has_hostfile: false,
            scratch: None,
            members: Vec::new(),
            workers: HashMap::new(),
            remote_output: RemoteOutput::default(),
            stop: None,
            just_killed: Vec::new(),
            idle_since: None,
            has_said_why: false,
            next_tick: Instant::now(),
            next_poll: Instant::now(),
            layouts: HashMap::new(),
            oom: OomCounter::new(),
            buffer: Output::buffer(),
        })
    }

    /// How many members run.
    pub fn running(&self) -> usize {
        self.members.len()
    }

    /// Whether the sweep has been told to end.
    pub fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    /// What the running members leave of these portions.
    pub fn left_of(&self, mut portions: Vec<Portion>) -> Vec<Portion> {
        for need in self.members.iter().flat_map(|member| &member.need) {
            if let Some(portion) = portions
                .iter_mut()
                .find(|portion| portion.host == need.host)
            {
                portion.subtract(need);
            }
        }
        portions
    }

    /// The context of a member.
    pub fn context_of(&self, index: u32) -> RunContext {
        let setting = self.setting;
        RunContext {
            index: Some(index),
            job_directory: setting
                .is_stored
                .then(|| member_directory(&setting.root, index)),
            ..setting.context.clone()
        }
    }

    /// Starts members as room comes free, until all have ended or the sweep is told to end.
    pub fn run(&mut self, feed: &mut dyn Feed) -> Result<()> {
        let result = self.run_until_error(feed);
        if result.is_err() {
            self.pass_on(SIGTERM);
        }
        result
    }

    fn run_until_error(&mut self, feed: &mut dyn Feed) -> Result<()> {
        let mut timeout = Duration::ZERO;
        loop {
            self.wait(timeout)?;
            let mut has_more = false;
            // Members that end at once could keep this loop from ever looking at signals.
            while !has_more && !self.is_stopping() && feed.start_one(self)? {
                has_more = Instant::now() >= self.next_tick;
            }
            self.journal.sync_if_due()?;
            if self.members.is_empty() && (self.is_stopping() || feed.is_exhausted()) {
                return self.journal.sync();
            }
            self.note_waiting(feed.shortage().filter(|_| self.members.is_empty()));
            timeout = match (has_more, feed.shortage().is_some()) {
                (true, _) => Duration::ZERO,
                (false, true) => turn::POLL,
                (false, false) => TICK,
            };
        }
    }

    /// Says what the sweep waits for, once none of its members has been able to run here for a while.
    fn note_waiting(&mut self, shortage: Option<&str>) {
        let root = &self.setting.root;
        let Some(shortage) = shortage else {
            self.idle_since = None;
            if std::mem::take(&mut self.has_said_why) && self.setting.is_stored {
                let _ = std::fs::remove_file(root.join(Waiting::FILE));
            }
            return;
        };
        if self.has_said_why
            || self.idle_since.get_or_insert_with(Instant::now).elapsed() < SHARED_POLL
        {
            return;
        }
        self.has_said_why = true;
        if self.setting.is_stored {
            let _ = Waiting {
                reason: format!("waits for {shortage}"),
            }
            .save(root);
        }
        if self.setting.context.is_in_foreground {
            emit(
                self.tell,
                [Diagnostic::advice(format!("waiting for {shortage}"))],
            );
        }
    }

    /// Starts the member that `context` names on what it has been granted. If it cannot start, that is its end.
    pub fn start(
        &mut self,
        table: &MemberTable,
        context: RunContext,
        hosts: &RunHosts,
        grant: Grant,
        need: Vec<Portion>,
    ) -> Result<()> {
        let index = context.index.unwrap_or(1);
        if self.setting.is_stored && cancellation_file(&self.setting.root, index).exists() {
            return Ok(());
        }
        self.journal.started(index, grant.plan.hosts())?;
        kernel::allow_descriptors((self.members.len() as u64 + 1) * DESCRIPTORS_PER_MEMBER + 64);
        let start = Instant::now();
        let (mut output, pipes) = match &context.job_directory {
            Some(directory) => {
                let (output, pipes) = Output::open(directory, context.is_in_foreground)
                    .context(|| "make a member's pipes".into())?;
                (Some(output), Some(pipes))
            }
            None => (None, None),
        };
        let exit = match self.spawn(table, context, hosts, &grant, pipes) {
            Ok(Ok(kind)) => {
                self.members
                    .push(Member::new(index, kind, grant, need, output, start));
                return Ok(());
            }
            Ok(Err(exit)) => exit,
            Err(error) => {
                self.say(index, output.as_mut(), error.messages().0.clone());
                ExitRecord::own_failure(error.summary())
            }
        };
        self.say(index, output.as_mut(), exit.report());
        self.record_end(index, exit)
    }

    fn spawn(
        &mut self,
        table: &MemberTable,
        context: RunContext,
        hosts: &RunHosts,
        grant: &Grant,
        pipes: Option<[PipeWriter; 2]>,
    ) -> Result<std::result::Result<Kind, ExitRecord>> {
        let job = table.member(context.index.unwrap_or(1))?;
        let is_plain = context.recording.is_none() && is_plain(&job.model, &grant.plan);
        let Some(record) = grant.record.as_ref().filter(|_| is_plain) else {
            let scratch = self.scratch_for(&context)?;
            let supervised = Supervised::start(&job, context, hosts, grant, scratch, pipes)?;
            return Ok(Ok(Kind::Supervised(supervised)));
        };
        if !self.has_hostfile {
            files::make_directory(&self.plain_directory.path)?;
            let hostfile = self.plain_directory.hostfile();
            files::write(
                &hostfile,
                format!("{}\n", grant.plan.hosts()).as_bytes(),
                Durability::Unsynced,
            )?;
            self.has_hostfile = true;
        }
        let run = Run {
            job: &job,
            context: &context,
            hosts,
            plan: &grant.plan,
            run_directory: &self.plain_directory,
            tell: self.tell,
        };
        Ok(Plain::start(&run, record, pipes)?.map(|plain| Kind::Plain(Box::new(plain))))
    }

    /// The place for a supervised member's files while it runs. Only a member that keeps to this host can have it there.
    fn scratch_for(&mut self, context: &RunContext) -> Result<PathBuf> {
        let name = format!("running-{}", context.index.unwrap_or(1));
        if !context.is_local {
            return Ok(self.setting.directory.join(name));
        }
        let scratch = match &mut self.scratch {
            Some(scratch) => scratch,
            absent => absent.insert(RunDirectory {
                path: make_scratch_directory()?,
                is_temporary: true,
            }),
        };
        Ok(scratch.path.join(name))
    }

    /// Puts messages about a member into its log, and under `jobtile run` tells them with its number.
    fn say(
        &self,
        index: u32,
        output: Option<&mut Output>,
        messages: impl IntoIterator<Item = Diagnostic>,
    ) {
        let messages: Vec<Diagnostic> = messages.into_iter().collect();
        if messages.is_empty() {
            return;
        }
        if self.setting.context.is_in_foreground {
            let note = format!("in member {index}");
            emit(
                self.tell,
                messages.iter().map(|message| message.clone().note(&note)),
            );
        }
        if let Some(output) = output {
            output.add_message(&Messages(messages).render(false));
        }
    }

    /// Records the end of a member.
    pub fn record_end(&mut self, index: u32, exit: ExitRecord) -> Result<()> {
        self.journal.ended(index, exit)
    }

    /// Starts the remote shell of a worker. The others take on the members of one that fails.
    pub fn start_worker(&mut self, command: &mut Command, host: &str) {
        match signals::tie(command.process_group(0), SIGTERM).spawn() {
            Ok(child) => {
                self.workers.insert(child.id() as i32, host.into());
            }
            Err(error) => {
                let message = format!("cannot start the worker on {host}: {}", cause(&error));
                emit(self.tell, [Diagnostic::warning(message)]);
            }
        }
    }

    /// Returns when the workers have ended, or have long been told to.
    pub fn wait_for_workers(&mut self) -> Result<()> {
        while !self.workers.is_empty() {
            if self
                .stop
                .as_ref()
                .is_some_and(|(_, since)| since.elapsed() > 4 * GRACE_TO_END)
            {
                break;
            }
            self.wait(TICK)?;
        }
        Ok(())
    }

    /// Returns why the sweep was ended from outside, if it was.
    pub fn finish(mut self) -> Result<Option<ExitRecord>> {
        self.remote_output.copy_rest();
        self.journal.sync()?;
        Ok(self.stop.take().map(|(exit, _)| exit))
    }

    /// Sleeps until something happens, and deals with all that has.
    fn wait(&mut self, timeout: Duration) -> Result<()> {
        let mut pipes = Vec::new();
        let mut owners = Vec::new();
        for (position, member) in self.members.iter().enumerate() {
            for (stream, pipe) in member.output.iter().flat_map(Output::pipes) {
                pipes.push(pipe);
                owners.push((position, stream));
            }
        }
        let ready = self
            .clock
            .sleep(timeout, |timeout| self.signals.wait_with(&pipes, timeout));
        for number in ready.context(|| "wait for the members".into())? {
            let (position, stream) = owners[number];
            if let Some(output) = &mut self.members[position].output {
                output.copy(stream, &mut self.buffer);
            }
        }
        // A scheduler signals every process at once, and a member's death must not be taken for its own failure.
        while let Some(received) = self.signals.next(Duration::ZERO) {
            self.handle_signal(received.signal, received.is_from_terminal);
        }
        while let Some((id, status, counted)) = kernel::reap_with_usage() {
            self.note_end(id, status, &counted);
        }
        let now = Instant::now();
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.tick(now);
        }
        self.retire_ended(now)?;
        self.revise_killed(now)
    }

    fn handle_signal(&mut self, signal: i32, is_from_terminal: bool) {
        let signal = match signal {
            SIGURG => return,
            ORPHANED => SIGTERM,
            signal => signal,
        };
        if signal == SIGINT && is_from_terminal && self.is_stopping() {
            // A second Ctrl-C does not wait. A supervisor's ranks die with it.
            for member in &mut self.members {
                member.signal(SIGKILL);
            }
            self.workers.clear();
        } else if asks_to_end(signal) {
            self.stop(signal, ExitRecord::interrupted(signal));
        } else {
            self.pass_on(signal);
        }
    }

    fn stop(&mut self, signal: i32, exit: ExitRecord) {
        if self.stop.is_none() {
            self.stop = Some((exit, Instant::now()));
            self.pass_on(signal);
        }
    }

    fn pass_on(&mut self, signal: i32) {
        for member in &mut self.members {
            member.signal(signal);
        }
        if !self.workers.is_empty() {
            let _ = self.shared.post_signal(signal);
        }
    }

    fn note_end(&mut self, id: i32, status: ExitStatus, counted: &ResourceUsage) {
        if let Some(host) = self.workers.remove(&id)
            && let Some(reason) = ExitRecord::of(status, &format!("the worker on {host}")).reason
            && !self.is_stopping()
        {
            emit(self.tell, [Diagnostic::warning(reason)]);
        }
        let mut members = self.members.iter_mut();
        if let Some(member) =
            members.find(|member| member.process() == id && !member.has_process_ended())
        {
            member.note_end(status, counted, &self.oom);
        }
    }

    fn tick(&mut self, now: Instant) {
        match self.clock.take_due_alarm() {
            Some(Alarm::Limit) => {
                let reason = Some("the time limit of the sweep's allocation was reached".into());
                self.stop(
                    SIGTERM,
                    ExitRecord {
                        reason,
                        ..ExitRecord::out_of_time(None)
                    },
                );
            }
            Some(Alarm::Cancellation) => self.stop(SIGTERM, ExitRecord::interrupted(SIGTERM)),
            Some(Alarm::Warning(_) | Alarm::Hang) | None => {}
        }
        for position in 0..self.members.len() {
            if self.members[position].tick(now) {
                self.publish_usage(position);
            }
        }
        if now >= self.next_poll {
            self.next_poll = now + SHARED_POLL;
            self.oom.sample();
            self.remote_output.copy_lines();
            self.poll_shared_directory();
            if !self.setting.context.allocation_id.is_empty() {
                self.members.iter_mut().for_each(Member::limit_memory);
            }
        }
    }

    fn poll_shared_directory(&mut self) {
        if !self.is_head {
            // Opening the directory makes NFS ask its server whether the file is there by now.
            let _ = std::fs::File::open(&self.shared.path);
            for signal in self
                .shared
                .posted_signals()
                .into_iter()
                .skip(self.signals_seen)
            {
                self.signals_seen += 1;
                self.handle_signal(signal, false);
            }
        }
        if !self.setting.is_stored || self.members.is_empty() {
            return;
        }
        let cancelled = cancelled_members(&self.setting.root);
        for member in &mut self.members {
            if !member.is_cancelled && cancelled.contains(&member.index) {
                member.is_cancelled = true;
                member.signal(SIGTERM);
            }
        }
    }

    fn retire_ended(&mut self, now: Instant) -> Result<()> {
        if !self.members.iter().any(Member::has_process_ended) {
            return Ok(());
        }
        let is_own = |id| {
            self.workers.contains_key(&id)
                || self.members.iter().any(|member| member.process() == id)
        };
        self.strays.update(is_own);
        let is_stopping = self.is_stopping();
        for position in (0..self.members.len()).rev() {
            let Some(exit) =
                self.members[position].end(now, &self.strays, is_stopping, &mut self.buffer)
            else {
                continue;
            };
            self.publish_usage(position);
            let mut member = self.members.swap_remove(position);
            if exit.cause != Cause::Interrupted {
                self.say(member.index, member.output.as_mut(), exit.report());
            }
            if let Kind::Supervised(supervised) = &member.kind
                && self.setting.is_stored
                && exit.cause != Cause::Interrupted
                && !exit.has_succeeded()
            {
                supervised.keep_commands(&member_directory(&self.setting.root, member.index));
            }
            let is_killed = [SIGTERM, SIGKILL]
                .iter()
                .any(|signal| exit.code == 128 + signal);
            if is_killed
                && exit.cause == Cause::Program
                && member.overrun.is_none()
                && !member.is_cancelled
            {
                self.just_killed.push((member.index, exit.clone(), now));
            }
            self.journal.ended(member.index, exit)?;
        }
        Ok(())
    }

    /// Once the sweep is told to end, takes back the failures that were only the beginning of that. A job that is
    /// requeued then runs those members again.
    fn revise_killed(&mut self, now: Instant) -> Result<()> {
        self.just_killed
            .retain(|(_, _, time)| now - *time < SIGNAL_LEAD);
        if self.is_stopping() {
            for (index, exit, _) in std::mem::take(&mut self.just_killed) {
                self.journal.ended(
                    index,
                    ExitRecord {
                        cause: Cause::Interrupted,
                        ..exit
                    },
                )?;
            }
        }
        Ok(())
    }

    /// Puts a member's latest figures into the journal.
    fn publish_usage(&mut self, position: usize) {
        if !self.setting.is_stored {
            return;
        }
        let member = &self.members[position];
        let mut runs = Vec::new();
        match (&member.kind, &member.grant.record) {
            (Kind::Plain(plain), Some(record)) => {
                let plan = &member.grant.plan;
                let Binding { cpus, ranks } = &record.binding;
                let key = format!("{:?} {cpus} {ranks:?}", plan.runs[0].share);
                let number = self
                    .layouts
                    .entry(key)
                    .or_insert_with(|| self.journal.layout(as_bound(plan, record)));
                let ranks = plain
                    .meter
                    .iter()
                    .map(|meter| meter.usage().clone())
                    .collect();
                runs.push((
                    *number,
                    vec![HostUsage {
                        ranks,
                        ..HostUsage::default()
                    }],
                ));
            }
            (Kind::Supervised(supervised), _) => {
                for (plan, usage) in supervised.runs() {
                    let key = serde_json::to_string(&plan).unwrap_or_default();
                    let number = self
                        .layouts
                        .entry(key)
                        .or_insert_with(|| self.journal.layout(plan));
                    runs.push((*number, usage));
                }
            }
            (Kind::Plain(_), None) => {}
        }
        if member.overrun.is_some()
            && let Some((_, usage)) = runs.last_mut()
            && let Some(rank) = usage
                .iter_mut()
                .flat_map(|host| &mut host.ranks)
                .max_by_key(|rank| rank.peak_memory_bytes)
        {
            rank.is_out_of_memory = true;
        }
        if !runs.is_empty() {
            self.journal.usage(member.index, runs);
        }
    }
}

/// A plan of one host, with the binding that the host has given it.
fn as_bound(plan: &Plan, record: &HostRecord) -> StoredPlan {
    let mut plan = plan.clone();
    let run = &mut plan.runs[0];
    run.topology = record.machine.clone();
    run.machine = record.machine.clone();
    run.binding = record.binding.clone();
    (&plan).into()
}
