//! For each key of a job: enforced, approximated or refused. The matches are exhaustive, so no key can be forgotten.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::job::{Key, Launcher, Requirement, Status};
use jobtile_core::words::count;

use super::{Request, Scheduler, Subject};
use crate::launcher::{UNEQUAL_BLOCKS, equal_blocks};

/// The keys that only a scheduler can carry out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carried {
    Memory,
    Gpus,
    Queue,
    Features,
    Exclusive,
    Walltime,
    Account,
    Qos,
    Requeue,
    Sweep,
}

enum Carrier {
    Nobody,
    Placement,
    Launch(&'static str),
    Scheduler(Carried),
    Native,
    Unbuilt(&'static str),
}

fn carrier(key: Key) -> Carrier {
    use Key::*;
    match key {
        Format | Component => Carrier::Nobody,
        Name => Carrier::Launch("shown by `status`"),
        Processes | ThreadsPerProcess | CoresPerProcess | HwthreadsPerProcess | ProcessesPerNode
        | ProcessesPerSocket | ProcessesPerNuma | ProcessesPerCore | ProcessesPerHwthread | TotalNodes
        | TotalSockets | TotalCores | TotalHwthreads | TileSize | ProcessesPerGpu | MixedNodes | Distribution
        | Hosts => Carrier::Placement,
        Command | Application | Script | Launcher | LauncherArgs | Directory | Stdin | Stdout | Stderr | Setup => {
            Carrier::Launch("carried out at the launch")
        }
        Environment | GpuVisibility | PinThreads | MemoryPolicy => Carrier::Launch("set for each rank"),
        Warn => Carrier::Launch("the signal is sent by jobtile's own clock"),
        After | AfterAny => Carrier::Launch("the job waits for those jobs, and checks how they ended"),
        MemoryPerProcess | MemoryPerCore | MemoryPerNode => Carrier::Scheduler(Carried::Memory),
        GpusPerProcess | GpusPerNode | GpuType => Carrier::Scheduler(Carried::Gpus),
        Queue => Carrier::Scheduler(Carried::Queue),
        Features => Carrier::Scheduler(Carried::Features),
        Exclusive => Carrier::Scheduler(Carried::Exclusive),
        Walltime => Carrier::Scheduler(Carried::Walltime),
        Account => Carrier::Scheduler(Carried::Account),
        Qos => Carrier::Scheduler(Carried::Qos),
        Requeue => Carrier::Scheduler(Carried::Requeue),
        Native => Carrier::Native,
        StageIn | StageOut => Carrier::Unbuilt("this jobtile does not stage files; copy them in `setup` or `script`"),
        Sweep => Carrier::Scheduler(Carried::Sweep),
    }
}

fn without_scheduler(key: Carried) -> (Status, String) {
    let (status, note) = match key {
        Carried::Memory => {
            (Status::Approximated, "the machine has that much, but nothing sets it aside or limits the job to it")
        }
        Carried::Gpus => (Status::Approximated, "each rank sees only its own, but other programs may use them too"),
        Carried::Exclusive => {
            (Status::Approximated, "all cores are claimed, which keeps off only jobtile's other runs")
        }
        Carried::Sweep => (Status::Enforced, "a job for each member"),
        Carried::Walltime => (Status::Enforced, "by jobtile's own clock"),
        Carried::Queue | Carried::Features | Carried::Account | Carried::Qos | Carried::Requeue => {
            (Status::Approximated, "it has no effect without a scheduler")
        }
    };
    (status, note.into())
}

/// Why the job's launcher will not be able to start it.
fn unavailable(subject: Subject<'_>, scheduler: Option<&dyn Scheduler>) -> Option<String> {
    match subject.job.launcher? {
        own @ (Launcher::Srun | Launcher::Flux)
            if scheduler.is_some_and(|scheduler| scheduler.own_launcher() != Some(own)) =>
        {
            Some(format!("`{}` starts ranks only under its own scheduler", own.key()))
        }
        Launcher::Pals if !subject.preview.runs.is_empty() && equal_blocks(subject.preview).is_none() => {
            Some(UNEQUAL_BLOCKS.into())
        }
        _ => None,
    }
}

/// `request` is absent where there is no scheduler, or the job cannot be requested.
pub fn requirements(
    subject: Subject<'_>,
    scheduler: Option<&dyn Scheduler>,
    request: Option<&Request>,
) -> Vec<Requirement> {
    let (job, name) = (subject.job, scheduler.map_or(SchedulerName::Local, Scheduler::name));
    let answer = |key: Key| {
        let approximation = request.and_then(|request| request.approximations.iter().find(|(own, _)| *own == key));
        Some(match carrier(key) {
            Carrier::Nobody => return None,
            _ if let Some((_, note)) = approximation => (Status::Approximated, note.clone()),
            Carrier::Placement => (Status::Enforced, "by the plan".into()),
            Carrier::Scheduler(Carried::Gpus) if !job.geometry.wants_gpus() => {
                (Status::Enforced, "no GPU is asked for".into())
            }
            Carrier::Scheduler(Carried::Exclusive) if !job.geometry.exclusive => {
                (Status::Enforced, "nodes may be shared".into())
            }
            Carrier::Launch(_)
                if key == Key::Launcher
                    && let Some(note) = unavailable(subject, scheduler) =>
            {
                (Status::Refused, note)
            }
            Carrier::Launch(note) => (Status::Enforced, note.into()),
            Carrier::Scheduler(key) => {
                scheduler.map_or_else(|| without_scheduler(key), |scheduler| scheduler.answer(key, subject))
            }
            Carrier::Native if job.native(name).is_some() => {
                (Status::Enforced, format!("those for {} are passed on", name.title()))
            }
            Carrier::Native => (Status::Enforced, "they are for other schedulers".into()),
            Carrier::Unbuilt(note) => (Status::Refused, note.into()),
        })
    };
    let own = |key: &str, status, note: String| Requirement { key: key.into(), status, note, span: None };
    let keys = job.draft.keys().into_iter().filter_map(|path| {
        let (status, note) = answer(path.key)?;
        Some(Requirement { span: job.draft.span(path.clone()), ..own(&path.to_string(), status, note) })
    });
    let mut all: Vec<Requirement> =
        keys.chain(job.draft.remarks.iter().chain(&job.draft.impossible).cloned()).collect();
    all.extend(
        job.draft
            .cpu_means
            .map(|means| own("cpu_means", Status::Enforced, format!("a CPU is read as a {}", means.key()))),
    );
    if let Some(request) = request {
        let needed = subject.preview.cores();
        let surplus = request.cores.saturating_sub(needed);
        all.push(match surplus {
            _ if !request.is_sure => own("request", Status::Approximated, request.summary.clone()),
            0 => own("request", Status::Enforced, request.summary.clone()),
            _ => own(
                "request",
                Status::Approximated,
                format!("{}; up to {} stay unbound", request.summary, count(surplus, "core")),
            ),
        });
    }
    let is_safe = scheduler.is_some_and(Scheduler::confines) || request.is_some_and(|request| request.terms.alone);
    if is_safe {
        all.push(own("binding", Status::Enforced, "each rank's mask is set and read back".into()));
    } else if scheduler.is_none() || request.is_some() {
        let note = "cores are claimed against jobtile's other runs on a host, but other programs may use them too";
        all.push(own("binding", Status::Approximated, note.into()));
    }
    all
}
