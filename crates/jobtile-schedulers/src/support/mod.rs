//! Answers for each key of a job whether it is enforced, approximated or refused. The matches
//! are exhaustive, so no key can be forgotten.

pub mod site;

use std::collections::HashMap;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::job::{
    Carrier, Draft, Key, Launcher, Origin, Requirement, SHARED_WITH_PACK, SchedulerKey, Support,
};
use jobtile_core::words::count;

use crate::answer::Answer;
use crate::launchers::{driver, family};
use crate::request::{Request, RequestContext};
use crate::traits::Scheduler;

fn without_scheduler(key: SchedulerKey) -> Answer {
    match key {
        SchedulerKey::Memory => Answer::approximated(
            "it is set aside from jobtile's other runs, but nothing limits the job to it",
        ),
        SchedulerKey::Gpus => {
            Answer::approximated("each rank sees only its own, but other programs may use them too")
        }
        SchedulerKey::Exclusive => {
            Answer::approximated("all cores are claimed, which keeps off only jobtile's other runs")
        }
        SchedulerKey::Sweep => Answer::enforced("a job for each member"),
        SchedulerKey::Walltime => Answer::enforced("by jobtile's own clock"),
        SchedulerKey::Queue
        | SchedulerKey::Features
        | SchedulerKey::Account
        | SchedulerKey::Qos
        | SchedulerKey::Requeue => Answer::approximated("it has no effect without a scheduler"),
    }
}

/// Says why the job's launcher will not be able to start it, if that is so.
fn unavailable(context: RequestContext<'_>, scheduler: Option<&dyn Scheduler>) -> Option<String> {
    let launcher = context.job.launcher?;
    let belongs_to_scheduler =
        !matches!(launcher, Launcher::Mpi | Launcher::Direct) && family(launcher).is_none();
    if belongs_to_scheduler && scheduler?.capabilities().own_launcher != Some(launcher) {
        return Some(format!(
            "`{}` starts ranks only under its own scheduler",
            launcher.key()
        ));
    }
    if context.preview.runs.is_empty() {
        return None;
    }
    driver(launcher).obstacle(context.preview).map(String::from)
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
        let Answer { status, note } = answer_element(origin, &mut rows, &positions);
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
) -> Answer {
    if origin.key.is_empty() {
        return Answer::enforced("it asks for nothing by itself");
    }
    let outer = origin.key.split('.').next().unwrap_or_default();
    if origin.is_replaced {
        let note = format!("for other readers; jobtile's own element gives `{outer}`");
        return Answer::enforced(note);
    }
    let Some(&position) = positions.get(&origin.key).or(positions.get(outer)) else {
        let note = "it is left out, as the command line says";
        return Answer::approximated(note);
    };
    let row = &mut rows[position];
    if !origin.is_detail {
        row.is_detail = true;
    }
    let note = match &origin.reading {
        Some(reading) => format!("{reading}; {}", row.note),
        None => row.note.clone(),
    };
    Answer {
        status: row.status,
        note,
    }
}

/// Returns a row for each key of a job. `request` is absent where there is no scheduler, or the job
/// cannot be requested.
pub fn requirements(
    context: RequestContext<'_>,
    scheduler: Option<&dyn Scheduler>,
    request: Option<&Request>,
) -> Vec<Requirement> {
    let draft = &context.job.draft;
    let mut rows = Vec::new();
    for path in draft.keys() {
        if let Some(Answer { status, note }) = answer_key(path.key, context, scheduler, request) {
            let span = draft.span(path.clone());
            rows.push(Requirement::new(path.to_string(), status, note, span));
        }
    }
    rows.extend(site::of_entries(context));
    if let Some(means) = draft.cpu_means {
        let note = format!("a CPU is read as a {}", means.key());
        rows.push(Requirement::new("cpu_means", Support::Enforced, note, None));
    }
    if let Some(request) = request {
        let Answer { status, note } = answer_request(request, context);
        rows.push(Requirement::new("request", status, note, None));
    }
    if let Some(abrupt_end) = scheduler.and_then(|scheduler| scheduler.capabilities().abrupt_end)
        && request.is_some()
    {
        let Answer { status, note } = answer_signals(context, abrupt_end);
        rows.push(Requirement::new("signals", status, note, None));
    }
    let has_cores_to_itself = scheduler.is_some_and(|scheduler| scheduler.capabilities().confines)
        || request.is_some_and(|request| request.terms.alone);
    if has_cores_to_itself {
        let note = "each rank's mask is set and read back";
        rows.push(Requirement::new("binding", Support::Enforced, note, None));
    } else if scheduler.is_none() || request.is_some() {
        let note = "cores are claimed against jobtile's other runs on a host, but other programs may use them too";
        rows.push(Requirement::new(
            "binding",
            Support::Approximated,
            note,
            None,
        ));
    }
    rows
}

/// The requirements of a packed sweep. The scheduler answers for the `allocation`, and jobtile for each `member` in it.
pub fn packed_requirements(
    member: RequestContext<'_>,
    allocation: RequestContext<'_>,
    scheduler: Option<&dyn Scheduler>,
    request: Option<&Request>,
) -> Vec<Requirement> {
    let mut of_allocation = requirements(allocation, scheduler, request);
    of_allocation.retain(|row| !describes_a_member(&row.key));
    let mut rows = requirements(member, None, None);
    rows.retain(|row| of_allocation.iter().all(|other| other.key != row.key));
    for row in &mut rows {
        if row.key == Key::Sweep.name() {
            row.note = "the members are packed into one allocation".into();
        } else if scheduler.is_some() && is_about_memory(&row.key) {
            row.status = Support::Enforced;
            row.note = "set aside for each member within the allocation".into();
        }
    }
    rows.extend(of_allocation);
    rows
}

fn is_about_memory(row: &str) -> bool {
    let keys = [
        Key::MemoryPerProcess,
        Key::MemoryPerCore,
        Key::MemoryPerNode,
        Key::TotalMemory,
    ];
    keys.iter()
        .any(|key| row.rsplit('.').next() == Some(key.name()))
}

/// Whether a row is about a key that the allocation of a packed sweep does not take over from its job.
fn describes_a_member(row: &str) -> bool {
    let key = Key::named(row.split('.').next().unwrap_or_default());
    key.is_some_and(|key| !SHARED_WITH_PACK.contains(&key))
}

/// Says what the ranks get at the end of a job, under a scheduler whose own way to end one is abrupt.
fn answer_signals(context: RequestContext<'_>, abrupt_end: &str) -> Answer {
    if context.job.walltime.is_some() {
        return Answer::enforced(format!(
            "at `cancel` and at `walltime`, each rank gets one TERM and 30 s; but {abrupt_end}"
        ));
    }
    Answer::approximated(format!(
        "at `cancel`, each rank gets one TERM and 30 s; but {abrupt_end}, and without `walltime` the queue's own limit is as abrupt"
    ))
}

/// Answers for one key. Returns `None` for a key that has no row.
fn answer_key(
    key: Key,
    context: RequestContext<'_>,
    scheduler: Option<&dyn Scheduler>,
    request: Option<&Request>,
) -> Option<Answer> {
    let carrier = key.definition().carrier;
    if !matches!(carrier, Carrier::Nobody)
        && let Some(note) = approximation(request, key)
    {
        return Some(Answer::approximated(note));
    }
    if key == Key::Launcher
        && let Some(note) = unavailable(context, scheduler)
    {
        return Some(Answer::refused(note));
    }
    let name = scheduler.map_or(SchedulerName::Local, Scheduler::name);
    Some(match carrier {
        Carrier::Nobody => return None,
        Carrier::Placement => Answer::enforced("by the plan"),
        Carrier::Launch(note) => Answer::enforced(note),
        Carrier::Scheduler(carried) => {
            let mut answer = answer_carried(carried, context, scheduler);
            if key == Key::TotalMemory {
                answer.note = format!("shared out equally; {}", answer.note);
            }
            answer
        }
        Carrier::Native if context.job.native(name).is_some() => {
            Answer::enforced(format!("those for {} are passed on", name.title()))
        }
        Carrier::Native => Answer::enforced("they are for other schedulers"),
        Carrier::Site => site::of_key(key, context, scheduler)?,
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
    key: SchedulerKey,
    context: RequestContext<'_>,
    scheduler: Option<&dyn Scheduler>,
) -> Answer {
    let geometry = &context.job.geometry;
    if key == SchedulerKey::Gpus && !geometry.wants_gpus() {
        return Answer::enforced("no GPU is asked for");
    }
    if key == SchedulerKey::Exclusive && !geometry.exclusive {
        return Answer::enforced("nodes may be shared");
    }
    let Some(scheduler) = scheduler else {
        return without_scheduler(key);
    };
    let name = scheduler.name();
    let lists_queues = geometry
        .queue
        .as_ref()
        .is_some_and(|queue| queue.contains(','));
    if key == SchedulerKey::Queue && lists_queues && !scheduler.capabilities().takes_queue_lists {
        let note = format!("{} takes only one queue for a job", name.title());
        return Answer::refused(note);
    }
    if key == SchedulerKey::Features
        && geometry
            .features
            .iter()
            .any(|feature| feature.contains('|'))
        && !scheduler.capabilities().takes_feature_choices
        && !context.states_features()
    {
        let note = "a choice of features takes the nodes' `features` in the cluster file";
        return Answer::refused(note);
    }
    scheduler.answer(key, context)
}

/// Answers for the request as a whole, which is exact if it surely holds the job and no more.
fn answer_request(request: &Request, context: RequestContext<'_>) -> Answer {
    let surplus = request.cores.saturating_sub(context.preview.cores());
    if !request.is_sure {
        Answer::approximated(request.summary.clone())
    } else if surplus == 0 {
        Answer::enforced(request.summary.clone())
    } else {
        let note = format!(
            "{}; up to {} stay unbound",
            request.summary,
            count(surplus, "core")
        );
        Answer::approximated(note)
    }
}
