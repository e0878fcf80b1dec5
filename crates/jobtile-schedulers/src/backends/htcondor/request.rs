//! Turns a job's need into the commands of a submit description.

use jobtile_core::cluster::{SchedulerName, Setting};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Job, Key, SchedulerKey};
use jobtile_core::request::{Memory, RequestOption, Shape};
use jobtile_core::units::MIB;

use crate::request::slots::{Pieces, unlike_slots};
use crate::request::{Directive, Request, RequestContext, add_native, legal_name};

const DEDICATED: &str = ", through the pool's dedicated scheduler";

/// A need as slots that are large enough for no two to share a host.
struct Slots<'a> {
    need: &'a RequestOption,
    pieces: Pieces,
    /// How many of a slot's cores the job has a use for.
    used_cores: u32,
    /// Whether the need itself is for whole nodes.
    needs_whole_nodes: bool,
}

impl<'a> Slots<'a> {
    /// Returns `None` if the need cannot be asked for as one slot on each host.
    fn of(need: &'a RequestOption, context: RequestContext<'_>) -> Option<Self> {
        let mut pieces = Pieces::of(need, context.cluster, true)
            .or_else(|| Pieces::for_unlike_hosts(need, context.cluster))?;
        let is_one_shared_slot = pieces.count == 1 && !context.job.geometry.exclusive;
        if !pieces.apart && !is_one_shared_slot {
            return None;
        }
        let used_cores = pieces.cores;
        let needs_whole_nodes = pieces.whole;
        if pieces.count > 1 {
            let groups = need.nodes(context.cluster);
            let sizes: Vec<u32> = groups
                .iter()
                .map(|(nodes, _)| nodes.node_type.topology.core_count())
                .collect();
            let over_half = sizes.iter().max()? / 2 + 1;
            pieces.cores = used_cores.max(over_half);
            pieces.whole |= sizes.iter().any(|size| *size < pieces.cores);
        }
        Some(Self {
            need,
            pieces,
            used_cores,
            needs_whole_nodes,
        })
    }
}

/// Requests one slot on each host. Two slots that shared a host would each have limits of their
/// own, which the ranks there could not pool.
pub fn slot_per_host(
    context: RequestContext<'_>,
    needs: &[RequestOption],
) -> Result<Request, Diagnostic> {
    let slots = needs
        .iter()
        .filter_map(|need| Slots::of(need, context))
        .min_by_key(|slots| {
            let is_parallel = slots.pieces.count > 1;
            (
                is_parallel,
                slots.pieces.max_cores(slots.need, context.cluster),
            )
        })
        .ok_or_else(unlike_slots)?;
    let pieces = &slots.pieces;
    let mut request = write(context, slots.need, pieces, slots.used_cores)?;
    if pieces.cores > slots.used_cores && !slots.needs_whole_nodes {
        let size = if pieces.whole {
            "all".into()
        } else {
            format!("{} cores", pieces.cores)
        };
        request.summary = format!(
            "{size} of each of {} nodes, so that no two slots share a host{DEDICATED}",
            pieces.count
        );
    }
    Ok(request)
}

/// Requests a slot for each rank, where the job says nothing of nodes and does not fit on one.
/// Any other job gets a slot on each host.
pub fn slot_per_rank(
    context: RequestContext<'_>,
    needs: &[RequestOption],
) -> Result<Request, Diagnostic> {
    if context.preview.nodes() > 1 && !context.job.geometry.exclusive {
        for need in needs {
            let ignores_nodes = matches!(need.shape, Shape::Ranks { .. })
                && !matches!(need.memory, Some(Memory::PerNode(_)));
            if ignores_nodes && let Some(pieces) = Pieces::of(need, context.cluster, true) {
                return write(context, need, &pieces, pieces.cores);
            }
        }
    }
    slot_per_host(context, needs)
}

/// Writes the request for a slot for each piece. The job has a use for `used_cores` of a slot's cores.
fn write(
    context: RequestContext<'_>,
    need: &RequestOption,
    pieces: &Pieces,
    used_cores: u32,
) -> Result<Request, Diagnostic> {
    let RequestContext { job, cluster, .. } = context;
    let mut request = Request::new(need, pieces.summary(), pieces.max_cores(need, cluster));
    request.slots_per_core = pieces.slots_per_core;
    request.terms.alone = pieces.whole;
    request.add(Directive::new("batch_name", legal_name(&job.name)));
    if pieces.count > 1 {
        request.add(
            Directive::new("universe", "parallel")
                .because("The job stays idle in a pool that has no dedicated scheduler."),
        );
        request.add(Directive::new("machine_count", pieces.count));
        request.summary += DEDICATED;
    } else {
        request.add(Directive::new("universe", "vanilla"));
    }
    add_resources(&mut request, need, pieces, used_cores);
    add_requirements(&mut request, context, need, pieces);
    if let Some(group) = &job.account {
        request.add(Directive::new("accounting_group", group).carrying(SchedulerKey::Account));
    }
    if let Some(walltime) = job.walltime {
        request.add(
            Directive::new("allowed_execute_duration", walltime.0).carrying(SchedulerKey::Walltime),
        );
        if let Some(name) = cluster.settings.get(Setting::HtcondorWalltimeAttribute) {
            request.add(Directive::new(format!("MY.{name}"), walltime.0));
        }
    }
    add_periodic_remove(&mut request, job, pieces);
    request.add(
        Directive::new("should_transfer_files", "NO")
            .because("The job's files are on a file system that the hosts share."),
    );
    request.add(Directive::new("transfer_executable", "false"));
    add_native_commands(&mut request, job)?;
    Ok(request)
}

/// Asks for the CPUs, the memory and the GPUs of each slot.
fn add_resources(request: &mut Request, need: &RequestOption, pieces: &Pieces, used_cores: u32) {
    if pieces.whole {
        request.add(
            Directive::new("request_cpus", "int(TARGET.TotalCpus)")
                .carrying(SchedulerKey::Exclusive)
                .because("All the CPUs of each host."),
        );
    } else if pieces.cores > used_cores {
        request.add(
            Directive::new("request_cpus", pieces.slots())
                .because("Over half a host, so that no two slots share one."),
        );
    } else {
        request.add(Directive::new("request_cpus", pieces.slots()));
    }
    if let Some(memory) = need.memory {
        let bytes = match memory {
            Memory::PerCore(per_core) => per_core.0 * u64::from(used_cores),
            Memory::PerNode(per_node) => {
                request.terms.memory_bytes = Some(per_node.0);
                per_node.0
            }
        };
        request.add(
            Directive::new("request_memory", format!("{}M", bytes.div_ceil(MIB)))
                .carrying(SchedulerKey::Memory),
        );
    }
    if need.gpus > 0 {
        request.terms.gpus = Some(need.gpus);
        request.add(Directive::new("request_gpus", need.gpus).carrying(SchedulerKey::Gpus));
    }
}

/// Keeps the job to the need's hosts, and an evicted parallel job from starting again.
fn add_requirements(
    request: &mut Request,
    context: RequestContext<'_>,
    need: &RequestOption,
    pieces: &Pieces,
) {
    let unwanted_hosts = if pieces.whole {
        pieces.others(context)
    } else {
        pieces.unplanned_hosts(context)
    };
    let mut requirements = Vec::new();
    if !unwanted_hosts.is_empty() {
        let mut short_names = Vec::new();
        for host in need.hosts.iter() {
            short_names.push(host.split('.').next().unwrap_or_default().to_owned());
        }
        requirements.push(format!(
            "stringListIMember(split(TARGET.Machine, \".\")[0], \"{}\")",
            short_names.join(",")
        ));
    }
    // The dedicated scheduler would start an evicted job again on the same claims before it is removed.
    if !context.job.requeue && pieces.count != 1 {
        requirements.push("MY.LastVacateTime =?= undefined".into());
    }
    if !requirements.is_empty() {
        request.add(Directive::new("requirements", requirements.join(" && ")).choosing_hosts());
    }
}

/// Has HTCondor remove a job that is out of time, or that was evicted and must not start again.
fn add_periodic_remove(request: &mut Request, job: &Job, pieces: &Pieces) {
    let mut conditions = Vec::new();
    if job.walltime.is_some() {
        conditions.push("HoldReasonCode =?= 47");
    }
    if !job.requeue && pieces.count == 1 {
        conditions.push("JobStatus == 1 && NumJobStarts > 0");
    } else if !job.requeue {
        // A parallel job's shadow takes it for idle while it runs, so its starts cannot tell an eviction.
        conditions.push("JobStatus == 1 && LastVacateTime =!= undefined");
    }
    if conditions.is_empty() {
        return;
    }
    let comment = if job.walltime.is_none() {
        "An evicted job would otherwise start again."
    } else if job.requeue {
        "A job that is out of time would otherwise be held."
    } else {
        "A job that is out of time would otherwise be held, and an evicted one start again."
    };
    request.add(
        Directive::new("periodic_remove", conditions.join(" || "))
            .carrying(SchedulerKey::Requeue)
            .because(comment),
    );
}

/// Returns the name of a `NAME = VALUE` line in lower case.
fn command_name(line: &str) -> Option<String> {
    let (name, _) = line.split_once('=')?;
    Some(name.trim().to_ascii_lowercase())
}

/// Whether a native option is one whole command that leaves the job's program to jobtile.
fn can_be_passed(line: &str) -> bool {
    let Some(name) = command_name(line) else {
        return false;
    };
    let reserved = ["executable", "arguments", "environment", "initialdir"];
    !reserved.contains(&name.as_str()) && !name.contains(' ') && !line.ends_with('\\')
}

/// A command's topic is its name. Requirements have none, since they are joined and cannot clash.
fn topics(line: &str) -> Vec<String> {
    match command_name(line) {
        Some(name) if name != "requirements" => vec![name],
        _ => Vec::new(),
    }
}

/// Appends the job's native options, with their requirements joined to the earlier ones.
fn add_native_commands(request: &mut Request, job: &Job) -> Result<(), Diagnostic> {
    if let Some(native) = job.native(SchedulerName::Htcondor)
        && let Some(line) = native.options.iter().find(|line| !can_be_passed(line))
    {
        let message = format!("the native option `{line}` cannot be passed to HTCondor");
        let hint = "write NAME = VALUE, and leave the program, its folder and its environment to the job's keys";
        return Err(Diagnostic::error(message)
            .at(job.draft.span(Key::Native))
            .hint(hint));
    }
    let generated = request.directives.len();
    add_native(request, job, SchedulerName::Htcondor, topics)?;
    for directive in &mut request.directives[generated..] {
        if command_name(&directive.option).as_deref() == Some("requirements") {
            let (_, condition) = directive.option.split_once('=').unwrap_or_default();
            *directive = Directive::new(
                "requirements",
                format!("($(requirements:true)) && ({})", condition.trim()),
            );
        }
    }
    Ok(())
}
