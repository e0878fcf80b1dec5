//! Changes to the work of a recording that is to be simulated: some ranks sped up, or the work shared evenly.

use jobtile_core::diagnostic::ValueError;
use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::words::list;

use crate::trace::work::Work;
use crate::trace::{Rank, Trace};

/// Splits a list at its commas, but for those within the brackets of a host list.
fn items(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |character: char| {
        depth += i32::from(character == '[') - i32::from(character == ']');
        character == ',' && depth == 0
    };
    text.split(is_separator).map(str::trim)
}

/// The ranks that one item stands for: a component, a host, a range of ranks or a host list.
fn ranks_of_item(trace: &Trace, item: &str) -> Option<Vec<u32>> {
    let named = trace
        .ranks_where(|rank| rank.is_recorded && (*rank.component == *item || *rank.host == *item));
    if !named.is_empty() {
        return Some(named);
    }
    if let Ok(ids) = item.parse::<IdSet>() {
        let is_recorded = |id: u32| {
            trace
                .ranks
                .get(id as usize)
                .is_some_and(|rank| rank.is_recorded)
        };
        return (!ids.is_empty() && ids.iter().all(is_recorded)).then(|| ids.iter().collect());
    }
    let hosts: HostList = item.parse().ok()?;
    let known: Vec<_> = trace
        .hosts()
        .into_iter()
        .filter(|(name, _)| hosts.contains(name))
        .collect();
    (known.len() as u64 == hosts.len())
        .then(|| known.into_iter().flat_map(|(_, ranks)| ranks).collect())
}

/// The ranks that some lists of ranks, hosts and components name, rising.
pub fn named_ranks(trace: &Trace, lists: &[String]) -> Result<Vec<u32>, ValueError> {
    let mut ranks = Vec::new();
    for item in lists.iter().flat_map(|text| items(text)) {
        let Some(own) = ranks_of_item(trace, item) else {
            let components = list(trace.components().iter().map(|(name, _)| name));
            let hosts: HostList = trace.hosts().iter().map(|(name, _)| name).collect();
            return Err(ValueError::new(
                format!("names `{item}`, which is not in the recording"),
                format!(
                    "it has the ranks 0-{} of {components}, on {hosts}",
                    trace.ranks.len() - 1
                ),
            ));
        };
        ranks.extend(own);
    }
    ranks.sort_unstable();
    ranks.dedup();
    Ok(ranks)
}

/// Cuts the work of some ranks in each step to the median of the others: those of their component, if it has any.
pub fn speed_up(trace: &Trace, work: &mut Work, slow: &[u32]) -> Result<(), ValueError> {
    let rows_where = |work: &Work, holds: &dyn Fn(bool, &Rank) -> bool| -> Vec<usize> {
        let is_chosen = |rank: u32| {
            holds(
                slow.binary_search(&rank).is_ok(),
                &trace.ranks[rank as usize],
            )
        };
        (0..work.ranks.len())
            .filter(|row| is_chosen(work.ranks[*row]))
            .collect()
    };
    let others = rows_where(work, &|is_slow, _| !is_slow);
    if others.is_empty() {
        return Err(ValueError::new(
            "names all the ranks, so there are none to compare them with",
            "name fewer, or use --share-evenly",
        ));
    }
    for (name, _) in trace.components() {
        let peers = rows_where(work, &|is_slow, rank| !is_slow && *rank.component == *name);
        let usual = work.medians(if peers.is_empty() { &others } else { &peers });
        for row in rows_where(work, &|is_slow, rank| is_slow && *rank.component == *name) {
            for (own, usual) in work.rows[row].iter_mut().zip(&usual) {
                *own = own.min(*usual);
            }
        }
    }
    Ok(())
}

/// Gives every rank the mean work of each step.
pub fn share_evenly(work: &mut Work) {
    let mut sums = vec![0.0; work.columns()];
    for row in &work.rows {
        for (sum, own) in sums.iter_mut().zip(row) {
            *sum += f64::from(*own);
        }
    }
    let means: Vec<f32> = sums
        .iter()
        .map(|sum| (sum / work.rows.len() as f64) as f32)
        .collect();
    work.rows.fill(means);
}
