//! Runs the members of a sweep side by side, in one allocation or on this machine.
//!
//! The process that has started the sweep is its head. It first runs the members that need several hosts, or the
//! scheduler's own launcher. It then starts one worker on each other host, through the scheduler's remote shell, and
//! is the worker of its own. The workers divide the other members among them through the sweep's directory.

mod allotment;
pub mod foreground;
mod member;
mod output;
mod plain;
mod pool;
mod spanning;
mod strays;
mod supervised;
mod worker;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Launcher;
use jobtile_core::place::Plan;
use jobtile_core::words::count;
use jobtile_formats::secrets::suggests_secret;
use serde::{Deserialize, Serialize};

use self::pool::{Pool, Setting};
use self::spanning::SpanningMembers;
use self::worker::{Assignment, Shape, Worker};
use super::clock::Clock;
use super::follow_batch_job;
use super::hosts::RunHosts;
use crate::error::{Context, Error, Result};
use crate::hidden_command::HiddenCommand;
use crate::job::ResolvedJob;
use crate::message::{Tell, emit};
use crate::os::files::{self, Durability};
use crate::os::machine::is_this_host;
use crate::os::program::{own_program, pinned_program, to_stderr};
use crate::os::{signals, transcript, world};
use crate::records::environment::belongs_to_host;
use crate::records::exit::ExitRecord;
use crate::records::home::Home;
use crate::records::journal::{self, Journal};
use crate::records::manifest::{JobManifest, RunContext};
use crate::records::member_table::{MemberTable, load_manifest};
use crate::records::portion::Portion;
use crate::records::spec::Named;

/// What the head tells the workers on other hosts. It holds the environment, so it is removed when they have ended.
const ORDER_FILE: &str = "workers.json";
/// The argument with which a worker says that it has taken over the head's environment.
const HAS_ENVIRONMENT: &str = "ready";

#[derive(Serialize, Deserialize)]
struct Order {
    /// The cluster with the allocation's hosts, and the members' context.
    manifest: JobManifest,
    root: PathBuf,
    is_stored: bool,
    variables: Vec<(OsString, OsString)>,
    shapes: Vec<Shape>,
    assignments: Vec<Assignment>,
}

/// Runs the members of the sweep that is stored in `root`, except those that an earlier start of it has finished.
pub(super) fn run_stored(
    root: &Path,
    table: &MemberTable,
    indices: impl Iterator<Item = u32>,
    context: &RunContext,
) -> Result<ExitRecord> {
    let mut head = Head::new(table, context, &to_stderr)?;
    let journal = Journal::read(root)?;
    let mut shapes = Vec::new();
    let mut refusals = Vec::new();
    for members in table.by_size(indices.filter(|index| !journal.is_finished(*index)))? {
        match members.first().map(|first| head.plan(*first)) {
            Some(Ok((_, plan))) => shapes.push((members, plan)),
            Some(Err(error)) => {
                to_stderr(error.messages());
                refusals.push((members, error.summary()));
            }
            None => {}
        }
    }
    follow_batch_job(&mut head.clock, &head.hosts, context);
    head.run(&head.setting(root, true)?, shapes, refusals)
}

/// The first process of a packed sweep.
struct Head<'a> {
    table: &'a MemberTable,
    context: &'a RunContext,
    /// The hosts, with only what the sweep has of each.
    hosts: RunHosts,
    portions: Vec<Portion>,
    /// The clock of the whole allocation.
    clock: Clock,
    tell: Tell<'a>,
}

impl<'a> Head<'a> {
    fn new(table: &'a MemberTable, context: &'a RunContext, tell: Tell<'a>) -> Result<Self> {
        let mut hosts = RunHosts::here(&table.first, context, tell)?;
        let mut portions = hosts.portions();
        let mut clock = Clock::default();
        if let Some(mut pack) = table.first.pack()? {
            if let Some(seconds) = context.pack_seconds.filter(|_| !context.is_nested) {
                pack = pack.with(|draft| draft.table.set("walltime", format!("{seconds}s")))?;
            }
            if let Some(nodes) = context.pack_nodes.filter(|_| !context.is_nested) {
                pack = pack.with(|draft| draft.table.set("total_nodes", nodes))?;
            }
            let ends_early_by = if context.is_nested {
                0
            } else {
                context.terms.ends_early_by
            };
            clock = Clock::start(&pack.model, ends_early_by);
            let asked = Portion::of_plan(&hosts.plan(&pack)?, &pack.model.geometry);
            portions = Portion::narrowed(&portions, &asked);
        }
        hosts.narrow_to(&portions);
        Ok(Self {
            table,
            context,
            hosts,
            portions,
            clock,
            tell,
        })
    }

    /// The job of a member, and its plan when no other member runs.
    fn plan(&self, index: u32) -> Result<(ResolvedJob, Plan)> {
        let member = self.table.member(index)?;
        let plan = self
            .hosts
            .plan(&member)
            .map_err(|error| error.in_member(index))?;
        Ok((member, plan))
    }

    fn is_own_host(&self, portion: &Portion) -> bool {
        self.hosts.batch.is_none() || (is_this_host(&portion.host) && !self.hosts.is_in_narrow_step)
    }

    fn is_here(&self) -> bool {
        self.portions
            .iter()
            .all(|portion| self.is_own_host(portion))
    }

    fn setting(&self, root: &Path, is_stored: bool) -> Result<Setting> {
        let (start, directory) = files::next_directory(&root.join(journal::DIRECTORY), "", 1)?;
        let mut context = RunContext {
            allocation_id: self.hosts.allocation_id(self.context),
            is_packed: true,
            is_nested: false,
            pack_seconds: None,
            pack_nodes: None,
            ..self.context.clone()
        };
        context.is_repeat |= start > 1;
        context.terms.ends_early_by = 0;
        context.terms.follows_tasks = false;
        Ok(Setting {
            root: root.into(),
            directory,
            is_stored,
            context,
        })
    }

    /// Each host with its part of the sweep's `max_running`. A host that would get none of that is left out.
    fn assignments(&self) -> Vec<Assignment> {
        let max_running = self.max_running();
        let host_count = self.portions.len().min(max_running);
        let mut assignments = Vec::new();
        for (position, portion) in self.portions.iter().take(host_count).enumerate() {
            let mut named = Named::default();
            let mut all_slots = self
                .hosts
                .batch
                .iter()
                .flat_map(|batch| &batch.allocation.hosts);
            if let Some(slots) = all_slots.find(|slots| slots.host == portion.host) {
                named.cores = slots.cores.clone();
                named.gpus = slots.gpus.clone();
            }
            assignments.push(Assignment {
                portion: portion.clone(),
                max_running: max_running / host_count
                    + usize::from(position < max_running % host_count),
                workers: host_count,
                is_batch_job: self.hosts.batch.is_some(),
                mask_excludes_reserved: self
                    .hosts
                    .mask_excludes_reserved(&[&portion.host].into_iter().collect()),
                named,
            });
        }
        assignments
    }

    fn max_running(&self) -> usize {
        let sweep = self.table.first.model.sweep.as_ref();
        sweep
            .and_then(|sweep| sweep.max_running)
            .map_or(usize::MAX, |max| max as usize)
    }

    /// Whether a worker can run the member, which then needs nothing of the scheduler.
    fn suits_a_worker(
        &self,
        member: &ResolvedJob,
        plan: &Plan,
        assignments: &[Assignment],
    ) -> bool {
        let native = self
            .hosts
            .batch
            .as_ref()
            .and_then(|batch| batch.scheduler.capabilities().own_launcher);
        let launcher = match member.model.launcher {
            None if plan.processes() == 1 => Some(Launcher::Direct),
            None | Some(Launcher::Mpi) => member.cluster.launcher,
            named => named,
        };
        // No MPI's own launcher works inside a job of Flux.
        let needs_flux = native == Some(Launcher::Flux) && launcher.is_none();
        if plan.nodes() > 1 || needs_flux || (native.is_some() && launcher == native) {
            return false;
        }
        assignments.iter().any(|assignment| {
            let part = std::slice::from_ref(&assignment.portion);
            self.hosts.plan_within(member, part, plan).is_some()
        })
    }

    /// Runs the members of each of `planned`, and records those of `refusals` as failed for the reason beside them.
    fn run(
        &self,
        setting: &Setting,
        mut planned: Vec<(Vec<u32>, Plan)>,
        refusals: Vec<(Vec<u32>, String)>,
    ) -> Result<ExitRecord> {
        let all: Vec<u32> = planned
            .iter()
            .flat_map(|(members, _)| members)
            .copied()
            .collect();
        // The largest go first, and the small ones fill the gaps that they leave.
        planned.sort_by_key(|(_, plan)| std::cmp::Reverse(plan.cores()));
        let assignments = self.assignments();
        let mut spanning = SpanningMembers::new(&self.hosts, self.table, self.max_running());
        let mut shapes = Vec::new();
        for (members, plan) in planned {
            let member = self.hosts.adapted(&self.table.member(members[0])?)?;
            if self.suits_a_worker(&member, &plan, &assignments) {
                shapes.push(Shape::new(members, &plan));
            } else {
                spanning.add(members, member, plan);
            }
        }

        let mut pool = Pool::new(setting, 0, self.clock.clone(), self.tell)?;
        for (members, reason) in refusals {
            for index in members {
                pool.record_end(index, ExitRecord::own_failure(reason.clone()))?;
            }
        }
        pool.run(&mut spanning)?;
        if !shapes.is_empty() && !pool.is_stopping() {
            let result = self.run_workers(&mut pool, setting, shapes, assignments);
            let _ = std::fs::remove_file(setting.directory.join(ORDER_FILE));
            result?;
        }
        if let Some(exit) = pool.finish()? {
            return Ok(exit);
        }
        allotment::clear(&setting.directory);

        let journal = Journal::read(&setting.root)?;
        let is_missing =
            |index: &&u32| !journal.is_finished(**index) && !journal.is_cancelled(**index);
        match all.iter().filter(is_missing).count() as u64 {
            0 => Ok(ExitRecord::SUCCESS),
            missing => {
                let members = count(missing, "member");
                let reason = format!("{members} did not run to an end, since a host failed");
                emit(self.tell, [Diagnostic::error(&reason)]);
                Ok(ExitRecord::own_failure(reason))
            }
        }
    }

    fn run_workers(
        &self,
        pool: &mut Pool<'_>,
        setting: &Setting,
        shapes: Vec<Shape>,
        assignments: Vec<Assignment>,
    ) -> Result<()> {
        let own = assignments
            .iter()
            .position(|assignment| self.is_own_host(&assignment.portion));
        let mut order = Order {
            manifest: JobManifest::new(
                &self.table.first,
                &self.hosts.cluster,
                setting.context.clone(),
            ),
            root: setting.root.clone(),
            is_stored: setting.is_stored,
            variables: Vec::new(),
            shapes,
            assignments,
        };
        let has_others = order.assignments.len() > usize::from(own.is_some());
        if has_others {
            self.start_remote_workers(pool, setting, &mut order)?;
        }
        let Some(position) = own else {
            return pool.wait_for_workers();
        };
        if self.table.is_large_in_memory() {
            // Each member is a fork, whose time and peak memory would grow with the table.
            if !has_others {
                files::save(
                    &setting.directory.join(ORDER_FILE),
                    &order,
                    Durability::Unsynced,
                )?;
            }
            let mut command = Command::new(own_program()?);
            command
                .arg(HiddenCommand::Worker.name())
                .arg(&setting.directory);
            command.args([&(position + 1).to_string(), HAS_ENVIRONMENT]);
            pool.start_worker(
                command.stdin(Stdio::null()),
                &order.assignments[position].portion.host,
            );
        } else {
            let own = order.assignments.swap_remove(position);
            let mut worker =
                Worker::new(self.table, &self.hosts.cluster, setting, order.shapes, own)?;
            pool.run(&mut worker)?;
        }
        pool.wait_for_workers()
    }

    fn start_remote_workers(
        &self,
        pool: &mut Pool<'_>,
        setting: &Setting,
        order: &mut Order,
    ) -> Result<()> {
        let Some(batch) = &self.hosts.batch else {
            return Ok(());
        };
        let mut secrets = Vec::new();
        for (name, value) in std::env::vars_os() {
            let text = name.to_string_lossy().into_owned();
            if belongs_to_host(&text, batch.scheduler) {
                continue;
            }
            order.variables.push((name, value));
            // Grid Engine would write a remote shell's variables where other users can read them.
            if suggests_secret(&text) {
                secrets.push(text);
            }
        }
        files::save(
            &setting.directory.join(ORDER_FILE),
            order,
            Durability::Synced,
        )?;
        let program = if setting.context.is_in_foreground {
            pinned_program(&Home::find()?.make_shared(&self.hosts.cluster)?)?
        } else {
            own_program()?
        };
        for (number, assignment) in (1..).zip(&order.assignments) {
            let host = &assignment.portion.host;
            if self.is_own_host(&assignment.portion) {
                continue;
            }
            let Some(mut shell) = self.hosts.worker_shell(host) else {
                let message =
                    format!("nothing here can start a process on {host}, so it runs no member");
                emit(self.tell, [Diagnostic::warning(message)]);
                continue;
            };
            if self.hosts.has_bare_remote_shell() {
                shell = pool.remote_output.wrap(shell, &setting.directory, number)?;
            }
            let mut line = shell.args([
                files::as_text(&program)?,
                HiddenCommand::Worker.name(),
                files::as_text(&setting.directory)?,
                &number.to_string(),
            ]);
            line.unset.extend(secrets.iter().cloned());
            transcript::begin(&line);
            pool.start_worker(world::command(&line).stdin(Stdio::null()), host);
        }
        Ok(())
    }
}

/// Is the worker of one host, as a process of its own. The first argument is its number, from 1.
pub fn work(directory: &Path, arguments: &[OsString]) -> Result<i32> {
    let mut order: Order = files::require(&directory.join(ORDER_FILE))?;
    if arguments.last().is_none_or(|last| last != HAS_ENVIRONMENT) {
        let error = Command::new(own_program()?)
            .arg(HiddenCommand::Worker.name())
            .arg(directory)
            .args(arguments)
            .arg(HAS_ENVIRONMENT)
            .envs(order.variables)
            .exec();
        return Err(error).context(|| "set the sweep's environment".into());
    }
    let number: Option<usize> = arguments
        .first()
        .and_then(|word| word.to_str()?.parse().ok());
    let Some(number) = number.filter(|number| (1..=order.assignments.len()).contains(number))
    else {
        return Err(Error::bad_input(Diagnostic::error(
            "the sweep has no such worker",
        )));
    };
    if order.manifest.context.terms.gets_notices {
        signals::take_notices();
    }
    let (manifest, axis_sizes) = load_manifest(&order.root)?;
    let table = MemberTable::open(&order.root, &manifest, axis_sizes)?;
    let cluster = order.manifest.cluster()?;
    let mut setting = Setting {
        root: order.root,
        directory: directory.into(),
        is_stored: order.is_stored,
        context: order.manifest.context,
    };
    setting.context.is_repeat = !directory.ends_with("1");
    let assignment = order.assignments.swap_remove(number - 1);
    let mut pool = Pool::new(&setting, number, Clock::default(), &to_stderr)?;
    pool.run(&mut Worker::new(
        &table,
        &cluster,
        &setting,
        order.shapes,
        assignment,
    )?)?;
    pool.finish()?;
    Ok(0)
}
