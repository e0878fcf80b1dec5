//! A plan as one HTML page that needs no other file.

use std::fmt::Write;

use jobtile_core::place::Plan;
use jobtile_core::words::one_line;

use super::seating::{Seating, headline};

const PAGE: &str = include_str!("page.html");

pub fn escaped(text: &str) -> String {
    one_line(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('@', "&#64;")
}

fn ranks(seating: &Seating<'_>) -> String {
    let facts = (0..seating.run.binding.ranks.len()).map(|local| seating.facts(local));
    let rows: Vec<[String; 6]> = facts
        .map(|of| [of.ranks, of.component, of.cpus, of.numa, of.gpus, of.memory])
        .collect();
    let columns: Vec<usize> = (0..6)
        .filter(|column| rows.iter().any(|row| !row[*column].is_empty()))
        .collect();
    let line = |tag: &str, row: &[String; 6]| {
        format!(
            "<tr>{}</tr>\n",
            columns
                .iter()
                .map(|column| format!("<{tag}>{}</{tag}>", escaped(&row[*column])))
                .collect::<String>()
        )
    };
    let heading = line(
        "th",
        &["Ranks", "Component", "CPUs", "NUMA", "GPUs", "Memory"].map(String::from),
    );
    format!(
        "<table>\n{heading}{}</table>",
        rows.iter().map(|row| line("td", row)).collect::<String>()
    )
}

pub fn plan(name: &str, plan: &Plan) -> String {
    let (numbering, mut body) = (plan.numbering(), super::picture::plan(name, plan));
    for seating in Seating::all(plan, &numbering) {
        let open = if seating.run.binding.ranks.len() <= 16 {
            " open"
        } else {
            ""
        };
        let hosts = escaped(&seating.run.hosts.to_string());
        let _ = writeln!(
            body,
            "<details{open}><summary><b>{hosts}</b>: {}</summary>{}</details>",
            seating.holding(),
            ranks(&seating)
        );
    }
    PAGE.replacen(
        "@TITLE@",
        &escaped(&format!("{name}: {}", headline(plan))),
        1,
    )
    .replacen("@BODY@", &body, 1)
}
