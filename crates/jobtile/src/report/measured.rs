//! Reads what the ranks of a stored job have used, beside where its plan had put them.

use std::path::{Path, PathBuf};

use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::place::{NodeRun, Plan, RankBinding, Unit};
use jobtile_runtime::os::files;
use jobtile_runtime::records::journal::MemberRun;
use jobtile_runtime::records::plan::as_run;
use jobtile_runtime::records::run_directory::RunDirectory;
use jobtile_runtime::records::usage::{GpuUsage, HostUsage, RankUsage};

use super::model::{GpuReport, HostReport, RankReport, ThreadReport};

/// A host's memory is given at so many points in time.
const MAX_POINTS: f64 = 120.0;
/// The memory of a shorter run says nothing of how it would go on.
const MIN_SECONDS_FOR_GROWTH: f64 = 20.0;

/// One rank, with its place in the plan.
pub struct Rank {
    pub usage: RankUsage,
    pub binding: RankBinding,
    /// The cores or the hwthreads that it was bound to. A rank that floats counts its threads.
    pub width: u32,
}

/// One host of a run.
pub struct Host {
    pub name: String,
    /// The cores that the job has there.
    pub cores: u32,
    /// The ranks that were measured.
    pub ranks: Vec<Rank>,
    /// The GPUs that the plan gives to ranks, and the figures of those that were measured.
    pub planned_gpus: IdSet,
    pub gpus: Vec<GpuUsage>,
}

/// One launch of ranks.
pub struct Run {
    pub plan: Plan,
    pub hosts: Vec<Host>,
    /// The hosts on which a planned rank has left no figures that can be read.
    pub silent_hosts: HostList,
    pub is_damaged: bool,
    /// Whether an MPI's launcher has started the ranks.
    pub has_launcher: bool,
    /// Where its MPI calls were recorded.
    pub recording: Option<PathBuf>,
}

/// All that was measured of one job, or of one member of a sweep, in its latest attempt.
pub struct Measured {
    /// The job's own run. With a `script`, it has the script as its only rank.
    pub main: Run,
    /// The `jobtile run`s of a `script`.
    pub steps: Vec<Run>,
}

impl Rank {
    /// How many CPUs it has used or has waited for, on average.
    pub fn demand(&self) -> f64 {
        let usage = &self.usage;
        (usage.cpu_seconds + usage.queued_seconds.unwrap_or(0.0)) / usage.seconds.max(0.001)
    }

    /// The CPU time that it has spent outside MPI. A rank that shares its core spins only while it has the core.
    pub fn work_seconds(&self) -> f64 {
        let usage = &self.usage;
        let running_share = (usage.cpu_seconds / usage.seconds.max(0.001)).min(1.0);
        (usage.cpu_seconds - usage.mpi_seconds.unwrap_or(0.0) * running_share).max(0.0)
    }

    /// The CPUs that its busy threads were really allowed on.
    pub fn cpus(&self) -> &IdSet {
        if self.usage.masks.is_empty() {
            &self.binding.cpus
        } else {
            &self.usage.masks
        }
    }

    /// The bytes by which its memory grows in a second, if it has grown in each quarter of the second half of its time.
    pub fn growth(&self) -> Option<f64> {
        let usage = &self.usage;
        if usage.seconds < MIN_SECONDS_FOR_GROWTH {
            return None;
        }
        // The last span is not over, and is left out.
        let end = usage.seconds - usage.memory.step_seconds();
        let mut points = Vec::new();
        for eighth in 4..=8 {
            points.push(usage.memory.at(end * f64::from(eighth) / 8.0)?);
        }
        let gain = points[4].saturating_sub(points[0]);
        let is_steady = points.windows(2).all(|pair| pair[1] > pair[0] + gain / 10);
        (is_steady && gain > points[4] / 20).then(|| gain as f64 / (end / 2.0))
    }

    /// Its part of a report.
    pub fn report(&self, host: &str, step: Option<u32>) -> RankReport {
        let usage = &self.usage;
        let threads = usage.threads.iter().map(|times| ThreadReport {
            running_seconds: times.0 as f64 / 1000.0,
            queued_seconds: times.1 as f64 / 1000.0,
        });
        let capacity = f64::from(self.width) * usage.seconds.max(0.001);
        RankReport {
            rank: usage.rank,
            step,
            host: host.into(),
            cpus: self.binding.cpus.iter().collect(),
            seen_cpus: usage.masks.iter().collect(),
            seconds: usage.seconds,
            cpu_seconds: usage.cpu_seconds,
            busy: (usage.cpu_seconds / capacity).min(1.0),
            queued_seconds: usage.queued_seconds,
            mpi_seconds: usage.mpi_seconds,
            busy_threads: usage.max_busy_threads,
            threads: threads.collect(),
            peak_memory_bytes: usage.peak_memory_bytes,
            memory_growth_bytes_per_hour: self.growth().map(|rate| (rate * 3600.0).round()),
            read_bytes: usage.read_bytes,
            written_bytes: usage.written_bytes,
        }
    }
}

/// The numbers of some ranks.
pub fn numbers<'a>(ranks: impl IntoIterator<Item = &'a Rank>) -> IdSet {
    ranks
        .into_iter()
        .map(|rank| rank.usage.rank as u32)
        .collect()
}

/// The memory of ranks on one host over time, as seconds from `start` and bytes. Each rank gives the most that it has
/// had within a step, so that no short peak falls between two points.
fn memory_over_time(ranks: &[&Rank], start: f64) -> Vec<(f64, u64)> {
    let mut end: f64 = 0.0;
    let mut step: f64 = 1.0;
    for rank in ranks {
        end = end.max(rank.usage.started_at - start + rank.usage.seconds);
        step = step.max(rank.usage.memory.step_seconds());
    }
    step = step.max((end / MAX_POINTS).ceil());
    let mut totals = vec![0; (end / step) as usize + 1];
    for rank in ranks {
        let usage = &rank.usage;
        let mut own = vec![0; totals.len()];
        for (position, bytes) in usage.memory.bytes().enumerate() {
            let time = usage.started_at - start + position as f64 * usage.memory.step_seconds();
            let point = ((time / step) as usize).min(own.len() - 1);
            own[point] = own[point].max(bytes);
        }
        for (total, bytes) in totals.iter_mut().zip(own) {
            *total += bytes;
        }
    }
    let times = (0..).map(|position| f64::from(position) * step);
    let mut points: Vec<(f64, u64)> = times.zip(totals).collect();
    while points.last().is_some_and(|(_, bytes)| *bytes == 0) {
        points.pop();
    }
    points
}

/// The report of one host, from its parts in one or more runs. Times count from `start`, or from the host's first rank if that is earlier.
pub fn host_report(parts: &[&Host], start: f64) -> HostReport {
    let ranks: Vec<&Rank> = parts.iter().flat_map(|host| &host.ranks).collect();
    let starts = ranks.iter().map(|rank| rank.usage.started_at);
    let memory = memory_over_time(&ranks, starts.fold(start, f64::min));
    let together = memory.iter().map(|(_, bytes)| *bytes);
    let alone = ranks.iter().map(|rank| rank.usage.peak_memory_bytes);

    let planned: IdSet = parts
        .iter()
        .flat_map(|host| host.planned_gpus.iter())
        .collect();
    let mut gpus = Vec::new();
    for index in planned.iter() {
        let all = parts.iter().flat_map(|host| &host.gpus);
        let measured: Vec<&GpuUsage> = all.filter(|gpu| gpu.index == index).collect();
        let samples: u64 = measured.iter().map(|gpu| gpu.samples).sum();
        let busy: f64 = measured
            .iter()
            .map(|gpu| gpu.busy * gpu.samples as f64)
            .sum();
        gpus.push(GpuReport {
            index,
            busy: (samples > 0).then(|| busy / samples as f64),
            peak_memory_bytes: measured.iter().map(|gpu| gpu.peak_memory_bytes).max(),
        });
    }
    HostReport {
        host: parts[0].name.clone(),
        cores: parts.iter().map(|host| host.cores).max().unwrap_or(0),
        cpu_seconds: ranks.iter().map(|rank| rank.usage.cpu_seconds).sum::<f64>() + 0.0,
        peak_memory_bytes: together.chain(alone).max().unwrap_or(0),
        memory,
        gpus,
    }
}

fn width(nodes: &NodeRun, binding: &RankBinding) -> u32 {
    if binding.floating {
        return binding.threads;
    }
    match nodes.share.rules.classes[binding.component].unit {
        Unit::Hwthread => binding.cpus.len() as u32,
        _ => nodes.topology.cores_of(&binding.cpus).count() as u32,
    }
}

/// A script is bound to nothing, and has all the job's cores on its host.
fn script_as_rank(usage: RankUsage, nodes: &NodeRun) -> Rank {
    let binding = RankBinding {
        component: 0,
        cpus: nodes.binding.cpus.clone(),
        gpus: Vec::new(),
        floating: true,
        threads: nodes.share.cores,
    };
    Rank {
        usage,
        binding,
        width: nodes.share.cores,
    }
}

impl Run {
    /// It is `None` if the directory has no plan that can be read.
    fn load(directory: &Path) -> Option<Self> {
        let (plan, _) = as_run(directory).ok()?;
        let recording = RunDirectory::existing(directory).recording();
        Some(Self::of(plan, recording, |node| {
            HostUsage::load(directory, node)
        }))
    }

    fn of(
        plan: Plan,
        recording: Option<PathBuf>,
        mut usage_of: impl FnMut(u64) -> Option<HostUsage>,
    ) -> Self {
        let numbering = plan.numbering();
        let mut hosts = Vec::new();
        let mut silent_hosts = HostList::default();
        let mut is_damaged = false;
        for nodes in &plan.runs {
            for name in nodes.hosts.iter() {
                let node = hosts.len() as u64;
                let usage = usage_of(node).unwrap_or_default();
                is_damaged |= usage.is_damaged;
                let mut ranks = Vec::new();
                for usage in usage.ranks {
                    if usage.is_script {
                        ranks.push(script_as_rank(usage, nodes));
                    } else if let Some(location) = numbering.location_of(usage.rank)
                        && location.node == node
                    {
                        let binding = nodes.binding.ranks[location.local_rank as usize].clone();
                        ranks.push(Rank {
                            width: width(nodes, &binding),
                            usage,
                            binding,
                        });
                    }
                }
                let has_script = ranks.iter().any(|rank| rank.usage.is_script);
                if ranks.len() < nodes.binding.ranks.len() && !has_script {
                    silent_hosts.push(&name);
                }
                let planned = nodes.binding.ranks.iter();
                hosts.push(Host {
                    name,
                    cores: nodes.share.cores,
                    ranks,
                    planned_gpus: planned.flat_map(|rank| rank.gpus.iter().copied()).collect(),
                    gpus: usage.gpus,
                });
            }
        }
        let mut ranks = hosts.iter().flat_map(|host| &host.ranks);
        Self {
            has_launcher: ranks.any(|rank| rank.usage.has_launcher),
            recording,
            plan,
            hosts,
            silent_hosts,
            is_damaged,
        }
    }

    /// The ranks that were measured, host by host.
    pub fn ranks(&self) -> impl Iterator<Item = &Rank> {
        self.hosts.iter().flat_map(|host| &host.ranks)
    }

    /// The time of its longest rank.
    pub fn seconds(&self) -> f64 {
        self.ranks()
            .map(|rank| rank.usage.seconds)
            .fold(0.0, f64::max)
    }

    /// How many threads the allocation can run at once: its cores, or its hwthreads as far as ranks are meant to use them.
    pub fn capacity(&self) -> u64 {
        self.plan.sum(|nodes| {
            let threads: u32 = nodes.binding.ranks.iter().map(|rank| rank.threads).sum();
            let hwthreads = threads.min(nodes.binding.cpus.len() as u32);
            hwthreads.max(nodes.share.cores).into()
        })
    }
}

impl Measured {
    /// Reads the runs in a job's directory. It is `None` if the job has not got as far as a plan.
    pub fn load(work: &Path, has_script: bool) -> Option<Self> {
        let runs = work.join("runs");
        let numbers = files::numbered(&runs, "").into_iter().rev();
        let load = |number: u64| Some((number, Run::load(&runs.join(number.to_string()))?));
        Self::of_runs(numbers.filter_map(load), has_script)
    }

    /// Takes the runs of a packed member from what the journal has of them.
    pub fn of_journal(runs: Vec<MemberRun>, has_script: bool) -> Option<Self> {
        let runs = runs
            .into_iter()
            .enumerate()
            .rev()
            .map(|(position, (plan, usage))| {
                let mut usage = usage.into_iter();
                (position as u64 + 1, Run::of(plan, None, |_| usage.next()))
            });
        Self::of_runs(runs, has_script)
    }

    /// `runs` come with their numbers, the last first.
    fn of_runs(runs: impl Iterator<Item = (u64, Run)>, has_script: bool) -> Option<Self> {
        let mut steps = Vec::new();
        // A job that was requeued has the runs of its earlier attempts too.
        for (number, run) in runs {
            let is_script = run.ranks().any(|rank| rank.usage.is_script);
            if !has_script || is_script || number == 1 {
                steps.reverse();
                return Some(Self { main: run, steps });
            }
            steps.push(run);
        }
        None
    }

    /// The figures of the job's `script`, which take in all that it has started on the first host.
    pub fn script(&self) -> Option<&Rank> {
        self.main.ranks().find(|rank| rank.usage.is_script)
    }

    /// The runs whose ranks have done the job's work.
    pub fn runs(&self) -> &[Run] {
        if self.steps.is_empty() {
            std::slice::from_ref(&self.main)
        } else {
            &self.steps
        }
    }

    /// The ranks of those runs.
    pub fn ranks(&self) -> impl Iterator<Item = &Rank> {
        self.runs().iter().flat_map(Run::ranks)
    }

    /// Whether the figures take in all that the job has done, so that a core which they do not show as busy was idle.
    pub fn is_complete(&self) -> bool {
        if let Some(script) = self.script() {
            if script.usage.has_unseen_work {
                return false;
            }
            if self.steps.is_empty() {
                return self.main.plan.nodes() == 1;
            }
        }
        self.runs().iter().all(|run| run.silent_hosts.is_empty())
    }

    /// The CPU time of the whole job, and that time without MPI calls. A script's own figure takes in those steps that
    /// are its children, so the greater counts.
    pub fn cpu_and_work_seconds(&self) -> (f64, f64) {
        let cpu: f64 = self.ranks().map(|rank| rank.usage.cpu_seconds).sum();
        let in_mpi = cpu - self.ranks().map(Rank::work_seconds).sum::<f64>();
        let cpu = cpu.max(self.script().map_or(0.0, |script| script.usage.cpu_seconds));
        (cpu, cpu - in_mpi)
    }

    /// Whether ranks may have spun in MPI calls that were not recorded.
    pub fn may_hide_spinning(&self) -> bool {
        let is_recorded = |run: &Run| run.ranks().any(|rank| rank.usage.mpi_seconds.is_some());
        let mut runs = self.runs().iter();
        runs.any(|run| run.has_launcher && run.plan.processes() > 1 && !is_recorded(run))
    }

    /// When the first rank or the script started, in seconds since 1970.
    pub fn start(&self) -> f64 {
        let ranks = self.main.ranks().chain(self.ranks());
        ranks
            .map(|rank| rank.usage.started_at)
            .fold(f64::INFINITY, f64::min)
    }

    /// The time of the latest sample, in seconds since 1970.
    pub fn last_sample(&self) -> Option<f64> {
        let ranks = self.main.ranks().chain(self.ranks());
        ranks
            .map(|rank| rank.usage.started_at + rank.usage.seconds)
            .reduce(f64::max)
    }
}
