//! The layouts that are worth a trial, each with the keys that give it to the job.
//!
//! A layout divides the same resources in another way. So a key that counts ranks in a place, or that gives each rank
//! memory or GPUs, changes along with the width of a rank.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use jobtile_batch::own_variable;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Component, Key, KeyPath};
use jobtile_core::place::{Class, Plan, Site, Unit};
use jobtile_core::units::{Bytes, MIB};
use jobtile_core::value::Value;
use jobtile_core::words::count;
use jobtile_runtime::error::{Error, ErrorKind, Result};
use jobtile_runtime::job::solve::solve;
use jobtile_schedulers::directives::symbolic::JobVariable;
use jobtile_schedulers::script::THREAD_VARIABLES;

use super::arguments::Arguments;
use super::model::TuneOptions;
use super::single::can_have_ranks;
use crate::api::job::Job;
use crate::report::Change;
use crate::report::figures::settings;

/// One way to run the job, which has been planned.
#[derive(Clone)]
pub struct Layout {
    /// The layout in words.
    pub name: String,
    /// The keys that give it to the job.
    pub set: Change,
    /// The job with those keys.
    pub job: Job,
    /// The ranks of each component.
    pub ranks: Vec<u64>,
    pub nodes: u64,
    /// The cores that the job takes from others.
    pub cores: u64,
    /// Whether it is the layout that the job has.
    pub is_as_written: bool,
}

fn plan_of(job: &Job) -> Result<Plan> {
    solve(job.model(), Site::idle(job.cluster()))
}

fn ranks_by_component(plan: &Plan) -> Vec<u64> {
    let components = 0..plan.components.len();
    components
        .map(|component| plan.sum(|run| run.share.ranks[component].into()))
        .collect()
}

impl Layout {
    fn planned(name: String, set: Change, job: Job, plan: &Plan) -> Self {
        let cores = if job.model().geometry.exclusive {
            plan.sum(|run| run.topology.core_count().into())
        } else {
            plan.cores()
        };
        Self {
            name,
            set,
            job,
            ranks: ranks_by_component(plan),
            nodes: plan.nodes(),
            cores,
            is_as_written: false,
        }
    }

    /// The layout of a job of several components in which those have so many ranks.
    pub fn of_split(job: &Job, ranks: &[u64]) -> Result<Self> {
        let mut set = Change::new();
        let mut parts = Vec::new();
        for (component, &ranks) in job.model().geometry.components.iter().zip(ranks) {
            let path = KeyPath {
                component: Some(component.name.clone()),
                key: Key::Processes,
            };
            set.insert(path.to_string(), ranks.into());
            parts.push(format!("{} {ranks}", component.name));
        }
        let changed = job.changed(&settings(&set))?;
        let plan = plan_of(&changed)?;
        Ok(Self::planned(parts.join(", "), set, changed, &plan))
    }
}

/// The layouts to begin with, of which the job's own is the first.
#[derive(Default)]
pub struct Candidates {
    pub layouts: Vec<Layout>,
    /// Why each layout that the user may expect is not tried.
    pub left_out: Vec<Diagnostic>,
}

/// Finds the first layouts of a job that starts in `directory`. A job of several components has only its own, since
/// each run shows what to try next.
pub fn candidates(job: &Job, options: &TuneOptions, directory: &Path) -> Result<Candidates> {
    let plan = plan_of(job)?;
    if plan.components.len() == 1 {
        let keeps_one_rank =
            plan.processes() == 1 && options.nodes.is_empty() && !can_have_ranks(job, directory);
        return Written::of(job, &plan, keeps_one_rank).candidates(options);
    }
    if options.names_layouts() {
        let error = Diagnostic::error(
            "a job of several components is tuned by the split of its cores, so --threads, --cores and --nodes do not apply",
        );
        let hint =
            "to try the split with other widths, add --set component.NAME.threads_per_process=N";
        return Err(Error::bad_input(error.hint(hint)));
    }
    let written = Layout {
        is_as_written: true,
        ..Layout::of_split(job, &ranks_by_component(&plan))?
    };
    Ok(Candidates {
        layouts: vec![written],
        left_out: Vec::new(),
    })
}

/// What is divided into ranks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Size {
    Cores(u64),
    Nodes(u64),
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Cores(cores) => f.write_str(&count(cores, "core")),
            Self::Nodes(nodes) => f.write_str(&count(nodes, "node")),
        }
    }
}

fn ascending(numbers: &[u32]) -> Vec<u64> {
    let distinct: BTreeSet<u64> = numbers.iter().map(|number| u64::from(*number)).collect();
    distinct.into_iter().collect()
}

/// The size of a layout of one component.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    /// The number of nodes, if that is chosen.
    nodes: Option<u64>,
    cores: u64,
    ranks: u64,
    threads: u64,
    /// Whether each thread has a hwthread, and not a whole core.
    is_on_hwthreads: bool,
}

impl Shape {
    fn name(self) -> String {
        let unit = if self.is_on_hwthreads {
            "hwthread"
        } else {
            "thread"
        };
        let ranks = count(self.ranks, "rank");
        format!("{ranks} × {}", count(self.threads, unit))
    }
}

/// A job of one component as it is written, which the other layouts are derived from.
struct Written<'a> {
    job: &'a Job,
    plan: &'a Plan,
    component: &'a Component,
    class: Class,
    shape: Shape,
    threads_per_core: u64,
    /// Whether only the number of threads may change.
    keeps_one_rank: bool,
}

impl<'a> Written<'a> {
    fn of(job: &'a Job, plan: &'a Plan, keeps_one_rank: bool) -> Self {
        let class = plan.runs[0].share.rules.classes[0];
        let cores = match class.unit {
            Unit::Floating => plan.cores(),
            _ => plan.sum(|run| run.binding.bound_cores(&run.topology).into()),
        };
        let topologies = plan.runs.iter().map(|run| &run.topology);
        let threads_per_core = topologies.map(|node| node.threads_per_core()).min();
        Self {
            job,
            plan,
            component: &job.model().geometry.components[0],
            class,
            shape: Shape {
                nodes: None,
                cores,
                ranks: plan.processes(),
                threads: class.threads.into(),
                is_on_hwthreads: class.unit == Unit::Hwthread,
            },
            threads_per_core: threads_per_core.unwrap_or(1).into(),
            keeps_one_rank,
        }
    }

    fn candidates(&self, options: &TuneOptions) -> Result<Candidates> {
        let mut found = Candidates::default();
        if self.keeps_one_rank {
            found.left_out.push(Diagnostic::advice(
                "the program shows no sign of MPI, so only its threads are varied; to try ranks too, add -n 2",
            ));
        }
        if let Some(arguments) = self.arguments()
            && let Some(option) = arguments.doubtful_option(self.shape.threads)
        {
            let warning = Diagnostic::warning(format!("`{option}` stays the same in every layout"))
                .hint("if it counts the threads of a rank, write {{threads_per_process}} for the number");
            found.left_out.push(warning);
        }
        let mut all_threads = ascending(&options.threads);
        if all_threads.is_empty() {
            let kinds = self.job.cluster().nodes().iter();
            let widest = kinds.map(|nodes| nodes.node_type.usable.hwthreads()).max();
            all_threads.extend(1..=u64::from(widest.unwrap_or(1)));
        }

        // The first obstacle of each size and each number of threads, which counts if nothing is tried with that.
        let mut thread_obstacles = BTreeMap::new();
        let mut tried_threads = BTreeSet::new();
        let is_size_named = !options.nodes.is_empty() || !options.cores.is_empty();
        for size in self.sizes(options) {
            let layouts_before = found.layouts.len();
            let mut size_obstacle = None;
            for &threads in &all_threads {
                match self.layouts(size, threads) {
                    Ok(layouts) if layouts.is_empty() => {}
                    Ok(layouts) => {
                        found.layouts.extend(layouts);
                        tried_threads.insert(threads);
                    }
                    Err(obstacle) => {
                        size_obstacle.get_or_insert(obstacle.clone());
                        thread_obstacles.entry(threads).or_insert(obstacle);
                    }
                }
            }
            if is_size_named && found.layouts.len() == layouts_before {
                let obstacle = size_obstacle.unwrap_or("one rank cannot use them".into());
                let message = format!("nothing is tried on {size}: {obstacle}");
                found.left_out.push(Diagnostic::warning(message));
            }
        }
        for (threads, obstacle) in thread_obstacles {
            if !options.threads.is_empty() && !tried_threads.contains(&threads) {
                let message = format!("no rank gets {}: {obstacle}", count(threads, "thread"));
                found.left_out.push(Diagnostic::warning(message));
            }
        }

        if !options.names_layouts() && !found.layouts.iter().any(|layout| layout.is_as_written) {
            found.layouts.push(self.unchanged()?);
        }
        found.layouts.sort_by_key(|layout| !layout.is_as_written);
        if found.layouts.len() >= 2 {
            return Ok(found);
        }
        let message = match found.layouts.first() {
            Some(only) => format!("there is nothing to compare {} with", only.name),
            None => "there is nothing to compare: no layout is left".into(),
        };
        let hint = "name other --threads, --cores or --nodes";
        found.left_out.push(Diagnostic::error(message).hint(hint));
        Err(Error::new(ErrorKind::Refused, found.left_out))
    }

    /// The sizes to try. A job keeps its cores, unless that would leave it only one layout.
    fn sizes(&self, options: &TuneOptions) -> Vec<Size> {
        if !options.nodes.is_empty() {
            return ascending(&options.nodes)
                .into_iter()
                .map(Size::Nodes)
                .collect();
        }
        let most = match self.shape.cores {
            1 => self.plan.runs[0].topology.core_count().into(),
            own => own,
        };
        let mut cores = if !options.cores.is_empty() {
            ascending(&options.cores)
        } else if !self.keeps_one_rank {
            vec![self.shape.cores, most]
        } else if !options.threads.is_empty() {
            ascending(&options.threads)
        } else {
            let powers_of_two = (0..=most.ilog2()).map(|exponent| 1 << exponent);
            powers_of_two.chain([most]).collect()
        };
        cores.dedup();
        cores.into_iter().map(Size::Cores).collect()
    }

    /// The layouts of a size whose ranks have so many threads, or why there is none.
    fn layouts(&self, size: Size, threads: u64) -> std::result::Result<Vec<Layout>, String> {
        // On a chosen number of nodes each has the same ranks, so the threads must divide the cores of one.
        let (nodes, divided) = match size {
            Size::Nodes(nodes) => (Some(nodes), self.shape.cores.div_ceil(self.plan.nodes())),
            Size::Cores(cores) => (None, cores),
        };
        let mut shapes = self.shapes(nodes, divided, threads);
        if self.keeps_one_rank {
            shapes.retain(|shape| shape.ranks == 1);
        } else if shapes.is_empty() {
            return Err(format!("that does not divide {}", count(divided, "core")));
        }
        let mut layouts = Vec::new();
        let mut obstacle = None;
        for shape in shapes {
            match self.layout(shape) {
                Ok(layout) => layouts.push(layout),
                Err(reason) => obstacle = Some(reason),
            }
        }
        match obstacle {
            Some(obstacle) if layouts.is_empty() => Err(obstacle),
            _ => Ok(layouts),
        }
    }

    /// The shapes in which ranks of so many threads use up `divided` cores: with a core for each thread, and with a
    /// hwthread.
    fn shapes(&self, nodes: Option<u64>, divided: u64, threads: u64) -> Vec<Shape> {
        let cores = divided * nodes.unwrap_or(1);
        let shape = |units_per_core: u64| Shape {
            nodes,
            cores,
            ranks: cores * units_per_core / threads,
            threads,
            is_on_hwthreads: units_per_core > 1,
        };
        let mut shapes = Vec::new();
        if divided.is_multiple_of(threads) {
            shapes.push(shape(1));
        }
        let per_core = self.threads_per_core;
        let has_whole_cores = threads == 1 || threads.is_multiple_of(per_core);
        if per_core > 1
            && self.class.unit != Unit::Floating
            && has_whole_cores
            && (divided * per_core).is_multiple_of(threads)
        {
            shapes.push(shape(per_core));
        }
        shapes
    }

    /// The job's own layout.
    fn unchanged(&self) -> Result<Layout> {
        let mut set = Change::new();
        set.insert(self.path(Key::Processes), self.shape.ranks.into());
        set.insert(self.path(Key::ThreadsPerProcess), self.shape.threads.into());
        let mut name = self.shape.name();
        if self.class.unit != Unit::Floating && self.class.width != self.class.threads {
            let cores = count(self.shape.cores, "core");
            name = format!("{name} on {cores}");
        }
        let job = self.job.with(|_| {})?;
        Ok(Layout {
            is_as_written: true,
            ..Layout::planned(name, set, job, self.plan)
        })
    }

    /// Plans a shape, or says why the job cannot have it.
    fn layout(&self, shape: Shape) -> std::result::Result<Layout, String> {
        let has_own_nodes = shape.nodes.is_none_or(|nodes| nodes == self.plan.nodes());
        if has_own_nodes
            && self.shape
                == (Shape {
                    nodes: None,
                    ..shape
                })
        {
            return self.unchanged().map_err(|error| error.summary());
        }
        let set = self.change(shape)?;
        let job = self.job.changed(&settings(&set));
        let job = job.map_err(|error| error.summary())?;
        let plan = plan_of(&job).map_err(|error| error.summary())?;
        let is_crowded = plan.runs.iter().any(|run| {
            let floats = run.binding.ranks.iter().any(|rank| rank.floating);
            run.shares_cpus() || (floats && self.class.unit != Unit::Floating)
        });
        if is_crowded {
            return Err("ranks would have to share cores".into());
        }
        Ok(Layout::planned(shape.name(), set, job, &plan))
    }

    /// Where a key is written, or else where it belongs. A job may have a `[[component]]` although it has only one.
    fn key_path(&self, key: Key) -> KeyPath {
        let draft = &self.job.model().draft;
        let inner = KeyPath {
            component: Some(self.component.name.clone()),
            key,
        };
        let is_inner = draft.table.has(Key::Component.name())
            && key.is_per_component()
            && (draft.get(&inner).is_some() || !draft.table.has(key.name()));
        if is_inner { inner } else { key.into() }
    }

    fn path(&self, key: Key) -> String {
        self.key_path(key).to_string()
    }

    fn value(&self, key: Key) -> Option<&Value> {
        let item = self.job.model().draft.get(&self.key_path(key))?;
        Some(&item.value)
    }

    fn arguments(&self) -> Option<Arguments> {
        self.value(Key::Command)?;
        Some(Arguments::of(self.job.model().commands.first()?.as_ref()?))
    }

    /// The keys that give the job a shape.
    fn change(&self, shape: Shape) -> std::result::Result<Change, String> {
        let mut set = Change::new();
        set.insert(self.path(Key::Processes), shape.ranks.into());
        set.insert(self.path(Key::ThreadsPerProcess), shape.threads.into());
        if shape.is_on_hwthreads {
            set.insert(self.path(Key::HwthreadsPerProcess), shape.threads.into());
        }
        let mut outdated = vec![
            Key::HwthreadsPerProcess,
            Key::ProcessesPerCore,
            Key::ProcessesPerHwthread,
            Key::TotalHwthreads,
        ];
        if !self.component.floats() {
            outdated.push(Key::CoresPerProcess);
        }
        if let Some(nodes) = shape.nodes {
            set.insert(self.path(Key::TotalNodes), nodes.into());
            outdated.extend([Key::TotalSockets, Key::TotalCores]);
        } else if shape.cores != self.shape.cores {
            outdated.extend([Key::TotalNodes, Key::TotalSockets, Key::TotalCores]);
        }
        for key in outdated {
            if self.value(key).is_some() {
                set.entry(self.path(key)).or_insert("".into());
            }
        }
        // A number of threads that the job sets for itself would win over the layout's.
        for (name, value) in &self.job.model().environment {
            if THREAD_VARIABLES.contains(&name.as_str())
                && value.shown() == self.shape.threads.to_string()
            {
                set.insert(format!("environment.{name}"), "".into());
            }
        }
        if let Some(arguments) = self.arguments()
            && let Some(words) = arguments.with_threads(self.shape.threads, shape.threads)
        {
            set.insert(self.path(Key::Command), words.into());
        }
        self.recount(shape, &mut set);
        self.rescale(shape, &mut set)?;
        Ok(set)
    }

    /// Changes the variables by which a job that was read from a batch script knows its own size, such as the one that
    /// stands for `SLURM_CPUS_PER_TASK`.
    fn recount(&self, shape: Shape, set: &mut Change) {
        let written = self.shape;
        let old_nodes = self.plan.nodes();
        let new_nodes = shape.nodes.unwrap_or(old_nodes);
        for (name, value) in &self.job.model().environment {
            let Ok(old) = value.shown().parse::<u64>() else {
                continue;
            };
            // A slot is a rank to some schedulers, and a core to others.
            let slots = |total: u64| {
                if total == written.ranks {
                    shape.ranks
                } else {
                    total * shape.cores / written.cores
                }
            };
            let new = if name == own_variable(JobVariable::CpusPerSlot) {
                old * shape.threads / written.threads
            } else if name == own_variable(JobVariable::Slots) {
                slots(old)
            } else if name == own_variable(JobVariable::SlotsPerNode) {
                slots(old * old_nodes).div_ceil(new_nodes)
            } else if name == own_variable(JobVariable::Nodes) {
                new_nodes
            } else {
                continue;
            };
            if new != old {
                set.insert(format!("environment.{name}"), new.max(1).into());
            }
        }
    }

    /// Changes the keys that follow the width of a rank, so that a core keeps its share of memory and of the GPUs.
    fn rescale(&self, shape: Shape, set: &mut Change) -> std::result::Result<(), String> {
        // A new rank stands for `old / new` of those that the job has.
        let old = self.shape.ranks * shape.cores;
        let new = shape.ranks * self.shape.cores;
        // Ranks that only gain or lose threads have the same data as before.
        let has_same_ranks = shape.ranks == self.shape.ranks && shape.nodes.is_none();
        if old == new || has_same_ranks {
            return Ok(());
        }
        for key in [
            Key::ProcessesPerNode,
            Key::ProcessesPerSocket,
            Key::ProcessesPerNuma,
        ] {
            let scaled = match self.value(key) {
                None => continue,
                Some(Value::Integer(limit)) if (*limit as u64 * new).is_multiple_of(old) => {
                    (*limit as u64 * new / old).into()
                }
                Some(_) => "".into(),
            };
            set.insert(self.path(key), scaled);
        }
        if let Some(memory) = self.component.memory {
            let bytes = u128::from(memory.0) * u128::from(old) / u128::from(new);
            let scaled = Bytes((bytes as u64 / MIB).max(1) * MIB);
            set.insert(self.path(Key::MemoryPerProcess), scaled.to_string().into());
        }

        let geometry = &self.job.model().geometry;
        let sharing = u64::from(geometry.processes_per_gpu);
        let gpus = u64::from(self.component.gpus);
        if gpus == 0 && geometry.gpus_per_node == 0 {
            return Ok(());
        }
        // The GPUs of a rank, as a fraction.
        let (numerator, denominator) = (gpus.max(1) * old, sharing * new);
        let (new_gpus, new_sharing) = if numerator.is_multiple_of(denominator) {
            (numerator / denominator, 1)
        } else if denominator.is_multiple_of(numerator) {
            (1, denominator / numerator)
        } else {
            return Err("the job's GPUs cannot be divided evenly between such ranks".into());
        };
        if gpus > 0 {
            set.insert(self.path(Key::GpusPerProcess), new_gpus.into());
        }
        if new_sharing != sharing {
            set.insert(self.path(Key::ProcessesPerGpu), new_sharing.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cluster, JobOptions};

    const NODES: &str =
        "[[nodes]]\nnames = 'n[1-4]'\nsockets = 2\ncores_per_socket = 4\nmemory = '64GiB'\n";

    fn tried(more_of_nodes: &str, job: &str, threads: &[u32], nodes: &[u32]) -> Candidates {
        let file = format!("{NODES}{more_of_nodes}");
        let cluster = Cluster::parse("c.toml", file.as_bytes()).unwrap();
        let text = format!("command = 'a'\n{job}");
        let options = JobOptions::default();
        let job = Job::parse("j.toml", text.as_bytes(), &cluster, &options, &|_| {}).unwrap();
        let options = TuneOptions {
            threads: threads.to_vec(),
            nodes: nodes.to_vec(),
            ..TuneOptions::default()
        };
        candidates(&job, &options, Path::new("/")).unwrap()
    }

    fn names(found: &Candidates) -> Vec<&str> {
        found.layouts.iter().map(|it| it.name.as_str()).collect()
    }

    fn set_of(found: &Candidates, name: &str) -> String {
        let layout = found.layouts.iter().find(|layout| layout.name == name);
        settings(&layout.unwrap().set).join(" ")
    }

    #[test]
    fn the_threads_divide_the_cores_and_fit_a_node() {
        let found = tried("", "processes = 8\nthreads_per_process = 2", &[], &[]);
        let expected = [
            "8 ranks × 2 threads",
            "16 ranks × 1 thread",
            "4 ranks × 4 threads",
            "2 ranks × 8 threads",
        ];
        assert_eq!(names(&found), expected);
        assert!(found.layouts[0].is_as_written && found.left_out.is_empty());
        assert!(found.layouts.iter().all(|layout| layout.cores == 16));
    }

    #[test]
    fn hwthreads_are_tried_on_the_same_cores() {
        let found = tried("threads_per_core = 2", "processes = 2", &[], &[]);
        let expected = [
            "2 ranks × 1 thread",
            "4 ranks × 1 hwthread",
            "1 rank × 2 threads",
            "2 ranks × 2 hwthreads",
            "1 rank × 4 hwthreads",
        ];
        assert_eq!(names(&found), expected);
        assert!(found.layouts.iter().all(|layout| layout.cores == 2));
    }

    #[test]
    fn limits_memory_and_gpus_follow_the_width_of_a_rank() {
        let job = "processes = 4\nthreads_per_process = 4\nprocesses_per_node = 2\ngpus_per_process = 1\n\
                   memory_per_process = '8GiB'\n[environment]\nOMP_NUM_THREADS = '4'\nMKL_NUM_THREADS = '1'";
        let found = tried("gpus = 2", job, &[], &[]);
        assert_eq!(
            set_of(&found, "8 ranks × 2 threads"),
            "processes=8 threads_per_process=2 environment.OMP_NUM_THREADS= processes_per_node=4 \
             memory_per_process=4GiB gpus_per_process=1 processes_per_gpu=2"
        );
        assert_eq!(
            set_of(&found, "2 ranks × 8 threads"),
            "processes=2 threads_per_process=8 environment.OMP_NUM_THREADS= processes_per_node=1 \
             memory_per_process=16GiB gpus_per_process=2"
        );
    }

    #[test]
    fn each_node_gets_the_cores_that_one_has_now_and_what_cannot_be_tried_is_named() {
        let found = tried("", "processes = 8", &[2, 3], &[1, 2, 9]);
        assert_eq!(
            names(&found),
            ["4 ranks × 2 threads", "8 ranks × 2 threads"]
        );
        assert_eq!((found.layouts[1].nodes, found.layouts[1].cores), (2, 16));
        assert_eq!(found.left_out.len(), 2);
        assert_eq!(
            found.left_out[1].message,
            "no rank gets 3 threads: that does not divide 8 cores"
        );
    }

    #[test]
    fn a_program_that_shows_no_ranks_keeps_its_one_and_its_memory() {
        let job = "threads_per_process = 6\nmemory_per_process = '8GiB'";
        let found = tried("", job, &[], &[]);
        let expected = [
            "1 rank × 6 threads",
            "1 rank × 1 thread",
            "1 rank × 2 threads",
            "1 rank × 4 threads",
        ];
        assert_eq!(names(&found), expected);
        let narrowest = set_of(&found, "1 rank × 1 thread");
        assert_eq!(narrowest, "processes=1 threads_per_process=1");

        let found = tried("", job, &[3, 8], &[]);
        assert_eq!(names(&found), ["1 rank × 3 threads", "1 rank × 8 threads"]);
    }

    #[test]
    fn what_a_batch_script_reads_of_its_size_follows_the_layout() {
        let script = "#!/bin/bash\n#SBATCH -n 4 -c 2\nsrun ./a -nt $SLURM_CPUS_PER_TASK -np $SLURM_NTASKS\ndate\n";
        let cluster = Cluster::parse("c.toml", NODES.as_bytes()).unwrap();
        let options = JobOptions::default();
        let job = Job::parse("j.sh", script.as_bytes(), &cluster, &options, &|_| {}).unwrap();
        let found = candidates(&job, &TuneOptions::default(), Path::new("/")).unwrap();
        let set = set_of(&found, "2 ranks × 4 threads");
        assert!(
            set.contains("job_cpus_a_slot=4") && set.contains("job_slots=2"),
            "{set}"
        );
    }

    #[test]
    fn a_number_of_threads_in_the_command_follows_the_layout() {
        let cluster = Cluster::parse("c.toml", NODES.as_bytes()).unwrap();
        let text = b"command = 'a -ntomp 2 \"b c\"'\nprocesses = 2\nthreads_per_process = 2";
        let job = Job::parse("j.toml", text, &cluster, &JobOptions::default(), &|_| {}).unwrap();
        let found = candidates(&job, &TuneOptions::default(), Path::new("/")).unwrap();
        let widest = &found.layouts[2].job.model().commands[0];
        let words: Vec<String> = widest.iter().flatten().map(|word| word.shown()).collect();
        assert_eq!(words, ["a", "-ntomp", "4", "b c"]);
    }

    #[test]
    fn a_job_of_one_core_is_compared_with_a_whole_node() {
        let found = tried("", "arguments = ['$JOBTILE_RANK']", &[1, 4], &[]);
        let expected = [
            "1 rank × 1 thread",
            "8 ranks × 1 thread",
            "2 ranks × 4 threads",
        ];
        assert_eq!(names(&found), expected);
    }

    #[test]
    fn a_layout_with_spare_cores_is_compared_as_it_is_written() {
        let found = tried("", "processes = 2\ncores_per_process = 2", &[], &[]);
        assert_eq!(found.layouts[0].name, "2 ranks × 1 thread on 4 cores");
        assert_eq!(
            set_of(&found, "4 ranks × 1 thread"),
            "processes=4 threads_per_process=1 cores_per_process="
        );
    }
}
