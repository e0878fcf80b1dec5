//! The solver against an exhaustive search, on seeded random jobs. `ORACLE_CASES` sets how many.

mod case;
mod exhaustive;
mod rules;

use case::{Case, Dice};
use exhaustive::Merits;
use jobtile_core::diagnostic::Diagnostics;
use jobtile_core::job::{Draft, Geometry};
use jobtile_core::place::{Outcome, Plan, Site, explain, place};
use jobtile_core::value::{Item, Value};
use rules::{OnNode, Rank, touched};

const MAX_MASKS: f64 = 30_000.0;
/// Rare cases from longer runs: shared GPUs in pairs, and totals of hwthreads beside spare cores.
const ONCE_WRONG: [u64; 9] = [
    4521, 5521, 6479, 7365, 11_710, 15_014, 16_315, 16_452, 21_643,
];

fn solve(draft: &Draft, site: Site<'_>) -> Outcome {
    let mut diagnostics = Diagnostics::default();
    let geometry = Geometry::read(&draft.table, &mut diagnostics);
    assert!(!diagnostics.has_errors(), "{diagnostics:?}");
    place(&geometry, &site.offer(&geometry))
}

fn ensure(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// The merits of a plan, or the first rule that it breaks.
fn judge(case: &Case, plan: &Plan) -> Result<Merits, String> {
    let count = plan.nodes() as u32;
    let wanted = case.processes(count);
    let (mut held, mut cost, mut kinds) = (vec![0; wanted.len()], [0; 5], Vec::new());
    let mut given = [(count, count), (0, 0), (0, 0), (0, 0)];
    ensure(plan.hosts().repeated().is_none(), "a host is repeated")?;
    for (host, run) in plan
        .runs
        .iter()
        .flat_map(|run| run.hosts.iter().map(move |host| (host, run)))
    {
        let node = &case.nodes[host[1..].parse::<usize>().unwrap()];
        let on = OnNode {
            case,
            node,
            crowding: case.crowding(node, count),
        };
        let mask = |ids: &mut dyn Iterator<Item = u32>| ids.fold(0, |mask, id| mask | 1 << id);
        let (all, cores) = (mask(&mut run.binding.cpus.iter()), run.share.cores);
        let mut ranks = Vec::new();
        for rank in &run.binding.ranks {
            let (part, cpus) = (&case.parts[rank.component], mask(&mut rank.cpus.iter()));
            ensure(
                cpus & !all == 0 && (cpus == all || !rank.floating),
                "a mask is not within the job's CPUs",
            )?;
            ensure(
                rank.floating || touched(node, cpus, on.unit(part).0).count_ones() == part.width,
                "a mask has the wrong width",
            )?;
            held[rank.component] += 1;
            ranks.push(Rank {
                part: rank.component,
                cpus: if rank.floating { 0 } else { cpus },
                gpus: mask(&mut rank.gpus.iter().copied()),
            });
        }
        ensure(
            touched(node, all, 2).count_ones() == cores && on.may_give(&ranks, cores),
            "the node gives the wrong cores",
        )?;
        ensure(
            on.upper_limits_hold(&ranks) && on.is_complete(&ranks) && on.gpus_are_right(&ranks),
            "a limit is broken",
        )?;
        ensure(
            !ranks.is_empty() || count > wanted.iter().sum(),
            "a node is empty",
        )?;
        let sockets = touched(node, all, 0).count_ones();
        let own = [
            (0, 0),
            (sockets, cores.min(node.counts.sockets)),
            (cores, cores),
            (all.count_ones(), all.count_ones()),
        ];
        given = std::array::from_fn(|total| {
            (given[total].0 + own[total].0, given[total].1 + own[total].1)
        });
        cost = std::array::from_fn(|field| cost[field] + on.cost(&ranks)[field]);
        kinds.push(node.kind());
    }
    let is_mixed = kinds.iter().any(|kind| *kind != kinds[0]);
    ensure(
        held == wanted && !(is_mixed && case.mixed_nodes == "forbid"),
        "the wrong ranks or kinds",
    )?;
    let meets = |(total, (least, most)): (&Option<(u32, u32)>, (u32, u32))| {
        total.is_none_or(|(min, max)| least <= max && min <= most)
    };
    ensure(
        case.totals.iter().zip(given).all(meets),
        "a total is broken",
    )?;
    let fullest = plan
        .runs
        .iter()
        .map(|run| run.share.processes())
        .max()
        .unwrap_or(0);
    Ok((
        is_mixed && case.mixed_nodes == "avoid",
        count,
        cost,
        fullest,
    ))
}

fn cases(components: u32, usual: u64) -> impl Iterator<Item = (u64, Case)> {
    let count = std::env::var("ORACLE_CASES").map_or(usual, |count| count.parse().unwrap());
    (0..count).chain(ONCE_WRONG).map(move |seed| {
        (
            seed,
            Case::random(&mut Dice(seed << 8 | u64::from(components)), components),
        )
    })
}

fn report(seed: u64, case: &Case, fault: &str) -> String {
    let nodes = case.nodes.iter().map(|node| {
        let counts = node.counts;
        let shape = format!(
            "{}x{}x{}",
            counts.sockets, counts.cores_per_socket, counts.threads_per_core
        );
        format!(
            "{shape} numa {} gpus {} {}GiB granted {}",
            counts.numa_domains, counts.gpus, node.gibibytes, node.granted
        )
    });
    format!(
        "seed {seed}: {fault}\n  {}\n  {}",
        Value::Table(case.table()),
        nodes.collect::<Vec<_>>().join(" | ")
    )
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
    let (mut faults, mut placed, mut refused) = (Vec::new(), 0, 0);
    for (seed, case) in
        cases(components, usual).filter(|(_, case)| exhaustive::effort(case) < MAX_MASKS)
    {
        let (cluster, allocation) = case.site();
        let ours = match solve(
            &case.table().into(),
            Site {
                cluster: &cluster,
                allocation: Some(&allocation),
            },
        ) {
            Outcome::Placed(plan) if plan.optimal => judge(&case, &plan).map(Some),
            Outcome::Impossible => Ok(None),
            _ => Err("the search was cut short".into()),
        };
        let best = exhaustive::best(&case);
        *(if best.is_some() {
            &mut placed
        } else {
            &mut refused
        }) += 1;
        if ours != Ok(best) {
            faults.push(report(
                seed,
                &case,
                &format!("got {ours:?}, the best is {best:?}"),
            ));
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
    let (mut faults, mut refusals, mut unfixed) = (Vec::new(), 0, 0);
    for (seed, case) in cases(1, 1000).chain(cases(2, 300)) {
        let (draft, (cluster, allocation)) = (Draft::from(case.table()), case.site());
        let site = Site {
            cluster: &cluster,
            allocation: Some(&allocation),
        };
        let Outcome::Impossible = solve(&draft, site) else {
            continue;
        };
        let explanation = explain(&draft, site);
        refusals += 1;
        unfixed += usize::from(explanation.fixes.is_empty());
        if explanation
            .because
            .iter()
            .any(|path| draft.get(path).is_none())
            || explanation.because.is_empty() && case.parts.len() == 1
        {
            faults.push(report(
                seed,
                &case,
                &format!("blames {:?}", explanation.because),
            ));
        }
        for fix in &explanation.fixes {
            let mut fixed = draft.clone();
            fix.0
                .iter()
                .for_each(|(path, value)| fixed.put(path, value.clone().map(Item::from)));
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
