//! Answers for the keys whose fate follows from what the site has rather than from its
//! scheduler.

use jobtile_core::cluster::{Cluster, Nodes, SchedulerName};
use jobtile_core::fields;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Demand, IfExists, Job, Key, Limit, Match, Requirement, Status, Transfer};
use jobtile_core::location::{self, Location};
use jobtile_core::place::Site;
use jobtile_core::units::{Bytes, utc};
use jobtile_core::words::count;

use super::Subject;

/// Linux gives a pipe this many bytes.
const DEFAULT_PIPE_SIZE: u64 = 1 << 16;
/// Linux lets a program raise the size of a pipe to this many bytes.
const MAX_PIPE_SIZE: u64 = 1 << 20;

/// Returns the hosts that the job may use on the idle cluster.
fn eligible_hosts(subject: Subject<'_>) -> HostList {
    Site::idle(subject.cluster)
        .offer(&subject.job.geometry)
        .hosts()
}

/// Returns those of `hosts` of which the cluster does not say whether they meet a demand.
pub fn unknown_for(demand: &Demand, cluster: &Cluster, hosts: &HostList) -> HostList {
    let mut unknown = HostList::default();
    for nodes in cluster.nodes() {
        if demand.against(&nodes.facts, nodes.kind.memory) == Match::Unknown {
            unknown.extend(&nodes.hosts.intersection(hosts));
        }
    }
    unknown
}

fn of_demand(demand: &Demand, subject: Subject<'_>) -> (Status, String) {
    let reading = demand.reading();
    let unknown = unknown_for(demand, subject.cluster, &eligible_hosts(subject));
    let is_unmet = subject.cluster.nodes().iter().all(|nodes| {
        matches!(
            demand.against(&nodes.facts, nodes.kind.memory),
            Match::Unmet(_)
        )
    });
    if is_unmet {
        (Status::Refused, format!("no host has it; {reading}"))
    } else if unknown.is_empty() {
        (Status::Enforced, reading.into())
    } else {
        (
            Status::Approximated,
            format!("{reading}; unknown for {unknown}, so it is checked when the job starts"),
        )
    }
}

/// Returns the smallest amount that an eligible host has, or `None` if that of any is unknown.
fn min_per_host(subject: Subject<'_>, per_host: impl Fn(&Nodes) -> Option<Bytes>) -> Option<Bytes> {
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
fn planned_sum(subject: Subject<'_>, per_host: impl Fn(&Nodes) -> Option<Bytes>) -> Option<u64> {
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
    subject: Subject<'_>,
    per_host: impl Fn(&Nodes) -> Option<Bytes>,
) -> (Status, String) {
    let nodes = subject.preview.nodes();
    let reading = format!("read as the sum of {resource} over the job's hosts");
    if let Some(min) = min_per_host(subject, &per_host)
        && min.0.saturating_mul(nodes) >= wanted.0
    {
        return (Status::Enforced, reading);
    }
    match planned_sum(subject, &per_host) {
        Some(sum) if sum < wanted.0 => {
            let has = format!(
                "{} on the plan's {}",
                Bytes(sum).rounded(),
                count(nodes, "host")
            );
            (
                Status::Refused,
                format!("{reading}, which is {has}; `total_nodes` can ask for more"),
            )
        }
        Some(_) => (
            Status::Approximated,
            format!("{reading}; the plan's have enough, but the scheduler may choose others"),
        ),
        None => (
            Status::Approximated,
            format!("{reading}, which the cluster does not state, so it is not checked"),
        ),
    }
}

fn of_application(job: &Job) -> (Status, String) {
    if let Some(why) = &job.missing_application {
        if job.require_program().is_err() {
            return (Status::Refused, why.clone());
        }
        return (
            Status::Approximated,
            format!("the job's own program runs; {why}"),
        );
    }
    let note = if job.draft.table.has("command") {
        "the catalogue gives its set-up and environment; the job's own program runs"
    } else {
        "the catalogue gives its command, set-up and environment"
    };
    (Status::Enforced, note.into())
}

fn of_virtual_memory(wanted: Bytes, subject: Subject<'_>) -> (Status, String) {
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

fn of_cpu_time(job: &Job) -> Option<(Status, String)> {
    let needed = job.time_for_cpu_time?;
    let walltime = job.walltime?;
    let reading = "read as what the job's cores must have the time to use";
    Some(if !job.draft.table.has("walltime") {
        (
            Status::Approximated,
            format!("{reading}, so the time limit is {needed}"),
        )
    } else if walltime >= needed {
        (Status::Enforced, format!("{reading}, which takes {needed}"))
    } else {
        (
            Status::Refused,
            format!("{reading}, which takes {needed}, and the time limit is {walltime}"),
        )
    })
}

fn of_not_before(job: &Job, scheduler: SchedulerName) -> Option<(Status, String)> {
    let start = utc(job.not_before?);
    Some(if scheduler == SchedulerName::Htcondor {
        (
            Status::Approximated,
            format!("if it is started early, it waits in its slots until {start}"),
        )
    } else {
        (
            Status::Enforced,
            format!("it does not start before {start}"),
        )
    })
}
/// Answers for a key that depends on the site. Returns `None` if the job has no value for it.
pub(super) fn of_key(
    key: Key,
    subject: Subject<'_>,
    scheduler: SchedulerName,
) -> Option<(Status, String)> {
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

fn of_limit(limit: Limit, amount: u64, job: &Job) -> (Status, &'static str) {
    match limit {
        Limit::PipeSize if amount >= MAX_PIPE_SIZE => {
            (Status::Enforced, "Linux itself keeps pipes to 1 MiB")
        }
        Limit::PipeSize if amount >= DEFAULT_PIPE_SIZE => (
            Status::Approximated,
            "a pipe holds 64 KiB, but a program can raise that",
        ),
        Limit::PipeSize => (
            Status::Refused,
            "a pipe holds 64 KiB, and Linux has no limit on that for one process",
        ),
        Limit::Memory | Limit::Threads if job.script.is_some() => (
            Status::Approximated,
            "it holds only for the ranks of the script's `jobtile run` steps",
        ),
        Limit::Memory | Limit::Threads => (
            Status::Approximated,
            "each rank is measured twice a second, and killed if it is above",
        ),
        Limit::Processes => (
            Status::Approximated,
            "set for each rank, but Linux counts all of the user's threads on the host",
        ),
        _ => (Status::Enforced, "set for each process"),
    }
}

/// Says how a transfer to or from one place is carried out.
pub fn transfer_to(
    place: &Location,
    transfer: &Transfer,
    job: &Job,
    cluster: &Cluster,
) -> (Status, String) {
    let is_stage_in = transfer.key == Key::StageIn;
    let when = if is_stage_in {
        "before the ranks start"
    } else {
        "after the ranks end, however they do"
    };
    let has_password = job.draft.credentials.contains_key(&transfer.name);
    match place {
        Location::Path(_) if cluster.ssh.is_some() && is_stage_in => (
            Status::Enforced,
            "sent from this machine when the job is submitted".into(),
        ),
        Location::Path(_) if cluster.ssh.is_some() => (
            Status::Enforced,
            "fetched by the first `wait` or `status` after the job ends".into(),
        ),
        Location::Path(_) | Location::OnCluster(_) => (Status::Enforced, format!("copied {when}")),
        Location::Ssh { .. } if has_password => (
            Status::Approximated,
            format!("copied {when}, with your ssh keys and not the password"),
        ),
        Location::Ssh { .. } => (Status::Enforced, format!("copied through your ssh {when}")),
        Location::Url { scheme, .. } => of_url(scheme, transfer, cluster, when),
    }
}

/// Answers for a transfer with a URL, which the site's command for its scheme carries out, or curl.
fn of_url(scheme: &str, transfer: &Transfer, cluster: &Cluster, when: &str) -> (Status, String) {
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
            return (Status::Enforced, format!("copied with curl {when}"));
        }
        let key = if is_stage_in { "get" } else { "put" };
        let note = format!(
            "jobtile has no way for {scheme}: URLs; the cluster file can name one as `{key}` in [transfer.{scheme}]"
        );
        return (Status::Refused, note);
    }
    match transfer.if_exists {
        IfExists::Append if !is_stage_in => (
            Status::Refused,
            format!("the site's command for {scheme} cannot be told to append"),
        ),
        IfExists::Fail if !is_stage_in && !can_get => (
            Status::Approximated,
            format!("the site's command for {scheme} decides what becomes of a file that exists"),
        ),
        _ => (
            Status::Enforced,
            format!("copied by the site's command for {scheme} {when}"),
        ),
    }
}
/// Answers for a transfer. Where members of a sweep have different places, the first of the worst
/// answers stands for all.
fn of_transfer(transfer: &Transfer, subject: Subject<'_>) -> (Status, String) {
    let Subject { job, cluster, .. } = subject;
    let Some(remote) = &transfer.far else {
        return (Status::Enforced, "deleted when the job ends".into());
    };
    let is_swept =
        location::scheme(&remote.shown()).is_none() && remote.placeholders().next().is_some();
    let members = if is_swept { job.members() } else { 1 };
    let mut worst: Option<(Status, String)> = None;
    for index in 1..=members {
        let place = remote.fill(|name| job.member_value(index, name).unwrap_or("1".into()));
        let (status, note) = match place.parse() {
            Ok(place) => transfer_to(&place, transfer, job, cluster),
            Err(error) => (Status::Refused, format!("in member {index} it {error}")),
        };
        if worst.as_ref().is_none_or(|(worst, _)| status > *worst) {
            worst = Some((status, note));
        }
    }
    worst.unwrap_or((Status::Enforced, String::new()))
}

/// Makes the row for one entry of a key whose value is a table.
fn entry_row(job: &Job, key: Key, entry: &str, status: Status, note: &str) -> Requirement {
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
pub(super) fn of_entries(subject: Subject<'_>) -> Vec<Requirement> {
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
