//! What a plan that works still wastes, and a change that would not.

use super::explain::Trial;
use super::fixes::Fix;
use super::offer::Site;
use super::plan::{Plan, Run};
use super::solve::{Outcome, place};
use crate::diagnostic::Diagnostic;
use crate::job::{Draft, Key, KeyPath};
use crate::words::count;

type Measure = fn(&Run) -> u64;

fn empty_nodes(run: &Run) -> u64 {
    (run.share.processes() == 0).into()
}

fn straddlers(run: &Run) -> u64 {
    run.binding
        .ranks
        .iter()
        .filter(|rank| run.straddles(rank))
        .count() as u64
}

fn far_gpus(run: &Run) -> u64 {
    run.binding
        .ranks
        .iter()
        .map(|rank| run.far_gpus_of(rank) as u64)
        .sum()
}

fn idle_cores(run: &Run) -> u64 {
    if run.share.processes() == 0 {
        0
    } else {
        run.idle_cores().into()
    }
}

fn overflowing(run: &Run) -> u64 {
    run.binding
        .ranks
        .iter()
        .filter(|rank| rank.floating && run.share.rules.classes[rank.component].is_bound())
        .count() as u64
}

pub fn waste(draft: &Draft, site: Site<'_>, plan: &Plan) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let mut report = |measure: Measure,
                      keys: &[Key],
                      describe: &dyn Fn(u64) -> Diagnostic,
                      cures: &dyn Fn() -> Vec<Fix>| {
        let amount = plan.sum(measure);
        if amount == 0 {
            return;
        }
        let trial = Trial::new(draft, site);
        let replanned = |fix: Fix| {
            let geometry = fix.geometry(&trial.draft)?;
            match trial.with_offer(&geometry, |offer| place(&geometry, offer)) {
                Outcome::Placed(other) if other.sum(measure) == 0 => {
                    Some(format!("none {fix}, on {}", count(other.nodes(), "node")))
                }
                _ => None,
            }
        };
        let mut diagnostic = describe(amount).at(keys.iter().filter_map(|key| draft.span(*key)));
        diagnostic.hints.extend(
            cures()
                .into_iter()
                .take(12)
                .filter_map(replanned)
                .take(1)
                .map(|cure| format!("there would be {cure}")),
        );
        found.push(diagnostic);
    };
    let class = plan.runs[0].share.rules.classes[0];
    let fullest = plan
        .runs
        .iter()
        .map(|run| run.share.processes())
        .max()
        .unwrap_or(1);
    let set = |key: Key, value: u64| Fix::one(&key.into(), value as i64);
    let width_key = [Key::CoresPerProcess, Key::HwthreadsPerProcess]
        .into_iter()
        .find(|key| draft.table.has(key.name()));
    let width_key = width_key.unwrap_or(Key::ThreadsPerProcess);
    let fewer_a_node = || {
        (1..fullest)
            .rev()
            .take(6)
            .map(|ranks| set(Key::ProcessesPerNode, ranks.into()))
    };
    let narrower = || {
        (1..class.width)
            .rev()
            .take(5)
            .chain([class.width / 2])
            .map(|width| set(width_key, width.into()))
    };
    let without = |keys: &'static [Key]| {
        keys.iter()
            .filter(|key| draft.table.has(key.name()))
            .map(|key| Fix(vec![(KeyPath::from(*key), None)]))
    };
    const ALLOTMENT: &[Key] = &[
        Key::Exclusive,
        Key::TileSize,
        Key::TotalCores,
        Key::TotalHwthreads,
        Key::TotalSockets,
        Key::TotalNodes,
    ];

    let describe = |nodes| {
        let warning = Diagnostic::warning(format!(
            "{} of the {} will hold no rank",
            count(nodes, "node"),
            plan.nodes()
        ));
        warning.note("the program finds the granted hosts in the file $JOBTILE_HOSTFILE")
    };
    report(empty_nodes, ALLOTMENT, &describe, &|| {
        vec![set(Key::Processes, plan.nodes())]
    });

    let describe = |ranks| {
        Diagnostic::advice(format!(
            "{} will straddle sockets, so some memory is far",
            count(ranks, "rank")
        ))
    };
    report(straddlers, &[width_key], &describe, &|| {
        fewer_a_node().chain(narrower()).collect()
    });

    let describe = |gpus| {
        Diagnostic::advice(format!(
            "{} will be far from the CPUs of the rank",
            count(gpus, "GPU")
        ))
    };
    let cures = || {
        fewer_a_node()
            .chain(narrower())
            .chain([set(Key::GpusPerProcess, (class.gpus / 2).max(1).into())])
            .collect()
    };
    report(
        far_gpus,
        &[Key::GpusPerProcess, Key::GpusPerNode],
        &describe,
        &cures,
    );

    let describe = |cores| {
        Diagnostic::advice(format!(
            "{cores} of the job's {} will be idle",
            count(plan.cores(), "core")
        ))
    };
    let cures = || {
        let filling = plan.sum(|run| (run.share.cores / class.width.max(1)).into());
        let using = [
            set(Key::Processes, filling),
            set(width_key, plan.cores() / plan.processes()),
        ];
        using.into_iter().chain(without(ALLOTMENT)).collect()
    };
    report(idle_cores, ALLOTMENT, &describe, &cures);

    let describe = |ranks| {
        Diagnostic::advice(format!(
            "{} beyond the nodes' CPUs will float over them",
            count(ranks, "rank")
        ))
    };
    report(overflowing, &[Key::ProcessesPerNode], &describe, &Vec::new);
    found
}
