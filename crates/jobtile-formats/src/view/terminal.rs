//! A plan as a map of cores that reads with or without colour.

use std::fmt::Write;

use jobtile_core::place::Plan;
use jobtile_core::words::one_line;

use super::seating::{LEGEND, Seating, Use, headline};

const CORES_A_LINE: usize = 64;
const RANKS_LISTED: usize = 8;
/// Backgrounds from the 256-colour palette on which black reads well.
const COLOURS: [u8; 8] = [117, 215, 114, 218, 229, 147, 80, 210];

fn mark(usage: Use) -> char {
    match usage {
        Use::Rank(local) => {
            char::from(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"[local % 52])
        }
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

pub fn plan(name: &str, plan: &Plan, colour: bool) -> String {
    let bold = |text: String| {
        if colour {
            format!("\x1b[1m{text}\x1b[0m")
        } else {
            text
        }
    };
    let (numbering, mut seen) = (plan.numbering(), Vec::new());
    let mut text = bold(format!("{}: {}", one_line(name), headline(plan))) + "\n";
    for seating in Seating::all(plan, &numbering) {
        let _ = writeln!(
            text,
            "\n{}: {}",
            bold(seating.run.hosts.to_string()),
            seating.holding()
        );
        text += &map(&seating, colour, &mut seen);
        text += &ranks(&seating, colour);
    }
    let legend = LEGEND.iter().filter(|(usage, _)| seen.contains(usage));
    let legend: String = legend
        .map(|(usage, meaning)| format!("; {} {meaning}", mark(*usage)))
        .collect();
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

/// What a script leaves to its scheduler and its launcher.
pub fn left_open(open: &[String]) -> String {
    let lines: String = open
        .iter()
        .map(|sentence| format!("  ? {}\n", one_line(sentence)))
        .collect();
    if open.is_empty() {
        lines
    } else {
        format!("\nLeft open:\n{lines}")
    }
}

/// A line for each socket, or for each hwthread of its cores where those differ. Bars divide NUMA domains.
fn map(seating: &Seating<'_>, colour: bool, seen: &mut Vec<Use>) -> String {
    let machine = &seating.run.machine;
    let threads = if seating.splits_cores() {
        machine.threads_per_core()
    } else {
        1
    };
    let mut text = String::new();
    for socket in machine.cores().chunk_by(|a, b| a.socket == b.socket) {
        let mut label = format!("socket {}", socket[0].socket);
        for (cores, thread) in socket
            .chunks(CORES_A_LINE)
            .flat_map(|cores| (0..threads).map(move |thread| (cores, thread)))
        {
            let domains = cores.chunk_by(|a, b| a.numa == b.numa).map(|domain| {
                let uses: Vec<Option<Use>> = domain
                    .iter()
                    .map(|core| Some(seating.use_of(core.cpus.iter().nth(thread as usize)?)))
                    .collect();
                let stretches =
                    uses.chunk_by(PartialEq::eq).map(|same| {
                        seen.extend(same[0].filter(|usage| {
                            !matches!(usage, Use::Rank(_)) && !seen.contains(usage)
                        }));
                        same[0].map_or(" ".repeat(same.len()), |usage| {
                            painted(usage, same.len(), colour)
                        })
                    });
                stretches.collect::<String>()
            });
            let _ = writeln!(
                text,
                "  {:9} [{}]",
                std::mem::take(&mut label),
                domains.collect::<Vec<_>>().join("|")
            );
        }
    }
    text
}

fn ranks(seating: &Seating<'_>, colour: bool) -> String {
    let all = &seating.run.binding.ranks;
    let is_edge = |local: usize| {
        let differs = |other: Option<usize>| {
            other.and_then(|other| all.get(other)).is_none_or(|other| {
                (other.component, other.floating) != (all[local].component, all[local].floating)
            })
        };
        differs(local.checked_sub(1)) || differs(local.checked_sub(2)) || differs(Some(local + 1))
    };
    let listed: Vec<usize> = (0..all.len())
        .filter(|local| all.len() <= RANKS_LISTED || is_edge(*local))
        .collect();
    let heading = [
        if seating.run.hosts.len() > 1 {
            "ranks"
        } else {
            "rank"
        },
        "component",
        "CPUs",
        "NUMA",
        "GPUs",
        "memory",
    ];
    let (mut rows, mut marks) = (
        vec![heading.map(String::from).to_vec()],
        vec![" ".to_owned()],
    );
    for (position, &local) in listed.iter().enumerate() {
        if position > 0 && listed[position - 1] + 1 < local {
            rows.push(["...", "", "", "", "", ""].map(String::from).to_vec());
            marks.push(" ".into());
        }
        let facts = seating.facts(local);
        rows.push(vec![
            facts.ranks,
            facts.component,
            facts.cpus,
            facts.numa,
            facts.gpus,
            facts.memory,
        ]);
        let is_drawn = all[local]
            .cpus
            .iter()
            .any(|cpu| seating.use_of(cpu) == Use::Rank(local));
        marks.push(painted(
            if all[local].floating {
                Use::Floating
            } else if is_drawn {
                Use::Rank(local)
            } else {
                Use::Shared
            },
            1,
            colour,
        ));
    }
    let table = super::table("", &rows);
    table
        .lines()
        .zip(marks)
        .filter(|_| !all.is_empty())
        .map(|(line, mark)| format!("  {mark} {line}\n"))
        .collect()
}
