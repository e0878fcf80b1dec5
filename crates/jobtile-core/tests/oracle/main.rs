//! The solver against an exhaustive search, on seeded random jobs. `ORACLE_CASES` sets how many.

mod case;
mod dice;
mod exhaustive;
mod judge;
mod rules;
mod tight;

use jobtile_core::diagnostic::Diagnostics;
use jobtile_core::job::{Draft, Geometry};
use jobtile_core::place::{Outcome, Site, explain, place};
use jobtile_core::value::{Item, Value};

use crate::case::Case;
use crate::dice::Dice;
use crate::judge::judge;

/// A case is skipped if the exhaustive search would try more masks than this on one node.
const MAX_MASKS: f64 = 30_000.0;
/// Rare cases from longer runs: shared GPUs in pairs, and totals of hwthreads beside spare cores.
const ONCE_WRONG: [u64; 9] = [
    4521, 5521, 6479, 7365, 11_710, 15_014, 16_315, 16_452, 21_643,
];

fn solve(draft: &Draft, site: Site<'_>) -> Outcome {
    let mut diagnostics = Diagnostics::default();
    let geometry = Geometry::read(&draft.table, &mut diagnostics);
    assert!(!diagnostics.has_errors(), "{diagnostics:?}");
    place(&geometry, &site.eligible_nodes(&geometry))
}

/// Returns `usual` cases, or `ORACLE_CASES` of them, each with its seed.
fn cases(components: u32, usual: u64) -> impl Iterator<Item = (u64, Case)> {
    let count = std::env::var("ORACLE_CASES").map_or(usual, |count| count.parse().unwrap());
    (0..count).chain(ONCE_WRONG).map(move |seed| {
        let mut dice = Dice(seed << 8 | u64::from(components));
        (seed, Case::random(&mut dice, components))
    })
}

/// Describes a fault together with the job and the nodes that show it.
fn report(seed: u64, case: &Case, fault: &str) -> String {
    let mut nodes = Vec::new();
    for node in &case.nodes {
        let counts = node.counts;
        nodes.push(format!(
            "{}x{}x{} numa {} gpus {} {}GiB allocated {}",
            counts.sockets,
            counts.cores_per_socket,
            counts.threads_per_core,
            counts.numa_domains,
            counts.gpus,
            node.gibibytes,
            node.allocated
        ));
    }
    let job = Value::Table(case.table());
    format!("seed {seed}: {fault}\n  {job}\n  {}", nodes.join(" | "))
}

fn assert_no_faults(faults: &[String]) {
    assert!(
        faults.is_empty(),
        "{} faults, among them:\n{}",
        faults.len(),
        faults[..faults.len().min(8)].join("\n")
    );
}

fn agrees_with_the_oracle(components: u32, usual: u64) {
    let mut faults = Vec::new();
    let mut placed = 0;
    let mut refused = 0;
    for (seed, case) in cases(components, usual) {
        if exhaustive::effort(&case) >= MAX_MASKS {
            continue;
        }
        let (cluster, allocation) = case.site();
        let site = Site {
            cluster: &cluster,
            allocation: Some(&allocation),
        };
        let solved = match solve(&case.table().into(), site) {
            Outcome::Placed(plan) if plan.optimal => judge(&case, &plan).map(Some),
            Outcome::Impossible => Ok(None),
            _ => Err("the search was cut short".into()),
        };
        let best = exhaustive::best(&case);
        if best.is_some() {
            placed += 1;
        } else {
            refused += 1;
        }
        if solved != Ok(best) {
            let fault = format!("got {solved:?}, the best is {best:?}");
            faults.push(report(seed, &case, &fault));
        }
    }
    assert_no_faults(&faults);
    assert!(
        placed > refused / 4 && refused > placed / 4,
        "lopsided cases: {placed} placed, {refused} refused"
    );
}

#[test]
fn one_component_gets_the_best_plan_or_none_exists() {
    agrees_with_the_oracle(1, 3000);
}

#[test]
fn two_components_get_the_best_plan_or_none_exists() {
    agrees_with_the_oracle(2, 1500);
}

#[test]
fn three_components_get_the_best_plan_or_none_exists() {
    agrees_with_the_oracle(3, 600);
}

#[test]
fn every_refusal_blames_keys_of_the_job_and_every_fix_works() {
    let mut faults = Vec::new();
    let mut refusals = 0;
    let mut unfixed = 0;
    for (seed, case) in cases(1, 1000).chain(cases(2, 300)) {
        let draft = Draft::from(case.table());
        let (cluster, allocation) = case.site();
        let site = Site {
            cluster: &cluster,
            allocation: Some(&allocation),
        };
        let Outcome::Impossible = solve(&draft, site) else {
            continue;
        };
        let explanation = explain(&draft, site);
        refusals += 1;
        if explanation.fixes.is_empty() {
            unfixed += 1;
        }
        let blamed = &explanation.because;
        let blames_absent_key = blamed.iter().any(|path| draft.get(path).is_none());
        if blames_absent_key || (blamed.is_empty() && case.parts.len() == 1) {
            faults.push(report(seed, &case, &format!("blames {blamed:?}")));
        }
        for fix in &explanation.fixes {
            let mut fixed = draft.clone();
            for (path, value) in &fix.0 {
                fixed.put(path, value.clone().map(Item::from));
            }
            if !matches!(solve(&fixed, site), Outcome::Placed(_)) {
                faults.push(report(seed, &case, &format!("does not fit {fix}")));
            }
        }
    }
    assert_no_faults(&faults);
    assert!(
        unfixed * 20 < refusals,
        "{unfixed} of {refusals} refusals offer no fix"
    );
}
