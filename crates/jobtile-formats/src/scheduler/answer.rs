//! Answers for each key of a job whether it is enforced, approximated or refused. The matches
//! are exhaustive, so no key can be forgotten.

use std::collections::HashMap;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::job::{Draft, Key, Launcher, Origin, Requirement, Status};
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

/// What carries a key out.
enum Carrier {
    Nobody,
    Placement,
    Launch(&'static str),
    Scheduler(Carried),
    Native,
    /// The answer depends on what the site has.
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

/// Says why the job's launcher will not be able to start it, if that is so.
fn unavailable(subject: Subject<'_>, scheduler: Option<&dyn Scheduler>) -> Option<String> {
    let launcher = subject.job.launcher?;
    match launcher {
        Launcher::Srun | Launcher::Flux if scheduler?.own_launcher() != Some(launcher) => {
            Some(format!(
                "`{}` starts ranks only under its own scheduler",
                launcher.key()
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

/// Puts rows for the document's own elements, in the document's order, before the rows of a job's keys.
pub fn with_elements(draft: &Draft, mut rows: Vec<Requirement>) -> Vec<Requirement> {
    let mut positions = HashMap::new();
    for (position, row) in rows.iter().enumerate() {
        positions.insert(row.key.clone(), position);
    }
    let mut elements: Vec<Requirement> = draft
        .remarks
        .iter()
        .chain(&draft.impossible)
        .cloned()
        .collect();
    for origin in &draft.origins {
        let (status, note) = answer_element(origin, &mut rows, &positions);
        let mut element = Requirement::new(&origin.element, status, note, origin.span.clone());
        if !origin.key.is_empty() {
            element.sets = Some(origin.key.clone());
        }
        element.is_detail = origin.is_detail;
        elements.push(element);
    }
    elements.sort_by_key(|row| row.span.as_ref().map(|span| span.range.start));
    elements.extend(rows);
    elements
}

/// Answers for an element from the row of the key that it sets. That row becomes a detail if the
/// element's own row is not one.
fn answer_element(
    origin: &Origin,
    rows: &mut [Requirement],
    positions: &HashMap<String, usize>,
) -> (Status, String) {
    if origin.key.is_empty() {
        return (Status::Enforced, "it asks for nothing by itself".into());
    }
    let outer = origin.key.split('.').next().unwrap_or_default();
    if origin.is_replaced {
        let note = format!("for other readers; jobtile's own element gives `{outer}`");
        return (Status::Enforced, note);
    }
    let Some(&position) = positions.get(&origin.key).or(positions.get(outer)) else {
        let note = "it is left out, as the command line says";
        return (Status::Approximated, note.into());
    };
    let row = &mut rows[position];
    if !origin.is_detail {
        row.is_detail = true;
    }
    let note = match &origin.reading {
        Some(reading) => format!("{reading}; {}", row.note),
        None => row.note.clone(),
    };
    (row.status, note)
}

/// Returns a row for each key of a job. `request` is absent where there is no scheduler, or the job
/// cannot be requested.
pub fn requirements(
    subject: Subject<'_>,
    scheduler: Option<&dyn Scheduler>,
    request: Option<&Request>,
) -> Vec<Requirement> {
    let draft = &subject.job.draft;
    let mut rows = Vec::new();
    for path in draft.keys() {
        if let Some((status, note)) = answer_key(path.key, subject, scheduler, request) {
            let span = draft.span(path.clone());
            rows.push(Requirement::new(path.to_string(), status, note, span));
        }
    }
    rows.extend(answer_site::of_entries(subject));
    if let Some(means) = draft.cpu_means {
        let note = format!("a CPU is read as a {}", means.key());
        rows.push(Requirement::new("cpu_means", Status::Enforced, note, None));
    }
    if let Some(request) = request {
        let (status, note) = answer_request(request, subject);
        rows.push(Requirement::new("request", status, note, None));
    }
    let has_cores_to_itself = scheduler.is_some_and(Scheduler::confines)
        || request.is_some_and(|request| request.terms.alone);
    if has_cores_to_itself {
        let note = "each rank's mask is set and read back";
        rows.push(Requirement::new("binding", Status::Enforced, note, None));
    } else if scheduler.is_none() || request.is_some() {
        let note = "cores are claimed against jobtile's other runs on a host, but other programs may use them too";
        rows.push(Requirement::new(
            "binding",
            Status::Approximated,
            note,
            None,
        ));
    }
    rows
}

/// Answers for one key. Returns `None` for a key that has no row.
fn answer_key(
    key: Key,
    subject: Subject<'_>,
    scheduler: Option<&dyn Scheduler>,
    request: Option<&Request>,
) -> Option<(Status, String)> {
    let carrier = carrier(key);
    if !matches!(carrier, Carrier::Nobody)
        && let Some(note) = approximation(request, key)
    {
        return Some((Status::Approximated, note.into()));
    }
    if key == Key::Launcher
        && let Some(note) = unavailable(subject, scheduler)
    {
        return Some((Status::Refused, note));
    }
    let name = scheduler.map_or(SchedulerName::Local, Scheduler::name);
    Some(match carrier {
        Carrier::Nobody => return None,
        Carrier::Placement => (Status::Enforced, "by the plan".into()),
        Carrier::Launch(note) => (Status::Enforced, note.into()),
        Carrier::Scheduler(carried) => {
            let (status, mut note) = answer_carried(carried, subject, scheduler);
            if key == Key::TotalMemory {
                note = format!("shared out equally; {note}");
            }
            (status, note)
        }
        Carrier::Native if subject.job.native(name).is_some() => (
            Status::Enforced,
            format!("those for {} are passed on", name.title()),
        ),
        Carrier::Native => (Status::Enforced, "they are for other schedulers".into()),
        Carrier::Site => answer_site::of_key(key, subject, name)?,
    })
}

/// Returns the request's note on how it differs from a key, if it does.
fn approximation(request: Option<&Request>, key: Key) -> Option<&str> {
    let (_, note) = request?
        .approximations
        .iter()
        .find(|(approximated, _)| *approximated == key)?;
    Some(note)
}

/// Answers for a key that only a scheduler can carry out.
fn answer_carried(
    key: Carried,
    subject: Subject<'_>,
    scheduler: Option<&dyn Scheduler>,
) -> (Status, String) {
    let geometry = &subject.job.geometry;
    if key == Carried::Gpus && !geometry.wants_gpus() {
        return (Status::Enforced, "no GPU is asked for".into());
    }
    if key == Carried::Exclusive && !geometry.exclusive {
        return (Status::Enforced, "nodes may be shared".into());
    }
    let Some(scheduler) = scheduler else {
        return without_scheduler(key);
    };
    let name = scheduler.name();
    let lists_queues = geometry
        .queue
        .as_ref()
        .is_some_and(|queue| queue.contains(','));
    if key == Carried::Queue && lists_queues && !scheduler.takes_queue_lists() {
        let note = format!("{} takes only one queue for a job", name.title());
        return (Status::Refused, note);
    }
    if key == Carried::Features
        && geometry
            .features
            .iter()
            .any(|feature| feature.contains('|'))
        && matches!(name, SchedulerName::Sge | SchedulerName::Torque)
        && !subject.states_features()
    {
        let note = "a choice of features takes the nodes' `features` in the cluster file";
        return (Status::Refused, note.into());
    }
    scheduler.answer(key, subject)
}

/// Answers for the request as a whole, which is exact if it surely holds the job and no more.
fn answer_request(request: &Request, subject: Subject<'_>) -> (Status, String) {
    let surplus = request.cores.saturating_sub(subject.preview.cores());
    if !request.is_sure {
        (Status::Approximated, request.summary.clone())
    } else if surplus == 0 {
        (Status::Enforced, request.summary.clone())
    } else {
        let note = format!(
            "{}; up to {} stay unbound",
            request.summary,
            count(surplus, "core")
        );
        (Status::Approximated, note)
    }
}
