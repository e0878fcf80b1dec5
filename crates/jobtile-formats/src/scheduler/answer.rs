//! For each key of a job: enforced, approximated or refused. The matches are exhaustive, so no key can be forgotten.

use std::collections::HashMap;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::job::{Draft, Key, Launcher, Requirement, Status};
use jobtile_core::words::count;

use super::{Request, Scheduler, Subject, answer_site};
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
    /// What the site has decides.
    Site,
}

fn carrier(key: Key) -> Carrier {
    use Key::*;
    match key {
        Format | Component => Carrier::Nobody,
        Description | Annotations => Carrier::Launch("kept with the job; it asks for nothing"),
        Name => Carrier::Launch("shown by `status`"),
        Processes | ThreadsPerProcess | CoresPerProcess | HwthreadsPerProcess
        | ProcessesPerNode | ProcessesPerSocket | ProcessesPerNuma | ProcessesPerCore
        | ProcessesPerHwthread | TotalNodes | TotalSockets | TotalCores | TotalHwthreads
        | TileSize | ProcessesPerGpu | MixedNodes | Distribution | Hosts => Carrier::Placement,
        Command | Arguments | Script | Launcher | LauncherArgs | Directory | Stdin | Stdout
        | Stderr | Setup => Carrier::Launch("carried out at the launch"),
        Environment | GpuVisibility | PinThreads | MemoryPolicy => {
            Carrier::Launch("set for each rank")
        }
        Record => Carrier::Launch("the ranks that jobtile starts have their MPI calls recorded"),
        Warn => Carrier::Launch("the signal is sent by jobtile's own clock"),
        After | AfterAny => {
            Carrier::Launch("the job waits for those jobs, and checks how they ended")
        }
        MemoryPerProcess | MemoryPerCore | MemoryPerNode | TotalMemory => {
            Carrier::Scheduler(Carried::Memory)
        }
        GpusPerProcess | GpusPerNode | GpuType => Carrier::Scheduler(Carried::Gpus),
        Queue => Carrier::Scheduler(Carried::Queue),
        Features => Carrier::Scheduler(Carried::Features),
        Exclusive => Carrier::Scheduler(Carried::Exclusive),
        Walltime => Carrier::Scheduler(Carried::Walltime),
        Account => Carrier::Scheduler(Carried::Account),
        Qos => Carrier::Scheduler(Carried::Qos),
        Requeue => Carrier::Scheduler(Carried::Requeue),
        Native => Carrier::Native,
        Application | Architecture | OperatingSystem | Kernel | CpuSpeed | VirtualMemoryPerNode
        | DiskPerNode | NetworkBandwidth | TotalVirtualMemory | TotalDisk | CpuTimePerNode
        | TotalCpuTime | NotBefore => Carrier::Site,
        User | Group => Carrier::Launch(
            "the job starts only if it runs as that one; jobtile changes no identity",
        ),
        // Each of their entries has a row of its own.
        Filesystems | Limits | StageIn | StageOut => Carrier::Nobody,
        Sweep => Carrier::Scheduler(Carried::Sweep),
    }
}

fn without_scheduler(key: Carried) -> (Status, String) {
    let (status, note) = match key {
        Carried::Memory => (
            Status::Approximated,
            "the machine has that much, but nothing sets it aside or limits the job to it",
        ),
        Carried::Gpus => (
            Status::Approximated,
            "each rank sees only its own, but other programs may use them too",
        ),
        Carried::Exclusive => (
            Status::Approximated,
            "all cores are claimed, which keeps off only jobtile's other runs",
        ),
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
            Some(format!(
                "`{}` starts ranks only under its own scheduler",
                own.key()
            ))
        }
        Launcher::Pals
            if !subject.preview.runs.is_empty() && equal_blocks(subject.preview).is_none() =>
        {
            Some(UNEQUAL_BLOCKS.into())
        }
        _ => None,
    }
}

/// The rows of a job's keys with those of the document's own elements before them, in the document's order.
pub fn with_elements(draft: &Draft, mut rows: Vec<Requirement>) -> Vec<Requirement> {
    let positions: HashMap<String, usize> = rows
        .iter()
        .enumerate()
        .map(|(at, row)| (row.key.clone(), at))
        .collect();
    let mut elements: Vec<Requirement> = draft
        .remarks
        .iter()
        .chain(&draft.impossible)
        .cloned()
        .collect();
    for origin in &draft.origins {
        let outer = origin.key.split('.').next().unwrap_or_default();
        let row = positions
            .get(&origin.key)
            .or(positions.get(outer))
            .map(|at| &mut rows[*at]);
        let (status, note) = match row {
            _ if origin.key.is_empty() => {
                (Status::Enforced, "it asks for nothing by itself".into())
            }
            _ if origin.is_replaced => (
                Status::Enforced,
                format!("for other readers; jobtile's own element gives `{outer}`"),
            ),
            Some(row) => {
                row.is_detail |= !origin.is_detail;
                (
                    row.status,
                    origin
                        .reading
                        .iter()
                        .chain([&row.note])
                        .cloned()
                        .collect::<Vec<_>>()
                        .join("; "),
                )
            }
            None => (
                Status::Approximated,
                "it is left out, as the command line says".into(),
            ),
        };
        let (sets, is_detail) = (
            Some(origin.key.clone()).filter(|key| !key.is_empty()),
            origin.is_detail,
        );
        elements.push(Requirement {
            sets,
            is_detail,
            ..Requirement::new(&origin.element, status, note, origin.span.clone())
        });
    }
    elements.sort_by_key(|row| row.span.as_ref().map(|span| span.range.start));
    [elements, rows].concat()
}

/// A row for each key. `request` is absent where there is no scheduler, or the job cannot be requested.
pub fn requirements(
    subject: Subject<'_>,
    scheduler: Option<&dyn Scheduler>,
    request: Option<&Request>,
) -> Vec<Requirement> {
    let (job, name) = (
        subject.job,
        scheduler.map_or(SchedulerName::Local, Scheduler::name),
    );
    let answer = |key: Key| {
        let approximation =
            request.and_then(|request| request.approximations.iter().find(|(own, _)| *own == key));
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
            Carrier::Scheduler(Carried::Queue)
                if job
                    .geometry
                    .queue
                    .as_ref()
                    .is_some_and(|queue| queue.contains(','))
                    && scheduler.is_some_and(|scheduler| !scheduler.takes_queue_lists()) =>
            {
                (
                    Status::Refused,
                    format!("{} takes only one queue for a job", name.title()),
                )
            }
            Carrier::Scheduler(Carried::Features)
                if job
                    .geometry
                    .features
                    .iter()
                    .any(|feature| feature.contains('|'))
                    && matches!(name, SchedulerName::Sge | SchedulerName::Torque)
                    && !subject.states_features() =>
            {
                (
                    Status::Refused,
                    "a choice of features takes the nodes' `features` in the cluster file".into(),
                )
            }
            Carrier::Launch(_)
                if key == Key::Launcher
                    && let Some(note) = unavailable(subject, scheduler) =>
            {
                (Status::Refused, note)
            }
            Carrier::Launch(note) => (Status::Enforced, note.into()),
            Carrier::Scheduler(carried) if key == Key::TotalMemory => {
                let (status, note) = scheduler.map_or_else(
                    || without_scheduler(carried),
                    |scheduler| scheduler.answer(carried, subject),
                );
                (status, format!("shared out equally; {note}"))
            }
            Carrier::Scheduler(key) => scheduler.map_or_else(
                || without_scheduler(key),
                |scheduler| scheduler.answer(key, subject),
            ),
            Carrier::Native if job.native(name).is_some() => (
                Status::Enforced,
                format!("those for {} are passed on", name.title()),
            ),
            Carrier::Native => (Status::Enforced, "they are for other schedulers".into()),
            Carrier::Site => answer_site::of_key(key, subject, name)?,
        })
    };
    let own = |key: &str, status, note: String| Requirement::new(key, status, note, None);
    let keys = job.draft.keys().into_iter().filter_map(|path| {
        let (status, note) = answer(path.key)?;
        Some(Requirement {
            span: job.draft.span(path.clone()),
            ..own(&path.to_string(), status, note)
        })
    });
    let mut all: Vec<Requirement> = keys.chain(answer_site::of_entries(subject)).collect();
    all.extend(job.draft.cpu_means.map(|means| {
        own(
            "cpu_means",
            Status::Enforced,
            format!("a CPU is read as a {}", means.key()),
        )
    }));
    if let Some(request) = request {
        let needed = subject.preview.cores();
        let surplus = request.cores.saturating_sub(needed);
        all.push(match surplus {
            _ if !request.is_sure => own("request", Status::Approximated, request.summary.clone()),
            0 => own("request", Status::Enforced, request.summary.clone()),
            _ => own(
                "request",
                Status::Approximated,
                format!(
                    "{}; up to {} stay unbound",
                    request.summary,
                    count(surplus, "core")
                ),
            ),
        });
    }
    let is_safe = scheduler.is_some_and(Scheduler::confines)
        || request.is_some_and(|request| request.terms.alone);
    if is_safe {
        all.push(own(
            "binding",
            Status::Enforced,
            "each rank's mask is set and read back".into(),
        ));
    } else if scheduler.is_none() || request.is_some() {
        let note = "cores are claimed against jobtile's other runs on a host, but other programs may use them too";
        all.push(own("binding", Status::Approximated, note.into()));
    }
    all
}
