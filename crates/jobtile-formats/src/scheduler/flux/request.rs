//! A need as options of `flux batch`.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::place::Site;
use jobtile_core::request::Need;

use crate::scheduler::by_host::Pieces;
use crate::scheduler::{Request, Subject, add_native, legal_name};

pub fn request(subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
    let (job, cluster, geometry) = (subject.job, subject.cluster, &subject.job.geometry);
    // Only a fixed number of nodes can be exclusive.
    let each = needs
        .iter()
        .map(|need| (need, Pieces::in_cores(need, cluster)));
    let (need, pieces) = each
        .clone()
        .find(|(_, pieces)| pieces.apart || !geometry.exclusive)
        .unwrap_or_else(|| (&needs[0], Pieces::in_cores(&needs[0], cluster)));
    let mut request = Request::new(need, pieces.summary(), pieces.most_cores(need, cluster));
    request.terms.alone = pieces.whole;
    request.add(format!("--job-name={}", legal_name(&job.name)));
    request.directives.extend(
        pieces
            .apart
            .then(|| (format!("--nodes={}", pieces.count), None)),
    );
    if pieces.whole {
        request.add("--exclusive");
    } else {
        request.add(format!("--nslots={}", pieces.count));
        request.add(format!("--cores-per-slot={}", pieces.cores));
        request
            .directives
            .extend((need.gpus > 0).then(|| (format!("--gpus-per-slot={}", need.gpus), None)));
    }
    let mut others = pieces.others(subject);
    if !pieces.whole && need.gpus == 0 {
        others = pieces.strangers(subject);
    }
    let term = |feature: &String| {
        if feature.contains('|') {
            format!("({feature})")
        } else {
            feature.clone()
        }
    };
    let mut required: Vec<String> = geometry.features.iter().map(term).collect();
    if !others.is_empty() {
        required.push(format!("host:{}", need.hosts));
        request.summary += &format!(", among {}", need.hosts);
    }
    if cluster
        .nodes()
        .iter()
        .any(|nodes| !nodes.kind.features.is_empty())
    {
        required.retain(|term| term.starts_with("host:"));
    }
    let rest = [
        (!required.is_empty()).then(|| format!("--requires='{}'", required.join(" "))),
        Site::idle(cluster)
            .queue(geometry)
            .map(|queue| format!("--queue={queue}")),
        job.account
            .as_ref()
            .map(|bank| format!("--setattr=system.bank={bank}")),
        job.walltime
            .map(|walltime| format!("--time-limit={}s", walltime.0)),
    ];
    rest.into_iter()
        .flatten()
        .for_each(|directive| request.add(directive));
    add_native(&mut request, job, SchedulerName::Flux, topics)?;
    Ok(request)
}

/// What each option in a directive speaks of. Those that may repeat speak of nothing.
fn topics(directive: &str) -> Vec<String> {
    let options = directive
        .split_whitespace()
        .filter(|word| word.starts_with('-'));
    let topic = |option: &str| match option
        .strip_prefix("--")
        .map_or(option.get(1..2), |long| long.split('=').next())?
    {
        "N" | "n" | "c" | "x" | "nodes" | "nslots" | "cores-per-slot" | "exclusive" => {
            Some("geometry")
        }
        "g" | "gpus-per-slot" => Some("gpus"),
        "q" | "queue" => Some("queue"),
        "t" | "time-limit" => Some("time"),
        "B" | "bank" => Some("bank"),
        "job-name" => Some("name"),
        _ => option.contains("system.bank=").then_some("bank"),
    };
    options.filter_map(topic).map(String::from).collect()
}
