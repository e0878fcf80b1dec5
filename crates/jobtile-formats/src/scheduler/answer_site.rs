//! The answers that follow from what the site has rather than from its scheduler.

use jobtile_core::cluster::{Cluster, Nodes, SchedulerName};
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Demand, IfExists, Job, Key, Limit, Match, Requirement, Status, Transfer};
use jobtile_core::location::{self, Location};
use jobtile_core::place::Site;
use jobtile_core::units::{Bytes, utc};
use jobtile_core::words::count;

use super::Subject;

/// Linux gives a pipe this much, and lets a program raise it to the second.
const PIPE_SIZES: [u64; 2] = [1 << 16, 1 << 20];

fn on_offer(subject: Subject<'_>) -> Vec<(&Nodes, HostList)> {
    let hosts = Site::idle(subject.cluster)
        .offer(&subject.job.geometry)
        .hosts();
    let each = subject
        .cluster
        .nodes()
        .iter()
        .map(|nodes| (nodes, nodes.hosts.intersection(&hosts)));
    each.filter(|(_, hosts)| !hosts.is_empty()).collect()
}

/// Those of the hosts of which the cluster does not say whether they meet a demand.
pub fn unknown_for(demand: &Demand, cluster: &Cluster, hosts: &HostList) -> HostList {
    let is_unknown =
        |nodes: &&Nodes| demand.against(&nodes.facts, nodes.kind.memory) == Match::Unknown;
    let mut unknown = HostList::default();
    cluster
        .nodes()
        .iter()
        .filter(is_unknown)
        .for_each(|nodes| unknown.extend(&nodes.hosts.intersection(hosts)));
    unknown
}

fn demand(demand: &Demand, subject: Subject<'_>) -> (Status, String) {
    let hosts = Site::idle(subject.cluster)
        .offer(&subject.job.geometry)
        .hosts();
    let (reading, unknown) = (
        demand.reading(),
        unknown_for(demand, subject.cluster, &hosts),
    );
    let is_unmet = |nodes: &Nodes| {
        matches!(
            demand.against(&nodes.facts, nodes.kind.memory),
            Match::Unmet(_)
        )
    };
    if subject.cluster.nodes().iter().all(is_unmet) {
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

/// A sum over the job's hosts, of what `own` gives for one.
fn total(
    wanted: Bytes,
    reading: &str,
    subject: Subject<'_>,
    own: impl Fn(&Nodes) -> Option<Bytes>,
) -> (Status, String) {
    let (nodes, planned) = (subject.preview.nodes(), subject.preview.hosts());
    let least = on_offer(subject)
        .iter()
        .map(|(nodes, _)| own(nodes))
        .min()
        .flatten();
    let mut in_plan = subject
        .cluster
        .nodes()
        .iter()
        .map(|nodes| (nodes, nodes.hosts.intersection(&planned).len()));
    let sum = in_plan.try_fold(0u64, |sum, (nodes, count)| {
        Some(if count == 0 {
            sum
        } else {
            sum.saturating_add(own(nodes)?.0.saturating_mul(count))
        })
    });
    let reading = format!("read as the sum of {reading} over the job's hosts");
    match sum.filter(|_| nodes > 0) {
        _ if least.is_some_and(|least| least.0.saturating_mul(nodes) >= wanted.0) => {
            (Status::Enforced, reading)
        }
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

pub(super) fn of_key(
    key: Key,
    subject: Subject<'_>,
    scheduler: SchedulerName,
) -> Option<(Status, String)> {
    let job = subject.job;
    Some(match key {
        Key::Application => match (&job.missing_application, job.draft.table.has("command")) {
            (None, false) => (
                Status::Enforced,
                "the catalogue gives its command, set-up and environment".into(),
            ),
            (None, true) => (
                Status::Enforced,
                "the catalogue gives its set-up and environment; the job's own program runs".into(),
            ),
            (Some(why), _) if job.require_program().is_ok() => (
                Status::Approximated,
                format!("the job's own program runs; {why}"),
            ),
            (Some(why), _) => (Status::Refused, why.clone()),
        },
        Key::TotalDisk => total(
            job.total_disk?,
            "the disks for temporary files",
            subject,
            |nodes| nodes.facts.disk,
        ),
        Key::TotalVirtualMemory => {
            let wanted = job.total_virtual_memory?;
            let is_enough =
                |memory: &Bytes| memory.0.saturating_mul(subject.preview.nodes()) >= wanted.0;
            total(wanted, "memory and swap", subject, |nodes| {
                nodes
                    .facts
                    .virtual_memory
                    .or(nodes.kind.memory.filter(is_enough))
            })
        }
        Key::TotalCpuTime | Key::CpuTimePerNode => {
            let (needed, reading) = (
                job.time_for_cpu_time?,
                "read as what the job's cores must have the time to use",
            );
            match job.walltime? {
                _ if !job.draft.table.has("walltime") => (
                    Status::Approximated,
                    format!("{reading}, so the time limit is {needed}"),
                ),
                walltime if walltime >= needed => {
                    (Status::Enforced, format!("{reading}, which takes {needed}"))
                }
                walltime => (
                    Status::Refused,
                    format!("{reading}, which takes {needed}, and the time limit is {walltime}"),
                ),
            }
        }
        Key::NotBefore if scheduler == SchedulerName::Htcondor => (
            Status::Approximated,
            format!(
                "if it is started early, it waits in its slots until {}",
                utc(job.not_before?)
            ),
        ),
        Key::NotBefore => (
            Status::Enforced,
            format!("it does not start before {}", utc(job.not_before?)),
        ),
        _ => demand(
            job.geometry
                .demands
                .iter()
                .find(|demand| demand.key() == key)?,
            subject,
        ),
    })
}

fn limit(limit: Limit, amount: u64, job: &Job) -> (Status, &'static str) {
    match limit {
        Limit::PipeSize if amount >= PIPE_SIZES[1] => {
            (Status::Enforced, "Linux itself keeps pipes to 1 MiB")
        }
        Limit::PipeSize if amount >= PIPE_SIZES[0] => (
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

/// How a transfer to or from one place is carried out.
pub fn transfer_to(
    place: &Location,
    one: &Transfer,
    job: &Job,
    cluster: &Cluster,
) -> (Status, String) {
    let is_in = one.key == Key::StageIn;
    let when = if is_in {
        "before the ranks start"
    } else {
        "after the ranks end, however they do"
    };
    let has_password = job.draft.credentials.contains_key(&one.name);
    match place {
        Location::Path(_) if cluster.ssh.is_some() && is_in => (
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
        Location::Url { scheme, .. } => {
            let own = cluster.transfers.iter().find(|own| own.scheme == *scheme);
            match (
                own.and_then(|own| {
                    if is_in {
                        own.get.as_ref()
                    } else {
                        own.put.as_ref()
                    }
                }),
                one.if_exists,
            ) {
                (None, _) if scheme == "http" || scheme == "https" => {
                    (Status::Enforced, format!("copied with curl {when}"))
                }
                (None, _) => {
                    let key = if is_in { "get" } else { "put" };
                    (
                        Status::Refused,
                        format!(
                            "jobtile has no way for {scheme}: URLs; the cluster file can name one as `{key}` in [transfer.{scheme}]"
                        ),
                    )
                }
                (Some(_), IfExists::Append) if !is_in => (
                    Status::Refused,
                    format!("the site's command for {scheme} cannot be told to append"),
                ),
                (Some(_), IfExists::Fail) if !is_in && own.is_some_and(|own| own.get.is_none()) => {
                    (
                        Status::Approximated,
                        format!(
                            "the site's command for {scheme} decides what becomes of a file that exists"
                        ),
                    )
                }
                (Some(_), _) => (
                    Status::Enforced,
                    format!("copied by the site's command for {scheme} {when}"),
                ),
            }
        }
    }
}

fn transfer(one: &Transfer, subject: Subject<'_>) -> (Status, String) {
    let (job, cluster) = (subject.job, subject.cluster);
    let Some(far) = &one.far else {
        return (Status::Enforced, "deleted when the job ends".into());
    };
    let is_swept = location::scheme(&far.shown()).is_none() && far.placeholders().next().is_some();
    let each = (1..=if is_swept { job.members() } else { 1 }).map(|index| {
        match far
            .fill(|name| job.member_value(index, name).unwrap_or("1".into()))
            .parse()
        {
            Ok(place) => transfer_to(&place, one, job, cluster),
            Err(mistake) => (Status::Refused, format!("in member {index} it {mistake}")),
        }
    });
    each.min_by_key(|(status, _)| std::cmp::Reverse(*status))
        .unwrap_or((Status::Enforced, String::new()))
}

/// A row for each file system, limit and transfer.
pub(super) fn of_entries(subject: Subject<'_>) -> Vec<Requirement> {
    let job = subject.job;
    let row = |key: Key, own: &str, status, note: String| {
        let table = job
            .draft
            .table
            .get(key.name())
            .and_then(|item| jobtile_core::fields::table(&item.value).ok());
        Requirement::new(
            format!("{}.{own}", key.name()),
            status,
            note,
            table.and_then(|table| table.get(own)?.span.clone()),
        )
    };
    let mounts = job.mounts.iter().map(|mount| {
        row(
            Key::Filesystems,
            &mount.needed.name,
            mount.status,
            mount.note.clone(),
        )
    });
    let limits = job.limits.iter().map(|(own, amount)| {
        let (status, note) = limit(*own, *amount, job);
        row(Key::Limits, own.key(), status, note.into())
    });
    let transfers = job.transfers().map(|one| {
        let (status, note) = transfer(one, subject);
        Requirement::new(
            &one.name,
            status,
            format!("{}: {note}", one.file.shown()),
            one.span.clone(),
        )
    });
    mounts.chain(limits).chain(transfers).collect()
}
