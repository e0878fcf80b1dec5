//! Answers for the keys whose fate follows from what the site has rather than from its
//! scheduler.

use jobtile_core::cluster::{Cluster, NodeGroup};
use jobtile_core::fields;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{
    HostConstraint, IfExists, Job, Key, Limit, Match, Requirement, Support, Transfer,
};
use jobtile_core::location::{self, Location};
use jobtile_core::place::Site;
use jobtile_core::units::{Bytes, utc};
use jobtile_core::words::count;

use crate::answer::Answer;
use crate::request::RequestContext;
use crate::traits::Scheduler;

/// Linux gives a pipe this many bytes.
const DEFAULT_PIPE_SIZE: u64 = 1 << 16;
/// Linux lets a program raise the size of a pipe to this many bytes.
const MAX_PIPE_SIZE: u64 = 1 << 20;

/// Returns the hosts that the job may use on the idle cluster.
fn eligible_hosts(context: RequestContext<'_>) -> HostList {
    Site::idle(context.cluster)
        .eligible_nodes(&context.job.geometry)
        .hosts()
}

/// Returns those of `hosts` of which the cluster does not say whether they meet a demand.
pub fn unknown_for(constraint: &HostConstraint, cluster: &Cluster, hosts: &HostList) -> HostList {
    let mut unknown = HostList::default();
    for nodes in cluster.nodes() {
        if constraint.against(&nodes.facts, nodes.node_type.memory) == Match::Unknown {
            unknown.extend(&nodes.hosts.intersection(hosts));
        }
    }
    unknown
}

fn of_constraint(constraint: &HostConstraint, context: RequestContext<'_>) -> Answer {
    let reading = constraint.reading();
    let unknown = unknown_for(constraint, context.cluster, &eligible_hosts(context));
    let is_unmet = context.cluster.nodes().iter().all(|nodes| {
        matches!(
            constraint.against(&nodes.facts, nodes.node_type.memory),
            Match::Unmet(_)
        )
    });
    if is_unmet {
        Answer::refused(format!("no host has it; {reading}"))
    } else if unknown.is_empty() {
        Answer::enforced(reading)
    } else {
        Answer::approximated(format!(
            "{reading}; unknown for {unknown}, so it is checked when the job starts"
        ))
    }
}

/// Returns the smallest amount that an eligible host has, or `None` if that of any is unknown.
fn min_per_host(
    context: RequestContext<'_>,
    per_host: impl Fn(&NodeGroup) -> Option<Bytes>,
) -> Option<Bytes> {
    let eligible = eligible_hosts(context);
    let mut amounts = Vec::new();
    for nodes in context.cluster.nodes() {
        if !nodes.hosts.intersection(&eligible).is_empty() {
            amounts.push(per_host(nodes)?);
        }
    }
    amounts.into_iter().min()
}

/// Adds up an amount over the plan's hosts. Returns `None` if that of any is unknown, or there are none.
fn planned_sum(
    context: RequestContext<'_>,
    per_host: impl Fn(&NodeGroup) -> Option<Bytes>,
) -> Option<u64> {
    if context.preview.nodes() == 0 {
        return None;
    }
    let planned = context.preview.hosts();
    let mut sum: u64 = 0;
    for nodes in context.cluster.nodes() {
        let hosts = nodes.hosts.intersection(&planned).len();
        if hosts > 0 {
            sum = sum.saturating_add(per_host(nodes)?.0.saturating_mul(hosts));
        }
    }
    Some(sum)
}

/// Answers for a key that wants a sum, over the job's hosts, of what `per_host` gives for one.
fn of_total(
    wanted: Bytes,
    resource: &str,
    context: RequestContext<'_>,
    per_host: impl Fn(&NodeGroup) -> Option<Bytes>,
) -> Answer {
    let nodes = context.preview.nodes();
    let reading = format!("read as the sum of {resource} over the job's hosts");
    if let Some(min) = min_per_host(context, &per_host)
        && min.0.saturating_mul(nodes) >= wanted.0
    {
        return Answer::enforced(reading);
    }
    match planned_sum(context, &per_host) {
        Some(sum) if sum < wanted.0 => {
            let has = format!(
                "{} on the plan's {}",
                Bytes(sum).rounded(),
                count(nodes, "host")
            );
            Answer::refused(format!(
                "{reading}, which is {has}; `total_nodes` can ask for more"
            ))
        }
        Some(_) => Answer::approximated(format!(
            "{reading}; the plan's have enough, but the scheduler may choose others"
        )),
        None => Answer::approximated(format!(
            "{reading}, which the cluster does not state, so it is not checked"
        )),
    }
}

fn of_application(job: &Job) -> Answer {
    if let Some(why) = &job.missing_application {
        if job.require_program().is_err() {
            return Answer::refused(why.clone());
        }
        return Answer::approximated(format!("the job's own program runs; {why}"));
    }
    let note = if job.draft.table.has("command") {
        "the catalogue gives its set-up and environment; the job's own program runs"
    } else {
        "the catalogue gives its command, set-up and environment"
    };
    Answer::enforced(note)
}

fn of_virtual_memory(wanted: Bytes, context: RequestContext<'_>) -> Answer {
    of_total(wanted, "memory and swap", context, |nodes| {
        if nodes.facts.virtual_memory.is_some() {
            return nodes.facts.virtual_memory;
        }
        // Where the swap is unknown, the memory can show that there is enough, but not that there is too little.
        let memory = nodes.node_type.memory?;
        let is_enough = memory.0.saturating_mul(context.preview.nodes()) >= wanted.0;
        is_enough.then_some(memory)
    })
}

fn of_cpu_time(job: &Job) -> Option<Answer> {
    let needed = job.time_for_cpu_time?;
    let walltime = job.walltime?;
    let reading = "read as what the job's cores must have the time to use";
    Some(if !job.draft.table.has("walltime") {
        Answer::approximated(format!("{reading}, so the time limit is {needed}"))
    } else if walltime >= needed {
        Answer::enforced(format!("{reading}, which takes {needed}"))
    } else {
        Answer::refused(format!(
            "{reading}, which takes {needed}, and the time limit is {walltime}"
        ))
    })
}

fn of_not_before(job: &Job, scheduler: Option<&dyn Scheduler>) -> Option<Answer> {
    let start = utc(job.not_before?);
    Some(
        if scheduler.is_some_and(|scheduler| !scheduler.capabilities().defers_start) {
            Answer::approximated(format!(
                "if it is started early, it waits in its slots until {start}"
            ))
        } else {
            Answer::enforced(format!("it does not start before {start}"))
        },
    )
}

/// Answers for a key that depends on the site. Returns `None` if the job has no value for it.
pub(crate) fn of_key(
    key: Key,
    context: RequestContext<'_>,
    scheduler: Option<&dyn Scheduler>,
) -> Option<Answer> {
    let job = context.job;
    match key {
        Key::Application => Some(of_application(job)),
        Key::TotalDisk => {
            let wanted = job.total_disk?;
            let resource = "the disks for temporary files";
            Some(of_total(wanted, resource, context, |nodes| {
                nodes.facts.disk
            }))
        }
        Key::TotalVirtualMemory => Some(of_virtual_memory(job.total_virtual_memory?, context)),
        Key::TotalCpuTime | Key::CpuTimePerNode => of_cpu_time(job),
        Key::NotBefore => of_not_before(job, scheduler),
        _ => {
            let constraints = &job.geometry.constraints;
            let constraint = constraints
                .iter()
                .find(|constraint| constraint.key() == key)?;
            Some(of_constraint(constraint, context))
        }
    }
}

fn of_limit(limit: Limit, amount: u64, job: &Job) -> Answer {
    match limit {
        Limit::PipeSize if amount >= MAX_PIPE_SIZE => {
            Answer::enforced("Linux itself keeps pipes to 1 MiB")
        }
        Limit::PipeSize if amount >= DEFAULT_PIPE_SIZE => {
            Answer::approximated("a pipe holds 64 KiB, but a program can raise that")
        }
        Limit::PipeSize => {
            Answer::refused("a pipe holds 64 KiB, and Linux has no limit on that for one process")
        }
        Limit::Memory | Limit::Threads if job.script.is_some() => {
            Answer::approximated("it holds only for the ranks of the script's `jobtile run` steps")
        }
        Limit::Memory | Limit::Threads => {
            Answer::approximated("each rank is measured twice a second, and killed if it is above")
        }
        Limit::Processes => Answer::approximated(
            "set for each rank, but Linux counts all of the user's threads on the host",
        ),
        _ => Answer::enforced("set for each process"),
    }
}

/// Says how well a transfer to or from one place is carried out, and by what means.
pub fn transfer_to(
    place: &Location,
    transfer: &Transfer,
    job: &Job,
    cluster: &Cluster,
) -> (Support, String) {
    let answer = of_place(place, transfer, job, cluster);
    (answer.status, answer.note)
}

fn of_place(place: &Location, transfer: &Transfer, job: &Job, cluster: &Cluster) -> Answer {
    let is_stage_in = transfer.key == Key::StageIn;
    let when = if is_stage_in {
        "before the ranks start"
    } else {
        "after the ranks end, however they do"
    };
    let has_password = job.draft.credentials.contains_key(&transfer.name);
    match place {
        Location::Path(_) if cluster.ssh.is_some() && is_stage_in => {
            Answer::enforced("sent from this machine when the job is submitted")
        }
        Location::Path(_) if cluster.ssh.is_some() => {
            Answer::enforced("fetched by the first `wait` or `status` after the job ends")
        }
        Location::Path(_) | Location::OnCluster(_) => Answer::enforced(format!("copied {when}")),
        Location::Ssh { .. } if has_password => Answer::approximated(format!(
            "copied {when}, with your ssh keys and not the password"
        )),
        Location::Ssh { .. } => Answer::enforced(format!("copied through your ssh {when}")),
        Location::Url { scheme, .. } => of_url(scheme, transfer, cluster, when),
    }
}

/// Answers for a transfer with a URL, which the site's command for its scheme carries out, or curl.
fn of_url(scheme: &str, transfer: &Transfer, cluster: &Cluster, when: &str) -> Answer {
    let is_stage_in = transfer.key == Key::StageIn;
    let commands = cluster
        .transfers
        .iter()
        .find(|commands| commands.scheme == scheme);
    let can_get = commands.is_some_and(|commands| commands.get.is_some());
    let can_put = commands.is_some_and(|commands| commands.put.is_some());
    let has_command = if is_stage_in { can_get } else { can_put };
    if !has_command {
        if scheme == "http" || scheme == "https" {
            return Answer::enforced(format!("copied with curl {when}"));
        }
        let key = if is_stage_in { "get" } else { "put" };
        let note = format!(
            "jobtile has no way for {scheme}: URLs; the cluster file can name one as `{key}` in [transfer.{scheme}]"
        );
        return Answer::refused(note);
    }
    match transfer.if_exists {
        IfExists::Append if !is_stage_in => Answer::refused(format!(
            "the site's command for {scheme} cannot be told to append"
        )),
        IfExists::Fail if !is_stage_in && !can_get => Answer::approximated(format!(
            "the site's command for {scheme} decides what becomes of a file that exists"
        )),
        _ => Answer::enforced(format!("copied by the site's command for {scheme} {when}")),
    }
}

/// Answers for a transfer. Where members of a sweep have different places, the first of the worst
/// answers stands for all.
fn of_transfer(transfer: &Transfer, context: RequestContext<'_>) -> Answer {
    let RequestContext { job, cluster, .. } = context;
    let Some(remote) = &transfer.remote else {
        return Answer::enforced("deleted when the job ends");
    };
    let is_swept =
        location::scheme(&remote.shown()).is_none() && remote.placeholders().next().is_some();
    let members = if is_swept { job.members() } else { 1 };
    let mut worst: Option<Answer> = None;
    for index in 1..=members {
        let place = remote.fill(|name| job.member_value(index, name).unwrap_or("1".into()));
        let answer = match place.parse() {
            Ok(place) => of_place(&place, transfer, job, cluster),
            Err(error) => Answer::refused(format!("in member {index} it {error}")),
        };
        if worst
            .as_ref()
            .is_none_or(|worst| answer.status > worst.status)
        {
            worst = Some(answer);
        }
    }
    worst.unwrap_or(Answer::enforced(String::new()))
}

/// Makes the row for one entry of a key whose value is a table.
fn entry_row(job: &Job, key: Key, entry: &str, status: Support, note: &str) -> Requirement {
    let mut row = Requirement::new(format!("{}.{entry}", key.name()), status, note, None);
    if let Some(item) = job.draft.table.get(key.name())
        && let Ok(table) = fields::table(&item.value)
        && let Some(item) = table.get(entry)
    {
        row.span = item.span.clone();
    }
    row
}

/// Returns a row for each of the job's file systems, limits and transfers.
pub(crate) fn of_entries(context: RequestContext<'_>) -> Vec<Requirement> {
    let job = context.job;
    let mut rows = Vec::new();
    for mount in &job.mounts {
        let name = &mount.needed.name;
        rows.push(entry_row(
            job,
            Key::Filesystems,
            name,
            mount.status,
            &mount.note,
        ));
    }
    for (limit, amount) in &job.limits {
        let Answer { status, note } = of_limit(*limit, *amount, job);
        rows.push(entry_row(job, Key::Limits, limit.key(), status, &note));
    }
    for transfer in job.transfers() {
        let Answer { status, note } = of_transfer(transfer, context);
        let note = format!("{}: {note}", transfer.file.shown());
        let span = transfer.span.clone();
        rows.push(Requirement::new(&transfer.name, status, note, span));
    }
    rows
}
