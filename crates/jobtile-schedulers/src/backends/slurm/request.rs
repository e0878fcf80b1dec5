//! Turns a job's need into `sbatch` options, and merges the job's native options with them.

use std::sync::Arc;

use jobtile_core::cluster::{Cluster, NodeType, SchedulerName, Setting};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{MixedNodes, SchedulerKey};
use jobtile_core::place::Site;
use jobtile_core::request::{Memory, RequestOption, Shape};
use jobtile_core::units::Seconds;

use super::native::{native_options, uses_one_thread};
use super::request_geometry::geometry_options;
use crate::request::{Directive, Request, RequestContext, add_native, legal_name};

/// Writes the directives for the first of `needs` whose form of memory the site accepts.
pub fn request(
    context: RequestContext<'_>,
    needs: &[RequestOption],
) -> Result<Request, Diagnostic> {
    let only_per_node = context.cluster.settings.get(Setting::SlurmMemoryScope) == Some("node");
    let need = needs
        .iter()
        .find(|need| !(only_per_node && matches!(need.memory, Some(Memory::PerCore(_)))))
        .unwrap_or(&needs[0]);
    let job = context.job;
    let geometry = &job.geometry;
    let mut request = geometry_options(context, need);
    request
        .directives
        .insert(0, Directive::new("--job-name", legal_name(&job.name)));
    let queue = Site::idle(context.cluster).queue(geometry);
    if let Some(queue) = queue
        && names_partition(context, need)
    {
        request.add(Directive::new("--partition", queue).carrying(SchedulerKey::Queue));
    }
    if let Some(account) = &job.account {
        request.add(Directive::new("--account", account).carrying(SchedulerKey::Account));
    }
    if let Some(qos) = &job.qos {
        request.add(Directive::new("--qos", qos).carrying(SchedulerKey::Qos));
    }
    if !geometry.features.is_empty() {
        request.add(
            Directive::new("--constraint", constraint(&geometry.features))
                .carrying(SchedulerKey::Features),
        );
    }
    choose_hosts(&mut request, context, queue);
    if let Some(walltime) = job.walltime {
        // Slurm counts whole minutes.
        request.add(
            Directive::new("--time", Seconds(walltime.0.next_multiple_of(60)).clock())
                .carrying(SchedulerKey::Walltime),
        );
    }
    // Many sites requeue by default, and a job that did not ask for it would overwrite its own results.
    request.add(
        Directive::flag(if job.requeue {
            "--requeue"
        } else {
            "--no-requeue"
        })
        .carrying(SchedulerKey::Requeue),
    );
    add_native_options(&mut request, context)?;
    Ok(request)
}

/// Adds the job's native options, and joins the lists that both they and the request have.
fn add_native_options(
    request: &mut Request,
    context: RequestContext<'_>,
) -> Result<(), Diagnostic> {
    let can_join_exclusions = native_options(context)
        .all(|option| is_exclusion_list(option) || !has_topic(option, "exclude"));
    add_native(request, context.job, SchedulerName::Slurm, |option| {
        let is_joined = can_join_exclusions && is_exclusion_list(option);
        if is_joined || uses_one_thread(option).is_some() {
            Vec::new()
        } else {
            topics(option)
        }
    })?;
    // The request already says what a native option about hwthreads does, in a way that fits its
    // count of CPUs.
    request.directives.retain(|directive| {
        directive.value.is_some() || uses_one_thread(&directive.option).is_none()
    });
    for option in LISTS {
        join_lists(request, option);
    }
    Ok(())
}

fn is_exclusion_list(directive: &str) -> bool {
    list_of(directive, "--exclude=").is_some()
}

fn has_topic(directive: &str, wanted: &str) -> bool {
    topics(directive).iter().any(|topic| topic == wanted)
}
fn constraint(features: &[String]) -> String {
    let mut terms = Vec::new();
    for feature in features {
        terms.push(if feature.contains('|') && features.len() > 1 {
            format!("({feature})")
        } else {
            feature.clone()
        });
    }
    terms.join("&")
}

/// Whether the request names its partition. A site may choose the partition by rules of its
/// own, so it is left to the site unless the request counts on it.
fn names_partition(context: RequestContext<'_>, need: &RequestOption) -> bool {
    let geometry = &context.job.geometry;
    let counts_on_the_nodes = matches!(need.shape, Shape::WholeNodes { .. })
        || geometry.hosts.is_some()
        || !geometry.constraints.is_empty()
        || geometry.mixed_nodes == MixedNodes::Forbid;
    let has_native_partition = native_options(context).any(|option| has_topic(option, "partition"));
    geometry.queue.is_some()
        || !context.cluster.site_chooses_queue
        || counts_on_the_nodes && !has_native_partition
}

/// Merges the needs for several kinds of node into one, and returns it with the directive that has
/// Slurm keep the job to whichever kind is free first. That takes a feature for each kind that no
/// other node of the partition has.
pub fn of_any_one_kind(
    context: RequestContext<'_>,
    needs: &[RequestOption],
) -> Option<(RequestOption, Directive)> {
    let cluster = context.cluster;
    let geometry = &context.job.geometry;
    let has_constraint = native_options(context).any(|option| has_topic(option, "constraint"));
    if has_constraint || !geometry.features.is_empty() {
        return None;
    }
    let queue = Site::idle(cluster).queue(geometry);
    let first = needs.iter().find(|need| may_span_nodes(need))?;
    let mut hosts = HostList::default();
    let mut features = Vec::new();
    for need in needs {
        if need.shape != first.shape || need.memory != first.memory || need.gpus != first.gpus {
            continue;
        }
        let new_hosts = need.hosts.difference(&hosts);
        if new_hosts.is_empty() {
            continue;
        }
        let Some(&(nodes, _)) = need.nodes(cluster).first() else {
            continue;
        };
        features.push(unique_feature(&nodes.node_type, cluster, queue)?);
        hosts.extend(&new_hosts);
    }
    if features.len() < 2 {
        return None;
    }
    let merged = RequestOption {
        hosts,
        ..first.clone()
    };
    Some((
        merged,
        Directive::new("--constraint", format!("[{}]", features.join("|"))),
    ))
}

fn may_span_nodes(need: &RequestOption) -> bool {
    !matches!(
        need.shape,
        Shape::Shares { nodes: 1, .. } | Shape::WholeNodes { nodes: 1, .. }
    )
}

/// Finds a feature that no node of another kind has in the partition.
fn unique_feature<'a>(
    kind: &'a Arc<NodeType>,
    cluster: &Cluster,
    queue: Option<&str>,
) -> Option<&'a str> {
    for feature in &kind.features {
        let is_shared = cluster.nodes().iter().any(|nodes| {
            queue.is_none_or(|queue| nodes.serves(queue))
                && !Arc::ptr_eq(&nodes.node_type, kind)
                && nodes.node_type.features.contains(feature)
        });
        if !is_shared {
            return Some(feature);
        }
    }
    None
}

/// The lists of these options are joined, because `sbatch` would take only the last of each.
const LISTS: [&str; 3] = ["--gres=", "--exclude=", "--tres-per-task="];

/// Returns the list that a directive gives `option`, if it is plain enough to be joined with another.
fn list_of<'a>(directive: &'a str, option: &str) -> Option<&'a str> {
    let list = directive.strip_prefix(option)?;
    let is_file_of_hosts = option == "--exclude=" && list.contains('/');
    if is_file_of_hosts || list.contains([' ', '"', '\'']) {
        return None;
    }
    Some(list)
}

/// Moves the lists of all later directives for `option` into the first.
fn join_lists(request: &mut Request, option: &str) {
    let mut lists = Vec::new();
    let mut first = None;
    let mut kept = Vec::new();
    for directive in std::mem::take(&mut request.directives) {
        if let Some(list) = list_of(&directive.to_string(), option) {
            lists.push(list.to_owned());
            if first.is_some() {
                continue;
            }
            first = Some(kept.len());
        }
        kept.push(directive);
    }
    if let Some(first) = first {
        kept[first].option = option.trim_end_matches('=').into();
        kept[first].value = Some(lists.join(","));
    }
    request.directives = kept;
}

/// `--nodelist` demands every host that it names, so a choice among hosts is made by excluding the others.
fn choose_hosts(request: &mut Request, context: RequestContext<'_>, queue: Option<&str>) {
    let hosts = request.need.hosts.clone();
    let mut others = HostList::default();
    let mut may_return = HostList::default();
    for nodes in context.cluster.nodes() {
        if queue.is_some_and(|queue| !nodes.serves(queue)) {
            continue;
        }
        // Slurm passes over a host that is down by itself, and may use it once it is mended.
        let suits =
            context.job.geometry.hosts.is_none() && !nodes.hosts.intersection(&hosts).is_empty();
        if suits && !matches!(request.need.shape, Shape::WholeNodes { .. }) {
            may_return.extend(&nodes.hosts.intersection(&context.cluster.down));
        }
        others.extend(&nodes.hosts.difference(&hosts).difference(&may_return));
    }
    if others.is_empty() {
        return;
    }
    request.summary += &format!(", among {hosts}");
    if request
        .nodes()
        .is_some_and(|(nodes, _)| nodes == hosts.len())
        && names_partition(context, &request.need)
    {
        request.add(Directive::new("--nodelist", hosts.without_suffixes()).choosing_hosts());
    } else {
        request.add(
            Directive::new("--exclude", others.without_suffixes())
                .choosing_hosts()
                .because("These nodes cannot hold a share of the job, or are of another kind."),
        );
    }
}

/// Names what each option in a directive is about, so that clashing options can be found.
pub fn topics(directive: &str) -> Vec<String> {
    let mut topics = Vec::new();
    if let Some(list) = list_of(directive, "--gres=") {
        if list
            .split(',')
            .any(|item| item.split(':').next() == Some("gpu"))
        {
            topics.push("gpus".into());
        }
        return topics;
    }
    for word in directive.split_whitespace() {
        if !word.starts_with('-') {
            continue;
        }
        let name = match word.strip_prefix("--") {
            Some(long) => long.split('=').next().unwrap_or_default(),
            None => word.get(1..2).unwrap_or_default(),
        };
        topics.push(topic(name).into());
    }
    topics
}

/// Returns the topic of an option's name. For most options that is the long name.
fn topic(name: &str) -> &str {
    match name {
        "n" | "N" | "c" | "ntasks" | "nodes" | "cpus-per-task" | "threads-per-core" | "hint" => {
            "geometry"
        }
        _ if name.starts_with("ntasks-per-") => "geometry",
        "mem" | "mem-per-cpu" | "mem-per-gpu" => "memory",
        "G" | "gpus" | "gpus-per-task" | "gpus-per-node" | "gres" => "gpus",
        "no-requeue" => "requeue",
        "J" => "job-name",
        "p" => "partition",
        "A" => "account",
        "q" => "qos",
        "C" => "constraint",
        "t" => "time",
        "x" => "exclude",
        "w" => "nodelist",
        _ => name,
    }
}
