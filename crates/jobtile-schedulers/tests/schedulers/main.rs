//! The back ends through their functions, with recorded replies in place of a daemon.

mod allocations;
mod choices;
mod lsf;
mod other_replies;
mod replays;
mod replies;
mod requests;
mod support;

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::Job;
use jobtile_core::place::{Outcome, Plan, Site, place};
use jobtile_schedulers::request::Request;

fn cluster(text: &str) -> Cluster {
    let mut diagnostics = Diagnostics::default();
    let table =
        jobtile_formats::syntax::toml::read(&Source::new("cluster", text), &mut diagnostics);
    let cluster = Cluster::read(
        &table,
        &mut |path| Err(Diagnostic::error(path)),
        &mut diagnostics,
    );
    cluster.unwrap_or_else(|| panic!("{diagnostics:?}"))
}

fn job(text: &str) -> Job {
    let mut diagnostics = Diagnostics::default();
    let draft = jobtile_formats::job::read(
        &Source::new("job", text),
        Default::default(),
        &mut diagnostics,
    );
    draft
        .and_then(|contents| contents.draft(1, &mut diagnostics))
        .and_then(|draft| Job::read(draft, &Cluster::default(), &mut diagnostics))
        .unwrap_or_else(|| panic!("{diagnostics:?}"))
}

fn plan(job: &Job, site: Site<'_>) -> Option<Plan> {
    if let Outcome::Placed(plan) = place(&job.geometry, &site.eligible_nodes(&job.geometry)) {
        Some(plan)
    } else {
        None
    }
}

/// The directives of a request as they are written.
fn lines(request: &Request) -> Vec<String> {
    request.directives.iter().map(ToString::to_string).collect()
}
