//! Shows a plan as a map of cores for a terminal, which can be read with or without colour.

use std::fmt::Write;

use jobtile_core::place::{Plan, RankBinding};
use jobtile_core::topology::Core;
use jobtile_core::words::one_line;

use super::run_view::{LEGEND, RunView, Use, headline};

const CORES_PER_LINE: usize = 64;
/// A node with more ranks than this has only some of them listed.
const RANKS_LISTED: usize = 8;
const LETTERS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// Backgrounds from the 256-colour palette on which black reads well.
const COLOURS: [u8; 8] = [117, 215, 114, 218, 229, 147, 80, 210];

fn mark(usage: Use) -> char {
    match usage {
        Use::Rank(local) => char::from(LETTERS[local % LETTERS.len()]),
        Use::Shared => '*',
        Use::Floating => '~',
        Use::Idle => '_',
        Use::Free => '.',
        Use::Reserved => '#',
    }
}

fn painted(usage: Use, times: usize, colour: bool) -> String {
    let marks = mark(usage).to_string().repeat(times);
    match usage {
        Use::Rank(local) if colour => format!(
            "\x1b[38;5;16;48;5;{}m{marks}\x1b[0m",
            COLOURS[local % COLOURS.len()]
        ),
        _ => marks,
    }
}

fn bold(text: String, colour: bool) -> String {
    if colour {
        format!("\x1b[1m{text}\x1b[0m")
    } else {
        text
    }
}

/// Shows the plan of the job `name`, with a map and a table of ranks for each run of equal nodes.
pub fn plan(name: &str, plan: &Plan, colour: bool) -> String {
    let numbering = plan.numbering();
    let mut seen = Vec::new();
    let mut text = bold(format!("{}: {}", one_line(name), headline(plan)), colour) + "\n";
    for view in RunView::of_plan(plan, &numbering) {
        let hosts = bold(view.run.hosts.to_string(), colour);
        let _ = writeln!(text, "\n{hosts}: {}", view.summary());
        text += &map(&view, colour, &mut seen);
        text += &rank_table(&view, colour);
    }
    let mut legend = String::new();
    for (usage, meaning) in LEGEND {
        if seen.contains(&usage) {
            let _ = write!(legend, "; {} {meaning}", mark(usage));
        }
    }
    let _ = writeln!(
        text,
        "\nEach column is a core, and each letter a rank{legend}. CPUs are the kernel's ids."
    );
    if !plan.optimal {
        text +=
            "The search reached its step limit: this plan is valid, but a better one may exist.\n";
    }
    text
}

/// Lists what a batch script leaves to its scheduler and its launcher.
pub fn left_open(open: &[String]) -> String {
    if open.is_empty() {
        return String::new();
    }
    let mut text = String::from("\nLeft open:\n");
    for sentence in open {
        let _ = writeln!(text, "  ? {}", one_line(sentence));
    }
    text
}

/// Draws a line for each socket, or for each hwthread of its cores if those are used differently.
/// Bars divide NUMA domains. The uses that need a legend are added to `seen`.
fn map(view: &RunView<'_>, colour: bool, seen: &mut Vec<Use>) -> String {
    let machine = &view.run.machine;
    let threads = if view.splits_cores() {
        machine.threads_per_core() as usize
    } else {
        1
    };
    let mut text = String::new();
    for socket in machine.cores().chunk_by(|a, b| a.socket == b.socket) {
        let mut label = format!("socket {}", socket[0].socket);
        for cores in socket.chunks(CORES_PER_LINE) {
            for thread in 0..threads {
                let mut domains = Vec::new();
                for domain in cores.chunk_by(|a, b| a.numa == b.numa) {
                    domains.push(marks(view, domain, thread, colour, seen));
                }
                let _ = writeln!(text, "  {label:9} [{}]", domains.join("|"));
                label.clear();
            }
        }
    }
    text
}

/// Draws one hwthread of each core, or a space where a core has too few.
fn marks(
    view: &RunView<'_>,
    cores: &[Core],
    thread: usize,
    colour: bool,
    seen: &mut Vec<Use>,
) -> String {
    let mut uses = Vec::new();
    for core in cores {
        uses.push(core.cpus.iter().nth(thread).map(|cpu| view.use_of(cpu)));
    }
    let mut text = String::new();
    for rank_range in uses.chunk_by(PartialEq::eq) {
        let Some(usage) = rank_range[0] else {
            text += &" ".repeat(rank_range.len());
            continue;
        };
        if !matches!(usage, Use::Rank(_)) && !seen.contains(&usage) {
            seen.push(usage);
        }
        text += &painted(usage, rank_range.len(), colour);
    }
    text
}

fn is_alike(a: &RankBinding, b: &RankBinding) -> bool {
    a.component == b.component && a.floating == b.floating
}

/// Of a long list, the first two and the last of each stretch of similar ranks are shown.
fn is_listed(ranks: &[RankBinding], local: usize) -> bool {
    if ranks.len() <= RANKS_LISTED || local < 2 || local + 1 == ranks.len() {
        return true;
    }
    [local - 2, local - 1, local + 1]
        .into_iter()
        .any(|other| !is_alike(&ranks[other], &ranks[local]))
}

/// Returns the use under which a rank appears in the map.
fn use_in_map(view: &RunView<'_>, local: usize) -> Use {
    let rank = &view.run.binding.ranks[local];
    if rank.floating {
        Use::Floating
    } else if rank
        .cpus
        .iter()
        .any(|cpu| view.use_of(cpu) == Use::Rank(local))
    {
        Use::Rank(local)
    } else {
        Use::Shared
    }
}

fn rank_table(view: &RunView<'_>, colour: bool) -> String {
    let ranks = &view.run.binding.ranks;
    if ranks.is_empty() {
        return String::new();
    }
    let first_heading = if view.run.hosts.len() > 1 {
        "ranks"
    } else {
        "rank"
    };
    let headings = [first_heading, "component", "CPUs", "NUMA", "GPUs", "memory"];
    let mut rows = vec![headings.map(String::from).to_vec()];
    let mut marks = vec![" ".to_owned()];
    let mut has_skipped = false;
    for local in 0..ranks.len() {
        if !is_listed(ranks, local) {
            has_skipped = true;
            continue;
        }
        if has_skipped {
            rows.push(["...", "", "", "", "", ""].map(String::from).to_vec());
            marks.push(" ".into());
            has_skipped = false;
        }
        rows.push(view.facts(local).into_cells().into());
        marks.push(painted(use_in_map(view, local), 1, colour));
    }
    let mut text = String::new();
    for (line, mark) in super::table("", &rows).lines().zip(marks) {
        let _ = writeln!(text, "  {mark} {line}");
    }
    text
}
