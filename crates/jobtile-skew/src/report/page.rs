//! The report as one HTML page. Each rank's time is cut into equal parts, so the page's size does not follow the run's.

use jobtile_formats::view::page::escaped;
use serde_json::json;

use super::Report;
use crate::progress::binned;

const PAGE: &str = include_str!("page.html");
/// The parts of all ranks together, and the fewest and the most for one.
const PARTS: [usize; 3] = [1_500_000, 100, 12_000];
/// A part's character is `0` plus the eighths spent waiting, plus 9 times those spent inside MPI otherwise.
const LEVELS: f64 = 8.0;

impl Report<'_> {
    /// The share of each part that some stretches cover.
    fn cover(&self, stretches: impl Iterator<Item = (i64, i64)>, parts: usize) -> Vec<f64> {
        let (mut shares, scale) = (vec![0.0; parts], parts as f64 / self.trace.end as f64);
        for (start, end) in stretches.map(|(start, end)| (start as f64 * scale, end as f64 * scale))
        {
            for (part, share) in shares
                .iter_mut()
                .enumerate()
                .take(end.ceil() as usize)
                .skip(start as usize)
            {
                *share += end.min(part as f64 + 1.0) - start.max(part as f64);
            }
        }
        shares
    }

    fn timeline(&self, number: usize, parts: usize) -> serde_json::Value {
        let (rank, waits) = (&self.trace.ranks[number], &self.waits[number]);
        let alive = self.cover([(rank.begin, rank.end)].into_iter(), parts);
        let inside = self.cover(rank.calls.iter().map(|call| (call.start, call.end)), parts);
        let waiting = self.cover(waits.iter().map(|wait| (wait.start, wait.end)), parts);
        let part = |part: usize| {
            let [inside, waiting] =
                [inside[part], waiting[part]].map(|share| (share.min(1.0) * LEVELS).round() as u8);
            if alive[part] > 0.0 {
                char::from(b'0' + waiting + 9 * inside.saturating_sub(waiting))
            } else {
                ' '
            }
        };
        let mut longest: Vec<_> = waits
            .iter()
            .filter(|wait| wait.length() * parts as i64 >= 4 * self.trace.end)
            .collect();
        longest.sort_by_key(|wait| -wait.length());
        let longest: Vec<_> = longest
            .iter()
            .take(parts / 100)
            .map(|wait| json!([wait.start, wait.end, wait.late]))
            .collect();
        json!([
            format!("rank {number} of {} on {}", rank.component, rank.host),
            (0..parts).map(part).collect::<String>(),
            longest
        ])
    }

    pub fn html(&self) -> String {
        let wrapped = |tag: &str, text: &str| format!("<{tag}>{}</{tag}>", escaped(text));
        let table = |rows: &Vec<Vec<String>>| {
            let each = rows.iter().enumerate().map(|(position, row)| {
                row.iter()
                    .map(|cell| wrapped(if position == 0 { "th" } else { "td" }, cell))
                    .collect::<String>()
            });
            format!(
                "<table>{}</table>\n",
                each.map(|cells| format!("<tr>{cells}</tr>"))
                    .collect::<String>()
            )
        };
        let facts: String = self
            .facts()
            .iter()
            .map(|(name, fact)| wrapped("dt", name) + &wrapped("dd", fact))
            .collect();
        let caveats: String = self
            .trace
            .caveats
            .iter()
            .map(|caveat| format!("<p class=\"caveat\">{}</p>", escaped(&caveat.message)))
            .collect();
        let advice: String = self
            .advice()
            .iter()
            .map(|line| wrapped("li", line))
            .collect();
        let tables: String = self.tables().iter().map(table).collect();
        let parts = (PARTS[0] / self.trace.ranks.len()).clamp(PARTS[1], PARTS[2]);
        let data = json!({
            "end": self.trace.end,
            "bound": self.bound.map(|bound| bound.at_most),
            "culprit": self.culprits.first(),
            "skew": binned(&self.skew, self.trace.end as u64, parts),
            "ranks": (0..self.trace.ranks.len()).map(|rank| self.timeline(rank, parts)).collect::<Vec<_>>(),
        });
        PAGE.replace("@HEADLINE@", &escaped(&self.headline()))
            .replace("@CAVEATS@", &caveats)
            .replace(
                "@FACTS@",
                &format!("{tables}<dl>{facts}</dl><h2>What to change</h2><ul>{advice}</ul>"),
            )
            .replace("@DATA@", &data.to_string().replace('<', "\\u003c"))
    }
}
