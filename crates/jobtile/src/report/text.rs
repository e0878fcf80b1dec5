//! Writes a report for a terminal. The page has the same tables.

use jobtile_core::idset::IdSet;
use jobtile_core::words::one_line;
use jobtile_formats::render;

use super::figures::{capitalised, edits, percent, size, time};
use super::model::{GpuReport, Report, SweepReport};

/// A terminal gets so many rows of a table or a list. The JSON has all.
const MAX_ROWS: usize = 16;

/// A table whose first row holds the headings.
pub type Rows = Vec<Vec<String>>;

fn headings(names: &[&str]) -> Rows {
    vec![names.iter().map(|name| (*name).to_owned()).collect()]
}

/// A row for each rank.
pub fn rank_rows(report: &Report) -> Rows {
    let mut rows = headings(&[
        "step",
        "rank",
        "host",
        "CPUs",
        "busy threads",
        "busy",
        "in MPI",
        "queued",
        "peak memory",
        "growth",
        "read",
        "written",
    ]);
    for rank in &report.ranks {
        let share = |seconds: f64| percent(seconds / rank.seconds.max(0.001));
        let demand = rank.cpu_seconds + rank.queued_seconds.unwrap_or(0.0);
        rows.push(vec![
            rank.step.map(|step| step.to_string()).unwrap_or_default(),
            rank.rank.to_string(),
            one_line(&rank.host),
            rank.cpus.iter().copied().collect::<IdSet>().to_string(),
            if rank.threads.is_empty() {
                String::new()
            } else {
                rank.busy_threads.to_string()
            },
            percent(rank.busy),
            rank.mpi_seconds.map(share).unwrap_or_default(),
            rank.queued_seconds
                .map(|queued| percent(queued / demand.max(rank.seconds)))
                .unwrap_or_default(),
            size(rank.peak_memory_bytes),
            rank.memory_growth_bytes_per_hour
                .map(|rate| size(rate as u64) + "/h")
                .unwrap_or_default(),
            rank.read_bytes.map(size).unwrap_or_default(),
            rank.written_bytes.map(size).unwrap_or_default(),
        ]);
    }
    rows
}

fn describe_gpu(gpu: &GpuReport) -> String {
    match gpu.busy.zip(gpu.peak_memory_bytes) {
        Some((busy, bytes)) => format!("{}: {} busy, {}", gpu.index, percent(busy), size(bytes)),
        None => format!("{}: not measured", gpu.index),
    }
}

/// A row for each host.
pub fn host_rows(report: &Report) -> Rows {
    let mut rows = headings(&["host", "cores", "CPU time", "peak memory", "GPUs"]);
    for host in &report.hosts {
        let gpus: Vec<String> = host.gpus.iter().map(describe_gpu).collect();
        rows.push(vec![
            one_line(&host.host),
            host.cores.to_string(),
            time(host.cpu_seconds),
            size(host.peak_memory_bytes),
            gpus.join("; "),
        ]);
    }
    rows
}

/// A row for each figure of a sweep's members.
pub fn spread_rows(sweep: &SweepReport) -> Rows {
    let mut rows = headings(&["member", "least", "median", "greatest"]);
    let mut add = |name: &str, spread: Option<[f64; 3]>, describe: fn(f64) -> String| {
        if let Some(spread) = spread {
            rows.push(
                [name.to_owned()]
                    .into_iter()
                    .chain(spread.map(describe))
                    .collect(),
            );
        }
    };
    add("time", sweep.elapsed_seconds, time);
    add("busy", sweep.busy, percent);
    add("peak memory", sweep.peak_memory_bytes, |bytes| {
        size(bytes as u64)
    });
    rows
}

/// The job's `reason` as a sentence, unless the summary holds it.
pub fn reason(report: &Report) -> Option<String> {
    let reason = report.reason.as_ref()?.trim_end_matches('.');
    (!report.summary.contains(reason)).then(|| format!("{}.", capitalised(reason)))
}

fn table(mut rows: Rows, noun: &str) -> String {
    let hidden = rows.len().saturating_sub(MAX_ROWS + 1);
    rows.truncate(MAX_ROWS + 1);
    let mut text = render::table("", &rows);
    if hidden > 0 {
        text += &format!("and {hidden} more {noun}; `--format html` and `json` have all\n");
    }
    text
}

fn lines<'a>(prefix: &str, items: impl IntoIterator<Item = &'a String>) -> String {
    let items = items.into_iter();
    items
        .map(|item| format!("{prefix}{}\n", one_line(item)))
        .collect()
}

/// The whole report, in paragraphs.
pub fn write(report: &Report) -> String {
    let mut paragraphs = vec![lines(
        "",
        [&report.summary].into_iter().chain(&reason(report)),
    )];

    let mut advice = String::new();
    for finding in &report.findings {
        advice += &lines("- ", [&finding.text]);
        advice += &lines("    ", &edits(&finding.set));
    }
    for diagnosis in &report.diagnoses {
        advice += &lines("- ", [&diagnosis.text]);
        advice += &lines("    ", &diagnosis.advice);
    }
    paragraphs.push(advice);
    paragraphs.push(lines(
        "To send it again with these changes: ",
        &report.resubmit,
    ));

    paragraphs.extend(report.open_calls.clone());
    for stack in report.stacks.iter().take(MAX_ROWS) {
        paragraphs.push(format!(
            "{} hung in:\n{}",
            stack.subject(),
            lines("    ", &stack.functions)
        ));
    }
    if let Some(sweep) = &report.sweep {
        if !sweep.scaling.is_empty() {
            paragraphs.push(table(
                super::scaling::table(&sweep.scaling, true),
                "members",
            ));
        }
        let rows = spread_rows(sweep);
        if rows.len() > 1 {
            paragraphs.push(table(rows, "rows"));
        }
        paragraphs.push(lines(
            "- ",
            sweep
                .outliers
                .iter()
                .take(MAX_ROWS)
                .map(|outlier| &outlier.text),
        ));
    }
    if !report.ranks.is_empty() {
        paragraphs.push(table(rank_rows(report), "ranks"));
    }
    // With one rank on each host and no GPU, the table of hosts would repeat that of the ranks.
    if report.hosts.len() < report.ranks.len()
        || report.hosts.iter().any(|host| !host.gpus.is_empty())
    {
        let rows = host_rows(report);
        if rows.len() > 1 {
            paragraphs.push(table(rows, "hosts"));
        }
    }
    if !report.lint.is_empty() {
        paragraphs.push(format!("In its script:\n{}", lines("- ", &report.lint)));
    }
    paragraphs.push(lines("", &report.notes));
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n")
}
