//! Writes a plan as one HTML page that needs no other file.

use std::fmt::Write;

use jobtile_core::place::Plan;
use jobtile_core::words::one_line;

use super::run_view::{RunView, headline};

const PAGE: &str = include_str!("page.html");

/// Escapes text for HTML. `@` is escaped too, because it marks the slots in a page's template.
pub fn escaped(text: &str) -> String {
    one_line(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('@', "&#64;")
}

fn table_row(tag: &str, cells: &[String], columns: &[usize]) -> String {
    let mut html = String::from("<tr>");
    for &column in columns {
        let _ = write!(html, "<{tag}>{}</{tag}>", escaped(&cells[column]));
    }
    html + "</tr>\n"
}

/// Writes a table whose first row holds the headings, without the columns that would be empty.
pub fn table(rows: &[Vec<String>]) -> String {
    let columns: Vec<usize> = (0..rows[0].len())
        .filter(|column| rows[1..].iter().any(|row| !row[*column].is_empty()))
        .collect();
    let mut html = String::from("<table>\n");
    html += &table_row("th", &rows[0], &columns);
    for row in &rows[1..] {
        html += &table_row("td", row, &columns);
    }
    html + "</table>"
}

fn rank_table(view: &RunView<'_>) -> String {
    let headings = ["Ranks", "Component", "CPUs", "NUMA", "GPUs", "Memory"].map(String::from);
    let mut rows = vec![headings.to_vec()];
    for local in 0..view.run.binding.ranks.len() {
        rows.push(view.facts(local).into_cells().to_vec());
    }
    table(&rows)
}

/// Puts HTML into a whole page, with the style and the tooltips that the pictures need.
pub fn whole(title: &str, body: &str) -> String {
    PAGE.replacen("@TITLE@", &escaped(title), 1)
        .replacen("@BODY@", body, 1)
}

/// Writes the page for the plan of the job `name`: its picture, and a table for each run of nodes.
pub fn plan(name: &str, plan: &Plan) -> String {
    let numbering = plan.numbering();
    let mut body = super::picture::plan(name, plan);
    for view in RunView::of_plan(plan, &numbering) {
        let open = if view.run.binding.ranks.len() <= 16 {
            " open"
        } else {
            ""
        };
        let hosts = escaped(&view.run.hosts.to_string());
        let _ = writeln!(
            body,
            "<details{open}><summary><b>{hosts}</b>: {}</summary>{}</details>",
            view.summary(),
            rank_table(&view)
        );
    }
    whole(&format!("{name}: {}", headline(plan)), &body)
}
