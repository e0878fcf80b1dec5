//! The steps done under a stall, drawn as bars, or for a grid as a map. Many ranks are folded into each cell.

use jobtile_formats::render::grid;
use svg::Document;
use svg::node::element::{Rectangle, Text, Title};

use crate::graph::UNREACHED;
use crate::pattern::{Pattern, Shape, Stall};
use crate::words::row;

const MAX_BARS: u32 = 32;
const MAX_CELLS_PER_SIDE: u32 = 16;
const BAR_CHARACTERS: u64 = 40;
const STUCK: &str = "#c8401f";
const INK: &str = "#1c2430";

/// A bar, or a square of the map.
#[derive(Clone, Default)]
struct Cell {
    /// The cell's first and last rank.
    ranks: Option<(u32, u32)>,
    max_done: u64,
    is_stuck: bool,
}

/// The drawing of how far each rank gets while some are stuck.
pub struct Wave<'a> {
    pattern: &'a Pattern,
    /// Bars are rows of one cell.
    rows: Vec<Vec<Cell>>,
    note: String,
}

impl Cell {
    fn done(&self) -> String {
        if self.max_done == UNREACHED {
            "no limit".into()
        } else {
            self.max_done.to_string()
        }
    }
}

/// How a plane of ranks is folded into cells.
struct Grid {
    height: u32,
    width: u32,
    cell_height: u32,
    cell_width: u32,
}

impl Grid {
    fn of(pattern: &Pattern) -> Self {
        if let Shape::Mesh { sides, .. } = &pattern.shape
            && let [.., height @ (2..), width @ (2..)] = sides[..]
        {
            return Self::folded(height, width, MAX_CELLS_PER_SIDE);
        }
        Self::folded(pattern.ranks, 1, MAX_BARS)
    }

    fn folded(height: u32, width: u32, max_cells_per_side: u32) -> Self {
        Self {
            height,
            width,
            cell_height: height.div_ceil(max_cells_per_side),
            cell_width: width.div_ceil(max_cells_per_side),
        }
    }

    fn empty_rows(&self) -> Vec<Vec<Cell>> {
        let rows = self.height.div_ceil(self.cell_height) as usize;
        let columns = self.width.div_ceil(self.cell_width) as usize;
        vec![vec![Cell::default(); columns]; rows]
    }

    /// The row and the column of a rank's cell.
    fn position(&self, rank: u32) -> (usize, usize) {
        let row = rank / self.width % self.height / self.cell_height;
        let column = rank % self.width / self.cell_width;
        (row as usize, column as usize)
    }
}

fn text_at(words: &str, x: f64, y: f64) -> Text {
    Text::new(words).set("x", x).set("y", y)
}

impl<'a> Wave<'a> {
    /// Folds the steps that each rank has `done` into cells. Of a mesh with more than two sides, it shows the plane of the
    /// first stall.
    pub fn new(pattern: &'a Pattern, done: &[u64], stalls: &[Stall]) -> Self {
        let grid = Grid::of(pattern);
        let plane_size = grid.height * grid.width;
        let plane = stalls[0].rank / plane_size;
        let shown = plane * plane_size..(plane + 1) * plane_size;
        let mut rows = grid.empty_rows();
        for rank in shown.clone() {
            let (row, column) = grid.position(rank);
            let cell = &mut rows[row][column];
            let first = cell.ranks.map_or(rank, |(first, _)| first);
            cell.ranks = Some((first, rank));
            cell.max_done = cell.max_done.max(done[rank as usize]);
        }
        for stall in stalls {
            if shown.contains(&stall.rank) {
                let (row, column) = grid.position(stall.rank);
                rows[row][column].is_stuck = true;
            }
        }

        let mut notes = Vec::new();
        if shown.len() < done.len() {
            notes.push(format!(
                "This is the plane of ranks {}-{}.",
                shown.start,
                shown.end - 1
            ));
        }
        let ranks_per_cell = grid.cell_height * grid.cell_width;
        if ranks_per_cell > 1 {
            notes.push(format!(
                "Each figure is the greatest of up to {ranks_per_cell} ranks."
            ));
        }
        Self {
            pattern,
            rows,
            note: notes.join(" "),
        }
    }

    fn is_map(&self) -> bool {
        self.rows[0].len() > 1
    }

    fn label(&self, cell: &Cell) -> String {
        let (first, last) = cell.ranks.unwrap_or_default();
        if first == last {
            self.pattern.describe_ranks(&[first])
        } else if !self.is_map() && self.pattern.groups.is_empty() {
            format!("ranks {first}-{last}")
        } else {
            format!(
                "{} to {}",
                self.pattern.describe_ranks(&[first]),
                self.pattern.describe_ranks(&[last])
            )
        }
    }

    /// The greatest figure that has a limit, and at least 1.
    fn scale(&self) -> u64 {
        self.rows
            .iter()
            .flatten()
            .map(|cell| cell.max_done)
            .filter(|done| *done != UNREACHED)
            .fold(1, u64::max)
    }

    fn bar_row(&self, cell: &Cell, scale: u64) -> Vec<String> {
        let longest = scale.min(BAR_CHARACTERS);
        let bar = match cell.max_done {
            UNREACHED => "#".repeat(longest as usize) + ">>",
            done => "#".repeat((done * longest).div_ceil(scale) as usize),
        };
        let remark = if cell.is_stuck { "stuck" } else { "" };
        row([&"", &self.label(cell), &bar, &cell.done(), &remark])
    }

    fn map_row(cells: &[Cell]) -> Vec<String> {
        let mut row = vec![String::new()];
        for cell in cells {
            if cell.is_stuck {
                row.push(format!("[{}]", cell.done()));
            } else {
                row.push(format!(" {}", cell.done()));
            }
        }
        row
    }

    /// The drawing as text for a terminal.
    pub fn text(&self) -> String {
        let scale = self.scale();
        let mut rows = Vec::new();
        for cells in &self.rows {
            rows.push(match &cells[..] {
                [cell] => self.bar_row(cell, scale),
                cells => Self::map_row(cells),
            });
        }
        let mut text = grid(&rows);
        if !self.note.is_empty() {
            text += &format!("{}\n", self.note);
        }
        text
    }

    fn row_height(&self) -> f64 {
        if self.is_map() { 36.0 } else { 20.0 }
    }

    /// The space on the left of the picture, in which bars have their labels.
    fn left_margin(&self) -> f64 {
        if self.is_map() {
            return 12.0;
        }
        let lengths = self
            .rows
            .iter()
            .map(|row| self.label(&row[0]).chars().count());
        24.0 + 7.5 * lengths.max().unwrap_or(0) as f64
    }

    /// A cell's rectangle, in a blue of this lightness unless it is stuck.
    fn tile(&self, cell: &Cell, x: f64, y: f64, width: f64, lightness: f64) -> Rectangle {
        let fill = if cell.is_stuck {
            STUCK.into()
        } else {
            format!("hsl(210,60%,{lightness:.0}%)")
        };
        let tooltip = Title::new(format!("{}: {}", self.label(cell), cell.done()));
        Rectangle::new()
            .set("x", x)
            .set("y", y)
            .set("width", width)
            .set("height", self.row_height() - 2.0)
            .set("fill", fill)
            .add(tooltip)
    }

    fn add_square(&self, picture: Document, cell: &Cell, x: f64, y: f64, share: f64) -> Document {
        let ink = if cell.is_stuck { "white" } else { INK };
        let figure = text_at(&cell.done(), x + 22.0, y + 22.0)
            .set("text-anchor", "middle")
            .set("fill", ink);
        picture
            .add(self.tile(cell, x, y, 44.0, 92.0 - 40.0 * share))
            .add(figure)
    }

    fn add_bar(&self, picture: Document, cell: &Cell, x: f64, y: f64, share: f64) -> Document {
        let width = (420.0 * share).max(2.0);
        let label = text_at(&self.label(cell), x - 8.0, y + 14.0).set("text-anchor", "end");
        let remark = if cell.is_stuck { ", stuck" } else { "" };
        let figure = text_at(&(cell.done() + remark), x + width + 6.0, y + 14.0);
        picture
            .add(self.tile(cell, x, y, width, 60.0))
            .add(label)
            .add(figure)
    }

    /// The drawing as an SVG picture, under two lines of heading.
    pub fn svg(&self, headline: &str, title: &str) -> String {
        let scale = self.scale() as f64;
        let left = self.left_margin();
        let background = Rectangle::new()
            .set("width", "100%")
            .set("height", "100%")
            .set("fill", "white");
        let mut picture = Document::new()
            .add(background)
            .add(text_at(headline, 12.0, 24.0).set("font-weight", "bold"))
            .add(text_at(title, 12.0, 44.0));
        for (row, cells) in self.rows.iter().enumerate() {
            for (column, cell) in cells.iter().enumerate() {
                let x = left + 46.0 * column as f64;
                let y = 56.0 + self.row_height() * row as f64;
                let share = match cell.max_done {
                    UNREACHED => 1.2,
                    done => done as f64 / scale,
                };
                picture = if self.is_map() {
                    self.add_square(picture, cell, x, y, share)
                } else {
                    self.add_bar(picture, cell, x, y, share)
                };
            }
        }
        let width = (left + 750.0).max(24.0 + 8.0 * headline.chars().count() as f64);
        let height = 90.0 + self.row_height() * self.rows.len() as f64;
        let picture = picture
            .add(text_at(&self.note, 12.0, height - 14.0))
            .set("viewBox", (0.0, 0.0, width, height))
            .set("width", width)
            .set("font-family", "system-ui, sans-serif")
            .set("font-size", 13)
            .set("fill", INK);
        format!("{picture}\n")
    }
}
