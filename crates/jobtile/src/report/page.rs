//! Writes a report as one web page that needs no other file.

use std::collections::HashMap;

use jobtile_core::place::Plan;
use jobtile_formats::render::chart::{Axis, Chart, Line};
use jobtile_formats::render::page::{self, escaped};
use jobtile_formats::render::picture::{self, Shares};

use super::figures::edits;
use super::model::{HostReport, Report, SweepReport};
use super::text::{host_rows, rank_rows, reason, spread_rows};

/// More lines than this cannot be told apart.
const MAX_LINES: usize = 8;
/// A longer table is folded away.
const MAX_OPEN_ROWS: usize = 32;

/// Escapes a sentence, and sets what stands between backticks as code.
fn prose(text: &str) -> String {
    let mut html = String::new();
    for (position, part) in text.split('`').enumerate() {
        if position % 2 == 1 {
            html += &format!("<code>{}</code>", escaped(part));
        } else {
            html += &escaped(part);
        }
    }
    html
}

fn block<'a>(lines: impl IntoIterator<Item = &'a String>) -> String {
    let lines: Vec<String> = lines.into_iter().map(|line| escaped(line)).collect();
    if lines.is_empty() {
        return String::new();
    }
    format!("<pre>{}</pre>", lines.join("\n"))
}

fn list(heading: &str, items: Vec<String>) -> String {
    if items.is_empty() {
        return String::new();
    }
    format!(
        "<h2>{heading}</h2>\n<ul><li>{}</li></ul>\n",
        items.join("</li>\n<li>")
    )
}

fn table(heading: &str, rows: &[Vec<String>]) -> String {
    if rows.len() < 2 {
        return String::new();
    }
    let open = if rows.len() <= MAX_OPEN_ROWS {
        " open"
    } else {
        ""
    };
    format!(
        "<details{open}><summary><b>{heading}</b></summary>{}</details>\n",
        page::table(rows)
    )
}

/// The plan's picture, with each core and GPU coloured by how much of its time was useful or busy.
fn usage_picture(report: &Report) -> Option<String> {
    let plan = Plan::from(report.layout.clone()?);
    // Of a script's steps, the picture shows the longest.
    let longest = report
        .ranks
        .iter()
        .max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
    let mut shares = Shares::default();
    for rank in report.ranks.iter().filter(|rank| rank.step == longest.step) {
        let in_mpi =
            rank.mpi_seconds.unwrap_or(0.0).min(rank.cpu_seconds) / rank.cpu_seconds.max(0.001);
        // A rank that has ended early leaves its cores idle.
        let presence = rank.seconds / longest.seconds.max(0.001);
        shares
            .ranks
            .insert(rank.rank, rank.busy * (1.0 - in_mpi) * presence);
    }
    for host in &report.hosts {
        let measured = host
            .gpus
            .iter()
            .filter_map(|gpu| Some((gpu.index, gpu.busy?)));
        shares
            .gpus
            .insert(host.host.clone(), HashMap::from_iter(measured));
    }
    let meaning = if report.useful.is_some() {
        "useful"
    } else {
        "busy"
    };
    Some(picture::usage(&plan, &shares, meaning))
}

fn memory_chart(hosts: &[HostReport]) -> Option<String> {
    let mut hosts: Vec<&HostReport> = hosts.iter().filter(|host| host.memory.len() > 1).collect();
    hosts.sort_by_key(|host| std::cmp::Reverse(host.peak_memory_bytes));
    let title = if hosts.len() > MAX_LINES {
        format!("Memory of the {MAX_LINES} fullest hosts, with shared pages counted once")
    } else {
        "Memory of each host, with shared pages counted once".into()
    };
    let (y, bytes_per_unit) = Axis::of_bytes(hosts.first()?.peak_memory_bytes);
    let end = hosts
        .iter()
        .filter_map(|host| host.memory.last())
        .map(|(seconds, _)| *seconds);
    let (x, seconds_per_unit) = Axis::of_seconds("time", end.fold(0.0, f64::max));
    let mut lines = Vec::new();
    for host in hosts.iter().take(MAX_LINES) {
        let points = host.memory.iter();
        lines.push(Line {
            name: host.host.clone(),
            points: points
                .map(|(seconds, bytes)| {
                    (seconds / seconds_per_unit, *bytes as f64 / bytes_per_unit)
                })
                .collect(),
        });
    }
    Some(Chart { title, x, y, lines }.draw())
}

/// The members' times in rising order, which shows the spread and the outliers at any number of members.
fn members_chart(sweep: &SweepReport) -> Option<String> {
    let mut times: Vec<f64> = sweep
        .members
        .iter()
        .filter_map(|member| member.elapsed_seconds)
        .collect();
    times.sort_by(f64::total_cmp);
    let (y, seconds_per_unit) = Axis::of_seconds("time", *times.last()?);
    let stride = times.len().div_ceil(500);
    let numbered = times
        .iter()
        .zip(1..)
        .filter(|(_, number)| number % stride == 0 || *number == times.len());
    let line = Line {
        name: String::new(),
        points: numbered
            .map(|(seconds, number)| (number as f64, seconds / seconds_per_unit))
            .collect(),
    };
    let chart = Chart {
        title: "The members' times, from the shortest to the longest".into(),
        x: Axis::of_counts("members"),
        y,
        lines: vec![line],
    };
    Some(chart.draw())
}

/// The whole page.
pub fn write(report: &Report) -> String {
    let mut body = format!("<h1>{}</h1>\n", prose(&report.summary));
    if let Some(reason) = reason(report) {
        body += &format!("<p>{}</p>\n", prose(&reason));
    }
    let findings = report.findings.iter();
    body += &list(
        "Findings",
        findings
            .map(|finding| prose(&finding.text) + &block(&edits(&finding.set)))
            .collect(),
    );
    if report.resubmit.is_some() {
        body += &format!(
            "<p>To send it again with these changes:</p>{}\n",
            block(&report.resubmit)
        );
    }
    let diagnoses = report.diagnoses.iter().map(|diagnosis| {
        let sentences = [&diagnosis.text].into_iter().chain(&diagnosis.advice);
        sentences
            .map(|sentence| prose(sentence))
            .collect::<Vec<_>>()
            .join("<br>")
    });
    body += &list("Between the ranks", diagnoses.collect());
    if let Some(table) = &report.open_calls {
        body += &block(&table.lines().map(String::from).collect::<Vec<_>>());
    }
    let stacks = report.stacks.iter();
    body += &list(
        "Where the ranks hung",
        stacks
            .map(|stack| escaped(&stack.subject()) + &block(&stack.functions))
            .collect(),
    );

    if let Some(sweep) = &report.sweep {
        body += &table("Scaling", &super::scaling::table(&sweep.scaling, false));
        body.extend(super::scaling::charts(&sweep.scaling));
        body += &table("The spread over the members", &spread_rows(sweep));
        body += &list(
            "Outliers",
            sweep
                .outliers
                .iter()
                .map(|outlier| escaped(&outlier.text))
                .collect(),
        );
        body.extend(members_chart(sweep));
    }
    body.extend(usage_picture(report));
    body.extend(memory_chart(&report.hosts));
    body += &table("Hosts", &host_rows(report));
    body += &table("Ranks", &rank_rows(report));
    body += &list(
        "In its script",
        report.lint.iter().map(|line| prose(line)).collect(),
    );
    body += &list(
        "Notes",
        report.notes.iter().map(|note| prose(note)).collect(),
    );
    let id = report
        .id
        .as_ref()
        .or(report.native_id.as_ref())
        .cloned()
        .unwrap_or_default();
    page::whole(&format!("{id} {}", report.name), &body)
}
