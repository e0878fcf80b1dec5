//! Ranks and threads that do not fit the request.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Diagnostic, Span};
use jobtile_core::place::Run;
use jobtile_core::units::Bytes;
use jobtile_core::words::count;

use crate::batch::Batch;
use crate::batch::grant::Held;
use crate::batch::header::{Part, Per, Spread, value};
use crate::batch::landing::Landing;
use crate::batch::launch::{Amount, Launch, Starter};
use crate::batch::rule::{Findings, Rule};

pub type Found = Option<(Rule, Diagnostic)>;

pub struct Case<'a> {
    pub batch: &'a Batch,
    pub launch: &'a Launch,
    pub landing: Landing,
    pub part: &'a Part,
    pub each_block: Vec<u64>,
    pub ranks: u64,
    /// Of the rank that has most.
    pub threads: u64,
}

pub fn check(batch: &Batch, launch: &Launch, findings: &mut Findings) {
    let Ok(grant) = &batch.grant else { return };
    let Some(each_block) = batch.ranks_of(launch) else {
        let advice = Diagnostic::advice(
            "the number of ranks is known only when the script runs, so their placement is not checked",
        );
        return findings.add(Rule::NotKnown, &launch.span, advice);
    };
    let threads = launch
        .blocks
        .iter()
        .filter_map(|block| block.threads())
        .max()
        .unwrap_or(1);
    let (landing, part, ranks) = (
        batch.land(launch, &each_block, grant),
        &batch.header.parts[0],
        each_block.iter().sum(),
    );
    let case = Case {
        batch,
        launch,
        landing,
        part,
        each_block,
        ranks,
        threads,
    };
    // The first fault explains those that follow from it.
    let first = case
        .too_many_ranks()
        .or_else(|| case.is_work().then(|| case.misfit()).flatten());
    for (rule, mut finding) in first
        .into_iter()
        .chain(case.dropped_cpus())
        .chain(case.chunk_threads())
    {
        let span = finding.spans.remove(0);
        findings.add(rule, &span, finding);
    }
    if let Some(option) = launch
        .opaque
        .as_ref()
        .filter(|_| launch.starter != Starter::Other)
    {
        findings.add(
            Rule::NotKnown,
            &super::super::first_line(option),
            Diagnostic::advice("this places the ranks in a way that is not followed, so their binding is not checked"),
        );
    }
}

impl Case<'_> {
    pub fn is_work(&self) -> bool {
        !self.launch.is_chore()
    }

    fn misfit(&self) -> Found {
        if let Some(verdict) = self.memory_trick() {
            return verdict;
        }
        let bound = || {
            self.launch
                .opaque
                .is_none()
                .then(|| self.stacked_threads().or_else(|| self.stacked_ranks()))
                .flatten()
        };
        self.too_many_threads()
            .or_else(|| self.split_across_hosts())
            .or_else(bound)
            .or_else(|| self.idle_cores())
    }

    pub fn warning(&self, message: String) -> Diagnostic {
        let warning = Diagnostic::warning(message).at([self.launch.span.clone()]);
        if self.launch.is_assumed {
            warning.note("nothing says which MPI this is, so Open MPI 5 is assumed")
        } else {
            warning
        }
    }

    pub fn threads_span(&self) -> Option<Span> {
        self.launch
            .blocks
            .iter()
            .find_map(|block| Some(block.threads.as_ref()?.span.clone()))
    }

    pub fn runs(&self) -> impl Iterator<Item = (&Run, &Held)> {
        self.landing.plan.runs.iter().zip(&self.landing.held)
    }

    fn cpus(&self) -> u64 {
        self.runs()
            .map(|(run, held)| run.hosts.len() * held.cpus)
            .sum()
    }

    fn all_threads(&self) -> u64 {
        self.launch.all_threads(&self.each_block)
    }

    /// Whether the request leaves the CPUs to the site, as PBS's `select=2` does.
    pub fn leaves_cpus_open(&self) -> bool {
        self.batch.hides_its_size()
            || self.batch.dialect.name() == SchedulerName::Pbs
                && self.part.cpus_a_piece.is_none()
                && self.part.slots_a_piece == Some(1)
                && !self.batch.header.counts_cores
    }

    fn too_many_ranks(&self) -> Found {
        if let Some(error) = self.batch.refusal_of(self.launch, &self.landing) {
            return Some((Rule::RanksExceedRequest, error));
        }
        let is_beyond_cpus = self.ranks > self.cpus() && !self.leaves_cpus_open();
        let lacks_slots = self.landing.surplus > 0
            && self.launch.opaque.is_none()
            && !self.launch.oversubscribes
            && !self.batch.hides_its_size()
            && !(self.leaves_cpus_open() && self.launch.blocks[0].ranks_a_node != Amount::Unstated);
        let asked = if lacks_slots {
            count(self.ranks - self.landing.surplus, "slot")
        } else {
            count(self.cpus(), "CPU")
        };
        let warning = Diagnostic::warning(format!(
            "this starts {}, and the job has {asked} for them",
            count(self.ranks, "rank")
        ));
        (is_beyond_cpus || lacks_slots).then(|| {
            (
                Rule::RanksExceedRequest,
                warning
                    .at([self.launch.span.clone(), self.batch.size_span()])
                    .hint(self.batch.more_slots()),
            )
        })
    }

    /// One slot a rank, with so much memory that a host takes few. Nothing if the script does not try that.
    fn memory_trick(&self) -> Option<Found> {
        let (memory, granter) = (self.part.memory.as_ref()?, self.batch.granter(None));
        let (figure, Per::Cpu) = memory.value else {
            return None;
        };
        let is_tried = self.batch.dialect.name() == SchedulerName::Sge
            && self.threads > 1
            && self.ranks == self.part.slots();
        let hosts = granter.eligible(self.part).ok().filter(|_| is_tried)?;
        let each = hosts.iter().filter_map(|nodes| {
            Some((
                nodes,
                granter.memory_of(nodes)?.0 / figure,
                u64::from(nodes.kind.usable.core_count()),
            ))
        });
        let each = each
            .map(|(nodes, slots, cores)| (nodes, slots.min(self.ranks), cores))
            .filter(|(_, slots, _)| *slots > 0);
        let (defeats, holds): (Vec<_>, Vec<_>) =
            each.partition(|(_, slots, cores)| slots * self.threads > *cores);
        if !holds.iter().any(|(nodes, ..)| {
            granter
                .memory_of(nodes)
                .is_some_and(|own| own.0 / figure < self.ranks.max(2))
        }) {
            return None;
        }
        let warning = Diagnostic::warning(format!(
            "{} a slot does not keep {} cores free for each rank",
            Bytes(figure).rounded(),
            self.threads
        ))
        .at([memory.span.clone()])
        .at(self.threads_span());
        let notes = defeats.iter().take(6).map(|(nodes, slots, cores)| {
            format!(
                "{}: memory for {}, and {}",
                nodes.hosts,
                count(*slots, "rank"),
                count(*cores, "core")
            )
        });
        let warning = notes.fold(warning, Diagnostic::note).hint(format!(
            "ask for {} slots of a parallel environment whose rule is {}",
            self.all_threads(),
            self.threads
        ));
        Some((!defeats.is_empty()).then_some((Rule::MemoryTrickDefeated, warning)))
    }

    fn too_many_threads(&self) -> Found {
        let is_alone = self.batch.header.exclusive.is_some();
        let cpus = if is_alone {
            self.runs()
                .map(|(run, _)| run.hosts.len() * u64::from(run.topology.hwthreads()))
                .sum()
        } else {
            self.cpus()
        };
        if self.threads == 1 || self.all_threads() <= cpus || self.leaves_cpus_open() {
            return None;
        }
        let message = format!(
            "{} of {} threads need {} CPUs, and the job has {cpus}",
            count(self.ranks, "rank"),
            self.threads,
            self.all_threads()
        );
        let message = if self.ranks == 1 {
            message.replacen(" need ", " needs ", 1)
        } else {
            message
        };
        let cure = format!(
            "start {} a rank, or ask for more CPUs",
            count((cpus / self.ranks).max(1), "thread")
        );
        Some((
            Rule::ThreadsExceedCores,
            Diagnostic::warning(message)
                .at(self.threads_span())
                .at([self.batch.size_span()])
                .hint(cure),
        ))
    }

    fn split_across_hosts(&self) -> Found {
        let (part, header) = (self.part, &self.batch.header);
        let sizes = self.batch.granter(None).eligible(part).unwrap_or_default();
        let sizes = sizes.iter().map(|nodes| {
            (
                nodes.hosts.len(),
                u64::from(nodes.slots.unwrap_or(nodes.kind.usable.core_count())),
            )
        });
        let takes_all = sizes
            .clone()
            .map(|(hosts, slots)| hosts * slots)
            .sum::<u64>()
            == part.cpus();
        let follows_pieces =
            part.slots_a_piece() > 1 && self.launch.nodes_needed() == Some(part.pieces());
        if let Some(nodes) = self.launch.nodes_needed().filter(|_| {
            !follows_pieces
                && header.exact_nodes().is_none()
                && !takes_all
                && !self.leaves_cpus_open()
        }) {
            let warning = Diagnostic::warning(format!(
                "this counts on {}, and the request may be granted on another number",
                count(nodes, "host")
            ));
            let warning = warning
                .at([self.launch.span.clone(), self.batch.size_span()])
                .hint("ask for the slots on each host");
            // A rule that is not known here may well be the one that the script's author knows.
            return (part.spread != Spread::Unknown && header.parts.len() == 1)
                .then_some((Rule::SlotsMaySplitRank, warning));
        }
        let is_whole = |slots: u64| (slots * part.cpus_a_slot()).is_multiple_of(self.threads);
        let is_together = header.exact_nodes() == Some(1)
            || part.cpus_a_piece() >= self.threads && is_whole(part.slots_a_piece())
            || value(&part.slots_a_node).is_some_and(is_whole);
        let takes_whole_hosts = header.exclusive.is_some() || takes_all;
        let is_together = is_together
            || takes_whole_hosts
                && self.ranks > 1
                && sizes
                    .clone()
                    .all(|(_, slots)| slots.is_multiple_of(self.threads));
        if self.threads <= part.cpus_a_slot()
            || is_together
            || header.parts.len() > 1
            || self.leaves_cpus_open() && self.launch.blocks[0].ranks_a_node != Amount::Unstated
            || header.exclusive.is_some() && self.launch.opaque.is_some()
        {
            return None;
        }
        let (threads, slots) = (self.threads, count(part.slots(), "slot"));
        let cure = match self.batch.dialect.name() {
            SchedulerName::Slurm => {
                format!("ask for --ntasks={} --cpus-per-task={threads}", self.ranks)
            }
            SchedulerName::Lsf if self.ranks == 1 => "add -R \"span[hosts=1]\"".into(),
            SchedulerName::Lsf => format!("add -R \"span[block={threads}]\""),
            SchedulerName::Sge if self.ranks == 1 => {
                "use a parallel environment whose rule is $pe_slots, often called smp".into()
            }
            SchedulerName::Sge => {
                format!("use a parallel environment whose rule is a multiple of {threads}")
            }
            SchedulerName::Torque => format!("ask for nodes={}:ppn={threads}", self.ranks),
            SchedulerName::Pbs => format!("ask for select={}:ncpus={threads}", self.ranks),
            _ => format!("ask for {} of {threads} cores", count(self.ranks, "slot")),
        };
        let (rule, message) = match self.ranks {
            1 => (
                Rule::ThreadsMaySpanHosts,
                format!(
                    "the {slots} may fall on several hosts, and {threads} threads can use only one"
                ),
            ),
            _ => (
                Rule::SlotsMaySplitRank,
                format!(
                    "a host may give a number of the {slots} that is no multiple of a rank's {threads} threads"
                ),
            ),
        };
        Some((
            rule,
            Diagnostic::warning(message)
                .at([self.batch.size_span()])
                .at(self.threads_span())
                .hint(cure),
        ))
    }

    fn idle_cores(&self) -> Found {
        let (batch, launch) = (self.batch, self.launch);
        let is_only = batch
            .main_launch()
            .is_some_and(|main| std::ptr::eq(main, launch))
            && !batch.launches.iter().any(|any| any.command.is_background);
        if !is_only
            || launch.opaque.is_some()
            || launch.fans_out()
            || launch
                .blocks
                .iter()
                .any(|block| block.threads.is_some() && block.threads().is_none())
        {
            return None;
        }
        let empty = self
            .landing
            .plan
            .sum(|run| (run.share.processes() == 0).into());
        let finding = if empty > 0 && batch.header.exact_nodes().is_some() {
            let cause = if launch.starter == Starter::Nothing {
                "no launcher starts the program on"
            } else {
                "no rank lands on"
            };
            self.warning(format!(
                "{cause} {empty} of the job's {} nodes",
                self.landing.plan.nodes()
            ))
            .hint("spread the ranks over them, or ask for fewer")
        } else {
            // A program that is told no thread count may take all that it is given.
            let widest = batch
                .header
                .parts
                .iter()
                .map(Part::cpus_a_slot)
                .max()
                .unwrap_or(1);
            let usual = if launch.starter == Starter::Nothing
                && (batch.header.counts_cores || self.part.exact_nodes() == Some(1))
            {
                batch.header.cpus()
            } else {
                widest
            };
            let each = launch
                .blocks
                .iter()
                .zip(&self.each_block)
                .map(|(block, ranks)| {
                    ranks * block.threads().or(block.cpus.known()).unwrap_or(usual)
                });
            let (used, asked) = (
                each.sum::<u64>(),
                batch.header.cpus() / self.landing.held[0].cpus_a_core,
            );
            let (paid, cure) = (
                self.landing.plan.cores(),
                "start more ranks or threads, or ask for less, unless the cores are there for their memory",
            );
            match batch
                .header
                .exclusive
                .as_ref()
                .filter(|_| !batch.is_made_up)
            {
                _ if used < asked => Diagnostic::warning(format!(
                    "the job asks for {asked} cores, and this uses {used}"
                ))
                .at([launch.span.clone()])
                .hint(cure),
                Some(span) if 2 * used <= paid => Diagnostic::advice(format!(
                    "the job takes whole nodes of {paid} cores in all, and uses {used}"
                ))
                .at([span.clone()])
                .hint(cure),
                _ => return None,
            }
        };
        Some((Rule::IdleCores, finding.at([batch.size_span()])))
    }

    fn chunk_threads(&self) -> Found {
        let is_concerned = self.batch.dialect.name() == SchedulerName::Pbs
            && !self.batch.header.counts_cores
            && self.part.threads.is_none()
            && self.launch.blocks[0].threads.is_none();
        let cpus = self
            .part
            .cpus_a_piece
            .as_ref()
            .filter(|_| is_concerned && self.part.slots_a_piece() > 1 && self.is_work())?;
        let advice = Diagnostic::advice(format!(
            "with no `ompthreads`, PBS sets OMP_NUM_THREADS to {} for each of a chunk's ranks",
            cpus.value
        ));
        Some((
            Rule::ThreadsExceedCores,
            advice.at([cpus.span.clone()]).hint(format!(
                "if the program has threads, add :ompthreads={}",
                self.part.cpus_a_slot()
            )),
        ))
    }
}
