//! The keys of a job that a script without jobtile cannot carry out, or can carry out only with a table of ranks.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{InScript, Job, Key, MemoryPolicy};
use jobtile_core::place::{Class, Plan, Unit};
use jobtile_core::words::list;

use crate::request::RequestContext;

/// Returns the error for something that only jobtile itself can carry out.
pub fn cannot(what: &str) -> Diagnostic {
    Diagnostic::error(format!("a script without jobtile cannot carry out {what}"))
        .hint("`jobtile submit` can")
}

/// Returns an error that names the job's keys for which `is_refused` holds, if there are any.
pub fn refusal(
    context: RequestContext<'_>,
    is_refused: fn(RequestContext<'_>, Key) -> bool,
) -> Option<Diagnostic> {
    let draft = &context.job.draft;
    let mut keys = Vec::new();
    for path in draft.keys() {
        if is_refused(context, path.key) {
            keys.push(path.key);
        }
    }
    keys.dedup();
    if keys.is_empty() {
        return None;
    }
    let names = list(keys.iter().map(|key| format!("`{}`", key.name())));
    let spans = keys.iter().filter_map(|key| draft.span(*key));
    Some(cannot(&names).at(spans))
}

/// Whether the job's value for this key can be carried out only by jobtile.
pub fn needs_jobtile(context: RequestContext<'_>, key: Key) -> bool {
    match key.definition().in_script {
        InScript::Kept => false,
        InScript::Refused => true,
        InScript::ByValue => !is_harmless(context.job, key),
    }
}

/// Whether the job's value for this key asks for nothing that a script lacks. A key that is not listed here never is.
fn is_harmless(job: &Job, key: Key) -> bool {
    let starts_no_ranks = job.script.is_some();
    match key {
        Key::StageIn => job.stage_in.is_empty(),
        Key::StageOut => job.stage_out.is_empty(),
        Key::GpuVisibility => starts_no_ranks || !job.sees_all_gpus,
        Key::MemoryPolicy => {
            starts_no_ranks
                || matches!(
                    job.memory_policy,
                    MemoryPolicy::Local | MemoryPolicy::Inherit
                )
        }
        _ => false,
    }
}

/// Whether the job's value for this key gives a layout that no launcher's options describe.
pub fn needs_table(context: RequestContext<'_>, key: Key) -> bool {
    let job = context.job;
    let plan = context.preview;
    if job.script.is_some() || job.geometry.allocation_only {
        return false;
    }
    match key {
        Key::Component => plan.components.len() > 1,
        Key::ProcessesPerSocket | Key::ProcessesPerNuma | Key::TotalSockets | Key::GpusPerNode => {
            true
        }
        Key::HwthreadsPerProcess | Key::ProcessesPerHwthread | Key::TotalHwthreads => {
            is_by_hwthread(plan)
        }
        Key::ProcessesPerCore | Key::TotalCores => has_class(plan, |class| class.share > 1),
        Key::ProcessesPerNode => is_by_hwthread(plan) || has_floating_rank(plan),
        Key::CoresPerProcess => has_class(plan, |class| !class.is_bound()) && plan.processes() > 1,
        Key::ProcessesPerGpu => job.geometry.processes_per_gpu > 1,
        _ => false,
    }
}

/// Whether any rank of the plan is placed on hwthreads rather than on whole cores.
pub fn is_by_hwthread(plan: &Plan) -> bool {
    has_class(plan, |class| class.unit == Unit::Hwthread)
}

fn has_class(plan: &Plan, test: fn(&Class) -> bool) -> bool {
    plan.runs
        .iter()
        .any(|run| run.share.rules.classes.iter().any(test))
}

fn has_floating_rank(plan: &Plan) -> bool {
    plan.runs
        .iter()
        .any(|run| run.binding.ranks.iter().any(|rank| rank.floating))
}
