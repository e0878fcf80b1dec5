//! The report as one HTML page. Each rank's time is cut into equal parts, so the page's size does not follow the run's.

use jobtile_formats::render::page::escaped;
use serde_json::json;

use super::Report;
use crate::progress::binned;

const PAGE: &str = include_str!("page.html");
/// The number of parts in all ranks' timelines together.
const TOTAL_PARTS: usize = 1_500_000;
const MIN_PARTS_PER_RANK: usize = 100;
const MAX_PARTS_PER_RANK: usize = 12_000;
/// A part's character is `0` plus the eighths spent waiting, plus 9 times those spent inside MPI otherwise.
const LEVELS: f64 = 8.0;

fn eighths(share: f64) -> u8 {
    (share.min(1.0) * LEVELS).round() as u8
}

fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", escaped(text))
}

/// An HTML table whose first row is its heading.
fn html_table(rows: &[Vec<String>]) -> String {
    let mut html = String::from("<table>");
    for (position, row) in rows.iter().enumerate() {
        let tag = if position == 0 { "th" } else { "td" };
        html += "<tr>";
        for cell in row {
            html += &element(tag, cell);
        }
        html += "</tr>";
    }
    html + "</table>\n"
}

impl Report<'_> {
    /// The share of each part that some stretches of time cover.
    fn cover(&self, stretches: impl Iterator<Item = (i64, i64)>, parts: usize) -> Vec<f64> {
        let mut shares = vec![0.0; parts];
        let scale = parts as f64 / self.trace.end as f64;
        for (start, end) in stretches {
            let start = start as f64 * scale;
            let end = end as f64 * scale;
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

    /// What the page's script draws for a rank: its label, a character for each part, and its longest waits.
    fn timeline(&self, number: usize, parts: usize) -> serde_json::Value {
        let rank = &self.trace.ranks[number];
        let waits = &self.waits[number];
        let alive = self.cover([(rank.begin, rank.end)].into_iter(), parts);
        let inside = self.cover(rank.calls.iter().map(|call| (call.start, call.end)), parts);
        let waiting = self.cover(waits.iter().map(|wait| (wait.start, wait.end)), parts);
        let mut characters = String::with_capacity(parts);
        for part in 0..parts {
            if alive[part] > 0.0 {
                let waiting = eighths(waiting[part]);
                let otherwise = eighths(inside[part]).saturating_sub(waiting);
                characters.push(char::from(b'0' + waiting + 9 * otherwise));
            } else {
                characters.push(' ');
            }
        }
        // A wait is listed only if it covers four parts or more.
        let mut longest: Vec<_> = waits
            .iter()
            .filter(|wait| wait.length() * parts as i64 >= 4 * self.trace.end)
            .collect();
        longest.sort_by_key(|wait| -wait.length());
        longest.truncate(parts / 100);
        let longest: Vec<_> = longest
            .iter()
            .map(|wait| json!([wait.start, wait.end, wait.late]))
            .collect();
        let label = format!("rank {number} of {} on {}", rank.component, rank.host);
        json!([label, characters, longest])
    }

    fn facts_html(&self) -> String {
        let mut html = String::new();
        for rows in self.tables() {
            html += &html_table(&rows);
        }
        html += "<dl>";
        for (name, fact) in self.facts() {
            html += &element("dt", name);
            html += &element("dd", &fact);
        }
        html += "</dl><h2>What to change</h2><ul>";
        for line in self.advice() {
            html += &element("li", &line);
        }
        html + "</ul>"
    }

    /// The report as a self-contained HTML page.
    pub fn html(&self) -> String {
        let mut caveats = String::new();
        for caveat in &self.trace.caveats {
            caveats += &format!("<p class=\"caveat\">{}</p>", escaped(&caveat.message));
        }
        let ranks = self.trace.ranks.len();
        let parts = (TOTAL_PARTS / ranks).clamp(MIN_PARTS_PER_RANK, MAX_PARTS_PER_RANK);
        let timelines: Vec<_> = (0..ranks).map(|rank| self.timeline(rank, parts)).collect();
        let data = json!({
            "end": self.trace.end,
            "bound": self.bound.map(|bound| bound.at_most),
            "culprit": self.culprits.first(),
            "skew": binned(&self.skew, self.trace.end as u64, parts),
            "ranks": timelines,
        });
        PAGE.replace("@HEADLINE@", &escaped(&self.headline()))
            .replace("@CAVEATS@", &caveats)
            .replace("@FACTS@", &self.facts_html())
            .replace("@DATA@", &data.to_string().replace('<', "\\u003c"))
    }
}
