//! Turns a job's need into options of `flux batch`.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::SchedulerKey;
use jobtile_core::place::Site;
use jobtile_core::request::RequestOption;

use crate::request::slots::Pieces;
use crate::request::{Directive, Request, RequestContext, add_native, legal_name};

/// Writes the directives for the first of `needs` that suits the job.
pub fn request(
    context: RequestContext<'_>,
    needs: &[RequestOption],
) -> Result<Request, Diagnostic> {
    let RequestContext { job, cluster, .. } = context;
    // Only a fixed number of nodes can be exclusive.
    let need = needs
        .iter()
        .find(|need| !job.geometry.exclusive || Pieces::in_cores(need, cluster).apart)
        .unwrap_or(&needs[0]);
    let pieces = Pieces::in_cores(need, cluster);
    let mut request = Request::new(need, pieces.summary(), pieces.max_cores(need, cluster));
    request.terms.alone = pieces.whole;
    request.add(Directive::new("--job-name", legal_name(&job.name)));
    if pieces.apart {
        request.add(Directive::new("--nodes", pieces.count));
    }
    if pieces.whole {
        request.add(Directive::flag("--exclusive").carrying(SchedulerKey::Exclusive));
    } else {
        request.add(Directive::new("--nslots", pieces.count));
        request.add(Directive::new("--cores-per-slot", pieces.cores));
        if need.gpus > 0 {
            request.add(Directive::new("--gpus-per-slot", need.gpus).carrying(SchedulerKey::Gpus));
        }
    }
    add_constraints(&mut request, context, need, &pieces);
    if let Some(queue) = Site::idle(cluster).queue(&job.geometry) {
        request.add(Directive::new("--queue", queue).carrying(SchedulerKey::Queue));
    }
    if let Some(bank) = &job.account {
        request.add(
            Directive::new("--setattr", format!("system.bank={bank}"))
                .carrying(SchedulerKey::Account),
        );
    }
    if let Some(walltime) = job.walltime {
        request.add(
            Directive::new("--time-limit", format!("{}s", walltime.0))
                .carrying(SchedulerKey::Walltime),
        );
    }
    add_native(&mut request, job, SchedulerName::Flux, topics)?;
    Ok(request)
}

/// Adds `--requires`, which keeps the job to its features and to the need's hosts.
fn add_constraints(
    request: &mut Request,
    context: RequestContext<'_>,
    need: &RequestOption,
    pieces: &Pieces,
) {
    let mut terms = Vec::new();
    for feature in &context.job.geometry.features {
        if feature.contains('|') {
            terms.push(format!("({feature})"));
        } else {
            terms.push(feature.clone());
        }
    }
    let unwanted_hosts = if !pieces.whole && need.gpus == 0 {
        pieces.unplanned_hosts(context)
    } else {
        pieces.others(context)
    };
    if !unwanted_hosts.is_empty() {
        terms.push(format!("host:{}", need.hosts));
        request.summary += &format!(", among {}", need.hosts);
    }
    // Where the cluster states features, the need's hosts already have those of the job.
    if context.states_features() {
        terms.retain(|term| term.starts_with("host:"));
    }
    if !terms.is_empty() {
        request
            .add(Directive::new("--requires", format!("'{}'", terms.join(" "))).choosing_hosts());
    }
}

/// Names what each option in a directive is about. Options that may repeat have no topic.
fn topics(directive: &str) -> Vec<String> {
    let options = directive
        .split_whitespace()
        .filter(|word| word.starts_with('-'));
    options.filter_map(topic).map(String::from).collect()
}

fn topic(option: &str) -> Option<&'static str> {
    let name = match option.strip_prefix("--") {
        Some(long) => long.split('=').next()?,
        None => option.get(1..2)?,
    };
    match name {
        "N" | "n" | "c" | "x" | "nodes" | "nslots" | "cores-per-slot" | "exclusive" => {
            Some("geometry")
        }
        "g" | "gpus-per-slot" => Some("gpus"),
        "q" | "queue" => Some("queue"),
        "t" | "time-limit" => Some("time"),
        "B" | "bank" => Some("bank"),
        "job-name" => Some("name"),
        _ => option.contains("system.bank=").then_some("bank"),
    }
}
