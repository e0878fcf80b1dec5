//! Turns a job's need into options of `flux batch`.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::place::Site;
use jobtile_core::request::RequestOption;

use crate::request::slots::Pieces;
use crate::request::{Request, RequestContext, add_native, legal_name};

/// Writes the directives for the first of `needs` that suits the job.
pub fn request(
    subject: RequestContext<'_>,
    needs: &[RequestOption],
) -> Result<Request, Diagnostic> {
    let RequestContext { job, cluster, .. } = subject;
    // Only a fixed number of nodes can be exclusive.
    let need = needs
        .iter()
        .find(|need| !job.geometry.exclusive || Pieces::in_cores(need, cluster).apart)
        .unwrap_or(&needs[0]);
    let pieces = Pieces::in_cores(need, cluster);
    let mut request = Request::new(need, pieces.summary(), pieces.max_cores(need, cluster));
    request.terms.alone = pieces.whole;
    request.add(format!("--job-name={}", legal_name(&job.name)));
    if pieces.apart {
        request.add(format!("--nodes={}", pieces.count));
    }
    if pieces.whole {
        request.add("--exclusive");
    } else {
        request.add(format!("--nslots={}", pieces.count));
        request.add(format!("--cores-per-slot={}", pieces.cores));
        if need.gpus > 0 {
            request.add(format!("--gpus-per-slot={}", need.gpus));
        }
    }
    add_constraints(&mut request, subject, need, &pieces);
    if let Some(queue) = Site::idle(cluster).queue(&job.geometry) {
        request.add(format!("--queue={queue}"));
    }
    if let Some(bank) = &job.account {
        request.add(format!("--setattr=system.bank={bank}"));
    }
    if let Some(walltime) = job.walltime {
        request.add(format!("--time-limit={}s", walltime.0));
    }
    add_native(&mut request, job, SchedulerName::Flux, topics)?;
    Ok(request)
}

/// Adds `--requires`, which keeps the job to its features and to the need's hosts.
fn add_constraints(
    request: &mut Request,
    subject: RequestContext<'_>,
    need: &RequestOption,
    pieces: &Pieces,
) {
    let mut terms = Vec::new();
    for feature in &subject.job.geometry.features {
        if feature.contains('|') {
            terms.push(format!("({feature})"));
        } else {
            terms.push(feature.clone());
        }
    }
    let unwanted_hosts = if !pieces.whole && need.gpus == 0 {
        pieces.strangers(subject)
    } else {
        pieces.others(subject)
    };
    if !unwanted_hosts.is_empty() {
        terms.push(format!("host:{}", need.hosts));
        request.summary += &format!(", among {}", need.hosts);
    }
    // Where the cluster states features, the need's hosts already have those of the job.
    if subject.states_features() {
        terms.retain(|term| term.starts_with("host:"));
    }
    if !terms.is_empty() {
        request.add(format!("--requires='{}'", terms.join(" ")));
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
