//! Draws a card, which shows the sockets, cores and GPUs of one node, and stands for all the nodes
//! that are like it.

use std::collections::HashMap;

use jobtile_core::place::RankBinding;
use jobtile_core::topology::{Core, Gpu, Topology};
use svg::Node;
use svg::node::element::{Group, Rectangle, Title};

use super::drawing::{
    Drawn, LINE, PAD, WIDTH, fill, flow, moved, rectangle, shade, shortened, text, width_of,
};
use super::run_view::{RunView, Use};

const CORE: u32 = 26;
const GAP: u32 = 2;
const GPU_WIDTH: u32 = 50;
const GPU_HEIGHT: u32 = 20;
const MAX_RANKS_IN_TOOLTIP: usize = 4;
/// Rank numbers from this one up do not fit on a tile.
pub const LONGEST_LABEL: u64 = 10_000;

/// The share of its time, from 0 to 1, for which each rank and each GPU of a node was used.
pub struct Shades {
    /// By local rank. One that was not measured has `None`.
    pub ranks: Vec<Option<f64>>,
    /// By the GPU's index.
    pub gpus: HashMap<u32, f64>,
}

/// A card holds what is needed to draw a node.
pub struct Card<'a> {
    /// The names of the hosts that the card stands for.
    pub hosts: String,
    /// A card that stands for several nodes is drawn as a stack.
    pub is_stack: bool,
    /// A line that describes the node.
    pub caption: String,
    /// The hardware to draw.
    pub machine: &'a Topology,
    /// Tells how the CPU with a given id is used.
    pub use_of: &'a dyn Fn(u32) -> Use,
    /// If this is set, each hwthread gets a tile, and otherwise each core.
    pub splits_cores: bool,
    /// The picture of a cluster has no run.
    pub run: Option<&'a RunView<'a>>,
    /// If this is set, tiles are coloured by how much they were used, and not by their rank.
    pub shades: Option<Shades>,
}

impl Card<'_> {
    fn ranks(&self) -> &[RankBinding] {
        match self.run {
            Some(view) => &view.run.binding.ranks,
            None => &[],
        }
    }

    fn local_ranks(&self, is_wanted: impl Fn(&RankBinding) -> bool) -> Vec<usize> {
        let ranks = self.ranks();
        (0..ranks.len())
            .filter(|local| is_wanted(&ranks[*local]))
            .collect()
    }

    fn describe_rank(&self, local: usize) -> String {
        let Some(view) = self.run else {
            return String::new();
        };
        let rank = if self.is_stack { "ranks" } else { "rank" };
        let names = [rank, "component", "CPUs", "NUMA", "GPUs", "memory"];
        let mut lines = Vec::new();
        for (name, value) in names.into_iter().zip(view.facts(local).into_cells()) {
            if !value.is_empty() {
                lines.push(format!("{name} {value}"));
            }
        }
        if let Some(shades) = &self.shades {
            lines.push(match shades.ranks[local] {
                Some(share) => format!("used {:.0}%", share * 100.0),
                None => "not measured".into(),
            });
        }
        lines.join("\n")
    }

    /// The colour of a CPU. `users` are the local ranks that may run on it.
    fn cpu_fill(&self, usage: Use, users: &[usize]) -> &'static str {
        let Some(shades) = &self.shades else {
            return fill(usage);
        };
        match usage {
            Use::Free | Use::Reserved => fill(usage),
            Use::Idle => shade(Some(0.0)),
            Use::Rank(_) | Use::Shared => {
                shade(users.iter().map(|local| shades.ranks[*local]).sum())
            }
            Use::Floating => {
                // Ranks that float spread their threads' work over all these CPUs.
                let ranks = self.ranks();
                let part = |local: &usize| {
                    let rank = &ranks[*local];
                    Some(shades.ranks[*local]? * f64::from(rank.threads) / rank.cpus.len() as f64)
                };
                shade(users.iter().map(part).sum())
            }
        }
    }

    fn tooltip(&self, users: &[usize], name: &str) -> String {
        if users.is_empty() {
            return name.to_owned();
        }
        let mut paragraphs: Vec<String> = users
            .iter()
            .take(MAX_RANKS_IN_TOOLTIP)
            .map(|local| self.describe_rank(*local))
            .collect();
        if users.len() > MAX_RANKS_IN_TOOLTIP {
            paragraphs.push(format!("and {} more", users.len() - MAX_RANKS_IN_TOOLTIP));
        }
        paragraphs.join("\n\n")
    }

    /// Draws a CPU or a GPU. `users` are the local ranks that use it.
    fn tile(
        &self,
        shape: Rectangle,
        (centre_x, centre_y): (u32, u32),
        users: &[usize],
        name: &str,
        label: &str,
    ) -> Group {
        let mut tile = Group::new()
            .set("class", "rank")
            .add(Title::new(self.tooltip(users, name)))
            .add(shape);
        if !label.is_empty() {
            tile.append(text(centre_x, centre_y + 4, "label", label));
        }
        tile
    }

    fn cpu_label(&self, usage: Use, users: &[usize]) -> String {
        match (usage, self.run) {
            (Use::Rank(local), Some(view)) => {
                let rank = view.rank(0, local);
                if rank < LONGEST_LABEL {
                    rank.to_string()
                } else {
                    format!("+{local}")
                }
            }
            (Use::Shared, _) => {
                let bound = users.iter().filter(|local| !self.ranks()[**local].floating);
                format!("\u{d7}{}", bound.count())
            }
            (Use::Floating, _) => "~".into(),
            _ => String::new(),
        }
    }

    fn core(&self, core: &Core, x: u32, y: u32, group: &mut Group) {
        let parts = if self.splits_cores {
            core.cpus.len()
        } else {
            1
        };
        let height = self.core_height() / parts as u32;
        for (position, cpu) in (0..).zip(core.cpus.iter().take(parts)) {
            let usage = (self.use_of)(cpu);
            let users = match usage {
                Use::Rank(local) => vec![local],
                _ => self.local_ranks(|rank| rank.cpus.contains(cpu)),
            };
            let label = self.cpu_label(usage, &users);
            let name = if self.splits_cores {
                format!("CPU {cpu}")
            } else {
                format!("CPUs {}", core.cpus)
            };
            let top = y + position * height;
            let shape = rectangle(x, top, CORE, height, self.cpu_fill(usage, &users));
            let centre = (x + CORE / 2, top + height / 2);
            group.append(self.tile(shape, centre, &users, &name, &label));
        }
    }

    fn core_height(&self) -> u32 {
        if self.splits_cores {
            15 * self.machine.threads_per_core()
        } else {
            CORE
        }
    }

    fn gpu(&self, gpu: &Gpu, x: u32, y: u32) -> Group {
        let users = self.local_ranks(|rank| rank.gpus.contains(&gpu.index));
        let usage = match users[..] {
            [] => Use::Free,
            [only] => Use::Rank(only),
            _ => Use::Shared,
        };
        let name = format!("GPU {}", gpu.index);
        let colour = match &self.shades {
            Some(shades) if usage != Use::Free => shade(shades.gpus.get(&gpu.index).copied()),
            _ => fill(usage),
        };
        let shape = rectangle(x, y, GPU_WIDTH, GPU_HEIGHT, colour);
        let centre = (x + GPU_WIDTH / 2, y + GPU_HEIGHT / 2);
        self.tile(shape, centre, &users, &name, &name)
    }

    /// A GPU is drawn in the socket of the first core that is near it.
    fn socket_of(&self, gpu: &Gpu) -> u32 {
        match self.machine.cores_of(&gpu.near).next() {
            Some((_, core)) => core.socket,
            None => 0,
        }
    }

    /// Draws a socket: a block of cores for each NUMA domain, and below them its GPUs.
    fn socket(&self, cores: &[Core]) -> Drawn {
        let socket = cores[0].socket;
        let domains: Vec<&[Core]> = cores.chunk_by(|a, b| a.numa == b.numa).collect();
        let largest = domains.iter().map(|domain| domain.len()).max().unwrap_or(1);
        // The rows are equally long, and hold at most 16 cores.
        let columns = largest.div_ceil(largest.div_ceil(16)) as u32;
        let width = (columns * (CORE + GAP) + 10).max(64);
        let row_height = self.core_height() + GAP;
        let mut tiles = Group::new();
        let mut height = LINE + 4;
        for domain in &domains {
            for (position, core) in (0..).zip(*domain) {
                let x = 6 + position % columns * (CORE + GAP);
                let y = height + position / columns * row_height;
                self.core(core, x, y, &mut tiles);
            }
            height += (domain.len() as u32).div_ceil(columns) * row_height + 5;
        }

        let gpus: Vec<&Gpu> = self
            .machine
            .gpus()
            .iter()
            .filter(|gpu| self.socket_of(gpu) == socket)
            .collect();
        let gpus_per_row = (width - 10) / (GPU_WIDTH + GAP);
        for (position, gpu) in (0..).zip(&gpus) {
            let x = 6 + position % gpus_per_row * (GPU_WIDTH + GAP);
            let y = height + position / gpus_per_row * (GPU_HEIGHT + GAP);
            tiles.append(self.gpu(gpu, x, y));
        }
        if !gpus.is_empty() {
            height += (gpus.len() as u32).div_ceil(gpus_per_row) * (GPU_HEIGHT + GAP) + 4;
        }

        let mut label = format!("socket {socket}");
        let numa = format!(", {} NUMA domains", domains.len());
        if domains.len() > 1 && width_of(&numa) + 60 < width {
            label += &numa;
        }
        let group = Group::new()
            .add(rectangle(0, 0, width, height, "#eef1f5"))
            .add(text(6, 15, "dim", &label))
            .add(tiles);
        Drawn {
            group,
            width,
            height,
        }
    }

    /// Draws the whole card, with the hosts and the caption above the sockets.
    pub fn draw(&self) -> Drawn {
        let sockets = self
            .machine
            .cores()
            .chunk_by(|a, b| a.socket == b.socket)
            .map(|cores| self.socket(cores));
        let sockets = flow(sockets, 8, WIDTH - 2 * PAD - 8);
        let name = shortened(&self.hosts);
        let top = 2 * LINE + PAD;
        let text_width = (width_of(&name) * 9 / 8).max(width_of(&self.caption));
        let width = sockets.width.max(text_width) + 2 * PAD;
        let height = top + sockets.height + PAD;
        let mut group = Group::new();
        if self.is_stack {
            for offset in [8, 4] {
                group.append(rectangle(offset, offset, width, height, "#fbfcfd"));
            }
        }
        group.append(rectangle(0, 0, width, height, "#fbfcfd"));
        group.append(text(PAD, LINE + 2, "name", &name).add(Title::new(self.hosts.as_str())));
        group.append(text(PAD, 2 * LINE + 1, "dim", &self.caption));
        group.append(moved(sockets.group, PAD, top));
        Drawn {
            group,
            width: width + 8,
            height: height + 8,
        }
    }
}
