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

use crate::request::RequestContext;
use crate::traits::Scheduler;

/// Linux gives a pipe this many bytes.
const DEFAULT_PIPE_SIZE: u64 = 1 << 16;
/// Linux lets a program raise the size of a pipe to this many bytes.
const MAX_PIPE_SIZE: u64 = 1 << 20;

/// Returns the hosts that the job may use on the idle cluster.
fn eligible_hosts(subject: RequestContext<'_>) -> HostList {
    Site::idle(subject.cluster)
        .offer(&subject.job.geometry)
        .hosts()
}

/// Returns those of `hosts` of which the cluster does not say whether they meet a demand.
pub fn unknown_for(demand: &HostConstraint, cluster: &Cluster, hosts: &HostList) -> HostList {
    let mut unknown = HostList::default();
    for nodes in cluster.nodes() {
        if demand.against(&nodes.facts, nodes.kind.memory) == Match::Unknown {
            unknown.extend(&nodes.hosts.intersection(hosts));
        }
    }
    unknown
}

fn of_demand(demand: &HostConstraint, subject: RequestContext<'_>) -> (Support, String) {
    let reading = demand.reading();
    let unknown = unknown_for(demand, subject.cluster, &eligible_hosts(subject));
    let is_unmet = subject.cluster.nodes().iter().all(|nodes| {
        matches!(
            demand.against(&nodes.facts, nodes.kind.memory),
            Match::Unmet(_)
        )
    });
    if is_unmet {
        (Support::Refused, format!("no host has it; {reading}"))
    } else if unknown.is_empty() {
        (Support::Enforced, reading.into())
    } else {
        (
            Support::Approximated,
            format!("{reading}; unknown for {unknown}, so it is checked when the job starts"),
        )
    }
}

/// Returns the smallest amount that an eligible host has, or `None` if that of any is unknown.
fn min_per_host(
    subject: RequestContext<'_>,
    per_host: impl Fn(&NodeGroup) -> Option<Bytes>,
) -> Option<Bytes> {
    let eligible = eligible_hosts(subject);
    let mut amounts = Vec::new();
    for nodes in subject.cluster.nodes() {
        if !nodes.hosts.intersection(&eligible).is_empty() {
            amounts.push(per_host(nodes)?);
        }
    }
    amounts.into_iter().min()
}

/// Adds up an amount over the plan's hosts. Returns `None` if that of any is unknown, or there are none.
fn planned_sum(
    subject: RequestContext<'_>,
    per_host: impl Fn(&NodeGroup) -> Option<Bytes>,
) -> Option<u64> {
    if subject.preview.nodes() == 0 {
        return None;
    }
    let planned = subject.preview.hosts();
    let mut sum: u64 = 0;
    for nodes in subject.cluster.nodes() {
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
    subject: RequestContext<'_>,
    per_host: impl Fn(&NodeGroup) -> Option<Bytes>,
) -> (Support, String) {
    let nodes = subject.preview.nodes();
    let reading = format!("read as the sum of {resource} over the job's hosts");
    if let Some(min) = min_per_host(subject, &per_host)
        && min.0.saturating_mul(nodes) >= wanted.0
    {
        return (Support::Enforced, reading);
    }
    match planned_sum(subject, &per_host) {
        Some(sum) if sum < wanted.0 => {
            let has = format!(
                "{} on the plan's {}",
                Bytes(sum).rounded(),
                count(nodes, "host")
            );
            (
                Support::Refused,
                format!("{reading}, which is {has}; `total_nodes` can ask for more"),
            )
        }
        Some(_) => (
            Support::Approximated,
            format!("{reading}; the plan's have enough, but the scheduler may choose others"),
        ),
        None => (
            Support::Approximated,
            format!("{reading}, which the cluster does not state, so it is not checked"),
        ),
    }
}

fn of_application(job: &Job) -> (Support, String) {
    if let Some(why) = &job.missing_application {
        if job.require_program().is_err() {
            return (Support::Refused, why.clone());
        }
        return (
            Support::Approximated,
            format!("the job's own program runs; {why}"),
        );
    }
    let note = if job.draft.table.has("command") {
        "the catalogue gives its set-up and environment; the job's own program runs"
    } else {
        "the catalogue gives its command, set-up and environment"
    };
    (Support::Enforced, note.into())
}

fn of_virtual_memory(wanted: Bytes, subject: RequestContext<'_>) -> (Support, String) {
    of_total(wanted, "memory and swap", subject, |nodes| {
        if nodes.facts.virtual_memory.is_some() {
            return nodes.facts.virtual_memory;
        }
        // Where the swap is unknown, the memory can show that there is enough, but not that there is too little.
        let memory = nodes.kind.memory?;
        let is_enough = memory.0.saturating_mul(subject.preview.nodes()) >= wanted.0;
        is_enough.then_some(memory)
    })
}

fn of_cpu_time(job: &Job) -> Option<(Support, String)> {
    let needed = job.time_for_cpu_time?;
    let walltime = job.walltime?;
    let reading = "read as what the job's cores must have the time to use";
    Some(if !job.draft.table.has("walltime") {
        (
            Support::Approximated,
            format!("{reading}, so the time limit is {needed}"),
        )
    } else if walltime >= needed {
        (
            Support::Enforced,
            format!("{reading}, which takes {needed}"),
        )
    } else {
        (
            Support::Refused,
            format!("{reading}, which takes {needed}, and the time limit is {walltime}"),
        )
    })
}

fn of_not_before(job: &Job, scheduler: Option<&dyn Scheduler>) -> Option<(Support, String)> {
    let start = utc(job.not_before?);
    Some(
        if scheduler.is_some_and(|scheduler| !scheduler.capabilities().defers_start) {
            (
                Support::Approximated,
                format!("if it is started early, it waits in its slots until {start}"),
            )
        } else {
            (
                Support::Enforced,
                format!("it does not start before {start}"),
            )
        },
    )
}
/// Answers for a key that depends on the site. Returns `None` if the job has no value for it.
pub(crate) fn of_key(
    key: Key,
    subject: RequestContext<'_>,
    scheduler: Option<&dyn Scheduler>,
) -> Option<(Support, String)> {
    let job = subject.job;
    match key {
        Key::Application => Some(of_application(job)),
        Key::TotalDisk => {
            let wanted = job.total_disk?;
            let resource = "the disks for temporary files";
            Some(of_total(wanted, resource, subject, |nodes| {
                nodes.facts.disk
            }))
        }
        Key::TotalVirtualMemory => Some(of_virtual_memory(job.total_virtual_memory?, subject)),
        Key::TotalCpuTime | Key::CpuTimePerNode => of_cpu_time(job),
        Key::NotBefore => of_not_before(job, scheduler),
        _ => {
            let demands = &job.geometry.demands;
            let demand = demands.iter().find(|demand| demand.key() == key)?;
            Some(of_demand(demand, subject))
        }
    }
}

fn of_limit(limit: Limit, amount: u64, job: &Job) -> (Support, &'static str) {
    match limit {
        Limit::PipeSize if amount >= MAX_PIPE_SIZE => {
            (Support::Enforced, "Linux itself keeps pipes to 1 MiB")
        }
        Limit::PipeSize if amount >= DEFAULT_PIPE_SIZE => (
            Support::Approximated,
            "a pipe holds 64 KiB, but a program can raise that",
        ),
        Limit::PipeSize => (
            Support::Refused,
            "a pipe holds 64 KiB, and Linux has no limit on that for one process",
        ),
        Limit::Memory | Limit::Threads if job.script.is_some() => (
            Support::Approximated,
            "it holds only for the ranks of the script's `jobtile run` steps",
        ),
        Limit::Memory | Limit::Threads => (
            Support::Approximated,
            "each rank is measured twice a second, and killed if it is above",
        ),
        Limit::Processes => (
            Support::Approximated,
            "set for each rank, but Linux counts all of the user's threads on the host",
        ),
        _ => (Support::Enforced, "set for each process"),
    }
}

/// Says how a transfer to or from one place is carried out.
pub fn transfer_to(
    place: &Location,
    transfer: &Transfer,
    job: &Job,
    cluster: &Cluster,
) -> (Support, String) {
    let is_stage_in = transfer.key == Key::StageIn;
    let when = if is_stage_in {
        "before the ranks start"
    } else {
        "after the ranks end, however they do"
    };
    let has_password = job.draft.credentials.contains_key(&transfer.name);
    match place {
        Location::Path(_) if cluster.ssh.is_some() && is_stage_in => (
            Support::Enforced,
            "sent from this machine when the job is submitted".into(),
        ),
        Location::Path(_) if cluster.ssh.is_some() => (
            Support::Enforced,
            "fetched by the first `wait` or `status` after the job ends".into(),
        ),
        Location::Path(_) | Location::OnCluster(_) => (Support::Enforced, format!("copied {when}")),
        Location::Ssh { .. } if has_password => (
            Support::Approximated,
            format!("copied {when}, with your ssh keys and not the password"),
        ),
        Location::Ssh { .. } => (Support::Enforced, format!("copied through your ssh {when}")),
        Location::Url { scheme, .. } => of_url(scheme, transfer, cluster, when),
    }
}

/// Answers for a transfer with a URL, which the site's command for its scheme carries out, or curl.
fn of_url(scheme: &str, transfer: &Transfer, cluster: &Cluster, when: &str) -> (Support, String) {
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
            return (Support::Enforced, format!("copied with curl {when}"));
        }
        let key = if is_stage_in { "get" } else { "put" };
        let note = format!(
            "jobtile has no way for {scheme}: URLs; the cluster file can name one as `{key}` in [transfer.{scheme}]"
        );
        return (Support::Refused, note);
    }
    match transfer.if_exists {
        IfExists::Append if !is_stage_in => (
            Support::Refused,
            format!("the site's command for {scheme} cannot be told to append"),
        ),
        IfExists::Fail if !is_stage_in && !can_get => (
            Support::Approximated,
            format!("the site's command for {scheme} decides what becomes of a file that exists"),
        ),
        _ => (
            Support::Enforced,
            format!("copied by the site's command for {scheme} {when}"),
        ),
    }
}
/// Answers for a transfer. Where members of a sweep have different places, the first of the worst
/// answers stands for all.
fn of_transfer(transfer: &Transfer, subject: RequestContext<'_>) -> (Support, String) {
    let RequestContext { job, cluster, .. } = subject;
    let Some(remote) = &transfer.remote else {
        return (Support::Enforced, "deleted when the job ends".into());
    };
    let is_swept =
        location::scheme(&remote.shown()).is_none() && remote.placeholders().next().is_some();
    let members = if is_swept { job.members() } else { 1 };
    let mut worst: Option<(Support, String)> = None;
    for index in 1..=members {
        let place = remote.fill(|name| job.member_value(index, name).unwrap_or("1".into()));
        let (status, note) = match place.parse() {
            Ok(place) => transfer_to(&place, transfer, job, cluster),
            Err(error) => (Support::Refused, format!("in member {index} it {error}")),
        };
        if worst.as_ref().is_none_or(|(worst, _)| status > *worst) {
            worst = Some((status, note));
        }
    }
    worst.unwrap_or((Support::Enforced, String::new()))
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
pub(crate) fn of_entries(subject: RequestContext<'_>) -> Vec<Requirement> {
    let job = subject.job;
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
        let (status, note) = of_limit(*limit, *amount, job);
        rows.push(entry_row(job, Key::Limits, limit.key(), status, note));
    }
    for transfer in job.transfers() {
        let (status, note) = of_transfer(transfer, subject);
        let note = format!("{}: {note}", transfer.file.shown());
        let span = transfer.span.clone();
        rows.push(Requirement::new(&transfer.name, status, note, span));
    }
    rows
}
