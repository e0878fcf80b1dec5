//! The report as one HTML page. Each rank's time is cut into equal parts, so the page's size does not follow the run's.

use std::ops::Range;

use jobtile_formats::render::page::escaped;
use serde_json::{Value, json};

use super::Report;
use super::tables::Table;
use crate::diagnose::Kind;
use crate::progress::binned;
use crate::trace::Rank;
use crate::words::{capitalised, percent, time};

const PAGE: &str = include_str!("page.html");
/// The number of parts in all ranks' timelines together.
const TOTAL_PARTS: usize = 1_500_000;
const MIN_PARTS_PER_RANK: usize = 100;
const MAX_PARTS_PER_RANK: usize = 12_000;
/// A rank's history has at least this many spans, unless it made fewer calls.
const PARTS_OF_HISTORY: usize = 512;
/// A part's character is `0` plus the eighths spent waiting, plus 9 times those spent inside MPI otherwise.
const LEVELS: f64 = 8.0;
const MAX_ROWS: usize = 16;

fn character(waiting: f64, inside: f64) -> char {
    let eighths = |share: f64| (share.min(1.0) * LEVELS).round() as u8;
    char::from(b'0' + eighths(waiting) + 9 * eighths(inside).saturating_sub(eighths(waiting)))
}

fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", escaped(text))
}

/// A line of advice, in which backticks enclose code.
fn advice_html(line: &str) -> String {
    let mut html = String::from("<li>");
    for (position, piece) in line.split('`').enumerate() {
        if position % 2 == 1 {
            html += &element("code", piece);
        } else {
            html += &escaped(piece);
        }
    }
    html + "</li>"
}

fn table_html(table: &Table) -> String {
    let mut html = format!("<section>{}<table>", element("h2", &table.title));
    for (position, row) in table.rows.iter().enumerate() {
        let tag = if position == 0 { "th" } else { "td" };
        html += "<tr>";
        for cell in row {
            html += &element(tag, cell);
        }
        html += "</tr>";
    }
    html + "</table></section>\n"
}

/// Fills each `@NAME@` of the page in one pass, so that no user's text is taken for a placeholder.
fn filled(values: &[(&str, String)]) -> String {
    let mut html = String::new();
    for piece in PAGE.split('@') {
        html += values
            .iter()
            .find(|(name, _)| *name == piece)
            .map_or(piece, |(_, value)| value);
    }
    html
}

impl Report<'_> {
    /// The share of each part that some stretches of time cover.
    fn cover(&self, stretches: impl Iterator<Item = Range<i64>>, parts: usize) -> Vec<f64> {
        let mut shares = vec![0.0; parts];
        let scale = parts as f64 / self.trace.end as f64;
        for stretch in stretches {
            let start = stretch.start as f64 * scale;
            let end = stretch.end as f64 * scale;
            let touched = shares
                .iter_mut()
                .enumerate()
                .take(end.ceil() as usize)
                .skip(start as usize);
            for (part, share) in touched {
                *share += end.min(part as f64 + 1.0) - start.max(part as f64);
            }
        }
        shares
    }

    /// What the page's script draws of a rank's calls: a character for each part, and its longest waits.
    fn row_of_calls(&self, number: u32, parts: usize) -> Value {
        let rank = &self.trace.ranks[number as usize];
        let waits = || {
            self.waits[number as usize]
                .iter()
                .map(|(position, wait)| (rank.call(position), wait))
        };
        let alive = self.cover(std::iter::once(rank.begin..rank.end), parts);
        let inside = self.cover(rank.calls().map(|call| call.start..call.end), parts);
        let waiting = self.cover(
            waits().map(|(call, wait)| call.start..call.start + wait.length),
            parts,
        );
        let characters: String = (0..parts)
            .map(|part| {
                if alive[part] > 0.0 {
                    character(waiting[part], inside[part])
                } else {
                    ' '
                }
            })
            .collect();
        // A wait is listed only if it covers four parts or more.
        let mut longest: Vec<_> = waits()
            .filter(|(_, wait)| wait.length >= self.trace.end / parts as i64 * 4)
            .collect();
        longest.sort_by_key(|(_, wait)| -wait.length);
        longest.truncate(parts / 100);
        let longest: Vec<_> = longest
            .iter()
            .map(|(call, wait)| {
                json!([
                    self.trace.start + call.start,
                    wait.length,
                    wait.late,
                    call.site
                ])
            })
            .collect();
        json!([characters, longest])
    }

    /// The same from its history, which does not tell waiting from the other time inside MPI.
    fn row_of_history(rank: &Rank, asked: &Range<i64>, parts: usize) -> Value {
        let mut characters = String::new();
        let length = (asked.end - asked.start) as f64 / parts as f64;
        for part in 0..parts {
            let at = |part: usize| {
                Some(rank.history.as_ref()?.where_is(
                    |span| span.end as f64,
                    asked.start as f64 + part as f64 * length,
                ))
            };
            characters.push(match at(part).zip(at(part + 1)) {
                Some((from, to)) if to.end > from.end => character(
                    0.0,
                    (to.inside - from.inside) as f64 / (to.end - from.end) as f64,
                ),
                _ => ' ',
            });
        }
        json!([characters, []])
    }

    /// The charts' data. Their rows are the ranks, host by host.
    fn charts(&self) -> Value {
        let trace = &self.trace;
        let hosts = trace.hosts();
        let order: Vec<u32> = hosts.iter().flat_map(|(_, ranks)| ranks).copied().collect();
        let parts = (TOTAL_PARTS / trace.ranks.len()).clamp(MIN_PARTS_PER_RANK, MAX_PARTS_PER_RANK);
        let mut charts = Vec::new();
        if let Some(asked) = &trace.summarised {
            let rows = order.iter().map(|rank| {
                Self::row_of_history(
                    &trace.ranks[*rank as usize],
                    asked,
                    parts.min(PARTS_OF_HISTORY),
                )
            });
            charts.push(json!({
                "title": "The run, from its totals",
                "start": trace.start + asked.start,
                "length": trace.length(),
                "rows": Vec::from_iter(rows),
            }));
        }
        charts.push(json!({
            "title": if charts.is_empty() { "What each rank did" } else { "The calls that were kept" },
            "start": trace.start,
            "length": trace.end,
            "rows": Vec::from_iter(order.iter().map(|rank| self.row_of_calls(*rank, parts))),
            "bound": self.bound.map(|bound| bound.at_most),
            "skew": self.max_skew().map(|_| binned(&self.skew, trace.end as u64, parts)),
        }));
        json!({
            "hosts": Vec::from_iter(hosts.iter().map(|(name, ranks)| json!([name, ranks.len()]))),
            "ranks": Vec::from_iter(order.iter().map(|rank| json!([rank, trace.ranks[*rank as usize].component]))),
            "named": self.diagnoses()[0].ranks,
            "sites": Vec::from_iter(trace.sites.iter().map(|site| site.describe())),
            "charts": charts,
        })
    }

    fn diagnoses_html(&self) -> String {
        let mut html = String::new();
        for (position, diagnosis) in self.diagnoses().iter().enumerate() {
            let kind = <&str>::from(diagnosis.kind);
            let mut label = if diagnosis.kind == Kind::OneOff {
                kind.into()
            } else {
                kind.replace('-', " ")
            };
            if diagnosis.gain > 0.0 && self.verdict.hang.is_none() {
                let share = percent(diagnosis.gain / self.trace.length() as f64);
                label += &format!(": {} to gain, {share}", time(diagnosis.gain));
            }
            let text = if position == 0 {
                self.headline()
            } else {
                diagnosis.text.clone()
            };
            html += &format!(
                "<article class=\"{kind}\">{}{}",
                element("h1", &capitalised(&label)),
                element("p", &text)
            );
            if diagnosis.kind != Kind::Balanced {
                html += &format!(
                    "<ul>{}</ul>",
                    String::from_iter(diagnosis.advice.iter().map(|line| advice_html(line)))
                );
            }
            html += "</article>\n";
        }
        for caveat in &self.trace.caveats {
            html += &format!(
                "<p class=\"caveat\">{}</p>",
                escaped(&capitalised(&caveat.message))
            );
        }
        html + &self
            .hang_table(4 * MAX_ROWS)
            .as_ref()
            .map(table_html)
            .unwrap_or_default()
    }

    /// The report as a self-contained HTML page.
    pub fn html(&self) -> String {
        let facts = self
            .facts()
            .into_iter()
            .map(|(name, fact)| element("dt", name) + &element("dd", &fact));
        filled(&[
            ("TITLE", escaped(&self.headline()).to_string()),
            ("DIAGNOSES", self.diagnoses_html()),
            ("FACTS", facts.collect()),
            (
                "TABLES",
                self.tables(MAX_ROWS).iter().map(table_html).collect(),
            ),
            ("DATA", self.charts().to_string().replace('<', "\\u003c")),
        ])
    }
}
