//! The steps done under a stall, drawn as bars, or for a grid as a map. Many ranks are folded into each cell.

use svg::Document;
use svg::node::element::{Rectangle, Text, Title};

use crate::graph::UNREACHED;
use crate::pattern::{Pattern, Shape, Stall};
use crate::words::{row, table};

const MOST_BARS: u32 = 32;
const MOST_A_SIDE: u32 = 16;
const BAR_CHARACTERS: u64 = 40;
const STUCK: &str = "#c8401f";
const INK: &str = "#1c2430";

#[derive(Clone, Default)]
struct Cell {
    /// Its first and last rank.
    ranks: Option<(u32, u32)>,
    most_done: u64,
    is_stuck: bool,
}

pub struct Wave<'a> {
    pattern: &'a Pattern,
    /// Bars are rows of one cell.
    rows: Vec<Vec<Cell>>,
    note: String,
}

impl Cell {
    fn done(&self) -> String {
        if self.most_done == UNREACHED {
            "no limit".into()
        } else {
            self.most_done.to_string()
        }
    }
}

impl<'a> Wave<'a> {
    pub fn new(pattern: &'a Pattern, done: &[u64], stalls: &[Stall]) -> Self {
        let (height, width, most) = match &pattern.shape {
            Shape::Mesh { sides, .. } if let [.., height @ (2..), width @ (2..)] = sides[..] => {
                (height, width, MOST_A_SIDE)
            }
            _ => (pattern.ranks, 1, MOST_BARS),
        };
        let (plane, [tall, wide]) = (
            stalls[0].rank / (height * width),
            [height, width].map(|side| side.div_ceil(most)),
        );
        let mut rows = vec![
            vec![Cell::default(); width.div_ceil(wide) as usize];
            height.div_ceil(tall) as usize
        ];
        let place = |rank: u32| {
            (
                (rank / width % height / tall) as usize,
                (rank % width / wide) as usize,
            )
        };
        let shown = plane * height * width..(plane + 1) * height * width;
        for rank in shown.clone() {
            let cell = &mut rows[place(rank).0][place(rank).1];
            cell.ranks = Some((cell.ranks.map_or(rank, |(first, _)| first), rank));
            cell.most_done = cell.most_done.max(done[rank as usize]);
        }
        for (row, column) in stalls
            .iter()
            .filter(|stall| shown.contains(&stall.rank))
            .map(|stall| place(stall.rank))
        {
            rows[row][column].is_stuck = true;
        }
        let notes = [
            (shown.len() < done.len()).then(|| {
                format!(
                    "This is the plane of ranks {}-{}.",
                    shown.start,
                    shown.end - 1
                )
            }),
            (tall * wide > 1).then(|| {
                format!(
                    "Each figure is the greatest of up to {} ranks.",
                    tall * wide
                )
            }),
        ];
        Self {
            pattern,
            rows,
            note: notes.into_iter().flatten().collect::<Vec<_>>().join(" "),
        }
    }

    fn label(&self, cell: &Cell) -> String {
        match cell.ranks.unwrap_or_default() {
            (first, last) if first == last => self.pattern.called(&[first]),
            (first, last) if self.rows[0].len() == 1 && self.pattern.groups.is_empty() => {
                format!("ranks {first}-{last}")
            }
            (first, last) => format!(
                "{} to {}",
                self.pattern.called(&[first]),
                self.pattern.called(&[last])
            ),
        }
    }

    /// The greatest figure that has a limit, and at least 1.
    fn scale(&self) -> u64 {
        self.rows
            .iter()
            .flatten()
            .map(|cell| cell.most_done)
            .filter(|done| *done != UNREACHED)
            .fold(1, u64::max)
    }

    pub fn text(&self) -> String {
        let (scale, longest) = (self.scale(), self.scale().min(BAR_CHARACTERS));
        let line = |cells: &Vec<Cell>| match &cells[..] {
            [cell] => {
                let bar = match cell.most_done {
                    UNREACHED => "#".repeat(longest as usize) + ">>",
                    done => "#".repeat((done * longest).div_ceil(scale) as usize),
                };
                row([
                    &"",
                    &self.label(cell),
                    &bar,
                    &cell.done(),
                    &if cell.is_stuck { "stuck" } else { "" },
                ])
            }
            cells => {
                let each = cells.iter().map(|cell| {
                    if cell.is_stuck {
                        format!("[{}]", cell.done())
                    } else {
                        format!(" {}", cell.done())
                    }
                });
                [String::new()].into_iter().chain(each).collect()
            }
        };
        let note = if self.note.is_empty() {
            String::new()
        } else {
            format!("{}\n", self.note)
        };
        table(&self.rows.iter().map(line).collect::<Vec<_>>()) + &note
    }

    pub fn svg(&self, headline: &str, title: &str) -> String {
        let text = |words: &str, x: f64, y: f64| Text::new(words).set("x", x).set("y", y);
        let (is_map, scale) = (self.rows[0].len() > 1, self.scale() as f64);
        let (tall, longest) = (
            if is_map { 36.0 } else { 20.0 },
            self.rows
                .iter()
                .map(|row| self.label(&row[0]).chars().count())
                .max(),
        );
        let left = if is_map {
            12.0
        } else {
            24.0 + 7.5 * longest.unwrap_or(0) as f64
        };
        let mut picture = Document::new().add(
            Rectangle::new()
                .set("width", "100%")
                .set("height", "100%")
                .set("fill", "white"),
        );
        picture = picture
            .add(text(headline, 12.0, 24.0).set("font-weight", "bold"))
            .add(text(title, 12.0, 44.0));
        for (row, (column, cell)) in self
            .rows
            .iter()
            .enumerate()
            .flat_map(|(row, cells)| cells.iter().enumerate().map(move |one| (row, one)))
        {
            let (x, y) = (left + 46.0 * column as f64, 56.0 + tall * row as f64);
            let share = if cell.most_done == UNREACHED {
                1.2
            } else {
                cell.most_done as f64 / scale
            };
            let (width, blue) = if is_map {
                (44.0, 92.0 - 40.0 * share)
            } else {
                ((420.0 * share).max(2.0), 60.0)
            };
            let fill = if cell.is_stuck {
                STUCK.into()
            } else {
                format!("hsl(210,60%,{blue:.0}%)")
            };
            let tile = Rectangle::new()
                .set("x", x)
                .set("y", y)
                .set("width", width)
                .set("height", tall - 2.0)
                .set("fill", fill);
            picture =
                picture.add(tile.add(Title::new(format!("{}: {}", self.label(cell), cell.done()))));
            picture = if is_map {
                let ink = if cell.is_stuck { "white" } else { INK };
                picture.add(
                    text(&cell.done(), x + 22.0, y + 22.0)
                        .set("text-anchor", "middle")
                        .set("fill", ink),
                )
            } else {
                let label = text(&self.label(cell), x - 8.0, y + 14.0).set("text-anchor", "end");
                picture.add(label).add(text(
                    &(cell.done() + if cell.is_stuck { ", stuck" } else { "" }),
                    x + width + 6.0,
                    y + 14.0,
                ))
            };
        }
        let (width, height) = (
            (left + 750.0).max(24.0 + 8.0 * headline.chars().count() as f64),
            90.0 + tall * self.rows.len() as f64,
        );
        let picture = picture
            .add(text(&self.note, 12.0, height - 14.0))
            .set("viewBox", (0.0, 0.0, width, height))
            .set("width", width);
        format!(
            "{}\n",
            picture
                .set("font-family", "system-ui, sans-serif")
                .set("font-size", 13)
                .set("fill", INK)
        )
    }
}
